//! Reductions that run faster as several launches, each laid out for its own part of the work.

use super::planner::SkeletonSearch;
use super::reduce::{self, contiguous_bytes};
use super::rows::MOST_CROSSED;
use super::{Job, Reduce, Residence, Skeleton, Variant};
use crate::analysis::cost::typical;
use crate::analysis::loops::{Nest, Stages};
use crate::graph::Expr;
use crate::target::cuda::LINE_BYTES;

/// With fewer for each multiprocessor, a nest loses more by further launches than it gains.
const LEAST_POSITIONS: i64 = 8192;
/// The large tensors that a walk along rows keeps in flight at once.
const MOST_STREAMS: usize = 4;
/// Rows that are split further are too long for any cache to keep them until the last pass.
const MOST_PARTS: i64 = 16;
/// A chunk leaves a partial result for this many elements.
const SHORTEST_CHUNK: i64 = 24;
const LONGEST_CHUNK: i64 = 256;

impl SkeletonSearch<'_> {
    /// For a flat nest. `None` if it is better whole.
    pub(super) fn in_stages(&mut self, nest: &Nest) -> Option<Job> {
        let is_large = typical(&nest.positions(nest.all_axes())) >= (LEAST_POSITIONS * self.gpu.multiprocessors) as f64;
        if nest.reduced_axes().is_empty() || nest.scans() || nest.scatters() || !is_large {
            return None;
        }
        let known_args = self.args.len();
        let mut nests = self.adopted(nest.with_elements_apart(self.next_arg())).unwrap_or_else(|| vec![nest.clone()]);
        let reducing = nests.first()?.online();
        let along = self.interleaved_axis(&reducing).and_then(|axis| reducing.staged_along(axis, self.next_arg()));
        let along = along.or_else(|| self.in_chunks(&reducing));
        if let Some(stages) = self.adopted(along) {
            nests.splice(..1, stages);
        } else if nests.len() == 1 || !self.is_better_apart(nest, &nests[0]) {
            self.args.truncate(known_args);
            return None;
        }
        Some(self.with_stages(Vec::new(), nests))
    }

    fn adopted(&mut self, stages: Option<Stages>) -> Option<Vec<Nest>> {
        let Stages { nests, scratch } = stages?;
        self.args.extend(scratch);
        Some(nests)
    }

    /// Whether the last pass of `whole` should leave the blocks that share the rows of its `reducing` part. Across columns
    /// each would first have to merge many partial results, and with many streams it would run short of registers.
    /// Without rows, it can also transpose in tiles.
    fn is_better_apart(&self, whole: &Nest, reducing: &Nest) -> bool {
        if self.axis_to_cut(whole).is_some() {
            return true;
        }
        let bytes = contiguous_bytes(self.problem(reducing));
        let may_be_columns = reducing.outer_axes().iter().any(|axis| bytes[axis] > 0);
        // A last pass that also reduces would have to read its tensors twice.
        let passes = whole.passes_before();
        let last = passes.iter().copied().max();
        let only_stores = whole.stores.iter().any(|it| !whole.stores_rows(it) && Some(passes[it.value]) == last);
        let has_many_streams = only_stores && reduce::heavy_strides(self.problem(whole)).len() > MOST_STREAMS;
        if reducing.reduced_axes().is_empty() || !may_be_columns && !has_many_streams {
            return false;
        }
        let Some(reduce) = self.first_layout(reducing) else { return false };
        match reduce.parts.as_const() {
            Some(parts) if reduce.columns => parts > 1,
            Some(parts) => has_many_streams && parts > MOST_PARTS,
            // Dynamic rows are mostly too many to be split, and dynamic columns too long to be held.
            None => reduce.columns && !self.is_always_held(whole),
        }
    }

    /// Rows that are too long to transpose, cut into chunks that are short enough.
    fn in_chunks(&self, nest: &Nest) -> Option<Stages> {
        let axis = self.axis_to_cut(nest)?;
        let extent = nest.axes[axis].extent.as_const()?;
        let divisors = (SHORTEST_CHUNK..=LONGEST_CHUNK).filter(|length| extent % length == 0);
        // Whole vectors come first.
        let length = divisors.max_by_key(|&length| (length.trailing_zeros().min(3), length))?;
        nest.staged_in_chunks(axis, length, self.next_arg())
    }

    /// The reduced axis along which some large tensors lie, if others lie along another axis and the rows are too long
    /// for a block to transpose. One kind or the other would then move a sector for each element.
    fn axis_to_cut(&self, nest: &Nest) -> Option<usize> {
        let bytes = contiguous_bytes(self.problem(nest));
        let is_long = Expr::from(MOST_CROSSED + 1).never_exceeds(&nest.positions(nest.reduced_axes()));
        let along = nest.reduced_axes().iter().max_by_key(|&axis| bytes[axis]).filter(|&axis| bytes[axis] > 0)?;
        let is_crossed = nest.all_axes().iter().any(|axis| axis != along && bytes[axis] > 0);
        (is_long && is_crossed).then_some(along)
    }

    fn is_always_held(&self, nest: &Nest) -> bool {
        let has_fixed_length = nest.positions(nest.reduced_axes()).as_const().is_some();
        has_fixed_length && self.first_layout(nest).is_some_and(|reduce| reduce.residence == Residence::Registers)
    }

    /// That of the first fast variant that some size can take.
    fn first_layout(&self, nest: &Nest) -> Option<Reduce> {
        let (fast, _) = reduce::variants(self.problem(nest));
        let is_possible = |variant: &Variant| variant.when.iter().all(|test| test.decided() != Some(false));
        let Skeleton::Reduce(reduce) = fast.into_iter().find(is_possible)?.skeleton else { return None };
        Some(reduce)
    }

    /// The contiguous axis, if it is reduced and so short that rows take turns within a cache line, as the groups of a
    /// channels-last image do. Reduced last, it leaves plain columns.
    fn interleaved_axis(&self, nest: &Nest) -> Option<usize> {
        let problem = self.problem(nest);
        let bytes = contiguous_bytes(problem);
        let axis = (0..bytes.len()).max_by_key(|&axis| bytes[axis]).filter(|&axis| nest.reduced_axes().has(axis))?;
        let length = nest.axes[axis].extent.as_const().filter(|length| length * 2 <= LINE_BYTES)?;
        let row_length = typical(&nest.positions(nest.reduced_axes()));
        let takes_turns = reduce::heavy_strides(problem)
            .iter()
            .any(|(strides, _)| strides[axis].is(1) && nest.outer_axes().iter().any(|outer| strides[outer].is(length)));
        (takes_turns && row_length >= (length * LINE_BYTES) as f64).then_some(axis)
    }
}
