//! f64: folded in constants on every target, computed on CUDA, and otherwise refused.

use ascfuse::{
    Builder, DType, Expr, Graph, GraphError, Options, RunOptions, Target, Tensor, Tensors, Value, reference,
};

type Built = Result<Value, GraphError>;

/// The graph of one function of an input `x`.
fn graph(dtype: DType, shape: &[Expr], function: impl FnOnce(&mut Builder, Value) -> Built) -> Graph {
    let mut b = Builder::new();
    let x = b.input("x", dtype, shape.to_vec()).unwrap();
    let y = function(&mut b, x).unwrap();
    b.output("y", y);
    b.finish().unwrap()
}

fn refusal(graph: &Graph) -> String {
    let error = ascfuse::compile(graph, &Options::new(Target::Ascend910b)).unwrap_err();
    assert!(error.is_bad_input(), "{error}");
    error.to_string()
}

#[test]
fn ascend_names_the_node_that_needs_it_and_the_way_out() {
    let through = graph(DType::F32, &[4.into()], |b, x| {
        let wide = b.named("wide", |b| b.cast(x, DType::F64))?;
        b.exp(wide).and_then(|y| b.cast(y, DType::F32))
    });
    assert_eq!(
        refusal(&through),
        "cannot compile: node `wide`: this target has f64 only in constants, but here it is computed from `x`; export \
         the model in float32, or use --target cuda"
    );
    assert!(refusal(&graph(DType::F64, &[4.into()], |_, x| Ok(x))).contains("node `x`"));

    let angles = graph(DType::F32, &[Expr::symbol("N")], |b, x| {
        let steps = b.iota(b.shape(x), 0).and_then(|steps| b.cast(steps, DType::F64))?;
        b.sin(steps).and_then(|y| b.cast(y, DType::F32))
    });
    assert!(refusal(&angles).contains("bind `N` with --dim N=SIZE"));
}

#[test]
fn a_table_is_folded_at_full_precision_on_every_target() {
    const LENGTH: usize = 20_000;
    let graph = graph(DType::F32, &[(LENGTH as i64).into()], |b, x| {
        let steps = b.iota(b.shape(x), 0).and_then(|steps| b.cast(steps, DType::F64))?;
        let angles = b.scalar(DType::F64, 1e7 + 0.1).and_then(|rate| b.mul(steps, rate))?;
        let table = b.sin(angles).and_then(|table| b.cast(table, DType::F32))?;
        b.add(x, table)
    });
    let sines = (0..LENGTH).map(|step| (step as f64 * (1e7 + 0.1)).sin());
    let expected = Tensor::from_f64(DType::F32, vec![LENGTH], sines).unwrap();
    for target in [Target::Ascend950, Target::Cuda] {
        let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
        assert!(compiled.constant(0) == Some(expected.bytes()));
    }
}

#[test]
fn the_checker_sees_an_error_that_f32_would_hide() {
    let graph = graph(DType::F64, &[500.into()], |b, x| b.exp(x));
    let inputs = reference::random_inputs(&graph, 0).unwrap();
    let passes = |factor: f64| {
        let values = inputs["x"].to_f64().into_iter().map(|x| x.exp() * factor);
        let outputs = Tensors::from([("y".to_owned(), Tensor::from_f64(DType::F64, vec![500], values).unwrap())]);
        reference::compare(&graph, &inputs, &outputs).unwrap().passed()
    };
    assert!(passes(1.0 + f64::EPSILON));
    assert!(!passes(1.0 + 1e-13));
}

#[test]
fn attention_keeps_a_softmax_in_f64_out_of_its_kernel() {
    let graph = graph(DType::F16, &[32.into(), 32.into()], |b, x| {
        let scores = b.matmul(x, x).and_then(|scores| b.cast(scores, DType::F64))?;
        let weights = b.softmax(scores, 1).and_then(|weights| b.cast(weights, DType::F16))?;
        b.matmul(weights, x)
    });
    let compiled = ascfuse::compile(&graph, &Options::new(Target::Cuda)).unwrap();
    assert!(compiled.plan().kernels.iter().all(|kernel| !kernel.name.contains("attention")));
}

/// Rows this long are split, and take the forms that in f32 have running sums of their own.
#[test]
fn cuda_keeps_the_precision_along_long_rows_and_at_the_ends_of_the_range() -> Result<(), GraphError> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F64, [2, 70_001])?;
    let softmax = b.softmax(x, 1)?;
    b.output("softmax", softmax);
    let norm = b.layer_norm(x, None, None, 1, 1e-12)?;
    b.output("norm", norm);

    let ends = [f64::NAN, f64::INFINITY, -f64::INFINITY, -0.0, 1e-310, 1e300, -1e300, 9007199254740991.0, 1e12];
    let edge = b.input("edge", DType::F64, [ends.len() as i64])?;
    for dtype in [DType::I64, DType::U64, DType::I8, DType::F16, DType::F32, DType::Bool] {
        let y = b.cast(edge, dtype)?;
        b.output(dtype.name(), y);
    }
    let functions: [fn(&mut Builder, Value) -> Built; 4] =
        [Builder::relu, Builder::sigmoid, Builder::asinh, Builder::sqrt];
    for (nth, function) in functions.into_iter().enumerate() {
        let y = function(&mut b, edge)?;
        b.output(&format!("function{nth}"), y);
    }
    let graph = b.finish()?;

    let mut inputs = reference::random_inputs(&graph, 0).unwrap();
    inputs.insert("edge".to_owned(), Tensor::from_f64(DType::F64, vec![ends.len()], ends)?);
    let compiled = ascfuse::compile(&graph, &Options::new(Target::Cuda)).unwrap();
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
    let asinh = outputs["function2"].to_f64()[8];
    assert!((asinh - 1e12f64.asinh()).abs() < 1e-14, "{asinh}");
    Ok(())
}
