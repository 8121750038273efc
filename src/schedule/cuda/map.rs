//! The flat skeleton: every position of a nest without reductions, in the order of its output.

use super::flatten::{Flat, accesses, flatten};
use super::lanes::{self, Packed};
use super::{Grid, Problem, Skeleton, Variant};
use crate::analysis::loops::{AxisKind, Nest, ValueOp};
use crate::graph::Expr;
use crate::target::cuda::LINE_BYTES;

const MOST_SLOTS: i64 = 8;
/// Registers bound the elements that a thread works on at once.
const MOST_ELEMENTS: i64 = 32;

/// Under guards every thread passes over every piece of a Concat. That is best for a few pieces, whose rows are then
/// written whole; many get blocks of their own.
pub(super) fn pieces(nest: &Nest) -> Vec<Nest> {
    const MOST_GUARDS: usize = 6;
    let guards = nest.values.iter().filter(|value| matches!(value.op, ValueOp::Inside(_))).count();
    if guards as i64 > crate::target::cuda::knob("guards", MOST_GUARDS as i64) && nest.reduced_axes() == 0 {
        nest.pieces()
    } else {
        vec![nest.clone()]
    }
}

pub(super) fn variants(problem: Problem) -> Vec<Variant> {
    lanes::best(problem, &flat(problem), 0, true).into_iter().map(|packed| variant(problem, packed)).collect()
}

pub(super) fn plain(problem: Problem) -> Variant {
    variant(problem, lanes::scalar(problem, &flat(problem), 0))
}

fn flat(problem: Problem) -> Flat {
    let nest = problem.nest;
    let mut axes: Vec<usize> = (0..nest.axes.len()).collect();
    if let Some(axis) = reusing_axis(problem) {
        axes.remove(axis);
        axes.insert(axes.len() - 1, axis);
    }
    flatten(problem, &[(axes, AxisKind::Kept)])
}

/// An axis worth walking second fastest, against the output's order: a large load is contiguous that way, and a
/// broadcast one then stays in L1. The rotary embedding of transposed heads is such a case.
fn reusing_axis(problem: Problem) -> Option<usize> {
    let (nest, (loads, _)) = (problem.nest, accesses(problem));
    let (second, last) = (nest.axes.len().checked_sub(2)?, nest.axes.len() - 1);
    let strides = |heavy: bool| {
        let chosen = nest.values.iter().zip(&loads).filter(move |(_, access)| access.heavy == heavy);
        chosen.filter_map(|(value, _)| {
            if let ValueOp::Load { offset, .. } = &value.op { Some(nest.strides(offset).strides) } else { None }
        })
    };
    let run = &nest.axes[last].extent;
    let continues = |axis: usize| strides(true).any(|strides| strides[last].is(1) && strides[axis] == *run);
    let reuses = |axis: usize| {
        strides(false).any(|strides| strides[axis].is(0) && !strides[second].is(0) && !strides[last].is(0))
    };
    (0..second).find(|&axis| Expr::from(LINE_BYTES / 2).never_exceeds(run) && continues(axis) && reuses(axis))
}

fn variant(Problem { gpu, .. }: Problem, Packed { mut body, when, aligned }: Packed) -> Variant {
    let vectors = body.nest.axes[0].extent.clone();
    let vectors = (vectors + if body.shift.is(0) { 0 } else { body.width - 1 }).ceil_div(body.width);
    // A gather waits twice, for its index and for its row, so it needs more in flight.
    let gathers = body.nest.values.iter().any(|value| matches!(value.op, ValueOp::Index { .. }));
    let in_flight = gpu.map_bytes * if gathers { 4 } else { 1 };
    let wanted = (in_flight as u64).div_ceil(body.slot_bytes().max(body.width) as u64) as i64;
    // A small tensor is better spread over the device than batched.
    let spread = vectors.as_const().map_or(MOST_SLOTS, |vectors| vectors / (gpu.map_threads * gpu.multiprocessors * 4));
    body.slots = wanted.min(spread).min(MOST_ELEMENTS / body.width).clamp(1, MOST_SLOTS);
    body.slots = crate::target::cuda::knob("slots", body.slots);
    let blocks = vectors.ceil_div(gpu.map_threads * body.slots);
    let grid = Grid { blocks, threads: gpu.map_threads.into(), bounds: (gpu.map_threads, 1), shared_bytes: Expr::ZERO };
    Variant { when, aligned, wide: false, sizes: Vec::new(), grid, body, skeleton: Skeleton::Map }
}
