//! Operators that rearrange elements.

use super::{Builder, Value, exprs, resolve_axes};
use crate::graph::error::{Result, ensure, error};
use crate::graph::expr::Atom;
use crate::graph::fold::whole;
use crate::graph::{CompareOp, Expr, Op, PadMode, limits};

/// Python's `start:end:step` on one axis.
pub(in crate::graph) struct Range {
    pub axis: usize,
    pub start: Expr,
    pub end: Expr,
    pub step: i64,
}

impl Range {
    pub fn zip(axes: Vec<usize>, starts: Vec<Expr>, ends: Vec<Expr>, steps: Vec<i64>) -> Result<Vec<Self>> {
        let same_length = [starts.len(), ends.len(), steps.len()] == [axes.len(); 3];
        ensure!(same_length, "a slice's starts, ends, axes and steps must be equally many");
        let bounds = starts.into_iter().zip(ends);
        Ok(axes
            .into_iter()
            .zip(bounds)
            .zip(steps)
            .map(|((axis, (start, end)), step)| Self { axis, start, end, step })
            .collect())
    }
}

impl Builder {
    /// Repeats `x` to `shape`, adding leading axes if need be.
    pub fn broadcast(&mut self, x: Value, shape: impl IntoIterator<Item: Into<Expr>>) -> Result<Value> {
        let mut shape = exprs(shape);
        self.operator("broadcast", |b| {
            let x = b.repeat_ones_to(x, &shape)?;
            let rank = b.rank(x);
            let mut fits = rank <= shape.len();
            for (axis, target) in (0..rank).rev().zip((0..shape.len()).rev()) {
                fits = fits && (b.dim(x, axis).is(1) || b.unify(b.dim(x, axis), shape[target].clone(), &mut shape)?);
            }
            ensure!(fits, "cannot broadcast {:?} to {shape:?}: only axes of size 1 repeat", b.shape(x));
            b.stretch(x, &shape)
        })
    }

    /// As [`Builder::broadcast`], for sizes that are known to agree.
    pub(in crate::graph) fn stretch(&mut self, x: Value, shape: &[Expr]) -> Result<Value> {
        let node = self.node(x);
        if node.shape == shape {
            return Ok(x);
        }
        if let (Op::Fill(value), true) = (&node.op, node.after.is_empty()) {
            return self.fill(*value, shape.to_vec());
        }
        let padded = [vec![Expr::ONE; shape.len().saturating_sub(node.shape.len())], node.shape.clone()].concat();
        let x = self.view_as(x, padded)?;
        if self.node(x).shape == shape { Ok(x) } else { self.push(Op::Broadcast, &[x], self.dtype(x), shape.to_vec()) }
    }

    /// Output axis `d` is axis `perm[d]` of `x`.
    pub fn transpose(&mut self, x: Value, perm: &[i64]) -> Result<Value> {
        self.operator("transpose", |b| {
            let rank = b.rank(x);
            let axes = resolve_axes(perm, rank).ok().filter(|axes| axes.len() == rank);
            let axes = axes.ok_or_else(|| error!("{perm:?} is no permutation of {rank} axes; list each axis once"))?;
            let shape = axes.iter().map(|&axis| b.dim(x, axis)).collect();
            b.push(Op::Transpose { perm: axes }, &[x], b.dtype(x), shape)
        })
    }

    /// The same elements in another shape. One size may be -1, and is then inferred.
    pub fn reshape(&mut self, x: Value, shape: impl IntoIterator<Item: Into<Expr>>) -> Result<Value> {
        let mut shape = exprs(shape);
        self.operator("reshape", |b| {
            let open = shape.iter().position(|dim| dim.is(-1));
            ensure!(shape.iter().filter(|dim| dim.is(-1)).count() < 2, "only one size in {shape:?} may be -1");
            let stated: Vec<Expr> = shape.iter().filter(|dim| !dim.is(-1)).cloned().collect();
            crate::graph::verify::verify_shape(&stated)?;
            if let Some(open) = open {
                shape[open] = b.inferred_size(x, &mut shape, open)?;
            }
            let had = b.node(x).elements();
            let has = Expr::product(&shape);
            let value = b.push(Op::Reshape, &[x], b.dtype(x), shape)?;
            // Unifying keeps index maps free of divisions; where it cannot, the requirement alone is enough.
            if !b.unify(had.clone(), has.clone(), &mut []).unwrap_or(false) {
                b.require_equal(&had, &has)?;
            }
            Ok(value)
        })
    }

    fn inferred_size(&mut self, x: Value, shape: &mut [Expr], open: usize) -> Result<Expr> {
        let rest = |shape: &[Expr]| Expr::product(shape.iter().filter(|dim| !dim.is(-1)));
        let from = self.shape(x);
        ensure!(!rest(shape).is(0), "cannot infer the -1 in {shape:?}, since another size is 0; write it out");
        if self.node(x).elements().exact_div(&rest(shape)).is_none() {
            // Reshaping [N, C, H, W] to [N, 32, -1] splits C, so take C as a multiple of 32.
            let axis = from.iter().zip(&*shape).take_while(|(a, b)| a == b).count();
            if let (Some(dim), Some(groups)) = (from.get(axis), shape[axis.min(open)].as_const())
                && matches!(dim.as_atom(), Some(Atom::Symbol(_)))
                && (axis > 0 && axis + 1 == open && groups > 1)
            {
                self.unify(dim.clone(), dim.floor_div(groups) * groups, shape)?;
            }
        }
        let elements = self.node(x).elements();
        let rest = rest(shape);
        let exact = elements.exact_div(&rest);
        let is_static = elements.as_const().and(rest.as_const()).is_some();
        ensure!(
            exact.is_some() || !is_static,
            "cannot reshape {from:?} to {shape:?}: {rest} does not divide {elements}"
        );
        Ok(exact.unwrap_or_else(|| elements.floor_div(rest)))
    }

    /// A reshape that is known to be valid.
    pub(in crate::graph) fn view_as(&mut self, x: Value, shape: Vec<Expr>) -> Result<Value> {
        if self.node(x).shape == shape { Ok(x) } else { self.push(Op::Reshape, &[x], self.dtype(x), shape) }
    }

    /// Inserts axes of size 1, at these positions of the result.
    pub fn unsqueeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        self.operator("unsqueeze", |b| {
            let mut shape = b.shape(x);
            ensure!(axes.len() <= limits::RANK, "{} new axes are over the limit of {}", axes.len(), limits::RANK);
            let mut axes = resolve_axes(axes, shape.len() + axes.len())?;
            axes.sort_unstable();
            axes.into_iter().for_each(|axis| shape.insert(axis, Expr::ONE));
            b.view_as(x, shape)
        })
    }

    /// Removes these axes, which must have size 1.
    pub fn squeeze(&mut self, x: Value, axes: &[i64]) -> Result<Value> {
        self.operator("squeeze", |b| {
            let axes = resolve_axes(axes, b.rank(x))?;
            for &axis in &axes {
                let is_single = b.unify(b.dim(x, axis), Expr::ONE, &mut [])?;
                ensure!(is_single, "axis {axis} of {:?} cannot be removed: its size is not 1", b.shape(x));
            }
            b.drop_axes(x, &axes)
        })
    }

    pub(super) fn drop_axes(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let kept = (0..self.rank(x)).filter(|axis| !axes.contains(axis)).map(|axis| self.dim(x, axis)).collect();
        self.view_as(x, kept)
    }

    /// Python's `x[start:end:step]` on one axis: negative bounds count from the end, and bounds clamp.
    pub fn slice(
        &mut self,
        x: Value,
        axis: i64,
        start: impl Into<Expr>,
        end: impl Into<Expr>,
        step: i64,
    ) -> Result<Value> {
        let start = start.into();
        let end = end.into();
        self.operator("slice", |b| b.slice_ranges(x, &[Range { axis: b.axis(x, axis)?, start, end, step }]))
    }

    pub(in crate::graph) fn slice_ranges(&mut self, x: Value, ranges: &[Range]) -> Result<Value> {
        let mut shape = self.shape(x);
        let mut starts = vec![Expr::ZERO; shape.len()];
        let mut steps = vec![1; shape.len()];
        for Range { axis, start, end, step } in ranges {
            ensure!(*step != 0, "a slice's step cannot be 0");
            let dim = shape[*axis].clone();
            let step = (*step).clamp(-limits::ELEMENTS, limits::ELEMENTS);
            let (first, distance) = if step > 0 {
                let first = self.slice_bound(start, &dim, 0, &dim)?;
                (first.clone(), self.slice_bound(end, &dim, 0, &dim)? - first)
            } else {
                let first = self.slice_bound(start, &dim, 0, &(&dim - 1))?;
                (first.clone(), first - self.slice_bound(end, &dim, -1, &(&dim - 1))?)
            };
            let count = distance.at_least(0).ceil_div(step.abs());
            if !count.is(0) {
                starts[*axis] = first;
                steps[*axis] = if count.is(1) { 1 } else { step };
            }
            shape[*axis] = count;
        }
        self.push(Op::Slice { starts, steps }, &[x], self.dtype(x), shape)
    }

    /// A bound counted from the start of `dim`, clamped to `low..=high`.
    fn slice_bound(&mut self, bound: &Expr, dim: &Expr, low: i64, high: &Expr) -> Result<Expr> {
        // Exporters write "to the end" as the largest i32 or i64.
        let far = if dim.as_const().is_some() { limits::ELEMENTS } else { i32::MAX.into() };
        let from_start = match bound.as_const() {
            Some(bound) if bound >= far => return Ok(high.clone()),
            Some(bound) if bound <= -far => low.into(),
            Some(bound) if bound < 0 => dim + bound,
            Some(_) => bound.clone(),
            None => dim * self.is_from_end(bound)? + bound,
        };
        Ok(from_start.at_least(low).at_most(high))
    }

    /// The condition that a symbolic bound is negative. Where a sign is assumed, the launch checks it.
    fn is_from_end(&mut self, bound: &Expr) -> Result<Expr> {
        if bound.never_negative() {
            return Ok(Expr::ZERO);
        }
        let is_negative = whole::compare(CompareOp::Lt, bound);
        // `S - 1` and `-S` change their signs only for an empty tensor, which is not worth a formula.
        let unless_empty = is_negative.bind(&|name| Some(Expr::symbol(name) + 1)).as_const();
        let in_example = self.peek_size(&is_negative);
        let is_settled = unless_empty.is_some() && in_example.is_none_or(|sign| Some(sign) == unless_empty);
        if let (Some(signs), false) = (&mut self.open_signs, is_settled) {
            signs.push(is_negative.clone());
            return Ok(is_negative);
        }
        let assumed = in_example.or(unless_empty).unwrap_or(bound.never_exceeds(&Expr::ZERO).into());
        match assumed {
            0 => self.require(Expr::ZERO, bound.clone())?,
            _ => self.require(bound.clone(), (-1).into())?,
        }
        Ok(assumed.into())
    }

    /// `count` positions of one axis from `start`, which the caller knows to be in range.
    pub(in crate::graph) fn narrow(&mut self, x: Value, axis: usize, start: Expr, count: Expr) -> Result<Value> {
        let mut shape = self.shape(x);
        let mut starts = vec![Expr::ZERO; shape.len()];
        starts[axis] = start;
        shape[axis] = count;
        self.push(Op::Slice { starts, steps: vec![1; shape.len()] }, &[x], self.dtype(x), shape)
    }

    /// Joins `pieces` along `axis`.
    pub fn concat(&mut self, pieces: &[Value], axis: i64) -> Result<Value> {
        self.operator("concat", |b| {
            let &first = pieces.first().ok_or_else(|| error!("concat needs at least one operand"))?;
            let axis = b.axis(first, axis)?;
            let rank = b.rank(first);
            for &piece in pieces {
                ensure!(
                    b.rank(piece) == rank,
                    "cannot join {:?} and {:?}: the ranks differ",
                    b.shape(first),
                    b.shape(piece)
                );
                for other in (0..rank).filter(|&other| other != axis) {
                    b.agree((first, other), (piece, other), "pieces must agree off the joined axis")?;
                }
            }
            let mut shape = b.shape(first);
            shape[axis] = Expr::sum(pieces.iter().map(|&piece| b.dim(piece, axis)));
            b.push(Op::Concat { axis }, pieces, b.dtype(first), shape)
        })
    }

    /// Surrounds `x` with `filler`, a value of one element. There is one count for each axis; a negative one crops.
    pub fn pad(&mut self, x: Value, before: &[i64], after: &[i64], filler: Value) -> Result<Value> {
        let before = exprs(before.iter().copied());
        let after = exprs(after.iter().copied());
        self.operator("pad", |b| b.pad_with(x, &before, &after, PadMode::Constant, Some(filler)))
    }

    /// As [`Builder::pad`], with the tensor's own elements; under [`PadMode::Constant`], with zeros.
    pub fn pad_from_edges(&mut self, x: Value, before: &[i64], after: &[i64], mode: PadMode) -> Result<Value> {
        let before = exprs(before.iter().copied());
        let after = exprs(after.iter().copied());
        self.operator("pad", |b| b.pad_with(x, &before, &after, mode, None))
    }

    pub(in crate::graph) fn pad_with(
        &mut self,
        mut x: Value,
        before: &[Expr],
        after: &[Expr],
        mode: PadMode,
        filler: Option<Value>,
    ) -> Result<Value> {
        let rank = self.rank(x);
        ensure!(
            before.len() == rank && after.len() == rank,
            "padding needs one count before and after each of {rank} axes"
        );
        before.iter().chain(after).try_for_each(crate::graph::verify::verify_formula)?;
        let mut shape = Vec::new();
        let mut leading = Vec::new();
        for axis in 0..rank {
            let wide = self.dim(x, axis) + &after[axis];
            if mode == PadMode::Edge && before[axis].is(0) && self.is_one_or(&self.dim(x, axis), &wide) {
                leading.push(Expr::ZERO);
                shape.push(wide);
                continue;
            }
            let front = before[axis].at_most(0);
            let back = after[axis].at_most(0);
            if !front.is(0) || !back.is(0) {
                let kept = self.dim(x, axis) + &front + back;
                // Cropping may pass the data and go on into the filler of the other end.
                let length = &kept + before[axis].at_least(0) + after[axis].at_least(0);
                if mode == PadMode::Constant && kept.as_const().is_some_and(|kept| kept < 0) && length.never_negative()
                {
                    x = self.narrow(x, axis, Expr::ZERO, Expr::ZERO)?;
                    leading.push(Expr::ZERO);
                    shape.push(length);
                    continue;
                }
                self.require(Expr::ZERO, kept.clone())
                    .map_err(|_| error!("axis {axis} is cropped by more than its size"))?;
                let is_emptied = kept.never_exceeds(&Expr::ZERO);
                let (start, kept) = if is_emptied { (Expr::ZERO, Expr::ZERO) } else { (-front, kept) };
                x = self.narrow(x, axis, start, kept)?;
            }
            leading.push(before[axis].at_least(0));
            shape.push(self.dim(x, axis) + &leading[axis] + after[axis].at_least(0));
            if mode != PadMode::Constant && shape[axis] != self.dim(x, axis) && self.dim(x, axis).as_const().is_none() {
                self.require(Expr::ONE, self.dim(x, axis))?;
            }
        }
        let mut operands = vec![x];
        if mode == PadMode::Constant {
            operands.push(match filler {
                Some(filler) => self.view_as(filler, Vec::new()).map_err(|error| error.about("the filler"))?,
                None => self.scalar(self.dtype(x), 0.0)?,
            });
        }
        self.push(Op::Pad { before: leading, mode }, &operands, self.dtype(x), shape)
    }
}
