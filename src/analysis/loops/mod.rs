//! The target-neutral loop form: what a kernel computes, over which axes. It knows nothing of tiles or threads.
//!
//! A nest is a tree of loops. Its root, the *outer loop*, runs over rows. Each axis belongs to one loop, and each
//! reduction names the loop that it runs over. A value needs no place of its own: it stands in the innermost loop along
//! which it varies, and the order of the values is an order of dependence.
//!
//! A nest is *flat* if it has at most one inner loop, over which all its reductions run. Skeletons are planned for flat
//! nests; [`Outline`] says which rewrite turns any other into those.

mod across;
mod apart;
mod attention;
mod axes;
mod axis_set;
mod build;
mod chunks;
mod clamp;
mod coarse;
mod deal;
mod extremes;
mod hand_over;
mod last_pass;
mod masks;
mod neighbours;
mod online;
mod peel;
mod pieces;
mod print;
mod products;
mod ranges;
mod ranks;
mod scans;
mod scatter;
mod siblings;
mod stages;
mod unroll;
mod value;
mod verify;

pub(crate) use crate::graph::expr::ValueId;
use crate::graph::expr::{Atom, Var};
use crate::graph::ids::id_type;
use crate::graph::{BinaryOp, CompareOp, DType, Expr, ReduceOp, Scalar, UnaryOp};
pub(crate) use apart::Apart;
pub(crate) use attention::{Attention, WeightingKind};
pub(crate) use axis_set::AxisSet;
pub(crate) use build::{NestBuilder, unchanged};
pub(crate) use products::{Factor, Order, Product, Products};
pub(crate) use scatter::Scatter;
pub(crate) use stages::Stages;
use std::sync::Arc;
pub(crate) use unroll::{Grouping, LONGEST_UNROLLED};
pub(crate) use value::{Guard, Reducer, Value, ValueOp};

/// The most terms that a float sum takes one after another before it must guard against rounding. Equal terms are all
/// rounded the same way, by up to 2e-8 of the total each, so this many lose about 1e-6 of it.
pub(crate) const LONGEST_RUN: i64 = 64;

id_type!(
    /// A position in a kernel's tensor arguments.
    ArgId,
    "t"
);

id_type!(
    /// One loop of a nest. The axes say which loop they belong to.
    LoopId,
    "loop"
);

impl LoopId {
    /// The loop over the rows, at the root.
    pub const OUTER: Self = Self::new(0);
    /// The first loop under it, along a row.
    pub const ROW: Self = Self::new(1);
}

/// A user's name. All labels compare equal, so kernels that differ only in names are emitted once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Label(pub Arc<str>);

impl PartialEq for Label {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
impl Eq for Label {}
impl std::hash::Hash for Label {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// A tensor that a launch reads or writes, never both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arg {
    pub name: Label,
    pub dtype: DType,
    /// Every offset that is accessed lies below this.
    pub elements: Expr,
    pub written: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Nest {
    /// Kept axes come first. None has the constant extent 0 or 1, but a symbolic extent may turn out to be either.
    pub axes: Vec<Axis>,
    pub values: Vec<Value>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub extent: Expr,
    pub kind: AxisKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AxisKind {
    /// Of the outer loop.
    Kept,
    /// Of a loop under it.
    Inner(LoopId),
    /// Only from [`Nest::staged`]: its positions share out the reduced range, in any way that the back end likes.
    Part,
    /// Only from staging, as the first axis: each position is the work of one core.
    Core,
}

impl AxisKind {
    pub const ROW: Self = Self::Inner(LoopId::ROW);
}

/// Writes each of its elements once: the offset uses all the axes of the loops around it, and no others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub arg: ArgId,
    pub offset: Expr,
    pub value: ValueId,
    /// Only from [`Nest::across_rows`]. The offset then lacks the outer axes: each worker combines the values of its
    /// own rows, and writes one row of results. That of worker `w` starts `w` row lengths into the tensor.
    pub combine: Option<ReduceOp>,
    /// The one exception: it stores at every position of a flat nest, wherever its offset leads.
    pub scatter: Option<Scatter>,
}

/// What a back end needs in order to run a nest, once its short loops are [unrolled](Nest::without_short_loops).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outline {
    Flat,
    /// Inner loops of several lengths follow one another in each row. See [`Nest::in_sequence`].
    Siblings,
    /// Some sums run along the rows and others across them. See [`Nest::across_rows`].
    AcrossRows,
}

/// An offset taken apart: `base + sum(strides[a] * axis a) + irregular`.
#[derive(Clone, Debug)]
pub(crate) struct Strides {
    pub base: Expr,
    pub strides: Vec<Expr>,
    /// The terms with a loaded index, or with a division of an axis. Zero for an affine access.
    pub irregular: Expr,
}

impl Nest {
    pub fn value_ids(&self) -> impl DoubleEndedIterator<Item = ValueId> + ExactSizeIterator + Clone + use<> {
        ValueId::all(self.values.len())
    }

    pub fn numbered_values(&self) -> impl Iterator<Item = (ValueId, &Value)> {
        ValueId::number(&self.values)
    }

    pub fn axis_var(&self, axis: usize) -> Expr {
        Expr::var(Var::Axis(axis), &self.axes[axis].extent)
    }

    pub fn all_axes(&self) -> AxisSet {
        AxisSet::before(self.axes.len())
    }

    /// The axes of the outer loop, with those that share out work.
    pub fn outer_axes(&self) -> AxisSet {
        (0..self.axes.len()).filter(|&axis| !matches!(self.axes[axis].kind, AxisKind::Inner(_))).collect()
    }

    pub fn axes_of_kind(&self, kind: AxisKind) -> AxisSet {
        (0..self.axes.len()).filter(|&axis| self.axes[axis].kind == kind).collect()
    }

    pub fn axes_of_loop(&self, which: LoopId) -> AxisSet {
        if which == LoopId::OUTER { self.outer_axes() } else { self.axes_of_kind(AxisKind::Inner(which)) }
    }

    /// In order.
    pub fn inner_loops(&self) -> Vec<LoopId> {
        let mut loops = Vec::new();
        for axis in &self.axes {
            if let AxisKind::Inner(which) = axis.kind
                && !loops.contains(&which)
            {
                loops.push(which);
            }
        }
        loops
    }

    /// The inner loop in which a store stands, if any.
    pub fn loop_of_store(&self, store: &Store) -> Option<LoopId> {
        self.axes_of_store(store).iter().find_map(|axis| match self.axes[axis].kind {
            AxisKind::Inner(which) => Some(which),
            _ => None,
        })
    }

    /// The loop that a value is reduced over, if it is a reduction.
    pub fn loop_of_reduction(&self, id: ValueId) -> Option<LoopId> {
        if let ValueOp::Reduce { over, .. } = self.values[id].op { Some(over) } else { None }
    }

    /// The inner loops that stand side by side directly under the outer one, and are too long to unroll.
    pub fn long_loops(&self) -> Vec<LoopId> {
        let variation = self.variation();
        let is_nested = |which: LoopId| {
            let mut reductions = self.value_ids().filter(|&id| self.loop_of_reduction(id) == Some(which));
            reductions.any(|id| !variation[id].is_within(self.outer_axes()))
        };
        self.inner_loops().into_iter().filter(|&which| !self.is_short_loop(which) && !is_nested(which)).collect()
    }

    pub fn outline(&self) -> Outline {
        let is_sibling = |which: LoopId| which != LoopId::ROW && !self.is_short_loop(which);
        if self.value_ids().any(|id| self.loop_of_reduction(id) == Some(LoopId::OUTER)) {
            Outline::AcrossRows
        } else if self.inner_loops().into_iter().any(is_sibling) {
            Outline::Siblings
        } else {
            Outline::Flat
        }
    }

    /// The axes of the first inner loop, which in a flat nest is the only one.
    pub fn reduced_axes(&self) -> AxisSet {
        self.axes_of_kind(AxisKind::ROW)
    }

    /// The number of positions that `axes` span.
    pub fn positions(&self, axes: AxisSet) -> Expr {
        Expr::product((axes & self.all_axes()).iter().map(|axis| &self.axes[axis].extent))
    }

    /// The row-major position over `axes`.
    pub fn flat_position(&self, axes: AxisSet) -> Expr {
        let chosen = (axes & self.all_axes()).iter();
        chosen.fold(Expr::ZERO, |flat, at| flat * &self.axes[at].extent + self.axis_var(at))
    }

    /// For each value, the axes along which it varies.
    pub fn variation(&self) -> Vec<AxisSet> {
        let mut sets: Vec<AxisSet> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let mut set = value.op.operands().iter().fold(AxisSet::NONE, |set, &operand| set | sets[operand]);
            value.op.for_each_expr(|expr| set |= axes_in(expr, &sets));
            if let ValueOp::Reduce { over, .. } = value.op {
                set = set & !self.axes_of_loop(over) | self.axes_of_kind(AxisKind::Part);
            }
            if matches!(value.op, ValueOp::Scan(..)) {
                set |= self.reduced_axes();
            }
            sets.push(set);
        }
        sets
    }

    /// For each value, how many passes over inner loops must end before it is known. A scan counts as one at least, since
    /// what needs no pass can be computed at any position by itself.
    pub fn passes_before(&self) -> Vec<usize> {
        let mut passes: Vec<usize> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            passes.push(match &value.op {
                ValueOp::Reduce { term: input, .. } => passes[*input] + 1,
                ValueOp::Scan(_, term) => passes[*term].max(1),
                op => op.operands().iter().map(|&operand| passes[operand]).max().unwrap_or(0),
            });
        }
        passes
    }

    /// For each value, how many values and stores read it.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.values.len()];
        let operands = self.values.iter().flat_map(|value| value.op.operands());
        operands.chain(self.stores.iter().map(|store| store.value)).for_each(|id| readers[id] += 1);
        readers
    }

    /// Marks `roots` and all that they read, without looking behind the values for which `stop` holds.
    pub fn reached(&self, roots: impl IntoIterator<Item = ValueId>, stop: impl Fn(ValueId) -> bool) -> Vec<bool> {
        let mut reached = vec![false; self.values.len()];
        for root in roots {
            reached[root] = true;
        }
        for id in self.value_ids().rev() {
            if reached[id] && !stop(id) {
                for operand in self.values[id].op.operands() {
                    reached[operand] = true;
                }
            }
        }
        reached
    }

    pub fn is_reduction(&self, id: ValueId) -> bool {
        matches!(self.values[id].op, ValueOp::Reduce { .. })
    }

    /// Whether the store writes once per row rather than once per element.
    pub fn stores_rows(&self, store: &Store) -> bool {
        !self.axes_of_store(store).meets(self.reduced_axes())
    }

    pub fn strides(&self, offset: &Expr) -> Strides {
        let mut parts = Strides {
            base: offset.constant_term().into(),
            strides: vec![Expr::ZERO; self.axes.len()],
            irregular: Expr::ZERO,
        };
        for term in offset.terms() {
            let mut varying = term.factors.iter().enumerate().filter(|(_, atom)| atom.has_vars());
            let (sum, part) = match (varying.next(), varying.next()) {
                (None, _) => (&mut parts.base, term.clone().into()),
                (Some((at, Atom::Var(Var::Axis(axis), _))), None) => (&mut parts.strides[*axis], term.without(at)),
                _ => (&mut parts.irregular, term.clone().into()),
            };
            *sum = &*sum + part;
        }
        parts
    }

    pub fn for_each_expr(&self, mut visit: impl FnMut(&Expr)) {
        self.values.iter().for_each(|value| value.op.for_each_expr(&mut visit));
        self.stores.iter().for_each(|store| visit(&store.offset));
    }

    /// Sizes that must all be below 2^31 for offsets, guards and positions to be computed in 32 bits.
    pub fn index_bounds(&self, args: &[Arg]) -> Vec<Expr> {
        let mut bounds = vec![self.positions(AxisSet::ALL)];
        let mut add = |bound: Option<Expr>| bounds.push(bound.unwrap_or(i64::MAX.into()));
        self.stores.iter().for_each(|store| add(Some(args[store.arg].elements.clone())));
        for value in &self.values {
            if let ValueOp::Load { arg, .. } = value.op {
                add(Some(args[arg].elements.clone()));
            }
        }
        self.for_each_expr(|expr| {
            let mut add_range = |expr: &Expr| {
                add(expr.highest());
                add(expr.lowest().map(|lowest| -lowest));
            };
            add_range(expr);
            expr.any_atom(&mut |atom| {
                if let Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) = atom {
                    add_range(a);
                    add_range(b);
                }
                false
            });
        });
        bounds.sort();
        bounds.dedup();
        let covered = |bound: &Expr| bounds.iter().any(|other| other != bound && bound.never_exceeds(other));
        bounds.iter().filter(|bound| !covered(bound)).cloned().collect()
    }
}

/// The axes along which `expr` varies, given the variation of the values that its indices name.
pub(crate) fn axes_in(expr: &Expr, variation: &[AxisSet]) -> AxisSet {
    let mut set = AxisSet::NONE;
    expr.for_each_var(|var| {
        set |= match var {
            Var::Axis(axis) => AxisSet::only(axis),
            Var::Index(value) => variation[value],
        }
    });
    set
}
