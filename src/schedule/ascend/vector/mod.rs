//! Lowers a nest over UB to the register-level instructions of `dav-3510`.
//!
//! The loops run strip by strip along the lanes, and a strip is a register of 64. Integers of up to 32 bits are held
//! extended to 32 bits, bool as a mask, and 16-bit floats as they are stored.

mod emit;
mod liveness;
mod memory;
mod ranks;
mod reduce;
mod routines;
mod scan;
mod sieve;
mod sweep;
mod window;

use super::ir::Memory;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators, Positions, held_as, literal, ordered_as};
pub(crate) use crate::analysis::ascend::arithmetic::{Binary, Operand, Reg, RoundMode, Routine, Unary};
use crate::analysis::loops::ArgId;
use crate::graph::{CompareOp, DType, Expr, ReduceOp, Scalar};
pub(super) use sweep::Sweep;
pub(super) use window::Window;

/// The name of the mask of the current strip.
pub(crate) const LIVE_MASK: &str = "live";

#[derive(Clone, Debug)]
pub(crate) struct Register {
    pub name: String,
    /// `Bool` for a mask.
    pub dtype: DType,
    /// Whether its lanes differ.
    pub varies: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum VectorOp {
    /// Also spreads the first lane of a register.
    Splat(Operand),
    /// The lane's number.
    Iota,
    /// Reads memory number `memory` of the function, from an aligned offset.
    Load {
        memory: ArgId,
        offset: Expr,
    },
    /// One element, in every lane.
    Broadcast {
        memory: ArgId,
        offset: Expr,
    },
    /// Offsets count elements, from `base` elements on.
    Gather {
        memory: ArgId,
        base: i64,
        offsets: Reg,
    },
    /// The same for the lanes that are `inside`; the others become zero.
    GatherPiece {
        memory: ArgId,
        base: i64,
        offsets: Reg,
        inside: Reg,
    },
    /// Two 16-bit elements for each lane, whose halves hold their offsets. `inside` is a mask of halves.
    GatherPairs {
        memory: ArgId,
        base: i64,
        offsets: Reg,
        inside: Option<Reg>,
    },
    /// The mask of both halves of the lanes that another enables.
    BothHalves(Reg),
    /// The 16-bit floats in the upper halves, as f32.
    WidenUpper(Reg),
    Store {
        memory: ArgId,
        offset: Expr,
        value: Reg,
    },
    Scatter {
        memory: ArgId,
        offsets: Reg,
        value: Reg,
    },
    Unary(Unary, Reg),
    Binary(Binary, Reg, Operand),
    /// Adds the product of the other two to the first, which is also the result.
    MultiplyAdd(Reg, Reg, Reg),
    /// Of a lane below 2^31 by a value that the host knows, by multiplication.
    Quotient(Reg, Expr),
    Compare(CompareOp, Reg, Operand),
    Select(Reg, Reg, Reg),
    /// To the result's type. To an integer it truncates, and saturates unless `wraps`.
    Convert {
        value: Reg,
        wraps: bool,
    },
    /// Reduces the lanes into lane 0.
    Fold {
        op: ReduceOp,
        value: Reg,
    },
    /// Each lane takes the lane of `value` that it names in `from`.
    Permute {
        value: Reg,
        from: Reg,
    },
    Call(Routine, Vec<Reg>),
}

/// The lanes that an instruction works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Span {
    First,
    /// As many as the longest strip has.
    Widest,
    /// Those of the current strip.
    Strip,
    /// Both 16-bit halves of every lane.
    Halves,
}

#[derive(Clone, Debug)]
pub(crate) struct Instr {
    pub result: Option<Reg>,
    pub op: VectorOp,
    pub span: Span,
    /// The function's memories, which `op` refers to by position.
    pub memories: std::sync::Arc<[Memory]>,
}

impl VectorOp {
    pub fn inputs(&self) -> Vec<Reg> {
        match self {
            Self::Iota | Self::Load { .. } | Self::Broadcast { .. } => Vec::new(),
            Self::Splat(operand) => operand.as_reg().into_iter().collect(),
            Self::Gather { offsets: a, .. } | Self::Store { value: a, .. } | Self::Convert { value: a, .. } => vec![*a],
            Self::Unary(_, a) | Self::Quotient(a, _) | Self::BothHalves(a) | Self::WidenUpper(a) => vec![*a],
            Self::GatherPairs { offsets, inside, .. } => [*offsets].into_iter().chain(*inside).collect(),
            Self::GatherPiece { offsets: a, inside: b, .. } | Self::Scatter { offsets: a, value: b, .. } => {
                vec![*a, *b]
            }
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => [*a].into_iter().chain(b.as_reg()).collect(),
            Self::Permute { value, from } => vec![*value, *from],
            Self::Select(a, b, c) | Self::MultiplyAdd(a, b, c) => vec![*a, *b, *c],
            Self::Fold { value, .. } => vec![*value],
            Self::Call(_, arguments) => arguments.clone(),
        }
    }

    /// Whether it works only on the lanes of its span. Others work on all, or bring a mask of their own.
    pub fn takes_mask(&self) -> bool {
        match self {
            Self::Splat(operand) => operand.as_reg().is_some(),
            Self::Iota | Self::Load { .. } | Self::Broadcast { .. } | Self::GatherPiece { .. } => false,
            Self::Select(..) | Self::Permute { .. } => false,
            Self::GatherPairs { inside: Some(_), .. } | Self::BothHalves(_) => false,
            _ => true,
        }
    }

    fn scalar(&self) -> Option<&Expr> {
        match self {
            Self::Load { offset, .. } | Self::Broadcast { offset, .. } | Self::Store { offset, .. } => Some(offset),
            Self::Splat(Operand::Index(expr))
            | Self::Binary(_, _, Operand::Index(expr))
            | Self::Compare(_, _, Operand::Index(expr)) => Some(expr),
            _ => None,
        }
    }
}
