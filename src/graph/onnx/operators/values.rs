//! Operators that make values from attributes and shapes.

use super::Handling::{Branch, One};
use super::{OnnxNode, OperatorTable, dims, windows};
use crate::graph::error::{Result, ensure, error};
use crate::graph::fold::{Element, whole};
use crate::graph::verify::verify_formula;
use crate::graph::{Builder, CompareOp, DType, Expr, Op, Tensor, Value};

pub const OPERATORS: OperatorTable = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("EyeLike", One(eye_like)),
    ("If", Branch),
    ("Range", One(range)),
    ("Shape", One(shape)),
    ("Size", One(|b, n| b.size_value(b.node(n.input(0)?).elements(), DType::I64))),
];

/// The forms other than a stored tensor, which the walk reads only when it is used.
fn constant(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let tensor = if let Some(value) = n.maybe_int("value_int")? {
        Tensor::from_i64(DType::I64, vec![], [value])
    } else if let Some(values) = n.ints("value_ints")? {
        Tensor::from_i64(DType::I64, vec![values.len()], values)
    } else if let Some(value) = n.maybe_float("value_float")? {
        Tensor::from_f64(DType::F32, vec![], [value])
    } else if let Some(values) = n.floats("value_floats")? {
        Tensor::from_f64(DType::F32, vec![values.len()], values)
    } else {
        Err(error!("Constant needs a dense, numeric value"))
    };
    b.constant(&tensor?)
}

fn constant_of_shape(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let shape = n.sizes(b, 0, "shape")?;
    let value = n.value.map_or(b.scalar(DType::F32, 0.0), Ok)?;
    ensure!(b.node(value).elements().is(1), "the `value` must have one element");
    let single = if b.rank(value) > shape.len() { b.view_as(value, Vec::new())? } else { value };
    b.stretch(single, &shape)
}

fn eye_like(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let x = n.input(0)?;
    let diagonal = b.push(
        Op::Iota { start: Expr::ZERO, steps: vec![(-1).into(), Expr::ONE] },
        &[],
        DType::I64,
        dims::<2>(b, x)?.into(),
    )?;
    let is_one = b.compare_with(diagonal, CompareOp::Eq, n.int("k", 0)? as f64)?;
    b.cast(is_one, n.dtype("dtype")?.unwrap_or(b.dtype(x)))
}

fn shape(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let shape = b.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let sizes = shape.get(bound(n.int("start", 0)?)..bound(n.int("end", rank)?)).unwrap_or_default();
    if let Some(fixed) = sizes.iter().map(Expr::as_const).collect::<Option<Vec<i64>>>() {
        return b.constant(&Tensor::from_i64(DType::I64, vec![fixed.len()], fixed)?);
    }
    b.size_list(sizes, vec![(sizes.len() as i64).into()])
}

fn range(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    if let Some(window) = windows::range(b, n)? {
        return Ok(window);
    }
    let dtype = b.dtype(n.input(0)?);
    let mut operand =
        |slot, what| n.known(b, slot, what)?.first().cloned().ok_or_else(|| error!("the `{what}` is empty"));
    let operands = [operand(0, "start")?, operand(1, "limit")?, operand(2, "delta")?];
    ensure!(operands[2].to_f64() != Some(0.0), "the `delta` of a Range cannot be 0");
    let values = match operands.each_ref().map(Element::to_whole) {
        [Some(start), Some(limit), Some(delta)] => {
            [&start, &limit, &delta].into_iter().try_for_each(verify_formula)?;
            let count = whole_count(b, &start, &limit, &delta)?;
            b.push(Op::Iota { start, steps: vec![delta] }, &[], DType::I64, vec![count])?
        }
        _ => fractions(b, n)?,
    };
    b.cast(values, dtype)
}

fn whole_count(b: &mut Builder, start: &Expr, limit: &Expr, delta: &Expr) -> Result<Expr> {
    let step = whole::magnitude(delta);
    b.require(Expr::ONE, step.clone())?;
    let direction = match delta.never_negative() {
        true => Expr::ONE,
        false => whole::compare(CompareOp::Gt, delta) * 2 - 1,
    };
    Ok(((limit - start) * direction).at_least(0).ceil_div(step))
}

/// `start + i * delta` for the `ceil((limit - start) / delta)` first `i`.
fn fractions(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    let mut operand = |slot| b.view_as(n.input(slot)?, Vec::new()).and_then(|operand| b.widen(operand));
    let [start, limit, delta] = [operand(0)?, operand(1)?, operand(2)?];
    let span = b.sub(limit, start)?;
    let ratio = b.div(span, delta)?;
    let count = b.ceil(ratio).and_then(|count| b.cast(count, DType::I64))?;
    let count = b.known_size(count).map_err(|error| error.about("the length of a Range of fractions"))?;
    let steps = b.iota([count.at_least(0)], 0).and_then(|steps| b.cast(steps, b.dtype(delta)))?;
    b.mul(steps, delta).and_then(|offsets| b.add(offsets, start))
}
