//! A model that runs in this process, on the caller's memory. Addresses and streams cross as integers.

use crate::error::{detached, exception};
use crate::model::Compiled;
use crate::options;
use ascfuse::{DeviceCall, DeviceTensor, Launch};
use pyo3::prelude::*;
use std::ffi::c_void;

#[pyclass(frozen, module = "ascfuse._native")]
pub struct DeviceModel(ascfuse::DeviceModel);

#[pymethods]
impl DeviceModel {
    #[new]
    fn new(py: Python, compiled: &Compiled, on: &str) -> PyResult<Self> {
        let device = options::device(on)?;
        detached(py, || compiled.0.load_in_process(device).map(Self))
    }

    fn workspace_bytes(&self, dims: Vec<i64>) -> PyResult<u64> {
        self.0.workspace_bytes(&dims).map_err(exception)
    }

    fn output_shape(&self, dims: Vec<i64>, output: usize) -> PyResult<Vec<i64>> {
        self.0.output_shape(&dims, output).map_err(exception)
    }

    /// `library` takes a call's position in the plan, and the addresses of its operands and of its results. It gives
    /// the position and the address of each output that it has made elsewhere. What it raises comes out of the launch.
    #[allow(clippy::too_many_arguments)]
    fn launch(
        &self,
        py: Python,
        stream: usize,
        dims: Vec<i64>,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
        workspace: usize,
        library: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let mut raised: Option<PyErr> = None;
        let launched = detached(py, || {
            let inputs: Vec<_> = inputs.into_iter().map(|address| address as *const c_void).collect();
            let outputs: Vec<_> = outputs.into_iter().map(|address| address as *mut c_void).collect();
            let launch = Launch {
                stream: stream as *mut c_void,
                dims: &dims,
                inputs: &inputs,
                outputs: &outputs,
                workspace: workspace as *mut c_void,
            };
            // SAFETY, of both launches: the package takes the addresses from live tensors of the plan's sizes.
            let Some(library) = &library else { return unsafe { self.0.launch(&launch) } };
            let serve = |call: &DeviceCall| {
                let arguments = (call.index, addresses(&call.inputs), addresses(&call.outputs));
                let served = Python::attach(|py| library.call1(py, arguments)?.extract(py));
                let moved: Vec<(usize, usize)> = served.map_err(|error| raised.insert(error).to_string())?;
                moved.into_iter().try_for_each(|(at, address)| unsafe { call.move_output(at, address as *mut c_void) })
            };
            unsafe { self.0.launch_with(&launch, serve) }
        });
        raised.map_or(launched, Err)
    }

    fn wait(&self, py: Python, stream: usize, workspace: usize) -> PyResult<()> {
        // SAFETY: the package passes those of a launch, and keeps the workspace alive.
        detached(py, || unsafe { self.0.wait(stream as *mut c_void, workspace as *mut c_void) })
    }
}

fn addresses(tensors: &[DeviceTensor]) -> Vec<usize> {
    tensors.iter().map(|tensor| tensor.data as usize).collect()
}
