//! Turns a node at a position into values. Views only change the position, so they move no data.

use super::places::Places;
use super::position::{Position, padded};
use super::rounding::Rounding;
use super::{Group, Obstacle, Refusal, Signature};
use crate::analysis::loops::{Guard, Label, LoopId, NestBuilder, ValueId, ValueOp};
use crate::graph::{DType, Expr, Graph, Node, NodeId, Op, PadMode, Scalar};
use rustc_hash::FxHashMap;

/// Bounds on a group on trial: evaluated (node, position) pairs, and parts of one position.
const MOST_VALUES: usize = 768;
const MOST_ATOMS: usize = 256;

/// Builds one nest.
pub(super) struct Evaluator<'a> {
    pub graph: &'a Graph,
    /// Every node but its members is read from memory.
    pub group: Group<'a>,
    pub rounding: &'a Rounding,
    signature: &'a mut Signature,
    /// The reductions that earlier nests of the kernel compute.
    pub taken: &'a [NodeId],
    pub builder: NestBuilder,
    pub places: Places,
    /// The reductions that have a loop of a row's length or more. Each is computed at one position only.
    pub reductions: FxHashMap<NodeId, (Position, ValueId)>,
    /// The loops that walk each row, as opposed to the short ones.
    pub long_loops: Vec<LoopId>,
    known: FxHashMap<(NodeId, Position, Vec<Guard>), ValueId>,
    /// How many copies of a value there will be once the short loops around it are unrolled.
    pub copies: usize,
    evaluated: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        graph: &'a Graph,
        group: Group<'a>,
        rounding: &'a Rounding,
        signature: &'a mut Signature,
        taken: &'a [NodeId],
        builder: NestBuilder,
        places: Places,
    ) -> Self {
        Self {
            graph,
            group,
            rounding,
            signature,
            taken,
            long_loops: builder.nest.inner_loops(),
            builder,
            places,
            reductions: FxHashMap::default(),
            known: FxHashMap::default(),
            copies: 1,
            evaluated: 0,
        }
    }

    /// A 16-bit float that was computed comes back as an unrounded f32.
    pub fn value(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let key = (id, at.clone(), guards.to_vec());
        if let Some(&value) = self.known.get(&key) {
            return Ok(value);
        }
        let node = &self.graph[id];
        let lengthens = matches!(node.op, Op::Reshape | Op::Pad { .. });
        let is_intricate = self.evaluated > MOST_VALUES || lengthens && Expr::have_more_atoms_than(&at.0, MOST_ATOMS);
        if self.group.is_on_trial && is_intricate {
            return Err(Obstacle::TooIntricate.at(id));
        }
        let mut value = if node.elements().is(0) {
            self.builder.constant(Scalar::from_int(node.dtype, 0))
        } else if self.group.members.binary_search(&id).is_ok() {
            self.compute(id, at, guards)?
        } else {
            self.load(id, at, guards)
        };
        if self.rounding.rounds(id) {
            value = self.named(node).cast(value, node.dtype);
        }
        self.known.insert(key, value);
        // Unrolling copies only what makes a value.
        self.evaluated += if node.op.is_view() || matches!(node.op, Op::Fill(_)) { 1 } else { self.copies };
        Ok(value)
    }

    fn load(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> ValueId {
        let node = &self.graph[id];
        let offset = at.offset_in(node);
        let arg = self.signature.arg(self.graph, id, false);
        self.named(node).add(ValueOp::Load { arg, offset, guards: guards.to_vec() }, node.dtype)
    }

    pub fn named(&mut self, node: &Node) -> &mut NestBuilder {
        self.builder.label = Label(node.name.clone());
        &mut self.builder
    }

    fn compute(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let graph = self.graph;
        let node = &graph[id];
        let source_shape = || &graph[node.operands[0]].shape;
        match &node.op {
            Op::Broadcast | Op::Transpose { .. } | Op::Reshape | Op::Slice { .. } => {
                let source_at = at.before_view(node, source_shape()).expect("these are the views");
                self.value(node.operands[0], &source_at, guards)
            }
            Op::IndirectLoad { axis } => {
                let index = self.index(node, node.operands[1], &source_shape()[*axis], at, guards)?;
                let value = self.value(node.operands[0], &at.with(*axis, index.clone()), guards)?;
                Ok(self.named(node).checked_by(value, index))
            }
            Op::WrapIndex { extent } => {
                let index = self.index(node, node.operands[0], extent, at, guards)?;
                Ok(self.named(node).add(ValueOp::Position(index), DType::I64))
            }
            Op::Pad { before, mode } => self.pad(node, before, *mode, at, guards),
            Op::Concat { axis } => self.concat(node, *axis, at, guards),
            Op::Reduce { .. } | Op::Dot => self.reduce(id, at, guards),
            Op::Scan { .. } => self.scan(id, at, guards),
            Op::Scatter { .. } => Err(Obstacle::NeededElsewhere.at(id)),
            Op::Fill(scalar) => Ok(self.named(node).constant(*scalar)),
            Op::Iota { start, steps } => {
                let position = (start + at.weighted(steps)).recombined();
                Ok(self.named(node).add(ValueOp::Position(position), DType::I64))
            }
            Op::Input(_) | Op::Constant(_) | Op::Library(_) | Op::LibraryResult { .. } => Ok(self.load(id, at, guards)),
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Reinterpret => {
                self.elementwise(node, at, guards)
            }
        }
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
            Op::Reinterpret => builder.add(ValueOp::Reinterpret(operands[0]), node.dtype),
            _ => builder.cast(operands[0], node.dtype),
        })
    }

    pub fn index(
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
        let source = node.operands[0];
        let sizes = &self.graph[node.operands[0]].shape;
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
        let mut start = Expr::ZERO;
        let mut value = None;
        for &piece in &node.operands {
            let extent = self.graph[piece].shape[axis].clone();
            let coordinate = &at.0[axis] - &start;
            start = start + &extent;
            let inner = at.with(axis, coordinate.clone());
            value = self.guarded((node, piece), &inner, guards, vec![Guard { coordinate, extent }], value)?;
        }
        Ok(value.unwrap_or_else(|| self.builder.constant(Scalar::from_int(node.dtype, 0))))
    }
}
