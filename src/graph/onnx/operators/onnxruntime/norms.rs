//! Normalisations with the sums and lookups before them. All are computed in f32.

use super::super::quantization::dequantize;
use super::super::{OnnxNode, along, dims, divided};
use super::plus_optional;
use crate::graph::error::Result;
use crate::graph::{Builder, CompareOp, DType, Expr, Scalar, Value};

/// BERT's epsilon, which is the default of its layer norms here.
const EPSILON: f64 = 1e-12;

pub fn skip_layer_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let is_simplified = n.op == "SkipSimplifiedLayerNormalization";
    let dtype = b.dtype(n.input(0)?);
    let x = b.widen(n.input(0)?)?;
    let sum = b.widen(n.input(1)?).and_then(|skip| b.add(x, skip))?;
    let sum = plus_optional(b, n, sum, if is_simplified { 3 } else { 4 })?;
    let axes = [b.axis(sum, -1)?];
    let epsilon = n.float("epsilon", EPSILON)?;
    let [y, mean, factor] = if is_simplified {
        let factor = b.inverse_rms(sum, &axes, epsilon)?;
        [b.mul(sum, factor)?, b.splat(factor, 0.0)?, factor]
    } else {
        b.standardize(sum, &axes, epsilon)?
    };
    let y = b.scale_and_shift(y, Some(n.input(2)?), n.optional(3).filter(|_| !is_simplified))?;
    Ok(vec![b.cast(y, dtype)?, mean, factor, b.cast(sum, dtype)?])
}

pub fn embed_layer_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let dtype = b.dtype(n.input(2)?);
    let [y, lengths, sum] = embed(b, n, n.optional(8), |b, _, stored| b.widen(stored))?;
    Ok(vec![b.cast(y, dtype)?, lengths, b.cast(sum, dtype)?])
}

/// The tables, gamma and beta are inputs 2 to 6. Their scales start at 8, and their zero points at 13.
pub fn quantized_embed_layer_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let results = embed(b, n, None, |b, slot, stored| dequantize(b, stored, n.input(slot + 6)?, n.optional(slot + 11)));
    results.map(Vec::from)
}

/// The normalised embeddings, the tokens in each row of the mask, and the sum before the norm. `read` makes f32 of what
/// comes from the input at a slot.
fn embed(
    b: &mut Builder,
    n: &OnnxNode,
    positions: Option<Value>,
    read: impl Fn(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<[Value; 3]> {
    let tokens = n.input(0)?;
    let [batch, length] = dims(b, tokens)?;
    let mut rows = vec![(2, b.gather(n.input(2)?, tokens, 0)?)];
    let places = n.input(3)?;
    rows.push(match positions {
        Some(positions) => (3, b.gather(places, positions, 0)?),
        None => {
            b.require(length.clone(), dims::<2>(b, places)?[0].clone())?;
            (3, b.narrow(places, 0, Expr::ZERO, length)?)
        }
    });
    if let Some((segments, table)) = n.optional(1).zip(n.optional(4)) {
        rows.push((4, b.gather(table, segments, 0)?));
    }
    let terms = rows.into_iter().map(|(slot, rows)| read(b, slot, rows)).collect::<Result<Vec<_>>>()?;
    let sum = b.sum_of(&terms)?;
    let gamma = read(b, 5, n.input(5)?)?;
    let beta = read(b, 6, n.input(6)?)?;
    let y = b.layer_norm(sum, Some(gamma), Some(beta), -1, n.float("epsilon", EPSILON)?)?;
    let lengths = match n.optional(7) {
        Some(mask) => {
            let is_token = b.compare_with(mask, CompareOp::Eq, 1.0)?;
            b.cast(is_token, DType::I32).and_then(|ones| b.reduce_sum(ones, &[-1], false))?
        }
        None => b.fill(Scalar::from_int(DType::I32, 0), vec![batch])?,
    };
    Ok([y, lengths, sum])
}

/// GroupNorm, and SkipGroupNorm with its two further inputs and its second result.
pub fn group_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let dtype = b.dtype(n.input(0)?);
    let mut sum = b.widen(n.input(0)?)?;
    let rank = dims::<4>(b, sum)?.len();
    let channels = if n.flag("channels_last", true)? { rank - 1 } else { 1 };
    let per_channel = |b: &mut Builder, vector| b.widen(vector).and_then(|vector| along(b, vector, channels, rank));
    if let Some(mut skip) = n.optional(3) {
        if b.rank(skip) == 2 {
            skip = b.unsqueeze(skip, if channels == 1 { &[2, 3] } else { &[1, 2] })?;
        }
        sum = b.widen(skip).and_then(|skip| b.add(sum, skip))?;
    }
    if let Some(bias) = n.optional(4) {
        sum = per_channel(b, bias).and_then(|bias| b.add(sum, bias))?;
    }
    let groups = n.count("groups")?;
    let members = divided(b, &b.dim(sum, channels), groups, "the number of channels")?;
    let mut shape = b.shape(sum);
    shape.splice(channels..=channels, [groups.into(), members]);
    let grouped = b.view_as(sum, shape)?;
    let axes: Vec<usize> = (1..=rank).filter(|&axis| axis != channels).collect();
    let [y, ..] = b.standardize(grouped, &axes, n.float("epsilon", 1e-5)?)?;
    let y = b.view_as(y, b.shape(sum))?;
    let gamma = per_channel(b, n.input(1)?)?;
    let beta = per_channel(b, n.input(2)?)?;
    let mut y = b.scale_and_shift(y, Some(gamma), Some(beta))?;
    if n.flag("activation", false)? {
        y = b.silu(y)?;
    }
    Ok(vec![b.cast(y, dtype)?, b.cast(sum, dtype)?])
}
