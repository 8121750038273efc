//! Finds the outputs that one nest can store, and the position of each in its loops.

use super::evaluate::Evaluator;
use super::places::{Places, Seed};
use super::position::Position;
use super::reductions::is_short;
use super::{Form, Group, Obstacle, Refusal, Signature, needed_reductions};
use crate::analysis::loops::{ArgId, LoopId, Nest, NestBuilder, Scatter, ValueId, ValueOp, axes_in};
use crate::graph::{Expr, NodeId, Op};

/// A node that the nest stores.
pub(super) struct Output {
    pub node: NodeId,
    pub at: Position,
    pub value: ValueId,
    pub scatter: Option<Scatter>,
}

/// How a node reads the results of a long reduction.
struct RowReading {
    reduction: NodeId,
    /// The node's, with an axis that holds several rows split in two.
    shape: Vec<Expr>,
    /// Of each of those axes, in the results.
    strides: Vec<Expr>,
}

impl Evaluator<'_> {
    /// Takes from `pending` what this nest can store. It fails if that is nothing, or if it leaves the seed out.
    pub fn outputs(&mut self, seed: Seed, pending: &mut Vec<NodeId>) -> Result<Vec<Output>, Refusal> {
        let mut outputs = Vec::new();
        let mut refusal = None;
        for &node in pending.iter() {
            match self.output(node) {
                Ok(output) => outputs.extend(output),
                Err(why) if why.obstacle == Obstacle::TooIntricate => return Err(why),
                Err(why) => refusal = Some(why),
            }
        }
        let lacks_the_seed = matches!(seed, Seed::Reduction(node) if !self.reductions.contains_key(&node));
        if outputs.is_empty() || lacks_the_seed && refusal.is_some() {
            return Err(refusal.unwrap_or(Obstacle::NeededElsewhere.at(seed.node())));
        }
        pending.retain(|&node| outputs.iter().all(|output| output.node != node));
        Ok(outputs)
    }

    /// The nest so far, and the reductions that `outputs` need of it.
    pub fn finish(self, outputs: &[Output]) -> (NestBuilder, Vec<NodeId>) {
        let needed = self.builder.nest.reached(outputs.iter().map(|output| output.value), |_| false);
        let reductions = self.reductions.into_iter().filter(|(_, (_, value))| needed[*value]);
        (self.builder, reductions.map(|(node, _)| node).collect())
    }

    /// `None` if the node has no place in this nest.
    fn output(&mut self, node: NodeId) -> Result<Option<Output>, Refusal> {
        let graph = self.graph;
        let members = self.group.members;
        let reductions = || needed_reductions(graph, members, &[node]);
        if matches!(graph[node].op, Op::Scatter { .. }) {
            let placed = self.places.of(graph, super::walked(graph, node), || !reductions().is_empty());
            return placed.map(|at| self.scatter(node, at)).transpose();
        }
        let is_tree = self.group.form == Form::Tree && !self.long_loops.is_empty();
        if is_tree {
            for reduction in reductions().into_iter().filter(|&id| !is_short(graph, id)) {
                self.sum_across_rows(reduction);
            }
        }
        let placed = self.places.of(graph, node, || !reductions().is_empty());
        let tried = placed.map(|at| self.output_at(node, at)).transpose();
        match tried {
            Err(Refusal { obstacle: Obstacle::TooIntricate, .. }) | Ok(Some(_)) => tried,
            _ if is_tree => match self.place_along_rows(node) {
                Some(at) => self.output_at(node, at).map(Some),
                None => tried,
            },
            _ => tried,
        }
    }

    fn output_at(&mut self, node: NodeId, at: Position) -> Result<Output, Refusal> {
        let value = self.value(node, &at, &[])?;
        let nest = &self.builder.nest;
        let is_in_a_row = at.0.iter().any(|coordinate| axes_in(coordinate, &[]).meets(nest.outer_axes()));
        let follows_all_rows = self.needs_all_rows(value);
        // What is stored after the outer loop has no row to take results from.
        let is_once_for_all_rows = !is_in_a_row && !nest.positions(nest.outer_axes()).is(1);
        if follows_all_rows && (is_in_a_row || needs_one_row(nest, value)) || !follows_all_rows && is_once_for_all_rows
        {
            return Err(Obstacle::NeededElsewhere.at(node));
        }
        Ok(Output { node, at, value, scatter: None })
    }

    /// The position of a node that has some number of elements for each row of this nest, and needs that row's results.
    fn place_along_rows(&mut self, node: NodeId) -> Option<Position> {
        let graph = self.graph;
        let RowReading { reduction, shape, strides } = self.how_it_reads_rows(node)?;

        // The axes that walk the reduction's results, outermost first, must do so densely.
        let mut row_axes = Vec::new();
        let mut rows = Expr::ONE;
        while let Some(axis) = (0..shape.len()).find(|&axis| strides[axis] == rows && !shape[axis].is(1)) {
            if row_axes.contains(&axis) {
                return None;
            }
            rows = rows * &shape[axis];
            row_axes.insert(0, axis);
        }
        let other_axes: Vec<usize> = (0..shape.len()).filter(|axis| !row_axes.contains(axis)).collect();
        let nest = &self.builder.nest;
        let has_these_rows = rows == graph[reduction].elements() && rows == nest.positions(nest.outer_axes());
        if !has_these_rows || other_axes.iter().any(|&axis| !strides[axis].is(0) && !shape[axis].is(1)) {
            return None;
        }

        let sizes = |axes: &[usize]| axes.iter().map(|&axis| shape[axis].clone()).collect::<Vec<Expr>>();
        let row = self.row_of(reduction)?;
        let row = row.reshaped(&graph[reduction].shape, &sizes(&row_axes));
        let along = self.loop_along_rows(&sizes(&other_axes))?;
        let within = self.position_in_loop(along, &sizes(&other_axes));
        let mut at = Position(vec![Expr::ZERO; shape.len()]);
        for (&axis, coordinate) in row_axes.iter().zip(row.0).chain(other_axes.iter().zip(within.0)) {
            at.0[axis] = coordinate;
        }
        Some(at.reshaped(&shape, &graph[node].shape))
    }

    /// The result of `reduction` that each row of this nest has. `None` if some results are no row's, as where an earlier
    /// output has gathered or repeated them: a store that followed them would leave rows unwritten.
    fn row_of(&self, reduction: NodeId) -> Option<Position> {
        let placed = self.places.of(self.graph, reduction, || true);
        let Some((at, _)) = self.reductions.get(&reduction) else { return placed };
        let shape = &self.graph[reduction].shape;
        let flat = at.flat(shape);
        let is_placed = placed.is_some_and(|placed| placed.flat(shape) == flat);
        (is_placed || differs_in_each_row(&self.builder.nest, &flat)).then(|| at.clone())
    }

    /// It is found by lowering the node alone, with the long reductions read from memory.
    fn how_it_reads_rows(&self, node: NodeId) -> Option<RowReading> {
        let graph = self.graph;
        let is_long = |id: NodeId| matches!(graph[id].op, Op::Reduce { .. }) && !is_short(graph, id);
        if matches!(graph[node].op, Op::Reduce { .. }) {
            return None;
        }
        let others: Vec<NodeId> = self.group.members.iter().copied().filter(|&id| !is_long(id)).collect();
        let group = Group { members: &others, ..self.group };
        let (builder, places) = Places::around(graph, &[], Seed::Output(node));
        let at = places.of(graph, node, || true)?;
        let mut signature = Signature::default();
        let mut probe = Evaluator::new(graph, group, self.rounding, &mut signature, &[], builder, places);
        let value = probe.value(node, &at, &[]).ok()?;
        probe.builder.store(ArgId::UNUSED, at.flat(&graph[node].shape), value);
        let nest = probe.builder.nest.split_at_divisions();
        let shape: Vec<Expr> = nest.axes_of_loop(LoopId::OUTER).iter().map(|it| nest.axes[it].extent.clone()).collect();

        nest.values.iter().find_map(|value| {
            let ValueOp::Load { arg, offset, .. } = &value.op else { return None };
            let source = signature.tensors[*arg];
            let map = nest.strides(offset);
            let is_member = self.group.members.binary_search(&source).is_ok();
            (is_member && map.base.is(0) && map.irregular.is(0)).then(|| RowReading {
                reduction: source,
                shape: shape.clone(),
                strides: map.strides,
            })
        })
    }
}

/// Whether `offset` walks the nest's outer axes densely, in any order and direction.
fn differs_in_each_row(nest: &Nest, offset: &Expr) -> bool {
    let map = nest.strides(offset);
    let mut axes: Vec<usize> = nest.outer_axes().iter().filter(|&axis| !nest.axes[axis].extent.is(1)).collect();
    let mut step = Expr::ONE;
    let has_step = |axis: usize, step: &Expr| map.strides[axis] == *step || (&map.strides[axis] + step).is(0);
    while let Some(at) = axes.iter().position(|&axis| has_step(axis, &step)) {
        step = step * &nest.axes[axes.remove(at)].extent;
    }
    axes.is_empty() && map.irregular.is(0)
}

/// Whether a value needs a reduction along a row, other than through a sum across all of them.
fn needs_one_row(nest: &Nest, value: ValueId) -> bool {
    let needed = nest.reached([value], |id| nest.is_reduction(id));
    nest.value_ids().any(|id| needed[id] && nest.loop_of_reduction(id).is_some_and(|over| over != LoopId::OUTER))
}
