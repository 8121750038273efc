//! Elementwise operators, activations, comparisons and casts.

use super::Handling::One;
use super::activation::{
    SELU, elu, hard_sigmoid, hard_swish, leaky_relu, scale_negatives, softsign, thresholded_relu, times_sigmoid,
};
use super::{OnnxNode, OperatorTable};
use crate::graph::error::{Result, ensure, error};
use crate::graph::fold::{has_unknowns, whole};
use crate::graph::onnx::types::ElementType;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Scalar, Value, limits};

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
    ("Cast", One(|b, n| cast(b, n, n.element_type("to")?.ok_or_else(|| error!("Cast needs the attribute `to`"))?))),
    ("CastLike", One(|b, n| cast(b, n, ElementType::of(b, n.input(1)?)))),
    ("Ceil", unary!(ceil)),
    ("Celu", One(|b, n| n.float("alpha", 1.0).and_then(|alpha| elu(b, n.input(0)?, alpha, alpha.recip(), 1.0)))),
    ("Clip", One(clip)),
    ("Cos", unary!(cos)),
    ("Cosh", unary!(cosh)),
    ("Div", binary!(div)),
    ("Elu", One(|b, n| elu(b, n.input(0)?, n.float("alpha", 1.0)?, 1.0, 1.0))),
    ("Equal", binary!(eq)),
    ("Erf", unary!(erf)),
    ("Exp", unary!(exp)),
    ("Expm1", unary!(expm1)),
    ("Floor", unary!(floor)),
    ("GeGLU", One(|b, n| gated(b, n, gelu))),
    ("Gelu", One(|b, n| gelu(b, n, n.input(0)?))),
    ("Greater", binary!(gt)),
    ("GreaterOrEqual", binary!(ge)),
    ("HardSigmoid", One(|b, n| hard_sigmoid(b, n.input(0)?, n.float("alpha", 0.2)?, n.float("beta", 0.5)?))),
    ("HardSwish", One(|b, n| hard_swish(b, n.input(0)?))),
    ("Identity", One(|_, n| n.input(0))),
    ("IsInf", One(is_inf)),
    ("IsNaN", unary!(is_nan)),
    ("LeakyRelu", One(|b, n| leaky_relu(b, n.input(0)?, n.float("alpha", 0.01)?))),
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
    ("Selu", One(|b, n| elu(b, n.input(0)?, n.float("alpha", SELU[0])?, 1.0, n.float("gamma", SELU[1])?))),
    ("Shrink", One(shrink)),
    ("Sigmoid", unary!(sigmoid)),
    ("Sign", unary!(sign)),
    ("Sin", unary!(sin)),
    ("Sinh", unary!(sinh)),
    ("Softplus", unary!(softplus)),
    ("Softsign", One(|b, n| softsign(b, n.input(0)?))),
    ("Sqrt", unary!(sqrt)),
    ("Sub", binary!(sub)),
    ("Sum", One(|b, n| combine(b, n, BinaryOp::Add))),
    ("SwiGLU", One(|b, n| gated(b, n, swish))),
    ("Swish", One(|b, n| swish(b, n, n.input(0)?))),
    ("Tan", unary!(tan)),
    ("Tanh", unary!(tanh)),
    ("ThresholdedRelu", One(|b, n| thresholded_relu(b, n.input(0)?, n.float("alpha", 1.0)?))),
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
    if n.flag("fmod", false)? {
        return b.rem(x, y);
    }
    match size_remainders(b, x, y) {
        Some(sizes) => b.size_list(&sizes, b.shape(x)).and_then(|sizes| b.cast(sizes, b.dtype(x))),
        None => b.floor_mod(x, y),
    }
}

/// Symbolic sizes modulo one positive number. Folding the primitives would give the same in far longer formulas.
fn size_remainders(b: &mut Builder, x: Value, y: Value) -> Option<Vec<Expr>> {
    let is_short = b.node(x).elements().as_const()? <= limits::RANK as i64;
    if !is_short || !b.dtype(x).is_signed_int() || b.dtype(x) != b.dtype(y) || b.rank(y) > b.rank(x) {
        return None;
    }
    let [divisor] = &b.formulas(y)?[..] else { return None };
    let divisor = divisor.as_const().filter(|divisor| (1..1 << 24).contains(divisor))?;
    let sizes = b.formulas(x)?;
    let is_symbolic = sizes.iter().any(|size| size.as_const().is_none()) && !sizes.iter().any(has_unknowns);
    is_symbolic.then(|| sizes.iter().map(|size| whole::floor_remainder(size, divisor)).collect())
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
    let wide_base = b.cast(base, dtype.as_float())?;
    let wide_exponent = b.cast(exponent, dtype.as_float())?;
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

fn cast(b: &mut Builder, n: &OnnxNode, to: ElementType) -> Result<Value> {
    to.convert(b, n.input(0)?, n.flag("saturate", true)?)
}

fn gelu(b: &mut Builder, n: &OnnxNode, x: Value) -> Result<Value> {
    if n.choice("approximate", &["none", "tanh"])? == "tanh" { b.gelu_tanh(x) } else { b.gelu(x) }
}

fn swish(b: &mut Builder, n: &OnnxNode, x: Value) -> Result<Value> {
    times_sigmoid(b, x, n.float("alpha", 1.0)?)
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

fn is_inf(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => b.is_inf(x),
        (true, false) => b.compare_with(x, CompareOp::Eq, f64::NEG_INFINITY),
        (false, true) => b.compare_with(x, CompareOp::Eq, f64::INFINITY),
        (false, false) => b.fill(Scalar::from_int(DType::Bool, 0), b.shape(x)),
    }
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
    let x = b.cast(input, b.dtype(input).as_float())?;
    let mut y = b.splat(x, 0.0)?;
    for (op, sign) in [(CompareOp::Gt, 1.0), (CompareOp::Lt, -1.0)] {
        let is_outside = b.compare_with(x, op, sign * threshold)?;
        let moved = b.with_number(x, BinaryOp::Sub, sign * bias)?;
        y = b.select(is_outside, moved, y)?;
    }
    b.cast(y, b.dtype(input))
}
