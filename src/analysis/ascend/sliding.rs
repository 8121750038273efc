//! Windows that slide down an outer axis, so that one row of results needs most of the input rows that the last did.
//!
//! Registers share those by working on several rows at once. Planes share them as [shifts](super::shifts).

use super::Subject;
use crate::analysis::loops::{
    Arg, AxisSet, Nest, NestBuilder, Outline, Reducer, Strides, Value, ValueId, ValueOp, unchanged,
};
use crate::graph::Expr;
use crate::graph::expr::{Atom, Var};
use crate::target::ascend::Ascend;

/// Loads that lie more rows apart than this share too little of a tile.
const FARTHEST_ROW: i64 = 32;
/// Fewer loads than this are no window.
const LEAST_TAPS: usize = 3;
/// A larger window stays a reduction, since each tap that is written out takes code of its own.
const MOST_TAPS: i64 = 256;
/// The values of a vector function that can stay in registers, beside addresses and constants.
const FREE_REGISTERS: i64 = 28;
/// More rows at once save few further loads, and lengthen the code.
const MOST_ROWS: i64 = 14;
const MOST_ROWS_WRITTEN_OUT: i64 = 8;

/// How a nest slides.
#[derive(Clone, Copy)]
struct Slide {
    axis: usize,
    /// The axis of a reduction that goes down the window, unless the taps are written out.
    window: Option<usize>,
}

pub(super) fn slides(nest: &Nest) -> bool {
    Slide::of(nest).is_some()
}

/// The nests of one launch that do the work of `nest`. `None` if it has no such form.
pub(super) fn subjects(nest: &Nest, args: &[Arg], device: &Ascend) -> Option<Vec<Subject>> {
    let slide = Slide::of(nest)?;
    if device.has_registers() {
        let subject = |(nest, rows)| Subject::of_blocks_of_rows(nest, rows as usize, args, device);
        return Some(slide.in_blocks_of_rows(nest)?.into_iter().map(subject).collect());
    }
    // The taps of one column follow one another, so that its plane is soon free again.
    let column_first: Vec<usize> = nest.reduced_axes().iter().collect();
    let written = unrolled(nest, &column_first)?;
    let axis = Slide::of(&written)?.axis;
    Subject::with_shifts(written, axis, args, device).map(|subject| vec![subject])
}

/// By how many steps of `stride` a load lies after another, if that is within a window's reach.
pub(super) fn rows_apart(distance: &Expr, stride: &Expr) -> Option<i64> {
    let rows = (!stride.is(0)).then(|| distance.exact_div(stride))??.as_const()?;
    (1..=FARTHEST_ROW).contains(&rows).then_some(rows)
}

impl Slide {
    fn of(nest: &Nest) -> Option<Self> {
        let passes = nest.passes_before();
        let is_plain = |value: &Value| match value.op {
            ValueOp::Reduce { reducer, term, .. } => matches!(reducer, Reducer::Plain(_)) && passes[term] == 0,
            _ => !matches!(value.op, ValueOp::Index { .. } | ValueOp::Scan(..)),
        };
        let is_flat = nest.outline() == Outline::Flat && nest.all_axes() == nest.outer_axes() | nest.reduced_axes();
        let stores_plainly = nest.stores.iter().all(|store| nest.stores_rows(store) && store.scatter.is_none());
        (is_flat && stores_plainly && nest.values.iter().all(is_plain)).then_some(())?;

        let load = |value: &Value| match &value.op {
            ValueOp::Load { arg, offset, .. } => Some((*arg, nest.strides(offset))),
            _ => None,
        };
        let loads: Vec<_> = nest.values.iter().filter_map(load).filter(|(_, map)| map.irregular.is(0)).collect();
        loads.iter().find_map(|(arg, map)| {
            let in_step = loads.iter().filter(|(other, walk)| other == arg && walk.strides == map.strides);
            let bases: Vec<&Expr> = in_step.map(|(_, walk)| &walk.base).collect();
            // The innermost axis is left to the lanes.
            let walked: Vec<usize> = nest.outer_axes().iter().filter(|&axis| !map.strides[axis].is(0)).collect();
            walked.into_iter().rev().skip(1).find_map(|axis| Self::along(nest, axis, map, &bases))
        })
    }

    /// For a load, and the `bases` of all those in step with it.
    fn along(nest: &Nest, axis: usize, map: &Strides, bases: &[&Expr]) -> Option<Self> {
        let is_near = |distance: Expr| {
            let rows = rows_apart(&distance, &map.strides[axis]);
            rows.is_some_and(|rows| !nest.axes[axis].extent.never_exceeds(&rows.into()))
        };
        let Some(window) = nest.reduced_axes().iter().next() else {
            let overlaps = bases.len() >= LEAST_TAPS && bases.iter().any(|&base| is_near(base - &map.base));
            return overlaps.then_some(Self { axis, window: None });
        };
        let taps = nest.axes[window].extent.as_const().filter(|&taps| taps <= FARTHEST_ROW)?;
        (1..taps).any(|tap| is_near(&map.strides[window] * tap)).then_some(Self { axis, window: Some(window) })
    }

    /// A nest whose every position computes several rows, and one for any rows that are left over. Each comes with
    /// its number of rows.
    fn in_blocks_of_rows(self, nest: &Nest) -> Option<Vec<(Nest, i64)>> {
        let written = unrolled(nest, self.window.as_slice())?;
        // Each load is alive for about one row's work. Each reduction is alive throughout, once for each row.
        let count = |is_it: fn(&ValueOp) -> bool| written.values.iter().filter(|value| is_it(&value.op)).count() as i64;
        let free = FREE_REGISTERS - count(|op| matches!(op, ValueOp::Load { .. }));
        let most = match count(|op| matches!(op, ValueOp::Reduce { .. })) {
            0 => MOST_ROWS_WRITTEN_OUT * i64::from(free >= 0),
            // What is loaded after the reductions takes no register from them.
            reductions => ((free + 1) / reductions).min(MOST_ROWS),
        };
        (most > 1).then_some(())?;
        let extent = &nest.axes[self.axis].extent;
        let balanced = |extent: i64| (extent - 1) / ((extent - 1) / most + 1) + 1;
        let rows = match extent.as_const() {
            Some(extent) => (most / 2..=most).rev().find(|rows| extent % rows == 0).unwrap_or(balanced(extent)),
            None => most,
        };
        let blocks = extent.floor_div(rows);
        // A known number of rows that are left over is one more block.
        let last_rows = extent.modulo(rows).as_const().unwrap_or(1).max(1);
        let last_blocks = extent.modulo(rows).floor_div(last_rows);
        let rest = in_blocks(&written, self.axis, &(&blocks * rows), last_blocks, last_rows);
        let nests = [(in_blocks(&written, self.axis, &Expr::ZERO, blocks, rows), rows), (rest, last_rows)];
        (rows > 1).then(|| nests.into_iter().filter_map(|(nest, rows)| Some((nest.normalised()?, rows))).collect())
    }
}

/// The part of a nest from `start` on along `axis`, as so many `blocks` of `rows` that are each written out.
fn in_blocks(nest: &Nest, axis: usize, start: &Expr, blocks: Expr, rows: i64) -> Nest {
    let mut axes = nest.axes.clone();
    axes[axis].extent = blocks;
    let mut builder = NestBuilder::new(axes);
    let first = builder.nest.axis_var(axis) * rows + start;
    for row in 0..rows {
        builder.append(nest, &|atom| match atom {
            Atom::Var(Var::Axis(own), _) if *own == axis => Some(&first + row),
            _ => unchanged(atom),
        });
    }
    builder.finish()
}

/// The nest with the terms along these reduced `axes` written out, those along the first next to one another.
fn unrolled(nest: &Nest, axes: &[usize]) -> Option<Nest> {
    let set: AxisSet = axes.iter().copied().collect();
    let taps = nest.positions(set).as_const().filter(|taps| (1..=MOST_TAPS).contains(taps))?;
    let variation = nest.variation();
    let mut remaining = nest.axes.clone();
    axes.iter().for_each(|&axis| remaining[axis].extent = Expr::ONE);
    let mut builder = NestBuilder::new(remaining);
    let copies = nest.copied(&mut builder, &unchanged, |builder, id, copies| {
        if variation[id].meets(set) {
            return Some(ValueId::UNUSED);
        }
        let value = &nest.values[id];
        let ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } = value.op else { return None };
        let is_in_term = nest.reached([term], |_| false);
        let mut copies = copies.to_vec();
        let mut total = None;
        for tap in 0..taps {
            let at_tap = |atom: &Atom| coordinate(nest, axes, tap, atom).or_else(|| unchanged(atom));
            for part in id.earlier().filter(|&part| is_in_term[part] && variation[part].meets(set)) {
                copies[part] = builder.copy(&nest.values[part], &copies, &at_tap);
            }
            builder.label = value.name.clone();
            let combiner = op.combiner(value.dtype);
            total = Some(total.map_or(copies[term], |total| builder.binary(combiner, total, copies[term])));
        }
        if set == nest.reduced_axes() { total } else { total.map(|total| builder.reduce(op, total)) }
    });
    nest.stores.iter().for_each(|store| builder.copy_store(store, &copies, &unchanged));
    let written = builder.finish();
    let order: Vec<usize> = (nest.all_axes() & !set).iter().collect();
    Some(written.over_some(&order, |axis| nest.axes[axis].kind))
}

/// If `atom` is one of `axes`, its value at tap number `tap`.
fn coordinate(nest: &Nest, axes: &[usize], tap: i64, atom: &Atom) -> Option<Expr> {
    let Atom::Var(Var::Axis(axis), extent) = atom else { return None };
    let order = axes.iter().position(|own| own == axis)?;
    Some(Expr::from(tap).floor_div(nest.positions(axes[..order].iter().copied().collect())).modulo(extent))
}
