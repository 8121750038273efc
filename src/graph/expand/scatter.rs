//! Scatters. Each is first seen as updates along one axis, and then takes the cheapest form that keeps ONNX's rule for
//! repeated indices: all are combined, or the last one counts.
//!
//! An [`Op::Scatter`] knows no order. So where order matters, each update first finds the last one that has its index,
//! and only those store.

use super::{Site, counting, gathered, groups, masked, positions, resized};
use crate::graph::error::{Result, error};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, ReduceOp, Scalar, Value};

/// Comparing this many pairs costs about as much as a launch.
const FEW_PAIRS: i64 = 1 << 20;
/// Up to this many updates of a row are selected one by one, however long the row is.
const FEWEST_UPDATES: i64 = 2;
/// The same for single elements of a short row, which would each take a copy of their own.
const FEW_UPDATES: i64 = 16;
const SHORT_ROW: i64 = 1024;
/// This many pairs cost about as much as the launches that [combine](groups) updates without atomics.
const SOME_PAIRS: i64 = 1 << 24;
/// Comparing each update with this many others, or with this many rows, takes less work than any other way.
const FEW_COMPARISONS: i64 = 64;

/// Updates along one axis of a tensor.
#[derive(Clone, Copy)]
struct Updates {
    axis: usize,
    values: Value,
    /// An i64 that has been wrapped and checked. It has size 1 on the other axes along which it does not vary.
    targets: Value,
    /// Whether each index was in range.
    is_valid: Value,
    may_repeat: bool,
}

pub(super) fn elements(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let &[data, mut index, values] = site.operands else { return Ok(None) };
    let axis = b.axis(data, site.call.int("axis", 0))?;
    let count = b.dim(index, axis);
    if b.node(index).op == Op::Broadcast && b.node(index).after.is_empty() {
        let source = Value(b.node(index).operands[0]);
        index = b.stretch(source, &resized(b.shape(source), axis, &count))?;
    }
    let extent = b.dim(data, axis);
    let may_repeat = !is_consecutive(b, index, axis) || !site.ranges.prove(&count, &extent);
    let updates = Updates { may_repeat, ..checked(b, index, values, axis, &extent)? };
    Ok(Some(vec![scatter(b, site, data, updates)?]))
}

/// Whether the index counts up by one along `axis`, and is the same along all others.
fn is_consecutive(b: &Builder, mut index: Value, axis: usize) -> bool {
    let count = b.dim(index, axis);
    while b.node(index).elements() == count {
        let node = b.node(index);
        match &node.op {
            Op::Reshape | Op::Broadcast => index = Value(node.operands[0]),
            Op::Iota { steps, .. } => {
                return node.shape.iter().zip(steps).any(|(size, step)| *size == count && step.is(1));
            }
            _ => break,
        }
    }
    false
}

/// Works on three axes: the batch, the indexed axes merged into rows, and the rest.
pub(super) fn by_coordinates(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let &[data, indices, values] = site.operands else { return Ok(None) };
    let shape = b.shape(data);
    let mut lookups = b.shape(indices);
    let depth = lookups.pop().and_then(|depth| usize::try_from(depth.as_const()?).ok());
    let Some(depth) = depth.filter(|&depth| depth <= shape.len()) else { return Ok(None) };
    // In `x[arange(n), labels]` the first coordinate says only that each row gets its own updates.
    let is_batched = |&axis: &usize| {
        axis + 1 < depth && lookups.get(axis) == Some(&shape[axis]) && counting::counts_along(b, indices, axis)
    };
    let batched = (0..depth).take_while(is_batched).count();
    let indexed = &shape[batched..depth];
    let batch = Expr::product(&shape[..batched]);
    let count = Expr::product(&lookups[batched..]);
    let width = Expr::product(&shape[depth..]);
    let column = vec![batch.clone(), count.clone(), Expr::ONE];

    let mut coordinates = b.view_as(indices, vec![batch.clone(), count.clone(), (depth as i64).into()])?;
    if batched > 0 {
        coordinates = b.narrow(coordinates, 2, (batched as i64).into(), (indexed.len() as i64).into())?;
    }
    let targets = match indexed {
        [] => b.fill(Scalar::from_int(DType::I64, 0), column.clone())?,
        _ => b.linear_index(coordinates, indexed)?,
    };
    let mut is_valid = b.fill(Scalar::from_int(DType::Bool, 1), column)?;
    for (position, extent) in indexed.iter().enumerate() {
        let coordinate = b.narrow(coordinates, 2, (position as i64).into(), Expr::ONE)?;
        let is_inside = is_in_range(b, coordinate, extent)?;
        is_valid = if position == 0 { is_inside } else { b.and(is_valid, is_inside)? };
    }
    let rows = b.view_as(data, vec![batch.clone(), Expr::product(indexed), width.clone()])?;
    let values = b.view_as(values, vec![batch, count, width])?;
    let result = scatter(b, site, rows, Updates { axis: 1, values, targets, is_valid, may_repeat: true })?;
    Ok(Some(vec![b.view_as(result, shape)?]))
}

/// TensorScatter: each sequence of a batch gets a run of new positions.
pub(super) fn into_cache(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let cache = site.operands[0];
    let values = site.operands[1];
    let axis = b.axis(cache, site.call.int("axis", -2))?;
    let length = b.dim(cache, axis);
    let single = vec![Expr::ONE; b.rank(cache)];
    let mut index = b.iota(resized(single.clone(), axis, &b.dim(values, axis)), axis as i64)?;
    if let Some(&starts) = site.operands.get(2) {
        let starts = b.view_as(starts, resized(single, 0, &b.dim(cache, 0)))?;
        let starts = b.cast(starts, DType::I64)?;
        index = b.add(index, starts)?;
    }
    if site.call.text("mode") == Some("circular") {
        let length = b.size_value(length.clone(), DType::I64)?;
        index = b.floor_mod(index, length)?;
    }
    let updates = Updates { may_repeat: false, ..checked(b, index, values, axis, &length)? };
    Ok(Some(vec![scatter(b, site, cache, updates)?]))
}

fn checked(b: &mut Builder, index: Value, values: Value, axis: usize, extent: &Expr) -> Result<Updates> {
    let targets = b.push(Op::WrapIndex { extent: extent.clone() }, &[index], DType::I64, b.shape(index))?;
    let is_valid = is_in_range(b, index, extent)?;
    Ok(Updates { axis, values, targets, is_valid, may_repeat: true })
}

fn is_in_range(b: &mut Builder, index: Value, extent: &Expr) -> Result<Value> {
    let index = b.cast(index, DType::I64)?;
    let end = b.size_value(extent.clone(), DType::I64)?;
    let start = b.size_value(-extent.clone(), DType::I64)?;
    let is_below_end = b.lt(index, end)?;
    let is_from_start = b.ge(index, start)?;
    b.and(is_below_end, is_from_start)
}

fn scatter(b: &mut Builder, site: &Site, data: Value, updates: Updates) -> Result<Value> {
    if b.node(updates.values).elements().is(0) {
        return Ok(data);
    }
    let op = match site.call.text("reduction").unwrap_or("none") {
        "none" => None,
        "add" => Some(ReduceOp::Sum),
        "mul" => Some(ReduceOp::Prod),
        "max" => Some(ReduceOp::Max),
        "min" => Some(ReduceOp::Min),
        "mean" => return mean(b, site, data, updates),
        other => return Err(error!("unknown reduction `{other}`")),
    };
    joined(b, site, data, updates, op)
}

fn mean(b: &mut Builder, site: &Site, data: Value, updates: Updates) -> Result<Value> {
    let dtype = b.dtype(data);
    let wide = match dtype {
        _ if dtype.is_float() => dtype.widened(),
        DType::U64 => dtype,
        _ => DType::I64,
    };
    let site = &Site { is_in_place: false, ..*site };
    let own = b.cast(data, wide)?;
    let values = b.cast(updates.values, wide)?;
    let mut total = joined(b, site, own, Updates { values, ..updates }, Some(ReduceOp::Sum))?;

    let one = Scalar::from_int(DType::I32, 1);
    let once = b.fill(one, b.shape(data))?;
    let values = b.fill(one, b.shape(values))?;
    let count = joined(b, site, once, Updates { values, ..updates }, Some(ReduceOp::Sum))?;
    let count = b.cast(count, wide)?;
    // An integer mean rounds down.
    if wide.is_int() {
        let rest = b.floor_mod(total, count)?;
        total = b.sub(total, rest)?;
    }
    let mean = b.div(total, count)?;
    b.cast(mean, dtype)
}

/// Picks the form. The first two are seen from the result, so they fuse with what follows, but rewrite all of it.
fn joined(b: &mut Builder, site: &Site, data: Value, updates: Updates, op: Option<ReduceOp>) -> Result<Value> {
    let axis = updates.axis;
    let rows = b.dim(data, axis);
    let count = b.dim(updates.values, axis);
    let may_rewrite = !site.is_in_place && resized(b.shape(updates.values), axis, &rows) == b.shape(data);
    let has_own_indices = b.shape(updates.targets) == b.shape(updates.values);
    let most_selected =
        if has_own_indices && rows.never_exceeds(&SHORT_ROW.into()) { FEW_UPDATES } else { FEWEST_UPDATES };
    if let Some(count) = count.as_const().filter(|&count| may_rewrite && count <= most_selected) {
        return selected(b, data, updates, op, count);
    }
    // Replacing finds one update for each index, however much shares it. Reducing visits every element.
    let compared = if op.is_none() { updates.targets } else { updates.values };
    let pairs = b.node(compared).elements() * &rows;
    let needs_groups = updates.may_repeat && op.is_some_and(|op| !is_atomic(site, op, wide_type(b.dtype(data))));
    let has_few_pairs = match needs_groups {
        true => is_less_work_than_groups(site, &pairs, &rows),
        false => pairs.as_const().is_some_and(|pairs| pairs <= FEW_PAIRS),
    };
    if may_rewrite && has_few_pairs {
        return pulled(b, data, updates, op);
    }
    match op {
        Some(op) if is_atomic(site, op, b.dtype(data)) => stored(b, data, updates, Some(op)),
        _ => stored_once(b, site, data, updates, op),
    }
}

/// For so many `pairs`, in which each update meets so many `others`.
fn is_less_work_than_groups(site: &Site, pairs: &Expr, others: &Expr) -> bool {
    site.ranges.prove(pairs, &SOME_PAIRS.into()) || site.ranges.prove(others, &FEW_COMPARISONS.into())
}

fn is_atomic(site: &Site, op: ReduceOp, dtype: DType) -> bool {
    let is_barred = match dtype {
        DType::I64 => !site.target.adds_i64,
        _ => dtype.is_float() && op == ReduceOp::Sum && site.is_deterministic,
    };
    op.is_atomic_on(dtype) && !is_barred
}

/// The type in which updates are combined.
fn wide_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype.widened(),
        // Sums and products wrap, so those of u32 have the same bits with a sign.
        _ if dtype.bytes() <= 4 => DType::I32,
        _ => dtype,
    }
}

/// `x` in the type in which `op` combines it.
fn widened(b: &mut Builder, x: Value, op: Option<ReduceOp>) -> Result<Value> {
    let Some(op) = op else { return Ok(x) };
    let wide = b.cast(x, wide_type(b.dtype(x)))?;
    reordered(b, wide, b.dtype(x), op)
}

/// The inverse of [`widened`].
fn narrowed(b: &mut Builder, wide: Value, dtype: DType, op: Option<ReduceOp>) -> Result<Value> {
    let wide = op.map_or(Ok(wide), |op| reordered(b, wide, dtype, op))?;
    b.cast(wide, dtype)
}

/// Turning the top bit gives the values of a u32 their order as i32.
fn reordered(b: &mut Builder, wide: Value, dtype: DType, op: ReduceOp) -> Result<Value> {
    match (dtype, op) {
        (DType::U32, ReduceOp::Max | ReduceOp::Min) => b.with_number(wide, BinaryOp::Add, i32::MIN.into()),
        _ => Ok(wide),
    }
}

/// A select for each of a few updates.
fn selected(b: &mut Builder, data: Value, updates: Updates, op: Option<ReduceOp>, count: i64) -> Result<Value> {
    let axis = updates.axis;
    let places = positions(b, &b.dim(data, axis), axis, b.rank(data))?;
    let targets = b.cast(updates.targets, DType::I32)?;
    let values = widened(b, updates.values, op)?;
    let mut result = widened(b, data, op)?;
    for nth in 0..count {
        let target = b.narrow(targets, axis, nth.into(), Expr::ONE)?;
        let value = b.narrow(values, axis, nth.into(), Expr::ONE)?;
        let is_hit = b.eq(places, target)?;
        let updated = op.map_or(Ok(value), |op| b.binary(op.step(), result, value))?;
        result = b.select(is_hit, updated, result)?;
    }
    narrowed(b, result, b.dtype(data), op)
}

/// For each of `places` and each update, on the axis after theirs, whether it goes there.
fn hits(b: &mut Builder, places: Value, updates: Updates) -> Result<Value> {
    let axis = updates.axis as i64;
    let places = b.unsqueeze(places, &[axis + 1])?;
    let targets = b.cast(updates.targets, DType::I32)?;
    let targets = b.unsqueeze(targets, &[axis])?;
    b.eq(places, targets)
}

/// The position of the last update that goes to each of `places`, or a negative number.
fn last_at(b: &mut Builder, places: Value, updates: Updates) -> Result<Value> {
    let axis = updates.axis;
    let is_hit = hits(b, places, updates)?;
    let order = positions(b, &b.dim(updates.values, axis), axis + 1, b.rank(is_hit))?;
    masked(b, ReduceOp::Max, is_hit, order, axis + 1)
}

/// All the updates that go to each of `places`, combined.
fn total_at(b: &mut Builder, places: Value, updates: Updates, op: ReduceOp) -> Result<Value> {
    let is_hit = hits(b, places, updates)?;
    let terms = widened(b, updates.values, Some(op))?;
    let terms = b.unsqueeze(terms, &[updates.axis as i64])?;
    masked(b, op, is_hit, terms, updates.axis + 1)
}

/// Each element of the result looks at all the updates.
fn pulled(b: &mut Builder, data: Value, updates: Updates, op: Option<ReduceOp>) -> Result<Value> {
    let axis = updates.axis;
    let places = positions(b, &b.dim(data, axis), axis, b.rank(data))?;
    let Some(op) = op else {
        let last = last_at(b, places, updates)?;
        let is_written = b.compare_with(last, CompareOp::Ge, 0.0)?;
        let index = b.relu(last)?;
        let written = gathered(b, updates.values, index, axis, &b.shape(data))?;
        return b.select(is_written, written, data);
    };
    let own = widened(b, data, Some(op))?;
    let incoming = total_at(b, places, updates, op)?;
    let total = b.binary(op.step(), own, incoming)?;
    narrowed(b, total, b.dtype(data), Some(op))
}

/// The primitive.
fn stored(b: &mut Builder, data: Value, updates: Updates, combine: Option<ReduceOp>) -> Result<Value> {
    let shape = b.shape(updates.values);
    let index = b.stretch(updates.targets, &shape)?;
    let mask = b.stretch(updates.is_valid, &shape)?;
    let op = Op::Scatter { axis: updates.axis, combine };
    b.push(op, &[data, index, updates.values, mask], b.dtype(data), b.shape(data))
}

/// Of the updates of one element, only the last stores: its own value, or what all of them come to.
fn stored_once(b: &mut Builder, site: &Site, data: Value, updates: Updates, op: Option<ReduceOp>) -> Result<Value> {
    let axis = updates.axis;
    let shape = b.shape(updates.values);
    let mut winners = updates;
    let mut incoming = widened(b, updates.values, op)?;
    if updates.may_repeat && !shape[axis].is(1) {
        b.require(b.dim(data, axis), i64::from(i32::MAX).into())?;
        let last = last_alike(b, site, updates, &b.dim(data, axis))?;
        let order = positions(b, &shape[axis], axis, shape.len())?;
        let is_last = b.eq(last, order)?;
        winners.is_valid = b.and(updates.is_valid, is_last)?;
        if let Some(op) = op {
            incoming = total_alike(b, site, Updates { values: incoming, ..updates }, last, op)?;
        }
    }
    if let Some(op) = op {
        let own = gathered(b, data, updates.targets, axis, &shape)?;
        let own = widened(b, own, Some(op))?;
        let total = b.binary(op.step(), own, incoming)?;
        winners.values = narrowed(b, total, b.dtype(data), Some(op))?;
    }
    stored(b, data, winners, None)
}

/// For each update, the position of the last that has its index.
fn last_alike(b: &mut Builder, site: &Site, updates: Updates, rows: &Expr) -> Result<Value> {
    let axis = updates.axis;
    let shape = b.shape(updates.targets);
    let count = &shape[axis];
    // The other way is a table with an entry for each row.
    let is_less_than_table = site.ranges.prove(&(count * count), rows) && site.ranges.prove(count, &SHORT_ROW.into());
    let is_little = site.ranges.prove(&(Expr::product(&shape) * count), &FEW_PAIRS.into());
    if is_little || is_less_than_table || site.ranges.prove(count, &FEW_COMPARISONS.into()) {
        let own = b.cast(updates.targets, DType::I32)?;
        return last_at(b, own, updates);
    }
    let order = positions(b, &shape[axis], axis, shape.len())?;
    let values = b.stretch(order, &shape)?;
    let none = b.fill(Scalar::from_int(DType::I32, 0), resized(shape.clone(), axis, rows))?;
    let table = stored(b, none, Updates { values, ..updates }, Some(ReduceOp::Max))?;
    gathered(b, table, updates.targets, axis, &shape)
}

/// For each update that is the `last` with its index, all those combined.
fn total_alike(b: &mut Builder, site: &Site, updates: Updates, last: Value, op: ReduceOp) -> Result<Value> {
    let dtype = b.dtype(updates.values);
    if is_atomic(site, op, dtype) {
        let none = b.fill(op.neutral(dtype), b.shape(updates.values))?;
        return stored(b, none, Updates { targets: last, ..updates }, Some(op));
    }
    let count = b.dim(updates.values, updates.axis);
    if is_less_work_than_groups(site, &(b.node(updates.values).elements() * &count), &count) {
        let own = b.cast(updates.targets, DType::I32)?;
        return total_at(b, own, updates, op);
    }
    groups::combined(b, site, op, updates.values, last, updates.axis)
}
