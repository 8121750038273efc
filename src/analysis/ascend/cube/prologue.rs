//! A factor that is computed, as quantised weights are. The vector cores make it chunk by chunk in a ring of two slots
//! for each Cube core, so the whole of it is never in memory.

use super::boxes::{Corner, compared_in_lanes};
use super::tiles::{CHUNK_RUN_BYTES, LONGEST_SIDE};
use super::{BoxPlan, Misfit, RING_AT, RING_SLOTS};
use crate::analysis::ascend::Wishes;
use crate::analysis::loops::{
    Arg, ArgId, Axis, AxisKind, AxisSet, Label, Nest, NestBuilder, Order, Store, ValueId, ValueOp, unchanged,
};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// A chunk of a computed factor has at most this many bytes along the depth.
pub(super) const LONGEST_CHUNK_BYTES: i64 = 512;
/// The most rows of a vector core's share of a chunk, and the elements that a box should hold. Boxes follow each other
/// without a break, so they are as large as UB allows.
const MOST_ROWS: i64 = 128;
const BOX_ELEMENTS: i64 = 16384;

/// The product's nest reads the factor as if it were a tensor of its own, in rows that lie `pitch` apart.
#[derive(Clone)]
pub(crate) struct Prologue {
    /// That tensor's number, which the ring takes.
    pub arg: ArgId,
    /// In elements: of the rows of the whole factor, of those in the ring, and of its slots.
    pub pitch: i64,
    pub ring_pitch: i64,
    pub slot_pitch: i64,
    /// It computes the whole factor.
    pub nest: Nest,
    /// The axes of that nest from row to row, and along a row. Further axes are walked whole, as `granule` elements.
    pub rows: Vec<usize>,
    pub along: Vec<usize>,
    pub granule: i64,
    pub plan: BoxPlan,
}

/// `nest` with a load in the place of each computed factor, and their prologues. Their rings are added to `args`.
pub(super) fn taken_out(
    nest: &Nest,
    args: &mut Vec<Arg>,
    device: &Ascend,
    wishes: &Wishes,
) -> Result<(Nest, Vec<Prologue>), Misfit> {
    let mut loads: Vec<(ValueId, ArgId, Expr)> = Vec::new();
    let mut prologues = Vec::new();
    for [a, b] in nest.value_ids().filter_map(|sum| nest.factors_of(sum)) {
        let (factor, other) = if nest.plain_load(a).is_some() { (b, a) } else { (a, b) };
        if nest.plain_load(factor).is_some() || loads.iter().any(|(known, ..)| *known == factor) {
            continue;
        }
        let dtype = nest.plain_load(other).map(|(arg, _)| args[arg].dtype).filter(|dtype| dtype.is_float());
        let matrix = Matrix::of(nest, factor, other).ok_or(Misfit::NoProduct)?;
        let prologue = matrix.prologue(dtype.ok_or(Misfit::NoProduct)?, args, device, wishes)?;
        loads.push((factor, prologue.arg, matrix.offset()));
        prologues.push(prologue);
    }
    if prologues.is_empty() {
        return Ok((nest.clone(), prologues));
    }
    let mut builder = NestBuilder::new(nest.axes.clone());
    let copies = nest.copied(&mut builder, &unchanged, |builder, id, _| {
        let (_, arg, offset) = loads.iter().find(|(factor, ..)| *factor == id)?;
        let load = builder.load(*arg, offset.clone(), args[*arg].dtype);
        Some(builder.widened(load))
    });
    nest.stores.iter().for_each(|store| builder.store(store.arg, store.offset.clone(), copies[store.value]));
    Ok((builder.finish().normalised().ok_or(Misfit::NoProduct)?, prologues))
}

/// A computed factor, laid out as the largest tensor that it is made from.
struct Matrix<'a> {
    nest: &'a Nest,
    factor: ValueId,
    order: Order,
    /// The axes from row to row, and those along a row.
    outer: Vec<usize>,
    inner: Vec<usize>,
    /// It leaves a gap after each row, so that no axis comes to span several.
    pitch: i64,
}

impl<'a> Matrix<'a> {
    fn of(nest: &'a Nest, factor: ValueId, other: ValueId) -> Option<Self> {
        let variation = nest.variation();
        let depth = nest.reduced_axes();
        let batch = variation[factor] & variation[other] & !depth;
        let lines = variation[factor] & !variation[other] & !depth;
        let count = |axes: AxisSet| nest.positions(axes).as_const();
        count(variation[factor])
            .filter(|_| depth.is_within(variation[factor]) && !lines.is_empty() && !depth.is_empty())?;

        let needed = nest.reached([factor], |_| false);
        let loads = nest.numbered_values().filter(|(id, _)| needed[*id]).filter_map(|(id, value)| match &value.op {
            ValueOp::Load { offset, .. } => Some((count(variation[id]), offset)),
            _ => None,
        });
        let strides = nest.strides(loads.max_by_key(|(elements, _)| *elements)?.1).strides;
        let (order, outer, inner) = match depth.iter().any(|axis| strides[axis].is(1)) {
            true => (Order::AlongDepth, lines, depth),
            false => (Order::AcrossDepth, depth, lines),
        };
        let outer = batch.iter().chain(outer.iter()).collect();
        Some(Self { nest, factor, order, outer, inner: inner.iter().collect(), pitch: 2 * count(inner)? })
    }

    fn offset(&self) -> Expr {
        let nest = self.nest;
        let flat =
            |axes: &[usize]| axes.iter().fold(Expr::ZERO, |flat, &at| flat * &nest.axes[at].extent + nest.axis_var(at));
        flat(&self.outer) * self.pitch + flat(&self.inner)
    }

    /// A nest that stores the whole factor.
    fn whole(&self, arg: ArgId, dtype: DType) -> Option<Nest> {
        let mut builder = NestBuilder::new(self.nest.axes.clone());
        let copies = self.nest.copied(&mut builder, &unchanged, |_, _, _| None);
        let value = builder.cast(copies[self.nest.unwidened(self.factor)], dtype);
        builder.store(arg, self.offset(), value);
        builder.finish().over_some(&[&self.outer[..], &self.inner].concat(), |_| AxisKind::Kept).normalised()
    }

    fn prologue(
        &self,
        dtype: DType,
        args: &mut Vec<Arg>,
        device: &Ascend,
        wishes: &Wishes,
    ) -> Result<Prologue, Misfit> {
        let bytes = dtype.bytes() as i64;
        let longest_chunk = LONGEST_CHUNK_BYTES / bytes;
        // Every chunk, and every tile, starts on a multiple of `aligned`.
        let (ring_pitch, aligned) = match self.order {
            Order::AlongDepth => (longest_chunk, CHUNK_RUN_BYTES[0] / bytes),
            Order::AcrossDepth => (LONGEST_SIDE, SECTOR_BYTES as i64 / 4),
        };
        let slot_pitch = LONGEST_SIDE * longest_chunk;
        let arg = ArgId::new(args.len());
        let elements = Expr::from(device.cube_cores() as i64 * RING_SLOTS * slot_pitch);
        args.push(Arg { name: Label("widened".into()), dtype, elements, written: true });

        let nest = self.whole(arg, dtype).ok_or(Misfit::NoProduct)?;
        let strides = nest.strides(&nest.stores[0].offset).strides;
        let is_a_row = |&axis: &usize| strides[axis].as_const().is_some_and(|stride| stride >= self.pitch);
        let (rows, mut along): (Vec<usize>, Vec<usize>) = nest.all_axes().iter().partition(is_a_row);
        let mut granule = 1;
        while let [_, .., last] = along[..]
            && let Some(longer) = nest.axes[last].extent.as_const().map(|extent| extent * granule)
            && aligned % longer == 0
        {
            granule = longer;
            along.pop();
        }
        let (&row, &cut) = rows.last().zip(along.last()).ok_or(Misfit::NoProduct)?;
        let plan =
            BoxPlan::of(one_box(&nest, row, cut, ring_pitch, granule), Some(BOX_ELEMENTS), args, device, wishes)?;
        Ok(Prologue { arg, pitch: self.pitch, ring_pitch, slot_pitch, nest, rows, along, granule, plan })
    }
}

/// The nest of a box: some steps along the axes `row` and `cut`, and all along those after `cut`.
fn one_box(nest: &Nest, row: usize, cut: usize, ring_pitch: i64, granule: i64) -> Nest {
    let most = nest.axes[cut].extent.at_most(ring_pitch / granule);
    let (mut builder, corner) =
        Corner::of(nest, Some((row, MOST_ROWS)), cut, Axis { extent: most, kind: AxisKind::Kept });
    let corner = corner.with_whole(nest, cut + 1..nest.axes.len(), &mut builder);
    let copies = nest.copied(&mut builder, &|atom| corner.position(atom), |builder, id, _| {
        compared_in_lanes(builder, nest, id, &corner)
    });
    let small = &builder.nest;
    let in_row = (1..small.axes.len()).fold(Expr::ZERO, |flat, at| flat * &small.axes[at].extent + small.axis_var(at));
    let offset = Expr::symbol(RING_AT) + small.axis_var(0) * ring_pitch + in_row;
    let Store { arg, value, .. } = nest.stores[0];
    builder.store(arg, offset, copies[value]);
    builder.finish()
}
