//! Operators that make values from attributes and shapes.

use super::Handling::{Branch, One};
use super::{OnnxNode, OperatorTable, dims, windows};
use crate::graph::error::{Result, ensure, error};
use crate::graph::fold::Element;
use crate::graph::verify::verify_formula;
use crate::graph::{Builder, CompareOp, DType, Expr, Op, Scalar, Tensor, Value};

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
    let value = n.value.as_ref().map_or(Some(Scalar::from_int(DType::F32, 0)), |tensor| tensor.scalars().next());
    let shape = n.sizes(b, 0, "shape")?;
    b.fill(value.ok_or_else(|| error!("the `value` is empty"))?, shape)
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
    let piece = |size: &Expr| {
        b.push(Op::Iota { start: size.clone(), steps: vec![Expr::ZERO] }, &[], DType::I64, vec![Expr::ONE])
    };
    let pieces = sizes.iter().map(piece).collect::<Result<Vec<_>>>()?;
    b.concat(&pieces, 0)
}

fn range(b: &mut Builder, n: &OnnxNode) -> Result<Value> {
    if let Some(window) = windows::range(b, n)? {
        return Ok(window);
    }
    let dtype = b.dtype(n.input(0)?);
    let mut operand =
        |slot, what| n.known(b, slot, what)?.first().cloned().ok_or_else(|| error!("the `{what}` is empty"));
    let operands = [operand(0, "start")?, operand(1, "limit")?, operand(2, "delta")?];
    let real = |element: &Element| element.number().map(Scalar::to_f64);
    ensure!(real(&operands[2]) != Some(0.0), "the `delta` of a Range cannot be 0");
    let whole = |it: &Element| {
        it.to_expr().or_else(|| real(it).filter(|real| real.fract() == 0.0).map(|real| (real as i64).into()))
    };
    let values = match (operands.each_ref().map(whole), operands.each_ref().map(real)) {
        ([Some(start), Some(limit), Some(delta)], _) => {
            [&start, &limit, &delta].into_iter().try_for_each(verify_formula)?;
            let count = match delta.never_negative() {
                true => (limit - &start).at_least(0).ceil_div(&delta),
                false => (&start - limit).at_least(0).ceil_div(-delta.clone()),
            };
            b.push(Op::Iota { start, steps: vec![delta] }, &[], DType::I64, vec![count])?
        }
        (_, [Some(start), Some(limit), Some(delta)]) => {
            let count = f64::from((limit - start) as f32 / delta as f32).ceil().max(0.0) as i64;
            let steps = b.iota([count], 0).and_then(|steps| b.cast(steps, DType::F32))?;
            b.affine(steps, delta, start)?
        }
        _ => return Err(error!("a Range of fractions needs fixed bounds; bind the model's dimensions with --dim")),
    };
    b.cast(values, dtype)
}
