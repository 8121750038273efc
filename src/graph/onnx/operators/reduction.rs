//! Reductions, softmax and global pooling.

use super::Handling::One;
use super::{OnnxNode, OperatorTable};
use crate::graph::error::{Result, ensure};
use crate::graph::{BinaryOp, Builder, DType, Expr, Op, ReduceOp, Value};

pub const OPERATORS: OperatorTable = &[
    ("ArgMax", One(|b, n| position(b, n, ReduceOp::Max))),
    ("ArgMin", One(|b, n| position(b, n, ReduceOp::Min))),
    ("GlobalAveragePool", One(|b, n| pool(b, n, Builder::reduce_mean))),
    ("GlobalLpPool", One(|b, n| pool(b, n, |b, x, axes, keep| norm(b, x, axes, keep, n.int("p", 2)? as f64)))),
    ("GlobalMaxPool", One(|b, n| pool(b, n, Builder::reduce_max))),
    ("Hardmax", One(hardmax)),
    ("LogSoftmax", One(|b, n| b.softmax_over(n.input(0)?, &softmax_axes(b, n)?, true))),
    ("ReduceL1", One(|b, n| reduce(b, n, |b, x, axes, keep| b.abs(x).and_then(|size| b.reduce_sum(size, axes, keep))))),
    ("ReduceL2", One(|b, n| reduce(b, n, |b, x, axes, keep| norm(b, x, axes, keep, 2.0)))),
    ("ReduceLogSum", One(|b, n| reduce(b, n, log_sum))),
    ("ReduceLogSumExp", One(|b, n| reduce(b, n, log_sum_exp))),
    ("ReduceMax", One(|b, n| reduce(b, n, Builder::reduce_max))),
    ("ReduceMean", One(|b, n| reduce(b, n, Builder::reduce_mean))),
    ("ReduceMin", One(|b, n| reduce(b, n, Builder::reduce_min))),
    ("ReduceProd", One(|b, n| reduce(b, n, Builder::reduce_prod))),
    ("ReduceSum", One(|b, n| reduce(b, n, Builder::reduce_sum))),
    ("ReduceSumSquare", One(|b, n| reduce(b, n, sum_of_squares))),
    ("Softmax", One(|b, n| b.softmax_over(n.input(0)?, &softmax_axes(b, n)?, false))),
];

fn reduce(
    b: &mut Builder,
    n: &OnnxNode,
    reduction: impl Fn(&mut Builder, Value, &[i64], bool) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = n.maybe_fixed(b, 1, "axes")?.unwrap_or_default();
    if axes.is_empty() && !n.flag("noop_with_empty_axes", false)? {
        axes = (0..b.rank(x) as i64).collect();
    }
    reduction(b, x, &axes, n.flag("keepdims", true)?)
}

fn pool(
    b: &mut Builder,
    n: &OnnxNode,
    reduction: impl Fn(&mut Builder, Value, &[i64], bool) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    reduction(b, x, &(2..b.rank(x) as i64).collect::<Vec<_>>(), true)
}

/// Computes in f32 or f64, integers too, and converts back.
fn in_floats(b: &mut Builder, x: Value, function: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    let result = b.cast(x, b.dtype(x).as_float()).and_then(|wide| function(b, wide))?;
    b.cast(result, b.dtype(x))
}

fn sum_of_squares(b: &mut Builder, x: Value, axes: &[i64], keep: bool) -> Result<Value> {
    let squares = b.widen(x).and_then(|wide| b.square(wide))?;
    b.reduce_sum(squares, axes, keep).and_then(|sum| b.cast(sum, b.dtype(x)))
}

pub fn norm(b: &mut Builder, x: Value, axes: &[i64], keep: bool, p: f64) -> Result<Value> {
    ensure!(p > 0.0, "the order `p` of a norm must be positive, not {p}");
    in_floats(b, x, |b, x| {
        if p == 2.0 {
            return sum_of_squares(b, x, axes, keep).and_then(|sum| b.sqrt(sum));
        }
        let powers = b.abs(x).and_then(|size| b.with_number(size, BinaryOp::Pow, p))?;
        b.reduce_sum(powers, axes, keep).and_then(|sum| b.with_number(sum, BinaryOp::Pow, p.recip()))
    })
}

fn log_sum(b: &mut Builder, x: Value, axes: &[i64], keep: bool) -> Result<Value> {
    in_floats(b, x, |b, x| b.reduce_sum(x, axes, keep).and_then(|sum| b.log(sum)))
}

fn log_sum_exp(b: &mut Builder, x: Value, axes: &[i64], keep: bool) -> Result<Value> {
    in_floats(b, x, |b, x| {
        b.over(x, axes, keep, |b, axes| {
            let max = b.reduce(ReduceOp::Max, x, axes)?;
            let exp = b.sub(x, max).and_then(|shifted| b.exp(shifted))?;
            let log = b.reduce(ReduceOp::Sum, exp, axes).and_then(|sum| b.log(sum))?;
            // An infinite maximum is the answer, though subtracting it gave NaN.
            let is_infinite = b.is_inf(max)?;
            let finite = b.add(log, max)?;
            b.select(is_infinite, max, finite)
        })
    })
}

fn position(b: &mut Builder, n: &OnnxNode, op: ReduceOp) -> Result<Value> {
    let x = n.input(0)?;
    let last = n.flag("select_last_index", false)?;
    b.over(x, &[n.int("axis", 0)?], n.flag("keepdims", true)?, |b, axes| b.position_of(op, x, axes, last))
}

/// Before opset 13, all axes from `axis` on count as one.
fn softmax_axes(b: &Builder, n: &OnnxNode) -> Result<Vec<usize>> {
    let x = n.input(0)?;
    Ok(if n.opset >= 13 {
        vec![b.axis(x, n.int("axis", -1)?)?]
    } else {
        (b.axis(x, n.int("axis", 1)?)?..b.rank(x)).collect()
    })
}

fn hardmax(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let axes = softmax_axes(b, n)?;
    let best = b.position_of(ReduceOp::Max, x, &axes, false)?;
    let shape = b.shape(x);
    let end = axes[0] + axes.len();
    let steps = (0..shape.len())
        .map(|axis| if axes.contains(&axis) { Expr::product(&shape[axis + 1..end]) } else { Expr::ZERO });
    let positions = b.push(Op::Iota { start: Expr::ZERO, steps: steps.collect() }, &[], DType::I64, shape)?;
    b.eq(positions, best).and_then(|is_best| b.cast(is_best, b.dtype(x)))
}
