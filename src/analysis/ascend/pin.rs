//! Plans a dynamic kernel with one short side as a constant. A side of 1 then vanishes, so that its neighbours merge,
//! and pairs or triples get the methods that need a known stride.

use super::cuts::Cuts;
use super::kernel::Reach;
use super::sizes::Sizes;
use super::{Condition, KernelChoice, Wishes};
use crate::analysis::loops::{Arg, Nest, Outline};
use crate::graph::Expr;
use crate::target::ascend::Ascend;
use std::sync::Arc;

const LONGEST_PINNED: i64 = 4;

/// Symbols that all have one size.
#[derive(PartialEq)]
pub(super) struct Pin {
    symbols: Vec<Arc<str>>,
    pub size: i64,
}

impl Pin {
    /// `None` unless the side that `symbols` span is short at `sizes`.
    pub fn of(symbols: &[Arc<str>], sizes: &Sizes) -> Option<Self> {
        let size = sizes.of(symbols.first()?);
        let is_short = symbols.iter().all(|symbol| sizes.of(symbol) == 1) || symbols.len() == 1;
        (is_short && (1..=LONGEST_PINNED).contains(&size)).then(|| Self { symbols: symbols.to_vec(), size })
    }

    /// The best schedule at `sizes`, which is used only where the symbols have this size.
    pub fn best(
        &self,
        nests: &[Nest],
        args: &[Arg],
        sizes: &Sizes,
        device: &Ascend,
        wishes: &Wishes,
    ) -> Option<KernelChoice> {
        let value = |name: &str| self.symbols.iter().any(|symbol| **symbol == *name).then(|| Expr::from(self.size));
        let has_elements = |size: &Expr| sizes.value(size) > 0;
        let can_pin =
            |nest: &Nest| nest.outline() == Outline::Flat && nest.axes.iter().all(|axis| has_elements(&axis.extent));
        if wishes.staging.is_some() || !nests.iter().all(can_pin) || !args.iter().all(|arg| has_elements(&arg.elements))
        {
            return None;
        }
        let nests: Vec<Nest> =
            nests.iter().map(|nest| nest.bound(&value).pruned().normalised()).collect::<Option<_>>()?;
        let args: Vec<Arg> =
            args.iter().map(|arg| Arg { elements: arg.elements.bind(&value), ..arg.clone() }).collect();
        let mut best = Cuts::new(&nests).choosers(&args, device, wishes).best(sizes, Reach::TheseSizes)?;
        for symbol in self.symbols.iter().map(|symbol| Expr::symbol(symbol)) {
            best.suits.extend([Condition::at_most(self.size, &symbol), Condition::at_most(&symbol, self.size)]);
        }
        Some(best)
    }
}
