//! Walks a nest's values in order, phase by phase, and turns each into instructions.

use super::builder::PlaneBuilder;
use super::pairs::Pair;
use super::running::RunningPlanes;
use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Operators, Positions, literal};
use crate::analysis::ascend::{Method, Phases, Role, Subject, Sums, TileRecipe};
use crate::analysis::loops::{Guard, Reducer, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{BinaryOp, Scalar};

/// Integers of up to 32 bits are held extended to 32 bits, bool as bits, and 16-bit floats as they are stored.
#[derive(Clone, Debug)]
pub(super) enum PlaneValue {
    Word(Operand),
    Pair(Pair),
}

pub(super) struct PlaneLowering<'a> {
    pub subject: &'a Subject,
    pub recipe: &'a TileRecipe,
    pub b: PlaneBuilder,
    /// What the current task has computed.
    values: Vec<Option<PlaneValue>>,
    /// By value, for the reductions of a chunked nest.
    pub running: Vec<Option<RunningPlanes>>,
    /// Running results to overwrite, once the current task has read them for the last time.
    pub updates: Vec<(Reg, Operand)>,
    /// The greatest code of the current task's failed index checks.
    failure: Option<Reg>,
    shows_sign_of_zero: Vec<bool>,
}

impl PlaneValue {
    pub fn literal(value: Scalar) -> Self {
        if value.dtype.bytes() == 8 { Pair::literal(value).into() } else { Self::Word(literal(value)) }
    }

    /// The bits of a constant.
    pub fn as_literal(&self) -> Option<u64> {
        match self {
            Self::Word(Operand::Literal(value)) => Some(value.bits),
            Self::Word(_) => None,
            Self::Pair(pair) => pair.as_literal(),
        }
    }

    /// Of a pair, the lower one.
    pub fn word(&self) -> Operand {
        match self {
            Self::Word(word) => word.clone(),
            Self::Pair(pair) => pair.low.clone(),
        }
    }
}

impl From<Reg> for PlaneValue {
    fn from(reg: Reg) -> Self {
        Self::Word(reg.into())
    }
}

impl From<Pair> for PlaneValue {
    fn from(pair: Pair) -> Self {
        Self::Pair(pair)
    }
}

impl PlaneProgram {
    /// For a recipe whose transfers are settled.
    pub fn new(subject: &Subject, recipe: &TileRecipe) -> Self {
        let frame = &recipe.frame;
        let loops = frame.loops.iter().map(|&axis| AxisSet::only(axis));
        let mut lowering = PlaneLowering {
            subject,
            recipe,
            b: PlaneBuilder::new([frame.lane_set()].into_iter().chain(loops).collect(), subject.is_a_box),
            values: vec![None; subject.nest.values.len()],
            running: vec![None; subject.nest.values.len()],
            updates: Vec::new(),
            failure: None,
            shows_sign_of_zero: subject.nest.shows_sign_of_zero(),
        };
        if frame.chunked {
            lowering.start_rows();
            lowering.end(Task::Start);
        }
        (0..subject.accesses.len()).for_each(|at| lowering.prepare(at));
        let phases = Phases::new(subject, recipe);
        for phase in phases.all() {
            lowering.sweep(&phases, phase);
        }
        let mut program = lowering.b.finish();
        program.mark_halos();
        program.place();
        program.alignment = program.common_alignment(subject, recipe);
        program
    }
}

impl PlaneLowering<'_> {
    /// Does the work that follows a gather on its window instead.
    fn prepare(&mut self, at: usize) {
        let access = &self.subject.accesses[at];
        let method = self.recipe.transfers[at].as_ref().map(|transfer| transfer.method);
        let (Some(Method::Window { before: true, .. }), Role::Load(load), Some((last, _))) =
            (method, access.role, access.chain)
        else {
            return;
        };
        self.name_after(load);
        self.values[load] = Some(self.b.load(access.dtype, PlaneShape::Window(at), PlaneHome::Buffer(at)));
        let needed = self.subject.reached([last], |id| id == load);
        for id in self.subject.nest.value_ids().filter(|&id| needed[id] && id != load) {
            self.values[id] = Some(self.compute(id));
        }
        let dtype = self.subject.nest.values[last].dtype;
        self.b.store(&self.value(last), dtype, PlaneShape::Window(at), PlaneHome::Worked(at));
        self.end(Task::Prepare(at));
    }

    fn sweep(&mut self, phases: &Phases, phase: Phase) {
        let Some(work) = phases.work(phase) else { return };
        let sums = self.subject.is_a_window.then(|| Sums::of(&self.subject.nest));
        for id in self.subject.nest.value_ids().filter(|&id| work.needed[id]) {
            self.name_after(id);
            let held = match (phases.supplier(id), &self.subject.nest.values[id].op) {
                (Some(at), _) => self.read(at, id),
                _ if phases.is_in_state(id, phase) => self.result_so_far(id),
                (_, &ValueOp::Reduce { reducer, term, .. }) if phase != Phase::Whole => self.update(id, reducer, term),
                (_, &ValueOp::Scan(op, term)) if phase != Phase::Whole => self.scan_on(id, op, term),
                _ => self.of_window(id, sums.as_ref()).unwrap_or_else(|| self.compute(id)),
            };
            self.values[id] = Some(held);
            // Storing at once frees the value's room sooner.
            for &(at, _) in work.stores.iter().filter(|&&(_, value)| value == id) {
                self.write(at, id);
            }
        }
        self.end(Task::Sweep(phase));
    }

    fn end(&mut self, task: Task) {
        if let Some(failure) = self.failure.take() {
            let flag = self.b.plane(DType::F32, PlaneShape::POINT, Packing::Dense, PlaneHome::Flag);
            self.b.write(flag, PlaneOp::Binary(Binary::Max, flag, failure.into()));
        }
        for (cell, value) in std::mem::take(&mut self.updates) {
            self.b.assign(cell, value);
        }
        self.values.fill(None);
        self.b.end(task);
    }

    pub fn name_after(&mut self, id: ValueId) {
        self.b.label = self.subject.nest.values[id].name.0.clone();
    }

    pub fn value(&self, id: ValueId) -> PlaneValue {
        self.values[id].clone().expect("values are in dependence order")
    }

    fn compute(&mut self, id: ValueId) -> PlaneValue {
        let nest = &self.subject.nest;
        let dtype = nest.values[id].dtype;
        self.name_after(id);
        match nest.values[id].op {
            ValueOp::Const(scalar) => PlaneValue::literal(scalar),
            ValueOp::Position(ref expr) => {
                let position = self.position(expr);
                let position = self.b.in_register(position);
                if dtype.bytes() < 8 { position.into() } else { self.b.widened(position, range_of(expr)).into() }
            }
            ValueOp::Inside(ref guard) => self.inside(guard).into(),
            ValueOp::Index { value, ref extent, check, ref guards } => {
                self.checked(value, extent, check, guards).into()
            }
            ValueOp::Unary(op, a) => match self.value(a) {
                PlaneValue::Pair(a) => self.b.unary_on_pair(op, &a, dtype).into(),
                PlaneValue::Word(a) => {
                    PlaneValue::Word(self.b.unary_operator(op, a, dtype, self.shows_sign_of_zero[id]))
                }
            },
            ValueOp::Binary(BinaryOp::Div, a, by) if self.needs_scaling(id, a, by) => {
                self.b.divide_scaled(self.value(a).word(), self.value(by).word()).into()
            }
            ValueOp::Binary(op, a, b) => self.b.combine(op, &self.value(a), &self.value(b), dtype),
            ValueOp::Compare(op, a, b) => {
                self.b.compare_held(op, &self.value(a), &self.value(b), nest.values[a].dtype).into()
            }
            ValueOp::Select(condition, a, b) => {
                self.b.select_held(self.value(condition).word(), &self.value(a), &self.value(b))
            }
            ValueOp::Reinterpret(a) => self.b.in_register(self.value(a).word()).read_as(dtype).into(),
            ValueOp::Cast(a) => self.b.cast_held(self.value(a), nest.values[a].dtype, dtype),
            ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } => {
                let total = self.b.reduce(op, &self.value(term), dtype, nest.reduced_axes());
                // A sum starts from +0, so that of negative zeros is positive.
                let needs_start = nest.values[id].is_float_sum() && self.shows_sign_of_zero[id];
                if needs_start { self.b.add(total.word(), 0.0).into() } else { total }
            }
            ValueOp::Scan(op, term) => self.b.scan(op, self.value(term).word(), nest.reduced_axes()).into(),
            ValueOp::Load { .. } | ValueOp::Reduce { .. } => {
                unreachable!("the vector unit reads only buffers, and running reductions only in chunks")
            }
        }
    }

    /// Whether a row is divided by a reduction's result that may be so small that `Div` would flush the row's values.
    /// A quotient that is rounded or compared keeps `Div`, which is the more exact.
    fn needs_scaling(&self, quotient: ValueId, dividend: ValueId, divisor: ValueId) -> bool {
        let nest = &self.subject.nest;
        let varies_along_the_row =
            |id: ValueId| self.b.shape_of(&self.value(id).word()).axes().meets(nest.reduced_axes());
        nest.values[quotient].dtype == DType::F32
            && self.subject.passes[divisor] > 0
            && varies_along_the_row(dividend)
            && !varies_along_the_row(divisor)
            && !nest.has_safe_reciprocal(divisor)
            && !nest.feeds_a_jump()[quotient]
    }

    /// The position within the tile along one of its axes.
    pub fn coordinate(&mut self, axis: usize) -> Reg {
        let lanes = &self.recipe.frame.lanes;
        let iota = self.b.emit(PlaneOp::Iota, DType::I32, self.b.shape_over(AxisSet::only(axis)));
        let Some(order) = lanes.iter().position(|&lane| lane == axis).filter(|_| lanes.len() > 1) else { return iota };
        let steps = self.b.divided(iota, &self.lanes_inside(axis));
        if order + 1 == lanes.len() { steps } else { self.b.remainder(steps, self.subject.extent(axis)) }
    }

    /// How many lanes one step along a lane axis takes.
    pub fn lanes_inside(&self, axis: usize) -> Expr {
        let inner = self.recipe.frame.lanes.iter().take_while(|&&lane| lane != axis);
        Expr::product(inner.map(|&lane| self.subject.extent(lane)))
    }

    /// An expression over the whole tensor's positions, for each position of the tile.
    pub fn position(&mut self, expr: &Expr) -> Operand {
        let frame = &self.recipe.frame;
        let mut vars = Vec::new();
        expr.for_each_var(|var| vars.push(var));
        let mut starts = vec![Expr::ZERO; self.subject.nest.axes.len()];
        let mut known = Vec::new();
        for var in vars {
            match var {
                Var::Index(id) => known.push((var, self.value(id).word())),
                Var::Axis(axis) => {
                    if !frame.whole.has(axis) {
                        starts[axis] = self.b.size(TilingSize::Start(axis));
                    }
                    if frame.tiled().has(axis) {
                        known.push((var, self.coordinate(axis).into()));
                    }
                }
            }
        }
        let shifted = expr.replace(&|atom| match atom {
            Atom::Var(Var::Axis(axis), _) if frame.tiled().has(*axis) => Some(&starts[*axis] + atom.clone()),
            Atom::Var(Var::Axis(axis), _) => Some(starts[*axis].clone()),
            _ => None,
        });
        self.b.has_small_dividends = has_small_dividends(expr);
        let operand = |var| known.iter().find(|(known, _)| *known == var).map_or(0.into(), |(_, it)| it.clone());
        let position = self.b.index(&shifted, &|_, var| operand(var));
        self.b.has_small_dividends = true;
        position
    }

    fn inside(&mut self, guard: &Guard) -> Reg {
        let coordinate = self.position(&guard.coordinate);
        self.b.below(coordinate, guard.extent.clone())
    }

    fn checked(&mut self, value: ValueId, extent: &Expr, check: usize, guards: &[Guard]) -> Reg {
        let value = match self.value(value) {
            PlaneValue::Word(word) => word,
            PlaneValue::Pair(pair) => self.b.pair_to_index(&pair),
        };
        let (index, mut bad) = self.b.wrapped_index(value, extent);
        for guard in guards {
            let holds = self.inside(guard);
            bad = self.b.and(bad, holds);
        }
        let codes = self.b.select(bad, (check + 1) as f32, 0.0);
        let code = self.b.fold(ReduceOp::Max, codes, self.b.shape_of(&codes.into()).axes());
        self.failure = Some(self.failure.map_or(code, |before| self.b.binary(Binary::Max, before, code)));
        index
    }
}

impl PlaneBuilder {
    pub fn combine(&mut self, op: BinaryOp, a: &PlaneValue, b: &PlaneValue, dtype: DType) -> PlaneValue {
        match (a, b) {
            _ if op == BinaryOp::Pow && !dtype.is_float() => self.integer_power(a, b, dtype),
            _ if op == BinaryOp::Rem && dtype.is_float() => self.float_remainder(&a.word(), &b.word()).into(),
            (PlaneValue::Pair(a), PlaneValue::Pair(b)) => self.binary_on_pairs(op, a, b, dtype).into(),
            _ if dtype == DType::U32 && matches!(op, BinaryOp::Div | BinaryOp::Rem) => {
                let quotient = self.divide_pairs(op, &Pair::new(a.word(), 0), &Pair::new(b.word(), 0), DType::U64);
                PlaneValue::Word(quotient.low)
            }
            _ => self.binary_operator(op, a.word(), b.word(), dtype, false).into(),
        }
    }

    pub fn compare_held(&mut self, op: CompareOp, a: &PlaneValue, b: &PlaneValue, dtype: DType) -> Reg {
        match (a, b) {
            (PlaneValue::Pair(a), PlaneValue::Pair(b)) => self.compare_pairs(op, a, b, dtype),
            _ => self.comparison(op, a.word(), b.word(), dtype),
        }
    }

    pub fn select_held(&mut self, condition: Operand, a: &PlaneValue, b: &PlaneValue) -> PlaneValue {
        match (a, b) {
            (PlaneValue::Pair(a), PlaneValue::Pair(b)) => self.select_pairs(condition, a, b).into(),
            _ => self.select(condition, a.word(), b.word()).into(),
        }
    }

    fn cast_held(&mut self, value: PlaneValue, from: DType, to: DType) -> PlaneValue {
        match (value, to) {
            (PlaneValue::Pair(pair), DType::I64 | DType::U64) => pair.read_as(to).into(),
            (PlaneValue::Pair(pair), DType::F32) if from == DType::U64 => self.unsigned_pair_rounded(&pair).into(),
            (PlaneValue::Word(word), DType::U64) if from == DType::F32 => {
                let is_positive = self.compare(CompareOp::Gt, &word, 0.0);
                let size = self.select(is_positive, word, 0.0);
                let fits = self.compare(CompareOp::Lt, size, 2f32.powi(64));
                let whole = self.float_to_unsigned_pair(size);
                self.select_pairs(fits, &whole, &Pair::new(-1, -1)).into()
            }
            (PlaneValue::Pair(pair), DType::F32) => self.pair_to_float(&pair).into(),
            (PlaneValue::Pair(pair), DType::Bool) => {
                let zero = Pair::literal(Scalar::from_int(from, 0));
                self.compare_pairs(CompareOp::Ne, &pair, &zero, from).into()
            }
            (PlaneValue::Pair(pair), _) => self.cast(pair.low, DType::I32, to).into(),
            (PlaneValue::Word(word), DType::I64) if from == DType::F32 => {
                let packed = self.convert(word, to);
                self.unpacked(packed).into()
            }
            (PlaneValue::Word(word), DType::I64 | DType::U64) => {
                let (word, range) = match from {
                    DType::Bool => (self.select(word, 1, 0).into(), (0, 1)),
                    _ => (word, from.int_range()),
                };
                self.widened(word, range).read_as(to).into()
            }
            (PlaneValue::Word(word), DType::F32) if from == DType::U32 => self.unsigned_to_float(&word).into(),
            (PlaneValue::Word(word), DType::U32) if from == DType::F32 => {
                let is_positive = self.compare(CompareOp::Gt, &word, 0.0);
                let size = self.select(is_positive, word, 0.0);
                let fits = self.compare(CompareOp::Lt, size, 2f32.powi(32));
                let whole = self.float_to_unsigned(size);
                self.select(fits, whole, -1).into()
            }
            (PlaneValue::Word(word), _) => self.cast(word, from, to).into(),
        }
    }
}

/// A recipe holds only while its positions fit in a word.
fn range_of(position: &Expr) -> (i128, i128) {
    let (least, most) = DType::I32.int_range();
    let bound = |bound: Option<Expr>| Some(i128::from(bound?.as_const()?).clamp(least, most));
    (bound(position.lowest()).unwrap_or(least), bound(position.highest()).unwrap_or(most))
}

fn has_small_dividends(expr: &Expr) -> bool {
    let is_large = |dividend: &Expr| dividend.has_vars() && !dividend.stays_below(&(1 << 20).into());
    !expr.any_atom(&mut |atom| matches!(atom, Atom::Div(a, _) | Atom::Mod(a, _) if is_large(a)))
}
