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
        let all_kept = self.axes.iter().map(|it| Axis { kind: AxisKind::Kept, ..it.clone() }).collect();
        let ([first, last], scratch) = self.handed_over(all_kept, [&of_rows, &of_elements], is_passed, first_scratch);
        let nests = [first, last.in_order_of_first_store()].into_iter().filter(|nest| !nest.stores.is_empty());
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
