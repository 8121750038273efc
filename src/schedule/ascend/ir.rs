//! Ascend's side of the kernel IR: its memory spaces and pipes, and how functions make up a kernel.

pub(crate) use super::cube::{CubeInstruction, CubeMode};
pub(crate) use super::instruction::{Copy, Instruction, Reorder};
pub(crate) use super::plane_call::{Argument, Callee, PlaneCall, PlaneView};
use super::vector::{Register, Routine};
use crate::analysis::ascend::{Condition, Lets};
use crate::graph::{Expr, ReduceOp};
use crate::schedule::ir::{self, Isa, Listing, Part};
pub(crate) use crate::schedule::ir::{FunctionCall, FunctionId, named, walk};
use std::convert::Infallible;
use std::fmt::{self, Display, Formatter};

/// The symbol of a core's number in its launch.
pub(crate) const BLOCK: &str = "block";
/// The symbol of a SIMT thread's number in its core.
pub(crate) const THREAD: &str = "threadIdx.x";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AscendIsa;

pub(crate) type Stmt = ir::Stmt<AscendIsa>;
pub(crate) type Loop = ir::Loop<AscendIsa>;
pub(crate) type Flag = ir::Flag<AscendIsa>;
pub(crate) type Formula = ir::Formula<AscendIsa>;
pub(crate) type LocalType = ir::LocalType<AscendIsa>;
pub(crate) type Memory = ir::Memory<AscendIsa>;
pub(crate) type PipeStep = ir::sync::PipeStep<AscendIsa>;

impl Isa for AscendIsa {
    type Space = Space;
    type Pipe = Pipe;
    type Record = Infallible;
    type Operation = Operation;
    type Instruction = Instruction;

    /// Ids 6 and 7 are the compiler's.
    const EVENTS: i64 = 6;

    fn has_effect(operation: &Operation) -> bool {
        matches!(operation, Operation::Checked | Operation::Atomic(_))
    }

    fn parts(instruction: &Instruction, visit: &mut dyn FnMut(Part<'_, Self>)) {
        instruction.parts(visit);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Space {
    Global,
    UnifiedBuffer,
    /// A Cube core's L1, by what it holds there.
    LeftL1,
    RightL1,
    BiasL1,
    LeftL0,
    RightL0,
    BiasTable,
    /// L0C.
    Sums,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pipe {
    Inbound,
    /// On a Cube core, from L1 to L0.
    Feed,
    Matrix,
    /// From L0C to global memory.
    Fix,
    Scalar,
    Vector,
    Outbound,
}

/// On single elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// One of our own math routines, for the scalar unit.
    Routine(Routine),
    /// Wraps an index into an extent. The third operand is the code to report if it lies outside, or 0 for none.
    Checked,
    /// For threads: combines the element at an address with a value.
    Atomic(ReduceOp),
}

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
    /// The work of a vector core.
    pub body: Vec<Stmt>,
    /// That of a Cube core. If there is any, each block is one such core, with its two vector cores if they have work.
    pub on_the_cube: Vec<Stmt>,
}

/// What runs a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// The vector unit of `dav-3510`, on registers.
    Registers,
    /// The vector unit of `dav-2201`, on planes in UB.
    Planes,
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

impl Memory {
    pub fn is_global(&self) -> bool {
        self.space == Space::Global
    }
}

impl Entry {
    /// With no work yet.
    pub(super) fn on(blocks: Expr) -> Self {
        Self { blocks, declared_ub: None, functions: Vec::new(), body: Vec::new(), on_the_cube: Vec::new() }
    }

    /// Adds the function, and gives the statement that runs it.
    pub(super) fn call(&mut self, mut function: Function) -> Stmt {
        let is_namesake = |other: &&Function| other.name.trim_end_matches(char::is_numeric) == function.name;
        let namesakes = self.functions.iter().filter(is_namesake).count();
        if namesakes > 0 {
            function.name += &(namesakes + 1).to_string();
        }
        ir::clean(&mut function.body);
        let mut captures = ir::captures(&function.body);
        captures.remove(THREAD);
        self.functions.push(function);
        Stmt::Call(FunctionCall { function: FunctionId::new(self.functions.len() - 1), captures })
    }
}

/// Also the suffix of a memory's name.
impl Display for Space {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Global => "gm",
            Self::UnifiedBuffer => "ub",
            Self::LeftL1 | Self::RightL1 | Self::BiasL1 => "l1",
            Self::LeftL0 => "l0a",
            Self::RightL0 => "l0b",
            Self::BiasTable => "table",
            Self::Sums => "l0c",
        })
    }
}

/// The vendor's name for it.
impl Display for Pipe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inbound => "MTE2",
            Self::Feed => "MTE1",
            Self::Matrix => "M",
            Self::Fix => "FIX",
            Self::Scalar => "S",
            Self::Vector => "V",
            Self::Outbound => "MTE3",
        })
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Routine(routine) => write!(f, "{routine:?}"),
            Self::Checked => f.write_str("checked"),
            Self::Atomic(op) => write!(f, "atomic{op:?}"),
        }
    }
}

impl Display for Unit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registers => f.write_str("vector registers"),
            Self::Planes => f.write_str("planes in UB"),
            Self::Threads { count, wide } => write!(f, "{count} threads, {}-bit offsets", if *wide { 64 } else { 32 }),
            Self::Scalar => f.write_str("the scalar unit"),
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.args.iter().try_for_each(|arg| writeln!(f, "tensor {}: {}", arg.name, arg.dtype))?;
        self.variants.iter().try_for_each(|variant| variant.fmt(f))
    }
}

impl Display for Variant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "variant")?;
        self.conditions.iter().try_for_each(|it| writeln!(f, "  when {} <= {}", it.low, it.high))?;
        self.lets.0.iter().try_for_each(|(name, value)| writeln!(f, "  let {name} = {value}"))?;
        for (memory, byte_offset) in &self.scratch {
            writeln!(f, "  scratch {}: {} at byte {byte_offset}", memory.name, memory.dtype)?;
        }
        for entry in &self.entries {
            for (id, function) in FunctionId::number(&entry.functions) {
                writeln!(f, "  function {id}, {}, on {}", function.name, function.unit)?;
                Listing { stmts: &function.body, depth: 2 }.fmt(f)?;
            }
            if entry.on_the_cube.is_empty() {
                writeln!(f, "  launch on {} cores", entry.blocks)?;
            } else {
                writeln!(f, "  launch on {} Cube cores", entry.blocks)?;
                Listing { stmts: &entry.on_the_cube, depth: 2 }.fmt(f)?;
                entry.body.first().map_or(Ok(()), |_| writeln!(f, "  and on their vector cores"))?;
            }
            Listing { stmts: &entry.body, depth: 2 }.fmt(f)?;
        }
        Ok(())
    }
}
