//! Index arithmetic across the lanes, in 32 bits.

use super::emit::Emitter;
use super::*;
use crate::graph::expr::{Atom, Var};

impl Emitter {
    /// Whatever has no variable in it is left to the scalar unit.
    pub fn index(&mut self, expr: &Expr, var: &impl Fn(&mut Self, Var) -> Operand) -> Operand {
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
        parts.sort_by_key(|part| (!matches!(part, Operand::Reg(_)), self.depth_of(part)));
        parts.into_iter().reduce(|a, b| self.add(a, b).into()).unwrap_or(0.into())
    }

    fn atom(&mut self, atom: &Atom, var: &impl Fn(&mut Self, Var) -> Operand) -> Operand {
        match atom {
            Atom::Var(which, _) => var(self, *which),
            Atom::Symbol(_) => Expr::from(atom.clone()).into(),
            Atom::Div(a, b) => {
                let a = self.index(a, var);
                self.quotient(a, b).into()
            }
            Atom::Mod(a, b) => {
                let a = self.index(a, var);
                let quotient = self.quotient(a.clone(), b);
                let whole = self.mul(quotient, b.clone());
                self.sub(a, whole).into()
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let (a, b) = (self.index(a, var), self.index(b, var));
                self.binary(if matches!(atom, Atom::Min(..)) { Binary::Min } else { Binary::Max }, a, b).into()
            }
        }
    }

    fn quotient(&mut self, dividend: Operand, divisor: &Expr) -> Reg {
        let dividend = self.in_register(dividend, false);
        if let Some(power) = divisor.as_const().filter(|&divisor| divisor > 0 && divisor & (divisor - 1) == 0) {
            return self.shift_down(dividend, power.trailing_zeros() as i32);
        }
        if self.has_registers {
            return self.emit(Op::Quotient(dividend, divisor.clone()), DType::I32, self.registers[dividend.id].varies);
        }
        // Half a unit keeps the quotient clear of whole numbers, by far more than the division's error below 2^20.
        let (dividend, divisor) = (self.convert(dividend, DType::F32), self.convert(divisor.clone(), DType::F32));
        let nudged = self.add(dividend, 0.5);
        let quotient = self.binary(Binary::Div, nudged, divisor);
        self.convert(quotient, DType::I32)
    }

    /// Whether `0 <= coordinate < extent`.
    pub fn below(&mut self, coordinate: impl Into<Operand>, extent: impl Into<Operand>) -> Reg {
        let coordinate = self.in_register(coordinate, false).read_as(DType::U32);
        self.compare(CompareOp::Lt, coordinate, extent.into().read_as(DType::U32))
    }
}
