//! Prints the flat skeleton, and places slots along an axis for the others.

use super::Context;
use super::segment::{Frame, Goal};
use super::values::Values;
use crate::analysis::loops::AxisSet;
use crate::graph::Expr;
use crate::schedule::cuda::Variant;

pub(super) fn body(variant: &Variant, context: &Context) -> String {
    let body = &variant.body;
    let mut values = Values::new(body, context, &["i"], AxisSet::ALL);
    let (threads, extent) = (&variant.grid.threads, &body.nest.axes[0].extent);
    let slot = format!("(block * {} + u) * {threads} + Index(threadIdx.x)", body.slots);
    let frame = along(&values, "i", &slot, extent, body.width, &(threads * (body.slots * body.width)));
    let before = values.shared_values(|_| true);
    let stores: Vec<Goal> = (0..body.stores.len()).map(Goal::Store).collect();
    [shift(&values), before, values.segment(&frame, &stores)].join("\n")
}

pub(super) fn shift(values: &Values) -> String {
    match &values.body.shift {
        shift if shift.is(0) => String::new(),
        shift => format!("const Index shift = ({}) & {};", values.index(shift), values.body.period - 1),
    }
}

/// Slots of a ragged body that are known to lie wholly inside the axis.
pub(super) fn interior(values: &Values, name: &str, slot: &str) -> Frame {
    let shift = if values.body.shift.is(0) { "" } else { " - shift" };
    let lines = vec![
        format!("const Index slot = {slot};"),
        format!("const Index {name} = slot * {}{shift};", values.body.width),
    ];
    Frame { slot: Some(lines), lane: Some(format!("const Index at = {name} + l;")), ..Frame::default() }
}

/// Slots of `width` along the axis `name`, which the threads cover `step` at a time. A slot past the end repeats the
/// last one, so that its loads need no branch.
pub(super) fn along(values: &Values, name: &str, slot: &str, extent: &Expr, width: i64, step: &Expr) -> Frame {
    let (size, last) = (values.indexer.size(extent), values.index(&(extent - width)));
    let first = if width == 1 { "slot".to_owned() } else { format!("slot * {width}") };
    let mut lines = vec![format!("const Index slot = {slot};")];
    let mut frame = Frame::default();
    if values.body.ragged {
        frame.overhangs = true;
        lines.push(format!("const Index {name} = {first}{};", if values.body.shift.is(0) { "" } else { " - shift" }));
        lines.push(format!("const Lanes lanes = lanes_inside<{width}, Index>({name}, {size});"));
        frame.lane = Some(format!(
            "const Index at = least<Index>(greatest<Index>({name} + l, 0), {});",
            values.index(&(extent - 1))
        ));
    } else if step.as_const().is_some() && extent.modulo(step).is(0) {
        lines.push(format!("const Index {name} = {first};"));
    } else {
        lines.push(format!("const bool live = {first} < {size};"));
        lines.push(format!("const Index {name} = least<Index>({first}, {last});"));
        frame.live = Some("live".to_owned());
    }
    Frame { slot: Some(lines), ..frame }
}
