//! Attention, QAttention, MultiHeadAttention and RotaryEmbedding.

use super::super::heads::{self, Rotation};
use super::super::{OnnxNode, along, dims, divided};
use super::quantized::scaled_product;
use super::{lacks, plus_optional};
use crate::graph::error::{Result, ensure, error};
use crate::graph::{Builder, CompareOp, DType, Expr, Value};

/// Each is [batch, heads, sequence, size].
struct Operands {
    queries: Value,
    keys: Value,
    values: Value,
    /// How many of the keys come before the first query.
    past: Expr,
}

pub fn is_generated(_: &Builder, n: &OnnxNode) -> Result<()> {
    if n.op != "MultiHeadAttention" {
        return lacks(n, &[], &["do_rotary", "past_present_share_buffer"]);
    }
    ensure!(n.outputs <= 3, "MultiHeadAttention is not generated with the output `qk`; export it without");
    lacks(n, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])
}

pub fn attention(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let product = b.matmul(n.input(0)?, n.input(1)?)?;
    self_attention(b, n, product, n.optional(3), n.optional(4), n.optional(5))
}

pub fn quantized(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let matrices = [n.input(0)?, n.input(1)?];
    let product = scaled_product(b, matrices, [n.input(3)?, n.input(4)?], [n.optional(6), n.optional(7)])?;
    let product = b.cast(product, b.dtype(n.input(2)?))?;
    self_attention(b, n, product, n.optional(5), n.optional(8), None)
}

/// `product` has the queries, keys and values side by side, and `past` the keys and values one after the other.
fn self_attention(
    b: &mut Builder,
    n: &OnnxNode,
    product: Value,
    mask: Option<Value>,
    past: Option<Value>,
    bias: Option<Value>,
) -> Result<Vec<Value>> {
    let projected = plus_optional(b, n, product, 2)?;
    let [_, _, width] = dims(b, projected)?;
    let widths = match n.ints("qkv_hidden_sizes")? {
        Some(sizes) => sizes.into_iter().map(Expr::from).collect(),
        None => vec![divided(b, &width, 3, "the width of the weights")?; 3],
    };
    let head_count = n.count("num_heads")?;
    let [queries, keys, values] = thirds(b, projected, &widths)?.map(|part| heads::split(b, part, head_count));
    let mut operands = Operands { queries: queries?, keys: keys?, values: values?, past: Expr::ZERO };
    if let Some(past) = past {
        let [keys, values] = [0, 1].map(|nth| pick(b, past, 0, nth));
        operands.follow(b, keys?, values?)?;
    }
    let mut results = vec![operands.attend(b, n, mask, bias)?];
    if n.outputs > 1 {
        let halves = [b.unsqueeze(operands.keys, &[0])?, b.unsqueeze(operands.values, &[0])?];
        results.push(b.concat(&halves, 0)?);
    }
    Ok(results)
}

pub fn multi_head(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let head_count = n.count("num_heads")?;
    let query = n.input(0)?;
    // A packed operand is [batch, sequence, heads, parts, size].
    let unpacked = |b: &mut Builder, packed: Value, nth: i64| {
        let part = pick(b, packed, 3, nth)?;
        let [batch, sequence, heads, size] = dims(b, part)?;
        b.view_as(part, vec![batch, sequence, heads * size])
    };
    let mut parts = match (b.rank(query), n.optional(1).filter(|&key| b.rank(key) == 5)) {
        (5, _) => [unpacked(b, query, 0)?, unpacked(b, query, 1)?, unpacked(b, query, 2)?],
        (_, Some(both)) => [query, unpacked(b, both, 0)?, unpacked(b, both, 1)?],
        _ => [query, n.input(1)?, n.input(2)?],
    };
    let mut start = Expr::ZERO;
    // Keys and values of rank 4 come from a cache, and have had their bias.
    for part in &mut parts {
        if b.rank(*part) == 4 {
            continue;
        }
        let [_, _, width] = dims(b, *part)?;
        if let Some(bias) = n.optional(3) {
            b.require(&start + &width, dims::<1>(b, bias)?[0].clone())?;
            *part = b.narrow(bias, 0, start.clone(), width.clone()).and_then(|bias| b.add(*part, bias))?;
        }
        start = start + width;
        *part = heads::split(b, *part, head_count)?;
    }
    let [queries, keys, values] = parts;
    let mut operands = Operands { queries, keys, values, past: Expr::ZERO };
    if let Some(keys) = n.optional(6) {
        operands.follow(b, keys, n.input(7)?)?;
    }
    Ok(vec![operands.attend(b, n, n.optional(4), n.optional(5))?, operands.keys, operands.values])
}

/// Three runs of the last axis, which they must fill.
pub fn thirds(b: &mut Builder, x: Value, widths: &[Expr]) -> Result<[Value; 3]> {
    let last = b.axis(x, -1)?;
    let whole = b.dim(x, last);
    let fits = widths.len() == 3 && widths.iter().all(Expr::never_negative) && Expr::sum(widths.to_vec()) == whole;
    ensure!(fits, "the widths {widths:?} of the queries, keys and values do not add up to {whole}");
    let mut part = |nth: usize| b.narrow(x, last, Expr::sum(widths[..nth].to_vec()), widths[nth].clone());
    Ok([part(0)?, part(1)?, part(2)?])
}

/// One position of an axis of a tensor of rank 5, without that axis.
fn pick(b: &mut Builder, x: Value, axis: usize, position: i64) -> Result<Value> {
    b.require((position + 1).into(), dims::<5>(b, x)?[axis].clone())?;
    let part = b.narrow(x, axis, position.into(), Expr::ONE)?;
    b.squeeze(part, &[axis as i64])
}

impl Operands {
    /// Puts earlier keys and values before the new ones.
    fn follow(&mut self, b: &mut Builder, keys: Value, values: Value) -> Result<()> {
        self.keys = b.concat(&[keys, self.keys], 2)?;
        self.values = b.concat(&[values, self.values], 2)?;
        self.past = b.dim(keys, 2);
        Ok(())
    }

    fn attend(&self, b: &mut Builder, n: &OnnxNode, mask: Option<Value>, bias: Option<Value>) -> Result<Value> {
        let scale = n.maybe_float("scale")?.filter(|&scale| scale != 0.0);
        let mut scores = heads::scores(b, self.queries, self.keys, scale)?;
        if let Some(bias) = bias {
            scores = b.widen(bias).and_then(|bias| b.add(scores, bias))?;
        }
        if let Some(mask) = mask {
            let is_hidden = hidden_keys(b, mask, scores)?;
            let filter = b.scalar(DType::F32, n.float("mask_filter_value", -10000.0)?)?;
            let zero = b.splat(filter, 0.0)?;
            scores = b.select(is_hidden, filter, zero).and_then(|penalty| b.add(scores, penalty))?;
        }
        if n.flag("unidirectional", false)? {
            let first_query = b.size_value(self.past.clone(), DType::I64)?;
            let ahead = heads::distances(b, scores, first_query)?;
            let is_later = b.compare_with(ahead, CompareOp::Gt, 0.0)?;
            scores = b.number_where(is_later, f64::NEG_INFINITY, scores)?;
        }
        let weights = b.softmax(scores, -1)?;
        heads::mix(b, weights, self.values).and_then(|mixed| heads::join(b, mixed))
    }
}

/// Where the mask hides a key. It has a flag for each key or for each query and key, or else each row's end and perhaps,
/// after all the ends, each row's start.
fn hidden_keys(b: &mut Builder, mask: Value, scores: Value) -> Result<Value> {
    let [batch, _, _, keys] = dims(b, scores)?;
    let new_axes: &[i64] = match b.rank(mask) {
        1 => &[],
        2 => &[1, 2],
        3 => &[1],
        _ => return Err(error!("the mask {:?} must have rank 1, 2 or 3", b.shape(mask))),
    };
    if !new_axes.is_empty() {
        return b.unsqueeze(mask, new_axes).and_then(|flags| b.compare_with(flags, CompareOp::Le, 0.0));
    }
    let key = b.iota([keys], 0).and_then(|key| b.cast(key, b.dtype(mask)))?;
    let has_starts = b.dim(mask, 0) == &batch * 2;
    if !has_starts {
        b.agree((mask, 0), (scores, 0), "a mask of rank 1 has one or two numbers for each row of the batch")?;
    }
    let batch = b.dim(scores, 0);
    let mut bounds = |first: Expr| b.narrow(mask, 0, first, batch.clone()).and_then(|bounds| along(b, bounds, 0, 4));
    let ends = bounds(Expr::ZERO)?;
    let starts = has_starts.then(|| bounds(batch.clone())).transpose()?;
    let is_after = b.ge(key, ends)?;
    starts.map_or(Ok(is_after), |starts| b.lt(key, starts).and_then(|is_before| b.or(is_before, is_after)))
}

pub fn rotary_embedding(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let input = n.input(0)?;
    let rotated = &dims::<2>(b, n.input(2)?)?[1] * 2;
    let x = match (b.rank(input), n.int("num_heads", 0)?) {
        (4, _) => input,
        (_, 0) => {
            let count = dims::<3>(b, input)?[2].exact_div(&rotated).and_then(|count| count.as_const());
            let count = count.filter(|&count| count > 0).ok_or_else(|| error!("it needs the attribute `num_heads`"))?;
            heads::split(b, input, count)?
        }
        _ => heads::split(b, input, n.count("num_heads")?)?,
    };
    let mut positions = b.cast(n.input(1)?, DType::I64)?;
    // One number is the position of the first token.
    if b.rank(positions) < 2 {
        let first = b.view_as(positions, Vec::new())?;
        positions = b.iota([Expr::ONE, b.dim(x, 2)], 1).and_then(|offsets| b.add(first, offsets))?;
    }
    let mut rotation = Rotation::at(b, n, 2, Some(positions), "interleaved")?;
    let rotated = match n.int("rotary_embedding_dim", 0)? {
        0 => rotated,
        _ => {
            // The tables may have angles for the whole head all the same.
            let pairs = Expr::from(n.count("rotary_embedding_dim")? / 2);
            for angles in [&mut rotation.cos, &mut rotation.sin] {
                b.require(pairs.clone(), dims::<3>(b, *angles)?[2].clone())?;
                *angles = b.narrow(*angles, 2, Expr::ZERO, pairs.clone())?;
            }
            pairs * 2
        }
    };
    let y = rotation.apply(b, x, rotated)?;
    Ok(vec![if b.rank(input) == 4 { y } else { heads::join(b, y)? }])
}
