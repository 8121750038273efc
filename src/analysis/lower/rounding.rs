//! Which 16-bit floats are rounded inside a kernel, though they are computed in f32.

use super::Group;
use crate::graph::{BinaryOp, Graph, NodeId, Op, ReduceOp, UnaryOp};
use rustc_hash::FxHashSet;

pub(super) struct Rounding {
    is_strict: bool,
    nodes: FxHashSet<NodeId>,
}

impl Rounding {
    /// A value that the group stores is rounded for its users here too, who then agree with users in later kernels.
    /// So are the values that one in memory was picked from, or else `y - min(y)` could be negative.
    pub fn of(graph: &Graph, group: Group, is_strict: bool) -> Self {
        let is_member = |id: &NodeId| group.members.binary_search(id).is_ok();
        let is_in_memory = |id: &NodeId| !is_member(id) || group.stored.binary_search(id).is_ok();
        let is_half = |id: &NodeId| graph[*id].dtype.is_half();
        let operands = |id: &NodeId| graph[*id].operands.iter().copied();

        let used = group.members.iter().flat_map(operands);
        let mut waiting: Vec<NodeId> = used.filter(is_half).filter(is_in_memory).collect();
        let mut picked = FxHashSet::default();
        while let Some(id) = waiting.pop() {
            // Operands come before their users, so no member lies behind a node that is before them all.
            if Some(&id) >= group.members.first() && picked.insert(id) && picks(&graph[id].op) {
                waiting.extend(operands(&id).filter(is_half));
            }
        }

        // Picking and rounding can be swapped, so only the users beside the way to memory need it.
        let is_on_the_way = |id: &&NodeId| picked.contains(*id) && picks(&graph[**id].op);
        let used_beside = group.members.iter().filter(|id| !is_on_the_way(id)).flat_map(operands);
        let nodes = used_beside.filter(|id| picked.contains(id)).chain(group.stored.iter().copied()).collect();
        Self { is_strict, nodes }
    }

    pub fn rounds(&self, id: NodeId) -> bool {
        self.is_strict || self.nodes.contains(&id)
    }
}

/// Whether each result is one of the operands' elements, but for its sign.
pub(crate) fn picks(op: &Op) -> bool {
    matches!(
        op,
        Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, .. }
            | Op::Binary(BinaryOp::Max | BinaryOp::Min)
            | Op::Unary(UnaryOp::Abs | UnaryOp::Neg)
            | Op::Select
            | Op::Broadcast
            | Op::Transpose { .. }
            | Op::Reshape
            | Op::Slice { .. }
            | Op::Pad { .. }
            | Op::Concat { .. }
            | Op::IndirectLoad { .. }
            | Op::Scatter { combine: None, .. }
    )
}
