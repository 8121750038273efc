//! The tuning file: for each kernel, the settings that measured best.

use super::{Error, Strategy};
use crate::analysis::loops::Nest;
use crate::graph::decode_text;
use crate::schedule::{Kernel, KernelSettings, Program};
use serde::{Deserialize, Serialize};
use std::path::Path;

const VERSION: u32 = 1;

/// What [`tune`](super::tune) found. Put it in [`Options::tuning`](super::Options::tuning).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tuning {
    /// The version of this format.
    pub version: u32,
    /// As in the plan.
    pub target: String,
    /// `sim`, whose times are estimates, `npu` or `cuda`.
    pub device: String,
    /// One for each distinct kernel.
    pub kernels: Vec<TunedKernel>,
}

/// The best that was found for one kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TunedKernel {
    /// Its name in the plan that was tuned.
    pub name: String,
    /// A hash of its loops, by which it is found again in any model.
    pub fingerprint: String,
    /// What to compile it with.
    pub settings: Settings,
    /// Its time with those settings.
    pub microseconds: f64,
    /// Its time as the cost model schedules it.
    pub untuned_microseconds: f64,
    /// How many different forms of it were timed.
    pub trials: usize,
}

/// Overrides for one kernel. Whatever is left out is for the cost model to choose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Preferred wherever it is legal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// About how many elements a tile holds, as far as they fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tile_elements: Option<u32>,
    /// The most cores or multiprocessors to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<u32>,
    /// How many tiles are in flight: 1 or 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffering: Option<u32>,
}

impl Tuning {
    pub(super) fn new(target: &str, device: &str, kernels: Vec<TunedKernel>) -> Self {
        Self { version: VERSION, target: target.into(), device: device.into(), kernels }
    }

    /// Reads a file that holds [`Tuning::to_json`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = path.as_ref();
        let foreign = |why: serde_json::Error| {
            Error::folder(path, format!("not a tuning file ({why}); `ascfuse tune` writes one"))
        };
        let bytes = std::fs::read(path).map_err(|why| Error::folder(path, why))?;
        let text = &decode_text(&bytes).map_err(|why| Error::folder(path, why))?;
        match serde_json::from_str::<Versioned>(text).map_err(foreign)?.version {
            VERSION => serde_json::from_str(text).map_err(foreign),
            other => Err(Error::folder(
                path,
                format!("its version is {other}, and this ascfuse reads {VERSION}; upgrade, or tune again"),
            )),
        }
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// A warning, if the file is of no use for this program.
    pub(super) fn misfit(&self, program: &Program) -> Option<String> {
        let fits = program.kernels.iter().any(|kernel| self.settings(kernel, "").is_some());
        (!fits && !self.kernels.is_empty())
            .then(|| "no kernel of the tuning file is in this model at these sizes; tune it again".into())
    }

    /// Kernels that are alike share a fingerprint, so among those the name decides.
    pub(super) fn settings(&self, kernel: &Kernel, name: &str) -> Option<&Settings> {
        let fingerprint = fingerprint(kernel);
        let alike = self.kernels.iter().filter(|tuned| tuned.fingerprint == fingerprint);
        alike.min_by_key(|tuned| tuned.name != name).map(|tuned| &tuned.settings)
    }
}

impl Settings {
    /// A strategy that the user asked for outranks the tuned one.
    pub(super) fn beneath(&self, asked: &KernelSettings) -> KernelSettings {
        let number = |setting: Option<u32>| setting.map(|value| i64::from(value).max(1));
        KernelSettings {
            strategy: asked.strategy.or(self.strategy),
            tile_elements: number(self.tile_elements),
            cores: number(self.cores),
            buffering: number(self.buffering),
            ..asked.clone()
        }
    }
}

pub(super) fn fingerprint(kernel: &Kernel) -> String {
    let loops: Vec<String> = kernel.nests.iter().map(Nest::listing).collect();
    blake3::hash(loops.join("\n").as_bytes()).to_hex()[..16].to_owned()
}
