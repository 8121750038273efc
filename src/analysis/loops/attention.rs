//! Sees attention in a loop tree: a sum along the row of weights times a matrix, where the weights are a softmax along
//! that same row, of anything that follows element by element from a product in a loop of its own.

use super::products::Multiplied;
use super::*;

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    /// As for [`Products`]: the queries are the rows.
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    /// The axes along the keys, along a query or a key, and along a value.
    pub keys: usize,
    pub depth: usize,
    pub columns: usize,
    pub dtype: DType,
    /// Queries times keys.
    pub scores: Product,
    /// The right factor of the second product.
    pub values: Factor,
    /// What the softmax is taken of, its maximum, `exp(logit - max)`, and the sum of those.
    pub logit: ValueId,
    pub max: ValueId,
    pub exp: ValueId,
    pub total: ValueId,
    /// The steps from `exp` to the weights, in order. The result is linear in what each of them is given.
    pub weighting: Vec<Weighting>,
    /// The second product's sum.
    pub result: ValueId,
}

/// A value that scales, zeroes or converts the one before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Weighting {
    pub value: ValueId,
    pub of: ValueId,
    pub kind: WeightingKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WeightingKind {
    /// A cast between floats.
    Rounding,
    /// It needs no reduction, so it can be done on each chunk of the keys, as dropout can.
    ForEachKey,
    /// It is the same for all keys, so it can be done on their sum, as the division by the total can.
    ForTheRow,
}

impl Nest {
    pub fn attention(&self) -> Option<Attention> {
        let [keys] = self.reduced_axes().iter().collect::<Vec<_>>()[..] else { return None };
        let [scores, max, total, result] = self.value_ids().filter(|&id| self.is_reduction(id)).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let inner = self.loop_of_reduction(scores).filter(|&over| over != LoopId::ROW)?;
        let [depth] = self.axes_of_loop(inner).iter().collect::<Vec<_>>()[..] else { return None };
        let exp = self.summed(total)?;
        let (logit, _) = self.shifted_exp(exp).filter(|&(_, shift)| shift == max)?;

        let [a, b] = self.factors_of(result)?;
        let (weights, values) = if self.plain_load(b).is_some() { (a, b) } else { (b, a) };
        let values = self.multiplied(values, keys)?;
        let [a, b] = self.factors_of(scores)?.map(|factor| self.multiplied(factor, depth));
        let (queries, by_key) = if a.as_ref()?.offset.uses(Var::Axis(keys)) { (b?, a?) } else { (a?, b?) };

        let variation = self.variation();
        let of_values_alone = axes_in(&values.offset, &[]) & self.outer_axes() & !variation[weights];
        let [columns] = of_values_alone.iter().collect::<Vec<_>>()[..] else { return None };
        let is_matrix = |load: &Multiplied, lines: usize, depth: usize| {
            load.walks(lines) && (load.map.strides[lines].is(1) || load.map.strides[depth].is(1))
        };
        let is_sound = is_matrix(&by_key, keys, depth)
            && is_matrix(&values, columns, keys)
            && !queries.offset.uses(Var::Axis(keys))
            && queries.dtype.is_float()
            && self.values.iter().all(|value| value.dtype != DType::F64)
            && queries.dtype == by_key.dtype
            && queries.dtype == values.dtype
            && self.stores.iter().all(|store| self.loop_of_store(store).is_none());
        // What is stored may use the softmax only through the second product.
        let stored = self.reached(self.stores.iter().map(|store| store.value), |id| id == result);
        if !is_sound || stored[scores] {
            return None;
        }

        let others = [by_key, values];
        let rows = self.lines_of(std::slice::from_ref(&queries), &others, depth);
        let [by_key, values] = others;
        Some(Attention {
            batch: self.outer_axes().iter().filter(|axis| !rows.contains(axis) && *axis != columns).collect(),
            dtype: queries.dtype,
            scores: Product {
                sum: scores,
                left: self.factor(&queries, &rows, depth),
                right: self.factor(&by_key, &[keys], depth),
            },
            values: self.factor(&values, &[columns], keys),
            weighting: self.weighting(weights, exp, [max, total], &variation)?,
            rows,
            keys,
            depth,
            columns,
            logit,
            max,
            exp,
            total,
            result,
        })
    }

    /// Walks back from `weights` to `exp`.
    fn weighting(
        &self,
        weights: ValueId,
        exp: ValueId,
        softmax: [ValueId; 2],
        variation: &[AxisSet],
    ) -> Option<Vec<Weighting>> {
        let keys = self.reduced_axes();
        let is_zero = |id: ValueId| matches!(self.values[id].op, ValueOp::Const(scalar) if scalar.bits == 0);
        let is_weight = |id: ValueId| self.reached([id], |id| self.is_reduction(id))[exp];
        let kind_of = |other: ValueId| {
            let reached = self.reached([other], |_| false);
            match variation[other].meets(keys) {
                false => Some(WeightingKind::ForTheRow),
                true => softmax.iter().all(|&id| !reached[id]).then_some(WeightingKind::ForEachKey),
            }
        };
        let mut steps = Vec::new();
        let mut value = weights;
        while value != exp {
            let (of, kind) = match self.values[value].op {
                ValueOp::Cast(of) if self.values[of].dtype.is_float() => (of, WeightingKind::Rounding),
                ValueOp::Binary(BinaryOp::Mul | BinaryOp::Div, of, other) if is_weight(of) => (of, kind_of(other)?),
                ValueOp::Binary(BinaryOp::Mul, other, of) => (of, kind_of(other)?),
                ValueOp::Select(condition, a, b) if is_zero(a) != is_zero(b) => {
                    let of = if is_zero(a) { b } else { a };
                    // If one weight of a softmax is NaN, then all of its row are.
                    let asks_for_nan =
                        || self.nan_test(condition).is_some_and(|tested| self.is_normalised(tested, exp, softmax[1]));
                    (of, kind_of(condition).or_else(|| asks_for_nan().then_some(WeightingKind::ForTheRow))?)
                }
                _ => return None,
            };
            steps.push(Weighting { value, of, kind });
            value = of;
        }
        steps.reverse();
        Some(steps)
    }

    /// The value that `condition` compares with itself.
    fn nan_test(&self, condition: ValueId) -> Option<ValueId> {
        let ValueOp::Compare(CompareOp::Ne | CompareOp::Eq, a, b) = self.values[condition].op else { return None };
        (a == b).then_some(a)
    }

    /// Whether the value is `exp / total`, perhaps rounded.
    fn is_normalised(&self, id: ValueId, exp: ValueId, total: ValueId) -> bool {
        match self.values[id].op {
            ValueOp::Cast(source) => self.values[id].dtype.is_float() && self.is_normalised(source, exp, total),
            ValueOp::Binary(BinaryOp::Div, dividend, divisor) => dividend == exp && divisor == total,
            ValueOp::Binary(BinaryOp::Mul, factor, inverse) if factor == exp => {
                let is_constant = |id: ValueId| matches!(self.values[id].op, ValueOp::Const(_));
                matches!(self.values[inverse].op, ValueOp::Binary(BinaryOp::Div, one, by) if by == total && is_constant(one))
            }
            _ => false,
        }
    }
}
