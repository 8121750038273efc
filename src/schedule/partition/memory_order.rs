//! Computes each node in the order in which its operands lie in memory, whatever the order of its axes.
//!
//! A channels-last image comes in through a transpose. That transpose sinks through the graph until a library call or
//! an output asks for another order, so whatever is stored on the way stays channels-last too.

use super::prepare::{copy, push};
use super::rewrite::{rewritten, view};
use super::walks::{Walk, control_sources, dense, walks};
use crate::analysis::cost::typical;
use crate::graph::{Graph, Node, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};

/// A transposed copy of an input pays for its launch if each of its elements is used this often.
const LEAST_USES: f64 = 64.0;
/// It must also serve this many elements.
const LEAST_ELEMENTS: f64 = (1 << 20) as f64;
/// A shorter axis spreads neighbouring threads over few cache lines.
const LEAST_EXTENT: f64 = 32.0;

/// `None` if the graph is in that order already.
pub(super) fn in_memory_order(source: &Graph) -> Option<Graph> {
    let turned = with_turned_weights(source);
    let source = turned.as_ref().unwrap_or(source);
    let order = |(node, walk): (&Node, Walk)| walk.order(&node.shape).filter(|_| has_any_order(&node.op));
    let mut orders: Vec<Option<Vec<usize>>> = source.nodes.iter().zip(walks(source)).map(order).collect();
    for id in makers_of_factors(source) {
        orders[id.index()] = None;
    }
    if orders.iter().all(Option::is_none) {
        return turned;
    }
    let stored = control_sources(source);
    let mut transposes = Transposes::default();
    Some(rewritten(source, |graph, id, node| match (&orders[id.index()], &node.op) {
        _ if stored.contains(&id) => transposes.stored(graph, node),
        (Some(order), _) => transposes.reordered(graph, node, order),
        (None, Op::Transpose { perm }) if node.after.is_empty() => transposes.of(graph, &node, node.operands[0], perm),
        _ => push(graph, node),
    }))
}

/// The elementwise nodes that lead only to matrix products. A product reads any order, and takes their casts and scales
/// into itself.
fn makers_of_factors(graph: &Graph) -> Vec<NodeId> {
    let mut uses = vec![0; graph.nodes.len()];
    graph.nodes.iter().flat_map(|node| &node.operands).for_each(|id| uses[id.index()] += 1);
    let mut uses_by_makers = vec![0; graph.nodes.len()];
    let mut makers = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate().rev() {
        let is_product = matches!(&node.op, Op::Library(call) if matches!(&*call.op, "MatMul" | "Gemm"));
        let is_never_stored = node.op.is_view() || node.op == Op::Cast || node.op.keeps_positions() && uses[at] == 1;
        let is_maker = is_never_stored && uses[at] > 0 && uses_by_makers[at] == uses[at];
        if is_maker || is_product {
            node.operands.iter().for_each(|id| uses_by_makers[id.index()] += 1);
        }
        makers.extend(is_maker.then_some(NodeId(at as u32)));
    }
    makers
}

fn has_any_order(op: &Op) -> bool {
    use Op::*;
    op.keeps_positions()
        || matches!(op, Slice { .. } | Pad { .. } | Concat { .. } | IndirectLoad { .. } | Reduce { .. })
}

/// Makes each transpose of a node once.
#[derive(Default)]
struct Transposes {
    made: FxHashMap<(NodeId, Vec<usize>), NodeId>,
    /// These must be read from memory.
    stored: FxHashSet<NodeId>,
}

impl Transposes {
    fn stored(&mut self, graph: &mut Graph, node: Node) -> NodeId {
        let id = push(graph, node);
        self.stored.insert(id);
        id
    }

    /// Adds the node with its axes in `order`, and gives the view that puts them back.
    fn reordered(&mut self, graph: &mut Graph, node: Node, order: &[usize]) -> NodeId {
        let back = inverse(order);
        let op = match node.op.clone() {
            Op::Slice { starts, steps } => Op::Slice { starts: picked(&starts, order), steps: picked(&steps, order) },
            Op::Pad { before, mode } => Op::Pad { before: picked(&before, order), mode },
            Op::Concat { axis } => Op::Concat { axis: back[axis] },
            Op::IndirectLoad { axis } => Op::IndirectLoad { axis: back[axis] },
            Op::Reduce { op, axes } => {
                Op::Reduce { op, axes: (0..order.len()).filter(|&at| axes.contains(&order[at])).collect() }
            }
            op => op,
        };
        // The filler of a Pad has no axes.
        let turned = |&id: &NodeId| if graph[id].shape.is_empty() { id } else { self.of(graph, &node, id, order) };
        let operands = node.operands.iter().map(turned).collect();
        let name = format!("{}.reordered", node.name).into();
        let own = push(graph, Node { name, op, operands, shape: picked(&node.shape, order), ..node.clone() });
        push(graph, Node { op: Op::Transpose { perm: back }, operands: vec![own], after: Vec::new(), ..node })
    }

    /// Two transposes in a row become one, or none.
    fn of(&mut self, graph: &mut Graph, user: &Node, operand: NodeId, perm: &[usize]) -> NodeId {
        let is_open = graph[operand].after.is_empty() && !self.stored.contains(&operand);
        let (operand, perm) = match &graph[operand].op {
            Op::Transpose { perm: first } if is_open => (graph[operand].operands[0], picked(first, perm)),
            _ => (operand, perm.to_vec()),
        };
        if perm.is_sorted() {
            return operand;
        }
        *self.made.entry((operand, perm.clone())).or_insert_with(|| {
            let shape = picked(&graph[operand].shape, &perm);
            view(graph, user, Op::Transpose { perm }, operand, shape)
        })
    }
}

/// Reads small inputs through transposed copies, where a large node would walk across them. A depthwise convolution of
/// a channels-last image does that to its filters.
fn with_turned_weights(source: &Graph) -> Option<Graph> {
    let walks = walks(source);
    let nodes = source.nodes.iter().zip(&walks).filter(|(node, _)| node.op.keeps_positions());
    let mut crossed: FxHashMap<NodeId, usize> = FxHashMap::default();
    for (node, walk) in nodes {
        let Some(innermost) = walk.innermost(&node.shape) else { continue };
        crossed.extend(node.operands.iter().filter_map(|id| crossing(source, node, innermost, &walks[id.index()])));
    }
    (!crossed.is_empty()).then(|| rewritten_with_copies(source, &crossed))
}

/// The input that `walk` reads, and its axis that should be the contiguous one for the sake of `node`.
fn crossing(graph: &Graph, node: &Node, innermost: usize, walk: &Walk) -> Option<(NodeId, usize)> {
    let input = &graph[walk.source];
    let elements = typical(&node.elements());
    let is_worthwhile = elements >= LEAST_ELEMENTS.max(LEAST_USES * typical(&input.elements()))
        && typical(&node.shape[innermost]) >= LEAST_EXTENT;
    let stride = walk.strides[innermost];
    if !is_worthwhile || stride <= 1.0 || !matches!(input.op, Op::Input(None) | Op::Constant(_)) {
        return None;
    }
    Some((walk.source, dense(&input.shape).into_iter().position(|own| own == stride)?))
}

/// Only views and elementwise nodes read the copies, so a library call still gets the input itself.
fn rewritten_with_copies(source: &Graph, crossed: &FxHashMap<NodeId, usize>) -> Graph {
    let mut axes = FxHashMap::default();
    let mut copies = FxHashMap::default();
    rewritten(source, |graph, id, mut node| {
        let user = node.clone();
        for operand in node.operands.iter_mut().filter(|_| user.op.is_view() || user.op.keeps_positions()) {
            if let Some(&axis) = axes.get(operand) {
                *operand = *copies.entry(*operand).or_insert_with(|| turned_copy(graph, &user, *operand, axis));
            }
        }
        let new = push(graph, node);
        axes.extend(crossed.get(&id).map(|&axis| (new, axis)));
        new
    })
}

/// A view with the input's elements, over a copy in which `axis` is contiguous.
fn turned_copy(graph: &mut Graph, user: &Node, input: NodeId, axis: usize) -> NodeId {
    let shape = graph[input].shape.clone();
    let order: Vec<usize> = (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
    let back = Op::Transpose { perm: inverse(&order) };
    let turned = view(graph, user, Op::Transpose { perm: order.clone() }, input, picked(&shape, &order));
    let stored = copy(graph, turned, &format!("{}.turned", graph[input].name));
    let read = view(graph, user, back, stored, shape);
    graph.nodes[read.index()].after.push(stored);
    read
}

fn picked<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut back = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, &axis)| back[axis] = at);
    back
}
