//! Makes symbolic sizes agree.
//!
//! Where an operator needs two sizes to be equal, one is rewritten to the other all through the graph, and a
//! requirement records it for the launch to check. Later stages can then compare sizes with `==`.

use super::{Builder, Value};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::expr::Atom;
use crate::graph::{Expr, Requirement, limits};

impl Builder {
    /// Records that `low <= high` must hold.
    pub(in crate::graph) fn require(&mut self, low: Expr, high: Expr) -> Result<()> {
        ensure!(!(&high + 1).never_exceeds(&low), "it needs {low} <= {high}, which never holds");
        let recorded = self.graph.requirements.iter().any(|it| it.low == low && it.high == high);
        if !recorded && !low.never_exceeds(&high) {
            let most = limits::REQUIREMENTS;
            ensure!(
                self.graph.requirements.len() < most,
                "over {most} conditions relate the sizes; bind some with --dim"
            );
            let origin = self.origin.clone().unwrap_or_default();
            self.graph.requirements.push(Requirement { low, high, origin });
        }
        Ok(())
    }

    pub(in crate::graph) fn require_equal(&mut self, a: &Expr, b: &Expr) -> Result<()> {
        self.require(a.clone(), b.clone())?;
        self.require(b.clone(), a.clone())
    }

    /// Makes `a` and `b` the same expression, in the graph and in the caller's `held` sizes. False if they cannot be
    /// equal.
    pub(in crate::graph) fn unify(&mut self, a: Expr, b: Expr, held: &mut [Expr]) -> Result<bool> {
        if a == b {
            return Ok(true);
        }
        if (&a + 1).never_exceeds(&b) || (&b + 1).never_exceeds(&a) {
            return Ok(false);
        }
        let (atom, replacement) = solutions(&a, &b)
            .into_iter()
            .find(|(atom, replacement)| substitute(&a, atom, replacement) == substitute(&b, atom, replacement))
            .ok_or_else(|| {
                error!("the sizes {a} and {b} must be equal, which cannot be shown; {}", binding_advice([&a, &b]))
            })?;
        let mut rewrite = |expr: &mut Expr| *expr = substitute(expr, &atom, &replacement);
        self.graph.for_each_expr(&mut rewrite);
        held.iter_mut().for_each(rewrite);
        self.folder.forget();
        self.open_folder.forget();
        self.table_folder.forget();
        self.require_equal(&a, &b)?;
        Ok(true)
    }

    /// Unifies two values' sizes on one axis each; `what` says why they must be equal.
    pub(in crate::graph) fn agree(&mut self, a: (Value, usize), b: (Value, usize), what: &str) -> Result<()> {
        let first = self.dim(a.0, a.1);
        let second = self.dim(b.0, b.1);
        let equal = self.unify(first.clone(), second.clone(), &mut [])?;
        ensure!(
            equal,
            "{what}, but the shapes {:?} and {:?} have {first} and {second}",
            self.shape(a.0),
            self.shape(b.0)
        );
        Ok(())
    }

    /// The shape to which all of `shapes` broadcast. A symbol is not taken to be 1: see [`Builder::repeat_ones`].
    pub(in crate::graph) fn common_shape(&mut self, shapes: &[Vec<Expr>]) -> Result<Vec<Expr>> {
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let padded = |shape: &Vec<Expr>| [vec![Expr::ONE; rank - shape.len()], shape.clone()].concat();
        let mut sizes: Vec<Expr> = shapes.iter().flat_map(padded).collect();
        for position in rank..sizes.len() {
            let so_far = sizes[position % rank].clone();
            let next = sizes[position].clone();
            if so_far.is(1) {
                sizes[position % rank] = next;
            } else if !next.is(1) && !self.unify(so_far.clone(), next.clone(), &mut sizes)? {
                let shapes = shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(" and ");
                return Err(error!(
                    "the shapes {shapes} do not broadcast: {so_far} and {next} must be equal, or one be 1"
                ));
            }
        }
        sizes.truncate(rank);
        Ok(sizes)
    }
}

fn substitute(expr: &Expr, atom: &Atom, replacement: &Expr) -> Expr {
    if !expr.any_atom(&mut |found| found == atom) {
        return expr.clone();
    }
    // In `C = 32 * (C / 32)` the quotient acts as a new symbol, so it is left closed.
    let closed = |found: &Atom| !matches!(found, Atom::Symbol(_)) && replacement.any_atom(&mut |part| part == found);
    expr.replace(&|found| {
        if found == atom { Some(replacement.clone()) } else { closed(found).then(|| found.clone().into()) }
    })
}

/// The ways to write `a = b` as `atom = replacement`, best first: no subtraction, and a formula such as `min(S, 512)`
/// goes rather than a symbol.
fn solutions(a: &Expr, b: &Expr) -> Vec<(Atom, Expr)> {
    let difference = a - b;
    let mut solutions = Vec::new();
    for term in difference.terms().iter().rev().filter(|term| term.factors.len() == 1) {
        let rest = Expr::from(term.clone()) - &difference;
        let rest = if term.coefficient < 0 { -rest } else { rest };
        if let Some(replacement) = rest.exact_div(&term.coefficient.saturating_abs().into()) {
            solutions.push((term.factors[0].clone(), replacement));
        }
    }
    solutions.sort_by_key(|(atom, replacement)| (!replacement.never_negative(), matches!(atom, Atom::Symbol(_))));
    solutions
}
