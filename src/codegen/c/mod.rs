//! What every C dialect shares: the printer of the kernel IR, the layout of lines, comments and literals.

mod code;
mod lines;
mod printer;

use crate::graph::expr::{Atom, Term};
use crate::graph::{CompareOp, DType, Expr, Scalar};
pub(crate) use crate::schedule::stem;
pub(crate) use code::{Code, call};
pub(crate) use lines::{Lines, laid_out};
pub(crate) use printer::Dialect;

/// A user's text, safe inside a `//` comment: it cannot end the line, continue it, or reorder it.
pub(crate) fn comment(text: &str) -> String {
    let safe = |c: char| c.is_alphanumeric() || c.is_ascii_graphic() && !matches!(c, '\\' | '?') || c == ' ';
    text.chars()
        .map(|c| if safe(c) { c } else { '_' })
        .collect::<String>()
        .replace("<<<", "<< <")
        .replace("*/", "* /")
        .replace("/*", "/ *")
}

/// An f32 as a literal that reads back exactly; `None` for NaN and the infinities, which each dialect spells its own way.
pub(crate) fn float_literal(value: f32) -> Option<String> {
    value.is_finite().then(|| format!("{value:?}f"))
}

/// An integer or bool as a literal that is at least as wide as its type.
pub(crate) fn int_literal(value: Scalar) -> String {
    match (value.dtype, value.to_int()) {
        (DType::I64, least) if least == i64::MIN.into() => format!("({}LL - 1)", least + 1),
        (DType::I32, least) if least == i32::MIN.into() => format!("({} - 1)", least + 1),
        (DType::I64, value) => format!("{value}LL"),
        (DType::U64, value) => format!("{value}ULL"),
        (DType::U32, value) => format!("{value}u"),
        (_, value) => value.to_string(),
    }
}

/// An expression as sums and products, of the factors that `atom` spells.
pub(crate) fn polynomial(value: &Expr, atom: &mut dyn FnMut(&Atom) -> Code) -> Code {
    let mut terms: Vec<Term> = value.monomials().collect();
    terms.sort_by_key(|term| term.coefficient < 0);
    let mut sum: Option<Code> = None;
    for term in terms {
        let size = term.coefficient.unsigned_abs();
        let scale = (size != 1 || term.factors.is_empty()).then(|| Code::from(size.to_string()));
        let factors = term.factors.iter().map(&mut *atom).chain(scale);
        let product = factors.reduce(|product, factor| product.infix("*", factor)).unwrap_or_default();
        sum = Some(match (sum, term.coefficient < 0) {
            (None, false) => product,
            (None, true) => product.prefixed("-"),
            (Some(sum), false) => sum.infix("+", product),
            (Some(sum), true) => sum.infix("-", product),
        });
    }
    sum.unwrap_or(0.into())
}

/// `n`, if the quotient of these is `n` over `divisor` rounded up, and shorter when written so.
pub(crate) fn rounded_up(numerator: &Expr, divisor: &Expr) -> Option<Expr> {
    let plain = numerator - divisor + 1;
    (plain.monomials().count() < numerator.monomials().count()).then_some(plain)
}

pub(crate) fn compare(op: CompareOp, a: impl Into<Code>, b: impl Into<Code>) -> Code {
    let sign = match op {
        CompareOp::Eq => "==",
        CompareOp::Ne => "!=",
        CompareOp::Lt => "<",
        CompareOp::Le => "<=",
        CompareOp::Gt => ">",
        CompareOp::Ge => ">=",
    };
    a.into().infix(sign, b)
}
