//! Lowers the patch skeleton: straight code in the order of the values, which keeps few of them alive at once.

use super::values::{Counted, Values};
use super::{BLOCK, Context, THREAD, act, index, local};
use crate::analysis::loops::{AxisSet, ValueId, ValueOp};
use crate::graph::{CompareOp, Scalar};
use crate::schedule::cuda::ir::{Formula, LocalType, Operation, Place, Stmt};
use crate::schedule::cuda::{AccessMode, Run, Variant};

const PATCH: &str = "patch";

pub(super) fn body(variant: &Variant, context: &Context) -> Vec<Stmt> {
    let body = &variant.body;
    let mut values = Values::new(body, context, &[PATCH], AxisSet::ALL);
    let is_past_the_end = local(PATCH).compare(CompareOp::Ge, values.size(&body.nest.axes[0].extent));
    let mut stmts = vec![
        index(PATCH, local(BLOCK) * values.size(&variant.grid.threads) + local(THREAD)),
        Stmt::when(is_past_the_end, vec![Stmt::Return]),
    ];
    for id in body.nest.value_ids() {
        if values.known[id].is_none() {
            values.known[id] = Some(values.define_in_patch(id, &mut stmts));
        }
    }
    for at in 0..body.stores.len() {
        stmts.extend(values.store_of_patch(at));
    }
    stmts
}

impl Values<'_> {
    /// Gives what stands for the value.
    fn define_in_patch(&self, id: ValueId, stmts: &mut Vec<Stmt>) -> Formula {
        let value = &self.body.nest.values[id];
        let name = self.name(id);
        let ValueOp::Load { arg, offset, guards } = &value.op else {
            stmts.push(Stmt::constant(&*name, self.type_of(id), self.definition(id, Counted::All)));
            return local(&name);
        };
        let holds = self.holds(guards);
        let zero = Formula::Const(Scalar::from_int(value.dtype, 0));
        let AccessMode::InRun(Run { start, width, lane, first }) = &self.body.loads[id].form else {
            stmts.push(Stmt::constant(&*name, self.type_of(id), holds.select(self.element(*arg, offset).read(), zero)));
            return local(&name);
        };
        if *first == id.index() {
            let address = self.element(*arg, start).address();
            let vector = match holds == Formula::TRUE {
                true => Formula::own(Operation::Load(*width), [address]),
                false => Formula::own(Operation::LoadIf(*width), [holds, address, zero]),
            };
            stmts.push(Stmt::constant(name, self.type_of(id).vector(*width), vector));
        }
        Place::local(self.name(ValueId::new(*first))).at(Formula::from(*lane)).read()
    }

    /// A run is stored by its first member.
    fn store_of_patch(&self, at: usize) -> Vec<Stmt> {
        let nest = &self.body.nest;
        let store = &nest.stores[at];
        let run = match &self.body.stores[at].form {
            AccessMode::InRun(run) if run.first == at => run,
            AccessMode::InRun(_) => return Vec::new(),
            _ => return vec![Stmt::Assign(self.element(store.arg, &store.offset), self.get(store.value))],
        };
        let members = nest.stores.iter().zip(&self.body.stores).filter_map(|(store, access)| match &access.form {
            AccessMode::InRun(own) if own.first == at => Some((own.lane, store.value)),
            _ => None,
        });
        let members: Vec<(i64, ValueId)> = members.collect();
        let unrounded = |&(lane, id): &(i64, ValueId)| Some((lane, self.before_narrowing(id)?));
        let wide: Option<Vec<(i64, ValueId)>> = members.iter().map(unrounded).collect();

        let name = format!("result{at}");
        let lanes = wide.as_ref().unwrap_or(&members);
        let kind = LocalType::Element(nest.values[lanes[0].1].dtype).vector(run.width);
        let mut stmts = vec![Stmt::variable(&*name, kind, None)];
        for &(lane, id) in lanes {
            stmts.push(Stmt::Assign(Place::local(&*name).at(Formula::from(lane)), self.get(id)));
        }
        let mut vector = local(&name);
        if wide.is_some() {
            vector = Formula::own(Operation::Narrow(nest.values[store.value].dtype), [vector]);
        }
        let address = self.element(store.arg, &run.start).address();
        stmts.push(act(Operation::Store { is_streamed: false }, [address, vector]));
        stmts
    }
}
