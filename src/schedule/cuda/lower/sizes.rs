//! Index arithmetic on the device. What depends on the dimensions alone is worked out by the launcher and passed in.

use crate::graph::Expr;
use crate::graph::expr::{Atom, Term, Var};
use crate::schedule::cuda::Size;
use crate::schedule::cuda::ir::{Formula, Parameter, Passed};
use crate::schedule::ir::{IndexOp, Name};
use crate::schedule::stem;
use std::cell::RefCell;

/// The sizes that one launch passes, gathered as its statements ask for them.
pub(super) struct HostSizes {
    wide: bool,
    parameters: RefCell<Vec<Parameter>>,
}

impl HostSizes {
    pub fn new(wide: bool) -> Self {
        Self { wide, parameters: RefCell::default() }
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        self.parameters.borrow().clone()
    }

    /// An expression without variables, as sums and products of parameters.
    pub fn bound(&self, size: &Expr) -> Expr {
        size.replace(&|atom| Some(self.parameter(atom.clone().into(), false).symbol()))
    }

    pub fn size(&self, size: &Expr) -> Formula {
        self.bound(size).into()
    }

    /// A nest's expression, as it stands: a position may be negative here, so nothing more is simplified.
    pub fn index(&self, expr: &Expr, var: &dyn Fn(Var) -> Formula) -> Formula {
        if !expr.has_vars() {
            return self.size(expr);
        }
        let product = |term: &Term| {
            let factors = term.factors.iter().map(|atom| self.factor(atom, var));
            factors.fold(Formula::from(1), |product, factor| product * factor) * term.coefficient.saturating_abs()
        };
        let (taken, added): (Vec<Term>, Vec<Term>) = expr.monomials().partition(|term| term.coefficient < 0);
        let sum = added.iter().fold(Formula::from(0), |sum, term| sum + product(term));
        taken.iter().fold(sum, |sum, term| sum - product(term))
    }

    fn factor(&self, atom: &Atom, var: &dyn Fn(Var) -> Formula) -> Formula {
        let divisor = |by: &Expr| if by.has_vars() { self.index(by, var) } else { self.divisor(by) };
        match atom {
            Atom::Var(which, _) => var(*which),
            Atom::Div(a, b) if atom.has_vars() => self.index(a, var).index(IndexOp::Quotient, divisor(b)),
            Atom::Mod(a, b) if atom.has_vars() => self.index(a, var).index(IndexOp::Remainder, divisor(b)),
            Atom::Min(a, b) if atom.has_vars() => self.index(a, var).index(IndexOp::Min, self.index(b, var)),
            Atom::Max(a, b) if atom.has_vars() => self.index(a, var).index(IndexOp::Max, self.index(b, var)),
            _ => self.size(&atom.clone().into()),
        }
    }

    pub fn quotient(&self, numerator: Formula, size: &Expr) -> Formula {
        numerator.index(IndexOp::Quotient, self.divisor(size))
    }

    pub fn remainder(&self, numerator: Formula, size: &Expr) -> Formula {
        numerator.index(IndexOp::Remainder, self.divisor(size))
    }

    /// In 32 bits, a division by a size that is known at launch is a multiplication.
    fn divisor(&self, size: &Expr) -> Formula {
        if self.wide || size.as_const().is_some() {
            self.size(size)
        } else {
            Formula::local(self.parameter(size.clone(), true))
        }
    }

    fn parameter(&self, size: Expr, divides: bool) -> Name {
        let mut parameters = self.parameters.borrow_mut();
        let number = parameters.len();
        let own_name = match size.as_atom() {
            Some(Atom::Symbol(symbol)) => Size::named_by(symbol).map_or(format!("dim_{}", stem(symbol)), str::to_owned),
            _ => format!("size{number}"),
        };
        let passed = if divides { Passed::Divisor(size) } else { Passed::Size(size) };
        if let Some(known) = parameters.iter().find(|known| known.passed == passed) {
            return known.name.clone();
        }
        let prefix = if divides { "by_" } else { "" };
        let mut name = format!("{prefix}{own_name}");
        // Two dimensions can have the same stem.
        if parameters.iter().any(|known| *known.name == *name) {
            name = format!("{prefix}size{number}");
        }
        parameters.push(Parameter { name: name.as_str().into(), passed });
        name.into()
    }
}
