//! The one order in which a graph's nodes are stored, and their unique names.
//!
//! The order depends on the graph's structure alone, so a shuffled file compiles to the same plan.

use super::error::{Result, error, quoted};
use super::{Graph, Node, NodeId, Output};
use petgraph::algo::astar;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

impl Graph {
    /// Inputs first, then each node after its predecessors as the outputs need them. Dead nodes are dropped.
    pub(crate) fn ordered(mut self) -> Self {
        let predecessors = self.nodes.iter().map(|node| node.operands.iter().chain(&node.after).map(|id| id.index()));
        let roots = self.inputs.iter().chain(self.outputs.iter().map(|output| &output.node));
        let order = post_order(&dependencies(predecessors), roots.map(|id| id.index()));
        let mut new_ids: Vec<Option<NodeId>> = vec![None; self.nodes.len()];
        for (position, &old) in order.iter().enumerate() {
            new_ids[old] = Some(NodeId(position as u32));
        }
        let renumber = |id: &mut NodeId| *id = new_ids[id.index()].expect("a live node needs only live nodes");
        let mut slots: Vec<Option<Node>> = vec![None; order.len()];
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
        Self { outputs, aliases: Default::default(), ..self.clone() }.ordered()
    }
}

/// The items that `roots` need, each after those it needs. A cycle is an error that lists its members by `name`.
pub(super) fn dependency_order(
    needs: &[Vec<usize>],
    roots: impl Iterator<Item = usize>,
    name: impl Fn(usize) -> String,
) -> Result<Vec<usize>> {
    let graph = dependencies(needs.iter().map(|needed| needed.iter().copied()));
    let order = post_order(&graph, roots);
    let mut is_done = vec![false; needs.len()];
    for &item in &order {
        // In a post-order, only an edge that closes a cycle leads to something later.
        if let Some(&start) = needs[item].iter().find(|&&needed| !is_done[needed]) {
            let path = astar(&graph, NodeIndex::new(start), |node| node.index() == item, |_| 1, |_| 0);
            let cycle = path.into_iter().flat_map(|(_, nodes)| nodes).map(|node| name(node.index()));
            let message = error!("it depends on itself, through the cycle {}; a graph may have none", quoted(cycle));
            return Err(message.at_node(&name(start)));
        }
        is_done[item] = true;
    }
    Ok(order)
}

/// All the items of a graph without cycles, in their own order except that each comes after those it needs.
pub(crate) fn needs_first(needs: impl ExactSizeIterator<Item = impl Iterator<Item = usize>>) -> Vec<usize> {
    let count = needs.len();
    post_order(&dependencies(needs), 0..count)
}

/// A node for each item, with an edge to each item that it needs.
fn dependencies(needs: impl ExactSizeIterator<Item = impl Iterator<Item = usize>>) -> DiGraph<(), ()> {
    let mut graph = DiGraph::with_capacity(needs.len(), 2 * needs.len());
    for _ in 0..needs.len() {
        graph.add_node(());
    }
    for (item, needed) in needs.enumerate() {
        graph.extend_with_edges(needed.map(|other| (NodeIndex::new(item), NodeIndex::new(other))));
    }
    graph
}

/// All that `roots` reach, depth first. A node's edges are followed in the order in which they were added.
fn post_order(graph: &DiGraph<(), ()>, roots: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut search = DfsPostOrder::empty(graph);
    let mut order = Vec::new();
    for root in roots {
        search.move_to(NodeIndex::new(root));
        while let Some(node) = search.next(graph) {
            order.push(node.index());
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(needs: &[&[usize]], roots: &[usize]) -> Result<Vec<usize>> {
        let needs: Vec<Vec<usize>> = needs.iter().map(|needed| needed.to_vec()).collect();
        dependency_order(&needs, roots.iter().copied(), |item| format!("n{item}"))
    }

    #[test]
    fn operands_come_in_their_order_and_only_once() {
        assert_eq!(order(&[&[3, 1, 3], &[2, 3], &[], &[], &[0]], &[0, 2]).unwrap(), [3, 2, 1, 0]);
    }

    #[test]
    fn a_cycle_is_named_only_if_a_root_needs_it() {
        let needs: &[&[usize]] = &[&[1], &[2], &[3], &[1], &[], &[5]];
        assert!(order(needs, &[0]).unwrap_err().to_string().contains("the cycle `n1`, `n2`, `n3`;"));
        assert!(order(needs, &[5]).unwrap_err().to_string().contains("the cycle `n5`;"));
        assert_eq!(order(needs, &[4]).unwrap(), [4]);
    }
}
