//! Merges cones into kernels: producers with consumers, siblings that read the same tensor, and small strangers.
//!
//! Every step has a level above those of all that it waits for. A merge is made only if the merged step still has a
//! level below its consumers', which rules out cycles without a search.

use super::cones::Cone;
use super::{Boundary, Fusion, MOST_NODES, MOST_TENSORS, Unit, storage};
use crate::analysis::cost::{traffic, typical};
use crate::analysis::lower::{Group, lower};
use crate::graph::{Graph, NodeId, Op};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A producer and its consumer are split only if that is faster by this factor.
const CLEAR_WIN: f64 = 1.25;
/// Unrelated kernels share a launch while they take less than this many launch times.
const SMALL: f64 = 4.0;
const MOST_NESTS: usize = 8;

#[derive(Clone, Default)]
struct Step {
    cones: Vec<usize>,
    members: Vec<NodeId>,
    /// The roots that something outside the step needs.
    stored: Vec<NodeId>,
    size: usize,
    /// The nodes that it reads, and those that control edges put before it.
    reads: Vec<NodeId>,
    after: Vec<NodeId>,
    level: usize,
    /// The lowest level among its consumers so far.
    ceiling: usize,
    estimate: Option<Estimate>,
}

#[derive(Clone, Copy)]
struct Estimate {
    us: f64,
    bytes: f64,
    nests: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Producer,
    Sibling,
    Stranger,
}

struct Merger<'a> {
    graph: &'a Graph,
    fusion: &'a Fusion,
    cones: Vec<Cone>,
    steps: Vec<Step>,
    /// The step that writes each node.
    writer: Vec<Option<usize>>,
    /// How many cones read each node.
    readers: Vec<usize>,
    boundaries: FxHashMap<NodeId, Boundary>,
}

pub(super) fn merged(graph: &Graph, fusion: &Fusion, cones: Vec<Cone>) -> (Vec<Unit>, FxHashMap<NodeId, Boundary>) {
    let mut readers = vec![0; graph.nodes.len()];
    cones.iter().flat_map(|cone| &cone.reads).for_each(|node| readers[node.index()] += 1);
    let writer = vec![None; graph.nodes.len()];
    let mut merger =
        Merger { graph, fusion, cones, steps: Vec::new(), writer, readers, boundaries: FxHashMap::default() };
    let (mut next_cone, mut last_reader) = (0, FxHashMap::default());
    for (index, node) in graph.nodes.iter().enumerate() {
        let id = NodeId(index as u32);
        match node.op {
            Op::Library(_) => merger.add_call(id),
            Op::LibraryResult { .. } => {
                merger.writer[index] = merger.writer[node.operands[0].index()];
                merger.writer[index].into_iter().for_each(|call| merger.steps[call].members.push(id));
            }
            _ if merger.cones.get(next_cone).is_some_and(|cone| cone.root == id) => {
                merger.add_cone(next_cone, &mut last_reader);
                next_cone += 1;
            }
            _ => {}
        }
    }
    merger.merge_strangers();
    let pins = merger.cones.iter().filter_map(|cone| Some((cone.root, cone.pinned.clone()??)));
    merger.boundaries.extend(pins);
    (merger.in_order(), merger.boundaries)
}

impl Merger<'_> {
    fn add_call(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let reads = node.operands.iter().map(|&operand| storage(self.graph, operand)).collect();
        let step = self.push(Step { members: vec![id], reads, after: node.after.clone(), ..Step::default() }, id);
        self.announce(step);
    }

    /// `last_reader` holds, for each tensor, the root of the latest cone that read it.
    fn add_cone(&mut self, index: usize, last_reader: &mut FxHashMap<NodeId, NodeId>) {
        let cone = &mut self.cones[index];
        let (root, reads, members) = (cone.root, cone.reads.clone(), std::mem::take(&mut cone.members));
        let after = members.iter().flat_map(|&id| self.graph[id].after.iter().copied()).collect();
        let step = Step {
            cones: vec![index],
            members,
            stored: vec![root],
            size: cone.size,
            reads: reads.clone(),
            after,
            ..Step::default()
        };
        let mut step = self.push(step, root);

        let mut producers: Vec<(usize, usize)> =
            self.waits_for(&self.steps[step]).map(|at| (self.steps[at].level, at)).collect();
        producers.sort_unstable_by(|a, b| b.cmp(a));
        producers.dedup();
        for (_, producer) in
            producers.into_iter().filter(|&(_, at)| !self.steps[at].cones.is_empty()).collect::<Vec<_>>()
        {
            match self.merge(producer, step, Relation::Producer) {
                Ok(()) => step = producer,
                Err(why) => {
                    let passed = reads.iter().filter(|node| self.writer[node.index()] == Some(producer));
                    self.boundaries.extend(passed.map(|&node| (node, why.clone())));
                }
            }
        }
        let mut tried = Vec::new();
        for &read in &reads {
            let sibling = last_reader.insert(read, root).and_then(|other| self.writer[other.index()]);
            if let Some(sibling) =
                sibling.filter(|sibling| *sibling != step && !tried.contains(sibling) && tried.len() < 3)
            {
                tried.push(sibling);
                if self.merge(sibling, step, Relation::Sibling).is_ok() {
                    step = sibling;
                }
            }
        }
        self.announce(step);
    }

    fn push(&mut self, mut step: Step, result: NodeId) -> usize {
        step.level = self.waits_for(&step).map(|at| self.steps[at].level + 1).max().unwrap_or(0);
        step.ceiling = usize::MAX;
        self.writer[result.index()] = Some(self.steps.len());
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn waits_for<'s>(&'s self, step: &'s Step) -> impl Iterator<Item = usize> + 's {
        step.reads.iter().chain(&step.after).filter_map(|node| self.writer[node.index()])
    }

    /// Tells the steps that `step` waits for that they must stay below it.
    fn announce(&mut self, step: usize) {
        for earlier in self.waits_for(&self.steps[step]).collect::<Vec<_>>() {
            self.steps[earlier].ceiling = self.steps[earlier].ceiling.min(self.steps[step].level);
        }
    }

    fn merge_strangers(&mut self) {
        let mut open: FxHashMap<usize, usize> = FxHashMap::default();
        for step in 0..self.steps.len() {
            if self.steps[step].cones.is_empty() || !self.fusion.enabled {
                continue;
            }
            let level = self.steps[step].level;
            let Some(&other) = open.get(&level) else {
                open.insert(level, step);
                continue;
            };
            let small = self.estimate_of(step).is_ok_and(|estimate| estimate.us < SMALL * self.fusion.rates.launch_us);
            if small && self.merge(other, step, Relation::Stranger).is_err() {
                open.insert(level, step);
            }
        }
    }

    /// Moves step `from` into step `into`, if that is legal and pays.
    fn merge(&mut self, into: usize, from: usize, relation: Relation) -> Result<(), Boundary> {
        let mut both = self.union(into, from)?;
        let (a, b, fused) = (self.estimate_of(into)?, self.estimate_of(from)?, self.estimate(&both)?);
        let pays = match relation {
            Relation::Producer => fused.us <= CLEAR_WIN * (a.us + b.us),
            Relation::Sibling => {
                fused.us <= a.us + b.us && fused.bytes < a.bytes + b.bytes - 0.1 * a.bytes.min(b.bytes)
            }
            Relation::Stranger => fused.us <= a.us + b.us && a.us < SMALL * self.fusion.rates.launch_us,
        };
        if fused.nests > MOST_NESTS {
            return Err(Boundary::TooLarge);
        }
        if !pays {
            return Err(Boundary::Cost { apart: a.us + b.us, fused: fused.us });
        }
        both.estimate = Some(fused);
        for &cone in &std::mem::take(&mut self.steps[from]).cones {
            self.writer[self.cones[cone].root.index()] = Some(into);
        }
        self.steps[into] = both;
        Ok(())
    }

    fn union(&self, into: usize, from: usize) -> Result<Step, Boundary> {
        let (a, b) = (&self.steps[into], &self.steps[from]);
        let inside = |node: &NodeId| self.writer[node.index()].is_some_and(|step| step == into || step == from);
        let origin = |step: &Step| &self.graph[self.cones[step.cones[0]].root].origin;
        if let Some(objection) = self.fusion.objection(origin(a), origin(b)) {
            return Err(objection);
        }
        if a.after.iter().chain(&b.after).any(inside) {
            return Err(Boundary::ControlEdge);
        }
        for cone in a.cones.iter().chain(&b.cones).map(|&cone| &self.cones[cone]) {
            if let Some(Some(cut @ Boundary::Cut(_))) = &cone.pinned
                && (a.reads.contains(&cone.root) || b.reads.contains(&cone.root))
            {
                return Err(cut.clone());
            }
        }
        let joined = |a: &[NodeId], b: &[NodeId]| {
            let mut nodes = [a, b].concat();
            nodes.sort();
            nodes.dedup();
            nodes
        };
        let mut both = Step {
            cones: [&a.cones[..], &b.cones].concat(),
            members: joined(&a.members, &b.members),
            reads: joined(&a.reads, &b.reads).into_iter().filter(|node| !inside(node)).collect(),
            after: joined(&a.after, &b.after),
            ceiling: a.ceiling.min(b.ceiling),
            ..Step::default()
        };
        both.size = both.members.len() + (a.size - a.members.len()) + (b.size - b.members.len());
        both.level = self.waits_for(&both).map(|at| self.steps[at].level + 1).max().unwrap_or(0);
        if both.level >= both.ceiling {
            return Err(Boundary::StepBetween);
        }
        both.stored = self.still_needed(joined(&a.stored, &b.stored), &both.cones);
        if both.size > MOST_NODES || both.reads.len() + both.stored.len() > MOST_TENSORS {
            return Err(Boundary::TooLarge);
        }
        Ok(both)
    }

    /// Those of `roots` that are pinned, or that have readers beside `cones`.
    fn still_needed(&self, roots: Vec<NodeId>, cones: &[usize]) -> Vec<NodeId> {
        let mut outside: Vec<usize> = roots.iter().map(|root| self.readers[root.index()]).collect();
        for cone in cones.iter().map(|&cone| &self.cones[cone]) {
            cone.reads.iter().filter_map(|read| roots.binary_search(read).ok()).for_each(|at| outside[at] -= 1);
            cone.pinned.iter().filter_map(|_| roots.binary_search(&cone.root).ok()).for_each(|at| outside[at] += 1);
        }
        roots.into_iter().zip(outside).filter(|(_, readers)| *readers > 0).map(|(root, _)| root).collect()
    }

    /// Elementwise nodes of one shape always lower to one nest, so they need not be lowered to be priced.
    fn elementwise_estimate(&self, step: &Step) -> Option<Estimate> {
        let (graph, first) = (self.graph, &self.graph[*step.stored.first()?]);
        let weight = |id: &NodeId| match graph[*id].op {
            Op::Unary(op) => Some(op.weight()),
            Op::Binary(op) => Some(op.weight()),
            Op::Fill(_) | Op::Broadcast | Op::Reshape => Some(0.0),
            ref op => op.keeps_positions().then_some(1.0),
        };
        let operations = step.members.iter().map(weight).sum::<Option<f64>>()? * typical(&first.elements());
        let size = |id: &NodeId| typical(&graph[*id].elements()) * graph[*id].dtype.bytes() as f64;
        let (bytes, rates) = (step.reads.iter().chain(&step.stored).map(size).sum(), &self.fusion.rates);
        let alike = step.stored.iter().all(|&id| graph[id].shape == first.shape);
        alike.then(|| Estimate { us: rates.launch_us + rates.work_us(bytes, operations), bytes, nests: 1 })
    }

    fn estimate_of(&mut self, step: usize) -> Result<Estimate, Boundary> {
        let estimate = self.steps[step].estimate.map_or_else(|| self.estimate(&self.steps[step]), Ok)?;
        self.steps[step].estimate = Some(estimate);
        Ok(estimate)
    }

    fn estimate(&self, step: &Step) -> Result<Estimate, Boundary> {
        if let Some(estimate) = self.elementwise_estimate(step) {
            return Ok(estimate);
        }
        let group = Group { members: &step.members, stored: &step.stored, is_on_trial: step.cones.len() > 1 };
        let (nests, signature) = lower(self.graph, group, self.fusion.strict_rounding).map_err(Boundary::Loops)?;
        let bytes = nests.iter().map(|nest| traffic(nest, &signature.args)).sum();
        Ok(Estimate { us: self.fusion.rates.kernel_us(&nests, &signature.args), bytes, nests: nests.len() })
    }

    /// Of the steps that are ready, the earliest in the graph runs first, which keeps intermediates short-lived.
    fn in_order(&self) -> Vec<Unit> {
        let mut waiting: Vec<usize> = self.steps.iter().map(|step| self.waits_for(step).count()).collect();
        let mut consumers = vec![Vec::new(); self.steps.len()];
        for (at, step) in self.steps.iter().enumerate() {
            self.waits_for(step).for_each(|earlier| consumers[earlier].push(at));
        }
        let live = |&at: &usize| waiting[at] == 0 && !self.steps[at].members.is_empty();
        let mut ready: BinaryHeap<Reverse<usize>> = (0..self.steps.len()).filter(live).map(Reverse).collect();
        let mut units = Vec::new();
        while let Some(Reverse(at)) = ready.pop() {
            units.push(Unit { members: self.steps[at].members.clone(), stored: self.steps[at].stored.clone() });
            for &consumer in &consumers[at] {
                waiting[consumer] -= 1;
                ready.extend((waiting[consumer] == 0).then_some(Reverse(consumer)));
            }
        }
        units
    }
}
