//! Activations with parameters, for their own operators and for those that name one in an attribute.

use crate::graph::error::{Result, error, quoted};
use crate::graph::{BinaryOp, Builder, CompareOp, Value};

type Function = fn(&mut Builder, Value, &[f64]) -> Result<Value>;

pub const SELU: [f64; 2] = [1.673_263_192_176_818_8, 1.050_701_022_148_132_3];

/// Each with the defaults of its parameters.
const FUNCTIONS: &[(&str, &[f64], Function)] = &[
    ("Affine", &[1.0, 0.0], |b, x, p| b.affine(x, p[0], p[1])),
    ("Clip", &[f64::NEG_INFINITY, f64::INFINITY], |b, x, p| b.clamp(x, p[0], p[1])),
    ("Elu", &[1.0], |b, x, p| elu(b, x, p[0], 1.0, 1.0)),
    ("HardSigmoid", &[0.2, 0.5], |b, x, p| hard_sigmoid(b, x, p[0], p[1])),
    ("HardSwish", &[], |b, x, _| hard_swish(b, x)),
    ("LeakyRelu", &[0.01], |b, x, p| leaky_relu(b, x, p[0])),
    ("Relu", &[], |b, x, _| b.relu(x)),
    ("ScaledTanh", &[1.0, 1.0], |b, x, p| b.scale(x, p[1]).and_then(|x| b.tanh(x)).and_then(|y| b.scale(y, p[0]))),
    ("Selu", &SELU, |b, x, p| elu(b, x, p[0], 1.0, p[1])),
    ("Sigmoid", &[], |b, x, _| b.sigmoid(x)),
    ("Softplus", &[], |b, x, _| b.softplus(x)),
    ("Softsign", &[], |b, x, _| softsign(b, x)),
    ("Tanh", &[], |b, x, _| b.tanh(x)),
    ("ThresholdedRelu", &[1.0], |b, x, p| thresholded_relu(b, x, p[0])),
];

pub struct Activation {
    function: Function,
    parameters: Vec<f64>,
}

impl Activation {
    /// `parameter` is asked for the first and the second, as far as the function has them.
    pub fn named(name: &str, mut parameter: impl FnMut(usize) -> Option<f64>) -> Result<Self> {
        let &(_, defaults, function) =
            FUNCTIONS.iter().find(|it| it.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
                error!("the activation cannot be `{name}`; use one of {}", quoted(FUNCTIONS.iter().map(|it| it.0)))
            })?;
        let parameters = defaults.iter().enumerate().map(|(nth, &default)| parameter(nth).unwrap_or(default)).collect();
        Ok(Self { function, parameters })
    }

    pub fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        b.in_f32(x, |b, x| (self.function)(b, x, &self.parameters))
    }
}

/// `gamma * x` above zero, and `gamma * alpha * (e^(rate * x) - 1)` below.
pub fn elu(b: &mut Builder, x: Value, alpha: f64, rate: f64, gamma: f64) -> Result<Value> {
    b.in_f32(x, |b, x| {
        let decay = b.scale(x, rate).and_then(|scaled| b.expm1(scaled))?;
        let below = b.scale(decay, alpha)?;
        let is_above = b.compare_with(x, CompareOp::Gt, 0.0)?;
        b.select(is_above, x, below).and_then(|y| b.scale(y, gamma))
    })
}

/// `x * sigmoid(alpha * x)`.
pub fn times_sigmoid(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    b.in_f32(x, |b, x| {
        let gate = b.scale(x, alpha).and_then(|scaled| b.sigmoid(scaled))?;
        b.mul(x, gate)
    })
}

pub fn hard_sigmoid(b: &mut Builder, x: Value, alpha: f64, beta: f64) -> Result<Value> {
    b.in_f32(x, |b, x| b.affine(x, alpha, beta).and_then(|line| b.clamp(line, 0.0, 1.0)))
}

pub fn hard_swish(b: &mut Builder, x: Value) -> Result<Value> {
    b.in_f32(x, |b, x| hard_sigmoid(b, x, 1.0 / 6.0, 0.5).and_then(|gate| b.mul(x, gate)))
}

pub fn scale_negatives(b: &mut Builder, x: Value, slope: Value) -> Result<Value> {
    let is_negative = b.compare_with(x, CompareOp::Lt, 0.0)?;
    let scaled = b.mul(x, slope)?;
    b.select(is_negative, scaled, x)
}

pub fn leaky_relu(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    b.in_f32(x, |b, x| b.splat(x, alpha).and_then(|slope| scale_negatives(b, x, slope)))
}

pub fn softsign(b: &mut Builder, x: Value) -> Result<Value> {
    b.in_f32(x, |b, x| {
        let divisor = b.abs(x).and_then(|size| b.with_number(size, BinaryOp::Add, 1.0))?;
        b.div(x, divisor)
    })
}

pub fn thresholded_relu(b: &mut Builder, x: Value, threshold: f64) -> Result<Value> {
    let is_above = b.compare_with(x, CompareOp::Gt, threshold)?;
    let zero = b.splat(x, 0.0)?;
    b.select(is_above, x, zero)
}
