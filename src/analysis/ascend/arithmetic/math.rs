//! The functions that the vector unit lacks, from those that it has, without branches and without a fused multiply-add.
//!
//! The polynomials are least-squares fits at Chebyshev nodes. `docs/strategies.md` gives each function's error.

use super::*;
use crate::graph::UnaryOp;
use std::f32::consts::{FRAC_PI_2, LN_2, LOG2_E};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Routine {
    Exp2,
    Expm1,
    Log2,
    Log1p,
    Sigmoid,
    Tanh,
    Erf,
    Sin,
    Cos,
    Atan,
    Pow,
}

impl Routine {
    pub fn of(op: UnaryOp) -> Option<Self> {
        Some(match op {
            UnaryOp::Exp2 => Self::Exp2,
            UnaryOp::Expm1 => Self::Expm1,
            UnaryOp::Log2 => Self::Log2,
            UnaryOp::Log1p => Self::Log1p,
            UnaryOp::Sigmoid => Self::Sigmoid,
            UnaryOp::Tanh => Self::Tanh,
            UnaryOp::Erf => Self::Erf,
            UnaryOp::Sin => Self::Sin,
            UnaryOp::Cos => Self::Cos,
            UnaryOp::Atan => Self::Atan,
            _ => return None,
        })
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Exp2 => "2^x: Exp of the fraction, scaled by the whole part, so that whole powers are exact.",
            Self::Expm1 => "e^x - 1: its series near zero, where subtracting would cancel.",
            Self::Log2 => "log2(x): the exponent plus Ln of the mantissa, so that powers of two are exact.",
            Self::Log1p => "ln(1 + x), corrected for the rounding of 1 + x.",
            Self::Sigmoid => "1 / (1 + e^-x).",
            Self::Tanh => "tanh(x): an odd polynomial near zero, else 1 - 2 / (e^2|x| + 1).",
            Self::Erf => "erf(x): an odd polynomial below 1, else 1 - e^p(|x|).",
            Self::Sin => "sin(x): reduced by quarter turns with 80 bits of 2/pi, so that any finite x is accurate.",
            Self::Cos => "cos(x): reduced by quarter turns with 80 bits of 2/pi, so that any finite x is accurate.",
            Self::Atan => "atan(x): an odd polynomial of |x| or of its reciprocal.",
            Self::Pow => "x^y: Exp of y ln|x|, with the product carried in two floats, and C's special cases.",
        }
    }

    pub fn expand(self, e: &mut impl Arithmetic, arguments: &[Reg]) -> Reg {
        let x = arguments[0];
        match self {
            Self::Exp2 => exp2(e, x),
            Self::Expm1 => expm1(e, x),
            Self::Log2 => log2(e, x),
            Self::Log1p => log1p(e, x),
            Self::Sigmoid => {
                let negated = e.unary(Unary::Neg, x);
                let exp = e.unary(Unary::Exp, negated);
                let sum = e.add(exp, 1.0);
                e.binary(Binary::Div, 1.0, sum)
            }
            Self::Tanh => tanh(e, x),
            Self::Erf => erf(e, x),
            Self::Sin | Self::Cos => super::sine::sine(e, x, self == Self::Cos),
            Self::Atan => atan(e, x),
            Self::Pow => pow(e, x, arguments[1]),
        }
    }
}

/// Coefficients are given from the constant upwards.
pub(super) fn polynomial(e: &mut impl Arithmetic, x: Reg, coefficients: &[f32]) -> Reg {
    let last = coefficients[coefficients.len() - 1];
    let lower = &coefficients[..coefficients.len() - 1];
    let sum = lower.iter().rev().fold(Operand::from(last), |sum, &coefficient| {
        let product = e.mul(x, sum);
        e.add(product, coefficient).into()
    });
    e.in_register(sum)
}

/// `x + x * z * polynomial(z)`.
pub(super) fn corrected(e: &mut impl Arithmetic, x: Reg, z: Reg, coefficients: &[f32]) -> Reg {
    let series = polynomial(e, z, coefficients);
    let scale = e.mul(x, z);
    let correction = e.mul(series, scale);
    e.add(x, correction)
}

pub(super) fn power_of_two(e: &mut impl Arithmetic, exponent: Reg) -> Reg {
    let biased = e.add(exponent, 127);
    e.shift_up(biased, 23).read_as(DType::F32)
}

fn exp2(e: &mut impl Arithmetic, x: Reg) -> Reg {
    let floored = e.binary(Binary::Max, x, -200.0);
    let clamped = e.binary(Binary::Min, floored, 200.0);
    let whole = e.unary(Unary::Round(RoundMode::Nearest), clamped);
    let fraction = e.sub(x, whole);
    let natural = e.mul(fraction, LN_2);
    let value = e.unary(Unary::Exp, natural);
    let whole = e.convert(whole, DType::I32);
    // In two halves, since one factor could not reach the subnormals.
    let half = e.binary(Binary::Shr, whole, 1);
    let rest = e.sub(whole, half);
    let first = power_of_two(e, half);
    let second = power_of_two(e, rest);
    let value = e.mul(value, first);
    e.mul(value, second)
}

fn expm1(e: &mut impl Arithmetic, x: Reg) -> Reg {
    let series = corrected(
        e,
        x,
        x,
        &[1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0, 1.0 / 362_880.0],
    );
    let exp = e.unary(Unary::Exp, x);
    let size = e.unary(Unary::Abs, x);
    let far = e.sub(exp, 1.0);
    let near = e.compare(CompareOp::Lt, size, LN_2);
    e.select(near, series, far)
}

/// `(mantissa, exponent)` of a positive finite `x`, with the mantissa between the square roots of 1/2 and 2.
fn split_exponent(e: &mut impl Arithmetic, x: Reg) -> (Reg, Reg) {
    const ROOT_HALF: i32 = 0x3f35_04f3;
    let subnormal = e.compare(CompareOp::Lt, x, f32::MIN_POSITIVE);
    let scaled = e.mul(x, 16_777_216.0);
    let bits = e.select(subnormal, scaled, x).read_as(DType::I32);
    let distance = e.sub(bits, ROOT_HALF);
    let exponent = e.binary(Binary::Shr, distance, 23);
    let field = e.shift_up(exponent, 23);
    let mantissa = e.sub(bits, field).read_as(DType::F32);
    let exponent = e.convert(exponent, DType::F32);
    let unscaled = e.sub(exponent, 24.0);
    (mantissa, e.select(subnormal, unscaled, exponent))
}

/// `ordinary` where `x` is positive and finite, and else what any logarithm of it is.
fn or_special_log(e: &mut impl Arithmetic, x: Reg, ordinary: Reg) -> Reg {
    let positive = e.compare(CompareOp::Gt, x, 0.0);
    let finite = e.compare(CompareOp::Lt, x, f32::INFINITY);
    let usual = e.and(positive, finite);
    let special = e.unary(Unary::Ln, x);
    e.select(usual, ordinary, special)
}

fn log2(e: &mut impl Arithmetic, x: Reg) -> Reg {
    let (mantissa, exponent) = split_exponent(e, x);
    let natural = e.unary(Unary::Ln, mantissa);
    let fraction = e.mul(natural, LOG2_E);
    let sum = e.add(fraction, exponent);
    or_special_log(e, x, sum)
}

fn log1p(e: &mut impl Arithmetic, x: Reg) -> Reg {
    let sum = e.add(x, 1.0);
    let log = e.unary(Unary::Ln, sum);
    let kept = e.sub(sum, 1.0);
    let ratio = e.binary(Binary::Div, x, kept);
    let value = e.mul(log, ratio);
    let lost = e.compare(CompareOp::Eq, kept, 0.0);
    let endless = e.compare(CompareOp::Eq, x, f32::INFINITY);
    let itself = e.binary(Binary::Or, lost, endless);
    e.select(itself, x, value)
}

fn tanh(e: &mut impl Arithmetic, x: Reg) -> Reg {
    let size = e.unary(Unary::Abs, x);
    let square = e.mul(x, x);
    let series =
        corrected(e, size, square, &[-0.333_333_05, 0.133_318_78, -0.053_768_106, 0.020_713_542, -0.005_772_946_4]);
    let doubled = e.add(size, size);
    let exp = e.unary(Unary::Exp, doubled);
    let sum = e.add(exp, 1.0);
    let shortfall = e.binary(Binary::Div, -2.0, sum);
    let far = e.add(shortfall, 1.0);
    let near = e.compare(CompareOp::Lt, size, 0.625);
    let value = e.select(near, series, far);
    e.with_sign(value, x)
}

fn erf(e: &mut impl Arithmetic, x: Reg) -> Reg {
    const NEAR: [f32; 7] =
        [0.128_379_17, -0.376_126_26, 0.112_835_97, -0.026_854_329, 0.005_189_312, -8.018_855e-4, 7.882_497e-5];
    const FAR: [f32; 7] =
        [-1.849_605_6, -2.638_966_3, -0.843_126_8, -0.041_461_945, 0.009_816_606, -0.001_765_067_5, 1.679_044_2e-4];
    let size = e.unary(Unary::Abs, x);
    let square = e.mul(x, x);
    let series = polynomial(e, square, &NEAR);
    let correction = e.mul(series, size);
    let near = e.add(size, correction);
    let capped = e.binary(Binary::Min, size, 4.0);
    let beyond = e.sub(capped, 1.0);
    let log = polynomial(e, beyond, &FAR);
    let complement = e.unary(Unary::Exp, log);
    let far = e.sub(1.0, complement);
    let is_far = e.compare(CompareOp::Ge, size, 1.0);
    let value = e.select(is_far, far, near);
    e.with_sign(value, x)
}

fn atan(e: &mut impl Arithmetic, x: Reg) -> Reg {
    const SERIES: [f32; 9] = [
        -0.333_333_16,
        0.199_990_26,
        -0.142_688_62,
        0.109_745_23,
        -0.084_645_41,
        0.058_946_334,
        -0.032_116_55,
        0.011_397_805,
        -0.001_897_724_1,
    ];
    let size = e.unary(Unary::Abs, x);
    let steep = e.compare(CompareOp::Gt, size, 1.0);
    let reciprocal = e.binary(Binary::Div, 1.0, size);
    let slope = e.select(steep, reciprocal, size);
    let square = e.mul(slope, slope);
    let angle = corrected(e, slope, square, &SERIES);
    let complement = e.sub(FRAC_PI_2, angle);
    let value = e.select(steep, complement, angle);
    e.with_sign(value, x)
}

/// The upper 12 bits of the mantissa: the product of two such numbers is exact.
fn short(e: &mut impl Arithmetic, x: Reg) -> Reg {
    e.and(x.read_as(DType::I32), !0xfff).read_as(DType::F32)
}

/// `ln(x)` as a short number and a small rest.
fn long_log(e: &mut impl Arithmetic, x: Reg) -> (Reg, Reg) {
    const LN_2_SHORT: f32 = 45426.0 / 65536.0;
    const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2_SHORT as f64) as f32;
    // ln(m) = 2 atanh(s), with s = (m - 1) / (m + 1).
    let (mantissa, exponent) = split_exponent(e, x);
    let above = e.sub(mantissa, 1.0);
    let below = e.add(mantissa, 1.0);
    let s = e.binary(Binary::Div, above, below);
    let s_short = short(e, s);
    let below_short = short(e, below);
    let kept = e.sub(below_short, 1.0);
    let below_rest = e.sub(mantissa, kept);
    let first = e.mul(s_short, below_short);
    let second = e.mul(s_short, below_rest);
    let left = e.sub(above, first);
    let left = e.sub(left, second);
    let s_rest = e.binary(Binary::Div, left, below);
    let square = e.mul(s, s);
    let series = polynomial(e, square, &[2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0]);
    let cube = e.mul(square, s);
    let tail = e.mul(series, cube);
    let twice_rest = e.add(s_rest, s_rest);
    let ln_2_rest = e.mul(exponent, LN_2_REST);
    let rest = e.add(twice_rest, ln_2_rest);
    let rest = e.add(rest, tail);
    let whole = e.mul(exponent, LN_2_SHORT);
    let part = e.add(s_short, s_short);
    let rough = e.add(whole, part);
    let rough = e.add(rough, rest);
    let high = short(e, rough);
    let low = e.sub(whole, high);
    let low = e.add(low, part);
    (high, e.add(low, rest))
}

fn pow(e: &mut impl Arithmetic, x: Reg, y: Reg) -> Reg {
    let size = e.unary(Unary::Abs, x);
    let (log_short, log_rest) = long_log(e, size);
    let y_short = short(e, y);
    let y_rest = e.sub(y, y_short);
    let high = e.mul(y_short, log_short);
    let cross = e.mul(y_rest, log_short);
    let small = e.mul(y, log_rest);
    let low = e.add(cross, small);
    let product = e.add(high, low);
    let absorbed = e.sub(product, high);
    let lost = e.sub(low, absorbed);
    let exp = e.unary(Unary::Exp, product);
    let gain = e.add(lost, 1.0);
    let exact = e.mul(exp, gain);

    // Far out of range, and for zeros and infinities, the plain product gives the right limit.
    let log = e.add(log_short, log_rest);
    let log = or_special_log(e, size, log);
    let plain = e.mul(y, log);
    let reach = e.unary(Unary::Abs, plain);
    let limit = e.unary(Unary::Exp, plain);
    let in_range = e.compare(CompareOp::Lt, reach, 128.0);
    let value = e.select(in_range, exact, limit);
    let one = e.compare(CompareOp::Eq, size, 1.0);
    let vast = e.unary(Unary::Abs, y);
    let known = e.compare(CompareOp::Le, vast, f32::INFINITY);
    let one = e.and(one, known);
    let value = e.select(one, 1.0, value);

    let floor = e.unary(Unary::Round(RoundMode::Down), y);
    let half = e.mul(y, 0.5);
    let half_floor = e.unary(Unary::Round(RoundMode::Down), half);
    let whole = e.compare(CompareOp::Eq, floor, y);
    let even = e.compare(CompareOp::Eq, half_floor, half);
    let signed = e.with_sign(value, x);
    let negative = e.compare(CompareOp::Lt, x, 0.0);
    let finite = e.compare(CompareOp::Lt, size, f32::INFINITY);
    let complex = e.and(negative, finite);
    let of_whole = e.select(even, value, signed);
    let of_fraction = e.select(complex, f32::NAN, value);
    let value = e.select(whole, of_whole, of_fraction);
    let zero_power = e.compare(CompareOp::Eq, y, 0.0);
    let unit_base = e.compare(CompareOp::Eq, x, 1.0);
    let trivial = e.binary(Binary::Or, zero_power, unit_base);
    e.select(trivial, 1.0, value)
}
