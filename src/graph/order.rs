//! The one order in which a graph's nodes are stored, and their unique names.
//!
//! The order depends on the graph's structure alone, so a shuffled file compiles to the same plan.

use super::error::{Result, error, quoted};
use super::{Graph, Node, NodeId, Output};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

impl Graph {
    /// Inputs first, then each node after its predecessors as the outputs need them. Dead nodes are dropped.
    pub(super) fn ordered(mut self) -> Self {
        let mut new_ids: Vec<Option<NodeId>> = vec![None; self.nodes.len()];
        let mut count = 0;
        let roots = self.inputs.iter().copied().chain(self.outputs.iter().map(|output| output.node));
        for root in roots {
            let mut stack = vec![(root, 0)];
            while let Some((id, next)) = stack.pop() {
                if new_ids[id.index()].is_some() {
                    continue;
                }
                let node = &self[id];
                match node.operands.get(next).or_else(|| node.after.get(next - node.operands.len())) {
                    Some(&needed) => stack.extend([(id, next + 1), (needed, 0)]),
                    None => (new_ids[id.index()], count) = (Some(NodeId(count)), count + 1),
                }
            }
        }
        let renumber = |id: &mut NodeId| *id = new_ids[id.index()].expect("a live node needs only live nodes");
        let mut slots: Vec<Option<Node>> = vec![None; count as usize];
        for (mut node, id) in self.nodes.into_iter().zip(&new_ids) {
            if let Some(id) = id {
                node.operands.iter_mut().chain(&mut node.after).for_each(renumber);
                slots[id.index()] = Some(node);
            }
        }
        self.nodes = slots.into_iter().flatten().collect();
        self.inputs.iter_mut().chain(self.outputs.iter_mut().map(|output| &mut output.node)).for_each(renumber);
        self.fixed.retain(|name, _| self.inputs.iter().any(|id| *self.nodes[id.index()].name == **name));
        self
    }

    /// Names the unnamed nodes after their origins, and renames those whose name is taken.
    pub(super) fn name_nodes(&mut self) {
        let output_nodes: FxHashMap<&str, NodeId> = self.outputs.iter().map(|out| (&*out.name, out.node)).collect();
        let mut taken: FxHashSet<Arc<str>> = FxHashSet::default();
        let mut pending = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let names_another = output_nodes.get(&*node.name).is_some_and(|id| id.index() != index);
            let is_input = index < self.inputs.len();
            if (node.name.is_empty() || names_another) && !is_input || !taken.insert(node.name.clone()) {
                pending.push(index);
            }
        }
        let mut counters: FxHashMap<String, usize> = FxHashMap::default();
        for index in pending {
            let node = &mut self.nodes[index];
            let stem = match &*node.name {
                "" => format!("{}.{}", node.origin, node.op.keyword()),
                name => name.to_owned(),
            };
            let mut name = stem.clone();
            while taken.contains(&*name) || output_nodes.contains_key(&*name) {
                let counter = counters.entry(stem.clone()).or_insert(1);
                *counter += 1;
                name = format!("{stem}.{counter}");
            }
            node.name = name.into();
            taken.insert(node.name.clone());
        }
    }

    /// The graph that computes just these nodes, each as an output under its own name.
    pub(crate) fn with_outputs(&self, nodes: &[NodeId]) -> Self {
        let outputs = nodes.iter().map(|&node| Output { name: self[node].name.clone(), node }).collect();
        Self { outputs, ..self.clone() }.ordered()
    }
}

/// The items that `roots` need, each after those it needs. A cycle is an error that lists its members by `name`.
pub(super) fn dependency_order(
    needs: &[Vec<usize>],
    roots: impl Iterator<Item = usize>,
    name: impl Fn(usize) -> String,
) -> Result<Vec<usize>> {
    let (mut entered, mut done) = (vec![false; needs.len()], vec![false; needs.len()]);
    let mut order = Vec::new();
    for root in roots {
        let mut path = vec![(root, 0)];
        while let Some((item, next)) = path.pop() {
            if done[item] {
                continue;
            }
            if next == 0 && std::mem::replace(&mut entered[item], true) {
                let cycle = path.iter().map(|step| step.0).skip_while(|&step| step != item).map(&name);
                let message =
                    error!("it depends on itself, through the cycle {}; a graph may have none", quoted(cycle));
                return Err(message.at_node(&name(item)));
            }
            if let Some(&needed) = needs[item].get(next) {
                path.extend([(item, next + 1), (needed, 0)]);
            } else {
                done[item] = true;
                order.push(item);
            }
        }
    }
    Ok(order)
}
