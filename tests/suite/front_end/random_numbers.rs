//! Random operators: their distributions, their seeds, and that kernels give the reference's bits.

use super::onnx_writer::*;
use ascfuse::{DType, Graph, LoadOptions, Options, RunOptions, Target, Tensor, Tensors, reference};

const COUNT: usize = 1 << 14;

fn load(parts: &[Fields]) -> Graph {
    Graph::from_bytes(model(22, parts), &LoadOptions::default()).unwrap()
}

fn filled(shape: &[usize], value: f64) -> Tensors {
    let values = std::iter::repeat_n(value, shape.iter().product());
    [("x".to_owned(), Tensor::from_f64(DType::F32, shape.to_vec(), values).unwrap())].into()
}

fn draw(op: &str, attributes: &[Fields]) -> Vec<f64> {
    let graph = load(&[input("x", FLOAT, &["N"]), node(op, "x", "y", attributes), output("y")]);
    reference::run(&graph, &filled(&[COUNT], 0.25)).unwrap()["y"].to_f64()
}

/// The mean of `values` is within four standard errors of `expected`.
#[track_caller]
fn assert_mean(values: impl Iterator<Item = f64>, expected: f64, variance: f64) {
    let values: Vec<f64> = values.collect();
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    assert!((mean - expected).abs() < 4.0 * (variance / values.len() as f64).sqrt(), "{mean} for {expected}");
}

#[test]
fn each_operator_has_its_distribution() {
    let uniform = draw("RandomUniformLike", &[float_attribute("low", -2.0), float_attribute("high", 6.0)]);
    assert!(uniform.iter().all(|value| (-2.0..6.0).contains(value)));
    for bin in -2..6 {
        assert_mean(uniform.iter().map(|value| f64::from(value.floor() == f64::from(bin))), 0.125, 0.125 * 0.875);
    }
    let normal = draw("RandomNormalLike", &[float_attribute("mean", 1.0), float_attribute("scale", 2.0)]);
    for (power, moment, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)] {
        assert_mean(normal.iter().map(|value| ((value - 1.0) / 2.0).powi(power)), moment, variance);
    }
    assert_mean(draw("Bernoulli", &[]).into_iter(), 0.25, 0.25 * 0.75);
    let halves = draw("RandomUniformLike", &[int_attribute("dtype", 16)]);
    assert!(halves.iter().all(|&value| value < 1.0), "rounding to bf16 reached the upper end");
}

#[test]
fn neighbours_and_seeds_are_uncorrelated() {
    let seeded = |seed| draw("RandomUniformLike", &[float_attribute("seed", seed)]);
    let first = seeded(1.0);
    assert_eq!(first, seeded(1.0));
    for other in [&seeded(2.0)[..], &first[1..], &first[64..]] {
        assert_mean(first.iter().zip(other).map(|(a, b)| (a - 0.5) * (b - 0.5)), 0.0, 1.0 / 144.0);
    }
}

#[test]
fn dropout_keeps_the_same_elements_on_every_target() {
    let graph = load(&[
        input("x", FLOAT, &["N", "67"]),
        input("is_training", BOOL, &[]),
        input("ascfuse_seed", INT64, &[]),
        floats("ratio", &[], &[0.75]),
        node("Dropout", "x|ratio|is_training", "y|mask", &[]),
        output("y"),
        output("mask"),
    ]);
    let inputs = |is_training: bool, seed: i64| {
        let mut inputs = filled(&[37, 67], 0.5);
        inputs.insert("is_training".to_owned(), Tensor::from_i64(DType::Bool, vec![], [is_training.into()]).unwrap());
        inputs.insert("ascfuse_seed".to_owned(), Tensor::from_i64(DType::I64, vec![], [seed]).unwrap());
        inputs
    };
    let run = |is_training, seed| reference::run(&graph, &inputs(is_training, seed)).unwrap();
    let expected = run(true, -5);
    let mask = expected["mask"].to_f64();
    assert_mean(mask.iter().copied(), 0.25, 0.25 * 0.75);
    assert_eq!(expected["y"].to_f64(), mask.iter().map(|kept| kept * 2.0).collect::<Vec<_>>());
    assert_ne!(run(true, -5 + (1 << 32))["mask"], expected["mask"]);
    assert_eq!(run(false, -5)["y"], inputs(false, 0)["x"]);
    for target in [Target::Ascend950, Target::Ascend910b, Target::Cuda] {
        let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
        let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs(true, -5)).unwrap();
        assert_eq!(outputs, expected, "{target:?}");
    }
}
