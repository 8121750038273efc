//! Ranges and formulas for dimensions, and the variant that serves given sizes.

use super::Desk;
use ascfuse::{Dims, Graph, reference};
use serde_json::Value;

const CACHE: &str = r#"{"version": 1,
  "inputs": [{"name": "old", "dtype": "f32", "shape": ["past"]}, {"name": "new", "dtype": "f32", "shape": ["seq"]},
             {"name": "mask", "dtype": "f32", "shape": ["total"]}],
  "nodes": [{"name": "all", "op": "concat", "inputs": ["old", "new"], "axis": 0},
            {"name": "y", "op": "add", "inputs": ["all", "mask"]}],
  "outputs": ["y"]}"#;
const SOFTMAX: &str = r#"{"version": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": ["N", "H"]}],
  "nodes": [{"name": "y", "op": "softmax", "inputs": ["x"]}], "outputs": ["y"]}"#;

fn plan(desk: &Desk, flags: &str) -> Value {
    let output = desk.command(&format!("explain {flags} --json")).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_size_outside_its_range_is_refused_by_name() {
    let desk = Desk::new();
    desk.run(0, "compile model.json -o out --bundle --dim N=2..3");
    assert!(desk.read("out/model.cpp").contains("the dimensions must have N <= 3"));
    desk.run(0, "run out --inputs in.npz --outputs out.npz");
    desk.inputs(&[0, 1, 2, 3]);
    assert!(desk.run(2, "run out --inputs in.npz --outputs out.npz").contains("N <= 3, which fails with N=4"));
    let said = desk.run(2, "check model.json --inputs in.npz --dynamic --dim N=2..3");
    assert!(said.contains("`N` is 4, outside its range 2..3"), "{said}");
}

#[test]
fn a_dimension_that_follows_from_others_is_no_argument() {
    let desk = Desk::new();
    desk.write("cache.json", CACHE);
    assert_eq!(plan(&desk, "cache.json --dim total=past+seq")["dims"], serde_json::json!(["past", "seq"]));
    desk.run(0, "check cache.json --on reference --dim total=past+seq --dim total=100.. --dim seq=1..1");
    let said = desk.run(2, "explain cache.json --dim total=past+seq --dim total=9 --dim past=4 --dim seq=4");
    assert!(said.contains("`total` is 9, but must be past + seq, which is 8"), "{said}");
}

#[test]
fn a_rule_that_cannot_hold_is_refused() {
    let desk = Desk::new();
    desk.write("cache.json", CACHE);
    let refusals = [
        ("--dim seq=9..2", "cannot range over 9..2"),
        ("--dim seq=1..x", "is no range"),
        ("--dim seq=-1", "0 or more"),
        ("--dim total=past+sek", "no dimension `sek`"),
        ("--dim total=seq+1 --dim seq=total", "cannot follow from itself"),
        ("--dim past=total-seq --dim total=2 --dim seq=3", "cannot be -1"),
        ("--dim total=2*seq --dim total=7", "must be both 7 and seq * 2"),
    ];
    for (flags, complaint) in refusals {
        let said = desk.run(2, &format!("explain cache.json {flags}"));
        assert!(said.contains(complaint), "{flags}: {said}");
    }
}

#[test]
fn a_dimension_that_the_graph_settles_may_have_a_range_too() {
    let sum = r#"{"version": 1,
      "inputs": [{"name": "x", "dtype": "f32", "shape": ["C"]}, {"name": "bias", "dtype": "f32", "shape": [3]}],
      "nodes": [{"name": "y", "op": "add", "inputs": ["x", "bias"]}], "outputs": ["y"]}"#;
    let graph = Graph::from_json(sum).unwrap();
    let inputs = reference::random_inputs(&graph.bind(&Dims::from([("C".into(), 3)])).unwrap(), 1).unwrap();
    let ranged = graph.constrain(&[("C".into(), "2..100".parse().unwrap())]).unwrap();
    assert_eq!(ranged.infer_dims(&inputs, &Dims::new()).unwrap()["C"], 3);
}

#[test]
fn a_dimension_that_can_only_be_zero_is_checked_at_zero() {
    let desk = Desk::new();
    desk.write("cache.json", CACHE);
    desk.run(0, "check cache.json --on reference --dim total=past+seq --dim past=0..0");
}

#[test]
fn each_size_is_served_about_as_well_as_by_its_own_kernel() {
    let desk = Desk::new();
    desk.write("softmax.json", SOFTMAX);
    for sizes in ["--dim N=1 --dim H=250000", "--dim N=500000 --dim H=2", "--dim N=4096 --dim H=1000"] {
        let fixed = plan(&desk, &format!("softmax.json {sizes}"));
        let fixed = fixed["kernels"][0]["variants"][0]["estimated_us"].as_f64().unwrap();
        let dynamic = plan(&desk, &format!("softmax.json {sizes} --dynamic"));
        let variants = dynamic["kernels"][0]["variants"].as_array().unwrap();
        let served: Vec<f64> = variants.iter().filter_map(|it| it["serves"]["estimated_us"].as_f64()).collect();
        assert!(matches!(served[..], [time] if time < 1.6 * fixed), "{sizes}: {served:?} against {fixed}");
    }
}

#[test]
fn the_planner_knows_what_a_variant_costs_where_its_window_nearly_fills_ub() {
    let desk = Desk::new();
    let lookup = r#"{"version": 1,
      "inputs": [{"name": "x", "dtype": "f32", "shape": [48, "N", 128]},
                 {"name": "index", "dtype": "i32", "shape": [48, 384, 128]}],
      "nodes": [{"name": "picked", "op": "indirect_load", "inputs": ["x", "index"], "axis": 1},
                {"name": "y", "op": "transpose", "inputs": ["picked"], "perm": [0, 2, 1]}],
      "outputs": ["y"]}"#;
    desk.write("lookup.json", lookup);
    let flags = "lookup.json --target ascend910b --dim N=512 --dynamic";
    let plan = plan(&desk, flags);
    let variants = plan["kernels"].as_array().unwrap().iter().flat_map(|kernel| kernel["variants"].as_array().unwrap());
    let planned: f64 = variants.filter_map(|it| it["serves"]["estimated_us"].as_f64()).sum();
    let simulated =
        super::json(&desk.run_for_output(0, &format!("bench {flags} --json")))["total_microseconds"].as_f64().unwrap();
    assert!((planned / simulated - 1.0).abs() < 0.25, "{planned:.1} us against {simulated:.1}");
}

#[test]
fn narrow_ranges_need_no_last_resort() {
    let desk = Desk::new();
    desk.write("softmax.json", SOFTMAX);
    let flags = "softmax.json --dim N=4096..8192 --dim H=1000..1024";
    let plan = plan(&desk, flags);
    let last = plan["kernels"][0]["variants"].as_array().unwrap().last().unwrap().clone();
    assert!(last["when"] == "always" && last["tiling"][0].as_str().unwrap().contains("rows held in UB"), "{last}");
    assert!(desk.run(0, &format!("explain {flags} --dynamic --dim N=5000 --dim H=1001")).contains("serves H=1001"));
}
