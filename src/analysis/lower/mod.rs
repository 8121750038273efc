//! Lowers a group of nodes to loop nests, or says why they cannot share a kernel.
//!
//! A reduction's operand, or else an output, gives a nest its axes. Other outputs join it where their positions follow
//! one to one; the rest get nests of their own, which compute again what they need.

mod evaluate;
mod position;

use super::loops::{Arg, ArgId, Axis, AxisKind, Label, Nest, NestBuilder};
use crate::graph::{Expr, Graph, NodeId, Op};
use evaluate::Evaluator;
use position::Position;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Why a group cannot be one kernel.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("`{0}` reduces other rows than the rest of the kernel")]
    OtherRows(Arc<str>),
    #[error("the result of `{0}` is needed in another row, or in a row of another length")]
    NeededElsewhere(Arc<str>),
    #[error("`{0}` would be read at too many positions, or through too long an index")]
    TooIntricate(Arc<str>),
}

/// A kernel's tensors and index checks, in order of first use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signature {
    pub args: Vec<Arg>,
    pub tensors: Vec<NodeId>,
    /// The node that each check speaks for.
    pub checks: Vec<Arc<str>>,
}

impl Signature {
    fn arg(&mut self, graph: &Graph, id: NodeId, written: bool) -> ArgId {
        let position = self.tensors.iter().position(|&known| known == id).unwrap_or_else(|| {
            let node = &graph[id];
            let elements = match &node.op {
                Op::Input(Some(view)) => {
                    let reach =
                        node.shape.iter().zip(&view.strides).map(|(size, stride)| (size - 1) * stride.at_least(0));
                    Expr::sum(reach) + &view.offset + 1
                }
                _ => node.elements(),
            };
            self.tensors.push(id);
            self.args.push(Arg { name: Label(node.name.clone()), dtype: node.dtype, elements, written });
            self.args.len() - 1
        });
        ArgId::new(position)
    }

    fn check(&mut self, origin: &Arc<str>) -> usize {
        self.checks.iter().position(|known| known == origin).unwrap_or_else(|| {
            self.checks.push(origin.clone());
            self.checks.len() - 1
        })
    }
}

/// Nodes that are computed together, and those of them that are written to memory. Both lists are sorted.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub members: &'a [NodeId],
    pub stored: &'a [NodeId],
    /// Whether to refuse a group whose values or indices multiply, as a merge of two sound groups can make them.
    pub is_on_trial: bool,
}

/// The group's nests, which are independent of each other and not yet normalised.
pub(crate) fn lower(graph: &Graph, group: Group, strict_rounding: bool) -> Result<(Vec<Nest>, Signature), Refusal> {
    let (mut nests, mut signature, mut taken) = (Vec::new(), Signature::default(), Vec::new());
    let mut pending: Vec<NodeId> = group.stored.iter().copied().filter(|&id| !graph[id].elements().is(0)).collect();
    while let Some(&first) = pending.first() {
        let seed = first_reduction(graph, group.members, &pending).unwrap_or(first);
        let (builder, places) = Places::around(graph, group.members, seed);
        let mut evaluator = Evaluator {
            graph,
            members: group.members,
            stored: group.stored,
            is_on_trial: group.is_on_trial,
            strict_rounding,
            signature: &mut signature,
            taken: &taken,
            builder,
            reductions: FxHashMap::default(),
            known: FxHashMap::default(),
        };
        let mut refusal = None;
        let mut stores = Vec::new();
        pending.retain(|&id| {
            let needs_the_rows = || first_reduction(graph, group.members, &[id]).is_some();
            let Some(at) = places.of(graph, id, needs_the_rows) else { return true };
            match evaluator.value(id, &at, &[]) {
                Ok(value) => stores.push((id, at, value)),
                Err(_) if matches!(refusal, Some(Refusal::TooIntricate(_))) => {}
                Err(why) => refusal = Some(why),
            }
            stores.last().is_none_or(|store| store.0 != id)
        });
        let Evaluator { mut builder, reductions, .. } = evaluator;
        let reduces = matches!(graph[seed].op, Op::Reduce { .. });
        let is_too_intricate = matches!(refusal, Some(Refusal::TooIntricate(_)));
        if is_too_intricate || stores.is_empty() || reduces && !reductions.contains_key(&seed) && refusal.is_some() {
            return Err(refusal.unwrap_or_else(|| Refusal::NeededElsewhere(graph[seed].origin.clone())));
        }
        for (id, at, value) in stores {
            builder.store(signature.arg(graph, id, true), at.flat(&graph[id].shape), value);
        }
        taken.extend(reductions.into_keys());
        nests.push(builder.finish());
    }
    Ok((nests, signature))
}

/// The earliest reduction among the members that `outputs` need.
fn first_reduction(graph: &Graph, members: &[NodeId], outputs: &[NodeId]) -> Option<NodeId> {
    let mut needed: Vec<bool> = members.iter().map(|id| outputs.contains(id)).collect();
    let mut first = None;
    for (at, &id) in members.iter().enumerate().rev() {
        if needed[at] && !graph[id].elements().is(0) {
            first = if matches!(graph[id].op, Op::Reduce { .. }) { Some(id) } else { first };
            for operand in graph[id].operands.iter().filter_map(|operand| members.binary_search(operand).ok()) {
                needed[operand] = true;
            }
        }
    }
    first
}

/// The nodes whose elements correspond one to one to a nest's positions, or to its rows.
struct Places {
    known: FxHashMap<NodeId, Position>,
    /// The seed's own shapes and positions: for nodes that are not joined to it but have as many elements.
    frames: Vec<(Vec<Expr>, Position)>,
}

impl Places {
    fn around(graph: &Graph, members: &[NodeId], seed: NodeId) -> (NestBuilder, Self) {
        let (whole, reduced): (NodeId, &[usize]) = match &graph[seed].op {
            Op::Reduce { axes, .. } => (graph[seed].operands[0], axes),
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
        let builder = NestBuilder::new(axes);
        let at = Position((0..shape.len()).map(|axis| builder.nest.axis_var(axis)).collect()).before_transpose(&order);
        let row = reduced.iter().fold(at.clone(), |row, &axis| row.with(axis, Expr::ZERO));
        let mut places = Self {
            known: [(whole, at.clone()), (seed, row.clone())].into_iter().collect(),
            frames: vec![(shape.clone(), at), (graph[seed].shape.clone(), row)],
        };
        members.iter().rev().for_each(|&id| places.spread_back(graph, id));
        members.iter().for_each(|&id| places.spread_forward(graph, id));
        (builder, places)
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
            op if op.keeps_positions() => (0..node.operands.len()).find_map(operand).cloned(),
            _ => None,
        };
        self.known.extend(at.map(|at| (id, at)));
    }

    /// Another shape can make a store irregular, which is worth it only for a node that `needs_the_rows`.
    fn of(&self, graph: &Graph, id: NodeId, needs_the_rows: impl Fn() -> bool) -> Option<Position> {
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
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::WrapIndex { .. })
    }
}
