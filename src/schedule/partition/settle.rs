//! Puts a proposed unit to the back end, and breaks it up where that has no room for it or runs it faster in parts.

use super::excerpt::Excerpt;
use super::regroup::Regrouper;
use super::{Boundary, Fusion, Planner, Unit};
use crate::analysis::lower::{Form, is_short, lower};
use crate::graph::{Graph, NodeId};
use crate::schedule::{Backend, Dimensions, Failure, FirstSchedule, Kernel, Room};
use std::sync::Arc;

/// The kernels that do one unit's work, in order.
pub(in crate::schedule) struct Settled<B: Backend> {
    pub parts: Vec<Part<B>>,
    /// The reason for each tensor between them.
    pub boundaries: Vec<(NodeId, Boundary)>,
}

pub(in crate::schedule) struct Part<B: Backend> {
    pub unit: Unit,
    pub kernel: Kernel,
    /// The node for each of the kernel's arguments.
    pub tensors: Vec<NodeId>,
    /// The user's node that each of its index checks speaks for.
    pub checks: Vec<Arc<str>>,
    pub schedule: FirstSchedule<B>,
}

pub(in crate::schedule) fn settled<B: Backend>(
    graph: &Graph,
    dims: &Dimensions,
    fusion: &Fusion,
    backend: &B,
    unit: &Unit,
) -> Result<Settled<B>, Failure> {
    let settled = Settled { parts: Vec::new(), boundaries: Vec::new() };
    let mut settler = Settler { graph, dims, fusion, backend, settled };
    settler.settle(unit)?;
    Ok(settler.settled)
}

struct Settler<'a, B: Backend> {
    graph: &'a Graph,
    dims: &'a Dimensions,
    fusion: &'a Fusion,
    backend: &'a B,
    settled: Settled<B>,
}

impl<'a, B: Backend> Settler<'a, B> {
    fn planner(&self) -> Planner<'a> {
        Planner { fusion: self.fusion, backend: self.backend, ranges: &self.dims.ranges }
    }

    fn settle(&mut self, unit: &Unit) -> Result<(), Failure> {
        if let Some(parts) = self.cut(unit)? {
            return parts.iter().try_for_each(|part| self.settle(part));
        }
        let has_choices =
            unit.origins(self.graph).len() > 1 || unit.reductions(self.graph).any(|id| is_short(self.graph, id));
        if !has_choices {
            return self.schedule(unit);
        }
        let excerpt = Excerpt::of(self.graph, unit);
        let mut regrouper = Regrouper::new(&excerpt, self.planner());
        let (whole, estimate) = regrouper.whole();
        if let Ok(fused) = estimate
            && let Some(faster) = regrouper.faster_than(fused)
        {
            let parts = excerpt.restored(&faster.units);
            self.explain(unit, &parts, &Boundary::Cost { apart: faster.us, fused });
            return parts.iter().try_for_each(|part| self.schedule(part));
        }
        self.schedule(&Unit { form: whole.form, ..unit.clone() })
    }

    /// The unit in parts, if the back end wants some of a fused MatMul's values to pass through memory.
    fn cut(&mut self, unit: &Unit) -> Result<Option<Vec<Unit>>, Failure> {
        let settings = self.fusion.settings(&unit.origins(self.graph));
        if !settings.has_dot {
            return Ok(None);
        }
        let (kernel, _) = unit.lowered(self.graph, self.fusion)?;
        let mut excerpt = Excerpt::of(self.graph, unit);
        let mut reasons = Vec::new();
        for (name, why) in self.backend.cuts(&kernel, &settings) {
            reasons.extend(excerpt.cut(&name.0).map(|node| (node, Boundary::Cut(why))));
        }
        let Some((_, why)) = reasons.first() else { return Ok(None) };
        let parts = excerpt.restored(&Regrouper::new(&excerpt, self.planner()).afresh());
        if !is_progress(unit, &parts) {
            return Ok(None);
        }
        self.explain(unit, &parts, why);
        self.settled.boundaries.extend(reasons);
        Ok(Some(parts))
    }

    /// Only a schedule shows how many values a kernel keeps alive, so this is where a lack of room turns up.
    fn schedule(&mut self, unit: &Unit) -> Result<(), Failure> {
        let (kernel, signature) = unit.lowered(self.graph, self.fusion)?;
        if kernel.nests.is_empty() {
            return Ok(());
        }
        let settings = self.fusion.settings(&unit.origins(self.graph));
        let schedule = self.backend.schedule(&kernel, self.dims, &settings);
        if let Err(Failure::NoRoom { room, .. }) = schedule
            && let Some(outcome) = self.make_room(unit, room)
        {
            return outcome;
        }
        self.settled.parts.push(Part {
            unit: unit.clone(),
            kernel,
            tensors: signature.tensors,
            checks: signature.checks,
            schedule: Some(schedule),
        });
        Ok(())
    }

    /// Schedules the unit without unrolling, or in halves. `None` if it is as small as it can be.
    fn make_room(&mut self, unit: &Unit, room: Room) -> Option<Result<(), Failure>> {
        let flat = Unit { form: Form::Flat, ..unit.clone() };
        if unit.form == Form::Tree && lower(self.graph, flat.group(true), self.fusion.strict_rounding).is_ok() {
            return Some(self.schedule(&flat));
        }
        let excerpt = Excerpt::of(self.graph, unit);
        let parts = excerpt.restored(&Regrouper::new(&excerpt, self.planner()).halves());
        if !is_progress(unit, &parts) {
            return None;
        }
        self.explain(unit, &parts, &Boundary::NoRoom(room));
        Some(parts.iter().try_for_each(|part| self.settle(part)))
    }

    /// Gives `why` as the reason for each tensor that passes from one of the unit's parts to another.
    fn explain(&mut self, unit: &Unit, parts: &[Unit], why: &Boundary) {
        let reads = parts.iter().flat_map(|part| part.reads(self.graph));
        let passed = reads.filter(|read| unit.members.binary_search(read).is_ok());
        self.settled.boundaries.extend(passed.map(|node| (node, why.clone())));
    }
}

/// Whether every part is smaller than the unit, so that settling them ends.
fn is_progress(unit: &Unit, parts: &[Unit]) -> bool {
    parts.iter().all(|part| part.members.len() < unit.members.len())
}
