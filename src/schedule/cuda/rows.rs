//! Reductions along the contiguous axis. A row stays in registers if it fits, else in shared memory, else it streams.

use super::cost;
use super::flatten::Flat;
use super::lanes::{self, LanePacking, Packed};
use super::reduce::{self, POSITION, ROW};
use super::sizes::{SizeTable, power_of_two};
use super::staging::Stager;
use super::{AccessMode, Body, Grid, Held, Problem, Reduce, Residence, Side, SizeTest, Skeleton, Variant};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::Expr;
use crate::graph::expr::Var;
use crate::target::cuda::{Cuda, LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP};
use std::collections::BTreeSet;

/// A larger team would leave a multiprocessor one block, which could not load while it reduces.
pub(super) const MOST_HOLDING_THREADS: i64 = 512;
/// The longest row that a block can hold enough of to transpose.
pub(super) const MOST_CROSSED: i64 = 2048;
/// The bytes that a thread of 64 registers can have on their way, and still compute.
const MOST_IN_FLIGHT: i64 = 144;
const LIGHT_VALUES: usize = 20;
/// Each reduction's room in shared memory: a state for every warp.
const MEETING_BYTES: i64 = WARP * VECTOR_BYTES;

/// Whether several blocks may share a row.
#[derive(Clone, Copy, PartialEq)]
enum Splitting {
    Never,
    IfFew,
}

pub(super) fn variants(problem: Problem, held: &Flat, looped: &Flat) -> (Vec<Variant>, Variant) {
    let gpu = problem.gpu;
    let packings = |flat, ragged| lanes::best(problem, flat, POSITION, ragged).into_iter();
    let mut fast = crossed(problem, held);
    fast.extend(packings(held, peels(held, looped)).filter_map(|packed| in_registers(gpu, packed)));
    fast.extend(packings(looped, false).take(1).filter_map(|packed| in_shared_memory(gpu, packed)));
    fast.extend(packings(looped, true).map(|packed| streamed(gpu, packed, Splitting::IfFew)));
    (fast, streamed(gpu, lanes::scalar(problem, looped, POSITION), Splitting::IfFew))
}

/// The fast variants in which one team has a whole row, once.
pub(super) fn unsplit(problem: Problem, held: &Flat, looped: &Flat) -> Vec<Variant> {
    let packings = |flat, ragged| lanes::best(problem, flat, POSITION, ragged).into_iter();
    let in_registers = packings(held, peels(held, looped)).take(1).filter_map(|it| in_registers(problem.gpu, it));
    in_registers.chain(packings(looped, true).map(|packed| streamed(problem.gpu, packed, Splitting::Never))).collect()
}

/// A variant for the teams that `leader` has formed for another loop over the same rows.
pub(super) fn following(problem: Problem, held: &Flat, looped: &Flat, leader: &Reduce, bounds: (i64, i64)) -> Variant {
    let gpu = problem.gpu;
    // The packing without conditions, so that the leader's alone decide. Few lanes keep the whole team at work.
    let packed = |flat: &Flat, ragged| {
        let is_short = flat.nest.axes[POSITION].extent.never_exceeds(&leader.team);
        let unconditional = lanes::best(problem, flat, POSITION, ragged).pop().filter(|_| !is_short);
        unconditional.unwrap_or_else(|| lanes::scalar(problem, flat, POSITION))
    };
    let mut whole = packed(held, false);
    let slots = vectors(&whole.body).ceil_div(&leader.team).as_const();
    let (packed, residence) = match slots.filter(|slots| (1..=gpu.row_elements / whole.body.width).contains(slots)) {
        Some(slots) => {
            whole.body.slots = slots;
            (whole, Residence::Registers)
        }
        None => {
            let mut stepped = packed(looped, true);
            stepped.body.slots = if stepped.body.width == 1 { gpu.loop_slots } else { (gpu.loop_slots / 2).max(1) };
            (stepped, Residence::Streamed)
        }
    };
    let passes = reduce::passes(&packed.body, residence == Residence::Registers);
    let reduce = Reduce::along_rows(leader.team.clone(), leader.teams.clone(), passes, residence);
    variant(packed, SizeTable::default(), reduce, bounds, Expr::ZERO)
}

/// A known row that is walked several times is faster element by element, where offsets are constants, than peeled.
fn peels(held: &Flat, looped: &Flat) -> bool {
    held.nest.axes[POSITION].extent.as_const().is_none()
        || looped.nest.passes_before().into_iter().max() == Some(1) && held.stores.iter().all(|store| !store.heavy)
}

fn vectors(body: &Body) -> Expr {
    (&body.nest.axes[POSITION].extent + body.most_shift()).ceil_div(body.width)
}

/// The least team of at least `threads`: a power of two up to a warp, or whole warps.
fn team(sizes: &mut SizeTable, threads: Expr) -> Expr {
    let threads = sizes.name("wanted", threads.at_least(1));
    let team = sizes.power_of_two("in_warp", threads.at_most(WARP)) * threads.ceil_div(WARP);
    sizes.name("team", team)
}

/// The slots that waste fewest lanes and come nearest to the share that a thread should hold.
fn slots_to_hold(gpu: &Cuda, body: &Body) -> i64 {
    let usual = (gpu.row_elements / body.width).clamp(1, 16);
    let Some(vectors) = vectors(body).as_const() else { return usual };
    let team = |slots: i64| {
        let threads = (vectors + slots - 1) / slots;
        power_of_two(threads.min(WARP)) * ((threads + WARP - 1) / WARP)
    };
    // Few rows cannot fill the device unless each has more threads.
    let filling =
        body.nest.axes[ROW].extent.as_const().map(|rows| rows.saturating_mul(vectors) / (gpu.multiprocessors * 512));
    // Every thread of a team repeats the work on the row's results, so where that is much, short rows take fewer.
    let shares_less = matches!(vectors, 4 | 8) && has_costly_results(body);
    let target = usual.min(filling.unwrap_or(usual)).min(if shares_less { 2 } else { vectors / 8 }).max(1);
    let badness = |&slots: &i64| {
        let waste = 100 * (team(slots) * slots - vectors) / vectors.max(1);
        // Neighbours in a team should cover a cache line between them.
        let scatter = if team(slots) < 8 && vectors >= 16 { 30 } else { 0 };
        (team(slots) > MOST_HOLDING_THREADS, waste + scatter + 12 * (slots - target).abs() / slots.min(target))
    };
    (1..=usual + usual / 4).min_by_key(badness).unwrap_or(usual)
}

/// Whether what a thread does once for its row is over a quarter of what it does for a slot.
fn has_costly_results(body: &Body) -> bool {
    let nest = &body.nest;
    let variation = nest.variation();
    let instructions = |is_in_row: bool| -> f64 {
        let values = nest.numbered_values().filter(|(id, _)| variation[*id].meets(nest.reduced_axes()) == is_in_row);
        values.map(|(id, value)| cost::weight(&value.op, body.coarse[id])).sum()
    };
    4.0 * instructions(false) > instructions(true) * body.width as f64
}

pub(super) fn in_registers(gpu: &Cuda, Packed { mut body, mut when, aligned }: Packed) -> Option<Variant> {
    let fixed = vectors(&body).as_const();
    if fixed.is_some_and(|vectors| vectors > 1 << 20) {
        return None;
    }
    body.slots = slots_to_hold(gpu, &body);
    let passes = reduce::passes(&body, true);
    let holds_nothing = passes.len() == 1 && !body.combines();
    if holds_nothing && fixed.is_none() {
        return None;
    }
    let mut sizes = SizeTable::default();
    let length = body.nest.axes[POSITION].extent.clone();
    let room = MOST_HOLDING_THREADS * body.slots * body.width - body.most_shift();
    when.extend([SizeTest::at_most(1, &length), SizeTest::at_most(length, room)]);
    let team = team(&mut sizes, vectors(&body).ceil_div(body.slots));
    let teams = sizes.name("teams", Expr::from(gpu.row_threads).floor_div(&team).at_least(1));
    let reduce = Reduce::along_rows(team, teams, passes, Residence::Registers);
    Some(variant(Packed { body, when, aligned }, sizes, reduce, (MOST_HOLDING_THREADS, 1), Expr::ZERO))
}

/// Rows in registers, with the accesses that are contiguous across rows transposed in shared memory.
fn crossed(problem: Problem, flat: &Flat) -> Vec<Variant> {
    let gpu = problem.gpu;
    let [rows, length] = [ROW, POSITION].map(|axis| flat.nest.axes[axis].extent.clone());
    let crossing = flat.crossing(ROW, POSITION);
    let Some(narrowest) = crossing.iter().map(|&moved| flat.element_bytes(moved)).min() else { return Vec::new() };
    let is_short = length.never_exceeds(&(MOST_CROSSED / 4).into());
    let teams = (if is_short { 2 * SECTOR_BYTES } else { SECTOR_BYTES } / narrowest).clamp(8, WARP);
    let vectors =
        lanes::pack(problem, flat, POSITION, LanePacking::Aligned(flat.widest(POSITION))).map(|packed| (packed, true));
    let one = |(mut packed, may_assume): (Packed, bool)| {
        let width = packed.body.width;
        let mut sizes = SizeTable::default();
        let most_team = (MOST_HOLDING_THREADS / teams).min(WARP);
        let most_slots = 32 / width;
        let team = sizes
            .power_of_two("team", length.ceil_div(width * (most_slots / 2)).at_least(WARP / teams).at_most(most_team));
        let needed = length.ceil_div(&team * width).as_const();
        packed.body.slots = needed.map_or(most_slots, |slots| slots.clamp(1, 2 * most_slots));
        let room = &team * (packed.body.slots * width);
        packed.when.extend([SizeTest::at_most(1, &length), SizeTest::at_most(teams / 2, &rows)]);
        packed.when.push(SizeTest::at_most(&length, room.as_const().unwrap_or(most_team * packed.body.slots * width)));
        let run = team.as_const().unwrap_or(most_team);
        let end = meeting_bytes(&packed.body).into();
        let mut stager = Stager { flat, may_assume, run, stages: Vec::new(), end };
        let side = |axis, span: Expr, extent: &Expr| Side { var: Var::Axis(axis), span, extent: extent.clone() };
        for &moved in &crossing {
            stager.add(&mut packed, moved, side(POSITION, length.clone(), &length), side(ROW, teams.into(), &rows));
        }
        packed.when.push(stager.fits(gpu.shared_bytes));
        let passes = reduce::passes(&packed.body, true);
        let residence = Residence::Registers;
        let reduce = Reduce { stages: stager.stages, ..Reduce::along_rows(team, teams.into(), passes, residence) };
        variant(packed, sizes, reduce, (MOST_HOLDING_THREADS, 1), stager.end)
    };
    vectors.into_iter().chain([(lanes::scalar(problem, flat, POSITION), false)]).map(one).collect()
}

fn in_shared_memory(gpu: &Cuda, Packed { mut body, mut when, aligned }: Packed) -> Option<Variant> {
    let passes = reduce::passes(&body, false);
    let rows = body.nest.axes[ROW].extent.clone();
    let length = body.nest.axes[POSITION].extent.clone();
    body.slots = (gpu.loop_slots / 2).max(1);
    let repeated: BTreeSet<ValueId> = passes.iter().flat_map(|pass| pass.repeated.iter().copied()).collect();
    let mut held = Vec::new();
    let mut end = Expr::from(meeting_bytes(&body));
    for load in repeated.into_iter().filter(|&load| body.loads[load].heavy) {
        let value = &body.nest.values[load];
        let (ValueOp::Load { arg, guards, .. }, AccessMode::Vector(start)) = (&value.op, &body.loads[load].form) else {
            return None;
        };
        // The next row's address must be known before any of its values.
        if !guards.is_empty() || !value.op.operands().is_empty() {
            return None;
        }
        held.push(Held { load, arg: *arg, start: start.clone(), shared_byte: end.clone() });
        end = end + (&length * value.dtype.bytes() as i64).round_up(VECTOR_BYTES);
    }
    when.push(SizeTest::at_most(&end, gpu.shared_bytes));
    when.push(SizeTest::at_most(gpu.multiprocessors / 4, &rows));
    when.push(SizeTest::at_most(gpu.stash_threads * body.width, length));
    if held.is_empty() {
        return None;
    }
    let team = gpu.stash_threads.into();
    let teams = Expr::ONE;
    let residence = Residence::Shared(held);
    let reduce = Reduce::along_rows(team, teams, passes, residence);
    let mut variant =
        variant(Packed { body, when, aligned }, SizeTable::default(), reduce, (gpu.stash_threads, 2), end);
    variant.grid.blocks = rows.at_most(2 * gpu.multiprocessors);
    Some(variant)
}

fn streamed(gpu: &Cuda, mut packed: Packed, splitting: Splitting) -> Variant {
    let body = &mut packed.body;
    let mut sizes = SizeTable::default();
    let passes = reduce::passes(body, false);
    // A peeled walk that only reads one tensor fits 32 registers, and then twice the threads with half the slots do best.
    let is_light = passes.len() == 1
        && body.ragged
        && body.accesses().filter(|access| access.heavy).count() == 1
        && body.nest.values.len() <= LIGHT_VALUES;
    let (threads, slots, resident) = match is_light {
        true => (gpu.row_threads, (gpu.loop_slots / 2).max(1), 2 * gpu.resident_threads),
        false if body.slot_bytes() > MOST_IN_FLIGHT => (gpu.loop_threads, 1, gpu.resident_threads / 2),
        false => {
            let slots = gpu.loop_slots.min(MOST_IN_FLIGHT / body.slot_bytes().max(1));
            (gpu.loop_threads, slots, gpu.resident_threads)
        }
    };
    if !body.shift.is(0) {
        // A long row starts its vectors on a cache line, so that no two warps share one.
        body.period = body.width * LINE_BYTES / VECTOR_BYTES;
    }
    body.slots = vectors(body).as_const().map_or(slots, |vectors| vectors.clamp(1, slots));
    let team = team(&mut sizes, vectors(body).ceil_div(body.slots).at_most(threads));
    let teams = sizes.name("teams", Expr::from(gpu.row_threads).floor_div(&team).at_least(1));
    let blocks = body.nest.axes[ROW].extent.ceil_div(&teams);
    let steps = vectors(body).floor_div(threads * body.slots);
    let parts = match splitting {
        Splitting::Never => Expr::ONE,
        Splitting::IfFew if body.nest.scans() => Expr::ONE,
        Splitting::IfFew => reduce::parts(&mut sizes, gpu.multiprocessors * resident / threads, &blocks, &steps),
    };
    let reduce = Reduce { parts, ..Reduce::along_rows(team, teams, passes, Residence::Streamed) };
    variant(packed, sizes, reduce, (threads.max(gpu.row_threads), resident / threads), Expr::ZERO)
}

pub(super) fn meeting_bytes(body: &Body) -> i64 {
    // Scans take turns in their room, which has a word from every warp for each slot.
    let for_scans = if body.nest.scans() { body.slots * WARP * size_of::<f32>() as i64 } else { 0 };
    scan_byte(body) + for_scans
}

/// Where the room of scans starts, after that of the reductions.
pub(super) fn scan_byte(body: &Body) -> i64 {
    MEETING_BYTES * body.nest.value_ids().filter(|&id| body.nest.is_reduction(id)).count() as i64
}

pub(super) fn variant(
    packed: Packed,
    sizes: SizeTable,
    mut reduce: Reduce,
    bounds: (i64, i64),
    shared_bytes: Expr,
) -> Variant {
    let body = &packed.body;
    reduce.accumulators = reduce::accumulators(&body.nest, &reduce.parts, MEETING_BYTES);
    let threads = &reduce.team * &reduce.teams;
    let meets = !reduce.team.never_exceeds(&WARP.into());
    let grid = Grid {
        blocks: body.nest.axes[ROW].extent.ceil_div(&reduce.teams),
        bounds: (threads.as_const().unwrap_or(bounds.0), bounds.1),
        threads,
        shared_bytes: shared_bytes.at_least(if meets { meeting_bytes(body) } else { 0 }),
    };
    Variant::new(packed, sizes.0, grid, Skeleton::Reduce(reduce))
}
