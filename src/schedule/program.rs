//! A whole model as steps over buffers: what every back end and the host code start from.

use super::partition::Boundary;
use super::{Dimensions, Fold, Kernel, KernelSettings};
use crate::graph::ids::id_type;
use crate::graph::{DType, Expr, Graph, LibraryCall, NodeId};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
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
    pub dims: Dimensions,
    /// Those of `dims` that the host works out from the others.
    pub derived_dims: BTreeMap<Arc<str>, Expr>,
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
    /// The number in its name. A launch that a [`Fold`] has moved runs out of this order.
    pub number: usize,
    pub kernel: KernelId,
    /// One for each of the kernel's arguments.
    pub buffers: Vec<BufferId>,
    /// The user's nodes that are computed here, in order.
    pub nodes: Vec<Arc<str>>,
    /// The node that each of the kernel's index checks speaks for.
    pub checks: Vec<Arc<str>>,
    /// What the user asked of its nodes. Launches of one kernel agree on it.
    pub settings: KernelSettings,
    /// For one that only repeats an input, from its first buffer to its second: the sizes of the axis in the two. Where
    /// they are equal it is skipped, and the first buffer stands for the second.
    pub repeats: Option<[Expr; 2]>,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// An `Op::Library` node.
    pub node: NodeId,
    /// By ONNX position; `None` for an operand that is left out.
    pub inputs: Vec<Option<CallOperand>>,
    /// By result number; `None` for a result that nothing reads.
    pub outputs: Vec<Option<CallOperand>>,
    /// What a vendor's library can do of the steps around it.
    pub fold: Option<Fold>,
}

/// A dense tensor. Its shape may be a reshaping of its buffer's.
#[derive(Debug)]
pub(crate) struct CallOperand {
    pub buffer: BufferId,
    pub dtype: DType,
    pub shape: Vec<Expr>,
}

impl Launch {
    /// 1 at the sizes at which it runs, and else 0.
    pub fn runs(&self) -> Expr {
        self.repeats.as_ref().map_or(Expr::ONE, |[size, wide]| (wide - size).at_least(0).at_most(1))
    }
}

impl Call {
    /// Each element of its operands and results, once.
    pub fn least_bytes(&self) -> Expr {
        let bytes = |operand: &CallOperand| Expr::product(&operand.shape) * operand.dtype.bytes() as i64;
        Expr::sum(self.inputs.iter().chain(&self.outputs).flatten().map(bytes))
    }

    /// How many a product or a convolution does, and in which type.
    pub fn multiplications(&self, library: &LibraryCall) -> Option<(Expr, DType)> {
        let [Some(first), Some(second), ..] = &self.inputs[..] else { return None };
        let result = &library.results.first()?.1;
        let count = match (&*library.domain, &*library.op) {
            ("", "MatMul") => Expr::product(result) * first.shape.last()?,
            ("", "Gemm") => Expr::product(&first.shape) * &result[1],
            ("", "Conv") => Expr::product(result.iter().chain(&second.shape[1..])),
            ("", "ConvTranspose") => Expr::product(first.shape.iter().chain(&second.shape[1..])),
            _ => return None,
        };
        Some((count, first.dtype))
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
    /// The dimensions that the caller gives, sorted by name.
    pub fn given_dims(&self) -> Vec<Arc<str>> {
        self.dims.names.iter().filter(|&name| !self.derived_dims.contains_key(name)).cloned().collect()
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().filter_map(|step| if let Step::Launch(launch) = step { Some(launch) } else { None })
    }

    /// Each call, with its position among the steps.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        let numbered = self.steps.iter().enumerate();
        numbered.filter_map(|(at, step)| if let Step::Library(call) = step { Some((at, call)) } else { None })
    }

    /// For each kernel, the launch that names it.
    pub fn first_launches(&self) -> Vec<&Launch> {
        let mut seen = FxHashSet::default();
        let mut launches: Vec<&Launch> = self.launches().collect();
        launches.sort_by_key(|launch| launch.number);
        launches.into_iter().filter(|launch| seen.insert(launch.kernel)).collect()
    }
}
