//! Turns a CUDA schedule into kernel IR, and runs the shared passes over it. It knows nothing of C++.

mod across;
mod assembly;
mod attention;
mod frame;
mod held;
mod map;
mod matrix;
mod patch;
mod product;
mod reduce;
mod running;
mod scan;
mod segment;
mod sizes;
mod stage;
mod store;
mod tile;
mod values;

use super::ir::{
    self, Entry, Formula, Function, Global, GridPhases, LocalType, Memory, Operation, Parameter, Passed, Place, Source,
    Stmt, Tensor,
};
use super::{AccessMode, Job, Joint, Schedule, Sharing, Skeleton, Variant};
use crate::analysis::loops::{Arg, ArgId};
use crate::graph::{CompareOp, Expr};
use crate::schedule::ir::{self as passes, FunctionCall, FunctionId, Names};
use crate::schedule::unroll::Hints;
use crate::schedule::{Failure, stem};
use rustc_hash::FxHashSet;
use sizes::HostSizes;

// The locals that several files name.
const THREAD: &str = "thread";
const BLOCK: &str = "block";
/// The thread's number in its team.
const MEMBER: &str = "member";
/// The block's number among those that share its rows.
const OWN_PART: &str = "own_part";
const SLOT_COUNTER: &str = "u";
const LANE: &str = "l";
const STATUS: &str = "status";
const PARTS: &str = "scratch";
const PHASE: &str = "phase";

/// What the statements of one launch share.
struct Context<'a> {
    sizes: HostSizes,
    args: &'a [Arg],
    tensors: &'a [Tensor],
    strict_rounding: bool,
}

pub(super) fn kernel(schedule: &Schedule, hints: &Hints) -> Result<ir::Kernel, Failure> {
    let tensors = tensors(schedule);
    let mut lowering = Lowering { schedule, tensors: &tensors, hints, titles: FxHashSet::default() };
    let jobs = schedule.jobs.iter().map(|job| lowering.job(job)).collect::<Result<_, _>>()?;
    let parts_byte = schedule.parts_byte.clone();
    Ok(ir::Kernel { tensors, jobs, parts_byte, scratch_bytes: schedule.scratch_bytes.clone() })
}

fn tensors(schedule: &Schedule) -> Vec<Tensor> {
    let mut names = Names::default();
    let own_args = schedule.args.len() - schedule.scratch_starts.len();
    let tensor = |(at, arg): (usize, &Arg)| {
        let (role, source) = match at.checked_sub(own_args) {
            Some(number) => ("passed", Source::Scratch(schedule.scratch_starts[number].clone())),
            None if arg.written => ("out", Source::Output),
            None => ("in", Source::Input),
        };
        let name = names.fresh(&stem(&arg.name.0).to_lowercase(), role);
        Tensor { memory: names.memory_called(unreserved(name), arg.dtype, Global), source }
    };
    schedule.args.iter().enumerate().map(tensor).collect()
}

struct Lowering<'a> {
    schedule: &'a Schedule,
    tensors: &'a [Tensor],
    hints: &'a Hints,
    /// The names of the entries so far.
    titles: FxHashSet<String>,
}

impl Lowering<'_> {
    fn job(&mut self, job: &Job) -> Result<ir::Job, Failure> {
        let entry = |(number, joint)| self.entry(joint, number == 0);
        let entries = job.launches.iter().enumerate().map(entry).collect::<Result<_, _>>()?;
        let after_entry = job.after_launch.iter().map(|job| self.job(job)).collect::<Result<_, _>>()?;
        let stages = job.stages.iter().map(|stage| self.job(stage)).collect::<Result<_, _>>()?;
        Ok(ir::Job { entries, after_entry, stages })
    }

    fn entry(&mut self, joint: &Joint, is_preferred: bool) -> Result<Entry, Failure> {
        let mut name = joint.title();
        if self.titles.contains(&name) {
            name += &format!("_v{}", self.titles.len());
        }
        self.titles.insert(name.clone());
        let context = Context {
            sizes: HostSizes::new(joint.is_wide()),
            args: &self.schedule.args,
            tensors: self.tensors,
            strict_rounding: self.schedule.strict_rounding,
        };
        let mut bodies = Vec::new();
        for variant in &joint.variants {
            let mut body = skeleton(variant, &context);
            let hints = variant.hints(self.hints, is_preferred)?;
            if !hints.0.is_empty() {
                passes::unroll(&mut body, &hints, &mut Vec::new()).map_err(Failure::Hint)?;
            }
            bodies.push(body);
        }
        let (functions, main) = match joint.sharing {
            Sharing::SideBySide if bodies.len() > 1 => context.side_by_side(name, joint, bodies)?,
            _ => (Vec::new(), context.in_turn(name, joint, bodies)?),
        };
        let grid = &joint.variants[0].grid;
        let (most_threads, least_blocks) = grid.bounds;
        let is_on_tensor_cores = joint.variants[0].split().is_some();
        Ok(Entry {
            when: joint.when(),
            aligned: joint.aligned(),
            sizes: joint.sizes(),
            blocks: joint.blocks(),
            threads: grid.threads.clone(),
            shared_bytes: joint.shared_bytes(),
            phases: phases(&joint.variants[0]),
            bounds: (most_threads, Some(least_blocks).filter(|&blocks| blocks > 1 || is_on_tensor_cores)),
            wide: joint.is_wide(),
            functions,
            main,
        })
    }
}

fn skeleton(variant: &Variant, context: &Context) -> Vec<Stmt> {
    match &variant.skeleton {
        Skeleton::Map => map::body(variant, context),
        &Skeleton::Piece { vectors } => assembly::piece(variant, vectors, context),
        Skeleton::Patch(_) => patch::body(variant, context),
        Skeleton::Reduce(reduce) => reduce::body(variant, reduce, context),
        Skeleton::Tile(tile) => tile::body(variant, tile, context),
        Skeleton::Attention(tiles) => attention::body(variant, tiles, context),
        Skeleton::Product(tiles) => product::body(variant, tiles, context),
    }
}

fn phases(variant: &Variant) -> Option<GridPhases> {
    if let Some(split) = variant.split().filter(|split| !split.parts.is(1)) {
        let last_walks = matches!(variant.skeleton, Skeleton::Attention(_));
        return Some(GridPhases { parts: split.parts.clone(), last: 1, last_walks });
    }
    let reduce = variant.reduce().filter(|reduce| !reduce.parts.is(1))?;
    let last = reduce.reducing_passes();
    Some(GridPhases { parts: reduce.parts.clone(), last, last_walks: reduce.passes.len() > last })
}

impl Context<'_> {
    fn memory(&self, arg: ArgId) -> &Memory {
        &self.tensors[arg.index()].memory
    }

    fn tensor_name(&self, arg: ArgId) -> String {
        self.memory(arg).name.clone()
    }

    /// The variable that stands in for the current row's element of a tensor in scratch.
    fn carried(&self, arg: ArgId) -> Place {
        Place::local(format!("{}_on", self.memory(arg).name))
    }

    /// Defines a pointer into shared memory.
    fn shared(&self, name: &str, kind: LocalType, byte: &Expr) -> Stmt {
        shared(name, kind, self.sizes.size(byte))
    }

    /// Every block runs all the bodies, one after another.
    fn in_turn(&self, name: String, joint: &Joint, mut bodies: Vec<Vec<Stmt>>) -> Result<Function, Failure> {
        let mut stmts = vec![
            index(THREAD, Formula::own(Operation::Thread, [])),
            index(BLOCK, Formula::own(Operation::Block, [])),
            index(OWN_PART, Formula::own(Operation::Part, [])),
        ];
        if let [only] = &mut bodies[..] {
            stmts.append(only);
            return self.function(name, joint.tiling(), stmts);
        }
        if joint.sharing == Sharing::Assembling {
            stmts.extend(self.assembled(joint, bodies));
            return self.function(name, joint.tiling(), stmts);
        }
        let mut is_shared_in_use = false;
        for (variant, body) in joint.variants.iter().zip(bodies) {
            let stores = variant.body.nest.stores.iter().zip(&variant.body.stores);
            for (store, _) in stores.filter(|(_, access)| access.form == AccessMode::Carried) {
                let kind = LocalType::Element(self.args[store.arg].dtype);
                stmts.push(Stmt::variable(self.carried(store.arg).name(), kind, None));
            }
            let uses_shared = !variant.grid.shared_bytes.is(0);
            stmts.extend((uses_shared && is_shared_in_use).then_some(Stmt::Barrier));
            is_shared_in_use |= uses_shared;
            stmts.push(Stmt::Block(Vec::new(), body));
        }
        self.function(name, joint.tiling(), stmts)
    }

    /// Each body is a function, which takes its own range of blocks.
    fn side_by_side(
        &self,
        name: String,
        joint: &Joint,
        bodies: Vec<Vec<Stmt>>,
    ) -> Result<(Vec<Function>, Function), Failure> {
        let mut functions = Vec::new();
        let mut stmts = vec![Stmt::variable(BLOCK, LocalType::Index, Some(Formula::own(Operation::Block, [])))];
        for (number, (variant, mut body)) in joint.variants.iter().zip(bodies).enumerate() {
            body.insert(0, index(THREAD, Formula::own(Operation::Thread, [])));
            let function = self.function(format!("{name}_{number}"), variant.tiling(), body)?;
            let captures = function.parameters.iter().map(|parameter| parameter.name.clone()).collect();
            let call = Stmt::Call(FunctionCall { function: FunctionId::new(number), captures });
            functions.push(function);
            if functions.len() == joint.variants.len() {
                stmts.push(call);
                break;
            }
            let blocks = self.sizes.size(&variant.grid.blocks);
            stmts.push(Stmt::when(local(BLOCK).compare(CompareOp::Lt, blocks.clone()), vec![call, Stmt::Return]));
            stmts.push(Stmt::Assign(Place::local(BLOCK), local(BLOCK) - blocks));
        }
        let purpose = vec!["Each of the loops above takes its own range of blocks.".to_owned()];
        Ok((functions, self.function(name, purpose, stmts)?))
    }

    /// Cleans and checks the body. Its parameters are what it then reads.
    fn function(&self, name: String, purpose: Vec<String>, mut body: Vec<Stmt>) -> Result<Function, Failure> {
        let parameter = |(name, passed): (&str, Passed)| Parameter { name: name.into(), passed };
        let tensors = ArgId::number(self.tensors).map(|(arg, tensor)| (&*tensor.memory.name, Passed::Tensor(arg)));
        let others = [(STATUS, Passed::Status), (PARTS, Passed::Parts), (PHASE, Passed::Phase), (BLOCK, Passed::Local)];
        let mut parameters: Vec<Parameter> = tensors.chain(others).map(parameter).collect();
        parameters.extend(self.sizes.parameters());

        let read = passes::clean(&mut body);
        parameters.retain(|parameter| read.contains(&parameter.name));
        passes::verify(&body, &|name| parameters.iter().any(|parameter| *parameter.name == *name))?;
        Ok(Function { name, purpose, parameters, body })
    }
}

/// A user's name in lower case, which keeps it clear of macros and types.
fn free_stem(name: &str) -> String {
    unreserved(stem(name).to_lowercase())
}

/// Sets a name apart from those of sizes and divisors.
fn unreserved(name: String) -> String {
    let is_reserved = ["dim", "by"].contains(&name.split('_').next().unwrap_or_default());
    if is_reserved { format!("My_{name}") } else { name }
}

fn local(name: &str) -> Formula {
    Formula::local(name)
}

fn index(name: &str, value: Formula) -> Stmt {
    Stmt::constant(name, LocalType::Index, value)
}

fn shared(name: &str, kind: LocalType, byte: Formula) -> Stmt {
    let pointer = Formula::own(Operation::SharedAt(kind.clone()), [byte]);
    Stmt::constant(name, LocalType::Pointer(kind.into()), pointer)
}

/// Does an operation for its effect.
fn act(operation: Operation, operands: impl IntoIterator<Item = Formula>) -> Stmt {
    Stmt::Do(Formula::own(operation, operands))
}
