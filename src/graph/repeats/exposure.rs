//! The sizes that a graph's results depend on, other than as the length of an axis along which the work is the same at
//! each position. A sum over `N` exposes `N`, and so does an output of that length; an `exp` does not.

use super::{is_stretched_at_its_end, members};
use crate::graph::{Expr, Graph, LibraryCall, Node, Op};
use std::collections::BTreeMap;
use std::sync::Arc;

/// `merged` has the size of each dimension where all that meet are equal.
pub(super) fn exposed_sizes(graph: &Graph, merged: &BTreeMap<Arc<str>, Expr>) -> Vec<Expr> {
    let mut sizes = Vec::new();
    for node in &graph.nodes {
        // Those of a call are only the shapes of its results.
        if !matches!(node.op, Op::Library(_)) {
            node.op.clone().for_each_expr(&mut |size| sizes.push(size.clone()));
        }
        // Only an axis that is as long as some dimensions are can be repeated with them.
        sizes.extend(node.shape.iter().filter(|size| members(size).is_none()).cloned());
        sizes.extend(exposed_axes(graph, node, merged));
    }
    sizes.extend(graph.outputs.iter().flat_map(|output| graph[output.node].shape.clone()));
    sizes
}

fn exposed_axes(graph: &Graph, node: &Node, merged: &BTreeMap<Arc<str>, Expr>) -> Vec<Expr> {
    let shape = &node.shape;
    let from = |slot: usize| &graph[node.operands[slot]].shape;
    let everything = || node.operands.iter().flat_map(|&id| &graph[id].shape).chain(shape).cloned().collect();
    // Both sizes of each axis on which the first operand is moved or changes its length.
    let changed = |is_moved: &dyn Fn(usize) -> bool| -> Vec<Expr> {
        let axes = (0..shape.len()).filter(|&axis| is_moved(axis) || from(0)[axis] != shape[axis]);
        axes.flat_map(|axis| [from(0)[axis].clone(), shape[axis].clone()]).collect()
    };
    match &node.op {
        Op::Input(view) => {
            let name = &*node.name;
            let is_taken = graph.fixed.contains_key(name) || graph.aliases.values().any(|input| input == name);
            if view.is_some() || is_taken { everything() } else { Vec::new() }
        }
        Op::Constant(_) | Op::Fill(_) | Op::Broadcast | Op::Transpose { .. } | Op::WrapIndex { .. } => Vec::new(),
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Reinterpret => Vec::new(),
        Op::Iota { steps, .. } => {
            shape.iter().zip(steps).filter(|(_, step)| !step.is(0)).map(|it| it.0.clone()).collect()
        }
        Op::Pad { .. } if is_stretched_at_its_end(node) => {
            from(0).iter().zip(shape).flat_map(|(size, wide)| exposed_by_stretching(size, wide, merged)).collect()
        }
        Op::Pad { before, .. } => changed(&|axis| !before[axis].is(0)),
        Op::Slice { starts, steps } => changed(&|axis| !starts[axis].is(0) || steps[axis] != 1),
        Op::Reduce { axes, .. } => changed(&|axis| axes.contains(&axis)),
        Op::Concat { axis } => node.operands.iter().map(|&id| graph[id].shape[*axis].clone()).collect(),
        Op::IndirectLoad { axis } => {
            let others = (0..shape.len()).filter(|other| other != axis && from(0)[*other] != shape[*other]);
            let others = others.flat_map(|other| [from(0)[other].clone(), shape[other].clone()]);
            others.chain([from(0)[*axis].clone()]).collect()
        }
        Op::Reshape => [regrouped(from(0), shape), regrouped(shape, from(0))].concat(),
        Op::Library(call) => exposed_by_call(call, graph, node).unwrap_or_else(everything),
        Op::Scatter { .. } | Op::Scan { .. } | Op::Dot | Op::LibraryResult { .. } => everything(),
    }
}

/// A broadcast to a size that it is a part of exposes neither. To any other, it needs that one to be whole.
fn exposed_by_stretching(size: &Expr, wide: &Expr, merged: &BTreeMap<Arc<str>, Expr>) -> Vec<Expr> {
    let at_equal_sizes = |size: &Expr| size.bind(&|name| merged.get(name).cloned());
    if at_equal_sizes(size) != at_equal_sizes(wide) {
        return vec![size.clone(), wide.clone()];
    }
    let is_a_part = members(size).zip(members(wide)).is_some_and(|(own, all)| own.is_subset(&all));
    if is_a_part { Vec::new() } else { vec![wide.clone()] }
}

/// The sizes of the axes of `shape` that are no axes of `other`, a reshaping of it.
fn regrouped(shape: &[Expr], other: &[Expr]) -> Vec<Expr> {
    let place = |shape: &[Expr], axis: usize| (Expr::product(&shape[..axis]), shape[axis].clone());
    let symbolic = (0..shape.len()).filter(|&axis| shape[axis].as_const().is_none());
    let is_kept = |&axis: &usize| (0..other.len()).any(|there| place(other, there) == place(shape, axis));
    symbolic.filter(|axis| !is_kept(axis)).map(|axis| shape[axis].clone()).collect()
}

/// `None` for a call of which nothing is known.
fn exposed_by_call(call: &LibraryCall, graph: &Graph, node: &Node) -> Option<Vec<Expr>> {
    let first = &graph[*node.operands.first().filter(|_| call.domain.is_empty() && call.results.len() == 1)?].shape;
    match &*call.op {
        "MatMul" => Some(vec![first.last()?.clone()]),
        "Conv" | "ConvTranspose" | "MaxPool" | "AveragePool" | "LpPool" => {
            let weights = node.operands[1..].iter().flat_map(|&id| &graph[id].shape);
            Some(first[1..].iter().chain(&node.shape[1..]).chain(weights).cloned().collect())
        }
        _ => None,
    }
}
