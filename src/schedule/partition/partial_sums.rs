//! Takes a sum in two steps, where the first can then share its loop with another reduction of the same tensors.
//!
//! A backward pass often sums one product over each image, and another over the whole batch. Summed over each image
//! first, both need one read of their factors.

use super::prepare::push;
use super::rewrite::rewritten;
use super::{is_in_memory, storage};
use crate::analysis::cost::{Rates, typical};
use crate::graph::{Expr, Graph, Node, NodeId, Op, ReduceOp};
use rustc_hash::FxHashMap;

/// With fewer terms in each, the partial sums would be much of the traffic.
const FEWEST_TERMS: f64 = 32.0;
/// How many of the large tensors behind a node are kept track of.
const MOST_SOURCES: usize = 8;

/// `None` if the graph has no such sum.
pub(super) fn in_two_steps(source: &Graph, rates: &Rates) -> Option<Graph> {
    let first_steps = first_steps(source, rates);
    if first_steps.is_empty() {
        return None;
    }
    Some(rewritten(source, |graph, id, node| match first_steps.get(&id) {
        Some(axes) => split(graph, node, axes),
        None => push(graph, node),
    }))
}

/// For each sum to split, the axes of its first step.
fn first_steps<'a>(graph: &'a Graph, rates: &Rates) -> FxHashMap<NodeId, &'a [usize]> {
    let sources = large_sources(graph, rates);
    let mut by_source: FxHashMap<NodeId, Vec<(NodeId, &[usize])>> = FxHashMap::default();
    for (id, node) in (0..).map(NodeId).zip(&graph.nodes) {
        let Op::Reduce { axes, .. } = &node.op else { continue };
        for &source in &sources[node.operands[0].index()] {
            by_source.entry(source).or_default().push((id, axes));
        }
    }
    let shape = |id: NodeId| &graph[graph[id].operands[0]].shape;
    let terms = |id: NodeId, axes: &[usize]| typical(&Expr::product(axes.iter().map(|&axis| &shape(id)[axis])));
    let mut found = FxHashMap::default();
    for (id, node) in (0..).map(NodeId).zip(&graph.nodes) {
        let Op::Reduce { op: ReduceOp::Sum, axes } = &node.op else { continue };
        let is_a_first_step = |&&(other, own): &&(NodeId, &[usize])| {
            shape(other) == shape(id)
                && own.iter().all(|axis| axes.contains(axis))
                && (FEWEST_TERMS..terms(id, axes)).contains(&terms(id, own))
        };
        let mut others = sources[node.operands[0].index()].iter().flat_map(|source| &by_source[source]);
        found.extend(others.find(is_a_first_step).map(|&(_, own)| (id, own)));
    }
    found
}

/// By node: tensors in memory that it follows from without a reduction, and that take longer to read than a launch.
fn large_sources(graph: &Graph, rates: &Rates) -> Vec<Vec<NodeId>> {
    let mut sources: Vec<Vec<NodeId>> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in (0..).map(NodeId).zip(&graph.nodes) {
        let mut own = Vec::new();
        if is_in_memory(&node.op) || node.op.reduces() {
            let bytes = typical(&node.elements()) * node.dtype.bytes() as f64;
            own.extend((bytes > rates.launch_us * rates.bytes_per_us).then_some(id));
        } else {
            own.extend(node.operands.iter().flat_map(|&operand| &sources[storage(graph, operand).index()]));
            own.sort_unstable_by(|a, b| b.cmp(a));
            own.dedup();
            own.truncate(MOST_SOURCES);
        }
        sources.push(own);
    }
    sources
}

/// The partial sums stay wide.
fn split(graph: &mut Graph, node: Node, first_axes: &[usize]) -> NodeId {
    let Op::Reduce { op, axes } = &node.op else { unreachable!("only a reduction is split") };
    let wide = node.dtype.widened();
    let mut add = |op: Op, operand: NodeId| {
        let name = format!("{}.{}", node.name, graph.nodes.len()).into();
        let mut shape = graph[operand].shape.clone();
        if let Op::Reduce { axes, .. } = &op {
            axes.iter().for_each(|&axis| shape[axis] = Expr::ONE);
        }
        push(graph, Node { name, op, operands: vec![operand], dtype: wide, shape, ..node.clone() })
    };
    let terms = if wide == node.dtype { node.operands[0] } else { add(Op::Cast, node.operands[0]) };
    let partial = add(Op::Reduce { op: *op, axes: first_axes.to_vec() }, terms);
    let others = axes.iter().copied().filter(|axis| !first_axes.contains(axis)).collect();
    let rest = Op::Reduce { op: *op, axes: others };
    if wide == node.dtype {
        return push(graph, Node { op: rest, operands: vec![partial], ..node });
    }
    let total = add(rest, partial);
    push(graph, Node { op: Op::Cast, operands: vec![total], ..node })
}
