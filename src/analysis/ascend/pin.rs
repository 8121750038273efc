//! Plans a dynamic kernel for a range of some of its sizes, in which more can be proved than in general.
//!
//! As a constant, a side of 1 vanishes, so that its neighbours merge, and pairs or triples get the methods that need a
//! known stride. Short pieces of a Concat or Pad are known not to be empty, so that they can be gathered at clamped
//! coordinates. A long side is known to be longer than its padding, so that the nest can be cut where it wraps.

use super::bounds::{SHORT_RANGE, Steps, bounds};
use super::cuts::pieces;
use super::kernel::Reach;
use super::launches::Launches;
use super::sizes::{Sizes, symbols_of};
use super::{Condition, KernelChoice, Wishes, Work};
use crate::analysis::loops::{AxisSet, Nest, Outline, ValueOp, axes_in};
use crate::graph::expr::Atom;
use crate::graph::{Expr, Ranges};
use crate::target::ascend::Ascend;
use std::collections::BTreeSet;
use std::sync::Arc;

const LONGEST_PINNED: i64 = 4;
/// The least lengths that are tried for a side that wraps.
const LONG_SIDES: [i64; 4] = [1 << 3, 1 << 6, 1 << 9, 1 << 12];

/// Symbols whose sizes all lie in one range.
#[derive(Clone, PartialEq)]
pub(super) struct Pin {
    pub symbols: Vec<Arc<str>>,
    low: i64,
    pub high: Option<i64>,
}

impl Pin {
    /// At one size. `None` unless the side that `symbols` span is short at `sizes`.
    pub fn exact(symbols: &[Arc<str>], sizes: &Sizes) -> Option<Self> {
        let size = sizes.of(symbols.first()?);
        let is_short = symbols.iter().all(|symbol| sizes.of(symbol) == 1) || symbols.len() == 1;
        let pin = || Self { symbols: symbols.to_vec(), low: size, high: Some(size) };
        (is_short && (1..=LONGEST_PINNED).contains(&size)).then(pin)
    }

    /// For the short sides that guards cut, and for those at which coordinates wrap or are clamped.
    pub fn short(nests: &[Nest], ranges: &Ranges) -> Vec<Self> {
        let sides: Vec<&Expr> = nests.iter().flat_map(cut_sides).collect();
        // A load is clamped only if all its guards are on short sides, so those come first together.
        let mut pins = vec![Self::shortening(&sides)];
        pins.extend(sides.iter().map(|side| Self::shortening(&[side])));
        pins.dedup();
        // Longer ones have variants of their own.
        let ends = symbols_of_ends(nests);
        if ends.iter().any(|symbol| ranges.of(symbol).low < LONG_SIDES[0]) {
            pins.push(Self { symbols: ends, low: 2, high: Some(LONG_SIDES[1] - 1) });
        }
        pins.retain(|pin| !pin.symbols.is_empty() && pin.high > Some(pin.low));
        pins
    }

    /// The widest range in which all these sides are short.
    fn shortening(sides: &[&Expr]) -> Self {
        let mut symbols = BTreeSet::new();
        sides.iter().for_each(|side| side.collect_symbols(&mut symbols));
        let is_short = |side: &Expr, size: i64| side.eval(&|_| Some(size)).is_some_and(|length| length <= SHORT_RANGE);
        let unbound = || sides.iter().filter(|side| side.as_const().is_none());
        let high = (1..=SHORT_RANGE).take_while(|&size| unbound().all(|side| is_short(side, size))).last();
        Self { symbols: symbols.into_iter().collect(), low: 1, high }
    }

    /// For the sizes that the nests are likeliest to meet, if more can be proved there.
    pub fn usual(nests: &[Nest]) -> Option<Self> {
        symbols_of(nests, &[]).first()?;
        Self::long(nests).or_else(|| Self::not_empty(nests))
    }

    /// For the symbols at which coordinates wrap or are clamped, if the nests fall into more pieces once those are long.
    fn long(nests: &[Nest]) -> Option<Self> {
        let symbols = symbols_of_ends(nests);
        if symbols.is_empty() {
            return None;
        }
        let count: usize = nests.iter().map(|nest| pieces(nest).len()).sum();
        let pinned_count =
            |pin: &Self| nests.iter().map(|nest| Some(pieces(&pin.nest(nest)?).len())).sum::<Option<usize>>();
        let pins = LONG_SIDES.map(|low| Self { symbols: symbols.clone(), low, high: None });
        let most = pinned_count(pins.last()?).filter(|&most| most > count)?;
        pins.into_iter().find(|pin| pinned_count(pin) == Some(most))
    }

    /// For the symbols that may leave a load without any element, if it is clamped or DMA cannot copy it within its
    /// bounds. A window can hold all that it reads only where they do not.
    fn not_empty(nests: &[Nest]) -> Option<Self> {
        let mut symbols = BTreeSet::from_iter(symbols_of_ends(nests));
        for nest in nests.iter().flat_map(pieces) {
            for (id, value) in nest.numbered_values() {
                let ValueOp::Load { guards, .. } = &value.op else { continue };
                let may_be_empty = guards.iter().filter(|guard| !Expr::ONE.never_exceeds(&guard.extent));
                if bounds(&nest, id, Steps::Single).is_none() {
                    may_be_empty.for_each(|guard| guard.extent.collect_symbols(&mut symbols));
                }
            }
        }
        (!symbols.is_empty()).then(|| Self { symbols: symbols.into_iter().collect(), low: 1, high: None })
    }

    /// Whether it leaves out no size but 0.
    pub fn is_any_size(&self) -> bool {
        self.low == 1 && self.high.is_none()
    }

    /// `ranges`, less the sizes below this range.
    pub fn narrowed(&self, ranges: &Ranges) -> Ranges {
        let mut narrowed = ranges.clone();
        self.symbols.iter().for_each(|symbol| narrowed.narrow(&(Expr::symbol(symbol) - self.low)));
        narrowed
    }

    /// Takes the samples out of the range, each by one of its symbols in turn.
    pub fn move_out(&self, samples: &mut [Sizes], ranges: &Ranges) {
        for (sizes, symbol) in samples.iter_mut().zip(self.symbols.iter().cycle()) {
            if self.holds_at(sizes) {
                let below = (sizes.of(symbol) % self.low).max(1);
                *sizes = sizes.with(symbol, ranges.of(symbol).nearest(below));
            }
        }
    }

    fn binds(&self, name: &str) -> bool {
        self.symbols.iter().any(|symbol| **symbol == *name)
    }

    /// What stands for a symbol. It equals the symbol within the range, and carries the range into every proof.
    fn value(&self, name: &str) -> Option<Expr> {
        self.binds(name).then(|| match self.high {
            Some(high) => Expr::symbol(name).at_least(self.low).at_most(high),
            None => (Expr::symbol(name) - self.low).at_least(0) + self.low,
        })
    }

    /// `None` if it is not flat, or has nothing left to do.
    fn nest(&self, nest: &Nest) -> Option<Nest> {
        tidied(nest.bound(&|name| self.value(name)))
    }

    /// `None` if a fused nest is not flat, or has nothing left to do.
    pub fn work(&self, work: &Work) -> Option<Work> {
        work.bound(&|name| self.value(name), tidied)
    }

    /// That the symbols lie in the range.
    pub fn conditions(&self) -> Vec<Condition> {
        let mut conditions = Vec::new();
        for symbol in self.symbols.iter().map(|symbol| Expr::symbol(symbol)) {
            conditions.push(Condition::at_most(self.low, &symbol));
            conditions.extend(self.high.map(|high| Condition::at_most(&symbol, high)));
        }
        conditions
    }

    pub fn holds_at(&self, sizes: &Sizes) -> bool {
        self.conditions().iter().all(|condition| sizes.meet(condition))
    }

    /// Sizes within the range, made from some of `samples`. Few lie there by chance if it binds several symbols.
    pub fn samples(&self, samples: &[Sizes], ranges: &Ranges) -> Vec<Sizes> {
        let Some(high) = self.high.filter(|_| self.symbols.len() > 1) else { return Vec::new() };
        let moved = |(name, size): (&str, i64)| {
            let within = self.low + (size - self.low).rem_euclid(high - self.low + 1);
            (name.into(), if self.binds(name) { ranges.of(name).nearest(within) } else { size })
        };
        samples.iter().step_by(3).map(|sizes| sizes.iter().map(moved).collect()).collect()
    }

    /// `sizes` with its symbols in the middle of the range, on a logarithmic scale.
    pub fn middle(&self, sizes: &Sizes, ranges: &Ranges) -> Sizes {
        let middle = (self.low.max(2) * self.high.unwrap_or(self.low)).isqrt();
        self.symbols.iter().fold(sizes.clone(), |sizes, symbol| sizes.with(symbol, ranges.of(symbol).nearest(middle)))
    }

    /// The best schedule at `sizes`, which is used only where the symbols lie in the range.
    pub fn best(&self, work: &Work, sizes: &Sizes, device: &Ascend, wishes: &Wishes) -> Option<KernelChoice> {
        let extents = work.nests.iter().flat_map(|nest| &nest.axes).map(|axis| &axis.extent);
        let has_work = extents.chain(work.args.iter().map(|arg| &arg.elements)).all(|size| sizes.value(size) > 0);
        if wishes.staging.is_some() || !has_work {
            return None;
        }
        let launches = Launches::new(&self.work(work)?, device);
        let mut best = launches.choosers(device, wishes).best(sizes, Reach::TheseSizes)?;
        best.suits.extend(self.conditions());
        Some(best)
    }
}

fn tidied(pinned: Nest) -> Option<Nest> {
    (pinned.outline() == Outline::Flat).then(|| pinned.without_short_loops().pruned().normalised())?
}

/// For each axis that a guard cuts, its length.
fn cut_sides(nest: &Nest) -> Vec<&Expr> {
    let variation = nest.variation();
    let guards = nest.values.iter().flat_map(|value| match &value.op {
        ValueOp::Load { guards, .. } => &guards[..],
        _ => &[],
    });
    let cut = guards.fold(AxisSet::NONE, |cut, guard| cut | axes_in(&guard.coordinate, &variation));
    (cut & nest.all_axes()).iter().map(|axis| &nest.axes[axis].extent).collect()
}

/// The symbols in the period of each remainder of a coordinate, and in the upper limit of each clamp.
fn symbols_of_ends(nests: &[Nest]) -> Vec<Arc<str>> {
    let mut symbols = BTreeSet::new();
    let mut note = |atom: &Atom| {
        if let Atom::Mod(a, b) | Atom::Min(a, b) = atom
            && atom.has_vars()
        {
            [a, b].into_iter().filter(|end| !end.has_vars()).for_each(|end| end.collect_symbols(&mut symbols));
        }
        false
    };
    for nest in nests {
        nest.for_each_expr(|expr| _ = expr.any_atom(&mut note));
    }
    symbols.into_iter().collect()
}
