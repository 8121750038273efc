//! Lowers a scatter to a store. Its nest walks the updates, and the rest of its result is in place already.

use super::evaluate::Evaluator;
use super::outputs::Output;
use super::position::Position;
use super::{Form, Obstacle, Refusal};
use crate::analysis::loops::{ArgId, AxisSet, Scatter, Store, ValueOp, axes_in};
use crate::graph::{Graph, NodeId, Op};

/// The node over whose elements a nest runs in order to store this one.
pub(crate) fn walked(graph: &Graph, id: NodeId) -> NodeId {
    if matches!(graph[id].op, Op::Scatter { .. }) { graph[id].operands[2] } else { id }
}

impl Evaluator<'_> {
    /// `at` is a position among the updates.
    pub fn scatter(&mut self, id: NodeId, at: Position) -> Result<Output, Refusal> {
        let graph = self.graph;
        let node = &graph[id];
        let (&Op::Scatter { axis, combine }, &[_, index, updates, mask]) = (&node.op, &node.operands[..]) else {
            unreachable!("the node is a verified scatter")
        };
        let nest = &self.builder.nest;
        let covered = at.0.iter().fold(AxisSet::NONE, |axes, coordinate| axes | axes_in(coordinate, &[]));
        let multiplies = self.group.members.iter().any(|&member| graph[member].op == Op::Dot);
        if self.group.form != Form::Flat || multiplies || !nest.positions(!covered).is(1) {
            return Err(Obstacle::ScattersResults.at(id));
        }

        let target = self.index(node, index, &node.shape[axis], &at, &[])?;
        let holds = self.value(mask, &at, &[])?;
        let value = self.value(updates, &at, &[])?;
        let value = self.named(node).cast(value, node.dtype);
        let nest = &self.builder.nest;
        let always_holds = matches!(nest.values[holds].op, ValueOp::Const(flag) if flag.bits != 0);
        let scatter = Some(Scatter { atomic: combine, only_if: (!always_holds).then_some(holds) });

        let store = Store { scatter, ..Store::plain(ArgId::UNUSED, target.clone(), value) };
        let needed = nest.reached(store.addressing(), |_| false);
        if nest.value_ids().any(|other| needed[other] && nest.is_reduction(other)) {
            return Err(Obstacle::NeededElsewhere.at(id));
        }
        Ok(Output { node: id, at: at.with(axis, target), value, scatter })
    }
}
