//! Lowers the stores of one slot.

use super::frame::RowFrame;
use super::segment::SlotWork;
use super::values::{Counted, Values};
use super::{BLOCK, LANE, act, assembly, local};
use crate::analysis::loops::{Store, ValueId, ValueOp};
use crate::graph::Expr;
use crate::schedule::cuda::AccessMode;
use crate::schedule::cuda::ir::{Formula, LocalType, Operation, Place, Stmt};

impl Values<'_> {
    /// What a store is given.
    pub fn stored_operand(&self, at: usize) -> ValueId {
        let id = self.body.nest.stores[at].value;
        let is_vector = matches!(self.body.stores[at].form, AccessMode::Vector(_));
        self.before_narrowing(id).filter(|_| is_vector && self.per_slot[id]).unwrap_or(id)
    }

    /// The float that a 16-bit value is rounded from. A vector takes those, since the hardware rounds two at a time.
    pub fn before_narrowing(&self, id: ValueId) -> Option<ValueId> {
        let value = &self.body.nest.values[id];
        if let ValueOp::Cast(wide) = value.op { value.dtype.is_half().then_some(wide) } else { None }
    }

    pub fn store(&self, frame: &RowFrame, at: usize, value: Formula, work: &mut SlotWork) {
        let store = &self.body.nest.stores[at];
        let (place, is_per_lane) = match &self.body.stores[at].form {
            AccessMode::Vector(start) => return self.write_vector(frame, at, start, value, work),
            // Every thread of the team has the value, and needs it again.
            AccessMode::Carried => return work.after_lanes.push(Stmt::Assign(self.context.carried(store.arg), value)),
            AccessMode::Staged(stage) => (self.staged_element(*stage), self.body.width > 1),
            AccessMode::InRun(_) => unreachable!("a patch lowers its own stores"),
            AccessMode::Lanes => (self.target(store, &store.offset), true),
            AccessMode::Single => (self.target(store, &store.offset), false),
        };
        let counts = if is_per_lane { frame.counted.lane() } else { frame.counted.slot() };
        let write = match store.scatter.and_then(|scatter| scatter.atomic) {
            Some(op) => act(Operation::Atomic(op), [place.address(), value]),
            None => Stmt::Assign(place, value),
        };
        work.add(is_per_lane, Stmt::only_if(self.is_stored(frame, store, counts), write));
    }

    fn is_stored(&self, frame: &RowFrame, store: &Store, counts: Formula) -> Formula {
        let only_if = store.scatter.and_then(|scatter| scatter.only_if).map(|id| self.get(id));
        frame.stores_when(Formula::all([counts].into_iter().chain(only_if)))
    }

    fn write_vector(&self, frame: &RowFrame, at: usize, start: &Expr, value: Formula, work: &mut SlotWork) {
        let store = &self.body.nest.stores[at];
        let address = self.target(store, start).address();
        let name = format!("result{at}");
        let operand = self.stored_operand(at);
        let width = self.body.width;
        let kind = LocalType::Element(self.body.nest.values[operand].dtype).vector(width);
        work.before_lanes.push(Stmt::variable(&*name, kind, None));
        work.in_lanes.push(Stmt::Assign(Place::local(&*name).at(local(LANE)), value));

        let mut vector = local(&name);
        if operand != store.value {
            vector = Formula::own(Operation::Narrow(self.body.nest.values[store.value].dtype), [vector]);
        }
        let lanes = (frame.counted == Counted::Some).then(|| local(Counted::LANES));
        let plain = Operation::Store { is_streamed: self.body.stores[at].hinted };
        let operation = store.scatter.and_then(|scatter| scatter.atomic).map_or(plain, Operation::Atomic);
        let write = act(operation, [address, vector].into_iter().chain(lanes));
        work.after_lanes.push(Stmt::only_if(self.is_stored(frame, store, frame.counted.slot()), write));
    }

    /// For a combining store, each block has a row of its own.
    fn target(&self, store: &Store, offset: &Expr) -> Place {
        if self.is_assembling {
            return assembly::place_of(self.index(offset));
        }
        let row_length = || self.size(&self.body.nest.axes[1].extent);
        let own_row = if store.combine.is_some() { local(BLOCK) * row_length() } else { 0.into() };
        Place::element(self.context.memory(store.arg), own_row + self.index(offset))
    }
}
