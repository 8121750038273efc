//! Builds with the CUDA toolkit's own compiler, which makes a library that needs nothing of ascfuse.

use super::units;
use crate::codegen::SourceFile;
use crate::runtime::cache::{Cache, CacheEntry, Key};
use crate::runtime::driver;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool::{self, Compiler};
use std::path::PathBuf;

/// The toolkit that the user has named, or else the one whose nvcc is on `PATH`.
pub(super) fn toolkit() -> Option<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from)
        .find(|root| root.is_dir());
    named.or_else(|| Some(tool::find("nvcc")?.parent()?.parent()?.to_owned()))
}

pub(super) fn find() -> Result<Compiler, String> {
    let path = toolkit().and_then(|root| tool::find(root.join("bin/nvcc"))).or_else(|| tool::find("nvcc"));
    let path = path.ok_or("no nvcc on PATH or under CUDA_HOME; install the CUDA toolkit, version 12 or later")?;
    Compiler::at(path).map_err(|error| error.to_string())
}

pub(super) fn build_driver(nvcc: &Compiler, cache: &Cache) -> Result<CacheEntry, RunError> {
    cache.entry(&Key::new("cuda-driver").add(&nvcc.version).add(driver::SOURCE), |folder| {
        tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
        let arguments = ["-std=c++17", "-DASCFUSE_CUDA", "driver.cpp", "-o", "driver", "-ldl"];
        tool::run(Stage::DeviceCompile, nvcc.command().current_dir(folder).args(arguments)).map(drop)
    })
}

/// `architecture` is a compute capability without its dot.
pub(super) fn build_model(
    sources: &[SourceFile],
    nvcc: &Compiler,
    architecture: &str,
    cache: &Cache,
) -> Result<CacheEntry, RunError> {
    let target = format!("-arch=sm_{architecture}");
    let flags = ["-std=c++17", "-O3", &target, "-lineinfo", "-Xcompiler", "-fPIC"];
    let key = Key::new("nvcc-model").add(&nvcc.version).add(flags.join(" "));
    cache.entry(&units::key(key, sources), |folder| {
        let compiler = || {
            let mut command = nvcc.command();
            command.args(flags);
            command
        };
        let objects = units::compile_all(sources, folder, compiler)?;
        let mut command = nvcc.command();
        command.current_dir(folder).args([&target, "-shared", "-Xlinker", "-Bsymbolic"]).args(objects);
        tool::run(Stage::Link, command.args(["-o", "model.so"])).map(drop)
    })
}
