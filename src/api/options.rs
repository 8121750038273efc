//! What a caller can ask of `compile` and of a run.

use super::{Error, Tuning};
use crate::analysis::ascend::StagingRules;
use crate::codegen::plan::Plan;
use crate::graph::Graph;
use crate::graph::error::suggestion;
use crate::schedule::ascend::AscendBackend;
use crate::target::Machine;
pub use crate::target::Strategy;
use crate::target::ascend::{Arch, Ascend, Soc};
use crate::target::cuda::Cuda;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

/// In [`Options::fused_dots`], every MatMul.
pub(super) const ALL_DOTS: &str = "all";

/// The kind of device that code is generated for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Ascend 950PR and 950DT (`dav-3510`).
    #[default]
    Ascend950,
    /// Atlas A2 and A3 (`dav-2201`).
    Ascend910b,
    /// NVIDIA GPUs; tuned on the H100.
    Cuda,
}

/// Options of [`compile`](super::compile). Start from the default and set fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The device to generate for.
    pub target: Target,
    /// A SoC of that target, such as `Ascend910B3`. It sets the cores, the clock and the size of L2.
    pub soc: Option<String>,
    /// Preferred wherever it is legal. CUDA has only threads, and ignores it.
    pub strategy: Option<Strategy>,
    /// The same for the kernels that hold these nodes.
    pub node_strategies: BTreeMap<String, Strategy>,
    /// Off gives one kernel for each operator, as a baseline.
    pub fuse: bool,
    /// Nodes that are kept out of any fusion.
    pub apart: BTreeSet<String>,
    /// Lets a kernel stage data in the workspace when on-chip memory is too small.
    pub allow_global_scratch: bool,
    /// The on-chip memory that a fused MatMul may stage in; by default all that SIMT leaves free.
    pub staging_bytes: Option<u64>,
    /// MatMul and Gemm nodes to compute as plain sums in their neighbours' kernel, or `all`.
    pub fused_dots: BTreeSet<String>,
    /// ONNX operators to leave to the library, though they could be generated, such as MatMul or ScatterND.
    pub library_calls: BTreeSet<String>,
    /// By an output's name, the input into whose memory it is written. They are added to the graph's own.
    pub aliases: BTreeMap<String, String>,
    /// Makes scatters add floats in a fixed order, which takes time quadratic in the number of their indices.
    pub deterministic: bool,
    /// Rounds after every operator, so that fusion changes no bit of an elementwise result.
    pub strict_rounding: bool,
    /// On Ascend, rounds the f32 factors of generated products to HF32, which the Cube multiplies faster.
    pub hf32: bool,
    /// What the names in `model.h` start with.
    pub prefix: String,
    /// Vector cores or multiprocessors, where the device differs from the usual one.
    pub cores: Option<u64>,
    /// The usable size of an Ascend core's Unified Buffer, likewise.
    pub ub_bytes: Option<u64>,
    /// Loop names with `enable`, `full` or a factor. They apply after the graph's own hints.
    pub unroll: Vec<(String, String)>,
    /// Measured settings, which override the cost model for the kernels that they name.
    pub tuning: Option<Tuning>,
    /// Further arguments for bisheng when it compiles a kernel, one word each. The CMake project gets them too.
    pub bisheng_flags: Vec<String>,
    /// Puts the weights and the graph in the output folder too, so that it can be moved and runs by itself.
    pub bundle: bool,
    #[cfg(test)]
    pub(crate) aim: Option<crate::analysis::ascend::Aim>,
    /// Takes every kernel to the last resort of A2/A3, which otherwise few small graphs reach.
    #[cfg(test)]
    pub(crate) scalar_unit_only: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            soc: None,
            strategy: None,
            node_strategies: BTreeMap::new(),
            fuse: true,
            apart: BTreeSet::new(),
            allow_global_scratch: false,
            staging_bytes: None,
            fused_dots: BTreeSet::new(),
            library_calls: BTreeSet::new(),
            aliases: BTreeMap::new(),
            deterministic: false,
            strict_rounding: false,
            hf32: false,
            prefix: "ascfuse".to_owned(),
            cores: None,
            ub_bytes: None,
            unroll: Vec::new(),
            tuning: None,
            bisheng_flags: Vec::new(),
            bundle: false,
            #[cfg(test)]
            aim: None,
            #[cfg(test)]
            scalar_unit_only: false,
        }
    }
}

/// Where compiled code runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// On the host: the Ascend simulator, or for the CUDA target a small emulation.
    #[default]
    Simulator,
    /// An Ascend NPU, through bisheng and ACL.
    Npu,
    /// An NVIDIA GPU, through nvcc.
    Cuda,
}

impl Device {
    /// The error for code that was generated for another kind of device.
    pub(super) fn misfit(self, machine: &Machine) -> Error {
        let (device, target) =
            if self == Self::Npu { ("an NPU", "an Ascend target") } else { ("a GPU", "--target cuda") };
        Error::Options(format!("code for {} cannot run on {device}; use {target}", machine.name()))
    }
}

/// Options of [`Compiled::load`](super::Compiled::load). Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct RunOptions {
    /// Where to run.
    pub device: Device,
    /// How long a launch may take before it counts as hung. The default grows with the size of the tensors.
    pub timeout: Option<Duration>,
    /// Where the Ascend simulator writes the estimated timeline of the pipes, for Perfetto.
    pub trace: Option<std::path::PathBuf>,
    /// Makes the Ascend simulator run only a few blocks of each launch, and estimate the rest from them. Large shapes
    /// are then quick, but the outputs mean nothing.
    pub estimate_only: bool,
}

impl Options {
    /// The default options for a target.
    pub fn new(target: Target) -> Self {
        Self { target, ..Self::default() }
    }

    /// The default options for `cuda`, or for an Ascend product, architecture or SoC. Unlike a [`Target`], they keep
    /// the SoC.
    pub fn for_target(name: &str) -> Result<Self, Error> {
        Ok(Self { soc: Soc::named(name).map(|soc| soc.name), ..Self::new(name.parse()?) })
    }

    /// The default options for the device that a plan was made for.
    pub fn for_plan(plan: &Plan) -> Result<Self, Error> {
        Ok(Self {
            soc: plan.soc.clone(),
            cores: Some(plan.cores),
            ub_bytes: plan.ub_bytes,
            bisheng_flags: plan.bisheng_flags.clone(),
            ..Self::new(plan.target.parse()?)
        })
    }

    pub(super) fn ascend_backend<'a>(&self, device: &'a Ascend) -> AscendBackend<'a> {
        AscendBackend {
            device,
            staging: self.staging_rules(),
            #[cfg(test)]
            aim: self.aim.clone(),
        }
    }

    pub(super) fn staging_rules(&self) -> StagingRules {
        StagingRules {
            budget_bytes: self.staging_bytes.unwrap_or(u64::MAX),
            allow_global_scratch: self.allow_global_scratch,
        }
    }

    pub(super) fn machine(&self) -> Result<Machine, Error> {
        let arch = match self.target {
            Target::Ascend950 => Arch::Dav3510,
            Target::Ascend910b => Arch::Dav2201,
            Target::Cuda if self.ub_bytes.is_some() => {
                return Err(Error::Options("the CUDA target has no Unified Buffer; leave out --ub-bytes".to_owned()));
            }
            Target::Cuda if self.soc.is_some() || !self.bisheng_flags.is_empty() => {
                let message = "a SoC and --bisheng-flags are for Ascend targets; leave them out for CUDA";
                return Err(Error::Options(message.to_owned()));
            }
            Target::Cuda if self.hf32 => {
                return Err(Error::Options("HF32 is a format of the Ascend targets; leave out --hf32".to_owned()));
            }
            Target::Cuda => {
                let gpu = Cuda::h100();
                return self
                    .cores
                    .map_or(Ok(gpu.clone()), |count| gpu.with_multiprocessors(count))
                    .map(Machine::Cuda)
                    .map_err(Error::Options);
            }
        };
        let device = self.ascend(arch).map_err(Error::Options)?;
        #[cfg(test)]
        let device = Ascend { uses_vector_unit: !self.scalar_unit_only, ..device };
        Ok(Machine::Ascend(device))
    }

    fn ascend(&self, arch: Arch) -> Result<Ascend, String> {
        let mut device = Ascend::new(arch).with_bisheng_flags(&self.bisheng_flags)?;
        device.uses_hf32 = self.hf32;
        if let Some(soc) = &self.soc {
            device = device.with_soc(soc)?;
        }
        if let Some(cores) = self.cores {
            device = device.with_cores(cores)?;
        }
        if let Some(bytes) = self.ub_bytes {
            device = device.with_ub_bytes(bytes)?;
        }
        Ok(device)
    }

    pub(super) fn check(&self, graph: &Graph) -> Result<(), Error> {
        let prefix = &self.prefix;
        let is_word = prefix.starts_with(|c: char| c.is_ascii_alphabetic())
            && prefix.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || prefix.len() > 64 {
            let message =
                format!("the prefix `{prefix}` must be a letter, then up to 63 letters, digits and underscores");
            return Err(Error::Options(message));
        }
        if let Some(tuning) = self.tuning.as_ref().filter(|tuning| tuning.target != self.target.name()) {
            let tuned = &tuning.target;
            let wanted = self.target.name();
            return Err(Error::Options(format!(
                "the tuning file is for {tuned}, not for {wanted}; tune again with --target {wanted}"
            )));
        }
        let operators = || crate::reference::library::operators();
        if let Some(name) = self.library_calls.iter().find(|name| !operators().any(|known| known == *name)) {
            let known = operators().collect::<Vec<_>>().join(", ");
            return Err(Error::Options(format!("--library-call cannot take `{name}`; give one of {known}")));
        }
        let matmuls = || graph.nodes.iter().filter(|node| crate::schedule::is_matmul(node)).map(|node| &*node.origin);
        if let Some(name) =
            self.fused_dots.iter().find(|name| *name != ALL_DOTS && !matmuls().any(|node| node == *name))
        {
            return Err(Error::Options(format!(
                "the graph has no MatMul or Gemm `{name}` to fuse{}",
                suggestion(name, matmuls())
            )));
        }
        let nodes = || graph.nodes.iter().map(|node| &*node.origin);
        match self.apart.iter().chain(self.node_strategies.keys()).find(|name| !nodes().any(|node| node == *name)) {
            Some(name) => Err(Error::Options(format!("the graph has no node `{name}`{}", suggestion(name, nodes())))),
            None => Ok(()),
        }
    }
}

impl Target {
    /// The name that plans record.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ascend950 => Arch::Dav3510.name(),
            Self::Ascend910b => Arch::Dav2201.name(),
            Self::Cuda => "cuda",
        }
    }
}

/// Takes `cuda`, or an Ascend product, architecture or SoC, in any letter case.
impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        if name.eq_ignore_ascii_case("cuda") {
            return Ok(Self::Cuda);
        }
        Ok(match Arch::from_name(name).map_err(Error::Options)? {
            Arch::Dav3510 => Self::Ascend950,
            Arch::Dav2201 => Self::Ascend910b,
        })
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match &*name.to_ascii_lowercase() {
            "simd" => Ok(Self::Simd),
            "simt" => Ok(Self::Simt),
            "nddma" => Ok(Self::Nddma),
            _ => Err(Error::Options(format!("`{name}` is no strategy; use simd, simt or nddma"))),
        }
    }
}
