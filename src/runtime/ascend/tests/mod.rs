//! The simulator against the programs in `sim/tests`, each of which checks its own results.

mod cube_faults;
mod faults;
mod timing;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::build_standalone;
use crate::codegen::SourceFile;
use crate::target::ascend::{Arch, Ascend};

fn source(name: &str) -> SourceFile {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("sim/tests").join(name);
    SourceFile {
        name: path.file_name().unwrap().to_string_lossy().into_owned(),
        text: std::fs::read_to_string(&path).unwrap(),
    }
}

struct Executable {
    folder: tempfile::TempDir,
}

struct Outcome {
    succeeded: bool,
    stderr: String,
    launches: Vec<Value>,
}

impl Executable {
    fn build(kernel: &SourceFile, arch: Arch) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for file in [&source("host.h"), kernel] {
            std::fs::write(folder.path().join(&file.name), &file.text).unwrap();
        }
        let arguments = [folder.path().join(&kernel.name).into(), "-Wall".into(), "-Wextra".into()];
        let built = build_standalone(&arguments, &folder.path().join("program"), &Ascend::new(arch));
        built.unwrap_or_else(|error| panic!("{error}"));
        Self { folder }
    }

    fn run(&self, arguments: &[&str], env: &[(&str, &str)]) -> Outcome {
        let stats = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap();
        let mut command = Command::new(self.folder.path().join("program"));
        let output =
            command.args(arguments).envs(env.iter().copied()).env("ASCFUSE_SIM_STATS", stats.path()).output().unwrap();
        let lines = std::fs::read_to_string(stats.path()).unwrap();
        Outcome {
            succeeded: output.status.success(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            launches: lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }
}

/// Runs a program that must pass its own checks, and returns what was counted for each launch.
fn passes(name: &str, arch: Arch) -> Vec<Value> {
    let outcome = Executable::build(&source(name), arch).run(&[], &[("ASCFUSE_SIM_LEAKS", "1")]);
    assert!(outcome.succeeded, "{}", outcome.stderr);
    outcome.launches
}

fn traffic(launch: &Value) -> (u64, u64) {
    (launch["gm_read_bytes"].as_u64().unwrap(), launch["gm_write_bytes"].as_u64().unwrap())
}

#[test]
fn a_pipelined_kernel_moves_each_byte_once() {
    let launches = passes("pipeline.asc", Arch::Dav3510);
    assert_eq!(launches[0]["name"], "scale");
    assert_eq!(traffic(&launches[0]), (2 * 10_007, 2 * 10_007));
}

#[test]
fn threads_are_charged_for_the_sectors_that_they_touch() {
    let launches = passes("threads.asc", Arch::Dav3510);
    // Each of 2 blocks reads its 256 indices, one sector of the table for each of them, and writes 256 + 32 floats.
    assert_eq!(traffic(&launches[0]), (2 * (1024 + 256 * 128), 2 * (1024 + 128)));
}

#[test]
fn registers_round_saturate_and_flush_as_documented() {
    assert_eq!(passes("registers.asc", Arch::Dav3510).len(), 2);
}

#[test]
fn copies_reshape_and_nddma_reads_a_repeated_byte_once() {
    let launches = passes("copies.asc", Arch::Dav3510);
    assert_eq!(traffic(&launches[0]), (4 * (20 + 32 + 32 + 16 + 21), 4 * 160));
}

#[test]
fn the_memory_api_gives_the_same_values_on_both_architectures() {
    for arch in [Arch::Dav2201, Arch::Dav3510] {
        assert_eq!(traffic(&passes("blocks.asc", arch)[0]), (1000, 9216));
    }
}

#[test]
fn dav_2201_has_its_documented_corners() {
    assert_eq!(passes("corners.asc", Arch::Dav2201).len(), 1);
}

#[test]
fn a_vector_function_may_fill_its_registers_and_its_stack() {
    assert_eq!(passes("crowded.asc", Arch::Dav3510).len(), 1);
}

#[test]
fn queues_and_the_c_api_work_too() {
    assert_eq!(traffic(&passes("queues.asc", Arch::Dav3510)[1]), (160, 160));
}

#[test]
fn the_cube_multiplies_each_type_in_each_layout() {
    for arch in [Arch::Dav2201, Arch::Dav3510] {
        let launches = passes("products.asc", arch);
        assert_eq!(launches.len(), 20);
        assert_eq!(traffic(&launches[0]), (2 * 70 * (57 + 40) + 4 * 64, 2 * 57 * 40));
    }
}

#[test]
fn cube_and_vector_cores_pass_tiles_through_rings() {
    for arch in [Arch::Dav2201, Arch::Dav3510] {
        let elements = 3 * 20 * 256;
        assert_eq!(traffic(&passes("mixed.asc", arch)[0]), (elements * (2 + 2 + 4) + 3 * 512, elements * (2 + 4 + 4)));
    }
}

#[test]
fn the_cube_chains_scales_convolves_and_saturates() {
    for arch in [Arch::Dav2201, Arch::Dav3510] {
        assert_eq!(passes("chain.asc", arch).len(), 4);
    }
}

#[test]
fn dav_3510_passes_tiles_between_its_cores_directly() {
    assert_eq!(traffic(&passes("direct.asc", Arch::Dav3510)[0]), (2 * 256 * (2 + 2 + 4), 2 * 256 * (4 + 4)));
}
