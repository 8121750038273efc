//! Prints a CUDA schedule: a device function for each variant, and the launcher that chooses among them.

mod index;
mod map;
mod reduce;
mod scalar;
mod segment;
mod stage;
mod text;
mod tile;
mod values;

use super::host::DimNames;
use super::{KernelSource, SourceFile, c, render};
use crate::analysis::loops::Arg;
use crate::schedule::cuda::{Condition, Joint, Kernel, Skeleton, Variant};
use crate::schedule::{Launch, Program};
use askama::Template;
use index::{Indexer, Parameter};
use rustc_hash::FxHashSet;

#[derive(Template)]
#[template(path = "cuda/ascfuse_memory.cuh", escape = "none")]
struct MemoryHeader;

#[derive(Template)]
#[template(path = "cuda/kernel.cu", escape = "none")]
struct File<'a> {
    name: &'a str,
    prefix: &'a str,
    header: Vec<String>,
    include: &'a str,
    /// The dimensions and the pointers, in the launcher.
    definitions: Vec<String>,
    jobs: Vec<Vec<Function>>,
}

/// A `__global__` function and its launch.
struct Function {
    name: String,
    index: &'static str,
    bounds: String,
    parameters: String,
    parts: Vec<Part>,
    when: String,
    sizes: Vec<String>,
    blocks: String,
    threads: String,
    shared_bytes: String,
    arguments: String,
    split: Option<Split>,
}

/// The loops of one nest.
struct Part {
    tiling: Vec<String>,
    body: String,
    parameters: String,
    arguments: String,
    blocks: String,
}

struct Split {
    parts: String,
    last_phase: usize,
    /// Whether the last phase walks the rows again, and so needs all the parts' blocks.
    last_walks: bool,
}

/// What the skeletons' printers share.
struct Context<'a> {
    indexer: &'a Indexer<'a>,
    args: &'a [Arg],
    pointers: &'a [String],
    strict_rounding: bool,
}

const HEADERS: [&str; 3] = ["ascfuse_memory.cuh", "ascfuse_math.cuh", "ascfuse_reduce.cuh"];

/// The files that every kernel includes.
pub(crate) fn headers() -> Vec<SourceFile> {
    let file = |name: &str, text: &str| SourceFile { name: name.to_owned(), text: text.to_owned() };
    vec![
        render(HEADERS[0], &MemoryHeader),
        file(HEADERS[1], include_str!("../../../templates/cuda/ascfuse_math.cuh")),
        file(HEADERS[2], include_str!("../../../templates/cuda/ascfuse_reduce.cuh")),
    ]
}

pub(crate) fn kernel_source(program: &Program, launch: &Launch, kernel: &Kernel, prefix: &str) -> KernelSource {
    let (args, dims) = (&program.kernels[launch.kernel].args, DimNames::new(&program.dims));
    let pointers = pointer_names(args);
    let mut fixed: Vec<Parameter> = args.iter().zip(&pointers).map(|(arg, name)| pointer(arg, name)).collect();
    let others = [
        ("status", "int32_t *status", "status"),
        ("scratch", "char *scratch", "static_cast<char *>(scratch)"),
        ("phase", "int phase", "phase"),
    ];
    fixed.extend(others.map(|(name, declaration, argument)| Parameter {
        name: name.into(),
        declaration: declaration.into(),
        argument: argument.into(),
    }));
    let mut names = FxHashSet::default();
    let mut function = |joint: &Joint| {
        let indexer = Indexer::new(&dims, joint.is_wide());
        let context = Context { indexer: &indexer, args, pointers: &pointers, strict_rounding: kernel.strict_rounding };
        let mut name = if let [only] = &joint.0[..] { only.title() } else { "side_by_side".to_owned() };
        if !names.insert(name.clone()) {
            name += &format!("_v{}", names.len());
            names.insert(name.clone());
        }
        function(name, joint, &context, &fixed)
    };
    let jobs = kernel.jobs.iter().map(|job| job.iter().map(&mut function).collect()).collect();

    let sizes = dims.definitions().map(|(name, value)| format!("const int64_t {name} = {value};"));
    let buffers = args
        .iter()
        .zip(&pointers)
        .enumerate()
        .map(|(at, (arg, name))| format!("const auto {name} = static_cast<{}>(buffers[{at}]);", pointer_type(arg)));
    let reduces = program.kernels[launch.kernel].nests.iter().any(|nest| !nest.reduced_axes().is_empty());
    let nodes: Vec<String> = launch.nodes.iter().map(|node| c::comment(node)).collect();
    let file = File {
        name: &launch.name,
        prefix,
        header: vec![
            format!("Nodes: {}", nodes.join(", ")),
            "The launcher at the end takes the first variant whose conditions hold.".to_owned(),
        ],
        include: HEADERS[if reduces { 2 } else { 1 }],
        definitions: sizes.chain(buffers).collect(),
        jobs,
    };
    let text = text::formatted(&text::without_unused(&file.to_string()));
    let file = SourceFile { name: format!("{}.cu", launch.name), text };
    KernelSource { file, scratch_bytes: kernel.scratch_bytes.clone(), variants: kernel.report() }
}

fn pointer_names(args: &[Arg]) -> Vec<String> {
    let stems: Vec<String> = args.iter().map(|arg| c::stem(&arg.name.0).to_lowercase()).collect();
    let name = |(at, arg): (usize, &Arg)| {
        // `dim_in` would be the name of a dimension too.
        let is_taken = stems[at].starts_with("dim")
            || stems[at].starts_with("by_")
            || stems.iter().filter(|stem| **stem == stems[at]).count() > 1;
        let role = if arg.written { "out" } else { "in" };
        if is_taken { format!("{role}{at}_{}_", stems[at]) } else { format!("{}_{role}", stems[at]) }
    };
    args.iter().enumerate().map(name).collect()
}

fn pointer_type(arg: &Arg) -> String {
    format!("{}{} *", if arg.written { "" } else { "const " }, scalar::c_type(arg.dtype))
}

fn pointer(arg: &Arg, name: &str) -> Parameter {
    Parameter {
        name: name.to_owned(),
        declaration: format!("{}__restrict__ {name}", pointer_type(arg)),
        argument: name.to_owned(),
    }
}

fn function(name: String, joint: &Joint, context: &Context, fixed: &[Parameter]) -> Function {
    let (indexer, first) = (context.indexer, &joint.0[0]);
    let bodies: Vec<String> = joint.0.iter().map(|variant| text::without_unused(&body(variant, context))).collect();
    // The last part takes the blocks that are left.
    let mut blocks: Vec<String> =
        joint.0[..joint.0.len() - 1].iter().map(|variant| indexer.size(&variant.grid.blocks)).collect();
    blocks.push(String::new());
    let every: Vec<Parameter> = fixed.iter().cloned().chain(indexer.parameters()).collect();
    let listed = |code: &str, field: fn(&Parameter) -> &str| {
        let used: FxHashSet<&str> = code.lines().filter(|line| !line.starts_with("//")).flat_map(text::words).collect();
        every.iter().filter(|parameter| used.contains(&*parameter.name)).map(field).collect::<Vec<_>>().join(", ")
    };
    let whole = [bodies.join("\n"), blocks.join("\n")].join("\n");
    let parts = joint.0.iter().zip(bodies).zip(blocks).map(|((variant, body), blocks)| Part {
        tiling: variant.tiling().iter().map(|line| c::comment(line)).collect(),
        parameters: listed(&body, |parameter| &parameter.declaration),
        arguments: listed(&body, |parameter| &parameter.name),
        body,
        blocks,
    });
    let condition = |condition: Condition| match condition {
        Condition::AtMost(low, high) => format!("{} <= {}", indexer.on_host(&low), indexer.on_host(&high)),
        Condition::Multiple(value, of) => format!("({}) % {of} == 0", indexer.on_host(&value)),
    };
    let aligned = joint.aligned().into_iter().map(|arg| format!("aligned({})", context.pointers[arg]));
    let sizes = first.sizes.iter().map(|size| match indexer.on_host(&size.value) {
        value if size.power_of_two => format!("const int64_t {} = power_of_two({value});", size.name),
        value => format!("const int64_t {} = {value};", size.name),
    });
    let split = match &first.skeleton {
        Skeleton::Reduce(reduce) if !reduce.parts.is(1) => {
            let last_phase = reduce.passes.iter().filter(|pass| !pass.reductions.is_empty()).count();
            Some(Split {
                parts: indexer.on_host(&reduce.parts),
                last_phase,
                last_walks: reduce.passes.len() > last_phase,
            })
        }
        _ => None,
    };
    let (most_threads, least_blocks) = first.grid.bounds;
    Function {
        name,
        index: indexer.index_type(),
        bounds: if least_blocks > 1 { format!("{most_threads}, {least_blocks}") } else { most_threads.to_string() },
        parameters: listed(&whole, |parameter| &parameter.declaration),
        parts: parts.collect(),
        when: values::all(joint.when().into_iter().map(condition).chain(aligned)).unwrap_or_default(),
        sizes: sizes.collect(),
        blocks: indexer.on_host(&joint.blocks()),
        threads: indexer.on_host(&first.grid.threads),
        shared_bytes: indexer.on_host(&joint.shared_bytes()),
        arguments: listed(&whole, |parameter| &parameter.argument),
        split,
    }
}

fn body(variant: &Variant, context: &Context) -> String {
    match &variant.skeleton {
        Skeleton::Map => map::body(variant, context),
        Skeleton::Reduce(reduce) => reduce::body(variant, reduce, context),
        Skeleton::Tile(tile) => tile::body(variant, tile, context),
    }
}
