//! Code on single elements: SIMT threads, and the scalar unit, which holds 16-bit floats as their bits.

use super::printer::{Printer, index_type, stored_type};
use crate::codegen::c;
use crate::graph::{BinaryOp, DType, Expr, Scalar, UnaryOp};
use crate::schedule::ascend::ir::{Memory, Mutability, ScalarOp, Unit};
use crate::schedule::ascend::vector::{Binary, Instr, Op, Operand, Reg, Register, Rounding, Unary};

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn scalar_register(registers: &[Register], reg: Reg) -> String {
    let register = &registers[reg.id];
    if register.dtype == reg.dtype {
        register.name.clone()
    } else {
        format!("math::Bits<{}>({})", stored_type(reg.dtype), register.name)
    }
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

    fn value_type(&self, dtype: DType) -> &'static str {
        match dtype {
            DType::Bool => "bool",
            _ if is_half(dtype) && !self.on_threads() => "uint16_t",
            _ => stored_type(dtype),
        }
    }

    fn math(&mut self, on_threads: &str, on_scalar_unit: &'static str) -> String {
        if self.on_threads() { on_threads.into() } else { format!("{}::{on_scalar_unit}", self.helper("math")) }
    }

    fn constant(&mut self, value: Scalar) -> String {
        match value.dtype {
            DType::F16 if self.on_threads() => format!("__ushort_as_half({})", self.literal(value)),
            DType::BF16 if self.on_threads() => format!("__ushort_as_bfloat16({})", self.literal(value)),
            DType::Bool => (value.bits != 0).to_string(),
            _ => self.literal(value),
        }
    }

    pub fn value(&mut self, name: &str, dtype: DType, op: &ScalarOp, declares: Option<Mutability>) {
        let mut kind = self.value_type(dtype);
        let text = match op {
            ScalarOp::Const(value) => self.constant(*value),
            ScalarOp::Position(expr) => self.expr(expr),
            ScalarOp::Inside(guard) => self.guards(std::slice::from_ref(guard)),
            ScalarOp::Load { memory, offset, guards } => match self.read(memory, offset) {
                read if guards.is_empty() => read,
                read => format!("{} ? {read} : {}", self.guards(guards), self.constant(Scalar { dtype, bits: 0 })),
            },
            ScalarOp::Index { value, extent, check, guards } => {
                (kind, self.free.status) = (index_type(self.unit), true);
                self.unit_helper("Report");
                let code = if guards.is_empty() {
                    (check + 1).to_string()
                } else {
                    format!("{} ? {} : 0", self.guards(guards), check + 1)
                };
                format!("{}<{kind}>({value}, {}, status, {code})", self.unit_helper("Checked"), self.expr(extent))
            }
            ScalarOp::Unary(op, a) => self.unary(*op, a, dtype),
            ScalarOp::Binary(op, a, b) => self.binary(*op, a, b, dtype),
            ScalarOp::Routine(routine, arguments) => {
                self.helper("math");
                self.shared.routines.insert((*routine, true));
                format!("Scalar{routine:?}({})", arguments.join(", "))
            }
            ScalarOp::Compare(op, a, b) => c::compare(*op, a, b),
            ScalarOp::Select(condition, a, b) => format!("{condition} ? {a} : {b}"),
            ScalarOp::Cast(from, a) => self.cast(*from, dtype, a),
        };
        self.line(match declares {
            Some(Mutability::Constant) => format!("const {kind} {name} = {text};"),
            Some(Mutability::Variable) => format!("{kind} {name} = {text};"),
            None => format!("{name} = {text};"),
        });
        self.declared.push(name.into());
    }

    fn local_view(&mut self, memory: &Memory) -> String {
        self.memory(memory) + if is_half(memory.dtype) { ".ReinterpretCast<uint16_t>()" } else { "" }
    }

    fn read(&mut self, memory: &Memory, offset: &Expr) -> String {
        let offset = self.expr(offset);
        let value = match (self.on_threads(), memory.global) {
            (true, _) => format!("{}[{offset}]", self.memory(memory)),
            (false, true) if is_half(memory.dtype) => {
                format!("{}((__gm__ uint16_t *){}, {offset})", self.function("Read"), self.memory(memory))
            }
            (false, true) => format!("{}({}, {offset})", self.function("Read"), self.memory(memory)),
            (false, false) => format!("{}.GetValue({offset})", self.local_view(memory)),
        };
        if memory.dtype == DType::Bool { value + " != 0" } else { value }
    }

    pub fn write(&mut self, memory: &Memory, offset: &Expr, value: &str) {
        let offset = self.expr(offset);
        let value = if memory.dtype == DType::Bool { format!("static_cast<uint8_t>({value})") } else { value.into() };
        let text = match self.on_threads() {
            true => format!("{}[{offset}] = {value};", self.memory(memory)),
            false => format!("{}.SetValue({offset}, {value});", self.local_view(memory)),
        };
        self.line(text);
    }

    /// Signed overflow is undefined in C++, so integers are added and multiplied without a sign.
    fn wrapping(&self, a: &str, operator: &str, b: &str, dtype: DType) -> String {
        let unsigned = if dtype.bytes() == 8 { "uint64_t" } else { "uint32_t" };
        format!("{}({unsigned}({a}) {operator} {unsigned}({b}))", stored_type(dtype))
    }

    fn unary(&mut self, op: UnaryOp, a: &str, dtype: DType) -> String {
        let (on_threads, on_scalar_unit) = match op {
            UnaryOp::Not if dtype == DType::Bool => return format!("!{a}"),
            UnaryOp::Not => return format!("{}(~{a})", stored_type(dtype)),
            UnaryOp::Neg if dtype.is_float() => return format!("-{a}"),
            UnaryOp::Neg => return self.wrapping("0", "-", a, dtype),
            UnaryOp::Abs if dtype.is_signed_int() => {
                return format!("{a} < 0 ? {} : {a}", self.wrapping("0", "-", a, dtype));
            }
            UnaryOp::Abs if !dtype.is_float() => return a.into(),
            UnaryOp::Sigmoid => return format!("1.0f / (1.0f + expf(-{a}))"),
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
            | UnaryOp::Atan => {
                return format!("{}f({a})", format!("{op:?}").to_lowercase());
            }
        };
        format!("{}({a})", self.math(on_threads, on_scalar_unit))
    }

    fn binary(&mut self, op: BinaryOp, a: &str, b: &str, dtype: DType) -> String {
        let operator = match op {
            BinaryOp::Add => "+",
            BinaryOp::Sub => "-",
            BinaryOp::Mul => "*",
            BinaryOp::And => "&",
            BinaryOp::Or => "|",
            BinaryOp::Xor => "^",
            BinaryOp::Div if dtype.is_float() => "/",
            _ => {
                let function = match (op, dtype.is_float()) {
                    (BinaryOp::Rem, true) => self.math("fmodf", "Remainder"),
                    (BinaryOp::Pow, true) => "powf".into(),
                    (BinaryOp::CopySign, _) => self.math("copysignf", "CopySign"),
                    (BinaryOp::Min, _) => self.unit_helper("Smaller"),
                    (BinaryOp::Max, _) => self.unit_helper("Larger"),
                    (BinaryOp::Div, _) => self.unit_helper("Divided"),
                    (BinaryOp::Rem, _) => self.unit_helper("Remainder"),
                    (BinaryOp::Pow, _) => self.unit_helper("Power"),
                    _ => {
                        return format!(
                            "{b} < {} ? {a} {} {b} : 0",
                            8 * dtype.bytes(),
                            if op == BinaryOp::Shl { "<<" } else { ">>" }
                        );
                    }
                };
                return format!("{function}({a}, {b})");
            }
        };
        let wraps = !dtype.is_float() && matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul);
        if wraps { self.wrapping(a, operator, b, dtype) } else { format!("{a} {operator} {b}") }
    }

    fn cast(&mut self, from: DType, to: DType, a: &str) -> String {
        let function = match (from, to) {
            (_, DType::Bool) => return format!("{a} != 0"),
            (DType::F16, _) => self.math("__half2float", "FromHalf"),
            (DType::BF16, _) => self.math("__bfloat162float", "FromBfloat"),
            (_, DType::F16) => self.math("__float2half_rn", "ToHalf"),
            (_, DType::BF16) => self.math("__float2bfloat16_rn", "ToBfloat"),
            (DType::F32, _) => {
                let (least, most) = to.int_range();
                let [least, most] = [least, most].map(|limit| self.literal(Scalar::from_int(to, limit)));
                return format!(
                    "{}({a}, {least}, {most}, {})",
                    self.unit_helper("Saturated"),
                    self.float((to.int_range().1 + 1) as f32)
                );
            }
            (DType::U64, DType::F32) if !self.on_threads() => self.math("", "FromUnsigned"),
            (_, DType::F32) if !self.on_threads() => return format!("static_cast<float>(static_cast<int64_t>({a}))"),
            _ => format!("static_cast<{}>", stored_type(to)),
        };
        format!("{function}({a})")
    }

    pub fn scalar_operand(&mut self, operand: &Operand) -> String {
        match operand {
            Operand::Reg(reg) => scalar_register(self.registers, *reg),
            Operand::Literal(value) => self.literal(*value),
            Operand::Index(expr) => expr.to_string(),
        }
    }

    /// One instruction of a math routine, for a single lane.
    pub fn on_scalars(&mut self, instr: &Instr) {
        let Some(result) = instr.result else { return };
        let registers = self.registers;
        let name = |reg: &Reg| scalar_register(registers, *reg);
        let text = match &instr.op {
            Op::Splat(operand) => self.scalar_operand(operand),
            Op::Unary(op, a) => {
                let op = match op {
                    Unary::Abs => UnaryOp::Abs,
                    Unary::Neg => UnaryOp::Neg,
                    Unary::Not => UnaryOp::Not,
                    Unary::Exp => UnaryOp::Exp,
                    Unary::Ln => UnaryOp::Log,
                    Unary::Sqrt => UnaryOp::Sqrt,
                    Unary::Round(Rounding::Nearest) => UnaryOp::Round,
                    Unary::Round(Rounding::Down) => UnaryOp::Floor,
                    Unary::Round(Rounding::Up) => UnaryOp::Ceil,
                    Unary::Round(Rounding::TowardZero) => UnaryOp::Trunc,
                };
                self.unary(op, &name(a), a.dtype)
            }
            Op::Binary(op, a, b) => {
                let (a, b) = (name(a), self.scalar_operand(b));
                match op {
                    Binary::MulHigh => format!("uint32_t(uint64_t({a}) * {b} >> 32)"),
                    Binary::Shl => format!("{a} << {b}"),
                    Binary::Shr => format!("{a} >> {b}"),
                    Binary::Add => self.binary(BinaryOp::Add, &a, &b, result.dtype),
                    Binary::Sub => self.binary(BinaryOp::Sub, &a, &b, result.dtype),
                    Binary::Mul => self.binary(BinaryOp::Mul, &a, &b, result.dtype),
                    Binary::Div | Binary::ExactDiv => self.binary(BinaryOp::Div, &a, &b, result.dtype),
                    Binary::Min => self.binary(BinaryOp::Min, &a, &b, result.dtype),
                    Binary::Max => self.binary(BinaryOp::Max, &a, &b, result.dtype),
                    Binary::And => self.binary(BinaryOp::And, &a, &b, result.dtype),
                    Binary::Or => self.binary(BinaryOp::Or, &a, &b, result.dtype),
                    Binary::Xor => self.binary(BinaryOp::Xor, &a, &b, result.dtype),
                }
            }
            Op::Compare(op, a, b) => c::compare(*op, &name(a), &self.scalar_operand(b)),
            Op::Select(condition, a, b) => format!("{} ? {} : {}", name(condition), name(a), name(b)),
            Op::Convert { value, .. } => self.cast(value.dtype, result.dtype, &name(value)),
            // Routines touch no memory and no other lane.
            _ => return,
        };
        self.line(format!("const {} {} = {text};", self.value_type(result.dtype), self.registers[result.id].name));
    }
}
