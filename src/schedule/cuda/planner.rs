//! Takes a kernel's loop trees apart into flat nests, and gives each its variants.

use super::{AccessMode, Job, Joint, Problem, Reduce, Residence, Schedule, SizeTest, Skeleton, Variant};
use super::{joint, map, matrix, patch, reduce, sizes, tile};
use crate::analysis::loops::{Arg, ArgId, AxisSet, Nest, Outline, ValueOp};
use crate::graph::{Expr, Ranges};
use crate::schedule::{Failure, Kernel};
use crate::target::cuda::{Cuda, KEPT_L2_BYTES, VECTOR_BYTES};
use std::sync::Arc;

/// Threads past the end of a nest still form positions, which must fit too.
const MOST_NARROW_INDEX: i64 = i32::MAX as i64 - (1 << 24);

/// No cache keeps enough of a larger table to matter.
const HUGE_TABLE_BYTES: i64 = 4 * KEPT_L2_BYTES;

pub(super) struct SkeletonSearch<'a> {
    pub gpu: &'a Cuda,
    /// The kernel's, and then the tensors in scratch.
    pub args: Vec<Arg>,
    ranges: &'a Ranges,
    strict_rounding: bool,
}

pub(crate) fn plan(kernel: &Kernel, ranges: &Ranges, gpu: &Cuda, strict_rounding: bool) -> Result<Schedule, Failure> {
    let mut planner = SkeletonSearch { gpu, args: kernel.args.clone(), ranges, strict_rounding };
    let mut flat = Vec::new();
    let multiplies = |nest: &&Nest| kernel.multiplies && !nest.reduced_axes().is_empty();
    let (products, others): (Vec<&Nest>, Vec<&Nest>) = kernel.nests.iter().partition(multiplies);
    let mut jobs = planner.matrix_jobs(&products)?;
    for nest in others.into_iter().map(Nest::without_short_loops) {
        match nest.outline() {
            Outline::Flat => {
                let nest = reduce::with_whole_records(planner.problem(&nest)).unwrap_or(nest);
                match planner.in_stages(&nest).or_else(|| planner.assembled(&nest)) {
                    Some(job) => jobs.push(job),
                    None => flat.push(nest),
                }
            }
            Outline::Siblings => jobs.push(planner.siblings(&nest)),
            Outline::AcrossRows => jobs.push(planner.across_rows(&nest)),
        }
    }
    jobs.extend(planner.flat_jobs(&flat));

    let mut scratch_starts = Vec::new();
    let mut parts_byte = Expr::ZERO;
    for arg in &planner.args[kernel.args.len()..] {
        scratch_starts.push(parts_byte.clone());
        parts_byte = parts_byte + (&arg.elements * arg.dtype.bytes() as i64).round_up(VECTOR_BYTES);
    }
    let variants = jobs.iter().flat_map(Job::all_launches).flat_map(|joint| &joint.variants);
    let parts_bytes = variants.fold(Expr::ZERO, |most, variant| {
        most.at_least(
            variant.split().map_or_else(|| reduce::scratch_bytes(variant, gpu), |it| it.scratch_bytes.clone()),
        )
    });
    let scratch_bytes = &parts_byte + parts_bytes;
    Ok(Schedule { args: planner.args, scratch_starts, jobs, parts_byte, scratch_bytes, strict_rounding })
}

impl SkeletonSearch<'_> {
    pub fn next_arg(&self) -> ArgId {
        ArgId::new(self.args.len())
    }

    pub fn problem<'a>(&'a self, nest: &'a Nest) -> Problem<'a> {
        Problem { nest, args: &self.args, gpu: self.gpu, ranges: self.ranges, strict_rounding: self.strict_rounding }
    }

    /// For flat nests that do not depend on each other.
    pub fn flat_jobs(&self, nests: &[Nest]) -> Vec<Job> {
        joint::jobs(nests.iter().flat_map(map::pieces).map(|nest| self.variants(&nest)).collect())
    }

    /// For nests whose sums are matrix products.
    fn matrix_jobs(&self, nests: &[&Nest]) -> Result<Vec<Job>, Failure> {
        let variants = |nest: &&Nest| {
            let problem = self.problem(nest);
            let matrix::Candidates { fast, plain, fits } = matrix::candidates(problem, nests.len() == 1)?;
            Ok(reachable(problem, &fits, fast, plain))
        };
        Ok(joint::jobs(nests.iter().map(variants).collect::<Result<_, Failure>>()?))
    }

    /// A job that falls back on these flat nests, one after another, where none of `launches` applies.
    pub fn with_stages(&self, launches: Vec<Joint>, nests: Vec<Nest>) -> Job {
        let nests = nests.into_iter().filter(|_| !launches.iter().any(Joint::is_unconditional));
        let mut stages: Vec<Job> = nests.filter_map(Nest::normalised).flat_map(|it| self.flat_jobs(&[it])).collect();
        if launches.iter().any(|joint| joint.when().is_empty()) {
            // Only odd addresses are left, which the last variant serves.
            stages.iter_mut().for_each(|stage| drop(stage.launches.drain(..stage.launches.len() - 1)));
        }
        Job { launches, after_launch: Vec::new(), stages }
    }

    fn variants(&self, nest: &Nest) -> Vec<Variant> {
        let problem = self.problem(nest);
        let (fast, plain) = match nest.reduced_axes() {
            AxisSet::NONE => {
                (tile::variants(problem).into_iter().chain(map::variants(problem)).collect(), map::plain(problem))
            }
            _ => reduce::variants(problem),
        };
        let fits = problem.narrow_offsets();
        let mut variants = reachable(problem, &fits, fast, plain);
        let Some(patch) = patch::faster_than(problem, &variants[0]) else { return variants };
        let plain = variants.pop().expect("the last variant serves every address");
        reachable(problem, &fits, vec![patch], plain)
    }
}

impl Problem<'_> {
    /// When offsets fit in 32 bits.
    pub fn narrow_offsets(&self) -> Vec<SizeTest> {
        self.all_narrow(self.nest.index_bounds(self.args))
    }

    /// When each of these does.
    pub fn all_narrow(&self, bounds: Vec<Expr>) -> Vec<SizeTest> {
        bounds.into_iter().map(|bound| SizeTest::at_most(bound, MOST_NARROW_INDEX).within(self.ranges)).collect()
    }

    /// Readies a fast variant: with its cache hints, these further conditions, and none that the ranges decide.
    pub fn finish(&self, variant: &mut Variant, further: &[SizeTest]) {
        variant.hint_caches(*self);
        variant.when.extend_from_slice(further);
        variant.when = variant.when.drain(..).map(|condition| condition.within(self.ranges)).collect();
    }
}

/// The launches whose conditions can hold where those of no earlier one do.
pub(super) fn distinct(candidates: impl IntoIterator<Item = Joint>) -> Vec<Joint> {
    let can_hold = |variant: &Arc<Variant>| sizes::undecided(variant.when.clone()).is_some();
    let mut launches: Vec<Joint> = Vec::new();
    for joint in candidates.into_iter().filter(|joint| joint.variants.iter().all(can_hold)) {
        let when = joint.when();
        if !launches.iter().any(|earlier| earlier.when().iter().all(|condition| when.contains(condition))) {
            launches.push(joint);
        }
    }
    launches
}

/// The variants that some launch can take, each with its index width. `plain` has no conditions.
fn reachable(problem: Problem, fits: &[SizeTest], fast: Vec<Variant>, mut plain: Variant) -> Vec<Variant> {
    let too_large = fits.iter().any(|condition| condition.decided() == Some(false));
    plain.wide = fits.iter().any(|condition| condition.decided() != Some(true));
    let mut variants: Vec<Variant> = Vec::new();
    for mut variant in fast {
        variant.wide = too_large;
        problem.finish(&mut variant, if too_large { &[] } else { fits });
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

impl Variant {
    /// A broadcast table too large for L1 is kept in L2 while the large tensors stream past it.
    /// Rows that are pooled from a huge table take no room in L1.
    /// Evicting results early is slower, except beside a gather, whose rows it spares, and for rows in shared memory.
    fn hint_caches(&mut self, Problem { args, gpu, .. }: Problem) {
        let holds_rows = matches!(&self.skeleton, Skeleton::Reduce(Reduce { residence: Residence::Shared(_), .. }));
        let mut loads = self.body.nest.values.iter().zip(&self.body.loads);
        let gathers = loads.any(|(value, access)| {
            access.heavy && !matches!(access.form, AccessMode::Staged(_)) && !value.op.operands().is_empty()
        });
        let stores_much = self.body.stores.iter().any(|access| access.heavy);
        for (value, access) in self.body.nest.values.iter().zip(&mut self.body.loads) {
            let ValueOp::Load { arg, .. } = value.op else { continue };
            let size = value.dtype.bytes() as i64;
            let bytes = args[arg].elements.as_const().map(|elements| elements * size);
            let is_table = bytes.is_some_and(|bytes| (gpu.l1_bytes..gpu.streamed_bytes).contains(&bytes));
            let is_huge = bytes.is_some_and(|bytes| bytes > HUGE_TABLE_BYTES);
            let is_pooled = is_huge && !value.op.operands().is_empty() && !stores_much;
            access.hinted = if access.heavy { is_pooled } else { is_table } && size * self.body.width == VECTOR_BYTES;
        }
        for (store, access) in self.body.nest.stores.iter().zip(&mut self.body.stores) {
            let bytes = &args[store.arg].elements * args[store.arg].dtype.bytes() as i64;
            let is_large = !bytes.never_exceeds(&gpu.streamed_bytes.into());
            access.hinted = (holds_rows || gathers) && is_large && store.combine.is_none();
        }
    }
}
