//! The cost of a tiled nest: how one core's loads, compute and stores overlap over its tiles and chunks.

use super::traffic::{Flow, MemoryTime, Traffic};
use super::{Cost, Load, overlapped};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::planes::Task;
use crate::analysis::ascend::{Access, Engine, LANES, Phase, Role, Scope, Subject, TileRecipe, Tiling};
use crate::analysis::loops::{AxisKind, AxisSet};
use crate::target::ascend::Ascend;

/// The flags that the scalar unit sets and waits for around a tile, for each direction in which it is copied.
const FLAG_CALLS: f64 = 4.0;

pub(super) struct TileModel<'a> {
    /// The nest as its code is written, with its symbols.
    pub written: &'a Subject,
    /// The same at known sizes, which `tiling` is for.
    pub subject: &'a Subject,
    pub recipe: &'a TileRecipe,
    pub tiling: &'a Tiling,
    pub device: &'a Ascend,
    /// The values that the engine computes.
    pub computed: &'a [bool],
}

/// One round of a loop whose rounds overlap: a tile, or a chunk in one pass.
#[derive(Clone, Copy, Default)]
struct Round {
    pipes: Load,
    /// The bytes that DMA brings, that threads or the scalar unit fetch, and that DMA takes away.
    loaded: f64,
    fetched: f64,
    stored: f64,
}

impl Round {
    fn add(&mut self, access: &Access, once: Load, times: f64) {
        self.pipes.add(once, times);
        let bytes = match () {
            () if access.is_store() => &mut self.stored,
            () if once.inbound > 0.0 => &mut self.loaded,
            () => &mut self.fetched,
        };
        *bytes += once.bytes * times;
    }
}

/// A loop of rounds, in cycles.
struct Overlap {
    /// Of one round alone.
    first: f64,
    /// What each further round adds.
    period: f64,
}

impl Overlap {
    fn cycles(&self, rounds: f64) -> f64 {
        self.first + (rounds - 1.0) * self.period
    }
}

impl TileModel<'_> {
    /// The mean length of a tile, which counts the shorter last one.
    pub(super) fn length(&self, axis: usize) -> f64 {
        number(self.subject.extent(axis)) / number(&self.tiling.counts[axis]).max(1.0)
    }

    pub(super) fn positions(&self, axes: AxisSet) -> f64 {
        (axes & self.recipe.frame.tiled()).iter().map(|axis| self.length(axis)).product()
    }

    fn tiles_along(&self, axes: AxisSet) -> f64 {
        (axes & self.subject.nest.all_axes()).iter().map(|axis| number(&self.tiling.counts[axis])).product()
    }

    /// The passes that have a loop over chunks of their own; a nest without chunks has none.
    pub(super) fn chunked_passes(&self) -> usize {
        let used = self.subject.in_passes.iter().fold(0, |all, passes| all | passes);
        if self.recipe.frame.chunked { (u32::BITS - used.leading_zeros()) as usize } else { 0 }
    }

    /// How often a core loads what it holds from tile to tile.
    fn reloads(&self, at: usize, rounds: f64) -> f64 {
        if self.tiles_along(self.recipe.moving_axes(self.subject, at)) == 1.0 {
            return 1.0;
        }
        let run = self.recipe.fastest.map_or(1.0, |axis| self.tiles_along(AxisSet::only(axis)));
        (1.0 + (rounds - 1.0) / run).ceil()
    }

    pub fn cost(&self) -> Cost {
        let subject = self.subject;
        let nest = &subject.nest;
        let tiles = number(&self.tiling.tiles).max(1.0);
        let cores = number(&self.tiling.cores).max(1.0);
        let rounds = (tiles / cores).ceil();
        let chunks_of_part =
            self.tiles_along(nest.reduced_axes()) / self.tiles_along(nest.axes_of_kind(AxisKind::Part));

        let tasks = self.tasks();
        let mut traffic = Traffic::default();
        let mut held = Round::default();
        let mut most_reloads = 0.0f64;
        let mut tile = Round::default();
        let mut passes = vec![Round::default(); self.chunked_passes()];
        for (at, access) in subject.accesses.iter().enumerate() {
            let mut flow = Flow { bytes: 0.0, passes: 1.0, accesses: 1.0, is_streamed: false };
            let (Some(transfer), Some(placed)) = (&self.recipe.transfers[at], &self.tiling.placed[at]) else {
                flow.bytes = subject.count(access.axes) * access.dtype.bytes() as f64;
                if self.recipe.engine == Engine::Scalar && access.arg.is_some() {
                    tile.pipes.scalar += subject.count(access.axes) / tiles * self.scalar_read_cycles(access);
                }
                traffic.add(subject, access, flow, self.device);
                continue;
            };
            if subject.is_combining(at) {
                tile.pipes.add(self.adding_to_totals(), 1.0);
                continue;
            }
            if self.recipe.holder(subject, at).is_some() {
                continue;
            }
            let mut once = self.transfer(access, transfer);
            once.vector += tasks.iter().find(|(task, _)| *task == Task::Prepare(at)).map_or(0.0, |(_, cycles)| *cycles);
            match placed.scope {
                Scope::Held => {
                    let reloads = self.reloads(at, rounds);
                    most_reloads = most_reloads.max(reloads);
                    held.add(access, once, reloads);
                    flow.bytes = once.bytes * reloads * cores;
                }
                Scope::Tile => {
                    tile.add(access, once, 1.0);
                    flow.bytes = once.bytes * tiles;
                }
                Scope::Chunk => {
                    let moved_in = self.passes_of(access);
                    for (_, round) in passes.iter_mut().enumerate().filter(|(pass, _)| moved_in >> pass & 1 == 1) {
                        round.add(access, once, 1.0);
                    }
                    flow.bytes = once.bytes * tiles * chunks_of_part;
                    flow.passes = f64::from(moved_in.count_ones().max(1));
                }
            }
            if self.recipe.is_in_a_block(subject, at) {
                flow.accesses = access.lookups.iter().flatten().map(|row| number(&row.extent)).product();
            }
            flow.is_streamed = self.recipe.streams(self.written, self.tiling, at);
            traffic.add(subject, access, flow, self.device);
        }
        for (task, cycles) in tasks {
            let round = match task {
                Task::Prepare(_) => continue,
                Task::Setup => &mut held,
                Task::Sweep(Phase::Pass(pass)) => passes.get_mut(pass).unwrap_or(&mut tile),
                Task::Start | Task::Sweep(_) => &mut tile,
            };
            round.pipes.vector += cycles;
        }
        self.add_compute(&mut tile, &mut passes);

        let memory = traffic.time(rounds, self.device);
        // Each core's transfers queue for its share of the memory system.
        let sharers = tiles / rounds * self.device.costs.contention;
        let pipeline = |round: &Round| self.pipeline(round, &memory, sharers);
        let outer = pipeline(&tile);
        let along_rows: f64 = passes.iter().map(|pass| pipeline(pass).cycles(chunks_of_part.ceil().max(1.0))).sum();
        // What is held is loaded with all pipes drained, though the first tile's loads follow at once.
        let refilling = (most_reloads - 1.0).max(0.0) * (outer.first - outer.period + held.pipes.latency);
        let held_loads = held.pipes.inbound.max((held.loaded + held.fetched) * memory.per_read * sharers);
        let first_wait = (held.pipes.latency - tile.pipes.latency).max(0.0);
        let holding = held_loads + held.pipes.vector + held.pipes.scalar + first_wait + refilling;
        let working = match passes[..] {
            [] => outer.cycles(rounds),
            _ => outer.first + (rounds - 1.0) * (tile.pipes.vector + tile.pipes.scalar) + rounds * along_rows,
        };
        Cost { cores: cores as usize, core: holding + working, memory: memory.reading + memory.writing }
    }

    /// A combining store adds its tile's rows in pairs, and then the one that is left to the totals.
    fn adding_to_totals(&self) -> Load {
        let costs = &self.device.costs;
        let calls = 1.0 + self.positions(self.subject.nest.outer_axes()).log2().ceil();
        let vectors = self.positions(AxisSet::ALL) / LANES as f64;
        // Registers take two loads and a store for what is one instruction from UB to UB.
        let each = if self.device.has_registers() { 2.0 * costs.vector_access } else { costs.vector_simple };
        Load {
            scalar: calls * costs.scalar_call,
            vector: calls * costs.vector_start + vectors * each,
            ..Load::default()
        }
    }

    /// The passes in which an access is copied, one bit each.
    fn passes_of(&self, access: &Access) -> u32 {
        match access.role {
            Role::Load(id) | Role::Foreign(id) => self.subject.in_passes[id],
            Role::Store(store) => Subject::pass_bit(self.subject.passes[self.subject.nest.stores[store].value]),
        }
    }

    fn add_compute(&self, tile: &mut Round, passes: &mut Vec<Round>) {
        if self.device.has_registers() {
            let functions = self.vector_functions();
            tile.pipes.vector += functions.on_tile;
            passes.iter_mut().zip(functions.on_chunk).for_each(|(pass, cycles)| pass.pipes.vector += cycles);
        }
        // The last pass may only store a result for each row.
        passes.retain(|pass| pass.loaded + pass.fetched + pass.stored + pass.pipes.vector > 0.0);
        if self.recipe.engine == Engine::Scalar {
            let sweep = Load { scalar: self.scalar_sweep(), ..Load::default() };
            if self.recipe.frame.chunked && passes.is_empty() {
                passes.push(Round::default());
            }
            let share = 1.0 / passes.len().max(1) as f64;
            passes.iter_mut().for_each(|pass| pass.pipes.add(sweep, share));
            tile.pipes.add(sweep, f64::from(passes.is_empty()));
        }
    }

    fn pipeline(&self, round: &Round, memory: &MemoryTime, sharers: f64) -> Overlap {
        let costs = &self.device.costs;
        let pipes = round.pipes;
        let reading = round.loaded * memory.per_read * sharers;
        let fetching = round.fetched * memory.per_read * sharers;
        let writing = round.stored * memory.per_write * sharers;
        let queue = reading + fetching + writing;
        let directions = f64::from(round.loaded > 0.0) + f64::from(round.stored > 0.0);
        let scalar = pipes.scalar + directions * FLAG_CALLS * costs.scalar_call;

        let load = pipes.inbound.max(reading);
        let store = pipes.outbound.max(writing);
        let filling = load + pipes.latency;
        let emptying = if round.stored > 0.0 { store + costs.store_latency } else { 0.0 };
        // The scalar unit issues no copy while it works on elements.
        let scalar_works = self.recipe.engine == Engine::Scalar || !self.device.has_simt() && round.fetched > 0.0;
        let compute = pipes.vector.max(fetching);
        let first = if scalar_works { scalar + filling } else { scalar.max(load) + pipes.latency } + compute + emptying;

        // A tile that is copied out as it came in keeps its buffer until the store has ended.
        let passes_through = self.tiling.placed.iter().flatten().any(|placed| placed.shares.is_some());
        let turn = if passes_through { filling + compute + emptying } else { compute + filling.max(emptying) };
        // A load waits behind the stores in the queue, and the queue may stand empty while a load's rows are issued.
        let copying = if writing > 0.0 { interleaved(pipes.inbound, queue) } else { load.max(queue) };
        let period = match self.recipe.buffering {
            _ if self.recipe.engine == Engine::Scalar => overlapped([scalar + filling, store]),
            1 => overlapped([turn.max(compute + queue - fetching + costs.store_latency), scalar]),
            slots => overlapped([copying.max(store), compute, scalar]).max(turn / slots as f64),
        };
        Overlap { first, period }
    }
}

/// The time of two things that take turns to wait for each other: up to a fifth more than the longer.
fn interleaved(a: f64, b: f64) -> f64 {
    (a * a).hypot(b * b).sqrt()
}
