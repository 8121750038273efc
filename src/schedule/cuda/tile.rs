//! Two-dimensional tiles, for accesses that would not be coalesced in the order of the output.
//!
//! A transposed access passes through shared memory along its own contiguous side. So is the window of a table that the
//! tile's indices can name, which one block then keeps while it sweeps along the indices.

use super::flatten::{Flat, accesses, flatten, linear_in, listed};
use super::lanes::{self, LanePacking, Packed};
use super::sizes::{SizeTable, power_of_two};
use super::staging::Stager;
use super::{Grid, Moved, Problem, Side, SizeTest, Skeleton, Transposition, Variant};
use crate::analysis::loops::{AxisKind, Nest, ValueId, ValueOp, axes_in};
use crate::graph::Expr;
use crate::graph::expr::Var;
use crate::target::cuda::{Cuda, LINE_BYTES, MOST_SHARED_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP};

const A: usize = 1;
const B: usize = 2;
/// A side of the usual square tile.
const SIDE: i64 = 64;
/// With a shorter b, a warp of the flat skeleton already reads a few contiguous runs.
const LEAST_B: i64 = 8;
/// A smaller matrix lies within a block of the flat skeleton, whose L1 then transposes it.
const LEAST_AREA: i64 = 768;

/// Which axes of the nest make a and b, and the gather whose window is staged.
struct TileShape {
    a: Vec<usize>,
    b: Vec<usize>,
    window: Option<TileWindow>,
}

#[derive(Clone, Copy)]
struct TileWindow {
    load: ValueId,
    index: ValueId,
    /// The axis along which the window moves; the block sweeps along the other.
    along: usize,
    /// Whether neighbouring indices name neighbouring elements.
    contiguous: bool,
}

pub(super) fn variants(problem: Problem) -> Vec<Variant> {
    let nest = problem.nest;
    let (loads, stores) = accesses(problem);
    if nest.axes.is_empty() || nest.scatters() {
        return Vec::new();
    }
    let window = ValueId::all(loads.len()).filter(|&id| loads[id].heavy).find_map(|load| gathered(nest, load));
    let transpose = Flat { nest: nest.clone(), loads, stores }.heavy().find_map(|(offset, _)| transposed(nest, offset));
    let mut variants = Vec::new();
    for layout in window.into_iter().chain(transpose) {
        let outer = (0..nest.axes.len()).filter(|axis| !layout.a.contains(axis) && !layout.b.contains(axis)).collect();
        let flat = flatten(problem, &[outer, layout.a.clone(), layout.b.clone()].map(|axes| (axes, AxisKind::Kept)));
        let stored = flat.nest.stores.iter().map(|store| flat.nest.values[store.value].dtype.bytes() as i64).max();
        let widest =
            if layout.window.is_some() { flat.widest(B) } else { VECTOR_BYTES / stored.unwrap_or(4).clamp(2, 4) };
        let vectors = match layout.window.is_some() || !staged_transposes(&flat).is_empty() {
            true => [widest, widest / 2]
                .into_iter()
                .find_map(|width| lanes::pack(problem, &flat, B, LanePacking::Aligned(width))),
            false => lanes::best(problem, &flat, B, false).into_iter().next(),
        };
        let attempts =
            vectors.map(|packed| (packed, true)).into_iter().chain([(lanes::scalar(problem, &flat, B), false)]);
        variants.extend(attempts.map(|(packed, may_assume)| variant(problem, &flat, &layout, packed, may_assume)));
    }
    variants
}

/// Where a is too short to fill a sector, the tile's order alone does the work, through L1.
fn staged_transposes(flat: &Flat) -> Vec<Moved> {
    let is_short = |moved: &Moved| {
        (&flat.nest.axes[A].extent * flat.element_bytes(*moved)).never_exceeds(&(SECTOR_BYTES / 2).into())
    };
    flat.crossing(A, B).into_iter().filter(|moved| matches!(moved, Moved::Store(_)) || !is_short(moved)).collect()
}

/// Short axes are joined to their neighbours in memory until each side is long enough for a tile.
fn transposed(nest: &Nest, offset: &Expr) -> Option<TileShape> {
    let strides = nest.strides(offset).strides;
    let last = nest.axes.len() - 1;
    let extent = |axes: &[usize]| Expr::product(axes.iter().map(|&axis| &nest.axes[axis].extent));
    let is_short = |axes: &[usize]| extent(axes).never_exceeds(&(SIDE - 1).into());
    let mut a = vec![strides.iter().position(|stride| stride.is(1)).filter(|&axis| axis != last)?];
    let mut b = vec![last];
    loop {
        let is_free = |axis: &usize| !a.contains(axis) && !b.contains(axis);
        let next_a =
            strides.iter().position(|stride| *stride == extent(&a)).filter(|axis| is_short(&a) && is_free(axis));
        let next_b = b[0].checked_sub(1).filter(|axis| is_short(&b) && is_free(axis));
        match (next_a, next_b) {
            (Some(axis), _) if next_b.is_none() || extent(&a).never_exceeds(&extent(&b)) => a.insert(0, axis),
            (_, Some(axis)) => b.insert(0, axis),
            _ => return Some(TileShape { a, b, window: None }),
        }
    }
}

fn gathered(nest: &Nest, load: ValueId) -> Option<TileShape> {
    let ValueOp::Load { offset, guards, .. } = &nest.values[load].op else { return None };
    let ([index], true) = (&nest.values[load].op.operands()[..], guards.is_empty()) else { return None };
    let (stride, rest) = linear_in(offset, Var::Index(*index))?;
    let variation = nest.variation();
    let last = nest.axes.len() - 1;
    let moves = axes_in(&rest, &variation);
    let sweep = listed(nest.all_axes() & !moves);
    if moves.is_empty() || sweep.is_empty() {
        return None;
    }
    let window = |along| Some(TileWindow { load, index: *index, along, contiguous: stride.is(1) });
    if stride.is(1) {
        return sweep.contains(&last).then(|| TileShape { a: listed(moves), b: sweep, window: window(A) });
    }
    // Where the index holds still along the table's contiguous axis, whole rows are gathered and need no help.
    let run = nest
        .strides(&rest)
        .strides
        .iter()
        .position(|stride| stride.is(1))
        .filter(|&axis| variation[*index].has(axis))?;
    if run == last {
        return Some(TileShape { a: sweep, b: vec![run], window: window(B) });
    }
    sweep.contains(&last).then(|| TileShape { a: vec![run], b: sweep, window: window(A) })
}

/// The largest power of two up to `most` whose tiles leave little of `extent` unused, but at least `least`.
fn span(extent: &Expr, least: i64, most: i64) -> i64 {
    let Some(extent) = extent.as_const() else { return most.max(least) };
    let wasteful =
        |span: &i64| *span > least && (extent as u64).next_multiple_of(*span as u64) as i64 > extent + extent / 8;
    std::iter::successors(Some(most.max(least)), |span| Some(span / 2)).find(|span| !wasteful(span)).unwrap_or(least)
}

fn spans(problem: Problem, flat: &Flat, window: Option<TileWindow>, width: i64) -> [i64; 2] {
    let gpu = problem.gpu;
    let extent = |axis: usize| &flat.nest.axes[axis].extent;
    let up_to = |axis: usize, most: i64| extent(axis).as_const().map_or(most, |extent| power_of_two(extent).min(most));
    let elements = gpu.tile_elements.min(gpu.tile_threads * width * 8);
    let Some(window) = window else {
        let a = span(extent(A), up_to(A, WARP), SIDE);
        let b = span(extent(B), up_to(B, WARP), elements / a).max(width);
        return [span(extent(A), a, elements / b), b];
    };
    let bytes = flat.nest.values[window.load].dtype.bytes() as i64;
    let window_bytes = (index_extent(&flat.nest, window.index) * bytes).as_const();
    if window.contiguous {
        let b = span(extent(B), up_to(B, WARP * width), gpu.tile_threads * width).max(width);
        let fitting = window_bytes.map_or(2, |bytes| power_of_two(gpu.shared_bytes / 8 / bytes.max(1)));
        return [up_to(A, (elements / b).min(fitting)).max(WARP * width / b), b];
    }
    // Whole cache lines of each table row are best. A table of unknown length gets half, so that longer ones fit.
    let fits = |run: &i64| {
        window_bytes.map_or(*run < LINE_BYTES, |one| one.saturating_mul(run / bytes) <= gpu.shared_bytes * 2 / 3)
    };
    let run_bytes = [LINE_BYTES, LINE_BYTES / 2].into_iter().find(fits).unwrap_or(SECTOR_BYTES);
    let run = up_to(window.along, run_bytes / bytes).max(width);
    let swept = span(extent(A + B - window.along), WARP, elements / run);
    if window.along == A { [run, swept] } else { [swept, run] }
}

fn index_extent(nest: &Nest, index: ValueId) -> Expr {
    if let ValueOp::Index { extent, .. } = &nest.values[index].op { extent.clone() } else { Expr::ZERO }
}

/// Beside a large window there are too few blocks to cover each other's waits, so each fetches its next tiles early.
/// Makes room for them, and gives its place.
fn with_second_copy(stager: &mut Stager, tiles_end: &Expr, gpu: &Cuda) -> Option<i64> {
    let start = stager.end.round_up(LINE_BYTES).as_const()?;
    let end = start + tiles_end.as_const().filter(|&bytes| bytes > 0)?;
    let only_loads = stager.stages.iter().all(|stage| !matches!(stage.moved, Moved::Store(_)));
    let helps = only_loads && MOST_SHARED_BYTES / start <= 2 && end <= gpu.shared_bytes;
    helps.then(|| {
        stager.end = end.into();
        start
    })
}

fn variant(problem: Problem, flat: &Flat, layout: &TileShape, mut packed: Packed, may_assume: bool) -> Variant {
    let gpu = problem.gpu;
    let nest = &flat.nest;
    let width = packed.body.width;
    let spans = spans(problem, flat, layout.window, width);
    let extent = |axis: usize| nest.axes[axis].extent.clone();
    let side = |axis: usize| Side { var: Var::Axis(axis), span: spans[axis - A].into(), extent: extent(axis) };
    let transposes = staged_transposes(flat);
    let stored = nest.stores.iter().map(|store| nest.values[store.value].dtype.bytes() as i64).max().unwrap_or(1);
    let line = if transposes.is_empty() { i64::MAX } else { (LINE_BYTES / stored / width).clamp(1, WARP) };
    let run = line.min(spans[1] / width);
    let mut stager = Stager { flat, may_assume, run, stages: Vec::new(), end: Expr::ZERO };
    transposes.into_iter().for_each(|moved| stager.add(&mut packed, moved, side(B), side(A)));
    let tiles_end = stager.end.clone();

    let mut sizes = SizeTable::default();
    let mut reach = spans.map(Expr::from);
    let mut sweep = None;
    if let Some(window) = layout.window {
        let entries = index_extent(nest, window.index);
        let swept = A + B - window.along;
        let named = Side { var: Var::Index(window.index), span: entries.clone(), extent: entries.clone() };
        let (rows, columns) = if window.contiguous { (side(A), named) } else { (named, side(window.along)) };
        stager.add(&mut packed, Moved::Window(window.load), rows, columns);
        let window_bytes = &entries * nest.values[window.load].dtype.bytes() as i64;
        let windows = extent(0) * extent(window.along).ceil_div(spans[window.along - A]);
        packed.when.extend([
            SizeTest::at_most(1, &entries),
            // Unstaged, each index costs a sector. Staging pays once those add up to twice the window.
            SizeTest::at_most(window_bytes, extent(swept) * (SECTOR_BYTES / 2)),
            SizeTest::at_most(spans[swept - A] / 4, extent(swept)),
            SizeTest::at_most(gpu.multiprocessors / 2, windows),
        ]);
        let length = extent(swept).at_most((entries * 4).at_least(gpu.tile_elements)).at_least(1);
        reach[swept - A] = sizes.name("reach", length.round_up(spans[swept - A]));
        sweep = Some(swept).filter(|_| !reach[swept - A].is(spans[swept - A]));
    } else {
        packed.when.extend([
            SizeTest::at_most(LEAST_B, extent(B)),
            SizeTest::at_most(spans[0] / 4, extent(A)),
            SizeTest::at_most(LEAST_AREA, extent(A) * extent(B)),
        ]);
    }

    let second_copy = sweep.and_then(|_| with_second_copy(&mut stager, &tiles_end, gpu));
    let Packed { mut body, mut when, aligned } = packed;
    when.push(stager.fits(gpu.shared_bytes));
    let vectors = spans[0] * spans[1] / width;
    let threads = vectors.min(gpu.tile_threads);
    body.slots = vectors / threads;
    let blocks = extent(0) * extent(A).ceil_div(&reach[0]) * extent(B).ceil_div(&reach[1]);
    let grid = Grid { blocks, threads: threads.into(), bounds: (threads, 1), shared_bytes: stager.end };
    let skeleton = Skeleton::Tile(Transposition { spans, run, reach, sweep, second_copy, stages: stager.stages });
    Variant::new(Packed { body, when, aligned }, sizes.0, grid, skeleton)
}
