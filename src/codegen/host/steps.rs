//! The host's statements for each step: a launch of a kernel, or a call of the library.

use super::{DimNames, Home, Host, string_literal};
use crate::codegen::c::{self, Code, Lines, call};
use crate::codegen::plan;
use crate::graph::{DType, Expr, Op};
use crate::schedule::{BufferId, Call, CallOperand, Fold, Launch, Source, Step};
use rustc_hash::FxHashMap;

/// How deep a step's statements stand in `templates/host/model.cpp`.
const DEPTH: usize = 3;

pub(super) struct Steps<'a> {
    host: &'a Host<'a>,
    names: &'a DimNames,
    upper: &'a str,
    /// The name of each kernel, which is that of its first launch.
    kernels: Vec<&'a str>,
    /// The number of each offset in the workspace that depends on the dimensions.
    places: FxHashMap<&'a Expr, usize>,
    /// The statements that work those out.
    pub definitions: Lines,
    /// For each launch that checks indices, the lines that name the nodes that its checks speak for.
    pub checked: Vec<Vec<String>>,
    pub calls: i64,
    /// The buffers of the repeats so far, each of which has a variable for its address.
    repeated: Vec<BufferId>,
    /// The array of dimensions that kernels get.
    kernel_dims: &'static str,
    /// By its first step, each fold with its call and the call's position.
    folds: FxHashMap<usize, (usize, &'a Call, &'a Fold)>,
}

impl<'a> Steps<'a> {
    pub fn new(host: &'a Host<'a>, names: &'a DimNames, upper: &'a str) -> Self {
        let folds = host.program.calls().filter_map(|(at, call)| Some((at, call, call.fold.as_ref()?)));
        let mut definitions = Lines::at_depth(1);
        let has_derived = !host.program.derived_dims.is_empty();
        if has_derived {
            let all = Code::list("{", names.definitions().map(|(name, _)| name), "}");
            definitions.line(Code::assignment("[[maybe_unused]] const int64_t all_dims[]", all));
        }
        Self {
            host,
            names,
            upper,
            kernels: host.program.first_launches().into_iter().map(|launch| &*launch.name).collect(),
            places: FxHashMap::default(),
            definitions,
            checked: Vec::new(),
            calls: 0,
            repeated: Vec::new(),
            kernel_dims: if has_derived { "all_dims" } else { "dims" },
            folds: folds.map(|(at, call, fold)| (fold.steps(at).start, (at, call, fold))).collect(),
        }
    }

    /// The statements of the step at this position. Steps must be added in order.
    pub fn add(&mut self, at: usize) -> String {
        let mut lines = Lines::at_depth(DEPTH);
        if let Some(&(position, call, fold)) = self.folds.get(&at) {
            self.fold(call, fold, fold.steps(position).len(), &mut lines);
        }
        match &self.host.program.steps[at] {
            Step::Launch(launch) => self.launch(launch, &mut lines),
            Step::Library(call) => self.call(call, &mut lines),
        }
        lines.finish()
    }

    fn pointer(&mut self, buffer: BufferId) -> String {
        if let Some(nth) = self.repeated.iter().position(|&repeated| repeated == buffer) {
            return format!("repeated{nth}");
        }
        match &self.host.layout.homes[buffer] {
            Home::Input(at) => format!("in[{at}]"),
            Home::Output(at) => match self.host.program.graph.aliased_input(*at) {
                Some(input) => format!("in[{input}]"),
                None => format!("outputs[{at}]"),
            },
            Home::Inlined(offset) => format!("constants + {offset}"),
            Home::Workspace(offset) if offset.as_const().is_some() => format!("work + {offset}"),
            Home::Workspace(offset) => format!("work + place{}", self.place(offset)),
        }
    }

    fn place(&mut self, offset: &'a Expr) -> usize {
        let next = self.places.len();
        *self.places.entry(offset).or_insert_with(|| {
            self.definitions.line(Code::assignment(format!("const int64_t place{next}"), self.names.print(offset)));
            next
        })
    }

    fn launch(&mut self, launch: &Launch, lines: &mut Lines) {
        let Host { program, kernels, layout, prefix, .. } = self.host;
        if let Some(sizes) = &launch.repeats {
            self.repeat(launch, sizes, lines);
        }
        lines.open("void *const buffers[] =");
        for &buffer in &launch.buffers {
            let pointer = format!("{},", self.pointer(buffer));
            lines.line_with_comment(&pointer, &program.graph[program.buffers[buffer].node].name);
        }
        lines.close_with("};");

        let needs_scratch = !kernels[launch.kernel].scratch_bytes.is(0);
        let scratch = if needs_scratch { format!("work + {}", layout.scratch_offset) } else { "nullptr".to_owned() };
        let status = self.status(launch);
        let launcher = format!("{prefix}_{}", self.kernels[launch.kernel]);
        let name = string_literal(&launch.name);
        let run = call!("run_kernel", launcher, name, "stream", self.kernel_dims, "buffers", scratch, status);
        lines.line(Code::assignment("result", run));
    }

    /// Skips the launch where the input has its full size. Later steps then read the input itself.
    fn repeat(&mut self, launch: &Launch, [size, wide]: &[Expr; 2], lines: &mut Lines) {
        let is_whole = self.names.print(size).infix("==", self.names.print(wide));
        let [source, copy] = [0, 1].map(|nth| self.pointer(launch.buffers[nth]));
        let address = is_whole.clone().and(format!("? {source}")).and(format!(": {copy}"));
        self.definitions.line(Code::assignment(format!("void *const repeated{}", self.repeated.len()), address));
        self.repeated.push(launch.buffers[1]);
        lines.line(Code::list("if (", [is_whole], ") break;"));
    }

    /// Where the launch reports an index that is out of range.
    fn status(&mut self, launch: &Launch) -> String {
        if launch.checks.is_empty() {
            return "nullptr".to_owned();
        }
        let number = self.checked.len();
        let naming = |(check, node): (usize, &std::sync::Arc<str>)| {
            let condition = Code::from(format!("if (launch == {number} && check == {check}) return"));
            c::laid_out(1, condition.and(string_literal(node).then(";")))
        };
        self.checked.push((1..).zip(&launch.checks).map(naming).collect());
        format!("report + {number} * status_words")
    }

    /// Offers the vendor's libraries the next `length` steps as one call, if the launch covers them all.
    fn fold(&mut self, call: &Call, fold: &Fold, length: usize, lines: &mut Lines) {
        let own = |operand: &Option<CallOperand>| operand.as_ref().map(|operand| operand.buffer);
        let epilogue = fold.epilogue.as_ref();
        let mut operands = Vec::new();
        for (source, operand) in fold.sources.iter().zip(call.inputs.iter().flatten()) {
            operands.push(match source {
                Some(source) => self.first_element(source, operand.dtype),
                None => self.pointer(operand.buffer).into(),
            });
        }
        let addend = call.inputs.get(2).and_then(own).or(epilogue.and_then(|epilogue| epilogue.bias));
        let residual = epilogue.and_then(|epilogue| epilogue.residual);
        let result = epilogue.map(|epilogue| epilogue.result).or(own(&call.outputs[0]));
        for buffer in [addend, residual, result] {
            operands.push(buffer.map_or("nullptr".to_owned(), |buffer| self.pointer(buffer)).into());
        }
        lines.line(Code::assignment("void *const operands[]", Code::list("{", operands, "}")));
        let node = string_literal(&self.host.program.graph[call.node].origin);
        let offer = call!("is_folded", "library", "stream", self.calls, node, "dims", "operands", "&result");
        let covers = Code::from(format!("step + {length} <= first + count &&"));
        lines.open(Code::list("if (", [covers.and(offer)], ")"));
        lines.line(format!("step += {};", length - 1));
        lines.line("break;");
        lines.close();
    }

    fn first_element(&mut self, source: &Source, dtype: DType) -> Code {
        let buffer = self.pointer(source.buffer);
        let bytes = &source.view.offset * dtype.bytes() as i64;
        if bytes.is(0) { buffer.into() } else { call!("advanced", buffer, self.names.print(&bytes)) }
    }

    fn call(&mut self, call: &Call, lines: &mut Lines) {
        let node = &self.host.program.graph[call.node];
        let Op::Library(library) = &node.op else { unreachable!("a call's node is a library operator") };
        let mut shapes = Vec::new();
        let mut tensors = Vec::new();
        for operand in &call.inputs {
            tensors.push(match operand {
                Some(CallOperand { buffer, dtype, shape }) => self.tensor(Some(*buffer), *dtype, shape, &mut shapes),
                None => "{},".to_owned(),
            });
        }
        for (at, (dtype, shape)) in library.results.iter().enumerate() {
            let buffer = call.outputs.get(at).and_then(Option::as_ref).map(|result| result.buffer);
            tensors.push(self.tensor(buffer, *dtype, shape, &mut shapes));
        }
        // C has no empty arrays.
        if shapes.is_empty() {
            shapes.push(0.into());
        }
        lines.line(Code::assignment("const int64_t shapes[]", Code::list("{", shapes, "}")));
        lines.open(format!("const {}_tensor tensors[] =", self.host.prefix));
        tensors.into_iter().for_each(|tensor| lines.line(tensor));
        lines.close_with("};");

        let inputs = call.inputs.len() as i64;
        let fields = [
            self.calls.into(),
            string_literal(&node.origin),
            string_literal(&library.op),
            string_literal(&serde_json::Value::from(plan::attributes(library)).to_string()),
            inputs.into(),
            (library.results.len() as i64).into(),
            "tensors".into(),
            format!("tensors + {inputs}").into(),
        ];
        lines.line(Code::assignment("result", call!("call_out", "library", "stream", Code::list("{", fields, "}"))));
        self.calls += 1;
    }

    /// An entry of `tensors`, whose sizes are added to `shapes`.
    fn tensor(&mut self, buffer: Option<BufferId>, dtype: DType, shape: &[Expr], shapes: &mut Vec<Code>) -> String {
        let pointer = buffer.map_or("nullptr".to_owned(), |buffer| self.pointer(buffer));
        let dtype = dtype.name().to_uppercase();
        let entry = format!("{{{pointer}, {}_{dtype}, {}, shapes + {}}},", self.upper, shape.len(), shapes.len());
        shapes.extend(shape.iter().map(|size| self.names.print(size)));
        entry
    }
}
