//! Spares most elements of a row their insertion among its leaders.
//!
//! The first `k` elements all lie in the `k` groups whose own greatest elements come first. So a lane ranks the groups,
//! and then reads only those again. For the top 12 of 768 that is 64 groups and 144 elements.

use crate::analysis::loops::{Nest, Reducer, Store, ValueId, ValueOp, axes_in};

/// A vector function may nest four loops, and the groups take one.
const MOST_AXES: usize = 3;
/// About the instructions that load an element and make its key. It only chooses the size of a group, and whether a
/// sieve is worth an estimate.
const FOR_A_KEY: i64 = 12;

/// How a nest that [ranks](Nest::ranked) its rows can sift them.
#[derive(Clone, Debug)]
pub(crate) struct Sieve {
    pub axis: usize,
    pub pass: usize,
    /// What is ranked.
    pub term: ValueId,
    /// With the greatest of these in its place, the term at a group's start ranks that group.
    pub measure: ValueId,
    pub leaders: i64,
    /// The instructions that put an element among the leaders.
    pub insertion: i64,
    pub group: i64,
    pub groups: i64,
}

impl Sieve {
    /// For a flat nest. `None` if the pass that ranks does anything else, or if groups would save nothing.
    pub fn of(nest: &Nest) -> Option<Self> {
        let row = Some(nest.reduced_axes()).filter(|row| row.len() == 1 && nest.axes.len() <= MOST_AXES)?;
        let length = nest.positions(row).as_const()?;
        let passes = nest.passes_before();
        let ranked = |id: ValueId| match nest.values[id].op {
            ValueOp::Reduce { reducer: Reducer::Ranked { rank, tag }, term, .. } => Some((term, rank as i64, tag)),
            _ => None,
        };
        let ranks: Vec<_> = nest.value_ids().filter_map(ranked).collect();
        let &(term, ..) = ranks.first()?;
        let pass = passes[term];

        let variation = nest.variation();
        let shares_the_pass = |id: ValueId| nest.is_reduction(id) && passes[id] == pass + 1 && ranked(id).is_none();
        let is_stored_in_it =
            |store: &Store| passes[store.value] == pass && axes_in(&store.offset, &variation).meets(row);
        let has_other_work = nest.value_ids().any(shares_the_pass) || nest.stores.iter().any(is_stored_in_it);
        (!has_other_work && ranks.iter().all(|&(other, ..)| other == term)).then_some(())?;

        let leaders = ranks.iter().map(|&(_, rank, _)| rank + 1).max()?;
        let insertion = insertion(leaders, ranks.iter().any(|(.., tag)| tag.is_some()));
        let axis = row.iter().next()?;
        let measure = nest.measure_of(term);
        let in_groups_of =
            |group| Self { axis, pass, term, measure, leaders, insertion, group, groups: length / group };
        let work = |sieve: &Self| sieve.instructions() + (sieve.groups + leaders * sieve.group) * FOR_A_KEY;
        let sieves = (2..length / leaders).filter(|group| length % group == 0).map(in_groups_of);
        sieves.min_by_key(work).filter(|best| work(best) < length * (insertion + FOR_A_KEY))
    }

    /// For one row, without those that load its elements and make their keys.
    pub fn instructions(&self) -> i64 {
        let for_a_group = self.group + 2 + insertion(self.leaders, true);
        let for_a_chosen_group = 5 * ((self.leaders + 1) / 2) + 3 + self.group * (1 + self.insertion);
        self.groups * for_a_group + self.leaders * for_a_chosen_group
    }

    /// The share of a row that is read a second time.
    pub fn revisited(&self) -> f64 {
        self.leaders as f64 / self.groups as f64
    }
}

/// Each leader takes a minimum and a maximum, and its tag a comparison and two selects. The first takes one less of each.
fn insertion(leaders: i64, has_tags: bool) -> i64 {
    if has_tags { 5 * leaders - 2 } else { 2 * leaders - 1 }
}
