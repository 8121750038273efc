//! The oracle: a naive interpreter of graphs, and the comparison of a device's results with it.
//!
//! It imports only `graph`, so it shares no index arithmetic with the compiler that it checks.

mod array;
mod compare;
mod drift;
mod inputs;
mod interpret;
pub(crate) mod library;
mod memory;
mod precision;
mod rounding;
mod sizes;
mod ties;
mod transposed;
mod weights;

pub use compare::{Comparison, Mismatch, OutputComparison, compare, compare_with};
pub use drift::{Drift, DriftKind};
pub use inputs::{random_indices, random_inputs};
pub(crate) use interpret::bytes_of;
pub use sizes::sample_sizes;

use crate::graph::{Dims, Graph, GraphError, Tensors};
use std::borrow::Cow;

/// Why the reference gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReferenceError {
    /// The graph or its inputs cannot be run.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// A gather met an index outside its table.
    #[error("node `{node}`: the index {index} is out of range for an axis of size {extent}")]
    #[non_exhaustive]
    IndexOutOfRange {
        /// The user's node.
        node: String,
        /// The index as it was read.
        index: i64,
        /// The size of the axis that it selects from.
        extent: usize,
    },
    /// A library call refused its operands.
    #[error("node `{node}`: {message}")]
    #[non_exhaustive]
    Library {
        /// The user's node.
        node: String,
        /// What the operator found.
        message: String,
    },
}

/// Evaluates `graph`, rounding each operator's result to its dtype. Dimensions are taken from the inputs.
pub fn run(graph: &Graph, inputs: &Tensors) -> Result<Tensors, ReferenceError> {
    interpret::interpret(&*bound(graph, inputs)?, inputs, rounding::Rounding::EachOperator)
}

fn bound<'a>(graph: &'a Graph, inputs: &Tensors) -> Result<Cow<'a, Graph>, GraphError> {
    library::ensure_runnable(graph)?;
    let dims = graph.infer_dims(inputs, &Dims::new())?;
    Ok(if dims.is_empty() { Cow::Borrowed(graph) } else { Cow::Owned(graph.bind(&dims)?) })
}
