//! Finds the coordinates of a scatter that only count along an axis, as an `arange` among stacked indices does.

use crate::graph::expr::Var;
use crate::graph::{Builder, DType, Expr, Op, Value};

/// Exporters put a few views around each coordinate.
const MOST_VIEWS: usize = 16;

/// Whether coordinate `axis`, on the last axis of `indices`, is everywhere the position along that axis.
pub(super) fn counts_along(b: &mut Builder, indices: Value, axis: usize) -> bool {
    let shape = b.shape(indices);
    let along = |(axis, extent)| Expr::var(Var::Axis(axis), extent);
    let mut position: Vec<Expr> = shape.iter().enumerate().map(along).collect();
    position[shape.len() - 1] = (axis as i64).into();
    let counts = element(b, indices, &position, MOST_VIEWS).is_some_and(|found| found == position[axis]);
    // It may have passed through an i32.
    counts && b.require(shape[axis].clone(), i64::from(i32::MAX).into()).is_ok()
}

/// The element at `position`, if it follows from that alone.
fn element(b: &mut Builder, x: Value, position: &[Expr], depth: usize) -> Option<Expr> {
    let node = b.node(x).clone();
    let depth = depth.checked_sub(1).filter(|_| matches!(node.dtype, DType::I32 | DType::I64))?;
    let mut source = match &node.op {
        Op::Iota { start, steps } => return Some(start + along(steps, position)),
        Op::Constant(_) => return in_even_steps(b, x, position),
        _ => Value(*node.operands.first()?),
    };
    let sides = b.shape(source);
    let mut there = position.to_vec();
    match &node.op {
        Op::Cast => {}
        Op::Broadcast => (0..sides.len()).filter(|&axis| sides[axis].is(1)).for_each(|axis| there[axis] = Expr::ZERO),
        Op::Transpose { perm } => perm.iter().zip(position).for_each(|(&axis, at)| there[axis] = at.clone()),
        Op::Reshape => {
            let flat = along(&pitches(&node.shape), position);
            there =
                pitches(&sides).iter().zip(&sides).map(|(pitch, side)| flat.floor_div(pitch).modulo(side)).collect();
        }
        &Op::Concat { axis } => {
            let mut pieces = node.operands.iter().copied().map(Value);
            source = pieces.next()?;
            while !there[axis].stays_below(&b.dim(source, axis)) {
                there[axis] = Some(&there[axis] - b.dim(source, axis)).filter(Expr::never_negative)?;
                source = pieces.next()?;
            }
        }
        _ => return None,
    }
    element(b, source, &there, depth)
}

/// The same for a constant that rises by a fixed step along each axis.
fn in_even_steps(b: &mut Builder, x: Value, position: &[Expr]) -> Option<Expr> {
    let numbers: Vec<i64> =
        b.constant_elements(x)?.iter().map(|element| element.to_expr()?.as_const()).collect::<Option<_>>()?;
    let shape = b.shape(x);
    let mut formula = Expr::from(*numbers.first()?);
    for ((pitch, side), at) in pitches(&shape).iter().zip(&shape).zip(position).filter(|((_, side), _)| !side.is(1)) {
        let pitch = pitch.as_const()? as usize;
        let step = numbers[pitch].checked_sub(numbers[0])?;
        let runs = numbers.chunks(pitch * side.as_const()? as usize);
        let mut neighbours = runs.flat_map(|run| run.iter().zip(&run[pitch..]));
        neighbours.all(|(earlier, later)| later.checked_sub(*earlier) == Some(step)).then_some(())?;
        formula = formula + at * step;
    }
    Some(formula)
}

fn pitches(shape: &[Expr]) -> Vec<Expr> {
    (1..=shape.len()).map(|inside| Expr::product(&shape[inside..])).collect()
}

fn along(steps: &[Expr], position: &[Expr]) -> Expr {
    Expr::sum(steps.iter().zip(position).map(|(step, at)| step * at))
}
