//! Builds nests, sharing equal values and folding what the ranges decide. Every rewrite of a nest goes through here.

use super::*;
use crate::graph::expr::RewriteMemory;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

#[derive(Clone)]
pub(crate) struct NestBuilder {
    pub nest: Nest,
    /// Given to the values that are added from now on.
    pub label: Label,
    known: FxHashMap<(ValueOp, DType), ValueId>,
    /// The taps of a window repeat a few guards very many times.
    decided: FxHashMap<Guard, Option<bool>>,
}

impl NestBuilder {
    pub fn new(axes: Vec<Axis>) -> Self {
        let nest = Nest { axes, ..Nest::default() };
        Self { nest, label: Label::default(), known: FxHashMap::default(), decided: FxHashMap::default() }
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.nest.values[value].dtype
    }

    pub fn add(&mut self, mut op: ValueOp, dtype: DType) -> ValueId {
        match &mut op {
            ValueOp::Inside(guard) => {
                if let Some(holds) = self.decided(guard) {
                    return self.constant(Scalar::from_int(DType::Bool, holds.into()));
                }
            }
            ValueOp::Position(expr) => {
                if let Some(value) = expr.as_const() {
                    return self.constant(Scalar::from_int(dtype, value.into()));
                }
            }
            ValueOp::Load { guards, .. } | ValueOp::Index { guards, .. } => {
                guards.retain(|guard| self.decided(guard) != Some(true));
            }
            &mut ValueOp::Compare(op, a, b) => {
                if let (&ValueOp::Const(a), &ValueOp::Const(b)) = (&self.nest.values[a].op, &self.nest.values[b].op) {
                    return self.constant(Scalar::from_int(DType::Bool, op.holds(a, b).into()));
                }
            }
            &mut ValueOp::Select(condition, a, b) => match self.nest.values[condition].op {
                ValueOp::Const(condition) => return if condition.bits == 0 { b } else { a },
                _ if a == b => return a,
                _ => {}
            },
            &mut ValueOp::Reduce { reducer: Reducer::Plain(_), term: value, over }
                if self.nest.axes_of_loop(over).is_empty() =>
            {
                return value;
            }
            &mut ValueOp::Scan(_, term) if self.nest.reduced_axes().is_empty() => return term,
            _ => {}
        }
        let values = &mut self.nest.values;
        *self.known.entry((op, dtype)).or_insert_with_key(|(op, _)| {
            values.push(Value { op: op.clone(), dtype, name: self.label.clone() });
            ValueId::new(values.len() - 1)
        })
    }

    fn decided(&mut self, guard: &Guard) -> Option<bool> {
        *self.decided.entry(guard.clone()).or_insert_with(|| guard.decided())
    }

    pub fn constant(&mut self, value: Scalar) -> ValueId {
        self.add(ValueOp::Const(value), value.dtype)
    }

    pub fn float(&mut self, value: f64) -> ValueId {
        self.constant(Scalar::from_f64(DType::F32, value))
    }

    pub fn load(&mut self, arg: ArgId, offset: Expr, dtype: DType) -> ValueId {
        self.add(ValueOp::Load { arg, offset, guards: Vec::new() }, dtype)
    }

    pub fn unary(&mut self, op: UnaryOp, a: ValueId) -> ValueId {
        self.add(ValueOp::Unary(op, a), self.dtype(a))
    }

    pub fn binary(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> ValueId {
        self.add(ValueOp::Binary(op, a, b), self.dtype(a))
    }

    pub fn compare(&mut self, op: CompareOp, a: ValueId, b: ValueId) -> ValueId {
        self.add(ValueOp::Compare(op, a, b), DType::Bool)
    }

    /// Along the row of a flat nest.
    pub fn reduce(&mut self, op: ReduceOp, term: ValueId) -> ValueId {
        self.reduce_over(LoopId::ROW, op, term)
    }

    pub fn reduce_over(&mut self, over: LoopId, op: ReduceOp, term: ValueId) -> ValueId {
        self.add(ValueOp::Reduce { reducer: Reducer::Plain(op), term, over }, self.dtype(term))
    }

    /// Adds an inner loop with these extents.
    pub fn add_loop(&mut self, extents: &[Expr]) -> LoopId {
        let last = self.nest.inner_loops().into_iter().max().unwrap_or(LoopId::ROW);
        let added = LoopId::new(last.index() + 1);
        let axis = |extent: &Expr| Axis { extent: extent.clone(), kind: AxisKind::Inner(added) };
        // Without an axis the loop would not exist, and the next one would get its id.
        let extents = if extents.is_empty() { &[Expr::ONE] } else { extents };
        self.nest.axes.extend(extents.iter().map(axis));
        added
    }

    /// One side may be a 16-bit float and the other its unrounded f32.
    pub fn select(&mut self, condition: ValueId, mut a: ValueId, mut b: ValueId) -> ValueId {
        if self.dtype(a) != self.dtype(b) {
            a = self.widened(a);
            b = self.widened(b);
        }
        self.add(ValueOp::Select(condition, a, b), self.dtype(a))
    }

    /// The value in the type that arithmetic uses.
    pub fn widened(&mut self, value: ValueId) -> ValueId {
        self.cast(value, self.dtype(value).widened())
    }

    pub fn cast(&mut self, value: ValueId, to: DType) -> ValueId {
        let from = self.dtype(value);
        let fits_i32 = |expr: &Expr| (expr + (1i64 << 31)).stays_below(&(1i64 << 32).into());
        match self.nest.values[value].op.clone() {
            _ if from == to => value,
            ValueOp::Const(scalar) if from.is_float() => self.constant(Scalar::from_f64(to, scalar.to_f64())),
            ValueOp::Const(scalar) => self.constant(Scalar::from_int(to, scalar.to_int())),
            // Widening was exact.
            ValueOp::Cast(narrow) if to.is_half() && self.dtype(narrow) == to => narrow,
            ValueOp::Position(expr) if from == DType::I64 && (to == DType::I32 || fits_i32(&expr)) => {
                let narrow = self.add(ValueOp::Position(expr), DType::I32);
                self.cast(narrow, to)
            }
            _ if from != DType::F32 && to != DType::F32 && (from.is_half() || to.is_half()) => {
                let wide = self.cast(value, DType::F32);
                self.cast(wide, to)
            }
            _ => self.add(ValueOp::Cast(value), to),
        }
    }

    /// The coordinate that `value` names on an axis of `extent`. It is checked at run time unless it is provably good.
    pub fn index(&mut self, mut value: ValueId, extent: &Expr, check: usize, guards: &[Guard]) -> Expr {
        if let Some(position) = self.as_position(value, 8) {
            let readings = [position.clone(), position + extent];
            if let Some(good) = readings.into_iter().find(|reading| reading.stays_below(extent)) {
                return good;
            }
        }
        if let ValueOp::Cast(source) = self.nest.values[value].op
            && self.dtype(source) == DType::I32
        {
            value = source;
        }
        let op = ValueOp::Index { value, extent: extent.clone(), check, guards: guards.to_vec() };
        Expr::var(Var::Index(self.add(op, DType::I64)), extent)
    }

    /// `value`, made to need `index`: a table that is the same all along its axis would drop the index and its check.
    pub fn checked_by(&mut self, value: ValueId, index: Expr) -> ValueId {
        let Some(&Atom::Var(Var::Index(checked), _)) = index.as_atom() else { return value };
        if self.nest.reached([value], |_| false)[checked] {
            return value;
        }
        let position = self.add(ValueOp::Position(index), DType::I64);
        let zero = self.constant(Scalar::from_int(DType::I32, 0));
        let position = self.cast(position, DType::I32);
        let always = self.compare(CompareOp::Ge, position, zero);
        let other = Scalar { dtype: self.dtype(value), bits: 0 };
        let other =
            if self.nest.values[value].op == ValueOp::Const(other) { Scalar { bits: 1, ..other } } else { other };
        let other = self.constant(other);
        self.select(always, value, other)
    }

    fn as_position(&self, value: ValueId, depth: u32) -> Option<Expr> {
        let wide = self.dtype(value) == DType::I64;
        let operand = |value| self.as_position(value, depth.checked_sub(1)?);
        match &self.nest.values[value].op {
            ValueOp::Const(scalar) => i32::try_from(scalar.to_int()).ok().map(|value| i64::from(value).into()),
            ValueOp::Position(expr) => Some(expr.clone()),
            ValueOp::Binary(BinaryOp::Add, a, b) if wide => Some(operand(*a)? + operand(*b)?),
            ValueOp::Binary(BinaryOp::Mul, a, b) if wide => Some(operand(*a)? * operand(*b)?),
            _ => None,
        }
    }

    /// Adds a copy of `value`, whose operands have been copied to `copies`. `rewrite` replaces axes and symbols.
    pub fn copy(&mut self, value: &Value, copies: &[ValueId], rewrite: &impl Fn(&Atom) -> Option<Expr>) -> ValueId {
        self.copy_with(value, copies, |expr| rewritten(expr, copies, rewrite))
    }

    /// The same, where `expr` gives what each expression becomes.
    fn copy_with(&mut self, value: &Value, copies: &[ValueId], expr: impl Fn(&Expr) -> Expr) -> ValueId {
        let guard = |guard: &Guard| Guard { coordinate: expr(&guard.coordinate), extent: expr(&guard.extent) };
        let all = |guards: &[Guard]| guards.iter().map(guard).collect();
        let op = match &value.op {
            ValueOp::Const(scalar) => ValueOp::Const(*scalar),
            ValueOp::Position(position) => ValueOp::Position(expr(position)),
            ValueOp::Inside(inside) => ValueOp::Inside(guard(inside)),
            ValueOp::Load { arg, offset, guards } => {
                ValueOp::Load { arg: *arg, offset: expr(offset), guards: all(guards) }
            }
            ValueOp::Index { value, extent, check, guards } => {
                ValueOp::Index { value: copies[*value], extent: expr(extent), check: *check, guards: all(guards) }
            }
            &ValueOp::Unary(op, a) => ValueOp::Unary(op, copies[a]),
            &ValueOp::Binary(op, a, b) => ValueOp::Binary(op, copies[a], copies[b]),
            &ValueOp::Compare(op, a, b) => ValueOp::Compare(op, copies[a], copies[b]),
            &ValueOp::Select(a, b, c) => ValueOp::Select(copies[a], copies[b], copies[c]),
            &ValueOp::Cast(a) => ValueOp::Cast(copies[a]),
            &ValueOp::Reinterpret(a) => ValueOp::Reinterpret(copies[a]),
            &ValueOp::Scan(op, term) => ValueOp::Scan(op, copies[term]),
            &ValueOp::Reduce { reducer, term, over } => {
                let reducer = match reducer {
                    Reducer::Plain(_) => reducer,
                    Reducer::ExpSum { max } => Reducer::ExpSum { max: copies[max] },
                    Reducer::Deviation { sum } => Reducer::Deviation { sum: copies[sum] },
                    Reducer::Ranked { rank, tag } => Reducer::Ranked { rank, tag: tag.map(|tag| copies[tag]) },
                    Reducer::Place { extreme, place } => {
                        Reducer::Place { extreme: copies[extreme], place: copies[place] }
                    }
                };
                ValueOp::Reduce { reducer, term: copies[term], over }
            }
        };
        self.label = value.name.clone();
        self.add(op, value.dtype)
    }

    /// Adds all of `nest`, with its axes and symbols replaced by `rewrite`.
    pub fn append(&mut self, nest: &Nest, rewrite: &impl Fn(&Atom) -> Option<Expr>) {
        let live = nest.reached(nest.stores.iter().flat_map(Store::operands), |_| false);
        let mut copier = Copier::new(rewrite);
        for (value, live) in nest.values.iter().zip(live) {
            let copy = if live { copier.copy(value, self) } else { ValueId::UNUSED };
            copier.copies.push(copy);
        }
        nest.stores.iter().for_each(|store| self.copy_store(store, &copier.copies, rewrite));
    }

    /// As [`Self::copy`].
    pub fn copy_store(&mut self, store: &Store, copies: &[ValueId], rewrite: &impl Fn(&Atom) -> Option<Expr>) {
        let offset = rewritten(&store.offset, copies, rewrite);
        let scatter = store.scatter.map(|it| Scatter { only_if: it.only_if.map(|id| copies[id]), ..it });
        self.nest.stores.push(Store { offset, value: copies[store.value], scatter, ..*store });
    }

    pub fn store(&mut self, arg: ArgId, offset: Expr, value: ValueId) {
        self.nest.stores.push(Store::plain(arg, offset, value));
    }

    /// The nest, without the values that no store needs.
    pub fn finish(self) -> Nest {
        let nest = self.nest;
        if !nest.reached(nest.stores.iter().flat_map(Store::operands), |_| false).contains(&false) {
            return nest;
        }
        let mut pruned = Self::new(nest.axes.clone());
        pruned.append(&nest, &unchanged);
        pruned.finish()
    }
}

/// Copies a nest's values in order, under one rewrite.
pub(super) struct Copier<R> {
    pub rewrite: R,
    /// What has become of the values so far.
    pub copies: Vec<ValueId>,
    memory: RefCell<RewriteMemory>,
}

impl<R: Fn(&Atom) -> Option<Expr>> Copier<R> {
    pub fn new(rewrite: R) -> Self {
        Self { rewrite, copies: Vec::new(), memory: RefCell::default() }
    }

    /// As [`NestBuilder::copy`].
    pub fn copy(&self, value: &Value, builder: &mut NestBuilder) -> ValueId {
        let afresh = |expr: &Expr| rewritten(expr, &self.copies, &self.rewrite);
        builder.copy_with(value, &self.copies, |expr| self.memory.borrow_mut().rewritten(expr, afresh))
    }
}

/// The rewrite that keeps axes and symbols as they are.
pub(crate) fn unchanged(atom: &Atom) -> Option<Expr> {
    matches!(atom, Atom::Var(Var::Axis(_), _)).then(|| atom.clone().into())
}

fn rewritten(expr: &Expr, copies: &[ValueId], rewrite: &impl Fn(&Atom) -> Option<Expr>) -> Expr {
    let replaced = expr.replace(&|atom| match atom {
        Atom::Var(Var::Index(value), extent) => Some(Expr::var(Var::Index(copies[*value]), &extent.replace(rewrite))),
        _ => rewrite(atom),
    });
    replaced.recombined()
}
