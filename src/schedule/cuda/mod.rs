//! Lays nests out over CUDA threads. Every nest has a schedule, so CUDA puts no limit on fusion.
//!
//! A thread owns a few *slots*, each a vector of neighbouring *lanes*. A skeleton says which positions those are.
//! A nest gets several variants where only the launch knows enough; the last one serves every size and address.

mod backend;
mod columns;
mod flatten;
mod hints;
mod joint;
mod lanes;
mod map;
mod precision;
mod reduce;
mod report;
mod rows;
mod sizes;
mod staging;
mod tile;

use crate::analysis::cost::Rates;
use crate::analysis::loops::{Arg, ArgId, AxisSet, Nest, ValueId, ValueOp};
use crate::graph::Expr;
use crate::schedule::unroll::Hints;
use crate::target::cuda::{Cuda, VECTOR_BYTES};
pub(crate) use backend::CudaBackend;
pub(crate) use hints::Unrolling;
pub(crate) use sizes::{Condition, Size};
pub(crate) use staging::{Banking, Moved, Side, Stage};
use std::sync::Arc;

/// The H100's copy bandwidth, its rate of simple instructions, and the gap between two launches.
pub(crate) const RATES: Rates = Rates { bytes_per_us: 3.0e6, operations_per_us: 2.5e7, launch_us: 2.5, dots: None };

/// Threads past the end of a nest still form positions, which must fit too.
const MOST_NARROW_INDEX: i64 = i32::MAX as i64 - (1 << 24);

pub(crate) struct Kernel {
    /// Independent jobs, usually one. Each takes the first of its launches whose conditions hold.
    pub jobs: Vec<Vec<Joint>>,
    pub scratch_bytes: Expr,
    pub strict_rounding: bool,
}

/// Variants of different nests that share a launch, each with its own range of blocks.
pub(crate) struct Joint(pub Vec<Arc<Variant>>);

pub(crate) struct Variant {
    pub when: Vec<Condition>,
    /// Tensors whose addresses must be multiples of 16.
    pub aligned: Vec<ArgId>,
    /// Whether offsets take 64 bits.
    pub wide: bool,
    /// Values that the launcher works out, in order, and that the expressions here name.
    pub sizes: Vec<Size>,
    pub grid: Grid,
    pub body: Body,
    pub skeleton: Skeleton,
    pub unrolling: Unrolling,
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
    /// By value; `Form::Single` for a value that is no load.
    pub loads: Vec<Access>,
    pub stores: Vec<Access>,
    /// By value: whether it differs between the lanes of a slot.
    pub per_lane: Vec<bool>,
    /// By value: whether it is rounded to 16 bits before anything depends on its last bits.
    pub coarse: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub form: Form,
    /// Whether it has a cache hint: a load is then the last to leave L2, and a store the first.
    pub hinted: bool,
    /// It moves about as many elements as the nest has positions.
    pub heavy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    /// One element for all the lanes of a slot.
    Single,
    /// One aligned vector, from this offset.
    Vector(Expr),
    /// An element for each lane.
    Lanes,
    /// Through the skeleton's stage of this number.
    Staged(usize),
}

pub(crate) enum Skeleton {
    /// One axis; slots lie a block apart.
    Map,
    /// Axes: row, position in the row.
    Reduce(Reduce),
    /// Axes: outer, a, b. Lanes run along b.
    Tile(Tile),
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
    pub stages: Vec<Stage>,
}

/// One walk along the rows.
pub(crate) struct Pass {
    pub reductions: Vec<ValueId>,
    /// Reductions that need no work of their own, each with the online one whose state holds its result.
    pub implied: Vec<(ValueId, ValueId)>,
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

pub(crate) struct Tile {
    /// Positions along a and b.
    pub spans: [i64; 2],
    /// Neighbouring threads along b, before the next position along a.
    pub run: i64,
    /// The positions along a and b that one block covers, tile by tile.
    pub reach: [Expr; 2],
    /// The axis along which that takes more than one tile.
    pub sweep: Option<usize>,
    pub stages: Vec<Stage>,
}

/// What every skeleton is planned from.
#[derive(Clone, Copy)]
struct Problem<'a> {
    nest: &'a Nest,
    args: &'a [Arg],
    gpu: &'a Cuda,
    strict_rounding: bool,
}

pub(crate) fn schedule(
    kernel: &super::Kernel,
    gpu: &Cuda,
    strict_rounding: bool,
    hints: &Hints,
) -> Result<Kernel, String> {
    let variants = |nest: &Nest| {
        let problem = Problem { nest, args: &kernel.args, gpu, strict_rounding };
        let (fast, plain) = match nest.reduced_axes() {
            AxisSet::NONE => {
                (tile::variants(problem).into_iter().chain(map::variants(problem)).collect(), map::plain(problem))
            }
            _ => reduce::variants(problem),
        };
        reachable(problem, fast, plain)
    };
    let mut nests: Vec<Vec<Variant>> = kernel.nests.iter().flat_map(map::pieces).map(|nest| variants(&nest)).collect();
    for (at, variant) in nests.iter_mut().flat_map(|variants| variants.iter_mut().enumerate()) {
        variant.take_hint(hints, at == 0)?;
    }
    let scratch_bytes =
        nests.iter().flatten().fold(Expr::ZERO, |most, variant| most.at_least(reduce::scratch_bytes(variant, gpu)));
    Ok(Kernel { jobs: joint::jobs(nests), scratch_bytes, strict_rounding })
}

impl Variant {
    fn new(packed: lanes::Packed, sizes: Vec<Size>, grid: Grid, skeleton: Skeleton) -> Self {
        let lanes::Packed { body, when, aligned } = packed;
        Self { when, aligned, wide: false, unrolling: Default::default(), sizes, grid, body, skeleton }
    }

    /// A broadcast table too large for L1 is kept in L2 while the large tensors stream past it.
    /// Evicting results early is slower, except beside a gather, whose rows it spares, and for rows in shared memory.
    fn hint_caches(&mut self, Problem { args, gpu, .. }: Problem) {
        let holds_rows = matches!(&self.skeleton, Skeleton::Reduce(Reduce { residence: Residence::Shared(_), .. }));
        let mut loads = self.body.nest.values.iter().zip(&self.body.loads);
        let gathers = loads.any(|(value, access)| {
            access.heavy && !matches!(access.form, Form::Staged(_)) && !value.op.operands().is_empty()
        });
        for (value, access) in self.body.nest.values.iter().zip(&mut self.body.loads) {
            let ValueOp::Load { arg, .. } = value.op else { continue };
            let (size, elements) = (value.dtype.bytes() as i64, args[arg].elements.as_const());
            let is_table =
                elements.is_some_and(|elements| (gpu.l1_bytes..gpu.streamed_bytes).contains(&(elements * size)));
            access.hinted = is_table && !access.heavy && size * self.body.width == VECTOR_BYTES;
        }
        for (store, access) in self.body.nest.stores.iter().zip(&mut self.body.stores) {
            let bytes = &args[store.arg].elements * args[store.arg].dtype.bytes() as i64;
            access.hinted = (holds_rows || gathers) && !bytes.never_exceeds(&gpu.streamed_bytes.into());
        }
    }
}

/// The variants that some launch can take, each with its index width. `plain` has no conditions.
fn reachable(problem: Problem, fast: Vec<Variant>, mut plain: Variant) -> Vec<Variant> {
    let bounds = problem.nest.index_bounds(problem.args);
    let fits: Vec<Condition> = bounds.into_iter().map(|bound| Condition::at_most(bound, MOST_NARROW_INDEX)).collect();
    let too_large = fits.iter().any(|condition| condition.decided() == Some(false));
    plain.wide = fits.iter().any(|condition| condition.decided() != Some(true));
    let mut variants: Vec<Variant> = Vec::new();
    for mut variant in fast {
        variant.wide = too_large;
        variant.hint_caches(problem);
        variant.when.extend(fits.iter().filter(|_| !too_large).cloned());
        let Some(open) = sizes::undecided(std::mem::take(&mut variant.when)) else { continue };
        variant.when = open;
        let covers = |earlier: &Variant| earlier.when.iter().all(|condition| variant.when.contains(condition));
        if !variants.iter().any(covers) {
            variants.push(variant);
        }
    }
    if !variants.iter().any(|earlier| earlier.when.is_empty() && earlier.aligned.is_empty()) {
        variants.push(plain);
    }
    variants
}
