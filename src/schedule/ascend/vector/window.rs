//! The taps of a window that slides. Each would take five instructions beside its gather: for its offsets, its guard,
//! its widening, its product and its sum. Here most take one for the widening, and one that multiplies and adds.

use super::memory::Address;
use super::sweep::SweepLowering;
use super::*;
use crate::analysis::ascend::{NARROW_OFFSETS, ZeroPadded, in_blocks_and_rest};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::target::ascend::BLOCK_BYTES;

impl SweepLowering<'_> {
    /// Value `id`, if it is a tap or a sum of products in such a window.
    pub(super) fn of_window(&mut self, id: ValueId) -> Option<Reg> {
        let nest = self.sweep.nest;
        self.sweep.sums.as_ref().filter(|_| !self.reduces_lanes())?;
        let Some(ZeroPadded { load, guards, .. }) = ZeroPadded::of(nest, id) else {
            return self.tap(id, &[]).or_else(|| self.sum_of_products(id));
        };
        let tap = self.tap(load, &guards)?;
        Some(if tap.dtype == nest.values[id].dtype { tap } else { self.emitter.convert(tap, nest.values[id].dtype) })
    }

    /// A load of floats that is gathered, and is zero where any of `guards` fails.
    fn tap(&mut self, id: ValueId, guards: &[ValueId]) -> Option<Reg> {
        let value = &self.sweep.nest.values[id];
        let &ValueOp::Load { arg: memory, ref offset, .. } = &value.op else { return None };
        value.dtype.is_float().then_some(())?;
        let (base, rest) = in_blocks_and_rest(offset, BLOCK_BYTES as i64 / value.dtype.bytes() as i64);
        self.emitter.label = value.name.0.clone();
        let Address::Scattered(offsets, ..=NARROW_OFFSETS) = self.address(memory, &rest, false) else { return None };
        let varies = self.emitter.varies(&offsets.into());
        let masks: Vec<Reg> = guards.iter().map(|&guard| self.value(guard).as_reg()).collect::<Option<_>>()?;
        let Some((&first, others)) = masks.split_first() else {
            return Some(self.emitter.emit(VectorOp::Gather { memory, base, offsets }, value.dtype, varies));
        };
        // The lanes past the end of a strip have no offsets.
        masks.iter().any(|&mask| self.emitter.is_within_strip(mask)).then_some(())?;
        let inside = others.iter().fold(first, |all, &mask| self.emitter.and(all, mask));
        Some(self.emitter.emit(VectorOp::GatherPiece { memory, base, offsets, inside }, value.dtype, true))
    }

    fn sum_of_products(&mut self, id: ValueId) -> Option<Reg> {
        let sums = self.sweep.sums.as_ref().filter(|sums| sums.multiply_add(id).is_some())?;
        let terms = sums.terms(id);
        let (&first, rest) = terms.products.split_first()?;
        let [a, b] = self.factors(first);
        // It is overwritten, so it is neither shared nor moved out of the loop.
        self.emitter.label = self.sweep.nest.values[id].name.0.clone();
        let depth = self.emitter.depth();
        let sum = self.emitter.register(DType::F32, true, depth);
        self.emitter.effect(Some(sum), VectorOp::Binary(Binary::Mul, a, b.into()), self.emitter.span(depth));
        self.add_terms(sum, rest, &terms.others);
        Some(sum)
    }

    /// Adds `term` to a reduction's running `sum`, if it is a sum of products and each lane has a row of its own.
    pub(super) fn adds_products_to(&mut self, sum: Reg, term: ValueId) -> bool {
        let sums = self.sweep.sums.as_ref().filter(|sums| sums.multiply_add(term).is_some() && !self.reduces_lanes());
        let Some(terms) = sums.map(|sums| sums.terms(term)) else { return false };
        self.add_terms(sum, &terms.products, &terms.others);
        true
    }

    fn add_terms(&mut self, sum: Reg, products: &[[ValueId; 2]], others: &[ValueId]) {
        let span = self.emitter.span(self.emitter.depth());
        for &product in products {
            let [a, b] = self.factors(product);
            self.emitter.effect(Some(sum), VectorOp::MultiplyAdd(sum, a, b), span);
        }
        for &other in others {
            let term = self.value(other);
            self.emitter.effect(Some(sum), VectorOp::Binary(Binary::Add, sum, term), span);
        }
    }

    fn factors(&mut self, product: [ValueId; 2]) -> [Reg; 2] {
        product.map(|factor| {
            let value = self.value(factor);
            self.emitter.in_register(value)
        })
    }
}
