//! What a run counted or timed.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What the Ascend simulator counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The version of this format.
    pub version: u32,
    /// One for each launch on the device.
    pub kernels: Vec<KernelStats>,
    /// The operators that the host ran.
    pub library_calls: Vec<CallStats>,
}

/// One launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelStats {
    /// The kernel's name in the plan.
    pub name: String,
    /// Bytes read from global memory.
    pub gm_read_bytes: u64,
    /// Bytes written to it.
    pub gm_write_bytes: u64,
    /// The timing model's estimate.
    pub estimated_cycles: u64,
    /// Further counters, which `docs/simulator.md` lists.
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

/// One library call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallStats {
    /// The user's node.
    pub node: String,
    /// The operator's type.
    pub op: String,
}

/// One kernel's speed, beside that of a plain copy.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The kernel's name in the plan.
    pub name: String,
    /// Measured on a device, or estimated by the simulator.
    pub microseconds: f64,
    /// Whether it is an estimate.
    pub estimated: bool,
    /// The least traffic: each element that is used, once.
    pub bytes: u64,
    /// The time of a copy with as much traffic.
    pub copy_microseconds: f64,
    /// That, or the time of its matrix products at the device's peak rate, whichever is longer.
    pub limit_microseconds: f64,
    /// On the Ascend simulator, what it counted for each of the kernel's launches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<KernelStats>,
    #[serde(skip)]
    pub(super) is_skipped: bool,
}

/// One library call's speed, beside its limit.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallTiming {
    /// The user's node.
    pub node: String,
    /// The operator's type.
    pub op: String,
    /// Measured on a device. `None` where the host does the call, as it does for a simulator.
    pub microseconds: Option<f64>,
    /// Those of its operands and results.
    pub bytes: u64,
    /// The time of a copy with as much traffic.
    pub copy_microseconds: f64,
    /// That, or the time of its multiplications at the device's peak rate, whichever is longer.
    pub limit_microseconds: f64,
    /// The kernels whose work it did too, and which a run therefore does not launch.
    pub folded: Vec<String>,
}

/// Where a model's time goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// One for each of the plan's kernels.
    pub kernels: Vec<Timing>,
    /// One for each of its library calls.
    pub library_calls: Vec<CallTiming>,
}

impl Profile {
    /// The kernels that a run launches: all but those that were [folded](CallTiming::folded) into a call, and those
    /// that would [repeat](crate::plan::Kernel::repeats) an input which has its full size.
    pub fn launched(&self) -> impl Iterator<Item = &Timing> {
        let folded: BTreeSet<&String> = self.library_calls.iter().flat_map(|call| &call.folded).collect();
        self.kernels.iter().filter(move |kernel| !kernel.is_skipped && !folded.contains(&kernel.name))
    }

    /// The sum of those kernels and of the library calls that have a time.
    pub fn total_microseconds(&self) -> f64 {
        let calls = self.library_calls.iter().filter_map(|call| call.microseconds);
        self.launched().map(|kernel| kernel.microseconds).chain(calls).fold(0.0, |total, time| total + time)
    }
}
