//! The nodes of one step.

use super::{Fusion, is_incidental};
use crate::analysis::loops::Nest;
use crate::analysis::lower::{Form, Group, Signature, lower};
use crate::graph::{Graph, NodeId, Op};
use crate::schedule::{Failure, Kernel};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// One kernel, or one library call followed by its further results. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::schedule) struct Unit {
    pub members: Vec<NodeId>,
    pub stored: Vec<NodeId>,
    pub form: Form,
}

impl Unit {
    pub fn group(&self, is_on_trial: bool) -> Group<'_> {
        Group { members: &self.members, stored: &self.stored, is_on_trial, form: self.form }
    }

    /// The tensors that it reads from memory, in order of first use.
    pub fn reads(&self, graph: &Graph) -> Vec<NodeId> {
        let mut reads = Vec::new();
        for operand in self.members.iter().flat_map(|&id| &graph[id].operands) {
            if self.members.binary_search(operand).is_err() && !reads.contains(operand) {
                reads.push(*operand);
            }
        }
        reads
    }

    /// The user's nodes that are computed here, in order.
    pub fn origins(&self, graph: &Graph) -> Vec<Arc<str>> {
        let mut seen = FxHashSet::default();
        let computed = self.members.iter().filter(|&&id| self.members.len() == 1 || !is_incidental(graph, id));
        computed.map(|&id| &graph[id].origin).filter(|&origin| seen.insert(origin)).cloned().collect()
    }

    pub fn reductions<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = NodeId> + 'a {
        self.members.iter().copied().filter(|&id| matches!(graph[id].op, Op::Reduce { .. }))
    }

    /// Whether it holds a product for the matrix unit.
    pub fn multiplies(&self, graph: &Graph) -> bool {
        self.members.iter().any(|&id| graph[id].op == Op::Dot)
    }

    /// The unit as a kernel. Only units that are known to lower come here, so a refusal is a fault of ours.
    pub fn lowered(&self, graph: &Graph, fusion: &Fusion) -> Result<(Kernel, Signature), Failure> {
        let fault = |why: String| Failure::Internal(format!("`{}`: {why}", graph[self.members[0]].origin));
        let lowered = lower(graph, self.group(false), fusion.strict_rounding);
        let (nests, mut signature) = lowered.map_err(|why| fault(why.obstacle.describe(&graph[why.node].origin)))?;
        let nests: Vec<Nest> = nests.into_iter().filter_map(Nest::normalised).collect();
        nests.iter().try_for_each(|nest| nest.verify(&signature.args)).map_err(fault)?;
        Ok((Kernel { args: std::mem::take(&mut signature.args), nests, multiplies: self.multiplies(graph) }, signature))
    }
}
