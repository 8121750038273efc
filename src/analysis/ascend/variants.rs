//! Chooses for a whole kernel: how its nests are cut up, whether long rows are split over cores, and, while dimensions
//! are unbound, the few variants among which the host picks.

use super::access::number;
use super::search::Search;
use super::staging::Scratch;
use super::{Choice, Condition, LANES, Recipe, Route, Stage, Staging, Strategy, Subject, Wishes};
use crate::analysis::loops::{Arg, ArgId, AxisSet, Nest, ValueOp};
use crate::graph::Expr;
use crate::target::ascend::Ascend;
use rayon::prelude::*;
use std::collections::BTreeSet;

/// The size that a dimension is planned for: odd, so that no alignment is taken for granted.
const USUAL: i64 = 509;
const SHORT: i64 = 7;
const LONG: i64 = 200_003;
/// Rows are split over cores only from this length, and only while there are this few.
const LEAST_SPLIT: i64 = 2048;
const MOST_SPLIT_ROWS: i64 = 1 << 15;

/// A nest, and what was chosen for it.
type Planned = (Subject, Choice);

/// One variant of a kernel.
pub(crate) struct KernelChoice {
    /// When it is to be used, beside what its recipes need.
    pub suits: Vec<Condition>,
    /// Launches, in order; the nests of one are independent.
    pub stages: Vec<Vec<Planned>>,
    /// Numbered after the kernel's arguments.
    pub scratch: Vec<Scratch>,
    /// What is staged between the nests of a launch, which then all run on the same cores, in order.
    pub staged: Vec<Stage>,
    /// The size of each symbol that the estimates assume.
    pub sizes: Sizes,
}

#[derive(Clone, Default)]
pub(crate) struct Sizes(Vec<(BTreeSet<std::sync::Arc<str>>, i64)>);

impl Sizes {
    pub fn of(&self, symbol: &str) -> i64 {
        self.0.iter().find(|(names, _)| names.contains(symbol)).map_or(USUAL, |(_, size)| *size)
    }

    fn with(mut self, nest: &Nest, axes: AxisSet, total: i64) -> Self {
        let mut names = BTreeSet::new();
        axes.iter()
            .filter(|&axis| axis < nest.axes.len())
            .for_each(|axis| nest.axes[axis].extent.collect_symbols(&mut names));
        let size = (total as f64).powf(1.0 / names.len().max(1) as f64).ceil() as i64 | 1;
        self.0.push((names, size));
        self
    }

    fn bind(&self, size: &Expr) -> Expr {
        size.eval(&|name| Some(self.of(name))).unwrap_or(i64::MAX).into()
    }
}

struct Chooser<'a> {
    args: &'a [Arg],
    device: &'a Ascend,
    wishes: &'a Wishes,
    shares_launch: bool,
}

/// The variants in the order in which they are tried; the last serves every size. `None` if some nest cannot run at all.
pub(crate) fn choose(nests: &[Nest], args: &[Arg], device: &Ascend, wishes: &Wishes) -> Option<Vec<KernelChoice>> {
    let pieces: Vec<Nest> = nests.iter().flat_map(Nest::pieces).collect();
    let chooser = Chooser { args, device, wishes, shares_launch: pieces.len() > 1 };
    let mut symbols = BTreeSet::new();
    args.iter().for_each(|arg| arg.elements.collect_symbols(&mut symbols));
    for nest in &pieces {
        nest.axes.iter().for_each(|axis| axis.extent.collect_symbols(&mut symbols));
        nest.for_each_expr(|expr| expr.collect_symbols(&mut symbols));
    }
    let Some(lead) = pieces
        .iter()
        .max_by_key(|nest| (!nest.reduced_axes().is_empty(), nest.axes.len()))
        .filter(|_| !symbols.is_empty())
    else {
        return chooser.variant(&pieces, Sizes::default(), Vec::new(), false, true).map(|only| vec![only]);
    };

    let (reduced, cores) = (lead.reduced_axes(), device.cores as i64);
    let (rows, row) = (lead.positions(!reduced), lead.positions(reduced));
    let last: AxisSet = lead.all_axes().iter().next_back().into_iter().collect();
    let mut probes = Vec::new();
    if !reduced.is_empty() {
        let (few, long) =
            if walks_columns(lead) { (cores * LANES * 4, LEAST_SPLIT) } else { (cores / 2, 16 * LEAST_SPLIT) };
        // Storing elements takes a third launch, which only far longer rows pay for.
        let passes = lead.passes_before();
        let long = if lead.stores.iter().any(|store| passes[store.value] > 0 && !lead.stores_rows(store)) {
            long.max(2 * LONG)
        } else {
            long
        };
        let suits = vec![Condition::at_most(&rows, few), Condition::at_most(long, &row)];
        probes.push((Sizes::default().with(lead, reduced, long.max(LONG)).with(lead, !reduced, few / 16), suits, true));
    }
    let short = vec![Condition::at_most(lead.positions(last), LANES / 2)];
    if lead.axes.len() > 1 && lead.positions(last).as_const().is_none() {
        probes.push((Sizes::default().with(lead, last, SHORT).with(lead, !last, LONG), short, false));
    }
    let usual = match reduced {
        AxisSet::NONE => Sizes::default().with(lead, AxisSet::ALL, LONG * 16),
        _ => Sizes::default().with(lead, reduced, 2 * USUAL).with(lead, !reduced, 16 * USUAL),
    };
    probes.push((usual.clone(), Vec::new(), false));

    let probed = |(sizes, mut suits, split): (Sizes, Vec<Condition>, bool)| {
        suits.retain(|condition| !condition.always());
        let possible = suits.iter().all(|condition| (&condition.high - &condition.low).as_const().is_none());
        let variant = possible.then(|| chooser.variant(&pieces, sizes, suits, false, split)).flatten();
        variant.filter(|variant| !split || variant.stages.len() > 1)
    };
    let mut variants: Vec<KernelChoice> = probes.into_par_iter().filter_map(probed).collect();
    if let Some(last) = variants.iter().position(|variant| variant.suits.is_empty() && variant.always_fits(device)) {
        variants.truncate(last + 1);
        return Some(variants);
    }
    let long = if reduced.is_empty() { usual } else { Sizes::default().with(lead, reduced, LONG) };
    variants.push(chooser.variant(&pieces, long, Vec::new(), true, false)?);
    Some(variants)
}

/// Whether some load is contiguous across the rows rather than along them.
fn walks_columns(nest: &Nest) -> bool {
    nest.values.iter().any(|value| {
        let ValueOp::Load { offset, .. } = &value.op else { return false };
        let strides = nest.strides(offset).strides;
        nest.reduced_axes().iter().all(|axis| !strides[axis].is(0) && !strides[axis].is(1))
            && strides.iter().any(|stride| stride.is(1))
    })
}

/// A bound on a variant's scratch for all sizes at which it is used.
pub(crate) fn most_scratch_bytes(choice: &KernelChoice, device: &Ascend) -> i64 {
    choice.scratch.iter().map(|(arg, _)| MOST_SPLIT_ROWS * device.cores as i64 * arg.dtype.bytes() as i64 + 512).sum()
}

impl KernelChoice {
    fn always_fits(&self, device: &Ascend) -> bool {
        self.stages.iter().flatten().all(|(subject, choice)| match &choice.recipe {
            Recipe::Threads { wide, .. } => *wide || subject.narrow.is_empty(),
            Recipe::Tiles(recipe) => recipe.conditions(subject, device).is_empty(),
        })
    }
}

impl Chooser<'_> {
    fn variant(
        &self,
        nests: &[Nest],
        sizes: Sizes,
        suits: Vec<Condition>,
        general: bool,
        may_split: bool,
    ) -> Option<KernelChoice> {
        let mut variant =
            KernelChoice { suits, stages: vec![Vec::new()], scratch: Vec::new(), staged: Vec::new(), sizes };
        for nest in nests {
            if let Some(staging) = self.wishes.staging.and_then(|rules| Staging::of(nest, rules, self.device)) {
                self.stage(staging, &mut variant)?;
                continue;
            }
            let online = Some(nest).filter(|nest| !nest.reduced_axes().is_empty()).map(Nest::online);
            let weighed =
                |(subject, choice): &Planned| (choice.unwanted, choice.cycles * choice.recipe.handicap(subject));
            let mut whole = self.search(nest, self.args, &variant.sizes, general);
            let resident = whole
                .as_ref()
                .is_some_and(|(_, choice)| matches!(&choice.recipe, Recipe::Tiles(recipe) if !recipe.frame.chunked));
            if let Some(online) = online.as_ref().filter(|online| *online != nest && !resident) {
                let other = self.search(online, self.args, &variant.sizes, general);
                whole = whole.into_iter().chain(other).reduce(|a, b| if weighed(&b) < weighed(&a) { b } else { a });
            }
            let split = online.filter(|_| may_split).and_then(|online| self.split(&online, &variant));
            let stages = match (whole, split) {
                // Another launch must win clearly, and a third all the more.
                (whole, Some((stages, scratch)))
                    if whole.as_ref().is_none_or(|(_, whole)| {
                        let cycles: f64 = stages.iter().map(|(_, choice)| choice.cycles).sum();
                        cycles * if stages.len() > 2 { 2.0 } else { 1.1 } < whole.cycles
                    }) =>
                {
                    variant.scratch.extend(scratch.into_iter().map(|arg| (arg, Route::GlobalScratch)));
                    let few = Condition::at_most(nest.positions(!nest.reduced_axes()), MOST_SPLIT_ROWS);
                    let implied = |known: &Condition| known.low == few.low && known.high.never_exceeds(&few.high);
                    if !few.always() && !variant.suits.iter().any(implied) {
                        variant.suits.push(few);
                    }
                    stages
                }
                (whole, _) => vec![whole?],
            };
            variant.stages.resize_with(variant.stages.len().max(stages.len()), Vec::new);
            variant.stages.iter_mut().zip(stages).for_each(|(stage, nest)| stage.push(nest));
        }
        Some(variant)
    }

    fn args_of(&self, variant: &KernelChoice) -> Vec<Arg> {
        self.args.iter().chain(variant.scratch.iter().map(|(arg, _)| arg)).cloned().collect()
    }

    /// What goes through global scratch is moved in tiles by DMA; threads do the rest.
    fn stage(&self, staging: Staging, variant: &mut KernelChoice) -> Option<()> {
        let (nests, tensors) = staging.nests(self.args.len() + variant.scratch.len());
        variant.scratch.extend(tensors);
        let args = self.args_of(variant);
        for (nest, may_tile) in nests {
            let subject = Subject::new(nest, &args, self.device);
            let wishes = Wishes { strategy: Some(Strategy::Simd), cores: Some(staging.cores), ..self.wishes.clone() };
            let search = Search {
                subject: &subject,
                sized: &subject,
                device: self.device,
                wishes: &wishes,
                general: false,
                shares_launch: true,
            };
            let choice = if may_tile { search.best() } else { search.on_threads() }?;
            variant.stages[0].push((subject, choice));
        }
        variant.staged.extend(staging.stages);
        Some(())
    }

    fn search(&self, nest: &Nest, args: &[Arg], sizes: &Sizes, general: bool) -> Option<Planned> {
        let subject = Subject::new(nest.clone(), args, self.device);
        let mut sized = subject.at(&|size| sizes.bind(size));
        sized.nest.axes.iter_mut().for_each(|axis| axis.extent = axis.extent.at_least(1));
        let choice = Search {
            subject: &subject,
            sized: &sized,
            device: self.device,
            wishes: self.wishes,
            general,
            shares_launch: self.shares_launch,
        }
        .best()?;
        Some((subject, choice))
    }

    fn split(&self, nest: &Nest, variant: &KernelChoice) -> Option<(Vec<Planned>, Vec<Arg>)> {
        let (reduced, cores) = (nest.reduced_axes(), self.device.cores as i64);
        let size = |axes: AxisSet| number(&variant.sizes.bind(&nest.positions(axes))) as i64;
        let (rows, row) = (size(!reduced), size(reduced));
        if row < LEAST_SPLIT || rows > if walks_columns(nest) { MOST_SPLIT_ROWS } else { 2 * cores } {
            return None;
        }
        let known = self.args_of(variant);
        // Either each row, or each wide strip of columns, is shared by several cores.
        let mut part_counts = vec![(cores / rows.max(1)).max(2), (cores * 2048 / rows.max(1)).min(cores)];
        part_counts.dedup();
        let options = part_counts.into_iter().filter(|&parts| parts > 1).filter_map(|parts| {
            let stages = nest.staged(&parts.into(), ArgId::new(known.len()))?;
            let args = [&known[..], &stages.scratch].concat();
            let chosen: Option<Vec<_>> =
                stages.nests.iter().map(|stage| self.search(stage, &args, &variant.sizes, false)).collect();
            Some((chosen?, stages.scratch))
        });
        let cycles = |stages: &[Planned]| stages.iter().map(|(_, choice)| choice.cycles).sum::<f64>();
        options.min_by(|a, b| cycles(&a.0).total_cmp(&cycles(&b.0)))
    }
}
