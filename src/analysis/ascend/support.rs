//! Which values the vector unit of each architecture can compute.

use crate::analysis::loops::{Nest, Reducer, ValueId, ValueOp};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, DType, Expr, ReduceOp, UnaryOp};
use crate::target::ascend::Arch;

/// What computes on the tiles in UB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Vector,
    /// The last resort of a device without SIMT.
    Scalar,
}

/// Whether the vector unit can compute the value from its operands.
pub(super) fn vectorises(arch: Arch, nest: &Nest, id: ValueId) -> bool {
    let value = &nest.values[id];
    let dtype = |operand: ValueId| nest.values[operand].dtype;
    let registers = arch == Arch::Dav3510;
    let held = |dtype: DType| registers || dtype.bytes() < 8;
    match value.op {
        // Without registers a 64-bit index is narrowed as it is read, and serves nothing else.
        ValueOp::Index { value: index, ref guards, .. } => {
            let read = matches!(nest.values[index].op, ValueOp::Load { .. });
            (held(dtype(index)) || read) && guards.iter().all(|guard| lane_arithmetic(arch, &guard.coordinate))
        }
        ValueOp::Load { .. } => true,
        _ if !held(value.dtype) => false,
        ValueOp::Position(ref expr) => lane_arithmetic(arch, expr),
        ValueOp::Inside(ref guard) => lane_arithmetic(arch, &guard.coordinate),
        ValueOp::Const(_) | ValueOp::Select(..) => true,
        ValueOp::Compare(_, a, _) => held(dtype(a)),
        ValueOp::Unary(UnaryOp::Abs | UnaryOp::Neg | UnaryOp::Not, _) => true,
        ValueOp::Unary(..) => value.dtype == DType::F32,
        ValueOp::Binary(BinaryOp::Pow, ..) => value.dtype == DType::F32,
        ValueOp::Binary(BinaryOp::Div, ..) => value.dtype != DType::U32 || registers,
        ValueOp::Binary(BinaryOp::Rem, ..) => value.dtype != DType::F32 && (value.dtype != DType::U32 || registers),
        ValueOp::Binary(BinaryOp::Shl | BinaryOp::Shr, ..) => registers && value.dtype.bytes() < 8,
        ValueOp::Binary(..) => true,
        ValueOp::Cast(a) => {
            let unsigned_float =
                |a: DType, b: DType| a == DType::F32 && (b == DType::U64 || b == DType::U32 && !registers);
            held(dtype(a)) && !unsigned_float(dtype(a), value.dtype) && !unsigned_float(value.dtype, dtype(a))
        }
        ValueOp::Reduce { .. } => registers || value.dtype != DType::U32,
    }
}

/// Whether the vector unit can fold the reduction across its lanes.
pub(super) fn folds_lanes(arch: Arch, nest: &Nest, id: ValueId) -> bool {
    let value = &nest.values[id];
    match value.op {
        ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Prod), .. } => false,
        ValueOp::Reduce { .. } => arch == Arch::Dav3510 || matches!(value.dtype, DType::F32 | DType::Bool),
        _ => true,
    }
}

/// Without registers, lanes are divided in f32, which is exact only for small numerators.
pub(super) fn lane_arithmetic(arch: Arch, expr: &Expr) -> bool {
    let inexact = |atom: &Atom| matches!(atom, Atom::Div(a, _) | Atom::Mod(a, _) if a.has_vars() && !a.stays_below(&(1 << 20).into()));
    arch == Arch::Dav3510 || !expr.any_atom(&mut |atom| inexact(atom))
}
