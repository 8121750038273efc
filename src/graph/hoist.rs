//! Takes work on constants alone out of a graph, so that it is done once and not at each launch.
//!
//! No weight is read here: a result that needs one becomes a constant that holds its own recipe.

use super::{Constant, DType, Graph, Node, NodeId, Op, Output, limits};
use bytes::Bytes;
use std::collections::BTreeSet;
use std::sync::Arc;

/// How many times its weights a result may take, where it would be stored anyway. An i8 as an i64 takes that.
const MOST_GROWTH: u64 = 8;
/// This many bytes or elements are never too many.
const NEGLIGIBLE: u64 = 1 << 20;

/// How to compute a constant from others.
#[derive(Debug, PartialEq)]
pub(crate) struct Derivation {
    /// It has no inputs and no dimensions, and its one output is the constant.
    pub graph: Graph,
    /// Whether each 16-bit result on the way is rounded. If not, they stay in f32, as inside one kernel.
    pub strict_rounding: bool,
}

/// What it takes to compute a node from constants.
#[derive(Clone, Copy)]
struct Burden {
    /// Of the constants that it starts from.
    source_bytes: u64,
    /// The most elements that any one operator on the way visits.
    most_elements: u64,
}

impl Burden {
    /// Whether it is small enough to fold at any price, or no larger than the f64 weights that it starts from.
    fn is_a_table_of_doubles(self) -> bool {
        self.most_elements <= (self.source_bytes / DType::F64.bytes() as u64).max(limits::DOUBLE_ELEMENTS as u64)
    }
}

/// How the nodes that stay in the graph read a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    Unread,
    /// A kernel can compute it on the way.
    Fused,
    /// It has to be in memory, for a library call.
    Stored,
}

impl Graph {
    /// The graph with each subgraph of constants as one constant, unless loading that would cost more than computing
    /// it. Nodes for which `may_move` is false stay, with all that follows from them. A call for which
    /// `fuses` is true needs no operand to be stored for it. `compute` follows a recipe.
    pub(crate) fn hoisted(
        mut self,
        strict_rounding: bool,
        may_move: impl Fn(&Graph, &Node) -> bool,
        fuses: impl Fn(&Graph, &Node) -> bool,
        compute: impl Fn(&Constant) -> Option<Bytes>,
    ) -> Graph {
        let efforts = self.efforts(may_move);
        let has_weights = self.nodes.iter().any(is_weight);
        let constant_for = |cone: Graph, is_needed: bool| {
            let tip = &cone[cone.outputs[0].node];
            let is_small = bytes(tip) <= Constant::SMALL_BYTES as u64 && !cone.nodes.iter().any(is_weight);
            let recipe = Derivation { graph: cone, strict_rounding };
            let later = Constant { bytes: Bytes::new(), source: None, recipe: Some(Arc::new(recipe)) };
            if is_small {
                return Some(Constant { bytes: compute(&later)?, source: None, recipe: None });
            }
            // The caller of a model without weights passes only its inputs, and can rely on that.
            (has_weights || is_needed).then_some(later)
        };
        let mut uses = vec![Demand::Unread; self.nodes.len()];
        self.outputs.iter().for_each(|output| uses[output.node.index()] = Demand::Fused);
        // From the last node, so that a recipe takes its nodes before any of them is replaced.
        for at in (0..self.nodes.len()).rev() {
            let node = &self.nodes[at];
            if uses[at] == Demand::Unread {
                continue;
            }
            // Some targets lack f64, and on the others it is slow.
            let spares_doubles = self.leaves_doubles(node) && efforts[at].is_some_and(Burden::is_a_table_of_doubles);
            if (spares_doubles || efforts[at].is_some_and(|effort| is_worthwhile(node, effort, uses[at])))
                && let Some(constant) = constant_for(self.cone(NodeId(at as u32)), spares_doubles)
            {
                self.nodes[at].op = Op::Constant(Arc::new(constant));
                self.nodes[at].operands.clear();
                continue;
            }
            let of_operands = match node.op {
                Op::Library(_) if !fuses(&self, node) => Demand::Stored,
                Op::Reshape => uses[at],
                Op::Broadcast if serves_blocks(node, &self[node.operands[0]]) => Demand::Stored,
                _ => Demand::Fused,
            };
            for id in node.predecessors() {
                uses[id.index()] = uses[id.index()].max(of_operands);
            }
        }
        self.ordered()
    }

    /// By node; `None` for one that only a launch can compute.
    fn efforts(&self, may_move: impl Fn(&Graph, &Node) -> bool) -> Vec<Option<Burden>> {
        let awaited: BTreeSet<NodeId> = self.nodes.iter().flat_map(|node| node.after.iter().copied()).collect();
        let all_bytes = self.nodes.iter().map(stored_bytes).fold(0, u64::saturating_add);
        let mut efforts: Vec<Option<Burden>> = Vec::with_capacity(self.nodes.len());
        for (at, node) in self.nodes.iter().enumerate() {
            let operands: Option<Vec<Burden>> = node.operands.iter().map(|id| efforts[id.index()]).collect();
            let is_ordered = !node.after.is_empty() || awaited.contains(&NodeId(at as u32));
            let operands = operands.filter(|_| !is_ordered && is_static(node) && may_move(self, node));
            efforts.push(operands.map(|operands| {
                let source_bytes =
                    operands.iter().map(|it| it.source_bytes).fold(stored_bytes(node), u64::saturating_add);
                let most_elements = operands.iter().map(|it| it.most_elements).fold(self.visited(node), u64::max);
                // A constant that is reached along several paths has been counted for each.
                Burden { source_bytes: source_bytes.min(all_bytes), most_elements }
            }));
        }
        efforts
    }

    /// The elements that computing this one node visits.
    fn visited(&self, node: &Node) -> u64 {
        match node.op {
            Op::Broadcast | Op::Fill(_) => 0,
            Op::Reduce { .. } | Op::Library(_) => {
                node.operands.iter().map(|&id| elements(&self[id])).fold(elements(node), u64::max)
            }
            _ => elements(node),
        }
    }

    /// The graph of one node and all that it reads.
    pub(super) fn cone(&self, tip: NodeId) -> Graph {
        let mut members = BTreeSet::new();
        let mut waiting = vec![tip];
        while let Some(id) = waiting.pop() {
            if members.insert(id) {
                waiting.extend(&self[id].operands);
            }
        }
        let members: Vec<NodeId> = members.into_iter().collect();
        let renumbered = |id: NodeId| NodeId(members.partition_point(|&member| member < id) as u32);
        let copy = |&id: &NodeId| {
            let operands = self[id].operands.iter().map(|&operand| renumbered(operand)).collect();
            Node { operands, ..self[id].clone() }
        };
        let output = Output { name: self[tip].name.clone(), node: renumbered(tip) };
        Graph { nodes: members.iter().map(copy).collect(), outputs: vec![output], ..Graph::default() }
    }
}

/// Whether the node, given its operands, is the same at every launch, and has one result.
fn is_static(node: &Node) -> bool {
    match &node.op {
        Op::Input(_) | Op::LibraryResult { .. } => return false,
        Op::Library(call) if call.results.len() > 1 => return false,
        _ => {}
    }
    let mut has_symbols = node.static_shape().is_none();
    node.op.clone().for_each_expr(&mut |expr| has_symbols |= expr.as_const().is_none());
    !has_symbols
}

fn is_worthwhile(node: &Node, effort: Burden, used: Demand) -> bool {
    let generous = effort.source_bytes.saturating_mul(MOST_GROWTH).max(NEGLIGIBLE);
    let is_stored = used == Demand::Stored || matches!(node.op, Op::Library(_));
    let most_bytes = match node.op {
        // A reshape is free, so it is the operand that counts.
        Op::Constant(_) | Op::Reshape => return false,
        _ if is_stored => generous,
        Op::Broadcast => return false,
        // A kernel that widens a weight on the way loads less than one that is given it wide.
        _ => effort.source_bytes,
    };
    (1..=most_bytes).contains(&bytes(node)) && effort.most_elements <= generous
}

/// Whether a broadcast repeats bytes so often that they may as well be stored unpacked, as zero points are.
fn serves_blocks(broadcast: &Node, source: &Node) -> bool {
    matches!(source.dtype, DType::I8 | DType::U8) && elements(broadcast) >= 2 * MOST_GROWTH * elements(source)
}

fn elements(node: &Node) -> u64 {
    node.static_shape().map_or(0, |shape| shape.iter().product::<usize>() as u64)
}

fn bytes(node: &Node) -> u64 {
    elements(node) * node.dtype.bytes() as u64
}

fn is_weight(node: &Node) -> bool {
    stored_bytes(node) > Constant::SMALL_BYTES as u64
}

fn stored_bytes(node: &Node) -> u64 {
    if let Op::Constant(constant) = &node.op { constant.bytes.len() as u64 } else { 0 }
}
