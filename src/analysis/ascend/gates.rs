//! The gates of GELU and SiLU in fewer instructions, where the result is rounded to 16 bits.
//!
//! Both are `1 / (1 + e^u)`. For GELU, `u` is an odd polynomial, and the gate is within 2^-22 of its true value, as it is
//! by way of `erf`. That takes a second polynomial to be relatively accurate near zero, which adding 1 undoes.

use crate::analysis::loops::{Nest, NestBuilder, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, UnaryOp};

/// A minimax fit of `u / x` in powers of `x²`, for the gate `(1 + erf(x)) / 2`. It keeps falling, so it needs no clamp.
const EXPONENT: [f32; 7] =
    [-2.256_759_4, -0.205_530_97, 3.687_700_4e-4, 1.251_436_3e-3, -1.794_238_6e-4, 1.197_111_2e-5, -3.179_009_4e-7];

/// `height / (1 + e^u)`.
#[derive(Clone, Copy)]
struct Gate {
    argument: ValueId,
    /// Or else a sigmoid.
    is_of_erf: bool,
    height: f64,
}

pub(crate) fn with_short_gates(nest: &Nest) -> Nest {
    if !nest.values.iter().any(|value| matches!(value.op, ValueOp::Unary(UnaryOp::Erf | UnaryOp::Sigmoid, _))) {
        return nest.clone();
    }
    let coarse = nest.coarse();
    let readers = nest.readers();
    let variation = nest.variation();
    let gate_at = |id: ValueId| Gate::of(nest, id, &readers).filter(|_| coarse[id]);
    // Div flushes subnormal numbers, which a bf16 can hold.
    let may_divide = nest.values.iter().all(|value| value.dtype != DType::BF16);
    let gated = |id: ValueId| {
        let ValueOp::Binary(BinaryOp::Mul, a, b) = nest.values[id].op else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(factor, gate)| {
            let serves_it_alone = readers[gate] == 1 && variation[factor].is_within(variation[gate]);
            Some((factor, gate_at(gate).filter(|gate| serves_it_alone && gate.height == 1.0)?))
        })
    };
    nest.rebuilt(|builder, id, copies| match gated(id) {
        Some((factor, gate)) if may_divide => {
            let divisor = gate.divisor(builder, copies);
            Some(builder.binary(BinaryOp::Div, copies[factor], divisor))
        }
        Some((factor, gate)) => {
            let value = gate.value(builder, copies);
            Some(builder.binary(BinaryOp::Mul, copies[factor], value))
        }
        None => gate_at(id).filter(|gate| gate.is_of_erf).map(|gate| gate.value(builder, copies)),
    })
}

impl Gate {
    /// If `id` is a sigmoid, `erf + 1` or `c erf + c`.
    fn of(nest: &Nest, id: ValueId, readers: &[usize]) -> Option<Self> {
        (nest.values[id].dtype == DType::F32).then_some(())?;
        if let ValueOp::Unary(UnaryOp::Sigmoid, argument) = nest.values[id].op {
            return Some(Self { argument, is_of_erf: false, height: 1.0 });
        }
        let (term, added) = with_constant(nest, BinaryOp::Add, id)?;
        let (erf, scale) = with_constant(nest, BinaryOp::Mul, term).unwrap_or((term, 1.0));
        let ValueOp::Unary(UnaryOp::Erf, argument) = nest.values[erf].op else { return None };
        let is_gate = scale == added && (0.5..=1.0).contains(&added) && readers[term] == 1 && readers[erf] == 1;
        is_gate.then_some(Self { argument, is_of_erf: true, height: 2.0 * added })
    }

    fn value(self, builder: &mut NestBuilder, copies: &[ValueId]) -> ValueId {
        let divisor = self.divisor(builder, copies);
        let height = builder.float(self.height);
        builder.binary(BinaryOp::Div, height, divisor)
    }

    fn divisor(self, builder: &mut NestBuilder, copies: &[ValueId]) -> ValueId {
        let x = copies[self.argument];
        let exponent = if self.is_of_erf { exponent_of_erf(builder, x) } else { builder.unary(UnaryOp::Neg, x) };
        let exp = builder.unary(UnaryOp::Exp, exponent);
        let one = builder.float(1.0);
        builder.binary(BinaryOp::Add, exp, one)
    }
}

fn exponent_of_erf(builder: &mut NestBuilder, x: ValueId) -> ValueId {
    let square = builder.binary(BinaryOp::Mul, x, x);
    let [lower @ .., highest] = EXPONENT.map(|coefficient| builder.float(coefficient.into()));
    let ratio = lower.into_iter().rev().fold(highest, |sum, coefficient| {
        let product = builder.binary(BinaryOp::Mul, square, sum);
        builder.binary(BinaryOp::Add, product, coefficient)
    });
    builder.binary(BinaryOp::Mul, x, ratio)
}

/// If `id` is `op` of a value and a number, in either order: those two.
fn with_constant(nest: &Nest, op: BinaryOp, id: ValueId) -> Option<(ValueId, f64)> {
    let ValueOp::Binary(found, a, b) = nest.values[id].op else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(value, number)| match nest.values[number].op {
        ValueOp::Const(number) if found == op => Some((value, number.to_f64())),
        _ => None,
    })
}
