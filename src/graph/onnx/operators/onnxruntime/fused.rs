//! Standard operators that onnxruntime's optimiser has joined. They are taken apart, and the partitioner joins them anew.

use super::super::activation::{Activation, times_sigmoid};
use super::super::{OnnxNode, divided, library};
use super::plus_optional;
use crate::graph::error::{Result, ensure};
use crate::graph::{Builder, Expr, Value};

pub fn bias_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let biased = b.add(n.input(0)?, n.input(1)?)?;
    b.gelu(biased)
}

pub fn fast_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let biased = plus_optional(b, n, n.input(0)?, 1)?;
    b.gelu_tanh(biased)
}

pub fn quick_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let alpha = n.float("alpha", 1.702)?;
    times_sigmoid(b, n.input(0)?, alpha)
}

/// The first half of the last axis, times the GELU of the second.
pub fn bias_split_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let last = b.axis(x, -1)?;
        let half = divided(b, &b.dim(x, last), 2, "the hidden size")?;
        let biased = plus_optional(b, n, x, 1)?;
        let value = b.narrow(biased, last, Expr::ZERO, half.clone())?;
        let gate = b.narrow(biased, last, half.clone(), half).and_then(|gate| b.gelu(gate))?;
        b.mul(value, gate)
    })
}

pub fn gemm_fast_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let product = b.matmul(n.input(0)?, n.input(1)?)?;
    let biased = plus_optional(b, n, product, 2)?;
    b.gelu_tanh(biased)
}

pub fn matmul(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let mut operand = |slot: usize, side: &str| {
        let x = n.input(slot)?;
        let rank = b.rank(x);
        let mut perm: Vec<i64> = (0..rank as i64).collect();
        // The first axis is then the rows, and the batch lies between them and the columns.
        if n.flag(&format!("transBatch{side}"), false)? {
            ensure!(rank > 2, "`transBatch{side}` takes a tensor of rank 3 or more, not {:?}", b.shape(x));
            perm[..rank - 1].rotate_left(1);
        }
        if n.flag(&format!("trans{side}"), false)? && rank > 1 {
            perm.swap(rank - 2, rank - 1);
        }
        if perm.is_sorted() { Ok(x) } else { b.transpose(x, &perm) }
    };
    let left = operand(0, "A")?;
    let right = operand(1, "B")?;
    let product = b.matmul(left, right)?;
    let alpha = n.float("alpha", 1.0)?;
    b.in_f32(product, |b, product| b.scale(product, alpha))
}

pub fn gemm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let product = library::part(b, n, "Gemm", &n.inputs)?;
    let second = n.maybe_float("activation_beta")?.or(n.maybe_float("activation_gamma")?);
    let parameters = n.maybe_float("activation_alpha")?.into_iter().chain(second).collect();
    activated(b, n, product, parameters)
}

pub fn convolution(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let product = library::part(b, n, "Conv", &[n.optional(0), n.optional(1), n.optional(2)])?;
    let sum = plus_optional(b, n, product, 3)?;
    activated(b, n, sum, n.floats("activation_params")?.unwrap_or_default())
}

fn activated(b: &mut Builder, n: &OnnxNode, x: Value, parameters: Vec<f64>) -> Result<Value> {
    match n.text("activation")?.filter(|name| !name.is_empty()) {
        Some(name) => Activation::named(&name, |nth| parameters.get(nth).copied())?.apply(b, x),
        None => Ok(x),
    }
}
