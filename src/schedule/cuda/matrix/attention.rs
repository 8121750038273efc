//! Plans attention: a block keeps a tile of queries in shared memory, and passes the keys and values by it in chunks.
//!
//! Each warp has its own queries. Their scores and sums stay in its registers.

use super::part::{Demands, Whole, widths};
use super::{BATCH, COLUMN, Candidates, HEAD, LONG_SIDE, ROW, SHORT_SIDE, SUM_BYTES, SUMMED, Split};
use crate::analysis::loops::{Arg, ArgId, Attention, AxisKind, Nest, Order, ValueId, ValueOp};
use crate::graph::expr::Var;
use crate::graph::{CompareOp, DType, Expr};
use crate::schedule::Failure;
use crate::schedule::cuda::flatten::{flattened, linear_in};
use crate::schedule::cuda::ir::TileLayout;
use crate::schedule::cuda::sizes::{SizeTable, power_of_two};
use crate::schedule::cuda::{Body, Grid, Problem, SizeTest, Skeleton, Variant, lanes};
use crate::target::cuda::{LINE_BYTES, MOST_SHARED_BYTES, REGISTERS, VECTOR_BYTES, WARP};

const MOST_WARPS: i64 = 4;
/// More blocks on a multiprocessor are not worth the registers that they take from each.
const MOST_RESIDENT: i64 = 4;
/// Of a thread's 255 registers, those for scores and sums.
const MOST_SUMS: i64 = 192;
/// What it needs beside them, or twice that to split floats or to load a mask.
const OTHER_REGISTERS: i64 = 40;
/// The longest query or value that is looked for in the range of a dimension.
const LONGEST_HEAD: i64 = 1024;
/// Every sum is merged from all its parts by one thread.
const MOST_PARTS: i64 = 64;
/// A second launch takes about as long as this many chunks.
const LEAST_CHUNKS_IN_PART: i64 = 2;

/// Axes: batch, query, column of the values, key, and position in a query.
pub(crate) struct AttentionTiles {
    /// Only its values count here, not its axes.
    pub chain: Attention,
    /// From the scores to the weights.
    pub softmax: Body,
    pub shape: Shape,
    pub queries: SharedTile,
    pub keys: SharedTile,
    pub values: SharedTile,
    /// The loads on the way to the logits that pass through shared memory, as a mask for each query and key does.
    pub masks: Vec<(ValueId, SharedTile)>,
    /// From which key on a query's logits are minus infinity. It never falls from one query to the next.
    pub end_of_keys: Option<Expr>,
    pub split: Split,
    /// The keys of each part.
    pub share: Expr,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub warps: i64,
    /// Each warp has this many times 16 queries.
    pub height: i64,
    /// The keys that are met at once.
    pub chunk: i64,
    /// The lengths of a query and of a value, filled up with zeros.
    pub head: i64,
    pub columns: i64,
}

/// A part of a factor, or of a mask, in shared memory.
pub(crate) struct SharedTile {
    pub arg: ArgId,
    pub offset: Expr,
    /// The tile is contiguous along the second.
    pub axes: [usize; 2],
    pub spans: [i64; 2],
    pub layout: TileLayout,
    /// The elements of one copy.
    pub width: i64,
    /// Where these fail, it is copied in single elements.
    pub when: Vec<SizeTest>,
    pub shared_byte: i64,
}

impl AttentionTiles {
    /// The comparisons of positions that have one answer for all the keys before a query's end, with that answer.
    pub fn decided_before_the_end(&self) -> Vec<(ValueId, bool)> {
        let Some(end) = &self.end_of_keys else { return Vec::new() };
        let nest = &self.softmax.nest;
        let room = end - nest.axis_var(SUMMED) - 1;
        let answer = |id: ValueId| {
            let (&ValueOp::Compare(op, ..), Some(excess)) = (&nest.values[id].op, nest.compared_positions(id)) else {
                return None;
            };
            let least = (&excess - &room).as_const();
            let most = (&excess + &room).as_const();
            let (is_above, is_below) = match op {
                CompareOp::Ge | CompareOp::Lt => (least.is_some_and(|it| it >= 0), most.is_some_and(|it| it < 0)),
                CompareOp::Gt | CompareOp::Le => (least.is_some_and(|it| it > 0), most.is_some_and(|it| it <= 0)),
                CompareOp::Eq | CompareOp::Ne => return None,
            };
            (is_above || is_below).then_some((id, is_above == matches!(op, CompareOp::Ge | CompareOp::Gt)))
        };
        nest.value_ids().filter_map(answer).collect()
    }
}

impl SharedTile {
    fn end_byte(&self, args: &[Arg]) -> i64 {
        self.shared_byte + self.spans[0] * self.layout.pitch * args[self.arg].dtype.bytes() as i64
    }
}

impl Shape {
    pub fn rows(&self) -> i64 {
        self.warps * self.height * LONG_SIDE
    }

    /// A thread's scores and sums.
    fn sums(&self) -> i64 {
        self.height * LONG_SIDE * (self.chunk + self.columns) / WARP
    }

    /// Of a row of sums on its way to the epilogue, with its peak and total.
    pub fn result_pitch(&self) -> i64 {
        self.columns + SHORT_SIDE
    }
}

struct Planner<'a> {
    whole: Whole<'a>,
    chain: &'a Attention,
    end_of_keys: Option<Expr>,
    /// As in [`Shape`].
    head: i64,
    columns: i64,
}

pub(super) fn candidates(problem: Problem, chain: &Attention) -> Result<Candidates, Failure> {
    let too_long = || Failure::NoSkeleton("heads that are known to fit in registers and shared memory");
    let planner = Planner::new(problem, chain).ok_or_else(too_long)?;
    let whole = &planner.whole;
    let rows = whole.extent(ROW);
    let warps_for = |rows: i64| power_of_two(rows.min(MOST_WARPS * LONG_SIDE).cast_unsigned().div_ceil(16) as i64);
    let warps = rows.as_const().map_or(MOST_WARPS, warps_for);
    let ordinary = planner.shape(warps, 1).ok_or_else(too_long)?;

    let mut choices = Vec::new();
    choices.extend(planner.shape(1, 1).map(|shape| (shape, vec![SizeTest::at_most(rows, shape.rows())])));
    // Twice the queries halve the reads of shared memory, if they fill both their tiles and the device.
    if let Some(tall) = planner.shape(MOST_WARPS, 2).filter(|tall| 2 * tall.chunk >= ordinary.chunk) {
        let tiles = whole.extent(BATCH) * rows.ceil_div(tall.rows());
        let is_full = SizeTest::at_most(rows.round_up(tall.rows()) * 8, rows.round_up(tall.rows() / 2) * 9);
        choices.push((tall, vec![SizeTest::at_most(2 * problem.gpu.multiprocessors, tiles), is_full]));
    }
    choices.push((ordinary, Vec::new()));
    choices.retain(|(_, when)| when.iter().all(|condition| condition.decided() != Some(false)));

    let variant = |(shape, when)| planner.variant(shape, Demands { when, ..Demands::default() });
    let margins = whole.nest.value_ids().filter_map(|id| whole.nest.compared_positions(id));
    Ok(Candidates {
        fast: choices.into_iter().map(variant).collect(),
        plain: planner.variant(ordinary, Demands::plain()),
        fits: whole.narrow_offsets(margins.chain(planner.end_of_keys.clone())),
    })
}

/// The loads of the queries, the keys and the values.
fn factors<'a>(nest: &'a Nest, chain: &Attention, keys: usize) -> Option<[(ArgId, &'a Expr); 3]> {
    let loads = |sum: ValueId| Some(nest.factors_of(sum)?.map(|factor| nest.plain_load(factor)));
    let [a, b] = loads(chain.scores.sum)?;
    let [queries, keys] = if a?.1.uses(Var::Axis(keys)) { [b?, a?] } else { [a?, b?] };
    Some([queries, keys, loads(chain.result)?.into_iter().flatten().last()?])
}

impl<'a> Planner<'a> {
    fn new(problem: Problem<'a>, chain: &'a Attention) -> Option<Self> {
        let nest = problem.nest;
        let end = chain.end_of_keys(nest);
        let [_, (_, keys), (_, values)] = factors(nest, chain, chain.keys)?;
        // Heads that share their keys share a tile, wherever their queries lie.
        let has_own_keys = |&axis: &usize| [keys, values].into_iter().chain(&end).any(|it| it.uses(Var::Axis(axis)));
        let (batch, mut rows): (Vec<usize>, Vec<usize>) = chain.batch.iter().copied().partition(has_own_keys);
        rows.extend(&chain.rows);
        if end.is_some() && !chain.rows.is_empty() {
            rows.rotate_right(1);
        }
        let groups = [
            (batch, AxisKind::Kept),
            (rows, AxisKind::Kept),
            (vec![chain.columns], AxisKind::Kept),
            (vec![chain.keys], AxisKind::ROW),
            (vec![chain.depth], nest.axes[chain.depth].kind),
        ];
        let filled_up = |axis: usize| {
            let mut lengths = (1..=LONGEST_HEAD / LONG_SIDE).map(|blocks| blocks * LONG_SIDE);
            lengths.find(|&length| problem.ranges.prove(&nest.axes[axis].extent, &length.into()))
        };
        Some(Self {
            head: filled_up(chain.depth)?,
            columns: filled_up(chain.columns)?,
            whole: Whole::new(problem, &groups),
            chain,
            end_of_keys: end.map(|end| flattened(nest, &groups, &end)),
        })
    }

    fn element_bytes(&self) -> i64 {
        self.chain.dtype.bytes() as i64
    }

    /// With the longest chunk that fits.
    fn shape(&self, warps: i64, height: i64) -> Option<Shape> {
        let longest = LINE_BYTES / self.element_bytes();
        let longest = self.whole.extent(SUMMED).as_const().map_or(longest, |keys| longest.min(power_of_two(keys)));
        let chunks = widths(longest.max(LONG_SIDE)).take_while(|&chunk| chunk >= LONG_SIDE);
        let fits = |shape: &Shape| {
            let (_, bytes) = self.tiles(shape, &mut Demands::plain());
            shape.sums() <= MOST_SUMS && bytes <= self.whole.problem.gpu.shared_bytes
        };
        chunks.map(|chunk| Shape { warps, height, chunk, head: self.head, columns: self.columns }).find(fits)
    }

    /// Also the bytes of shared memory, which the results take over at the end.
    fn tiles(&self, shape: &Shape, demands: &mut Demands) -> ([SharedTile; 3], i64) {
        let loads = factors(&self.whole.nest, self.chain, SUMMED).expect("flattening keeps the values");
        let sides = [
            (Order::AlongDepth, [(ROW, shape.rows()), (HEAD, shape.head)]),
            (self.chain.scores.right.order, [(SUMMED, shape.chunk), (HEAD, shape.head)]),
            (self.chain.values.order, [(COLUMN, shape.columns), (SUMMED, shape.chunk)]),
        ];
        let mut bytes = 0;
        let tiles = [0, 1, 2].map(|at| {
            let mut tile = self.tile(loads[at], sides[at], bytes, demands.is_plain);
            bytes = tile.end_byte(self.whole.problem.args);
            demands.when.append(&mut tile.when);
            demands.aligned.extend((tile.width > 1).then_some(tile.arg));
            tile
        });
        (tiles, bytes.max(shape.rows() * shape.result_pitch() * SUM_BYTES))
    }

    /// `sides` are the axis and the span of its lines, and those of its depth.
    fn tile(
        &self,
        load: (ArgId, &Expr),
        sides: (Order, [(usize, i64); 2]),
        shared_byte: i64,
        is_plain: bool,
    ) -> SharedTile {
        let (arg, offset) = load;
        let (order, [lines, depth]) = sides;
        let [outer, inner] = if order == Order::AlongDepth { [lines, depth] } else { [depth, lines] };
        let vector = VECTOR_BYTES / self.whole.problem.args[arg].dtype.bytes() as i64;
        let granted = |width| {
            Some((width, lanes::makes_vectors(offset, Var::Axis(inner.0), &[self.whole.extent(inner.0)], width, true)?))
        };
        let (width, when) = widths(vector).filter(|_| !is_plain).find_map(granted).unwrap_or((1, Vec::new()));
        // An odd number of vectors from line to line spreads any eight lines over all the banks.
        let layout = TileLayout { order, pitch: inner.1 + vector };
        let (axes, spans) = ([outer.0, inner.0], [outer.1, inner.1]);
        SharedTile { arg, offset: offset.clone(), axes, spans, layout, width, when, shared_byte }
    }

    /// As many as fit from this byte on. They arrive with the values, so no thread waits for them.
    fn masks(&self, shape: &Shape, mut byte: i64, demands: &mut Demands) -> Vec<(ValueId, SharedTile)> {
        let Whole { nest, problem, .. } = &self.whole;
        let needed = nest.reached([self.chain.logit], |id| nest.is_reduction(id));
        let mut masks = Vec::new();
        for id in nest.value_ids().filter(|&id| needed[id] && matches!(nest.values[id].op, ValueOp::Load { .. })) {
            let Some((arg, offset)) = nest.plain_load(id) else { continue };
            let is_contiguous = linear_in(offset, Var::Axis(SUMMED)).is_some_and(|(stride, _)| stride.is(1));
            let sides = (Order::AlongDepth, [(ROW, shape.rows()), (SUMMED, shape.chunk)]);
            let tile = self.tile((arg, offset), sides, byte, demands.is_plain);
            let end = tile.end_byte(problem.args);
            if is_contiguous && offset.uses(Var::Axis(ROW)) && end <= problem.gpu.shared_bytes {
                byte = end;
                demands.aligned.extend((tile.width > 1).then_some(arg));
                masks.push((id, tile));
            }
        }
        masks
    }

    fn variant(&self, shape: Shape, mut demands: Demands) -> Variant {
        let whole = &self.whole;
        let ([queries, keys, values], shared_bytes) = self.tiles(&shape, &mut demands);
        let args = whole.problem.args;
        let masks = self.masks(&shape, values.end_byte(args), &mut demands);
        let shared_bytes = masks.last().map_or(0, |(_, tile)| tile.end_byte(args)).max(shared_bytes);
        let weights = self.chain.weighting.last().map_or(self.chain.exp, |step| step.value);
        let softmax = whole.part(&[self.chain.logit, weights, self.chain.total]);
        let (_, softmax) = whole.packed(&softmax, &[(SUMMED, 1)], &mut demands);
        let epilogue = whole.epilogue();
        let choices: Vec<(usize, i64)> = widths(epilogue.widest(COLUMN)).map(|width| (COLUMN, width)).collect();
        let (_, epilogue) = whole.packed(&epilogue, &choices, &mut demands);

        let mut sizes = SizeTable::default();
        let blocks = whole.extent(BATCH) * whole.extent(ROW).ceil_div(shape.rows());
        // Enough blocks for a few warps on every multiprocessor.
        let resident = (MOST_SHARED_BYTES / shared_bytes).min(2 * MOST_WARPS);
        let wanted = whole.problem.gpu.multiprocessors * (resident / shape.warps).max(1);
        let most_parts = match shape.height {
            1 => whole.extent(SUMMED).floor_div(LEAST_CHUNKS_IN_PART * shape.chunk).at_most(MOST_PARTS),
            _ => Expr::ONE,
        };
        let split = Split::new(&blocks, most_parts, wanted, shape.rows() * shape.result_pitch(), &mut sizes);
        let share = whole.extent(SUMMED).ceil_div(shape.chunk).ceil_div(&split.parts) * shape.chunk;

        let threads = shape.warps * WARP;
        let needs_more = self.chain.dtype == DType::F32 || softmax.accesses().count() > masks.len();
        let registers = shape.sums() + OTHER_REGISTERS * if needs_more { 2 } else { 1 };
        let bounds = (threads, (REGISTERS / (threads * registers)).clamp(1, resident.min(MOST_RESIDENT)));
        let grid = Grid { blocks, threads: threads.into(), bounds, shared_bytes: shared_bytes.into() };
        let (chain, end_of_keys) = (self.chain.clone(), self.end_of_keys.clone());
        let tiles = AttentionTiles { chain, softmax, shape, queries, keys, values, masks, end_of_keys, split, share };
        Variant::new(demands.with(epilogue), sizes.0, grid, Skeleton::Attention(Box::new(tiles)))
    }
}
