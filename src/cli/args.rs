//! The command line, as clap derives it.

use super::target::{self, NamedTarget};
use ascfuse::{DimRule, Ir, Options, Strategy};
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::path::PathBuf;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  ascfuse check model.onnx                       compile, run on the simulator, compare with the reference
  ascfuse compile model.onnx -o out --dim T=128  write AscendC kernels, host code and plan.json
  ascfuse explain model.onnx                     show what was fused, and why

Exit status: 0 success; 1 a check or a run failed, or ascfuse itself did;
             2 bad input, bad usage or an unsupported model.";

/// Fuses an operator graph into kernels for Huawei Ascend NPUs or CUDA, and checks them.
#[derive(Parser)]
#[command(name = "ascfuse", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write the kernels, host code, model.h, CMakeLists.txt and plan.json to a folder
    #[command(after_help = "Examples:
  ascfuse compile model.onnx -o out --dim batch=8
  ascfuse compile model.onnx -o out --target Ascend910B3 --build
  ascfuse compile model.onnx -o out --bundle && ascfuse bench out")]
    Compile(Compile),
    /// Run a model on tensors from a file
    #[command(after_help = "Examples:
  ascfuse run model.onnx --inputs in.npz --outputs out.npz --stats stats.json
  ascfuse run model.onnx --inputs in.npz --outputs out.npz --on cuda --dynamic")]
    Run(Run),
    /// Run a model and compare its outputs with the reference interpreter's
    #[command(after_help = "Examples:
  ascfuse check model.onnx --dim T=67
  ascfuse check model.onnx --inputs in.npz --from out   # after editing a kernel in out/")]
    Check(Check),
    /// Show the kernels, and the reason for each decision
    #[command(after_help = "Examples:
  ascfuse explain model.onnx --dim T=4096
  ascfuse explain model.onnx --dynamic --dim T=1..8192 --dim T=4096
  ascfuse explain model.onnx --html report.html
  ascfuse explain model.onnx --dump loops")]
    Explain(Explain),
    /// Rank the kernels by their share of the time, each beside a plain copy of as many bytes
    #[command(after_help = "Example:
  ascfuse bench model.onnx --dim T=16384 --on cuda")]
    Bench(Bench),
    /// Search each kernel's strategy, tile size, cores and buffering by timing them, and save the best
    #[command(after_help = "Example:
  ascfuse tune model.onnx --dim T=16384 -o tuning.json
  ascfuse compile model.onnx --dim T=16384 --tuning tuning.json -o out")]
    Tune(Tune),
    /// Build any Ascend C program for the simulator, as bisheng would for an NPU
    #[command(after_help = "Example:
  ascfuse build-sim -o demo --target dav-2201 add.asc -DTILE=256 && ./demo")]
    BuildSim(BuildSim),
    /// Report which compilers and devices this machine has
    Doctor(Format),
    /// Print the JSON Schema of the graph format
    Schema,
    /// Print a completion script for a shell
    #[command(after_help = "Example:
  ascfuse completions bash > ~/.local/share/bash-completion/completions/ascfuse")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct BuildSim {
    /// The program, library or object to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// An Ascend product, architecture or SoC [default: ascend950]
    #[arg(long)]
    pub target: Option<NamedTarget>,
    /// Sources and objects, then flags for the C++ compiler such as -c, -shared, -IDIR and -DNAME
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "FILE")]
    pub arguments: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Compile {
    /// The folder to write. An earlier model's files in it are replaced; edited ones are kept as NAME.backup-N
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Also build libmodel.so, with bisheng or nvcc
    #[arg(long)]
    pub build: bool,
    /// Put the weights in the folder too, so that it can be moved, and stands in place of MODEL for run, check and bench
    #[arg(long)]
    pub bundle: bool,
    /// Tensors that settle the dimensions, and any axes, shapes or pads that are graph inputs
    #[arg(long, value_name = "IN")]
    pub inputs: Option<PathBuf>,
    /// Leave the dimensions dynamic although --inputs settles them
    #[arg(long)]
    pub dynamic: bool,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Run {
    /// A .npz or .safetensors file, keyed by tensor name
    #[arg(long, value_name = "IN")]
    pub inputs: PathBuf,
    /// The .npz or .safetensors file to write
    #[arg(long, value_name = "OUT")]
    pub outputs: PathBuf,
    /// Write what the Ascend simulator counted, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    #[command(flatten)]
    pub place: DeviceArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub data: Data,
    /// Write what the Ascend simulator counted, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// If the check fails, shrink the graph to a small failing case, and write it with its inputs beside it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "minimized.json")]
    pub minimize: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub place: DeviceArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub place: DeviceArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Tune {
    /// The tuning file to write
    #[arg(short, long, value_name = "FILE", default_value = "tuning.json")]
    pub output: PathBuf,
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub place: DeviceArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Explain {
    /// Tensors that settle the dimensions, and any axes, shapes or pads that are graph inputs
    #[arg(long, value_name = "IN")]
    pub inputs: Option<PathBuf>,
    /// Leave the dimensions dynamic, and show which variant serves the sizes of --inputs, or else of --dim
    #[arg(long)]
    pub dynamic: bool,
    /// Write one self-contained page: the graph, and each kernel's decisions, memory, pipes and source
    #[arg(long, value_name = "FILE", conflicts_with = "dump")]
    pub html: Option<PathBuf>,
    /// Write the graph for Graphviz, with a cluster for each kernel
    #[arg(long, value_name = "FILE", conflicts_with = "dump")]
    pub dot: Option<PathBuf>,
    /// Print one stage's intermediate form instead
    #[arg(long, value_name = "STAGE", conflicts_with = "json")]
    pub dump: Option<DumpStage>,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub model: ModelArgs,
}

#[derive(Args)]
pub struct Data {
    /// A .npz or .safetensors file, keyed by tensor name [default: random values]
    #[arg(long, value_name = "IN")]
    pub inputs: Option<PathBuf>,
    /// The seed of the random values
    #[arg(long, default_value_t = 0, value_name = "N", conflicts_with = "inputs")]
    pub seed: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct DeviceArgs {
    /// Where to run
    #[arg(long, default_value = "sim", value_name = "DEVICE", ignore_case = true)]
    pub on: On,
    /// Compile for every size, and choose the tiling at launch
    #[arg(long)]
    pub dynamic: bool,
    /// Use the sources in this folder as they stand, edits included
    #[arg(long, value_name = "DIR")]
    pub from: Option<PathBuf>,
    /// Stop a launch after this long [default: grows with the tensors]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Write the simulator's timeline of the pipes, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

#[derive(Args)]
pub struct ModelArgs {
    /// An .onnx or .json file; for run, check and bench also a folder from compile --bundle
    #[arg(value_name = "MODEL", help_heading = None)]
    pub path: PathBuf,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct Flags {
    /// ascend950, ascend910b or cuda; or an Ascend product, architecture or SoC [default: ascend950, or the device of --on]
    #[arg(long)]
    pub target: Option<NamedTarget>,
    /// Bind a dimension (T=128), keep it dynamic in a range (T=1..4096), or derive it (total=past+seq)
    #[arg(long = "dim", value_name = "NAME=N|LOW..HIGH|FORMULA", value_parser = dimension)]
    pub dims: Vec<(String, Dimension)>,
    /// Prefer simd, simt or nddma wherever it is legal; with NODE=, in that node's kernel
    #[arg(long = "strategy", value_name = "[NODE=]STRATEGY", value_parser = strategy)]
    pub strategies: Vec<(Option<String>, Strategy)>,
    /// One kernel for each operator, as a baseline
    #[arg(long)]
    pub no_fuse: bool,
    /// Keep this node out of any fusion
    #[arg(long, value_name = "NODE")]
    pub keep_apart: Vec<String>,
    /// Let kernels stage data in the workspace when on-chip memory is too small
    #[arg(long)]
    pub allow_global_scratch: bool,
    /// Leave this ONNX operator, such as MatMul or ScatterND, to the library, though it could be generated
    #[arg(long, value_name = "OP")]
    pub library_call: Vec<String>,
    /// Write this output into the memory of that input
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = alias)]
    pub alias: Vec<(String, String)>,
    /// Make scatters add floats in a fixed order, in time quadratic in the number of their indices
    #[arg(long)]
    pub deterministic: bool,
    /// Compute this MatMul or Gemm, or `all`, as a plain sum in its neighbours' kernel
    #[arg(long, value_name = "NODE")]
    pub fuse_dot: Vec<String>,
    /// The on-chip memory that a fused MatMul may stage its operands and results in
    #[arg(long, value_name = "N")]
    pub staging_bytes: Option<u64>,
    /// Round after every operator, so that fusion changes no bit of an elementwise result
    #[arg(long)]
    pub strict_rounding: bool,
    /// Multiply f32 matrices faster on Ascend, with their factors rounded to HF32
    #[arg(long)]
    pub hf32: bool,
    /// What the names in model.h start with, so that several models link into one program
    #[arg(long, default_value = "ascfuse", value_name = "NAME")]
    pub prefix: String,
    /// The device's vector cores or multiprocessors
    #[arg(long, value_name = "N")]
    pub cores: Option<u64>,
    /// The usable size of an Ascend core's Unified Buffer
    #[arg(long, value_name = "N")]
    pub ub_bytes: Option<u64>,
    /// Unroll a loop that `explain` lists: enable, full or a factor. KERNEL.LOOP or NODE.LOOP names one kernel's
    #[arg(long, value_name = "LOOP=HINT", value_parser = hint)]
    pub unroll: Vec<(String, String)>,
    /// Use the settings that `tune` saved
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    /// Further arguments for bisheng when it compiles a kernel, separated by spaces
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    pub bisheng_flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum On {
    /// The Ascend simulator, or with --target cuda a host emulation
    Sim,
    /// The reference interpreter
    Reference,
    /// An Ascend NPU, through bisheng and ACL
    Npu,
    /// An NVIDIA GPU, through nvcc
    Cuda,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DumpStage {
    /// The primitives as imported, as graph JSON
    Graph,
    /// The same after simplification
    Simplified,
    /// Each kernel's target-neutral loops
    Loops,
    /// Each kernel's statements for the target, checked and ready to print
    Kernel,
    /// The schedules, as plan.json
    Plan,
    /// The emitted kernels
    Source,
}

impl From<DumpStage> for Ir {
    fn from(stage: DumpStage) -> Self {
        match stage {
            DumpStage::Graph => Ir::Graph,
            DumpStage::Simplified => Ir::Simplified,
            DumpStage::Loops => Ir::Loops,
            DumpStage::Kernel => Ir::Kernel,
            DumpStage::Plan => Ir::Plan,
            DumpStage::Source => Ir::Source,
        }
    }
}

impl Flags {
    pub fn options(&self, on: On) -> Result<Options, ascfuse::Error> {
        let mut options = target::options(self.target.as_ref(), on)?;
        for (node, strategy) in &self.strategies {
            match node {
                Some(node) => options.node_strategies.extend([(node.clone(), *strategy)]),
                None => options.strategy = Some(*strategy),
            }
        }
        options.fuse = !self.no_fuse;
        options.apart = self.keep_apart.iter().cloned().collect();
        options.allow_global_scratch = self.allow_global_scratch;
        options.library_calls = self.library_call.iter().cloned().collect();
        for (output, input) in &self.alias {
            if let Some(other) = options.aliases.insert(output.clone(), input.clone()).filter(|other| other != input) {
                let message = format!("--alias writes `{output}` into both `{other}` and `{input}`; keep one");
                return Err(ascfuse::Error::Options(message));
            }
        }
        options.deterministic = self.deterministic;
        options.fused_dots = self.fuse_dot.iter().cloned().collect();
        options.staging_bytes = self.staging_bytes;
        options.strict_rounding = self.strict_rounding;
        options.hf32 = self.hf32;
        options.prefix.clone_from(&self.prefix);
        options.cores = self.cores;
        options.ub_bytes = self.ub_bytes;
        options.unroll.clone_from(&self.unroll);
        options.tuning = self.tuning.as_ref().map(ascfuse::Tuning::read).transpose()?;
        let bisheng_flags = self.bisheng_flags.iter().flat_map(|flags| flags.split_whitespace());
        options.bisheng_flags = bisheng_flags.map(str::to_owned).collect();
        Ok(options)
    }
}

/// What one `--dim` says.
#[derive(Clone)]
pub enum Dimension {
    Size(i64),
    Rule(DimRule),
}

fn dimension(text: &str) -> Result<(String, Dimension), String> {
    let (name, value) = text.rsplit_once('=').ok_or("write it as NAME=N, such as batch=8")?;
    let rule = value.parse::<DimRule>();
    let size = match &rule {
        Ok(DimRule::Formula(formula)) => formula.as_const(),
        _ => value.trim().parse().ok(),
    };
    let dimension = match (size, rule) {
        (Some(..0), _) => return Err("the size must be a whole number, 0 or more".to_owned()),
        (Some(size), _) => Dimension::Size(size),
        (None, Ok(rule)) => Dimension::Rule(rule),
        (None, Err(why)) => return Err(format!("the size must be a whole number, a range or a formula; {why}")),
    };
    Ok((name.to_owned(), dimension))
}

fn strategy(text: &str) -> Result<(Option<String>, Strategy), ascfuse::Error> {
    let (node, name) = text.rsplit_once('=').map_or((None, text), |(node, name)| (Some(node.to_owned()), name));
    Ok((node, name.parse()?))
}

fn alias(text: &str) -> Result<(String, String), &'static str> {
    let (output, input) = text.split_once('=').ok_or("write it as OUTPUT=INPUT, such as present=past")?;
    Ok((output.to_owned(), input.to_owned()))
}

fn hint(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.rsplit_once('=').ok_or("write it as LOOP=HINT, such as lanes=4")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a positive number of seconds")
}
