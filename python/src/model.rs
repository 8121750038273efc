//! Graphs and compiled models.

use crate::error::{InputError, detached};
use crate::options;
use crate::tensors::{PackedTensors, pack_all, unpack_all};
use ascfuse::{DimRule, Dims, LoadOptions, Report, reference};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[pyclass(frozen, module = "ascfuse._native")]
pub struct Graph(ascfuse::Graph);

#[pyclass(frozen, module = "ascfuse._native")]
pub struct Compiled(pub ascfuse::Compiled);

/// For each dimension a range or a formula, as text.
type Rules = BTreeMap<String, String>;
/// For each output the input that it is written into.
type Aliases = BTreeMap<String, String>;

fn parsed(rules: Rules) -> Result<Vec<(String, DimRule)>, ascfuse::GraphError> {
    rules.into_iter().map(|(name, rule)| Ok((name, rule.parse()?))).collect()
}

fn load_options(dims: Dims, rules: Rules, aliases: Aliases) -> Result<LoadOptions<'static>, ascfuse::GraphError> {
    let mut options = LoadOptions::default();
    options.dims = dims;
    options.aliases = aliases;
    options.dim_rules = parsed(rules)?;
    Ok(options)
}

#[pymethods]
impl Graph {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, dims: Dims, rules: Rules, aliases: Aliases) -> PyResult<Self> {
        detached(py, || Ok(Self(ascfuse::Graph::load(path, &load_options(dims, rules, aliases)?)?)))
    }

    #[staticmethod]
    fn from_bytes(py: Python, model: Vec<u8>, dims: Dims, rules: Rules, aliases: Aliases) -> PyResult<Self> {
        detached(py, || Ok(Self(ascfuse::Graph::from_bytes(model, &load_options(dims, rules, aliases)?)?)))
    }

    /// For text that the user never sees. An error has no line, but the name that `names` gives for it.
    #[staticmethod]
    fn from_builder(py: Python, text: String, names: BTreeMap<usize, String>) -> PyResult<Self> {
        let read = detached(py, || Ok(ascfuse::Graph::from_bytes(text.into_bytes(), &LoadOptions::default())))?;
        read.map(Self).map_err(|error| {
            let node = error.node().or_else(|| Some(names.get(&error.line()?)?));
            let place = node.map(|name| format!("node `{name}`: ")).unwrap_or_default();
            InputError::new_err(place + error.message())
        })
    }

    #[staticmethod]
    fn from_bundle(py: Python, folder: PathBuf) -> PyResult<Self> {
        detached(py, || ascfuse::Graph::from_bundle(folder).map(Self))
    }

    fn to_json(&self, py: Python) -> String {
        py.detach(|| self.0.to_json())
    }

    fn dims(&self) -> Vec<String> {
        self.0.dims()
    }

    fn bind(&self, py: Python, dims: Dims) -> PyResult<Self> {
        detached(py, || Ok(Self(self.0.bind(&dims)?)))
    }

    fn constrain(&self, py: Python, rules: Rules) -> PyResult<Self> {
        detached(py, || Ok(Self(self.0.constrain(&parsed(rules)?)?)))
    }

    fn sample_sizes(&self, py: Python) -> PyResult<Dims> {
        detached(py, || Ok(reference::sample_sizes(&self.0)?))
    }

    fn random_inputs(&self, py: Python, seed: u64) -> PyResult<PackedTensors> {
        detached(py, || Ok(pack_all(&reference::random_inputs(&self.0, seed)?)))
    }

    fn reference(&self, py: Python, inputs: PackedTensors) -> PyResult<PackedTensors> {
        detached(py, || Ok(pack_all(&reference::run(&self.0, &unpack_all(inputs)?)?)))
    }

    /// Whether the outputs are right, the comparison as text, and each output's figures as JSON.
    fn compare(
        &self,
        py: Python,
        inputs: PackedTensors,
        outputs: PackedTensors,
        hf32: bool,
    ) -> PyResult<(bool, String, String)> {
        detached(py, || {
            let comparison = reference::compare_with(&self.0, &unpack_all(inputs)?, &unpack_all(outputs)?, hf32)?;
            Ok((comparison.passed(), comparison.to_string(), json!(comparison.outputs).to_string()))
        })
    }

    fn compile(&self, py: Python, options: &Bound<PyDict>) -> PyResult<Compiled> {
        let options = options::read(options)?;
        detached(py, || ascfuse::compile(&self.0, &options).map(Compiled))
    }

    fn library_calls(&self, py: Python, options: &Bound<PyDict>) -> PyResult<Vec<String>> {
        let options = options::read(options)?;
        detached(py, || ascfuse::library_calls(&self.0, &options))
    }

    fn report(&self, py: Python, options: &Bound<PyDict>, dims: Dims, title: &str, pipes: bool) -> PyResult<String> {
        let options = options::read(options)?;
        detached(py, || {
            let mut report = Report::new(&self.0, &options, &dims)?;
            if pipes {
                report.simulate(None);
            }
            Ok(report.to_html(title))
        })
    }
}

#[pymethods]
impl Compiled {
    #[staticmethod]
    fn read(py: Python, folder: PathBuf, graph: &Graph) -> PyResult<Self> {
        detached(py, || ascfuse::Compiled::read(folder, &graph.0).map(Self))
    }

    fn plan(&self) -> String {
        self.0.plan().to_json()
    }

    fn explain(&self) -> String {
        self.0.plan().to_string()
    }

    fn summary(&self) -> String {
        self.0.plan().summary()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().to_vec()
    }

    fn files(&self) -> BTreeMap<&str, &str> {
        self.0.files().iter().map(|file| (&*file.name, &*file.text)).collect()
    }

    fn build_in_process(&self, py: Python, on: &str) -> PyResult<()> {
        let device = options::device(on)?;
        detached(py, || self.0.build_in_process(device))
    }

    fn write(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        detached(py, || self.0.write(folder))
    }
}
