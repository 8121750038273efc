//! The ways in which a correct device may round. The comparison accepts what any of them gives.

use crate::graph::{DType, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// Each operator's result is rounded to its dtype, as without fusion.
    EachOperator,
    /// 16-bit results stay in f32, as inside one kernel.
    Wide,
    /// Each inexact result is off by a few units in its last place, and each 16-bit node is rounded or not, at random.
    Jittered { seed: u64 },
}

/// How one node's float results are rounded.
pub struct Rounder {
    /// The dtype in which results are kept.
    pub storage: DType,
    dtype: DType,
    seed: Option<u64>,
}

impl Rounding {
    pub fn of_node(self, index: usize, dtype: DType) -> Rounder {
        let seed = if let Self::Jittered { seed } = self { Some(mix(mix(seed) ^ index as u64)) } else { None };
        let is_wide = dtype.is_float() && (self == Self::Wide || seed.is_some_and(|seed| seed & 1 == 0));
        Rounder { storage: if is_wide { DType::F32 } else { dtype }, dtype, seed }
    }
}

impl Rounder {
    /// The largest relative error that jitter adds to an f32 result: 8 to 16 units in the last place.
    const F32_JITTER: f64 = 1.0 / (1 << 20) as f64;

    /// A result that needs no rounding beyond its storage, such as a maximum.
    pub fn exact(&self, value: f64) -> Scalar {
        Scalar::from_f64(self.storage, value)
    }

    /// A correctly rounded operation: it has no error where the dtype holds the result.
    pub fn arithmetic(&self, value: f64) -> Scalar {
        let is_exact = self.seed.is_none() || Scalar::from_f64(self.dtype, value).to_f64() == value;
        if is_exact { self.exact(value) } else { self.approximate(value, value.abs()) }
    }

    /// A function or a sum, whose error in f32 is in proportion to `scale`.
    pub fn approximate(&self, value: f64, scale: f64) -> Scalar {
        let Some(seed) = self.seed.filter(|_| value.is_finite() && scale.is_finite()) else { return self.exact(value) };
        let last_place = match self.dtype {
            DType::F16 => 1.0 / 2048.0,
            DType::BF16 => 1.0 / 256.0,
            _ => 0.0,
        };
        // Equal values get equal errors, as on a device, so ties stay ties.
        let share = mix(seed ^ value.to_bits()) as i64 as f64 / i64::MAX as f64;
        self.exact(value + share * (scale * Self::F32_JITTER + value.abs() * last_place))
    }

    pub fn is_jittered(&self) -> bool {
        self.seed.is_some()
    }
}

fn mix(value: u64) -> u64 {
    fastrand::Rng::with_seed(value).u64(..)
}
