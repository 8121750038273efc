//! Lowers a nest to code on single elements, for SIMT threads and for the scalar unit.

use super::ir::{Formula, LocalType, Loop, Memory, Operation, Stmt, THREAD, Unit, named};
use super::vector::Routine;
use crate::analysis::loops::{AxisSet, Guard, LONGEST_RUN, Nest, Reducer, Store, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Scalar};
use crate::schedule::ir::{Name, Names, Place};

pub(super) struct Scalars<'a> {
    nest: &'a Nest,
    memories: &'a [Memory],
    on_threads: bool,
    /// What each axis stands for here.
    pub axes: Vec<Expr>,
    /// By value: the local that holds it here.
    known: Vec<Option<Name>>,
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
        let positions = Loop::new("threads", "position", first + Expr::symbol(THREAD), last, body);
        vec![Stmt::Loop(Loop { step: threads.into(), ..positions })]
    }

    fn axes_in(&self, set: AxisSet) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (set & self.nest.all_axes()).iter()
    }

    fn looped(&self, axes: AxisSet, label: &str, body: Vec<Stmt>) -> Vec<Stmt> {
        self.axes_in(axes).rev().fold(body, |body, axis| {
            let extent = self.nest.axes[axis].extent.clone();
            vec![Stmt::counted(&format!("{label}{axis}"), &format!("i{axis}"), extent, body)]
        })
    }

    /// Everything at one kept position.
    fn row(&mut self) -> Vec<Stmt> {
        let nest = self.nest;
        let passes = nest.passes_before();
        let variation = nest.variation();
        let reduced = nest.reduced_axes();
        let mut stmts = Vec::new();
        let in_row = |store: &Store| !nest.stores_rows(store);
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
            // A scan is a reduction whose variable is read inside the loop.
            for id in nest.value_ids().filter(|&id| nest.is_scan(id) && passes[id] == pass) {
                self.known[id] = self.accumulate(id, &mut stmts, &mut body);
            }
            for &id in &sums {
                outside[id] = self.accumulate(id, &mut stmts, &mut body);
            }
            stores.into_iter().for_each(|store| self.store(store, &mut body));
            stmts.extend(self.looped(reduced, "reduce", body));
            self.known = outside;
        }
        nest.stores.iter().filter(|store| !in_row(store)).for_each(|store| self.store(store, &mut stmts));
        stmts
    }

    /// Gives the variable that holds the reduction's result after the loop.
    fn accumulate(&mut self, id: ValueId, before_loop: &mut Vec<Stmt>, body: &mut Vec<Stmt>) -> Option<Name> {
        let nest = self.nest;
        let value = &nest.values[id];
        let (ValueOp::Reduce { reducer: Reducer::Plain(op), term, .. } | ValueOp::Scan(op, term)) = value.op else {
            return None;
        };
        let sum = self.fresh(&value.name.0);
        let start = Formula::Const(op.start(value.dtype));
        before_loop.push(Stmt::variable(&sum, LocalType::Element(value.dtype), Some(start)));
        let mut term = self.value(term, body);
        let is_long = !nest.positions(nest.reduced_axes()).never_exceeds(&LONGEST_RUN.into());
        if is_long && value.is_float_sum() {
            term = self.compensated(&value.name.0, &sum, term, before_loop, body);
        }
        let next = Formula::binary(op.combiner(value.dtype), value.dtype, Formula::local(&sum), term);
        body.push(Stmt::Assign(Place::local(&sum), next));
        Some(sum)
    }

    /// Kahan's summation: gives `term` less what rounding has added to `sum` so far, and notes what it adds this time.
    fn compensated(
        &mut self,
        label: &str,
        sum: &Name,
        term: Formula,
        before_loop: &mut Vec<Stmt>,
        body: &mut Vec<Stmt>,
    ) -> Formula {
        const FLOAT: LocalType = LocalType::Element(DType::F32);
        let zero = Formula::Const(Scalar::from_int(DType::F32, 0));
        let excess = self.fresh(&format!("{label}_excess"));
        before_loop.push(Stmt::variable(&excess, FLOAT, Some(zero.clone())));

        let mut define = |role: &str, op: BinaryOp, a: &Formula, b: &Formula| {
            let name = self.fresh(&format!("{label}_{role}"));
            body.push(Stmt::constant(&name, FLOAT, Formula::binary(op, DType::F32, a.clone(), b.clone())));
            Formula::local(name)
        };
        let sum = Formula::local(sum);
        let term = define("term", BinaryOp::Sub, &term, &Formula::local(&excess));
        let next = define("next", BinaryOp::Add, &sum, &term);
        let added = define("added", BinaryOp::Sub, &next, &sum);
        let error = define("error", BinaryOp::Sub, &added, &term);
        // An infinite sum has no error to carry on with. Only a finite number less itself is zero.
        let probe = define("probe", BinaryOp::Sub, &error, &error);
        let is_finite = probe.compare(CompareOp::Eq, zero.clone());
        body.push(Stmt::Assign(Place::local(excess), is_finite.select(error, zero)));
        term
    }

    fn store(&mut self, store: &Store, stmts: &mut Vec<Stmt>) {
        let value = self.value(store.value, stmts);
        let offset = self.expr(&store.offset, stmts);
        let place = Place::element(&self.memories[store.arg], offset);
        let write = match store.scatter.and_then(|scatter| scatter.atomic) {
            Some(op) => Stmt::Do(Formula::own(Operation::Atomic(op), [place.address(), value])),
            None => Stmt::Assign(place, value),
        };
        let only_if = store.scatter.and_then(|scatter| scatter.only_if);
        let is_stored = only_if.map_or(Formula::TRUE, |id| self.value(id, stmts));
        stmts.push(Stmt::only_if(is_stored, write));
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
            Atom::Var(Var::Index(id), _) => self.known[*id].as_ref().map(Name::symbol),
            _ => None,
        })
    }

    fn guards(&mut self, guards: &[Guard], stmts: &mut Vec<Stmt>) -> Formula {
        let holds = |guard: &Guard| Formula::from(self.expr(&guard.coordinate, stmts)).inside(&guard.extent);
        Formula::all(guards.iter().map(holds))
    }

    fn fresh(&mut self, name: &str) -> Name {
        self.names.fresh(name, "s").into()
    }

    /// The value's local, after the statements that define it unless it is known.
    pub fn value(&mut self, id: ValueId, stmts: &mut Vec<Stmt>) -> Formula {
        if let Some(name) = &self.known[id] {
            return Formula::local(name);
        }
        let value = &self.nest.values[id];
        let formula = self.formula(id, stmts);
        let name = match value.op {
            ValueOp::Reduce { .. } => return formula,
            ValueOp::Const(constant) => self.fresh(&Names::constant(constant)),
            _ => self.fresh(&value.name.0),
        };
        let is_index = matches!(value.op, ValueOp::Index { .. });
        stmts.push(Stmt::constant(
            &name,
            if is_index { LocalType::Index } else { LocalType::Element(value.dtype) },
            formula,
        ));
        self.known[id] = Some(name.clone());
        Formula::local(name)
    }

    fn formula(&mut self, id: ValueId, stmts: &mut Vec<Stmt>) -> Formula {
        let nest = self.nest;
        let dtype = nest.values[id].dtype;
        let own_math = !self.on_threads && dtype == DType::F32;
        match &nest.values[id].op {
            ValueOp::Const(scalar) => Formula::Const(*scalar),
            ValueOp::Position(expr) => self.expr(expr, stmts).into(),
            ValueOp::Inside(guard) => self.guards(std::slice::from_ref(guard), stmts),
            ValueOp::Load { arg, offset, guards } => {
                let element = Place::element(&self.memories[*arg], self.expr(offset, stmts));
                self.guards(guards, stmts).select(element.read(), Formula::Const(Scalar { dtype, bits: 0 }))
            }
            ValueOp::Index { value, extent, check, guards } => {
                let index = self.value(*value, stmts);
                let code = self.guards(guards, stmts).select((*check as i64 + 1).into(), 0.into());
                Formula::own(Operation::Checked, [index, extent.into(), code])
            }
            &ValueOp::Unary(op, a) => match Routine::of(op).filter(|_| own_math) {
                Some(routine) => Formula::own(Operation::Routine(routine), [self.value(a, stmts)]),
                None => Formula::unary(op, dtype, self.value(a, stmts)),
            },
            &ValueOp::Binary(BinaryOp::Pow, a, b) if own_math => {
                Formula::own(Operation::Routine(Routine::Pow), [self.value(a, stmts), self.value(b, stmts)])
            }
            &ValueOp::Binary(op, a, b) => Formula::binary(op, dtype, self.value(a, stmts), self.value(b, stmts)),
            &ValueOp::Compare(op, a, b) => self.value(a, stmts).compare(op, self.value(b, stmts)),
            &ValueOp::Select(condition, a, b) => {
                self.value(condition, stmts).select(self.value(a, stmts), self.value(b, stmts))
            }
            &ValueOp::Reinterpret(a) => Formula::reinterpret(dtype, self.value(a, stmts)),
            &ValueOp::Cast(a) => Formula::cast(nest.values[a].dtype, dtype, self.value(a, stmts)),
            // `row` finishes a reduction before any use, unless the tile has a single element to reduce.
            &ValueOp::Reduce { term, .. } => self.value(term, stmts),
            ValueOp::Scan(..) => unreachable!("`row` takes a scan's step before any use"),
        }
    }
}
