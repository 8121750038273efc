//! A whole model as steps over buffers: what every back end and the host code start from.

use super::partition::Boundary;
use super::{Kernel, KernelSettings};
use crate::graph::ids::id_type;
use crate::graph::{DType, Expr, Graph, NodeId};
use rustc_hash::FxHashSet;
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
    pub place: Residence,
    /// For a kernel's result that a later step reads: why the two are not one kernel.
    pub boundary: Option<Boundary>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Residence {
    Input(usize),
    /// Numbered in the order of the buffers.
    Constant(usize),
    Output(usize),
    /// A byte offset, aligned to 512.
    Workspace(Expr),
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
    /// The user's nodes that are computed here, in order.
    pub nodes: Vec<Arc<str>>,
    /// The node that each of the kernel's index checks speaks for.
    pub checks: Vec<Arc<str>>,
    /// What the user asked of its nodes. Launches of one kernel agree on it.
    pub settings: KernelSettings,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// An `Op::Library` node.
    pub node: NodeId,
    /// By ONNX position; `None` for an operand that is left out.
    pub inputs: Vec<Option<CallOperand>>,
    /// By result number; `None` for a result that nothing reads.
    pub outputs: Vec<Option<CallOperand>>,
}

/// A dense tensor. Its shape may be a reshaping of its buffer's.
#[derive(Debug)]
pub(crate) struct CallOperand {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<Expr>,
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
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
    }

    /// The position of the input into whose memory the output at this position is written.
    pub fn aliased_input(&self, output: usize) -> Option<usize> {
        let input = self.graph.aliases.get(&*self.graph.outputs[output].name)?;
        self.graph.inputs.iter().position(|&id| *self.graph[id].name == **input)
    }

    /// For each kernel, the launch that names it.
    pub fn first_launches(&self) -> Vec<&Launch> {
        let mut seen = FxHashSet::default();
        self.launches().filter(|launch| seen.insert(launch.kernel)).collect()
    }
}
