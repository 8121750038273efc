//! Lowers a nest to code on single elements, for SIMT threads and for the scalar unit.

use super::ir::{Loop, Memory, Mutability, ScalarOp, Stmt, Unit, named};
use super::names::Names;
use super::vector::Routine;
use crate::analysis::loops::{AxisSet, Guard, LONGEST_RUN, Nest, Reducer, Store, ValueId, ValueOp, axes_in};
use crate::graph::expr::{Atom, Var};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Scalar};

pub(super) struct Scalars<'a> {
    nest: &'a Nest,
    memories: &'a [Memory],
    on_threads: bool,
    /// What each axis stands for here.
    pub axes: Vec<Expr>,
    known: Vec<Option<String>>,
    names: Names,
}

impl<'a> Scalars<'a> {
    pub fn new(nest: &'a Nest, memories: &'a [Memory], unit: Unit) -> Self {
        let axes = (0..nest.axes.len()).map(|axis| Expr::symbol(&format!("i{axis}"))).collect();
        let on_threads = matches!(unit, Unit::Threads { .. });
        Self { nest, memories, on_threads, axes, known: vec![None; nest.values.len()], names: Names::default() }
    }

    /// The whole nest as loops on one unit.
    pub fn serial(mut self) -> Vec<Stmt> {
        let body = self.row();
        self.looped(!self.nest.reduced_axes(), "axis", body)
    }

    /// The kept positions `first..last`, counted in row-major order and dealt to `threads` threads in turn, so that
    /// neighbouring threads touch neighbouring addresses.
    pub fn threaded(mut self, first: Expr, last: Expr, threads: i64) -> Vec<Stmt> {
        let mut body = Vec::new();
        let kept: Vec<usize> = self.axes_in(!self.nest.reduced_axes()).collect();
        let mut rest = Expr::symbol("position");
        for (order, &axis) in kept.iter().enumerate().rev() {
            let extent = &self.nest.axes[axis].extent;
            let outer =
                if order == 0 { Expr::ZERO } else { named(&mut body, format!("above{axis}"), rest.floor_div(extent)) };
            self.axes[axis] = named(&mut body, format!("i{axis}"), &rest - &outer * extent);
            rest = outer;
        }
        body.extend(self.row());
        let from = first + Expr::symbol("threadIdx.x");
        vec![Stmt::Loop(Loop {
            label: "threads".into(),
            counter: "position".into(),
            from,
            to: last,
            step: threads,
            unroll: None,
            body,
        })]
    }

    fn axes_in(&self, set: AxisSet) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (set & self.nest.all_axes()).iter()
    }

    fn looped(&self, axes: AxisSet, label: &str, body: Vec<Stmt>) -> Vec<Stmt> {
        self.axes_in(axes).rev().fold(body, |body, axis| {
            vec![Stmt::counted(
                &format!("{label}{axis}"),
                &format!("i{axis}"),
                self.nest.axes[axis].extent.clone(),
                body,
            )]
        })
    }

    /// Everything at one kept position.
    fn row(&mut self) -> Vec<Stmt> {
        let nest = self.nest;
        let (passes, variation, reduced) = (nest.passes_before(), nest.variation(), nest.reduced_axes());
        let mut stmts = Vec::new();
        let in_row = |store: &Store| axes_in(&store.offset, &variation).meets(reduced);
        for pass in 0..=passes.iter().copied().max().unwrap_or(0) {
            let sums: Vec<ValueId> =
                nest.value_ids().filter(|&id| nest.is_reduction(id) && passes[id] == pass + 1).collect();
            let stores: Vec<&Store> =
                nest.stores.iter().filter(|store| in_row(store) && passes[store.value] == pass).collect();
            if sums.is_empty() && stores.is_empty() {
                continue;
            }
            let needed = nest.reached(sums.iter().copied().chain(stores.iter().map(|store| store.value)), |_| false);
            for id in nest.value_ids().filter(|&id| needed[id] && passes[id] <= pass && !variation[id].meets(reduced)) {
                self.value(id, &mut stmts);
            }
            let mut outside = self.known.clone();
            let mut body = Vec::new();
            for &id in &sums {
                let (value, name) = (&nest.values[id], self.names.fresh(&nest.values[id].name.0, "s"));
                let ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } = value.op else { continue };
                let dtype = value.dtype;
                stmts.push(Stmt::Value {
                    name: name.clone(),
                    dtype,
                    op: ScalarOp::Const(op.start(dtype)),
                    declares: Some(Mutability::Variable),
                });
                let mut term = self.value(term, &mut body);
                let is_long = !nest.positions(reduced).never_exceeds(&LONGEST_RUN.into());
                if is_long && value.is_float_sum() {
                    term = self.compensated(&value.name.0, &name, term, &mut stmts, &mut body);
                }
                let op = ScalarOp::Binary(op.combiner(dtype), name.clone(), term);
                body.push(Stmt::Value { name: name.clone(), dtype, op, declares: None });
                outside[id] = Some(name);
            }
            stores.into_iter().for_each(|store| self.store(store, &mut body));
            stmts.extend(self.looped(reduced, "reduce", body));
            self.known = outside;
        }
        nest.stores.iter().filter(|store| !in_row(store)).for_each(|store| self.store(store, &mut stmts));
        stmts
    }

    /// Kahan's summation: gives `term` less what rounding has added to `sum` so far, and notes what it adds this time.
    fn compensated(
        &mut self,
        label: &str,
        sum: &str,
        term: String,
        before_loop: &mut Vec<Stmt>,
        body: &mut Vec<Stmt>,
    ) -> String {
        let nothing = ScalarOp::Const(Scalar::from_int(DType::F32, 0));
        let excess = self.names.fresh(&format!("{label}_excess"), "s");
        let declares = Some(Mutability::Variable);
        before_loop.push(Stmt::Value { name: excess.clone(), dtype: DType::F32, op: nothing.clone(), declares });

        let mut define = |role: &str, dtype: DType, op: ScalarOp| {
            let name = self.names.fresh(&format!("{label}_{role}"), "s");
            body.push(Stmt::Value { name: name.clone(), dtype, op, declares: Some(Mutability::Constant) });
            name
        };
        let term = define("term", DType::F32, ScalarOp::Binary(BinaryOp::Sub, term, excess.clone()));
        let next = define("next", DType::F32, ScalarOp::Binary(BinaryOp::Add, sum.to_owned(), term.clone()));
        let added = define("added", DType::F32, ScalarOp::Binary(BinaryOp::Sub, next, sum.to_owned()));
        let error = define("error", DType::F32, ScalarOp::Binary(BinaryOp::Sub, added, term.clone()));
        // An infinite sum has no error to carry on with. Only a finite number less itself is zero.
        let probe = define("probe", DType::F32, ScalarOp::Binary(BinaryOp::Sub, error.clone(), error.clone()));
        let zero = define("zero", DType::F32, nothing);
        let is_finite = define("is_finite", DType::Bool, ScalarOp::Compare(CompareOp::Eq, probe, zero.clone()));
        let op = ScalarOp::Select(is_finite, error, zero);
        body.push(Stmt::Value { name: excess, dtype: DType::F32, op, declares: None });
        term
    }

    fn store(&mut self, store: &Store, stmts: &mut Vec<Stmt>) {
        let value = self.value(store.value, stmts);
        let offset = self.expr(&store.offset, stmts);
        stmts.push(Stmt::Write { memory: self.memories[store.arg].clone(), offset, value });
    }

    /// The expression in this scope's names, after the statements that its indices need.
    pub fn expr(&mut self, expr: &Expr, stmts: &mut Vec<Stmt>) -> Expr {
        expr.for_each_var(|var| {
            if let Var::Index(id) = var {
                self.value(id, stmts);
            }
        });
        expr.replace(&|atom| match atom {
            Atom::Var(Var::Axis(axis), _) => Some(self.axes[*axis].clone()),
            Atom::Var(Var::Index(id), _) => self.known[*id].as_deref().map(Expr::symbol),
            _ => None,
        })
    }

    fn guards(&mut self, guards: &[Guard], stmts: &mut Vec<Stmt>) -> Vec<Guard> {
        guards
            .iter()
            .map(|guard| Guard { coordinate: self.expr(&guard.coordinate, stmts), extent: guard.extent.clone() })
            .collect()
    }

    fn value(&mut self, id: ValueId, stmts: &mut Vec<Stmt>) -> String {
        if let Some(name) = &self.known[id] {
            return name.clone();
        }
        let value = &self.nest.values[id];
        let own_math = !self.on_threads && value.dtype == DType::F32;
        let op = match &value.op {
            ValueOp::Const(scalar) => ScalarOp::Const(*scalar),
            ValueOp::Position(expr) => ScalarOp::Position(self.expr(expr, stmts)),
            ValueOp::Inside(guard) => ScalarOp::Inside(Guard {
                coordinate: self.expr(&guard.coordinate, stmts),
                extent: guard.extent.clone(),
            }),
            ValueOp::Load { arg, offset, guards } => ScalarOp::Load {
                memory: self.memories[*arg].clone(),
                offset: self.expr(offset, stmts),
                guards: self.guards(guards, stmts),
            },
            ValueOp::Index { value, extent, check, guards } => ScalarOp::Index {
                value: self.value(*value, stmts),
                extent: extent.clone(),
                check: *check,
                guards: self.guards(guards, stmts),
            },
            &ValueOp::Unary(op, a) => match Routine::of(op).filter(|_| own_math) {
                Some(routine) => ScalarOp::Routine(routine, vec![self.value(a, stmts)]),
                None => ScalarOp::Unary(op, self.value(a, stmts)),
            },
            &ValueOp::Binary(BinaryOp::Pow, a, b) if own_math => {
                ScalarOp::Routine(Routine::Pow, vec![self.value(a, stmts), self.value(b, stmts)])
            }
            &ValueOp::Binary(op, a, b) => ScalarOp::Binary(op, self.value(a, stmts), self.value(b, stmts)),
            &ValueOp::Compare(op, a, b) => ScalarOp::Compare(op, self.value(a, stmts), self.value(b, stmts)),
            &ValueOp::Select(c, a, b) => {
                ScalarOp::Select(self.value(c, stmts), self.value(a, stmts), self.value(b, stmts))
            }
            &ValueOp::Cast(a) => ScalarOp::Cast(self.nest.values[a].dtype, self.value(a, stmts)),
            // `row` finishes a reduction before any use, unless the tile has a single element to reduce.
            &ValueOp::Reduce { term, .. } => return self.value(term, stmts),
        };
        let name = self.names.fresh(&value.name.0, "s");
        stmts.push(Stmt::Value { name: name.clone(), dtype: value.dtype, op, declares: Some(Mutability::Constant) });
        self.known[id] = Some(name.clone());
        name
    }
}
