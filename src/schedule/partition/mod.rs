//! Groups a graph into kernels, in time linear in its size.
//!
//! Walking up from the outputs gives *cones*: a root, and the nodes that are computed wherever it needs them. Walking
//! down again merges cones into kernels wherever they can be lowered together and the model says that it pays.

mod cones;
mod dots;
mod merge;
mod prepare;

use super::Room;
use crate::analysis::cost::Rates;
use crate::analysis::lower::Refusal;
use crate::graph::{Graph, NodeId, Op};
pub(crate) use dots::is_matmul;
pub(super) use prepare::prepared;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Bounds on one kernel, which keep compile time linear and the kernel within a device's registers and arguments.
const MOST_NODES: usize = 256;
const MOST_TENSORS: usize = 40;

/// What the partitioner needs to know of the target and the user's wishes.
#[derive(Clone, Debug)]
pub(crate) struct Fusion {
    pub rates: Rates,
    /// Off gives one kernel for each of the user's operators.
    pub enabled: bool,
    /// The user's nodes that get a kernel of their own.
    pub apart: BTreeSet<String>,
    /// The user's nodes that get one because a kernel that held them had no room, and what it ran out of.
    pub crowded: BTreeMap<String, Room>,
    /// The nodes and launches that a setting names. Their code is not shared with kernels that are alike.
    pub singled_out: BTreeSet<String>,
    pub strict_rounding: bool,
    /// The MatMul nodes that are generated whatever they cost.
    pub dots: BTreeSet<String>,
    /// Tensors, by name, that must pass through memory between kernels, each with the reason.
    pub cuts: BTreeMap<String, String>,
}

impl Fusion {
    /// Why these two of the user's nodes must not share a kernel.
    fn objection(&self, a: &str, b: &str) -> Option<Boundary> {
        if a == b {
            return None;
        }
        if !self.enabled || self.apart.contains(a) || self.apart.contains(b) {
            return Some(Boundary::Requested);
        }
        self.crowded.get(a).or(self.crowded.get(b)).copied().map(Boundary::NoRoom)
    }
}

/// Why a tensor passes through memory between two steps.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Boundary {
    #[error("a library call reads it")]
    LibraryCall,
    #[error("a control edge orders the two kernels")]
    ControlEdge,
    #[error("fusion is turned off for this node")]
    Requested,
    #[error("one kernel would not fit in {0}")]
    NoRoom(Room),
    #[error("one kernel would pass the limit of {MOST_NODES} nodes or {MOST_TENSORS} tensors")]
    TooLarge,
    #[error("another step has to run between the two")]
    StepBetween,
    #[error("storing it is faster than computing it again: an estimated {apart:.1} us against {fused:.1} us")]
    Cost { apart: f64, fused: f64 },
    #[error("{0}")]
    Loops(Refusal),
    #[error("{0}")]
    Cut(String),
}

/// One kernel, or one library call followed by its further results. Both lists are sorted.
pub(super) struct Unit {
    pub members: Vec<NodeId>,
    pub stored: Vec<NodeId>,
}

/// The units in an order in which they can run, and the reason for each tensor between them.
pub(super) fn units(graph: &Graph, fusion: &Fusion) -> (Vec<Unit>, FxHashMap<NodeId, Boundary>) {
    merge::merged(graph, fusion, cones::cones(graph, fusion))
}

/// The node whose buffer holds `node`: reshaping a dense tensor costs nothing.
pub(super) fn storage(graph: &Graph, mut node: NodeId) -> NodeId {
    while graph[node].op == Op::Reshape && graph[node].after.is_empty() {
        node = graph[node].operands[0];
    }
    node
}

/// Whether the node is a literal, or a view that the builder put in to make shapes agree.
pub(super) fn is_incidental(graph: &Graph, id: NodeId) -> bool {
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
