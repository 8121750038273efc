//! The one place that chooses among SIMD, SIMT and NDDMA, and sizes the tiles, for the Ascend targets.
//!
//! A *frame* says which axes lie along the vector lanes. Under a frame each access has a few legal *methods*. A
//! *recipe* fixes all choices, and a *plan* is a recipe with its sizes worked out, as constants or as expressions.
//!
//! From the outside in: `variants` covers the sizes that a kernel can meet, `kernel` chooses for one set of sizes,
//! `forms` lists the ways to cut a nest into launches, `search` finds a nest's recipe, and `cost` prices it.

mod access;
#[cfg(test)]
mod aim;
pub(crate) mod arithmetic;
mod bounds;
mod class;
mod cost;
mod cover;
pub(crate) mod cube;
mod cuts;
mod forms;
mod frame;
mod gates;
mod halo;
mod kernel;
mod launches;
mod layout;
mod maxima;
mod phases;
mod pin;
pub(crate) mod planes;
mod pool;
mod reasons;
mod recipe;
mod search;
mod shifts;
mod sieve;
mod sizer;
mod sizes;
mod sliding;
mod staging;
mod sums;
mod support;
mod taps;
mod tiling;
mod trees;
mod variants;
mod work;

use super::loops::{Nest, Value, ValueOp};
use crate::graph::{Expr, Ranges};
use crate::target::Strategy;
use crate::target::ascend::Ascend;
pub(crate) use access::{Access, Role, Subject};
#[cfg(test)]
pub(crate) use aim::Aim;
pub(crate) use class::Class;
pub(crate) use frame::Frame;
pub(crate) use gates::with_short_gates;
pub(crate) use halo::{Halo, in_blocks_and_rest};
pub(crate) use kernel::KernelChoice;
pub(crate) use layout::{Coordinate, Dim, Layout, Method, NDDMA_AXES, SQUARE, Transfer};
pub(crate) use phases::{Phase, Phases};
pub(crate) use reasons::explain;
pub(crate) use search::Choice;
pub(crate) use sieve::Sieve;
pub(crate) use sizes::Sizes;
pub(crate) use staging::{Route, StagedValue, Staging, StagingRules};
pub(crate) use sums::{Sums, Terms};
pub(crate) use support::Engine;
pub(crate) use taps::{PAIR_REACH, Pair, Tap};
pub(crate) use tiling::{Lets, NARROW_OFFSETS, Placed, Scope, Tiling};
pub(crate) use trees::unmet_need;
pub(crate) use variants::{choose, estimate};
pub(crate) use work::Work;

/// Every value in a vector function has this many lanes, whatever its type.
pub(crate) const LANES: i64 = 64;
/// A row of up to this many registers stays in them between passes, which leaves most of the 32 for the work.
pub(crate) const UNROLLED_STRIPS: i64 = 8;

/// What the user asked of one kernel. Each wish is followed wherever it is legal.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Wishes {
    pub strategy: Option<Strategy>,
    pub strict_rounding: bool,
    /// About how many elements a tile should hold.
    pub tile_elements: Option<i64>,
    pub cores: Option<i64>,
    pub buffering: Option<i64>,
    /// For a kernel with a fused MatMul.
    pub staging: Option<StagingRules>,
    /// The sizes that a dynamic kernel is for. It need not serve others.
    pub ranges: Ranges,
    #[cfg(test)]
    pub aim: Option<Aim>,
}

impl Wishes {
    fn most_cores(&self, device: &Ascend) -> i64 {
        self.cores.map_or(device.cores as i64, |cores| cores.clamp(1, device.cores as i64))
    }
}

/// `low <= high`, over the dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub low: Expr,
    pub high: Expr,
}

impl Condition {
    pub fn at_most(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        Self { low: low.into(), high: high.into() }
    }

    pub fn always(&self) -> bool {
        self.low.never_exceeds(&self.high)
    }

    pub fn holds_within(&self, ranges: &Ranges) -> bool {
        ranges.prove(&self.low, &self.high)
    }

    /// Leaves out whichever conditions say less than another.
    fn add_to(self, conditions: &mut Vec<Self>) {
        if !conditions.iter().any(|known| known.implies(&self)) {
            conditions.retain(|known| !self.implies(known));
            conditions.push(self);
        }
    }

    /// Whether `other` holds wherever this does.
    fn implies(&self, other: &Self) -> bool {
        (&self.high - &self.low).never_exceeds(&(&other.high - &other.low))
    }
}

/// Every choice for one nest.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "most recipes are of tiles, so a box would save nothing")]
pub(crate) enum Recipe {
    /// SIMT threads read and write global memory directly.
    Threads {
        wide: bool,
        cores: i64,
    },
    Tiles(TileRecipe),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TileRecipe {
    pub frame: Frame,
    pub engine: Engine,
    /// For each access; `None` if no tile of it is needed, as for an index that only the scalar unit reads.
    pub transfers: Vec<Option<Transfer>>,
    /// Consecutive tiles move along this axis, and what does not vary along it stays in UB.
    pub fastest: Option<usize>,
    /// How many tiles each core should get at least, unless `tile_elements` sets their size.
    pub waves: i64,
    /// So that one recipe suits all sizes of a dynamic nest: a tile has no fewer positions than this until there are too
    /// few for two on each core, and then no fewer than a quarter.
    pub usual_tile: Option<i64>,
    pub tile_elements: Option<i64>,
    pub cores: i64,
    pub buffering: i64,
    /// Whether a row's costlier values wait in UB for later passes, instead of being computed again.
    pub stashes: bool,
    /// Whether another nest of the launch may run SIMT functions, whose cache takes a part of UB.
    pub shares_launch: bool,
    /// Whether SIMT addresses need 64 bits.
    pub wide: bool,
    /// The vector work of `dav-2201`, once the recipe is settled.
    pub planes: planes::Planes,
}

/// The threads of a SIMT function. More hide more latency, but 2048 leave each only 16 registers.
pub(crate) fn thread_count(nest: &Nest, wide: bool) -> i64 {
    let light = |value: &Value| !matches!(value.op, ValueOp::Unary(op, _) if op.weight() > 4.0);
    if !wide && nest.values.len() + 2 * nest.axes.len() <= 16 && nest.values.iter().all(light) { 2048 } else { 1024 }
}
