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
        let stores: Vec<&Store> = self.stores.iter().collect();
        Some(self.handed_over(self.axes.clone(), [&[], &stores], is_early, first_scratch))
    }
}
