//! One element of a folded node, and what the elementwise primitives make of it.

use super::real::{Condition, LAST_TRIED, Real};
use super::whole;
use crate::graph::expr::Function;
use crate::graph::verify::verify_formula;
use crate::graph::{BinaryOp, CompareOp, DType, Dims, Expr, Scalar, UnaryOp};
use std::rc::Rc;

/// What one trial of every size counts for in the folder's budget.
const COST_OF_TRIALS: usize = LAST_TRIED as usize / 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Number(Scalar),
    /// A whole number that depends on the dimensions. As a bool it is 0 or 1.
    Size(Expr),
    /// A float that depends on them.
    Real(Rc<Real>),
}

impl Element {
    pub fn from_expr(dtype: DType, expr: Expr) -> Option<Self> {
        let would_wrap = dtype.is_int() && !dtype.is_signed_int() && !expr.never_negative();
        Some(match expr.as_const() {
            Some(value) => Self::Number(Scalar::from_int(dtype, value.into())),
            None => (!would_wrap && verify_formula(&expr).is_ok()).then_some(Self::Size(expr))?,
        })
    }

    /// An integer or a size.
    pub fn to_expr(&self) -> Option<Expr> {
        match self {
            Self::Number(value) if !value.dtype.is_float() => i64::try_from(value.to_int()).ok().map(Expr::from),
            Self::Size(expr) => Some(expr.clone()),
            _ => None,
        }
    }

    /// As [`Element::to_expr`], and a float that is whole too.
    pub fn to_whole(&self) -> Option<Expr> {
        let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < 2f64.powi(53);
        self.to_expr().or_else(|| self.to_f64().filter(is_whole).map(|value| (value as i64).into()))
    }

    pub fn number(&self) -> Option<Scalar> {
        if let Self::Number(value) = self { Some(*value) } else { None }
    }

    /// The value, if it depends on no dimension.
    pub fn to_f64(&self) -> Option<f64> {
        self.number().map(Scalar::to_f64)
    }

    pub fn to_real(&self) -> Option<Rc<Real>> {
        match self {
            Self::Real(real) => Some(real.clone()),
            Self::Size(size) => Some(Rc::new(Real::Size(size.clone()))),
            _ => self.to_f64().map(|value| Rc::new(Real::Number(value))),
        }
    }
}

/// Computes the elements of one node.
pub struct Calculator<'a> {
    pub dtype: DType,
    /// Whether the node is short enough to be arithmetic on sizes. Only then are conditions and floats kept as formulas.
    pub is_short: bool,
    /// The sizes that a formula should serve, or `None` if it must serve all.
    pub example: Option<&'a Dims>,
    /// What the results rest on.
    pub conditions: Vec<Condition>,
    /// The work beyond one step for each element.
    pub effort: usize,
}

impl Calculator<'_> {
    fn float(&self, value: f64) -> Element {
        Element::Number(Scalar::from_f64(self.dtype, value))
    }

    pub fn unary(&mut self, op: UnaryOp, x: &Element) -> Option<Element> {
        use UnaryOp::*;
        match (op, x) {
            (_, Element::Number(value)) => Some(Element::Number(op.apply(*value))),
            (Neg, Element::Size(size)) => Element::from_expr(self.dtype, -size.clone()),
            (Abs, Element::Size(size)) => Element::from_expr(self.dtype, whole::magnitude(size)),
            (Not, Element::Size(size)) => {
                let all_ones = Expr::from(if self.dtype == DType::Bool { 1 } else { -1 });
                Element::from_expr(self.dtype, all_ones - size)
            }
            (Floor | Ceil | Trunc | Round, Element::Size(_)) => Some(x.clone()),
            (Floor | Ceil | Trunc | Round, Element::Real(real)) => {
                Element::from_expr(self.dtype, self.round(op, real)?)
            }
            (Sqrt | Log, _) if self.is_short => {
                Some(Element::Real(Rc::new(Real::function(op, x.to_real()?, self.dtype == DType::F64)?)))
            }
            (Neg, Element::Real(_)) => self.binary(BinaryOp::Mul, x, &self.float(-1.0)),
            (Abs, Element::Real(_)) => self.unary(Neg, x).and_then(|opposite| self.binary(BinaryOp::Max, x, &opposite)),
            _ => None,
        }
    }

    fn round(&mut self, op: UnaryOp, real: &Real) -> Option<Expr> {
        let example = self.example?;
        self.effort += if real.needs_trials() { COST_OF_TRIALS } else { 0 };
        let (size, conditions) = real.rounded(op, example)?;
        self.conditions.extend(conditions);
        Some(size)
    }

    pub fn binary(&mut self, op: BinaryOp, a: &Element, b: &Element) -> Option<Element> {
        if let (Element::Number(a), Element::Number(b)) = (a, b) {
            return Some(Element::Number(op.apply(*a, *b)));
        }
        if self.dtype.is_float() && !self.is_short {
            return None;
        }
        let stays_whole = !self.dtype.is_float() || op != BinaryOp::Div;
        if let (Some(a), Some(b), true) = (a.to_whole(), b.to_whole(), stays_whole) {
            if let Some(power) = self.exponential(op, &a, &b) {
                return Element::from_expr(self.dtype, power);
            }
            let operation = if self.dtype == DType::Bool { whole::logical } else { whole::binary };
            return Element::from_expr(self.dtype, operation(op, &a, &b)?);
        }
        let real = Real::step(op, a.to_real()?, b.to_real()?, self.dtype == DType::F64)?;
        self.dtype.is_float().then(|| Element::Real(Rc::new(real)))
    }

    /// A number to the power of a size, or shifted left by one.
    fn exponential(&mut self, op: BinaryOp, a: &Expr, exponent: &Expr) -> Option<Expr> {
        self.example.filter(|_| self.is_short && exponent.as_const().is_none())?;
        let (factor, base) = match op {
            BinaryOp::Pow => (1, a.as_const().filter(|&base| base >= 2)?),
            BinaryOp::Shl => (a.as_const().filter(|&factor| factor >= 1)?, 2),
            _ => return None,
        };
        let most_exact = match self.dtype {
            DType::F32 if base.count_ones() > 1 => 1 << 24,
            DType::I32 | DType::U32 => i32::MAX.into(),
            _ => 1 << 53,
        };
        let highest = Function::Log(base).at(most_exact / factor)?;
        self.conditions.extend([(Expr::ZERO, exponent.clone()), (exponent.clone(), highest.into())]);
        Some(Function::Power(base).of(exponent.clone()) * factor)
    }

    pub fn compare(&mut self, op: CompareOp, a: &Element, b: &Element) -> Option<Element> {
        let truth = |holds: bool| Some(Element::Number(Scalar::from_int(DType::Bool, holds.into())));
        if let (Element::Number(a), Element::Number(b)) = (a, b) {
            return truth(op.holds(*a, *b));
        }
        let difference = match (a.to_whole(), b.to_whole()) {
            (Some(a), Some(b)) => a - b,
            // The floor and the ceiling add up to a whole number of the same sign.
            _ if self.is_short => {
                let difference = Real::step(BinaryOp::Sub, a.to_real()?, b.to_real()?, true)?;
                self.round(UnaryOp::Floor, &difference)? + self.round(UnaryOp::Ceil, &difference)?
            }
            _ => return None,
        };
        let condition = whole::compare(op, &difference);
        (self.is_short || condition.as_const().is_some()).then(|| Element::from_expr(DType::Bool, condition))?
    }

    pub fn select(&self, condition: &Element, if_true: &Element, if_false: &Element) -> Option<Element> {
        let Element::Size(condition) = condition else {
            return Some(if condition.number()?.bits != 0 { if_true } else { if_false }.clone());
        };
        if !self.is_short || !holds_sizes(self.dtype) {
            return None;
        }
        let otherwise = if_false.to_whole()?;
        Element::from_expr(self.dtype, condition * (if_true.to_whole()? - &otherwise) + otherwise)
    }

    pub fn cast(&mut self, x: &Element) -> Option<Element> {
        match x {
            Element::Number(value) => Some(Element::Number(value.cast(self.dtype))),
            _ if self.dtype == DType::Bool => self.compare(CompareOp::Ne, x, &self.float(0.0)),
            _ if !holds_sizes(self.dtype) => None,
            Element::Size(size) => Element::from_expr(self.dtype, size.clone()),
            Element::Real(real) if self.dtype.is_int() => {
                Element::from_expr(self.dtype, self.round(UnaryOp::Trunc, real)?)
            }
            // Multiplying by 1 rounds an f64 to f32.
            Element::Real(real) if real.is_double() => self.binary(BinaryOp::Mul, x, &self.float(1.0)),
            Element::Real(_) => Some(x.clone()),
        }
    }
}

/// Narrower types would wrap or round everyday sizes.
fn holds_sizes(dtype: DType) -> bool {
    dtype.bytes() >= 4 || dtype == DType::Bool
}
