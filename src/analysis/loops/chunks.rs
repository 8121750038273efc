//! Cuts long rows into short ones, whose results a second nest merges.

use super::*;

impl Nest {
    /// [`Nest::staged_along`], with a share for every `length` positions along one reduced axis, whose extent that
    /// divides, and for each position along the other reduced axes.
    pub fn staged_in_chunks(&self, axis: usize, length: i64, first_scratch: ArgId) -> Option<Stages> {
        let kept = self.outer_axes().len();
        let chunks = self.positions(self.reduced_axes()).floor_div(length);
        let mut axes = self.axes[..kept].to_vec();
        axes.extend([chunks, length.into()].map(|extent| Axis { extent, kind: AxisKind::ROW }));
        let chunked = self.over(axes, |new| {
            let mut old: Vec<Expr> = (0..kept).map(|axis| new.axis_var(axis)).collect();
            old.resize(self.axes.len(), Expr::ZERO);
            let in_axis = self.axes[axis].extent.floor_div(length);
            let chunk = new.axis_var(kept);
            old[axis] = chunk.modulo(&in_axis) * length + new.axis_var(kept + 1);
            let mut rest = chunk.floor_div(&in_axis);
            for other in (kept..self.axes.len()).rev().filter(|&other| other != axis) {
                old[other] = rest.modulo(&self.axes[other].extent);
                rest = rest.floor_div(&self.axes[other].extent);
            }
            old
        });
        chunked.staged_along(kept, first_scratch)
    }
}
