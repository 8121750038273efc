//! Rewrites a MatMul, a Gemm or a convolution as views of its operands, and one product of matrices.

use super::dots::Way;
use super::prepare::{copy, push};
use super::scales::unscaled;
use crate::analysis::lower::{MatrixUse, matrix_source};
use crate::graph::{BinaryOp, DType, Expr, Graph, LibraryCall, Node, NodeId, Op, ReduceOp, Scalar};

/// `scale * left @ right + addend_scale * addend`. As in NumPy, leading axes broadcast, and a factor may be a vector.
struct Problem {
    left: NodeId,
    right: NodeId,
    scale: f64,
    addend: Option<NodeId>,
    addend_scale: f64,
    /// The leading axes of the result.
    batch: Vec<Expr>,
}

/// Adds the nodes that stand for one call.
struct Rewriter<'a> {
    graph: &'a mut Graph,
    call: &'a Node,
}

/// Adds the nodes of a product whose operands are in `graph`, and gives its result. With `moves_scales`, a scale on
/// a factor may be applied to the sums instead.
pub(super) fn generate(graph: &mut Graph, node: &Node, way: Way, moves_scales: bool) -> NodeId {
    let Op::Library(call) = &node.op else { unreachable!("only library calls are given a way") };
    let mut rewriter = Rewriter { graph, call: node };
    let mut problem = match &*call.op {
        "Gemm" => rewriter.gemm(call),
        "Conv" => rewriter.convolution(call),
        _ => rewriter.matmul(),
    };
    if moves_scales && matches!(way, Way::MatrixUnit | Way::InChain) {
        for factor in [&mut problem.left, &mut problem.right] {
            let Some((source, scale)) = unscaled(rewriter.graph, *factor) else { continue };
            *factor = source;
            problem.scale *= scale;
        }
    }
    let result = rewriter.solve(&problem, way);
    let result = rewriter.cast(result, node.dtype);
    let result = rewriter.reshape(result, node.shape.clone());
    graph.nodes[result.index()].name = node.name.clone();
    result
}

/// Only a matrix unit needs attention's weights in 16 bits. Any other product takes them as the softmax computed them,
/// since rounding each by itself moves the result by more than its own last bit.
pub(super) fn keep_weights_wide(graph: &Graph, product: &mut Node, way: Way) {
    let weights = &graph[product.operands[0]];
    let is_narrowed =
        weights.op == Op::Cast && weights.dtype.is_half() && graph[weights.operands[0]].dtype == DType::F32;
    if is_narrowed && weights.after.is_empty() && matches!(way, Way::Plain | Way::Fused) {
        product.operands[0] = weights.operands[0];
    }
}

/// The factors from before they were widened, if a matrix unit can widen them itself.
pub(super) fn narrowest(graph: &Graph, factors: [NodeId; 2]) -> [NodeId; 2] {
    let source = |id: NodeId| {
        let source = *graph[id].operands.first().filter(|_| graph[id].op == Op::Cast && graph[id].after.is_empty())?;
        let types = (graph[source].dtype, graph[id].dtype);
        matches!(types, (DType::F16 | DType::BF16, DType::F32) | (DType::I8, DType::I32)).then_some(source)
    };
    match factors.map(source) {
        [Some(left), Some(right)] if graph[left].dtype == graph[right].dtype => [left, right],
        _ => factors,
    }
}

impl Rewriter<'_> {
    fn matmul(&mut self) -> Problem {
        let [left, right] = [0, 1].map(|slot| self.call.operands[slot]);
        let matrices = [left, right].into_iter().filter(|&id| self.shape(id).len() > 1).count();
        let batch = self.call.shape[..self.call.shape.len() - matrices].to_vec();
        Problem { left, right, scale: 1.0, addend: None, addend_scale: 1.0, batch }
    }

    fn gemm(&mut self, call: &LibraryCall) -> Problem {
        let [left, right] = [(0, "transA"), (1, "transB")].map(|(slot, flag)| match call.int(flag, 0) {
            0 => self.call.operands[slot],
            _ => self.transpose(self.call.operands[slot], vec![1, 0]),
        });
        let addend_scale = call.float("beta", 1.0);
        let addend = self.call.operands.get(2).copied().filter(|_| addend_scale != 0.0);
        Problem { left, right, scale: call.float("alpha", 1.0), addend, addend_scale, batch: Vec::new() }
    }

    /// For each image, the filters times a matrix with a column for each window.
    fn convolution(&mut self, call: &LibraryCall) -> Problem {
        let [image, weights] = [0, 1].map(|slot| self.call.operands[slot]);
        let filters = self.shape(weights);
        let windows = call.windows(&self.shape(image), &filters).unwrap_or_default();
        let leading = self.shape(image)[..2].to_vec();
        let with_leading = |sizes: Vec<Expr>| [leading.clone(), sizes].concat();

        let starts = vec![Expr::ZERO; filters.len()];
        let steps = [1, 1].into_iter().chain(windows.iter().map(|it| it.stride / it.size)).collect();
        let covered = with_leading(windows.iter().map(|it| &it.output * it.size).collect());
        let covered = self.view(Op::Slice { starts, steps }, image, covered);
        let split = with_leading(windows.iter().flat_map(|it| [it.output.clone(), it.size.into()]).collect());
        let split = self.reshape(covered, split);
        let pairs = || (0..windows.len()).map(|axis| 2 + 2 * axis);
        let within_first = [0, 1].into_iter().chain(pairs().map(|axis| axis + 1)).chain(pairs()).collect();
        let patches = self.transpose(split, within_first);

        let depth = Expr::product(&filters[1..]);
        let pixels = Expr::product(&self.call.shape[2..]);
        let right = self.reshape(patches, vec![leading[0].clone(), depth.clone(), pixels]);
        let left = self.reshape(weights, vec![filters[0].clone(), depth]);
        let addend = self.call.operands.get(2).map(|&bias| self.reshape(bias, vec![filters[0].clone(), Expr::ONE]));
        Problem { left, right, scale: 1.0, addend, addend_scale: 1.0, batch: leading[..1].to_vec() }
    }

    /// The result as a batch of matrices, perhaps still in its wide type.
    fn solve(&mut self, problem: &Problem, way: Way) -> NodeId {
        let [left, right] = narrowest(self.graph, [problem.left, problem.right]);
        let mut left_shape = self.shape(left);
        let mut right_shape = self.shape(right);
        left_shape.splice(0..0, (left_shape.len() == 1).then_some(Expr::ONE));
        right_shape.extend((right_shape.len() == 1).then_some(Expr::ONE));
        let rows = left_shape[left_shape.len() - 2].clone();
        let depth = left_shape[left_shape.len() - 1].clone();
        let columns = right_shape[right_shape.len() - 1].clone();
        let batched = |last: &[Expr]| [&problem.batch, last].concat();
        let shape = batched(&[rows.clone(), columns.clone()]);

        let dtype = self.call.dtype;
        let wide = dtype.widened();
        let product = if matches!(way, Way::MatrixUnit | Way::InChain) {
            let left = self.matrix(left, left_shape, batched(&[rows, depth.clone()]), MatrixUse::Factor);
            let right = self.matrix(right, right_shape, batched(&[depth, columns]), MatrixUse::Factor);
            let mut operands = vec![left, right];
            if problem.scale == 1.0 && (problem.addend.is_none() || problem.addend_scale == 1.0) {
                let addend = |id: NodeId| self.matrix(id, self.shape(id), shape.clone(), MatrixUse::Addend);
                operands.extend(problem.addend.map(addend));
                return self.add(Op::Dot, operands, dtype, shape);
            }
            self.add(Op::Dot, operands, wide, shape.clone())
        } else {
            left_shape.push(Expr::ONE);
            right_shape.insert(right_shape.len() - 2, Expr::ONE);
            let whole = batched(&[rows.clone(), depth, columns.clone()]);
            let factors = [(left, left_shape), (right, right_shape)].map(|(id, own)| {
                let spread = self.spread(id, own, whole.clone());
                self.cast(spread, wide)
            });
            let terms = self.add(Op::Binary(BinaryOp::Mul), factors.into(), wide, whole);
            let sum = Op::Reduce { op: ReduceOp::Sum, axes: vec![problem.batch.len() + 1] };
            let sums = self.add(sum, vec![terms], wide, batched(&[rows, Expr::ONE, columns]));
            self.reshape(sums, shape.clone())
        };

        let product = self.scaled(product, problem.scale);
        let Some(addend) = problem.addend else { return product };
        let addend = self.spread(addend, self.shape(addend), shape.clone());
        let addend = self.cast(addend, wide);
        let addend = self.scaled(addend, problem.addend_scale);
        self.add(Op::Binary(BinaryOp::Add), vec![product, addend], wide, shape)
    }

    /// As [`Self::spread`], with a dense copy of an input that a matrix unit could not read.
    fn matrix(&mut self, id: NodeId, own: Vec<Expr>, shape: Vec<Expr>, used_as: MatrixUse) -> NodeId {
        let spread = self.spread(id, own.clone(), shape.clone());
        if matrix_source(self.graph, spread, used_as).is_some() {
            return spread;
        }
        let dense = copy(self.graph, id, &format!("{}.dense", self.call.name));
        self.spread(dense, own, shape)
    }

    /// `id`, seen in the shape `own`, and broadcast from there.
    fn spread(&mut self, id: NodeId, mut own: Vec<Expr>, shape: Vec<Expr>) -> NodeId {
        own.splice(0..0, vec![Expr::ONE; shape.len() - own.len()]);
        let aligned = self.reshape(id, own);
        if self.graph[aligned].shape == shape { aligned } else { self.view(Op::Broadcast, aligned, shape) }
    }

    fn scaled(&mut self, id: NodeId, factor: f64) -> NodeId {
        if factor == 1.0 {
            return id;
        }
        let dtype = self.graph[id].dtype;
        let factor = self.add(Op::Fill(Scalar::from_f64(dtype, factor)), Vec::new(), dtype, self.shape(id));
        self.add(Op::Binary(BinaryOp::Mul), vec![id, factor], dtype, self.shape(id))
    }

    fn cast(&mut self, id: NodeId, dtype: DType) -> NodeId {
        if self.graph[id].dtype == dtype { id } else { self.add(Op::Cast, vec![id], dtype, self.shape(id)) }
    }

    fn reshape(&mut self, id: NodeId, shape: Vec<Expr>) -> NodeId {
        if self.graph[id].shape == shape { id } else { self.view(Op::Reshape, id, shape) }
    }

    fn transpose(&mut self, id: NodeId, perm: Vec<usize>) -> NodeId {
        let shape = perm.iter().map(|&axis| self.graph[id].shape[axis].clone()).collect();
        self.view(Op::Transpose { perm }, id, shape)
    }

    fn view(&mut self, op: Op, id: NodeId, shape: Vec<Expr>) -> NodeId {
        self.add(op, vec![id], self.graph[id].dtype, shape)
    }

    fn shape(&self, id: NodeId) -> Vec<Expr> {
        self.graph[id].shape.clone()
    }

    fn add(&mut self, op: Op, operands: Vec<NodeId>, dtype: DType, shape: Vec<Expr>) -> NodeId {
        let name = format!("{}.{}", self.call.name, self.graph.nodes.len()).into();
        let origin = self.call.origin.clone();
        // A view that waited would need a buffer of its own.
        let after = if op.is_view() { Vec::new() } else { self.call.after.clone() };
        push(self.graph, Node { name, origin, op, operands, after, dtype, shape })
    }
}
