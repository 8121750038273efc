//! What symbolic sizes leave undecided, and what the messages then say. `onnx_operators.rs` has the forms that work.

use super::assert_refused;
use super::onnx_writer::*;
use ascfuse::{DType, Graph, GraphError, LoadOptions, Options, Target, Tensor, Tensors, reference};

fn zeros(shapes: &[(&str, &[usize])]) -> Tensors {
    let tensor = |shape: &[usize]| Tensor::from_f64(DType::F32, shape.to_vec(), vec![0.0; shape.iter().product()]);
    shapes.iter().map(|(name, shape)| ((*name).to_owned(), tensor(shape).unwrap())).collect()
}

fn load(parts: &[Fields], example: Option<&Tensors>) -> Result<Graph, GraphError> {
    let mut options = LoadOptions::default();
    options.inputs = example;
    options.dynamic = true;
    Graph::from_bytes(model(22, &[parts.concat(), output("y")]), &options)
}

fn shape_of_y(graph: &Graph, inputs: &Tensors) -> Vec<usize> {
    reference::run(graph, inputs).unwrap()["y"].shape().to_vec()
}

#[test]
fn a_size_of_one_that_a_launch_cannot_repeat_needs_an_example() {
    let total =
        [node("ReduceSum", "m", "total", &[]), node("Add", "x|m", "sum", &[]), node("Mul", "sum|total", "y", &[])];
    let parts = [input("x", FLOAT, &["4", "3"]), input("m", FLOAT, &["H", "3"]), total.concat()];
    let with_rows = |rows| zeros(&[("x", &[4, 3]), ("m", &[rows, 3])]);
    let usual = load(&parts, Some(&with_rows(4))).unwrap();
    assert!(!usual.to_json().contains("pad"));
    let advice = "node `sum` takes H to equal 4. For a size of 1 to broadcast there, compile with --dim H=1";
    assert_refused(reference::run(&usual, &with_rows(1)), advice);
    let general = load(&parts, Some(&with_rows(1))).unwrap();
    assert_eq!(shape_of_y(&general, &with_rows(4)), [4, 3]);
    assert_refused(reference::run(&general, &with_rows(2)), "node `sum`");
}

#[test]
fn branches_of_two_shapes_are_decided_by_a_range_or_an_example() {
    let branch = |name, op| graph_attribute(name, &[node(op, "x|one", op, &[]), output(op)]);
    let parts = [
        input("x", FLOAT, &["2", "C"]),
        integers("one", &[1]),
        node("Shape", "x", "c", &[int_attribute("start", 1)]),
        node("Equal", "c|one", "is_one", &[]),
        node("If", "is_one", "y", &[branch("then_branch", "Squeeze"), branch("else_branch", "Unsqueeze")]),
    ];
    assert_refused(load(&parts, None), "node `y`: the branches of If cannot both be computed");
    assert_refused(load(&parts, None), "bind `C` with --dim C=SIZE");
    let squeezing = load(&parts, Some(&zeros(&[("x", &[2, 1])]))).unwrap();
    assert_refused(reference::run(&squeezing, &zeros(&[("x", &[2, 3])])), "but the graph takes [2, 1]");
    let keeping = load(&parts, Some(&zeros(&[("x", &[2, 3])]))).unwrap();
    assert_eq!(shape_of_y(&keeping, &zeros(&[("x", &[2, 5])])), [2, 1, 5]);
    assert_refused(reference::run(&keeping, &zeros(&[("x", &[2, 1])])), "which fails with C=1");

    let mut options = LoadOptions::default();
    options.dim_rules.push(("C".to_owned(), "2..".parse().unwrap()));
    let ranged = Graph::from_bytes(model(22, &[parts.concat(), output("y")]), &options).unwrap();
    assert_eq!(shape_of_y(&ranged, &zeros(&[("x", &[2, 5])])), [2, 1, 5]);
}

#[test]
fn an_axis_that_is_squeezed_if_it_is_1_stays_unless_the_model_needs_it_gone() {
    let squeeze = graph_attribute("then_branch", &[node("Squeeze", "x|one", "less", &[]), output("less")]);
    let keep = graph_attribute("else_branch", &[node("Identity", "x", "same", &[]), output("same")]);
    let ending_in = |end: &[Fields]| {
        let parts = [
            input("x", FLOAT, &["2", "C", "3"]),
            integers("one", &[1]),
            node("Shape", "x", "c", &[int_attribute("start", 1), int_attribute("end", 2)]),
            node("Equal", "c|one", "is_one", &[]),
            node("If", "is_one", "t", &[squeeze.clone(), keep.clone()]),
            end.concat(),
        ];
        Graph::from_bytes(model(22, &parts), &LoadOptions::default()).unwrap()
    };
    let of_size = |size: usize| zeros(&[("x", &[2, size, 3])]);
    let keeping = ending_in(&[node("Relu", "t", "y", &[]), output("y")]);
    assert_eq!(shape_of_y(&keeping, &of_size(5)), [2, 5, 3]);
    assert_refused(reference::run(&keeping, &of_size(1)), "node `t`");
    assert_refused(reference::run(&keeping, &of_size(1)), "bind `C` with --dim C=SIZE when compiling");
    let declared = ending_in(&[node("Relu", "t", "y", &[]), typed_output("y", FLOAT, &["2", "3"])]);
    assert_eq!(shape_of_y(&declared, &of_size(1)), [2, 3]);
    let needed = ending_in(&[node("Transpose", "t", "y", &[ints_attribute("perm", &[1, 0])]), output("y")]);
    assert_eq!(shape_of_y(&needed, &of_size(1)), [3, 2]);
}

/// A tensor whose length is `op` of the f32 `n`, which is that of `x`, and perhaps of `factor`.
fn length_by(op: &str, operands: &str) -> [Fields; 7] {
    [
        input("x", FLOAT, &["N"]),
        floats("factor", &[], &[1.3]),
        node("Shape", "x", "size", &[]),
        node("Cast", "size", "n", &[int_attribute("to", FLOAT)]),
        node(op, operands, "real", &[]),
        node("Cast", "real", "length", &[int_attribute("to", INT64)]),
        node("ConstantOfShape", "length", "y", &[]),
    ]
}

/// In f32, 90 * 1.3 is just under 117, although 80 * 1.3 is 104.
#[test]
fn a_formula_serves_only_the_sizes_at_which_floats_give_the_same() {
    let of_length = |length: usize| zeros(&[("x", &[length])]);
    let parts = length_by("Mul", "n|factor");
    assert_refused(load(&parts, None), "bind `N` with --dim N=SIZE");
    for example in [80, 90] {
        let graph = load(&parts, Some(&of_length(example))).unwrap();
        assert_eq!(shape_of_y(&graph, &of_length(example)), [(example as f32 * 1.3) as usize]);
        for length in 0..200 {
            match reference::run(&graph, &of_length(length)) {
                Ok(outputs) => assert_eq!(outputs["y"].shape(), [(length as f32 * 1.3) as usize]),
                refused => assert_refused(refused, "which fails with N="),
            }
        }
    }
}

#[test]
fn a_refusal_names_the_node_the_dimension_and_the_flag() {
    let root = load(&length_by("Exp", "n"), None);
    assert_refused(
        root,
        "node `y`: the `shape` of ConstantOfShape must be known when compiling; bind `N` with --dim N=",
    );
    let weights = [floats("w", &[1, 1, 1], &[1.0]), node("RNN", "x|w|w", "y", &[])].concat();
    let recurrent = load(&[input("x", FLOAT, &["T", "1", "1"]), weights], None);
    assert_refused(recurrent, "node `y`: RNN is unrolled, so its length must be fixed; bind `T` with --dim T=SIZE");
}

#[test]
fn a_stand_in_is_not_computed_with() {
    let through = |code: i64| {
        let there = node("Cast", "x", "a", &[int_attribute("to", code)]);
        let back = node("Cast", "b", "y", &[int_attribute("to", FLOAT)]);
        load(&[input("x", FLOAT, &["2"]), there, node("Add", "a|a", "b", &[]), back], None)
    };
    assert_refused(through(17), "node `b`: Add does not compute in float8");
    assert_refused(through(22), "node `b`: Add does not compute in int4");
}

#[test]
fn a_sort_is_not_sized_by_the_limit_of_exact_floats() {
    let parts = [
        input("x", FLOAT, &["N"]),
        floats("half", &[], &[0.5]),
        node("Shape", "x", "size", &[]),
        node("Cast", "size", "n", &[int_attribute("to", FLOAT)]),
        node("Mul", "n|half", "real", &[]),
        node("Cast", "real", "k", &[int_attribute("to", INT64)]),
        node("TopK", "x|k", "y|places", &[]),
    ];
    let calls =
        |graph: &Graph| ascfuse::compile(graph, &Options::new(Target::Cuda)).unwrap().plan().library_calls.len();
    let graph = load(&parts, None).unwrap();
    assert_eq!(calls(&graph), 1);
    assert_eq!(calls(&graph.constrain(&[("N".to_owned(), "2..100000".parse().unwrap())]).unwrap()), 0);
}

#[test]
fn a_pad_may_crop_all_of_an_axis_of_unknown_length() {
    let parts = [
        input("x", FLOAT, &["N"]),
        integers("five", &[5]),
        node("Shape", "x", "n", &[]),
        node("Sub", "five|n", "before", &[]),
        node("Neg", "n", "after", &[]),
        node("Concat", "before|after", "pads", &[int_attribute("axis", 0)]),
        node("Pad", "x|pads", "y", &[]),
    ];
    assert_eq!(shape_of_y(&load(&parts, None).unwrap(), &zeros(&[("x", &[2])])), [3]);
}
