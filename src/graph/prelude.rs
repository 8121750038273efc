//! What a launch does before its usual kernels: it works out the sizes that they had better take for dimensions, and
//! repeats the inputs that have a size of 1.

use super::expr::Atom;
use super::repeats::Repeat;
use super::{Expr, Graph, Requirement};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) struct Prelude {
    /// Their results are the last inputs, in this order.
    pub repeats: Vec<Repeat>,
    /// The dimensions that follow from others. Each has the text of its formula for a name, so that any size with one
    /// in it still reads as a formula over the model's own dimensions.
    pub derived: BTreeMap<Arc<str>, Expr>,
    /// The requirements that only planning needs.
    added: std::ops::Range<usize>,
}

impl Graph {
    /// The graph that kernels are planned for. `None` if it has no prelude.
    pub(crate) fn without_prelude(&self) -> Option<(Graph, Prelude)> {
        let pairs: Vec<(Expr, Expr)> = self.requirements.iter().filter_map(Requirement::as_one_or).collect();
        let joints = pairs.iter().map(|(_, wide)| wide).filter(|wide| matches!(wide.as_atom(), Some(Atom::Max(..))));
        let sizes: BTreeSet<Expr> = joints.cloned().chain(self.function_calls()).collect();
        if pairs.is_empty() && sizes.is_empty() {
            return None;
        }
        let mut graph = self.clone();
        let repeats = graph.make_inputs_of_repeats(&pairs);
        let given = self.dims();
        let derived: BTreeMap<Arc<str>, Expr> =
            sizes.into_iter().map(|size| (free_name(&size, &given), size)).collect();
        let dimension = |atom: &Atom| {
            let (name, _) = derived.iter().find(|(_, size)| size.as_atom() == Some(atom))?;
            Some(Expr::symbol(name))
        };
        graph.for_each_expr(&mut |size| *size = size.replace(&dimension));

        // A dimension may now be left only in the formula of another.
        given.iter().for_each(|name| graph.mention(name));
        let ranges = self.ranges();
        for (name, size) in &derived {
            let limit = |most: i64| Requirement { low: Expr::symbol(name), high: most.into(), origin: Arc::default() };
            graph.requirements.extend(ranges.greatest(size).map(limit));
        }
        let added = self.requirements.len()..graph.requirements.len();
        Some((graph.ordered(), Prelude { repeats, derived, added }))
    }

    /// Undoes [`Graph::without_prelude`]. Every node keeps its id.
    pub(crate) fn restore_prelude(&mut self, prelude: &Prelude) {
        self.restore_repeats(&prelude.repeats);
        self.requirements.drain(prelude.added.clone());
        self.for_each_expr(&mut |size| *size = size.bind(&|name| prelude.derived.get(name).cloned()));
    }

    /// Makes `name` one of the graph's dimensions, by a requirement that always holds.
    pub(crate) fn mention(&mut self, name: &str) {
        self.requirements.push(Requirement { low: Expr::ZERO, high: Expr::symbol(name), origin: Arc::default() });
    }

    /// The roots, logarithms and powers in its sizes.
    fn function_calls(&self) -> BTreeSet<Expr> {
        let mut calls = BTreeSet::new();
        self.visit_sizes(&mut |size| {
            size.any_atom(&mut |atom| {
                calls.extend(matches!(atom, Atom::Of(..)).then(|| Expr::from(atom.clone())));
                false
            });
        });
        calls
    }
}

/// A model may call a dimension anything.
fn free_name(size: &Expr, taken: &[String]) -> Arc<str> {
    let mut name = size.to_string();
    while taken.contains(&name) {
        name = format!("({name})");
    }
    name.into()
}
