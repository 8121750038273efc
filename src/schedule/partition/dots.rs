//! Turns a small MatMul into a product and a sum, which fuse like any other nodes.

use super::prepare::push;
use super::{Fusion, is_in_memory, storage};
use crate::analysis::cost::{DotRates, Rates, typical};
use crate::graph::{BinaryOp, DType, Expr, Graph, Node, NodeId, Op, ReduceOp};

pub(crate) fn is_matmul(node: &Node) -> bool {
    matches!(&node.op, Op::Library(call) if call.op == "MatMul" && call.domain.is_empty()) && node.operands.len() == 2
}

/// Whether to generate the node: on request, or if that is faster than the launches that it saves.
/// `feeds_a_kernel` says whether some consumer could join it.
pub(super) fn is_wanted(graph: &Graph, node: &Node, feeds_a_kernel: bool, fusion: &Fusion, rates: &Rates) -> bool {
    if !is_matmul(node) {
        return false;
    }
    let depth = graph[node.operands[0]].shape.last().cloned().unwrap_or(Expr::ONE);
    let computed = node.operands.iter().filter(|&&operand| !is_in_memory(&graph[storage(graph, operand)].op));
    let neighbours = computed.count() + usize::from(feeds_a_kernel);
    let pays = |dots: &DotRates| {
        let chain_us = typical(&depth) * dots.step_us;
        let work_us = typical(&(node.elements() * &depth)) / dots.products_per_us;
        chain_us.max(work_us) < neighbours as f64 * rates.launch_us
    };
    let is_static = (node.elements() * &depth).as_const().is_some();
    let free = fusion.enabled && !fusion.apart.contains(&*node.origin);
    fusion.dots.contains(&*node.origin) || free && is_static && rates.dots.as_ref().is_some_and(pays)
}

/// Adds the nodes of `matmul`, whose operands are in `graph`, and gives its result.
pub(super) fn expand(graph: &mut Graph, matmul: Node) -> NodeId {
    let [mut left, mut right] = [0, 1].map(|slot| graph[matmul.operands[slot]].shape.clone());
    // As in NumPy, a vector is a single row on the left, and a single column on the right.
    let vectors = usize::from(left.len() == 1) + usize::from(right.len() == 1);
    left.splice(0..0, (left.len() == 1).then_some(Expr::ONE));
    right.extend((right.len() == 1).then_some(Expr::ONE));
    let batch = &matmul.shape[..matmul.shape.len() + vectors - 2];
    let rows = left[left.len() - 2].clone();
    let depth = left[left.len() - 1].clone();
    let columns = right[right.len() - 1].clone();
    let with_batch = |shape: &[Expr], last: [Expr; 3]| {
        let own = &shape[..shape.len() - 2];
        [&vec![Expr::ONE; batch.len() - own.len()], own, &last].concat()
    };
    let views = [
        with_batch(&left, [rows.clone(), depth.clone(), Expr::ONE]),
        with_batch(&right, [Expr::ONE, depth.clone(), columns.clone()]),
    ];
    let whole = [batch, &[rows.clone(), depth, columns.clone()]].concat();
    let summed = [batch, &[rows, Expr::ONE, columns]].concat();

    let dtype = matmul.dtype;
    let wide = if matmul.dtype.is_float() { DType::F32 } else { matmul.dtype };
    let mut add = |op: Op, operands: Vec<NodeId>, dtype: DType, shape: &[Expr]| {
        let name = format!("{}.{}", matmul.name, graph.nodes.len()).into();
        let origin = matmul.origin.clone();
        push(graph, Node { name, origin, op, operands, after: matmul.after.clone(), dtype, shape: shape.to_vec() })
    };
    let spread = [0, 1].map(|slot| {
        let view = add(Op::Reshape, vec![matmul.operands[slot]], dtype, &views[slot]);
        let repeated = add(Op::Broadcast, vec![view], dtype, &whole);
        add(Op::Cast, vec![repeated], wide, &whole)
    });
    let products = add(Op::Binary(BinaryOp::Mul), spread.into(), wide, &whole);
    let sums = add(Op::Reduce { op: ReduceOp::Sum, axes: vec![batch.len() + 1] }, vec![products], wide, &summed);
    let shaped = add(Op::Reshape, vec![sums], wide, &matmul.shape);
    push(graph, Node { op: Op::Cast, operands: vec![shaped], ..matmul })
}
