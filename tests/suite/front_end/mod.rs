//! Reading, checking, simplifying and evaluating graphs. Nothing here builds a kernel.

mod comparison;
mod drift;
mod fixed_inputs;
mod json;
mod onnx;
pub mod onnx_writer;
mod random_numbers;
mod simplify;
mod sizes;
mod tensor_files;

use ascfuse::Graph;

/// A graph from the three lists of a graph file, without their brackets.
fn graph_text(inputs: &str, nodes: &str, outputs: &str) -> String {
    format!("{{\"version\": 1,\n\"inputs\": [{inputs}],\n\"nodes\": [\n{nodes}],\n\"outputs\": [{outputs}]}}")
}

fn graph(inputs: &str, nodes: &str, outputs: &str) -> Graph {
    Graph::from_json(&graph_text(inputs, nodes, outputs)).unwrap()
}

#[track_caller]
fn assert_refused<T, E: ToString>(result: Result<T, E>, part: &str) {
    let message = result.err().map_or("no error".to_owned(), |error| error.to_string());
    assert!(message.contains(part), "expected \"{part}\" in: {message}");
}
