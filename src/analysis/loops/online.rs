//! Saves a pass over rows that are too long to keep: softmax's sum runs beside its maximum, a variance beside its mean.

use super::*;

impl Nest {
    /// The nest with [`Reducer::ExpSum`] and [`Reducer::Deviation`] wherever they apply.
    pub fn online(&self) -> Nest {
        let mut builder = NestBuilder::new(self.axes.clone());
        let mut copies = Vec::with_capacity(self.values.len());
        for value in &self.values {
            builder.label = value.name.clone();
            let summed = if let ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Sum), term, .. } = value.op {
                // The running forms are written for f32.
                (value.dtype == DType::F32).then_some(term)
            } else {
                None
            };
            copies.push(if let Some((x, max)) = summed.and_then(|term| self.shifted_exp(term)) {
                let sum = builder.add(
                    ValueOp::Reduce {
                        reducer: Reducer::ExpSum { max: copies[max] },
                        term: copies[x],
                        over: LoopId::ROW,
                    },
                    DType::F32,
                );
                // The two-pass form subtracts infinities from each other in such a row.
                let lowest = builder.float(f64::NEG_INFINITY);
                let nan = builder.float(f64::NAN);
                let hollow = builder.compare(CompareOp::Eq, copies[max], lowest);
                builder.select(hollow, nan, sum)
            } else if let Some((x, sum)) = summed.and_then(|term| self.squared_distance(term)) {
                builder.add(
                    ValueOp::Reduce {
                        reducer: Reducer::Deviation { sum: copies[sum] },
                        term: copies[x],
                        over: LoopId::ROW,
                    },
                    DType::F32,
                )
            } else {
                builder.copy(value, &copies, &unchanged)
            });
        }
        for store in &self.stores {
            builder.copy_store(store, &copies, &unchanged);
        }
        builder.finish()
    }

    /// `(x, max)` if the value is `exp(x - max(x))`.
    pub(super) fn shifted_exp(&self, value: ValueId) -> Option<(ValueId, ValueId)> {
        let ValueOp::Unary(UnaryOp::Exp, shifted) = self.values[value].op else { return None };
        let ValueOp::Binary(BinaryOp::Sub, x, max) = self.values[shifted].op else { return None };
        (self.values[max].op == ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), term: x, over: LoopId::ROW })
            .then_some((x, max))
    }

    /// `(x, sum)` if the value is the square of `x - sum(x) / count`.
    fn squared_distance(&self, value: ValueId) -> Option<(ValueId, ValueId)> {
        let ValueOp::Binary(BinaryOp::Mul, distance, again) = self.values[value].op else { return None };
        let ValueOp::Binary(BinaryOp::Sub, x, mean) = self.values[distance].op else { return None };
        let ValueOp::Binary(BinaryOp::Div, sum, count) = self.values[mean].op else { return None };
        let row = self.positions(self.reduced_axes());
        let counts_the_row = match self.values[count].op {
            ValueOp::Const(scalar) => {
                row.as_const().is_some_and(|row| Scalar::from_int(DType::F32, row.into()) == scalar)
            }
            ValueOp::Cast(position) => self.values[position].op == ValueOp::Position(row),
            _ => false,
        };
        let sums_x = self.values[sum].op
            == ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Sum), term: x, over: LoopId::ROW };
        (distance == again && counts_the_row && sums_x).then_some((x, sum))
    }
}

impl NestBuilder {
    /// What to subtract before `exp`: the maximum, or 0 while that is minus infinity.
    pub fn exp_shift(&mut self, max: ValueId) -> ValueId {
        let lowest = self.float(f64::NEG_INFINITY);
        let zero = self.float(0.0);
        let hollow = self.compare(CompareOp::Eq, max, lowest);
        self.select(hollow, zero, max)
    }

    pub fn exp_of_difference(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let difference = self.binary(BinaryOp::Sub, a, b);
        self.unary(UnaryOp::Exp, difference)
    }

    /// `sum / count`, or 0 for no elements.
    pub fn mean(&mut self, sum: ValueId, count: ValueId) -> ValueId {
        let one = self.float(1.0);
        let count = self.binary(BinaryOp::Max, count, one);
        self.binary(BinaryOp::Div, sum, count)
    }

    pub fn squared_difference(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let difference = self.binary(BinaryOp::Sub, a, b);
        self.binary(BinaryOp::Mul, difference, difference)
    }
}
