//! Groups a graph into kernels, in time linear in its size.
//!
//! First comes a *proposal*. Walking up from the outputs gives *cones*: a root, and the nodes that are computed
//! wherever it needs them. Walking down again merges cones into *units* wherever they can be lowered together and that
//! pays. A tensor between units may yet be computed again instead. Then each distinct unit is *settled* with the back
//! end, which may break it up again.

mod boundary;
mod cones;
mod dots;
mod excerpt;
mod extremes;
mod factors;
mod fingerprint;
mod in_place;
mod memory_order;
mod merge;
mod overwriting;
mod partial_sums;
mod prepare;
mod prices;
mod quantised;
mod recompute;
mod regroup;
mod resampling;
mod rewrite;
mod scales;
mod settle;
mod shapes;
mod straddles;
mod unit;
mod verdict;
mod walks;
mod weight_layout;

use super::{Backend, Failure, KernelSettings};
use crate::analysis::cost::TYPICAL_SIZE;
use crate::graph::expand::Choices;
use crate::graph::ids::id_type;
use crate::graph::{Graph, Node, NodeId, Op, Ranges};
use crate::target::Strategy;
pub(crate) use boundary::Boundary;
use cones::Anchor;
pub(crate) use dots::{is_matmul, widens_its_factors};
pub(super) use fingerprint::Twins;
pub(super) use in_place::in_place;
pub(super) use prepare::{Prepared, prepared};
use prices::Prices;
pub(crate) use quantised::repacked;
use recompute::Recomputer;
use rustc_hash::FxHashMap;
pub(super) use settle::{Portion, Settled, settled};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
pub(super) use unit::Unit;
pub(crate) use weight_layout::laid_out;

/// Bounds on one kernel, which keep compile time linear and the kernel within a device's registers and arguments.
const MOST_NODES: usize = 256;
const MOST_TENSORS: usize = 40;

id_type!(
    /// A class of twins: a position in [`Proposal::distinct`].
    ClassId,
    "class"
);

id_type!(
    /// A set of the user's nodes that shares no kernel with any other.
    TeamId,
    "team"
);

/// The user's wishes, as far as they bear on grouping.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fusion {
    /// Off gives one kernel for each of the user's operators.
    pub enabled: bool,
    /// The user's nodes that get a kernel of their own.
    pub apart: BTreeSet<String>,
    /// The nodes and launches that a setting names. Their code is not shared with kernels that are alike.
    pub singled_out: BTreeSet<String>,
    pub strategy: Option<Strategy>,
    pub node_strategies: BTreeMap<String, Strategy>,
    pub strict_rounding: bool,
    /// The MatMul and Gemm nodes that are fused with their neighbours, whatever that costs.
    pub dots: BTreeSet<String>,
    /// The ONNX operators that stay with the library, though they could be generated.
    pub library_calls: BTreeSet<String>,
    pub deterministic: bool,
}

impl Fusion {
    pub fn choices(&self) -> Choices<'_> {
        Choices { library_calls: &self.library_calls, is_deterministic: self.deterministic }
    }

    /// Whether a product of this node may share a kernel with a softmax and another product, be they its own.
    fn joins_attention(&self, node: &str) -> bool {
        self.enabled && !self.strict_rounding && !self.apart.contains(node)
    }

    /// For a kernel that holds these of the user's nodes. A node's strategy outranks the general one.
    pub(super) fn settings(&self, nodes: &[Arc<str>]) -> KernelSettings {
        let of_node = nodes.iter().find_map(|node| self.node_strategies.get(&**node).copied());
        KernelSettings {
            strategy: of_node.or(self.strategy),
            strict_rounding: self.strict_rounding,
            has_dot: nodes.iter().any(|node| self.dots.contains(&**node)),
            ..KernelSettings::default()
        }
    }
}

/// What holds for all the units of a program.
#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub fusion: &'a Fusion,
    pub backend: &'a dyn Backend,
    pub ranges: &'a Ranges,
}

/// What a proposal has to respect.
#[derive(Clone, Copy)]
struct Rules<'a> {
    fusion: &'a Fusion,
    /// By the name of the user's node.
    teams: &'a FxHashMap<Arc<str>, TeamId>,
}

impl Rules<'_> {
    fn keep_apart(&self, a: &str, b: &str) -> bool {
        let is_requested = || !self.fusion.enabled || self.fusion.apart.contains(a) || self.fusion.apart.contains(b);
        a != b && (is_requested() || self.teams.get(a) != self.teams.get(b))
    }
}

pub(super) struct Proposal {
    /// In an order in which they can run.
    pub units: Vec<Unit>,
    /// The reason for each tensor between them.
    pub boundaries: FxHashMap<NodeId, Boundary>,
    /// For each class of twins, the position of its first unit.
    pub distinct: Vec<usize>,
    /// For each unit, its class; `None` for a library call.
    pub classes: Vec<Option<ClassId>>,
}

pub(super) fn proposed(graph: &Graph, planner: Planner) -> Result<Proposal, Failure> {
    let mut pins = cones::pins(graph);
    let proposal = proposed_with(graph, planner, pins.clone())?;
    let stored = straddles::better_stored(graph, &proposal, planner)?;
    if stored.is_empty() {
        return Ok(proposal);
    }
    for (result, _) in &stored {
        pins[result.index()] = Some(Anchor::Cut);
    }
    let mut proposal = proposed_with(graph, planner, pins)?;
    proposal.boundaries.extend(stored);
    Ok(proposal)
}

fn proposed_with(graph: &Graph, planner: Planner, pins: Vec<Option<Anchor>>) -> Result<Proposal, Failure> {
    let mut prices = Prices::new(graph, planner, TYPICAL_SIZE);
    let rules = Rules { fusion: planner.fusion, teams: &FxHashMap::default() };
    let cones = cones::cones(graph, rules, &prices.rates, pins.clone());
    let (mut units, mut boundaries) = merge::merged(graph, rules, cones, &mut prices);
    Recomputer { graph, fusion: planner.fusion, pins: &pins, prices: &mut prices }.improve(&mut units, &mut boundaries);

    let mut distinct = Vec::new();
    let mut known = FxHashMap::default();
    let class_of = |(position, unit): (usize, &Unit)| {
        let is_kernel = !matches!(graph[unit.members[0]].op, Op::Library(_));
        is_kernel.then(|| {
            *known.entry(prices.fingerprint(unit)).or_insert_with(|| {
                distinct.push(position);
                ClassId::new(distinct.len() - 1)
            })
        })
    };
    let classes = units.iter().enumerate().map(class_of).collect();
    prices.finish()?;
    Ok(Proposal { units, boundaries, distinct, classes })
}

/// The node whose buffer holds `node`: reshaping a dense tensor costs nothing.
pub(super) fn storage(graph: &Graph, mut node: NodeId) -> NodeId {
    while graph[node].op == Op::Reshape && graph[node].after.is_empty() {
        node = graph[node].operands[0];
    }
    node
}

/// Whether the node counts towards [`MOST_NODES`]. Literals, broadcasts and reshapes have no instructions of their own.
fn takes_room(node: &Node) -> bool {
    !matches!(node.op, Op::Fill(_) | Op::Broadcast | Op::Reshape)
}

fn room_taken(graph: &Graph, nodes: &[NodeId]) -> usize {
    nodes.iter().filter(|&&id| takes_room(&graph[id])).count()
}

/// Whether the node is a literal, or a view that the builder put in to make shapes agree.
fn is_incidental(graph: &Graph, id: NodeId) -> bool {
    let node = &graph[id];
    match node.op {
        Op::Fill(_) => true,
        Op::Broadcast | Op::Reshape => node.name != node.origin,
        _ => false,
    }
}

fn is_in_memory(op: &Op) -> bool {
    matches!(op, Op::Input(_) | Op::Constant(_) | Op::Library(_) | Op::LibraryResult { .. })
}
