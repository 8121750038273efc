//! Parts a graph from its weights and joins them again, so that each can be stored in a format that suits it.

use super::error::{Result, ensure};
use super::{Constant, Graph, NodeId, Op, Scalar};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::sync::Arc;

impl Graph {
    /// The graph with the constants of these names as further inputs, in this order. They are all the weights that
    /// anything reads, so any other becomes zeros.
    pub(crate) fn without_weights<'a>(&self, names: impl Iterator<Item = &'a str>) -> Graph {
        let mut graph = self.clone();
        let mut weights = FxHashMap::default();
        for (at, node) in graph.nodes.iter_mut().enumerate() {
            if matches!(&node.op, Op::Constant(constant) if !constant.is_small()) {
                node.op = Op::Fill(Scalar::from_int(node.dtype, 0));
                weights.insert(node.name.clone(), at);
            }
        }
        for name in names {
            let at = weights[name];
            graph.nodes[at].op = Op::Input(None);
            // Nothing has to be complete before an input.
            graph.nodes[at].after.clear();
            graph.inputs.push(NodeId(at as u32));
        }
        graph.ordered()
    }

    /// Undoes [`Graph::without_weights`]: the last inputs become constants with these bytes.
    pub(crate) fn with_weights(mut self, weights: Vec<Bytes>) -> Result<Graph> {
        let inputs = self.inputs.len();
        ensure!(weights.len() <= inputs, "it has {inputs} inputs, too few to stand for {} weights", weights.len());
        for (id, bytes) in self.inputs.split_off(inputs - weights.len()).into_iter().zip(weights) {
            self.nodes[id.index()].op = Op::Constant(Arc::new(Constant { bytes, source: None, recipe: None }));
        }
        let graph = self.ordered();
        graph.verify()?;
        Ok(graph)
    }
}
