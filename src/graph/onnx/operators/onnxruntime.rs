//! Operators of onnxruntime's own domain, which its optimiser writes into models.

use super::Handling::One;
use super::elementwise::times_sigmoid;
use super::{OnnxNode, OperatorTable};
use crate::graph::error::Result;
use crate::graph::{Builder, Value};

pub const DOMAIN: &str = "com.microsoft";

pub const OPERATORS: OperatorTable = &[
    ("BiasGelu", One(bias_gelu)),
    ("FastGelu", One(fast_gelu)),
    ("Gelu", One(|b, n| b.gelu(n.input(0)?))),
    ("QuickGelu", One(quick_gelu)),
];

fn bias_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let biased = b.add(n.input(0)?, n.input(1)?)?;
    b.gelu(biased)
}

fn fast_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let biased = match n.optional(1) {
        Some(bias) => b.add(x, bias)?,
        None => x,
    };
    b.gelu_tanh(biased)
}

fn quick_gelu(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let alpha = n.float("alpha", 1.702)?;
    times_sigmoid(b, n.input(0)?, alpha)
}
