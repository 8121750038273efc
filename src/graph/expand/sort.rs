//! A stable merge sort, seen from the result: each element of a merged run finds its source by bisection. So it only
//! gathers, which every target does on vectors, and runs can be cut to the length that is asked for.

use super::{positions, resized};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, CompareOp, Expr, Op, PadMode, Ranges, ReduceOp, Value};

/// Each doubling of a row's length is one more kernel.
const MOST_MERGES: u32 = 24;
pub(super) const LONGEST_ROW: i64 = 1 << MOST_MERGES;

/// Sorted runs, with the axes row, run and place in the run.
#[derive(Clone, Copy)]
struct Runs {
    keys: Table,
    places: Table,
    length: i64,
    is_falling: bool,
}

#[derive(Clone, Copy)]
struct Table {
    value: Value,
    /// The result of the merge that it is a view of.
    merged: Option<Value>,
}

impl Table {
    /// Waits for the merge before. Fused with that, each lookup would repeat all of its lookups.
    fn at(self, b: &mut Builder, index: Value) -> Result<Value> {
        let found = b.indirect_load(self.value, index, 2)?;
        if let Some(earlier) = self.merged {
            b.keep_apart(earlier, found);
        }
        Ok(found)
    }

    fn reordered(self, b: &mut Builder, sources: Value) -> Result<Self> {
        self.at(b, sources).map(|value| Self { value, merged: Some(value) })
    }

    /// Two runs side by side in each row of the last axis.
    fn paired(self, b: &mut Builder) -> Result<Self> {
        let shape = b.shape(self.value);
        let value = b.view_as(self.value, vec![shape[0].clone(), shape[1].floor_div(2), &shape[2] * 2])?;
        Ok(Self { value, ..self })
    }
}

/// The first `count` values along `axis`, and their positions. `None` if the axis has no known bound.
pub(super) fn first(
    b: &mut Builder,
    ranges: &Ranges,
    x: Value,
    axis: usize,
    count: &Expr,
    is_falling: bool,
) -> Result<Option<[Value; 2]>> {
    let length = b.dim(x, axis);
    let Some(merges) = (0..=MOST_MERGES).find(|merges| ranges.prove(&length, &(1i64 << merges).into())) else {
        return Ok(None);
    };
    by_rows(b, x, axis, count, |b, rows| {
        let filled = filled_up(b, rows, &(1i64 << merges).into(), is_falling)?;
        let keys = b.unsqueeze(filled, &[2])?;
        let places = positions(b, &b.dim(keys, 1), 1, 3)?;
        let places = b.stretch(places, &b.shape(keys))?;
        let [keys, places] = [keys, places].map(|value| Table { value, merged: None });
        let mut runs = Runs { keys, places, length: 1, is_falling };
        for _ in 0..merges {
            runs = merged(b, runs, count.as_const().unwrap_or(i64::MAX))?;
        }
        let mut wanted = |table: Table| b.narrow(table.value, 2, Expr::ZERO, count.clone());
        Ok([wanted(runs.keys)?, wanted(runs.places)?])
    })
    .map(Some)
}

/// Gives `pick` the runs along `axis` as the rows of a matrix, and puts the `count` results of each back on that axis.
pub(super) fn by_rows(
    b: &mut Builder,
    x: Value,
    axis: usize,
    count: &Expr,
    pick: impl FnOnce(&mut Builder, Value) -> Result<[Value; 2]>,
) -> Result<[Value; 2]> {
    // It is its own inverse.
    let mut swap: Vec<i64> = (0..b.rank(x) as i64).collect();
    swap.swap(axis, b.rank(x) - 1);
    let length = b.dim(x, axis);
    let x = b.transpose(x, &swap)?;
    let mut shape = b.shape(x);
    shape.pop();
    let rows = b.view_as(x, vec![Expr::product(&shape), length])?;
    shape.push(count.clone());
    let mut results = pick(b, rows)?;
    for result in &mut results {
        let rows = b.view_as(*result, shape.clone())?;
        *result = b.transpose(rows, &swap)?;
    }
    Ok(results)
}

/// Rows of this length. What fills them is as bad as any element, and comes later, so it stays last.
pub(super) fn filled_up(b: &mut Builder, rows: Value, length: &Expr, is_falling: bool) -> Result<Value> {
    let dtype = b.dtype(rows);
    let missing = length - b.dim(rows, 1);
    if missing.is(0) {
        return Ok(rows);
    }
    let worst = match is_falling {
        true => b.fill(ReduceOp::Max.neutral(dtype), Vec::new())?,
        false if dtype.is_float() => b.scalar(dtype, f64::NAN)?,
        false => b.fill(ReduceOp::Min.neutral(dtype), Vec::new())?,
    };
    let shape = resized(b.shape(rows), 1, length);
    b.push(Op::Pad { before: vec![Expr::ZERO; 2], mode: PadMode::Constant }, &[rows, worst], dtype, shape)
}

/// Half as many runs, of at most `longest` elements.
fn merged(b: &mut Builder, runs: Runs, longest: i64) -> Result<Runs> {
    let pairs = Runs { keys: runs.keys.paired(b)?, places: runs.places.paired(b)?, ..runs };
    let length = longest.min(2 * runs.length);
    let sources = sources(b, pairs, length)?;
    Ok(Runs { keys: pairs.keys.reordered(b, sources)?, places: pairs.places.reordered(b, sources)?, length, ..runs })
}

/// For each of the first `count` elements of a merged pair, where it is in the pair.
fn sources(b: &mut Builder, pairs: Runs, count: i64) -> Result<Value> {
    let length = pairs.length as f64;
    let shape = resized(b.shape(pairs.keys.value), 2, &count.into());
    let order = positions(b, &count.into(), 2, 3)?;
    let order = b.stretch(order, &shape)?;
    // How many of the elements before each come from the left run.
    let mut from_left = b.splat(order, 0.0)?;
    for bit in (0..=pairs.length.ilog2()).rev() {
        let more = b.with_number(from_left, BinaryOp::Add, f64::from(1 << bit))?;
        let last = b.with_number(more, BinaryOp::Sub, 1.0)?;
        let from_right = b.sub(order, more)?;
        let has_room = b.compare_with(from_right, CompareOp::Ge, 0.0)?;
        let is_before = left_wins(b, pairs, last, from_right)?;
        let is_taken = b.and(has_room, is_before)?;
        from_left = b.select(is_taken, more, from_left)?;
    }
    let from_right = b.sub(order, from_left)?;
    let is_left = left_wins(b, pairs, from_left, from_right)?;
    let in_right = b.with_number(from_right, BinaryOp::Add, length)?;
    let source = b.select(is_left, from_left, in_right)?;
    b.clamp(source, 0.0, 2.0 * length - 1.0)
}

/// Whether this element of the left run comes before that of the right. A place past its run's end loses.
fn left_wins(b: &mut Builder, pairs: Runs, left: Value, right: Value) -> Result<Value> {
    let length = pairs.length as f64;
    let left_place = b.clamp(left, 0.0, length - 1.0)?;
    let left_key = pairs.keys.at(b, left_place)?;
    let right_place = b.clamp(right, 0.0, length - 1.0)?;
    let right_place = b.with_number(right_place, BinaryOp::Add, length)?;
    let right_key = pairs.keys.at(b, right_place)?;
    let (greater, less) = if pairs.is_falling { (left_key, right_key) } else { (right_key, left_key) };
    let mut is_in_order = b.ge(greater, less)?;
    if b.dtype(greater).is_float() {
        let is_nan = b.is_nan(greater)?;
        is_in_order = b.or(is_in_order, is_nan)?;
    }
    let right_is_over = b.compare_with(right, CompareOp::Ge, length)?;
    let left_goes_on = b.compare_with(left, CompareOp::Lt, length)?;
    let wins = b.or(is_in_order, right_is_over)?;
    b.and(left_goes_on, wins)
}
