//! Types of 8 bits or fewer that kernels do not have. A byte stands in for each element: the value itself for an integer,
//! and the bit pattern for a float. Converting is ordinary arithmetic, so it fuses with its neighbours.

use super::{Builder, Value};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Op, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::graph) enum Narrow {
    Int {
        bits: u32,
        is_signed: bool,
    },
    Float(Minifloat),
    /// E8M0: a power of two without a sign, which scales blocks.
    Exponent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::graph) struct Minifloat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub specials: Specials,
}

/// Which bit patterns are no numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::graph) enum Specials {
    /// The highest exponent is infinity and NaN.
    Ieee,
    /// All ones, with either sign, is NaN.
    HighestIsNan,
    /// The pattern of minus zero is NaN.
    MinusZeroIsNan,
    None,
}

impl Narrow {
    pub fn bits(self) -> u32 {
        match self {
            Self::Int { bits, .. } => bits,
            Self::Float(format) => 1 + format.exponent_bits + format.mantissa_bits,
            Self::Exponent => 8,
        }
    }

    /// The dtype of the byte that stands in for an element.
    pub fn holder(self) -> DType {
        if matches!(self, Self::Int { is_signed: true, .. }) { DType::I8 } else { DType::U8 }
    }

    /// The least and the greatest value of an integer.
    fn range(self) -> (f64, f64) {
        let count = f64::from(1 << self.bits());
        if self.holder() == DType::I8 { (-count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) }
    }
}

impl std::fmt::Display for Narrow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int { bits, is_signed } => write!(f, "{}int{bits}", if *is_signed { "" } else { "u" }),
            _ => write!(f, "float{}", self.bits()),
        }
    }
}

impl Minifloat {
    pub const E4M3: Self = Self { exponent_bits: 4, mantissa_bits: 3, specials: Specials::HighestIsNan };
    pub const E5M2: Self = Self { exponent_bits: 5, mantissa_bits: 2, specials: Specials::Ieee };

    /// The pattern of the sign alone.
    fn sign(self) -> f64 {
        f64::from(1 << (self.exponent_bits + self.mantissa_bits))
    }

    /// The patterns from one power of two to the next.
    fn binade(self) -> f64 {
        f64::from(1 << self.mantissa_bits)
    }

    /// The least positive value.
    fn unit(self) -> f64 {
        let bias = (1 << (self.exponent_bits - 1)) - i32::from(self.specials != Specials::MinusZeroIsNan);
        2f64.powi(1 - bias) / self.binade()
    }

    /// The pattern of the greatest finite value.
    fn highest(self) -> f64 {
        match self.specials {
            Specials::Ieee => self.sign() - self.binade() - 1.0,
            Specials::HighestIsNan => self.sign() - 2.0,
            Specials::MinusZeroIsNan | Specials::None => self.sign() - 1.0,
        }
    }

    /// 8, 4, 2 and 1 for four bits: every exponent is a sum of some of these.
    fn exponent_steps(self) -> impl Iterator<Item = i32> {
        (0..self.exponent_bits).rev().map(|bit| 1 << bit)
    }
}

impl Builder {
    /// The narrow type for which `value` stands in.
    pub(in crate::graph) fn narrow_type(&self, value: Value) -> Option<Narrow> {
        self.narrow_types.get(&value).copied()
    }

    pub(in crate::graph) fn mark_narrow(&mut self, value: Value, narrow: Narrow) -> Value {
        self.narrow_types.insert(value, narrow);
        value
    }

    /// The fields of `bits` bits in the bytes of the last axis, lowest first: `count` of them, each in a u8.
    pub(in crate::graph) fn unpack(&mut self, packed: Value, bits: u32, count: Expr) -> Result<Value> {
        ensure!(self.dtype(packed) == DType::U8, "packed values must be u8, not {}", self.dtype(packed));
        let last = self.axis(packed, -1)?;
        let mut fields = packed;
        if bits < 8 {
            let per_byte = i64::from(8 / bits);
            let mut shape = self.shape(packed);
            shape[last] = &shape[last] * per_byte;
            let offsets = Op::Iota { start: Expr::ZERO, steps: vec![i64::from(bits).into()] };
            let offsets = self.push(offsets, &[], DType::I64, vec![per_byte.into()])?;
            let offsets = self.cast(offsets, DType::U8)?;
            let bytes = self.unsqueeze(packed, &[-1])?;
            let shifted = self.shr(bytes, offsets)?;
            let masked = self.with_number(shifted, BinaryOp::And, f64::from((1 << bits) - 1))?;
            fields = self.view_as(masked, shape)?;
        }
        self.require(count.clone(), self.dim(fields, last))?;
        self.narrow(fields, last, Expr::ZERO, count)
    }

    /// `x` as `dtype`, in a node of its own even if that changes no dtype.
    fn cast_anew(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.push(Op::Cast, &[x], dtype, self.shape(x))
    }

    /// The low bits of the integers `x` as the narrow type. For an integer type, that wraps.
    pub(in crate::graph) fn low_bits(&mut self, x: Value, narrow: Narrow) -> Result<Value> {
        let bytes = self.cast_anew(x, narrow.holder())?;
        let mut bits = self.with_number(bytes, BinaryOp::And, f64::from((1 << narrow.bits()) - 1))?;
        if narrow.holder() == DType::I8 {
            let sign = -narrow.range().0;
            let biased = self.with_number(bits, BinaryOp::Xor, sign)?;
            bits = self.with_number(biased, BinaryOp::Sub, sign)?;
        }
        Ok(self.mark_narrow(bits, narrow))
    }

    /// The numbers that `x` stands for, in an ordinary dtype. Any other value stays as it is.
    pub(in crate::graph) fn decoded(&mut self, x: Value) -> Result<Value> {
        match self.narrow_type(x) {
            None => Ok(x),
            Some(narrow @ Narrow::Int { .. }) => self.cast_anew(x, narrow.holder()),
            Some(Narrow::Float(format)) => self.decode_float(x, format),
            Some(Narrow::Exponent) => {
                let powers = (0..255).map(|pattern| 2f64.powi(pattern - 127)).chain([f64::NAN]);
                let powers = self.constant(&Tensor::from_f64(DType::F32, vec![256], powers)?)?;
                let patterns = self.cast(x, DType::I32)?;
                self.gather(powers, patterns, 0)
            }
        }
    }

    /// The nearest narrow value to the f32 `x`. Beyond the range it is the end of the range if `saturates`, or else what
    /// the type has for an overflow.
    pub(in crate::graph) fn encoded(&mut self, x: Value, narrow: Narrow, saturates: bool) -> Result<Value> {
        ensure!(narrow != Narrow::Exponent, "float8e8m0 can be read but not written; compute the scales beforehand");
        let numbers = match narrow {
            Narrow::Float(format) => self.encode_float(x, format, saturates)?,
            _ => self.round(x).and_then(|whole| self.clamp(whole, narrow.range().0, narrow.range().1))?,
        };
        let bytes = self.cast_anew(numbers, narrow.holder())?;
        Ok(self.mark_narrow(bytes, narrow))
    }

    /// The bits of the nearest narrow float, as a u8. Beyond the range it is what the type has for an overflow.
    pub(in crate::graph) fn float8_bits(&mut self, x: Value, format: Minifloat) -> Result<Value> {
        ensure!(self.dtype(x) == DType::F32, "it takes f32, not {}; cast its input", self.dtype(x));
        self.encode_float(x, format, false).and_then(|bits| self.cast(bits, DType::U8))
    }

    /// The f32 that such bits stand for.
    pub(in crate::graph) fn float8_numbers(&mut self, bits: Value, format: Minifloat) -> Result<Value> {
        ensure!(self.dtype(bits) == DType::U8, "it takes the bits as u8, not {}", self.dtype(bits));
        self.decode_float(bits, format)
    }

    /// The whole part of the f32 `x` as a narrow integer. Out of range, which ONNX leaves open, its own reference gives 0.
    pub(in crate::graph) fn truncated(&mut self, x: Value, narrow: Narrow) -> Result<Value> {
        let whole = self.trunc(x)?;
        let nearest = self.clamp(whole, narrow.range().0, narrow.range().1)?;
        let is_outside = self.ne(nearest, whole)?;
        let numbers = self.number_where(is_outside, 0.0, whole)?;
        self.cast(numbers, narrow.holder()).map(|bytes| self.mark_narrow(bytes, narrow))
    }

    /// Each step takes whole binades off the pattern and doubles the factor for each, until a count of units is left.
    fn decode_float(&mut self, x: Value, format: Minifloat) -> Result<Value> {
        let pattern = self.cast(x, DType::F32)?;
        let is_negative = self.compare_with(pattern, CompareOp::Ge, format.sign())?;
        let unsigned = self.changed_where(is_negative, pattern, BinaryOp::Sub, format.sign())?;
        let mut units = unsigned;
        let mut factor = self.splat(pattern, format.unit())?;
        for step in format.exponent_steps() {
            let binades = f64::from(step) * format.binade();
            let is_above = self.compare_with(units, CompareOp::Ge, binades + format.binade())?;
            units = self.changed_where(is_above, units, BinaryOp::Sub, binades)?;
            factor = self.changed_where(is_above, factor, BinaryOp::Mul, 2f64.powi(step))?;
        }
        let mut size = self.mul(units, factor)?;
        let specials: &[(Value, CompareOp, f64, f64)] = match format.specials {
            Specials::Ieee => &[
                (unsigned, CompareOp::Gt, format.highest(), f64::INFINITY),
                (unsigned, CompareOp::Gt, format.highest() + 1.0, f64::NAN),
            ],
            Specials::HighestIsNan => &[(unsigned, CompareOp::Gt, format.highest(), f64::NAN)],
            Specials::MinusZeroIsNan => &[(pattern, CompareOp::Eq, format.sign(), f64::NAN)],
            Specials::None => &[],
        };
        for &(tested, op, bound, special) in specials {
            let is_special = self.compare_with(tested, op, bound)?;
            size = self.number_where(is_special, special, size)?;
        }
        let negated = self.neg(size)?;
        self.select(is_negative, negated, size)
    }

    /// The steps of decoding, backwards. A count of units that rounds up to the next binade is still the right pattern.
    fn encode_float(&mut self, x: Value, format: Minifloat, saturates: bool) -> Result<Value> {
        let size = self.abs(x)?;
        let mut units = self.scale(size, format.unit().recip())?;
        let mut skipped = self.splat(x, 0.0)?;
        for step in format.exponent_steps() {
            let is_above = self.compare_with(units, CompareOp::Ge, 2f64.powi(step) * format.binade())?;
            units = self.changed_where(is_above, units, BinaryOp::Mul, 2f64.powi(-step))?;
            skipped = self.changed_where(is_above, skipped, BinaryOp::Add, f64::from(step) * format.binade())?;
        }
        let units = self.round(units)?;
        let unsigned = self.add(skipped, units)?;
        // After the highest finite pattern comes infinity, or NaN where there is none.
        let overflows = !saturates && format.specials != Specials::None;
        let unsigned = self.with_number(unsigned, BinaryOp::Min, format.highest() + f64::from(u8::from(overflows)))?;
        let is_nan = self.is_nan(x)?;
        let (nan, is_negative) = match format.specials {
            Specials::MinusZeroIsNan => {
                let is_below = self.compare_with(x, CompareOp::Lt, 0.0)?;
                let is_nonzero = self.compare_with(unsigned, CompareOp::Gt, 0.0)?;
                let is_finite = self.compare_with(unsigned, CompareOp::Le, format.highest())?;
                let has_sign = self.and(is_nonzero, is_finite)?;
                (format.sign(), self.and(is_below, has_sign)?)
            }
            specials => {
                let one = self.splat(x, 1.0)?;
                let sign = self.copysign(one, x)?;
                let nan = if specials == Specials::None { format.sign() } else { format.sign() - 1.0 };
                (nan, self.compare_with(sign, CompareOp::Lt, 0.0)?)
            }
        };
        let pattern = self.changed_where(is_negative, unsigned, BinaryOp::Add, format.sign())?;
        self.number_where(is_nan, nan, pattern)
    }

    /// `x op number` where the condition holds, and `x` elsewhere.
    fn changed_where(&mut self, condition: Value, x: Value, op: BinaryOp, number: f64) -> Result<Value> {
        let changed = self.with_number(x, op, number)?;
        self.select(condition, changed, x)
    }
}
