//! The loop of one core over its tiles: the map of UB, what is held from tile to tile, and the passes over chunks.

use super::Context;
use super::ir::{AscendIsa, Entry, Formula, Instruction, LocalType, Loop, Memory, Pipe, PipeStep, Space, Stmt, named};
use super::running::Running;
use super::tile::Tile;
use super::totals::Totals;
use crate::analysis::ascend::planes::{PlaneHome, Task};
use crate::analysis::ascend::{Engine, Lets, Method, Phase, Role, Scope, Subject, TileRecipe, Tiling};
use crate::analysis::loops::{AxisKind, AxisSet, LONGEST_RUN, Reducer, Value, ValueOp};
use crate::graph::{CompareOp, DType, Expr};
use crate::schedule::ir::sync::{Pipeline, pipelined, published};
use crate::schedule::ir::{Names, Place};
use crate::schedule::{Failure, Region};
use crate::target::ascend::BLOCK_BYTES;

/// The first event ids of the loop over tiles and of the loops over chunks.
const TILE_EVENTS: i64 = 0;
const CHUNK_EVENTS: i64 = 2;

/// A part of UB. Those that are not held come once for each slot.
#[derive(Clone)]
pub(super) struct Allocation {
    pub memory: Memory,
    pub scope: Scope,
    pub byte_offset: Expr,
    pub elements: Expr,
    pub slots: i64,
}

pub(super) struct TileLoop<'a> {
    tile: Tile<'a>,
    pub allocations: Vec<Allocation>,
    pub ub_bytes: Expr,
}

/// The part of an axis over which tiles are numbered.
struct Stretch {
    start: Expr,
    end: Expr,
    tiles: Expr,
}

impl Allocation {
    pub fn binding(&self, slot: &Expr) -> Stmt {
        Stmt::Buffer {
            memory: self.memory.clone(),
            byte_offset: &self.byte_offset + slot * self.bytes(),
            elements: self.elements.clone(),
        }
    }

    /// Its slots on the map of UB. `number` gives a size at the sizes that the map is drawn for.
    pub fn regions(&self, number: impl Fn(&Expr) -> u64) -> Vec<Region> {
        let bytes = number(&self.bytes());
        let region = |slot: u64| Region {
            name: if self.slots == 1 { self.memory.name.clone() } else { format!("{} ({slot})", self.memory.name) },
            offset: number(&self.byte_offset) + slot * bytes,
            bytes,
        };
        (0..self.slots as u64).map(region).collect()
    }

    pub fn bytes(&self) -> Expr {
        &self.elements * self.memory.dtype.bytes() as i64
    }
}

impl<'a> TileLoop<'a> {
    pub fn new(
        context: &'a Context,
        subject: &'a Subject,
        recipe: &'a TileRecipe,
        tiling: &'a Tiling,
        lets: &mut Lets,
    ) -> Self {
        let nest = &subject.nest;
        let device = context.device;
        let mut names = Names::beside(&context.memories);
        let mut allocations = Vec::new();
        let mut end = Expr::ZERO;
        let mut allocate = |name: &str, dtype: DType, scope: Scope, elements: &Expr, slots: i64| {
            let memory: Memory = names.memory(name, dtype, Space::UnifiedBuffer);
            let byte_offset = lets.define(|| format!("{}_at", memory.name), end.clone());
            let allocation =
                Allocation { memory: memory.clone(), scope, byte_offset, elements: elements.clone(), slots };
            end = &allocation.byte_offset + allocation.bytes() * slots;
            allocations.push(allocation);
            memory
        };
        let program = recipe.planes.program();
        let pools = program.iter().flat_map(|program| &program.pools);
        let slot_sizes = tiling.planes.iter().flat_map(|sizes| &sizes.slot_bytes);
        for (pool, slot_bytes) in pools.zip(slot_sizes) {
            allocate(pool.room.name(), DType::U8, Scope::Held, slot_bytes, pool.slots);
        }
        let checks = (0..subject.accesses.len()).any(|at| {
            recipe.transfers[at].as_ref().is_some_and(|way| way.method.reads_indices()) && subject.accesses[at].indirect
        }) || nest.values.iter().any(|value| {
            matches!(&value.op, ValueOp::Position(_) | ValueOp::Inside(_)) && !value.op.operands().is_empty()
        });
        let checks = match program {
            Some(program) => program.planes.iter().any(|plane| plane.home == PlaneHome::Flag),
            None => checks && recipe.engine == Engine::Vector,
        };
        let block = Expr::from(BLOCK_BYTES as i64 / 4);
        let flag = checks.then(|| allocate("failed check", DType::F32, Scope::Held, &block, 1));

        let mut buffers = vec![None; subject.accesses.len()];
        let mut worked = vec![None; subject.accesses.len()];
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&recipe.transfers[at], &tiling.placed[at]) else { continue };
            let name = match (access.arg, access.role) {
                (Some(arg), _) => &context.tensor_names[arg],
                (_, Role::Load(id) | Role::Foreign(id)) => &nest.values[id].name.0,
                (_, Role::Store(store)) => &nest.values[nest.stores[store].value].name.0,
            };
            let slots = if placed.scope == Scope::Held { 1 } else { recipe.buffering };
            buffers[at] = placed.shares.or(recipe.holder(subject, at)).map_or_else(
                || Some(allocate(name, access.dtype, placed.scope, &placed.elements, slots)),
                |source| buffers[source].clone(),
            );
            if transfer.method == Method::Transposed {
                worked[at] = Some(allocate(&format!("{name}_turned"), access.dtype, Scope::Held, &placed.elements, 1));
            }
            if let (Method::Window { before: true, .. }, Some((last, _))) = (transfer.method, access.chain) {
                worked[at] = Some(allocate(
                    &nest.values[last].name.0,
                    nest.values[last].dtype,
                    Scope::Held,
                    &placed.elements,
                    1,
                ));
            }
        }
        let chunks = Expr::product(nest.reduced_axes().iter().map(|axis| &tiling.counts[axis]));
        let chunks_of_part = chunks.ceil_div(nest.positions(nest.axes_of_kind(AxisKind::Part)));
        let has_many_chunks = !chunks_of_part.never_exceeds(&LONGEST_RUN.into());
        let running = |value: &Value| {
            let runs = matches!(value.op, ValueOp::Reduce { .. } | ValueOp::Scan(..));
            let (_, placed) = tiling.state.as_ref().filter(|_| runs)?;
            let is_deviation = matches!(value.op, ValueOp::Reduce { reducer: Reducer::Deviation { .. }, .. });
            let mut cell = |name: &str| allocate(name, value.dtype, Scope::Held, &placed.elements, 1);
            Some(Running {
                result: cell(&value.name.0),
                count: is_deviation.then(|| cell("count")),
                lost: (has_many_chunks && value.is_float_sum()).then(|| cell(&format!("{}_lost", value.name.0))),
            })
        };
        let state = nest.values.iter().map(running).collect();

        let rows = subject.stashed.iter().zip(tiling.stash.iter().cycle());
        let stash = rows
            .map(|(&id, (_, row))| allocate(&nest.values[id].name.0, DType::F32, Scope::Held, &row.elements, 1))
            .collect();

        let totals_of = |access: usize| {
            let name = &context.tensor_names[subject.accesses[access].arg?];
            let mut row = |name: String| allocate(&name, DType::F32, Scope::Held, &subject.totals_elements(), 1);
            let total = row(format!("{name}_total"));
            let recent = subject.adds_in_runs(recipe.cores).then(|| row(format!("{name}_recent")));
            Some(Totals { access, total, recent })
        };
        let totals = (0..subject.accesses.len()).filter(|&at| subject.is_combining(at)).filter_map(totals_of).collect();

        let along = |axis: usize| {
            let count = &tiling.counts[axis];
            let length = &tiling.tile[axis];
            let may_be_cut = subject.run_along(axis).is_some() || count * length != *subject.extent(axis);
            let ragged = !count.is(1) && !length.is(1) && may_be_cut;
            let start = if count.is(1) { Expr::ZERO } else { Expr::symbol(&format!("start{axis}")) };
            (start, if ragged { Expr::symbol(&format!("length{axis}")) } else { length.clone() })
        };
        let (starts, lengths) = (0..nest.axes.len()).map(along).unzip();
        let pools = allocations[..program.map_or(0, |program| program.pools.len())].to_vec();
        let wishes = context.wishes;
        let args = &context.memories[..];
        let tile = Tile {
            subject,
            recipe,
            tiling,
            device,
            wishes,
            args,
            starts,
            lengths,
            buffers,
            worked,
            state,
            stash,
            totals,
            flag,
            pools,
        };
        Self { tile, allocations, ub_bytes: lets.define(|| "ub_bytes".into(), end) }
    }

    /// The statements of core number `core`.
    pub fn stmts(&self, core: &Expr, entry: &mut Entry) -> Result<Vec<Stmt>, Failure> {
        let tile = &self.tile;
        let nest = &tile.subject.nest;
        let recipe = tile.recipe;
        let mut order: Vec<usize> = (0..nest.axes.len()).filter(|&axis| !nest.reduced_axes().has(axis)).collect();
        order.sort_by_key(|&axis| Some(axis) == recipe.fastest);

        let mut stmts = self.own_tiles(core, &order);
        stmts.extend(self.bindings(Scope::Held, &Expr::ZERO));
        if let Some(flag) = &tile.flag {
            stmts.push(Instruction::ClearFlag(flag.clone()).into());
        }
        stmts.extend(self.setup(entry));
        stmts.extend(tile.start_totals());
        let mut body = Vec::new();
        let slot =
            named(&mut body, "slot".into(), (Expr::symbol("tile") - Expr::symbol("first")).modulo(recipe.buffering));
        self.locate(&order, &Expr::symbol("tile"), &mut body);
        body.extend(self.bindings(Scope::Tile, &slot));

        let mut steps = self.loads(Scope::Tile, None, entry)?;
        if recipe.frame.chunked {
            steps.extend(tile.start_rows(entry)?);
            for pass in 0..=tile.subject.passes.iter().copied().max().unwrap_or(0) {
                steps.extend(self.pass(pass, entry)?);
            }
        }
        let last = if recipe.frame.chunked { Phase::Rows } else { Phase::Whole };
        steps.extend(tile.sweep(last, entry)?);
        steps.extend(tile.phases().stores(last).into_iter().filter_map(|(at, _)| tile.transfer(at, entry)));

        let mut keys: Vec<AxisSet> = (0..recipe.transfers.len())
            .filter(|&at| self.is_load(at, Scope::Held))
            .map(|at| self.key_axes(at))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        for (number, &axes) in keys.iter().enumerate() {
            let loads = published(self.loads(Scope::Held, Some(axes), entry)?, &steps);
            if axes.is_empty() {
                stmts.extend(loads);
                continue;
            }
            let key = axes.iter().fold(Expr::ZERO, |key, axis| key * tile.subject.extent(axis) + &tile.starts[axis]);
            let held = Place::local(format!("held{number}"));
            stmts.push(Stmt::variable(held.name(), LocalType::Index, Some((-1).into())));
            let has_changed = held.read().compare(CompareOp::Ne, &key);
            let remember = Stmt::Assign(held, Formula::Index(key));
            body.push(Stmt::when(has_changed, [vec![Stmt::Barrier], loads, vec![remember]].concat()));
        }

        let pipeline = pipelined(steps, &slot, recipe.buffering, TILE_EVENTS);
        body.extend(pipeline.body);
        stmts.extend(pipeline.before);
        stmts.push(ranged("tiles", "tile", Expr::symbol("first"), Expr::symbol("last"), body));
        stmts.extend(pipeline.after);
        stmts.extend(tile.finish_totals(core));
        stmts.extend(tile.flag.clone().map(|flag| Instruction::ReportFlag(flag).into()));
        Ok(stmts)
    }

    /// Names the `first` tile of a core, and the one after its `last`. A core with a run numbers its own tiles only.
    fn own_tiles(&self, core: &Expr, axes: &[usize]) -> Vec<Stmt> {
        let tiling = self.tile.tiling;
        let Some(run) = &tiling.run else {
            let boundary = |core: &Expr| (core * &tiling.tiles).floor_div(tiling.cores.at_least(1));
            return vec![Stmt::Let("first".into(), boundary(core)), Stmt::Let("last".into(), boundary(&(core + 1)))];
        };
        let rows = self.stretch(0);
        vec![
            Stmt::Let("first_row".into(), core * run),
            Stmt::Let("last_row".into(), (&rows.start + run).at_most(self.tile.subject.extent(0))),
            Stmt::Let("row_tiles".into(), (rows.end - rows.start).at_least(0).ceil_div(&tiling.tile[0])),
            Stmt::Let("first".into(), Expr::ZERO),
            Stmt::Let("last".into(), self.tiles_over(axes)),
        ]
    }

    fn tiles_over(&self, axes: &[usize]) -> Expr {
        axes.iter().fold(Expr::ONE, |tiles, &axis| tiles * self.stretch(axis).tiles)
    }

    fn stretch(&self, axis: usize) -> Stretch {
        let Tile { subject, tiling, .. } = self.tile;
        if subject.run_along(axis).is_some() {
            let [start, end, tiles] = ["first_row", "last_row", "row_tiles"].map(Expr::symbol);
            return Stretch { start, end, tiles };
        }
        Stretch { start: Expr::ZERO, end: subject.extent(axis).clone(), tiles: tiling.counts[axis].clone() }
    }

    /// The work on one tile that starts at the nest's origin and has these `lengths`, for a loop of the caller's.
    pub fn one_box(
        mut self,
        lengths: Vec<Expr>,
        slot: &Expr,
        entry: &mut Entry,
    ) -> Result<Pipeline<AscendIsa>, Failure> {
        self.tile.starts.fill(Expr::ZERO);
        self.tile.lengths = lengths;
        let tile = &self.tile;
        let setup = [self.bindings(Scope::Held, &Expr::ZERO), self.setup(entry)].concat();
        let mut steps = self.loads(Scope::Tile, None, entry)?;
        steps.extend(tile.sweep(Phase::Whole, entry)?);
        steps.extend(tile.phases().stores(Phase::Whole).into_iter().filter_map(|(at, _)| tile.transfer(at, entry)));
        let Pipeline { before, body, after } = pipelined(steps, slot, tile.recipe.buffering, TILE_EVENTS);
        Ok(Pipeline {
            before: [setup, before].concat(),
            body: [self.bindings(Scope::Tile, slot), body].concat(),
            after,
        })
    }

    fn setup(&self, entry: &mut Entry) -> Vec<Stmt> {
        let purpose = "Makes the constants, positions and offsets that no tile changes.".into();
        self.tile.on_planes(Task::Setup, "Setup", purpose, entry).map_or(Vec::new(), |step| step.stmts)
    }

    /// Takes a tile's number apart into where it starts, and how long it is, along each of `axes`.
    fn locate(&self, axes: &[usize], number: &Expr, stmts: &mut Vec<Stmt>) {
        let tile = &self.tile;
        let moving: Vec<usize> = axes.iter().copied().filter(|&axis| !tile.tiling.counts[axis].is(1)).collect();
        for (order, &axis) in moving.iter().enumerate() {
            let stretch = self.stretch(axis);
            let steps = number.floor_div(self.tiles_over(&moving[order + 1..]));
            let steps = if order == 0 { steps } else { steps.modulo(&stretch.tiles) };
            let length = &tile.tiling.tile[axis];
            stmts.push(Stmt::Let(format!("start{axis}").into(), stretch.start + steps * length));
            if tile.lengths[axis] != *length {
                stmts.push(Stmt::Let(format!("length{axis}").into(), length.at_most(stretch.end - &tile.starts[axis])));
            }
        }
    }

    fn bindings(&self, scope: Scope, slot: &Expr) -> Vec<Stmt> {
        self.allocations.iter().filter(|part| part.scope == scope).map(|part| part.binding(slot)).collect()
    }

    fn is_load(&self, at: usize, scope: Scope) -> bool {
        !self.tile.subject.accesses[at].is_store()
            && self.tile.layout(at).is_some_and(|(.., placed)| placed.scope == scope)
    }

    /// The axes whose tiles need different parts of a held access.
    fn key_axes(&self, at: usize) -> AxisSet {
        let tile = &self.tile;
        tile.recipe.moving_axes(tile.subject, at).iter().filter(|&axis| !tile.starts[axis].is(0)).collect()
    }

    fn loads(&self, scope: Scope, key: Option<AxisSet>, entry: &mut Entry) -> Result<Vec<PipeStep>, Failure> {
        let wanted = |&at: &usize| self.is_load(at, scope) && key.is_none_or(|key| self.key_axes(at) == key);
        self.load_each((0..self.tile.buffers.len()).filter(wanted).collect(), entry)
    }

    fn load_each(&self, accesses: Vec<usize>, entry: &mut Entry) -> Result<Vec<PipeStep>, Failure> {
        let mut steps = Vec::new();
        for at in accesses {
            steps.extend(self.tile.transfer(at, entry));
            steps.extend(self.tile.transposition(at));
            steps.extend(self.tile.work_on_window(at, entry)?);
        }
        Ok(steps)
    }

    /// One pass over the chunks of a tile's rows, as a single step of the loop over tiles.
    fn pass(&self, pass: usize, entry: &mut Entry) -> Result<Option<PipeStep>, Failure> {
        let tile = &self.tile;
        let phase = Phase::Pass(pass);
        let nest = &tile.subject.nest;
        let slots = tile.recipe.buffering;
        let phases = tile.phases();
        let stores = phases.stores(phase);
        if stores.is_empty() && phases.reductions(phase).is_empty() {
            return Ok(None);
        }
        let mut steps = self.load_each(
            phases.sources(phase).into_iter().filter(|&at| self.is_load(at, Scope::Chunk)).collect(),
            entry,
        )?;
        let sweep = tile.sweep(phase, entry)?;
        let reads = sweep.iter().flat_map(|sweep| sweep.reads.clone()).collect();
        steps.extend(sweep);
        steps.extend(stores.into_iter().filter_map(|(at, _)| tile.transfer(at, entry)));
        let pipe = if tile.recipe.engine == Engine::Scalar { Pipe::Scalar } else { Pipe::Vector };

        let reduced: Vec<usize> = nest.reduced_axes().iter().collect();
        let chunks = Expr::product(reduced.iter().map(|&axis| &tile.tiling.counts[axis]));
        let (from, to) = match nest.axes_of_kind(AxisKind::Part).iter().next() {
            Some(part) => {
                [0, 1].map(|next| ((&tile.starts[part] + next) * &chunks).floor_div(tile.subject.extent(part))).into()
            }
            None => (Expr::ZERO, chunks),
        };
        let mut body = Vec::new();
        let slot = named(&mut body, "chunk_slot".into(), Expr::symbol("chunk").modulo(slots));
        self.locate(&reduced, &Expr::symbol("chunk"), &mut body);
        body.extend(self.bindings(Scope::Chunk, &slot));
        let pipeline = pipelined(steps, &slot, slots, CHUNK_EVENTS);
        body.extend(pipeline.body);
        let stmts = [pipeline.before, vec![ranged("chunks", "chunk", from, to, body)], pipeline.after].concat();
        Ok(Some(PipeStep { pipe, reads, writes: Vec::new(), stmts }))
    }
}

fn ranged(label: &str, counter: &str, from: Expr, to: Expr, body: Vec<Stmt>) -> Stmt {
    Stmt::Loop(Loop::new(label, counter, from, to, body))
}
