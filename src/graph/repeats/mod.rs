//! Inputs that a launch repeats, where a symbolic size turns out to be 1.
//!
//! In a graph such an input is padded with its edge, one axis at a time, under a requirement that the size is 1 or as
//! wide as the result. That goes into the [prelude](super::prelude), so planning makes the kernels that equal sizes
//! would get. Only a launch with a size of 1 first copies the input.

mod exposure;
mod find;

use super::expr::Atom;
use super::fold::whole::magnitude;
use super::{Expr, Graph, Node, NodeId, Op, PadMode, Requirement};
pub(super) use find::{joint, members};
use std::sync::Arc;

/// One axis of one input.
#[derive(Clone, Debug)]
pub(crate) struct Repeat {
    /// The position among the inputs of what is repeated, which may be the result of an earlier repeat.
    pub source: usize,
    pub axis: usize,
}

impl Requirement {
    /// `size` is 1, or as wide as `wide`.
    pub(super) fn one_or(size: &Expr, wide: &Expr, origin: Arc<str>) -> Self {
        Self { low: magnitude(&(size - 1)).at_most(magnitude(&(wide - size))), high: Expr::ZERO, origin }
    }

    /// The two sizes, if it is such a requirement.
    pub(super) fn as_one_or(&self) -> Option<(Expr, Expr)> {
        let Some(Atom::Min(first, second)) = self.low.as_atom().filter(|_| self.high.is(0)) else { return None };
        // Either may be the magnitude of a difference.
        let differences = |side: &Expr| match side.as_atom() {
            Some(Atom::Max(a, b)) => vec![a.clone(), b.clone()],
            _ => vec![side.clone(), -side.clone()],
        };
        let parts = [differences(first), differences(second)].concat();
        let pairs =
            parts.iter().flat_map(|above_one| parts.iter().map(move |gap| (above_one + 1, above_one + gap + 1)));
        let mut candidates = pairs.filter(|(size, wide)| size.never_negative() && wide.never_negative());
        candidates.find(|(size, wide)| Self::one_or(size, wide, Arc::default()).low == self.low)
    }

    /// What it asks, in words.
    pub(super) fn condition(&self) -> String {
        match self.as_one_or() {
            Some((size, wide)) => format!("{size} = 1 or {size} = {wide}"),
            None => format!("{} <= {}", self.low, self.high),
        }
    }
}

impl Graph {
    /// Makes a further input of each repeated one. `pairs` has the sizes that may be 1, each with the one that it meets.
    pub(super) fn make_inputs_of_repeats(&mut self, pairs: &[(Expr, Expr)]) -> Vec<Repeat> {
        let mut repeats = Vec::new();
        for id in (0..self.nodes.len() as u32).map(NodeId) {
            if let Some(repeat) = self.as_repeat(&self[id], pairs) {
                repeats.push(repeat);
                self.inputs.push(id);
                self.nodes[id.index()].op = Op::Input(None);
                self.nodes[id.index()].operands.clear();
            }
        }
        repeats
    }

    fn as_repeat(&self, node: &Node, pairs: &[(Expr, Expr)]) -> Option<Repeat> {
        let source = node.operands.first().filter(|_| is_stretched_at_its_end(node) && node.after.is_empty())?;
        let from = &self[*source];
        let source = self.inputs.iter().position(|id| id == source).filter(|_| from.op == Op::Input(None))?;
        let changed: Vec<usize> = (0..node.shape.len()).filter(|&axis| from.shape[axis] != node.shape[axis]).collect();
        let [axis] = changed[..] else { return None };
        pairs.contains(&(from.shape[axis].clone(), node.shape[axis].clone())).then_some(Repeat { source, axis })
    }

    /// Undoes [`Graph::make_inputs_of_repeats`].
    pub(super) fn restore_repeats(&mut self, repeats: &[Repeat]) {
        let first = self.inputs.len() - repeats.len();
        for (repeat, id) in repeats.iter().zip(&self.inputs[first..]) {
            let node = &mut self.nodes[id.index()];
            node.op = stretching(node.shape.len());
            node.operands = vec![self.inputs[repeat.source]];
        }
        self.inputs.truncate(first);
    }

    /// The graph in which these inputs must come at their full sizes, as those must that an output is written into.
    pub(crate) fn without_repeats_of(&self, is_meant: impl Fn(&str) -> bool) -> Option<Graph> {
        let inputs = self.inputs.iter().map(|&id| &self[id]).filter(|input| is_meant(&input.name));
        let sizes: Vec<&Expr> = inputs.flat_map(|input| &input.shape).collect();
        let mut graph = None;
        for requirement in &self.requirements {
            let Some((size, wide)) = requirement.as_one_or().filter(|(size, _)| sizes.contains(&size)) else {
                continue;
            };
            let graph = graph.get_or_insert_with(|| self.clone());
            let shapes = graph.nodes.iter_mut().flat_map(|node| &mut node.shape);
            shapes.filter(|own| **own == size).for_each(|own| *own = wide.clone());
            graph.requirements.extend(Requirement::equal(&size, &wide, &requirement.origin));
        }
        graph
    }
}

impl Requirement {
    fn equal(a: &Expr, b: &Expr, origin: &Arc<str>) -> [Self; 2] {
        [(a, b), (b, a)].map(|(low, high)| Self { low: low.clone(), high: high.clone(), origin: origin.clone() })
    }
}

/// Repeats a single element along each axis that grows, and leaves a whole axis as it is.
pub(super) fn stretching(rank: usize) -> Op {
    Op::Pad { before: vec![Expr::ZERO; rank], mode: PadMode::Edge }
}

pub(super) fn is_stretched_at_its_end(node: &Node) -> bool {
    matches!(&node.op, Op::Pad { before, mode: PadMode::Edge } if before.iter().all(|count| count.is(0)))
}
