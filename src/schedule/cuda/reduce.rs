//! What row and column reductions share: the choice between them, their passes, and splitting over blocks.

use super::flatten::{Flat, accesses, flatten, listed};
use super::sizes::SizeTable;
use super::{AccessMode, Accumulator, Body, Pass, Problem, Reduce, Residence, Skeleton, Variant, columns, rows};
use crate::analysis::loops::{AxisKind, LONGEST_RUN, Nest, Reducer, Value, ValueId, ValueOp};
use crate::graph::Expr;
use crate::target::cuda::{Cuda, VECTOR_BYTES};

/// The axes of the skeleton.
pub(super) const ROW: usize = 0;
pub(super) const POSITION: usize = 1;

/// The fast variants and the plain one.
pub(super) fn variants(problem: Problem) -> (Vec<Variant>, Variant) {
    let online = online(problem);
    let nest = problem.nest;
    let bytes = contiguous_bytes(problem);
    let groups = [(nest.outer_axes(), AxisKind::Kept), (nest.reduced_axes(), AxisKind::ROW)].map(|(axes, kind)| {
        let mut axes = listed(axes);
        axes.sort_by_key(|&axis| bytes[axis]);
        (axes, kind)
    });
    let [across, along] = [0, 1].map(|group| groups[group].0.last().map_or(0, |&axis| bytes[axis]));
    let held = flatten(problem, &groups);
    let looped = flatten(Problem { nest: &online, ..problem }, &groups);
    // With traffic both ways, rows that are short enough take the other way's through shared memory.
    let may_cross = along > 0 && !Expr::from(rows::MOST_CROSSED + 1).never_exceeds(&held.nest.axes[POSITION].extent);
    if across > along && !may_cross {
        columns::variants(problem, &held, &looped)
    } else {
        rows::variants(problem, &held, &looped)
    }
}

/// The nest with one row for all the fields of a short record, such as a point's coordinates, where the terms of
/// a reduction are such records. As columns, they would be too few for a warp to read side by side.
pub(super) fn with_whole_records(problem: Problem) -> Option<Nest> {
    const MOST_FIELDS: i64 = 4;
    const FEWEST_RECORDS: i64 = 16;
    let nest = problem.nest;
    let bytes = contiguous_bytes(problem);
    let axis = (0..bytes.len()).max_by_key(|&axis| bytes[axis]).filter(|&axis| bytes[axis] > 0)?;
    let fields = nest.axes[axis].extent.as_const().filter(|&fields| fields <= MOST_FIELDS)?;
    let is_long = !nest.positions(nest.reduced_axes()).never_exceeds(&FEWEST_RECORDS.into());
    let follow_each_other = heavy_strides(problem)
        .iter()
        .filter(|(strides, _)| strides[axis].is(1))
        .all(|(strides, _)| nest.outer_axes().iter().all(|other| other == axis || !strides[other].is(fields)));
    let is_fit = nest.outer_axes().has(axis) && is_long && follow_each_other && !nest.scatters();
    is_fit.then(|| nest.with_neighbours(axis, fields).normalised())?
}

/// The nest with as few passes as can be, for rows that are not held.
pub(super) fn online(problem: Problem) -> Nest {
    if problem.strict_rounding {
        return problem.nest.with_online_places().online();
    }
    problem.nest.with_peaks_of_logits().with_online_places().online()
}

impl Pass {
    /// The values that it feeds to its reductions or stores.
    pub fn roots(&self, nest: &Nest) -> Vec<ValueId> {
        let inputs = |&id: &ValueId| nest.values[id].op.operands().into_iter().enumerate();
        let is_input = |&(at, operand): &(usize, ValueId)| at == 0 || !nest.is_reduction(operand);
        let terms = self.reductions.iter().flat_map(inputs).filter(is_input).map(|(_, operand)| operand);
        terms.chain(self.stores.iter().flat_map(|&store| nest.stores[store].operands())).collect()
    }
}

impl Reduce {
    /// Whole rows, along which neighbouring threads lie. Its accumulators are placed later.
    pub(super) fn along_rows(team: Expr, teams: Expr, passes: Vec<Pass>, residence: Residence) -> Self {
        let parts = Expr::ONE;
        Self { columns: false, team, teams, passes, residence, parts, accumulators: Vec::new(), stages: Vec::new() }
    }

    /// The positions of one row that a slot holds.
    pub fn lanes_along(&self, body: &Body) -> i64 {
        if self.columns { 1 } else { body.width }
    }

    /// The rows that a slot holds.
    pub fn lanes_across(&self, body: &Body) -> i64 {
        if self.columns { body.width } else { 1 }
    }

    /// Whether every team of every block has a row.
    pub fn fills_its_blocks(&self, body: &Body) -> bool {
        let rows = &body.nest.axes[ROW].extent;
        self.teams.as_const().is_some_and(|teams| rows.modulo(teams * self.lanes_across(body)).is(0))
    }

    pub fn reducing_passes(&self) -> usize {
        self.passes.iter().filter(|pass| !pass.reductions.is_empty()).count()
    }

    /// Whether one thread may add more terms of a row to one sum than is accurate.
    pub fn has_long_walks(&self, body: &Body) -> bool {
        let terms = body.nest.axes[POSITION].extent.ceil_div(&self.team * &self.parts);
        self.residence != Residence::Registers && !terms.never_exceeds(&LONGEST_RUN.into())
    }
}

/// By axis: the bytes, for each position, that are contiguous along it.
pub(super) fn contiguous_bytes(problem: Problem) -> Vec<i64> {
    let mut bytes = vec![0; problem.nest.axes.len()];
    for (strides, size) in heavy_strides(problem) {
        if let Some(axis) = strides.iter().rposition(|stride| stride.is(1) || stride.is(-1)) {
            bytes[axis] += size;
        }
    }
    bytes
}

/// For each heavy access, its stride along each axis and the size of its elements.
pub(super) fn heavy_strides(problem: Problem) -> Vec<(Vec<Expr>, i64)> {
    let (loads, stores) = accesses(problem);
    let flat = Flat { nest: problem.nest.clone(), loads, stores };
    flat.heavy().map(|(offset, size)| (problem.nest.strides(offset).strides, size)).collect()
}

/// The walks along a row. With `held`, what one computes for another stays in registers.
pub(super) fn passes(body: &Body, held: bool) -> Vec<Pass> {
    let nest = &body.nest;
    let before = nest.passes_before();
    let in_row: Vec<bool> = nest.variation().iter().map(|axes| axes.meets(nest.reduced_axes())).collect();
    let values = || nest.value_ids();
    let stores_in = |pass| {
        let walks = |at: &usize| !nest.stores_rows(&nest.stores[*at]) && before[nest.stores[*at].value] == pass;
        (0..nest.stores.len()).filter(walks).collect()
    };
    let mut passes: Vec<Pass> = (0..=before.iter().copied().max().unwrap_or(0))
        .map(|pass| Pass {
            reductions: values().filter(|&id| nest.is_reduction(id) && before[id] == pass + 1).collect(),
            implied: Vec::new(),
            scans: values().filter(|&id| nest.is_scan(id) && before[id] == pass).collect(),
            stores: stores_in(pass),
            kept: Vec::new(),
            repeated: Vec::new(),
        })
        .filter(|pass| !pass.reductions.is_empty() || !pass.stores.is_empty())
        .collect();
    for pass in &mut passes {
        pass.implied = pass.reductions.iter().filter_map(|&id| Some((implied_by(nest, id)?, id))).collect();
        pass.reductions.retain(|id| !pass.implied.iter().any(|(implied, _)| implied == id));
    }
    if !held {
        store_after_last_reads(body, &mut passes);
    }
    let roots = |pass: &Pass| pass.roots(nest);
    let has_one_slot = body.slots == 1 && !body.combines();
    let is_load = |id: ValueId| matches!(nest.values[id].op, ValueOp::Load { .. });
    // With one slot there are registers to spare, and few other loads that would hide a weight's.
    let is_wanted = |id: ValueId| body.loads[id].heavy || is_load(id) && in_row[id] && has_one_slot;
    let is_early =
        |id: ValueId| is_wanted(id) && before[id] == 0 || matches!(body.loads[id].form, AccessMode::Staged(_));
    let mut done = vec![false; nest.values.len()];
    for at in 0..passes.len() {
        // A stream that only a later pass needs is fetched with the first, so that its latency overlaps.
        let early = values().filter(|&id| held && at == 0 && is_early(id));
        let own = nest.reached(roots(&passes[at]).into_iter().chain(early), |id| !in_row[id] || done[id]);
        let known = |id: ValueId| !in_row[id] || held && (own[id] || done[id]);
        let later = nest.reached(passes[at + 1..].iter().flat_map(roots), known);
        let shared = values().filter(|&id| in_row[id] && own[id] && later[id] && !done[id]);
        if held {
            passes[at].kept = shared.collect();
            passes[at].kept.iter().for_each(|&id| done[id] = true);
        } else {
            passes[at].repeated = shared.filter(|&id| is_load(id)).collect();
        }
    }
    passes
}

/// Moves each store to the last pass that loads again what it might overwrite, as an update in place does.
fn store_after_last_reads(body: &Body, passes: &mut [Pass]) {
    let nest = &body.nest;
    let mut at = 1;
    while at < passes.len() {
        let read = nest.reached(passes[at].roots(nest), |id| nest.is_reduction(id));
        let may_overwrite = |store: &mut usize| {
            let store = &nest.stores[*store];
            let sources = nest.reached([store.value], |_| false);
            let is_alike = |id: ValueId| {
                let Value { op, dtype, .. } = &nest.values[id];
                matches!(op, ValueOp::Load { offset, .. } if *offset == store.offset)
                    && *dtype == nest.values[store.value].dtype
            };
            !nest.scans()
                && store.combine.is_none()
                && nest.value_ids().any(|id| read[id] && sources[id] && is_alike(id))
        };
        let late: Vec<usize> = passes[..at].iter_mut().flat_map(|it| it.stores.extract_if(.., may_overwrite)).collect();
        // A store that has moved brings its own loads, which yet another may overwrite.
        if late.is_empty() {
            at += 1;
        } else {
            passes[at].stores.extend(late);
        }
    }
}

/// The plain reduction whose result an online one tracks anyway.
fn implied_by(nest: &Nest, online: ValueId) -> Option<ValueId> {
    match nest.values[online].op {
        ValueOp::Reduce { reducer: Reducer::ExpSum { max: extreme } | Reducer::Place { extreme, .. }, .. } => {
            Some(extreme)
        }
        // An infinite sum comes out as NaN, which shows only in a result that does not use the deviation too.
        ValueOp::Reduce { reducer: Reducer::Deviation { sum }, .. } => {
            let uses = nest.stores.iter().map(|store| nest.reached([store.value], |_| false));
            uses.into_iter().all(|used| !used[sum] || used[online]).then_some(sum)
        }
        _ => None,
    }
}

/// The bytes of a reduction's running state. Those of [`Nest::online`] hold several floats.
pub(super) fn state_bytes(nest: &Nest, reduction: ValueId) -> i64 {
    match nest.values[reduction].op {
        ValueOp::Reduce { reducer: Reducer::ExpSum { .. } | Reducer::Place { .. }, .. } => 8,
        ValueOp::Reduce { reducer: Reducer::Deviation { .. }, .. } => 16,
        _ => nest.values[reduction].dtype.bytes() as i64,
    }
}

/// `shared_step` bytes apart in shared memory; in scratch, each has a state for every part of every row.
pub(super) fn accumulators(nest: &Nest, parts: &Expr, shared_step: i64) -> Vec<Accumulator> {
    let mut scratch_end = Expr::ZERO;
    let reductions = nest.value_ids().filter(|&id| nest.is_reduction(id)).zip(0..);
    let place = |(value, number): (ValueId, i64)| {
        let scratch_byte = scratch_end.clone();
        scratch_end = &scratch_end + (parts * &nest.axes[ROW].extent * state_bytes(nest, value)).round_up(VECTOR_BYTES);
        Accumulator { value, shared_byte: number * shared_step, scratch_byte }
    };
    reductions.map(place).collect()
}

/// How many blocks share each row, given the blocks that fill the device and the steps that one alone would take.
pub(super) fn parts(sizes: &mut SizeTable, filling: i64, blocks: &Expr, steps: &Expr) -> Expr {
    /// With fewer steps left to each, a second launch costs more than it saves.
    const LEAST_STEPS: i64 = 8;
    let to_fill = Expr::from(filling).floor_div(blocks.at_least(1));
    let worthwhile = steps.floor_div(LEAST_STEPS).at_most(1) * steps.floor_div(2);
    sizes.name("parts", to_fill.at_most(worthwhile).at_least(1))
}

/// A bound that needs no launch-time size: splitting stops once the device is full.
pub(super) fn scratch_bytes(variant: &Variant, gpu: &Cuda) -> Expr {
    let Skeleton::Reduce(reduce) = &variant.skeleton else { return Expr::ZERO };
    if reduce.parts.is(1) || reduce.residence != Residence::Streamed {
        return Expr::ZERO;
    }
    let nest = &variant.body.nest;
    // No more threads run than the device holds, and each has at most one state for each lane.
    let most = 2 * gpu.multiprocessors * gpu.resident_threads * if reduce.columns { variant.body.width } else { 1 };
    let states = (&reduce.parts * &nest.axes[ROW].extent).as_const().unwrap_or(most);
    Expr::sum(
        reduce
            .accumulators
            .iter()
            .map(|each| Expr::from(states * state_bytes(nest, each.value)).round_up(VECTOR_BYTES)),
    )
}
