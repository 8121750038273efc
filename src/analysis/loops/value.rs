//! The values of a nest: what each computes, and from which others.

use super::{ArgId, Label, LoopId, ValueId};
use crate::graph::expr::Var;
use crate::graph::{BinaryOp, CompareOp, DType, Expr, ReduceOp, Scalar, UnaryOp};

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
    Reinterpret(ValueId),
    /// Combines `term` over all the axes of one loop.
    Reduce {
        reducer: Reducer,
        term: ValueId,
        over: LoopId,
    },
    /// Combines a term with those before it in the row. Only a flat nest has one, and its row is then a single axis.
    Scan(ReduceOp, ValueId),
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
    /// Only from [`Nest::with_online_places`]: the least `place` at which the values have their `extreme`, or are NaN, in
    /// the same pass as that.
    Place {
        extreme: ValueId,
        place: ValueId,
    },
    /// Only from [`Nest::ranked`]: the term that has `rank` others before it in falling order, or else its `tag`. Equal
    /// terms keep their order. The row has more than `rank` of them, which are i32; with a tag, above the least.
    Ranked {
        rank: usize,
        tag: Option<ValueId>,
    },
}

/// Holds when `0 <= coordinate < extent`. Division in a guarded offset may see a negative numerator only when one of
/// its guards fails.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Guard {
    pub coordinate: Expr,
    pub extent: Expr,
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
    /// Whether it is a reduction or a scan whose result depends on the order of its terms, by their rounding.
    pub fn is_float_sum(&self) -> bool {
        match self.op {
            ValueOp::Reduce { reducer: Reducer::Plain(op), .. } | ValueOp::Scan(op, _) => {
                op == ReduceOp::Sum && self.dtype.is_float()
            }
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
            | Self::Reinterpret(a)
            | Self::Scan(_, a)
            | Self::Reduce { reducer: Reducer::Plain(_), term: a, .. } => {
                vec![a]
            }
            Self::Reduce { reducer: Reducer::Ranked { tag, .. }, term, .. } => [term].into_iter().chain(tag).collect(),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Reduce { reducer: Reducer::ExpSum { max: b } | Reducer::Deviation { sum: b }, term: a, .. } => {
                vec![a, b]
            }
            Self::Select(a, b, c) | Self::Reduce { reducer: Reducer::Place { extreme: b, place: c }, term: a, .. } => {
                vec![a, b, c]
            }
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
