//! The forms of loop trees that are not flat, and what a combining store asks of a tile.

use super::cost::Placement;
use super::forms::Arrangement;
use super::{Frame, Subject};
use crate::analysis::loops::{Arg, ArgId, AxisSet, LONGEST_RUN, Nest, Outline};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// Fewer positions than this do not pay for starting another core.
const LEAST_PER_CORE: i64 = 1024;

/// What a nest lacks for the Ascend targets to run it, once its short loops are unrolled.
pub(crate) fn unmet_need(nest: &Nest) -> Option<&'static str> {
    let is_unbound = |axes: AxisSet| nest.positions(axes).as_const().is_none();
    match nest.outline() {
        // Of several axes, the one that is dealt out might turn out short.
        Outline::Siblings if is_unbound(nest.outer_axes()) && nest.outer_axes().len() > 1 => {
            Some("a fixed number of rows, or rows that lie in one order in every tensor")
        }
        // A row of totals must be known to fit in UB.
        Outline::AcrossRows if is_unbound(nest.reduced_axes()) => Some("rows of a fixed length"),
        Outline::Flat | Outline::Siblings | Outline::AcrossRows => None,
    }
}

/// One launch, in which each core takes its own rows through all the loops.
pub(super) fn siblings(nest: &Nest, args: &[Arg], device: &Ascend, most_cores: i64) -> Option<Arrangement> {
    let Deal { nest, cores, run } = Deal::of(nest, most_cores)?;
    let stages = nest.in_sequence(ArgId::new(args.len()));
    let args = [args, &stages.scratch].concat();
    let subject = |leg: Nest| {
        let normalised = leg.clone().normalised()?;
        // Runs are cut from the first axis, so it must not merge with the next.
        let is_intact = run.is_none() || normalised.axes.first() == leg.axes.first();
        let subject = Subject::new(if is_intact { normalised } else { leg }, &args, device);
        Some(Subject { run_of_a_core: run.clone(), ..subject })
    };
    Some(Arrangement {
        launches: vec![stages.nests.into_iter().filter_map(subject).collect()],
        scratch: stages.scratch,
        needs: Vec::new(),
        first_cores: Some(cores),
        placement: Placement::InOrder,
    })
}

/// Which rows each core owns.
struct Deal {
    nest: Nest,
    cores: i64,
    /// See [`Subject::run_of_a_core`]. Without it the shares are equal, and the nest has an axis for the core.
    run: Option<Expr>,
}

impl Deal {
    fn of(nest: &Nest, most_cores: i64) -> Option<Self> {
        let longest_row = nest.inner_loops().into_iter().map(|which| nest.positions(nest.axes_of_loop(which)));
        let longest_row = longest_row.map(|length| length.as_const().unwrap_or(i64::MAX)).max()?;
        let outer = nest.outer_axes();
        let in_runs = |cores: i64| {
            let run = nest.axes[0].extent.ceil_div(cores).at_least((LEAST_PER_CORE / longest_row.max(1)).max(1));
            Self { nest: nest.clone(), cores, run: Some(run) }
        };
        let Some(rows) = nest.positions(outer).as_const() else { return Some(in_runs(most_cores)) };
        let most_cores = (rows.saturating_mul(longest_row) / LEAST_PER_CORE).clamp(1, most_cores.min(rows).max(1));
        let (dealt, cores) = nest.dealt(outer.iter().rev(), most_cores).unwrap_or((nest.clone(), 1));
        // Equal shares make simpler code, so they may leave a few cores idle.
        let leaves_many_idle = 8 * cores < 7 * most_cores;
        if leaves_many_idle && outer.len() == 1 {
            return Some(in_runs(most_cores));
        }
        Some(Self { nest: dealt, cores, run: None })
    }
}

/// A launch in which each core leaves a row of totals, and one that adds those up.
pub(super) fn across_rows(nest: &Nest, args: &[Arg], device: &Ascend, most_cores: i64) -> Arrangement {
    let rows = nest.positions(nest.outer_axes()).as_const();
    let cores = rows.map_or(most_cores, |rows| rows.clamp(1, most_cores));
    let stages = nest.across_rows(&cores.into(), ArgId::new(args.len()));
    let args = [args, &stages.scratch].concat();
    Arrangement {
        launches: stages.nests.into_iter().map(|nest| vec![Subject::new(nest, &args, device)]).collect(),
        scratch: stages.scratch,
        needs: Vec::new(),
        first_cores: Some(cores),
        placement: Placement::SideBySide,
    }
}

impl Subject {
    pub fn combines(&self) -> bool {
        self.nest.stores.iter().any(|store| store.combine.is_some())
    }

    /// Totals are added up row by row, so a tile holds whole rows, and the lanes run along them in their own order.
    pub(super) fn can_combine_under(&self, frame: &Frame) -> bool {
        !frame.chunked && frame.lanes.iter().rev().copied().eq(self.nest.reduced_axes().iter())
    }

    /// Whether one of `cores` may get more tiles than one total can take without losing digits.
    pub fn adds_in_runs(&self, cores: i64) -> bool {
        !self.nest.positions(self.nest.outer_axes()).never_exceeds(&(cores * LONGEST_RUN).into())
    }

    /// The size of a row of totals in UB.
    pub fn totals_elements(&self) -> Expr {
        self.nest.positions(self.nest.reduced_axes()).round_up((BLOCK_BYTES as usize / DType::F32.bytes()) as i64)
    }

    /// Of all the rows of totals.
    pub(super) fn totals_bytes(&self, cores: i64) -> Expr {
        let stores = self.nest.stores.iter().filter(|store| store.combine.is_some()).count() as i64;
        if stores == 0 {
            return Expr::ZERO;
        }
        let rows = stores * (1 + i64::from(self.adds_in_runs(cores)));
        self.totals_elements() * rows * DType::F32.bytes() as i64
    }
}
