//! The Ascend kernel IR: every loop, copy, flag and instruction, ready to print.
//!
//! Expressions here hold no variables. Their symbols are dimensions, host values, loop counters and `Let`s.

use super::vector::{Instr, Register, Routine};
use crate::analysis::ascend::{Condition, Lets};
use crate::analysis::loops::Guard;
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Scalar, UnaryOp};
use crate::schedule::unroll::Unroll;

#[derive(Debug)]
pub(crate) struct Kernel {
    /// The symbol of each of the program's dimensions.
    pub dims: Vec<String>,
    pub args: Vec<Memory>,
    /// The first whose conditions hold is launched.
    pub variants: Vec<Variant>,
    pub scratch_bytes: Expr,
}

#[derive(Debug)]
pub(crate) struct Variant {
    pub conditions: Vec<Condition>,
    pub lets: Lets,
    /// With each one's byte offset in the scratch area.
    pub scratch: Vec<(Memory, Expr)>,
    /// Launched in order.
    pub entries: Vec<Entry>,
}

/// One `__global__` function.
#[derive(Debug)]
pub(crate) struct Entry {
    /// With none, nothing is launched.
    pub blocks: Expr,
    /// What a launch with SIMT functions must declare.
    pub declared_ub: Option<Expr>,
    pub functions: Vec<Function>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Memory {
    pub name: String,
    pub dtype: DType,
    pub global: bool,
}

/// What runs a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// The vector unit of `dav-3510`, on registers.
    Registers,
    /// The vector unit of `dav-2201`, on temporaries in UB.
    Temporaries,
    Threads {
        count: i64,
        wide: bool,
    },
    Scalar,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    pub purpose: String,
    pub unit: Unit,
    pub registers: Vec<Register>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pipe {
    Inbound,
    Scalar,
    Vector,
    Outbound,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Flag {
    pub from: Pipe,
    pub to: Pipe,
    pub id: Expr,
}

#[derive(Clone, Debug)]
pub(crate) enum Stmt {
    Note(String),
    Let(String, Expr),
    Loop(Loop),
    /// Runs if every guard holds; without guards it is a plain block.
    Block(Vec<Guard>, Vec<Stmt>),
    /// Declares the variable that `WhenChanged` keeps its last key in.
    Unseen(String),
    WhenChanged {
        last: String,
        key: Expr,
        body: Vec<Stmt>,
    },
    /// Names a part of UB.
    Buffer {
        memory: Memory,
        byte_offset: Expr,
        elements: Expr,
    },
    Copy(Box<Copy>),
    Reorder(Box<Reorder>),
    /// Transposes the plane at `offset`. `sizes` are its rows and columns, and the pitches of `from` and `to`.
    Transpose {
        from: Memory,
        to: Memory,
        offset: Expr,
        sizes: [Expr; 4],
    },
    Set(Flag),
    Wait(Flag),
    /// Waits for every pipe.
    Barrier,
    /// Runs the entry's function at this position.
    Call(usize),
    /// Zeroes the f32 in which vector functions leave the code of a failed check.
    ClearFlag(Memory),
    /// Reports the check whose code a vector function left in this f32 buffer, if any.
    ReportFlag(Memory),
    /// Declares a scalar, or with `declares` off, assigns to it.
    Value {
        name: String,
        dtype: DType,
        op: ScalarOp,
        declares: Option<Mutability>,
    },
    Write {
        memory: Memory,
        offset: Expr,
        value: String,
    },
    /// Starts a strip: declares what is left of the lanes before the loop, or takes the next strip inside it.
    Lanes(Expr),
    NextStrip,
    /// Makes a thread's stores visible to the core's other pipes.
    Publish,
    /// Orders the loads of a register-level function after its stores, or else its stores after its loads.
    Fence {
        after_stores: bool,
    },
    Vector(Instr),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mutability {
    Constant,
    Variable,
}

/// `for (counter = from; counter < to; counter += step)`.
#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The stable name that hints use.
    pub label: String,
    pub counter: String,
    pub from: Expr,
    pub to: Expr,
    pub step: i64,
    pub unroll: Option<Unroll>,
    pub body: Vec<Stmt>,
}

/// DMA between global memory and UB: `rows` runs of `length`. All in elements.
#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub inbound: bool,
    pub local: (Memory, Expr),
    pub global: (Memory, Expr),
    pub rows: Expr,
    pub length: Expr,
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

/// Operands are the names of earlier values.
#[derive(Clone, Debug)]
pub(crate) enum ScalarOp {
    Const(Scalar),
    Position(Expr),
    Inside(Guard),
    Load {
        memory: Memory,
        offset: Expr,
        guards: Vec<Guard>,
    },
    Index {
        value: String,
        extent: Expr,
        check: usize,
        guards: Vec<Guard>,
    },
    Unary(UnaryOp, String),
    Binary(BinaryOp, String, String),
    /// One of our own math routines, for the scalar unit.
    Routine(Routine, Vec<String>),
    Compare(CompareOp, String, String),
    Select(String, String, String),
    Cast(DType, String),
}

impl Stmt {
    pub fn counted(label: &str, counter: &str, count: Expr, body: Vec<Stmt>) -> Self {
        Self::Loop(Loop {
            label: label.into(),
            counter: counter.into(),
            from: Expr::ZERO,
            to: count,
            step: 1,
            unroll: None,
            body,
        })
    }

    pub fn body(&self) -> &[Stmt] {
        match self {
            Self::Loop(Loop { body, .. }) | Self::Block(_, body) | Self::WhenChanged { body, .. } => body,
            _ => &[],
        }
    }

    pub fn body_mut(&mut self) -> Option<&mut Vec<Stmt>> {
        match self {
            Self::Loop(Loop { body, .. }) | Self::Block(_, body) | Self::WhenChanged { body, .. } => Some(body),
            _ => None,
        }
    }
}

/// Visits statements in program order, each before those inside it.
pub(crate) fn walk<'a>(stmts: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in stmts {
        visit(stmt);
        walk(stmt.body(), visit);
    }
}

/// `value` as a symbol, defined in `stmts`, unless it is simple already.
pub(super) fn named(stmts: &mut Vec<Stmt>, name: String, value: Expr) -> Expr {
    if value.as_const().is_some() || matches!(value.as_atom(), Some(crate::graph::expr::Atom::Symbol(_))) {
        return value;
    }
    let symbol = Expr::symbol(&name);
    stmts.push(Stmt::Let(name, value));
    symbol
}
