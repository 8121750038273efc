//! The forms that routers and windows take on the 950 once a core has enough work, as a single core soon has.

use ascfuse::{Compiled, Dims, Graph, Options, RunOptions, Target, Tensor, Tensors, reference};
use serde_json::{Value, json};

/// The gather of two taps at once, and the insertion of an element among a row's leaders.
const PAIRS: &str = "kWidenUpper";
const LEADERS: &str = "Reg::Min(";
/// The loop over the groups of a row that are read again.
const SIEVE: &str = "chosen_done";

fn graph(inputs: Value, nodes: Value, outputs: &[&str]) -> Graph {
    Graph::from_json(&json!({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": outputs}).to_string()).unwrap()
}

/// As one kernel, whose source has this text.
fn on_one_core(graph: &Graph, text: &str) -> Compiled {
    let mut options = Options::new(Target::Ascend950);
    options.cores = Some(1);
    let compiled = ascfuse::compile(graph, &options).unwrap();
    let [kernel] = &compiled.plan().kernels[..] else { panic!("{}", compiled.plan()) };
    let source = &compiled.files().iter().find(|file| file.name == kernel.source).unwrap().text;
    assert!(source.contains(text), "no `{text}` in {source}");
    compiled
}

fn checked_outputs(graph: &Graph, compiled: &Compiled, inputs: &Tensors) -> Tensors {
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(inputs).unwrap();
    let comparison = reference::compare(graph, inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
    outputs
}

fn assert_right(graph: &Graph, text: &str) {
    checked_outputs(graph, &on_one_core(graph, text), &reference::random_inputs(graph, 1).unwrap());
}

fn depthwise(dtype: &str, shape: Value, window: &[i64], pads: &[i64]) -> Graph {
    let channels = shape[1].as_i64().unwrap();
    let inputs = json!([
        {"name": "x", "dtype": dtype, "shape": shape},
        {"name": "weights", "dtype": dtype, "shape": ([&[channels, 1], window].concat())},
    ]);
    let call = json!({"op": "Conv", "attributes": {"group": channels, "pads": pads}});
    let nodes = json!([
        {"name": "sums", "op": "library", "inputs": ["x", "weights"], "call": call},
        {"name": "y", "op": "relu", "inputs": ["sums"]},
    ]);
    graph(inputs, nodes, &["y"])
}

#[test]
fn two_taps_of_16_bits_share_a_gather_and_its_padding() {
    assert_right(&depthwise("bf16", json!([1, 6, 31, 21]), &[7, 7], &[3, 2, 3, 4]), PAIRS);
}

#[test]
fn a_long_filter_slides_along_the_innermost_axis() {
    assert_right(&depthwise("f16", json!([1, 12, 251]), &[31], &[15, 15]), PAIRS);
}

#[test]
fn a_long_filter_of_unknown_length_stays_on_the_vector_unit() {
    let graph = depthwise("f16", json!(["N", 512, "L"]), &[31], &[15, 15]);
    let compiled = ascfuse::compile(&graph, &Options::new(Target::Ascend950)).unwrap();
    let dims = Dims::from([("N".into(), 1), ("L".into(), 600)]);
    let inputs = reference::random_inputs(&graph.bind(&dims).unwrap(), 1).unwrap();
    let (_, stats) = compiled.load(&RunOptions::default()).unwrap().run_counted(&inputs, &dims).unwrap();
    // Threads would take several hundred thousand.
    let cycles: u64 = stats.kernels.iter().map(|launch| launch.estimated_cycles).sum();
    assert!((1..30_000).contains(&cycles), "{cycles}");
}

#[test]
fn sums_along_the_lanes_are_stored_by_one_lane_wherever_they_go() {
    let inputs = json!([
        {"name": "x", "dtype": "f16", "shape": [8, 1, 65, 14]},
        {"name": "weights", "dtype": "f16", "shape": [16, 1, 3, 7]},
    ]);
    let attributes = json!({"group": 8, "pads": [2, 1, 2, 5], "strides": [1, 3]});
    let nodes = json!([
        {"name": "image", "op": "transpose", "inputs": ["x"], "perm": [1, 0, 2, 3]},
        {"name": "y", "op": "library", "inputs": ["image", "weights"], "call": {"op": "Conv", "attributes": attributes}},
    ]);
    let graph = graph(inputs, nodes, &["y"]);
    let mut options = Options::new(Target::Ascend950);
    options.strategy = Some("simt".parse().unwrap());
    options.cores = Some(1);
    options.ub_bytes = Some(64 << 10);
    let compiled = ascfuse::compile(&graph, &options).unwrap();
    assert!(compiled.files().iter().any(|file| file.text.contains("Reg::Scatter(")));
    checked_outputs(&graph, &compiled, &reference::random_inputs(&graph, 1).unwrap());
}

#[test]
fn a_large_pooling_window_reduces_each_row_once() {
    let inputs = json!([{"name": "x", "dtype": "f16", "shape": [1, 12, 20, 19]}]);
    let call = json!({"op": "MaxPool", "attributes": {"kernel_shape": [13, 13], "pads": [6, 6, 6, 6]}});
    let nodes = json!([{"name": "y", "op": "library", "inputs": ["x"], "call": call}]);
    let graph = graph(inputs, nodes, &["y"]);
    assert_right(&graph, PAIRS);
    // With a maximum for each of the 169 taps it would take over 10.
    let estimate = on_one_core(&graph, PAIRS).plan().kernels[0].variants[0].estimated_us.unwrap();
    assert!(estimate < 6.0, "{estimate}");
}

#[test]
fn a_top_k_of_a_top_k_ranks_along_two_loops() {
    let top = |name: &str, of: &str, count: &str, length: i64| {
        let results = json!([{"dtype": "f16", "shape": [192, length]}, {"dtype": "i64", "shape": [192, length]}]);
        json!({"name": name, "op": "library", "inputs": [of, count], "call": {"op": "TopK", "results": results}})
    };
    let nodes = json!([
        {"name": "ten", "op": "constant", "inputs": [], "dtype": "i64", "values": [10]},
        {"name": "three", "op": "constant", "inputs": [], "dtype": "i64", "values": [3]},
        top("candidates", "x", "ten", 10),
        {"name": "scores", "op": "mul", "inputs": ["candidates", "weights"]},
        top("best", "scores", "three", 3),
    ]);
    let inputs = json!([
        {"name": "x", "dtype": "f16", "shape": [192, 40]},
        {"name": "weights", "dtype": "f16", "shape": [10]},
    ]);
    assert_right(&graph(inputs, nodes, &["best"]), LEADERS);
}

/// The first `count` of rows whose elements `special` makes of random ones.
fn assert_ranks([rows, length, count]: [usize; 3], text: &str, special: impl Fn(usize, f64) -> f64) {
    for (dtype, largest) in [("f32", 1), ("f32", 0), ("bf16", 1), ("f16", 0)] {
        let results = json!([{"dtype": dtype, "shape": [rows, count]}, {"dtype": "i64", "shape": [rows, count]}]);
        let call = json!({"op": "TopK", "attributes": {"largest": largest}, "results": results});
        let nodes = json!([
            {"name": "k", "op": "constant", "inputs": [], "dtype": "i64", "values": [count]},
            {"name": "best", "op": "library", "inputs": ["x", "k"], "call": call},
            {"name": "places", "op": "library_result", "inputs": ["best"], "index": 1},
        ]);
        let graph = graph(json!([{"name": "x", "dtype": dtype, "shape": [rows, length]}]), nodes, &["best", "places"]);
        let mut inputs = reference::random_inputs(&graph, 1).unwrap();
        let elements = inputs["x"].to_f64().into_iter().enumerate().map(|(at, number)| special(at / length, number));
        let elements: Vec<f64> = elements.collect();
        inputs.insert("x".into(), Tensor::from_f64(inputs["x"].dtype(), vec![rows, length], elements.clone()).unwrap());
        let outputs = checked_outputs(&graph, &on_one_core(&graph, text), &inputs);

        // The comparison takes the two zeros as equal.
        for (at, (value, place)) in outputs["best"].to_f64().into_iter().zip(outputs["places"].to_f64()).enumerate() {
            let element = elements[at / count * length + place as usize];
            assert!(value.to_bits() == element.to_bits() || value.is_nan() && element.is_nan(), "{dtype} at {at}");
        }
    }
}

const SPECIAL: [f64; 8] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.5, -1.5, -f64::NAN];

fn special(number: f64) -> f64 {
    SPECIAL[(number.abs() * 61.0) as usize % SPECIAL.len()]
}

#[test]
fn leaders_of_a_row_keep_the_order_of_ties_zeros_and_nan() {
    assert_ranks([150, 11, 8], LEADERS, |_, number| special(number));
}

#[test]
fn a_sifted_row_keeps_the_order_of_ties_zeros_and_nan() {
    assert_ranks([150, 540, 11], SIEVE, |row, number| match row % 6 {
        0 => number,
        1 => number.round(),
        2 if number.abs() > 2.5 => special(number),
        3 => 0f64.copysign(number),
        4 => SPECIAL[row / 6 % SPECIAL.len()],
        _ => -number.abs().ceil(),
    });
}

/// The top 12 of a softmax of 768 biased scores, renormalised.
fn router(dtype: &str, tokens: Value) -> Graph {
    let results = json!([{"dtype": dtype, "shape": [tokens, 12]}, {"dtype": "i64", "shape": [tokens, 12]}]);
    let nodes = json!([
        {"name": "shares", "op": "softmax", "inputs": ["x"]},
        {"name": "scores", "op": "add", "inputs": ["shares", "bias"]},
        {"name": "k", "op": "constant", "inputs": [], "dtype": "i64", "values": [12]},
        {"name": "best", "op": "library", "inputs": ["scores", "k"], "call": {"op": "TopK", "results": results}},
        {"name": "places", "op": "library_result", "inputs": ["best"], "index": 1},
        {"name": "total", "op": "reduce_sum", "inputs": ["best"], "axes": [1], "keep_dims": true},
        {"name": "y", "op": "div", "inputs": ["best", "total"]},
    ]);
    let inputs = json!([
        {"name": "x", "dtype": dtype, "shape": [tokens, 768]},
        {"name": "bias", "dtype": dtype, "shape": [768]},
    ]);
    graph(inputs, nodes, &["y", "places"])
}

#[test]
fn a_router_over_many_experts_is_one_kernel_that_sifts() {
    for (dtype, most_us) in [("f32", 40.0), ("bf16", 32.0)] {
        assert_right(&router(dtype, json!(128)), SIEVE);
        let compiled = ascfuse::compile(&router(dtype, json!(8192)), &Options::new(Target::Ascend950)).unwrap();
        let [kernel] = &compiled.plan().kernels[..] else { panic!("{}", compiled.plan()) };
        // With an insertion for every element it would take 35 in bf16 and 60 in f32.
        assert!(kernel.variants[0].estimated_us.unwrap() < most_us, "{}", compiled.plan());
    }
}

#[test]
fn a_router_sifts_for_any_number_of_tokens() {
    let graph = router("f32", json!("N"));
    let dims = Dims::from([("N".into(), 150)]);
    let inputs = reference::random_inputs(&graph.bind(&dims).unwrap(), 1).unwrap();
    checked_outputs(&graph, &on_one_core(&graph, SIEVE), &inputs);
}

#[test]
fn a_relu_before_a_large_pooling_window_is_taken_once_for_each_row() {
    let inputs = json!([{"name": "x", "dtype": "f16", "shape": [1, 5, 38, 38]}]);
    let call = json!({"op": "MaxPool", "attributes": {"kernel_shape": [13, 13], "pads": [6, 6, 6, 6]}});
    let nodes = json!([
        {"name": "lowered", "op": "sub", "inputs": ["x", 2.0]},
        {"name": "active", "op": "relu", "inputs": ["lowered"]},
        {"name": "y", "op": "library", "inputs": ["active"], "call": call},
    ]);
    let graph = graph(inputs, nodes, &["y"]);
    assert_right(&graph, PAIRS);
    let estimate = on_one_core(&graph, PAIRS).plan().kernels[0].variants[0].estimated_us.unwrap();
    // A ReLU for each tap, or three blocks of rows, would take more.
    assert!(estimate < 6.3, "{estimate}");
}

#[test]
fn a_tall_image_is_pooled_in_long_blocks_at_its_ends() {
    let cases = [("MaxPool", "x", "bf16", 75), ("MaxPool", "active", "f16", 76), ("AveragePool", "active", "f16", 76)];
    for (op, pooled, dtype, rows) in cases {
        let inputs = json!([{"name": "x", "dtype": dtype, "shape": [1, 4, rows, 64]}]);
        let attributes = json!({"kernel_shape": [13, 13], "pads": [6, 6, 6, 6]});
        let nodes = json!([
            {"name": "active", "op": "relu", "inputs": ["x"]},
            {"name": "y", "op": "library", "inputs": [pooled], "call": {"op": op, "attributes": attributes}},
        ]);
        assert_right(&graph(inputs, nodes, &["y"]), "Compute3");
    }
}

#[test]
fn rows_of_f32_are_ranked_while_one_for_each_lane_fits() {
    let results = json!([{"dtype": "f32", "shape": [64, 12]}, {"dtype": "i64", "shape": [64, 12]}]);
    let nodes = json!([
        {"name": "k", "op": "constant", "inputs": [], "dtype": "i64", "values": [12]},
        {"name": "best", "op": "library", "inputs": ["x", "k"], "call": {"op": "TopK", "results": results}},
        {"name": "places", "op": "library_result", "inputs": ["best"], "index": 1},
    ]);
    let inputs = json!([{"name": "x", "dtype": "f32", "shape": [64, 768]}]);
    assert_right(&graph(inputs, nodes, &["best", "places"]), LEADERS);
}

#[test]
fn short_gates_round_every_16_bit_float_as_well_as_the_long_ones() {
    for (dtype, fraction_bits, least_exponent) in [("f16", 10, -14), ("bf16", 7, -126)] {
        let nodes = json!([
            {"name": "gelu", "op": "gelu", "inputs": ["x"]},
            {"name": "silu", "op": "silu", "inputs": ["x"]},
        ]);
        let graph = graph(json!([{"name": "x", "dtype": dtype, "shape": [1 << 16]}]), nodes, &["gelu", "silu"]);
        let compiled = on_one_core(&graph, "-2.256759");
        let mut inputs = reference::random_inputs(&graph, 1).unwrap();
        let every: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        inputs.insert("x".into(), Tensor::new(inputs["x"].dtype(), vec![1 << 16], every).unwrap());
        let outputs = checked_outputs(&graph, &compiled, &inputs);

        let gelu: fn(f64) -> f64 = |x| libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2) / 2.0;
        for (name, gate) in [("gelu", gelu), ("silu", |x| 1.0 / (1.0 + (-x).exp()))] {
            for (x, y) in inputs["x"].to_f64().into_iter().zip(outputs[name].to_f64()).filter(|(x, _)| x.is_finite()) {
                let exact = x * gate(x);
                let rounding =
                    (exact.abs().log2().floor().max(least_exponent.into()) - f64::from(fraction_bits + 1)).exp2();
                assert!((y - exact).abs() <= rounding + x.abs() * (-22f64).exp2(), "{name} of {x} in {dtype}: {y}");
            }
        }
    }
}

fn scan(op: &str, dtype: &str, shape: Value, is_reversed: bool) -> Graph {
    let call = json!({"op": op, "attributes": {"reverse": i64::from(is_reversed)}});
    let nodes = json!([
        {"name": "axis", "op": "constant", "inputs": [], "dtype": "i64", "values": [1], "shape": []},
        {"name": "y", "op": "library", "inputs": ["x", "axis"], "call": call},
    ]);
    graph(json!([{"name": "x", "dtype": dtype, "shape": shape}]), nodes, &["y"])
}

#[test]
fn the_search_for_a_wrong_tensor_passes_through_scans() {
    for graph in [scan("CumSum", "f32", json!([2, 300, 3]), true), scan("CumProd", "i32", json!([3, 40]), false)] {
        let compiled = ascfuse::compile(&graph, &Options::new(Target::Ascend950)).unwrap();
        let inputs = reference::random_inputs(&graph, 1).unwrap();
        let mut session = compiled.load(&RunOptions::default()).unwrap();
        assert!(session.first_divergence(&inputs, &Dims::new()).unwrap().is_none());
    }
}
