//! Fills buffers. The last instruction on a value writes straight into one that lies like a plane. There is no scatter,
//! so for any other buffer each of its elements gathers the value that belongs there.

use super::builder::PlaneBuilder;
use super::loads::stored_as;
use super::pairs::Pair;
use super::values::{PlaneLowering, PlaneValue};
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators, Positions};
use crate::analysis::ascend::{Coordinate, Layout};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::{Scalar, UnaryOp};

impl PlaneBuilder {
    pub fn store(&mut self, value: &PlaneValue, dtype: DType, shape: PlaneShape, home: PlaneHome) {
        let stored = match value {
            PlaneValue::Pair(pair) => self.packed(pair, shape),
            PlaneValue::Word(word) => {
                let movable = self.movable(word, dtype);
                let dense = self.filled(movable, shape);
                match dtype.bytes() {
                    1 => self.fresh(PlaneOp::Convert(dense, Some(RoundMode::TowardZero)), stored_as(dtype), shape),
                    _ => dense,
                }
            }
        };
        let plane = &mut self.program.planes[stored.id];
        if plane.home == PlaneHome::Temporary && plane.form == Packing::Dense && !plane.is_invariant {
            plane.home = home;
        } else {
            let buffer = self.plane(stored.dtype, shape, Packing::Dense, home);
            self.write(buffer, PlaneOp::Copy(stored));
        }
    }

    /// A word as it is stored or, since only a cast can write bytes, those as f16. Either passes through unchanged.
    fn movable(&mut self, word: &Operand, dtype: DType) -> Operand {
        let half = |value: f64| Operand::Literal(Scalar::from_f64(DType::F16, value));
        match dtype {
            _ if word.dtype().bytes() == 2 => word.clone(),
            DType::Bool => self.select(word, half(1.0), half(0.0)).into(),
            DType::I8 | DType::U8 => {
                let short = self.convert(word, DType::I16);
                self.convert(short, DType::F16).into()
            }
            DType::I16 => self.convert(word, DType::I16).into(),
            DType::U16 => {
                let bits = self.in_register(word);
                let signed = self.extended(bits, DType::I16);
                self.convert(signed, DType::I16).into()
            }
            _ => word.clone(),
        }
    }

    /// Overwrites a running result.
    pub fn assign(&mut self, cell: Reg, value: Operand) {
        let op = match value {
            Operand::Reg(reg) => PlaneOp::Copy(self.filled(reg, self.shape_of(&cell.into()))),
            scalar => PlaneOp::Fill(scalar),
        };
        self.write(cell, op);
    }
}

impl PlaneLowering<'_> {
    /// Stores value `id` in the buffer of access `at`.
    pub fn write(&mut self, at: usize, id: ValueId) {
        let recipe = self.recipe;
        let access = &self.subject.accesses[at];
        let value = self.quantised(id).map_or_else(|| self.value(id), PlaneValue::from);
        let shape = self.b.shape_over(access.axes);
        let scattered = recipe.transfers[at].as_ref().filter(|_| !recipe.lies_like_a_plane(at));
        let Some(transfer) = scattered else { return self.b.store(&value, access.dtype, shape, PlaneHome::Buffer(at)) };

        let gather = |this: &mut Self, word: &Operand| {
            let source = this.b.filled(word, shape);
            let offsets = this.origins(at, &transfer.layout, shape, source.dtype.bytes() as i64);
            this.b.fresh(
                PlaneOp::Gather { source, offsets, base: 0, steps: Vec::new() },
                source.dtype,
                PlaneShape::Window(at),
            )
        };
        let gathered: PlaneValue = match value {
            PlaneValue::Pair(pair) => {
                let words = Pair::new(gather(self, &pair.low), gather(self, &pair.high));
                Pair { range: pair.range, ..words }.into()
            }
            PlaneValue::Word(word) => {
                let movable = self.b.movable(&word, access.dtype);
                gather(self, &movable).into()
            }
        };
        self.b.store(&gathered, access.dtype, PlaneShape::Window(at), PlaneHome::Buffer(at));
    }

    /// A float that is cast to bytes, as the f16 that the last cast saturates. The first cast also does its rounding.
    fn quantised(&mut self, id: ValueId) -> Option<Reg> {
        let values = &self.subject.nest.values;
        let supplies = |at: usize, id: ValueId| self.recipe.supplied(self.subject, at) == Some(id);
        let is_computed = |id: ValueId| !(0..self.subject.accesses.len()).any(|at| supplies(at, id));
        let ValueOp::Cast(float) = values[id].op else { return None };
        if !(matches!(values[id].dtype, DType::I8 | DType::U8) && values[float].dtype == DType::F32 && is_computed(id))
        {
            return None;
        }
        let (source, rounding) = match values[float].op {
            ValueOp::Unary(UnaryOp::Round, source) if is_computed(float) => (source, RoundMode::Nearest),
            _ => (float, RoundMode::TowardZero),
        };
        let source = self.b.in_register(self.value(source).word());
        let short = self.b.convert_with(source, DType::I16, Some(rounding));
        Some(self.b.convert(short, DType::F16))
    }

    /// For each element of a buffer, the byte at which it lies in a plane of `shape`. Padding repeats the last element.
    fn origins(&mut self, at: usize, layout: &Layout, shape: PlaneShape, element_bytes: i64) -> Reg {
        let label = self.b.label.clone();
        self.b.label = format!("{label}_from").into();
        let mut rest = self.b.emit(PlaneOp::Iota, DType::I32, PlaneShape::Window(at));
        let mut sum: Option<Reg> = None;
        for (order, dim) in layout.dims.iter().enumerate().rev() {
            let Coordinate::Axis(axis) = dim.coordinate else { continue };
            let mut position = rest;
            if order > 0 || dim.padded {
                let pitch = self.b.size(TilingSize::BufferPitch { access: at, dim: order });
                position = self.b.divided(rest, &pitch);
                let taken = self.b.mul(position, pitch);
                rest = self.b.sub(rest, taken);
            }
            position = if dim.reversed {
                let length = self.length(axis);
                let mirrored = self.mirrored(position.into(), length);
                self.b.binary(Binary::Max, mirrored, 0)
            } else {
                let longest = self.b.size(TilingSize::Longest(axis));
                self.b.binary(Binary::Min, position, longest - 1)
            };
            let step = match self.recipe.frame.loops.iter().position(|&looped| looped == axis) {
                Some(looped) => self.b.size(TilingSize::PlanePitch { axes: shape.axes(), dim: looped + 1 }),
                None => self.lanes_inside(axis),
            };
            let part = self.b.mul(position, step * element_bytes);
            sum = Some(sum.map_or(part, |before| self.b.add(before, part)));
        }
        let origins = sum.unwrap_or_else(|| self.b.mul(rest, 0));
        self.b.label = label;
        origins
    }
}
