//! Makes it safe to write over tensors. A scatter takes the memory of its first operand, and an aliased output that of
//! its input. Control edges put whatever else reads the old value in earlier steps.

use super::prepare::copy;
use super::storage;
use crate::graph::{Graph, Node, NodeId, Op};
use crate::schedule::Failure;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// For a [prepared](super::prepared) graph. It fails if an alias cannot be honoured.
pub(in crate::schedule) fn in_place(graph: Graph) -> Result<Graph, Failure> {
    if graph.aliases.is_empty() && !graph.nodes.iter().any(is_scatter) {
        return Ok(graph);
    }
    let graph = with_own_bases(with_scans_copied(graph).ordered());
    // Two updates that each read what the other overwrites cannot both wait for the other's end.
    with_edges(graph.clone(), Waiting::ForWholeChains).or_else(|_| with_edges(graph, Waiting::ForReaders))
}

/// What an update waits for, which then has to be stored.
#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    /// The nodes that read the old value.
    ForReaders,
    /// The end of the elementwise work that follows each of those, which is mostly stored anyway.
    ForWholeChains,
}

fn with_edges(mut graph: Graph, waiting: Waiting) -> Result<Graph, Failure> {
    for (output, input) in graph.aliases.clone() {
        let refusal = |why: String| Failure::Alias(format!("the alias {output}={input} cannot be honoured: {why}"));
        let (result, old) = graph.alias_ends(&output, &input).map_err(|error| refusal(error.to_string()))?;
        let writer = first_writer(&graph, result, old);
        let overwrite = Overwrite::new(&graph, old, writer);
        let mut earlier = overwrite.earlier_steps().map_err(refusal)?;
        if waiting == Waiting::ForWholeChains {
            earlier = overwrite.ends_of_chains(earlier);
        }
        let is_in_order = earlier.iter().all(|&id| id < writer);
        graph.nodes[writer.index()].after.extend(earlier);
        if !is_in_order {
            graph = graph.ordered();
        }
    }
    Ok(graph)
}

/// The nodes that are written over other tensors.
pub(super) fn overwriters(graph: &Graph) -> Vec<NodeId> {
    let scatters = ids(graph).filter(|&id| is_scatter(&graph[id]));
    scatters.chain(aliases(graph).map(|(result, old)| first_writer(graph, result, old))).collect()
}

/// Those of them that write every element, each with the input that it replaces.
pub(super) fn whole_updates(graph: &Graph) -> FxHashMap<NodeId, NodeId> {
    let is_last = |&(result, old): &(NodeId, NodeId)| first_writer(graph, result, old) == storage(graph, result);
    let updates = aliases(graph).filter(is_last).map(|(result, old)| (storage(graph, result), old));
    updates.filter(|(new, _)| !is_scatter(&graph[*new])).collect()
}

fn ids(graph: &Graph) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
    (0..graph.nodes.len() as u32).map(NodeId)
}

fn is_scatter(node: &Node) -> bool {
    matches!(node.op, Op::Scatter { .. })
}

fn aliases(graph: &Graph) -> impl Iterator<Item = (NodeId, NodeId)> {
    graph.aliases.iter().filter_map(|(output, input)| graph.alias_ends(output, input).ok())
}

/// The tensors that one buffer holds in turn, from `last` back through scatters.
fn holders(graph: &Graph, last: NodeId) -> impl Iterator<Item = NodeId> {
    let before = |&id: &NodeId| is_scatter(&graph[id]).then(|| storage(graph, graph[id].operands[0]));
    std::iter::successors(Some(storage(graph, last)), before)
}

/// The first node that writes the buffer of `result`, which starts out as the input `old`.
fn first_writer(graph: &Graph, result: NodeId, old: NodeId) -> NodeId {
    let first = holders(graph, result).filter(|&id| id != old).last().expect("an output has a node of its own");
    if matches!(graph[first].op, Op::LibraryResult { .. }) { graph[first].operands[0] } else { first }
}

/// A scan's kernel may read its terms more than once, so an aliased result takes its place only afterwards.
fn with_scans_copied(mut graph: Graph) -> Graph {
    for at in 0..graph.outputs.len() {
        let result = graph.outputs[at].node;
        let is_aliased = graph.aliases.iter().any(|(output, _)| **output == *graph.outputs[at].name);
        if is_aliased && matches!(graph[storage(&graph, result)].op, Op::Scan { .. }) {
            let name = format!("{}.placed", graph[result].name);
            let copied = copy(&mut graph, result, &name);
            graph.nodes[copied.index()].origin = graph[result].origin.clone();
            graph.outputs[at].node = copied;
        }
    }
    graph
}

/// Gives each scatter a tensor that it may change, and that is complete before it starts.
fn with_own_bases(mut graph: Graph) -> Graph {
    let mut uses = vec![0; graph.nodes.len()];
    let outputs = graph.outputs.iter().map(|output| &output.node);
    graph.nodes.iter().flat_map(|node| &node.operands).chain(outputs).for_each(|id| uses[id.index()] += 1);
    // From the last, so that a scatter knows whether the later ones keep its buffer.
    for id in ids(&graph).rev() {
        if !is_scatter(&graph[id]) {
            continue;
        }
        let base = graph[id].operands[0];
        let holder = storage(&graph, base);
        let mut views = std::iter::successors(Some(base), |&view| (view != holder).then(|| graph[view].operands[0]));
        let is_own = match graph[holder].op {
            Op::Input(_) => {
                aliases(&graph).any(|(result, old)| old == holder && holders(&graph, result).any(|it| it == id))
            }
            Op::Constant(_) => false,
            _ => views.all(|view| uses[view.index()] == 1),
        };
        let mut earlier = holder;
        if !is_own {
            let name = format!("{}.before", graph[id].name);
            earlier = copy(&mut graph, base, &name);
            graph.nodes[earlier.index()].origin = graph[id].origin.clone();
            graph.nodes[id.index()].operands[0] = earlier;
        }
        graph.nodes[id.index()].after.push(earlier);
    }
    graph.ordered()
}

/// One node that writes into the memory of an input.
struct Overwrite<'a> {
    graph: &'a Graph,
    old: NodeId,
    writer: NodeId,
    /// By node: whether it reads the input only at the position that the writer is about to write.
    is_in_step: Vec<bool>,
    /// By node: whether it needs the writer.
    is_later: Vec<bool>,
}

impl<'a> Overwrite<'a> {
    fn new(graph: &'a Graph, old: NodeId, writer: NodeId) -> Self {
        let mut leads_to_writer = vec![false; graph.nodes.len()];
        leads_to_writer[writer.index()] = true;
        for id in ids(graph).rev() {
            if leads_to_writer[id.index()] && keeps_offsets(graph, id) {
                graph[id].operands.iter().for_each(|operand| leads_to_writer[operand.index()] = true);
            }
        }
        let mut is_in_step: Vec<bool> = Vec::new();
        let mut is_later: Vec<bool> = Vec::new();
        for id in ids(graph) {
            let node = &graph[id];
            let carries_on = keeps_offsets(graph, id) && node.operands.iter().any(|it| is_in_step[it.index()]);
            is_in_step.push(id == old || leads_to_writer[id.index()] && carries_on);
            is_later.push(id == writer || node.predecessors().any(|it| is_later[it.index()]));
        }
        Self { graph, old, writer, is_in_step, is_later }
    }

    /// The nodes that must be in memory before the writer starts, or why no order will do.
    fn earlier_steps(&self) -> Result<BTreeSet<NodeId>, String> {
        let graph = self.graph;
        let mut earlier = BTreeSet::new();
        // By node: whether it is the input, or a view of it.
        let mut shows_old = vec![false; graph.nodes.len()];
        shows_old[self.old.index()] = true;
        for id in ids(graph) {
            let node = &graph[id];
            let skipped = usize::from(id == self.writer && is_scatter(node));
            for &operand in &node.operands[skipped..] {
                if !shows_old[operand.index()] {
                    // It must not be computed again from what has been overwritten.
                    let leaves =
                        self.is_in_step[operand.index()] && operand != self.writer && !self.is_in_step[id.index()];
                    earlier.extend(leaves.then(|| storage(graph, operand)));
                } else if node.op.is_view() && id != self.writer {
                    shows_old[id.index()] = true;
                } else {
                    earlier.extend(self.before_reading(id, storage(graph, operand))?);
                }
            }
        }
        let stored_views = graph.outputs.iter().map(|output| storage(graph, output.node));
        earlier.extend(stored_views.filter(|id| shows_old[id.index()]));
        match earlier.iter().find(|id| self.is_later[id.index()]) {
            Some(&id) => Err(format!(
                "`{}` needs the old `{}` after `{}` has overwritten it; read the new value there, or drop the alias",
                graph[id].origin, graph[self.old].name, graph[self.writer].origin
            )),
            None => Ok(earlier),
        }
    }

    /// Follows each node through single elementwise users, as far as those can come before the writer.
    fn ends_of_chains(&self, starts: BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        let graph = self.graph;
        if starts.is_empty() {
            return starts;
        }
        let mut users: Vec<Vec<NodeId>> = vec![Vec::new(); graph.nodes.len()];
        for id in ids(graph) {
            graph[id].operands.iter().for_each(|operand| users[operand.index()].push(id));
        }
        // An output counts as its own user, which ends a chain.
        graph.outputs.iter().for_each(|output| users[output.node.index()].push(output.node));
        let next = |&id: &NodeId| {
            let &[user] = &users[id.index()][..] else { return None };
            let is_free = !self.is_later[user.index()] && !self.is_in_step[user.index()];
            let is_elementwise = graph[id].op.keeps_positions() && graph[user].op.keeps_positions();
            (user != id && is_free && is_elementwise).then_some(user)
        };
        starts.into_iter().filter_map(|start| std::iter::successors(Some(start), next).last()).collect()
    }

    /// What has to come before the writer, given that `reader` reads `source`: the input, or a view that moves it.
    fn before_reading(&self, reader: NodeId, source: NodeId) -> Result<Option<NodeId>, String> {
        let graph = self.graph;
        if reader != self.writer && !self.is_in_step[reader.index()] {
            return Ok(Some(reader));
        }
        if source != self.old {
            return Ok(Some(source));
        }
        if self.is_in_step[reader.index()] {
            return Ok(None);
        }
        Err(format!(
            "`{}` would overwrite elements of `{}` that it still has to read; drop the alias",
            graph[reader].origin, graph[self.old].name
        ))
    }
}

/// Whether each element comes from the same offset of every operand.
fn keeps_offsets(graph: &Graph, id: NodeId) -> bool {
    let node = &graph[id];
    match &node.op {
        Op::Slice { steps, .. } => graph[node.operands[0]].shape == node.shape && steps.iter().all(|&step| step == 1),
        op => op.keeps_positions() || *op == Op::Reshape,
    }
}
