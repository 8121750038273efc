//! Moves the widening of quantised weights into the kernels that multiply them.
//!
//! That is done last, so that attention and each product's other neighbours are joined as they would be with wide
//! weights. It is done wherever the back end can run it, since the point is to save memory as much as time.

use super::{Cluster, ClusterId, Merger, joined};
use crate::analysis::lower::{Form, MatrixUse, matrix_source};
use crate::graph::{Graph, NodeId, Op};
use crate::schedule::partition::cones::Anchor;
use crate::schedule::partition::prices::Scale;
use crate::schedule::partition::quantised::Weights;
use std::collections::BTreeMap;

/// For each tensor of wide weights, the products that read it.
pub(super) fn wide_weights(graph: &Graph) -> BTreeMap<NodeId, Vec<NodeId>> {
    let mut readers: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
    for (node, id) in graph.nodes.iter().zip((0..).map(NodeId)).filter(|(node, _)| node.op == Op::Dot) {
        let wide = Weights::of(graph, node).and_then(|weights| matrix_source(graph, weights.factor, MatrixUse::Factor));
        if let Some(wide) = wide {
            readers.entry(wide).or_default().push(id);
        }
    }
    readers
}

impl Merger<'_, '_> {
    pub(super) fn join_weights(&mut self) {
        for (wide, products) in std::mem::take(&mut self.wide_weights) {
            let is_alone = |&id: &ClusterId| self.clusters[id].unit.stored == [wide];
            let Some(widening) = self.writer[wide.index()].filter(is_alone) else { continue };
            for product in products {
                let Some(reader) = self.writer[product.index()] else { continue };
                let Some(both) = self.with_widening(reader, widening, wide) else { continue };
                let cones = both.cones.iter().filter(|&&cone| self.cones[cone].reads.contains(&wide));
                self.readers[wide.index()] -= cones.count();
                self.clusters[reader] = both;
            }
            let mut cones = self.clusters[widening].cones.iter().map(|&cone| &self.cones[cone]);
            if self.readers[wide.index()] == 0
                && cones.any(|cone| cone.root == wide && cone.pin == Some(Anchor::Matrix))
            {
                self.clusters[widening] = Cluster::default();
            }
        }
    }

    /// Cluster `reader` with its own copy of the work of `widening`.
    fn with_widening(&mut self, reader: ClusterId, widening: ClusterId, wide: NodeId) -> Option<Cluster> {
        let mut both = self.clusters[reader].clone();
        let added = &self.clusters[widening];
        let origin = |id: &NodeId| &*self.graph[*id].origin;
        let is_apart = self.rules.keep_apart(origin(&wide), origin(both.unit.stored.first()?));
        if is_apart || both.unit.form == Form::Chain || !both.reads.contains(&wide) || !added.after.is_empty() {
            return None;
        }
        both.unit.members = joined([&both.unit.members, &added.unit.members].into_iter());
        both.reads = joined([&both.reads, &added.reads].into_iter());
        both.reads.retain(|&read| read != wide);
        both.size += added.size;
        let both = both.within_limits().ok()?;
        let size = self.prices.size_for(&both.unit, Scale::Large);
        let runs = self.prices.bound(&both.unit, true).is_ok() && self.prices.estimate(&both.unit, size).is_ok();
        runs.then_some(both)
    }
}
