//! Cuts a batch of products into tiles. The same arithmetic gives constants for fixed sizes, and the host's tiling code
//! for dynamic ones, so one dynamic kernel tiles each size as a fixed one would.

use crate::analysis::ascend::{Lets, Sizes, Wishes};
use crate::analysis::loops::{Factor, Nest, Order, Products};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// The Cube works on blocks of this many rows and columns.
pub(super) const FRACTAL: i64 = 16;
/// Depths are multiples of this, so that each step starts on a square that can be transposed, in any type.
const DEPTH_GRANULE: i64 = 32;
/// A chunk reads runs of at least the first many bytes along the depth, and at most the second. Longer ones would only
/// delay the first step.
const CHUNK_RUN_BYTES: [i64; 2] = [256, 1024];
/// No tile is longer on either side, which is also what the bias table of `dav-2201` holds.
const LONGEST_SIDE: i64 = 256;
/// Each half of L1 keeps room for one tile's bias.
pub(crate) const BIAS_BYTES: i64 = LONGEST_SIDE * 4;
/// The left factors of a band of tiles take this share of L2, beside the right factors and the results.
const BAND_SHARE_OF_L2: i64 = 4;

/// The sizes of a nest of products.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub batches: Expr,
    pub rows: Expr,
    pub columns: Expr,
    pub depth: Expr,
    pub dtype: DType,
    /// What the rows of a tile, and its columns, are multiples of.
    granules: [i64; 2],
    /// What they are rounded up to in L1 and L0.
    pub squares: [i64; 2],
}

/// The largest tile that may be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TileLimits {
    pub rows: i64,
    pub columns: i64,
    /// Which side shrinks first, until the tiles come out even over the cores.
    pub narrows_first: bool,
    pub cores: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct CubeTiling {
    /// Of one tile. The last along each side may have fewer.
    pub rows: Expr,
    pub columns: Expr,
    /// Bounds on those, at any size.
    pub most_rows: i64,
    pub most_columns: i64,
    pub row_tiles: Expr,
    pub column_tiles: Expr,
    /// In all batches.
    pub tiles: Expr,
    /// Tiles are numbered down the columns of a band of this many rows of tiles, whose left factors stay in L2.
    pub band: Expr,
    /// The depth that L1 holds at once, and that L0 holds. Each has room for two.
    pub chunk: Expr,
    pub step: Expr,
    /// How many tiles of sums L0C holds: 1 or 2.
    pub sum_slots: Expr,
}

impl TileLimits {
    /// The largest come first.
    pub(super) fn candidates(device: &Ascend, wishes: &Wishes) -> Vec<Self> {
        let cores = (wishes.most_cores(device) / 2).max(1);
        let room = device.cube().l0c_bytes as i64 / 4;
        let room = wishes.tile_elements.map_or(room, |wanted| wanted.clamp(32 * 32, room));
        let sides = || [LONGEST_SIDE, 128, 64, 32].into_iter();
        let mut sizes: Vec<(i64, i64)> = sides().flat_map(|rows| sides().map(move |columns| (rows, columns))).collect();
        sizes.retain(|(rows, columns)| rows * columns <= room && rows.max(columns) <= &(2 * rows.min(columns)));
        sizes.sort_by_key(|(rows, columns)| (-rows * columns, *rows));
        let largest = sizes[0].0 * sizes[0].1;
        sizes.retain(|(rows, columns)| rows * columns >= (largest / 4).max(room.min(128 * 128) / 2 + 1));
        let both_ways =
            |(rows, columns)| [true, false].map(|narrows_first| Self { rows, columns, narrows_first, cores });
        sizes.into_iter().flat_map(both_ways).collect()
    }
}

impl Shape {
    pub(super) fn of(nest: &Nest, products: &Products) -> Self {
        let extent = |axes: &[usize]| nest.positions(axes.iter().copied().collect());
        let is_across = |factor: &Factor| factor.order == Order::AcrossDepth;
        let left_is_across = products.each.iter().any(|product| is_across(&product.left));
        let right_is_across = products.each.iter().any(|product| is_across(&product.right));
        let bytes = products.dtype.bytes() as i64;
        let sides = [left_is_across, right_is_across];
        Self {
            batches: extent(&products.batch),
            rows: extent(&products.rows),
            columns: extent(&products.columns),
            depth: nest.axes[products.depth].extent.clone(),
            dtype: products.dtype,
            // A side along which a factor is contiguous is read in whole sectors.
            granules: sides.map(|is_across| if is_across { SECTOR_BYTES as i64 / bytes } else { FRACTAL }),
            // Bytes are transposed in squares of 32.
            squares: sides.map(|is_across| if is_across && bytes == 1 { 2 * FRACTAL } else { FRACTAL }),
        }
    }

    pub(super) fn at(&self, sizes: &Sizes) -> Self {
        let [batches, rows, columns, depth] =
            [&self.batches, &self.rows, &self.columns, &self.depth].map(|size| sizes.value(size).into());
        Self { batches, rows, columns, depth, ..*self }
    }

    pub(super) fn tiling(&self, limits: TileLimits, device: &Ascend, lets: &mut Lets) -> CubeTiling {
        let mut define = |name: &str, value: Expr| lets.define(|| name.to_owned(), value);
        let extents = [&self.rows, &self.columns];
        let longest = [limits.rows, limits.columns];
        let names = ["row", "column"];

        // The fewest tiles take some number of waves over the cores. More and smaller tiles then fill the last wave.
        let mut counts =
            [0, 1].map(|side| define(&format!("fewest_{}_tiles", names[side]), extents[side].ceil_div(longest[side])));
        let waves = (&self.batches * &counts[0] * &counts[1]).ceil_div(limits.cores);
        let places = define("places", waves * limits.cores);
        let mut lengths = [Expr::ZERO, Expr::ZERO];
        for side in if limits.narrows_first { [1, 0] } else { [0, 1] } {
            let name = names[side];
            let others = (&self.batches * &counts[1 - side]).at_least(1);
            let wanted = define(&format!("wanted_{name}_tiles"), places.floor_div(others).at_least(1));
            let even = extents[side].ceil_div(wanted).round_up(self.granules[side].min(longest[side]));
            let whole = extents[side].round_up(self.squares[side]);
            lengths[side] = define(&format!("tile_{name}s"), even.at_most(whole).at_least(self.squares[side]));
            counts[side] = define(&format!("{name}_tiles"), extents[side].ceil_div(&lengths[side]));
        }
        let [rows, columns] = lengths;
        let [row_tiles, column_tiles] = counts;

        let cube = device.cube();
        let bytes = self.dtype.bytes() as i64;
        let sum_slots = Expr::from(cube.l0c_bytes as i64 / 4).floor_div(&rows * &columns).at_most(2);
        let in_l2 =
            Expr::from(device.l2_bytes as i64 / BAND_SHARE_OF_L2 / bytes).floor_div(&rows * self.depth.at_least(1));
        let most = |length: &Expr, side: usize| {
            let whole = extents[side].round_up(self.squares[side]).as_const().unwrap_or(i64::MAX);
            length.as_const().unwrap_or(longest[side].min(whole))
        };
        let tiles = define("tiles", &self.batches * &row_tiles * &column_tiles);
        let band = define("band_height", in_l2.at_most(&row_tiles).at_least(1));
        let sum_slots = define("sum_slots", sum_slots);
        let [chunk, step] = depths(&rows, &columns, &self.depth, self.dtype, device, lets);
        CubeTiling {
            most_rows: most(&rows, 0),
            most_columns: most(&columns, 1),
            tiles,
            band,
            sum_slots,
            rows,
            columns,
            row_tiles,
            column_tiles,
            chunk,
            step,
        }
    }
}

/// How much of `depth` half of L1 holds for a tile of this size, and how much half of L0.
pub(super) fn depths(
    rows: &Expr,
    columns: &Expr,
    depth: &Expr,
    dtype: DType,
    device: &Ascend,
    lets: &mut Lets,
) -> [Expr; 2] {
    let cube = device.cube();
    let bytes = dtype.bytes() as i64;
    let [least_run, longest_run] = CHUNK_RUN_BYTES.map(|run| run / bytes);
    let runs_in_l1 = Expr::from((cube.l1_bytes as i64 / 2 - BIAS_BYTES) / bytes / least_run).floor_div(rows + columns);
    let chunk = (runs_in_l1 * least_run).at_most(longest_run).at_most(depth.at_least(1).round_up(DEPTH_GRANULE));
    let chunk = lets.define(|| "chunk_depth".into(), chunk);
    let half_of_l0 = cube.l0a_bytes.min(cube.l0b_bytes) as i64 / 2;
    let granules_in_l0 = Expr::from(half_of_l0 / bytes / DEPTH_GRANULE).floor_div(rows.at_least(columns));
    let steps = chunk.ceil_div(granules_in_l0 * DEPTH_GRANULE);
    let step = lets.define(|| "step_depth".into(), chunk.ceil_div(steps).round_up(DEPTH_GRANULE));
    [chunk, step]
}
