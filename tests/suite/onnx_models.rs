//! Real ONNX files: the workloads and whole models in `tests/data`.
//!
//! onnxruntime's recorded outputs vouch for the importer and the reference, and the reference for the kernels.

use ascfuse::{Dims, Graph, LoadOptions, Options, RunOptions, Target, Tensors, reference, tensor_file};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;

struct Model {
    name: String,
    spec: Value,
    path: PathBuf,
}

fn models(folder: &str) -> Vec<Model> {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(folder);
    let index = folder.join(folder.file_name().unwrap()).with_extension("json");
    let specs: BTreeMap<String, Value> = serde_json::from_slice(&std::fs::read(index).unwrap()).unwrap();
    specs.into_iter().map(|(name, spec)| Model { path: folder.join(format!("{name}.onnx")), name, spec }).collect()
}

impl Model {
    fn tensors(&self, kind: &str) -> Tensors {
        tensor_file::read(self.path.with_extension(format!("{kind}.npz"))).unwrap()
    }

    fn sizes(&self, kind: &str) -> Dims {
        serde_json::from_value(self.spec[kind].clone()).unwrap()
    }

    fn load(&self, dims: Dims, inputs: Option<&Tensors>) -> Graph {
        let mut options = LoadOptions::default();
        options.dims = dims;
        options.inputs = inputs;
        Graph::load(&self.path, &options).unwrap()
    }

    fn assert_right(&self, graph: &Graph, inputs: &Tensors, outputs: &Tensors) {
        let comparison = reference::compare(graph, inputs, outputs).unwrap();
        assert!(comparison.passed(), "{}: {comparison}", self.name);
    }

    /// Builds once, and runs on each set of inputs. Gives the number of kernels.
    fn check(&self, graph: &Graph, target: Target, runs: impl IntoIterator<Item = Tensors>) -> usize {
        let compiled = ascfuse::compile(graph, &Options::new(target)).unwrap();
        let mut session = compiled.load(&RunOptions::default()).unwrap();
        for inputs in runs {
            let outputs = session.run(&inputs).unwrap_or_else(|error| panic!("{}: {error}", self.name));
            self.assert_right(graph, &inputs, &outputs);
        }
        compiled.plan().kernels.len()
    }
}

const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

#[test]
fn the_reference_agrees_with_onnxruntime() {
    for model in models("workloads").iter().chain(&models("models")) {
        let inputs = model.tensors("inputs");
        let recorded = model.tensors("outputs");
        for graph in [model.load(Dims::new(), Some(&inputs)), model.load(Dims::new(), None).simplified()] {
            model.assert_right(&graph, &inputs, &recorded);
            assert!(Graph::from_json(&graph.to_json()).unwrap() == graph, "{} changes in JSON", model.name);
        }
    }
}

#[test]
fn each_workload_is_one_kernel_at_fixed_sizes() {
    for model in models("workloads") {
        for (dims, target) in
            [model.sizes("small"), model.sizes("full")].iter().flat_map(|dims| TARGETS.map(|it| (dims, it)))
        {
            let compiled = ascfuse::compile(&model.load(dims.clone(), None), &Options::new(target)).unwrap();
            // Without threads, this gather is estimated to be faster after two transposes than across them.
            let may_split = (target, &*model.name) == (Target::Ascend910b, "gather_both_transposed");
            let most = if may_split && *dims == model.sizes("full") { 3 } else { 1 };
            let kernels = compiled.plan().kernels.len();
            assert!((1..=most).contains(&kernels), "{} at {dims:?} on {target:?}: {kernels} kernels", model.name);
        }
    }
}

#[test]
fn models_need_no_more_launches_than_torchinductor() {
    for model in models("models") {
        let graph = model.load(Dims::new(), Some(&model.tensors("inputs")));
        for target in TARGETS {
            let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
            let plan = compiled.plan();
            let most = model.spec["inductor_launches"].as_u64().unwrap() as usize;
            assert!(plan.steps.len() <= most, "{} on {target:?}: {} launches", model.name, plan.steps.len());
            let products: &[&str] = if target == Target::Cuda { &["MatMul", "Gemm"] } else { &[] };
            let allowed = [products, &["Conv"]].concat();
            assert!(plan.library_calls.iter().all(|call| allowed.contains(&&*call.op)), "{} on {target:?}", model.name);
        }
    }
}

/// Five sizes, among them 1 and a prime. Sizes that other sizes constrain stay as recorded.
fn dynamic_runs(model: &Model, graph: &Graph) -> Vec<Tensors> {
    let recorded = model.sizes("recorded");
    let at = |size_of: &dyn Fn(usize, i64) -> i64| {
        let mut dims = recorded.clone();
        for (position, (name, &size)) in recorded.iter().enumerate() {
            dims.insert(name.clone(), size_of(position, size));
            if graph.bind(&dims).is_err() {
                dims.insert(name.clone(), size);
            }
        }
        reference::random_inputs(&graph.bind(&dims).unwrap(), 3).unwrap()
    };
    let first_is = |first: i64| at(&|position, size| if position == 0 { first } else { size.min(3) });
    vec![model.tensors("inputs"), at(&|_, _| 1), at(&|_, _| 7), first_is(128), first_is(1031)]
}

fn workloads_match(target: Target) {
    for model in models("workloads") {
        let fixed = model.load(model.sizes("small"), None);
        let dynamic = model.load(Dims::new(), None);
        model.check(&fixed, target, [reference::random_inputs(&fixed, 2).unwrap()]);
        let kernels = model.check(&dynamic, target, dynamic_runs(&model, &dynamic));
        assert_eq!(kernels, 1, "{} on {target:?}", model.name);
    }
}

fn models_match(target: Target) {
    for model in models("models") {
        let inputs = model.tensors("inputs");
        model.check(&model.load(Dims::new(), Some(&inputs)), target, [inputs]);
    }
}

#[test]
fn workloads_match_on_the_950() {
    workloads_match(Target::Ascend950);
}

#[test]
fn workloads_match_on_a2() {
    workloads_match(Target::Ascend910b);
}

#[test]
fn workloads_match_on_cuda() {
    workloads_match(Target::Cuda);
}

#[test]
fn models_match_on_the_950() {
    models_match(Target::Ascend950);
}

#[test]
fn models_match_on_a2() {
    models_match(Target::Ascend910b);
}

#[test]
fn models_match_on_cuda() {
    models_match(Target::Cuda);
}
