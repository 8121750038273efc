//! One nest of products as two loops over the same tiles: that of a Cube core, and that of its vector cores.

use super::boxes::{Boxes, own_rows, share_of_rows};
use super::instruction::CubeInstruction;
use super::multiplier::{Capacity, Multiplier, Source, Sums, TileProduct, part};
use super::prologue::{self, Panel};
use super::runs::{GROUP, Run, Span, coordinates, for_each_run, placed};
use crate::analysis::ascend::cube::{
    CubeTiling, DirectStore, Epilogue, PARTS, ProductPlan, Prologue, RING_AT, RING_SLOTS, Ring, coordinate,
};
use crate::analysis::loops::{Factor, Order};
use crate::graph::Expr;
use crate::schedule::ascend::Context;
use crate::schedule::ascend::ir::{BLOCK, Formula, LocalType, Loop, Pipe, Stmt, named};
use crate::schedule::ir::Place;

const RING_SLOT: &str = "ring_slot";
/// A tile, or one part of its depth.
const ITEM: &str = "tile";

pub(super) struct ProductLoops<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a ProductPlan,
    pub tiling: &'a CubeTiling,
    /// The core's place among the `groups` that share the tiles.
    pub place: Expr,
    pub groups: Expr,
}

/// The boxes of the first launch.
pub(super) struct ProductBoxes {
    /// In the order of the plan's.
    pub prologues: Vec<Boxes>,
    pub epilogue: Option<Boxes>,
}

/// Where the current tile lies.
struct Located {
    /// The number of its matrix, and the coordinates of that.
    matrix: Expr,
    batch: Vec<(usize, Expr)>,
    rows: Span,
    columns: Span,
}

impl ProductLoops<'_> {
    pub fn on_the_cube(&self) -> Vec<Stmt> {
        let ProductPlan { direct, epilogue, prologues, .. } = self.plan;
        let CubeTiling { rows, columns, chunk, step, sum_slots, .. } = self.tiling.clone();
        let room =
            Capacity { rows, columns, chunk, step, sum_slots, streams_sums: self.plan.streams_sums(self.tiling) };
        let mut multiplier = Multiplier::new(self.context.device, &self.context.memories);
        let mut body = Vec::new();
        let (tile, depth) = self.locate_item(&mut body);
        for (product, direct) in direct.iter().enumerate() {
            let drain = |sums: &Sums| match (direct, epilogue) {
                (Some(direct), _) => self.store(direct, &tile, sums),
                (None, Some(epilogue)) => self.hand_over(product, &epilogue.ring, sums),
                (None, None) => unreachable!("what is not stored directly has an epilogue"),
            };
            body.push(multiplier.tile(&self.product(product, &tile, &depth), &room, drain));
        }
        let mut stmts = self.over_items(body);
        if self.takes_turns() {
            let last_read = |slot: i64| CubeInstruction::Await { pipe: Pipe::Fix, flag: is_free(slot.into()) }.into();
            stmts.extend((0..RING_SLOTS).map(last_read));
        }
        multiplier.around(if prologues.is_empty() { stmts } else { prologue::around_the_cube(stmts) })
    }

    /// Nothing, if they have no work in the first launch.
    pub fn on_the_vector_cores(&self, boxes: &ProductBoxes) -> Vec<Stmt> {
        let ProductPlan { products, prologues, epilogue, .. } = self.plan;
        let mut body = Vec::new();
        let (tile, depth) = self.locate_item(&mut body);
        let mut stages: Vec<(&Boxes, Vec<Stmt>)> = Vec::new();
        for (factor, lines) in products.each.iter().flat_map(|it| [(&it.left, &tile.rows), (&it.right, &tile.columns)])
        {
            let Some(at) = prologues.iter().position(|prologue| prologue.arg == factor.arg) else { continue };
            let base = placed(&factor.base, &tile.batch);
            let panel = Panel { prologue: &prologues[at], order: factor.order, base, lines, depth: &depth };
            stages.push((&boxes.prologues[at], vec![panel.made(&self.tiling.chunk, &boxes.prologues[at])]));
        }
        let free = |slot: Expr| Stmt::from(CubeInstruction::Signal { pipe: Pipe::Inbound, flag: is_free(slot) });
        let mut stmts = Vec::new();
        if let Some((Epilogue { ring, .. }, boxes)) = epilogue.as_ref().zip(boxes.epilogue.as_ref()) {
            let slot = Expr::symbol(RING_SLOT);
            let mut work = vec![CubeInstruction::Await { pipe: Pipe::Inbound, flag: slot.clone() }.into()];
            let own = own_rows(&tile.rows, &tile.rows.length, &mut work);
            work.extend(self.finish(&tile, &own, ring, self.ring_slot_start(ring), boxes));
            work.push(free(slot));
            stages.push((boxes, work));
            stmts.extend((0..RING_SLOTS).map(|slot| free(slot.into())));
        }

        // One stage is a pipeline for as long as the core runs. Several take turns in the same UB.
        let only = if let [(boxes, _)] = stages[..] { Some(boxes) } else { None };
        if stages.is_empty() {
            return Vec::new();
        }
        for (boxes, work) in stages {
            body.extend(match only {
                Some(_) => work,
                None => vec![Stmt::Block(Vec::new(), boxes.around(work)), Stmt::Barrier],
            });
        }
        stmts.extend(self.over_items(body));
        let stmts = if prologues.is_empty() { stmts } else { prologue::around_the_vector_cores(stmts) };
        match only {
            Some(boxes) => boxes.around(stmts),
            None => stmts,
        }
    }

    /// The second launch of a product whose depth is shared out. So many vector cores share each tile.
    pub fn merging(&self, ring: &Ring, boxes: &Boxes, sharers: &Expr) -> Vec<Stmt> {
        let mut stmts = vec![Stmt::Let(PARTS.into(), self.tiling.parts.clone())];
        let number = named(&mut stmts, "tile".into(), Expr::symbol(BLOCK).floor_div(sharers));
        let tile = self.locate(&number, &mut stmts);
        let own = share_of_rows(&tile.rows, &tile.rows.length, sharers, &mut stmts);
        stmts.extend(boxes.around(self.finish(
            &tile,
            &own,
            ring,
            number * &self.tiling.parts * ring.slot_pitch,
            boxes,
        )));
        stmts
    }

    /// The epilogue of this core's `own` rows of a tile, whose sums begin at `first` in the ring.
    fn finish(&self, tile: &Located, own: &Span, ring: &Ring, first: Expr, boxes: &Boxes) -> Vec<Stmt> {
        let ProductPlan { nest, products, .. } = self.plan;
        let in_boxes = |rows: &Run, columns: Run| {
            let place = |skipped: &Expr| {
                let row = &rows.span.start + skipped - &tile.rows.start;
                let in_ring = &first + row * ring.row_pitch + &columns.span.start - &tile.columns.start;
                let at = [&rows.after(skipped)[..], &tile.batch, &columns.coordinates].concat();
                let names = at.into_iter().map(|(axis, at)| Stmt::Let(coordinate(axis).into(), at));
                names.chain([Stmt::Let(RING_AT.into(), in_ring)]).collect()
            };
            vec![boxes.over(&rows.span, &columns.span.length, place)]
        };
        for_each_run(nest, &products.rows, "row", own, |rows| {
            for_each_run(nest, &products.columns, "column", &tile.columns, |columns| in_boxes(&rows, columns))
        })
    }

    /// The width of every box of the epilogue, if it is always the same.
    pub fn box_columns(&self) -> Option<i64> {
        let ProductPlan { nest, products, shape, .. } = self.plan;
        let tile = part(&shape.columns, &Expr::symbol("column"), &self.tiling.columns).as_const()?;
        within_runs(tile, nest.axes[*products.columns.last()?].extent.as_const()?)
    }

    /// The same for a prologue, in granules.
    pub fn prologue_columns(&self, prologue: &Prologue) -> Option<i64> {
        let ProductPlan { products, shape, .. } = self.plan;
        let CubeTiling { rows, columns, chunk, part_depth, .. } = self.tiling;
        let mut sides =
            products.each.iter().flat_map(|it| [(&it.left, &shape.rows, rows), (&it.right, &shape.columns, columns)]);
        let (factor, lines, in_a_tile) = sides.find(|(factor, ..)| factor.arg == prologue.arg)?;
        let (whole, longest) = match factor.order {
            Order::AlongDepth if self.plan.is_in_parts() => {
                part_depth.exact_div(chunk).map(|_| (&shape.depth, chunk))?
            }
            Order::AlongDepth => (&shape.depth, chunk),
            Order::AcrossDepth => (lines, in_a_tile),
        };
        let length = part(whole, &Expr::symbol("start"), longest).as_const()? / prologue.granule;
        within_runs(length, prologue.nest.axes[*prologue.along.last()?].extent.as_const()?)
    }

    /// Whether tiles go to the vector cores of the same launch, through the slots of the ring in turn.
    fn takes_turns(&self) -> bool {
        self.plan.epilogue.is_some() && !self.plan.is_in_parts()
    }

    /// The loop over this core's items.
    fn over_items(&self, mut body: Vec<Stmt>) -> Vec<Stmt> {
        let mut stmts = Vec::new();
        if self.takes_turns() {
            let next = (Expr::symbol(RING_SLOT) + 1).modulo(RING_SLOTS);
            stmts.push(Stmt::variable(RING_SLOT, LocalType::Index, Some(0.into())));
            body.push(Stmt::Assign(Place::local(RING_SLOT), Formula::Index(next)));
        }
        let items = &self.tiling.tiles * &self.tiling.parts;
        if !self.tiling.keeps_right {
            let tiles = Loop::new("tiles", ITEM, self.place.clone(), items, body);
            stmts.push(Stmt::Loop(Loop { step: self.groups.clone(), ..tiles }));
            return stmts;
        }
        let before = |place: Expr| &place * items.floor_div(&self.groups) + place.at_most(items.modulo(&self.groups));
        let first = named(&mut stmts, "first_tile".into(), before(self.place.clone()));
        let end = named(&mut stmts, "end_tile".into(), before(&self.place + 1));
        stmts.push(Stmt::Loop(Loop::new("tiles", ITEM, first, end, body)));
        stmts
    }

    /// The tile of the current item, and its part of the depth.
    fn locate_item(&self, stmts: &mut Vec<Stmt>) -> (Located, Span) {
        let CubeTiling { parts, part_depth, .. } = self.tiling;
        let whole = &self.plan.shape.depth;
        let item = Expr::symbol(ITEM);
        let start = named(stmts, "first_term".into(), item.modulo(parts) * part_depth);
        let length =
            if parts.is(1) { whole.clone() } else { named(stmts, "terms".into(), part(whole, &start, part_depth)) };
        (self.locate(&item.floor_div(parts), stmts), Span { start, length })
    }

    fn locate(&self, tile: &Expr, stmts: &mut Vec<Stmt>) -> Located {
        let ProductPlan { nest, products, shape, .. } = self.plan;
        let CubeTiling { row_tiles, column_tiles, band, .. } = self.tiling;
        let mut name = |name: &str, value: Expr| named(stmts, name.into(), value);
        let in_matrix = row_tiles * column_tiles;
        let (matrix, tile) = match products.batch[..] {
            [] => (Expr::ZERO, tile.clone()),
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
            matrix,
            rows: Span { start: row, length: rows },
            columns: Span { start: column, length: columns },
        }
    }

    fn product(&self, number: usize, tile: &Located, depth: &Span) -> TileProduct {
        let memories = &self.context.memories;
        let product = &self.plan.products.each[number];
        let source = |factor: &Factor, lines: &Span| match self.plan.prologue_of(factor.arg) {
            Some(made) => {
                let at = prologue::current_chunk(made, memories);
                Source { at, order: factor.order, pitch: made.ring_pitch.into(), is_made: true }
            }
            None => Source::of(factor, memories, &tile.batch, [&lines.start, &depth.start]),
        };
        let bias = self.plan.direct[number].as_ref().and_then(|direct| direct.bias.as_ref());
        let shape = &self.plan.shape;
        let column = &tile.matrix * &shape.columns + &tile.columns.start;
        let right_key = (column * self.plan.direct.len() as i64 + number as i64) * &shape.depth;
        TileProduct {
            left: source(&product.left, &tile.rows),
            right: source(&product.right, &tile.columns),
            bias: bias.map(|bias| (memories[bias.arg].clone(), placed(&bias.base, &tile.batch) + &tile.columns.start)),
            rows: tile.rows.length.clone(),
            columns: tile.columns.length.clone(),
            depth: depth.length.clone(),
            may_have_no_depth: !self.plan.is_in_parts() && !self.context.wishes.ranges.prove(&Expr::ONE, &shape.depth),
            right_key: self.tiling.keeps_right.then_some(right_key),
        }
    }

    /// Drains a tile into its place in the result.
    fn store(&self, direct: &DirectStore, tile: &Located, sums: &Sums) -> Vec<Stmt> {
        let ProductPlan { nest, products, .. } = self.plan;
        let store = &nest.stores[direct.store];
        let drain = |rows: &Run, columns: Run| {
            let offset = placed(&store.offset, &[&tile.batch[..], &rows.coordinates, &columns.coordinates].concat());
            let corner = [&rows.span.start - &tile.rows.start, &columns.span.start - &tile.columns.start];
            let sides = [rows.span.length.clone(), columns.span.length];
            let to = (self.context.memories[store.arg].clone(), offset);
            sums.drain(to, direct.pitch.clone(), [corner, sides], direct.outlet)
        };
        for_each_run(nest, &products.rows, "row", &tile.rows, |rows| {
            for_each_run(nest, &products.columns, "column", &tile.columns, |columns| vec![drain(&rows, columns)])
        })
    }

    /// Drains a tile into the ring. The first product waits for the slot, and the last says that it is full.
    fn hand_over(&self, product: usize, ring: &Ring, sums: &Sums) -> Vec<Stmt> {
        let earlier = self.plan.in_ring().filter(|&other| other < product).count() as i64;
        let to = (self.context.memories[ring.arg].clone(), self.ring_slot_start(ring) + earlier * ring.tile_pitch);
        let drain = sums.drain_whole(to, ring.row_pitch);
        if !self.takes_turns() {
            return vec![drain];
        }
        let slot = Expr::symbol(RING_SLOT);
        let is_last = self.plan.in_ring().all(|other| other <= product);
        let wait =
            (earlier == 0).then(|| CubeInstruction::Await { pipe: Pipe::Fix, flag: is_free(slot.clone()) }.into());
        let tell = is_last.then(|| CubeInstruction::Signal { pipe: Pipe::Fix, flag: slot }.into());
        wait.into_iter().chain([drain]).chain(tell).collect()
    }

    /// Where the depth is shared out, each item has a core and a slot of its own.
    fn ring_slot_start(&self, ring: &Ring) -> Expr {
        let in_turn = || Expr::symbol(GROUP) * RING_SLOTS + Expr::symbol(RING_SLOT);
        (if self.takes_turns() { in_turn() } else { Expr::symbol(ITEM) }) * ring.slot_pitch
    }
}

/// The flag that says that a slot of the ring has been read. The one that says that it is full has the slot's number.
fn is_free(slot: Expr) -> Expr {
    slot + RING_SLOTS
}

/// The length of each piece, where spans of one `length` meet runs of another, if all pieces have the same.
fn within_runs(length: i64, run: i64) -> Option<i64> {
    (length % run == 0 || run % length == 0).then_some(length.min(run))
}
