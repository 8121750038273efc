//! The host's side of a kernel: for each job a function that picks a variant, works out its sizes and launches it.

use super::printer::{index_type, pointer_type};
use super::scalar::c_type;
use crate::analysis::loops::ArgId;
use crate::codegen::c::{Code, Lines, call};
use crate::codegen::host::{DimNames, SizeFunctions};
use crate::graph::Expr;
use crate::schedule::cuda::ir::{Entry, GridPhases, Job, Kernel, Parameter, Passed, Source};
use crate::schedule::cuda::{Size, SizeTest};
use std::collections::BTreeSet;
use std::sync::Arc;

const CHOOSER_PARAMETERS: [&str; 5] = [
    "void *stream",
    "[[maybe_unused]] const int64_t *dims",
    "[[maybe_unused]] void *const *buffers",
    "[[maybe_unused]] void *scratch",
    "[[maybe_unused]] int32_t *status",
];

pub(super) struct Launcher<'a> {
    kernel: &'a Kernel,
    dims: &'a [Arc<str>],
    dim_names: DimNames,
}

/// What the statements of one function read, so that it defines nothing else.
#[derive(Default)]
struct Wanted {
    symbols: BTreeSet<Arc<str>>,
    tensors: BTreeSet<ArgId>,
}

/// The part of a function that launches one entry.
struct Branch {
    condition: Option<Code>,
    definitions: Vec<Code>,
    /// A launch that takes one phase.
    launch: Code,
    /// The number of parts, and the last phase.
    phases: Option<(Code, usize)>,
}

fn integer(name: &str, value: impl Into<Code>) -> Code {
    Code::assignment(format!("const int64_t {name}"), value)
}

/// Makes these calls until one fails, and returns.
fn in_order(calls: impl IntoIterator<Item = Code>, lines: &mut Lines) {
    let mut calls = calls.into_iter().peekable();
    while let Some(call) = calls.next() {
        lines.line(match calls.peek() {
            Some(_) => Code::list("if (const int error = ", [call], ")").and("return error;"),
            None => Code::from("return").and(call.then(";")),
        });
    }
}

fn calls(choosers: &[String]) -> impl Iterator<Item = Code> {
    choosers.iter().map(|name| call!(name, "stream", "dims", "buffers", "scratch", "status"))
}

fn numbered(stem: &str, jobs: &[Job]) -> Vec<String> {
    (0..jobs.len()).map(|number| format!("{stem}{number}")).collect()
}

impl<'a> Launcher<'a> {
    pub fn new(kernel: &'a Kernel, dims: &'a [Arc<str>]) -> Self {
        Self { kernel, dims, dim_names: DimNames::new(dims) }
    }

    pub fn outermost(&self, signature: Code, namespace: &str) -> String {
        let mut lines = Lines::default();
        lines.open(signature);
        lines.line(format!("using namespace {namespace};"));
        in_order(calls(&numbered("choose", &self.kernel.jobs)), &mut lines);
        lines.close();
        lines.finish()
    }

    pub fn choosers(&self, lines: &mut Lines) {
        let jobs = &self.kernel.jobs;
        jobs.iter().zip(numbered("choose", jobs)).for_each(|(job, name)| self.chooser(job, &name, lines));
    }

    fn chooser(&self, job: &Job, name: &str, lines: &mut Lines) {
        let stages = numbered(&format!("{name}_stage"), &job.stages);
        let further = numbered(&format!("{name}_then"), &job.after_entry);
        for (job, name) in job.after_entry.iter().zip(&further).chain(job.stages.iter().zip(&stages)) {
            self.chooser(job, name, lines);
        }

        let mut wanted = Wanted::default();
        let branches: Vec<Branch> = job.entries.iter().map(|entry| self.branch(entry, &mut wanted)).collect();
        let pointers: Vec<Code> =
            wanted.tensors.clone().into_iter().map(|arg| self.pointer(arg, &mut wanted)).collect();
        lines.gap();
        lines.open(Code::call(format!("int {name}"), CHOOSER_PARAMETERS));
        for (at, dim) in self.dims.iter().enumerate().filter(|(_, dim)| wanted.symbols.contains(*dim)) {
            lines.line(integer(&self.symbol(dim), format!("dims[{at}]")));
        }
        pointers.into_iter().for_each(|pointer| lines.line(pointer));
        branches.into_iter().for_each(|branch| branch.print(&further, lines));
        in_order(calls(&stages), lines);
        lines.close();
    }

    fn symbol(&self, symbol: &str) -> String {
        Size::named_by(symbol).or(self.dim_names.name(symbol)).unwrap_or(symbol).to_owned()
    }

    fn size(&self, size: &Expr, wanted: &mut Wanted) -> Code {
        size.collect_symbols(&mut wanted.symbols);
        SizeFunctions::HOST.print(size, &|symbol| self.symbol(symbol))
    }

    fn tensor(&self, arg: ArgId, wanted: &mut Wanted) -> Code {
        wanted.tensors.insert(arg);
        Code::from(&self.kernel.tensors[arg.index()].memory.name)
    }

    fn in_scratch(&self, item_type: &str, byte: &Expr, wanted: &mut Wanted) -> Code {
        call!(format!("scratch_at<{item_type}>"), "scratch", self.size(byte, wanted))
    }

    fn pointer(&self, arg: ArgId, wanted: &mut Wanted) -> Code {
        let tensor = &self.kernel.tensors[arg.index()];
        let address = match &tensor.source {
            Source::Scratch(byte) => self.in_scratch(c_type(tensor.memory.dtype), byte, wanted),
            _ => call!(format!("static_cast<{}>", pointer_type(tensor)), format!("buffers[{}]", arg.index())),
        };
        Code::assignment(format!("const auto {}", tensor.memory.name), address)
    }

    fn condition(&self, condition: &SizeTest, wanted: &mut Wanted) -> Code {
        match condition {
            SizeTest::AtMost(low, high) => self.size(low, wanted).infix("<=", self.size(high, wanted)),
            SizeTest::Multiple(value, of) => self.size(value, wanted).infix("%", *of).infix("==", 0),
        }
    }

    fn argument(&self, entry: &Entry, parameter: &Parameter, wanted: &mut Wanted) -> Code {
        match &parameter.passed {
            Passed::Tensor(arg) => self.tensor(*arg, wanted),
            Passed::Parts => self.in_scratch("char", &self.kernel.parts_byte, wanted),
            Passed::Size(size) => call!(index_type(entry), self.size(size, wanted)),
            Passed::Divisor(size) => call!("Divisor", self.size(size, wanted)),
            Passed::Status | Passed::Phase | Passed::Local => Code::from(&*parameter.name),
        }
    }

    fn branch(&self, entry: &Entry, wanted: &mut Wanted) -> Branch {
        let mut conditions: Vec<Code> = entry.when.iter().map(|condition| self.condition(condition, wanted)).collect();
        conditions.extend(entry.aligned.iter().map(|&arg| call!("aligned", self.tensor(arg, wanted))));

        let copies = match &entry.phases {
            None => Code::from(1),
            Some(GridPhases { parts, last_walks: true, .. }) => self.size(parts, wanted),
            Some(GridPhases { parts, last, .. }) => {
                Code::from(format!("phase == {last}")).select(1, self.size(parts, wanted))
            }
        };
        let mut arguments =
            vec![(&entry.main.name).into(), "blocks".into(), copies, "threads".into(), "shared_bytes".into()];
        arguments.push("stream".into());
        arguments.extend(entry.main.parameters.iter().map(|parameter| self.argument(entry, parameter, wanted)));
        let phases = entry.phases.as_ref().map(|phases| (self.size(&phases.parts, wanted), phases.last));

        // Backwards, since each size reads only earlier ones.
        let grid = [("shared_bytes", &entry.shared_bytes), ("threads", &entry.threads), ("blocks", &entry.blocks)];
        let mut definitions: Vec<Code> = grid.map(|(name, size)| integer(name, self.size(size, wanted))).into();
        for size in entry.sizes.iter().rev() {
            if wanted.symbols.remove(&*size.symbol_name()) {
                let value = self.size(&size.value, wanted);
                definitions
                    .push(integer(size.name, if size.power_of_two { call!("power_of_two", value) } else { value }));
            }
        }
        definitions.reverse();
        Branch { condition: Code::all(conditions), definitions, launch: Code::call("launch", arguments), phases }
    }
}

impl Branch {
    /// `further` are the functions to call after the launch.
    fn print(self, further: &[String], lines: &mut Lines) {
        let is_conditional = self.condition.is_some();
        if let Some(condition) = self.condition {
            lines.open(Code::list("if (", [condition], ")"));
        }
        self.definitions.into_iter().for_each(|definition| lines.line(definition));
        match self.phases {
            None => in_order([self.launch].into_iter().chain(calls(further)), lines),
            Some((parts, last)) => {
                lines.comment("Split rows take a launch for each pass; the last of them combines the parts.");
                lines.line(Code::assignment("const bool is_split", parts.infix(">", 1)));
                lines.line("int error = 0;");
                lines.open(format!(
                    "for (int phase = is_split ? 0 : -1; phase <= (is_split ? {last} : -1) && !error; ++phase)"
                ));
                lines.line(Code::assignment("error", self.launch));
                lines.close();
                debug_assert!(further.is_empty(), "rows with totals are never split");
                lines.line("return error;");
            }
        }
        if is_conditional {
            lines.close();
        }
    }
}
