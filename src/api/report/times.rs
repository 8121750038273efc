//! How long each kernel takes, beside its limit: the time of a plain copy of as many bytes.

use crate::api::session::value;
use crate::api::{Compiled, Timing};
use crate::codegen::plan::Kernel;
use crate::graph::Dims;
use crate::schedule;
use crate::target::Machine;
use serde::Serialize;

/// In microseconds, for one launch.
#[derive(Serialize)]
pub struct Time {
    estimate: Option<f64>,
    limit: Option<f64>,
}

#[derive(Serialize)]
pub struct Times {
    /// Whose estimates these are.
    source: &'static str,
    /// In the order of the plan.
    kernels: Vec<Time>,
}

impl Times {
    pub fn simulated(timings: &[Timing]) -> Self {
        let time =
            |timing: &Timing| Time { estimate: Some(timing.microseconds), limit: Some(timing.copy_microseconds) };
        Self { source: "the simulator", kernels: timings.iter().map(time).collect() }
    }

    /// Without running anything.
    pub fn modelled(compiled: &Compiled, dims: &Dims) -> Self {
        let rates = match &compiled.machine {
            Machine::Ascend(device) => schedule::ascend::rates(device),
            Machine::Cuda(gpu) => schedule::cuda::rates(gpu),
        };
        let plan = compiled.plan();
        let time = |kernel: &Kernel| Time {
            // A dynamic kernel's estimate is for other sizes than these.
            estimate: kernel.variants.first().and_then(|variant| variant.estimated_us).filter(|_| plan.dims.is_empty()),
            limit: value(&kernel.least_bytes, dims).map(|bytes| rates.launch_us + rates.work_us(bytes as f64, 0.0)),
        };
        Self { source: "the cost model", kernels: plan.kernels.iter().map(time).collect() }
    }
}
