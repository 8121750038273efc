//! One vector call of `dav-2201`: of the vendor's, or of a helper that cuts many rows into a few of the vendor's.

use super::instruction::{Visit, sizes, word};
use super::ir::Memory;
use crate::analysis::ascend::arithmetic::{Binary, RoundMode, Unary};
use crate::analysis::ascend::planes::Pattern;
use crate::graph::{CompareOp, DType, Expr, ReduceOp, Scalar};
use crate::schedule::ir::Part;

#[derive(Clone, Debug)]
pub(crate) struct PlaneCall {
    pub callee: Callee,
    /// The result comes first, and the counts last.
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    Fill,
    CountUp,
    Spread,
    Unary(Unary),
    Binary(Binary),
    WithScalar(Binary),
    Compare(CompareOp),
    CompareWithScalar(CompareOp),
    Select,
    /// The same, where a choice is a single block.
    Choose,
    Convert(Option<RoundMode>),
    Pick(Pattern),
    GatherRow,
    GatherRows,
    CopyRows,
    OverRows(Binary),
    MultiplyAdd,
    FoldColumns(ReduceOp),
    HalveColumns(Binary),
    HalveRows(Binary),
    /// The steps of a scan that are shorter than a block, and the others.
    ScanNear(Binary),
    ScanFar(Binary),
}

#[derive(Clone, Debug)]
pub(crate) enum Argument {
    Tensor(PlaneView),
    /// Rows that start so many elements apart.
    Rows(PlaneView, Expr),
    /// The same, with one block standing for all of a row.
    Blocks(PlaneView, Expr),
    Literal(Scalar),
    /// An i32 operand that the scalar unit knows.
    Word(Expr),
    Size(Expr),
}

/// A part of UB, read as `dtype`, from `offset` elements of that type on.
#[derive(Clone, Debug)]
pub(crate) struct PlaneView {
    pub memory: Memory,
    pub dtype: DType,
    pub offset: Expr,
}

impl PlaneCall {
    pub(super) fn parts(&self, visit: Visit) {
        visit(Part::Word(format_args!("{:?}", self.callee)));
        for argument in &self.arguments {
            match argument {
                Argument::Tensor(view) => view.parts(visit),
                Argument::Rows(view, pitch) => {
                    view.parts(visit);
                    sizes(visit, "in rows", [pitch]);
                }
                Argument::Blocks(view, pitch) => {
                    view.parts(visit);
                    sizes(visit, "in blocks", [pitch]);
                }
                Argument::Literal(value) => visit(Part::Word(format_args!("{value}"))),
                Argument::Word(index) | Argument::Size(index) => visit(Part::Index(index)),
            }
        }
    }
}

impl PlaneView {
    fn parts(&self, visit: Visit) {
        visit(Part::Memory(&self.memory, &self.offset));
        if self.dtype != self.memory.dtype {
            word(visit, &format!("as {}", self.dtype));
        }
    }
}
