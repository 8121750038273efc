//! Windows that slide along an axis, so that one row of results needs most of the input rows that the last did.
//!
//! Registers share those by working on several rows at once. Where a window moves along the innermost axis alone, such
//! a row is a single element. Planes share them as [shifts](super::shifts), along an outer axis.

use super::maxima::{with_bare_taps, with_shared_runs};
use super::{Subject, Sums, Tap};
use crate::analysis::loops::{
    Arg, AxisSet, Grouping, Guard, Nest, NestBuilder, Outline, Reducer, Strides, Value, ValueId, ValueOp,
};
use crate::graph::{BinaryOp, DType, Expr, Scalar};
use crate::target::ascend::Ascend;
use std::ops::Range;

/// Loads that lie more rows apart than this share too little of a tile.
const FARTHEST_ROW: i64 = 32;
/// A window with more taps along one axis stays a plain reduction.
const LONGEST_SIDE: i64 = 96;
/// Fewer loads than this are no window.
const LEAST_TAPS: usize = 3;
/// A larger window stays a reduction, since each tap that is written out takes code of its own.
const MOST_TAPS: i64 = 256;
/// The values of a vector function that can stay in registers, beside addresses and constants.
const FREE_REGISTERS: i64 = 28;
/// The same where the taps and the weights that are on their way take some too.
const FREE_BESIDE_LONG_SUMS: i64 = 24;
/// More rows at once save few further loads, and lengthen the code.
const MOST_ROWS: i64 = 14;
const MOST_ROWS_WRITTEN_OUT: i64 = 8;
/// Each block of rows that has a nest of its own takes code of its own.
const MOST_OWN_NESTS: i64 = 3;

/// How a nest slides.
#[derive(Clone, Copy)]
struct Slide {
    axis: usize,
    /// The axis of a reduction that goes down the window, unless the taps are written out.
    window: Option<usize>,
}

/// A nest with its taps along the slide written out, and how many of its rows the registers can work on at once.
struct Written {
    nest: Nest,
    most_rows: i64,
    /// What has a nest each, in place of one loop over blocks of at most `most_rows`.
    own_blocks: Option<Vec<Blocks>>,
    interleaves_sums: bool,
}

/// Consecutive blocks of as many rows each.
#[derive(Clone, Copy)]
struct Blocks {
    start: i64,
    count: i64,
    rows: i64,
}

impl Blocks {
    fn one(rows: Range<i64>) -> Self {
        Self { start: rows.start, count: 1, rows: rows.end - rows.start }
    }
}

pub(super) fn slides(nest: &Nest, device: &Ascend) -> bool {
    Slide::of(nest, device).is_some()
}

/// The nests of one launch that do the work of `nest`. `None` if it has no such form.
pub(super) fn subjects(nest: &Nest, args: &[Arg], device: &Ascend) -> Option<Vec<Subject>> {
    let slide = Slide::of(nest, device)?;
    if device.has_registers() {
        let written = slide.separated(nest).or_else(|| slide.by_columns(nest))?;
        return slide.on_registers(&written, args, device);
    }
    nest.positions(nest.reduced_axes()).as_const().filter(|taps| (1..=MOST_TAPS).contains(taps))?;
    let written = match slide.separated(nest) {
        Some(separated) => separated.nest.without_rows(),
        None => {
            // The taps of one column follow one another, so that its plane is soon free again.
            let column_first: Vec<usize> = nest.outer_axes().iter().chain(nest.reduced_axes().iter().rev()).collect();
            nest.over_some(&column_first, |axis| nest.axes[axis].kind).without_rows()
        }
    };
    let axis = Slide::of(&written, device)?.axis;
    Subject::with_shifts(written, axis, args, device).map(|subject| vec![subject])
}

/// The same for a pooling window on registers, with [longer blocks](Slide::with_long_ends) at the ends of its axis.
pub(super) fn subjects_with_long_ends(nest: &Nest, args: &[Arg], device: &Ascend) -> Option<Vec<Subject>> {
    let slide = Slide::of(nest, device).filter(|_| device.has_registers())?;
    slide.on_registers(&slide.with_long_ends(slide.separated(nest)?)?, args, device)
}

/// By how many steps of `stride` a load lies after another, if that is within a window's reach.
pub(super) fn rows_apart(distance: &Expr, stride: &Expr) -> Option<i64> {
    let rows = (!stride.is(0)).then(|| distance.exact_div(stride))??.as_const()?;
    (1..=FARTHEST_ROW).contains(&rows).then_some(rows)
}

impl Slide {
    fn of(nest: &Nest, device: &Ascend) -> Option<Self> {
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
        // Among the axes that a load walks, counted from the innermost.
        let among = |levels: Range<usize>| {
            loads.iter().find_map(|(arg, map)| {
                let in_step = loads.iter().filter(|(other, walk)| other == arg && walk.strides == map.strides);
                let bases: Vec<&Expr> = in_step.map(|(_, walk)| &walk.base).collect();
                let walked = nest.outer_axes().iter().rev().filter(|&axis| !map.strides[axis].is(0));
                walked.take(levels.end).skip(levels.start).find_map(|axis| Self::along(nest, axis, map, &bases))
            })
        };
        // The innermost axis is best left to the lanes.
        among(1..nest.axes.len()).or_else(|| among(0..usize::from(device.has_registers())))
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
        let taps = nest.axes[window].extent.as_const().filter(|&taps| taps <= LONGEST_SIDE)?;
        (1..taps).any(|tap| is_near(&map.strides[window] * tap)).then_some(Self { axis, window: Some(window) })
    }

    /// For a reduction without weights, as in pooling: each input row is reduced once, for all the results that see it.
    fn separated(self, nest: &Nest) -> Option<Written> {
        let window = AxisSet::only(self.window?);
        let nest = (window != nest.reduced_axes()).then(|| nest.written_out(window, Grouping::ReductionsFirst))?;
        let of_one = count(&nest, is_reduction);
        let of_each_further = (count(&nest.with_neighbours(self.axis, 2), is_reduction) - of_one).max(1);
        (2 * of_each_further <= of_one).then_some(())?;
        let most_rows = 1 + (FREE_REGISTERS - of_one) / of_each_further;
        let own_blocks = self.fewer_blocks(&nest, most_rows);
        Some(Written { nest, most_rows, own_blocks, interleaves_sums: false })
    }

    /// Rows of padding take no register, so a block that knows its place can hold more than `most_rows`. The fewer the
    /// blocks, the fewer the input rows that two of them reduce.
    fn fewer_blocks(self, nest: &Nest, most_rows: i64) -> Option<Vec<Blocks>> {
        let extent = nest.axes[self.axis].extent.as_const()?;
        let is_promising = |&blocks: &i64| blocks * most_rows.max(1) < extent && extent <= blocks * FREE_REGISTERS;
        let cut = |blocks: i64| -> Vec<Blocks> {
            (0..blocks).map(|at| Blocks::one(at * extent / blocks..(at + 1) * extent / blocks)).collect()
        };
        let fit = |blocks: &Vec<Blocks>| blocks.iter().all(|&block| self.fits(nest, block));
        (1..=MOST_OWN_NESTS).filter(is_promising).map(cut).find(fit)
    }

    /// A first and a last block that are as long as their padding allows, and a loop over those between. So 76 rows under
    /// a window of 13 are 22, twice 16, and 22.
    fn with_long_ends(self, written: Written) -> Option<Written> {
        let Written { ref nest, most_rows, .. } = written;
        let extent = nest.axes[self.axis].extent.as_const()?;
        (written.own_blocks.is_none() && most_rows > 1 && extent > 2 * most_rows).then_some(())?;
        let lengths: Vec<i64> = (most_rows + 1..=FREE_REGISTERS).collect();
        let longest = |block: &dyn Fn(i64) -> Range<i64>| {
            most_rows + lengths.partition_point(|&rows| self.fits(nest, Blocks::one(block(rows)))) as i64
        };
        let first = longest(&|rows| 0..rows);
        let last = longest(&|rows| extent - rows..extent);
        let between = Some(extent - first - last).filter(|&between| between > 0)?;
        let count = (between - 1) / most_rows + 1;
        let rows = (between - 1) / count + 1;
        // The blocks between are equal, so they may take a few rows from the last.
        let end = first + count * rows;
        let is_fewer = (count + 2) * most_rows < extent;
        let blocks = vec![Blocks::one(0..first), Blocks { start: first, count, rows }, Blocks::one(end..extent)];
        (is_fewer && end + 1 < extent).then_some(Written { own_blocks: Some(blocks), ..written })
    }

    fn fits(self, nest: &Nest, blocks: Blocks) -> bool {
        let nest = self.of_some_blocks(nest, blocks);
        let takes_a_register = |value: &&Value| is_reduction(&value.op) && of_padding_alone(&nest, value).is_none();
        nest.values.iter().filter(takes_a_register).count() as i64 <= FREE_REGISTERS
    }

    fn of_some_blocks(self, nest: &Nest, blocks: Blocks) -> Nest {
        nest.in_blocks(self.axis, &blocks.start.into(), blocks.count.into(), blocks.rows)
    }

    /// For any other window: a column's taps are written out, and what is left of a reduction goes across the columns.
    fn by_columns(self, nest: &Nest) -> Option<Written> {
        let nest = nest.written_out(self.window.into_iter().collect(), Grouping::TermsFirst);
        // Each load is alive for about one row's work. Each reduction is alive throughout, once for each row.
        let free = FREE_REGISTERS - count(&nest, is_load);
        let reductions = count(&nest, is_reduction);
        let interleaves_sums = free < 0 && reductions == 0 && self.window.is_some();
        let most_rows = match reductions {
            // Then only a sum and the taps of one step are alive for each row.
            0 if interleaves_sums => {
                (Sums::of(&nest).ends().len() == 1).then_some(())?;
                let taps = (count(&nest.with_neighbours(self.axis, 2), is_load) - count(&nest, is_load)).max(1);
                FREE_BESIDE_LONG_SUMS / (1 + taps)
            }
            0 => MOST_ROWS_WRITTEN_OUT * i64::from(free >= 0),
            // What is loaded after the reductions takes no register from them.
            _ => ((free + 1) / reductions).min(MOST_ROWS),
        };
        Some(Written { nest, most_rows, own_blocks: None, interleaves_sums })
    }

    fn on_registers(self, written: &Written, args: &[Arg], device: &Ascend) -> Option<Vec<Subject>> {
        let subject = |(nest, rows)| Subject {
            interleaves_sums: written.interleaves_sums,
            ..Subject::of_blocks_of_rows(nest, rows as usize, args, device)
        };
        Some(self.in_blocks_of_rows(written)?.into_iter().map(subject).collect())
    }

    /// A nest whose every position computes several rows, and one for any rows that are left over. Each comes with
    /// its number of rows.
    fn in_blocks_of_rows(self, written: &Written) -> Option<Vec<(Nest, i64)>> {
        if let Some(blocks) = &written.own_blocks {
            let part = |&blocks: &Blocks| {
                Some((self.tidied(&self.of_some_blocks(&written.nest, blocks)).normalised()?, blocks.rows))
            };
            return Some(blocks.iter().filter_map(part).collect());
        }
        let most = Some(written.most_rows).filter(|&most| most > 1)?;
        let extent = &written.nest.axes[self.axis].extent;
        let balanced = |extent: i64| (extent - 1) / ((extent - 1) / most + 1) + 1;
        let rows = match extent.as_const() {
            Some(extent) => (most / 2..=most).rev().find(|rows| extent % rows == 0).unwrap_or(balanced(extent)),
            None => most,
        };
        let blocks = extent.floor_div(rows);
        // A known number of rows that are left over is one more block.
        let last_rows = extent.modulo(rows).as_const().unwrap_or(1).max(1);
        let last_blocks = extent.modulo(rows).floor_div(last_rows);
        let parts = [(Expr::ZERO, blocks.clone(), rows), (blocks * rows, last_blocks, last_rows)];
        let part = |(start, blocks, rows): (Expr, Expr, i64)| {
            let nest = written.nest.in_blocks(self.axis, &start, blocks, rows);
            Some((self.tidied(&nest).normalised()?, rows))
        };
        (rows > 1).then(|| parts.into_iter().filter_map(part).collect())
    }

    /// The nest with one guard for all the rows that leave the tensor in the same block, and with its taps widened
    /// before they are padded, and in a loop rectified after. All that lets taps share gathers. A sum that is only clamped
    /// is rounded once, afterwards.
    fn tidied(self, nest: &Nest) -> Nest {
        let tidied = nest.rebuilt(|builder, id, copies| match nest.values[id].op {
            ValueOp::Inside(ref guard) => Some(builder.add(ValueOp::Inside(self.of_blocks(nest, guard)?), DType::Bool)),
            ValueOp::Select(guard, inside, outside) if !nest.reduced_axes().is_empty() => {
                padded_first(builder, [guard, inside, outside].map(|it| copies[it]))
            }
            ValueOp::Reduce { .. } => of_padding_alone(nest, &nest.values[id]).map(|result| builder.constant(result)),
            ValueOp::Cast(narrow) if nest.values[narrow].dtype.is_half() => Some(widened(builder, copies[narrow])),
            ValueOp::Cast(wide) if nest.values[id].dtype.is_half() => {
                let dtype = nest.values[id].dtype;
                let unrounded = unrounded(builder, copies[wide], dtype)?;
                Some(builder.cast(unrounded, dtype))
            }
            _ => None,
        });
        with_shared_runs(&with_bare_taps(&tidied))
    }

    /// The same condition on the number of the block, if nothing else bears on it.
    fn of_blocks(self, nest: &Nest, guard: &Guard) -> Option<Guard> {
        let block = nest.axis_var(self.axis);
        let step = nest.strides(&guard.coordinate).strides[self.axis].as_const().filter(|&step| step > 1)?;
        let start = (&guard.coordinate - &block * step).as_const()?;
        let extent = (guard.extent.as_const()? - start.rem_euclid(step) + step - 1) / step;
        Some(Guard { coordinate: block + start.div_euclid(step), extent: extent.into() })
    }
}

/// The result of a reduction whose every term is neutral, as along a row that lies outside the tensor.
fn of_padding_alone(nest: &Nest, value: &Value) -> Option<Scalar> {
    let ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } = value.op else { return None };
    let padding = if let ValueOp::Cast(narrow) = nest.values[term].op { narrow } else { term };
    let ValueOp::Const(padding) = nest.values[padding].op else { return None };
    Some(padding.cast(value.dtype)).filter(|&padding| padding == op.neutral(value.dtype))
}

/// If a select pads a ReLU of a tap with zeros: the ReLU of the padded tap, whose gather can do the padding.
fn padded_first(builder: &mut NestBuilder, [guard, inside, zero]: [ValueId; 3]) -> Option<ValueId> {
    let values = &builder.nest.values;
    let ValueOp::Binary(BinaryOp::Max, tap, floor) = values[inside].op else { return None };
    let pads =
        matches!((&values[guard].op, &values[zero].op), (ValueOp::Inside(_), ValueOp::Const(Scalar { bits: 0, .. })));
    (pads && floor == zero && Tap::of(&builder.nest, tap).is_some()).then_some(())?;
    let padded = builder.select(guard, tap, zero);
    Some(builder.binary(BinaryOp::Max, padded, zero))
}

/// A 16-bit float in f32, with the cast behind any selects that pad it.
fn widened(builder: &mut NestBuilder, narrow: ValueId) -> ValueId {
    let values = &builder.nest.values;
    match values[narrow].op {
        ValueOp::Select(guard, inside, outside) if matches!(values[outside].op, ValueOp::Const(_)) => {
            let inside = widened(builder, inside);
            builder.select(guard, inside, outside)
        }
        _ => builder.widened(narrow),
    }
}

/// If `id` clamps a value that has been rounded to `dtype`: the same without that rounding, which keeps the order.
fn unrounded(builder: &mut NestBuilder, id: ValueId, dtype: DType) -> Option<ValueId> {
    let values = &builder.nest.values;
    match values[id].op {
        ValueOp::Cast(narrow) if values[narrow].dtype == dtype => {
            if let ValueOp::Cast(wide) = values[narrow].op {
                Some(wide)
            } else {
                None
            }
        }
        ValueOp::Binary(op @ (BinaryOp::Max | BinaryOp::Min), clamped, limit) => {
            let clamped = unrounded(builder, clamped, dtype)?;
            Some(builder.binary(op, clamped, limit))
        }
        _ => None,
    }
}

fn count(nest: &Nest, is_counted: fn(&ValueOp) -> bool) -> i64 {
    nest.values.iter().filter(|value| is_counted(&value.op)).count() as i64
}

fn is_load(op: &ValueOp) -> bool {
    matches!(op, ValueOp::Load { .. })
}

fn is_reduction(op: &ValueOp) -> bool {
    matches!(op, ValueOp::Reduce { .. })
}
