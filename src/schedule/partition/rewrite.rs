//! Builds a graph anew, node by node, for the passes that put several nodes in the place of one.

use super::prepare::push;
use crate::graph::{Expr, Graph, Node, NodeId, Op};

/// `replace` gets each node with its predecessors in the new graph, adds what stands for it, and gives that.
pub(super) fn rewritten(source: &Graph, mut replace: impl FnMut(&mut Graph, NodeId, Node) -> NodeId) -> Graph {
    let mut graph = source.clone();
    let mut moved: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::take(&mut graph.nodes) {
        node.operands.iter_mut().chain(&mut node.after).for_each(|id| *id = moved[id.index()]);
        moved.push(replace(&mut graph, NodeId(moved.len() as u32), node));
    }
    let ends = graph.inputs.iter_mut().chain(graph.outputs.iter_mut().map(|output| &mut output.node));
    ends.for_each(|id| *id = moved[id.index()]);
    graph.ordered()
}

/// Adds a view of `operand`, as a part of the operator that `user` belongs to.
pub(super) fn view(graph: &mut Graph, user: &Node, op: Op, operand: NodeId, shape: Vec<Expr>) -> NodeId {
    let name = format!("{}.{}", user.name, graph.nodes.len()).into();
    let dtype = graph[operand].dtype;
    push(
        graph,
        Node { name, origin: user.origin.clone(), op, operands: vec![operand], after: Vec::new(), dtype, shape },
    )
}
