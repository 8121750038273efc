//! The statements that only Ascend has, and what each of them reads.

use super::ir::{AscendIsa, CubeInstruction, Memory, Stmt};
use super::plane_call::PlaneCall;
use super::vector::{Instr, Operand, Reg, VectorOp};
use crate::graph::{DType, Expr, ReduceOp};
use crate::schedule::ir::Part;

pub(super) type Visit<'v> = &'v mut dyn FnMut(Part<'_, AscendIsa>);

#[derive(Clone, Debug)]
pub(crate) enum Instruction {
    Copy(Box<Copy>),
    Reorder(Box<Reorder>),
    /// Has the copies that follow combine their elements with those in global memory, or no longer.
    CombineCopies(Option<(ReduceOp, DType)>),
    /// Transposes the plane at `offset`. `sizes` are its rows and columns, and the pitches of `from` and `to`.
    Transpose {
        from: Memory,
        to: Memory,
        offset: Expr,
        sizes: [Expr; 4],
    },
    /// Zeroes a row of f32 totals.
    ClearRow {
        row: Memory,
        length: Expr,
    },
    AddRow {
        total: Memory,
        terms: Memory,
        length: Expr,
    },
    /// Adds rows of f32 terms into the first.
    FoldRows {
        terms: Memory,
        rows: Expr,
        pitch: Expr,
    },
    /// Zeroes the f32 in which vector functions leave the code of a failed check.
    ClearFlag(Memory),
    /// Reports the check whose code a vector function left in this f32 buffer, if any.
    ReportFlag(Memory),
    /// Declares how many lanes the strips that follow cover.
    Lanes(Expr),
    /// Takes the next strip of them.
    NextStrip,
    /// Makes a thread's stores visible to the core's other pipes.
    Publish,
    /// Orders the loads of a register-level function after its stores, or else its stores after its loads.
    Fence {
        after_stores: bool,
    },
    Vector(Instr),
    OnPlanes(PlaneCall),
    /// Lets the vector calls of `dav-2201` end before the next one starts.
    VectorBarrier,
    Cube(Box<CubeInstruction>),
}

/// DMA between global memory and UB: `rows` runs of `length`. All in elements.
#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub inbound: bool,
    pub local: (Memory, Expr),
    pub global: (Memory, Expr),
    pub rows: Expr,
    pub length: Expr,
    /// For a load: how far into its row in UB each run starts.
    pub indent: Expr,
    pub local_pitch: Expr,
    pub global_pitch: Expr,
    pub compact: bool,
    pub bypass_l2: bool,
}

/// An NDDMA load. Each axis is `[size, global pitch, local pitch]`, innermost first.
#[derive(Clone, Debug)]
pub(crate) struct Reorder {
    pub local: (Memory, Expr),
    pub global: (Memory, Expr),
    pub axes: Vec<[Expr; 3]>,
    pub bypass_l2: bool,
}

impl From<Instruction> for Stmt {
    fn from(instruction: Instruction) -> Self {
        Self::Own(instruction)
    }
}

pub(super) fn word(visit: Visit, text: &str) {
    visit(Part::Word(format_args!("{text}")));
}

/// A word, and the indices that it explains.
pub(super) fn sizes<'a>(visit: Visit, title: &str, sizes: impl IntoIterator<Item = &'a Expr>) {
    word(visit, title);
    sizes.into_iter().for_each(|size| visit(Part::Index(size)));
}

pub(super) fn moved(visit: Visit, verb: &str, to: (&Memory, &Expr), from: (&Memory, &Expr)) {
    word(visit, verb);
    visit(Part::Memory(to.0, to.1));
    word(visit, "from");
    visit(Part::Memory(from.0, from.1));
}

impl Instruction {
    pub(super) fn parts(&self, visit: Visit) {
        match self {
            Self::Copy(copy) => copy.parts(visit),
            Self::Reorder(reorder) => {
                let Reorder { local, global, axes, .. } = &**reorder;
                moved(visit, "reorder", (&local.0, &local.1), (&global.0, &global.1));
                axes.iter().for_each(|axis| sizes(visit, "axis", axis));
            }
            Self::CombineCopies(Some((op, dtype))) => {
                visit(Part::Word(format_args!("copies combine {dtype} by {op:?}")))
            }
            Self::CombineCopies(None) => word(visit, "copies replace"),
            Self::Transpose { from, to, offset, sizes: shape } => {
                moved(visit, "transpose", (to, offset), (from, offset));
                sizes(visit, "plane", &shape[..2]);
                sizes(visit, "pitches", &shape[2..]);
            }
            Self::ClearRow { row, length } => {
                word(visit, "clear");
                visit(Part::Memory(row, &Expr::ZERO));
                sizes(visit, "length", [length]);
            }
            Self::AddRow { total, terms, length } => {
                moved(visit, "add to", (total, &Expr::ZERO), (terms, &Expr::ZERO));
                sizes(visit, "length", [length]);
            }
            Self::FoldRows { terms, rows, pitch } => {
                word(visit, "fold");
                visit(Part::Memory(terms, &Expr::ZERO));
                sizes(visit, "rows", [rows]);
                sizes(visit, "pitch", [pitch]);
            }
            Self::ClearFlag(flag) | Self::ReportFlag(flag) => {
                word(visit, if matches!(self, Self::ClearFlag(_)) { "clear" } else { "report" });
                visit(Part::Memory(flag, &Expr::ZERO));
            }
            Self::Lanes(count) => sizes(visit, "lanes", [count]),
            Self::NextStrip => word(visit, "next strip"),
            Self::Publish => word(visit, "publish"),
            Self::Fence { after_stores } => word(visit, if *after_stores { "fence stores" } else { "fence loads" }),
            Self::Vector(instr) => {
                vector_parts(instr, visit);
                visit(Part::Word(format_args!("over {:?}", instr.span)));
            }
            Self::OnPlanes(call) => call.parts(visit),
            Self::VectorBarrier => word(visit, "vector barrier"),
            Self::Cube(instruction) => instruction.parts(visit),
        }
    }
}

impl Copy {
    fn parts(&self, visit: Visit) {
        let local = (&self.local.0, &self.local.1);
        let global = (&self.global.0, &self.global.1);
        let (to, from) = if self.inbound { (local, global) } else { (global, local) };
        moved(visit, "copy", to, from);
        sizes(visit, "length", [&self.length]);
        if !self.indent.is(0) {
            sizes(visit, "indent", [&self.indent]);
        }
        if !self.rows.is(1) {
            sizes(visit, "rows", [&self.rows]);
            sizes(visit, "pitches", [&self.global_pitch, &self.local_pitch]);
        }
        if self.compact {
            word(visit, "compact");
        }
        if self.bypass_l2 {
            word(visit, "past L2");
        }
    }
}

fn vector_parts(Instr { result, op, memories, .. }: &Instr, visit: Visit) {
    if let Some(Reg { id, dtype }) = result {
        visit(Part::Word(format_args!("r{id}: {dtype} =")));
    }
    match op {
        VectorOp::Splat(_) => word(visit, "splat"),
        VectorOp::Iota => word(visit, "iota"),
        VectorOp::Load { .. } => word(visit, "load"),
        VectorOp::Broadcast { .. } => word(visit, "broadcast"),
        VectorOp::Gather { .. } | VectorOp::GatherPiece { .. } => word(visit, "gather"),
        VectorOp::GatherPairs { .. } => word(visit, "gather pairs"),
        VectorOp::BothHalves(_) => word(visit, "both halves"),
        VectorOp::WidenUpper(_) => word(visit, "widen upper"),
        VectorOp::Store { .. } => word(visit, "store"),
        VectorOp::Scatter { .. } => word(visit, "scatter"),
        VectorOp::Unary(op, _) => visit(Part::Word(format_args!("{op:?}"))),
        VectorOp::Binary(op, ..) => visit(Part::Word(format_args!("{op:?}"))),
        VectorOp::MultiplyAdd(..) => word(visit, "multiply-add"),
        VectorOp::Quotient(..) => word(visit, "quotient"),
        VectorOp::Compare(op, ..) => visit(Part::Word(format_args!("{op:?}"))),
        VectorOp::Select(..) => word(visit, "select"),
        VectorOp::Convert { wraps, .. } => word(visit, if *wraps { "wrap" } else { "convert" }),
        VectorOp::Permute { .. } => word(visit, "permute"),
        VectorOp::Fold { op, .. } => visit(Part::Word(format_args!("fold {op:?}"))),
        VectorOp::Call(routine, _) => visit(Part::Word(format_args!("{routine:?}"))),
    }
    match op {
        VectorOp::Load { memory, offset }
        | VectorOp::Broadcast { memory, offset }
        | VectorOp::Store { memory, offset, .. } => {
            visit(Part::Memory(&memories[*memory], offset));
        }
        VectorOp::Scatter { memory, .. } => visit(Part::Memory(&memories[*memory], &Expr::ZERO)),
        VectorOp::Gather { memory, base, .. }
        | VectorOp::GatherPiece { memory, base, .. }
        | VectorOp::GatherPairs { memory, base, .. } => visit(Part::Memory(&memories[*memory], &(*base).into())),
        _ => {}
    }
    op.inputs().iter().for_each(|input| visit(Part::Word(format_args!("r{}", input.id))));
    match op {
        VectorOp::Splat(scalar) | VectorOp::Binary(_, _, scalar) | VectorOp::Compare(_, _, scalar) => match scalar {
            Operand::Reg(_) => {}
            Operand::Literal(value) => visit(Part::Word(format_args!("{value}"))),
            Operand::Index(index) => visit(Part::Index(index)),
        },
        VectorOp::Quotient(_, divisor) => visit(Part::Index(divisor)),
        _ => {}
    }
}
