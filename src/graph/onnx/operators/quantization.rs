//! Linear quantisation to 8- and 16-bit integers: per tensor, per axis or per block.

use super::Handling::{Many, One};
use super::{OnnxNode, OperatorTable, along, repeat_each};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("DequantizeLinear", One(dequantize_linear)),
    ("DynamicQuantizeLinear", Many(dynamic_quantize_linear)),
    ("QuantizeLinear", One(quantize_linear)),
];

/// A scale or zero point, shaped to broadcast against `x`.
fn spread(b: &mut Builder, n: &OnnxNode, parameter: Value, x: Value) -> Result<Value> {
    if b.node(parameter).elements().is(1) {
        return b.view_as(parameter, Vec::new());
    }
    let axis = b.axis(x, n.int("axis", 1)?)?;
    if n.int("block_size", 0)? == 0 {
        return along(b, parameter, axis, b.rank(x));
    }
    ensure!(
        b.rank(parameter) == b.rank(x),
        "blocked parameters {:?} need the rank of {:?}",
        b.shape(parameter),
        b.shape(x)
    );
    let repeated = repeat_each(b, parameter, axis, n.count("block_size")?.into())?;
    b.require(b.dim(x, axis), b.dim(repeated, axis))?;
    b.narrow(repeated, axis, Expr::ZERO, b.dim(x, axis))
}

/// `round(ratio) + zero_point` as `dtype`. The cast saturates.
pub fn quantize(b: &mut Builder, ratio: Value, zero_point: Option<Value>, dtype: DType) -> Result<Value> {
    ensure!(dtype.is_int(), "quantising gives integers, not {dtype}");
    let mut level = b.widen(ratio).and_then(|ratio| b.round(ratio))?;
    if let Some(zero_point) = zero_point {
        level = b.cast(zero_point, DType::F32).and_then(|offset| b.add(level, offset))?;
    }
    b.cast(level, dtype)
}

fn quantize_linear(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let scale = spread(b, n, n.input(1)?, x)?;
    let zero_point = n.optional(2).map(|point| spread(b, n, point, x)).transpose()?;
    let dtype = zero_point.map(|point| b.dtype(point)).or(n.dtype("output_dtype")?).unwrap_or(DType::U8);
    let precision =
        n.dtype("precision")?.or(Some(b.dtype(scale))).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
    let x = b.cast(x, DType::F32)?;
    let scale = b.cast(scale, DType::F32)?;
    let ratio = b.div(x, scale).and_then(|ratio| b.cast(ratio, precision))?;
    quantize(b, ratio, zero_point, dtype)
}

fn dequantize_linear(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let scale = spread(b, n, n.input(1)?, x)?;
    let mut level = b.cast(x, DType::F32)?;
    if let Some(point) = n.optional(2) {
        let offset = spread(b, n, point, x).and_then(|point| b.cast(point, DType::F32))?;
        level = b.sub(level, offset)?;
    }
    let y = b.widen(scale).and_then(|scale| b.mul(level, scale))?;
    b.cast(y, n.dtype("output_dtype")?.unwrap_or(b.dtype(scale)))
}

fn dynamic_quantize_linear(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let all: Vec<i64> = (0..b.rank(x) as i64).collect();
    let low = b.reduce_min(x, &all, false).and_then(|low| b.with_number(low, BinaryOp::Min, 0.0))?;
    let high = b.reduce_max(x, &all, false).and_then(|high| b.relu(high))?;
    let span = b.sub(high, low)?;
    // All zeros would make the scale zero.
    let is_flat = b.compare_with(span, CompareOp::Eq, 0.0)?;
    let one = b.splat(span, 1.0)?;
    let scale = b.with_number(span, BinaryOp::Div, 255.0).and_then(|step| b.select(is_flat, one, step))?;
    let offset = b.neg(low).and_then(|depth| b.div(depth, scale))?;
    let zero_point = quantize(b, offset, None, DType::U8)?;
    let ratio = b.div(x, scale)?;
    Ok(vec![quantize(b, ratio, Some(zero_point), DType::U8)?, scale, zero_point])
}
