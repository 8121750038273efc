//! CUDA's side of the kernel IR: its operations, and how device functions and their launches make up a kernel.

use super::{Size, SizeTest};
use crate::analysis::loops::{ArgId, Order};
use crate::graph::{DType, Expr, ReduceOp};
use crate::schedule::ir::{self, FunctionId, Isa, Listing, Name, Part};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CudaIsa;

pub(crate) type Stmt = ir::Stmt<CudaIsa>;
pub(crate) type Loop = ir::Loop<CudaIsa>;
pub(crate) type Formula = ir::Formula<CudaIsa>;
pub(crate) type Place = ir::Place<CudaIsa>;
pub(crate) type LocalType = ir::LocalType<CudaIsa>;
pub(crate) type Memory = ir::Memory<CudaIsa>;

impl Isa for CudaIsa {
    type Space = Global;
    type Pipe = Infallible;
    type Record = Record;
    type Operation = Operation;
    type Instruction = Infallible;

    const EVENTS: i64 = 0;

    fn has_effect(operation: &Operation) -> bool {
        use Operation::*;
        let moves_data = matches!(operation, Store { .. } | Stage(_) | AwaitOwnCopies | AwaitCopies | Checked);
        let meets_others =
            matches!(operation, AcrossRow(_) | AcrossColumn(_) | AcrossTeams(_) | ScanRow(..) | ScanColumns(_));
        moves_data || meets_others || matches!(operation, AddCompensated | Absorb | Atomic(_) | Matrix(_))
    }

    fn parts(instruction: &Infallible, _: &mut dyn FnMut(Part<'_, Self>)) {
        match *instruction {}
    }
}

/// Where tensors lie. Shared memory is one array of bytes, which is reached through pointers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Global;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Record {
    /// Which lanes of a vector count.
    Lanes,
    /// The state of an online reduction.
    Online(Online),
}

/// A reduction that runs in the same pass as the one that it depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Online {
    ExpSum,
    Spread,
    Highest,
    Lowest,
}

/// How two states of a reduction become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Combiner {
    Plain(ReduceOp),
    Online(Online),
}

/// The headers in `templates/cuda/` say what each does. A number is the lanes of a vector.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// The thread's number in its block.
    Thread,
    Block,
    /// The block's number among those that share its rows.
    Part,

    /// Operands: an address.
    Load(i64),
    LoadRetained(i64),
    LoadOnce(i64),
    /// A condition, an address, and what each lane gets otherwise.
    LoadIf(i64),
    /// Lanes, a tensor, an offset, the tensor's length, and what the other lanes get.
    LoadRun(i64),
    /// An address, a vector, and perhaps the lanes that count.
    Store {
        is_streamed: bool,
    },
    /// An address, and a value to combine with what is there.
    Atomic(ReduceOp),
    /// Starts a copy to an address in shared memory, from one in a tensor.
    Stage(i64),
    AwaitOwnCopies,
    /// Also a barrier.
    AwaitCopies,
    /// A pointer to items of this type, from a byte offset.
    SharedAt(LocalType),
    /// The same from a pointer to bytes and an offset.
    ScratchAt(LocalType),
    /// A column and a key.
    Swizzled(DType),

    /// A vector of this type, with one value in every lane.
    Splat(LocalType, i64),
    Zeros(LocalType),
    /// Rounds a vector of floats.
    Narrow(DType),
    /// The first lane's position, and the length of the run.
    LanesInside(i64),
    HasLane,
    OnlyIf,
    /// An index, its extent, whether it is used, the status, and the code to report there.
    Checked,
    Float(FloatForm),

    /// The state over no terms.
    Empty(Online),
    /// The state of one value and its place.
    Located(Online),
    Combine(Combiner),
    /// The same for two vectors.
    CombineLanes(Combiner),
    /// A state, its start, the thread's number in its team, the team's size, and room in shared memory.
    AcrossRow(Combiner),
    /// A vector of states, the number of teams, and the team's size.
    AcrossColumn(Combiner),
    /// The same, and room in shared memory. Only the first team gets the result.
    AcrossTeams(Combiner),
    /// Changes a thread's terms, the total of earlier steps and its excess. The rest are as for `AcrossRow`.
    ScanRow(ReduceOp, i64),
    /// The same where each lane has a column of its own. After the team's size comes the number of teams.
    ScanColumns(ReduceOp),
    /// Changes its first two operands, a sum and its excess, by a term.
    AddCompensated,
    /// Changes an online state by a vector of terms, and one that says which count.
    Absorb,
    Result,
    /// The result of the reduction that an online one tracks on its way.
    Implied,

    Matrix(MatrixOperation),
}

/// Work on the tiles of attention and of matrix products. Those that have sums as their first operand change them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MatrixOperation {
    /// A condition, and then as [`Operation::Stage`]. Otherwise the lanes are zeros.
    StageIf(i64),
    /// Sums, the warp's queries, and the keys.
    AddScores { depth: i64, query_pitch: i64, keys: TileLayout },
    /// Changes logits, the states of their rows, and the sums so far.
    Weigh,
    /// Sums, weights, and the values.
    AddWeighted(TileLayout),
    /// An address, sums, the states of their rows, and the number of rows.
    LeaveRows,
    /// A state to set, the address of a row, a column, the number of parts, and their distance.
    MergedRow { lanes: i64, length: i64 },
    /// Sums, and a lane's runs of the columns and of the rows.
    MultiplyRuns,
    /// An address, and sums.
    LeaveRuns { pitch: i64 },
    /// An address, the number of parts, and their distance.
    SumOfParts,
}

/// How a factor lies in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TileLayout {
    pub order: Order,
    pub pitch: i64,
}

/// Float arithmetic that differs from the graph's in its last bits, or in what the compiler may do with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FloatForm {
    CoarseExp,
    CoarseSigmoid,
    CoarseErf,
    CoarseReciprocalRoot,
    /// Never part of a fused multiply-add.
    RoundedProduct,
    /// The same in f64.
    RoundedDoubleProduct,
    /// To the nearest bf16, and back.
    RoundedToBrainFloat,
    Reciprocal,
    /// By a divisor that many elements share.
    SharedQuotient,
    CoarseQuotient,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    /// The kernel's arguments, and then the tensors in its scratch.
    pub tensors: Vec<Tensor>,
    /// Launched in order.
    pub jobs: Vec<Job>,
    /// Where in scratch the parts of split rows meet.
    pub parts_byte: Expr,
    pub scratch_bytes: Expr,
}

#[derive(Debug)]
pub(crate) struct Tensor {
    pub memory: Memory,
    pub source: Source,
}

#[derive(Debug)]
pub(crate) enum Source {
    Input,
    Output,
    /// From this byte.
    Scratch(Expr),
}

/// Some of a kernel's work. The first entry whose conditions hold does it, and if there is none, the stages in order.
#[derive(Debug)]
pub(crate) struct Job {
    pub entries: Vec<Entry>,
    /// What completes the work of any of those entries, but is not needed after the stages.
    pub after_entry: Vec<Job>,
    pub stages: Vec<Job>,
}

/// One `__global__` function, and its launch. Expressions outside the statements are the host's.
#[derive(Debug)]
pub(crate) struct Entry {
    pub when: Vec<SizeTest>,
    pub aligned: BTreeSet<ArgId>,
    pub sizes: Vec<Size>,
    pub blocks: Expr,
    pub threads: Expr,
    pub shared_bytes: Expr,
    pub phases: Option<GridPhases>,
    /// As [`Grid::bounds`](super::Grid::bounds). Without a number of blocks, the compiler saves registers as it likes.
    pub bounds: (i64, Option<i64>),
    /// Whether offsets take 64 bits.
    pub wide: bool,
    /// What `main` calls.
    pub functions: Vec<Function>,
    pub main: Function,
}

/// Rows that are split take a launch for each pass, and one that combines the last parts.
#[derive(Debug)]
pub(crate) struct GridPhases {
    pub parts: Expr,
    pub last: usize,
    /// Whether the last phase needs all the parts' blocks, as it does to walk the rows again.
    pub last_walks: bool,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub name: String,
    /// Lines for people.
    pub purpose: Vec<String>,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parameter {
    pub name: Name,
    pub passed: Passed,
}

/// What a function is handed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Passed {
    Tensor(ArgId),
    Status,
    /// The scratch in which parts meet.
    Parts,
    /// The number of the launch, or -1 where rows are not split.
    Phase,
    /// A size that the host works out.
    Size(Expr),
    /// The same, with the constants that turn a division by it into a multiplication.
    Divisor(Expr),
    /// An index of the calling function.
    Local,
}

impl Job {
    /// With those of the jobs inside it.
    pub fn all_entries(&self) -> Vec<&Entry> {
        let further = self.after_entry.iter().chain(&self.stages);
        self.entries.iter().chain(further.flat_map(Self::all_entries)).collect()
    }

    fn list(&self, f: &mut Formatter<'_>, title: &str) -> fmt::Result {
        writeln!(f, "job {title}")?;
        self.entries.iter().try_for_each(|entry| entry.fmt(f))?;
        for (number, job) in self.after_entry.iter().enumerate() {
            job.list(f, &format!("{title}, then {number}"))?;
        }
        for (number, stage) in self.stages.iter().enumerate() {
            stage.list(f, &format!("{title}, otherwise stage {number}"))?;
        }
        Ok(())
    }
}

impl Display for Global {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("global")
    }
}

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lanes => f.write_str("Lanes"),
            Self::Online(online) => write!(f, "{online:?}"),
        }
    }
}

impl Display for Combiner {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(op) => write!(f, "{op:?}"),
            Self::Online(online) => write!(f, "{online:?}"),
        }
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, detail): (&str, &dyn Display) = match self {
            Self::Load(lanes) => ("Load", lanes),
            Self::LoadRetained(lanes) => ("LoadRetained", lanes),
            Self::LoadIf(lanes) => ("LoadIf", lanes),
            Self::LoadRun(lanes) => ("LoadRun", lanes),
            Self::Stage(lanes) => ("Stage", lanes),
            Self::LanesInside(lanes) => ("LanesInside", lanes),
            Self::Splat(_, lanes) => ("Splat", lanes),
            Self::SharedAt(kind) => ("SharedAt", kind),
            Self::ScratchAt(kind) => ("ScratchAt", kind),
            Self::Swizzled(dtype) => ("Swizzled", dtype),
            Self::Narrow(dtype) => ("Narrow", dtype),
            Self::Combine(combiner) => ("Combine", combiner),
            Self::CombineLanes(combiner) => ("CombineLanes", combiner),
            Self::AcrossRow(combiner) => ("AcrossRow", combiner),
            Self::AcrossColumn(combiner) => ("AcrossColumn", combiner),
            Self::AcrossTeams(combiner) => ("AcrossTeams", combiner),
            Self::Store { is_streamed } => return f.write_str(if *is_streamed { "StoreStreamed" } else { "Store" }),
            Self::ScanRow(op, lanes) => return write!(f, "ScanRow<{op:?}, {lanes}>"),
            Self::ScanColumns(op) => return write!(f, "ScanColumns<{op:?}>"),
            Self::Atomic(op) => return write!(f, "Atomic{op:?}"),
            Self::Empty(online) => return write!(f, "Empty{online:?}"),
            Self::Zeros(kind) => ("Zeros", kind),
            Self::Matrix(operation) => return operation.fmt(f),
            Self::Float(form) => return write!(f, "{form:?}"),
            plain => return write!(f, "{plain:?}"),
        };
        write!(f, "{name}<{detail}>")
    }
}

impl Display for MatrixOperation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::StageIf(lanes) => write!(f, "StageIf<{lanes}>"),
            Self::AddScores { depth, query_pitch, keys } => write!(f, "AddScores<{depth}, {query_pitch}, {keys}>"),
            Self::AddWeighted(values) => write!(f, "AddWeighted<{values}>"),
            Self::MergedRow { lanes, length } => write!(f, "MergedRow<{lanes}, {length}>"),
            Self::LeaveRuns { pitch } => write!(f, "LeaveRuns<{pitch}>"),
            plain => write!(f, "{plain:?}"),
        }
    }
}

impl Display for TileLayout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, {}", self.order, self.pitch)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Tensor { memory, source } in &self.tensors {
            match source {
                Source::Scratch(byte) => writeln!(f, "scratch {}: {} at byte {byte}", memory.name, memory.dtype)?,
                _ => writeln!(f, "tensor {}: {}", memory.name, memory.dtype)?,
            }
        }
        self.jobs.iter().enumerate().try_for_each(|(number, job)| job.list(f, &number.to_string()))
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "variant {}, {}-bit offsets", self.main.name, if self.wide { 64 } else { 32 })?;
        self.when.iter().try_for_each(|condition| writeln!(f, "  when {condition}"))?;
        self.aligned.iter().try_for_each(|arg| writeln!(f, "  when {arg} is aligned"))?;
        for size in &self.sizes {
            let rounding = if size.power_of_two { ", raised to a power of two" } else { "" };
            writeln!(f, "  let {} = {}{rounding}", size.name, Size::shown(&size.value))?;
        }
        for Parameter { name, passed } in &self.main.parameters {
            match passed {
                Passed::Size(size) => writeln!(f, "  pass {name} = {}", Size::shown(size))?,
                Passed::Divisor(size) => writeln!(f, "  pass {name} = divisor {}", Size::shown(size))?,
                _ => {}
            }
        }
        for (id, function) in FunctionId::number(&self.functions) {
            writeln!(f, "  function {id}, {}", function.name)?;
            Listing { stmts: &function.body, depth: 2 }.fmt(f)?;
        }
        let [blocks, threads, bytes] = [&self.blocks, &self.threads, &self.shared_bytes].map(Size::shown);
        write!(f, "  launch on {blocks} blocks of {threads} threads, with {bytes} shared bytes")?;
        if let Some(GridPhases { parts, last, .. }) = &self.phases {
            write!(f, ", in {} parts and phases 0 to {last}", Size::shown(parts))?;
        }
        writeln!(f)?;
        Listing { stmts: &self.main.body, depth: 2 }.fmt(f)
    }
}
