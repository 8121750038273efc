//! `plan.json`: what was compiled, and why. Later versions only add fields.

mod build;
mod weights_file;

use crate::graph::{Dims, parse_size};
use crate::schedule::AtSizes;
pub(crate) use build::{CONSTANTS_FILE, attributes, build, constants};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
pub(crate) use weights_file::{WEIGHTS_FILE, WeightsFile};

/// The version that this crate writes and reads.
pub(crate) const VERSION: u32 = 1;
/// The same for bundles.
pub(crate) const BUNDLE_VERSION: u32 = 1;
pub(crate) const FILE: &str = "plan.json";

/// A compiled model as data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The version of this format.
    pub version: u32,
    /// `ascend950`, `ascend910b` or `cuda`.
    pub target: String,
    /// The Ascend SoC, if the target named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soc: Option<String>,
    /// What bisheng is also given for each kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bisheng_flags: Vec<String>,
    /// Whether the factors of generated f32 products are rounded to HF32.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hf32: bool,
    /// What the names in `model.h` start with.
    pub prefix: String,
    /// The vector cores or multiprocessors that the kernels were tiled for.
    pub cores: u64,
    /// The Unified Buffer that they were tiled for, on Ascend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ub_bytes: Option<u64>,
    /// The unbound dimensions, in the order of the `dims` argument.
    pub dims: Vec<String>,
    /// In the order of the `inputs` argument.
    pub inputs: Vec<String>,
    /// In the order of the `outputs` argument.
    pub outputs: Vec<String>,
    /// By an output's name, the input into whose memory it is written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
    /// The inputs, the outputs, and then the intermediates that pass through the workspace.
    pub tensors: Vec<Tensor>,
    /// The constants whose pointers follow the inputs. Smaller ones are in the host code.
    pub constants: Vec<Constant>,
    /// What `workspace_bytes` returns.
    pub workspace_bytes: Size,
    /// One for each launch. Launches of the same code share a source file.
    pub kernels: Vec<Kernel>,
    /// The operators that the caller runs.
    pub library_calls: Vec<LibraryCall>,
    /// The order in which kernels and library calls run.
    pub steps: Vec<Step>,
    /// The other files of the output folder.
    pub files: Vec<String>,
    /// Present if the folder holds the weights and the graph too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Bundle>,
}

/// What marks a folder as a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bundle {
    /// The version of the bundle's layout.
    pub version: u32,
    /// Tells these weights from any others. The header of their file has it too.
    pub fingerprint: String,
}

/// A number, or a formula over the dimensions in which `/` rounds down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Size {
    /// Known at compile time.
    Fixed(i64),
    /// Known at launch.
    Formula(String),
}

/// A tensor in device memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tensor {
    /// Its name in the graph.
    pub name: String,
    /// Such as `f32`.
    pub dtype: String,
    /// An input with a view is its flat buffer. A library call may take the elements in [another shape](Operand).
    pub shape: Vec<Size>,
    /// Where an intermediate lies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_offset: Option<Size>,
    /// Why its producer and its consumer are not one kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_fused: Option<String>,
    /// For an input whose value was fixed at compile time: that value, in row-major order. It may have no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed: Option<Vec<serde_json::Value>>,
}

/// A weight that the caller copies to the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Constant {
    /// Its name in the graph.
    pub name: String,
    /// Such as `f32`.
    pub dtype: String,
    /// The size of each axis.
    pub shape: Vec<Size>,
    /// A file in the output folder; or, unless that is a bundle, the model's own where it holds the bytes as they are.
    pub file: String,
    /// Where in the file its little-endian bytes start.
    pub offset: u64,
    /// How many there are.
    pub bytes: u64,
}

/// One launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// Unique in the plan.
    pub name: String,
    /// The file that holds its code.
    pub source: String,
    /// The user's nodes that it computes.
    pub nodes: Vec<String>,
    /// The tensors that it reads.
    pub reads: Vec<String>,
    /// The tensors that it writes.
    pub writes: Vec<String>,
    /// The least traffic that it could cause: each element that it uses, once.
    pub least_bytes: Size,
    /// The work of its matrix products, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiplications: Option<Multiplications>,
    /// For one that only repeats an input along an axis of size 1: the size of that axis, and the size that it meets.
    /// Where the two are equal the launch is skipped, and what it reads stands for what it writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<[Size; 2]>,
    /// Its share of the workspace.
    pub scratch_bytes: Size,
    /// The launch takes the first whose condition holds.
    pub variants: Vec<Variant>,
}

/// The terms of all the sums in a step's matrix products or convolution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Multiplications {
    /// How many there are.
    pub count: Size,
    /// The type of the factors, such as `f16`.
    pub dtype: String,
}

/// One form of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variant {
    /// `always`, or a condition on the dimensions.
    pub when: String,
    /// How each tensor is read or written.
    pub accesses: Vec<Access>,
    /// The loops and tiles, in words.
    pub tiling: Vec<String>,
    /// The most blocks that it launches, where that is known.
    pub cores: Option<u64>,
    /// Tiles in flight; above 1, copies overlap with compute.
    pub buffering: u64,
    /// The cost model's estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_us: Option<f64>,
    /// Set by [`Plan::at`], on the variant that the launch takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serves: Option<Served>,
    #[serde(skip)]
    pub(crate) at_sizes: AtSizes,
    /// The schedules that lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Alternative>,
    /// The map of on-chip memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buffers: Vec<Region>,
    /// The loops that take unroll hints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<String>,
}

/// Sizes at which a variant is taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Served {
    /// The size of each dimension.
    pub dims: Dims,
    /// The cost model's estimate at those sizes.
    pub estimated_us: f64,
}

/// How a kernel reaches one tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Access {
    /// The tensor's name.
    pub tensor: String,
    /// `contiguous`, `strided`, `broadcast`, `transposed`, `irregular` or `indirect`.
    pub class: String,
    /// `simd`, `simt` or `nddma`. CUDA has only `simt`.
    pub strategy: String,
    /// The way within the strategy.
    pub method: String,
    /// Why it was chosen.
    pub reason: String,
}

/// A schedule that was not chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alternative {
    /// What it would have done.
    pub name: String,
    /// Its estimate, if it is legal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_us: Option<f64>,
    /// Why it is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub illegal: Option<String>,
}

/// A piece of on-chip memory, at typical sizes for unbound dimensions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Region {
    /// What it holds.
    pub name: String,
    /// Its first byte.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
}

/// An ONNX operator that the caller runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LibraryCall {
    /// The user's node.
    pub node: String,
    /// The operator's type.
    pub op: String,
    /// Empty for the standard operators.
    pub domain: String,
    /// As the model gave them.
    pub attributes: serde_json::Map<String, serde_json::Value>,
    /// The tensors that it reads.
    pub reads: Vec<String>,
    /// The tensors that it writes, first result first.
    pub writes: Vec<String>,
    /// Its operands as the callback gets them, in their ONNX positions; `None` where one is left out.
    #[serde(default)]
    pub inputs: Vec<Option<Operand>>,
    /// Its results, likewise; `None` for one that nothing reads.
    #[serde(default)]
    pub outputs: Vec<Option<Operand>>,
    /// The bytes of its operands and results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub least_bytes: Option<Size>,
    /// The work of a product or a convolution.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiplications: Option<Multiplications>,
    /// The kernels, just before and after it, that are left out where the callback of `vendor.h` does their work too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folded: Vec<String>,
    /// Why it is not generated, where its sizes are the reason, and the flags that would change that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_generated: Option<String>,
}

/// An operand or a result of a library call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operand {
    /// The tensor or constant that holds its elements.
    pub tensor: String,
    /// Such as `f32`.
    pub dtype: String,
    /// The shape that the call takes. A reshape moves no data, so the tensor's own may be another.
    pub shape: Vec<Size>,
}

/// A position in [`Plan::kernels`] or in [`Plan::library_calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// A launch.
    Kernel(usize),
    /// A call through the library callback.
    LibraryCall(usize),
}

impl Plan {
    /// The text of `plan.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan has only text keys") + "\n"
    }

    /// The plan, with the variant that [serves](Variant::serves) `dims` marked in each dynamic Ascend kernel whose
    /// dimensions are all given. Only a plan from `compile` can tell, not one that was read from a file.
    pub fn at(&self, dims: &Dims) -> Plan {
        let mut plan = self.clone();
        for kernel in &mut plan.kernels {
            let mut is_served = false;
            for variant in &mut kernel.variants {
                let estimate = variant.at_sizes.microseconds(dims).filter(|_| !is_served);
                variant.serves = estimate.map(|estimated_us| Served { dims: dims.clone(), estimated_us });
                is_served |= estimate.is_some();
            }
        }
        plan
    }

    /// The file of the output folder that holds constants, if there is one.
    pub(crate) fn data_file(&self) -> Option<&'static str> {
        if self.bundle.is_some() {
            return Some(WEIGHTS_FILE);
        }
        self.constants.iter().any(|constant| constant.file == CONSTANTS_FILE).then_some(CONSTANTS_FILE)
    }

    /// The position among the inputs of the one that the output of this name is written into.
    pub(crate) fn aliased_input(&self, output: &str) -> Option<usize> {
        let input = self.aliases.get(output)?;
        self.inputs.iter().position(|name| name == input)
    }

    /// The library call at this position in the steps, with the kernels around it that are folded into it.
    pub(crate) fn folded_steps(&self, at: usize) -> std::ops::Range<usize> {
        let Step::LibraryCall(call) = self.steps[at] else { return at..at + 1 };
        let is_folded = |step: &&Step| match **step {
            Step::Kernel(kernel) => self.library_calls[call].folded.contains(&self.kernels[kernel].name),
            Step::LibraryCall(_) => false,
        };
        let before = self.steps[..at].iter().rev().take_while(is_folded).count();
        let after = self.steps[at + 1..].iter().take_while(is_folded).count();
        at - before..at + 1 + after
    }

    /// The tensor of this name: an input, an output or an intermediate.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }
}

impl Kernel {
    /// Whether it repeats an input that has its full size already.
    pub(crate) fn is_skipped_at(&self, dims: &Dims) -> bool {
        self.repeats.as_ref().is_some_and(|[size, wide]| size.at(dims) == wide.at(dims))
    }
}

impl Size {
    /// `None` if a dimension has no value.
    pub(crate) fn at(&self, dims: &Dims) -> Option<i64> {
        let size_of = |name: &str| dims.get(name).copied();
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Formula(formula) => size_of(formula).or_else(|| parse_size(formula).ok()?.eval(&size_of)),
        }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Formula(formula) => formula.fmt(f),
        }
    }
}
