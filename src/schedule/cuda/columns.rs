//! Reductions across the contiguous axis: neighbouring threads and lanes take neighbouring rows.

use super::flatten::Flat;
use super::lanes::{self, Packed};
use super::reduce::{self, POSITION, ROW};
use super::sizes::{SizeTable, power_of_two};
use super::{Access, AccessMode, Body, Grid, Pass, Problem, Reduce, Residence, SizeTest, Skeleton, Variant};
use crate::analysis::loops::{Reducer, Value, ValueId, ValueOp};
use crate::graph::Expr;
use crate::target::cuda::{BYTES_PER_US, Cuda, LAUNCH_US, LINE_BYTES, MEMORY_LATENCY_US, VECTOR_BYTES, WARP};

/// The fewest neighbours whose vectors fill a cache line.
const LEAST_WIDTH: i64 = 8;
const THREADS: i64 = 256;

pub(super) fn variants(problem: Problem, held: &Flat, looped: &Flat) -> (Vec<Variant>, Variant) {
    let gpu = problem.gpu;
    let packings = |flat, widest| lanes::best_up_to(problem, flat, ROW, widest, false).into_iter();
    let mut fast: Vec<Variant> =
        packings(held, width_to_hold(gpu, held)).take(1).filter_map(|packed| in_registers(gpu, packed)).collect();
    // An online state is dear to merge, so a thread takes fewer columns and more terms of each at once.
    let is_online =
        |value: &Value| matches!(value.op, ValueOp::Reduce { reducer, .. } if !matches!(reducer, Reducer::Plain(_)));
    let widest = looped.widest(ROW) / if looped.nest.values.iter().any(is_online) { 2 } else { 1 };
    fast.extend(packings(looped, widest).map(|packed| streamed(gpu, packed)));
    (fast, streamed(gpu, lanes::scalar(problem, looped, ROW)))
}

/// Every lane's column has to meet across the team. So long columns take narrow vectors, which leaves teams small.
fn width_to_hold(gpu: &Cuda, flat: &Flat) -> i64 {
    let widest = flat.widest(ROW);
    let Some(length) = flat.nest.axes[POSITION].extent.as_const() else { return widest };
    let fits = |team: i64, width: &i64| length * width <= team * gpu.row_elements;
    let mut widths = std::iter::successors(Some(widest), |width| Some(width / 2)).take_while(|&it| it * 4 >= widest);
    widths.clone().find(|width| fits(THREADS / WARP, width)).or_else(|| widths.nth(2)).unwrap_or(widest)
}

fn in_registers(gpu: &Cuda, mut packed: Packed) -> Option<Variant> {
    let body = &mut packed.body;
    let mut sizes = SizeTable::default();
    let passes = reduce::passes(body, true);
    let length = body.nest.axes[POSITION].extent.clone();
    if passes.len() == 1 {
        return None;
    }
    let most_slots = (gpu.row_elements / body.width).clamp(1, if length.as_const().is_some() { 32 } else { 16 });
    packed
        .when
        .extend([SizeTest::at_most(1, &length), SizeTest::at_most(&length, most_slots * 2 * THREADS / LEAST_WIDTH)]);
    let team = sizes.power_of_two("team", length.ceil_div(most_slots).at_most(2 * THREADS / LEAST_WIDTH));
    body.slots = length.ceil_div(&team).as_const().map_or(most_slots, |slots| slots.min(most_slots));
    // A team of several threads meets by shuffles, which reach no further than a warp.
    let alone = Expr::ONE.floor_div(&team) * THREADS;
    let teams =
        sizes.name("teams", Expr::from(THREADS).floor_div(&team).at_most(WARP).at_least(LEAST_WIDTH).at_least(alone));
    let reduce = Reduce {
        columns: true,
        team,
        teams,
        passes,
        residence: Residence::Registers,
        parts: Expr::ONE,
        accumulators: Vec::new(),
        stages: Vec::new(),
    };
    Some(variant(packed, sizes, reduce, (2 * THREADS, 1)))
}

fn streamed(gpu: &Cuda, mut packed: Packed) -> Variant {
    let body = &mut packed.body;
    let mut sizes = SizeTable::default();
    let vectors = body.nest.axes[ROW].extent.ceil_div(body.width);
    let length = body.nest.axes[POSITION].extent.clone();
    let slots = (gpu.loop_slots * 32 / body.slot_bytes().max(1)).clamp(2, 8).min(gpu.row_elements / body.width);
    body.slots = length.as_const().map_or(slots, |length| slots.min(power_of_two(length)).min(length));
    // 1 where a thread to each row fills the device, or the rows are too short to share.
    let alone = vectors
        .floor_div(gpu.multiprocessors * THREADS * 2)
        .at_least(Expr::from(2 * body.slots).floor_div(length.at_least(1)));
    let passes = reduce::passes(body, false);
    let resident = gpu.resident_threads / THREADS / if is_crowded(body, &passes) { 2 } else { 1 };
    let filling = gpu.multiprocessors * resident;
    // Wider blocks are fewer, which spares a last wave of a few.
    let overfills = vectors.floor_div(filling * gpu.column_width + 1).at_most(1);
    let width = if body.slot_bytes() < VECTOR_BYTES {
        WARP.into()
    } else {
        overfills * (WARP - gpu.column_width) + gpu.column_width
    };
    let mut teams = sizes.power_of_two("teams", vectors.at_most(width).at_least(alone.at_most(1) * THREADS));
    let mut team = sizes.name("team", Expr::from(THREADS).floor_div(&teams));
    let mut parts = match body.nest.scans() {
        true => Expr::ONE,
        false => reduce::parts(&mut sizes, filling, &vectors.ceil_div(&teams), &length.floor_div(&team * body.slots)),
    };
    if let [Some(vectors), Some(length), Some(usual_teams @ LEAST_WIDTH..=WARP), Some(usual_parts)] =
        [&vectors, &length, &teams, &parts].map(Expr::as_const)
    {
        let dealing = Dealing { gpu, vectors, length, slots: body.slots, slot_bytes: body.slot_bytes(), resident };
        // Further passes would each be a launch too.
        let most_parts = if passes.len() == 1 && !body.nest.scans() { 2 * usual_parts + 6 } else { usual_parts };
        let (best_teams, best_parts) = dealing.best((usual_teams, usual_parts), most_parts);
        [teams, team, parts] = [best_teams, THREADS / best_teams, best_parts].map(Expr::from);
    }
    let reduce = Reduce {
        columns: true,
        team,
        teams,
        passes,
        residence: Residence::Streamed,
        parts,
        accumulators: Vec::new(),
        stages: Vec::new(),
    };
    variant(packed, sizes, reduce, (THREADS, resident))
}

/// Columns of a fixed size, to be dealt over the multiprocessors. A few blocks beyond a whole wave take another.
struct Dealing<'a> {
    gpu: &'a Cuda,
    vectors: i64,
    length: i64,
    slots: i64,
    slot_bytes: i64,
    /// The blocks that a multiprocessor holds.
    resident: i64,
}

impl Dealing<'_> {
    /// The teams of a block, and the blocks that share them: the `usual` ones, unless others are clearly faster.
    fn best(&self, usual: (i64, i64), most_parts: i64) -> (i64, i64) {
        const CLEAR_GAIN: f64 = 1.12;
        let widths = [WARP, WARP / 2, LEAST_WIDTH].into_iter().filter(|teams| teams * self.slot_bytes >= LINE_BYTES);
        let others = widths.flat_map(|teams| (1..=most_parts).map(move |parts| (teams, parts)));
        let best = others.min_by(|&a, &b| self.us(a).total_cmp(&self.us(b)));
        best.filter(|&best| CLEAR_GAIN * self.us(best) < self.us(usual)).unwrap_or(usual)
    }

    /// On the multiprocessor with the most blocks.
    fn us(&self, (teams, parts): (i64, i64)) -> f64 {
        /// To start, and for the teams to meet.
        const FURTHER_STEPS: f64 = 1.5;
        let multiprocessors = self.gpu.multiprocessors as f64;
        let blocks = ((self.vectors as f64 / teams as f64).ceil() * parts as f64 / multiprocessors).ceil();
        let waves = (blocks / self.resident as f64).ceil();
        let steps = (self.length as f64 / (THREADS / teams * self.slots * parts) as f64).ceil() + FURTHER_STEPS;
        let step_us = (THREADS * self.slots * self.slot_bytes) as f64 * multiprocessors / BYTES_PER_US;
        steps * (blocks * step_us + waves * MEMORY_LATENCY_US) + if parts > 1 { LAUNCH_US } else { 0.0 }
    }
}

/// Whether a thread would spill the 64 registers that it usually has. Each lane has a column's states and weights.
fn is_crowded(body: &Body, passes: &[Pass]) -> bool {
    const FOR_VALUES: i64 = 40;
    let nest = &body.nest;
    let words_of = |id: ValueId| match nest.values[id].op {
        ValueOp::Reduce { reducer: Reducer::Plain(_), .. } => 2,
        _ => 2 + body.slots,
    };
    let words_in = |pass: &Pass| pass.reductions.iter().chain(&pass.scans).copied().map(words_of).sum();
    let states = passes.iter().map(words_in).max().unwrap_or(0);
    let is_weight = |access: &&Access| !access.heavy && access.form != AccessMode::Single;
    let weights = body.loads.iter().filter(is_weight).count() as i64;
    body.width * (states + weights) + body.slots * body.slot_bytes() / 4 > FOR_VALUES
}

fn variant(packed: Packed, sizes: SizeTable, mut reduce: Reduce, bounds: (i64, i64)) -> Variant {
    let body = &packed.body;
    reduce.accumulators = reduce::accumulators(&body.nest, &reduce.parts, 0);
    let threads = &reduce.team * &reduce.teams;
    let state_bytes = reduce.accumulators.iter().map(|each| reduce::state_bytes(&body.nest, each.value)).max();
    let meeting = threads.floor_div(WARP) * reduce.teams.at_most(WARP) * (body.width * state_bytes.unwrap_or(0));
    let scanning = &threads * (body.width * if body.nest.scans() { size_of::<f32>() as i64 } else { 0 });
    let grid = Grid {
        blocks: body.nest.axes[ROW].extent.ceil_div(body.width).ceil_div(&reduce.teams),
        bounds: (threads.as_const().unwrap_or(bounds.0), bounds.1),
        threads,
        shared_bytes: if reduce.team.is(1) { Expr::ZERO } else { meeting.at_least(scanning) },
    };
    Variant::new(packed, sizes.0, grid, Skeleton::Reduce(reduce))
}
