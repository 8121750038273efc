//! Combines the updates that share an index, in a fixed order and in near-linear time, where no atomic can.
//!
//! Each group of such updates is named by the position of its last. It is split by one digit of the positions after
//! another, until each part is a single update: an atomic maximum finds the last of each part, whatever the order in
//! which it runs. That leaves a tree for each group, whose values are then combined from the leaves upwards.

use super::{Site, gathered, masked, positions, resized};
use crate::graph::error::Result;
use crate::graph::{Builder, CompareOp, DType, Expr, Op, ReduceOp, Scalar, Value};

/// A reduction over this many parts is still unrolled.
const BASE: i64 = 8;
/// Each level takes a few launches. A count that could need more has this many, in a base that follows from it.
const MOST_LEVELS: u32 = 8;

/// How positions are written.
struct Digits {
    base: Expr,
    count: u32,
}

impl Digits {
    fn of(site: &Site, updates: &Expr) -> Self {
        let suffices = |count: &u32| site.ranges.prove(updates, &BASE.pow(*count).into());
        if let Some(count) = (1..=MOST_LEVELS).find(suffices) {
            return Self { base: BASE.into(), count };
        }
        // The least of 2, 4, 8 and 16 that is enough. Positions have 31 bits.
        let doubling = |base: i64| updates.floor_div(base.pow(MOST_LEVELS)).at_most(1) * base;
        Self { base: Expr::sum([2, 4, 8].map(doubling)) + 2, count: MOST_LEVELS }
    }
}

/// `last` gives for each of the `values` along `axis` the position of the last in its group. At those positions, the
/// result holds the whole group combined.
pub(super) fn combined(
    b: &mut Builder,
    site: &Site,
    op: ReduceOp,
    values: Value,
    last: Value,
    axis: usize,
) -> Result<Value> {
    let digits = Digits::of(site, &b.dim(values, axis));
    let levels = levels(b, &digits, last, axis)?;
    levels.into_iter().rev().try_fold(values, |totals, parts| of_parts(b, op, totals, parts, &digits.base, axis))
}

/// From the roots downwards, a table for each level. Entry `digit * count + group` names that part of the group, or is -1.
fn levels(b: &mut Builder, digits: &Digits, mut group: Value, axis: usize) -> Result<Vec<Value>> {
    let shape = b.shape(group);
    let count = &shape[axis];
    let order = positions(b, count, axis, shape.len())?;
    let each_position = b.stretch(order, &shape)?;
    let always = b.fill(Scalar::from_int(DType::Bool, 1), shape.clone())?;
    let base = b.size_value(digits.base.clone(), DType::I32)?;
    let pitch = b.size_value(count.clone(), DType::I64)?;
    let mut rest = order;
    let mut tables = Vec::new();
    for _ in 0..digits.count {
        let higher = b.div(rest, base)?;
        let taken = b.mul(higher, base)?;
        let digit = b.sub(rest, taken)?;
        let digit = b.cast(digit, DType::I64)?;
        let start = b.mul(digit, pitch)?;
        let within = b.cast(group, DType::I64)?;
        let entry = b.add(start, within)?;

        let none = b.fill(Scalar::from_int(DType::I32, -1), resized(shape.clone(), axis, &(count * &digits.base)))?;
        let latest = Op::Scatter { axis, combine: Some(ReduceOp::Max) };
        let table = b.push(latest, &[none, entry, each_position, always], DType::I32, b.shape(none))?;
        group = gathered(b, table, entry, axis, &shape)?;
        rest = higher;
        tables.push(table);
    }
    Ok(tables)
}

/// The totals of one level, from the `totals` of the level below.
fn of_parts(b: &mut Builder, op: ReduceOp, totals: Value, parts: Value, base: &Expr, axis: usize) -> Result<Value> {
    let count = b.dim(totals, axis);
    let by_digit = |mut shape: Vec<Expr>| {
        shape.splice(axis..=axis, [base.clone(), count.clone()]);
        shape
    };
    // A missing part reads the last total, which is dropped.
    let terms = gathered(b, totals, parts, axis, &resized(b.shape(totals), axis, &b.dim(parts, axis)))?;
    let terms = b.view_as(terms, by_digit(b.shape(totals)))?;
    let parts = b.view_as(parts, by_digit(b.shape(parts)))?;
    let exists = b.compare_with(parts, CompareOp::Ge, 0.0)?;
    masked(b, op, exists, terms, axis)
}
