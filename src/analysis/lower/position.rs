//! Index maps: a position in one tensor, and the position that it reads in a view's source.

use crate::graph::{Expr, Node, Op, PadMode};

/// One coordinate per axis of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Position(pub Vec<Expr>);

impl Position {
    pub fn from_flat(flat: &Expr, shape: &[Expr]) -> Self {
        let mut coordinates = vec![Expr::ZERO; shape.len()];
        let outermost = shape.iter().position(|size| !size.is(1));
        let mut stride = Expr::ONE;
        for (axis, size) in shape.iter().enumerate().rev().filter(|(_, size)| !size.is(1)) {
            let steps = flat.floor_div(&stride);
            coordinates[axis] = if Some(axis) == outermost { steps } else { steps.modulo(size) };
            stride = stride * size;
        }
        Self(coordinates)
    }

    pub fn flat(&self, shape: &[Expr]) -> Expr {
        self.0.iter().zip(shape).fold(Expr::ZERO, |flat, (coordinate, size)| flat * size + coordinate).recombined()
    }

    /// The same element in the shape `to`. Runs of axes with equal products are converted apart from the rest, so
    /// `[2, 3, 8] -> [6, 8]` leaves the last coordinate alone.
    pub fn reshaped(&self, from: &[Expr], to: &[Expr]) -> Self {
        let mut coordinates = Vec::with_capacity(to.len());
        let mut start = 0;
        for end in 1..from.len() {
            let size = Expr::product(&from[start..end]);
            let done = coordinates.len();
            let matches = |&split: &usize| {
                Expr::product(&to[done..split]) == size && Expr::product(&to[split..]) == Expr::product(&from[end..])
            };
            if let Some(split) = (done..=to.len()).find(matches) {
                let flat = Self(self.0[start..end].to_vec()).flat(&from[start..end]);
                coordinates.extend(Self::from_flat(&flat, &to[done..split]).0);
                start = end;
            }
        }
        let flat = Self(self.0[start..].to_vec()).flat(&from[start..]);
        let rest = Self::from_flat(&flat, &to[coordinates.len()..]);
        coordinates.extend(rest.0);
        Self(coordinates)
    }

    /// The position in a Transpose's operand.
    pub fn before_transpose(&self, perm: &[usize]) -> Self {
        let mut source = self.clone();
        for (coordinate, &axis) in self.0.iter().zip(perm) {
            source.0[axis] = coordinate.clone();
        }
        source
    }

    pub fn after_transpose(&self, perm: &[usize]) -> Self {
        Self(perm.iter().map(|&axis| self.0[axis].clone()).collect())
    }

    /// The position in a tensor of `shape` that is broadcast to this one.
    pub fn before_broadcast(&self, shape: &[Expr]) -> Self {
        Self(
            self.0
                .iter()
                .zip(shape)
                .map(|(coordinate, size)| if size.is(1) { Expr::ZERO } else { coordinate.clone() })
                .collect(),
        )
    }

    /// The position in the operand of `node`, which has `shape`. `None` if the node is no view.
    pub fn before_view(&self, node: &Node, shape: &[Expr]) -> Option<Self> {
        Some(match &node.op {
            Op::Broadcast => self.before_broadcast(shape),
            Op::Transpose { perm } => self.before_transpose(perm),
            Op::Reshape => self.reshaped(&node.shape, shape),
            Op::Slice { starts, steps } => {
                Self(self.0.iter().zip(starts).zip(steps).map(|((i, start), &step)| i * step + start).collect())
            }
            _ => return None,
        })
    }

    /// The element's offset in the buffer of `node`.
    pub fn offset_in(&self, node: &Node) -> Expr {
        match &node.op {
            Op::Input(Some(view)) => (&view.offset + self.weighted(&view.strides)).recombined(),
            _ => self.flat(&node.shape),
        }
    }

    pub fn weighted(&self, weights: &[Expr]) -> Expr {
        Expr::sum(self.0.iter().zip(weights).map(|(coordinate, weight)| coordinate * weight))
    }

    pub fn with(&self, axis: usize, coordinate: Expr) -> Self {
        let mut changed = self.clone();
        changed.0[axis] = coordinate;
        changed
    }
}

/// Where a padded axis reads at `coordinate`, which is counted from the source's start and is at least `-before`.
pub(super) fn padded(coordinate: Expr, before: &Expr, size: &Expr, mode: PadMode) -> Expr {
    if coordinate.stays_below(size) {
        return coordinate;
    }
    let within = |period: &Expr| (&coordinate + before.at_least(0).ceil_div(period) * period).modulo(period);
    let last = size - 1;
    match mode {
        PadMode::Constant => coordinate,
        PadMode::Edge => coordinate.at_least(0).at_most(last),
        PadMode::Wrap => within(size),
        PadMode::Reflect if (&coordinate + &last).stays_below(&(&last * 3 + 1)) => {
            let mirrored = coordinate.at_least(-coordinate.clone());
            mirrored.at_most(last * 2 - &mirrored)
        }
        PadMode::Reflect => {
            let period = (last * 2).at_least(1);
            let phase = within(&period);
            // The last limit changes no value, but lets it be proved that the coordinate is in range.
            phase.at_most(period - &phase).at_most(size - 1)
        }
    }
}
