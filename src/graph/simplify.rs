//! Rewrites a graph into a smaller one with the same results, in one pass over its nodes.
//!
//! Both ends of a control edge stay as they are, and no rewrite looks through them.

use super::fold::{Element, Folder};
use super::repeats::is_stretched_at_its_end;
use super::{BinaryOp, CompareOp, Constant, DType, Expr, Graph, Node, NodeId, Op, ReduceOp, Scalar, Tensor, UnaryOp};
use rustc_hash::FxHashMap;
use std::sync::Arc;

impl Graph {
    /// Merges common subexpressions, folds constants, cancels views and casts, and drops dead nodes.
    pub fn simplified(&self) -> Graph {
        let mut pinned: Vec<bool> = self.nodes.iter().map(|node| !node.after.is_empty()).collect();
        self.nodes.iter().flat_map(|node| &node.after).for_each(|id| pinned[id.index()] = true);
        let mut pass = Simplifier::default();
        let mut new_ids: Vec<NodeId> = Vec::with_capacity(self.nodes.len());
        for (node, pinned) in self.nodes.iter().zip(pinned) {
            let mut node = node.clone();
            node.operands.iter_mut().chain(&mut node.after).for_each(|id| *id = new_ids[id.index()]);
            let opaque = pinned || matches!(node.op, Op::Input(_) | Op::Library(_) | Op::LibraryResult { .. });
            new_ids.push(if opaque { pass.keep(node, false) } else { pass.add(node) });
        }
        let mut graph = Graph {
            nodes: pass.nodes,
            inputs: self.inputs.iter().map(|id| new_ids[id.index()]).collect(),
            fixed: self.fixed.clone(),
            outputs: self.outputs.clone(),
            aliases: self.aliases.clone(),
            requirements: self.requirements.clone(),
            unroll: self.unroll.clone(),
        };
        graph.outputs.iter_mut().for_each(|output| output.node = new_ids[output.node.index()]);
        let mut graph = graph.ordered();
        graph.name_nodes();
        debug_assert_eq!(graph.verify(), Ok(()));
        graph
    }
}

#[derive(Default)]
struct Simplifier {
    nodes: Vec<Node>,
    /// Whether rewrites may look into the node.
    open: Vec<bool>,
    /// Whether it is computed from constants and dimensions alone.
    constant: Vec<bool>,
    seen: FxHashMap<(Op, Vec<NodeId>, DType, Vec<Expr>), NodeId>,
    folder: Folder,
}

/// What a rewrite makes of a node.
enum Rewrite {
    /// A value that exists already.
    Existing(NodeId),
    /// Another operator with the same result.
    Into(Op, Vec<NodeId>),
}

impl Simplifier {
    fn keep(&mut self, node: Node, open: bool) -> NodeId {
        self.open.push(open);
        self.constant.push(open && node.operands.iter().all(|id| self.constant[id.index()]));
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    fn add(&mut self, mut node: Node) -> NodeId {
        while let Some(rewrite) = self.rewrite(&node) {
            match rewrite {
                Rewrite::Existing(id) => return id,
                Rewrite::Into(op, operands) => (node.op, node.operands) = (op, operands),
            }
        }
        if matches!(&node.op, Op::Constant(constant) if constant.bytes.len() > Constant::SMALL_BYTES) {
            return self.keep(node, true);
        }
        let key = (node.op.clone(), node.operands.clone(), node.dtype, node.shape.clone());
        if let Some(&id) = self.seen.get(&key) {
            return id;
        }
        let id = self.keep(node, true);
        let id = self.folded(id).unwrap_or(id);
        self.seen.insert(key, id);
        id
    }

    /// A new part of `whole`, named later.
    fn add_part(&mut self, whole: &Node, op: Op, operands: Vec<NodeId>, shape: Vec<Expr>) -> NodeId {
        self.add(Node { name: "".into(), op, operands, shape, ..whole.clone() })
    }

    fn look(&self, id: NodeId) -> Option<&Node> {
        self.open[id.index()].then(|| &self.nodes[id.index()])
    }

    fn fill(&self, id: NodeId) -> Option<Scalar> {
        if let Op::Fill(value) = self.look(id)?.op { Some(value) } else { None }
    }

    /// The node as a constant, unless that would take more memory than computing it does.
    fn folded(&mut self, id: NodeId) -> Option<NodeId> {
        let node = self.nodes[id.index()].clone();
        let is_single = node.shape.iter().all(|dim| dim.is(1));
        let worthwhile = match &node.op {
            Op::Constant(constant) => {
                constant.bytes.chunks(node.dtype.bytes()).all(|it| constant.bytes.starts_with(it))
            }
            Op::Iota { start, .. } => is_single && start.as_const().is_some(),
            Op::Fill(_) | Op::Broadcast => false,
            // Reshaping is free, and a weight keeps its name and its place in the model's file.
            Op::Reshape if matches!(self.nodes[node.operands[0].index()].op, Op::Constant(_)) => false,
            _ => self.constant[id.index()],
        };
        let values = worthwhile.then(|| self.folder.values(&self.nodes, id))??;
        let uniform = values.iter().all(|value| *value == values[0]);
        let op = match values.first()? {
            Element::Number(value) if uniform => Op::Fill(*value),
            Element::Size(size) if uniform && node.dtype == DType::I64 => {
                Op::Iota { start: size.clone(), steps: vec![Expr::ZERO; node.shape.len()] }
            }
            _ if matches!(node.op, Op::Constant(_)) => return None,
            // What follows from positions alone is cheaper to compute than to load, as an argmax's positions are.
            _ if !node.operands.iter().any(|id| matches!(self.nodes[id.index()].op, Op::Constant(_)))
                && (node.op == Op::Cast || values.len() * node.dtype.bytes() > Constant::SMALL_BYTES) =>
            {
                return None;
            }
            _ => {
                let numbers: Vec<Scalar> = values.iter().map(Element::number).collect::<Option<_>>()?;
                let tensor = Tensor::from_scalars(node.dtype, node.static_shape()?, numbers.into_iter()).ok()?;
                Op::Constant(Arc::new(Constant { bytes: tensor.shared_bytes(), source: None, recipe: None }))
            }
        };
        Some(self.add(Node { op, operands: Vec::new(), ..node }))
    }

    fn rewrite(&mut self, node: &Node) -> Option<Rewrite> {
        if node.shape.iter().any(|dim| dim.is(0)) && !matches!(node.op, Op::Fill(_)) {
            return Some(filled(Scalar::from_int(node.dtype, 0)));
        }
        let &first = node.operands.first()?;
        self.cancel_identity(node, first)
            .or_else(|| self.spread_fill(node, first))
            .or_else(|| self.merge_with_operand(node, self.look(first)?))
            .or_else(|| self.drop_neutral_operand(node))
            .or_else(|| self.drop_empty_pieces(node))
            .or_else(|| self.expand_power(node))
            .or_else(|| self.slice_for_fixed_index(node))
            .or_else(|| self.sharpen_log_softmax(node, first))
    }

    fn cancel_identity(&self, node: &Node, first: NodeId) -> Option<Rewrite> {
        let operand = &self.nodes[first.index()];
        let changes_nothing = match &node.op {
            Op::Cast | Op::Reshape | Op::Broadcast | Op::Reduce { .. } => true,
            Op::Concat { .. } => node.operands.len() == 1,
            Op::Slice { starts, steps } => {
                starts.iter().all(|start| start.is(0)) && steps.iter().all(|&step| step == 1)
            }
            Op::Pad { .. } if is_stretched_at_its_end(node) && operand.shape != node.shape => {
                let only_repeats = operand.shape.iter().zip(&node.shape).all(|(from, to)| from == to || from.is(1));
                return only_repeats.then(|| Rewrite::Into(Op::Broadcast, vec![first]));
            }
            Op::Pad { before, .. } => before.iter().all(|count| count.is(0)),
            // Moving axes of size 1 moves no data.
            Op::Transpose { perm } if perm.iter().filter(|&&axis| !operand.shape[axis].is(1)).is_sorted() => {
                return Some(Rewrite::Into(Op::Reshape, vec![first]));
            }
            _ => false,
        };
        (changes_nothing && operand.dtype == node.dtype && operand.shape == node.shape)
            .then_some(Rewrite::Existing(first))
    }

    /// An operator of uniform values gives a uniform value, whatever the size.
    fn spread_fill(&self, node: &Node, first: NodeId) -> Option<Rewrite> {
        if let Op::Reduce { op, .. } = node.op
            && self.nodes[first.index()].shape.iter().any(|dim| dim.is(0))
        {
            return Some(filled(op.neutral(node.dtype)));
        }
        let a = self.fill(first)?;
        Some(match node.op {
            Op::Broadcast | Op::Reshape | Op::Transpose { .. } | Op::Slice { .. } => filled(a),
            Op::Cast => filled(a.cast(node.dtype)),
            Op::Unary(op) => filled(op.apply(a)),
            Op::Binary(op) => filled(op.apply(a, self.fill(node.operands[1])?)),
            Op::Compare(op) => filled(Scalar::from_int(DType::Bool, op.holds(a, self.fill(node.operands[1])?).into())),
            Op::Select => Rewrite::Existing(node.operands[if a.bits != 0 { 1 } else { 2 }]),
            _ => return None,
        })
    }

    fn merge_with_operand(&self, node: &Node, inner: &Node) -> Option<Rewrite> {
        let op = match (&node.op, &inner.op) {
            (Op::Reshape, Op::Reshape) | (Op::Broadcast, Op::Broadcast) => node.op.clone(),

            (Op::Transpose { perm: outer }, Op::Transpose { perm }) => {
                Op::Transpose { perm: outer.iter().map(|&axis| perm[axis]).collect() }
            }
            (Op::Reshape | Op::Broadcast, Op::Iota { start, steps }) if steps.iter().all(|step| step.is(0)) => {
                Op::Iota { start: start.clone(), steps: vec![Expr::ZERO; node.shape.len()] }
            }
            (Op::Cast, Op::Cast) if is_widening(self.nodes[inner.operands[0].index()].dtype, inner.dtype) => Op::Cast,
            _ => return None,
        };
        Some(Rewrite::Into(op, inner.operands.clone()))
    }

    fn drop_neutral_operand(&self, node: &Node) -> Option<Rewrite> {
        let Op::Binary(op) = node.op else { return None };
        // Adding +0.0 would turn -0.0 into +0.0, so only -0.0 is neutral there.
        let (neutral, commutes) = match op {
            BinaryOp::Add => (Scalar::from_f64(node.dtype, -0.0), true),
            BinaryOp::Or | BinaryOp::Xor => (Scalar::from_int(node.dtype, 0), true),
            BinaryOp::Sub => (Scalar::from_int(node.dtype, 0), false),
            BinaryOp::Mul => (Scalar::from_int(node.dtype, 1), true),
            BinaryOp::Div | BinaryOp::Pow => (Scalar::from_int(node.dtype, 1), false),
            BinaryOp::And => (Scalar::from_int(node.dtype, -1), true),
            _ => return None,
        };
        let is_neutral = |side: usize| self.fill(node.operands[side]) == Some(neutral);
        let kept = if is_neutral(1) { 0 } else { (commutes && is_neutral(0)).then_some(1)? };
        Some(Rewrite::Existing(node.operands[kept]))
    }

    fn drop_empty_pieces(&self, node: &Node) -> Option<Rewrite> {
        let is_empty = |id: &NodeId| self.nodes[id.index()].shape.iter().any(|dim| dim.is(0));
        match node.op {
            Op::Concat { .. } if node.operands.iter().any(is_empty) && !node.operands.iter().all(is_empty) => {
                Some(Rewrite::Into(node.op.clone(), node.operands.iter().copied().filter(|id| !is_empty(id)).collect()))
            }
            Op::Pad { .. } if is_empty(&node.operands[0]) => self.fill(*node.operands.get(1)?).map(filled),
            _ => None,
        }
    }

    /// Small whole powers become products.
    fn expand_power(&mut self, node: &Node) -> Option<Rewrite> {
        const MUL: Op = Op::Binary(BinaryOp::Mul);
        let (Op::Binary(BinaryOp::Pow), &[x, exponent]) = (&node.op, &node.operands[..]) else { return None };
        let exponent = self.fill(exponent)?.to_f64();
        let one = Scalar::from_int(node.dtype, 1);
        let mut part = |op, operands| self.add_part(node, op, operands, node.shape.clone());
        // A 16-bit square that is stored would round twice.
        let rounds_once = !node.dtype.is_half();
        Some(match exponent {
            0.0 => filled(one),
            2.0 => Rewrite::Into(MUL, vec![x, x]),
            3.0 if rounds_once => Rewrite::Into(MUL, vec![part(MUL, vec![x, x]), x]),
            4.0 if rounds_once => Rewrite::Into(MUL, vec![part(MUL, vec![x, x]); 2]),
            -1.0 if node.dtype.is_float() => {
                Rewrite::Into(Op::Binary(BinaryOp::Div), vec![part(Op::Fill(one), vec![]), x])
            }
            _ => return None,
        })
    }

    /// In `log(sum(exp(x - max)))` the maximum's own term is 1, which drowns the loss of a confident prediction. Summing
    /// the other terms apart for `log1p` keeps it. That takes a second sum, so only short rows get it.
    fn sharpen_log_softmax(&mut self, node: &Node, sum: NodeId) -> Option<Rewrite> {
        const LONGEST_ROW: i64 = 64;
        let operand =
            |id: NodeId, op: &Op, slot: usize| self.look(id).filter(|it| it.op == *op).map(|it| it.operands[slot]);
        let (Op::Unary(UnaryOp::Log), Op::Reduce { op: ReduceOp::Sum, axes }) = (&node.op, self.look(sum)?.op.clone())
        else {
            return None;
        };
        let [summing, maximum] = [ReduceOp::Sum, ReduceOp::Max].map(|op| Op::Reduce { op, axes: axes.clone() });
        let exp = operand(sum, &summing, 0)?;
        let shifted = operand(exp, &Op::Unary(UnaryOp::Exp), 0)?;
        let [x, shift] = [0, 1].map(|slot| operand(shifted, &Op::Binary(BinaryOp::Sub), slot));
        let wide = self.nodes[exp.index()].shape.clone();
        let is_short = Expr::product(axes.iter().map(|&axis| &wide[axis])).as_const()? <= LONGEST_ROW;
        if !is_short || operand(operand(shift?, &Op::Broadcast, 0)?, &maximum, 0) != x {
            return None;
        }
        let number = |value| Op::Fill(Scalar::from_int(node.dtype, value));
        let zero = self.add_part(node, number(0), vec![], wide.clone());
        let as_bool = Node { dtype: DType::Bool, ..node.clone() };
        let is_maximum = self.add_part(&as_bool, Op::Compare(CompareOp::Eq), vec![shifted, zero], wide.clone());
        let lesser = self.add_part(node, Op::Select, vec![is_maximum, zero, exp], wide.clone());
        let ones = self.add_part(node, Op::Cast, vec![is_maximum], wide);
        let mut part = |op, operands| self.add_part(node, op, operands, node.shape.clone());
        let lesser = part(summing.clone(), vec![lesser]);
        let maxima = part(summing, vec![ones]);
        let one = part(number(1), vec![]);
        let ties = part(Op::Binary(BinaryOp::Sub), vec![maxima, one]);
        Some(Rewrite::Into(Op::Unary(UnaryOp::Log1p), vec![part(Op::Binary(BinaryOp::Add), vec![lesser, ties])]))
    }

    /// A gather whose index is one valid constant reads a slice.
    fn slice_for_fixed_index(&mut self, node: &Node) -> Option<Rewrite> {
        let Op::IndirectLoad { axis } = node.op else { return None };
        let table = node.operands[0];
        let extent = usize::try_from(self.nodes[table.index()].shape[axis].as_const()?).ok()?;
        let position = self.fill(node.operands[1])?.as_position(extent)?;
        let mut starts = vec![Expr::ZERO; node.shape.len()];
        let mut shape = node.shape.clone();
        starts[axis] = (position as i64).into();
        shape[axis] = Expr::ONE;
        let slice = Op::Slice { starts, steps: vec![1; shape.len()] };
        Some(match shape == node.shape {
            true => Rewrite::Into(slice, vec![table]),
            false => Rewrite::Into(Op::Broadcast, vec![self.add_part(node, slice, vec![table], shape)]),
        })
    }
}

fn filled(value: Scalar) -> Rewrite {
    Rewrite::Into(Op::Fill(value), Vec::new())
}

/// Whether a cast keeps every value, and keeps it of a kind that any further cast treats alike. Integers wrap where
/// floats saturate, so a cast from one to the other never counts.
fn is_widening(from: DType, to: DType) -> bool {
    match (from.is_float(), to.is_float()) {
        _ if from == DType::Bool => true,
        (true, true) => to.bytes() > from.bytes(),
        (false, false) => to.int_range().0 <= from.int_range().0 && from.int_range().1 <= to.int_range().1,
        _ => false,
    }
}
