//! The work of a Cube core on one tile: chunks of both factors through L1, steps of them through L0, and the sums out.
//!
//! Every buffer has two slots, which take turns for as long as the core runs, so that no pipe drains between tiles.

use super::instruction::{At, CubeInstruction};
use crate::analysis::ascend::cube::BIAS_BYTES;
use crate::analysis::loops::Order;
use crate::graph::{CompareOp, DType, Expr};
use crate::schedule::ascend::ir::{Flag, Formula, LocalType, Loop, Memory, Pipe, PipeStep, Space, Stmt, named};
use crate::schedule::ir::sync::{Pipeline, pipelined};
use crate::schedule::ir::{Names, Place};
use crate::target::ascend::Ascend;

const SLOTS: i64 = 2;
/// The variables that say which slot of L1, of L0A and L0B, and of L0C is next.
const TURNS: [&str; 3] = ["chunk_slot", "step_slot", "sum_slot"];
/// The bias table has one slot. Its event follows those of the slots of L0.
const BIAS_EVENT: i64 = SLOTS;

/// The sizes that buffers are laid out for.
pub(super) struct Capacity {
    pub rows: Expr,
    pub columns: Expr,
    pub chunk: Expr,
    pub step: Expr,
    pub sum_slots: Expr,
}

/// One factor of a tile, in global memory.
pub(super) struct Source {
    /// Its first element.
    pub at: At,
    pub order: Order,
    pub pitch: Expr,
}

/// One tile of one product.
pub(super) struct TileProduct {
    pub left: Source,
    pub right: Source,
    pub bias: Option<At>,
    pub rows: Expr,
    pub columns: Expr,
    pub depth: Expr,
    pub may_have_no_depth: bool,
}

pub(super) struct Multiplier<'a> {
    device: &'a Ascend,
    names: Names,
    /// The flags that open and close each pipeline, once for the whole loop over tiles.
    opening: Vec<Stmt>,
    closing: Vec<Stmt>,
    /// Which of [`TURNS`], and then whether the bias table, have those flags already.
    is_open: [bool; 4],
}

impl Source {
    fn at_depth(&self, depth: &Expr) -> At {
        let skipped = if self.order == Order::AlongDepth { depth.clone() } else { depth * &self.pitch };
        (self.at.0.clone(), &self.at.1 + skipped)
    }
}

impl<'a> Multiplier<'a> {
    pub fn new(device: &'a Ascend, tensors: &[Memory]) -> Self {
        Self { device, names: Names::beside(tensors), opening: Vec::new(), closing: Vec::new(), is_open: [false; 4] }
    }

    /// `stmts`, which hold all that [`Self::tile`] gave, with what must go around them.
    pub fn around(self, stmts: Vec<Stmt>) -> Vec<Stmt> {
        let turns = TURNS.map(|name| Stmt::variable(name, LocalType::Index, Some(0.into())));
        [turns.into(), self.opening, stmts, self.closing].concat()
    }

    /// Multiplies one tile. `drain` gives the statements that take the sums away from L0C, on the pipe of Fixpipe.
    pub fn tile(
        &mut self,
        product: &TileProduct,
        room: &Capacity,
        drain: impl FnOnce(&Memory, Expr) -> Vec<Stmt>,
    ) -> Stmt {
        let dtype = product.left.at.0.dtype;
        let sum_type = if dtype.is_float() { DType::F32 } else { DType::I32 };
        let mut body = Vec::new();
        let half = self.device.cube().l0c_bytes as i64 / SLOTS;
        let sums = self.buffer("sums", sum_type, Space::Sums, turn(2) * half, &room.rows * &room.columns, &mut body);
        let chunks = self.chunks(product, room, &sums);
        let square = if dtype.bytes() == 1 && product.left.order == Order::AcrossDepth { 32 } else { 16 };
        let steps = vec![
            PipeStep { pipe: Pipe::Matrix, reads: Vec::new(), writes: vec![sums.id], stmts: vec![chunks] },
            PipeStep {
                pipe: Pipe::Fix,
                reads: vec![sums.id],
                writes: Vec::new(),
                stmts: drain(&sums, product.rows.round_up(square)),
            },
        ];
        body.extend(self.taking_turns(2, steps, &room.sum_slots));
        Stmt::Block(Vec::new(), body)
    }

    /// The loop over the chunks of the depth.
    fn chunks(&mut self, product: &TileProduct, room: &Capacity, sums: &Memory) -> Stmt {
        let dtype = product.left.at.0.dtype;
        let bytes = dtype.bytes() as i64;
        let mut body = Vec::new();
        let start = Expr::symbol("chunk");
        let terms = named(&mut body, "chunk_terms".into(), part(&product.depth, &start, &room.chunk));

        let half = self.device.cube().l1_bytes as i64 / SLOTS;
        let bias_at = turn(0) * half;
        let left_at = &bias_at + BIAS_BYTES;
        let right_at = &left_at + &room.rows * &room.chunk * bytes;
        let left = self.buffer("left", dtype, Space::LeftL1, left_at, &room.rows * &room.chunk, &mut body);
        let right = self.buffer("right", dtype, Space::RightL1, right_at, &room.columns * &room.chunk, &mut body);
        let sides = [(&left, &product.left, &product.rows), (&right, &product.right, &product.columns)];
        let mut staging: Vec<Stmt> = Vec::new();
        for (to, source, lines) in sides {
            let Source { order, pitch, .. } = source;
            let from = source.at_depth(&start);
            let lines = lines.clone();
            let depth = terms.clone();
            staging.push(
                CubeInstruction::Stage { to: to.clone(), from, order: *order, lines, depth, pitch: pitch.clone() }
                    .into(),
            );
        }
        if product.may_have_no_depth {
            // A sum of no terms is made of one term that is zero.
            let clear = |to: &Memory, lines: &Expr| {
                CubeInstruction::Clear { to: to.clone(), elements: lines * &room.chunk }.into()
            };
            let otherwise = vec![clear(&left, &room.rows), clear(&right, &room.columns)];
            let condition = Formula::from(&terms).compare(CompareOp::Gt, 0);
            staging = vec![Stmt::If { condition, then: staging, otherwise }];
        }
        let bias = product.bias.as_ref().map(|from| {
            let elements = Expr::from(BIAS_BYTES / from.0.dtype.bytes() as i64);
            let to = self.buffer("bias", from.0.dtype, Space::BiasL1, bias_at, elements, &mut body);
            let stage =
                CubeInstruction::StageBias { to: to.clone(), from: from.clone(), columns: product.columns.clone() };
            staging.push(Stmt::when(is_zero(&start), vec![stage.into()]));
            to
        });

        let staged = if product.may_have_no_depth { terms.at_least(1) } else { terms };
        let staged = named(&mut body, "staged".into(), staged);
        let steps = self.steps(product, room, [&left, &right], bias.as_ref(), sums, &staged);
        let in_l1 = vec![left.id, right.id];
        let steps = vec![
            PipeStep { pipe: Pipe::Inbound, reads: Vec::new(), writes: in_l1.clone(), stmts: staging },
            PipeStep { pipe: Pipe::Feed, reads: in_l1, writes: Vec::new(), stmts: vec![steps] },
        ];
        body.extend(self.taking_turns(0, steps, &SLOTS.into()));
        let end = if product.may_have_no_depth { product.depth.at_least(1) } else { product.depth.clone() };
        Stmt::Loop(Loop { step: room.chunk.clone(), ..Loop::new("chunks", "chunk", Expr::ZERO, end, body) })
    }

    /// The loop over the steps of one chunk, which has `staged` terms.
    fn steps(
        &mut self,
        product: &TileProduct,
        room: &Capacity,
        in_l1: [&Memory; 2],
        bias: Option<&Memory>,
        sums: &Memory,
        staged: &Expr,
    ) -> Stmt {
        let dtype = in_l1[0].dtype;
        let mut body = Vec::new();
        let start = Expr::symbol("step");
        let terms = named(&mut body, "step_terms".into(), part(staged, &start, &room.step));
        let done = Expr::symbol("chunk") + &start;
        let at = turn(1) * (self.device.cube().l0a_bytes as i64 / SLOTS);
        let left = self.buffer("left", dtype, Space::LeftL0, at.clone(), &room.rows * &room.step, &mut body);
        let right = self.buffer("right", dtype, Space::RightL0, at, &room.columns * &room.step, &mut body);
        let factors = [(left, product.left.order), (right, product.right.order)];
        let feed = |(((to, order), from), lines): ((&(Memory, Order), &Memory), &Expr)| {
            let [lines, staged, start, depth] = [lines, staged, &start, &terms].map(Expr::clone);
            CubeInstruction::Feed { to: to.clone(), from: from.clone(), order: *order, lines, staged, start, depth }
                .into()
        };
        let mut feeding: Vec<Stmt> =
            factors.iter().zip(in_l1).zip([&product.rows, &product.columns]).map(feed).collect();
        let mut multiplying = Vec::new();

        let table_is_free = Flag { from: Pipe::Matrix, to: Pipe::Feed, event: BIAS_EVENT.into() };
        let table = bias.map(|from| {
            let elements = Expr::from(BIAS_BYTES / sums.dtype.bytes() as i64);
            let to = self.buffer("bias", sums.dtype, Space::BiasTable, Expr::ZERO, elements, &mut body);
            let feed =
                CubeInstruction::FeedBias { to: to.clone(), from: from.clone(), columns: product.columns.clone() };
            feeding.push(Stmt::when(is_zero(&done), vec![Stmt::Wait(table_is_free.clone()), feed.into()]));
            multiplying.push(Stmt::when(is_zero(&done), vec![Stmt::Set(table_is_free.clone())]));
            self.open(3, vec![Stmt::Set(table_is_free.clone())], vec![Stmt::Wait(table_is_free)]);
            to
        });
        let in_l0: Vec<_> = factors.iter().map(|(memory, _)| memory.id).collect();
        let sides = [product.rows.clone(), product.columns.clone(), terms];
        multiplying
            .insert(0, CubeInstruction::Multiply { sums: sums.clone(), factors, bias: table, sides, done }.into());
        let steps = vec![
            PipeStep { pipe: Pipe::Feed, reads: Vec::new(), writes: in_l0.clone(), stmts: feeding },
            PipeStep { pipe: Pipe::Matrix, reads: in_l0, writes: Vec::new(), stmts: multiplying },
        ];
        body.extend(self.taking_turns(1, steps, &SLOTS.into()));
        Stmt::Loop(Loop { step: room.step.clone(), ..Loop::new("steps", "step", Expr::ZERO, staged.clone(), body) })
    }

    /// Two steps with the flags between them, on the slot that variable `which` names, which then moves on.
    fn taking_turns(&mut self, which: usize, steps: Vec<PipeStep>, slots: &Expr) -> Vec<Stmt> {
        let Pipeline { before, mut body, after } = pipelined(steps, &turn(which), SLOTS, 0);
        self.open(which, before, after);
        if !slots.is(1) {
            body.push(Stmt::Assign(Place::local(TURNS[which]), Formula::Index(slots - 1 - turn(which))));
        }
        body
    }

    fn open(&mut self, which: usize, before: Vec<Stmt>, after: Vec<Stmt>) {
        if !std::mem::replace(&mut self.is_open[which], true) {
            self.opening.extend(before);
            self.closing.extend(after);
        }
    }

    fn buffer(
        &mut self,
        name: &str,
        dtype: DType,
        space: Space,
        byte_offset: Expr,
        elements: Expr,
        stmts: &mut Vec<Stmt>,
    ) -> Memory {
        let memory: Memory = self.names.memory_called(format!("{name}_{space}"), dtype, space);
        stmts.push(Stmt::Buffer { memory: memory.clone(), byte_offset, elements });
        memory
    }
}

fn turn(which: usize) -> Expr {
    Expr::symbol(TURNS[which])
}

fn is_zero(index: &Expr) -> Formula {
    Formula::from(index).compare(CompareOp::Eq, 0)
}

/// The length of the part of `0..whole` that begins at `start`, a multiple of `longest`.
pub(super) fn part(whole: &Expr, start: &Expr, longest: &Expr) -> Expr {
    match whole.exact_div(longest) {
        Some(_) => longest.clone(),
        None if whole.never_exceeds(longest) => whole.clone(),
        None => longest.at_most(whole - start),
    }
}
