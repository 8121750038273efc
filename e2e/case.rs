//! One case: what it expects of the plan, the sources and the values.

use ascfuse::{Compiled, DType, Device, Dims, Graph, LoadOptions, Options, RunOptions, Tensor, Tensors, reference};
use libtest_mimic::Failed;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The `test` section.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectations {
    /// By `TARGET` or `TARGET-STRATEGY`: the strategy with which each listed tensor is read or written.
    #[serde(default)]
    runs: BTreeMap<String, BTreeMap<String, String>>,
    kernels: Option<usize>,
    /// One build runs at each of these.
    #[serde(default)]
    sizes: Vec<Dims>,
    /// Input values in row-major order. Other inputs are random.
    #[serde(default)]
    given: BTreeMap<String, Vec<Value>>,
    /// Output values, which the reference must give.
    #[serde(default)]
    expected: BTreeMap<String, Vec<Value>>,
    #[serde(default)]
    allow_global_scratch: bool,
    #[serde(default)]
    fused_dots: BTreeSet<String>,
    staging_bytes: Option<u64>,
    /// Text that `explain` must print.
    #[serde(default)]
    explains: Vec<String>,
    /// Text that the emitted kernels must hold, and must not.
    #[serde(default)]
    source_has: Vec<String>,
    #[serde(default)]
    source_lacks: Vec<String>,
    /// A part of the message with which the graph is refused.
    error: Option<String>,
    /// A part of the message with which the run fails.
    run_error: Option<String>,
}

pub struct Case {
    path: PathBuf,
    test: Expectations,
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), Failed> {
    if holds { Ok(()) } else { Err(complaint().into()) }
}

fn require_error<T>(result: Result<T, ascfuse::Error>, part: &str) -> Result<(), Failed> {
    let message = result.err().map_or("no error".to_owned(), |error| error.to_string());
    require(message.contains(part), || format!("expected an error with \"{part}\", but got: {message}"))
}

impl Case {
    pub fn read(path: PathBuf) -> Result<Self, Failed> {
        #[derive(Deserialize)]
        struct File {
            test: Expectations,
        }
        let File { test } = serde_json::from_slice(&std::fs::read(&path)?)?;
        Ok(Self { path, test })
    }

    pub fn runs(&self) -> impl Iterator<Item = &str> {
        self.test.runs.keys().map(String::as_str)
    }

    fn compile(&self, run: &str) -> Result<(Graph, Compiled), ascfuse::Error> {
        let (target, strategy) = run.split_once('-').map_or((run, None), |(target, strategy)| (target, Some(strategy)));
        let mut options = Options::new(target.parse()?);
        options.strategy = strategy.map(str::parse).transpose()?;
        options.allow_global_scratch = self.test.allow_global_scratch;
        options.fused_dots = self.test.fused_dots.clone();
        options.staging_bytes = self.test.staging_bytes;
        let graph = Graph::load(&self.path, &LoadOptions::default())?;
        ascfuse::compile(&graph, &options).map(|compiled| (graph, compiled))
    }

    pub fn check_rejected(&self) -> Result<(), Failed> {
        require_error(self.compile("ascend950"), self.test.error.as_ref().ok_or("a case needs `runs` or an `error`")?)
    }

    /// Checks one run. If it fails, the sources and tensors stay in `artefacts`.
    pub fn check(&self, run: &str, artefacts: &Path) -> Result<(), Failed> {
        if artefacts.exists() {
            std::fs::remove_dir_all(artefacts)?;
        }
        let (graph, compiled) = self.compile(run)?;
        let mut kept = BTreeMap::new();
        let checked = self.check_plan(run, &compiled).and_then(|()| self.check_values(&graph, &compiled, &mut kept));
        checked.or_else(|failure| {
            compiled.write(artefacts)?;
            kept.iter().try_for_each(|(name, tensors)| ascfuse::tensor_file::write(artefacts.join(name), tensors))?;
            Err(format!("{}\nkept in {}", failure.message().unwrap_or_default(), artefacts.display()).into())
        })
    }

    fn check_plan(&self, run: &str, compiled: &Compiled) -> Result<(), Failed> {
        let plan = compiled.plan();
        let wanted = self.test.kernels.ok_or("a case with `runs` needs `kernels`")?;
        require(plan.kernels.len() == wanted, || format!("{} kernels instead of {wanted}", plan.kernels.len()))?;
        let source = |name: &str| compiled.files().iter().find(|file| file.name == name).map_or("", |file| &file.text);
        for (tensor, wanted) in &self.test.runs[run] {
            let mut found = BTreeSet::new();
            for kernel in &plan.kernels {
                let accesses = kernel.variants.iter().flat_map(|variant| &variant.accesses);
                let planned: BTreeSet<&str> =
                    accesses.filter(|access| access.tensor == *tensor).map(|access| &*access.strategy).collect();
                // CUDA has only threads, so its source has no choice to show.
                if plan.target != "cuda" {
                    let emitted = emitted_strategies(source(&kernel.source), tensor);
                    require(emitted == planned, || {
                        format!("the plan reaches `{tensor}` by {planned:?}, but {} by {emitted:?}", kernel.source)
                    })?;
                }
                found.extend(planned);
            }
            require(found.contains(wanted.as_str()), || {
                format!("`{tensor}` is accessed by {found:?} instead of {wanted}")
            })?;
        }
        self.test
            .explains
            .iter()
            .try_for_each(|text| require(plan.to_string().contains(text), || format!("`explain` lacks `{text}`")))?;
        let emits = |text: &str| plan.kernels.iter().any(|kernel| source(&kernel.source).contains(text));
        self.test.source_has.iter().try_for_each(|text| require(emits(text), || format!("no kernel has `{text}`")))?;
        self.test.source_lacks.iter().try_for_each(|text| require(!emits(text), || format!("a kernel has `{text}`")))
    }

    fn check_values(
        &self,
        graph: &Graph,
        compiled: &Compiled,
        kept: &mut BTreeMap<&str, Tensors>,
    ) -> Result<(), Failed> {
        let mut options = RunOptions::default();
        options.device = match (std::env::var("ASCFUSE_E2E_DEVICE").as_deref(), compiled.plan().target == "cuda") {
            (Ok("npu"), false) => Device::Npu,
            (Ok("cuda"), true) => Device::Cuda,
            _ => Device::Simulator,
        };
        let mut session = compiled.load(&options)?;
        let unbound = [Dims::new()];
        for dims in if self.test.sizes.is_empty() { &unbound[..] } else { &self.test.sizes } {
            let graph = graph.bind(dims)?;
            let inputs = replaced(reference::random_inputs(&graph, 1)?, &self.test.given)?;
            kept.insert("inputs.npz", inputs.clone());
            let outputs = session.run_with(&inputs, dims);
            if let Some(part) = &self.test.run_error {
                return require_error(outputs, part);
            }
            let outputs = outputs?;
            kept.insert("outputs.npz", outputs.clone());
            let comparison = reference::compare(&graph, &inputs, &outputs)?;
            require(comparison.passed(), || format!("at {dims:?}: {comparison}"))?;
            if !self.test.expected.is_empty() {
                let comparison = reference::compare(&graph, &inputs, &replaced(outputs, &self.test.expected)?)?;
                require(comparison.passed(), || format!("the reference differs from `expected`: {comparison}"))?;
            }
        }
        Ok(())
    }
}

/// The helpers that move a tensor by DMA, on a vector core or a Cube core.
const COPIES: [&str; 5] = ["CopyIn<", "CopyOut<", "Stage<", "StageBias(", "Drain<"];

/// The strategies of the statements that move this tensor's elements in an Ascend kernel.
fn emitted_strategies(source: &str, tensor: &str) -> BTreeSet<&'static str> {
    let pointer = format!("{tensor}_gm");
    let mut strategies = BTreeSet::new();
    for statement in source.split(';') {
        for (at, _) in statement.match_indices(&pointer) {
            let before = &statement[..at];
            let after = &statement[at + pointer.len()..];
            if before.ends_with(|letter: char| letter.is_alphanumeric() || letter == '_') {
                continue;
            }
            let is_read_by_scalar_unit = before.trim_end_matches("(__gm__ uint16_t *)").trim_end().ends_with("Read(");
            if statement.contains("Reorder<") {
                strategies.insert("nddma");
            } else if COPIES.iter().any(|copy| statement.contains(copy)) || is_read_by_scalar_unit {
                strategies.insert("simd");
            } else if after.starts_with('[') {
                strategies.insert("simt");
            }
        }
    }
    strategies
}

/// The tensors, with the elements of some of them replaced.
fn replaced(mut tensors: Tensors, values: &BTreeMap<String, Vec<Value>>) -> Result<Tensors, Failed> {
    for (name, values) in values {
        let tensor = tensors.get_mut(name).ok_or_else(|| format!("the graph has no `{name}`"))?;
        let numbers = values.iter().map(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        let numbers: Option<Vec<f64>> = numbers.collect();
        let dtype: DType = tensor.dtype();
        *tensor = Tensor::from_f64(dtype, tensor.shape().to_vec(), numbers.ok_or("a value is not a number")?)?;
    }
    Ok(tensors)
}
