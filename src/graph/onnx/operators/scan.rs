//! Scans, seen from the result: each element reduces over the elements that reach it.
//!
//! That work is quadratic, so it is generated only where it is small. Other sizes stay library calls.

use super::Handling::One;
use super::{OnnxNode, OperatorTable, along, library};
use crate::graph::error::Result;
use crate::graph::{Builder, DType, Expr, ReduceOp, Value};

pub const OPERATORS: OperatorTable =
    &[("CumProd", One(|b, n| scan(b, n, ReduceOp::Prod))), ("CumSum", One(|b, n| scan(b, n, ReduceOp::Sum)))];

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
