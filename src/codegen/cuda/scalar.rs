//! Types, literals and operators in CUDA C++, over the helpers of `ascfuse_math.cuh`.

use crate::codegen::c::{self, Code, call};
use crate::graph::{BinaryOp, DType, Scalar, UnaryOp};
use crate::schedule::cuda::ir::FloatForm;

pub(super) fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::U8 => "uint8_t",
        DType::U16 => "uint16_t",
        DType::U32 => "uint32_t",
        DType::U64 => "uint64_t",
        DType::Bool => "bool",
    }
}

/// One operand, of exactly the value's type.
pub(super) fn literal(value: Scalar) -> String {
    match value.dtype {
        DType::F32 => match c::float_literal(value.to_f64() as f32) {
            Some(text) if text.starts_with('-') => format!("({text})"),
            Some(text) => text,
            None if value.to_f64() == f64::INFINITY => "INFINITY".to_owned(),
            None if value.to_f64() == f64::NEG_INFINITY => "(-INFINITY)".to_owned(),
            None => format!("bits_as<float>({:#x}u)", value.bits),
        },
        DType::F16 | DType::BF16 => format!("{}{{{:#06x}}}", c_type(value.dtype), value.bits),
        DType::Bool => (value.bits != 0).to_string(),
        dtype => format!("{}({})", c_type(dtype), c::int_literal(value)),
    }
}

pub(super) fn float_function(form: FloatForm) -> &'static str {
    match form {
        FloatForm::CoarseExp => "exp_coarse",
        FloatForm::CoarseSigmoid => "sigmoid_coarse",
        FloatForm::CoarseErf => "erf_coarse",
        FloatForm::RoundedProduct => "__fmul_rn",
        FloatForm::Reciprocal => "reciprocal",
        FloatForm::SharedQuotient => "divide_shared",
        FloatForm::CoarseQuotient => "divide_coarse",
    }
}

pub(super) fn unary(op: UnaryOp, dtype: DType, a: Code) -> Code {
    let function = match op {
        UnaryOp::Neg if dtype.is_float() => return a.prefixed("-"),
        UnaryOp::Not if dtype == DType::Bool => return a.prefixed("!"),
        UnaryOp::Not => return call!(c_type(dtype), a.prefixed("~")),
        UnaryOp::Neg => "negate",
        UnaryOp::Abs if dtype.is_float() => "fabsf",
        UnaryOp::Abs => "absolute",
        UnaryOp::Sqrt => "sqrtf",
        UnaryOp::Exp => "expf",
        UnaryOp::Exp2 => "exp2f",
        UnaryOp::Expm1 => "expm1f",
        UnaryOp::Log => "logf",
        UnaryOp::Log2 => "log2f",
        UnaryOp::Log1p => "log1pf",
        UnaryOp::Sigmoid => "sigmoid",
        UnaryOp::Tanh => "tanhf",
        UnaryOp::Erf => "erff",
        UnaryOp::Sin => "sinf",
        UnaryOp::Cos => "cosf",
        UnaryOp::Atan => "atanf",
        UnaryOp::Floor => "floorf",
        UnaryOp::Ceil => "ceilf",
        UnaryOp::Trunc => "truncf",
        UnaryOp::Round => "rintf",
    };
    call!(function, a)
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code {
    let function = match (op, dtype.is_float()) {
        (BinaryOp::Add, true) => return a.infix("+", b),
        (BinaryOp::Sub, true) => return a.infix("-", b),
        (BinaryOp::Mul, true) => return a.infix("*", b),
        (BinaryOp::Div, true) => return a.infix("/", b),
        (BinaryOp::Rem, true) => "fmodf",
        (BinaryOp::Pow, true) => "powf",
        (BinaryOp::Add, false) => "add",
        (BinaryOp::Sub, false) => "subtract",
        (BinaryOp::Mul, false) => "multiply",
        (BinaryOp::Div, false) => "divide",
        (BinaryOp::Rem, false) => "modulo",
        (BinaryOp::Pow, false) => "power",
        (BinaryOp::Min, _) => "minimum",
        (BinaryOp::Max, _) => "maximum",
        (BinaryOp::CopySign, _) => "copysignf",
        (BinaryOp::And, _) => return call!(c_type(dtype), a.infix("&", b)),
        (BinaryOp::Or, _) => return call!(c_type(dtype), a.infix("|", b)),
        (BinaryOp::Xor, _) => return call!(c_type(dtype), a.infix("^", b)),
        (BinaryOp::Shl, _) => "shift_left",
        (BinaryOp::Shr, _) => "shift_right",
    };
    call!(function, a, b)
}

pub(super) fn cast(from: DType, to: DType, a: Code) -> Code {
    match to {
        _ if from.is_half() => call!("widen", a),
        _ if to.is_half() => call!(format!("narrow<{}>", c_type(to)), a),
        DType::Bool => a.infix("!=", 0),
        _ if from.is_float() && !to.is_float() => call!(format!("to_integer<{}>", c_type(to)), a),
        _ => call!(c_type(to), a),
    }
}
