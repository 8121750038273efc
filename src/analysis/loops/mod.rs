//! The target-neutral loop form: what a kernel computes, over which axes. It knows nothing of tiles or threads.
//!
//! A nest ranges over kept axes and reduced axes. Its values are in dependence order. A value that varies along no
//! reduced axis is a *row* value; every reduction runs over all the reduced axes and gives one.

mod axes;
mod axis_set;
mod build;
mod clamp;
mod online;
mod pieces;
mod print;
mod ranges;
mod stages;
mod verify;

pub(crate) use crate::graph::expr::ValueId;
use crate::graph::expr::{Atom, Var};
use crate::graph::ids::id_type;
use crate::graph::{BinaryOp, CompareOp, DType, Expr, ReduceOp, Scalar, UnaryOp};
pub(crate) use axis_set::AxisSet;
pub(crate) use build::{NestBuilder, unchanged};
use std::sync::Arc;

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
    #[allow(dead_code)]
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

/// A tensor that a kernel reads or writes, never both.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub op: ValueOp,
    /// f16 and bf16 are only loaded, selected, cast to and from f32, and stored: all their arithmetic is in f32.
    pub dtype: DType,
    pub name: Label,
}

/// Operators mean what they mean in the graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ValueOp {
    Const(Scalar),
    /// An index expression as an i32 or i64. It may be negative.
    Position(Expr),
    /// Whether the guard holds.
    Inside(Guard),
    /// Reads `offset` (in elements) if every guard holds; otherwise memory is not touched and the value is never used.
    Load {
        arg: ArgId,
        offset: Expr,
        guards: Vec<Guard>,
    },
    /// An i32 or i64 `value`, wrapped if negative. If it is then outside `0..extent` it gives 0 and, where the guards
    /// hold, reports the kernel's check number `check`. Only expressions use it, as `Var::Index`.
    Index {
        value: ValueId,
        extent: Expr,
        check: usize,
        guards: Vec<Guard>,
    },
    Unary(UnaryOp, ValueId),
    Binary(BinaryOp, ValueId, ValueId),
    Compare(CompareOp, ValueId, ValueId),
    Select(ValueId, ValueId, ValueId),
    Cast(ValueId),
    /// Combines `term` over all the axes of one loop.
    Reduce {
        reducer: Reducer,
        term: ValueId,
        over: LoopId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reducer {
    Plain(ReduceOp),
    /// Only from [`Nest::online`]: the sum of `exp(value - max)`, in the same pass as `max`, the values' maximum.
    /// It is 0 while the maximum is minus infinity.
    ExpSum {
        max: ValueId,
    },
    /// Only from [`Nest::online`]: the sum of squared distances from the mean, in the same pass as the values' `sum`.
    Deviation {
        sum: ValueId,
    },
}

/// Holds when `0 <= coordinate < extent`. Division in a guarded offset may see a negative numerator only when one of
/// its guards fails.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Guard {
    pub coordinate: Expr,
    pub extent: Expr,
}

/// Writes each of its elements once. The offset uses every kept axis, and either all the reduced axes or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub arg: ArgId,
    pub offset: Expr,
    pub value: ValueId,
}

/// An offset taken apart: `base + sum(strides[a] * axis a) + irregular`.
#[derive(Clone, Debug)]
pub(crate) struct Strides {
    pub base: Expr,
    pub strides: Vec<Expr>,
    /// The terms with a loaded index, or with a division of an axis. Zero for an affine access.
    pub irregular: Expr,
}

impl Guard {
    /// The answer, if it is the same at every position.
    pub fn decided(&self) -> Option<bool> {
        if self.coordinate.stays_below(&self.extent) {
            return Some(true);
        }
        let outside = (&self.coordinate + 1).never_exceeds(&Expr::ZERO) || self.extent.never_exceeds(&self.coordinate);
        (outside || self.extent.is(0)).then_some(false)
    }
}

impl Value {
    /// Whether it is a reduction whose result depends on the order of its terms, by their rounding.
    pub fn is_float_sum(&self) -> bool {
        match self.op {
            ValueOp::Reduce { reducer: Reducer::Plain(op), .. } => op == ReduceOp::Sum && self.dtype.is_float(),
            ValueOp::Reduce { reducer: Reducer::ExpSum { .. } | Reducer::Deviation { .. }, .. } => true,
            _ => false,
        }
    }
}

impl ValueOp {
    pub fn for_each_expr(&self, mut visit: impl FnMut(&Expr)) {
        let guards = match self {
            Self::Position(expr) => return visit(expr),
            Self::Inside(guard) => std::slice::from_ref(guard),
            Self::Load { offset: expr, guards, .. } | Self::Index { extent: expr, guards, .. } => {
                visit(expr);
                guards
            }
            _ => return,
        };
        for guard in guards {
            visit(&guard.coordinate);
            visit(&guard.extent);
        }
    }

    /// The values that this one reads, with the indices in its expressions.
    pub fn operands(&self) -> Vec<ValueId> {
        let mut operands = match *self {
            Self::Const(_) | Self::Position(_) | Self::Inside(_) | Self::Load { .. } => Vec::new(),
            Self::Index { value: a, .. }
            | Self::Unary(_, a)
            | Self::Cast(a)
            | Self::Reduce { reducer: Reducer::Plain(_), term: a, .. } => {
                vec![a]
            }
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Reduce { reducer: Reducer::ExpSum { max: b } | Reducer::Deviation { sum: b }, term: a, .. } => {
                vec![a, b]
            }
            Self::Select(a, b, c) => vec![a, b, c],
        };
        self.for_each_expr(|expr| {
            expr.for_each_var(|var| {
                if let Var::Index(value) = var {
                    operands.push(value);
                }
            });
        });
        operands
    }
}

impl ReduceOp {
    pub(crate) fn combiner(self, dtype: DType) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Max if dtype == DType::Bool => BinaryOp::Or,
            Self::Min if dtype == DType::Bool => BinaryOp::And,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result over no elements.
    pub(crate) fn start(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::from_int(dtype, 0),
            Self::Prod => Scalar::from_int(dtype, 1),
            Self::Max if dtype.is_float() => Scalar::from_f64(dtype, f64::NEG_INFINITY),
            Self::Min if dtype.is_float() => Scalar::from_f64(dtype, f64::INFINITY),
            Self::Max => Scalar::from_int(dtype, dtype.int_range().0),
            Self::Min => Scalar::from_int(dtype, dtype.int_range().1),
        }
    }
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
            if matches!(value.op, ValueOp::Reduce { .. }) {
                set = set & !self.reduced_axes() | self.axes_of_kind(AxisKind::Part);
            }
            sets.push(set);
        }
        sets
    }

    /// For each value, how many passes over the reduced axes must end before it is known.
    pub fn passes_before(&self) -> Vec<usize> {
        let mut passes: Vec<usize> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            passes.push(match &value.op {
                ValueOp::Reduce { term: input, .. } => passes[*input] + 1,
                op => op.operands().iter().map(|&operand| passes[operand]).max().unwrap_or(0),
            });
        }
        passes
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
        !axes_in(&store.offset, &[]).meets(self.reduced_axes())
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
