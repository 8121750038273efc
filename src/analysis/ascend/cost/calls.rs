//! The cost of the compute on one tile on `dav-2201`: of the program on planes that is emitted, or of the scalar unit.

use super::TileModel;
use crate::analysis::ascend::Role;
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::planes::{Geometry, Task};
use crate::analysis::ascend::shifts::Shifts;
use crate::graph::Expr;

/// Cycles for one simple operation on the scalar unit.
pub(super) const SCALAR_OPERATION: f64 = 2.0;

impl TileModel<'_> {
    /// The vector unit's cycles for each task of the recipe's program, on a tile of the mean length.
    pub(super) fn tasks(&self) -> Vec<(Task, f64)> {
        let Some(program) = self.recipe.planes.program() else { return Vec::new() };
        let mean = |axis: usize| Expr::from(self.length(axis).round() as i64);
        let lengths: Vec<Expr> = (0..self.tiling.tile.len()).map(mean).collect();
        let own = Geometry::new(self.recipe, self.tiling, &lengths);
        let with_halo = |shifts: &Shifts| Geometry::new(self.recipe, self.tiling, &shifts.lengthened(&lengths));
        let geometries = [(own, false), (self.subject.shifts.as_deref().and_then(with_halo), true)];
        let full_share = |axis: usize| {
            let [extent, tile] = [self.subject.extent(axis), &self.tiling.tile[axis]].map(number);
            let tiles = extent / tile.max(1.0);
            tiles.floor() / tiles.ceil().max(1.0)
        };
        let full_shares: Vec<f64> = program.dims.iter().map(|dim| dim.iter().map(full_share).product()).collect();
        let cycles = |task: Task| {
            let of_some = |(geometry, covers_halo): &(Option<Geometry>, bool)| {
                Some(geometry.as_ref()?.cycles(task, *covers_halo, &full_shares, &self.device.costs))
            };
            geometries.iter().filter_map(of_some).sum()
        };
        program.routines.iter().map(|&(task, _)| (task, cycles(task))).collect()
    }

    /// The scalar unit's cycles for one tile, or for one chunk in all its passes.
    pub(super) fn scalar_sweep(&self) -> f64 {
        let subject = self.subject;
        let reduced = subject.nest.reduced_axes();
        let kept = self.positions(!reduced);
        let row = self.positions(reduced);
        let mut cycles = 0.0;
        for id in subject.nest.value_ids().filter(|&id| self.computed[id]) {
            let each = match subject.supplier[id] {
                Some(at) if self.recipe.transfers[at].is_some() => self.device.costs.scalar_access,
                _ => subject.weight(id) * SCALAR_OPERATION,
            };
            let is_in_row = subject.variation[id].meets(reduced) || subject.nest.is_reduction(id);
            cycles += each * kept * if is_in_row { row * subject.repeats[id] } else { 1.0 };
        }
        let stores = subject.accesses.iter().filter(|access| matches!(access.role, Role::Store(_)));
        cycles + stores.map(|store| self.positions(store.axes) * self.device.costs.scalar_access).sum::<f64>()
    }
}
