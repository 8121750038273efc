//! Builds the simulator once, and then kernels against it.
//!
//! A model is one translation unit, unoptimised, behind a precompiled header: its code only forwards to the runtime,
//! so compiling quickly matters more than running quickly.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{build_inputs, check_name, embedded, is_compiled, rewrite};
use crate::codegen::{SourceFile, library};
use crate::runtime::cache::{Cache, CacheEntry, Key};
use crate::runtime::driver::{self, Executable};
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool::{self, Compiler};
use crate::target::ascend::{Arch, Ascend};

/// Contraction would fuse a multiplication and an addition that the kernel keeps apart. Frame pointers let the runtime
/// note cheaply where each instruction comes from. Kernels reinterpret registers and pointers freely.
const COMMON_FLAGS: &[&str] =
    &["-std=c++17", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-omit-frame-pointer", "-fno-strict-aliasing"];
/// Fortified jumps refuse to change stacks.
const RUNTIME_FLAGS: &[&str] = &[
    "-O2",
    "-ftree-vectorize",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-exceptions",
    "-fno-semantic-interposition",
    "-U_FORTIFY_SOURCE",
    "-DASCSIM_RUNTIME",
];
/// The sanitizer's library is never linked; the runtime has its own hooks (`sim/src/access.cpp`).
const KERNEL_FLAGS: &[&str] = &["-O0", "-fsanitize=thread", "-fno-builtin", "-fwrapv", "-Wno-unknown-pragmas"];
const GCC_KERNEL_FLAGS: &[&str] = &["-g1", "--param=tsan-instrument-func-entry-exit=0"];
const CLANG_KERNEL_FLAGS: &[&str] = &[
    "-gline-tables-only",
    "-gdwarf-4",
    "-fno-sanitize-thread-func-entry-exit",
    "-mllvm",
    "-tsan-instrument-read-before-write",
];
/// The runtime is compiled in this many parts at once.
const RUNTIME_PARTS: usize = 2;

/// Builds a model's folder, and the driver, for the simulator.
pub(crate) fn build_sim(sources: &[SourceFile], target: &Ascend, cache: &Cache) -> Result<Executable, RunError> {
    let simulator = Simulator::build(Compiler::host()?, target, cache)?;
    let driver = cache.entry(&simulator.key("sim-driver").add(driver::SOURCE), |folder| {
        tool::write(&folder.join("driver.cpp"), driver::SOURCE)?;
        let mut command = simulator.host_command();
        command
            .current_dir(folder)
            .args(["-DASCFUSE_ACL", "driver.cpp", "-o", "driver", "-ldl"])
            .arg(simulator.library());
        tool::run(Stage::Link, &mut command).map(drop)
    })?;

    let mut files = build_inputs(sources)?;
    // The simulator has no aclnn, so the host does the library calls.
    files.retain(|file| file.name != library::ASCEND_FILE);
    let key = simulator.key("sim-model").add(describe(target));
    let key = files.iter().fold(key, |key, file| key.add(&file.name).add(&file.text));
    let model = cache.entry(&key, |folder| {
        let mut command = simulator.compile(&files, folder)?;
        // What the model needs of the C and C++ libraries is already in the driver, and reading them again is slow.
        tool::run(Stage::DeviceCompile, command.args(["-shared", "-nodefaultlibs", "-o"]).arg(folder.join("model.so")))
            .map(drop)
    })?;
    Ok(Executable {
        driver: driver.path().join("driver"),
        model: model.path().join("model.so"),
        env: Vec::new(),
        entries: vec![simulator.runtime, simulator.prelude, driver, model],
    })
}

/// The built simulator, ready to compile kernels for one device.
pub(super) struct Simulator {
    compiler: Compiler,
    target: Ascend,
    /// Holds `include/` and `libascendcl.so`, named as ACL's own library is.
    runtime: CacheEntry,
    prelude: CacheEntry,
}

impl Simulator {
    pub fn build(compiler: Compiler, target: &Ascend, cache: &Cache) -> Result<Self, RunError> {
        let key = Key::new("sim-runtime").add(compiler.path.as_os_str().as_encoded_bytes()).add(&compiler.version);
        let key = key.add([COMMON_FLAGS, RUNTIME_FLAGS].concat().join(" "));
        let key = embedded::FILES.iter().fold(key, |key, (path, text)| key.add(path).add(text));
        let runtime = cache.entry(&key, |folder| build_runtime(&compiler, folder))?;

        let kernel_command = kernel_command(&compiler, target.arch, runtime.path());
        let prelude = cache.entry(&Key::new("sim-prelude").add(tool::shell_line(&kernel_command)), |folder| {
            tool::write(&folder.join("prelude.h"), "#include \"ascsim/prelude.h\"\n")?;
            let mut command = kernel_command;
            if is_clang(&compiler) {
                // The runtime's folder may be evicted and built again, with the same files and new times.
                command.args(["-Xclang", "-fno-pch-timestamp"]);
            }
            command.current_dir(folder).args(["-x", "c++-header", "prelude.h", "-o", "prelude.h.gch"]);
            tool::run(Stage::Environment, &mut command).map(drop)
        })?;
        Ok(Self { compiler, target: target.clone(), runtime, prelude })
    }

    /// The start of a key for something that is built against this simulator.
    fn key(&self, kind: &'static str) -> Key {
        Key::new(kind).add(self.prelude.path().as_os_str().as_encoded_bytes())
    }

    /// Writes the files into `folder` as C++, and returns the command that compiles them, less its output.
    pub fn compile(&self, files: &[&SourceFile], folder: &Path) -> Result<Command, RunError> {
        let mut unit =
            format!("static const bool ascsim_described = ascsim::describe_device(\"{}\");\n", describe(&self.target));
        for file in files {
            check_name(file)?;
            tool::write(&folder.join(&file.name), rewrite::to_cpp(&file.text))?;
            if is_compiled(file) {
                let _ = writeln!(unit, "#include \"{}\"", file.name);
            }
        }
        tool::write(&folder.join("all.cc"), unit)?;
        let mut command = kernel_command(&self.compiler, self.target.arch, self.runtime.path());
        command.arg("-include").arg(self.prelude.path().join("prelude.h")).arg(folder.join("all.cc"));
        Ok(command)
    }

    /// The start of a command that compiles or links plain C++ against the simulated ACL.
    pub fn host_command(&self) -> Command {
        let mut command = self.compiler.command();
        command.args(["-std=c++17", "-fPIC", "-I"]).arg(self.runtime.path().join("include"));
        command
    }

    /// It has no short name, so a program that links it records this path.
    pub fn library(&self) -> PathBuf {
        self.runtime.path().join("libascendcl.so")
    }
}

fn is_clang(compiler: &Compiler) -> bool {
    compiler.version.contains("clang")
}

fn kernel_command(compiler: &Compiler, arch: Arch, runtime: &Path) -> Command {
    let mut command = compiler.command();
    command.args(COMMON_FLAGS).args(KERNEL_FLAGS);
    command.args(if is_clang(compiler) { CLANG_KERNEL_FLAGS } else { GCC_KERNEL_FLAGS });
    command.arg(format!("-D__NPU_ARCH__={}", arch.number())).arg("-I").arg(runtime.join("include"));
    command
}

fn build_runtime(compiler: &Compiler, folder: &Path) -> Result<(), RunError> {
    for (path, text) in embedded::FILES {
        let path = folder.join(path);
        let parent = path.parent().unwrap_or(folder);
        std::fs::create_dir_all(parent).map_err(|error| RunError::io("create", parent, &error))?;
        tool::write(&path, text)?;
    }
    let sources: Vec<&str> = embedded::FILES.iter().map(|file| file.0).filter(|path| path.ends_with(".cpp")).collect();
    let compile_part = |(part, sources): (usize, &[&str])| {
        let unit = format!("part{part}.cc");
        let object = format!("part{part}.o");
        let includes: Vec<String> = sources.iter().map(|path| format!("#include \"{path}\"\n")).collect();
        tool::write(&folder.join(&unit), includes.concat())?;
        let mut command = compiler.command();
        command.current_dir(folder).args(COMMON_FLAGS).args(RUNTIME_FLAGS).args([
            "-Iinclude",
            "-c",
            &unit,
            "-o",
            &object,
        ]);
        tool::run(Stage::Environment, &mut command).map(|_| object)
    };
    let objects = tool::in_parallel(sources.chunks(sources.len().div_ceil(RUNTIME_PARTS)).enumerate(), compile_part);
    let objects = objects.into_iter().collect::<Result<Vec<String>, RunError>>()?;
    let mut command = compiler.command();
    command.current_dir(folder).args(&objects).args([
        "-shared",
        "-Wl,-Bsymbolic-functions",
        "-ldl",
        "-o",
        "libascendcl.so",
    ]);
    tool::run(Stage::Environment, &mut command)?;
    objects.iter().for_each(|object| drop(std::fs::remove_file(folder.join(object))));
    Ok(())
}

/// The device as `sim/src/device.h` reads it.
fn describe(target: &Ascend) -> String {
    let Ascend { arch, cores, clock_mhz, ub_bytes, ub_reserved_bytes, l2_bytes, costs, .. } = target;
    let mut text = format!(
        "arch={},cores={cores},clock_mhz={clock_mhz},ub_bytes={ub_bytes},ub_reserved_bytes={ub_reserved_bytes},\
         ub_bytes_beside_simt={},l2_bytes={l2_bytes},cube_cores={}",
        arch.number(),
        target.ub_bytes_beside_simt(),
        target.cube_cores()
    );
    let tables = [serde_json::json!(costs), serde_json::json!(target.cube())];
    for (name, value) in tables.iter().filter_map(serde_json::Value::as_object).flatten() {
        let _ = write!(text, ",{name}={value}");
    }
    text
}
