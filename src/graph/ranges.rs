//! The range of each dimension that a graph's requirements imply. The launch checks those, so kernels may rely on it.

use super::expr::{Atom, Var};
use super::{Expr, Graph, Requirement};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each round carries a limit through one more requirement.
const ROUNDS: usize = 3;
/// From here on, a node's limit says little about real sizes. Most such limits only keep its arithmetic exact.
const REMOTE_LIMIT: i64 = 1 << 16;

/// Both ends count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SizeRange {
    pub low: i64,
    pub high: Option<i64>,
}

/// A dimension that is not listed can have any size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ranges(BTreeMap<Arc<str>, SizeRange>);

impl SizeRange {
    pub fn nearest(self, size: i64) -> i64 {
        size.min(self.high.unwrap_or(i64::MAX)).max(self.low)
    }
}

impl Graph {
    pub(crate) fn ranges(&self) -> Ranges {
        Ranges::implied_by(self.requirements.iter())
    }

    /// For work that costs as much as a range's upper end. They leave out the remote limits of nodes.
    pub(crate) fn likely_ranges(&self) -> Ranges {
        let is_remote = |it: &Requirement| it.high.as_const().is_some_and(|high| high >= REMOTE_LIMIT);
        Ranges::implied_by(self.requirements.iter().filter(|it| it.origin.is_empty() || !is_remote(it)))
    }
}

impl Ranges {
    fn implied_by<'a>(requirements: impl Iterator<Item = &'a Requirement> + Clone) -> Self {
        let mut ranges = Self::default();
        for _ in 0..ROUNDS {
            let before = ranges.clone();
            requirements.clone().for_each(|it| ranges.narrow(&(&it.high - &it.low)));
            if ranges == before {
                break;
            }
        }
        ranges
    }

    pub fn of(&self, name: &str) -> SizeRange {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// The ranges of those dimensions that `rename` gives a symbol for.
    pub fn renamed(&self, rename: &impl Fn(&str) -> Option<Expr>) -> Self {
        let renamed = |(name, range): (&Arc<str>, &SizeRange)| match rename(name)?.as_atom()? {
            Atom::Symbol(name) => Some((name.clone(), *range)),
            _ => None,
        };
        Self(self.0.iter().filter_map(renamed).collect())
    }

    /// Whether `low <= high` at all sizes in the ranges. A proof that fails means "unknown".
    pub fn prove(&self, low: &Expr, high: &Expr) -> bool {
        low.never_exceeds(high) || !self.0.is_empty() && self.spanned(&(high - low)).never_negative()
    }

    /// `size` over variables in place of the dimensions that have both ends, so that its bounds can be taken.
    fn spanned(&self, size: &Expr) -> Expr {
        size.bind(&|name| {
            let (number, (_, range)) = self.0.iter().enumerate().find(|(_, (known, _))| ***known == *name)?;
            let above_low = match range.high {
                Some(high) => Expr::var(Var::Axis(number), &(high - range.low + 1).into()),
                None => Expr::symbol(name),
            };
            Some(above_low + range.low)
        })
    }

    /// Takes in that `slack` is never negative. In `4096 - past - seq` that limits both `past` and `seq`.
    pub fn narrow(&mut self, slack: &Expr) {
        for term in slack.terms() {
            let [Atom::Symbol(name)] = &term.factors[..] else { continue };
            let rest = slack - Expr::from(term.clone());
            let Some(room) = self.greatest(&rest) else { continue };
            let mut range = self.of(name);
            if term.coefficient < 0 {
                let high = room.div_euclid(term.coefficient.saturating_neg());
                range.high = Some(range.high.map_or(high, |known| known.min(high)));
            } else {
                range.low = range.low.max(room.div_euclid(term.coefficient).saturating_neg());
            }
            // Where no size can meet the requirements, the launch says so.
            if range.high.is_none_or(|high| range.low <= high) && range != SizeRange::default() {
                self.0.insert(name.clone(), range);
            }
        }
    }

    /// A number that `size` never exceeds, if one is known. Saturated arithmetic gives none.
    pub(super) fn greatest(&self, size: &Expr) -> Option<i64> {
        let highest = self.spanned(size).highest()?;
        let constant = highest.constant_term();
        (constant.unsigned_abs() < 1 << 62 && highest.never_exceeds(&constant.into())).then_some(constant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Requirement, parse_size};

    fn ranges(requirements: &[(&str, &str)]) -> Ranges {
        let requirement = |&(low, high): &(&str, &str)| Requirement {
            low: parse_size(low).unwrap(),
            high: parse_size(high).unwrap(),
            origin: Arc::default(),
        };
        Graph { requirements: requirements.iter().map(requirement).collect(), ..Graph::default() }.ranges()
    }

    #[test]
    fn limits_pass_through_sums_and_equalities() {
        let ranges = ranges(&[("T", "past + seq"), ("past + seq", "T"), ("T", "4096"), ("3", "2 * seq")]);
        assert_eq!(ranges.of("seq"), SizeRange { low: 2, high: Some(4096) });
        assert_eq!(ranges.of("past"), SizeRange { low: 0, high: Some(4094) });
        assert_eq!(ranges.of("T"), SizeRange { low: 2, high: Some(4096) });
        assert_eq!(ranges.of("other"), SizeRange::default());
    }

    #[test]
    fn only_what_holds_at_every_size_is_proved() {
        let ranges = ranges(&[("1", "S"), ("S", "512"), ("B", "8"), ("4", "N")]);
        let proves = |low, high| ranges.prove(&parse_size(low).unwrap(), &parse_size(high).unwrap());
        assert!(proves("B * S * S", "2097152") && proves("1", "S") && proves("4", "N * S"));
        assert!(!proves("B * S * S", "2097151") && !proves("1", "B") && !proves("N", "1000000"));
    }
}
