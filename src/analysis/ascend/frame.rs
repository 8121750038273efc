//! The shapes that a tile can take: which axes lie along the lanes, which are looped over, and which are kept whole.

use super::access::number;
use super::{Access, Engine, LANES, Role, Subject, UNROLLED_STRIPS};
use crate::analysis::loops::{AxisKind, AxisSet};
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// A vector function has four loop levels, and the lanes take one.
const MOST_LOOPS: usize = 3;
/// Rows of a transposed tile are made this long, so that both sides move in long bursts.
/// The last is for when UB has no room for more.
const BURST_BYTES: [i64; 3] = [256, 128, 64];
/// A load that is repeated along an axis is used this many times, at least, for each time that it is fetched.
const REUSE: i64 = 4;
/// About the largest window that leaves room in UB for the tiles beside it.
const LARGE_WINDOW_BYTES: f64 = (200 << 10) as f64;
/// A larger table of addresses leaves no room in UB for the tiles that it serves.
const MOST_FIXED_ADDRESSES: f64 = 8192.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    /// Innermost first. All but the last are whole, so that together they are one dense run.
    pub lanes: Vec<usize>,
    /// The other axes on which a tile is longer than 1, in the order in which they get room.
    pub loops: Vec<usize>,
    pub whole: AxisSet,
    /// For each axis, the length that it gets before any axis grows.
    pub seeds: Vec<i64>,
    /// For each axis, what its length should be a multiple of, to fill registers and sectors.
    pub granules: Vec<i64>,
    /// Whether rows pass through UB in chunks, once for each pass.
    pub chunked: bool,
    /// For a row of unbound length that stays in registers: how many it takes. The last may be partly filled.
    pub strips: Option<i64>,
}

impl Frame {
    pub fn lane_set(&self) -> AxisSet {
        self.lanes.iter().copied().collect()
    }

    /// Whether a whole row stays in vector registers, or in planes, from pass to pass.
    pub fn keeps_rows_in_registers(&self, subject: &Subject, device: &Ascend) -> bool {
        let reduced = subject.nest.reduced_axes();
        let is_short = || subject.nest.positions(reduced).as_const().is_some_and(|row| row <= UNROLLED_STRIPS * LANES);
        !self.chunked && (!device.has_registers() || self.strips.is_some() || self.lane_set() == reduced && is_short())
    }

    /// Whether the frames differ at most in how long their tiles start out.
    pub fn has_the_axes_of(&self, other: &Self) -> bool {
        self.lanes == other.lanes
            && self.loops == other.loops
            && self.whole == other.whole
            && self.chunked == other.chunked
    }

    pub fn tiled(&self) -> AxisSet {
        self.lane_set() | self.loops.iter().copied().collect::<AxisSet>()
    }
}

/// `sized` is `subject` at the sizes to plan for.
pub(super) fn frames(subject: &Subject, sized: &Subject, engine: Engine, device: &Ascend) -> Vec<Frame> {
    let nest = &sized.nest;
    let usable = nest.axes_of_kind(AxisKind::Kept) | nest.reduced_axes();
    let bytes = |access: &Access| sized.count(access.axes) * access.dtype.bytes() as f64;
    let most = sized.accesses.iter().map(bytes).fold(0.0, f64::max);
    // Stores first, so that their order wins ties.
    let mut major: Vec<&Access> = sized.accesses.iter().filter(|access| bytes(access) * 16.0 >= most).collect();
    major.sort_by_key(|access| !matches!(access.role, Role::Store(_)));

    let mut orders: Vec<Vec<usize>> = Vec::new();
    let own: Vec<usize> = (0..nest.axes.len()).rev().filter(|&axis| usable.has(axis)).collect();
    for access in &major {
        let mut order = own.clone();
        order.sort_by_key(|&axis| match number(&access.map.strides[axis]).abs() as u64 {
            0 if access.irregular_axes.has(axis) => u64::MAX - 1,
            0 => u64::MAX,
            stride => stride,
        });
        orders.push(order);
    }
    // Short rows do better with the lanes across them.
    let (kept, reduced): (Vec<usize>, Vec<usize>) =
        own.iter().partition(|&&axis| nest.axes[axis].kind == AxisKind::Kept);
    orders.extend([[kept, reduced].concat(), own]);

    let has_narrow_elements = major.iter().any(|access| access.dtype.bytes() <= 2);
    let bursts = BURST_BYTES.len() - usize::from(!has_narrow_elements);
    let mut frames = Vec::new();
    for order in &orders {
        let same_kind = order.iter().take_while(|&&axis| nest.axes[axis].kind == nest.axes[order[0]].kind).count();
        // The scalar unit needs no lanes, and without them any store can be made element by element.
        for length in same_kind.min(usize::from(engine == Engine::Vector))..=same_kind {
            let inner: AxisSet = order[..length.saturating_sub(1)].iter().copied().collect();
            if sized.count(inner) > 8.0 * LANES as f64 {
                break;
            }
            let chunkings = [false, true].into_iter().take(if nest.reduced_axes().is_empty() { 1 } else { 2 });
            for (chunked, burst) in chunkings
                .flat_map(|chunked| BURST_BYTES.into_iter().take(bursts).chain([0]).map(move |burst| (chunked, burst)))
            {
                let frame = frame(subject, sized, (order, length), chunked, (&major, burst));
                frames.extend(frame.filter(|frame| !frames.contains(frame)));
            }
        }
    }
    let narrowed: Vec<Frame> = frames.iter().flat_map(|frame| narrowed(frame, sized)).collect();
    frames.extend(narrowed);
    if engine == Engine::Vector && !device.has_registers() {
        frames.extend(with_fixed_addresses(&frames, sized));
    }
    frames.retain(|frame| frame.whole.iter().all(|axis| subject.run_along(axis).is_none()));
    match &subject.shifts {
        Some(shifts) => shifts.frames(subject, frames),
        None => frames,
    }
}

/// Planes that no tile changes are made once. So where addresses have to be worked out, as for a reflecting Pad, this
/// gives the frames whose tiles span all the axes that those follow from.
fn with_fixed_addresses(frames: &[Frame], sized: &Subject) -> Vec<Frame> {
    let computed = sized.accesses.iter().filter(|access| !access.indirect && access.arg.is_some());
    let axes = computed.fold(AxisSet::NONE, |axes, access| axes | access.irregular_axes);
    let suits = |frame: &&Frame| {
        let is_new = axes.is_within(frame.tiled()) && !axes.is_within(frame.whole);
        is_new && !frame.chunked && sized.count(frame.whole | axes) <= MOST_FIXED_ADDRESSES
    };
    let mut spanning: Vec<Frame> = Vec::new();
    for frame in frames.iter().filter(suits) {
        let frame = Frame { whole: frame.whole | axes, ..frame.clone() };
        if !frames.iter().chain(&spanning).any(|known| known.has_the_axes_of(&frame)) {
            spanning.push(frame);
        }
    }
    spanning
}

/// A gather along an outer axis has a column of the table in its window for each lane. Where a register's worth of
/// columns takes much of UB, this gives the frame with fewer lanes.
fn narrowed(frame: &Frame, sized: &Subject) -> Vec<Frame> {
    let [axis] = frame.lanes[..] else { return Vec::new() };
    let column_bytes = |access: &Access| {
        let lookups = access.lookups.as_ref().filter(|_| access.indirect && access.map.strides[axis].is(1))?;
        Some(lookups.iter().map(|lookup| number(&lookup.extent)).product::<f64>() * access.dtype.bytes() as f64)
    };
    let column: f64 = sized.accesses.iter().filter_map(column_bytes).sum();
    let suits = |lanes: &i64| (LARGE_WINDOW_BYTES / 3.0..LARGE_WINDOW_BYTES).contains(&(column * *lanes as f64));
    let with_lanes = |lanes: i64| {
        let mut frame = frame.clone();
        frame.seeds[axis] = lanes;
        frame.granules[axis] = lanes;
        frame
    };
    [LANES / 2, LANES / 4, LANES / 8].into_iter().filter(suits).map(with_lanes).collect()
}

fn frame(
    subject: &Subject,
    sized: &Subject,
    (order, length): (&[usize], usize),
    chunked: bool,
    (major, burst_bytes): (&[&Access], i64),
) -> Option<Frame> {
    let lanes = order[..length].to_vec();
    let mut whole: AxisSet = lanes.iter().rev().skip(1).copied().collect();
    let mut seeds = vec![1; sized.nest.axes.len()];
    let mut granules = vec![1; sized.nest.axes.len()];
    if let Some(&outer) = lanes.last() {
        seeds[outer] = (LANES as f64 / sized.count(whole)).ceil() as i64;
    }
    if !chunked {
        whole |= sized.nest.reduced_axes();
    }
    for access in major.iter().filter(|access| access.bounds.is_some()) {
        let mut run = 1;
        for lookup in access.lookups.iter().flatten().filter(|lookup| lookup.stride.is(1)) {
            run = (number(&lookup.extent) as i64).max(1);
        }
        let burst = burst_bytes / access.dtype.bytes() as i64;
        for axis in access.axes.iter().filter(|&axis| access.map.strides[axis].is(1)) {
            granules[axis] = granules[axis].max(SECTOR_BYTES as i64 / access.dtype.bytes() as i64);
        }
        while run < burst
            && let Some(&axis) = order.iter().find(|&&axis| number(&access.map.strides[axis]).abs() == run as f64)
        {
            seeds[axis] = seeds[axis].max((burst + run - 1) / run);
            if subject.extent(axis).as_const().is_some_and(|extent| extent <= seeds[axis]) {
                whole |= AxisSet::only(axis);
            }
            run = run.saturating_mul((number(sized.extent(axis)) as i64).max(2));
        }
    }
    let mut loops: Vec<usize> = order[length..].to_vec();
    if burst_bytes == BURST_BYTES[0] && lanes.len() > 1 {
        let expanded = |axis: usize| {
            sized.accesses.iter().any(|load| !load.axes.has(axis) && load.axes.has(lanes[0]) != load.axes.has(lanes[1]))
        };
        loops.iter().filter(|&&axis| expanded(axis)).for_each(|&axis| seeds[axis] = seeds[axis].max(REUSE));
    }
    if let [alone] = lanes[..] {
        granules[alone] = granules[alone].max(LANES);
    }
    loops.sort_by_key(|&axis| !(whole.has(axis) || seeds[axis] > 1));
    loops.truncate(MOST_LOOPS);
    let frame = Frame { lanes, loops, whole, seeds, granules, chunked, strips: None };
    whole.iter().all(|axis| frame.tiled().has(axis)).then_some(frame)
}
