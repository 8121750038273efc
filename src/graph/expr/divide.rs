//! Division and remainder, simplified with the variables' ranges.
//!
//! No rewrite makes a numerator negative where it was not, so device code may divide without a sign.

use super::{Atom, Expr, Term};

impl Expr {
    /// Division rounding down. The divisor must be positive wherever the result matters.
    pub(crate) fn floor_div(&self, divisor: impl Into<Expr>) -> Self {
        let divisor = divisor.into();
        match (self.as_const(), divisor.as_const()) {
            (Some(a), Some(b)) => return a.checked_div_euclid(b).unwrap_or(0).into(),
            (Some(0), _) | (_, Some(0)) => return Self::ZERO,
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let (quotient, rest) = self.split_multiples(&divisor);
        if rest.is(0) || rest.stays_below(&divisor) {
            return quotient;
        }
        if let Some((coarse, _, step)) = rest.split_at_factor_of(&divisor) {
            return quotient + coarse.floor_div(divisor.floor_div(step));
        }
        quotient
            + match rest.as_atom() {
                Some(Atom::Div(a, b)) => a.floor_div(b * divisor),
                Some(Atom::Mod(a, b)) if b.exact_div(&divisor).is_some() => {
                    a.floor_div(&divisor).modulo(b.floor_div(divisor))
                }
                _ => Atom::Div(rest, divisor).into(),
            }
    }

    /// The remainder of [`Expr::floor_div`].
    pub(crate) fn modulo(&self, divisor: impl Into<Expr>) -> Self {
        let divisor = divisor.into();
        match (self.as_const(), divisor.as_const()) {
            (Some(a), Some(b)) => return a.checked_rem_euclid(b).unwrap_or(0).into(),
            (Some(0), _) | (_, Some(0 | 1)) => return Self::ZERO,
            _ => {}
        }
        let (_, rest) = self.split_multiples(&divisor);
        if rest.is(0) || rest.stays_below(&divisor) {
            return rest;
        }
        if let Some((coarse, fine, step)) = rest.split_at_factor_of(&divisor) {
            return coarse.modulo(divisor.floor_div(&step)) * step + fine;
        }
        match rest.as_atom() {
            Some(Atom::Mod(a, b)) if b.exact_div(&divisor).is_some() => a.modulo(divisor),
            _ => Atom::Mod(rest, divisor).into(),
        }
    }

    pub(crate) fn ceil_div(&self, divisor: impl Into<Expr>) -> Self {
        let divisor = divisor.into();
        if let (Some(a @ 0..), Some(b @ 1..)) = (self.as_const(), divisor.as_const()) {
            return (a.unsigned_abs().div_ceil(b.unsigned_abs()) as i64).into();
        }
        self.exact_div(&divisor).unwrap_or_else(|| (self + &divisor - 1).floor_div(divisor))
    }

    pub(crate) fn round_up(&self, multiple: i64) -> Self {
        self.ceil_div(multiple) * multiple
    }

    /// The quotient, if the division provably leaves nothing over.
    pub(crate) fn exact_div(&self, divisor: &Expr) -> Option<Self> {
        if let (Some(a), Some(b)) = (self.as_const(), divisor.as_const()) {
            return (a.checked_rem(b)? == 0).then(|| (a / b).into());
        }
        if !self.may_be_multiple_of(divisor) {
            return None;
        }
        let (quotient, rest) = self.long_division(divisor);
        rest.is(0).then_some(quotient)
    }

    /// The greatest and the least term of a product are the products of its factors' greatest and least terms. Asking
    /// that first spares a division by a long sum, whose remainder can grow with every round.
    fn may_be_multiple_of(&self, divisor: &Expr) -> bool {
        let divides = |ours: Option<Term>, theirs: Option<Term>| {
            ours.zip(theirs).is_none_or(|(ours, theirs)| ours.over(&theirs).is_some())
        };
        divides(self.monomials().max_by(Term::by_degree), divisor.monomials().max_by(Term::by_degree))
            && divides(self.monomials().min_by(Term::by_degree), divisor.monomials().min_by(Term::by_degree))
    }

    /// Undoes divisions that cancel: `x / 4 * 4 + x % 4` becomes `x`.
    pub(crate) fn recombined(&self) -> Self {
        let divisions = |expr: &Expr| {
            let mut count = 0;
            expr.any_atom(&mut |atom| {
                count += usize::from(matches!(atom, Atom::Div(..) | Atom::Mod(..)));
                false
            });
            count
        };
        let before = divisions(self);
        for term in self.terms().iter().filter(|_| before > 1) {
            for (position, atom) in term.factors.iter().enumerate() {
                let Atom::Mod(a, b) = atom else { continue };
                let opened = self - Expr::from(term.clone()) + term.without(position) * (a - a.floor_div(b) * b);
                if divisions(&opened) < before {
                    return opened.recombined();
                }
            }
        }
        self.clone()
    }

    /// `(quotient, rest)` with `self = quotient * divisor + rest`, moving every term that the divisor's leading term
    /// divides.
    fn long_division(&self, divisor: &Expr) -> (Self, Self) {
        let Some(leading) = divisor.monomials().max_by(Term::by_degree) else { return (Self::ZERO, self.clone()) };
        let mut quotient = Self::ZERO;
        let mut rest = self.clone();
        // Each round lowers the leading terms; the bound only guards against saturated coefficients.
        for _ in 0..32 {
            let part = Self::from_terms(rest.monomials().filter_map(|term| term.over(&leading)).collect(), 0);
            if part.is(0) {
                break;
            }
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        (quotient, rest)
    }

    /// As `long_division`, but only as far as the rest stays provably non-negative.
    fn split_multiples(&self, divisor: &Expr) -> (Self, Self) {
        let (quotient, rest) = self.long_division(divisor);
        let wraps = match (rest.lowest().and_then(|lowest| lowest.as_const()), divisor.as_const()) {
            (Some(lowest), Some(divisor)) => lowest.checked_div_euclid(divisor).unwrap_or(0),
            _ if rest.never_negative() => 0,
            _ => return (Self::ZERO, self.clone()),
        };
        (quotient + wraps, rest - divisor * wraps)
    }

    /// `(coarse, fine, step)` with `self = coarse * step + fine`, `fine` in `0..step`, and `step` dividing `divisor`.
    /// So `(8 * i + j) / 32` with `j < 8` becomes `i / 4`.
    fn split_at_factor_of(&self, divisor: &Expr) -> Option<(Self, Self, Self)> {
        let whole = match divisor.terms() {
            [term] if divisor.constant_term() == 0 => term.clone(),
            [] => divisor.monomials().next()?,
            _ => return None,
        };
        self.terms().iter().find_map(|term| {
            let step = Expr::from(term.common_factor(&whole));
            if step.is(1) || step == *divisor {
                return None;
            }
            let (coarse, fine) = self.split_multiples(&step);
            (fine.is(0) || fine.stays_below(&step)).then_some((coarse, fine, step))
        })
    }
}

impl Term {
    fn by_degree(a: &Term, b: &Term) -> std::cmp::Ordering {
        (a.factors.len(), &a.factors).cmp(&(b.factors.len(), &b.factors))
    }

    fn over(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.to_vec();
        for factor in divisor.factors.iter() {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Term { factors: factors.into(), coefficient: self.coefficient / divisor.coefficient })
    }

    fn common_factor(&self, other: &Term) -> Term {
        let mut a = self.coefficient.saturating_abs();
        let mut b = other.coefficient.saturating_abs();
        while b != 0 {
            (a, b) = (b, a % b);
        }
        let mut left = other.factors.to_vec();
        let mut take = |atom: &&Atom| left.iter().position(|own| own == *atom).map(|at| left.remove(at)).is_some();
        Term { factors: self.factors.iter().filter(|atom| take(atom)).cloned().collect(), coefficient: a }
    }
}
