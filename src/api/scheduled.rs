//! From a graph to a program and the source of each of its kernels. Everything that shows or tunes a plan starts here.

use super::options::ALL_DOTS;
use super::threads::with_live_threads;
use super::{Error, Options};
use crate::analysis::cost::Rates;
use crate::codegen::{KernelSource, ascend, cuda};
use crate::graph::{Constant, Graph, Node};
use crate::reference;
use crate::schedule::cuda::CudaBackend;
use crate::schedule::unroll::{ModelHints, owner_and_loop};
use crate::schedule::{self, Backend, Boundary, Failure, FirstSchedule, Fusion, KernelId, KernelSettings};
use crate::schedule::{Buffer, Launch, Program, Room};
use crate::target::Machine;
use rayon::prelude::*;

pub(super) struct Scheduled {
    /// The graph that was partitioned.
    pub simplified: Graph,
    pub program: Program,
    /// One for each of the program's kernels.
    pub kernels: Vec<KernelSource>,
    pub warnings: Vec<String>,
}

pub(super) fn scheduled(graph: &Graph, options: &Options, machine: &Machine) -> Result<Scheduled, Error> {
    scheduled_in_view(graph, options, machine, &|_, _| {})
}

/// The same, and `view` sees each kernel's IR just before it is printed.
pub(super) fn scheduled_in_view(
    graph: &Graph,
    options: &Options,
    machine: &Machine,
    view: &(dyn Fn(&Launch, &dyn std::fmt::Display) + Sync),
) -> Result<Scheduled, Error> {
    with_live_threads(|| match machine {
        Machine::Ascend(device) => {
            let backend = options.ascend_backend(device);
            let mut scheduled = scheduled_by(&backend, graph, options, |program, launch, (kernel, reports)| {
                view(launch, &kernel);
                ascend::kernel_source(program, launch, &kernel, reports, device, &options.prefix)
            })?;
            scheduled.warnings.extend(device.unused_ub_warning());
            Ok(scheduled)
        }
        Machine::Cuda(gpu) => {
            scheduled_by(&CudaBackend { gpu }, graph, options, |program, launch, (kernel, reports)| {
                view(launch, &kernel);
                cuda::kernel_source(program, launch, &kernel, reports, &options.prefix)
            })
        }
    })
}

fn scheduled_by<B: Backend>(
    backend: &B,
    graph: &Graph,
    options: &Options,
    print: impl Fn(&Program, &Launch, B::Schedule) -> KernelSource + Sync,
) -> Result<Scheduled, Error> {
    let (simplified, fusion) = ready_to_plan(backend, graph, options)?;
    let (program, schedules) = schedule::plan(&simplified, &fusion, backend).map_err(|failure| match failure {
        Failure::Alias(why) => Error::Options(why),
        fault => Error::Internal(fault.to_string()),
    })?;

    // Hints and tuned settings name kernels, so they come after the plan and never change it.
    let hints = ModelHints::new(&program, graph.unroll.iter().chain(&options.unroll)).map_err(Error::Options)?;
    let source = |(launch, first): (&Launch, FirstSchedule<B>)| {
        let settings =
            KernelSettings { hints: hints.kernels[launch.kernel].clone(), ..tuned(&program, launch, options) };
        let schedule = match first {
            Some(schedule) if settings == launch.settings => schedule,
            _ => backend.schedule(&program.kernels[launch.kernel], &program.dims, &settings),
        };
        schedule.map(|schedule| print(&program, launch, schedule)).map_err(|failure| refusal(launch, &failure))
    };
    let sources: Vec<Result<KernelSource, Error>> =
        program.first_launches().into_par_iter().zip(schedules).map(source).collect();
    let kernels: Vec<KernelSource> = sources.into_iter().collect::<Result<_, _>>()?;

    let loops = |kernel: KernelId| kernels[kernel].variants.iter().flat_map(|variant| variant.loops.clone()).collect();
    hints.all_taken(loops).map_err(Error::Options)?;
    let mut warnings = hints.warnings;
    warnings.extend(graph.fixed_input_warnings());
    warnings.extend(options.tuning.as_ref().and_then(|tuning| tuning.misfit(&program)));
    warnings.extend(lack_of_room(&program));
    Ok(Scheduled { simplified, program, kernels, warnings })
}

fn ready_to_plan(backend: &dyn Backend, graph: &Graph, options: &Options) -> Result<(Graph, Fusion), Error> {
    options.check(graph)?;
    let fusion = fusion(graph, options);
    let whole = graph.without_repeats_of(|input| options.aliases.values().any(|aliased| aliased == input));
    let mut simplified = simplified(whole.as_ref().unwrap_or(graph), &fusion, &backend.rates());
    if !backend.computes_doubles() {
        simplified = simplified.without_doubles().map_err(|error| Error::Unsupported(error.to_string()))?;
    }
    let simplified = simplified.with_aliases(&options.aliases).map_err(|error| Error::Options(error.to_string()))?;
    Ok((simplified, fusion))
}

/// The nodes that [`compile`](super::compile) will leave to a library, in a small part of its time.
///
/// The plan may list a few more: large products that were tried as parts of attention, and did not join it.
pub fn library_calls(graph: &Graph, options: &Options) -> Result<Vec<String>, Error> {
    let left_by = |backend: &dyn Backend| {
        let (simplified, fusion) = ready_to_plan(backend, graph, options)?;
        Ok(schedule::certain_library_calls(&simplified, &fusion, &backend.rates()))
    };
    match &options.machine()? {
        Machine::Ascend(device) => left_by(&options.ascend_backend(device)),
        Machine::Cuda(gpu) => left_by(&CudaBackend { gpu }),
    }
}

pub(super) fn fusion(graph: &Graph, options: &Options) -> Fusion {
    let matmuls = graph.nodes.iter().filter(|node| schedule::is_matmul(node)).map(|node| node.origin.to_string());
    let is_forced = |name: &String| options.fused_dots.contains(name) || options.fused_dots.contains(ALL_DOTS);
    let hinted = graph.unroll.iter().chain(&options.unroll).filter_map(|(name, _)| owner_and_loop(name).0);
    Fusion {
        enabled: options.fuse,
        apart: options.apart.clone(),
        singled_out: options.node_strategies.keys().cloned().chain(hinted.map(str::to_owned)).collect(),
        strategy: options.strategy,
        node_strategies: options.node_strategies.clone(),
        strict_rounding: options.strict_rounding,
        dots: matmuls.filter(is_forced).collect(),
        library_calls: options.library_calls.clone(),
        deterministic: options.deterministic,
    }
}

/// With the work on constants alone taken out.
pub(super) fn simplified(graph: &Graph, fusion: &Fusion, rates: &Rates) -> Graph {
    let Some((planned, prelude)) = graph.without_prelude() else { return lightened(graph, fusion, rates) };
    let mut graph = lightened(&planned, fusion, rates);
    graph.restore_prelude(&prelude);
    graph.ordered()
}

fn lightened(graph: &Graph, fusion: &Fusion, rates: &Rates) -> Graph {
    // A node that the user has a wish for must still be there to take it.
    let may_move = |graph: &Graph, node: &Node| {
        let is_named = fusion.apart.contains(&*node.origin) || fusion.singled_out.contains(&*node.origin);
        !is_named && reference::library::can_run(graph, node)
    };
    let compute = |constant: &Constant| reference::bytes_of(constant).ok();
    let fuses = |graph: &Graph, node: &Node| {
        fusion.choices().expands(graph, node) || schedule::widens_its_factors(graph, node, fusion, rates)
    };
    let repacked = schedule::repacked(graph.simplified(), fusion, rates);
    schedule::laid_out(repacked.hoisted(fusion.strict_rounding, may_move, fuses, compute), fusion, rates)
}

/// A launch's settings, with what the tuning file adds to them.
pub(super) fn tuned(program: &Program, launch: &Launch, options: &Options) -> KernelSettings {
    let kernel = &program.kernels[launch.kernel];
    let found = options.tuning.as_ref().and_then(|tuning| tuning.settings(kernel, &launch.name));
    found.map_or_else(|| launch.settings.clone(), |tuned| tuned.beneath(&launch.settings))
}

fn refusal(launch: &Launch, failure: &Failure) -> Error {
    let message = format!("kernel `{}`: {failure}", launch.name);
    match failure {
        Failure::NoRoom { room: Room::UnifiedBuffer, .. } => {
            Error::Unsupported(format!("{message}; give it more with --ub-bytes"))
        }
        Failure::NoRoom { room: Room::Registers, .. } => {
            Error::Unsupported(format!("{message}; run it on threads with --strategy simt"))
        }
        Failure::Hint(_) | Failure::Alias(_) => Error::Unsupported(message),
        Failure::NoSkeleton(_) | Failure::Internal(_) => Error::Internal(message),
    }
}

/// A warning that names the first tensor that is stored for want of room.
fn lack_of_room(program: &Program) -> Option<String> {
    let lacks_room = |buffer: &&Buffer| matches!(buffer.boundary, Some(Boundary::NoRoom(_)));
    let mut cuts = program.buffers.iter().filter(lacks_room);
    let first = cuts.next()?;
    let warning =
        format!("`{}` goes through memory, since {}", program.graph[first.node].name, first.boundary.as_ref()?);
    Some(match cuts.count() {
        0 => warning,
        others => format!("{warning}; `ascfuse explain` lists {others} more"),
    })
}
