//! The library's public face: `compile`, and what can be done with its result.

#[cfg(test)]
mod accuracy;
mod bench;
mod compiled;
#[cfg(test)]
mod coverage;
mod dump;
mod error;
mod explain;
mod folder;
mod in_process;
mod limit;
mod minimize;
mod options;
mod prefix;
mod report;
mod scheduled;
mod session;
mod stats;
mod threads;
mod tune;
mod tuning;
mod weights;

pub use compiled::{Compiled, compile};
pub use dump::{Ir, dump};
pub use error::Error;
pub use in_process::{DeviceCall, DeviceModel, DeviceTensor, Launch};
pub use minimize::Minimized;
pub use options::{Device, Options, RunOptions, Strategy, Target};
pub use report::Report;
pub use scheduled::library_calls;
pub use session::{Divergence, Session, build_for_simulator, doctor};
pub use stats::{CallStats, CallTiming, KernelStats, Profile, Stats, Timing};
pub use tune::tune;
pub use tuning::{Settings, TunedKernel, Tuning};
