//! What is known of float values, for shortcuts that do not hold for every float.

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

    /// For each value, whether a result may tell -0 from 0 in it. A comparison or a cast to an integer cannot.
    pub fn shows_sign_of_zero(&self) -> Vec<bool> {
        let stored = self.stores.iter().map(|store| store.value);
        let sign_readers = self.value_ids().filter(|&id| {
            matches!(self.values[id].op, ValueOp::Binary(BinaryOp::Div | BinaryOp::Pow | BinaryOp::CopySign, ..))
        });
        self.reached(stored.chain(sign_readers), |id| !self.values[id].dtype.is_float())
    }
}
