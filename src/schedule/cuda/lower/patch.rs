//! Lowers the patch skeleton: straight code in the order of the values, which keeps few of them alive at once.

use super::values::{Counted, Values};
use super::{BLOCK, Context, THREAD, act, index, local};
use crate::analysis::loops::{ArgId, AxisSet, Guard, ValueId, ValueOp};
use crate::graph::{CompareOp, Expr, Scalar};
use crate::schedule::cuda::ir::{Formula, LocalType, Operation, Place, Stmt};
use crate::schedule::cuda::{AccessMode, Run, Variant};
use rustc_hash::FxHashMap;

const PATCH: &str = "patch";

/// A patch's many accesses have a few offsets and guards in common. Each gets a name, which keeps the source short.
struct PatchCode<'a> {
    values: Values<'a>,
    stmts: Vec<Stmt>,
    /// By an offset without its constant term.
    bases: FxHashMap<Expr, Formula>,
    guards: FxHashMap<&'a Guard, Formula>,
}

pub(super) fn body(variant: &Variant, context: &Context) -> Vec<Stmt> {
    let body = &variant.body;
    let values = Values::new(body, context, &[PATCH], AxisSet::ALL);
    let is_past_the_end = local(PATCH).compare(CompareOp::Ge, values.size(&body.nest.axes[0].extent));
    let stmts = vec![
        index(PATCH, local(BLOCK) * values.size(&variant.grid.threads) + local(THREAD)),
        Stmt::when(is_past_the_end, vec![Stmt::Return]),
    ];
    let mut code = PatchCode { values, stmts, bases: FxHashMap::default(), guards: FxHashMap::default() };
    for id in body.nest.value_ids() {
        if code.values.known[id].is_none() {
            code.values.known[id] = Some(code.define(id));
        }
    }
    (0..body.stores.len()).for_each(|at| code.store(at));
    code.stmts
}

impl<'a> PatchCode<'a> {
    /// Gives what stands for the value.
    fn define(&mut self, id: ValueId) -> Formula {
        let body = self.values.body;
        match &body.nest.values[id].op {
            ValueOp::Inside(guard) => self.guard(guard),
            ValueOp::Load { arg, offset, guards } => self.load(id, *arg, offset, guards),
            _ => self.named(id, self.values.definition(id, Counted::All)),
        }
    }

    fn named(&mut self, id: ValueId, definition: Formula) -> Formula {
        let name = self.values.name(id);
        self.stmts.push(Stmt::constant(&*name, self.values.type_of(id), definition));
        local(&name)
    }

    fn guard(&mut self, guard: &'a Guard) -> Formula {
        let number = self.guards.len();
        let define = || {
            let name = format!("inside{number}");
            self.stmts.push(Stmt::constant(&*name, LocalType::BOOL, self.values.holds(std::slice::from_ref(guard))));
            local(&name)
        };
        self.guards.entry(guard).or_insert_with(define).clone()
    }

    fn element(&mut self, arg: ArgId, offset: &Expr) -> Place {
        if !offset.has_vars() {
            return self.values.element(arg, offset);
        }
        let number = self.bases.len();
        let (base, distance) = offset.split_constant();
        let define = |base: &Expr| {
            let name = format!("base{number}");
            self.stmts.push(index(&name, self.values.index(base)));
            local(&name)
        };
        let base = self.bases.entry(base).or_insert_with_key(define).clone();
        let offset = if distance < 0 { base - -distance } else { base + distance };
        Place::element(self.values.context.memory(arg), offset)
    }

    fn load(&mut self, id: ValueId, arg: ArgId, offset: &Expr, guards: &'a [Guard]) -> Formula {
        let body = self.values.body;
        let holds = Formula::all(guards.iter().map(|guard| self.guard(guard)));
        let zero = Formula::Const(Scalar::from_int(body.nest.values[id].dtype, 0));
        let AccessMode::InRun(Run { start, width, lane, first }) = &body.loads[id].form else {
            let element = self.element(arg, offset).read();
            return self.named(id, holds.select(element, zero));
        };
        if *first == id.index() {
            let address = self.element(arg, start).address();
            let vector = match holds == Formula::TRUE {
                true => Formula::own(Operation::Load(*width), [address]),
                false => Formula::own(Operation::LoadIf(*width), [holds, address, zero]),
            };
            self.stmts.push(Stmt::constant(self.values.name(id), self.values.type_of(id).vector(*width), vector));
        }
        Place::local(self.values.name(ValueId::new(*first))).at(Formula::from(*lane)).read()
    }

    fn store(&mut self, at: usize) {
        let body = self.values.body;
        let store = &body.nest.stores[at];
        match &body.stores[at].form {
            AccessMode::InRun(run) if run.first == at => self.store_run(run),
            AccessMode::InRun(_) => {}
            _ => {
                let place = self.element(store.arg, &store.offset);
                self.stmts.push(Stmt::Assign(place, self.values.get(store.value)));
            }
        }
    }

    fn store_run(&mut self, run: &Run) {
        let body = self.values.body;
        let nest = &body.nest;
        let members = nest.stores.iter().zip(&body.stores).filter_map(|(store, access)| match &access.form {
            AccessMode::InRun(own) if own.first == run.first => Some((own.lane, store.value)),
            _ => None,
        });
        let members: Vec<(i64, ValueId)> = members.collect();
        let unrounded = |&(lane, id): &(i64, ValueId)| Some((lane, self.values.before_narrowing(id)?));
        let wide: Option<Vec<(i64, ValueId)>> = members.iter().map(unrounded).collect();

        let name = format!("result{}", run.first);
        let lanes = wide.as_ref().unwrap_or(&members);
        let kind = LocalType::Element(nest.values[lanes[0].1].dtype).vector(run.width);
        self.stmts.push(Stmt::variable(&*name, kind, None));
        for &(lane, id) in lanes {
            self.stmts.push(Stmt::Assign(Place::local(&*name).at(Formula::from(lane)), self.values.get(id)));
        }
        let store = &nest.stores[run.first];
        let mut vector = local(&name);
        if wide.is_some() {
            vector = Formula::own(Operation::Narrow(nest.values[store.value].dtype), [vector]);
        }
        let address = self.element(store.arg, &run.start).address();
        self.stmts.push(act(Operation::Store { is_streamed: false }, [address, vector]));
    }
}
