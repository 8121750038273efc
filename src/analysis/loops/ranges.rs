//! What is known of values, for shortcuts that do not hold for every value of their type.

use super::*;

impl Nest {
    /// Whether multiplying by the reciprocal of `divisor` is as good as dividing, for every dividend.
    /// That fails only where the reciprocal, or the divisor itself, is subnormal.
    pub fn has_safe_reciprocal(&self, divisor: ValueId) -> bool {
        match self.values[divisor].op {
            ValueOp::Const(scalar) => (1e-30..1e30).contains(&scalar.to_f64().abs()),
            ValueOp::Unary(UnaryOp::Sqrt, _) => true,
            // Softmax's sum lies between 1 and the length of the row.
            ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Sum), term, .. } => self.shifted_exp(term).is_some(),
            _ => false,
        }
    }

    /// Whether the value compares an i64 position with something, or turns one into f32. Where positions fit 32 bits,
    /// that takes no 64-bit arithmetic.
    pub fn works_on_a_position(&self, id: ValueId) -> bool {
        let is_wide_position =
            |id: ValueId| matches!(self.values[id], Value { op: ValueOp::Position(_), dtype: DType::I64, .. });
        match self.values[id].op {
            ValueOp::Compare(_, a, b) => is_wide_position(a) || is_wide_position(b),
            ValueOp::Cast(a) => is_wide_position(a) && self.values[id].dtype == DType::F32,
            _ => false,
        }
    }

    /// For each value, whether it feeds a rounding, a comparison or a cast to an integer, where its last bit can count.
    pub fn feeds_a_jump(&self) -> Vec<bool> {
        let is_jump = |id: &ValueId| match self.values[*id].op {
            ValueOp::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round),
            ValueOp::Cast(_) => !self.values[*id].dtype.is_float(),
            ValueOp::Compare(..) | ValueOp::Reinterpret(_) => true,
            _ => false,
        };
        self.reached(self.value_ids().filter(is_jump), |_| false)
    }

    /// For each value, whether a result may tell -0 from 0 in it. A comparison or a cast to an integer cannot.
    pub fn shows_sign_of_zero(&self) -> Vec<bool> {
        let stored = self.stores.iter().map(|store| store.value);
        let sign_readers = self.value_ids().filter(|&id| {
            matches!(self.values[id].op, ValueOp::Binary(BinaryOp::Div | BinaryOp::Pow | BinaryOp::CopySign, ..))
        });
        let reinterpreted = self.values.iter().filter_map(|value| match value.op {
            ValueOp::Reinterpret(a) => Some(a),
            _ => None,
        });
        self.reached(stored.chain(sign_readers).chain(reinterpreted), |id| !self.values[id].dtype.is_float())
    }
}
