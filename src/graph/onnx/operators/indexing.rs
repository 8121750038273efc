//! Gathers, and the operators that are gathers or masks over positions.

use super::Handling::One;
use super::{OnnxNode, OperatorTable, along};
use crate::graph::error::{Result, error};
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Value};

pub const OPERATORS: OperatorTable = &[
    ("Gather", One(gather)),
    ("GatherElements", One(|b, n| b.indirect_load(n.input(0)?, n.input(1)?, n.int("axis", 0)?))),
    ("GatherND", One(|b, n| b.gather_nd(n.input(0)?, n.input(1)?, n.int("batch_dims", 0)? as usize))),
    ("OneHot", One(one_hot)),
    ("ReverseSequence", One(reverse_sequence)),
    ("Trilu", One(triangle)),
];

fn gather(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let table = n.input(0)?;
    let indices = n.input(1)?;
    let gathered = b.gather(table, indices, n.int("axis", 0)?)?;
    let Some((position, size)) = size_in_range(b, table, indices) else { return Ok(gathered) };
    b.require(Expr::ZERO, position.clone())?;
    b.require(position + 1, b.dim(table, 0))?;
    b.size_list(&[size], b.shape(indices))
}

/// Exporters write a length as `positions[-1] + 1`, and folding has no tensors of symbolic length. This gives the position
/// that one fixed index names in such a Range, and the element there.
fn size_in_range(b: &mut Builder, table: Value, indices: Value) -> Option<(Expr, Expr)> {
    const DEPTH: usize = 4;
    let [length] = &b.shape(table)[..] else { return None };
    if length.as_const().is_some() || b.dtype(table) != DType::I64 || !b.node(indices).elements().is(1) {
        return None;
    }
    let index = b.formulas(indices)?.pop()?.as_const().filter(|index| index.unsigned_abs() < 1 << 32)?;
    let position = if index < 0 { length + index } else { index.into() };
    b.formula_at(table, &position, DEPTH).map(|size| (position, size))
}

fn one_hot(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let depth = n.known(b, 1, "depth")?;
    let depth = depth.first().and_then(|depth| depth.to_expr().or_else(|| Some((depth.to_f64()? as i64).into())));
    let depth = depth.ok_or_else(|| error!("the `depth` must be one number"))?;
    let values = n.input(2)?;
    let axis = n.int("axis", -1)?;
    let indices = b.cast(n.input(0)?, DType::I64).and_then(|indices| b.unsqueeze(indices, &[axis]))?;
    let size = b.size_value(depth.clone(), DType::I64)?;
    let is_negative = b.compare_with(indices, CompareOp::Lt, 0.0)?;
    let from_end = b.add(indices, size)?;
    let wrapped = b.select(is_negative, from_end, indices)?;
    let positions =
        b.iota([depth], 0).and_then(|positions| along(b, positions, b.axis(indices, axis)?, b.rank(indices)))?;
    let is_hot = b.eq(wrapped, positions)?;
    let values = b.view_as(values, vec![2.into()])?;
    let off = b.narrow(values, 0, Expr::ZERO, Expr::ONE)?;
    let on = b.narrow(values, 0, Expr::ONE, Expr::ONE)?;
    b.select(is_hot, on, off)
}

/// Each element's position on `axis` of `x`, with size 1 on the other axes.
fn positions(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.iota([b.dim(x, axis)], 0).and_then(|positions| along(b, positions, axis, b.rank(x)))
}

fn reverse_sequence(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let time = b.axis(x, n.int("time_axis", 0)?)?;
    let batch = b.axis(x, n.int("batch_axis", 1)?)?;
    let steps = positions(b, x, time)?;
    let lengths = along(b, n.input(1)?, batch, b.rank(x))?;
    let mirrored = b.with_number(lengths, BinaryOp::Sub, 1.0).and_then(|last| b.sub(last, steps))?;
    let index = b.lt(steps, lengths).and_then(|is_inside| b.select(is_inside, mirrored, steps))?;
    b.broadcast(index, b.shape(x)).and_then(|index| b.indirect_load(x, index, time as i64))
}

fn triangle(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let rows = positions(b, x, b.axis(x, -2)?)?;
    let columns = positions(b, x, b.rank(x) - 1)?;
    let diagonal = b.sub(columns, rows)?;
    let edge = match n.optional(1) {
        Some(edge) => b.view_as(edge, Vec::new())?,
        None => b.scalar(DType::I64, 0.0)?,
    };
    let is_kept = if n.flag("upper", true)? { b.ge(diagonal, edge)? } else { b.le(diagonal, edge)? };
    b.splat(x, 0.0).and_then(|zero| b.select(is_kept, x, zero))
}
