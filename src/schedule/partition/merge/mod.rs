//! Merges cones into units: producers with consumers, siblings that read the same tensor, and small strangers.
//!
//! Every cluster has a level above those of all that it waits for. A merge is made only if the merged cluster still has
//! a level below its consumers', which rules out cycles without a search.

mod chain;
mod weights;

use super::cones::{Anchor, Cone};
use super::dots::{Surroundings, surroundings};
use super::prices::Prices;
use super::verdict::{Party, Relation, is_small, judged};
use super::{Boundary, MOST_NODES, MOST_TENSORS, Rules, Unit, in_place, overwriting, room_taken, storage};
use crate::analysis::lower::Form;
use crate::graph::ids::id_type;
use crate::graph::order::needs_first;
use crate::graph::{Graph, NodeId, Op};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// How many earlier readers of its tensors a cone tries to join.
const MOST_SIBLINGS: usize = 3;

id_type!(
    /// A position in [`Merger::clusters`].
    ClusterId,
    "c"
);

id_type!(
    /// A position in [`Merger::cones`].
    ConeId,
    "cone"
);

/// A unit while it grows. One that was merged into another is left empty.
#[derive(Clone, Default)]
struct Cluster {
    /// It stores the roots that something outside it needs.
    unit: Unit,
    /// None for a library call.
    cones: Vec<ConeId>,
    /// As that of a cone.
    size: usize,
    /// The nodes that it reads, and those that control edges put before it.
    reads: Vec<NodeId>,
    after: Vec<NodeId>,
    level: usize,
    /// The lowest level among its consumers so far.
    ceiling: usize,
}

struct Merger<'a, 'p> {
    graph: &'a Graph,
    rules: Rules<'a>,
    prices: &'a mut Prices<'p>,
    cones: Vec<Cone>,
    clusters: Vec<Cluster>,
    /// For each node, the cluster that writes it.
    writer: Vec<Option<ClusterId>>,
    /// For each node, how many cones read it.
    readers: Vec<usize>,
    /// For each tensor, the root of the latest cone that read it.
    last_reader: FxHashMap<NodeId, NodeId>,
    boundaries: FxHashMap<NodeId, Boundary>,
    /// The quantised weights that the back end may widen, each with the products that read it.
    wide_weights: BTreeMap<NodeId, Vec<NodeId>>,
    /// For each node.
    surroundings: Vec<Surroundings>,
    /// For each node that replaces all of an input, that input.
    whole_updates: FxHashMap<NodeId, NodeId>,
}

/// The units in an order in which they can run, and the reason for each tensor between them.
pub(super) fn merged(
    graph: &Graph,
    rules: Rules,
    cones: Vec<Cone>,
    prices: &mut Prices,
) -> (Vec<Unit>, FxHashMap<NodeId, Boundary>) {
    let mut readers = vec![0; graph.nodes.len()];
    for node in cones.iter().flat_map(|cone| &cone.reads) {
        readers[node.index()] += 1;
    }
    let mut merger = Merger {
        graph,
        rules,
        wide_weights: if prices.rates.widens_weights { weights::wide_weights(graph) } else { BTreeMap::new() },
        surroundings: surroundings(graph),
        whole_updates: in_place::whole_updates(graph),
        prices,
        cones,
        clusters: Vec::new(),
        writer: vec![None; graph.nodes.len()],
        readers,
        last_reader: FxHashMap::default(),
        boundaries: FxHashMap::default(),
    };
    let mut next_cone = 0;
    for (index, node) in graph.nodes.iter().enumerate() {
        let id = NodeId(index as u32);
        match node.op {
            Op::Library(_) => merger.add_call(id),
            Op::LibraryResult { .. } => merger.add_result(id),
            _ if merger.cones.get(next_cone).is_some_and(|cone| cone.root == id) => {
                merger.add_cone(ConeId::new(next_cone));
                next_cone += 1;
            }
            _ => {}
        }
    }
    merger.join_weights();
    merger.merge_strangers();
    let awaited: FxHashSet<NodeId> = merger.clusters.iter().flat_map(|it| it.after.iter().copied()).collect();
    let parts_kernels = |cone: &&Cone| cone.pin != Some(Anchor::ControlEdge) || awaited.contains(&cone.root);
    let pinned = merger.cones.iter().filter(parts_kernels).filter_map(|cone| Some((cone.root, cone.pin?.boundary()?)));
    merger.boundaries.extend(pinned);
    (merger.in_order(), merger.boundaries)
}

impl Cluster {
    fn side(&self) -> Party<'_> {
        Party { unit: &self.unit, reads: &self.reads, is_merged: self.cones.len() > 1 }
    }

    fn within_limits(self) -> Result<Self, Boundary> {
        let is_too_large = self.size > MOST_NODES || self.reads.len() + self.unit.stored.len() > MOST_TENSORS;
        if is_too_large { Err(Boundary::TooLarge) } else { Ok(self) }
    }

    fn is_kernel(&self) -> bool {
        !self.cones.is_empty()
    }
}

impl Merger<'_, '_> {
    fn add_call(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let reads = node.operands.iter().map(|&operand| storage(self.graph, operand)).collect();
        let unit = Unit { members: vec![id], ..Unit::default() };
        let call = self.push(Cluster { unit, reads, after: node.after.clone(), ..Cluster::default() }, id);
        self.announce(call);
    }

    fn add_result(&mut self, id: NodeId) {
        self.writer[id.index()] = self.writer[self.graph[id].operands[0].index()];
        if let Some(call) = self.writer[id.index()] {
            self.clusters[call].unit.members.push(id);
        }
    }

    fn add_cone(&mut self, id: ConeId) {
        let cone = &mut self.cones[id];
        let root = cone.root;
        let reads = cone.reads.clone();
        let members = std::mem::take(&mut cone.members);
        let cluster = Cluster {
            cones: vec![id],
            after: members.iter().flat_map(|&id| self.graph[id].after.iter().copied()).collect(),
            unit: Unit { members, stored: vec![root], form: Form::Flat },
            size: cone.size,
            reads: reads.clone(),
            ..Cluster::default()
        };
        let alone = self.push(cluster, root);
        if self.graph[root].op == Op::Dot && self.join_chain(alone) {
            return self.announce(alone);
        }
        let with_producers = self.join_producers(alone, &reads);
        if self.wide_weights.contains_key(&root) {
            return self.announce(with_producers);
        }
        let mut with_siblings = self.join_siblings(with_producers, root, &reads);
        // Products that share a factor may compute it together, where none could alone.
        let shares_a_factor = self.graph[root].op == Op::Dot && self.prices.rates.skinny_lines.is_some();
        // So may the readers of a producer that each alone would have had to store and to compute again.
        let was_dear = reads.iter().any(|read| matches!(self.boundaries.get(read), Some(Boundary::Cost { .. })));
        if with_siblings != with_producers && (shares_a_factor || was_dear) {
            with_siblings = self.join_producers(with_siblings, &reads);
        }
        self.announce(with_siblings);
    }

    /// Tries the latest producers first. Returns where the cluster ends up.
    fn join_producers(&mut self, mut cluster: ClusterId, reads: &[NodeId]) -> ClusterId {
        let mut producers: Vec<ClusterId> = self.waits_for(&self.clusters[cluster]).collect();
        producers.retain(|&producer| self.clusters[producer].is_kernel());
        producers.sort_unstable_by_key(|&producer| (self.clusters[producer].level, producer));
        producers.dedup();
        for producer in producers.into_iter().rev() {
            match self.merge(producer, cluster, Relation::Producer) {
                Ok(()) => cluster = producer,
                Err(why) => {
                    let passed = reads.iter().filter(|node| self.writer[node.index()] == Some(producer));
                    self.boundaries.extend(passed.map(|&node| (node, why.clone())));
                }
            }
        }
        cluster
    }

    fn join_siblings(&mut self, mut cluster: ClusterId, root: NodeId, reads: &[NodeId]) -> ClusterId {
        let mut tried = Vec::new();
        for &read in reads {
            let sibling = self.last_reader.insert(read, root).and_then(|other| self.writer[other.index()]);
            let Some(sibling) = sibling else { continue };
            if sibling == cluster || tried.contains(&sibling) || tried.len() == MOST_SIBLINGS {
                continue;
            }
            tried.push(sibling);
            if self.merge(sibling, cluster, Relation::Sibling).is_ok() {
                cluster = sibling;
            }
        }
        cluster
    }

    fn merge_strangers(&mut self) {
        // For each level, the cluster that small ones may join.
        let mut open: FxHashMap<usize, ClusterId> = FxHashMap::default();
        for id in ClusterId::all(self.clusters.len()) {
            let cluster = &self.clusters[id];
            if !cluster.is_kernel() || !self.rules.fusion.enabled {
                continue;
            }
            let level = cluster.level;
            let other = *open.entry(level).or_insert(id);
            if other != id
                && is_small(cluster.side(), self.prices)
                && self.merge(other, id, Relation::Stranger).is_err()
            {
                open.insert(level, id);
            }
        }
    }

    fn push(&mut self, mut cluster: Cluster, result: NodeId) -> ClusterId {
        let id = ClusterId::new(self.clusters.len());
        cluster.level = self.level_of(&cluster);
        cluster.ceiling = usize::MAX;
        self.writer[result.index()] = Some(id);
        self.clusters.push(cluster);
        id
    }

    fn waits_for<'s>(&'s self, cluster: &'s Cluster) -> impl Iterator<Item = ClusterId> + 's {
        cluster.reads.iter().chain(&cluster.after).filter_map(|node| self.writer[node.index()])
    }

    fn level_of(&self, cluster: &Cluster) -> usize {
        self.waits_for(cluster).map(|earlier| self.clusters[earlier].level + 1).max().unwrap_or(0)
    }

    /// Tells the clusters that this one waits for that they must stay below it.
    fn announce(&mut self, cluster: ClusterId) {
        let level = self.clusters[cluster].level;
        for earlier in self.waits_for(&self.clusters[cluster]).collect::<Vec<_>>() {
            self.clusters[earlier].ceiling = self.clusters[earlier].ceiling.min(level);
        }
    }

    /// Moves cluster `from` into cluster `into`, if that is legal and pays.
    fn merge(&mut self, into: ClusterId, from: ClusterId, relation: Relation) -> Result<(), Boundary> {
        let mut both = self.union(into, from)?;
        let sides = [self.clusters[into].side(), self.clusters[from].side()];
        both.unit.form = judged(self.graph, sides, &both.unit, relation, self.prices)?;
        let members = &both.unit.members;
        let waits_inside = |id: &NodeId| self.graph[*id].after.iter().any(|it| members.binary_search(it).is_ok());
        let shared = self.read_inside(&both.cones, Anchor::InPlace).chain(members.iter().copied().filter(waits_inside));
        let updates: Vec<_> = shared.filter_map(|new| Some((new, *self.whole_updates.get(&new)?))).collect();
        let rates = &self.prices.rates;
        if !updates.is_empty() && !overwriting::is_safe(self.graph, &both.unit, &updates, self.rules.fusion, rates) {
            return Err(Boundary::InPlace);
        }
        self.replace(into, &[from], both);
        Ok(())
    }

    /// The roots with this anchor among `cones` that others of them read.
    fn read_inside<'s>(&'s self, cones: &'s [ConeId], anchor: Anchor) -> impl Iterator<Item = NodeId> + 's {
        let all = move || cones.iter().map(|&cone| &self.cones[cone]);
        let pinned = all().filter(move |cone| cone.pin == Some(anchor)).map(|cone| cone.root);
        pinned.filter(move |root| all().any(|cone| cone.reads.contains(root)))
    }

    /// Puts `merged` in the place of cluster `into`, and empties the `others` that it holds.
    fn replace(&mut self, into: ClusterId, others: &[ClusterId], merged: Cluster) {
        for &other in others {
            for cone in std::mem::take(&mut self.clusters[other]).cones {
                self.writer[self.cones[cone].root.index()] = Some(into);
            }
        }
        self.clusters[into] = merged;
    }

    fn union(&self, into: ClusterId, from: ClusterId) -> Result<Cluster, Boundary> {
        let [a, b] = [into, from].map(|id| &self.clusters[id]);
        let feeds_a_product = |producer: &Cluster, reader: &Cluster| {
            let is_read = |cone: &Cone| cone.pin == Some(Anchor::Matrix) && reader.reads.contains(&cone.root);
            producer.cones.iter().any(|&cone| is_read(&self.cones[cone])) && self.needs_factors_in_memory(reader)
        };
        if feeds_a_product(a, b) || feeds_a_product(b, a) {
            return Err(Boundary::Matrix);
        }
        let both = self.combined(&[into, from])?;
        if self.burdens_attention([a, b], &both) || self.burdens_attention([b, a], &both) {
            return Err(Boundary::NoSkeleton("to store it from inside attention"));
        }
        if both.level >= both.ceiling {
            return Err(Boundary::StepBetween);
        }
        both.within_limits()
    }

    fn needs_factors_in_memory(&self, cluster: &Cluster) -> bool {
        let mut products = cluster.unit.members.iter().filter(|&&id| self.graph[id].op == Op::Dot);
        let can_compute_factors = self.prices.rates.skinny_lines.is_some();
        products.any(|id| !can_compute_factors || self.surroundings[id.index()].is_in_attention)
    }

    /// The clusters as one, if the user and the control edges allow that.
    fn combined(&self, ids: &[ClusterId]) -> Result<Cluster, Boundary> {
        let parts = || ids.iter().map(|&id| &self.clusters[id]);
        let inside = |node: &NodeId| self.writer[node.index()].is_some_and(|writer| ids.contains(&writer));
        let origin = |cluster: &Cluster| &self.graph[self.cones[cluster.cones[0]].root].origin;
        let is_kept_apart = |other: &Cluster| self.rules.keep_apart(origin(&self.clusters[ids[0]]), origin(other));
        let cones: Vec<ConeId> = parts().flat_map(|part| part.cones.iter().copied()).collect();
        if parts().skip(1).any(is_kept_apart) || self.read_inside(&cones, Anchor::Cut).next().is_some() {
            return Err(Boundary::Requested);
        }
        let multiplies = parts().any(|part| part.unit.multiplies(self.graph));
        if self.read_inside(&cones, Anchor::InPlace).any(|new| multiplies || !self.whole_updates.contains_key(&new)) {
            return Err(Boundary::InPlace);
        }
        let members = joined(parts().map(|part| &part.unit.members));
        let may_stay = |id: &NodeId| {
            let mut edges = self.graph[*id].after.iter().filter(|earlier| inside(earlier));
            edges.all(|&earlier| !multiplies && self.both_read_the_old_value(*id, earlier))
        };
        if !members.iter().all(may_stay) {
            return Err(Boundary::ControlEdge);
        }

        let stored = self.still_needed(joined(parts().map(|part| &part.unit.stored)), &cones);
        let repeats = |part: &Cluster| part.size - room_taken(self.graph, &part.unit.members);
        let mut all = Cluster {
            size: room_taken(self.graph, &members) + parts().map(repeats).sum::<usize>(),
            unit: Unit { members, stored, form: Form::Flat },
            cones,
            reads: joined(parts().map(|part| &part.reads)).into_iter().filter(|node| !inside(node)).collect(),
            after: joined(parts().map(|part| &part.after)).into_iter().filter(|node| !inside(node)).collect(),
            level: 0,
            ceiling: parts().map(|part| part.ceiling).min().unwrap_or(usize::MAX),
        };
        all.level = self.level_of(&all);
        Ok(all)
    }

    /// Whether `update` replaces an input that it reads, as does the cone of `earlier`. One load may then serve both.
    fn both_read_the_old_value(&self, update: NodeId, earlier: NodeId) -> bool {
        let Some(old) = self.whole_updates.get(&update) else { return false };
        let reads_it = |root: NodeId| {
            let found = self.cones.binary_search_by_key(&root, |cone| cone.root);
            found.is_ok_and(|at| self.cones[at].reads.contains(old))
        };
        reads_it(update) && reads_it(earlier)
    }

    /// Those of `roots` that are pinned, or that have readers beside `cones`.
    fn still_needed(&self, roots: Vec<NodeId>, cones: &[ConeId]) -> Vec<NodeId> {
        let mut outside: Vec<usize> = roots.iter().map(|root| self.readers[root.index()]).collect();
        for cone in cones.iter().map(|&cone| &self.cones[cone]) {
            for at in cone.reads.iter().filter_map(|read| roots.binary_search(read).ok()) {
                outside[at] -= 1;
            }
            // A matrix is in memory only for the sake of its readers.
            let pin = cone.pin.filter(|&pin| pin != Anchor::Matrix);
            if let (Some(_), Ok(at)) = (pin, roots.binary_search(&cone.root)) {
                outside[at] += 1;
            }
        }
        roots.into_iter().zip(outside).filter(|(_, readers)| *readers > 0).map(|(root, _)| root).collect()
    }

    /// As near to the graph's order as their needs allow, which keeps intermediates short-lived.
    fn in_order(&mut self) -> Vec<Unit> {
        let order = needs_first(self.clusters.iter().map(|cluster| self.waits_for(cluster).map(ClusterId::index)));
        let units = order.into_iter().map(|at| std::mem::take(&mut self.clusters[at].unit));
        units.filter(|unit| !unit.members.is_empty()).collect()
    }
}

/// The union of sorted lists.
fn joined<'a>(lists: impl Iterator<Item = &'a Vec<NodeId>>) -> Vec<NodeId> {
    let mut nodes: Vec<NodeId> = lists.flatten().copied().collect();
    nodes.sort();
    nodes.dedup();
    nodes
}
