//! Consumes unroll hints. Slots and lanes are always unrolled, which leaves a variant at most one loop to hint.

use super::{Reduce, Residence, Skeleton, Tile, Variant};
use crate::graph::Expr;
use crate::schedule::unroll::{Hints, MOST_COPIES, Unroll};

/// How a variant's loop is printed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unrolling {
    /// Whether nvcc is asked to unroll it.
    pub pragma: bool,
    /// Further copies of its body, each behind a test for the loop's end.
    pub repeats: i64,
}

impl Variant {
    /// The loop's name, and the most trips that it makes.
    pub(super) fn hinted_loop(&self) -> Option<(&'static str, Expr)> {
        match &self.skeleton {
            Skeleton::Reduce(Reduce { residence: Residence::Registers, .. }) | Skeleton::Map => None,
            Skeleton::Reduce(reduce) => {
                let step =
                    &reduce.team * &reduce.parts * self.body.slots * if reduce.columns { 1 } else { self.body.width };
                Some(("step", (&self.body.nest.axes[1].extent + self.body.most_shift()).ceil_div(step)))
            }
            Skeleton::Tile(Tile { sweep, reach, spans, .. }) => {
                sweep.map(|axis| ("sweep", reach[axis - 1].floor_div(spans[axis - 1])))
            }
        }
    }

    /// A fallback for odd addresses makes more trips than the preferred variant, and is unrolled as far as allowed.
    pub(super) fn take_hint(&mut self, hints: &Hints, is_preferred: bool) -> Result<(), String> {
        let Some((name, trips)) = self.hinted_loop() else { return Ok(()) };
        let copies = match (hints.of(name), trips.as_const()) {
            (None | Some(Unroll::Enable), _) => 1,
            (Some(Unroll::By(factor)), trips) => factor.min(trips.unwrap_or(factor)),
            (Some(Unroll::Full), Some(trips)) if trips <= MOST_COPIES || !is_preferred => trips.min(MOST_COPIES),
            (Some(Unroll::Full), Some(trips)) => {
                return Err(format!(
                    "loop `{name}` makes {trips} trips, over the {MOST_COPIES} that `full` allows; give a factor"
                ));
            }
            (Some(Unroll::Full), None) => {
                return Err(format!(
                    "loop `{name}` has an unknown length, so it cannot be unrolled `full`; bind its dimensions or give a factor"
                ));
            }
        };
        self.unrolling = Unrolling { pragma: hints.of(name) == Some(Unroll::Enable), repeats: (copies - 1).max(0) };
        Ok(())
    }
}
