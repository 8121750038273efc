//! Stores whose offsets follow from indices, and which write only some of their tensor.

use super::*;

/// Its offset and its condition need no reduction of the nest, so any unit can work them out by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scatter {
    /// How the value is combined with what is there, in one step that no other store can interrupt. Without it, no two
    /// positions store to the same element.
    pub atomic: Option<ReduceOp>,
    /// A bool. Where it is false, nothing is stored.
    pub only_if: Option<ValueId>,
}

impl Store {
    /// A store to a whole tensor.
    pub fn plain(arg: ArgId, offset: Expr, value: ValueId) -> Self {
        Self { arg, offset, value, combine: None, scatter: None }
    }

    /// The values that say where it stores, and whether: none unless it scatters.
    pub fn addressing(&self) -> Vec<ValueId> {
        let Some(scatter) = self.scatter else { return Vec::new() };
        let mut values = Vec::from_iter(scatter.only_if);
        self.offset.for_each_var(|var| {
            if let Var::Index(index) = var {
                values.push(index);
            }
        });
        values
    }

    /// All the values that it reads.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> + use<> {
        std::iter::once(self.value).chain(self.addressing())
    }
}

impl Nest {
    pub fn scatters(&self) -> bool {
        self.stores.iter().any(|store| store.scatter.is_some())
    }

    /// The axes of the loops around a store.
    pub fn axes_of_store(&self, store: &Store) -> AxisSet {
        if store.scatter.is_some() { self.all_axes() } else { axes_in(&store.offset, &[]) }
    }
}
