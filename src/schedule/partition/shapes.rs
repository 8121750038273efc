//! Chooses one grouping of a unit for all the sizes that it can meet.
//!
//! A gather, Pad or Concat that fuses well at large sizes can drag its neighbours down at others. So a dynamic unit that
//! has one is also tried at a medium size, and with each of its dimensions short in turn.

use super::excerpt::Excerpt;
use super::prices::Scale;
use super::regroup::{AS_GOOD, Regrouper};
use super::{Boundary, Planner, Unit};
use crate::analysis::cost::loss;
use crate::graph::{Expr, Op, Ranges};
use crate::schedule::Failure;
use rayon::prelude::*;
use std::collections::BTreeSet;

/// Like most short sides, it fills no whole block of any type.
const SHORT_SIDE: i64 = 10;
const MOST_SHORT_SIDES: usize = 3;

pub(super) struct Chosen {
    /// In terms of the excerpt.
    pub units: Vec<Unit>,
    /// The reason for the tensors between them; `None` if the unit stays whole.
    pub why: Option<Boundary>,
}

pub(super) fn best_grouping(excerpt: &Excerpt, planner: Planner) -> Result<Chosen, Failure> {
    let when_short = with_one_short_side(excerpt, planner.ranges);
    let mut regroupers = vec![Regrouper::new(excerpt, planner)];
    if !when_short.is_empty() {
        let shapes = [planner.ranges].into_iter().chain(&when_short);
        regroupers.extend(shapes.map(|ranges| Regrouper::at(Scale::Medium, excerpt, Planner { ranges, ..planner })));
    }

    let faster: Vec<Chosen> = regroupers.par_iter_mut().filter_map(faster_grouping).collect();
    let (whole, _) = regroupers[0].whole();
    let mut candidates = vec![Chosen { units: vec![whole], why: None }];
    for grouping in faster {
        if candidates.iter().all(|known| known.units != grouping.units) {
            candidates.push(grouping);
        }
    }
    let mut best = 0;
    if candidates.len() > 1 {
        regroupers.push(Regrouper::at(Scale::Small, excerpt, planner));
        best = least_loss(&candidates, &mut regroupers);
    }
    regroupers.into_iter().try_for_each(Regrouper::finish)?;
    Ok(candidates.swap_remove(best))
}

fn faster_grouping(regrouper: &mut Regrouper) -> Option<Chosen> {
    let fused = regrouper.whole().1.ok()?;
    let faster = regrouper.faster_than(fused)?;
    Some(Chosen { units: faster.units, why: Some(Boundary::Cost { apart: faster.us, fused }) })
}

/// The position of the candidate that falls least behind the others, over the sizes of all the `regroupers`.
fn least_loss(candidates: &[Chosen], regroupers: &mut [Regrouper]) -> usize {
    let mut losses = vec![0.0; candidates.len()];
    for regrouper in regroupers {
        let times: Vec<f64> = candidates.iter().map(|candidate| regrouper.us_of(&candidate.units)).collect();
        let as_good = AS_GOOD * times.iter().copied().fold(f64::INFINITY, f64::min);
        for (total, us) in losses.iter_mut().zip(times) {
            *total += loss((us / as_good).max(1.0));
        }
    }
    (0..candidates.len()).min_by(|&a, &b| losses[a].total_cmp(&losses[b])).unwrap_or(0)
}

/// Empty unless the unit is dynamic and reads out of order.
fn with_one_short_side(excerpt: &Excerpt, ranges: &Ranges) -> Vec<Ranges> {
    let nodes = &excerpt.graph.nodes;
    if !nodes.iter().any(|node| matches!(node.op, Op::IndirectLoad { .. } | Op::Pad { .. } | Op::Concat { .. })) {
        return Vec::new();
    }
    let mut dimensions = BTreeSet::new();
    nodes.iter().flat_map(|node| &node.shape).for_each(|side| side.collect_symbols(&mut dimensions));
    let shortened = |dimension: &str| {
        let mut narrowed = ranges.clone();
        narrowed.narrow(&(Expr::from(SHORT_SIDE) - Expr::symbol(dimension)));
        (narrowed != *ranges).then_some(narrowed)
    };
    dimensions.iter().filter_map(|dimension| shortened(dimension)).take(MOST_SHORT_SIDES).collect()
}
