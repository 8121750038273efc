//! Decides whether a device's results are right.
//!
//! Outputs that involve no rounding must match exactly. Others must lie within their dtype's tolerance of the
//! reference. An element that does not may still be right: a sum may have cancelled, or `round(x / scale)` may sit on a
//! tie. So the reference runs again under other legal roundings, and that element alone is allowed what they show.

use super::interpret::{interpret, is_exact};
use super::rounding::Rounding;
use super::{ReferenceError, bound};
use crate::graph::error::error;
use crate::graph::tensor::coordinates;
use crate::graph::{DType, Graph, Op, Scalar, Tensor, Tensors};
use serde::Serialize;
use std::fmt;

/// The relative tolerance of a dtype, and the absolute error that underflow may cause.
fn tolerance(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F32 => (1e-5, f32::MIN_POSITIVE.into()),
        DType::F16 => (1e-3, half::f16::MIN_POSITIVE_SUBNORMAL.into()),
        DType::BF16 => (8e-3, f32::MIN_POSITIVE.into()),
        _ => (0.0, 0.0),
    }
}

/// The absolute tolerance, as a share of the output's mean magnitude (or of 1, if that is less).
const ABSOLUTE_SHARE: f64 = 1e-6;
/// A value on a tie falls either way in about half of the jittered runs, so this many all but surely show both.
const JITTERED_RUNS: u64 = 32;

/// How a run's outputs compare with the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// One for each output, in the graph's order.
    pub outputs: Vec<OutputComparison>,
}

/// How one output compares.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OutputComparison {
    /// The output's name.
    pub name: String,
    /// How many elements it has.
    pub elements: usize,
    /// How many of them are wrong.
    pub mismatches: usize,
    /// How many are NaN in the reference. They match any NaN, and so show little.
    pub nans: usize,
    /// The largest absolute difference among finite elements.
    pub max_error: f64,
    /// The wrong element that is furthest off.
    pub worst: Option<Mismatch>,
}

/// One wrong element. Values are text, since JSON has no NaN.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its coordinates.
    pub position: Vec<usize>,
    /// What the reference gives.
    pub expected: String,
    /// What the run gave.
    pub actual: String,
}

impl Comparison {
    /// Whether every element of every output is right.
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(|output| output.mismatches == 0)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.outputs.iter().map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl fmt::Display for OutputComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, elements, nans, mismatches, max_error, worst } = self;
        match worst {
            Some(Mismatch { position, expected, actual }) => write!(
                f,
                "`{name}`: {mismatches} of {elements} elements differ; the worst, at {position:?}, is {actual} instead of {expected}"
            ),
            None if *max_error == 0.0 => write!(f, "`{name}`: {elements} elements match exactly"),
            None => write!(f, "`{name}`: {elements} elements match (largest difference {max_error:.2e})"),
        }?;
        if *nans > 0 { write!(f, "; {nans} are NaN in the reference") } else { Ok(()) }
    }
}

/// Compares `actual`, a device's outputs for `inputs`, with the reference.
pub fn compare(graph: &Graph, inputs: &Tensors, actual: &Tensors) -> Result<Comparison, ReferenceError> {
    let graph = &*bound(graph, inputs)?;
    let expected = interpret(graph, inputs, Rounding::Wide)?;
    let precisions = precisions(graph);
    let mut trials = Vec::new();
    for output in &graph.outputs {
        let (name, expected) = (&*output.name, &expected[&*output.name]);
        let actual = actual.get(name).filter(|it| it.dtype() == expected.dtype() && it.shape() == expected.shape());
        let actual = actual
            .ok_or_else(|| error!("the run gave no output `{name}` of {} {:?}", expected.dtype(), expected.shape()))?;
        trials.push(Trial::new(name, expected, actual, precisions[output.node.index()]));
    }
    let open = |trials: &[Trial]| {
        trials.iter().filter(|it| it.precision == Precision::Rounded).map(|it| it.suspects.len()).sum::<usize>()
    };
    let mut fruitless = 0;
    for rounding in
        [Rounding::EachOperator].into_iter().chain((0..JITTERED_RUNS).map(|seed| Rounding::Jittered { seed }))
    {
        let before = open(&trials);
        // Many elements that run after run leaves unexplained are a fault, not bad luck.
        if before == 0 || (before >= 8 && fruitless >= 4) {
            break;
        }
        if let Ok(other) = interpret(graph, inputs, rounding) {
            trials.iter_mut().filter(|it| it.precision == Precision::Rounded).for_each(|it| it.admit(&other[it.name]));
        }
        fruitless = if open(&trials) * 16 > before * 15 { fruitless + 1 } else { 0 };
    }
    Ok(Comparison { outputs: trials.iter().map(Trial::verdict).collect() })
}

/// How closely a node's value is defined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precision {
    /// Only moved, so even the sign of zero is kept.
    Bits,
    /// Computed without rounding errors.
    Value,
    Rounded,
}

fn precisions(graph: &Graph) -> Vec<Precision> {
    let mut precisions: Vec<Precision> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let own = match node.op {
            _ if !node.dtype.is_float() => Precision::Bits,
            _ if !is_exact(&node.op) => Precision::Rounded,
            Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } | Op::Cast => Precision::Value,
            _ => Precision::Bits,
        };
        precisions.push(node.operands.iter().map(|id| precisions[id.index()]).fold(own, Ord::max));
    }
    precisions
}

/// One output, and its elements that nothing has explained yet.
struct Trial<'a> {
    name: &'a str,
    expected: &'a Tensor,
    actual: &'a Tensor,
    precision: Precision,
    absolute: f64,
    suspects: Vec<usize>,
}

impl<'a> Trial<'a> {
    fn new(name: &'a str, expected: &'a Tensor, actual: &'a Tensor, precision: Precision) -> Self {
        let sizes = expected.scalars().map(|value| value.to_f64().abs()).filter(|size| size.is_finite());
        let typical = (sizes.sum::<f64>() / expected.elements().max(1) as f64).min(1.0);
        let absolute = ABSOLUTE_SHARE * typical + tolerance(expected.dtype()).1;
        let trial = Self { name, expected, actual, precision, absolute, suspects: Vec::new() };
        let suspects =
            (0..expected.elements()).filter(|&at| !trial.is_close(expected.get(at), actual.get(at), 0.0)).collect();
        Self { suspects, ..trial }
    }

    fn is_close(&self, expected: Scalar, actual: Scalar, slack: f64) -> bool {
        if expected == actual || !expected.dtype.is_float() {
            return expected == actual;
        }
        let (want, got) = (expected.to_f64(), actual.to_f64());
        match self.precision {
            _ if want.is_nan() || got.is_nan() => want.is_nan() && got.is_nan(),
            Precision::Bits => false,
            Precision::Value => want == got,
            Precision::Rounded => {
                want.is_finite()
                    && (want - got).abs() <= tolerance(expected.dtype).0 * want.abs() + self.absolute + slack
            }
        }
    }

    /// Clears the suspects that `other`, the result of another legal rounding, explains.
    fn admit(&mut self, other: &Tensor) {
        let explained = |at: usize| {
            let (expected, other, actual) = (self.expected.get(at), other.get(at), self.actual.get(at));
            if !expected.dtype.is_float() {
                let (a, b) = (expected.to_int(), other.to_int());
                return (a.min(b)..=a.max(b)).contains(&actual.to_int());
            }
            // The device's error is one more draw of the same kind, in either direction.
            let spread = Some((other.to_f64() - expected.to_f64()).abs()).filter(|spread| spread.is_finite());
            self.is_close(other, actual, 0.0) || self.is_close(expected, actual, 2.0 * spread.unwrap_or(0.0))
        };
        self.suspects = self.suspects.iter().copied().filter(|&at| !explained(at)).collect();
    }

    fn verdict(&self) -> OutputComparison {
        let error = |at: usize| (self.expected.get(at).to_f64() - self.actual.get(at).to_f64()).abs();
        let worst = self.suspects.iter().rev().copied().max_by(|&a, &b| error(a).total_cmp(&error(b)));
        OutputComparison {
            name: self.name.to_owned(),
            elements: self.expected.elements(),
            mismatches: self.suspects.len(),
            nans: self.expected.scalars().filter(|value| value.to_f64().is_nan()).count(),
            max_error: (0..self.expected.elements()).map(error).filter(|error| error.is_finite()).fold(0.0, f64::max),
            worst: worst.map(|at| Mismatch {
                position: coordinates(at, self.expected.shape()),
                expected: self.expected.get(at).to_string(),
                actual: self.actual.get(at).to_string(),
            }),
        }
    }
}
