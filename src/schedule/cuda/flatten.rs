//! Gathers a nest's axes into the few that a skeleton has. Values keep their numbers.

use super::{Access, AccessMode, Problem};
use crate::analysis::loops::{Axis, AxisKind, AxisSet, Guard, Nest, Strides, ValueOp, axes_in};
use crate::graph::Expr;
use crate::graph::expr::{Atom, RewriteMemory, Var};
use crate::target::cuda::VECTOR_BYTES;

/// A nest over a skeleton's axes, with what its own axes said about each access.
pub(super) struct Flat {
    pub nest: Nest,
    pub loads: Vec<Access>,
    pub stores: Vec<Access>,
}

/// Each group lists the axes, outermost first, that become one.
pub(super) fn flatten(problem: Problem, groups: &[(Vec<usize>, AxisKind)]) -> Flat {
    let source = problem.nest;
    let axes = gathered(source, groups);
    let flattener = Flattener { source, groups, axes: &axes };
    let mut memory = RewriteMemory::default();
    let mut flat = |expr: &Expr| memory.rewritten(expr, |expr| flattener.expr(expr));
    let mut nest = with_exprs(source, &mut flat, &mut |_| {});
    nest.axes = axes;
    let (loads, stores) = accesses(problem);
    Flat { nest, loads, stores }
}

/// One further expression over the axes of `source`.
pub(super) fn flattened(source: &Nest, groups: &[(Vec<usize>, AxisKind)], expr: &Expr) -> Expr {
    Flattener { source, groups, axes: &gathered(source, groups) }.expr(expr)
}

fn gathered(source: &Nest, groups: &[(Vec<usize>, AxisKind)]) -> Vec<Axis> {
    let extent = |axes: &[usize]| Expr::product(axes.iter().map(|&axis| &source.axes[axis].extent));
    groups.iter().map(|(axes, kind)| Axis { extent: extent(axes), kind: *kind }).collect()
}

struct Flattener<'a> {
    source: &'a Nest,
    groups: &'a [(Vec<usize>, AxisKind)],
    axes: &'a [Axis],
}

impl Flattener<'_> {
    /// Axes that the expression walks in step cost one division together, and none if they are a whole group.
    fn expr(&self, expr: &Expr) -> Expr {
        if !expr.has_vars() {
            return expr.clone();
        }
        let Strides { base, strides, irregular } = self.source.strides(expr);
        let mut sum = base + irregular.replace(&|atom| self.atom(atom));
        for (group, (members, _)) in self.groups.iter().enumerate() {
            let in_step = |&outer: &usize, &inner: &usize| strides[outer] == &strides[inner] * self.extent(inner);
            let mut start = 0;
            for run in members.chunk_by(in_step) {
                sum = sum + self.coordinate(group, start..start + run.len()) * &strides[run[run.len() - 1]];
                start += run.len();
            }
        }
        sum
    }

    fn atom(&self, atom: &Atom) -> Option<Expr> {
        Some(match atom {
            Atom::Var(Var::Axis(axis), _) => self.expr(&self.source.axis_var(*axis)),
            Atom::Div(a, b) => self.expr(a).floor_div(self.expr(b)),
            Atom::Mod(a, b) => self.expr(a).modulo(self.expr(b)),
            _ => return None,
        })
    }

    fn extent(&self, axis: usize) -> &Expr {
        &self.source.axes[axis].extent
    }

    fn coordinate(&self, group: usize, run: std::ops::Range<usize>) -> Expr {
        let members = &self.groups[group].0;
        let product = |axes: &[usize]| Expr::product(axes.iter().map(|&axis| self.extent(axis)));
        let steps = Expr::var(Var::Axis(group), &self.axes[group].extent).floor_div(product(&members[run.end..]));
        if run.start == 0 { steps } else { steps.modulo(product(&members[run])) }
    }
}

/// The nest with every expression rewritten, and then every guard.
pub(super) fn with_exprs(
    nest: &Nest,
    expr: &mut impl FnMut(&Expr) -> Expr,
    guard: &mut impl FnMut(&mut Guard),
) -> Nest {
    let mut nest = nest.clone();
    for value in &mut nest.values {
        let (own, guards) = match &mut value.op {
            ValueOp::Position(position) => (Some(position), &mut [][..]),
            ValueOp::Inside(inside) => (None, std::slice::from_mut(inside)),
            ValueOp::Load { offset, guards, .. } => (Some(offset), &mut guards[..]),
            ValueOp::Index { guards, .. } => (None, &mut guards[..]),
            _ => continue,
        };
        if let Some(own) = own {
            *own = expr(own);
        }
        for inside in guards {
            inside.coordinate = expr(&inside.coordinate);
            guard(inside);
        }
    }
    nest.stores.iter_mut().for_each(|store| store.offset = expr(&store.offset));
    nest
}

/// How much each load and store moves. Their forms are settled later.
pub(super) fn accesses(Problem { nest, .. }: Problem) -> (Vec<Access>, Vec<Access>) {
    let variation = nest.variation();
    let every = nest.all_axes();
    let access =
        |offset: &Expr| Access { form: AccessMode::Single, hinted: false, heavy: axes_in(offset, &variation) == every };
    let loads = nest.values.iter().map(|value| match &value.op {
        ValueOp::Load { offset, .. } => access(offset),
        _ => Access { form: AccessMode::Single, hinted: false, heavy: false },
    });
    (loads.collect(), nest.stores.iter().map(|store| access(&store.offset)).collect())
}

pub(super) fn listed(axes: AxisSet) -> Vec<usize> {
    axes.iter().collect()
}

/// `(stride, rest)` if the expression is `stride * var + rest` with no other use of the variable.
pub(super) fn linear_in(expr: &Expr, var: Var) -> Option<(Expr, Expr)> {
    let mut stride = Expr::ZERO;
    let mut rest = expr.clone();
    for term in expr.terms() {
        if let Some(at) = term.factors.iter().position(|atom| matches!(atom, Atom::Var(found, _) if *found == var)) {
            stride = stride + term.without(at);
            rest = rest - Expr::from(term.clone());
        }
    }
    (!stride.has_vars() && !rest.uses(var)).then_some((stride, rest))
}

impl Flat {
    /// The offset and element size of each heavy access, loads first.
    pub fn heavy(&self) -> impl Iterator<Item = (&Expr, i64)> {
        let loads = self.nest.values.iter().zip(&self.loads).filter_map(|(value, access)| match &value.op {
            ValueOp::Load { offset, .. } if access.heavy => Some((offset, value.dtype.bytes() as i64)),
            _ => None,
        });
        let stores = self.nest.stores.iter().zip(&self.stores).filter(|(_, access)| access.heavy);
        loads.chain(stores.map(|(store, _)| (&store.offset, self.nest.values[store.value].dtype.bytes() as i64)))
    }

    /// The most lanes at which each heavy vector along `axis` is one access, so that a warp's leave no gaps.
    pub fn widest(&self, axis: usize) -> i64 {
        let along = self.heavy().filter(|(offset, _)| offset.uses(Var::Axis(axis)));
        VECTOR_BYTES / along.map(|(_, bytes)| bytes).max().unwrap_or(4).clamp(2, 4)
    }
}
