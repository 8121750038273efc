//! Every decision about kernels, loops and memory. This level is target-neutral; each back end has a folder.

mod partition;
mod program;
mod report;
mod workspace;

pub(crate) use partition::Fusion;
pub(crate) use program::*;
pub(crate) use report::*;
pub(crate) mod cuda;
