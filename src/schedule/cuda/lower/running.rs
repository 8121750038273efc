//! The running state of one reduction in one thread: how it starts, takes terms, and meets those of other threads.

use super::values::Values;
use super::{LANE, MEMBER, OWN_PART, SLOT_COUNTER, act, local};
use crate::analysis::loops::{Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, ReduceOp};
use crate::schedule::cuda::ir::{Combiner, Formula, LocalType, Online, Operation, Place, Record, Stmt};
use crate::schedule::cuda::{Accumulator, Reduce};

pub(super) struct Running {
    pub term: ValueId,
    pub name: String,
    pub combiner: Combiner,
    /// The type of one state, and the state over no terms.
    pub kind: LocalType,
    pub start: Formula,
    /// The subscripts that lead from the variable to the current lane's state.
    pub own: Vec<Formula>,
    pub intake: Intake,
    /// A further condition on terms.
    pub only_if: Formula,
}

/// How the terms of one step reach the state.
pub(super) enum Intake {
    OneByOne,
    /// The same, each with this value for its place.
    Located(Online, ValueId),
    /// A float sum over so many steps that it carries its rounding error from each to the next.
    Compensated,
    /// An online reduction takes them together, from a vector in which the current one has this place.
    Together(Formula),
    /// So does a scan, which finds its start in the place of a term that does not count.
    Collected(Formula),
}

impl Running {
    pub fn part(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.name)
    }

    /// The current lane's share of the state, or of the variable with this suffix beside it.
    pub fn own_share(&self, suffix: &str) -> Place {
        self.own.iter().cloned().fold(Place::local(self.part(suffix)), Place::at)
    }

    /// The statements that take one term, if it counts.
    pub fn take(&self, term: Formula, counts: Formula) -> Vec<Stmt> {
        let counts = Formula::all([self.only_if.clone(), counts]);
        match &self.intake {
            Intake::OneByOne | Intake::Located(..) => {
                let state = self.own_share("");
                let next = Formula::own(Operation::Combine(self.combiner), [state.read(), term]);
                vec![Stmt::only_if(counts, Stmt::Assign(state, next))]
            }
            Intake::Compensated => {
                let sum = self.own_share("_step");
                let LocalType::Element(dtype) = self.kind else { unreachable!("a sum's state is one float") };
                let next = Formula::binary(BinaryOp::Add, dtype, sum.read(), term);
                vec![Stmt::only_if(counts, Stmt::Assign(sum, next))]
            }
            Intake::Together(place) => vec![
                Stmt::Assign(self.own_share("_terms").at(place.clone()), term),
                Stmt::Assign(self.own_share("_counted").at(place.clone()), counts),
            ],
            Intake::Collected(place) => {
                vec![Stmt::Assign(self.own_share("_terms").at(place.clone()), counts.select(term, self.start.clone()))]
            }
        }
    }

    /// The reduction's value, once the team has met.
    pub fn result(&self) -> Formula {
        let state = self.own_share("").read();
        if matches!(self.combiner, Combiner::Online(_)) { Formula::own(Operation::Result, [state]) } else { state }
    }
}

/// A reduction along the rows of a skeleton. Across columns each lane has a state of its own.
pub(super) struct RowState<'a> {
    pub id: ValueId,
    pub running: Running,
    reduce: &'a Reduce,
    places: &'a Accumulator,
    width: i64,
    slots: i64,
}

impl<'a> RowState<'a> {
    pub fn new(values: &Values, reduce: &'a Reduce, id: ValueId) -> Self {
        let body = values.body;
        let value = &body.nest.values[id];
        let ValueOp::Reduce { reducer, term, .. } = value.op else { unreachable!("a pass lists only reductions") };
        let online = |online| {
            let start = Formula::own(Operation::Empty(online), []);
            (Combiner::Online(online), LocalType::Own(Record::Online(online)), start)
        };
        let (combiner, kind, start) = match reducer {
            Reducer::Plain(op) => (Combiner::Plain(op), values.type_of(id), Formula::Const(op.start(value.dtype))),
            Reducer::ExpSum { .. } => online(Online::ExpSum),
            Reducer::Deviation { .. } => online(Online::Spread),
            Reducer::Ranked { .. } => unreachable!("only Ascend ranks a row in one pass"),
            Reducer::Place { extreme, .. } => match body.nest.values[extreme].op {
                ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), .. } => online(Online::Highest),
                _ => online(Online::Lowest),
            },
        };
        let lane = if body.width == 1 { 0.into() } else { local(LANE) };
        let intake = match (combiner, reducer) {
            (Combiner::Online(online), Reducer::Place { place, .. }) => Intake::Located(online, place),
            (Combiner::Online(_), _) if reduce.columns => Intake::Together(local(SLOT_COUNTER)),
            (Combiner::Online(_), _) => Intake::Together(local(SLOT_COUNTER) * body.width + lane.clone()),
            _ if value.is_float_sum() && reduce.has_long_walks(body) => Intake::Compensated,
            _ => Intake::OneByOne,
        };
        let own = if reduce.columns { vec![lane] } else { Vec::new() };
        let running =
            Running { term, name: values.name(id), combiner, kind, start, own, intake, only_if: Formula::TRUE };
        let places = reduce.accumulators.iter().find(|it| it.value == id).expect("every reduction has a place");
        Self { id, running, reduce, places, width: body.width, slots: body.slots }
    }

    fn started(&self, suffix: &str) -> Stmt {
        let Running { kind, start, .. } = &self.running;
        let name = self.running.part(suffix);
        if !self.reduce.columns {
            return Stmt::variable(name, kind.clone(), Some(start.clone()));
        }
        let starts = Formula::own(Operation::Splat(kind.clone(), self.width), [start.clone()]);
        Stmt::variable(name, kind.clone().vector(self.width), Some(starts))
    }

    pub fn before_walk(&self) -> Vec<Stmt> {
        let excess = matches!(self.running.intake, Intake::Compensated).then(|| self.started("_excess"));
        [self.started("")].into_iter().chain(excess).collect()
    }

    pub fn before_step(&self) -> Vec<Stmt> {
        let collected = |suffix: &str, dtype: DType| {
            let kind = match self.reduce.columns {
                true => LocalType::Element(dtype).vector(self.slots).array(self.width),
                false => LocalType::Element(dtype).vector(self.slots * self.width),
            };
            Stmt::variable(self.running.part(suffix), kind, None)
        };
        match self.running.intake {
            Intake::OneByOne | Intake::Located(..) | Intake::Collected(_) => Vec::new(),
            Intake::Compensated => vec![self.started("_step")],
            Intake::Together(_) => vec![collected("_terms", DType::F32), collected("_counted", DType::Bool)],
        }
    }

    pub fn after_step(&self, values: &Values) -> Option<Stmt> {
        let running = &self.running;
        match running.intake {
            Intake::OneByOne | Intake::Located(..) | Intake::Collected(_) => None,
            Intake::Compensated => {
                Some(act(Operation::AddCompensated, ["", "_excess", "_step"].map(|it| local(&running.part(it)))))
            }
            Intake::Together(_) => {
                let absorb = act(Operation::Absorb, ["", "_terms", "_counted"].map(|it| running.own_share(it).read()));
                Some(if self.reduce.columns && self.width > 1 { values.each_lane(vec![absorb]) } else { absorb })
            }
        }
    }

    /// Gives every thread of the team the state over all their terms.
    pub fn meet(&self, values: &Values) -> Stmt {
        let Running { name, combiner, kind, start, .. } = &self.running;
        let team = values.size(&self.reduce.team);
        let met = if self.reduce.columns {
            Formula::own(Operation::AcrossColumn(*combiner), [local(name), values.size(&self.reduce.teams), team])
        } else {
            let room = Formula::own(Operation::SharedAt(kind.clone()), [self.places.shared_byte.into()]);
            Formula::own(Operation::AcrossRow(*combiner), [local(name), start.clone(), local(MEMBER), team, room])
        };
        Stmt::Assign(Place::local(&**name), met)
    }

    /// Defines the pointer to the states that the parts of split rows leave.
    pub fn define_parts(&self, values: &Values) -> Stmt {
        let kind = self.running.kind.clone();
        let operands = [local(super::PARTS), values.size(&self.places.scratch_byte)];
        let pointer = Formula::own(Operation::ScratchAt(kind.clone()), operands);
        Stmt::constant(self.running.part("_parts"), LocalType::Pointer(kind.into()), pointer)
    }

    fn state_of_part(&self, values: &Values, part: &str) -> Place {
        let rows = values.size(&values.body.nest.axes[0].extent);
        Place::local(self.running.part("_parts")).at(local(part) * rows + local(values.axis_names[0]))
    }

    pub fn leave_own_part(&self, values: &Values) -> Stmt {
        let place = self.state_of_part(values, OWN_PART);
        let state = local(&self.running.name);
        match self.reduce.columns {
            true => act(Operation::Store { is_streamed: false }, [place.address(), state]),
            false => Stmt::Assign(place, state),
        }
    }

    pub fn take_part(&self, values: &Values, part: &str) -> Stmt {
        let Running { name, combiner, .. } = &self.running;
        let place = self.state_of_part(values, part);
        let next = if self.reduce.columns {
            let theirs = Formula::own(Operation::Load(self.width), [place.address()]);
            Formula::own(Operation::CombineLanes(*combiner), [local(name), theirs])
        } else {
            Formula::own(Operation::Combine(*combiner), [local(name), place.read()])
        };
        Stmt::Assign(Place::local(&**name), next)
    }
}
