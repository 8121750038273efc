//! What each value of a nest costs, once, on the vector registers and on a warp of threads. The counts of instructions
//! are those of the code that `schedule/ascend` emits.

use crate::analysis::ascend::arithmetic::twin_of_sine;
use crate::analysis::ascend::{Sums, Tap};
use crate::analysis::loops::{Guard, Nest, ValueId, ValueOp};
use crate::graph::expr::Atom;
use crate::graph::{BinaryOp, DType, Expr, UnaryOp};
use crate::target::ascend::{Ascend, Costs};

/// In cycles, for each value of a nest.
#[derive(Debug)]
pub(crate) struct ValuePrices {
    /// For one register of 64 lanes: how long the arithmetic unit is busy, and how long the result takes.
    pub(super) issue: Vec<f64>,
    pub(super) latency: Vec<f64>,
    /// For one warp, without its accesses to memory.
    pub(super) warp: Vec<f64>,
}

/// Vector instructions, counted by their rate.
#[derive(Clone, Copy)]
struct Instructions {
    simple: f64,
    /// Exp, Ln, Sqrt and Div.
    slow: f64,
}

fn simple(count: f64) -> Instructions {
    Instructions { simple: count, slow: 0.0 }
}

fn mixed(simple: f64, slow: f64) -> Instructions {
    Instructions { simple, slow }
}

impl ValuePrices {
    pub fn of(nest: &Nest, device: &Ascend) -> Self {
        let costs = &device.costs;
        let feeds_a_jump = nest.feeds_a_jump();
        let passes = nest.passes_before();
        let variation = nest.variation();
        let mut is_used_whole = vec![false; nest.values.len()];
        let users = nest.numbered_values().filter(|&(id, _)| !nest.works_on_a_position(id));
        let used = users.flat_map(|(_, user)| user.op.operands()).chain(nest.stores.iter().map(|store| store.value));
        used.for_each(|id| is_used_whole[id] = true);
        let mut prices = Self { issue: Vec::new(), latency: Vec::new(), warp: Vec::new() };
        for id in nest.value_ids() {
            let value = &nest.values[id];
            let count = match value.op {
                ValueOp::Binary(BinaryOp::Div, ..) if value.dtype == DType::F32 && feeds_a_jump[id] => {
                    mixed(0.0, costs.vector_sequence)
                }
                // A row is multiplied by the reciprocal of its reduction, or else scaled and divided.
                ValueOp::Binary(BinaryOp::Div, a, by)
                    if value.dtype == DType::F32 && passes[by] > 0 && !variation[a].is_within(variation[by]) =>
                {
                    if nest.has_safe_reciprocal(by) { simple(2.0) } else { mixed(1.0, 1.0) }
                }
                _ if twin_of_sine(nest, id).is_some_and(|twin| twin < id) => simple(5.0),
                ValueOp::Position(ref position) if !is_used_whole[id] => simple(lane_operations(position)),
                _ if nest.works_on_a_position(id) => simple(1.0),
                _ => instructions(nest, id, costs),
            };
            prices.issue.push(count.simple * costs.vector_simple + count.slow * costs.vector_slow);
            // A long sequence has about half of its instructions on its longest chain.
            let chained = count.simple.min(1.0 + count.simple / 2.0);
            prices.latency.push(chained * costs.vector_latency + count.slow.min(2.0) * costs.vector_slow_latency);
            prices.warp.push(on_a_warp(nest, id, costs));
        }
        prices
    }

    /// A product that is added as it is made takes no instruction of its own, nor does the first guard of a tap.
    pub fn in_a_window(mut self, nest: &Nest) -> Self {
        let sums = Sums::of(nest);
        for (_, product, _) in nest.value_ids().filter_map(|id| sums.multiply_add(id)) {
            self.issue[product] = 0.0;
        }
        let taps = nest.value_ids().filter(|&id| Tap::of(nest, id).is_some());
        for padded in taps.filter_map(|id| nest.zero_padding(id)) {
            self.issue[padded.innermost] = 0.0;
        }
        self
    }
}

fn instructions(nest: &Nest, id: ValueId, costs: &Costs) -> Instructions {
    let value = &nest.values[id];
    let is_wide = |id: ValueId| nest.values[id].dtype.bytes() == 8;
    let one = |is_wide: bool| if is_wide { costs.vector_sequence } else { 1.0 };
    // The upper bits of a narrow integer are set right after each operation.
    let extension: f64 = match value.dtype {
        DType::I8 | DType::I16 => 2.0,
        DType::U8 | DType::U16 => 1.0,
        _ => 0.0,
    };
    match value.op {
        ValueOp::Const(_) | ValueOp::Reduce { .. } | ValueOp::Scan(..) | ValueOp::Reinterpret(_) => simple(0.0),
        ValueOp::Load { .. } => simple(f64::from(value.dtype == DType::Bool) + extension.max(1.0) - 1.0),
        ValueOp::Position(ref position) => simple(lane_operations(position) + one(is_wide(id)) - 1.0),
        ValueOp::Inside(ref guard) => simple(lane_operations(&guard.coordinate) + 1.0),
        ValueOp::Index { value: index, ref guards, .. } => {
            simple(7.0 + one(is_wide(index)) + 3.0 * guards.len() as f64)
        }
        ValueOp::Unary(op, _) => unary(op, costs).unwrap_or(simple(one(is_wide(id)) + extension)),
        ValueOp::Binary(BinaryOp::Div, ..) if value.dtype == DType::F32 => mixed(0.0, 1.0),
        ValueOp::Binary(BinaryOp::Div | BinaryOp::Rem, ..) if is_wide(id) => {
            simple(24.0 + costs.vector_divide_wide / costs.vector_simple)
        }
        ValueOp::Binary(BinaryOp::Div | BinaryOp::Rem, ..) if value.dtype == DType::U32 => {
            simple(5.0 + costs.vector_divide / costs.vector_simple)
        }
        ValueOp::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => simple(22.0 + extension),
        ValueOp::Binary(BinaryOp::Pow, ..) => mixed(90.0, 4.0 + costs.vector_sequence),
        ValueOp::Binary(BinaryOp::CopySign, ..) => simple(3.0),
        ValueOp::Binary(BinaryOp::Shl | BinaryOp::Shr, ..) => simple(4.0 + extension),
        ValueOp::Binary(..) => simple(one(is_wide(id)) + extension),
        ValueOp::Compare(_, a, _) => simple(if is_wide(a) { 2.0 } else { 1.0 }),
        ValueOp::Select(..) if value.dtype == DType::Bool => simple(4.0),
        ValueOp::Select(..) => simple(if is_wide(id) { 2.0 } else { 1.0 }),
        ValueOp::Cast(a) if nest.values[a].dtype.is_float() && extension > 0.0 => simple(3.0),
        ValueOp::Cast(a) => simple(one(is_wide(id) || is_wide(a)) + extension),
    }
}

/// `None` for an operator that is one simple instruction.
fn unary(op: UnaryOp, costs: &Costs) -> Option<Instructions> {
    // Ln and Sqrt keep subnormal numbers, in a longer sequence.
    let precise = costs.vector_sequence;
    Some(match op {
        UnaryOp::Exp => mixed(0.0, 1.0),
        UnaryOp::Log | UnaryOp::Sqrt => mixed(0.0, precise),
        UnaryOp::Exp2 => mixed(14.0, 1.0),
        UnaryOp::Expm1 => mixed(21.0, 1.0),
        UnaryOp::Log2 => mixed(16.0, 2.0 * precise),
        UnaryOp::Log1p => mixed(7.0, 1.0 + precise),
        UnaryOp::Sigmoid => mixed(3.0, 2.0),
        UnaryOp::Tanh => mixed(23.0, 2.0),
        UnaryOp::Erf => mixed(38.0, 1.0),
        UnaryOp::Sin | UnaryOp::Cos => simple(104.0),
        UnaryOp::Atan => mixed(31.0, 1.0),
        _ => return None,
    })
}

/// The instructions that work out an index in the lanes. Most of its terms are summed outside the innermost loop.
pub(super) fn lane_operations(index: &Expr) -> f64 {
    let mut operations = 1.0;
    index.any_atom(&mut |atom| {
        operations += match atom {
            _ if !atom.has_vars() => 0.0,
            Atom::Div(_, by) => quotient_operations(by) + 1.0,
            Atom::Mod(_, by) => quotient_operations(by) + 3.0,
            Atom::Min(..) | Atom::Max(..) => 2.0,
            Atom::Var(..) | Atom::Symbol(_) | Atom::Of(..) => 0.0,
        };
        false
    });
    operations
}

/// A shift, or else a multiplication by the divisor's inverse.
pub(super) fn quotient_operations(divisor: &Expr) -> f64 {
    if divisor.as_const().is_some_and(|divisor| divisor.count_ones() == 1) { 1.0 } else { 4.0 }
}

/// The operators in the source of an index on threads.
pub(super) fn thread_operations(index: &Expr) -> f64 {
    let mut operations = f64::from(index.constant_term() != 0) - 1.0;
    for term in index.terms() {
        operations += term.factors.len() as f64 + f64::from(term.coefficient.abs() != 1);
        for atom in term.factors.iter().filter(|atom| atom.has_vars()) {
            operations += match atom {
                Atom::Div(a, _) => thread_operations(a) + 2.0,
                Atom::Mod(a, _) => thread_operations(a) + 3.0,
                Atom::Min(a, b) | Atom::Max(a, b) => thread_operations(a) + thread_operations(b) + 4.0,
                Atom::Var(..) | Atom::Symbol(_) | Atom::Of(..) => 0.0,
            };
        }
    }
    operations.max(0.0)
}

fn on_a_warp(nest: &Nest, id: ValueId, costs: &Costs) -> f64 {
    let value = &nest.values[id];
    let operators = |count: f64| count * costs.simt_operation;
    let checks = |guards: &[Guard]| guards.iter().map(|guard| thread_operations(&guard.coordinate) + 3.0).sum::<f64>();
    match &value.op {
        ValueOp::Const(_) => 0.0,
        ValueOp::Position(position) => operators(thread_operations(position)),
        ValueOp::Inside(guard) => operators(checks(std::slice::from_ref(guard))),
        ValueOp::Load { offset, guards, .. } => operators(thread_operations(offset) + checks(guards)),
        ValueOp::Index { guards, .. } => operators(7.0 + checks(guards)),
        ValueOp::Unary(op, _) => match op {
            UnaryOp::Sqrt | UnaryOp::Exp | UnaryOp::Exp2 | UnaryOp::Log | UnaryOp::Log2 => costs.simt_math,
            UnaryOp::Expm1 | UnaryOp::Log1p => 2.0 * costs.simt_math,
            UnaryOp::Tanh | UnaryOp::Erf | UnaryOp::Atan => 3.0 * costs.simt_math,
            UnaryOp::Sin | UnaryOp::Cos => 4.0 * costs.simt_math,
            UnaryOp::Sigmoid => costs.simt_math + costs.simt_divide + operators(1.0),
            _ => operators(1.0),
        },
        ValueOp::Binary(op, ..) => match op {
            BinaryOp::Div if value.dtype.is_float() => costs.simt_divide,
            BinaryOp::Rem if value.dtype.is_float() => 3.0 * costs.simt_math,
            BinaryOp::Div | BinaryOp::Rem => costs.simt_divide + operators(7.0),
            BinaryOp::Pow => 4.0 * costs.simt_math,
            BinaryOp::Min | BinaryOp::Max | BinaryOp::Shl | BinaryOp::Shr => operators(4.0),
            _ => operators(1.0),
        },
        ValueOp::Cast(from) if nest.values[*from].dtype.is_float() && !value.dtype.is_float() => operators(9.0),
        ValueOp::Cast(_) | ValueOp::Reinterpret(_) => 0.0,
        // A long sum carries its rounding error along, and a maximum looks for NaN.
        ValueOp::Reduce { .. } | ValueOp::Scan(..) => operators(4.0),
        ValueOp::Compare(..) | ValueOp::Select(..) => operators(1.0),
    }
}
