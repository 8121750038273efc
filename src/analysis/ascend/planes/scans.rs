//! Scans within a tile, in doubling steps: each element takes in the one 1 before it, then the one 2 before it, and so on.

use super::builder::PlaneBuilder;
use super::values::{PlaneLowering, PlaneValue};
use super::*;
use crate::analysis::ascend::arithmetic::Arithmetic;
use crate::analysis::loops::{Reducer, ValueId};

/// A plane as rows that are each scanned from end to end.
pub(crate) struct ScannedRows {
    pub count: Expr,
    pub pitch: Expr,
    pub columns: Expr,
    /// From a term to the next. Where that is more than 1, the terms of other scans lie between.
    pub step: Expr,
}

impl PlaneBuilder {
    /// Of f32 or i32, along the one axis in `row`.
    pub fn scan(&mut self, op: ReduceOp, term: Operand, row: AxisSet) -> Reg {
        let along = self.shape_over(row);
        let shape = self.shape_of(&term).joined(along);
        let value = self.filled(&term, shape);
        let Some(dim) = self.program.dims_of(along).next() else { return value };
        // This copy is dropped if nothing else needs the value.
        let work = self.fresh(PlaneOp::Copy(value), value.dtype, shape);
        let spare = self.plane(value.dtype, shape, Packing::Dense, PlaneHome::Temporary);
        let is_innermost = self.program.dims_of(shape).next() == Some(dim);
        let offsets = is_innermost.then(|| {
            let places = self.emit(PlaneOp::Iota, DType::I32, shape);
            self.mul(places, value.dtype.bytes() as i32)
        });
        self.write(work, PlaneOp::Scan { op, work, spare, offsets, dim });
        work
    }
}

impl PlaneLowering<'_> {
    /// Scan `id` within one chunk, which goes on from the chunks before it.
    pub fn scan_on(&mut self, id: ValueId, op: ReduceOp, term: ValueId) -> PlaneValue {
        let nest = &self.subject.nest;
        let dtype = nest.values[id].dtype;
        let earlier = self.result_so_far(id);
        self.update(id, Reducer::Plain(op), term);
        let within = self.b.scan(op, self.value(term).word(), nest.reduced_axes());
        self.b.combine(op.combiner(dtype), &within.into(), &earlier, dtype)
    }
}

impl Geometry<'_> {
    /// A dense plane, for a scan along `dim`. The dimensions outside it become one, with the padding between them.
    pub fn scanned_rows(&self, work: Reg, dim: usize) -> ScannedRows {
        let shape = self.program.planes[work.id].shape;
        let (_, inside) = self.around([work, work], dim);
        let step = self.pitch(shape, dim);
        let outside: Vec<usize> = self.program.dims_of(shape).filter(|&own| own > dim).collect();
        let last_row = |last: Expr, &own: &usize| last * self.longest(own) + self.length(own) - 1;
        ScannedRows {
            count: outside.iter().rev().fold(Expr::ZERO, last_row) + 1,
            pitch: outside.first().map_or(Expr::ZERO, |&next| self.pitch(shape, next)),
            columns: inside + (self.length(dim) - 1) * &step,
            step,
        }
    }
}
