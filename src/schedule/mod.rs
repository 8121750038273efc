//! Every decision about kernels, loops and memory. This level is target-neutral; each back end has a folder.

pub(crate) mod ascend;
mod failure;
mod identifier;
// CUDA moves onto it next, and uses the rest.
#[allow(dead_code)]
pub(crate) mod ir;
mod partition;
mod program;
mod report;
pub(crate) mod unroll;
mod workspace;

pub(crate) use identifier::stem;
pub(crate) use partition::{Fusion, is_matmul};
pub(crate) use program::*;
pub(crate) use report::*;
pub(crate) mod cuda;
pub(crate) use failure::{Failure, Room};
