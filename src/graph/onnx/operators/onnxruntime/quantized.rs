//! Operators on 8-bit tensors. Products are summed in integers; the others compute in f32 and quantise again.

use super::super::quantization::{dequantize, dynamically_quantized, integer_product, per_line, quantize};
use super::super::{OnnxNode, activation, library};
use super::plus_optional;
use crate::graph::error::{Result, ensure};
use crate::graph::{Builder, DType, Value};

/// The f32 product of two quantised matrices.
pub fn scaled_product(
    b: &mut Builder,
    matrices: [Value; 2],
    scales: [Value; 2],
    zero_points: [Option<Value>; 2],
) -> Result<Value> {
    let product = integer_product(b, matrices, zero_points)?;
    scaled(b, product, scales)
}

fn scaled(b: &mut Builder, product: Value, scales: [Value; 2]) -> Result<Value> {
    let of_rows = per_line(b, scales[0], 0, DType::F32)?;
    let of_columns = per_line(b, scales[1], 1, DType::F32)?;
    let factor = b.mul(of_rows, of_columns)?;
    b.cast(product, DType::F32).and_then(|product| b.mul(product, factor))
}

/// The f32 product of `x`, quantised to its own range, and quantised weights.
pub fn times_quantized(b: &mut Builder, x: Value, weights: Value, scale: Value, point: Option<Value>) -> Result<Value> {
    let [levels, own_scale, own_point] = dynamically_quantized(b, x)?;
    scaled_product(b, [levels, weights], [own_scale, scale], [Some(own_point), point])
}

pub fn dynamic_product(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let product = times_quantized(b, x, n.input(1)?, n.input(2)?, n.optional(3))?;
        plus_optional(b, n, product, 4)
    })
}

pub fn product_to_float(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let scales = [n.input(2)?, n.input(3)?];
    let product = scaled_product(b, [n.input(0)?, n.input(1)?], scales, [n.optional(4), n.optional(5)])?;
    plus_optional(b, n, product, 6).and_then(|y| b.cast(y, b.dtype(scales[0])))
}

/// Without a scale for the result, it stays a float.
pub fn gemm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let mut matrix = |slot: usize, flag: &str| match n.flag(flag, false)? {
        true => b.transpose(n.input(slot)?, &[1, 0]),
        false => n.input(slot),
    };
    let matrices = [matrix(0, "transA")?, matrix(3, "transB")?];
    let product = integer_product(b, matrices, [n.optional(2), n.optional(5)])?;
    let sum = plus_optional(b, n, product, 6)?;
    let y = scaled(b, sum, [n.input(1)?, n.input(4)?]).and_then(|y| b.scale(y, n.float("alpha", 1.0)?))?;
    if n.optional(7).is_some() { result(b, n, y, 7, matrices[0]) } else { Ok(y) }
}

/// The tensor at `slot` in f32. Its scale and its zero point follow it.
fn operand(b: &mut Builder, n: &OnnxNode, slot: usize) -> Result<Value> {
    let scale = b.view_as(n.input(slot + 1)?, Vec::new())?;
    let zero_point = n.optional(slot + 2).map(|point| b.view_as(point, Vec::new())).transpose()?;
    dequantize(b, n.input(slot)?, scale, zero_point)
}

/// `y` by the scale at `slot` and the zero point after it. Without one, it gets the dtype of `like`.
fn result(b: &mut Builder, n: &OnnxNode, y: Value, slot: usize, like: Value) -> Result<Value> {
    let scale = b.view_as(n.input(slot)?, Vec::new())?;
    let zero_point = n.optional(slot + 1).map(|point| b.view_as(point, Vec::new())).transpose()?;
    let ratio = b.div(y, scale)?;
    quantize(b, ratio, zero_point, b.dtype(zero_point.unwrap_or(like)))
}

pub fn unary(
    b: &mut Builder,
    n: &OnnxNode,
    function: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let y = operand(b, n, 0).and_then(|x| function(b, x))?;
    result(b, n, y, 3, n.input(0)?)
}

pub fn binary(
    b: &mut Builder,
    n: &OnnxNode,
    function: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let left = operand(b, n, 0)?;
    let right = operand(b, n, 3)?;
    function(b, left, right).and_then(|y| result(b, n, y, 6, n.input(0)?))
}

pub fn leaky_relu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    unary(b, n, |b, x| activation::leaky_relu(b, x, n.float("alpha", 0.01)?))
}

/// Before opset 13, a softmax runs over all the axes from `axis` on.
pub fn softmax(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    unary(b, n, |b, x| {
        let axis = b.axis(x, n.int("axis", -1)?)?;
        let end = if n.needed_int("opset")? < 13 { b.rank(x) } else { axis + 1 };
        b.softmax_over(x, &(axis..end).collect::<Vec<_>>(), false)
    })
}

pub fn select(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let if_true = operand(b, n, 1)?;
    let if_false = operand(b, n, 4)?;
    b.select(n.input(0)?, if_true, if_false).and_then(|y| result(b, n, y, 7, n.input(1)?))
}

pub fn concat(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let pieces = (2..n.inputs.len()).step_by(3).map(|slot| operand(b, n, slot)).collect::<Result<Vec<_>>>()?;
    b.concat(&pieces, n.needed_int("axis")?).and_then(|y| result(b, n, y, 0, n.input(2)?))
}

pub fn average_pool(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    unary(b, n, |b, x| {
        let rank = b.rank(x) as i64;
        ensure!(rank > 2, "pooling takes a tensor of rank 3 or more, not {:?}", b.shape(x));
        let channels_last = n.flag("channels_last", false)?;
        if n.op == "QLinearGlobalAveragePool" {
            let axes: Vec<i64> = if channels_last { 1..rank - 1 } else { 2..rank }.collect();
            return b.reduce_mean(x, &axes, true);
        }
        if !channels_last {
            return library::part(b, n, "AveragePool", &[Some(x)]);
        }
        let planes = b.transpose(x, &[0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>())?;
        let pooled = library::part(b, n, "AveragePool", &[Some(planes)])?;
        b.transpose(pooled, &[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())
    })
}
