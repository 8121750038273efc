//! Carries a jittered run's move through an operator whose result goes in steps, such as a cast or a floor.
//!
//! An output may be off by twice that move, in either direction. A step would swallow the move unless it happened to
//! cross a tie, and leave nothing to allow. So the step is also tried with its operands that far off.

use super::array::Array;
use super::interpret::Result;
use super::memory::Backing;
use crate::graph::{DType, Graph, Node, Op, Scalar, UnaryOp};

/// A device's error is one more draw like a run's, so it may be this many times as large, either way.
pub const REACH: f64 = 2.0;

pub fn goes_in_steps(graph: &Graph, node: &Node) -> bool {
    let Some(from) = node.operands.first().map(|&id| graph[id].dtype).filter(|from| from.is_float()) else {
        return false;
    };
    match node.op {
        Op::Cast => !node.dtype.is_float() || node.dtype.is_half() || node.dtype.bytes() < from.bytes(),
        Op::Unary(op) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round),
        Op::Compare(_) => true,
        _ => false,
    }
}

/// What `step` gives for the `jittered` operands. Where that is what it gives for the `plain` ones, and a tie is within
/// reach, it is the other side of that tie.
pub fn crossed(plain: &[&Array], jittered: &[&Array], step: impl Fn(Vec<&Array>) -> Result<Array>) -> Result<Array> {
    let moved = |times: f64| {
        let operands = plain.iter().zip(jittered).map(|(from, to)| moved(from, to, times));
        step(operands.collect::<Result<Vec<_>>>()?.iter().collect())
    };
    let unmoved = step(plain.to_vec())?;
    let own = step(jittered.to_vec())?;
    let further = moved(REACH)?;
    let back = moved(-REACH)?;
    let candidates = own.iter().zip(further.iter()).zip(back.iter());
    let results = unmoved.iter().zip(candidates).map(|(unmoved, ((own, further), back))| {
        [own, further, back].into_iter().find(|&result| result != unmoved).unwrap_or(unmoved)
    });
    Ok(Array::collect(own.dtype, &own.shape, results, Backing::Heap)?)
}

/// Each element, `times` as far from `from` as it is in `to`.
fn moved(from: &Array, to: &Array, times: f64) -> Result<Array> {
    let values = from.iter().zip(to.iter()).map(|(from, to)| {
        let distance = to.to_f64() - from.to_f64();
        let value =
            if distance.is_finite() && distance != 0.0 { from.to_f64() + times * distance } else { to.to_f64() };
        Scalar::from_f64(DType::F64, value)
    });
    Ok(Array::collect(DType::F64, &from.shape, values, Backing::Heap)?)
}
