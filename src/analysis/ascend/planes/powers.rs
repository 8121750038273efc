//! Integer powers by squaring, and the remainder of floats, which is a power of two taken modulo the divisor.

use super::builder::PlaneBuilder;
use super::pairs::Pair;
use super::values::PlaneValue;
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators};
use crate::graph::{BinaryOp, Scalar};

const FRACTION_BITS: i32 = 23;
/// After so many squarings, the lower word of any number is 0 or 1.
const SETTLING_SQUARINGS: u32 = 30;

/// An integer of at most 24 bits, and what reducing by it needs.
#[derive(Clone, Copy)]
struct Modulus {
    value: Reg,
    reciprocal: Reg,
}

impl PlaneBuilder {
    /// A negative exponent gives the truncated real result.
    pub fn integer_power(&mut self, base: &PlaneValue, exponent: &PlaneValue, dtype: DType) -> PlaneValue {
        let one = PlaneValue::literal(Scalar::from_int(dtype, 1));
        let known = exponent.as_literal();
        let bits = 8 * dtype.bytes() as u32 - u32::from(dtype.is_signed_int());
        let mut power = one.clone();
        let mut square = base.clone();
        let squarings = if known.is_none() && dtype.bytes() == 8 { SETTLING_SQUARINGS } else { bits };
        for bit in (0..squarings).take_while(|bit| known.is_none_or(|exponent| exponent >> bit != 0)) {
            power = match known {
                Some(exponent) if exponent >> bit & 1 == 0 => power,
                Some(_) => self.combine(BinaryOp::Mul, &power, &square, dtype),
                None => {
                    let masked = self.and(exponent.word(), (1u32 << bit) as i32);
                    let stays = self.compare(CompareOp::Eq, masked, 0);
                    let product = self.combine(BinaryOp::Mul, &power, &square, dtype);
                    self.select_held(stays.into(), &power, &product)
                }
            };
            square = self.combine(BinaryOp::Mul, &square, &square, dtype);
        }
        if let (None, PlaneValue::Pair(square), PlaneValue::Pair(exponent)) = (known, &square, exponent) {
            let rest = self.settled_power(square, exponent);
            power = self.combine(BinaryOp::Mul, &power, &rest.into(), dtype);
        }
        if !dtype.is_signed_int() || known.is_some_and(|exponent| exponent >> bits & 1 == 0) {
            return power;
        }
        // Only 1 and -1 keep a whole part, and for them the lowest bit alone has counted.
        let zero = PlaneValue::literal(Scalar::from_int(dtype, 0));
        let minus_one = PlaneValue::literal(Scalar::from_int(dtype, -1));
        let mut stays = self.compare_held(CompareOp::Ge, exponent, &zero, dtype);
        for unit in [one, minus_one] {
            let is_it = self.compare_held(CompareOp::Eq, base, &unit, dtype);
            stays = self.binary(Binary::Or, stays, is_it);
        }
        self.select_held(stays.into(), &power, &zero)
    }

    /// What the exponent's upper bits add. `square` is 0 or `1 + u * 2^32`, whose n-th power is `1 + n * u * 2^32`.
    fn settled_power(&mut self, square: &Pair, exponent: &Pair) -> Pair {
        let lower = self.shift_down(&exponent.low, SETTLING_SQUARINGS as i32);
        let upper = self.shift_up(&exponent.high, 32 - SETTLING_SQUARINGS as i32);
        let times = self.add(lower, upper);
        let any_bit = self.binary(Binary::Or, lower, &exponent.high);
        let is_zero = self.compare(CompareOp::Eq, any_bit, 0);
        Pair::new(self.select(is_zero, 1, &square.low), self.mul(&square.high, times))
    }

    /// C's `fmod`, exactly. Of `a * 2^i` and `m * 2^j` it is `(a * 2^(i - j) mod m) * 2^j`.
    pub fn float_remainder(&mut self, x: &Operand, y: &Operand) -> Reg {
        const SQUARINGS: i32 = 4;
        let x_size = self.unary(Unary::Abs, x);
        let y_size = self.unary(Unary::Abs, y);
        let (x_mantissa, x_exponent) = self.mantissa_and_exponent(x_size);
        let (y_mantissa, y_exponent) = self.mantissa_and_exponent(y_size);
        let float = self.convert(y_mantissa, DType::F32);
        let modulus = Modulus { value: y_mantissa, reciprocal: self.binary(Binary::Div, 1.0, float) };

        let distance = self.sub(x_exponent, y_exponent);
        let leading = self.shift_down(distance, SQUARINGS);
        let mut power = self.power_of_two(leading);
        power = self.reduced(power, modulus);
        for bit in (0..SQUARINGS).rev() {
            let squared = self.product_modulo(power, power, modulus);
            let doubled = self.add(squared, squared);
            let masked = self.and(distance, 1 << bit);
            let stays = self.compare(CompareOp::Eq, masked, 0);
            power = self.select(stays, squared, doubled);
            power = self.reduced(power, modulus);
        }
        let rest = self.product_modulo(power, x_mantissa, modulus);
        let rest = self.reduced(rest, modulus);
        let is_negative = self.binary(Binary::Shr, rest, 31);
        let missing = self.and(is_negative, y_mantissa);
        let rest = self.add(rest, missing);

        // The first product is below 2, and the second is a float with the divisor's exponent field.
        let rest = self.convert(rest, DType::F32);
        let fraction = self.mul(rest, 2f32.powi(-FRACTION_BITS));
        let scale = self.shift_up(y_exponent, FRACTION_BITS).read_as(DType::F32);
        let size = self.mul(fraction, scale);
        let is_smaller = self.compare(CompareOp::Lt, x_size, y_size);
        let size = self.select(is_smaller, x_size, size);
        let signed = self.with_sign(size, x);
        let is_finite = self.compare(CompareOp::Lt, x_size, f32::INFINITY);
        let divides = self.compare(CompareOp::Gt, y_size, 0.0);
        let is_defined = self.and(is_finite, divides);
        self.select(is_defined, signed, f32::NAN)
    }

    /// Of a float without a sign. The exponent keeps its bias, and is 1 for a subnormal number.
    fn mantissa_and_exponent(&mut self, size: Reg) -> (Reg, Reg) {
        let bits = size.read_as(DType::I32);
        let field = self.shift_down(bits, FRACTION_BITS);
        let exponent = self.binary(Binary::Max, field, 1);
        let above_hidden_bit = self.sub(exponent, 1);
        let above_hidden_bit = self.shift_up(above_hidden_bit, FRACTION_BITS);
        (self.sub(bits, above_hidden_bit), exponent)
    }

    /// Congruent to `a * b`, and within a few times the modulus if `a` is within it and `b` has at most 24 bits.
    fn product_modulo(&mut self, a: Reg, b: Reg, modulus: Modulus) -> Reg {
        let wrapped = self.mul(a, b);
        let [a, b] = [a, b].map(|factor| self.convert(factor, DType::F32));
        let size = self.mul(a, b);
        self.less_nearest_multiple(wrapped, size, modulus)
    }

    /// Congruent to `value`, and within about half the modulus.
    fn reduced(&mut self, value: Reg, modulus: Modulus) -> Reg {
        let size = self.convert(value, DType::F32);
        self.less_nearest_multiple(value, size, modulus)
    }

    /// Of a number that is known modulo 2^32 and, roughly, as `size`.
    fn less_nearest_multiple(&mut self, wrapped: Reg, size: Reg, modulus: Modulus) -> Reg {
        let estimate = self.mul(size, modulus.reciprocal);
        let quotient = self.convert_with(estimate, DType::I32, Some(RoundMode::Nearest));
        let taken = self.mul(quotient, modulus.value);
        self.sub(wrapped, taken)
    }
}
