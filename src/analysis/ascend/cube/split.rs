//! Shares the depth of a product out over the cores, where its results make too few tiles for them.
//!
//! Each core multiplies one *part* of the depth for one tile, and leaves the sums in its slot of the ring. A second
//! launch adds the parts in order, so the result does not depend on which core ends first.

use super::ProductPlan;
use super::tiles::{LEAST_PART, TileLimits};
use crate::analysis::ascend::{Condition, Sizes, Wishes};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::Arg;
use crate::graph::Expr;
use crate::target::ascend::Ascend;
use std::collections::BTreeSet;

/// The choices for the most parts. The second launch reads as many, whether they all exist or not.
const MOST_PARTS: [i64; 2] = [4, 16];
/// The estimates cannot tell a smaller gain from none.
const LEAST_GAIN: f64 = 1.15;
/// The sizes at which a dynamic product is tried, and the depth, if that is dynamic.
const TRIAL_SIZES: [i64; 4] = [16, 64, 256, 1024];
const LONG_DEPTH: i64 = 4096;

impl ProductPlan {
    /// This plan with its depth in parts, and the sizes at which that is faster. Neither has its epilogue yet.
    pub(super) fn in_parts(&self, args: &[Arg], device: &Ascend, wishes: &Wishes) -> Option<(Self, Vec<Condition>)> {
        let mut trials = self.trials(args, wishes).into_iter();
        let first = trials.next()?;
        let costs = &device.costs;
        let whole = self.cycles(&first, device);
        let at_best = 2.0 * (costs.launch + costs.load_latency) + self.cost(&first, device).memory;
        if first.value(&self.shape.depth) < 2 * LEAST_PART || whole < LEAST_GAIN * at_best {
            return None;
        }

        let mut plan = Self { direct: vec![None; self.direct.len()], ..self.clone() };
        let with_parts = |limits: TileLimits| MOST_PARTS.map(|most_parts| TileLimits { most_parts, ..limits });
        let candidates = TileLimits::candidates(device, wishes).into_iter().flat_map(with_parts);
        let candidates: Vec<TileLimits> = candidates.filter(|&it| first.meet(&self.shape.leaves_cores(it))).collect();
        plan.choose_limits(&candidates, std::slice::from_ref(&first), device)?;

        let has_room = plan.shape.leaves_cores(plan.limits);
        let pays = |sizes: &Sizes| {
            sizes.meet(&has_room) && LEAST_GAIN * plan.cycles(sizes, device) < self.cycles(sizes, device)
        };
        let largest = [first].into_iter().chain(trials).take_while(pays).last()?;
        let results = &self.shape.batches * &self.shape.rows * &self.shape.columns;
        let mut conditions = vec![
            has_room,
            Condition::at_most(&results, largest.value(&results)),
            Condition::at_most(largest.value(&self.shape.depth), &self.shape.depth),
        ];
        conditions.retain(|condition| !condition.holds_within(&wishes.ranges));
        Some((plan, conditions))
    }

    /// From few results to many, all with a long depth.
    fn trials(&self, args: &[Arg], wishes: &Wishes) -> Vec<Sizes> {
        let mut of_the_depth = BTreeSet::new();
        Expr::collect_symbols(&self.shape.depth, &mut of_the_depth);
        let long = Assumed { size: LONG_DEPTH, ranges: &wishes.ranges };
        let at_size = |size: i64| {
            let sizes =
                Sizes::assumed(std::slice::from_ref(&self.nest), args, Assumed { size, ranges: &wishes.ranges });
            of_the_depth.iter().fold(sizes, |sizes, symbol| sizes.with(symbol, long.of(symbol)))
        };
        let mut trials = TRIAL_SIZES.map(at_size).to_vec();
        trials.dedup();
        trials
    }
}
