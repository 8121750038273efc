//! Gives each reduction a loop: one that walks the nest's rows, a short one of its own, or the loop over the rows.

use super::evaluate::Evaluator;
use super::position::Position;
use super::{Form, Obstacle, Refusal};
use crate::analysis::loops::{AxisSet, Guard, LONGEST_UNROLLED, LoopId, ValueId, ValueOp, axes_in};
use crate::graph::{BinaryOp, Expr, Graph, Node, NodeId, Op, ReduceOp};

/// Loops are added while a nest has fewer axes than this, which leaves room in an [`AxisSet`] for splitting them.
const MOST_AXES: usize = 32;

/// The sizes of the axes that a node reduces.
fn reduced_sizes(graph: &Graph, id: NodeId) -> Vec<Expr> {
    let shape = || &graph[graph[id].operands[0]].shape;
    match &graph[id].op {
        Op::Reduce { axes, .. } => axes.iter().map(|&axis| shape()[axis].clone()).collect(),
        Op::Dot => shape().last().cloned().into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Whether a reduction has so few terms that it can be unrolled wherever it is needed.
pub(crate) fn is_short(graph: &Graph, id: NodeId) -> bool {
    let terms = Expr::product(&reduced_sizes(graph, id)).as_const();
    matches!(graph[id].op, Op::Reduce { .. }) && terms.is_some_and(|terms| (1..=LONGEST_UNROLLED).contains(&terms))
}

pub(super) fn runs_along_last_axis(graph: &Graph, id: NodeId) -> bool {
    let Op::Reduce { axes, .. } = &graph[id].op else { return false };
    let last = graph[graph[id].operands[0]].shape.iter().rposition(|size| !size.is(1));
    last.is_some_and(|last| axes.contains(&last))
}

impl Evaluator<'_> {
    pub fn reduce(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let graph = self.graph;
        let shape = &graph[id].shape;
        if let Some((known, value)) = self.reductions.get(&id)
            && (known == at || known.flat(shape) == at.flat(shape))
        {
            return Ok(*value);
        }
        let sizes = reduced_sizes(graph, id);
        let is_chained = self.group.form == Form::Chain;
        let is_inner_product = || {
            let last = self.group.members.iter().rfind(|&&member| graph[member].op == Op::Dot);
            graph[id].op == Op::Dot && last != Some(&id)
        };
        if self.group.form == Form::Tree && is_short(graph, id) || is_chained && is_inner_product() {
            return self.reduce_in_place(id, at, guards);
        }

        let nest = &self.builder.nest;
        // In a chain, a softmax has one result for all the columns of the second product.
        let has_these_rows = !nest.reduced_axes().is_empty()
            && (is_chained || graph[id].elements() == nest.positions(nest.outer_axes()));
        let has_this_length = Expr::product(&sizes) == nest.positions(nest.reduced_axes());
        if !has_these_rows || !has_this_length && self.group.form != Form::Tree {
            return Err(Obstacle::OtherRows.at(id));
        }
        let variation = nest.variation();
        let stays_in_the_row =
            at.0.iter().all(|coordinate| axes_in(coordinate, &variation).is_within(nest.outer_axes()));
        // A guard along the row does not matter to the row as a whole.
        let exists = guards.is_empty() || at.0.iter().zip(shape).all(|(coordinate, size)| coordinate.stays_below(size));
        if !stays_in_the_row || !exists || self.taken.contains(&id) || self.reductions.contains_key(&id) {
            return Err(Obstacle::NeededElsewhere.at(id));
        }
        let over = self.loop_along_rows(&sizes).ok_or(Obstacle::OtherRows.at(id))?;

        // It is computed once for the row, however many short loops stand around its user.
        let copies = std::mem::replace(&mut self.copies, 1);
        let value = self.reduce_over(over, id, at, &[]);
        self.copies = copies;
        self.reductions.insert(id, (at.clone(), value?));
        value
    }

    /// A scan needs a flat nest whose row it runs along, in order.
    pub fn scan(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let graph = self.graph;
        let node = &graph[id];
        let Op::Scan { op, axis, is_reversed } = node.op else { unreachable!("only a scan is lowered as one") };
        let nest = &self.builder.nest;
        let row = nest.reduced_axes();
        let length = &node.shape[axis];
        let multiplies = self.group.members.iter().any(|&member| graph[member].op == Op::Dot);
        let has_these_rows = *length == nest.positions(row) && node.elements() == nest.positions(AxisSet::ALL);
        if self.group.form != Form::Flat || multiplies || row.len() != 1 || !has_these_rows {
            return Err(Obstacle::OtherRows.at(id));
        }
        let step = nest.flat_position(row);
        let is_in_order = at.0[axis] == if is_reversed { length - step - 1 } else { step };
        let variation = nest.variation();
        let leaves_the_row = |coordinate: &Expr| axes_in(coordinate, &variation).meets(row);
        let stays_in_the_row = !at.with(axis, Expr::ZERO).0.iter().any(leaves_the_row);
        let is_new = !self.taken.contains(&id) && !self.reductions.contains_key(&id);
        if !is_in_order || !stays_in_the_row || !guards.is_empty() || !is_new {
            return Err(Obstacle::NeededElsewhere.at(id));
        }
        let term = self.value(node.operands[0], at, &[])?;
        let value = self.named(node).add(ValueOp::Scan(op, term), node.dtype);
        self.reductions.insert(id, (at.clone(), value));
        Ok(value)
    }

    /// The reduction gets a loop of its own, inside whichever loops its position varies along.
    fn reduce_in_place(&mut self, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        if self.builder.nest.axes.len() >= MOST_AXES {
            return Err(Obstacle::TooIntricate.at(id));
        }
        let sizes = reduced_sizes(self.graph, id);
        let over = self.builder.add_loop(&sizes);
        let outside = self.copies;
        let unrolled = Expr::product(&sizes).as_const().filter(|_| is_short(self.graph, id));
        // One that is the same all along the short loops around it is not copied with them.
        let nest = &self.builder.nest;
        let variation = nest.variation();
        let coordinates = at.0.iter().chain(guards.iter().map(|guard| &guard.coordinate));
        let axes = coordinates.fold(AxisSet::NONE, |axes, coordinate| axes | axes_in(coordinate, &variation));
        let around = if axes.is_within(nest.outer_axes()) { 1 } else { outside };
        self.copies = around.saturating_mul(unrolled.unwrap_or(1) as usize);
        let value = self.reduce_over(over, id, at, guards);
        self.copies = outside;
        value
    }

    fn reduce_over(&mut self, over: LoopId, id: NodeId, at: &Position, guards: &[Guard]) -> Result<ValueId, Refusal> {
        let node = &self.graph[id];
        let along = self.position_in_loop(over, &reduced_sizes(self.graph, id));
        let Op::Reduce { op, axes } = &node.op else { return self.dot(node, over, &along.0[0], at, guards) };
        let mut inner = at.clone();
        for (&axis, coordinate) in axes.iter().zip(along.0) {
            inner.0[axis] = coordinate;
        }
        let term = self.value(node.operands[0], &inner, guards)?;
        let term = self.builder.widened(term);
        Ok(self.named(node).reduce_over(over, *op, term))
    }

    /// One element of a matrix product: a plain sum of products over `over`, whose position is `step`.
    fn dot(
        &mut self,
        node: &Node,
        over: LoopId,
        step: &Expr,
        at: &Position,
        guards: &[Guard],
    ) -> Result<ValueId, Refusal> {
        let wide = node.dtype.widened();
        let last = at.0.len() - 1;
        let mut operand = |slot: usize, at: &Position| {
            let mut value = self.value(node.operands[slot], at, guards)?;
            // A factor that is computed here reaches the matrix unit in its own type.
            if slot < 2 && self.group.form != Form::Chain {
                value = self.builder.cast(value, self.graph[node.operands[slot]].dtype);
            }
            Ok(self.builder.cast(value, wide))
        };
        let left = operand(0, &at.with(last, step.clone()))?;
        let right = operand(1, &at.with(last - 1, step.clone()))?;
        let addend = (node.operands.len() > 2).then(|| operand(2, at)).transpose()?;
        let builder = self.named(node);
        let term = builder.binary(BinaryOp::Mul, left, right);
        let sum = builder.reduce_over(over, ReduceOp::Sum, term);
        Ok(addend.map_or(sum, |addend| builder.binary(BinaryOp::Add, sum, addend)))
    }

    /// The loop under the outer one that has as many positions as `sizes` span. It is added if there is none.
    pub fn loop_along_rows(&mut self, sizes: &[Expr]) -> Option<LoopId> {
        let nest = &self.builder.nest;
        let length = Expr::product(sizes);
        let fits = |which: &LoopId| nest.positions(nest.axes_of_loop(*which)) == length;
        if let Some(known) = self.long_loops.iter().copied().find(fits) {
            return Some(known);
        }
        // No back end runs siblings in a nest that also sums across its rows.
        if length.is(0) || nest.axes.len() >= MOST_AXES || self.sums_across_rows() {
            return None;
        }
        let added = self.builder.add_loop(sizes);
        self.long_loops.push(added);
        Some(added)
    }

    /// The position of a loop, in a shape with as many elements.
    pub fn position_in_loop(&self, which: LoopId, shape: &[Expr]) -> Position {
        let nest = &self.builder.nest;
        let axes = nest.axes_of_loop(which);
        let extents: Vec<Expr> = axes.iter().map(|axis| nest.axes[axis].extent.clone()).collect();
        Position(axes.iter().map(|axis| nest.axis_var(axis)).collect()).reshaped(&extents, shape)
    }

    fn sums_across_rows(&self) -> bool {
        let nest = &self.builder.nest;
        self.reductions.values().any(|(_, value)| nest.loop_of_reduction(*value) == Some(LoopId::OUTER))
    }

    /// Adds a float sum of each column over all the rows, if that is what the node is.
    pub fn sum_across_rows(&mut self, id: NodeId) -> Option<()> {
        let graph = self.graph;
        let node = &graph[id];
        let Op::Reduce { op: ReduceOp::Sum, axes } = &node.op else { return None };
        let is_new = !self.reductions.contains_key(&id) && !self.taken.contains(&id);
        if !is_new || !node.dtype.is_float() || self.long_loops.len() != 1 {
            return None;
        }
        let whole = self.places.of(graph, node.operands[0], || true)?;
        let nest = &self.builder.nest;
        let rows = nest.outer_axes();
        let columns = nest.reduced_axes();
        let mut walked = AxisSet::NONE;
        for (axis, coordinate) in whole.0.iter().enumerate() {
            let along = axes_in(coordinate, &[]);
            along.is_within(if axes.contains(&axis) { rows } else { columns }).then_some(())?;
            walked |= along;
        }
        if node.elements() != nest.positions(columns) || !walked.meets(rows) || !walked.meets(columns) {
            return None;
        }

        let term = self.value(node.operands[0], &whole, &[]).ok()?;
        if self.needs_all_rows(term) {
            return None;
        }
        let term = self.builder.widened(term);
        let sum = self.named(node).reduce_over(LoopId::OUTER, ReduceOp::Sum, term);
        let at = axes.iter().fold(whole, |at, &axis| at.with(axis, Expr::ZERO));
        self.places.add(graph, self.group.members, id, at.clone());
        self.reductions.insert(id, (at, sum));
        Some(())
    }

    /// Whether a value follows from a sum across the rows, and so is not known while the outer loop runs.
    pub fn needs_all_rows(&self, value: ValueId) -> bool {
        if !self.sums_across_rows() {
            return false;
        }
        let nest = &self.builder.nest;
        let needed = nest.reached([value], |_| false);
        nest.value_ids().any(|id| needed[id] && nest.loop_of_reduction(id) == Some(LoopId::OUTER))
    }
}
