//! Elementwise operators, and the functions that are composed of them.

use super::{Builder, Value};
use crate::graph::error::{Result, ensure, error};
use crate::graph::{BinaryOp, CompareOp, DType, Op, UnaryOp};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

/// Declares the public methods and a table of them by name, which graph files and the ONNX importer look up.
macro_rules! functions {
    ($table:ident: $signature:ty, |$b:ident, $($x:ident),+| $($body:tt)*) => {
        functions!(@each $table, $signature, $b, ($($x),+), $($body)*);
    };
    (@each $table:ident, $signature:ty, $b:ident, $arguments:tt, $($doc:literal $name:ident => $body:expr;)*) => {
        impl Builder {
            $(functions!(@one $b, $arguments, $doc, $name, $body);)*
        }
        pub(in crate::graph) const $table: &[(&str, $signature)] = &[$((stringify!($name), Builder::$name)),*];
    };
    (@one $b:ident, ($($x:ident),+), $doc:literal, $name:ident, $body:expr) => {
        #[doc = $doc]
        pub fn $name(&mut self, $($x: Value),+) -> Result<Value> {
            self.operator(stringify!($name), |$b| $body)
        }
    };
}

functions! { UNARY: fn(&mut Builder, Value) -> Result<Value>, |b, x|
    "`-x`." neg => b.unary(UnaryOp::Neg, x);
    "`|x|`." abs => b.unary(UnaryOp::Abs, x);
    "Logical not of bools, bitwise not of integers." not => b.unary(UnaryOp::Not, x);
    "The square root." sqrt => b.unary(UnaryOp::Sqrt, x);
    "`e^x`." exp => b.unary(UnaryOp::Exp, x);
    "`2^x`." exp2 => b.unary(UnaryOp::Exp2, x);
    "`e^x - 1`." expm1 => b.unary(UnaryOp::Expm1, x);
    "The natural logarithm." log => b.unary(UnaryOp::Log, x);
    "The logarithm to base 2." log2 => b.unary(UnaryOp::Log2, x);
    "`log(1 + x)`." log1p => b.unary(UnaryOp::Log1p, x);
    "`1 / (1 + e^-x)`." sigmoid => b.unary(UnaryOp::Sigmoid, x);
    "The hyperbolic tangent." tanh => b.unary(UnaryOp::Tanh, x);
    "The error function." erf => b.unary(UnaryOp::Erf, x);
    "The sine." sin => b.unary(UnaryOp::Sin, x);
    "The cosine." cos => b.unary(UnaryOp::Cos, x);
    "The inverse tangent." atan => b.unary(UnaryOp::Atan, x);
    "Rounds down." floor => b.unary(UnaryOp::Floor, x);
    "Rounds up." ceil => b.unary(UnaryOp::Ceil, x);
    "Rounds towards zero." trunc => b.unary(UnaryOp::Trunc, x);
    "Rounds to the nearest integer, ties to even." round => b.unary(UnaryOp::Round, x);
    "`1 / x`." reciprocal => b.number_then(1.0, BinaryOp::Div, x);
    "`1 / sqrt(x)`." rsqrt => b.in_f32(x, |b, x| b.sqrt(x).and_then(|root| b.reciprocal(root)));
    "`x * x`." square => b.mul(x, x);
    "`max(x, 0)`." relu => b.with_number(x, BinaryOp::Max, 0.0);
    "`x * sigmoid(x)`." silu => b.in_f32(x, |b, x| b.sigmoid(x).and_then(|gate| b.mul(x, gate)));
    "GELU, by the error function." gelu => b.in_f32(x, gelu);
    "GELU, by its tanh approximation." gelu_tanh => b.in_f32(x, gelu_tanh);
    "`log(1 + e^x)`." softplus => b.in_f32(x, softplus);
    "-1, 0 or 1; NaN stays." sign => sign(b, x);
    "Whether `x` is NaN." is_nan => b.ne(x, x);
    "Whether `x` is infinite." is_inf => b.abs(x).and_then(|size| b.compare_with(size, CompareOp::Eq, f64::INFINITY));
    "The tangent." tan => b.in_f32(x, tan);
    "The inverse sine." asin => b.in_f32(x, asin);
    "The inverse cosine." acos => b.in_f32(x, acos);
    "The hyperbolic sine." sinh => b.in_f32(x, sinh);
    "The hyperbolic cosine." cosh => b.in_f32(x, cosh);
    "The inverse hyperbolic sine." asinh => b.in_f32(x, asinh);
    "The inverse hyperbolic cosine." acosh => b.in_f32(x, acosh);
    "The inverse hyperbolic tangent." atanh => b.in_f32(x, atanh);
}

functions! { BINARY: fn(&mut Builder, Value, Value) -> Result<Value>, |b, x, y|
    "`x + y`." add => b.binary(BinaryOp::Add, x, y);
    "`x - y`." sub => b.binary(BinaryOp::Sub, x, y);
    "`x * y`." mul => b.binary(BinaryOp::Mul, x, y);
    "`x / y`. Integers truncate, and dividing them by zero gives zero." div => b.binary(BinaryOp::Div, x, y);
    "The remainder with the sign of `x`, as in C." rem => b.binary(BinaryOp::Rem, x, y);
    "The remainder with the sign of `y`, as in Python." floor_mod => floor_mod(b, x, y);
    "`x` to the power `y`." pow => b.binary(BinaryOp::Pow, x, y);
    "The smaller; NaN if either is." min => b.binary(BinaryOp::Min, x, y);
    "The larger; NaN if either is." max => b.binary(BinaryOp::Max, x, y);
    "The size of `x` with the sign of `y`." copysign => b.binary(BinaryOp::CopySign, x, y);
    "Logical or bitwise and." and => b.binary(BinaryOp::And, x, y);
    "Logical or bitwise or." or => b.binary(BinaryOp::Or, x, y);
    "Logical or bitwise exclusive or." xor => b.binary(BinaryOp::Xor, x, y);
    "Shifts left. A count outside the type's width gives zero." shl => shift(b, BinaryOp::Shl, x, y);
    "Shifts right, keeping the sign." shr => shift(b, BinaryOp::Shr, x, y);
    "`x == y`." eq => b.compare(CompareOp::Eq, x, y);
    "`x != y`." ne => b.compare(CompareOp::Ne, x, y);
    "`x < y`." lt => b.compare(CompareOp::Lt, x, y);
    "`x <= y`." le => b.compare(CompareOp::Le, x, y);
    "`x > y`." gt => b.compare(CompareOp::Gt, x, y);
    "`x >= y`." ge => b.compare(CompareOp::Ge, x, y);
}

impl Builder {
    /// Converts to `dtype`. Floats round to nearest; to integers they truncate and saturate; integers wrap.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.push(Op::Cast, &[x], dtype, self.shape(x)) }
    }

    /// The bits of an f32 as an i32, or the other way round.
    pub(in crate::graph) fn reinterpreted(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(x);
        let is_legal = matches!((from, dtype), (DType::F32, DType::I32) | (DType::I32, DType::F32));
        ensure!(is_legal, "only f32 and i32 can be reinterpreted as each other, not {from} as {dtype}");
        self.push(Op::Reinterpret, &[x], dtype, self.shape(x))
    }

    /// `if_true` where the bool `condition` holds, and `if_false` elsewhere.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.operator("select", |b| b.elementwise(Op::Select, [condition, if_true, if_false], b.dtype(if_true)))
    }

    fn elementwise<const N: usize>(&mut self, op: Op, mut operands: [Value; N], dtype: DType) -> Result<Value> {
        let mut shape = self.shape(operands[0]);
        if operands.iter().any(|&operand| self.node(operand).shape != shape) {
            self.repeat_ones(&mut operands, 0)?;
            shape = self.common_shape(&operands.map(|operand| self.shape(operand)))?;
            for operand in &mut operands {
                *operand = self.stretch(*operand, &shape)?;
            }
        }
        self.push(op, &operands, dtype, shape)
    }

    fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.elementwise(Op::Unary(op), [x], self.dtype(x))
    }

    pub(in crate::graph) fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
        self.elementwise(Op::Binary(op), [x, y], self.dtype(x))
    }

    fn compare(&mut self, op: CompareOp, x: Value, y: Value) -> Result<Value> {
        self.elementwise(Op::Compare(op), [x, y], DType::Bool)
    }

    /// `x op number`.
    pub(in crate::graph) fn with_number(&mut self, x: Value, op: BinaryOp, number: f64) -> Result<Value> {
        let number = self.splat(x, number)?;
        self.binary(op, x, number)
    }

    /// `number op x`.
    pub(in crate::graph) fn number_then(&mut self, number: f64, op: BinaryOp, x: Value) -> Result<Value> {
        let number = self.splat(x, number)?;
        self.binary(op, number, x)
    }

    pub(in crate::graph) fn compare_with(&mut self, x: Value, op: CompareOp, number: f64) -> Result<Value> {
        let number = self.splat(x, number)?;
        self.compare(op, x, number)
    }

    pub(in crate::graph) fn scale(&mut self, x: Value, factor: f64) -> Result<Value> {
        if factor == 1.0 { Ok(x) } else { self.with_number(x, BinaryOp::Mul, factor) }
    }

    /// `x * factor + offset`.
    pub(in crate::graph) fn affine(&mut self, x: Value, factor: f64, offset: f64) -> Result<Value> {
        let scaled = self.scale(x, factor)?;
        self.with_number(scaled, BinaryOp::Add, offset)
    }

    /// The polynomial in `x` with these coefficients, highest first.
    pub(in crate::graph) fn polynomial(&mut self, x: Value, coefficients: &[f64]) -> Result<Value> {
        let mut total = self.splat(x, coefficients[0])?;
        for &coefficient in &coefficients[1..] {
            let raised = self.mul(total, x)?;
            total = self.with_number(raised, BinaryOp::Add, coefficient)?;
        }
        Ok(total)
    }

    /// The sum of one or more values.
    pub(in crate::graph) fn sum_of(&mut self, terms: &[Value]) -> Result<Value> {
        terms[1..].iter().try_fold(terms[0], |sum, &term| self.add(sum, term))
    }

    /// `number` where the condition holds, and `x` elsewhere.
    pub(in crate::graph) fn number_where(&mut self, condition: Value, number: f64, x: Value) -> Result<Value> {
        let number = self.splat(x, number)?;
        self.select(condition, number, x)
    }

    pub(in crate::graph) fn clamp(&mut self, x: Value, low: f64, high: f64) -> Result<Value> {
        let raised = self.with_number(x, BinaryOp::Max, low)?;
        self.with_number(raised, BinaryOp::Min, high)
    }

    /// A 16-bit float as f32; any other value as it is.
    pub(in crate::graph) fn widen(&mut self, x: Value) -> Result<Value> {
        self.cast(x, self.dtype(x).widened())
    }

    /// Computes a function of several steps in f32, so that a 16-bit result is rounded once even when not fused. An f64
    /// stays as it is.
    pub(in crate::graph) fn in_f32(
        &mut self,
        x: Value,
        function: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_float(), "it takes floats, not {dtype}; cast the operand first");
        let wide = self.widen(x)?;
        let result = function(self, wide)?;
        self.cast(result, dtype)
    }
}

fn gelu(b: &mut Builder, x: Value) -> Result<Value> {
    let scaled = b.scale(x, FRAC_1_SQRT_2)?;
    let erf = b.erf(scaled)?;
    let gate = b.affine(erf, 0.5, 0.5)?;
    b.mul(x, gate)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which is cheaper and does not cancel for negative `x`.
fn gelu_tanh(b: &mut Builder, x: Value) -> Result<Value> {
    let slope = 2.0 * FRAC_2_PI.sqrt();
    let square = b.square(x)?;
    let factor = b.affine(square, 0.044715 * slope, slope)?;
    let twice_u = b.mul(x, factor)?;
    let gate = b.sigmoid(twice_u)?;
    b.mul(x, gate)
}

/// `max(x, 0) + log1p(e^-|x|)` cannot overflow.
fn softplus(b: &mut Builder, x: Value) -> Result<Value> {
    let tail = [Builder::abs, Builder::neg, Builder::exp, Builder::log1p].iter().try_fold(x, |x, step| step(b, x))?;
    let positive = b.relu(x)?;
    b.add(positive, tail)
}

fn sign(b: &mut Builder, x: Value) -> Result<Value> {
    let positive = b.compare_with(x, CompareOp::Gt, 0.0)?;
    let negative = b.compare_with(x, CompareOp::Lt, 0.0)?;
    let one = b.splat(x, 1.0)?;
    let minus_one = b.splat(x, -1.0)?;
    let not_positive = b.select(negative, minus_one, x)?;
    b.select(positive, one, not_positive)
}

fn tan(b: &mut Builder, x: Value) -> Result<Value> {
    let sin = b.sin(x)?;
    let cos = b.cos(x)?;
    b.div(sin, cos)
}

/// `1 - x` and `1 + x`, which keep their precision near 1 where `1 - x * x` does not.
fn distances(b: &mut Builder, x: Value) -> Result<(Value, Value)> {
    Ok((b.number_then(1.0, BinaryOp::Sub, x)?, b.with_number(x, BinaryOp::Add, 1.0)?))
}

fn asin(b: &mut Builder, x: Value) -> Result<Value> {
    let (below, above) = distances(b, x)?;
    let cos = b.mul(below, above).and_then(|square| b.sqrt(square))?;
    b.div(x, cos).and_then(|tan| b.atan(tan))
}

fn acos(b: &mut Builder, x: Value) -> Result<Value> {
    let (below, above) = distances(b, x)?;
    let tan_of_half = b.div(below, above).and_then(|square| b.sqrt(square))?;
    b.atan(tan_of_half).and_then(|half| b.scale(half, 2.0))
}

/// `2 sinh(h) cosh(h)` for `h = |x| / 2`, through `expm1`: precise near 0, and finite as long as the result is.
fn sinh(b: &mut Builder, x: Value) -> Result<Value> {
    let half = b.abs(x).and_then(|size| b.scale(size, 0.5))?;
    let grown = b.expm1(half)?;
    let exp = b.with_number(grown, BinaryOp::Add, 1.0)?;
    let shrunk = b.neg(half).and_then(|negated| b.expm1(negated))?;
    let twice_sinh = b.sub(grown, shrunk)?;
    let inverse = b.reciprocal(exp)?;
    let cosh = b.add(exp, inverse).and_then(|twice| b.scale(twice, 0.5))?;
    b.mul(twice_sinh, cosh).and_then(|size| b.copysign(size, x))
}

/// `2 cosh(h)^2 - 1` for `h = x / 2`, so that it overflows only with the result.
fn cosh(b: &mut Builder, x: Value) -> Result<Value> {
    let exp = b.scale(x, 0.5).and_then(|half| b.exp(half))?;
    let twice = b.reciprocal(exp).and_then(|inverse| b.add(exp, inverse))?;
    let once = b.scale(twice, 0.5)?;
    b.mul(twice, once).and_then(|product| b.with_number(product, BinaryOp::Sub, 1.0))
}

/// `log1p(near)`, or `log(2x)` where `x` is so large that `near`, made from its square, may have overflowed.
fn log1p_or_asymptote(b: &mut Builder, x: Value, near: Value) -> Result<Value> {
    // From here on `1 + x` rounds to `x`.
    let large = if b.dtype(x) == DType::F64 { 1e18 } else { 1e9 };
    let is_large = b.compare_with(x, CompareOp::Gt, large)?;
    let argument = b.select(is_large, x, near)?;
    let log = b.log1p(argument)?;
    let doubled = b.with_number(log, BinaryOp::Add, LN_2)?;
    b.select(is_large, doubled, log)
}

fn asinh(b: &mut Builder, x: Value) -> Result<Value> {
    let size = b.abs(x)?;
    let square = b.square(x)?;
    let root = b.with_number(square, BinaryOp::Add, 1.0).and_then(|sum| b.sqrt(sum))?;
    let excess = b.with_number(root, BinaryOp::Add, 1.0).and_then(|divisor| b.div(square, divisor))?;
    let near = b.add(size, excess)?;
    log1p_or_asymptote(b, size, near).and_then(|result| b.copysign(result, x))
}

fn acosh(b: &mut Builder, x: Value) -> Result<Value> {
    let excess = b.with_number(x, BinaryOp::Sub, 1.0)?;
    let above = b.with_number(x, BinaryOp::Add, 1.0)?;
    let first = b.sqrt(excess)?;
    let second = b.sqrt(above)?;
    let near = b.mul(first, second).and_then(|root| b.add(excess, root))?;
    log1p_or_asymptote(b, x, near)
}

fn atanh(b: &mut Builder, x: Value) -> Result<Value> {
    let size = b.abs(x)?;
    let twice = b.scale(size, 2.0)?;
    let below = b.number_then(1.0, BinaryOp::Sub, size)?;
    let log = b.div(twice, below).and_then(|ratio| b.log1p(ratio))?;
    b.scale(log, 0.5).and_then(|result| b.copysign(result, x))
}

fn floor_mod(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let rest = b.rem(x, y)?;
    let dtype = b.dtype(x);
    if !dtype.is_float() && !dtype.is_signed_int() {
        return Ok(rest);
    }
    let below = b.compare_with(rest, CompareOp::Lt, 0.0)?;
    let above = b.compare_with(rest, CompareOp::Gt, 0.0)?;
    let negative_divisor = b.compare_with(y, CompareOp::Lt, 0.0)?;
    let wrong_sign = b.select(negative_divisor, above, below)?;
    let shifted = b.add(rest, y)?;
    let result = b.select(wrong_sign, shifted, rest)?;
    if dtype.is_float() { b.copysign(result, y) } else { Ok(result) }
}

/// The primitives shift unsigned types only. A negative `x` shifts right as the complement of its complement.
fn shift(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let unsigned = match dtype {
        _ if b.dtype(y) != dtype => {
            return Err(error!("a shift cannot mix {dtype} and {}; cast the count", b.dtype(y)));
        }
        DType::I8 => DType::U8,
        DType::I16 => DType::U16,
        DType::I32 => DType::U32,
        DType::I64 => DType::U64,
        _ => return b.binary(op, x, y),
    };
    let flip = match op {
        BinaryOp::Shr => {
            b.compare_with(x, CompareOp::Lt, 0.0).and_then(|sign| b.cast(sign, dtype)).and_then(|bit| b.neg(bit))?
        }
        _ => b.splat(x, 0.0)?,
    };
    let bits = b.xor(x, flip).and_then(|bits| b.cast(bits, unsigned))?;
    let shifted = b.cast(y, unsigned).and_then(|count| b.binary(op, bits, count))?;
    b.cast(shifted, dtype).and_then(|bits| b.xor(bits, flip))
}
