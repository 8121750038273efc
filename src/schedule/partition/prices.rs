//! What a unit costs: a *bound* from the device's peak rates, which is quick, and the back end's *estimate*.
//! Both are remembered by fingerprint.

use super::fingerprint::{Fingerprint, Fingerprinter};
use super::{Boundary, Planner, Unit};
use crate::analysis::cost::{Assumed, Rates, operations, traffic};
use crate::analysis::lower::{Obstacle, lower};
use crate::graph::{Expr, Graph, NodeId, Op, Ranges};
use crate::schedule::{Backend, Failure};
use rustc_hash::FxHashMap;

/// How large a unit's largest tensor is taken to be, where its dimensions are not bound.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    /// Launches outweigh the work.
    Small = 1 << 16,
    /// What a gather can touch may still fit on the chip.
    Medium = 1 << 21,
    /// The work outweighs the launches.
    Large = 1 << 24,
}

/// Below this size, axes become trivial or too short to stand for others.
const LEAST_SIZE: i64 = 4;

impl Scale {
    /// The size for the unbound dimensions that brings `unit` to this scale. All scales agree if there are none.
    pub fn size_for(self, graph: &Graph, unit: &Unit, ranges: &Ranges) -> i64 {
        let mut counts: Vec<Expr> = unit.members.iter().map(|&id| graph[id].elements()).collect();
        counts.extend(unit.reads(graph).iter().map(|&id| graph[id].elements()));
        counts.retain(|count| count.as_const().is_none());
        let most = self as i64;
        let fits = |size: i64| counts.iter().all(|count| Assumed { size, ranges }.count(count) <= most as f64);
        let mut size = LEAST_SIZE;
        while !counts.is_empty() && size < most && fits(2 * size) {
            size *= 2;
        }
        size
    }
}

/// No schedule of the unit is faster than this.
#[derive(Clone, Copy)]
pub(super) struct LeastCost {
    pub us: f64,
    pub bytes: f64,
    pub nests: usize,
}

/// An obstacle, and the position among the members of the node that it concerns.
type Blame = (Obstacle, usize);

pub(super) struct Prices<'a> {
    graph: &'a Graph,
    planner: Planner<'a>,
    pub rates: Rates,
    fingerprinter: Fingerprinter<'a>,
    bound_sizes: Assumed<'a>,
    bounds: FxHashMap<(Fingerprint, bool), Result<LeastCost, Blame>>,
    estimates: FxHashMap<(Fingerprint, i64), Result<f64, Boundary>>,
    /// The first failure that is no reason to group otherwise, but a fault of ours.
    fault: Option<Failure>,
}

impl<'a> Prices<'a> {
    /// Bounds take the unbound dimensions to be about `bound_size`.
    pub fn new(graph: &'a Graph, planner: Planner<'a>, bound_size: i64) -> Self {
        Self {
            graph,
            planner,
            rates: planner.backend.rates(),
            fingerprinter: Fingerprinter::new(graph, planner.fusion),
            bound_sizes: Assumed { size: bound_size, ranges: planner.ranges },
            bounds: FxHashMap::default(),
            estimates: FxHashMap::default(),
            fault: None,
        }
    }

    /// Fails if any estimate met a fault, since what was decided from it cannot be trusted.
    pub fn finish(self) -> Result<(), Failure> {
        self.fault.map_or(Ok(()), Err)
    }

    pub fn backend(&self) -> &dyn Backend {
        self.planner.backend
    }

    pub fn size_for(&self, unit: &Unit, scale: Scale) -> i64 {
        scale.size_for(self.graph, unit, self.planner.ranges)
    }

    pub fn fingerprint(&self, unit: &Unit) -> Fingerprint {
        self.fingerprinter.of(unit)
    }

    /// Fails if the unit cannot be lowered, or is on trial and too intricate.
    pub fn bound(&mut self, unit: &Unit, is_on_trial: bool) -> Result<LeastCost, Boundary> {
        if let Some(bound) = self.elementwise_bound(unit) {
            return Ok(bound);
        }
        let key = (self.fingerprint(unit), is_on_trial);
        let bound = self.bounds.get(&key).copied().unwrap_or_else(|| self.lowered_bound(unit, is_on_trial));
        self.bounds.insert(key, bound);
        let boundary = |(obstacle, at): Blame| {
            let node = self.graph[unit.members[at]].origin.clone();
            Boundary::Loops { obstacle, node }
        };
        bound.map_err(boundary)
    }

    /// For a unit that has a bound. Fails if the back end refuses it; a fault is kept for [`Self::finish`].
    pub fn estimate(&mut self, unit: &Unit, size: i64) -> Result<f64, Boundary> {
        let key = (self.fingerprint(unit), size);
        if let Some(known) = self.estimates.get(&key) {
            return known.clone();
        }
        let estimate = match self.ask_the_back_end(unit, size) {
            Ok(us) => Ok(us),
            Err(Failure::NoRoom { room, .. }) => Err(Boundary::NoRoom(room)),
            Err(Failure::NoSkeleton(need)) => Err(Boundary::NoSkeleton(need)),
            Err(fault @ (Failure::Hint(_) | Failure::Alias(_) | Failure::Internal(_))) => {
                self.fault.get_or_insert(fault);
                Ok(f64::INFINITY)
            }
        };
        self.estimates.insert(key, estimate.clone());
        estimate
    }

    fn ask_the_back_end(&self, unit: &Unit, size: i64) -> Result<f64, Failure> {
        let (kernel, _) = unit.lowered(self.graph, self.planner.fusion)?;
        if kernel.nests.is_empty() {
            return Ok(0.0);
        }
        let sizes = Assumed { size, ranges: self.planner.ranges };
        self.planner.backend.estimate(&kernel, sizes, &self.planner.fusion.settings(&unit.origins(self.graph)))
    }

    pub fn bytes_of(&self, id: NodeId) -> f64 {
        self.elements_of(id) * self.graph[id].dtype.bytes() as f64
    }

    fn elements_of(&self, id: NodeId) -> f64 {
        self.bound_sizes.count(&self.graph[id].elements())
    }

    fn lowered_bound(&self, unit: &Unit, is_on_trial: bool) -> Result<LeastCost, Blame> {
        let lowered = lower(self.graph, unit.group(is_on_trial), self.planner.fusion.strict_rounding);
        let (nests, signature) =
            lowered.map_err(|why| (why.obstacle, unit.members.binary_search(&why.node).unwrap_or(0)))?;
        let mut bound = LeastCost { us: self.rates.launch_us, bytes: 0.0, nests: nests.len() };
        for nest in &nests {
            let bytes = traffic(nest, &signature.args, self.bound_sizes);
            bound.bytes += bytes;
            bound.us += self.rates.work_us(bytes, operations(nest, self.bound_sizes));
        }
        Ok(bound)
    }

    /// Elementwise nodes of one shape always lower to one nest, so they need not be lowered to be priced.
    fn elementwise_bound(&self, unit: &Unit) -> Option<LeastCost> {
        let graph = self.graph;
        let first = *unit.stored.first()?;
        let weight = |id: &NodeId| match graph[*id].op {
            Op::Unary(op) => Some(op.weight()),
            Op::Binary(op) => Some(op.weight()),
            Op::Fill(_) | Op::Broadcast | Op::Reshape => Some(0.0),
            ref op => op.keeps_positions().then_some(1.0),
        };
        let operations = unit.members.iter().map(weight).sum::<Option<f64>>()? * self.elements_of(first);
        if unit.stored.iter().any(|&id| graph[id].shape != graph[first].shape) {
            return None;
        }
        let bytes = unit.reads(graph).iter().chain(&unit.stored).map(|&id| self.bytes_of(id)).sum();
        Some(LeastCost { us: self.rates.launch_us + self.rates.work_us(bytes, operations), bytes, nests: 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::LoadOptions;
    use crate::schedule::{Dimensions, Fusion, Kernel, KernelSettings, plan};

    /// Answers every estimate with this failure.
    struct Failing(Failure);

    impl Backend for Failing {
        type Schedule = ();

        fn rates(&self) -> Rates {
            Rates {
                multiplications_per_us: [1.0; 3],
                bytes_per_us: 1e6,
                operations_per_us: 1e7,
                launch_us: 2.0,
                dots: None,
                matrix_types: &[],
                widens_weights: false,
                stores_after_last_read: false,
                has_free_addressing: false,
                short_row_bytes: None,
                abilities: crate::graph::expand::Abilities::PLAIN,
                skinny_lines: None,
            }
        }

        fn estimate(&self, _: &Kernel, _: Assumed, _: &KernelSettings) -> Result<f64, Failure> {
            Err(self.0.clone())
        }

        fn schedule(&self, _: &Kernel, _: &Dimensions, _: &KernelSettings) -> Result<(), Failure> {
            Ok(())
        }
    }

    #[test]
    fn a_refusal_parts_two_kernels_but_a_fault_ends_the_plan() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/skeletons/across_rows.json");
        let graph = Graph::load(path, &LoadOptions::default()).unwrap();
        let fusion = Fusion { enabled: true, ..Fusion::default() };
        let planned = |failure| plan(&graph, &fusion, &Failing(failure)).map(|(program, _)| program.steps.len());
        assert_eq!(planned(Failure::NoSkeleton("more")), Ok(2));
        let fault = Failure::Internal("a broken rule".into());
        assert_eq!(planned(fault.clone()), Err(fault));
    }
}
