//! Prints the work of one thread on its slots: first every load, so that all are in flight together, then the rest.
//!
//! A load that waits for another's index goes in a later round. Only loads outlive their loop.

use super::scalar::is_half;
use super::values::{Values, all, when};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::schedule::cuda::Form;

/// Where a segment runs.
#[derive(Clone, Default)]
pub(super) struct Frame {
    /// The lines that place slot `u`; `None` outside any loop over slots.
    pub slot: Option<Vec<String>>,
    /// The line that places lane `l` of a ragged vector.
    pub lane: Option<String>,
    /// Whether only the slot's `lanes` count.
    pub overhangs: bool,
    /// When the slot counts.
    pub live: Option<String>,
    /// A further condition on stores.
    pub stores_if: Option<String>,
    /// Loads that are not made, but taken from this expression.
    pub recalled: Vec<(ValueId, String)>,
    /// Whether shared memory is still being filled.
    pub staging: bool,
}

pub(super) enum Goal {
    /// Makes the value known after the segment.
    Keep(ValueId),
    Store(usize),
    /// A statement for each lane, with `VALUE` and `LIVE` to fill in.
    EachLane(ValueId, String),
}

/// The statements of one loop over slots.
#[derive(Default)]
struct Statements {
    declared: Vec<String>,
    before_lanes: Vec<String>,
    in_lanes: Vec<String>,
    after_lanes: Vec<String>,
}

impl Values<'_> {
    pub fn segment(&mut self, frame: &Frame, goals: &[Goal]) -> String {
        let roots: Vec<ValueId> = goals.iter().map(|goal| self.operand_of(goal)).collect();
        let (mut code, mut staging) = (Vec::new(), frame.staging);
        self.overhangs = frame.overhangs;
        for loads in self.rounds(frame, &roots) {
            let operands: Vec<ValueId> =
                loads.iter().flat_map(|&load| self.body.nest.values[load].op.operands()).collect();
            code.extend(self.over_slots(frame, &operands, &mut staging, |this, out| {
                loads.iter().for_each(|&load| this.fetch(frame, load, out));
            }));
            loads.iter().for_each(|&load| self.known[load] = Some(self.element(frame, &self.name(load), load)));
        }
        // Outside a loop over slots, a value that all lanes share is known once it is defined.
        let needs_array =
            |this: &Self, id: ValueId| this.known[id].is_none() && (frame.slot.is_some() || this.body.per_lane[id]);
        let kept: Vec<ValueId> = (goals.iter())
            .filter_map(
                |goal| if let Goal::Keep(id) = *goal { Some(id).filter(|&id| needs_array(self, id)) } else { None },
            )
            .collect();
        code.extend(self.over_slots(frame, &roots, &mut staging, |this, out| {
            for &id in &kept {
                let name = format!("{}_kept", this.name(id));
                out.declared.push(this.declaration(frame, &name, id));
                let statement = format!("{} = {};", this.element(frame, &name, id), this.text(id));
                if this.body.per_lane[id] { &mut out.in_lanes } else { &mut out.after_lanes }.push(statement);
            }
            goals.iter().for_each(|goal| this.reach(frame, goal, out));
        }));
        kept.iter().for_each(|&id| self.known[id] = Some(self.element(frame, &format!("{}_kept", self.name(id)), id)));
        code.join("\n")
    }

    fn operand_of(&self, goal: &Goal) -> ValueId {
        match *goal {
            Goal::Keep(id) | Goal::EachLane(id, _) => id,
            Goal::Store(at) => self.narrowed_by(at).unwrap_or(self.body.nest.stores[at].value),
        }
    }

    /// The floats that a vector store rounds, since the hardware does that two at a time.
    fn narrowed_by(&self, store: usize) -> Option<ValueId> {
        let id = self.body.nest.stores[store].value;
        let (value, is_vector) = (&self.body.nest.values[id], matches!(self.body.stores[store].form, Form::Vector(_)));
        match value.op {
            ValueOp::Cast(wide) if is_vector && is_half(value.dtype) && self.per_slot[id] => Some(wide),
            _ => None,
        }
    }

    /// The unknown values that `roots` need, in order.
    fn needed(&self, frame: &Frame, roots: &[ValueId]) -> Vec<ValueId> {
        let reached = self
            .body
            .nest
            .reached(roots.iter().copied(), |id| self.known[id].is_some() || recalled(frame, id).is_some());
        ValueId::all(reached.len()).filter(|&id| reached[id] && self.known[id].is_none()).collect()
    }

    /// The loads from global memory, grouped by how many others they wait for.
    fn rounds(&self, frame: &Frame, roots: &[ValueId]) -> Vec<Vec<ValueId>> {
        let (mut waits, mut rounds) = (vec![0; self.known.len()], Vec::<Vec<ValueId>>::new());
        for id in self.needed(frame, roots).into_iter().filter(|&id| recalled(frame, id).is_none()) {
            let op = &self.body.nest.values[id].op;
            waits[id] = op.operands().iter().map(|&operand| waits[operand]).max().unwrap_or(0);
            if matches!(op, ValueOp::Load { .. }) && !matches!(self.body.loads[id].form, Form::Staged(_)) {
                rounds.resize(rounds.len().max(waits[id] + 1), Vec::new());
                rounds[waits[id]].push(id);
                waits[id] += 1;
            }
        }
        rounds
    }

    /// A loop over the slots that defines `roots` and then does what `work` adds.
    fn over_slots(
        &mut self,
        frame: &Frame,
        roots: &[ValueId],
        staging: &mut bool,
        work: impl FnOnce(&Self, &mut Statements),
    ) -> Vec<String> {
        let (needed, mut out, mut code) = (self.needed(frame, roots), Statements::default(), Vec::new());
        for &id in &needed {
            let (name, per_lane) = (self.name(id), self.body.per_lane[id]);
            if let Some(source) = recalled(frame, id) {
                out.before_lanes.push(format!("const auto {name} = {source};"));
                self.known[id] = Some(if per_lane { format!("{name}[l]") } else { name });
                continue;
            }
            if matches!(self.body.loads[id].form, Form::Staged(_)) && std::mem::take(staging) {
                code.push("staged();".to_owned());
            }
            self.live = if per_lane { self.lane_live(frame) } else { frame.live.clone() };
            let definition = format!("const {} {name} = {};", self.type_of(id), self.definition(id));
            if per_lane { &mut out.in_lanes } else { &mut out.before_lanes }.push(definition);
            self.known[id] = Some(name);
        }
        let defined = (out.before_lanes.len(), out.in_lanes.len());
        work(self, &mut out);
        let is_idle = defined == (out.before_lanes.len(), out.in_lanes.len()) && out.after_lanes.is_empty();
        needed
            .iter()
            .filter(|&&id| frame.slot.is_some() || self.body.per_lane[id])
            .for_each(|&id| self.known[id] = None);
        if is_idle && frame.slot.is_some() {
            return code;
        }
        code.append(&mut out.declared);
        if let Some(coordinates) = &frame.slot {
            code.push(format!("UNROLL for (Index u = 0; u < {}; ++u) {{", self.body.slots));
            code.extend_from_slice(coordinates);
        }
        code.append(&mut out.before_lanes);
        if !out.in_lanes.is_empty() {
            code.push(format!("UNROLL for (Index l = 0; l < {}; ++l) {{", self.body.width));
            code.extend(frame.lane.iter().cloned().chain(out.in_lanes).chain(["}".to_owned()]));
        }
        code.extend(out.after_lanes.into_iter().chain(frame.slot.as_ref().map(|_| "}".to_owned())));
        code
    }

    fn lane_live(&self, frame: &Frame) -> Option<String> {
        if frame.overhangs { Some("lanes.has(l)".to_owned()) } else { frame.live.clone() }
    }

    fn declaration(&self, frame: &Frame, name: &str, id: ValueId) -> String {
        let slots = if frame.slot.is_some() { format!("[{}]", self.body.slots) } else { String::new() };
        let dtype = self.type_of(id);
        if self.body.per_lane[id] {
            format!("Pack<{dtype}, {}> {name}{slots};", self.body.width)
        } else {
            format!("{dtype} {name}{slots};")
        }
    }

    fn element(&self, frame: &Frame, name: &str, id: ValueId) -> String {
        format!(
            "{name}{}{}",
            if frame.slot.is_some() { "[u]" } else { "" },
            if self.body.per_lane[id] { "[l]" } else { "" }
        )
    }

    fn fetch(&self, frame: &Frame, load: ValueId, out: &mut Statements) {
        let (name, source) = (self.name(load), self.definition(load));
        match (&self.body.loads[load].form, &frame.slot) {
            (Form::Lanes, _) => out.in_lanes.push(format!("{} = {source};", self.element(frame, &name, load))),
            (_, Some(_)) => out.before_lanes.push(format!("{name}[u] = {source};")),
            (_, None) => return out.before_lanes.push(format!("const auto {name} = {source};")),
        }
        out.declared.push(self.declaration(frame, &name, load));
    }

    fn reach(&self, frame: &Frame, goal: &Goal, out: &mut Statements) {
        let each_lane = |out: &mut Statements, line| {
            if self.body.width > 1 { out.in_lanes.push(line) } else { out.after_lanes.push(line) }
        };
        let value = self.text(self.operand_of(goal));
        match goal {
            Goal::Keep(_) => {}
            Goal::EachLane(_, statement) => {
                let live = self.lane_live(frame).unwrap_or("true".to_owned());
                each_lane(out, statement.replace("LIVE", &live).replace("if (true) ", "").replace("VALUE", value));
            }
            &Goal::Store(at) => self.store(frame, at, value, out),
        }
    }

    fn store(&self, frame: &Frame, at: usize, value: &str, out: &mut Statements) {
        let (store, access) = (&self.body.nest.stores[at], &self.body.stores[at]);
        let pointer = &self.pointers[store.arg];
        let condition = |live: Option<String>| all(frame.stores_if.clone().into_iter().chain(live));
        if let Form::Staged(stage) = access.form {
            let statement =
                when(condition(frame.live.clone()).as_deref(), &format!("{} = {value};", self.staged[stage]));
            return if self.body.width > 1 { out.in_lanes.push(statement) } else { out.after_lanes.push(statement) };
        }
        let Form::Vector(start) = &access.form else {
            let statement = format!("{pointer}[{}] = {value};", self.index(&store.offset));
            return match access.form {
                Form::Lanes => out.in_lanes.push(when(condition(self.lane_live(frame)).as_deref(), &statement)),
                _ => out.after_lanes.push(when(condition(frame.live.clone()).as_deref(), &statement)),
            };
        };
        let (name, narrowed) = (format!("result{at}"), self.narrowed_by(at));
        out.before_lanes.push(format!(
            "Pack<{}, {}> {name};",
            self.type_of(narrowed.unwrap_or(store.value)),
            self.body.width
        ));
        out.in_lanes.push(format!("{name}[l] = {value};"));
        let vector = if narrowed.is_some() { format!("narrow<{}>({name})", self.type_of(store.value)) } else { name };
        let (hint, lanes) =
            (if access.hinted { "<Streamed>" } else { "" }, if frame.overhangs { ", lanes" } else { "" });
        let statement = format!("store{hint}({}, {vector}{lanes});", self.address(store.arg, start));
        out.after_lanes.push(when(condition(frame.live.clone()).as_deref(), &statement));
    }

    /// The values that all of a thread's slots share and that `ready` admits, as far as they are not known yet.
    pub fn shared_values(&mut self, ready: impl Fn(ValueId) -> bool) -> String {
        let nest = &self.body.nest;
        let pending: Vec<bool> =
            nest.value_ids().map(|id| !self.per_slot[id] && self.known[id].is_none() && ready(id)).collect();
        let outsiders = nest.value_ids().filter(|&id| !pending[id]).flat_map(|id| nest.values[id].op.operands());
        let mut wanted: Vec<ValueId> =
            outsiders.chain(nest.stores.iter().map(|store| store.value)).filter(|&id| pending[id]).collect();
        wanted.sort_unstable();
        wanted.dedup();
        self.segment(&Frame::default(), &wanted.into_iter().map(Goal::Keep).collect::<Vec<_>>())
    }
}

fn recalled(frame: &Frame, id: ValueId) -> Option<&str> {
    frame.recalled.iter().find(|(load, _)| *load == id).map(|(_, source)| &**source)
}
