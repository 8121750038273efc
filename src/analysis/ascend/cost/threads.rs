//! The cost of SIMT threads that reach global memory themselves, for a whole nest or to fill one tile.

use super::operations::thread_operations;
use super::traffic::{Flow, Traffic};
use super::{Cost, Load, TileModel};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::{Access, Role, Subject, thread_count};
use crate::analysis::loops::{AxisSet, ValueId, ValueOp};
use crate::target::ascend::{Ascend, SECTOR_BYTES, WARP_THREADS};

const SECTOR: f64 = SECTOR_BYTES as f64;
const WARP: f64 = WARP_THREADS as f64;
/// Fewer positions than this are not given a core of their own.
const LEAST_PER_CORE: f64 = 256.0;

/// What one SIMT function covers.
struct Block<'a> {
    subject: &'a Subject,
    /// The axes that are dealt to the threads, innermost first, each with the length that is covered.
    dealt: Vec<(usize, f64)>,
    /// The axes that each thread loops over.
    looped: AxisSet,
    threads: f64,
}

/// A function's cycles so far.
#[derive(Default)]
struct IssueCycles {
    issue: f64,
    /// Of one warp, for global memory.
    waits: f64,
}

impl IssueCycles {
    /// Warps hide each other's waits, fully only when there is far more of one kind of time than of the other.
    fn cycles(&self, block: &Block, device: &Ascend) -> f64 {
        let starting = (block.threads / WARP).ceil() * device.costs.simt_warp;
        device.costs.simt_start + (self.issue + starting).hypot(self.waits)
    }
}

/// The first `count` positions of `axes`, which are given innermost first with their lengths.
fn first_positions(axes: impl Iterator<Item = (usize, f64)>, count: f64) -> impl Iterator<Item = (usize, f64)> {
    axes.scan(count, |left, (axis, length)| {
        let taken = length.min(*left).max(1.0);
        *left /= taken;
        Some((axis, taken))
    })
}

impl Block<'_> {
    fn positions(&self) -> f64 {
        self.dealt.iter().map(|(_, length)| length).product()
    }

    fn warps(&self) -> f64 {
        (self.positions() / WARP).ceil()
    }

    /// How often a thread does, at one position, what varies along `axes`.
    fn trips(&self, axes: AxisSet, passes: f64) -> f64 {
        if axes.meets(self.looped) { self.subject.count(self.looped) * passes } else { 1.0 }
    }

    /// How often the sector changes from one thread of a warp to the next, and once for the first.
    fn sectors_of_a_warp(&self, access: &Access) -> f64 {
        let size = access.dtype.bytes() as f64;
        let mut changes = 1.0;
        let mut threads = 1.0;
        let mut walked = 0.0;
        let mut is_scattered = false;
        for (axis, length) in first_positions(self.dealt.iter().copied(), WARP) {
            let stride = number(&access.map.strides[axis]) * size;
            is_scattered |= access.indirect && access.irregular_axes.has(axis);
            let is_divided = access.irregular_axes.has(axis) && stride == 0.0;
            let step = if is_divided { size } else { (stride - walked).abs() };
            let chance = if is_scattered { 1.0 } else { (step / SECTOR).min(1.0) };
            let steps = WARP / threads * (length - 1.0) / length;
            changes += steps * chance;
            walked += stride * (length - 1.0);
            threads *= length;
        }
        // Neighbouring warps of a dense access start on sectors.
        if changes < 2.0 { 1.0 } else { changes.min(WARP) }
    }

    /// The bytes of the distinct sectors that the function touches, each of which its cache then keeps.
    fn bytes(&self, access: &Access) -> f64 {
        let size = access.dtype.bytes() as f64;
        let looped = self.looped.iter().map(|axis| (axis, number(self.subject.extent(axis))));
        let mut steps = Vec::new();
        let mut lookups = 1.0;
        for (axis, length) in self.dealt.iter().copied().chain(looped).filter(|&(axis, _)| access.axes.has(axis)) {
            match number(&access.map.strides[axis]).abs() * size {
                _ if access.indirect && access.irregular_axes.has(axis) => lookups *= length,
                0.0 => steps.push((size, length)),
                stride => steps.push((stride, length)),
            }
        }
        let touched = lookups * sector_bytes(steps.clone(), size);
        if !access.indirect {
            return touched;
        }
        // Many lookups in a small table meet the same sectors.
        let Some(table) = &access.lookups else { return touched.min(number(&access.tensor_elements) * size + SECTOR) };
        steps.extend(table.iter().map(|lookup| (number(&lookup.stride).abs() * size, number(&lookup.extent))));
        for &(axis, length) in self.dealt.iter().filter(|(axis, _)| access.irregular_axes.has(*axis)) {
            steps.push((number(&access.map.strides[axis]).abs() * size, length));
        }
        let reach = sector_bytes(steps, size);
        reach * -(-touched / reach).exp_m1()
    }

    /// Adds one access, and gives its bytes.
    fn reach(&self, access: &Access, passes: f64, work: &mut IssueCycles, device: &Ascend) -> f64 {
        let costs = &device.costs;
        let trips = self.trips(access.axes, passes);
        if access.is_on_chip {
            // Staged rows are skewed, so that a warp meets each bank once.
            work.issue += self.warps() * trips * costs.simt_access;
            return 0.0;
        }
        let bytes = self.bytes(access);
        work.issue += self.warps() * trips * (costs.simt_access + costs.simt_line * self.sectors_of_a_warp(access));
        if !access.is_store() {
            // A warp waits only when one of its threads meets a new sector.
            let loads = (self.positions() / self.threads).ceil() * self.trips(access.axes, 1.0);
            work.waits += (loads * self.share_of_new_sectors(access)).min(bytes / SECTOR) * costs.simt_latency;
        }
        bytes
    }

    /// Threads that each walk along a row of whole sectors all enter a new one at the same time.
    fn share_of_new_sectors(&self, access: &Access) -> f64 {
        let bytes_along = |axis: usize| number(&access.map.strides[axis]).abs() * access.dtype.bytes() as f64;
        let Some(along) = self.looped.iter().next_back().filter(|&axis| !access.irregular_axes.has(axis)) else {
            return 1.0;
        };
        let row_pitch = self.dealt.first().map_or(0.0, |&(axis, _)| bytes_along(axis));
        let row_bytes = bytes_along(along) * number(self.subject.extent(along));
        match () {
            () if row_bytes == 0.0 => 1.0,
            () if row_bytes < SECTOR => (2.0 / number(self.subject.extent(along))).min(1.0),
            () if row_pitch % SECTOR == 0.0 => (bytes_along(along) / SECTOR).min(1.0),
            () => 1.0,
        }
    }

    /// The operators that take a thread's position apart into its axes.
    fn locating(&self) -> f64 {
        3.5 * self.dealt.len().saturating_sub(1) as f64
    }
}

/// The bytes of the sectors under a box, given the stride in bytes and the length of each of its sides.
fn sector_bytes(mut sides: Vec<(f64, f64)>, element_bytes: f64) -> f64 {
    sides.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut run = element_bytes;
    let mut runs = 1.0;
    let mut is_aligned = true;
    for (stride, length) in sides.into_iter().filter(|&(_, length)| length > 1.0) {
        if stride < run + SECTOR && runs == 1.0 {
            run += stride * (length - 1.0);
        } else {
            runs *= length;
            is_aligned &= stride % SECTOR == 0.0;
        }
    }
    runs * if is_aligned { (run / SECTOR).ceil() * SECTOR } else { run + SECTOR - element_bytes }
}

/// `subject` is `written` at known sizes.
pub(super) fn cost(written: &Subject, subject: &Subject, wide: bool, most_cores: i64, device: &Ascend) -> Cost {
    let costs = &device.costs;
    let nest = &subject.nest;
    let looped = nest.reduced_axes();
    let rows = subject.count(!looped);
    let wanted_cores = (rows / LEAST_PER_CORE).ceil().clamp(1.0, most_cores as f64);
    let share = (rows / wanted_cores / WARP).ceil() * WARP;
    let cores = (rows / share).ceil();
    let kept = (0..nest.axes.len()).rev().filter(|&axis| !looped.has(axis));
    let dealt = first_positions(kept.map(|axis| (axis, number(subject.extent(axis)))), share).collect();
    let most_threads = thread_count(nest, wide) as f64;
    let is_fixed = written.nest.positions(!looped).as_const().is_some();
    let block =
        Block { subject, dealt, looped, threads: if is_fixed { share.min(most_threads) } else { most_threads } };

    let mut work = IssueCycles::default();
    let mut traffic = Traffic::default();
    for access in subject.accesses.iter().filter(|access| access.arg.is_some()) {
        let passes = if let Role::Load(id) = access.role { subject.repeats[id] } else { 1.0 };
        let bytes = block.reach(access, passes, &mut work, device) * rows / block.positions();
        traffic.add(subject, access, Flow { bytes, passes: 1.0, accesses: 1.0, is_streamed: false }, device);
    }
    let computing = |id: ValueId| match nest.values[id].op {
        ValueOp::Reduce { .. } => subject.prices.warp[id] * block.trips(looped, 1.0),
        _ => subject.prices.warp[id] * block.trips(subject.variation[id], subject.repeats[id]),
    };
    let mut operators = block.locating();
    for access in &subject.accesses {
        if let Role::Store(store) = access.role {
            operators += thread_operations(&nest.stores[store].offset) * block.trips(access.axes, 1.0);
        }
    }
    // 64-bit positions are divided by the instruction, not by multiplying.
    let is_symbolic = |&&(axis, _): &&(usize, f64)| wide && written.extent(axis).as_const().is_none();
    let divisions = block.dealt.iter().rev().skip(1).filter(is_symbolic).count() as f64;
    let each = nest.value_ids().map(computing).sum::<f64>() + operators * costs.simt_operation;
    work.issue += block.warps() * (each + divisions * costs.simt_divide);

    let time = traffic.time(1.0, device);
    let memory = time.reading + time.writing;
    Cost { cores: cores as usize, core: work.cycles(&block, device).max(memory * costs.contention), memory }
}

impl TileModel<'_> {
    /// For threads to fill one tile of an access.
    pub(super) fn fetch(&self, access: &Access) -> Load {
        let costs = &self.device.costs;
        let subject = self.subject;
        let frame = &self.recipe.frame;
        let lanes = frame.lanes.iter().filter(|_| access.axes.meets(frame.lane_set()));
        let loops = frame.loops.iter().filter(|&&axis| access.axes.has(axis));
        let dealt = lanes.chain(loops).map(|&axis| (axis, self.length(axis))).collect();
        let threads = thread_count(&subject.nest, self.recipe.wide) as f64;
        let block = Block { subject, dealt, looped: AxisSet::NONE, threads };

        let (Role::Load(root) | Role::Foreign(root)) = access.role else { return Load::default() };
        let needed = subject.reached([root], |_| false);
        let mut work = IssueCycles::default();
        let mut bytes = 0.0;
        for load in subject.accesses.iter().filter(|other| matches!(other.role, Role::Load(id) if needed[id])) {
            let moved = block.reach(load, 1.0, &mut work, self.device);
            // The loads behind this one are counted with their own tensors.
            if load.role == access.role {
                bytes = moved;
            }
        }
        let computing: f64 = subject.nest.value_ids().filter(|&id| needed[id]).map(|id| subject.prices.warp[id]).sum();
        // A product and a sum for each pitch in UB, and for each start of the tile in global memory.
        let starts = block.dealt.iter().filter(|(axis, _)| !self.tiling.counts[*axis].is(1)).count();
        let addressing = block.locating() + 2.0 * (block.dealt.len().saturating_sub(1) + starts) as f64;
        // The host cannot turn a division by a length that changes from tile to tile into a multiplication.
        let divisions = block.dealt.iter().rev().skip(1).filter(|(axis, _)| self.may_end_short(*axis)).count() as f64;
        let each = computing + addressing * costs.simt_operation + divisions * costs.simt_divide + costs.simt_access;
        work.issue += block.warps() * each;
        Load { vector: work.cycles(&block, self.device), scalar: costs.scalar_call, bytes, ..Load::default() }
    }

    /// Whether the code allows for a last tile along `axis` that is shorter than the others.
    fn may_end_short(&self, axis: usize) -> bool {
        let is_even =
            || self.written.extent(axis).as_const().is_some() && self.length(axis) == number(&self.tiling.tile[axis]);
        !self.recipe.frame.whole.has(axis) && !is_even()
    }
}
