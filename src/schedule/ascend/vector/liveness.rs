//! When each value of a vector function is alive, and whether `dav-3510` has registers for all of them.

use super::{Binary, Instr, Register, Unary, VectorOp};
use crate::graph::DType;
use crate::schedule::ascend::ir::{Instruction, Stmt, walk};
use crate::schedule::ir::{self, Life};
use crate::schedule::{Failure, Room};

const REGISTER_BYTES: usize = 256;
const MASK_BYTES: usize = 32;
/// 32 registers and a stack of 6 KB hold 56 values, past which bisheng stops with an error. It orders the instructions
/// anew and spills scalars too, so eight are left to it.
const MOST_LIVE_BYTES: usize = 48 * REGISTER_BYTES;

/// For each register, its life, if anything uses it.
fn lives(body: &[Stmt], registers: usize) -> Vec<Option<Life>> {
    let lives = ir::lives(body, &|stmt| match stmt {
        Stmt::Own(Instruction::Vector(instr)) => {
            instr.op.inputs().into_iter().chain(instr.result).map(|reg| reg.id).collect()
        }
        _ => Vec::new(),
    });
    (0..registers).map(|id| lives.get(&id).copied()).collect()
}

pub(super) fn fit_in_registers(body: &[Stmt], registers: &[Register]) -> Result<(), Failure> {
    let bytes = most_live_bytes(body, registers);
    if bytes <= MOST_LIVE_BYTES {
        return Ok(());
    }
    let what = format!("its {} live values", bytes.div_ceil(REGISTER_BYTES));
    Err(Failure::NoRoom { what, room: Room::Registers })
}

fn most_live_bytes(body: &[Stmt], registers: &[Register]) -> usize {
    let mut bytes = Vec::new();
    walk(body, &mut |stmt| match stmt {
        Stmt::Own(Instruction::Vector(instr)) => bytes.push(hidden_bytes(instr)),
        _ => bytes.push(0),
    });
    for (register, life) in registers.iter().zip(lives(body, registers.len())) {
        let Some(life) = life else { continue };
        for total in &mut bytes[life.first..=life.last] {
            *total += bytes_of(register.dtype);
        }
    }
    bytes.into_iter().max().unwrap_or(0)
}

fn bytes_of(dtype: DType) -> usize {
    match dtype {
        DType::Bool => MASK_BYTES,
        DType::I64 | DType::U64 => 2 * REGISTER_BYTES,
        _ => REGISTER_BYTES,
    }
}

/// What a call keeps alive beside its operands, as counted in the vendor's implementation of each.
fn hidden_bytes(instr: &Instr) -> usize {
    let is_wide = instr.op.inputs().into_iter().chain(instr.result).any(|reg| reg.dtype.bytes() == 8);
    let (values, masks) = match &instr.op {
        VectorOp::Call(routine, _) => {
            let routine = routine.body();
            return most_live_bytes(&routine.body, &routine.registers);
        }
        VectorOp::Binary(Binary::Div, ..) if is_wide => (19, 6),
        _ if is_wide => (4, 3),
        VectorOp::Binary(Binary::ExactDiv, ..) => (14, 8),
        VectorOp::Unary(Unary::Ln | Unary::Sqrt, _) => (3, 1),
        VectorOp::BothHalves(_) => (0, 2),
        VectorOp::Quotient(..) => (3, 0),
        VectorOp::Binary(Binary::MulHigh, ..) => (1, 0),
        _ => (0, 0),
    };
    values * REGISTER_BYTES + masks * MASK_BYTES
}
