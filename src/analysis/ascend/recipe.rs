//! What follows from a recipe: which buffers it needs, what its engine computes, and each access's strategy.

use super::planes::{Pattern, Planes};
use super::{Condition, Engine, Method, Role, Strategy, Subject, TileRecipe, Transfer};
use crate::analysis::loops::ValueId;
use crate::target::ascend::Ascend;

impl TileRecipe {
    /// The value that an access's buffer stands for.
    pub fn supplied(&self, subject: &Subject, at: usize) -> Option<ValueId> {
        let access = &subject.accesses[at];
        match (access.role, self.transfers[at].as_ref()?.method) {
            (Role::Store(_), _) => None,
            (_, Method::Window { before: true, .. }) => access.chain.map(|(last, _)| last),
            (Role::Load(id) | Role::Foreign(id), _) => Some(id),
        }
    }

    /// Drops the transfers that nothing needs, and returns the values that the engine handles, if it can.
    pub(super) fn settle(&mut self, subject: &Subject, device: &Ascend) -> Option<Vec<bool>> {
        let nest = &subject.nest;
        let leaves_its_block = |at: usize| {
            let first = subject.accesses[at].first_of_block;
            first.is_some_and(|first| self.is_in_a_block(subject, first) != self.is_in_a_block(subject, at))
        };
        if (0..subject.accesses.len()).any(leaves_its_block) {
            return None;
        }
        let stores = (0..subject.accesses.len()).filter_map(|at| match subject.accesses[at].role {
            Role::Store(store) => Some((at, nest.stores[store].value)),
            _ => None,
        });
        let handed_over = |id: ValueId| {
            let way = subject.supplier[id].and_then(|at| self.transfers[at].as_ref());
            way.is_some_and(|way| !way.method.reads_indices())
        };
        let mut computed = subject.reached(
            stores.clone().filter(|&(at, _)| self.shared(subject, at).is_none()).map(|(_, id)| id),
            handed_over,
        );
        let needed = subject.reached(stores.map(|(_, id)| id), handed_over);
        for (at, access) in subject.accesses.iter().enumerate() {
            match access.role {
                Role::Load(id) | Role::Foreign(id) if !needed[id] => self.transfers[at] = None,
                Role::Load(_) | Role::Foreign(_) if self.engine == Engine::Scalar => {}
                _ => self.transfers[at].as_ref().map(|_| ())?,
            }
        }
        let can = |id: ValueId| subject.vectorises[id] || subject.supplier[id].is_some();
        let can_do_all = device.uses_vector_unit && nest.value_ids().filter(|&id| computed[id]).all(can);
        if self.engine == Engine::Vector && !can_do_all {
            return None;
        }
        for (at, access) in subject.accesses.iter().enumerate() {
            if let (Role::Load(load), Some(last)) = (access.role, self.supplied(subject, at))
                && last != load
            {
                let ahead = subject.reached([last], |id| id == load);
                nest.value_ids().filter(|&id| ahead[id] && id >= load).for_each(|id| computed[id] = false);
            }
        }
        if self.engine == Engine::Vector && !device.has_registers() {
            self.planes = Planes::of(subject, self);
        }
        Some(computed)
    }

    /// Whether the buffer of an access is dense along the innermost of the tile's dimensions that it has, and in order.
    pub fn lies_like_a_plane(&self, at: usize) -> bool {
        let Some(Transfer { method, layout }) = &self.transfers[at] else { return false };
        let is_dense = layout.step == 1 && layout.dims.first().is_none_or(|dim| !dim.padded);
        is_dense && !method.reads_indices() && !layout.squares
    }

    /// For a buffer that would lie like a plane but for the gaps that were copied along: which elements to keep.
    pub fn thinning(&self, at: usize) -> Option<Pattern> {
        let transfer = self.transfers[at].as_ref().filter(|transfer| !transfer.method.reads_indices())?;
        Pattern::of_step(transfer.layout.step)
    }

    /// Whether it is legal at all the sizes at which `given` holds.
    pub(super) fn fits_wherever(&self, given: &[Condition], subject: &Subject, device: &Ascend) -> bool {
        let unbound = |axis: usize| subject.extent(axis).as_const().is_none();
        let is_given = |condition: &Condition| given.contains(condition);
        !self.frame.whole.iter().any(unbound) && self.conditions(subject, device).iter().all(is_given)
    }

    /// An access without a transfer is read by whatever computes the address that needs it.
    pub fn strategy(&self, subject: &Subject, at: usize, device: &Ascend) -> Strategy {
        self.method(subject, at).map_or(Strategy::Simd, |method| method.strategy(device))
    }

    pub fn method(&self, subject: &Subject, at: usize) -> Option<Method> {
        let (None, Role::Load(id) | Role::Foreign(id)) = (&self.transfers[at], subject.accesses[at].role) else {
            return self.transfers[at].as_ref().map(|transfer| transfer.method);
        };
        (at + 1..subject.accesses.len()).find_map(|reader| {
            let (Role::Load(value) | Role::Foreign(value)) = subject.accesses[reader].role else { return None };
            self.transfers[reader]
                .as_ref()
                .filter(|_| subject.reached([value], |_| false)[id])
                .map(|transfer| transfer.method)
        })
    }
}
