//! A compiled model, built and loaded on a device.

use super::{CallStats, Compiled, Device, Error, KernelStats, Options, RunOptions, Stats};
use crate::codegen::plan::{self, Step};
use crate::graph::error::quoted;
use crate::graph::{Dims, LibraryCall, Node, NodeId, Op, Tensor, Tensors, fixed};
use crate::reference::{self, Comparison};
use crate::runtime::cache::Cache;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::runner::{Bound, Runner};
use crate::runtime::tool::{Compiler, Probe};
use crate::runtime::{ascend, cuda};
use crate::target::Machine;
use crate::target::ascend::{Arch, Soc};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

/// A model that is ready to run, any number of times and at any sizes that it was compiled for.
///
/// It runs in a process of its own, so a kernel that crashes or hangs gives an error.
pub struct Session {
    pub(super) compiled: Compiled,
    pub(super) device: Device,
    pub(super) runner: Runner,
    library: Box<LibraryHandler>,
}

/// Runs the library call at a position in the plan.
type LibraryHandler = dyn Fn(usize, &[Option<Tensor>]) -> Result<Vec<Tensor>, String> + Send + Sync;

/// The first step whose result differs from the reference.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The kernel's name, or the node of a library call.
    pub step: String,
    /// The tensor that it wrote.
    pub tensor: String,
    /// How that differs.
    pub comparison: Comparison,
}

/// Looks for each tool and device that ascfuse can use.
pub fn doctor() -> Vec<Probe> {
    let text = |error: RunError| error.to_string();
    let host = [
        Probe { name: "C++ compiler", found: Compiler::host().map(|compiler| compiler.describe()).map_err(text) },
        Probe {
            name: "build cache",
            found: Cache::open().map(|cache| cache.root().display().to_string()).map_err(text),
        },
    ];
    host.into_iter().chain(ascend::probes()).chain(cuda::probes()).collect()
}

impl Options {
    /// The default options for the NPU in this machine, or `None` if it does not give its name.
    pub fn for_npu() -> Result<Option<Self>, Error> {
        let Some(card) = ascend::card_name(&Cache::open()?)? else { return Ok(None) };
        let arch = Arch::of_card(&card).map_err(|why| RunError::new(Stage::Configuration, why))?;
        let soc = Soc::named(&card).map(|soc| soc.name);
        Ok(Some(Self { soc, ..Self::for_target(arch.name())? }))
    }
}

/// Builds Ascend C sources of any origin for the simulator, as bisheng would for an NPU.
///
/// `arguments` are a compiler's: `.asc` and C++ files, objects, `-c`, `-shared`, `-I`, `-D` and so on. Of `options`,
/// only the target and its overrides count. The result needs the simulator's library in the build cache to run.
pub fn build_for_simulator(arguments: &[OsString], output: &Path, options: &Options) -> Result<(), Error> {
    let Machine::Ascend(target) = options.machine()? else {
        return Err(Error::Options("the simulator builds Ascend C; use an Ascend target".to_owned()));
    };
    Ok(ascend::build_standalone(arguments, output, &target)?)
}

impl Compiled {
    /// Builds the sources, or finds them in the build cache, and loads them on a device.
    pub fn load(&self, options: &RunOptions) -> Result<Session, Error> {
        reference::library::ensure_runnable(&self.graph)?;
        let calls = self.plan.library_calls.iter().map(|call| self.library_call(call));
        let calls: Vec<Arc<LibraryCall>> = calls.collect::<Result<_, _>>()?;
        self.load_with_library(options, move |index, operands| {
            let operands: Vec<Tensor> = operands.iter().flatten().cloned().collect();
            reference::library::run(&calls[index], &operands)
        })
    }

    /// As [`Compiled::load`], with the caller's own `library` in place of ours, so any operator can be a library call.
    ///
    /// It gets a call's position in [`plan::Plan::library_calls`] and its operands by ONNX position, and gives the
    /// results.
    pub fn load_with_library(
        &self,
        options: &RunOptions,
        library: impl Fn(usize, &[Option<Tensor>]) -> Result<Vec<Tensor>, String> + Send + Sync + 'static,
    ) -> Result<Session, Error> {
        // Sources from a folder may have been specialised to other values than the graph was.
        check_fixed_inputs(&self.plan, &self.graph.fixed)?;
        let cache = Cache::open()?;
        let mut executable = match (&self.machine, options.device) {
            (Machine::Ascend(target), Device::Simulator) => ascend::build_sim(&self.files, target, &cache)?,
            (Machine::Ascend(target), Device::Npu) => ascend::build_npu(&self.files, target, &cache)?,
            (Machine::Cuda(_), Device::Simulator) => cuda::build_emulated(&self.files, &cache)?.executable(&cache)?,
            (Machine::Cuda(_), Device::Cuda) => cuda::build_gpu(&self.files, &cache)?.executable(&cache)?,
            (machine, device) => return Err(device.misfit(machine)),
        };
        executable.env.extend(self.simulator_switches(options)?);
        let vet = |card: &str| self.machine.ascend().map_or(Ok(()), |target| target.check_card(card));
        let runner = Runner::start(executable, &self.plan, &self.constants.all()?, options.timeout, &vet)?;
        Ok(Session { compiled: self.clone(), device: options.device, runner, library: Box::new(library) })
    }

    /// As [`Compiled::write`], and adds `libmodel.so`, built with the device's compiler. It needs no device.
    pub fn build(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let cache = Cache::open()?;
        let (library, _entry) = match &self.machine {
            Machine::Ascend(target) => ascend::build_library(&self.files, target, &cache)?,
            Machine::Cuda(_) => cuda::build_library(&self.files, &cache)?,
        };
        self.write_with(folder.as_ref(), Some(&library))
    }

    fn simulator_switches(&self, options: &RunOptions) -> Result<Vec<(OsString, OsString)>, Error> {
        let trace = options.trace.iter().map(|path| ("ASCFUSE_SIM_TRACE".into(), path.into()));
        let estimate = options.estimate_only.then(|| ("ASCFUSE_SIM_ESTIMATE".into(), "1".into()));
        let switches: Vec<_> = trace.chain(estimate).collect();
        if !switches.is_empty() && (options.device != Device::Simulator || matches!(self.machine, Machine::Cuda(_))) {
            let message = "traces and estimates come from the Ascend simulator; use --on sim with an Ascend target";
            return Err(Error::Options(message.to_owned()));
        }
        Ok(switches)
    }

    fn library_call(&self, wanted: &plan::LibraryCall) -> Result<Arc<LibraryCall>, Error> {
        let found = self.graph.nodes.iter().find_map(|node| match &node.op {
            Op::Library(call)
                if *node.origin == wanted.node
                    && call.op == wanted.op
                    && plan::attributes(call) == wanted.attributes =>
            {
                Some(call.clone())
            }
            _ => None,
        });
        found.ok_or_else(|| {
            stale(format!("the sources call {} for a node `{}` that the model lacks", wanted.op, wanted.node))
        })
    }
}

impl Session {
    /// Runs the model. Its dimensions are taken from the inputs' shapes.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors, Error> {
        self.run_with(inputs, &Dims::new())
    }

    /// As [`Session::run`], with dimensions that the inputs' shapes do not settle.
    pub fn run_with(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Tensors, Error> {
        self.with_bound(inputs, dims, |session, bound, _| {
            session.steps(bound, 0..session.compiled.plan.steps.len())?;
            Ok(session.runner.outputs(&session.compiled.plan, bound)?)
        })
    }

    /// Puts an input on the device for all later runs, which must then leave it out. An output that is
    /// [written into it](Options::aliases) stays there too, so a cache never crosses to the host. Keeping it again
    /// starts afresh.
    pub fn keep(&mut self, input: &str, tensor: &Tensor) -> Result<(), Error> {
        let names = &self.compiled.plan.inputs;
        if !names.iter().any(|name| name == input) {
            return Err(Error::Options(format!("the model has no input `{input}`; it has {}", quoted(names))));
        }
        Ok(self.runner.keep(input, tensor)?)
    }

    /// What a [kept](Session::keep) input holds now.
    pub fn kept(&mut self, input: &str) -> Result<Tensor, Error> {
        let unknown = || Error::Options(format!("the input `{input}` is not kept; give it to `keep` first"));
        self.runner.kept_now(input)?.ok_or_else(unknown)
    }

    /// As [`Session::run_with`], with what the Ascend simulator counted.
    pub fn run_counted(&mut self, inputs: &Tensors, dims: &Dims) -> Result<(Tensors, Stats), Error> {
        if self.device != Device::Simulator || matches!(self.compiled.machine, Machine::Cuda(_)) {
            return Err(Error::Options(
                "only the Ascend simulator counts; use --on sim with an Ascend target".to_owned(),
            ));
        }
        self.with_bound(inputs, dims, |session, bound, _| {
            let plan = session.compiled.plan.clone();
            let mut stats = Stats { version: 1, ..Stats::default() };
            session.runner.new_counts()?;
            for (at, step) in plan.steps.iter().enumerate() {
                session.steps(bound, at..at + 1)?;
                match *step {
                    Step::Kernel(kernel) => stats.kernels.extend(session.counts(&plan.kernels[kernel].name)?),
                    Step::LibraryCall(call) => {
                        let call = &plan.library_calls[call];
                        stats.library_calls.push(CallStats { node: call.node.clone(), op: call.op.clone() });
                    }
                }
            }
            Ok((session.runner.outputs(&plan, bound)?, stats))
        })
    }

    /// Runs step by step, and compares all that each step writes with the reference.
    pub fn first_divergence(&mut self, inputs: &Tensors, dims: &Dims) -> Result<Option<Divergence>, Error> {
        self.with_bound(inputs, dims, |session, bound, dims| {
            let plan = session.compiled.plan.clone();
            let graph = session.compiled.graph.bind(dims)?;
            let node_named = |name: &str| {
                let output = graph.outputs.iter().find(|output| *output.name == *name).map(|output| output.node);
                output.or_else(|| graph.nodes.iter().position(|node| *node.name == *name).map(|at| NodeId(at as u32)))
            };
            let mut written = Vec::new();
            let mut watched = graph.clone();
            let mut actual = Tensors::new();
            watched.outputs.clear();
            for (at, step) in plan.steps.iter().enumerate() {
                session.steps(bound, at..at + 1)?;
                let (step, writes) = match *step {
                    Step::Kernel(at) if plan.kernels[at].is_skipped_at(dims) => continue,
                    Step::Kernel(at) => (&plan.kernels[at].name, &plan.kernels[at].writes),
                    Step::LibraryCall(at) => (&plan.library_calls[at].node, &plan.library_calls[at].writes),
                };
                for name in writes {
                    let tensor = session.runner.written(&plan, bound, name, &|size| size.at(dims))?;
                    let fits = |(node, tensor): &(NodeId, Tensor)| {
                        graph[*node].static_shape().as_deref() == Some(tensor.shape())
                    };
                    if let Some((node, tensor)) = node_named(name).zip(tensor).filter(fits) {
                        // A scatter goes on with a tensor that an earlier step has begun.
                        watched.outputs.retain(|output| *output.name != **name);
                        written.retain(|(_, earlier)| earlier != name);
                        watched.outputs.push(crate::graph::Output { name: name.as_str().into(), node });
                        actual.insert(name.clone(), tensor);
                        written.push((step.clone(), name.clone()));
                    }
                }
            }
            let mut comparison = reference::compare_with(&watched, inputs, &actual, plan.hf32)?;
            let Some(first) = comparison.outputs.iter().position(|output| output.mismatches > 0) else {
                return Ok(None);
            };
            comparison.outputs = vec![comparison.outputs.swap_remove(first)];
            let (step, tensor) = written.swap_remove(first);
            Ok(Some(Divergence { step, tensor, comparison }))
        })
    }

    /// Gives the device back, and returns what the kernels printed. Dropping does the same, without a report.
    pub fn close(self) -> Result<String, Error> {
        Ok(self.runner.finish()?)
    }

    /// Puts the inputs on the device for the length of `work`, which also gets every dimension's value.
    pub(super) fn with_bound<T>(
        &mut self,
        inputs: &Tensors,
        given: &Dims,
        work: impl FnOnce(&mut Self, &mut Bound, &Dims) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let plan = self.compiled.plan.clone();
        let inputs = &self.with_kept(inputs)?;
        let mut dims = given.clone();
        dims.extend(self.compiled.graph.infer_dims(inputs, given)?);
        let size = |name: &String| {
            dims.get(name)
                .copied()
                .ok_or_else(|| stale(format!("the sources take a dimension `{name}` that has no value")))
        };
        let sizes = plan.dims.iter().map(size).collect::<Result<_, _>>()?;
        let graph = &self.compiled.graph;
        let tensors = graph
            .inputs
            .iter()
            .map(|&input| fitting(&plan, &graph[input], inputs, &dims))
            .collect::<Result<Vec<_>, _>>()?;
        graph.check_fixed_inputs(inputs)?;
        check_fixed_inputs(&plan, inputs)?;
        let mut bound = self.runner.bind(&plan, sizes, &tensors)?;
        let result = work(self, &mut bound, &dims);
        let released = self.runner.release(bound);
        result.and_then(|result| Ok(released.map(|()| result)?))
    }

    fn with_kept(&self, given: &Tensors) -> Result<Tensors, Error> {
        let mut inputs = given.clone();
        for (name, tensor) in self.runner.kept_at_first() {
            if inputs.insert(name.clone(), tensor.clone()).is_some() {
                let message = format!("the input `{name}` is kept on the device; leave it out, or keep a new value");
                return Err(Error::Options(message));
            }
        }
        Ok(inputs)
    }

    pub(super) fn steps(&mut self, bound: &mut Bound, steps: std::ops::Range<usize>) -> Result<(), RunError> {
        let library = |index: usize, operands: &[Option<Tensor>]| {
            let listed = self.compiled.plan.library_calls.get(index);
            let listed = listed.ok_or_else(|| format!("the plan has no library call {index}"))?;
            (self.library)(index, operands).map_err(|why| format!("node `{}`: {why}", listed.node))
        };
        self.runner.run(bound, steps, &library)
    }

    /// The launches since the last call, under the name of the step that made them.
    pub(super) fn counts(&mut self, name: &str) -> Result<Vec<KernelStats>, RunError> {
        let parse = |line: &str| {
            let unreadable =
                |error| RunError::new(Stage::Launch, format!("the simulator's counts are unreadable: {error}"));
            let mut counts: KernelStats = serde_json::from_str(line).map_err(unreadable)?;
            let function = std::mem::replace(&mut counts.name, name.to_owned());
            counts.details.insert("function".to_owned(), function.into());
            Ok(counts)
        };
        self.runner.new_counts()?.lines().map(parse).collect()
    }
}

/// The graph has vetted the input. Sources that were read from a folder may be for other sizes, though.
fn fitting<'a>(plan: &plan::Plan, node: &Node, inputs: &'a Tensors, dims: &Dims) -> Result<&'a Tensor, Error> {
    let name = &*node.name;
    let (wanted, given) =
        plan.tensor(name).zip(inputs.get(name)).ok_or_else(|| stale(format!("the input `{name}` is unknown")))?;
    let sizes: Option<Vec<i64>> = wanted.shape.iter().map(|size| size.at(dims)).collect();
    let fits = sizes.as_ref().is_none_or(|sizes| {
        let is_buffer = node.op != Op::Input(None) && matches!(sizes[..], [span] if span <= given.elements() as i64);
        is_buffer || sizes.iter().copied().eq(given.shape().iter().map(|&size| size as i64))
    });
    if fits && wanted.dtype == given.dtype().name() {
        return Ok(given);
    }
    let dtype = given.dtype();
    let shape = given.shape();
    Err(stale(format!(
        "the input `{name}` is {dtype} {shape:?}, but the sources take {} {:?}",
        wanted.dtype,
        sizes.unwrap_or_default()
    )))
}

/// Refuses `inputs` if they give another value to an input that the plan has as fixed.
fn check_fixed_inputs(plan: &plan::Plan, inputs: &Tensors) -> Result<(), Error> {
    for tensor in &plan.tensors {
        if let (Some(elements), Some(given)) = (&tensor.fixed, inputs.get(&tensor.name)) {
            let value = fixed::from_json(tensor.dtype.parse()?, elements)
                .map_err(|error| stale(format!("the plan's fixed value of `{}` is unusable: {error}", tensor.name)))?;
            fixed::check_value(&tensor.name, &value, given)?;
        }
    }
    Ok(())
}

fn stale(message: String) -> Error {
    RunError::new(Stage::Configuration, format!("{message}; compile the model again")).into()
}
