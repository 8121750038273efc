//! The guards of a load as ranges along single axes. DMA can then copy the part of a tile that exists, and no more.
//!
//! Of `x[i - 3] if 0 <= i - 3 < n`, from a Pad, a tile over `i` in `0..8` copies `x[0..5]` to its places `3..8`.

use crate::analysis::loops::{Guard, Nest, ValueId, ValueOp};
use crate::graph::Expr;

/// Copying rows of up to this many elements one by one costs more than gathering from all of them.
pub(super) const SHORT_RANGE: i64 = 32;

/// A load has elements only at positions `start..end` of `axis`. Either limit may lie outside the axis.
#[derive(Clone, Debug)]
pub(crate) struct LoadBound {
    pub axis: usize,
    pub start: Expr,
    pub end: Expr,
}

/// The guards that count as bounds, by how far their coordinate moves with each position.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Steps {
    Single,
    /// Also those of a strided window, which any nest that does not slide is cut free of.
    Any,
}

/// One bound for each axis that the guards of load `id` name, if they say no more than that.
pub(super) fn bounds(nest: &Nest, id: ValueId, steps: Steps) -> Option<Vec<LoadBound>> {
    let ValueOp::Load { offset, guards, .. } = &nest.values[id].op else { return None };
    if guards.is_empty() {
        return Some(Vec::new());
    }
    // What lies outside the bounds is left undefined, so no address may follow from it.
    let indices = nest.value_ids().filter(|&id| matches!(nest.values[id].op, ValueOp::Index { .. }));
    if !nest.strides(offset).irregular.is(0) || nest.reached(indices, |_| false)[id] {
        return None;
    }
    let mut bounds: Vec<LoadBound> = Vec::new();
    for guard in guards {
        let bound = LoadBound::of(nest, guard, steps)?;
        match bounds.iter_mut().find(|known| known.axis == bound.axis) {
            Some(known) => {
                known.start = known.start.at_least(bound.start);
                known.end = known.end.at_most(bound.end);
            }
            None => bounds.push(bound),
        }
    }
    Some(bounds)
}

/// Whether a guarded load is better copied within its bounds than read at clamped coordinates.
pub(super) fn is_better_bounded(nest: &Nest, id: ValueId) -> bool {
    let is_long = |bound: &LoadBound| !nest.axes[bound.axis].extent.never_exceeds(&SHORT_RANGE.into());
    bounds(nest, id, Steps::Single).is_some_and(|bounds| bounds.iter().any(is_long))
}

impl LoadBound {
    fn of(nest: &Nest, guard: &Guard, steps: Steps) -> Option<Self> {
        let map = nest.strides(&guard.coordinate);
        let mut moving = map.strides.iter().enumerate().filter(|(_, stride)| !stride.is(0));
        let (axis, stride) = moving.next().filter(|_| moving.next().is_none() && map.irregular.is(0))?;
        let start = match stride.as_const()? {
            1 => -map.base,
            -1 => map.base - &guard.extent + 1,
            step @ 2.. if steps == Steps::Any => {
                let start = Expr::from(-map.base.as_const()?).ceil_div(step);
                return Some(Self { axis, start, end: (&guard.extent - map.base).at_least(0).ceil_div(step) });
            }
            _ => return None,
        };
        Some(Self { axis, end: &start + &guard.extent, start })
    }

    /// Of the `length` positions from `first` on: how many lie before the range, and how many inside it.
    pub fn part_of(&self, first: &Expr, length: &Expr) -> (Expr, Expr) {
        let before = (&self.start - first).at_least(0);
        let inside = ((&self.end - first).at_most(length) - &before).at_least(0);
        (before, inside)
    }
}
