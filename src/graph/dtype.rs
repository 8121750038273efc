//! Element types and single values of them.

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    BF16,
    /// Signed, 8 bits.
    I8,
    /// Signed, 16 bits.
    I16,
    /// Signed, 32 bits.
    I32,
    /// Signed, 64 bits.
    I64,
    /// Unsigned, 8 bits.
    U8,
    /// Unsigned, 16 bits.
    U16,
    /// Unsigned, 32 bits.
    U32,
    /// Unsigned, 64 bits.
    U64,
    /// One byte, holding 0 or 1.
    Bool,
    /// IEEE double precision. Only CUDA computes in it; on Ascend it must follow from constants.
    F64,
}

impl DType {
    /// Bytes in one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// The name used in graph files and plans.
    pub fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::Bool => "bool",
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether it is a 16-bit float.
    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The type in which its arithmetic is done: f32 for a 16-bit float, and any other itself.
    pub(crate) fn widened(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The float type in which a function of it is computed: f32, unless it is f64.
    pub(crate) fn as_float(self) -> Self {
        if self == Self::F64 { self } else { Self::F32 }
    }

    pub(crate) fn is_signed_int(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The least and greatest value of an integer type or bool.
    pub(crate) fn int_range(self) -> (i128, i128) {
        let bits = 8 * self.bytes();
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed_int() => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            _ => (0, (1 << bits) - 1),
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

/// One element, as its stored bits (zero-extended), so that equality and hashing are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Scalar {
    pub dtype: DType,
    pub bits: u64,
}

impl Scalar {
    /// Rounds to a float type; truncates and saturates to an integer type.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        // 16-bit floats round from f32, as in a kernel. `half`'s `from_f64` drops bits that decide a near tie.
        let single = value as f32;
        let bits = match dtype {
            DType::F64 => value.to_bits(),
            DType::F32 => single.to_bits().into(),
            DType::F16 => half::f16::from_f32(single).to_bits().into(),
            DType::BF16 => half::bf16::from_f32(single).to_bits().into(),
            DType::Bool => (value != 0.0).into(),
            _ => return Self::from_int(dtype, (value as i128).clamp(dtype.int_range().0, dtype.int_range().1)),
        };
        Self { dtype, bits }
    }

    /// Wraps to an integer type; rounds to a float type.
    pub fn from_int(dtype: DType, value: i128) -> Self {
        match dtype {
            DType::Bool => Self { dtype, bits: (value != 0).into() },
            DType::F64 => Self::from_f64(dtype, value as f64),
            _ if dtype.is_float() => Self::from_f64(dtype, f64::from(value as f32)),
            _ => Self { dtype, bits: value as u64 & (u64::MAX >> (64 - 8 * dtype.bytes())) },
        }
    }

    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F64 => f64::from_bits(self.bits),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F16 => half::f16::from_bits(self.bits as u16).into(),
            DType::BF16 => half::bf16::from_bits(self.bits as u16).into(),
            _ => self.to_int() as f64,
        }
    }

    pub fn to_int(self) -> i128 {
        let unused = 64 - 8 * self.dtype.bytes();
        match self.dtype {
            dtype if dtype.is_float() => self.to_f64() as i128,
            dtype if dtype.is_signed_int() => ((self.bits << unused) as i64 >> unused).into(),
            _ => self.bits.into(),
        }
    }
}

impl Scalar {
    /// The element at `position` of a little-endian array.
    pub fn read(dtype: DType, bytes: &[u8], position: usize) -> Self {
        let width = dtype.bytes();
        let bits = match bytes[position * width..(position + 1) * width] {
            [a] if dtype == DType::Bool => (a != 0).into(),
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            _ => unreachable!("every dtype takes 1, 2, 4 or 8 bytes"),
        };
        Self { dtype, bits }
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_int()),
        }
    }
}

impl DType {
    /// A position here is the dtype's number in `model.h`, so a new one goes last.
    pub(crate) const ALL: [Self; 13] = {
        use DType::*;
        [F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool, F64]
    };

    pub(crate) fn is_int(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// The names that NumPy, PyTorch, ONNX and C use.
    fn other_names(self) -> &'static [&'static str] {
        match self {
            Self::F64 => &["float64", "double", "fp64"],
            Self::F32 => &["float32", "float", "fp32", "single"],
            Self::F16 => &["float16", "half", "fp16"],
            Self::BF16 => &["bfloat16", "bfloat"],
            Self::I8 => &["int8", "s8"],
            Self::I16 => &["int16", "s16", "short"],
            Self::I32 => &["int32", "s32"],
            Self::I64 => &["int64", "s64", "long"],
            Self::U8 => &["uint8"],
            Self::U16 => &["uint16"],
            Self::U32 => &["uint32"],
            Self::U64 => &["uint64"],
            Self::Bool => &["boolean", "bool_"],
        }
    }
}

impl std::str::FromStr for DType {
    type Err = super::GraphError;

    /// Takes the usual spellings in any case: `f16`, `float16`, `half`, `torch.float16`, `DT_FLOAT16`, `int32_t`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_lowercase();
        let name = lower.rsplit('.').next().unwrap_or_default().trim_start_matches("dt_").trim_end_matches("_t");
        let spellings = |dtype: Self| dtype.other_names().iter().copied().chain([dtype.name()]);
        Self::ALL.into_iter().find(|&dtype| spellings(dtype).any(|spelling| spelling == name)).ok_or_else(|| {
            let hint = super::error::suggestion(name, Self::ALL.into_iter().flat_map(spellings));
            super::error::error!("unknown dtype `{text}` (known: {}){hint}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
