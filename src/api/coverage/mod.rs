//! Tests that the quick suite reaches every method and schedule of every target, with every kind of reduction, fixed
//! and dynamic, over several tiles and chunks, and that each gives the reference's values there.
//!
//! The cases are listed in `tests/data/coverage/`, and `find_cases` lists them anew. An Ascend case names what it is to
//! reach, and the planner obeys whatever that costs.

mod ascend;
mod case;
mod cuda;

use super::scheduled::{scheduled, tuned};
use super::{RunOptions, Target, compile};
use crate::analysis::loops::{Nest, Reducer, ValueId, ValueOp};
use crate::reference;
use crate::target::Machine;
use case::{Case, Reduction};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// One thing that must be tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    feature: Feature,
    reduction: Reduction,
    is_dynamic: bool,
}

/// A schedule, or a method of access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Ascend(ascend::Feature),
    Cuda(cuda::Feature),
}

/// The most demanding kind of reduction in a nest. Where a row passes in chunks, softmax and variance count only in
/// their running forms, since the other forms are plain reductions in several passes.
fn reduction_of(nest: &Nest, is_chunked: bool) -> Reduction {
    let nest = if is_chunked { nest.clone() } else { nest.online() };
    let kind = |op: &ValueOp| match *op {
        ValueOp::Reduce { reducer: Reducer::ExpSum { .. }, .. } => Reduction::Softmax,
        ValueOp::Reduce { reducer: Reducer::Deviation { .. }, .. } => Reduction::Variance,
        ValueOp::Reduce { reducer: Reducer::Place { .. }, .. } => Reduction::Arg,
        ValueOp::Reduce { term, .. } if picks_positions(&nest, term) => Reduction::Arg,
        ValueOp::Reduce { .. } => Reduction::Plain,
        _ => Reduction::None,
    };
    nest.values.iter().map(|value| kind(&value.op)).max().unwrap_or(Reduction::None)
}

fn picks_positions(nest: &Nest, term: ValueId) -> bool {
    matches!(nest.values[term].op, ValueOp::Select(_, chosen, _) if matches!(nest.values[chosen].op, ValueOp::Position(_)))
}

fn required(target: Target) -> BTreeSet<Cell> {
    let mut cells = BTreeSet::new();
    for reduction in Reduction::ALL {
        let features: Vec<Feature> = match target {
            Target::Cuda => cuda::features(reduction).into_iter().map(Feature::Cuda).collect(),
            _ => ascend::features(target, reduction).into_iter().map(Feature::Ascend).collect(),
        };
        for feature in features {
            cells.extend([false, true].map(|is_dynamic| Cell { feature, reduction, is_dynamic }));
        }
    }
    cells
}

/// What the kernels that serve the case's sizes do.
fn reached(case: &Case, target: Target) -> BTreeSet<Cell> {
    let options = case.options(target);
    let machine = options.machine().unwrap();
    let program = scheduled(&case.graph(), &options, &machine).unwrap().program;
    let mut cells = BTreeSet::new();
    for launch in program.first_launches() {
        let kernel = &program.kernels[launch.kernel].unrolled();
        let features: Vec<(Feature, Reduction)> = match &machine {
            Machine::Ascend(device) => {
                let backend = options.ascend_backend(device);
                let wishes = backend.wishes(&tuned(&program, launch, &options), &program.dims.ranges);
                ascend::reached(kernel, device, &wishes, &case.dims())
            }
            Machine::Cuda(gpu) => cuda::reached(kernel, gpu, &case.dims()),
        };
        let is_dynamic = kernel.args.iter().any(|arg| arg.elements.as_const().is_none());
        cells.extend(features.into_iter().map(|(feature, reduction)| Cell { feature, reduction, is_dynamic }));
    }
    cells
}

fn list_of(target: Target) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/coverage/{}.jsonl", target.name()))
}

fn cases(target: Target) -> Vec<Case> {
    let text = std::fs::read_to_string(list_of(target)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn lines<'a>(cells: impl Iterator<Item = &'a Cell>) -> String {
    cells.map(|cell| format!("{cell:?}\n")).collect()
}

fn assert_covered(target: Target) {
    let reached: BTreeSet<Cell> = cases(target).iter().flat_map(|case| reached(case, target)).collect();
    let required = required(target);
    let missed = lines(required.difference(&reached));
    assert!(missed.is_empty(), "no case reaches these; run `find_cases`, as docs/testing.md says:\n{missed}");
    let unexpected = lines(reached.difference(&required));
    assert!(unexpected.is_empty(), "these are held to be impossible, yet are reached:\n{unexpected}");
}

fn check(case: &Case, target: Target) -> Result<(), String> {
    let graph = case.graph();
    let bound = graph.bind(&case.dims()).unwrap();
    let inputs = reference::random_inputs(&bound, 11).unwrap();
    let run = || compile(&graph, &case.options(target))?.load(&RunOptions::default())?.run_with(&inputs, &case.dims());
    let outputs = run().map_err(|error| error.to_string())?;
    let comparison = reference::compare(&bound, &inputs, &outputs).unwrap();
    if comparison.passed() { Ok(()) } else { Err(comparison.to_string()) }
}

fn assert_right(target: Target) {
    let fault = |case: &Case| check(case, target).err().map(|fault| format!("{case:?}\n{fault}\n"));
    let faults: String = cases(target).iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn the_cases_reach_everything_on_the_950() {
    assert_covered(Target::Ascend950);
}

#[test]
fn the_cases_reach_everything_on_a2() {
    assert_covered(Target::Ascend910b);
}

#[test]
fn the_cases_reach_everything_on_cuda() {
    assert_covered(Target::Cuda);
}

#[test]
fn the_cases_are_right_on_the_950() {
    assert_right(Target::Ascend950);
}

#[test]
fn the_cases_are_right_on_a2() {
    assert_right(Target::Ascend910b);
}

#[test]
fn the_cases_are_right_on_cuda() {
    assert_right(Target::Cuda);
}

/// Lists the cases of `TARGET` anew.
#[test]
#[ignore = "rewrites the list of cases"]
fn find_cases() {
    let target: Target = std::env::var("TARGET").map_or(Target::default(), |name| name.parse().unwrap());
    let draws = std::env::var("DRAWS").map_or(8000, |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let found = match target {
        Target::Cuda => cheapest_of_many(target, draws, &mut rng),
        _ => aimed_at_each(target, draws, &mut rng),
    };
    let mut lines: Vec<String> = found.iter().map(|case| serde_json::to_string(case).unwrap() + "\n").collect();
    lines.sort();
    std::fs::write(list_of(target), lines.concat()).unwrap();
    assert_covered(target);
}

/// Plans the listed cases and many random ones, and keeps a cheap set that reaches all that any of them does.
fn cheapest_of_many(target: Target, draws: usize, rng: &mut fastrand::Rng) -> Vec<Case> {
    let drawn = (0..draws).map(|_| Case::drawn(rng, target));
    let candidates: Vec<(BTreeSet<Cell>, Case)> =
        cases(target).into_iter().chain(drawn).map(|case| (reached(&case, target), case)).collect();

    let mut covered = BTreeSet::new();
    let mut chosen = Vec::new();
    loop {
        let worth = |(cells, case): &(BTreeSet<Cell>, Case)| cells.difference(&covered).count() as f64 / case.effort();
        let best = candidates.iter().max_by(|a, b| worth(a).total_cmp(&worth(b)));
        let Some((cells, case)) = best.filter(|best| worth(best) > 0.0) else { return chosen };
        covered.extend(cells);
        chosen.push(case.clone());
    }
}

/// Keeps the listed cases that still reach their aims, and draws others, each for a schedule and a method if it can.
fn aimed_at_each(target: Target, draws: usize, rng: &mut fastrand::Rng) -> Vec<Case> {
    let mut missing = required(target);
    let mut found = Vec::new();
    let mut listed = cases(target).into_iter();
    for _ in 0..draws {
        let Some(case) = listed.next().or_else(|| aimed_at_some(&missing, rng)) else { break };
        let aimed = |&feature: &ascend::Feature| case.cell(Feature::Ascend(feature));
        let aimed: BTreeSet<Cell> = case.aims.iter().map(aimed).collect();
        if !aimed.is_disjoint(&missing) && aimed.is_subset(&reached(&case, target)) {
            missing.retain(|cell| !aimed.contains(cell));
            found.push(case);
        }
    }
    found
}

fn aimed_at_some(missing: &BTreeSet<Cell>, rng: &mut fastrand::Rng) -> Option<Case> {
    /// The last cells to be missing are those that few cases admit, so each is aimed at alone.
    const HARD_CELLS: usize = 56;
    let first = *rng.choice(missing)?;
    let is_method = |cell: &Cell| matches!(cell.feature, Feature::Ascend(ascend::Feature::Access(_)));
    let can_join = |other: &&Cell| {
        (other.reduction, other.is_dynamic) == (first.reduction, first.is_dynamic)
            && is_method(other) != is_method(&first)
    };
    let partners: Vec<Cell> = missing.iter().filter(can_join).copied().collect();
    let has_threads = |cell: &Cell| cell.feature == Feature::Ascend(ascend::Feature::Threads);
    let second =
        rng.choice(partners).filter(|other| missing.len() > HARD_CELLS && !has_threads(&first) && !has_threads(other));
    let aim = |cell: Cell| if let Feature::Ascend(feature) = cell.feature { Some(feature) } else { None };
    let aims: Vec<ascend::Feature> = [first].into_iter().chain(second).filter_map(aim).collect();
    Some(Case::aimed(rng, first.reduction, first.is_dynamic, &aims))
}
