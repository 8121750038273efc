//! Pooling, and depthwise or short convolutions. The input is padded, and each tap of the window is one slice of it.
//! A large window becomes further axes instead, which are reduced.

use super::{Site, among, positions, resized, rounded};
use crate::graph::error::Result;
use crate::graph::library::Window;
use crate::graph::tensor::coordinates;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, LibraryCall, Op, PadMode, ReduceOp, Value};

/// Up to this many terms of an element are written out one by one.
const MOST_TERMS: i64 = 32;
/// A target that separates a window holds a running result for each of its rows.
const LONGEST_SEPARATED_SIDE: i64 = 16;

/// A window, and the axis along which it moves.
type Moving<'a> = (usize, &'a Window);

pub(super) fn pool(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let call = site.call;
    let x = site.operands[0];
    let shape = b.shape(x);
    let windows = Window::of(call, &shape, call.ints("kernel_shape").unwrap_or_default())?;
    if call.has_disputed_divisor(&shape) {
        return Ok(None);
    }
    let moving: Vec<Moving> = (2..).zip(&windows).collect();
    let result = match &*call.op {
        "MaxPool" => reduced(b, site, ReduceOp::Max, x, &moving)?,
        "LpPool" => b.in_f32(x, |b, x| norm(b, site, x, &moving))?,
        _ => b.in_f32(x, |b, x| average(b, site, x, &moving))?,
    };
    let places = (call.results.len() > 1).then(|| places_of_maxima(b, call, x, &moving)).transpose()?;
    Ok(Some([result].into_iter().chain(places).collect()))
}

/// Where in `x` each window has its first maximum, or -1 for one that lies wholly in the padding.
fn places_of_maxima(b: &mut Builder, call: &LibraryCall, x: Value, moving: &[Moving]) -> Result<Value> {
    let shape = b.shape(x);
    let sides = &shape[2..];
    let area = Expr::product(sides);
    let order = positions(b, &area, 2, 3)?;
    let order = b.view_as(order, [&[Expr::ONE, Expr::ONE], sides].concat())?;
    let nowhere = b.fill(ReduceOp::Min.neutral(DType::I32), Vec::new())?;
    let order = padded(b, call, order, moving, nowhere)?;
    let order = unfolded(b, order, moving)?;
    let x = rounded(b, x)?;
    let least = b.fill(ReduceOp::Max.neutral(b.dtype(x)), Vec::new())?;
    let taps = padded(b, call, x, moving, least)?;
    let taps = unfolded(b, taps, moving)?;

    let within = window_axes(moving);
    let greatest = b.reduce(ReduceOp::Max, taps, &within)?;
    let is_equal = b.eq(taps, greatest)?;
    let is_nan = b.ne(taps, taps)?;
    let is_greatest = b.or(is_equal, is_nan)?;
    let first = among(b, ReduceOp::Min, is_greatest, order, &within)?;
    let mut place = b.view_as(first, call.results[1].1.clone())?;
    let is_nowhere = b.compare_with(place, CompareOp::Eq, i32::MAX.into())?;
    if call.int("storage_order", 0) != 0 {
        place = by_columns(b, place, sides)?;
    }
    let place = b.cast(place, DType::I64)?;
    let steps = resized(resized(vec![Expr::ZERO; shape.len()], 0, &(&area * &shape[1])), 1, &area);
    let planes = b.push(Op::Iota { start: Expr::ZERO, steps }, &[], DType::I64, b.shape(place))?;
    let place = b.add(planes, place)?;
    b.number_where(is_nowhere, -1.0, place)
}

/// Row-major positions in a block with these `sides`, as column-major ones.
fn by_columns(b: &mut Builder, mut place: Value, sides: &[Expr]) -> Result<Value> {
    let mut turned = b.splat(place, 0.0)?;
    for side in sides.iter().rev() {
        let side = b.size_value(side.clone(), DType::I32)?;
        let coordinate = b.rem(place, side)?;
        let earlier = b.mul(turned, side)?;
        turned = b.add(earlier, coordinate)?;
        place = b.div(place, side)?;
    }
    Ok(turned)
}

fn norm(b: &mut Builder, site: &Site, x: Value, moving: &[Moving]) -> Result<Value> {
    let power = site.call.int("p", 2);
    let sizes = b.abs(x)?;
    let terms = match power {
        1 => sizes,
        2 => b.mul(x, x)?,
        _ => b.with_number(sizes, BinaryOp::Pow, power as f64)?,
    };
    let total = reduced(b, site, ReduceOp::Sum, terms, moving)?;
    match power {
        1 => Ok(total),
        2 => b.sqrt(total),
        _ => b.with_number(total, BinaryOp::Pow, (power as f64).recip()),
    }
}

fn average(b: &mut Builder, site: &Site, x: Value, moving: &[Moving]) -> Result<Value> {
    let total = reduced(b, site, ReduceOp::Sum, x, moving)?;
    let mut whole = 1.0;
    let mut divisor = None;
    for &(axis, window) in moving {
        let Some(count) = counted_taps(b, site.call, x, axis, window)? else {
            whole *= window.size as f64;
            continue;
        };
        divisor = Some(divisor.map_or(Ok(count), |others| b.mul(others, count))?);
    }
    match divisor {
        Some(divisor) => b.scale(divisor, whole).and_then(|divisor| b.div(total, divisor)),
        None => b.with_number(total, BinaryOp::Div, whole),
    }
}

/// How many taps of each window an average counts along one axis, or `None` if it counts them all.
fn counted_taps(b: &mut Builder, call: &LibraryCall, x: Value, axis: usize, window: &Window) -> Result<Option<Value>> {
    // Both are positions in the padded input.
    let mut first = window.before.clone();
    let mut end = &first + b.dim(x, axis);
    if call.int("count_include_pad", 0) != 0 {
        first = Expr::ZERO;
        end = end + &window.after;
    }
    let ends_with_the_padding = call.int("ceil_mode", 0) == 0 && end == &window.before + b.dim(x, axis) + &window.after;
    if first.is(0) && (ends_with_the_padding || window.span().never_exceeds(&end)) {
        return Ok(None);
    }
    b.require(window.span(), i64::from(i32::MAX).into())?;
    let order = positions(b, &window.output, axis, b.rank(x))?;
    let starts = if window.stride == 1 { order } else { b.with_number(order, BinaryOp::Mul, window.stride as f64)? };
    let first = b.size_value(first, DType::I32)?;
    if window.dilation == 1 {
        let ends = b.with_number(starts, BinaryOp::Add, window.size as f64)?;
        let end = b.size_value(end, DType::I32)?;
        let from = b.max(starts, first)?;
        let to = b.min(ends, end)?;
        let count = b.sub(to, from)?;
        return b.cast(count, b.dtype(x)).map(Some);
    }
    let last_start = b.size_value(end - window.reach(), DType::I32)?;
    let mut count = b.splat(starts, window.size as f64)?;
    for overhang in [b.sub(first, starts)?, b.sub(starts, last_start)?] {
        let overhang = b.relu(overhang)?;
        let rounded_up = b.with_number(overhang, BinaryOp::Add, (window.dilation - 1) as f64)?;
        let lost = b.with_number(rounded_up, BinaryOp::Div, window.dilation as f64)?;
        count = b.sub(count, lost)?;
    }
    b.cast(count, b.dtype(x)).map(Some)
}

/// `op` over each window. A large one is taken an axis at a time.
fn reduced(b: &mut Builder, site: &Site, op: ReduceOp, x: Value, moving: &[Moving]) -> Result<Value> {
    let terms = moving.iter().fold(1, |terms: i64, (_, window)| terms.saturating_mul(window.size));
    let overlaps = |(_, window): &Moving| window.stride < window.size && window.size <= LONGEST_SEPARATED_SIDE;
    let is_left_to_the_target = site.target.separates_windows && moving.len() == 2 && moving.iter().all(overlaps);
    if terms > MOST_TERMS && moving.len() > 1 && !is_left_to_the_target {
        return moving.chunks(1).try_fold(x, |x, one| reduced(b, site, op, x, one));
    }
    let filler = b.fill(op.neutral(b.dtype(x)), Vec::new())?;
    let padded = padded(b, site.call, x, moving, filler)?;
    if terms > MOST_TERMS {
        let taps = unfolded(b, padded, moving)?;
        return over_windows(b, op, taps, moving);
    }
    let taps = taps(b, padded, moving)?;
    taps[1..].iter().try_fold(taps[0], |total, &tap| b.binary(op.step(), total, tap))
}

/// Reduces the axes that [`unfolded`] has added, and drops them.
fn over_windows(b: &mut Builder, op: ReduceOp, taps: Value, moving: &[Moving]) -> Result<Value> {
    let within: Vec<i64> = window_axes(moving).into_iter().map(|axis| axis as i64).collect();
    b.over(taps, &within, false, |b, axes| b.reduce(op, taps, axes))
}

/// The tensor with two axes for each that a window moves along: which window, and which of its taps.
fn unfolded(b: &mut Builder, padded: Value, moving: &[Moving]) -> Result<Value> {
    moving.iter().rev().try_fold(padded, |x, &(axis, window)| {
        let grid = vec![window.output.clone(), window.size.into()];
        if window.dilation == 1 && window.stride == window.size {
            let mut shape = b.shape(x);
            let covered = b.narrow(x, axis, Expr::ZERO, Expr::product(&grid))?;
            shape.splice(axis..=axis, grid);
            return b.view_as(covered, shape);
        }
        let steps = vec![window.stride.into(), window.dilation.into()];
        let index = b.push(Op::Iota { start: Expr::ZERO, steps }, &[], DType::I64, grid)?;
        b.gather(x, index, axis as i64)
    })
}

/// Where [`unfolded`] puts the taps.
fn window_axes(moving: &[Moving]) -> Vec<usize> {
    moving.iter().enumerate().map(|(earlier, (axis, _))| axis + earlier + 1).collect()
}

fn padded(b: &mut Builder, call: &LibraryCall, x: Value, moving: &[Moving], filler: Value) -> Result<Value> {
    let mut before = vec![Expr::ZERO; b.rank(x)];
    let mut after = before.clone();
    for &(axis, window) in moving {
        let needed = window.span() - &window.before - b.dim(x, axis);
        let at_most = &window.after + (window.stride - 1) * i64::from(call.int("ceil_mode", 0) != 0);
        before[axis] = window.before.clone();
        after[axis] = needed.as_const().map_or(at_most, |needed| needed.max(0).into());
    }
    if before.iter().chain(&after).all(|count| count.is(0)) {
        return Ok(x);
    }
    b.pad_with(x, &before, &after, PadMode::Constant, Some(filler))
}

/// What each tap of the window sees, in row-major order.
fn taps(b: &mut Builder, padded: Value, moving: &[Moving]) -> Result<Vec<Value>> {
    let sizes: Vec<usize> = moving.iter().map(|(_, window)| window.size as usize).collect();
    let tap = |nth: usize| {
        let mut shape = b.shape(padded);
        let mut starts = vec![Expr::ZERO; shape.len()];
        let mut steps = vec![1; shape.len()];
        for (&(axis, window), position) in moving.iter().zip(coordinates(nth, &sizes)) {
            starts[axis] = (position as i64 * window.dilation).into();
            steps[axis] = window.stride;
            shape[axis] = window.output.clone();
        }
        b.push(Op::Slice { starts, steps }, &[padded], b.dtype(padded), shape)
    };
    (0..sizes.iter().product()).map(tap).collect()
}

/// Whether a convolution with weights of this shape is depthwise or short. Any other is the work of matrix units.
pub(super) fn has_few_terms(call: &LibraryCall, weights: &[Expr]) -> bool {
    let is_grouped = call.int("group", 1) > 1;
    let is_depthwise = is_grouped && weights[1].is(1);
    let stride = call.ints("strides").and_then(|strides| strides.first().copied()).unwrap_or(1);
    // Windows that do not overlap are a plain product.
    let is_short = weights.len() == 3 && (is_grouped || !weights[2].never_exceeds(&stride.into()));
    let terms = Expr::product(&weights[1..]).as_const().filter(|&terms| terms > 0);
    terms.is_some_and(|terms| is_depthwise || is_short && terms <= MOST_TERMS)
}

/// Works on the axes batch, group, channel of the group, and then those of the window.
pub(super) fn convolution(b: &mut Builder, site: &Site) -> Result<Option<Vec<Value>>> {
    let call = site.call;
    let shape = b.shape(site.operands[0]);
    let sizes: Vec<i64> = b.shape(site.operands[1]).iter().filter_map(Expr::as_const).collect();
    let windows = Window::of(call, &shape, &sizes[2..])?;
    let moving: Vec<Moving> = (3..).zip(&windows).collect();
    let groups = call.int("group", 1);
    let mut per_filter = vec![Expr::ONE; shape.len() + 1];
    per_filter[1] = groups.into();
    per_filter[2] = (sizes[0] / groups).into();
    let terms: i64 = sizes[1..].iter().product();
    let most_terms = if sizes[1] == 1 { MOST_TERMS.min(site.target.most_weights_held) } else { MOST_TERMS };

    let result = b.in_f32(site.operands[0], |b, x| {
        let x = b.view_as(x, [&[shape[0].clone(), groups.into(), sizes[1].into()], &shape[2..]].concat())?;
        let zero = b.scalar(b.dtype(x), 0.0)?;
        let padded = padded(b, call, x, &moving, zero)?;
        let weights = b.view_as(site.operands[1], resized(per_filter.clone(), 3, &terms.into()))?;
        let mut products = match terms <= most_terms {
            true => weighted_taps(b, padded, weights, &moving)?,
            false => vec![weighted_sum(b, padded, weights, &moving)?],
        };
        if let Some(&bias) = site.operands.get(2) {
            let bias = b.view_as(bias, per_filter.clone())?;
            products.push(b.widen(bias)?);
        }
        b.sum_of(&products)
    })?;
    Ok(Some(vec![b.view_as(result, call.results[0].1.clone())?]))
}

/// One product for each term. The weights of a filter lie along axis 3.
fn weighted_taps(b: &mut Builder, padded: Value, weights: Value, moving: &[Moving]) -> Result<Vec<Value>> {
    let mut products = Vec::new();
    for channel in 0..b.dim(padded, 2).as_const().unwrap_or(0) {
        let plane = b.narrow(padded, 2, channel.into(), Expr::ONE)?;
        for tap in taps(b, plane, moving)? {
            let weight = b.narrow(weights, 3, (products.len() as i64).into(), Expr::ONE)?;
            let weight = b.widen(weight)?;
            products.push(b.mul(tap, weight)?);
        }
    }
    Ok(products)
}

/// The sum of those products as a reduction, for groups of one channel.
fn weighted_sum(b: &mut Builder, padded: Value, weights: Value, moving: &[Moving]) -> Result<Value> {
    let mut shape = b.shape(weights)[..3].to_vec();
    shape.extend(moving.iter().flat_map(|(_, window)| [Expr::ONE, window.size.into()]));
    let weights = b.view_as(weights, shape)?;
    let weights = b.widen(weights)?;
    let taps = unfolded(b, padded, moving)?;
    let products = b.mul(taps, weights)?;
    over_windows(b, ReduceOp::Sum, products, moving)
}
