//! Moves a scale on attention's queries or keys to its scores, where it would otherwise need a kernel or a copy.

use super::is_in_memory;
use super::prepare::push;
use crate::graph::{BinaryOp, Graph, Node, NodeId, Op};

/// `factor` without its scale, as new views of what was scaled. `None` if it has none that is worth moving.
pub(super) fn unscaled(graph: &mut Graph, factor: NodeId) -> Option<(NodeId, f64)> {
    let later_views = views_from(graph, factor);
    let scaled = later_views.last().map_or(factor, |&view| graph[view].operands[0]);
    let (source, scale) = scaling(graph, scaled)?;
    let earlier_views = views_from(graph, source);
    let holder = earlier_views.last().map_or(source, |&view| graph[view].operands[0]);
    // A kernel that computes just this tensor scales it on the way, which is less work than scaling the scores.
    let is_whole = graph[holder].elements() == graph[source].elements();
    if is_whole && !is_in_memory(&graph[holder].op) && !matches!(graph[holder].op, Op::Concat { .. }) {
        return None;
    }
    let again = |operand: NodeId, &view: &NodeId| {
        let name = format!("{}.unscaled.{}", graph[view].name, graph.nodes.len()).into();
        let view = Node { name, operands: vec![operand], ..graph[view].clone() };
        push(graph, view)
    };
    Some((later_views.iter().rev().fold(source, again), scale))
}

/// For a cast that widens scaled scores again, what they were narrowed from.
pub(super) fn before_rounding(graph: &Graph, cast: &Node) -> Option<NodeId> {
    let source = |node: &Node| (node.op == Op::Cast && node.after.is_empty()).then(|| node.operands[0]);
    source(&graph[source(cast)?]).filter(|&wide| graph[wide].dtype == cast.dtype)
}

/// The views that lead to `id`, from the last to the first.
fn views_from(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    let is_view = |id: &NodeId| graph[*id].op.is_view() && graph[*id].after.is_empty();
    std::iter::successors(Some(id), |&id| graph[id].operands.first().copied()).take_while(is_view).collect()
}

/// What `id` is a multiple of. One operator may have done its arithmetic in a wider type.
fn scaling(graph: &Graph, id: NodeId) -> Option<(NodeId, f64)> {
    let before_a_cast = |id: NodeId| (graph[id].op == Op::Cast).then(|| graph[id].operands[0]);
    let product = before_a_cast(id).unwrap_or(id);
    let Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)) = graph[product].op else { return None };
    let number = |slot: usize| match graph[graph[product].operands[slot]].op {
        Op::Fill(by) if by.dtype.is_float() && by.to_f64().is_normal() => {
            Some((graph[product].operands[1 - slot], by.to_f64()))
        }
        _ => None,
    };
    let (wide, by) = number(1).or_else(|| number(0).filter(|_| op == BinaryOp::Mul))?;
    let source = if product == id { wide } else { before_a_cast(wide)? };
    let is_one_step = graph[id].origin == graph[product].origin && graph[source].dtype == graph[id].dtype;
    let is_free = [id, product, wide].iter().all(|&id| graph[id].after.is_empty());
    (is_one_step && is_free).then_some((source, if op == BinaryOp::Div { by.recip() } else { by }))
}
