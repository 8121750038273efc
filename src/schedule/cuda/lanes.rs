//! Cuts one axis into vectors, and finds what each access becomes.
//!
//! With `p` a multiple of 4 and lane `l < 4`, `(p + l) / 12` is `p / 12` for all lanes and `(p + l) % 12` is the
//! vector at `p % 12`. Where such a step needs a dimension to be a multiple too, the variant asks that of the launch.

use super::flatten::{Flat, linear_in, with_exprs};
use super::{Access, AccessMode, Body, Problem, SizeTest, precision};
use crate::analysis::loops::{ArgId, Axis, AxisKind, AxisSet, Guard, Nest, Value, ValueOp};
use crate::graph::expr::{Atom, Term, Var};
use crate::graph::{DType, Expr, ReduceOp};
use crate::target::cuda::{LINE_BYTES, WARP};
use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LanePacking {
    /// The axis is a whole number of vectors of this width.
    Aligned(i64),
    /// Vectors follow the alignment of the first heavy access, and overhang at both ends.
    Ragged(i64),
}

pub(super) const SCALAR: LanePacking = LanePacking::Aligned(1);

/// A body with one slot, and what it asks of the launch.
pub(super) struct Packed {
    pub body: Body,
    pub when: Vec<SizeTest>,
    pub aligned: Vec<ArgId>,
}

/// The packings worth a variant, best first: the cheapest of all, and if that has conditions the cheapest without.
pub(super) fn best(problem: Problem, flat: &Flat, axis: usize, ragged: bool) -> Vec<Packed> {
    best_up_to(problem, flat, axis, flat.widest(axis), ragged)
}

/// The same among those of at most `widest` lanes.
pub(super) fn best_up_to(problem: Problem, flat: &Flat, axis: usize, widest: i64, ragged: bool) -> Vec<Packed> {
    let extent = &flat.nest.axes[axis].extent;
    let ragged = ragged && !extent.never_exceeds(&(4 * widest).into());
    let widths = std::iter::successors(Some(widest), |width| (*width > 1).then_some(width / 2));
    let packings = widths.map(LanePacking::Aligned).chain(ragged.then_some(LanePacking::Ragged(widest)));
    let mut all: Vec<Packed> = Vec::new();
    for packed in packings.filter_map(|packing| pack(problem, flat, axis, packing)) {
        let unbeatable =
            packed.when.is_empty() && !packed.body.accesses().any(|access| access.form == AccessMode::Lanes);
        all.push(packed);
        if unbeatable && all[0].body.width == widest && all.len() == 1 {
            return all;
        }
    }
    all.sort_by_key(|packed| packed.body.cost());
    let unconditional = all.iter().position(|packed| packed.when.is_empty());
    all.into_iter()
        .enumerate()
        .filter(|(at, _)| *at == 0 || Some(*at) == unconditional)
        .map(|(_, packed)| packed)
        .collect()
}

pub(super) fn scalar(problem: Problem, flat: &Flat, axis: usize) -> Packed {
    pack(problem, flat, axis, SCALAR).expect("every extent is a multiple of one")
}

pub(super) fn pack(problem: Problem, flat: &Flat, axis: usize, packing: LanePacking) -> Option<Packed> {
    let (LanePacking::Aligned(width) | LanePacking::Ragged(width)) = packing;
    let ragged = packing != LanePacking::Aligned(width);
    let Axis { extent, kind } = &flat.nest.axes[axis];
    let along = Var::Axis(axis);
    let lane = Var::Axis(flat.nest.axes.len());
    let lane_axis = Axis { extent: if ragged { extent.clone() } else { width.into() }, kind: *kind };
    let multiples = Multiples::new(along, width, !ragged);
    if !ragged && !multiples.holds(extent) {
        return None;
    }
    let cutter = Cutter { multiples, lane, lane_value: Expr::var(lane, &lane_axis.extent), ragged };
    let mut nest = with_exprs(&flat.nest, &mut |expr| cutter.expr(expr), &mut |guard| cutter.guard(guard));
    nest.axes.push(lane_axis);
    let per_lane = per_lane(&nest, lane, width);

    let is_plain = |rest: &Expr| !rest.any_atom(&mut |atom| matches!(atom, Atom::Var(Var::Index(_), _)));
    let contiguous = |(offset, _)| linear_in(offset, along).filter(|(stride, rest)| stride.is(1) && is_plain(rest));
    let leader = flat.heavy().filter_map(contiguous).map(|(_, rest)| rest);
    // Without rows the stores lead, since a misaligned store costs more than a misaligned load.
    let leader = if *kind == AxisKind::ROW { leader.take(1).last() } else { leader.last() };
    let shift = leader.filter(|rest| ragged && !cutter.multiples.holds(rest)).unwrap_or(Expr::ZERO);

    let mut aligned = Vec::new();
    let mut settle = |access: &Access, arg: ArgId, offset: &Expr, guards: &[Guard]| {
        let varies = |expr: &Expr| varies_by_lane(expr, lane, &per_lane);
        let guards_vary = guards.iter().any(|guard| varies(&guard.coordinate));
        let rest = linear_in(offset, lane).filter(|(stride, rest)| stride.is(1) && !varies(rest) && !guards_vary);
        let form = match rest {
            Some((_, rest)) if cutter.multiples.holds(&(&rest - &shift)) => {
                aligned.push(arg);
                AccessMode::Vector(if ragged { rest + Expr::var(along, extent) } else { rest })
            }
            _ if varies(offset) || guards_vary => AccessMode::Lanes,
            _ => AccessMode::Single,
        };
        Access { form, ..access.clone() }
    };
    let loads = (nest.values.iter().zip(&flat.loads))
        .map(|(value, access)| match &value.op {
            ValueOp::Load { arg, offset, guards } => settle(access, *arg, offset, guards),
            _ => access.clone(),
        })
        .collect();
    let stores = nest
        .stores
        .iter()
        .zip(&flat.stores)
        .map(|(store, access)| {
            let Some(scatter) = store.scatter else { return settle(access, store.arg, &store.offset, &[]) };
            // Every lane of a scatter stores, and only whole vectors that replace, or add floats, can do so at once.
            let adds_floats = scatter.atomic == Some(ReduceOp::Sum) && nest.values[store.value].dtype == DType::F32;
            let is_whole =
                (scatter.atomic.is_none() || adds_floats && !ragged) && scatter.only_if.is_none_or(|id| !per_lane[id]);
            let settled = is_whole.then(|| settle(access, store.arg, &store.offset, &[]));
            let singly =
                Access { form: if width > 1 { AccessMode::Lanes } else { AccessMode::Single }, ..access.clone() };
            settled.filter(|it| matches!(it.form, AccessMode::Vector(_))).unwrap_or(singly)
        })
        .collect();
    aligned.sort_unstable();
    aligned.dedup();
    let coarse = precision::coarse(&nest, problem.strict_rounding);
    let body = Body { nest, width, slots: 1, ragged, shift, period: width, loads, stores, per_lane, coarse };
    Some(Packed { body, when: cutter.multiples.conditions(), aligned })
}

/// What the launch must grant for `offset` to be aligned vectors along `var`, over these extents; `None` if it cannot.
pub(super) fn makes_vectors(
    offset: &Expr,
    var: Var,
    extents: &[&Expr],
    width: i64,
    may_assume: bool,
) -> Option<Vec<SizeTest>> {
    let lane = Var::Axis(AxisSet::LAST);
    let cutter = Cutter {
        multiples: Multiples::new(var, width, may_assume),
        lane,
        lane_value: Expr::var(lane, &width.into()),
        ragged: false,
    };
    let (stride, start) = linear_in(&cutter.expr(offset), lane)?;
    (stride.is(1) && cutter.multiples.all_hold(&[extents, &[&start]].concat())).then(|| cutter.multiples.conditions())
}

fn per_lane(nest: &Nest, lane: Var, width: i64) -> Vec<bool> {
    let lanes_are_rows = width > 1 && nest.axes.last().is_some_and(|axis| axis.kind == AxisKind::Kept);
    let mut per_lane = Vec::with_capacity(nest.values.len());
    for value in &nest.values {
        let mut varies = value.op.operands().iter().any(|&operand| per_lane[operand]);
        value.op.for_each_expr(|expr| varies |= expr.uses(lane));
        per_lane.push(match value.op {
            ValueOp::Reduce { .. } => lanes_are_rows,
            ValueOp::Scan(..) => width > 1,
            _ => varies,
        });
    }
    per_lane
}

fn varies_by_lane(expr: &Expr, lane: Var, per_lane: &[bool]) -> bool {
    expr.any_atom(&mut |atom| match atom {
        Atom::Var(Var::Index(value), _) => per_lane[*value],
        Atom::Var(var, _) => *var == lane,
        _ => false,
    })
}

/// Proves that expressions are multiples of a width, given that one variable is.
struct Multiples {
    var: Var,
    width: i64,
    may_assume: bool,
    assumed: RefCell<Vec<Expr>>,
}

impl Multiples {
    pub fn new(var: Var, width: i64, may_assume: bool) -> Self {
        Self { var, width, may_assume, assumed: RefCell::default() }
    }

    pub fn holds(&self, expr: &Expr) -> bool {
        self.all_hold(&[expr])
    }

    /// A failed proof leaves no assumption behind.
    pub fn all_hold(&self, exprs: &[&Expr]) -> bool {
        let before = self.assumed.borrow().len();
        let holds = self.width == 1 || exprs.iter().all(|expr| self.prove(expr));
        if !holds {
            self.assumed.borrow_mut().truncate(before);
        }
        holds
    }

    fn prove(&self, expr: &Expr) -> bool {
        let mut coefficients: BTreeMap<Vec<Atom>, Expr> = BTreeMap::new();
        for term in expr.monomials() {
            let (varying, fixed): (Vec<Atom>, Vec<Atom>) = term.factors.iter().cloned().partition(Atom::has_vars);
            let sum = coefficients.entry(varying).or_insert(Expr::ZERO);
            *sum = &*sum + Expr::from(Term { factors: fixed.into(), coefficient: term.coefficient });
        }
        let is_multiple = |atom: &Atom| match atom {
            Atom::Var(var, _) => *var == self.var,
            Atom::Mod(a, b) => self.all_hold(&[a, b]),
            _ => false,
        };
        coefficients.into_iter().all(|(varying, coefficient)| {
            match SizeTest::Multiple(coefficient.clone(), self.width).decided() {
                Some(true) => true,
                _ if varying.iter().any(is_multiple) => true,
                None if self.may_assume => {
                    self.assumed.borrow_mut().push(coefficient);
                    true
                }
                _ => false,
            }
        })
    }

    /// What was assumed, less what follows from the rest: `T * H` is a multiple if `H` is.
    pub fn conditions(self) -> Vec<SizeTest> {
        let mut assumed = self.assumed.into_inner();
        let mut seen = rustc_hash::FxHashSet::default();
        assumed.retain(|size| seen.insert(size.clone()));
        let follows = |a: &Expr| assumed.iter().any(|b| a.exact_div(b).is_some() && b.exact_div(a).is_none());
        assumed.iter().filter(|a| !follows(a)).map(|a| SizeTest::Multiple(a.clone(), self.width)).collect()
    }
}

struct Cutter {
    multiples: Multiples,
    lane: Var,
    lane_value: Expr,
    ragged: bool,
}

impl Cutter {
    fn expr(&self, expr: &Expr) -> Expr {
        if self.multiples.width == 1 || !expr.uses(self.multiples.var) {
            return expr.clone();
        }
        expr.replace(&|atom| match atom {
            Atom::Var(var, _) if *var == self.multiples.var && self.ragged => Some(self.lane_value.clone()),
            Atom::Var(var, _) if *var == self.multiples.var => Some(Expr::from(atom.clone()) + &self.lane_value),
            Atom::Div(a, b) | Atom::Mod(a, b) => {
                let numerator = self.expr(a);
                Some(match (atom, self.at_first_lane(&numerator, b)) {
                    (Atom::Div(..), first) => Atom::Div(first.unwrap_or(numerator), b.clone()).into(),
                    (_, Some(first)) => Expr::from(Atom::Mod(first, b.clone())) + &self.lane_value,
                    (_, None) => Atom::Mod(numerator, b.clone()).into(),
                })
            }
            _ => None,
        })
    }

    fn guard(&self, guard: &mut Guard) {
        if let Some(first) = self.at_first_lane(&guard.coordinate, &guard.extent) {
            guard.coordinate = first;
        }
    }

    /// The value at lane 0, if the lanes count up from it and never cross a multiple of `boundary`.
    fn at_first_lane(&self, expr: &Expr, boundary: &Expr) -> Option<Expr> {
        let (stride, first) = linear_in(expr, self.lane).filter(|_| !self.ragged)?;
        let gathers = first.any_atom(&mut |atom| matches!(atom, Atom::Var(Var::Index(_), _)));
        (stride.is(1) && !gathers && self.multiples.all_hold(&[&first, boundary])).then_some(first)
    }
}

impl Body {
    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        let is_load = |(value, _): &(&Value, _)| matches!(value.op, ValueOp::Load { .. });
        self.nest.values.iter().zip(&self.loads).filter(is_load).map(|(_, access)| access).chain(&self.stores)
    }

    /// Whether a store combines the values of many rows.
    pub(crate) fn combines(&self) -> bool {
        self.nest.stores.iter().any(|store| store.combine.is_some())
    }

    pub(crate) fn most_shift(&self) -> i64 {
        if self.shift.is(0) { 0 } else { self.period - 1 }
    }

    /// The bytes that heavy loads bring for one slot.
    pub(super) fn slot_bytes(&self) -> i64 {
        let heavy = self.nest.values.iter().zip(&self.loads).filter(|(_, access)| access.heavy);
        heavy
            .map(|(value, access)| {
                value.dtype.bytes() as i64 * if access.form == AccessMode::Single { 1 } else { self.width }
            })
            .sum()
    }

    /// Memory and address instructions per element, in 32nds. Lane by lane a warp's accesses have gaps: a load then
    /// costs more for each cache line that it spans, and a store most of all, since it writes parts of sectors.
    fn cost(&self) -> i64 {
        let lane = Var::Axis(self.nest.axes.len() - 1);
        let load = |(value, access): (&Value, &Access)| match (&value.op, &access.form) {
            (ValueOp::Load { offset, .. }, AccessMode::Lanes) => {
                let stride = linear_in(offset, lane).and_then(|(stride, _)| stride.as_const()).unwrap_or(0);
                let lines = stride.abs().min(LINE_BYTES) * self.width * value.dtype.bytes() as i64 * WARP / LINE_BYTES;
                16 * lines.clamp(3, WARP)
            }
            (ValueOp::Load { .. }, _) => 32 / self.width,
            _ => 0,
        };
        let store = |access: &Access| if access.form == AccessMode::Lanes { 64 * self.width } else { 32 / self.width };
        let slot_overhead = 32 * if self.ragged { 12 } else { 4 } / self.width;
        slot_overhead
            + self.nest.values.iter().zip(&self.loads).map(load).chain(self.stores.iter().map(store)).sum::<i64>()
    }
}
