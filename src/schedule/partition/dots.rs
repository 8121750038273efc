//! Decides what becomes of each MatMul, Gemm and convolution that is really a matrix product.

use super::quantised::Weights;
use super::{Fusion, is_in_memory, storage};
use crate::analysis::cost::{DotRates, Rates, typical};
use crate::graph::{DType, Expr, Graph, LibraryCall, Node, Op, UnaryOp};

/// A matrix unit works on blocks of 16 by 16 results, 16 terms deep. It gains nothing on products that fill so little
/// of one: at most this many terms, results, or multiplications for each matrix.
const FEW_TERMS: i64 = 4;
const FEW_RESULTS: i64 = 16;
const FEW_MULTIPLICATIONS: i64 = 1024;

/// How a product is generated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// As an [`Op::Dot`].
    MatrixUnit,
    /// The same, but the library is better unless it ends up in one kernel with the rest of its attention.
    InChain,
    /// As products and a sum, which fuse like any other nodes.
    Plain,
    /// The same, but it keeps its neighbours in its kernel, and may stage values for that.
    Fused,
}

/// The sizes of one matrix of a product.
pub(super) struct Sides {
    pub rows: Expr,
    pub columns: Expr,
    pub depth: Expr,
}

/// Whether the node is a MatMul or a Gemm.
pub(crate) fn is_matmul(node: &Node) -> bool {
    standard_call(node).is_some_and(|call| call.op == "MatMul" || call.op == "Gemm" && node.dtype.is_float())
}

fn standard_call(node: &Node) -> Option<&LibraryCall> {
    if let Op::Library(call) = &node.op { Some(&**call).filter(|call| call.domain.is_empty()) } else { None }
}

/// What lies around a product in its graph.
#[derive(Clone, Copy, Default)]
pub(super) struct Surroundings {
    /// Some consumer could join it.
    feeds_a_kernel: bool,
    /// It makes the scores of a softmax that another product reads, or is that other.
    pub is_in_attention: bool,
    /// It is the first of those two.
    pub makes_scores: bool,
    /// For any node: it is such a first product, or lies between that and the next.
    pub follows_scores: bool,
}

/// The product that a value follows from, and what was done on the way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Descent {
    product: usize,
    has_exp: bool,
    has_sum_of_exps: bool,
}

/// For each node.
pub(super) fn surroundings(graph: &Graph) -> Vec<Surroundings> {
    let mut all = vec![Surroundings::default(); graph.nodes.len()];
    let mut descents: Vec<Option<Descent>> = Vec::with_capacity(graph.nodes.len());
    for (at, node) in graph.nodes.iter().enumerate() {
        let inherited = || node.operands.iter().filter_map(|&operand| Some((descents[operand.index()]?, operand)));
        let descent = if is_matmul(node) || node.op == Op::Dot {
            for (Descent { product, .. }, weights) in inherited().filter(|(descent, _)| descent.has_sum_of_exps) {
                if graph[weights].elements() == graph.nodes[product].elements() {
                    all[product].is_in_attention = true;
                    all[product].makes_scores = true;
                    all[at].is_in_attention = true;
                }
            }
            Some(Descent { product: at, has_exp: false, has_sum_of_exps: false })
        } else {
            inherited().max().map(|(earlier, _)| Descent {
                has_exp: earlier.has_exp || node.op == Op::Unary(UnaryOp::Exp),
                has_sum_of_exps: earlier.has_sum_of_exps || earlier.has_exp && node.op.reduces(),
                ..earlier
            })
        };
        descents.push(descent);
        if !matches!(node.op, Op::Library(_) | Op::Reshape) {
            node.operands.iter().for_each(|&operand| all[storage(graph, operand).index()].feeds_a_kernel = true);
        }
    }
    for (at, descent) in descents.into_iter().enumerate() {
        all[at].follows_scores = descent.is_some_and(|descent| all[descent.product].makes_scores);
    }
    all
}

/// `None` if the node is no product, or stays with the library.
pub(super) fn way(graph: &Graph, node: &Node, around: Surroundings, fusion: &Fusion, rates: &Rates) -> Option<Way> {
    let call = standard_call(node)?;
    if is_matmul(node) && fusion.dots.contains(&*node.origin) {
        return Some(Way::Fused);
    }
    let sides = sides(graph, node, call).filter(|_| !fusion.library_calls.contains(&call.op))?;
    // Neither a matrix unit nor `vendor.h` takes f64.
    if node.dtype == DType::F64 {
        return Some(Way::Plain);
    }
    let may_use_threads = call.op == "MatMul" && !around.is_in_attention;
    if may_use_threads && saves_launches(graph, node, &sides.depth, around.feeds_a_kernel, fusion, rates) {
        return Some(Way::Fused);
    }
    let factors = super::factors::narrowest(graph, [node.operands[0], node.operands[1]]);
    let is_at_most = |size: &Expr, most: i64| size.as_const().is_some_and(|size| size <= most);
    let results = &sides.rows * &sides.columns;
    // However short its heads are, attention gains by not storing its scores.
    let [few_terms, few_results] = if around.is_in_attention { [1, 1] } else { [FEW_TERMS, FEW_RESULTS] };
    let is_tiny = is_at_most(&sides.depth, few_terms)
        || is_at_most(&results, few_results)
        || is_at_most(&(results * &sides.depth), FEW_MULTIPLICATIONS);
    let way = match rates.skinny_lines {
        _ if is_tiny => Way::Plain,
        // One row would fill an eighth of a matrix instruction, and reductions read the other factor faster.
        Some(_) if is_one_line(graph, node, call, &sides, around) => Way::Plain,
        Some(most) if !is_skinny(graph, node, call, &sides, most) => around.is_in_attention.then_some(Way::InChain)?,
        _ => Way::MatrixUnit,
    };
    rates.matrix_types.contains(&graph[factors[0]].dtype).then_some(way)
}

/// Whether it multiplies a vector with a matrix of floats that lies along the depth, as a linear layer's weights do.
fn is_one_line(graph: &Graph, node: &Node, call: &LibraryCall, sides: &Sides, around: Surroundings) -> bool {
    let (slot, flag) = if sides.rows.is(1) { (1, "transB") } else { (0, "transA") };
    let mut matrix = &graph[node.operands[slot]];
    while matches!(matrix.op, Op::Cast | Op::Reshape | Op::Broadcast) {
        matrix = &graph[matrix.operands[0]];
    }
    let is_turned = matches!(&matrix.op, Op::Transpose { perm } if perm.last() != Some(&(perm.len() - 1)));
    let lies_along_depth = (is_turned != (call.int(flag, 0) != 0)) == (slot == 1);
    let is_plain = node.dtype.is_float() && is_matmul(node) && !around.is_in_attention;
    is_plain && lies_along_depth && is_skinny(graph, node, call, sides, 1) && Weights::of(graph, node).is_none()
}

/// Whether each element of one factor meets at most `most` of the other, at all sizes in the ranges.
fn is_skinny(graph: &Graph, node: &Node, call: &LibraryCall, sides: &Sides, most: i64) -> bool {
    // The matrices of a batch that share the factor in this slot count as one.
    let sharing = |slot: usize| match &*call.op {
        "MatMul" => {
            let shapes = [0, 1].map(|slot| &graph[node.operands[slot]].shape);
            let batch = |slot: usize| shapes[slot].iter().rev().skip(2);
            let own = batch(slot).chain(std::iter::repeat(&Expr::ONE));
            Expr::product(batch(1 - slot).zip(own).filter(|(_, own)| own.is(1)).map(|(other, _)| other))
        }
        "Conv" if slot == 0 => node.shape[0].clone(),
        _ => Expr::ONE,
    };
    let ranges = graph.ranges();
    [&sides.rows * sharing(1), &sides.columns * sharing(0)].iter().any(|lines| ranges.prove(lines, &most.into()))
}

/// Whether the node is a generated product that does the casts of its factors itself, or widens quantised weights.
pub(crate) fn widens_its_factors(graph: &Graph, node: &Node, fusion: &Fusion, rates: &Rates) -> bool {
    let is_widened = || super::factors::narrowest(graph, [node.operands[0], node.operands[1]])[0] != node.operands[0];
    is_matmul(node) && is_widened() && way(graph, node, Surroundings::default(), fusion, rates).is_some()
        || super::quantised::widened_by(graph, node, fusion, rates).is_some()
}

fn sides(graph: &Graph, node: &Node, call: &LibraryCall) -> Option<Sides> {
    let shape = |slot: usize| &graph[node.operands[slot]].shape[..];
    // A vector has one row, or one column.
    let from_the_end = |shape: &[Expr], back: usize| match shape.len() {
        1 => Expr::ONE,
        rank => shape[rank - back].clone(),
    };
    Some(match &*call.op {
        "MatMul" => Sides {
            rows: from_the_end(shape(0), 2),
            columns: from_the_end(shape(1), 1),
            depth: shape(0).last()?.clone(),
        },
        "Gemm" if is_matmul(node) => {
            let depth = shape(0)[usize::from(call.int("transA", 0) == 0)].clone();
            Sides { rows: node.shape[0].clone(), columns: node.shape[1].clone(), depth }
        }
        "Conv" if node.dtype.is_float() && call.has_separate_windows(shape(0), shape(1)) => Sides {
            rows: node.shape[1].clone(),
            columns: Expr::product(&node.shape[2..]),
            depth: Expr::product(&shape(1)[1..]),
        },
        _ => return None,
    })
}

/// Whether threads do the whole MatMul in less time than the launches that fusing it saves.
fn saves_launches(
    graph: &Graph,
    node: &Node,
    depth: &Expr,
    feeds_a_kernel: bool,
    fusion: &Fusion,
    rates: &Rates,
) -> bool {
    let computed = node.operands.iter().filter(|&&operand| !is_in_memory(&graph[storage(graph, operand)].op));
    let neighbours = computed.count() + usize::from(feeds_a_kernel);
    let pays = |dots: &DotRates| {
        let chain_us = typical(depth) * dots.step_us;
        let work_us = typical(&(node.elements() * depth)) / dots.products_per_us;
        chain_us.max(work_us) < neighbours as f64 * rates.launch_us
    };
    let is_static = (node.elements() * depth).as_const().is_some();
    let free = fusion.enabled && !fusion.apart.contains(&*node.origin);
    free && is_static && rates.dots.as_ref().is_some_and(pays)
}
