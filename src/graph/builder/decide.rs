//! Choices that depend on symbolic sizes. Each is made for the example sizes, and the launch checks that it still holds.

use super::Builder;
use crate::graph::error::Result;
use crate::graph::expr::Atom;
use crate::graph::{Dims, Expr, Graph, Requirement};

impl Builder {
    /// Tells the sizes that the graph is likely to run at, and the rules that the user gives for all sizes.
    pub(in crate::graph) fn expect_sizes(&mut self, example: Dims, rules: Vec<Requirement>) {
        self.folder.example = Some(example);
        self.rules = rules;
    }

    /// The value of `size` at the example sizes. It serves a choice between forms, and fixes nothing.
    pub(in crate::graph) fn peek_size(&self, size: &Expr) -> Option<i64> {
        size.eval(&|name| self.folder.example.as_ref()?.get(name).copied())
    }

    /// Whether a condition on sizes, which is 0 or 1, holds at all sizes that the rules and requirements leave.
    pub(in crate::graph) fn proven(&self, condition: &Expr) -> Option<bool> {
        let requirements = [&self.rules[..], &self.graph.requirements].concat();
        let ranges = Graph { requirements, ..Graph::default() }.ranges();
        let proves = |holds: bool| inequalities(condition, holds).iter().all(|(low, high)| ranges.prove(low, high));
        [true, false].into_iter().find(|&holds| proves(holds))
    }

    /// Lets the launch check that a condition on sizes comes out as `holds`.
    pub(in crate::graph) fn require_outcome(&mut self, condition: &Expr, holds: bool) -> Result<()> {
        inequalities(condition, holds).into_iter().try_for_each(|(low, high)| self.require(low, high))
    }
}

/// What it takes for `condition` to come out as `holds`, as plain `low <= high` that a message can show.
fn inequalities(condition: &Expr, holds: bool) -> Vec<(Expr, Expr)> {
    let mut pending = vec![if holds { condition - 1 } else { -condition.clone() }];
    let mut inequalities = Vec::new();
    while let Some(slack) = pending.pop() {
        match opened(&slack) {
            Some(parts) => pending.extend(parts),
            None => {
                let high = Expr::sum(slack.monomials().filter(|term| term.coefficient > 0).map(Expr::from));
                inequalities.push((&high - slack, high));
            }
        }
    }
    inequalities
}

/// `slack >= 0` as simpler claims of that form, if it has a `min` or `max` to open.
fn opened(slack: &Expr) -> Option<Vec<Expr>> {
    let [term] = slack.terms() else { return None };
    let (a, b, needs_both) = match &term.factors[..] {
        [Atom::Min(a, b)] => (a, b, term.coefficient > 0),
        [Atom::Max(a, b)] => (a, b, term.coefficient < 0),
        _ => return None,
    };
    let mut parts = Vec::from([a, b].map(|part| part * term.coefficient + slack.constant_term()));
    if !needs_both {
        parts.retain(|part| !(part + 1).never_exceeds(&Expr::ZERO));
    }
    (needs_both || parts.len() == 1).then_some(parts)
}
