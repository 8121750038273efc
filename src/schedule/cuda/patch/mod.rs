//! The patch skeleton: a thread takes a small box of neighbouring positions, with all their work written out.
//!
//! Neighbours often share work: windows overlap, a weight serves a whole line, an index serves every channel. Written
//! out, that is done once. Accesses that then lie side by side become vectors, whichever axes they came from.

mod memory;

use super::cost::Strain;
use super::flatten::{Flat, flatten};
use super::lanes::{self, Packed};
use super::{AccessMode, Grid, Patch, Problem, Skeleton, Variant, runs};
use crate::analysis::loops::{AxisKind, LONGEST_RUN, Nest, ValueId, ValueOp};
use crate::graph::Expr;
use crate::target::cuda::{REGISTERS, VECTOR_BYTES, WARP};
use rayon::prelude::*;

const THREADS: i64 = 128;
/// Bounds the length of the source, and so the time to compile it.
const MOST_VALUES: usize = 3600;
const MOST_REGISTERS: i64 = 128;
/// For addresses, conditions, and the loads that are on their way.
const FURTHER_REGISTERS: i64 = 32;
/// With fewer warps, a multiprocessor waits for each one's last result.
const LEAST_WARPS: i64 = 12;
/// A side grows by one of these at a time.
const FACTORS: [i64; 4] = [2, 3, 5, 7];
/// Or it takes a whole axis of up to this length, where guards and divisions may vanish only together.
const SHORT_AXIS: i64 = 16;
/// A step that doubles the code must cut the strain at least by this factor.
const LEAST_GAIN: f64 = 1.02;
/// So must the whole patch, against the skeleton that it replaces.
const CLEAR_GAIN: f64 = 1.15;
/// As measured on resampling and on concatenation.
const LOSS_BY_HALVING: f64 = 1.06;

/// An axis, and the factor by which the patch grows along it.
type Growth = (usize, i64);

struct Trial {
    /// Over the same axes as at the start.
    nest: Nest,
    steps: Vec<Growth>,
    variant: Variant,
    strain: Strain,
}

/// What a search keeps of its best trial.
#[derive(Clone)]
struct Found {
    steps: Vec<Growth>,
    strain: Strain,
}

/// A patch for a flat nest of fixed sizes, if that is clearly faster than its `usual` variant.
pub(super) fn faster_than(problem: Problem, usual: &Variant) -> Option<Variant> {
    if !problem.gpu.forms_patches || !is_candidate(problem) || stages_a_window(usual) {
        return None;
    }
    let to_beat = Strain::of(usual, problem);
    if to_beat.is_near_floor(CLEAR_GAIN) {
        return None;
    }
    let nest = problem.nest.without_rows().without_needless_guards(problem.args);
    let problem = Problem { nest: &nest, ..problem };
    let found = memory::recalled(problem, to_beat.is_bound_by_memory(), search)?;
    let Found { steps, .. } = Some(found).filter(|found| found.strain.total() * CLEAR_GAIN < to_beat.total())?;
    let grown = steps.iter().fold(nest.clone(), |nest, &(axis, factor)| nest.with_neighbours(axis, factor));
    Trial::new(problem, grown, steps).map(|trial| trial.variant)
}

fn search(problem: Problem, is_bound_by_memory: bool) -> Option<Found> {
    let single = Trial::new(problem, problem.nest.clone(), Vec::new())?;
    // Growing step by step can miss what whole vectors share, since the first steps towards them gain little.
    let starts: Vec<Trial> = single.with_whole_stores(problem).into_iter().chain([single]).collect();
    let fully_grown = |start| std::iter::successors(Some(start), |trial: &Trial| trial.grown(problem)).last();
    let grown: Vec<Trial> = starts.into_par_iter().filter_map(fully_grown).collect();
    // Where memory is the limit already, narrow stores lose more than the saved work gains.
    let grown = grown.into_iter().filter(|trial| !is_bound_by_memory || narrowness(&trial.variant) == 1.0);
    let best = grown.min_by(|a, b| a.burden().total_cmp(&b.burden()))?;
    Some(Found { steps: best.steps, strain: best.strain })
}

/// What the strain leaves out: each halving of the first store's vector spreads a warp's work over more of memory.
fn narrowness(Variant { body, .. }: &Variant) -> f64 {
    let Some((store, access)) = body.nest.stores.iter().zip(&body.stores).next() else { return 1.0 };
    let width = if let AccessMode::InRun(run) = &access.form { run.width } else { 1 };
    let widest = VECTOR_BYTES / body.nest.values[store.value].dtype.bytes().clamp(2, 4) as i64;
    LOSS_BY_HALVING.powi((widest / width).max(1).ilog2() as i32)
}

/// The estimate cannot tell how much of a gather's window L1 would keep.
fn stages_a_window(Variant { body, .. }: &Variant) -> bool {
    let mut loads = body.nest.values.iter().zip(&body.loads);
    loads.any(|(value, access)| matches!(access.form, AccessMode::Staged(_)) && !value.op.operands().is_empty())
}

fn is_candidate(Problem { nest, args, .. }: Problem) -> bool {
    let length = nest.positions(nest.reduced_axes()).as_const();
    let is_short = length.is_some_and(|it| it <= LONGEST_RUN && it as usize * nest.values.len() <= MOST_VALUES);
    let is_fixed = nest.index_bounds(args).iter().all(|bound| bound.as_const().is_some());
    let is_plain = !nest.scans() && !nest.scatters() && nest.stores.iter().all(|store| store.combine.is_none());
    is_short && is_fixed && is_plain
}

impl Trial {
    /// `None` if it takes too much code or too many registers, or leaves too few threads.
    fn new(problem: Problem, nest: Nest, steps: Vec<Growth>) -> Option<Self> {
        let positions = nest.positions(nest.all_axes()).as_const()?;
        if nest.values.len() > MOST_VALUES || positions < least_threads(problem) {
            return None;
        }
        let padded = nest.padded_by_its_loads();
        let registers = FURTHER_REGISTERS + most_alive(&padded);
        if registers > MOST_REGISTERS {
            return None;
        }
        let resident = REGISTERS / (registers * THREADS);
        let blocks = Expr::from(positions).ceil_div(THREADS);
        let least_blocks = REGISTERS / (MOST_REGISTERS * THREADS);
        let grid = Grid { blocks, threads: THREADS.into(), bounds: (THREADS, least_blocks), shared_bytes: Expr::ZERO };
        let mut sides = vec![1; nest.axes.len()];
        steps.iter().for_each(|&(axis, factor)| sides[axis] *= factor);
        let skeleton = Skeleton::Patch(Patch { sides, resident });
        let variant = Variant::new(packed(Problem { nest: &padded, ..problem }), Vec::new(), grid, skeleton);
        let strain = Strain::of(&variant, problem);
        Some(Self { nest, steps, variant, strain })
    }

    fn burden(&self) -> f64 {
        self.strain.total() * narrowness(&self.variant)
    }

    /// The patch whose first store fills a vector, or comes as near to that as the extents allow.
    fn with_whole_stores(&self, problem: Problem) -> Option<Self> {
        let store = self.nest.stores.first()?;
        let strides = self.nest.strides(&store.offset).strides;
        let most = VECTOR_BYTES / problem.args[store.arg].dtype.bytes().clamp(2, 4) as i64;
        let mut nest = self.nest.clone();
        let mut sides = vec![1; nest.axes.len()];
        let mut steps = Vec::new();
        let mut run = 1;
        while let Some(axis) =
            (0..sides.len()).find(|&axis| (&strides[axis] * sides[axis]).is(run) && !nest.axes[axis].extent.is(1))
        {
            if run == most || !nest.axes[axis].extent.modulo(2).is(0) || nest.values.len() > MOST_VALUES / 2 {
                break;
            }
            nest = nest.with_neighbours(axis, 2);
            sides[axis] *= 2;
            steps.push((axis, 2));
            run *= 2;
        }
        if run > 1 { Self::new(problem, nest, steps) } else { None }
    }

    /// The next larger patch that gains most for its size.
    fn grown(&self, problem: Problem) -> Option<Self> {
        if self.strain.is_near_floor(LEAST_GAIN) {
            return None;
        }
        let axes = (0..self.nest.axes.len()).into_par_iter();
        let trials: Vec<Self> = axes.flat_map_iter(|axis| self.grown_along(axis, problem)).collect();
        let mut best = None;
        let mut best_gain = LEAST_GAIN.ln();
        for trial in trials {
            let (_, factor) = trial.steps[self.steps.len()];
            let gain = (self.strain.total() / trial.strain.total()).ln() / (factor as f64).log2();
            if gain > best_gain {
                best = Some(trial);
                best_gain = gain;
            }
        }
        best
    }

    /// By each factor of the axis, up to the first that is too large.
    fn grown_along(&self, axis: usize, problem: Problem) -> Vec<Self> {
        let extent = &self.nest.axes[axis].extent;
        let whole =
            extent.as_const().filter(|&extent| (4..=SHORT_AXIS).contains(&extent) && !FACTORS.contains(&extent));
        let factors = FACTORS.into_iter().filter(|&factor| extent.modulo(factor).is(0)).chain(whole);
        let positions = self.nest.positions(self.nest.all_axes()).as_const().unwrap_or(0);
        let grown = |factor: i64| {
            let steps = [&self.steps[..], &[(axis, factor)]].concat();
            Self::new(problem, self.nest.with_neighbours(axis, factor), steps)
        };
        factors.take_while(|factor| positions / factor >= least_threads(problem)).map_while(grown).collect()
    }
}

fn least_threads(problem: Problem) -> i64 {
    problem.gpu.multiprocessors * LEAST_WARPS * WARP
}

/// The body over one axis, which numbers the patches.
fn packed(problem: Problem) -> Packed {
    let every_axis = (0..problem.nest.axes.len()).collect();
    let flat: Flat = flatten(problem, &[(every_axis, AxisKind::Kept)]);
    let mut packed = lanes::scalar(problem, &flat, 0);
    packed.aligned = runs::form(&mut packed.body, problem.args);
    packed
}

/// The most words that are alive at once, if the values are computed in order and stored at the end.
fn most_alive(nest: &Nest) -> i64 {
    let mut is_alive = vec![false; nest.values.len()];
    let mut alive = 0;
    let mut most = 0;
    let words = |id: ValueId| match nest.values[id].op {
        ValueOp::Const(_) | ValueOp::Inside(_) => 0,
        ValueOp::Index { .. } => 1,
        _ => nest.values[id].dtype.bytes().div_ceil(4) as i64,
    };
    let mut needed: Vec<_> = nest.stores.iter().map(|store| store.value).collect();
    for id in nest.value_ids().rev() {
        for operand in needed {
            alive += if std::mem::replace(&mut is_alive[operand], true) { 0 } else { words(operand) };
        }
        most = most.max(alive);
        alive -= if is_alive[id] { words(id) } else { 0 };
        needed = nest.values[id].op.operands();
    }
    most
}
