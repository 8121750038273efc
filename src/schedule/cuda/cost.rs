//! The one estimate of a CUDA kernel's time. It reads a finished schedule, and takes no part in making it.
//!
//! A launch takes as long as the slowest of four things: its bytes through DRAM, its requests through L1, its
//! instructions, and the waits for memory that follow one another in a thread.

use super::footprint::Footprint;
use super::reduce::{POSITION, ROW};
use super::sizes::Known;
use super::{Access, AccessMode, Job, Joint, Problem, Residence, Schedule, Sharing, Skeleton, Variant};
use crate::analysis::loops::{Arg, ArgId, AxisSet, ValueId, ValueOp, axes_in};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, Expr, UnaryOp};
use crate::target::cuda::{self as hardware, Cuda, WARP};
use rustc_hash::FxHashSet;

/// A division by a constant or by a size of the launch is a multiplication and a few shifts.
const DIVISION_INSTRUCTIONS: f64 = 3.0;
/// To wrap an index, test it and report it.
const CHECK_INSTRUCTIONS: f64 = 5.0;
/// To place a slot and test it against the end of its axis.
const SLOT_INSTRUCTIONS: f64 = 6.0;
/// What a multiprocessor spends on writing part of a sector to L2, where the same thread soon writes the rest, as in
/// a patch. This is a round figure, not a measurement.
const NEAR_SECTOR_CYCLES: f64 = 2.0;
/// The same where other blocks write the rest, as measured on stores down the columns of a large matrix.
const FAR_SECTOR_CYCLES: f64 = 3.5;
/// With fewer in a patch, the width of its stores matters little.
const MANY_STORES: usize = 32;
/// To find a thread's place in the grid.
const THREAD_INSTRUCTIONS: f64 = 16.0;

/// What one launch asks of the device, or all the phases of a split one.
struct Work<'a> {
    args: &'a [Arg],
    gpu: &'a Cuda,
    /// By tensor: the bytes that its accesses touch. Those beyond its size are found in a cache.
    touched: Vec<f64>,
    /// Bytes that a later pass finds in no cache.
    fetched_again: f64,
    /// Cache lines that warps ask L1 for.
    requests: f64,
    /// In a patch, the offsets that have been worked out, without their constant terms.
    bases: Option<FxHashSet<Expr>>,
    /// Whether a patch stores many elements one at a time. Its limits then measured to overlap badly.
    stores_singly: bool,
    /// Counted for single threads.
    instructions: f64,
    /// The waits of one thread.
    waits: f64,
    blocks: f64,
    threads: f64,
    /// The blocks that one multiprocessor holds.
    resident: f64,
    launches: f64,
}

impl Schedule {
    /// The microseconds of the variants that serve these sizes, with aligned tensors.
    pub fn estimate(&self, gpu: &Cuda, known: &Known) -> f64 {
        let launches = self.jobs.iter().flat_map(|job| job.serving(known));
        launches.map(|joint| joint.estimate(&self.args, gpu, known)).sum()
    }
}

impl Job {
    /// The launches that do the job at these sizes.
    pub fn serving(&self, known: &Known) -> Vec<&Joint> {
        let launch = self.launches.iter().find(|joint| known.meets(&joint.when()));
        let further = if launch.is_some() { &self.after_launch } else { &self.stages };
        launch.into_iter().chain(further.iter().flat_map(|job| job.serving(known))).collect()
    }
}

impl Joint {
    pub fn estimate(&self, args: &[Arg], gpu: &Cuda, known: &Known) -> f64 {
        let known = known.with(&self.sizes());
        let on_tensor_cores = self.variants.iter().map(|variant| variant.matrix_us(args, gpu, &known));
        if let Some(us) = on_tensor_cores.sum::<Option<f64>>() {
            return hardware::LAUNCH_US + us;
        }
        Work::of_launch(self, args, gpu, &known).microseconds()
    }
}

/// The four limits of a variant of fixed sizes, in microseconds, with that of DRAM first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strain([f64; 4]);

impl Strain {
    pub fn of(variant: &Variant, problem: Problem) -> Self {
        let mut work = Work::new(problem.args, problem.gpu);
        work.add(variant, Sharing::SideBySide, &Known::new(&|_| 1));
        Self(work.limits())
    }

    /// The same for a launch without tensor cores, at any sizes.
    pub fn of_launch(joint: &Joint, args: &[Arg], gpu: &Cuda, known: &Known) -> Self {
        Self(Work::of_launch(joint, args, gpu, &known.with(&joint.sizes())).limits())
    }

    /// Unlike the longest limit, this also falls with the others, which never overlap with it wholly.
    pub fn total(self) -> f64 {
        self.0.iter().map(|limit| limit * limit).sum::<f64>().sqrt()
    }

    pub fn is_bound_by_memory(self) -> bool {
        self.0.iter().all(|&limit| limit <= self.0[0])
    }

    /// Whether no schedule that moves as many bytes could be faster by this factor.
    pub fn is_near_floor(self, factor: f64) -> bool {
        self.total() <= factor * self.0[0]
    }
}

/// How often the statements of a variant run, over all threads.
struct Counts {
    threads: f64,
    /// Once for each row that a thread takes.
    per_row: f64,
    /// Once for each slot that it walks over, in one pass.
    per_slot: f64,
    /// The axes along which a thread's slots lie.
    slot_axes: AxisSet,
}

impl Counts {
    fn new(variant: &Variant, known: &Known) -> Self {
        let body = &variant.body;
        let count = |size: &Expr| known.value(size) as f64;
        let lane_axis = body.nest.axes.len() - 1;
        let vectors = count(&body.nest.positions(AxisSet::before(lane_axis))) / body.width as f64;
        let threads = count(&variant.grid.blocks) * count(&variant.grid.threads);
        let Some(reduce) = variant.reduce() else {
            let slot_axes =
                if matches!(variant.skeleton, Skeleton::Tile(_)) { AxisSet::after(0) } else { AxisSet::ALL };
            return Self { threads, per_row: threads, per_slot: vectors.max(threads * body.slots as f64), slot_axes };
        };
        let sharers = count(&reduce.team) * count(&reduce.parts);
        let per_row = count(&body.nest.axes[ROW].extent) / reduce.lanes_across(body) as f64 * sharers;
        let step = sharers * (body.slots * reduce.lanes_along(body)) as f64;
        let steps = (count(&body.nest.axes[POSITION].extent) / step).ceil();
        let per_slot = per_row * steps * body.slots as f64;
        Self { threads: threads * count(&reduce.parts), per_row, per_slot, slot_axes: body.nest.reduced_axes() }
    }

    fn of(&self, varies_along: AxisSet) -> f64 {
        if varies_along.meets(self.slot_axes) { self.per_slot } else { self.per_row }
    }
}

impl<'a> Work<'a> {
    fn new(args: &'a [Arg], gpu: &'a Cuda) -> Self {
        Self {
            args,
            gpu,
            touched: vec![0.0; args.len()],
            fetched_again: 0.0,
            requests: 0.0,
            bases: None,
            stores_singly: false,
            instructions: 0.0,
            waits: 0.0,
            blocks: 0.0,
            threads: 0.0,
            resident: f64::INFINITY,
            launches: 1.0,
        }
    }

    fn of_launch(joint: &Joint, args: &'a [Arg], gpu: &'a Cuda, known: &Known) -> Self {
        let mut work = Self::new(args, gpu);
        joint.variants.iter().for_each(|variant| work.add(variant, joint.sharing, known));
        work
    }

    fn add(&mut self, variant: &Variant, sharing: Sharing, known: &Known) {
        let counts = Counts::new(variant, known);
        self.add_grid(variant, sharing, known, &counts);
        let earlier = std::mem::replace(&mut self.touched, vec![0.0; self.args.len()]);
        self.add_values(variant, known, &counts);
        for ((touched, earlier), arg) in self.touched.iter_mut().zip(earlier).zip(self.args) {
            let size = known.value(&arg.elements) as f64 * arg.dtype.bytes() as f64;
            // Loops side by side pass over a tensor at different times, so only a small one is still in L2.
            let is_cached = sharing != Sharing::SideBySide || size <= hardware::KEPT_L2_BYTES as f64;
            let both = earlier + touched.min(size);
            *touched = if is_cached { both.min(size) } else { both };
        }
        let waits = waits(variant, &counts);
        self.waits = if sharing == Sharing::InTurn { self.waits + waits } else { self.waits.max(waits) };
    }

    fn add_grid(&mut self, variant: &Variant, sharing: Sharing, known: &Known, counts: &Counts) {
        self.threads = known.value(&variant.grid.threads).max(1) as f64;
        let earlier = if sharing == Sharing::SideBySide { self.blocks } else { 0.0 };
        self.blocks = earlier + counts.threads / self.threads;
        // A thread that reduces has about 64 registers, or twice that with totals across rows.
        let most_threads = match &variant.skeleton {
            Skeleton::Reduce(_) if variant.body.combines() => self.gpu.resident_threads / 2,
            Skeleton::Reduce(it) if it.columns && it.residence == Residence::Streamed => {
                variant.grid.bounds.0 * variant.grid.bounds.1
            }
            Skeleton::Reduce(_) => self.gpu.resident_threads,
            Skeleton::Patch(patch) => patch.resident * self.threads as i64,
            _ => 2 * self.gpu.resident_threads,
        };
        let by_memory = hardware::MOST_SHARED_BYTES / known.value(&variant.grid.shared_bytes).max(1);
        self.resident = self.resident.min((most_threads / self.threads as i64).min(by_memory).max(1) as f64);
        if let Some(reduce) = variant.reduce().filter(|reduce| known.value(&reduce.parts) > 1) {
            self.launches = (reduce.reducing_passes() + 1) as f64;
        }
    }

    fn add_values(&mut self, variant: &Variant, known: &Known, counts: &Counts) {
        let body = &variant.body;
        let nest = &body.nest;
        let variation = nest.variation();
        let walks = walks(variant);
        let footprint = Footprint::new(variant, known);
        self.instructions += counts.threads * THREAD_INSTRUCTIONS + counts.per_slot * SLOT_INSTRUCTIONS;
        self.bases = matches!(variant.skeleton, Skeleton::Patch(_)).then(FxHashSet::default);
        let follows = |access: &Access, number| matches!(&access.form, AccessMode::InRun(run) if run.first != number);
        for (id, value) in nest.numbered_values().filter(|(id, _)| !follows(&body.loads[*id], id.index())) {
            let lanes = if body.per_lane[id] { body.width as f64 } else { 1.0 };
            let times = counts.of(variation[id]);
            match &value.op {
                ValueOp::Load { arg, offset, .. } => {
                    let bytes = self.add_access(*arg, &body.loads[id], offset, times, walks[id], &footprint);
                    if self.outgrows_cache(variant, known, bytes) {
                        self.fetched_again += bytes * (walks[id] - 1.0);
                    }
                }
                ValueOp::Reduce { .. } => {
                    // Each halving of the team is a shuffle and a combination.
                    let team = variant.reduce().map_or(1, |reduce| known.value(&reduce.team).max(1));
                    let meeting = 2.0 * f64::from(team.ilog2());
                    self.instructions += counts.per_slot * body.width as f64 + counts.per_row * lanes * meeting;
                }
                ValueOp::Scan(..) => {
                    // Each term is combined twice, and each halving of the team is a shuffle and two combinations.
                    let team = variant.reduce().map_or(1, |reduce| known.value(&reduce.team).max(1));
                    self.instructions += counts.per_slot * (2.0 * lanes + 3.0 * f64::from(team.ilog2()));
                }
                op => self.instructions += times * walks[id] * lanes * weight(op, body.coarse[id]),
            }
        }
        for (number, (store, access)) in nest.stores.iter().zip(&body.stores).enumerate() {
            if follows(access, number) {
                continue;
            }
            // A piece's stores reach memory as whole lines, like those of a tile.
            let staged = Access { form: AccessMode::Staged(0), ..*access };
            let access = if matches!(variant.skeleton, Skeleton::Piece { .. }) { &staged } else { access };
            let times = match store.combine {
                Some(_) => counts.threads * body.slots as f64,
                None => counts.of(axes_in(&store.offset, &variation)),
            };
            // Lane by lane, each sector is written in parts, and every part goes on to L2.
            let passages = if access.form == AccessMode::Lanes { 2.0 } else { 1.0 };
            let bytes = self.add_access(store.arg, access, &store.offset, times, passages, &footprint);
            // L2 takes a sector at a time, however full it is.
            let width = if let AccessMode::InRun(run) = &access.form { run.width } else { body.width };
            let useful = times * (width as usize * self.args[store.arg].dtype.bytes()) as f64;
            self.stores_singly |= self.bases.is_some() && width == 1 && nest.stores.len() >= MANY_STORES;
            let warp = footprint.of(&access.form, &store.offset, self.args[store.arg].dtype);
            let is_scattered = warp.is_some_and(|warp| warp.lines >= warp.instructions * WARP as f64);
            let cycles = match self.bases {
                Some(_) => NEAR_SECTOR_CYCLES,
                None if is_scattered => FAR_SECTOR_CYCLES,
                None => 0.0,
            };
            self.requests += cycles * (bytes - useful).max(0.0) / hardware::SECTOR_BYTES as f64;
        }
    }

    /// For an access that threads make `times` in each of `walks`. Gives the bytes that one walk touches.
    fn add_access(
        &mut self,
        arg: ArgId,
        access: &Access,
        offset: &Expr,
        times: f64,
        walks: f64,
        footprint: &Footprint,
    ) -> f64 {
        let Some(warp) = footprint.of(&access.form, offset, self.args[arg].dtype) else { return 0.0 };
        let warps = times / WARP as f64;
        self.touched[arg] += warps * warp.bytes;
        self.requests += warps * walks * warp.lines;
        let is_new = self.bases.as_mut().is_none_or(|bases| bases.insert(offset.split_constant().0));
        let addressing = if is_new { instructions_of(offset) } else { 0.0 };
        self.instructions += times * walks * warp.instructions * (1.0 + addressing);
        warps * warp.bytes
    }

    /// Whether more than L2 keeps passes between two walks along a row, for a load that touches this much in all.
    fn outgrows_cache(&self, variant: &Variant, known: &Known, bytes: f64) -> bool {
        let Some(reduce) = variant.reduce().filter(|reduce| reduce.residence == Residence::Streamed) else {
            return false;
        };
        let rows = known.value(&variant.body.nest.axes[ROW].extent) as f64;
        let rows_in_block = (known.value(&reduce.teams) * reduce.lanes_across(&variant.body)) as f64;
        let under_way = self.resident * self.gpu.multiprocessors as f64 * rows_in_block;
        bytes * (under_way / rows).min(1.0) > hardware::KEPT_L2_BYTES as f64
    }

    fn microseconds(&self) -> f64 {
        let limits = self.limits();
        let work_us = if self.stores_singly { Strain(limits).total() } else { limits.into_iter().fold(0.0, f64::max) };
        self.launches * hardware::LAUNCH_US + work_us
    }

    fn limits(&self) -> [f64; 4] {
        let multiprocessors = self.gpu.multiprocessors as f64;
        // The multiprocessor with the most blocks ends last.
        let busy = self.blocks.max(1.0) / (self.blocks / multiprocessors).ceil().max(1.0);
        let waves = (self.blocks / (multiprocessors * self.resident)).max(1.0);
        [
            (self.touched.iter().sum::<f64>() + self.fetched_again) / hardware::BYTES_PER_US,
            self.requests / (busy * hardware::CYCLES_PER_US),
            self.instructions / (busy * hardware::CYCLES_PER_US * hardware::INSTRUCTIONS_PER_CYCLE),
            waves * self.waits * hardware::MEMORY_LATENCY_US,
        ]
    }
}

/// By value: in how many passes it is worked out.
fn walks(variant: &Variant) -> Vec<f64> {
    let nest = &variant.body.nest;
    let Some(reduce) = variant.reduce().filter(|reduce| reduce.residence != Residence::Registers) else {
        return vec![1.0; nest.values.len()];
    };
    let mut walks = vec![0.0_f64; nest.values.len()];
    for pass in &reduce.passes {
        let reached = nest.reached(pass.roots(nest), |id| nest.is_reduction(id));
        nest.value_ids().filter(|&id| reached[id]).for_each(|id| walks[id] += 1.0);
    }
    walks.into_iter().map(|walks| walks.max(1.0)).collect()
}

/// How often one thread waits for memory: a step's loads are in flight together, but for those that need an index.
fn waits(variant: &Variant, counts: &Counts) -> f64 {
    let body = &variant.body;
    let is_gather = |id: ValueId| matches!(body.nest.values[id].op, ValueOp::Index { .. });
    let in_step = if body.nest.value_ids().any(is_gather) { 2.0 } else { 1.0 };
    let steps = counts.per_slot / (counts.threads * body.slots as f64).max(1.0);
    match variant.reduce() {
        // The next row is on its way during this one's last pass.
        Some(reduce) if matches!(reduce.residence, Residence::Shared(_)) => counts.per_row / counts.threads.max(1.0),
        Some(reduce) if reduce.residence == Residence::Streamed => in_step * steps * reduce.passes.len() as f64,
        _ => in_step * steps,
    }
}

/// The instructions of an operation on one element.
pub(super) fn weight(op: &ValueOp, is_coarse: bool) -> f64 {
    match op {
        ValueOp::Const(_) => 0.0,
        ValueOp::Unary(UnaryOp::Erf, _) if is_coarse => 12.0,
        ValueOp::Unary(UnaryOp::Exp | UnaryOp::Sqrt, _) if !is_coarse => 8.0,
        ValueOp::Unary(UnaryOp::Log | UnaryOp::Log2, _) => 22.0,
        ValueOp::Binary(BinaryOp::Pow, ..) => 120.0,
        ValueOp::Unary(op, _) => op.weight(),
        ValueOp::Binary(op, ..) => op.weight(),
        ValueOp::Index { .. } => CHECK_INSTRUCTIONS,
        ValueOp::Position(expr) => instructions_of(expr),
        _ => 1.0,
    }
}

/// The instructions that work an index out.
fn instructions_of(expr: &Expr) -> f64 {
    let mut count = expr.terms().len() as f64;
    expr.any_atom(&mut |atom| {
        if matches!(atom, Atom::Div(..) | Atom::Mod(..)) && atom.has_vars() {
            count += DIVISION_INSTRUCTIONS;
        }
        false
    });
    count
}
