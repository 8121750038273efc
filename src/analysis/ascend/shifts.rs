//! Values that are other values some rows further on, as a window's second row of taps is its first.
//!
//! On `dav-2201` the first is copied and computed for a tile and its halo, and the others are views of that plane. A
//! view starts on a block, as every call needs. Taps that lie side by side do not, so each column keeps its own copy:
//! DMA shifts a row at a fraction of the cost of a gather.

use super::bounds::{Steps, bounds};
use super::sliding::rows_apart;
use super::{Frame, Subject};
use crate::analysis::loops::{Nest, NestBuilder, ValueId, ValueOp, unchanged};
use crate::graph::expr::{Atom, Var};
use crate::graph::{DType, Expr};
use std::collections::BTreeSet;

/// Tiles of this many times their halo's rows are tried too, since a tile grows along its rows first.
const ROWS_PER_HALO_ROW: i64 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Shifts {
    pub axis: usize,
    /// The rows of the halo. Every buffer and plane has room for them.
    pub reach: i64,
    /// For each value that is a view: of which value, and from which of its rows.
    pub views: Vec<Option<(ValueId, i64)>>,
    /// For each value, how many rows past the tile are needed of it. `None` if views make it needless.
    pub overhangs: Vec<Option<i64>>,
}

impl Shifts {
    /// `None` if no value is a view. The values of the nest must all differ.
    pub(super) fn of(nest: &Nest, axis: usize) -> Option<Self> {
        let mut views = matches(nest, axis);
        let mut overhangs = vec![None; nest.values.len()];
        nest.stores.iter().for_each(|store| overhangs[store.value] = Some(0));
        for id in nest.value_ids().rev() {
            // A view has only the tile's own rows.
            views[id] = views[id].filter(|_| overhangs[id] == Some(0));
            let Some(own) = overhangs[id] else { continue };
            let (sources, rows) = views[id].map_or((nest.values[id].op.operands(), own), |(of, rows)| (vec![of], rows));
            sources.into_iter().for_each(|source| overhangs[source] = overhangs[source].max(Some(rows)));
        }
        let reach = views.iter().flatten().map(|&(_, rows)| rows).max()?;
        Some(Self { axis, reach, views, overhangs })
    }

    /// Those of `frames` whose planes have such rows, each also with tiles that start out taller.
    pub(super) fn frames(&self, subject: &Subject, frames: Vec<Frame>) -> Vec<Frame> {
        let has_rows = |frame: &Frame| {
            let lies_in_lanes = |&(of, _): &(ValueId, i64)| subject.variation[of].meets(frame.lane_set());
            frame.loops.contains(&self.axis) && self.views.iter().flatten().all(lies_in_lanes)
        };
        let mut suitable: Vec<Frame> = Vec::new();
        for frame in frames.into_iter().filter(has_rows) {
            let mut taller = frame.clone();
            taller.seeds[self.axis] = frame.seeds[self.axis].max(ROWS_PER_HALO_ROW * self.reach);
            for new in [frame, taller] {
                if !suitable.contains(&new) {
                    suitable.push(new);
                }
            }
        }
        suitable
    }

    /// The lengths of a tile with its halo.
    pub fn lengthened(&self, tile: &[Expr]) -> Vec<Expr> {
        let mut lengths = tile.to_vec();
        lengths[self.axis] = &tile[self.axis] + self.reach;
        lengths
    }
}

/// For each value, the one furthest back that it equals some rows on. Building the nest again from each such row finds
/// them, and also allows for the guards that hold all through some taps.
fn matches(nest: &Nest, axis: usize) -> Vec<Option<(ValueId, i64)>> {
    let can_go_on = can_go_on(nest, axis);
    let has_rows = |id: ValueId| {
        let behind = nest.reached([id], |_| false);
        let is_row = |other: ValueId| behind[other] && walk_of(nest, other, axis).is_some();
        let dtype = nest.values[id].dtype;
        dtype != DType::Bool && (2..=4).contains(&dtype.bytes()) && nest.value_ids().any(is_row)
    };
    let viewable: Vec<ValueId> = nest.value_ids().filter(|&id| can_go_on[id] && has_rows(id)).collect();
    let mut builder = NestBuilder::new(nest.axes.clone());
    builder.append(nest, &unchanged);
    let mut views = vec![None; nest.values.len()];
    for rows in distances(nest, axis).into_iter().rev() {
        let further = |atom: &Atom| match atom {
            Atom::Var(Var::Axis(own), _) if *own == axis => Some(Expr::from(atom.clone()) + rows),
            _ => unchanged(atom),
        };
        let copies = nest.copied(&mut builder, &further, |_, id, _| (!can_go_on[id]).then_some(ValueId::UNUSED));
        for &id in viewable.iter().filter(|&&id| id < copies[id] && copies[id].index() < nest.values.len()) {
            views[copies[id]].get_or_insert((id, rows));
        }
    }
    views
}

/// For each value, whether it can be computed past the end of a tile, from copies that go on as far.
fn can_go_on(nest: &Nest, axis: usize) -> Vec<bool> {
    let variation = nest.variation();
    let mut can = Vec::with_capacity(nest.values.len());
    for (id, value) in nest.numbered_values() {
        can.push(match &value.op {
            _ if !variation[id].has(axis) => true,
            ValueOp::Load { .. } => walk_of(nest, id, axis).is_some() && bounds(nest, id, Steps::Any).is_some(),
            ValueOp::Inside(guard) => nest.strides(&guard.coordinate).irregular.is(0),
            ValueOp::Position(_) => false,
            op => op.operands().into_iter().all(|operand| can[operand]),
        });
    }
    can
}

/// For an affine load that walks forwards, and moves along `axis`: its first offset, and its stride there.
fn walk_of(nest: &Nest, id: ValueId, axis: usize) -> Option<(Expr, Expr)> {
    let ValueOp::Load { offset, .. } = &nest.values[id].op else { return None };
    let map = nest.strides(offset);
    let is_forwards = map.irregular.is(0) && map.strides.iter().all(Expr::never_negative);
    (is_forwards && !map.strides[axis].is(0)).then(|| (map.base, map.strides[axis].clone()))
}

/// The numbers of rows by which loads lie after the first that they are in step with.
fn distances(nest: &Nest, axis: usize) -> BTreeSet<i64> {
    let mut firsts: Vec<(Expr, Expr)> = Vec::new();
    let mut found = BTreeSet::new();
    for (base, stride) in nest.value_ids().filter_map(|id| walk_of(nest, id, axis)) {
        let in_step = firsts.iter().filter(|(_, own)| *own == stride);
        let apart: Vec<i64> = in_step.filter_map(|(first, _)| rows_apart(&(&base - first), &stride)).collect();
        if apart.is_empty() {
            firsts.push((base, stride));
        }
        found.extend(apart);
    }
    found
}
