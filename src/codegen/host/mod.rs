//! The files around the kernels: `model.h`, the host code behind it, and `CMakeLists.txt`.

mod layout;
mod sizes;
mod weights;

use super::plan::{WEIGHTS_FILE, WeightsFile};
use super::{KernelSource, SourceFile, c, plan, render};
use crate::graph::{DType, Expr, Op, limits};
use crate::schedule::{self, BufferId, Call, CallOperand, Launch, Program};
use crate::target::Machine;
use crate::target::ascend::{CANN_VERSION_FILE, OLDEST_CANN};
use askama::Template;
pub(crate) use layout::{Home, TensorTable};
use layout::{MOST_CUDA_REPORTS, Watched};
use sizes::bytes_literal;
pub(crate) use sizes::{DimNames, SizeFunctions, string_literal};
use std::collections::BTreeSet;
use weights::WeightsSource;

#[derive(Template)]
#[template(path = "host/model.h", escape = "none")]
struct Header<'a> {
    target: &'a str,
    prefix: &'a str,
    upper: &'a str,
    cuda: bool,
    summary: Vec<String>,
    dtypes: [String; DType::ALL.len()],
}

#[derive(Template)]
#[template(path = "host/model.cpp", escape = "none")]
struct HostCode<'a> {
    target: &'a str,
    /// How the names of the SoCs that can run the code start.
    soc_series: Vec<&'a str>,
    prefix: &'a str,
    upper: &'a str,
    cuda: bool,
    kernels: Vec<&'a str>,
    dims: &'a [std::sync::Arc<str>],
    read_dims: String,
    requirements: Vec<Requirement>,
    workspace_bytes: String,
    output_shapes: Vec<Vec<String>>,
    inlined: Vec<String>,
    inlined_offset: i64,
    weights: WeightsSource,
    weights_file: Option<&'a WeightsFile>,
    /// For each launch that checks indices, the nodes that its checks speak for.
    checked: Vec<Vec<String>>,
    fixed: Vec<FixedInput>,
    report_words: i64,
    status_words: i64,
    slot_words: i64,
    has_calls: bool,
    steps: Vec<StepView<'a>>,
}

#[derive(Template)]
#[template(path = "host/CMakeLists.txt", escape = "none")]
struct CMake<'a> {
    prefix: &'a str,
    ascend_arch: Option<&'a str>,
    bisheng_flags: &'a [String],
    sources: Vec<&'a str>,
    has_vendor: bool,
}

struct FixedInput {
    position: usize,
    word: i64,
    bytes: usize,
    value: String,
    complaint: String,
}

struct Requirement {
    fails: String,
    message: String,
}

enum StepView<'a> {
    Launch {
        name: &'a str,
        kernel: &'a str,
        buffers: Vec<BufferView>,
        scratch: String,
        status: String,
    },
    Call {
        index: usize,
        node: String,
        op: String,
        attributes: String,
        shapes: String,
        tensors: Vec<String>,
        inputs: usize,
    },
}

struct BufferView {
    pointer: String,
    name: String,
}

pub(crate) struct Host<'a> {
    pub program: &'a Program,
    pub kernels: &'a [KernelSource],
    pub layout: &'a TensorTable,
    pub machine: &'a Machine,
    pub prefix: &'a str,
    /// One for each that the layout has as passed.
    pub constants: &'a [plan::Constant],
    /// For a bundle.
    pub weights_file: Option<&'a WeightsFile>,
}

impl<'a> Host<'a> {
    pub fn files(&self) -> Vec<SourceFile> {
        let prefix = self.prefix;
        let upper = &self.prefix.to_uppercase();
        let ascend_arch = self.machine.ascend().map(|ascend| ascend.arch.flag());
        let bisheng_flags = self.machine.ascend().map_or(&[][..], |ascend| &ascend.bisheng_flags);
        let cuda = ascend_arch.is_none();
        let dtypes = DType::ALL.map(|dtype| dtype.name().to_uppercase());
        let header = Header { target: self.machine.name(), prefix, upper, cuda, summary: self.summary(), dtypes };
        let code_name = if cuda { "model.cu" } else { "model.cpp" };
        let vendor = super::library::files(self.program, prefix, cuda);
        let vendor_name = vendor.as_ref().map(|[source, _]| &*source.name);
        let sources = self.kernels.iter().map(|kernel| &*kernel.file.name).chain([code_name]).chain(vendor_name);
        let sources = sources.collect();
        let has_vendor = vendor.is_some();
        let mut files = vec![
            render("model.h", &header),
            render(code_name, &self.code(upper, cuda)),
            render("CMakeLists.txt", &CMake { prefix, ascend_arch, bisheng_flags, sources, has_vendor }),
        ];
        files.extend(vendor.into_iter().flatten());
        files
    }

    fn summary(&self) -> Vec<String> {
        let graph = &self.program.graph;
        let tensor = |list: &str, at: usize, name: &str, id| {
            let node: &crate::graph::Node = &graph[id];
            let shape = if list == "inputs" { node.buffer_shape() } else { node.shape.clone() };
            let fixed = graph.fixed.get(name).filter(|_| list == "inputs");
            let note = fixed.map(|value| format!(", fixed at {} when compiling", value.listing())).unwrap_or_default();
            c::comment(&format!("{list}[{at}]  {name}: {} {shape:?}{note}", node.dtype))
        };
        let dims = self.program.dims.iter().enumerate().map(|(at, dim)| c::comment(&format!("dims[{at}]  {dim}")));
        let inputs = graph.inputs.iter().chain(self.layout.passed.iter().map(|(node, _)| node));
        let inputs = inputs.enumerate().map(|(at, &id)| tensor("inputs", at, &graph[id].name, id));
        let outputs =
            graph.outputs.iter().enumerate().map(|(at, output)| tensor("outputs", at, &output.name, output.node));
        dims.chain(inputs).chain(outputs).collect()
    }

    fn code(&self, upper: &'a str, cuda: bool) -> HostCode<'a> {
        let program = self.program;
        let names = DimNames::new(&self.program.dims);
        let kernels: Vec<&str> = program.first_launches().into_iter().map(|launch| &*launch.name).collect();
        let mut checked = Vec::new();
        let mut calls = 0;
        let steps = program.steps.iter().map(|step| match step {
            schedule::Step::Launch(launch) => self.launch(launch, kernels[launch.kernel], &names, &mut checked),
            schedule::Step::Library(call) => {
                calls += 1;
                self.call(call, calls - 1, upper, &names)
            }
        });
        let steps = steps.collect();
        let definitions: Vec<String> = names.definitions().map(|(name, value)| format!("{name} = {value}")).collect();
        let shape_of = |node| program.graph[node].shape.iter().map(|size: &Expr| names.print(size)).collect();
        HostCode {
            target: self.machine.name(),
            soc_series: self.machine.ascend().iter().flat_map(|ascend| ascend.arch.soc_series()).collect(),
            prefix: self.prefix,
            upper,
            cuda,
            kernels,
            dims: &program.dims,
            read_dims: format!("[[maybe_unused]] const int64_t {};", definitions.join(", ")),
            requirements: self.requirements(&names),
            workspace_bytes: names.print(&self.layout.workspace_bytes),
            output_shapes: program.graph.outputs.iter().map(|output| shape_of(output.node)).collect(),
            inlined: self.inlined(),
            inlined_offset: self.layout.inlined_offset,
            weights: WeightsSource::new(self),
            weights_file: self.weights_file,
            checked,
            fixed: self.layout.watched.iter().map(|input| self.fixed_input(input)).collect(),
            report_words: self.layout.report_bytes / 4,
            status_words: self.layout.status_bytes / 4,
            slot_words: layout::STATUS_SLOT_BYTES / 4,
            has_calls: calls > 0,
            steps,
        }
    }

    fn fixed_input(&self, Watched { position, offset, value }: &Watched) -> FixedInput {
        let graph = &self.program.graph;
        let name = &graph[graph.inputs[*position]].name;
        let complaint = format!("the input `{name}` must be {}, at which it was fixed when compiling", value.listing());
        FixedInput {
            position: *position,
            word: offset / 4,
            bytes: value.bytes().len(),
            value: bytes_literal(value.bytes()),
            complaint: string_literal(&complaint),
        }
    }

    /// Each check may rely on those before it: sizes are in range before anything multiplies them.
    fn requirements(&self, names: &DimNames) -> Vec<Requirement> {
        let graph = &self.program.graph;
        let most = limits::ELEMENTS;
        let requirement = |fails: String, message: String| Requirement { fails, message: string_literal(&message) };
        let ranges = self.program.dims.iter().filter_map(|dim| {
            let name = names.name(dim)?;
            Some(requirement(
                format!("{name} < 0 || {name} > {most}"),
                format!("the dimension `{dim}` must be 0 to 2^56"),
            ))
        });
        let shapes: BTreeSet<Vec<&Expr>> = (graph.nodes.iter().filter(|node| node.static_shape().is_none()))
            .map(|node| node.shape.iter().filter(|size| !size.is(1)).collect())
            .collect();
        let counts: BTreeSet<Expr> = shapes.into_iter().map(Expr::product).collect();
        let terms: BTreeSet<_> = counts
            .iter()
            .flat_map(|count| count.terms())
            .filter(|term| term.coefficient > 1 || term.factors.len() > 1)
            .collect();
        let mut terms: Vec<_> = terms.into_iter().map(|term| Expr::from(term.clone())).collect();
        terms.sort_by_key(|term| term.to_string().len());
        let sizes = terms.into_iter().map(|term| {
            let fails = format!("1.0 * {} > {most}.0", names.print(&term));
            requirement(fails, format!("a tensor of {term} elements is over the limit of 2^56"))
        });
        let mut seen = BTreeSet::new();
        let own =
            graph.requirements.iter().filter(|it| !it.low.never_exceeds(&it.high) && seen.insert((&it.low, &it.high)));
        let own = own.map(|it| {
            let fails = format!("{} > {}", names.print(&it.low), names.print(&it.high));
            requirement(fails, it.to_string())
        });
        ranges.chain(sizes).chain(own).collect()
    }

    /// The small constants as lines of 32-bit words.
    fn inlined(&self) -> Vec<String> {
        let is_cuda = matches!(self.machine, Machine::Cuda(_));
        let mut lines = Vec::new();
        for (node, constant, _) in &self.layout.inlined {
            lines.push(format!("// {}", c::comment(&self.program.graph[*node].name)));
            let mut bytes = constant.bytes.to_vec();
            bytes.resize(bytes.len().max(1).next_multiple_of(layout::CONSTANT_ALIGNMENT), 0);
            let words = |bytes: &[u8]| {
                let words = bytes.as_chunks::<4>().0.iter().map(|word| format!("{:#010x}", u32::from_le_bytes(*word)));
                let words = words.collect::<Vec<_>>().join(", ");
                if is_cuda { format!("{{{words}}},") } else { format!("{words},") }
            };
            lines.extend(bytes.chunks(32).map(|line| line.chunks(16).map(words).collect::<Vec<_>>().join(" ")));
        }
        lines
    }

    fn pointer(&self, buffer: BufferId, names: &DimNames) -> String {
        match &self.layout.homes[buffer] {
            Home::Input(at) => format!("in[{at}]"),
            Home::Output(at) => format!("outputs[{at}]"),
            Home::Inlined(offset) => format!("constants + {offset}"),
            Home::Workspace(offset) if offset.is_simple() => format!("work + {}", names.print(offset)),
            Home::Workspace(offset) => format!("work + ({})", names.print(offset)),
        }
    }

    fn launch(
        &self,
        launch: &'a Launch,
        kernel: &'a str,
        names: &DimNames,
        checked: &mut Vec<Vec<String>>,
    ) -> StepView<'a> {
        let buffer = |&id: &BufferId| BufferView {
            pointer: self.pointer(id, names),
            name: c::comment(&self.program.graph[self.program.buffers[id].node].name),
        };
        let mut status = "nullptr".to_owned();
        if !launch.checks.is_empty() {
            status = format!("report + {} * status_words", checked.len());
            checked.push(launch.checks.iter().map(|node| string_literal(node)).collect());
        }
        let needs_scratch = !self.kernels[launch.kernel].scratch_bytes.is(0);
        let scratch =
            if needs_scratch { format!("work + {}", self.layout.scratch_offset) } else { "nullptr".to_owned() };
        StepView::Launch {
            name: &launch.name,
            kernel,
            buffers: launch.buffers.iter().map(buffer).collect(),
            scratch,
            status,
        }
    }

    fn call(&self, call: &Call, index: usize, upper: &str, names: &DimNames) -> StepView<'a> {
        let node = &self.program.graph[call.node];
        let Op::Library(library) = &node.op else { unreachable!("a call's node is a library operator") };
        let mut shapes = Vec::new();
        let mut tensor = |pointer: String, dtype: DType, shape: &[Expr]| {
            let dtype = dtype.name().to_uppercase();
            let text = format!("{{{pointer}, {upper}_{dtype}, {}, shapes + {}}}", shape.len(), shapes.len());
            shapes.extend(shape.iter().map(|size| names.print(size)));
            text
        };
        let mut tensors = Vec::new();
        for operand in &call.inputs {
            tensors.push(match operand {
                Some(CallOperand { buffer, dtype, shape }) => tensor(self.pointer(*buffer, names), *dtype, shape),
                None => "{}".to_owned(),
            });
        }
        let inputs = tensors.len();
        for (at, (dtype, shape)) in library.results.iter().enumerate() {
            let wanted = call.outputs.get(at).and_then(Option::as_ref);
            tensors.push(tensor(
                wanted.map_or("nullptr".to_owned(), |result| self.pointer(result.buffer, names)),
                *dtype,
                shape,
            ));
        }
        StepView::Call {
            index,
            node: string_literal(&node.origin),
            op: string_literal(&library.op),
            attributes: string_literal(&serde_json::Value::from(plan::attributes(library)).to_string()),
            shapes: if shapes.is_empty() { "0".to_owned() } else { shapes.join(", ") },
            tensors,
            inputs,
        }
    }
}
