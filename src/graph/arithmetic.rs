//! What each elementwise primitive means for single elements. Floats are computed in f64, and callers round.

use super::{BinaryOp, CompareOp, DType, PadMode, ReduceOp, Scalar, UnaryOp};
use std::cmp::Ordering;

impl UnaryOp {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Neg | Self::Abs => dtype != DType::Bool,
            Self::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }

    pub fn on_float(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Not => unreachable!("the verifier keeps floats from `Not`"),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Exp2 => x.exp2(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log2 => x.log2(),
            Self::Log1p => x.ln_1p(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Atan => x.atan(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Trunc => x.trunc(),
            Self::Round => x.round_ties_even(),
        }
    }

    pub fn apply(self, x: Scalar) -> Scalar {
        match (self, x.dtype) {
            (_, dtype) if dtype.is_float() => Scalar::from_f64(dtype, self.on_float(x.to_f64())),
            (Self::Not, DType::Bool) => Scalar { bits: x.bits ^ 1, ..x },
            (Self::Not, dtype) => Scalar::from_int(dtype, !x.to_int()),
            (Self::Neg, dtype) => Scalar::from_int(dtype, -x.to_int()),
            (_, dtype) => Scalar::from_int(dtype, x.to_int().abs()),
        }
    }
}

impl BinaryOp {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::Shl | Self::Shr => dtype.is_int() && !dtype.is_signed_int(),
            Self::CopySign => dtype.is_float(),
            _ => dtype != DType::Bool,
        }
    }

    pub fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => a.powf(b),
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::CopySign => a.copysign(b),
            Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr => unreachable!("{self:?} takes no floats"),
        }
    }

    /// The low 64 bits are right; the caller wraps to its type.
    fn on_ints(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Rem => a.checked_rem(b).unwrap_or(0),
            Self::Pow if b < 0 && a.abs() != 1 => 0,
            Self::Pow => (0..64).rev().fold(1, |power: i128, bit| {
                power.wrapping_mul(power).wrapping_mul(if (b.abs() >> bit) & 1 == 1 { a } else { 1 })
            }),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a << b.min(64),
            Self::Shr => a >> b.min(64),
            Self::CopySign => unreachable!("CopySign takes only floats"),
        }
    }

    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        if a.dtype.is_float() {
            Scalar::from_f64(a.dtype, self.on_floats(a.to_f64(), b.to_f64()))
        } else {
            Scalar::from_int(a.dtype, self.on_ints(a.to_int(), b.to_int()))
        }
    }
}

impl CompareOp {
    pub fn holds(self, a: Scalar, b: Scalar) -> bool {
        let order =
            if a.dtype.is_float() { a.to_f64().partial_cmp(&b.to_f64()) } else { Some(a.to_int().cmp(&b.to_int())) };
        self.holds_for(order)
    }

    /// `None` is the order of NaN.
    pub fn holds_for(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Eq => order.is_some_and(Ordering::is_eq),
            Self::Ne => !order.is_some_and(Ordering::is_eq),
            Self::Lt => order.is_some_and(Ordering::is_lt),
            Self::Le => order.is_some_and(Ordering::is_le),
            Self::Gt => order.is_some_and(Ordering::is_gt),
            Self::Ge => order.is_some_and(Ordering::is_ge),
        }
    }
}

impl ReduceOp {
    /// Whether some target combines an element in memory with another in one step.
    pub(crate) fn is_atomic_on(self, dtype: DType) -> bool {
        match dtype {
            DType::F32 | DType::I32 => self != Self::Prod,
            DType::F64 | DType::I64 => self == Self::Sum,
            _ => false,
        }
    }

    /// The operator that joins two partial results.
    pub fn step(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Prod => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result over no elements.
    pub fn neutral(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::from_f64(dtype, value)
    }
}

impl PadMode {
    /// The position in `0..extent` that `position` reads, or `None` for the filler.
    pub fn source(self, position: i64, extent: i64) -> Option<i64> {
        match self {
            _ if (0..extent).contains(&position) => Some(position),
            _ if extent == 0 => None,
            Self::Constant => None,
            Self::Edge => Some(position.clamp(0, extent - 1)),
            Self::Wrap => Some(position.rem_euclid(extent)),
            Self::Reflect => {
                let period = (2 * extent - 2).max(1);
                let phase = position.rem_euclid(period);
                Some(phase.min(period - phase))
            }
        }
    }
}

impl Scalar {
    pub fn cast(self, to: DType) -> Self {
        if self.dtype.is_float() { Self::from_f64(to, self.to_f64()) } else { Self::from_int(to, self.to_int()) }
    }

    /// The position in `0..extent` that this index names, counting a negative one from the end.
    pub fn as_position(self, extent: usize) -> Option<usize> {
        let index = self.to_int();
        usize::try_from(if index < 0 { index + extent as i128 } else { index }).ok().filter(|&at| at < extent)
    }
}
