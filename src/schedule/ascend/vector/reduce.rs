//! The passes over a row: running results in lanes, and their folding into one value.

use super::sweep::SweepLowering;
use super::*;
use crate::analysis::ascend::LANES;
use crate::analysis::loops::{AxisSet, LONGEST_RUN, Reducer, Store, ValueId, ValueOp};
use crate::schedule::ascend::ir::Stmt;

/// One reduction, while its pass runs.
#[derive(Clone)]
struct RunningRegisters {
    id: ValueId,
    op: ReduceOp,
    term: ValueId,
    start: Operand,
    lanes: Reg,
    /// Whether the first two strips' terms start it, which spares a neutral value and one step.
    starts_from_terms: bool,
}

impl RunningRegisters {
    fn is_rounded(&self) -> bool {
        self.op == ReduceOp::Sum && self.lanes.dtype == DType::F32
    }
}

impl SweepLowering<'_> {
    /// Walks the row once, for `stores` and for the reductions that end with this pass.
    pub(super) fn pass(&mut self, pass: usize, stores: &[&Store]) {
        let nest = self.sweep.nest;
        self.start_scans(pass);
        let mut running = Vec::new();
        // The reductions whose terms are all in one register already.
        let mut whole = Vec::new();
        for (id, value) in nest.numbered_values() {
            let ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } = value.op else { continue };
            if self.passes[id] != pass + 1 {
                continue;
            }
            self.emitter.label = value.name.0.clone();
            let start = start_of(op, value.dtype);
            if self.whole_strips() == Some(1) && value.dtype != DType::Bool {
                let terms = self.value(term).read_as(start.dtype());
                let lanes = self.emitter.in_register(terms);
                whole.push(RunningRegisters { id, op, term, start, lanes, starts_from_terms: false });
            } else {
                let picks = matches!(op, ReduceOp::Max | ReduceOp::Min) && value.dtype != DType::Bool;
                let starts_from_terms = picks && self.whole_strips().is_some();
                let lanes = match starts_from_terms {
                    true => self.emitter.register(start.dtype(), true, self.emitter.depth()),
                    false => self.accumulator(start.clone(), self.reduces_lanes()),
                };
                running.push(RunningRegisters { id, op, term, start, lanes, starts_from_terms });
            }
        }
        if let Some(sieve) = self.sweep.sieve.as_ref().filter(|sieve| sieve.pass == pass) {
            return self.sift(sieve);
        }
        self.leaders = self.start_leaders(pass).into();
        if !running.is_empty() || !stores.is_empty() || !self.leaders.is_empty() {
            self.walk(nest.reduced_axes(), &running, stores, self.spare_loops());
        }
        self.publish_stash(stores);
        for reduction in running.iter().chain(&whole) {
            self.finish(reduction);
        }
    }

    /// The loops over `axes`. A long float sum is taken in runs that each start from zero, so that its terms are not
    /// rounded against a far larger total.
    fn walk(&mut self, axes: AxisSet, running: &[RunningRegisters], stores: &[&Store], spare_loops: usize) {
        let is_long =
            running.iter().any(RunningRegisters::is_rounded) && !self.trips(axes).never_exceeds(&LONGEST_RUN.into());
        let Some(axis) = axes.iter().next().filter(|_| is_long) else {
            return self.within(axes, &mut |this| this.take_terms(running, stores));
        };
        let inner = axes & !(AxisSet::only(axis));
        let is_split = spare_loops > 0 && !self.trips(AxisSet::only(axis)).never_exceeds(&LONGEST_RUN.into());
        let spare_loops = spare_loops - usize::from(is_split);
        let round = |this: &mut Self, running: &[RunningRegisters]| {
            if this.trips(inner).is(1) {
                this.walk(inner, running, stores, spare_loops);
            } else {
                this.with_fresh_sums(running, |this, partial| this.walk(inner, partial, stores, spare_loops));
            }
        };
        if !is_split {
            return self.within(AxisSet::only(axis), &mut |this| round(this, running));
        }

        let counter = format!("run{axis}");
        let trips = self.rounds(axis);
        let first = Expr::symbol(&counter) * LONGEST_RUN;
        let is_even = trips.exact_div(&LONGEST_RUN.into()).is_some();
        let length = if is_even { LONGEST_RUN.into() } else { (&trips - &first).at_most(LONGEST_RUN) };
        self.emitter.open(&counter);
        self.with_fresh_sums(running, |this, partial| {
            let run = this.part_of_loop(axis, &first, length, &mut |this| round(this, partial));
            this.emitter.push(run);
        });
        let body = self.emitter.close();
        self.push_loop(axis, Stmt::counted("runs", &counter, trips.ceil_div(LONGEST_RUN), body));
    }

    /// Runs `part` with fresh float sums, and then adds those to the running ones.
    fn with_fresh_sums(&mut self, running: &[RunningRegisters], part: impl FnOnce(&mut Self, &[RunningRegisters])) {
        let mut partial = running.to_vec();
        for sum in partial.iter_mut().filter(|sum| sum.is_rounded()) {
            self.emitter.label = format!("{}_run", self.sweep.nest.values[sum.id].name.0).into();
            sum.lanes = self.accumulator(sum.start.clone(), self.reduces_lanes());
        }
        part(self, &partial);
        let span = self.accumulator_span(self.reduces_lanes());
        for (total, run) in running.iter().zip(&partial).filter(|(total, _)| total.is_rounded()) {
            self.emitter.effect(Some(total.lanes), VectorOp::Binary(Binary::Add, total.lanes, run.lanes.into()), span);
        }
    }

    /// How many terms one lane takes over these axes. Unrolled strips count as one.
    pub(super) fn trips(&self, axes: AxisSet) -> Expr {
        let has_many_strips = self.unrolled.is_none();
        let counted = axes.iter().filter(|&axis| axis != self.lane_axis() || has_many_strips);
        counted.fold(Expr::ONE, |trips, axis| trips * self.rounds(axis))
    }

    /// A register-level function may nest four loops.
    fn spare_loops(&self) -> usize {
        const MOST_LOOPS: usize = 4;
        let used = self.sweep.nest.axes.len() - usize::from(self.unrolled.is_some());
        MOST_LOOPS.saturating_sub(used)
    }

    fn take_terms(&mut self, running: &[RunningRegisters], stores: &[&Store]) {
        for reduction in running {
            if reduction.is_rounded() && self.adds_products_to(reduction.lanes, reduction.term) {
                continue;
            }
            let mut term = self.value(reduction.term);
            if term.dtype() == DType::Bool {
                term = self.emitter.select(term, 1.0, 0.0).into();
            }
            self.accumulate(reduction, term.read_as(reduction.lanes.dtype));
        }
        for leaders in self.leaders.clone().iter() {
            self.insert(leaders);
        }
        for store in stores {
            self.store(store);
        }
    }

    fn finish(&mut self, reduction: &RunningRegisters) {
        let value = &self.sweep.nest.values[reduction.id];
        self.emitter.label = value.name.0.clone();
        let total = if self.reduces_lanes() { self.folded(reduction.op, reduction.lanes) } else { reduction.lanes };
        let total = if value.dtype == DType::Bool {
            self.emitter.compare(CompareOp::Eq, total, 1.0)
        } else {
            self.emitter.extended(total.read_as(held_as(value.dtype)), value.dtype)
        };
        self.values[reduction.id] = Some(total.into());
    }

    /// Whether the lanes lie along the row, so that they are folded in the end.
    pub(super) fn reduces_lanes(&self) -> bool {
        self.sweep.nest.reduced_axes().has(self.lane_axis())
    }

    fn fills_every_strip(&self) -> bool {
        self.sweep.nest.axes[self.lane_axis()].extent.exact_div(&LANES.into()).is_some()
    }

    /// How many registers a row is, if it fills each and they are written out. A single one needs no accumulator.
    fn whole_strips(&self) -> Option<i64> {
        let is_row = self.sweep.nest.reduced_axes() == AxisSet::only(self.lane_axis());
        self.unrolled.map(|(strips, _)| strips).filter(|_| is_row && self.fills_every_strip())
    }

    /// All lanes of an accumulator that will be folded need a value.
    fn accumulator_span(&self, is_folded: bool) -> Span {
        if is_folded { Span::Widest } else { self.emitter.span(self.emitter.depth()) }
    }

    pub(super) fn accumulator(&mut self, start: Operand, is_folded: bool) -> Reg {
        let lanes = self.emitter.register(start.dtype(), true, self.emitter.depth());
        self.emitter.effect(Some(lanes), VectorOp::Splat(start), self.accumulator_span(is_folded));
        lanes
    }

    fn accumulate(&mut self, reduction: &RunningRegisters, term: Operand) {
        let mut term = self.emitter.in_register(term);
        let mut span = self.emitter.span(self.emitter.depth());
        if self.reduces_lanes() && span == Span::Strip {
            // Disabled lanes become zero, and these outlive a short strip. So all are enabled, with neutral terms.
            if !self.fills_every_strip() {
                let live = self.emitter.live_lanes();
                let neutral = self.emitter.in_register(&reduction.start);
                term = self.emitter.emit(VectorOp::Select(live, term, neutral), term.dtype, true);
            }
            span = Span::Widest;
        }
        let op = lane_operator(reduction.op);
        let so_far = match self.unrolled.filter(|_| reduction.starts_from_terms) {
            Some((_, 0)) => {
                self.first_terms.insert(reduction.id, term);
                return;
            }
            Some((_, 1)) => self.first_terms[&reduction.id],
            _ => reduction.lanes,
        };
        self.emitter.effect(Some(reduction.lanes), VectorOp::Binary(op, so_far, term.into()), span);
    }

    pub(super) fn folded(&mut self, op: ReduceOp, value: Reg) -> Reg {
        let first = self.emitter.emit_over(VectorOp::Fold { op, value }, value.dtype, false, Some(Span::Widest));
        self.emitter.emit(VectorOp::Splat(first.into()), first.dtype, false)
    }
}

pub(super) fn lane_operator(op: ReduceOp) -> Binary {
    match op {
        ReduceOp::Sum => Binary::Add,
        ReduceOp::Prod => Binary::Mul,
        ReduceOp::Max => Binary::Max,
        ReduceOp::Min => Binary::Min,
    }
}

/// The result over no terms, in the type that the lanes are combined in.
pub(super) fn start_of(op: ReduceOp, dtype: DType) -> Operand {
    let start = op.start(dtype);
    match op {
        // A mask cannot be folded, so bool is held as 0.0 or 1.0.
        _ if dtype == DType::Bool => (start.bits as f32).into(),
        ReduceOp::Sum | ReduceOp::Prod => literal(start),
        ReduceOp::Max | ReduceOp::Min => literal(start).read_as(ordered_as(dtype)),
    }
}
