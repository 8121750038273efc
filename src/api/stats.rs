//! What a run counted or timed.

use serde::{Deserialize, Serialize};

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
    /// On the Ascend simulator, what it counted for each of the kernel's launches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<KernelStats>,
}
