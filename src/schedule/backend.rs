//! What the neutral stages ask of a back end: can you run this kernel, at what cost, and how?

use super::unroll::Hints;
use super::{Failure, Kernel};
use crate::analysis::cost::{Assumed, Rates};
use crate::analysis::loops::Label;
use crate::graph::{Graph, Ranges};
use crate::target::Strategy;
use std::sync::Arc;

pub(crate) trait Backend: Sync {
    /// A kernel in the kernel IR, ready to be printed.
    type Schedule: Send
    where
        Self: Sized;

    /// The device's peak rates, which give a bound on any kernel's time.
    fn rates(&self) -> Rates;

    /// The microseconds that the best schedule takes at these sizes.
    fn estimate(&self, kernel: &Kernel, sizes: Assumed, settings: &KernelSettings) -> Result<f64, Failure>;

    /// Whether its kernels may hold f64.
    fn computes_doubles(&self) -> bool {
        false
    }

    /// Whether kernels that read one tensor gain by sharing their loops, even where that saves few bytes.
    fn gains_from_shared_loops(&self) -> bool {
        false
    }

    /// Whether a dynamic kernel may hold its work [apart](Kernel::apart) too, and take that way at some sizes.
    fn chooses_launches_by_size(&self) -> bool {
        false
    }

    /// The values that had better pass through memory between two kernels, each with the reason.
    fn cuts(&self, _kernel: &Kernel, _settings: &KernelSettings) -> Vec<(Label, String)> {
        Vec::new()
    }

    fn schedule(
        &self,
        kernel: &Kernel,
        dims: &Dimensions,
        settings: &KernelSettings,
    ) -> Result<Self::Schedule, Failure>
    where
        Self: Sized;
}

/// The unbound dimensions of a program, as its kernels get them.
#[derive(Debug)]
pub(crate) struct Dimensions {
    /// Sorted.
    pub names: Vec<Arc<str>>,
    pub ranges: Ranges,
}

impl Dimensions {
    pub fn of(graph: &Graph) -> Self {
        Self { names: graph.dims().into_iter().map(Arc::from).collect(), ranges: graph.ranges() }
    }
}

/// What applies to one kernel. A back end follows each setting wherever it is legal, and chooses the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct KernelSettings {
    pub strategy: Option<Strategy>,
    pub strict_rounding: bool,
    /// Whether one of its nodes is a MatMul.
    pub has_dot: bool,
    /// About how many elements a tile should hold.
    pub tile_elements: Option<i64>,
    pub cores: Option<i64>,
    pub buffering: Option<i64>,
    pub hints: Hints,
}
