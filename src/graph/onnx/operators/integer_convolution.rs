//! Convolutions of 8-bit integers, as `Conv` in f32, which every library has.

use super::quantization::quantize;
use super::{OnnxNode, along, library};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, Builder, DType, Expr, Value};

/// The input at `slot` less its zero point, in f32. Weights may have a zero point for each filter.
fn centred(b: &mut Builder, n: &OnnxNode, slot: usize, point_slot: usize) -> Result<Value> {
    let dtype = b.dtype(n.input(slot)?);
    ensure!(matches!(dtype, DType::I8 | DType::U8), "it takes i8 or u8, not {dtype}");
    let x = b.cast(n.input(slot)?, DType::F32)?;
    let Some(point) = n.optional(point_slot) else { return Ok(x) };
    let point = b.cast(point, DType::F32).and_then(|point| along(b, point, 0, b.rank(x)))?;
    b.sub(x, point)
}

/// Sums in f32 are exact below 2^24. Where they could pass that, the weights are convolved one digit at a time.
pub fn exact(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = centred(b, n, 0, 2)?;
    let mut weights = centred(b, n, 1, 3)?;
    let terms = Expr::product(b.shape(weights).iter().skip(1));
    let terms = terms.as_const().ok_or_else(|| error!("the weights need fixed sizes; {}", binding_advice([&terms])))?;
    let digit_bits = (1..=8u32).rev().find(|bits| terms.saturating_mul(255 * ((1 << bits) - 1)) <= 1 << 24);
    let digit_bits = digit_bits.ok_or_else(|| error!("a sum of {terms} products is too long; use Conv in floats"))?;
    let base = f64::from(1 << digit_bits);
    let mut parts = Vec::new();
    for place in 0..8u32.div_ceil(digit_bits) {
        let higher = b.scale(weights, base.recip()).and_then(|higher| b.trunc(higher))?;
        let digit = b.scale(higher, base).and_then(|rest| b.sub(weights, rest))?;
        let sum = library::part(b, n, "Conv", &[Some(x), Some(digit)])?;
        let whole = b.round(sum).and_then(|sum| b.cast(sum, DType::I32))?;
        parts.push(b.with_number(whole, BinaryOp::Mul, base.powi(place as i32))?);
        weights = higher;
    }
    b.sum_of(&parts)
}

/// One convolution is enough: what f32 rounds off a sum is far below one step of the result.
pub fn quantized(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let operands = [Some(centred(b, n, 0, 2)?), Some(centred(b, n, 3, 5)?)];
    let mut sum = library::part(b, n, "Conv", &operands)?;
    let rank = b.rank(sum);
    let per_channel = |b: &mut Builder, vector| b.cast(vector, DType::F32).and_then(|vector| along(b, vector, 1, rank));
    if let Some(bias) = n.optional(8) {
        sum = per_channel(b, bias).and_then(|bias| b.add(sum, bias))?;
    }
    let scales = [per_channel(b, n.input(1)?)?, per_channel(b, n.input(4)?)?, per_channel(b, n.input(6)?)?];
    let factor = b.mul(scales[0], scales[1]).and_then(|both| b.div(both, scales[2]))?;
    let ratio = b.mul(sum, factor)?;
    let zero_point = per_channel(b, n.input(7)?)?;
    quantize(b, ratio, Some(zero_point), b.dtype(n.input(7)?))
}
