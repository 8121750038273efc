//! Index arithmetic across the lanes, in 32 bits.

use super::*;
use crate::graph::expr::{Atom, Var};

pub(crate) trait Positions: Arithmetic {
    /// Whatever has no variable in it is left to the scalar unit.
    fn index(&mut self, expr: &Expr, var: &impl Fn(&mut Self, Var) -> Operand) -> Operand {
        let mut scalar = Expr::from(expr.constant_term());
        let mut parts: Vec<Operand> = Vec::new();
        for term in expr.terms() {
            let (varying, fixed): (Vec<&Atom>, Vec<&Atom>) = term.factors.iter().partition(|atom| atom.has_vars());
            let scale =
                fixed.into_iter().fold(Expr::from(term.coefficient), |scale, atom| scale * Expr::from(atom.clone()));
            let factors: Vec<Operand> = varying.into_iter().map(|atom| self.atom(atom, var)).collect();
            match factors.into_iter().reduce(|a, b| self.mul(a, b).into()) {
                Some(product) if scale.is(1) => parts.push(product),
                Some(product) => parts.push(self.mul(product, scale).into()),
                None => scalar = scalar + scale,
            }
        }
        if !scalar.is(0) || parts.is_empty() {
            parts.push(scalar.into());
        }
        // Adding the outermost parts first lets their sum leave the inner loops.
        parts.sort_by_key(|part| (!matches!(part, Operand::Reg(_)), self.breadth(part)));
        parts.into_iter().reduce(|a, b| self.add(a, b).into()).unwrap_or(0.into())
    }

    fn atom(&mut self, atom: &Atom, var: &impl Fn(&mut Self, Var) -> Operand) -> Operand {
        match atom {
            Atom::Var(which, _) => var(self, *which),
            Atom::Symbol(_) | Atom::Of(..) => Expr::from(atom.clone()).into(),
            Atom::Div(a, b) => {
                let a = self.index(a, var);
                self.divided(a, b).into()
            }
            Atom::Mod(a, b) => {
                let a = self.index(a, var);
                self.remainder(a, b).into()
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let a = self.index(a, var);
                let b = self.index(b, var);
                self.binary(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b).into()
            }
        }
    }

    fn divided(&mut self, dividend: impl Into<Operand>, divisor: &Expr) -> Reg {
        let dividend = self.in_register(dividend);
        match divisor.as_const().filter(|&divisor| divisor > 0 && divisor & (divisor - 1) == 0) {
            Some(1) => dividend,
            Some(power) => self.shift_down(dividend, power.trailing_zeros() as i32),
            None => self.quotient(dividend, divisor),
        }
    }

    fn remainder(&mut self, dividend: impl Into<Operand>, divisor: &Expr) -> Reg {
        let dividend = dividend.into();
        let quotient = self.divided(&dividend, divisor);
        let whole = self.mul(quotient, divisor.clone());
        self.sub(dividend, whole)
    }

    /// Whether `0 <= coordinate < extent`.
    fn below(&mut self, coordinate: impl Into<Operand>, extent: impl Into<Operand>) -> Reg {
        let coordinate = self.in_register(coordinate).read_as(DType::U32);
        self.compare(CompareOp::Lt, coordinate, extent.into().read_as(DType::U32))
    }

    /// An i32 index, counted from the end if it is negative, and where it is out of range. There it gives 0.
    fn wrapped_index(&mut self, value: Operand, extent: &Expr) -> (Reg, Reg) {
        let sign = self.binary(Binary::Shr, &value, 31);
        let wrap = self.and(sign, extent.clone());
        let wrapped = self.add(value, wrap);
        let good = self.below(wrapped, extent.clone());
        let bad = self.unary(Unary::Not, good);
        (self.select(good, wrapped, 0), bad)
    }
}

impl<T: Arithmetic> Positions for T {}
