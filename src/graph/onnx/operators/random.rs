//! Random numbers. They follow from a node's `seed`, or else its name, and from the model's seed input if it has one.

use super::Handling::{Many, One};
use super::{OnnxNode, OperatorTable};
use crate::graph::builder::Seed;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, DType, Expr, Scalar, Value};

pub const OPERATORS: OperatorTable = &[
    ("Bernoulli", One(bernoulli)),
    ("Dropout", Many(dropout)),
    ("RandomNormal", One(normal)),
    ("RandomNormalLike", One(normal)),
    ("RandomUniform", One(uniform)),
    ("RandomUniformLike", One(uniform)),
];

/// The graph input that changes the numbers from one launch to the next.
pub const SEED_INPUT: &str = "ascfuse_seed";

fn seed(b: &Builder, n: &OnnxNode) -> Result<Seed> {
    let given = match n.op {
        "Dropout" => n.maybe_int("seed")?.map(|seed| seed as u64),
        _ => n.maybe_float("seed")?.map(f64::to_bits),
    };
    let from_name = || u64::from_le_bytes(blake3::hash(n.name.as_bytes()).as_bytes().as_chunks().0[0]);
    let is_valid = n.launch_seed.is_none_or(|seed| b.dtype(seed).is_int() && b.node(seed).elements().is(1));
    ensure!(is_valid, "the input `{SEED_INPUT}` must be one integer");
    Ok(Seed { fixed: given.unwrap_or_else(from_name), per_launch: n.launch_seed })
}

/// The dtype and shape of the result, from the attributes or from the input that it is like.
fn result(b: &mut Builder, n: &OnnxNode) -> Result<(DType, Vec<Expr>)> {
    let (default, shape) = match n.op.ends_with("Like") {
        true => n.input(0).map(|like| (b.dtype(like), b.shape(like)))?,
        false => (DType::F32, n.sizes(b, 0, "shape")?),
    };
    crate::graph::verify::verify_shape(&shape)?;
    let dtype = n.dtype("dtype")?.unwrap_or(default);
    ensure!(dtype.is_float(), "{} gives floats, not {dtype}; set its `dtype`", n.op);
    Ok((dtype, shape))
}

fn uniform(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let (dtype, shape) = result(b, n)?;
    let low = n.float("low", 0.0)?;
    let high = n.float("high", 1.0)?;
    let fraction = b.uniform(seed(b, n)?, &shape)?;
    let fraction = b.cast(fraction, dtype.as_float())?;
    let mut y = b.affine(fraction, high - low, low)?;
    // Rounding must not reach `high`.
    if low < high {
        y = b.with_number(y, BinaryOp::Min, just_below(dtype, high).max(low))?;
    }
    b.cast(y, dtype)
}

/// The greatest value of `dtype` that is less than `bound`.
fn just_below(dtype: DType, bound: f64) -> f64 {
    let nearest = Scalar::from_f64(dtype, bound);
    let bits = match nearest.to_f64() {
        value if value < bound => nearest.bits,
        0.0 => Scalar::from_f64(dtype, -0.0).bits + 1,
        value if value > 0.0 => nearest.bits - 1,
        _ => nearest.bits + 1,
    };
    Scalar { dtype, bits }.to_f64()
}

fn normal(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let (dtype, shape) = result(b, n)?;
    let standard = b.normal(seed(b, n)?, &shape)?;
    let standard = b.cast(standard, dtype.as_float())?;
    let y = b.affine(standard, n.float("scale", 1.0)?, n.float("mean", 0.0)?)?;
    b.cast(y, dtype)
}

fn bernoulli(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let chance = b.widen(x)?;
    let draw = b.uniform(seed(b, n)?, &b.shape(x))?;
    let draw = b.cast(draw, b.dtype(x).as_float())?;
    let is_one = b.lt(draw, chance)?;
    b.cast(is_one, n.dtype("dtype")?.unwrap_or(b.dtype(x)))
}

/// The ratio and the mode may be run-time values: outside training, the ratio counts as 0.
fn dropout(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let is_zero = |b: &mut Builder, operand: Value| {
        b.constant_elements(operand).is_some_and(|values| values.iter().all(|value| value.to_f64() == Some(0.0)))
    };
    let mode = n.optional(2).filter(|&mode| !is_zero(b, mode) && !n.optional(1).is_some_and(|ratio| is_zero(b, ratio)));
    let Some(mode) = mode else { return Ok(vec![x, b.fill(Scalar::from_int(DType::Bool, 1), b.shape(x))?]) };
    let mut single =
        |operand: Value| b.view_as(operand, Vec::new()).map_err(|_| error!("it takes one ratio and one mode"));
    let is_training = single(mode)?;
    let ratio = n.optional(1).map(single).transpose()?;
    let ratio = ratio.map_or(b.scalar(b.dtype(x).as_float(), 0.5), |ratio| b.widen(ratio))?;
    let zero = b.splat(ratio, 0.0)?;
    let ratio = b.select(is_training, ratio, zero)?;
    let draw = b.uniform(seed(b, n)?, &b.shape(x))?;
    let draw = b.cast(draw, b.dtype(x).as_float())?;
    let is_kept = b.ge(draw, ratio)?;
    let factor = b.number_then(1.0, BinaryOp::Sub, ratio).and_then(|share| b.reciprocal(share))?;
    let y = b.in_f32(x, |b, x| b.mul(x, factor).and_then(|scaled| b.select(is_kept, scaled, zero)))?;
    Ok(vec![y, is_kept])
}
