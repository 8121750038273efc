//! Builds a graph anew, with other nodes in place of some library calls.

use super::{Builder, Value};
use crate::graph::error::Result;
use crate::graph::{Graph, LibraryCall, Node, NodeId, Op};
use rustc_hash::FxHashMap;

impl Graph {
    /// `results` builds the results of the call with this id from its operands, or gives `None` to keep it. A call is
    /// also kept if what stands for it would pass a limit of graphs, such as that on ranks.
    pub(in crate::graph) fn with_calls_replaced(
        &self,
        mut results: impl FnMut(&mut Builder, NodeId, &LibraryCall, &[Value]) -> Result<Option<Vec<Value>>>,
    ) -> Graph {
        let mut b = Builder { graph: self.clone(), ..Builder::default() };
        let mut moved: Vec<NodeId> = Vec::with_capacity(self.nodes.len());
        let mut replaced: FxHashMap<NodeId, Vec<Value>> = FxHashMap::default();
        for mut node in std::mem::take(&mut b.graph.nodes) {
            let id = NodeId(moved.len() as u32);
            let first_operand = node.operands.first().copied();
            node.operands.iter_mut().chain(&mut node.after).for_each(|id| *id = moved[id.index()]);
            let stand_in = match &node.op {
                Op::Library(call) => {
                    let operands: Vec<Value> = node.operands.iter().copied().map(Value).collect();
                    let built = b.in_place_of(&node, |b| results(b, id, call, &operands));
                    built.map(|values| replaced.entry(id).or_insert(values)[0])
                }
                Op::LibraryResult { index } => first_operand.and_then(|call| Some(replaced.get(&call)?[*index])),
                _ => None,
            };
            moved.push(match stand_in {
                Some(value) => {
                    b.set_name(value, &node.name);
                    value.0
                }
                None => {
                    b.graph.nodes.push(node);
                    NodeId(b.graph.nodes.len() as u32 - 1)
                }
            });
        }
        let mut graph = b.graph;
        let ends = graph.inputs.iter_mut().chain(graph.outputs.iter_mut().map(|output| &mut output.node));
        ends.for_each(|id| *id = moved[id.index()]);
        let mut graph = graph.ordered();
        graph.name_nodes();
        debug_assert_eq!(graph.verify(), Ok(()));
        graph
    }
}

impl Builder {
    /// A control edge between two nodes of one operator, which keeps them in different kernels.
    pub(in crate::graph) fn keep_apart(&mut self, earlier: Value, later: Value) {
        self.graph.nodes[later.0.index()].after.push(earlier.0);
    }

    /// Runs `build` as the operator that `call` is a part of. What it adds waits for what the call waits for.
    fn in_place_of(
        &mut self,
        call: &Node,
        build: impl FnOnce(&mut Self) -> Result<Option<Vec<Value>>>,
    ) -> Option<Vec<Value>> {
        let first = self.graph.nodes.len();
        let requirements = self.graph.requirements.len();
        let Ok(Some(results)) = self.within(call.origin.clone(), build) else {
            // The nodes stay until they are found dead, since the folder may have noted their values.
            self.graph.requirements.truncate(requirements);
            return None;
        };
        // A view that waited would need a buffer of its own.
        for node in self.graph.nodes[first..].iter_mut().filter(|node| !node.op.is_view()) {
            node.after.extend(&call.after);
        }
        Some(results)
    }
}
