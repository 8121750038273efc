//! Types, literals and operators in CUDA C++, over the helpers of `ascfuse_math.cuh`.

use crate::codegen::c;
use crate::graph::{BinaryOp, DType, Scalar, UnaryOp};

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

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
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

/// What a float operation may give up.
#[derive(Clone, Copy)]
pub(super) struct Latitude {
    /// Its last few bits.
    pub coarse: bool,
    /// Its own rounding, to a fused multiply-add.
    pub contracts: bool,
    /// Whether many elements share its second operand.
    pub shared_divisor: bool,
    /// Whether that operand's reciprocal is known not to overflow.
    pub tame_divisor: bool,
}

pub(super) fn unary(op: UnaryOp, dtype: DType, a: &str, latitude: Latitude) -> String {
    let function = match op {
        UnaryOp::Neg if dtype.is_float() => return format!("-{a}"),
        UnaryOp::Not if dtype == DType::Bool => return format!("!{a}"),
        UnaryOp::Not => return format!("{}(~{a})", c_type(dtype)),
        UnaryOp::Neg => "negate",
        UnaryOp::Abs if dtype.is_float() => "fabsf",
        UnaryOp::Abs => "absolute",
        UnaryOp::Sqrt => "sqrtf",
        UnaryOp::Exp if latitude.coarse => "exp_coarse",
        UnaryOp::Exp => "expf",
        UnaryOp::Exp2 => "exp2f",
        UnaryOp::Expm1 => "expm1f",
        UnaryOp::Log => "logf",
        UnaryOp::Log2 => "log2f",
        UnaryOp::Log1p => "log1pf",
        UnaryOp::Sigmoid if latitude.coarse => "sigmoid_coarse",
        UnaryOp::Sigmoid => "sigmoid",
        UnaryOp::Tanh => "tanhf",
        UnaryOp::Erf if latitude.coarse => "erf_coarse",
        UnaryOp::Erf => "erff",
        UnaryOp::Sin => "sinf",
        UnaryOp::Cos => "cosf",
        UnaryOp::Atan => "atanf",
        UnaryOp::Floor => "floorf",
        UnaryOp::Ceil => "ceilf",
        UnaryOp::Trunc => "truncf",
        UnaryOp::Round => "rintf",
    };
    format!("{function}({a})")
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str, latitude: Latitude) -> String {
    let infix = |sign: &str| format!("{a} {sign} {b}");
    let bitwise = |sign: &str| format!("{}({a} {sign} {b})", c_type(dtype));
    let function = match (op, dtype.is_float()) {
        (BinaryOp::Add, true) => return infix("+"),
        (BinaryOp::Sub, true) => return infix("-"),
        (BinaryOp::Mul, true) if latitude.contracts => return infix("*"),
        (BinaryOp::Mul, true) => "__fmul_rn",
        (BinaryOp::Div, true) if !latitude.shared_divisor => return infix("/"),
        (BinaryOp::Div, true) if latitude.coarse && latitude.tame_divisor => {
            return format!("__fmul_rn({a}, reciprocal({b}))");
        }
        (BinaryOp::Div, true) if latitude.coarse => "divide_coarse",
        (BinaryOp::Div, true) => "divide_shared",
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
        (BinaryOp::And, _) => return bitwise("&"),
        (BinaryOp::Or, _) => return bitwise("|"),
        (BinaryOp::Xor, _) => return bitwise("^"),
        (BinaryOp::Shl, _) => "shift_left",
        (BinaryOp::Shr, _) => "shift_right",
    };
    format!("{function}({a}, {b})")
}

pub(super) fn cast(from: DType, to: DType, a: &str) -> String {
    match to {
        _ if is_half(from) => format!("widen({a})"),
        _ if is_half(to) => format!("narrow<{}>({a})", c_type(to)),
        DType::Bool => format!("{a} != 0"),
        _ if from.is_float() && !to.is_float() => format!("to_integer<{}>({a})", c_type(to)),
        _ => format!("{}({a})", c_type(to)),
    }
}
