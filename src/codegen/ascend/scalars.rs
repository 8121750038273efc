//! Code on single elements: SIMT threads, and the scalar unit, which holds 16-bit floats as their bits.

use super::printer::{Printer, stored_type};
use crate::codegen::c::{self, Code, Dialect, call};
use crate::graph::{BinaryOp, DType, Scalar, UnaryOp};
use crate::schedule::ascend::ir::{Memory, Unit};
use crate::schedule::ascend::vector::{Binary, Instr, Operand, Reg, RoundMode, Unary, VectorOp};

/// Signed overflow is undefined in C++, so integers are added and multiplied without a sign.
fn wrapping(a: Code, operator: &str, b: Code, dtype: DType) -> Code {
    let unsigned = if dtype.bytes() == 8 { "uint64_t" } else { "uint32_t" };
    call!(stored_type(dtype), call!(unsigned, a).infix(operator, call!(unsigned, b)))
}

impl Printer<'_> {
    /// A literal of exactly its type, which the vendor's templates insist on.
    pub fn literal(&mut self, value: Scalar) -> String {
        match value.dtype {
            DType::F32 => self.float(f32::from_bits(value.bits as u32)),
            DType::I32 | DType::U32 => c::int_literal(value),
            DType::F16 | DType::BF16 => format!("uint16_t{{{:#06x}}}", value.bits),
            dtype => format!("{}{{{}}}", stored_type(dtype), c::int_literal(value)),
        }
    }

    fn float(&mut self, value: f32) -> String {
        c::float_literal(value).unwrap_or_else(|| match value {
            f32::INFINITY => "__builtin_inff()".into(),
            f32::NEG_INFINITY => "-__builtin_inff()".into(),
            // The builtin for NaN takes a string, and device code keeps those in global memory.
            _ => format!("{}{{{:#010x}u}}.value", self.helper("FloatBits"), value.to_bits()),
        })
    }

    fn on_threads(&self) -> bool {
        matches!(self.unit, Unit::Threads { .. })
    }

    pub fn value_type(&self, dtype: DType) -> &'static str {
        match dtype {
            DType::Bool => "bool",
            _ if dtype.is_half() && !self.on_threads() => "uint16_t",
            _ => stored_type(dtype),
        }
    }

    fn math(&mut self, on_threads: &str, on_scalar_unit: &'static str) -> String {
        if self.on_threads() { on_threads.into() } else { format!("{}::{on_scalar_unit}", self.helper("math")) }
    }

    pub fn element_constant(&mut self, value: Scalar) -> Code {
        match value.dtype {
            DType::F16 if self.on_threads() => call!("__ushort_as_half", self.literal(value)),
            DType::BF16 if self.on_threads() => call!("__ushort_as_bfloat16", self.literal(value)),
            DType::Bool => (value.bits != 0).to_string().into(),
            _ => self.literal(value).into(),
        }
    }

    fn local_view(&mut self, memory: &Memory) -> Code {
        self.memory(memory).then(if memory.dtype.is_half() { ".ReinterpretCast<uint16_t>()" } else { "" })
    }

    pub fn read_element(&mut self, memory: &Memory, offset: Code) -> Code {
        let value = if self.on_threads() {
            self.memory(memory).at(offset)
        } else if memory.is_global() {
            let as_bits = if memory.dtype.is_half() { "(__gm__ uint16_t *)" } else { "" };
            call!(self.function("Read"), self.memory(memory).prefixed(as_bits), offset)
        } else {
            call!(self.local_view(memory).then(".GetValue"), offset)
        };
        if memory.dtype == DType::Bool { value.infix("!=", 0) } else { value }
    }

    pub fn write_element(&mut self, memory: &Memory, offset: Code, value: Code) -> Code {
        let value = if memory.dtype == DType::Bool { call!("static_cast<uint8_t>", value) } else { value };
        match self.on_threads() {
            true => Code::assignment(self.memory(memory).at(offset), value),
            false => call!(self.local_view(memory).then(".SetValue"), offset, value).then(";"),
        }
    }

    pub fn element_unary(&mut self, op: UnaryOp, dtype: DType, a: Code) -> Code {
        let (on_threads, on_scalar_unit) = match op {
            UnaryOp::Not if dtype == DType::Bool => return a.prefixed("!"),
            UnaryOp::Not => return call!(stored_type(dtype), a.prefixed("~")),
            UnaryOp::Neg if dtype.is_float() => return a.prefixed("-"),
            UnaryOp::Neg => return wrapping(0.into(), "-", a, dtype),
            UnaryOp::Abs if dtype.is_signed_int() => {
                return a.clone().infix("<", 0).select(wrapping(0.into(), "-", a.clone(), dtype), a);
            }
            UnaryOp::Abs if !dtype.is_float() => return a,
            UnaryOp::Sigmoid => {
                return Code::from("1.0f").infix("/", Code::from("1.0f").infix("+", call!("expf", a.prefixed("-"))));
            }
            UnaryOp::Abs => ("fabsf", "Abs"),
            UnaryOp::Sqrt => ("sqrtf", "Sqrt"),
            UnaryOp::Exp => ("expf", "Exp"),
            UnaryOp::Log => ("logf", "Ln"),
            UnaryOp::Floor => ("floorf", "Floor"),
            UnaryOp::Ceil => ("ceilf", "Ceil"),
            UnaryOp::Trunc => ("truncf", "Trunc"),
            UnaryOp::Round => ("rintf", "Round"),
            // The scalar unit runs these as routines.
            UnaryOp::Exp2
            | UnaryOp::Expm1
            | UnaryOp::Log2
            | UnaryOp::Log1p
            | UnaryOp::Tanh
            | UnaryOp::Erf
            | UnaryOp::Sin
            | UnaryOp::Cos
            | UnaryOp::Atan => return call!(format!("{op:?}f").to_lowercase(), a),
        };
        call!(self.math(on_threads, on_scalar_unit), a)
    }

    pub fn element_binary(&mut self, op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code {
        let arithmetic =
            |a: Code, sign, b| if dtype.is_float() { a.infix(sign, b) } else { wrapping(a, sign, b, dtype) };
        let function = match op {
            BinaryOp::Add => return arithmetic(a, "+", b),
            BinaryOp::Sub => return arithmetic(a, "-", b),
            BinaryOp::Mul => return arithmetic(a, "*", b),
            BinaryOp::And => return a.infix("&", b),
            BinaryOp::Or => return a.infix("|", b),
            BinaryOp::Xor => return a.infix("^", b),
            BinaryOp::Shl | BinaryOp::Shr => {
                let is_in_range = b.clone().infix("<", 8 * dtype.bytes() as i64);
                return is_in_range.select(a.infix(if op == BinaryOp::Shl { "<<" } else { ">>" }, b), 0);
            }
            BinaryOp::Div if dtype.is_float() => return a.infix("/", b),
            BinaryOp::Rem if dtype.is_float() => self.math("fmodf", "Remainder"),
            BinaryOp::Pow if dtype.is_float() => "powf".into(),
            BinaryOp::CopySign => self.math("copysignf", "CopySign"),
            BinaryOp::Min => self.unit_helper("Smaller"),
            BinaryOp::Max => self.unit_helper("Larger"),
            BinaryOp::Div => self.unit_helper("Divided"),
            BinaryOp::Rem => self.unit_helper("Remainder"),
            BinaryOp::Pow => self.unit_helper("Power"),
        };
        call!(function, a, b)
    }

    pub fn element_cast(&mut self, from: DType, to: DType, a: Code) -> Code {
        let function = match (from, to) {
            (_, DType::Bool) => return a.infix("!=", 0),
            (DType::F16, _) => self.math("__half2float", "FromHalf"),
            (DType::BF16, _) => self.math("__bfloat162float", "FromBfloat"),
            (_, DType::F16) => self.math("__float2half_rn", "ToHalf"),
            (_, DType::BF16) => self.math("__float2bfloat16_rn", "ToBfloat"),
            (DType::F32, _) => {
                let (least, most) = to.int_range();
                let beyond = self.float((most + 1) as f32);
                let [least, most] = [least, most].map(|limit| self.literal(Scalar::from_int(to, limit)));
                return call!(self.unit_helper("Saturated"), a, least, most, beyond);
            }
            (DType::U64, DType::F32) if !self.on_threads() => self.math("", "FromUnsigned"),
            (_, DType::F32) if !self.on_threads() => {
                return call!("static_cast<float>", call!("static_cast<int64_t>", a));
            }
            _ => format!("static_cast<{}>", stored_type(to)),
        };
        call!(function, a)
    }

    fn scalar_register(&self, reg: Reg) -> Code {
        let register = &self.registers[reg.id];
        match register.dtype == reg.dtype {
            true => Code::from(&register.name),
            false => call!(format!("math::Bits<{}>", stored_type(reg.dtype)), &register.name),
        }
    }

    pub fn scalar_operand(&mut self, operand: &Operand) -> Code {
        match operand {
            Operand::Reg(reg) => self.scalar_register(*reg),
            Operand::Literal(value) => self.literal(*value).into(),
            Operand::Index(expr) => self.expr(expr),
        }
    }

    /// One instruction of a math routine, for a single lane.
    pub fn on_scalars(&mut self, instr: &Instr) {
        let Some(result) = instr.result else { return };
        let value = match &instr.op {
            VectorOp::Splat(operand) => self.scalar_operand(operand),
            VectorOp::Unary(op, a) => {
                let op = match op {
                    Unary::Abs => UnaryOp::Abs,
                    Unary::Neg => UnaryOp::Neg,
                    Unary::Not => UnaryOp::Not,
                    Unary::Exp => UnaryOp::Exp,
                    Unary::Ln => UnaryOp::Log,
                    Unary::Sqrt => UnaryOp::Sqrt,
                    Unary::Round(RoundMode::Nearest) => UnaryOp::Round,
                    Unary::Round(RoundMode::Down) => UnaryOp::Floor,
                    Unary::Round(RoundMode::Up) => UnaryOp::Ceil,
                    Unary::Round(RoundMode::TowardZero) => UnaryOp::Trunc,
                };
                self.element_unary(op, a.dtype, self.scalar_register(*a))
            }
            VectorOp::Binary(op, a, b) => {
                let b = self.scalar_operand(b);
                self.lane_binary(*op, result.dtype, self.scalar_register(*a), b)
            }
            VectorOp::Compare(op, a, b) => c::compare(*op, self.scalar_register(*a), self.scalar_operand(b)),
            VectorOp::Select(condition, a, b) => {
                self.scalar_register(*condition).select(self.scalar_register(*a), self.scalar_register(*b))
            }
            VectorOp::Convert { value, .. } => {
                self.element_cast(value.dtype, result.dtype, self.scalar_register(*value))
            }
            // Routines touch no memory and no other lane.
            _ => return,
        };
        let head = format!("const {} {}", self.value_type(result.dtype), self.registers[result.id].name);
        self.line(Code::assignment(head, value));
    }

    fn lane_binary(&mut self, op: Binary, dtype: DType, a: Code, b: Code) -> Code {
        let op = match op {
            Binary::MulHigh => return call!("uint32_t", call!("uint64_t", a).infix("*", b).infix(">>", 32)),
            Binary::Shl => return a.infix("<<", b),
            Binary::Shr => return a.infix(">>", b),
            Binary::Add => BinaryOp::Add,
            Binary::Sub => BinaryOp::Sub,
            Binary::Mul => BinaryOp::Mul,
            Binary::Div | Binary::ExactDiv => BinaryOp::Div,
            Binary::Min => BinaryOp::Min,
            Binary::Max => BinaryOp::Max,
            Binary::And => BinaryOp::And,
            Binary::Or => BinaryOp::Or,
            Binary::Xor => BinaryOp::Xor,
        };
        self.element_binary(op, dtype, a, b)
    }
}
