//! The device functions of a kernel's file: their signatures, their bodies, and the calls that run them.

use super::printer::{Free, Printer, Shared, index_type, own, stored_type};
use crate::codegen::c::{self, Code, Dialect, Lines, call};
use crate::schedule::ascend::ir::{self, BLOCK, Entry, Function, Instruction, Memory, Stmt, Unit};
use crate::schedule::ascend::vector::Routine;

/// The masks that a register-level function makes for itself if it uses them.
const MASKS: [(&str, &str, &str); 3] = [("all", "float", "ALL"), ("lane0", "float", "VL1"), ("halves", "half", "ALL")];

/// A `__global__` function, with the functions that it calls.
pub(super) struct GlobalPointer {
    pub name: String,
    pub functions: Vec<String>,
    pub signature: String,
    /// The host's values that it takes, in a struct.
    pub fields: Vec<String>,
    /// The lines that give those values their own names.
    pub unpacking: Vec<String>,
    pub has_cube_cores: bool,
    pub has_vector_cores: bool,
    pub checks: bool,
    pub reorders: bool,
    pub reads_block: bool,
    pub body: String,
    /// What a launch passes.
    pub arguments: Vec<Code>,
}

/// Parameters, and what a call passes for each.
#[derive(Default)]
struct Parameters {
    parameters: Vec<String>,
    arguments: Vec<Code>,
}

impl Parameters {
    fn add(&mut self, parameter: String, argument: impl Into<Code>) {
        self.parameters.push(parameter);
        self.arguments.push(argument.into());
    }

    fn add_global(&mut self, memory: &Memory) {
        self.add(format!("__gm__ {} *{}", stored_type(memory.dtype), memory.name), &memory.name);
    }
}

fn definition(purpose: &str, signature: Code, body: &str) -> String {
    let mut head = Lines::default();
    head.comment(purpose);
    head.line(signature);
    format!("{}\n{{\n{body}\n}}", head.finish())
}

pub(super) fn global(entry: &Entry, name: &str, suffix: &str, shared: &mut Shared) -> GlobalPointer {
    let printed = entry.functions.iter().map(|it| function(it, &format!("{}{suffix}", it.name), shared));
    let (functions, calls): (Vec<String>, Vec<(Code, Free)>) = printed.unzip();
    let mut reorders = false;
    ir::walk(&entry.body, &mut |stmt| reorders |= matches!(stmt, Stmt::Own(Instruction::Reorder(_))));
    let mut printer = Printer::new(shared, Unit::Scalar, &[], &calls);
    let cores = match (&entry.on_the_cube[..], &entry.body[..]) {
        ([], on_vectors) => {
            printer.stmts(on_vectors);
            "__vector__"
        }
        (on_the_cube, []) => {
            printer.stmts(on_the_cube);
            "__cube__"
        }
        (on_the_cube, on_vectors) => {
            for (kind, stmts) in [("AIC", on_the_cube), ("AIV", on_vectors)] {
                printer.lines().open(format!("if ASCEND_IS_{kind}"));
                printer.scoped(|printer| printer.stmts(stmts));
                printer.lines().close();
            }
            "__mix__(1, 2)"
        }
    };
    let (body, mut free) = printer.finish();
    let reads_block = free.symbols.remove(BLOCK);

    let name = format!("{name}{suffix}");
    let mut signature = Parameters::default();
    free.memories.iter().for_each(|memory| signature.add_global(memory));
    if free.status {
        signature.add("__gm__ int32_t *statuses".into(), "status");
    }
    let fields: Vec<String> = free.symbols.into_iter().collect();
    if !fields.is_empty() {
        signature.add(format!("{name}_tiling tiling"), Code::list(&format!("{name}_tiling{{"), &fields, "}"));
    }
    let unpacked =
        |field| c::laid_out(1, Code::assignment(format!("const int64_t {field}"), format!("tiling.{field}")));
    GlobalPointer {
        signature: c::laid_out(0, Code::call(format!("__global__ {cores} void {name}"), signature.parameters)),
        name,
        functions,
        unpacking: fields.iter().map(unpacked).collect(),
        fields,
        has_cube_cores: !entry.on_the_cube.is_empty(),
        has_vector_cores: entry.on_the_cube.is_empty() || !entry.body.is_empty(),
        checks: free.status,
        reorders,
        reads_block,
        body,
        arguments: signature.arguments,
    }
}

/// The function's definition, the statement that calls it, and what that statement needs.
fn function(function: &Function, name: &str, shared: &mut Shared) -> (String, (Code, Free)) {
    let unit = function.unit;
    let mut printer = Printer::new(shared, unit, &function.registers, &[]);
    printer.stmts(&function.body);
    let (mut body, mut free) = printer.finish();
    if unit == Unit::Registers {
        shared.helpers.insert("Vec");
        for (mask, lane, pattern) in MASKS.into_iter().rev().filter(|(mask, ..)| free.symbols.remove(*mask)) {
            body = format!("    Reg::MaskReg {mask} = Reg::CreateMask<{lane}, Reg::MaskPattern::{pattern}>();\n{body}");
        }
    }

    let Parameters { parameters, mut arguments } = signature(unit, &free, shared);
    let (qualifier, callee) = match unit {
        Unit::Registers => ("__simd_vf__".to_owned(), format!("asc_vf_call<{name}>")),
        Unit::Threads { count, .. } => {
            arguments.insert(0, call!("dim3", count));
            (format!("__simt_vf__ __launch_bounds__({count})"), format!("asc_vf_call<{name}>"))
        }
        Unit::Planes | Unit::Scalar => ("__aicore__".to_owned(), own(name)),
    };
    let head = Code::call(format!("{qualifier} inline void {name}"), parameters);
    (definition(&function.purpose, head, &body), (Code::call(callee, arguments).then(";"), free))
}

fn signature(unit: Unit, free: &Free, shared: &mut Shared) -> Parameters {
    let mut signature = Parameters::default();
    for memory in &free.memories {
        let name = &memory.name;
        let kind = stored_type(memory.dtype);
        if memory.is_global() {
            signature.add_global(memory);
        } else if matches!(unit, Unit::Registers | Unit::Threads { .. }) {
            shared.helpers.insert("Address");
            signature.add(format!("__ubuf__ {kind} *{name}"), format!("{}({name})", own("Address")));
        } else {
            signature.add(format!("const LocalTensor<{kind}> &{name}"), name);
        }
    }
    if free.status {
        signature.add("__gm__ int32_t *status".into(), "status");
    }
    let kind = index_type(unit);
    for name in &free.symbols {
        let argument = if kind == index_type(Unit::Scalar) { name.clone() } else { format!("{kind}({name})") };
        signature.add(format!("{kind} {name}"), argument);
    }
    signature
}

/// The definition of a math routine, for the scalar unit or on registers.
pub(super) fn routine(routine: Routine, is_scalar: bool, shared: &mut Shared) -> String {
    let code = routine.body();
    let unit = if is_scalar { Unit::Scalar } else { Unit::Registers };
    let mut printer = Printer::new(shared, unit, &code.registers, &[]);
    printer.stmts(&code.body);
    let operands = code.registers[..code.parameters].iter().map(|operand| &operand.name);
    let head = if is_scalar {
        let result = printer.scalar_operand(&code.result.into());
        printer.line(Code::from("return").and(result.then(";")));
        Code::call(format!("__aicore__ inline float Scalar{routine:?}"), operands.map(|name| format!("float {name}")))
    } else {
        printer.line(Code::assignment("result", printer.register(code.result)));
        let registers = ["result"].into_iter().chain(operands.map(String::as_str));
        let parameters = registers.map(|name| format!("Vec<float> &{name}")).chain(["Reg::MaskReg &all".into()]);
        Code::call(format!("__simd_callee__ inline void Vec{routine:?}"), parameters)
    };
    definition(routine.method(), head, &printer.finish().0)
}
