//! Smaller variants of a graph, from which a failing case is minimised.

use super::{Expr, Graph, NodeId, Op};
use std::collections::BTreeSet;

impl Graph {
    /// The graph with these nodes turned into inputs, and without the inputs that nothing then reads.
    pub(crate) fn cut_at(&self, nodes: &[NodeId]) -> Graph {
        let mut graph = self.clone();
        for id in nodes {
            let node = &mut graph.nodes[id.index()];
            node.op = Op::Input(None);
            node.operands = Vec::new();
            node.after = Vec::new();
            node.origin = node.name.clone();
        }
        graph.inputs.clear();
        graph = graph.ordered();
        graph.aliases.retain(|_, input| graph.nodes.iter().any(|node| *node.name == **input));
        let ids = (0..graph.nodes.len() as u32).map(NodeId);
        graph.inputs = ids.filter(|&id| matches!(graph[id].op, Op::Input(_))).collect();
        graph.ordered()
    }

    /// The graph in which the users of `id` read one of its operands instead, if one has its dtype and shape.
    pub(crate) fn bypassing(&self, id: NodeId) -> Option<Graph> {
        let node = &self[id];
        let &stand_in =
            node.operands.iter().find(|&&it| self[it].dtype == node.dtype && self[it].shape == node.shape)?;
        let mut graph = self.clone();
        let uses = graph.nodes.iter_mut().flat_map(|node| node.operands.iter_mut().chain(&mut node.after));
        uses.chain(graph.outputs.iter_mut().map(|output| &mut output.node))
            .filter(|used| **used == id)
            .for_each(|used| *used = stand_in);
        let mut graph = graph.cut_at(&[]);
        graph.name_nodes();
        graph.verify().is_ok().then_some(graph)
    }

    /// The fixed sizes of the inputs' axes.
    pub(crate) fn input_sizes(&self) -> BTreeSet<i64> {
        self.inputs.iter().flat_map(|&id| &self[id].shape).filter_map(Expr::as_const).collect()
    }

    /// The graph with every axis of size `from` given the size `to`, if that is still valid.
    pub(crate) fn resized(&self, from: i64, to: i64) -> Option<Graph> {
        let mut graph = self.clone();
        let has_library_calls = graph.nodes.iter().any(|node| matches!(node.op, Op::Library(_)));
        graph
            .nodes
            .iter_mut()
            .flat_map(|node| &mut node.shape)
            .filter(|dim| dim.is(from))
            .for_each(|dim| *dim = to.into());
        (!has_library_calls && graph.verify().is_ok()).then_some(graph)
    }
}
