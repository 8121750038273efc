//! Vector instructions as the register-level API of `dav-3510`.

use super::printer::{Printer, own, stored_type};
use crate::codegen::c::{Code, Dialect, call};
use crate::graph::{CompareOp, DType, ReduceOp, Scalar};
use crate::schedule::ascend::ir::Memory;
use crate::schedule::ascend::vector::{Binary, Instr, Operand, Reg, RoundMode, Span, Unary, VectorOp};

pub(super) fn mode(op: CompareOp) -> String {
    format!("CMPMODE::{}", format!("{op:?}").to_uppercase())
}

pub(super) fn round_mode(rounding: RoundMode) -> &'static str {
    match rounding {
        RoundMode::Nearest => "RoundMode::CAST_RINT",
        RoundMode::Down => "RoundMode::CAST_FLOOR",
        RoundMode::Up => "RoundMode::CAST_CEIL",
        RoundMode::TowardZero => "RoundMode::CAST_TRUNC",
    }
}

pub(super) fn reduce_type(op: ReduceOp) -> String {
    format!("ReduceType::{}", format!("{op:?}").to_uppercase())
}

/// The vendor's name, to which `s` is added for the form with a scalar.
pub(super) fn binary_name(op: Binary) -> &'static str {
    match op {
        Binary::Add => "Add",
        Binary::Sub => "Sub",
        Binary::Mul => "Mul",
        Binary::Div | Binary::ExactDiv => "Div",
        Binary::MulHigh => "Mull",
        Binary::Min => "Min",
        Binary::Max => "Max",
        Binary::And => "And",
        Binary::Or => "Or",
        Binary::Xor => "Xor",
        Binary::Shl => "ShiftLeft",
        Binary::Shr => "ShiftRight",
    }
}

fn register_type(dtype: DType) -> String {
    if dtype.bytes() == 8 { format!("Wide<{}>", stored_type(dtype)) } else { format!("Vec<{}>", stored_type(dtype)) }
}

/// Whole lanes of a 16-bit float are moved as 32-bit integers.
fn as_lanes(reg: Reg) -> Reg {
    if reg.dtype.bytes() == 2 { reg.read_as(DType::U32) } else { reg }
}

impl Printer<'_> {
    pub fn register(&self, reg: Reg) -> String {
        let register = &self.registers[reg.id];
        if register.dtype == reg.dtype {
            register.name.clone()
        } else {
            format!("({} &){}", register_type(reg.dtype), register.name)
        }
    }

    fn vector_operand(&mut self, operand: &Operand) -> Code {
        match operand {
            Operand::Reg(reg) => self.register(*reg).into(),
            Operand::Literal(value) => self.literal(*value).into(),
            Operand::Index(expr) => self.expr(expr),
        }
    }

    pub fn on_registers(&mut self, instr: &Instr) {
        let is_unpacking =
            matches!(instr.op, VectorOp::Convert { .. }) && instr.result.is_some_and(|it| it.dtype == DType::U64);
        // A function makes only the masks that it names.
        let mask = match instr.span {
            _ if !instr.op.takes_mask() || is_unpacking => Code::default(),
            Span::First => self.local("lane0"),
            Span::Widest => self.local("all"),
            Span::Strip => "live".into(),
            Span::Halves => self.local("halves"),
        };
        let Some(result) = instr.result else { return self.register_store(instr, mask) };
        let register = &self.registers[result.id];
        let call = self.register_call(instr, result, mask).then(";");
        if self.declared.contains(&register.name) {
            return self.line(call);
        }
        let kind = if register.dtype == DType::Bool { "Reg::MaskReg".into() } else { register_type(register.dtype) };
        self.declare(&register.name);
        self.line(Code::from(format!("{kind} {};", register.name)).and(call));
    }

    fn register_call(&mut self, instr: &Instr, result: Reg, mask: Code) -> Code {
        let to = self.register(result);
        match &instr.op {
            VectorOp::Splat(Operand::Literal(value)) if value.dtype.bytes() == 2 => {
                call!("Reg::Duplicate", self.register(as_lanes(result)), format!("{:#06x}u", value.bits))
            }
            VectorOp::Splat(Operand::Reg(source)) => call!("Reg::Duplicate", to, self.register(*source), mask),
            VectorOp::Splat(operand) => call!("Reg::Duplicate", to, self.vector_operand(operand)),
            VectorOp::Iota => call!("Reg::Arange", to, 0),
            VectorOp::Load { memory, offset } | VectorOp::Broadcast { memory, offset } => {
                let memory = &instr.memories[*memory];
                let spread = match (matches!(instr.op, VectorOp::Load { .. }), memory.dtype.bytes()) {
                    (false, bytes) => Some(format!("DIST_BRC_B{}", 8 * bytes)),
                    (true, 1) => Some("DIST_UNPACK4_B8".into()),
                    (true, 2) => Some("DIST_UNPACK_B16".into()),
                    (true, _) => None,
                };
                let how = spread.map(|spread| format!("<{}, Reg::LoadDist::{spread}>", stored_type(memory.dtype)));
                let to = self.register(result.read_as(storage(memory.dtype)));
                call!(format!("Reg::LoadAlign{}", how.unwrap_or_default()), to, self.at(memory, offset, true))
            }
            VectorOp::Gather { memory, base, offsets } => {
                self.gather(result, &instr.memories[*memory], *base, *offsets, mask)
            }
            VectorOp::GatherPiece { memory, base, offsets, inside } => {
                self.gather(result, &instr.memories[*memory], *base, *offsets, self.register(*inside).into())
            }
            VectorOp::GatherPairs { memory, base, offsets, inside } => {
                let mask = inside.map_or(mask, |inside| self.register(inside).into());
                self.gather(result, &instr.memories[*memory], *base, *offsets, mask)
            }
            VectorOp::BothHalves(lanes) => call!(self.function("BothHalves"), to, self.register(*lanes)),
            VectorOp::WidenUpper(pairs) => {
                let name = format!("Reg::Cast<float, {}, {}>", stored_type(pairs.dtype), self.helper("kWidenUpper"));
                call!(name, to, self.register(*pairs), mask)
            }
            VectorOp::Unary(op, a) => {
                let name = match op {
                    Unary::Round(rounding) => format!("Truncate<float, {}>", round_mode(*rounding)),
                    Unary::Ln => format!("Ln<float, &{}>", self.helper("kLnSubnormal")),
                    Unary::Sqrt => format!("Sqrt<float, &{}>", self.helper("kSqrtSubnormal")),
                    op => format!("{op:?}"),
                };
                call!(format!("Reg::{name}"), to, self.register(*a), mask)
            }
            VectorOp::Binary(op, a, b) => {
                let name = match (op, b) {
                    (Binary::MulHigh, _) => self.function("MulHigh"),
                    (Binary::ExactDiv, _) => format!("Reg::Div<float, &{}>", self.helper("kDivExact")),
                    (_, Operand::Reg(_)) => format!("Reg::{}", binary_name(*op)),
                    _ => format!("Reg::{}s", binary_name(*op)),
                };
                let b = match (op, b) {
                    (Binary::Shl | Binary::Shr, Operand::Literal(count)) => {
                        self.literal(Scalar { dtype: DType::I16, ..*count }).into()
                    }
                    _ => self.vector_operand(b),
                };
                call!(name, to, self.register(*a), b, mask)
            }
            VectorOp::MultiplyAdd(_, a, b) => call!("Reg::MulAddDst", to, self.register(*a), self.register(*b), mask),
            VectorOp::Quotient(a, divisor) => {
                self.helper("MulHigh");
                let [multiplier, shift] = self.magic(divisor);
                call!(self.function("VecQuotient"), to, self.register(*a), multiplier, shift, mask)
            }
            VectorOp::Compare(op, a, b) => {
                let name = if matches!(b, Operand::Reg(_)) { "Compare" } else { "Compares" };
                let name = format!("Reg::{name}<{}, {}>", stored_type(a.dtype), mode(*op));
                call!(name, to, self.register(*a), self.vector_operand(b), mask)
            }
            VectorOp::Select(condition, a, b) => {
                let [to, a, b] = [result, *a, *b].map(|reg| self.register(as_lanes(reg)));
                call!("Reg::Select", to, a, b, self.register(*condition))
            }
            VectorOp::Convert { value, .. } if result.dtype == DType::U64 => {
                call!("Reg::UnPack", to, self.register(*value))
            }
            VectorOp::Convert { value, wraps } => {
                let rule = self.helper(cast_rule(value.dtype, result.dtype, *wraps));
                let name = format!("Reg::Cast<{}, {}, {rule}>", stored_type(result.dtype), stored_type(value.dtype));
                call!(name, to, self.register(*value), mask)
            }
            VectorOp::Fold { op, value, .. } => {
                call!(format!("Reg::Reduce<Reg::{}>", reduce_type(*op)), to, self.register(*value), mask)
            }
            VectorOp::Permute { value, from } => {
                call!("Reg::Gather", to, self.register(*value), self.register(from.read_as(DType::U32)))
            }
            VectorOp::Call(routine, operands) => {
                self.shared.routines.insert((*routine, false));
                let registers = [&result].into_iter().chain(operands).map(|&reg| self.register(reg).into());
                Code::call(own(&format!("Vec{routine:?}")), registers.chain([mask]))
            }
            // Stores have no result.
            VectorOp::Store { .. } | VectorOp::Scatter { .. } => Code::default(),
        }
    }

    fn gather(&mut self, result: Reg, memory: &Memory, base: i64, offsets: Reg, mask: Code) -> Code {
        let table = self.at(memory, &base.into(), true);
        let (dtype, table) = match memory.dtype.bytes() {
            1 => (DType::U16, table.prefixed("(__ubuf__ uint8_t *)")),
            _ => (memory.dtype, table),
        };
        call!("Reg::Gather", self.register(result.read_as(dtype)), table, self.offsets(offsets, memory.dtype), mask)
    }

    /// Narrow elements take 16-bit offsets: the low half of each lane, which is the half that a 32-bit mask enables.
    fn offsets(&self, offsets: Reg, dtype: DType) -> String {
        self.register(offsets.read_as(if dtype.bytes() < 4 { DType::U16 } else { DType::U32 }))
    }

    fn register_store(&mut self, instr: &Instr, mask: Code) {
        let (VectorOp::Store { memory, value, .. } | VectorOp::Scatter { memory, value, .. }) = &instr.op else {
            return;
        };
        let memory = &instr.memories[*memory];
        let value = self.register(value.read_as(storage(memory.dtype)));
        let kind = stored_type(memory.dtype);
        let call = match &instr.op {
            VectorOp::Store { offset, .. } => {
                let how = match memory.dtype.bytes() {
                    1 => format!("<{kind}, Reg::StoreDist::DIST_PACK4_B32>"),
                    2 => format!("<{kind}, Reg::StoreDist::DIST_PACK_B32>"),
                    _ => String::new(),
                };
                call!(format!("Reg::StoreAlign{how}"), self.at(memory, offset, true), value, mask)
            }
            VectorOp::Scatter { offsets, .. } => {
                call!("Reg::Scatter", self.memory(memory), value, self.offsets(*offsets, memory.dtype), mask)
            }
            _ => return,
        };
        self.line(call.then(";"));
    }
}

/// The constant of the preamble that says how a cast rounds and saturates.
fn cast_rule(from: DType, to: DType, wraps: bool) -> &'static str {
    match (from, to) {
        (DType::F32, DType::I32) => "kTruncate",
        (DType::F32, DType::I64) => "kTruncateWide",
        (DType::F32, _) => "kNarrow",
        (DType::I32, DType::F32) => "kToFloat",
        (DType::I64, DType::F32) => "kWideToFloat",
        (DType::I64, _) if wraps => "kWrap",
        (DType::I64, _) => "kSaturate",
        _ => "kWiden",
    }
}

pub(super) fn storage(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}
