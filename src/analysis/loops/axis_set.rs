//! Sets of a nest's axes.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};

/// Some of a nest's axes, by their positions. A complement also holds positions past the nest's last axis, which
/// [`Nest::all_axes`](super::Nest::all_axes) cuts off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AxisSet(u64);

impl AxisSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);
    /// The last position that a set can hold, which no nest reaches.
    pub const LAST: usize = u64::BITS as usize - 1;

    pub fn only(axis: usize) -> Self {
        Self(1 << axis)
    }

    /// The axes outside `axis`.
    pub fn before(axis: usize) -> Self {
        Self((1 << axis) - 1)
    }

    /// The axes inside `axis`.
    pub fn after(axis: usize) -> Self {
        !Self::before(axis + 1)
    }

    pub fn has(self, axis: usize) -> bool {
        self.meets(Self::only(axis))
    }

    /// Whether the two have an axis in common.
    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub fn is_within(self, other: Self) -> bool {
        !self.meets(!other)
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Outermost first.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        let end = (u64::BITS - self.0.leading_zeros()) as usize;
        (0..end).filter(move |&axis| self.has(axis))
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        axes.into_iter().fold(Self::NONE, |set, axis| set | Self::only(axis))
    }
}

impl BitAnd for AxisSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for AxisSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Not for AxisSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
