//! Inputs that a launch repeats, where a symbolic size turns out to be 1.
//!
//! In a graph such an input is padded with its edge, one axis at a time, under a requirement that the size is 1 or as
//! wide as the result. Planning sees the results as inputs and their sizes as plain dimensions, so it makes the kernels
//! that equal sizes would get. Only a launch with a size of 1 first copies the input.

mod exposure;
mod find;

use super::expr::Atom;
use super::fold::whole::magnitude;
use super::{Expr, Graph, Node, NodeId, Op, PadMode, Requirement};
pub(super) use find::{joint, members};
use std::collections::BTreeMap;
use std::sync::Arc;

/// One axis of one input.
#[derive(Clone, Debug)]
pub(crate) struct Repeat {
    /// The position among the inputs of what is repeated, which may be the result of an earlier repeat.
    pub source: usize,
    pub axis: usize,
}

/// What [`Graph::with_repeats_as_inputs`] has taken out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Repeats {
    /// Their results are the last inputs, in this order.
    pub list: Vec<Repeat>,
    /// The dimensions that follow from others. Each has the text of its formula for a name, so that any size with one
    /// in it still reads as a formula over the model's own dimensions.
    pub derived: BTreeMap<Arc<str>, Expr>,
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
    /// The graph in which each repeated input is a further input, and each joint size a dimension. `None` if no size
    /// may be repeated.
    pub(crate) fn with_repeats_as_inputs(&self) -> Option<(Graph, Repeats)> {
        let pairs: Vec<(Expr, Expr)> = self.requirements.iter().filter_map(Requirement::as_one_or).collect();
        pairs.first()?;
        let mut graph = self.clone();
        let mut repeats = Repeats::default();
        for (id, node) in (0..).map(NodeId).zip(&self.nodes) {
            if let Some(repeat) = graph.as_repeat(node, &pairs) {
                repeats.list.push(repeat);
                graph.inputs.push(id);
                graph.nodes[id.index()] = Node { op: Op::Input(None), operands: Vec::new(), ..node.clone() };
            }
        }
        let taken = self.dims();
        let joints = pairs.into_iter().map(|(_, wide)| wide).filter(|it| matches!(it.as_atom(), Some(Atom::Max(..))));
        let named = joints.map(|wide| (wide.to_string(), wide)).filter(|(name, _)| !taken.contains(name));
        repeats.derived = named.map(|(name, wide)| (name.into(), wide)).collect();
        let dimension = |atom: &Atom| {
            let (name, _) = repeats.derived.iter().find(|(_, wide)| wide.as_atom() == Some(atom))?;
            Some(Expr::symbol(name))
        };
        graph.for_each_expr(&mut |size| *size = size.replace(&dimension));
        Some((graph.ordered(), repeats))
    }

    fn as_repeat(&self, node: &Node, pairs: &[(Expr, Expr)]) -> Option<Repeat> {
        let source = node.operands.first().filter(|_| is_stretched_at_its_end(node) && node.after.is_empty())?;
        let from = &self[*source];
        let source = self.inputs.iter().position(|id| id == source).filter(|_| from.op == Op::Input(None))?;
        let changed: Vec<usize> = (0..node.shape.len()).filter(|&axis| from.shape[axis] != node.shape[axis]).collect();
        let [axis] = changed[..] else { return None };
        pairs.contains(&(from.shape[axis].clone(), node.shape[axis].clone())).then_some(Repeat { source, axis })
    }

    /// Undoes [`Graph::with_repeats_as_inputs`]. Every node keeps its id.
    pub(crate) fn restore_repeats(&mut self, repeats: &Repeats) {
        let first = self.inputs.len() - repeats.list.len();
        for (repeat, id) in repeats.list.iter().zip(&self.inputs[first..]) {
            let node = &mut self.nodes[id.index()];
            node.op = stretching(node.shape.len());
            node.operands = vec![self.inputs[repeat.source]];
        }
        self.inputs.truncate(first);
        self.for_each_expr(&mut |size| *size = size.bind(&|name| repeats.derived.get(name).cloned()));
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
