//! Hardware as data. Knows nothing of graphs.

pub(crate) mod ascend;
pub(crate) mod cuda;
mod strategy;

pub use strategy::Strategy;

/// The device that a model is compiled for.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one for each compile")]
pub(crate) enum Machine {
    Ascend(ascend::Ascend),
    Cuda(cuda::Cuda),
}

impl Machine {
    pub fn ascend(&self) -> Option<&ascend::Ascend> {
        match self {
            Self::Ascend(ascend) => Some(ascend),
            Self::Cuda(_) => None,
        }
    }

    /// The strategies among which its kernels choose; none if it has only one.
    pub fn strategies(&self) -> &'static [Strategy] {
        match self {
            Self::Ascend(ascend) if ascend.has_simt() && ascend.has_nddma() => &Strategy::ALL,
            Self::Ascend(_) | Self::Cuda(_) => &[],
        }
    }

    /// As plans record it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ascend(ascend) => ascend.arch.name(),
            Self::Cuda(_) => "cuda",
        }
    }
}
