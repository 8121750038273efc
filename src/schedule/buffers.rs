//! Gives each tensor that lies in memory its buffer.

use super::{Buffer, BufferId, Call, CallOperand, Residence, partition};
use crate::graph::{Expr, Graph, NodeId, Op};
use rustc_hash::FxHashMap;

pub(super) struct Buffers {
    pub list: Vec<Buffer>,
    by_node: FxHashMap<NodeId, BufferId>,
    constants: usize,
}

impl Buffers {
    pub fn new(graph: &Graph) -> Self {
        let inputs = graph.inputs.iter().enumerate().map(|(at, &node)| (node, Residence::Input(at)));
        let outputs = graph
            .outputs
            .iter()
            .enumerate()
            .map(|(at, output)| (partition::storage(graph, output.node), Residence::Output(at)));
        let list: Vec<Buffer> =
            inputs.chain(outputs).map(|(node, place)| Buffer { node, place, boundary: None }).collect();
        Self { by_node: BufferId::number(&list).map(|(id, buffer)| (buffer.node, id)).collect(), list, constants: 0 }
    }

    pub fn of(&mut self, graph: &Graph, node: NodeId) -> BufferId {
        *self.by_node.entry(node).or_insert_with(|| {
            let constant = matches!(graph[node].op, Op::Constant(_));
            let place = if constant { Residence::Constant(self.constants) } else { Residence::Workspace(Expr::ZERO) };
            self.constants += usize::from(constant);
            self.list.push(Buffer { node, place, boundary: None });
            BufferId::new(self.list.len() - 1)
        })
    }

    /// `members` are the call and its further results.
    pub fn call(&mut self, graph: &Graph, members: &[NodeId]) -> Call {
        let mut operand = |node: NodeId| CallOperand {
            buffer: self.of(graph, partition::storage(graph, node)),
            dtype: graph[node].dtype,
            shape: graph[node].shape.clone(),
        };
        let call = &graph[members[0]];
        let Op::Library(library) = &call.op else { unreachable!("a call's node is a library operator") };
        let mut inputs = Vec::new();
        for (&slot, &node) in library.slots.iter().zip(&call.operands) {
            inputs.resize_with(slot, || None);
            inputs.push(Some(operand(node)));
        }
        let mut outputs: Vec<Option<CallOperand>> = library.results.iter().map(|_| None).collect();
        for &result in members {
            let index = if let Op::LibraryResult { index } = graph[result].op { index } else { 0 };
            outputs[index] = Some(operand(result));
        }
        Call { node: members[0], inputs, outputs }
    }
}
