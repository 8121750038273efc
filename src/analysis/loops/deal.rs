//! Deals a nest's rows out to cores for good, so that later nests find each row on the same core.

use super::*;

impl Nest {
    /// The nest with a first axis for the core, and the number of cores. That axis is cut evenly from whichever of
    /// `candidates` gives the most; of equals, the last.
    pub fn dealt(&self, candidates: impl Iterator<Item = usize>, most_cores: i64) -> Option<(Nest, i64)> {
        let cores_along = |axis: usize| {
            let divides = |&cores: &i64| self.axes[axis].extent.exact_div(&cores.into()).is_some();
            (1..=most_cores).rev().find(divides).unwrap_or(1)
        };
        let (cut, cores) = candidates.map(|axis| (axis, cores_along(axis))).max_by_key(|&(_, cores)| cores)?;
        let share = self.axes[cut].extent.floor_div(cores);
        let mut axes = self.axes.clone();
        axes[cut].extent = share.clone();
        axes.insert(0, Axis { extent: cores.into(), kind: AxisKind::Core });
        let former = |new: &Nest, axis: usize| {
            let own = new.axis_var(axis + 1);
            if axis == cut { new.axis_var(0) * &share + own } else { own }
        };
        let dealt = self.over(axes, |new| (0..self.axes.len()).map(|axis| former(new, axis)).collect());
        Some((dealt, cores))
    }
}
