//! Roots, logarithms and powers of a size. Only the host computes them: kernels get their values as dimensions.

use super::{Atom, Expr, Term};

/// Each takes a negative number as 0, rounds down, and never falls as its argument grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Function {
    /// Of this degree, which is at least 2.
    Root(i64),
    /// To this base, which is at least 2. That of 0 is 0.
    Log(i64),
    /// This base, which is at least 2, to the power of the argument.
    Power(i64),
}

impl Function {
    /// `None` if it overflows.
    pub fn at(self, argument: i64) -> Option<i64> {
        let argument = argument.max(0);
        match self {
            Self::Root(degree) => {
                let fits = |root: &i64| raised(*root, degree).is_some_and(|power| power <= argument);
                // Floats are at most 1 off.
                let near = (argument as f64).powf(1.0 / degree as f64) as i64;
                (near - 1..=near + 1).rfind(fits)
            }
            Self::Log(base) => Some(argument.max(1).ilog(base).into()),
            Self::Power(base) => raised(base, argument),
        }
    }

    /// Its name in formulas, and its two arguments in order.
    pub fn call(self, argument: &Expr) -> (&'static str, [Expr; 2]) {
        match self {
            Self::Root(degree) => ("root", [argument.clone(), degree.into()]),
            Self::Log(base) => ("log", [argument.clone(), base.into()]),
            Self::Power(base) => ("pow", [base.into(), argument.clone()]),
        }
    }

    pub fn of(self, argument: Expr) -> Expr {
        if let Some(argument) = argument.as_const() {
            return self.at(argument).unwrap_or(i64::MAX).into();
        }
        let exact = if let Self::Root(degree) = self { exact_root(&argument, degree) } else { None };
        exact.unwrap_or_else(|| Atom::Of(self, argument).into())
    }
}

fn raised(base: i64, exponent: i64) -> Option<i64> {
    base.checked_pow(exponent.try_into().ok()?)
}

/// `s` for `s * s`, which a size becomes once it has been reshaped to a square.
fn exact_root(power: &Expr, degree: i64) -> Option<Expr> {
    let [term] = power.terms() else { return None };
    let factors = term.factors.iter().step_by(degree as usize).cloned().collect();
    let root = Expr::from(Term { factors, coefficient: Function::Root(degree).at(term.coefficient)? });
    let is_whole = (term.factors.len() as i64) % degree == 0 && root.never_negative();
    (is_whole && Expr::product((0..degree).map(|_| &root)) == *power).then_some(root)
}
