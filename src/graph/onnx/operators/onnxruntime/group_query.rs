//! GroupQueryAttention: attention over a cache in which each row of the batch has a length of its own.
//!
//! As in onnxruntime, the past and the present may be one buffer, which an alias says. Then only the new tokens are
//! written, and only the tokens so far are read.

use super::super::heads::{self, Rotation};
use super::super::{OnnxNode, along, dims, divided};
use super::attention::thirds;
use super::lacks;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, PadMode, ReduceOp, Value};

/// Where the new tokens stand in the cache. The values are i64, of the shape [batch, 1, 1, 1].
struct Places {
    /// Whether the past and the present are one buffer.
    is_shared: bool,
    /// The positions that the queries look at. Unless the buffer is shared, the present has just those.
    attended: Expr,
    new_tokens: Expr,
    /// The most tokens that a row has after this step, as a value of rank 0.
    total: Value,
    first_new: Value,
    /// The last token that is no padding.
    last: Value,
}

pub fn is_generated(_: &Builder, n: &OnnxNode) -> Result<()> {
    ensure!(n.inputs.len() <= 17, "GroupQueryAttention is not generated with {} inputs", n.inputs.len());
    lacks(n, &[(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")], &["sliding_window_cache", "qk_output"])
}

pub fn attention(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let [mut queries, mut keys, values] = new_heads(b, n)?;
    b.agree((queries, 2), (keys, 2), "each new query needs a new key")?;
    let places = Places::of(b, n, b.dim(queries, 2))?;
    for (x, slot, epsilon) in [(&mut queries, 14, "q_norm_epsilon"), (&mut keys, 15, "k_norm_epsilon")] {
        if let Some(scale) = n.optional(slot) {
            *x = b.rms_norm(*x, Some(scale), -1, n.float(epsilon, n.float("qk_norm_epsilon", 1e-6)?)?)?;
        }
    }
    if n.flag("do_rotary", false)? {
        let positions = places.of_new_tokens(b, n.optional(9))?;
        let rotation = Rotation::at(b, n, 7, Some(positions), "rotary_interleaved")?;
        let rotated = &dims::<3>(b, rotation.cos)?[2] * 2;
        queries = rotation.apply(b, queries, rotated.clone())?;
        keys = rotation.apply(b, keys, rotated)?;
    }
    let present_keys = places.store(b, n, 3, keys)?;
    let present_values = places.store(b, n, 4, values)?;
    let keys = b.narrow(present_keys, 2, Expr::ZERO, places.attended.clone())?;
    let values = b.narrow(present_values, 2, Expr::ZERO, places.attended.clone())?;

    let scale = n.maybe_float("scale")?.filter(|&scale| scale != 0.0);
    let mut scores = heads::scores(b, queries, keys, scale).and_then(|scores| heads::capped(b, n, scores))?;
    if let Some(bias) = n.optional(10) {
        let bias = resized(b, bias, 3, &places.attended)?;
        scores = b.widen(bias).and_then(|bias| b.add(scores, bias))?;
    }
    let is_hidden = places.hidden_keys(b, n, scores)?;
    let scores = b.number_where(is_hidden, f64::NEG_INFINITY, scores)?;
    let weights = b.softmax(scores, -1)?;
    let mixed = heads::mix(b, weights, values)?;
    let y = with_sink(b, n, scores, mixed)?;
    Ok(vec![heads::join(b, y)?, present_keys, present_values])
}

/// The queries, keys and values, which may come side by side in the first input.
fn new_heads(b: &mut Builder, n: &OnnxNode) -> Result<[Value; 3]> {
    let kv_heads = n.count("kv_num_heads")?;
    let counts = [n.count("num_heads")?, kv_heads, kv_heads];
    let parts = match n.optional(1) {
        Some(keys) => [n.input(0)?, keys, n.input(2)?],
        None => {
            let packed = n.input(0)?;
            let size = divided(b, &dims::<3>(b, packed)?[2], counts.iter().sum(), "the hidden size")?;
            thirds(b, packed, &counts.map(|count| &size * count))?
        }
    };
    let mut split = |nth: usize| heads::split(b, parts[nth], counts[nth]);
    Ok([split(0)?, split(1)?, split(2)?])
}

impl Places {
    fn of(b: &mut Builder, n: &OnnxNode, new_tokens: Expr) -> Result<Self> {
        let is_shared = [3, 4].into_iter().filter_map(|slot| n.optional(slot)).any(|past| b.is_overwritten(past));
        let past = n.optional(3).map(|past| dims::<4>(b, past)).transpose()?;
        let given = n.input(6)?;
        let (attended, total) = match past {
            // One build serves every step, though the total is a run-time value.
            Some([_, _, capacity, _]) if is_shared && b.constant_elements(given).is_none() => {
                (capacity, b.view_as(given, Vec::new()).and_then(|total| b.cast(total, DType::I64))?)
            }
            _ => {
                let total = n.sizes(b, 6, "total_sequence_length")?.pop();
                let total = total.ok_or_else(|| error!("the `total_sequence_length` is empty"))?;
                b.require(new_tokens.clone(), total.clone())?;
                let attended = past.filter(|_| !is_shared).map_or(total.clone(), |past| total.at_least(&past[2]));
                (attended, b.size_value(total, DType::I64)?)
            }
        };
        // A length beyond the cache is reported as an index out of range.
        let last = along(b, n.input(5)?, 0, 4)?;
        let last = b.push(Op::WrapIndex { extent: attended.clone() }, &[last], DType::I64, b.shape(last))?;
        // A first prompt starts at 0 even where padding at its end makes it longer than its row.
        let later_tokens = b.size_value(&new_tokens - 1, DType::I64)?;
        let first_new = b.sub(last, later_tokens).and_then(|first| b.relu(first))?;
        Ok(Self { is_shared, attended, new_tokens, total, first_new, last })
    }

    /// The positions of the new tokens, as [batch, sequence]. Of those `given` for a first prompt only the first counts.
    fn of_new_tokens(&self, b: &mut Builder, given: Option<Value>) -> Result<Value> {
        let offsets = b.iota([&self.new_tokens], 0)?;
        let Some(given) = given else {
            return b.squeeze(self.first_new, &[2, 3]).and_then(|first| b.add(first, offsets));
        };
        dims::<2>(b, given)?.into_iter().try_for_each(|size| b.require(Expr::ONE, size))?;
        let row = b.narrow(given, 0, Expr::ZERO, Expr::ONE)?;
        let first = b.narrow(row, 1, Expr::ZERO, Expr::ONE)?;
        let counted = b.add(first, offsets)?;
        let new_tokens = b.size_value(self.new_tokens.clone(), DType::I64)?;
        let is_first_prompt = b.eq(self.total, new_tokens)?;
        b.select(is_first_prompt, counted, given)
    }

    /// The present, from the past in this `slot`.
    fn store(&self, b: &mut Builder, n: &OnnxNode, slot: usize, new: Value) -> Result<Value> {
        if !self.is_shared {
            return self.rewrite(b, n.optional(slot), new);
        }
        let past = n.input(slot)?;
        let capacity = dims::<4>(b, past)?[2].clone();
        b.require(self.attended.clone(), capacity.clone()).map_err(|_| {
            error!(
                "a cache of {capacity} positions cannot hold {} tokens; make it longer, or drop the alias",
                self.attended
            )
        })?;
        // A length that is refused counts as 0 in `first_new`, which must not cost the row its first tokens.
        let given = along(b, n.input(5)?, 0, 4).and_then(|last| b.cast(last, DType::I64))?;
        let later_tokens = b.size_value(&self.new_tokens - 1, DType::I64)?;
        let starts = b.sub(given, later_tokens).and_then(|first| b.max(first, self.first_new))?;
        let starts = b.squeeze(starts, &[1, 2, 3])?;
        b.store_tokens(past, new, starts)
    }

    /// The past, then the new tokens, then zeros. What the past held in their place may be anything, NaN too.
    fn rewrite(&self, b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
        let mut shape = b.shape(new);
        shape[2] = self.attended.clone();
        let offsets = b.iota([self.attended.clone(), Expr::ONE], 0).and_then(|place| b.sub(place, self.first_new))?;
        let last_new = b.size_value(b.dim(new, 2) - 1, DType::I64)?;
        let index = b.relu(offsets).and_then(|raised| b.min(raised, last_new))?;
        let written = b.broadcast(index, shape).and_then(|index| b.indirect_load(new, index, 2))?;
        let is_not_new = b.ne(index, offsets)?;
        let cache = b.number_where(is_not_new, 0.0, written)?;
        let Some(past) = past else { return Ok(cache) };
        let past = resized(b, past, 2, &self.attended)?;
        let is_past = b.compare_with(offsets, CompareOp::Lt, 0.0)?;
        b.select(is_past, past, cache)
    }

    fn hidden_keys(&self, b: &mut Builder, n: &OnnxNode, scores: Value) -> Result<Value> {
        let key = b.iota([self.attended.clone()], 0)?;
        let mut is_hidden = b.gt(key, self.last)?;
        if !n.flag("causal", true)? {
            return Ok(is_hidden);
        }
        // A query of padding sees what the last token sees, so that no row is all hidden.
        let query = b.iota([b.dim(scores, 2), Expr::ONE], 0).and_then(|query| b.add(query, self.first_new))?;
        let query = b.min(query, self.last)?;
        is_hidden = b.gt(key, query)?;
        let window = n.int("local_window_size", -1)?;
        if window > 0 {
            let before_window = b.with_number(query, BinaryOp::Sub, window as f64)?;
            is_hidden = b.le(key, before_window).and_then(|is_too_old| b.or(is_hidden, is_too_old))?;
        }
        Ok(is_hidden)
    }
}

/// A tensor of rank 4 with zeros added to one axis.
fn resized(b: &mut Builder, x: Value, axis: usize, length: &Expr) -> Result<Value> {
    let mut shape = dims::<4>(b, x)?.to_vec();
    b.require(std::mem::replace(&mut shape[axis], length.clone()), length.clone())?;
    let zero = b.scalar(b.dtype(x), 0.0)?;
    b.push(Op::Pad { before: vec![Expr::ZERO; 4], mode: PadMode::Constant }, &[x, zero], b.dtype(x), shape)
}

/// A sink is one more score in each softmax, without a value. It leaves the others `sigmoid(logsumexp - sink)` of it.
fn with_sink(b: &mut Builder, n: &OnnxNode, scores: Value, mixed: Value) -> Result<Value> {
    let sink = match n.optional(11) {
        Some(sinks) => b.widen(sinks).and_then(|sinks| along(b, sinks, 1, 4))?,
        None if n.int("smooth_softmax", 0)? == 1 => b.scalar(DType::F32, 0.0)?,
        None => return Ok(mixed),
    };
    let max = b.reduce(ReduceOp::Max, scores, &[3])?;
    let exp = b.sub(scores, max).and_then(|shifted| b.exp(shifted))?;
    let log_sum = b.reduce(ReduceOp::Sum, exp, &[3]).and_then(|sum| b.log(sum))?;
    let margin = b.sub(max, sink).and_then(|lead| b.add(lead, log_sum))?;
    let share = b.sigmoid(margin)?;
    b.in_f32(mixed, |b, mixed| b.mul(mixed, share))
}
