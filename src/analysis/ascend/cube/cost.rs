//! The cost of products at known sizes. Like that of vector kernels, it shares the simulator's constants but prices one
//! tile instead of replaying them all.

use super::ProductPlan;
use super::tiles::{CubeTiling, FRACTAL};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::cost::overlapped;
use crate::analysis::ascend::{Lets, Sizes};
use crate::analysis::loops::{ArgId, AxisSet, Factor, Nest, Order, ValueId, ValueOp, axes_in};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, BLOCK_BYTES, SECTOR_BYTES};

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
}

/// Busy cycles on a Cube core's pipes, for one tile.
#[derive(Clone, Copy, Default)]
pub(super) struct Pipes {
    pub staging: f64,
    pub feeding: f64,
    pub multiplying: f64,
    pub draining: f64,
}

/// One tile of one product, in elements.
pub(super) struct TileWork {
    pub rows: f64,
    pub columns: f64,
    pub depth: f64,
    pub chunk: f64,
    pub step: f64,
    pub dtype: DType,
    pub orders: [Order; 2],
    pub result_bytes: f64,
}

impl TileWork {
    /// What staging both factors reads, in whole sectors.
    pub fn loaded_bytes(&self) -> f64 {
        self.bursts().iter().map(|(count, bytes)| count * bytes).sum()
    }

    /// For each factor, how many runs it is read in, and the bytes of each.
    fn bursts(&self) -> [(f64, f64); 2] {
        let chunks = (self.depth / self.chunk).ceil();
        let in_sectors = |elements: f64| padded(elements * self.dtype.bytes() as f64, SECTOR_BYTES as f64);
        [(self.orders[0], self.rows), (self.orders[1], self.columns)].map(|(order, lines)| match order {
            Order::AlongDepth => (lines * chunks, in_sectors(self.depth / chunks)),
            Order::AcrossDepth => (self.depth, in_sectors(lines)),
        })
    }

    pub fn pipes(&self, device: &Ascend) -> Pipes {
        let costs = &device.costs;
        let bytes = self.dtype.bytes() as f64;
        let chunks = (self.depth / self.chunk).ceil();
        let steps = (self.depth / self.step).ceil();
        let [rows, columns] = [self.rows, self.columns].map(|lines| padded(lines, FRACTAL as f64));
        let terms_in_a_cycle = if self.dtype == DType::F32 { costs.mmad_f32_depth } else { BLOCK_BYTES as f64 / bytes };
        let fractals = rows * columns / (FRACTAL * FRACTAL) as f64;
        let staged = |(count, bytes): (f64, f64)| {
            (count * (bytes / costs.l1_bytes_per_cycle).max(costs.l1_row)).max(chunks * costs.dma_issue)
        };
        let fed = |lines: f64, rate: f64| (lines * self.depth * bytes / rate).max(steps * costs.l0_issue);
        let row_bytes = padded(self.columns * self.result_bytes, SECTOR_BYTES as f64);
        Pipes {
            staging: self.bursts().map(staged).iter().sum(),
            feeding: fed(rows, costs.l0a_bytes_per_cycle) + fed(columns, costs.l0b_bytes_per_cycle),
            multiplying: fractals * (self.depth / terms_in_a_cycle).ceil() + steps * costs.mmad_issue,
            draining: self.rows * (row_bytes / costs.fixpipe_bytes_per_cycle).max(costs.fixpipe_row),
        }
    }
}

fn padded(size: f64, multiple: f64) -> f64 {
    (size / multiple).ceil() * multiple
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
        costs.launch + mixing + overlapped([last_end, memory + costs.load_latency])
    }
}

impl ProductPlan {
    pub(super) fn cost(&self, sizes: &Sizes, device: &Ascend) -> CubeCost {
        let costs = &device.costs;
        let shape = self.shape.at(sizes);
        let tiling = shape.tiling(self.limits, device, &mut Lets::default());
        let tiles = number(&tiling.tiles);
        if tiles == 0.0 {
            return CubeCost::default();
        }
        let rows = number(&shape.rows) / number(&tiling.row_tiles);
        let columns = number(&shape.columns) / number(&tiling.column_tiles);
        let mut cost = CubeCost { tiles, cores: self.limits.cores as f64, ..CubeCost::default() };
        let mut loaded = 0.0;
        for (product, direct) in self.products.each.iter().zip(&self.direct) {
            let result = direct.as_ref().map_or(product.sum, |direct| self.nest.stores[direct.store].value);
            let work = TileWork {
                rows,
                columns,
                depth: number(&shape.depth).max(1.0),
                chunk: number(&tiling.chunk),
                step: number(&tiling.step),
                dtype: shape.dtype,
                orders: [product.left.order, product.right.order],
                result_bytes: self.nest.values[result].dtype.bytes() as f64,
            };
            let Pipes { staging, feeding, multiplying, draining } = work.pipes(device);
            // With one slot in L0C the Cube stands still while it is drained, though the next factors come in.
            let on_the_cube = if tiling.sum_slots.is(1) { multiplying.max(feeding) + draining } else { multiplying };
            cost.period += overlapped([staging, feeding, on_the_cube, draining]);
            let first_chunk = staging.min(multiplying) * (work.chunk / work.depth).min(1.0);
            let last_drain = if tiling.sum_slots.is(1) { 0.0 } else { draining };
            cost.ends = costs.load_latency + first_chunk + costs.mmad_latency + last_drain + costs.store_latency;
            loaded += work.loaded_bytes() * tiles;
        }
        cost.is_mixed = self.in_ring().next().is_some();
        if let Some(epilogue) = &self.epilogue {
            let on_vectors = epilogue.plan.cycles_for(rows, columns, device);
            cost.period = overlapped([cost.period, on_vectors]);
            cost.ends += costs.cross_core_latency + costs.load_latency + on_vectors + costs.store_latency;
        }
        cost.memory = self.memory_cycles(loaded, &tiling, sizes, device);
        cost
    }

    /// `loaded` is what all tiles stage. Each factor comes from global memory once, or once for each band of tiles.
    fn memory_cycles(&self, loaded: f64, tiling: &CubeTiling, sizes: &Sizes, device: &Ascend) -> f64 {
        let costs = &device.costs;
        let nest = &self.nest;
        let products = &self.products;
        let count = |axes: AxisSet| sizes.value(&nest.positions(axes)) as f64;
        let in_l2 = device.l2_bytes as f64 * costs.l2_usable_share;
        let bands = (number(&tiling.row_tiles) / number(&tiling.band)).ceil();
        let mut seen: Vec<(ArgId, &Expr)> = Vec::new();
        let mut missed = 0.0;
        for product in &products.each {
            for (Factor { arg, base, .. }, lines, rounds) in
                [(&product.left, &products.rows, 1.0), (&product.right, &products.columns, bands)]
            {
                let matrix =
                    count(lines.iter().copied().chain([products.depth]).collect()) * products.dtype.bytes() as f64;
                let rounds = if matrix > in_l2 / 2.0 { rounds } else { 1.0 };
                if !seen.contains(&(*arg, base)) {
                    missed += matrix * count(axes_in(base, &[])) * rounds;
                    seen.push((*arg, base));
                }
            }
        }

        let factors: Vec<ArgId> = seen.iter().map(|(arg, _)| *arg).collect();
        let through_the_ring =
            self.in_ring().count() as f64 * count(nest.outer_axes()) * self.sum_type().bytes() as f64;
        let hits = (loaded - missed).max(0.0) + through_the_ring * (1.0 + costs.l2_write_share);
        (missed + beside_the_factors(nest, &factors, sizes)) / costs.gm_bytes_per_cycle
            + hits / costs.l2_bytes_per_cycle
    }
}

/// The bytes that a nest stores, and that it loads from other tensors than `factors`.
pub(super) fn beside_the_factors(nest: &Nest, factors: &[ArgId], sizes: &Sizes) -> f64 {
    let variation = nest.variation();
    let bytes =
        |id: ValueId, axes: AxisSet| sizes.value(&nest.positions(axes)) as f64 * nest.values[id].dtype.bytes() as f64;
    let is_other_load =
        |&id: &ValueId| matches!(nest.values[id].op, ValueOp::Load { arg, .. } if !factors.contains(&arg));
    let loads = nest.value_ids().filter(is_other_load).map(|id| bytes(id, variation[id]));
    loads.chain(nest.stores.iter().map(|store| bytes(store.value, nest.outer_axes()))).sum()
}
