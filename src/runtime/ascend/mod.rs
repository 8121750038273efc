//! Building Ascend sources: for the simulator with the host's C++ compiler, for an NPU with bisheng.

mod cann;
mod embedded;
mod npu;
mod rewrite;
mod simulator;
mod standalone;
#[cfg(test)]
mod tests;

pub(crate) use cann::probes;
pub(crate) use npu::{build_library, build_npu, card_name};
pub(crate) use simulator::build_sim;
pub(crate) use standalone::build_standalone;

use super::error::{RunError, Stage};
use crate::codegen::SourceFile;

/// Whether a file of an output folder is compiled, as opposed to included or only read.
fn is_compiled(file: &SourceFile) -> bool {
    file.name.ends_with(".asc") || file.name.ends_with(".cpp")
}

/// The files that a build depends on.
fn build_inputs(sources: &[SourceFile]) -> Result<Vec<&SourceFile>, RunError> {
    let files = sources.iter().filter(|file| is_compiled(file) || file.name.ends_with(".h"));
    files.map(|file| check_name(file).map(|()| file)).collect()
}

/// A name ends up in an `#include` and on a command line.
fn check_name(file: &SourceFile) -> Result<(), RunError> {
    if file.name.contains(['/', '"', '\n']) || file.name.starts_with(['-', '@']) {
        return Err(RunError::new(
            Stage::Configuration,
            format!("cannot compile a file named `{}`; rename it", file.name),
        ));
    }
    Ok(())
}
