//! Loads that walk one tensor in step, as the taps of a window do. One copy brings all that a tile's taps can touch.
//!
//! The taps of `x[56 * i + j + d]`, for `d` from -57 to 57, read the tile's own elements and 57 more on either side. That
//! stretch is copied as it lies in the tensor, so no guard bears on it: a tap that has left its row reads the next, and
//! the select that follows drops it.

use crate::analysis::cost::typical;
use crate::analysis::loops::{Arg, ArgId, Nest, Strides, ValueId, ValueOp, axes_in};
use crate::graph::Expr;

/// Fewer loads than this share a copy only if they overlap.
const LEAST_TAPS: usize = 3;
/// Loads overlap if together they read this many times what the tensor holds.
pub(super) const OVERLAP: f64 = 1.25;

/// What the taps of one window have in common.
#[derive(Clone, Debug)]
pub(crate) struct Halo {
    /// The first of them, which tells this halo from the nest's others.
    pub first: ValueId,
    /// The least of their offsets at the nest's origin. It is negative where the window starts in the padding.
    pub lowest: Expr,
    /// From there to the greatest.
    pub spread: Expr,
    /// Whether some tap may leave the tensor.
    pub is_guarded: bool,
}

/// A load that could be a tap.
struct Tap {
    id: ValueId,
    arg: ArgId,
    map: Strides,
    is_guarded: bool,
    elements: f64,
}

/// A tap's `offset` in its halo, in two parts: whole blocks, by which a gather's base can move, and the rest.
pub(crate) fn in_blocks_and_rest(offset: &Expr, per_block: i64) -> (i64, Expr) {
    let blocks = offset.constant_term().div_euclid(per_block) * per_block;
    Some((blocks, offset - blocks))
        .filter(|(_, rest)| blocks > 0 && rest.never_negative())
        .unwrap_or((0, offset.clone()))
}

impl Halo {
    /// For each value of the nest, the halo that it can be read from.
    pub(super) fn of_each(nest: &Nest, args: &[Arg]) -> Vec<Option<Self>> {
        let mut halos = vec![None; nest.values.len()];
        let mut others = taps(nest);
        while let Some(first) = others.first() {
            let (arg, strides) = (first.arg, first.map.strides.clone());
            let in_step: Vec<Tap> = others.extract_if(.., |tap| tap.arg == arg && tap.map.strides == strides).collect();
            let read: f64 = in_step.iter().map(|tap| tap.elements).sum();
            // A lone load overlaps itself only by walking two axes, one of them along the window.
            let may_overlap = in_step.len() > 1 || walks_a_window(nest, &strides);
            if in_step.len() >= LEAST_TAPS || may_overlap && read > OVERLAP * typical(&args[arg].elements) {
                let halo = Self::around(&in_step);
                in_step.iter().for_each(|tap| halos[tap.id] = Some(halo.clone()));
            }
        }
        halos
    }

    fn around(taps: &[Tap]) -> Self {
        let lowest = -greatest(taps.iter().map(|tap| -tap.map.base.clone()));
        let highest = greatest(taps.iter().map(|tap| tap.map.base.clone()));
        Self { first: taps[0].id, spread: highest - &lowest, lowest, is_guarded: taps.iter().any(|tap| tap.is_guarded) }
    }

    /// The elements from the first that a tile touches to the last. `sides` are its strides and lengths.
    pub fn length<'a>(&self, sides: impl Iterator<Item = (&'a Expr, &'a Expr)>) -> Expr {
        Expr::sum(sides.map(|(stride, length)| stride * (length - 1))) + &self.spread + 1
    }
}

/// Of symbolic offsets, as `2` and `W`, neither need be the greater. But a window's far corner exceeds all its other
/// taps, and dropping those first spares a `max` for each.
fn greatest(offsets: impl Iterator<Item = Expr>) -> Expr {
    let mut rivals: Vec<Expr> = Vec::new();
    for offset in offsets {
        if !rivals.iter().any(|rival| offset.never_exceeds(rival)) {
            rivals.retain(|rival| !rival.never_exceeds(&offset));
            rivals.push(offset);
        }
    }
    rivals.into_iter().reduce(|greatest, rival| greatest.at_least(rival)).unwrap_or(Expr::ZERO)
}

fn taps(nest: &Nest) -> Vec<Tap> {
    // What a tap reads outside its guards is undefined, so no address may follow from it.
    let indices = nest.value_ids().filter(|&id| matches!(nest.values[id].op, ValueOp::Index { .. }));
    let feeds_an_index = nest.reached(indices, |_| false);
    let tap = |id: ValueId| {
        let op = &nest.values[id].op;
        let ValueOp::Load { arg, offset, guards } = op else { return None };
        (offset.has_vars() && !feeds_an_index[id] && op.operands().is_empty()).then_some(())?;
        let map = nest.strides(offset);
        let is_forwards = map.irregular.is(0) && map.strides.iter().all(Expr::never_negative);
        let elements = typical(&nest.positions(axes_in(offset, &[])));
        is_forwards.then_some(Tap { id, arg: *arg, map, is_guarded: !guards.is_empty(), elements })
    };
    nest.value_ids().filter_map(tap).collect()
}

fn walks_a_window(nest: &Nest, strides: &[Expr]) -> bool {
    let walks = |axis: usize| !strides[axis].is(0);
    nest.reduced_axes().iter().any(walks) && nest.outer_axes().iter().any(walks)
}
