//! Building emitted CUDA: for a GPU with NVRTC or nvcc, or with the host's compiler against a small emulation.

mod host_runtime;
mod nvcc;
mod nvrtc;
mod units;

use super::cache::{Cache, CacheEntry};
use super::driver::Executable;
use super::error::{RunError, Stage};
use super::tool::{self, Compiler, Probe};
use crate::codegen::{SourceFile, library};
use host_runtime::HostRuntime;
use nvrtc::Nvrtc;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

const EMULATION: &str = include_str!("emulation/emulation.cpp");
/// Arithmetic as on the device, and a trap at a misaligned vector.
const EMULATION_FLAGS: [&str; 6] = [
    "-Og",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
];

pub(crate) fn probes() -> Vec<Probe> {
    vec![
        Probe { name: "nvcc", found: nvcc::find().map(|nvcc| nvcc.describe()) },
        Probe { name: "NVRTC", found: Nvrtc::find(nvcc::toolkit()).map(|nvrtc| nvrtc.description.clone()) },
        Probe { name: "NVIDIA GPU", found: gpu().map(|gpu| format!("{} (sm_{})", gpu.name, gpu.architecture)) },
    ]
}

#[derive(Clone)]
struct Gpu {
    name: String,
    /// The compute capability without its dot.
    architecture: String,
}

fn gpu() -> Result<Gpu, String> {
    static GPU: OnceLock<Result<Gpu, String>> = OnceLock::new();
    GPU.get_or_init(ask_for_gpu).clone()
}

fn ask_for_gpu() -> Result<Gpu, String> {
    let smi = tool::find("nvidia-smi").ok_or("no NVIDIA GPU or driver (nvidia-smi is not on PATH)")?;
    let query = ["--query-gpu=name,compute_cap", "--format=csv,noheader"];
    let listing = tool::run(Stage::Environment, Command::new(smi).args(query))
        .map_err(|error| format!("no usable NVIDIA GPU: {error}"))?;
    let chosen = std::env::var("ASCFUSE_DEVICE_ID").ok().and_then(|id| id.parse().ok()).unwrap_or(0);
    let (name, capability) = (listing.lines().nth(chosen).and_then(|line| line.rsplit_once(',')))
        .ok_or_else(|| format!("nvidia-smi lists no GPU number {chosen}"))?;
    Ok(Gpu { name: name.to_owned(), architecture: capability.trim().replace('.', "") })
}

/// A model's shared library, and what it was built with.
pub(crate) struct Built {
    model: CacheEntry,
    toolchain: Toolchain,
}

enum Toolchain {
    Host(HostRuntime),
    Nvcc(Compiler),
}

impl Built {
    /// The library, and the entries that it needs to stay in the cache.
    pub fn library(self) -> (PathBuf, Vec<CacheEntry>) {
        let path = self.model.path().join("model.so");
        match self.toolchain {
            Toolchain::Host(runtime) => (path, vec![self.model, runtime.entry]),
            Toolchain::Nvcc(_) => (path, vec![self.model]),
        }
    }

    /// With the driver that runs it in a process of its own.
    pub fn executable(self, cache: &Cache) -> Result<Executable, RunError> {
        let driver = match &self.toolchain {
            Toolchain::Host(runtime) => runtime.driver(cache)?,
            Toolchain::Nvcc(nvcc) => nvcc::build_driver(nvcc, cache)?,
        };
        let program = driver.path().join("driver");
        let (model, mut entries) = self.library();
        entries.push(driver);
        Ok(Executable { driver: program, model, env: Vec::new(), entries })
    }
}

/// Builds for the GPU in this machine: with NVRTC, which is quicker, or with nvcc where there is only that.
pub(crate) fn build_gpu(sources: &[SourceFile], cache: &Cache) -> Result<Built, RunError> {
    let missing = |what: String| {
        RunError::new(Stage::Environment, format!("{what}; `--on sim --target cuda` runs the same code on the host"))
    };
    match (Nvrtc::find(nvcc::toolkit()), gpu()) {
        (Ok(nvrtc), Ok(gpu)) => {
            let runtime = nvrtc::runtime(cache)?;
            let model = nvrtc::build_model(sources, nvrtc, &gpu.architecture, &runtime, cache)?;
            Ok(Built { model, toolchain: Toolchain::Host(runtime) })
        }
        (Ok(_), Err(no_gpu)) => Err(missing(no_gpu)),
        (Err(no_nvrtc), gpu) => match (nvcc::find(), gpu) {
            (Ok(nvcc), Ok(gpu)) => {
                let model = nvcc::build_model(sources, &nvcc, &gpu.architecture, cache)?;
                Ok(Built { model, toolchain: Toolchain::Nvcc(nvcc) })
            }
            (Ok(_), Err(no_gpu)) => Err(missing(no_gpu)),
            (Err(no_nvcc), gpu) => {
                let all: Vec<String> = [Some(no_nvrtc), Some(no_nvcc), gpu.err()].into_iter().flatten().collect();
                Err(missing(all.join("; ")))
            }
        },
    }
}

/// Builds the model's shared library alone. It needs no GPU: without one the code is for Hopper.
pub(crate) fn build_library(sources: &[SourceFile], cache: &Cache) -> Result<(PathBuf, CacheEntry), RunError> {
    let nvcc = nvcc::find().map_err(|missing| RunError::new(Stage::Environment, missing))?;
    let architecture = gpu().map_or_else(|_| "90".to_owned(), |gpu| gpu.architecture);
    let model = nvcc::build_model(sources, &nvcc, &architecture, cache)?;
    Ok((model.path().join("model.so"), model))
}

/// Builds for the host emulation.
pub(crate) fn build_emulated(sources: &[SourceFile], cache: &Cache) -> Result<Built, RunError> {
    // NVIDIA's libraries cannot reach the emulation's memory.
    let sources: Vec<SourceFile> = sources.iter().filter(|file| file.name != library::CUDA_FILE).cloned().collect();
    let sources = &sources[..];
    let runtime = HostRuntime::build("cuda-emulation", &[("emulation.cpp", EMULATION)], cache)?;
    let key = runtime.key("emulated-model").add(EMULATION_FLAGS.join(" "));
    let model = cache.entry(&units::key(key, sources), |folder| {
        let compiler = || {
            let mut command = runtime.compiler();
            command.args(EMULATION_FLAGS);
            command
        };
        runtime.link(&units::compile_all(sources, folder, compiler)?, folder)
    })?;
    Ok(Built { model, toolchain: Toolchain::Host(runtime) })
}
