//! How graphs are rewritten and grouped for CUDA, on the host emulation.

use crate::cuda::{assert_right, compile, named};
use ascfuse::{Compiled, DType, Dims, Graph, Options, RunOptions, Target, Tensor, reference};
use serde_json::json;

fn dims(sizes: &[(&str, i64)]) -> Dims {
    sizes.iter().map(|&(name, size)| (name.to_owned(), size)).collect()
}

/// The shape of each tensor that a kernel writes.
fn written_shapes(compiled: &Compiled) -> Vec<Vec<String>> {
    let plan = serde_json::to_value(compiled.plan()).unwrap();
    let is_written = |name: &str| compiled.plan().kernels.iter().any(|it| it.writes.iter().any(|write| write == name));
    let written = plan["tensors"].as_array().unwrap().iter().filter(|it| is_written(it["name"].as_str().unwrap()));
    written.map(|it| it["shape"].as_array().unwrap().iter().map(ToString::to_string).collect()).collect()
}

#[test]
fn an_activation_that_two_kernels_need_is_computed_in_both() {
    let graph = named("cuda/gated_by_its_mean.json", &[]);
    let compiled = ascfuse::compile(&graph, &Options::new(Target::Cuda)).unwrap();
    let images = written_shapes(&compiled).into_iter().filter(|shape| shape.contains(&"\"P\"".to_owned()));
    assert_eq!(images.count(), 1, "only the output has all the pixels");
    assert_right(&graph, &compiled, &[&dims(&[("N", 3), ("P", 70)])]);
}

#[test]
fn a_sum_over_the_batch_starts_in_the_loop_over_each_image() {
    let graph = named("cuda/sums_by_image_and_batch.json", &[]);
    let compiled = compile(&graph);
    let mut variants = compiled.plan().kernels.iter().flat_map(|kernel| &kernel.variants);
    assert!(!variants.any(|variant| variant.tiling[0].contains("of N * P")));
    assert_right(&graph, &compiled, &[&dims(&[("N", 5), ("P", 70)]), &dims(&[("N", 2), ("P", 0)])]);
}

#[test]
fn long_rows_leave_their_transpose_to_a_launch_without_rows() {
    let compiled = compile(&named("cuda/centred_and_turned.json", &[("R", 201), ("C", 3000)]));
    assert!(compiled.plan().kernels[0].variants.iter().any(|variant| variant.tiling[0].starts_with("tiles")));
}

#[test]
fn literals_and_reshapes_do_not_fill_a_kernel() {
    let mut nodes = Vec::new();
    for at in 1..=120 {
        let [literal, view, result] = ["literal", "view", "x"].map(|name| format!("{name}{at}"));
        let (op, shape) = if at % 2 == 0 { ("mul", [6, 10]) } else { ("add", [10, 6]) };
        let value = 1.0 + f64::from(at) / 4096.0;
        nodes.push(json!({"name": literal, "op": "fill", "dtype": "f32", "shape": [], "value": value}));
        nodes.push(json!({"name": view, "op": "reshape", "inputs": [format!("x{}", at - 1)], "shape": shape}));
        nodes.push(json!({"name": result, "op": op, "inputs": [view, literal]}));
    }
    let inputs = json!([{"name": "x0", "dtype": "f32", "shape": [60]}]);
    let text = json!({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["x120"]}).to_string();
    let graph = Graph::from_json(&text).unwrap();
    let compiled = compile(&graph);
    assert_eq!(compiled.plan().kernels.len(), 1);
    assert_right(&graph, &compiled, &[&Dims::new()]);
}

#[test]
fn a_roll_needs_no_index() {
    assert!(!compile(&named("cuda/rolled.json", &[("R", 9)])).files()[0].text.contains("checked<"));
}

#[test]
fn an_update_in_place_shares_a_kernel_with_another_use_of_the_old_value() {
    assert_eq!(compile(&named("cuda/step_from_old_momentum.json", &[])).plan().kernels.len(), 1);
}

#[test]
fn two_updates_may_each_need_what_the_other_overwrites() {
    let graph = json!({
        "version": 1,
        "inputs": [{"name": "a", "dtype": "f32", "shape": [300]}, {"name": "b", "dtype": "f32", "shape": [300]}],
        "nodes": [
            {"name": "product", "op": "mul", "inputs": ["a", "b"]},
            {"name": "root", "op": "sin", "inputs": ["a"]},
            {"name": "sum", "op": "add", "inputs": ["root", "b"]},
        ],
        "aliases": {"product": "a", "sum": "b"},
        "outputs": ["product", "sum"],
    });
    let graph = Graph::from_json(&graph.to_string()).unwrap();
    assert_right(&graph, &compile(&graph), &[&Dims::new()]);
}

#[test]
fn the_first_of_long_rows_are_sifted_with_their_ties_infinities_and_nan() {
    const LENGTH: usize = 40_003;
    let element = |at: usize| match (at / LENGTH, at % LENGTH) {
        (0, 17 | 40_002) => f64::NAN,
        (0, 5000..5003) => f64::INFINITY,
        (0, 9 | 40_001) => f64::NEG_INFINITY,
        (0, place) => (place * 7919 % 2001) as f64 - 1000.0,
        (1, place) => [0.0, -0.0][place % 2],
        (2, _) => f64::NAN,
        _ => f64::NEG_INFINITY,
    };
    for (dtype, count, largest) in [(DType::F32, 20, 1), (DType::F16, 3, 0)] {
        let results = [dtype, DType::I64].map(|dtype| json!({"dtype": dtype.to_string(), "shape": [4, count]}));
        let call = json!({"op": "TopK", "attributes": {"largest": largest}, "results": results});
        let graph = json!({
            "version": 1,
            "inputs": [{"name": "x", "dtype": dtype.to_string(), "shape": [4, LENGTH]}],
            "nodes": [
                {"name": "k", "op": "constant", "dtype": "i64", "values": [count]},
                {"name": "first", "op": "library", "inputs": ["x", "k"], "call": call},
                {"name": "at", "op": "library_result", "inputs": ["first"], "index": 1},
            ],
            "outputs": ["first", "at"],
        });
        let graph = Graph::from_json(&graph.to_string()).unwrap();
        let compiled = compile(&graph);
        assert!(compiled.plan().kernels.len() < 12, "a merge sort would take 16");
        let x = Tensor::from_f64(dtype, vec![4, LENGTH], (0..4 * LENGTH).map(element)).unwrap();
        let inputs = [("x".to_owned(), x)].into();
        let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
        assert!(outputs["at"] == reference::run(&graph, &inputs).unwrap()["at"]);
        let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
        assert!(comparison.passed(), "{comparison}");
    }
}

#[test]
fn a_sum_over_two_layouts_is_taken_in_chunks_that_can_be_transposed() {
    let graph = named("cuda/inner_product_with_transpose.json", &[("R", 200), ("C", 120)]);
    let compiled = compile(&graph);
    assert!(compiled.files()[0].text.contains("rows_crossed"));
    assert_right(&graph, &compiled, &[&Dims::new()]);
}

#[test]
fn an_update_in_place_waits_for_a_padded_read_of_the_old_value() {
    let graph = json!({
        "version": 1,
        "inputs": [{"name": "old", "dtype": "f32", "shape": [1, 40000]}, {"name": "g", "dtype": "f32", "shape": [1, 40000]}],
        "nodes": [
            {"name": "head", "op": "slice", "inputs": ["old"], "starts": [0], "ends": [30001], "axes": [1]},
            {"name": "padded", "op": "pad", "inputs": ["head"], "low": [0, 0], "high": [0, 9999]},
            {"name": "squares", "op": "mul", "inputs": ["g", "g"]},
            {"name": "mean", "op": "reduce_mean", "inputs": ["squares"], "axes": [1], "keep_dims": true},
            {"name": "y", "op": "div", "inputs": ["padded", "mean"]},
            {"name": "new", "op": "add", "inputs": ["old", "g"]},
        ],
        "aliases": {"new": "old"},
        "outputs": ["y", "new"],
    });
    let graph = Graph::from_json(&graph.to_string()).unwrap();
    assert_right(&graph, &compile(&graph), &[&Dims::new()]);
}

/// Values that a row's minimum is picked from, and a use of both that a reduction across the rows follows.
fn meeting_their_minimum(function: &str, meeting: serde_json::Value) -> Graph {
    let mut nodes = vec![
        json!({"name": "wide", "op": "cast", "inputs": ["x"], "dtype": "f32"}),
        json!({"name": "values", "op": function, "inputs": ["wide"]}),
        json!({"name": "least", "op": "reduce_min", "inputs": ["values"], "axes": [2], "keep_dims": true}),
    ];
    nodes.extend(meeting.as_array().unwrap().iter().cloned());
    nodes.extend([
        json!({"name": "most", "op": "reduce_max", "inputs": ["met"], "axes": [0, 1], "keep_dims": true}),
        json!({"name": "shifted", "op": "sub", "inputs": ["met", "most"]}),
        json!({"name": "y", "op": "cast", "inputs": ["shifted"], "dtype": "f16"}),
    ]);
    let inputs = json!([{"name": "x", "dtype": "f16", "shape": ["A", "B", "C"]}]);
    Graph::from_json(&json!({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}).to_string()).unwrap()
}

#[test]
fn values_that_meet_their_minimum_are_computed_in_one_kernel() {
    let root = json!([
        {"name": "distance", "op": "sub", "inputs": ["values", "least"]},
        {"name": "met", "op": "sqrt", "inputs": ["distance"]},
    ]);
    let mask = json!([
        {"name": "is_least", "op": "eq", "inputs": ["values", "least"]},
        {"name": "chosen", "op": "select", "inputs": ["is_least", "values", 0.0]},
        {"name": "met", "op": "sin", "inputs": ["chosen"]},
    ]);
    let graphs = [("sigmoid", root.clone()), ("exp", root), ("sigmoid", mask)];
    for (at, graph) in graphs.into_iter().map(|(function, uses)| meeting_their_minimum(function, uses)).enumerate() {
        let compiled = ascfuse::compile(&graph, &Options::new(Target::Cuda)).unwrap();
        let computing = compiled.plan().kernels.iter().filter(|it| it.nodes.iter().any(|node| node == "values"));
        assert_eq!(computing.count(), 1, "graph {at}");
        if at == 0 {
            assert_right(&graph, &compiled, &[&dims(&[("A", 4), ("B", 9), ("C", 64)])]);
        }
    }
}

#[test]
fn one_row_is_a_plain_reduction_of_weights_that_lie_along_the_depth() {
    let text = include_str!("../data/cuda/skinny_gate.json").replace("[3, ", "[1, ");
    let graph = Graph::from_json(&text).unwrap().bind(&dims(&[("K", 200), ("N", 72)])).unwrap();
    let compiled = compile(&graph);
    assert!(!compiled.files().iter().any(|file| file.text.contains("product_8x")));
    assert_right(&graph, &compiled, &[&Dims::new()]);
}
