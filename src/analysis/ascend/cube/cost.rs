//! The cost of products at known sizes. Like that of vector kernels, it shares the simulator's constants but prices one
//! tile instead of replaying them all.

use super::ProductPlan;
use super::pipes::{Pipes, Reading, TileWork};
use super::tiles::{CubeTiling, Shape};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::cost::overlapped;
use crate::analysis::ascend::{Lets, Sizes};
use crate::analysis::loops::{ArgId, AxisSet, Factor, Nest, Order, ValueId, ValueOp, axes_in};
use crate::graph::Expr;
use crate::target::ascend::Ascend;

/// What one nest of products asks of the device, in cycles.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CubeCost {
    pub tiles: f64,
    pub cores: f64,
    /// What each tile adds to its core's time.
    pub period: f64,
    /// From a core's start to its first step, and from its last step to its end.
    pub ends: f64,
    /// Of global memory and L2, for all cores together.
    pub memory: f64,
    pub is_mixed: bool,
    /// Of the second launch, if there is one.
    pub merging: f64,
}

impl CubeCost {
    /// Of a launch in which each nest's tiles start on the core after the last one's.
    pub(super) fn together(nests: &[Self], device: &Ascend) -> f64 {
        let costs = &device.costs;
        let cores = nests.iter().map(|nest| nest.cores).fold(1.0, f64::max);
        let mut busy = vec![0.0; cores as usize];
        let mut dealt = 0.0;
        for nest in nests {
            for (core, busy) in busy.iter_mut().enumerate() {
                let own = ((nest.tiles - (core as f64 - dealt).rem_euclid(cores)) / cores).ceil();
                *busy += if own > 0.0 { own * nest.period + nest.ends } else { 0.0 };
            }
            dealt += nest.tiles;
        }
        let ends = busy.iter().enumerate().filter(|(_, busy)| **busy > 0.0);
        let last_end = ends.map(|(core, busy)| core as f64 * costs.block_dispatch + busy).fold(0.0, f64::max);
        let memory: f64 = nests.iter().map(|nest| nest.memory).sum();
        let mixing = if nests.iter().any(|nest| nest.is_mixed) { costs.mixed_launch } else { 0.0 };
        costs.launch
            + mixing
            + overlapped([last_end, memory + costs.load_latency])
            + nests.iter().map(|nest| nest.merging).sum::<f64>()
    }
}

/// The bytes of a launch's factors.
#[derive(Clone, Copy, Default)]
struct Traffic {
    /// What comes from global memory.
    missed: f64,
    /// What all tiles stage, and how much of that has to wait for global memory, whichever core asked for it first.
    staged: f64,
    cold: f64,
    /// What else passes through L2, with writes at their weight.
    beside: f64,
}

impl ProductPlan {
    pub(super) fn cost(&self, sizes: &Sizes, device: &Ascend) -> CubeCost {
        let costs = &device.costs;
        let shape = self.shape.at(sizes);
        let tiling = shape.tiling(self.limits, device, &mut Lets::default());
        let parts = number(&tiling.parts);
        let tiles = number(&tiling.tiles) * parts;
        if tiles == 0.0 {
            return CubeCost::default();
        }
        let works: Vec<TileWork> = (0..self.direct.len()).map(|at| self.work(at, &shape, &tiling, sizes)).collect();
        let traffic = self.traffic(&works, &tiling, sizes, device);
        let mut cost = CubeCost { tiles, cores: self.limits.cores as f64, ..CubeCost::default() };
        let mut on_vectors = 0.0;
        for (product, work) in self.products.each.iter().zip(&works) {
            let Pipes { staging, feeding, multiplying, draining } = work.pipes(traffic.cold / traffic.staged, device);
            // With one slot in L0C the Cube stands still while it is drained, though the next factors come in. Unit
            // flags let the last step and the first of the next tile run beside that.
            let beside = if self.streams_sums(&tiling) { multiplying * (2.0 / work.steps()).min(1.0) } else { 0.0 };
            let standstill = if tiling.sum_slots.is(1) { (draining - beside).max(0.0) } else { 0.0 };
            let period = overlapped([staging, multiplying.max(feeding) + standstill, draining]);
            cost.period += period;
            // A core's only tile passes through each pipe in turn, chunk by chunk.
            let of_a_chunk = (work.chunk / work.depth).min(1.0);
            let alone = staging.max(multiplying).max(feeding) + staging.min(multiplying) * of_a_chunk + draining;
            cost.ends = costs.load_latency + (alone - period).max(0.0) + costs.mmad_latency + costs.store_latency;
            for (factor, lines) in [(&product.left, work.rows), (&product.right, work.columns)] {
                let Some(prologue) = self.prologue_of(factor.arg) else { continue };
                let widening = prologue.plan.cycles_for(lines, work.depth, device);
                let runs = if factor.order == Order::AlongDepth { lines / of_a_chunk } else { work.depth };
                let widening = widening.max(runs / 2.0 * costs.dma_row);
                on_vectors += widening + costs.load_latency + costs.store_latency;
                cost.ends += widening.min(period) * of_a_chunk + costs.cross_core_latency;
            }
        }

        let [rows, columns] = [works[0].rows, works[0].columns];
        let in_ring = self.in_ring().count() as f64;
        let ring_bytes = in_ring * rows * columns * self.sum_type().bytes() as f64;
        cost.is_mixed = !self.prologues.is_empty() || in_ring > 0.0 && !self.is_in_parts();
        if self.is_in_parts() {
            let sharers = number(&tiling.sharers(&shape.rows));
            let read = if self.shape.is_fixed() { parts } else { self.limits.most_parts as f64 };
            let loading = (read * ring_bytes / sharers / costs.dma_bytes_per_cycle).max(read * costs.dma_issue);
            let dispatch = number(&tiling.tiles) * sharers * costs.block_dispatch;
            cost.merging = costs.launch + dispatch + costs.load_latency + 1.5 * loading + costs.store_latency;
        } else if let Some(epilogue) = &self.epilogue {
            let finishing = epilogue.plan.cycles_for(rows, columns, device);
            on_vectors += finishing;
            cost.ends +=
                costs.cross_core_latency + costs.load_latency + finishing.min(cost.period) + costs.store_latency;
        }
        cost.period = overlapped([cost.period, on_vectors]);

        let factors: Vec<ArgId> = self.products.each.iter().flat_map(|it| [it.left.arg, it.right.arg]).collect();
        let missed = traffic.missed + beside_the_factors(&self.nest, &factors, sizes);
        let through_the_ring = tiles * ring_bytes * (1.0 + costs.l2_write_share);
        let hits = (traffic.staged + traffic.beside - traffic.missed).max(0.0) + through_the_ring;
        cost.memory = missed / costs.gm_bytes_per_cycle + hits / costs.l2_bytes_per_cycle;
        cost
    }

    /// The average tile of one of the products. `shape` and `tiling` are at these `sizes`.
    fn work(&self, at: usize, shape: &Shape, tiling: &CubeTiling, sizes: &Sizes) -> TileWork {
        let product = &self.products.each[at];
        let direct = self.direct[at].as_ref();
        let result = direct.map_or(product.sum, |direct| self.nest.stores[direct.store].value);
        let depth = (number(&shape.depth) / number(&tiling.parts)).max(1.0);
        let chunk = number(&tiling.chunk);

        // Each of the two slots is filled again for each column that a core comes to.
        let run = (number(&tiling.tiles) / self.limits.cores as f64).ceil();
        let columns_met = 1.0 + (run - 1.0) / number(&tiling.band);
        let slots_in_turn = 2.0 / ((depth / chunk).ceil() * self.direct.len() as f64);
        let right_share = if tiling.keeps_right { (columns_met * slots_in_turn / run).min(1.0) } else { 1.0 };
        let reading = |factor: &Factor, share: f64| {
            let pitch = self.prologue_of(factor.arg).map_or_else(|| sizes.value(&factor.pitch), |it| it.ring_pitch);
            Reading { order: factor.order, pitch: pitch as f64, share }
        };
        TileWork {
            rows: number(&shape.rows) / number(&tiling.row_tiles),
            columns: number(&shape.columns) / number(&tiling.column_tiles),
            depth,
            chunk,
            step: number(&tiling.step),
            dtype: shape.dtype,
            factors: [reading(&product.left, 1.0), reading(&product.right, right_share)],
            result: self.nest.values[result].dtype,
            result_pitch: direct.map_or(tiling.most_columns, |direct| sizes.value(&direct.pitch)) as f64,
        }
    }

    /// Each factor comes from global memory once, or once for each band of tiles.
    fn traffic(&self, works: &[TileWork], tiling: &CubeTiling, sizes: &Sizes, device: &Ascend) -> Traffic {
        let products = &self.products;
        let count = |axes: AxisSet| sizes.value(&self.nest.positions(axes)) as f64;
        let in_l2 = device.l2_bytes as f64 * device.costs.l2_usable_share;
        let [tiles, band] = [&tiling.tiles * &tiling.parts, tiling.band.clone()].map(|it| number(&it));
        let bands = (number(&tiling.row_tiles) / band).ceil();
        // How many cores ask for the same chunk of each factor at about the same time.
        let cores = self.limits.cores as f64;
        let in_step = !tiling.keeps_right || tiles <= cores;
        let askers = if in_step { [(cores / band).max(1.0), band.min(cores)] } else { [1.0; 2] };

        let mut traffic = Traffic::default();
        let mut seen: Vec<(ArgId, &Expr)> = Vec::new();
        for (product, work) in products.each.iter().zip(works) {
            let sides = [(&product.left, &products.rows, 1.0), (&product.right, &products.columns, bands)];
            for (side, (Factor { arg, base, .. }, lines, rounds)) in sides.into_iter().enumerate() {
                let staged = work.loaded_bytes()[side] * tiles;
                traffic.staged += staged;
                let matrix =
                    count(lines.iter().copied().chain([products.depth]).collect()) * products.dtype.bytes() as f64;
                let all = matrix * count(axes_in(base, &[]));
                let rounds = if matrix > in_l2 / 2.0 { rounds } else { 1.0 };
                if let Some(prologue) = self.prologue_of(*arg) {
                    let narrow = loaded_bytes(&prologue.nest, &[], sizes);
                    traffic.missed += narrow * rounds;
                    traffic.beside += staged * (narrow / all + device.costs.l2_write_share);
                } else if !seen.contains(&(*arg, base)) {
                    traffic.missed += all * rounds;
                    traffic.cold += (all * rounds * askers[side]).min(staged);
                    seen.push((*arg, base));
                }
            }
        }
        traffic
    }
}

/// The bytes that a nest stores, and that it loads from other tensors than `factors`.
pub(super) fn beside_the_factors(nest: &Nest, factors: &[ArgId], sizes: &Sizes) -> f64 {
    let elements = sizes.value(&nest.positions(nest.outer_axes())) as f64;
    let stores = nest.stores.iter().map(|store| elements * nest.values[store.value].dtype.bytes() as f64);
    loaded_bytes(nest, factors, sizes) + stores.sum::<f64>()
}

/// From all tensors but `skipped`.
fn loaded_bytes(nest: &Nest, skipped: &[ArgId], sizes: &Sizes) -> f64 {
    let variation = nest.variation();
    let bytes = |id: ValueId| sizes.value(&nest.positions(variation[id])) as f64 * nest.values[id].dtype.bytes() as f64;
    let counts = |&id: &ValueId| matches!(nest.values[id].op, ValueOp::Load { arg, .. } if !skipped.contains(&arg));
    nest.value_ids().filter(counts).map(bytes).sum()
}
