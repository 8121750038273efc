//! Fits unroll hints to a variant. Slots and lanes are always unrolled, which leaves it at most one loop to hint.

use super::reduce::POSITION;
use super::{Reduce, Residence, Skeleton, Transposition, Variant};
use crate::graph::Expr;
use crate::schedule::Failure;
use crate::schedule::unroll::{Hints, MOST_COPIES, Unroll};

/// The loop along a row that does not fit in registers.
pub(super) const STEP: &str = "step";
/// The loop along a gather's indices.
pub(super) const SWEEP: &str = "sweep";

impl Variant {
    /// The loop's name, and the most trips that it makes.
    pub(super) fn hinted_loop(&self) -> Option<(&'static str, Expr)> {
        match &self.skeleton {
            Skeleton::Reduce(Reduce { residence: Residence::Registers, .. }) | Skeleton::Map => None,
            Skeleton::Piece { .. } | Skeleton::Patch(_) | Skeleton::Attention(_) | Skeleton::Product(_) => None,
            Skeleton::Reduce(reduce) => {
                let step = &reduce.team * &reduce.parts * self.body.slots * reduce.lanes_along(&self.body);
                Some((STEP, (&self.body.nest.axes[POSITION].extent + self.body.most_shift()).ceil_div(step)))
            }
            Skeleton::Tile(Transposition { sweep, reach, spans, .. }) => {
                sweep.map(|axis| (SWEEP, reach[axis - 1].floor_div(spans[axis - 1])))
            }
        }
    }

    /// A fallback for odd addresses makes more trips than the preferred variant, and is unrolled as far as allowed.
    pub(super) fn hints(&self, given: &Hints, is_preferred: bool) -> Result<Hints, Failure> {
        let Some((name, trips)) = self.hinted_loop() else { return Ok(Hints::default()) };
        let hint = match (given.of(name), trips.as_const()) {
            (None, _) => return Ok(Hints::default()),
            (Some(Unroll::By(factor)), Some(trips)) if trips <= factor => Unroll::Full,
            (Some(Unroll::Full), Some(trips)) if trips > MOST_COPIES && !is_preferred => Unroll::By(MOST_COPIES),
            (Some(Unroll::Full), Some(trips)) if trips > MOST_COPIES => {
                return Err(Failure::Hint(format!(
                    "loop `{name}` makes {trips} trips, over the {MOST_COPIES} that `full` allows; give a factor"
                )));
            }
            (Some(Unroll::Full), None) => {
                return Err(Failure::Hint(format!(
                    "loop `{name}` has an unknown length, so it cannot be unrolled `full`; bind its dimensions or give a factor"
                )));
            }
            (Some(hint), _) => hint,
        };
        Ok(Hints(vec![(name.to_owned(), hint)]))
    }
}
