//! Ranges of expressions, and proofs from them. A proof that fails means "unknown".

use super::{Atom, Expr, Function, Term};

/// How many `min`, `max`, `/` and `%` atoms one proof may open: each doubles the work.
const PROOF_DEPTH: u32 = 4;

impl Expr {
    /// The least value over all variables' ranges, as an expression without variables. Ranges are taken as not empty.
    pub(crate) fn lowest(&self) -> Option<Expr> {
        self.bound(false)
    }

    /// The greatest value; see [`Expr::lowest`].
    pub(crate) fn highest(&self) -> Option<Expr> {
        self.bound(true)
    }

    pub(crate) fn never_negative(&self) -> bool {
        // Most claims are false, and a counterexample is far quicker to find than a proof is to miss.
        let refuted = |lowest: &Expr| {
            [1, 1 << 12].iter().any(|&size| lowest.eval(&|_| Some(size)).is_some_and(|value| value < 0))
        };
        match self.as_const() {
            Some(value) => value >= 0,
            None => self.lowest().is_some_and(|lowest| !refuted(&lowest) && lowest.proves_non_negative(PROOF_DEPTH)),
        }
    }

    pub(crate) fn never_exceeds(&self, other: &Expr) -> bool {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => a <= b,
            _ => (other - self).never_negative(),
        }
    }

    /// Whether the value provably lies in `0..extent`.
    pub(crate) fn stays_below(&self, extent: &Expr) -> bool {
        self.never_negative() && (self + 1).never_exceeds(extent)
    }

    fn bound(&self, upper: bool) -> Option<Expr> {
        if !self.has_vars() {
            return Some(self.clone());
        }
        let mut parts: Vec<Expr> = self.terms().iter().map(|term| term.bound(upper)).collect::<Option<_>>()?;
        parts.push(self.constant_term().into());
        Some(Expr::sum(parts))
    }

    fn proves_non_negative(&self, depth: u32) -> bool {
        let harmless = |term: &Term| term.coefficient > 0 && term.factors.iter().all(Atom::never_negative);
        if self.constant_term() >= 0 && self.terms().iter().all(harmless) {
            return true;
        }
        let is_closed =
            |atom: &Atom| matches!(atom, Atom::Symbol(_) | Atom::Of(Function::Root(_) | Function::Log(_), _));
        let openable = |term: &&Term| term.factors.len() == 1 && !is_closed(&term.factors[0]);
        let mut candidates = self.terms().iter().filter(openable);
        let Some(term) = candidates.clone().find(|term| !harmless(term)).or_else(|| candidates.next()) else {
            return false;
        };
        if depth == 0 {
            return false;
        }
        let rest = self - Expr::from(term.clone());
        let holds_with = |value: &Expr| (&rest + value * term.coefficient).proves_non_negative(depth - 1);
        match (&term.factors[0], term.coefficient > 0) {
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_with(a) && holds_with(b),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_with(a) || holds_with(b),
            (Atom::Of(Function::Power(_), _), true) => holds_with(&Expr::ONE),
            (Atom::Mod(_, b), false) => holds_with(&(b - 1)),
            // b * (a / b) <= a, so scale the whole inequality by b. A multiple of b above -b is not negative.
            (Atom::Div(a, b), false) if b.as_const().is_some() => {
                (rest * b + a * term.coefficient + b - 1).proves_non_negative(depth - 1)
            }
            // And b * (a / b) > a - b, which shows that rounding up adds nothing negative.
            (Atom::Div(a, b), true) if b.as_const().is_some() => {
                (rest * b + (a - b + 1) * term.coefficient + b - 1).proves_non_negative(depth - 1)
            }
            _ => false,
        }
    }
}

impl Term {
    fn bound(&self, upper: bool) -> Option<Expr> {
        let upper = upper == (self.coefficient > 0);
        let varying = self.factors.iter().filter(|atom| atom.has_vars()).count();
        if varying == 0 {
            return Some(self.clone().into());
        }
        let mut product = Expr::from(self.coefficient);
        for atom in self.factors.iter() {
            let sign_matters = varying > usize::from(atom.has_vars());
            if sign_matters && !atom.never_negative() {
                return None;
            }
            product = product * atom.bound(upper)?;
        }
        Some(product)
    }
}

impl Atom {
    fn never_negative(&self) -> bool {
        match self {
            Atom::Var(..) | Atom::Symbol(_) | Atom::Mod(..) | Atom::Of(..) => true,
            Atom::Div(a, _) => a.never_negative(),
            Atom::Min(a, b) => a.never_negative() && b.never_negative(),
            Atom::Max(a, b) => a.never_negative() || b.never_negative(),
        }
    }

    fn bound(&self, upper: bool) -> Option<Expr> {
        if !self.has_vars() {
            return Some(self.clone().into());
        }
        match self {
            Atom::Symbol(_) => Some(self.clone().into()),
            Atom::Var(_, extent) | Atom::Mod(_, extent) => {
                Some(if upper { extent.bound(true)? - 1 } else { Expr::ZERO })
            }
            Atom::Of(function, a) => Some(function.of(a.bound(upper)?)),
            Atom::Div(_, b) if b.has_vars() => None,
            Atom::Div(a, b) => {
                let bound = a.bound(upper)?;
                // (n * b - 1) / b is n - 1, which division alone cannot see for a symbolic b.
                let whole = if upper { (&bound + 1).exact_div(b) } else { None };
                Some(whole.map_or_else(|| bound.floor_div(b), |count| count - 1))
            }
            Atom::Min(a, b) => {
                let bound = a.bound(upper)?.at_most(b.bound(upper)?);
                Some(upper.then(|| meeting_point(a, b)).flatten().map_or(bound.clone(), |peak| bound.at_most(peak)))
            }
            Atom::Max(a, b) => {
                let bound = a.bound(upper)?.at_least(b.bound(upper)?);
                Some((!upper).then(|| meeting_point(a, b)).flatten().map_or(bound.clone(), |low| bound.at_least(low)))
            }
        }
    }
}

/// The value midway between two expressions that mirror each other, as in `max(i - 1, 1 - i)`.
fn meeting_point(a: &Expr, b: &Expr) -> Option<Expr> {
    let sum = (a.has_vars() && b.has_vars()).then(|| a + b)?;
    (!sum.has_vars()).then(|| sum.floor_div(2))
}
