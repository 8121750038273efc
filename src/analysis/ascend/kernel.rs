//! Chooses for a whole kernel at one set of sizes: the form of each nest, and the recipes of each form.

use super::cost::{Cost, Placement, least_memory_cycles};
use super::forms::{Arrangement, ArrangementKind, MOST_SPLIT_ROWS};
use super::search::Search;
use super::sizes::Sizes;
use super::sliding;
use super::staging::Scratch;
use super::{Choice, Condition, Engine, Recipe, Route, StagedValue, Staging, Strategy, Subject, TileRecipe, Wishes};
use crate::analysis::cost::AS_GOOD;
use crate::analysis::loops::{Arg, ArgId, Nest};
use crate::graph::{Expr, Ranges};
use crate::target::ascend::Ascend;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A nest, and what was chosen for it.
type Planned = (Subject, Choice);

/// One variant of a kernel.
#[derive(Clone)]
pub(crate) struct KernelChoice {
    /// When it is to be used, beside what its recipes need.
    pub suits: Vec<Condition>,
    /// Launches, in order; the nests of one are independent.
    pub stages: Vec<Vec<Planned>>,
    /// Numbered after the kernel's arguments.
    pub scratch: Vec<Scratch>,
    /// So many of the first of those are tensors of the graph, which the fused nests would not store.
    pub passed: usize,
    /// Whether the nests of a launch pass results on, and so all run on the same cores, in order.
    pub in_order: bool,
    /// What a fused MatMul stages between them.
    pub staged: Vec<StagedValue>,
    /// The size of each symbol that the estimates assume.
    pub sizes: Sizes,
}

impl KernelChoice {
    /// A bound on its scratch for all sizes at which it is used.
    pub fn most_scratch_bytes(&self, device: &Ascend) -> Expr {
        let bytes = |(at, (arg, _)): (usize, &Scratch)| {
            let is_exact = at < self.passed || arg.elements.as_const().is_some();
            let elements = if is_exact { arg.elements.clone() } else { (MOST_SPLIT_ROWS * device.cores as i64).into() };
            elements * arg.dtype.bytes() as i64 + 512
        };
        Expr::sum(self.scratch.iter().enumerate().map(bytes))
    }

    /// Of all its launches, at its own sizes.
    pub fn microseconds(&self, device: &Ascend) -> f64 {
        self.cycles(device) / device.clock_mhz as f64
    }

    /// The same at other sizes; `None` if it does not serve them.
    pub fn microseconds_at(&self, sizes: &Sizes, device: &Ascend) -> Option<f64> {
        Some(self.cycles_at(sizes, device)? / device.clock_mhz as f64)
    }

    pub(super) fn cycles(&self, device: &Ascend) -> f64 {
        let of_launch = |nests: &Vec<Planned>| {
            let costs: Vec<Cost> = nests.iter().map(|(_, choice)| choice.cost).collect();
            Cost::together(&costs, self.placement(), device)
        };
        self.stages.iter().map(of_launch).sum()
    }

    pub(super) fn cycles_at(&self, sizes: &Sizes, device: &Ascend) -> Option<f64> {
        if !self.suits.iter().all(|condition| sizes.meet(condition)) {
            return None;
        }
        let of_nest = |(subject, choice): &Planned| choice.cost_at(subject, &sizes.bound(subject), device);
        let of_launch = |nests: &Vec<Planned>| {
            let costs: Vec<Cost> = nests.iter().map(of_nest).collect::<Option<_>>()?;
            Some(Cost::together(&costs, self.placement(), device))
        };
        self.stages.iter().map(of_launch).sum()
    }

    fn placement(&self) -> Placement {
        if self.in_order { Placement::InOrder } else { Placement::SideBySide }
    }

    /// Those of tiles.
    pub(super) fn recipes(&self) -> impl Iterator<Item = (&Subject, &TileRecipe)> {
        self.stages.iter().flatten().filter_map(|(subject, choice)| match &choice.recipe {
            Recipe::Tiles(recipe) => Some((subject, recipe)),
            Recipe::Threads { .. } => None,
        })
    }

    pub(super) fn uses_scalar_engine(&self) -> bool {
        self.recipes().any(|(_, recipe)| recipe.engine == Engine::Scalar)
    }

    /// Whether it serves all the sizes in `ranges` at which positions fit in 32 bits.
    pub(super) fn serves_every_narrow_size(&self, device: &Ascend, ranges: &Ranges) -> bool {
        let is_narrow = |condition: &Condition| self.recipes().any(|(subject, _)| subject.narrow.contains(condition));
        self.conditions(device, ranges).iter().all(is_narrow)
    }

    /// The accesses that do not go the way that is wanted.
    pub(super) fn unwanted(&self) -> usize {
        self.stages.iter().flatten().map(|(_, choice)| choice.unwanted).sum()
    }

    /// All that must hold of the dimensions for it to be used, less what `ranges` make certain.
    pub fn conditions(&self, device: &Ascend, ranges: &Ranges) -> Vec<Condition> {
        let needs = |(subject, choice): &Planned| match &choice.recipe {
            Recipe::Threads { wide: true, .. } => Vec::new(),
            Recipe::Threads { wide: false, .. } => subject.narrow.clone(),
            Recipe::Tiles(recipe) => recipe.conditions(subject, device),
        };
        let mut conditions = Vec::new();
        for condition in self.suits.iter().cloned().chain(self.stages.iter().flatten().flat_map(needs)) {
            if !condition.holds_within(ranges) {
                condition.add_to(&mut conditions);
            }
        }
        conditions
    }

    /// The same with unbound rows in so many registers, if that changes anything. Its estimates are still the old ones.
    pub(super) fn with_strips(&self, strips: i64, device: &Ascend) -> Option<Self> {
        let [nests] = &self.stages[..] else { return None };
        let changed = |(subject, choice): &Planned| choice.with_strips(strips, subject, device);
        let (at, choice) = nests.iter().enumerate().find_map(|(at, nest)| Some((at, changed(nest)?)))?;
        let mut variant = self.clone();
        variant.stages[0][at].1 = choice;
        Some(variant)
    }

    pub(super) fn with_usual_tile(&self, positions: i64, device: &Ascend) -> Self {
        let mut variant = self.clone();
        for (_, choice) in variant.stages.iter_mut().flatten() {
            if let Recipe::Tiles(recipe) = &mut choice.recipe {
                recipe.usual_tile = recipe.usual_tile.and(Some(positions));
            }
        }
        variant.restate(&self.sizes, device);
        variant
    }

    /// Makes its estimates those at `sizes`.
    pub(super) fn restate(&mut self, sizes: &Sizes, device: &Ascend) {
        for (subject, choice) in self.stages.iter_mut().flatten() {
            let Some(cost) = choice.cost_at(subject, &sizes.bound(subject), device) else { continue };
            choice.cost = cost;
            choice.cycles = cost.cycles(device);
        }
        self.sizes = sizes.clone();
    }

    pub(super) fn has_the_code_of(&self, other: &Self) -> bool {
        fn code(variant: &KernelChoice) -> impl Iterator<Item = (&Nest, bool, &Recipe)> {
            variant
                .stages
                .iter()
                .flatten()
                .map(|(subject, choice)| (&subject.nest, subject.sieve.is_some(), &choice.recipe))
        }
        code(self).eq(code(other))
    }

    /// Each nest was chosen for as if it had the launch to itself. Where threads gain nothing beside the other nests,
    /// tiles take over, since DMA writes exact bytes where threads write whole lines.
    fn break_ties(&mut self, device: &Ascend) {
        let as_good = self.cycles(device) * AS_GOOD;
        for launch in 0..self.stages.len() {
            let nests = self.stages[launch].len();
            for nest in (0..nests).filter(|_| nests > 1) {
                let choice = &mut self.stages[launch][nest].1;
                let Some(tiles) = choice.on_tiles.take() else { continue };
                let threads = std::mem::replace(choice, *tiles);
                if self.cycles(device) > as_good {
                    self.stages[launch][nest].1 = threads;
                }
            }
        }
    }

    fn empty(sizes: &Sizes) -> Self {
        let stages = vec![Vec::new()];
        Self {
            suits: Vec::new(),
            stages,
            scratch: Vec::new(),
            passed: 0,
            in_order: false,
            staged: Vec::new(),
            sizes: sizes.clone(),
        }
    }

    /// The start of a variant whose launches pass these tensors on.
    pub(super) fn passing(tensors: &[Arg], sizes: &Sizes) -> Self {
        let scratch = tensors.iter().map(|arg| (arg.clone(), Route::GlobalScratch)).collect();
        Self { stages: Vec::new(), scratch, passed: tensors.len(), ..Self::empty(sizes) }
    }

    /// Takes in launches that run after its own.
    pub(super) fn append(&mut self, mut later: Self) {
        later.stages.splice(..0, self.stages.iter().map(|_| Vec::new()));
        self.join(later);
    }

    /// Takes in another nest's launches, beside its own.
    fn join(&mut self, other: Self) {
        other.suits.into_iter().for_each(|condition| condition.add_to(&mut self.suits));
        self.scratch.extend(other.scratch);
        self.in_order |= other.in_order;
        self.staged.extend(other.staged);
        self.stages.resize_with(self.stages.len().max(other.stages.len()), Vec::new);
        self.stages.iter_mut().zip(other.stages).for_each(|(stage, nests)| stage.extend(nests));
    }
}

/// Which sizes a choice has to be legal for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    TheseSizes,
    /// All at which positions fit in 32 bits.
    EveryNarrowSize,
    EverySize,
}

pub(super) struct Chooser<'a> {
    nests: &'a [Nest],
    args: &'a [Arg],
    device: &'a Ascend,
    wishes: &'a Wishes,
    /// Whether each nest that can slide must.
    slides: bool,
    /// A form does not depend on the sizes. Each is kept by its nest, its kind and the arguments before its scratch.
    forms: BTreeMap<(usize, ArrangementKind, usize), Option<Rc<Arrangement>>>,
}

impl<'a> Chooser<'a> {
    pub fn new(nests: &'a [Nest], args: &'a [Arg], device: &'a Ascend, wishes: &'a Wishes) -> Self {
        Self { nests, args, device, wishes, slides: false, forms: BTreeMap::new() }
    }

    pub fn sliding(self) -> Self {
        Self { slides: true, ..self }
    }

    /// `None` if some nest cannot run at all. Its scratch is numbered after that of `earlier` launches.
    pub fn best(&mut self, earlier: &[Scratch], sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let mut variant = KernelChoice::empty(sizes);
        for (number, nest) in self.nests.iter().enumerate() {
            let scratch = earlier.iter().chain(&variant.scratch).map(|(arg, _)| arg);
            let args: Vec<Arg> = self.args.iter().chain(scratch).cloned().collect();
            let chosen = match self.wishes.staging.and_then(|rules| Staging::of(nest, rules, self.device)) {
                Some(staging) => self.staged(staging, args, sizes),
                None => self.best_form(number, &args, sizes, reach),
            };
            variant.join(chosen?);
        }
        if !variant.in_order {
            variant.break_ties(self.device);
        }
        Some(variant)
    }

    /// No choice at these sizes takes fewer cycles.
    pub fn least_cycles(&mut self, sizes: &Sizes) -> f64 {
        let costs = &self.device.costs;
        let mut cycles = costs.launch + costs.load_latency;
        for number in 0..self.nests.len() {
            if let Some(whole) = self.form(number, ArrangementKind::Whole, self.args) {
                cycles += least_memory_cycles(&sizes.bound(&whole.launches[0][0]), self.device);
            }
        }
        cycles
    }

    pub fn sliding_accesses(&mut self) -> usize {
        let args = self.args;
        let forms = (0..self.nests.len()).filter_map(|nest| self.form(nest, ArrangementKind::Sliding, args));
        forms.map(|form| form.launches.iter().flatten().map(|subject| subject.accesses.len()).sum::<usize>()).sum()
    }

    fn form(&mut self, nest: usize, kind: ArrangementKind, args: &[Arg]) -> Option<Rc<Arrangement>> {
        let cores = self.wishes.most_cores(self.device);
        let make = || kind.of(&self.nests[nest], args, self.device, cores).map(Rc::new);
        self.forms.entry((nest, kind, args.len())).or_insert_with(make).clone()
    }

    fn best_form(&mut self, nest: usize, args: &[Arg], sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let device = self.device;
        let rank = |choice: &KernelChoice| (choice.unwanted(), choice.cycles(device));
        if self.slides && sliding::slides(&self.nests[nest], device) {
            let kinds = [ArrangementKind::Sliding, ArrangementKind::SlidingWithLongEnds];
            let plan = |kind| self.form(nest, kind, args).and_then(|form| self.planned(&form, sizes, reach));
            return kinds
                .into_iter()
                .filter_map(plan)
                .reduce(|best, new| if rank(&new) < rank(&best) { new } else { best });
        }
        let mut best: Option<KernelChoice> = None;
        for kind in ArrangementKind::ALL {
            let is_tried = match kind {
                ArrangementKind::Whole => true,
                ArrangementKind::Online => {
                    best.as_ref().is_none_or(|best| best.unwanted() > 0 || !overlaps_whole_rows(best))
                }
                ArrangementKind::Ranked | ArrangementKind::Sifted => {
                    best.as_ref().is_none_or(|best| outlasts_a_launch(best, device))
                }
                _ => reach == Reach::TheseSizes && best.as_ref().is_none_or(|best| outlasts_a_launch(best, device)),
            };
            if !is_tried || !kind.may_suit(&self.nests[nest], sizes, device) {
                continue;
            }
            let planned = self.form(nest, kind, args).and_then(|form| self.planned(&form, sizes, reach));
            if let Some(planned) = planned.filter(|new| best.as_ref().is_none_or(|best| rank(new) < rank(best))) {
                best = Some(planned);
            }
        }
        best
    }

    fn planned(&self, form: &Arrangement, sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let mut stages = Vec::new();
        for (number, launch) in form.launches.iter().enumerate() {
            let fixed_cores = form.first_cores.filter(|_| number == 0);
            let wishes = Wishes { cores: fixed_cores.or(self.wishes.cores), ..self.wishes.clone() };
            let plan = |subject: &Subject| {
                let search = Search {
                    subject,
                    sized: &sizes.bound(subject),
                    device: self.device,
                    wishes: &wishes,
                    reach,
                    shares_launch: self.nests.len() > 1 || launch.len() > 1,
                };
                search.best().map(|choice| (subject.clone(), choice))
            };
            stages.push(launch.iter().map(plan).collect::<Option<_>>()?);
        }
        let scratch = form.scratch.iter().map(|arg| (arg.clone(), Route::GlobalScratch)).collect();
        let in_order = form.placement == Placement::InOrder;
        Some(KernelChoice { suits: form.needs.clone(), stages, scratch, in_order, ..KernelChoice::empty(sizes) })
    }

    /// For a fused MatMul. What goes through global scratch is moved in tiles by DMA; threads do the rest.
    fn staged(&self, staging: Staging, mut args: Vec<Arg>, sizes: &Sizes) -> Option<KernelChoice> {
        let (nests, scratch) = staging.nests(args.len());
        let first_staged = args.len();
        let route_of = |arg: ArgId| Some(scratch[arg.index().checked_sub(first_staged)?].1);
        args.extend(scratch.iter().map(|(arg, _)| arg.clone()));
        let wishes = Wishes { strategy: Some(Strategy::Simd), cores: Some(staging.cores), ..self.wishes.clone() };
        let mut launch = Vec::new();
        for (nest, may_tile) in nests {
            let mut subject = Subject::new(nest, &args, self.device);
            for access in &mut subject.accesses {
                let route = access.arg.and_then(route_of);
                access.is_on_chip = route == Some(Route::OnChip);
                access.was_in_earlier_launch = route == Some(Route::GlobalScratch);
            }
            let search = Search {
                subject: &subject,
                sized: &subject,
                device: self.device,
                wishes: &wishes,
                reach: Reach::TheseSizes,
                shares_launch: true,
            };
            let choice = if may_tile { search.best() } else { search.on_threads() }?;
            launch.push((subject, choice));
        }
        Some(KernelChoice {
            stages: vec![launch],
            scratch,
            in_order: true,
            staged: staging.stages,
            ..KernelChoice::empty(sizes)
        })
    }
}

/// Running reductions save nothing where two sets of whole rows fit in UB.
fn overlaps_whole_rows(whole: &KernelChoice) -> bool {
    let overlaps = |(_, choice): &Planned| matches!(&choice.recipe, Recipe::Tiles(recipe) if !recipe.frame.chunked && recipe.buffering > 1);
    whole.stages.iter().flatten().all(overlaps)
}

/// Whether a form with a second launch could be faster.
pub(super) fn outlasts_a_launch(choice: &KernelChoice, device: &Ascend) -> bool {
    choice.unwanted() > 0 || choice.cycles(device) > 2.0 * (device.costs.launch + device.costs.load_latency)
}
