//! The operator graph: typed primitives over symbolic shapes. It knows nothing of targets or loops.

mod alias;
mod arithmetic;
mod builder;
mod detach;
mod dim_rules;
mod dims;
mod doubles;
mod dtype;
pub(crate) mod error;
pub(crate) mod expand;
pub(crate) mod expr;
pub(crate) mod fixed;
mod fold;
mod hoist;
pub(crate) mod ids;
mod json;
pub(crate) mod library;
pub(crate) mod limits;
pub(crate) mod load;
mod onnx;
mod op;
pub(crate) mod order;
pub(crate) mod prelude;
mod ranges;
pub(crate) mod repeats;
mod shrink;
mod simplify;
mod tables;
pub(crate) mod tensor;
mod transposed;
mod verify;

pub use builder::{Builder, Combine, Value};
pub use dim_rules::DimRule;
pub use dims::Dims;
pub use dtype::DType;
pub(crate) use dtype::Scalar;
pub use error::GraphError;
pub use expr::Expr;
pub(crate) use json::decode_text;
pub(crate) use json::formula::parse as parse_size;
pub use load::LoadOptions;
pub use op::PadMode;
pub(crate) use op::*;
pub(crate) use ranges::{Ranges, SizeRange};
use std::collections::BTreeMap;
use std::sync::Arc;
pub(crate) use tables::Tables;
pub use tensor::{Tensor, Tensors};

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

    /// The shape, if it has no symbols.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| usize::try_from(dim.as_const()?).ok()).collect()
    }

    /// The shape of the memory that holds the value: an input with a view comes as a flat buffer.
    pub fn buffer_shape(&self) -> Vec<Expr> {
        let Op::Input(Some(view)) = &self.op else { return self.shape.clone() };
        if self.shape.iter().any(|dim| dim.is(0)) {
            return vec![Expr::ZERO];
        }
        let reach = self.shape.iter().zip(&view.strides).map(|(dim, stride)| (dim - 1) * stride.at_least(0));
        vec![Expr::sum(reach) + &view.offset + 1]
    }

    /// The nodes that this one needs: its operands, then its control edges.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> {
        self.operands.iter().chain(&self.after).copied()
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
    /// The node that needs it; empty for a rule that the user gave.
    pub origin: Arc<str>,
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let condition = self.condition();
        match &*self.origin {
            "" => write!(f, "the dimensions must have {condition}"),
            origin => write!(f, "node `{origin}`: it needs {condition}"),
        }
    }
}

/// A verified operator graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// Operands and control edges always point to earlier nodes.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<NodeId>,
    /// The inputs that may have only one value, by name.
    pub(crate) fixed: Tensors,
    pub(crate) outputs: Vec<Output>,
    /// By an output's name, the input into whose memory it is written.
    pub(crate) aliases: BTreeMap<String, String>,
    pub(crate) requirements: Vec<Requirement>,
    /// Loop names and their unroll hints, as the user wrote them.
    pub(crate) unroll: Vec<(String, String)>,
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
