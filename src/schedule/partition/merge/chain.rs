//! Joins a matrix product to the softmax that it reads, and to the product before that: attention.
//!
//! No two of the three can share a kernel alone, so they are merged at once. The merge is made wherever the back end
//! can run it, since the scores grow with the square of a length that may be unknown.

use super::{Cluster, ClusterId, Merger};
use crate::analysis::lower::Form;
use crate::graph::{NodeId, Op, UnaryOp};
use crate::schedule::partition::prices::Scale;

/// The softmax and what leads up to it may be in a few clusters.
const MOST_LINKS: usize = 5;

impl Merger<'_, '_> {
    /// `product` holds a matrix product alone. Returns whether it now holds the whole chain.
    pub(super) fn join_chain(&mut self, product: ClusterId) -> bool {
        let takes_exponentials = |&id: &ClusterId| {
            let unit = &self.clusters[id].unit;
            !unit.multiplies(self.graph) && unit.members.iter().any(|&id| self.graph[id].op == Op::Unary(UnaryOp::Exp))
        };
        let softmax = self.waits_for(&self.clusters[product]).find(takes_exponentials);
        let may_join = self.rules.fusion.joins_attention(&self.graph[self.clusters[product].unit.stored[0]].origin);
        let chain = softmax.filter(|_| may_join).and_then(|softmax| self.chain(product, softmax));
        let Some((links, chain)) = chain else { return false };
        let size = self.prices.size_for(&chain.unit, Scale::Large);
        let runs = self.prices.bound(&chain.unit, true).is_ok() && self.prices.estimate(&chain.unit, size).is_ok();
        if runs {
            self.replace(product, &links[1..], chain);
        }
        runs
    }

    /// Whether a part of attention would have to store what `other` does, such as a mask that later layers read too. It
    /// could then not join the other parts.
    pub(super) fn burdens_attention(&self, [part, other]: [&Cluster; 2], both: &Cluster) -> bool {
        let follows_scores = |id: &NodeId| self.surroundings[id.index()].follows_scores;
        let is_in_chain =
            |id: &NodeId| follows_scores(id) && self.rules.fusion.joins_attention(&self.graph[*id].origin);
        part.unit.stored.iter().any(is_in_chain)
            && other.unit.stored.iter().any(|id| !follows_scores(id) && both.unit.stored.contains(id))
    }

    /// Follows the latest producer back from `softmax` to a product. Nothing else may need what is on the way.
    fn chain(&self, product: ClusterId, softmax: ClusterId) -> Option<(Vec<ClusterId>, Cluster)> {
        let mut links = vec![product, softmax];
        while !self.clusters[*links.last()?].unit.multiplies(self.graph) {
            let earlier = links[1..].iter().flat_map(|&link| self.waits_for(&self.clusters[link]));
            let latest = earlier.filter(|id| !links.contains(id)).max_by_key(|&id| (self.clusters[id].level, id))?;
            if !self.clusters[latest].is_kernel() || links.len() == MOST_LINKS {
                return None;
            }
            links.push(latest);
        }
        let mut chain = self.combined(&links).and_then(Cluster::within_limits).ok()?;
        chain.unit.form = Form::Chain;
        chain.ceiling = usize::MAX;
        (chain.unit.stored == self.clusters[product].unit.stored).then_some((links, chain))
    }
}
