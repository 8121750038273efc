//! Attention and other operators that are kernels around matrix products.

use super::Handling::{Many, One};
use super::quantization::quantize;
use super::{OnnxNode, OperatorTable, along, dims, divided, repeat_each};
use crate::graph::builder::Range;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("Attention", Many(attention)),
    ("Einsum", One(super::einsum::einsum)),
    ("MatMulInteger", One(|b, n| integer_product(b, [n.input(0)?, n.input(1)?], [n.optional(2), n.optional(3)]))),
    ("QLinearMatMul", One(quantized_product)),
    ("RotaryEmbedding", One(rotary_embedding)),
];

/// [batch, sequence, heads * size] as [batch, heads, sequence, size]. A tensor of rank 4 is that already.
fn split_heads(b: &mut Builder, n: &OnnxNode, x: Value, heads: &str) -> Result<Value> {
    if b.rank(x) == 4 {
        return Ok(x);
    }
    let heads = n.count(heads)?;
    let size = divided(b, &dims::<3>(b, x)?[2], heads, "the hidden size")?;
    let split = b.view_as(x, vec![b.dim(x, 0), b.dim(x, 1), heads.into(), size])?;
    b.transpose(split, &[0, 2, 1, 3])
}

/// Undoes [`split_heads`] if `like` had rank 3.
fn join_heads(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let [batch, heads, sequence, size] = dims(b, x)?;
    if b.rank(like) == 4 {
        return Ok(x);
    }
    b.transpose(x, &[0, 2, 1, 3]).and_then(|x| b.view_as(x, vec![batch, sequence, heads * size]))
}

fn attention(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let queries = split_heads(b, n, n.input(0)?, "q_num_heads")?;
    let mut with_past = |new: usize, past: usize| {
        let new = split_heads(b, n, n.input(new)?, "kv_num_heads")?;
        n.optional(past).map_or(Ok(new), |past| b.concat(&[past, new], 2))
    };
    let all_keys = with_past(1, 4)?;
    let all_values = with_past(2, 5)?;
    let dtype = b.dtype(queries);
    let sharing = b.dim(queries, 1).exact_div(&b.dim(all_keys, 1));
    let sharing =
        sharing.ok_or_else(|| error!("the key heads must divide the query heads; bind symbolic ones with --dim"))?;
    let keys = repeat_each(b, all_keys, 1, sharing.clone())?;
    let values = repeat_each(b, all_values, 1, sharing)?;

    let scale = match n.maybe_float("scale")? {
        Some(scale) => b.scalar(DType::F32, scale)?,
        None => b.size_value(b.dim(queries, 3), DType::F32).and_then(|size| b.rsqrt(size))?,
    };
    // Scaling before the product keeps 16-bit scores from overflowing.
    let scaled = b.widen(queries).and_then(|wide| b.mul(wide, scale)).and_then(|scaled| b.cast(scaled, dtype))?;
    let product = b.transpose(keys, &[0, 1, 3, 2]).and_then(|keys| b.matmul(scaled, keys))?;
    let product = b.widen(product)?;
    let cap = n.float("softcap", 0.0)?;
    let mut capped = product;
    if cap > 0.0 {
        capped = b.with_number(product, BinaryOp::Div, cap).and_then(|x| b.tanh(x)).and_then(|x| b.scale(x, cap))?;
    }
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
    let mixed = b.cast(weights, b.dtype(values)).and_then(|weights| b.matmul(weights, values))?;
    let y = b.cast(mixed, dtype).and_then(|y| join_heads(b, y, n.input(0)?))?;
    Ok(vec![y, all_keys, all_values, b.cast(*stage, dtype)?])
}

/// What is added to the scores: the mask, and minus infinity outside the causal window and the valid keys.
fn attention_bias(b: &mut Builder, n: &OnnxNode, scores: Value) -> Result<Option<Value>> {
    let [_, _, queries, keys] = dims(b, scores)?;
    let zero = b.scalar(DType::F32, 0.0)?;
    let never = b.scalar(DType::F32, f64::NEG_INFINITY)?;
    let mut bias = None;
    if let Some(mask) = n.optional(3) {
        let mask = if b.dtype(mask) == DType::Bool { b.select(mask, zero, never)? } else { b.cast(mask, DType::F32)? };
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
    let query = b.iota([queries, Expr::ONE], 0).and_then(|query| b.add(query, first_query))?;
    let ahead = b.sub(key, query)?;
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
    let x = split_heads(b, n, n.input(0)?, "num_heads")?;
    let rotated = match n.int("rotary_embedding_dim", 0)? {
        0 => b.dim(x, 3),
        _ => n.count("rotary_embedding_dim")?.into(),
    };
    b.require(rotated.clone(), b.dim(x, 3))?;
    let half = divided(b, &rotated, 2, "the rotated size")?;
    let mut angle = |slot: usize| {
        let cache = n.input(slot)?;
        let rows = n.optional(3).map_or(Ok(cache), |positions| b.gather(cache, positions, 0))?;
        b.unsqueeze(rows, &[1]).and_then(|rows| b.widen(rows))
    };
    let cos = angle(1)?;
    let sin = angle(2)?;
    let is_interleaved = n.flag("interleaved", false)?;
    let y = b.in_f32(x, |b, x| {
        let whole = &half * 2;
        let size = b.dim(x, 3);
        let part = |b: &mut Builder, second: i64| match is_interleaved {
            true => b.slice_ranges(x, &[Range { axis: 3, start: second.into(), end: whole.clone(), step: 2 }]),
            false => b.narrow(x, 3, &half * second, half.clone()),
        };
        let first = part(b, 0)?;
        let second = part(b, 1)?;
        let terms = [b.mul(first, cos)?, b.mul(second, sin)?, b.mul(first, sin)?, b.mul(second, cos)?];
        let real = b.sub(terms[0], terms[1])?;
        let imaginary = b.add(terms[2], terms[3])?;
        let pair_axis = if is_interleaved { 4 } else { 3 };
        let pieces = [b.unsqueeze(real, &[pair_axis])?, b.unsqueeze(imaginary, &[pair_axis])?];
        let pairs = b.concat(&pieces, pair_axis)?;
        let turned = b.view_as(pairs, [&b.shape(x)[..3], std::slice::from_ref(&whole)].concat())?;
        let rest = b.narrow(x, 3, whole.clone(), size - whole)?;
        b.concat(&[turned, rest], 3)
    })?;
    join_heads(b, y, n.input(0)?)
}

/// A vector of parameters belongs to the rows of the first matrix, or to the columns of the second.
fn per_line(b: &mut Builder, parameter: Value, side: usize, dtype: DType) -> Result<Value> {
    let is_column = side == 0 && b.rank(parameter) == 1 && !b.dim(parameter, 0).is(1);
    let shaped = if is_column { b.unsqueeze(parameter, &[1])? } else { parameter };
    b.cast(shaped, dtype)
}

fn integer_product(b: &mut Builder, matrices: [Value; 2], zero_points: [Option<Value>; 2]) -> Result<Value> {
    let mut centred = |side: usize| {
        ensure!(b.dtype(matrices[side]).is_int(), "it takes integers, not {}", b.dtype(matrices[side]));
        let wide = b.cast(matrices[side], DType::I32)?;
        zero_points[side]
            .map_or(Ok(wide), |point| per_line(b, point, side, DType::I32).and_then(|point| b.sub(wide, point)))
    };
    let left = centred(0)?;
    let right = centred(1)?;
    b.matmul(left, right)
}

fn quantized_product(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let product = integer_product(b, [n.input(0)?, n.input(3)?], [n.optional(2), n.optional(5)])?;
    let scales = [
        per_line(b, n.input(1)?, 0, DType::F32)?,
        per_line(b, n.input(4)?, 1, DType::F32)?,
        per_line(b, n.input(6)?, 0, DType::F32)?,
    ];
    let factor = b.mul(scales[0], scales[1]).and_then(|both| b.div(both, scales[2]))?;
    let ratio = b.cast(product, DType::F32).and_then(|product| b.mul(product, factor))?;
    let zero_point = per_line(b, n.input(7)?, 0, DType::F32)?;
    quantize(b, ratio, Some(zero_point), b.dtype(n.input(7)?))
}
