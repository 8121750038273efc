//! Why a tensor passes through memory between two steps.

use super::{MOST_NODES, MOST_TENSORS};
use crate::analysis::lower::Obstacle;
use crate::schedule::Room;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Boundary {
    #[error("a library call reads it")]
    LibraryCall,
    #[error("the matrix unit reads it from memory")]
    Matrix,
    #[error("a control edge orders the two kernels")]
    ControlEdge,
    #[error("it is written in place, so it is complete only when its kernel has ended")]
    InPlace,
    #[error("fusion is turned off for this node")]
    Requested,
    #[error("the two kernels hold nodes that ask for different strategies")]
    Strategies,
    #[error("on this target one kernel would need {0}")]
    NoSkeleton(&'static str),
    #[error("one kernel would not fit in {0}")]
    NoRoom(Room),
    #[error("one kernel would pass the limit of {MOST_NODES} nodes or {MOST_TENSORS} tensors")]
    TooLarge,
    #[error("another step has to run between the two")]
    StepBetween,
    #[error("separate kernels are faster: an estimated {apart:.1} us against {fused:.1} us")]
    Cost { apart: f64, fused: f64 },
    #[error("{}", obstacle.describe(node))]
    Loops { obstacle: Obstacle, node: Arc<str> },
    /// The back end's own words.
    #[error("{0}")]
    Cut(String),
}
