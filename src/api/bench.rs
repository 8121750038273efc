//! Times each kernel beside a plain copy.

use super::session::value;
use super::{Device, Error, Options, RunOptions, Session, Timing};
use crate::codegen::plan::Step;
use crate::graph::{Builder, DType, Dims, Tensor, Tensors};
use crate::target::Machine;
use std::collections::BTreeMap;

const REPEATS: usize = 15;

impl Session {
    /// One timing for each kernel. On an NPU or a GPU it is the median of 15 launches, each after the L2 cache has
    /// been overwritten; on the Ascend simulator it is the timing model's estimate.
    pub fn bench(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Vec<Timing>, Error> {
        let mut timings = self.kernel_times(inputs, dims)?;
        let clock_mhz = self.simulated_clock()?;
        let mut copies: BTreeMap<u64, f64> = timings.iter().map(|timing| (timing.bytes, 0.0)).collect();
        let mut simulated = clock_mhz.map(|clock| self.copier().map(|copier| (copier, clock))).transpose()?;
        for (bytes, time) in &mut copies {
            *time = match &mut simulated {
                Some((copier, clock)) => {
                    let words = (*bytes as usize).div_ceil(8);
                    let source = [("from".to_owned(), Tensor::new(DType::F32, vec![words], vec![0; 4 * words])?)];
                    let (_, stats) = copier.run_counted(&source.into(), &Dims::new())?;
                    stats.kernels.iter().map(|launch| launch.estimated_cycles as f64 / *clock).sum()
                }
                None => self.runner.time_copy(bytes / 2, REPEATS)?.as_secs_f64() * 1e6,
            };
        }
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
                    Some(clock) => launches.iter().map(|launch| launch.estimated_cycles as f64 / clock).sum(),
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

    /// A model that copies any number of words, on the same simulated device.
    fn copier(&self) -> Result<Session, Error> {
        let mut b = Builder::new();
        let from = b.input("from", DType::F32, [crate::graph::Expr::symbol("words")])?;
        b.output("to", from);
        let options = Options::for_plan(&self.compiled.plan)?;
        super::compile(&b.finish()?, &options)?
            .load(&RunOptions { estimate_only: self.runner.estimates, ..RunOptions::default() })
    }
}
