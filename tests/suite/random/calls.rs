//! Random windows, top-k and scans. The builder has no function for them, so they are drawn as a graph file.

use super::{inputs, run_options};
use ascfuse::{Dims, Graph, Options, Target, reference};
use fastrand::Rng;
use serde_json::{Value, json};

const FLOATS: [&str; 4] = ["f32", "f32", "f16", "bf16"];

struct Draw {
    rng: Rng,
    inputs: Vec<Value>,
    nodes: Vec<Value>,
    outputs: Vec<String>,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn list(&mut self, count: usize, choices: &[i64]) -> Vec<i64> {
        (0..count).map(|_| self.pick(choices)).collect()
    }

    fn node(&mut self, mut node: Value) -> String {
        let name = format!("n{}", self.nodes.len());
        node["name"] = json!(name);
        self.nodes.push(node);
        name
    }

    /// A new input, after an operator that fuses with what reads it.
    fn operand(&mut self, dtype: &str, shape: &[i64]) -> String {
        let name = format!("x{}", self.inputs.len());
        self.inputs.push(json!({"name": name, "dtype": dtype, "shape": shape}));
        self.node(json!({"op": "neg", "inputs": [name]}))
    }

    fn call(&mut self, operands: &[String], call: Value) -> String {
        let result = self.node(json!({"op": "library", "inputs": operands, "call": call}));
        let output = self.node(json!({"op": "neg", "inputs": [result]}));
        self.outputs.push(output);
        result
    }

    fn window(&mut self) {
        let dtype = self.pick(&FLOATS);
        let axes = self.pick(&[1, 1, 2, 2, 3]);
        let kernel = self.list(axes, [&[2, 4, 7][..], &[1, 2, 3], &[1, 2]][axes - 1]);
        let groups = self.pick(&[2, 3]);
        let mut shape =
            [vec![2, groups], self.list(axes, if axes == 1 { &[14, 70, 131] } else { &[5, 8, 11] })].concat();
        let mut attributes =
            json!({"strides": self.list(axes, &[1, 1, 2, 3]), "dilations": self.list(axes, &[1, 1, 2])});
        if self.rng.u8(..4) == 0 {
            attributes["auto_pad"] = json!(self.pick(&["SAME_UPPER", "SAME_LOWER"]));
        } else {
            attributes["pads"] = kernel.repeat(2).into_iter().map(|size| self.rng.i64(0..size)).collect();
        }
        let op = self.pick(&["MaxPool", "AveragePool", "AveragePool", "LpPool", "Conv", "Conv"]);
        let mut others = Vec::new();
        if op == "Conv" {
            let channels = if axes == 1 { self.pick(&[1, 2]) } else { 1 };
            let filters = groups * self.pick(&[1, 2]);
            shape[1] *= channels;
            attributes["group"] = json!(groups);
            others.push(self.operand(dtype, &[&[filters, channels], &kernel[..]].concat()));
            others.extend(self.rng.bool().then(|| self.operand(dtype, &[filters])));
        } else {
            attributes["kernel_shape"] = json!(kernel);
            attributes[self.pick(&["ceil_mode", "count_include_pad"])] = json!(self.rng.u8(..2));
        }
        let x = self.operand(dtype, &shape);
        self.call(&[vec![x], others].concat(), json!({"op": op, "attributes": attributes}));
    }

    /// A matrix, and its axis that has this length.
    fn rows(&mut self, length: i64) -> ([i64; 2], usize) {
        let axis = self.pick(&[0, 1, 1]);
        let mut shape = [self.pick(&[1, 3, 9]); 2];
        shape[axis] = length;
        (shape, axis)
    }

    fn top_k(&mut self) {
        let dtype = self.pick(&["f32", "f16", "bf16", "i8", "i32", "i64"]);
        let length = self.pick(&[1, 5, 11, 70]);
        let (mut shape, axis) = self.rows(length);
        let x = self.operand(dtype, &shape);
        shape[axis] = length.min(self.pick(&[1, 2, 3, 9]));
        let count = self.node(json!({"op": "constant", "dtype": "i64", "values": [shape[axis]]}));
        let results = json!([{"dtype": dtype, "shape": shape}, {"dtype": "i64", "shape": shape}]);
        let attributes = json!({"axis": axis, "largest": self.rng.u8(..2)});
        let values = self.call(&[x, count], json!({"op": "TopK", "attributes": attributes, "results": results}));
        let places = self.node(json!({"op": "library_result", "inputs": [values], "index": 1}));
        self.outputs.push(places);
    }

    fn scan(&mut self) {
        let dtype = self.pick(&["f32", "f16", "i32", "i64"]);
        let op = if dtype == "i32" { "CumProd" } else { "CumSum" };
        let length = self.pick(&[1, 7, 100, 1500, 4099]);
        let (shape, axis) = self.rows(length);
        let x = self.operand(dtype, &shape);
        let axis = self.node(json!({"op": "fill", "dtype": "i64", "value": axis}));
        let attributes = json!({"exclusive": self.rng.u8(..2), "reverse": self.rng.u8(..2)});
        self.call(&[x, axis], json!({"op": op, "attributes": attributes}));
    }
}

fn check(seed: u64, target: Target) {
    let mut draw = Draw { rng: Rng::with_seed(seed), inputs: Vec::new(), nodes: Vec::new(), outputs: Vec::new() };
    for operator in [Draw::window, Draw::window, Draw::window, Draw::top_k, Draw::scan] {
        operator(&mut draw);
    }
    let text = json!({"version": 1, "inputs": draw.inputs, "nodes": draw.nodes, "outputs": draw.outputs}).to_string();
    let graph = Graph::from_json(&text).unwrap();
    let inputs = inputs(&graph, &Dims::new());
    let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
    assert!(compiled.plan().library_calls.is_empty(), "seed {seed} has a library call: {text}");
    let outputs = compiled.load(&run_options()).unwrap().run(&inputs).unwrap();
    let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
    assert!(comparison.passed(), "seed {seed} on {target:?}: {comparison}\n{text}");
}

const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

#[test]
fn agree_on_every_target() {
    (0..3).for_each(|seed| check(seed, TARGETS[seed as usize]));
}

/// Takes `SEEDS` from the environment. They take turns at the targets.
#[test]
#[ignore = "a long run"]
fn many() {
    for seed in super::seeds_from_environment() {
        check(seed, TARGETS[seed as usize % 3]);
        println!("seed {seed} agrees");
    }
}
