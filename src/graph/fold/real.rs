//! Floats that follow from sizes, such as `H * 0.5`, and the formulas that they become once they are rounded to whole.
//!
//! A formula computes with exact fractions, and the model with floats. So each formula comes with the conditions under
//! which the two agree: proved where at most one quotient is rounded, and otherwise found by trying every size.

use super::curve::Curve;
use super::whole;
use crate::graph::verify::verify_formula;
use crate::graph::{BinaryOp, Dims, Expr, UnaryOp};
use std::collections::BTreeSet;
use std::rc::Rc;

/// The most operators in one float.
const MOST_STEPS: usize = 32;
/// Up to here an f32 holds every integer.
const EXACT_IN_F32: i64 = 1 << 24;
/// The largest size that is tried.
pub const LAST_TRIED: i64 = 1 << 16;
/// Where no example shows which sizes are meant, a formula must serve all up to here.
const FEWEST_SERVED: i64 = 1 << 10;
/// Stands for the one size of a float while sizes are tried.
const TRIED: &str = "tried";

/// `low <= high`.
pub type Condition = (Expr, Expr);

#[derive(Clone, Debug, PartialEq)]
pub enum Real {
    Size(Expr),
    Number(f64),
    Step {
        op: BinaryOp,
        operands: [Rc<Real>; 2],
        is_double: bool,
    },
    /// A square root or a logarithm.
    Function {
        op: UnaryOp,
        operand: Rc<Real>,
        is_double: bool,
    },
}

/// The denominator is positive.
#[derive(Clone, Debug)]
pub struct Fraction {
    pub numerator: Expr,
    pub denominator: Expr,
}

/// Which fraction a float constant is taken for.
#[derive(Clone, Copy)]
enum Reading {
    /// What its author wrote: 7/10 for 0.7.
    Simplest,
    /// What its bits say.
    Exact,
    /// A rough one, such as 0.693147 for `ln(2)`, which moves a logarithm that should be whole just past that.
    Rough,
}

impl Real {
    pub fn step(op: BinaryOp, a: Rc<Real>, b: Rc<Real>, is_double: bool) -> Option<Self> {
        use BinaryOp::*;
        let has_formulas = matches!(op, Add | Sub | Mul | Div | Min | Max | Pow);
        (has_formulas && a.steps() + b.steps() < MOST_STEPS).then_some(Self::Step { op, operands: [a, b], is_double })
    }

    pub fn function(op: UnaryOp, operand: Rc<Real>, is_double: bool) -> Option<Self> {
        (operand.steps() < MOST_STEPS).then_some(Self::Function { op, operand, is_double })
    }

    fn operands(&self) -> &[Rc<Real>] {
        match self {
            Self::Size(_) | Self::Number(_) => &[],
            Self::Step { operands, .. } => operands,
            Self::Function { operand, .. } => std::slice::from_ref(operand),
        }
    }

    fn steps(&self) -> usize {
        usize::from(!self.operands().is_empty()) + self.operands().iter().map(|operand| operand.steps()).sum::<usize>()
    }

    /// Whether its last step is in f64.
    pub fn is_double(&self) -> bool {
        matches!(self, Self::Step { is_double: true, .. } | Self::Function { is_double: true, .. })
    }

    /// The value without any rounding.
    pub fn fraction(&self) -> Option<Fraction> {
        self.read(Reading::Simplest, &Expr::clone)
    }

    fn read(&self, reading: Reading, size: &impl Fn(&Expr) -> Expr) -> Option<Fraction> {
        match self {
            Self::Size(own) => Some(Fraction { numerator: size(own), denominator: Expr::ONE }),
            Self::Number(value) => Fraction::of_number(*value, reading),
            Self::Step { op: BinaryOp::Pow, .. } | Self::Function { .. } => None,
            Self::Step { op, operands: [a, b], .. } => a.read(reading, size)?.with(*op, b.read(reading, size)?),
        }
    }

    /// The value, if it is a root or a logarithm that only numbers scale and shift.
    fn curve(&self, reading: Reading, size: &impl Fn(&Expr) -> Expr) -> Option<Curve> {
        let read = |part: &Real| part.read(reading, size);
        match self {
            Self::Size(_) | Self::Number(_) => None,
            Self::Function { op: UnaryOp::Sqrt, operand, .. } => Curve::square_root(&read(operand)?),
            Self::Function { operand, .. } => Some(Curve::log(read(operand)?)),
            Self::Step { op, operands: [a, b], .. } => match (op, &**a, &**b) {
                (BinaryOp::Pow, ..) => Curve::power(&read(a)?, &read(b)?),
                (_, _, &Self::Number(value)) => a.curve(reading, size)?.with(*op, read(b)?, value),
                (BinaryOp::Add | BinaryOp::Mul, &Self::Number(value), _) => {
                    b.curve(reading, size)?.with(*op, read(a)?, value)
                }
                _ => None,
            },
        }
    }

    /// A formula that may be the value rounded by `op`.
    fn candidate(&self, op: UnaryOp, reading: Reading) -> Option<Expr> {
        let size = |_: &Expr| Expr::symbol(TRIED);
        if let Some(fraction) = self.read(reading, &size) {
            return fraction.rounded(op);
        }
        match self {
            Self::Step { op: pick @ (BinaryOp::Min | BinaryOp::Max), operands: [a, b], .. } => {
                whole::binary(*pick, &a.candidate(op, reading)?, &b.candidate(op, reading)?)
            }
            _ => self.curve(reading, &size)?.rounded(op, matches!(reading, Reading::Rough)),
        }
    }

    /// The value as the model computes it, where its only size is `size`.
    fn at(&self, size: i64) -> f64 {
        let value = match self {
            Self::Size(_) => return size as f64,
            Self::Number(value) => return *value,
            Self::Step { op, operands: [a, b], .. } => op.on_floats(a.at(size), b.at(size)),
            Self::Function { op, operand, .. } => op.on_float(operand.at(size)),
        };
        if self.is_double() { value } else { (value as f32).into() }
    }

    fn collect_sizes<'a>(&'a self, sizes: &mut Vec<&'a Expr>) {
        match self {
            Self::Size(size) if !sizes.contains(&size) => sizes.push(size),
            _ => self.operands().iter().for_each(|operand| operand.collect_sizes(sizes)),
        }
    }

    /// Whether no step rounds, as long as the numerators are small.
    fn is_exact(&self) -> bool {
        let is_binary = |fraction: Fraction| fraction.denominator.as_const().is_some_and(|it| it.count_ones() == 1);
        match self {
            Self::Size(_) => true,
            Self::Number(value) => (value * 256.0).fract() == 0.0,
            Self::Function { .. } => false,
            Self::Step { operands, .. } => {
                operands.iter().all(|operand| operand.is_exact()) && self.fraction().is_some_and(is_binary)
            }
        }
    }

    /// Whether the rounding can be proved harmless: a rounded quotient of small integers never passes an integer.
    fn rounds_harmlessly(&self) -> bool {
        match self {
            Self::Step { op: BinaryOp::Div, operands, .. } => operands.iter().all(|operand| operand.is_exact()),
            _ => self.is_exact(),
        }
    }

    /// Whether [`Real::rounded`] has to try every size.
    pub fn needs_trials(&self) -> bool {
        !self.rounds_harmlessly()
    }

    /// The value rounded by `op`, and the conditions under which that is what the model computes.
    pub fn rounded(&self, op: UnaryOp, example: &Dims) -> Option<(Expr, Vec<Condition>)> {
        if self.needs_trials() {
            return self.rounded_by_trial(op, example);
        }
        let fraction = self.fraction()?;
        let mut conditions = vec![(Expr::ONE, fraction.denominator.clone())];
        self.keep_exact(&mut conditions)?;
        Some((fraction.rounded(op)?, conditions))
    }

    fn keep_exact(&self, conditions: &mut Vec<Condition>) -> Option<()> {
        if let Self::Step { operands, is_double, .. } = self {
            if !is_double {
                conditions.push((whole::magnitude(&self.fraction()?.numerator), EXACT_IN_F32.into()));
            }
            operands.iter().try_for_each(|operand| operand.keep_exact(conditions))?;
        }
        Some(())
    }

    /// The formula that serves the longest run of sizes around the example, or else from 1.
    fn rounded_by_trial(&self, op: UnaryOp, example: &Dims) -> Option<(Expr, Vec<Condition>)> {
        let mut sizes = Vec::new();
        self.collect_sizes(&mut sizes);
        let [size] = sizes[..] else { return None };
        let known = size.eval(&|name| example.get(name).copied()).filter(|known| (0..EXACT_IN_F32).contains(known));
        let start = known.unwrap_or(1);
        let end = LAST_TRIED.max(start);
        let mut best: Option<(Expr, i64, i64)> = None;
        let mut tried = BTreeSet::new();
        for reading in [Reading::Simplest, Reading::Exact, Reading::Rough] {
            let Some(formula) = self.candidate(op, reading) else { continue };
            if !tried.insert(formula.clone()) {
                continue;
            }
            let agrees = |at: &i64| formula.eval(&|_| Some(*at)).map(|it| it as f64) == Some(op.on_float(self.at(*at)));
            let Some(high) = (start..=end).take_while(agrees).last() else { continue };
            let low = ((start - LAST_TRIED).max(0)..=start).rev().take_while(agrees).last()?;
            if best.as_ref().is_none_or(|best| high - low > best.2 - best.1) {
                best = Some((formula, low, high));
            }
            if low <= 1 && high == end {
                break;
            }
        }
        let (formula, low, high) = best.filter(|best| known.is_some() || best.2 >= FEWEST_SERVED)?;
        let conditions = vec![(low.into(), size.clone()), (size.clone(), high.into())];
        Some((formula.bind(&|_| Some(size.clone())), conditions))
    }
}

impl Fraction {
    /// The value, if it depends on no dimension.
    pub fn to_f64(&self) -> Option<f64> {
        Some(self.numerator.as_const()? as f64 / self.denominator.as_const()? as f64)
    }

    /// The first convergent of the continued fraction that gives the float back.
    fn of_number(value: f64, reading: Reading) -> Option<Self> {
        const SCALE: i128 = 1 << 100;
        let is_single = f64::from(value as f32) == value;
        let mut rest = ((value.abs() < 1e8).then_some(value.abs() * SCALE as f64)? as i128, SCALE);
        let mut before = (0, 1);
        let mut last = (1, 0);
        loop {
            let wholes = rest.0 / rest.1;
            (before, last) = (last, (wholes * last.0 + before.0, wholes * last.1 + before.1));
            rest = (rest.1, rest.0 % rest.1);
            let near = last.0 as f64 / last.1 as f64;
            let gives_it_back = if is_single { near as f32 == value.abs() as f32 } else { near == value.abs() };
            if rest.1 == 0 || gives_it_back && !matches!(reading, Reading::Exact) {
                let numerator = Expr::from(i64::try_from(last.0).ok()?) * value.signum() as i64;
                return Self { numerator, denominator: i64::try_from(last.1).ok()?.into() }.checked();
            }
        }
    }

    pub fn with(self, op: BinaryOp, other: Self) -> Option<Self> {
        let ours = &self.numerator * &other.denominator;
        let theirs = &other.numerator * &self.denominator;
        let common = &self.denominator * &other.denominator;
        let (numerator, denominator) = match op {
            BinaryOp::Mul => (self.numerator * other.numerator, common),
            BinaryOp::Div if theirs.never_negative() => (ours, theirs),
            BinaryOp::Div if theirs.never_exceeds(&Expr::ZERO) => (-ours, -theirs),
            BinaryOp::Div => return None,
            _ => (whole::binary(op, &ours, &theirs)?, common),
        };
        Self { numerator, denominator }.checked().map(Self::reduced)
    }

    fn checked(self) -> Option<Self> {
        let is_short = |size: &Expr| size.terms().len() <= MOST_STEPS && verify_formula(size).is_ok();
        (is_short(&self.numerator) && is_short(&self.denominator) && !self.denominator.is(0)).then_some(self)
    }

    pub fn reduced(self) -> Self {
        if let Some(quotient) = self.numerator.exact_div(&self.denominator) {
            return Self { numerator: quotient, denominator: Expr::ONE };
        }
        let coefficients = self.numerator.monomials().chain(self.denominator.monomials()).map(|it| it.coefficient);
        let common = Expr::from(coefficients.fold(0, common_divisor));
        let divided = |size: Expr| size.exact_div(&common).unwrap_or(size);
        Self { numerator: divided(self.numerator), denominator: divided(self.denominator) }
    }

    fn rounded(&self, op: UnaryOp) -> Option<Expr> {
        let Self { numerator, denominator } = self;
        Some(match op {
            UnaryOp::Floor => whole::floored(numerator, denominator),
            UnaryOp::Ceil => whole::ceiled(numerator, denominator),
            UnaryOp::Trunc => whole::truncated(numerator, denominator),
            // Ties to even is `floor((x + 1/2) / 2) + ceil((x - 1/2) / 2)`.
            UnaryOp::Round => {
                let twice = numerator * 2;
                let divisor = denominator * 4;
                whole::floored(&(&twice + denominator), &divisor) + whole::ceiled(&(twice - denominator), &divisor)
            }
            _ => return None,
        })
    }
}

fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { common_divisor(b, a % b) }
}
