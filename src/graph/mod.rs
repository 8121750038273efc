//! The operator graph: typed primitives over symbolic shapes. It knows nothing of targets or loops.

mod dtype;
pub(crate) mod expr;
mod op;

pub use dtype::DType;
pub(crate) use dtype::Scalar;
pub use expr::Expr;
pub(crate) use op::*;
use std::sync::Arc;

/// A node's position in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One operator and its result.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    /// The name of the result, unique in the graph.
    pub name: Arc<str>,
    /// The user's node that this one is, or is a part of.
    pub origin: Arc<str>,
    pub op: Op,
    pub operands: Vec<NodeId>,
    /// Control edges: nodes that must be complete before this one starts.
    pub after: Vec<NodeId>,
    pub dtype: DType,
    pub shape: Vec<Expr>,
}

impl Node {
    pub fn elements(&self) -> Expr {
        Expr::product(&self.shape)
    }
}

/// A named result of the graph. Several may name one node, and the node may be an input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Output {
    pub name: Arc<str>,
    pub node: NodeId,
}

/// Something about the dimensions that only the launch can check: `low <= high`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Requirement {
    pub low: Expr,
    pub high: Expr,
    pub origin: Arc<str>,
}

/// A verified operator graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// Operands and control edges always point to earlier nodes.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<NodeId>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) requirements: Vec<Requirement>,
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
