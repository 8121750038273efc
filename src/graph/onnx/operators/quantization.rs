//! Linear quantisation to integers and narrow floats: per tensor, per axis or per block.

use super::Handling::{Many, One};
use super::{OnnxNode, OperatorTable, along, integer_convolution, repeat_each};
use crate::graph::builder::Narrow;
use crate::graph::error::{Result, ensure};
use crate::graph::fold::Element;
use crate::graph::onnx::types::ElementType;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("ConvInteger", One(integer_convolution::exact)),
    ("DequantizeLinear", One(dequantize_linear)),
    ("DynamicQuantizeLinear", Many(|b, n| dynamically_quantized(b, n.input(0)?).map(Vec::from))),
    ("QLinearConv", One(integer_convolution::quantized)),
    ("QuantizeLinear", One(quantize_linear)),
];

/// A scale or zero point, shaped to broadcast against `x`.
fn spread(b: &mut Builder, n: &OnnxNode, parameter: Value, x: Value) -> Result<Value> {
    let parameter = b.decoded(parameter)?;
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
    for_each_in_block(b, parameter, axis, n.count("block_size")?, b.dim(x, axis))
}

/// One parameter for each block along `axis`, as one for each of `length` positions. The last block may be short.
pub fn for_each_in_block(b: &mut Builder, parameter: Value, axis: usize, block: i64, length: Expr) -> Result<Value> {
    let repeated = repeat_each(b, parameter, axis, block.into())?;
    b.require(length.clone(), b.dim(repeated, axis))?;
    b.narrow(repeated, axis, Expr::ZERO, length)
}

/// `(x - zero_point) * scale` in f32.
pub fn dequantize(b: &mut Builder, x: Value, scale: Value, zero_point: Option<Value>) -> Result<Value> {
    let mut level = b.decoded(x).and_then(|x| b.cast(x, DType::F32))?;
    if let Some(point) = zero_point {
        level = b.cast(point, DType::F32).and_then(|offset| b.sub(level, offset))?;
    }
    b.widen(scale).and_then(|scale| b.mul(level, scale))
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

pub fn quantize_linear(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let scale = spread(b, n, n.input(1)?, x)?;
    let zero_point = n.optional(2).map(|point| spread(b, n, point, x)).transpose()?;
    let target = n.optional(2).map(|point| ElementType::of(b, point)).or(n.element_type("output_dtype")?);
    let precision =
        n.dtype("precision")?.or(Some(b.dtype(scale))).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
    let x = b.cast(x, DType::F32)?;
    let scale = b.cast(scale, DType::F32)?;
    let ratio = b.div(x, scale).and_then(|ratio| b.cast(ratio, precision))?;
    let narrow = match target.unwrap_or(ElementType::Plain(DType::U8)) {
        ElementType::Narrow(narrow) => narrow,
        other => return quantize(b, ratio, zero_point, other.plain()?),
    };
    let mut level = b.widen(ratio)?;
    if matches!(narrow, Narrow::Int { .. }) {
        level = b.round(level)?;
    }
    if let Some(zero_point) = zero_point {
        level = b.cast(zero_point, DType::F32).and_then(|offset| b.add(level, offset))?;
    }
    b.encoded(level, narrow, n.flag("saturate", true)?)
}

pub fn dequantize_linear(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let scale = spread(b, n, n.input(1)?, x)?;
    let zero_point = n.optional(2).map(|point| spread(b, n, point, x)).transpose()?;
    let y = dequantize(b, x, scale, zero_point)?;
    b.cast(y, n.dtype("output_dtype")?.unwrap_or(b.dtype(scale)))
}

/// `x` as u8 over its own range, then the scale and the zero point.
pub fn dynamically_quantized(b: &mut Builder, x: Value) -> Result<[Value; 3]> {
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
    Ok([quantize(b, ratio, Some(zero_point), DType::U8)?, scale, zero_point])
}

/// A vector of parameters belongs to the rows of the first matrix, or to the columns of the second.
pub fn per_line(b: &mut Builder, parameter: Value, side: usize, dtype: DType) -> Result<Value> {
    let is_column = side == 0 && b.rank(parameter) == 1 && !b.dim(parameter, 0).is(1);
    let shaped = if is_column { b.unsqueeze(parameter, &[1])? } else { parameter };
    b.cast(shaped, dtype)
}

/// `(left - left_point) @ (right - right_point)` in i32. The zero points are taken out of the sum, so that what is
/// multiplied is the bytes themselves, as a matrix unit wants them.
pub fn integer_product(b: &mut Builder, matrices: [Value; 2], zero_points: [Option<Value>; 2]) -> Result<Value> {
    let are_matrices = matrices.iter().all(|&matrix| b.rank(matrix) > 1);
    let [left, right] = [0, 1].map(|side| signed_factor(b, matrices[side], zero_points[side], side));
    let (left, left_point) = left?;
    let (right, right_point) = right?;
    let centred =
        |b: &mut Builder, factor: Value, point: Option<Value>| point.map_or(Ok(factor), |point| b.sub(factor, point));
    if !are_matrices {
        let left = centred(b, left, left_point)?;
        let right = centred(b, right, right_point)?;
        return b.matmul(left, right);
    }
    let mut product = b.matmul(left, right)?;
    if let Some(point) = right_point {
        let row_sums = b.reduce_sum(left, &[-1], true)?;
        product = b.mul(row_sums, point).and_then(|excess| b.sub(product, excess))?;
    }
    if let Some(point) = left_point {
        let column_sums = centred(b, right, right_point).and_then(|right| b.reduce_sum(right, &[-2], true))?;
        product = b.mul(point, column_sums).and_then(|excess| b.sub(product, excess))?;
    }
    Ok(product)
}

/// A factor and its zero point as i32, with unsigned bytes moved into the range of signed ones. No point stands for 0.
fn signed_factor(b: &mut Builder, matrix: Value, point: Option<Value>, side: usize) -> Result<(Value, Option<Value>)> {
    const HALF_THE_BYTES: f64 = 128.0;
    ensure!(b.dtype(matrix).is_int(), "it takes integers, not {}", b.dtype(matrix));
    let is_zero = |element: &Element| matches!(element, Element::Number(scalar) if scalar.bits == 0);
    let point = point.filter(|&point| !b.constant_elements(point).is_some_and(|all| all.iter().all(is_zero)));
    let point = point.map(|point| per_line(b, point, side, DType::I32)).transpose()?;
    if b.dtype(matrix) != DType::U8 {
        return Ok((b.cast(matrix, DType::I32)?, point));
    }
    let signed = b.with_number(matrix, BinaryOp::Xor, HALF_THE_BYTES).and_then(|moved| b.cast(moved, DType::I8))?;
    let point = point.map_or_else(|| b.scalar(DType::I32, 0.0), Ok)?;
    Ok((b.cast(signed, DType::I32)?, Some(b.with_number(point, BinaryOp::Sub, HALF_THE_BYTES)?)))
}

pub fn quantized_product(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let product = integer_product(b, [n.input(0)?, n.input(3)?], [n.optional(2), n.optional(5)])?;
    let scales = [
        per_line(b, n.input(1)?, 0, DType::F32)?,
        per_line(b, n.input(4)?, 1, DType::F32)?,
        per_line(b, n.input(6)?, 0, DType::F32)?,
    ];
    let factor = b.mul(scales[0], scales[1]).and_then(|both| b.div(both, scales[2]))?;
    let ratio = b.cast(product, DType::F32).and_then(|product| b.mul(product, factor))?;
    let zero_point = per_line(b, n.input(7)?, 0, DType::F32)?;
    quantize(b, ratio, Some(zero_point), b.dtype(n.input(7)?))
}
