//! Keeps operators from taking a stand-in for what it is, as a byte for a narrow type, and sees to the edges of f64.

use crate::graph::error::{Result, ensure};
use crate::graph::onnx::node::OnnxNode;
use crate::graph::{Builder, DType, Value};

/// These know the stand-ins, or read no element.
const AWARE: &[&str] = &["Cast", "CastLike", "Shape", "Size"];
/// Their results have the type of their second operand.
const OF_TWO_TYPES: &[&str] = &["RMSNormalization", "SimplifiedLayerNormalization"];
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
    let reads_doubles = node.inputs.iter().flatten().any(|&input| b.dtype(input) == DType::F64);
    let results = if AWARE.contains(&node.op) { converter(b, node) } else { convert_unaware(b, node, converter) }?;
    // Exporters compute sizes in f64. As formulas they serve a target that lacks it.
    let settled = |y: Value| if reads_doubles && b.dtype(y) != DType::F64 { b.as_formulas(y) } else { Ok(y) };
    results.into_iter().map(settled).collect()
}

fn convert_unaware(
    b: &mut Builder,
    node: &mut OnnxNode,
    converter: impl FnOnce(&mut Builder, &OnnxNode) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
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
    // A second float, such as the exponent of a Pow, is f64 just where the leading operand is.
    let is_double = leading.is_some_and(|leading| b.dtype(leading) == DType::F64);
    for input in node.inputs.iter_mut().flatten() {
        let dtype = b.dtype(*input);
        if dtype.is_float() && (dtype == DType::F64) != is_double && !OF_TWO_TYPES.contains(&node.op) {
            *input = b.cast(*input, if is_double { DType::F64 } else { DType::F32 })?;
        }
    }
    converter(b, node)
}
