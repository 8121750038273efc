//! Which nodes line up with a nest's loops, and at what position.

use super::position::Position;
use crate::analysis::loops::{Axis, AxisKind, NestBuilder};
use crate::graph::{Expr, Graph, NodeId, Op};
use rustc_hash::FxHashMap;

/// The node that gives a nest its axes.
#[derive(Clone, Copy)]
pub(super) enum Seed {
    /// Its results are the rows, and what it reduces lies along them.
    Reduction(NodeId),
    /// The nest has no rows, and runs over its elements.
    Output(NodeId),
}

impl Seed {
    pub fn node(self) -> NodeId {
        match self {
            Self::Reduction(node) | Self::Output(node) => node,
        }
    }
}

/// The nodes whose elements correspond one to one to a nest's positions, or to its rows.
pub(super) struct Places {
    known: FxHashMap<NodeId, Position>,
    /// The seed's own shapes and positions: for nodes that are not joined to it but have as many elements.
    frames: Vec<(Vec<Expr>, Position)>,
}

impl Places {
    /// An empty nest over the seed, or over what it reduces, and the places that follow from that.
    pub fn around(graph: &Graph, members: &[NodeId], seed: Seed) -> (NestBuilder, Self) {
        let has_rows = matches!(seed, Seed::Reduction(_));
        let seed = seed.node();
        let (whole, reduced): (NodeId, &[usize]) = match &graph[seed].op {
            Op::Reduce { axes, .. } if has_rows => (graph[seed].operands[0], axes),
            Op::Scan { axis, .. } if has_rows => (graph[seed].operands[0], std::slice::from_ref(axis)),
            _ => (seed, &[]),
        };
        let shape = &graph[whole].shape;
        let order: Vec<usize> =
            (0..shape.len()).filter(|axis| !reduced.contains(axis)).chain(reduced.iter().copied()).collect();
        let kind = |axis| if reduced.contains(axis) { AxisKind::ROW } else { AxisKind::Kept };
        let mut axes: Vec<Axis> =
            order.iter().map(|axis| Axis { extent: shape[*axis].clone(), kind: kind(axis) }).collect();
        if whole != seed && reduced.is_empty() {
            axes.push(Axis { extent: Expr::ONE, kind: AxisKind::ROW });
        }
        if has_rows && graph[seed].op == Op::Dot {
            let depth = graph[graph[seed].operands[0]].shape.last();
            axes.extend(depth.map(|depth| Axis { extent: depth.clone(), kind: AxisKind::ROW }));
        }
        let builder = NestBuilder::new(axes);
        let mut at =
            Position((0..shape.len()).map(|axis| builder.nest.axis_var(axis)).collect()).before_transpose(&order);
        if let Op::Scan { axis, is_reversed: true, .. } = graph[seed].op {
            at.0[axis] = &shape[axis] - &at.0[axis] - 1;
        }
        let row = reduced.iter().fold(at.clone(), |row, &axis| row.with(axis, Expr::ZERO));
        let own = if matches!(graph[seed].op, Op::Scan { .. }) { at.clone() } else { row.clone() };
        let row_shape = |(axis, size): (usize, &Expr)| if reduced.contains(&axis) { Expr::ONE } else { size.clone() };
        let row_shape = shape.iter().enumerate().map(row_shape).collect();
        let mut places = Self {
            known: [(whole, at.clone()), (seed, own)].into_iter().collect(),
            frames: vec![(shape.clone(), at), (row_shape, row)],
        };
        members.iter().rev().for_each(|&id| places.spread_back(graph, id));
        members.iter().for_each(|&id| places.spread_forward(graph, id));
        (builder, places)
    }

    /// Gives a reduction its place, and so those that follow from it element by element.
    pub fn add(&mut self, graph: &Graph, members: &[NodeId], reduction: NodeId, at: Position) {
        self.known.insert(reduction, at);
        members.iter().filter(|&&id| id > reduction).for_each(|&id| self.spread_forward(graph, id));
    }

    fn spread_back(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        let Some(at) = self.known.get(&id) else { return };
        let source = match &node.op {
            Op::Transpose { perm } => at.before_transpose(perm),
            Op::Reshape => at.reshaped(&node.shape, &graph[node.operands[0]].shape),
            Op::IndirectLoad { .. } => {
                let at = at.clone();
                self.known.entry(node.operands[1]).or_insert(at);
                return;
            }
            op if op.keeps_positions() => at.clone(),
            _ => return,
        };
        for &operand in &node.operands {
            self.known.entry(operand).or_insert_with(|| source.clone());
        }
    }

    fn spread_forward(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        let operand = |which: usize| self.known.get(&node.operands[which]);
        let at = match &node.op {
            _ if self.known.contains_key(&id) => None,
            Op::Transpose { perm } => operand(0).map(|at| at.after_transpose(perm)),
            Op::Reshape => operand(0).map(|at| at.reshaped(&graph[node.operands[0]].shape, &node.shape)),
            Op::IndirectLoad { .. } => operand(1).cloned(),
            Op::Scan { .. } => operand(0).cloned(),
            op if op.keeps_positions() => (0..node.operands.len()).find_map(operand).cloned(),
            _ => None,
        };
        self.known.extend(at.map(|at| (id, at)));
    }

    /// Another shape can make a store irregular, which is worth it only for a node that `needs_the_rows`.
    pub fn of(&self, graph: &Graph, id: NodeId, needs_the_rows: impl Fn() -> bool) -> Option<Position> {
        let node = &graph[id];
        let fits = |shape: &[Expr]| shape == node.shape || Expr::product(shape) == node.elements() && needs_the_rows();
        let framed =
            || self.frames.iter().find(|(shape, _)| fits(shape)).map(|(shape, at)| at.reshaped(shape, &node.shape));
        self.known.get(&id).cloned().or_else(framed)
    }
}

impl Op {
    /// Whether each element of the result comes from the same position of every operand.
    pub(crate) fn keeps_positions(&self) -> bool {
        matches!(
            self,
            Op::Unary(_)
                | Op::Binary(_)
                | Op::Compare(_)
                | Op::Select
                | Op::Cast
                | Op::Reinterpret
                | Op::WrapIndex { .. }
        )
    }
}
