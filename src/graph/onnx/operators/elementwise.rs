//! Elementwise operators, activations, comparisons and casts.

use super::Handling::{Many, One};
use super::{OnnxNode, OperatorTable};
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Scalar, Value};

macro_rules! unary {
    ($method:ident) => {
        One(|b, n| b.$method(n.input(0)?))
    };
}

macro_rules! binary {
    ($method:ident) => {
        One(|b, n| pair(n).and_then(|(x, y)| b.$method(x, y)))
    };
}

pub const OPERATORS: OperatorTable = &[
    ("Abs", unary!(abs)),
    ("Acos", unary!(acos)),
    ("Acosh", unary!(acosh)),
    ("Add", binary!(add)),
    ("And", binary!(and)),
    ("Asin", unary!(asin)),
    ("Asinh", unary!(asinh)),
    ("Atan", unary!(atan)),
    ("Atanh", unary!(atanh)),
    ("BitShift", One(bit_shift)),
    ("BitwiseAnd", binary!(and)),
    ("BitwiseNot", unary!(not)),
    ("BitwiseOr", binary!(or)),
    ("BitwiseXor", binary!(xor)),
    ("Cast", One(|b, n| b.cast(n.input(0)?, n.dtype("to")?.ok_or_else(|| error!("Cast needs the attribute `to`"))?))),
    ("CastLike", One(|b, n| b.cast(n.input(0)?, b.dtype(n.input(1)?)))),
    ("Ceil", unary!(ceil)),
    ("Celu", One(|b, n| n.float("alpha", 1.0).and_then(|alpha| elu(b, n, alpha, alpha.recip(), 1.0)))),
    ("Clip", One(clip)),
    ("Cos", unary!(cos)),
    ("Cosh", unary!(cosh)),
    ("Div", binary!(div)),
    ("Dropout", Many(dropout)),
    ("Elu", One(|b, n| elu(b, n, n.float("alpha", 1.0)?, 1.0, 1.0))),
    ("Equal", binary!(eq)),
    ("Erf", unary!(erf)),
    ("Exp", unary!(exp)),
    ("Expm1", unary!(expm1)),
    ("Floor", unary!(floor)),
    ("GeGLU", One(|b, n| gated(b, n, gelu))),
    ("Gelu", One(|b, n| gelu(b, n, n.input(0)?))),
    ("Greater", binary!(gt)),
    ("GreaterOrEqual", binary!(ge)),
    ("HardSigmoid", One(hard_sigmoid)),
    ("HardSwish", One(hard_swish)),
    ("Identity", One(|_, n| n.input(0))),
    ("IsInf", One(is_inf)),
    ("IsNaN", unary!(is_nan)),
    ("LeakyRelu", One(leaky_relu)),
    ("Less", binary!(lt)),
    ("LessOrEqual", binary!(le)),
    ("Log", unary!(log)),
    ("Log1p", unary!(log1p)),
    ("Max", One(|b, n| combine(b, n, BinaryOp::Max))),
    ("Mean", One(mean)),
    ("Min", One(|b, n| combine(b, n, BinaryOp::Min))),
    ("Mish", One(mish)),
    ("Mod", One(modulo)),
    ("Mul", binary!(mul)),
    ("Neg", unary!(neg)),
    ("Not", unary!(not)),
    ("Or", binary!(or)),
    ("PRelu", One(|b, n| scale_negatives(b, n.input(0)?, n.input(1)?))),
    ("Pow", One(pow)),
    ("Reciprocal", unary!(reciprocal)),
    ("Relu", unary!(relu)),
    ("Round", unary!(round)),
    (
        "Selu",
        One(|b, n| {
            elu(b, n, n.float("alpha", 1.673_263_192_176_818_8)?, 1.0, n.float("gamma", 1.050_701_022_148_132_3)?)
        }),
    ),
    ("Shrink", One(shrink)),
    ("Sigmoid", unary!(sigmoid)),
    ("Sign", unary!(sign)),
    ("Sin", unary!(sin)),
    ("Sinh", unary!(sinh)),
    ("Softplus", unary!(softplus)),
    ("Softsign", One(softsign)),
    ("Sqrt", unary!(sqrt)),
    ("Sub", binary!(sub)),
    ("Sum", One(|b, n| combine(b, n, BinaryOp::Add))),
    ("SwiGLU", One(|b, n| gated(b, n, swish))),
    ("Swish", One(|b, n| swish(b, n, n.input(0)?))),
    ("Tan", unary!(tan)),
    ("Tanh", unary!(tanh)),
    ("ThresholdedRelu", One(thresholded_relu)),
    ("Where", One(|b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?))),
    ("Xor", binary!(xor)),
];

fn pair(n: &OnnxNode) -> Result<(Value, Value)> {
    ensure!(n.inputs.len() <= 2, "{} takes 2 inputs, not {}", n.op, n.inputs.len());
    ensure!(
        n.maybe_int("axis")?.is_none(),
        "broadcasting along an `axis` predates opset 7; convert the model to opset 11 or later"
    );
    Ok((n.input(0)?, n.input(1)?))
}

fn combine(b: &mut Builder, n: &OnnxNode, op: BinaryOp) -> Result<Value> {
    n.all_inputs()?[1..].iter().try_fold(n.input(0)?, |total, &next| b.binary(op, total, next))
}

fn mean(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, first| {
        let add = |total, &next| b.widen(next).and_then(|next| b.add(total, next));
        let sum = n.all_inputs()?[1..].iter().try_fold(first, add)?;
        b.with_number(sum, BinaryOp::Div, n.inputs.len() as f64)
    })
}

fn bit_shift(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let shift = if n.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" { Builder::shl } else { Builder::shr };
    shift(b, n.input(0)?, n.input(1)?)
}

fn modulo(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let (x, y) = pair(n)?;
    let truncates = n.flag("fmod", false)?;
    if truncates { b.rem(x, y) } else { b.floor_mod(x, y) }
}

/// The exponent may have any dtype; the result has the base's.
fn pow(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let (base, exponent) = pair(n)?;
    let dtype = b.dtype(base);
    if b.dtype(exponent) == dtype {
        return b.pow(base, exponent);
    }
    let whole = |b: &mut Builder| b.cast(exponent, dtype).and_then(|exponent| b.pow(base, exponent));
    if !dtype.is_float() && !b.dtype(exponent).is_float() {
        return whole(b);
    }
    let wide_base = b.cast(base, DType::F32)?;
    let wide_exponent = b.cast(exponent, DType::F32)?;
    let real = b.pow(wide_base, wide_exponent).and_then(|power| b.cast(power, dtype))?;
    if dtype.is_float() {
        return Ok(real);
    }
    // Truncating 7.9999995 would make 2^3 seven.
    let is_whole = b.trunc(wide_exponent).and_then(|truncated| b.eq(truncated, wide_exponent))?;
    whole(b).and_then(|whole| b.select(is_whole, whole, real))
}

fn clip(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let mut x = n.input(0)?;
    for (slot, name, op) in [(1, "min", BinaryOp::Max), (2, "max", BinaryOp::Min)] {
        if let Some(bound) = n.optional(slot) {
            x = b.view_as(bound, Vec::new()).and_then(|bound| b.binary(op, x, bound))?;
        } else if let Some(bound) = n.maybe_float(name)? {
            x = b.with_number(x, op, bound)?;
        }
    }
    Ok(x)
}

fn dropout(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    if n.optional(2).is_some() && n.numbers(b, 2, "training_mode")?.iter().any(|&flag| flag != 0.0) {
        let drops_nothing = n.optional(1).is_some() && n.numbers(b, 1, "ratio")? == [0.0];
        ensure!(
            drops_nothing,
            "Dropout in training mode is random, which is not supported; export the model for inference"
        );
    }
    Ok(vec![x, b.fill(Scalar::from_int(DType::Bool, 1), b.shape(x))?])
}

/// `gamma * x` above zero, and `gamma * alpha * (e^(rate * x) - 1)` below.
fn elu(b: &mut Builder, n: &OnnxNode, alpha: f64, rate: f64, gamma: f64) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let decay = b.scale(x, rate).and_then(|scaled| b.expm1(scaled))?;
        let below = b.scale(decay, alpha)?;
        let is_above = b.compare_with(x, CompareOp::Gt, 0.0)?;
        b.select(is_above, x, below).and_then(|y| b.scale(y, gamma))
    })
}

fn gelu(b: &mut Builder, n: &OnnxNode, x: Value) -> Result<Value> {
    if n.choice("approximate", &["none", "tanh"])? == "tanh" { b.gelu_tanh(x) } else { b.gelu(x) }
}

fn swish(b: &mut Builder, n: &OnnxNode, x: Value) -> Result<Value> {
    times_sigmoid(b, x, n.float("alpha", 1.0)?)
}

/// `x * sigmoid(alpha * x)`.
pub fn times_sigmoid(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    b.in_f32(x, |b, x| {
        let gate = b.scale(x, alpha).and_then(|scaled| b.sigmoid(scaled))?;
        b.mul(x, gate)
    })
}

fn gated(
    b: &mut Builder,
    n: &OnnxNode,
    activation: fn(&mut Builder, &OnnxNode, Value) -> Result<Value>,
) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, gate| {
        let gate = activation(b, n, gate)?;
        let value = b.widen(n.input(1)?)?;
        b.mul(gate, value)
    })
}

fn hard_sigmoid(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let alpha = n.float("alpha", 0.2)?;
    let beta = n.float("beta", 0.5)?;
    b.in_f32(n.input(0)?, |b, x| b.affine(x, alpha, beta).and_then(|line| b.clamp(line, 0.0, 1.0)))
}

fn hard_swish(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let gate = b.affine(x, 1.0 / 6.0, 0.5).and_then(|line| b.clamp(line, 0.0, 1.0))?;
        b.mul(x, gate)
    })
}

fn is_inf(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => b.is_inf(x),
        (true, false) => b.compare_with(x, CompareOp::Eq, f64::NEG_INFINITY),
        (false, true) => b.compare_with(x, CompareOp::Eq, f64::INFINITY),
        (false, false) => b.fill(Scalar::from_int(DType::Bool, 0), b.shape(x)),
    }
}

fn scale_negatives(b: &mut Builder, x: Value, slope: Value) -> Result<Value> {
    let is_negative = b.compare_with(x, CompareOp::Lt, 0.0)?;
    let scaled = b.mul(x, slope)?;
    b.select(is_negative, scaled, x)
}

fn leaky_relu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| b.splat(x, n.float("alpha", 0.01)?).and_then(|slope| scale_negatives(b, x, slope)))
}

fn mish(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let gate = b.softplus(x).and_then(|soft| b.tanh(soft))?;
        b.mul(x, gate)
    })
}

fn shrink(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let input = n.input(0)?;
    let bias = n.float("bias", 0.0)?;
    let threshold = n.float("lambd", 0.5)?;
    let x = b.cast(input, DType::F32)?;
    let mut y = b.splat(x, 0.0)?;
    for (op, sign) in [(CompareOp::Gt, 1.0), (CompareOp::Lt, -1.0)] {
        let is_outside = b.compare_with(x, op, sign * threshold)?;
        let moved = b.with_number(x, BinaryOp::Sub, sign * bias)?;
        y = b.select(is_outside, moved, y)?;
    }
    b.cast(y, b.dtype(input))
}

fn softsign(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let divisor = b.abs(x).and_then(|size| b.with_number(size, BinaryOp::Add, 1.0))?;
        b.div(x, divisor)
    })
}

fn thresholded_relu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let is_above = b.compare_with(x, CompareOp::Gt, n.float("alpha", 1.0)?)?;
    let zero = b.splat(x, 0.0)?;
    b.select(is_above, x, zero)
}
