//! Lowers rows that are held in shared memory: a block takes row after row, and its last pass fetches the next.

use super::frame::SLOT;
use super::reduce::Rows;
use super::values::Counted;
use super::{BLOCK, MEMBER, THREAD, act, index, local};
use crate::graph::expr::Var;
use crate::graph::{CompareOp, Expr, Scalar};
use crate::schedule::cuda::Held;
use crate::schedule::cuda::ir::{Formula, Loop, Operation, Place, Stmt};
use crate::schedule::cuda::reduce::{POSITION, ROW};

const NEXT_ROW: &str = "next_row";

impl Rows<'_> {
    pub fn held_in_turn(mut self, held: &[Held]) -> Vec<Stmt> {
        let context = self.values.context;
        let row = self.values.axis_names[ROW];
        let rows = context.sizes.bound(self.extent(ROW));
        let blocks = context.sizes.bound(&self.variant.grid.blocks);

        let mut stmts = vec![index(MEMBER, local(THREAD))];
        for each in held {
            stmts.push(context.shared(&self.name_of_copy(each), self.values.type_of(each.load), &each.shared_byte));
            self.frame.recalled.push((each.load, self.recall(each)));
        }
        stmts.push(Stmt::Note("Each thread reads only what it copied itself, so the copies need no barrier.".into()));
        stmts.extend(self.each_step(vec![self.copy(held, BLOCK)]));

        let has_next = local(NEXT_ROW).compare(CompareOp::Lt, &rows);
        self.after_last_steps = vec![Stmt::when(has_next, vec![self.copy(held, NEXT_ROW)])];
        let mut body = vec![index(NEXT_ROW, local(row) + &blocks), act(Operation::AwaitOwnCopies, [])];
        body.extend(self.one_row());
        body.push(Stmt::Barrier);
        stmts.push(Stmt::Loop(Loop { step: blocks, ..Loop::new("rows", row, Expr::symbol(BLOCK), rows, body) }));
        stmts
    }

    fn name_of_copy(&self, held: &Held) -> String {
        format!("{}_held", self.values.name(held.load))
    }

    /// The current slot's vector in shared memory.
    fn own_vector(&self, held: &Held) -> Formula {
        Place::local(self.name_of_copy(held)).at(local(SLOT) * self.variant.body.width).address()
    }

    fn recall(&self, held: &Held) -> Formula {
        let body = &self.variant.body;
        if self.frame.counted == Counted::All {
            return Formula::own(Operation::Load(body.width), [self.own_vector(held)]);
        }
        let zero = Formula::Const(Scalar::from_int(body.nest.values[held.load].dtype, 0));
        Formula::own(Operation::LoadIf(body.width), [self.frame.counted.slot(), self.own_vector(held), zero])
    }

    /// The loop over slots that copies a step of `row` to shared memory.
    fn copy(&self, held: &[Held], row: &str) -> Stmt {
        let context = self.values.context;
        let coordinate = |var| local(if var == Var::Axis(ROW) { row } else { self.values.axis_names[POSITION] });
        let copy = |held: &Held| {
            let source = Place::element(context.memory(held.arg), context.sizes.index(&held.start, &coordinate));
            let copy = act(Operation::Stage(self.variant.body.width), [self.own_vector(held), source.address()]);
            Stmt::only_if(self.frame.counted.slot(), copy)
        };
        self.values.each_slot(self.frame.slot.iter().flatten().cloned().chain(held.iter().map(copy)).collect())
    }
}
