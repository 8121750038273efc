//! What statements compute: trees of operators over constants, locals and elements of memories.

use super::{Isa, Memory, Name};
use crate::analysis::loops::Guard;
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Scalar, UnaryOp};
use std::ops::{Add, Mul, Sub};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LocalType<T: Isa> {
    /// An integer as wide as the function's offsets.
    Index,
    Element(DType),
    /// Neighbouring lanes, which move as one value.
    Vector(Box<Self>, i64),
    Array(Box<Self>, i64),
    Pointer(Box<Self>),
    Own(T::Record),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Formula<T: Isa> {
    Const(Scalar),
    Index(Expr),
    Read(Place<T>),
    Address(Place<T>),
    Apply(Operator<T>, Vec<Formula<T>>),
}

/// Something that can be read or written: a local, a part of one, or an element of a memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place<T: Isa> {
    pub storage: Storage<T>,
    /// A memory takes exactly one.
    pub subscripts: Vec<Formula<T>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Storage<T: Isa> {
    Local(Name),
    Memory(Memory<T>),
}

/// Those with a dtype mean what they mean in the graph, on operands of that type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operator<T: Isa> {
    Index(IndexOp),
    Unary(UnaryOp, DType),
    Binary(BinaryOp, DType),
    Compare(CompareOp),
    /// Evaluates its first operand, and then only the second or the third.
    Select,
    Cast {
        from: DType,
        to: DType,
    },
    /// To this type, f32 or i32, from the other.
    Reinterpret(DType),
    /// Whether the first operand is at least zero, and below the second.
    Inside,
    /// Whether every operand is true.
    All,
    Own(T::Operation),
}

/// Arithmetic on indices, done as written. An [`Expr`] would simplify it as though no local could be negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IndexOp {
    Add,
    Sub,
    Mul,
    /// Of a numerator that is not negative where the result matters.
    Quotient,
    Remainder,
    Min,
    Max,
    BitAnd,
}

impl<T: Isa> LocalType<T> {
    pub const BOOL: Self = Self::Element(DType::Bool);

    pub fn vector(self, lanes: i64) -> Self {
        Self::Vector(Box::new(self), lanes)
    }

    pub fn array(self, length: i64) -> Self {
        Self::Array(Box::new(self), length)
    }
}

impl<T: Isa> Place<T> {
    pub fn local(name: impl Into<Name>) -> Self {
        Self { storage: Storage::Local(name.into()), subscripts: Vec::new() }
    }

    pub fn element(memory: &Memory<T>, offset: impl Into<Formula<T>>) -> Self {
        Self { storage: Storage::Memory(memory.clone()), subscripts: vec![offset.into()] }
    }

    pub fn at(mut self, subscript: impl Into<Formula<T>>) -> Self {
        self.subscripts.push(subscript.into());
        self
    }

    pub fn name(&self) -> &str {
        match &self.storage {
            Storage::Local(name) => name,
            Storage::Memory(memory) => &memory.name,
        }
    }

    pub fn read(&self) -> Formula<T> {
        Formula::Read(self.clone())
    }

    pub fn address(self) -> Formula<T> {
        Formula::Address(self)
    }
}

impl<T: Isa> Formula<T> {
    pub const TRUE: Self = Self::Const(Scalar { dtype: DType::Bool, bits: 1 });

    pub fn local(name: impl Into<Name>) -> Self {
        Self::Read(Place::local(name))
    }

    pub fn own(operation: T::Operation, operands: impl IntoIterator<Item = Self>) -> Self {
        Self::Apply(Operator::Own(operation), operands.into_iter().collect())
    }

    pub fn unary(op: UnaryOp, dtype: DType, a: Self) -> Self {
        Self::Apply(Operator::Unary(op, dtype), vec![a])
    }

    pub fn binary(op: BinaryOp, dtype: DType, a: Self, b: Self) -> Self {
        Self::Apply(Operator::Binary(op, dtype), vec![a, b])
    }

    pub fn reinterpret(to: DType, a: Self) -> Self {
        Self::Apply(Operator::Reinterpret(to), vec![a])
    }

    pub fn cast(from: DType, to: DType, a: Self) -> Self {
        Self::Apply(Operator::Cast { from, to }, vec![a])
    }

    pub fn compare(self, op: CompareOp, other: impl Into<Self>) -> Self {
        Self::Apply(Operator::Compare(op), vec![self, other.into()])
    }

    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        if self == Self::TRUE { if_true } else { Self::Apply(Operator::Select, vec![self, if_true, if_false]) }
    }

    pub fn inside(self, extent: impl Into<Self>) -> Self {
        Self::Apply(Operator::Inside, vec![self, extent.into()])
    }

    /// The conjunction, which for no conditions is [`Formula::TRUE`].
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        let mut conditions: Vec<Self> = conditions.into_iter().filter(|condition| *condition != Self::TRUE).collect();
        if conditions.len() > 1 {
            Self::Apply(Operator::All, conditions)
        } else {
            conditions.pop().unwrap_or(Self::TRUE)
        }
    }

    pub fn guards(guards: &[Guard]) -> Self {
        Self::all(guards.iter().map(|guard| Self::from(&guard.coordinate).inside(&guard.extent)))
    }

    pub fn index(self, op: IndexOp, other: impl Into<Self>) -> Self {
        let other = other.into();
        match op {
            IndexOp::Add | IndexOp::Sub if other.is(0) => self,
            IndexOp::Mul | IndexOp::Quotient if other.is(1) => self,
            IndexOp::Add if self.is(0) => other,
            IndexOp::Mul if self.is(1) => other,
            IndexOp::Remainder if other.is(1) => 0.into(),
            _ => Self::Apply(Operator::Index(op), vec![self, other]),
        }
    }

    /// Whether it is this constant index.
    pub fn is(&self, value: i64) -> bool {
        matches!(self, Self::Index(expr) if expr.is(value))
    }

    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Const(_) | Self::Index(_) => &[],
            Self::Read(place) | Self::Address(place) => &place.subscripts,
            Self::Apply(_, operands) => operands,
        }
    }

    pub(super) fn operands_mut(&mut self) -> &mut [Self] {
        match self {
            Self::Const(_) | Self::Index(_) => &mut [],
            Self::Read(place) | Self::Address(place) => &mut place.subscripts,
            Self::Apply(_, operands) => operands,
        }
    }

    pub(super) fn has_effect(&self) -> bool {
        matches!(self, Self::Apply(Operator::Own(operation), _) if T::has_effect(operation))
            || self.operands().iter().any(Self::has_effect)
    }
}

impl<T: Isa> From<Expr> for Formula<T> {
    fn from(expr: Expr) -> Self {
        Self::Index(expr)
    }
}

impl<T: Isa> From<&Expr> for Formula<T> {
    fn from(expr: &Expr) -> Self {
        Self::Index(expr.clone())
    }
}

impl<T: Isa> From<i64> for Formula<T> {
    fn from(value: i64) -> Self {
        Self::Index(value.into())
    }
}

impl<T: Isa, Other: Into<Self>> Add<Other> for Formula<T> {
    type Output = Self;

    fn add(self, other: Other) -> Self {
        self.index(IndexOp::Add, other)
    }
}

impl<T: Isa, Other: Into<Self>> Sub<Other> for Formula<T> {
    type Output = Self;

    fn sub(self, other: Other) -> Self {
        self.index(IndexOp::Sub, other)
    }
}

impl<T: Isa, Other: Into<Self>> Mul<Other> for Formula<T> {
    type Output = Self;

    fn mul(self, other: Other) -> Self {
        self.index(IndexOp::Mul, other)
    }
}
