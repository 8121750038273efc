//! Inputs that decide a shape: fixed and then held to that value, or kept for the run where the shapes allow.

use super::assert_refused;
use super::onnx_writer::*;
use ascfuse::{
    Compiled, DType, Graph, GraphError, LoadOptions, Options, RunOptions, Target, Tensor, Tensors, reference,
    tensor_file,
};
use serde_json::json;

const FAULTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/faults");
const TARGETS: [Target; 3] = [Target::Ascend950, Target::Ascend910b, Target::Cuda];

/// `x` holding 0, 1, 2 and so on, and the list `at`.
fn inputs(shape: &[usize], at: &[i64]) -> Tensors {
    let count = shape.iter().product::<usize>() as i64;
    let x = Tensor::from_i64(DType::F32, shape.to_vec(), 0..count).unwrap();
    let at = Tensor::from_i64(DType::I64, vec![at.len()], at.iter().copied()).unwrap();
    [("x".to_owned(), x), ("at".to_owned(), at)].into()
}

fn load(shape: &[&str], entries: usize, nodes: &[Fields], given: Option<&Tensors>) -> Result<Graph, GraphError> {
    let parts = [input("x", FLOAT, shape), input("at", INT64, &[&entries.to_string()]), nodes.concat(), output("y")];
    let mut options = LoadOptions::default();
    options.inputs = given;
    options.dynamic = true;
    Graph::from_bytes(model(18, &parts), &options)
}

fn fixed_value(graph: &Graph, name: &str) -> Option<Vec<serde_json::Value>> {
    let compiled = ascfuse::compile(graph, &Options::new(Target::Cuda)).unwrap();
    compiled.plan().tensor(name).unwrap().fixed.clone()
}

#[test]
fn every_input_that_shapes_the_graph_is_marked_and_held_to_its_value() {
    let branches = [
        graph_attribute("then_branch", &[node("Neg", "x", "t", &[]), output("t")]),
        graph_attribute("else_branch", &[output("x")]),
    ];
    let to_bool = node("Cast", "at", "is", &[int_attribute("to", 9)]);
    let cases: [(&[i64], Vec<Fields>); 9] = [
        (&[1], vec![node("ReduceSum", "x|at", "y", &[])]),
        (&[4, 3], vec![node("Reshape", "x|at", "y", &[])]),
        (&[1], vec![to_bool, node("If", "is", "y", &branches)]),
        (&[2], vec![node("TopK", "x|at", "y|where", &[])]),
        (&[0, 1, 0, 2], vec![node("Pad", "x|at", "y", &[])]),
        (&[1, 2], vec![node("Tile", "x|at", "y", &[])]),
        (&[1], vec![node("CumSum", "x|at", "y", &[])]),
        (&[1], vec![integers("end", &[3]), node("Slice", "x|at|end", "y", &[])]),
        (&[1], vec![node("Neg", "at", "axes", &[]), node("Unsqueeze", "x|axes", "y", &[])]),
    ];
    for (at, nodes) in cases {
        let given = inputs(&[3, 4], at);
        let graph = load(&["3", "4"], at.len(), &nodes, Some(&given)).unwrap();
        let reread = Graph::from_json(&graph.to_json()).unwrap();
        assert_eq!(reread, graph);
        assert_eq!(json!(fixed_value(&reread, "at")), json!(at));
        assert_eq!(fixed_value(&reread, "x"), None);
        reference::run(&reread, &given).unwrap();
        let other = inputs(&[3, 4], &vec![0; at.len()]);
        assert_refused(reference::run(&reread, &other), &format!("but it was fixed at {at:?}"));
    }
}

#[test]
fn a_session_and_a_written_folder_refuse_another_value() {
    let sum = |axis: i64| {
        let given = inputs(&[3, 3], &[axis]);
        let nodes = [node("ReduceSum", "x|at", "y", &[int_attribute("keepdims", 0)])];
        (load(&["3", "3"], 1, &nodes, Some(&given)).unwrap(), given)
    };
    let (of_rows, rows) = sum(1);
    let (of_columns, columns) = sum(0);
    let complaint = "the input `at` is [0], but it was fixed at [1]";
    for target in TARGETS {
        let compiled = ascfuse::compile(&of_rows, &Options::new(target)).unwrap();
        assert!(compiled.warnings().concat().contains("`at` is fixed at [1]"));
        let header = compiled.files().iter().find(|file| file.name == "model.h").unwrap();
        assert!(header.text.contains("at: i64 [1], fixed at [1]"), "{}", header.text);

        let mut session = compiled.load(&RunOptions::default()).unwrap();
        assert_refused(session.run(&columns), complaint);
        assert_eq!(session.run(&rows).unwrap()["y"].to_f64(), [3.0, 12.0, 21.0]);

        let folder = tempfile::tempdir().unwrap();
        compiled.write(folder.path()).unwrap();
        let reread = Compiled::read(folder.path(), &of_columns);
        assert_refused(reread.and_then(|reread| reread.load(&RunOptions::default())), complaint);

        // A plan without the mark still opens, with a warning.
        assert!(Compiled::read(folder.path(), &of_rows).unwrap().warnings().is_empty());
        let mut plan = compiled.plan().clone();
        plan.tensors.iter_mut().for_each(|tensor| tensor.fixed = None);
        std::fs::write(folder.path().join("plan.json"), plan.to_json()).unwrap();
        let unmarked = Compiled::read(folder.path(), &of_rows).unwrap();
        assert!(unmarked.warnings().concat().contains("only one value of the input `at`"));
    }
}

#[test]
fn a_graph_file_states_a_fixed_value_in_full() {
    let with = |input: &str| Graph::from_json(&super::graph_text(input, "", r#""k""#));
    let fixed = with(r#"{"name": "k", "dtype": "i32", "shape": [2], "fixed": [5, -1]}"#).unwrap();
    assert_eq!(reference::random_inputs(&fixed, 0).unwrap()["k"].to_f64(), [5.0, -1.0]);
    assert_refused(with(r#"{"name": "k", "dtype": "i32", "shape": [2], "fixed": [5]}"#), "`fixed` has 1 values");
    assert_refused(with(r#"{"name": "k", "dtype": "i32", "shape": ["N"], "fixed": [5]}"#), "each element of [N]");
    assert_refused(with(r#"{"name": "k", "dtype": "i32", "shape": [], "fixed": [0.5]}"#), "not a value of i32");
}

#[test]
fn an_axis_that_a_library_call_takes_is_not_fixed() {
    let graph = load(&["N", "4"], 1, &[node("CumSum", "x|at", "y", &[])], Some(&inputs(&[3, 4], &[1]))).unwrap();
    assert_eq!(fixed_value(&graph, "at"), None);
}

#[test]
fn a_slice_of_fixed_length_starts_where_each_run_says() {
    let mut given = tensor_file::read(format!("{FAULTS}/slice_at_input_offset.npz")).unwrap();
    let mut options = LoadOptions::default();
    options.inputs = Some(&given);
    let graph = Graph::load(format!("{FAULTS}/slice_at_input_offset.onnx"), &options).unwrap();
    let x = given["x"].to_f64();
    let table = given["p"].to_f64();
    for target in TARGETS {
        let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
        assert_eq!(compiled.plan().kernels.len(), 1);
        let mut session = compiled.load(&RunOptions::default()).unwrap();
        let mut run = |at: i64| {
            given.insert("at".to_owned(), Tensor::from_i64(DType::I64, vec![1], [at]).unwrap());
            session.run(&given)
        };
        // ONNX would give 5 rows, and none.
        for at in [45, -6] {
            assert_refused(run(at), "node `t`: an index is out of range");
        }
        for (at, row) in [(7, 7), (9, 9), (44, 44), (-10, 40)] {
            let wanted: Vec<f64> = x.iter().zip(&table[8 * row..]).map(|(x, p)| f64::from((x + p) as f32)).collect();
            assert_eq!(run(at).unwrap()["y"].to_f64(), wanted, "{target:?} at {at}");
        }
    }
}

/// `x[at : at + distance : step]`, on the last axis, after the rows from 1 on.
fn window(distance: i64, step: i64) -> Vec<Fields> {
    vec![
        integers("distance", &[distance]),
        integers("one", &[1]),
        integers("far", &[i64::MAX]),
        integers("axes", &[0, 1]),
        integers("steps", &[1, step]),
        node("Add", "at|distance", "end", &[]),
        node("Concat", "one|at", "starts", &[int_attribute("axis", 0)]),
        node("Concat", "far|end", "ends", &[int_attribute("axis", 0)]),
        node("Slice", "x|starts|ends|axes|steps", "y", &[]),
    ]
}

/// What ONNX's rules take from `0..extent`.
fn sliced(extent: i64, start: i64, end: i64, step: i64) -> Vec<i64> {
    let from_start = |bound: i64| if bound < 0 { bound + extent } else { bound };
    if step > 0 {
        return (from_start(start).clamp(0, extent)..from_start(end).clamp(0, extent)).step_by(step as usize).collect();
    }
    let first = from_start(start).clamp(0, extent - 1);
    let end = from_start(end).clamp(-1, extent - 1);
    (end + 1..=first).rev().step_by(-step as usize).collect()
}

#[test]
fn a_moving_slice_gives_what_onnx_gives_or_an_error() {
    for (distance, step) in [(3, 1), (4, 3), (7, 1), (-3, -1), (-5, -2)] {
        let moving = load(&["2", "N"], 1, &window(distance, step), None).unwrap();
        let length = (distance.unsigned_abs() as usize).div_ceil(step.unsigned_abs() as usize);
        for at in -16..16 {
            let given = inputs(&[2, 7], &[at]);
            let wanted: Vec<f64> = sliced(7, at, at + distance, step).iter().map(|&i| (7 + i) as f64).collect();
            match reference::run(&moving, &given) {
                Ok(outputs) => assert_eq!(outputs["y"].to_f64(), wanted, "{at}, {distance}, {step}"),
                Err(error) => assert!(wanted.len() != length, "{at}, {distance}, {step}: {error}"),
            }
            // A model that comes with a start at which the slice is cut short is specialised to it.
            let specialised = load(&["2", "7"], 1, &window(distance, step), Some(&given)).unwrap();
            assert_eq!(reference::run(&specialised, &given).unwrap()["y"].to_f64(), wanted);
        }
    }
}

#[test]
fn a_slice_that_is_used_only_for_its_shape_is_fixed() {
    let nodes = [
        integers("three", &[3]),
        node("Add", "at|three", "end", &[]),
        node("Slice", "x|at|end", "part", &[]),
        node("Shape", "part", "y", &[]),
    ];
    assert_refused(load(&["7"], 1, &nodes, None), "give the values of `at`");
    let graph = load(&["7"], 1, &nodes, Some(&inputs(&[7], &[2]))).unwrap();
    assert_eq!(fixed_value(&graph, "at"), Some(vec![json!(2)]));
}

#[test]
fn a_range_and_a_slice_of_symbolic_length_move_in_one_build() {
    let nodes = [
        integers("one", &[1]),
        floats("table", &[9], &[0.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0]),
        node("Shape", "x", "length", &[]),
        node("Add", "at|length", "end", &[]),
        node("Range", "at|end|one", "positions", &[]),
        node("Cast", "positions", "ones", &[int_attribute("to", FLOAT)]),
        node("Slice", "table|at|end", "tens", &[]),
        node("Add", "tens|ones", "y", &[]),
    ];
    let graph = load(&["S"], 1, &nodes, None).unwrap();
    for target in TARGETS {
        let mut session =
            ascfuse::compile(&graph, &Options::new(target)).unwrap().load(&RunOptions::default()).unwrap();
        assert_eq!(session.run(&inputs(&[3], &[2])).unwrap()["y"].to_f64(), [22.0, 33.0, 44.0]);
        assert_eq!(session.run(&inputs(&[1], &[8])).unwrap()["y"].to_f64(), [88.0]);
        assert_refused(session.run(&inputs(&[2], &[8])), "node `tens`");
    }
}
