//! Types, literals and operators in CUDA C++, over the helpers of `ascfuse_math.cuh`.

use crate::codegen::c::{self, Code, call};
use crate::graph::{BinaryOp, DType, Scalar, UnaryOp};
use crate::schedule::cuda::ir::FloatForm;

pub(super) fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "double",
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
        DType::F64 => match value.to_f64() {
            f64::INFINITY => "double(INFINITY)".to_owned(),
            f64::NEG_INFINITY => "double(-INFINITY)".to_owned(),
            number if number.is_nan() => format!("bits_as<double>({:#x}ULL)", value.bits),
            number if number.is_sign_negative() => format!("({number:?})"),
            number => format!("{number:?}"),
        },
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
        FloatForm::RoundedDoubleProduct => "__dmul_rn",
        FloatForm::RoundedToBrainFloat => "rounded_to_bf16",
        FloatForm::CoarseReciprocalRoot => "rsqrt_coarse",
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
        UnaryOp::Neg => return call!("negate", a),
        UnaryOp::Abs if dtype.is_float() => "fabs",
        UnaryOp::Abs => return call!("absolute", a),
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Exp => "exp",
        UnaryOp::Exp2 => "exp2",
        UnaryOp::Expm1 => "expm1",
        UnaryOp::Log => "log",
        UnaryOp::Log2 => "log2",
        UnaryOp::Log1p => "log1p",
        UnaryOp::Sigmoid => return call!("sigmoid", a),
        UnaryOp::Tanh => "tanh",
        UnaryOp::Erf => "erf",
        UnaryOp::Sin => "sin",
        UnaryOp::Cos => "cos",
        UnaryOp::Atan => "atan",
        UnaryOp::Floor => "floor",
        UnaryOp::Ceil => "ceil",
        UnaryOp::Trunc => "trunc",
        UnaryOp::Round => "rint",
    };
    call!(of_libm(function, dtype), a)
}

/// The name that C's library has for a function of this type.
fn of_libm(function: &str, dtype: DType) -> String {
    format!("{function}{}", if dtype == DType::F64 { "" } else { "f" })
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: Code, b: Code) -> Code {
    let function = match (op, dtype.is_float()) {
        (BinaryOp::Add, true) => return a.infix("+", b),
        (BinaryOp::Sub, true) => return a.infix("-", b),
        (BinaryOp::Mul, true) => return a.infix("*", b),
        (BinaryOp::Div, true) => return a.infix("/", b),
        (BinaryOp::Rem, true) => &of_libm("fmod", dtype),
        (BinaryOp::Pow, true) => &of_libm("pow", dtype),
        (BinaryOp::Add, false) => "add",
        (BinaryOp::Sub, false) => "subtract",
        (BinaryOp::Mul, false) => "multiply",
        (BinaryOp::Div, false) => "divide",
        (BinaryOp::Rem, false) => "modulo",
        (BinaryOp::Pow, false) => "power",
        (BinaryOp::Min, _) => "minimum",
        (BinaryOp::Max, _) => "maximum",
        (BinaryOp::CopySign, _) => &of_libm("copysign", dtype),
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
