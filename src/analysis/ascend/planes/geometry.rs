//! A program at the sizes of a tiling: where its slots lie, the pitches of its planes, and how one instruction walks
//! them. Rows of 100 floats have a pitch of 104, so three of them are one run of 308, whose padding does no harm.

use super::*;
use crate::analysis::ascend::sizer::{Growth, align};
use crate::analysis::ascend::{Coordinate, Dim, Lets, Placed, TileRecipe, Tiling};
use crate::target::ascend::BLOCK_BYTES;

const BLOCK: i64 = BLOCK_BYTES as i64;
/// A single element is spread along with the seven after it.
const POINT_ELEMENTS: i64 = 8;

/// The part of a tiling that concerns planes.
#[derive(Clone, Debug)]
pub(crate) struct PlaneSizes {
    /// For each dimension: a full tile's length, and the same rounded up to the program's alignment.
    longest: Vec<Expr>,
    padded: Vec<Expr>,
    /// For each pool, the size of one slot.
    pub slot_bytes: Vec<Expr>,
}

/// The bytes of one slot. A plane has `elements`, and `rows` along its second dimension.
fn slot_bytes(room: SlotKind, elements: Expr, rows: Expr, mut pad: impl FnMut(Expr, i64, bool) -> Expr) -> Expr {
    match room {
        SlotKind::Bit => pad(elements, 8 * BLOCK, false).floor_div(8),
        // An odd number of repeats apart, neighbouring slots are read from different banks.
        SlotKind::Word => pad(elements, REPEAT, true) * 4,
        SlotKind::TwoWords => pad(elements, REPEAT, false) * 8,
        SlotKind::Block => elements * BLOCK,
        // Each round leaves an eighth of a row, rounded up to a block.
        SlotKind::Partials => pad(elements, BLOCK, false) + rows * BLOCK,
    }
}

impl PlaneProgram {
    fn length(&self, dim: usize, lengths: &[Expr]) -> Expr {
        Expr::product(self.dims[dim].iter().map(|axis| &lengths[axis]))
    }

    /// No fewer bytes than the temporaries take, and linear in the length that grows. `window` bounds a buffer.
    pub fn bound(&self, tile: &[Expr], growth: Growth, window: impl Fn(usize) -> Expr) -> Expr {
        let mut total = Expr::ZERO;
        for pool in &self.pools {
            let mut dims = self.dims_of(pool.shape);
            let row = dims.next().map_or(POINT_ELEMENTS.into(), |dim| {
                growth.padded_row(self.length(dim, tile), self.dims[dim], self.alignment, false)
            });
            let rows = dims.clone().next().map_or(Expr::ONE, |dim| self.length(dim, tile));
            let (elements, axes) = match pool.shape {
                PlaneShape::Tile(axes) => (dims.fold(row, |product, dim| product * self.length(dim, tile)), axes),
                PlaneShape::Window(at) => (window(at), AxisSet::ALL),
            };
            total = total
                + match pool.room {
                    SlotKind::Bit => elements * ((pool.slots + 7) / 8) + BLOCK * pool.slots,
                    room => {
                        let pad = |size, multiple, is_odd| growth.padded(size, axes, multiple, is_odd);
                        slot_bytes(room, elements, rows, pad) * pool.slots
                    }
                };
        }
        total
    }

    pub fn sizes(&self, tile: &[Expr], placed: &[Option<Placed>], lets: &mut Lets) -> PlaneSizes {
        let longest: Vec<Expr> = (0..self.dims.len()).map(|dim| self.length(dim, tile)).collect();
        let pad =
            |(dim, size): (usize, &Expr)| align(size.clone(), self.alignment, false, || format!("side{dim}"), lets);
        let padded: Vec<Expr> = longest.iter().enumerate().map(pad).collect();
        let mut slot_sizes = Vec::with_capacity(self.pools.len());
        for (number, pool) in self.pools.iter().enumerate() {
            let mut dims = self.dims_of(pool.shape);
            let row = dims.next().map_or(POINT_ELEMENTS.into(), |dim| padded[dim].clone());
            let rows = dims.clone().next().map_or(Expr::ONE, |dim| longest[dim].clone());
            let elements = match pool.shape {
                PlaneShape::Tile(_) => dims.fold(row, |product, dim| product * &longest[dim]),
                PlaneShape::Window(at) => window_elements(placed, at),
            };
            let name = || format!("planes{}_slot", number + 1);
            let pad = |size, unit, is_odd| align(size, unit, is_odd, name, lets);
            let bytes = slot_bytes(pool.room, elements, rows, pad);
            slot_sizes.push(lets.define(|| format!("{}_bytes", name()), bytes));
        }
        PlaneSizes { longest, padded, slot_bytes: slot_sizes }
    }
}

fn window_elements(placed: &[Option<Placed>], at: usize) -> Expr {
    placed[at].as_ref().map_or(Expr::ZERO, |placed| placed.elements.clone())
}

/// A program on one tile.
pub(crate) struct Geometry<'a> {
    pub program: &'a PlaneProgram,
    pub sizes: &'a PlaneSizes,
    recipe: &'a TileRecipe,
    tiling: &'a Tiling,
    /// For each dimension, how long this tile is.
    lengths: Vec<Expr>,
}

/// One of the nested runs in which an instruction covers its result.
pub(crate) struct StridedRun {
    pub count: Expr,
    /// For each plane, the elements from one position to the next.
    pub strides: Vec<Expr>,
}

/// The calls cover `columns` and `rows`, inside `loops`.
pub(crate) struct CallWalk {
    pub columns: StridedRun,
    pub rows: StridedRun,
    pub loops: Vec<StridedRun>,
}

impl<'a> Geometry<'a> {
    /// For a tile of these `lengths` along the nest's axes. `None` unless the recipe works on planes.
    pub fn new(recipe: &'a TileRecipe, tiling: &'a Tiling, lengths: &[Expr]) -> Option<Self> {
        let program = recipe.planes.program()?;
        let lengths = (0..program.dims.len()).map(|dim| program.length(dim, lengths)).collect();
        Some(Self { program, sizes: tiling.planes.as_ref()?, recipe, tiling, lengths })
    }

    pub fn length(&self, dim: usize) -> &Expr {
        &self.lengths[dim]
    }

    /// The same for a full tile.
    pub fn longest(&self, dim: usize) -> &Expr {
        &self.sizes.longest[dim]
    }

    /// In a dense plane of `shape`; 0 if that lacks the dimension.
    pub fn pitch(&self, shape: PlaneShape, dim: usize) -> Expr {
        let mut pitch = Expr::ONE;
        for (order, own) in self.program.dims_of(shape).enumerate() {
            if own == dim {
                return pitch;
            }
            pitch = pitch * if order == 0 { &self.sizes.padded[own] } else { &self.sizes.longest[own] };
        }
        Expr::ZERO
    }

    /// The elements between neighbours of a plane along one dimension.
    pub fn stride(&self, plane: Reg, dim: usize) -> Expr {
        let plane = &self.program.planes[plane.id];
        match plane.form {
            Packing::Dense | Packing::Partials => self.pitch(plane.shape, dim),
            Packing::Blocks => self.pitch(plane.shape, dim) * (BLOCK / plane.dtype.bytes() as i64),
            Packing::SpreadHalo(at) => self.in_buffer(at, dim, |placed| placed.pitches.clone()) * (BLOCK / 4),
            Packing::Turned(_) if dim == 0 => Expr::ONE,
            Packing::Turned(at) => self.in_buffer(at, dim, |placed| placed.turned().pitches),
        }
    }

    /// Of the `pitches` of an access's layout, that along one dimension; 0 if it lacks that.
    fn in_buffer(&self, at: usize, dim: usize, pitches: impl Fn(&Placed) -> Vec<Expr>) -> Expr {
        let is_it = |coordinate| matches!(coordinate, Coordinate::Axis(axis) if self.program.dims[dim].has(axis));
        let Some((transfer, placed)) = self.recipe.transfers[at].as_ref().zip(self.tiling.placed[at].as_ref()) else {
            return Expr::ZERO;
        };
        let order = transfer.layout.dims.iter().position(|own| is_it(own.coordinate));
        order.map_or(Expr::ZERO, |order| pitches(placed).swap_remove(order))
    }

    /// From the first element of a dense plane to its last, with the padding between its rows.
    pub fn span(&self, shape: PlaneShape) -> Expr {
        match shape {
            PlaneShape::Window(at) => window_elements(&self.tiling.placed, at),
            PlaneShape::Tile(_) => {
                let reach = |dim: usize| (&self.lengths[dim] - 1) * self.pitch(shape, dim);
                self.program.dims_of(shape).fold(Expr::ONE, |span, dim| span + reach(dim))
            }
        }
    }

    /// One run for each dimension of `shape`. With none, a single run covers it.
    pub fn runs(&self, shape: PlaneShape, planes: &[Reg]) -> Vec<StridedRun> {
        let run = |dim: usize| StridedRun {
            count: self.lengths[dim].clone(),
            strides: planes.iter().map(|&plane| self.stride(plane, dim)).collect(),
        };
        let mut runs: Vec<StridedRun> = self.program.dims_of(shape).map(run).collect();
        if runs.is_empty() {
            let step = |plane: &Reg| Expr::from(i64::from(self.program.lies_like(*plane, shape)));
            runs.push(StridedRun { count: self.span(shape), strides: planes.iter().map(step).collect() });
        }
        runs
    }

    /// How an elementwise instruction covers the first of `planes`. Runs are joined wherever every plane allows it.
    pub fn walk(&self, planes: &[Reg]) -> CallWalk {
        let shape = self.program.planes[planes[0].id].shape;
        let mut dims = self.program.dims_of(shape);
        let mut runs = self.runs(shape, planes).into_iter();
        let mut joined: Vec<StridedRun> = runs.next().into_iter().collect();
        // How many positions the last joined run has room for.
        let mut room = dims.next().map_or(Expr::ONE, |dim| self.sizes.padded[dim].clone());
        for (dim, run) in dims.zip(runs).filter(|(dim, _)| !self.sizes.longest[*dim].is(1)) {
            let follows = |last: &&mut StridedRun| last.strides.iter().zip(&run.strides).all(|(a, b)| a * &room == *b);
            match joined.last_mut().filter(follows) {
                Some(last) => {
                    last.count = &last.count + (run.count - 1) * &room;
                    room = room * &self.sizes.longest[dim];
                }
                None => {
                    joined.push(run);
                    room = self.sizes.longest[dim].clone();
                }
            }
        }
        // The longest of the outer runs becomes the rows, which one call can cover.
        let length = |at: &usize| joined[*at].count.as_const().unwrap_or(REPEAT);
        if let Some(longest) = (1..joined.len()).rev().max_by_key(length) {
            joined.swap(1, longest);
        }
        CallWalk::of(joined)
    }

    /// How neighbouring results of a gather lie in its `source`: lengths and pitches, innermost first. `None` where that
    /// depends on data. Only for a tiling of known sizes.
    pub(super) fn gathered_sides(&self, source: Reg, result: PlaneShape) -> Option<Vec<(i64, i64)>> {
        let lanes = &self.recipe.frame.lanes;
        let length = |axis: usize| self.tiling.tile[axis].as_const();
        let buffer = |at: usize| {
            let axis = |dim: &Dim| if let Coordinate::Axis(axis) = dim.coordinate { Some(axis) } else { None };
            let axes: Vec<usize> =
                self.recipe.transfers[at].as_ref()?.layout.dims.iter().map(axis).collect::<Option<_>>()?;
            Some((axes, &self.tiling.placed[at].as_ref()?.pitches))
        };
        match (self.program.planes[source.id].shape, result) {
            (PlaneShape::Window(at), PlaneShape::Tile(_)) => {
                let (axes, pitches) = buffer(at)?;
                let pitch =
                    |axis| axes.iter().position(|&own| own == axis).map_or(Some(0), |at| pitches[at].as_const());
                let row = self.program.dims[self.program.dims_of(result).next()?];
                let in_order = lanes.iter().chain(&self.recipe.frame.loops).filter(|&&axis| row.has(axis));
                in_order.map(|&axis| Some((length(axis)?, pitch(axis)?))).collect()
            }
            (plane @ PlaneShape::Tile(_), PlaneShape::Window(at)) => {
                let pitch = |axis: usize| match lanes.iter().position(|&lane| lane == axis) {
                    Some(order) => lanes[..order].iter().map(|&inner| length(inner)).product(),
                    None => self.pitch(plane, self.program.dims.iter().position(|dim| dim.has(axis))?).as_const(),
                };
                buffer(at)?.0.into_iter().map(|axis| Some((length(axis)?, pitch(axis)?))).collect()
            }
            _ => None,
        }
    }

    /// A size that the program names. `starts` and `lengths` are the current tile's.
    pub fn size(&self, size: TilingSize, starts: &[Expr], lengths: &[Expr]) -> Expr {
        match size {
            TilingSize::Start(axis) => starts[axis].clone(),
            TilingSize::Length(axis) => lengths[axis].clone(),
            TilingSize::Longest(axis) => self.tiling.tile[axis].clone(),
            TilingSize::BufferPitch { access, dim } => {
                self.tiling.placed[access].as_ref().map_or(Expr::ZERO, |placed| placed.pitches[dim].clone())
            }
            TilingSize::PlanePitch { axes, dim } => self.pitch(PlaneShape::Tile(axes), dim),
        }
    }

    /// The loops around the folding of one dimension, and the span of the dimensions inside it.
    pub fn around(&self, planes: [Reg; 2], dim: usize) -> (Vec<StridedRun>, Expr) {
        let shape = self.program.planes[planes[1].id].shape;
        let inside = self.program.dims_of(shape).take_while(|&own| own < dim).count();
        let mut runs = self.runs(shape, &planes);
        let loops = runs.split_off(inside + 1);
        let span = runs[..inside].iter().fold(Expr::ONE, |span, run| span + (&run.count - 1) * &run.strides[1]);
        (loops, span)
    }
}

impl CallWalk {
    /// From at least one run, innermost first.
    pub fn of(mut runs: Vec<StridedRun>) -> Self {
        let columns = runs.remove(0);
        let rows = match runs.is_empty() {
            true => StridedRun { count: Expr::ONE, strides: vec![Expr::ZERO; columns.strides.len()] },
            false => runs.remove(0),
        };
        Self { columns, rows, loops: runs }
    }
}
