//! What the partitioner hears from the Ascend targets.

use crate::analysis::ascend::{
    self, LANES, Route, Sizes, Staging, StagingRules, Wishes, Work, cube::CubePlan, cube::Wanted,
};
use crate::analysis::cost::{Assumed, DotRates, Rates};
use crate::analysis::loops::{Label, Nest};
use crate::graph::expand::SHORT_ROW;
use crate::graph::expand::{Abilities, ScannedAxes};
use crate::graph::{DType, Ranges};
use crate::schedule::{Backend, Dimensions, Failure, Kernel, KernelSettings, Room, VariantReport};
use crate::target::ascend::{Ascend, WARP_THREADS};

pub(crate) struct AscendBackend<'a> {
    pub device: &'a Ascend,
    /// For the kernels that hold a MatMul.
    pub staging: StagingRules,
    #[cfg(test)]
    pub aim: Option<ascend::Aim>,
}

pub(crate) fn rates(device: &Ascend) -> Rates {
    let costs = &device.costs;
    let clock = device.clock_mhz as f64;
    Rates {
        bytes_per_us: costs.gm_bytes_per_cycle * clock,
        operations_per_us: (device.cores as i64 * LANES) as f64 * clock / costs.vector_simple,
        launch_us: (costs.launch + device.cores as f64 * costs.block_dispatch) / clock,
        matrix_types: &[DType::F16, DType::BF16, DType::F32, DType::I8],
        multiplications_per_us: [DType::I8, DType::F16, DType::F32]
            .map(|dtype| device.cube_cores() as f64 * clock * ascend::cube::multiplications_per_cycle(dtype, device)),
        widens_weights: true,
        stores_after_last_read: false,
        has_free_addressing: false,
        short_row_bytes: Some(device.cube_cores() as f64 * costs.l1_row * costs.l1_cold_bytes_per_cycle),
        abilities: Abilities {
            scanned_axes: ScannedAxes::Any,
            splits_scans: true,
            adds_i64: false,
            compares_i64: false,
            // Rows that share their taps keep as many of those in registers as there are weights.
            most_weights_held: if device.has_registers() { 12 } else { i64::MAX },
            separates_windows: true,
            // Such picks can be ranked in one pass, while a row for each lane fits in UB.
            longest_struck_row: if device.has_registers() {
                (device.ub_bytes as i64 / (4 * LANES)).max(SHORT_ROW)
            } else {
                SHORT_ROW
            },
        },
        skinny_lines: None,
        dots: device.has_simt().then(|| DotRates {
            step_us: costs.simt_latency / clock,
            products_per_us: (device.cores * WARP_THREADS) as f64 * clock
                / (2.0 * (costs.simt_access + costs.simt_line)),
        }),
    }
}

/// The kernel as the vector unit computes it.
fn prepared(kernel: &Kernel, settings: &KernelSettings) -> Kernel {
    let mut kernel = kernel.unrolled();
    if !settings.strict_rounding && !kernel.multiplies {
        kernel.nests = kernel.nests.iter().map(ascend::with_short_gates).collect();
        kernel.apart = kernel.apart.and_then(|apart| apart.with_nests(|nest| Some(ascend::with_short_gates(nest))));
    }
    kernel
}

impl AscendBackend<'_> {
    pub fn wishes(&self, settings: &KernelSettings, ranges: &Ranges) -> Wishes {
        Wishes {
            strategy: settings.strategy,
            strict_rounding: settings.strict_rounding,
            tile_elements: settings.tile_elements,
            cores: settings.cores,
            buffering: settings.buffering,
            ranges: ranges.clone(),
            staging: settings.has_dot.then_some(self.staging),
            #[cfg(test)]
            aim: self.aim.clone(),
        }
    }
}

impl Backend for AscendBackend<'_> {
    /// With a report on each of its variants.
    type Schedule = (super::ir::Kernel, Vec<VariantReport>);

    fn rates(&self) -> Rates {
        rates(self.device)
    }

    fn estimate(&self, kernel: &Kernel, sizes: Assumed, settings: &KernelSettings) -> Result<f64, Failure> {
        if kernel.multiplies {
            let wishes = self.wishes(settings, sizes.ranges);
            let sizes = Sizes::assumed(&kernel.nests, &kernel.args, sizes);
            let plans = CubePlan::variants(&kernel.nests, &kernel.args, self.device, &wishes, Wanted::At(&sizes))?;
            let estimate = plans.iter().find_map(|plan| plan.microseconds(&sizes, self.device));
            return estimate.ok_or(Failure::NoSkeleton("positions of more than 32 bits beside a matrix product"));
        }
        if let Some(need) = kernel.nests.iter().find_map(ascend::unmet_need) {
            return Err(Failure::NoSkeleton(need));
        }
        // The symbols stay, since they bar methods that fixed sizes would allow.
        let Kernel { nests, args, .. } = prepared(kernel, settings);
        let wishes = self.wishes(settings, sizes.ranges);
        let estimate = ascend::estimate(&Work { nests, args, apart: None }, sizes, self.device, &wishes);
        estimate.ok_or_else(|| Failure::NoRoom { what: "its smallest tile".to_owned(), room: Room::UnifiedBuffer })
    }

    /// A launch costs microseconds, and a loop over tiles has to fill and drain its pipes.
    fn gains_from_shared_loops(&self) -> bool {
        true
    }

    fn chooses_launches_by_size(&self) -> bool {
        true
    }

    /// The tensors that a fused MatMul would need to stage but cannot.
    fn cuts(&self, kernel: &Kernel, _: &KernelSettings) -> Vec<(Label, String)> {
        let pieces: Vec<Nest> = kernel.unrolled().nests.iter().flat_map(Nest::pieces).collect();
        let stagings = pieces.iter().filter_map(|nest| Staging::of(nest, self.staging, self.device));
        let unstaged = stagings.flat_map(|staging| staging.stages).filter(|stage| stage.route == Route::Split);
        unstaged.map(|stage| (stage.name.clone(), stage.to_string())).collect()
    }

    fn schedule(
        &self,
        kernel: &Kernel,
        dims: &Dimensions,
        settings: &KernelSettings,
    ) -> Result<Self::Schedule, Failure> {
        super::schedule(
            &prepared(kernel, settings),
            &dims.names,
            self.device,
            &self.wishes(settings, &dims.ranges),
            &settings.hints,
        )
    }
}
