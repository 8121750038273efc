//! The ways in which a correct device may round. The comparison accepts what any of them gives.

use crate::graph::{DType, Scalar};

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// Each operator's result is rounded to its dtype, as without fusion.
    EachOperator,
    /// 16-bit results stay in f32, as inside one kernel.
    Wide,
    /// So do the sums of matrix products, as when the work after them shares their kernel.
    WideSums,
    /// As `Wide`, but an output is rounded before anything else reads it, as a quantiser's scale is by its kernel.
    AtOutputs,
    /// Each inexact result is off by a few units in its last place, and each 16-bit node is rounded or not, at random.
    /// This is worse than any device, so that a few runs bound the unluckiest of a million elements.
    Jittered { seed: u64, hf32: bool },
    /// As `Jittered` in f32, but a 16-bit result is never off by more than rounding it would make it. This is about
    /// as bad as a device, so it shows how far the elements may be off on average.
    Lifelike { seed: u64, hf32: bool },
    /// As `Lifelike`, and a cast, a rounding or a comparison also crosses any [tie](super::ties) that is within reach.
    AcrossTies { seed: u64, hf32: bool },
}

/// Where a node's result goes.
#[derive(Clone, Copy)]
pub struct Destination {
    /// It is an output, perhaps in another shape.
    pub is_output: bool,
    /// It reaches the outputs without further arithmetic.
    pub is_final: bool,
}

/// How one node's float results are rounded.
#[derive(Clone, Copy)]
pub struct Rounder {
    /// The dtype in which results are kept.
    pub storage: DType,
    /// Whether that holds for the sums of a 16-bit matrix product too, which a library would round.
    pub keeps_sums: bool,
    dtype: DType,
    jitter: Option<Jitter>,
}

#[derive(Clone, Copy)]
struct Jitter {
    seed: u64,
    /// Whether all f32 errors go the same way, as those of a polynomial do over a short range.
    leans: bool,
    coarse: CoarseError,
    /// Whether the factors of an f32 product may be rounded to HF32.
    hf32: bool,
}

/// What a 16-bit result is off by, beyond its error in f32.
#[derive(Clone, Copy)]
enum CoarseError {
    None,
    /// Up to half of its last place: a rounding error, but a fresh one in each run.
    HalfPlace,
    /// Up to the most that rounding can change any value, relative to its size.
    WorstCase,
}

impl Rounding {
    pub fn of_node(self, index: usize, dtype: DType, role: Destination) -> Rounder {
        let of_this_node = |seed: u64| mix(mix(seed) ^ index as u64);
        let (is_wide, jitter) = match self {
            Self::EachOperator => (false, None),
            Self::Wide | Self::WideSums => (true, None),
            Self::AtOutputs => (!role.is_output, None),
            Self::Jittered { seed, hf32 } => {
                let seed = of_this_node(seed);
                (seed & 1 == 0, Some(Jitter { seed, leans: false, coarse: CoarseError::WorstCase, hf32 }))
            }
            Self::Lifelike { seed, hf32 } | Self::AcrossTies { seed, hf32 } => {
                let seed = of_this_node(seed);
                let (is_wide, coarse) = match seed % 3 {
                    0 => (false, CoarseError::None),
                    // A final result is rounded as an output anyway, which must not count twice.
                    1 if !role.is_final => (true, CoarseError::HalfPlace),
                    _ => (true, CoarseError::None),
                };
                (is_wide, Some(Jitter { seed, leans: seed & 1 == 0, coarse, hf32 }))
            }
        };
        let storage = if is_wide { dtype.widened() } else { dtype };
        let keeps_sums = storage != dtype && (self == Self::WideSums || jitter.is_some());
        Rounder { storage, keeps_sums, dtype, jitter }
    }
}

impl Rounder {
    /// The largest relative error that jitter adds to an f32 result: 8 to 16 units in the last place.
    const F32_JITTER: f64 = 1.0 / (1 << 20) as f64;
    /// The same for an f64.
    const F64_JITTER: f64 = 1.0 / (1u64 << 49) as f64;

    /// A result that needs no rounding beyond its storage, such as a maximum.
    pub fn exact(&self, value: f64) -> Scalar {
        Scalar::from_f64(self.storage, value)
    }

    /// A correctly rounded operation: it has no error where the dtype holds the result.
    pub fn arithmetic(&self, value: f64) -> Scalar {
        // An f64 has been rounded already. If an f32 holds it, that all but surely lost nothing.
        let holder = if self.dtype == DType::F64 { DType::F32 } else { self.dtype };
        let is_exact = self.jitter.is_none() || Scalar::from_f64(holder, value).to_f64() == value;
        if is_exact { self.exact(value) } else { self.approximate(value, value.abs()) }
    }

    /// A function or a sum, whose error in f32 or f64 is in proportion to `scale`.
    pub fn approximate(&self, value: f64, scale: f64) -> Scalar {
        let Some(jitter) = self.jitter.filter(|_| value.is_finite() && scale.is_finite()) else {
            return self.exact(value);
        };
        let half_place_of_one = match self.dtype {
            DType::F16 => 1.0 / 2048.0,
            DType::BF16 => 1.0 / 256.0,
            _ => 0.0,
        };
        let coarse_error = match jitter.coarse {
            CoarseError::None => 0.0,
            CoarseError::HalfPlace => half_place_of_one * power_of_two_below(value),
            CoarseError::WorstCase => half_place_of_one * value.abs(),
        };
        // Equal values get equal errors, as on a device, so ties stay ties.
        let share = signed_share(jitter.seed ^ value.to_bits());
        let fine_share = if jitter.leans { signed_share(jitter.seed) } else { share };
        let fine_error = if self.dtype == DType::F64 { Self::F64_JITTER } else { Self::F32_JITTER };
        self.exact(value + fine_share * scale * fine_error + share * coarse_error)
    }

    /// A factor of a 16-bit product, which the matrix unit takes in 16 bits. Attention scales its weights only after
    /// rounding them, so one that needs rounding may get any error of that size.
    pub fn factor(&self, value: f64) -> Scalar {
        match self.jitter {
            Some(_) => self.arithmetic(value),
            None => self.exact(Scalar::from_f64(self.dtype, value).to_f64()),
        }
    }

    /// Whether this is an f32 product whose factors go through [`Self::in_hf32`].
    pub fn uses_hf32(&self) -> bool {
        self.dtype == DType::F32 && self.jitter.is_some_and(|jitter| jitter.hf32)
    }

    /// A factor with the error of a rounding to 10 bits of mantissa, which is the coarser of the two forms of HF32.
    pub fn in_hf32(&self, value: f64) -> Scalar {
        const DROPPED_BITS: u32 = (1 << 13) - 1;
        let is_rounded = value.is_finite() && (value as f32).to_bits() & DROPPED_BITS != 0;
        let share = self.jitter.filter(|_| is_rounded).map(|jitter| signed_share(jitter.seed ^ value.to_bits()));
        self.exact(share.map_or(value, |share| value + share * value.abs() / 2048.0))
    }

    pub fn is_jittered(&self) -> bool {
        self.jitter.is_some()
    }
}

fn power_of_two_below(value: f64) -> f64 {
    const EXPONENT_BITS: u64 = 0x7ff << 52;
    f64::from_bits(value.to_bits() & EXPONENT_BITS)
}

/// Between -1 and 1.
fn signed_share(seed: u64) -> f64 {
    mix(seed) as i64 as f64 / i64::MAX as f64
}

fn mix(value: u64) -> u64 {
    fastrand::Rng::with_seed(value).u64(..)
}
