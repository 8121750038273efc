//! The part of the fast cost model that prices one transfer, and the traffic of a whole launch.

use super::access::number;
use super::cost::{Model, SCALAR_OPERATION};
use super::{Access, Coordinate, Method, SQUARE, Subject, Transfer, thread_count};
use crate::analysis::loops::AxisSet;
use crate::target::ascend::{Ascend, BLOCK_BYTES, Costs, SECTOR_BYTES, WARP_THREADS};

const SECTOR: f64 = SECTOR_BYTES as f64;

/// Busy cycles on one core's pipes.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub scalar: f64,
    pub inbound: f64,
    pub vector: f64,
    pub outbound: f64,
    /// From the end of a load until its data can be used.
    pub latency: f64,
    /// Rounded to whole sectors.
    pub bytes: f64,
}

impl Load {
    pub fn add(&mut self, other: Load, times: f64) {
        self.scalar += other.scalar * times;
        self.inbound += other.inbound * times;
        self.vector += other.vector * times;
        self.outbound += other.outbound * times;
    }
}

#[derive(Default)]
pub(super) struct Traffic {
    missed: f64,
    hit: f64,
    written: f64,
}

impl Traffic {
    /// Of the `moved` bytes of a load, only the first touch of each sector has to come from global memory.
    pub fn add(&mut self, subject: &Subject, access: &Access, moved: f64) {
        if access.is_store() {
            self.written += moved;
            return;
        }
        let size = access.dtype.bytes() as f64;
        let regular: AxisSet = access.axes.iter().filter(|&axis| !access.map.strides[axis].is(0)).collect();
        let span: f64 = regular
            .iter()
            .map(|axis| number(&access.map.strides[axis]).abs() * (number(subject.extent(axis)) - 1.0))
            .sum();
        let table = access.lookups.as_ref().map(|lookups| lookups.iter().map(|at| number(&at.extent)).product::<f64>());
        let distinct = match table {
            Some(_) if access.map.irregular.is(0) => ((span + 1.0) * size).min(subject.count(regular) * size * 2.0),
            Some(table) => table * subject.count(regular) * size,
            None => moved,
        };
        self.missed += moved.min(distinct);
        self.hit += (moved - distinct).max(0.0);
    }

    pub fn cycles(&self, device: &Ascend) -> f64 {
        let costs = &device.costs;
        let kept = self.written.min(device.l2_bytes as f64 * costs.l2_usable_share);
        (self.missed + self.written - kept) / costs.gm_bytes_per_cycle
            + (self.hit + kept * costs.l2_write_share) / costs.l2_bytes_per_cycle
    }
}

/// For SIMT threads to reach `count` elements of an access, with the axes `inner` across each warp.
pub(super) fn by_threads(subject: &Subject, access: &Access, inner: &[usize], count: f64, costs: &Costs) -> Load {
    let (warp, size) = (WARP_THREADS as f64, access.dtype.bytes() as f64);
    let (mut runs, mut span, mut threads) = (1.0, size, 1.0);
    for &axis in inner {
        let length = number(subject.extent(axis)).min(warp / threads).max(1.0);
        let stride = number(&access.map.strides[axis]).abs() * size;
        if access.irregular_axes.has(axis) || stride >= SECTOR.max(span * 2.0) {
            runs *= length;
        } else {
            span += stride * (length - 1.0);
        }
        threads *= length;
    }
    let lines = (runs * (span / SECTOR).ceil()).min(warp);
    let table =
        access.lookups.iter().flatten().map(|at| number(&at.extent) * number(&at.stride).abs() * size).sum::<f64>();
    let lines = if access.indirect && table > 0.0 { lines.min((table + span) / SECTOR + 1.0) } else { lines };
    // A core's cache serves a sector again, unless the gather ranges too widely for it.
    let bytes = if access.indirect && table > 32768.0 { count / warp * lines * SECTOR } else { count * size };
    Load { vector: (count / warp).ceil() * (costs.simt_access + costs.simt_line * lines), bytes, ..Load::default() }
}

impl Model<'_> {
    pub fn transfer(&self, access: &Access, transfer: &Transfer) -> Load {
        let (costs, layout, size) = (&self.device.costs, &transfer.layout, access.dtype.bytes() as f64);
        let length = |coordinate| match (coordinate, &access.lookups) {
            (Coordinate::Lookup(at), Some(lookups)) => number(&lookups[at].extent),
            (Coordinate::Axis(axis) | Coordinate::Lookup(axis), _) => self.length(axis),
        };
        let elements: f64 = layout.dims.iter().map(|dim| length(dim.coordinate)).product();
        if transfer.method == Method::Elements {
            return self.by_elements(access, elements);
        }
        let nddma = matches!(transfer.method, Method::Reorder | Method::Window { nddma: true, .. });
        let by_rows = |coordinate| {
            transfer.method == Method::Rows
                && matches!(coordinate, Coordinate::Axis(axis) if access.irregular_axes.has(axis))
        };
        let stride = |coordinate| number(access.stride(coordinate)).abs();

        // A row is dense on both sides; a burst only in global memory.
        let mut rest: Vec<Coordinate> = layout.dims.iter().map(|dim| dim.coordinate).collect();
        let mut row = layout.step as f64 * rest.drain(..layout.run).map(length).product::<f64>();
        let dense = |row: f64, at: usize| {
            !layout.dims[at].padded || !layout.skewed && !layout.squares && row * size % BLOCK_BYTES as f64 == 0.0
        };
        while rest
            .first()
            .is_some_and(|&next| !by_rows(next) && stride(next) == row && dense(row, layout.dims.len() - rest.len()))
        {
            row *= length(rest.remove(0));
        }
        let rows = (elements * layout.step as f64 / row).max(1.0);
        let strided = rest.iter().find(|&&next| !by_rows(next) && length(next) > 1.0);
        let calls = if nddma {
            1.0
        } else {
            rows / strided
                .filter(|&&next| self.device.has_simt() || stride(next) >= row)
                .map_or(1.0, |&next| length(next))
        };
        let mut burst = row;
        while let Some(at) = rest
            .iter()
            .position(|&next| !by_rows(next) && stride(next) == burst)
            .filter(|&at| nddma || at == 0 && burst == row)
        {
            burst *= length(rest.remove(at));
        }
        let bursts: f64 =
            rest.iter().map(|&next| if nddma && stride(next) == 0.0 { 1.0 } else { length(next) }).product();
        let on_sector = |elements: f64| elements * size % SECTOR == 0.0;
        let starts = |(axis, stride)| {
            number(stride).abs() < burst
                && self.tiling.counts.get(axis).is_some_and(|count: &crate::graph::Expr| count.is(1))
                || on_sector(
                    number(stride) * if number(stride).abs() < burst { number(&self.tiling.tile[axis]) } else { 1.0 },
                )
        };
        let aligned = on_sector(number(&access.map.base)) && access.map.strides.iter().enumerate().all(starts);
        let bytes =
            bursts * if aligned { (burst * size / SECTOR).ceil() * SECTOR } else { burst * size + SECTOR - size };

        let by_row =
            if nddma { (rows * costs.nddma_run).max(elements * size / costs.dma_bytes_per_cycle) } else { 0.0 };
        let by_burst =
            bursts * costs.dma_row + if nddma { 0.0 } else { (rows - bursts).max(0.0) * costs.vector_access };
        let pipe = by_row.max(by_burst).max(bytes / costs.dma_bytes_per_cycle).max(calls * costs.dma_issue);
        let address = if transfer.method == Method::Rows { self.address_cycles(access) } else { 0.0 };
        let mut load = Load { scalar: calls * (costs.scalar_call + address), bytes, ..Load::default() };
        if access.is_store() {
            load.outbound = pipe;
        } else {
            (load.inbound, load.latency) = (pipe, costs.load_latency + if nddma { costs.nddma_latency } else { 0.0 });
        }
        if transfer.method == Method::Transposed {
            let (across, along) = (length(layout.dims[0].coordinate), length(layout.dims[1].coordinate));
            let calls = elements / (across * along) * (along / SQUARE as f64).ceil();
            load.vector =
                calls * (costs.vector_start + 2.0 * costs.vector_simple * (across / access.per_block() as f64).ceil());
        }
        if let (Method::Window { before: true, .. }, Some((_, work))) = (transfer.method, access.chain) {
            load.vector = self.vector_cycles(work, 1.0, elements) + costs.vector_start;
        }
        load
    }

    /// For the scalar unit to work out one address. Most indices share a cache line with the one before.
    fn address_cycles(&self, access: &Access) -> f64 {
        let costs = &self.device.costs;
        access.address_work / 4.0 * SCALAR_OPERATION
            + access.address_loads * (costs.scalar_access + costs.scalar_miss / 8.0)
    }

    fn by_elements(&self, access: &Access, elements: f64) -> Load {
        let (costs, frame, size) = (&self.device.costs, &self.recipe.frame, access.dtype.bytes() as f64);
        if !self.device.has_simt() {
            let near = frame
                .lanes
                .first()
                .is_none_or(|&axis| !access.irregular_axes.has(axis) && number(&access.map.strides[axis]).abs() <= 2.0);
            let each = self.address_cycles(access)
                + 2.0 * costs.scalar_access
                + costs.scalar_miss * if near { size / 64.0 } else { 1.0 };
            return Load { scalar: elements * each, bytes: elements * size, ..Load::default() };
        }
        let mut load = by_threads(self.subject, access, &[&frame.lanes[..], &frame.loops].concat(), elements, costs);
        let others = costs.simt_access
            + access.address_loads * (costs.simt_access + costs.simt_line)
            + access.address_work / 4.0;
        let rounds = (elements / thread_count(&self.subject.nest, self.recipe.wide) as f64).ceil();
        let issue = load.vector + (elements / WARP_THREADS as f64).ceil() * (others + costs.simt_warp);
        load.vector = costs.simt_start + issue.hypot(rounds * (1.0 + access.address_loads) * costs.simt_latency);
        load
    }
}
