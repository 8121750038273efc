//! The library's errors as Python exceptions.

use pyo3::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind};

pyo3::import_exception!(ascfuse.errors, InputError);
pyo3::import_exception!(ascfuse.errors, RunError);
pyo3::import_exception!(ascfuse.errors, InternalError);

pub fn exception(error: impl Into<ascfuse::Error>) -> PyErr {
    let error = error.into();
    match error {
        ascfuse::Error::Internal(_) => InternalError::new_err(error.to_string()),
        _ if error.is_bad_input() => InputError::new_err(error.to_string()),
        _ => RunError::new_err(error.to_string()),
    }
}

/// Does `work` while other Python threads run.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T, ascfuse::Error> + Send) -> PyResult<T> {
    // The panic's own message and place have been printed by now.
    let panicked = |_| Err(ascfuse::Error::Internal("ascfuse panicked".to_owned()));
    py.detach(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)).map_err(exception)
}
