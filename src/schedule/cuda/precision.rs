//! Finds the values whose last few bits cannot show, so that they may use the hardware's shorter `exp` and reciprocal.

use crate::analysis::loops::{Nest, ValueId, ValueOp};
use crate::graph::{BinaryOp, UnaryOp};

/// By value: whether it is [coarse](Nest::coarse), and has a shorter form that is accurate enough for its users.
pub(super) fn coarse(nest: &Nest, strict_rounding: bool) -> Vec<bool> {
    let mut coarse: Vec<bool> = nest.coarse().into_iter().map(|is_coarse| is_coarse && !strict_rounding).collect();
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
