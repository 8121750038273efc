//! Finds an error that is small in each element and shared by many, such as a wrong divisor or a dropped term.
//!
//! The relative errors of an output are averaged in three ways, and each average is held against what other legal
//! roundings of the same graph give. Those are whole runs, so nothing is assumed about errors being independent: where
//! one rounded sum scales every element, the runs drift as a device does.

use super::precision::relative_tolerance;
use crate::graph::{DType, Scalar, Tensor};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::fmt;

/// A device is one more draw like the runs. With normal errors, a draw exceeds this many times the largest of 32
/// others a few times in a million.
const MARGIN: f64 = 3.0;
/// An element counts for at most this many times the resolution, or a few that cancelled would drown the rest.
const CAP: f64 = 64.0;

/// An error that is too small to show in any one element, and too regular to come from rounding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// Which average shows it.
    pub kind: DriftKind,
    /// That average of the relative errors.
    pub found: f64,
    /// The most that rounding explains.
    pub allowed: f64,
}

/// A way to average relative errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DriftKind {
    /// Positive away from zero, as from a wrong factor.
    Scale,
    /// Positive upwards, as from a wrong addend.
    Offset,
    /// Without their signs, as from an error that differs from row to row.
    Spread,
}

const KINDS: [DriftKind; 3] = [DriftKind::Scale, DriftKind::Offset, DriftKind::Spread];

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = match (self.kind, self.found > 0.0) {
            (DriftKind::Scale, true) => "too large",
            (DriftKind::Scale, false) => "too small",
            (DriftKind::Offset, true) => "too high",
            (DriftKind::Offset, false) => "too low",
            (DriftKind::Spread, _) => "off",
        };
        let found = 100.0 * self.found.abs();
        let allowed = 100.0 * self.allowed;
        if allowed < 1e-4 {
            return write!(f, "on average they are {found:.1e}% {way}, and rounding explains {allowed:.1e}%");
        }
        write!(f, "on average they are {found:.4}% {way}, and rounding explains {allowed:.4}%")
    }
}

/// The averages of one output, and what the runs so far explain of them.
pub struct Averages<'a> {
    errors: Errors<'a>,
    /// In the order of `KINDS`.
    found: [f64; 3],
    largest_in_runs: [f64; 3],
    /// What one value that fell on the other side of a tie adds to an average.
    one_tie: f64,
}

impl<'a> Averages<'a> {
    /// `coarsest` is the least precise type on the way to the output, and `absolute` its absolute tolerance.
    pub fn new(expected: &'a Tensor, actual: &Tensor, coarsest: DType, absolute: f64) -> Self {
        let tolerance = relative_tolerance(coarsest);
        // Sums in f32 may be off by the tolerance of f32 in every element alike, so nothing finer can be told. So too
        // in f64.
        let resolution = (tolerance / 32.0).max(relative_tolerance(coarsest.widened()));
        let errors = Errors { expected, coarsest, resolution, least_size: absolute / tolerance };
        let found = errors.averages(actual);
        let mut averages = Self { errors, found, largest_in_runs: [0.0; 3], one_tie: 0.0 };
        if averages.drift().is_some() {
            averages.one_tie = averages.errors.one_tie(actual);
        }
        averages
    }

    /// Takes in the result of another legal rounding. That can only raise what is allowed.
    pub fn admit(&mut self, other: &Tensor) {
        for (largest, average) in self.largest_in_runs.iter_mut().zip(self.errors.averages(other)) {
            *largest = largest.max(average.abs());
        }
    }

    /// Of the averages that are not explained yet, the one that describes the error best.
    pub fn drift(&self) -> Option<Drift> {
        let unexplained = (0..KINDS.len()).filter_map(|at| {
            let largest = self.largest_in_runs[at];
            // A run's own tie is a whole step for the slightest cause, so the margin does not apply to it.
            let beyond_a_tie = (largest - self.one_tie).max(0.0);
            let allowed = self.errors.resolution + self.one_tie + largest + (MARGIN - 1.0) * beyond_a_tie;
            let found = self.found[at];
            (found.abs() > allowed).then_some(Drift { kind: KINDS[at], found, allowed })
        });
        // The spread is never the smaller, and says the least.
        let weight = |drift: &Drift| drift.found.abs() * if drift.kind == DriftKind::Spread { 0.5 } else { 1.0 };
        unexplained.reduce(|best, next| if weight(&next) > weight(&best) { next } else { best })
    }
}

/// Measures results against the reference's.
struct Errors<'a> {
    expected: &'a Tensor,
    coarsest: DType,
    /// An average below this always passes.
    resolution: f64,
    /// Added to each element's size, so that the absolute tolerance counts too.
    least_size: f64,
}

impl Errors<'_> {
    /// Each expected value with the relative error of `result`. Zeros are left out: masks and padding make many, and
    /// they would dilute the averages.
    fn each(&self, result: &Tensor) -> impl Iterator<Item = (f64, f64)> {
        let cap = CAP * self.resolution;
        self.expected.scalars().zip(result.scalars()).filter_map(move |(want, got)| {
            let want = want.to_f64();
            let error = (got.to_f64() - want) / (want.abs() + self.least_size);
            let error = if error.is_nan() { 0.0 } else { error.clamp(-cap, cap) };
            (want.is_finite() && want != 0.0).then_some((want, error))
        })
    }

    fn averages(&self, result: &Tensor) -> [f64; 3] {
        let mut sums = [0.0; 3];
        let mut count = 0;
        for (want, error) in self.each(result) {
            sums[0] += error * want.signum();
            sums[1] += error;
            sums[2] += error.abs();
            count += 1usize;
        }
        sums.map(|sum| sum / count.max(1) as f64)
    }

    /// Equal elements fall off a tie together, be they one or the whole output. This is the share of the averages
    /// that the heaviest such group could account for.
    fn one_tie(&self, result: &Tensor) -> f64 {
        let mut groups: FxHashMap<u64, f64> = FxHashMap::default();
        let mut count = 0;
        for (want, error) in self.each(result) {
            if error != 0.0 {
                *groups.entry(want.abs().to_bits()).or_default() += error.abs().min(self.step(want.abs()));
            }
            count += 1usize;
        }
        groups.into_values().fold(0.0, f64::max) / count.max(1) as f64
    }

    /// The relative error of falling on the other side of a tie.
    fn step(&self, size: f64) -> f64 {
        if self.coarsest != self.expected.dtype() {
            // The tie was in another value, of unknown size.
            return relative_tolerance(self.coarsest);
        }
        let stored = Scalar::from_f64(self.coarsest, size);
        let next = Scalar { bits: stored.bits + 1, ..stored };
        (next.to_f64() - size) / (size + self.least_size)
    }
}
