//! The forms of single operators in `tests/data/operators`, against what onnxruntime gives for them.

use ascfuse::{Graph, LoadOptions, Options, RunOptions, Target, Tensors, reference, tensor_file};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Which dynamic build serves all runs.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Build {
    /// The one made without inputs.
    Any,
    /// The one made with the first run's.
    First,
    Each,
}

#[derive(Deserialize)]
struct Spec {
    runs: usize,
    build: Build,
}

struct Run {
    inputs: Tensors,
    outputs: Tensors,
}

struct Case {
    path: PathBuf,
    build: Build,
    runs: Vec<Run>,
}

fn cases() -> BTreeMap<String, Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/operators");
    let index = std::fs::read(folder.join("operators.json")).unwrap();
    let specs: BTreeMap<String, Spec> = serde_json::from_slice(&index).unwrap();
    let case = |(name, spec): (String, Spec)| {
        let path = folder.join(format!("{name}.onnx"));
        let all = tensor_file::read(path.with_extension("npz")).unwrap();
        let under = |prefix: String| {
            all.iter()
                .filter_map(|(key, tensor)| Some((key.strip_prefix(&prefix)?.to_owned(), tensor.clone())))
                .collect()
        };
        let run = |nth| Run { inputs: under(format!("{nth}.in.")), outputs: under(format!("{nth}.out.")) };
        (name, Case { path, build: spec.build, runs: (0..spec.runs).map(run).collect() })
    };
    specs.into_iter().map(case).collect()
}

impl Case {
    fn load(&self, example: Option<&Run>, dynamic: bool) -> Graph {
        let mut options = LoadOptions::default();
        options.inputs = example.map(|run| &run.inputs);
        options.dynamic = dynamic;
        Graph::load(&self.path, &options).unwrap()
    }

    /// The dynamic graph that serves all runs, if there is one.
    fn for_all_runs(&self) -> Option<Graph> {
        (self.build != Build::Each).then(|| self.load(self.runs.first().filter(|_| self.build == Build::First), true))
    }

    fn assert_right(&self, graph: &Graph, inputs: &Tensors, outputs: &Tensors) {
        let name = self.path.display();
        let comparison = reference::compare(graph, inputs, outputs).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(comparison.passed(), "{name}: {comparison}");
    }
}

#[test]
fn the_reference_agrees_with_onnxruntime() {
    for case in cases().values() {
        // A bundle keeps its graph as a graph file.
        let shared = case.for_all_runs().map(|graph| Graph::from_json(&graph.simplified().to_json()).unwrap());
        for run in &case.runs {
            case.assert_right(&case.load(Some(run), false), &run.inputs, &run.outputs);
            let dynamic = shared.clone().unwrap_or_else(|| case.load(Some(run), true));
            case.assert_right(&dynamic, &run.inputs, &run.outputs);
        }
    }
}

/// Builds the case once, and runs it at all its sizes.
fn assert_kernels_are_right(name: &str, target: Target) {
    let case = &cases()[name];
    let graph = case.for_all_runs().unwrap();
    let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
    let mut session = compiled.load(&RunOptions::default()).unwrap();
    for run in &case.runs {
        case.assert_right(&graph, &run.inputs, &session.run(&run.inputs).unwrap());
    }
}

/// These cases give index maps and sizes that no random graph has.
#[test]
fn kernels_repeat_sizes_of_one_and_take_bounds_of_either_sign() {
    assert_kernels_are_right("sizes_of_one", Target::Ascend950);
    assert_kernels_are_right("slices", Target::Ascend910b);
}

#[test]
fn the_host_works_out_roots_logarithms_and_powers() {
    assert_kernels_are_right("size_functions", Target::Ascend950);
}

#[test]
fn a_window_of_resize_may_have_any_number_of_taps() {
    assert_kernels_are_right("resize_windows", Target::Cuda);
}

#[test]
fn group_query_attention_moves_only_its_tokens_in_a_shared_cache() {
    let case = &cases()["shared_cache"];
    let mut options = LoadOptions::default();
    let aliases = [("GroupQueryAttention2_1", "x3"), ("GroupQueryAttention2_2", "x4")];
    options.aliases = aliases.map(|(output, input)| (output.to_owned(), input.to_owned())).into();
    let graph = Graph::load(&case.path, &options).unwrap();
    let mut session =
        ascfuse::compile(&graph, &Options::new(Target::Cuda)).unwrap().load(&RunOptions::default()).unwrap();
    for run in &case.runs {
        case.assert_right(&graph, &run.inputs, &run.outputs);
        case.assert_right(&graph, &run.inputs, &session.run(&run.inputs).unwrap());
    }

    let moved = |capacity: i64| {
        let step = [("B", 1), ("S", 1), ("T", 6), ("P", capacity)].map(|(name, size)| (name.to_owned(), size));
        let compiled = ascfuse::compile(&graph.bind(&step.into()).unwrap(), &Options::new(Target::Ascend910b)).unwrap();
        compiled.plan().kernels.iter().map(|kernel| kernel.least_bytes.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(moved(64), moved(4096));
}

#[test]
fn float64_is_folded_on_ascend_and_computed_on_cuda() {
    assert_kernels_are_right("float64", Target::Ascend950);
    assert_kernels_are_right("float64_data", Target::Cuda);
}
