//! Turns a node at a position into values. Views only change the position, so they move no data.

use super::position::{Position, padded};
use super::{Refusal, Signature};
use crate::analysis::loops::{Guard, Label, NestBuilder, ValueId, ValueOp, axes_in};
use crate::graph::{DType, Expr, Graph, Node, NodeId, Op, PadMode, ReduceOp, Scalar};
use rustc_hash::FxHashMap;

/// Bounds on a group on trial: evaluated (node, position) pairs, and parts of one position.
const MOST_VALUES: usize = 768;
const MOST_ATOMS: usize = 256;

pub(super) struct Evaluator<'a> {
    pub graph: &'a Graph,
    /// Sorted. Every other node is read from memory.
    pub members: &'a [NodeId],
    /// Sorted. These are rounded for their users here too, who then agree with those in later kernels.
    pub stored: &'a [NodeId],
    pub is_on_trial: bool,
    pub strict_rounding: bool,
    pub signature: &'a mut Signature,
    /// The reductions that earlier nests of the kernel compute.
    pub taken: &'a [NodeId],
    pub builder: NestBuilder,
    pub reductions: FxHashMap<NodeId, (Position, ValueId)>,
    pub known: FxHashMap<(NodeId, Position, Vec<Guard>), ValueId>,
}

impl Evaluator<'_> {
    /// A 16-bit float that was computed comes back as an unrounded f32.
    pub fn value(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let key = (id, at.clone(), guards.to_vec());
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let node = &self.graph[id];
        let lengthens = matches!(node.op, Op::Reshape | Op::Pad { .. });
        if self.is_on_trial
            && (self.known.len() > MOST_VALUES || lengthens && Expr::have_more_atoms_than(&at.0, MOST_ATOMS))
        {
            return Err(Refusal::TooIntricate(node.origin.clone()));
        }
        let mut value = if node.elements().is(0) {
            self.builder.constant(Scalar::from_int(node.dtype, 0))
        } else if self.members.binary_search(&id).is_ok() {
            self.compute(id, at, guards)?
        } else {
            self.load(id, at, guards)
        };
        if self.strict_rounding || self.stored.binary_search(&id).is_ok() {
            value = self.named(node).cast(value, node.dtype);
        }
        self.known.insert(key, value);
        Ok(value)
    }

    fn load(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> ValueId {
        let node = &self.graph[id];
        let offset = match &node.op {
            Op::Input(Some(view)) => (&view.offset + weighted(at, &view.strides)).recombined(),
            _ => at.flat(&node.shape),
        };
        let arg = self.signature.arg(self.graph, id, false);
        self.named(node).add(ValueOp::Load { arg, offset, guards: guards.to_vec() }, node.dtype)
    }

    fn named(&mut self, node: &Node) -> &mut NestBuilder {
        self.builder.label = Label(node.name.clone());
        &mut self.builder
    }

    fn compute(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let graph = self.graph;
        let node = &graph[id];
        let source_shape = || &graph[node.operands[0]].shape;
        let source_at = match &node.op {
            Op::Broadcast => at.before_broadcast(source_shape()),
            Op::Transpose { perm } => at.before_transpose(perm),
            Op::Reshape => at.reshaped(&node.shape, source_shape()),
            Op::Slice { starts, steps } => {
                Position(at.0.iter().zip(starts).zip(steps).map(|((i, start), &step)| i * step + start).collect())
            }
            Op::IndirectLoad { axis } => {
                let index = self.index(node, node.operands[1], &source_shape()[*axis], at, guards)?;
                let value = self.value(node.operands[0], &at.with(*axis, index.clone()), guards)?;
                return Ok(self.named(node).checked_by(value, index));
            }
            Op::WrapIndex { extent } => {
                let index = self.index(node, node.operands[0], extent, at, guards)?;
                return Ok(self.named(node).add(ValueOp::Position(index), DType::I64));
            }
            Op::Pad { before, mode } => return self.pad(node, before, *mode, at, guards),
            Op::Concat { axis } => return self.concat(node, *axis, at, guards),
            Op::Reduce { op, axes } => return self.reduce(id, *op, axes, at, guards),
            Op::Fill(scalar) => return Ok(self.named(node).constant(*scalar)),
            Op::Iota { start, steps } => {
                let position = (start + weighted(at, steps)).recombined();
                return Ok(self.named(node).add(ValueOp::Position(position), DType::I64));
            }
            Op::Input(_) | Op::Constant(_) | Op::Library(_) | Op::LibraryResult { .. } => {
                return Ok(self.load(id, at, guards));
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast => {
                return self.elementwise(node, at, guards);
            }
        };
        self.value(node.operands[0], &source_at, guards)
    }

    fn elementwise(&mut self, node: &Node, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let mut operands = Vec::with_capacity(3);
        for &operand in &node.operands {
            let value = self.value(operand, at, guards)?;
            let moves_bits = matches!(node.op, Op::Select | Op::Cast);
            operands.push(if moves_bits { value } else { self.named(&self.graph[operand]).widened(value) });
        }
        let builder = self.named(node);
        Ok(match node.op {
            Op::Unary(op) => builder.unary(op, operands[0]),
            Op::Binary(op) => builder.binary(op, operands[0], operands[1]),
            Op::Compare(op) => builder.compare(op, operands[0], operands[1]),
            Op::Select => builder.select(operands[0], operands[1], operands[2]),
            _ => builder.cast(operands[0], node.dtype),
        })
    }

    fn index(
        &mut self,
        node: &Node,
        index: NodeId,
        extent: &Expr,
        at: &Position,
        guards: &[Guard],
    ) -> Result<Expr, Refusal> {
        let value = self.value(index, at, guards)?;
        let check = self.signature.check(&node.origin);
        self.builder.label = Label(format!("{}_at", node.name).into());
        Ok(self.builder.index(value, extent, check, guards))
    }

    /// `otherwise`, except where all of `inside` hold: there, `source` at `at`.
    fn guarded(
        &mut self,
        (node, source): (&Node, NodeId),
        at: &Position,
        guards: &[Guard],
        mut inside: Vec<Guard>,
        otherwise: Option<ValueId>,
    ) -> Result<Option<ValueId>, Refusal> {
        if inside.iter().any(|guard| guard.decided() == Some(false)) {
            return Ok(otherwise);
        }
        inside.retain(|guard| guard.decided().is_none());
        let mut value = self.value(source, at, &[guards, &inside].concat())?;
        let builder = self.named(node);
        for (guard, otherwise) in inside.into_iter().zip(otherwise.into_iter().cycle()) {
            let holds = builder.add(ValueOp::Inside(guard), DType::Bool);
            value = builder.select(holds, value, otherwise);
        }
        Ok(Some(value))
    }

    fn pad(
        &mut self,
        node: &Node,
        before: &[Expr],
        mode: PadMode,
        at: &Position,
        guards: &[Guard],
    ) -> Result<ValueId, Refusal> {
        let (source, sizes) = (node.operands[0], &self.graph[node.operands[0]].shape);
        let untouched = |axis: usize| before[axis].is(0) && sizes[axis] == node.shape[axis];
        let coordinate = |axis: usize| match untouched(axis) {
            true => at.0[axis].clone(),
            false => padded(&at.0[axis] - &before[axis], &before[axis], &sizes[axis], mode),
        };
        let inner = Position((0..sizes.len()).map(coordinate).collect());
        if mode != PadMode::Constant {
            return self.value(source, &inner, guards);
        }
        let filler = self.value(node.operands[1], &Position(Vec::new()), guards)?;
        let padded_axes = (0..sizes.len()).filter(|&axis| !untouched(axis));
        let inside = padded_axes.map(|axis| Guard { coordinate: inner.0[axis].clone(), extent: sizes[axis].clone() });
        Ok(self.guarded((node, source), &inner, guards, inside.collect(), Some(filler))?.unwrap_or(filler))
    }

    fn concat(&mut self, node: &Node, axis: usize, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let (mut start, mut value) = (Expr::ZERO, None);
        for &piece in &node.operands {
            let extent = self.graph[piece].shape[axis].clone();
            let coordinate = &at.0[axis] - &start;
            start = start + &extent;
            let inner = at.with(axis, coordinate.clone());
            value = self.guarded((node, piece), &inner, guards, vec![Guard { coordinate, extent }], value)?;
        }
        Ok(value.unwrap_or_else(|| self.builder.constant(Scalar::from_int(node.dtype, 0))))
    }

    fn reduce(
        &mut self,
        id: NodeId,
        op: ReduceOp,
        axes: &[usize],
        at: &Position,
        guards: &[Guard],
    ) -> Result<ValueId, Refusal> {
        let (node, nest) = (&self.graph[id], &self.builder.nest);
        let reduced = nest.reduced_axes();
        let sizes: Vec<Expr> = axes.iter().map(|&axis| self.graph[node.operands[0]].shape[axis].clone()).collect();
        if reduced.is_empty()
            || Expr::product(&sizes) != nest.positions(reduced)
            || node.elements() != nest.positions(!reduced)
        {
            return Err(Refusal::OtherRows(node.origin.clone()));
        }
        let variation = nest.variation();
        let moves_along_the_row = at.0.iter().any(|c| axes_in(c, &variation).meets(reduced));
        if let Some((_, value)) = self.reductions.get(&id).filter(|(known, _)| known == at) {
            return Ok(*value);
        }
        // A guard along the row does not matter to the row as a whole.
        let exists =
            guards.is_empty() || at.0.iter().zip(&node.shape).all(|(coordinate, size)| coordinate.stays_below(size));
        if moves_along_the_row || !exists || self.taken.contains(&id) || self.reductions.contains_key(&id) {
            return Err(Refusal::NeededElsewhere(node.origin.clone()));
        }
        let first = nest.axes.len() - reduced.len();
        let row = Position((first..nest.axes.len()).map(|axis| nest.axis_var(axis)).collect());
        let extents: Vec<Expr> = nest.axes[first..].iter().map(|axis| axis.extent.clone()).collect();
        let mut inner = at.clone();
        for (&axis, coordinate) in axes.iter().zip(row.reshaped(&extents, &sizes).0) {
            inner.0[axis] = coordinate;
        }
        let term = self.value(node.operands[0], &inner, &[])?;
        let term = self.builder.widened(term);
        let value = self.named(node).reduce(op, term);
        self.reductions.insert(id, (at.clone(), value));
        Ok(value)
    }
}

fn weighted(at: &Position, weights: &[Expr]) -> Expr {
    Expr::sum(at.0.iter().zip(weights).map(|(coordinate, weight)| coordinate * weight))
}
