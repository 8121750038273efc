//! Reductions within a tile. Terms always meet in a tree, so a long float sum stays accurate.

use super::builder::PlaneBuilder;
use super::pairs::{Pair, fits_a_word};
use super::values::PlaneValue;
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators};
use crate::graph::BinaryOp;

/// UB holds fewer words than this.
const MOST_TERMS: i128 = 1 << 16;

impl PlaneBuilder {
    /// Combines a term of `dtype` over those of `axes` that the tile spans.
    pub fn reduce(&mut self, op: ReduceOp, term: &PlaneValue, dtype: DType, axes: AxisSet) -> PlaneValue {
        let word = match term {
            PlaneValue::Pair(pair) => return self.reduce_pairs(op, pair, dtype, axes).into(),
            PlaneValue::Word(word) => word,
        };
        match dtype {
            DType::Bool => {
                let ones = self.select(word, 1.0, 0.0);
                let total = self.fold(op, ones, axes);
                self.compare(CompareOp::Eq, total, 1.0).into()
            }
            DType::U32 if matches!(op, ReduceOp::Max | ReduceOp::Min) => self.fold_unsigned(op, word, axes).into(),
            _ => {
                let total = self.fold(op, word, axes);
                self.extended(total, dtype).into()
            }
        }
    }

    /// Of f32 or i32. The outer dimensions go first, since their halves are long runs.
    pub fn fold(&mut self, op: ReduceOp, term: impl Into<Operand>, axes: AxisSet) -> Reg {
        let term = term.into();
        let folded = self.shape_over(axes);
        let mut value = self.filled(&term, self.shape_of(&term).joined(folded));
        let dims: Vec<usize> = self.program.dims_of(folded).rev().collect();
        for dim in dims {
            value = self.fold_dim(op, value, dim);
        }
        value
    }

    fn fold_dim(&mut self, op: ReduceOp, value: Reg, dim: usize) -> Reg {
        let shape = self.shape_of(&value.into());
        let rest = PlaneShape::Tile(shape.axes() & !self.program.dims[dim]);
        let is_innermost = self.program.dims_of(shape).next() == Some(dim);
        if is_innermost && value.dtype == DType::F32 && op != ReduceOp::Prod {
            let partials = self.plane(DType::F32, shape, Packing::Partials, PlaneHome::Temporary);
            return self.fresh(PlaneOp::FoldColumns { op, value, partials }, DType::F32, rest);
        }
        // This copy is dropped if nothing else needs the value.
        let work = self.fresh(PlaneOp::Copy(value), value.dtype, shape);
        if !is_innermost {
            return self.fresh(PlaneOp::HalveRows { op, work, dim }, value.dtype, rest);
        }
        let rows = self.program.dims_of(rest).next();
        let offsets = match rows {
            Some(rows) => {
                let row = self.emit(PlaneOp::Iota, DType::I32, PlaneShape::Tile(self.program.dims[rows]));
                let pitch = self.size(TilingSize::PlanePitch { axes: shape.axes(), dim: rows });
                self.mul(row, pitch * value.dtype.bytes() as i64)
            }
            None => self.in_register(0),
        };
        let spare = self.plane(value.dtype, rest, Packing::Dense, PlaneHome::Temporary);
        self.fresh(PlaneOp::HalveColumns { op, work, offsets, spare }, value.dtype, rest)
    }

    /// Turning the top bit gives unsigned words the order of signed ones.
    fn fold_unsigned(&mut self, op: ReduceOp, word: &Operand, axes: AxisSet) -> Reg {
        let turned = self.add(word, i32::MIN);
        let extreme = self.fold(op, turned, axes);
        self.add(extreme, i32::MIN)
    }

    /// A sum, a maximum or a minimum.
    fn reduce_pairs(&mut self, op: ReduceOp, pair: &Pair, dtype: DType, axes: AxisSet) -> Pair {
        let terms = if op == ReduceOp::Sum { MOST_TERMS } else { 1 };
        let range = pair.range.map(|(least, most)| (least.min(least * terms), most.max(most * terms)));
        if let Some(range) = range.filter(|&range| fits_a_word(range)) {
            let total = self.fold(op, &pair.low, axes);
            return self.widened(total, range);
        }
        if op == ReduceOp::Sum {
            // The sum of each half of the lower words fits in a word, so no carry is lost.
            let lower = self.and(&pair.low, 0xffff);
            let lower = self.fold(op, lower, axes);
            let upper = self.shift_down(&pair.low, 16);
            let upper = self.fold(op, upper, axes);
            let outer = Pair::new(lower, self.fold(op, &pair.high, axes));
            let middle = Pair::new(self.shift_up(upper, 16), self.shift_down(upper, 16));
            return self.binary_on_pairs(BinaryOp::Add, &outer, &middle, dtype);
        }
        let high = match dtype {
            DType::I64 => self.fold(op, &pair.high, axes),
            _ => self.fold_unsigned(op, &pair.high, axes),
        };
        let contends = self.compare(CompareOp::Eq, &pair.high, high);
        let low = self.select(contends, &pair.low, if op == ReduceOp::Max { 0 } else { -1 });
        Pair::new(self.fold_unsigned(op, &low.into(), axes), high)
    }
}
