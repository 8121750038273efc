//! Random graphs must agree with the reference, on every target and under every strategy.
//!
//! `docs/testing.md` describes the long run.

pub mod generator;
mod models;

use ascfuse::{Device, Dims, Graph, Options, RunOptions, Target, Tensors, reference};
use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;

/// Graphs in one build.
const BATCH: u64 = 10;
const SMALL_UB: u64 = 64 << 10;

/// One batch in so many is drawn as an ONNX model.
const MODELS_IN: u64 = 5;

/// The graphs of some seeds of one batch, side by side in one, and sizes for its dimensions.
fn graphs(seeds: Range<u64>, target: Target) -> (Graph, Dims) {
    if is_a_model(&seeds) { models::graphs(seeds) } else { generator::graphs(seeds, target == Target::Cuda) }
}

fn is_a_model(seeds: &Range<u64>) -> bool {
    seeds.start / BATCH % MODELS_IN == MODELS_IN - 1
}

fn inputs(graph: &Graph, dims: &Dims) -> Tensors {
    reference::random_inputs(&graph.bind(dims).unwrap(), 7).unwrap()
}

/// `ON=cuda` or `ON=npu` takes the run to a real device.
fn run_options() -> RunOptions {
    let mut options = RunOptions::default();
    options.device = match std::env::var("ON").as_deref() {
        Ok("cuda") => Device::Cuda,
        Ok("npu") => Device::Npu,
        _ => Device::Simulator,
    };
    options
}

fn check(seeds: Range<u64>, options: &Options) -> Result<(), String> {
    let (graph, dims) = graphs(seeds, options.target);
    let inputs = inputs(&graph, &dims);
    let run = || -> Result<Tensors, Box<dyn Error>> {
        let compiled = ascfuse::compile(&graph, options)?;
        let may_stay = |op: &str| options.target == Target::Cuda && matches!(op, "MatMul" | "Gemm");
        if let Some(call) = compiled.plan().library_calls.iter().find(|call| !may_stay(&call.op)) {
            return Err(format!("a {} is left to the library", call.op).into());
        }
        Ok(compiled.load(&run_options())?.run_with(&inputs, &dims)?)
    };
    let outputs = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).map_err(|_| "the compiler panicked")?;
    let outputs = outputs.map_err(|error| error.to_string())?;
    let comparison = reference::compare(&graph.bind(&dims).unwrap(), &inputs, &outputs).unwrap();
    if comparison.passed() { Ok(()) } else { Err(comparison.to_string()) }
}

fn folder() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("random");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Saves the graph of these seeds and its inputs, and gives the arguments that make `ascfuse check` run them.
fn save(seeds: Range<u64>, target: Target) -> String {
    let path = folder().join(format!("{}_{}.json", seeds.start, seeds.end - 1));
    let (graph, dims) = graphs(seeds, target);
    let tensors = path.with_extension("npz");
    std::fs::write(&path, graph.to_json()).unwrap();
    ascfuse::tensor_file::write(&tensors, &inputs(&graph, &dims)).unwrap();
    format!("{} --inputs {} --dynamic", path.display(), tensors.display())
}

/// Checks the seeds in batches. A batch that fails is reported by its graphs that fail alone, if any do.
fn failures(seeds: Range<u64>, target: Target) -> usize {
    let mut count = 0;
    for batch in batches(seeds) {
        let (options, flags) = &options(target, batch.start / BATCH);
        let Err(fault) = check(batch.clone(), options) else { continue };
        let alone = batch.clone().filter_map(|seed| Some((seed..seed + 1, check(seed..seed + 1, options).err()?)));
        let mut faults: Vec<_> = alone.collect();
        faults.extend(faults.is_empty().then_some((batch, fault)));
        for (seeds, fault) in faults {
            println!("FAILED: ascfuse check {} {flags}\n{fault}\n", save(seeds, target));
            count += 1;
        }
    }
    count
}

fn batches(seeds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    seeds.clone().step_by(BATCH as usize).map(move |first| first..seeds.end.min(first + BATCH))
}

/// A batch's options, and the flags that say the same. Batches take turns at the strategies. Two in three get a small
/// device, on which these small tensors take many tiles; one in seven is not fused.
fn options(target: Target, batch: u64) -> (Options, String) {
    let mut options = Options::new(target);
    let mut flags = format!("--target {}", target.name());
    let strategy = [None, Some("simd"), Some("simt"), Some("nddma")][(batch % 4) as usize];
    if let Some(name) = strategy.filter(|_| target == Target::Ascend950) {
        options.strategy = Some(name.parse().unwrap());
        flags += &format!(" --strategy {name}");
    }
    if let cores @ 1.. = batch % 3 {
        options.cores = Some(cores);
        flags += &format!(" --cores {cores}");
    }
    if batch % 3 == 1 && target != Target::Cuda {
        options.ub_bytes = Some(SMALL_UB);
        flags += &format!(" --ub-bytes {SMALL_UB}");
    }
    if batch % 7 == 6 {
        options.fuse = false;
        flags += " --no-fuse";
    }
    (options, flags)
}

#[test]
fn agree_on_the_950_under_each_strategy() {
    assert_eq!(failures(0..5 * BATCH, Target::Ascend950), 0);
}

#[test]
fn agree_on_a2() {
    assert_eq!(failures(120..120 + 4 * BATCH, Target::Ascend910b), 0);
}

#[test]
fn agree_on_cuda() {
    assert_eq!(failures(230..230 + 2 * BATCH, Target::Cuda), 0);
}

#[test]
fn keep_their_values_when_simplified_and_survive_json() {
    for seed in 0..150 {
        let (graph, dims) = generator::graphs(seed..seed + 1, true);
        let simplified = graph.simplified();
        let inputs = inputs(&graph, &dims);
        for graph in [&graph, &simplified] {
            assert_eq!(&Graph::from_json(&graph.to_json()).unwrap(), graph, "seed {seed}");
        }
        let outputs = reference::run(&simplified.bind(&dims).unwrap(), &inputs).unwrap();
        let comparison = reference::compare(&graph.bind(&dims).unwrap(), &inputs, &outputs).unwrap();
        assert!(comparison.passed(), "seed {seed}: {comparison}");
    }
}

/// `SEEDS=FIRST..END`.
fn seeds_from_environment() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or("1000000..1001000".to_owned());
    let (first, end) = text.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn target_from_environment() -> Target {
    std::env::var("TARGET").map_or(Target::default(), |name| name.parse().unwrap())
}

/// Takes `SEEDS` and `TARGET` from the environment. With `ONLY=models` it skips the builder's batches.
#[test]
#[ignore = "a long run"]
fn long_run() {
    let target = target_from_environment();
    let mut count = 0;
    let skips_builder = std::env::var("ONLY").is_ok_and(|only| only == "models");
    for batch in batches(seeds_from_environment()).filter(|batch| !skips_builder || is_a_model(batch)) {
        count += failures(batch.clone(), target);
        println!("up to seed {}: {count} failures", batch.end);
    }
    assert_eq!(count, 0);
}

/// Writes the batches of `SEEDS` and `TARGET` as files, for a device that this machine lacks.
#[test]
#[ignore = "writes files, and checks nothing"]
fn export() {
    batches(seeds_from_environment())
        .for_each(|batch| println!("ascfuse check {}", save(batch, target_from_environment())));
}
