//! Finds quantised weights: factors that follow element by element from bytes and a few scales. A back end that widens
//! them inside the product's kernel keeps them small in memory.

use super::dots::{self, Surroundings, Way};
use super::prepare::push;
use super::{Fusion, is_matmul};
use crate::analysis::cost::Rates;
use crate::graph::{BinaryOp, DType, Expr, Graph, Node, NodeId, Op, ReduceOp, Scalar};
use rustc_hash::FxHashMap;

/// No way to decode and scale a weight takes more nodes.
const MOST_NODES: usize = 96;

/// The factor of a product that is quantised weights, and the nodes that it follows from.
pub(super) struct Weights {
    pub factor: NodeId,
    nodes: Vec<NodeId>,
}

impl Weights {
    /// Weights may be an input on the right. On the left that would be an activation, which is better widened once.
    pub fn of(graph: &Graph, product: &Node) -> Option<Self> {
        let is_constant = |weights: &Self| !weights.nodes.iter().any(|&id| matches!(graph[id].op, Op::Input(_)));
        Self::behind(graph, product.operands[1])
            .or_else(|| Self::behind(graph, product.operands[0]).filter(is_constant))
    }

    fn behind(graph: &Graph, factor: NodeId) -> Option<Self> {
        let mut wide = factor;
        while graph[wide].op.is_view() {
            wide = graph[wide].operands[0];
        }
        let elements = graph[wide].elements().as_const().filter(|_| graph[wide].dtype.is_float())?;
        let mut nodes = vec![wide];
        let mut stored_bytes = 0;
        let mut has_bytes = false;
        let mut next = 0;
        while let Some(node) = nodes.get(next).map(|&id| &graph[id]) {
            next += 1;
            // Bytes that were packed anew are a sum, until constant folding has made them.
            let is_repacked = node.dtype == DType::U8 && node.op.reduces();
            if is_repacked || matches!(node.op, Op::Input(_) | Op::Constant(_)) {
                stored_bytes += node.elements().as_const()?.checked_mul(node.dtype.bytes() as i64)?;
                has_bytes |= matches!(node.dtype, DType::I8 | DType::U8);
                continue;
            }
            if !is_elementwise(&node.op) || !node.after.is_empty() || nodes.len() > MOST_NODES {
                return None;
            }
            for operand in &node.operands {
                if !nodes.contains(operand) {
                    nodes.push(*operand);
                }
            }
        }
        let is_narrower = stored_bytes < elements.checked_mul(graph[wide].dtype.bytes() as i64)?;
        (has_bytes && is_narrower).then_some(Self { factor, nodes })
    }

    /// Where constant bytes are taken apart into several weights each: the node of the fields, and that of their shifts.
    fn fields(&self, graph: &Graph) -> Option<[NodeId; 2]> {
        let with_shifts = |&fields: &NodeId| {
            let operand = |id: NodeId, op: Op, slot: usize| (graph[id].op == op).then(|| graph[id].operands[slot]);
            let shifted = operand(fields, Op::Binary(BinaryOp::And), 0)?;
            let mask = &graph[graph[fields].operands[1]].op;
            let shifts = operand(operand(shifted, Op::Binary(BinaryOp::Shr), 1)?, Op::Broadcast, 0)?;
            let per_byte = graph[fields].shape.last()?.as_const().filter(|count| [2, 4].contains(count))?;
            let is_a_field = matches!(mask, Op::Fill(mask) if mask.to_int() == (1 << (8 / per_byte)) - 1);
            let are_all = graph[fields].elements() == graph[self.nodes[0]].elements();
            (is_a_field && are_all && graph[fields].dtype == DType::U8 && steps_by(graph, shifts, 8 / per_byte))
                .then_some([fields, shifts])
        };
        let is_constant = !self.nodes.iter().any(|&id| matches!(graph[id].op, Op::Input(_)));
        self.nodes.iter().find_map(with_shifts).filter(|_| is_constant)
    }

    /// Whether a scale serves a run of neighbours in a row, so that only whole rows can be paired freely.
    fn has_scales_along_rows(&self, graph: &Graph) -> bool {
        self.nodes.iter().map(|&id| &graph[id]).any(|node| {
            let repeats = |source: &Node| source.shape.last() != node.shape.last() && !source.elements().is(1);
            node.op == Op::Broadcast && node.dtype.is_float() && repeats(&graph[node.operands[0]])
        })
    }
}

fn is_elementwise(op: &Op) -> bool {
    op.is_view() || op.keeps_positions() || matches!(op, Op::Fill(_) | Op::Iota { .. })
}

/// Whether the node holds 0, `bits`, twice that and so on along its last axis.
fn steps_by(graph: &Graph, mut shifts: NodeId, bits: i64) -> bool {
    let count = graph[shifts].elements();
    let is_a_row = graph[shifts].shape.last() == Some(&count);
    while graph[shifts].op == Op::Reshape {
        shifts = graph[shifts].operands[0];
    }
    let Op::Constant(constant) = &graph[shifts].op else { return false };
    is_a_row && constant.is_small() && constant.bytes.iter().zip(0..).all(|(&shift, at)| i64::from(shift) == at * bits)
}

/// The weights that the kernel of this MatMul, Gemm or convolution will widen itself.
pub(super) fn widened_by(graph: &Graph, node: &Node, fusion: &Fusion, rates: &Rates) -> Option<Weights> {
    let is_product = is_matmul(node) || matches!(&node.op, Op::Library(call) if call.op == "Conv");
    let weights = (is_product && rates.widens_weights && fusion.enabled).then(|| Weights::of(graph, node))??;
    (dots::way(graph, node, Surroundings::default(), fusion, rates) == Some(Way::MatrixUnit)).then_some(weights)
}

/// The graph with constant weights of 2 or 4 bits packed anew: a byte holds weights from far apart, not neighbours.
/// Whole registers of bytes then give whole registers of weights, with no shuffle. Constant folding does the packing.
pub(crate) fn repacked(source: Graph, fusion: &Fusion, rates: &Rates) -> Graph {
    let of_product = |node: &Node| {
        let weights = widened_by(&source, node, fusion, rates)?;
        let [fields, shifts] = weights.fields(&source)?;
        let (per_byte, bytes) = source[fields].shape.split_last()?;
        let rows = Expr::product(&bytes[..bytes.len().checked_sub(1)?]);
        let groups = match weights.has_scales_along_rows(&source) {
            true => bytes[0].exact_div(per_byte).map(|_| Expr::ONE)?,
            false => rows,
        };
        Some((fields, (shifts, groups)))
    };
    let packings: FxHashMap<NodeId, (NodeId, Expr)> = source.nodes.iter().filter_map(of_product).collect();
    if packings.is_empty() {
        return source;
    }
    let mut graph = source;
    let mut moved: Vec<NodeId> = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::take(&mut graph.nodes) {
        node.operands.iter_mut().chain(&mut node.after).for_each(|id| *id = moved[id.index()]);
        let packing = packings.get(&NodeId(moved.len() as u32));
        let id = push(&mut graph, node);
        moved.push(packing.map_or(id, |(shifts, groups)| in_planes(&mut graph, id, moved[shifts.index()], groups)));
    }
    let outputs = graph.outputs.iter_mut().map(|output| &mut output.node);
    graph.inputs.iter_mut().chain(outputs).for_each(|id| *id = moved[id.index()]);
    graph
}

/// The same `fields`, from other bytes. Each of so many `groups` is cut into planes, and a byte has a field of each.
/// A multiplication brings the wanted field to the top of the byte, since not every device shifts by a tensor.
fn in_planes(graph: &mut Graph, fields: NodeId, shifts: NodeId, groups: &Expr) -> NodeId {
    let like = graph[fields].clone();
    let per_byte = graph[shifts].elements();
    let fill = |value: i64| Op::Fill(Scalar::from_int(DType::U8, value.into()));
    let top = fill(8 - 8 / per_byte.as_const().unwrap_or(1));
    let length = like.elements().floor_div(groups * &per_byte);
    let planes = [groups.clone(), per_byte.clone(), length.clone()];
    let mut add = |op: Op, operands: &[NodeId], shape: &[Expr]| {
        let name = format!("{}.planes.{}", like.name, graph.nodes.len()).into();
        push(graph, Node { name, op, operands: operands.to_vec(), shape: shape.to_vec(), ..like.clone() })
    };
    let of_planes = [Expr::ONE, per_byte, Expr::ONE];
    let shifts = add(Op::Reshape, &[shifts], &of_planes);
    let one = add(fill(1), &[], &of_planes);
    let factors = add(Op::Binary(BinaryOp::Shl), &[one, shifts], &of_planes);
    let [shifts, factors] = [shifts, factors].map(|id| add(Op::Broadcast, &[id], &planes));
    let top = add(top, &[], &planes);

    let levels = add(Op::Reshape, &[fields], &planes);
    let on_top = add(Op::Binary(BinaryOp::Shl), &[levels, top], &planes);
    let placed = add(Op::Binary(BinaryOp::Shr), &[on_top, shifts], &planes);
    let bytes = add(Op::Reduce { op: ReduceOp::Sum, axes: vec![1] }, &[placed], &[groups.clone(), Expr::ONE, length]);

    let repeated = add(Op::Broadcast, &[bytes], &planes);
    let raised = add(Op::Binary(BinaryOp::Mul), &[repeated, factors], &planes);
    let levels = add(Op::Binary(BinaryOp::Shr), &[raised, top], &planes);
    add(Op::Reshape, &[levels], &like.shape)
}
