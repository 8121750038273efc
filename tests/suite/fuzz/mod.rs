//! Mutated files must give a result or an error, quickly: never a panic, and never a fault of our own.
//!
//! The tests here take a few hundred seeded mutations each. `docs/testing.md` describes the long run.

mod mutate;

use ascfuse::{Error, Graph, LoadOptions, Options, Target, reference, tensor_file};
use fastrand::Rng;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The files with this extension in these folders, and in `FUZZ_CORPUS`.
fn corpus(folders: &[&str], extension: &str) -> Vec<Vec<u8>> {
    let folders = folders.iter().map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    let folders = folders.chain(std::env::var_os("FUZZ_CORPUS").map(PathBuf::from));
    let mut paths: Vec<PathBuf> = folders.flat_map(|it| it.read_dir().unwrap()).map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// Feeds `read` mutations of the corpus. Each is written to a file first, which so survives any crash.
fn fuzz(extension: &str, corpus: &[Vec<u8>], mutate: fn(&mut Rng, &[u8], &[u8]) -> Vec<u8>, read: fn(&Path) -> bool) {
    let setting = |name: &str| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let deadline = setting("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut rng = Rng::with_seed(setting("FUZZ_SEED").unwrap_or(0));
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz.{extension}"));
    let mut tried = 0;
    let mut accepted = 0;
    let mut panics = 0;
    while deadline.map_or(tried < 400, |deadline| Instant::now() < deadline) {
        let sample = rng.choice(corpus).unwrap();
        let donor = rng.choice(corpus).unwrap();
        let mutate = if rng.u8(..5) == 0 { mutate::bytes } else { mutate };
        std::fs::write(&path, mutate(&mut rng, sample, donor)).unwrap();
        tried += 1;
        match std::panic::catch_unwind(|| read(&path)) {
            Ok(is_accepted) => accepted += usize::from(is_accepted),
            Err(_) => {
                let kept = path.with_extension(format!("{tried}.{extension}"));
                std::fs::rename(&path, &kept).unwrap();
                println!("kept as {}", kept.display());
                panics += 1;
            }
        }
    }
    println!("{extension}: {tried} mutations, {accepted} accepted, {panics} panics");
    assert!(panics == 0 && 0 < accepted && accepted < tried);
}

/// Takes a model that loads all the way: to JSON and back, to sources, and through the reference if it is small.
fn read_model(path: &Path) -> bool {
    let Ok(graph) = Graph::load(path, &LoadOptions::default()) else { return false };
    let json = graph.to_json();
    Graph::from_json(&json).expect("what is written can be read");
    let target = [Target::Ascend950, Target::Ascend910b, Target::Cuda][json.len() % 3];
    match ascfuse::compile(&graph, &Options::new(target)) {
        Ok(_) => {}
        // A stated limit.
        Err(Error::Unsupported(_)) => {}
        // The only options here are the file's own.
        Err(Error::Options(_)) if json.contains("\"unroll\"") => {}
        Err(error) => panic!("it loads, but does not compile for {}: {error}", target.name()),
    }
    if let Ok(dims) = reference::sample_sizes(&graph) {
        graph.bind(&dims).expect("the chosen sizes suit the graph");
    }
    let sized = graph.bind(&graph.dims().into_iter().map(|name| (name, 2)).collect()).ok();
    if let Some(graph) = sized.filter(|graph| is_small(&serde_json::from_str(&graph.to_json()).unwrap())) {
        assert_simplifying_keeps_values(&graph);
    }
    true
}

/// The reference may refuse a graph, as for a bad index. If it runs it, the simplified one must give the same.
fn assert_simplifying_keeps_values(graph: &Graph) {
    let Ok(inputs) = reference::random_inputs(graph, 0) else { return };
    if reference::run(graph, &inputs).is_ok() {
        let outputs = reference::run(&graph.simplified(), &inputs).unwrap();
        let comparison = reference::compare(graph, &inputs, &outputs).unwrap();
        assert!(comparison.passed(), "{comparison}");
    }
}

fn is_small(json: &Value) -> bool {
    let product = |sizes: &Value| {
        sizes.as_array().into_iter().flatten().filter_map(Value::as_f64).map(|it| it.abs().max(1.0)).product::<f64>()
    };
    match json {
        Value::Array(items) => items.iter().all(is_small),
        Value::Object(fields) => fields.iter().all(|(key, value)| match &**key {
            "shape" | "strides" => product(value) <= 5000.0,
            "low" | "high" | "kernel_shape" => product(value) <= 100.0,
            "offset" => value.as_i64() < Some(5000),
            _ => is_small(value),
        }),
        _ => true,
    }
}

#[test]
fn onnx() {
    fuzz("onnx", &corpus(&["tests/data/workloads"], "onnx"), mutate::protobuf, read_model);
}

#[test]
fn json() {
    let mut corpus = corpus(&["e2e/cases/indirect_load", "e2e/cases/faults", "e2e/cases/layout"], "json");
    corpus.extend((0..40).map(|seed| crate::random::generator::graphs(seed..seed + 1, true).0.to_json().into_bytes()));
    fuzz("json", &corpus, mutate::json, read_model);
}

#[test]
fn npz() {
    fuzz("npz", &corpus(&["tests/data/tensors"], "npz"), mutate::bytes, |path| tensor_file::read(path).is_ok());
}

#[test]
fn safetensors() {
    let corpus = corpus(&["tests/data/tensors"], "safetensors");
    fuzz("safetensors", &corpus, mutate::bytes, |path| tensor_file::read(path).is_ok());
}
