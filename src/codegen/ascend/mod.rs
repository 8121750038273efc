//! Prints the Ascend kernel IR as one self-contained `.asc` file.

mod copies;
mod printer;
mod registers;
mod scalars;
mod temporaries;

use super::host::DimNames;
use super::{KernelSource, c, render};
use crate::graph::{DType, Expr};
use crate::schedule::ascend::ir::{self, Entry, Function, Memory, Unit};
use crate::schedule::ascend::vector::Routine;
use crate::schedule::{Launch, Program, Variant};
use crate::target::ascend::Ascend;
use askama::Template;
use printer::{Free, Printer, Shared, index_type, own, stored_type};
use std::collections::BTreeSet;

/// The header's lists wrap at about this column.
const HEADER_WIDTH: usize = 112;

#[derive(Template)]
#[template(path = "ascend/kernel.asc", escape = "none")]
struct File<'a> {
    prefix: &'a str,
    name: &'a str,
    architecture: &'a str,
    header: Vec<String>,
    has_registers: bool,
    has_threads: bool,
    helpers: BTreeSet<&'static str>,
    routines: Vec<Definition>,
    /// Each dimension's name and position.
    dims: Vec<(&'a str, usize)>,
    /// Each argument's type and name.
    args: Vec<(&'static str, &'a str)>,
    variants: Vec<HostVariant>,
}

struct Definition {
    purpose: String,
    signature: String,
    body: String,
}

struct HostVariant {
    condition: Option<String>,
    values: Vec<(String, String)>,
    /// Each scratch tensor's type, name and byte offset.
    scratch: Vec<(&'static str, String, String)>,
    entries: Vec<Global>,
}

/// A `__global__` function, with the functions that it calls.
struct Global {
    name: String,
    functions: Vec<Definition>,
    parameters: String,
    arguments: String,
    /// The host's values that it takes, in a struct.
    fields: Vec<String>,
    checks: bool,
    reorders: bool,
    body: String,
    blocks: String,
    may_be_empty: bool,
    declared_ub: String,
}

impl File<'_> {
    fn needs(&self, helper: &str) -> bool {
        self.helpers.contains(helper)
    }

    fn takes_bfloat(&self) -> bool {
        let scratch = self.variants.iter().flat_map(|variant| &variant.scratch).map(|(kind, ..)| kind);
        self.args.iter().map(|(kind, _)| kind).chain(scratch).any(|kind| *kind == stored_type(DType::BF16))
    }

    /// The namespace and the function qualifier of each copy of the helpers on single elements.
    fn units(&self) -> Vec<(&'static str, &'static str)> {
        [("scalar", "__aicore__"), ("thread", "__simt_callee__")]
            .into_iter()
            .filter(|(space, _)| self.needs(space))
            .collect()
    }
}

pub(crate) fn kernel_source(
    program: &Program,
    launch: &Launch,
    kernel: &ir::Kernel,
    reports: Vec<Variant>,
    device: &Ascend,
    prefix: &str,
) -> KernelSource {
    let mut shared = Shared::default();
    let mut used_dims = BTreeSet::new();
    let variant = |(number, variant): (usize, &ir::Variant)| {
        let suffix = if kernel.variants.len() > 1 { format!("_variant{}", number + 1) } else { String::new() };
        host_variant(kernel, variant, &launch.name, &suffix, &mut shared, &mut used_dims)
    };
    let variants = kernel.variants.iter().enumerate().map(variant).collect();
    let routines =
        shared.routines.clone().into_iter().map(|(which, scalar)| routine(which, scalar, &mut shared)).collect();
    let file = File {
        prefix,
        name: &launch.name,
        architecture: device.arch.flag(),
        header: header(program, launch, &reports),
        has_registers: device.has_simt(),
        has_threads: kernel
            .variants
            .iter()
            .flat_map(|variant| &variant.entries)
            .any(|entry| entry.declared_ub.is_some()),
        helpers: shared.helpers,
        routines,
        dims: kernel
            .dims
            .iter()
            .enumerate()
            .filter(|(_, dim)| used_dims.contains(dim.as_str()))
            .map(|(at, dim)| (&**dim, at))
            .collect(),
        args: kernel.args.iter().map(|arg| (stored_type(arg.dtype), &*arg.name)).collect(),
        variants,
    };
    KernelSource {
        file: render(&format!("{}.asc", launch.name), &file),
        scratch_bytes: kernel.scratch_bytes.clone(),
        variants: reports,
    }
}

fn header(program: &Program, launch: &Launch, reports: &[Variant]) -> Vec<String> {
    let mut lines = vec!["Nodes:".to_owned()];
    for node in &launch.nodes {
        if lines.last().is_some_and(|line| line.len() + node.len() > HEADER_WIDTH && line.len() > 8) {
            lines.push("      ".into());
        }
        lines.last_mut().into_iter().for_each(|line| *line += &format!(" {node}"));
    }
    for (number, report) in reports.iter().enumerate() {
        lines.extend((reports.len() > 1).then(|| format!("Variant {}, when {}:", number + 1, report.when)));
        lines.extend(report.tiling.iter().map(|tiling| format!("Tiling: {tiling}")));
        for access in &report.accesses {
            let tensor = &program.graph[program.buffers[launch.buffers[access.arg]].node].name;
            lines.push(format!(
                "  {tensor}: {}, by {} ({})",
                access.class,
                access.strategy.to_uppercase(),
                access.method
            ));
        }
    }
    lines.iter().map(|line| c::comment(line)).collect()
}

fn host_variant(
    kernel: &ir::Kernel,
    variant: &ir::Variant,
    name: &str,
    suffix: &str,
    shared: &mut Shared,
    used_dims: &mut BTreeSet<std::sync::Arc<str>>,
) -> HostVariant {
    shared.host = kernel.dims.iter().chain(variant.lets.0.iter().map(|(name, _)| name)).cloned().collect();
    (shared.sizes, shared.divisors) = (Vec::new(), Vec::new());
    let mut wanted = BTreeSet::new();
    let mut host = |expr: &Expr| {
        expr.collect_symbols(&mut wanted);
        DimNames::new(&[]).print_with(expr, &|symbol| Some(symbol.to_owned()))
    };
    let mut entries = Vec::new();
    for (number, entry) in variant.entries.iter().enumerate() {
        let suffix =
            if variant.entries.len() > 1 { format!("{suffix}_stage{}", number + 1) } else { suffix.to_owned() };
        let mut global = global(entry, name, &suffix, shared);
        global.fields.iter().for_each(|field| drop(host(&Expr::symbol(field))));
        (global.blocks, global.declared_ub) =
            (host(&entry.blocks), host(entry.declared_ub.as_ref().unwrap_or(&Expr::ZERO)));
        entries.push(global);
    }
    let conditions: Vec<String> =
        variant.conditions.iter().map(|it| format!("{} <= {}", host(&it.low), host(&it.high))).collect();
    let scratch = variant
        .scratch
        .iter()
        .map(|(memory, offset)| (stored_type(memory.dtype), memory.name.clone(), host(offset)))
        .collect();
    let mut derived: Vec<(String, String)> =
        shared.sizes.iter().enumerate().map(|(number, size)| (format!("size{number}"), host(size))).collect();
    for (number, divisor) in shared.divisors.iter().enumerate() {
        shared.helpers.insert("magic_for");
        derived.extend(
            ["magic", "shift"].map(|part| (format!("{part}{number}"), format!("{part}_for({})", host(divisor)))),
        );
    }
    let mut values = Vec::new();
    for (name, value) in variant.lets.0.iter().rev() {
        if wanted.contains(name.as_str()) {
            value.collect_symbols(&mut wanted);
            values.push((name.clone(), DimNames::new(&[]).print_with(value, &|symbol| Some(symbol.to_owned()))));
        }
    }
    values.reverse();
    values.extend(derived);
    used_dims.extend(wanted);
    HostVariant { condition: (!conditions.is_empty()).then(|| conditions.join(" && ")), values, scratch, entries }
}

fn global(entry: &Entry, name: &str, suffix: &str, shared: &mut Shared) -> Global {
    let printed = entry.functions.iter().map(|it| function(it, &format!("{}{suffix}", it.name), shared));
    let (functions, calls): (Vec<Definition>, Vec<(String, Free)>) = printed.unzip();
    let mut reorders = false;
    ir::walk(&entry.body, &mut |stmt| reorders |= matches!(stmt, ir::Stmt::Reorder(_)));
    let mut printer = Printer::new(shared, Unit::Scalar, &[], &calls);
    printer.definition("block", "const int64_t block = GetBlockIdx();".into());
    printer.stmts(&entry.body);
    let (body, free) = printer.finish();
    let name = format!("{name}{suffix}");
    let pointer =
        |memory: &Memory| (format!("__gm__ {} *{}", stored_type(memory.dtype), memory.name), memory.name.clone());
    let status = free.status.then(|| ("__gm__ int32_t *statuses".to_owned(), "status".to_owned()));
    let fields: Vec<String> = free.symbols.into_iter().collect();
    let tiling = (!fields.is_empty())
        .then(|| (format!("{name}_tiling tiling"), format!("{name}_tiling{{{}}}", fields.join(", "))));
    let (parameters, arguments): (Vec<String>, Vec<String>) =
        free.memories.iter().map(pointer).chain(status).chain(tiling).unzip();
    Global {
        name,
        functions,
        parameters: parameters.join(", "),
        arguments: arguments.join(", "),
        fields,
        checks: free.status,
        reorders,
        body,
        blocks: String::new(),
        may_be_empty: entry.blocks.as_const().is_none_or(|blocks| blocks == 0),
        declared_ub: String::new(),
    }
}

/// The function's definition, the statement that calls it, and what that statement needs.
fn function(function: &Function, name: &str, shared: &mut Shared) -> (Definition, (String, Free)) {
    let unit = function.unit;
    let mut printer = Printer::new(shared, unit, &function.registers, &[]);
    if unit == Unit::Registers {
        printer.helper("Vec");
        printer.definition("all", "Reg::MaskReg all = Reg::CreateMask<float, Reg::MaskPattern::ALL>();".into());
        printer.definition("lane0", "Reg::MaskReg lane0 = Reg::CreateMask<float, Reg::MaskPattern::VL1>();".into());
    }
    printer.stmts(&function.body);
    let (body, free) = printer.finish();
    let by_pointer = matches!(unit, Unit::Registers | Unit::Threads { .. });
    let memory = |Memory { name, dtype, global }: &Memory| match (global, by_pointer, stored_type(*dtype)) {
        (true, _, kind) => (format!("__gm__ {kind} *{name}"), name.clone()),
        (false, true, kind) => (format!("__ubuf__ {kind} *{name}"), format!("{}({name})", own("Address"))),
        (false, false, kind) => (format!("const LocalTensor<{kind}> &{name}"), name.clone()),
    };
    if by_pointer && free.memories.iter().any(|memory| !memory.global) {
        shared.helpers.insert("Address");
    }
    let status = free.status.then(|| ("__gm__ int32_t *status".to_owned(), "status".to_owned()));
    let narrowed =
        |name: &String| if index_type(unit) == "int32_t" { format!("int32_t({name})") } else { name.clone() };
    let scalars = free.symbols.iter().map(|name| (format!("{} {name}", index_type(unit)), narrowed(name)));
    let (parameters, arguments): (Vec<String>, Vec<String>) =
        free.memories.iter().map(memory).chain(status).chain(scalars).unzip();
    let (parameters, arguments) = (parameters.join(", "), arguments.join(", "));
    let (qualifier, call) = match unit {
        Unit::Registers => ("__simd_vf__".to_owned(), format!("asc_vf_call<{name}>({arguments});")),
        Unit::Threads { count, .. } => (
            format!("__simt_vf__ __launch_bounds__({count})"),
            format!("asc_vf_call<{name}>(dim3({count}), {arguments});"),
        ),
        Unit::Temporaries | Unit::Scalar => ("__aicore__".to_owned(), format!("{}({arguments});", own(name))),
    };
    (
        Definition {
            purpose: function.purpose.clone(),
            signature: format!("{qualifier} inline void {name}({parameters})"),
            body,
        },
        (call, free),
    )
}

fn routine(routine: Routine, scalar: bool, shared: &mut Shared) -> Definition {
    let code = routine.body();
    let mut printer = Printer::new(shared, if scalar { Unit::Scalar } else { Unit::Registers }, &code.registers, &[]);
    printer.stmts(&code.body);
    let parameters = |kind: &str| {
        code.registers[..code.parameters].iter().map(|it| format!("{kind}{}", it.name)).collect::<Vec<_>>().join(", ")
    };
    let (last, signature) = match scalar {
        true => (
            format!("return {};", printer.scalar_operand(&code.result.into())),
            format!("__aicore__ inline float Scalar{routine:?}({})", parameters("float ")),
        ),
        false => (
            format!("result = {};", printer.register(code.result)),
            format!(
                "__simd_callee__ inline void Vec{routine:?}(Vec<float> &result, {}, Reg::MaskReg &all)",
                parameters("Vec<float> &")
            ),
        ),
    };
    printer.line(last);
    Definition { purpose: routine.method().into(), signature, body: printer.finish().0 }
}
