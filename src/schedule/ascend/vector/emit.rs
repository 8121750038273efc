//! Emits instructions: each once, in the outermost loop that it can stand in, and in a form that the architecture has.

use super::*;
use crate::graph::expr::Atom;
use crate::schedule::ascend::ir::{Instruction, Stmt};
use crate::schedule::ir::Names;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
struct Scope {
    counter: String,
    stmts: Vec<Stmt>,
    known: FxHashMap<(Op, DType, bool), Reg>,
}

/// Where an instruction is put.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hoisting {
    /// In the outermost loop that it can stand in. Its result is then alive all through the inner ones.
    Outermost,
    /// Where it is needed, and a constant anew for each use.
    None,
}

pub(super) struct Emitter {
    /// `dav-3510`, or else `dav-2201`.
    pub has_registers: bool,
    pub memories: Arc<[Memory]>,
    pub registers: Vec<Register>,
    /// The user's name for what is being computed.
    pub label: Arc<str>,
    /// The depth of the loop over strips, while inside it.
    pub strip_depth: Option<usize>,
    /// Keeps what varies along the lanes in the current loop: hoisting several strips of it would spill registers.
    pub stays_in_row: bool,
    pub hoisting: Hoisting,
    scopes: Vec<Scope>,
    depths: Vec<usize>,
    /// The registers that must stay in temporaries, because an instruction runs on to a whole repeat in them.
    overruns: Vec<bool>,
    names: Names,
}

impl Emitter {
    pub fn new(has_registers: bool, memories: Arc<[Memory]>) -> Self {
        Self {
            has_registers,
            memories,
            registers: Vec::new(),
            label: "".into(),
            strip_depth: None,
            stays_in_row: false,
            hoisting: Hoisting::Outermost,
            scopes: vec![Scope::default()],
            depths: Vec::new(),
            overruns: Vec::new(),
            names: Names::default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn depth_of(&self, operand: &Operand) -> usize {
        match operand {
            Operand::Reg(reg) => self.depths[reg.id],
            Operand::Literal(_) => 0,
            Operand::Index(expr) => self.depth_of_scalar(expr),
        }
    }

    fn depth_of_scalar(&self, expr: &Expr) -> usize {
        let uses =
            |scope: &Scope| expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if **name == scope.counter));
        self.scopes.iter().rposition(uses).unwrap_or(0)
    }

    pub fn open(&mut self, counter: &str) {
        self.scopes.push(Scope { counter: counter.into(), ..Scope::default() });
    }

    /// The statements of the innermost scope, which ends.
    pub fn close(&mut self) -> Vec<Stmt> {
        self.scopes.pop().map(|scope| scope.stmts).unwrap_or_default()
    }

    pub fn push(&mut self, stmt: Stmt) {
        let depth = self.depth();
        self.scopes[depth].stmts.push(stmt);
    }

    pub fn register(&mut self, dtype: DType, varies: bool, depth: usize) -> Reg {
        self.named_register(&self.label.clone(), dtype, varies, depth)
    }

    fn named_register(&mut self, label: &str, dtype: DType, varies: bool, depth: usize) -> Reg {
        let name = self.names.fresh(label, if dtype == DType::Bool { "m" } else { "v" });
        self.registers.push(Register { name, dtype, varies, home: Home::Undecided });
        self.depths.push(depth);
        self.overruns.push(false);
        Reg { id: self.registers.len() - 1, dtype }
    }

    pub fn span(&self, varies: bool, depth: usize) -> Span {
        match self.strip_depth {
            _ if !varies && !self.has_registers => Span::Uniform,
            Some(strip) if depth >= strip => Span::Strip,
            _ => Span::Widest,
        }
    }

    /// Emits `op` here and now, whether or not it has been seen.
    pub fn effect(&mut self, result: Option<Reg>, op: Op, span: Span) {
        self.push(Instruction::Vector(Instr { result, op, span, memories: self.memories.clone() }).into());
    }

    pub fn emit(&mut self, op: Op, dtype: DType, varies: bool) -> Reg {
        self.emit_over(op, dtype, varies, None)
    }

    pub fn emit_over(&mut self, op: Op, dtype: DType, varies: bool, span: Option<Span>) -> Reg {
        let inputs = op.inputs().into_iter().map(|reg| self.depths[reg.id]);
        let mut depth = inputs.chain(op.scalar().map(|expr| self.depth_of_scalar(expr))).max().unwrap_or(0);
        // A wide constant that outlived its strip would shorten every strip, for want of room.
        let is_constant = matches!(op, Op::Splat(Operand::Literal(_) | Operand::Index(_)));
        if is_constant && varies && !self.has_registers {
            depth = self.depth();
        }
        if varies && self.stays_in_row && op != Op::Iota || self.hoisting == Hoisting::None {
            depth = self.depth();
        }
        // What is the same in all lanes serves other strips too, so a short strip's mask must not clip it.
        let span = span.or((self.stays_in_row && (!varies || op == Op::Iota)).then_some(Span::Widest));
        let key = (op, dtype, varies);
        if let Some(&reg) = self.scopes[depth].known.get(&key) {
            return reg;
        }
        let label = match key.0 {
            Op::Splat(Operand::Literal(value)) => Names::constant(value).into(),
            _ => self.label.clone(),
        };
        let (reg, span) = (self.named_register(&label, dtype, varies, depth), span.unwrap_or(self.span(varies, depth)));
        let instr = Instr { result: Some(reg), op: key.0.clone(), span, memories: self.memories.clone() };
        self.scopes[depth].stmts.push(Instruction::Vector(instr).into());
        if !(is_constant && self.hoisting == Hoisting::None) {
            self.scopes[depth].known.insert(key, reg);
        }
        reg
    }

    /// The mask of the current strip, which `dav-3510` keeps in a register.
    pub fn live_lanes(&mut self) -> Reg {
        let mask = self.register(DType::Bool, true, self.depth());
        self.registers[mask.id].name = LIVE_MASK.into();
        mask
    }

    pub fn varies(&self, operand: &Operand) -> bool {
        matches!(operand, Operand::Reg(reg) if self.registers[reg.id].varies)
    }

    /// The operand in a register, with as many lanes as a value that `varies` needs.
    pub fn in_register(&mut self, operand: impl Into<Operand>, varies: bool) -> Reg {
        let (operand, wide) = (operand.into(), varies && !self.has_registers);
        match operand {
            Operand::Reg(reg) if !wide || self.registers[reg.id].varies => reg,
            Operand::Reg(mask) if mask.dtype == DType::Bool => {
                let ones = self.select(mask, 1.0, 0.0);
                let ones = self.in_register(ones, true);
                self.compare(CompareOp::Eq, ones, 1.0)
            }
            Operand::Literal(truth) if truth.dtype == DType::Bool => {
                let value = self.in_register(truth.bits as f32, varies);
                self.compare(CompareOp::Eq, value, 1.0)
            }
            operand => {
                let dtype = operand.dtype();
                let spreads = matches!(operand, Operand::Reg(_));
                let reg = self.emit(Op::Splat(operand), dtype, wide);
                self.overruns[reg.id] |= spreads;
                reg
            }
        }
    }

    /// Whether the instruction that makes `reg` can write it straight into a tile.
    pub fn can_rehome(&self, reg: Reg) -> bool {
        let register = &self.registers[reg.id];
        register.varies
            && register.home == Home::Undecided
            && !self.overruns[reg.id]
            && self.depths[reg.id] == self.depth()
    }

    pub fn unary(&mut self, op: Unary, a: impl Into<Operand>) -> Reg {
        let a = self.in_register(a, false);
        match (op, a.dtype) {
            (Unary::Neg, DType::F32) if !self.has_registers => self.mul(a, -1.0),
            (Unary::Neg, _) if !self.has_registers => self.mul(a, -1),
            (Unary::Abs, DType::I32) if !self.has_registers => {
                let negated = self.mul(a, -1);
                self.binary(Binary::Max, a, negated)
            }
            _ => self.emit(Op::Unary(op, a), a.dtype, self.registers[a.id].varies),
        }
    }

    pub fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        use Binary::*;
        let (mut a, mut b) = (a.into(), b.into());
        if !matches!(a, Operand::Reg(_)) && matches!(op, Add | Mul | Min | Max) {
            (a, b) = (b, a);
        }
        let (dtype, varies) = (a.dtype(), self.varies(&a) || self.varies(&b));
        match (op, &b) {
            (Sub, Operand::Literal(value)) if dtype == DType::F32 => return self.add(a, -(value.to_f64() as f32)),
            (Sub, Operand::Literal(value)) => {
                return self.add(a, Operand::Literal(Scalar::from_int(dtype, -value.to_int())));
            }
            (Xor, _) if !self.has_registers => {
                let (either, both) = (self.binary(Or, &a, &b), self.binary(And, &a, &b));
                let not_both = self.unary(Unary::Not, both);
                return self.binary(And, either, not_both);
            }
            (Min | Max, _) if dtype == DType::U32 && !self.has_registers => {
                let less = self.compare(CompareOp::Lt, &a, &b);
                return if op == Min { self.select(less, a, b) } else { self.select(less, b, a) };
            }
            (MulHigh, _) if !self.has_registers => return self.product_by_halves(a, b),
            _ => {}
        }
        let a = self.in_register(a, varies);
        let takes_scalar = matches!(op, Add | Mul | Min | Max | Shl | Shr) && !matches!(b, Operand::Reg(_));
        let b = if takes_scalar { b } else { self.in_register(b, varies).into() };
        self.emit(Op::Binary(op, a, b), dtype, varies)
    }

    fn product_by_halves(&mut self, a: Operand, b: Operand) -> Reg {
        let mut halves = |value: Operand| (self.and(value.read_as(DType::I32), 0xffff), self.shift_down(value, 16));
        let ((a0, a1), (b0, b1)) = (halves(a), halves(b));
        let (low, cross, other, high) = (self.mul(a0, b0), self.mul(a1, b0), self.mul(a0, b1), self.mul(a1, b1));
        let carried = self.shift_down(low, 16);
        let middle = self.add(cross, carried);
        let (upper, lower) = (self.shift_down(middle, 16), self.and(middle, 0xffff));
        let rest = self.add(lower, other);
        let (rest, high) = (self.shift_down(rest, 16), self.add(high, upper));
        self.add(high, rest).read_as(DType::U32)
    }

    pub fn compare(&mut self, op: CompareOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let (a, b) = (a.into(), b.into());
        let varies = self.varies(&a) || self.varies(&b);
        if self.has_registers {
            let a = self.in_register(a, varies);
            let b = if matches!(b, Operand::Index(_)) && a.dtype != DType::I32 {
                self.in_register(b, varies).read_as(a.dtype).into()
            } else {
                b
            };
            return self.emit(Op::Compare(op, a, b), DType::Bool, varies);
        }
        // `dav-2201` compares integers only for equality, and its `NE` on floats does not hold for NaN.
        let negated = |emitter: &mut Self, op| {
            let opposite = emitter.compare(op, &a, &b);
            emitter.unary(Unary::Not, opposite)
        };
        match (a.dtype(), op) {
            (DType::U32, _) => {
                let (a, b) = (self.add(a.read_as(DType::I32), i32::MIN), self.add(b.read_as(DType::I32), i32::MIN));
                self.compare(op, a, b)
            }
            (_, CompareOp::Ne) => negated(self, CompareOp::Eq),
            (DType::I32, CompareOp::Lt) => negated(self, CompareOp::Ge),
            (DType::I32, CompareOp::Gt) => negated(self, CompareOp::Le),
            (DType::I32, CompareOp::Ge | CompareOp::Le) => {
                let extreme = self.binary(if op == CompareOp::Ge { Binary::Max } else { Binary::Min }, &a, b);
                self.compare(CompareOp::Eq, extreme, a)
            }
            _ => {
                let a = self.in_temporary(a, varies);
                let b = if matches!(b, Operand::Reg(_)) { self.in_temporary(b, varies).into() } else { b };
                self.emit(Op::Compare(op, a, b), DType::Bool, varies)
            }
        }
    }

    fn in_temporary(&mut self, operand: Operand, varies: bool) -> Reg {
        let reg = self.in_register(operand, varies);
        let reg = self.copied_from_tile(reg);
        self.overruns[reg.id] = true;
        reg
    }

    /// On `dav-2201` a load only names a part of its tile. This gives a value that a store to the tile cannot change.
    pub fn copied_from_tile(&mut self, reg: Reg) -> Reg {
        match self.registers[reg.id].home {
            Home::Tile(..) => self.add(reg.read_as(DType::I32), 0).read_as(reg.dtype),
            Home::Undecided | Home::Temporary { .. } => reg,
        }
    }

    pub fn select(&mut self, condition: impl Into<Operand>, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let (condition, a, b) = (condition.into(), a.into(), b.into());
        if a.dtype() == DType::Bool {
            let (otherwise, first) = (self.unary(Unary::Not, &condition), self.and(condition, a));
            let second = self.and(otherwise, b);
            return self.binary(Binary::Or, first, second);
        }
        let varies = [&condition, &a, &b].into_iter().any(|operand| self.varies(operand));
        let (condition, a, b) =
            (self.in_register(condition, varies), self.in_register(a, varies), self.in_register(b, varies));
        self.emit(Op::Select(condition, a, b.read_as(a.dtype)), a.dtype, varies)
    }

    pub fn convert(&mut self, value: impl Into<Operand>, to: DType) -> Reg {
        let value = self.in_register(value, false);
        self.emit(Op::Convert { value, wraps: false }, to, self.registers[value.id].varies)
    }

    pub fn add(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Add, a, b)
    }

    pub fn sub(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Sub, a, b)
    }

    pub fn mul(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::Mul, a, b)
    }

    pub fn and(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        self.binary(Binary::And, a, b)
    }

    /// A logical shift of 32 bits, giving an i32.
    pub fn shift_down(&mut self, a: impl Into<Operand>, count: i32) -> Reg {
        self.binary(Binary::Shr, a.into().read_as(DType::U32), count).read_as(DType::I32)
    }

    /// Shifts are unsigned because the signed one keeps the sign bit.
    pub fn shift_up(&mut self, a: impl Into<Operand>, count: i32) -> Reg {
        self.binary(Binary::Shl, a.into().read_as(DType::U32), count).read_as(DType::I32)
    }
}
