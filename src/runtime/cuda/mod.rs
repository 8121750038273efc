//! Building emitted CUDA: with nvcc for a GPU, or with the host's compiler against a small emulation.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::{Cache, Entry, Key};
use super::driver::{self, Executable};
use super::error::{RunError, Stage};
use super::tool::{self, Compiler, Probe};
use crate::codegen::SourceFile;

const EMULATION_HEADER: &str = include_str!("emulation/cuda_runtime.h");
const EMULATION_SOURCE: &str = include_str!("emulation/emulation.cpp");
/// Kernels compiled as one unit, since starting a compiler costs more than a kernel does.
const FILES_PER_UNIT: usize = 8;

pub(crate) fn probes() -> Vec<Probe> {
    vec![
        Probe { name: "nvcc", found: nvcc().map(|nvcc| nvcc.describe()) },
        Probe { name: "NVIDIA GPU", found: gpu().map(|gpu| format!("{} (sm_{})", gpu.name, gpu.architecture)) },
    ]
}

fn nvcc() -> Result<Compiler, String> {
    let in_toolkit = |variable| tool::find(Path::new(&std::env::var_os(variable)?).join("bin/nvcc"));
    let path = ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(in_toolkit).or_else(|| tool::find("nvcc"));
    let path = path.ok_or("no nvcc on PATH or under CUDA_HOME; install the CUDA toolkit, version 12 or later")?;
    Compiler::at(path).map_err(|error| error.to_string())
}

struct Gpu {
    name: String,
    /// The compute capability without its dot.
    architecture: String,
}

fn gpu() -> Result<Gpu, String> {
    let smi = tool::find("nvidia-smi").ok_or("no NVIDIA GPU or driver (nvidia-smi is not on PATH)")?;
    let query = ["--query-gpu=name,compute_cap", "--format=csv,noheader"];
    let listing = tool::run(Stage::Environment, Command::new(smi).args(query))
        .map_err(|error| format!("no usable NVIDIA GPU: {error}"))?;
    let chosen = std::env::var("ASCFUSE_DEVICE_ID").ok().and_then(|id| id.parse().ok()).unwrap_or(0);
    let (name, capability) = (listing.lines().nth(chosen).and_then(|line| line.rsplit_once(',')))
        .ok_or_else(|| format!("nvidia-smi lists no GPU number {chosen}"))?;
    Ok(Gpu { name: name.to_owned(), architecture: capability.trim().replace('.', "") })
}

/// Builds for the GPU in this machine.
pub(crate) fn build_gpu(sources: &[SourceFile], cache: &Cache) -> Result<Executable, RunError> {
    let (nvcc, gpu) = match (nvcc(), gpu()) {
        (Ok(nvcc), Ok(gpu)) => (nvcc, gpu),
        (nvcc, gpu) => {
            let missing: Vec<String> = [nvcc.err(), gpu.err()].into_iter().flatten().collect();
            let way_out = "`--on sim --target cuda` runs the same code on the host";
            return Err(RunError::new(Stage::Environment, format!("{}; {way_out}", missing.join("; "))));
        }
    };
    let key = Key::new("cuda-driver").add(&nvcc.version).add(driver::SOURCE);
    let driver = cache.entry(&key, |folder| {
        tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
        let arguments = ["-std=c++17", "-DASCFUSE_CUDA", "driver.cpp", "-o", "driver", "-ldl"];
        tool::run(Stage::DeviceCompile, nvcc.command().current_dir(folder).args(arguments)).map(drop)
    })?;
    let model = build_with_nvcc(sources, &nvcc, &gpu.architecture, cache)?;
    Ok(executable(driver, model))
}

/// Builds the model's shared library alone. It needs no GPU: without one the code is for Hopper.
pub(crate) fn build_library(sources: &[SourceFile], cache: &Cache) -> Result<(PathBuf, Entry), RunError> {
    let nvcc = nvcc().map_err(|missing| RunError::new(Stage::Environment, missing))?;
    let architecture = gpu().map_or_else(|_| "90".to_owned(), |gpu| gpu.architecture);
    let model = build_with_nvcc(sources, &nvcc, &architecture, cache)?;
    Ok((model.path().join("model.so"), model))
}

fn build_with_nvcc(sources: &[SourceFile], nvcc: &Compiler, arch: &str, cache: &Cache) -> Result<Entry, RunError> {
    let arch = format!("-arch=sm_{arch}");
    let compile = ["-O3", &arch, "-lineinfo", "-Xcompiler", "-fPIC"];
    build_model(sources, nvcc, &compile, &[&arch, "-shared"], cache)
}

/// Builds for the host emulation.
pub(crate) fn build_emulated(sources: &[SourceFile], cache: &Cache) -> Result<Executable, RunError> {
    let host = Compiler::host()?;
    let key = Key::new("cuda-emulation").add(&host.version).add(driver::SOURCE);
    let runtime = cache.entry(&key.add(EMULATION_HEADER).add(EMULATION_SOURCE), |folder| {
        tool::write(&folder.join("cuda_runtime.h"), EMULATION_HEADER)?;
        tool::write(&folder.join("emulation.cpp"), EMULATION_SOURCE)?;
        tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
        // The model finds the emulation among the symbols that the driver exports.
        let flags = ["-std=c++17", "-O1", "-I.", "-DASCFUSE_CUDA", "-rdynamic", "-o", "driver"];
        let files = ["driver.cpp", "emulation.cpp", "-ldl"];
        tool::run(Stage::DeviceCompile, host.command().current_dir(folder).args(flags).args(files)).map(drop)
    })?;
    let include = format!("-I{}", runtime.path().display());
    let like_the_device = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"];
    let trap_misalignment = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"];
    let compile = [&["-std=c++17", "-Og", "-fPIC", &include][..], &like_the_device, &trap_misalignment, &["-xc++"]];
    let model = build_model(sources, &host, &compile.concat(), &["-shared"], cache)?;
    Ok(executable(runtime, model))
}

fn executable(driver: Entry, model: Entry) -> Executable {
    let (driver_path, model_path) = (driver.path().join("driver"), model.path().join("model.so"));
    Executable { driver: driver_path, model: model_path, env: Vec::new(), entries: vec![driver, model] }
}

fn build_model(
    sources: &[SourceFile],
    compiler: &Compiler,
    compile: &[&str],
    link: &[&str],
    cache: &Cache,
) -> Result<Entry, RunError> {
    let key = compile.iter().chain(link).fold(Key::new("cuda-model").add(&compiler.version), Key::add);
    let code: Vec<&SourceFile> = sources.iter().filter(|file| file.name != "plan.json").collect();
    let key = code.iter().fold(key, |key, file| key.add(&file.name).add(&file.text));
    cache.entry(&key, |folder| {
        code.iter().try_for_each(|file| tool::write(&folder.join(&file.name), &file.text))?;
        let includes: Vec<String> = (code.iter().filter(|file| file.name.ends_with(".cu")))
            .map(|file| format!("#include \"{}\"\n", file.name))
            .collect();
        let compile_unit = |(number, includes): (usize, &[String])| {
            let (source, object) = (format!("unit-{number}.cu"), format!("unit-{number}.o"));
            tool::write(&folder.join(&source), includes.concat())?;
            let files = ["-c", &source, "-o", &object];
            tool::run(Stage::DeviceCompile, compiler.command().current_dir(folder).args(compile).args(files))?;
            Ok(object)
        };
        let objects: Vec<Result<String, RunError>> =
            tool::in_parallel(includes.chunks(FILES_PER_UNIT).enumerate(), compile_unit);
        let objects = objects.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut command = compiler.command();
        tool::run(Stage::Link, command.current_dir(folder).args(link).args(objects).args(["-o", "model.so"])).map(drop)
    })
}
