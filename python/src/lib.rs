//! `ascfuse._native`: the library's public API for Python. `ascfuse/_native.pyi` gives its types.
//!
//! It stays thin. Tensors cross as bytes and records as JSON, and the Python package makes them pleasant.

#[path = "../../src/cli/mod.rs"]
mod cli;
mod device_model;
mod dlpack;
mod error;
mod model;
mod options;
mod session;
mod tensors;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::device_model::DeviceModel;
    #[pymodule_export]
    use super::dlpack::Borrowed;
    #[pymodule_export]
    use super::model::{Compiled, Graph};
    #[pymodule_export]
    use super::session::Session;
    use pyo3::prelude::*;
    use std::ffi::OsString;
    use std::process::ExitCode;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `ascfuse` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        let status = py.detach(|| super::cli::main(arguments));
        // An `ExitCode` does not give its number back.
        (0..=u8::MAX).find(|&number| ExitCode::from(number) == status).unwrap_or(1)
    }
}
