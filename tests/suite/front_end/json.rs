//! Graph files as people save them, and what a mistake in one is told.

use super::{assert_refused, graph, graph_text};
use ascfuse::{DType, Dims, Graph, LoadOptions, Tensor, Tensors, reference};

const X: &str = r#"{"name": "x", "dtype": "f16", "shape": ["N", 4]}"#;
const NODES: [&str; 3] = [
    r#"{"name": "a", "op": "exp", "inputs": ["x"]}"#,
    r#"{"name": "b", "op": "reduce_sum", "inputs": ["x"], "axes": [0]}"#,
    r#"{"name": "y", "op": "sub", "inputs": ["a", "b"]}"#,
];

#[test]
fn every_way_of_saving_gives_the_same_graph() {
    let clean = graph_text(X, &NODES.join(",\n"), r#""y""#);
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{clean}");
    let variants = [
        marked.clone().into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        graph_text(X, &[NODES[2], NODES[1], NODES[0]].join(","), r#""y""#).into_bytes(),
        clean.replace("f16", "Float16").replace("reduce_sum", "ReduceSum").replace("exp", "EXP").into_bytes(),
        clean.replace("f16", "half").replace("sub", "subtract").replace("4]", "4.0]").into_bytes(),
    ];
    for variant in variants {
        assert_eq!(Graph::from_bytes(variant, &LoadOptions::default()).unwrap(), Graph::from_json(&clean).unwrap());
    }
    let latin1 = [&b"{\"doc\": \"caf\xe9\","[..], &clean.as_bytes()[1..]].concat();
    for unreadable in [utf16(&clean, u16::to_le_bytes), latin1] {
        let error = Graph::from_bytes(unreadable, &LoadOptions::default()).unwrap_err();
        assert!(error.to_string().contains("save it as UTF-8"), "{error}");
    }
}

#[test]
fn mistakes_get_their_line_and_a_way_out() {
    let clean = graph_text(X, &NODES.join(",\n"), r#""y""#);
    for (right, wrong, message) in [
        ("\"axes\"", "\"axess\"", "line 5: unknown key `axess`; did you mean `axes`?"),
        ("\"outputs\"", "\"ouputs\"", "line 7: unknown key `ouputs`; did you mean `outputs`?"),
        ("\"exp\"", "\"sigmod\"", "line 4: unknown operator `sigmod`; did you mean `sigmoid`?"),
        ("f16", "flaot16", "did you mean `float16`?"),
        ("[0]", "[NaN]", "write \"nan\", \"inf\" or \"-inf\", in quotes"),
        ("\"sub\",", "\"sub\", \"axis\": 1,", "line 6: node `y`: sub does not take `axis`"),
        ("[\"a\", \"b\"]", "[\"a\"]", "line 6: node `y`: sub takes 2 inputs, not 1"),
        ("[\"a\", \"b\"]", "[\"a\", \"B\"]", "node `y`: no input or node is named `B`; did you mean `b`?"),
        ("\"name\": \"b\"", "\"name\": \"a\"", "two values are named `a`"),
        ("\"version\": 1", "\"version\": 2, \"new\": 0", "has version 2, but this ascfuse reads version 1"),
        ("\"N\"", "\"N +\"", "line 2: node `x`: in the size \"N +\": a number or a name is missing"),
        ("\"N\"", "-1", "has a negative size"),
        ("\"N\"", "1099511627776", "over the limit of 1024 GiB"),
        ("[\"y\"]}", "[\"y\"", "is it truncated?"),
    ] {
        assert_refused(Graph::from_json(&clean.replace(right, wrong)), message);
    }
}

#[test]
fn foreign_files_are_called_what_they_are() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
    for (bytes, kind) in
        [(pointer, "Git LFS pointer"), ("", "empty"), ("PK\x03\x04", "zip archive"), ("hello", "not an ONNX")]
    {
        assert_refused(Graph::from_bytes(bytes, &LoadOptions::default()), kind);
    }
}

#[test]
fn formulas_and_odd_dimension_names_round_trip() {
    let input = r#"{"name": "x", "dtype": "f32", "shape": ["`batch ``size`", "max(2 * H + 1, H * H) / 3 % 5"]}"#;
    let graph = graph(input, "", r#"{"name": "y", "value": "x"}"#);
    assert_eq!(graph.dims(), ["H", "batch `size"]);
    assert_eq!(Graph::from_json(&graph.to_json()).unwrap(), graph);
}

#[test]
fn nesting_and_formulas_are_bounded() {
    let with_size = |size: String| Graph::from_json(&graph_text(&X.replace('N', &size), "", r#""x""#));
    assert_refused(with_size("(".repeat(100_000)), "nest more than 32 deep");
    assert_refused(with_size(["(a + b + c)"; 60].join(" * ")), "over 256 parts");
    assert_refused(
        Graph::from_json(&format!("{{\"version\": 1, \"test\": {}", "[".repeat(100_000))),
        "recursion limit",
    );
}

#[test]
fn depth_does_not_overflow_the_stack() {
    let link = |at: usize| format!(r#"{{"name": "v{at}", "op": "neg", "inputs": ["v{}"]}}"#, at - 1);
    let nodes: Vec<String> = (1..=30_000).rev().map(link).collect();
    let chain = graph(r#"{"name": "v0", "dtype": "i32", "shape": []}"#, &nodes.join(","), r#""v30000""#).simplified();
    let seven = Tensor::from_i64(DType::I32, vec![], [7]).unwrap();
    assert_eq!(reference::run(&chain, &[("v0".to_owned(), seven.clone())].into()).unwrap()["v30000"], seven);
}

#[test]
fn sizes_that_must_agree_are_checked_against_the_inputs() {
    let inputs = r#"{"name": "a", "dtype": "f32", "shape": ["A"]}, {"name": "b", "dtype": "f32", "shape": ["B"]}"#;
    let sum = graph(inputs, r#"{"name": "y", "op": "add", "inputs": ["a", "b"]}"#, r#""y""#);
    let tensors = |shapes: &[(&str, DType, usize)]| -> Tensors {
        let zeros = |dtype, size| Tensor::from_f64(dtype, vec![size], vec![0.0; size]).unwrap();
        shapes.iter().map(|&(name, dtype, size)| (name.to_owned(), zeros(dtype, size))).collect()
    };
    let infer = |shapes: &[_]| sum.infer_dims(&tensors(shapes), &Dims::new());
    let (a, dims) = (("a", DType::F32, 3), |a, b| Dims::from([("A".to_owned(), a), ("B".to_owned(), b)]));
    assert_eq!(infer(&[a, ("b", DType::F32, 3)]).unwrap(), dims(3, 3));
    assert_refused(
        infer(&[("a", DType::F32, 3), ("b", DType::F32, 4)]),
        "the input `b` has shape [4], but the graph takes [A] with A=3",
    );
    assert_refused(
        infer(&[("a", DType::F32, 3), ("b", DType::F16, 3)]),
        "the input `b` is f16, but the graph takes f32",
    );
    assert_refused(infer(&[("a", DType::F32, 3)]), "the input `b` (f32 [A]) is missing");
    assert_refused(sum.bind(&dims(3, 4)), "node `y`: it needs B <= A, which fails with A=3, B=4");
}

#[test]
fn random_numbers_follow_from_both_seeds() {
    let seed = r#"{"name": "seed", "dtype": "i64", "shape": [1]}"#;
    let node = |fixed: u64| {
        format!(r#"{{"name": "y", "op": "random_uniform", "inputs": ["seed"], "shape": [8], "seed": {fixed}}}"#)
    };
    let draw = |fixed: u64, per_launch: i64| {
        let inputs = Tensors::from([("seed".to_owned(), Tensor::from_i64(DType::I64, vec![1], [per_launch]).unwrap())]);
        reference::run(&graph(seed, &node(fixed), r#""y""#), &inputs).unwrap()
    };
    assert_eq!(draw(1, 5), draw(1, 5));
    assert_ne!(draw(1, 5), draw(2, 5));
    assert_ne!(draw(1, 5), draw(1, 6));
    let two_seeds = graph_text(&seed.replace("[1]", "[2]"), &node(1), r#""y""#);
    assert_refused(Graph::from_json(&two_seeds), "must be one integer");
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/graph.schema.json");
    assert!(std::fs::read_to_string(path).unwrap() == Graph::json_schema(), "run `ascfuse schema > {path}`");
}
