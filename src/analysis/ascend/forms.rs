//! The ways to cut one nest into launches: as it is, with running reductions, or with its rows shared among cores.

use super::cost::Placement;
use super::sizes::Sizes;
use super::{Condition, LANES, Sieve, Subject, sliding, trees};
use crate::analysis::loops::{Arg, ArgId, Nest, Outline, ValueOp};
use crate::graph::Expr;
use crate::target::ascend::Ascend;

/// Rows are split over cores only from this length, and only while there are this few.
const LEAST_SPLIT: i64 = 2048;
/// Rows that lie side by side bring a core more work for each position along them.
const LEAST_SPLIT_OF_COLUMNS: i64 = 256;
pub(super) const MOST_SPLIT_ROWS: i64 = 1 << 15;
/// A shorter share of a row does not pay for starting a core.
const LEAST_PART: i64 = 1024;
/// A shorter share of one lane makes the bursts short.
const LEAST_PART_OF_A_LANE: i64 = 256;
/// Each pass that is peeled off a split row takes two more launches.
const MOST_PEELED: usize = 5;
/// Where the lanes lie across the rows, this many rows make a tile of long bursts.
const COLUMNS_OF_A_CORE: i64 = 2048;
/// A loop over more results of a top-k than this is not written out.
const MOST_LEADERS: i64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ArrangementKind {
    Whole,
    /// Softmax and variance take one pass less, in chunks.
    Online,
    /// A top-k takes one pass, with a row for each lane.
    Ranked,
    /// The same, and only the elements of the [best groups](super::sieve) are ranked.
    Sifted,
    /// Each row is shared by several cores.
    SplitRows,
    /// Each wide strip of rows that lie side by side is shared by several cores.
    SplitColumns,
    /// Neighbouring rows of a [window](super::sliding) share their taps. It takes a nest that has not been cut.
    Sliding,
    /// The same in fewer blocks of rows, which take more nests.
    SlidingWithLongEnds,
}

pub(super) struct Arrangement {
    /// The nests of one launch are independent, unless they are placed in order.
    pub launches: Vec<Vec<Subject>>,
    /// Numbered after the arguments that the form was made with.
    pub scratch: Vec<Arg>,
    /// What must hold of the dimensions for it to be used.
    pub needs: Vec<Condition>,
    /// The cores of the first launch, if its nests count on their number.
    pub first_cores: Option<i64>,
    pub placement: Placement,
}

impl ArrangementKind {
    /// All that the pieces of a nest can take.
    pub const ALL: [Self; 6] =
        [Self::Whole, Self::Online, Self::Ranked, Self::Sifted, Self::SplitRows, Self::SplitColumns];

    pub fn is_split(self) -> bool {
        matches!(self, Self::SplitRows | Self::SplitColumns)
    }

    /// For a form that splits rows.
    fn shortest_row(self) -> i64 {
        if self == Self::SplitColumns { LEAST_SPLIT_OF_COLUMNS } else { LEAST_SPLIT }
    }

    /// Whether the form could pay for `nest` at these sizes. That is quick to tell, unlike the form's cost.
    pub fn may_suit(self, nest: &Nest, sizes: &Sizes, device: &Ascend) -> bool {
        if matches!(self, Self::Ranked | Self::Sifted) {
            return device.has_registers() && nest.outline() != Outline::AcrossRows && !nest.scans();
        }
        if nest.outline() != Outline::Flat || nest.scans() && !self.is_split() {
            return self == Self::Whole;
        }
        if self.is_split() && nest.scatters() {
            return false;
        }
        let reduced = nest.reduced_axes();
        if !self.is_split() || reduced.is_empty() {
            return self == Self::Whole || !reduced.is_empty();
        }
        let rows = sizes.value(&nest.positions(!reduced));
        let is_long = sizes.value(&nest.positions(reduced)) >= self.shortest_row();
        let leaves_cores_idle = match self {
            Self::SplitColumns => rows <= most_split_rows(nest) && rows > 1 && walks_columns(nest),
            _ => rows <= 2 * device.cores as i64,
        };
        is_long && leaves_cores_idle
    }

    /// `None` if the nest has no such form.
    pub fn of(self, nest: &Nest, args: &[Arg], device: &Ascend, most_cores: i64) -> Option<Arrangement> {
        let alone = |nest: Nest| {
            let launches = vec![vec![Subject::new(nest, args, device)]];
            Arrangement::of(launches, Vec::new(), Vec::new())
        };
        let cores = Expr::from(device.cores as i64);
        let rows = nest.positions(!nest.reduced_axes()).at_least(1);
        match self {
            Self::Whole => match nest.outline() {
                Outline::Flat => Some(alone(nest.clone())),
                Outline::Siblings => trees::siblings(nest, args, device, most_cores),
                Outline::AcrossRows => Some(trees::across_rows(nest, args, device, most_cores)),
            },
            Self::Ranked | Self::Sifted => {
                let ranked = nest.ranked()?;
                // A lane has all the leaders of its row, so the loops over those need no nest of their own.
                let Some(flat) = ranked.with_only(ranked.ranked_loop()?, MOST_LEADERS) else {
                    return Self::Whole.of(&ranked, args, device, most_cores).filter(|_| self == Self::Ranked);
                };
                let subject = Subject::new(flat.normalised()?, args, device).with_stores_in_blocks();
                let sieve = if self == Self::Sifted { Some(Sieve::of(&subject.nest)?) } else { None };
                Some(Arrangement::of(vec![vec![Subject { sieve, ..subject }]], Vec::new(), Vec::new()))
            }
            _ if nest.outline() != Outline::Flat => None,
            Self::Sliding => {
                Some(Arrangement::of(vec![sliding::subjects(nest, args, device)?], Vec::new(), Vec::new()))
            }
            Self::SlidingWithLongEnds => {
                let subjects = sliding::subjects_with_long_ends(nest, args, device)?;
                Some(Arrangement::of(vec![subjects], Vec::new(), Vec::new()))
            }
            Self::Online => Some(nest.online()).filter(|online| online != nest).map(alone),
            // A lane scans a part of its own several times faster than the lanes together scan one.
            Self::SplitRows if nest.scans() => {
                let lanes = cores * LANES;
                let most = nest.positions(nest.reduced_axes()).floor_div(LEAST_PART_OF_A_LANE);
                split(self, nest, &lanes.floor_div(rows).at_most(most).at_least(2), lanes, args, device)
            }
            Self::SplitRows => {
                let most = nest.positions(nest.reduced_axes()).floor_div(LEAST_PART);
                split(self, &nest.online(), &cores.floor_div(rows).at_most(most).at_least(2), cores, args, device)
            }
            Self::SplitColumns => {
                let strips = rows.ceil_div(COLUMNS_OF_A_CORE).at_least(1);
                split(self, &nest.online(), &cores.floor_div(strips).at_least(2), cores, args, device)
            }
        }
    }
}

fn split(
    kind: ArrangementKind,
    nest: &Nest,
    parts: &Expr,
    most_parts: Expr,
    args: &[Arg],
    device: &Ascend,
) -> Option<Arrangement> {
    // That changes no value, but lets it be proved that the partial results fit.
    let parts = &parts.at_most(most_parts.at_least(2));
    let mut all_args = args.to_vec();
    let steps = if nest.scans() {
        let (steps, scratch) = nest.scanned_in_parts(parts, ArgId::new(args.len()))?;
        all_args.extend(scratch);
        steps.into()
    } else {
        in_stages(nest, parts, &mut all_args, MOST_PEELED)?.into_iter().map(|nest| vec![nest]).collect::<Vec<_>>()
    };
    let subjects = |nests: Vec<Nest>| nests.into_iter().map(|nest| Subject::new(nest, &all_args, device)).collect();
    let launches = steps.into_iter().map(subjects).collect();
    let reduced = nest.reduced_axes();
    let is_few = Condition::at_most(nest.positions(!reduced), most_split_rows(nest));
    let is_long = Condition::at_most(kind.shortest_row(), nest.positions(reduced));
    let mut form = Arrangement::of(launches, all_args.split_off(args.len()), vec![is_few, is_long]);
    form.needs.retain(|condition| !condition.always());
    form.note_shared_tensors();
    Some(form)
}

/// So that the scratch has a bound. A scan passes on a value for one part more than a reduction does.
fn most_split_rows(nest: &Nest) -> i64 {
    if nest.scans() { MOST_SPLIT_ROWS / 2 } else { MOST_SPLIT_ROWS }
}

/// A nest for each launch, with their scratch added to `args`. Passes that cannot be merged at once are peeled off.
fn in_stages(nest: &Nest, parts: &Expr, args: &mut Vec<Arg>, most_peeled: usize) -> Option<Vec<Nest>> {
    if let Some(stages) = nest.staged(parts, ArgId::new(args.len())) {
        args.extend(stages.scratch);
        return Some(stages.nests);
    }
    let left = most_peeled.checked_sub(1)?;
    let ([first, rest], scratch) = nest.peeled(ArgId::new(args.len()))?;
    args.extend(scratch);
    Some([in_stages(&first, parts, args, 0)?, in_stages(&rest, parts, args, left)?].concat())
}

impl Arrangement {
    fn of(launches: Vec<Vec<Subject>>, scratch: Vec<Arg>, needs: Vec<Condition>) -> Self {
        Self { launches, scratch, needs, first_cores: None, placement: Placement::SideBySide }
    }

    fn note_shared_tensors(&mut self) {
        let touched = |launch: &Vec<Subject>| -> Vec<ArgId> {
            launch.iter().flat_map(|subject| &subject.accesses).filter_map(|access| access.arg).collect()
        };
        let touched: Vec<Vec<ArgId>> = self.launches.iter().map(touched).collect();
        for (number, launch) in self.launches.iter_mut().enumerate() {
            for access in launch.iter_mut().flat_map(|subject| &mut subject.accesses) {
                let is_in = |others: &[Vec<ArgId>]| others.iter().flatten().any(|&arg| Some(arg) == access.arg);
                let earlier = is_in(&touched[..number]);
                let later = is_in(&touched[number + 1..]);
                access.was_in_earlier_launch = earlier;
                access.is_in_later_launch = later;
            }
        }
    }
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
