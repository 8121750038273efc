//! Lowers single values and loads of a body, and remembers where each value can be had.

use super::stage::StagedTile;
use super::{Context, LANE, STATUS, free_stem, local};
use crate::analysis::loops::{ArgId, AxisSet, Guard, ValueId, ValueOp};
use crate::graph::expr::Var;
use crate::graph::{BinaryOp, DType, Expr, Scalar, UnaryOp};
use crate::schedule::cuda::ir::{FloatForm, Formula, LocalType, Operation, Place};
use crate::schedule::cuda::{AccessMode, Body};

pub(super) struct Values<'a> {
    pub body: &'a Body,
    pub context: &'a Context<'a>,
    /// The skeleton's axes, then the lane.
    pub axis_names: Vec<&'static str>,
    /// By value: its formula, if it is known where we are.
    pub known: Vec<Option<Formula>>,
    /// By value: whether it differs between a thread's slots.
    pub per_slot: Vec<bool>,
    /// By stage.
    pub tiles: Vec<StagedTile<'a>>,
    /// Whether the stores go to rows in shared memory.
    pub is_assembling: bool,
    users: Vec<usize>,
    /// By value: how many others are divided by it.
    dividends: Vec<usize>,
}

/// Which lanes of the current slot count.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Counted {
    #[default]
    All,
    /// All if `live` holds, else none.
    IfLive,
    /// Those in `lanes`: the slot may overhang an end of its axis.
    Some,
}

impl Counted {
    pub const LIVE: &str = "live";
    pub const LANES: &str = "lanes";

    /// Whether the slot has to be stored.
    pub fn slot(self) -> Formula {
        if self == Self::IfLive { local(Self::LIVE) } else { Formula::TRUE }
    }

    /// Whether the current lane counts.
    pub fn lane(self) -> Formula {
        match self {
            Self::Some => Formula::own(Operation::HasLane, [local(Self::LANES), local(LANE)]),
            _ => self.slot(),
        }
    }
}

impl<'a> Values<'a> {
    pub fn new(body: &'a Body, context: &'a Context<'a>, axes: &[&'static str], slot_axes: AxisSet) -> Self {
        let nest = &body.nest;
        let users = nest.readers();
        let mut dividends = vec![0; nest.values.len()];
        for value in &nest.values {
            if let ValueOp::Binary(BinaryOp::Div, _, divisor) = value.op {
                dividends[divisor] += 1;
            }
        }
        let known_from_the_start = |id: ValueId| match nest.values[id].op {
            ValueOp::Const(value) => Some(Formula::Const(value)),
            ValueOp::Load { arg, .. } if body.loads[id].form == AccessMode::Carried => {
                Some(context.carried(arg).read())
            }
            _ => None,
        };
        Self {
            body,
            context,
            axis_names: [axes, &[if body.ragged { "at" } else { LANE }]].concat(),
            known: nest.value_ids().map(known_from_the_start).collect(),
            per_slot: nest.variation().iter().map(|axes| axes.meets(slot_axes)).collect(),
            tiles: Vec::new(),
            is_assembling: false,
            users,
            dividends,
        }
    }

    /// Lower case and a number keep it clear of keywords, macros and every other name.
    pub fn name(&self, id: ValueId) -> String {
        format!("{}_{}", free_stem(&self.body.nest.values[id].name.0), id.index())
    }

    pub fn type_of(&self, id: ValueId) -> LocalType {
        let value = &self.body.nest.values[id];
        if matches!(value.op, ValueOp::Index { .. }) { LocalType::Index } else { LocalType::Element(value.dtype) }
    }

    pub fn get(&self, id: ValueId) -> Formula {
        self.known[id].clone().expect("operands are lowered before their users")
    }

    pub fn size(&self, size: &Expr) -> Formula {
        self.context.sizes.size(size)
    }

    pub fn index(&self, expr: &Expr) -> Formula {
        self.context.sizes.index(expr, &|var| match var {
            Var::Axis(axis) => local(self.axis_names[axis]),
            Var::Index(value) => self.get(value),
        })
    }

    pub fn element(&self, arg: ArgId, offset: &Expr) -> Place {
        Place::element(self.context.memory(arg), self.index(offset))
    }

    pub fn holds(&self, guards: &[Guard]) -> Formula {
        Formula::all(guards.iter().map(|guard| self.index(&guard.coordinate).inside(self.index(&guard.extent))))
    }

    /// The value for one lane; for a vector load, for all.
    pub fn definition(&self, id: ValueId, counted: Counted) -> Formula {
        let nest = &self.body.nest;
        let value = &nest.values[id];
        match &value.op {
            ValueOp::Const(_) | ValueOp::Reduce { .. } | ValueOp::Scan(..) => self.get(id),
            ValueOp::Position(expr) => self.index(expr),
            ValueOp::Inside(guard) => self.holds(std::slice::from_ref(guard)),
            ValueOp::Load { arg, offset, guards } => self.load(id, *arg, offset, self.holds(guards), counted),
            ValueOp::Index { value, extent, check, guards } => {
                let counts = if self.body.per_lane[id] { counted.lane() } else { counted.slot() };
                let is_used = Formula::all([self.holds(guards), counts]);
                let code = Formula::from(*check as i64 + 1);
                Formula::own(Operation::Checked, [self.get(*value), self.index(extent), is_used, local(STATUS), code])
            }
            &ValueOp::Unary(op, a) => self.unary(id, op, self.get(a)),
            &ValueOp::Binary(op, a, b) => self.binary(id, op, a, b),
            &ValueOp::Compare(op, a, b) => self.get(a).compare(op, self.get(b)),
            &ValueOp::Select(condition, a, b) => self.get(condition).select(self.get(a), self.get(b)),
            &ValueOp::Reinterpret(a) => Formula::reinterpret(value.dtype, self.get(a)),
            &ValueOp::Cast(a) => self.cast(a, value.dtype),
        }
    }

    fn cast(&self, source: ValueId, to: DType) -> Formula {
        let from = self.body.nest.values[source].dtype;
        let unrounded = self.before_narrowing(source).and_then(|wide| self.known[wide].clone());
        match unrounded {
            Some(wide) if from == DType::BF16 && to == DType::F32 => float(FloatForm::RoundedToBrainFloat, [wide]),
            _ => Formula::cast(from, to, self.get(source)),
        }
    }

    fn unary(&self, id: ValueId, op: UnaryOp, a: Formula) -> Formula {
        let is_coarse = self.body.coarse[id];
        match op {
            UnaryOp::Exp if is_coarse => float(FloatForm::CoarseExp, [a]),
            UnaryOp::Sigmoid if is_coarse => float(FloatForm::CoarseSigmoid, [a]),
            UnaryOp::Erf if is_coarse => float(FloatForm::CoarseErf, [a]),
            _ => Formula::unary(op, self.body.nest.values[id].dtype, a),
        }
    }

    fn binary(&self, id: ValueId, op: BinaryOp, first: ValueId, second: ValueId) -> Formula {
        let dtype = self.body.nest.values[id].dtype;
        let [a, b] = [first, second].map(|operand| self.get(operand));
        let is_strict = self.context.strict_rounding;
        // A product that is used twice must be the same number both times.
        let may_contract = !is_strict && self.users[id] == 1;
        let shares_divisor = !is_strict && (self.per_slot[id] && !self.per_slot[second] || self.dividends[second] > 1);
        if let Some(square) = self.reciprocal_root_of(id) {
            return float(FloatForm::CoarseReciprocalRoot, [square]);
        }
        match (op, dtype) {
            (BinaryOp::Mul, DType::F32) if !may_contract => float(FloatForm::RoundedProduct, [a, b]),
            (BinaryOp::Mul, DType::F64) if !may_contract => float(FloatForm::RoundedDoubleProduct, [a, b]),
            (BinaryOp::Div, DType::F32) if shares_divisor => match self.body.coarse[id] {
                true if self.body.nest.has_safe_reciprocal(second) => {
                    float(FloatForm::RoundedProduct, [a, float(FloatForm::Reciprocal, [b])])
                }
                true => float(FloatForm::CoarseQuotient, [a, b]),
                false => float(FloatForm::SharedQuotient, [a, b]),
            },
            _ => Formula::binary(op, dtype, a, b),
        }
    }

    /// `x`, if the value is a coarse `1 / sqrt(x)`.
    fn reciprocal_root_of(&self, id: ValueId) -> Option<Formula> {
        let op = |id: ValueId| &self.body.nest.values[id].op;
        let &ValueOp::Binary(BinaryOp::Div, one, root) = op(id) else { return None };
        let (ValueOp::Const(one), &ValueOp::Unary(UnaryOp::Sqrt, square)) = (op(one), op(root)) else { return None };
        self.known[square].clone().filter(|_| one.to_f64() == 1.0 && self.body.coarse[id])
    }

    fn load(&self, id: ValueId, arg: ArgId, offset: &Expr, holds: Formula, counted: Counted) -> Formula {
        let access = &self.body.loads[id];
        let value = &self.body.nest.values[id];
        let width = self.body.width;
        // What is not loaded is never used, but it is computed on: zero would take the slow path of a square root.
        let otherwise = Formula::Const(Scalar::from_int(value.dtype, value.dtype.is_float().into()));
        match &access.form {
            AccessMode::Carried => self.get(id),
            AccessMode::InRun(_) => unreachable!("a patch lowers its own loads"),
            AccessMode::Staged(stage) => self.staged_element(*stage).read(),
            AccessMode::Single | AccessMode::Lanes => holds.select(self.element(arg, offset).read(), otherwise),
            AccessMode::Vector(start) if counted == Counted::Some => {
                let mut lanes = local(Counted::LANES);
                if holds != Formula::TRUE {
                    lanes = Formula::own(Operation::OnlyIf, [lanes, holds]);
                }
                let tensor = self.element(arg, &Expr::ZERO).address();
                let length = self.size(&self.context.args[arg].elements);
                Formula::own(Operation::LoadRun(width), [lanes, tensor, self.index(start), length, otherwise])
            }
            AccessMode::Vector(start) => {
                let address = self.element(arg, start).address();
                match holds == Formula::TRUE {
                    true if access.hinted && access.heavy => Formula::own(Operation::LoadOnce(width), [address]),
                    true if access.hinted => Formula::own(Operation::LoadRetained(width), [address]),
                    true => Formula::own(Operation::Load(width), [address]),
                    false => Formula::own(Operation::LoadIf(width), [holds, address, otherwise]),
                }
            }
        }
    }
}

fn float<const N: usize>(form: FloatForm, operands: [Formula; N]) -> Formula {
    Formula::own(Operation::Float(form), operands)
}
