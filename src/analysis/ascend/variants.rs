//! A dynamic kernel is a few good kernels. This samples the sizes that it can meet, searches a schedule at some of them,
//! prices every schedule at all of them, and keeps those that cover them, each with the limits under which it is used.

use super::cost::AS_GOOD;
use super::cover::{Limit, Table, loss};
use super::cuts::{Choosers, Cuts};
use super::kernel::Reach;
use super::pin::Pin;
use super::search::USUAL_TILE;
use super::sizes::{SizeSpace, Sizes, symbols_of};
use super::{Condition, KernelChoice, Wishes};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::{Arg, Nest};
use crate::graph::{Expr, Ranges};
use crate::target::ascend::Ascend;
use rayon::prelude::*;

/// How hard a kernel's sizes are explored.
struct Exploration {
    samples: usize,
    searches: usize,
    /// It ends early after this many searches in a row that found nothing better.
    patience: usize,
    pins: usize,
}

impl Exploration {
    /// Every sample and search costs as much again for each nest, so a kernel of many gets fewer of them.
    fn of(space: &SizeSpace, nests: usize) -> Self {
        let full = &EXPLORATIONS[space.freedom().min(EXPLORATIONS.len()) - 1];
        let share = nests.div_ceil(FULLY_EXPLORED_NESTS).pow(2);
        Self {
            samples: (full.samples / share).max(LEAST_SAMPLES),
            searches: full.searches.div_ceil(share),
            patience: full.patience,
            pins: full.pins / share,
        }
    }
}

const FULLY_EXPLORED_NESTS: usize = 8;
const LEAST_SAMPLES: usize = 16;

/// By the number of independent ways in which the kernel can grow.
const EXPLORATIONS: [Exploration; 3] = [
    Exploration { samples: 32, searches: 6, patience: 2, pins: 4 },
    Exploration { samples: 112, searches: 12, patience: 3, pins: 4 },
    Exploration { samples: 224, searches: 18, patience: 5, pins: 4 },
];
/// Searches go on, however fruitless, while some sample seems this many times slower than it need be.
const CLIFF: f64 = 3.0;
/// How far, in the logarithm of a size, what was found at one sample says something about another.
const REACH: f64 = 3.0;
/// The numbers of registers for which an unbound row may get a variant. Models mostly have rows that fill these.
const STRIPS: [i64; 4] = [1, 2, 4, 8];
/// A short side gets a search of its own only if that leaves some sample this many times slower than the bound.
const WORTH_PINNING: f64 = 1.8;
/// Costly arithmetic favours smaller tiles than the search assumes, and costly starts and folds larger ones.
const OTHER_TILES: [i64; 2] = [USUAL_TILE / 4, USUAL_TILE * 4];
/// An access that goes another way than is wanted counts as being this many times slower.
const UNWANTED: f64 = 1000.0;

/// The variants in the order in which they are tried; the last serves every size. `None` if some nest cannot run at all.
pub(crate) fn choose(nests: &[Nest], args: &[Arg], device: &Ascend, wishes: &Wishes) -> Option<Vec<KernelChoice>> {
    let Some(long) = Pin::long(nests) else { return covering(nests, args, device, wishes) };
    let mut variants = covering(&long.nests(nests)?, &long.args(args), device, wishes).unwrap_or_default();
    for variant in &mut variants {
        long.conditions().into_iter().for_each(|condition| condition.add_to(&mut variant.suits));
    }
    if variants.is_empty() || !long.conditions().iter().all(|condition| condition.holds_within(&wishes.ranges)) {
        variants.extend(covering(nests, args, device, wishes)?);
    }
    Some(variants)
}

fn covering(nests: &[Nest], args: &[Arg], device: &Ascend, wishes: &Wishes) -> Option<Vec<KernelChoice>> {
    let cuts = Cuts::new(nests);
    let mut chooser = cuts.choosers(args, device, wishes);
    let symbols = symbols_of(&cuts.pieces, args);
    if symbols.is_empty() {
        return chooser.best(&Sizes::default(), Reach::TheseSizes).map(|only| vec![only]);
    }
    let space = SizeSpace::new(&cuts.pieces, &symbols, &wishes.ranges);
    let effort = &Exploration::of(&space, cuts.pieces.len());
    let short_sides = Pin::short(nests);
    let mut samples = space.samples(effort.samples);
    if let Some(pin) = short_sides.first() {
        samples.extend(pin.samples(&samples, &wishes.ranges));
    }
    let mut pool = Pool::new(&space, samples, device);
    pool.add(chooser.best(space.with_long_rows(&pool.samples), Reach::EverySize)?);
    pool.explore(&mut chooser, effort);
    #[cfg(test)]
    if wishes.aim.is_some() {
        return Some(pool.cover(&wishes.ranges));
    }
    pool.add_rows_in_registers();
    let pins = |sizes: &Sizes| {
        let short = short_sides.iter().filter(|pin| pin.holds_at(sizes)).cloned();
        short.chain(space.pins(sizes)).collect()
    };
    pool.add_pinned(effort.pins, pins, |pin, sizes| pin.best(nests, args, sizes, device, wishes));
    Some(pool.cover(&wishes.ranges))
}

/// The microseconds of the kernel that [`choose`] would make, at one set of sizes. It takes one search. `None` if some
/// nest cannot run at all.
pub(crate) fn estimate(
    nests: &[Nest],
    args: &[Arg],
    assumed: Assumed,
    device: &Ascend,
    wishes: &Wishes,
) -> Option<f64> {
    // A test's aim must not make fusion look dear.
    #[cfg(test)]
    let wishes = &Wishes { aim: None, ..wishes.clone() };
    let sizes: Sizes =
        symbols_of(nests, args).into_iter().map(|symbol| (symbol.clone(), assumed.of(&symbol))).collect();
    let long = Pin::long(nests).filter(|long| long.holds_at(&sizes));
    let best = long.and_then(|long| long.best(nests, args, &sizes, device, wishes));
    let best = best.or_else(|| Cuts::new(nests).choosers(args, device, wishes).best(&sizes, Reach::TheseSizes))?;
    Some(best.microseconds(device))
}

/// The schedules found so far, of which the first serves every size.
struct Pool<'a> {
    device: &'a Ascend,
    samples: Vec<Sizes>,
    measures: Vec<Expr>,
    /// By sample, the cycles that no schedule can beat. Known once the pool has been explored.
    bounds: Vec<f64>,
    /// By measure and sample.
    measured: Vec<Vec<i64>>,
    schedules: Vec<KernelChoice>,
    /// By schedule and sample; `None` where it is not legal.
    cycles: Vec<Vec<Option<f64>>>,
}

impl<'a> Pool<'a> {
    fn new(space: &SizeSpace, samples: Vec<Sizes>, device: &'a Ascend) -> Self {
        let measures = [space.measures(), space.raggedness()].concat();
        let at_each_sample = |measure: &Expr| samples.iter().map(|sizes| sizes.value(measure)).collect();
        let measured = measures.iter().map(at_each_sample).collect();
        Self { device, samples, measures, bounds: Vec::new(), measured, schedules: Vec::new(), cycles: Vec::new() }
    }

    fn add(&mut self, schedule: KernelChoice) {
        let conditions = schedule.conditions(self.device, &Ranges::default());
        let cycles_at = |sizes: &Sizes| {
            conditions.iter().all(|condition| sizes.meet(condition)).then(|| schedule.cycles_at(sizes, self.device))?
        };
        self.cycles.push(self.samples.par_iter().map(cycles_at).collect());
        self.schedules.push(schedule);
    }

    /// A schedule that passes over each row in UB may keep a short one in registers instead.
    fn add_rows_in_registers(&mut self) {
        for strips in STRIPS {
            let first = self.schedules.len();
            for number in 0..first {
                let derived = self.schedules[number].with_strips(strips, self.device);
                let is_new = |new: &KernelChoice| !self.schedules[first..].iter().any(|it| it.has_the_code_of(new));
                let Some(derived) = derived.filter(is_new) else { continue };
                self.add(derived);
                let newest = self.schedules.len() - 1;
                if let Some(sample) = self.cycles[newest].iter().position(Option::is_some) {
                    self.schedules[newest].restate(&self.samples[sample], self.device);
                }
            }
        }
    }

    /// The unwanted accesses and the cycles of the best schedule at a sample.
    fn best_at(&self, sample: usize) -> (usize, f64) {
        let legal = self.schedules.iter().zip(&self.cycles);
        let ranks = legal.filter_map(|(schedule, cycles)| Some((schedule.unwanted(), cycles[sample]?)));
        ranks.fold((usize::MAX, f64::INFINITY), |best, other| if other < best { other } else { best })
    }

    /// The logarithm of how many times slower than the bound the best schedule is at a sample.
    fn excess(&self, sample: usize) -> f64 {
        let (unwanted, cycles) = self.best_at(sample);
        (cycles / self.bounds[sample]).ln() + f64::from(unwanted > 0)
    }

    /// Tries the short sides at which the pool does worst with a pin.
    fn add_pinned(
        &mut self,
        most: usize,
        pins: impl Fn(&Sizes) -> Vec<Pin>,
        search: impl Fn(&Pin, &Sizes) -> Option<KernelChoice>,
    ) {
        let mut worst_first: Vec<(usize, f64)> = (0..self.samples.len()).map(|at| (at, self.excess(at))).collect();
        worst_first.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut tried: Vec<Pin> = Vec::new();
        for (sample, _) in worst_first {
            for pin in pins(&self.samples[sample]) {
                if tried.len() < most && !tried.contains(&pin) && self.excess(sample) > WORTH_PINNING.ln() {
                    search(&pin, &self.samples[sample]).into_iter().for_each(|found| self.add(found));
                    tried.push(pin);
                }
            }
        }
    }

    /// Gives a variant the usual tile that does best over the samples that it serves.
    fn retiled(&self, variant: KernelChoice, served: &[&Sizes]) -> KernelChoice {
        let total = |variant: &KernelChoice| -> Option<f64> {
            served.iter().map(|sizes| variant.cycles_at(sizes, self.device).map(f64::ln)).sum()
        };
        let Some(mut least) = total(&variant) else { return variant };
        let mut best = variant.clone();
        for positions in OTHER_TILES {
            let other = variant.with_usual_tile(positions, self.device);
            if let Some(total) = total(&other).filter(|&total| total < least) {
                least = total;
                best = other;
            }
        }
        best
    }

    fn distance(&self, a: usize, b: usize) -> f64 {
        let apart = |values: &Vec<i64>| (values[a].max(1) as f64 / values[b].max(1) as f64).ln().abs();
        self.measured.iter().map(apart).fold(0.0, f64::max)
    }

    /// Searches where the pool is furthest from the bound, unless a search nearby came no closer.
    fn explore(&mut self, chooser: &mut Choosers, effort: &Exploration) {
        self.bounds = self.samples.iter().map(|sizes| chooser.of_pieces.least_cycles(sizes)).collect();
        let mut searched: Vec<usize> = Vec::new();
        let mut fruitless = 0;
        while searched.len() < effort.searches {
            let excess: Vec<f64> = (0..self.samples.len()).map(|sample| self.excess(sample)).collect();
            // Near a sample that a search has left far from the bound, others are likely to stay as far.
            let promise = |sample: usize| {
                let nearness = |other: usize| (-(self.distance(sample, other) / REACH).powi(2)).exp();
                let expected = searched.iter().map(|&other| nearness(other) * excess[other]).fold(0.0, f64::max);
                excess[sample] - expected - AS_GOOD.ln()
            };
            let promises = (0..self.samples.len()).map(|sample| (sample, promise(sample)));
            let next = if searched.is_empty() { Some((0, 1.0)) } else { promises.max_by(|a, b| a.1.total_cmp(&b.1)) };
            let least = if fruitless < effort.patience { 0.0 } else { CLIFF.ln() };
            let Some((sample, _)) = next.filter(|(_, promise)| *promise > least) else { break };
            searched.push(sample);

            let before = self.best_at(sample);
            let found = chooser.best(&self.samples[sample], Reach::TheseSizes);
            let found = found.filter(|found| !self.schedules.iter().any(|known| known.has_the_code_of(found)));
            let rank = found.as_ref().map(|found| (found.unwanted(), found.cycles(self.device) * AS_GOOD));
            fruitless = if rank.is_some_and(|rank| rank < before) { 0 } else { fruitless + 1 };
            found.into_iter().for_each(|found| self.add(found));
        }
    }

    fn cover(&self, ranges: &Ranges) -> Vec<KernelChoice> {
        let best: Vec<(usize, f64)> = (0..self.samples.len()).map(|sample| self.best_at(sample)).collect();
        let losses_of = |(schedule, cycles): (&KernelChoice, &Vec<Option<f64>>)| {
            let at = |(cycles, &(least_unwanted, least_cycles)): (&Option<f64>, &(usize, f64))| {
                let ratio = if schedule.unwanted() > least_unwanted { UNWANTED } else { 1.0 };
                cycles.map(|cycles| loss(ratio * (cycles / least_cycles).max(1.0)))
            };
            cycles.iter().zip(&best).map(at).collect()
        };
        let losses = self.schedules.iter().zip(&self.cycles).map(losses_of).collect();
        let mut variants = Vec::new();
        let mut unserved: Vec<&Sizes> = self.samples.iter().collect();
        for rule in (Table { losses, measures: self.measured.clone() }).rules() {
            let mut variant = self.schedules[rule.schedule].clone();
            for limit in rule.limits {
                let condition = match limit {
                    Limit::AtMost { measure, value } => Condition::at_most(&self.measures[measure], value),
                    Limit::AtLeast { measure, value } => Condition::at_most(value, &self.measures[measure]),
                };
                condition.add_to(&mut variant.suits);
            }
            let conditions = variant.conditions(self.device, ranges);
            let served: Vec<&Sizes>;
            (served, unserved) = unserved.iter().partition(|sizes| conditions.iter().all(|it| sizes.meet(it)));
            variants.push(self.retiled(variant, &served));
            if conditions.is_empty() {
                break;
            }
        }
        variants
    }
}
