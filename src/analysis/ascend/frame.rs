//! The shapes that a tile can take: which axes lie along the lanes, which are looped over, and which are kept whole.

use super::access::number;
use super::{Access, LANES, Role, Subject, axes_of, has};
use crate::analysis::loops::{AxisKind, AxisSet};

/// A vector function has four loop levels, and the lanes take one.
const MOST_LOOPS: usize = 3;
/// Rows of a transposed tile are made this long, so that both sides move in long bursts.
const BURST_BYTES: i64 = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    /// Innermost first. All but the last are whole, so that together they are one dense run.
    pub lanes: Vec<usize>,
    /// The other axes on which a tile is longer than 1, in the order in which they get room.
    pub loops: Vec<usize>,
    pub whole: AxisSet,
    /// For each axis, the length that it gets before any axis grows.
    pub seeds: Vec<i64>,
    /// Whether rows pass through UB in chunks, once for each pass.
    pub chunked: bool,
}

impl Frame {
    pub fn lane_set(&self) -> AxisSet {
        self.lanes.iter().map(|axis| 1 << axis).sum()
    }

    pub fn tiled(&self) -> AxisSet {
        self.lane_set() | self.loops.iter().map(|axis| 1 << axis).sum::<AxisSet>()
    }
}

/// `sized` is `subject` at the sizes to plan for.
pub(super) fn frames(subject: &Subject, sized: &Subject) -> Vec<Frame> {
    let nest = &sized.nest;
    let usable = !nest.axes_of_kind(AxisKind::Part);
    let bytes = |access: &Access| sized.count(access.axes) * access.dtype.bytes() as f64;
    let most = sized.accesses.iter().map(bytes).fold(0.0, f64::max);
    // Stores first, so that their order wins ties.
    let mut major: Vec<&Access> = sized.accesses.iter().filter(|access| bytes(access) * 16.0 >= most).collect();
    major.sort_by_key(|access| !matches!(access.role, Role::Store(_)));

    let mut orders: Vec<Vec<usize>> = Vec::new();
    let own: Vec<usize> = (0..nest.axes.len()).rev().filter(|&axis| has(usable, axis)).collect();
    for access in &major {
        let mut order = own.clone();
        order.sort_by_key(|&axis| match number(&access.map.strides[axis]).abs() as u64 {
            0 if has(access.irregular_axes, axis) => u64::MAX - 1,
            0 => u64::MAX,
            stride => stride,
        });
        orders.push(order);
    }
    // Short rows do better with the lanes across them.
    let (kept, reduced): (Vec<usize>, Vec<usize>) =
        own.iter().partition(|&&axis| nest.axes[axis].kind == AxisKind::Kept);
    orders.extend([[kept, reduced].concat(), own]);

    let mut frames = Vec::new();
    for order in &orders {
        let same_kind = order.iter().take_while(|&&axis| nest.axes[axis].kind == nest.axes[order[0]].kind).count();
        for length in same_kind.min(1)..=same_kind {
            let inner: AxisSet = order[..length.saturating_sub(1)].iter().map(|axis| 1 << axis).sum();
            if sized.count(inner) > 8.0 * LANES as f64 {
                break;
            }
            for (chunked, seeded) in [(false, true), (true, true), (false, false), (true, false)] {
                let seeding: &[&Access] = if seeded { &major } else { &[] };
                let frame = frame(subject, sized, order, length, chunked, seeding);
                let useful = !chunked || nest.reduced_axes() != 0;
                frames.extend(frame.filter(|frame| useful && !frames.contains(frame)));
            }
        }
    }
    frames
}

fn frame(
    subject: &Subject,
    sized: &Subject,
    order: &[usize],
    length: usize,
    chunked: bool,
    major: &[&Access],
) -> Option<Frame> {
    let lanes = order[..length].to_vec();
    let mut whole: AxisSet = lanes.iter().rev().skip(1).map(|axis| 1 << axis).sum();
    let mut seeds = vec![1; sized.nest.axes.len()];
    if let Some(&outer) = lanes.last() {
        seeds[outer] = (LANES as f64 / sized.count(whole)).ceil() as i64;
    }
    if !chunked {
        whole |= sized.nest.reduced_axes();
    }
    for access in major.iter().filter(|access| !access.guarded) {
        let mut run = 1;
        for lookup in access.lookups.iter().flatten().filter(|lookup| lookup.stride.is(1)) {
            run = number(&lookup.extent) as i64;
        }
        let burst = BURST_BYTES / access.dtype.bytes() as i64;
        while run < burst
            && let Some(&axis) = order.iter().find(|&&axis| number(&access.map.strides[axis]).abs() == run as f64)
        {
            seeds[axis] = seeds[axis].max((burst + run - 1) / run);
            if subject.extent(axis).as_const().is_some_and(|extent| extent <= seeds[axis]) {
                whole |= 1 << axis;
            }
            run = run.saturating_mul((number(sized.extent(axis)) as i64).max(2));
        }
    }
    let mut loops: Vec<usize> = order[length..].to_vec();
    loops.sort_by_key(|&axis| !(has(whole, axis) || seeds[axis] > 1));
    loops.truncate(MOST_LOOPS);
    let frame = Frame { lanes, loops, whole, seeds, chunked };
    axes_of(whole).all(|axis| has(frame.tiled(), axis)).then_some(frame)
}
