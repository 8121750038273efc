//! Takes apart a nest whose rows are walked by loops of several lengths, as in a softmax and then a slice of it.

use super::*;
use rustc_hash::FxHashMap;

/// One walk along the rows, or several along the same loop.
struct Leg {
    along: LoopId,
    reductions: Vec<ValueId>,
    stores: Vec<Store>,
}

impl Nest {
    /// Flat nests that do this one's work in order. All have its outer axes first, and a row of one needs only the same
    /// row of those before it, so whoever owns some rows can run them one after another without waiting for others.
    /// What they pass on is one scratch tensor for each reduction, with an element for each row.
    pub fn in_sequence(&self, first_scratch: ArgId) -> Stages {
        let legs = self.legs();
        let outer = self.outer_axes();
        let row = self.flat_position(outer);
        let mut scratch: Vec<Arg> = Vec::new();
        let mut passed_on: FxHashMap<ValueId, ArgId> = FxHashMap::default();
        let mut nests = Vec::new();

        // Backwards, so that each leg knows which of its results the later ones want.
        for leg in legs.iter().rev() {
            let mut flat = self.clone();
            flat.stores.clone_from(&leg.stores);
            for &id in &leg.reductions {
                if let Some(&arg) = passed_on.get(&id) {
                    flat.stores.push(Store::plain(arg, row.clone(), id));
                }
            }
            let is_earlier = |id: ValueId| self.is_reduction(id) && !leg.reductions.contains(&id);
            let needed = self.reached(flat.stores.iter().map(|store| store.value), is_earlier);
            for id in self.value_ids().filter(|&id| needed[id] && is_earlier(id)) {
                let value = &self.values[id];
                let arg = *passed_on.entry(id).or_insert_with(|| {
                    let name = value.name.clone();
                    scratch.push(Arg { name, dtype: value.dtype, elements: self.positions(outer), written: true });
                    ArgId::new(first_scratch.index() + scratch.len() - 1)
                });
                flat.values[id].op = ValueOp::Load { arg, offset: row.clone(), guards: Vec::new() };
            }
            let kind = if leg.reductions.is_empty() { AxisKind::Kept } else { AxisKind::ROW };
            nests.push(flat.along_one_loop(leg.along, kind));
        }
        nests.reverse();
        Stages { nests, scratch }
    }

    /// Gives each reduction and store to the first leg along its loop that has all that it needs.
    fn legs(&self) -> Vec<Leg> {
        let mut legs: Vec<Leg> = Vec::new();
        let mut first_along = |along: LoopId, earliest: usize| {
            (earliest..legs.len()).find(|&at| legs[at].along == along).unwrap_or_else(|| {
                legs.push(Leg { along, reductions: Vec::new(), stores: Vec::new() });
                legs.len() - 1
            })
        };
        // For each value, the leg of the last reduction that it needs.
        let mut ready: Vec<usize> = Vec::with_capacity(self.values.len());
        for (id, value) in self.numbered_values() {
            let earliest = value.op.operands().into_iter().map(|operand| ready[operand]).max().unwrap_or(0);
            ready.push(self.loop_of_reduction(id).map_or(earliest, |along| first_along(along, earliest)));
        }
        let leg_of_store = |store: &Store| match self.loop_of_store(store) {
            Some(along) => first_along(along, ready[store.value]),
            None => ready[store.value],
        };
        let store_legs: Vec<usize> = self.stores.iter().map(leg_of_store).collect();

        for id in self.value_ids().filter(|&id| self.is_reduction(id)) {
            legs[ready[id]].reductions.push(id);
        }
        for (store, at) in self.stores.iter().zip(store_legs) {
            legs[at].stores.push(store.clone());
        }
        legs
    }

    /// The nest over its outer axes and those of one inner loop, which become of this kind.
    pub(super) fn along_one_loop(mut self, along: LoopId, inner_kind: AxisKind) -> Nest {
        for value in &mut self.values {
            if let ValueOp::Reduce { over, .. } = &mut value.op {
                *over = LoopId::ROW;
            }
        }
        let outer = self.outer_axes();
        let order: Vec<usize> = (outer | self.axes_of_loop(along)).iter().collect();
        self.over_some(&order, |axis| if outer.has(axis) { self.axes[axis].kind } else { inner_kind })
    }
}
