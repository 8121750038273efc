//! Removes the guards of Concat and Pad by cutting a nest where they change.

use super::*;

/// Past this many pieces the guards stay: padding several axes multiplies the pieces.
const MOST_PIECES: usize = 64;
/// A remainder is cut where it starts again only if that leaves long pieces.
const LEAST_PERIOD: i64 = 64;

impl Nest {
    /// Nests that together do this one's work, cut along kept axes so that each needs few guards or none.
    /// Pieces of one shape that load the same elements are joined again, so that those are read once.
    /// A nest that is not flat stays whole, since its loops share their rows.
    pub fn pieces(&self) -> Vec<Nest> {
        self.pieces_where(LEAST_PERIOD, &|_, _| true)
    }

    /// The same, cut only along these axes.
    pub fn pieces_along(&self, axes: AxisSet) -> Vec<Nest> {
        self.pieces_where(LEAST_PERIOD, &|_, axis| axes.has(axis))
    }

    /// The same, with periods cut from another length, and only along the axes that a piece `may_cut`.
    pub fn pieces_where(&self, least_period: i64, may_cut: &dyn Fn(&Nest, usize) -> bool) -> Vec<Nest> {
        if self.outline() != Outline::Flat {
            return vec![self.clone()];
        }
        let mut pending = vec![self.clone()];
        let mut done = Vec::<Nest>::new();
        while let Some(nest) = pending.pop() {
            match nest.cut_point(least_period, may_cut).filter(|_| pending.len() + done.len() + 2 <= MOST_PIECES) {
                Some((axis, at)) => {
                    let rest = &nest.axes[axis].extent - &at;
                    pending.push(nest.range(axis, &at, rest));
                    pending.push(nest.range(axis, &Expr::ZERO, at));
                }
                None => match done.iter_mut().find(|piece| piece.shares_a_load_with(&nest)) {
                    Some(piece) => *piece = piece.joined(&nest),
                    None => done.push(nest),
                },
            }
        }
        done.into_iter().filter_map(Nest::normalised).collect()
    }

    /// A kept axis, and a position inside it at which some guard or clamp changes its answer, or a wrapping
    /// coordinate starts again.
    fn cut_point(&self, least_period: i64, may_cut: &dyn Fn(&Nest, usize) -> bool) -> Option<(usize, Expr)> {
        let mut signs = Vec::new();
        for value in &self.values {
            if let ValueOp::Inside(guard) = &value.op {
                signs.extend([guard.coordinate.clone(), &guard.coordinate - &guard.extent]);
            }
        }
        self.for_each_expr(|expr| {
            expr.any_atom(&mut |atom| {
                match atom {
                    Atom::Min(a, b) | Atom::Max(a, b) => signs.push(a - b),
                    Atom::Mod(a, period)
                        if Expr::from(least_period).never_exceeds(period) && wraps_at_most_twice(a, period) =>
                    {
                        signs.extend([a - period, a - period * 2])
                    }
                    _ => {}
                }
                false
            });
        });
        signs.iter().filter_map(|expr| self.sign_change(expr)).find(|&(axis, _)| may_cut(self, axis))
    }

    /// Where `expr` crosses zero, if that depends on one kept axis alone.
    fn sign_change(&self, expr: &Expr) -> Option<(usize, Expr)> {
        let Strides { base, strides, irregular } = self.strides(expr);
        (0..self.axes.len()).filter(|&axis| self.axes[axis].kind == AxisKind::Kept).find_map(|axis| {
            let stride = &strides[axis];
            if !irregular.is(0) || stride.is(0) {
                return None;
            }
            // The first position at which the sign has changed, with the other axes at their start.
            let at = if stride.never_negative() {
                (-base.clone()).ceil_div(stride)
            } else {
                base.floor_div(-stride.clone()) + 1
            };
            let extent = &self.axes[axis].extent;
            let inside = !at.is(0) && at != *extent && at.never_negative() && at.never_exceeds(extent);
            let part = |start: &Expr, extent: &Expr| {
                expr - stride * self.axis_var(axis) + stride * (start + Expr::var(Var::Axis(axis), extent))
            };
            let settled = |expr: Expr| expr.never_negative() || (-expr - 1).never_negative();
            (inside && !settled(expr.clone()) && settled(part(&Expr::ZERO, &at)) && settled(part(&at, &(extent - &at))))
                .then_some((axis, at))
        })
    }

    fn range(&self, axis: usize, start: &Expr, extent: Expr) -> Nest {
        let mut axes = self.axes.clone();
        axes[axis].extent = extent;
        self.over(axes, |new| {
            (0..new.axes.len()).map(|at| if at == axis { new.axis_var(at) + start } else { new.axis_var(at) }).collect()
        })
    }

    fn shares_a_load_with(&self, other: &Nest) -> bool {
        let is_load = |value: &&Value| matches!(&value.op, ValueOp::Load { offset, .. } if offset.has_vars());
        self.axes == other.axes
            && self.stores.len() + other.stores.len() <= 8
            && self.values.iter().filter(is_load).any(|load| other.values.contains(load))
    }

    fn joined(&self, other: &Nest) -> Nest {
        let mut builder = NestBuilder::new(self.axes.clone());
        builder.append(self, &unchanged);
        builder.append(other, &unchanged);
        builder.finish()
    }
}

/// As the coordinate of a wrapping or reflecting Pad does, or of a roll.
fn wraps_at_most_twice(coordinate: &Expr, period: &Expr) -> bool {
    coordinate.has_vars() && coordinate.stays_below(&(period * 3))
}
