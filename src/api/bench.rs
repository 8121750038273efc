//! Times each kernel beside a plain copy.

use super::session::value;
use super::{Device, Error, Options, RunOptions, Session, Timing};
use crate::codegen::plan::Step;
use crate::graph::{Builder, DType, Dims, Tensor, Tensors};
use crate::target::Machine;
use std::collections::{BTreeMap, BTreeSet};

const REPEATS: usize = 15;

impl Session {
    /// One timing for each kernel. On an NPU or a GPU it is the median of 15 launches, each after the L2 cache has
    /// been overwritten; on the Ascend simulator it is the timing model's estimate.
    pub fn bench(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Vec<Timing>, Error> {
        let mut timings = self.kernel_times(inputs, dims)?;
        let sizes: BTreeSet<u64> = timings.iter().map(|timing| timing.bytes).collect();
        let copies = match self.simulated_clock()? {
            Some(_) => self.estimated_copies(&sizes)?,
            None => self.measured_copies(&sizes)?,
        };
        timings.iter_mut().for_each(|timing| timing.copy_microseconds = copies[&timing.bytes]);
        Ok(timings)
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
        let clock_mhz = self.simulated_clock()?;
        self.with_bound(inputs, dims, |session, bound, dims| {
            let plan = session.compiled.plan.clone();
            let mut timings = Vec::new();
            session.runner.new_counts()?;
            for (at, step) in plan.steps.iter().enumerate() {
                // An estimate runs only some blocks, so a library call would get operands that mean nothing.
                if session.runner.estimates && matches!(step, Step::LibraryCall(_)) {
                    continue;
                }
                session.steps(bound, at..at + 1)?;
                let Step::Kernel(kernel) = *step else { continue };
                let name = plan.kernels[kernel].name.clone();
                let bytes = value(&plan.kernels[kernel].least_bytes, dims);
                let launches = if clock_mhz.is_some() { session.counts(&name)? } else { Vec::new() };
                let microseconds = match clock_mhz {
                    Some(clock) => launches.iter().map(|launch| launch.estimated_cycles).sum::<u64>() as f64 / clock,
                    None => session.runner.time(bound, at, REPEATS)?.as_secs_f64() * 1e6,
                };
                let bytes = bytes.unwrap_or(0).max(0) as u64;
                timings.push(Timing {
                    name,
                    microseconds,
                    estimated: clock_mhz.is_some(),
                    bytes,
                    copy_microseconds: 0.0,
                    launches,
                });
            }
            Ok(timings)
        })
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
