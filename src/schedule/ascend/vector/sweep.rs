//! The loops of a vector function: rows, then passes over each row, with strips innermost along the lanes.

use super::emit::{Emitter, Hoisting};
use super::memory::Address;
use super::ranks::Leaders;
use super::scan::Carry;
use super::*;
use crate::analysis::ascend::arithmetic::twin_of_sine;
use crate::analysis::ascend::{LANES, Sieve, UNROLLED_STRIPS};
use crate::analysis::loops::{ArgId, AxisSet, Guard, Nest, Store, ValueId, ValueOp, axes_in};
use crate::graph::expr::{Atom, Var};
use crate::graph::{BinaryOp, UnaryOp};
use crate::schedule::Failure;
use crate::schedule::ascend::ir::{Instruction, Stmt, walk};
use crate::target::ascend::BLOCK_BYTES;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// A nest over tiles in UB, whose last axis lies along the lanes.
pub(in crate::schedule::ascend) struct Sweep<'a> {
    pub nest: &'a Nest,
    pub memories: &'a [Memory],
    /// For each memory, the most elements that it can have.
    pub capacities: Vec<i64>,
    /// The memories that hold one row, for later passes to read back what an earlier one stored.
    pub stash: Vec<ArgId>,
    /// The f32 block that takes the code of a failed index check, among `memories`.
    pub flag: Option<ArgId>,
    /// How many registers the lanes take, if that is known although their extent is not.
    pub strips: Option<i64>,
    pub exact_division: bool,
    pub window: Option<Window<'a>>,
    pub sieve: Option<Sieve>,
}

pub(super) struct SweepLowering<'a> {
    pub sweep: &'a Sweep<'a>,
    pub emitter: Emitter,
    pub values: Vec<Option<Operand>>,
    /// The values that feed a jump, where the last bit of a quotient decides the result.
    delicate: Vec<bool>,
    shows_sign_of_zero: Vec<bool>,
    pub passes: Vec<usize>,
    failures: Option<Reg>,
    /// The number of strips, if they are laid out one after another instead of in a loop, and the current one.
    pub unrolled: Option<(i64, i64)>,
    /// The stashed values that earlier passes have stored.
    readable: Vec<Store>,
    /// For each reduction that starts from its terms, those of the first strip.
    pub first_terms: FxHashMap<ValueId, Reg>,
    /// For each scan whose pass has begun.
    pub carries: FxHashMap<ValueId, Carry>,
    /// For the ranks of the current pass.
    pub leaders: Rc<[Leaders]>,
    /// The sums of a window that are to advance together, until the first of them is needed.
    pub waiting_sums: Vec<ValueId>,
    /// An axis whose position is this operand for now, and not the counter of a loop.
    pub visited: Option<(usize, Operand)>,
}

impl Sweep<'_> {
    pub fn lower(&self) -> Result<(Vec<Register>, Vec<Stmt>), Failure> {
        let lanes = self.nest.axes[self.nest.axes.len() - 1].extent.as_const();
        let only_lanes = self.nest.reduced_axes() == AxisSet::only(self.nest.axes.len() - 1);
        let longest = if only_lanes { UNROLLED_STRIPS * LANES } else { LANES };
        let strips = lanes.filter(|&lanes| lanes <= longest).map(|lanes| (lanes + LANES - 1) / LANES).or(self.strips);
        // Each form is slower than the one before, and keeps fewer values alive.
        if strips.is_some()
            && let Ok(unrolled) = self.in_strips(strips, Hoisting::Outermost)
        {
            return Ok(unrolled);
        }
        self.in_strips(None, Hoisting::Outermost).or_else(|_| self.in_strips(None, Hoisting::None))
    }

    /// With a short row of so many `strips` there is no loop over them, so values last from pass to pass.
    fn in_strips(&self, strips: Option<i64>, hoisting: Hoisting) -> Result<(Vec<Register>, Vec<Stmt>), Failure> {
        let nest = self.nest;
        let mut lowering = SweepLowering {
            sweep: self,
            emitter: Emitter::new(self.memories.into()),
            values: vec![None; nest.values.len()],
            delicate: if self.exact_division { vec![true; nest.values.len()] } else { nest.feeds_a_jump() },
            shows_sign_of_zero: nest.shows_sign_of_zero(),
            failures: None,
            passes: nest.passes_before(),
            unrolled: strips.map(|strips| (strips, 0)),
            readable: Vec::new(),
            first_terms: FxHashMap::default(),
            carries: FxHashMap::default(),
            leaders: Rc::default(),
            visited: None,
            waiting_sums: self.window.as_ref().map_or(Vec::new(), |window| window.interleaved.clone()),
        };
        lowering.emitter.hoisting = hoisting;
        if let Some(strips) = strips {
            let lanes = &nest.axes[lowering.lane_axis()].extent;
            lowering.emitter.strip_depth = (strips == 1).then_some(0);
            lowering.emitter.push(Instruction::Lanes(lanes - (strips - 1) * LANES).into());
            lowering.emitter.push(Instruction::NextStrip.into());
        }
        lowering.all();
        let mut body = lowering.emitter.close();
        let registers = lowering.emitter.registers;
        if strips.is_some() && !uses_strip_mask(&body, &registers) {
            body.retain(|stmt| !matches!(stmt, Stmt::Own(Instruction::Lanes(_) | Instruction::NextStrip)));
        }
        super::liveness::fit_in_registers(&body, &registers)?;
        Ok((registers, body))
    }
}

impl SweepLowering<'_> {
    pub(super) fn lane_axis(&self) -> usize {
        self.sweep.nest.axes.len() - 1
    }

    fn strip_start(&self) -> Expr {
        self.unrolled.map_or(Expr::symbol("strip"), |(_, strip)| strip.into()) * LANES
    }

    fn all(&mut self) {
        let nest = self.sweep.nest;
        let checks = nest.values.iter().any(|value| matches!(value.op, ValueOp::Index { .. }));
        if checks && self.sweep.flag.is_some() {
            self.emitter.label = "failures".into();
            self.failures = Some(self.accumulator(0.0.into(), true));
        }
        let kept = nest.outer_axes();
        self.within(kept, &mut Self::row);
        if let (Some(failures), Some(flag)) = (self.failures, self.sweep.flag) {
            self.emitter.label = "failures".into();
            let here = self.folded(ReduceOp::Max, failures);
            let before = self.emitter.load(flag, Address::Single(Expr::ZERO));
            let worst = self.emitter.binary(Binary::Max, here, before);
            self.emitter.store(flag, Address::Single(Expr::ZERO), worst.into());
        }
    }

    /// Runs `body` inside loops over `axes`.
    pub(super) fn within(&mut self, axes: AxisSet, body: &mut dyn FnMut(&mut Self)) {
        let Some(axis) = axes.iter().next() else { return body(self) };
        if let Some((strips, _)) = self.unrolled.filter(|_| axis == self.lane_axis()) {
            return if strips == 1 { body(self) } else { self.each_strip(strips, body) };
        }
        let inner = axes & !(AxisSet::only(axis));
        let whole = self.part_of_loop(axis, &Expr::ZERO, self.rounds(axis), &mut |this| this.within(inner, body));
        self.push_loop(axis, whole);
    }

    /// How many rounds the loop over `axis` has.
    pub(super) fn rounds(&self, axis: usize) -> Expr {
        let extent = &self.sweep.nest.axes[axis].extent;
        if axis == self.lane_axis() { extent.ceil_div(LANES) } else { extent.clone() }
    }

    /// `count` rounds of the loop over `axis`, from round `first`.
    pub(super) fn part_of_loop(
        &mut self,
        axis: usize,
        first: &Expr,
        count: Expr,
        body: &mut dyn FnMut(&mut Self),
    ) -> Stmt {
        let is_lanes = axis == self.lane_axis();
        let label = if is_lanes { "lanes".to_owned() } else { format!("rows{axis}") };
        let position = if is_lanes { "strip".to_owned() } else { format!("i{axis}") };
        // A hardware loop counts from 0.
        let counter = if first.is(0) { position.clone() } else { format!("{position}_in_run") };
        let outside = self.values.clone();
        self.emitter.open(&position);
        if !first.is(0) {
            self.emitter.push(Stmt::Let(position.into(), first + Expr::symbol(&counter)));
        }
        if is_lanes {
            self.emitter.strip_depth = Some(self.emitter.depth());
            self.emitter.push(Instruction::NextStrip.into());
        }
        body(self);
        if is_lanes {
            self.emitter.strip_depth = None;
        }
        self.values = outside;
        Stmt::counted(&label, &counter, count, self.emitter.close())
    }

    /// Emits the loops that cover all of `axis`.
    pub(super) fn push_loop(&mut self, axis: usize, looped: Stmt) {
        if axis == self.lane_axis() {
            let lanes = Instruction::Lanes(self.sweep.nest.axes[axis].extent.clone()).into();
            self.emitter.push(Stmt::Block(Vec::new(), vec![lanes, looped]));
        } else {
            self.emitter.push(looped);
        }
    }

    /// Equal instructions are emitted once, so a later pass finds what an earlier one left in registers.
    fn each_strip(&mut self, strips: i64, body: &mut dyn FnMut(&mut Self)) {
        let outside = self.values.clone();
        let ragged = self.sweep.nest.axes[self.lane_axis()].extent.exact_div(&LANES.into()).is_none();
        for strip in 0..strips {
            self.unrolled = Some((strips, strip));
            self.emitter.strip_depth = (ragged && strip + 1 == strips).then(|| self.emitter.depth());
            self.emitter.stays_in_row = true;
            body(self);
            self.values.clone_from(&outside);
        }
        self.emitter.strip_depth = None;
        self.emitter.stays_in_row = false;
    }

    fn row(&mut self) {
        let nest = self.sweep.nest;
        let variation = nest.variation();
        let in_row = |store: &Store| axes_in(&store.offset, &variation).meets(nest.reduced_axes());
        for pass in 0..=self.passes.iter().copied().max().unwrap_or(0) {
            let is_due = |store: &&Store| in_row(store) && self.passes[store.value] == pass;
            let stores: Vec<&Store> = nest.stores.iter().filter(is_due).collect();
            self.pass(pass, &stores);
        }
        nest.stores.iter().filter(|store| !in_row(store)).for_each(|store| self.store(store));
        if !std::mem::take(&mut self.readable).is_empty() {
            self.emitter.push(Instruction::Fence { after_stores: false }.into());
        }
    }

    /// Lets later passes read back what these stores have put in the stash.
    pub(super) fn publish_stash(&mut self, stores: &[&Store]) {
        let before = self.readable.len();
        let stashed = stores.iter().filter(|store| self.sweep.stash.contains(&store.arg));
        self.readable.extend(stashed.map(|&store| store.clone()));
        if self.readable.len() > before {
            self.emitter.push(Instruction::Fence { after_stores: true }.into());
        }
    }

    pub(super) fn store(&mut self, store: &Store) {
        let value = self.value(store.value);
        let address = self.address(store.arg, &store.offset, true);
        self.emitter.store(store.arg, address, value);
    }

    pub(super) fn address(&mut self, memory: ArgId, offset: &Expr, stores: bool) -> Address {
        match self.first_lane(memory, offset) {
            Some((start, stride, true)) if stride.is(1) => {
                return Address::Aligned(self.counters(&start) + self.strip_start());
            }
            Some((start, stride, is_on_a_block)) if stride.is(0) && (is_on_a_block || !stores) => {
                return Address::Single(self.counters(&start));
            }
            _ => {}
        }
        let offsets = self.index(offset);
        Address::Scattered(self.emitter.in_register(offsets), self.sweep.capacities[memory])
    }

    pub(super) fn is_aligned(&self, memory: ArgId, offset: &Expr) -> bool {
        self.first_lane(memory, offset).is_some_and(|(_, stride, is_on_a_block)| stride.is(1) && is_on_a_block)
    }

    /// For an affine offset: that of the first lane, the stride to the next, and whether it starts a block.
    fn first_lane(&self, memory: ArgId, offset: &Expr) -> Option<(Expr, Expr, bool)> {
        let nest = self.sweep.nest;
        let mut map = Some(nest.strides(offset)).filter(|map| map.irregular.is(0))?;
        self.visited.iter().all(|(axis, _)| map.strides[*axis].is(0)).then_some(())?;
        let stride = map.strides.swap_remove(self.lane_axis());
        let start = offset - &stride * nest.axis_var(self.lane_axis());
        let block = Expr::from(BLOCK_BYTES as i64 / self.sweep.memories[memory].dtype.bytes() as i64);
        let is_on_a_block = start.exact_div(&block).is_some();
        Some((start, stride, is_on_a_block))
    }

    /// The expression with each loop's counter for its axis, and the lane's number within its strip as the variable.
    pub(super) fn counters(&self, expr: &Expr) -> Expr {
        expr.replace(&|atom| match atom {
            Atom::Var(Var::Axis(axis), _) if *axis == self.lane_axis() => {
                Some(self.strip_start() + Expr::var(Var::Axis(*axis), &LANES.into()))
            }
            Atom::Var(Var::Axis(axis), _) if self.visited.iter().any(|(visited, _)| visited == axis) => None,
            Atom::Var(Var::Axis(axis), _) => Some(Expr::symbol(&format!("i{axis}"))),
            _ => None,
        })
    }

    pub(super) fn index(&mut self, expr: &Expr) -> Operand {
        let label = self.emitter.label.clone();
        expr.for_each_var(|var| {
            if let Var::Index(id) = var {
                self.value(id);
            }
        });
        self.emitter.label = format!("{label}_at").into();
        let expr = self.counters(expr);
        let values = &self.values;
        let visited = &self.visited;
        let index = self.emitter.index(&expr, &|emitter, var| match (var, visited) {
            (Var::Index(id), _) => values[id].clone().unwrap_or(0.into()),
            (Var::Axis(axis), Some((visited, position))) if axis == *visited => position.clone(),
            (Var::Axis(_), _) => emitter.emit(VectorOp::Iota, DType::I32, true).into(),
        });
        self.emitter.label = label;
        index
    }

    fn inside(&mut self, guard: &Guard) -> Reg {
        let coordinate = self.index(&guard.coordinate);
        self.emitter.below(coordinate, guard.extent.clone())
    }

    fn checked(&mut self, value: Operand, extent: &Expr, check: usize, guards: &[Guard]) -> Reg {
        let emitter = &mut self.emitter;
        let value = if value.dtype() == DType::I64 { emitter.convert(value, DType::I32).into() } else { value };
        let (index, mut bad) = emitter.wrapped_index(value, extent);
        for guard in guards {
            let holds = self.inside(guard);
            bad = self.emitter.and(bad, holds);
        }
        if let Some(failures) = self.failures {
            let code = self.emitter.select(bad, (check + 1) as f32, 0.0);
            self.emitter.effect(Some(failures), VectorOp::Binary(Binary::Max, failures, code.into()), Span::Widest);
        }
        index
    }

    /// An i64 as the nearest i32. Positions lie well inside that range, so it compares with them as before.
    fn narrowed(&mut self, id: ValueId) -> Operand {
        let value = &self.sweep.nest.values[id];
        match &value.op {
            ValueOp::Position(position) => {
                self.emitter.label = value.name.0.clone();
                self.index(position)
            }
            ValueOp::Const(scalar) => (scalar.to_int().clamp(i32::MIN.into(), i32::MAX.into()) as i32).into(),
            _ => {
                let wide = self.value(id);
                self.emitter.convert(wide, DType::I32).into()
            }
        }
    }

    /// For a value that [works on a position](Nest::works_on_a_position), without making that 64 bits wide.
    fn on_position(&mut self, id: ValueId) -> Reg {
        let value = &self.sweep.nest.values[id];
        let operands: Vec<Operand> = value.op.operands().into_iter().map(|operand| self.narrowed(operand)).collect();
        self.emitter.label = value.name.0.clone();
        match value.op {
            ValueOp::Compare(op, ..) => self.emitter.compare(op, &operands[0], &operands[1]),
            _ => self.emitter.convert(&operands[0], value.dtype),
        }
    }

    pub(super) fn value(&mut self, id: ValueId) -> Operand {
        if let Some(known) = &self.values[id] {
            return known.clone();
        }
        let nest = self.sweep.nest;
        let value = &nest.values[id];
        let dtype = nest.values[id].dtype;
        if let Some(Store { arg, offset, .. }) = self.readable.iter().find(|store| store.value == id).cloned() {
            self.emitter.label = value.name.0.clone();
            let address = self.address(arg, &offset, false);
            return self.emitter.reload(arg, address).into();
        }
        if nest.works_on_a_position(id) {
            let result = self.on_position(id).into();
            return self.values[id].insert(result).clone();
        }
        if let Some(result) = self.of_window(id) {
            return self.values[id].insert(result.into()).clone();
        }
        let operands: Vec<Operand> = value.op.operands().into_iter().map(|operand| self.value(operand)).collect();
        let operand = |at: usize| operands[at].clone();
        self.emitter.label = value.name.0.clone();
        let result: Operand = match &value.op {
            ValueOp::Const(scalar) => literal(*scalar),
            ValueOp::Position(expr) => match self.index(expr) {
                position if dtype == DType::I64 => self.emitter.convert(position, DType::I64).into(),
                position => self.emitter.in_register(position).into(),
            },
            ValueOp::Inside(guard) => self.inside(guard).into(),
            ValueOp::Load { arg, offset, .. } => {
                let address = self.address(*arg, offset, false);
                self.emitter.load(*arg, address).into()
            }
            ValueOp::Index { extent, check, guards, .. } => self.checked(operand(0), extent, *check, guards).into(),
            // Written out in place of two calls, their common instructions are emitted once.
            &ValueOp::Unary(op, _) if twin_of_sine(nest, id).is_some() => {
                let routine = if op == UnaryOp::Sin { Routine::Sin } else { Routine::Cos };
                let angle = self.emitter.in_register(operand(0));
                routine.expand(&mut self.emitter, &[angle]).into()
            }
            &ValueOp::Unary(op, _) => self.emitter.unary_operator(op, operand(0), dtype, self.shows_sign_of_zero[id]),
            &ValueOp::Binary(BinaryOp::Div, _, by)
                if dtype == DType::F32
                    && !self.delicate[id]
                    && self.passes[by] > 0
                    && self.emitter.varies(&operands[0])
                    && !self.emitter.varies(&operands[1]) =>
            {
                if nest.has_safe_reciprocal(by) {
                    self.emitter.multiply_by_reciprocal(operand(0), operand(1)).into()
                } else {
                    self.emitter.divide_scaled(operand(0), operand(1)).into()
                }
            }
            &ValueOp::Binary(op, ..) => {
                self.emitter.binary_operator(op, operand(0), operand(1), dtype, self.delicate[id]).into()
            }
            &ValueOp::Compare(op, a, _) => {
                self.emitter.comparison(op, operand(0), operand(1), nest.values[a].dtype).into()
            }
            ValueOp::Select(..) => self.emitter.select(operand(0), operand(1), operand(2)).into(),
            ValueOp::Reinterpret(_) => self.emitter.in_register(operand(0)).read_as(dtype).into(),
            &ValueOp::Cast(a) => self.emitter.cast_lanes(operand(0), nest.values[a].dtype, dtype).into(),
            &ValueOp::Scan(op, _) => self.scanned(id, op, operand(0)).into(),
            // `row` finishes a reduction before any use.
            ValueOp::Reduce { .. } => operand(0),
        };
        self.values[id] = Some(result.clone());
        result
    }
}

fn uses_strip_mask(body: &[Stmt], registers: &[Register]) -> bool {
    let mut is_used = registers.iter().any(|register| register.name == LIVE_MASK);
    walk(body, &mut |stmt| {
        is_used |= matches!(stmt, Stmt::Own(Instruction::Vector(it)) if it.span == Span::Strip && it.op.takes_mask());
    });
    is_used
}
