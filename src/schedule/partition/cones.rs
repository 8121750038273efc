//! Decides, from the outputs upwards, which nodes are computed inside their consumers and which start a cone.

use super::{Boundary, MOST_NODES, MOST_TENSORS, Rules, extremes, is_in_memory, is_incidental, storage, takes_room};
use crate::analysis::cost::{Rates, typical};
use crate::analysis::lower::{MatrixUse, matrix_source};
use crate::graph::{Graph, Node, NodeId, Op, PadMode};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

/// Each reshape of a reordered tensor can multiply the size of an index map.
const MOST_SCRAMBLES: u8 = 6;
/// A reflection names its coordinate four times, so it counts as several.
const SCRAMBLES_OF_REFLECTION: u8 = 3;
/// The most work, in simple operations per element, that is repeated for each of several consumers.
const CHEAP: f64 = 12.0;

pub(super) struct Cone {
    pub root: NodeId,
    /// Sorted, with the root last.
    pub members: Vec<NodeId>,
    /// The tensors that it reads from memory, sorted.
    pub reads: Vec<NodeId>,
    /// How many (node, position) pairs it evaluates, of the nodes that [take room](takes_room).
    pub size: usize,
    pub pin: Option<Anchor>,
}

/// Why a node is in memory whatever reads it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Output,
    LibraryOperand,
    /// A matrix unit reads it, through views at most, unless the two are parts of a chain.
    Matrix,
    ControlEdge,
    /// It is written over another tensor, so a reader in the same kernel can compute it again only in step with that.
    InPlace,
    /// The back end wants no reader in the kernel that writes it.
    Cut,
}

impl Anchor {
    pub fn boundary(self) -> Option<Boundary> {
        match self {
            Self::LibraryOperand => Some(Boundary::LibraryCall),
            Self::Matrix => Some(Boundary::Matrix),
            Self::ControlEdge => Some(Boundary::ControlEdge),
            Self::InPlace => Some(Boundary::InPlace),
            Self::Output | Self::Cut => None,
        }
    }
}

/// One way in which a cone reads a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    cone: usize,
    /// A hash of the views on the way: equal hashes read at the same position.
    path: u64,
    scrambles: u8,
}

/// What it takes to compute one node from tensors in memory, counting shared nodes each time.
#[derive(Clone, Copy, Default)]
struct Effort {
    operations: f64,
    bytes: f64,
}

/// The cones in topological order.
pub(super) fn cones(graph: &Graph, rules: Rules, rates: &Rates, pins: Vec<Option<Anchor>>) -> Vec<Cone> {
    let efforts = efforts(graph, &pins);
    let mut uses: Vec<Vec<Use>> = vec![Vec::new(); graph.nodes.len()];
    let is_computed_once = extremes::measured_from_an_extreme(graph);
    let mut walk = Walk { graph, rules, rates, efforts, is_computed_once, cones: Vec::new(), frontiers: Vec::new() };
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let id = NodeId(index as u32);
        let pin = pins[index];
        let mut own = std::mem::take(&mut uses[index]);
        if is_in_memory(&node.op) || own.is_empty() && pin.is_none() {
            continue;
        }
        own.sort_unstable();
        own.dedup();
        if pin.is_some() || !walk.inlines(id, &own) {
            own = vec![Use { cone: walk.cones.len(), path: 0, scrambles: 0 }];
            walk.cones.push(Cone { root: id, members: Vec::new(), reads: Vec::new(), size: 0, pin });
            walk.frontiers.push(FxHashSet::default());
        }
        for same in own.chunk_by(|a, b| a.cone == b.cone) {
            let cone = &mut walk.cones[same[0].cone];
            let frontier = &mut walk.frontiers[same[0].cone];
            cone.members.push(id);
            cone.size += if takes_room(node) { same.len() } else { 0 };
            frontier.remove(&id);
            frontier.extend(node.operands.iter().filter(|operand| walk.efforts[operand.index()].bytes > 0.0));
        }
        for (slot, operand) in node.operands.iter().enumerate() {
            uses[operand.index()].extend(own.iter().map(|outer| outer.through(graph, node, id, slot)));
        }
    }
    let mut cones = walk.cones;
    for cone in &mut cones {
        cone.members.reverse();
        let operands = cone.members.iter().flat_map(|&id| &graph[id].operands);
        cone.reads = operands.filter(|id| cone.members.binary_search(id).is_err()).copied().collect();
        cone.reads.sort_unstable();
        cone.reads.dedup();
    }
    cones.reverse();
    cones
}

struct Walk<'a> {
    graph: &'a Graph,
    rules: Rules<'a>,
    rates: &'a Rates,
    efforts: Vec<Effort>,
    /// By node: whether two kernels must not each have their own rounding of it.
    is_computed_once: Vec<bool>,
    cones: Vec<Cone>,
    /// For each cone, the tensors that it would read if nothing more were added to it.
    frontiers: Vec<FxHashSet<NodeId>>,
}

impl Walk<'_> {
    fn inlines(&self, id: NodeId, uses: &[Use]) -> bool {
        let node = &self.graph[id];
        let effort = self.efforts[id.index()];
        if node.operands.is_empty() {
            return true;
        }
        let is_view = node.op.is_view();
        let by_cone = || uses.chunk_by(|a, b| a.cone == b.cone);
        let takes = |same: &[Use]| {
            let cone = &self.cones[same[0].cone];
            let frontier = &self.frontiers[same[0].cone];
            let root = &self.graph[cone.root];
            // Views may overfill a cone a little, since storing one would be a mere copy.
            let room = if is_view { MOST_NODES } else { MOST_NODES * 3 / 4 };
            let allowed = !self.rules.keep_apart(&node.origin, &root.origin)
                || node.op == Op::Reshape
                || is_incidental(self.graph, id);
            allowed
                && (!takes_room(node) || cone.size + same.len() <= room)
                && frontier.len() + node.operands.len() <= MOST_TENSORS
                && same.iter().all(|reader| reader.scrambles <= MOST_SCRAMBLES)
                && (is_view
                    || self.rules.fusion.dots.contains(&*root.origin)
                    || !self.repeats_too_much(node, effort, root))
        };
        let cones = by_cone().count() as f64;
        let stored = typical(&node.elements()) * node.dtype.bytes() as f64;
        let cheaper_again = effort.operations <= CHEAP && (cones - 1.0) * effort.bytes <= (cones + 1.0) * stored;
        // If anything has to be stored here, the narrower operand is the better choice.
        let widens = node.op == Op::Cast && node.dtype.bytes() > self.graph[node.operands[0]].dtype.bytes();
        let may_repeat = (is_view || widens || cheaper_again) && !self.is_computed_once[id.index()];
        !node.op.reduces() && (cones == 1.0 || may_repeat) && by_cone().all(takes)
    }

    /// Whether evaluating `node` at each of the cone's far more positions clearly costs more than a kernel of its own.
    fn repeats_too_much(&self, node: &Node, effort: Effort, root: &Node) -> bool {
        let looped = match root.op {
            Op::Reduce { .. } => &self.graph[root.operands[0]],
            Op::Scatter { .. } => &self.graph[root.operands[2]],
            _ => root,
        };
        let positions = typical(&looped.elements());
        let rates = self.rates;
        let memory_us = 2.0 * positions * looped.dtype.bytes() as f64 / rates.bytes_per_us;
        positions >= 8.0 * typical(&node.elements())
            && effort.operations * positions / rates.operations_per_us > 2.0 * (memory_us + rates.launch_us)
    }
}

impl Use {
    fn through(self, graph: &Graph, node: &Node, id: NodeId, slot: usize) -> Self {
        let is_index = matches!(node.op, Op::IndirectLoad { .. }) && slot == 1;
        if node.op.keeps_positions() || is_index {
            return self;
        }
        let source = &graph[node.operands[slot]];
        let long = |node: &Node| node.shape.iter().filter(|size| !size.is(1)).cloned().collect::<Vec<_>>();
        let scrambles = match node.op {
            Op::Reshape => u8::from(source.op != Op::Reshape && long(node) != long(source)),
            Op::Pad { mode: PadMode::Reflect, .. } => SCRAMBLES_OF_REFLECTION,
            _ => 0,
        };
        let path = match node.op {
            Op::Broadcast => FxBuildHasher.hash_one((self.path, &source.shape)),
            _ => FxBuildHasher.hash_one((self.path, id, slot)),
        };
        Self { cone: self.cone, path, scrambles: self.scrambles + scrambles }
    }
}

/// For each node of a whole graph.
pub(super) fn pins(graph: &Graph) -> Vec<Option<Anchor>> {
    let mut pins = vec![None; graph.nodes.len()];
    for output in &graph.outputs {
        pins[storage(graph, output.node).index()] = Some(Anchor::Output);
    }
    for node in &graph.nodes {
        if matches!(node.op, Op::Library(_)) {
            for &operand in &node.operands {
                pins[storage(graph, operand).index()] = Some(Anchor::LibraryOperand);
            }
        }
        for earlier in &node.after {
            pins[earlier.index()] = Some(Anchor::ControlEdge);
        }
    }
    for id in super::in_place::overwriters(graph) {
        pins[id.index()] = Some(Anchor::InPlace);
    }
    with_matrices(graph, pins)
}

/// `pins`, and the tensors that matrix products read.
pub(super) fn with_matrices(graph: &Graph, mut pins: Vec<Option<Anchor>>) -> Vec<Option<Anchor>> {
    let uses = [MatrixUse::Factor, MatrixUse::Factor, MatrixUse::Addend];
    for product in graph.nodes.iter().filter(|node| node.op == Op::Dot) {
        for (&operand, used_as) in product.operands.iter().zip(uses) {
            let source = matrix_source(graph, operand, used_as).expect("a product is given dense copies where needed");
            pins[source.index()].get_or_insert(Anchor::Matrix);
        }
    }
    pins
}

fn efforts(graph: &Graph, pins: &[Option<Anchor>]) -> Vec<Effort> {
    let mut efforts: Vec<Effort> = Vec::with_capacity(graph.nodes.len());
    for (node, pin) in graph.nodes.iter().zip(pins) {
        let operations = match node.op {
            Op::Unary(op) => op.weight(),
            Op::Binary(op) => op.weight(),
            Op::IndirectLoad { .. } => 2.0 * CHEAP,
            Op::Broadcast | Op::Transpose { .. } | Op::Reshape | Op::Slice { .. } | Op::Fill(_) => 0.0,
            _ => 1.0,
        };
        efforts.push(if is_in_memory(&node.op) || pin.is_some() || node.op.reduces() {
            Effort { operations: 0.0, bytes: (typical(&node.elements()) * node.dtype.bytes() as f64).max(1.0) }
        } else {
            node.operands.iter().fold(Effort { operations, bytes: 0.0 }, |sum, operand| Effort {
                operations: (sum.operations + efforts[operand.index()].operations).min(MOST_NODES as f64),
                bytes: (sum.bytes + efforts[operand.index()].bytes).min(1e30),
            })
        });
    }
    efforts
}
