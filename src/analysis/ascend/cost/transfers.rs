//! The cost of moving one tile of one access between global memory and UB.

use super::calls::SCALAR_OPERATION;
use super::{Load, TileModel};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::{Access, Coordinate, Halo, LANES, Method, SQUARE, Transfer};
use crate::analysis::loops::AxisSet;
use crate::graph::Expr;
use crate::target::ascend::{BLOCK_BYTES, SECTOR_BYTES};

const SECTOR: f64 = SECTOR_BYTES as f64;
/// The line of the scalar unit's cache.
const SCALAR_LINE: f64 = 64.0;
/// The most rows that one call copies.
const ROWS_PER_CALL: f64 = 4064.0;

/// The pieces that DMA moves a tile in.
struct Pieces {
    calls: f64,
    /// A row is dense on both sides.
    rows: f64,
    /// A burst is dense in global memory.
    bursts: f64,
    burst_elements: f64,
}

fn is_nddma(method: Method) -> bool {
    matches!(method, Method::Reorder | Method::Window { nddma: true, .. })
}

impl TileModel<'_> {
    fn side(&self, access: &Access, coordinate: Coordinate) -> f64 {
        match (coordinate, &access.lookups) {
            (Coordinate::Lookup(at), Some(lookups)) => number(&lookups[at].extent),
            (Coordinate::Axis(axis), _) if self.subject.slides_along(AxisSet::only(axis)) => {
                self.length(axis) + access.overhang as f64
            }
            (Coordinate::Axis(axis) | Coordinate::Lookup(axis), _) => self.length(axis),
        }
    }

    pub(super) fn transfer(&self, access: &Access, transfer: &Transfer) -> Load {
        let costs = &self.device.costs;
        let dims = &transfer.layout.dims;
        let elements: f64 = dims.iter().map(|dim| self.side(access, dim.coordinate)).product();
        if transfer.method == Method::Elements {
            return if self.device.has_simt() { self.fetch(access) } else { self.by_scalar_unit(access, elements) };
        }
        let size = access.dtype.bytes() as f64;
        let (pieces, share) = match access.halo.as_ref().filter(|_| transfer.method == Method::Halo) {
            Some(halo) => (self.one_burst(access, halo), 1.0),
            None => (self.pieces(access, transfer), self.share_within_bounds(access)),
        };
        let bytes = share * pieces.bursts * self.sector_bytes(access, pieces.burst_elements);
        let rate = if access.is_store() { costs.store_bytes_per_cycle } else { costs.dma_bytes_per_cycle };
        let by_bursts = pieces.bursts * costs.dma_row;
        let by_pieces = if is_nddma(transfer.method) {
            by_bursts.max(pieces.rows * costs.nddma_run).max(elements * size / rate)
        } else {
            by_bursts + (pieces.rows - pieces.bursts).max(0.0) * costs.vector_access
        };
        let pipe = by_pieces.max(bytes / rate).max(pieces.calls * costs.dma_issue);

        let mut load = Load { scalar: pieces.calls * costs.scalar_call, bytes, ..Load::default() };
        if transfer.method == Method::Rows {
            load.scalar += pieces.calls * self.address_cycles(access);
        }
        if access.is_store() {
            load.outbound = pipe;
        } else {
            load.inbound = pipe;
            load.latency = costs.load_latency + if is_nddma(transfer.method) { costs.nddma_latency } else { 0.0 };
        }
        if transfer.method == Method::Transposed {
            let across = self.side(access, dims[0].coordinate);
            let along = self.side(access, dims[1].coordinate);
            let calls = elements / (across * along) * (along / SQUARE as f64).ceil();
            let repeats = (across / access.per_block() as f64).ceil();
            load.vector = calls * (costs.vector_start + 2.0 * costs.vector_simple * repeats);
        }
        if let (Method::Window { before: true, .. }, Some((_, work))) = (transfer.method, access.chain)
            && self.device.has_registers()
        {
            load.vector = (work + 1.0) * (elements / LANES as f64).ceil() * costs.vector_simple + costs.vector_start;
        }
        load
    }

    /// The share of an access's positions at which it has elements.
    fn share_within_bounds(&self, access: &Access) -> f64 {
        let moved = access.bounds.iter().flatten().filter(|bound| !access.map.strides[bound.axis].is(0));
        let shares = moved.map(|bound| {
            let extent = self.subject.extent(bound.axis);
            number(&bound.part_of(&Expr::ZERO, extent).1) / number(extent)
        });
        shares.product()
    }

    fn one_burst(&self, access: &Access, halo: &Halo) -> Pieces {
        let reach =
            access.map.strides.iter().enumerate().map(|(axis, stride)| number(stride) * (self.length(axis) - 1.0));
        Pieces { calls: 1.0, rows: 1.0, bursts: 1.0, burst_elements: reach.sum::<f64>() + number(&halo.spread) + 1.0 }
    }

    fn pieces(&self, access: &Access, transfer: &Transfer) -> Pieces {
        let layout = &transfer.layout;
        let nddma = is_nddma(transfer.method);
        let length = |coordinate| self.side(access, coordinate);
        let stride = |coordinate| number(access.stride(coordinate)).abs();
        // The scalar unit works out an address for each position along such an axis.
        let is_looked_up = |coordinate| {
            transfer.method == Method::Rows
                && matches!(coordinate, Coordinate::Axis(axis) if access.irregular_axes.has(axis))
        };
        let follows = |coordinate, run: f64| !is_looked_up(coordinate) && stride(coordinate) == run;

        let (run, rest) = layout.dims.split_at(layout.run);
        let mut rest: Vec<Coordinate> = rest.iter().map(|dim| dim.coordinate).collect();
        let mut row = layout.step as f64;
        for dim in run {
            row = if dim.has_gaps { stride(dim.coordinate) } else { row } * length(dim.coordinate);
        }
        let has_no_gap = |row: f64, at: usize| {
            let fills_blocks = row * access.dtype.bytes() as f64 % BLOCK_BYTES as f64 == 0.0;
            // The room for a halo's rows lies before the next dimension.
            let follows_rows = layout.dims[..at].iter().any(|dim| match dim.coordinate {
                Coordinate::Axis(axis) => self.subject.slides_along(AxisSet::only(axis)),
                Coordinate::Lookup(_) => false,
            });
            !layout.dims[at].padded || fills_blocks && !follows_rows && !layout.skewed && !layout.squares
        };
        // What a bound leaves out of a row is a gap before the next.
        let is_bounded = |axis: usize| run.iter().any(|dim| dim.coordinate == Coordinate::Axis(axis));
        let is_cut_short = access.bounds.iter().flatten().any(|bound| is_bounded(bound.axis));
        let follows = |coordinate, run: f64| !is_cut_short && follows(coordinate, run);
        while rest.first().is_some_and(|&next| follows(next, row) && has_no_gap(row, layout.dims.len() - rest.len())) {
            row *= length(rest.remove(0));
        }
        let rows = rest.iter().map(|&next| length(next)).product::<f64>().max(1.0);
        // One call takes the rows along one axis, unless they overlap on a device that cannot step backwards.
        let stepped = rest.iter().find(|&&next| !is_looked_up(next) && length(next) > 1.0);
        let stepped = stepped.filter(|&&next| self.device.copies_overlapping_rows() || stride(next) >= row);
        let rows_per_call = stepped.map_or(1.0, |&next| length(next).min(ROWS_PER_CALL));

        let mut burst = row;
        while let Some(at) = rest.iter().position(|&next| follows(next, burst))
            && (nddma || at == 0 && burst == row)
        {
            burst *= length(rest.remove(at));
        }
        // NDDMA reads what it repeats only once.
        let bursts = rest.iter().filter(|&&next| !nddma || stride(next) != 0.0).map(|&next| length(next)).product();
        Pieces { calls: if nddma { 1.0 } else { rows / rows_per_call }, rows, bursts, burst_elements: burst }
    }

    /// The mean size of the sectors under one burst.
    fn sector_bytes(&self, access: &Access, burst: f64) -> f64 {
        let size = access.dtype.bytes() as f64;
        let sector_part = |elements: f64| (elements * size).abs() as u64 | SECTOR_BYTES;
        // Every burst starts at a multiple of this power of two.
        let mut starts = sector_part(number(&access.map.base));
        for (axis, stride) in access.map.strides.iter().map(number).enumerate() {
            let is_within_burst = stride.abs() < burst;
            if !is_within_burst {
                starts |= sector_part(stride);
            } else if !self.tiling.counts.get(axis).is_some_and(|count: &Expr| count.is(1)) {
                starts |= sector_part(stride * number(&self.tiling.tile[axis]));
            }
        }
        let grain = (1u64 << starts.trailing_zeros()) as f64;
        (burst * size / grain).ceil() * grain + SECTOR - grain
    }

    /// For the scalar unit to work out one address. Most indices share a cache line with the one before.
    fn address_cycles(&self, access: &Access) -> f64 {
        let costs = &self.device.costs;
        let indices = self.subject.accesses.iter().filter(|other| other.dtype.is_int() && !other.is_store());
        let index_bytes = indices.map(|index| index.dtype.bytes()).max().unwrap_or(8) as f64;
        access.address_loads * (costs.scalar_access + costs.scalar_miss * index_bytes / SCALAR_LINE)
    }

    /// For the scalar unit to read one element from global memory.
    pub(super) fn scalar_read_cycles(&self, access: &Access) -> f64 {
        let costs = &self.device.costs;
        let size = access.dtype.bytes() as f64;
        // Its cache keeps each line, so a gather misses only until it has seen its whole table.
        let cores = number(&self.tiling.cores).max(1.0);
        let reads = self.subject.count(access.axes) / cores;
        let table_lines = number(&access.tensor_elements) * size / SCALAR_LINE;
        let nearest = access.axes.iter().map(|axis| number(&access.map.strides[axis]).abs()).filter(|&step| step > 0.0);
        let step = nearest.fold(if access.indirect { SCALAR_LINE } else { 1.0 }, f64::min);
        let misses = (step * size / SCALAR_LINE).min(1.0).min(table_lines / reads);
        costs.scalar_access + costs.scalar_miss * misses
    }

    fn by_scalar_unit(&self, access: &Access, elements: f64) -> Load {
        let reading = if access.arg.is_some() { self.scalar_read_cycles(access) } else { 0.0 };
        let each = self.address_cycles(access) + reading + self.device.costs.scalar_access + SCALAR_OPERATION;
        Load { scalar: elements * each, bytes: elements * access.dtype.bytes() as f64, ..Load::default() }
    }
}
