//! Lowers rows with combining stores: a block takes rows in rounds, and leaves one row of totals.
//!
//! A thread has the same columns in every row, so its totals stay in registers, and the teams meet once, at the end.

use super::frame::RowFrame;
use super::reduce::{FIRST_ROW, Rows};
use super::running::{Intake, Running};
use super::{BLOCK, LANE, SLOT_COUNTER, local};
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::ir::{Combiner, Formula, LocalType, Loop, Operation, Place, Stmt};
use crate::schedule::cuda::reduce::ROW;
use crate::schedule::cuda::rows;
use crate::target::cuda::WARP;

impl Rows<'_> {
    pub fn summed_across(mut self) -> Vec<Stmt> {
        let totals: Vec<(usize, Running)> =
            (0..self.variant.body.stores.len()).filter_map(|at| self.total(at)).collect();
        let mut stmts = vec![self.define_member()];
        stmts.extend(totals.iter().flat_map(|(_, total)| self.started(total)));
        self.totals = totals;
        stmts.push(self.rounds());
        let totals = std::mem::take(&mut self.totals);
        stmts.push(Stmt::Note("The block's totals.".into()));
        let mut stores_if = Vec::new();
        if !self.reduce.teams.is(1) {
            stmts.push(self.values.each_slot(totals.iter().map(|(_, total)| self.meet_other_teams(total)).collect()));
            stores_if.push(self.own_team().compare(CompareOp::Eq, 0));
        }
        let frame = RowFrame { stores_if, ..self.frame.clone() };
        stmts.extend(self.values.over_slots(&frame, &[], &mut false, |values, work| {
            totals.iter().for_each(|(at, total)| values.store(&frame, *at, total.own_share("").read(), work));
        }));
        stmts
    }

    /// For a combining store, a state for each of the thread's slots and lanes.
    fn total(&self, at: usize) -> Option<(usize, Running)> {
        let body = &self.variant.body;
        let store = &body.nest.stores[at];
        let op = store.combine?;
        let dtype = body.nest.values[store.value].dtype;
        let total = Running {
            term: store.value,
            name: format!("total{at}"),
            combiner: Combiner::Plain(op),
            kind: LocalType::Element(dtype),
            start: Formula::Const(op.start(dtype)),
            own: vec![local(SLOT_COUNTER), if body.width == 1 { 0.into() } else { local(LANE) }],
            intake: Intake::OneByOne,
            only_if: self.frame.stores_when(Formula::TRUE),
        };
        Some((at, total))
    }

    fn started(&self, total: &Running) -> [Stmt; 2] {
        let body = &self.variant.body;
        let starts = Formula::own(Operation::Splat(total.kind.clone(), body.width), [total.start.clone()]);
        [
            Stmt::variable(&*total.name, total.kind.clone().vector(body.width).array(body.slots), None),
            self.values.each_slot(vec![Stmt::Assign(Place::local(&*total.name).at(local(SLOT_COUNTER)), starts)]),
        ]
    }

    /// The loop in which each team takes a row.
    fn rounds(&mut self) -> Stmt {
        let sizes = &self.values.context.sizes;
        let mut body = self.define_row();
        body.extend(self.one_row());
        // The barrier of one meeting keeps the next round from the room of another, but not from its own.
        let meetings: usize = self.reduce.passes.iter().map(|pass| pass.reductions.len()).sum();
        if meetings == 1 && !self.reduce.team.never_exceeds(&WARP.into()) {
            body.push(Stmt::Barrier);
        }
        let teams = sizes.bound(&self.reduce.teams);
        let rounds = Loop::new("rounds", FIRST_ROW, Expr::symbol(BLOCK) * &teams, sizes.bound(self.extent(ROW)), body);
        Stmt::Loop(Loop { step: sizes.bound(&self.variant.grid.blocks) * teams, ..rounds })
    }

    fn meet_other_teams(&self, total: &Running) -> Stmt {
        let own = Place::local(&*total.name).at(local(SLOT_COUNTER));
        let first_free_byte = rows::meeting_bytes(&self.variant.body);
        let room = Formula::own(Operation::SharedAt(total.kind.clone()), [first_free_byte.into()]);
        let operands = [own.read(), self.values.size(&self.reduce.teams), self.values.size(&self.reduce.team), room];
        Stmt::Assign(own, Formula::own(Operation::AcrossTeams(total.combiner), operands))
    }
}
