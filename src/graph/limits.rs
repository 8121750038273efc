//! How large an input may be. `docs/limits.md` explains each figure.

/// An ONNX file, weights in external files apart. Protocol buffers end here.
pub(crate) const ONNX_FILE_BYTES: u64 = 2 << 30;
pub(crate) const JSON_FILE_BYTES: u64 = 256 << 20;
/// Primitives in a graph, after operators are decomposed and functions inlined.
pub(crate) const NODES: usize = 2_000_000;
/// The memory that an ONNX file takes once decoded, raw weights apart.
pub(crate) const ONNX_DECODED_BYTES: usize = 1 << 30;
pub(crate) const RANK: usize = 32;
/// Functions and branches inside one another, and brackets in a dimension's formula.
pub(crate) const NESTING: usize = 32;
/// Terms and factors in one symbolic dimension.
pub(crate) const DIMENSION_ATOMS: usize = 256;
/// Conditions on the dimensions. Making two sizes agree visits the whole graph, and adds two.
pub(crate) const REQUIREMENTS: usize = 4096;
/// An input, output or constant.
pub(crate) const TENSOR_BYTES: u64 = 1 << 40;
/// Any value, even one that is never stored. Byte offsets then fit an i64 with room to spare.
pub(crate) const ELEMENTS: i64 = 1 << 56;
/// One tensor that has to be held in the host's memory.
pub(crate) const HOST_TENSOR_BYTES: u64 = 1 << 35;
/// The largest result that constant folding computes.
pub(crate) const FOLDED_ELEMENTS: usize = 1 << 14;
/// All the elements that constant folding computes for one graph.
pub(crate) const FOLDING_BUDGET: usize = 1 << 22;
/// The same two for tables of f64, which on Ascend only folding can compute.
pub(crate) const DOUBLE_ELEMENTS: usize = 1 << 22;
pub(crate) const DOUBLE_BUDGET: usize = 1 << 25;
/// The steps of a recurrent layer, which is unrolled.
pub(crate) const RECURRENT_STEPS: i64 = 1024;
