//! Builds a model for an NPU, with the commands that CANN's guide gives for bisheng.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cann::Cann;
use super::{build_inputs, is_compiled};
use crate::codegen::SourceFile;
use crate::runtime::cache::{Cache, CacheEntry, Key};
use crate::runtime::driver::{self, Executable};
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool;
use crate::target::ascend::Ascend;

const WITHOUT_CANN: &str = "; `--on sim` needs no CANN";

/// Builds the model and the driver that runs it.
pub(crate) fn build_npu(sources: &[SourceFile], target: &Ascend, cache: &Cache) -> Result<Executable, RunError> {
    let cann = find_cann(WITHOUT_CANN)?;
    let model = build_model(&cann, sources, target, cache)?;
    let driver = build_driver(&cann, cache)?;
    Ok(Executable {
        driver: driver.path().join("driver"),
        model: model.path().join("model.so"),
        env: vec![library_path(&cann)],
        entries: vec![driver, model],
    })
}

/// Asks the card for its SoC.
pub(crate) fn card_name(cache: &Cache) -> Result<Option<String>, RunError> {
    let cann = find_cann(WITHOUT_CANN)?;
    let driver = build_driver(&cann, cache)?;
    driver::card_name(Command::new(driver.path().join("driver")).envs([library_path(&cann)]))
}

fn build_driver(cann: &Cann, cache: &Cache) -> Result<CacheEntry, RunError> {
    cache.entry(&key("npu-driver", cann).add(driver::SOURCE), |folder| {
        tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
        let mut command = compile_command(cann, folder, "driver.cpp");
        tool::run(Stage::DeviceCompile, command.arg("-DASCFUSE_ACL"))?;
        let mut command = link_command(cann, folder, &[object_of("driver.cpp")]);
        tool::run(Stage::Link, command.args(["-ldl", "-o", "driver"])).map(drop)
    })
}

/// ACL's own dependencies lie beside it, also for one who set only the variable that we ask for.
fn library_path(cann: &Cann) -> (OsString, OsString) {
    let mut libraries = cann.root.join("lib64").into_os_string();
    if let Some(others) = std::env::var_os("LD_LIBRARY_PATH").filter(|others| !others.is_empty()) {
        libraries.extend([OsString::from(":"), others]);
    }
    ("LD_LIBRARY_PATH".into(), libraries)
}

/// Builds the model's shared library alone, which needs no device.
pub(crate) fn build_library(
    sources: &[SourceFile],
    target: &Ascend,
    cache: &Cache,
) -> Result<(PathBuf, CacheEntry), RunError> {
    let model = build_model(&find_cann("")?, sources, target, cache)?;
    Ok((model.path().join("model.so"), model))
}

fn find_cann(way_out: &str) -> Result<Cann, RunError> {
    Cann::find().map_err(|missing| RunError::new(Stage::Environment, missing + way_out))
}

fn key(kind: &'static str, cann: &Cann) -> Key {
    let key = Key::new(kind).add(cann.root.as_os_str().as_encoded_bytes());
    key.add(&cann.version).add(&cann.bisheng.version)
}

/// The user's come last, so that they override ours. CANN's own CMake rules read the same variable.
fn kernel_flags(target: &Ascend) -> Result<Vec<String>, RunError> {
    let variable = std::env::var_os("ASCFLAGS").unwrap_or_default();
    let from_variable = variable
        .to_str()
        .and_then(shlex::split)
        .ok_or_else(|| RunError::new(Stage::Configuration, "ASCFLAGS cannot be split into words; check its quotes"))?;
    let mut flags = vec![format!("--npu-arch={}", target.arch.flag())];
    flags.extend(from_variable);
    flags.extend_from_slice(&target.bisheng_flags);
    Ok(flags)
}

fn build_model(cann: &Cann, sources: &[SourceFile], target: &Ascend, cache: &Cache) -> Result<CacheEntry, RunError> {
    let files = build_inputs(sources)?;
    let kernel_flags = kernel_flags(target)?;
    let key = kernel_flags.iter().fold(key("npu-model", cann), Key::add);
    let key = files.iter().fold(key, |key, file| key.add(&file.name).add(&file.text));
    cache.entry(&key, |folder| {
        files.iter().try_for_each(|file| tool::write(&folder.join(&file.name), &file.text))?;
        let compile = |file: &&SourceFile| {
            let mut command = compile_command(cann, folder, &file.name);
            if file.name.ends_with(".asc") {
                command.args(&kernel_flags);
            }
            tool::run(Stage::DeviceCompile, &mut command).map(|_| object_of(&file.name))
        };
        let objects = tool::in_parallel(files.iter().filter(|file| is_compiled(file)), compile);
        let objects = objects.into_iter().collect::<Result<Vec<String>, RunError>>()?;
        tool::run(Stage::Link, link_command(cann, folder, &objects).args(["-ldl", "-shared", "-o", "model.so"]))
            .map(drop)
    })
}

fn object_of(source: &str) -> String {
    format!("{source}.o")
}

fn compile_command(cann: &Cann, folder: &Path, source: &str) -> Command {
    let mut command = cann.bisheng.command();
    command.current_dir(folder).arg(source);
    command.args(["-c", "-std=c++17", "-O2", "-fPIC", "-o", &object_of(source)]);
    command.arg(joined("-I", &cann.root.join("include")));
    command
}

fn link_command(cann: &Cann, folder: &Path, objects: &[String]) -> Command {
    let mut command = cann.bisheng.command();
    command
        .current_dir(folder)
        .args(objects)
        .arg(joined("-L", &cann.root.join("lib64")))
        .args(["-lascendcl", "-lstdc++"]);
    command
}

fn joined(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].into_iter().collect()
}
