//! Keeps operators from taking a stand-in for what it is: f32 for float64, or a byte for a narrow type.

use crate::graph::error::{Result, ensure};
use crate::graph::onnx::node::OnnxNode;
use crate::graph::onnx::types::ElementType;
use crate::graph::{Builder, DType, Value};

/// These know the stand-ins, or read no element.
const AWARE: &[&str] = &["Cast", "CastLike", "Shape", "Size"];
/// These know the narrow types.
const QUANTISING: &[&str] = &["DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear"];
/// These only move elements, so any narrow type passes through them.
const MOVING: &[&str] = &[
    "Concat",
    "ConstantOfShape",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "TensorScatter",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
];

/// Runs a node's converter, and gives its results their true types.
pub fn convert(
    b: &mut Builder,
    node: &mut OnnxNode,
    converter: impl FnOnce(&mut Builder, &OnnxNode) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if AWARE.contains(&node.op) {
        return converter(b, node);
    }
    // The operand whose type the results have.
    let leading = match node.op {
        "ConstantOfShape" => node.value,
        "Where" => node.optional(1),
        "OneHot" => node.optional(2),
        _ => node.optional(0),
    };
    if let Some(narrow) = node.inputs.iter().flatten().chain(&node.value).find_map(|&input| b.narrow_type(input)) {
        if MOVING.contains(&node.op) && leading.and_then(|leading| b.narrow_type(leading)) == Some(narrow) {
            return Ok(converter(b, node)?.into_iter().map(|result| b.mark_narrow(result, narrow)).collect());
        }
        ensure!(QUANTISING.contains(&node.op), "{} does not compute in {narrow}; cast or dequantise it first", node.op);
    }
    if leading.is_some_and(|leading| b.is_double(leading)) {
        let results = b.in_doubles(|b| converter(b, node))?;
        return results
            .into_iter()
            .map(|y| if b.dtype(y) == DType::F32 { Ok(y) } else { b.without_doubles(y) })
            .collect();
    }
    // Such as the exponent of a Pow.
    for input in node.inputs.iter_mut().flatten() {
        if b.is_double(*input) {
            *input = ElementType::Plain(DType::F32).convert(b, *input, false)?;
        }
    }
    converter(b, node)
}
