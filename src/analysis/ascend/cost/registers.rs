//! The cost of the vector functions on one tile, on `dav-3510`.
//!
//! A function takes the longest of three things: its arithmetic, its accesses to UB, and its longest chain of
//! dependences. Each instruction stands in the outermost loop that it can, so it is counted by the loops around it.

use super::TileModel;
use super::busiest_bank;
use super::operations::{lane_operations, quotient_operations};
use crate::analysis::ascend::access::number;
use crate::analysis::ascend::{Access, Coordinate, LANES, Method, Placed, Role, Sieve, Subject, Transfer};
use crate::analysis::loops::{AxisSet, LONGEST_RUN, Reducer, ValueId, ValueOp};
use crate::target::ascend::BLOCK_BYTES;

/// Of 64 lanes that go anywhere, the busiest bank group gets this many times its even share.
const RANDOM_CROWDING: f64 = 1.5;

/// In cycles.
pub(super) struct Functions {
    pub on_tile: f64,
    /// For each pass over a chunk.
    pub on_chunk: Vec<f64>,
}

/// The cycles of one pass over all the rows of a tile.
#[derive(Clone, Copy, Default)]
struct VectorPass {
    arithmetic: f64,
    accesses: f64,
    /// Of one row.
    chain: f64,
}

/// The loops of a function and the work that has been put in them.
struct VectorWork<'a> {
    model: &'a TileModel<'a>,
    /// Outermost first: the axes of each loop, and how often its body runs.
    loops: Vec<(AxisSet, f64)>,
    /// The registers along the lanes.
    strips: f64,
    rows: f64,
    /// Whether the strips are written out, so that values last from pass to pass.
    is_unrolled: bool,
    passes: Vec<VectorPass>,
}

impl TileModel<'_> {
    pub(super) fn vector_functions(&self) -> Functions {
        let costs = &self.device.costs;
        let mut function = VectorWork::new(self);
        function.add_values();
        function.add_accesses();
        if let Some(sieve) = &self.subject.sieve {
            function.add_sieve(sieve);
        }
        let VectorWork { passes, rows, .. } = &function;
        let alone = |pass: &VectorPass| pass.arithmetic.max(pass.accesses).max(pass.chain);
        let called = |cycles: f64| if cycles > 0.0 { costs.vector_start + cycles } else { 0.0 };
        if self.recipe.frame.chunked {
            // One function starts the running results, and another computes what is stored from them.
            let on_tile = 2.0 * called(costs.vector_slow_latency + 2.0 * rows * costs.vector_access);
            return Functions { on_tile, on_chunk: passes.iter().map(|pass| called(alone(pass))).collect() };
        }
        let total = |of: fn(&VectorPass) -> f64| passes.iter().map(of).sum::<f64>();
        let cycles = if self.recipe.stashes {
            // The fences around a stash keep each row's passes from overlapping anything.
            passes.iter().map(|pass| alone(&VectorPass { chain: pass.chain * rows, ..*pass })).sum()
        } else {
            total(|pass| pass.arithmetic).max(total(|pass| pass.accesses)).max(total(|pass| pass.chain))
        };
        Functions { on_tile: called(cycles), on_chunk: Vec::new() }
    }
}

impl<'a> VectorWork<'a> {
    fn new(model: &'a TileModel<'a>) -> Self {
        let frame = &model.recipe.frame;
        let reduced = model.subject.nest.reduced_axes();
        let lanes = frame.lane_set();
        let strips = (model.positions(lanes) / LANES as f64).ceil();
        let mut loops: Vec<(AxisSet, f64)> =
            frame.loops.iter().rev().map(|&axis| (AxisSet::only(axis), model.length(axis))).collect();
        loops.push((lanes, strips));
        loops.sort_by_key(|(axes, _)| axes.meets(reduced));
        let mut runs = 1.0;
        let mut rows = 1.0;
        for (axes, trips) in &mut loops {
            runs *= *trips;
            *trips = runs;
            if !axes.meets(reduced) {
                rows = runs;
            }
        }
        let is_fixed = model.written.nest.axes == model.subject.nest.axes;
        let is_one_strip = strips == 1.0 && (is_fixed || lanes.is_within(frame.whole & !model.written.symbolic_axes()));
        let is_unrolled = is_one_strip || frame.keeps_rows_in_registers(model.written, model.device);
        let passes = model.subject.passes.iter().copied().max().unwrap_or(0).min(Subject::LAST_PASS) + 1;
        Self { model, loops, strips, rows, is_unrolled, passes: vec![VectorPass::default(); passes] }
    }

    /// How often an instruction runs whose operands vary along `axes`.
    fn runs(&self, axes: AxisSet) -> f64 {
        let lanes = self.model.recipe.frame.lane_set();
        // A single strip that is written out is no loop.
        let axes = if self.is_unrolled && self.strips == 1.0 { axes & !lanes } else { axes };
        self.loops.iter().rev().find(|(looped, _)| looped.meets(axes)).map_or(1.0, |&(_, runs)| runs)
    }

    /// The passes that compute a value, one bit each.
    fn passes_of(&self, id: ValueId) -> u32 {
        let TileModel { subject, recipe, .. } = self.model;
        let passes = if recipe.stashes { subject.in_passes_with_stash[id] } else { subject.in_passes[id] };
        let along_row = subject.variation[id] & subject.nest.reduced_axes();
        let lasts = along_row.is_empty() || self.is_unrolled && subject.nest.reduced_axes() == recipe.frame.lane_set();
        let first = passes & passes.wrapping_neg();
        if lasts && !recipe.frame.chunked { first } else { passes }
    }

    fn charge(&mut self, passes: u32, axes: AxisSet, arithmetic: f64, accesses: f64) {
        let runs = self.runs(axes);
        for (_, pass) in self.passes.iter_mut().enumerate().filter(|(pass, _)| passes >> pass & 1 == 1) {
            pass.arithmetic += runs * arithmetic;
            pass.accesses += runs * accesses;
        }
    }

    fn add_values(&mut self) {
        let TileModel { subject, computed, device, .. } = self.model;
        let costs = &device.costs;
        // When each value is ready, counted from the start of the pass that first needs it.
        let mut ready = vec![0.0; computed.len()];
        for id in subject.nest.value_ids().filter(|&id| computed[id]) {
            let operands = subject.operands[id].iter().filter(|&&operand| !subject.nest.is_reduction(operand));
            ready[id] = operands.map(|&operand| ready[operand]).fold(costs.vector_latency, f64::max);
            if let ValueOp::Reduce { reducer, term, .. } = subject.nest.values[id].op {
                self.add_reduction(id, reducer, term, ready[id]);
                continue;
            }
            if subject.nest.is_scan(id) {
                ready[id] += self.add_scan(id);
            }
            if subject.supplier[id].is_none_or(|at| subject.accesses[at].arg.is_some()) {
                ready[id] += subject.prices.latency[id];
                self.charge(self.passes_of(id), subject.variation[id], subject.prices.issue[id], 0.0);
            }
            let pass = &mut self.passes[subject.passes[id].min(Subject::LAST_PASS)];
            pass.chain = pass.chain.max(ready[id] + costs.vector_latency);
        }
        // Each round of a loop along the lanes makes its mask.
        let lanes = self.model.recipe.frame.lane_set();
        if !self.is_unrolled {
            let busy = (0..self.passes.len()).filter(|&pass| self.passes[pass].chain > 0.0);
            let passes = busy.fold(0, |all, pass| all | Subject::pass_bit(pass));
            let passes = if lanes.meets(subject.nest.reduced_axes()) { passes } else { passes.min(1) };
            self.charge(passes, lanes, costs.vector_simple, 0.0);
        }
    }

    /// Gives the length of its chain of dependences.
    fn add_scan(&mut self, id: ValueId) -> f64 {
        let TileModel { subject, recipe, device, .. } = self.model;
        let costs = &device.costs;
        let lanes = recipe.frame.lane_set();
        let rounds = self.runs(AxisSet::ALL) / self.rows;
        let is_compensated = rounds > LONGEST_RUN as f64 && subject.nest.values[id].is_float_sum();
        let mut cycles = if is_compensated { 10.0 } else { 2.0 } * costs.vector_simple;
        let mut steps = 0.0;
        if lanes.meets(subject.nest.reduced_axes()) {
            // Each step moves lanes, adds and selects, and one more move spreads the total.
            steps = self.model.positions(lanes).min(LANES as f64).log2().ceil();
            cycles += steps * (costs.vector_reduce + 2.0 * costs.vector_simple) + costs.vector_reduce;
        }
        if recipe.frame.chunked {
            cycles += 5.0 * costs.vector_simple;
        }
        self.charge(self.passes_of(id), AxisSet::ALL, cycles, 0.0);
        (3.0 * steps + rounds) * costs.vector_latency
    }

    fn add_reduction(&mut self, id: ValueId, reducer: Reducer, term: ValueId, term_ready: f64) {
        let TileModel { subject, written, recipe, device, .. } = self.model;
        let costs = &device.costs;
        let reduced = subject.nest.reduced_axes();
        let lanes = recipe.frame.lane_set();
        let number = (subject.passes[id] - 1).min(Subject::LAST_PASS);
        let pass = Subject::pass_bit(number);
        // The instructions for one term.
        let width = match reducer {
            Reducer::Ranked { .. } if subject.sieve.is_some() => 0.0,
            Reducer::Ranked { rank, tag } => 1.0 + f64::from(rank > 0) + f64::from(tag.is_some()),
            _ if subject.nest.values[term].dtype.bytes() == 8 => costs.vector_sequence,
            _ => 1.0,
        };

        let folds = lanes.meets(reduced);
        let fills_every_strip =
            !recipe.frame.chunked && written.nest.positions(lanes).exact_div(&LANES.into()).is_some();
        // The lanes past the end of a row are given neutral terms.
        let masking = f64::from(folds && !fills_every_strip) / if self.is_unrolled { self.strips } else { 1.0 };
        self.charge(pass, AxisSet::ALL, (width + masking) * costs.vector_simple, 0.0);
        let terms = self.runs(AxisSet::ALL) / self.rows;
        let is_sum = subject.nest.values[id].is_float_sum();
        let in_turn = if is_sum { terms.min(LONGEST_RUN as f64) + terms / LONGEST_RUN as f64 } else { terms };
        let mut chain = term_ready + in_turn * costs.vector_latency;
        let mut per_row = costs.vector_simple;
        if is_sum && written.nest.positions(reduced).as_const().is_none() {
            per_row += 2.0 * costs.vector_simple;
        }
        if folds {
            per_row += costs.vector_reduce + costs.vector_simple;
            chain += costs.vector_slow_latency + costs.vector_latency;
        }
        let mut cells = 0.0;
        if recipe.frame.chunked {
            cells = 2.0 * costs.vector_access;
            per_row += costs.vector_simple;
        }
        // A running form walks its chunk again, after the reduction that it follows.
        let (again, updating) = match reducer {
            Reducer::Plain(_) | Reducer::Place { .. } | Reducer::Ranked { .. } => (0.0, 0.0),
            Reducer::ExpSum { .. } => (2.0 * costs.vector_simple + costs.vector_slow, 4.0 * costs.vector_slow),
            Reducer::Deviation { .. } => (3.0 * costs.vector_simple, 10.0 * costs.vector_slow),
        };
        if again > 0.0 {
            let behind = subject.reached([term], |_| false);
            let repeated = subject.nest.value_ids().filter(|&id| behind[id] && subject.variation[id].meets(reduced));
            for id in repeated {
                let load = if subject.supplier[id].is_some() { costs.vector_access } else { 0.0 };
                self.charge(pass, subject.variation[id], subject.prices.issue[id], load);
            }
            self.charge(pass, AxisSet::ALL, again, 0.0);
            chain += self.passes[number].chain + 3.0 * costs.vector_slow_latency;
        }
        self.charge(pass, !reduced, per_row + updating, cells);
        self.passes[number].chain = self.passes[number].chain.max(chain);
    }

    fn add_accesses(&mut self) {
        let TileModel { subject, recipe, tiling, computed, device, written } = self.model;
        let costs = &device.costs;
        let lanes = recipe.frame.lane_set();
        let mut splitting_passes = 0;
        for (at, access) in subject.accesses.iter().enumerate() {
            let (Some(transfer), Some(placed)) = (&recipe.transfers[at], &tiling.placed[at]) else { continue };
            let is_worked = matches!(transfer.method, Method::Window { before: true, .. });
            let passes = match access.role {
                Role::Load(id) | Role::Foreign(id) if computed[id] || is_worked => self.passes_of(id),
                Role::Store(store) if placed.shares.is_none() => {
                    Subject::pass_bit(subject.passes[subject.nest.stores[store].value])
                }
                _ => continue,
            };
            let registers = (access.dtype.bytes() as f64 / 4.0).ceil();
            let is_splat = transfer.method == Method::Halo && !access.axes.meets(lanes);
            if !transfer.method.reads_indices() || is_splat {
                self.charge(passes, access.axes, 0.0, registers * costs.vector_access);
                continue;
            }
            let turns = self.bank_turns(access, transfer, placed) * costs.vector_access;
            let lookups = access.lookups.iter().flatten().map(|lookup| lane_operations(&lookup.coordinate) + 1.0);
            let shares_offsets = transfer.method == Method::Halo && access.shares_offsets;
            let addressing = (f64::from(!shares_offsets) + lookups.sum::<f64>()) * costs.vector_simple;
            let gathering = |turns: f64| turns.max(registers * costs.vector_gather);
            let cycles = match access.after_its_partner.filter(|_| transfer.method == Method::Halo) {
                // It adds to its partner's turns, unless it lies in the same blocks.
                Some(distance) if 4 * distance <= access.per_block() => 0.0,
                Some(_) => gathering(2.0 * turns) - gathering(turns),
                None => gathering(turns),
            };
            self.charge(passes, access.axes, addressing, cycles);
            if recipe.frame.lanes.len() > 1 && !shares_offsets {
                self.charge(passes, lanes, 2.0 * costs.vector_simple, 0.0);
                splitting_passes |= passes;
            }
        }
        // Lanes over several axes are taken apart once for all gathers.
        let inner = &recipe.frame.lanes[..recipe.frame.lanes.len().saturating_sub(1)];
        let splitting: f64 = inner.iter().map(|&axis| quotient_operations(written.extent(axis)) + 3.0).sum();
        self.charge(splitting_passes, lanes, splitting * costs.vector_simple, 0.0);
        if recipe.stashes {
            for &id in &subject.stashed {
                self.charge(subject.in_passes[id], subject.variation[id], 0.0, costs.vector_access);
            }
        }
    }

    /// The sieve's own work. The values of its pass have been counted once for each element, which is put right here.
    fn add_sieve(&mut self, sieve: &Sieve) {
        let TileModel { subject, device, .. } = self.model;
        let costs = &device.costs;
        let row = subject.nest.reduced_axes();
        let pass = Subject::pass_bit(sieve.pass);
        self.charge(pass, !row, sieve.instructions() as f64 * costs.vector_simple, 0.0);

        let is_measured = subject.reached([sieve.measure], |_| false);
        let is_in_the_key = subject.reached([sieve.term], |_| false);
        // Each lane has chosen groups of its own.
        let turns = RANDOM_CROWDING * LANES as f64 / costs.ub_bank_groups;
        let gather = costs.vector_gather.max(turns * costs.vector_access);
        for id in subject.nest.value_ids().filter(|&id| subject.variation[id].meets(row)) {
            let while_sifting = match () {
                () if is_measured[id] => 1.0,
                () if is_in_the_key[id] => 1.0 / sieve.group as f64,
                () => 0.0,
            };
            let passes = self.passes_of(id) & pass;
            let further = while_sifting + sieve.revisited() - 1.0;
            self.charge(passes, subject.variation[id], further * subject.prices.issue[id], 0.0);
            if subject.supplier[id].is_some() {
                self.charge(passes, AxisSet::ALL, sieve.revisited() * costs.vector_simple, sieve.revisited() * gather);
            }
        }
    }

    /// How many turns the busiest bank group needs to serve one register of a gather or scatter.
    fn bank_turns(&self, access: &Access, transfer: &Transfer, placed: &Placed) -> f64 {
        let model = self.model;
        let lanes = &model.recipe.frame.lanes;
        let groups = model.device.costs.ub_bank_groups;
        let live = model.positions(model.recipe.frame.lane_set()).min(LANES as f64);
        let size = access.dtype.bytes() as i64;
        if access.indirect && lanes.first().is_some_and(|&axis| access.irregular_axes.has(axis)) {
            let blocks = number(&placed.elements) * size as f64 / BLOCK_BYTES as f64;
            return (RANDOM_CROWDING * live / groups).min(blocks / groups * 4.0);
        }
        let pitch = |axis: usize| {
            let at = transfer.layout.dims.iter().position(|dim| dim.coordinate == Coordinate::Axis(axis));
            at.map_or(0, |at| number(&placed.pitches[at]) as i64)
        };
        let sides: Vec<(i64, i64)> =
            lanes.iter().map(|&axis| ((number(&model.tiling.tile[axis]) as i64).max(1), pitch(axis))).collect();
        busiest_bank(&sides, live as i64, size, &model.device.costs)
    }
}
