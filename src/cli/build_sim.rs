//! `ascfuse build-sim`.

use super::args::BuildSim;
use super::destination::{self, Kind, MARK, OutputPath};
use super::output::working;
use anyhow::{Context, Result};
use std::path::PathBuf;

pub fn build_sim(args: &BuildSim) -> Result<()> {
    let inputs: Vec<PathBuf> = args.arguments.iter().map(PathBuf::from).collect();
    destination::vet(&inputs, &[OutputPath::new("-o", &args.output, Kind::Binary)])?;

    // Host code alone leaves no trace of the simulator, so it is marked, or it could not be built a second time.
    let marker = tempfile::NamedTempFile::new().context("cannot write a temporary file")?;
    std::fs::write(&marker, format!("#ident \"{MARK}\"\n")).context("cannot write a temporary file")?;
    let mut arguments = args.arguments.clone();
    let is_host_source = |path: &PathBuf| path.extension().is_some_and(|it| HOST_SOURCES.iter().any(|end| it == *end));
    if inputs.iter().any(is_host_source) {
        arguments.extend(["-include".into(), marker.path().into()]);
    }
    let options = super::target::options(args.target.as_ref(), super::args::On::Sim)?;
    Ok(working("Building", || ascfuse::build_for_simulator(&arguments, &args.output, &options))?)
}

const HOST_SOURCES: [&str; 5] = ["c", "cc", "cpp", "cxx", "C"];
