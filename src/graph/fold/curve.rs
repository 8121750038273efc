//! Roots and logarithms of a fraction of sizes, such as `sqrt(N) / 2 + 0.5`, and their formulas once they are rounded.
//!
//! No formula here is proved to match the floats of a model. `real` tries it at every size.

use super::{Fraction, whole};
use crate::graph::expr::Function;
use crate::graph::{BinaryOp, Expr, UnaryOp};

/// Higher powers of a size overflow too soon to serve.
const HIGHEST_POWER: i64 = 4;

#[derive(Clone, Copy)]
enum Kind {
    /// Of this degree, which may be 1.
    Root(i64),
    /// The natural one, times this.
    Log(f64),
}

/// `kind(argument) + offset`.
pub struct Curve {
    kind: Kind,
    argument: Fraction,
    /// A number.
    offset: Fraction,
}

fn number(numerator: i64, denominator: i64) -> Fraction {
    Fraction { numerator: numerator.into(), denominator: denominator.into() }
}

fn raised(base: &Fraction, exponent: i64) -> Option<Fraction> {
    (1..=HIGHEST_POWER).contains(&exponent).then_some(())?;
    (1..exponent).try_fold(base.clone(), |power, _| power.with(BinaryOp::Mul, base.clone()))
}

impl Curve {
    pub fn log(argument: Fraction) -> Self {
        Self { kind: Kind::Log(1.0), argument, offset: number(0, 1) }
    }

    /// `base` to a power that is a positive number.
    pub fn power(base: &Fraction, exponent: &Fraction) -> Option<Self> {
        let degree = exponent.denominator.as_const().filter(|&degree| degree <= HIGHEST_POWER)?;
        let argument = raised(base, exponent.numerator.as_const()?)?;
        Some(Self { kind: Kind::Root(degree), argument, offset: number(0, 1) })
    }

    pub fn square_root(base: &Fraction) -> Option<Self> {
        Self::power(base, &number(1, 2))
    }

    /// `self op other`, where `other` is the number `value`.
    pub fn with(mut self, op: BinaryOp, other: Fraction, value: f64) -> Option<Self> {
        match (op, &mut self.kind) {
            (BinaryOp::Add | BinaryOp::Sub, _) => {}
            _ if value <= 0.0 => return None,
            (BinaryOp::Mul | BinaryOp::Div, Kind::Root(degree)) => {
                self.argument = self.argument.with(op, raised(&other, *degree)?)?;
            }
            (BinaryOp::Mul | BinaryOp::Div, Kind::Log(factor)) => *factor = op.on_floats(*factor, value),
            _ => return None,
        }
        self.offset = self.offset.with(op, other)?;
        Some(self)
    }

    /// With an offset of `p / q`, the floor is `(floor(q * curve) + p) / q`, and the ceiling alike. With `is_rough`, the
    /// logarithm of a power of its base is rounded to the next number too.
    pub fn rounded(self, op: UnaryOp, is_rough: bool) -> Option<Expr> {
        let Self { kind, argument, mut offset } = self;
        if op == UnaryOp::Round {
            offset = offset.with(BinaryOp::Add, number(1, 2))?;
        }
        let is_up = op == UnaryOp::Ceil;
        let round = if is_up { whole::ceiled } else { whole::floored };
        let to_whole = |fraction: Fraction| round(&fraction.numerator, &fraction.denominator);
        let parts = offset.denominator.as_const()?;
        let in_parts = match kind {
            Kind::Root(degree) => {
                let argument = to_whole(argument.with(BinaryOp::Mul, raised(&number(parts, 1), degree)?)?);
                match (degree, is_up) {
                    (1, _) => argument,
                    (_, false) => Function::Root(degree).of(argument),
                    (_, true) => Function::Root(degree).of(&argument - 1) + argument.at_most(1),
                }
            }
            Kind::Log(factor) => {
                let base = whole_base(factor)?;
                let argument = raised(&argument, parts)?;
                // Whole powers of the base lift an argument below 1, whose logarithm is negative.
                let lifts = Function::Log(base).at((argument.denominator.as_const()? - 1).checked_mul(base)?)?;
                let argument = to_whole(argument.with(BinaryOp::Mul, number(Function::Power(base).at(lifts)?, 1))?);
                let log = |argument: Expr| Function::Log(base).of(argument) - lifts;
                match (is_up, is_rough) {
                    (false, false) => log(argument),
                    (false, true) => log(argument - 1),
                    (true, false) => log((argument - 1) * base),
                    // That of 1 is 0 by any factor.
                    (true, true) => log(argument.clone()) + (argument - 1).at_least(0).at_most(1),
                }
            }
        };
        Some(round(&(in_parts + offset.numerator), &offset.denominator))
    }
}

/// The base of `factor * ln(x)`, if it is a whole number.
fn whole_base(factor: f64) -> Option<i64> {
    let base = factor.recip().exp();
    ((1.5..1e6).contains(&base) && (base / base.round() - 1.0).abs() < 1e-4).then(|| base.round() as i64)
}
