//! The host's side of a kernel: for each variant its conditions, its tiling and its launches.

use super::functions::{self, GlobalPointer};
use super::printer::{Shared, stored_type};
use crate::codegen::c::{Code, Lines, call};
use crate::codegen::host::SizeFunctions;
use crate::graph::Expr;
use crate::schedule::ascend::ir::{Kernel, Variant};
use std::collections::BTreeSet;
use std::sync::Arc;

/// As `templates/ascend/tiling.asc` defines them.
const TILING_FUNCTIONS: SizeFunctions =
    SizeFunctions { floor_div: "FloorDiv", ceil_div: "CeilDiv", floor_mod: "FloorMod", min: "Smaller", max: "Larger" };

/// The body of a kernel's launcher, and the functions that it launches.
pub(super) struct Launcher {
    pub globals: Vec<GlobalPointer>,
    pub body: String,
    /// Whether any size is left to work out.
    pub is_dynamic: bool,
}

/// Prints host expressions, and notes the symbols in them.
#[derive(Default)]
struct LauncherBody {
    wanted: BTreeSet<Arc<str>>,
}

impl LauncherBody {
    fn size(&mut self, size: &Expr) -> Code {
        size.collect_symbols(&mut self.wanted);
        TILING_FUNCTIONS.print(size, &|symbol| symbol.to_owned())
    }
}

fn define(lines: &mut Lines, name: &str, value: impl Into<Code>) {
    lines.line(Code::assignment(format!("const int64_t {name}"), value));
}

pub(super) fn launcher(kernel: &Kernel, name: &str, shared: &mut Shared) -> Launcher {
    let mut globals = Vec::new();
    let mut variants = Lines::at_depth(1);
    let mut wanted = BTreeSet::new();
    for (number, variant) in kernel.variants.iter().enumerate() {
        shared.host = kernel.dims.iter().chain(variant.lets.0.iter().map(|(name, _)| name)).cloned().collect();
        shared.sizes.clear();
        shared.divisors.clear();
        let first = globals.len();
        for (stage, entry) in variant.entries.iter().enumerate() {
            let suffix = numbered("_variant", number, &kernel.variants) + &numbered("_stage", stage, &variant.entries);
            globals.push(functions::global(entry, name, &suffix, shared));
        }
        wanted.extend(launch(variant, &globals[first..], shared, &mut variants));
    }
    if kernel.variants.last().is_some_and(|variant| !variant.conditions.is_empty()) {
        variants.line("return ACL_ERROR_INVALID_PARAM;");
    }

    let mut head = Lines::at_depth(1);
    let dims: Vec<_> = kernel.dims.iter().enumerate().filter(|(_, dim)| wanted.contains(dim.as_str())).collect();
    dims.iter().for_each(|(at, dim)| define(&mut head, dim, format!("dims[{at}]")));
    for (at, arg) in kernel.args.iter().enumerate() {
        let pointer = format!("static_cast<{} *>(buffers[{at}])", stored_type(arg.dtype));
        head.line(Code::assignment(format!("[[maybe_unused]] auto *{}", arg.name), pointer));
    }
    Launcher { globals, body: format!("{}\n{}", head.finish(), variants.finish()), is_dynamic: !dims.is_empty() }
}

/// Tells an item from its siblings, if it has any.
fn numbered<T>(word: &str, position: usize, siblings: &[T]) -> String {
    if siblings.len() > 1 { format!("{word}{}", position + 1) } else { String::new() }
}

/// Prints the block that launches one variant. Returns the symbols that it reads.
fn launch(variant: &Variant, globals: &[GlobalPointer], shared: &mut Shared, lines: &mut Lines) -> BTreeSet<Arc<str>> {
    let mut host = LauncherBody::default();
    let conditions = Code::all(variant.conditions.iter().map(|it| host.size(&it.low).infix("<=", host.size(&it.high))));
    let mut statements = Vec::new();
    for (number, size) in shared.sizes.iter().enumerate() {
        statements.push(Code::assignment(format!("const int64_t size{number}"), host.size(size)));
    }
    for (number, divisor) in shared.divisors.iter().enumerate() {
        shared.helpers.insert("MagicFor");
        statements
            .push(Code::assignment(format!("const int64_t magic{number}"), call!("MagicFor", host.size(divisor))));
        statements
            .push(Code::assignment(format!("const int64_t shift{number}"), call!("ShiftFor", host.size(divisor))));
    }
    for (memory, byte_offset) in &variant.scratch {
        let address = Code::from("scratch").infix("+", host.size(byte_offset));
        let pointer = call!(format!("reinterpret_cast<{} *>", stored_type(memory.dtype)), address);
        statements.push(Code::assignment(format!("auto *{}", memory.name), pointer));
    }
    for (entry, global) in variant.entries.iter().zip(globals) {
        host.wanted.extend(global.fields.iter().map(|field| Arc::from(field.as_str())));
        let blocks = host.size(&entry.blocks);
        let shape = [blocks.clone(), host.size(entry.declared_ub.as_ref().unwrap_or(&Expr::ZERO)), "stream".into()];
        let launch = Code::call(Code::list(&format!("{}<<<", global.name), shape, ">>>"), &global.arguments).then(";");
        let may_be_empty = entry.blocks.as_const().is_none_or(|blocks| blocks == 0);
        statements.push(if may_be_empty {
            Code::list("if (", [blocks.infix(">", 0)], ")").and(launch)
        } else {
            launch
        });
    }
    // Each value reads only earlier ones.
    let mut values = Vec::new();
    for (name, value) in variant.lets.0.iter().rev() {
        if host.wanted.contains(name.as_str()) {
            values.push((name, host.size(value)));
        }
    }

    lines.open(conditions.map(|all| Code::list("if (", [all], ")")).unwrap_or_default());
    values.into_iter().rev().for_each(|(name, value)| define(lines, name, value));
    statements.into_iter().for_each(|statement| lines.line(statement));
    lines.line("return 0;");
    lines.close();
    host.wanted
}
