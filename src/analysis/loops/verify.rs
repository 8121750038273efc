//! The rules that back ends rely on: operands come first, no value stands in two sibling loops, types agree, 16-bit
//! floats have no arithmetic, and a store covers the axes along which its value varies.

use super::*;

impl Nest {
    /// The first broken rule, if any.
    pub fn verify(&self, args: &[Arg]) -> Result<(), String> {
        for (id, value) in self.numbered_values() {
            if value.op.operands().iter().any(|&operand| operand >= id) {
                return Err(format!("{id} reads a later value"));
            }
        }
        let variation = self.variation();
        let siblings = self.long_loops();
        for (id, value) in self.numbered_values() {
            if siblings.iter().filter(|&&which| variation[id].meets(self.axes_of_loop(which))).count() > 1 {
                return Err(format!("{id} stands in two loops side by side"));
            }
            let dtype = |operand: &ValueId| self.values[*operand].dtype;
            let computable = |dtype: DType| !dtype.is_half();
            let typed = match &value.op {
                ValueOp::Const(scalar) => scalar.dtype == value.dtype,
                ValueOp::Position(_) => matches!(value.dtype, DType::I32 | DType::I64),
                ValueOp::Inside(_) => value.dtype == DType::Bool,
                ValueOp::Load { arg, .. } => args[*arg].dtype == value.dtype,
                ValueOp::Index { value, .. } => matches!(dtype(value), DType::I32 | DType::I64),
                ValueOp::Unary(_, a) | ValueOp::Scan(_, a) | ValueOp::Reduce { term: a, .. } => {
                    dtype(a) == value.dtype && computable(value.dtype)
                }
                ValueOp::Binary(_, a, b) => {
                    dtype(a) == value.dtype && dtype(b) == value.dtype && computable(value.dtype)
                }
                ValueOp::Compare(_, a, b) => dtype(a) == dtype(b) && computable(dtype(a)),
                ValueOp::Select(c, a, b) => {
                    dtype(c) == DType::Bool && dtype(a) == value.dtype && dtype(b) == value.dtype
                }
                ValueOp::Reinterpret(a) => {
                    matches!((dtype(a), value.dtype), (DType::F32, DType::I32) | (DType::I32, DType::F32))
                }
                ValueOp::Cast(a) => {
                    [dtype(a), value.dtype].contains(&DType::F32) || computable(dtype(a)) && computable(value.dtype)
                }
            };
            if !typed {
                return Err(format!("{id} = {} has clashing types", value.op));
            }
        }
        for store in &self.stores {
            if args[store.arg].dtype != self.values[store.value].dtype {
                return Err(format!("the store to {} has clashing types", store.arg));
            }
            let combined = if store.combine.is_some() { self.outer_axes() } else { AxisSet::NONE };
            if !variation[store.value].is_within(self.axes_of_store(store) | combined) {
                return Err(format!("the store to {} writes several values to one element", store.arg));
            }
        }
        Ok(())
    }
}
