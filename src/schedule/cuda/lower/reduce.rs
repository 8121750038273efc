//! Lowers the reduction skeleton: which row a thread has, and for each pass a walk along it and the team's meeting.

use super::frame::RowFrame;
use super::running::{RowState, Running};
use super::scan::RowScan;
use super::segment::Goal;
use super::values::Values;
use super::{BLOCK, Context, MEMBER, OWN_PART, PHASE, SLOT_COUNTER, THREAD, index, local};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::hints::STEP;
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, Operation, Stmt};
use crate::schedule::cuda::reduce::{POSITION, ROW};
use crate::schedule::cuda::{Pass, Reduce, Residence, Variant};
use crate::schedule::ir::IndexOp;
use crate::schedule::unroll::Unroll;

const AXES: [&str; 2] = ["row", "col"];
/// The first of the rows that the block has now.
pub(super) const FIRST_ROW: &str = "first_row";
/// Few threads merge the parts of split rows, so each must wait for several at once.
const PARTS_IN_FLIGHT: i64 = 4;
const HAS_ROW: &str = "has_row";

pub(super) struct Rows<'a> {
    pub values: Values<'a>,
    pub variant: &'a Variant,
    pub reduce: &'a Reduce,
    pub frame: RowFrame,
    /// The same for a step that touches neither end of a ragged row.
    interior: Option<RowFrame>,
    /// The combining stores whose results stay in registers from row to row.
    pub totals: Vec<(usize, Running)>,
    /// What ends each step of the last pass.
    pub after_last_steps: Vec<Stmt>,
}

pub(super) fn body(variant: &Variant, reduce: &Reduce, context: &Context) -> Vec<Stmt> {
    let rows = Rows::new(variant, reduce, context);
    match &reduce.residence {
        Residence::Shared(held) => rows.held_in_turn(held),
        _ if variant.body.combines() => rows.summed_across(),
        _ => rows.once(),
    }
}

impl<'a> Rows<'a> {
    fn new(variant: &'a Variant, reduce: &'a Reduce, context: &'a Context<'a>) -> Self {
        let body = &variant.body;
        let values = Values::new(body, context, &AXES, body.nest.reduced_axes());
        let loops = reduce.residence != Residence::Registers;
        let first_slot = if loops { local(STEP) } else { 0.into() };
        // Down a column, a thread whose slots follow one another scans them without its team.
        let slot = match reduce.columns && body.nest.scans() {
            true => first_slot + local(MEMBER) * body.slots + local(SLOT_COUNTER),
            false => first_slot + local(SLOT_COUNTER) * values.size(&reduce.team) + local(MEMBER),
        };
        let width = reduce.lanes_along(body);
        let mut frame = values.along(POSITION, slot.clone(), width, &(&reduce.team * (body.slots * width)));
        if !reduce.fills_its_blocks(body) {
            frame.stores_if.push(local(HAS_ROW));
        }
        let interior = (loops && body.ragged)
            .then(|| RowFrame { stores_if: frame.stores_if.clone(), ..values.interior(POSITION, slot) });
        Self { values, variant, reduce, frame, interior, totals: Vec::new(), after_last_steps: Vec::new() }
    }

    pub fn extent(&self, axis: usize) -> &'a Expr {
        &self.variant.body.nest.axes[axis].extent
    }

    /// Each team has one row, or one part of it.
    fn once(mut self) -> Vec<Stmt> {
        let mut stmts =
            vec![self.define_member(), index(FIRST_ROW, local(BLOCK) * self.values.size(&self.reduce.teams))];
        stmts.extend(self.define_row());
        stmts.push(self.values.define_shift());
        stmts.push(index("first_col", 0.into()));
        let in_block = [local(AXES[ROW]) - local(FIRST_ROW), local(AXES[POSITION])];
        let staging = self.values.stage(&self.reduce.stages, &self.variant.grid.threads, &in_block);
        self.frame.is_staging = !staging.loads.is_empty();
        stmts.extend(staging.buffers);
        stmts.extend(staging.loads);
        stmts.extend(self.one_row());
        stmts.extend(staging.stores);
        stmts
    }

    /// The thread's number in its team.
    pub fn define_member(&self) -> Stmt {
        let sizes = &self.values.context.sizes;
        match self.reduce.columns {
            true => index(MEMBER, sizes.quotient(local(THREAD), &self.reduce.teams)),
            false => index(MEMBER, sizes.remainder(local(THREAD), &self.reduce.team)),
        }
    }

    /// The team's number in its block.
    pub fn own_team(&self) -> Formula {
        let sizes = &self.values.context.sizes;
        match self.reduce.columns {
            true => sizes.remainder(local(THREAD), &self.reduce.teams),
            false => sizes.quotient(local(THREAD), &self.reduce.team),
        }
    }

    pub fn define_row(&self) -> Vec<Stmt> {
        let body = &self.variant.body;
        let width = self.reduce.lanes_across(body);
        let own_row = (local(FIRST_ROW) + self.own_team()) * width;
        if self.reduce.fills_its_blocks(body) {
            return vec![index(AXES[ROW], own_row)];
        }
        let rows = self.extent(ROW);
        vec![
            Stmt::Note(
                "Threads past the last row repeat it, so that all reach the barriers, and store nothing.".into(),
            ),
            index("own_row", own_row),
            Stmt::constant(HAS_ROW, LocalType::BOOL, local("own_row").compare(CompareOp::Lt, self.values.size(rows))),
            index(AXES[ROW], local("own_row").index(IndexOp::Min, self.values.size(&(rows - width)))),
        ]
    }

    /// Every pass, and then what is stored once for the row.
    pub fn one_row(&mut self) -> Vec<Stmt> {
        let reduce = self.reduce;
        let mut stmts = Vec::new();
        for (number, pass) in reduce.passes.iter().enumerate() {
            stmts.extend(self.pass(number, pass));
        }
        let nest = &self.variant.body.nest;
        let row_stores: Vec<Goal> =
            (0..nest.stores.len()).filter(|&at| nest.stores_rows(&nest.stores[at])).map(Goal::Store).collect();
        let is_first_part = (!reduce.parts.is(1)).then(|| local(OWN_PART).compare(CompareOp::Eq, 0));
        let once =
            RowFrame { stores_if: self.leads().into_iter().chain(is_first_part).collect(), ..RowFrame::default() };
        stmts.extend(self.values.shared_values(|_| true));
        stmts.extend(self.values.segment(&once, &row_stores));
        stmts
    }

    /// The conditions under which a thread stores for its whole team.
    fn leads(&self) -> Vec<Formula> {
        self.frame.stores_if.iter().cloned().chain([local(MEMBER).compare(CompareOp::Eq, 0)]).collect()
    }

    fn pass(&mut self, number: usize, pass: &Pass) -> Vec<Stmt> {
        let nest = &self.variant.body.nest;
        let states: Vec<RowState> =
            pass.reductions.iter().map(|&id| RowState::new(&self.values, self.reduce, id)).collect();
        let mut stmts = self.before_pass(number, pass, &states);
        let reduced = states.iter().map(|state| state.running.name.clone());
        let stored = pass.stores.iter().map(|&at| self.values.context.tensor_name(nest.stores[at].arg));
        stmts.push(Stmt::Note(format!("Pass {number}: {}", reduced.chain(stored).collect::<Vec<_>>().join(", "))));
        stmts.extend(states.iter().flat_map(RowState::before_walk));

        let walk = self.walk(pass, &states, number + 1 == self.reduce.passes.len());
        let meetings = states.iter().filter(|_| !self.reduce.team.is(1)).map(|state| state.meet(&self.values));
        if self.reduce.parts.is(1) || states.is_empty() {
            stmts.extend(walk.into_iter().chain(meetings));
        } else {
            stmts.extend(self.in_phases(number, &states, walk, meetings.collect()));
        }

        for state in &states {
            self.values.known[state.id] = Some(state.running.result());
            for &(implied, _) in pass.implied.iter().filter(|(_, online)| *online == state.id) {
                let state = state.running.own_share("").read();
                self.values.known[implied] = Some(Formula::own(Operation::Implied, [state]));
            }
        }
        stmts
    }

    /// The values that the pass needs once for the row.
    fn before_pass(&mut self, number: usize, pass: &Pass, states: &[RowState]) -> Vec<Stmt> {
        let nest = &self.variant.body.nest;
        let waits = nest.passes_before();
        let terms = states.iter().map(|state| state.running.term);
        let stored = pass.stores.iter().flat_map(|&store| nest.stores[store].operands());
        let needed = nest.reached(terms.chain(stored).chain(pass.kept.iter().copied()), |_| false);
        // A load that waits for nothing may as well be under way during the walk.
        let is_free =
            |id: ValueId| matches!(&nest.values[id].op, op @ ValueOp::Load { .. } if op.operands().is_empty());
        self.values.shared_values(|id| waits[id] <= number && (needed[id] || is_free(id)))
    }

    /// The launch whose phase is this pass's leaves its part of the states. Later ones combine all parts instead.
    fn in_phases(&self, number: usize, states: &[RowState], walk: Vec<Stmt>, meetings: Vec<Stmt>) -> Vec<Stmt> {
        let values = &self.values;
        let sizes = &values.context.sizes;
        let phase_is = |op: CompareOp| local(PHASE).compare(op, number as i64);
        let merges = states.iter().map(|state| state.take_part(values, "part")).collect();
        let parts = Loop::new("parts", "part", Expr::symbol(MEMBER), sizes.bound(&self.reduce.parts), merges);
        let parts = Stmt::Loop(Loop {
            step: sizes.bound(&self.reduce.team),
            unroll: Some(Unroll::By(PARTS_IN_FLIGHT)),
            ..parts
        });
        let leaving =
            Stmt::when(Formula::all(self.leads()), states.iter().map(|it| it.leave_own_part(values)).collect());

        let mut stmts: Vec<Stmt> = states.iter().map(|state| state.define_parts(values)).collect();
        stmts.push(Stmt::If { condition: phase_is(CompareOp::Gt), then: vec![parts], otherwise: walk });
        stmts.extend(meetings);
        stmts.push(Stmt::when(phase_is(CompareOp::Eq), vec![leaving, Stmt::Return]));
        stmts
    }

    fn walk(&mut self, pass: &Pass, states: &[RowState], is_last: bool) -> Vec<Stmt> {
        let store = |&at: &usize| match self.totals.iter().find(|(store, _)| *store == at) {
            Some((_, total)) => Goal::Feed(total),
            None => Goal::Store(at),
        };
        let mut goals: Vec<Goal> = pass.kept.iter().map(|&id| Goal::Keep(id)).collect();
        goals.extend(states.iter().map(|state| Goal::Feed(&state.running)));
        goals.extend(pass.stores.iter().map(store));

        let scans: Vec<RowScan> = pass.scans.iter().map(|&id| RowScan::new(&self.values, self.reduce, id)).collect();
        let is_held = self.reduce.residence == Residence::Registers;
        let mut step = |frame: &RowFrame| {
            let outside = (!is_held).then(|| self.values.known.clone());
            let mut stmts: Vec<Stmt> = states.iter().flat_map(RowState::before_step).collect();
            stmts.extend(scans.iter().flat_map(|scan| scan.step(&mut self.values, frame, self.reduce)));
            stmts.extend(self.values.segment(frame, &goals));
            stmts.extend(states.iter().filter_map(|state| state.after_step(&self.values)));
            if let Some(outside) = outside {
                self.values.known = outside;
            }
            stmts
        };
        let mut one_step = step(&self.frame);
        if let Some(then) = self.interior.as_ref().map(step) {
            one_step = vec![Stmt::If { condition: self.is_interior(), then, otherwise: one_step }];
        }
        self.frame.is_staging = false;
        if is_last {
            one_step.append(&mut self.after_last_steps);
        }
        scans.iter().flat_map(RowScan::before_walk).chain(self.each_step(one_step)).collect()
    }

    /// The slots that a team takes in one step.
    fn span(&self) -> Expr {
        &self.reduce.team * self.variant.body.slots
    }

    fn is_interior(&self) -> Formula {
        let body = &self.variant.body;
        let end = (local(STEP) + self.values.size(&self.span())) * body.width;
        Formula::all([
            (local(STEP) * body.width).compare(CompareOp::Ge, body.most_shift()),
            end.compare(CompareOp::Le, self.values.size(self.extent(POSITION))),
        ])
    }

    /// Repeats the statements along the row, unless the team's slots cover it.
    pub fn each_step(&self, one_step: Vec<Stmt>) -> Vec<Stmt> {
        if self.reduce.residence == Residence::Registers {
            return one_step;
        }
        let body = &self.variant.body;
        let sizes = &self.values.context.sizes;
        let length = self.extent(POSITION);
        let first =
            if self.reduce.parts.is(1) { Expr::ZERO } else { Expr::symbol(OWN_PART) * sizes.bound(&self.span()) };
        // An empty row has no vector, whatever its alignment.
        let end = (length + length.at_most(1) * body.most_shift()).ceil_div(self.reduce.lanes_along(body));
        let steps = Loop::new(STEP, STEP, first, sizes.bound(&end), one_step);
        vec![Stmt::Loop(Loop { step: sizes.bound(&(self.span() * &self.reduce.parts)), ..steps })]
    }
}
