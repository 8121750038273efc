//! Plans products with few rows, whose time is that of reading the other factor once.
//!
//! Factors go from memory straight to registers, through whatever elementwise work makes them. A team of warps shares
//! the depth of a few columns, and meets in shared memory. More rows are served too, by reading the columns again.

use super::part::{Demands, Whole, widths};
use super::{BATCH, COLUMN, Candidates, LONG_SIDE, ROW, SHORT_SIDE, SUM_BYTES, SUMMED, Split};
use crate::analysis::cost::{Assumed, TYPICAL_SIZE};
use crate::analysis::loops::{AxisKind, AxisSet, Label, Nest, Order, Outline, ValueId, ValueOp};
use crate::graph::{DType, Expr};
use crate::schedule::Failure;
use crate::schedule::cuda::flatten::{Flat, listed};
use crate::schedule::cuda::sizes::{SizeTable, power_of_two};
use crate::schedule::cuda::{Body, Grid, Problem, Skeleton, Variant};
use crate::target::cuda::{SECTOR_BYTES, VECTOR_BYTES, WARP};

/// A multiprocessor holds this many warps of 128 registers. A block takes them all only if there are few blocks.
const RESIDENT_WARPS: i64 = 16;
const BLOCK_WARPS: i64 = 8;
const MOST_PRODUCTS: usize = 4;
/// The most columns that a lane has, and the most pairs of a column and a row over all products.
const MOST_LINES: i64 = 8;
const MOST_PAIRS: i64 = 16;
/// What a lane keeps in flight of the columns.
const BYTES_IN_FLIGHT: i64 = 128;
const MOST_STEPS: i64 = 4;
/// A second launch takes about as long as this many waits for memory.
const LEAST_ROUNDS_IN_PART: i64 = 2;

/// Axes: batch, row, column, depth. Rows are the shorter side, whichever factor has them.
pub(crate) struct ProductTiles {
    /// Of the factors.
    pub dtype: DType,
    pub operands: Vec<Operand>,
    /// Each sum, and the positions in `operands` of its columns and of its rows.
    pub sums: Vec<(ValueId, [usize; 2])>,
    pub shape: Shape,
    pub split: Split,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The neighbouring rows and columns of a lane. A warp has eight times as many.
    pub lane_rows: i64,
    pub lane_columns: i64,
    /// A lane's depth in one step. A warp has four times as much.
    pub run: i64,
    /// The steps that are in flight together: one round.
    pub steps: i64,
    /// The warps that share their columns, and the number of such teams in a block.
    pub team: i64,
    pub teams: i64,
}

/// One factor, and what makes it. The body's slots are those of a round.
pub(crate) struct Operand {
    pub body: Body,
    pub value: ValueId,
    /// [`ROW`] or [`COLUMN`].
    pub axis: usize,
    /// Which way its lanes run.
    pub order: Order,
}

impl Shape {
    pub fn rows(&self) -> i64 {
        SHORT_SIDE * self.lane_rows
    }

    pub fn columns(&self) -> i64 {
        self.teams * SHORT_SIDE * self.lane_columns
    }

    /// The depth that a warp takes at once.
    pub fn round(&self) -> i64 {
        self.steps * 4 * self.run
    }

    pub fn lines(&self, axis: usize) -> i64 {
        if axis == ROW { self.lane_rows } else { self.lane_columns }
    }
}

/// A nest's sums as products of one type.
struct Terms {
    dtype: DType,
    /// Each sum with its two factors.
    each: Vec<(ValueId, [ValueId; 2])>,
}

struct Planner<'a> {
    whole: Whole<'a>,
    /// The columns' factor comes first.
    terms: Terms,
    is_alone: bool,
}

pub(super) fn candidates(problem: Problem, is_alone: bool) -> Result<Candidates, Failure> {
    let terms = Terms::of(problem.nest).ok_or(Failure::NoSkeleton("other work beside a matrix product"))?;
    if terms.each.len() > MOST_PRODUCTS {
        return Err(Failure::NoSkeleton("more products at once than the registers hold"));
    }
    let planner = Planner::new(problem, terms, is_alone);
    Ok(Candidates {
        fast: vec![planner.variant(Demands::default())],
        plain: planner.variant(Demands::plain()),
        fits: planner.whole.narrow_offsets([]),
    })
}

impl Terms {
    fn of(nest: &Nest) -> Option<Self> {
        let sums = nest.value_ids().filter(|&id| nest.is_reduction(id));
        let mut each: Vec<_> = sums.map(|sum| Some((sum, nest.factors_of(sum)?))).collect::<Option<_>>()?;
        let factors = || each.iter().flat_map(|(_, factors)| *factors);
        let before = nest.reached(factors(), |_| false);
        let is_one_pass =
            each.iter().all(|&(sum, _)| !before[sum]) && nest.stores.iter().all(|it| nest.stores_rows(it));
        if nest.outline() != Outline::Flat || nest.inner_loops().len() != 1 || !is_one_pass {
            return None;
        }

        let source = |id: ValueId| if let ValueOp::Cast(source) = nest.values[id].op { source } else { id };
        let types = |id: ValueId| (nest.values[source(id)].dtype, nest.values[id].dtype);
        let first = types(factors().next()?);
        let is_widened = matches!(first, (DType::F16 | DType::BF16, DType::F32) | (DType::I8, DType::I32));
        if is_widened && factors().all(|id| types(id) == first) {
            each.iter_mut().for_each(|(_, factors)| *factors = factors.map(source));
            return Some(Self { dtype: first.0, each });
        }
        let are_floats = factors().all(|id| nest.values[id].dtype == DType::F32);
        are_floats.then_some(Self { dtype: DType::F32, each })
    }
}

impl<'a> Planner<'a> {
    fn new(problem: Problem<'a>, mut terms: Terms, is_alone: bool) -> Self {
        let nest = problem.nest;
        let variation = nest.variation();
        let along = |side: usize| terms.each.iter().fold(AxisSet::NONE, |all, (_, both)| all | variation[both[side]]);
        let mut lines = [0, 1].map(|side| nest.outer_axes() & along(side) & !along(1 - side));
        let [first, second] = lines.map(|axes| typical(problem, &nest.positions(axes)));
        if first < second {
            lines.reverse();
            terms.each.iter_mut().for_each(|(_, factors)| factors.reverse());
        }
        let [columns, rows] = lines;
        let kept = [nest.outer_axes() & !rows & !columns, rows, columns].map(|axes| (listed(axes), AxisKind::Kept));
        let groups = [&kept[..], &[(listed(nest.reduced_axes()), AxisKind::ROW)]].concat();
        Self { whole: Whole::new(problem, &groups), terms, is_alone }
    }

    fn typical(&self, axis: usize) -> i64 {
        typical(self.whole.problem, self.whole.extent(axis))
    }

    fn run(&self) -> i64 {
        VECTOR_BYTES / self.terms.dtype.bytes() as i64
    }

    /// The factor with its lanes along the depth or along its lines, whichever takes fewer loads.
    fn packed(&self, part: &Flat, axis: usize, lines: i64, demands: &mut Demands) -> (Order, Body) {
        let choices = widths(self.run()).map(|it| (SUMMED, it)).chain(widths(lines).map(|it| (axis, it)));
        let (along, body) = self.whole.packed(part, &choices.collect::<Vec<_>>(), demands);
        (if along == SUMMED { Order::AlongDepth } else { Order::AcrossDepth }, body)
    }

    fn lane_rows(&self) -> i64 {
        let has_few_rows = self.whole.problem.ranges.prove(self.whole.extent(ROW), &SHORT_SIDE.into());
        if has_few_rows { 1 } else { LONG_SIDE / SHORT_SIDE }
    }

    /// The tiles of single teams, over all matrices.
    fn tiles(&self, lane_columns: i64) -> i64 {
        let down = ceil_div(self.typical(ROW), SHORT_SIDE * self.lane_rows());
        let across = ceil_div(self.typical(COLUMN), SHORT_SIDE * lane_columns);
        self.typical(BATCH).saturating_mul(down).saturating_mul(across)
    }

    /// An unknown depth may be long.
    fn all_steps(&self) -> i64 {
        self.whole.extent(SUMMED).as_const().map_or(i64::MAX, |depth| ceil_div(depth, 4 * self.run()))
    }

    /// As many as keep the device busy, for columns that take `element_bytes` of memory for each term.
    fn lane_columns(&self, columns: &Flat, element_bytes: i64) -> i64 {
        let multiprocessors = self.whole.problem.gpu.multiprocessors;
        let (order, _) = self.packed(columns, COLUMN, MOST_LINES.min(self.run()), &mut Demands::default());
        let (least, most, wanted_tiles) = match order {
            // More columns save only loads of the rows.
            Order::AlongDepth => (2, 2 * self.lane_rows(), 2 * multiprocessors),
            // A warp's columns lie side by side in memory. A split depth fills the device at two sectors of them.
            Order::AcrossDepth => {
                let is_split = self.all_steps() >= 2 * LEAST_ROUNDS_IN_PART * RESIDENT_WARPS * MOST_STEPS;
                let least = SECTOR_BYTES / SHORT_SIDE * if is_split { 2 } else { 1 };
                (least / element_bytes, VECTOR_BYTES / element_bytes, multiprocessors * 3 / 4)
            }
        };
        let room = MOST_PAIRS / (power_of_two(self.terms.each.len() as i64) * self.lane_rows());
        let most = power_of_two(most).min(MOST_LINES).min(room).max(2);
        let least = power_of_two(least).clamp(2, most);
        let is_good = |&lines: &i64| self.tiles(lines) >= wanted_tiles && SHORT_SIDE * lines <= self.typical(COLUMN);
        widths(most).take_while(|&lines| lines > least).find(is_good).unwrap_or(least)
    }

    fn shape(&self) -> Shape {
        let multiprocessors = self.whole.problem.gpu.multiprocessors;
        let run = self.run();
        let columns = self.whole.part(&[self.terms.each[0].1[0]]);
        let element_bytes = columns.heavy().map(|(_, bytes)| bytes).sum::<i64>().clamp(1, SUM_BYTES);
        let lane_columns = self.lane_columns(&columns, element_bytes);

        let tiles = self.tiles(lane_columns);
        let sharers = match tiles {
            _ if self.is_alone && tiles <= multiprocessors => RESIDENT_WARPS,
            _ if tiles <= 4 * RESIDENT_WARPS * multiprocessors => BLOCK_WARPS,
            _ => 1,
        };
        let in_step = self.terms.each.len() as i64 * lane_columns * run * element_bytes;
        let needed_steps = ceil_div(self.all_steps(), sharers);
        let steps = power_of_two((BYTES_IN_FLIGHT / in_step).min(needed_steps).min(MOST_STEPS));
        let team = power_of_two(ceil_div(self.all_steps(), steps)).min(sharers);
        let teams = power_of_two(ceil_div(self.typical(COLUMN), SHORT_SIDE * lane_columns));
        let teams = if sharers == RESIDENT_WARPS { 1 } else { teams.min(BLOCK_WARPS / team) };
        Shape { lane_rows: self.lane_rows(), lane_columns, run, steps, team, teams }
    }

    fn operand(
        &self,
        value: ValueId,
        axis: usize,
        shape: &Shape,
        earlier: &[Operand],
        demands: &mut Demands,
    ) -> Operand {
        let mut part = self.whole.part(&[value]);
        // All operands' values stand in one scope, so one that two of them need must have two names.
        let shared = self.whole.nest.reached(earlier.iter().map(|operand| operand.value), |_| false);
        for id in part.nest.value_ids().filter(|&id| shared[id]) {
            let name = &mut part.nest.values[id].name;
            *name = Label(format!("again{}_{}", earlier.len(), name.0).into());
        }
        let lines = shape.lines(axis);
        let (order, mut body) = self.packed(&part, axis, lines, demands);
        body.slots = shape.steps * lines * shape.run / body.width;
        Operand { body, value, axis, order }
    }

    fn variant(&self, mut demands: Demands) -> Variant {
        let whole = &self.whole;
        let mut shape = self.shape();
        if demands.is_plain {
            shape.steps = 1;
        }
        let mut operands: Vec<Operand> = Vec::new();
        let mut sums = Vec::new();
        for &(sum, [columns, rows]) in &self.terms.each {
            let positions = [(columns, COLUMN), (rows, ROW)].map(|(value, axis)| {
                operands.iter().position(|known| (known.value, known.axis) == (value, axis)).unwrap_or_else(|| {
                    operands.push(self.operand(value, axis, &shape, &operands, &mut demands));
                    operands.len() - 1
                })
            });
            sums.push((sum, positions));
        }
        let (_, epilogue) = whole.packed(&whole.epilogue(), &[(COLUMN, 1)], &mut demands);

        let mut sizes = SizeTable::default();
        let tiles = whole.extent(ROW).ceil_div(shape.rows()) * whole.extent(COLUMN).ceil_div(shape.columns());
        let blocks = whole.extent(BATCH) * tiles;
        let least_depth = LEAST_ROUNDS_IN_PART * shape.team * shape.round();
        let most_parts = if self.is_alone { whole.extent(SUMMED).floor_div(least_depth) } else { Expr::ONE };
        let elements = sums.len() as i64 * shape.rows() * shape.columns();
        let split = Split::new(&blocks, most_parts, whole.problem.gpu.multiprocessors, elements, &mut sizes);

        let threads = shape.team * shape.teams * WARP;
        let resident = RESIDENT_WARPS * WARP / threads;
        let shared_bytes = (shape.team * elements * SUM_BYTES).into();
        let grid = Grid { blocks, threads: threads.into(), bounds: (threads, resident), shared_bytes };
        let tiles = ProductTiles { dtype: self.terms.dtype, operands, sums, shape, split };
        Variant::new(demands.with(epilogue), sizes.0, grid, Skeleton::Product(Box::new(tiles)))
    }
}

fn typical(problem: Problem, size: &Expr) -> i64 {
    Assumed { size: TYPICAL_SIZE, ranges: problem.ranges }.count(size).max(1.0) as i64
}

fn ceil_div(size: i64, by: i64) -> i64 {
    (size - 1) / by + 1
}
