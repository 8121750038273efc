//! The work of a window that slides: views of a plane some rows on, weights that share a copy, and sums of products.

use super::builder::PlaneBuilder;
use super::loads::stored_as;
use super::values::{PlaneLowering, PlaneValue};
use super::*;
use crate::analysis::ascend::Sums;
use crate::analysis::ascend::arithmetic::Arithmetic;
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::BinaryOp;
use crate::target::ascend::BLOCK_BYTES;

impl PlaneBuilder {
    /// Another way to read the memory of `whole`, from `offset` elements on.
    fn view(&mut self, whole: Reg, shape: PlaneShape, form: Packing, offset: Expr) -> Reg {
        let view = self.plane(whole.dtype, shape, form, PlaneHome::Within(whole.id));
        self.program.planes[view.id].offset = offset;
        view
    }

    /// A dense plane for a call that covers whole repeats, which from a view would run past the end of its memory.
    pub fn in_whole_repeats(&mut self, operand: Operand, shape: PlaneShape) -> Reg {
        let reg = self.filled(operand, shape);
        match self.program.planes[reg.id].home {
            PlaneHome::Within(_) => self.emit(PlaneOp::Copy(reg), reg.dtype, shape),
            _ => reg,
        }
    }

    /// `sum + a * b`, of f32.
    fn multiply_add(&mut self, sum: Operand, a: Operand, b: Operand) -> Reg {
        let shape = self.shape_of(&sum).joined(self.shape_of(&a)).joined(self.shape_of(&b));
        let [a, b] = [a, b].map(|factor| self.strided(factor, shape));
        let sum = self.filled(sum, shape);
        // This copy is dropped if nothing else needs the sum.
        let work = self.fresh(PlaneOp::Copy(sum), DType::F32, shape);
        self.write(work, PlaneOp::MultiplyAdd { work, a, b });
        work
    }
}

impl PlaneLowering<'_> {
    /// Value `id`, if it is a view or a term of a window's `sums`. What that makes needless is dropped later.
    pub fn of_window(&mut self, id: ValueId, sums: Option<&Sums>) -> Option<PlaneValue> {
        let shifts = self.subject.shifts.as_ref()?;
        if let Some((of, rows)) = shifts.views[id] {
            return Some(self.shifted(of, rows, shifts.axis));
        }
        let is_computed = |product: &(_, ValueId, _)| shifts.views[product.1].is_none();
        let value = &self.subject.nest.values[id];
        match (sums?.multiply_add(id).filter(is_computed), &value.op) {
            (Some((sum, _, [a, b])), _) => Some(self.product(Some(sum), a, b).into()),
            (_, &ValueOp::Binary(BinaryOp::Mul, a, b)) if value.dtype == DType::F32 => {
                Some(self.product(None, a, b).into())
            }
            _ => None,
        }
    }

    /// Value `of`, from so many `rows` into its plane.
    fn shifted(&mut self, of: ValueId, rows: i64, axis: usize) -> PlaneValue {
        let shape = self.b.shape_over(self.subject.variation[of]);
        let whole = self.b.filled(self.value(of).word(), shape);
        let dim = self.b.program.dims.iter().position(|dim| dim.has(axis)).expect("the frame loops over the rows");
        let pitch = self.b.size(TilingSize::PlanePitch { axes: shape.axes(), dim });
        self.b.view(whole, shape, Packing::Dense, pitch * rows).into()
    }

    /// `a * b` of f32, and added to `sum` if there is one.
    fn product(&mut self, sum: Option<ValueId>, a: ValueId, b: ValueId) -> Reg {
        let first = self.value(a).word();
        let is_along_lanes = self.b.shape_of(&first).axes().meets(self.recipe.frame.lane_set());
        let weight = is_along_lanes.then(|| self.weight(b)).flatten();
        let second = weight.map_or_else(|| self.value(b).word(), Operand::from);
        match sum {
            Some(sum) => self.b.multiply_add(self.value(sum).word(), first, second),
            None => self.b.mul(first, second),
        }
    }

    /// A float in a halo that is the same in all lanes. The whole halo is widened and spread by two calls, where each
    /// of its taps would take three.
    fn weight(&mut self, id: ValueId) -> Option<Reg> {
        let subject = self.subject;
        let load = if let ValueOp::Cast(load) = subject.nest.values[id].op { load } else { id };
        let at = subject.supplier[load]?;
        let access = &subject.accesses[at];
        let halo = self.recipe.halo(subject, at)?;
        (access.dtype.is_float() && !access.axes.meets(self.recipe.frame.lane_set())).then_some(())?;
        let holder = self.recipe.holder(subject, at).unwrap_or(at);
        let window = PlaneShape::Window(holder);
        let b = &mut self.b;
        let stored = b.program.planes.iter().position(|plane| plane.home == PlaneHome::Buffer(holder));
        let mut weights = Reg { id: stored?, dtype: stored_as(access.dtype) };
        if access.dtype != DType::F32 {
            weights = b.convert(weights, DType::F32);
        }
        let blocks = b.emit(PlaneOp::Spread(weights), DType::F32, window);
        let offset = (&access.map.base - &halo.lowest) * (BLOCK_BYTES as i64 / 4);
        Some(b.view(blocks, b.shape_over(access.axes), Packing::SpreadHalo(holder), offset))
    }
}

impl PlaneProgram {
    /// The plane in whose memory this one lies: itself, unless it is a view.
    pub fn holder(&self, reg: Reg) -> Reg {
        match self.planes[reg.id].home {
            PlaneHome::Within(id) => Reg { id, ..reg },
            _ => reg,
        }
    }

    /// Marks the planes that views reach past the tile's rows in, and all that those are computed from.
    pub(super) fn mark_halos(&mut self) {
        for id in 0..self.planes.len() {
            if let (PlaneHome::Within(whole), Packing::Dense) = (self.planes[id].home, self.planes[id].form) {
                self.planes[whole].covers_halo = true;
            }
        }
        for instr in self.routines.iter().flat_map(|(_, instrs)| instrs).rev() {
            let covers_halo = self.planes[instr.result.id].covers_halo;
            instr.op.planes().for_each(|reg| self.planes[reg.id].covers_halo |= covers_halo);
        }
    }
}
