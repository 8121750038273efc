//! Finds *twins*: units that differ only in names, as a model's layers do. What is worked out for one serves all.

use super::{Fusion, Unit, is_in_memory, is_incidental};
use crate::analysis::lower::Form;
use crate::graph::{DType, Expr, Graph, NodeId, Op, View};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// All that lowering, pricing and regrouping can see of a unit. It is exact, not a hash.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    words: Vec<u32>,
    form: Form,
}

/// What a node is to a kernel, apart from its operands.
#[derive(PartialEq, Eq, Hash)]
struct NodeKind<'a> {
    /// `None` for what can only be read from memory.
    op: Option<&'a Op>,
    view: Option<&'a View>,
    dtype: DType,
    shape: &'a [Expr],
    is_incidental: bool,
    is_dot: bool,
    /// The user's name, if a setting names it.
    singled_out: Option<&'a str>,
}

/// Takes the fingerprints of one graph's units. Those of different graphs cannot be compared.
pub(super) struct Fingerprinter<'a> {
    graph: &'a Graph,
    /// For each node, a number for its kind as a member, and one for its kind as a tensor that is read.
    kinds: Vec<[u32; 2]>,
}

impl<'a> Fingerprinter<'a> {
    pub fn new(graph: &'a Graph, fusion: &Fusion) -> Self {
        let mut numbers: FxHashMap<NodeKind, u32> = FxHashMap::default();
        let mut number = |kind| {
            let next = numbers.len() as u32;
            *numbers.entry(kind).or_insert(next)
        };
        let mut kinds = Vec::with_capacity(graph.nodes.len());
        for (index, node) in graph.nodes.iter().enumerate() {
            let read = NodeKind {
                op: None,
                view: if let Op::Input(view) = &node.op { view.as_ref() } else { None },
                dtype: node.dtype,
                shape: &node.shape,
                is_incidental: false,
                is_dot: false,
                singled_out: None,
            };
            let member = NodeKind {
                op: Some(&node.op).filter(|op| !is_in_memory(op)),
                is_incidental: is_incidental(graph, NodeId(index as u32)),
                is_dot: fusion.dots.contains(&*node.origin),
                singled_out: Some(&*node.origin).filter(|&origin| fusion.singled_out.contains(origin)),
                ..read
            };
            kinds.push([number(member), number(read)]);
        }
        Self { graph, kinds }
    }

    pub fn of(&self, unit: &Unit) -> Fingerprint {
        let reads = unit.reads(self.graph);
        let mut words = vec![reads.len() as u32];
        words.extend(reads.iter().map(|read| self.kinds[read.index()][1]));
        let place = |id: &NodeId| match unit.members.binary_search(id) {
            Ok(at) => reads.len() + at,
            Err(_) => reads.iter().take_while(|&read| read != id).count(),
        };
        let mut origins: FxHashMap<&str, u32> = FxHashMap::default();
        for id in &unit.members {
            let node = &self.graph[*id];
            let next = origins.len() as u32;
            words.push(self.kinds[id.index()][0]);
            words.push(*origins.entry(&node.origin).or_insert(next));
            words.push(u32::from(unit.stored.binary_search(id).is_ok()));
            words.push(node.operands.len() as u32);
            words.extend(node.operands.iter().map(|operand| place(operand) as u32));
        }
        Fingerprint { words, form: unit.form }
    }
}

/// Translates from one unit to another with the same fingerprint.
pub(in crate::schedule) struct Twins<'a> {
    graph: &'a Graph,
    from: &'a Unit,
    to: &'a Unit,
    reads: Vec<(NodeId, NodeId)>,
}

impl<'a> Twins<'a> {
    pub fn new(graph: &'a Graph, from: &'a Unit, to: &'a Unit) -> Self {
        Self { graph, from, to, reads: from.reads(graph).into_iter().zip(to.reads(graph)).collect() }
    }

    pub fn node(&self, id: NodeId) -> NodeId {
        let as_member = self.from.members.binary_search(&id).ok().map(|at| self.to.members[at]);
        let as_read = || self.reads.iter().find(|(read, _)| *read == id).map(|(_, twin)| *twin);
        as_member.or_else(as_read).expect("a unit speaks only of its members and of what they read")
    }

    /// A unit made of some of the members.
    pub fn unit(&self, part: &Unit) -> Unit {
        let all = |nodes: &[NodeId]| nodes.iter().map(|&id| self.node(id)).collect();
        Unit { members: all(&part.members), stored: all(&part.stored), form: part.form }
    }

    pub fn origin(&self, origin: &Arc<str>) -> Arc<str> {
        let member = self.from.members.iter().find(|&&id| self.graph[id].origin == *origin);
        member.map_or(origin, |&id| &self.graph[self.node(id)].origin).clone()
    }
}
