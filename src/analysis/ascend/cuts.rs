//! Whether to cut a kernel's nests where their guards change. Pieces need no guards, but those of interleaved pairs or of
//! a few columns each store short runs with gaps, where the uncut nest stores all in one.

use super::cost::AS_GOOD;
use super::kernel::{Chooser, Reach};
use super::sizes::Sizes;
use super::{KernelChoice, Wishes};
use crate::analysis::loops::{Arg, Nest, Store};
use crate::graph::Expr;
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// A coordinate that wraps is costly in the lanes however short its period is.
const LEAST_PERIOD: i64 = 8;

pub(super) fn pieces(nest: &Nest) -> Vec<Nest> {
    nest.pieces_of_periods_from(LEAST_PERIOD)
}

/// A kernel's nests, in both ways.
pub(super) struct Cuts {
    pub pieces: Vec<Nest>,
    uncut: Vec<Nest>,
}

/// Chooses from both.
pub(super) struct Choosers<'a> {
    cuts: &'a Cuts,
    args: &'a [Arg],
    device: &'a Ascend,
    pub of_pieces: Chooser<'a>,
    of_uncut: Option<Chooser<'a>>,
}

impl Cuts {
    pub fn new(nests: &[Nest]) -> Self {
        let mut cuts = Self { pieces: Vec::new(), uncut: Vec::new() };
        for nest in nests {
            let pieces = pieces(nest);
            let stores: usize = pieces.iter().map(|piece| piece.stores.len()).sum();
            match stores > nest.stores.len() {
                true => cuts.uncut.extend(nest.clone().normalised()),
                false => cuts.uncut.extend_from_slice(&pieces),
            }
            cuts.pieces.extend(pieces);
        }
        cuts
    }

    pub fn choosers<'a>(&'a self, args: &'a [Arg], device: &'a Ascend, wishes: &'a Wishes) -> Choosers<'a> {
        let may_stay_uncut = wishes.staging.is_none() && self.uncut != self.pieces;
        let chooser = |nests: &'a [Nest]| Chooser::new(nests, args, device, wishes);
        let of_uncut = may_stay_uncut.then(|| chooser(&self.uncut));
        Choosers { cuts: self, args, device, of_pieces: chooser(&self.pieces), of_uncut }
    }
}

impl Choosers<'_> {
    /// `None` if some nest cannot run at all.
    pub fn best(&mut self, sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let in_pieces = self.of_pieces.best(sizes, reach);
        let run = self.shortest_run(&self.cuts.pieces, sizes);
        let may_gain = run < SECTOR_BYTES as i64 && run < self.shortest_run(&self.cuts.uncut, sizes);
        let uncut = self.of_uncut.as_mut().filter(|_| may_gain).and_then(|chooser| chooser.best(sizes, reach));
        // Pieces are the plainer code, so they stay unless the uncut nest is clearly faster.
        let is_better = |uncut: &KernelChoice, pieces: &KernelChoice| {
            (uncut.unwanted(), uncut.cycles(self.device) * AS_GOOD) < (pieces.unwanted(), pieces.cycles(self.device))
        };
        in_pieces
            .into_iter()
            .chain(uncut)
            .reduce(|pieces, uncut| if is_better(&uncut, &pieces) { uncut } else { pieces })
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
