//! What each stage makes of a small graph of each skeleton, on each target, and that emitted kernels stay readable.
//!
//! After a change that is meant, `INSTA_UPDATE=always cargo test --test suite snapshots` rewrites them. Read the diff.

use ascfuse::{Graph, Ir, LoadOptions, Options, Target};
use std::path::{Path, PathBuf};

const MOST_COLUMNS: usize = 120;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

fn skeletons() -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = std::fs::read_dir(data("skeletons")).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

fn assert_narrow(name: &str, source: &str) {
    let wide = source.lines().find(|line| line.chars().count() > MOST_COLUMNS);
    assert_eq!(wide, None, "in {name}");
}

fn assert_stages(target: Target, folder: &str) {
    let options = Options::new(target);
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(format!("snapshots/{folder}"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let of_cuda_alone = (target == Target::Cuda).then(|| data("cuda/skinny_gate.json"));
    for path in skeletons().into_iter().chain(of_cuda_alone) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let graph = Graph::load(&path, &LoadOptions::default()).unwrap();
        let stages = [Ir::Loops, Ir::Kernel, Ir::Source].map(|stage| {
            let text = ascfuse::dump(&graph, &options, stage).unwrap();
            format!("==== {stage:?}\n{}\n", text.trim_end())
        });
        assert_narrow(name, &stages[2]);
        settings.bind(|| insta::assert_snapshot!(name, stages.join("\n")));
    }
}

#[test]
fn on_the_950() {
    assert_stages(Target::Ascend950, "ascend950");
}

#[test]
fn on_a2() {
    assert_stages(Target::Ascend910b, "ascend910b");
}

#[test]
fn on_cuda() {
    assert_stages(Target::Cuda, "cuda");
}

/// Unbound dimensions make the longest expressions.
#[test]
fn no_line_of_a_dynamic_model_is_over_120_columns() {
    for name in ["workloads/rope_transpose.onnx", "workloads/cross_entropy.onnx", "cuda/sums_both_ways.json"] {
        assert_all_narrow(name, &Graph::load(data(name), &LoadOptions::default()).unwrap());
    }
}

#[test]
fn long_names_and_library_calls_stay_within_120_columns() {
    let long = "layer/".repeat(30);
    let graph = serde_json::json!({"version": 1,
        "inputs": [{"name": format!("{long}ids"), "dtype": "i32", "shape": ["rows_of_the_first_operand"]},
                   {"name": "table", "dtype": "f32", "shape": [512, 512]}],
        "nodes": [{"name": format!("{long}rows"), "op": "gather", "inputs": ["table", format!("{long}ids")], "axis": 0},
                  {"name": "y", "op": "matmul", "inputs": [format!("{long}rows"), "table"]}],
        "outputs": ["y"]});
    assert_all_narrow("long names", &Graph::from_json(&graph.to_string()).unwrap());
}

fn assert_all_narrow(name: &str, graph: &Graph) {
    for target in [Target::Ascend950, Target::Ascend910b, Target::Cuda] {
        let compiled = ascfuse::compile(graph, &Options::new(target)).unwrap();
        for file in compiled.files().iter().filter(|file| !file.name.ends_with(".json")) {
            assert_narrow(&format!("{} of {name} for {target:?}", file.name), &file.text);
        }
    }
}
