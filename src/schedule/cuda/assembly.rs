//! Short rows that are made of pieces, as a Concat of features is.
//!
//! Under guards every thread would work out every piece, and apart the pieces would write slivers of cache lines.
//! Here a block takes a few rows. It computes each piece of them into shared memory, and then writes the rows whole.

use super::cost::Strain;
use super::flatten::{Flat, flatten};
use super::lanes::{self, LanePacking, Packed};
use super::planner::{SkeletonSearch, distinct};
use super::sizes::Known;
use super::{AccessMode, Grid, Job, Joint, Problem, Sharing, SizeTest, Skeleton, Variant, joint};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::{AxisKind, AxisSet, Nest, ValueOp, axes_in};
use crate::graph::Expr;
use crate::target::cuda::VECTOR_BYTES;
use std::sync::Arc;

const THREADS: i64 = 128;
/// Sixteen such blocks fit a multiprocessor, which is all the threads that it holds.
const USUAL_BYTES: i64 = 13 << 10;
const MOST_BYTES: i64 = 32 << 10;
/// With more loads in a thread, their registers leave room for few blocks.
const MOST_SLOTS: i64 = 32;
/// The strain must fall by this factor, since the launch is then shared with no other loop.
const CLEAR_GAIN: f64 = 1.05;

/// The rows of a nest's output.
struct Rows {
    count: Expr,
    length: i64,
    element_bytes: i64,
}

impl SkeletonSearch<'_> {
    /// The job that assembles a flat nest's rows, if that is faster than its usual ones.
    pub(super) fn assembled(&self, nest: &Nest) -> Option<Job> {
        let launches = assemblies(self.problem(nest))?;
        self.beats_the_usual(launches.first()?, nest).then(|| self.with_stages(launches, vec![nest.clone()]))
    }

    fn beats_the_usual(&self, assembly: &Joint, nest: &Nest) -> bool {
        // Sizes that are not known count as the least power of two that gives each multiprocessor so many blocks.
        const FILLING: i64 = 64;
        const MOST_POWER: u32 = 24;
        let assumed = |power: u32| Assumed { size: 1 << power, ranges: self.problem(nest).ranges };
        let blocks = |sizes: &Assumed| Known::new(&|dim| sizes.of(dim)).value(&assembly.blocks());
        let filling = (0..MOST_POWER).map(assumed).find(|sizes| blocks(sizes) >= FILLING * self.gpu.multiprocessors);
        let sizes = filling.unwrap_or(assumed(MOST_POWER));
        let size_of = |dim: &str| sizes.of(dim);
        let known = Known::new(&size_of);

        let usual = self.flat_jobs(std::slice::from_ref(nest));
        let usual: Vec<&Joint> = usual.iter().flat_map(|job| job.serving(&known)).collect();
        // Pieces that pass over the output one after another measured slower in every case, however many slots they need.
        let [whole] = usual[..] else { return true };
        if whole.variants.len() > 1 {
            return true;
        }
        let strain = |joint: &Joint| Strain::of_launch(joint, &self.args, self.gpu, &known).total();
        let slots: i64 = assembly.variants.iter().map(|piece| piece.body.slots).sum();
        slots <= MOST_SLOTS && strain(assembly) * CLEAR_GAIN < strain(whole)
    }
}

/// First with the best vectors, and then for a number of rows that does not allow those.
fn assemblies(problem: Problem) -> Option<Vec<Joint>> {
    let nest = problem.nest;
    let outer = AxisSet::before(first_guarded_axis(nest).filter(|_| stores_one_dense_tensor(nest))?);
    let rows = Rows {
        count: nest.positions(outer),
        length: nest.positions(nest.all_axes() & !outer).as_const()?,
        element_bytes: problem.args[nest.stores[0].arg].dtype.bytes() as i64,
    };
    // This is cheap to ask, and cutting is not.
    rows.fill_device(rows.in_block(1)?, problem)?;

    let pieces = Some(nest.pieces_along(!outer)).filter(|pieces| pieces.len() > 1)?;
    let in_block = rows.in_block(pieces.len() as i64)?;
    let choices = |nest: &Nest| rows.variants_of_piece(in_block, Problem { nest, ..problem });
    let members: Vec<_> = pieces.iter().map(choices).collect::<Option<_>>()?;
    Some(distinct(joint::launches(&members, Sharing::Assembling)))
}

/// The axes before it number the rows.
fn first_guarded_axis(nest: &Nest) -> Option<usize> {
    let variation = nest.variation();
    let first_axis = |op: &ValueOp| match op {
        ValueOp::Inside(guard) => axes_in(&guard.coordinate, &variation).iter().next(),
        _ => None,
    };
    nest.values.iter().filter_map(|value| first_axis(&value.op)).min()
}

fn stores_one_dense_tensor(nest: &Nest) -> bool {
    let [store] = &nest.stores[..] else { return false };
    let is_dense = || store.offset == nest.flat_position(AxisSet::ALL);
    store.scatter.is_none() && store.combine.is_none() && nest.reduced_axes().is_empty() && is_dense()
}

impl Rows {
    fn bytes(&self, rows: i64) -> i64 {
        self.length.saturating_mul(self.element_bytes).saturating_mul(rows)
    }

    /// How many a block takes. Many pieces get more, so that each has a vector for every thread.
    fn in_block(&self, pieces: i64) -> Option<i64> {
        // So many rows are whole vectors in each piece, whatever its length.
        let least = VECTOR_BYTES / self.element_bytes;
        let room = (pieces * THREADS * VECTOR_BYTES).clamp(USUAL_BYTES, MOST_BYTES);
        let fitting = room.checked_div(self.bytes(least))?;
        (self.bytes(least) <= MOST_BYTES).then(|| least << fitting.max(1).ilog2())
    }

    /// When there are enough for several blocks on each multiprocessor; `None` if never.
    fn fill_device(&self, in_block: i64, problem: Problem) -> Option<SizeTest> {
        let condition = SizeTest::at_most(4 * problem.gpu.multiprocessors * in_block, &self.count);
        Some(condition.within(problem.ranges)).filter(|it| it.decided() != Some(false))
    }

    fn variants_of_piece(&self, in_block: i64, problem: Problem) -> Option<Vec<Arc<Variant>>> {
        let nest = problem.nest;
        let elements = in_block * nest.positions(nest.all_axes()).exact_div(&self.count)?.as_const()?;
        let conditions = [problem.narrow_offsets(), vec![self.fill_device(in_block, problem)?]].concat();
        let flat = flatten(problem, &[((0..nest.axes.len()).collect(), AxisKind::Kept)]);
        // A small piece is better spread over the threads than taken in vectors.
        let widest = flat.widest(0).min(in_block).min(1 << (2 * elements / THREADS).max(1).ilog2());
        let variant = |mut packed: Packed| {
            let vectors = elements / packed.body.width;
            packed.body.slots = (vectors as u64).div_ceil(THREADS as u64) as i64;
            packed.aligned.push(nest.stores[0].arg);
            packed.when.extend_from_slice(&conditions);
            let blocks = self.count.ceil_div(in_block);
            let shared_bytes = self.bytes(in_block).into();
            let grid = Grid { blocks, threads: THREADS.into(), bounds: (THREADS, 1), shared_bytes };
            Arc::new(Variant::new(packed, Vec::new(), grid, Skeleton::Piece { vectors }))
        };
        Some(packings(problem, &flat, widest).map(variant).collect())
    }
}

/// Shared memory takes single lanes well enough, so the loads alone choose the vectors. The last has no conditions.
fn packings(problem: Problem, flat: &Flat, widest: i64) -> impl Iterator<Item = Packed> {
    let widths = std::iter::successors(Some(widest), |width| Some(width / 2)).take_while(|&width| width > 1);
    let loads_vectors = |it: &Packed| it.body.loads.iter().all(|load| !load.heavy || load.form != AccessMode::Lanes);
    let vectors =
        widths.filter_map(|width| lanes::pack(problem, flat, 0, LanePacking::Aligned(width))).find(loads_vectors);
    let needs_singles = vectors.as_ref().is_none_or(|packed| !packed.when.is_empty());
    vectors.into_iter().chain(needs_singles.then(|| lanes::scalar(problem, flat, 0)))
}
