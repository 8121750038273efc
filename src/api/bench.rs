//! Times each kernel and library call beside its limit.

use super::limit::{least_bytes, multiplying_us};
use super::{CallTiming, Device, Error, Options, Profile, RunOptions, Session, Timing};
use crate::codegen::plan::{Kernel, LibraryCall, Step};
use crate::graph::{Builder, DType, Dims, Tensor, Tensors};
use crate::runtime::runner::Bound;
use crate::target::Machine;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const REPEATS: usize = 15;

/// The steps to time.
#[derive(Clone, Copy, PartialEq)]
enum Timed {
    Kernels,
    All,
}

impl Session {
    /// One timing for each kernel. On an NPU or a GPU it is the median of 15 launches, each after the L2 cache has
    /// been overwritten; on the Ascend simulator it is the timing model's estimate.
    pub fn bench(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Vec<Timing>, Error> {
        let times = self.times(inputs, dims, Timed::Kernels)?;
        Ok(self.with_copies(times)?.kernels)
    }

    /// As [`Session::bench`], with the library calls too.
    pub fn profile(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Profile, Error> {
        let times = self.times(inputs, dims, Timed::All)?;
        self.with_copies(times)
    }

    /// Times a copy for each step, and raises the step's limit to that.
    fn with_copies(&mut self, mut profile: Profile) -> Result<Profile, Error> {
        let kernels =
            profile.kernels.iter_mut().map(|it| (it.bytes, &mut it.copy_microseconds, &mut it.limit_microseconds));
        let calls = profile.library_calls.iter_mut();
        let calls = calls.map(|it| (it.bytes, &mut it.copy_microseconds, &mut it.limit_microseconds));
        let steps: Vec<(u64, &mut f64, &mut f64)> = kernels.chain(calls).collect();
        let sizes: BTreeSet<u64> = steps.iter().map(|(bytes, ..)| *bytes).collect();
        let copies = match self.simulated_clock()? {
            Some(_) => self.estimated_copies(&sizes)?,
            None => self.measured_copies(&sizes)?,
        };
        for (bytes, copy, limit) in steps {
            *copy = copies[&bytes];
            *limit = limit.max(*copy);
        }
        Ok(profile)
    }

    /// `None` on a device whose times are measured.
    fn simulated_clock(&self) -> Result<Option<f64>, Error> {
        Ok(match (&self.compiled.machine, self.device) {
            (Machine::Ascend(ascend), Device::Simulator) => Some(ascend.clock_mhz as f64),
            (_, Device::Cuda | Device::Npu) => None,
            _ => {
                return Err(Error::Options(
                    "timing needs --on npu or --on cuda, or the simulator with an Ascend target".to_owned(),
                ));
            }
        })
    }

    /// As [`Session::bench`], without the copies.
    pub(super) fn kernel_times(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Vec<Timing>, Error> {
        Ok(self.times(inputs, dims, Timed::Kernels)?.kernels)
    }

    /// Limits count only the arithmetic so far.
    fn times(&mut self, inputs: &Tensors, dims: &Dims, timed: Timed) -> Result<Profile, Error> {
        self.simulated_clock()?;
        self.with_bound(inputs, dims, |session, bound, dims| {
            let plan = session.compiled.plan.clone();
            let mut profile = Profile::default();
            session.runner.new_counts()?;
            for (at, step) in plan.steps.iter().enumerate() {
                match *step {
                    Step::Kernel(kernel) => {
                        profile.kernels.push(session.kernel_time(bound, at, &plan.kernels[kernel], dims)?);
                    }
                    Step::LibraryCall(call) if timed == Timed::All => {
                        profile.library_calls.push(session.call_time(bound, at, &plan.library_calls[call], dims)?);
                    }
                    // An estimate runs only some blocks, so a library call would get operands that mean nothing.
                    Step::LibraryCall(_) if session.runner.estimates => {}
                    Step::LibraryCall(_) => session.steps(bound, at..at + 1)?,
                }
            }
            Ok(profile)
        })
    }

    fn kernel_time(&mut self, bound: &mut Bound, at: usize, kernel: &Kernel, dims: &Dims) -> Result<Timing, Error> {
        let clock_mhz = self.simulated_clock()?;
        self.steps(bound, at..at + 1)?;
        let launches = if clock_mhz.is_some() { self.counts(&kernel.name)? } else { Vec::new() };
        let is_skipped = kernel.is_skipped_at(dims);
        let microseconds = match clock_mhz {
            _ if is_skipped => 0.0,
            Some(clock) => launches.iter().map(|launch| launch.estimated_cycles).sum::<u64>() as f64 / clock,
            None => self.measured(bound, at..at + 1)?,
        };
        Ok(Timing {
            name: kernel.name.clone(),
            microseconds,
            estimated: clock_mhz.is_some(),
            bytes: least_bytes(Some(&kernel.least_bytes), dims).unwrap_or(0),
            copy_microseconds: 0.0,
            limit_microseconds: multiplying_us(&self.compiled.machine, kernel.multiplications.as_ref(), dims),
            launches,
            is_skipped,
        })
    }

    fn call_time(
        &mut self,
        bound: &mut Bound,
        at: usize,
        call: &LibraryCall,
        dims: &Dims,
    ) -> Result<CallTiming, Error> {
        let mut timing = CallTiming {
            node: call.node.clone(),
            op: call.op.clone(),
            microseconds: None,
            bytes: least_bytes(call.least_bytes.as_ref(), dims).unwrap_or(0),
            copy_microseconds: 0.0,
            limit_microseconds: multiplying_us(&self.compiled.machine, call.multiplications.as_ref(), dims),
            folded: Vec::new(),
        };
        if self.runner.estimates {
            return Ok(timing);
        }
        let host_calls = self.runner.host_calls;
        self.steps(bound, at..at + 1)?;
        if self.runner.host_calls > host_calls {
            return Ok(timing);
        }

        // Only trying tells whether the library takes the kernels in at these sizes.
        let together = self.compiled.plan.folded_steps(at);
        let folded_calls = self.runner.folded_calls()?;
        self.steps(bound, together.clone())?;
        let is_folded = self.runner.folded_calls()? > folded_calls;
        timing.microseconds = Some(self.measured(bound, if is_folded { together } else { at..at + 1 })?);
        timing.folded = if is_folded { call.folded.clone() } else { Vec::new() };
        Ok(timing)
    }

    fn measured(&mut self, bound: &mut Bound, steps: Range<usize>) -> Result<f64, Error> {
        Ok(self.runner.time(bound, steps, REPEATS)?.as_secs_f64() * 1e6)
    }

    /// The microseconds of a copy that moves each of these numbers of bytes, half in and half out.
    fn measured_copies(&mut self, sizes: &BTreeSet<u64>) -> Result<BTreeMap<u64, f64>, Error> {
        let timed = |&bytes: &u64| Ok((bytes, self.runner.time_copy(bytes / 2, REPEATS)?.as_secs_f64() * 1e6));
        sizes.iter().map(timed).collect()
    }

    /// The same on the simulator, where each copy is a kernel that is tiled for its size.
    fn estimated_copies(&self, sizes: &BTreeSet<u64>) -> Result<BTreeMap<u64, f64>, Error> {
        if sizes.is_empty() {
            return Ok(BTreeMap::new());
        }
        // Each word crosses twice.
        let rounded = |bytes: u64| bytes.max(1).next_multiple_of(8);
        let mut b = Builder::new();
        let mut inputs = Tensors::new();
        for bytes in sizes.iter().map(|&bytes| rounded(bytes)).collect::<BTreeSet<u64>>() {
            let words = bytes as usize / 8;
            let name = format!("from{bytes}");
            let source = b.input(&name, DType::F32, [words as i64])?;
            b.output(&format!("to{bytes}"), source);
            inputs.insert(name, Tensor::new(DType::F32, vec![words], vec![0; 4 * words])?);
        }
        let options = Options { fuse: false, ..Options::for_plan(&self.compiled.plan)? };
        let run_options = RunOptions { estimate_only: self.runner.estimates, ..RunOptions::default() };
        let mut copier = super::compile(&b.finish()?, &options)?.load(&run_options)?;
        let timings = copier.kernel_times(&inputs, &Dims::new())?;
        let times: BTreeMap<u64, f64> = timings.iter().map(|copy| (copy.bytes, copy.microseconds)).collect();
        Ok(sizes.iter().map(|&bytes| (bytes, times[&rounded(bytes)])).collect())
    }
}
