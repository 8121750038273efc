//! Which products the CUDA target generates, and what its tensor cores make of hard values.

use ascfuse::{
    Builder, Compiled, DType, DimRule, Expr, Graph, GraphError, Options, RunOptions, Target, Tensor, Tensors, reference,
};

type Outcome = Result<(), GraphError>;

fn compile(graph: &Graph) -> Compiled {
    ascfuse::compile(graph, &Options::new(Target::Cuda)).unwrap()
}

fn library_calls(graph: &Graph, options: &Options) -> usize {
    ascfuse::compile(graph, options).unwrap().plan().library_calls.len()
}

fn assert_right(graph: &Graph, compiled: &Compiled, inputs: &Tensors) {
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(inputs).unwrap();
    let comparison = reference::compare(graph, inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
}

fn product(dtype: DType, left: Vec<Expr>, right: Vec<Expr>) -> Result<Graph, GraphError> {
    let mut b = Builder::new();
    let x = b.input("x", dtype, left)?;
    let w = b.input("w", dtype, right)?;
    let y = b.matmul(x, w)?;
    b.output("y", y);
    b.finish()
}

/// The keys lie transposed.
fn attention(dtype: DType, sizes: [Expr; 4], gives_weights: bool) -> Result<Graph, GraphError> {
    let [heads, queries, keys, size] = sizes;
    let mut b = Builder::new();
    let q = b.input("q", dtype, [heads.clone(), queries, size.clone()])?;
    let k = b.input("k", dtype, [heads.clone(), size.clone(), keys.clone()])?;
    let v = b.input("v", dtype, [heads, keys, size])?;
    let scores = b.matmul(q, k)?;
    let weights = b.softmax(scores, -1)?;
    let y = b.matmul(weights, v)?;
    b.output("y", y);
    if gives_weights {
        b.output("weights", weights);
    }
    b.finish()
}

fn sizes(sizes: &[i64]) -> Vec<Expr> {
    sizes.iter().map(|&size| size.into()).collect()
}

#[test]
fn a_product_is_generated_only_if_few_rows_meet_each_weight() -> Outcome {
    let mut options = Options::new(Target::Cuda);
    for (left, right, calls) in [
        (&[16, 512][..], &[512, 512][..], 0),
        (&[17, 512], &[512, 512], 1),
        (&[512, 512], &[512, 16], 0),
        (&[4, 4, 512], &[512, 512], 0),
        (&[64, 1, 512], &[512, 512], 1),
        (&[64, 1, 512], &[64, 512, 512], 0),
    ] {
        let graph = product(DType::F16, sizes(left), sizes(right))?;
        assert_eq!(library_calls(&graph, &options), calls, "{left:?} times {right:?}");
    }

    let dynamic = product(DType::F16, vec![Expr::symbol("M"), 512.into()], sizes(&[512, 512]))?;
    let up_to = |high| dynamic.constrain(&[("M".to_owned(), DimRule::Range { low: 1, high })]).unwrap();
    assert_eq!([&dynamic, &up_to(17), &up_to(16)].map(|graph| library_calls(graph, &options)), [1, 1, 0]);
    options.library_calls.insert("MatMul".to_owned());
    assert_eq!(library_calls(&up_to(16), &options), 1);
    Ok(())
}

#[test]
fn attention_needs_no_room_for_its_scores() -> Outcome {
    let fixed = attention(DType::F16, [32, 8192, 8192, 128].map(Expr::from), false)?;
    let compiled = compile(&fixed);
    assert_eq!((compiled.plan().kernels.len(), compiled.plan().library_calls.len()), (1, 0));
    assert_eq!(serde_json::to_value(compiled.plan()).unwrap()["workspace_bytes"], 0);
    Ok(())
}

#[test]
fn attention_that_cannot_be_one_kernel_keeps_the_librarys_products() -> Outcome {
    let of_size =
        |size: Expr, gives_weights| attention(DType::F16, [2.into(), 64.into(), 64.into(), size], gives_weights);
    let mut options = Options::new(Target::Cuda);
    assert_eq!(library_calls(&of_size(256.into(), false)?, &options), 0);
    for graph in [of_size(64.into(), true)?, of_size(1024.into(), false)?, of_size(Expr::symbol("D"), false)?] {
        assert_eq!(library_calls(&graph, &options), 2);
    }
    options.strict_rounding = true;
    assert_eq!(library_calls(&of_size(64.into(), false)?, &options), 2);
    Ok(())
}

/// Each is split into two parts of TF32, and the second part of an infinity must not make NaN of it.
#[test]
fn floats_keep_their_digits_their_range_and_their_infinities() -> Outcome {
    const DEPTH: usize = 40;
    let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f32::MAX.into(), 0.0, 1e-30, 1.0 + 1e-4, -1.0 / 3.0];
    let factors = [f64::INFINITY, 0.0, 1.0, -0.7, 1e-3 / 3.0];
    let graph = product(DType::F32, sizes(&[8, DEPTH as i64]), sizes(&[DEPTH as i64, 5]))?;
    let x = (0..8 * DEPTH).map(|at| if at % DEPTH == 21 { special[at / DEPTH] } else { 0.0 });
    let w = (0..5 * DEPTH).map(|at| if at / 5 == 21 { factors[at % 5] } else { 1.0 });
    let inputs = [
        ("x".to_owned(), Tensor::from_f64(DType::F32, vec![8, DEPTH], x)?),
        ("w".to_owned(), Tensor::from_f64(DType::F32, vec![DEPTH, 5], w)?),
    ];
    let compiled = compile(&graph);
    assert!(compiled.files()[0].text.contains("multiply_runs"));
    assert_right(&graph, &compiled, &inputs.into());
    Ok(())
}

/// Plants a fault in the first kernel, and gives the emulation's verdict.
fn planted(graph: &Graph, good: &str, bad: &str) -> Result<bool, String> {
    let folder = tempfile::tempdir().unwrap();
    let compiled = compile(graph);
    compiled.write(folder.path()).unwrap();
    let source = &compiled.files()[0];
    assert!(source.text.contains(good), "{}", source.text);
    std::fs::write(folder.path().join(&source.name), source.text.replace(good, bad)).unwrap();
    let inputs = reference::random_inputs(graph, 0).unwrap();
    let mut session = Compiled::read(folder.path(), graph).unwrap().load(&RunOptions::default()).unwrap();
    let outputs = session.run(&inputs).map_err(|error| error.to_string())?;
    Ok(reference::compare(graph, &inputs, &outputs).unwrap().passed())
}

#[test]
fn the_emulation_catches_faults_around_matrix_instructions() -> Outcome {
    let graph = attention(DType::F16, [1, 20, 16, 16].map(Expr::from), false)?;
    for (good, bad, fault) in [
        ("add_scores<", "if (thread % 32 < 16) add_scores<", "only part of a warp reached a matrix instruction"),
        ("(sums, scores, values)", "(sums, scores, values + 4)", "a misaligned access"),
    ] {
        assert!(planted(&graph, good, bad).unwrap_err().contains(fault), "{fault}");
    }
    Ok(())
}
