//! Prints single values and accesses of a body, and remembers under what text each value can be had.

use super::index::Indexer;
use super::scalar::{self, Latitude, c_type};
use crate::analysis::loops::{Arg, ArgId, AxisSet, Guard, ValueId, ValueOp};
use crate::codegen::c;
use crate::graph::expr::Var;
use crate::graph::{BinaryOp, Expr, Scalar};
use crate::schedule::cuda::{Body, Form};

pub(super) struct Values<'a> {
    pub body: &'a Body,
    pub indexer: &'a Indexer<'a>,
    args: &'a [Arg],
    /// By argument.
    pub pointers: &'a [String],
    /// The skeleton's axes, then the lane.
    pub axis_names: Vec<&'static str>,
    /// By value: its text, if it is known where we are.
    pub known: Vec<Option<String>>,
    /// By value: whether it differs between a thread's slots.
    pub per_slot: Vec<bool>,
    /// By stage of a tile: the element that this slot and lane read, with `INDEX` for a window's index.
    pub staged: Vec<String>,
    /// The condition under which the current lane counts, if it may not.
    pub live: Option<String>,
    /// Whether the current slot may overhang an end of its axis.
    pub overhangs: bool,
    strict_rounding: bool,
    users: Vec<usize>,
}

impl<'a> Values<'a> {
    pub fn new(body: &'a Body, context: &super::Context<'a>, axes: &[&'static str], slot_axes: AxisSet) -> Self {
        let nest = &body.nest;
        let mut users = vec![0; nest.values.len()];
        let operands = nest.values.iter().flat_map(|value| value.op.operands());
        operands.chain(nest.stores.iter().map(|store| store.value)).for_each(|operand| users[operand] += 1);
        let literal = |op: &ValueOp| if let ValueOp::Const(value) = op { Some(scalar::literal(*value)) } else { None };
        Self {
            body,
            indexer: context.indexer,
            args: context.args,
            pointers: context.pointers,
            axis_names: [axes, &[if body.ragged { "at" } else { "l" }]].concat(),
            known: nest.values.iter().map(|value| literal(&value.op)).collect(),
            per_slot: nest.variation().iter().map(|axes| axes.meets(slot_axes)).collect(),
            staged: Vec::new(),
            live: None,
            overhangs: false,
            strict_rounding: context.strict_rounding,
            users,
        }
    }

    /// Lower case and a number keep it clear of keywords, macros and every other name.
    pub fn name(&self, id: ValueId) -> String {
        format!("{}_{}", c::stem(&self.body.nest.values[id].name.0).to_lowercase(), id.index())
    }

    pub fn type_of(&self, id: ValueId) -> &'static str {
        let value = &self.body.nest.values[id];
        if matches!(value.op, ValueOp::Index { .. }) { "Index" } else { c_type(value.dtype) }
    }

    pub fn text(&self, id: ValueId) -> &str {
        self.known[id].as_deref().expect("operands are printed before their users")
    }

    pub fn index(&self, expr: &Expr) -> String {
        self.indexer.print(expr, &|var| match var {
            Var::Axis(axis) => self.axis_names[axis].to_owned(),
            Var::Index(value) => self.text(value).to_owned(),
        })
    }

    /// `pointer + offset`. The offset is summed first, in its own width.
    pub fn address(&self, arg: ArgId, offset: &Expr) -> String {
        let (pointer, text) = (&self.pointers[arg], self.index(offset));
        if offset.is_simple() { format!("{pointer} + {text}") } else { format!("{pointer} + ({text})") }
    }

    fn guard(&self, guard: &Guard) -> String {
        format!("within<Index>({}, {})", self.index(&guard.coordinate), self.index(&guard.extent))
    }

    /// The right-hand side that gives the value, for one lane; for a vector load, for all.
    pub fn definition(&self, id: ValueId) -> String {
        let (nest, value) = (&self.body.nest, &self.body.nest.values[id]);
        let divisor = if let ValueOp::Binary(BinaryOp::Div, _, by) = value.op { Some(by) } else { None };
        let latitude = Latitude {
            coarse: self.body.coarse[id],
            // A product that is used twice must be the same number both times.
            contracts: !self.strict_rounding && self.users[id] == 1,
            shared_divisor: !self.strict_rounding && divisor.is_some_and(|by| self.per_slot[id] && !self.per_slot[by]),
            tame_divisor: divisor.is_some_and(|by| nest.has_safe_reciprocal(by)),
        };
        match &value.op {
            ValueOp::Const(_) | ValueOp::Reduce { .. } => self.text(id).to_owned(),
            ValueOp::Position(expr) => self.index(expr),
            ValueOp::Inside(guard) => self.guard(guard),
            ValueOp::Load { arg, offset, guards } => self.load(id, *arg, offset, guards),
            ValueOp::Index { value, extent, check, guards } => {
                let used = all(guards.iter().map(|guard| self.guard(guard)).chain(self.live.clone()));
                let used = used.as_deref().unwrap_or("true");
                format!("checked<Index>({}, {}, {used}, status, {})", self.text(*value), self.index(extent), check + 1)
            }
            &ValueOp::Unary(op, a) => scalar::unary(op, value.dtype, self.text(a), latitude),
            &ValueOp::Binary(op, a, b) => scalar::binary(op, value.dtype, self.text(a), self.text(b), latitude),
            &ValueOp::Compare(op, a, b) => c::compare(op, self.text(a), self.text(b)).to_string(),
            &ValueOp::Select(condition, a, b) => {
                format!("{} ? {} : {}", self.text(condition), self.text(a), self.text(b))
            }
            &ValueOp::Cast(a) => scalar::cast(nest.values[a].dtype, value.dtype, self.text(a)),
        }
    }

    fn load(&self, id: ValueId, arg: ArgId, offset: &Expr, guards: &[Guard]) -> String {
        let (access, value, width) = (&self.body.loads[id], &self.body.nest.values[id], self.body.width);
        let holds = all(guards.iter().map(|guard| self.guard(guard)));
        // What is not loaded is never used, but it is computed on: zero would take the slow path of a square root.
        let otherwise = scalar::literal(Scalar::from_int(value.dtype, value.dtype.is_float().into()));
        match &access.form {
            Form::Staged(stage) => {
                self.staged[*stage].replace("INDEX", value.op.operands().first().map_or("", |&index| self.text(index)))
            }
            Form::Vector(start) if self.overhangs => {
                let lanes = holds.map_or("lanes".to_owned(), |holds| format!("lanes.only_if({holds})"));
                let (pointer, start, end) =
                    (&self.pointers[arg], self.index(start), self.index(&self.args[arg].elements));
                format!("load_run<{width}>({lanes}, {pointer}, Index({start}), Index({end}), {otherwise})")
            }
            Form::Vector(start) => match (holds, self.address(arg, start)) {
                (Some(holds), address) => format!("load_if<{width}>({holds}, {address}, {otherwise})"),
                (None, address) if access.hinted => format!("load_retained<{width}>({address})"),
                (None, address) => format!("load<{width}>({address})"),
            },
            Form::Single | Form::Lanes => {
                let read = format!("{}[{}]", self.pointers[arg], self.index(offset));
                holds.map_or(read.clone(), |holds| format!("{holds} ? {read} : {otherwise}"))
            }
        }
    }
}

/// The conjunction, or `None` for no conditions.
pub(super) fn all(conditions: impl IntoIterator<Item = String>) -> Option<String> {
    conditions.into_iter().reduce(|all, next| format!("{all} && {next}"))
}

/// The statement, under the condition if there is one.
pub(super) fn when(condition: Option<&str>, statement: &str) -> String {
    condition.map_or(statement.to_owned(), |condition| format!("if ({condition}) {statement}"))
}
