//! Lowers the tile skeleton: the copies to shared memory, then the tile's slots.

use super::frame::{RowFrame, SLOT};
use super::values::{Counted, Values};
use super::{BLOCK, Context, SLOT_COUNTER, THREAD, act, index, local};
use crate::analysis::loops::AxisSet;
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::hints::SWEEP;
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, Operation, Stmt};
use crate::schedule::cuda::{Transposition, Variant};
use crate::schedule::ir::IndexOp;

const AXES: [&str; 3] = ["outer", "a", "b"];
/// The block's first position along the axis that it sweeps.
const START: &str = "start";
/// The first position of the tile that it works on, while it fetches the next.
const SWEPT: &str = "swept";

pub(super) fn body(variant: &Variant, tile: &Transposition, context: &Context) -> Vec<Stmt> {
    let sizes = &context.sizes;
    let extent = |axis: usize| &variant.body.nest.axes[axis].extent;
    let reach = |axis: usize| &tile.reach[axis - 1];
    let blocks_along = |axis: usize| extent(axis).ceil_div(reach(axis));
    let first = |axis: usize| format!("first_{}", AXES[axis]);
    let origin = |axis: usize, number: Formula| {
        let name = if tile.sweep == Some(axis) { START.to_owned() } else { first(axis) };
        index(&name, sizes.remainder(number, &blocks_along(axis)) * sizes.size(reach(axis)))
    };
    let mut stmts = vec![
        index(AXES[0], sizes.quotient(local(BLOCK), &(blocks_along(1) * blocks_along(2)))),
        origin(1, sizes.quotient(local(BLOCK), &blocks_along(2))),
        origin(2, local(BLOCK)),
    ];

    let mut values = Values::new(&variant.body, context, &AXES, AxisSet::after(0));
    stmts.extend(values.shared_values(|_| true));
    let staging = values.stage(&tile.stages, &variant.grid.threads, &[0.into(), local("tile_a"), local("tile_b")]);
    stmts.extend(staging.buffers);
    stmts.extend(staging.windows);

    let overwrites_shared = !(staging.loads.is_empty() && staging.stores.is_empty());
    let work = values.segment(&frame(&values, variant, tile), &values.every_store());
    let Some(axis) = tile.sweep else {
        stmts.extend([staging.loads, work, staging.stores].into_iter().flatten());
        return stmts;
    };
    let start = Expr::symbol(START);
    let end = (&start + sizes.bound(reach(axis))).at_most(sizes.bound(extent(axis)));
    let span = tile.spans[axis - 1];
    let sweep = match tile.second_copy {
        None => {
            let barrier = overwrites_shared.then_some(Stmt::Barrier);
            let one_tile = [staging.loads, work, staging.stores].into_iter().flatten().chain(barrier);
            Loop::new(SWEEP, &first(axis), start, end, one_tile.collect())
        }
        Some(distance) => {
            // The tiles take turns at the two copies.
            let on_tile = |position: Formula, work: Vec<Stmt>| {
                let turn = local(&first(axis)).index(IndexOp::Quotient, span).index(IndexOp::Remainder, 2);
                [vec![index(&first(axis), position)], values.loads_moved_by(&(turn * distance)), work].concat()
            };
            stmts.push(Stmt::Block(Vec::new(), on_tile(local(START), staging.loads.clone())));
            let next = local(SWEPT) + span;
            let one_tile = vec![
                act(Operation::AwaitCopies, []),
                Stmt::when(next.clone().compare(CompareOp::Lt, end.clone()), on_tile(next, staging.loads)),
                Stmt::Block(Vec::new(), on_tile(local(SWEPT), work)),
            ];
            Loop::new(SWEEP, SWEPT, start, end, one_tile)
        }
    };
    stmts.push(Stmt::Loop(Loop { step: span.into(), ..sweep }));
    stmts
}

/// Runs of threads along b, so that stores fill cache lines; then along a.
fn frame(values: &Values, variant: &Variant, tile: &Transposition) -> RowFrame {
    let width = values.body.width;
    let runs = |length: i64| local(SLOT).index(IndexOp::Quotient, length);
    let in_run = local(SLOT).index(IndexOp::Remainder, tile.run);
    let mut placing = vec![
        index(SLOT, local(SLOT_COUNTER) * values.size(&variant.grid.threads) + local(THREAD)),
        index("tile_a", runs(tile.run).index(IndexOp::Remainder, tile.spans[0])),
        index("tile_b", (in_run + runs(tile.run * tile.spans[0]) * tile.run) * width),
    ];
    let mut inside = Vec::new();
    for (axis, step) in [(1, 1), (2, width)] {
        let name = AXES[axis];
        let extent = &values.body.nest.axes[axis].extent;
        let mut position = local(&format!("first_{name}")) + local(&format!("tile_{name}"));
        if !extent.modulo(tile.spans[axis - 1]).is(0) {
            inside.push(position.clone().compare(CompareOp::Lt, values.size(extent)));
            position = position.index(IndexOp::Min, values.size(&(extent - step)));
        }
        placing.push(index(name, position));
    }
    let counted = if inside.is_empty() { Counted::All } else { Counted::IfLive };
    placing.push(Stmt::constant(Counted::LIVE, LocalType::BOOL, Formula::all(inside)));
    RowFrame { slot: Some(placing), counted, is_staging: tile.second_copy.is_none(), ..RowFrame::default() }
}
