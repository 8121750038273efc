//! Broadcasting of a symbolic size that is 1.
//!
//! Two sizes that meet in an operator are normally made one, which gives the best kernels. Where one of them is known to
//! be 1, its axis is padded with its edge instead: that repeats a single element, and leaves a whole axis as it is.
//! A size that only a launch shows to be 1 is the matter of `graph::repeats`.

use super::{Builder, Value};
use crate::graph::error::Result;
use crate::graph::repeats::{joint, members, stretching};
use crate::graph::{Expr, Requirement};

/// What is known of a size. A narrower one is repeated to a wider one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    /// Such as that of `x[0:1]`.
    AtMostOne,
    OneInExample,
    Any,
}

impl Builder {
    /// Widens each symbolic axis of `values` that is 1 to the size that it meets, with the shapes aligned at their ends.
    /// The last `skipped` axes take no part.
    pub(in crate::graph) fn repeat_ones(&mut self, values: &mut [Value], skipped: usize) -> Result<()> {
        let rank = values.iter().map(|&value| self.rank(value)).max().unwrap_or(0);
        for from_end in skipped + 1..=rank {
            let size_of = |value: &Value| Some(self.dim(*value, self.rank(*value).checked_sub(from_end)?));
            let sizes: Vec<Option<Expr>> = values.iter().map(size_of).collect();
            let Some(widest) = sizes.iter().flatten().max_by_key(|size| self.width(size)) else { continue };
            for (value, size) in values.iter_mut().zip(&sizes) {
                if size.as_ref().is_some_and(|size| !size.is(1) && self.width(size) < self.width(widest)) {
                    *value = self.repeat_axis(*value, self.rank(*value) - from_end, widest)?;
                }
            }
            if self.keeps_sizes_apart {
                self.repeat_dims(values, from_end)?;
            }
        }
        Ok(())
    }

    /// Widens the dimensions on one axis to the number or formula that they meet, or else to their joint size.
    fn repeat_dims(&mut self, values: &mut [Value], from_end: usize) -> Result<()> {
        let axis_of = |b: &Self, value: Value| b.rank(value).checked_sub(from_end);
        let sizes = values.iter().filter_map(|&value| Some(self.dim(value, axis_of(self, value)?)));
        let sizes: Vec<Expr> = sizes.filter(|size| !size.is(1)).collect();
        let other = sizes.iter().find(|size| members(size).is_none()).cloned();
        let wide = other.unwrap_or_else(|| joint(&sizes.iter().filter_map(members).flatten().collect()));
        for value in values {
            if let Some(axis) = axis_of(self, *value) {
                *value = self.repeat_dim(*value, axis, &wide)?;
            }
        }
        Ok(())
    }

    fn repeat_dim(&mut self, x: Value, axis: usize, wide: &Expr) -> Result<Value> {
        let size = self.dim(x, axis);
        if size == *wide || wide.is(1) || members(&size).is_none() { Ok(x) } else { self.stretch_axis(x, axis, wide) }
    }

    /// The same for one value and a shape that stays as it is.
    pub(super) fn repeat_ones_to(&mut self, mut x: Value, shape: &[Expr]) -> Result<Value> {
        for (axis, wide) in (0..self.rank(x)).rev().zip(shape.iter().rev()) {
            let size = self.dim(x, axis);
            if !size.is(1) && self.width(&size) < self.width(wide) {
                x = self.repeat_axis(x, axis, wide)?;
            } else if self.keeps_sizes_apart {
                x = self.repeat_dim(x, axis, wide)?;
            }
        }
        Ok(x)
    }

    /// Whether a requirement says that `size` is 1 or `wide`, as that of a repeated input in a graph file does.
    pub(super) fn is_one_or(&self, size: &Expr, wide: &Expr) -> bool {
        let wanted = Requirement::one_or(size, wide, Default::default());
        size != wide && self.graph.requirements.iter().any(|it| it.low == wanted.low && it.high == wanted.high)
    }

    fn width(&self, size: &Expr) -> Width {
        match size.as_const() {
            Some(1) => Width::AtMostOne,
            Some(_) => Width::Any,
            None if size.never_exceeds(&Expr::ONE) => Width::AtMostOne,
            None if self.peek_size(size) == Some(1) => Width::OneInExample,
            None => Width::Any,
        }
    }

    fn repeat_axis(&mut self, x: Value, axis: usize, wide: &Expr) -> Result<Value> {
        let size = self.dim(x, axis);
        // This product is zero just where the size is 1 or as wide as the other.
        self.require_equal(&((&size - 1) * (wide - &size)), &Expr::ZERO)?;
        self.stretch_axis(x, axis, wide)
    }

    fn stretch_axis(&mut self, x: Value, axis: usize, wide: &Expr) -> Result<Value> {
        let mut shape = self.shape(x);
        shape[axis] = wide.clone();
        self.push(stretching(shape.len()), &[x], self.dtype(x), shape)
    }
}
