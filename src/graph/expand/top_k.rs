//! TopK. Equal values keep their order, and NaN is greater than any number.
//!
//! A few elements are found one after another, by two reductions each, or by [one](super::packed).
//! More are [sifted](super::sieve) or [sorted](super::sort).

use super::{Site, among, packed, positions, resized, rounded, sieve, sort};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Graph, LibraryCall, NodeId, ReduceOp, Value};
use std::collections::BTreeSet;

const MOST_PICKED: i64 = 12;
/// A row up to this long stays in registers, where it is cheaper to strike each pick out of it than to compare with it.
pub(crate) const SHORT_ROW: i64 = 512;
/// A row of this length is read from memory again for each pick.
const LONG_ROW: i64 = 16_385;
/// Moves the position of a NaN before or after all others.
const NAN_SHIFT: i64 = 1 << 30;

/// Elements in an order without NaN or ties: by `key`, and then by rising `tag`.
#[derive(Clone, Copy)]
struct Ordered {
    key: Value,
    tag: Value,
}

/// One element of each row. A kernel has room for few nodes, so the next pick reuses those that found this one.
#[derive(Clone, Copy)]
struct Pick {
    element: Ordered,
    /// Its key, all along the row.
    spread_key: Value,
    /// Which elements of the row have that key.
    is_equal: Value,
}

pub(super) fn top_k(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let x = site.operands[0];
    let dtype = b.dtype(x);
    let axis = b.axis(x, site.call.int("axis", -1))?;
    let shape = &site.call.results[0].1;
    let is_falling = site.call.int("largest", 1) != 0;
    if dtype == DType::Bool {
        return Ok(None);
    }
    if shape[axis].is(0) {
        let none = b.narrow(x, axis, Expr::ZERO, Expr::ZERO)?;
        return Ok(Some(vec![none, b.iota(shape.clone(), axis as i64)?]));
    }
    let x = rounded(b, x)?;
    let is_long = Expr::from(LONG_ROW).never_exceeds(&b.dim(x, axis));
    let sifted = match shape[axis].as_const().filter(|&count| count > MOST_PICKED || is_long && count > 1) {
        Some(count) if site.target.compares_i64 => sieve::first(b, x, axis, count, is_falling)?,
        _ => None,
    };
    let found = match shape[axis].as_const() {
        _ if sifted.is_some() => sifted,
        Some(count @ ..=MOST_PICKED) if packed::has_room(site, dtype, &b.dim(x, axis)) => {
            Some(packed::picked(b, x, axis, count, is_falling)?)
        }
        Some(count @ ..=MOST_PICKED) => Some(picked(b, site, x, axis, count, is_falling)?),
        _ => sort::first(b, site.likely_ranges, x, axis, &shape[axis], is_falling)?,
    };
    let Some([values, places]) = found else { return Ok(None) };
    Ok(Some(vec![b.cast(values, dtype)?, b.cast(places, DType::I64)?]))
}

/// The flags that would give the row of `x` a bound, if it is sorted and has none.
pub(super) fn advice(graph: &Graph, call: &LibraryCall, x: NodeId) -> Option<String> {
    let shape = &graph[x].shape;
    let axis = call.int("axis", -1).checked_rem_euclid(shape.len() as i64)? as usize;
    let is_picked = call.results[0].1[axis].as_const().is_some_and(|count| count <= MOST_PICKED);
    let ranges = graph.likely_ranges();
    if is_picked || ranges.prove(&shape[axis], &sort::LONGEST_ROW.into()) {
        return None;
    }
    let mut symbols = BTreeSet::new();
    shape[axis].collect_symbols(&mut symbols);
    let flags: Vec<String> = symbols.iter().map(|name| format!("--dim {name}=1..MOST")).collect();
    let need = format!("more than {MOST_PICKED} elements take a sort, for rows of at most {}", sort::LONGEST_ROW);
    Some(match flags.is_empty() {
        true => need,
        false => format!("{need}; to generate it, limit their length {:?} with {}", shape[axis], flags.join(" ")),
    })
}

/// The first `count` values and their positions.
fn picked(b: &mut Builder, site: &Site, x: Value, axis: usize, count: i64, is_falling: bool) -> Result<[Value; 2]> {
    let x = b.widen(x)?;
    let all = ordered(b, x, axis, is_falling)?;
    let slots = positions(b, &count.into(), axis, b.rank(x))?;
    let slots = b.stretch(slots, &resized(b.shape(x), axis, &count.into()))?;
    let is_short = site.ranges.prove(&b.dim(x, axis), &site.target.longest_struck_row.into());
    let mut left = all;
    let mut latest = next(b, all, None, axis, is_falling)?;
    let mut found = latest.element;
    for slot in 1..count {
        if is_short {
            left = without(b, left, latest.element, is_falling)?;
        }
        latest = next(b, left, Some(latest).filter(|_| !is_short), axis, is_falling)?;
        let is_here = b.compare_with(slots, CompareOp::Eq, slot as f64)?;
        found.key = b.select(is_here, latest.element.key, found.key)?;
        found.tag = b.select(is_here, latest.element.tag, found.tag)?;
    }
    if !b.dtype(x).is_float() {
        return Ok([found.key, found.tag]);
    }
    let places = b.with_number(found.tag, BinaryOp::And, (NAN_SHIFT - 1) as f64)?;
    let is_nan = b.ne(places, found.tag)?;
    Ok([b.number_where(is_nan, f64::NAN, found.key)?, places])
}

fn ordered(b: &mut Builder, x: Value, axis: usize, is_falling: bool) -> Result<Ordered> {
    b.require(b.dim(x, axis), (NAN_SHIFT - 1).into())?;
    let places = positions(b, &b.dim(x, axis), axis, b.rank(x))?;
    let places = b.stretch(places, &b.shape(x))?;
    if !b.dtype(x).is_float() {
        return Ok(Ordered { key: x, tag: places });
    }
    let is_nan = b.is_nan(x)?;
    let shifted = b.with_number(places, if is_falling { BinaryOp::Sub } else { BinaryOp::Add }, NAN_SHIFT as f64)?;
    Ok(Ordered { key: b.number_where(is_nan, f64::INFINITY, x)?, tag: b.select(is_nan, shifted, places)? })
}

/// The rows with one element each moved behind all others.
fn without(b: &mut Builder, all: Ordered, pick: Ordered, is_falling: bool) -> Result<Ordered> {
    let is_picked = b.eq(all.tag, pick.tag)?;
    let mut last = |op: ReduceOp, values: Value| {
        let worst = b.fill(op.neutral(b.dtype(values)), b.shape(values))?;
        b.select(is_picked, worst, values)
    };
    let key = last(if is_falling { ReduceOp::Max } else { ReduceOp::Min }, all.key)?;
    Ok(Ordered { key, tag: last(ReduceOp::Min, all.tag)? })
}

/// The element of each row that follows `earlier`, or the first.
fn next(b: &mut Builder, all: Ordered, earlier: Option<Pick>, axis: usize, is_falling: bool) -> Result<Pick> {
    let best = if is_falling { ReduceOp::Max } else { ReduceOp::Min };
    let shape = b.shape(all.key);
    let key = match earlier {
        None => b.reduce(best, all.key, &[axis])?,
        Some(earlier) => {
            let is_worse =
                if is_falling { b.lt(all.key, earlier.spread_key)? } else { b.gt(all.key, earlier.spread_key)? };
            let is_later = b.gt(all.tag, earlier.element.tag)?;
            let loses_tie = b.and(earlier.is_equal, is_later)?;
            let is_left = b.or(is_worse, loses_tie)?;
            among(b, best, is_left, all.key, &[axis])?
        }
    };
    let spread_key = b.stretch(key, &shape)?;
    let is_equal = b.eq(all.key, spread_key)?;
    let mut is_candidate = is_equal;
    if let Some(Pick { element: earlier, .. }) = earlier {
        let has_new_key = b.ne(key, earlier.key)?;
        let taken_up_to = b.number_where(has_new_key, i32::MIN.into(), earlier.tag)?;
        let is_free = b.gt(all.tag, taken_up_to)?;
        is_candidate = b.and(is_equal, is_free)?;
    }
    let tag = among(b, ReduceOp::Min, is_candidate, all.tag, &[axis])?;
    Ok(Pick { element: Ordered { key, tag }, spread_key, is_equal })
}
