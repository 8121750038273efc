//! The first few of a row of 16-bit floats, by one reduction each. Widened to f32, such a float leaves its low bits
//! free for its position, so one i32 says all about an element, and no two are equal.
//!
//! From the top, a key holds the float as an integer of the same order, its position from the end, and its sign bit,
//! which tells -0 from 0.

use super::{Site, positions, resized};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, ReduceOp, Value};

/// An f16 leaves 13 bits free, and a bf16 more.
const FREE: i32 = 1 << 13;
const LONGEST_ROW: i32 = FREE / 2;
/// The bits of one NaN, which are greater than those of infinity.
const NAN: i32 = 0x7fc0_0000;

pub(super) fn has_room(site: &Site, dtype: DType, length: &Expr) -> bool {
    dtype.is_half() && site.ranges.prove(length, &i64::from(LONGEST_ROW).into())
}

/// The first `count` values, in f32, and their positions.
pub(super) fn picked(b: &mut Builder, x: Value, axis: usize, count: i64, is_falling: bool) -> Result<[Value; 2]> {
    let keys = keys(b, x, axis, is_falling)?;
    let slots = positions(b, &count.into(), axis, b.rank(x))?;
    let slots = b.stretch(slots, &resized(b.shape(x), axis, &count.into()))?;
    let mut latest = b.reduce(ReduceOp::Max, keys, &[axis])?;
    let mut found = latest;
    for slot in 1..count {
        // Subtracting this wraps the keys around, so that the latest is the least, and the next below it the greatest.
        let origin = b.with_number(latest, BinaryOp::Add, i32::MIN.into())?;
        let wrapped = b.sub(keys, origin)?;
        let greatest = b.reduce(ReduceOp::Max, wrapped, &[axis])?;
        latest = b.add(greatest, origin)?;
        let is_here = b.compare_with(slots, CompareOp::Eq, slot as f64)?;
        found = b.select(is_here, latest, found)?;
    }
    elements(b, found)
}

/// The first element has the greatest.
fn keys(b: &mut Builder, x: Value, axis: usize, is_falling: bool) -> Result<Value> {
    let wide = b.widen(x)?;
    let bits = b.reinterpreted(wide, DType::I32)?;
    let is_negative = b.compare_with(bits, CompareOp::Lt, 0.0)?;
    // Whether the order is added or subtracted, it sets the lowest bit of a negative number's key.
    let negative_zero = if is_falling { i32::MIN + 1 } else { i32::MAX };
    let below_zero = b.number_then(negative_zero.into(), BinaryOp::Sub, bits)?;
    let order = b.select(is_negative, below_zero, bits)?;
    let is_nan = b.is_nan(wide)?;
    let order = b.number_where(is_nan, NAN.into(), order)?;

    let flat = vec![Expr::ZERO; b.rank(x)];
    let from_the_end = Op::Iota { start: i64::from(FREE - 2).into(), steps: resized(flat, axis, &Expr::from(-2)) };
    let places = b.push(from_the_end, &[], DType::I64, b.shape(x))?;
    let places = b.cast(places, DType::I32)?;
    if is_falling { b.add(places, order) } else { b.sub(places, order) }
}

/// The values and the positions that `keys` hold.
fn elements(b: &mut Builder, keys: Value) -> Result<[Value; 2]> {
    let low = b.with_number(keys, BinaryOp::And, (FREE - 1).into())?;
    let order = b.sub(keys, low)?;
    let size = b.abs(order)?;
    let sign = b.with_number(low, BinaryOp::Mul, i32::MIN.into())?;
    let bits = b.add(size, sign)?;
    // Vector units divide integers slowly, and a float holds these exactly.
    let twice = b.number_then((FREE - 1).into(), BinaryOp::Sub, low)?;
    let twice = b.cast(twice, DType::F32)?;
    let places = b.scale(twice, 0.5)?;
    Ok([b.reinterpreted(bits, DType::F32)?, b.cast(places, DType::I32)?])
}
