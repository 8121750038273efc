//! The compute on one tile. For registers and for the scalar unit, each sweep is a small nest whose loads and stores
//! are buffers in UB.

use super::ir::{Entry, Function, Memory, Pipe, PipeStep, Unit};
use super::scalar::Scalars;
use super::tile::{Local, Tile};
use super::vector::{Sweep, Window};
use crate::analysis::ascend::planes::Task;
use crate::analysis::ascend::{Engine, Method, Phase, Phases, Role, Sieve};
use crate::analysis::loops::{ArgId, Axis, AxisKind, AxisSet, NestBuilder, Store, Value, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{DType, Expr};
use crate::schedule::Failure;

impl Tile<'_> {
    pub fn phases(&self) -> Phases<'_> {
        Phases::new(self.subject, self.recipe)
    }

    pub fn has_planes(&self) -> bool {
        self.recipe.planes.program().is_some()
    }

    pub fn sweep(&self, phase: Phase, entry: &mut Entry) -> Result<Option<PipeStep>, Failure> {
        let (name, purpose) = match phase {
            Phase::Whole => ("Compute", "Computes one tile.".to_owned()),
            Phase::Pass(pass) => ("Pass", format!("Pass {} over one chunk of the rows.", pass + 1)),
            Phase::Rows => ("Finish", "Computes what is stored for each row.".to_owned()),
        };
        if self.has_planes() {
            return Ok(self.on_planes(Task::Sweep(phase), name, purpose, entry));
        }
        self.nest_of(phase).map(|local| self.run(name, purpose, local, entry)).transpose()
    }

    fn nest_of(&self, phase: Phase) -> Option<Local> {
        let nest = &self.subject.nest;
        let phases = self.phases();
        let work = phases.work(phase)?;
        let needed = work.needed;
        let mut local = self.local(if phase == Phase::Rows { !nest.reduced_axes() } else { AxisSet::ALL }, true);
        let offsets = local.offsets.clone();
        let positions = self.positions(&offsets);
        let mut copies: Vec<ValueId> = Vec::with_capacity(needed.len());
        let mut updates = vec![None; needed.len()];
        for (id, value) in nest.numbered_values() {
            local.builder.label = value.name.clone();
            let copy = match (phases.supplier(id), &value.op) {
                _ if !needed[id] => Some(ValueId::UNUSED),
                (Some(at), _) => self.read(at, id, &copies, &mut local),
                (None, ValueOp::Load { arg, offset, guards }) => {
                    let op = ValueOp::Load {
                        arg: local.arg(&self.args[*arg]),
                        offset: offset.clone(),
                        guards: guards.clone(),
                    };
                    Some(local.builder.copy(&Value { op, ..value.clone() }, &copies, &positions))
                }
                _ if phases.is_in_state(id, phase) => self.result_so_far(id, &mut local),
                (_, &ValueOp::Reduce { reducer, term, .. }) if phase != Phase::Whole => {
                    self.update(id, reducer, copies[term], &copies, &mut updates, &mut local)
                }
                (_, &ValueOp::Scan(op, term)) if phase != Phase::Whole => {
                    self.scan_on(id, op, copies[term], &mut local)
                }
                _ => None,
            };
            copies.push(copy.unwrap_or_else(|| local.builder.copy(value, &copies, &positions)));
        }
        for (at, value) in work.stores {
            if let (Some((_, layout, placed)), Some(buffer)) = (self.layout(at), &self.buffers[at]) {
                let rows = self.subject.accesses[at].lookups.iter().flatten();
                let rows: Vec<(Expr, Expr)> = rows.map(|row| (row.coordinate.clone(), row.extent.clone())).collect();
                let offset = self.offset_in((layout, placed), &local, &rows);
                let arg = local.arg(buffer);
                local.builder.store(arg, offset, copies[value]);
            }
        }
        for (&id, buffer) in self.subject.stashed.iter().zip(&self.stash).filter(|&(&id, _)| needed[id]) {
            if let Some((layout, placed)) = &self.tiling.stash {
                let offset = self.offset_in((layout, placed), &local, &[]);
                let arg = local.arg(buffer);
                local.builder.store(arg, offset, copies[id]);
            }
        }
        Some(local)
    }

    fn read(&self, at: usize, id: ValueId, copies: &[ValueId], local: &mut Local) -> Option<ValueId> {
        let access = &self.subject.accesses[at];
        let (method, layout, placed) = self.layout(at)?;
        let offsets = local.offsets.clone();
        let positions = self.positions(&offsets);
        let here = |atom: &Atom| match atom {
            Atom::Var(Var::Index(index), extent) => Some(Expr::var(Var::Index(copies[*index]), extent)),
            _ => positions(atom),
        };
        let lookups = access.lookups.iter().flatten().filter(|_| method.reads_indices());
        let lookups: Vec<(Expr, Expr)> =
            lookups.map(|lookup| (lookup.coordinate.replace(&here), lookup.extent.clone())).collect();
        let buffer = self.worked[at].as_ref().or(self.buffers[at].as_ref())?;
        let mut offset = self.offset_in((layout, placed), local, &lookups);
        if let Some(halo) = self.recipe.halo(self.subject, at) {
            offset = offset + &access.map.base - &halo.lowest;
        }
        let arg = local.arg(buffer);
        let value = local.builder.load(arg, offset, buffer.dtype);
        Some(match &self.subject.nest.values[id].op {
            // It has been checked already, but expressions can only name an index.
            ValueOp::Index { extent, check, .. } => local
                .builder
                .add(ValueOp::Index { value, extent: extent.clone(), check: *check, guards: Vec::new() }, DType::I64),
            _ => value,
        })
    }

    /// Does the work that follows a gather on its window instead.
    pub fn work_on_window(&self, at: usize, entry: &mut Entry) -> Result<Option<PipeStep>, Failure> {
        let nest = &self.subject.nest;
        let parts = (
            self.subject.accesses[at].role,
            self.recipe.supplied(self.subject, at),
            self.layout(at),
            &self.buffers[at],
            &self.worked[at],
        );
        let (Role::Load(load), Some(last), Some((Method::Window { .. }, _, placed)), Some(window), Some(worked)) =
            parts
        else {
            return Ok(None);
        };
        let purpose = format!("Works on {} before the gather.", window.name);
        if self.has_planes() {
            return Ok(self.on_planes(Task::Prepare(at), "Prepare", purpose, entry));
        }
        let mut builder = NestBuilder::new(vec![Axis { extent: placed.elements.clone(), kind: AxisKind::Kept }]);
        let needed = nest.reached([last], |id| id == load);
        let lane = builder.nest.axis_var(0);
        let copies = nest.copied(&mut builder, &|_| None, |builder, id, _| match () {
            () if id == load => Some(builder.load(ArgId::new(0), lane.clone(), window.dtype)),
            () => (!needed[id]).then_some(ValueId::UNUSED),
        });
        builder.store(ArgId::new(1), lane.clone(), copies[last]);
        let local = Local { builder, offsets: Vec::new(), lane, memories: vec![window.clone(), worked.clone()] };
        self.run("Prepare", purpose, local, entry).map(Some)
    }

    pub(super) fn run(
        &self,
        name: &str,
        purpose: String,
        mut local: Local,
        entry: &mut Entry,
    ) -> Result<PipeStep, Failure> {
        let names = |written: bool, memories: &[Memory], stores: &[Store]| {
            let chosen =
                ArgId::number(memories).filter(|(arg, _)| stores.iter().any(|store| store.arg == *arg) == written);
            chosen.map(|(_, memory)| memory.id).collect()
        };
        let reads = names(false, &local.memories, &local.builder.nest.stores);
        let writes = names(true, &local.memories, &local.builder.nest.stores);
        let flag = self.flag.as_ref().map(|flag| local.arg(flag));
        let nest = local.builder.finish();
        let memories = local.memories;
        let (pipe, unit, (registers, body)) = if self.recipe.engine == Engine::Scalar {
            (Pipe::Scalar, Unit::Scalar, (Vec::new(), Scalars::new(&nest, &memories, Unit::Scalar).serial()))
        } else {
            let sweep = Sweep {
                nest: &nest,
                memories: &memories,
                capacities: memories.iter().map(|memory| self.capacity(memory)).collect(),
                stash: ArgId::all(memories.len()).filter(|&arg| self.stash.contains(&memories[arg])).collect(),
                flag,
                strips: self.recipe.frame.strips.filter(|_| !nest.reduced_axes().is_empty()),
                exact_division: self.wishes.strict_rounding,
                window: self.subject.is_a_window.then(|| Window::of(&nest, self.subject.interleaves_sums, self.device)),
                sieve: self.subject.sieve.as_ref().and_then(|_| Sieve::of(&nest)),
            };
            let lowered = match sweep.lower() {
                // The groups of a sieve take registers, which a long computation may need.
                Err(Failure::NoRoom { .. }) if sweep.sieve.is_some() => Sweep { sieve: None, ..sweep }.lower(),
                lowered => lowered,
            };
            (Pipe::Vector, Unit::Registers, lowered?)
        };
        let call = entry.call(Function { name: name.into(), purpose, unit, registers, body });
        Ok(PipeStep { pipe, reads, writes, stmts: vec![call] })
    }
}
