//! `tf_crop_and_resize`: the result spans a box of the input. The box may be a run-time value, so the kernel computes the
//! positions, in floats.

use super::symbolic::sample;
use super::{OnnxNode, Sampling, Target, along};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

impl Sampling {
    /// Resamples each of `axes`, and puts the node's `extrapolation_value` where a position lies outside the input.
    pub(super) fn crop(
        &self,
        b: &mut Builder,
        n: &OnnxNode,
        mut x: Value,
        axes: &[usize],
        targets: &[Target],
    ) -> Result<Value> {
        let count = axes.len() as i64;
        let roi = n.optional(1).filter(|&roi| b.shape(roi) == [(2 * count).into()] && b.dtype(roi).is_float());
        ensure!(roi.is_some(), "tf_crop_and_resize needs a `roi` with a start and an end for each of {count} axes");
        let roi = b.cast(n.input(1)?, b.dtype(x).as_float())?;
        let mut outside = Vec::new();
        for (nth, (&axis, target)) in (0..).zip(axes.iter().zip(targets)) {
            let start = b.narrow(roi, 0, nth.into(), Expr::ONE)?;
            let end = b.narrow(roi, 0, (count + nth).into(), Expr::ONE)?;
            if target.size == b.dim(x, axis) && is_number(b, start, 0.0) && is_number(b, end, 1.0) {
                continue;
            }
            let last = b.size_value(b.dim(x, axis) - 1, b.dtype(roi))?;
            let source = sources(b, [start, end], last, &target.size)?;
            let is_before = b.compare_with(source, CompareOp::Lt, 0.0)?;
            let is_outside = b.gt(source, last).and_then(|is_after| b.or(is_before, is_after))?;
            outside.push(along(b, is_outside, axis, b.rank(x))?);
            x = self.sample_at(b, x, axis, target, source)?;
        }
        let filler = n.float("extrapolation_value", 0.0)?;
        outside.into_iter().try_fold(x, |x, is_outside| b.number_where(is_outside, filler, x))
    }

    fn sample_at(&self, b: &mut Builder, x: Value, axis: usize, target: &Target, source: Value) -> Result<Value> {
        let (shift, is_up) = match self.nearest {
            _ if self.mode != "nearest" => (0.0, false),
            "floor" => (0.0, false),
            "ceil" => (0.0, true),
            "round_prefer_ceil" => (0.5, false),
            _ => (-0.5, true),
        };
        let shifted = b.with_number(source, BinaryOp::Add, shift)?;
        let whole = if is_up { b.ceil(shifted)? } else { b.floor(shifted)? };
        let base = b.cast(whole, DType::I32)?;
        if self.mode == "nearest" {
            return Ok(sample(b, x, axis, base)?.0);
        }
        let rest = b.sub(source, whole)?;
        self.interpolate(b, x, axis, &target.scale, [base, rest])
    }
}

fn is_number(b: &mut Builder, single: Value, number: f64) -> bool {
    b.constant_elements(single).is_some_and(|elements| elements[0].to_f64() == Some(number))
}

/// `count` positions from `start * last` to `end * last`, or one midway between them.
fn sources(b: &mut Builder, [start, end]: [Value; 2], last: Value, count: &Expr) -> Result<Value> {
    let dtype = b.dtype(last);
    let steps = b.iota([count], 0).and_then(|steps| b.cast(steps, dtype))?;
    let gaps = b.size_value(count - 1, dtype)?;
    let span = b.sub(end, start)?;
    let covered = b.mul(steps, span).and_then(|covered| b.mul(covered, last))?;
    let offsets = b.div(covered, gaps)?;
    let spread = b.mul(start, last).and_then(|first| b.add(first, offsets))?;
    let middle = b.add(start, end).and_then(|ends| b.scale(ends, 0.5))?;
    let middle = b.mul(middle, last)?;
    let is_single = b.compare_with(gaps, CompareOp::Le, 0.0)?;
    b.select(is_single, middle, spread)
}
