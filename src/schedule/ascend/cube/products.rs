//! One nest of products as two loops over the same tiles: that of a Cube core, and that of its vector cores.

use super::boxes::{Boxes, own_rows};
use super::instruction::CubeInstruction;
use super::multiplier::{Capacity, Multiplier, Source, TileProduct, part};
use super::runs::{Run, Span, coordinates, for_each_run};
use crate::analysis::ascend::cube::{
    CubeTiling, DirectStore, Epilogue, ProductPlan, RING_AT, RING_SLOTS, Ring, coordinate,
};
use crate::analysis::loops::Factor;
use crate::graph::Expr;
use crate::graph::expr::{Atom, Var};
use crate::schedule::ascend::Context;
use crate::schedule::ascend::ir::{Formula, LocalType, Loop, Memory, Pipe, Stmt, named};
use crate::schedule::ir::Place;

/// The symbol of a Cube core's number, which its vector cores share.
pub(super) const GROUP: &str = "group";
const RING_SLOT: &str = "ring_slot";

pub(super) struct ProductLoops<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a ProductPlan,
    pub tiling: &'a CubeTiling,
    /// The core's first tile, and how far it is to its next.
    pub first: Expr,
    pub groups: Expr,
}

/// Where the current tile lies.
struct Located {
    batch: Vec<(usize, Expr)>,
    rows: Span,
    columns: Span,
}

impl ProductLoops<'_> {
    pub fn on_the_cube(&self) -> Vec<Stmt> {
        let ProductPlan { direct, epilogue, .. } = self.plan;
        let CubeTiling { rows, columns, chunk, step, sum_slots, .. } = self.tiling.clone();
        let room = Capacity { rows, columns, chunk, step, sum_slots };
        let mut multiplier = Multiplier::new(self.context.device, &self.context.memories);
        let mut body = Vec::new();
        let tile = self.locate(&mut body);
        for (product, direct) in direct.iter().enumerate() {
            let drain = |sums: &Memory, height: Expr| match (direct, epilogue) {
                (Some(direct), _) => self.store(direct, &tile, sums, &height),
                (None, Some(epilogue)) => self.hand_over(product, &epilogue.ring, &tile, sums, height),
                (None, None) => unreachable!("what is not stored directly has an epilogue"),
            };
            body.push(multiplier.tile(&self.product(product, &tile), &room, drain));
        }
        if epilogue.is_none() {
            return multiplier.around(vec![self.over_tiles(body)]);
        }
        let last_reads =
            (0..RING_SLOTS).map(|slot| CubeInstruction::Await { pipe: Pipe::Fix, flag: is_free(slot.into()) }.into());
        multiplier.around(self.round_the_ring(body).into_iter().chain(last_reads).collect())
    }

    pub fn on_the_vector_cores(&self, Epilogue { ring, .. }: &Epilogue, boxes: &Boxes) -> Vec<Stmt> {
        let ProductPlan { nest, products, .. } = self.plan;
        let mut body = Vec::new();
        let tile = self.locate(&mut body);
        let own = own_rows(&tile.rows, &tile.rows.length, &mut body);

        let in_boxes = |rows: &Run, columns: Run| {
            let place = |skipped: &Expr| {
                let row = &rows.span.start + skipped - &tile.rows.start;
                let in_ring = ring_slot_start(ring) + row * ring.row_pitch + &columns.span.start - &tile.columns.start;
                let at = [&rows.after(skipped)[..], &tile.batch, &columns.coordinates].concat();
                let names = at.into_iter().map(|(axis, at)| Stmt::Let(coordinate(axis).into(), at));
                names.chain([Stmt::Let(RING_AT.into(), in_ring)]).collect()
            };
            vec![boxes.over(&rows.span, &columns.span.length, place)]
        };
        let slot = Expr::symbol(RING_SLOT);
        body.push(CubeInstruction::Await { pipe: Pipe::Inbound, flag: slot.clone() }.into());
        body.extend(for_each_run(nest, &products.rows, "row", &own, |rows| {
            for_each_run(nest, &products.columns, "column", &tile.columns, |columns| in_boxes(&rows, columns))
        }));
        let free = |slot: Expr| Stmt::from(CubeInstruction::Signal { pipe: Pipe::Inbound, flag: is_free(slot) });
        body.push(free(slot));
        let all_free = (0..RING_SLOTS).map(|slot| free(slot.into())).collect();
        [boxes.opening.clone(), all_free, self.round_the_ring(body), boxes.closing.clone()].concat()
    }

    /// The width of every box, if it is always the same.
    pub fn box_columns(&self) -> Option<i64> {
        let ProductPlan { nest, products, shape, .. } = self.plan;
        let tile = part(&shape.columns, &Expr::symbol("column"), &self.tiling.columns).as_const()?;
        let run = nest.axes[*products.columns.last()?].extent.as_const()?;
        (tile % run == 0 || run % tile == 0).then_some(tile.min(run))
    }

    fn over_tiles(&self, body: Vec<Stmt>) -> Stmt {
        let tiles = Loop::new("tiles", "tile", self.first.clone(), self.tiling.tiles.clone(), body);
        Stmt::Loop(Loop { step: self.groups.clone(), ..tiles })
    }

    /// The loop over tiles, each with the next slot of the ring.
    fn round_the_ring(&self, mut body: Vec<Stmt>) -> Vec<Stmt> {
        let next = (Expr::symbol(RING_SLOT) + 1).modulo(RING_SLOTS);
        body.push(Stmt::Assign(Place::local(RING_SLOT), Formula::Index(next)));
        vec![Stmt::variable(RING_SLOT, LocalType::Index, Some(0.into())), self.over_tiles(body)]
    }

    fn locate(&self, stmts: &mut Vec<Stmt>) -> Located {
        let ProductPlan { nest, products, shape, .. } = self.plan;
        let CubeTiling { row_tiles, column_tiles, band, .. } = self.tiling;
        let mut name = |name: &str, value: Expr| named(stmts, name.into(), value);
        let tile = Expr::symbol("tile");
        let in_matrix = row_tiles * column_tiles;
        let (matrix, tile) = match products.batch[..] {
            [] => (Expr::ZERO, tile),
            _ => (name("matrix", tile.floor_div(&in_matrix)), name("in_matrix", tile.modulo(&in_matrix))),
        };
        let (top, height, tile) = match band == row_tiles {
            true => (Expr::ZERO, band.clone(), tile),
            false => {
                let top = name("band_top", tile.floor_div(band * column_tiles) * band);
                let height = name("band_rows", part(row_tiles, &top, band));
                (top, height, name("in_band", tile.modulo(band * column_tiles)))
            }
        };
        let row = name("row", (top + tile.modulo(&height)) * &self.tiling.rows);
        let column = if column_tiles.is(1) { Expr::ZERO } else { tile.floor_div(&height) * &self.tiling.columns };
        let column = name("column", column);
        let rows = name("rows", part(&shape.rows, &row, &self.tiling.rows));
        let columns = name("columns", part(&shape.columns, &column, &self.tiling.columns));
        Located {
            batch: coordinates(nest, &products.batch, &matrix),
            rows: Span { start: row, length: rows },
            columns: Span { start: column, length: columns },
        }
    }

    fn product(&self, number: usize, tile: &Located) -> TileProduct {
        let memories = &self.context.memories;
        let product = &self.plan.products.each[number];
        let source = |factor: &Factor, lines: &Span| {
            let offset = placed(&factor.base, &tile.batch) + factor.offset(&lines.start, &Expr::ZERO);
            Source { at: (memories[factor.arg].clone(), offset), order: factor.order, pitch: factor.pitch.clone() }
        };
        let bias = self.plan.direct[number].as_ref().and_then(|direct| direct.bias.as_ref());
        let depth = &self.plan.shape.depth;
        TileProduct {
            left: source(&product.left, &tile.rows),
            right: source(&product.right, &tile.columns),
            bias: bias.map(|bias| (memories[bias.arg].clone(), placed(&bias.base, &tile.batch) + &tile.columns.start)),
            rows: tile.rows.length.clone(),
            columns: tile.columns.length.clone(),
            depth: depth.clone(),
            may_have_no_depth: !self.context.wishes.ranges.prove(&Expr::ONE, depth),
        }
    }

    /// Drains a tile into its place in the result.
    fn store(&self, direct: &DirectStore, tile: &Located, sums: &Memory, height: &Expr) -> Vec<Stmt> {
        let ProductPlan { nest, products, .. } = self.plan;
        let store = &nest.stores[direct.store];
        let drain = |rows: &Run, columns: Run| {
            let offset = placed(&store.offset, &[&tile.batch[..], &rows.coordinates, &columns.coordinates].concat());
            CubeInstruction::Drain {
                to: (self.context.memories[store.arg].clone(), offset),
                from: sums.clone(),
                corner: [&rows.span.start - &tile.rows.start, &columns.span.start - &tile.columns.start],
                sides: [rows.span.length.clone(), columns.span.length],
                height: height.clone(),
                pitch: direct.pitch.clone(),
                has_relu: direct.has_relu,
            }
        };
        for_each_run(nest, &products.rows, "row", &tile.rows, |rows| {
            for_each_run(nest, &products.columns, "column", &tile.columns, |columns| vec![drain(&rows, columns).into()])
        })
    }

    /// Drains a tile into the ring. The first product waits for the slot, and the last says that it is full.
    fn hand_over(&self, product: usize, ring: &Ring, tile: &Located, sums: &Memory, height: Expr) -> Vec<Stmt> {
        let earlier = self.plan.in_ring().filter(|&other| other < product).count();
        let is_last = self.plan.in_ring().all(|other| other <= product);
        let slot = Expr::symbol(RING_SLOT);
        let drain = CubeInstruction::Drain {
            to: (self.context.memories[ring.arg].clone(), ring_slot_start(ring) + earlier as i64 * ring.tile_pitch),
            from: sums.clone(),
            corner: [Expr::ZERO, Expr::ZERO],
            sides: [tile.rows.length.clone(), tile.columns.length.clone()],
            height,
            pitch: ring.row_pitch.into(),
            has_relu: false,
        };
        let wait = (earlier == 0).then(|| CubeInstruction::Await { pipe: Pipe::Fix, flag: is_free(slot.clone()) });
        let tell = is_last.then_some(CubeInstruction::Signal { pipe: Pipe::Fix, flag: slot });
        wait.into_iter().chain([drain]).chain(tell).map(Stmt::from).collect()
    }
}

/// The flag that says that a slot of the ring has been read. The one that says that it is full has the slot's number.
fn is_free(slot: Expr) -> Expr {
    slot + RING_SLOTS
}

fn ring_slot_start(ring: &Ring) -> Expr {
    (Expr::symbol(GROUP) * RING_SLOTS + Expr::symbol(RING_SLOT)) * ring.slot_pitch
}

/// `offset` at these coordinates.
pub(super) fn placed(offset: &Expr, coordinates: &[(usize, Expr)]) -> Expr {
    offset.replace(&|atom| match atom {
        Atom::Var(Var::Axis(axis), _) => coordinates.iter().find(|(known, _)| known == axis).map(|(_, at)| at.clone()),
        _ => None,
    })
}
