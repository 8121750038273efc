//! Plans attention for a Cube core and its two vector cores.
//!
//! A tile of queries meets the keys chunk by chunk. In each such *step* the Cube makes the scores, the vector cores turn
//! them into weights under the maximum so far, and the Cube multiplies those by the values. The vector cores add that
//! to the tile's running result, and finish it after the last chunk. All of this passes through a core's own small part
//! of global memory. Where there are too few tiles for the cores, the keys are shared out in *parts*, and a second
//! launch merges their results.

mod cost;
mod stages;

use super::tiles::{FRACTAL, depths};
use super::{BoxPlan, CubePlan, CubeWork, Misfit, Wanted};
use crate::analysis::ascend::{Condition, Lets, Sizes, Wishes};
use crate::analysis::loops::{Arg, ArgId, Attention, Label, Nest};
use crate::graph::{DType, Expr};
use crate::target::ascend::Ascend;
pub(crate) use stages::symbols;

/// The most queries of a tile, and the fewest that are worth a core of their own.
const MOST_ROWS: i64 = 128;
const LEAST_ROWS: i64 = 32;
/// The longest value, and the most keys that the Cube takes at once.
const LONGEST_SIDE: i64 = 256;
/// The keys of a chunk. Each step has a fixed cost, and a longer row would leave too few in a box.
const LONGEST_CHUNK: i64 = 1024;
/// A dynamic kernel has a variant of its own for up to this many keys.
const FEW_KEYS: i64 = 256;
/// This many cores draw all that global memory gives.
const MOST_PARTS: i64 = 8;

/// Every choice for one variant.
#[derive(Clone)]
pub(crate) struct AttentionPlan {
    pub nest: Nest,
    pub attention: Attention,
    pub shape: AttentionShape,
    pub scratch: Scratch,
    /// Makes a chunk's weights.
    pub softmax: BoxPlan,
    /// Adds a later chunk's product to the running result. `None` if there is only ever one chunk.
    pub update: Option<BoxPlan>,
    /// Stores the result of a tile that has met all keys, and that of one whose keys were shared out.
    pub finish: Option<BoxPlan>,
    pub merge: Option<BoxPlan>,
}

#[derive(Clone, Debug)]
pub(crate) struct AttentionShape {
    pub batches: Expr,
    pub rows: Expr,
    pub keys: Expr,
    pub depth: Expr,
    pub columns: i64,
    pub dtype: DType,
    pub cores: i64,
    /// What the buffers have room for.
    pub most_rows: i64,
    pub chunk: i64,
    /// The keys of one tile of scores in L0C.
    pub key_tile: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct AttentionTiling {
    pub rows: Expr,
    pub row_tiles: Expr,
    pub tiles: Expr,
    /// 0 if there are no keys.
    pub parts: Expr,
    pub part_keys: Expr,
    /// The depths in L1 and L0, for the scores and for the values.
    pub depths: [[Expr; 2]; 2],
}

/// Each of these tensors has two slots for each Cube core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kept {
    Scores,
    Weights,
    /// A later chunk's weights times the values.
    Partial,
    /// By how much the running result shrinks in this step.
    Decay,
    /// The running result, maximum and total. Their slots change from tile to tile, and the others' from step to step.
    Result,
    Max,
    Total,
}

#[derive(Clone)]
pub(crate) struct Scratch {
    first: usize,
    pub tensors: Vec<Arg>,
    /// The length of a row of each.
    pitches: Vec<i64>,
    rows: i64,
}

impl Scratch {
    fn new(shape: &AttentionShape, first: usize) -> Self {
        let layout = [
            ("scores", DType::F32, shape.chunk),
            ("weights", shape.dtype, shape.chunk),
            ("partial", DType::F32, shape.columns),
            ("decay", DType::F32, 1),
            ("result", DType::F32, shape.columns),
            ("max", DType::F32, 1),
            ("total", DType::F32, 1),
        ];
        let tensor = |(name, dtype, pitch): (&str, DType, i64)| {
            let elements = Expr::from(2 * shape.cores * shape.most_rows * pitch);
            Arg { name: Label(name.into()), dtype, elements, written: true }
        };
        Self { first, tensors: layout.map(tensor).into(), pitches: layout.map(|it| it.2).into(), rows: shape.most_rows }
    }

    pub fn arg(&self, kept: Kept) -> ArgId {
        ArgId::new(self.first + kept as usize)
    }

    pub fn pitch(&self, kept: Kept) -> i64 {
        self.pitches[kept as usize]
    }

    /// The number of a slot's first row, in any of the tensors.
    pub fn first_row(&self, core: &Expr, slot: &Expr) -> Expr {
        (core * 2 + slot) * self.rows
    }
}

pub(super) fn variants(
    nest: &Nest,
    args: &[Arg],
    device: &Ascend,
    wishes: &Wishes,
    wanted: Wanted,
) -> Result<Vec<CubePlan>, Misfit> {
    let attention = nest.attention().ok_or(Misfit::NoProduct)?;
    let keys = &nest.axes[attention.keys].extent;
    let chunks = keys.as_const().map_or(vec![FEW_KEYS, LONGEST_CHUNK], |keys| vec![evenly(keys, LONGEST_CHUNK)]);
    let mut variants = Vec::new();
    for &chunk in &chunks {
        let is_last = Some(&chunk) == chunks.last();
        let few = Vec::from_iter((!is_last).then(|| Condition::at_most(keys, chunk)));
        let few: Vec<Condition> = few.into_iter().filter(|few| !few.holds_within(&wishes.ranges)).collect();
        if !wanted.includes(&few) {
            continue;
        }
        let has_one_chunk = !is_last || wishes.ranges.prove(keys, &chunk.into());
        let plan = AttentionPlan::of(nest, &attention, chunk, has_one_chunk, args, device, wishes)?;
        let narrow = super::boxes::narrow_positions(nest).into_iter().filter(|it| !it.holds_within(&wishes.ranges));
        let conditions = few.iter().cloned().chain(narrow).collect();
        let scratch = plan.scratch.tensors.clone();
        variants.push(CubePlan { conditions, scratch, work: CubeWork::Attention(Box::new(plan)) });
        if wanted.ends_with(&few) {
            break;
        }
    }
    Ok(variants)
}

/// The length of the fewest equal pieces of `whole` that are no longer than `longest`, in whole fractals.
fn evenly(whole: i64, longest: i64) -> i64 {
    let whole = Expr::from(whole);
    whole.ceil_div(whole.ceil_div(longest)).round_up(FRACTAL).as_const().unwrap_or(longest)
}

impl AttentionPlan {
    fn of(
        nest: &Nest,
        attention: &Attention,
        chunk: i64,
        has_one_chunk: bool,
        args: &[Arg],
        device: &Ascend,
        wishes: &Wishes,
    ) -> Result<Self, Misfit> {
        let shape = AttentionShape::of(nest, attention, chunk, device, wishes).ok_or(Misfit::LongValues)?;
        let scratch = Scratch::new(&shape, args.len());
        let args = &[args, &scratch.tensors].concat();
        let stages = stages::Stages { nest, attention, shape: &shape, scratch: &scratch };
        let planned = |nest: Nest| BoxPlan::of(nest, None, args, device, wishes);

        let has_keys = wishes.ranges.prove(&Expr::ONE, &shape.keys);
        let parts = shape.tiling(device, &mut Lets::default()).parts.as_const();
        let most_parts = parts.unwrap_or(if has_one_chunk { 1 } else { MOST_PARTS });
        Ok(Self {
            softmax: planned(stages.softmax(has_one_chunk))?,
            update: (!has_one_chunk).then(|| planned(stages.update())).transpose()?,
            finish: parts.is_none_or(|parts| parts == 1).then(|| planned(stages.finish(None))).transpose()?,
            merge: (most_parts > 1 || !has_keys).then(|| planned(stages.finish(Some(most_parts)))).transpose()?,
            nest: nest.clone(),
            attention: attention.clone(),
            shape,
            scratch,
        })
    }
}

impl AttentionShape {
    fn of(nest: &Nest, attention: &Attention, chunk: i64, device: &Ascend, wishes: &Wishes) -> Option<Self> {
        let extent = |axes: &[usize]| nest.positions(axes.iter().copied().collect());
        let columns = extent(&[attention.columns]).as_const().filter(|&columns| columns <= LONGEST_SIDE)?;
        let rows = extent(&attention.rows);
        // L0C holds two tiles, of scores or of results.
        let sums = device.cube().l0c_bytes as i64 / 2 / 4;
        let most_rows = MOST_ROWS.min(sums / (columns as u64).next_power_of_two() as i64);
        let most_rows = rows.as_const().map_or(most_rows, |rows| evenly(rows, most_rows));
        Some(Self {
            batches: extent(&attention.batch),
            keys: extent(&[attention.keys]),
            depth: extent(&[attention.depth]),
            dtype: attention.dtype,
            cores: (wishes.most_cores(device) / 2).max(1),
            key_tile: evenly(chunk, LONGEST_SIDE.min(sums / (most_rows as u64).next_power_of_two() as i64)),
            rows,
            columns,
            most_rows,
            chunk,
        })
    }

    fn at(&self, sizes: &Sizes) -> Self {
        let [batches, rows, keys, depth] =
            [&self.batches, &self.rows, &self.keys, &self.depth].map(|size| sizes.value(size).into());
        Self { batches, rows, keys, depth, ..*self }
    }

    /// The columns of a tile of results, as L0 pads them.
    pub fn padded_columns(&self) -> Expr {
        Expr::from(self.columns).round_up(FRACTAL)
    }

    pub fn tiling(&self, device: &Ascend, lets: &mut Lets) -> AttentionTiling {
        let mut define = |name: &str, value: Expr| lets.define(|| name.to_owned(), value);
        let cores = Expr::from(self.cores);
        let wanted = cores.floor_div(self.batches.at_least(1)).at_least(self.rows.ceil_div(self.most_rows)).at_least(1);
        let even = self.rows.ceil_div(define("wanted_row_tiles", wanted)).round_up(FRACTAL);
        let rows = define("tile_rows", even.at_least(LEAST_ROWS).at_most(self.most_rows));
        let row_tiles = define("row_tiles", self.rows.ceil_div(&rows));
        let tiles = define("tiles", &self.batches * &row_tiles);

        // A part is worth the second launch only if it fills a chunk.
        let wanted = cores.floor_div(tiles.at_least(1)).at_most(self.keys.floor_div(LONGEST_CHUNK)).at_most(MOST_PARTS);
        let wanted = define("wanted_parts", wanted.at_least(1));
        let part_keys = define("part_keys", self.keys.ceil_div(wanted).round_up(FRACTAL).at_least(FRACTAL));
        let parts = define("parts", self.keys.ceil_div(&part_keys));
        let most_rows = &Expr::from(self.most_rows);
        let of_scores = depths(most_rows, &self.key_tile.into(), &self.depth, self.dtype, device, lets);
        let of_values = depths(most_rows, &self.padded_columns(), &self.chunk.into(), self.dtype, device, lets);
        AttentionTiling { rows, row_tiles, tiles, parts, part_keys, depths: [of_scores, of_values] }
    }
}
