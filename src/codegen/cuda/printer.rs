//! The CUDA dialect of the C printer, over the helpers of the headers in `templates/cuda/`.

use super::scalar::{self, c_type};
use crate::codegen::c::{Code, Dialect, Lines, call};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, DType, Expr, Scalar, UnaryOp};
use crate::schedule::cuda::ir::{
    CudaIsa, Entry, Formula, Function, Kernel, LocalType, Loop, MatrixOperation, Memory, Online, Operation, Parameter,
    Passed, Source, Tensor,
};
use crate::schedule::ir::{Flag, FunctionCall, IndexOp};
use crate::schedule::unroll::Unroll;
use std::convert::Infallible;

struct Printer<'a> {
    kernel: &'a Kernel,
    entry: &'a Entry,
    lines: &'a mut Lines,
}

/// Prints a `__global__` function, after the functions that it calls.
pub(super) fn entry(kernel: &Kernel, entry: &Entry, lines: &mut Lines) {
    let mut printer = Printer { kernel, entry, lines };
    entry.functions.iter().for_each(|function| printer.function("ASCFUSE_INLINE void", function));
    let bounds = match entry.bounds {
        (most_threads, Some(least_blocks)) => format!("{most_threads}, {least_blocks}"),
        (most_threads, None) => most_threads.to_string(),
    };
    printer.function(&format!("__global__ void __launch_bounds__({bounds})"), &entry.main);
}

pub(super) fn index_type(entry: &Entry) -> &'static str {
    if entry.wide { "int64_t" } else { "int32_t" }
}

pub(super) fn pointer_type(tensor: &Tensor) -> String {
    let qualifier = if matches!(tensor.source, Source::Input) { "const " } else { "" };
    format!("{qualifier}{} *", c_type(tensor.memory.dtype))
}

impl Printer<'_> {
    fn function(&mut self, qualifier: &str, function: &Function) {
        let parameters: Vec<String> = function.parameters.iter().map(|it| self.declaration(it)).collect();
        self.lines.gap();
        function.purpose.iter().for_each(|line| self.lines.comment(line));
        self.lines.open(Code::call(format!("{qualifier} {}", function.name), parameters));
        self.lines.line(format!("using Index = {};", index_type(self.entry)));
        self.stmts(&function.body);
        self.lines.close();
    }

    fn declaration(&self, Parameter { name, passed }: &Parameter) -> String {
        match passed {
            Passed::Tensor(arg) => format!("{}__restrict__ {name}", pointer_type(&self.kernel.tensors[arg.index()])),
            Passed::Status => format!("int32_t *{name}"),
            Passed::Parts => format!("char *{name}"),
            Passed::Phase => format!("int {name}"),
            Passed::Size(_) | Passed::Local => format!("{} {name}", index_type(self.entry)),
            Passed::Divisor(_) => format!("Divisor {name}"),
        }
    }

    /// For an operation that is a plain call.
    fn function_name(&mut self, operation: &Operation) -> String {
        match operation {
            Operation::Load(lanes) => format!("load<{lanes}>"),
            Operation::LoadRetained(lanes) => format!("load_retained<{lanes}>"),
            Operation::LoadOnce(lanes) => format!("load_once<{lanes}>"),
            Operation::LoadIf(lanes) => format!("load_if<{lanes}>"),
            Operation::LoadRun(lanes) => format!("load_run<{lanes}, Index>"),
            Operation::Store { is_streamed: true } => "store<Streamed>".into(),
            Operation::Store { is_streamed: false } => "store".into(),
            Operation::Atomic(op) => format!("atomic_{op:?}").to_lowercase(),
            Operation::Stage(lanes) => format!("stage<{lanes}>"),
            Operation::AwaitOwnCopies => "own_staged".into(),
            Operation::AwaitCopies => "staged".into(),
            Operation::SharedAt(kind) => format!("shared_at<{}>", self.type_name(kind)),
            Operation::ScratchAt(kind) => format!("scratch_at<{}>", self.type_name(kind)),
            Operation::Swizzled(dtype) => format!("swizzled<{}>", c_type(*dtype)),
            Operation::Splat(kind, lanes) => format!("splat<{}, {lanes}>", self.type_name(kind)),
            Operation::Narrow(dtype) => format!("narrow<{}>", c_type(*dtype)),
            Operation::LanesInside(lanes) => format!("lanes_inside<{lanes}, Index>"),
            Operation::Checked => "checked<Index>".into(),
            Operation::Float(form) => scalar::float_function(*form).into(),
            Operation::Located(online) => format!("{online:?}::at"),
            Operation::Combine(combiner) => format!("{combiner}::of"),
            Operation::CombineLanes(combiner) => format!("merged<{combiner}>"),
            Operation::AcrossRow(combiner) => format!("across_row<{combiner}>"),
            Operation::AcrossColumn(combiner) => format!("across_column<{combiner}>"),
            Operation::AcrossTeams(combiner) => format!("across_teams<{combiner}>"),
            Operation::ScanRow(op, lanes) => format!("scan_row<{op:?}, {lanes}>"),
            Operation::ScanColumns(op) => format!("scan_columns<{op:?}>"),
            Operation::AddCompensated => "add_compensated".into(),
            Operation::Zeros(kind) => self.type_name(kind),
            Operation::Matrix(operation) => matrix_function(*operation),
            other => unreachable!("`operation` prints `{other}` itself"),
        }
    }
}

fn matrix_function(operation: MatrixOperation) -> String {
    use MatrixOperation::*;
    match operation {
        StageIf(lanes) => format!("stage_if<{lanes}>"),
        AddScores { depth, query_pitch, keys } => {
            format!("add_scores<{depth}, {query_pitch}, {:?}, {}>", keys.order, keys.pitch)
        }
        Weigh => "weigh".into(),
        AddWeighted(values) => format!("add_weighted<{:?}, {}>", values.order, values.pitch),
        LeaveRows => "leave_rows".into(),
        MergedRow { lanes, length } => format!("merged_row<{lanes}, {length}>"),
        MultiplyRuns => "multiply_runs".into(),
        LeaveRuns { pitch } => format!("leave_runs<{pitch}>"),
        SumOfParts => "sum_of_parts".into(),
    }
}

impl Dialect for Printer<'_> {
    type Isa = CudaIsa;

    const BARRIER: &'static str = "__syncthreads();";

    fn lines(&mut self) -> &mut Lines {
        self.lines
    }

    fn type_name(&mut self, kind: &LocalType) -> String {
        match kind {
            LocalType::Index => "Index".into(),
            LocalType::Element(dtype) => c_type(*dtype).into(),
            LocalType::Vector(lane, lanes) => format!("Pack<{}, {lanes}>", self.type_name(lane)),
            LocalType::Array(item, _) | LocalType::Pointer(item) => self.type_name(item),
            LocalType::Own(record) => record.to_string(),
        }
    }

    fn local(&mut self, name: &str) -> Code {
        name.into()
    }

    fn memory(&mut self, memory: &Memory) -> Code {
        Code::from(&memory.name)
    }

    fn constant(&mut self, value: Scalar) -> Code {
        scalar::literal(value).into()
    }

    fn atom(&mut self, atom: &Atom) -> Code {
        let (op, a, b) = match atom {
            Atom::Symbol(name) => return self.local(name),
            Atom::Of(..) => unreachable!("planning has made it a dimension"),
            Atom::Var(..) => unreachable!("the kernel IR has locals in place of variables"),
            Atom::Div(a, b) => (IndexOp::Quotient, a, b),
            Atom::Mod(a, b) => (IndexOp::Remainder, a, b),
            Atom::Min(a, b) => (IndexOp::Min, a, b),
            Atom::Max(a, b) => (IndexOp::Max, a, b),
        };
        let [a, b] = [a, b].map(|operand| self.expr(operand));
        self.index_function(op, a, b)
    }

    fn index_function(&mut self, op: IndexOp, a: Code, b: Code) -> Code {
        let name = match op {
            IndexOp::Min => "least<Index>",
            IndexOp::Max => "greatest<Index>",
            IndexOp::Remainder => "rem",
            _ => "quot",
        };
        call!(name, a, b)
    }

    fn inside(&mut self, position: &Formula, extent: &Formula) -> Code {
        call!("within<Index>", self.formula(position), self.formula(extent))
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, a: Code) -> Code {
        scalar::unary(op, dtype, a)
    }

    fn binary(&mut self, op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code {
        scalar::binary(op, dtype, a, b)
    }

    fn reinterpret(&mut self, to: DType, a: Code) -> Code {
        call!(format!("bits_as<{}>", c_type(to)), a)
    }

    fn cast(&mut self, from: DType, to: DType, a: Code) -> Code {
        scalar::cast(from, to, a)
    }

    fn operation(&mut self, operation: &Operation, mut operands: Vec<Code>) -> Code {
        let method = match operation {
            Operation::Thread => return "threadIdx.x".into(),
            Operation::Block => return "blockIdx.x".into(),
            Operation::Part => return "blockIdx.y".into(),
            Operation::Empty(Online::ExpSum) => return "ExpSum{-INFINITY, 0}".into(),
            Operation::Empty(Online::Spread) => return "Spread{}".into(),
            Operation::Empty(Online::Highest) => return "Highest{-INFINITY, INT32_MAX}".into(),
            Operation::Empty(Online::Lowest) => return "Lowest{INFINITY, INT32_MAX}".into(),
            Operation::Result => return operands.remove(0).then(".result"),
            Operation::HasLane => ".has",
            Operation::OnlyIf => ".only_if",
            Operation::Absorb => ".absorb",
            Operation::Implied => ".implied",
            _ => return Code::call(self.function_name(operation), operands),
        };
        Code::call(operands.remove(0).then(method), operands)
    }

    fn read(&mut self, memory: &Memory, offset: Code) -> Code {
        self.memory(memory).at(offset)
    }

    fn write(&mut self, memory: &Memory, offset: Code, value: Code) -> Code {
        Code::assignment(self.read(memory, offset), value)
    }

    fn buffer(&mut self, _: &Memory, _: &Expr, _: &Expr) -> Code {
        unreachable!("shared memory is reached through pointers")
    }

    fn call(&mut self, call: &FunctionCall) -> Code {
        let function = &self.entry.functions[call.function];
        Code::call(&function.name, function.parameters.iter().map(|parameter| &*parameter.name)).then(";")
    }

    fn flag(&mut self, flag: &Flag<CudaIsa>, _: bool) -> Code {
        match flag.from {}
    }

    fn instruction(&mut self, instruction: &Infallible) {
        match *instruction {}
    }

    fn loop_opening(&mut self, looped: &Loop) -> (String, Code) {
        let pragma = match looped.unroll {
            None => String::new(),
            Some(Unroll::By(factor)) => format!("UNROLL_BY({factor}) "),
            Some(Unroll::Enable | Unroll::Full) => "UNROLL ".to_owned(),
        };
        (format!("{pragma}for (Index"), self.expr(&looped.to))
    }
}
