//! What the lowerings for tensor cores share.

use super::frame::RowFrame;
use super::segment::Goal;
use super::values::Values;
use super::{BLOCK, Context, PARTS, PHASE, act, frame, local};
use crate::analysis::loops::ValueId;
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, MatrixOperation, Operation, Stmt};
use crate::schedule::cuda::matrix::{SUM_BYTES, Split};

pub(super) fn on_tiles(operation: MatrixOperation, operands: impl IntoIterator<Item = Formula>) -> Stmt {
    act(Operation::Matrix(operation), operands)
}

pub(super) fn below(low: Formula, high: impl Into<Formula>) -> Formula {
    low.compare(CompareOp::Lt, high)
}

/// Where tile number `tile` starts.
pub(super) fn start_of(tile: Formula, span: i64) -> Formula {
    if tile.is(0) { tile } else { tile * span }
}

pub(super) fn zeros(name: &str, kind: LocalType) -> Stmt {
    Stmt::variable(name, kind.clone(), Some(Formula::own(Operation::Zeros(kind), [])))
}

pub(super) fn looped(counter: &str, from: Expr, to: Expr, step: Expr, body: Vec<Stmt>) -> Stmt {
    Stmt::Loop(Loop { step, ..Loop::new(counter, counter, from, to, body) })
}

pub(super) fn unrolled(counter: &str, count: i64, body: Vec<Stmt>) -> Stmt {
    frame::unrolled("registers", counter, count, body)
}

/// Leaves the statements out of the launch that merges the parts.
pub(super) fn unless_merging(split: &Split, stmts: Vec<Stmt>) -> Vec<Stmt> {
    if split.parts.is(1) { stmts } else { vec![Stmt::when(below(local(PHASE), 1), stmts)] }
}

/// Where the first part of the block's tile leaves its sums.
pub(super) fn own_scratch(split: &Split, kind: LocalType, context: &Context) -> Formula {
    let byte = local(BLOCK) * context.sizes.size(&split.parts) * (split.elements * SUM_BYTES);
    Formula::own(Operation::ScratchAt(kind), [local(PARTS), byte])
}

impl Values<'_> {
    /// Makes the values known, at a position that the caller has placed.
    pub fn evaluated(&mut self, wanted: &[ValueId]) -> Vec<Stmt> {
        self.segment(&RowFrame::default(), &wanted.iter().copied().map(Goal::Keep).collect::<Vec<_>>())
    }

    /// Does every store at such a position.
    pub fn stored(&mut self) -> Vec<Stmt> {
        self.segment(&RowFrame::default(), &self.every_store())
    }
}
