//! The options that bear on scatters. Their forms are end-to-end cases and random graphs.

use ascfuse::{Builder, Combine, Compiled, DType, Graph, Options, RunOptions, Target, Tensor, reference};

/// `new` is `old` with rows updated.
fn scatter(combine: Combine, updates: i64) -> Graph {
    let mut b = Builder::new();
    let old = b.input("old", DType::F32, [2048, 16]).unwrap();
    let at = b.input("at", DType::I64, [updates, 1]).unwrap();
    let rows = b.input("rows", DType::F32, [updates, 16]).unwrap();
    let new = b.scatter_nd(old, at, rows, combine).unwrap();
    b.output("new", new);
    b.finish().unwrap()
}

fn checked(graph: &Graph, options: &Options) -> Compiled {
    let compiled = ascfuse::compile(graph, options).unwrap();
    let inputs = reference::random_inputs(graph, 3).unwrap();
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    let comparison = reference::compare(graph, &inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
    compiled
}

#[test]
fn an_alias_is_in_the_plan_and_spares_the_copy() {
    let graph = scatter(Combine::Add, 100);
    let mut options = Options::new(Target::Ascend910b);
    assert_eq!(ascfuse::compile(&graph, &options).unwrap().plan().kernels.len(), 2);
    options.aliases.insert("new".to_owned(), "old".to_owned());
    let compiled = checked(&graph, &options);
    assert_eq!(compiled.plan().aliases, options.aliases);
    assert_eq!(compiled.plan().kernels.len(), 1);
}

#[test]
fn ranges_can_show_that_an_alias_fits() {
    let text = r#"{"version": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": [64]}, {"name": "n", "dtype": "f32", "shape": ["N"]}],
        "nodes": [{"name": "y", "op": "fill", "dtype": "f32", "shape": ["max(N, 64)"], "value": 1}], "outputs": ["y"]}"#;
    let graph = Graph::from_json(text).unwrap();
    let mut options = Options::new(Target::Cuda);
    options.aliases.insert("y".to_owned(), "x".to_owned());
    let refusal = ascfuse::compile(&graph, &options).unwrap_err().to_string();
    assert!(refusal.contains("bind `N` with --dim N=SIZE, or give ranges"), "{refusal}");
    let limited = graph.constrain(&[("N".to_owned(), "1..64".parse().unwrap())]).unwrap();
    assert_eq!(ascfuse::compile(&limited, &options).unwrap().plan().aliases, options.aliases);
}

#[test]
fn a_kept_input_gathers_the_updates_of_every_run() {
    let graph = scatter(Combine::Add, 100);
    let mut options = Options::new(Target::Ascend910b);
    options.aliases.insert("new".to_owned(), "old".to_owned());
    let mut session = ascfuse::compile(&graph, &options).unwrap().load(&RunOptions::default()).unwrap();
    let mut inputs = reference::random_inputs(&graph, 3).unwrap();
    let mut twice = inputs.clone();
    twice.insert("old".to_owned(), session.run(&inputs).unwrap().remove("new").unwrap());
    let expected = session.run(&twice).unwrap();

    let old = inputs.remove("old").unwrap();
    assert!(session.keep("new", &old).unwrap_err().to_string().contains("it has `old`, `at`, `rows`"));
    assert!(session.kept("old").unwrap_err().is_bad_input());
    session.keep("old", &old).unwrap();
    assert!(session.run(&twice).unwrap_err().to_string().contains("`old` is kept on the device"));
    for _ in 0..2 {
        assert!(session.run(&inputs).unwrap().is_empty());
    }
    assert!(session.kept("old").unwrap() == expected["new"]);
    session.close().unwrap();
}

#[test]
fn a_deterministic_sum_has_no_atomics() {
    let graph = scatter(Combine::Add, 100);
    let has_atomics = |compiled: Compiled| compiled.files().iter().any(|file| file.text.contains("SetAtomicAdd"));
    let mut options = Options::new(Target::Ascend910b);
    assert!(has_atomics(ascfuse::compile(&graph, &options).unwrap()));
    options.deterministic = true;
    assert!(!has_atomics(checked(&graph, &options)));
}

#[test]
fn a_scatter_can_be_left_to_the_library() {
    let mut options = Options::new(Target::Ascend950);
    options.library_calls.insert("ScatterND".to_owned());
    let compiled = checked(&scatter(Combine::Replace, 3), &options);
    assert!(compiled.plan().kernels.is_empty());
    assert_eq!(compiled.plan().library_calls[0].op, "ScatterND");
}

#[test]
fn many_updates_of_one_row_may_be_added_in_any_order_but_none_may_be_lost() {
    const UPDATES: usize = 3000;
    let graph = scatter(Combine::Add, UPDATES as i64);
    let mut inputs = reference::random_inputs(&graph, 3).unwrap();
    inputs.insert("at".to_owned(), Tensor::from_f64(DType::I64, vec![UPDATES, 1], vec![7.0; UPDATES]).unwrap());
    // The first half cancels the second, so the rounding errors are far larger than the sums.
    let term = |at: usize| (if at < 8 * UPDATES { 1.0 } else { -1.0 }) * (1.0 + (at % 3000) as f64 / 777.0);
    let with_rows = |terms: Vec<f64>| {
        let mut inputs = inputs.clone();
        inputs.insert("rows".to_owned(), Tensor::from_f64(DType::F32, vec![UPDATES, 16], terms).unwrap());
        inputs
    };
    let terms: Vec<f64> = (0..16 * UPDATES).map(term).collect();
    let passes = |others: Vec<f64>| {
        let outputs = reference::run(&graph, &with_rows(others)).unwrap();
        reference::compare(&graph, &with_rows(terms.clone()), &outputs).unwrap().passed()
    };
    assert!(passes(terms.chunks(16).rev().flatten().copied().collect()));
    assert!(!passes([&[0.0], &terms[1..]].concat()));
}
