//! Expressions as text. `/` rounds down.

use super::{Atom, Expr, Term, Var};
use std::fmt;

impl Expr {
    /// Writes the polynomial with `+`, `-` and `*`. `atom` must return text that binds as tightly as a product's factor.
    pub(crate) fn render(&self, atom: &impl Fn(&Atom) -> String, number: &impl Fn(u64) -> String) -> String {
        let mut terms: Vec<Term> = self.monomials().collect();
        terms.sort_by_key(|term| term.coefficient < 0);
        let mut text = String::new();
        for term in terms {
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let size = term.coefficient.unsigned_abs();
            let scale = (size != 1 || term.factors.is_empty()).then(|| number(size));
            text += &term.factors.iter().map(atom).chain(scale).collect::<Vec<_>>().join(" * ");
        }
        if text.is_empty() { number(0) } else { text }
    }

    /// Whether the text of the expression is one operand without brackets.
    pub(crate) fn is_simple(&self) -> bool {
        self.as_atom().is_some() || self.as_const().is_some_and(|value| value >= 0)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |expr: &Expr| if expr.is_simple() { expr.to_string() } else { format!("({expr})") };
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(name) => name.to_string(),
            Atom::Var(Var::Axis(axis), _) => format!("i{axis}"),
            Atom::Var(Var::Index(value), _) => value.to_string(),
            Atom::Div(a, b) => format!("({} / {})", operand(a), operand(b)),
            Atom::Mod(a, b) => format!("({} % {})", operand(a), operand(b)),
            Atom::Min(a, b) => format!("min({a}, {b})"),
            Atom::Max(a, b) => format!("max({a}, {b})"),
            Atom::Of(function, argument) => {
                let (name, [a, b]) = function.call(argument);
                format!("{name}({a}, {b})")
            }
        };
        f.pad(&self.render(&atom, &|number| number.to_string()))
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
