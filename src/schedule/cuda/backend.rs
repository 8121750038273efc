//! What the partitioner hears from the CUDA target.

use crate::analysis::cost::{Assumed, Rates, operations, traffic};
use crate::analysis::loops::Nest;
use crate::schedule::{Backend, Dimensions, Failure, Kernel, KernelSettings};
use crate::target::cuda::Cuda;

pub(crate) struct CudaBackend<'a> {
    pub gpu: &'a Cuda,
}

impl Backend for CudaBackend<'_> {
    type Schedule = super::Kernel;

    fn rates(&self) -> Rates {
        super::RATES
    }

    fn estimate(&self, kernel: &Kernel, sizes: Assumed, _: &KernelSettings) -> Result<f64, Failure> {
        if kernel.outlines().next().is_some() {
            return Err(Failure::NoSkeleton);
        }
        let rates = self.rates();
        let work_us = |nest: &Nest| rates.work_us(traffic(nest, &kernel.args, sizes), operations(nest, sizes));
        Ok(rates.launch_us + kernel.nests.iter().map(work_us).sum::<f64>())
    }

    fn schedule(&self, kernel: &Kernel, _: &Dimensions, settings: &KernelSettings) -> Result<Self::Schedule, Failure> {
        let gpu = self.gpu.tuned(settings.tile_elements, settings.cores, settings.buffering);
        super::schedule(&kernel.unrolled(), &gpu, settings.strict_rounding, &settings.hints).map_err(Failure::Hint)
    }
}
