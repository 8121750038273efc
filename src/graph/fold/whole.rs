//! Integer arithmetic on sizes of either sign, as formulas that never divide a negative number.
//!
//! A condition on sizes is a size too, which is 1 where it holds and 0 elsewhere.

use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, CompareOp, Expr};

/// Higher powers of a size overflow.
const HIGHEST_POWER: i64 = 8;

/// `a op b` for integers, if a formula can say it.
pub fn binary(op: BinaryOp, a: &Expr, b: &Expr) -> Option<Expr> {
    let shift = || b.as_const().filter(|count| (0..56).contains(count)).map(|count| 1i64 << count);
    Some(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Min => a.at_most(b),
        BinaryOp::Max => a.at_least(b),
        BinaryOp::Div if b.never_negative() => truncated(a, b),
        BinaryOp::Div if b.never_exceeds(&Expr::ZERO) => -truncated(a, &-b.clone()),
        BinaryOp::Rem => {
            let divisor = magnitude(b);
            positive_part(a).modulo(&divisor) - negative_part(a).modulo(divisor)
        }
        BinaryOp::Pow => {
            let exponent = b.as_const().filter(|exponent| (0..=HIGHEST_POWER).contains(exponent))?;
            (a.terms().len() <= 2).then(|| Expr::product((0..exponent).map(|_| a)))?
        }
        BinaryOp::Shl => a * shift()?,
        BinaryOp::Shr => floored(a, &shift()?.into()),
        BinaryOp::Or | BinaryOp::Xor if b.is(0) => a.clone(),
        BinaryOp::And => masked(a, b).or_else(|| masked(b, a))?,
        _ => return None,
    })
}

/// The same for two conditions.
pub fn logical(op: BinaryOp, a: &Expr, b: &Expr) -> Option<Expr> {
    match op {
        BinaryOp::And | BinaryOp::Min => Some(a.at_most(b)),
        BinaryOp::Or | BinaryOp::Max => Some(a.at_least(b)),
        BinaryOp::Xor => Some(magnitude(&(a - b))),
        _ => None,
    }
}

/// The condition `a op b`, given `a - b`.
pub fn compare(op: CompareOp, difference: &Expr) -> Expr {
    let is_positive = |size: Expr| size.at_least(0).at_most(1);
    match op {
        CompareOp::Gt => is_positive(difference.clone()),
        CompareOp::Ge => is_positive(difference + 1),
        CompareOp::Lt => is_positive(-difference.clone()),
        CompareOp::Le => is_positive(Expr::ONE - difference),
        CompareOp::Ne => magnitude(difference).at_most(1),
        CompareOp::Eq => Expr::ONE - magnitude(difference).at_most(1),
    }
}

pub fn magnitude(size: &Expr) -> Expr {
    size.at_least(-size.clone())
}

fn positive_part(size: &Expr) -> Expr {
    size.at_least(0)
}

fn negative_part(size: &Expr) -> Expr {
    (-size.clone()).at_least(0)
}

/// `a / b` rounded towards zero. `b` is not negative, here and below.
pub fn truncated(a: &Expr, b: &Expr) -> Expr {
    positive_part(a).floor_div(b) - negative_part(a).floor_div(b)
}

/// `a / b` rounded down.
pub fn floored(a: &Expr, b: &Expr) -> Expr {
    if a.never_negative() {
        return a.floor_div(b);
    }
    // A convolution's `(n - 3) / 2` is `(n + 1) / 2 - 2`.
    if let Some(divisor @ 1..) = b.as_const()
        && (a - a.constant_term()).never_negative()
    {
        let wholes = a.constant_term().div_euclid(divisor);
        return (a - b * wholes).floor_div(b) + wholes;
    }
    positive_part(a).floor_div(b) - negative_part(a).ceil_div(b)
}

/// `a / b` rounded up.
pub fn ceiled(a: &Expr, b: &Expr) -> Expr {
    if a.never_negative() { a.ceil_div(b) } else { floored(&(a + b - 1), b) }
}

/// The remainder in `0..divisor`. The usual padding `(8 - n % 8) % 8` becomes `(n + 7) / 8 * 8 - n`, so that the padded
/// size is plainly a multiple of 8.
pub fn floor_remainder(a: &Expr, divisor: i64) -> Expr {
    let opened = a.terms().iter().map(|term| match &term.factors[..] {
        [Atom::Mod(inner, period)] if period.exact_div(&divisor.into()).is_some() => inner * term.coefficient,
        _ => term.clone().into(),
    });
    let congruent = Expr::sum(opened) + a.constant_term().rem_euclid(divisor);
    let opposite = -congruent.clone();
    if congruent.never_negative() {
        congruent.modulo(divisor)
    } else if opposite.never_negative() {
        opposite.round_up(divisor) - opposite
    } else if (&opposite + divisor).never_negative() {
        (&opposite + divisor).round_up(divisor) - opposite - divisor
    } else {
        (positive_part(&congruent) + negative_part(&congruent) * (divisor - 1)).modulo(divisor)
    }
}

/// `a & mask`, for a mask that keeps or clears the low bits.
fn masked(a: &Expr, mask: &Expr) -> Option<Expr> {
    let mask = mask.as_const()?;
    let period = if mask < 0 { mask.checked_neg()? } else { mask.checked_add(1)? };
    (period.count_ones() == 1).then(|| match mask < 0 {
        true => floored(a, &period.into()) * period,
        false => floor_remainder(a, period),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{DType, Scalar, parse_size};

    #[test]
    fn formulas_agree_with_the_primitives() {
        use BinaryOp::*;
        let operands = ["N", "N - 7", "5 - N", "0 - N", "8 - N % 8", "N - M", "M", "3", "7", "0 - 4"];
        let operands = operands.map(|text| parse_size(text).unwrap());
        let number = |value: i64| Scalar::from_int(DType::I64, value.into());
        for (a, b) in operands.iter().flat_map(|a| operands.iter().map(move |b| (a, b))) {
            let comparisons =
                [CompareOp::Eq, CompareOp::Ne, CompareOp::Lt, CompareOp::Le, CompareOp::Gt, CompareOp::Ge];
            let comparisons = comparisons.map(|op| (op, compare(op, &(a - b))));
            let formulas = [Div, Rem, Pow, And].map(|op| (op, binary(op, a, b)));
            let rounded = [floored(a, &4.into()), ceiled(a, &4.into()), floor_remainder(a, 4)];
            for (n, m) in (0..20).flat_map(|n| [(n, 0), (n, 1), (n, 6)]) {
                let at = |size: &Expr| size.eval(&|name| Some(if name == "N" { n } else { m })).unwrap();
                // A formula takes its divisors to be positive, so that `N / N` is 1.
                let formulas = formulas.iter().filter(|_| at(b) != 0);
                for (op, formula) in formulas.filter_map(|(op, formula)| Some((op, formula.as_ref()?))) {
                    assert_eq!(number(at(formula)), op.apply(number(at(a)), number(at(b))), "{a} {op:?} {b} at {n}");
                }
                for (op, formula) in &comparisons {
                    assert_eq!(at(formula), i64::from(op.holds(number(at(a)), number(at(b)))), "{a} {op:?} {b} at {n}");
                }
                let expected = [at(a).div_euclid(4), (at(a) + 3).div_euclid(4), at(a).rem_euclid(4)];
                assert_eq!(rounded.each_ref().map(at), expected, "{a} at {n}");
            }
        }
    }
}
