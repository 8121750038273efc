//! The values of nodes that follow from positions alone, for a pass that would rather know them than compute them.

use super::fold::{Element, Folder};
use super::{Constant, Graph, NodeId, Op, Scalar, Tensor};
use std::sync::Arc;

pub(crate) struct Tables<'a> {
    graph: &'a Graph,
    folder: Folder,
}

impl<'a> Tables<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        Self { graph, folder: Folder::default() }
    }

    /// `None` if the node is large, or depends on an input or a dimension.
    pub fn values(&mut self, id: NodeId) -> Option<Vec<Scalar>> {
        self.folder.values(&self.graph.nodes, id)?.iter().map(Element::number).collect()
    }

    pub fn as_constant(&mut self, id: NodeId) -> Option<Op> {
        let node = &self.graph[id];
        let tensor = Tensor::from_scalars(node.dtype, node.static_shape()?, self.values(id)?.into_iter()).ok()?;
        Some(Op::Constant(Arc::new(Constant { bytes: tensor.shared_bytes(), source: None, recipe: None })))
    }
}
