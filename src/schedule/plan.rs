//! From a graph to a program and the schedules of its kernels, in one pass.

use super::buffers::Buffers;
use super::partition::{self, ClassId, Fusion, Planner, Portion, Prepared, Proposal, Settled, Twins, Unit};
use super::{
    Backend, Dimensions, Failure, Kernel, KernelId, Launch, Program, Step, folds, launch_name, repeats, workspace,
};
use crate::analysis::cost::Rates;
use crate::analysis::lower::Form;
use crate::graph::{Expr, Graph, Node, NodeId, Op, Requirement};
use rustc_hash::FxHashMap;

/// A kernel's schedule under its launches' own settings; `None` if planning did not need it.
pub(crate) type FirstSchedule<B> = Option<Result<<B as Backend>::Schedule, Failure>>;

/// Partitions a verified graph, and lowers and schedules its kernels. Any error but a refused alias is a fault
/// of ours.
pub(crate) fn plan<B: Backend>(
    graph: &Graph,
    fusion: &Fusion,
    backend: &B,
) -> Result<(Program, Vec<FirstSchedule<B>>), Failure> {
    let (mut program, schedules) = match graph.without_prelude() {
        Some((planned, prelude)) => {
            repeats::prepended(planned_steps(&planned, fusion, backend)?, prelude, fusion, backend)?
        }
        None => planned_steps(graph, fusion, backend)?,
    };
    program.workspace_bytes = workspace::assign(&program.graph, &program.steps, &mut program.buffers);
    Ok((program, schedules))
}

/// The user's nodes that are library calls however the graph is grouped.
pub(crate) fn certain_library_calls(graph: &Graph, fusion: &Fusion, rates: &Rates) -> Vec<String> {
    let planned = graph.without_prelude();
    let graph = planned.as_ref().map_or(graph, |(planned, _)| planned);
    let nodes = partition::prepared(graph, fusion, rates, &[]).graph.nodes;
    nodes.iter().filter(|node| matches!(node.op, Op::Library(_))).map(|node| node.origin.to_string()).collect()
}

/// A program without places in the workspace.
pub(super) fn planned_steps<B: Backend>(
    graph: &Graph,
    fusion: &Fusion,
    backend: &B,
) -> Result<(Program, Vec<FirstSchedule<B>>), Failure> {
    let (graph, fusion, dims, proposal) = proposed(graph, fusion, backend)?;
    let fusion = &fusion;
    let distinct: Vec<&Unit> = proposal.distinct.iter().map(|&first| &proposal.units[first]).collect();
    let mut settled = partition::settled(&graph, &dims, fusion, backend, &distinct)?;

    let mut boundaries = proposal.boundaries;
    let mut assembly = Assembly::new(&graph, fusion);
    for (unit, class) in proposal.units.iter().zip(proposal.classes) {
        let Some(class) = class else {
            assembly.add_call(unit);
            continue;
        };
        let twins = Twins::new(&graph, distinct[class], unit);
        let Settled { parts, boundaries: inside } = &mut settled[class];
        boundaries.extend(inside.iter().map(|(node, why)| (twins.node(*node), why.clone())));
        for (number, part) in parts.iter_mut().enumerate() {
            assembly.add_launch((class, number), part, &twins)?;
        }
    }

    let Assembly { buffers, steps, kernels, schedules, .. } = assembly;
    let mut buffers = buffers.list;
    for buffer in &mut buffers {
        buffer.boundary = boundaries.remove(&buffer.node);
    }
    let steps = folds::folded(&graph, fusion, &buffers, &kernels, steps);
    let derived_dims = Default::default();
    Ok((Program { graph, dims, derived_dims, buffers, kernels, steps, workspace_bytes: Expr::ZERO }, schedules))
}

/// A large product that was generated for the sake of attention, and did not join it, goes back to the library.
fn proposed(
    source: &Graph,
    fusion: &Fusion,
    backend: &dyn Backend,
) -> Result<(Graph, Fusion, Dimensions, Proposal), Failure> {
    let mut unchained = Vec::new();
    loop {
        let Prepared { graph, fused_dots, in_chains } =
            partition::prepared(source, fusion, &backend.rates(), &unchained);
        let mut graph = partition::in_place(graph)?;
        let fusion = Fusion { dots: fused_dots, ..fusion.clone() };
        graph.requirements.extend(tables_not_empty(&graph));
        let dims = Dimensions::of(&graph);
        let proposal = partition::proposed(&graph, Planner { fusion: &fusion, backend, ranges: &dims.ranges })?;

        let before = unchained.len();
        let apart = proposal.units.iter().filter(|unit| unit.form != Form::Chain).flat_map(|unit| &unit.members);
        unchained.extend(apart.filter_map(|&member| in_chains.get(&graph[member].name)));
        if unchained.len() == before {
            return Ok((graph, fusion, dims, proposal));
        }
    }
}

/// A class of twins, and a position among the parts that it was settled in.
type PartId = (ClassId, usize);

/// The steps so far.
struct Assembly<'a, B: Backend> {
    graph: &'a Graph,
    fusion: &'a Fusion,
    buffers: Buffers,
    steps: Vec<Step>,
    launches: usize,
    kernels: Vec<Kernel>,
    schedules: Vec<FirstSchedule<B>>,
    /// The kernels that any launch may share. The flag says whether it holds a MatMul.
    by_loops: FxHashMap<(Kernel, bool), KernelId>,
    /// Spares hashing the loops again for each twin.
    by_part: FxHashMap<PartId, KernelId>,
}

impl<'a, B: Backend> Assembly<'a, B> {
    fn new(graph: &'a Graph, fusion: &'a Fusion) -> Self {
        Self {
            graph,
            fusion,
            buffers: Buffers::new(graph),
            steps: Vec::new(),
            launches: 0,
            kernels: Vec::new(),
            schedules: Vec::new(),
            by_loops: FxHashMap::default(),
            by_part: FxHashMap::default(),
        }
    }

    fn add_call(&mut self, unit: &Unit) {
        let call = self.buffers.call(self.graph, &unit.members);
        self.steps.push(Step::Library(call));
    }

    fn add_launch(&mut self, id: PartId, part: &mut Portion<B>, twins: &Twins) -> Result<(), Failure> {
        let graph = self.graph;
        let unit = twins.unit(&part.unit);
        let nodes = unit.origins(graph);
        let name = format!("k{}_{}", self.launches, launch_name::summary(graph, &unit));
        let settings = part.settings.clone();
        let is_named = |name: &str| self.fusion.singled_out.contains(name);
        let is_singled_out = is_named(&name) || nodes.iter().any(|node| is_named(node));

        let kernel = if is_singled_out {
            self.add_kernel(twins, part)?
        } else if let Some(&known) = self.by_part.get(&id) {
            known
        } else {
            let loops = (part.kernel.clone(), settings.has_dot);
            let kernel = match self.by_loops.get(&loops) {
                Some(&known) => known,
                None => self.add_kernel(twins, part)?,
            };
            self.by_loops.insert(loops, kernel);
            self.by_part.insert(id, kernel);
            kernel
        };
        let buffer = |&tensor: &NodeId| self.buffers.of(graph, twins.node(tensor));
        let buffers = part.tensors.iter().map(buffer).collect();
        let checks = part.checks.iter().map(|origin| twins.origin(origin)).collect();
        let launch = Launch { name, number: self.launches, kernel, buffers, nodes, checks, settings, repeats: None };
        self.steps.push(Step::Launch(launch));
        self.launches += 1;
        Ok(())
    }

    /// A kernel carries the names of its first launch, so one that was settled for a twin is lowered again.
    fn add_kernel(&mut self, twins: &Twins, part: &mut Portion<B>) -> Result<KernelId, Failure> {
        let unit = twins.unit(&part.unit);
        if unit == part.unit {
            self.kernels.push(part.kernel.clone());
            self.schedules.push(part.schedule.take());
        } else {
            let apart: Vec<Unit> = part.apart.iter().map(|unit| twins.unit(unit)).collect();
            self.kernels.push(unit.lowered_with(&apart, self.graph, self.fusion)?.0);
            self.schedules.push(None);
        }
        Ok(KernelId::new(self.kernels.len() - 1))
    }
}

/// A bad index is replaced by 0, which is only safe if the table has a row 0.
fn tables_not_empty(graph: &Graph) -> Vec<Requirement> {
    let requirement = |node: &Node| {
        let extent = match &node.op {
            Op::IndirectLoad { axis } => &graph[node.operands[0]].shape[*axis],
            Op::WrapIndex { extent } => extent,
            _ => return None,
        };
        let low = node.elements().at_most(1);
        (!low.never_exceeds(extent)).then(|| Requirement { low, high: extent.clone(), origin: node.origin.clone() })
    };
    graph.nodes.iter().filter_map(requirement).collect()
}
