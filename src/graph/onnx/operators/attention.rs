//! Attention and other operators that are kernels around matrix products.

use super::Handling::{Many, One};
use super::heads::{self, Rotation};
use super::quantization::{integer_product, quantized_product};
use super::{OnnxNode, OperatorTable, along, dims};
use crate::graph::error::{Result, error};
use crate::graph::{Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("Attention", Many(attention)),
    ("Einsum", One(super::einsum::einsum)),
    ("MatMulInteger", One(|b, n| integer_product(b, [n.input(0)?, n.input(1)?], [n.optional(2), n.optional(3)]))),
    ("QLinearMatMul", One(quantized_product)),
    ("RotaryEmbedding", One(rotary_embedding)),
];

/// The input at `slot` by heads. A tensor of rank 4 is that already.
fn by_heads(b: &mut Builder, n: &OnnxNode, slot: usize, count: &str) -> Result<Value> {
    let x = n.input(slot)?;
    if b.rank(x) == 4 { Ok(x) } else { heads::split(b, x, n.count(count)?) }
}

/// `y` in the layout of the first input.
fn like_input(b: &mut Builder, n: &OnnxNode, y: Value) -> Result<Value> {
    if b.rank(n.input(0)?) == 4 { Ok(y) } else { heads::join(b, y) }
}

fn attention(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let queries = by_heads(b, n, 0, "q_num_heads")?;
    let mut with_past = |new: usize, past: usize| {
        let new = by_heads(b, n, new, "kv_num_heads")?;
        n.optional(past).map_or(Ok(new), |past| b.concat(&[past, new], 2))
    };
    let keys = with_past(1, 4)?;
    let values = with_past(2, 5)?;
    let dtype = b.dtype(queries);
    let product = heads::scores(b, queries, keys, n.maybe_float("scale")?)?;
    let capped = heads::capped(b, n, product)?;
    let bias = attention_bias(b, n, capped)?;
    let biased = bias.map_or(Ok(capped), |bias| b.add(capped, bias))?;
    let mut weights = b.softmax(biased, -1)?;
    if bias.is_some() {
        // A row that attends to nothing gives zeros.
        let max = b.reduce_max(biased, &[-1], true)?;
        let is_masked = b.compare_with(max, CompareOp::Eq, f64::NEG_INFINITY)?;
        let zero = b.splat(weights, 0.0)?;
        weights = b.select(is_masked, zero, weights)?;
    }
    let stages = [product, capped, biased, weights];
    let stage = stages
        .get(n.int("qk_matmul_output_mode", 0)? as usize)
        .ok_or_else(|| error!("`qk_matmul_output_mode` must be 0 to 3"))?;
    let mixed = heads::mix(b, weights, values)?;
    let y = b.cast(mixed, dtype).and_then(|y| like_input(b, n, y))?;
    Ok(vec![y, keys, values, b.cast(*stage, dtype)?])
}

/// What is added to the scores: the mask, and minus infinity outside the causal window and the valid keys.
fn attention_bias(b: &mut Builder, n: &OnnxNode, scores: Value) -> Result<Option<Value>> {
    let [_, _, queries, keys] = dims(b, scores)?;
    let wide = b.dtype(scores);
    let zero = b.scalar(wide, 0.0)?;
    let never = b.scalar(wide, f64::NEG_INFINITY)?;
    let mut bias = None;
    if let Some(mask) = n.optional(3) {
        let mask = if b.dtype(mask) == DType::Bool { b.select(mask, zero, never)? } else { b.cast(mask, wide)? };
        let last = b.axis(mask, -1)?;
        let mut after = vec![Expr::ZERO; b.rank(mask)];
        // A shorter mask hides the remaining keys. A symbolic one is taken to be whole.
        after[last] = (&keys - b.dim(mask, last)).as_const().unwrap_or(0).max(0).into();
        bias = Some(b.pad_with(
            mask,
            &vec![Expr::ZERO; last + 1],
            &after,
            crate::graph::PadMode::Constant,
            Some(never),
        )?);
    }
    let key = b.iota([keys], 0)?;
    let valid_keys = n.optional(6).map(|counts| along(b, counts, 0, 4)).transpose()?;
    let first_query = match (n.optional(4), valid_keys) {
        (Some(past), _) => b.size_value(b.dim(past, 2), DType::I64)?,
        (None, Some(counts)) => b.size_value(queries.clone(), DType::I64).and_then(|count| b.sub(counts, count))?,
        (None, None) => b.scalar(DType::I64, 0.0)?,
    };
    let ahead = heads::distances(b, scores, first_query)?;
    let left = n.int("left_window_size", -1)?;
    let right = if n.flag("is_causal", false)? { 0 } else { n.int("right_window_size", -1)? };
    let conditions = [
        (right >= 0).then(|| b.compare_with(ahead, CompareOp::Le, right as f64)),
        (left >= 0).then(|| b.compare_with(ahead, CompareOp::Ge, -left as f64)),
        valid_keys.map(|counts| b.lt(key, counts)),
    ];
    for is_allowed in conditions.into_iter().flatten() {
        bias = Some(b.select(is_allowed?, bias.unwrap_or(zero), never)?);
    }
    Ok(bias)
}

fn rotary_embedding(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = by_heads(b, n, 0, "num_heads")?;
    let rotated = match n.int("rotary_embedding_dim", 0)? {
        0 => b.dim(x, 3),
        _ => n.count("rotary_embedding_dim")?.into(),
    };
    let y = Rotation::at(b, n, 1, n.optional(3), "interleaved")?.apply(b, x, rotated)?;
    like_input(b, n, y)
}
