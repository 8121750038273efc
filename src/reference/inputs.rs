//! Seeded inputs that suit a graph: indices fall inside the tables that they reach, masks hold 0 and 1,
//! and roots get positive numbers.

use super::{ReferenceError, run};
use crate::graph::error::{Result, error, quoted};
use crate::graph::{BinaryOp, DType, Graph, LibraryCall, Node, Op, ReduceOp, Scalar, Tensor, Tensors, UnaryOp};
use fastrand::Rng;

/// What a node's users need of its values.
#[derive(Clone, Copy, Default)]
struct Need {
    /// Whole numbers in this closed range.
    range: Option<(i64, i64)>,
    positive: bool,
    /// Scaled by a huge negative number, as attention masks are: anything but 0 and 1 would overflow.
    is_mask: bool,
}

/// Random values for every input of `graph`, whose dimensions must be bound. One seed always gives the same values.
pub fn random_inputs(graph: &Graph, seed: u64) -> Result<Tensors> {
    drawn(graph, seed, true)
}

/// As [`random_inputs`], with all floats zero: quick to make, and enough for the simulator's estimates.
pub fn random_indices(graph: &Graph, seed: u64) -> Result<Tensors> {
    drawn(graph, seed, false)
}

fn drawn(graph: &Graph, seed: u64, floats: bool) -> Result<Tensors> {
    let unbound = graph.dims();
    if let Some(first) = unbound.first() {
        return Err(error!(
            "random inputs need sizes for {}; pass --dim {first}=SIZE for each, or --inputs",
            quoted(&unbound)
        ));
    }
    let (needs, is_guess) = needs(graph);
    let with = |indices: Indices| draw_all(graph, &needs, indices, seed, floats);
    if !is_guess {
        return with(Indices::Any);
    }
    // Where indices pass through arithmetic that is not followed, try ever smaller ones. If even 0 fails, something
    // may be subtracted from them.
    let smaller = [3, 1, 0].map(Indices::UpTo);
    let single = [2, 4, 8, 16, 64, 256].map(Indices::Only);
    for indices in [Indices::Any].into_iter().chain(smaller).chain(single) {
        let inputs = with(indices)?;
        if !matches!(run(graph, &inputs), Err(ReferenceError::IndexOutOfRange { .. })) {
            return Ok(inputs);
        }
    }
    with(Indices::UpTo(0))
}

/// Which values to draw for the inputs that become indices.
#[derive(Clone, Copy)]
enum Indices {
    Any,
    UpTo(i64),
    Only(i64),
}

fn draw_all(graph: &Graph, needs: &[Need], indices: Indices, seed: u64, floats: bool) -> Result<Tensors> {
    let mut rng = Rng::with_seed(seed);
    let mut inputs = Tensors::new();
    for &id in &graph.inputs {
        let node = &graph[id];
        let mut need = needs[id.index()];
        need.range = need.range.map(|(low, high)| match indices {
            Indices::Any => (low, high),
            Indices::UpTo(most) => (0, high.min(most)),
            Indices::Only(value) => (value, value),
        });
        let shape: Vec<usize> = node.buffer_shape().iter().map(|dim| dim.as_const().unwrap_or(0) as usize).collect();
        let tensor = if let Some(value) = graph.fixed.get(&*node.name) {
            value.clone()
        } else if node.dtype.is_float() && !floats {
            let bytes = Tensor::reserve(node.dtype, &shape).and_then(|_| Tensor::byte_size(node.dtype, &shape))?;
            Tensor::new(node.dtype, shape, vec![0; bytes])?
        } else {
            let values = (0..shape.iter().product()).map(|_: usize| draw(&mut rng, node.dtype, need));
            Tensor::from_scalars(node.dtype, shape, values).map_err(|it| it.at_node(&node.name))?
        };
        inputs.insert(node.name.to_string(), tensor);
    }
    Ok(inputs)
}

fn draw(rng: &mut Rng, dtype: DType, need: Need) -> Scalar {
    let (low, high) = match (need.range, dtype) {
        (Some(range), _) => range,
        (None, _) if need.is_mask => (0, 1),
        (None, _) if dtype.is_float() => {
            // Close to a standard normal.
            let value = 2.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5);
            return Scalar::from_f64(dtype, if need.positive { value.abs() + 0.01 } else { value });
        }
        // Integer inputs are often masks, so 0 and 1 are common.
        (None, _) if dtype == DType::Bool || rng.u8(..4) == 0 => (0, 1),
        (None, _) => (if need.positive { 1 } else { -255 }, 255),
    };
    // A float holds only so many whole numbers; larger ones could round to just past the table's end.
    let (least, most) = match dtype {
        DType::F64 => (-(1 << 53), 1 << 53),
        DType::F32 => (-(1 << 24), 1 << 24),
        DType::F16 => (-2048, 2048),
        DType::BF16 => (-256, 256),
        _ => dtype.int_range(),
    };
    let low = i128::from(low).clamp(least, most);
    let high = i128::from(high).clamp(least, most);
    Scalar::from_int(dtype, rng.i128(low.min(high)..=high))
}

/// Each node's need, passed back from its users, and whether some range is only a guess.
fn needs(graph: &Graph) -> (Vec<Need>, bool) {
    let mut needs = vec![Need::default(); graph.nodes.len()];
    let mut is_guess = false;
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let own = needs[index];
        for (slot, operand) in node.operands.iter().enumerate() {
            let (range, is_sure) = operand_range(graph, node, slot, own.range);
            is_guess |= !is_sure;
            let need = &mut needs[operand.index()];
            need.positive |= operand_is_positive(node, slot, own.positive);
            need.is_mask |= operand_is_mask(graph, node, own.is_mask);
            need.range = [need.range, range].into_iter().flatten().reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)));
        }
    }
    (needs, is_guess)
}

fn operand_is_mask(graph: &Graph, node: &Node, result_is: bool) -> bool {
    let mut numbers =
        node.operands.iter().filter_map(|&id| if let Op::Fill(value) = graph[id].op { Some(value) } else { None });
    match node.op {
        Op::Binary(BinaryOp::Mul) => result_is || numbers.any(|factor| factor.to_f64() <= -1e4),
        Op::Binary(BinaryOp::Sub | BinaryOp::Add) => result_is && numbers.next().is_some(),
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Reduce { .. } | Op::Library(_) => false,
        _ => result_is,
    }
}

fn operand_is_positive(node: &Node, slot: usize, result_is: bool) -> bool {
    match node.op {
        Op::Unary(UnaryOp::Sqrt | UnaryOp::Log | UnaryOp::Log2 | UnaryOp::Log1p) => true,
        Op::Binary(BinaryOp::Mul) if node.operands[0] == node.operands[1] => false,
        Op::Binary(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Div | BinaryOp::Min) => result_is,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Library(_) => false,
        Op::IndirectLoad { .. } => result_is && slot == 0,
        _ => result_is,
    }
}

/// The range for one operand that keeps the node's result in `range`, and whether it surely does.
fn operand_range(graph: &Graph, node: &Node, slot: usize, range: Option<(i64, i64)>) -> (Option<(i64, i64)>, bool) {
    let valid_indices = |extent: Option<i64>| (extent.map(|extent| (-extent, extent - 1)), true);
    let (low, high) = match (&node.op, range) {
        (Op::IndirectLoad { axis }, _) if slot == 1 => {
            return valid_indices(graph[node.operands[0]].shape[*axis].as_const());
        }
        (Op::WrapIndex { extent }, _) => return valid_indices(extent.as_const()),
        (Op::Library(call), _) if call.scatters() => {
            return scatter_indices(graph, node, call, slot).map_or((range, range.is_none()), |it| (Some(it), true));
        }
        (Op::Compare(_), _) | (_, None) => return (None, true),
        (_, Some(range)) => range,
    };
    let other = node.operands.get(1 - slot.min(1)).and_then(|&id| match graph[id].op {
        Op::Fill(value) => i64::try_from(value.to_int()).ok().filter(|number| number.unsigned_abs() < 1 << 40),
        _ => None,
    });
    let sure = match (&node.op, other) {
        (Op::Select, _) if slot == 0 => return (None, true),
        (Op::Cast, _) if !node.dtype.is_float() && !node.dtype.is_signed_int() => (low.max(0), high),
        (Op::Unary(UnaryOp::Abs), _) => (-high, high),
        (Op::Unary(UnaryOp::Neg), _) => (-high, -low),
        (Op::Binary(BinaryOp::Add), Some(addend)) => (low.saturating_sub(addend), high.saturating_sub(addend)),
        (Op::Binary(BinaryOp::Mul), Some(factor @ 1..)) => (low / factor, high / factor),
        (Op::Binary(BinaryOp::Add), None) => return (Some((0, high / 2)), false),
        (Op::Binary(BinaryOp::Min | BinaryOp::Max) | Op::Reduce { op: ReduceOp::Min | ReduceOp::Max, .. }, _) => {
            (low, high)
        }
        (Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } | Op::Library(_), _) => return (Some((0, high)), false),
        _ => (low, high),
    };
    (Some(sure), true)
}

/// The valid values of a scatter's operand, if it holds the indices.
fn scatter_indices(graph: &Graph, node: &Node, call: &LibraryCall, slot: usize) -> Option<(i64, i64)> {
    let shape = |slot: usize| &graph[node.operands[slot]].shape;
    let along = |slot: usize, default: i64| {
        shape(slot)[call.int("axis", default).rem_euclid(node.shape.len() as i64) as usize].as_const()
    };
    let extent = match (&*call.op, slot) {
        ("TensorScatter", 2) => return Some((0, along(0, -2)? - along(1, -2)?)),
        ("ScatterND", 1) => {
            let depth = shape(1).last()?.as_const()? as usize;
            node.shape.iter().take(depth).filter_map(|size| size.as_const()).min()?
        }
        ("Scatter" | "ScatterElements", 1) => along(0, 0)?,
        _ => return None,
    };
    Some((-extent, extent - 1))
}
