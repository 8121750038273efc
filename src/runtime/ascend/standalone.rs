//! Builds any Ascend C sources for the simulator, taking the arguments that a compiler would.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::simulator::Simulator;
use crate::codegen::SourceFile;
use crate::runtime::cache::Cache;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tool::{self, Compiler};
use crate::target::ascend::Ascend;

/// Compiles each `.asc` among `arguments` for the simulator, and leaves the rest to the host's C++ compiler.
pub(crate) fn build_standalone(arguments: &[OsString], output: &Path, target: &Ascend) -> Result<(), RunError> {
    let simulator = Simulator::build(Compiler::host()?, target, &Cache::open()?)?;
    let scratch = tempfile::tempdir().map_err(|error| RunError::io("write to", &std::env::temp_dir(), &error))?;
    let starts_with = |argument: &OsString, flag: &str| argument.as_encoded_bytes().starts_with(flag.as_bytes());
    let (kernels, mut others): (Vec<OsString>, Vec<OsString>) =
        arguments.iter().cloned().partition(|argument| Path::new(argument).extension() == Some("asc".as_ref()));
    let only_compiles = others.iter().any(|argument| argument == "-c");
    let shared_flags: Vec<OsString> = others
        .iter()
        .filter(|flag| ["-I", "-D", "-U", "-W"].iter().any(|start| starts_with(flag, start)))
        .cloned()
        .collect();

    for (at, kernel) in kernels.iter().enumerate() {
        let kernel = Path::new(kernel);
        let home = kernel.parent().filter(|home| !home.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = scratch.path().join(at.to_string());
        std::fs::create_dir(&folder).map_err(|error| RunError::io("create", &folder, &error))?;
        // Headers beside a kernel may hold device code, which has to be rewritten too.
        let files =
            headers_in(home).iter().map(PathBuf::as_path).chain([kernel]).map(read).collect::<Result<Vec<_>, _>>()?;
        let object = if only_compiles && kernels.len() == 1 { output.to_owned() } else { folder.join("kernel.o") };
        let mut command = simulator.compile(&files.iter().collect::<Vec<_>>(), &folder)?;
        tool::run(
            Stage::DeviceCompile,
            command.args(&shared_flags).arg("-iquote").arg(home).args(["-c", "-o"]).arg(&object),
        )?;
        if object == output {
            return Ok(());
        }
        others.insert(at, object.into());
    }
    if only_compiles && !kernels.is_empty() {
        return Err(RunError::new(Stage::Configuration, "`-c` takes one source file"));
    }
    let mut command = simulator.host_command();
    command.args(others).arg("-o").arg(output);
    if only_compiles {
        return tool::run(Stage::DeviceCompile, &mut command).map(drop);
    }
    tool::run(Stage::Link, command.arg(simulator.library())).map(drop)
}

fn headers_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension() == Some("h".as_ref()) && path.is_file()).collect()
}

fn read(path: &Path) -> Result<SourceFile, RunError> {
    let bytes = std::fs::read(path)
        .map_err(|error| RunError::new(Stage::Configuration, format!("cannot read `{}`: {error}", path.display())))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(SourceFile { name, text: String::from_utf8_lossy(&bytes).into_owned() })
}
