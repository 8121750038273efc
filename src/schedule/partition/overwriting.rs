//! Whether a kernel that updates an input in place may also use the new values, or the old ones for something else.
//!
//! It loads the old ones wherever it needs either. That is safe only if it is the very load that the update follows
//! from, since a back end keeps no other one ahead of the store.

use super::{Fusion, Unit};
use crate::analysis::cost::Rates;
use crate::analysis::loops::{ArgId, Nest, ValueOp};
use crate::analysis::lower::{Form, is_short, lower};
use crate::graph::{Graph, NodeId};

/// `updates` pairs each node that the unit writes over an input with that input, if more than the update needs either.
pub(super) fn is_safe(
    graph: &Graph,
    unit: &Unit,
    updates: &[(NodeId, NodeId)],
    fusion: &Fusion,
    rates: &Rates,
) -> bool {
    // Unrolled, a short reduction would read the elements of other positions.
    let is_plain = unit.form == Form::Flat && !unit.reductions(graph).any(|id| is_short(graph, id));
    if !is_plain || unit.multiplies(graph) {
        return false;
    }
    let Ok((nests, signature)) = lower(graph, unit.group(true), fusion.strict_rounding) else { return false };
    let arg = |node: NodeId| signature.tensors.iter().position(|&known| known == node).map(ArgId::new);
    updates.iter().all(|&(new, old)| match (arg(new), arg(old)) {
        (Some(new), Some(old)) => nests.iter().all(|nest| reads_in_step(nest, new, old, rates)),
        _ => true,
    })
}

fn reads_in_step(nest: &Nest, new: ArgId, old: ArgId, rates: &Rates) -> bool {
    let store = nest.stores.iter().find(|store| store.arg == new);
    let is_once = nest.reduced_axes().is_empty() || rates.stores_after_last_read && !nest.scans();
    let written = store.filter(|store| is_once && (nest.reduced_axes().is_empty() || !nest.stores_rows(store)));
    let is_source = nest.reached(written.map(|store| store.value), |_| false);
    nest.numbered_values().all(|(id, value)| match &value.op {
        ValueOp::Load { arg, offset, guards } if *arg == old => {
            is_source[id] && guards.is_empty() && written.is_some_and(|store| store.offset == *offset)
        }
        _ => true,
    })
}
