//! The arithmetic that both vector units are given: the graph's operators, index expressions and the math routines, all
//! written in a few basic operations. How those become instructions is for each lowering to say, as an [`Arithmetic`].

mod index;
mod math;
mod operators;
mod sine;

use crate::graph::{CompareOp, DType, Expr, Scalar};
pub(crate) use index::Positions;
pub(crate) use math::Routine;
pub(crate) use operators::{Operators, held_as, literal, ordered_as};
pub(crate) use sine::twin_of_sine;

/// A vector value, which is a register or a plane in UB, with its bits read as `dtype`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg {
    pub id: usize,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Reg(Reg),
    Literal(Scalar),
    /// An i32 that the scalar unit knows.
    Index(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RoundMode {
    Nearest,
    Down,
    Up,
    TowardZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Abs,
    Neg,
    Not,
    Exp,
    Ln,
    Sqrt,
    Round(RoundMode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Within one ulp, and flushing subnormals.
    Div,
    ExactDiv,
    /// The upper half of an unsigned product.
    MulHigh,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    /// Arithmetic on a signed type.
    Shr,
}

/// The basic operations on vector values.
pub(crate) trait Arithmetic: Sized {
    /// Whether rounding a small negative number gives -0.
    const ROUNDING_KEEPS_SIGN: bool;

    /// The operand as a vector value.
    fn in_register(&mut self, operand: impl Into<Operand>) -> Reg;

    fn unary(&mut self, op: Unary, a: impl Into<Operand>) -> Reg;

    fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg;

    fn compare(&mut self, op: CompareOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg;

    fn select(&mut self, condition: impl Into<Operand>, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg;

    /// To an integer it truncates and saturates.
    fn convert(&mut self, value: impl Into<Operand>, to: DType) -> Reg;

    fn call(&mut self, routine: Routine, arguments: &[Operand]) -> Reg;

    /// Of a position, by a divisor that the host knows.
    fn quotient(&mut self, dividend: Reg, divisor: &Expr) -> Reg;

    /// Ranks operands by how much work a result that depends on them takes.
    fn breadth(&self, operand: &Operand) -> usize;

    fn add(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Add, a, b)
    }

    fn sub(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Sub, a, b)
    }

    fn mul(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Mul, a, b)
    }

    fn and(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::And, a, b)
    }

    /// A logical shift of 32 bits, giving an i32.
    fn shift_down(&mut self, a: impl Into<Operand>, count: i32) -> Reg {
        self.binary(Binary::Shr, a.into().read_as(DType::U32), count).read_as(DType::I32)
    }

    /// Shifts are unsigned because the signed one keeps the sign bit.
    fn shift_up(&mut self, a: impl Into<Operand>, count: i32) -> Reg {
        self.binary(Binary::Shl, a.into().read_as(DType::U32), count).read_as(DType::I32)
    }

    /// One reciprocal for a row saves a division for each of its elements. It must be known to be safe.
    fn multiply_by_reciprocal(&mut self, dividend: Operand, divisor: Operand) -> Reg {
        let reciprocal = self.binary(Binary::Div, 1.0, divisor);
        self.mul(dividend, reciprocal)
    }

    /// A row's divisor may be its maximum, which must give exactly 1, or so small that `Div` would flush it to zero.
    fn divide_scaled(&mut self, dividend: Operand, divisor: Operand) -> Reg {
        /// Makes every subnormal number a normal one.
        const SCALE: f32 = (1 << 24) as f32;
        let size = self.unary(Unary::Abs, &divisor);
        let is_tiny = self.compare(CompareOp::Lt, size, 1.0 / SCALE);
        let scale = self.select(is_tiny, SCALE, 1.0);
        let divisor = self.mul(divisor, scale);
        let dividend = self.mul(dividend, scale);
        self.binary(Binary::Div, dividend, divisor)
    }

    /// No instruction selects among masks.
    fn select_masks(&mut self, condition: Operand, a: Operand, b: Operand) -> Reg {
        let otherwise = self.unary(Unary::Not, &condition);
        let first = self.and(condition, a);
        let second = self.and(otherwise, b);
        self.binary(Binary::Or, first, second)
    }
}

impl Binary {
    /// Whether its second operand can be a scalar.
    pub fn takes_scalar(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max | Self::Shl | Self::Shr)
    }

    /// The same operation in the form that instructions take a scalar in: last, and added rather than subtracted.
    pub fn with_scalar_last(self, a: Operand, b: Operand) -> (Self, Operand, Operand) {
        match (self, &b) {
            (Self::Add | Self::Mul | Self::Min | Self::Max, _) if a.as_reg().is_none() => (self, b, a),
            (Self::Sub, Operand::Literal(value)) => {
                let negated = match a.dtype() {
                    DType::F32 => (-(value.to_f64() as f32)).into(),
                    dtype => Operand::Literal(Scalar::from_int(dtype, -value.to_int())),
                };
                (Self::Add, a, negated)
            }
            _ => (self, a, b),
        }
    }
}

impl Reg {
    pub fn read_as(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl From<f32> for Operand {
    fn from(value: f32) -> Self {
        Self::Literal(Scalar { dtype: DType::F32, bits: value.to_bits().into() })
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Literal(Scalar::from_int(DType::I32, value.into()))
    }
}

impl From<&Operand> for Operand {
    fn from(operand: &Operand) -> Self {
        operand.clone()
    }
}

impl From<Expr> for Operand {
    fn from(expr: Expr) -> Self {
        expr.as_const().map_or(Self::Index(expr), |value| (value as i32).into())
    }
}

impl Operand {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Reg(reg) => reg.dtype,
            Self::Literal(scalar) => scalar.dtype,
            Self::Index(_) => DType::I32,
        }
    }

    pub fn as_reg(&self) -> Option<Reg> {
        if let Self::Reg(reg) = self { Some(*reg) } else { None }
    }

    pub fn read_as(&self, dtype: DType) -> Self {
        match self {
            Self::Reg(reg) => reg.read_as(dtype).into(),
            Self::Literal(scalar) => Self::Literal(Scalar { dtype, ..*scalar }),
            Self::Index(_) => self.clone(),
        }
    }
}
