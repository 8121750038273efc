//! Says why each access goes the way that it does.

use super::{Access, Choice, Method, Recipe, Role, Strategy, Subject, Wishes};
use crate::analysis::loops::ValueOp;
use crate::target::ascend::{Ascend, SECTOR_BYTES};

pub(crate) struct Explanation {
    pub strategy: Strategy,
    pub method: &'static str,
    pub reason: String,
}

/// The rule that Huawei measured for its BroadcastTo operator, which overrides the cost model: after merging axes,
/// NDDMA takes a broadcast whose last output axis is at most 4; or 5, under an axis of at most 8; or under 8 if, above
/// rank 5, the input's last four axes hold less than a cache line. Taps that share a halo are no such broadcast.
pub(super) fn is_short_broadcast(subject: &Subject, access: &Access) -> bool {
    const SHORT: i64 = 8;
    let rank = subject.nest.axes.len();
    let from_end = |back: usize| subject.extent(rank - back).as_const().unwrap_or(i64::MAX);
    let repeats = matches!(access.role, Role::Load(_)) && !access.axes.is_empty() && access.axes.len() < rank;
    // An index is part of an address, not a tensor that is broadcast.
    let is_index = || {
        let indices =
            subject.nest.value_ids().filter(|&id| matches!(subject.nest.values[id].op, ValueOp::Index { .. }));
        matches!(access.role, Role::Load(id) if subject.reached(indices, |_| false)[id])
    };
    if !repeats
        || !access.map.irregular.is(0)
        || access.guarded
        || access.halo.is_some()
        || !subject.nest.reduced_axes().is_empty()
        || from_end(1) >= SHORT
        || is_index()
    {
        return false;
    }
    let under_a_line = || {
        let tail = (1..=4)
            .filter(|back| access.axes.has(rank - back))
            .fold(1i64, |size, back| size.saturating_mul(from_end(back)));
        (tail.saturating_mul(access.dtype.bytes() as i64) as f64) < SECTOR_BYTES as f64
    };
    from_end(1) <= SHORT / 2 || from_end(1) == SHORT / 2 + 1 && from_end(2) <= SHORT || rank > 5 && under_a_line()
}

pub(crate) fn explain(subject: &Subject, choice: &Choice, at: usize, device: &Ascend, wishes: &Wishes) -> Explanation {
    let access = &subject.accesses[at];
    let (strategy, (method, how)) = match &choice.recipe {
        Recipe::Threads { wide, .. } => (
            Strategy::Simt,
            (
                "direct",
                if *wide {
                    "threads reach global memory directly, with 64-bit addresses"
                } else {
                    "threads reach global memory directly, with 32-bit addresses"
                },
            ),
        ),
        Recipe::Tiles(recipe) => {
            let uniform = !access.axes.meets(recipe.frame.lane_set()) && !access.is_store();
            let repeated = recipe.frame.tiled().iter().any(|axis| !access.axes.has(axis)) && !access.is_store();
            let way = match (recipe.transfers[at].as_ref().map(|way| way.method), recipe.method(subject, at)) {
                (None, Some(Method::Elements)) if device.has_simt() => ("direct", "the threads that need it read it"),
                (None, _) => ("scalar", "the scalar unit reads it where it needs it"),
                (Some(_), _) if access.overhang > 0 => {
                    ("halo", "one copy of the tile and its halo serves a column of taps, each a row further into it")
                }
                (Some(Method::Tile), _) if access.axes.is_empty() && uniform => {
                    ("splat", "one element, repeated in every lane")
                }
                (Some(Method::Tile), _) if uniform => {
                    ("lane-broadcast", "copied by DMA, and each element repeated across the lanes")
                }
                (Some(Method::Tile), _) if repeated => {
                    ("repeat", "copied by DMA once, and read again from UB for each row")
                }
                (Some(Method::Tile), _) => ("tile", "contiguous runs, copied by DMA"),
                (Some(Method::Rows), _) if access.is_store() => {
                    ("rows", "DMA copies each run of updates to the place that the scalar unit works out")
                }
                (Some(Method::Rows), _) => ("rows", "each gathered run is contiguous, so DMA copies it as a row"),
                (Some(Method::Transposed), _) => {
                    ("transpose", "copied in the tensor's own order, and transposed in UB")
                }
                (Some(Method::Reorder), _) => ("reorder", "NDDMA reorders or repeats it while it loads"),
                (Some(Method::Halo), _) => {
                    ("halo", "one copy of the tile and its halo serves every tap, by a gather in UB")
                }
                (Some(Method::Window { .. }), _) if access.is_store() => {
                    ("scatter", "scattered in UB into the tensor's order, then copied by DMA")
                }
                (Some(Method::Window { before: true, .. }), _) => {
                    ("window", "the window is held in UB, and worked on there before the lanes gather from it")
                }
                (Some(Method::Window { .. }), _) if access.indirect => {
                    ("window", "the window that a tile can touch is held in UB, and the lanes gather from it")
                }
                (Some(Method::Window { .. }), _) => ("strided", "copied in the tensor's own order, and gathered in UB"),
                (Some(Method::Elements), _) if device.has_simt() => {
                    ("to-ub", "threads read it from global memory into UB, for a vector tail")
                }
                (Some(Method::Elements), _) => {
                    ("scalar", "the scalar unit reads it element by element, since no copy or gather fits")
                }
            };
            (recipe.strategy(subject, at, device), way)
        }
    };
    let micros = |cycles: f64| format!("{:.1} us", cycles / device.clock_mhz as f64);
    let rival = |(other, cycles): (Strategy, &Option<f64>)| match *cycles {
        Some(cycles) => format!("; {} {}", other.name(), micros(cycles)),
        None => format!("; {} is not legal: {}", other.name(), obstacle(access, other, device)),
    };
    let tried = Strategy::ALL.into_iter().zip(choice.rivals.get(at).into_iter().flatten());
    let rivals: String = tried.filter(|&(other, _)| other != strategy).map(rival).collect();
    let why = match wishes.strategy {
        Some(wanted) if wanted == strategy => "as requested; ",
        None if strategy == Strategy::Nddma && access.is_short_broadcast => {
            "by the rule for broadcasts with a short last axis; "
        }
        _ => "",
    };
    let reason = format!("{how} ({why}estimated {}{rivals})", micros(choice.cycles));
    Explanation { strategy, method, reason }
}

fn obstacle(access: &Access, strategy: Strategy, device: &Ascend) -> &'static str {
    match strategy {
        Strategy::Simt if !device.has_simt() => "the target lacks it",
        Strategy::Nddma if !device.has_nddma() => "the target lacks it",
        Strategy::Nddma if access.is_store() => "it only loads",
        _ if access.bounds.is_none() || access.guarded && strategy == Strategy::Nddma => {
            "a guard decides which elements exist"
        }
        Strategy::Nddma if !access.map.strides.iter().all(|stride| stride.never_negative()) => {
            "it cannot walk backwards"
        }
        _ if access.lookups.is_none() => "no window is provably inside the tensor",
        _ if !access.map.irregular.is(0) => {
            "its window does not fit in UB, or the vector unit lacks an operator that follows"
        }
        _ => "no schedule that was tried admits it",
    }
}
