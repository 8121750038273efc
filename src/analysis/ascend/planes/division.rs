//! Integer division, which the vector unit lacks: floats estimate a quotient, and integers work out what it leaves.

use super::builder::PlaneBuilder;
use super::pairs::Pair;
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators};
use crate::graph::{BinaryOp, Scalar};

/// With these divisors, what each step of a short division leaves fits in a word and shrinks.
const SHORT_DIVISORS: std::ops::Range<u64> = 4..1 << 30;

impl PlaneBuilder {
    /// Of positions, which are not negative.
    pub fn divide_positions(&mut self, dividend: Reg, divisor: &Expr) -> Reg {
        if !self.has_small_dividends {
            return self.divide_in_floats(BinaryOp::Div, dividend.into(), divisor.clone().into());
        }
        // Half a unit keeps the quotient clear of whole numbers, by far more than the division's error below 2^20.
        let dividend = self.convert(dividend, DType::F32);
        let nudged = self.add(dividend, 0.5);
        let divisor = self.convert(divisor.clone(), DType::F32);
        let quotient = self.binary(Binary::Div, nudged, divisor);
        self.convert(quotient, DType::I32)
    }

    /// `Div` or `Rem`, truncating. Dividing by 0 gives 0.
    pub fn divide_pairs(&mut self, op: BinaryOp, a: &Pair, b: &Pair, dtype: DType) -> Pair {
        if let Some(divisor) = b.as_literal().filter(|divisor| SHORT_DIVISORS.contains(divisor)) {
            return self.divide_short(op, a, divisor as i32, dtype);
        }
        let result = if dtype == DType::U64 {
            self.divide_unsigned(op, a, b)
        } else {
            let a_is_negative = self.compare(CompareOp::Lt, &a.high, 0);
            let b_is_negative = self.compare(CompareOp::Lt, &b.high, 0);
            let a_size = self.negated_where(a_is_negative, a);
            let b_size = self.negated_where(b_is_negative, b);
            let size = self.divide_unsigned(op, &a_size, &b_size);
            let is_negative = match op {
                BinaryOp::Rem => a_is_negative,
                _ => self.binary(Binary::Xor, a_is_negative, b_is_negative),
            };
            self.negated_where(is_negative, &size)
        };
        let zero = Pair::literal(Scalar::from_int(dtype, 0));
        let by_zero = self.compare_pairs(CompareOp::Eq, b, &zero, dtype);
        self.select_pairs(by_zero, &zero, &result)
    }

    /// A reciprocal that is a little too small never takes too much, and each round finds 19 more bits.
    fn divide_unsigned(&mut self, op: BinaryOp, a: &Pair, b: &Pair) -> Pair {
        const SHY_OF_ONE: f32 = 1.0 - 1.0 / (1 << 20) as f32;
        const ROUNDS: usize = 4;
        let divisor = self.unsigned_pair_to_float(b);
        let reciprocal = self.binary(Binary::Div, SHY_OF_ONE, divisor);
        let mut rest = a.clone();
        let mut quotient: Option<Pair> = None;
        for _ in 0..ROUNDS {
            let size = self.unsigned_pair_to_float(&rest);
            let estimate = self.mul(size, reciprocal);
            let step = self.float_to_unsigned_pair(estimate);
            let taken = self.binary_on_pairs(BinaryOp::Mul, &step, b, DType::U64);
            rest = self.binary_on_pairs(BinaryOp::Sub, &rest, &taken, DType::U64);
            quotient = Some(match quotient {
                Some(before) => self.binary_on_pairs(BinaryOp::Add, &before, &step, DType::U64),
                None => step,
            });
        }
        let is_short = self.compare_pairs(CompareOp::Ge, &rest, b, DType::U64);
        let (result, corrected) = match quotient.filter(|_| op == BinaryOp::Div) {
            Some(quotient) => {
                let next = self.binary_on_pairs(BinaryOp::Add, &quotient, &Pair::new(1, 0), DType::U64);
                (quotient, next)
            }
            None => {
                let less = self.binary_on_pairs(BinaryOp::Sub, &rest, b, DType::U64);
                (rest, less)
            }
        };
        self.select_pairs(is_short, &corrected, &result)
    }

    /// Long division in three digits: the upper word, and each half of the lower. A digit of the quotient is only the
    /// nearest to an estimate, so the remainder may be negative, and its sign is mended once, in the end.
    fn divide_short(&mut self, op: BinaryOp, a: &Pair, divisor: i32, dtype: DType) -> Pair {
        let size = match dtype {
            DType::I64 => self.convert(&a.high, DType::F32),
            _ => self.unsigned_to_float(&a.high),
        };
        let (first, mut rest) = self.nearest_multiple(a.high.clone(), size, divisor);
        let halves = [self.shift_down(&a.low, 16), self.and(&a.low, 0xffff)];
        let [second, third] = halves.map(|half| {
            let upper = self.convert(rest, DType::F32);
            let upper = self.mul(upper, 65536.0);
            let lower = self.convert(half, DType::F32);
            let size = self.add(upper, lower);
            let shifted = self.shift_up(rest, 16);
            let wrapped = self.add(shifted, half);
            let digit;
            (digit, rest) = self.nearest_multiple(wrapped.into(), size, divisor);
            digit
        });
        // -1 where the remainder of a positive dividend is negative, 1 in the opposite case.
        let mut correction = self.binary(Binary::Shr, rest, 31);
        if dtype == DType::I64 {
            let sign = self.binary(Binary::Shr, &a.high, 31);
            let is_not_zero = self.compare(CompareOp::Ne, rest, 0);
            let difference = self.sub(correction, sign);
            correction = self.select(is_not_zero, difference, 0);
        }
        if op == BinaryOp::Rem {
            let taken = self.mul(correction, divisor);
            let remainder = self.sub(rest, taken);
            let most = i128::from(divisor) - 1;
            return self.widened(remainder, (if dtype == DType::I64 { -most } else { 0 }, most));
        }
        let last = self.add(third, correction);
        let last = self.widened(last, DType::I32.int_range());
        let carried = self.binary(Binary::Shr, second, 16);
        let upper = Pair::new(self.shift_up(second, 16), self.add(first, carried));
        self.binary_on_pairs(BinaryOp::Add, &upper, &last, DType::I64)
    }

    /// A quotient and what it leaves, of a number that is known modulo 2^32 and, roughly, as `size`.
    fn nearest_multiple(&mut self, wrapped: Operand, size: Reg, divisor: i32) -> (Reg, Reg) {
        let estimate = self.mul(size, (1.0 / f64::from(divisor)) as f32);
        let quotient = self.convert_with(estimate, DType::I32, Some(RoundMode::Nearest));
        let taken = self.mul(quotient, divisor);
        (quotient, self.sub(wrapped, taken))
    }
}
