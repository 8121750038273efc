//! Reductions, and the normalisations that are made of them.
//!
//! The scheduler recognises the forms written here: softmax as max, `exp(x - max)` and sum, and a variance as the sum
//! of `(x - mean) * (x - mean)`.

use super::{Builder, Value, resolve_axes};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, DType, Expr, Op, ReduceOp};

impl Builder {
    /// The sum over `axes`, which stay with size 1 if `keep_dims`.
    pub fn reduce_sum(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("reduce_sum", |b| b.over(x, axes, keep_dims, |b, axes| b.reduce(ReduceOp::Sum, x, axes)))
    }

    /// The product; see [`Builder::reduce_sum`].
    pub fn reduce_prod(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("reduce_prod", |b| b.over(x, axes, keep_dims, |b, axes| b.reduce(ReduceOp::Prod, x, axes)))
    }

    /// The greatest element, or for bools whether any holds; see [`Builder::reduce_sum`].
    pub fn reduce_max(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("reduce_max", |b| b.over(x, axes, keep_dims, |b, axes| b.reduce(ReduceOp::Max, x, axes)))
    }

    /// The least element, or for bools whether all hold; see [`Builder::reduce_sum`].
    pub fn reduce_min(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("reduce_min", |b| b.over(x, axes, keep_dims, |b, axes| b.reduce(ReduceOp::Min, x, axes)))
    }

    /// The mean; see [`Builder::reduce_sum`].
    pub fn reduce_mean(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("reduce_mean", |b| {
            b.over(x, axes, keep_dims, |b, axes| {
                let wide =
                    if b.dtype(x).is_int() && b.dtype(x) != DType::U64 { b.cast(x, DType::I64)? } else { b.widen(x)? };
                let mean = b.mean(wide, axes)?;
                b.cast(mean, b.dtype(x))
            })
        })
    }

    /// The i64 position of the first greatest element; over several axes, its row-major position among them.
    pub fn argmax(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("argmax", |b| b.over(x, axes, keep_dims, |b, axes| b.position_of(ReduceOp::Max, x, axes, false)))
    }

    /// As [`Builder::argmax`], for the least element.
    pub fn argmin(&mut self, x: Value, axes: &[i64], keep_dims: bool) -> Result<Value> {
        self.operator("argmin", |b| b.over(x, axes, keep_dims, |b, axes| b.position_of(ReduceOp::Min, x, axes, false)))
    }

    /// `e^x`, scaled to sum to 1 along `axis`.
    pub fn softmax(&mut self, x: Value, axis: i64) -> Result<Value> {
        self.operator("softmax", |b| b.softmax_over(x, &[b.axis(x, axis)?], false))
    }

    /// The logarithm of [`Builder::softmax`].
    pub fn log_softmax(&mut self, x: Value, axis: i64) -> Result<Value> {
        self.operator("log_softmax", |b| b.softmax_over(x, &[b.axis(x, axis)?], true))
    }

    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the axes from `axis` on.
    pub fn layer_norm(
        &mut self,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
        axis: i64,
        epsilon: f64,
    ) -> Result<Value> {
        self.operator("layer_norm", |b| {
            let axes: Vec<usize> = (b.axis(x, axis)?..b.rank(x)).collect();
            b.in_f32(x, |b, x| b.standardize(x, &axes, epsilon).and_then(|[y, ..]| b.scale_and_shift(y, scale, bias)))
        })
    }

    /// `x / sqrt(mean(x * x) + epsilon) * scale`, over the axes from `axis` on.
    pub fn rms_norm(&mut self, x: Value, scale: Option<Value>, axis: i64, epsilon: f64) -> Result<Value> {
        self.operator("rms_norm", |b| {
            let axes: Vec<usize> = (b.axis(x, axis)?..b.rank(x)).collect();
            b.in_f32(x, |b, x| {
                let y = b.inverse_rms(x, &axes, epsilon).and_then(|factor| b.mul(x, factor))?;
                b.scale_and_shift(y, scale, None)
            })
        })
    }

    /// Runs a reduction that keeps its axes, and drops them unless `keep_dims`.
    pub(in crate::graph) fn over(
        &mut self,
        x: Value,
        axes: &[i64],
        keep_dims: bool,
        reduction: impl FnOnce(&mut Self, &[usize]) -> Result<Value>,
    ) -> Result<Value> {
        let mut axes = resolve_axes(axes, self.rank(x))?;
        axes.sort_unstable();
        let reduced = reduction(self, &axes)?;
        if keep_dims { Ok(reduced) } else { self.drop_axes(reduced, &axes) }
    }

    pub(in crate::graph) fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let mut shape = self.shape(x);
        axes.iter().for_each(|&axis| shape[axis] = Expr::ONE);
        if axes.is_empty() {
            Ok(x)
        } else {
            self.push(Op::Reduce { op, axes: axes.to_vec() }, &[x], self.dtype(x), shape)
        }
    }

    fn count(&self, x: Value, axes: &[usize]) -> Expr {
        Expr::product(axes.iter().map(|&axis| &self.node(x).shape[axis]))
    }

    pub(in crate::graph) fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let sum = self.reduce(ReduceOp::Sum, x, axes)?;
        let count = self.size_value(self.count(x, axes), self.dtype(x))?;
        self.div(sum, count)
    }

    /// The first or `last` position at which the extreme `op` is reached. NaN counts as the extreme.
    pub(in crate::graph) fn position_of(
        &mut self,
        op: ReduceOp,
        x: Value,
        axes: &[usize],
        last: bool,
    ) -> Result<Value> {
        let count = self.count(x, axes);
        let shape = self.shape(x);
        ensure!(!count.is(0), "the reduced axes of {shape:?} are empty, so no position exists");
        let extreme = self.reduce(op, x, axes)?;
        let mut is_extreme = self.eq(x, extreme)?;
        if self.dtype(x).is_float() {
            is_extreme = self.is_nan(x).and_then(|is_nan| self.or(is_extreme, is_nan))?;
        }
        let mut steps = vec![Expr::ZERO; shape.len()];
        (0..axes.len()).for_each(|nth| steps[axes[nth]] = self.count(x, &axes[nth + 1..]));
        // Vector units are far quicker on 32 bits, so a symbolic row is required to fit them.
        let dtype = if self.require(count, i64::from(i32::MAX).into()).is_ok() { DType::I32 } else { DType::I64 };
        let positions = self.push(Op::Iota { start: Expr::ZERO, steps }, &[], DType::I64, shape)?;
        let positions = self.cast(positions, dtype)?;
        let pick = if last { ReduceOp::Max } else { ReduceOp::Min };
        let never = self.fill(pick.neutral(dtype), Vec::new())?;
        let candidates = self.select(is_extreme, positions, never)?;
        self.reduce(pick, candidates, axes).and_then(|position| self.cast(position, DType::I64))
    }

    pub(in crate::graph) fn softmax_over(&mut self, x: Value, axes: &[usize], log: bool) -> Result<Value> {
        self.in_f32(x, |b, x| {
            let shifted = b.reduce(ReduceOp::Max, x, axes).and_then(|max| b.sub(x, max))?;
            let exp = b.exp(shifted)?;
            let sum = b.reduce(ReduceOp::Sum, exp, axes)?;
            match log {
                true => b.log(sum).and_then(|log| b.sub(shifted, log)),
                // One division for each row, rather than for each element.
                false => b.reciprocal(sum).and_then(|factor| b.mul(exp, factor)),
            }
        })
    }

    pub(in crate::graph) fn inverse_rms(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        let mean_square = self.square(x).and_then(|square| self.mean(square, axes))?;
        self.with_number(mean_square, BinaryOp::Add, epsilon).and_then(|padded| self.rsqrt(padded))
    }

    /// The f32 `x` with mean 0 and variance 1, then the mean and the inverse of the deviation.
    pub(in crate::graph) fn standardize(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<[Value; 3]> {
        let mean = self.mean(x, axes)?;
        let centred = self.sub(x, mean)?;
        let factor = self.inverse_rms(centred, axes, epsilon)?;
        Ok([self.mul(centred, factor)?, mean, factor])
    }

    /// `y * scale + bias` for an f32 `y`.
    pub(in crate::graph) fn scale_and_shift(
        &mut self,
        mut y: Value,
        scale: Option<Value>,
        bias: Option<Value>,
    ) -> Result<Value> {
        for (op, operand) in [(BinaryOp::Mul, scale), (BinaryOp::Add, bias)] {
            if let Some(operand) = operand {
                let dtype = if self.dtype(operand).is_float() { self.dtype(y) } else { self.dtype(operand) };
                let operand = self.cast(operand, dtype).and_then(|wide| self.broadcast(wide, self.shape(y)))?;
                y = self.binary(op, y, operand)?;
            }
        }
        Ok(y)
    }
}
