//! The ways to reach a tensor that a user can ask for.

/// How an Ascend kernel reaches a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Strategy {
    /// DMA tiles in the Unified Buffer, and vector instructions.
    Simd,
    /// Threads that compute addresses and read global memory.
    Simt,
    /// The multi-dimensional DMA, which reorders or repeats while it loads.
    Nddma,
}

impl Strategy {
    pub(crate) const ALL: [Self; 3] = [Self::Simd, Self::Simt, Self::Nddma];

    /// As flags and plans spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Simd => "simd",
            Self::Simt => "simt",
            Self::Nddma => "nddma",
        }
    }
}
