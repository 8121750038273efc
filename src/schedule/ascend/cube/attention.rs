//! Attention as the same loop over steps on a Cube core and on its vector cores.
//!
//! Each round does the *front* of one step, which is its scores and weights, and the *back* of the step before, which is
//! its product with the values. So neither kind of core waits for the other's latest work. That order also frees each
//! slot before it is written again, so the flags only go forwards.

use super::boxes::{Boxes, own_rows};
use super::instruction::CubeInstruction;
use super::multiplier::{Capacity, Multiplier, Source, Sums, TileProduct, part};
use super::runs::{GROUP, Run, Span, coordinates, for_each_run, placed};
use crate::analysis::ascend::cube::attention::{AttentionPlan, AttentionTiling, Kept, symbols};
use crate::analysis::ascend::cube::coordinate;
use crate::analysis::loops::Order;
use crate::graph::{CompareOp, Expr};
use crate::schedule::ascend::Context;
use crate::schedule::ascend::ir::{Formula, LocalType, Loop, Memory, Pipe, Stmt, named};
use crate::schedule::ir::Place;

/// The first of the two flags, one for each slot, that say that scores, weights, or products with the values are there.
const SCORES: i64 = 0;
const WEIGHTS: i64 = 2;
const PRODUCTS: i64 = 4;

pub(super) struct AttentionLoops<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a AttentionPlan,
    pub tiling: &'a AttentionTiling,
    /// The tiles times the parts, and how many Cube cores share those.
    pub items: Expr,
    pub groups: Expr,
}

/// The boxes of the stages in the first launch.
pub(super) struct StageBoxes {
    pub softmax: Boxes,
    pub update: Option<Boxes>,
    pub finish: Option<Boxes>,
}

struct Tile {
    batch: Vec<(usize, Expr)>,
    rows: Span,
}

/// One chunk of keys for one tile.
struct Step {
    tile: Tile,
    keys: Span,
    /// Each is 0 or 1.
    slot: Expr,
    tile_slot: Expr,
    is_later: Expr,
    is_last: Expr,
}

impl AttentionLoops<'_> {
    pub fn on_the_cube(&self) -> Vec<Stmt> {
        let mut multiplier = Multiplier::new(self.context.device, &self.context.memories);
        let steps = self.over_steps(|is_front, step| match is_front {
            true => self.scores(step, &mut multiplier),
            false => self.values(step, &mut multiplier),
        });
        multiplier.around(steps)
    }

    pub fn on_the_vector_cores(&self, boxes: &StageBoxes) -> Vec<Stmt> {
        let attention = &self.plan.attention;
        let arrival =
            |flag: i64, step: &Step| CubeInstruction::Await { pipe: Pipe::Inbound, flag: &step.slot + flag }.into();
        self.over_steps(|is_front, step| {
            if is_front {
                let tell = CubeInstruction::Signal { pipe: Pipe::Outbound, flag: &step.slot + WEIGHTS };
                let softmax = self.stage(&boxes.softmax, step, attention.keys, &step.keys);
                return vec![arrival(SCORES, step), softmax, tell.into(), Stmt::Barrier];
            }
            let mut stmts = vec![arrival(PRODUCTS, step)];
            let is_whole = &step.is_last * is_one(&self.tiling.parts);
            for (boxes, is_due) in [(&boxes.update, &step.is_later), (&boxes.finish, &is_whole)] {
                let Some(boxes) = boxes else { continue };
                let stage = vec![self.stage(boxes, step, attention.columns, &self.all_columns()), Stmt::Barrier];
                stmts.push(if is_due.is(1) {
                    Stmt::Block(Vec::new(), stage)
                } else {
                    Stmt::when(is_set(is_due), stage)
                });
            }
            stmts
        })
    }

    /// The second launch, on `groups` pairs of vector cores.
    pub fn merging(&self, boxes: &Boxes, groups: &Expr) -> Vec<Stmt> {
        let mut body = Vec::new();
        let number = Expr::symbol("tile");
        let tile = self.locate(&number, &mut body);
        let first_row = self.plan.scratch.first_row(&(number * &self.tiling.parts), &Expr::ZERO);
        let symbols =
            |row: &Expr| vec![(symbols::TILE_ROW, &first_row + row), (symbols::PARTS, self.tiling.parts.clone())];
        body.extend(self.in_boxes(boxes, &tile, self.plan.attention.columns, &self.all_columns(), symbols));
        let tiles = Loop::new("tiles", "tile", Expr::symbol(GROUP), self.tiling.tiles.clone(), body);
        boxes.around(vec![Stmt::Loop(Loop { step: groups.clone(), ..tiles })])
    }

    /// The keys of every chunk, if they all have as many.
    pub fn chunk_keys(&self) -> Option<i64> {
        let AttentionPlan { nest, attention, shape, .. } = self.plan;
        let is_regular = self.tiling.parts.is(1) && attention.end_of_keys(nest).is_none();
        part(&shape.keys, &Expr::symbol("key"), &shape.chunk.into()).as_const().filter(|_| is_regular)
    }

    fn all_columns(&self) -> Span {
        Span { start: Expr::ZERO, length: self.plan.shape.columns.into() }
    }

    /// The loop of a core. `work` gives the front of a step, or its back. One more round finishes the last.
    fn over_steps(&self, mut work: impl FnMut(bool, &Step) -> Vec<Stmt>) -> Vec<Stmt> {
        let [item, key, slot, tile_slot] = ["item", "key", "turn", "tile_turn"].map(Expr::symbol);
        let has_one_chunk = self.plan.update.is_none();
        let mut of_item = Vec::new();
        let exists = named(&mut of_item, "exists".into(), (&self.items - &item).at_least(0).at_most(1));
        let tile = self.locate(&item.floor_div(&self.tiling.parts), &mut of_item);
        let keys = self.keys_of(&item, &tile, &mut of_item);
        let end = &keys.start + &keys.length;

        let mut round = Vec::new();
        let chunk = Expr::from(self.plan.shape.chunk);
        let length = self.chunk_keys().map_or_else(|| chunk.at_most(&end - &key), Expr::from);
        let length = named(&mut round, "keys".into(), length);
        let is_later = named(
            &mut round,
            "has_earlier".into(),
            if has_one_chunk { Expr::ZERO } else { (&key - &keys.start).at_most(1) },
        );
        let is_last = if has_one_chunk { Expr::ONE } else { (&key + &chunk + 1 - &end).at_least(0).at_most(1) };
        let is_last = named(&mut round, "is_last".into(), is_last);
        let remembered = [
            ("is_pending", Expr::ONE),
            ("pending_item", item.clone()),
            ("pending_key", key.clone()),
            ("pending_keys", length.clone()),
            ("pending_tile_turn", tile_slot.clone()),
            ("pending_has_earlier", is_later.clone()),
            ("pending_is_last", is_last.clone()),
        ];
        // What never changes needs no variable.
        let remembered: Vec<_> = remembered
            .into_iter()
            .enumerate()
            .filter(|(at, (_, it))| *at == 0 || it.as_const().is_none())
            .map(|(_, it)| it)
            .collect();
        let pending = |now: &Expr| {
            remembered[1..].iter().find(|(_, it)| it == now).map_or(now.clone(), |(name, _)| Expr::symbol(name))
        };

        let mut back = Vec::new();
        let before = Step {
            tile: self.locate(&pending(&item).floor_div(&self.tiling.parts), &mut back),
            keys: Span { start: pending(&key), length: pending(&length) },
            slot: named(&mut back, "other_turn".into(), Expr::ONE - &slot),
            tile_slot: pending(&tile_slot),
            is_later: pending(&is_later),
            is_last: pending(&is_last),
        };
        let now = Step {
            tile,
            keys: Span { start: key, length },
            slot: slot.clone(),
            tile_slot: tile_slot.clone(),
            is_later,
            is_last,
        };
        round.push(Stmt::when(is_set(&exists), work(true, &now)));
        back.extend(work(false, &before));
        round.push(Stmt::when(is_set(&Expr::symbol("is_pending")), back));
        round.extend(remembered.iter().map(|(name, value)| assign(name, value.clone())));
        round.push(assign("turn", Expr::ONE - slot));

        let last_round = &keys.start + (keys.length * exists).at_least(1);
        of_item.push(Stmt::Loop(Loop { step: chunk, ..Loop::new("keys", "key", keys.start, last_round, round) }));
        of_item.push(assign("tile_turn", Expr::ONE - tile_slot));
        let items = Loop::new("tiles", "item", Expr::symbol(GROUP), &self.items + &self.groups, of_item);
        let names = ["turn", "tile_turn"].into_iter().chain(remembered.iter().map(|(name, _)| *name));
        let variables = names.map(|name| Stmt::variable(name, LocalType::Index, Some(0.into())));
        variables.chain([Stmt::Loop(Loop { step: self.groups.clone(), ..items })]).collect()
    }

    fn locate(&self, number: &Expr, stmts: &mut Vec<Stmt>) -> Tile {
        let AttentionPlan { nest, attention, shape, .. } = self.plan;
        let AttentionTiling { rows, row_tiles, .. } = self.tiling;
        let matrix = named(stmts, "matrix".into(), number.floor_div(row_tiles));
        // Under a causal mask later queries meet more keys. The order turns with each matrix, so that every core gets
        // some of each kind.
        let row = named(
            stmts,
            "row".into(),
            (number + &matrix * i64::from(attention.end_of_keys(nest).is_some())).modulo(row_tiles) * rows,
        );
        let length = named(stmts, "rows".into(), part(&shape.rows, &row, rows));
        Tile { batch: coordinates(nest, &attention.batch, &matrix), rows: Span { start: row, length } }
    }

    /// The keys that an item meets. There is at least one, though it may be masked.
    fn keys_of(&self, item: &Expr, tile: &Tile, stmts: &mut Vec<Stmt>) -> Span {
        let AttentionPlan { nest, attention, shape, .. } = self.plan;
        let AttentionTiling { parts, part_keys, .. } = self.tiling;
        let start = named(stmts, "first_key".into(), item.modulo(parts) * part_keys);
        let mut length = if parts.is(1) { shape.keys.clone() } else { part(&shape.keys, &start, part_keys) };
        if let Some(end) = attention.end_of_keys(nest) {
            let last_row = attention.rows.last().map(|&axis| {
                let extent = &nest.axes[axis].extent;
                let first =
                    if attention.rows.len() > 1 { tile.rows.start.modulo(extent) } else { tile.rows.start.clone() };
                (axis, (first + &tile.rows.length).at_most(extent) - 1)
            });
            let at: Vec<(usize, Expr)> = tile.batch.iter().cloned().chain(last_row).collect();
            length = length.at_most(placed(&end, &at) - &start).at_least(1);
        }
        Span { length: named(stmts, "item_keys".into(), length), start }
    }

    fn scores(&self, step: &Step, multiplier: &mut Multiplier) -> Vec<Stmt> {
        let AttentionPlan { attention, shape, scratch, .. } = self.plan;
        let source =
            |factor, line: &Expr| Source::of(factor, &self.context.memories, &step.tile.batch, [line, &Expr::ZERO]);
        let key_tile = Expr::from(shape.key_tile);
        let done = Expr::symbol("scored");
        let mut body = Vec::new();
        let columns = named(&mut body, "columns".into(), part(&step.keys.length, &done, &key_tile));
        let product = TileProduct {
            left: source(&attention.scores.left, &step.tile.rows.start),
            right: source(&attention.scores.right, &(&step.keys.start + &done)),
            bias: None,
            rows: step.tile.rows.length.clone(),
            columns,
            depth: shape.depth.clone(),
            may_have_no_depth: !self.context.wishes.ranges.prove(&Expr::ONE, &shape.depth),
            right_key: None,
        };
        let (scores, first) = self.slot_of(Kept::Scores, &step.slot);
        let drain = |sums: &Sums| vec![sums.drain_whole((scores, first + &done), scratch.pitch(Kept::Scores))];
        body.push(multiplier.tile(&product, &self.room(0, key_tile.clone()), drain));
        let tiles = Loop::new("scores", "scored", Expr::ZERO, step.keys.length.clone(), body);
        let tell = CubeInstruction::Signal { pipe: Pipe::Fix, flag: &step.slot + SCORES };
        vec![Stmt::Loop(Loop { step: key_tile, ..tiles }), tell.into()]
    }

    fn values(&self, step: &Step, multiplier: &mut Multiplier) -> Vec<Stmt> {
        let AttentionPlan { attention, shape, scratch, .. } = self.plan;
        let pitch = scratch.pitch(Kept::Weights).into();
        let product = TileProduct {
            left: Source {
                at: self.slot_of(Kept::Weights, &step.slot),
                order: Order::AlongDepth,
                pitch,
                is_made: false,
            },
            right: Source::of(
                &attention.values,
                &self.context.memories,
                &step.tile.batch,
                [&Expr::ZERO, &step.keys.start],
            ),
            bias: None,
            rows: step.tile.rows.length.clone(),
            columns: shape.columns.into(),
            depth: step.keys.length.clone(),
            may_have_no_depth: false,
            right_key: None,
        };
        // A tile's first product is its running result.
        let drain = |sums: &Sums| {
            let to = |kept: Kept, slot: &Expr| vec![sums.drain_whole(self.slot_of(kept, slot), scratch.pitch(kept))];
            let first = to(Kept::Result, &step.tile_slot);
            match step.is_later.is(0) {
                true => first,
                false => vec![Stmt::If {
                    condition: is_set(&step.is_later),
                    then: to(Kept::Partial, &step.slot),
                    otherwise: first,
                }],
            }
        };
        vec![
            CubeInstruction::Await { pipe: Pipe::Inbound, flag: &step.slot + WEIGHTS }.into(),
            multiplier.tile(&product, &self.room(1, shape.padded_columns()), drain),
            CubeInstruction::Signal { pipe: Pipe::Fix, flag: &step.slot + PRODUCTS }.into(),
        ]
    }

    fn room(&self, product: usize, columns: Expr) -> Capacity {
        let [chunk, step] = self.tiling.depths[product].clone();
        Capacity {
            rows: self.plan.shape.most_rows.into(),
            columns,
            chunk,
            step,
            sum_slots: 2.into(),
            streams_sums: false,
        }
    }

    fn slot_of(&self, kept: Kept, slot: &Expr) -> (Memory, Expr) {
        let scratch = &self.plan.scratch;
        (
            self.context.memories[scratch.arg(kept)].clone(),
            scratch.first_row(&Expr::symbol(GROUP), slot) * scratch.pitch(kept),
        )
    }

    /// One stage for this vector core's rows of a step. Its lanes lie along `axis`. All stages use the same UB.
    fn stage(&self, boxes: &Boxes, step: &Step, axis: usize, lanes: &Span) -> Stmt {
        let first_row = |slot: &Expr| self.plan.scratch.first_row(&Expr::symbol(GROUP), slot);
        let symbols = |row: &Expr| {
            vec![
                (symbols::STEP_ROW, first_row(&step.slot) + row),
                (symbols::TILE_ROW, first_row(&step.tile_slot) + row),
                (symbols::IS_LATER, step.is_later.clone()),
            ]
        };
        let work = self.in_boxes(boxes, &step.tile, axis, lanes, symbols);
        Stmt::Block(Vec::new(), boxes.around(work))
    }

    /// `symbols` gives those of a box that starts at some row of the tile, beside its coordinates.
    fn in_boxes(
        &self,
        boxes: &Boxes,
        tile: &Tile,
        axis: usize,
        lanes: &Span,
        symbols: impl Fn(&Expr) -> Vec<(&'static str, Expr)>,
    ) -> Vec<Stmt> {
        let AttentionPlan { nest, attention, shape, .. } = self.plan;
        let mut stmts = Vec::new();
        // Nothing orders the two vector cores, so a row of the scratch stays with one of them, also in a short tile.
        let own = own_rows(&tile.rows, &self.tiling.rows.at_most(&shape.rows), &mut stmts);
        stmts.extend(for_each_run(nest, &attention.rows, "row", &own, |rows: Run| {
            let place = |skipped: &Expr| {
                let at = rows
                    .after(skipped)
                    .into_iter()
                    .chain(tile.batch.iter().cloned())
                    .chain([(axis, lanes.start.clone())]);
                let coordinates = at.map(|(axis, at)| Stmt::Let(coordinate(axis).into(), at));
                let others = symbols(&(&rows.span.start + skipped - &tile.rows.start));
                coordinates.chain(others.into_iter().map(|(name, value)| Stmt::Let(name.into(), value))).collect()
            };
            vec![boxes.over(&rows.span, &lanes.length, place)]
        }));
        stmts
    }
}

/// 1 if `count` is 1, and 0 if it is any other number.
pub(super) fn is_one(count: &Expr) -> Expr {
    count.at_most(Expr::from(2) - count).at_least(0)
}

fn is_set(flag: &Expr) -> Formula {
    Formula::from(flag).compare(CompareOp::Ne, 0)
}

fn assign(variable: &str, value: Expr) -> Stmt {
    Stmt::Assign(Place::local(variable), Formula::Index(value))
}
