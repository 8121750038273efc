//! A model that runs in a process of its own, on copies of host tensors.

use crate::error::detached;
use crate::model::Compiled;
use crate::options;
use crate::tensors::{Packed, PackedTensors, pack, pack_all, unpack, unpack_all};
use ascfuse::{Dims, Error, RunOptions, Tensor};
use pyo3::prelude::*;
use serde_json::json;
use std::sync::{Mutex, PoisonError};

/// It is `None` once closed. Threads take turns.
#[pyclass(frozen, module = "ascfuse._native")]
pub struct Session(Mutex<Option<ascfuse::Session>>);

#[pymethods]
impl Session {
    /// `library` takes a call's position in the plan and its operands, and gives its results.
    #[new]
    fn new(py: Python, compiled: &Compiled, on: &str, estimate: bool, library: Option<Py<PyAny>>) -> PyResult<Self> {
        let mut options = RunOptions::default();
        options.estimate_only = estimate;
        options.device = options::device(on)?;
        let session = detached(py, || match library {
            None => compiled.0.load(&options),
            Some(library) => {
                compiled.0.load_with_library(&options, move |call, operands| serve(&library, call, operands))
            }
        })?;
        Ok(Self(Mutex::new(Some(session))))
    }

    fn run(&self, py: Python, inputs: PackedTensors, dims: Dims) -> PyResult<PackedTensors> {
        self.with_session(py, |session| Ok(pack_all(&session.run_with(&unpack_all(inputs)?, &dims)?)))
    }

    fn bench(&self, py: Python, inputs: PackedTensors, dims: Dims) -> PyResult<String> {
        self.with_session(py, |session| Ok(json!(session.bench(&unpack_all(inputs)?, &dims)?).to_string()))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        detached(py, || {
            let session = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
            session.map_or(Ok(()), |session| session.close().map(drop))
        })
    }
}

impl Session {
    fn with_session<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut ascfuse::Session) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        // The lock is taken without the GIL, which its holder may need for a library call.
        detached(py, || match &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(session) => work(session),
            None => Err(Error::Options("the session is closed; load the model again".to_owned())),
        })
    }
}

fn serve(library: &Py<PyAny>, call: usize, operands: &[Option<Tensor>]) -> Result<Vec<Tensor>, String> {
    let operands: Vec<Option<Packed>> = operands.iter().map(|operand| operand.as_ref().map(pack)).collect();
    let results: Vec<Packed> = Python::attach(|py| {
        let results = library.call1(py, (call, operands)).and_then(|results| results.extract(py));
        results.map_err(|error| error.to_string())
    })?;
    results.into_iter().map(|result| unpack(result).map_err(|error| error.to_string())).collect()
}
