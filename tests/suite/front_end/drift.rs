//! The comparison must catch a small error that many elements share, and no rounding that they rightly share.

use super::graph;
use ascfuse::reference::{self, DriftKind, OutputComparison};
use ascfuse::{DType, Graph, Tensor, Tensors};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const SCALED_MEAN: &str = r#"{"name": "s", "op": "mul", "inputs": ["x", 0.3]},
                             {"name": "y", "op": "reduce_mean", "inputs": ["s"], "axes": [1]}"#;

/// A graph from `x` to `y`, with its input.
struct Case {
    graph: Graph,
    inputs: Tensors,
}

impl Case {
    fn random(dtype: DType, shape: [usize; 2], nodes: &str, seed: u64) -> Self {
        let graph = graph(&format!(r#"{{"name": "x", "dtype": "{dtype}", "shape": {shape:?}}}"#), nodes, r#""y""#);
        let inputs = reference::random_inputs(&graph, seed).unwrap();
        Self { graph, inputs }
    }

    fn map_input(mut self, change: impl Fn(f64) -> f64) -> Self {
        let x = &self.inputs["x"];
        let changed = Tensor::from_f64(x.dtype(), x.shape().to_vec(), x.to_f64().into_iter().map(change));
        self.inputs.insert("x".to_owned(), changed.unwrap());
        self
    }

    /// Compares what `kernel` makes of each row of `x`, once that is rounded to the dtype of `y`.
    fn judge(&self, kernel: impl Fn(&[f64]) -> Vec<f64>) -> OutputComparison {
        let x = &self.inputs["x"];
        let values: Vec<f64> = x.to_f64().chunks(x.shape()[1]).flat_map(kernel).collect();
        let y = &reference::run(&self.graph, &self.inputs).unwrap()["y"];
        let outputs = [("y".to_owned(), Tensor::from_f64(y.dtype(), y.shape().to_vec(), values).unwrap())].into();
        reference::compare(&self.graph, &self.inputs, &outputs).unwrap().outputs.remove(0)
    }

    #[track_caller]
    fn assert_right(&self, kernel: impl Fn(&[f64]) -> Vec<f64>) {
        let verdict = self.judge(kernel);
        assert_eq!(verdict.mismatches, 0, "{:?}: {verdict}", self.inputs["x"]);
    }

    #[track_caller]
    fn assert_wrong(&self, kernel: impl Fn(&[f64]) -> Vec<f64>) {
        let verdict = self.judge(kernel);
        assert!(verdict.mismatches > 0, "{:?}: {verdict}", self.inputs["x"]);
    }
}

fn rounded(dtype: DType, value: f64) -> f64 {
    Tensor::from_f64(dtype, Vec::new(), [value]).unwrap().to_f64()[0]
}

fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

/// `SCALED_MEAN`, with each product kept as a `stored`.
fn scaled_mean(row: &[f64], dtype: DType, stored: DType) -> f64 {
    let factor = rounded(dtype, 0.3);
    let products = row.iter().map(|x| x * factor).collect::<Vec<_>>();
    sum(&Tensor::from_f64(stored, vec![row.len()], products).unwrap().to_f64()) / row.len() as f64
}

fn softmax(row: &[f64], summed: usize) -> Vec<f64> {
    let total: f64 = row[..summed].iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}

fn layer_norm(row: &[f64], sum: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let count = row.len() as f64;
    let mean = sum(row) / count;
    let squares: Vec<f64> = row.iter().map(|x| (x - mean).powi(2)).collect();
    let deviation = (sum(&squares) / count + 1e-5).sqrt();
    row.iter().map(|x| (x - mean) / deviation).collect()
}

#[test]
fn means_of_cancelling_terms_may_round_at_any_step_but_not_be_scaled() {
    for (dtype, fault) in [(DType::F32, 1e-4), (DType::F16, 2e-3), (DType::BF16, 1.5e-2)] {
        let case = Case::random(dtype, [37, 200], SCALED_MEAN, 0);
        for stored in [dtype, DType::F32] {
            case.assert_right(|row| vec![scaled_mean(row, dtype, stored)]);
            case.assert_wrong(|row| vec![scaled_mean(row, dtype, stored) * (1.0 - fault)]);
        }
    }
}

#[test]
fn a_single_mean_may_not_be_three_steps_off() {
    for seed in 0..8 {
        // The mean is near 0.4, where a step of bf16 is 0.5%.
        let case = Case::random(DType::BF16, [1, 200], SCALED_MEAN, seed).map_input(|x| 1.6 * x.abs());
        case.assert_right(|row| vec![scaled_mean(row, DType::BF16, DType::BF16)]);
        case.assert_wrong(|row| vec![scaled_mean(row, DType::BF16, DType::F32) * 0.985]);
    }
}

#[test]
fn a_softmax_may_not_drop_one_term() {
    for dtype in FLOATS {
        for rows in [1, 9] {
            let case = Case::random(dtype, [rows, 777], r#"{"name": "y", "op": "softmax", "inputs": ["x"]}"#, 0);
            let case = case.map_input(|x| x / 4.0);
            case.assert_right(|row| softmax(row, 777));
            case.assert_wrong(|row| softmax(row, 776));
        }
    }
}

#[test]
fn the_report_says_which_way_the_values_drift() {
    let case = Case::random(DType::BF16, [4, 500], r#"{"name": "y", "op": "sin", "inputs": ["x"]}"#, 0);
    let with_error = |error: fn(usize, f64) -> f64| {
        case.judge(|row| row.iter().enumerate().map(|(at, x)| x.sin() + error(at, x.sin())).collect())
    };
    let shrunk = with_error(|_, y| -0.002 * y);
    assert!(shrunk.to_string().contains("% too small, and rounding explains"), "{shrunk}");
    assert!((-0.003..-0.001).contains(&shrunk.drift.unwrap().found));
    assert_eq!(with_error(|_, y| 0.002 * y.abs()).drift.unwrap().kind, DriftKind::Offset);
    assert_eq!(with_error(|at, y| [0.002, -0.002][at % 2] * y).drift.unwrap().kind, DriftKind::Spread);
}

#[test]
fn one_rounded_sum_may_scale_every_element() {
    let nodes = r#"{"name": "total", "op": "reduce_sum", "inputs": ["x"], "axes": [1], "keep_dims": true},
                   {"name": "y", "op": "div", "inputs": ["x", "total"]}"#;
    for dtype in FLOATS {
        for seed in 0..6 {
            let case = Case::random(dtype, [1, 500], nodes, seed).map_input(f64::abs);
            for stored in [dtype, DType::F32] {
                case.assert_right(|row| {
                    let total = rounded(stored, sum(row));
                    row.iter().map(|x| x / total).collect()
                });
            }
        }
    }
}

#[test]
fn equal_elements_may_all_round_the_same_way() {
    for dtype in FLOATS {
        for value in [0.1, 0.77, 1.0, -3.3] {
            let case = Case::random(dtype, [50, 7], SCALED_MEAN, 0).map_input(|_| value);
            case.assert_right(|row| vec![scaled_mean(row, dtype, dtype)]);
            case.assert_right(|row| vec![scaled_mean(row, dtype, DType::F32)]);
        }
    }
}

#[test]
fn a_constant_output_may_fall_off_a_tie_that_f32_cannot_settle() {
    // 1 + 2^-11 lies halfway between two f16 values.
    let nodes = r#"{"name": "e", "op": "exp", "inputs": ["x"]},
                   {"name": "y", "op": "cast", "inputs": ["e"], "dtype": "f16"}"#;
    let case = Case::random(DType::F32, [4, 100], nodes, 0).map_input(|_| (1.0f64 + 1.0 / 2048.0).ln() - 4e-6);
    case.assert_right(|row| row.iter().map(|x| x.exp() * (1.0 + 8e-6)).collect());
}

#[test]
fn small_terms_may_all_be_absorbed() {
    let nodes = r#"{"name": "a", "op": "add", "inputs": ["x", 256]}, {"name": "y", "op": "sub", "inputs": ["a", 256]}"#;
    let case = Case::random(DType::BF16, [4, 100], nodes, 0).map_input(|x| x.abs() / 4.0);
    case.assert_right(|row| vec![0.0; row.len()]);
    case.assert_right(|row| row.to_vec());
}

#[test]
fn a_function_may_lean_one_way_where_its_result_cancels() {
    let nodes = r#"{"name": "e", "op": "exp", "inputs": ["x"]}, {"name": "y", "op": "sub", "inputs": ["e", 1]}"#;
    let case = Case::random(DType::F32, [4, 500], nodes, 0).map_input(|x| (x.abs() + 1.0) * 1e-3);
    case.assert_right(|row| row.iter().map(|x| f64::from((x.exp() as f32).next_up()) - 1.0).collect());
}

#[test]
fn a_long_variance_needs_more_than_one_running_sum() {
    let in_lanes = |values: &[f64], lanes: usize| {
        let lane = |first: usize| values[first..].iter().step_by(lanes).map(|&value| value as f32).sum::<f32>();
        f64::from((0..lanes).map(lane).sum::<f32>())
    };
    let case = Case::random(DType::F32, [1, 260_000], r#"{"name": "y", "op": "layer_norm", "inputs": ["x"]}"#, 0);
    case.assert_right(|row| layer_norm(row, |values| in_lanes(values, 64)));
    case.assert_wrong(|row| layer_norm(row, |values| in_lanes(values, 1)));
}
