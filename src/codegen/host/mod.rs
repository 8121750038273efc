//! The files around the kernels: `model.h`, the host code behind it, and `CMakeLists.txt`.

mod layout;
mod sizes;
mod steps;
mod weights;

use super::c::{self, Code, Lines, call};
use super::plan::{WEIGHTS_FILE, WeightsFile};
use super::{KernelSource, SourceFile, launcher_signature, plan, render};
use crate::graph::expr::Atom;
use crate::graph::{DType, Expr, limits};
use crate::schedule::Program;
use crate::target::Machine;
use crate::target::ascend::{CANN_VERSION_FILE, OLDEST_CANN};
use askama::Template;
pub(crate) use layout::{Home, TensorTable};
use layout::{MOST_CUDA_REPORTS, Watched};
use sizes::bytes_literal;
pub(crate) use sizes::{DimNames, SizeFunctions, string_literal};
use std::collections::BTreeSet;
use steps::Steps;
use weights::WeightsSource;

#[derive(Template)]
#[template(path = "host/model.h", escape = "none")]
struct Header<'a> {
    target: &'a str,
    prefix: &'a str,
    upper: &'a str,
    cuda: bool,
    summary: String,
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
    /// The declaration of each kernel's launcher.
    launchers: Vec<String>,
    dims: Vec<std::sync::Arc<str>>,
    read_dims: String,
    requirements: String,
    /// The checks that each aliased output was given no memory of its own.
    aliases: String,
    has_workspace: bool,
    workspace_bytes: String,
    output_shapes: Vec<Vec<String>>,
    inlined: String,
    inlined_offset: i64,
    weights: WeightsSource,
    weights_file: Option<&'a WeightsFile>,
    /// For each launch that checks indices, the lines that name the nodes that its checks speak for.
    checked: Vec<Vec<String>>,
    fixed: Vec<String>,
    report_words: i64,
    status_words: i64,
    slot_words: i64,
    has_calls: bool,
    has_folds: bool,
    places: String,
    steps: Vec<String>,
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

    fn summary(&self) -> String {
        let graph = &self.program.graph;
        let tensor = |list: &str, at: usize, name: &str, id| {
            let node: &crate::graph::Node = &graph[id];
            let shape = if list == "inputs" { node.buffer_shape() } else { node.shape.clone() };
            let fixed = graph.fixed.get(name).filter(|_| list == "inputs");
            let alias = graph.aliases.get(name).filter(|_| list == "outputs");
            let note = fixed.map(|value| format!(", fixed at {} when compiling", value.listing()));
            let note = note.or(alias.map(|input| format!(", written into the input {input}"))).unwrap_or_default();
            format!("{list}[{at}]  {name}: {} {shape:?}{note}", node.dtype)
        };
        let dims = self.program.given_dims().into_iter().enumerate().map(|(at, dim)| format!("dims[{at}]  {dim}"));
        let inputs = graph.inputs.iter().chain(self.layout.passed.iter().map(|(node, _)| node));
        let inputs = inputs.enumerate().map(|(at, &id)| tensor("inputs", at, &graph[id].name, id));
        let outputs =
            graph.outputs.iter().enumerate().map(|(at, output)| tensor("outputs", at, &output.name, output.node));
        let mut lines = Lines::default();
        dims.chain(inputs).chain(outputs).for_each(|entry| lines.comment(&entry));
        lines.finish()
    }

    fn code(&self, upper: &'a str, cuda: bool) -> HostCode<'a> {
        let program = self.program;
        let names = DimNames::of(program);
        let declaration = |name: &str| c::laid_out(0, launcher_signature(self.prefix, name).then(";"));
        let mut listing = Steps::new(self, &names, upper);
        let steps = (0..program.steps.len()).map(|at| listing.add(at)).collect();
        let definitions = names.definitions().map(|(name, value)| format!("{name} = {value}"));
        let set_size = |(axis, size)| c::laid_out(3, Code::assignment(format!("shape[{axis}]"), names.print(size)));
        let shape_of = |node| program.graph[node].shape.iter().enumerate().map(set_size).collect();
        let workspace_bytes = names.print(&self.layout.workspace_bytes);
        HostCode {
            target: self.machine.name(),
            soc_series: self.machine.ascend().iter().flat_map(|ascend| ascend.arch.soc_series()).collect(),
            prefix: self.prefix,
            upper,
            cuda,
            launchers: program.first_launches().into_iter().map(|launch| declaration(&launch.name)).collect(),
            dims: program.given_dims(),
            read_dims: c::laid_out(
                1,
                Code::from("[[maybe_unused]] const int64_t").and(Code::list("", definitions, ";")),
            ),
            requirements: self.requirements(&names, upper),
            aliases: self.aliases(upper),
            has_workspace: !self.layout.workspace_bytes.is(0),
            workspace_bytes: c::laid_out(1, Code::from("return ").then(workspace_bytes).then(";")),
            output_shapes: program.graph.outputs.iter().map(|output| shape_of(output.node)).collect(),
            inlined: self.inlined(),
            inlined_offset: self.layout.inlined_offset,
            weights: WeightsSource::new(self),
            weights_file: self.weights_file,
            checked: listing.checked,
            fixed: self.layout.watched.iter().map(|input| self.fixed_input(input)).collect(),
            report_words: self.layout.report_bytes / 4,
            status_words: self.layout.status_bytes / 4,
            slot_words: layout::STATUS_SLOT_BYTES / 4,
            has_calls: listing.calls > 0,
            has_folds: program.calls().any(|(_, call)| call.fold.is_some()),
            places: listing.definitions.finish(),
            steps,
        }
    }

    fn aliases(&self, upper: &str) -> String {
        let mut lines = Lines::at_depth(1);
        for (at, output) in self.program.graph.outputs.iter().enumerate() {
            let Some(input) = self.program.graph.aliased_input(at) else { continue };
            let message = format!("the output `{}` is written into inputs[{input}]; pass that or null", output.name);
            lines.open(format!("if (outputs[{at}] && outputs[{at}] != inputs[{input}])"));
            lines.line(call!("return fail", format!("{upper}_BAD_ARGUMENT"), string_literal(&message)).then(";"));
            lines.close();
        }
        lines.finish()
    }

    fn fixed_input(&self, Watched { position, offset, value }: &Watched) -> String {
        let graph = &self.program.graph;
        let name = &graph[graph.inputs[*position]].name;
        let complaint = format!("the input `{name}` must be {}, at which it was fixed when compiling", value.listing());
        let numbers = [*position as i64, offset / 4, value.bytes().len() as i64].map(Code::from);
        let texts = [bytes_literal(value.bytes()), string_literal(&complaint)];
        c::laid_out(1, Code::list("{", numbers.into_iter().chain(texts), "},"))
    }

    /// Each check may rely on those before it: sizes are in range before anything multiplies them.
    fn requirements(&self, names: &DimNames, upper: &str) -> String {
        let graph = &self.program.graph;
        let most = limits::ELEMENTS;
        let mut lines = Lines::at_depth(1);
        let mut refuse_if = |fails: Code, message: String| {
            lines.open(Code::list("if (", [fails], ")"));
            lines.line(call!("return fail", format!("{upper}_BAD_ARGUMENT"), string_literal(&message)).then(";"));
            lines.close();
        };
        for dim in &self.program.given_dims() {
            let Some(name) = names.name(dim) else { continue };
            let fails = Code::from(format!("{name} < 0 ||")).and(format!("{name} > {most}"));
            refuse_if(fails, format!("the dimension `{dim}` must be 0 to 2^56"));
        }
        let shapes: BTreeSet<Vec<&Expr>> = (graph.nodes.iter().filter(|node| node.static_shape().is_none()))
            .map(|node| node.shape.iter().filter(|size| !size.is(1)).collect())
            .collect();
        let counts: BTreeSet<Expr> = shapes.into_iter().map(Expr::product).collect();
        let terms: BTreeSet<_> = counts
            .iter()
            .flat_map(|count| count.terms())
            .filter(|term| {
                term.coefficient > 1 || !matches!(&term.factors[..], [atom] if !matches!(atom, Atom::Of(..)))
            })
            .collect();
        let mut terms: Vec<_> = terms.into_iter().map(|term| Expr::from(term.clone())).collect();
        terms.sort_by_key(|term| term.to_string().len());
        for term in terms {
            // Without brackets the whole product is in floating point, and cannot overflow.
            let fails = Code::from("1.0 * ").then(names.print(&term)).infix(">", format!("{most}.0"));
            refuse_if(fails, format!("a tensor of {term} elements is over the limit of 2^56"));
        }
        let mut seen = BTreeSet::new();
        for it in &graph.requirements {
            if !it.low.never_exceeds(&it.high) && seen.insert((&it.low, &it.high)) {
                refuse_if(names.print(&it.low).infix(">", names.print(&it.high)), format!("{it}{}", it.way_out()));
            }
        }
        lines.finish()
    }

    /// The small constants as lines of 32-bit words.
    fn inlined(&self) -> String {
        let is_cuda = matches!(self.machine, Machine::Cuda(_));
        let mut lines = Lines::at_depth(1);
        for (node, constant, _) in &self.layout.inlined {
            lines.comment(&self.program.graph[*node].name);
            let mut bytes = constant.bytes.to_vec();
            bytes.resize(bytes.len().max(1).next_multiple_of(layout::CONSTANT_ALIGNMENT), 0);
            let words = |bytes: &[u8]| {
                let words = bytes.as_chunks::<4>().0.iter().map(|word| format!("{:#010x}", u32::from_le_bytes(*word)));
                let words = words.collect::<Vec<_>>().join(", ");
                if is_cuda { format!("{{{words}}},") } else { format!("{words},") }
            };
            for line in bytes.chunks(32) {
                lines.line(line.chunks(16).map(words).collect::<Vec<_>>().join(" "));
            }
        }
        lines.finish()
    }
}
