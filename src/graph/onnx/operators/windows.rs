//! Slices and ranges that start where an input says, and whose length is the same wherever that is: `at` to `at + n`.
//!
//! Their shapes do not depend on the start, so it stays a run-time value. Each function gives `None` for any other
//! node, whose operands must then be known at compile time.

use super::OnnxNode;
use crate::graph::builder::{Range, resolve_axes};
use crate::graph::error::Result;
use crate::graph::fold::has_unknowns;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, Value, limits};

/// One axis of a Slice, with a start that only a run can tell.
struct SlicedAxis {
    /// Its position in `starts` and `ends`.
    entry: usize,
    axis: usize,
    step: i64,
    /// From the start to the end, in the direction of the step.
    span: Expr,
}

pub fn slice(b: &mut Builder, n: &OnnxNode) -> Result<Option<Value>> {
    let (Some(starts), Some(ends), true) = (n.optional(1), n.optional(2), n.may_slide) else { return Ok(None) };
    let (Some(start_formulas), Some(end_formulas)) = (b.formulas(starts), b.formulas(ends)) else { return Ok(None) };
    if !start_formulas.iter().any(has_unknowns) {
        return Ok(None);
    }
    let mut x = n.input(0)?;
    let count = start_formulas.len();
    let axes = n.maybe_fixed(b, 3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = n.maybe_fixed(b, 4, "steps")?.unwrap_or(vec![1; count]);
    let ranges = Range::zip(resolve_axes(&axes, b.rank(x))?, start_formulas, end_formulas, steps)?;

    let mut still = Vec::new();
    let mut windows = Vec::new();
    for (entry, range) in ranges.into_iter().enumerate() {
        if !has_unknowns(&range.start) && !has_unknowns(&range.end) {
            still.push(range);
            continue;
        }
        let span = (&range.end - &range.start) * range.step.signum();
        let window = SlicedAxis { entry, axis: range.axis, step: range.step, span };
        let extent = b.dim(x, window.axis);
        if !window.can_fit(&extent) || window.is_cut_for_given_inputs(b, starts, &extent) {
            return Ok(None);
        }
        windows.push(window);
    }
    if !still.is_empty() {
        x = b.slice_ranges(x, &still)?;
    }
    for window in windows {
        let positions = window.positions(b, starts, ends, &b.dim(x, window.axis))?;
        x = b.gather(x, positions, window.axis as i64)?;
    }
    b.windows.push(x);
    Ok(Some(x))
}

impl SlicedAxis {
    fn can_fit(&self, extent: &Expr) -> bool {
        let is_a_length = !has_unknowns(&self.span) && self.span.never_negative() && !self.span.is(0);
        let is_too_long = (extent + 1).never_exceeds(&self.span);
        is_a_length && !is_too_long && self.step.unsigned_abs() <= limits::ELEMENTS as u64
    }

    /// Whether the inputs that came with the model put the window over an end of the axis. The user then wants the
    /// shorter slice that ONNX gives there.
    fn is_cut_for_given_inputs(&self, b: &mut Builder, starts: Value, extent: &Expr) -> bool {
        let start = b.peek(starts).and_then(|starts| b.peek_size(&starts[self.entry].to_expr()?));
        let (Some(start), Some(span), Some(extent)) = (start, b.peek_size(&self.span), b.peek_size(extent)) else {
            return false;
        };
        let end = start.saturating_add(span * self.step.signum());
        let is_inside = |bound: i64| (-extent..=extent - i64::from(self.step < 0)).contains(&bound);
        !is_inside(start) || !is_inside(end) || (start < 0) != (end < 0)
    }

    /// The positions that the slice reads. Where ONNX's clamping would give it another length, they are all out of
    /// range instead, so that the run reports the node.
    fn positions(&self, b: &mut Builder, starts: Value, ends: Value, extent: &Expr) -> Result<Value> {
        let forwards = self.step > 0;
        let count = self.span.ceil_div(self.step.abs());
        b.require(self.span.clone(), extent.clone())?;
        if !forwards {
            // Backwards, equal bounds before the axis clamp apart, and an empty result could not report that.
            b.require(Expr::ONE, self.span.clone())?;
        }
        let highest = if forwards { extent.clone() } else { extent - 1 };
        let first = self.bound(b, starts, extent, 0, &highest)?;
        let end = self.bound(b, ends, extent, if forwards { 0 } else { -1 }, &highest)?;
        let distance = if forwards { b.sub(end, first)? } else { b.sub(first, end)? };

        // `distance / step`, rounded up, must be `count`.
        let least = b.size_value((&count - 1) * self.step.abs() + 1, DType::I64)?;
        let most = b.size_value(&count * self.step.abs(), DType::I64)?;
        let is_long_enough = b.ge(distance, least)?;
        let is_short_enough = b.le(distance, most)?;
        let has_its_length = b.and(is_long_enough, is_short_enough)?;

        let offsets = counting(b, self.step.into(), count)?;
        let positions = b.add(first, offsets)?;
        let outside = b.size_value(extent.clone(), DType::I64)?;
        b.select(has_its_length, positions, outside)
    }

    /// This window's entry of `bounds`, counted from the start of the axis and clamped to `lowest..=highest`.
    fn bound(&self, b: &mut Builder, bounds: Value, extent: &Expr, lowest: i64, highest: &Expr) -> Result<Value> {
        let list = b.view_as(bounds, vec![b.node(bounds).elements()])?;
        let entry = b.narrow(list, 0, (self.entry as i64).into(), Expr::ONE)?;
        let entry = b.cast(entry, DType::I64)?;
        let extent = b.size_value(extent.clone(), DType::I64)?;
        let is_from_end = b.compare_with(entry, CompareOp::Lt, 0.0)?;
        let wrapped = b.add(entry, extent)?;
        let from_start = b.select(is_from_end, wrapped, entry)?;
        let raised = b.with_number(from_start, BinaryOp::Max, lowest as f64)?;
        let highest = b.size_value(highest.clone(), DType::I64)?;
        b.min(raised, highest)
    }
}

pub fn range(b: &mut Builder, n: &OnnxNode) -> Result<Option<Value>> {
    let start = n.input(0)?;
    let dtype = b.dtype(start);
    let operands = [start, n.input(1)?, n.input(2)?].map(|operand| b.formulas(operand));
    let [Some([first]), Some([limit]), Some([delta])] = operands.each_ref().map(Option::as_deref) else {
        return Ok(None);
    };
    let Some(step) = delta.as_const().filter(|step| (1..=limits::ELEMENTS as u64).contains(&step.unsigned_abs()))
    else {
        return Ok(None);
    };
    let span = (limit - first) * step.signum();
    if !dtype.is_int() || !has_unknowns(first) || has_unknowns(&span) {
        return Ok(None);
    }
    let offsets = counting(b, step.into(), span.at_least(0).ceil_div(step.abs()))?;
    let offsets = b.cast(offsets, dtype)?;
    let start = b.view_as(start, Vec::new())?;
    b.add(start, offsets).map(Some)
}

/// `0, step, 2 * step` and so on.
fn counting(b: &mut Builder, step: Expr, count: Expr) -> Result<Value> {
    b.push(Op::Iota { start: Expr::ZERO, steps: vec![step] }, &[], DType::I64, vec![count])
}
