//! The flat skeleton: every position of a nest without reductions, in the order of its output.

use super::flatten::{Flat, flatten};
use super::lanes::{self, Packed};
use super::{Grid, Problem, Skeleton, Variant};
use crate::analysis::loops::{AxisKind, Nest, ValueOp};
use crate::graph::Expr;

const MOST_SLOTS: i64 = 8;
/// Registers bound the elements that a thread works on at once.
const MOST_ELEMENTS: i64 = 32;

/// Under guards every thread passes over every piece of a Concat. That is best for a few pieces, whose rows are then
/// written whole. Many get blocks of their own, and pieces that join again into one nest just lose their guards.
pub(super) fn pieces(nest: &Nest) -> Vec<Nest> {
    const MOST_GUARDS: usize = 6;
    let guards = nest.values.iter().filter(|value| matches!(value.op, ValueOp::Inside(_))).count();
    let pieces = (guards > 0 && !nest.scans()).then(|| nest.pieces());
    pieces
        .filter(|pieces| {
            pieces.len() == 1 || guards > MOST_GUARDS && nest.reduced_axes().is_empty() && !pieces.is_empty()
        })
        .unwrap_or_else(|| vec![nest.clone()])
}

pub(super) fn variants(problem: Problem) -> Vec<Variant> {
    lanes::best(problem, &flat(problem), 0, true).into_iter().map(|packed| variant(problem, packed)).collect()
}

pub(super) fn plain(problem: Problem) -> Variant {
    variant(problem, lanes::scalar(problem, &flat(problem), 0))
}

fn flat(problem: Problem) -> Flat {
    flatten(problem, &[((0..problem.nest.axes.len()).collect(), AxisKind::Kept)])
}

fn variant(Problem { gpu, .. }: Problem, mut packed: Packed) -> Variant {
    let body = &mut packed.body;
    let vectors = body.nest.axes[0].extent.clone();
    let vectors = (vectors + body.most_shift()).ceil_div(body.width);
    // A gather waits twice, for its index and for its row, so it needs more in flight.
    let gathers = body.nest.values.iter().any(|value| matches!(value.op, ValueOp::Index { .. }));
    let in_flight = gpu.map_bytes * if gathers { 4 } else { 1 };
    let wanted = (in_flight as u64).div_ceil(body.slot_bytes().max(body.width) as u64) as i64;
    // A small tensor is better spread over the device than batched.
    let spread = vectors.as_const().map_or(MOST_SLOTS, |vectors| vectors / (gpu.map_threads * gpu.multiprocessors * 4));
    body.slots = wanted.min(spread).min(MOST_ELEMENTS / body.width).clamp(1, MOST_SLOTS);
    let blocks = vectors.ceil_div(gpu.map_threads * body.slots);
    let grid = Grid { blocks, threads: gpu.map_threads.into(), bounds: (gpu.map_threads, 1), shared_bytes: Expr::ZERO };
    Variant::new(packed, Vec::new(), grid, Skeleton::Map)
}
