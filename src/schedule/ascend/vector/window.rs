//! The taps of a window that slides. Each would take five instructions beside its gather: for its offsets, its guard,
//! its widening, its product and its sum. Here most take one for the widening, and one that multiplies and adds.

use super::memory::Address;
use super::sweep::SweepLowering;
use super::*;
use crate::analysis::ascend::{NARROW_OFFSETS, PAIR_REACH, Pair, Sums, Tap, Terms, in_blocks_and_rest};
use crate::analysis::loops::{Nest, ValueId, axes_in};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// Multiplying a lane by this copies its lower half to its upper.
const IN_BOTH_HALVES: i64 = (1 << 16) + 1;

/// What the lowering knows of a window that slides.
pub(in crate::schedule::ascend) struct Window<'a> {
    sums: Sums<'a>,
    pairs: Vec<Option<Pair>>,
    /// The sums that advance together, tap by tap.
    pub(super) interleaved: Vec<ValueId>,
}

impl<'a> Window<'a> {
    pub fn of(nest: &'a Nest, interleaves_sums: bool, device: &Ascend) -> Self {
        let sums = Sums::of(nest);
        let interleaved = if interleaves_sums { sums.ends() } else { Vec::new() };
        Self { sums, pairs: Pair::of_each(nest, device), interleaved }
    }

    /// Taps a whole number of blocks apart can share offsets. Interleaved sums have no registers to keep those in.
    fn base_and_rest(&self, offset: &Expr, dtype: DType) -> (i64, Expr) {
        match self.interleaved.is_empty() {
            true => in_blocks_and_rest(offset, BLOCK_BYTES as i64 / dtype.bytes() as i64),
            false => (0, offset.clone()),
        }
    }
}

impl SweepLowering<'_> {
    /// Value `id`, if it is a tap or a sum of products in such a window.
    pub(super) fn of_window(&mut self, id: ValueId) -> Option<Reg> {
        let nest = self.sweep.nest;
        let window = self.sweep.window.as_ref().filter(|_| !self.reduces_lanes())?;
        let Some(tap) = Tap::of(nest, id) else { return self.sum_of_products(window, id) };
        if let Some(widened) = window.pairs[id].and_then(|pair| self.half_of_pair(window, &tap, pair)) {
            return Some(widened);
        }
        let loaded = self.tap(window, &tap)?;
        let dtype = nest.values[id].dtype;
        Some(if loaded.dtype == dtype { loaded } else { self.emitter.convert(loaded, dtype) })
    }

    fn masks(&mut self, tap: &Tap) -> Option<Vec<Reg>> {
        tap.guards.iter().map(|&guard| self.value(guard).as_reg()).collect()
    }

    /// Both taps ask for the same gather, which is emitted once. Lanes past the end of a strip read element 0.
    fn half_of_pair(&mut self, window: &Window, tap: &Tap, pair: Pair) -> Option<Reg> {
        let nest = self.sweep.nest;
        let load = &nest.values[pair.lower];
        let (base, rest) = window.base_and_rest(Tap::of(nest, pair.lower)?.offset, load.dtype);
        // The part that changes from one gather to the next is added last.
        let map = nest.strides(&rest);
        let moving = Expr::sum(nest.reduced_axes().iter().map(|axis| &map.strides[axis] * nest.axis_var(axis)));
        let moving = moving + &map.base;
        let is_gathered = axes_in(&rest, &[]).has(self.lane_axis()) && !self.is_aligned(tap.arg, tap.offset);
        let fits = moving.stays_below(&PAIR_REACH.into()) && self.sweep.capacities[tap.arg] <= NARROW_OFFSETS;
        (is_gathered && fits).then_some(())?;

        let masks = self.masks(tap)?;
        self.emitter.label = load.name.0.clone();
        let inside = masks.into_iter().fold(None, |all: Option<Reg>, lanes| {
            let own = self.on_halves(VectorOp::BothHalves(lanes), DType::Bool);
            Some(all.map_or(own, |all| self.on_halves(VectorOp::Binary(Binary::And, all, own.into()), DType::Bool)))
        });
        let start = self.index(&(rest - &moving));
        let start = self.emitter.mul(start, Expr::from(IN_BOTH_HALVES));
        let step = self.counters(&moving) * IN_BOTH_HALVES + (pair.distance << 16);
        let offsets = self.emitter.add(start, step);
        let both = self.on_halves(VectorOp::GatherPairs { memory: tap.arg, base, offsets, inside }, load.dtype);
        Some(match tap.load == pair.lower {
            true => self.emitter.convert(both, DType::F32),
            false => self.on_halves(VectorOp::WidenUpper(both), DType::F32),
        })
    }

    fn on_halves(&mut self, op: VectorOp, dtype: DType) -> Reg {
        self.emitter.emit_over(op, dtype, true, Some(Span::Halves))
    }

    /// If it is gathered.
    fn tap(&mut self, window: &Window, tap: &Tap) -> Option<Reg> {
        let value = &self.sweep.nest.values[tap.load];
        let memory = tap.arg;
        let (base, rest) = window.base_and_rest(tap.offset, value.dtype);
        self.emitter.label = value.name.0.clone();
        let Address::Scattered(offsets, ..=NARROW_OFFSETS) = self.address(memory, &rest, false) else { return None };
        let varies = self.emitter.varies(&offsets.into());
        let masks = self.masks(tap)?;
        let Some((&first, others)) = masks.split_first() else {
            return Some(self.emitter.emit(VectorOp::Gather { memory, base, offsets }, value.dtype, varies));
        };
        // The lanes past the end of a strip have no offsets.
        masks.iter().any(|&mask| self.emitter.is_within_strip(mask)).then_some(())?;
        let inside = others.iter().fold(first, |all, &mask| self.emitter.and(all, mask));
        Some(self.emitter.emit(VectorOp::GatherPiece { memory, base, offsets, inside }, value.dtype, true))
    }

    fn sum_of_products(&mut self, window: &Window, id: ValueId) -> Option<Reg> {
        window.sums.multiply_add(id)?;
        let ends = if self.waiting_sums.contains(&id) { std::mem::take(&mut self.waiting_sums) } else { vec![id] };
        let terms: Vec<Terms> = ends.iter().map(|&end| window.sums.terms(end)).collect();
        let sums: Vec<Reg> = ends.iter().zip(&terms).map(|(&end, terms)| self.first_product(end, terms)).collect();
        for step in 1..terms.iter().map(|terms| terms.products.len()).max()? {
            for (&sum, terms) in sums.iter().zip(&terms) {
                self.add_terms(sum, terms.products.get(step..=step).unwrap_or_default(), &[]);
            }
        }
        for ((&end, sum), terms) in ends.iter().zip(sums).zip(&terms) {
            self.add_terms(sum, &[], &terms.others);
            self.values[end] = Some(sum.into());
        }
        self.values[id].as_ref()?.as_reg()
    }

    /// It is overwritten, so it is neither shared nor moved out of the loop.
    fn first_product(&mut self, end: ValueId, terms: &Terms) -> Reg {
        let [a, b] = self.factors(terms.products[0]);
        self.emitter.label = self.sweep.nest.values[end].name.0.clone();
        let depth = self.emitter.depth();
        let sum = self.emitter.register(DType::F32, true, depth);
        self.emitter.effect(Some(sum), VectorOp::Binary(Binary::Mul, a, b.into()), self.emitter.span(depth));
        sum
    }

    /// Adds `term` to a reduction's running `sum`, if it is a sum of products and each lane has a row of its own.
    pub(super) fn adds_products_to(&mut self, sum: Reg, term: ValueId) -> bool {
        let sums = self.sweep.window.as_ref().map(|window| &window.sums);
        let sums = sums.filter(|sums| sums.multiply_add(term).is_some() && !self.reduces_lanes());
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
