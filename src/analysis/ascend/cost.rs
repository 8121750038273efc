//! The fast cost model: cycles for a recipe at known sizes. It follows the simulator's timing model and shares its
//! constants, but looks at one tile instead of replaying them all.

use super::access::number;
use super::memory_cost::{Load, Traffic, by_threads};
use super::{Coordinate, Dim, Engine, LANES, Method, Role, Scope, Subject, TileRecipe, Tiling, thread_count};
use crate::analysis::loops::{AxisKind, AxisSet, ValueId, ValueOp};
use crate::target::ascend::{Ascend, WARP_THREADS};

/// A strip of a vector call on `dav-2201` is about this long.
const TYPICAL_STRIP: f64 = 2048.0;
/// Cycles for one simple operation on the scalar unit.
pub(super) const SCALAR_OPERATION: f64 = 2.0;

pub(super) fn threads(subject: &Subject, wide: bool, cores: i64, device: &Ascend) -> f64 {
    let (costs, nest, warp) = (&device.costs, &subject.nest, WARP_THREADS as f64);
    let kept = !nest.reduced_axes();
    let (rows, row) = (subject.count(kept), subject.count(nest.reduced_axes()));
    let cores = (cores as f64).min((rows / 256.0).ceil()).max(1.0);
    let own_rows = (rows / cores / warp).ceil() * warp;
    let inner: Vec<usize> = (0..nest.axes.len()).rev().filter(|&axis| kept.has(axis)).collect();
    let per_row = |axes: AxisSet, repeats: f64| if axes.is_within(kept) { 1.0 } else { row * repeats };
    let (mut issue, mut waits, mut traffic) = (0.0, 0.0, Traffic::default());
    for access in subject.accesses.iter().filter(|access| access.arg.is_some()) {
        let times = per_row(access.axes, if let Role::Load(id) = access.role { subject.repeats[id] } else { 1.0 });
        let load = by_threads(subject, access, &inner, own_rows * times, costs);
        issue += load.vector;
        waits += if access.is_store() { 0.0 } else { times * costs.simt_latency };
        traffic.add(subject, access, load.bytes * cores);
    }
    let work = |id: ValueId| {
        (2.0 * subject.weight(id) * costs.simt_operation).min(costs.simt_math)
            * per_row(subject.variation[id], subject.repeats[id])
    };
    let addressing = (4 * (subject.accesses.len() + 1) * nest.axes.len()) as f64 * costs.simt_operation;
    issue += (nest.value_ids().map(work).sum::<f64>() + addressing) * own_rows / warp * if wide { 2.0 } else { 1.0 };
    let busy = costs.simt_start + issue.hypot(waits * (own_rows / thread_count(nest, wide) as f64).ceil());
    finished(cores, busy, traffic.cycles(device), device)
}

/// From the time of the busiest core and of the memory system to that of the launch.
fn finished(cores: f64, core: f64, memory: f64, device: &Ascend) -> f64 {
    let costs = &device.costs;
    let (by_cores, by_memory) = ((cores - 1.0) * costs.block_dispatch + core, memory + costs.load_latency);
    // Of two that the same limit holds back, prefer the one with more to spare.
    costs.launch + by_cores.max(by_memory) + 0.05 * by_cores.min(by_memory)
}

pub(super) struct Model<'a> {
    pub subject: &'a Subject,
    pub recipe: &'a TileRecipe,
    pub tiling: &'a Tiling,
    pub device: &'a Ascend,
    /// The values that the engine computes.
    pub computed: &'a [bool],
}

impl Model<'_> {
    /// The mean length of a tile, which counts the shorter last one.
    pub fn length(&self, axis: usize) -> f64 {
        number(self.subject.extent(axis)) / number(&self.tiling.counts[axis]).max(1.0)
    }

    fn positions(&self, axes: AxisSet) -> f64 {
        (axes & self.recipe.frame.tiled()).iter().map(|axis| self.length(axis)).product()
    }

    fn tiles_along(&self, axes: AxisSet) -> f64 {
        axes.iter()
            .filter(|&axis| axis < self.tiling.counts.len())
            .map(|axis| number(&self.tiling.counts[axis]))
            .product()
    }

    pub fn cycles(&self) -> f64 {
        let (costs, subject, nest) = (&self.device.costs, self.subject, &self.subject.nest);
        let (tiles, cores) = (number(&self.tiling.tiles).max(1.0), number(&self.tiling.cores).max(1.0));
        let rounds = (tiles / cores).ceil();
        let chunks = (self.tiles_along(nest.reduced_axes()) / self.tiles_along(nest.axes_of_kind(AxisKind::Part)))
            .ceil()
            .max(1.0);
        let passes = if self.recipe.frame.chunked { subject.repeats.iter().copied().fold(1.0, f64::max) } else { 1.0 };
        let (mut core, mut traffic, mut stalls, mut latency) = (Load::default(), Traffic::default(), 0.0, 0.0f64);
        let mut read_share = [0.0; 2];
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                if self.recipe.engine == Engine::Scalar && access.arg.is_some() {
                    core.scalar += subject.count(access.axes) / cores * costs.scalar_miss / 4.0;
                }
                traffic.add(
                    subject,
                    access,
                    if access.arg.is_some() { subject.count(access.axes) * access.dtype.bytes() as f64 } else { 0.0 },
                );
                continue;
            };
            let once = self.transfer(access, transfer);
            let times = match (placed.scope, access.role) {
                (Scope::Chunk, Role::Load(id) | Role::Foreign(id)) => rounds * chunks * subject.repeats[id],
                (Scope::Chunk, _) => rounds * chunks,
                (Scope::Tile, _) => rounds,
                (Scope::Held, _) if self.tiles_along(self.recipe.moving_axes(subject, at)) == 1.0 => 1.0,
                (Scope::Held, _) => {
                    let reloads = (1.0
                        + (rounds - 1.0)
                            / self.recipe.fastest.map_or(1.0, |axis| self.tiles_along(AxisSet::only(axis))))
                    .ceil();
                    // The copy itself is counted on its pipe; what is lost is the overlap on both sides of it.
                    stalls += (reloads - 0.5) * (2.0 * costs.load_latency + once.inbound);
                    reloads
                }
            };
            core.add(once, times);
            latency = latency.max(once.latency);
            let moved = once.bytes * if placed.scope == Scope::Held { times * cores } else { times * tiles / rounds };
            let before = traffic.cycles(self.device);
            traffic.add(subject, access, moved);
            read_share[usize::from(access.is_store())] += traffic.cycles(self.device) - before;
        }
        let steps = rounds * chunks * passes;
        core.add(self.sweep(), rounds * chunks);
        core.scalar += steps * 8.0 * costs.scalar_call;
        // Each core's transfers queue for its share of the memory system.
        let [reading, writing] = read_share.map(|cycles| cycles * costs.contention * (rounds * cores / tiles));
        let inbound = core.inbound.max(core.scalar).max(reading);
        let (outbound, one_way) = (core.outbound.max(writing), inbound + core.vector + steps * latency);
        // A tile that is copied out as it came in keeps its buffer until the store has ended.
        let passes_through = self.tiling.placed.iter().flatten().any(|placed| placed.shares.is_some());
        let one_way = one_way + if passes_through { outbound + steps * costs.store_latency } else { 0.0 };
        let slowest = inbound.max(core.vector).max(outbound).max(reading + writing);
        let ends = (inbound + core.vector + outbound - slowest) / steps + latency + costs.store_latency;
        let steady = match self.recipe.buffering {
            1 => one_way.max(core.vector + outbound + steps * costs.store_latency).max(slowest) + outbound / steps,
            _ => (slowest + ends).max(one_way / 2.0 + ends / 2.0),
        };
        let drains = if self.recipe.frame.chunked {
            (rounds * passes - 1.0) * ends + 3.0 * rounds * costs.vector_start
        } else {
            0.0
        };
        finished(cores, steady + drains + stalls, traffic.cycles(self.device), self.device)
    }

    /// For `operations` simple operations on `rows` rows of `lanes` elements.
    pub fn vector_cycles(&self, operations: f64, rows: f64, lanes: f64) -> f64 {
        let costs = &self.device.costs;
        let calls = if self.device.has_simt() { 0.0 } else { (lanes / TYPICAL_STRIP).ceil() * costs.vector_start };
        operations * rows * ((lanes / LANES as f64).ceil() * costs.vector_simple + calls)
    }

    /// The compute on one tile, or on one chunk in all its passes.
    fn sweep(&self) -> Load {
        let (costs, subject, frame) = (&self.device.costs, self.subject, &self.recipe.frame);
        let (lane_set, reduced, registers) = (frame.lane_set(), subject.nest.reduced_axes(), self.device.has_simt());
        let lanes = self.positions(lane_set);
        // Registers reach UB on a port of their own, beside the arithmetic.
        let (mut load, mut port) = (Load::default(), 0.0);
        let once = self.recipe.stashes || frame.keeps_rows_in_registers(subject, self.device);
        let mut charge = |axes: AxisSet, operations: f64, reach: f64, repeats: f64| {
            let (in_rows, uniform) = (!axes.meets(reduced), !axes.meets(lane_set));
            let rows = self.positions(!lane_set & if in_rows { !reduced } else { AxisSet::ALL })
                * if in_rows || once { 1.0 } else { repeats };
            let rows = if uniform && !lane_set.meets(reduced) && !in_rows {
                rows * (lanes / if registers { LANES as f64 } else { TYPICAL_STRIP }).ceil()
            } else {
                rows
            };
            let lanes = if uniform { 1.0 } else { lanes };
            if self.recipe.engine == Engine::Scalar {
                load.scalar += rows * lanes * (operations * SCALAR_OPERATION + reach.min(1.0) * costs.scalar_access);
            } else {
                load.vector += self.vector_cycles(operations, rows, lanes);
                port += reach * rows * (lanes / LANES as f64).ceil();
            }
        };
        for id in subject.nest.value_ids().filter(|&id| self.computed[id] && subject.supplier[id].is_none()) {
            if let ValueOp::Reduce { term, .. } = subject.nest.values[id].op {
                charge(subject.variation[term] | reduced | lane_set, 2.0, 0.0, 1.0);
                // The fence after a stash exposes the latency that the next row would have hidden.
                let exposed = if self.recipe.stashes && registers {
                    6.0 * costs.vector_slow_latency / costs.vector_simple
                } else {
                    0.0
                };
                charge(AxisSet::NONE, if !reduced.meets(lane_set) { 0.0 } else { 8.0 + exposed }, 0.0, 1.0);
            } else {
                let weight = subject.weight(id);
                charge(
                    subject.variation[id],
                    if weight == 4.0 { costs.vector_slow / costs.vector_simple } else { weight },
                    0.0,
                    subject.repeats[id],
                );
            }
        }
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                continue;
            };
            let repeats = match access.role {
                Role::Load(id) | Role::Foreign(id)
                    if self.computed[id] || matches!(transfer.method, Method::Window { before: true, .. }) =>
                {
                    subject.repeats[id]
                }
                Role::Store(_) if placed.shares.is_none() => 1.0,
                _ => continue,
            };
            if transfer.method.reads_indices() {
                let divisions = frame.lanes.len().saturating_sub(1) as f64
                    + if access.indirect { 0.0 } else { access.map.irregular.terms().len() as f64 };
                // Lanes that go down a column, or anywhere, meet in the banks.
                let is_lane = |(dim, _): &(&Dim, _)| {
                    frame.lanes.iter().take(2).any(|&axis| dim.coordinate == Coordinate::Axis(axis))
                };
                let step = transfer
                    .layout
                    .dims
                    .iter()
                    .zip(&placed.pitches)
                    .filter(is_lane)
                    .map(|(_, pitch)| number(pitch))
                    .fold(0.0, f64::max);
                let spread = if access.indirect { 1.3 } else { (step / access.per_block() as f64).min(1.0) };
                let turns = spread * LANES as f64 / costs.ub_bank_groups * costs.vector_access;
                charge(
                    access.axes,
                    if registers { 1.0 } else { 3.0 } + 7.0 * divisions,
                    costs.vector_gather.max(turns),
                    repeats,
                );
            } else if registers || self.recipe.engine == Engine::Scalar {
                charge(access.axes, 0.0, costs.vector_access, repeats);
            } else if !access.axes.meets(lane_set) {
                charge(access.axes, 2.0, 0.0, repeats);
                charge(access.axes | lane_set, 1.0, 0.0, repeats);
            }
        }
        load.vector = if registers { load.vector.max(port) } else { load.vector + port };
        if load.vector > 0.0 {
            load.vector += costs.vector_start + 4.0 * costs.vector_slow_latency;
        }
        load
    }
}
