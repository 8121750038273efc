//! The compute on one tile. Each sweep is a small nest whose loads and stores are buffers in UB.

use super::ir::{Entry, Function, Memory, Pipe, Step, Unit};
use super::scalar::Scalars;
use super::tile::{Local, Tile};
use super::vector::Sweep;
use crate::analysis::ascend::{Engine, Method, Role};
use crate::analysis::loops::{ArgId, Axis, AxisKind, AxisSet, NestBuilder, Store, Value, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{DType, Expr};
use crate::schedule::Failure;

/// Which part of the nest's work a sweep does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// All of it: the rows are whole in UB.
    Whole,
    /// One chunk of a pass.
    Pass(usize),
    /// What is stored for each row, after the last pass.
    Rows,
}

impl Tile<'_> {
    /// The store accesses and the reductions that a phase completes.
    pub fn sinks(&self, phase: Phase) -> (Vec<usize>, Vec<ValueId>) {
        let (subject, nest) = (self.subject, &self.subject.nest);
        let stored = |at: &usize| match (subject.accesses[*at].role, phase) {
            (Role::Store(_), Phase::Whole) => true,
            (Role::Store(store), Phase::Rows) => nest.stores_rows(&nest.stores[store]),
            (Role::Store(store), Phase::Pass(pass)) => {
                !nest.stores_rows(&nest.stores[store]) && subject.passes[nest.stores[store].value] == pass
            }
            _ => false,
        };
        let summed = |id: &ValueId| nest.is_reduction(*id) && phase == Phase::Pass(subject.passes[*id].wrapping_sub(1));
        ((0..subject.accesses.len()).filter(stored).collect(), nest.value_ids().filter(summed).collect())
    }

    fn stored_value(&self, at: usize) -> Option<ValueId> {
        if let Role::Store(store) = self.subject.accesses[at].role {
            Some(self.subject.nest.stores[store].value)
        } else {
            None
        }
    }

    /// For each value, the access whose buffer holds it.
    fn suppliers(&self) -> Vec<Option<usize>> {
        let mut suppliers = vec![None; self.subject.nest.values.len()];
        for at in 0..self.subject.accesses.len() {
            self.recipe.supplied(self.subject, at).into_iter().for_each(|id| suppliers[id] = Some(at));
        }
        suppliers
    }

    /// The values that are read or computed on the way to `roots` in a phase.
    fn needed(&self, phase: Phase, roots: Vec<ValueId>) -> Vec<bool> {
        let (subject, suppliers) = (self.subject, self.suppliers());
        let mut needed = vec![false; suppliers.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for id in subject.nest.value_ids().rev() {
            let reads = match suppliers[id].map(|at| (subject.accesses[at].role, self.layout(at))) {
                _ if !needed[id] || self.is_in_state(id, phase) => continue,
                Some((Role::Load(load), Some((method, ..)))) if method.reads_indices() => load,
                Some(_) => continue,
                None => id,
            };
            subject.operands[reads].iter().for_each(|&operand| needed[operand] = true);
        }
        needed
    }

    fn is_in_state(&self, id: ValueId, phase: Phase) -> bool {
        self.subject.nest.is_reduction(id) && phase != Phase::Whole && phase != Phase::Pass(self.subject.passes[id] - 1)
    }

    /// The accesses that a phase reads.
    pub fn sources(&self, phase: Phase) -> Vec<usize> {
        let (stores, sums) = self.sinks(phase);
        let needed =
            self.needed(phase, stores.into_iter().filter_map(|at| self.stored_value(at)).chain(sums).collect());
        self.suppliers().into_iter().zip(needed).filter_map(|(at, needed)| at.filter(|_| needed)).collect()
    }

    pub fn sweep(&self, phase: Phase, entry: &mut Entry) -> Result<Option<Step>, Failure> {
        let nest = &self.subject.nest;
        let (mut stores, sums) = self.sinks(phase);
        stores.retain(|&at| self.layout(at).is_some_and(|(.., placed)| placed.shares.is_none()));
        if stores.is_empty() && sums.is_empty() {
            return Ok(None);
        }
        let needed = self.needed(phase, stores.iter().filter_map(|&at| self.stored_value(at)).chain(sums).collect());
        let mut local = self.local(if phase == Phase::Rows { !nest.reduced_axes() } else { AxisSet::ALL }, true);
        let (suppliers, offsets) = (self.suppliers(), local.offsets.clone());
        let positions = self.positions(&offsets);
        let mut copies: Vec<ValueId> = Vec::with_capacity(needed.len());
        let mut updates = vec![None; needed.len()];
        for (id, value) in nest.numbered_values() {
            local.builder.label = value.name.clone();
            let copy = match (suppliers[id], &value.op) {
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
                _ if self.is_in_state(id, phase) => self.result_so_far(id, &mut local),
                (_, &ValueOp::Reduce { reducer, term, .. }) if phase != Phase::Whole => {
                    self.update(id, reducer, copies[term], &copies, &mut updates, &mut local)
                }
                _ => None,
            };
            copies.push(copy.unwrap_or_else(|| local.builder.copy(value, &copies, &positions)));
        }
        for at in stores {
            if let (Some((_, layout, placed)), Some(buffer), Some(value)) =
                (self.layout(at), &self.buffers[at], self.stored_value(at))
            {
                let (offset, arg) = (self.offset_in((layout, placed), &local, &[]), local.arg(buffer));
                local.builder.store(arg, offset, copies[value]);
            }
        }
        for (&id, buffer) in self.subject.stashed.iter().zip(&self.stash).filter(|&(&id, _)| needed[id]) {
            if let Some((layout, placed)) = &self.tiling.stash {
                let (offset, arg) = (self.offset_in((layout, placed), &local, &[]), local.arg(buffer));
                local.builder.store(arg, offset, copies[id]);
            }
        }
        let (name, purpose) = match phase {
            Phase::Whole => ("Compute", "Computes one tile.".to_owned()),
            Phase::Pass(pass) => ("Pass", format!("Pass {} over one chunk of the rows.", pass + 1)),
            Phase::Rows => ("Finish", "Computes what is stored for each row.".to_owned()),
        };
        self.run(name, purpose, local, entry).map(Some)
    }

    fn read(&self, at: usize, id: ValueId, copies: &[ValueId], local: &mut Local) -> Option<ValueId> {
        let (access, (method, layout, placed)) = (&self.subject.accesses[at], self.layout(at)?);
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
        let turned = layout.squares.then(|| placed.turned());
        let (offset, arg) =
            (self.offset_in((layout, turned.as_ref().unwrap_or(placed)), local, &lookups), local.arg(buffer));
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
    pub fn work_on_window(&self, at: usize, entry: &mut Entry) -> Result<Option<Step>, Failure> {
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
        let mut builder = NestBuilder::new(vec![Axis { extent: placed.elements.clone(), kind: AxisKind::Kept }]);
        let (needed, lane) = (nest.reached([last], |id| id == load), builder.nest.axis_var(0));
        let copies = nest.copied(&mut builder, &|_| None, |builder, id, _| match () {
            () if id == load => Some(builder.load(ArgId::new(0), lane.clone(), window.dtype)),
            () => (!needed[id]).then_some(ValueId::UNUSED),
        });
        builder.store(ArgId::new(1), lane.clone(), copies[last]);
        let local = Local { builder, offsets: Vec::new(), lane, memories: vec![window.clone(), worked.clone()] };
        self.run("Prepare", format!("Works on {} before the gather.", window.name), local, entry).map(Some)
    }

    pub(super) fn run(
        &self,
        name: &str,
        purpose: String,
        mut local: Local,
        entry: &mut Entry,
    ) -> Result<Step, Failure> {
        let names = |written: bool, memories: &[Memory], stores: &[Store]| {
            let chosen =
                ArgId::number(memories).filter(|(arg, _)| stores.iter().any(|store| store.arg == *arg) == written);
            chosen.map(|(_, memory)| memory.id).collect()
        };
        let (reads, writes) = (
            names(false, &local.memories, &local.builder.nest.stores),
            names(true, &local.memories, &local.builder.nest.stores),
        );
        let flag = self.flag.as_ref().map(|flag| local.arg(flag));
        let (nest, memories) = (local.builder.finish(), local.memories);
        let (pipe, unit, (registers, body)) = if self.recipe.engine == Engine::Scalar {
            (Pipe::Scalar, Unit::Scalar, (Vec::new(), Scalars::new(&nest, &memories, Unit::Scalar).serial()))
        } else {
            let sweep = Sweep {
                nest: &nest,
                memories: &memories,
                capacities: memories.iter().map(|memory| self.capacity(memory)).collect(),
                stash: ArgId::all(memories.len()).filter(|&arg| self.stash.contains(&memories[arg])).collect(),
                flag,
                exact_division: self.wishes.strict_rounding,
                temporaries: self.temporaries.clone(),
            };
            (Pipe::Vector, if self.device.has_simt() { Unit::Registers } else { Unit::Temporaries }, sweep.lower()?)
        };
        let call = entry.call(Function { name: name.into(), purpose, unit, registers, body });
        Ok(Step { pipe, reads, writes, stmts: vec![call] })
    }
}
