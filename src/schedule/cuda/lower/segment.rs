//! Lowers the work of one thread on its slots: first every load, so that all are in flight together, then the rest.
//!
//! A load that waits for another's index goes in a later round. Only loads outlive their loop.

use super::frame::RowFrame;
use super::running::{Intake, Running};
use super::values::Values;
use super::{LANE, SLOT_COUNTER, act, local};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::schedule::cuda::AccessMode;
use crate::schedule::cuda::ir::{Formula, LocalType, Operation, Place, Stmt};

pub(super) enum Goal<'a> {
    /// Makes the value known after the segment.
    Keep(ValueId),
    Store(usize),
    /// Gives each lane's term to a reduction.
    Feed(&'a Running),
}

/// The statements of one loop over slots.
#[derive(Default)]
pub(super) struct SlotWork {
    /// Before the loop.
    declared: Vec<Stmt>,
    pub before_lanes: Vec<Stmt>,
    pub in_lanes: Vec<Stmt>,
    pub after_lanes: Vec<Stmt>,
}

impl SlotWork {
    /// Adds a statement that takes effect after the definitions: in each lane, or once for all.
    pub fn add(&mut self, is_per_lane: bool, stmt: Stmt) {
        if is_per_lane { &mut self.in_lanes } else { &mut self.after_lanes }.push(stmt);
    }

    fn len(&self) -> usize {
        self.before_lanes.len() + self.in_lanes.len() + self.after_lanes.len()
    }
}

impl Values<'_> {
    pub fn segment(&mut self, frame: &RowFrame, goals: &[Goal]) -> Vec<Stmt> {
        let mut roots: Vec<ValueId> = goals.iter().map(|goal| self.operand_of(goal)).collect();
        for goal in goals {
            match *goal {
                Goal::Store(at) => roots.extend(self.body.nest.stores[at].addressing()),
                Goal::Feed(&Running { intake: Intake::Located(_, place), .. }) => roots.push(place),
                _ => {}
            }
        }
        let mut stmts = Vec::new();
        let mut is_staging = frame.is_staging;
        for loads in self.rounds(frame, &roots) {
            let operands: Vec<ValueId> =
                loads.iter().flat_map(|&load| self.body.nest.values[load].op.operands()).collect();
            stmts.extend(self.over_slots(frame, &operands, &mut is_staging, |this, work| {
                loads.iter().for_each(|&load| this.fetch(frame, load, work));
            }));
            for load in loads {
                self.known[load] = Some(self.own_item(frame, self.name(load), load).read());
            }
        }

        // Outside a loop over slots, a value that all lanes share is known once it is defined.
        let needs_array = |id: ValueId| self.known[id].is_none() && (frame.slot.is_some() || self.body.per_lane[id]);
        let to_keep = |goal: &Goal| if let Goal::Keep(id) = *goal { needs_array(id).then_some(id) } else { None };
        let kept: Vec<(ValueId, String)> =
            goals.iter().filter_map(to_keep).map(|id| (id, format!("{}_kept", self.name(id)))).collect();
        stmts.extend(self.over_slots(frame, &roots, &mut is_staging, |this, work| {
            for (id, name) in &kept {
                work.declared.push(this.declaration(frame, name, *id));
                let keep = Stmt::Assign(this.own_item(frame, name.clone(), *id), this.get(*id));
                work.add(this.body.per_lane[*id], keep);
            }
            goals.iter().for_each(|goal| this.reach(frame, goal, work));
        }));
        for (id, name) in kept {
            self.known[id] = Some(self.own_item(frame, name, id).read());
        }
        stmts
    }

    /// The values that all of a thread's slots share and that `is_ready` admits, as far as they are not known yet.
    pub fn shared_values(&mut self, is_ready: impl Fn(ValueId) -> bool) -> Vec<Stmt> {
        let nest = &self.body.nest;
        let pending: Vec<bool> =
            nest.value_ids().map(|id| !self.per_slot[id] && self.known[id].is_none() && is_ready(id)).collect();
        let outsiders = nest.value_ids().filter(|&id| !pending[id]).flat_map(|id| nest.values[id].op.operands());
        let mut wanted: Vec<ValueId> =
            outsiders.chain(nest.stores.iter().flat_map(|store| store.operands())).filter(|&id| pending[id]).collect();
        wanted.sort_unstable();
        wanted.dedup();
        self.segment(&RowFrame::default(), &wanted.into_iter().map(Goal::Keep).collect::<Vec<_>>())
    }

    pub fn every_store(&self) -> Vec<Goal<'static>> {
        (0..self.body.stores.len()).map(Goal::Store).collect()
    }

    fn operand_of(&self, goal: &Goal) -> ValueId {
        match *goal {
            Goal::Keep(id) => id,
            Goal::Store(at) => self.stored_operand(at),
            Goal::Feed(running) => running.term,
        }
    }

    fn reach(&self, frame: &RowFrame, goal: &Goal, work: &mut SlotWork) {
        let value = self.get(self.operand_of(goal));
        match *goal {
            Goal::Keep(_) => {}
            Goal::Store(at) => self.store(frame, at, value, work),
            Goal::Feed(running) => {
                let term = match running.intake {
                    Intake::Located(online, place) => {
                        Formula::own(Operation::Located(online), [value, self.get(place)])
                    }
                    _ => value,
                };
                running.take(term, frame.counted.lane()).into_iter().for_each(|it| work.add(self.body.width > 1, it));
            }
        }
    }

    /// The unknown values that `roots` need, in order.
    fn needed(&self, frame: &RowFrame, roots: &[ValueId]) -> Vec<ValueId> {
        let is_at_hand = |id: ValueId| self.known[id].is_some() || frame.recalled(id).is_some();
        let reached = self.body.nest.reached(roots.iter().copied(), is_at_hand);
        ValueId::all(reached.len()).filter(|&id| reached[id] && self.known[id].is_none()).collect()
    }

    /// The loads from global memory, grouped by how many others they wait for.
    fn rounds(&self, frame: &RowFrame, roots: &[ValueId]) -> Vec<Vec<ValueId>> {
        let mut waits = vec![0; self.known.len()];
        let mut rounds: Vec<Vec<ValueId>> = Vec::new();
        for id in self.needed(frame, roots).into_iter().filter(|&id| frame.recalled(id).is_none()) {
            let op = &self.body.nest.values[id].op;
            waits[id] = op.operands().iter().map(|&operand| waits[operand]).max().unwrap_or(0);
            if matches!(op, ValueOp::Load { .. }) && !matches!(self.body.loads[id].form, AccessMode::Staged(_)) {
                rounds.resize(rounds.len().max(waits[id] + 1), Vec::new());
                rounds[waits[id]].push(id);
                waits[id] += 1;
            }
        }
        rounds
    }

    /// A loop over the slots that defines `roots`, and then does what `finish` adds.
    pub fn over_slots(
        &mut self,
        frame: &RowFrame,
        roots: &[ValueId],
        is_staging: &mut bool,
        finish: impl FnOnce(&Self, &mut SlotWork),
    ) -> Vec<Stmt> {
        let needed = self.needed(frame, roots);
        let mut stmts = Vec::new();
        let mut work = SlotWork::default();
        for &id in &needed {
            if matches!(self.body.loads[id].form, AccessMode::Staged(_)) && std::mem::take(is_staging) {
                stmts.push(act(Operation::AwaitCopies, []));
            }
            self.known[id] = Some(self.define(frame, id, &mut work));
        }
        let definitions = work.len();
        finish(self, &mut work);
        for id in needed.into_iter().filter(|&id| frame.slot.is_some() || self.body.per_lane[id]) {
            self.known[id] = None;
        }
        if work.len() == definitions && frame.slot.is_some() {
            return stmts;
        }

        let mut in_slot = work.before_lanes;
        if !work.in_lanes.is_empty() {
            in_slot.push(self.each_lane(frame.lane.iter().cloned().chain(work.in_lanes).collect()));
        }
        in_slot.extend(work.after_lanes);
        stmts.extend(work.declared);
        match &frame.slot {
            Some(placing) => stmts.push(self.each_slot(placing.iter().cloned().chain(in_slot).collect())),
            None => stmts.extend(in_slot),
        }
        stmts
    }

    /// Gives what stands for the value in the current lane.
    fn define(&self, frame: &RowFrame, id: ValueId, work: &mut SlotWork) -> Formula {
        let name = self.name(id);
        let is_per_lane = self.body.per_lane[id];
        if let Some(source) = frame.recalled(id) {
            work.before_lanes.push(Stmt::constant(&*name, self.slot_type(id), source.clone()));
            return if is_per_lane { Place::local(name).at(local(LANE)).read() } else { local(&name) };
        }
        let definition = Stmt::constant(&*name, self.type_of(id), self.definition(id, frame.counted));
        if is_per_lane { &mut work.in_lanes } else { &mut work.before_lanes }.push(definition);
        local(&name)
    }

    /// The type that holds the value for all lanes.
    fn slot_type(&self, id: ValueId) -> LocalType {
        if self.body.per_lane[id] { self.type_of(id).vector(self.body.width) } else { self.type_of(id) }
    }

    /// A variable that holds the value for all slots and lanes.
    fn declaration(&self, frame: &RowFrame, name: &str, id: ValueId) -> Stmt {
        let kind = self.slot_type(id);
        Stmt::variable(name, if frame.slot.is_some() { kind.array(self.body.slots) } else { kind }, None)
    }

    /// The current slot's and lane's part of such a variable.
    fn own_item(&self, frame: &RowFrame, name: String, id: ValueId) -> Place {
        let counters = [frame.slot.is_some().then_some(SLOT_COUNTER), self.body.per_lane[id].then_some(LANE)];
        counters.into_iter().flatten().fold(Place::local(name), |place, counter| place.at(local(counter)))
    }

    fn fetch(&self, frame: &RowFrame, load: ValueId, work: &mut SlotWork) {
        let name = self.name(load);
        let source = self.definition(load, frame.counted);
        if self.body.loads[load].form == AccessMode::Lanes {
            work.in_lanes.push(Stmt::Assign(self.own_item(frame, name.clone(), load), source));
        } else if frame.slot.is_some() {
            work.before_lanes.push(Stmt::Assign(Place::local(&*name).at(local(SLOT_COUNTER)), source));
        } else {
            return work.before_lanes.push(Stmt::constant(name, self.slot_type(load), source));
        }
        work.declared.push(self.declaration(frame, &name, load));
    }
}
