//! Works out the values of small nodes at compile time. Sizes stay symbolic, which keeps shape arithmetic exact.

use super::expr::Atom;
use super::tensor::coordinates;
use super::verify::verify_formula;
use super::{BinaryOp, CompareOp, DType, Expr, Node, NodeId, Op, Scalar, Tensors, UnaryOp, limits};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// One element of a folded node.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element {
    Number(Scalar),
    /// A whole number that depends on the dimensions.
    Size(Expr),
}

impl Element {
    fn from_expr(dtype: DType, expr: Expr) -> Option<Self> {
        Some(match expr.as_const() {
            Some(value) => Self::Number(Scalar::from_int(dtype, value.into())),
            None => verify_formula(&expr).ok().map(|()| Self::Size(expr))?,
        })
    }

    pub fn to_expr(&self) -> Option<Expr> {
        match self {
            Self::Number(value) if value.dtype.is_float() => None,
            Self::Number(value) => i64::try_from(value.to_int()).ok().map(Expr::from),
            Self::Size(expr) => Some(expr.clone()),
        }
    }

    pub fn number(&self) -> Option<Scalar> {
        if let Self::Number(value) = self { Some(*value) } else { None }
    }
}

/// Remembers what it has folded, and stops when its budget is spent.
#[derive(Default)]
pub(super) struct Folder {
    known: FxHashMap<NodeId, Option<Rc<[Element]>>>,
    spent: usize,
    /// Values to take for graph inputs.
    pub inputs: Tensors,
}

impl Folder {
    /// Drops what it knows, after the nodes have changed.
    pub fn forget(&mut self) {
        self.known.clear();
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
        let mut stack = vec![id];
        while let Some(&top) = stack.last() {
            let node = &nodes[top.index()];
            let shape = node.static_shape().filter(|shape| shape.iter().product::<usize>() <= limits::FOLDED_ELEMENTS);
            let hopeless = shape.is_none() || node.operands.iter().any(|id| matches!(self.known.get(id), Some(None)));
            let waiting = stack.len();
            if !hopeless {
                stack.extend(node.operands.iter().filter(|id| !self.known.contains_key(id)));
            }
            if stack.len() == waiting {
                stack.pop();
                if !self.known.contains_key(&top) {
                    let values = shape.filter(|_| !hopeless).and_then(|shape| self.compute(nodes, node, &shape));
                    self.known.insert(top, values.or_else(|| fallback(top, node)));
                }
            }
        }
        self.known[&id].clone()
    }

    fn compute(&mut self, nodes: &[Node], node: &Node, shape: &[usize]) -> Option<Rc<[Element]>> {
        if matches!(node.op, Op::Input(_)) && !self.inputs.contains_key(&*node.name) {
            return None;
        }
        let count: usize = shape.iter().product();
        // Shapes and axes are short lists, and must fold however much else has.
        self.spent += if count > limits::RANK { count } else { 0 };
        if count > limits::RANK && self.spent > limits::FOLDING_BUDGET {
            return None;
        }
        let operand = |id: &NodeId| {
            Some(FoldedOperand { shape: nodes[id.index()].static_shape()?, values: self.known[id].clone()? })
        };
        let operands: Vec<FoldedOperand> = node.operands.iter().map(operand).collect::<Option<_>>()?;
        (0..count).map(|position| self.element(node, &operands, position, shape)).collect()
    }

    fn element(&self, node: &Node, operands: &[FoldedOperand], position: usize, shape: &[usize]) -> Option<Element> {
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
            Op::Input(Some(_)) | Op::Library(_) | Op::LibraryResult { .. } => None,
            Op::Constant(constant) => Some(Element::Number(Scalar::read(node.dtype, &constant.bytes, position))),
            Op::Fill(value) => Some(Element::Number(*value)),
            Op::Iota { start, steps } => Element::from_expr(
                node.dtype,
                start + Expr::sum(steps.iter().zip(at()).map(|(step, i)| step * i as i64)),
            ),
            Op::Unary(op) => unary(*op, node.dtype, same(0)),
            Op::Binary(op) => binary(*op, node.dtype, same(0), same(1)),
            Op::Compare(op) => {
                Some(Element::Number(Scalar::from_int(DType::Bool, compare(*op, same(0), same(1))?.into())))
            }
            Op::Select => Some(same(if same(0).number()?.bits != 0 { 1 } else { 2 }).clone()),
            Op::Cast => match same(0) {
                Element::Number(value) => Some(Element::Number(value.cast(node.dtype))),
                size => matches!(node.dtype, DType::I32 | DType::I64 | DType::F32).then(|| size.clone()),
            },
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
            Op::Reduce { op, .. } if node.dtype.is_float() && matches!(op.step(), BinaryOp::Add | BinaryOp::Mul) => {
                None
            }
            Op::Reduce { op, axes } => {
                let group: Vec<usize> = axes.iter().map(|&axis| operands[0].shape[axis]).collect();
                let mut from = at();
                (0..group.iter().product()).try_fold(Element::Number(op.neutral(node.dtype)), |total, member| {
                    axes.iter().zip(coordinates(member, &group)).for_each(|(&axis, i)| from[axis] = i);
                    let next = operands[0].get(&from)?;
                    if member == 0 { Some(next) } else { binary(op.step(), node.dtype, &total, &next) }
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

fn unary(op: UnaryOp, dtype: DType, x: &Element) -> Option<Element> {
    match (op, x) {
        (_, Element::Number(value)) => Some(Element::Number(op.apply(*value))),
        (UnaryOp::Neg, Element::Size(size)) => Element::from_expr(dtype, -size.clone()),
        (UnaryOp::Abs, Element::Size(size)) => Element::from_expr(dtype, size.at_least(-size.clone())),
        _ => None,
    }
}

fn binary(op: BinaryOp, dtype: DType, a: &Element, b: &Element) -> Option<Element> {
    if let (Element::Number(a), Element::Number(b)) = (a, b) {
        return Some(Element::Number(op.apply(*a, *b)));
    }
    let a = a.to_expr()?;
    let b = b.to_expr()?;
    // Truncating and flooring agree for these.
    let divides = dtype.is_int() && a.never_negative() && b.never_negative() && !b.is(0);
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Min => a.at_most(b),
        BinaryOp::Max => a.at_least(b),
        BinaryOp::Div if divides => a.floor_div(b),
        BinaryOp::Rem if divides => a.modulo(b),
        // Such as a convolution's `(n - 3) / 2`, which is negative for the smallest `n`.
        BinaryOp::Div if dtype.is_int() && b.as_const().is_some_and(|b| b > 0) => {
            a.at_least(0).floor_div(&b) - (-a).at_least(0).floor_div(b)
        }
        _ => return None,
    };
    Element::from_expr(dtype, result)
}

fn compare(op: CompareOp, a: &Element, b: &Element) -> Option<bool> {
    if let (Element::Number(a), Element::Number(b)) = (a, b) {
        return Some(op.holds(*a, *b));
    }
    let a = a.to_expr()?;
    let b = b.to_expr()?;
    let at_most = |a: &Expr, b: &Expr| match a.never_exceeds(b) {
        true => Some(true),
        false => (b + 1).never_exceeds(a).then_some(false),
    };
    let equal = || match (at_most(&a, &b), at_most(&b, &a)) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        (first, second) => first.and(second),
    };
    match op {
        CompareOp::Eq => equal(),
        CompareOp::Ne => equal().map(|equal| !equal),
        CompareOp::Le => at_most(&a, &b),
        CompareOp::Ge => at_most(&b, &a),
        CompareOp::Lt => at_most(&b, &a).map(|holds| !holds),
        CompareOp::Gt => at_most(&a, &b).map(|holds| !holds),
    }
}
