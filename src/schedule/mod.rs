//! Every decision about kernels, loops and memory. This level is target-neutral; each back end has a folder.

pub(crate) mod ascend;
mod backend;
mod buffers;
pub(crate) mod cuda;
mod failure;
mod folds;
pub(crate) mod ir;
mod kernel;
mod launch_name;
mod layout;
mod partition;
mod plan;
mod program;
mod repeats;
mod report;
pub(crate) mod unroll;
mod workspace;

pub(crate) use crate::analysis::identifier::stem;
pub(crate) use backend::{Backend, Dimensions, KernelSettings};
pub(crate) use failure::{Failure, Room};
pub(crate) use folds::{Fold, Source};
pub(crate) use kernel::Kernel;
pub(crate) use partition::{Boundary, Fusion, is_matmul, laid_out, repacked, widens_its_factors};
pub(crate) use plan::{FirstSchedule, certain_library_calls, plan};
pub(crate) use program::*;
pub(crate) use report::*;
