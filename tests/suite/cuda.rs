//! Each CUDA skeleton on the host emulation, with fixed and with dynamic shapes.

use ascfuse::{
    Builder, Compiled, DType, DimRule, Dims, Expr, Graph, LoadOptions, Options, RunOptions, Target, Tensor, reference,
};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(serde::Deserialize)]
struct Case {
    /// The device function that these sizes must get.
    function: String,
    dims: Dims,
    /// The multiprocessors, where one alone would make another plan the best.
    cores: Option<u64>,
}

fn cases() -> Vec<(Graph, Vec<Case>)> {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data/cuda");
    let listed: BTreeMap<String, Vec<Case>> =
        serde_json::from_slice(&std::fs::read(folder.join("schedules.json")).unwrap()).unwrap();
    listed
        .into_iter()
        .map(|(model, cases)| (Graph::load(folder.join(model), &LoadOptions::default()).unwrap(), cases))
        .collect()
}

/// On one multiprocessor, small tensors get the schedules of large ones.
pub fn compile(graph: &Graph) -> Compiled {
    compile_for(graph, 1)
}

fn compile_for(graph: &Graph, cores: u64) -> Compiled {
    let mut options = Options::new(Target::Cuda);
    options.cores = Some(cores);
    ascfuse::compile(graph, &options).unwrap()
}

pub fn assert_right(graph: &Graph, compiled: &Compiled, sizes: &[&Dims]) {
    let mut session = compiled.load(&RunOptions::default()).unwrap();
    for dims in sizes {
        let bound = graph.bind(dims).unwrap();
        let inputs = reference::random_inputs(&bound, 3).unwrap();
        let comparison = reference::compare(&bound, &inputs, &session.run(&inputs).unwrap()).unwrap();
        assert!(comparison.passed(), "{dims:?}: {comparison}");
    }
}

/// The function of the first launch that a kernel's launcher tries.
fn first_function(compiled: &Compiled) -> &str {
    let chooser = compiled.files()[0].text.split("int choose0(").nth(1).unwrap();
    let stages = compiled.files()[0].text.split("int choose0_stage0(").nth(1);
    let launch = chooser.split(" launch(").nth(1).or_else(|| stages?.split(" launch(").nth(1)).unwrap();
    launch[..launch.find(',').unwrap()].trim()
}

#[test]
fn fixed_shapes_get_their_skeleton_and_the_right_values() {
    for (graph, cases) in cases() {
        for Case { function, dims, cores } in cases {
            let compiled = compile_for(&graph.bind(&dims).unwrap(), cores.unwrap_or(1));
            assert_eq!(first_function(&compiled), function, "{dims:?}");
            assert_right(&graph, &compiled, &[&dims]);
        }
    }
}

#[test]
fn one_dynamic_build_serves_every_size() {
    for (graph, cases) in cases() {
        let ones: Dims = graph.dims().into_iter().map(|name| (name, 1)).collect();
        let emptied = ones.keys().map(|name| ones.clone().into_iter().chain([(name.clone(), 0)]).collect::<Dims>());
        let is_valid = |dims: &Dims| {
            graph.bind(dims).is_ok_and(|bound| {
                reference::random_inputs(&bound, 3).is_ok_and(|inputs| reference::run(&bound, &inputs).is_ok())
            })
        };
        let emptied: Vec<Dims> = emptied.filter(is_valid).collect();
        let sizes: Vec<&Dims> = cases.iter().map(|case| &case.dims).chain([&ones]).chain(&emptied).collect();
        let compiled = compile_for(&graph, cases[0].cores.unwrap_or(1));
        let is_in_a_tile_size = |letter: char| letter == 'x' || letter.is_ascii_digit();
        // The plan is chosen by its cost, and must still be the one that these cases are for.
        let skeleton = cases[0].function.split("_x").next().unwrap().trim_end_matches(is_in_a_tile_size);
        assert!(compiled.files().iter().any(|file| file.text.contains(skeleton)), "no `{skeleton}`");
        assert_right(&graph, &compiled, &sizes);
    }
}

#[test]
fn division_and_softmax_keep_zeros_infinities_and_nan() {
    let special = [0.0, -0.0, 1.0, -3.0, 1e-42, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [9, 9]).unwrap();
    let divisor = b.input("divisor", DType::F32, [9, 1]).unwrap();
    let quotient = b.div(x, divisor).unwrap();
    let peak = b.reduce_max(quotient, &[1], true).unwrap();
    let logits = b.input("logits", DType::F32, [Expr::from(3), Expr::symbol("N")]).unwrap();
    let softmax = b.softmax(logits, 1).unwrap();
    [("quotient", quotient), ("peak", peak), ("softmax", softmax)]
        .into_iter()
        .for_each(|(name, value)| b.output(name, value));
    let graph = b.finish().unwrap();

    // Rows too long to hold: masked but for the last element, wholly masked, and with one infinity.
    const N: usize = 30_001;
    let logit = |at: usize| match (at / N, at % N == N - 1) {
        (0, true) | (2, false) => 1.0,
        (2, true) => f64::INFINITY,
        _ => f64::NEG_INFINITY,
    };
    let inputs = [
        ("x".to_owned(), Tensor::from_f64(DType::F32, vec![9, 9], special.repeat(9)).unwrap()),
        ("divisor".to_owned(), Tensor::from_f64(DType::F32, vec![9, 1], special).unwrap()),
        ("logits".to_owned(), Tensor::from_f64(DType::F32, vec![3, N], (0..3 * N).map(logit)).unwrap()),
    ];
    let compiled = compile(&graph);
    let inputs = inputs.into();
    assert!(compiled.files().iter().any(|file| file.name.starts_with('k') && file.text.contains("divide_shared")));
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
}

pub fn named(name: &str, dims: &[(&str, i64)]) -> Graph {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    let dims: Dims = dims.iter().map(|&(name, size)| (name.to_owned(), size)).collect();
    Graph::load(path, &LoadOptions::default()).unwrap().bind(&dims).unwrap()
}

#[test]
fn one_pass_finds_the_first_extreme_among_ties_infinities_and_nan() {
    const C: usize = 40_001;
    let graph = named("cuda/likeliest.json", &[("R", 5), ("C", C as i64)]);
    let logit = |at: usize| match (at / C, at % C) {
        (0, 7000 | 31_000) => 9.0,
        (0, 300 | 39_999) => -9.0,
        (1, 900 | 20_000) => f64::NAN,
        (2, 5) => f64::INFINITY,
        (3, _) | (4, ..40_000) => f64::NEG_INFINITY,
        (_, column) => (column % 3) as f64,
    };
    let inputs = [("x".to_owned(), Tensor::from_f64(DType::F32, vec![5, C], (0..5 * C).map(logit)).unwrap())].into();
    let compiled = compile(&graph);
    assert!(compiled.plan().kernels[0].variants[0].tiling[0].contains("passes: 1"));
    let outputs = compiled.load(&RunOptions::default()).unwrap().run(&inputs).unwrap();
    let places = |places: [f64; 5]| Tensor::from_f64(DType::I64, vec![5], places).unwrap();
    assert!(outputs["at"] == places([7000.0, 0.0, 0.0, 0.0, 40_000.0]));
    assert!(outputs["least"] == places([300.0, 900.0, 0.0, 0.0, 0.0]));
    let comparison = reference::compare(&graph, &inputs, &outputs).unwrap();
    assert!(comparison.passed(), "{comparison}");
}

#[test]
fn resampling_needs_no_index_and_an_update_in_place_joins_its_reader() {
    let upsampled = compile(&named("cuda/upsampled.json", &[("N", 50)]));
    assert!(!upsampled.files()[0].text.contains("checked<"));
    assert_eq!(compile(&named("cuda/residual_in_place.json", &[("R", 3), ("C", 40_000)])).plan().kernels.len(), 1);
}

#[test]
fn known_indices_pick_from_a_weight_that_is_still_to_be_computed() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [9, 40]).unwrap();
    let weights = b.constant(&Tensor::from_f64(DType::F32, vec![9, 40], (1..=360).map(f64::from)).unwrap()).unwrap();
    let roots = b.sqrt(weights).unwrap();
    let scaled = b.mul(x, roots).unwrap();
    let rows = b.constant(&Tensor::from_f64(DType::I32, vec![3], [7.0, 0.0, 4.0]).unwrap()).unwrap();
    let y = b.gather(scaled, rows, 0).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    assert_right(&graph, &compile(&graph), &[&Dims::new()]);
}

#[test]
fn under_strict_rounding_the_first_of_equal_weights_is_the_likeliest() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 40_000]).unwrap();
    let tiny = b.scalar(DType::F32, 1e-8).unwrap();
    let logits = b.mul(x, tiny).unwrap();
    let weights = b.log_softmax(logits, 1).unwrap();
    let at = b.argmax(weights, &[1], false).unwrap();
    b.output("at", at);
    let graph = b.finish().unwrap();
    let mut options = Options::new(Target::Cuda);
    options.strict_rounding = true;
    let mut session = ascfuse::compile(&graph, &options).unwrap().load(&RunOptions::default()).unwrap();
    let outputs = session.run(&reference::random_inputs(&graph, 3).unwrap()).unwrap();
    assert!(outputs["at"] == Tensor::from_f64(DType::I64, vec![2], [0.0, 0.0]).unwrap());
}

#[test]
fn what_is_stored_on_the_way_stays_channels_last() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 9, 7, 40]).unwrap();
    let x = b.transpose(x, &[0, 3, 1, 2]).unwrap();
    let e = b.erf(x).unwrap();
    let channels = b.reduce_max(e, &[1], true).unwrap();
    let e = b.div(e, channels).unwrap();
    let pixels = b.reduce_max(e, &[2], true).unwrap();
    let e = b.div(e, pixels).unwrap();
    let y = b.transpose(e, &[0, 2, 3, 1]).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let compiled = compile(&graph);
    let plan = serde_json::to_value(compiled.plan()).unwrap();
    let shapes = plan["tensors"].as_array().unwrap().iter().map(|tensor| tensor["shape"].as_array().unwrap());
    let images: Vec<_> = shapes.filter(|shape| shape.contains(&40.into())).collect();
    assert!(images.len() > 2 && images.iter().all(|shape| shape[3] == 40), "{images:?}");
    assert_right(&graph, &compiled, &[&Dims::new()]);
}

#[test]
fn the_filters_of_a_large_channels_last_image_are_read_through_a_transposed_copy() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F16, [1 << 15, 32]).unwrap();
    let filters = b.input("filters", DType::F16, [32, 3]).unwrap();
    let turned = b.transpose(filters, &[1, 0]).unwrap();
    let lines = b.unsqueeze(turned, &[1]).unwrap();
    let products = b.mul(x, lines).unwrap();
    let y = b.reduce_max(products, &[0], false).unwrap();
    b.output("y", y);
    let graph = b.finish().unwrap();
    let compiled = compile(&graph);
    assert_eq!(compiled.plan().kernels[0].writes, ["filters.turned"]);
    assert_right(&graph, &compiled, &[&Dims::new()]);
}

#[test]
fn offsets_take_64_bits_only_past_2_to_the_31() {
    let (graph, _) = cases().into_iter().find(|(graph, _)| graph.dims() == ["C", "R"]).unwrap();
    for (rows, index) in [(1 << 10, "int32_t"), (1 << 12, "int64_t")] {
        let compiled = compile(&graph.bind(&[("R".to_owned(), rows), ("C".to_owned(), 1 << 20)].into()).unwrap());
        let types: Vec<&str> =
            compiled.files()[0].text.split("using Index = ").skip(1).map(|rest| &rest[..7]).collect();
        assert!(!types.is_empty() && types.iter().all(|found| *found == index), "{types:?}");
    }
}

#[test]
fn ranges_of_dimensions_leave_out_the_variants_that_cannot_serve() {
    let graph = workload("add_layernorm", &[]);
    let has = |graph: &Graph, text: &str| compile(graph).files()[0].text.contains(text);
    let rules = ["T", "H"].map(|name| (name.to_owned(), DimRule::Range { low: 1, high: 4096 }));
    let ranged = graph.constrain(&rules).unwrap();
    for text in ["rows_in_shared", "using Index = int64_t"] {
        assert!(has(&graph, text) && !has(&ranged, text), "{text}");
    }
    assert_right(&graph, &compile(&ranged), &[&[("T".to_owned(), 3), ("H".to_owned(), 1001)].into()]);
}

/// Plants a fault in a good kernel, and gives the emulation's verdict.
fn planted(model: &str, dims: &[(&str, i64)], file: &str, (good, bad): (&str, &str)) -> Result<bool, String> {
    let graph = workload(model, dims);
    let folder = tempfile::tempdir().unwrap();
    let compiled = compile(&graph);
    compiled.write(folder.path()).unwrap();
    let source = compiled.files().iter().find(|source| source.name.starts_with(file)).unwrap();
    assert!(source.text.contains(good), "{}", source.text);
    std::fs::write(folder.path().join(&source.name), source.text.replace(good, bad)).unwrap();
    let inputs = reference::random_inputs(&graph, 0).unwrap();
    let mut session = Compiled::read(folder.path(), &graph).unwrap().load(&RunOptions::default()).unwrap();
    let outputs = session.run(&inputs).map_err(|error| error.to_string())?;
    Ok(reference::compare(&graph, &inputs, &outputs).unwrap().passed())
}

#[test]
fn the_emulation_catches_planted_faults() {
    let tiled = |change| planted("nchw_to_nhwc", &[("N", 1), ("C", 64), ("H", 8), ("W", 8)], "k0", change);
    assert_eq!(tiled(("staged();", "")), Ok(false));
    for (change, fault) in [
        (("staged();", "if (thread < 32) staged();"), "only part of a block reached a barrier"),
        (("store(y_out +", "store(y_out + 1 +"), "a misaligned access"),
        (("store(y_out +", "store(y_out + 8 +"), "an access outside every buffer"),
        (("shared_bytes = 16384", "shared_bytes = 16000"), "a write past the shared memory"),
    ] {
        assert!(tiled(change).unwrap_err().contains(fault), "{fault}");
    }
}

fn workload(name: &str, dims: &[(&str, i64)]) -> Graph {
    named(&format!("workloads/{name}.onnx"), dims)
}

#[test]
fn unroll_hints_copy_the_body_or_pass_on_a_pragma() {
    let hinted = |graph: &Graph, name: &str, hint: &str| {
        let mut options = Options::new(Target::Cuda);
        options.cores = Some(1);
        options.unroll = vec![(name.to_owned(), hint.to_owned())];
        ascfuse::compile(graph, &options)
    };
    // Five trips each, so that a factor of two leaves a remainder.
    let rows = workload("cross_entropy", &[("T", 4), ("V", 36_000)]);
    let window = workload("gather_both_transposed", &[("B", 1), ("N", 40), ("C", 32), ("K", 640)]);
    for (graph, name, mark) in [(&rows, "step", ".absorb("), (&window, "sweep", "checked<")] {
        // Two whole groups and what is left make three copies of the body.
        let plain = compile(graph).files()[0].text.split("__global__").nth(1).unwrap().matches(mark).count();
        for (hint, copies) in [("enable", 1), ("2", 3), ("full", 5)] {
            let compiled = hinted(graph, name, hint).unwrap();
            let first = compiled.files()[0].text.split("__global__").nth(1).unwrap();
            assert_eq!(first.matches(mark).count(), copies * plain, "{first}");
            assert_eq!(
                first.contains("UNROLL for (Index step") || first.contains("UNROLL for (Index first_b"),
                hint == "enable"
            );
            if hint != "enable" {
                assert_right(graph, &compiled, &[&Dims::new()]);
            }
        }
    }
    let error = hinted(&workload("cross_entropy", &[]), "step", "full").unwrap_err();
    assert!(error.to_string().contains("unknown length"), "{error}");
}
