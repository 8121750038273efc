//! Building Ascend sources: for the simulator with the host's C++ compiler, for an NPU with bisheng.

mod embedded;
mod rewrite;
mod simulator;
#[cfg(test)]
mod tests;

pub(crate) use simulator::build_sim;

use crate::codegen::SourceFile;

/// Whether a file of an output folder is compiled, as opposed to included or only read.
fn is_compiled(file: &SourceFile) -> bool {
    file.name.ends_with(".asc") || file.name.ends_with(".cpp")
}

/// The files that a build depends on.
fn build_inputs(sources: &[SourceFile]) -> Vec<&SourceFile> {
    sources.iter().filter(|file| is_compiled(file) || file.name.ends_with(".h")).collect()
}
