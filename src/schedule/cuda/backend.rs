//! What the partitioner hears from the CUDA target.

use super::sizes::Known;
use super::{ir, lower, plan};
use crate::analysis::cost::{Assumed, Rates, TYPICAL_SIZE};
use crate::graph::DType;
use crate::graph::expand::{Abilities, ScannedAxes};
use crate::schedule::{Backend, Dimensions, Failure, Kernel, KernelSettings, VariantReport};
use crate::target::cuda::{self as hardware, Cuda};

pub(crate) struct CudaBackend<'a> {
    pub gpu: &'a Cuda,
}

pub(crate) fn rates(gpu: &Cuda) -> Rates {
    let cycles_per_us = hardware::CYCLES_PER_US * gpu.multiprocessors as f64;
    Rates {
        bytes_per_us: hardware::BYTES_PER_US,
        operations_per_us: cycles_per_us * hardware::INSTRUCTIONS_PER_CYCLE,
        launch_us: hardware::LAUNCH_US,
        dots: None,
        matrix_types: &[DType::F16, DType::BF16, DType::F32, DType::I8],
        multiplications_per_us: [DType::I8, DType::F16, DType::F32]
            .map(|dtype| cycles_per_us * super::matrix::multiplications_per_cycle(dtype)),
        skinny_lines: Some(hardware::SKINNY_LINES),
        widens_weights: true,
        stores_after_last_read: true,
        has_free_addressing: true,
        short_row_bytes: None,
        abilities: Abilities {
            scanned_axes: ScannedAxes::InnermostOrWide,
            adds_i64: true,
            compares_i64: true,
            ..Abilities::PLAIN
        },
    }
}

impl CudaBackend<'_> {
    fn tuned(&self, settings: &KernelSettings) -> Cuda {
        self.gpu.tuned(settings.tile_elements, settings.cores, settings.buffering)
    }
}

impl Backend for CudaBackend<'_> {
    type Schedule = (ir::Kernel, Vec<VariantReport>);

    fn rates(&self) -> Rates {
        rates(self.gpu)
    }

    fn computes_doubles(&self) -> bool {
        true
    }

    fn estimate(&self, kernel: &Kernel, sizes: Assumed, settings: &KernelSettings) -> Result<f64, Failure> {
        let forms_patches = kernel.args.iter().all(|arg| arg.elements.as_const().is_some());
        let gpu = Cuda { forms_patches, ..self.tuned(settings) };
        // Whether the tensor cores can run a nest may depend on sizes that are not known.
        let kernel = if kernel.multiplies { kernel } else { &kernel.at(sizes) };
        let schedule = plan(kernel, sizes.ranges, &gpu, settings.strict_rounding)?;
        Ok(schedule.estimate(self.gpu, &Known::new(&|dim| sizes.of(dim))))
    }

    fn schedule(
        &self,
        kernel: &Kernel,
        dims: &Dimensions,
        settings: &KernelSettings,
    ) -> Result<Self::Schedule, Failure> {
        let schedule = plan(kernel, &dims.ranges, &self.tuned(settings), settings.strict_rounding)?;
        let typical = Assumed { size: TYPICAL_SIZE, ranges: &dims.ranges };
        let reports = schedule.report(self.gpu, &Known::new(&|dim| typical.of(dim)));
        Ok((lower::kernel(&schedule, &settings.hints)?, reports))
    }
}
