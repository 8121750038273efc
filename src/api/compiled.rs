//! From a graph to sources: the whole pipeline.

use super::options::ALL_DOTS;
use super::{Error, Options, Settings};
use crate::analysis::ascend::Wishes;
use crate::codegen::host::{Host, Layout};
use crate::codegen::plan::{self, Plan};
use crate::codegen::{KernelSource, SourceFile, ascend, cuda};
use crate::graph::Graph;
use crate::schedule::unroll::{Hints, ModelHints};
use crate::schedule::{self, Fusion, Launch, Program};
use crate::target::Machine;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A model's sources and plan, ready to be written to a folder or run.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(super) plan: Arc<Plan>,
    pub(super) files: Vec<SourceFile>,
    /// One for each of the plan's constants.
    pub(super) constants: Vec<bytes::Bytes>,
    pub(super) machine: Machine,
    /// The graph whose nodes the plan names.
    pub(super) graph: Arc<Graph>,
    pub(super) warnings: Vec<String>,
}

/// Fuses a graph into kernels and generates their source. The same graph and options give the same bytes.
///
/// Dimensions that the graph leaves unbound stay dynamic; [`Graph::bind`] fixes them.
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled, Error> {
    let machine = options.machine()?;
    let program = program(graph, options, &machine)?;
    let hints = ModelHints::new(&program, graph.unroll.iter().chain(&options.unroll)).map_err(Error::Options)?;
    let wishes = wishes(&program, options);
    let source = |launch: &&Launch| {
        kernel_source(&program, launch, &machine, options, &wishes[launch.kernel], &hints.kernels[launch.kernel])
    };
    let kernels: Vec<Result<KernelSource, String>> = program.first_launches().par_iter().map(source).collect();
    let overfull = |(launch, kernel): (&&Launch, &Result<KernelSource, String>)| {
        let lacks_room = kernel.as_ref().is_err_and(|why| why.contains(schedule::ascend::NO_ROOM));
        let middle = launch.nodes.get(launch.nodes.len() / 2).filter(|_| lacks_room && launch.nodes.len() > 1);
        middle.map(|node| node.to_string()).filter(|node| !options.apart.contains(node))
    };
    let cuts: Vec<String> = program.first_launches().iter().zip(&kernels).filter_map(overfull).collect();
    if !cuts.is_empty() {
        return compile_apart(graph, options, &cuts);
    }
    let kernels = kernels.into_iter().collect::<Result<Vec<_>, _>>().map_err(Error::Unsupported)?;

    let loops = |kernel: usize| kernels[kernel].variants.iter().flat_map(|variant| variant.loops.clone()).collect();
    hints.all_taken(loops).map_err(Error::Options)?;
    let mut warnings = hints.warnings;
    warnings.extend(options.tuning.as_ref().and_then(|tuning| tuning.misfit(&program)));

    let layout = Layout::new(&program, &kernels, &machine);
    let host =
        Host { program: &program, kernels: &kernels, layout: &layout, machine: &machine, prefix: &options.prefix };
    let mut files: Vec<SourceFile> = kernels.iter().map(|kernel| kernel.file.clone()).collect();
    files.extend(support_files(&machine).into_iter().chain(host.files()));
    let plan = plan::build(&host, files.iter().map(|file| file.name.clone()).collect());
    files.push(SourceFile { name: plan::FILE.to_owned(), text: plan.to_json() });
    let constants = layout.passed.iter().map(|(_, constant)| constant.bytes.clone()).collect();
    Ok(Compiled { plan: Arc::new(plan), files, constants, machine, graph: Arc::new(program.graph), warnings })
}

/// Only a schedule shows how many values a kernel keeps alive, so one that overfills UB is cut afterwards.
fn compile_apart(graph: &Graph, options: &Options, nodes: &[String]) -> Result<Compiled, Error> {
    let mut options = options.clone();
    options.apart.extend(nodes.iter().cloned());
    let mut compiled = compile(graph, &options)?;
    let warning = |node| format!("`{node}` is kept out of fusion, since the fused kernel would not fit in UB");
    compiled.warnings.extend(nodes.iter().map(warning));
    Ok(compiled)
}

pub(super) fn program(graph: &Graph, options: &Options, machine: &Machine) -> Result<Program, Error> {
    options.check(graph)?;
    let rates = match machine {
        Machine::Ascend(device) => schedule::ascend::rates(device),
        Machine::Cuda(_) => schedule::cuda::RATES,
    };
    let matmuls = graph.nodes.iter().filter(|node| schedule::is_matmul(node)).map(|node| node.origin.to_string());
    let mut fusion = Fusion {
        rates,
        enabled: options.fuse,
        apart: options.apart.clone(),
        strict_rounding: options.strict_rounding,
        dots: matmuls
            .filter(|name| options.fused_dots.contains(name) || options.fused_dots.contains(ALL_DOTS))
            .collect(),
        cuts: BTreeMap::new(),
    };
    let simplified = graph.simplified();
    // Only a whole kernel shows what it would have to stage; what has no room there becomes a boundary.
    loop {
        let program = Program::plan(&simplified, &fusion).map_err(Error::Unsupported)?;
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
fn wishes(program: &Program, options: &Options) -> Vec<Wishes> {
    let of_kernel = |kernel| {
        let tuned = options
            .tuning
            .as_ref()
            .and_then(|tuning| tuning.settings(kernel))
            .map(Settings::wishes)
            .unwrap_or_default();
        Wishes { strategy: options.strategy.or(tuned.strategy), strict_rounding: options.strict_rounding, ..tuned }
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
) -> Result<KernelSource, String> {
    match machine {
        Machine::Ascend(device) => {
            let scheduled =
                schedule::ascend::schedule(&program.kernels[launch.kernel], &program.dims, device, wishes, hints);
            let (kernel, reports) = scheduled.map_err(|why| format!("kernel `{}`: {why}", launch.name))?;
            Ok(ascend::kernel_source(program, launch, &kernel, reports, device, &options.prefix))
        }
        Machine::Cuda(gpu) => {
            let gpu = gpu.tuned(wishes.tile_elements, wishes.cores, wishes.buffering);
            let scheduled =
                schedule::cuda::schedule(&program.kernels[launch.kernel], &gpu, options.strict_rounding, hints);
            let kernel = scheduled.map_err(|why| format!("kernel `{}`: {why}", launch.name))?;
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
    pub fn constant(&self, position: usize) -> Option<&[u8]> {
        self.constants.get(position).map(|bytes| &bytes[..])
    }
}
