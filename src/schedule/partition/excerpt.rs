//! One unit as a graph of its own, so that grouping it anew costs only as much as it is large.

use super::cones::{Anchor, cones, with_matrices};
use super::merge::merged;
use super::prices::Prices;
use super::{Fusion, Rules, TeamId, Unit};
use crate::graph::{Graph, Node, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub(super) struct Excerpt {
    /// What the unit reads, as inputs, and then its members.
    pub graph: Graph,
    /// The unit, in terms of that graph.
    pub whole: Unit,
    /// For each node, its id in the graph that it came from.
    sources: Vec<NodeId>,
    pins: Vec<Option<Anchor>>,
}

impl Excerpt {
    pub fn of(graph: &Graph, unit: &Unit) -> Self {
        let reads = unit.reads(graph);
        let sources = [&reads[..], &unit.members].concat();
        let moved: FxHashMap<NodeId, NodeId> = sources.iter().copied().zip((0..).map(NodeId)).collect();
        let all = |nodes: &[NodeId]| nodes.iter().map(|id| moved[id]).collect::<Vec<NodeId>>();

        // Control edges from outside are dropped, since the parts take the unit's place among the steps.
        let input = |&id: &NodeId| {
            let view = if let Op::Input(view) = &graph[id].op { view.clone() } else { None };
            Node { op: Op::Input(view), operands: Vec::new(), after: Vec::new(), ..graph[id].clone() }
        };
        let member = |&id: &NodeId| {
            let inside = graph[id].after.iter().filter(|earlier| unit.members.contains(earlier));
            Node {
                operands: all(&graph[id].operands),
                after: inside.map(|it| moved[it]).collect(),
                ..graph[id].clone()
            }
        };
        let pin = |id: &NodeId| match graph[*id].op {
            Op::Scatter { .. } if !reads.contains(id) => Some(Anchor::InPlace),
            _ => unit.stored.contains(id).then_some(Anchor::Output),
        };
        let nodes = reads.iter().map(input).chain(unit.members.iter().map(member)).collect();
        Self {
            graph: Graph { nodes, ..Graph::default() },
            whole: Unit { members: all(&unit.members), stored: all(&unit.stored), form: unit.form },
            pins: sources.iter().map(pin).collect(),
            sources,
        }
    }

    /// Makes the member of this name pass through memory between kernels. Returns its id in the original graph.
    pub fn cut(&mut self, name: &str) -> Option<NodeId> {
        let id = self.whole.members.iter().find(|&&id| *self.graph[id].name == *name)?;
        self.pins[id.index()] = Some(Anchor::Cut);
        Some(self.sources[id.index()])
    }

    /// Makes the value that about half of the members lead to pass through memory between kernels.
    pub fn cut_in_the_middle(&mut self) {
        let members = &self.whole.members;
        let mut leading_to: Vec<FxHashSet<NodeId>> = vec![FxHashSet::default(); self.graph.nodes.len()];
        for &id in members {
            let earlier = self.graph[id].operands.iter().flat_map(|operand| &leading_to[operand.index()]);
            leading_to[id.index()] = earlier.copied().chain([id]).collect();
        }
        let computed = members.iter().filter(|&&id| !self.graph[id].op.is_view() && self.pins[id.index()].is_none());
        if let Some(id) = computed.min_by_key(|id| leading_to[id.index()].len().abs_diff(members.len() / 2)) {
            self.pins[id.index()] = Some(Anchor::Cut);
        }
    }

    /// Units in order, none of which holds operators of two teams.
    pub fn grouped(&self, fusion: &Fusion, teams: &FxHashMap<Arc<str>, TeamId>, prices: &mut Prices) -> Vec<Unit> {
        let rules = Rules { fusion, teams };
        let cones = cones(&self.graph, rules, &prices.rates, with_matrices(&self.graph, self.pins.clone()));
        merged(&self.graph, rules, cones, prices).0
    }

    /// The same units in terms of the original graph.
    pub fn restored(&self, units: &[Unit]) -> Vec<Unit> {
        let all = |nodes: &[NodeId]| nodes.iter().map(|id| self.sources[id.index()]).collect();
        units.iter().map(|unit| Unit { members: all(&unit.members), stored: all(&unit.stored), ..*unit }).collect()
    }
}
