//! The fast cost model: cycles for a recipe at known sizes, from the target's constants. These are estimates.

use super::access::number;
use super::{
    Access, Coordinate, Engine, LANES, Method, Role, Scope, Subject, TileRecipe, Tiling, Transfer, axes_of, has,
};
use crate::analysis::loops::{AxisKind, AxisSet, ValueOp};
use crate::target::ascend::{Ascend, Costs, SECTOR_BYTES, WARP_THREADS};

/// A strip of a vector call on `dav-2201` is about this long.
const TYPICAL_STRIP: f64 = 2048.0;
/// Cycles for one simple operation on the scalar unit.
const SCALAR_OPERATION: f64 = 2.0;

/// Busy cycles on one core's pipes, and bytes that cross global memory.
#[derive(Clone, Copy, Default)]
struct Load {
    scalar: f64,
    inbound: f64,
    vector: f64,
    outbound: f64,
    /// Rounded to whole lines.
    bytes: f64,
}

impl Load {
    fn add(&mut self, other: Load, times: f64) {
        self.scalar += other.scalar * times;
        self.inbound += other.inbound * times;
        self.vector += other.vector * times;
        self.outbound += other.outbound * times;
        self.bytes += other.bytes * times;
    }

    fn busiest(&self) -> f64 {
        self.scalar.max(self.inbound).max(self.vector).max(self.outbound)
    }

    fn total(&self) -> f64 {
        self.scalar.max(self.inbound) + self.vector + self.outbound
    }
}

/// The time that memory takes for `bytes`, of which `distinct` cannot come from L2.
fn memory(costs: &Costs, bytes: f64, distinct: f64) -> f64 {
    distinct.min(bytes) / costs.gm_bytes_per_cycle + (bytes - distinct).max(0.0) / costs.l2_bytes_per_cycle
}

/// The lines that a run of `bytes` touches, as bytes.
fn in_lines(bytes: f64, aligned: bool, line: f64) -> f64 {
    if aligned { (bytes / line).ceil() * line } else { bytes + line * 0.75 }
}

fn distinct_bytes(subject: &Subject, access: &Access, line: f64) -> f64 {
    let size = access.dtype.bytes() as f64;
    let regular: AxisSet =
        axes_of(access.axes).filter(|&axis| !access.map.strides[axis].is(0)).map(|axis| 1 << axis).sum();
    let table = access.lookups.as_ref().map(|lookups| lookups.iter().map(|at| number(&at.extent)).product::<f64>());
    let touched = subject.count(access.axes) * size;
    let unit = access.map.strides.iter().position(|stride| number(stride).abs() == 1.0);
    let run = unit.map_or(size, |axis| number(subject.extent(axis)) * size);
    let spread = if access.map.irregular.is(0) { touched } else { touched * (line / run).max(1.0) };
    spread.min(table.map_or(f64::MAX, |table| table * subject.count(regular) * size))
}

/// Cycles and bytes for SIMT threads to reach `count` elements of an access, with `inner` across each warp.
fn by_threads(subject: &Subject, access: &Access, inner: &[usize], count: f64, costs: &Costs) -> Load {
    let (warp, sector, size) = (WARP_THREADS as f64, SECTOR_BYTES as f64, access.dtype.bytes() as f64);
    let (mut lines, mut span, mut threads) = (1.0, size, 1.0);
    for &axis in inner {
        let length = number(subject.extent(axis)).min(warp / threads).max(1.0);
        let stride = number(&access.map.strides[axis]).abs() * size;
        if has(access.irregular_axes, axis) || stride >= sector.max(span * 2.0) {
            lines *= length;
        } else {
            span += stride * (length - 1.0);
        }
        threads *= length;
    }
    let lines = (lines * (span / sector).ceil()).min(warp);
    let divisions = access.map.irregular.terms().len() as f64 + subject.nest.axes.len() as f64 / 2.0;
    let each = costs.simt_access * (1.0 + access.address_loads + divisions / 4.0)
        + costs.simt_line * (lines + access.address_loads);
    let bytes =
        if access.map.irregular.is(0) && lines < warp / 2.0 { count * size } else { count / warp * lines * sector };
    Load { vector: (count / warp).ceil() * (each + access.address_work / 4.0), bytes, ..Load::default() }
}

pub(super) fn threads(subject: &Subject, wide: bool, cores: i64, device: &Ascend) -> f64 {
    let (costs, nest) = (&device.costs, &subject.nest);
    let kept = !nest.reduced_axes();
    let (rows, row) = (subject.count(kept), subject.count(nest.reduced_axes()));
    let cores = (cores as f64).min((rows / 256.0).ceil()).max(1.0);
    let own_rows = ((rows / cores / WARP_THREADS as f64).ceil() * WARP_THREADS as f64).max(1.0);
    let inner: Vec<usize> = (0..nest.axes.len()).rev().filter(|&axis| has(kept, axis)).collect();
    let evaluations = |axes: AxisSet, repeats: f64| own_rows * if axes & !kept == 0 { 1.0 } else { row * repeats };
    let (mut load, mut distinct) = (Load::default(), 0.0);
    for access in subject.accesses.iter().filter(|access| access.arg.is_some()) {
        let repeats = if let Role::Load(id) = access.role { subject.repeats[id] } else { 1.0 };
        let plain = Access { address_loads: 0.0, address_work: 0.0, ..access.clone() };
        let mut part = by_threads(subject, &plain, &inner, evaluations(access.axes, repeats), costs);
        let own = distinct_bytes(subject, access, SECTOR_BYTES as f64);
        part.bytes = part.bytes.min(own.max(own * 8.0 / cores));
        load.add(part, 1.0);
        distinct += own;
    }
    let work = |id: usize| {
        subject.weight(id).min(costs.simt_math * 4.0) / 4.0 * evaluations(subject.variation[id], subject.repeats[id])
    };
    let arithmetic = (0..nest.values.len()).map(work).sum::<f64>() / WARP_THREADS as f64;
    let depth = 1.0 + subject.accesses.iter().map(|access| access.address_loads.min(2.0)).fold(0.0, f64::max);
    let waits = (own_rows / 1024.0).ceil() * row * depth * costs.simt_latency;
    let busy = ((load.vector + arithmetic) * if wide { 1.5 } else { 1.0 }).max(waits);
    costs.launch
        + cores * costs.block_dispatch
        + costs.simt_start
        + busy.max(memory(costs, load.bytes * cores, distinct))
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
    fn length(&self, axis: usize) -> f64 {
        number(self.subject.extent(axis)) / number(&self.tiling.counts[axis]).max(1.0)
    }

    fn positions(&self, axes: AxisSet) -> f64 {
        axes_of(axes & self.recipe.frame.tiled()).map(|axis| self.length(axis)).product()
    }

    fn tiles_along(&self, axes: AxisSet) -> f64 {
        axes_of(axes)
            .filter(|&axis| axis < self.tiling.counts.len())
            .map(|axis| number(&self.tiling.counts[axis]))
            .product()
    }

    pub fn cycles(&self) -> f64 {
        let (costs, nest) = (&self.device.costs, &self.subject.nest);
        let (tiles, cores) = (number(&self.tiling.tiles).max(1.0), number(&self.tiling.cores).max(1.0));
        let rounds = (tiles / cores).ceil();
        let chunks = (self.tiles_along(nest.reduced_axes()) / self.tiles_along(nest.axes_of_kind(AxisKind::Part)))
            .ceil()
            .max(1.0);
        let passes =
            if self.recipe.frame.chunked { self.subject.repeats.iter().copied().fold(1.0, f64::max) } else { 1.0 };
        let (mut core, mut distinct, mut stalls) = (Load::default(), 0.0, 0.0);
        for (at, access) in self.subject.accesses.iter().enumerate() {
            distinct +=
                if access.arg.is_some() { distinct_bytes(self.subject, access, SECTOR_BYTES as f64) } else { 0.0 };
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                continue;
            };
            let once = self.transfer(access, transfer);
            let times = match (placed.scope, access.role) {
                (Scope::Chunk, Role::Load(id) | Role::Foreign(id)) => rounds * chunks * self.subject.repeats[id],
                (Scope::Chunk, _) => rounds * chunks,
                (Scope::Tile, _) => rounds,
                (Scope::Held, _) if self.tiles_along(self.recipe.moving_axes(self.subject, at)) == 1.0 => 1.0,
                (Scope::Held, _) => {
                    let reloads = (1.0
                        + (rounds - 1.0) / self.recipe.fastest.map_or(1.0, |axis| self.tiles_along(1 << axis)))
                    .ceil();
                    stalls += reloads * (costs.load_latency + once.total());
                    reloads
                }
            };
            core.add(once, times);
        }
        let steps = rounds * chunks * passes;
        core.add(self.sweep(), rounds * chunks);
        core.scalar += steps * 8.0 * costs.scalar_call;
        let memory = memory(costs, core.bytes * tiles / rounds, distinct);
        let latency = costs.load_latency + costs.store_latency;
        let steady = match self.recipe.buffering {
            1 => (core.total() + steps * costs.load_latency).max(memory + core.vector),
            _ => {
                let one_in_flight = (core.scalar.max(core.inbound) + core.vector + steps * costs.load_latency) / 2.0;
                // The first tile's load and the last one's compute have nothing to overlap with.
                let busiest = core.busiest().max(memory).max(one_in_flight);
                busiest + (core.total().max(memory + core.vector) - busiest).max(0.0) / steps
            }
        };
        let drains = if self.recipe.frame.chunked { rounds * passes * latency } else { 0.0 };
        // Of equal times, prefer the one that moves less.
        costs.launch + cores * costs.block_dispatch + latency + steady + stalls + drains + 0.05 * memory
    }

    fn transfer(&self, access: &Access, transfer: &Transfer) -> Load {
        let (costs, layout, size) = (&self.device.costs, &transfer.layout, access.dtype.bytes() as f64);
        let length = |coordinate| match (coordinate, &access.lookups) {
            (Coordinate::Lookup(at), Some(lookups)) => number(&lookups[at].extent),
            (Coordinate::Axis(axis) | Coordinate::Lookup(axis), _) => self.length(axis),
        };
        let elements: f64 = layout.dims.iter().map(|dim| length(dim.coordinate)).product();
        let address = (access.address_work + 4.0) * SCALAR_OPERATION
            + access.address_loads * (costs.scalar_access + costs.scalar_miss / 8.0);
        if transfer.method == Method::Elements {
            if self.device.has_simt() {
                let mut load = by_threads(self.subject, access, &self.recipe.frame.lanes, elements, costs);
                let waits = (elements / 1024.0).ceil() * (1.0 + access.address_loads.min(2.0)) * costs.simt_latency;
                load.vector = load.vector.max(waits) + costs.simt_start;
                return load;
            }
            let near = self.recipe.frame.lanes.first().is_none_or(|&axis| {
                !has(access.irregular_axes, axis) && number(&access.map.strides[axis]).abs() <= 2.0
            });
            let each = address + 2.0 * costs.scalar_access + costs.scalar_miss * if near { size / 64.0 } else { 1.0 };
            return Load { scalar: elements * each, bytes: elements * size, ..Load::default() };
        }

        // The burst in global memory: the dimensions that follow each other there, whatever their order in UB.
        let nddma = matches!(transfer.method, Method::Reorder | Method::Window { nddma: true, .. });
        let regular = |coordinate| {
            transfer.method != Method::Rows
                || !matches!(coordinate, Coordinate::Axis(axis) if has(access.irregular_axes, axis))
        };
        let stride = |coordinate| number(access.stride(coordinate)).abs();
        let mut run: f64 =
            layout.step as f64 * layout.dims[..layout.run].iter().map(|dim| length(dim.coordinate)).product::<f64>();
        let mut rest: Vec<Coordinate> = layout.dims[layout.run..].iter().map(|dim| dim.coordinate).collect();
        while !nddma
            && run * size % 32.0 == 0.0
            && rest.first().is_some_and(|&next| regular(next) && stride(next) == run && !layout.skewed)
        {
            run *= length(rest.remove(0));
        }
        let rows = (elements * layout.step as f64 / run).max(1.0);
        let per_call = rest
            .iter()
            .find(|&&next| regular(next))
            .map_or(1.0, |&next| if stride(next) < run && !self.device.has_simt() { 1.0 } else { length(next) });
        let (mut burst, mut in_order) = (run, run);
        for (at, &coordinate) in rest.iter().enumerate().filter(|_| nddma) {
            in_order *= if stride(coordinate) == in_order
                && in_order == rest[..at].iter().map(|&inner| length(inner)).product::<f64>()
            {
                length(coordinate)
            } else {
                1.0
            };
        }
        while let Some(at) = rest.iter().position(|&next| regular(next) && stride(next) == burst) {
            burst *= length(rest.remove(at));
        }
        let fetched = burst
            * size
            * rest.iter().map(|&next| if stride(next) == 0.0 && nddma { 1.0 } else { length(next) }).product::<f64>();
        let line = SECTOR_BYTES as f64;
        let aligned = access.map.strides.iter().chain([&access.map.base]).all(|stride| {
            number(stride).abs() < burst && !std::ptr::eq(stride, &access.map.base)
                || number(stride) * size % line == 0.0
        });
        let bytes = fetched / (burst * size)
            * in_lines(burst * size, aligned || burst * size % line == 0.0 && access.indirect, line);
        let (calls, pipe) = match nddma {
            true => (
                1.0,
                (elements / in_order * costs.nddma_run).max(bytes / costs.dma_bytes_per_cycle)
                    + costs.nddma_latency / 2.0,
            ),
            false => (
                rows / per_call,
                rows * costs.dma_row.max(in_lines(run * size, aligned, line) / costs.dma_bytes_per_cycle),
            ),
        };
        let pipe = pipe.max(calls * costs.dma_issue);
        let scalar = calls * (2.0 * costs.scalar_call + if transfer.method == Method::Rows { address } else { 0.0 });
        let mut load = Load { scalar, bytes, ..Load::default() };
        *if access.is_store() { &mut load.outbound } else { &mut load.inbound } = pipe;
        if let (Method::Window { before: true, .. }, Some((_, work))) = (transfer.method, access.chain) {
            load.vector = self.vector_cycles(work + 2.0, elements / run, run);
        }
        load
    }

    /// For `operations` simple operations on `rows` rows of `lanes` elements.
    fn vector_cycles(&self, operations: f64, rows: f64, lanes: f64) -> f64 {
        let costs = &self.device.costs;
        let calls = if self.device.has_simt() { 0.0 } else { (lanes / TYPICAL_STRIP).ceil() * costs.vector_start };
        operations * rows * ((lanes / LANES as f64).ceil() * costs.vector_simple + calls)
    }

    /// The compute on one tile, or on one chunk in all its passes.
    fn sweep(&self) -> Load {
        let (costs, subject, frame) = (&self.device.costs, self.subject, &self.recipe.frame);
        let (lane_set, reduced) = (frame.lane_set(), subject.nest.reduced_axes());
        let lanes = self.positions(lane_set);
        let mut load = Load::default();
        let mut charge = |axes: AxisSet, operations: f64, gathers: f64, repeats: f64| {
            let in_rows = axes & reduced == 0;
            let rows = self.positions(!lane_set & if in_rows { !reduced } else { AxisSet::MAX })
                * if in_rows { 1.0 } else { repeats };
            let lanes = if axes & lane_set == 0 { 1.0 } else { lanes };
            match self.recipe.engine {
                Engine::Scalar => load.scalar += rows * lanes * (operations * SCALAR_OPERATION + costs.scalar_access),
                Engine::Vector => {
                    load.vector += self.vector_cycles(operations, rows, lanes)
                        + gathers * rows * (lanes / LANES as f64).ceil() * costs.vector_gather;
                }
            }
        };
        for id in (0..self.computed.len()).filter(|&id| self.computed[id] && subject.supplier[id].is_none()) {
            if let ValueOp::Reduce(_, term) = subject.nest.values[id].op {
                charge(subject.variation[term] | reduced | lane_set, 2.0, 0.0, 1.0);
                // Folding the lanes is a chain of dependent instructions.
                charge(
                    0,
                    if reduced & lane_set == 0 {
                        0.0
                    } else if self.device.has_simt() {
                        24.0
                    } else {
                        5.0
                    },
                    0.0,
                    1.0,
                );
            } else {
                charge(subject.variation[id], subject.weight(id), 0.0, subject.repeats[id]);
            }
        }
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                continue;
            };
            let repeats = match access.role {
                Role::Load(id) | Role::Foreign(id) => {
                    subject.repeats[id] * f64::from(u8::from(self.computed[id] || access.chain.is_some()))
                }
                Role::Store(_) => f64::from(u8::from(placed.shares.is_none())),
            };
            if repeats == 0.0 {
                continue;
            }
            if transfer.method.reads_indices() {
                let divisions = frame.lanes.len().saturating_sub(1) as f64
                    + if access.indirect { 0.0 } else { access.map.irregular.terms().len() as f64 };
                charge(access.axes, 3.0 + 7.0 * divisions, if access.indirect { 2.0 } else { 1.0 }, repeats);
            } else {
                charge(access.axes, 1.0, 0.0, repeats);
            }
        }
        if load.vector > 0.0 {
            load.vector += costs.vector_start;
        }
        load
    }
}
