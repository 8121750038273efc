//! The graph's elementwise operators, in vector instructions.

use super::*;
use crate::graph::{BinaryOp, UnaryOp};

/// The type of the register that holds a value of `dtype`.
pub(crate) fn held_as(dtype: DType) -> DType {
    match dtype {
        DType::I8 | DType::I16 | DType::U8 | DType::U16 | DType::U32 => DType::I32,
        DType::U64 => DType::I64,
        other => other,
    }
}

pub(crate) fn literal(value: Scalar) -> Operand {
    let held = held_as(value.dtype);
    Operand::Literal(if held == value.dtype { value } else { Scalar::from_int(held, value.to_int()) })
}

/// The type in which order and division are right for `dtype`.
pub(crate) fn ordered_as(dtype: DType) -> DType {
    if matches!(dtype, DType::U32 | DType::U64) { dtype } else { held_as(dtype) }
}

fn int(dtype: DType, value: i128) -> Operand {
    Operand::Literal(Scalar::from_int(dtype, value))
}

pub(crate) trait Operators: Arithmetic {
    /// Brings the upper bits of a narrow integer back in line with the lower ones.
    fn extended(&mut self, value: Reg, dtype: DType) -> Reg {
        let spare = 32 - 8 * dtype.bytes() as i32;
        match dtype {
            DType::I8 | DType::I16 => {
                let raised = self.shift_up(value, spare);
                self.binary(Binary::Shr, raised, spare)
            }
            DType::U8 | DType::U16 => self.and(value, (u32::MAX >> spare) as i32),
            _ => value,
        }
    }

    /// `signed_zero` asks that a zero result have the right sign.
    fn unary_operator(&mut self, op: UnaryOp, a: Operand, dtype: DType, signed_zero: bool) -> Operand {
        let instruction = match op {
            UnaryOp::Abs if !dtype.is_float() && !dtype.is_signed_int() => return a,
            UnaryOp::Abs => Unary::Abs,
            UnaryOp::Neg => Unary::Neg,
            UnaryOp::Not => Unary::Not,
            UnaryOp::Exp => Unary::Exp,
            UnaryOp::Log => Unary::Ln,
            UnaryOp::Sqrt => Unary::Sqrt,
            UnaryOp::Floor => Unary::Round(RoundMode::Down),
            UnaryOp::Ceil => Unary::Round(RoundMode::Up),
            UnaryOp::Trunc => Unary::Round(RoundMode::TowardZero),
            UnaryOp::Round => Unary::Round(RoundMode::Nearest),
            _ => return Routine::of(op).map_or(a.clone(), |routine| self.call(routine, &[a]).into()),
        };
        let result = self.unary(instruction, &a);
        // `dav-2201` rounds to a zero without a sign.
        if signed_zero && matches!(instruction, Unary::Round(_)) && !Self::ROUNDING_KEEPS_SIGN {
            let sign = self.and(a.read_as(DType::I32), i32::MIN);
            return self.binary(Binary::Or, result.read_as(DType::I32), sign).read_as(DType::F32).into();
        }
        self.extended(result, dtype).into()
    }

    /// `exact` asks for a correctly rounded float quotient.
    fn binary_operator(&mut self, op: BinaryOp, a: Operand, b: Operand, dtype: DType, exact: bool) -> Reg {
        let held = held_as(dtype);
        let ordered = ordered_as(dtype);
        let result = match op {
            BinaryOp::Add => self.add(a, b),
            BinaryOp::Sub => self.sub(a, b),
            BinaryOp::Mul => self.mul(a, b),
            BinaryOp::Div if dtype == DType::F32 => {
                self.binary(if exact { Binary::ExactDiv } else { Binary::Div }, a, b)
            }
            BinaryOp::Div | BinaryOp::Rem => self.divide(op, a, b, dtype),
            BinaryOp::Pow => self.call(Routine::Pow, &[a, b]),
            BinaryOp::Min | BinaryOp::Max => {
                let op = if op == BinaryOp::Min { Binary::Min } else { Binary::Max };
                return self.binary(op, a.read_as(ordered), b.read_as(ordered)).read_as(held);
            }
            BinaryOp::CopySign => self.with_sign(a, b),
            BinaryOp::And => return self.and(a, b),
            BinaryOp::Or => return self.binary(Binary::Or, a, b),
            BinaryOp::Xor => return self.binary(Binary::Xor, a, b),
            BinaryOp::Shl => self.shift(Binary::Shl, a, b),
            BinaryOp::Shr => self.shift(Binary::Shr, a, b),
        };
        self.extended(result, dtype)
    }

    /// Of an unsigned word. A count of 32 or more gives 0.
    fn shift(&mut self, op: Binary, a: Operand, count: Operand) -> Reg {
        let a = a.read_as(DType::U32);
        match count {
            Operand::Literal(count) if count.bits >= 32 => self.in_register(0),
            Operand::Literal(count) => self.binary(op, a, count.bits as i32).read_as(DType::I32),
            count => {
                let within = self.compare(CompareOp::Lt, count.read_as(DType::U32), int(DType::U32, 32));
                let count = self.select(within, count, 0);
                let shifted = self.binary(op, a, count).read_as(DType::I32);
                self.select(within, shifted, 0)
            }
        }
    }

    /// The hardware leaves dividing by 0, and the least value by -1, undefined.
    fn divide(&mut self, op: BinaryOp, a: Operand, b: Operand, dtype: DType) -> Reg {
        let held = held_as(dtype);
        let ordered = ordered_as(dtype);
        let by_zero = self.compare(CompareOp::Eq, &b, int(held, 0));
        if ordered == DType::I32 {
            let result = self.divide_in_floats(op, a, b);
            return self.select(by_zero, 0, result);
        }
        let mut divisor = self.select(by_zero, int(held, 1), &b);
        let mut dividend = self.in_register(&a);
        if dtype.is_signed_int() {
            let flips = self.compare(CompareOp::Eq, &b, int(held, -1));
            let negated = self.unary(Unary::Neg, &a);
            dividend = self.select(flips, negated, dividend);
            divisor = self.select(flips, int(held, 1), divisor);
        }
        let mut result = self.binary(Binary::Div, dividend.read_as(ordered), divisor.read_as(ordered)).read_as(held);
        if op == BinaryOp::Rem {
            let whole = self.mul(result, b);
            result = self.sub(a, whole);
        }
        self.select(by_zero, int(held, 0), result)
    }

    /// Far quicker than the integer instruction. A reciprocal that is a little too small gives a quotient within 1700
    /// of the truth; dividing what is left brings that to within one.
    fn divide_in_floats(&mut self, op: BinaryOp, a: Operand, b: Operand) -> Reg {
        const SHY_OF_ONE: f32 = 1.0 - 1.0 / (1 << 21) as f32;
        let size_of = |this: &mut Self, value: Reg| {
            let float = this.convert(value, DType::F32);
            this.unary(Unary::Abs, float)
        };
        let mut rest = self.unary(Unary::Abs, &a);
        let divisor = self.unary(Unary::Abs, &b);
        let float_divisor = size_of(self, divisor);
        let reciprocal = self.binary(Binary::Div, SHY_OF_ONE, float_divisor);
        let steps = [0; 2].map(|_| {
            let float_rest = size_of(self, rest);
            let estimate = self.mul(float_rest, reciprocal);
            let step = self.convert(estimate, DType::I32);
            let taken = self.mul(step, divisor);
            rest = self.sub(rest, taken);
            step
        });
        let short = self.compare(CompareOp::Ge, rest.read_as(DType::U32), divisor.read_as(DType::U32));
        let (size, corrected, signs) = if op == BinaryOp::Rem {
            (rest, self.sub(rest, divisor), a)
        } else {
            let quotient = self.add(steps[0], steps[1]);
            (quotient, self.add(quotient, 1), self.binary(Binary::Xor, a, b).into())
        };
        let size = self.select(short, corrected, size);
        let negative = self.compare(CompareOp::Lt, signs, 0);
        let negated = self.unary(Unary::Neg, size);
        self.select(negative, negated, size)
    }

    fn with_sign(&mut self, size: impl Into<Operand>, sign: impl Into<Operand>) -> Reg {
        let size = self.unary(Unary::Abs, size);
        let sign = self.and(sign.into().read_as(DType::I32), i32::MIN);
        self.binary(Binary::Or, size.read_as(DType::I32), sign).read_as(DType::F32)
    }

    fn comparison(&mut self, op: CompareOp, a: Operand, b: Operand, dtype: DType) -> Reg {
        if dtype == DType::Bool {
            let a = self.select(a, 1, 0);
            let b = self.select(b, 1, 0);
            return self.compare(op, a, b);
        }
        let ordered = ordered_as(dtype);
        self.compare(op, a.read_as(ordered), b.read_as(ordered))
    }

    /// Not between u32 and f32, nor between integers of 64 bits and narrower ones: each vector unit has its own way.
    fn cast(&mut self, value: Operand, from: DType, to: DType) -> Reg {
        let source = held_as(from);
        let target = held_as(to);
        if from == DType::Bool {
            return self.select(value, int(target, 1), int(target, 0));
        }
        if to == DType::Bool {
            return self.compare(CompareOp::Ne, value, int(source, 0));
        }
        if from.is_float() && !to.is_float() && to.bytes() < 4 {
            let whole = self.convert(value, DType::I32);
            let (least, most) = to.int_range();
            let whole = self.binary(Binary::Max, whole, least as i32);
            return self.binary(Binary::Min, whole, most as i32);
        }
        let result = if source == target { self.in_register(value) } else { self.convert(value, target) };
        self.extended(result, to)
    }
}

impl<T: Arithmetic> Operators for T {}
