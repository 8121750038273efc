//! A symbolic size that is 1 at launch broadcasts, in a build that no example told of it.

use crate::front_end::onnx_writer::*;
use ascfuse::{Dims, Graph, LoadOptions, Options, RunOptions, Target, Tensors, reference};
use fastrand::Rng;

const MODELS: u64 = 1000;
const NAMES: [&str; 4] = ["A", "B", "C", "D"];

fn dims(sizes: &[i64]) -> Dims {
    NAMES.iter().map(|name| (*name).to_owned()).zip(sizes.iter().copied()).collect()
}

fn load(parts: &[Fields], rules: &[(&str, &str)]) -> Graph {
    let mut options = LoadOptions::default();
    options.dim_rules = rules.iter().map(|(name, rule)| ((*name).to_owned(), rule.parse().unwrap())).collect();
    Graph::from_bytes(model(22, parts), &options).unwrap()
}

/// The model read at these sizes alone, where a size of 1 is a number like any other. `None` if it is not valid there.
fn at_sizes(parts: &[Fields], sizes: &[i64]) -> Option<(Graph, Tensors)> {
    let mut options = LoadOptions::default();
    options.dims = dims(sizes);
    let graph = Graph::from_bytes(model(22, parts), &options).ok()?;
    let inputs = reference::random_inputs(&graph, 1).unwrap();
    Some((graph, inputs))
}

/// The softmax of `exp(x) + m`, times weights.
fn masked() -> [Fields; 8] {
    [
        input("x", FLOAT, &["A", "B", "7"]),
        input("m", FLOAT, &["C", "D", "7"]),
        floats("w", &[7, 2], &[0.5, -1.0, 2.0, 1.0, 0.25, 3.0, -2.0].repeat(2)),
        node("Exp", "x", "e", &[]),
        node("Add", "e|m", "sum", &[]),
        node("Softmax", "sum", "p", &[]),
        node("MatMul", "p|w", "y", &[]),
        output("y"),
    ]
}

#[test]
fn one_build_repeats_either_input_along_either_axis() {
    let graph = Graph::from_json(&load(&masked(), &[]).simplified().to_json()).unwrap();
    for target in [Target::Ascend910b, Target::Cuda] {
        let compiled = ascfuse::compile(&graph, &Options::new(target)).unwrap();
        assert_eq!(compiled.plan().dims, NAMES);
        let mut session = compiled.load(&RunOptions::default()).unwrap();
        for sizes in [[3, 50, 3, 50], [1, 50, 3, 50], [3, 50, 1, 1], [1, 9, 4, 1], [1, 1, 1, 1], [0, 2, 0, 1]] {
            let (fixed, inputs) = at_sizes(&masked(), &sizes).unwrap();
            let comparison = reference::compare(&fixed, &inputs, &session.run(&inputs).unwrap()).unwrap();
            assert!(comparison.passed(), "{sizes:?}: {comparison}");
        }
    }
    let refusal = graph.bind(&dims(&[2, 5, 3, 5])).unwrap_err().to_string();
    assert_eq!(refusal, "node `sum`: it needs A = 1 or A = max(C, A), which fails with A=2, C=3");
}

#[test]
fn equal_sizes_cost_what_they_would_in_a_build_for_them_alone() {
    let options = Options::new(Target::Ascend950);
    let general = ascfuse::compile(&load(&masked(), &[("B", "1..512")]), &options).unwrap();
    let equal = ascfuse::compile(&load(&masked(), &[("B", "1..512"), ("C", "A"), ("D", "B")]), &options).unwrap();
    let sizes = dims(&[8, 300, 8, 300]);
    let estimates = |compiled: &ascfuse::Compiled| {
        let plan = compiled.plan().at(&sizes);
        let usual = plan.kernels.iter().filter(|kernel| kernel.repeats.is_none());
        usual
            .map(|kernel| kernel.variants.iter().find_map(|it| Some(it.serves.as_ref()?.estimated_us)).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(estimates(&general), estimates(&equal));
    assert_eq!(general.plan().kernels.len(), equal.plan().kernels.len() + 4);
}

#[test]
fn an_input_that_is_written_into_comes_whole() {
    let parts = [input("x", FLOAT, &["A"]), input("m", FLOAT, &["B"]), node("Add", "x|m", "y", &[]), output("y")];
    let mut options = Options::new(Target::Cuda);
    options.aliases.insert("y".to_owned(), "x".to_owned());
    let mut session = ascfuse::compile(&load(&parts, &[]), &options).unwrap().load(&RunOptions::default()).unwrap();
    let (fixed, inputs) = at_sizes(&parts, &[5, 1]).unwrap();
    assert!(reference::compare(&fixed, &inputs, &session.run(&inputs).unwrap()).unwrap().passed());
    assert!(session.run(&at_sizes(&parts, &[1, 5]).unwrap().1).unwrap_err().is_bad_input());
}

/// Operators on matrices whose sides are dimensions or 3. Some treat each row alike, and others do not.
fn drawn_model(rng: &mut Rng) -> Vec<Fields> {
    let mut parts =
        vec![integers("zero", &[0]), integers("one", &[1]), integers("far", &[99]), integers("flat", &[-1, 1])];
    let mut sides = ["A", "B", "C", "D", "3", rng.choice(NAMES).unwrap()];
    rng.shuffle(&mut sides);
    parts.extend((0..3).map(|nth| input(&format!("v{nth}"), FLOAT, &sides[2 * nth..][..2])));
    let count = rng.usize(5..9);
    for made in 3..count {
        let y = &format!("v{made}");
        let x = &format!("v{}", if rng.bool() { made - 1 } else { rng.usize(..made) });
        let pair = &format!("{x}|v{}", rng.usize(..made));
        let axis = rng.choice(["zero", "one"]).unwrap();
        let shape = || node("Shape", x, &format!("{y}s"), &[]);
        parts.push(match rng.u8(..20) {
            0 => node("Tanh", x, y, &[]),
            1 => node("Transpose", x, y, &[]),
            2 => node("ReduceSum", &format!("{x}|{axis}"), y, &[]),
            3 => node("Softmax", x, y, &[int_attribute("axis", rng.i64(0..2))]),
            4 => node("MatMul", pair, y, &[]),
            5 => node("Concat", pair, y, &[int_attribute("axis", 0)]),
            6 => node("Trilu", x, y, &[]),
            7 => node("CumSum", &format!("{x}|{axis}"), y, &[]),
            8 => node("Slice", &format!("{x}|one|far|{axis}"), y, &[]),
            9 => node("Reshape", &format!("{x}|flat"), y, &[]),
            10 => [shape(), node("Expand", &format!("v{}|{y}s", rng.usize(..made)), y, &[])].concat(),
            11 => node("ReduceMean", &format!("{x}|{axis}"), y, &[]),
            _ => node("Sub", pair, y, &[]),
        });
    }
    parts.push(output(&format!("v{}", count - 1)));
    parts.extend(rng.bool().then(|| output(&format!("v{}", rng.usize(3..count)))));
    parts
}

/// A size of 1 may be refused, but never gives another result than the model has there.
#[test]
fn what_is_repeated_gives_what_broadcasting_would() {
    let mut repeated = 0;
    for seed in 0..MODELS {
        let parts = drawn_model(&mut Rng::with_seed(seed));
        let Ok(graph) = Graph::from_bytes(model(22, &parts), &LoadOptions::default()) else { continue };
        if !graph.to_json().contains(".along") {
            continue;
        }
        assert_eq!(Graph::from_json(&graph.to_json()).unwrap().to_json(), graph.to_json(), "seed {seed}");
        for ones in 0..16 {
            let sizes = [0, 1, 2, 3].map(|bit| if ones >> bit & 1 == 1 { 1 } else { 3 });
            let Ok(bound) = graph.bind(&dims(&sizes)) else { continue };
            let Some((fixed, inputs)) = at_sizes(&parts, &sizes) else {
                panic!("seed {seed} is not valid at {sizes:?}")
            };
            let comparison = reference::compare(&fixed, &inputs, &reference::run(&bound, &inputs).unwrap());
            assert!(comparison.is_ok_and(|it| it.passed()), "seed {seed} at {sizes:?}");
            repeated += u64::from(bound.simplified().to_json().contains(".along"));
        }
    }
    assert!(repeated > MODELS, "{repeated}");
}
