//! Finds the recipe that the cost model likes best for one nest at one set of sizes.

use super::cost::{self, Model};
use super::frame::frames;
use super::layout::Ways;
use super::{Condition, Engine, Frame, Lets, Recipe, Role, Strategy, Subject, TileRecipe, Transfer, Wishes, support};
use crate::analysis::loops::{AxisKind, Nest, Reducer, Value, ValueId, ValueOp};
use crate::target::ascend::Ascend;

/// How many frames go on to have their sizes searched.
const FINALISTS: usize = 3;
const WAVES: [i64; 6] = [1, 2, 4, 8, 16, 32];

#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub recipe: Recipe,
    pub cycles: f64,
    /// The loads that do not go the way that the user, or the rule for short broadcasts, wants.
    pub unwanted: usize,
    /// For each access, the fewest cycles seen under each of [`Strategy::ALL`].
    pub rivals: Vec<[Option<f64>; 3]>,
}

pub(super) struct Search<'a> {
    pub subject: &'a Subject,
    /// `subject` at the sizes to plan for.
    pub sized: &'a Subject,
    pub device: &'a Ascend,
    pub wishes: &'a Wishes,
    /// Whether the recipe has to hold for every size, not only for these.
    pub general: bool,
    pub shares_launch: bool,
}

#[derive(Clone)]
struct Scored {
    recipe: TileRecipe,
    unwanted: usize,
    cycles: f64,
}

impl Scored {
    fn or_better(self, other: Self) -> Self {
        if other.beats(&self) { other } else { self }
    }

    fn beats(&self, other: &Scored) -> bool {
        (self.unwanted, self.cycles) < (other.unwanted, other.cycles)
    }
}

type Rivals = Vec<[Option<f64>; 3]>;

impl Search<'_> {
    pub fn best(&self) -> Option<Choice> {
        let mut rivals: Rivals = vec![[None; 3]; self.subject.accesses.len()];
        let mut found: Vec<Scored> = Vec::new();
        for engine in [Engine::Vector, Engine::Scalar] {
            if found.is_empty() && (engine == Engine::Vector || !self.device.has_simt()) {
                let frames = frames(self.subject, self.sized, engine);
                // A row that fits only once is still better kept than read again.
                let depths = |frame: &Frame| {
                    [2, 1].into_iter().take(if !frame.whole.meets(self.subject.nest.reduced_axes()) { 1 } else { 2 })
                };
                for frame in &frames {
                    // Rows that are read twice rarely beat the same lanes with the rows kept.
                    let kept = |other: &Scored| {
                        !other.recipe.frame.chunked
                            && other.recipe.frame.lanes == frame.lanes
                            && other.recipe.frame.lane_set().meets(self.subject.nest.reduced_axes())
                    };
                    if !(frame.chunked
                        && self.subject.repeats.iter().any(|&passes| passes > 1.0)
                        && found.iter().any(kept))
                    {
                        found.extend(depths(frame).find_map(|depth| self.under(frame, engine, depth, &mut rivals)));
                    }
                }
            }
        }
        let weighed = |found: &Scored| found.cycles * found.recipe.handicap(self.subject);
        found.sort_by(|a, b| a.unwanted.cmp(&b.unwanted).then(weighed(a).total_cmp(&weighed(b))));
        let leading = found.first().map_or(0.0, weighed);
        found.retain(|other| weighed(other) < 1.3 * leading);
        found.truncate(FINALISTS);
        let finalists: Vec<Scored> = found.into_iter().map(|start| self.resized(start, &mut rivals)).collect();
        let tiles = finalists.into_iter().map(|found| (Recipe::Tiles(found.recipe), found.unwanted, found.cycles));
        let all = tiles.chain(self.threads(&mut rivals));
        let weighed = |(recipe, _, cycles): &(Recipe, usize, f64)| cycles * recipe.handicap(self.subject);
        let (recipe, unwanted, cycles) = all.min_by(|a, b| a.1.cmp(&b.1).then(weighed(a).total_cmp(&weighed(b))))?;
        Some(Choice { recipe, cycles, unwanted, rivals })
    }

    pub fn on_threads(&self) -> Option<Choice> {
        let mut rivals: Rivals = vec![[None; 3]; self.subject.accesses.len()];
        let (recipe, unwanted, cycles) = self.threads(&mut rivals)?;
        Some(Choice { recipe, cycles, unwanted, rivals })
    }

    fn all_cores(&self) -> i64 {
        self.wishes.cores.map_or(self.device.cores as i64, |cores| cores.clamp(1, self.device.cores as i64))
    }

    /// Starting fewer cores only pays in a short kernel, which takes `cycles` on all of them.
    fn core_counts(&self, cycles: f64) -> Vec<i64> {
        let dispatch = self.device.cores as f64 * self.device.costs.block_dispatch;
        let fixed = self.wishes.cores.is_some() || self.is_dynamic() || cycles > 8.0 * dispatch;
        let fewer = [2, 4, 8, 16, 64].into_iter().filter(|_| !fixed).map(|part| (self.all_cores() / part).max(1));
        [self.all_cores()].into_iter().chain(fewer).collect()
    }

    fn is_dynamic(&self) -> bool {
        self.subject.nest.axes != self.sized.nest.axes
    }

    fn is_wide(&self) -> bool {
        if self.general { !self.subject.narrow.is_empty() } else { !self.sized.narrow.iter().all(Condition::always) }
    }

    fn threads(&self, rivals: &mut Rivals) -> Option<(Recipe, usize, f64)> {
        let nest = &self.subject.nest;
        if !self.device.has_simt() || needs_chunks(nest) {
            return None;
        }
        let wide = self.is_wide();
        let timed = |cores: i64| (cores, cost::threads(self.sized, wide, cores, self.device));
        let (cores, cycles) =
            self.core_counts(timed(self.all_cores()).1).into_iter().map(timed).min_by(|a, b| a.1.total_cmp(&b.1))?;
        (0..rivals.len()).for_each(|at| note(rivals, at, Strategy::Simt, cycles));
        let unwanted = (0..rivals.len()).filter(|&at| self.is_unwanted(at, Strategy::Simt)).count();
        Some((Recipe::Threads { wide, cores }, unwanted, cycles))
    }

    fn is_unwanted(&self, at: usize, strategy: Strategy) -> bool {
        let access = &self.subject.accesses[at];
        let short = self.device.has_simt() && super::reasons::is_short_broadcast(self.subject, access);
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
    fn under(&self, frame: &Frame, engine: Engine, depth: i64, rivals: &mut Rivals) -> Option<Scored> {
        let (subject, nest) = (self.subject, &self.subject.nest);
        let across = frame.lane_set().meets(nest.reduced_axes());
        let folds = |id: ValueId| support::folds_lanes(self.device.arch, nest, id);
        if engine == Engine::Vector && across && !nest.value_ids().all(folds) || needs_chunks(nest) && !frame.chunked {
            return None;
        }
        let ways = |at: usize| {
            let (access, sized) = (&subject.accesses[at], &self.sized.accesses[at]);
            let mut ways =
                Ways { subject, sized, access, frame, engine, wanted: self.wishes.strategy, device: self.device }.all();
            ways.sort_by_key(|way| self.is_unwanted(at, way.method.strategy(self.device)));
            ways
        };
        let ways: Vec<Vec<Transfer>> = (0..subject.accesses.len()).map(ways).collect();
        let recipe = TileRecipe {
            frame: frame.clone(),
            engine,
            transfers: Vec::new(),
            fastest: None,
            waves: 4,
            tile_elements: self.wishes.tile_elements,
            cores: self.all_cores(),
            buffering: self.wishes.buffering.map_or(depth, |wanted| wanted.clamp(1, depth)),
            wide: self.is_wide(),
            stashes: false,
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
        // The scalar unit can also read global memory as it goes, which needs no room at all.
        let none = |access: &super::Access| if access.is_store() { 0 } else { usize::MAX };
        let unbuffered = (engine == Engine::Scalar).then(|| subject.accesses.iter().map(none).collect());
        let (mut picks, mut best) =
            [first, unboxed].into_iter().chain(unbuffered).find_map(|picks| score(&picks).map(|best| (picks, best)))?;
        for at in (0..ways.len()).rev() {
            for pick in 0..ways[at].len() {
                if pick == picks[at] || engine == Engine::Vector && best.recipe.transfers[at].is_none() {
                    continue;
                }
                let before = std::mem::replace(&mut picks[at], pick);
                match score(&picks).filter(|other| other.beats(&best)) {
                    Some(better) => best = better,
                    None => picks[at] = before,
                }
            }
        }
        Some(best)
    }

    fn resized(&self, mut best: Scored, rivals: &mut Rivals) -> Scored {
        let (start, nest) = (best.recipe.clone(), &self.subject.nest);
        let loads = || (0..start.transfers.len()).map(|at| start.moving_axes(self.subject, at));
        for axis in (0..nest.axes.len()).filter(|&axis| {
            (!start.frame.whole & nest.axes_of_kind(AxisKind::Kept)).has(axis) && start.fastest != Some(axis)
        }) {
            if loads().any(|moving| !moving.has(axis)) {
                self.improve(&mut best, TileRecipe { fastest: Some(axis), ..start.clone() }, rivals);
            }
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
        let tiling = recipe.tiling(self.sized, self.device, &mut Lets::default());
        if !tiling.conditions.is_empty() || self.general && !recipe.always_fits(subject, self.device) {
            return None;
        }
        let cycles =
            Model { subject: self.sized, recipe: &recipe, tiling: &tiling, device: self.device, computed: &computed }
                .cycles();
        let mut unwanted = 0;
        for at in 0..rivals.len() {
            let strategy = recipe.strategy(subject, at, self.device);
            note(rivals, at, strategy, cycles);
            unwanted += usize::from(self.is_unwanted(at, strategy));
        }
        Some(Scored { recipe, unwanted, cycles })
    }
}

/// Parts and online reductions are defined by their updates from chunk to chunk.
fn needs_chunks(nest: &Nest) -> bool {
    let online =
        |value: &Value| matches!(value.op, ValueOp::Reduce { reducer, .. } if !matches!(reducer, Reducer::Plain(_)));
    !nest.axes_of_kind(AxisKind::Part).is_empty() || nest.values.iter().any(online)
}

fn note(rivals: &mut Rivals, at: usize, strategy: Strategy, cycles: f64) {
    let best = &mut rivals[at][strategy as usize];
    *best = Some(best.map_or(cycles, |best| best.min(cycles)));
}
