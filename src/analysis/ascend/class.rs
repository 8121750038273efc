//! The kinds of access that plans and `explain` name.

use super::{Access, Subject};
use crate::analysis::loops::{AxisKind, AxisSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Through a loaded index.
    Indirect,
    /// Under a guard, or with a division in its offset.
    Irregular,
    Broadcast,
    Contiguous,
    /// Contiguous along another axis than the nest's last.
    Transposed,
    Strided,
}

impl Class {
    pub fn of(subject: &Subject, access: &Access) -> Self {
        let nest = &subject.nest;
        let strides = &access.map.strides;
        let is_repeated = |axis: usize| {
            !access.axes.has(axis)
                && matches!(nest.axes[axis].kind, AxisKind::Kept | AxisKind::ROW)
                && !subject.extent(axis).is(1)
        };
        let is_dense = |axis: usize| strides[axis] == nest.positions(access.axes & AxisSet::after(axis));
        let last_axis = access.axes.iter().next_back();
        let unit_axis = strides.iter().position(|stride| stride.is(1));
        match () {
            () if access.indirect => Self::Indirect,
            () if !access.map.irregular.is(0) || access.guarded => Self::Irregular,
            () if !access.is_store() && (0..nest.axes.len()).any(is_repeated) => Self::Broadcast,
            () if access.axes.iter().all(is_dense) => Self::Contiguous,
            () if unit_axis.is_some() && unit_axis != last_axis => Self::Transposed,
            () => Self::Strided,
        }
    }

    /// As plans spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Indirect => "indirect",
            Self::Irregular => "irregular",
            Self::Broadcast => "broadcast",
            Self::Contiguous => "contiguous",
            Self::Transposed => "transposed",
            Self::Strided => "strided",
        }
    }
}
