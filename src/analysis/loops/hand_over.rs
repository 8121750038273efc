//! Passes each row's results from one nest to a later one, through scratch.

use super::*;

impl Nest {
    /// Two nests, one with the `early` stores and one with the `late`, and their scratch. The first also stores the
    /// values that `is_passed`, which vary only from row to row. The second runs over `axes`, and loads those.
    pub(super) fn handed_over(
        &self,
        axes: Vec<Axis>,
        [early, late]: [&[&Store]; 2],
        is_passed: impl Fn(ValueId) -> bool,
        first_scratch: ArgId,
    ) -> ([Nest; 2], Vec<Arg>) {
        let needed = self.reached(late.iter().flat_map(|store| store.operands()), &is_passed);
        let kept = self.outer_axes();
        let row = self.flat_position(kept);

        let mut first = NestBuilder::new(self.axes.clone());
        let results = self.copied(&mut first, &unchanged, |_, _, _| None);
        early.iter().for_each(|store| first.copy_store(store, &results, &unchanged));
        let mut scratch = Vec::new();
        let mut second = NestBuilder::new(axes);
        let copies = self.copied(&mut second, &unchanged, |second, id, _| {
            if !needed[id] {
                return Some(ValueId::UNUSED);
            }
            is_passed(id).then(|| {
                let Value { dtype, name, .. } = self.values[id].clone();
                let arg = ArgId::new(first_scratch.index() + scratch.len());
                scratch.push(Arg { name, dtype, elements: self.positions(kept), written: true });
                first.store(arg, row.clone(), results[id]);
                second.load(arg, row.clone(), dtype)
            })
        });
        late.iter().for_each(|store| second.copy_store(store, &copies, &unchanged));
        ([first.finish(), second.finish()], scratch)
    }
}
