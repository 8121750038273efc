//! A whole model as steps over buffers: what every back end and the host code start from.

use super::partition::{self, Boundary, Fusion, Unit};
use super::workspace;
use crate::analysis::loops::{Arg, Nest, ValueOp, axes_in};
use crate::analysis::lower::{Group, Signature, lower};
use crate::graph::ids::id_type;
use crate::graph::{DType, Expr, Graph, NodeId, Op, Requirement};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

id_type!(
    /// A position in [`Program::buffers`].
    BufferId,
    "b"
);

id_type!(
    /// A position in [`Program::kernels`].
    KernelId,
    "k"
);

#[derive(Debug)]
pub(crate) struct Program {
    /// The graph that node ids below refer to: the caller's, with the copies that some outputs and calls need.
    pub graph: Graph,
    /// The unbound dimensions, sorted by name.
    pub dims: Vec<Arc<str>>,
    /// The graph's inputs, in order, come first.
    pub buffers: Vec<Buffer>,
    /// Distinct kernels, in order of first use.
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
    /// For the intermediates. Status and the kernels' scratch are the host code's to add.
    pub workspace_bytes: Expr,
}

#[derive(Debug)]
pub(crate) struct Buffer {
    pub node: NodeId,
    pub place: Place,
    /// For a kernel's result that a later step reads: why the two are not one kernel.
    pub boundary: Option<Boundary>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    Input(usize),
    /// Numbered in the order of the buffers.
    Constant(usize),
    Output(usize),
    /// A byte offset, aligned to 512.
    Workspace(Expr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    pub args: Vec<Arg>,
    /// Normalised, and independent of each other: they may run in any order, or side by side.
    pub nests: Vec<Nest>,
}

#[derive(Debug)]
pub(crate) enum Step {
    Launch(Launch),
    Library(Call),
}

#[derive(Debug)]
pub(crate) struct Launch {
    /// A C identifier such as `k0_gather_exp`, unique among the launches. A kernel is named after its first launch.
    pub name: String,
    pub kernel: KernelId,
    /// One for each of the kernel's arguments.
    pub buffers: Vec<BufferId>,
    pub members: Vec<NodeId>,
    /// The user's nodes that are computed here, in order.
    pub nodes: Vec<Arc<str>>,
    /// The node that each of the kernel's index checks speaks for.
    pub checks: Vec<Arc<str>>,
    /// Whether one of the nodes is a MatMul.
    pub has_dot: bool,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// An `Op::Library` node.
    pub node: NodeId,
    /// By ONNX position; `None` for an operand that is left out.
    pub inputs: Vec<Option<Operand>>,
    /// By result number; `None` for a result that nothing reads.
    pub outputs: Vec<Option<Operand>>,
}

/// A dense tensor. Its shape may be a reshaping of its buffer's.
#[derive(Debug)]
pub(crate) struct Operand {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<Expr>,
}

impl Kernel {
    /// Each element that the kernel reads or writes, once. Repeated indices count each time, up to the whole table.
    pub fn least_bytes(&self) -> Expr {
        let mut touched = vec![Expr::ZERO; self.args.len()];
        for nest in &self.nests {
            let variation = nest.variation();
            let loads = nest.values.iter().filter_map(|value| match &value.op {
                ValueOp::Load { arg, offset, .. } => Some((*arg, offset)),
                _ => None,
            });
            for (arg, offset) in loads.chain(nest.stores.iter().map(|store| (store.arg, &store.offset))) {
                touched[arg] = &touched[arg] + nest.positions(axes_in(offset, &variation));
            }
        }
        Expr::sum(
            self.args
                .iter()
                .zip(touched)
                .map(|(arg, touched)| touched.at_most(&arg.elements) * arg.dtype.bytes() as i64),
        )
    }
}

impl Step {
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Self::Launch(launch) => launch.buffers.clone(),
            Self::Library(call) => call.inputs.iter().chain(&call.outputs).flatten().map(|at| at.buffer).collect(),
        }
    }
}

impl Program {
    /// Partitions a verified graph and lowers its kernels. An error is a fault of ours, not of the graph.
    pub fn plan(graph: &Graph, fusion: &Fusion) -> Result<Self, String> {
        let (mut graph, dots) = partition::prepared(graph, fusion);
        let fusion = &Fusion { dots, ..fusion.clone() };
        graph.requirements.extend(tables_not_empty(&graph));
        let (units, mut boundaries) = partition::units(&graph, fusion);
        let lowered: Vec<_> = units.par_iter().map(|unit| lower_unit(&graph, unit, fusion)).collect();

        let mut buffers = Buffers::new(&graph);
        let (mut kernels, mut steps, mut launches) = (FxHashMap::default(), Vec::new(), 0);
        for (unit, lowered) in units.into_iter().zip(lowered) {
            if matches!(graph[unit.members[0]].op, Op::Library(_)) {
                steps.push(Step::Library(buffers.call(&graph, &unit.members)));
                continue;
            }
            let (kernel, signature) = lowered?;
            if kernel.nests.is_empty() {
                continue;
            }
            let (nodes, next) = (origins(&graph, &unit.members), KernelId::new(kernels.len()));
            let name = launch_name(launches, &graph, &unit.members);
            let has_settings = |name: &str| fusion.singled_out.contains(name);
            let only_for = (has_settings(&name) || nodes.iter().any(|node| has_settings(node))).then_some(launches);
            steps.push(Step::Launch(Launch {
                name,
                kernel: *kernels.entry((kernel, only_for)).or_insert(next),
                buffers: signature.tensors.iter().map(|&node| buffers.of(&graph, node)).collect(),
                members: unit.members,
                has_dot: nodes.iter().any(|node| fusion.dots.contains(&**node)),
                nodes,
                checks: signature.checks,
            }));
            launches += 1;
        }
        let mut buffers = buffers.list;
        buffers.iter_mut().for_each(|buffer| buffer.boundary = boundaries.remove(&buffer.node));
        let workspace_bytes = workspace::assign(&graph, &steps, &mut buffers);
        let mut kernels: Vec<(Kernel, KernelId)> =
            kernels.into_iter().map(|((kernel, _), order)| (kernel, order)).collect();
        kernels.sort_by_key(|(_, order)| *order);
        let kernels = kernels.into_iter().map(|(kernel, _)| kernel).collect();
        Ok(Self {
            dims: graph.dims().into_iter().map(Arc::from).collect(),
            graph,
            buffers,
            kernels,
            steps,
            workspace_bytes,
        })
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
    }

    /// For each kernel, the launch that names it.
    pub fn first_launches(&self) -> Vec<&Launch> {
        let mut seen = FxHashSet::default();
        self.launches().filter(|launch| seen.insert(launch.kernel)).collect()
    }
}

fn lower_unit(graph: &Graph, unit: &Unit, fusion: &Fusion) -> Result<(Kernel, Signature), String> {
    let group = Group { members: &unit.members, stored: &unit.stored, is_on_trial: false };
    let name = &graph[unit.members[0]].origin;
    let (nests, mut signature) =
        lower(graph, group, fusion.strict_rounding).map_err(|why| format!("`{name}`: {why}"))?;
    let nests: Vec<Nest> = nests.into_iter().filter_map(Nest::normalised).collect();
    nests.iter().try_for_each(|nest| nest.verify(&signature.args)).map_err(|why| format!("`{name}`: {why}"))?;
    Ok((Kernel { args: std::mem::take(&mut signature.args), nests }, signature))
}

/// A bad index is replaced by 0, which is only safe if the table has a row 0.
fn tables_not_empty(graph: &Graph) -> Vec<Requirement> {
    let requirement = |node: &crate::graph::Node| {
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

fn origins(graph: &Graph, members: &[NodeId]) -> Vec<Arc<str>> {
    let mut seen = FxHashSet::default();
    let computed = members.iter().filter(|&&id| members.len() == 1 || !partition::is_incidental(graph, id));
    computed.map(|&id| graph[id].origin.clone()).filter(|origin| seen.insert(origin.clone())).collect()
}

/// Names a launch after its most telling operators.
fn launch_name(number: usize, graph: &Graph, members: &[NodeId]) -> String {
    let word = |(at, &id): (usize, &NodeId)| {
        let (rank, word) = match &graph[id].op {
            Op::IndirectLoad { .. } => (0, "gather".to_owned()),
            Op::Reduce { op, .. } => (0, format!("{op:?}")),
            Op::Transpose { .. } => (1, "transpose".to_owned()),
            Op::Concat { .. } => (1, "concat".to_owned()),
            Op::Pad { .. } => (1, "pad".to_owned()),
            Op::Unary(op) => (2, format!("{op:?}")),
            Op::Binary(op) => (3, format!("{op:?}")),
            Op::Compare(_) => (3, "compare".to_owned()),
            Op::Select => (3, "select".to_owned()),
            Op::Cast => (4, "cast".to_owned()),
            _ => return None,
        };
        Some((rank, at, word.to_lowercase()))
    };
    let mut words: Vec<_> = members.iter().enumerate().filter_map(word).collect();
    words.sort();
    let mut seen = FxHashSet::default();
    words.retain(|(_, _, word)| seen.len() < 3 && seen.insert(word.clone()));
    words.sort_by_key(|(_, at, _)| *at);
    let words: Vec<String> = words.into_iter().map(|(_, _, word)| word).collect();
    format!("k{number}_{}", if words.is_empty() { "copy".to_owned() } else { words.join("_") })
}

struct Buffers {
    list: Vec<Buffer>,
    by_node: FxHashMap<NodeId, BufferId>,
    constants: usize,
}

impl Buffers {
    fn new(graph: &Graph) -> Self {
        let inputs = graph.inputs.iter().enumerate().map(|(at, &node)| (node, Place::Input(at)));
        let outputs = graph
            .outputs
            .iter()
            .enumerate()
            .map(|(at, output)| (partition::storage(graph, output.node), Place::Output(at)));
        let list: Vec<Buffer> =
            inputs.chain(outputs).map(|(node, place)| Buffer { node, place, boundary: None }).collect();
        Self { by_node: BufferId::number(&list).map(|(id, buffer)| (buffer.node, id)).collect(), list, constants: 0 }
    }

    fn of(&mut self, graph: &Graph, node: NodeId) -> BufferId {
        *self.by_node.entry(node).or_insert_with(|| {
            let constant = matches!(graph[node].op, Op::Constant(_));
            let place = if constant { Place::Constant(self.constants) } else { Place::Workspace(Expr::ZERO) };
            self.constants += usize::from(constant);
            self.list.push(Buffer { node, place, boundary: None });
            BufferId::new(self.list.len() - 1)
        })
    }

    /// `members` are the call and its further results.
    fn call(&mut self, graph: &Graph, members: &[NodeId]) -> Call {
        let mut operand = |node: NodeId| Operand {
            buffer: self.of(graph, partition::storage(graph, node)),
            dtype: graph[node].dtype,
            shape: graph[node].shape.clone(),
        };
        let call = &graph[members[0]];
        let Op::Library(library) = &call.op else { unreachable!("a call's node is a library operator") };
        let mut inputs = Vec::new();
        for (&slot, &node) in library.slots.iter().zip(&call.operands) {
            inputs.resize_with(slot, || None);
            inputs.push(Some(operand(node)));
        }
        let mut outputs: Vec<Option<Operand>> = library.results.iter().map(|_| None).collect();
        for &result in members {
            let index = if let Op::LibraryResult { index } = graph[result].op { index } else { 0 };
            outputs[index] = Some(operand(result));
        }
        Call { node: members[0], inputs, outputs }
    }
}
