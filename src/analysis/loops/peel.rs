//! Takes the first pass off a nest of several, so that each pass can be shared among cores by itself.

use super::*;

impl Nest {
    /// Two nests that run one after the other: the first stores the results of the first pass for each row, and the
    /// second loads them. `None` if there is only one pass.
    pub fn peeled(&self, first_scratch: ArgId) -> Option<([Nest; 2], Vec<Arg>)> {
        let passes = self.passes_before();
        if passes.iter().all(|&pass| pass <= 1) {
            return None;
        }
        let is_early = |id: ValueId| self.is_reduction(id) && passes[id] == 1;
        let needed = self.reached(self.stores.iter().map(|store| store.value), is_early);
        let kept = !self.reduced_axes();
        let row = self.flat_position(kept);

        let mut first = NestBuilder::new(self.axes.clone());
        let results = self.copied(&mut first, &unchanged, |_, _, _| None);
        let mut scratch = Vec::new();
        let mut rest = NestBuilder::new(self.axes.clone());
        let copies = self.copied(&mut rest, &unchanged, |rest, id, _| {
            if !needed[id] {
                return Some(ValueId::UNUSED);
            }
            is_early(id).then(|| {
                let Value { dtype, name, .. } = self.values[id].clone();
                let arg = ArgId::new(first_scratch.index() + scratch.len());
                scratch.push(Arg { name, dtype, elements: self.positions(kept), written: true });
                first.store(arg, row.clone(), results[id]);
                rest.load(arg, row.clone(), dtype)
            })
        });
        for store in &self.stores {
            rest.store(store.arg, store.offset.clone(), copies[store.value]);
        }
        Some(([first.finish(), rest.finish()], scratch))
    }
}
