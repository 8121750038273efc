//! Emits instructions: each once, in the outermost loop that it can stand in.

use super::*;
use crate::graph::expr::Atom;
use crate::schedule::ascend::ir::{Instruction, Stmt};
use crate::schedule::ir::Names;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
struct LoopScope {
    counter: String,
    stmts: Vec<Stmt>,
    known: FxHashMap<(VectorOp, DType, bool), Reg>,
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
    pub memories: Arc<[Memory]>,
    pub registers: Vec<Register>,
    /// The user's name for what is being computed.
    pub label: Arc<str>,
    /// The depth of the loop over strips, while inside it.
    pub strip_depth: Option<usize>,
    /// Keeps what varies along the lanes in the current loop: hoisting several strips of it would spill registers.
    pub stays_in_row: bool,
    pub hoisting: Hoisting,
    scopes: Vec<LoopScope>,
    depths: Vec<usize>,
    names: Names,
}

impl Emitter {
    pub fn new(memories: Arc<[Memory]>) -> Self {
        Self {
            memories,
            registers: Vec::new(),
            label: "".into(),
            strip_depth: None,
            stays_in_row: false,
            hoisting: Hoisting::Outermost,
            scopes: vec![LoopScope::default()],
            depths: Vec::new(),
            names: Names::default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn depth_of_scalar(&self, expr: &Expr) -> usize {
        let uses = |scope: &LoopScope| {
            expr.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if **name == scope.counter))
        };
        self.scopes.iter().rposition(uses).unwrap_or(0)
    }

    pub fn open(&mut self, counter: &str) {
        self.scopes.push(LoopScope { counter: counter.into(), ..LoopScope::default() });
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
        self.registers.push(Register { name, dtype, varies });
        self.depths.push(depth);
        Reg { id: self.registers.len() - 1, dtype }
    }

    pub fn span(&self, depth: usize) -> Span {
        match self.strip_depth {
            Some(strip) if depth >= strip => Span::Strip,
            _ => Span::Widest,
        }
    }

    /// Emits `op` here and now, whether or not it has been seen.
    pub fn effect(&mut self, result: Option<Reg>, op: VectorOp, span: Span) {
        self.push(Instruction::Vector(Instr { result, op, span, memories: self.memories.clone() }).into());
    }

    pub fn emit(&mut self, op: VectorOp, dtype: DType, varies: bool) -> Reg {
        self.emit_over(op, dtype, varies, None)
    }

    pub fn emit_over(&mut self, op: VectorOp, dtype: DType, varies: bool, span: Option<Span>) -> Reg {
        let inputs = op.inputs().into_iter().map(|reg| self.depths[reg.id]);
        let mut depth = inputs.chain(op.scalar().map(|expr| self.depth_of_scalar(expr))).max().unwrap_or(0);
        let is_constant = matches!(op, VectorOp::Splat(Operand::Literal(_) | Operand::Index(_)));
        if varies && self.stays_in_row && op != VectorOp::Iota || self.hoisting == Hoisting::None {
            depth = self.depth();
        }
        // What is the same in all lanes serves other strips too, so a short strip's mask must not clip it.
        let span = span.or((self.stays_in_row && (!varies || op == VectorOp::Iota)).then_some(Span::Widest));
        let key = (op, dtype, varies);
        if let Some(&reg) = self.scopes[depth].known.get(&key) {
            return reg;
        }
        let label = match key.0 {
            VectorOp::Splat(Operand::Literal(value)) => Names::constant(value).into(),
            _ => self.label.clone(),
        };
        let reg = self.named_register(&label, dtype, varies, depth);
        let span = span.unwrap_or(self.span(depth));
        let instr = Instr { result: Some(reg), op: key.0.clone(), span, memories: self.memories.clone() };
        self.scopes[depth].stmts.push(Instruction::Vector(instr).into());
        if !(is_constant && self.hoisting == Hoisting::None) {
            self.scopes[depth].known.insert(key, reg);
        }
        reg
    }

    /// The mask of the current strip.
    pub fn live_lanes(&mut self) -> Reg {
        let mask = self.register(DType::Bool, true, self.depth());
        self.registers[mask.id].name = LIVE_MASK.into();
        mask
    }

    /// Whether a mask was made under that of the current strip, and so enables no other lanes.
    pub fn is_within_strip(&self, mask: Reg) -> bool {
        self.span(self.depths[mask.id]) == Span::Strip
    }

    pub fn varies(&self, operand: &Operand) -> bool {
        matches!(operand, Operand::Reg(reg) if self.registers[reg.id].varies)
    }

    /// [`Operators::cast`], and the casts that go through 64-bit lanes.
    pub fn cast_lanes(&mut self, value: Operand, from: DType, to: DType) -> Reg {
        match (from, to) {
            (DType::U32, DType::I64 | DType::U64) => {
                let word = self.in_register(value).read_as(DType::U32);
                self.convert(word, DType::U64).read_as(DType::I64)
            }
            (DType::U32, DType::F32) => {
                let wide = self.cast_lanes(value, from, DType::I64);
                self.convert(wide, to)
            }
            (DType::F32, DType::U32) => {
                let limit = |value: u32| Operand::Literal(Scalar::from_int(DType::I64, value.into()));
                let whole = self.convert(value, DType::I64);
                let whole = self.binary(Binary::Max, whole, limit(0));
                let whole = self.binary(Binary::Min, whole, limit(u32::MAX));
                self.cast_lanes(whole.into(), DType::I64, to)
            }
            (DType::I64 | DType::U64, _) if held_as(to) == DType::I32 => {
                let value = self.in_register(value);
                let word =
                    self.emit(VectorOp::Convert { value, wraps: true }, DType::I32, self.registers[value.id].varies);
                self.extended(word, to)
            }
            _ => self.cast(value, from, to),
        }
    }

    /// Emits an instruction whose lanes differ if those of any of its inputs do.
    fn elementwise(&mut self, op: VectorOp, dtype: DType) -> Reg {
        let varies = op.inputs().iter().any(|input| self.registers[input.id].varies);
        self.emit(op, dtype, varies)
    }
}

impl Arithmetic for Emitter {
    const ROUNDING_KEEPS_SIGN: bool = true;

    fn in_register(&mut self, operand: impl Into<Operand>) -> Reg {
        match operand.into() {
            Operand::Reg(reg) => reg,
            Operand::Literal(truth) if truth.dtype == DType::Bool => {
                self.compare(CompareOp::Eq, truth.bits as f32, 1.0)
            }
            scalar => {
                let dtype = scalar.dtype();
                self.elementwise(VectorOp::Splat(scalar), dtype)
            }
        }
    }

    fn unary(&mut self, op: Unary, a: impl Into<Operand>) -> Reg {
        let a = self.in_register(a);
        self.elementwise(VectorOp::Unary(op, a), a.dtype)
    }

    fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let (op, a, b) = op.with_scalar_last(a.into(), b.into());
        let a = self.in_register(a);
        let b = if op.takes_scalar() { b } else { self.in_register(b).into() };
        self.elementwise(VectorOp::Binary(op, a, b), a.dtype)
    }

    fn compare(&mut self, op: CompareOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let a = self.in_register(a);
        let b = match b.into() {
            index @ Operand::Index(_) if a.dtype != DType::I32 => self.in_register(index).read_as(a.dtype).into(),
            other => other,
        };
        self.elementwise(VectorOp::Compare(op, a, b), DType::Bool)
    }

    fn select(&mut self, condition: impl Into<Operand>, a: impl Into<Operand>, b: impl Into<Operand>) -> Reg {
        let [condition, a, b] = [condition.into(), a.into(), b.into()];
        if a.dtype() == DType::Bool {
            return self.select_masks(condition, a, b);
        }
        let [condition, a, b] = [condition, a, b].map(|operand| self.in_register(operand));
        self.elementwise(VectorOp::Select(condition, a, b.read_as(a.dtype)), a.dtype)
    }

    fn convert(&mut self, value: impl Into<Operand>, to: DType) -> Reg {
        let value = self.in_register(value);
        self.elementwise(VectorOp::Convert { value, wraps: false }, to)
    }

    fn call(&mut self, routine: Routine, arguments: &[Operand]) -> Reg {
        let arguments = arguments.iter().map(|argument| self.in_register(argument)).collect();
        self.elementwise(VectorOp::Call(routine, arguments), DType::F32)
    }

    fn quotient(&mut self, dividend: Reg, divisor: &Expr) -> Reg {
        self.elementwise(VectorOp::Quotient(dividend, divisor.clone()), DType::I32)
    }

    /// The depth of the innermost loop that it changes in.
    fn breadth(&self, operand: &Operand) -> usize {
        match operand {
            Operand::Reg(reg) => self.depths[reg.id],
            Operand::Literal(_) => 0,
            Operand::Index(expr) => self.depth_of_scalar(expr),
        }
    }
}
