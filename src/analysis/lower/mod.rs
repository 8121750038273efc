//! Lowers a group of nodes to loop nests, or says why they cannot share a kernel.
//!
//! A reduction's operand, or else an output, gives a nest its axes. Other outputs join it where their positions follow
//! one to one, or in a [tree](Form::Tree) where their rows do. The rest get nests of their own, which compute again
//! what they need.

mod evaluate;
mod matrices;
mod outputs;
mod places;
mod position;
mod reductions;
mod rounding;
mod scatter;

use super::loops::{Arg, ArgId, Label, Nest, Store};
use crate::graph::{Expr, Graph, NodeId, Op};
use evaluate::Evaluator;
pub(crate) use matrices::{Use as MatrixUse, matrix_source};
use places::{Places, Seed};
pub(crate) use reductions::is_short;
use rounding::Rounding;
pub(crate) use rounding::picks;
pub(crate) use scatter::walked;
use std::sync::Arc;

/// Why a group cannot be one kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub node: NodeId,
    pub obstacle: Obstacle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    OtherRows,
    NeededElsewhere,
    TooIntricate,
    ScattersResults,
    ScannedEarlier,
}

impl Obstacle {
    fn at(self, node: NodeId) -> Refusal {
        Refusal { node, obstacle: self }
    }

    /// In words, given the name of the user's node.
    pub fn describe(self, node: &str) -> String {
        match self {
            Self::OtherRows => format!("`{node}` reduces other rows than the rest of the kernel"),
            Self::NeededElsewhere => format!("the result of `{node}` is needed in another row"),
            Self::ScattersResults => format!("`{node}` would scatter the results of rows or of a matrix product"),
            Self::ScannedEarlier => format!("the scan `{node}` is needed as an index, or after its row has ended"),
            Self::TooIntricate => format!("`{node}` would be read at too many positions, or through too long an index"),
        }
    }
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
    pub form: Form,
}

/// Which loops a nest may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// One inner loop at most.
    #[default]
    Flat,
    /// Also siblings of other lengths, short loops anywhere, and sums across the rows.
    Tree,
    /// Two matrix products. The second gives the nest its rows, and the first has a loop of its own inside each row.
    Chain,
}

/// The group's nests, which are independent of each other and not yet normalised.
pub(crate) fn lower(graph: &Graph, group: Group, strict_rounding: bool) -> Result<(Vec<Nest>, Signature), Refusal> {
    let mut signature = Signature::default();
    let nests = lower_into(graph, group, strict_rounding, &mut signature)?;
    Ok((nests, signature))
}

/// The same for a group that shares tensors and checks with others. Those that `signature` lacks are added to it.
pub(crate) fn lower_into(
    graph: &Graph,
    group: Group,
    strict_rounding: bool,
    signature: &mut Signature,
) -> Result<Vec<Nest>, Refusal> {
    let rounding = Rounding::of(graph, group, strict_rounding);
    let mut nests = Vec::new();
    let mut taken = Vec::new();
    let mut pending: Vec<NodeId> = group.stored.to_vec();
    pending.retain(|&id| !graph[walked(graph, id)].elements().is(0));
    while let Some(&first) = pending.first() {
        let seed = seed_reduction(graph, group, &pending).map_or(Seed::Output(walked(graph, first)), Seed::Reduction);
        let (builder, places) = Places::around(graph, group.members, seed);
        let mut evaluator = Evaluator::new(graph, group, &rounding, signature, &taken, builder, places);
        let stores = evaluator.outputs(seed, &mut pending)?;
        let (mut builder, reductions) = evaluator.finish(&stores);
        for output in stores {
            let arg = signature.arg(graph, output.node, true);
            let store = Store::plain(arg, output.at.flat(&graph[output.node].shape), output.value);
            builder.nest.stores.push(Store { scatter: output.scatter, ..store });
        }
        let nest = builder.finish();
        let scan = reductions.iter().copied().filter(|&id| matches!(graph[id].op, Op::Scan { .. })).min();
        if let Some(scan) = scan.filter(|_| !nest.uses_scans_at_once()) {
            return Err(Obstacle::ScannedEarlier.at(scan));
        }
        taken.extend(reductions);
        nests.push(nest);
    }
    Ok(nests)
}

/// The reduction whose rows the next nest runs over.
fn seed_reduction(graph: &Graph, group: Group, outputs: &[NodeId]) -> Option<NodeId> {
    let mut needed = needed_reductions(graph, group.members, outputs);
    if group.form == Form::Tree {
        // Short ones can stand anywhere, and rows that are contiguous are the ones to keep on chip.
        needed.retain(|&id| !reductions::is_short(graph, id));
        needed.sort_by_key(|&id| !reductions::runs_along_last_axis(graph, id));
    }
    if group.form == Form::Chain {
        return needed.into_iter().rfind(|&id| graph[id].op == Op::Dot);
    }
    needed.first().copied()
}

/// The reductions among the members that `outputs` need, in order.
fn needed_reductions(graph: &Graph, members: &[NodeId], outputs: &[NodeId]) -> Vec<NodeId> {
    let mut is_needed: Vec<bool> = members.iter().map(|id| outputs.contains(id)).collect();
    let mut reductions = Vec::new();
    for (at, &id) in members.iter().enumerate().rev() {
        if !is_needed[at] || graph[id].elements().is(0) {
            continue;
        }
        if graph[id].op.reduces() {
            reductions.push(id);
        }
        for operand in graph[id].operands.iter().filter_map(|operand| members.binary_search(operand).ok()) {
            is_needed[operand] = true;
        }
    }
    reductions.reverse();
    reductions
}
