//! Finds the values whose last few bits cannot show, so that they may use the hardware's shorter `exp` and reciprocal.

use crate::analysis::loops::{Nest, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, UnaryOp};

/// By value: whether it is no f64, and reaches memory only as a 16-bit float, and through nothing that jumps.
pub(super) fn coarse(nest: &Nest, strict_rounding: bool) -> Vec<bool> {
    let is_half = |value: ValueId| nest.values[value].dtype.is_half();
    let stored = nest.stores.iter().map(|store| store.value).filter(|&value| !is_half(value));
    let jumps = nest.values.iter().filter(|value| match value.op {
        ValueOp::Compare(..) | ValueOp::Reinterpret(_) | ValueOp::Binary(BinaryOp::Rem, ..) => true,
        ValueOp::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round),
        ValueOp::Cast(_) => !value.dtype.is_float(),
        _ => false,
    });
    let exact = nest.reached(stored.chain(jumps.flat_map(|value| value.op.operands())), |_| false);
    let mut coarse: Vec<bool> = exact.into_iter().map(|exact| !exact && !strict_rounding).collect();
    for id in nest.value_ids() {
        coarse[id] &= nest.values[id].dtype != DType::F64;
    }
    // The short erf is only absolutely accurate, which is enough where 1 is added to it.
    let is_one = |id: ValueId| matches!(nest.values[id].op, ValueOp::Const(value) if value.to_f64() == 1.0);
    let adds_one = |op: &ValueOp| matches!(*op, ValueOp::Binary(BinaryOp::Add, a, b) if is_one(a) || is_one(b));
    for operand in nest.values.iter().filter(|value| !adds_one(&value.op)).flat_map(|value| value.op.operands()) {
        coarse[operand] &= !matches!(nest.values[operand].op, ValueOp::Unary(UnaryOp::Erf, _));
    }
    coarse
}
