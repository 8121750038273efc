//! Lowers a nest over UB to vector instructions.
//!
//! Both architectures run the same loops, strip by strip along the lanes. On `dav-3510` a strip is a register of 64
//! lanes; on `dav-2201` it is a much longer temporary in UB. Integers of up to 32 bits are held extended to 32 bits,
//! bool as a mask, and 16-bit floats as they are stored.

mod emit;
mod index;
mod liveness;
mod math;
mod memory;
mod operators;
mod reduce;
mod slots;
mod sweep;

use super::ir::Memory;
use crate::analysis::loops::ArgId;
use crate::graph::{CompareOp, DType, Expr, ReduceOp, Scalar};
pub(crate) use math::Routine;
pub(super) use sweep::Sweep;

/// Lanes that a value which is the same in all of them takes up on `dav-2201`: one block of 16-bit elements.
pub(crate) const UNIFORM_LANES: i64 = 16;

/// The name of the mask of the current strip.
pub(crate) const LIVE_MASK: &str = "live";

#[derive(Clone, Debug)]
pub(crate) struct Register {
    pub name: String,
    /// `Bool` for a mask.
    pub dtype: DType,
    /// Whether its lanes differ.
    pub varies: bool,
    /// Where it lies on `dav-2201`.
    pub home: Home,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Home {
    Undecided,
    Temporary {
        byte_offset: Expr,
        bytes: i64,
    },
    /// In a tile, at an element offset.
    Tile(Memory, Expr),
}

/// A register, with its bits read as `dtype`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg {
    pub id: usize,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Reg(Reg),
    Literal(Scalar),
    /// An i32 that the scalar unit knows.
    Index(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Abs,
    Neg,
    Not,
    Exp,
    Ln,
    Sqrt,
    Round(Rounding),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Within one ulp, and flushing subnormals.
    Div,
    ExactDiv,
    /// The upper half of an unsigned product.
    MulHigh,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    /// Arithmetic on a signed type.
    Shr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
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
    /// Offsets count elements on `dav-3510`, and bytes on `dav-2201`.
    Gather {
        memory: ArgId,
        offsets: Reg,
    },
    /// The same from `base` elements on, for the lanes that are `inside`; the others become zero.
    GatherPiece {
        memory: ArgId,
        base: i64,
        offsets: Reg,
        inside: Reg,
    },
    /// Lane 0 of `source` in every lane; `zeros` are the offsets that `dav-2201` gathers it with.
    Repeat {
        source: Reg,
        zeros: Reg,
    },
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
    /// Of a lane below 2^31 by a value that the host knows, by multiplication.
    Quotient(Reg, Expr),
    Compare(CompareOp, Reg, Operand),
    Select(Reg, Reg, Reg),
    /// To the result's type. To an integer it truncates, and saturates unless `wraps`.
    Convert {
        value: Reg,
        wraps: bool,
    },
    /// Reduces the lanes into lane 0; `dav-2201` needs room for its partial results.
    Fold {
        op: ReduceOp,
        value: Reg,
        partials: Option<Reg>,
    },
    Call(Routine, Vec<Reg>),
    /// Only sets room aside.
    Reserve,
}

/// The lanes that an instruction works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Span {
    First,
    /// Those of a value that is the same in all lanes.
    Uniform,
    /// As many as the longest strip has.
    Widest,
    /// Those of the current strip.
    Strip,
}

#[derive(Clone, Debug)]
pub(crate) struct Instr {
    pub result: Option<Reg>,
    pub op: Op,
    pub span: Span,
    /// The function's memories, which `op` refers to by position.
    pub memories: std::sync::Arc<[Memory]>,
}

impl Reg {
    pub fn read_as(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

impl Op {
    pub fn inputs(&self) -> Vec<Reg> {
        let register = |operand: &Operand| if let Operand::Reg(reg) = operand { Some(*reg) } else { None };
        match self {
            Self::Iota | Self::Load { .. } | Self::Broadcast { .. } | Self::Reserve => Vec::new(),
            Self::Splat(operand) => register(operand).into_iter().collect(),
            Self::Gather { offsets: a, .. } | Self::Store { value: a, .. } | Self::Convert { value: a, .. } => vec![*a],
            Self::Unary(_, a) | Self::Quotient(a, _) => vec![*a],
            Self::Repeat { source: a, zeros: b }
            | Self::GatherPiece { offsets: a, inside: b, .. }
            | Self::Scatter { offsets: a, value: b, .. } => vec![*a, *b],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => [*a].into_iter().chain(register(b)).collect(),
            Self::Select(a, b, c) => vec![*a, *b, *c],
            Self::Fold { value, partials, .. } => [*value].into_iter().chain(*partials).collect(),
            Self::Call(_, arguments) => arguments.clone(),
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

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl From<f32> for Operand {
    fn from(value: f32) -> Self {
        Self::Literal(Scalar { dtype: DType::F32, bits: value.to_bits().into() })
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Literal(Scalar::from_int(DType::I32, value.into()))
    }
}

impl From<&Operand> for Operand {
    fn from(operand: &Operand) -> Self {
        operand.clone()
    }
}

impl From<Expr> for Operand {
    fn from(expr: Expr) -> Self {
        expr.as_const().map_or(Self::Index(expr), |value| (value as i32).into())
    }
}

impl Operand {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Reg(reg) => reg.dtype,
            Self::Literal(scalar) => scalar.dtype,
            Self::Index(_) => DType::I32,
        }
    }

    fn read_as(&self, dtype: DType) -> Self {
        match self {
            Self::Reg(reg) => reg.read_as(dtype).into(),
            Self::Literal(scalar) => Self::Literal(Scalar { dtype, ..*scalar }),
            Self::Index(_) => self.clone(),
        }
    }
}
