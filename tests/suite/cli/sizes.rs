//! The sizes that are chosen where the user gives none.

use super::Desk;
use ascfuse::{Graph, reference};

/// The chosen sizes, in the order of their names, for f32 inputs of these shapes. The graph must run at them.
fn chosen(inputs: &[(&str, &str)], nodes: &str) -> Result<Vec<i64>, String> {
    let input = |(name, shape): &(&str, &str)| format!(r#"{{"name": "{name}", "dtype": "f32", "shape": {shape}}}"#);
    let inputs = inputs.iter().map(input).collect::<Vec<_>>().join(",");
    let text = format!(r#"{{"version": 1, "inputs": [{inputs}], "nodes": [{nodes}], "outputs": ["y"]}}"#);
    let graph = Graph::from_json(&text).unwrap();
    let dims = reference::sample_sizes(&graph).map_err(|error| error.to_string())?;
    let bound = graph.bind(&dims).unwrap();
    let outputs = reference::run(&bound, &reference::random_inputs(&bound, 0).unwrap()).unwrap();
    assert!(!outputs["y"].bytes().is_empty(), "nothing is checked at {dims:?}");
    Ok(dims.into_values().collect())
}

const CACHE: &str = r#"{"name": "all", "op": "concat", "inputs": ["past", "new"], "axis": 0}"#;
const PAST: (&str, &str) = ("past", r#"["P"]"#);
const NEW: (&str, &str) = ("new", r#"["S"]"#);

#[test]
fn a_mask_that_is_looked_up_covers_the_cache() {
    let desk = Desk::new();
    desk.fetch("faults/mask_total.onnx");
    for (flags, sizes) in [("", "P=5 --dim S=13 --dim T=18"), (" --dim P=4000 --dynamic", "S=5 --dim T=4005")] {
        let output = desk.command(&format!("check mask_total.onnx --on reference{flags}")).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said.contains(sizes), "{said}");
    }
    desk.run(0, "check mask_total.onnx --on reference --dim T=4");
    let said = desk.run(2, "check mask_total.onnx --dim P=5 --dim S=13 --dim T=3");
    assert!(said.contains("node `m` looks up position 17 on an axis of size 3"), "{said}");
    desk.run(0, "explain mask_total.onnx --html report.html");
    assert!(desk.read("report.html").contains(r#""no_timeline":null"#));
}

#[test]
fn a_mask_that_is_added_is_as_long_as_the_cache() {
    let nodes = format!(r#"{CACHE}, {{"name": "y", "op": "add", "inputs": ["all", "mask"]}}"#);
    assert_eq!(chosen(&[PAST, NEW, ("mask", r#"["T"]"#)], &nodes), Ok(vec![5, 13, 18]));
    // Here the total is the first name.
    assert_eq!(chosen(&[PAST, NEW, ("mask", r#"["ALL"]"#)], &nodes), Ok(vec![16, 13, 3]));
}

#[test]
fn positions_stay_inside_a_table_of_fixed_size() {
    let nodes = r#"{"name": "at", "op": "iota", "shape": ["S"], "start": "P", "steps": [1]},
                   {"name": "rows", "op": "gather", "inputs": ["table", "at"]},
                   {"name": "y", "op": "add", "inputs": ["rows", "new"]}"#;
    let sizes = chosen(&[PAST, NEW, ("table", "[4]")], nodes).unwrap();
    assert!(sizes[0] + sizes[1] <= 4, "{sizes:?}");
    let refusal = chosen(&[PAST, NEW, ("table", "[1]")], nodes).unwrap_err();
    assert!(refusal.contains("node `rows`") && refusal.contains("--dim P=SIZE --dim S=SIZE"), "{refusal}");
}

#[test]
fn several_relations_hold_at_once() {
    let nodes = format!(
        r#"{CACHE}, {{"name": "masked", "op": "add", "inputs": ["all", "mask"]}},
           {{"name": "at", "op": "iota", "shape": ["T"], "start": 2, "steps": [3]}},
           {{"name": "angles", "op": "gather", "inputs": ["table", "at"]}},
           {{"name": "sum", "op": "add", "inputs": ["masked", "angles"]}},
           {{"name": "y", "op": "reshape", "inputs": ["sum"], "shape": [-1, 8]}}"#
    );
    let sizes = chosen(&[PAST, NEW, ("mask", r#"["T"]"#), ("table", r#"["L"]"#)], &nodes).unwrap();
    assert!(sizes[3] % 8 == 0 && sizes[0] == 3 * sizes[3], "{sizes:?}");
}

#[test]
fn a_flattened_mask_keeps_its_batch() {
    let nodes = r#"{"name": "flat", "op": "reshape", "inputs": ["mask"], "shape": [-1]},
                   {"name": "at", "op": "iota", "shape": ["B", "P + S"], "start": 0, "steps": ["T", 1]},
                   {"name": "y", "op": "gather", "inputs": ["flat", "at"]}"#;
    assert_eq!(chosen(&[PAST, NEW, ("mask", r#"["B", "T"]"#)], nodes), Ok(vec![5, 13, 3, 16]));
}

#[test]
fn no_tensor_is_left_empty() {
    let nodes = r#"{"name": "y", "op": "slice", "inputs": ["past"], "starts": [40], "ends": [1000000]}"#;
    assert_eq!(chosen(&[PAST], nodes), Ok(vec![41]));
}
