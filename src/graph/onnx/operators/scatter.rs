//! Scatters and scans, seen from the result: each element reduces over the updates, or the elements, that reach it.
//!
//! That work is quadratic, so it is generated only where it is small. Other sizes stay library calls.

use super::Handling::One;
use super::{OnnxNode, OperatorTable, along, library};
use crate::graph::error::Result;
use crate::graph::{BinaryOp, Builder, CompareOp, DType, Expr, Op, ReduceOp, Value};

pub const OPERATORS: OperatorTable = &[
    ("CumProd", One(|b, n| scan(b, n, ReduceOp::Prod))),
    ("CumSum", One(|b, n| scan(b, n, ReduceOp::Sum))),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(scatter_nd)),
];

/// Pairs to compare: about what the launch of a library call costs.
const MOST_PAIRS: i64 = 1 << 20;

fn is_small(pairs: Expr) -> bool {
    pairs.as_const().is_some_and(|pairs| (1..=MOST_PAIRS).contains(&pairs))
}

fn as_library_call(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    Ok(library::call(b, n)?[0])
}

/// `0..count` along `axis` of a tensor of rank `rank`.
fn positions(b: &mut Builder, count: Expr, axis: usize, rank: usize) -> Result<Value> {
    let vector = b.iota([count], 0).and_then(|vector| b.cast(vector, DType::I32))?;
    along(b, vector, axis, rank)
}

/// Reduces `values` over `axis` where `is_counted`, and drops that axis.
fn masked(b: &mut Builder, op: ReduceOp, is_counted: Value, values: Value, axis: usize) -> Result<Value> {
    let terms = b.fill(op.neutral(b.dtype(values)), Vec::new()).and_then(|none| b.select(is_counted, values, none))?;
    b.over(terms, &[axis as i64], false, |b, axes| b.reduce(op, terms, axes))
}

fn scan(b: &mut Builder, n: &OnnxNode, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    // A library call takes the axis at run time, so only the generated form fixes it.
    let axis_operand = n.input(1)?;
    let axis = b.peek(axis_operand).filter(|axis| axis.len() == 1).and_then(|axis| axis[0].to_expr()?.as_const());
    let Some(axis) = axis else { return as_library_call(b, n) };
    let axis = b.axis(x, axis)?;
    let rank = b.rank(x) + 1;
    let length = b.dim(x, axis);
    if !is_small(b.node(x).elements() * &length) {
        return as_library_call(b, n);
    }
    n.known(b, 1, "axis")?;
    let result = positions(b, length.clone(), axis, rank)?;
    let term = positions(b, length, axis + 1, rank)?;
    let (earlier, later) = if n.flag("reverse", false)? { (result, term) } else { (term, result) };
    let is_counted = if n.flag("exclusive", false)? { b.lt(earlier, later)? } else { b.le(earlier, later)? };
    b.unsqueeze(x, &[axis as i64]).and_then(|terms| masked(b, op, is_counted, terms, axis + 1))
}

fn scatter_elements(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let updates = n.input(2)?;
    let axis = b.axis(data, n.int("axis", 0)?)?;
    let mut covered = b.shape(indices);
    let extent = b.dim(data, axis);
    covered.iter_mut().skip(axis).take(1).for_each(|size| *size = extent.clone());
    if covered != b.shape(data)
        || b.shape(indices) != b.shape(updates)
        || !is_small(b.node(indices).elements() * &extent)
    {
        return as_library_call(b, n);
    }
    let targets = b.push(Op::WrapIndex { extent }, &[indices], DType::I64, b.shape(indices))?;
    scatter(b, n, [data, targets, updates], axis)
}

/// With the indexed axes merged into rows, this scatters along axis 0 of a matrix.
fn scatter_nd(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let updates = n.input(2)?;
    let shape = b.shape(data);
    let mut lookups = b.shape(indices);
    let depth = lookups.pop().and_then(|depth| usize::try_from(depth.as_const()?).ok()).filter(|&depth| depth > 0);
    let Some((indexed, rest)) = depth.and_then(|depth| shape.split_at_checked(depth)) else {
        return as_library_call(b, n);
    };
    let rows = Expr::product(indexed);
    let count = Expr::product(&lookups);
    let width = Expr::product(rest);
    // Replacing finds one update for each row, however wide; reducing visits every element.
    let pairs = &rows * &count * if reduction(n)? == "none" { &Expr::ONE } else { &width };
    if b.shape(updates) != [&lookups, rest].concat() || !is_small(pairs) {
        return as_library_call(b, n);
    }
    let targets =
        b.linear_index(indices, indexed).and_then(|targets| b.view_as(targets, vec![count.clone(), Expr::ONE]))?;
    let data = b.view_as(data, vec![rows, width.clone()])?;
    let updates = b.view_as(updates, vec![count, width])?;
    scatter(b, n, [data, targets, updates], 0).and_then(|result| b.view_as(result, shape))
}

fn reduction(n: &OnnxNode) -> Result<&'static str> {
    n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])
}

fn scatter(b: &mut Builder, n: &OnnxNode, [data, targets, updates]: [Value; 3], axis: usize) -> Result<Value> {
    let rank = b.rank(data) + 1;
    let dtype = b.dtype(data);
    let reduction = reduction(n)?;
    let targets = b.cast(targets, DType::I32).and_then(|targets| b.unsqueeze(targets, &[axis as i64]))?;
    let is_hit = positions(b, b.dim(data, axis), axis, rank).and_then(|places| b.eq(places, targets))?;
    let op = match reduction {
        "none" => {
            let order = positions(b, b.dim(updates, axis), axis + 1, rank)?;
            let last = masked(b, ReduceOp::Max, is_hit, order, axis + 1)?;
            let index = b.relu(last).and_then(|index| b.broadcast(index, b.shape(data)))?;
            let is_written = b.compare_with(last, CompareOp::Ge, 0.0)?;
            let written = b.indirect_load(updates, index, axis as i64)?;
            return b.select(is_written, written, data);
        }
        "add" | "mean" => ReduceOp::Sum,
        "mul" => ReduceOp::Prod,
        "max" => ReduceOp::Max,
        _ => ReduceOp::Min,
    };
    let wide = match dtype {
        _ if dtype.is_float() => DType::F32,
        DType::U64 => dtype,
        _ if reduction == "mean" || dtype == DType::Bool => DType::I64,
        _ => dtype,
    };
    let terms = b.cast(updates, wide).and_then(|terms| b.unsqueeze(terms, &[axis as i64]))?;
    let own = b.cast(data, wide)?;
    let incoming = masked(b, op, is_hit, terms, axis + 1)?;
    let mut total = b.binary(op.step(), own, incoming)?;
    if reduction == "mean" {
        let hits = b.cast(is_hit, wide).and_then(|ones| b.reduce_sum(ones, &[axis as i64 + 1], false))?;
        let count = b.with_number(hits, BinaryOp::Add, 1.0)?;
        // An integer mean rounds down.
        if wide.is_int() {
            total = b.floor_mod(total, count).and_then(|rest| b.sub(total, rest))?;
        }
        total = b.div(total, count)?;
    }
    b.cast(total, dtype)
}
