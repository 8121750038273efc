//! The kernel IR of every target: statements over named locals and memories, and the passes over them.
//!
//! It knows no device. A back end brings its memory spaces, pipes and instructions as an [`Isa`], builds statements,
//! and runs the passes that it needs. Nothing here knows how a statement is printed as C.

mod common;
mod dead_code;
mod formula;
mod liveness;
mod names;
pub(crate) mod sync;
#[cfg(test)]
mod testing;
mod text;
mod unroll;
mod uses;
mod verify;

use crate::analysis::loops::Guard;
use crate::graph::expr::Atom;
use crate::graph::ids::id_type;
use crate::graph::{DType, Expr};
use crate::schedule::unroll::Unroll;
pub(crate) use formula::{Formula, IndexOp, LocalType, Operator, Place, Storage};
pub(crate) use liveness::{Life, lives};
pub(crate) use names::{MemoryId, Name, Names};
use std::collections::BTreeSet;
use std::fmt::{self, Debug, Display};
pub(crate) use text::Listing;
pub(crate) use unroll::unroll;
pub(crate) use uses::captures;
pub(crate) use verify::verify;

/// What a target adds to the IR. A target without one of these things names `Infallible`.
pub(crate) trait Isa: Clone + Debug + PartialEq {
    /// Where a memory can lie.
    type Space: Copy + Debug + Display + PartialEq;
    /// The units that run side by side and meet through flags, ordered as data flows through them.
    type Pipe: Copy + Debug + Display + Ord;
    /// Its own types of locals.
    type Record: Clone + Debug + Display + PartialEq;
    /// Its own operators in formulas.
    type Operation: Clone + Debug + Display + PartialEq;
    /// Its own statements.
    type Instruction: Clone + Debug;

    /// The events that each pair of pipes has for its flags.
    const EVENTS: i64;

    /// Whether the operation does more than give a result.
    fn has_effect(operation: &Self::Operation) -> bool;

    /// Lists all that the instruction says. The text form prints that, and the passes learn from it what is read.
    fn parts(instruction: &Self::Instruction, visit: &mut dyn FnMut(Part<'_, Self>));
}

/// A piece of a target's instruction.
pub(crate) enum Part<'a, T: Isa> {
    /// Text that names nothing in the IR.
    Word(fmt::Arguments<'a>),
    Index(&'a Expr),
    /// A memory, from an offset in elements.
    Memory(&'a Memory<T>, &'a Expr),
}

/// An array of elements: a tensor, or a buffer on the chip.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Memory<T: Isa> {
    pub id: MemoryId,
    pub name: String,
    pub dtype: DType,
    pub space: T::Space,
}

/// Expressions here hold no variables. Their symbols are locals, or values that the host passes in.
#[derive(Clone, Debug)]
pub(crate) enum Stmt<T: Isa> {
    Note(String),
    /// Names an index.
    Let(Name, Expr),
    Define(Definition<T>),
    Assign(Place<T>, Formula<T>),
    /// Evaluates a formula for its effect.
    Do(Formula<T>),
    /// Names a part of a memory space.
    Buffer {
        memory: Memory<T>,
        byte_offset: Expr,
        elements: Expr,
    },
    Loop(Loop<T>),
    /// A scope, which runs if every guard holds.
    Block(Vec<Guard>, Vec<Stmt<T>>),
    If {
        condition: Formula<T>,
        then: Vec<Stmt<T>>,
        otherwise: Vec<Stmt<T>>,
    },
    Call(FunctionCall),
    Return,
    Set(Flag<T>),
    Wait(Flag<T>),
    /// Waits for every pipe, or every thread, of the block.
    Barrier,
    Own(T::Instruction),
}

/// A new local.
#[derive(Clone, Debug)]
pub(crate) struct Definition<T: Isa> {
    pub name: Name,
    pub kind: LocalType<T>,
    pub mutability: Mutability,
    /// Only a variable may start without one.
    pub value: Option<Formula<T>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mutability {
    Constant,
    Variable,
}

/// `for (counter = from; counter < to; counter += step)`.
#[derive(Clone, Debug)]
pub(crate) struct Loop<T: Isa> {
    /// The stable name that hints use.
    pub label: String,
    pub counter: Name,
    pub from: Expr,
    pub to: Expr,
    pub step: Expr,
    /// What the device's compiler is asked to do.
    pub unroll: Option<Unroll>,
    pub body: Vec<Stmt<T>>,
}

id_type!(
    /// A position among the functions of one launch.
    FunctionId,
    "f"
);

#[derive(Clone, Debug)]
pub(crate) struct FunctionCall {
    pub function: FunctionId,
    /// The caller's locals and memories that the function reads, under the same names.
    pub captures: BTreeSet<Name>,
}

/// Tells pipe `to` that pipe `from` has come this far.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Flag<T: Isa> {
    pub from: T::Pipe,
    pub to: T::Pipe,
    pub event: Expr,
}

impl<T: Isa> Loop<T> {
    /// From `from` to `to`, one by one.
    pub fn new(label: &str, counter: &str, from: Expr, to: Expr, body: Vec<Stmt<T>>) -> Self {
        Self { label: label.into(), counter: counter.into(), from, to, step: Expr::ONE, unroll: None, body }
    }
}

impl<T: Isa> Stmt<T> {
    pub fn counted(label: &str, counter: &str, count: Expr, body: Vec<Self>) -> Self {
        Self::Loop(Loop::new(label, counter, Expr::ZERO, count, body))
    }

    pub fn constant(name: impl Into<Name>, kind: LocalType<T>, value: Formula<T>) -> Self {
        Self::Define(Definition { name: name.into(), kind, mutability: Mutability::Constant, value: Some(value) })
    }

    pub fn variable(name: impl Into<Name>, kind: LocalType<T>, value: Option<Formula<T>>) -> Self {
        Self::Define(Definition { name: name.into(), kind, mutability: Mutability::Variable, value })
    }

    pub fn when(condition: Formula<T>, then: Vec<Self>) -> Self {
        Self::If { condition, then, otherwise: Vec::new() }
    }

    /// The statement itself, if the condition always holds.
    pub fn only_if(condition: Formula<T>, stmt: Self) -> Self {
        if condition == Formula::TRUE { stmt } else { Self::when(condition, vec![stmt]) }
    }

    /// The scopes directly inside the statement.
    pub fn bodies(&self) -> impl Iterator<Item = &Vec<Self>> {
        let bodies = match self {
            Self::Loop(Loop { body, .. }) | Self::Block(_, body) => [Some(body), None],
            Self::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        bodies.into_iter().flatten()
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Vec<Self>> {
        let bodies = match self {
            Self::Loop(Loop { body, .. }) | Self::Block(_, body) => [Some(body), None],
            Self::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        bodies.into_iter().flatten()
    }
}

/// Visits statements in program order, each before those inside it.
pub(crate) fn walk<'a, T: Isa>(stmts: &'a [Stmt<T>], visit: &mut impl FnMut(&'a Stmt<T>)) {
    for stmt in stmts {
        visit(stmt);
        stmt.bodies().for_each(|body| walk(body, visit));
    }
}

pub(crate) fn walk_mut<T: Isa>(stmts: &mut [Stmt<T>], visit: &mut impl FnMut(&mut Stmt<T>)) {
    for stmt in stmts {
        visit(stmt);
        stmt.bodies_mut().for_each(|body| walk_mut(body, visit));
    }
}

/// Computes each formula once in its scope, and drops the definitions that nothing reads. Returns the [`captures`].
pub(crate) fn clean<T: Isa>(stmts: &mut Vec<Stmt<T>>) -> BTreeSet<Name> {
    common::reuse(stmts);
    dead_code::remove(stmts)
}

/// `value` as a symbol, defined in `stmts`, unless it is simple already.
pub(crate) fn named<T: Isa>(stmts: &mut Vec<Stmt<T>>, name: String, value: Expr) -> Expr {
    if value.as_const().is_some() || matches!(value.as_atom(), Some(Atom::Symbol(_))) {
        return value;
    }
    let symbol = Expr::symbol(&name);
    stmts.push(Stmt::Let(name.into(), value));
    symbol
}
