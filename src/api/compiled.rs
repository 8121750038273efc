//! From a graph to sources: the whole pipeline.

use super::folder::bundle;
use super::options::ALL_DOTS;
use super::weights::Weights;
use super::{Error, Options, Settings};
use crate::analysis::ascend::Wishes;
use crate::codegen::host::{Host, Layout};
use crate::codegen::plan::{self, Plan, WeightsFile};
use crate::codegen::{KernelSource, SourceFile, ascend, cuda};
use crate::graph::{Constant, Graph, Node};
use crate::reference;
use crate::schedule::unroll::{Hints, ModelHints, owner_and_loop};
use crate::schedule::{self, Failure, Fusion, KernelId, Launch, Program, Room};
use crate::target::Machine;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A model's sources and plan, ready to be written to a folder or run.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(super) plan: Arc<Plan>,
    pub(super) files: Vec<SourceFile>,
    pub(super) constants: Weights,
    pub(super) machine: Machine,
    /// The graph whose nodes the plan names.
    pub(super) graph: Arc<Graph>,
    pub(super) warnings: Vec<String>,
}

/// Fuses a graph into kernels and generates their source. The same graph and options give the same bytes.
///
/// Dimensions that the graph leaves unbound stay dynamic; [`Graph::bind`] fixes them.
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled, Error> {
    super::prefix::ensure_free(&options.prefix)?;
    let machine = options.machine()?;
    let Scheduled { simplified, program, kernels, warnings } = scheduled(graph, options, &machine)?;
    let layout = Layout::new(&program, &kernels, &machine);
    let weights = Weights::new(layout.passed.iter().map(|(_, constant)| constant.clone()));
    let mut constants = plan::constants(&program, &layout);
    let bundle =
        options.bundle.then(|| plan::Bundle { version: plan::BUNDLE_VERSION, fingerprint: weights.fingerprint() });
    let weights_file = bundle.as_ref().map(|bundle| WeightsFile::claim(&mut constants, &bundle.fingerprint));
    let host = Host {
        program: &program,
        kernels: &kernels,
        layout: &layout,
        machine: &machine,
        prefix: &options.prefix,
        constants: &constants,
        weights_file: weights_file.as_ref(),
    };
    let mut files: Vec<SourceFile> = kernels.iter().map(|kernel| kernel.file.clone()).collect();
    files.extend(support_files(&machine).into_iter().chain(host.files()));
    files.extend(options.bundle.then(|| bundle::graph_file(&simplified, &constants)));
    let plan = plan::build(&host, files.iter().map(|file| file.name.clone()).collect(), bundle);
    files.push(SourceFile { name: plan::FILE.to_owned(), text: plan.to_json() });
    Ok(Compiled { plan: Arc::new(plan), files, constants: weights, machine, graph: Arc::new(program.graph), warnings })
}

/// The kernels that [`compile`] would make.
pub(super) fn program(graph: &Graph, options: &Options, machine: &Machine) -> Result<Program, Error> {
    Ok(scheduled(graph, options, machine)?.program)
}

struct Scheduled {
    /// The graph that was partitioned.
    simplified: Graph,
    program: Program,
    /// One for each of the program's kernels.
    kernels: Vec<KernelSource>,
    warnings: Vec<String>,
}

/// Only a schedule shows how many values a kernel keeps alive, so one that has no room for them is cut and tried again.
fn scheduled(graph: &Graph, options: &Options, machine: &Machine) -> Result<Scheduled, Error> {
    options.check(graph)?;
    let mut fusion = fusion(graph, options, machine);
    // A node that the user has a wish for must still be there to take it.
    let may_move = |graph: &Graph, node: &Node| {
        let is_named = fusion.apart.contains(&*node.origin) || fusion.singled_out.contains(&*node.origin);
        !is_named && reference::library::can_run(graph, node)
    };
    let compute = |constant: &Constant| reference::bytes_of(constant).ok();
    let simplified = graph.simplified().hoisted(options.strict_rounding, may_move, compute);
    loop {
        let program = partitioned(&simplified, &mut fusion, options, machine)?;
        let hints = ModelHints::new(&program, graph.unroll.iter().chain(&options.unroll)).map_err(Error::Options)?;
        let wishes = wishes(&program, options);
        let launches = program.first_launches();
        let source = |launch: &&Launch| {
            kernel_source(&program, launch, machine, options, &wishes[launch.kernel], &hints.kernels[launch.kernel])
        };
        let sources: Vec<Result<KernelSource, Failure>> = launches.par_iter().map(source).collect();

        let mut kernels = Vec::new();
        let known = fusion.crowded.len();
        let mut first_failure = None;
        for (launch, source) in launches.iter().zip(sources) {
            match source {
                Ok(kernel) => kernels.push(kernel),
                Err(failure) => {
                    if let Failure::NoRoom { room, .. } = failure
                        && launch.nodes.len() > 1
                    {
                        fusion.crowded.insert(launch.nodes[launch.nodes.len() / 2].to_string(), room);
                    }
                    first_failure.get_or_insert(refusal(launch, failure));
                }
            }
        }
        if fusion.crowded.len() > known {
            continue;
        }
        if let Some(error) = first_failure {
            return Err(error);
        }

        let loops =
            |kernel: KernelId| kernels[kernel].variants.iter().flat_map(|variant| variant.loops.clone()).collect();
        hints.all_taken(loops).map_err(Error::Options)?;
        let mut warnings = hints.warnings;
        warnings.extend(graph.fixed_input_warnings());
        warnings.extend(machine.ascend().and_then(|device| device.unused_ub_warning()));
        warnings.extend(options.tuning.as_ref().and_then(|tuning| tuning.misfit(&program)));
        for (node, room) in &fusion.crowded {
            warnings.push(format!("`{node}` is kept out of fusion, since the fused kernel would not fit in {room}"));
        }
        return Ok(Scheduled { simplified, program, kernels, warnings });
    }
}

fn refusal(launch: &Launch, failure: Failure) -> Error {
    let message = format!("kernel `{}`: {failure}", launch.name);
    match failure {
        Failure::NoRoom { room: Room::UnifiedBuffer, .. } => {
            Error::Unsupported(format!("{message}; give it more with --ub-bytes"))
        }
        Failure::NoRoom { room: Room::Registers, .. } => {
            Error::Unsupported(format!("{message}; run it on threads with --strategy simt"))
        }
        Failure::Hint(_) => Error::Unsupported(message),
        Failure::Internal(_) => Error::Internal(message),
    }
}

fn fusion(graph: &Graph, options: &Options, machine: &Machine) -> Fusion {
    let rates = match machine {
        Machine::Ascend(device) => schedule::ascend::rates(device),
        Machine::Cuda(_) => schedule::cuda::RATES,
    };
    let matmuls = graph.nodes.iter().filter(|node| schedule::is_matmul(node)).map(|node| node.origin.to_string());
    let hinted = graph.unroll.iter().chain(&options.unroll).filter_map(|(name, _)| owner_and_loop(name).0);
    Fusion {
        rates,
        enabled: options.fuse,
        apart: options.apart.clone(),
        crowded: BTreeMap::new(),
        singled_out: options.node_strategies.keys().cloned().chain(hinted.map(str::to_owned)).collect(),
        strict_rounding: options.strict_rounding,
        dots: matmuls
            .filter(|name| options.fused_dots.contains(name) || options.fused_dots.contains(ALL_DOTS))
            .collect(),
        cuts: BTreeMap::new(),
    }
}

/// Only a whole kernel shows what it would have to stage; what has no room there becomes a boundary.
fn partitioned(graph: &Graph, fusion: &mut Fusion, options: &Options, machine: &Machine) -> Result<Program, Error> {
    loop {
        let program = Program::plan(graph, fusion).map_err(Error::Internal)?;
        let known = fusion.cuts.len();
        if let Machine::Ascend(device) = machine {
            fusion.cuts.extend(schedule::ascend::unstaged(&program, options.staging_rules(), device));
        }
        if fusion.cuts.len() == known {
            return Ok(program);
        }
    }
}

/// For each kernel. A node's strategy outranks the general one, which outranks the tuning file.
pub(super) fn wishes(program: &Program, options: &Options) -> Vec<Wishes> {
    let ranges = program.graph.ranges();
    let of_kernel = |kernel| {
        let tuned = options
            .tuning
            .as_ref()
            .and_then(|tuning| tuning.settings(kernel))
            .map(Settings::wishes)
            .unwrap_or_default();
        let strategy = options.strategy.or(tuned.strategy);
        Wishes { strategy, strict_rounding: options.strict_rounding, ranges: ranges.clone(), ..tuned }
    };
    let mut wishes: Vec<Wishes> = program.kernels.iter().map(of_kernel).collect();
    for launch in program.launches() {
        wishes[launch.kernel].staging =
            launch.has_dot.then(|| options.staging_rules()).or(wishes[launch.kernel].staging);
        let forced = launch.nodes.iter().find_map(|node| options.node_strategies.get(&**node).copied());
        wishes[launch.kernel].strategy = forced.or(wishes[launch.kernel].strategy);
    }
    wishes
}

fn kernel_source(
    program: &Program,
    launch: &Launch,
    machine: &Machine,
    options: &Options,
    wishes: &Wishes,
    hints: &Hints,
) -> Result<KernelSource, Failure> {
    match machine {
        Machine::Ascend(device) => {
            let scheduled =
                schedule::ascend::schedule(&program.kernels[launch.kernel], &program.dims, device, wishes, hints);
            let (kernel, reports) = scheduled?;
            Ok(ascend::kernel_source(program, launch, &kernel, reports, device, &options.prefix))
        }
        Machine::Cuda(gpu) => {
            let gpu = gpu.tuned(wishes.tile_elements, wishes.cores, wishes.buffering);
            let scheduled =
                schedule::cuda::schedule(&program.kernels[launch.kernel], &gpu, options.strict_rounding, hints);
            let kernel = scheduled.map_err(Failure::Hint)?;
            Ok(cuda::kernel_source(program, launch, &kernel, &options.prefix))
        }
    }
}

/// The headers that a target's kernels share.
fn support_files(machine: &Machine) -> Vec<SourceFile> {
    match machine {
        Machine::Ascend(_) => Vec::new(),
        Machine::Cuda(_) => cuda::headers(),
    }
}

impl Compiled {
    /// What was compiled, and why.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What was accepted but deserves a look, such as an unroll hint that replaces another.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The kernels, the host code, `model.h`, `CMakeLists.txt` and `plan.json`.
    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }

    /// The bytes of the constant at this position in [`Plan::constants`].
    ///
    /// One that follows from others, as a transposed weight does, is computed by the first call. If that fails, this
    /// gives `None`, and [`Compiled::write`] says why.
    pub fn constant(&self, position: usize) -> Option<&[u8]> {
        self.plan.constants.get(position)?;
        self.constants.kept(position).ok().map(|bytes| &bytes[..])
    }
}
