//! Finds the values whose last few bits cannot show, so that they may use the hardware's shorter `exp` and reciprocal.

use crate::analysis::loops::{Nest, Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, ReduceOp, UnaryOp};

/// By value: whether it is no f64, and reaches memory only by way of a 16-bit float, and through nothing that jumps.
pub(super) fn coarse(nest: &Nest, strict_rounding: bool) -> Vec<bool> {
    let is_half = |value: ValueId| nest.values[value].dtype.is_half();
    let stored = nest.stores.iter().map(|store| store.value).filter(|&value| !is_half(value));
    let jumps = nest.values.iter().filter(|value| match value.op {
        ValueOp::Compare(..) | ValueOp::Reinterpret(_) | ValueOp::Binary(BinaryOp::Rem, ..) => true,
        ValueOp::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round),
        ValueOp::Cast(_) => !value.dtype.is_float(),
        _ => false,
    });
    // Another kernel may look for an extreme among the same values.
    let is_extreme =
        |op: &ValueOp| matches!(op, ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max | ReduceOp::Min), .. });
    let has_extremes = nest.values.iter().any(|value| is_extreme(&value.op));
    let is_stored_wide = nest.reached(stored, |id| is_half(id) && !has_extremes);
    let may_jump = nest.reached(jumps.flat_map(|value| value.op.operands()), |_| false);
    let is_coarse = |id: ValueId| !is_stored_wide[id] && !may_jump[id] && nest.values[id].dtype != DType::F64;
    let mut coarse: Vec<bool> = nest.value_ids().map(|id| is_coarse(id) && !strict_rounding).collect();
    for id in nest.value_ids().filter(|&id| matches!(nest.values[id].op, ValueOp::Unary(UnaryOp::Erf, _))) {
        coarse[id] &= is_only_added_to(nest, id, 1.0);
    }
    coarse
}

/// Whether all users of a value add this number to it, or do so after scaling both alike. The short erf is only
/// absolutely accurate, which is enough where 1 is added.
fn is_only_added_to(nest: &Nest, id: ValueId, number: f64) -> bool {
    let mut users = nest.numbered_values().filter(|(_, value)| value.op.operands().contains(&id));
    users.all(|(user, value)| {
        let ValueOp::Binary(op, a, b) = value.op else { return false };
        let ValueOp::Const(other) = nest.values[if a == id { b } else { a }].op else { return false };
        match op {
            BinaryOp::Add => other.to_f64() == number,
            BinaryOp::Mul => is_only_added_to(nest, user, number * other.to_f64()),
            _ => false,
        }
    })
}
