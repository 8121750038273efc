//! Finds the values whose last few bits cannot show.

use super::*;

impl Nest {
    /// By value: whether it is no f64, and reaches memory only by way of a 16-bit float, and through nothing that jumps.
    pub fn coarse(&self) -> Vec<bool> {
        let is_half = |value: ValueId| self.values[value].dtype.is_half();
        let stored = self.stores.iter().map(|store| store.value).filter(|&value| !is_half(value));
        let jumps = self.values.iter().filter(|value| match value.op {
            ValueOp::Compare(..) | ValueOp::Reinterpret(_) | ValueOp::Binary(BinaryOp::Rem, ..) => true,
            ValueOp::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round),
            ValueOp::Cast(_) => !value.dtype.is_float(),
            _ => false,
        });
        // Another kernel may look for an extreme among the same values.
        let is_extreme =
            |op: &ValueOp| matches!(op, ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max | ReduceOp::Min), .. });
        let has_extremes = self.values.iter().any(|value| is_extreme(&value.op));
        let is_stored_wide = self.reached(stored, |id| is_half(id) && !has_extremes);
        let may_jump = self.reached(jumps.flat_map(|value| value.op.operands()), |_| false);
        let is_coarse = |id: ValueId| !is_stored_wide[id] && !may_jump[id] && self.values[id].dtype != DType::F64;
        self.value_ids().map(is_coarse).collect()
    }
}
