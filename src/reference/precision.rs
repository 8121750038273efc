//! How closely each node's value is defined, and the tolerances that follow from it.

use super::interpret::{is_exact, may_be_generated};
use crate::graph::{DType, Graph, Op};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Only moved, so even the sign of zero is kept.
    Bits,
    /// Computed without rounding errors.
    Value,
    Rounded,
}

/// What is known of a node's error before anything runs.
#[derive(Clone, Copy)]
pub struct Accuracy {
    pub precision: Precision,
    /// The float type with the fewest digits that anything on the way to the node is rounded to.
    pub coarsest: DType,
}

impl Accuracy {
    /// The type whose tolerance holds for each element of a result of `dtype`. An f64 is no better than the f32 on the way
    /// to it.
    pub fn of_elements(self, dtype: DType) -> DType {
        if dtype == DType::F64 { self.coarsest.widened() } else { dtype }
    }

    /// The same for the averages of its errors.
    pub fn of_averages(self, dtype: DType) -> DType {
        coarser(self.coarsest, dtype.as_float())
    }
}

/// One for each node.
pub fn accuracies(graph: &Graph, hf32: bool) -> Vec<Accuracy> {
    let mut all: Vec<Accuracy> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let precision = match node.op {
            _ if !node.dtype.is_float() => Precision::Bits,
            _ if !is_exact(&node.op) => Precision::Rounded,
            Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } | Op::Cast => Precision::Value,
            _ => Precision::Bits,
        };
        let rounds = precision == Precision::Rounded || node.op == Op::Cast;
        let coarsest = if rounds && node.dtype.is_float() { node.dtype } else { DType::F64 };
        // HF32 has the mantissa of f16.
        let is_in_hf32 = hf32 && node.dtype == DType::F32 && may_be_generated(graph, node);
        let coarsest = if is_in_hf32 { DType::F16 } else { coarsest };
        let mut own = Accuracy { precision, coarsest };
        for operand in node.operands.iter().map(|id| all[id.index()]) {
            own.precision = own.precision.max(operand.precision);
            own.coarsest = coarser(own.coarsest, operand.coarsest);
        }
        all.push(own);
    }
    all
}

fn coarser(a: DType, b: DType) -> DType {
    if relative_tolerance(a) > relative_tolerance(b) { a } else { b }
}

/// For one element. In a 16-bit type it is just over the step between neighbouring values.
pub fn relative_tolerance(dtype: DType) -> f64 {
    match dtype {
        // As many units in the last place as f32 has.
        DType::F64 => 2e-14,
        DType::F32 => 1e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 0.0,
    }
}

/// The absolute error that underflow may cause.
pub fn underflow(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => f64::MIN_POSITIVE,
        DType::F32 | DType::BF16 => f32::MIN_POSITIVE.into(),
        DType::F16 => half::f16::MIN_POSITIVE_SUBNORMAL.into(),
        _ => 0.0,
    }
}
