//! Lowers a scan along the rows: in each step a team collects its terms, scans them together, and carries the total on.

use super::frame::RowFrame;
use super::running::{Intake, Running};
use super::segment::Goal;
use super::values::Values;
use super::{LANE, MEMBER, SLOT_COUNTER, act, local};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::ReduceOp;
use crate::schedule::cuda::Reduce;
use crate::schedule::cuda::ir::{Combiner, Formula, Operation, Stmt};
use crate::schedule::cuda::rows::scan_byte;

pub(super) struct RowScan {
    id: ValueId,
    op: ReduceOp,
    /// Its state is the total of the steps so far.
    running: Running,
    /// Where the current lane's term lies among the thread's.
    place: Formula,
    /// The lanes, if each has a column of its own.
    columns: Option<i64>,
}

impl RowScan {
    pub fn new(values: &Values, reduce: &Reduce, id: ValueId) -> Self {
        let body = values.body;
        let value = &body.nest.values[id];
        let ValueOp::Scan(op, term) = value.op else { unreachable!("a pass lists only scans as such") };
        let lane = if body.width == 1 { 0.into() } else { local(LANE) };
        let place = local(SLOT_COUNTER) * body.width + lane;
        let running = Running {
            term,
            name: values.name(id),
            combiner: Combiner::Plain(op),
            kind: values.type_of(id),
            start: Formula::Const(op.start(value.dtype)),
            own: Vec::new(),
            intake: Intake::Collected(place.clone()),
            only_if: Formula::TRUE,
        };
        Self { id, op, running, place, columns: reduce.columns.then_some(body.width) }
    }

    pub fn before_walk(&self) -> [Stmt; 2] {
        let Running { kind, start, .. } = &self.running;
        let (kind, start) = match self.columns {
            Some(lanes) => {
                (kind.clone().vector(lanes), Formula::own(Operation::Splat(kind.clone(), lanes), [start.clone()]))
            }
            None => (kind.clone(), start.clone()),
        };
        ["", "_excess"].map(|suffix| Stmt::variable(self.running.part(suffix), kind.clone(), Some(start.clone())))
    }

    /// Makes the scan's results known for all slots of one step.
    pub fn step(&self, values: &mut Values, frame: &RowFrame, reduce: &Reduce) -> Vec<Stmt> {
        let running = &self.running;
        let body = values.body;
        let terms = running.kind.clone().vector(body.slots * body.width);
        let mut stmts = vec![Stmt::variable(running.part("_terms"), terms, None)];
        stmts.extend(values.segment(frame, &[Goal::Feed(running)]));

        let [terms, total, excess] = ["_terms", "", "_excess"].map(|suffix| local(&running.part(suffix)));
        let room = |byte: i64| Formula::own(Operation::SharedAt(running.kind.clone()), [byte.into()]);
        let operands =
            [terms, total, excess, running.start.clone(), local(MEMBER), values.size(&reduce.team)].into_iter();
        stmts.push(match self.columns {
            Some(_) => act(Operation::ScanColumns(self.op), operands.chain([values.size(&reduce.teams), room(0)])),
            None => act(Operation::ScanRow(self.op, body.width), operands.chain([room(scan_byte(body))])),
        });
        values.known[self.id] = Some(running.own_share("_terms").at(self.place.clone()).read());
        stmts
    }
}
