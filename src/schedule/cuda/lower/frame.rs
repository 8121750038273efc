//! Says where a thread's slots lie, and makes the loops over slots and lanes.

use super::values::{Counted, Values};
use super::{LANE, SLOT_COUNTER, index, local};
use crate::analysis::loops::ValueId;
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, Operation, Record, Stmt};
use crate::schedule::ir::IndexOp;
use crate::schedule::unroll::Unroll;

/// The number of the slot among all along its axis.
pub(super) const SLOT: &str = "slot";
const SHIFT: &str = "shift";

/// Where a segment runs.
#[derive(Clone, Default)]
pub(super) struct RowFrame {
    /// What places the current slot; `None` outside any loop over slots.
    pub slot: Option<Vec<Stmt>>,
    /// What places the current lane of a ragged vector.
    pub lane: Option<Stmt>,
    pub counted: Counted,
    /// Further conditions on stores.
    pub stores_if: Vec<Formula>,
    /// Vectors that are not loaded from their tensors, but taken from these formulas.
    pub recalled: Vec<(ValueId, Formula)>,
    /// Whether shared memory is still being filled.
    pub is_staging: bool,
}

impl RowFrame {
    pub fn recalled(&self, id: ValueId) -> Option<&Formula> {
        self.recalled.iter().find(|(load, _)| *load == id).map(|(_, source)| source)
    }

    /// Whether to store something that counts under this condition.
    pub fn stores_when(&self, counts: Formula) -> Formula {
        Formula::all(self.stores_if.iter().cloned().chain([counts]))
    }
}

/// A loop that the device's compiler unrolls, so that the arrays which it indexes are registers.
pub(super) fn unrolled(label: &str, counter: &str, count: i64, body: Vec<Stmt>) -> Stmt {
    Stmt::Loop(Loop { unroll: Some(Unroll::Enable), ..Loop::new(label, counter, Expr::ZERO, count.into(), body) })
}

impl Values<'_> {
    pub fn each_slot(&self, body: Vec<Stmt>) -> Stmt {
        unrolled("slots", SLOT_COUNTER, self.body.slots, body)
    }

    pub fn each_lane(&self, body: Vec<Stmt>) -> Stmt {
        unrolled("lanes", LANE, self.body.width, body)
    }

    /// Defines how far the first vector starts before its axis does.
    pub fn define_shift(&self) -> Stmt {
        index(SHIFT, self.index(&self.body.shift).index(IndexOp::BitAnd, self.body.period - 1))
    }

    fn first_lane(&self, width: i64) -> Formula {
        local(SLOT) * width - if self.body.shift.is(0) { 0.into() } else { local(SHIFT) }
    }

    /// Slots of a ragged body that are known to lie wholly inside their axis.
    pub fn interior(&self, axis: usize, slot: Formula) -> RowFrame {
        let name = self.axis_names[axis];
        let placing = vec![index(SLOT, slot), index(name, self.first_lane(self.body.width))];
        RowFrame { slot: Some(placing), lane: Some(index("at", local(name) + local(LANE))), ..RowFrame::default() }
    }

    /// Slots of `width` along an axis, which the threads cover `step` positions at a time. A slot past the end repeats
    /// the last one, so that its loads need no branch.
    pub fn along(&self, axis: usize, slot: Formula, width: i64, step: &Expr) -> RowFrame {
        let name = self.axis_names[axis];
        let extent = &self.body.nest.axes[axis].extent;
        let first = self.first_lane(width);
        let mut placing = vec![index(SLOT, slot)];
        let mut frame = RowFrame::default();
        if self.body.ragged {
            let lanes = Formula::own(Operation::LanesInside(width), [local(name), self.size(extent)]);
            placing.push(index(name, first));
            placing.push(Stmt::constant(Counted::LANES, LocalType::Own(Record::Lanes), lanes));
            let position = (local(name) + local(LANE)).index(IndexOp::Max, 0);
            frame.lane = Some(index("at", position.index(IndexOp::Min, self.size(&(extent - 1)))));
            frame.counted = Counted::Some;
        } else if step.as_const().is_some() && extent.modulo(step).is(0) {
            placing.push(index(name, first));
        } else {
            let is_inside = first.clone().compare(CompareOp::Lt, self.size(extent));
            placing.push(Stmt::constant(Counted::LIVE, LocalType::BOOL, is_inside));
            placing.push(index(name, first.index(IndexOp::Min, self.size(&(extent - width)))));
            frame.counted = Counted::IfLive;
        }
        RowFrame { slot: Some(placing), ..frame }
    }
}
