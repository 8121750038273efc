//! Finds the casts that round a softmax's weights on their way to a matrix product.
//!
//! Attention rounds the exponentials and divides by their total after the product. Its weights then have errors as large
//! as those of such a cast, but other ones.

use crate::graph::{BinaryOp, DType, Graph, Node, NodeId, Op, UnaryOp};

/// For each node, whether it is such a cast.
pub fn rounded_weights(graph: &Graph) -> Vec<bool> {
    let mut is_weight = vec![false; graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate() {
        is_weight[at] = node.op == Op::Unary(UnaryOp::Exp) || scaled(node).iter().any(|id| is_weight[id.index()]);
    }
    let mut is_factor = vec![false; graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate().rev() {
        let is_product = node.op == Op::Dot || matches!(&node.op, Op::Library(call) if call.op == "MatMul");
        let passed = if is_factor[at] { scaled(node) } else { &[] };
        let own = if is_product { &node.operands[..] } else { &[] };
        own.iter().chain(passed).for_each(|id| is_factor[id.index()] = true);
    }
    let narrows =
        |node: &Node| node.op == Op::Cast && node.dtype.is_half() && graph[node.operands[0]].dtype == DType::F32;
    graph.nodes.iter().enumerate().map(|(at, node)| is_weight[at] && is_factor[at] && narrows(node)).collect()
}

/// The operands that the node only moves, converts, picks or scales.
fn scaled(node: &Node) -> &[NodeId] {
    match node.op {
        Op::Cast | Op::Binary(BinaryOp::Mul) => &node.operands,
        Op::Binary(BinaryOp::Div) => &node.operands[..1],
        Op::Select => &node.operands[1..],
        _ if node.op.is_view() => &node.operands,
        _ => &[],
    }
}
