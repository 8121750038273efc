//! The sine and the cosine of any finite float, reduced to a quarter turn by the method of Payne and Hanek.
//!
//! `dav-2201` has neither a long product nor a shift of each lane by its own count. So the bits of 2/pi come in words
//! that overlap by half, which a product can shift, and floats supply the upper halves of products.

use super::math::{corrected, polynomial, power_of_two};
use super::*;
use crate::analysis::loops::{Nest, ValueId, ValueOp};
use crate::graph::UnaryOp;
use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};

/// A word of zeros, then the bits of 2/pi.
const BITS: [u32; 7] = [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041];
/// In a phase, whose 32 bits are a whole turn.
const QUARTER_TURN: i32 = 1 << 30;
/// The bits that the coarse and the fine part of a phase have in common.
const OVERLAP: i32 = 5;

/// The cosine beside a sine of the same value, or the reverse. All but their last few instructions are alike.
pub(crate) fn twin_of_sine(nest: &Nest, id: ValueId) -> Option<ValueId> {
    let twin = match nest.values[id].op {
        ValueOp::Unary(UnaryOp::Sin, angle) => ValueOp::Unary(UnaryOp::Cos, angle),
        ValueOp::Unary(UnaryOp::Cos, angle) => ValueOp::Unary(UnaryOp::Sin, angle),
        _ => return None,
    };
    nest.value_ids().find(|&other| nest.values[other].op == twin)
}

pub(super) fn sine(e: &mut impl Arithmetic, x: Reg, cosine: bool) -> Reg {
    let size = e.unary(Unary::Abs, x);
    let (phase, rest) = reduced(e, size);
    let small = e.compare(CompareOp::Lt, size, FRAC_PI_4);
    let phase = e.select(small, 0, phase);
    let rest = e.select(small, size, rest);
    let finite = e.compare(CompareOp::Lt, size, f32::INFINITY);
    let rest = e.select(finite, rest, f32::NAN);

    let square = e.mul(rest, rest);
    let sin = corrected(e, rest, square, &[-0.166_666_57, 0.008_332_23, -1.952_256_6e-4]);
    let cos = polynomial(e, square, &[1.0, -0.5, 0.041_666_627, -0.001_388_687_4, 2.439_881_8e-5]);
    let odd = e.and(phase, QUARTER_TURN);
    let is_even = e.compare(CompareOp::Eq, odd, 0);
    let (value, phase) = if cosine {
        (e.select(is_even, cos, sin), e.add(phase, QUARTER_TURN))
    } else {
        let half_turn = e.and(x.read_as(DType::I32), i32::MIN);
        (e.select(is_even, sin, cos), e.add(phase, half_turn))
    };
    // Adding the top bit turns the sign.
    let sign = e.and(phase, i32::MIN);
    e.add(value.read_as(DType::I32), sign).read_as(DType::F32)
}

/// Of a size of at least pi/4: a phase whose two upper bits are the nearest quarter turn, and the angle past that.
fn reduced(e: &mut impl Arithmetic, size: Reg) -> (Reg, Reg) {
    let bits = e.binary(Binary::Max, size, 0.5).read_as(DType::I32);
    let words = shifted_words(e, bits);
    let fraction = e.and(bits, 0x7f_ffff);
    let mantissa = e.add(fraction, 0x80_0000);
    let below_one = e.add(fraction, 0.5f32.to_bits() as i32).read_as(DType::F32);

    let first = joined(e, words[0], 0, words[1], 16);
    let second = joined(e, words[2], 0, words[3], 16);
    let coarse = product(e, [mantissa, below_one], first, second);
    let middle = joined(e, words[1], 16 - OVERLAP, second, OVERLAP);
    let last = joined(e, words[3], 16 - OVERLAP, words[4], OVERLAP);
    let fine = product(e, [mantissa, below_one], middle, last);

    // The coarse part is a few units short. Without the bits that the fine part repeats, it rounds to the truth.
    let repeated = e.binary(Binary::Shr, fine, 32 - OVERLAP);
    let coarse = e.sub(coarse, repeated);
    let coarse = e.add(coarse, 1 << (OVERLAP - 1));
    let coarse = e.and(coarse, -1 << OVERLAP);

    let past_quarter = e.shift_up(coarse, 2);
    let past_quarter = e.convert(past_quarter, DType::F32);
    let fine = e.convert(fine, DType::F32);
    let fine = e.mul(fine, 2f32.powi(OVERLAP - 30));
    let rest = e.add(past_quarter, fine);
    (e.add(coarse, QUARTER_TURN / 2), e.mul(rest, FRAC_PI_2 * 2f32.powi(-32)))
}

/// The bits of 2/pi that matter at the exponent of `bits`, since those before them only add whole turns. Each word
/// starts 16 bits after the one before, and has at least that many; the rest of it is zero.
fn shifted_words(e: &mut impl Arithmetic, bits: Reg) -> [Reg; 5] {
    let field = e.shift_down(bits, 23);
    let start = e.sub(field, 126);
    let capped = e.binary(Binary::Min, start, 127);
    let mut words: Vec<Operand> = (0..12).map(|number| word_at(16 * number).into()).collect();
    for skipped in [4, 2, 1] {
        let bit = e.and(capped, 16 * skipped as i32);
        let stays = e.compare(CompareOp::Eq, bit, 0);
        words = words.iter().zip(&words[skipped..]).map(|(own, later)| e.select(stays, own, later).into()).collect();
    }
    let passed = e.and(capped, !15);
    let shift = e.sub(start, passed);
    let scale = power_of_two(e, shift);
    let scale = e.convert(scale, DType::I32);
    std::array::from_fn(|at| e.mul(&words[at], scale))
}

/// The 32 bits that a mantissa is multiplied by, `start` binades above 1/2, to give a phase.
fn word_at(start: usize) -> i32 {
    let (word, bit) = ((start + 6) / 32, (start + 6) % 32);
    let pair = u64::from(BITS[word]) << 32 | u64::from(BITS[word + 1]);
    (pair >> (32 - bit)) as i32
}

/// Two shifted words that agree wherever neither is zero.
fn joined(e: &mut impl Arithmetic, high: Reg, up: i32, low: Reg, down: i32) -> Reg {
    let high = if up == 0 { high } else { e.shift_up(high, up) };
    let low = e.shift_down(low, down);
    e.binary(Binary::Or, high, low)
}

/// The mantissa times `whole.fraction`, modulo 2^32 and at most three short. `below_one` is the mantissa over 2^24.
fn product(e: &mut impl Arithmetic, [mantissa, below_one]: [Reg; 2], whole: Reg, fraction: Reg) -> Reg {
    let leading = e.shift_down(fraction, 8);
    let leading = e.convert(leading, DType::F32);
    let carried = e.mul(leading, below_one);
    let carried = e.convert(carried, DType::I32);
    let wrapped = e.mul(mantissa, whole);
    e.add(wrapped, carried)
}
