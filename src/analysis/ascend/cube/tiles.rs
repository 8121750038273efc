//! Cuts a batch of products into tiles. The same arithmetic gives constants for fixed sizes, and the host's tiling code
//! for dynamic ones, so one dynamic kernel tiles each size as a fixed one would.

use crate::analysis::ascend::{Condition, Lets, Sizes, Wishes};
use crate::analysis::loops::{Factor, Nest, Order, Products};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, SECTOR_BYTES};

/// The Cube works on blocks of this many rows and columns.
pub(super) const FRACTAL: i64 = 16;
/// Depths are multiples of this, so that each step starts on a square that can be transposed, in any type.
const DEPTH_GRANULE: i64 = 32;
/// A chunk reads runs of at least the first many bytes along the depth, and at most the second. Longer ones would only
/// delay the first step.
pub(super) const CHUNK_RUN_BYTES: [i64; 2] = [256, 1024];
/// No tile is longer on either side, which is also what the bias table of `dav-2201` holds.
pub(super) const LONGEST_SIDE: i64 = 256;
/// A part of the depth has about this many terms at least. It is a multiple of the second number, as chunks are.
pub(super) const LEAST_PART: i64 = 256;
const PART_GRANULE: i64 = 128;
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
    /// The most bytes of a chunk along the depth.
    pub longest_chunk_bytes: i64,
    /// How many products share each tile. `None` if some factor is computed, and so cannot stay in L1.
    pub products: Option<i64>,
}

/// The largest tile that may be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TileLimits {
    pub rows: i64,
    pub columns: i64,
    /// Which side shrinks first, until the tiles come out even over the cores.
    pub narrows_first: bool,
    pub cores: i64,
    /// In how many parts the depth may be shared out.
    pub most_parts: i64,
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
    /// Whether a core takes consecutive tiles, and keeps their right factors in L1 while the column stays the same.
    pub keeps_right: bool,
    /// Each tile has a core for each part of the depth. The last part may be shorter.
    pub parts: Expr,
    pub part_depth: Expr,
    /// The depth that L1 holds at once, and that L0 holds. Each has room for two.
    pub chunk: Expr,
    pub step: Expr,
    /// How many tiles of sums L0C holds: 1 or 2.
    pub sum_slots: Expr,
}

impl CubeTiling {
    /// How many vector cores share the rows of a tile when they add up its parts. The product has so many `rows`.
    pub fn sharers(&self, rows: &Expr) -> Expr {
        (&self.parts * 2).at_most(self.rows.at_most(rows).ceil_div(2)).at_least(1)
    }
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
        let both_ways = |(rows, columns)| {
            [true, false].map(|narrows_first| Self { rows, columns, narrows_first, cores, most_parts: 1 })
        };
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
            longest_chunk_bytes: CHUNK_RUN_BYTES[1],
            products: Some(products.each.len() as i64),
        }
    }

    pub(super) fn at(&self, sizes: &Sizes) -> Self {
        let [batches, rows, columns, depth] =
            [&self.batches, &self.rows, &self.columns, &self.depth].map(|size| sizes.value(size).into());
        Self { batches, rows, columns, depth, ..*self }
    }

    pub(super) fn is_fixed(&self) -> bool {
        [&self.batches, &self.rows, &self.columns, &self.depth].iter().all(|size| size.as_const().is_some())
    }

    /// That the fewest tiles leave cores for a second part of the depth.
    pub(super) fn leaves_cores(&self, limits: TileLimits) -> Condition {
        let tiles = &self.batches * self.rows.ceil_div(limits.rows) * self.columns.ceil_div(limits.columns);
        Condition::at_most(tiles * 2, limits.cores)
    }

    /// Whether the two slots of L1 hold all the right factors of a tile.
    fn keeps_right(&self, limits: TileLimits, device: &Ascend) -> bool {
        let Some((depth, products)) = self.depth.as_const().zip(self.products) else { return false };
        let side = |extent: &Expr, most: i64| extent.as_const().map_or(most, |all| all.min(most)).max(FRACTAL);
        let lines = [side(&self.rows, limits.rows), side(&self.columns, limits.columns)].map(Expr::from);
        let chunk = || self.depths(&lines[0], &lines[1], &self.depth, device, &mut Lets::default())[0].as_const();
        let may_fit = depth * products * self.dtype.bytes() as i64 <= 2 * self.longest_chunk_bytes;
        let has_rows_of_tiles = self.rows.as_const().is_none_or(|rows| rows > limits.rows);
        limits.most_parts == 1
            && has_rows_of_tiles
            && may_fit
            && chunk().is_some_and(|chunk| (depth + chunk - 1) / chunk * products <= 2)
    }

    fn depths(&self, rows: &Expr, columns: &Expr, depth: &Expr, device: &Ascend, lets: &mut Lets) -> [Expr; 2] {
        let longest = self.longest_chunk_bytes / self.dtype.bytes() as i64;
        depths(rows, columns, &depth.at_most(longest), self.dtype, device, lets)
    }

    pub(super) fn tiling(&self, limits: TileLimits, device: &Ascend, lets: &mut Lets) -> CubeTiling {
        let mut define = |name: &str, value: Expr| lets.define(|| name.to_owned(), value);
        let extents = [&self.rows, &self.columns];
        let longest = [limits.rows, limits.columns];
        let names = ["row", "column"];

        // The fewest tiles take some number of waves over the cores. More and smaller tiles then fill the last wave.
        let mut counts =
            [0, 1].map(|side| define(&format!("fewest_{}_tiles", names[side]), extents[side].ceil_div(longest[side])));
        let fewest = &self.batches * &counts[0] * &counts[1];
        let [parts, part_depth] = match limits.most_parts {
            1 => [Expr::ONE, self.depth.clone()],
            most => {
                let room = Expr::from(limits.cores).floor_div(fewest.at_least(1));
                let wanted =
                    define("wanted_parts", room.at_most(self.depth.floor_div(LEAST_PART)).at_most(most).at_least(1));
                let depth = define("part_depth", self.depth.at_least(1).ceil_div(wanted).round_up(PART_GRANULE));
                [define("parts", self.depth.ceil_div(&depth).at_least(1)), depth]
            }
        };
        let cores = Expr::from(limits.cores).floor_div(&parts);
        let waves = if limits.most_parts == 1 { fewest.ceil_div(&cores) } else { Expr::ONE };
        let places = define("places", waves * cores);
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
        // Cores that take consecutive tiles may each be in another band.
        let keeps_right = self.keeps_right(limits, device);
        let bands_at_once = if keeps_right { limits.cores } else { 1 };
        let in_l2 = Expr::from(device.l2_bytes as i64 / BAND_SHARE_OF_L2 / bands_at_once / bytes)
            .floor_div(&rows * self.depth.at_least(1));
        let most = |length: &Expr, side: usize| {
            let whole = extents[side].round_up(self.squares[side]).as_const().unwrap_or(i64::MAX);
            length.as_const().unwrap_or(longest[side].min(whole))
        };
        let tiles = define("tiles", &self.batches * &row_tiles * &column_tiles);
        let band = define("band_height", in_l2.at_most(&row_tiles).at_least(1));
        let sum_slots = define("sum_slots", sum_slots);
        let [chunk, step] = self.depths(&rows, &columns, &part_depth, device, lets);
        CubeTiling {
            most_rows: most(&rows, 0),
            most_columns: most(&columns, 1),
            tiles,
            band,
            keeps_right,
            parts,
            part_depth,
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
