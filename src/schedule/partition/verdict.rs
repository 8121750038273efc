//! Whether two units should become one, and in which form.
//!
//! Where the bounds favour a flat merge it is made on trust, since half a softmax may cost more than the whole; settling
//! checks the finished unit. Every other merge is put to the back end at once.

use super::prices::{LeastCost, Prices, Scale};
use super::{Boundary, Unit};
use crate::analysis::lower::{Form, Obstacle};
use crate::graph::{Graph, NodeId};

/// Unrelated kernels share a launch while they take less than this many launch times.
const SMALL: f64 = 4.0;
const MOST_NESTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Producer,
    /// They read the same tensor.
    Sibling,
    Stranger,
}

#[derive(Clone, Copy)]
pub(super) struct Party<'a> {
    pub unit: &'a Unit,
    pub reads: &'a [NodeId],
    /// Whether it holds more than one cone.
    pub is_merged: bool,
}

pub(super) fn is_small(side: Party, prices: &mut Prices) -> bool {
    prices.bound(side.unit, side.is_merged).is_ok_and(|bound| bound.us < SMALL * prices.rates.launch_us)
}

/// The form in which `both` beats its two sides, or why there is none.
pub(super) fn judged(
    graph: &Graph,
    sides: [Party; 2],
    both: &Unit,
    relation: Relation,
    prices: &mut Prices,
) -> Result<Form, Boundary> {
    let first = prices.bound(sides[0].unit, sides[0].is_merged)?;
    let second = prices.bound(sides[1].unit, sides[1].is_merged)?;
    let mut trial = MergeTrial { graph, sides, bounds: [first, second], relation, prices };

    if both.multiplies(graph) {
        return trial.with_products(both);
    }
    // A side that needed a tree still does.
    let is_flat = sides.iter().all(|side| side.unit.form == Form::Flat);
    if !is_flat {
        return trial.of(&Unit { form: Form::Tree, ..both.clone() });
    }
    let why = match trial.of(both) {
        Ok(form) => return Ok(form),
        Err(why) => why,
    };
    let is_intricate = matches!(why, Boundary::Loops { obstacle: Obstacle::TooIntricate, .. });
    if relation == Relation::Stranger || is_intricate || both.reductions(graph).next().is_none() {
        return Err(why);
    }
    match trial.of(&Unit { form: Form::Tree, ..both.clone() }) {
        // Where no tree can hold them either, the flat nest's obstacle is the plainer one.
        Err(Boundary::Loops { .. } | Boundary::TooLarge) => Err(why),
        tree => tree,
    }
}

struct MergeTrial<'a, 'p> {
    graph: &'a Graph,
    sides: [Party<'a>; 2],
    bounds: [LeastCost; 2],
    relation: Relation,
    prices: &'a mut Prices<'p>,
}

impl MergeTrial<'_, '_> {
    fn of(&mut self, both: &Unit) -> Result<Form, Boundary> {
        let fused = self.prices.bound(both, true)?;
        if fused.nests > MOST_NESTS {
            return Err(Boundary::TooLarge);
        }
        let apart_us = self.bounds[0].us + self.bounds[1].us;
        let looks_faster = fused.us <= apart_us;
        let is_worth_a_look = match self.relation {
            Relation::Producer => true,
            Relation::Sibling => {
                looks_faster && (self.saves_bytes(fused) || self.saves_loops(fused) || self.splits_a_tensor(both))
            }
            Relation::Stranger => looks_faster && is_small(self.sides[0], self.prices),
        };
        if !is_worth_a_look {
            return Err(Boundary::Cost { apart: apart_us, fused: fused.us });
        }
        if !looks_faster || both.form == Form::Tree {
            self.ask_the_back_end(both)?;
        }
        Ok(both.form)
    }

    /// The bounds know nothing of a matrix unit, so the back end alone decides.
    fn with_products(&mut self, both: &Unit) -> Result<Form, Boundary> {
        let each_multiplies = self.sides.iter().all(|side| side.unit.multiplies(self.graph));
        let is_related = self.relation == Relation::Producer || self.relation == Relation::Sibling && each_multiplies;
        if !is_related {
            return Err(Boundary::NoSkeleton("other work beside a matrix product"));
        }
        let is_chain = self.sides.iter().any(|side| side.unit.form == Form::Chain);
        let both = &Unit { form: if is_chain { Form::Chain } else { Form::Flat }, ..both.clone() };
        if self.prices.bound(both, true)?.nests > MOST_NESTS {
            return Err(Boundary::TooLarge);
        }
        self.ask_the_back_end(both).map(|()| both.form)
    }

    fn saves_bytes(&self, fused: LeastCost) -> bool {
        let [a, b] = self.bounds.map(|bound| bound.bytes);
        fused.bytes < a + b - 0.1 * a.min(b)
    }

    fn saves_loops(&self, fused: LeastCost) -> bool {
        self.prices.backend().gains_from_shared_loops() && fused.nests < self.bounds[0].nests + self.bounds[1].nests
    }

    /// Whether the two copy different parts of one large tensor, as in a split into Q, K and V.
    fn splits_a_tensor(&self, both: &Unit) -> bool {
        let smaller = self.bounds[0].bytes.min(self.bounds[1].bytes);
        let mut shared = self.sides[0].reads.iter().filter(|read| self.sides[1].reads.contains(read));
        shared.any(|&read| self.prices.bytes_of(read) >= smaller / 2.0) && both.reductions(self.graph).next().is_none()
    }

    fn ask_the_back_end(&mut self, both: &Unit) -> Result<(), Boundary> {
        let size = self.prices.size_for(both, Scale::Large);
        let fused = self.prices.estimate(both, size)?;
        let estimate = |side: &Party| self.prices.estimate(side.unit, size).unwrap_or(f64::INFINITY);
        let apart: f64 = self.sides.iter().map(estimate).sum();
        if fused <= apart { Ok(()) } else { Err(Boundary::Cost { apart, fused }) }
    }
}
