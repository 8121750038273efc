//! What the first release wrote, and what was written against it, in `tests/data/release/`. Never edit those files.

use ascfuse::{Compiled, Dims, Graph, LoadOptions, Options, RunOptions, Target, Tuning, reference};
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/release").join(name)
}

fn graph() -> Graph {
    Graph::load(sample("graph.json"), &LoadOptions::default()).unwrap()
}

fn tokens(count: i64) -> Dims {
    [("T".to_owned(), count)].into()
}

fn assert_right(compiled: &Compiled, sizes: &[i64]) {
    let mut session = compiled.load(&RunOptions::default()).unwrap();
    for &size in sizes {
        let bound = graph().bind(&tokens(size)).unwrap();
        let inputs = reference::random_inputs(&bound, 1).unwrap();
        let comparison = reference::compare(&bound, &inputs, &session.run(&inputs).unwrap()).unwrap();
        assert!(comparison.passed(), "{}, T = {size}: {comparison}", compiled.plan().target);
    }
}

/// Whether `new` has every field of `old`, with a value of the same kind. A list is judged by its first entry.
fn keeps_fields(old: &serde_json::Value, new: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Null, Object};
    match (old, new) {
        (Object(old), Object(new)) => {
            old.iter().all(|(key, value)| new.get(key).is_some_and(|theirs| keeps_fields(value, theirs)))
        }
        (Array(old), Array(new)) => old.first().zip(new.first()).is_none_or(|(old, new)| keeps_fields(old, new)),
        (Null, _) | (_, Null) => true,
        _ => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}

#[test]
fn its_graph_file_compiles_to_a_plan_with_all_the_old_fields() {
    for target in TARGETS {
        let compiled = ascfuse::compile(&graph(), &Options::new(target)).unwrap();
        assert_right(&compiled, &[1, 70]);
        let old = std::fs::read(sample(target.name()).join("plan.json")).unwrap();
        let old = serde_json::from_slice(&old).unwrap();
        let new = serde_json::to_value(compiled.plan()).unwrap();
        assert!(keeps_fields(&old, &new), "{new:#}");
    }
}

#[test]
fn its_folders_open_and_run() {
    for target in TARGETS {
        assert_right(&Compiled::read(sample(target.name()), &graph()).unwrap(), &[1, 70]);
    }
}

#[test]
fn its_tuning_files_still_apply() {
    let graph = graph().bind(&tokens(4096)).unwrap();
    for target in [Target::Ascend950, Target::Ascend910b] {
        let mut options = Options::new(target);
        let untuned = ascfuse::compile(&graph, &options).unwrap();
        let mut tuning = Tuning::read(sample(&format!("{}.tuning.json", target.name()))).unwrap();
        assert!(tuning.kernels.iter().any(|kernel| kernel.settings.tile_elements.is_some()));
        // A setting whose effect shows in the plan tells that each kernel was found again.
        tuning.kernels.iter_mut().for_each(|kernel| kernel.settings.cores = Some(3));
        options.tuning = Some(tuning);
        let tuned = ascfuse::compile(&graph, &options).unwrap();
        assert_eq!(tuned.warnings(), [""; 0]);
        let cores = |compiled: &Compiled| -> Vec<Option<u64>> {
            // The release left the product to a library.
            let tunable = compiled.plan().kernels.iter().filter(|kernel| !kernel.name.contains("matmul"));
            tunable.map(|kernel| kernel.variants[0].cores).collect()
        };
        assert_eq!(cores(&tuned), [Some(3); 2]);
        assert!(!cores(&untuned).contains(&Some(3)));
    }
}

#[test]
fn its_cpp_example_builds_against_its_header_and_runs_with_this_library() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("example");
    let mut build = Command::new(std::env::var("CXX").unwrap_or("c++".to_owned()));
    build.args(["-std=c++17", "-I"]).arg(sample("examples")).arg(sample("examples/link_from_cpp.cpp"));
    assert!(build.arg("-o").arg(&program).args(crate::linking::link_ascfuse()).status().unwrap().success());

    let out = folder.path().join("out");
    let ran = Command::new(program).arg(sample("graph.json")).arg(&out).arg(r#"{"target": "cuda"}"#).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    assert_right(&Compiled::read(out, &graph()).unwrap(), &[5]);
}
