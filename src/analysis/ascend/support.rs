//! Which values the vector unit of each architecture can compute.

use crate::analysis::loops::{Nest, Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, ReduceOp, UnaryOp};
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
    let is_wide = value.dtype.bytes() == 8;
    let has_planes = arch == Arch::Dav2201;
    match value.op {
        ValueOp::Unary(UnaryOp::Abs | UnaryOp::Neg | UnaryOp::Not, _) => true,
        ValueOp::Unary(..) => value.dtype == DType::F32,
        ValueOp::Binary(BinaryOp::Pow, ..) => has_planes || value.dtype == DType::F32,
        ValueOp::Binary(BinaryOp::Rem, ..) => has_planes || value.dtype != DType::F32,
        ValueOp::Binary(BinaryOp::Shl | BinaryOp::Shr, ..) => has_planes || !is_wide,
        ValueOp::Cast(a) => {
            let types = (nest.values[a].dtype, value.dtype);
            has_planes || !matches!(types, (DType::F32, DType::U64) | (DType::U64, DType::F32))
        }
        ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Prod), .. } => !has_planes || !is_wide,
        _ => true,
    }
}

/// Whether the vector unit can fold the reduction across its lanes.
pub(super) fn folds_lanes(arch: Arch, nest: &Nest, id: ValueId) -> bool {
    let is_product = matches!(nest.values[id].op, ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Prod), .. });
    arch == Arch::Dav2201 || !is_product
}
