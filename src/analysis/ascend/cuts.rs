//! Whether to cut a kernel's nests where their guards change. Pieces need no guards, but those of interleaved pairs or of
//! a few columns each store short runs with gaps, where the uncut nest stores all in one.

use super::bounds::SHORT_RANGE;
use super::kernel::{Chooser, Reach};
use super::sizes::Sizes;
use super::sliding;
use super::staging::Scratch;
use super::{KernelChoice, Wishes};
use crate::analysis::cost::{AS_GOOD, typical};
use crate::analysis::loops::{Arg, Nest, Store};
use crate::graph::Expr;
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// A coordinate that wraps is costly in the lanes however short its period is.
const LEAST_PERIOD: i64 = 8;

pub(super) fn pieces(nest: &Nest) -> Vec<Nest> {
    nest.pieces_where(LEAST_PERIOD, &|_, _| true)
}

/// The nest with its short rows left whole. It is still cut along long axes further out, whose guards would otherwise
/// make DMA copy those rows one by one.
fn with_whole_rows(nest: &Nest) -> Vec<Nest> {
    let is_outer = |piece: &Nest, axis: usize| {
        let spans_rows = |store: &Store| typical(&piece.strides(&store.offset).strides[axis]) >= SHORT_RANGE as f64;
        piece.stores.iter().all(spans_rows) && !nest.axes[axis].extent.never_exceeds(&SHORT_RANGE.into())
    };
    nest.pieces_where(LEAST_PERIOD, &is_outer)
}

/// Sliding is not tried where another way is this near to a copy.
const NEAR_A_COPY: f64 = 1.25;
/// Planes copy a window's rows one by one. From this length on, that beats gathering each tap.
const SHORTEST_SHARED_ROW: i64 = 14;

/// The nests of one launch, in each way.
pub(super) struct Cuts {
    pub pieces: Vec<Nest>,
    uncut: Vec<Nest>,
    /// The windows that slide are whole, and any other nests in pieces. Empty if there are no such windows.
    sliding: Vec<Nest>,
}

/// Chooses from all of them.
pub(super) struct CutChooser<'a> {
    cuts: &'a Cuts,
    args: &'a [Arg],
    device: &'a Ascend,
    pub of_pieces: Chooser<'a>,
    of_uncut: Option<Chooser<'a>>,
    pub of_sliding: Option<Chooser<'a>>,
}

impl Cuts {
    pub fn new(nests: &[Nest], device: &Ascend) -> Self {
        let slides = |nest: &Nest| sliding::slides(nest, device);
        let mut cuts = Self { pieces: Vec::new(), uncut: Vec::new(), sliding: Vec::new() };
        let has_windows = nests.iter().any(slides);
        for nest in nests {
            let pieces = pieces(nest);
            let stores: usize = pieces.iter().map(|piece| piece.stores.len()).sum();
            match stores > nest.stores.len() {
                true => cuts.uncut.extend(with_whole_rows(nest)),
                false => cuts.uncut.extend_from_slice(&pieces),
            }
            if has_windows {
                cuts.sliding.extend_from_slice(if slides(nest) { std::slice::from_ref(nest) } else { &pieces });
            }
            cuts.pieces.extend(pieces);
        }
        cuts
    }

    pub fn chooser<'a>(&'a self, args: &'a [Arg], device: &'a Ascend, wishes: &'a Wishes) -> CutChooser<'a> {
        let may_stay_uncut = wishes.staging.is_none() && self.uncut != self.pieces;
        let chooser = |nests: &'a [Nest]| Chooser::new(nests, args, device, wishes);
        let of_uncut = may_stay_uncut.then(|| chooser(&self.uncut));
        let may_slide = wishes.staging.is_none() && !self.sliding.is_empty();
        let of_sliding = may_slide.then(|| chooser(&self.sliding).sliding());
        CutChooser { cuts: self, args, device, of_pieces: chooser(&self.pieces), of_uncut, of_sliding }
    }
}

impl CutChooser<'_> {
    /// As [`Chooser::best`].
    pub fn best(&mut self, earlier: &[Scratch], sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        if self.of_sliding.is_none() {
            return self.best_cut(earlier, sizes, reach);
        }
        // Searching a plane for each tap takes long, and would be in vain.
        let row = |nest: &Nest| nest.outer_axes().iter().last().map_or(1, |axis| sizes.value(&nest.axes[axis].extent));
        if !self.device.has_registers() && self.cuts.sliding.iter().all(|nest| row(nest) >= SHORTEST_SHARED_ROW) {
            return self.best_sliding(earlier, sizes, reach).or_else(|| self.best_cut(earlier, sizes, reach));
        }
        let cut = self.best_cut(earlier, sizes, reach)?;
        let is_slow = cut.cycles(self.device) > NEAR_A_COPY * self.copying_cycles(sizes);
        let sliding = is_slow.then(|| self.best_sliding(earlier, sizes, reach)).flatten();
        self.plainer_or_faster(Some(cut), sliding)
    }

    fn best_cut(&mut self, earlier: &[Scratch], sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let in_pieces = self.of_pieces.best(earlier, sizes, reach);
        let run = self.shortest_run(&self.cuts.pieces, sizes);
        let may_gain = run < SECTOR_BYTES as i64 && run < self.shortest_run(&self.cuts.uncut, sizes);
        let uncut = self.of_uncut.as_mut().filter(|_| may_gain).and_then(|chooser| chooser.best(earlier, sizes, reach));
        self.plainer_or_faster(in_pieces, uncut)
    }

    fn best_sliding(&mut self, earlier: &[Scratch], sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        self.of_sliding.as_mut()?.best(earlier, sizes, reach)
    }

    /// The plainer code stays unless the other is clearly faster.
    fn plainer_or_faster(&self, plain: Option<KernelChoice>, other: Option<KernelChoice>) -> Option<KernelChoice> {
        let rank = |choice: &KernelChoice, handicap: f64| (choice.unwanted(), choice.cycles(self.device) * handicap);
        let better = |plain, other| if rank(&other, AS_GOOD) < rank(&plain, 1.0) { other } else { plain };
        plain.into_iter().chain(other).reduce(better)
    }

    /// Of a launch that moves each tensor once.
    fn copying_cycles(&self, sizes: &Sizes) -> f64 {
        let costs = &self.device.costs;
        let bytes = |arg: &Arg| sizes.value(&arg.elements) as f64 * arg.dtype.bytes() as f64;
        costs.launch + costs.load_latency + self.args.iter().map(bytes).sum::<f64>() / costs.gm_bytes_per_cycle
    }

    /// The fewest bytes that any store writes without a gap.
    fn shortest_run(&self, nests: &[Nest], sizes: &Sizes) -> i64 {
        let bytes = |nest: &Nest, store: &Store| {
            sizes.value(&contiguous_elements(nest, store)).saturating_mul(self.args[store.arg].dtype.bytes() as i64)
        };
        let runs = nests.iter().flat_map(|nest| nest.stores.iter().map(move |store| bytes(nest, store)));
        runs.min().unwrap_or(i64::MAX)
    }
}

fn contiguous_elements(nest: &Nest, store: &Store) -> Expr {
    let strides = nest.strides(&store.offset).strides;
    let mut run = Expr::ONE;
    for _ in &strides {
        let Some(axis) = strides.iter().position(|stride| *stride == run) else { break };
        run = run * &nest.axes[axis].extent;
    }
    run
}
