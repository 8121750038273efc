//! Finds the tensors that are faster to compute again in each kernel that reads them than to pass through memory.
//!
//! Cones repeat only cheap work, since they are formed before any kernel is known. Once the kernels are, it shows what
//! a reader has loaded anyway, and how much arithmetic its traffic hides.

use super::cones::Anchor;
use super::prices::{Prices, Scale};
use super::{Boundary, Fusion, MOST_NODES, MOST_TENSORS, Unit, extremes, room_taken};
use crate::analysis::cost::typical;
use crate::graph::{Graph, NodeId, Op};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Added arithmetic never hides wholly behind memory, so the estimate has to fall by this factor.
const CLEAR_GAIN: f64 = 1.08;
/// With more, a tensor is written once for many reads, and little could be saved.
const MOST_READERS: usize = 4;
const MOST_SPREAD: f64 = 4.0;

pub(super) struct Recomputer<'a, 'p> {
    pub graph: &'a Graph,
    pub fusion: &'a Fusion,
    pub pins: &'a [Option<Anchor>],
    pub prices: &'a mut Prices<'p>,
}

/// How a kernel comes by a tensor without reading it.
#[derive(Default)]
struct Recipe {
    nodes: BTreeSet<NodeId>,
    /// The reductions on the way, which the writer then stores instead.
    results: BTreeSet<NodeId>,
}

impl Recomputer<'_, '_> {
    /// For units in an order in which they can run, which they keep.
    pub fn improve(&mut self, units: &mut Vec<Unit>, boundaries: &mut FxHashMap<NodeId, Boundary>) {
        let graph = self.graph;
        if !self.fusion.enabled {
            return;
        }
        let is_compared = extremes::compared(graph);
        let mut is_computed_once = extremes::measured_from_an_extreme(graph);
        for (at, is_picked_from) in extremes::picked_from(graph).into_iter().enumerate() {
            is_computed_once[at] |= is_picked_from && is_compared[at];
        }
        let mut readers: FxHashMap<NodeId, BTreeSet<usize>> = FxHashMap::default();
        for (at, unit) in units.iter().enumerate() {
            unit.reads(graph).into_iter().for_each(|read| _ = readers.entry(read).or_default().insert(at));
        }
        for writer in 0..units.len() {
            for tensor in units[writer].stored.clone() {
                if self.pins[tensor.index()].is_some() || is_compared[tensor.index()] {
                    continue;
                }
                let mut involved = vec![writer];
                involved.extend(readers.get(&tensor).into_iter().flatten());
                let before: Vec<&Unit> = involved.iter().map(|&at| &units[at]).collect();
                let Some(after) = self.without(tensor, &before, &is_computed_once) else { continue };
                if let Some(why) = boundaries.remove(&tensor) {
                    after[0].stored.iter().for_each(|&id| _ = boundaries.entry(id).or_insert_with(|| why.clone()));
                }
                for (at, unit) in involved.into_iter().zip(after) {
                    unit.reads(graph).into_iter().for_each(|read| _ = readers.entry(read).or_default().insert(at));
                    units[at] = unit;
                }
            }
        }
        units.retain(|unit| !unit.members.is_empty());
    }

    /// The writer of `tensor` and then its readers, changed so that it is never stored. `None` unless that is faster.
    fn without(&mut self, tensor: NodeId, before: &[&Unit], is_computed_once: &[bool]) -> Option<Vec<Unit>> {
        let rates = &self.prices.rates;
        let is_large = self.prices.bytes_of(tensor) > rates.launch_us * rates.bytes_per_us;
        if !is_large || before.len() > 1 + MOST_READERS || !before.iter().all(|unit| self.may_change(unit)) {
            return None;
        }
        // A reader that spreads it over many more positions would compute it as many more times.
        let elements = |id: NodeId| typical(&self.graph[id].elements());
        let mut read_in = before[1..].iter().flat_map(|unit| &unit.members);
        if read_in.any(|&id| elements(id) > MOST_SPREAD * elements(tensor)) {
            return None;
        }
        let recipe = self.recipe(tensor, before[0])?;
        if recipe.nodes.iter().any(|id| is_computed_once[id.index()]) {
            return None;
        }
        let mut after = vec![self.relieved(before[0], tensor, &recipe)];
        for reader in &before[1..] {
            let members: BTreeSet<NodeId> = recipe.nodes.iter().chain(&reader.members).copied().collect();
            after.push(Unit { members: members.into_iter().collect(), ..(*reader).clone() });
        }
        let left: Vec<&Unit> = after.iter().filter(|unit| !unit.members.is_empty()).collect();
        let fits = |unit: &&Unit| {
            room_taken(self.graph, &unit.members) <= MOST_NODES
                && unit.reads(self.graph).len() + unit.stored.len() <= MOST_TENSORS
        };
        (left.iter().all(fits) && self.is_faster(&left, before)?).then_some(after)
    }

    fn may_change(&self, unit: &Unit) -> bool {
        let is_plain = |id: &NodeId| {
            let node = &self.graph[*id];
            let is_named = self.fusion.apart.contains(&*node.origin)
                || self.fusion.dots.contains(&*node.origin)
                || self.fusion.node_strategies.contains_key(&*node.origin);
            !matches!(node.op, Op::Library(_) | Op::Dot) && !is_named
        };
        unit.members.iter().all(is_plain)
    }

    /// `None` if the tensor is itself reduced, or if what it is made from may be gone by the time of a reader.
    fn recipe(&self, tensor: NodeId, writer: &Unit) -> Option<Recipe> {
        let graph = self.graph;
        let mut recipe = Recipe::default();
        let mut pending = vec![tensor];
        while let Some(id) = pending.pop() {
            let node = &graph[id];
            let is_overwritten = graph.aliases.iter().any(|(_, input)| **input == *node.name);
            if is_overwritten {
                return None;
            }
            let is_stored = id != tensor && writer.stored.contains(&id);
            if is_stored || writer.members.binary_search(&id).is_err() {
                continue;
            }
            // Guards would multiply with those of the reader.
            if !node.after.is_empty() || matches!(node.op, Op::Pad { .. } | Op::Concat { .. }) {
                return None;
            }
            if node.op.reduces() {
                recipe.results.insert(id);
            } else if recipe.nodes.insert(id) {
                pending.extend(&node.operands);
            }
        }
        recipe.nodes.contains(&tensor).then_some(recipe)
    }

    /// The writer, with only the work that is still needed of it.
    fn relieved(&self, writer: &Unit, tensor: NodeId, recipe: &Recipe) -> Unit {
        let others = writer.stored.iter().filter(|&&id| id != tensor);
        let stored: BTreeSet<NodeId> = others.chain(&recipe.results).copied().collect();
        let mut needed = stored.clone();
        for id in writer.members.iter().rev() {
            if needed.contains(id) {
                needed.extend(&self.graph[*id].operands);
            }
        }
        let members = writer.members.iter().copied().filter(|id| needed.contains(id)).collect();
        Unit { members, stored: stored.into_iter().collect(), form: writer.form }
    }

    /// `None` if some unit cannot be a kernel. The back end is asked only where the bounds give hope.
    fn is_faster(&mut self, units: &[&Unit], rivals: &[&Unit]) -> Option<bool> {
        let prices = &mut *self.prices;
        let mut bound_us = |units: &[&Unit], is_on_trial: bool| -> Option<f64> {
            units.iter().map(|unit| prices.bound(unit, is_on_trial).ok().map(|bound| bound.us)).sum()
        };
        if CLEAR_GAIN * bound_us(units, true)? > bound_us(rivals, false)? {
            return Some(false);
        }
        let size = rivals.iter().map(|unit| prices.size_for(unit, Scale::Large)).min()?;
        let mut estimate_us =
            |units: &[&Unit]| -> Option<f64> { units.iter().map(|unit| prices.estimate(unit, size).ok()).sum() };
        Some(CLEAR_GAIN * estimate_us(units)? < estimate_us(rivals)?)
    }
}
