//! The parts into which the work on a tile falls, and which values and accesses each of them needs.

use super::{Role, Subject, TileRecipe};
use crate::analysis::loops::ValueId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// All of it: the rows are whole in UB.
    Whole,
    /// One chunk of a pass.
    Pass(usize),
    /// What is stored for each row, after the last pass.
    Rows,
}

pub(crate) struct Phases<'a> {
    subject: &'a Subject,
    recipe: &'a TileRecipe,
    /// For each value, the access whose buffer holds it.
    suppliers: Vec<Option<usize>>,
}

/// What a phase computes.
pub(crate) struct PhaseWork {
    /// The accesses whose buffers it fills, each with its value.
    pub stores: Vec<(usize, ValueId)>,
    /// For each value, whether it is read or computed.
    pub needed: Vec<bool>,
}

impl<'a> Phases<'a> {
    pub fn new(subject: &'a Subject, recipe: &'a TileRecipe) -> Self {
        let mut suppliers = vec![None; subject.nest.values.len()];
        for at in 0..subject.accesses.len() {
            recipe.supplied(subject, at).into_iter().for_each(|id| suppliers[id] = Some(at));
        }
        Self { subject, recipe, suppliers }
    }

    /// In the order in which they run.
    pub fn all(&self) -> Vec<Phase> {
        if !self.recipe.frame.chunked {
            return vec![Phase::Whole];
        }
        let last = self.subject.passes.iter().copied().max().unwrap_or(0);
        (0..=last).map(Phase::Pass).chain([Phase::Rows]).collect()
    }

    pub fn supplier(&self, id: ValueId) -> Option<usize> {
        self.suppliers[id]
    }

    /// The store accesses that a phase completes, each with its value.
    pub fn stores(&self, phase: Phase) -> Vec<(usize, ValueId)> {
        let nest = &self.subject.nest;
        let due = |at: usize| {
            let Role::Store(store) = self.subject.accesses[at].role else { return None };
            let store = &nest.stores[store];
            let is_due = match phase {
                Phase::Whole => true,
                Phase::Rows => nest.stores_rows(store),
                Phase::Pass(pass) => !nest.stores_rows(store) && self.subject.passes[store.value] == pass,
            };
            is_due.then_some((at, store.value))
        };
        (0..self.subject.accesses.len()).filter_map(due).collect()
    }

    /// The reductions that take in a chunk during a phase.
    pub fn reductions(&self, phase: Phase) -> Vec<ValueId> {
        let nest = &self.subject.nest;
        nest.value_ids().filter(|&id| nest.is_reduction(id) && phase == self.pass_of(id)).collect()
    }

    /// Whether a phase finds the value among the running results.
    pub fn is_in_state(&self, id: ValueId, phase: Phase) -> bool {
        self.subject.nest.is_reduction(id) && phase != Phase::Whole && phase != self.pass_of(id)
    }

    fn pass_of(&self, reduction: ValueId) -> Phase {
        Phase::Pass(self.subject.passes[reduction] - 1)
    }

    /// `None` if a phase only copies, or does nothing.
    pub fn work(&self, phase: Phase) -> Option<PhaseWork> {
        let mut stores = self.stores(phase);
        stores.retain(|&(at, _)| self.recipe.shared(self.subject, at).is_none());
        let needed = self.needed(phase, &stores);
        needed.contains(&true).then_some(PhaseWork { stores, needed })
    }

    /// The accesses that a phase reads.
    pub fn sources(&self, phase: Phase) -> Vec<usize> {
        let needed = self.needed(phase, &self.stores(phase));
        self.suppliers.iter().zip(needed).filter_map(|(at, is_needed)| at.filter(|_| is_needed)).collect()
    }

    fn needed(&self, phase: Phase, stores: &[(usize, ValueId)]) -> Vec<bool> {
        let subject = self.subject;
        let mut needed = vec![false; self.suppliers.len()];
        stores.iter().map(|&(_, value)| value).chain(self.reductions(phase)).for_each(|root| needed[root] = true);
        for id in subject.nest.value_ids().rev() {
            if !needed[id] || self.is_in_state(id, phase) {
                continue;
            }
            let supply = self.suppliers[id].map(|at| (subject.accesses[at].role, &self.recipe.transfers[at]));
            let reader = match supply {
                Some((Role::Load(load), Some(transfer))) if transfer.method.reads_indices() => load,
                Some(_) => continue,
                None => id,
            };
            subject.operands[reader].iter().for_each(|&operand| needed[operand] = true);
        }
        needed
    }
}
