//! Symbolic integers: dimensions, index maps and tile sizes are all this one type.
//!
//! An expression is a polynomial over atoms, kept in one normal form, so `==` is a sound (though incomplete) test of
//! equality. Symbols are never negative and divisors are positive. Arithmetic saturates; [`Expr::eval`] is checked.

mod bounds;
mod divide;
mod function;
mod memory;
mod print;
mod terms;
#[cfg(test)]
mod tests;

use super::ids::id_type;
pub(crate) use function::Function;
pub(crate) use memory::RewriteMemory;
use std::collections::BTreeSet;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;
use terms::Terms;

/// A symbolic integer, such as the dimension `4 * heads`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Const(i64),
    /// Sorted terms (at least one, none zero) and a constant.
    Sum(Terms, i64),
}

/// A coefficient times a product of atoms, which are sorted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub factors: Arc<[Atom]>,
    pub coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Atom {
    /// A variable that ranges over `0..extent`.
    Var(Var, Expr),
    Symbol(Arc<str>),
    /// Division rounding down.
    Div(Expr, Expr),
    Mod(Expr, Expr),
    Min(Expr, Expr),
    Max(Expr, Expr),
    /// Planning makes it a dimension, so no kernel meets one.
    Of(Function, Expr),
}

/// Something that varies inside a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Var {
    /// The loop axis at this position.
    Axis(usize),
    /// The checked index that this value holds.
    Index(ValueId),
}

id_type!(
    /// A position in a loop nest's values.
    ValueId,
    "v"
);

impl Expr {
    pub(crate) const ZERO: Self = Self(Repr::Const(0));
    pub(crate) const ONE: Self = Self(Repr::Const(1));

    /// A named dimension.
    pub fn symbol(name: &str) -> Self {
        Atom::Symbol(name.into()).into()
    }

    pub(crate) fn var(var: Var, extent: &Expr) -> Self {
        // An index stays even when it can only be 0, since it still has to be checked.
        if extent.is(1) && matches!(var, Var::Axis(_)) { Self::ZERO } else { Atom::Var(var, extent.clone()).into() }
    }

    /// The value, if no symbol is left.
    #[inline]
    pub fn as_const(&self) -> Option<i64> {
        match self.0 {
            Repr::Const(value) => Some(value),
            Repr::Sum(..) => None,
        }
    }

    #[inline]
    pub(crate) fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    pub(crate) fn terms(&self) -> &[Term] {
        match &self.0 {
            Repr::Const(_) => &[],
            Repr::Sum(terms, _) => &terms.list,
        }
    }

    pub(crate) fn constant_term(&self) -> i64 {
        let (Repr::Const(value) | Repr::Sum(_, value)) = self.0;
        value
    }

    /// The atom, if the expression is nothing else.
    pub(crate) fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 && self.constant_term() == 0 => Some(&factors[0]),
            _ => None,
        }
    }

    pub(crate) fn from_terms(mut terms: Vec<Term>, mut constant: i64) -> Self {
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|later, kept| {
            let same = later.factors == kept.factors;
            if same {
                kept.coefficient = kept.coefficient.saturating_add(later.coefficient);
            }
            same
        });
        if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant = constant.saturating_add(terms.remove(0).coefficient);
        }
        terms.retain(|term| term.coefficient != 0);
        Self(if terms.is_empty() { Repr::Const(constant) } else { Repr::Sum(Terms::new(terms), constant) })
    }

    pub(crate) fn product<'a>(factors: impl IntoIterator<Item = &'a Expr>) -> Self {
        let mut constant = 1i64;
        let mut symbolic = None;
        for factor in factors {
            match factor.as_const() {
                Some(value) => constant = constant.saturating_mul(value),
                None => symbolic = Some(symbolic.map_or_else(|| factor.clone(), |product: Self| product * factor)),
            }
        }
        symbolic.map_or(constant.into(), |product| product * constant)
    }

    pub(crate) fn sum(parts: impl IntoIterator<Item = Expr>) -> Self {
        let mut terms = Vec::new();
        let mut constant = 0i64;
        for part in parts {
            terms.extend_from_slice(part.terms());
            constant = constant.saturating_add(part.constant_term());
        }
        Self::from_terms(terms, constant)
    }

    /// The smaller of the two (`min` is taken by the structural order).
    pub(crate) fn at_most(&self, other: impl Into<Expr>) -> Self {
        self.extreme(other.into(), false)
    }

    /// The larger of the two.
    pub(crate) fn at_least(&self, other: impl Into<Expr>) -> Self {
        self.extreme(other.into(), true)
    }

    #[inline]
    fn extreme(&self, other: Expr, larger: bool) -> Self {
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            return if larger { a.max(b) } else { a.min(b) }.into();
        }
        let this = self.clone();
        if this.never_exceeds(&other) {
            return if larger { other } else { this };
        }
        if other.never_exceeds(&this) {
            return if larger { this } else { other };
        }
        let (a, b) = if this > other { (this, other) } else { (other, this) };
        if larger { Atom::Max(a, b) } else { Atom::Min(a, b) }.into()
    }

    /// Whether any atom, at any depth, passes `test`. Variables' extents are not searched.
    pub(crate) fn any_atom(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms().iter().flat_map(|term| term.factors.iter()).any(|atom| atom.any(test))
    }

    /// Stops at the limit, since a formula that shares its parts can be exponentially long.
    pub(crate) fn have_more_atoms_than<'a>(exprs: impl IntoIterator<Item = &'a Self>, limit: usize) -> bool {
        let mut atoms = 0;
        exprs.into_iter().any(|expr| {
            expr.any_atom(&mut |_| {
                atoms += 1;
                atoms > limit
            })
        })
    }

    pub(crate) fn has_vars(&self) -> bool {
        matches!(&self.0, Repr::Sum(terms, _) if terms.has_vars)
    }

    pub(crate) fn uses(&self, var: Var) -> bool {
        self.any_atom(&mut |atom| matches!(atom, Atom::Var(found, _) if *found == var))
    }

    pub(crate) fn for_each_var(&self, mut visit: impl FnMut(Var)) {
        self.any_atom(&mut |atom| {
            if let Atom::Var(var, _) = atom {
                visit(*var);
            }
            false
        });
    }

    pub(crate) fn collect_symbols(&self, names: &mut BTreeSet<Arc<str>>) {
        self.any_atom(&mut |atom| {
            if let Atom::Symbol(name) = atom {
                names.insert(name.clone());
            }
            false
        });
    }

    /// Replaces the atoms for which `replacement` answers, outermost first, and simplifies.
    pub(crate) fn replace(&self, replacement: &impl Fn(&Atom) -> Option<Expr>) -> Self {
        if self.as_const().is_some() {
            return self.clone();
        }
        let replace_atom = |atom: &Atom| {
            replacement(atom).unwrap_or_else(|| match atom {
                Atom::Symbol(_) => atom.clone().into(),
                Atom::Var(var, extent) => Self::var(*var, &extent.replace(replacement)),
                Atom::Div(a, b) => a.replace(replacement).floor_div(b.replace(replacement)),
                Atom::Mod(a, b) => a.replace(replacement).modulo(b.replace(replacement)),
                Atom::Min(a, b) => a.replace(replacement).at_most(b.replace(replacement)),
                Atom::Max(a, b) => a.replace(replacement).at_least(b.replace(replacement)),
                Atom::Of(function, a) => function.of(a.replace(replacement)),
            })
        };
        let products = self.terms().iter().map(|term| {
            term.factors.iter().fold(Self::from(term.coefficient), |product, atom| product * replace_atom(atom))
        });
        Self::sum(products.chain([self.constant_term().into()]))
    }

    /// Replaces the symbols for which `value` answers.
    pub(crate) fn bind(&self, value: &impl Fn(&str) -> Option<Expr>) -> Self {
        self.replace(&|atom| if let Atom::Symbol(name) = atom { value(name) } else { None })
    }

    /// The value for the given symbols; `None` if one is missing or the result overflows.
    pub fn eval(&self, symbol: &impl Fn(&str) -> Option<i64>) -> Option<i64> {
        self.eval_with(symbol, &|_| None)
    }

    /// As [`Expr::eval`], with variables. Dividing by zero gives zero: the tensor in question is empty.
    pub(crate) fn eval_with(
        &self,
        symbol: &impl Fn(&str) -> Option<i64>,
        var: &impl Fn(Var) -> Option<i64>,
    ) -> Option<i64> {
        let eval = |expr: &Expr| expr.eval_with(symbol, var);
        self.terms().iter().try_fold(self.constant_term(), |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Symbol(name) => symbol(name)?,
                    Atom::Var(which, _) => var(*which)?,
                    Atom::Div(a, b) => eval(a)?.checked_div_euclid(eval(b)?).unwrap_or(0),
                    Atom::Mod(a, b) => eval(a)?.checked_rem_euclid(eval(b)?).unwrap_or(0),
                    Atom::Min(a, b) => eval(a)?.min(eval(b)?),
                    Atom::Max(a, b) => eval(a)?.max(eval(b)?),
                    Atom::Of(function, a) => function.at(eval(a)?)?,
                })
            })?;
            sum.checked_add(product)
        })
    }

    fn plus(&self, other: &Expr) -> Self {
        let constant = self.constant_term().saturating_add(other.constant_term());
        match (&self.0, &other.0) {
            (Repr::Const(_), Repr::Const(_)) => constant.into(),
            (Repr::Sum(terms, _), Repr::Const(_)) | (Repr::Const(_), Repr::Sum(terms, _)) => {
                Self(Repr::Sum(terms.clone(), constant))
            }
            _ => Self::from_terms([self.terms(), other.terms()].concat(), constant),
        }
    }

    fn minus(&self, other: &Expr) -> Self {
        self.plus(&other.scaled(-1))
    }

    fn scaled(&self, by: i64) -> Self {
        let constant = self.constant_term().saturating_mul(by);
        match (&self.0, by) {
            (Repr::Const(_), _) | (_, 0) => constant.into(),
            (_, 1) => self.clone(),
            (Repr::Sum(terms, _), _) => {
                let scale = |term: &Term| Term { coefficient: term.coefficient.saturating_mul(by), ..term.clone() };
                let list = terms.list.iter().map(scale).collect();
                Self(Repr::Sum(Terms { list, has_vars: terms.has_vars }, constant))
            }
        }
    }

    fn times(&self, other: &Expr) -> Self {
        match (self.as_const(), other.as_const()) {
            (Some(by), _) => return other.scaled(by),
            (_, Some(by)) => return self.scaled(by),
            _ => {}
        }
        let mut terms = Vec::new();
        for a in self.monomials() {
            for b in other.monomials() {
                let mut factors = [&a.factors[..], &b.factors[..]].concat();
                factors.sort();
                terms.push(Term { factors: factors.into(), coefficient: a.coefficient.saturating_mul(b.coefficient) });
            }
        }
        Self::from_terms(terms, 0)
    }

    /// The expression without its constant term, and that term.
    pub(crate) fn split_constant(&self) -> (Self, i64) {
        match &self.0 {
            Repr::Const(constant) => (Self::ZERO, *constant),
            Repr::Sum(terms, constant) => (Self(Repr::Sum(terms.clone(), 0)), *constant),
        }
    }

    /// The terms, then the constant as a term without factors.
    pub(crate) fn monomials(&self) -> impl Iterator<Item = Term> {
        let constant = Some(self.constant_term()).filter(|&value| value != 0);
        self.terms().iter().cloned().chain(constant.map(|coefficient| Term { factors: [].into(), coefficient }))
    }
}

impl Atom {
    fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        test(self)
            || match self {
                Atom::Var(..) | Atom::Symbol(_) => false,
                Atom::Of(_, a) => a.any_atom(test),
                Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.any_atom(test) || b.any_atom(test)
                }
            }
    }

    pub fn has_vars(&self) -> bool {
        match self {
            Atom::Var(..) => true,
            Atom::Symbol(_) => false,
            Atom::Of(_, a) => a.has_vars(),
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => a.has_vars() || b.has_vars(),
        }
    }
}

impl Term {
    /// The term with the factor at `position` left out.
    pub fn without(&self, position: usize) -> Expr {
        let factors = [&self.factors[..position], &self.factors[position + 1..]].concat();
        Term { factors: factors.into(), coefficient: self.coefficient }.into()
    }
}

impl From<i64> for Expr {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Repr::Const(value))
    }
}

impl From<&Expr> for Expr {
    #[inline]
    fn from(expr: &Expr) -> Self {
        expr.clone()
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Self {
        Self(Repr::Sum(Terms::new([Term { factors: [atom].into(), coefficient: 1 }]), 0))
    }
}

impl From<Term> for Expr {
    fn from(term: Term) -> Self {
        Self::from_terms(vec![term], 0)
    }
}

// Pricing a schedule is mostly arithmetic on constants, so that case is inlined.
macro_rules! operator {
    ($name:ident, $method:ident, $inner:ident, $on_constants:ident) => {
        impl<T: Into<Expr>> $name<T> for Expr {
            type Output = Expr;
            #[inline(always)]
            fn $method(self, other: T) -> Expr {
                (&self).$method(other)
            }
        }
        impl<T: Into<Expr>> $name<T> for &Expr {
            type Output = Expr;
            #[inline(always)]
            fn $method(self, other: T) -> Expr {
                let other = other.into();
                match (&self.0, &other.0) {
                    (Repr::Const(a), Repr::Const(b)) => a.$on_constants(*b).into(),
                    _ => self.$inner(&other),
                }
            }
        }
    };
}
operator!(Add, add, plus, saturating_add);
operator!(Sub, sub, minus, saturating_sub);
operator!(Mul, mul, times, saturating_mul);

impl Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.scaled(-1)
    }
}
