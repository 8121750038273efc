//! Building emitted sources and running them on a device. Makes no decision about a kernel.

pub(crate) mod ascend;
pub(crate) mod cache;
pub(crate) mod cuda;
pub(crate) mod driver;
pub(crate) mod error;
pub(crate) mod model_library;
pub(crate) mod runner;
pub mod tensor_file;
pub(crate) mod tool;
pub(crate) mod vendor;
