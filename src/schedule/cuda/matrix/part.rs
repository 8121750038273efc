//! Takes the elementwise parts out of a nest around its products, and gathers what they ask of the launch.

use crate::analysis::loops::{ArgId, AxisKind, AxisSet, Nest, ValueId, ValueOp, axes_in};
use crate::graph::{Expr, Scalar};
use crate::schedule::cuda::flatten::{Flat, flatten};
use crate::schedule::cuda::lanes::{self, LanePacking, Packed};
use crate::schedule::cuda::{Access, AccessMode, Body, Problem, SizeTest, precision};

/// A nest over the skeleton's axes.
pub(super) struct Whole<'a> {
    pub problem: Problem<'a>,
    pub nest: Nest,
    pub variation: Vec<AxisSet>,
    coarse: Vec<bool>,
}

/// What a variant asks of the launch. A plain one may ask nothing.
#[derive(Default)]
pub(super) struct Demands {
    pub is_plain: bool,
    pub when: Vec<SizeTest>,
    pub aligned: Vec<ArgId>,
}

impl<'a> Whole<'a> {
    pub fn new(problem: Problem<'a>, groups: &[(Vec<usize>, AxisKind)]) -> Self {
        let nest = flatten(problem, groups).nest;
        Self { problem, variation: nest.variation(), coarse: precision::coarse(&nest, problem.strict_rounding), nest }
    }

    pub fn extent(&self, axis: usize) -> &Expr {
        &self.nest.axes[axis].extent
    }

    /// What leads from the reductions and the loads to `roots`. Values keep their numbers.
    pub fn part(&self, roots: &[ValueId]) -> Flat {
        let reached = self.nest.reached(roots.iter().copied(), |id| self.nest.is_reduction(id));
        let mut nest = Nest { stores: Vec::new(), ..self.nest.clone() };
        for id in self.nest.value_ids() {
            let value = &mut nest.values[id];
            if !reached[id] {
                value.op = ValueOp::Const(Scalar::from_int(value.dtype, 0));
            } else if self.nest.is_reduction(id) {
                // The skeleton provides its value, so this only has to vary as that does.
                value.op = ValueOp::Position(Expr::sum(self.variation[id].iter().map(|it| self.nest.axis_var(it))));
            }
        }
        let is_heavy = |id: ValueId| roots.iter().any(|&root| self.variation[root] == self.variation[id]);
        let is_load = |id: ValueId| matches!(nest.values[id].op, ValueOp::Load { .. });
        let loads = nest.value_ids().map(|id| access(is_load(id) && is_heavy(id))).collect();
        Flat { nest, loads, stores: Vec::new() }
    }

    /// What follows the last sums, with the stores.
    pub fn epilogue(&self) -> Flat {
        let stores = &self.nest.stores;
        let mut part = self.part(&stores.iter().map(|store| store.value).collect::<Vec<_>>());
        part.nest.stores = stores.clone();
        part.stores = vec![access(true); stores.len()];
        part
    }

    /// The part with the fewest accesses for each element, among these widths along these axes, and else without lanes.
    pub fn packed(&self, part: &Flat, choices: &[(usize, i64)], demands: &mut Demands) -> (usize, Body) {
        let first_axis = choices[0].0;
        let pack = |&(axis, width): &(usize, i64)| {
            Some((axis, lanes::pack(self.problem, part, axis, LanePacking::Aligned(width))?))
        };
        let vectors = choices.iter().filter(|(_, width)| *width > 1 && !demands.is_plain).filter_map(pack);
        let scalar = (first_axis, lanes::scalar(self.problem, part, first_axis));
        let best = [scalar].into_iter().chain(vectors).min_by_key(|(_, packed)| accesses_in_16_elements(&packed.body));
        let (axis, Packed { body, when, aligned }) = best.expect("there is always the part without lanes");
        demands.when.extend(when);
        demands.aligned.extend(aligned);
        (axis, Body { coarse: self.coarse.clone(), ..body })
    }

    /// When offsets, positions and these further expressions fit in 32 bits. No position spans all the axes.
    pub fn narrow_offsets(&self, further: impl IntoIterator<Item = Expr>) -> Vec<SizeTest> {
        let mut bounds = Nest { axes: Vec::new(), ..self.nest.clone() }.index_bounds(self.problem.args);
        bounds.extend(self.nest.axes.iter().map(|axis| axis.extent.clone()));
        for expr in further {
            let ends = [expr.highest(), expr.lowest().map(|lowest| -lowest)];
            bounds.extend(ends.map(|end| end.unwrap_or(i64::MAX.into())));
        }
        bounds.sort();
        bounds.dedup();
        let is_covered = |bound: &Expr| bounds.iter().any(|other| other != bound && bound.never_exceeds(other));
        self.problem.all_narrow(bounds.iter().filter(|bound| !is_covered(bound)).cloned().collect())
    }
}

fn access(heavy: bool) -> Access {
    Access { form: AccessMode::Single, hinted: false, heavy }
}

fn accesses_in_16_elements(body: &Body) -> i64 {
    body.accesses().map(|access| if access.form == AccessMode::Lanes { 16 } else { 16 / body.width }).sum()
}

/// `widest`, half of it, and so on down to one.
pub(super) fn widths(widest: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(widest), |width| (*width > 1).then_some(width / 2))
}

impl Demands {
    pub fn plain() -> Self {
        Self { is_plain: true, ..Self::default() }
    }

    pub fn with(mut self, body: Body) -> Packed {
        self.aligned.sort_unstable();
        self.aligned.dedup();
        Packed { body, when: self.when, aligned: self.aligned }
    }
}

impl Body {
    /// The tensor of each load and store, and the number of places at which it is accessed.
    pub(super) fn touched(&self) -> Vec<(ArgId, Expr)> {
        let nest = &self.nest;
        let variation = nest.variation();
        let but_the_lane = AxisSet::before(nest.axes.len() - 1);
        let loads = nest.values.iter().filter_map(|value| match &value.op {
            ValueOp::Load { arg, offset, .. } => Some((*arg, offset)),
            _ => None,
        });
        let accesses = loads.chain(nest.stores.iter().map(|store| (store.arg, &store.offset)));
        accesses.map(|(arg, offset)| (arg, nest.positions(axes_in(offset, &variation) & but_the_lane))).collect()
    }
}
