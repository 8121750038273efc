//! Whether to run a kernel's work fused or, where it has that way too, in several launches.

use super::cuts::{CutChooser, Cuts};
use super::kernel::{Chooser, Reach, outlasts_a_launch};
use super::sizes::Sizes;
use super::{KernelChoice, Wishes, Work};
use crate::analysis::loops::Arg;
use crate::target::ascend::Ascend;

/// Several launches move some tensor twice more, so they cannot beat a fused one that is this near to its bound.
const NEAR_THE_BOUND: f64 = 1.5;

/// A kernel's work in all the ways that it can be cut.
pub(super) struct Launches {
    pub fused: Cuts,
    apart: Vec<Cuts>,
    /// The kernel's own, and from `first_passed` on those that pass between the launches.
    args: Vec<Arg>,
    first_passed: usize,
}

/// Chooses from all of them.
pub(super) struct Choosers<'a> {
    fused: CutChooser<'a>,
    apart: Vec<CutChooser<'a>>,
    passed: &'a [Arg],
    device: &'a Ascend,
}

impl Launches {
    pub fn new(work: &Work, device: &Ascend) -> Self {
        let apart = work.apart.iter().flat_map(|apart| &apart.launches).map(|nests| Cuts::new(nests, device)).collect();
        Self { fused: Cuts::new(&work.nests, device), apart, args: work.all_args(), first_passed: work.args.len() }
    }

    pub fn choosers<'a>(&'a self, device: &'a Ascend, wishes: &'a Wishes) -> Choosers<'a> {
        let (own, passed) = self.args.split_at(self.first_passed);
        let apart = self.apart.iter().map(|launch| launch.chooser(&self.args, device, wishes)).collect();
        Choosers { fused: self.fused.chooser(own, device, wishes), apart, passed, device }
    }
}

impl Choosers<'_> {
    /// `None` if some nest cannot run at all.
    pub fn best(&mut self, sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let device = self.device;
        let fused = self.fused.best(&[], sizes, reach);
        if self.apart.is_empty() {
            return fused;
        }
        let near = NEAR_THE_BOUND * self.least_cycles(sizes);
        let is_slow = |fused: &KernelChoice| outlasts_a_launch(fused, device) && fused.cycles(device) > near;
        let apart = if fused.as_ref().is_none_or(is_slow) { self.best_apart(sizes, reach) } else { None };
        let rank = |choice: &KernelChoice| (choice.unwanted(), choice.cycles(device));
        fused.into_iter().chain(apart).reduce(|fused, apart| if rank(&apart) < rank(&fused) { apart } else { fused })
    }

    /// No choice at these sizes takes fewer cycles.
    pub fn least_cycles(&mut self, sizes: &Sizes) -> f64 {
        self.fused.of_pieces.least_cycles(sizes)
    }

    /// How many the kernel's windows have once they slide.
    pub fn sliding_accesses(&mut self) -> usize {
        self.fused.of_sliding.as_mut().map_or(0, Chooser::sliding_accesses)
    }

    fn best_apart(&mut self, sizes: &Sizes, reach: Reach) -> Option<KernelChoice> {
        let mut variant = KernelChoice::passing(self.passed, sizes);
        for launch in &mut self.apart {
            let chosen = launch.best(&variant.scratch[variant.passed..], sizes, reach)?;
            variant.append(chosen);
        }
        Some(variant)
    }
}
