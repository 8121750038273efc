//! What fusion and scheduling must not do to values: lose the end of a long sum, or a quotient at the ends of f32.

use ascfuse::{Builder, DType, Dims, Expr, Graph, Options, RunOptions, Strategy, Target, Tensor, Tensors, reference};

const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.bytes().chunks(4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap())).collect()
}

fn input(shape: &[usize], values: Vec<f32>) -> Tensors {
    let tensor = Tensor::new(DType::F32, shape.to_vec(), bytemuck::cast_slice(&values).to_vec()).unwrap();
    [("x".to_owned(), tensor)].into()
}

fn run(graph: &Graph, options: &Options, inputs: &Tensors) -> Tensors {
    ascfuse::compile(graph, options).unwrap().load(&RunOptions::default()).unwrap().run(inputs).unwrap()
}

/// On one core, so that no row is split.
fn assert_sums_keep_their_digits(target: Target, strategy: Option<Strategy>) {
    const TERM: f32 = 0.1;
    let mut options = Options::new(target);
    options.cores = Some(1);
    options.ub_bytes = (target != Target::Cuda).then_some(48 << 10);
    options.strategy = strategy;
    for (shape, axis) in [([3, 100_000], 1), ([100_000, 3], 0), ([1500, 1030], 0)] {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, [Expr::symbol("A"), Expr::symbol("B")]).unwrap();
        let sum = b.reduce_sum(x, &[axis as i64], false).unwrap();
        b.output("sum", sum);
        let dynamic = b.finish().unwrap();
        let dims: Dims = [("A".into(), shape[0] as i64), ("B".into(), shape[1] as i64)].into();
        // Equal terms are the worst case, since each is rounded the same way. One row also overflows.
        let mut values = vec![TERM; shape[0] * shape[1]];
        values[0] = f32::INFINITY;
        let inputs = input(&shape, values);
        let exact = f64::from(TERM) * shape[axis] as f64;
        for graph in [dynamic.bind(&dims).unwrap(), dynamic] {
            let sums = floats(&run(&graph, &options, &inputs)["sum"]);
            assert_eq!(sums[0], f32::INFINITY);
            let error = sums[1..].iter().map(|&sum| (f64::from(sum) / exact - 1.0).abs()).fold(0.0, f64::max);
            assert!(error < 2e-6, "{shape:?} over axis {axis}, {:?}: off by {error:e}", graph.dims());
        }
    }
}

#[test]
fn long_sums_keep_their_digits_in_registers() {
    assert_sums_keep_their_digits(Target::Ascend950, Some(Strategy::Simd));
}

#[test]
fn long_sums_keep_their_digits_on_simt_threads() {
    assert_sums_keep_their_digits(Target::Ascend950, Some(Strategy::Simt));
}

#[test]
fn long_sums_keep_their_digits_on_the_a2_vector_unit() {
    assert_sums_keep_their_digits(Target::Ascend910b, None);
}

#[test]
fn long_sums_keep_their_digits_on_cuda() {
    assert_sums_keep_their_digits(Target::Cuda, None);
}

#[test]
fn a_row_divides_by_its_maximum_at_every_size() {
    const LENGTH: usize = 256;
    let maxima = [3e38, 1e38, 1e30, 1.0, 1e-30, 2e-38, 1e-40];
    let share = |at: usize| if at.is_multiple_of(2) { 1.0 } else { -0.25 };
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [maxima.len() as i64, LENGTH as i64]).unwrap();
    let maximum = b.reduce_max(x, &[1], true).unwrap();
    let y = b.div(x, maximum).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let values = maxima.iter().flat_map(|maximum| (0..LENGTH).map(move |at| maximum * share(at))).collect();
    let inputs = input(&[maxima.len(), LENGTH], values);
    for target in TARGETS {
        let mut options = Options::new(target);
        options.strategy = Some(Strategy::Simd);
        for (at, quotient) in floats(&run(&graph, &options, &inputs)["y"]).into_iter().enumerate() {
            // A quarter of 1e-40 has only 14 bits.
            assert!((quotient - share(at)).abs() < 2e-5, "{target:?}: {quotient} beside {:e}", maxima[at / LENGTH]);
        }
    }
}

#[test]
fn a_maximum_divided_by_itself_is_one() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [200, 64]).unwrap();
    let maximum = b.reduce_max(x, &[1], true).unwrap();
    let y = b.div(x, maximum).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let inputs = input(&[200, 64], (0..200 * 64).map(|at| (at / 64 + 1) as f32).collect());
    for target in TARGETS {
        assert!(floats(&run(&graph, &Options::new(target), &inputs)["y"]).iter().all(|&y| y == 1.0), "{target:?}");
    }
}

#[test]
fn a_stored_16_bit_minimum_is_still_one_of_its_elements() {
    for (dtype, apart) in [(DType::F16, None), (DType::BF16, None), (DType::F16, Some("least"))] {
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, [40, 64]).and_then(|x| b.cast(x, dtype)).unwrap();
        let squares = b.mul(x, x).unwrap();
        let least = b.named("least", |b| b.reduce_min(squares, &[1], false)).unwrap();
        let column = b.reshape(least, [40, 1]).unwrap();
        let above = b.sub(squares, column).and_then(|above| b.cast(above, DType::F32)).unwrap();
        b.output("least", least);
        b.output("above", above);
        let graph = b.finish().unwrap();
        let inputs = input(&[40, 64], (0..40 * 64).map(|at| 1.1 + 0.013 * at as f32).collect());
        for target in TARGETS {
            let mut options = Options::new(target);
            options.apart.extend(apart.map(str::to_owned));
            let above = floats(&run(&graph, &options, &inputs)["above"]);
            assert!(above.chunks(64).all(|row| row[0] == 0.0), "{target:?}, {dtype:?}, {apart:?}");
        }
    }
}

#[test]
fn a_variance_in_parts_holds_where_the_mean_cannot_be_squared() {
    const LENGTH: usize = 70_000;
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [LENGTH as i64]).unwrap();
    let mean = b.reduce_mean(x, &[0], true).unwrap();
    let centred = b.sub(x, mean).unwrap();
    let squares = b.mul(centred, centred).unwrap();
    let variance = b.reduce_mean(squares, &[0], true).unwrap();
    b.output("variance", variance);
    let graph = b.finish().unwrap();
    let values =
        (0..LENGTH).map(|at| 2f32.powi(65) + if at.is_multiple_of(2) { 2f32.powi(55) } else { -2f32.powi(55) });
    let inputs = input(&[LENGTH], values.collect());
    for target in TARGETS {
        let outputs = run(&graph, &Options::new(target), &inputs);
        let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
        assert!(comparison.passed(), "{target:?}: {comparison}");
    }
}

#[test]
fn a_cast_to_16_bits_takes_the_nearer_side_of_a_tie() {
    for (dtype, fraction_bits) in [(DType::F16, 10), (DType::BF16, 7)] {
        let step = 0.5f32.powi(fraction_bits);
        let mut values = Vec::new();
        let mut nearest = Vec::new();
        for steps in 0..1 << fraction_bits {
            let below = 1.0 + steps as f32 * step;
            let above = below + step;
            let even = if steps % 2 == 0 { below } else { above };
            let tie = below + step / 2.0;
            values.extend([tie - f32::EPSILON, tie, tie + f32::EPSILON]);
            nearest.extend([below, even, above].map(f64::from));
        }
        let mut b = Builder::new();
        let x = b.input("x", DType::F32, [Expr::from(values.len() as i64)]).unwrap();
        let y = b.cast(x, dtype).unwrap();
        b.output("y", y);
        let graph = b.finish().unwrap();
        let inputs = input(&[values.len()], values);
        assert_eq!(reference::run(&graph, &inputs).unwrap()["y"].to_f64(), nearest, "{dtype} in the reference");
        for target in TARGETS {
            assert_eq!(run(&graph, &Options::new(target), &inputs)["y"].to_f64(), nearest, "{dtype} on {target:?}");
        }
    }
}

#[test]
fn a_running_product_stays_zero_after_a_zero_until_it_meets_no_number() {
    for length in [8, 300] {
        let text = format!(
            r#"{{"version": 1, "outputs": ["y"], "inputs": [{{"name": "x", "dtype": "f32", "shape": [3, {length}]}}],
            "nodes": [{{"name": "axis", "op": "constant", "inputs": [], "dtype": "i64", "values": [1], "shape": []}},
                      {{"name": "y", "op": "library", "inputs": ["x", "axis"], "call": {{"op": "CumProd"}}}}]}}"#
        );
        let graph = Graph::from_json(&text).unwrap();
        // Any two of these overflow.
        let mut terms = vec![-1e30; 3 * length];
        for (row, at, term) in [(0, 1, 0.0), (1, 4, 0.0), (2, 0, 0.0), (2, 6, f64::INFINITY)] {
            terms[row * length + at] = term;
        }
        let inputs = [("x".to_owned(), Tensor::from_f64(DType::F32, vec![3, length], terms).unwrap())].into();
        for target in TARGETS {
            let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
            let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
            let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
            assert!(comparison.passed(), "{target:?}: {comparison}");
            let products = outputs["y"].to_f64();
            let signed_zero = |at: usize| if at % 2 == 1 { -0f64 } else { 0.0 };
            assert!((1..length).all(|at| products[at].to_bits() == signed_zero(at).to_bits()), "{target:?}");
            assert!(products[2 * length + 6..].iter().all(|product| product.is_nan()), "{target:?}");
        }
    }
}

#[test]
fn a_running_sum_of_many_equal_terms_does_not_drift_in_the_reference() {
    let text = r#"{"version": 1, "outputs": ["y"], "inputs": [{"name": "x", "dtype": "f32", "shape": [20000]}],
        "nodes": [{"name": "axis", "op": "constant", "inputs": [], "dtype": "i64", "values": [0], "shape": []},
                  {"name": "y", "op": "library", "inputs": ["x", "axis"], "call": {"op": "CumSum"}}]}"#;
    let inputs = [("x".to_owned(), Tensor::from_f64(DType::F32, vec![20000], vec![5e-5; 20000]).unwrap())].into();
    let sums = reference::run(&Graph::from_json(text).unwrap(), &inputs).unwrap()["y"].to_f64();
    assert!((sums[19999] - 1.0).abs() < 2e-7, "{}", sums[19999]);
}
