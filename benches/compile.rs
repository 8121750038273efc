//! Compile time, from a graph or an ONNX file to source: `cargo bench --bench compile [FILTER]`.

use ascfuse::{Builder, DType, Dims, Expr, Graph, GraphError, LoadOptions, Options, Target, Value};
use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use std::collections::BTreeMap;
use std::time::Duration;

/// As in the command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

#[derive(serde::Deserialize)]
struct Workload {
    full: Dims,
}

fn workloads(c: &mut Criterion) {
    let folder = format!("{ROOT}/tests/data/workloads");
    let all: BTreeMap<String, Workload> =
        serde_json::from_slice(&std::fs::read(format!("{folder}/workloads.json")).unwrap()).unwrap();
    for target in TARGETS {
        let mut group = c.benchmark_group(format!("workloads/{}", target.name()));
        group.sample_size(20).warm_up_time(Duration::from_millis(50)).measurement_time(Duration::from_millis(250));
        group.sampling_mode(SamplingMode::Flat);
        for (name, workload) in &all {
            let dynamic = Graph::load(format!("{folder}/{name}.onnx"), &LoadOptions::default()).unwrap();
            for (shapes, graph) in [("static", dynamic.bind(&workload.full).unwrap()), ("dynamic", dynamic)] {
                group.bench_function(BenchmarkId::new(shapes, name), |b| {
                    b.iter(|| ascfuse::compile(&graph, &Options::new(target)).unwrap())
                });
            }
        }
    }
}

/// Reading and importing the file count too. Its batch and sequence length stay dynamic.
fn bert(c: &mut Criterion) {
    let mut group = c.benchmark_group("bert12");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(2));
    for target in TARGETS {
        let load = || Graph::load(format!("{ROOT}/benches/bert12.onnx"), &LoadOptions::default()).unwrap();
        group.bench_function(target.name(), |b| b.iter(|| ascfuse::compile(&load(), &Options::new(target)).unwrap()));
    }
}

type Shape = fn(&mut Builder, Value, usize) -> Result<Value, GraphError>;

fn chain(b: &mut Builder, x: Value, nodes: usize) -> Result<Value, GraphError> {
    (0..nodes).try_fold(x, |y, at| match at % 3 {
        0 => b.tanh(y),
        1 => b.mul(y, x),
        _ => b.add(y, x),
    })
}

/// Many different branches from one value, summed pairwise. A branch is a constant and three operators.
fn fan(b: &mut Builder, x: Value, nodes: usize) -> Result<Value, GraphError> {
    let branch = |at: usize| b.scalar(DType::F32, at as f64 + 2.0).and_then(|by| b.mul(x, by)).and_then(|y| b.tanh(y));
    let mut level: Vec<Value> = (0..nodes / 4).map(branch).collect::<Result<_, _>>()?;
    while level.len() > 1 {
        level = level
            .chunks(2)
            .map(|pair| pair[1..].iter().try_fold(pair[0], |a, &c| b.add(a, c)))
            .collect::<Result<_, _>>()?;
    }
    Ok(level[0])
}

/// Two chains, each step of which reads both.
fn ladder(b: &mut Builder, x: Value, nodes: usize) -> Result<Value, GraphError> {
    let start = (x, b.tanh(x)?);
    let (left, right) = (0..nodes / 2)
        .try_fold(start, |(left, right), _| Ok::<_, GraphError>((b.add(left, right)?, b.mul(left, right)?)))?;
    b.sub(left, right)
}

/// Elementwise operators between transposes and softmaxes, so that every few nodes end a kernel.
fn mixed(b: &mut Builder, x: Value, nodes: usize) -> Result<Value, GraphError> {
    (0..nodes).try_fold(x, |y, at| match at % 5 {
        0 => b.add(y, x),
        1 => b.tanh(y),
        2 => b.mul(y, x),
        3 => b.transpose(y, &[1, 0]),
        _ => b.softmax(y, -1),
    })
}

/// Reshapes of reordered data, whose index maps grow with each one that a kernel holds.
fn views(count: usize) -> Result<Graph, GraphError> {
    let shapes = [[6, 35, 4], [10, 7, 12], [15, 8, 7]];
    let mut b = Builder::new();
    let mut y = b.input("x", DType::F32, [840])?;
    for shape in shapes.into_iter().cycle().take(count) {
        y = b.reshape(y, shape)?;
        y = b.transpose(y, &[2, 0, 1])?;
    }
    b.output("y", y);
    b.finish()
}

/// One Concat whose pieces each have a length of their own, known only at launch.
fn pieces(count: usize) -> Result<Graph, GraphError> {
    let mut b = Builder::new();
    let piece = |at| b.input(&format!("x{at}"), DType::F32, [Expr::symbol("B"), Expr::symbol(&format!("L{at}"))]);
    let pieces: Vec<Value> = (0..count).map(piece).collect::<Result<_, _>>()?;
    let y = b.concat(&pieces, 1)?;
    b.output("y", y);
    b.finish()
}

fn long_formulas(c: &mut Criterion) {
    let mut group = c.benchmark_group("formulas");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_secs(1));
    for (name, build) in [("views", views as fn(usize) -> _), ("pieces", pieces)] {
        for count in [100, 200] {
            let graph = build(count).unwrap();
            for target in [Target::Ascend950, Target::Cuda] {
                group.bench_function(BenchmarkId::new(format!("{name}/{}", target.name()), count), |b| {
                    b.iter(|| ascfuse::compile(&graph, &Options::new(target)).unwrap());
                });
            }
        }
    }
}

fn large_graphs(c: &mut Criterion) {
    let mut group = c.benchmark_group("large");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_secs(1));
    for (name, shape) in [("chain", chain as Shape), ("fan", fan), ("ladder", ladder), ("mixed", mixed)] {
        for nodes in [10_000, 100_000] {
            let graph = std::cell::LazyCell::new(|| {
                let mut b = Builder::new();
                let y = b.input("x", DType::F32, [256, 256]).and_then(|x| shape(&mut b, x, nodes)).unwrap();
                b.output("y", y);
                b.finish().unwrap()
            });
            group.bench_function(BenchmarkId::new(name, nodes), |b| {
                let graph: &Graph = &graph;
                b.iter(|| ascfuse::compile(graph, &Options::default()).unwrap());
            });
        }
    }
    // Linux keeps the process's peak resident memory here.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .filter_map(|line| line.strip_prefix("VmHWM:"))
        .for_each(|peak| println!("peak memory: {}", peak.trim()));
}

criterion_group!(benches, workloads, bert, long_formulas, large_graphs);
criterion_main!(benches);
