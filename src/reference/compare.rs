//! Decides whether a device's results are right.
//!
//! Outputs that involve no rounding must match exactly. Others must lie within their dtype's tolerance of the
//! reference. An element that does not may still be right: a sum may have cancelled, or `round(x / scale)` may sit on a
//! tie. So the reference runs again under other legal roundings, and that element alone is allowed what they show.
//!
//! That allowance must hold for the unluckiest of a million elements, so it is several times a typical rounding error.
//! An output whose elements all pass is therefore judged once more as a whole, in `drift`.

use super::drift::{Averages, Drift};
use super::interpret::{interpret, interpret_some};
use super::precision::{Accuracy, Precision, accuracies, relative_tolerance, underflow};
use super::rounding::Rounding;
use super::ties::REACH;
use super::{ReferenceError, bound};
use crate::graph::error::error;
use crate::graph::tensor::coordinates;
use crate::graph::{Graph, Output, Scalar, Tensor, Tensors};
use serde::Serialize;
use std::fmt;

/// The absolute tolerance is this share of the relative one of f32 or f64, times the output's mean magnitude (or 1, if
/// that is less).
const ABSOLUTE_SHARE: f64 = 0.1;
/// A value on a tie falls either way in about half of the jittered runs, so this many all but surely show both.
const JITTERED_RUNS: u64 = 32;
/// Each of these looks both ways, and takes twice as long.
const RUNS_ACROSS_TIES: u64 = JITTERED_RUNS / 2;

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
    /// How many of them are wrong. With a [`drift`](Self::drift), that is all that differ from the reference.
    pub mismatches: usize,
    /// How many are NaN in the reference. They match any NaN, and so show little.
    pub nans: usize,
    /// The largest absolute difference among finite elements.
    pub max_error: f64,
    /// The wrong element that is furthest off.
    pub worst: Option<Mismatch>,
    /// Set if each element could be right alone, but not all of them together.
    pub drift: Option<Drift>,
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
        let Self { name, elements, nans, mismatches, max_error, worst, drift } = self;
        match worst {
            Some(Mismatch { position, expected, actual }) => write!(
                f,
                "`{name}`: {mismatches} of {elements} elements differ; the worst, at {position:?}, is {actual} instead of {expected}"
            ),
            None if *max_error == 0.0 => write!(f, "`{name}`: {elements} elements match exactly"),
            None => write!(f, "`{name}`: {elements} elements match (largest difference {max_error:.2e})"),
        }?;
        if let Some(drift) = drift {
            write!(f, "; {drift}")?;
        }
        if *nans > 0 { write!(f, "; {nans} are NaN in the reference") } else { Ok(()) }
    }
}

/// Compares `actual`, a device's outputs for `inputs`, with the reference.
pub fn compare(graph: &Graph, inputs: &Tensors, actual: &Tensors) -> Result<Comparison, ReferenceError> {
    compare_with(graph, inputs, actual, false)
}

/// As [`compare`]. With `hf32`, it allows for the factors of f32 products having been rounded to that format.
pub fn compare_with(
    graph: &Graph,
    inputs: &Tensors,
    actual: &Tensors,
    hf32: bool,
) -> Result<Comparison, ReferenceError> {
    let graph = &*bound(graph, inputs)?;
    let expected = interpret(graph, inputs, Rounding::Wide)?;
    let accuracies = accuracies(graph, hf32);
    let mut trials = Vec::new();
    for output in &graph.outputs {
        let name = &*output.name;
        let expected = &expected[name];
        let actual = actual.get(name).filter(|it| it.dtype() == expected.dtype() && it.shape() == expected.shape());
        let actual = actual
            .ok_or_else(|| error!("the run gave no output `{name}` of {} {:?}", expected.dtype(), expected.shape()))?;
        trials.push(Trial::new(output, expected, actual, accuracies[output.node.index()]));
    }
    explain_elements(graph, inputs, hf32, &mut trials);
    explain_averages(graph, inputs, hf32, &mut trials);
    Ok(Comparison { outputs: trials.iter().map(Trial::verdict).collect() })
}

/// Runs the reference under other roundings until no element is in doubt, or that stops helping.
fn explain_elements(graph: &Graph, inputs: &Tensors, hf32: bool, trials: &mut [Trial]) {
    let in_doubt = |trials: &[Trial]| trials.iter().map(Trial::elements_in_doubt).sum::<usize>();
    let jittered = (0..JITTERED_RUNS).map(|seed| Rounding::Jittered { seed, hf32 });
    let across_ties = (0..RUNS_ACROSS_TIES).map(|seed| Rounding::AcrossTies { seed, hf32 });
    let plain = [Rounding::EachOperator, Rounding::AtOutputs, Rounding::WideSums];
    let mut fruitless = 0;
    for rounding in plain.into_iter().chain(jittered).chain(across_ties) {
        let before = in_doubt(trials);
        // A large part of an output that run after run leaves unexplained is a fault, not bad luck.
        let is_hopeless = fruitless >= 6 && trials.iter().any(Trial::is_widely_in_doubt);
        if before == 0 || is_hopeless {
            break;
        }
        let open = trials.iter_mut().filter(|trial| trial.elements_in_doubt() > 0);
        rerun(graph, inputs, rounding, open.collect(), Trial::admit_elements);
        fruitless = if in_doubt(trials) * 16 > before * 15 { fruitless + 1 } else { 0 };
    }
}

/// The same for the outputs whose elements have all passed, and whose averages are in doubt.
fn explain_averages(graph: &Graph, inputs: &Tensors, hf32: bool, trials: &mut [Trial]) {
    let lifelike = (0..JITTERED_RUNS).map(|seed| Rounding::Lifelike { seed, hf32 });
    for rounding in [Rounding::EachOperator, Rounding::WideSums].into_iter().chain(lifelike) {
        let open: Vec<_> = trials.iter_mut().filter(|trial| trial.drift().is_some()).collect();
        if open.is_empty() {
            break;
        }
        rerun(graph, inputs, rounding, open, Trial::admit_averages);
    }
}

/// Computes only the outputs of `trials`, and shows each its own.
fn rerun<'a>(
    graph: &Graph,
    inputs: &Tensors,
    rounding: Rounding,
    trials: Vec<&mut Trial<'a>>,
    admit: fn(&mut Trial<'a>, &Tensor),
) {
    let outputs: Vec<Output> = trials.iter().map(|trial| trial.output.clone()).collect();
    // A run that another rounding stops, as at a computed index, explains nothing.
    let Ok(results) = interpret_some(graph, &outputs, inputs, rounding) else { return };
    for trial in trials {
        let result = &results[&*trial.output.name];
        admit(trial, result);
    }
}

/// One output, and what nothing has explained of it yet.
struct Trial<'a> {
    output: &'a Output,
    expected: &'a Tensor,
    actual: &'a Tensor,
    precision: Precision,
    relative: f64,
    absolute: f64,
    nans: usize,
    max_error: f64,
    /// The elements outside their tolerance.
    suspects: Vec<usize>,
    /// For rounded floats that differ at all.
    averages: Option<Averages<'a>>,
}

impl<'a> Trial<'a> {
    fn new(output: &'a Output, expected: &'a Tensor, actual: &'a Tensor, accuracy: Accuracy) -> Self {
        let mut total_size = 0.0;
        let mut nans = 0;
        for value in expected.scalars().map(Scalar::to_f64) {
            total_size += if value.is_finite() { value.abs() } else { 0.0 };
            nans += usize::from(value.is_nan());
        }
        let typical = (total_size / expected.elements().max(1) as f64).min(1.0);
        let judged_as = accuracy.of_elements(expected.dtype());
        let absolute = ABSOLUTE_SHARE * relative_tolerance(judged_as.as_float()) * typical + underflow(judged_as);
        let mut trial = Self {
            output,
            expected,
            actual,
            precision: accuracy.precision,
            relative: relative_tolerance(judged_as),
            absolute,
            nans,
            max_error: 0.0,
            suspects: Vec::new(),
            averages: None,
        };
        if expected.bytes() == actual.bytes() {
            return trial;
        }
        for (at, (want, got)) in expected.scalars().zip(actual.scalars()).enumerate() {
            if want == got {
                continue;
            }
            let error = (want.to_f64() - got.to_f64()).abs();
            if error.is_finite() {
                trial.max_error = trial.max_error.max(error);
            }
            if !trial.is_close(want, got, 0.0) {
                trial.suspects.push(at);
            }
        }
        if accuracy.precision == Precision::Rounded && expected.dtype().is_float() {
            trial.averages = Some(Averages::new(expected, actual, accuracy.of_averages(expected.dtype()), absolute));
        }
        trial
    }

    fn is_close(&self, expected: Scalar, actual: Scalar, slack: f64) -> bool {
        if expected == actual || !expected.dtype.is_float() {
            return expected == actual;
        }
        let want = expected.to_f64();
        let got = actual.to_f64();
        match self.precision {
            _ if want.is_nan() || got.is_nan() => want.is_nan() && got.is_nan(),
            Precision::Bits => false,
            Precision::Value => want == got,
            Precision::Rounded => {
                let allowed = self.relative * want.abs() + self.absolute + slack;
                want.is_finite() && (want - got).abs() <= allowed
            }
        }
    }

    /// The suspects that another rounding might still explain.
    fn elements_in_doubt(&self) -> usize {
        if self.precision == Precision::Rounded { self.suspects.len() } else { 0 }
    }

    fn is_widely_in_doubt(&self) -> bool {
        self.elements_in_doubt() >= (self.expected.elements() / 4).max(8)
    }

    /// Clears the suspects that `other`, the result of another legal rounding, explains.
    fn admit_elements(&mut self, other: &Tensor) {
        let explained = |at: usize| {
            let expected = self.expected.get(at);
            let actual = self.actual.get(at);
            let other = other.get(at);
            if !expected.dtype.is_float() {
                let low = expected.to_int().min(other.to_int());
                let high = expected.to_int().max(other.to_int());
                return (low..=high).contains(&actual.to_int());
            }
            // The device's error is one more draw of the same kind, in either direction.
            let spread = Some((other.to_f64() - expected.to_f64()).abs()).filter(|spread| spread.is_finite());
            self.is_close(other, actual, 0.0) || self.is_close(expected, actual, REACH * spread.unwrap_or(0.0))
        };
        self.suspects = self.suspects.iter().copied().filter(|&at| !explained(at)).collect();
    }

    fn admit_averages(&mut self, other: &Tensor) {
        if let Some(averages) = &mut self.averages {
            averages.admit(other);
        }
    }

    /// Wrong elements say more than averages, so those count only where there are none.
    fn drift(&self) -> Option<Drift> {
        self.averages.as_ref().filter(|_| self.suspects.is_empty())?.drift()
    }

    fn verdict(&self) -> OutputComparison {
        let error = |at: usize| (self.expected.get(at).to_f64() - self.actual.get(at).to_f64()).abs();
        let drift = self.drift();
        let wrong = match drift {
            Some(_) => &(0..self.expected.elements()).filter(|&at| error(at) > 0.0).collect(),
            None => &self.suspects,
        };
        let worst = wrong.iter().rev().copied().max_by(|&a, &b| error(a).total_cmp(&error(b)));
        OutputComparison {
            name: self.output.name.to_string(),
            elements: self.expected.elements(),
            mismatches: wrong.len(),
            nans: self.nans,
            max_error: self.max_error,
            worst: worst.map(|at| Mismatch {
                position: coordinates(at, self.expected.shape()),
                expected: self.expected.get(at).to_string(),
                actual: self.actual.get(at).to_string(),
            }),
            drift,
        }
    }
}
