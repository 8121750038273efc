//! Normalisations and losses. All are computed in f32.

use super::Handling::{Many, One};
use super::reduction::norm;
use super::{OnnxNode, OperatorTable, along, divided};
use crate::graph::builder::resolve_axes;
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("BatchNormalization", Many(batch_norm)),
    ("GroupNormalization", One(group_norm)),
    ("InstanceNormalization", One(instance_norm)),
    ("LRN", One(local_response)),
    ("LayerNormalization", Many(layer_norm)),
    ("LpNormalization", One(lp_norm)),
    ("MeanVarianceNormalization", One(mean_variance)),
    ("NegativeLogLikelihoodLoss", One(|b, n| b.in_f32(n.input(0)?, |b, x| likelihood_loss(b, n, x)))),
    ("RMSNormalization", One(rms_norm)),
    ("SimplifiedLayerNormalization", Many(simplified_layer_norm)),
    ("SoftmaxCrossEntropyLoss", Many(cross_entropy)),
];

fn epsilon(n: &OnnxNode) -> Result<f64> {
    n.float("epsilon", 1e-5)
}

/// The input at `slot`, which has one value for each position of axis 1 of `x`.
fn per_channel(b: &mut Builder, n: &OnnxNode, slot: usize, x: Value) -> Result<Value> {
    b.widen(n.input(slot)?).and_then(|vector| along(b, vector, 1, b.rank(x)))
}

fn scale_channels(b: &mut Builder, n: &OnnxNode, y: Value) -> Result<Value> {
    let scale = per_channel(b, n, 1, y)?;
    let bias = per_channel(b, n, 2, y)?;
    b.scale_and_shift(y, Some(scale), Some(bias))
}

fn layer_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let stash = n.dtype("stash_type")?.unwrap_or(DType::F32);
    let axes: Vec<usize> = (b.axis(x, n.int("axis", -1)?)?..b.rank(x)).collect();
    let [y, mean, factor] = b.widen(x).and_then(|wide| b.standardize(wide, &axes, epsilon(n)?))?;
    let y = b.scale_and_shift(y, n.optional(1), n.optional(2))?;
    Ok(vec![b.cast(y, b.dtype(x))?, b.cast(mean, stash)?, b.cast(factor, stash)?])
}

/// The result has the scale's dtype.
fn rms_norm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = b.widen(n.input(0)?)?;
    let scale = n.input(1)?;
    b.rms_norm(x, Some(scale), n.int("axis", -1)?, epsilon(n)?).and_then(|y| b.cast(y, b.dtype(scale)))
}

/// onnxruntime's name for it, in the standard's domain. Its second result is the factor.
fn simplified_layer_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = b.widen(n.input(0)?)?;
    let axes: Vec<usize> = (b.axis(x, n.int("axis", -1)?)?..b.rank(x)).collect();
    Ok(vec![rms_norm(b, n)?, b.inverse_rms(x, &axes, epsilon(n)?)?])
}

fn instance_norm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let [y, ..] = b.standardize(x, &(2..b.rank(x)).collect::<Vec<_>>(), epsilon(n)?)?;
        scale_channels(b, n, y)
    })
}

fn group_norm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let groups = n.count("num_groups")?;
        let members = divided(b, &b.dim(x, b.axis(x, 1)?), groups, "the number of channels")?;
        let shape = b.shape(x);
        let grouped = b.view_as(x, [&shape[..1], &[groups.into(), members], &shape[2..]].concat())?;
        let [y, ..] = b.standardize(grouped, &(2..=shape.len()).collect::<Vec<_>>(), epsilon(n)?)?;
        // Opset 18 has one scale for each group, and opset 21 one for each channel.
        let is_per_group = b.node(n.input(1)?).elements().is(groups);
        let y = if is_per_group { y } else { b.view_as(y, shape)? };
        scale_channels(b, n, y).and_then(|y| b.view_as(y, b.shape(x)))
    })
}

fn batch_norm(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let x = b.widen(n.input(0)?)?;
    let running = [per_channel(b, n, 3, x)?, per_channel(b, n, 4, x)?];
    let [mut mean, mut variance] = running;
    let mut updated = Vec::new();
    if n.flag("training_mode", false)? {
        let axes = (0..b.rank(x)).filter(|&axis| axis != 1).collect::<Vec<_>>();
        let momentum = n.float("momentum", 0.9)?;
        mean = b.mean(x, &axes)?;
        variance = b.sub(x, mean).and_then(|centred| b.square(centred)).and_then(|squares| b.mean(squares, &axes))?;
        for (old, new, like) in [(running[0], mean, n.input(3)?), (running[1], variance, n.input(4)?)] {
            let old = b.scale(old, momentum)?;
            let new = b.scale(new, 1.0 - momentum)?;
            let blend = b.add(old, new).and_then(|blend| b.view_as(blend, b.shape(like)))?;
            updated.push(b.cast(blend, b.dtype(like))?);
        }
    }
    let inverse = b.with_number(variance, BinaryOp::Add, epsilon(n)?).and_then(|padded| b.rsqrt(padded))?;
    let scale = per_channel(b, n, 1, x).and_then(|scale| b.mul(scale, inverse))?;
    let bias = per_channel(b, n, 2, x)?;
    let y = b.sub(x, mean).and_then(|centred| b.scale_and_shift(centred, Some(scale), Some(bias)))?;
    Ok([vec![b.cast(y, b.dtype(n.input(0)?))?], updated].concat())
}

fn lp_norm(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let length = norm(b, x, &[n.int("axis", -1)?], true, n.int("p", 2)? as f64)?;
        let is_zero = b.compare_with(length, CompareOp::Eq, 0.0)?;
        let one = b.splat(length, 1.0)?;
        b.select(is_zero, one, length).and_then(|length| b.div(x, length))
    })
}

fn mean_variance(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let listed = resolve_axes(&n.ints("axes")?.unwrap_or(vec![0, 2, 3]), b.rank(x))?;
        let axes: Vec<usize> = (0..b.rank(x)).filter(|axis| listed.is_empty() || listed.contains(axis)).collect();
        let centred = b.mean(x, &axes).and_then(|mean| b.sub(x, mean))?;
        let deviation =
            b.square(centred).and_then(|squares| b.mean(squares, &axes)).and_then(|variance| b.sqrt(variance))?;
        b.with_number(deviation, BinaryOp::Add, n.float("epsilon", 1e-9)?).and_then(|divisor| b.div(centred, divisor))
    })
}

/// Sums the squares of neighbouring channels as shifted slices of one padded tensor.
fn local_response(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    b.in_f32(n.input(0)?, |b, x| {
        let size = n.count("size")?;
        let channels = b.dim(x, b.axis(x, 1)?);
        ensure!(size <= 1024, "a window of {size} channels is over the limit of 1024");
        let mut before = vec![0; b.rank(x)];
        let mut after = vec![0; b.rank(x)];
        before[1] = (size - 1) / 2;
        after[1] = size / 2;
        let squares = b.square(x)?;
        let zero = b.scalar(b.dtype(x), 0.0)?;
        let padded = b.pad(squares, &before, &after, zero)?;
        let mut sum = b.narrow(padded, 1, Expr::ZERO, channels.clone())?;
        for shift in 1..size {
            sum = b.narrow(padded, 1, shift.into(), channels.clone()).and_then(|next| b.add(sum, next))?;
        }
        let base = b.affine(sum, n.float("alpha", 1e-4)? / size as f64, n.float("bias", 1.0)?)?;
        b.with_number(base, BinaryOp::Pow, -n.float("beta", 0.75)?).and_then(|factor| b.mul(x, factor))
    })
}

fn cross_entropy(b: &mut Builder, n: &OnnxNode) -> Result<Vec<Value>> {
    let scores = b.widen(n.input(0)?)?;
    let dtype = b.dtype(n.input(0)?);
    let log_probabilities = b.log_softmax(scores, 1)?;
    let loss = likelihood_loss(b, n, log_probabilities)?;
    Ok(vec![b.cast(loss, dtype)?, b.cast(log_probabilities, dtype)?])
}

fn likelihood_loss(b: &mut Builder, n: &OnnxNode, log_probabilities: Value) -> Result<Value> {
    let mut labels = b.unsqueeze(n.input(1)?, &[1])?;
    let ignored =
        n.maybe_int("ignore_index")?.map(|index| b.compare_with(labels, CompareOp::Eq, index as f64)).transpose()?;
    let zero_if_ignored = |b: &mut Builder, x: Value| match ignored {
        Some(ignored) => b.splat(x, 0.0).and_then(|zero| b.select(ignored, zero, x)),
        None => Ok(x),
    };
    labels = zero_if_ignored(b, labels)?;
    let picked = b.indirect_load(log_probabilities, labels, 1)?;
    let weights = match n.optional(2) {
        Some(weights) => b.gather(weights, labels, 0).and_then(|weights| b.widen(weights))?,
        None => b.splat(picked, 1.0)?,
    };
    let losses =
        b.neg(picked).and_then(|losses| b.mul(losses, weights)).and_then(|losses| zero_if_ignored(b, losses))?;
    let all: Vec<i64> = (0..b.rank(losses) as i64).collect();
    match n.choice("reduction", &["mean", "sum", "none"])? {
        "none" => b.squeeze(losses, &[1]),
        "sum" => b.reduce_sum(losses, &all, false),
        _ if ignored.is_none() && n.optional(2).is_none() => b.reduce_mean(losses, &all, false),
        _ => {
            let weight = zero_if_ignored(b, weights).and_then(|weights| b.reduce_sum(weights, &all, false))?;
            b.reduce_sum(losses, &all, false).and_then(|sum| b.div(sum, weight))
        }
    }
}
