//! Vector instructions as the register-level API of `dav-3510`.

use super::printer::{Printer, own, stored_type};
use crate::graph::{CompareOp, DType, ReduceOp, Scalar};
use crate::schedule::ascend::vector::{Binary, Instr, Op, Operand, Reg, Rounding, Span, Unary};

pub(super) fn mode(op: CompareOp) -> String {
    format!("CMPMODE::{}", format!("{op:?}").to_uppercase())
}

pub(super) fn round_mode(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::Nearest => "RoundMode::CAST_RINT",
        Rounding::Down => "RoundMode::CAST_FLOOR",
        Rounding::Up => "RoundMode::CAST_CEIL",
        Rounding::TowardZero => "RoundMode::CAST_TRUNC",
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

    fn vector_operand(&mut self, operand: &Operand) -> String {
        match operand {
            Operand::Reg(reg) => self.register(*reg),
            Operand::Literal(value) => self.literal(*value),
            Operand::Index(expr) => self.expr(expr),
        }
    }

    pub fn on_registers(&mut self, instr: &Instr) {
        let mask = match instr.span {
            Span::First => self.symbol("lane0"),
            Span::Uniform | Span::Widest => self.symbol("all"),
            Span::Strip => "live".into(),
        };
        let Some(result) = instr.result else { return self.register_store(instr, &mask) };
        let register = &self.registers[result.id];
        let mut declaration = String::new();
        if !self.declared.contains(&register.name) {
            let kind =
                if register.dtype == DType::Bool { "Reg::MaskReg".into() } else { register_type(register.dtype) };
            declaration = format!("{kind} {}; ", register.name);
            self.declared.push(register.name.clone());
        }
        let call = self.register_call(instr, result, &mask);
        self.line(format!("{declaration}{call};"));
    }

    fn register_call(&mut self, instr: &Instr, result: Reg, mask: &str) -> String {
        let (to, kind) = (self.register(result), stored_type(result.dtype));
        match &instr.op {
            Op::Splat(Operand::Literal(value)) if value.dtype.bytes() == 2 => {
                format!("Reg::Duplicate({}, {:#06x}u)", self.register(as_lanes(result)), value.bits)
            }
            Op::Splat(Operand::Reg(source)) => format!("Reg::Duplicate({to}, {}, {mask})", self.register(*source)),
            Op::Splat(operand) => format!("Reg::Duplicate({to}, {})", self.vector_operand(operand)),
            Op::Iota => format!("Reg::Arange({to}, 0)"),
            Op::Load { memory, offset } | Op::Broadcast { memory, offset } => {
                let memory = &instr.memories[*memory];
                let spread = match (matches!(instr.op, Op::Load { .. }), memory.dtype.bytes()) {
                    (false, bytes) => format!("DIST_BRC_B{}", 8 * bytes),
                    (true, 1) => "DIST_UNPACK4_B8".into(),
                    (true, 2) => "DIST_UNPACK_B16".into(),
                    (true, _) => "DIST_NORM".into(),
                };
                let (to, kind) = (self.register(result.read_as(storage(memory.dtype))), stored_type(memory.dtype));
                let how =
                    if spread == "DIST_NORM" { String::new() } else { format!("<{kind}, Reg::LoadDist::{spread}>") };
                format!("Reg::LoadAlign{how}({to}, {})", self.at(memory, offset, true))
            }
            Op::Gather { memory, offsets } | Op::GatherPiece { memory, offsets, .. } => {
                let (base, mask) = match instr.op {
                    Op::GatherPiece { base, inside, .. } => (base, self.register(inside)),
                    _ => (0, mask.to_owned()),
                };
                let memory = &instr.memories[*memory];
                let (name, offsets) = (self.at(memory, &base.into(), true), self.offsets(*offsets, memory.dtype));
                match memory.dtype.bytes() {
                    1 => format!(
                        "Reg::Gather({}, (__ubuf__ uint8_t *){name}, {offsets}, {mask})",
                        self.register(result.read_as(DType::U16))
                    ),
                    _ => format!(
                        "Reg::Gather({}, {name}, {offsets}, {mask})",
                        self.register(result.read_as(memory.dtype))
                    ),
                }
            }
            Op::Unary(op, a) => {
                let name = match op {
                    Unary::Round(rounding) => format!("Truncate<float, {}>", round_mode(*rounding)),
                    Unary::Ln => format!("Ln<float, &{}>", self.helper("kLnSubnormal")),
                    Unary::Sqrt => format!("Sqrt<float, &{}>", self.helper("kSqrtSubnormal")),
                    op => format!("{op:?}"),
                };
                format!("Reg::{name}({to}, {}, {mask})", self.register(*a))
            }
            Op::Binary(op, a, b) => {
                let (a, name) = (self.register(*a), binary_name(*op));
                match (op, b) {
                    (Binary::MulHigh, _) => {
                        format!("{}({to}, {a}, {}, {mask})", self.function("MulHigh"), self.vector_operand(b))
                    }
                    (Binary::ExactDiv, _) => format!(
                        "Reg::Div<float, &{}>({to}, {a}, {}, {mask})",
                        self.helper("kDivExact"),
                        self.vector_operand(b)
                    ),
                    (_, Operand::Reg(b)) => format!("Reg::{name}({to}, {a}, {}, {mask})", self.register(*b)),
                    (Binary::Shl | Binary::Shr, Operand::Literal(count)) => {
                        let count = self.literal(Scalar { dtype: DType::I16, ..*count });
                        format!("Reg::{name}s({to}, {a}, {count}, {mask})")
                    }
                    _ => format!("Reg::{name}s({to}, {a}, {}, {mask})", self.vector_operand(b)),
                }
            }
            Op::Quotient(a, divisor) => {
                self.helper("MulHigh");
                format!(
                    "{}({to}, {}, {}, {mask})",
                    self.function("VecQuotient"),
                    self.register(*a),
                    self.magic(divisor)
                )
            }
            Op::Compare(op, a, b) => {
                let name = if matches!(b, Operand::Reg(_)) { "Compare" } else { "Compares" };
                format!(
                    "Reg::{name}<{}, {}>({to}, {}, {}, {mask})",
                    stored_type(a.dtype),
                    mode(*op),
                    self.register(*a),
                    self.vector_operand(b)
                )
            }
            Op::Select(condition, a, b) => {
                let [to, a, b] = [result, *a, *b].map(|reg| self.register(as_lanes(reg)));
                format!("Reg::Select({to}, {a}, {b}, {})", self.register(*condition))
            }
            Op::Convert { value, .. } if result.dtype == DType::U64 => {
                format!("Reg::UnPack({to}, {})", self.register(*value))
            }
            Op::Convert { value, wraps } => {
                let rule = match (value.dtype, result.dtype) {
                    (DType::F32, DType::I32) => "kTruncate",
                    (DType::F32, DType::I64) => "kTruncateWide",
                    (DType::F32, _) => "kNarrow",
                    (DType::I32, DType::F32) => "kToFloat",
                    (DType::I64, DType::F32) => "kWideToFloat",
                    (DType::I64, _) if *wraps => "kWrap",
                    (DType::I64, _) => "kSaturate",
                    _ => "kWiden",
                };
                format!(
                    "Reg::Cast<{kind}, {}, {}>({to}, {}, {mask})",
                    stored_type(value.dtype),
                    self.helper(rule),
                    self.register(*value)
                )
            }
            Op::Fold { op, value, .. } => {
                format!("Reg::Reduce<Reg::{}>({to}, {}, {mask})", reduce_type(*op), self.register(*value))
            }
            Op::Call(routine, arguments) => {
                self.shared.routines.insert((*routine, false));
                let arguments: Vec<String> = arguments.iter().map(|&argument| self.register(argument)).collect();
                let name = own(&format!("Vec{routine:?}"));
                format!("{name}({to}, {}, {mask})", arguments.join(", "))
            }
            // Stores have no result, and the others serve `dav-2201`.
            Op::Store { .. } | Op::Scatter { .. } | Op::Repeat { .. } | Op::Reserve => String::new(),
        }
    }

    /// Narrow elements take 16-bit offsets: the low half of each lane, which is the half that a 32-bit mask enables.
    fn offsets(&self, offsets: Reg, dtype: DType) -> String {
        self.register(offsets.read_as(if dtype.bytes() < 4 { DType::U16 } else { DType::U32 }))
    }

    fn register_store(&mut self, instr: &Instr, mask: &str) {
        let (Op::Store { memory, value, .. } | Op::Scatter { memory, value, .. }) = &instr.op else { return };
        let memory = &instr.memories[*memory];
        let (value, kind) = (self.register(value.read_as(storage(memory.dtype))), stored_type(memory.dtype));
        let text = match &instr.op {
            Op::Store { offset, .. } => {
                let how = match memory.dtype.bytes() {
                    1 => format!("<{kind}, Reg::StoreDist::DIST_PACK4_B32>"),
                    2 => format!("<{kind}, Reg::StoreDist::DIST_PACK_B32>"),
                    _ => String::new(),
                };
                format!("Reg::StoreAlign{how}({}, {value}, {mask});", self.at(memory, offset, true))
            }
            Op::Scatter { offsets, .. } => format!(
                "Reg::Scatter({}, {value}, {}, {mask});",
                self.memory(memory),
                self.offsets(*offsets, memory.dtype)
            ),
            _ => return,
        };
        self.line(text);
    }
}

pub(super) fn storage(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}
