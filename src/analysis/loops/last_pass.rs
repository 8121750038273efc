//! Takes the stores of elements off a nest that reduces, so that they need not keep to its rows.

use super::*;
use crate::analysis::cost::typical;

impl Nest {
    /// For a flat nest without scans: one that only reduces, and one without reductions that then stores the elements.
    /// What those need of each row's results passes through scratch. `None` if they need none.
    pub fn with_elements_apart(&self, first_scratch: ArgId) -> Option<Stages> {
        let (of_rows, of_elements): (Vec<&Store>, Vec<&Store>) =
            self.stores.iter().partition(|it| self.stores_rows(it));
        let passes = self.passes_before();
        if of_elements.iter().all(|store| passes[store.value] == 0) {
            return None;
        }
        let variation = self.variation();
        let is_passed = |id: ValueId| {
            let is_index = matches!(self.values[id].op, ValueOp::Index { .. });
            passes[id] > 0 && !variation[id].meets(self.reduced_axes()) && !is_index
        };
        let needed = self.reached(of_elements.iter().flat_map(|store| store.operands()), is_passed);
        let row = self.flat_position(self.outer_axes());

        let mut first = NestBuilder::new(self.axes.clone());
        let results = self.copied(&mut first, &unchanged, |_, _, _| None);
        of_rows.iter().for_each(|store| first.copy_store(store, &results, &unchanged));
        let mut scratch = Vec::new();
        let mut last =
            NestBuilder::new(self.axes.iter().map(|it| Axis { kind: AxisKind::Kept, ..it.clone() }).collect());
        let copies = self.copied(&mut last, &unchanged, |last, id, _| {
            if !needed[id] {
                return Some(ValueId::UNUSED);
            }
            is_passed(id).then(|| {
                let Value { dtype, name, .. } = self.values[id].clone();
                let arg = ArgId::new(first_scratch.index() + scratch.len());
                scratch.push(Arg { name, dtype, elements: self.positions(self.outer_axes()), written: true });
                first.store(arg, row.clone(), results[id]);
                last.load(arg, row.clone(), dtype)
            })
        });
        of_elements.iter().for_each(|store| last.copy_store(store, &copies, &unchanged));
        let last = last.finish().in_order_of_first_store();
        let nests = [first.finish(), last].into_iter().filter(|nest| !nest.stores.is_empty());
        Some(Stages { nests: nests.filter_map(Nest::normalised).collect(), scratch })
    }

    /// For a nest whose axes are all kept.
    fn in_order_of_first_store(&self) -> Nest {
        let strides = self.strides(&self.stores[0].offset).strides;
        let mut order: Vec<usize> = (0..self.axes.len()).collect();
        order.sort_by(|&a, &b| typical(&strides[b]).total_cmp(&typical(&strides[a])));
        self.over_some(&order, |_| AxisKind::Kept)
    }
}
