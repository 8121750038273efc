//! Sums across the rows beside those along them, as a norm's backward pass needs for the gradient of its weights.
//!
//! A few blocks take all the rows in rounds, with the totals in registers, and each leaves one row of them. A second
//! launch adds those up, always in the same order. Rows too long for that are read twice, once for each direction:
//! updating totals in memory measured 2.4 times slower.

use super::flatten::{flatten, listed};
use super::planner::{SkeletonSearch, distinct};
use super::reduce::{self, POSITION};
use super::{Job, Joint, Problem, Sharing, Variant, lanes, rows};
use crate::analysis::loops::{
    Arg, ArgId, AxisKind, LONGEST_RUN, LoopId, Nest, Stages, Store, ValueId, ValueOp, axes_in,
};
use crate::graph::Expr;
use crate::target::cuda::Cuda;
use std::sync::Arc;

/// A block takes this many elements in a round or more, unless its rows are very short.
const LEAST_ROUND: i64 = 1024;
/// With fewer rounds than this, a block's row of totals would be much of its traffic.
const LEAST_ROUNDS: i64 = 4;

impl SkeletonSearch<'_> {
    pub(super) fn across_rows(&mut self, nest: &Nest) -> Job {
        let blocks = blocks(self.gpu, &nest.positions(nest.outer_axes()), &nest.positions(nest.reduced_axes()));
        let first_scratch = self.next_arg();
        let Stages { nests, scratch } = nest.across_rows(&blocks, first_scratch);
        self.args.extend(scratch);
        let launches = in_rounds(self.problem(&nests[0]), &blocks);
        let mut merges = Vec::new();
        if launches.is_empty() {
            self.args.truncate(first_scratch.index());
        } else {
            merges = self.flat_jobs(&nests[1..]);
        }

        let Stages { nests, scratch } = each_direction_apart(nest, self.next_arg());
        self.args.extend(scratch);
        Job { after_launch: merges, ..self.with_stages(launches, nests) }
    }
}

/// Whole waves of blocks, and so many that no thread adds up more rows than is accurate.
fn blocks(gpu: &Cuda, rows: &Expr, length: &Expr) -> Expr {
    let work = rows * length.at_least(4).at_most(LEAST_ROUND);
    let wave = 2 * gpu.multiprocessors;
    let waves = work.ceil_div(LEAST_ROUND * LONGEST_RUN * wave);
    (waves * wave).at_most(work.ceil_div(LEAST_ROUND * LEAST_ROUNDS)).at_least(1)
}

/// For the nest with the combining stores.
fn in_rounds(problem: Problem, blocks: &Expr) -> Vec<Joint> {
    let nest = problem.nest;
    let bytes = reduce::contiguous_bytes(problem);
    let mut outer = listed(nest.outer_axes());
    outer.sort_by_key(|&axis| bytes[axis]);
    let flat = flatten(problem, &[(outer, AxisKind::Kept), (listed(nest.reduced_axes()), AxisKind::ROW)]);

    // The totals take as many registers as the row, and more teams in a block leave fewer rows of them.
    let gpu =
        Cuda { row_elements: problem.gpu.row_elements / 2, row_threads: problem.gpu.loop_threads, ..*problem.gpu };
    let joint = |mut variant: Variant| {
        take_rounds(&mut variant, blocks);
        problem.finish(&mut variant, &problem.narrow_offsets());
        Joint { variants: vec![Arc::new(variant)], sharing: Sharing::SideBySide }
    };
    let packings = lanes::best(problem, &flat, POSITION, false).into_iter();
    distinct(packings.filter_map(|packed| rows::in_registers(&gpu, packed)).map(joint))
}

fn take_rounds(variant: &mut Variant, blocks: &Expr) {
    variant.grid.blocks = blocks.clone();
    if let Some(threads) = variant.grid.threads.as_const() {
        variant.grid.bounds = (threads, rows::MOST_HOLDING_THREADS / threads);
    }
    if variant.reduce().is_some_and(|reduce| !reduce.teams.is(1)) {
        let body = &variant.body;
        let totals = body.nest.stores.iter().filter(|store| store.combine.is_some());
        let widest = totals.map(|store| body.nest.values[store.value].dtype.bytes() as i64).max().unwrap_or(0);
        variant.grid.shared_bytes = &variant.grid.threads * (body.width * widest) + rows::meeting_bytes(body);
    }
}

/// A nest that works along the rows, and then one that sums down the columns. The first passes on what the second
/// needs of each row's results.
fn each_direction_apart(nest: &Nest, first_scratch: ArgId) -> Stages {
    let outer = nest.outer_axes();
    let row = nest.flat_position(outer);
    let (row_stores, column_stores): (Vec<Store>, Vec<Store>) =
        nest.stores.iter().cloned().partition(|store| axes_in(&store.offset, &[]).meets(outer));
    let is_along = |id: ValueId| nest.loop_of_reduction(id) == Some(LoopId::ROW);
    let needed = nest.reached(column_stores.iter().map(|store| store.value), is_along);
    let mut rows = Nest { stores: row_stores, ..nest.clone() };
    let mut columns = Nest { stores: column_stores, ..nest.clone() };

    let mut scratch = Vec::new();
    for (id, value) in ValueId::all(needed.len()).zip(&mut columns.values) {
        if needed[id] && is_along(id) {
            let arg = ArgId::new(first_scratch.index() + scratch.len());
            let elements = nest.positions(outer);
            scratch.push(Arg { name: value.name.clone(), dtype: value.dtype, elements, written: true });
            rows.stores.push(Store::plain(arg, row.clone(), id));
            value.op = ValueOp::Load { arg, offset: row.clone(), guards: Vec::new() };
        } else if let ValueOp::Reduce { over, .. } = &mut value.op {
            *over = LoopId::ROW;
        }
    }
    let order = [listed(nest.reduced_axes()), listed(outer)].concat();
    let columns = columns.over_some(&order, |axis| if outer.has(axis) { AxisKind::ROW } else { AxisKind::Kept });
    let rows = (!rows.stores.is_empty()).then(|| rows.pruned());
    Stages { nests: rows.into_iter().chain([columns]).collect(), scratch }
}
