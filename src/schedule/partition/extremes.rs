//! Finds the floats that must be computed only once, because they meet their own maximum or minimum.
//!
//! Two kernels may round the same arithmetic differently. No element would then equal the maximum that the other had
//! found, and `sqrt(y - min(y))` would be NaN at the minimum.

use crate::analysis::lower::picks;
use crate::graph::{BinaryOp, Graph, Node, NodeId, Op, ReduceOp, UnaryOp};

/// By node: whether it is a float that a comparison sees.
pub(super) fn compared(graph: &Graph) -> Vec<bool> {
    behind(graph, |_, node| matches!(node.op, Op::Compare(_)), passes_on)
}

/// By node: whether it is a result of arithmetic from which an extreme is picked.
pub(super) fn picked_from(graph: &Graph) -> Vec<bool> {
    let is_seen = behind(graph, |_, node| is_extreme(node), passes_on);
    is_seen.into_iter().zip(&graph.nodes).map(|(is_seen, node)| is_seen && !passes_on(node)).collect()
}

/// Those of them whose distance from an extreme must keep its sign.
pub(super) fn measured_from_an_extreme(graph: &Graph) -> Vec<bool> {
    let mut shows_extreme: Vec<bool> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let inherits = passes_on(node) && node.operands.iter().any(|operand| shows_extreme[operand.index()]);
        shows_extreme.push(is_extreme(node) || inherits);
    }
    let scales = |node: &Node| passes_on(node) || matches!(node.op, Op::Binary(BinaryOp::Mul | BinaryOp::Div));
    let sign_matters = behind(graph, |_, node| jumps_at_zero(node), scales);
    let is_distance = |id: NodeId, node: &Node| {
        let has_extreme = || node.operands.iter().any(|operand| shows_extreme[operand.index()]);
        node.op == Op::Binary(BinaryOp::Sub) && sign_matters[id.index()] && has_extreme()
    };
    let is_measured = behind(graph, is_distance, passes_on);
    is_measured.into_iter().zip(picked_from(graph)).map(|(is_measured, is_picked)| is_measured && is_picked).collect()
}

/// By node: whether it is a float that reaches a user of the kind `is_end`, directly or through nodes that `pass`.
fn behind(graph: &Graph, is_end: impl Fn(NodeId, &Node) -> bool, pass: impl Fn(&Node) -> bool) -> Vec<bool> {
    let mut reaches = vec![false; graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate().rev() {
        if reaches[at] && pass(node) || is_end(NodeId(at as u32), node) {
            for operand in node.operands.iter().filter(|&&operand| graph[operand].dtype.is_float()) {
                reaches[operand.index()] = true;
            }
        }
    }
    reaches
}

/// Whether every kernel gets the same result from the same operands, and that is one of them or its rounding.
fn passes_on(node: &Node) -> bool {
    picks(&node.op) || node.op == Op::Cast
}

fn is_extreme(node: &Node) -> bool {
    matches!(node.op, Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, .. })
}

fn jumps_at_zero(node: &Node) -> bool {
    matches!(
        node.op,
        Op::Unary(UnaryOp::Sqrt | UnaryOp::Log | UnaryOp::Log2 | UnaryOp::Floor | UnaryOp::Ceil)
            | Op::Binary(BinaryOp::Pow)
            | Op::Compare(_)
    )
}
