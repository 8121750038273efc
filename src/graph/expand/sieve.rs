//! The first few of a long row of floats, for a target that compares i64 quickly.
//!
//! The first `k` elements all lie in the `k` groups whose own first elements come first. So a row is read once for the
//! first of each group, and only those groups are read again. What is then left is short enough to count, for each
//! element, how many come before it.
//!
//! A *key* holds a float as an integer of the same order, and below that its position from the end. No two are equal.

use super::{gathered, masked, positions, sort};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, DType, Expr, ReduceOp, Value};

const GROUPS: [i64; 6] = [2, 4, 8, 16, 32, 64];
/// What an unbound dimension is taken to be.
const USUAL_SIZE: i64 = 256;
const LAST_PLACE: i64 = i32::MAX as i64;

// Rough costs in simple operations, which only choose among the ways to sift, and between those and sorting.
const PAIR: f64 = 8.0;
const PASS_OVER_AN_ELEMENT: f64 = 100.0;
const MERGE_OF_AN_ELEMENT: f64 = 300.0;
const LAUNCH: f64 = 6e7;

/// The sizes of one TopK.
#[derive(Clone, Copy)]
struct Sieve {
    rows: f64,
    count: i64,
    is_falling: bool,
}

/// The first `count` values along `axis`, and their positions. `None` if a sort is faster.
pub(super) fn first(
    b: &mut Builder,
    x: Value,
    axis: usize,
    count: i64,
    is_falling: bool,
) -> Result<Option<[Value; 2]>> {
    let is_narrow = b.dtype(x).widened() == DType::F32;
    let Some(length) = b.dim(x, axis).as_const().filter(|&it| is_narrow && it <= sort::LONGEST_ROW) else {
        return Ok(None);
    };
    let elements = b.node(x).elements().eval(&|_| Some(USUAL_SIZE)).unwrap_or(i64::MAX);
    let sieve = Sieve { rows: elements as f64 / length as f64, count, is_falling };
    let (cost, groups) = sieve.cheapest(length);
    if cost > sieve.cost_of_sorting(length) {
        return Ok(None);
    }
    sort::by_rows(b, x, axis, &count.into(), |b, rows| {
        let places = sieve.first_places(b, rows, &groups)?;
        Ok([b.indirect_load(rows, places, 1)?, places])
    })
    .map(Some)
}

impl Sieve {
    /// The cost for rows of this length, and the size of the groups in each round.
    fn cheapest(self, length: i64) -> (f64, Vec<i64>) {
        let mut best = (self.cost_of_counting(length), Vec::new());
        // Groups that grew from round to round would only repeat what others try.
        let mut pending = vec![(0.0, length, Vec::new())];
        while let Some((spent, length, groups)) = pending.pop() {
            let is_of_use = |&group: &i64| group * self.count < length && groups.last().is_none_or(|&it| group <= it);
            for group in GROUPS.into_iter().filter(is_of_use) {
                let pass = self.rows * length as f64 * PASS_OVER_AN_ELEMENT + 2.0 * LAUNCH;
                let spent = spent + pass + self.cost_of_counting(group * self.count);
                let left = (length + group - 1) / group;
                let groups = [&groups[..], &[group]].concat();
                if spent + self.cost_of_counting(left) < best.0 {
                    best = (spent + self.cost_of_counting(left), groups.clone());
                }
                pending.extend((spent < best.0).then_some((spent, left, groups)));
            }
        }
        best
    }

    fn cost_of_counting(self, length: i64) -> f64 {
        self.rows * length as f64 * (length + self.count) as f64 * PAIR + 2.0 * LAUNCH
    }

    /// Once its runs are `count` long, each merge halves the row.
    fn cost_of_sorting(self, length: i64) -> f64 {
        let merges = (length as f64).log2().ceil();
        let whole_merges = merges.min((self.count as f64).log2() + 2.0);
        self.rows * length as f64 * whole_merges * MERGE_OF_AN_ELEMENT + merges * LAUNCH
    }

    /// Where the first elements of each row are. It holds floats, or for every group of them the greatest key.
    fn first_places(self, b: &mut Builder, row: Value, groups: &[i64]) -> Result<Value> {
        let rows = b.dim(row, 0);
        let Some((&group, later_groups)) = groups.split_first() else {
            let places = positions(b, &b.dim(row, 1), 1, 2)?;
            let keys = self.keys(b, row, places)?;
            return self.by_counting(b, keys);
        };
        let length = b.dim(row, 1).round_up(group);
        let shape = vec![rows.clone(), length.floor_div(group), group.into()];
        // Keys fall, whichever way their floats go.
        let is_falling = self.is_falling || !b.dtype(row).is_float();
        let filled = sort::filled_up(b, row, &length, is_falling)?;
        let grouped = b.view_as(filled, shape.clone())?;
        let places = positions(b, &length, 1, 2)?;
        let places = b.view_as(places, vec![Expr::ONE, shape[1].clone(), group.into()])?;
        let keys = self.keys(b, grouped, places)?;
        let greatest = b.reduce(ReduceOp::Max, keys, &[2])?;
        let greatest = b.squeeze(greatest, &[2])?;

        let winners = self.first_places(b, greatest, later_groups)?;
        let chosen = b.unsqueeze(winners, &[2])?;
        let candidates = gathered(b, grouped, chosen, 1, &[rows.clone(), self.count.into(), group.into()])?;
        let starts = b.with_number(chosen, BinaryOp::Mul, group as f64)?;
        let within = positions(b, &group.into(), 2, 3)?;
        let places = b.add(starts, within)?;
        let keys = self.keys(b, candidates, places)?;
        let keys = b.view_as(keys, vec![rows, (self.count * group).into()])?;
        let among_candidates = self.by_counting(b, keys)?;

        let winner = b.with_number(among_candidates, BinaryOp::Div, group as f64)?;
        let its_group = b.indirect_load(winners, winner, 1)?;
        let start = b.with_number(its_group, BinaryOp::Mul, group as f64)?;
        let within = b.with_number(among_candidates, BinaryOp::And, (group - 1) as f64)?;
        b.add(start, within)
    }

    /// Elements that are keys already stay as they are.
    fn keys(self, b: &mut Builder, elements: Value, places: Value) -> Result<Value> {
        if b.dtype(elements) == DType::I64 {
            return Ok(elements);
        }
        let wide = b.widen(elements)?;
        let bits = b.reinterpreted(wide, DType::I32)?;
        let size = b.with_number(bits, BinaryOp::And, i32::MAX.into())?;
        let is_positive = b.eq(size, bits)?;
        let negated = b.neg(size)?;
        let order = b.select(is_positive, size, negated)?;
        let is_nan = b.is_nan(wide)?;
        let order = b.number_where(is_nan, i32::MAX.into(), order)?;
        let order = b.cast(order, DType::I64)?;
        let high = b.with_number(order, BinaryOp::Mul, 2f64.powi(32) * if self.is_falling { 1.0 } else { -1.0 })?;
        let from_the_end = b.number_then(LAST_PLACE as f64, BinaryOp::Sub, places)?;
        let low = b.cast(from_the_end, DType::I64)?;
        b.add(high, low)
    }

    /// Where the greatest keys of each row are, falling.
    fn by_counting(self, b: &mut Builder, keys: Value) -> Result<Value> {
        let own = b.unsqueeze(keys, &[2])?;
        let others = b.unsqueeze(keys, &[1])?;
        let is_before = b.gt(others, own)?;
        // Each key is read for the whole row, which is too often to make it anew.
        b.keep_apart(keys, is_before);
        let before = b.cast(is_before, DType::I32)?;
        let ranks = b.reduce(ReduceOp::Sum, before, &[2])?;
        let ranks = b.transpose(ranks, &[0, 2, 1])?;
        let slots = positions(b, &self.count.into(), 1, 3)?;
        let is_here = b.eq(ranks, slots)?;
        let places = positions(b, &b.dim(keys, 1), 2, 3)?;
        masked(b, ReduceOp::Max, is_here, places, 2)
    }
}
