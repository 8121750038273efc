//! ONNX's element types, and the conversions among them. Those that kernels lack have a dtype that stands in for them.

use crate::graph::builder::{Minifloat, Narrow, Specials};
use crate::graph::error::{Result, error};
use crate::graph::{Builder, DType, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Plain(DType),
    Narrow(Narrow),
}

impl ElementType {
    pub fn from_code(code: i64) -> Result<Self> {
        let refuse = |name: &str| Err(error!("the dtype {name} is not supported; {ALTERNATIVES}"));
        let int = |bits, is_signed| Ok(Self::Narrow(Narrow::Int { bits, is_signed }));
        let float = |exponent_bits, mantissa_bits, specials| {
            Ok(Self::Narrow(Narrow::Float(Minifloat { exponent_bits, mantissa_bits, specials })))
        };
        Ok(Self::Plain(match code {
            1 => DType::F32,
            2 => DType::U8,
            3 => DType::I8,
            4 => DType::U16,
            5 => DType::I16,
            6 => DType::I32,
            7 => DType::I64,
            9 => DType::Bool,
            10 => DType::F16,
            12 => DType::U32,
            13 => DType::U64,
            16 => DType::BF16,
            11 => DType::F64,
            17 => return float(4, 3, Specials::HighestIsNan),
            18 => return float(4, 3, Specials::MinusZeroIsNan),
            19 => return float(5, 2, Specials::Ieee),
            20 => return float(5, 2, Specials::MinusZeroIsNan),
            21 | 22 => return int(4, code == 22),
            23 => return float(2, 1, Specials::None),
            24 => return Ok(Self::Narrow(Narrow::Exponent)),
            25 | 26 => return int(2, code == 26),
            8 => return refuse("string"),
            14 | 15 => return refuse("complex"),
            27 | 28 => return refuse("float6"),
            _ => return refuse(&format!("with code {code}")),
        }))
    }

    pub fn of(b: &Builder, value: Value) -> Self {
        b.narrow_type(value).map_or(Self::Plain(b.dtype(value)), Self::Narrow)
    }

    /// The dtype, where nothing can stand in.
    pub fn plain(self) -> Result<DType> {
        match self {
            Self::Plain(dtype) => Ok(dtype),
            _ => Err(error!("the dtype {self} is not supported here; {ALTERNATIVES}")),
        }
    }

    /// The dtype of a graph's input or output.
    pub fn in_interface(self) -> Result<DType> {
        if let Self::Narrow(narrow) = self { Ok(narrow.holder()) } else { self.plain() }
    }

    /// `x` as this type, by the rules of Cast. `saturates` concerns narrow floats.
    pub fn convert(self, b: &mut Builder, x: Value, saturates: bool) -> Result<Value> {
        if Self::of(b, x) == self {
            return Ok(x);
        }
        let x = b.decoded(x)?;
        match self {
            Self::Plain(dtype) => b.cast(x, dtype),
            Self::Narrow(narrow @ Narrow::Int { .. }) if !b.dtype(x).is_float() => b.low_bits(x, narrow),
            Self::Narrow(narrow) => {
                let wide = Self::Plain(DType::F32).convert(b, x, saturates)?;
                match narrow {
                    Narrow::Int { .. } => b.truncated(wide, narrow),
                    _ => b.encoded(wide, narrow, saturates),
                }
            }
        }
    }
}

const ALTERNATIVES: &str = "use f64, f32, f16, bf16, integers or bool";

impl std::fmt::Display for ElementType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Narrow(narrow) => narrow.fmt(f),
        }
    }
}
