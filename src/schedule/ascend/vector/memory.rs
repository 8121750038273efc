//! Moves values between tiles in UB and vector registers or temporaries.

use super::emit::Emitter;
use super::operators::held_as;
use super::*;
use crate::analysis::ascend::NARROW_OFFSETS;
use crate::analysis::loops::ArgId;

/// Where the lanes of a value lie in a tile.
pub(super) enum Address {
    /// Side by side, from a block boundary.
    Aligned(Expr),
    /// All at one element. On `dav-2201`, and for a store, it starts a block.
    Single(Expr),
    /// At these offsets, all of which are below the number.
    Scattered(Reg, i64),
}

impl Emitter {
    pub fn load(&mut self, memory: ArgId, address: Address) -> Reg {
        let dtype = self.memories[memory].dtype;
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        let value = if self.has_registers {
            self.load_register(memory, address, stored)
        } else {
            self.load_temporary(memory, address, stored)
        };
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
            Address::Aligned(offset) => (Op::Load { memory, offset }, true),
            Address::Single(offset) if dtype.bytes() < 8 => (Op::Broadcast { memory, offset }, false),
            Address::Single(offset) => (Op::Gather { memory, offsets: self.in_register(offset, false) }, false),
            Address::Scattered(offsets, reach) if dtype.bytes() < 4 && reach > NARROW_OFFSETS => {
                let value = self.gather_in_pieces(memory, offsets, reach, held_as(dtype));
                return self.extended(value, dtype);
            }
            Address::Scattered(offsets, _) => (Op::Gather { memory, offsets }, self.registers[offsets.id].varies),
        };
        let zero_extended = !matches!(op, Op::Broadcast { .. });
        let value = self.emit(op, held_as(dtype), varies);
        if zero_extended && !dtype.is_signed_int() { value } else { self.extended(value, dtype) }
    }

    fn gather_in_pieces(&mut self, memory: ArgId, offsets: Reg, reach: i64, dtype: DType) -> Reg {
        let (varies, number) =
            (self.registers[offsets.id].varies, self.shift_down(offsets, NARROW_OFFSETS.trailing_zeros() as i32));
        let piece = |this: &mut Self, base: i64| {
            let inside = this.compare(CompareOp::Eq, number, (base / NARROW_OFFSETS) as i32);
            this.emit(Op::GatherPiece { memory, base, offsets, inside }, dtype, varies).read_as(DType::I32)
        };
        let first = piece(self, 0);
        let joined = (NARROW_OFFSETS..reach).step_by(NARROW_OFFSETS as usize).fold(first, |value, base| {
            let found = piece(self, base);
            self.binary(Binary::Or, value, found)
        });
        joined.read_as(dtype)
    }

    /// A 64-bit integer, which can only be an index here, comes back saturated to 32 bits.
    fn load_temporary(&mut self, memory: ArgId, address: Address, dtype: DType) -> Reg {
        let (op, single) = match address {
            Address::Aligned(offset) => (Op::Load { memory, offset }, false),
            Address::Single(offset) => (Op::Load { memory, offset }, true),
            Address::Scattered(offsets, _) => {
                (Op::Gather { memory, offsets: self.mul(offsets, dtype.bytes() as i32) }, false)
            }
        };
        let varies = !single && op.inputs().iter().all(|offsets| self.registers[offsets.id].varies);
        let span = single.then_some(Span::First);
        let mut value = self.emit_over(op.clone(), dtype, varies, span);
        if let Op::Load { offset, .. } = op {
            self.registers[value.id].home = Home::Tile(self.memories[memory].clone(), offset);
        }
        let steps: &[DType] = match dtype {
            DType::I8 | DType::U8 => &[DType::F16, DType::I32],
            DType::I16 | DType::U16 => &[DType::F32, DType::I32],
            DType::I64 | DType::U64 => &[DType::I32],
            _ => &[],
        };
        value = value.read_as(match dtype {
            DType::U16 => DType::I16,
            DType::U32 => DType::I32,
            other => other,
        });
        for &step in steps {
            value = self.emit_over(Op::Convert { value, wraps: false }, step, varies, span);
        }
        if single {
            value = self.repeated(value);
        }
        if dtype == DType::U16 { self.extended(value, dtype) } else { value }
    }

    /// Lane 0 of `source` in every lane.
    pub fn repeated(&mut self, source: Reg) -> Reg {
        if self.has_registers {
            return self.emit(Op::Splat(source.into()), source.dtype, false);
        }
        let zeros = self.in_register(0, false);
        self.emit(Op::Repeat { source, zeros }, source.dtype, false)
    }

    pub fn store(&mut self, memory: ArgId, address: Address, value: Operand) {
        let dtype = self.memories[memory].dtype;
        let varies = !matches!(address, Address::Single(_));
        let value = if dtype == DType::Bool { self.select(value, 1, 0).into() } else { value };
        let mut value = self.in_register(value, varies);
        let span = if varies { self.span(true, self.depth()) } else { Span::First };
        if !self.has_registers {
            let steps: &[DType] = match dtype {
                DType::I8 => &[DType::F32, DType::F16, DType::I8],
                DType::U8 | DType::Bool => &[DType::F32, DType::F16, DType::U8],
                DType::I16 | DType::U16 => &[DType::I16],
                _ => &[],
            };
            if dtype == DType::U16 {
                value = self.extended(value, DType::I16);
            }
            for &step in steps {
                if step.bytes() == 1 {
                    // No call copies single bytes, so the last cast writes the tile itself.
                    let (Address::Aligned(offset) | Address::Single(offset)) = address else { return };
                    let bytes = self.register(step, varies, self.depth());
                    self.registers[bytes.id].home = Home::Tile(self.memories[memory].clone(), offset);
                    return self.effect(Some(bytes), Op::Convert { value, wraps: false }, span);
                }
                value = self.convert(value, step);
            }
        }
        match address {
            Address::Scattered(offsets, _) => self.effect(None, Op::Scatter { memory, offsets, value }, span),
            Address::Aligned(offset) if !self.has_registers && self.can_rehome(value) => {
                self.registers[value.id].home = Home::Tile(self.memories[memory].clone(), offset);
            }
            Address::Aligned(offset) | Address::Single(offset) => {
                self.effect(None, Op::Store { memory, offset, value }, span)
            }
        }
    }
}
