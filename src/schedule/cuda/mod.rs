//! Lays nests out over CUDA threads. Every loop tree has a schedule, so only its cost limits fusion.
//!
//! A thread owns a few *slots*, each a vector of neighbouring *lanes*. A skeleton says which positions those are.
//! A nest gets several variants where only the launch knows enough; the last one serves every size and address.
//! The planner makes a [`Schedule`], `cost` estimates it, and `lower` turns it into kernel IR.

mod across;
mod assembly;
mod backend;
mod columns;
mod cost;
mod flatten;
mod footprint;
mod hints;
pub(crate) mod ir;
mod joint;
mod lanes;
mod lower;
mod map;
mod matrix;
mod patch;
mod planner;
mod precision;
mod reduce;
mod report;
mod rows;
mod runs;
mod siblings;
mod sizes;
mod stages;
mod staging;
mod tile;

use crate::analysis::loops::{Arg, ArgId, Nest, ValueId};
use crate::graph::{Expr, Ranges};
use crate::target::cuda::Cuda;
pub(crate) use backend::{CudaBackend, rates};
pub(crate) use planner::plan;
#[cfg(test)]
pub(crate) use sizes::Known;
pub(crate) use sizes::{Size, SizeTest};
pub(crate) use staging::{Banking, Moved, SharedBox, Side};
use std::sync::Arc;

pub(crate) struct Schedule {
    /// The kernel's arguments, and then the tensors in its scratch.
    pub args: Vec<Arg>,
    /// The first byte of each of those in scratch.
    pub scratch_starts: Vec<Expr>,
    /// Launched in order. Usually there is one.
    pub jobs: Vec<Job>,
    /// Where in scratch the parts of split rows meet.
    pub parts_byte: Expr,
    pub scratch_bytes: Expr,
    pub strict_rounding: bool,
}

/// Some of a kernel's work. The first launch whose conditions hold does it, and if there is none, the stages in order.
pub(crate) struct Job {
    pub launches: Vec<Joint>,
    /// What completes the work of any of those launches, but is not needed after the stages.
    pub after_launch: Vec<Job>,
    pub stages: Vec<Job>,
}

/// Variants of different nests that share a launch.
pub(crate) struct Joint {
    pub variants: Vec<Arc<Variant>>,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// Each has its own range of blocks.
    SideBySide,
    /// Every block runs one after another, on the same rows.
    InTurn,
    /// Every block runs each on its own rows, which meet in shared memory and are then written whole.
    Assembling,
}

pub(crate) struct Variant {
    pub when: Vec<SizeTest>,
    /// Tensors whose addresses must be multiples of 16.
    pub aligned: Vec<ArgId>,
    /// Whether offsets take 64 bits.
    pub wide: bool,
    /// Values that the launcher works out, in order, and that the expressions here name.
    pub sizes: Vec<Size>,
    pub grid: Grid,
    pub body: Body,
    pub skeleton: Skeleton,
}

pub(crate) struct Grid {
    pub blocks: Expr,
    pub threads: Expr,
    /// A bound on `threads`, and the number of such blocks that must fit a multiprocessor's registers.
    pub bounds: (i64, i64),
    pub shared_bytes: Expr,
}

/// A nest over its skeleton's axes and then a lane axis.
pub(crate) struct Body {
    pub nest: Nest,
    /// Lanes in a slot.
    pub width: i64,
    pub slots: i64,
    /// Whether vectors may overhang the ends of their axis. The lane axis then holds the whole position along it.
    pub ragged: bool,
    /// How far the first vector starts before its axis does, modulo `period`.
    pub shift: Expr,
    /// A multiple of `width`.
    pub period: i64,
    /// By value; `AccessMode::Single` for a value that is no load.
    pub loads: Vec<Access>,
    pub stores: Vec<Access>,
    /// By value: whether it differs between the lanes of a slot.
    pub per_lane: Vec<bool>,
    /// By value: whether it is rounded to 16 bits before anything depends on its last bits.
    pub coarse: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub form: AccessMode,
    /// Whether it has a cache hint. A store is then the first to leave L2. A light load is the last to leave it, and a
    /// heavy one passes L1 by.
    pub hinted: bool,
    /// It moves about as many elements as the nest has positions.
    pub heavy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AccessMode {
    /// One element for all the lanes of a slot.
    Single,
    /// One aligned vector, from this offset.
    Vector(Expr),
    /// An element for each lane.
    Lanes,
    /// Through the skeleton's stage of this number.
    Staged(usize),
    /// A row's result, which stays in a register for the variants that follow in turn.
    Carried,
    /// One lane of a vector that several accesses of a patch make up.
    InRun(Run),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub start: Expr,
    pub width: i64,
    pub lane: i64,
    /// The number of the first load, or store, that belongs to it.
    pub first: usize,
}

pub(crate) enum Skeleton {
    /// One axis; slots lie a block apart.
    Map,
    /// One axis, of which a block takes so many `vectors`: its rows' share of one piece of an assembly.
    Piece {
        vectors: i64,
    },
    /// One axis, which numbers the patches. A thread has one, and a guarded load gives zero where its guards fail.
    Patch(Patch),
    /// Axes: row, position in the row.
    Reduce(Reduce),
    /// Axes: outer, a, b. Lanes run along b.
    Tile(Transposition),
    /// On tensor cores. The variant's body is then the epilogue.
    Attention(Box<matrix::AttentionTiles>),
    Product(Box<matrix::ProductTiles>),
}

pub(crate) struct Patch {
    /// Its positions along each axis of the nest that it was made from.
    pub sides: Vec<i64>,
    /// The blocks that a multiprocessor has registers for, as an estimate.
    pub resident: i64,
}

/// A team of threads shares each row.
pub(crate) struct Reduce {
    /// Whether lanes and neighbouring threads take neighbouring rows, rather than neighbouring positions of a row.
    pub columns: bool,
    pub team: Expr,
    pub teams: Expr,
    pub passes: Vec<Pass>,
    pub residence: Residence,
    /// Blocks that share each row. With more than one, every pass is a launch and leaves its partial results in scratch.
    pub parts: Expr,
    pub accumulators: Vec<Accumulator>,
    /// The accesses that are contiguous across a block's rows rather than along them.
    pub stages: Vec<SharedBox>,
}

/// One walk along the rows.
pub(crate) struct Pass {
    pub reductions: Vec<ValueId>,
    /// Reductions that need no work of their own, each with the online one whose state holds its result.
    pub implied: Vec<(ValueId, ValueId)>,
    /// In order, since one may scan another's results.
    pub scans: Vec<ValueId>,
    pub stores: Vec<usize>,
    /// Values that stay in registers for later passes.
    pub kept: Vec<ValueId>,
    /// Otherwise, the loads that a later pass needs too.
    pub repeated: Vec<ValueId>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Residence {
    /// A team's slots cover the row.
    Registers,
    /// Passes loop over a copy in shared memory. A block takes row after row, and its last pass fetches the next.
    Shared(Vec<Held>),
    /// Passes loop, and load again what they need.
    Streamed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Held {
    pub load: ValueId,
    pub arg: ArgId,
    /// The offset of a slot's vector.
    pub start: Expr,
    pub shared_byte: Expr,
}

pub(crate) struct Accumulator {
    pub value: ValueId,
    /// Where the team's warps meet.
    pub shared_byte: i64,
    /// Where the parts meet.
    pub scratch_byte: Expr,
}

pub(crate) struct Transposition {
    /// Positions along a and b.
    pub spans: [i64; 2],
    /// Neighbouring threads along b, before the next position along a.
    pub run: i64,
    /// The positions along a and b that one block covers, tile by tile.
    pub reach: [Expr; 2],
    /// The axis along which that takes more than one tile.
    pub sweep: Option<usize>,
    /// The distance to a second copy of the staged loads, which the sweep's next tile fills meanwhile.
    pub second_copy: Option<i64>,
    pub stages: Vec<SharedBox>,
}

/// What every skeleton is planned from.
#[derive(Clone, Copy)]
struct Problem<'a> {
    nest: &'a Nest,
    args: &'a [Arg],
    gpu: &'a Cuda,
    ranges: &'a Ranges,
    strict_rounding: bool,
}

impl Variant {
    fn new(packed: lanes::Packed, sizes: Vec<Size>, grid: Grid, skeleton: Skeleton) -> Self {
        let lanes::Packed { body, when, aligned } = packed;
        Self { when, aligned, wide: false, sizes, grid, body, skeleton }
    }

    pub fn reduce(&self) -> Option<&Reduce> {
        if let Skeleton::Reduce(reduce) = &self.skeleton { Some(reduce) } else { None }
    }
}
