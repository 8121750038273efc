//! What a nest moves through L2 and global memory, on a card in steady state: L2 holds nothing of use when a kernel
//! starts, and every sector that is written costs a write to global memory.

use crate::analysis::ascend::access::number;
use crate::analysis::ascend::{Access, Method, Role, Scope, Subject, TileRecipe, Tiling};
use crate::analysis::loops::{ArgId, AxisKind};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// Smaller tensors are likely to be in L2 already, from the step that wrote them.
const STREAMED_BYTES: f64 = (2 << 20) as f64;

/// How one access goes through L2.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    /// For all cores together, in whole sectors, in one pass over the rows.
    pub bytes: f64,
    pub passes: f64,
    /// How many stores it stands for, as the first row of a block does.
    pub accesses: f64,
    /// Whether it leaves nothing in L2.
    pub is_streamed: bool,
}

#[derive(Default)]
pub(super) struct Traffic {
    missed: f64,
    hit: f64,
    /// The passes after the first, which hit only if the rows of all cores fit in L2.
    read_again: f64,
    stored: f64,
    /// Writes to a sector that another write has already brought into L2.
    merged: f64,
    /// How much of each tensor has entered L2.
    entered: Vec<(ArgId, f64)>,
}

/// Cycles of the memory system.
pub(super) struct MemoryTime {
    pub reading: f64,
    pub writing: f64,
    /// For one byte of a load, and one of a store.
    pub per_read: f64,
    pub per_write: f64,
}

fn usable_l2_bytes(device: &Ascend) -> f64 {
    device.l2_bytes as f64 * device.costs.l2_usable_share
}

impl Traffic {
    pub fn add(&mut self, subject: &Subject, access: &Access, flow: Flow, device: &Ascend) {
        let Some(tensor) = access.arg else { return };
        let tensor_bytes = number(&access.tensor_elements) * access.dtype.bytes() as f64;
        let own_bytes = subject.count(access.axes) * flow.accesses * access.dtype.bytes() as f64;
        let stays_in_l2 = tensor_bytes <= usable_l2_bytes(device);
        if access.is_store() {
            // Other stores fill the gaps of this one, if the sectors are still in L2 by then.
            let stored = if stays_in_l2 || own_bytes >= tensor_bytes { own_bytes.min(flow.bytes) } else { flow.bytes };
            self.stored += stored;
            self.merged += flow.bytes - stored;
            return;
        }
        let comes_back_late = access.indirect || flow.bytes > 4.0 * tensor_bytes;
        let missed = if access.was_in_earlier_launch && stays_in_l2 {
            0.0
        } else if flow.is_streamed || comes_back_late && !stays_in_l2 {
            flow.bytes
        } else {
            self.enter(tensor, flow.bytes, tensor_bytes)
        };
        self.missed += missed;
        self.hit += flow.bytes - missed;
        self.read_again += flow.bytes * (flow.passes - 1.0);
    }

    /// Gives the part of `bytes` that can be new to L2.
    fn enter(&mut self, tensor: ArgId, bytes: f64, tensor_bytes: f64) -> f64 {
        let before: f64 = self.entered.iter().filter(|(known, _)| *known == tensor).map(|(_, bytes)| bytes).sum();
        let new = bytes.min(tensor_bytes - before).max(0.0);
        self.entered.push((tensor, new));
        new
    }

    /// Each core works through its rows in this many `rounds`.
    pub fn time(&self, rounds: f64, device: &Ascend) -> MemoryTime {
        let costs = &device.costs;
        let rows_fit = (self.missed + self.stored) / rounds <= usable_l2_bytes(device);
        let rate_again = if rows_fit { costs.l2_bytes_per_cycle } else { costs.gm_bytes_per_cycle };
        let reading =
            self.missed / costs.gm_bytes_per_cycle + self.hit / costs.l2_bytes_per_cycle + self.read_again / rate_again;
        let writing =
            self.stored / costs.gm_bytes_per_cycle + self.merged * costs.l2_write_share / costs.l2_bytes_per_cycle;
        MemoryTime {
            reading,
            writing,
            per_read: reading / (self.missed + self.hit + self.read_again).max(1.0),
            per_write: writing / (self.stored + self.merged).max(1.0),
        }
    }
}

impl TileRecipe {
    /// Whether a load reads each sector once, so that keeping it in L2 would only push out something useful.
    pub fn streams(&self, subject: &Subject, tiling: &Tiling, at: usize) -> bool {
        let access = &subject.accesses[at];
        let nest = &subject.nest;
        let (Role::Load(id), Some(transfer), Some(placed)) = (access.role, &self.transfers[at], &tiling.placed[at])
        else {
            return false;
        };
        let moving = self.moving_axes(subject, at) | nest.axes_of_kind(AxisKind::Part);
        let is_new_in_each_tile = (0..nest.axes.len()).all(|axis| moving.has(axis) || tiling.counts[axis].is(1));
        let extents = (access.axes & nest.all_axes()).iter().map(|axis| subject.extent(axis).as_const());
        let elements: Option<f64> = extents.map(|extent| extent.map(|extent| extent as f64)).product();
        let is_large = elements.is_none_or(|elements| elements * access.dtype.bytes() as f64 >= STREAMED_BYTES);
        // Another load may want what lies in the gaps of this one.
        let has_gaps = transfer.layout.step > 1 || transfer.layout.has_gaps_between_rows();
        let is_read_again = access.is_in_later_launch || placed.scope == Scope::Chunk && subject.repeats[id] > 1.0;
        let is_copied = !matches!(transfer.method, Method::Rows | Method::Elements | Method::Halo);
        is_large && is_new_in_each_tile && is_copied && !has_gaps && !is_read_again && !access.overlaps_others
    }
}

/// How many elements come along for each that is wanted. A gather takes at least a block for each run, however short.
fn waste(subject: &Subject, access: &Access) -> f64 {
    if !access.indirect {
        return 1.0;
    }
    let along_a_run =
        access.axes.iter().filter(|&axis| access.map.strides[axis].is(1) && !access.irregular_axes.has(axis));
    let run_bytes = subject.count(along_a_run.collect()) * access.dtype.bytes() as f64;
    (BLOCK_BYTES as f64 / run_bytes).max(1.0)
}

/// No schedule of the nest keeps the memory system busy for less.
pub(crate) fn least_memory_cycles(subject: &Subject, device: &Ascend) -> f64 {
    let mut traffic = Traffic::default();
    for access in &subject.accesses {
        let elements = (subject.count(access.axes) * waste(subject, access)).min(number(&access.tensor_elements));
        let flow =
            Flow { bytes: elements * access.dtype.bytes() as f64, passes: 1.0, accesses: 1.0, is_streamed: false };
        traffic.add(subject, access, flow, device);
    }
    let time = traffic.time(1.0, device);
    time.reading + time.writing
}
