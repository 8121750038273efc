//! What simplification removes, and what it must leave. The random graphs check that values stay.

use ascfuse::{Builder, DType, Expr, Graph, GraphError, Tensor, Value, reference};

/// The simplified graph of `build` on an f16 input [N, 6].
fn simplified(build: impl FnOnce(&mut Builder, Value) -> Result<Value, GraphError>) -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", DType::F16, [Expr::symbol("N"), 6.into()]).unwrap();
    let y = build(&mut b, x).unwrap();
    b.output("y", y);
    b.finish().unwrap().simplified()
}

fn operators(build: impl FnOnce(&mut Builder, Value) -> Result<Value, GraphError>) -> String {
    let json: serde_json::Value = serde_json::from_str(&simplified(build).to_json()).unwrap();
    json["nodes"].as_array().unwrap().iter().map(|node| node["op"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn merges_common_subexpressions_and_drops_dead_nodes() {
    let twice = |b: &mut Builder, x| {
        let first = b.exp(x)?;
        let second = b.exp(x)?;
        let _ = b.tanh(x)?;
        b.add(first, second)
    };
    assert_eq!(operators(twice), "exp add");
}

#[test]
fn cancels_views() {
    assert_eq!(operators(|b, x| b.transpose(x, &[1, 0]).and_then(|t| b.transpose(t, &[1, 0]))), "");
    assert_eq!(operators(|b, x| b.reshape(x, [-1, 2]).and_then(|r| b.reshape(r, [-1, 6]))), "");
    assert_eq!(operators(|b, x| b.slice(x, 0, 0, i64::MAX, 1)), "");
}

#[test]
fn cancels_only_casts_that_lose_nothing() {
    let through = |dtypes: &[DType]| operators(|b, x| dtypes.iter().try_fold(x, |x, &dtype| b.cast(x, dtype)));
    assert_eq!(through(&[DType::F32, DType::F16]), "");
    assert_eq!(through(&[DType::BF16, DType::F16]), "cast cast");
    assert_eq!(through(&[DType::I32, DType::Bool]), "cast cast");
    assert_eq!(through(&[DType::I8, DType::F32, DType::U8]), "cast cast cast");
}

#[test]
fn rewrites_small_powers_and_neutral_operands() {
    assert_eq!(operators(|b, x| b.scalar(DType::F16, 2.0).and_then(|two| b.pow(x, two))), "mul");
    assert_eq!(operators(|b, x| b.scalar(DType::F16, 1.0).and_then(|one| b.mul(one, x))), "");
    assert_eq!(operators(|b, x| b.scalar(DType::F16, 0.0).and_then(|zero| b.add(x, zero))), "fill add");
}

#[test]
fn folds_small_constants_but_expands_none() {
    let column = Tensor::from_i64(DType::I64, vec![3, 1], [1, 2, 3]).unwrap();
    assert_eq!(operators(|b, _| b.constant(&column).and_then(|c| b.square(c))), "constant");
    let huge = |b: &mut Builder, _| {
        let wide = b.constant(&column).and_then(|c| b.broadcast(c, [3, 1 << 30]))?;
        b.square(wide)
    };
    assert_eq!(operators(huge), "constant broadcast mul");
}

#[test]
fn leaves_both_ends_of_a_control_edge() {
    let ordered = |b: &mut Builder, x| {
        let there = b.transpose(x, &[1, 0])?;
        let back = b.transpose(there, &[1, 0])?;
        b.control_edge(there, back).map(|()| back)
    };
    assert_eq!(operators(ordered), "transpose transpose");
}

#[test]
fn a_confident_log_softmax_keeps_its_small_loss() {
    let graph = simplified(|b, x| b.cast(x, DType::F32).and_then(|x| b.log_softmax(x, -1)));
    let rows = [[0.0, -20.0, -20.0, -20.0, -20.0, -20.0], [3.0, 3.0, -99.0, -99.0, -99.0, -99.0]];
    let x = Tensor::from_f64(DType::F16, vec![2, 6], rows.concat()).unwrap();
    let y = reference::run(&graph, &[("x".to_owned(), x)].into()).unwrap()["y"].to_f64();
    assert!((y[0] / (-5.0 * (-20f64).exp()) - 1.0).abs() < 1e-6 && (y[6] + 2f64.ln()).abs() < 1e-6, "{y:?}");
}
