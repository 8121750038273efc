//! The cost of the compute on one tile on `dav-2201`, by vector calls or by the scalar unit.

use super::{Load, Model};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::{Coordinate, Dim, Engine, LANES, Method, Role};
use crate::analysis::loops::{AxisSet, ValueOp};

/// A strip of a vector call is about this long.
const TYPICAL_STRIP: f64 = 2048.0;
/// Cycles for one simple operation on the scalar unit.
pub(super) const SCALAR_OPERATION: f64 = 2.0;

impl Model<'_> {
    /// For `operations` simple operations on `rows` rows of `lanes` elements.
    pub(super) fn vector_cycles(&self, operations: f64, rows: f64, lanes: f64) -> f64 {
        let costs = &self.device.costs;
        let calls = if self.device.has_simt() { 0.0 } else { (lanes / TYPICAL_STRIP).ceil() * costs.vector_start };
        operations * rows * ((lanes / LANES as f64).ceil() * costs.vector_simple + calls)
    }

    /// The compute on one tile, or on one chunk in all its passes.
    pub(super) fn sweep(&self) -> Load {
        let (costs, subject, frame) = (&self.device.costs, self.subject, &self.recipe.frame);
        let lane_set = frame.lane_set();
        let reduced = subject.nest.reduced_axes();
        let lanes = self.positions(lane_set);
        let (mut load, mut port) = (Load::default(), 0.0);
        let once = self.recipe.stashes || frame.keeps_rows_in_registers(self.written, self.device);
        let mut charge = |axes: AxisSet, operations: f64, reach: f64, repeats: f64| {
            let (in_rows, uniform) = (!axes.meets(reduced), !axes.meets(lane_set));
            let rows = self.positions(!lane_set & if in_rows { !reduced } else { AxisSet::ALL })
                * if in_rows || once { 1.0 } else { repeats };
            let rows = if uniform && !lane_set.meets(reduced) && !in_rows {
                rows * (lanes / TYPICAL_STRIP).ceil()
            } else {
                rows
            };
            let lanes = if uniform { 1.0 } else { lanes };
            if self.recipe.engine == Engine::Scalar {
                load.scalar += rows * lanes * (operations * SCALAR_OPERATION + reach.min(1.0) * costs.scalar_access);
            } else {
                load.vector += self.vector_cycles(operations, rows, lanes);
                port += reach * rows * (lanes / LANES as f64).ceil();
            }
        };
        for id in subject.nest.value_ids().filter(|&id| self.computed[id] && subject.supplier[id].is_none()) {
            if let ValueOp::Reduce { term, .. } = subject.nest.values[id].op {
                charge(subject.variation[term] | reduced | lane_set, 2.0, 0.0, 1.0);
                charge(AxisSet::NONE, if !reduced.meets(lane_set) { 0.0 } else { 8.0 }, 0.0, 1.0);
            } else {
                let weight = subject.weight(id);
                charge(
                    subject.variation[id],
                    if weight == 4.0 { costs.vector_slow / costs.vector_simple } else { weight },
                    0.0,
                    subject.repeats[id],
                );
            }
        }
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                continue;
            };
            let repeats = match access.role {
                Role::Load(id) | Role::Foreign(id)
                    if self.computed[id] || matches!(transfer.method, Method::Window { before: true, .. }) =>
                {
                    subject.repeats[id]
                }
                Role::Store(_) if placed.shares.is_none() => 1.0,
                _ => continue,
            };
            if transfer.method.reads_indices() {
                let divisions = frame.lanes.len().saturating_sub(1) as f64
                    + if access.indirect { 0.0 } else { access.map.irregular.terms().len() as f64 };
                // Lanes that go down a column, or anywhere, meet in the banks.
                let is_lane = |(dim, _): &(&Dim, _)| {
                    frame.lanes.iter().take(2).any(|&axis| dim.coordinate == Coordinate::Axis(axis))
                };
                let step = transfer
                    .layout
                    .dims
                    .iter()
                    .zip(&placed.pitches)
                    .filter(is_lane)
                    .map(|(_, pitch)| number(pitch))
                    .fold(0.0, f64::max);
                let spread = if access.indirect { 1.3 } else { (step / access.per_block() as f64).min(1.0) };
                let turns = spread * LANES as f64 / costs.ub_bank_groups * costs.vector_access;
                charge(access.axes, 3.0 + 7.0 * divisions, costs.vector_gather.max(turns), repeats);
            } else if self.recipe.engine == Engine::Scalar {
                charge(access.axes, 0.0, costs.vector_access, repeats);
            } else if !access.axes.meets(lane_set) {
                charge(access.axes, 2.0, 0.0, repeats);
                charge(access.axes | lane_set, 1.0, 0.0, repeats);
            }
        }
        load.vector += port;
        if load.vector > 0.0 {
            load.vector += costs.vector_start + 4.0 * costs.vector_slow_latency;
        }
        load
    }
}
