//! Runs the common library calls on the host, for the reference and for runs of whole models.
//!
//! Floats are computed in f32 or wider and rounded once. The graph has already checked shapes and attributes.

mod indexing;
mod products;
mod windows;

use crate::graph::error::{Result, ensure, quoted};
use crate::graph::{DType, Graph, LibraryCall, Node, Op, Scalar, Tensor};
pub(super) use indexing::{bad_index, scattered};
use std::collections::BTreeSet;

type HostOperator = fn(&LibraryCall, &[Tensor]) -> Result<Vec<Tensor>>;

const OPERATORS: &[(&str, HostOperator)] = &[
    ("AveragePool", windows::pool),
    ("Conv", windows::convolution),
    ("ConvTranspose", windows::transposed_convolution),
    ("CumProd", indexing::scan),
    ("CumSum", indexing::scan),
    ("Gemm", products::gemm),
    ("LpPool", windows::pool),
    ("MatMul", products::matmul),
    ("MaxPool", windows::pool),
    ("Scatter", indexing::scatter),
    ("ScatterElements", indexing::scatter),
    ("ScatterND", indexing::scatter),
    ("TensorScatter", indexing::tensor_scatter),
    ("TopK", indexing::top_k),
];

/// The names of the operators that the host can run.
pub(crate) fn operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().map(|(name, _)| *name)
}

fn operator(call: &LibraryCall) -> Option<HostOperator> {
    OPERATORS.iter().find(|(name, _)| call.domain.is_empty() && *name == call.op).map(|it| it.1)
}

/// Refuses a graph with library calls that the host cannot run, and lists them all.
pub(crate) fn ensure_runnable(graph: &Graph) -> Result<()> {
    let calls = graph.nodes.iter().filter_map(|node| if let Op::Library(call) = &node.op { Some(call) } else { None });
    let missing: BTreeSet<&str> = calls.filter(|call| operator(call).is_none()).map(|call| &*call.op).collect();
    ensure!(
        missing.is_empty(),
        "these operators are neither generated nor run on the host: {}; `compile` leaves them to your library callback",
        quoted(&missing)
    );
    for node in &graph.nodes {
        if let (Op::Library(call), Some(&input)) = (&node.op, node.operands.first()) {
            windows::ensure_well_defined(call, &graph[input].shape).map_err(|error| error.at_node(&node.origin))?;
        }
    }
    Ok(())
}

/// Whether the host can compute this node of `graph`.
pub(crate) fn can_run(graph: &Graph, node: &Node) -> bool {
    let Op::Library(call) = &node.op else { return true };
    let is_well_defined = |&input| windows::ensure_well_defined(call, &graph[input].shape).is_ok();
    operator(call).is_some() && node.operands.first().is_some_and(is_well_defined)
}

/// The results of `call` for these operands.
pub(crate) fn run(call: &LibraryCall, operands: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let operator = operator(call).ok_or_else(|| format!("the host cannot run {}", call.op))?;
    operator(call, operands).map_err(|error| error.to_string())
}

/// About how many products each element of the call's first result is the sum of.
pub(super) fn terms_in_each_sum(call: &LibraryCall, operands: &[Tensor]) -> usize {
    let shape = |operand: usize| operands[operand].shape();
    let filter_for_each = |axis: usize| operands[1].elements() / shape(1)[axis].max(1);
    match &*call.op {
        "MatMul" => shape(0)[shape(0).len() - 1],
        "Gemm" => shape(0)[usize::from(call.int("transA", 0) == 0)],
        "Conv" => filter_for_each(0),
        "ConvTranspose" => filter_for_each(1),
        "AveragePool" | "LpPool" => call.ints("kernel_shape").unwrap_or_default().iter().product::<i64>() as usize,
        "CumSum" | "CumProd" => shape(0)[operands[1].get(0).to_int().rem_euclid(shape(0).len() as i128) as usize],
        _ if call.scatters() => operands[operands.len() - 1].elements().div_ceil(operands[0].elements().max(1)),
        _ => 1,
    }
}

/// Whether the call is a scatter by indices that adds its updates.
pub(super) fn adds_updates(call: &LibraryCall) -> bool {
    call.scatters() && call.op != "TensorScatter" && call.text("reduction") == Some("add")
}

/// Whether each element of the call's first result is one of its operands'.
pub(super) fn only_picks(call: &LibraryCall) -> bool {
    call.scatters() && matches!(call.text("reduction"), None | Some("none" | "max" | "min"))
}

/// A type in which products are summed.
trait Float: ndarray::LinalgScalar + bytemuck::Pod + Into<f64> {
    const DTYPE: DType;
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    const DTYPE: DType = DType::F32;
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const DTYPE: DType = DType::F64;
    fn nearest(value: f64) -> Self {
        value
    }
}

fn floats<T: Float>(tensor: &Tensor) -> Vec<T> {
    if tensor.dtype() != T::DTYPE {
        return tensor.scalars().map(|value| T::nearest(value.to_f64())).collect();
    }
    // The bytes of a mapped file may not be aligned.
    let mut values = vec![T::zeroed(); tensor.elements()];
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(tensor.bytes());
    values
}

fn zeros<T: Float>(shape: &[usize]) -> Result<Vec<T>> {
    Tensor::reserve(T::DTYPE, shape).map(|_| vec![T::zeroed(); shape.iter().product()])
}

fn from_floats<T: Float>(dtype: DType, shape: Vec<usize>, values: &[T]) -> Result<Tensor> {
    if dtype == T::DTYPE {
        return Tensor::new(dtype, shape, bytemuck::cast_slice::<T, u8>(values).to_vec());
    }
    Tensor::from_scalars(dtype, shape, values.iter().map(|&value| Scalar::from_f64(dtype, value.into())))
}
