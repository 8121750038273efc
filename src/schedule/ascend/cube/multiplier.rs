//! The work of a Cube core on one tile: chunks of both factors through L1, steps of them through L0, and the sums out.
//!
//! Every buffer has two slots, which take turns for as long as the core runs, so that no pipe drains between tiles.

use super::instruction::{At, CubeInstruction, CubeMode};
use super::prologue;
use super::runs::placed;
use crate::analysis::ascend::cube::{BIAS_BYTES, Outlet};
use crate::analysis::loops::{Factor, Order};
use crate::graph::{CompareOp, DType, Expr};
use crate::schedule::ascend::ir::{Flag, Formula, LocalType, Loop, Memory, Pipe, PipeStep, Space, Stmt, named};
use crate::schedule::ir::sync::{Pipeline, pipelined};
use crate::schedule::ir::{Names, Place};
use crate::target::ascend::Ascend;

const SLOTS: i64 = 2;
/// The variables that say which slot of L1, of L0A and L0B, and of L0C is next.
const TURNS: [&str; 3] = ["chunk_slot", "step_slot", "sum_slot"];
/// The variables that say which chunk of a right factor is in the next slot of L1, and in the other.
const HELD: [&str; 2] = ["held_next", "held_other"];
/// The bias table has one slot. Its event follows those of the slots of L0.
const BIAS_EVENT: i64 = SLOTS;

/// The sizes that buffers are laid out for.
pub(super) struct Capacity {
    pub rows: Expr,
    pub columns: Expr,
    pub chunk: Expr,
    pub step: Expr,
    pub sum_slots: Expr,
    /// Whether unit flags order the Cube and Fixpipe, which must then take all of a tile in one call.
    pub streams_sums: bool,
}

/// One factor of a tile, in global memory.
pub(super) struct Source {
    /// Its first element.
    pub at: At,
    pub order: Order,
    pub pitch: Expr,
    /// Whether the vector cores make it. Each chunk is then at `at` in its turn.
    pub is_made: bool,
}

/// The sums of one tile in L0C.
pub(super) struct Sums<'a> {
    memory: Memory,
    product: &'a TileProduct,
    is_streamed: bool,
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
    /// If the right factor may still be in L1: a number that tells it from others, even with a depth added to it.
    pub right_key: Option<Expr>,
}

pub(super) struct Multiplier<'a> {
    device: &'a Ascend,
    names: Names,
    /// The flags that open and close each pipeline, once for the whole loop over tiles.
    opening: Vec<Stmt>,
    closing: Vec<Stmt>,
    /// Which of [`TURNS`], and then whether the bias table, have those flags already.
    is_open: [bool; 4],
    modes: Vec<CubeMode>,
    holds_factors: bool,
}

impl Sums<'_> {
    /// Takes some rows and columns to global memory.
    pub fn drain(&self, to: At, pitch: Expr, [corner, sides]: [[Expr; 2]; 2], outlet: Outlet) -> Stmt {
        let TileProduct { left, rows, .. } = self.product;
        let square = if left.at.0.dtype.bytes() == 1 && left.order == Order::AcrossDepth { 32 } else { 16 };
        let from = self.memory.clone();
        let height = rows.round_up(square);
        CubeInstruction::Drain { to, from, corner, sides, height, pitch, outlet, is_streamed: self.is_streamed }.into()
    }

    /// Takes them all, as they are.
    pub fn drain_whole(&self, to: At, pitch: i64) -> Stmt {
        let sides = [self.product.rows.clone(), self.product.columns.clone()];
        self.drain(to, pitch.into(), [[Expr::ZERO; 2], sides], Outlet::default())
    }
}

impl Source {
    /// A factor of the matrix at `batch`, from a line and a depth on.
    pub fn of(factor: &Factor, memories: &[Memory], batch: &[(usize, Expr)], [line, depth]: [&Expr; 2]) -> Self {
        let at = (memories[factor.arg].clone(), placed(&factor.base, batch) + factor.offset(line, depth));
        Self { at, order: factor.order, pitch: factor.pitch.clone(), is_made: false }
    }

    fn at_depth(&self, depth: &Expr) -> At {
        let skipped = if self.order == Order::AlongDepth { depth.clone() } else { depth * &self.pitch };
        (self.at.0.clone(), &self.at.1 + skipped)
    }
}

impl<'a> Multiplier<'a> {
    pub fn new(device: &'a Ascend, tensors: &[Memory]) -> Self {
        Self {
            device,
            names: Names::beside(tensors),
            opening: Vec::new(),
            closing: Vec::new(),
            is_open: [false; 4],
            modes: Vec::new(),
            holds_factors: false,
        }
    }

    /// `stmts`, which hold all that [`Self::tile`] gave, with what must go around them.
    pub fn around(self, stmts: Vec<Stmt>) -> Vec<Stmt> {
        let turns = TURNS.map(|name| Stmt::variable(name, LocalType::Index, Some(0.into())));
        let held = HELD.iter().filter(|_| self.holds_factors);
        let held = held.map(|&name| Stmt::variable(name, LocalType::Index, Some(Formula::Index((-1).into()))));
        let switched = |is_on| self.modes.iter().map(|&mode| CubeInstruction::Switch { mode, is_on }.into()).collect();
        [turns.into(), held.collect(), switched(true), self.opening, stmts, self.closing, switched(false)].concat()
    }

    /// Multiplies one tile. `drain` gives the statements that take the sums away from L0C, on the pipe of Fixpipe.
    pub fn tile(&mut self, product: &TileProduct, room: &Capacity, drain: impl FnOnce(&Sums) -> Vec<Stmt>) -> Stmt {
        let dtype = product.left.at.0.dtype;
        let sum_type = if dtype.is_float() { DType::F32 } else { DType::I32 };
        let mut body = Vec::new();
        let half = self.device.cube().l0c_bytes as i64 / SLOTS;
        let sums = self.buffer("sums", sum_type, Space::Sums, turn(2) * half, &room.rows * &room.columns, &mut body);
        let chunks = self.chunks(product, room, &sums);
        let uses_hf32 = dtype == DType::F32 && self.device.uses_hf32;
        for (mode, is_used) in [(CubeMode::Hf32, uses_hf32), (CubeMode::RowByRow, room.streams_sums)] {
            if is_used && !self.modes.contains(&mode) {
                self.modes.push(mode);
            }
        }
        let flagged = if room.streams_sums { Vec::new() } else { vec![sums.id] };
        let draining = drain(&Sums { memory: sums, product, is_streamed: room.streams_sums });
        let steps = vec![
            PipeStep { pipe: Pipe::Matrix, reads: Vec::new(), writes: flagged.clone(), stmts: vec![chunks] },
            PipeStep { pipe: Pipe::Fix, reads: flagged, writes: Vec::new(), stmts: draining },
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
        let staged_from = |to: &Memory, source: &Source, lines: &Expr| {
            let from = if source.is_made { source.at.clone() } else { source.at_depth(&start) };
            let [lines, depth, pitch] = [lines, &terms, &source.pitch].map(Expr::clone);
            let stage =
                CubeInstruction::Stage { to: to.clone(), from, order: source.order, lines, depth, pitch }.into();
            if source.is_made { prologue::when_made(stage) } else { vec![stage] }
        };
        let mut staging = staged_from(&left, &product.left, &product.rows);
        let of_the_right = staged_from(&right, &product.right, &product.columns);
        self.holds_factors |= product.right_key.is_some();
        staging.extend(match &product.right_key {
            Some(key) => unless_held(key + &start, of_the_right),
            None => of_the_right,
        });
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
        let to_come = room.streams_sums.then(|| &product.depth - &done - &sides[2]);
        let multiply = CubeInstruction::Multiply { sums: sums.clone(), factors, bias: table, sides, done, to_come };
        multiplying.insert(0, multiply.into());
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

/// `staging`, unless the next slot of L1 holds the chunk of this `key` already.
fn unless_held(key: Expr, staging: Vec<Stmt>) -> Vec<Stmt> {
    let [next, other] = HELD.map(Expr::symbol);
    vec![
        Stmt::when(Formula::from(&next).compare(CompareOp::Ne, Formula::from(&key)), staging),
        Stmt::Assign(Place::local(HELD[0]), Formula::Index(other)),
        Stmt::Assign(Place::local(HELD[1]), Formula::Index(key)),
    ]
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
