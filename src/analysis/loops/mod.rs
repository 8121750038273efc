//! The target-neutral loop form: what a kernel computes, over which axes. It knows nothing of tiles or threads.
//!
//! A nest ranges over kept axes and reduced axes. Its values are in dependence order. A value that varies along no
//! reduced axis is a *row* value; every reduction runs over all the reduced axes and gives one.

mod axes;
mod build;
mod clamp;
mod online;
mod pieces;
mod print;
mod ranges;
mod stages;
mod verify;

use crate::graph::expr::{Atom, Var};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, ReduceOp, Scalar, UnaryOp};
pub(crate) use build::{NestBuilder, unchanged};
use std::sync::Arc;

/// The most terms that a float sum takes one after another before it must guard against rounding. Equal terms are all
/// rounded the same way, by up to 2e-8 of the total each, so this many lose about 1e-6 of it.
pub(crate) const LONGEST_RUN: i64 = 64;

/// A position in a nest's values.
pub(crate) type ValueId = usize;
/// A position in a kernel's tensor arguments.
pub(crate) type ArgId = usize;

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
    Kept,
    Reduced,
    /// Only from [`Nest::staged`]: its positions share out the reduced range, in any way that the back end likes.
    Part,
    /// Only from staging, as the first axis: each position is the work of one core.
    Core,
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
    Reduce(Reducer, ValueId),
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

/// A set of axes, one bit each.
pub(crate) type AxisSet = u64;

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
            ValueOp::Reduce(Reducer::Plain(op), _) => op == ReduceOp::Sum && self.dtype.is_float(),
            ValueOp::Reduce(Reducer::ExpSum { .. } | Reducer::Deviation { .. }, _) => true,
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
            Self::Index { value: a, .. } | Self::Unary(_, a) | Self::Cast(a) | Self::Reduce(Reducer::Plain(_), a) => {
                vec![a]
            }
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Reduce(Reducer::ExpSum { max: b } | Reducer::Deviation { sum: b }, a) => vec![a, b],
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
    pub fn axis_var(&self, axis: usize) -> Expr {
        Expr::var(Var::Axis(axis), &self.axes[axis].extent)
    }

    pub fn axes_of_kind(&self, kind: AxisKind) -> AxisSet {
        self.axes.iter().enumerate().filter(|(_, axis)| axis.kind == kind).map(|(at, _)| 1 << at).sum()
    }

    pub fn reduced_axes(&self) -> AxisSet {
        self.axes_of_kind(AxisKind::Reduced)
    }

    /// The number of positions that `axes` span.
    pub fn positions(&self, axes: AxisSet) -> Expr {
        Expr::product(self.axes.iter().enumerate().filter(|(at, _)| axes >> at & 1 == 1).map(|(_, axis)| &axis.extent))
    }

    /// The row-major position over `axes`.
    pub fn flat_position(&self, axes: AxisSet) -> Expr {
        let chosen = (0..self.axes.len()).filter(|at| axes >> at & 1 == 1);
        chosen.fold(Expr::ZERO, |flat, at| flat * &self.axes[at].extent + self.axis_var(at))
    }

    /// For each value, the axes along which it varies.
    pub fn variation(&self) -> Vec<AxisSet> {
        let mut sets: Vec<AxisSet> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let mut set = value.op.operands().iter().fold(0, |set, &operand| set | sets[operand]);
            value.op.for_each_expr(|expr| set |= axes_in(expr, &sets));
            if matches!(value.op, ValueOp::Reduce(..)) {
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
                ValueOp::Reduce(_, input) => passes[*input] + 1,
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
        for id in (0..self.values.len()).rev() {
            if reached[id] && !stop(id) {
                for operand in self.values[id].op.operands() {
                    reached[operand] = true;
                }
            }
        }
        reached
    }

    pub fn is_reduction(&self, id: ValueId) -> bool {
        matches!(self.values[id].op, ValueOp::Reduce(..))
    }

    /// Whether the store writes once per row rather than once per element.
    pub fn stores_rows(&self, store: &Store) -> bool {
        axes_in(&store.offset, &[]) & self.reduced_axes() == 0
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
        let mut bounds = vec![self.positions(AxisSet::MAX)];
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
    let mut set = 0;
    expr.for_each_var(|var| {
        set |= match var {
            Var::Axis(axis) => 1 << axis,
            Var::Index(value) => variation[value],
        }
    });
    set
}
