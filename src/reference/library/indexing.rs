//! Scans and scatters. Their axes and indices are data, so they are checked here.

use crate::graph::error::{Result, ensure, error};
use crate::graph::tensor::{coordinates, dense_strides};
use crate::graph::{BinaryOp, DType, LibraryCall, Scalar, Tensor};

fn position(index: Scalar, extent: usize, what: &str) -> Result<usize> {
    index.as_position(extent).ok_or_else(|| error!("the {what} {index} is out of range for a size of {extent}"))
}

pub fn scan(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let (dtype, shape) = (x[0].dtype(), x[0].shape());
    ensure!(x[1].elements() == 1, "the axis must be one number");
    let axis = position(x[1].get(0), shape.len(), "axis")?;
    let (op, neutral) = if call.op == "CumSum" { (BinaryOp::Add, 0) } else { (BinaryOp::Mul, 1) };
    let (length, stride) = (shape[axis], dense_strides(shape)[axis] as usize);
    let (exclusive, reverse) = (call.int("exclusive", 0) != 0, call.int("reverse", 0) != 0);
    let wide = if dtype.is_float() { DType::F32 } else { dtype };
    let mut values: Vec<Scalar> = x[0].scalars().collect();
    for first in (0..values.len()).filter(|at| (at / stride).is_multiple_of(length)) {
        let mut total = Scalar::from_int(wide, neutral);
        for step in 0..length {
            let value = &mut values[first + stride * if reverse { length - 1 - step } else { step }];
            let next = op.apply(total, value.cast(wide));
            (*value, total) = (if exclusive { total } else { next }.cast(dtype), next);
        }
    }
    Ok(vec![Tensor::from_scalars(dtype, shape.to_vec(), values.into_iter())?])
}

/// The data, with each update joined to the element at `target(its position)`.
fn scatter(call: &LibraryCall, x: &[Tensor], target: impl Fn(usize) -> Result<usize>) -> Result<Vec<Tensor>> {
    let join = match call.text("reduction").unwrap_or("none") {
        "none" => None,
        "add" => Some(BinaryOp::Add),
        "mul" => Some(BinaryOp::Mul),
        "max" => Some(BinaryOp::Max),
        "min" => Some(BinaryOp::Min),
        other => return Err(error!("unknown reduction `{other}`")),
    };
    let mut values: Vec<Scalar> = x[0].scalars().collect();
    for (at, update) in x[2].scalars().enumerate() {
        let value = &mut values[target(at)?];
        *value = join.map_or(update, |op| op.apply(*value, update));
    }
    Ok(vec![Tensor::from_scalars(x[0].dtype(), x[0].shape().to_vec(), values.into_iter())?])
}

pub fn scatter_elements(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let (shape, indices) = (x[0].shape(), x[1].shape());
    let axis = position(Scalar::from_int(DType::I64, call.int("axis", 0).into()), shape.len(), "axis")?;
    let fits =
        indices.len() == shape.len() && (0..shape.len()).all(|other| other == axis || indices[other] <= shape[other]);
    ensure!(
        fits && indices == x[2].shape(),
        "the indices {indices:?} and updates {:?} do not suit {shape:?}",
        x[2].shape()
    );
    scatter(call, x, |update| {
        let mut at = coordinates(update, indices);
        at[axis] = position(x[1].get(update), shape[axis], "index")?;
        Ok(at.iter().zip(shape).fold(0, |flat, (at, extent)| flat * extent + at))
    })
}

pub fn scatter_nd(call: &LibraryCall, x: &[Tensor]) -> Result<Vec<Tensor>> {
    let (shape, indices) = (x[0].shape(), x[1].shape());
    let suits = |(depth, lookups): &(&usize, &[usize])| {
        shape.get(**depth..).is_some_and(|rest| [lookups, rest].concat() == x[2].shape())
    };
    let (&depth, _) = (indices.split_last().filter(suits))
        .ok_or_else(|| error!("the indices {indices:?} and updates {:?} do not suit {shape:?}", x[2].shape()))?;
    let run: usize = shape[depth..].iter().product();
    scatter(call, x, |update| {
        let mut row = 0;
        for (axis, &extent) in shape[..depth].iter().enumerate() {
            row = row * extent + position(x[1].get(update / run * depth + axis), extent, "index")?;
        }
        Ok(row * run + update % run)
    })
}
