//! The cost of attention at known sizes: one step on each kind of core, times the steps of the busiest.

use super::{AttentionPlan, Kept};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::cost::overlapped;
use crate::analysis::ascend::cube::BoxPlan;
use crate::analysis::ascend::cube::cost::beside_the_factors;
use crate::analysis::ascend::cube::pipes::{Pipes, Reading, TileWork};
use crate::analysis::ascend::{Lets, Sizes};
use crate::analysis::loops::{Factor, Order, axes_in};
use crate::graph::{DType, Expr};
use crate::target::ascend::Ascend;

impl AttentionPlan {
    pub fn microseconds(&self, sizes: &Sizes, device: &Ascend) -> f64 {
        let costs = &device.costs;
        let attention = &self.attention;
        let shape = self.shape.at(sizes);
        let tiling = shape.tiling(device, &mut Lets::default());
        let parts = number(&tiling.parts);
        let items = number(&tiling.tiles) * parts;
        let cores = items.clamp(1.0, shape.cores as f64);
        let rows = number(&shape.rows) / number(&tiling.row_tiles).max(1.0);
        let columns = shape.columns as f64;
        let own_keys = self.keys_met(rows, sizes) / parts.max(1.0);
        let steps = (own_keys / shape.chunk as f64).ceil().max(1.0);
        let keys = own_keys / steps;

        let key_tiles = (keys / shape.key_tile as f64).ceil().max(1.0);
        let work = |columns: f64, depth: f64, [chunk, step]: &[Expr; 2], factors: [Reading; 2], kept: Kept| {
            let [chunk, step] = [chunk, step].map(number);
            TileWork {
                rows,
                columns,
                depth: depth.max(1.0),
                chunk,
                step,
                dtype: shape.dtype,
                factors,
                result: DType::F32,
                result_pitch: self.scratch.pitch(kept) as f64,
            }
        };
        let reading = |it: &Factor| Reading { order: it.order, pitch: sizes.value(&it.pitch) as f64, share: 1.0 };
        let factors = [&attention.scores.left, &attention.scores.right].map(reading);
        let scores = work(keys / key_tiles, number(&shape.depth), &tiling.depths[0], factors, Kept::Scores);
        let weights = Reading { order: Order::AlongDepth, pitch: self.scratch.pitch(Kept::Weights) as f64, share: 1.0 };
        let values = work(columns, keys, &tiling.depths[1], [weights, reading(&attention.values)], Kept::Partial);
        let loaded = |work: &TileWork| work.loaded_bytes().iter().sum::<f64>();
        let staged = key_tiles * loaded(&scores) + loaded(&values);
        let missed = self.factor_bytes(sizes);
        let cold = (missed / (items * steps * staged).max(1.0)).min(1.0);
        let pipes = [scores.pipes(cold, device), values.pipes(cold, device)];
        let both = |pipe: fn(&Pipes) -> f64| key_tiles * pipe(&pipes[0]) + pipe(&pipes[1]);
        let on_the_cube = overlapped([
            both(|it| it.staging),
            both(|it| it.feeding),
            both(|it| it.multiplying),
            both(|it| it.draining),
        ]);

        // Each stage fills and drains the pipes of its vector core.
        let of_stage = |stage: Option<&BoxPlan>, columns: f64| {
            stage
                .map_or(0.0, |stage| stage.cycles_for(rows, columns, device) + costs.load_latency + costs.store_latency)
        };
        let softmax = of_stage(Some(&self.softmax), keys);
        let finish = of_stage(self.finish.as_ref().filter(|_| parts == 1.0), columns);
        let on_vectors = steps * softmax + (steps - 1.0) * of_stage(self.update.as_ref(), columns) + finish;
        let of_item = overlapped([steps * on_the_cube, on_vectors]);
        let ends = on_the_cube.min(softmax)
            + 2.0 * (costs.load_latency + costs.store_latency)
            + 3.0 * costs.cross_core_latency;
        let last_core = cores * costs.block_dispatch + (items / cores).ceil() * of_item + ends;

        let written = rows * (keys * (4 + shape.dtype.bytes()) as f64 + 2.0 * columns * 4.0);
        let read = staged + rows * (keys + 2.0 * columns) * 4.0;
        let hits = (items * steps * (read + written * costs.l2_write_share) - missed).max(0.0);
        let factors = [attention.scores.left.arg, attention.scores.right.arg, attention.values.arg];
        let missed = missed + beside_the_factors(&self.nest, &factors, sizes);
        let memory = missed / costs.gm_bytes_per_cycle + hits / costs.l2_bytes_per_cycle;

        let merging = if parts == 1.0 { 0.0 } else { costs.launch + of_stage(self.merge.as_ref(), columns) };
        (costs.launch + costs.mixed_launch + overlapped([last_core, memory]) + merging) / device.clock_mhz as f64
    }

    /// Of the queries, the keys and the values.
    fn factor_bytes(&self, sizes: &Sizes) -> f64 {
        let attention = &self.attention;
        let count = |axes| sizes.value(&self.nest.positions(axes)) as f64;
        let bytes_of = |factor: &Factor, lines: &[usize], depth: usize| {
            count(axes_in(&factor.base, &[]) | lines.iter().copied().chain([depth]).collect())
                * self.shape.dtype.bytes() as f64
        };
        bytes_of(&attention.scores.left, &attention.rows, attention.depth)
            + bytes_of(&attention.scores.right, &[attention.keys], attention.depth)
            + bytes_of(&attention.values, &[attention.columns], attention.keys)
    }

    /// How many keys a tile of so many `rows` meets, for one in the middle of its matrix.
    fn keys_met(&self, rows: f64, sizes: &Sizes) -> f64 {
        let keys = sizes.value(&self.shape.keys) as f64;
        let Some(end) = self.attention.end_of_keys(&self.nest) else { return keys };
        let map = self.nest.strides(&end);
        let along_rows = self.attention.rows.last().map_or(0.0, |&row| {
            let extent = sizes.value(&self.nest.axes[row].extent) as f64;
            sizes.value(&map.strides[row]) as f64 * ((extent + rows) / 2.0).min(extent)
        });
        (sizes.value(&map.base) as f64 + along_rows).min(keys).max(0.0)
    }
}
