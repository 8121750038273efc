//! Resizing from or to a symbolic size, or with antialiasing. The kernel computes the positions and the weights, and the
//! positions exactly.

use super::{Sampling, along};
use crate::graph::error::Result;
use crate::graph::fold::Fraction;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, Value};

/// Position `i` of the result lies at `(step * i + offset) / divisor - 1` in the input. The numerator is not negative.
struct Line {
    step: Expr,
    offset: Expr,
    divisor: Expr,
}

impl Sampling {
    pub(super) fn resample_symbolic(
        &self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        scale: &Fraction,
        to: Expr,
    ) -> Result<Value> {
        let line = self.line(scale, &b.dim(x, axis), &to);
        if self.mode == "nearest" {
            let (position, _) = self.nearest_line(line).whole_and_rest(b, to, DType::F32)?;
            return Ok(sample(b, x, axis, position)?.0);
        }
        let (base, rest) = line.whole_and_rest(b, to, b.dtype(x))?;
        self.interpolate(b, x, axis, scale, [base, rest])
    }

    /// The weighted sums around the positions `base + rest`, of which the first is an i32 and the second below 1.
    pub(super) fn interpolate(
        &self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        scale: &Fraction,
        [base, rest]: [Value; 2],
    ) -> Result<Value> {
        if self.has_wide_windows(scale) {
            return self.over_a_window(b, x, axis, scale, [base, rest]);
        }
        let mut samples = Vec::new();
        let mut weights = Vec::new();
        for &tap in self.taps() {
            let position = b.with_number(base, BinaryOp::Add, tap)?;
            let offset = b.with_number(rest, BinaryOp::Sub, tap)?;
            let (sampled, weight) = self.weighted_sample(b, x, axis, position, offset)?;
            samples.push(sampled);
            weights.push(weight);
        }
        // Otherwise the weights add up to 1 as they are.
        if self.exclude_outside {
            let total = b.sum_of(&weights)?;
            weights = weights.into_iter().map(|weight| b.div(weight, total)).collect::<Result<_>>()?;
        }
        let term = |(sampled, weight)| along(b, weight, axis, b.rank(x)).and_then(|weight| b.mul(sampled, weight));
        let terms = samples.into_iter().zip(weights).map(term).collect::<Result<Vec<_>>>()?;
        b.sum_of(&terms)
    }

    /// Antialiasing. The number of taps grows with the ratio of the sizes, so they get an axis of their own.
    fn over_a_window(
        &self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        scale: &Fraction,
        [base, rest]: [Value; 2],
    ) -> Result<Value> {
        let dtype = b.dtype(x);
        let to = scale.numerator.at_least(1);
        let from = scale.denominator.at_least(&to);
        let reach = (&from * if self.mode == "cubic" { 2 } else { 1 }).ceil_div(&to);
        let first = Expr::ONE - &reach;
        let taps = b.push(Op::Iota { start: first, steps: vec![Expr::ONE] }, &[], DType::I64, vec![reach * 2])?;
        let taps = b.cast(taps, DType::I32)?;
        let positions = b.unsqueeze(base, &[1]).and_then(|base| b.add(base, taps))?;

        let [to, from] = [b.size_value(to, dtype)?, b.size_value(from, dtype)?];
        let stretch = b.div(to, from)?;
        let taps = b.cast(taps, dtype)?;
        let distances = b.unsqueeze(rest, &[1]).and_then(|rest| b.sub(rest, taps))?;
        let offsets = b.mul(distances, stretch)?;
        let (samples, weights) = self.weighted_sample(b, x, axis, positions, offsets)?;
        let weights = b.reduce_sum(weights, &[1], true).and_then(|total| b.div(weights, total))?;
        let trailing = vec![Expr::ONE; b.rank(x) - axis - 1];
        let weights = b.view_as(weights, [b.shape(weights), trailing].concat())?;
        let terms = b.mul(samples, weights)?;
        b.reduce_sum(terms, &[axis as i64 + 1], false)
    }

    /// The samples at `position`, and their weights at this `offset` from the source.
    fn weighted_sample(
        &self,
        b: &mut Builder,
        x: Value,
        axis: usize,
        position: Value,
        offset: Value,
    ) -> Result<(Value, Value)> {
        let (sampled, clamped) = sample(b, x, axis, position)?;
        let weight = b.abs(offset).and_then(|distance| self.weight(b, distance))?;
        if !self.exclude_outside {
            return Ok((sampled, weight));
        }
        let is_outside = b.ne(position, clamped)?;
        Ok((sampled, b.number_where(is_outside, 0.0, weight)?))
    }

    /// [`Sampling::source`] in fractions.
    fn line(&self, scale: &Fraction, from: &Expr, to: &Expr) -> Line {
        let Fraction { numerator: p, denominator: q } = scale;
        let (step, offset, divisor) = match self.coordinates {
            "asymmetric" => (q.clone(), Expr::ZERO, p.clone()),
            "align_corners" => (from - 1, Expr::ZERO, to - 1),
            "half_pixel_symmetric" => (q * 2, q - p + from * p - to * q, p * 2),
            "pytorch_half_pixel" => (q * 2, (q - p) * (to - 1).at_least(0).at_most(1), p * 2),
            _ => (q * 2, q - p, p * 2),
        };
        let divisor = divisor.at_least(1);
        Line { step, offset: offset + &divisor, divisor }
    }

    /// The line whose whole parts are the nearest positions.
    fn nearest_line(&self, Line { step, offset, divisor }: Line) -> Line {
        let raise = match self.nearest {
            "floor" => Expr::ZERO,
            "ceil" => &divisor * 2 - 1,
            "round_prefer_ceil" => divisor.clone(),
            _ => &divisor - 1,
        };
        Line { step: step * 2, offset: offset * 2 + raise, divisor: divisor * 2 }
    }

    /// [`Sampling::kernel`] of a tensor.
    fn weight(&self, b: &mut Builder, distance: Value) -> Result<Value> {
        match self.mode {
            "linear" => b.number_then(1.0, BinaryOp::Sub, distance).and_then(|weight| b.relu(weight)),
            _ => cubic_weight(b, distance, self.cubic),
        }
    }
}

/// The elements of `x` nearest to the i32 `position`, and where they lie.
pub(super) fn sample(b: &mut Builder, x: Value, axis: usize, position: Value) -> Result<(Value, Value)> {
    let from = b.dim(x, axis);
    let last = b.size_value(&from - 1, DType::I32)?;
    b.require(from, i64::from(i32::MAX).into())?;
    let clamped = b.relu(position).and_then(|raised| b.min(raised, last))?;
    Ok((b.gather(x, clamped, axis as i64)?, clamped))
}

/// Keys's cubic with the coefficient `a`.
pub fn cubic_weight(b: &mut Builder, distance: Value, a: f64) -> Result<Value> {
    let near = b.polynomial(distance, &[a + 2.0, -a - 3.0, 0.0, 1.0])?;
    // The outer piece ends in a zero.
    let reached = b.with_number(distance, BinaryOp::Min, 2.0)?;
    let far = b.polynomial(reached, &[1.0, -5.0, 8.0, -4.0]).and_then(|far| b.scale(far, a))?;
    let is_near = b.compare_with(distance, CompareOp::Le, 1.0)?;
    b.select(is_near, near, far)
}

impl Line {
    /// For `count` positions, the i32 whole part of each and the rest in `dtype`.
    fn whole_and_rest(self, b: &mut Builder, count: Expr, dtype: DType) -> Result<(Value, Value)> {
        let numerators =
            b.push(Op::Iota { start: self.offset, steps: vec![self.step] }, &[], DType::I64, vec![count])?;
        let divisor = b.size_value(self.divisor, DType::I64)?;
        let quotient = b.div(numerators, divisor)?;
        let remainder = b.mul(quotient, divisor).and_then(|multiple| b.sub(numerators, multiple))?;
        let whole = b.cast(quotient, DType::I32).and_then(|raised| b.with_number(raised, BinaryOp::Sub, 1.0))?;
        let remainder = b.cast(remainder, dtype)?;
        let divisor = b.cast(divisor, dtype)?;
        Ok((whole, b.div(remainder, divisor)?))
    }
}
