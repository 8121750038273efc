//! Broadcasting of a symbolic size that is 1.
//!
//! Two sizes that meet in an operator are normally made one, which gives the best kernels. Where one of them is known to
//! be 1, its axis is padded with its edge instead: that repeats a single element, and leaves a whole axis as it is.

use super::{Builder, Value};
use crate::graph::error::Result;
use crate::graph::{Expr, Op, PadMode};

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
        }
        Ok(())
    }

    /// The same for one value and a shape that stays as it is.
    pub(super) fn repeat_ones_to(&mut self, mut x: Value, shape: &[Expr]) -> Result<Value> {
        for (axis, wide) in (0..self.rank(x)).rev().zip(shape.iter().rev()) {
            let size = self.dim(x, axis);
            if !size.is(1) && self.width(&size) < self.width(wide) {
                x = self.repeat_axis(x, axis, wide)?;
            }
        }
        Ok(x)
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
        let mut shape = self.shape(x);
        shape[axis] = wide.clone();
        let repeat = Op::Pad { before: vec![Expr::ZERO; shape.len()], mode: PadMode::Edge };
        self.push(repeat, &[x], self.dtype(x), shape)
    }
}
