//! Makes instructions: each once, ahead of the tiles if none of them changes it, and in a form that `dav-2201` has.

use super::*;
use crate::analysis::ascend::arithmetic::{Arithmetic, Routine};
use crate::graph::expr::Atom;
use rustc_hash::FxHashMap;

type KnownPlanes = FxHashMap<(PlaneOp, DType, PlaneShape), Reg>;

pub(super) struct PlaneBuilder {
    pub program: PlaneProgram,
    /// The user's name for what is being computed.
    pub label: Arc<str>,
    /// Whether every dividend of the index expression at hand is below 2^20.
    pub has_small_dividends: bool,
    /// Whether repetitions are made ahead of the tiles too, since only a mask of them is kept.
    hoists_repetitions: bool,
    /// Whether the nest's own symbols change from tile to tile, as those of a box do.
    has_moving_symbols: bool,
    setup: Vec<PlaneInstr>,
    current: Vec<PlaneInstr>,
    known_in_setup: KnownPlanes,
    known: KnownPlanes,
}

impl PlaneBuilder {
    pub fn new(dims: Vec<AxisSet>, has_moving_symbols: bool) -> Self {
        let program =
            PlaneProgram { dims, planes: vec![], routines: vec![], pools: vec![], alignment: 0, symbols: Vec::new() };
        Self {
            program,
            label: "".into(),
            has_small_dividends: true,
            hoists_repetitions: false,
            has_moving_symbols,
            setup: Vec::new(),
            current: Vec::new(),
            known_in_setup: KnownPlanes::default(),
            known: KnownPlanes::default(),
        }
    }

    /// Files the instructions since the last task under this one.
    pub fn end(&mut self, task: Task) {
        self.program.routines.push((task, std::mem::take(&mut self.current)));
        self.known.clear();
    }

    pub fn finish(mut self) -> PlaneProgram {
        self.program.routines.insert(0, (Task::Setup, self.setup));
        self.program
    }

    /// The shape of a value that varies along `axes`.
    pub fn shape_over(&self, axes: AxisSet) -> PlaneShape {
        let dims = self.program.dims.iter().filter(|dim| dim.meets(axes));
        PlaneShape::Tile(dims.fold(AxisSet::NONE, |all, &dim| all | dim))
    }

    pub fn shape_of(&self, operand: &Operand) -> PlaneShape {
        operand.as_reg().map_or(PlaneShape::POINT, |reg| self.program.planes[reg.id].shape)
    }

    pub fn size(&mut self, size: TilingSize) -> Expr {
        let symbols = &mut self.program.symbols;
        let at = symbols.iter().position(|(_, known)| *known == size).unwrap_or_else(|| {
            // No dimension has such a name.
            symbols.push((format!("#{}", symbols.len()).into(), size));
            symbols.len() - 1
        });
        Atom::Symbol(symbols[at].0.clone()).into()
    }

    /// A plane that no instruction has written yet.
    pub fn plane(&mut self, dtype: DType, shape: PlaneShape, form: Packing, home: PlaneHome) -> Reg {
        let name = self.label.clone();
        let plane =
            Plane { name, dtype, shape, form, home, is_invariant: false, offset: Expr::ZERO, covers_halo: false };
        self.program.planes.push(plane);
        Reg { id: self.program.planes.len() - 1, dtype }
    }

    /// Emits `op` here and now, whether or not it has been seen.
    pub fn write(&mut self, result: Reg, op: PlaneOp) {
        self.current.push(PlaneInstr { result, op, waits: false });
    }

    /// The same, into a new temporary.
    pub fn fresh(&mut self, op: PlaneOp, dtype: DType, shape: PlaneShape) -> Reg {
        let result = self.plane(dtype, shape, Packing::Dense, PlaneHome::Temporary);
        self.write(result, op);
        result
    }

    pub fn emit(&mut self, op: PlaneOp, dtype: DType, shape: PlaneShape) -> Reg {
        let is_invariant = self.is_invariant(&op, shape);
        let key = (op, dtype, shape);
        if let Some(&reg) = if is_invariant { &self.known_in_setup } else { &self.known }.get(&key) {
            return reg;
        }
        let form = match key.0 {
            PlaneOp::Spread(_) => Packing::Blocks,
            PlaneOp::Fill(_) if shape == PlaneShape::POINT => Packing::Blocks,
            _ => Packing::Dense,
        };
        let result = self.plane(dtype, shape, form, PlaneHome::Temporary);
        self.program.planes[result.id].is_invariant = is_invariant;
        if let PlaneOp::Fill(Operand::Literal(_)) = key.0 {
            self.program.planes[result.id].name = "constant".into();
        }
        let instr = PlaneInstr { result, op: key.0.clone(), waits: false };
        if is_invariant {
            self.setup.push(instr);
            self.known_in_setup.insert(key, result);
        } else {
            self.current.push(instr);
            self.known.insert(key, result);
        }
        result
    }

    /// What is computed ahead keeps its room for good, which a mere repetition of a smaller value is not worth.
    fn is_invariant(&self, op: &PlaneOp, shape: PlaneShape) -> bool {
        let has_fixed_scalar = match op {
            PlaneOp::Copy(_) | PlaneOp::Fill(_) if shape != PlaneShape::POINT && !self.hoists_repetitions => {
                return false;
            }
            PlaneOp::Fill(scalar) | PlaneOp::Binary(_, _, scalar) | PlaneOp::Compare(_, _, scalar) => {
                self.is_fixed(scalar)
            }
            _ => true,
        };
        has_fixed_scalar && op.planes().all(|reg| self.program.planes[reg.id].is_invariant)
    }

    fn is_fixed(&self, operand: &Operand) -> bool {
        let moves = |name: &str| match self.program.symbols.iter().find(|(known, _)| **known == *name) {
            Some((_, size)) => matches!(size, TilingSize::Start(_) | TilingSize::Length(_)),
            None => self.has_moving_symbols,
        };
        match operand {
            Operand::Reg(reg) => self.program.planes[reg.id].is_invariant,
            Operand::Literal(_) => true,
            Operand::Index(expr) => !expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if moves(name))),
        }
    }

    /// The operand in a form that strides can repeat over `shape`. They cannot repeat an element within a block.
    pub fn strided(&mut self, operand: impl Into<Operand>, shape: PlaneShape) -> Reg {
        let reg = self.in_register(operand);
        let Plane { shape: own, form, .. } = self.program.planes[reg.id];
        let innermost = |shape: PlaneShape| self.program.dims_of(shape).next();
        let shares_rows = own == shape || own != PlaneShape::POINT && innermost(own) == innermost(shape);
        let is_spread = matches!(form, Packing::Blocks | Packing::SpreadHalo(_));
        if shares_rows || is_spread { reg } else { self.emit(PlaneOp::Spread(reg), reg.dtype, own) }
    }

    /// The operand as a dense plane of `shape`.
    pub fn filled(&mut self, operand: impl Into<Operand>, shape: PlaneShape) -> Reg {
        match operand.into() {
            Operand::Reg(reg) if self.program.lies_like(reg, shape) => reg,
            Operand::Literal(truth) if truth.dtype == DType::Bool => {
                self.compare_over(CompareOp::Eq, (truth.bits as f32).into(), 1.0.into(), shape)
            }
            Operand::Reg(mask) if mask.dtype == DType::Bool => self.widened_mask(mask, shape),
            Operand::Reg(reg) => {
                let source = self.strided(reg, shape);
                self.emit(PlaneOp::Copy(source), reg.dtype, shape)
            }
            scalar => {
                let dtype = scalar.dtype();
                self.emit(PlaneOp::Fill(scalar), dtype, shape)
            }
        }
    }

    fn maker_of(&self, plane: Reg) -> Option<&PlaneOp> {
        self.setup.iter().chain(&self.current).rev().find(|instr| instr.result.id == plane.id).map(|instr| &instr.op)
    }

    /// The mask of which this one is the negation.
    fn negated_mask(&self, mask: &Operand) -> Option<Reg> {
        if let &PlaneOp::Unary(Unary::Not, opposite) = self.maker_of(mask.as_reg()?)? { Some(opposite) } else { None }
    }

    /// Bits cannot be repeated, so the comparison behind them is made again, of repeated operands.
    fn widened_mask(&mut self, mask: Reg, shape: PlaneShape) -> Reg {
        if let Some(&PlaneOp::Compare(op, a, ref b @ Operand::Literal(_))) = self.maker_of(mask) {
            return self.compare_over(op, a.into(), b.clone(), shape);
        }
        let ones = self.select(mask, 1.0, 0.0);
        self.compare_over(CompareOp::Eq, ones.into(), 1.0.into(), shape)
    }

    /// The instruction itself, which knows no strides.
    fn compare_over(&mut self, op: CompareOp, a: Operand, b: Operand, shape: PlaneShape) -> Reg {
        self.hoists_repetitions = self.is_fixed(&a) && self.is_fixed(&b);
        let a = self.in_whole_repeats(a, shape);
        let b = if b.as_reg().is_some() { self.in_whole_repeats(b, shape).into() } else { b };
        self.hoists_repetitions = false;
        self.emit(PlaneOp::Compare(op, a, b), DType::Bool, shape)
    }

    pub fn convert_with(&mut self, value: Reg, to: DType, rounding: Option<RoundMode>) -> Reg {
        self.emit(PlaneOp::Convert(value, rounding), to, self.shape_of(&value.into()))
    }

    fn common_shape(&self, a: &Operand, b: &Operand) -> PlaneShape {
        self.shape_of(a).joined(self.shape_of(b))
    }

    /// The upper half of an unsigned product.
    fn product_by_halves(&mut self, a: Operand, b: Operand) -> Reg {
        let mut halves = |value: Operand| (self.and(value.read_as(DType::I32), 0xffff), self.shift_down(value, 16));
        let (a_low, a_high) = halves(a);
        let (b_low, b_high) = halves(b);
        let low = self.mul(a_low, b_low);
        let carried = self.shift_down(low, 16);
        let cross = self.mul(a_high, b_low);
        let middle = self.add(cross, carried);
        let middle_low = self.and(middle, 0xffff);
        let other = self.mul(a_low, b_high);
        let rest = self.add(middle_low, other);
        let rest = self.shift_down(rest, 16);
        let middle_high = self.shift_down(middle, 16);
        let high = self.mul(a_high, b_high);
        let high = self.add(high, middle_high);
        self.add(high, rest).read_as(DType::U32)
    }

    /// A logical shift of each element by its own count below 32, which multiplying does.
    fn shift_by_each(&mut self, op: Binary, value: Operand, count: Reg) -> Reg {
        let value = value.read_as(DType::I32);
        if op == Binary::Shl {
            let scale = self.power_of_two(count);
            return self.mul(value, scale).read_as(DType::U32);
        }
        let rest = self.sub(32, count);
        let scale = self.power_of_two(rest);
        let shifted = self.product_by_halves(value.clone(), scale.into());
        let stays = self.compare(CompareOp::Eq, count, 0);
        self.select(stays, value, shifted).read_as(DType::U32)
    }

    /// 2^31 is not an i32, but its negation is.
    pub fn power_of_two(&mut self, exponent: Reg) -> Reg {
        const NEGATIVE_BIAS: i32 = 256 + 127;
        let biased = self.add(exponent, NEGATIVE_BIAS);
        let negated = self.shift_up(biased, 23).read_as(DType::F32);
        let negated = self.convert(negated, DType::I32);
        self.mul(negated, -1)
    }
}

impl Arithmetic for PlaneBuilder {
    const ROUNDING_KEEPS_SIGN: bool = false;

    fn in_register(&mut self, operand: impl Into<Operand>) -> Reg {
        match operand.into() {
            Operand::Reg(reg) => reg,
            scalar => self.filled(scalar, PlaneShape::POINT),
        }
    }

    fn unary(&mut self, op: Unary, a: impl Into<Operand>) -> Reg {
        let a = self.in_register(a);
        match (op, a.dtype) {
            (Unary::Neg, DType::F32) => self.mul(a, -1.0),
            (Unary::Neg, _) => self.mul(a, -1),
            (Unary::Abs, DType::I32) => {
                let negated = self.mul(a, -1);
                self.binary(Binary::Max, a, negated)
            }
            (Unary::Round(rounding), _) => self.convert_with(a, a.dtype, Some(rounding)),
            _ => self.emit(PlaneOp::Unary(op, a), a.dtype, self.shape_of(&a.into())),
        }
    }

    fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        use Binary::*;
        let (op, a, b) = op.with_scalar_last(a.into(), b.into());
        let dtype = a.dtype();
        let shape = self.common_shape(&a, &b);
        match (op, &b) {
            (ExactDiv, _) => return self.binary(Div, a, b),
            (MulHigh, _) => return self.product_by_halves(a, b),
            (Shl | Shr, &Operand::Reg(count)) => return self.shift_by_each(op, a, count),
            (Xor, _) => {
                let either = self.binary(Or, &a, &b);
                let both = self.and(a, b);
                let not_both = self.unary(Unary::Not, both);
                return self.and(either, not_both);
            }
            (Min | Max, _) if dtype == DType::U32 => {
                let less = self.compare(CompareOp::Lt, &a, &b);
                return if op == Min { self.select(less, a, b) } else { self.select(less, b, a) };
            }
            _ => {}
        }
        let takes_scalar = op.takes_scalar() && b.as_reg().is_none();
        let mut place = |operand| match dtype {
            DType::Bool => self.filled(operand, shape),
            _ => self.strided(operand, shape),
        };
        let a = place(a);
        let b = if takes_scalar { b } else { place(b).into() };
        self.emit(PlaneOp::Binary(op, a, b), dtype, shape)
    }

    /// Integers are compared only for equality, and `NE` on floats does not hold for NaN.
    fn compare(&mut self, op: CompareOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let a = a.into();
        let b = b.into();
        let opposite = match (a.dtype(), op) {
            (DType::U32, _) => {
                let a = self.add(a.read_as(DType::I32), i32::MIN);
                let b: Operand = match b {
                    Operand::Literal(value) => (value.bits as i32 ^ i32::MIN).into(),
                    _ => self.add(b.read_as(DType::I32), i32::MIN).into(),
                };
                return self.compare(op, a, b);
            }
            (_, CompareOp::Ne) => CompareOp::Eq,
            (DType::I32, CompareOp::Lt) => CompareOp::Ge,
            (DType::I32, CompareOp::Gt) => CompareOp::Le,
            (DType::I32, CompareOp::Ge | CompareOp::Le) => {
                let extreme = self.binary(if op == CompareOp::Ge { Binary::Max } else { Binary::Min }, &a, b);
                return self.compare(CompareOp::Eq, extreme, a);
            }
            _ => {
                let shape = self.common_shape(&a, &b);
                return self.compare_over(op, a, b, shape);
            }
        };
        let fails = self.compare(opposite, a, b);
        self.unary(Unary::Not, fails)
    }

    fn select(&mut self, condition: impl Into<Operand>, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let [condition, a, b] = [condition.into(), a.into(), b.into()];
        if a.dtype() == DType::Bool {
            return self.select_masks(condition, a, b);
        }
        if let Some(opposite) = self.negated_mask(&condition) {
            return self.select(opposite, b.read_as(a.dtype()), a);
        }
        let shape = self.common_shape(&a, &b).joined(self.shape_of(&condition));
        let condition = self.filled(condition, shape);
        let [a, b] = [a, b].map(|choice| match self.shape_of(&choice) {
            PlaneShape::POINT => self.strided(choice, shape),
            _ => self.in_whole_repeats(choice, shape),
        });
        self.emit(PlaneOp::Select(condition, a, b.read_as(a.dtype)), a.dtype, shape)
    }

    fn convert(&mut self, value: impl Into<Operand>, to: DType) -> Reg {
        let value = self.in_register(value);
        let rounding = match (value.dtype, to) {
            (DType::F32, DType::F16 | DType::BF16) | (DType::I32 | DType::I64, DType::F32) => Some(RoundMode::Nearest),
            (from, to) if from.is_float() && !to.is_float() => Some(RoundMode::TowardZero),
            _ => None,
        };
        self.convert_with(value, to, rounding)
    }

    fn call(&mut self, routine: Routine, arguments: &[Operand]) -> Reg {
        let arguments: Vec<Reg> = arguments.iter().map(|argument| self.in_register(argument)).collect();
        routine.expand(self, &arguments)
    }

    fn quotient(&mut self, dividend: Reg, divisor: &Expr) -> Reg {
        self.divide_positions(dividend, divisor)
    }

    fn breadth(&self, operand: &Operand) -> usize {
        let dims = self.program.dims_of(self.shape_of(operand)).count();
        if self.is_fixed(operand) { dims } else { dims + self.program.dims.len() }
    }
}
