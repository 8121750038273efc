//! The vector cores make a computed factor chunk by chunk, in the order in which their Cube core stages it.

use super::boxes::{Boxes, own_rows};
use super::instruction::{At, CubeInstruction};
use super::multiplier::part;
use super::runs::{GROUP, Run, Span, for_each_run};
use crate::analysis::ascend::cube::{Prologue, RING_AT, RING_SLOTS, coordinate};
use crate::analysis::loops::Order;
use crate::graph::Expr;
use crate::schedule::ascend::ir::{Formula, LocalType, Loop, Memory, Pipe, Stmt, named};
use crate::schedule::ir::Place;

const SLOT: &str = "widened_slot";
/// The first of the flags, one for each slot, that say that it is full, and that it has been read.
const FULL: i64 = 2 * RING_SLOTS;
const FREE: i64 = 3 * RING_SLOTS;

/// The part of a computed factor that one tile needs.
pub(super) struct Panel<'a> {
    pub prologue: &'a Prologue,
    pub order: Order,
    /// The offset of the tile's matrix in the whole factor.
    pub base: Expr,
    pub lines: &'a Span,
    pub depth: &'a Span,
}

/// Where the current chunk lies.
pub(super) fn current_chunk(prologue: &Prologue, memories: &[Memory]) -> At {
    (memories[prologue.arg].clone(), slot_start(prologue))
}

fn slot_start(prologue: &Prologue) -> Expr {
    (Expr::symbol(GROUP) * RING_SLOTS + Expr::symbol(SLOT)) * prologue.slot_pitch
}

/// The Cube core's `work`, with what must go around it.
pub(super) fn around_the_cube(work: Vec<Stmt>) -> Vec<Stmt> {
    let free = |slot: i64| CubeInstruction::Signal { pipe: Pipe::Inbound, flag: (FREE + slot).into() }.into();
    [first_slot()].into_iter().chain((0..RING_SLOTS).map(free)).chain(work).collect()
}

pub(super) fn around_the_vector_cores(work: Vec<Stmt>) -> Vec<Stmt> {
    let last_read = |slot: i64| CubeInstruction::Await { pipe: Pipe::Outbound, flag: (FREE + slot).into() }.into();
    [first_slot()].into_iter().chain(work).chain((0..RING_SLOTS).map(last_read)).collect()
}

/// `stage` takes the current chunk to L1.
pub(super) fn when_made(stage: Stmt) -> Vec<Stmt> {
    in_one_slot(Pipe::Inbound, [FULL, FREE], vec![stage])
}

fn first_slot() -> Stmt {
    Stmt::variable(SLOT, LocalType::Index, Some(0.into()))
}

/// Waits for one flag of the current slot, works on it, raises the other, and moves on.
fn in_one_slot(pipe: Pipe, [awaited, raised]: [i64; 2], mut work: Vec<Stmt>) -> Vec<Stmt> {
    let slot = Expr::symbol(SLOT);
    work.insert(0, CubeInstruction::Await { pipe, flag: &slot + awaited }.into());
    work.push(CubeInstruction::Signal { pipe, flag: &slot + raised }.into());
    work.push(Stmt::Assign(Place::local(SLOT), Formula::Index((slot + 1).modulo(RING_SLOTS))));
    work
}

impl Panel<'_> {
    /// The loop over its chunks. The two vector cores share the rows of each.
    pub fn made(&self, chunk: &Expr, boxes: &Boxes) -> Stmt {
        let Prologue { nest, pitch, ring_pitch, granule, .. } = self.prologue;
        let mut body = Vec::new();
        let done = Expr::symbol("chunk");
        let length = named(&mut body, "chunk_terms".into(), part(&self.depth.length, &done, chunk));
        let terms = &Span { start: &self.depth.start + done, length };
        let (rows, along) = if self.order == Order::AlongDepth { (self.lines, terms) } else { (terms, self.lines) };
        let top = named(&mut body, "chunk_top".into(), self.base.floor_div(*pitch) + &rows.start);
        let left = named(&mut body, "chunk_left".into(), (self.base.modulo(*pitch) + &along.start).floor_div(*granule));
        let own = own_rows(&Span { start: top.clone(), length: rows.length.clone() }, &rows.length, &mut body);
        let along = Span { start: left.clone(), length: along.length.floor_div(*granule) };

        let in_boxes = |rows: &Run, steps: Run| {
            let place = |skipped: &Expr| {
                let in_slot =
                    (&rows.span.start + skipped - &top) * *ring_pitch + (&steps.span.start - &left) * *granule;
                let at = rows.after(skipped).into_iter().chain(steps.coordinates.iter().cloned());
                let names = at.map(|(axis, at)| Stmt::Let(coordinate(axis).into(), at));
                names.chain([Stmt::Let(RING_AT.into(), slot_start(self.prologue) + in_slot)]).collect()
            };
            vec![boxes.over(&rows.span, &steps.span.length, place)]
        };
        let work = for_each_run(nest, &self.prologue.rows, "line", &own, |rows| {
            for_each_run(nest, &self.prologue.along, "step", &along, |steps| in_boxes(&rows, steps))
        });
        body.extend(in_one_slot(Pipe::Outbound, [FREE, FULL], work));
        Stmt::Loop(Loop {
            step: chunk.clone(),
            ..Loop::new("chunks", "chunk", Expr::ZERO, self.depth.length.clone(), body)
        })
    }
}
