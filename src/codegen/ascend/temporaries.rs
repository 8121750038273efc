//! Vector instructions as the memory-based API of `dav-2201`. Each call is followed by the barrier that it needs there.

use super::printer::{Printer, stored_type};
use super::registers::{binary_name, mode, reduce_type, round_mode, storage};
use crate::codegen::c::Dialect;
use crate::graph::{DType, Expr, Scalar};
use crate::schedule::ascend::ir::Memory;
use crate::schedule::ascend::vector::{Binary, Home, Instr, Op, Operand, Reg, Unary};

/// The type in which bits of this width are copied: an integer type that every such call takes.
fn copied_as(dtype: DType) -> DType {
    if dtype.bytes() == 4 { DType::I32 } else { DType::I16 }
}

fn viewed(tensor: String, from: DType, to: DType) -> String {
    if storage(from) == storage(to) { tensor } else { format!("{tensor}.ReinterpretCast<{}>()", stored_type(to)) }
}

impl Printer<'_> {
    fn tensor(&self, reg: Reg) -> String {
        viewed(self.registers[reg.id].name.clone(), self.registers[reg.id].dtype, reg.dtype)
    }

    fn tile(&mut self, memory: &Memory, offset: &Expr, dtype: DType) -> String {
        viewed(self.at(memory, offset, false).to_string(), memory.dtype, dtype)
    }

    fn scalar(&mut self, operand: &Operand, dtype: DType) -> String {
        match operand {
            Operand::Reg(reg) => self.tensor(*reg),
            Operand::Literal(value) => self.literal(Scalar { dtype, ..*value }),
            Operand::Index(expr) => format!("static_cast<int32_t>({})", self.expr(expr)),
        }
    }

    fn declare_temporary(&mut self, result: Reg) {
        let register = &self.registers[result.id];
        let (name, kind) = (&register.name, stored_type(register.dtype));
        if self.declared.contains(name) {
            return;
        }
        let text = match &register.home {
            Home::Temporary { byte_offset, bytes } => {
                format!(
                    "LocalTensor<{kind}> {name}(TPosition::VECCALC, {}, {});",
                    self.expr(byte_offset),
                    bytes / register.dtype.bytes() as i64
                )
            }
            Home::Tile(memory, offset) => {
                format!("LocalTensor<{kind}> {name} = {};", self.tile(memory, offset, register.dtype))
            }
            Home::Undecided => return,
        };
        self.line(text);
        self.declared.push(name.clone());
    }

    pub fn on_temporaries(&mut self, instr: &Instr, lanes: &Expr) {
        let count = self.expr(lanes).to_string();
        instr.result.into_iter().for_each(|result| self.declare_temporary(result));
        let call = match (&instr.op, instr.result) {
            (Op::Store { memory, offset, value }, _) => {
                let (memory, dtype) = (&instr.memories[*memory], copied_as(value.dtype));

                Some(format!(
                    "Adds({}, {}, {}, {count})",
                    self.tile(memory, offset, dtype),
                    self.tensor(value.read_as(dtype)),
                    self.literal(Scalar { dtype, bits: 0 })
                ))
            }
            (_, Some(result)) => self.vector_call(instr, result, &count),
            _ => None,
        };
        call.into_iter().for_each(|call| self.line(format!("{call}; PipeBarrier<PIPE_V>();")));
    }

    fn vector_call(&mut self, instr: &Instr, result: Reg, count: &str) -> Option<String> {
        let (to, moved) = (self.tensor(result), copied_as(result.dtype));
        let as_moved = |printer: &Self, reg: Reg| printer.tensor(reg.read_as(moved));
        // Logic works on 16-bit integers only.
        let bitwise = |printer: &Self, name: &str, operands: &[Reg]| {
            let tensors: Vec<String> =
                [result].iter().chain(operands).map(|reg| printer.tensor(reg.read_as(DType::U16))).collect();
            let halves =
                if result.dtype == DType::Bool { format!("({count} + 15) / 16") } else { format!("2 * {count}") };
            format!("{name}({}, {halves})", tensors.join(", "))
        };
        Some(match &instr.op {
            Op::Splat(Operand::Reg(source)) => {
                format!("{}({}, {}, {count})", self.function("Spread"), as_moved(self, result), as_moved(self, *source))
            }
            Op::Splat(operand) => {
                let dtype = if result.dtype == DType::F32 { DType::F32 } else { moved };
                format!("Duplicate({}, {}, {count})", self.tensor(result.read_as(dtype)), self.scalar(operand, dtype))
            }
            Op::Iota => format!("{}({to}, {count})", self.function("CountUp")),
            Op::Gather { memory, offsets } => {
                let source = self.tile(&instr.memories[*memory], &0.into(), moved);
                format!(
                    "Gather({}, {source}, {}, 0, {count})",
                    as_moved(self, result),
                    self.tensor(offsets.read_as(DType::U32))
                )
            }
            Op::Repeat { source, zeros } => {
                format!(
                    "Gather({}, {}, {}, 0, {count})",
                    as_moved(self, result),
                    as_moved(self, *source),
                    self.tensor(zeros.read_as(DType::U32))
                )
            }
            Op::Unary(Unary::Not, a) => bitwise(self, "Not", &[*a]),
            Op::Unary(Unary::Round(rounding), a) => {
                format!("Cast({to}, {}, {}, {count})", self.tensor(*a), round_mode(*rounding))
            }
            Op::Unary(op, a) => format!("{op:?}({to}, {}, {count})", self.tensor(*a)),
            Op::Binary(op @ (Binary::And | Binary::Or), a, Operand::Reg(b)) => {
                bitwise(self, binary_name(*op), &[*a, *b])
            }
            Op::Binary(op, a, b) => {
                let suffix =
                    if matches!(b, Operand::Reg(_)) || matches!(op, Binary::Shl | Binary::Shr) { "" } else { "s" };
                format!("{}{suffix}({to}, {}, {}, {count})", binary_name(*op), self.tensor(*a), self.scalar(b, a.dtype))
            }
            Op::Compare(op, a, b) => {
                let name = if matches!(b, Operand::Reg(_)) { "Compare" } else { "Compares" };
                format!(
                    "{name}({to}, {}, {}, {}, ({count} + 63) / 64 * 64)",
                    self.tensor(*a),
                    self.scalar(b, a.dtype),
                    mode(*op)
                )
            }
            Op::Select(condition, a, b) => {
                let dtype = if result.dtype.bytes() == 4 { DType::F32 } else { DType::F16 };
                let [to, a, b] = [result, *a, *b].map(|reg| self.tensor(reg.read_as(dtype)));
                format!(
                    "Select({to}, {}, {a}, {b}, SELMODE::VSEL_TENSOR_TENSOR_MODE, {count})",
                    self.tensor(*condition)
                )
            }
            Op::Convert { value, .. } => {
                let rounding = match (value.dtype, result.dtype) {
                    (DType::F32, DType::F16 | DType::BF16) | (DType::I32, DType::F32) => "CAST_RINT",
                    (DType::F32 | DType::F16, DType::I32 | DType::I8 | DType::U8) => "CAST_TRUNC",
                    _ => "CAST_NONE",
                };
                format!("Cast({to}, {}, RoundMode::{rounding}, {count})", self.tensor(*value))
            }
            Op::Fold { op, value, partials } => {
                format!(
                    "{}<{}>({to}, {}, {}, {count})",
                    self.function("FoldLanes"),
                    reduce_type(*op),
                    self.tensor(*value),
                    self.tensor((*partials)?)
                )
            }
            // A load only names a part of a tile, and the rest serve `dav-3510`.
            Op::Load { .. }
            | Op::Reserve
            | Op::Store { .. }
            | Op::Broadcast { .. }
            | Op::Scatter { .. }
            | Op::GatherPiece { .. }
            | Op::Quotient(..)
            | Op::Call(..) => return None,
        })
    }
}
