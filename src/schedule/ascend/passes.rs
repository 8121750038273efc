//! What happens to a variant between its lowering and its printing: unrolling, the map of UB, cleaning and checking.

use super::ir::{BLOCK, Entry, Kernel, Stmt, THREAD, Variant};
use crate::graph::Expr;
use crate::graph::expr::Atom;
use crate::schedule::Failure;
use crate::schedule::ir;
use crate::schedule::unroll::Hints;
use rustc_hash::FxHashSet;

/// Returns the labels of the variant's loops.
pub(super) fn run(kernel: &Kernel, variant: &mut Variant, hints: &Hints) -> Result<Vec<String>, Failure> {
    let sizes = kernel.dims.iter().chain(variant.lets.0.iter().map(|(name, _)| name));
    let tensors = kernel.args.iter().chain(variant.scratch.iter().map(|(memory, _)| memory));
    let on_host: FxHashSet<&str> = sizes.chain(tensors.map(|memory| &memory.name)).map(String::as_str).collect();
    let mut labels = Vec::new();
    for entry in &mut variant.entries {
        name_buffers(entry, &on_host);
        for body in [&mut entry.on_the_cube, &mut entry.body] {
            ir::unroll(body, hints, &mut labels).map_err(Failure::Hint)?;
            ir::clean(body);
            ir::verify(body, &|name| name == BLOCK || on_host.contains(name))?;
        }
        for function in &mut entry.functions {
            // The entry has been checked for all that its calls take from it.
            let captures = ir::captures(&function.body);
            ir::unroll(&mut function.body, hints, &mut labels).map_err(Failure::Hint)?;
            if !hints.0.is_empty() {
                ir::clean(&mut function.body);
            }
            ir::verify(&function.body, &|name| name == THREAD || captures.contains(name))?;
        }
    }
    Ok(labels)
}

/// Lists the place and the size of each buffer at the top of the entry, where the host does not name them already.
fn name_buffers(entry: &mut Entry, on_host: &FxHashSet<&str>) {
    let mut map: Vec<(String, Expr)> = Vec::new();
    let mut named = |name: String, value: Expr| {
        let is_symbol = matches!(value.as_atom(), Some(Atom::Symbol(_)));
        let needs_device = value.any_atom(&mut |atom| matches!(atom, Atom::Symbol(it) if !on_host.contains(&**it)));
        if is_symbol || needs_device {
            return value;
        }
        // The parts of a kernel may give one name to different buffers.
        let fits = |candidate: &String| {
            !on_host.contains(candidate.as_str()) && map.iter().all(|(known, its)| known != candidate || *its == value)
        };
        let numbered = (2..).map(|number| format!("{name}{number}"));
        let name = [name.clone()].into_iter().chain(numbered).find(fits).unwrap_or_default();
        let symbol = Expr::symbol(&name);
        if map.iter().all(|(known, _)| *known != name) {
            map.push((name, value));
        }
        symbol
    };
    ir::walk_mut(&mut entry.body, &mut |stmt| {
        let Stmt::Buffer { memory, byte_offset, elements } = stmt else { return };
        let first_slot = byte_offset.bind(&|symbol| (!on_host.contains(symbol)).then_some(Expr::ZERO));
        let element_bytes = memory.dtype.bytes() as i64;
        let later_slots = &*byte_offset - &first_slot;
        let slot = later_slots.exact_div(&(&*elements * element_bytes));
        let start = named(format!("{}_at", memory.name), first_slot);
        *elements = named(format!("{}_size", memory.name), elements.clone());
        *byte_offset = start + slot.map_or(later_slots, |slot| slot * &*elements * element_bytes);
    });
    if !map.is_empty() {
        let title = Stmt::Note("The map of UB: the first byte of each buffer, and its size in elements.".into());
        let names = map.into_iter().map(|(name, value)| Stmt::Let(name.into(), value));
        let work = Stmt::Note("The work of this core.".into());
        entry.body.splice(0..0, [title].into_iter().chain(names).chain([work]));
    }
}
