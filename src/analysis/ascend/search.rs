//! Finds the recipe that the cost model likes best for one nest at one set of sizes.

use super::cost::Cost;
use super::frame::frames;
use super::kernel::Reach;
use super::layout::Ways;
use super::{Condition, Engine, Frame, Method, Recipe, Role, Strategy, Subject, TileRecipe, Transfer, Wishes, support};
use crate::analysis::cost::AS_GOOD;
use crate::analysis::loops::{AxisKind, Nest, Reducer, Value, ValueId, ValueOp};
use crate::target::ascend::Ascend;

/// How many frames go on to have their sizes searched.
const FINALISTS: usize = 3;
/// A frame that starts this many times slower than the best is not worth that.
const HOPELESS: f64 = 1.3;
/// So many like accesses take too long to try one by one.
const LEAST_TEAM: usize = 5;
/// Trying each access by itself takes time quadratic in their number. Unrolled products have hundreds.
const MOST_TRIED_ALONE: usize = 32;
const WAVES: [i64; 6] = [1, 2, 4, 8, 16, 32];
/// In a large launch of a dynamic nest. Filling and draining the pipes then takes a few percent of it.
const ELASTIC_WAVES: i64 = 16;
/// Moving a tile of this many positions takes a core about as long as the wait for one load.
pub(super) const USUAL_TILE: i64 = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub recipe: Recipe,
    /// At the sizes that were searched; `cycles` is that of a launch with this nest alone.
    pub cost: Cost,
    pub cycles: f64,
    /// For a recipe of tiles, the values that its engine works out.
    computed: Vec<bool>,
    /// The loads that do not go the way that the user, or the rule for short broadcasts, wants.
    pub unwanted: usize,
    /// For each access, the fewest cycles seen under each of [`Strategy::ALL`]. Empty if it was not searched for.
    pub rivals: Vec<[Option<f64>; 3]>,
    /// Where threads won: the best recipe of tiles that is wanted as much.
    pub(super) on_tiles: Option<Box<Choice>>,
}

impl Choice {
    /// The same with each row in so many registers, if it is of unbound length and lies along the lanes in UB.
    pub(super) fn with_strips(&self, strips: i64, subject: &Subject, device: &Ascend) -> Option<Self> {
        let Recipe::Tiles(recipe) = &self.recipe else { return None };
        let frame = &recipe.frame;
        let reduced = subject.nest.reduced_axes();
        let suits = frame.lane_set() == reduced && reduced.meets(subject.symbolic_axes()) && !frame.chunked;
        if !suits || frame.keeps_rows_in_registers(subject, device) {
            return None;
        }
        let frame = Frame { strips: Some(strips), ..frame.clone() };
        let recipe = Recipe::Tiles(TileRecipe { frame, stashes: false, ..recipe.clone() });
        Some(Self { recipe, rivals: Vec::new(), ..self.clone() })
    }

    /// The cost at the sizes of `sized`, if the recipe is legal there.
    pub(super) fn cost_at(&self, subject: &Subject, sized: &Subject, device: &Ascend) -> Option<Cost> {
        match &self.recipe {
            Recipe::Threads { wide, cores } => Cost::of_threads(*wide, *cores, subject, sized, device),
            Recipe::Tiles(recipe) => Cost::of_tiles(recipe, &self.computed, subject, sized, device),
        }
    }
}

pub(super) struct Search<'a> {
    pub subject: &'a Subject,
    /// `subject` at the sizes to plan for.
    pub sized: &'a Subject,
    pub device: &'a Ascend,
    pub wishes: &'a Wishes,
    pub reach: Reach,
    pub shares_launch: bool,
}

#[derive(Clone)]
struct Scored {
    recipe: TileRecipe,
    computed: Vec<bool>,
    unwanted: usize,
    cost: Cost,
    cycles: f64,
}

impl Scored {
    fn chosen(self) -> Choice {
        let Self { recipe, computed, unwanted, cost, cycles } = self;
        Choice { recipe: Recipe::Tiles(recipe), cost, cycles, computed, unwanted, rivals: Vec::new(), on_tiles: None }
    }

    fn or_better(self, other: Self) -> Self {
        if other.beats(&self) { other } else { self }
    }

    fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.unwanted.cmp(&other.unwanted).then(self.cycles.total_cmp(&other.cycles))
    }

    fn beats(&self, other: &Scored) -> bool {
        (self.unwanted, self.cycles) < (other.unwanted, other.cycles)
    }
}

/// How the taps of windows reach UB.
#[derive(Clone, Copy, PartialEq)]
enum Taps {
    Apart,
    WithHalos,
}

type Rivals = Vec<[Option<f64>; 3]>;

impl Search<'_> {
    pub fn best(&self) -> Option<Choice> {
        let mut rivals: Rivals = vec![[None; 3]; self.subject.accesses.len()];
        let mut found = self.under_each_frame(Engine::Vector, &mut rivals);
        let needs_vectors = self.device.has_registers() || self.subject.combines() || self.subject.shifts.is_some();
        if found.is_empty() && !needs_vectors {
            found = self.under_each_frame(Engine::Scalar, &mut rivals);
        }
        found.sort_by(Scored::order);
        let leading = found.first().map_or(0.0, |first| first.cycles);
        found.retain(|other| other.cycles < HOPELESS * leading);
        found.truncate(if self.is_dynamic() { 2 * FINALISTS } else { FINALISTS });
        let finalists = found.into_iter().map(|start| self.resized(start, &mut rivals));
        let tiles = self.most_general(finalists.collect()).map(Scored::chosen);
        let threads = self.threads(&mut rivals);
        let tiles = tiles.map(|tiles| Choice { rivals: rivals.clone(), ..tiles });
        let rank = |choice: &Choice| (choice.unwanted, choice.cycles);
        let Some(threads) = threads.filter(|threads| tiles.as_ref().is_none_or(|tiles| rank(threads) < rank(tiles)))
        else {
            return tiles;
        };
        let on_tiles = tiles.filter(|tiles| tiles.unwanted == threads.unwanted).map(Box::new);
        Some(Choice { rivals, on_tiles, ..threads })
    }

    /// The best methods for the vector unit under one frame.
    pub fn best_under(&self, frame: &Frame) -> Option<Choice> {
        let mut rivals: Rivals = vec![[None; 3]; self.subject.accesses.len()];
        self.under(frame, Engine::Vector, 2, Taps::Apart, &mut rivals).map(Scored::chosen)
    }

    pub fn on_threads(&self) -> Option<Choice> {
        let mut rivals: Rivals = vec![[None; 3]; self.subject.accesses.len()];
        let choice = self.threads(&mut rivals)?;
        Some(Choice { rivals, ..choice })
    }

    fn under_each_frame(&self, engine: Engine, rivals: &mut Rivals) -> Vec<Scored> {
        let reduced = self.subject.nest.reduced_axes();
        let has_passes = self.subject.repeats.iter().any(|&passes| passes > 1.0);
        let has_ranks = self.subject.nest.ranked_loop().is_some();
        let has_taps = self.subject.accesses.iter().any(|access| access.halo.is_some());
        let mut found: Vec<Scored> = Vec::new();
        for frame in &frames(self.subject, self.sized, engine, self.device) {
            if self.subject.combines() && !self.subject.can_combine_under(frame) {
                continue;
            }
            // Each lane keeps the leaders of its own row, in registers.
            if has_ranks && (frame.chunked || frame.lane_set().meets(reduced)) {
                continue;
            }
            // Reading rows again only adds work to the same lanes with the rows kept, if two of those fit.
            let keeps_two = |other: &Scored| {
                let recipe = &other.recipe;
                let is_like = !recipe.frame.chunked && recipe.frame.lanes == frame.lanes && recipe.buffering > 1;
                is_like && self.misses(|| Recipe::Tiles(recipe.clone())) == 0
            };
            if frame.chunked && has_passes && frame.lane_set().meets(reduced) && found.iter().any(keeps_two) {
                continue;
            }
            let may_share = has_taps && !frame.chunked;
            if (self.is_dynamic() || self.is_crowded()) && has_hopeless_kin(frame, may_share, &found) {
                continue;
            }
            let depths: &[i64] = if frame.whole.meets(reduced) { &[2, 1] } else { &[2] };
            // On planes only weights have a halo, which always beats a copy for each.
            let apart = (!may_share || self.device.has_registers()).then_some(Taps::Apart);
            for taps in apart.into_iter().chain(may_share.then_some(Taps::WithHalos)) {
                found.extend(depths.iter().find_map(|&depth| self.under(frame, engine, depth, taps, rivals)));
            }
        }
        found
    }

    fn is_crowded(&self) -> bool {
        self.subject.accesses.len() > MOST_TRIED_ALONE
    }

    fn is_dynamic(&self) -> bool {
        !self.subject.symbolic_axes().is_empty()
    }

    /// Of recipes that are as good at these sizes, the one that keeps the fewest unbound axes whole serves the most.
    fn most_general(&self, finalists: Vec<Scored>) -> Option<Scored> {
        let unbound = self.subject.symbolic_axes() & !self.subject.nest.reduced_axes();
        let best = finalists.iter().min_by(|a, b| a.order(b))?;
        let is_as_good = |other: &&Scored| other.unwanted == best.unwanted && other.cycles <= best.cycles * AS_GOOD;
        let whole = |scored: &Scored| (scored.recipe.frame.whole & unbound).len();
        finalists.iter().filter(is_as_good).min_by(|a, b| whole(a).cmp(&whole(b)).then(a.order(b))).cloned()
    }

    fn all_cores(&self) -> i64 {
        self.wishes.most_cores(self.device)
    }

    /// Starting fewer cores only pays in a short kernel, which takes `cycles` on all of them.
    fn core_counts(&self, cycles: f64) -> Vec<i64> {
        let dispatch = self.device.cores as f64 * self.device.costs.block_dispatch;
        let fixed = self.wishes.cores.is_some() || self.is_dynamic() || cycles > 8.0 * dispatch;
        let fewer = [2, 4, 8, 16, 64].into_iter().filter(|_| !fixed).map(|part| (self.all_cores() / part).max(1));
        [self.all_cores()].into_iter().chain(fewer).collect()
    }

    fn is_wide(&self) -> bool {
        if self.reach == Reach::EverySize { !self.subject.narrow.is_empty() } else { !self.sized.is_narrow() }
    }

    fn threads(&self, rivals: &mut Rivals) -> Option<Choice> {
        let nest = &self.subject.nest;
        if !self.device.has_simt() || needs_chunks(nest) || nest.ranked_loop().is_some() || self.subject.combines() {
            return None;
        }
        let wide = self.is_wide();
        let unwanted = (0..rivals.len()).filter(|&at| self.is_unwanted(at, Strategy::Simt)).count();
        let on = |cores: i64| {
            let unwanted = unwanted + self.misses(|| Recipe::Threads { wide, cores });
            let cost = Cost::of_threads(wide, cores, self.subject, self.sized, self.device)?;
            let recipe = Recipe::Threads { wide, cores };
            let cycles = cost.cycles(self.device);
            Some(Choice { recipe, cost, cycles, computed: Vec::new(), unwanted, rivals: Vec::new(), on_tiles: None })
        };
        let choices = self.core_counts(on(self.all_cores())?.cycles).into_iter().filter_map(on);
        let best = choices.min_by(|a, b| a.cycles.total_cmp(&b.cycles))?;
        (0..rivals.len()).for_each(|at| note(rivals, at, Strategy::Simt, best.cycles));
        Some(best)
    }

    #[cfg(test)]
    fn misses(&self, recipe: impl FnOnce() -> Recipe) -> usize {
        self.wishes.aim.as_ref().map_or(0, |aim| aim.0(self.subject, self.sized, &recipe()))
    }

    /// Only tests have an aim that a recipe could miss.
    #[cfg(not(test))]
    fn misses(&self, _: impl FnOnce() -> Recipe) -> usize {
        0
    }

    fn is_unwanted(&self, at: usize, strategy: Strategy) -> bool {
        let access = &self.subject.accesses[at];
        let short = self.device.has_nddma() && access.is_short_broadcast;
        match (self.wishes.strategy, access.role) {
            (Some(wanted), Role::Load(_)) => {
                strategy != wanted
                    && (wanted != Strategy::Nddma || !access.axes.is_empty() || strategy == Strategy::Simt)
            }
            (Some(wanted), _) => strategy == Strategy::Simt && wanted != Strategy::Simt,
            (None, _) => short && strategy != Strategy::Nddma,
        }
    }

    /// The best methods under one frame, changing one access at a time.
    fn under(&self, frame: &Frame, engine: Engine, depth: i64, taps: Taps, rivals: &mut Rivals) -> Option<Scored> {
        let subject = self.subject;
        let nest = &self.subject.nest;
        let across = frame.lane_set().meets(nest.reduced_axes());
        let folds = |id: ValueId| support::folds_lanes(self.device.arch, nest, id);
        if engine == Engine::Vector && across && !nest.value_ids().all(folds) || needs_chunks(nest) && !frame.chunked {
            return None;
        }
        let ways = |at: usize| {
            let access = &subject.accesses[at];
            let sized = &self.sized.accesses[at];
            let ways =
                Ways { subject, sized, access, frame, engine, wanted: self.wishes.strategy, device: self.device };
            if taps == Taps::WithHalos && access.halo.is_some() {
                return vec![ways.with_its_halo()];
            }
            let mut ways = ways.all();
            ways.sort_by_key(|way| self.is_unwanted(at, way.method.strategy(self.device)));
            ways
        };
        let ways: Vec<Vec<Transfer>> = (0..subject.accesses.len()).map(ways).collect();
        let recipe = TileRecipe {
            frame: frame.clone(),
            engine,
            transfers: Vec::new(),
            fastest: None,
            waves: if self.is_dynamic() { ELASTIC_WAVES } else { 4 },
            usual_tile: self.is_dynamic().then_some(USUAL_TILE),
            tile_elements: self.wishes.tile_elements,
            cores: self.all_cores(),
            buffering: self.wishes.buffering.map_or(depth, |wanted| wanted.clamp(1, depth)),
            wide: self.is_wide(),
            stashes: false,
            planes: Default::default(),
            shares_launch: self.shares_launch,
        };
        let in_registers = frame.keeps_rows_in_registers(subject, self.device);
        let can_stash =
            across && engine == Engine::Vector && !frame.chunked && !in_registers && !subject.stashed.is_empty();
        let moving = !frame.whole & nest.axes_of_kind(AxisKind::Kept);
        let mut score = |picks: &[usize]| {
            let transfers = ways.iter().zip(picks).map(|(ways, &pick)| ways.get(pick).cloned()).collect();
            let mut recipe = TileRecipe { transfers, ..recipe.clone() };
            // Hold the largest window, or else the most that is repeated, from tile to tile.
            let held = |axis: usize| {
                let stays = (0..ways.len()).filter(|&at| !recipe.moving_axes(subject, at).has(axis));
                stays.map(|at| self.sized.count(subject.accesses[at].axes & frame.tiled())).sum::<f64>()
            };
            let fastest = moving.iter().filter(|&axis| held(axis) > 0.0).max_by(|&a, &b| held(a).total_cmp(&held(b)));
            let stashing =
                can_stash.then(|| self.score(TileRecipe { stashes: true, ..recipe.clone() }, rivals)).flatten();
            let fresh = stashing.into_iter().chain(self.score(recipe.clone(), rivals)).reduce(Scored::or_better);
            recipe.stashes = fresh.as_ref().is_some_and(|fresh| fresh.recipe.stashes);
            recipe.fastest = fastest;
            let kept = fastest.and_then(|_| self.score(recipe, rivals));
            fresh.into_iter().chain(kept).reduce(Scored::or_better)
        };
        // A window may not fit, so start without any if need be.
        let first = vec![0; ways.len()];
        let unboxed: Vec<usize> =
            ways.iter().map(|ways| ways.iter().position(|way| !way.method.reads_indices()).unwrap_or(0)).collect();
        // Whole rows for all the lanes may fit only in the tensor's own order, where they need less padding.
        let boxed = |ways: &Vec<Transfer>| ways.iter().position(|way| way.method.reads_indices()).unwrap_or(0);
        let boxed = nest.ranked_loop().map(|_| ways.iter().map(boxed).collect());
        // The scalar unit can also read global memory as it goes, which needs no room at all.
        let none = |access: &super::Access| if access.is_store() { 0 } else { usize::MAX };
        let unbuffered = (engine == Engine::Scalar).then(|| subject.accesses.iter().map(none).collect());
        let mut starts = [first, unboxed].into_iter().chain(boxed).chain(unbuffered);
        let (mut picks, mut best) = starts.find_map(|picks| score(&picks).map(|best| (picks, best)))?;
        for at in (0..ways.len()).rev() {
            let team = self.team(at, &ways);
            for pick in (0..ways[at].len()).filter(|_| team.last() == Some(&at)) {
                if pick == picks[at] || engine == Engine::Vector && best.recipe.transfers[at].is_none() {
                    continue;
                }
                let before = picks.clone();
                team.iter().for_each(|&member| picks[member] = pick);
                match score(&picks).filter(|other| other.beats(&best)) {
                    Some(better) => best = better,
                    None => picks = before,
                }
            }
        }
        Some(best)
    }

    /// The accesses that change their method along with one: itself, or the many taps of a window that have its ways.
    /// So do the stores of a block, which gain only by sharing a window. In a crowded nest they are all that walk their
    /// tensors as it does.
    fn team(&self, at: usize, ways: &[Vec<Transfer>]) -> Vec<usize> {
        let accesses = &self.subject.accesses;
        let own = &accesses[at];
        let is_alike = |&other: &usize| {
            let is_kin = self.is_crowded() || own.arg.is_some() && accesses[other].arg == own.arg;
            is_kin && accesses[other].map.strides == own.map.strides && ways[other] == ways[at]
        };
        let team: Vec<usize> = (0..accesses.len()).filter(is_alike).collect();
        if self.is_crowded() || team.len() >= LEAST_TEAM || own.first_of_block.is_some() { team } else { vec![at] }
    }

    fn resized(&self, mut best: Scored, rivals: &mut Rivals) -> Scored {
        let start = best.recipe.clone();
        let nest = &self.subject.nest;
        let loads = || (0..start.transfers.len()).map(|at| start.moving_axes(self.subject, at));
        for axis in (0..nest.axes.len()).filter(|&axis| {
            (!start.frame.whole & nest.axes_of_kind(AxisKind::Kept)).has(axis) && start.fastest != Some(axis)
        }) {
            if loads().any(|moving| !moving.has(axis)) {
                self.improve(&mut best, TileRecipe { fastest: Some(axis), ..start.clone() }, rivals);
            }
        }
        if self.is_dynamic() {
            return best;
        }
        for cores in self.core_counts(best.cycles) {
            let before = best.cycles;
            for waves in WAVES.into_iter().filter(|_| self.wishes.tile_elements.is_none()) {
                let recipe = TileRecipe { cores, waves, ..best.recipe.clone() };
                if recipe != best.recipe {
                    self.improve(&mut best, recipe, rivals);
                }
            }
            if best.cycles == before && cores != self.all_cores() {
                break;
            }
        }
        best
    }

    fn improve(&self, best: &mut Scored, recipe: TileRecipe, rivals: &mut Rivals) {
        if let Some(better) = self.score(recipe, rivals).filter(|other| other.beats(best)) {
            *best = better;
        }
    }

    fn score(&self, mut recipe: TileRecipe, rivals: &mut Rivals) -> Option<Scored> {
        let subject = self.subject;
        let computed = recipe.settle(subject, self.device)?;
        let cost = Cost::of_tiles(&recipe, &computed, subject, self.sized, self.device)?;
        let allowed: &[Condition] = if self.reach == Reach::EveryNarrowSize { &subject.narrow } else { &[] };
        if self.reach != Reach::TheseSizes && !recipe.fits_wherever(allowed, subject, self.device) {
            return None;
        }
        let cycles = cost.cycles(self.device);
        let mut unwanted = self.misses(|| Recipe::Tiles(recipe.clone()));
        for at in 0..rivals.len() {
            let strategy = recipe.strategy(subject, at, self.device);
            note(rivals, at, strategy, cycles);
            unwanted += usize::from(self.is_unwanted(at, strategy));
        }
        Some(Scored { recipe, computed, unwanted, cost, cycles })
    }
}

/// Whether frames with the same lanes have been tried, and all were far behind. A dynamic nest is searched at many
/// sizes, so it cannot afford to try every seed of those. Where taps `may_share` a halo, a seed that left no room for it
/// says nothing of the others.
fn has_hopeless_kin(frame: &Frame, may_share: bool, found: &[Scored]) -> bool {
    let Some(leader) = found.iter().min_by(|a, b| a.order(b)).filter(|leader| leader.unwanted == 0) else {
        return false;
    };
    let is_kin =
        |other: &&Scored| other.recipe.frame.lanes == frame.lanes && other.recipe.frame.chunked == frame.chunked;
    let has_halo = |kin: &Scored| kin.recipe.transfers.iter().flatten().any(|it| it.method == Method::Halo);
    let fastest =
        found.iter().filter(is_kin).filter(|kin| !may_share || has_halo(kin)).map(|kin| kin.cycles).reduce(f64::min);
    fastest.is_some_and(|cycles| cycles > HOPELESS * leader.cycles)
}

/// Parts and online reductions are defined by their updates from chunk to chunk.
fn needs_chunks(nest: &Nest) -> bool {
    let online = |value: &Value| match value.op {
        ValueOp::Reduce { reducer, .. } => !matches!(reducer, Reducer::Plain(_) | Reducer::Ranked { .. }),
        _ => false,
    };
    !nest.axes_of_kind(AxisKind::Part).is_empty() || nest.values.iter().any(online)
}

fn note(rivals: &mut Rivals, at: usize, strategy: Strategy, cycles: f64) {
    let best = &mut rivals[at][strategy as usize];
    *best = Some(best.map_or(cycles, |best| best.min(cycles)));
}
