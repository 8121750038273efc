//! Adds the nodes that partitioning relies on, so that every output has a buffer of its own, every library operand is
//! dense, and no node has more operands than a kernel can take.

use super::dots::{self, Way};
use super::{Fusion, MOST_TENSORS, factors, memory_order, partial_sums, resampling, scales, storage};
use crate::analysis::cost::Rates;
use crate::graph::{Expr, Graph, Node, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

const MOST_PIECES: usize = MOST_TENSORS - 8;

pub(in crate::schedule) struct Prepared {
    pub graph: Graph,
    /// The names of the MatMul nodes that are fused as products and sums.
    pub fused_dots: BTreeSet<String>,
    /// By name, the products that are worth generating only as parts of attention, each with its call.
    pub in_chains: FxHashMap<Arc<str>, NodeId>,
}

/// The calls in `unchained` are not taken for parts of attention.
pub(in crate::schedule) fn prepared(source: &Graph, fusion: &Fusion, rates: &Rates, unchained: &[NodeId]) -> Prepared {
    let is_free = rates.has_free_addressing && fusion.enabled;
    let resampled = is_free.then(|| resampling::as_views(source)).flatten();
    let source = resampled.as_ref().unwrap_or(source);
    let expanded = source.expanded(fusion.choices(), rates.abilities);
    let source = expanded.as_ref().unwrap_or(source);
    let reordered = is_free.then(|| memory_order::in_memory_order(source)).flatten();
    let source = reordered.as_ref().unwrap_or(source);
    let summed = is_free.then(|| partial_sums::in_two_steps(source, rates)).flatten();
    let source = summed.as_ref().unwrap_or(source);
    let mut graph = source.clone();
    let mut fused_dots = BTreeSet::new();
    let mut in_chains = FxHashMap::default();
    let mut surroundings = dots::surroundings(source);
    unchained.iter().for_each(|call| surroundings[call.index()].is_in_attention = false);
    let mut scores = FxHashSet::default();
    let mut moved: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::take(&mut graph.nodes) {
        node.operands.iter_mut().chain(&mut node.after).for_each(|id| *id = moved[id.index()]);
        let around = surroundings[moved.len()];
        if let Some(way) = dots::way(&graph, &node, around, fusion, rates) {
            let moves_scales = around.makes_scores && fusion.joins_attention(&node.origin);
            fused_dots.extend((way == Way::Fused).then(|| node.origin.to_string()));
            if around.is_in_attention && !around.makes_scores && fusion.joins_attention(&node.origin) {
                factors::keep_weights_wide(&graph, &mut node, way);
            }
            let result = factors::generate(&mut graph, &node, way, moves_scales);
            scores.extend(moves_scales.then_some(result));
            if way == Way::InChain {
                let product = graph.nodes.iter().rfind(|node| node.op == Op::Dot);
                in_chains.extend(product.map(|product| (product.name.clone(), NodeId(moved.len() as u32))));
            }
            moved.push(result);
            continue;
        }
        if let Some(wide) = scales::before_rounding(&graph, &node).filter(|_| scores.contains(&node.operands[0])) {
            moved.push(wide);
            continue;
        }
        match node.op {
            Op::Library(_) => {
                for operand in &mut node.operands {
                    if matches!(graph[storage(&graph, *operand)].op, Op::Input(Some(_))) {
                        *operand = copy(&mut graph, *operand, &format!("{}.dense", node.name));
                    }
                }
            }
            Op::Concat { axis } => {
                while node.operands.len() > MOST_PIECES {
                    let runs = node.operands.chunks(MOST_PIECES).map(|pieces| concat(&mut graph, &node, axis, pieces));
                    node.operands = runs.collect();
                }
            }
            _ => {}
        }
        moved.push(push(&mut graph, node));
    }
    graph.inputs.iter_mut().for_each(|id| *id = moved[id.index()]);
    let mut claimed = FxHashSet::default();
    for at in 0..graph.outputs.len() {
        let name = graph.outputs[at].name.clone();
        let mut node = moved[graph.outputs[at].node.index()];
        let holder = storage(&graph, node);
        if matches!(graph[holder].op, Op::Input(_) | Op::Constant(_)) || !claimed.insert(holder) {
            node = copy(&mut graph, node, &name);
        }
        graph.outputs[at].node = node;
    }
    Prepared { graph, fused_dots, in_chains }
}

pub(super) fn push(graph: &mut Graph, node: Node) -> NodeId {
    graph.nodes.push(node);
    NodeId(graph.nodes.len() as u32 - 1)
}

pub(super) fn copy(graph: &mut Graph, source: NodeId, name: &str) -> NodeId {
    let rank = graph[source].shape.len();
    let op = Op::Slice { starts: vec![Expr::ZERO; rank], steps: vec![1; rank] };
    let node = Node {
        name: name.into(),
        origin: name.into(),
        op,
        operands: vec![source],
        after: Vec::new(),
        ..graph[source].clone()
    };
    push(graph, node)
}

fn concat(graph: &mut Graph, whole: &Node, axis: usize, pieces: &[NodeId]) -> NodeId {
    let mut shape = whole.shape.clone();
    shape[axis] = Expr::sum(pieces.iter().map(|&piece| graph[piece].shape[axis].clone()));
    let node = Node {
        name: format!("{}.{}", whole.name, graph.nodes.len()).into(),
        origin: whole.origin.clone(),
        op: Op::Concat { axis },
        operands: pieces.to_vec(),
        after: whole.after.clone(),
        dtype: whole.dtype,
        shape,
    };
    push(graph, node)
}
