//! Works out the values of small nodes at compile time. Sizes stay symbolic, which keeps shape arithmetic exact.

mod curve;
mod element;
mod real;
pub(super) mod whole;

use super::expr::Atom;
use super::tensor::coordinates;
use super::{BinaryOp, DType, Dims, Expr, Node, NodeId, Op, Scalar, Tensors, limits};
use element::Calculator;
pub(super) use element::Element;
use real::Condition;
pub(super) use real::Fraction;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Remembers what it has folded, and stops when its budget is spent.
#[derive(Default)]
pub(super) struct Folder {
    known: FxHashMap<NodeId, Option<Rc<[Element]>>>,
    spent: usize,
    /// Values to take for graph inputs.
    pub inputs: Tensors,
    /// If set, a result may hold only under [`Folder::conditions`], which these sizes then meet.
    pub example: Option<Dims>,
    conditions: FxHashMap<NodeId, Vec<Condition>>,
    /// Whether it folds whole tables, since nothing else can compute them.
    pub folds_tables: bool,
}

impl Folder {
    /// Drops what it knows, after the nodes have changed.
    pub fn forget(&mut self) {
        self.known.clear();
        self.conditions.clear();
    }

    /// What the values of this node rest on, beside those of its operands.
    pub fn conditions(&self, id: NodeId) -> Vec<Condition> {
        self.conditions.get(&id).cloned().unwrap_or_default()
    }

    /// The node's elements in row-major order, if they can be known now.
    pub fn values(&mut self, nodes: &[Node], id: NodeId) -> Option<Rc<[Element]>> {
        self.fold(nodes, id, |_, _| None)
    }

    /// The same, with an unknown for each integer that cannot be known now. A folder serves only one of the two.
    pub fn values_with_unknowns(&mut self, nodes: &[Node], id: NodeId) -> Option<Rc<[Element]>> {
        self.fold(nodes, id, unknowns)
    }

    fn fold(
        &mut self,
        nodes: &[Node],
        id: NodeId,
        fallback: fn(NodeId, &Node) -> Option<Rc<[Element]>>,
    ) -> Option<Rc<[Element]>> {
        let most = if self.folds_tables { limits::DOUBLE_ELEMENTS } else { limits::FOLDED_ELEMENTS };
        let mut stack = vec![id];
        while let Some(&top) = stack.last() {
            let node = &nodes[top.index()];
            let shape = node.static_shape().filter(|shape| shape.iter().product::<usize>() <= most);
            let hopeless = shape.is_none() || node.operands.iter().any(|id| matches!(self.known.get(id), Some(None)));
            let waiting = stack.len();
            if !hopeless {
                stack.extend(node.operands.iter().filter(|id| !self.known.contains_key(id)));
            }
            if stack.len() == waiting {
                stack.pop();
                if !self.known.contains_key(&top) {
                    let values = shape.filter(|_| !hopeless).and_then(|shape| self.compute(nodes, top, &shape));
                    self.known.insert(top, values.or_else(|| fallback(top, node)));
                }
            }
        }
        self.known[&id].clone()
    }

    fn compute(&mut self, nodes: &[Node], id: NodeId, shape: &[usize]) -> Option<Rc<[Element]>> {
        let node = &nodes[id.index()];
        if matches!(node.op, Op::Input(_)) && !self.inputs.contains_key(&*node.name) {
            return None;
        }
        let count: usize = shape.iter().product();
        // Shapes and axes are short lists, and must fold however much else has.
        self.spent += if count > limits::RANK { count } else { 0 };
        let budget = if self.folds_tables { limits::DOUBLE_BUDGET } else { limits::FOLDING_BUDGET };
        if count > limits::RANK && self.spent > budget {
            return None;
        }
        let operand = |id: &NodeId| {
            Some(FoldedOperand { shape: nodes[id.index()].static_shape()?, values: self.known[id].clone()? })
        };
        let operands: Vec<FoldedOperand> = node.operands.iter().map(operand).collect::<Option<_>>()?;
        let mut calculator = Calculator {
            dtype: node.dtype,
            is_short: count <= limits::RANK,
            example: self.example.as_ref().filter(|_| self.spent <= budget),
            conditions: Vec::new(),
            effort: 0,
        };
        let values = (0..count).map(|at| self.element(&mut calculator, node, &operands, at, shape)).collect();
        self.spent += calculator.effort;
        if !calculator.conditions.is_empty() {
            self.conditions.insert(id, calculator.conditions);
        }
        values
    }

    fn element(
        &self,
        calculator: &mut Calculator,
        node: &Node,
        operands: &[FoldedOperand],
        position: usize,
        shape: &[usize],
    ) -> Option<Element> {
        let same = |operand: usize| &operands[operand].values[position];
        let at = || coordinates(position, shape);
        let mapped = |source: &dyn Fn(usize, i64) -> Option<i64>| {
            let from: Option<Vec<_>> =
                at().iter().enumerate().map(|(axis, &i)| Some(source(axis, i as i64)? as usize)).collect();
            operands[0].get(&from?)
        };
        match &node.op {
            Op::Input(None) => {
                let tensor =
                    self.inputs.get(&*node.name).filter(|it| it.shape() == shape && it.dtype() == node.dtype)?;
                Some(Element::Number(tensor.get(position)))
            }
            Op::Input(Some(_))
            | Op::Scatter { .. }
            | Op::Scan { .. }
            | Op::Dot
            | Op::Library(_)
            | Op::LibraryResult { .. } => None,
            Op::Constant(constant) if constant.recipe.is_some() => None,
            Op::Constant(constant) => Some(Element::Number(Scalar::read(node.dtype, &constant.bytes, position))),
            Op::Fill(value) => Some(Element::Number(*value)),
            Op::Iota { start, steps } => Element::from_expr(
                node.dtype,
                start + Expr::sum(steps.iter().zip(at()).map(|(step, i)| step * i as i64)),
            ),
            Op::Unary(op) => calculator.unary(*op, same(0)),
            Op::Binary(op) => calculator.binary(*op, same(0), same(1)),
            Op::Compare(op) => calculator.compare(*op, same(0), same(1)),
            Op::Select => calculator.select(same(0), same(1), same(2)),
            Op::Reinterpret => match same(0) {
                Element::Number(value) => Some(Element::Number(Scalar { dtype: node.dtype, ..*value })),
                _ => None,
            },
            Op::Cast => calculator.cast(same(0)),
            Op::WrapIndex { extent } => {
                let position = same(0).number()?.as_position(usize::try_from(extent.as_const()?).ok()?)?;
                Some(Element::Number(Scalar::from_int(node.dtype, position as i128)))
            }
            Op::Reshape => operands[0].values.get(position).cloned(),
            Op::Broadcast => mapped(&|axis, i| Some(if operands[0].shape[axis] == 1 { 0 } else { i })),
            Op::Transpose { perm } => {
                let mut from = vec![0; perm.len()];
                perm.iter().zip(at()).for_each(|(&axis, i)| from[axis] = i);
                operands[0].get(&from)
            }
            Op::Slice { starts, steps } => mapped(&|axis, i| Some(starts[axis].as_const()? + steps[axis] * i)),
            Op::Pad { before, mode } => {
                let before: Vec<i64> = before.iter().map(Expr::as_const).collect::<Option<_>>()?;
                mapped(&|axis, i| mode.source(i - before[axis], operands[0].shape[axis] as i64))
                    .or_else(|| operands.get(1)?.get(&[]))
            }
            Op::Concat { axis } => {
                let mut from = at();
                for piece in operands {
                    match from[*axis].checked_sub(piece.shape[*axis]) {
                        Some(rest) => from[*axis] = rest,
                        None => return piece.get(&from),
                    }
                }
                None
            }
            Op::IndirectLoad { axis } => {
                let mut from = at();
                from[*axis] = same(1).number()?.as_position(operands[0].shape[*axis])?;
                operands[0].get(&from)
            }
            // Float sums are left to the kernels, which round less often than this loop would.
            Op::Reduce { op, .. }
                if node.dtype.is_float()
                    && matches!(op.step(), BinaryOp::Add | BinaryOp::Mul)
                    && node.dtype != DType::F64
                    && operands[0].values.iter().all(|value| value.number().is_some()) =>
            {
                None
            }
            Op::Reduce { op, axes } => {
                let group: Vec<usize> = axes.iter().map(|&axis| operands[0].shape[axis]).collect();
                let mut from = at();
                (0..group.iter().product()).try_fold(Element::Number(op.neutral(node.dtype)), |total, member| {
                    axes.iter().zip(coordinates(member, &group)).for_each(|(&axis, i)| from[axis] = i);
                    let next = operands[0].get(&from)?;
                    if member == 0 { Some(next) } else { calculator.binary(op.step(), &total, &next) }
                })
            }
        }
    }
}

/// Starts the names of the symbols that stand for run-time values. They never reach a graph.
const UNKNOWN: &str = "\0unknown";

/// Symbols are never negative, so an integer of either sign is the difference of two.
fn unknowns(id: NodeId, node: &Node) -> Option<Rc<[Element]>> {
    let count: usize = node.static_shape()?.iter().product();
    let unknown = |position: usize| {
        let part = |sign: char| Expr::symbol(&format!("{UNKNOWN} {} {position} {sign}", id.0));
        Element::Size(part('+') - part('-'))
    };
    (node.dtype.is_int() && count <= limits::RANK).then(|| (0..count).map(unknown).collect())
}

/// Whether a formula from [`Folder::values_with_unknowns`] depends on a run-time value.
pub(super) fn has_unknowns(formula: &Expr) -> bool {
    formula.any_atom(&mut |atom| matches!(atom, Atom::Symbol(name) if name.starts_with(UNKNOWN)))
}

struct FoldedOperand {
    shape: Vec<usize>,
    values: Rc<[Element]>,
}

impl FoldedOperand {
    fn get(&self, at: &[usize]) -> Option<Element> {
        let position =
            at.iter().zip(&self.shape).try_fold(0, |flat, (&i, &extent)| (i < extent).then(|| flat * extent + i));
        self.values.get(position?).cloned()
    }
}
