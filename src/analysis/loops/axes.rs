//! Chooses a nest's axes: splits those that a reshape divides, and merges those that every access walks together.

use super::*;

/// Splitting stops here, well inside an [`AxisSet`].
const MOST_AXES: usize = 16;

impl Nest {
    /// The same nest over the fewest axes that keep its accesses as affine as they can be. `None` if it writes nothing.
    pub fn normalised(self) -> Option<Nest> {
        let mut nest = self.without_trivial_axes()?.split_at_divisions();
        for inner in (1..nest.axes.len()).rev() {
            if let Some(merged) = nest.merged(inner) {
                nest = merged;
            }
        }
        Some(nest)
    }

    /// The same nest, with each axis that a division cuts evenly as two.
    pub fn split_at_divisions(mut self) -> Nest {
        while let Some((axis, inner)) = self.divided_axis().filter(|_| self.axes.len() < MOST_AXES) {
            self = self.split_axis(axis, &inner);
        }
        self
    }

    /// The nest over `axes`, where `old[a]` gives its former axis `a` in terms of them.
    pub fn over(&self, axes: Vec<Axis>, old: impl FnOnce(&Nest) -> Vec<Expr>) -> Nest {
        let mut builder = NestBuilder::new(axes);
        let old = old(&builder.nest);
        builder.append(self, &|atom| {
            if let Atom::Var(Var::Axis(axis), _) = atom { Some(old[*axis].clone()) } else { None }
        });
        builder.finish()
    }

    /// The nest over the axes in `order`, each of the kind that `kind` gives it. Nothing that is stored may need others.
    pub fn over_some(&self, order: &[usize], kind: impl Fn(usize) -> AxisKind) -> Nest {
        let axes = order.iter().map(|&axis| Axis { extent: self.axes[axis].extent.clone(), kind: kind(axis) });
        self.over(axes.collect(), |new| {
            let moved = |axis: usize| order.iter().position(|&known| known == axis);
            (0..self.axes.len()).map(|axis| moved(axis).map_or(Expr::ZERO, |at| new.axis_var(at))).collect()
        })
    }

    /// The nest built anew: without the values that no store needs, and with equal ones shared.
    pub fn pruned(&self) -> Nest {
        self.over(self.axes.clone(), |new| (0..new.axes.len()).map(|axis| new.axis_var(axis)).collect())
    }

    /// The nest with symbols replaced, over the same axes even where they become trivial: for estimating costs.
    pub fn bound(&self, value: &impl Fn(&str) -> Option<Expr>) -> Nest {
        let axes = self.axes.iter().map(|axis| Axis { extent: axis.extent.bind(value), kind: axis.kind });
        let mut builder = NestBuilder::new(axes.collect());
        builder.append(self, &|atom| if let Atom::Symbol(name) = atom { value(name) } else { None });
        builder.nest
    }

    fn without_trivial_axes(mut self) -> Option<Nest> {
        if self.positions(self.outer_axes()).is(0) {
            return None;
        }
        let empty_rows = self.positions(self.reduced_axes()).is(0);
        if empty_rows {
            let row_stores = self.stores.iter().filter(|store| self.stores_rows(store)).cloned().collect();
            self.stores = row_stores;
            for value in &mut self.values {
                if let ValueOp::Reduce { reducer: Reducer::Plain(op), over: LoopId::ROW, .. } = value.op {
                    value.op = ValueOp::Const(op.start(value.dtype));
                }
            }
        }
        let is_idle = |kind: AxisKind| match kind {
            AxisKind::ROW => empty_rows,
            AxisKind::Inner(which) => !self.uses_loop(which),
            _ => false,
        };
        let stays = |axis: &Axis| !(axis.extent.is(1) || is_idle(axis.kind));
        if self.axes.iter().all(stays) {
            return Some(self);
        }
        let nest = self.over(self.axes.iter().filter(|axis| stays(axis)).cloned().collect(), |new| {
            let mut vars = (0..new.axes.len()).map(|axis| new.axis_var(axis));
            self.axes.iter().map(|axis| stays(axis).then(|| vars.next()).flatten().unwrap_or(Expr::ZERO)).collect()
        });
        (!nest.stores.is_empty()).then_some(nest)
    }

    fn uses_loop(&self, which: LoopId) -> bool {
        let reduces = self.value_ids().any(|id| self.loop_of_reduction(id) == Some(which));
        let scans = which == LoopId::ROW && self.scans();
        reduces || scans || self.stores.iter().any(|store| self.loop_of_store(store) == Some(which))
    }

    /// An axis that some division cuts evenly, and the inner extent: `(2 * i) / 8` cuts `i` at 4.
    fn divided_axis(&self) -> Option<(usize, Expr)> {
        // A scan walks its row in order, which takes one axis.
        let uncut = if self.scans() { self.reduced_axes() } else { AxisSet::NONE };
        let mut found = None;
        self.for_each_expr(|expr| {
            expr.any_atom(&mut |atom| {
                if let (None, Atom::Div(numerator, divisor) | Atom::Mod(numerator, divisor)) = (&found, atom) {
                    let strides = self.strides(numerator).strides.into_iter().enumerate();
                    found = strides.filter(|(axis, stride)| !stride.is(0) && !uncut.has(*axis)).find_map(
                        |(axis, stride)| {
                            let size = if stride.never_negative() { stride } else { -stride };
                            let inner = divisor.exact_div(&size)?;
                            let outer = self.axes[axis].extent.exact_div(&inner)?;
                            (!inner.is(1) && !outer.is(1)).then_some((axis, inner))
                        },
                    );
                }
                found.is_some()
            });
        });
        found
    }

    fn split_axis(&self, axis: usize, inner: &Expr) -> Nest {
        let mut axes = self.axes.clone();
        axes[axis].extent = axes[axis].extent.floor_div(inner);
        axes.insert(axis + 1, Axis { extent: inner.clone(), kind: axes[axis].kind });
        self.over(axes, |new| {
            let mut old: Vec<Expr> = (0..new.axes.len()).map(|axis| new.axis_var(axis)).collect();
            old[axis] = &old[axis] * inner + old[axis + 1].clone();
            old.remove(axis + 1);
            old
        })
    }

    /// The nest with `inner` and the axis before it as one, if no expression tells them apart.
    fn merged(&self, inner: usize) -> Option<Nest> {
        let outer = inner - 1;
        let extent = &self.axes[inner].extent;
        let mut together = self.axes[outer].kind == self.axes[inner].kind;
        let in_step = |expr: &Expr| {
            let strides = self.strides(expr).strides;
            strides[outer] == &strides[inner] * extent
        };
        self.for_each_expr(|expr| {
            together = together
                && in_step(expr)
                && !expr.any_atom(&mut |atom| match atom {
                    Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                        !(in_step(a) && in_step(b)) || multiplies_vars(a) || multiplies_vars(b)
                    }
                    _ => false,
                })
                && !multiplies_vars(expr);
        });
        together.then(|| {
            let mut axes = self.axes.clone();
            axes[inner].extent = &axes[outer].extent * extent;
            axes.remove(outer);
            self.over(axes, |new| {
                let mut old: Vec<Expr> = (0..new.axes.len()).map(|axis| new.axis_var(axis)).collect();
                old.insert(outer, Expr::ZERO);
                old
            })
        })
    }
}

fn multiplies_vars(expr: &Expr) -> bool {
    expr.terms().iter().any(|term| term.factors.iter().filter(|atom| atom.has_vars()).count() > 1)
}
