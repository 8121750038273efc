//! What is known of a float value's size, for rewrites that hold only within a range.

use super::*;

impl Nest {
    /// Whether multiplying by the reciprocal of `divisor` is as good as dividing, for every dividend.
    /// That fails only where the reciprocal, or the divisor itself, is subnormal.
    pub fn has_safe_reciprocal(&self, divisor: ValueId) -> bool {
        match self.values[divisor].op {
            ValueOp::Const(scalar) => (1e-30..1e30).contains(&scalar.to_f64().abs()),
            ValueOp::Unary(UnaryOp::Sqrt, _) => true,
            // Softmax's sum lies between 1 and the length of the row.
            ValueOp::Reduce(Reducer::Plain(ReduceOp::Sum), term) => self.shifted_exp(term).is_some(),
            _ => false,
        }
    }
}
