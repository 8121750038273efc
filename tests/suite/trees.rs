//! What only a loop tree can fuse: rows of several lengths, sums across the rows, and short reductions anywhere.

use ascfuse::{Builder, DType, Dims, Expr, Graph, GraphError, Ir, Options, RunOptions, Target, Value, reference};

const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

fn graph(build: impl FnOnce(&mut Builder) -> Result<Vec<Value>, GraphError>) -> Graph {
    let mut b = Builder::new();
    for (at, value) in build(&mut b).unwrap().into_iter().enumerate() {
        b.output(&format!("y{at}"), value);
    }
    b.finish().unwrap()
}

/// The gradients of a layer norm for its input, its weight and its bias.
fn norm_backward(width: i64) -> Graph {
    let dtype = DType::F32;
    let rows = Expr::symbol("rows");
    graph(|b| {
        let dy = b.input("dy", dtype, [rows.clone(), width.into()])?;
        let normed = b.input("normed", dtype, [rows.clone(), width.into()])?;
        let scale = b.input("scale", dtype, [rows, 1.into()])?;
        let weight = b.input("weight", dtype, [width])?;
        let weighted = b.mul(dy, weight)?;
        let mean = b.reduce_mean(weighted, &[1], true)?;
        let along = b.mul(weighted, normed)?;
        let along = b.reduce_mean(along, &[1], true)?;
        let along = b.mul(along, normed)?;
        let centred = b.sub(weighted, mean)?;
        let centred = b.sub(centred, along)?;
        let terms = b.mul(dy, normed)?;
        Ok(vec![b.mul(centred, scale)?, b.reduce_sum(terms, &[0], false)?, b.reduce_sum(dy, &[0], false)?])
    })
}

/// One kernel, which gives the reference's values at each of `sizes`.
fn assert_fused(graph: &Graph, options: &Options, sizes: &[Dims]) {
    let compiled = ascfuse::compile(graph, options).unwrap();
    assert_eq!(compiled.plan().kernels.len(), 1, "{}", compiled.plan());
    let mut session = compiled.load(&RunOptions::default()).unwrap();
    for dims in sizes {
        let bound = graph.bind(dims).unwrap();
        let inputs = reference::random_inputs(&bound, 3).unwrap();
        let comparison = reference::compare(&bound, &inputs, &session.run_with(&inputs, dims).unwrap()).unwrap();
        assert!(comparison.passed(), "{:?} at {dims:?}: {comparison}", options.target);
    }
}

fn assert_fused_everywhere(graph: &Graph) {
    for target in TARGETS {
        assert_fused(graph, &Options::new(target), &[Dims::new()]);
    }
}

fn assert_sums_across_rows(graph: &Graph, options: &Options, rows: &[i64]) {
    let loops = ascfuse::dump(graph, options, Ir::Loops).unwrap();
    assert!(loops.contains("across the rows"), "{:?}: {loops}", options.target);
    let sizes: Vec<Dims> = rows.iter().map(|&rows| [("rows".to_owned(), rows)].into()).collect();
    assert_fused(graph, options, &sizes);
}

#[test]
fn a_norms_backward_pass_is_one_kernel_with_its_weight_gradients() {
    for target in TARGETS {
        let graph = norm_backward(264);
        assert_sums_across_rows(&graph, &Options::new(target), &[0, 1, 2, 777]);
    }
}

#[test]
fn a_core_adds_more_tiles_to_its_totals_than_one_run_has_terms() {
    let graph = graph(|b| {
        let x = b.input("x", DType::F32, [Expr::symbol("rows"), 1003.into()])?;
        Ok(vec![b.reduce_max(x, &[1], false)?, b.reduce_sum(x, &[0], false)?])
    });
    for target in [Target::Ascend950, Target::Ascend910b] {
        let mut options = Options::new(target);
        options.cores = Some(1);
        options.ub_bytes = Some(96 << 10);
        assert_sums_across_rows(&graph, &options, &[500]);
    }
}

#[test]
fn a_softmax_and_a_slice_of_it_are_one_kernel() {
    assert_fused_everywhere(&graph(|b| {
        let x = b.input("x", DType::F32, [96, 301])?;
        let y = b.softmax(x, 1)?;
        Ok(vec![b.slice(y, 1, 5, 205, 1)?])
    }));
}

#[test]
fn a_softmax_and_a_gather_from_it_are_one_kernel() {
    assert_fused_everywhere(&graph(|b| {
        let x = b.input("x", DType::F16, [64, 200])?;
        let picks = b.input("picks", DType::I32, [64, 24])?;
        let y = b.softmax(x, 1)?;
        Ok(vec![b.indirect_load(y, picks, 1)?])
    }));
}

#[test]
fn siblings_share_out_rows_that_the_cores_do_not_divide() {
    let picked = |rows: Expr| {
        graph(|b| {
            let x = b.input("x", DType::F32, [rows, 70.into()])?;
            let y = b.softmax(x, 1)?;
            Ok(vec![b.slice(y, 1, 5, 25, 1)?])
        })
    };
    let sizes = [0, 1, 15, 3001].map(|rows| [("rows".to_owned(), rows)].into());
    for target in [Target::Ascend950, Target::Ascend910b] {
        assert_fused(&picked(Expr::symbol("rows")), &Options::new(target), &sizes);
    }
    let mut options = Options::default();
    options.strategy = Some("simt".parse().unwrap());
    assert_fused(&picked(1009.into()), &options, &[Dims::new()]);
}

#[test]
fn reductions_over_rows_of_two_lengths_are_one_kernel() {
    assert_fused_everywhere(&graph(|b| {
        let long = b.input("long", DType::F32, [48, 500])?;
        let short = b.input("short", DType::F32, [48, 70])?;
        let top = b.reduce_max(long, &[1], true)?;
        let shifted = b.sub(short, top)?;
        Ok(vec![b.reduce_sum(shifted, &[1], false)?])
    }));
}

#[test]
fn a_split_into_three_heads_is_one_kernel() {
    let split = graph(|b| {
        let x = b.input("x", DType::F16, [8, 2048, 3 * 768])?;
        let part = |at: i64| {
            let part = b.slice(x, 2, at * 768, (at + 1) * 768, 1)?;
            let heads = b.reshape(part, [8, 2048, 12, 64])?;
            b.transpose(heads, &[0, 2, 1, 3])
        };
        (0..3).map(part).collect()
    });
    for target in TARGETS {
        assert_eq!(ascfuse::compile(&split, &Options::new(target)).unwrap().plan().kernels.len(), 1, "{target:?}");
    }
}

#[test]
fn a_short_reduction_is_arithmetic_inside_a_long_one() {
    let nearest = graph(|b| {
        let points = b.input("points", DType::F32, [3, 40, 1])?;
        let others = b.input("others", DType::F32, [3, 1, 300])?;
        let steps = b.sub(points, others)?;
        let squares = b.square(steps)?;
        let distances = b.reduce_sum(squares, &[0], false)?;
        Ok(vec![b.reduce_min(distances, &[1], false)?])
    });
    assert_fused_everywhere(&nearest);
    let loops = ascfuse::dump(&nearest, &Options::default(), Ir::Loops).unwrap();
    assert!(loops.contains("\n    for i2 < 3:\n"), "{loops}");
}

#[test]
fn an_output_along_the_rows_is_whole_beside_one_that_reads_only_some_of_them() {
    let repeated = r#"{"name": "half", "op": "slice", "inputs": ["shares"], "starts": [0], "ends": [4], "axes": [0]},
        {"name": "single", "op": "reshape", "inputs": ["half"], "shape": [4, 1, 50]},
        {"name": "twice", "op": "broadcast", "inputs": ["single"], "shape": [4, 2, 50]},
        {"name": "rows", "op": "reshape", "inputs": ["twice"], "shape": [8, 50]}"#;
    let gathered = r#"{"name": "rows", "op": "gather", "inputs": ["shares", "at"]}"#;
    for rows in [repeated, gathered] {
        let text = format!(
            r#"{{"version": 1, "outputs": ["y", "z"],
            "inputs": [{{"name": "x", "dtype": "f32", "shape": [8, 50]}}, {{"name": "at", "dtype": "i64", "shape": [8]}}],
            "nodes": [{{"name": "shares", "op": "softmax", "inputs": ["x"]}}, {rows},
                {{"name": "y", "op": "tanh", "inputs": ["rows"]}},
                {{"name": "part", "op": "slice", "inputs": ["shares"], "starts": [0], "ends": [40], "axes": [1]}},
                {{"name": "z", "op": "exp", "inputs": ["part"]}}]}}"#
        );
        let graph = Graph::from_json(&text).unwrap();
        let inputs = reference::random_inputs(&graph, 3).unwrap();
        for target in TARGETS {
            let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
            let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
            let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
            assert!(comparison.passed(), "{target:?}: {comparison}");
        }
    }
}
