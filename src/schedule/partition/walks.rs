//! How each node of a graph walks through memory: a stride for each axis, at typical sizes.

use crate::analysis::cost::typical;
use crate::graph::{Expr, Graph, Node, NodeId, Op};
use rustc_hash::FxHashSet;

/// The way in which a node reads the largest tensor that it follows from.
#[derive(Clone)]
pub(super) struct Walk {
    /// Zero along an axis where it repeats that tensor.
    pub strides: Vec<f64>,
    /// The tensor, which is in memory.
    pub source: NodeId,
}

/// By node.
pub(super) fn walks(graph: &Graph) -> Vec<Walk> {
    let mut walks: Vec<Walk> = Vec::with_capacity(graph.nodes.len());
    let stored = control_sources(graph);
    for node in &graph.nodes {
        let own = |strides| Walk { strides, source: NodeId(walks.len() as u32) };
        let walk = match &node.op {
            Op::Input(Some(view)) => own(view.strides.iter().map(|it| typical(it).max(typical(&(it * -1)))).collect()),
            _ if stored.contains(&NodeId(walks.len() as u32)) => own(dense(&node.shape)),
            Op::Fill(_) | Op::Iota { .. } => own(vec![0.0; node.shape.len()]),
            _ => followed(graph, node, &walks).unwrap_or_else(|| own(dense(&node.shape))),
        };
        walks.push(walk);
    }
    walks
}

/// The nodes that control edges put in memory.
pub(super) fn control_sources(graph: &Graph) -> FxHashSet<NodeId> {
    graph.nodes.iter().flat_map(|node| node.after.iter().copied()).collect()
}

/// `None` for a node that lies in memory in the order of its axes.
fn followed(graph: &Graph, node: &Node, walks: &[Walk]) -> Option<Walk> {
    let first = *node.operands.first()?;
    let Walk { strides, source } = &walks[first.index()];
    let strides = match &node.op {
        Op::Transpose { perm } => perm.iter().map(|&axis| strides[axis]).collect(),
        Op::Broadcast => {
            graph[first].shape.iter().zip(strides).map(|(size, &it)| if size.is(1) { 0.0 } else { it }).collect()
        }
        Op::Reshape => reshaped(&graph[first].shape, strides, &node.shape),
        Op::Slice { .. } | Op::Pad { .. } | Op::IndirectLoad { .. } | Op::Reduce { .. } => strides.clone(),
        op if op.keeps_positions() || matches!(op, Op::Concat { .. }) => {
            // Among equals, one that needs no other order counts.
            let weight = |id: &&NodeId| {
                let walk = &walks[id.index()];
                (walk.elements(&graph[**id].shape) as u64, walk.order(&node.shape).is_none())
            };
            return node.operands.iter().max_by_key(weight).map(|id| walks[id.index()].clone());
        }
        _ => return None,
    };
    Some(Walk { strides, source: *source })
}

pub(super) fn dense(shape: &[Expr]) -> Vec<f64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().map(typical).product()).collect()
}

/// Each new axis follows the old one along which its first step leads.
fn reshaped(old: &[Expr], strides: &[f64], new: &[Expr]) -> Vec<f64> {
    let old_steps = dense(old);
    let stride = |step: f64| {
        let axis = (0..old.len()).find(|&axis| old_steps[axis] <= step && !old[axis].is(1));
        axis.map_or(0.0, |axis| strides[axis] * step / old_steps[axis].max(1.0))
    };
    dense(new).into_iter().map(stride).collect()
}

impl Walk {
    /// How many different ones it reads.
    pub fn elements(&self, shape: &[Expr]) -> f64 {
        shape.iter().zip(&self.strides).filter(|(_, stride)| **stride > 0.0).map(|(size, _)| typical(size)).product()
    }

    /// The axes from the outermost in memory to the innermost, if the last long one is then another.
    pub fn order(&self, shape: &[Expr]) -> Option<Vec<usize>> {
        // An axis with no stride of its own stays behind the one before it.
        let mut strides: Vec<f64> = Vec::with_capacity(shape.len());
        for (size, &stride) in shape.iter().zip(&self.strides) {
            let has_own = stride > 0.0 && !size.is(1);
            strides.push(if has_own { stride } else { strides.last().copied().unwrap_or(f64::INFINITY) });
        }
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let innermost = last_long(&order, shape);
        order.sort_by(|&a, &b| strides[b].total_cmp(&strides[a]));
        (last_long(&order, shape) != innermost).then_some(order)
    }

    pub fn innermost(&self, shape: &[Expr]) -> Option<usize> {
        last_long(&self.order(shape).unwrap_or_else(|| (0..shape.len()).collect()), shape)
    }
}

fn last_long(order: &[usize], shape: &[Expr]) -> Option<usize> {
    order.iter().copied().rfind(|&axis| !shape[axis].is(1))
}
