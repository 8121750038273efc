//! The steps that every attention operator shares, on tensors of the shape [batch, heads, sequence, size].

use super::{OnnxNode, dims, divided, repeat_each};
use crate::graph::builder::Range;
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, error};
use crate::graph::{BinaryOp, Builder, Expr, Value};

/// [batch, sequence, heads * size] as [batch, heads, sequence, size].
pub fn split(b: &mut Builder, x: Value, heads: i64) -> Result<Value> {
    let size = divided(b, &dims::<3>(b, x)?[2], heads, "the hidden size")?;
    let split = b.view_as(x, vec![b.dim(x, 0), b.dim(x, 1), heads.into(), size])?;
    b.transpose(split, &[0, 2, 1, 3])
}

/// Undoes [`split`].
pub fn join(b: &mut Builder, x: Value) -> Result<Value> {
    let [batch, heads, sequence, size] = dims(b, x)?;
    b.transpose(x, &[0, 2, 1, 3]).and_then(|x| b.view_as(x, vec![batch, sequence, heads * size]))
}

/// Keys or values with a head for each head of `like`.
fn shared(b: &mut Builder, x: Value, like: Value) -> Result<Value> {
    let [_, heads, ..] = dims::<4>(b, x)?;
    let [_, wanted, ..] = dims::<4>(b, like)?;
    let sharing = wanted.exact_div(&heads).ok_or_else(|| match wanted.as_const().and(heads.as_const()) {
        Some(_) => error!("the {heads} key heads must divide the {wanted} query heads"),
        None => error!("the key heads must divide the query heads; {}", binding_advice([&heads, &wanted])),
    })?;
    repeat_each(b, x, 1, sharing)
}

/// The widened products of the queries and the keys, times `scale` or else one over the root of their size.
pub fn scores(b: &mut Builder, queries: Value, keys: Value, scale: Option<f64>) -> Result<Value> {
    let keys = shared(b, keys, queries)?;
    let wide = b.dtype(queries).as_float();
    let scale = match scale {
        Some(scale) => b.scalar(wide, scale)?,
        None => b.size_value(b.dim(queries, 3), wide).and_then(|size| b.rsqrt(size))?,
    };
    // Scaling before the product keeps 16-bit scores from overflowing.
    let scaled = b.in_f32(queries, |b, wide| b.mul(wide, scale))?;
    let product = b.transpose(keys, &[0, 1, 3, 2]).and_then(|keys| b.matmul(scaled, keys))?;
    b.widen(product)
}

/// The scores, bent to stay within the node's `softcap` if it has one.
pub fn capped(b: &mut Builder, n: &OnnxNode, scores: Value) -> Result<Value> {
    let cap = n.float("softcap", 0.0)?;
    if cap <= 0.0 {
        return Ok(scores);
    }
    b.with_number(scores, BinaryOp::Div, cap).and_then(|x| b.tanh(x)).and_then(|x| b.scale(x, cap))
}

/// The values, weighted and summed for each query.
pub fn mix(b: &mut Builder, weights: Value, values: Value) -> Result<Value> {
    let values = shared(b, values, weights)?;
    b.cast(weights, b.dtype(values)).and_then(|weights| b.matmul(weights, values))
}

/// How far each key lies after each query, where the first query stands at the i64 `first_query`.
pub fn distances(b: &mut Builder, scores: Value, first_query: Value) -> Result<Value> {
    let [_, _, queries, keys] = dims(b, scores)?;
    let key = b.iota([keys], 0)?;
    let query = b.iota([queries, Expr::ONE], 0).and_then(|query| b.add(query, first_query))?;
    b.sub(key, query)
}

/// A rotary embedding. It turns as many pairs at the start of each head as it has angles for a position.
pub struct Rotation {
    /// [batch or 1, sequence, pairs], as the sines.
    pub cos: Value,
    pub sin: Value,
    /// Whether a pair is two neighbours, rather than one element of each half.
    pub is_interleaved: bool,
}

impl Rotation {
    /// From the tables of cosines and sines in the inputs at `slot` and after it.
    pub fn at(b: &mut Builder, n: &OnnxNode, slot: usize, positions: Option<Value>, flag: &str) -> Result<Self> {
        let mut rows = |table: Value| positions.map_or(Ok(table), |positions| b.gather(table, positions, 0));
        Ok(Self { cos: rows(n.input(slot)?)?, sin: rows(n.input(slot + 1)?)?, is_interleaved: n.flag(flag, false)? })
    }

    /// Turns the first `rotated` elements of each head.
    pub fn apply(&self, b: &mut Builder, x: Value, rotated: Expr) -> Result<Value> {
        b.require(rotated.clone(), dims::<4>(b, x)?[3].clone())?;
        let half = divided(b, &rotated, 2, "the rotated size")?;
        let mut angle = |rows: Value| b.unsqueeze(rows, &[1]).and_then(|rows| b.widen(rows));
        let cos = angle(self.cos)?;
        let sin = angle(self.sin)?;
        b.in_f32(x, |b, x| {
            let whole = &half * 2;
            let size = b.dim(x, 3);
            let part = |b: &mut Builder, second: i64| match self.is_interleaved {
                true => b.slice_ranges(x, &[Range { axis: 3, start: second.into(), end: whole.clone(), step: 2 }]),
                false => b.narrow(x, 3, &half * second, half.clone()),
            };
            let first = part(b, 0)?;
            let second = part(b, 1)?;
            let terms = [b.mul(first, cos)?, b.mul(second, sin)?, b.mul(first, sin)?, b.mul(second, cos)?];
            let real = b.sub(terms[0], terms[1])?;
            let imaginary = b.add(terms[2], terms[3])?;
            let pair_axis = if self.is_interleaved { 4 } else { 3 };
            let pieces = [b.unsqueeze(real, &[pair_axis])?, b.unsqueeze(imaginary, &[pair_axis])?];
            let pairs = b.concat(&pieces, pair_axis)?;
            let turned = b.view_as(pairs, [&b.shape(x)[..3], std::slice::from_ref(&whole)].concat())?;
            let rest = b.narrow(x, 3, whole.clone(), size - whole)?;
            b.concat(&[turned, rest], 3)
        })
    }
}
