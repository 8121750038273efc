//! Reductions along the contiguous axis. A row stays in registers if it fits, else in shared memory, else it streams.

use super::flatten::{Flat, linear_in};
use super::lanes::{self, Packed};
use super::reduce::{self, POSITION, ROW};
use super::sizes::{Sizes, power_of_two};
use super::{Body, Condition, Form, Grid, Prefetch, Problem, Reduce, Residence, Skeleton, Variant};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::Expr;
use crate::graph::expr::Var;
use crate::target::cuda::{Cuda, VECTOR_BYTES, WARP};

/// A larger team would leave a multiprocessor one block, which could not load while it reduces.
const MOST_HOLDING_THREADS: i64 = 512;
/// Each reduction's room in shared memory: a state for every warp.
const MEETING_BYTES: i64 = WARP * VECTOR_BYTES;

pub(super) fn variants(problem: Problem, held: &Flat, looped: &Flat) -> (Vec<Variant>, Variant) {
    let (gpu, packings) = (problem.gpu, |flat| lanes::best(problem, flat, POSITION, true));
    // A known row that is walked several times is faster element by element, where offsets are constants, than peeled.
    let peels = held.nest.axes[POSITION].extent.as_const().is_none()
        || looped.nest.passes_before().into_iter().max() == Some(1) && held.stores.iter().all(|store| !store.heavy);
    let mut fast: Vec<Variant> = lanes::best(problem, held, POSITION, peels)
        .into_iter()
        .filter_map(|packed| in_registers(gpu, packed))
        .collect();
    fast.extend(packings(looped).into_iter().take(1).filter_map(|packed| in_shared_memory(gpu, packed)));
    fast.extend(packings(looped).into_iter().map(|packed| streamed(gpu, packed)));
    (fast, streamed(gpu, lanes::scalar(problem, looped, POSITION)))
}

fn vectors(body: &Body) -> Expr {
    (&body.nest.axes[POSITION].extent + if body.shift.is(0) { 0 } else { body.width - 1 }).ceil_div(body.width)
}

/// The least team of at least `threads`: a power of two up to a warp, or whole warps.
fn team(sizes: &mut Sizes, threads: Expr) -> Expr {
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
    // Neighbours in a team should cover a cache line between them.
    let target = usual.min(filling.unwrap_or(usual)).min(vectors / 8).max(1);
    let badness = |&slots: &i64| {
        let waste = 100 * (team(slots) * slots - vectors) / vectors.max(1);
        (team(slots) > MOST_HOLDING_THREADS, waste + 12 * (slots - target).abs() / slots.min(target))
    };
    (1..=usual + usual / 4).min_by_key(badness).unwrap_or(usual)
}

fn in_registers(gpu: &Cuda, Packed { mut body, mut when, aligned }: Packed) -> Option<Variant> {
    let passes = reduce::passes(&body, true);
    let fixed = vectors(&body).as_const();
    if passes.len() == 1 && fixed.is_none() || fixed.is_some_and(|vectors| vectors > 1 << 20) {
        return None;
    }
    body.slots = crate::target::cuda::knob("slots", slots_to_hold(gpu, &body));
    let (mut sizes, length) = (Sizes::default(), body.nest.axes[POSITION].extent.clone());
    let room = MOST_HOLDING_THREADS * body.slots * body.width - if body.shift.is(0) { 0 } else { body.width - 1 };
    when.extend([Condition::at_most(1, &length), Condition::at_most(length, room)]);
    let team = team(&mut sizes, vectors(&body).ceil_div(body.slots));
    let teams = sizes.name("teams", Expr::from(gpu.row_threads).floor_div(&team).at_least(1));
    let reduce = Reduce {
        columns: false,
        team,
        teams,
        passes,
        residence: Residence::Registers,
        parts: Expr::ONE,
        accumulators: Vec::new(),
        prefetches: Vec::new(),
    };
    Some(variant(Packed { body, when, aligned }, sizes, reduce, (MOST_HOLDING_THREADS, 1), Expr::ZERO))
}

fn in_shared_memory(gpu: &Cuda, Packed { mut body, mut when, aligned }: Packed) -> Option<Variant> {
    let passes = reduce::passes(&body, false);
    body.slots = gpu.loop_slots;
    if let Some(vectors) = vectors(&body).as_const() {
        let padded = |slots: i64| (vectors as u64).next_multiple_of((gpu.stash_threads * slots) as u64);
        body.slots = (gpu.loop_slots / 2..=gpu.loop_slots + 1).rev().min_by_key(|&slots| padded(slots.max(1)))?.max(1);
    }
    let positions = vectors(&body) * body.width;
    let mut repeated: Vec<usize> = passes.iter().flat_map(|pass| pass.repeated.clone()).collect();
    repeated.sort_unstable();
    repeated.dedup();
    repeated.retain(|&load| body.loads[load].heavy && (body.loads[load].form != Form::Single || body.width == 1));
    let (mut held, mut end) = (Vec::new(), Expr::from(meeting_bytes(&body)));
    for load in repeated {
        held.push((load, end.clone()));
        end = end + (&positions * body.nest.values[load].dtype.bytes() as i64).round_up(VECTOR_BYTES);
    }
    when.push(Condition::at_most(&end, gpu.shared_bytes));
    when.push(Condition::at_most(gpu.multiprocessors / 4, &body.nest.axes[ROW].extent));
    when.push(Condition::at_most(gpu.stash_threads * body.width, &body.nest.axes[POSITION].extent));
    if held.is_empty() || crate::target::cuda::knob("stash", 1) == 0 {
        return None;
    }
    let prefetches = held
        .iter()
        .filter_map(|(load, _)| prefetch(&body, *load, crate::target::cuda::knob("ahead", 2 * gpu.multiprocessors)))
        .collect();
    let (team, teams, residence) = (gpu.stash_threads.into(), Expr::ONE, Residence::Shared(held));
    let reduce = Reduce {
        columns: false,
        team,
        teams,
        passes,
        residence,
        parts: Expr::ONE,
        accumulators: Vec::new(),
        prefetches,
    };
    Some(variant(Packed { body, when, aligned }, Sizes::default(), reduce, (gpu.stash_threads, 2), end))
}

/// Only two such blocks fit a multiprocessor, so memory would idle while both compute.
fn prefetch(body: &Body, load: ValueId, rows_ahead: i64) -> Option<Prefetch> {
    let value = &body.nest.values[load];
    let (ValueOp::Load { arg, guards, .. }, Form::Vector(first)) = (&value.op, &body.loads[load].form) else {
        return None;
    };
    let (stride, start) = linear_in(first, Var::Axis(POSITION))?;
    let is_whole_words = !body.ragged && body.width * value.dtype.bytes() as i64 % VECTOR_BYTES == 0;
    let is_plain = guards.is_empty() && value.op.operands().is_empty() && stride.is(1);
    (is_whole_words && is_plain).then(|| Prefetch { arg: *arg, rows_ahead, start })
}

fn streamed(gpu: &Cuda, mut packed: Packed) -> Variant {
    let (body, mut sizes) = (&mut packed.body, Sizes::default());
    body.slots = vectors(body).as_const().map_or(gpu.loop_slots, |vectors| vectors.clamp(1, gpu.loop_slots));
    let team = team(&mut sizes, vectors(body).ceil_div(body.slots).at_most(gpu.loop_threads));
    let teams = sizes.name("teams", Expr::from(gpu.row_threads).floor_div(&team).at_least(1));
    let blocks = body.nest.axes[ROW].extent.ceil_div(&teams);
    let parts = reduce::parts(gpu, &mut sizes, &blocks, &vectors(body).floor_div(gpu.loop_threads * body.slots));
    let passes = reduce::passes(body, false);
    let reduce = Reduce {
        columns: false,
        team,
        teams,
        passes,
        residence: Residence::Streamed,
        parts,
        accumulators: Vec::new(),
        prefetches: Vec::new(),
    };
    variant(packed, sizes, reduce, (gpu.loop_threads.max(gpu.row_threads), 1024 / gpu.loop_threads), Expr::ZERO)
}

fn meeting_bytes(body: &Body) -> i64 {
    MEETING_BYTES * (0..body.nest.values.len()).filter(|&id| body.nest.is_reduction(id)).count() as i64
}

fn variant(packed: Packed, sizes: Sizes, mut reduce: Reduce, bounds: (i64, i64), shared_bytes: Expr) -> Variant {
    let Packed { body, when, aligned } = packed;
    reduce.accumulators = reduce::accumulators(&body.nest, &reduce.parts, MEETING_BYTES);
    let threads = &reduce.team * &reduce.teams;
    let meets = !reduce.team.never_exceeds(&WARP.into());
    let grid = Grid {
        blocks: body.nest.axes[ROW].extent.ceil_div(&reduce.teams),
        bounds: (threads.as_const().unwrap_or(bounds.0), bounds.1),
        threads,
        shared_bytes: shared_bytes.at_least(if meets { meeting_bytes(&body) } else { 0 }),
    };
    Variant { when, aligned, wide: false, sizes: sizes.0, grid, body, skeleton: Skeleton::Reduce(reduce) }
}
