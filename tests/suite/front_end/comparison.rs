//! The comparison must catch a wrong kernel, and accept a right one that rounds in its own way.

use super::{assert_refused, graph};
use ascfuse::{Builder, DType, Graph, Tensor, Tensors, reference};

fn named(name: &str, dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensors {
    [(name.to_owned(), Tensor::from_f64(dtype, shape.to_vec(), values).unwrap())].into()
}

fn on_vector(dtype: DType, size: usize, nodes: &str) -> Graph {
    graph(&format!(r#"{{"name": "x", "dtype": "{dtype}", "shape": [{size}]}}"#), nodes, r#""y""#)
}

/// Whether the reference's own output passes once element `at` has been changed.
fn passes_with(graph: &Graph, inputs: &Tensors, at: usize, change: impl Fn(f64) -> f64) -> bool {
    let right = &reference::run(graph, inputs).unwrap()["y"];
    let mut values = right.to_f64();
    values[at] = change(values[at]);
    reference::compare(graph, inputs, &named("y", right.dtype(), right.shape(), values)).unwrap().passed()
}

#[test]
fn one_slightly_wrong_element_fails() {
    for (dtype, fine, wrong) in [(DType::F32, 2e-6, 1e-4), (DType::F16, 5e-4, 8e-3), (DType::BF16, 4e-3, 6e-2)] {
        let graph = on_vector(dtype, 300, r#"{"name": "y", "op": "softmax", "inputs": ["x"]}"#);
        let inputs = reference::random_inputs(&graph, 0).unwrap();
        assert!(passes_with(&graph, &inputs, 17, |y| y * (1.0 + fine)), "{dtype}");
        assert!(!passes_with(&graph, &inputs, 17, |y| y * (1.0 + wrong)), "{dtype}");
        assert!(!passes_with(&graph, &inputs, 17, |_| f64::NAN), "{dtype}");
    }
}

#[test]
fn moved_data_and_integers_must_be_exact() {
    let reversed = r#"{"name": "y", "op": "slice", "inputs": ["x"], "starts": [-1], "ends": [-9], "steps": [-1]}"#;
    let moved = on_vector(DType::F32, 2, reversed);
    let inputs = named("x", DType::F32, &[2], [0.0, 1.0]);
    assert!(passes_with(&moved, &inputs, 0, |y| y));
    assert!(!passes_with(&moved, &inputs, 0, |y| y + f64::from(f32::EPSILON)));
    assert!(!passes_with(&moved, &inputs, 1, |zero| -zero));
    let squared = on_vector(DType::I32, 1, r#"{"name": "y", "op": "square", "inputs": ["x"]}"#);
    assert!(!passes_with(&squared, &named("x", DType::I32, &[1], [40000.0]), 0, |y| y + 1.0));
}

#[test]
fn only_a_value_on_a_tie_may_round_either_way() {
    let nodes = r#"{"name": "d", "op": "div", "inputs": ["x", 0.1]}, {"name": "r", "op": "round", "inputs": ["d"]},
                   {"name": "y", "op": "cast", "inputs": ["r"], "dtype": "i8"}"#;
    let graph = on_vector(DType::F32, 2, nodes);
    let inputs = named("x", DType::F32, &[2], [0.35, 0.351]);
    let passes = |at, value: f64| passes_with(&graph, &inputs, at, |_| value);
    assert_eq!([2.0, 3.0, 4.0, 5.0].map(|value| passes(0, value)), [false, true, true, false]);
    assert_eq!([3.0, 4.0].map(|value| passes(1, value)), [false, true]);
}

#[test]
fn a_sum_may_cancel_but_not_lose_a_term() {
    let graph = on_vector(DType::F32, 4, r#"{"name": "y", "op": "reduce_sum", "inputs": ["x"]}"#);
    let terms = [1000.1f32, 0.3, -1000.1, 0.02];
    let inputs = named("x", DType::F32, &[4], terms.map(f64::from));
    assert!(passes_with(&graph, &inputs, 0, |_| terms.iter().sum::<f32>().into()));
    assert!(!passes_with(&graph, &inputs, 0, |sum| sum - 0.02));
}

#[test]
fn half_precision_may_be_rounded_at_each_step_or_at_the_end() {
    let nodes =
        r#"{"name": "a", "op": "add", "inputs": ["x", 2048]}, {"name": "y", "op": "sub", "inputs": ["a", 2048]}"#;
    let graph = on_vector(DType::F16, 1, nodes);
    let inputs = named("x", DType::F16, &[1], [0.75]);
    assert_eq!([0.0, 0.75, 9.0].map(|value| passes_with(&graph, &inputs, 0, |_| value)), [true, true, false]);
}

#[test]
fn the_report_names_the_worst_element() {
    let graph = on_vector(DType::F32, 3, r#"{"name": "y", "op": "neg", "inputs": ["x"]}"#);
    let inputs = named("x", DType::F32, &[3], [1.0, 2.0, 3.0]);
    let report = reference::compare(&graph, &inputs, &named("y", DType::F32, &[3], [-1.5, 2.0, -3.0])).unwrap();
    assert_eq!(report.to_string(), "`y`: 2 of 3 elements differ; the worst, at [1], is 2.0 instead of -2.0");
    assert_refused(reference::compare(&graph, &inputs, &inputs), "the run gave no output `y`");
}

#[test]
fn random_indices_cover_the_table_and_bad_ones_are_reported() {
    let inputs = r#"{"name": "x", "dtype": "f32", "shape": [5]}, {"name": "i", "dtype": "i64", "shape": [200]}"#;
    let graph = graph(inputs, r#"{"name": "y", "op": "gather", "inputs": ["x", "i"]}"#, r#""y""#);
    let mut inputs = reference::random_inputs(&graph, 0).unwrap();
    let drawn: std::collections::BTreeSet<i64> = inputs["i"].to_f64().iter().map(|&index| index as i64).collect();
    assert!(drawn.into_iter().eq(-5..5));
    inputs.extend(named("i", DType::I64, &[200], [5.0; 200]));
    assert_refused(reference::run(&graph, &inputs), "node `y`: the index 5 is out of range for an axis of size 5");
}

#[test]
fn random_masks_do_not_overflow_and_nans_are_counted() {
    let nodes = r#"{"name": "f", "op": "cast", "inputs": ["x"], "dtype": "f32"}, {"name": "off", "op": "sub", "inputs": [1, "f"]},
                   {"name": "bias", "op": "mul", "inputs": ["off", -3.4e38]}, {"name": "y", "op": "softmax", "inputs": ["bias"]}"#;
    let graph = on_vector(DType::I64, 20, nodes);
    let report =
        |inputs: &Tensors| reference::compare(&graph, inputs, &reference::run(&graph, inputs).unwrap()).unwrap();
    assert_eq!(report(&reference::random_inputs(&graph, 0).unwrap()).outputs[0].nans, 0);
    assert!(report(&named("x", DType::I64, &[20], [9.0; 20])).to_string().ends_with("20 are NaN in the reference"));
}

#[test]
fn random_indices_allow_for_what_is_subtracted_from_them() {
    let inputs = r#"{"name": "x", "dtype": "f32", "shape": [5]}, {"name": "end", "dtype": "i64", "shape": [3]}"#;
    let nodes =
        r#"{"name": "i", "op": "sub", "inputs": ["end", 13]}, {"name": "y", "op": "gather", "inputs": ["x", "i"]}"#;
    let graph = graph(inputs, nodes, r#""y""#);
    reference::run(&graph, &reference::random_inputs(&graph, 0).unwrap()).unwrap();
}

#[test]
fn a_quantiser_may_divide_by_the_rounded_scale_that_it_gives_out() {
    let nodes = r#"{"name": "size", "op": "abs", "inputs": ["x"]},
                   {"name": "peak", "op": "reduce_max", "inputs": ["size"], "axes": [1], "keep_dims": true},
                   {"name": "scale", "op": "div", "inputs": ["peak", 127]},
                   {"name": "steps", "op": "div", "inputs": ["x", "scale"]},
                   {"name": "whole", "op": "round", "inputs": ["steps"]},
                   {"name": "y", "op": "cast", "inputs": ["whole"], "dtype": "i8"}"#;
    let graph = graph(r#"{"name": "x", "dtype": "bf16", "shape": [1, 2]}"#, nodes, r#""y", "scale""#);
    // The second quotient is -73.59 with the exact scale, -73.48 with the rounded one, and -73.5 if it is rounded too.
    let inputs = named("x", DType::BF16, &[1, 2], [3.34375, -1.9375]);
    let passes = |value: f64| {
        let mut outputs = reference::run(&graph, &inputs).unwrap();
        outputs.extend(named("y", DType::I8, &[1, 2], [127.0, value]));
        reference::compare(&graph, &inputs, &outputs).unwrap().passed()
    };
    assert_eq!([-75.0, -74.0, -73.0, -72.0].map(passes), [false, true, true, false]);
}

#[test]
fn a_long_product_may_be_summed_in_any_order_but_not_cut_short() {
    const ROWS: usize = 48;
    const TERMS: usize = 4096;
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [ROWS as i64, TERMS as i64]).unwrap();
    let w = b.input("w", DType::F32, [TERMS as i64, ROWS as i64]).unwrap();
    let y = b.matmul(x, w).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let inputs = reference::random_inputs(&graph, 2).unwrap();
    let x = inputs["x"].to_f64();
    let w = inputs["w"].to_f64();
    let passes = |terms: usize, factor: f32| {
        let term = |at: usize, inner: usize| x[at / ROWS * TERMS + inner] as f32 * w[inner * ROWS + at % ROWS] as f32;
        let sum = |at: usize| f64::from((0..terms).rev().map(|inner| term(at, inner)).sum::<f32>() * factor);
        let y = Tensor::from_f64(DType::F32, vec![ROWS, ROWS], (0..ROWS * ROWS).map(sum)).unwrap();
        reference::compare(&graph, &inputs, &[("y".to_owned(), y)].into()).unwrap().passed()
    };
    assert!(passes(TERMS, 1.0));
    assert!(!passes(TERMS - 1, 1.0));
    assert!(!passes(TERMS, 1.0001));
}

#[test]
fn attention_may_round_its_weights_before_it_divides_but_not_lose_one() {
    const KEYS: usize = 5;
    const COLUMNS: usize = 200;
    const ROWS: usize = 20;
    let mut b = Builder::new();
    let logits = b.input("logits", DType::F32, [ROWS as i64, KEYS as i64]).unwrap();
    let v = b.input("v", DType::F16, [KEYS as i64, COLUMNS as i64]).unwrap();
    let weights = b.softmax(logits, 1).and_then(|weights| b.cast(weights, DType::F16)).unwrap();
    let y = b.matmul(weights, v).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let inputs = reference::random_inputs(&graph, 2).unwrap();
    let [logits, v] = ["logits", "v"].map(|name| inputs[name].to_f64());
    let passes = |share_of_last: f64| {
        let element = |at: usize| {
            let row = &logits[at / COLUMNS * KEYS..][..KEYS];
            let peak = row.iter().copied().fold(f64::MIN, f64::max);
            let exps = || row.iter().map(|logit| (logit - peak).exp());
            let mut rounded = Tensor::from_f64(DType::F16, vec![KEYS], exps()).unwrap().to_f64();
            rounded[KEYS - 1] *= share_of_last;
            (0..KEYS).map(|key| rounded[key] * v[key * COLUMNS + at % COLUMNS]).sum::<f64>() / exps().sum::<f64>()
        };
        let y = named("y", DType::F16, &[ROWS, COLUMNS], (0..ROWS * COLUMNS).map(element));
        reference::compare(&graph, &inputs, &y).unwrap().passed()
    };
    assert!(passes(1.0));
    assert!(!passes(0.99));
}

#[test]
fn a_step_crosses_the_ties_that_its_operand_may_reach_and_no_others() {
    let steps = [
        (r#"{"name": "r", "op": "cast", "inputs": ["sum"], "dtype": "f16"}"#, 1024.5, 1024.0),
        (r#"{"name": "r", "op": "floor", "inputs": ["sum"]}"#, 1025.0, 1024.0),
        (r#"{"name": "r", "op": "gt", "inputs": ["sum", 1025]}"#, 1025.0, 0.0),
    ];
    // The terms' sizes add up to 2^16, so a run moves the sum by at most 1/16, and the sum itself may be 1/8 off.
    let sum = r#"{"name": "sum", "op": "reduce_sum", "inputs": ["x"]}"#;
    for (step, tie, below) in steps {
        let rest = format!(
            r#"{{"name": "wide", "op": "cast", "inputs": ["r"], "dtype": "f32"}},
               {{"name": "y", "op": "sub", "inputs": ["wide", {below}]}}"#
        );
        let graph = on_vector(DType::F32, 3, &format!("{sum}, {step}, {rest}"));
        let passes = |distance: f64, value: f64| {
            let inputs = named("x", DType::F32, &[3], [32256.0, tie - distance, -32256.0]);
            passes_with(&graph, &inputs, 0, |_| value)
        };
        assert_eq!([0.0, 1.0, 3.0].map(|value| passes(0.09, value)), [true, true, false], "{step}");
        assert_eq!([-1.0, 0.0, 1.0].map(|value| passes(0.14, value)), [false, true, false], "{step}");
    }
}
