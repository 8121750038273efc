//! A dynamic kernel is a few good kernels. This samples the sizes that it can meet, searches a schedule at some of them,
//! prices every schedule at all of them, and keeps those that cover them, each with the limits under which it is used.

use super::kernel::Reach;
use super::launches::Launches;
use super::pin::Pin;
use super::pool::{Audit, Pool};
use super::sizes::{SizeSpace, Sizes};
use super::{KernelChoice, Wishes, Work};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::{Nest, ValueOp};
use crate::target::ascend::Ascend;

/// How hard a kernel's sizes are explored.
struct Exploration {
    samples: usize,
    searches: usize,
    /// It ends early after this many searches in a row that found nothing better.
    patience: usize,
    /// The searches at sizes with no very long side, however good the others seem there.
    middling: usize,
    pins: usize,
    /// The searches just past the sizes at which a schedule stops fitting.
    edges: usize,
    /// The most variants. Each is a copy of the kernel's code.
    rules: usize,
    audit: Audit,
}

impl Exploration {
    /// Every sample and search costs as much again for each nest and for each load, so a kernel of many gets fewer.
    fn of(freedom: usize, nests: &[Nest], sliding_accesses: usize) -> Self {
        let full = &EXPLORATIONS[freedom.min(EXPLORATIONS.len()) - 1];
        let values = nests.iter().flat_map(|nest| &nest.values);
        let loads = values.filter(|value| matches!(value.op, ValueOp::Load { .. })).count().max(sliding_accesses);
        let share = nests.len().div_ceil(FULLY_EXPLORED_NESTS).pow(2).max(loads.pow(2) / FULLY_EXPLORED_LOADS.pow(2));
        Self {
            samples: (full.samples / share).max(LEAST_SAMPLES),
            searches: full.searches.div_ceil(share),
            middling: full.middling / share,
            pins: full.pins / share,
            edges: full.edges / share,
            audit: Audit { rounds: full.audit.rounds / share, ..full.audit },
            ..*full
        }
    }

    /// For a kernel that can also run apart, and so stands for several.
    fn of_both_ways(self) -> Self {
        let more = |count: usize| count * 3 / 2;
        Self { searches: more(self.searches), patience: more(self.patience), rules: more(self.rules), ..self }
    }
}

/// As many as a Pad of two axes falls into.
const FULLY_EXPLORED_NESTS: usize = 9;
/// With twice as many, a kernel gets a quarter of the effort.
const FULLY_EXPLORED_LOADS: usize = 40;
const LEAST_SAMPLES: usize = 16;

/// By the number of independent ways in which the kernel can grow.
const EXPLORATIONS: [Exploration; 4] = [
    Exploration {
        samples: 32,
        searches: 10,
        patience: 3,
        middling: 0,
        pins: 4,
        edges: 3,
        rules: 10,
        audit: Audit { rounds: 1, anchors: 2, suspects: 4, searches: 0 },
    },
    Exploration {
        samples: 112,
        searches: 18,
        patience: 4,
        middling: 0,
        pins: 4,
        edges: 4,
        rules: 10,
        audit: Audit { rounds: 2, anchors: 3, suspects: 12, searches: 1 },
    },
    THREE_WAYS,
    Exploration { rules: 18, middling: 24, ..THREE_WAYS },
];

const THREE_WAYS: Exploration = Exploration {
    samples: 448,
    searches: 27,
    patience: 7,
    middling: 10,
    pins: 6,
    edges: 6,
    rules: 14,
    audit: Audit { rounds: 4, anchors: 5, suspects: 32, searches: 4 },
};

/// The variants in the order in which they are tried; the last serves every size. `None` if some nest cannot run at all.
pub(crate) fn choose(work: &Work, device: &Ascend, wishes: &Wishes) -> Option<Vec<KernelChoice>> {
    let Some(usual) = Pin::usual(&work.all_nests()) else { return covering(work, device, wishes, None) };
    let when_usual = Wishes { ranges: usual.narrowed(&wishes.ranges), ..wishes.clone() };
    let pinned = usual.work(work).and_then(|work| covering(&work, device, &when_usual, None));
    let Some(mut variants) = pinned else { return covering(work, device, wishes, None) };
    for variant in &mut variants {
        usual.conditions().into_iter().for_each(|condition| condition.add_to(&mut variant.suits));
    }
    if !usual.conditions().iter().all(|condition| condition.holds_within(&wishes.ranges)) {
        variants.extend(covering(work, device, wishes, Some(&usual))?);
    }
    Some(variants)
}

/// Earlier variants serve the sizes in the range of `served`.
fn covering(work: &Work, device: &Ascend, wishes: &Wishes, served: Option<&Pin>) -> Option<Vec<KernelChoice>> {
    let launches = Launches::new(work, device);
    let pieces = &launches.fused.pieces;
    let mut chooser = launches.choosers(device, wishes);
    let symbols = work.symbols();
    if symbols.is_empty() {
        return chooser.best(&Sizes::default(), Reach::TheseSizes).map(|only| vec![only]);
    }
    let space = SizeSpace::new(pieces, &work.args, &symbols, &wishes.ranges);
    // The few sizes that are left after long sides are rare ones.
    let freedom = if served.is_some() { space.freedom().min(2) } else { space.freedom() };
    let sliding_accesses = chooser.sliding_accesses();
    let effort = Exploration::of(freedom, pieces, sliding_accesses);
    let effort = if work.apart.is_some() { effort.of_both_ways() } else { effort };
    let mut samples = space.samples(effort.samples);
    let general = chooser.best(space.with_long_rows(&samples), Reach::EverySize)?;
    if served.is_some_and(Pin::is_any_size) {
        return Some(vec![general]);
    }
    let short_sides = Pin::short(&work.all_nests(), &wishes.ranges);
    if let Some(pin) = short_sides.first() {
        samples.extend(pin.samples(&samples, &wishes.ranges));
    }
    if let Some(served) = served {
        served.move_out(&mut samples, &wishes.ranges);
    }
    // A window of many taps gets few searches, and on threads it is a hundred times slower.
    let needs_a_net = sliding_accesses > FULLY_EXPLORED_LOADS && general.recipes().next().is_none();
    let mut at_long_sides = |reach| needs_a_net.then(|| chooser.best(with_long_sides(&samples), reach)).flatten();
    let [net, usual] = [Reach::EveryNarrowSize, Reach::TheseSizes].map(&mut at_long_sides);
    let mut pool = Pool::new(&space, samples, device);
    [general].into_iter().chain(net.clone()).chain(usual).for_each(|choice| pool.add(choice));
    pool.explore(&mut chooser, effort.searches, effort.patience);
    #[cfg(test)]
    if wishes.aim.is_some() {
        return Some(pool.variants(pool.table(effort.rules).rules(), &wishes.ranges));
    }
    pool.explore_middling(&mut chooser, effort.middling);
    pool.explore_edges(&mut chooser, effort.edges);
    pool.add_rows_in_registers(&mut chooser);
    let pins = |sizes: &Sizes| {
        let short = short_sides.iter().filter(|pin| pin.holds_at(sizes)).cloned();
        short.chain(space.pins(sizes)).collect()
    };
    pool.add_pinned(effort.pins, pins, |pin, sizes| pin.best(work, sizes, device, wishes));
    // The worst sample of a short side is mostly an extreme one, whose schedule need not suit the rest of its range.
    for pin in short_sides.iter().take(effort.pins) {
        let sizes = space.refilled(pin.middle(&pool.samples[0], &wishes.ranges), &pin.symbols);
        pool.add_pinned_at(sizes, &mut chooser, |sizes| pin.best(work, sizes, device, wishes));
    }
    let when_short = |sizes: &Sizes| {
        let pin = short_sides.iter().find(|pin| pin.holds_at(sizes))?;
        pin.best(work, sizes, device, wishes)
    };
    let rules = pool.audited_rules(effort.rules, effort.audit, &mut chooser, when_short);
    let mut variants = pool.variants(rules, &wishes.ranges);

    // The scalar unit is hundreds of times slower, so no gap between the variants may lead to it, however far out.
    let (last, others) = variants.split_last()?;
    if last.uses_scalar_engine() && !others.iter().any(|it| it.serves_every_narrow_size(device, &wishes.ranges)) {
        let searched = || chooser.best(&last.sizes, Reach::EveryNarrowSize).filter(|it| !it.uses_scalar_engine());
        let on_vectors = pool.general_on_vectors(&wishes.ranges).or_else(searched);
        let before_last = others.len();
        variants.splice(before_last..before_last, on_vectors);
    } else if !others.iter().any(|it| it.serves_every_narrow_size(device, &wishes.ranges)) {
        let before_last = others.len();
        variants.splice(before_last..before_last, net);
    }
    Some(variants)
}

/// The sample whose shortest side is the longest.
fn with_long_sides(samples: &[Sizes]) -> &Sizes {
    samples.iter().max_by_key(|sizes| sizes.iter().map(|(_, size)| size).min()).unwrap_or(&samples[0])
}

/// The microseconds of the kernel that [`choose`] would make, at one set of sizes. It takes one search. `None` if some
/// nest cannot run at all.
pub(crate) fn estimate(work: &Work, assumed: Assumed, device: &Ascend, wishes: &Wishes) -> Option<f64> {
    // A test's aim must not make fusion look dear.
    #[cfg(test)]
    let wishes = &Wishes { aim: None, ..wishes.clone() };
    let sizes = Sizes::assumed(&work.nests, &work.args, assumed);
    let usual = Pin::usual(&work.nests).filter(|usual| usual.holds_at(&sizes));
    let best = usual.and_then(|usual| usual.best(work, &sizes, device, wishes));
    let best = best.or_else(|| Launches::new(work, device).choosers(device, wishes).best(&sizes, Reach::TheseSizes))?;
    Some(best.microseconds(device))
}
