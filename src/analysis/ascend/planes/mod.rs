//! The vector work of `dav-2201` on one tile, as a straight run of instructions on *planes*.
//!
//! A plane holds one value for all the positions of the tile along which that value varies. So an instruction covers
//! many rows at once, a value of each row is packed densely, and nothing is computed twice. The program holds no sizes:
//! the sizer reads from it how much UB a tile needs, the planner what it costs, and the schedule which calls to make.

mod builder;
mod cache;
mod cost;
mod division;
mod folds;
mod geometry;
mod loads;
mod pairs;
mod powers;
mod running;
mod scans;
mod slots;
mod stores;
mod values;
mod windows;

use super::Phase;
use super::arithmetic::{Binary, Operand, Reg, RoundMode, Unary};
use crate::analysis::loops::AxisSet;
use crate::graph::{CompareOp, DType, Expr, ReduceOp};
pub(crate) use cache::{Planes, Programs};
pub(crate) use geometry::{CallWalk, Geometry, PlaneSizes, StridedRun};
pub(crate) use scans::ScannedRows;
use std::sync::Arc;

/// A call works on this many 32-bit elements at a time, and a comparison on no fewer.
pub(crate) const REPEAT: i64 = 64;

#[derive(Debug)]
pub(crate) struct PlaneProgram {
    /// The tile's dimensions, innermost first: all the lanes as one, then each loop.
    pub dims: Vec<AxisSet>,
    /// Indexed by [`Reg::id`].
    pub planes: Vec<Plane>,
    pub routines: Vec<(Task, Vec<PlaneInstr>)>,
    pub pools: Vec<SlotPool>,
    /// The rows of every plane start on a multiple of this many elements, so that equal shapes have equal pitches.
    pub alignment: i64,
    /// What the symbols stand for that the program adds to the nest's own.
    pub symbols: Vec<(Arc<str>, TilingSize)>,
}

/// When a run of instructions is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Task {
    /// Once on each core: constants, positions and tables of offsets, which no tile changes.
    Setup,
    /// Before the first chunk of a tile's rows.
    Start,
    /// After the window of this access has been loaded.
    Prepare(usize),
    Sweep(Phase),
}

#[derive(Clone, Debug)]
pub(crate) struct Plane {
    /// The user's name for what it holds.
    pub name: Arc<str>,
    /// `Bool` for one bit in each position.
    pub dtype: DType,
    pub shape: PlaneShape,
    pub form: Packing,
    pub home: PlaneHome,
    /// Whether it is the same for every tile.
    pub is_invariant: bool,
    /// For a view: how many elements into its plane it starts.
    pub offset: Expr,
    /// Whether it is computed for the rows of the halo too.
    pub covers_halo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PlaneShape {
    /// These of the tile's dimensions. The innermost of them is dense.
    Tile(AxisSet),
    /// The whole buffer of this access, as one row.
    Window(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Dense,
    /// Each element fills a block, which a call can read for every position of a row.
    Blocks,
    /// The same, for the halo of this access, with the tensor's strides.
    SpreadHalo(usize),
    /// With the pitches that the transposition of this access leaves.
    Turned(usize),
    /// Room for the partial results of folding a plane of this shape.
    Partials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PlaneHome {
    /// Until slots are given out: a value that lasts only as long as it is used.
    Temporary,
    /// Until slots are given out: a running result, which lasts from chunk to chunk.
    Running,
    Slot {
        pool: usize,
        number: i64,
    },
    /// The buffer that this access is copied to or from.
    Buffer(usize),
    /// Where this access lies once it has been transposed or worked on.
    Worked(usize),
    /// A view of the plane with this number.
    Within(usize),
    /// The block that takes the code of a failed index check.
    Flag,
}

/// Slots of one size.
#[derive(Clone, Debug)]
pub(crate) struct SlotPool {
    pub shape: PlaneShape,
    pub room: SlotKind,
    pub slots: i64,
}

/// What a slot has for each position of its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotKind {
    Bit,
    Word,
    TwoWords,
    Block,
    Partials,
}

/// A number that only the tiling knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TilingSize {
    /// Where the current tile starts along an axis.
    Start(usize),
    /// How long the current tile is along an axis.
    Length(usize),
    /// How long a full tile is along an axis.
    Longest(usize),
    /// Of one dimension of an access's layout.
    BufferPitch { access: usize, dim: usize },
    /// Of one of the tile's dimensions, in a dense plane over `axes`.
    PlanePitch { axes: AxisSet, dim: usize },
}

#[derive(Clone, Debug)]
pub(crate) struct PlaneInstr {
    pub result: Reg,
    pub op: PlaneOp,
    /// Whether it touches what an instruction since the last barrier has written, or writes what one has read.
    pub waits: bool,
}

/// Which elements `GatherMask` keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Even,
    Odd,
    EveryFourth,
}

/// An operand has the result's shape, unless a variant says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PlaneOp {
    /// With a scalar.
    Fill(Operand),
    /// How many elements each lies from the first.
    Iota,
    /// The source is repeated along the dimensions that it lacks.
    Copy(Reg),
    /// Gives each element a block.
    Spread(Reg),
    Unary(Unary, Reg),
    /// Either plane is repeated along the dimensions that it lacks. 64-bit planes are taken word by word.
    Binary(Binary, Reg, Operand),
    /// Adds a product to `work`, which is also the result. The factors are repeated as for `Binary`.
    MultiplyAdd {
        work: Reg,
        a: Reg,
        b: Reg,
    },
    Compare(CompareOp, Reg, Operand),
    /// Either choice may be a single block.
    Select(Reg, Reg, Reg),
    /// Saturates. `None` where no value needs rounding.
    Convert(Reg, Option<RoundMode>),
    /// From a source that is twice or four times as long: a word of each 64-bit element, or a strided load.
    Pick(Pattern, Reg),
    /// From any byte of `source`: `base`, plus the offsets, plus a step for each position along some dimensions.
    Gather {
        source: Reg,
        offsets: Reg,
        base: i64,
        steps: Vec<(usize, Expr)>,
    },
    /// Reduces the innermost dimension of floats, block by block.
    FoldColumns {
        op: ReduceOp,
        value: Reg,
        partials: Reg,
    },
    /// Reduces the innermost dimension by combining halves, which spoils `work`. The last few columns are gathered into
    /// `spare`, from the `offsets` of the rows.
    HalveColumns {
        op: ReduceOp,
        work: Reg,
        offsets: Reg,
        spare: Reg,
    },
    /// Reduces another dimension by combining halves, which spoils `work`.
    HalveRows {
        op: ReduceOp,
        work: Reg,
        dim: usize,
    },
    /// Scans `work`, which is also the result, and spoils `spare`. Along the innermost dimension the nearest terms lie
    /// within a block, and are gathered from the `offsets` of all the elements.
    Scan {
        op: ReduceOp,
        work: Reg,
        spare: Reg,
        offsets: Option<Reg>,
        dim: usize,
    },
}

impl Pattern {
    /// For elements that lie this far apart.
    pub fn of_step(step: i64) -> Option<Self> {
        [Self::Even, Self::EveryFourth].into_iter().find(|pattern| pattern.period() == step)
    }

    pub fn period(self) -> i64 {
        if self == Self::EveryFourth { 4 } else { 2 }
    }
}

impl SlotKind {
    /// What a pool of such slots is called.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bit => "masks",
            Self::Word => "planes",
            Self::TwoWords => "wide planes",
            Self::Block => "spread planes",
            Self::Partials => "partial results",
        }
    }
}

impl PlaneShape {
    /// A single element.
    pub const POINT: Self = Self::Tile(AxisSet::NONE);

    /// The shape of a result, from those of two operands. Only constants meet a window.
    fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Tile(a), Self::Tile(b)) => Self::Tile(a | b),
            (Self::Window(_), _) => self,
            (_, Self::Window(_)) => other,
        }
    }

    pub fn axes(self) -> AxisSet {
        match self {
            Self::Tile(axes) => axes,
            Self::Window(_) => AxisSet::NONE,
        }
    }
}

impl PlaneOp {
    /// The planes that it reads or uses as room.
    pub fn planes(&self) -> impl Iterator<Item = Reg> + use<> {
        let planes = match *self {
            Self::Fill(_) | Self::Iota => [None; 3],
            Self::Copy(a) | Self::Spread(a) | Self::Unary(_, a) | Self::Convert(a, _) | Self::Pick(_, a) => {
                [Some(a), None, None]
            }
            Self::HalveRows { work, .. } => [Some(work), None, None],
            Self::Binary(_, a, ref b) | Self::Compare(_, a, ref b) => [Some(a), b.as_reg(), None],
            Self::Gather { source: a, offsets: b, .. } | Self::FoldColumns { value: a, partials: b, .. } => {
                [Some(a), Some(b), None]
            }
            Self::Select(a, b, c) | Self::HalveColumns { work: a, offsets: b, spare: c, .. } => [a, b, c].map(Some),
            Self::MultiplyAdd { work, a, b } => [work, a, b].map(Some),
            Self::Scan { work, spare, offsets, .. } => [Some(work), Some(spare), offsets],
        };
        planes.into_iter().flatten()
    }

    /// The planes that it writes beside its result.
    fn spoils(&self) -> impl Iterator<Item = Reg> + use<> {
        let planes = match *self {
            Self::FoldColumns { partials: a, .. } | Self::HalveRows { work: a, .. } => [Some(a), None],
            Self::HalveColumns { work, spare, .. } | Self::Scan { work, spare, .. } => [Some(work), Some(spare)],
            _ => [None; 2],
        };
        planes.into_iter().flatten()
    }
}

impl PlaneProgram {
    pub fn routine(&self, task: Task) -> &[PlaneInstr] {
        self.routines.iter().find(|(known, _)| *known == task).map_or(&[], |(_, instrs)| instrs)
    }

    /// The positions in [`PlaneProgram::dims`] of a shape's dimensions, innermost first.
    pub fn dims_of(&self, shape: PlaneShape) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        (0..self.dims.len()).filter(move |&dim| self.dims[dim].meets(shape.axes()))
    }

    /// Whether the offsets of a gather run on from row to row, so that one call can take rows that have no padding.
    pub fn has_offsets_for_rows(&self, result: PlaneShape, offsets: Reg, steps: &[(usize, Expr)]) -> bool {
        let own = self.planes[offsets.id].shape;
        let rows = self.dims_of(result).nth(1).filter(|&rows| steps.iter().all(|(dim, _)| *dim != rows));
        rows.is_some() && self.dims_of(own).nth(1) == rows
    }

    /// Whether a call that knows no strides can read `operand` for each position of `shape`.
    pub fn lies_like(&self, operand: Reg, shape: PlaneShape) -> bool {
        let plane = &self.planes[operand.id];
        plane.shape == shape && (plane.form == Packing::Dense || shape == PlaneShape::POINT)
    }
}
