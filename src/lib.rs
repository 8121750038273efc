//! An auto-fusion compiler for Huawei Ascend NPUs, with a strict simulator and a CUDA target.
//!
//! Load a [`Graph`] or make one with a [`Builder`], [`compile`] it, and then write the sources or run them:
//!
//! ```
//! use ascfuse::{Builder, DType, Expr, Options, RunOptions, Target, reference};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", DType::F32, [Expr::symbol("rows"), 64.into()])?;
//! let y = b.softmax(x, -1)?;
//! b.output("y", y);
//! let graph = b.finish()?;
//!
//! let compiled = ascfuse::compile(&graph, &Options::new(Target::Cuda))?;
//! assert_eq!(compiled.plan().kernels.len(), 1);
//!
//! // `rows` was left unbound, so one build serves every size.
//! let mut session = compiled.load(&RunOptions::default())?;
//! for rows in [1, 37] {
//!     let inputs = reference::random_inputs(&graph.bind(&[("rows".into(), rows)].into())?, 0)?;
//!     let outputs = session.run(&inputs)?;
//!     assert!(reference::compare(&graph, &inputs, &outputs)?.passed());
//! }
//! # Ok::<(), ascfuse::Error>(())
//! ```
#![warn(missing_docs)]

mod analysis;
mod api;
mod codegen;
mod ffi;
mod graph;
pub mod reference;
mod runtime;
mod schedule;
mod target;

pub use api::{
    CallStats, CallTiming, Compiled, Device, DeviceCall, DeviceModel, DeviceTensor, Divergence, Error, Ir, KernelStats,
    Launch, Minimized, Options, Profile, Report, RunOptions, Session, Settings, Stats, Strategy, Target, Timing,
    TunedKernel, Tuning, build_for_simulator, compile, doctor, dump, library_calls, tune,
};
pub use codegen::{SourceFile, plan};
pub use graph::{
    Builder, Combine, DType, DimRule, Dims, Expr, Graph, GraphError, LoadOptions, PadMode, Tensor, Tensors, Value,
};
pub use runtime::error::{RunError, Stage};
pub use runtime::tensor_file;
pub use runtime::tool::Probe;
