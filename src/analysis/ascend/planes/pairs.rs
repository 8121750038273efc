//! 64-bit integers, which the vector unit lacks, as two planes of words. Where a value's range fits in 32 bits the upper
//! word follows from the lower, and is dropped unless something reads it.

use super::builder::PlaneBuilder;
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators};
use crate::graph::{BinaryOp, Scalar, UnaryOp};

/// The least and the greatest value.
pub(super) type ValueRange = (i128, i128);

const WORD: f32 = 4_294_967_296.0;

#[derive(Clone, Debug)]
pub(super) struct Pair {
    pub low: Operand,
    pub high: Operand,
    /// Known only if it lies within i32.
    pub range: Option<ValueRange>,
    /// The same values with their words side by side, if they came so.
    pub packed: Option<Reg>,
}

impl Pair {
    pub fn new(low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        Self { low: low.into(), high: high.into(), range: None, packed: None }
    }

    pub fn literal(value: Scalar) -> Self {
        let range = Some((value.to_int(), value.to_int())).filter(|&range| fits_a_word(range));
        Self { range, ..Self::new(value.bits as i32, (value.bits >> 32) as i32) }
    }

    /// The bits of a constant.
    pub fn as_literal(&self) -> Option<u64> {
        match (&self.low, &self.high) {
            (Operand::Literal(low), Operand::Literal(high)) => Some(high.bits << 32 | low.bits),
            _ => None,
        }
    }

    /// The same bits as a value of `dtype`.
    pub fn read_as(self, dtype: DType) -> Self {
        Self { range: self.range.filter(|&(least, _)| least >= 0 || dtype == DType::I64), ..self }
    }
}

pub(super) fn fits_a_word((least, most): ValueRange) -> bool {
    least >= i32::MIN.into() && most <= i32::MAX.into()
}

/// The range of a result, if it fits in a word and needs no wrapping.
fn range_of(op: BinaryOp, (a, b): (ValueRange, ValueRange), dtype: DType) -> Option<ValueRange> {
    let range = match op {
        BinaryOp::Add => (a.0 + b.0, a.1 + b.1),
        BinaryOp::Sub => (a.0 - b.1, a.1 - b.0),
        BinaryOp::Mul => {
            let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
            (corners.into_iter().min()?, corners.into_iter().max()?)
        }
        BinaryOp::Div | BinaryOp::Rem if a.0 >= 0 && b.0 >= 0 => (0, a.1),
        BinaryOp::Div | BinaryOp::Rem => (-a.0.abs().max(a.1), a.0.abs().max(a.1)),
        BinaryOp::Min => (a.0.min(b.0), a.1.min(b.1)),
        BinaryOp::Max => (a.0.max(b.0), a.1.max(b.1)),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor if a.0 >= 0 && b.0 >= 0 => (0, i32::MAX.into()),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => DType::I32.int_range(),
        _ => return None,
    };
    (fits_a_word(range) && (dtype == DType::I64 || range.0 >= 0)).then_some(range)
}

impl PlaneBuilder {
    /// A word whose values lie in `range`, as 64 bits.
    pub fn widened(&mut self, low: impl Into<Operand>, range: ValueRange) -> Pair {
        let low = low.into();
        let high: Operand = if range.0 >= 0 { 0.into() } else { self.binary(Binary::Shr, &low, 31).into() };
        Pair { low, high, range: Some(range).filter(|&range| fits_a_word(range)), packed: None }
    }

    pub fn unpacked(&mut self, packed: Reg) -> Pair {
        let shape = self.shape_of(&packed.into());
        let [low, high] =
            [Pattern::Even, Pattern::Odd].map(|half| self.emit(PlaneOp::Pick(half, packed), DType::I32, shape));
        Pair { packed: Some(packed), ..Pair::new(low, high) }
    }

    /// Only casts can move a word within a block. The one from i32 places the lower word, and two from f32 each place
    /// 16 bits of the upper.
    pub fn packed(&mut self, pair: &Pair, shape: PlaneShape) -> Reg {
        if let Some(packed) = pair.packed.filter(|&packed| self.program.lies_like(packed, shape)) {
            return packed;
        }
        let low = self.filled(&pair.low, shape);
        let mut sum = self.convert(low, DType::I64);
        if pair.range.is_some() {
            return sum;
        }
        let extension = self.binary(Binary::Shr, low, 31);
        let missing = self.sub(&pair.high, extension);
        for bits in [0xffff, !0xffff] {
            let piece = self.and(missing, bits);
            let piece = self.convert(piece, DType::F32);
            let raised = self.mul(piece, WORD);
            let placed = self.convert(raised, DType::I64);
            sum = self.add(sum, placed);
        }
        sum
    }

    pub fn pair_to_float(&mut self, pair: &Pair) -> Reg {
        if pair.range.is_some() {
            return self.convert(&pair.low, DType::F32);
        }
        let packed = self.packed(pair, self.shape_of(&pair.low).joined(self.shape_of(&pair.high)));
        self.convert(packed, DType::F32)
    }

    /// The value as an i32, or the greatest i32 if it is none.
    pub fn pair_to_index(&mut self, pair: &Pair) -> Operand {
        match (pair.range, pair.packed) {
            (Some(_), _) => pair.low.clone(),
            (_, Some(packed)) => self.convert(packed, DType::I32).into(),
            _ => {
                let extension = self.binary(Binary::Shr, &pair.low, 31);
                let fits = self.compare(CompareOp::Eq, extension, &pair.high);
                self.select(fits, &pair.low, i32::MAX).into()
            }
        }
    }

    pub fn select_pairs(&mut self, condition: impl Into<Operand>, a: &Pair, b: &Pair) -> Pair {
        let condition = condition.into();
        let low = self.select(&condition, &a.low, &b.low);
        match a.range.zip(b.range) {
            Some((a, b)) => self.widened(low, (a.0.min(b.0), a.1.max(b.1))),
            None => Pair::new(low, self.select(condition, &a.high, &b.high)),
        }
    }

    pub fn compare_pairs(&mut self, op: CompareOp, a: &Pair, b: &Pair, dtype: DType) -> Reg {
        if a.range.is_some() && b.range.is_some() {
            return self.compare(op, &a.low, &b.low);
        }
        let same_high = self.compare(CompareOp::Eq, &a.high, &b.high);
        if matches!(op, CompareOp::Eq | CompareOp::Ne) {
            let same_low = self.compare(CompareOp::Eq, &a.low, &b.low);
            let same = self.and(same_high, same_low);
            return if op == CompareOp::Eq { same } else { self.unary(Unary::Not, same) };
        }
        let high_type = if dtype == DType::I64 { DType::I32 } else { DType::U32 };
        let by_high = self.compare(op, a.high.read_as(high_type), b.high.read_as(high_type));
        let by_low = self.compare(op, a.low.read_as(DType::U32), b.low.read_as(DType::U32));
        self.select(same_high, by_low, by_high)
    }

    pub fn unary_on_pair(&mut self, op: UnaryOp, a: &Pair, dtype: DType) -> Pair {
        let zero = Pair::literal(Scalar::from_int(dtype, 0));
        match op {
            UnaryOp::Not => Pair::new(self.unary(Unary::Not, &a.low), self.unary(Unary::Not, &a.high)),
            UnaryOp::Neg => self.binary_on_pairs(BinaryOp::Sub, &zero, a, dtype),
            _ if dtype == DType::U64 => a.clone(),
            _ => {
                let is_negative = self.compare(CompareOp::Lt, &a.high, 0);
                self.negated_where(is_negative, a)
            }
        }
    }

    pub fn negated_where(&mut self, condition: Reg, a: &Pair) -> Pair {
        let negated = self.unary_on_pair(UnaryOp::Neg, a, DType::I64);
        self.select_pairs(condition, &negated, a)
    }

    pub fn binary_on_pairs(&mut self, op: BinaryOp, a: &Pair, b: &Pair, dtype: DType) -> Pair {
        if let Some(range) = a.range.zip(b.range).and_then(|ranges| range_of(op, ranges, dtype)) {
            let low = self.binary_operator(op, a.low.clone(), b.low.clone(), DType::I32, false);
            return self.widened(low, range);
        }
        match op {
            BinaryOp::Add => {
                let low = self.add(&a.low, &b.low);
                let carry = self.one_where_below(&low.into(), &b.low);
                let high = self.add(&a.high, &b.high);
                Pair::new(low, self.add(high, carry))
            }
            BinaryOp::Sub => {
                let borrow = self.one_where_below(&a.low, &b.low);
                let high = self.sub(&a.high, &b.high);
                Pair::new(self.sub(&a.low, &b.low), self.sub(high, borrow))
            }
            BinaryOp::Mul => {
                let carried = self.binary(Binary::MulHigh, &a.low, &b.low).read_as(DType::I32);
                let first = self.mul(&a.low, &b.high);
                let high = self.add(carried, first);
                let second = self.mul(&a.high, &b.low);
                Pair::new(self.mul(&a.low, &b.low), self.add(high, second))
            }
            BinaryOp::Min | BinaryOp::Max => {
                let order = if op == BinaryOp::Min { CompareOp::Le } else { CompareOp::Ge };
                let keeps_first = self.compare_pairs(order, a, b, dtype);
                self.select_pairs(keeps_first, a, b)
            }
            BinaryOp::Div | BinaryOp::Rem => self.divide_pairs(op, a, b, dtype),
            BinaryOp::Shl | BinaryOp::Shr => self.shift_pair(op, a, b),
            _ => {
                let low = self.binary_operator(op, a.low.clone(), b.low.clone(), DType::I32, false);
                Pair::new(low, self.binary_operator(op, a.high.clone(), b.high.clone(), DType::I32, false))
            }
        }
    }

    /// Of two unsigned words.
    fn one_where_below(&mut self, a: &Operand, b: &Operand) -> Reg {
        let is_not_below = self.compare(CompareOp::Ge, a.read_as(DType::U32), b.read_as(DType::U32));
        self.select(is_not_below, 0, 1)
    }

    /// A shift of a word by 32 or more gives 0, as does one by a count that has wrapped below 0. So of the three parts
    /// of the word that bits move into, those that do not apply vanish.
    fn shift_pair(&mut self, op: BinaryOp, a: &Pair, count: &Pair) -> Pair {
        let counts: [Operand; 3] = match count.as_literal() {
            Some(count) => {
                let count = count.min(64) as i32;
                [count.into(), (32 - count).into(), (count - 32).into()]
            }
            None => {
                let is_small = self.compare_pairs(CompareOp::Lt, count, &Pair::new(64, 0), DType::U64);
                let count = self.select(is_small, &count.low, 64);
                [count.into(), self.sub(32, count).into(), self.sub(count, 32).into()]
            }
        };
        let [count, short_of_a_word, past_a_word] = counts;
        let (back, from, into) = match op {
            BinaryOp::Shl => (BinaryOp::Shr, &a.low, &a.high),
            _ => (BinaryOp::Shl, &a.high, &a.low),
        };
        let mut shift = |op, word: &Operand, count| self.binary_operator(op, word.clone(), count, DType::U32, false);
        let left_behind = shift(op, from, count.clone());
        let parts = [shift(op, into, count), shift(back, from, short_of_a_word), shift(op, from, past_a_word)];
        let joined = self.binary(Binary::Or, parts[0], parts[1]);
        let joined = self.binary(Binary::Or, joined, parts[2]);
        if op == BinaryOp::Shl { Pair::new(left_behind, joined) } else { Pair::new(joined, left_behind) }
    }

    /// Rounds once, since each half is exact.
    pub fn unsigned_to_float(&mut self, word: &Operand) -> Reg {
        let upper = self.shift_down(word, 16);
        let upper = self.convert(upper, DType::F32);
        let upper = self.mul(upper, 65536.0);
        let lower = self.and(word, 0xffff);
        let lower = self.convert(lower, DType::F32);
        self.add(upper, lower)
    }

    /// Truncates a float from 0 up to but not including 2^32.
    pub fn float_to_unsigned(&mut self, value: Reg) -> Reg {
        let (upper, rest) = self.split_float(value, 65536.0);
        let upper = self.convert(upper, DType::I32);
        let upper = self.shift_up(upper, 16);
        let lower = self.convert(rest, DType::I32);
        self.add(upper, lower)
    }

    /// The same up to 2^64.
    pub fn float_to_unsigned_pair(&mut self, value: Reg) -> Pair {
        let (upper, rest) = self.split_float(value, WORD);
        Pair::new(self.float_to_unsigned(rest), self.float_to_unsigned(upper))
    }

    /// Rounds once. Past 2^63 half the value is converted, and its lowest bit stands for the one that is lost.
    pub fn unsigned_pair_rounded(&mut self, pair: &Pair) -> Reg {
        if pair.range.is_some() {
            return self.pair_to_float(pair);
        }
        let half = self.shift_pair(BinaryOp::Shr, pair, &Pair::new(1, 0));
        let lost = self.and(&pair.low, 1);
        let half = Pair::new(self.binary(Binary::Or, &half.low, lost), half.high);
        let is_small = self.compare(CompareOp::Ge, &pair.high, 0);
        let signed = self.select_pairs(is_small, pair, &half);
        let float = self.pair_to_float(&signed);
        let doubled = self.add(float, float);
        self.select(is_small, float, doubled)
    }

    /// Within an ulp or two.
    pub fn unsigned_pair_to_float(&mut self, pair: &Pair) -> Reg {
        let upper = self.unsigned_to_float(&pair.high);
        let upper = self.mul(upper, WORD);
        let lower = self.unsigned_to_float(&pair.low);
        self.add(upper, lower)
    }

    /// How often a power of two goes into `value`, and what is left, both exactly.
    fn split_float(&mut self, value: Reg, unit: f32) -> (Reg, Reg) {
        let scaled = self.mul(value, 1.0 / unit);
        let whole = self.unary(Unary::Round(RoundMode::Down), scaled);
        let taken = self.mul(whole, unit);
        (whole, self.sub(value, taken))
    }
}
