//! What `run`, `check` and `bench` share: a graph, its inputs and the way to a device.

use super::args::{Data, DeviceArgs, Dimension, ModelArgs, On};
use super::destination::{self, Kind, OutputPath};
use super::output::{note, shell_word, working};
use anyhow::{Context, Result, ensure};
use ascfuse::{
    Compiled, Device, DimRule, Dims, Error, Graph, LoadOptions, RunOptions, Session, Stage, Tensors, reference,
    tensor_file,
};
use std::path::{Path, PathBuf};

pub struct Invocation<'a> {
    model: &'a ModelArgs,
    place: &'a DeviceArgs,
    /// As it is compiled: with `--dynamic` or `--from`, its dimensions are still symbols.
    pub graph: Graph,
    pub inputs: Tensors,
    pub dims: Dims,
    inputs_file: Option<&'a Path>,
    /// Whether the simulator is only to estimate times.
    estimates: bool,
}

impl ModelArgs {
    pub fn dims(&self) -> Result<Dims> {
        let mut dims = Dims::new();
        for (name, dimension) in &self.flags.dims {
            let Dimension::Size(size) = dimension else { continue };
            let earlier = dims.insert(name.clone(), *size).unwrap_or(*size);
            ensure!(earlier == *size, "--dim gives `{name}` as both {earlier} and {size}");
        }
        Ok(dims)
    }

    fn dim_rules(&self) -> Vec<(String, DimRule)> {
        let rule = |(name, dimension): &(String, Dimension)| match dimension {
            Dimension::Rule(rule) => Some((name.clone(), rule.clone())),
            Dimension::Size(_) => None,
        };
        self.flags.dims.iter().filter_map(rule).collect()
    }

    /// The folder that stands in place of a model's file, if one does.
    fn bundle(&self) -> Option<&Path> {
        self.path.is_dir().then_some(&self.path)
    }

    /// For the commands that generate kernels.
    pub fn refuse_bundle(&self) -> Result<()> {
        let path = self.path.display();
        ensure!(
            self.bundle().is_none(),
            "`{path}` is a folder; name the model's file. Only run, check and bench take a bundle"
        );
        Ok(())
    }

    /// The files that a command reads for this model and these tensors.
    pub fn files_read(&self, tensors: Option<&Path>) -> Vec<PathBuf> {
        let files = [Some(&*self.path), self.flags.tuning.as_deref(), tensors];
        files.into_iter().flatten().map(Path::to_owned).collect()
    }
}

pub fn load(model: &ModelArgs, dims: Dims, inputs: Option<&Tensors>, dynamic: bool) -> Result<Graph> {
    load_for(None, model, dims, inputs, dynamic)
}

/// The graph as the folder `sources` was compiled from it, if there is one: its aliases may change what the graph means.
fn load_for(
    sources: Option<&Path>,
    model: &ModelArgs,
    dims: Dims,
    inputs: Option<&Tensors>,
    dynamic: bool,
) -> Result<Graph> {
    model.refuse_bundle()?;
    let mut options = LoadOptions::default();
    // Reading the whole folder reports a plan that cannot be read.
    let plan = sources.and_then(|folder| ascfuse::plan::Plan::read(folder).ok());
    options.aliases = plan.map_or_else(|| model.flags.alias.iter().cloned().collect(), |plan| plan.aliases);
    options.dims = dims;
    options.dim_rules = model.dim_rules();
    options.inputs = inputs;
    options.dynamic = dynamic;
    Ok(working("Reading the model", || Graph::load(&model.path, &options))?)
}

/// The graph of a bundle. It has only the dimensions that were left unbound when it was compiled.
fn load_bundle(folder: &Path, model: &ModelArgs, place: &DeviceArgs, dims: &Dims) -> Result<Graph> {
    ensure!(
        model.dim_rules().is_empty(),
        "a bundle keeps the ranges and formulas that it was compiled with; give sizes"
    );
    ensure!(place.from.is_none(), "a bundle has its own sources; leave out --from");
    let graph = working("Reading the bundle", || Graph::from_bundle(folder))?;
    let unbound = graph.dims();
    for name in dims.keys().filter(|name| !unbound.contains(name)) {
        note(&format!("warning: --dim {name} has no effect, since the bundle's dynamic dimensions are {unbound:?}"));
    }
    Ok(graph)
}

/// Small sizes for the dimensions that are still unbound, which the user is told of.
fn choose_sizes(graph: &Graph) -> Result<Dims> {
    let chosen = reference::sample_sizes(graph)?;
    if !chosen.is_empty() {
        let flag = |(name, size)| format!("--dim {}", shell_word(&format!("{name}={size}")));
        let flags: Vec<String> = chosen.iter().map(flag).collect();
        note(&format!("no inputs are given, so the sizes are {}", flags.join(" ")));
    }
    Ok(chosen)
}

pub fn compile(graph: &Graph, options: &ascfuse::Options) -> Result<Compiled> {
    let compiled = working("Compiling", || ascfuse::compile(graph, options))?;
    Ok(with_warnings_shown(compiled))
}

fn with_warnings_shown(compiled: Compiled) -> Compiled {
    compiled.warnings().iter().for_each(|warning| note(&format!("warning: {warning}")));
    compiled
}

impl<'a> Invocation<'a> {
    pub fn with_file(model: &'a ModelArgs, place: &'a DeviceArgs, path: &'a Path) -> Result<Self> {
        let inputs = tensor_file::read(path)?;
        let mut dims = model.dims()?;
        let graph = match model.bundle() {
            Some(folder) => load_bundle(folder, model, place, &dims)?,
            None => load_for(
                place.from.as_deref(),
                model,
                dims.clone(),
                Some(&inputs),
                place.dynamic || place.from.is_some(),
            )?,
        };
        dims.extend(graph.infer_dims(&inputs, &dims).with_context(|| path.display().to_string())?);
        Ok(Self { model, place, graph, inputs, dims, inputs_file: Some(path), estimates: false })
    }

    /// Without a file the inputs are random, at the sizes that `--dim` gives or else at small ones.
    pub fn with_data(model: &'a ModelArgs, place: &'a DeviceArgs, data: &'a Data) -> Result<Self> {
        Self::new(model, place, data, false)
    }

    /// The same for timing, for which the Ascend simulator needs no values.
    pub fn for_timing(model: &'a ModelArgs, place: &'a DeviceArgs, data: &'a Data) -> Result<Self> {
        let is_cuda = model.flags.target.as_ref().is_some_and(|named| named.target == ascfuse::Target::Cuda);
        let bundle = model.bundle().map(Compiled::read_bundle).transpose()?;
        let is_cuda = is_cuda || bundle.is_some_and(|bundle| bundle.plan().target == ascfuse::Target::Cuda.name());
        Self::new(model, place, data, place.on == On::Sim && !is_cuda)
    }

    fn new(model: &'a ModelArgs, place: &'a DeviceArgs, data: &'a Data, estimates: bool) -> Result<Self> {
        if let Some(path) = &data.inputs {
            return Ok(Self { estimates, ..Self::with_file(model, place, path)? });
        }
        let mut dims = model.dims()?;
        let random_inputs = if estimates { reference::random_indices } else { reference::random_inputs };
        if let Some(folder) = model.bundle() {
            let graph = load_bundle(folder, model, place, &dims)?;
            dims.extend(choose_sizes(&graph.bind(&dims)?)?);
            let inputs = random_inputs(&graph.bind(&dims)?, data.seed)?;
            return Ok(Self { model, place, graph, inputs, dims, inputs_file: None, estimates });
        }
        let partly_bound = load_for(place.from.as_deref(), model, dims.clone(), None, true)?;
        let unbound = partly_bound.dims();
        let symbolic = if dims.is_empty() || !place.dynamic && place.from.is_none() {
            None
        } else {
            Some(load_for(place.from.as_deref(), model, Dims::new(), None, true)?)
        };
        if let Some(folder) = &place.from {
            dims = Compiled::read(folder, &partly_bound)?.bound_dims().into_iter().chain(dims).collect();
        }
        if !dims.is_empty() || !unbound.is_empty() {
            dims.extend(choose_sizes(&partly_bound.bind(&dims)?)?);
        }
        let bound = if unbound.is_empty() { partly_bound.clone() } else { partly_bound.bind(&dims)? };
        let inputs = random_inputs(&bound, data.seed)?;
        let graph = if place.dynamic || place.from.is_some() { symbolic.unwrap_or(partly_bound) } else { bound };
        Ok(Self { model, place, graph, inputs, dims, inputs_file: None, estimates })
    }

    /// Refuses these destinations, and that of `--trace`, if writing them would lose something.
    pub fn vet<'b>(&'b self, destinations: impl IntoIterator<Item = OutputPath<'b>>) -> Result<()> {
        let trace = OutputPath::optional("--trace", &self.place.trace, Kind::Trace);
        let destinations: Vec<OutputPath> = destinations.into_iter().chain(trace).collect();
        let mut read = self.model.files_read(self.inputs_file);
        // Of a folder's files, only a bundle's weights and graph could be taken for some kind of destination.
        if let Some(folder) = self.sources() {
            read.extend(["weights.safetensors", "bundle_graph.json"].map(|name| folder.join(name)));
        }
        destination::vet(&read, &destinations)
    }

    /// The folder whose sources are run as they stand, if there is one.
    fn sources(&self) -> Option<&Path> {
        self.model.bundle().or(self.place.from.as_deref())
    }

    pub fn bound(&self) -> Result<Graph> {
        Ok(self.graph.bind(&self.dims)?)
    }

    pub fn refuse_on_reference(&self, wants_stats: bool) -> Result<()> {
        ensure!(!wants_stats, "--stats needs the Ascend simulator, and --on reference runs no kernels");
        ensure!(self.place.from.is_none(), "--from names kernels to run, and --on reference runs none");
        Ok(())
    }

    pub fn start(&self) -> Result<(Compiled, Session)> {
        let compiled = match self.sources() {
            Some(folder) => with_warnings_shown(Compiled::read(folder, &self.graph)?),
            None => compile(&self.graph, &self.model.flags.options(self.place.on)?)?,
        };
        if let Some(named) = &self.model.flags.target {
            named.check(compiled.plan())?;
        }
        let options = self.run_options();
        let session = working("Building the kernels", || compiled.load(&options)).map_err(|error| self.blame(error))?;
        Ok((compiled, session))
    }

    /// Sources that nobody has edited must build, so their failure is ours, or the toolchain's.
    fn blame(&self, error: Error) -> anyhow::Error {
        let is_rejected =
            matches!(&error, Error::Run(run) if matches!(run.stage(), Stage::DeviceCompile | Stage::Link));
        if is_rejected && self.sources().is_none() {
            let ours =
                "the generated code does not build, which is a fault in ascfuse or the toolchain, not in your model";
            return anyhow::Error::from(error).context(ours);
        }
        error.into()
    }

    pub fn run_options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.timeout = self.place.timeout;
        options.estimate_only = self.estimates;
        options.trace.clone_from(&self.place.trace);
        options.device = match self.place.on {
            On::Sim | On::Reference => Device::Simulator,
            On::Npu => Device::Npu,
            On::Cuda => Device::Cuda,
        };
        options
    }

    pub fn run(&self, session: &mut Session, stats: Option<&Path>) -> Result<Tensors> {
        let Some(path) = stats else { return Ok(working("Running", || session.run_with(&self.inputs, &self.dims))?) };
        let (outputs, stats) = working("Running", || session.run_counted(&self.inputs, &self.dims))?;
        OutputPath::new("--stats", path, Kind::Stats).write(format!("{:#}\n", serde_json::to_value(stats)?))?;
        Ok(outputs)
    }
}

/// Passes on what the kernels printed.
pub fn close(session: Session) -> Result<()> {
    let printed = session.close()?;
    if !printed.is_empty() {
        note(&printed);
    }
    Ok(())
}
