//! Scans, scatters and sorting. Their axes and indices are data, so they are checked here.

use crate::graph::error::{Result, ensure, error};
use crate::graph::tensor::{coordinates, dense_strides};
use crate::graph::{BinaryOp, DType, LibraryCall, Scalar, Tensor};

fn position(index: Scalar, extent: usize, what: &str) -> Result<usize> {
    index.as_position(extent).ok_or_else(|| error!("the {what} {index} is out of range for a size of {extent}"))
}

pub fn scan(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let dtype = x[0].dtype();
    let shape = x[0].shape();
    ensure!(x[1].elements() == 1, "the axis must be one number");
    let axis = position(x[1].get(0), shape.len(), "axis")?;
    let (op, neutral) = if call.op == "CumSum" { (BinaryOp::Add, 0) } else { (BinaryOp::Mul, 1) };
    let length = shape[axis];
    let stride = dense_strides(shape)[axis] as usize;
    let exclusive = call.int("exclusive", 0) != 0;
    let reverse = call.int("reverse", 0) != 0;
    // Added one by one in f32, many equal terms all round the same way.
    let wide = if op == BinaryOp::Add && dtype.is_float() { DType::F64 } else { dtype.widened() };
    let mut values: Vec<Scalar> = x[0].scalars().collect();
    for first in (0..values.len()).filter(|at| (at / stride).is_multiple_of(length)) {
        let mut total = Scalar::from_int(wide, neutral);
        let mut are_all_finite = true;
        for step in 0..length {
            let value = &mut values[first + stride * if reverse { length - 1 - step } else { step }];
            are_all_finite &= value.to_f64().is_finite();
            // A product of numbers is zero from its first zero on, even if it has overflowed on the way.
            let ends_in_zero = op == BinaryOp::Mul && dtype.is_float() && are_all_finite && value.to_f64() == 0.0;
            let so_far = if ends_in_zero { Scalar::from_f64(wide, total.to_f64().signum()) } else { total };
            let next = op.apply(so_far, value.cast(wide));
            *value = if exclusive { total } else { next }.cast(dtype);
            total = next;
        }
    }
    Ok(vec![Tensor::from_scalars(dtype, shape.to_vec(), values.into_iter())?])
}

/// The result of a scatter by indices.
pub struct Scattered {
    pub result: Tensor,
    /// For each element, the sum of the sizes of all that went into it.
    pub magnitudes: Vec<f64>,
}

pub fn scatter(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![scattered(call, x)?.result])
}

pub fn scattered(call: &LibraryCall, x: &[Tensor]) -> Result<Scattered> {
    if call.op == "ScatterND" { scatter_nd(call, x) } else { scatter_elements(call, x) }
}

/// The data, with each update joined to the element at `target(its position)`.
fn joined(call: &LibraryCall, x: &[Tensor], target: impl Fn(usize) -> Result<usize>) -> Result<Scattered> {
    let reduction = call.text("reduction").unwrap_or("none");
    let dtype = x[0].dtype();
    let join = match reduction {
        "none" => None,
        "add" | "mean" => Some(BinaryOp::Add),
        "mul" => Some(BinaryOp::Mul),
        "max" => Some(BinaryOp::Max),
        "min" => Some(BinaryOp::Min),
        other => return Err(error!("unknown reduction `{other}`")),
    };
    let wide = match dtype {
        _ if join.is_none() || dtype == DType::U64 => dtype,
        _ if dtype.is_float() => dtype.widened(),
        _ => DType::I64,
    };
    let mut values: Vec<(Scalar, i128)> = x[0].scalars().map(|value| (value.cast(wide), 1)).collect();
    let mut magnitudes: Vec<f64> = x[0].scalars().map(|value| value.to_f64().abs()).collect();
    for (at, update) in x[2].scalars().enumerate() {
        let place = target(at)?;
        magnitudes[place] += update.to_f64().abs();
        let (value, count) = &mut values[place];
        *value = join.map_or(update, |op| op.apply(*value, update.cast(wide)));
        *count += 1;
    }
    let finished = values.into_iter().map(|(total, count)| match reduction {
        "mean" if dtype.is_float() => Scalar::from_f64(dtype, total.to_f64() / count as f64),
        "mean" => Scalar::from_int(dtype, total.to_int().div_euclid(count)),
        _ => total.cast(dtype),
    });
    Ok(Scattered { result: Tensor::from_scalars(dtype, x[0].shape().to_vec(), finished)?, magnitudes })
}

fn scatter_elements(call: &LibraryCall, x: &[Tensor]) -> Result<Scattered> {
    let shape = x[0].shape();
    let indices = x[1].shape();
    let axis = position(Scalar::from_int(DType::I64, call.int("axis", 0).into()), shape.len(), "axis")?;
    let fits =
        indices.len() == shape.len() && (0..shape.len()).all(|other| other == axis || indices[other] <= shape[other]);
    ensure!(
        fits && indices == x[2].shape(),
        "the indices {indices:?} and updates {:?} do not suit {shape:?}",
        x[2].shape()
    );
    joined(call, x, |update| {
        let mut at = coordinates(update, indices);
        at[axis] = position(x[1].get(update), shape[axis], "index")?;
        Ok(at.iter().zip(shape).fold(0, |flat, (at, extent)| flat * extent + at))
    })
}

fn scatter_nd(call: &LibraryCall, x: &[Tensor]) -> Result<Scattered> {
    let shape = x[0].shape();
    let indices = x[1].shape();
    let suits = |(depth, lookups): &(&usize, &[usize])| {
        shape.get(**depth..).is_some_and(|rest| [lookups, rest].concat() == x[2].shape())
    };
    let (&depth, _) = (indices.split_last().filter(suits))
        .ok_or_else(|| error!("the indices {indices:?} and updates {:?} do not suit {shape:?}", x[2].shape()))?;
    let run: usize = shape[depth..].iter().product();
    joined(call, x, |update| {
        let mut row = 0;
        for (axis, &extent) in shape[..depth].iter().enumerate() {
            row = row * extent + position(x[1].get(update / run * depth + axis), extent, "index")?;
        }
        Ok(row * run + update % run)
    })
}

pub fn tensor_scatter(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let shape = x[0].shape();
    let axis = position(Scalar::from_int(DType::I64, call.int("axis", -2).into()), shape.len(), "axis")?;
    let mut values: Vec<Scalar> = x[0].scalars().collect();
    for (update, value) in x[1].scalars().enumerate() {
        let mut at = coordinates(update, x[1].shape());
        let mut index = at[axis] as i128 + x.get(2).map_or(0, |starts| starts.get(at[0]).to_int());
        if call.text("mode") == Some("circular") {
            index = index.rem_euclid(shape[axis] as i128);
        }
        at[axis] = position(Scalar::from_int(DType::I64, index), shape[axis], "index")?;
        values[at.iter().zip(shape).fold(0, |flat, (at, extent)| flat * extent + at)] = value;
    }
    Ok(vec![Tensor::from_scalars(x[0].dtype(), shape.to_vec(), values.into_iter())?])
}

/// The first index of a scatter that is out of range, and the size of its axis.
pub fn bad_index(call: &LibraryCall, x: &[Tensor]) -> Option<(i64, usize)> {
    let shape = x.first().filter(|_| call.scatters() && x.iter().all(|operand| operand.elements() > 0))?.shape();
    let along =
        |default: i64| Some(&shape[call.int("axis", default).checked_rem_euclid(shape.len() as i64)? as usize..][..1]);
    let (indices, extents): (Vec<i128>, &[usize]) = match &*call.op {
        "TensorScatter" if call.text("mode") == Some("circular") => return None,
        "TensorScatter" => {
            let count = x[1].shape()[call.int("axis", -2).rem_euclid(shape.len() as i64) as usize] as i128;
            let ends = x.get(2)?.scalars().flat_map(|start| [start.to_int(), start.to_int() + count - 1]);
            (ends.collect(), along(-2)?)
        }
        "ScatterND" => (x[1].scalars().map(Scalar::to_int).collect(), shape.get(..*x[1].shape().last()?)?),
        _ => (x[1].scalars().map(Scalar::to_int).collect(), along(0)?),
    };
    let is_outside = |&(index, &extent): &(i128, &usize)| !(-(extent as i128)..extent as i128).contains(&index);
    indices.into_iter().zip(extents.iter().cycle()).find(is_outside).map(|(index, &extent)| (index as i64, extent))
}

pub fn top_k(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let from = x[0].shape();
    let largest = call.int("largest", 1) != 0;
    let axis = position(Scalar::from_int(DType::I64, call.int("axis", -1).into()), from.len(), "axis")?;
    let count = x[1].scalars().next().and_then(|count| usize::try_from(count.to_int()).ok());
    let count = count.filter(|&count| count <= from[axis]).ok_or_else(|| error!("`k` must be 0 to {}", from[axis]))?;
    let mut shape = from.to_vec();
    let stride = dense_strides(from)[axis] as usize;
    shape[axis] = count;
    let mut picked = vec![(Scalar::from_int(x[0].dtype(), 0), 0); shape.iter().product()];
    for row in 0..picked.len().checked_div(count).unwrap_or(0) {
        let at = |step: usize, length: usize| (row / stride * length + step) * stride + row % stride;
        let mut order: Vec<(Scalar, i64)> =
            (0..from[axis]).map(|step| (x[0].get(at(step, from[axis])), step as i64)).collect();
        // The sort is stable, so equal values keep their order.
        order.sort_by(|(a, _), (b, _)| {
            let rising = sort_key(*a).total_cmp(&sort_key(*b)).then(a.to_int().cmp(&b.to_int()));
            if largest { rising.reverse() } else { rising }
        });
        (0..count).for_each(|step| picked[at(step, count)] = order[step]);
    }
    let values = Tensor::from_scalars(x[0].dtype(), shape.clone(), picked.iter().map(|it| it.0))?;
    Ok(vec![values, Tensor::from_i64(DType::I64, shape, picked.iter().map(|it| it.1))?])
}

/// Both zeros are equal, and a NaN of either sign is greater than any number.
fn sort_key(value: Scalar) -> f64 {
    let number = value.to_f64();
    if number.is_nan() { f64::NAN.copysign(1.0) } else { number + 0.0 }
}
