//! Saves passes over rows that are too long to keep, where they look for an extreme and its place.

use super::*;

impl Nest {
    /// The nest with [`Reducer::Place`] wherever it applies.
    pub fn with_online_places(&self) -> Nest {
        self.rebuilt(|builder, id, copies| {
            let (extreme, place) = self.first_place(id)?;
            let ValueOp::Reduce { term, over, .. } = self.values[extreme].op else { return None };
            let reducer = Reducer::Place { extreme: copies[extreme], place: copies[place] };
            Some(builder.add(ValueOp::Reduce { reducer, term: copies[term], over }, DType::I32))
        })
    }

    /// If the reduction gives the first i32 position at which some f32 have their extreme: that extreme, and the position.
    fn first_place(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        let (extreme, _) = self.located_extreme(id)?;
        let ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Min), term, .. } = self.values[id].op else {
            return None;
        };
        let ValueOp::Select(_, place, _) = self.values[term].op else { return None };
        (self.values[extreme].dtype == DType::F32 && self.values[id].dtype == DType::I32).then_some((extreme, place))
    }

    /// A softmax and its logarithm rise with their logits. So they peak where those do, unless they are NaN throughout.
    /// Of logits that round to the same weight, the greatest then counts rather than the first.
    pub fn with_peaks_of_logits(&self) -> Nest {
        let peak_of = |id: ValueId| match self.values[id].op {
            ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), term, .. } => Some((term, self.logits_of(term)?)),
            _ => None,
        };
        self.rebuilt(|builder, id, copies| {
            if let Some((term, (logits, max))) = peak_of(id) {
                let peak = self.with_replaced(builder, copies, term, &[(logits, copies[max])]);
                let row = Guard { coordinate: Expr::ZERO, extent: self.positions(self.reduced_axes()) };
                let has_elements = builder.add(ValueOp::Inside(row), DType::Bool);
                return Some(builder.select(has_elements, peak, copies[max]));
            }
            let (extreme, place) = self.first_place(id)?;
            let (term, (logits, max)) = peak_of(extreme)?;
            let ValueOp::Reduce { term: candidate, .. } = self.values[id].op else { return None };
            self.values[place].op.eq(&ValueOp::Position(self.flat_position(self.reduced_axes()))).then_some(())?;
            let replaced = [(term, copies[logits]), (extreme, copies[max])];
            let candidate = self.with_replaced(builder, copies, candidate, &replaced);
            let found = builder.reduce(ReduceOp::Min, candidate);
            let is_nan = builder.compare(CompareOp::Ne, copies[extreme], copies[extreme]);
            let first = builder.constant(Scalar::from_int(DType::I32, 0));
            Some(builder.select(is_nan, first, found))
        })
    }

    /// `(x, max(x))` if the value is the softmax of `x`, or its logarithm.
    fn logits_of(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        let op = |id: ValueId| &self.values[id].op;
        let summed = |id: ValueId| match *op(id) {
            ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Sum), term, .. } => Some(term),
            _ => None,
        };
        match *op(id) {
            ValueOp::Binary(BinaryOp::Div, weight, total) if summed(total) == Some(weight) => self.shifted_exp(weight),
            ValueOp::Binary(BinaryOp::Sub, shifted, logarithm) => {
                let ValueOp::Unary(UnaryOp::Log, total) = *op(logarithm) else { return None };
                self.shifted_exp(summed(total).filter(|&it| *op(it) == ValueOp::Unary(UnaryOp::Exp, shifted))?)
            }
            _ => None,
        }
    }

    /// Adds `wanted` again, with other values in the place of some that it reads. Reductions stay as they are.
    fn with_replaced(
        &self,
        builder: &mut NestBuilder,
        copies: &[ValueId],
        wanted: ValueId,
        replaced: &[(ValueId, ValueId)],
    ) -> ValueId {
        let mut copies = copies.to_vec();
        replaced.iter().for_each(|&(old, new)| copies[old] = new);
        let is_settled = |id: ValueId| self.is_reduction(id) || replaced.iter().any(|&(old, _)| old == id);
        let needed = self.reached([wanted], is_settled);
        for id in self.value_ids().filter(|&id| needed[id] && !is_settled(id)) {
            copies[id] = builder.copy(&self.values[id], &copies, &unchanged);
        }
        copies[wanted]
    }
}
