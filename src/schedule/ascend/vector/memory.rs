//! Moves values between tiles in UB and vector registers.

use super::emit::Emitter;
use super::*;
use crate::analysis::ascend::NARROW_OFFSETS;
use crate::analysis::loops::ArgId;

/// Where the lanes of a value lie in a tile.
pub(super) enum Address {
    /// Side by side, from a block boundary.
    Aligned(Expr),
    /// All at one element. For a store, it starts a block.
    Single(Expr),
    /// At these offsets, all of which are below the number.
    Scattered(Reg, i64),
}

impl Emitter {
    pub fn load(&mut self, memory: ArgId, address: Address) -> Reg {
        let dtype = self.memories[memory].dtype;
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        let value = self.load_register(memory, address, stored);
        if dtype == DType::Bool { self.compare(CompareOp::Ne, value, 0) } else { value }
    }

    /// Reads what this function has stored, so the read must stay where it stands.
    pub fn reload(&mut self, memory: ArgId, address: Address) -> Reg {
        let outside = std::mem::replace(&mut self.stays_in_row, true);
        let value = self.load(memory, address);
        self.stays_in_row = outside;
        value
    }

    fn load_register(&mut self, memory: ArgId, address: Address, dtype: DType) -> Reg {
        let (op, varies) = match address {
            Address::Aligned(offset) => (VectorOp::Load { memory, offset }, true),
            Address::Single(offset) if dtype.bytes() < 8 => (VectorOp::Broadcast { memory, offset }, false),
            Address::Single(offset) => (VectorOp::Gather { memory, base: 0, offsets: self.in_register(offset) }, false),
            Address::Scattered(offsets, reach) if dtype.bytes() < 4 && reach > NARROW_OFFSETS => {
                let value = self.gather_in_pieces(memory, offsets, reach, held_as(dtype));
                return self.extended(value, dtype);
            }
            Address::Scattered(offsets, _) => {
                (VectorOp::Gather { memory, base: 0, offsets }, self.registers[offsets.id].varies)
            }
        };
        let zero_extended = !matches!(op, VectorOp::Broadcast { .. });
        let value = self.emit(op, held_as(dtype), varies);
        if zero_extended && !dtype.is_signed_int() { value } else { self.extended(value, dtype) }
    }

    fn gather_in_pieces(&mut self, memory: ArgId, offsets: Reg, reach: i64, dtype: DType) -> Reg {
        let varies = self.registers[offsets.id].varies;
        let number = self.shift_down(offsets, NARROW_OFFSETS.trailing_zeros() as i32);
        let piece = |this: &mut Self, base: i64| {
            let inside = this.compare(CompareOp::Eq, number, (base / NARROW_OFFSETS) as i32);
            this.emit(VectorOp::GatherPiece { memory, base, offsets, inside }, dtype, varies).read_as(DType::I32)
        };
        let first = piece(self, 0);
        let joined = (NARROW_OFFSETS..reach).step_by(NARROW_OFFSETS as usize).fold(first, |value, base| {
            let found = piece(self, base);
            self.binary(Binary::Or, value, found)
        });
        joined.read_as(dtype)
    }

    pub fn store(&mut self, memory: ArgId, address: Address, value: Operand) {
        let is_truth = self.memories[memory].dtype == DType::Bool;
        let value = if is_truth { self.select(value, 1, 0) } else { self.in_register(value) };
        let strip = self.span(self.depth());
        match address {
            Address::Scattered(offsets, _) => {
                // No two lanes may write one element, so the first lane stores what all of them hold.
                let span = if self.registers[offsets.id].varies { strip } else { Span::First };
                self.effect(None, VectorOp::Scatter { memory, offsets, value }, span);
            }
            Address::Aligned(offset) => self.effect(None, VectorOp::Store { memory, offset, value }, strip),
            Address::Single(offset) => self.effect(None, VectorOp::Store { memory, offset, value }, Span::First),
        }
    }
}
