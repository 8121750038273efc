//! Finds the dimensions that may be 1 at launch, though they meet a wider size.
//!
//! It compares two readings of a model. The usual one makes sizes that meet equal, and is what gets compiled. The other
//! keeps them apart, as `max(A, B)`, and so shows all that depends on each. If nothing does but the length of axes along
//! which the work is the same at each position, then repeating the input gives what broadcasting later would.

use super::exposure::exposed_sizes;
use super::stretching;
use crate::graph::expr::Atom;
use crate::graph::{Expr, Graph, Node, NodeId, Requirement};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

type Names = BTreeSet<Arc<str>>;

/// The dimensions of a size that is one of them, or the greatest of several.
pub(in crate::graph) fn members(size: &Expr) -> Option<Names> {
    match size.as_atom()? {
        Atom::Symbol(name) => Some([name.clone()].into()),
        Atom::Max(a, b) => Some(&members(a)? | &members(b)?),
        _ => None,
    }
}

/// The size to which these dimensions broadcast.
pub(in crate::graph) fn joint(names: &Names) -> Expr {
    names.iter().fold(Expr::ZERO, |widest, name| widest.at_least(Expr::symbol(name)))
}

impl Graph {
    /// Whether some node has made a dimension equal to another size.
    pub(in crate::graph) fn has_merged_dims(&self) -> bool {
        let is_mirrored =
            |it: &Requirement| self.requirements.iter().any(|other| other.low == it.high && other.high == it.low);
        let is_a_dim = |it: &Requirement| matches!(it.low.as_atom(), Some(Atom::Symbol(_)));
        self.requirements.iter().any(|it| !it.origin.is_empty() && is_a_dim(it) && is_mirrored(it))
    }

    /// The graph with a repeat for each axis of an input that can have one. `apart` is the other reading of its model.
    pub(in crate::graph) fn with_repeats(self, apart: &Graph) -> Graph {
        let merged = merged_sizes(&self, apart);
        let exposed = exposed_groups(apart, &merged);
        let wide = wide_sizes(&merged, &exposed);
        let general = (!wide.is_empty()).then(|| self.clone().repeated(apart, &wide, &exposed));
        // Joint sizes make formulas longer, which may pass a limit.
        general.filter(|graph| graph.verify().is_ok()).unwrap_or(self)
    }

    fn repeated(mut self, apart: &Graph, wide: &BTreeMap<Arc<str>, Expr>, exposed: &BTreeSet<Names>) -> Graph {
        let meeting_place = |name: &Arc<str>| {
            let mentions = |it: &&Requirement| [&it.low, &it.high].contains(&&Expr::symbol(name));
            let found = self.requirements.iter().filter(|it| !it.origin.is_empty()).find(mentions);
            found.map(|it| it.origin.clone()).unwrap_or_default()
        };
        let mut requirements = Vec::new();
        for (name, size) in wide {
            requirements.push(Requirement::one_or(&Expr::symbol(name), size, meeting_place(name)));
        }
        // Something depends on the joint size of only some dimensions, so they cannot all be 1.
        for group in exposed.iter().filter(|group| group.iter().all(|name| wide.contains_key(name))) {
            let Some(first) = group.first().filter(|&first| joint(group) != wide[first]) else { continue };
            requirements.extend(Requirement::equal(&joint(group), &wide[first], &meeting_place(first)));
        }
        self.for_each_expr(&mut |size| *size = size.bind(&|name| wide.get(name).cloned()));
        self.requirements.extend(requirements);
        let mut seen = BTreeSet::new();
        self.requirements
            .retain(|it| !it.low.never_exceeds(&it.high) && seen.insert((it.low.clone(), it.high.clone())));

        for position in 0..self.inputs.len() {
            let declared = &apart[apart.inputs[position]].shape;
            let is_repeated =
                |&axis: &usize| matches!(declared[axis].as_atom(), Some(Atom::Symbol(name)) if wide.contains_key(name));
            for axis in (0..declared.len()).filter(is_repeated) {
                self.repeat_input(position, axis, &declared[axis]);
            }
        }
        let mut graph = self.ordered();
        graph.name_nodes();
        graph
    }

    /// Gives an axis of an input its own size back. What read the input reads it repeated.
    fn repeat_input(&mut self, position: usize, axis: usize, size: &Expr) {
        let old = self.inputs[position];
        let new = NodeId(self.nodes.len() as u32);
        let mut input = self[old].clone();
        let name: Arc<str> = format!("{}.along{axis}", input.name).into();
        let op = stretching(input.shape.len());
        self.nodes[old.index()] = Node { name: name.clone(), origin: name, op, operands: vec![new], ..input.clone() };
        input.shape[axis] = size.clone();
        self.nodes.push(input);
        self.inputs[position] = new;
    }
}

/// For each dimension that is an axis of an input, the size that the usual reading has for it.
fn merged_sizes(usual: &Graph, apart: &Graph) -> BTreeMap<Arc<str>, Expr> {
    let sizes = |graph: &Graph| graph.inputs.iter().flat_map(|&id| graph[id].shape.clone()).collect::<Vec<_>>();
    let named = |(own, merged): (Expr, Expr)| match own.as_atom()? {
        Atom::Symbol(name) => Some((name.clone(), merged)),
        _ => None,
    };
    sizes(apart).into_iter().zip(sizes(usual)).filter_map(named).collect()
}

/// The groups of dimensions on whose joint size something depends. One that is alone in such a group cannot be repeated.
fn exposed_groups(apart: &Graph, merged: &BTreeMap<Arc<str>, Expr>) -> BTreeSet<Names> {
    let mut groups = BTreeSet::new();
    let sizes: BTreeSet<Expr> = exposed_sizes(apart, merged).into_iter().collect();
    sizes.iter().for_each(|size| collect_groups(size, merged, &mut groups));
    for Requirement { low, high, .. } in &apart.requirements {
        let mut own = BTreeSet::new();
        [low, high].into_iter().for_each(|side| collect_groups(side, merged, &mut own));
        // What holds at the joint size is for the usual reading to check.
        let holds_at_one = |group: &Names| {
            let one = |atom: &Atom| match members(&atom.clone().into()) {
                Some(names) if names == *group => Some(Expr::ONE),
                Some(_) => Some(atom.clone().into()),
                None => None,
            };
            low.replace(&one).never_exceeds(&high.replace(&one))
        };
        groups.extend(own.into_iter().filter(|group| !holds_at_one(group)));
    }
    groups
}

fn collect_groups(size: &Expr, merged: &BTreeMap<Arc<str>, Expr>, groups: &mut BTreeSet<Names>) {
    for atom in size.terms().iter().flat_map(|term| term.factors.iter()) {
        let have_met =
            |names: &Names| names.iter().all(|name| merged.get(name) == names.first().and_then(|it| merged.get(it)));
        if let Some(names) = members(&atom.clone().into()).filter(have_met) {
            groups.insert(names);
        } else if let Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) = atom {
            collect_groups(a, merged, groups);
            collect_groups(b, merged, groups);
        } else if let Atom::Of(_, argument) = atom {
            collect_groups(argument, merged, groups);
        }
    }
}

/// For each dimension that can be repeated, the size that it is repeated to.
fn wide_sizes(merged: &BTreeMap<Arc<str>, Expr>, exposed: &BTreeSet<Names>) -> BTreeMap<Arc<str>, Expr> {
    let is_free = |name: &Arc<str>| merged.contains_key(name) && !exposed.contains(&[name.clone()].into());
    // First the dimensions that the usual reading keeps, since it has the others as formulas of those.
    let mut of_kept = BTreeMap::new();
    for (kept, size) in merged.iter().filter(|&(name, size)| *size == Expr::symbol(name) && is_free(name)) {
        let class: Names = merged.iter().filter(|(_, other)| *other == size).map(|(name, _)| name.clone()).collect();
        let whole = class.iter().find(|name| !is_free(name)).map_or_else(|| joint(&class), |name| Expr::symbol(name));
        of_kept.insert(kept.clone(), whole);
    }
    let wide = |(name, size): (&Arc<str>, &Expr)| {
        let is_circular = members(size).is_none() && size.any_atom(&mut |atom| *atom == Atom::Symbol(name.clone()));
        let wide = size.bind(&|kept| of_kept.get(kept).cloned());
        (is_free(name) && !is_circular && wide != Expr::symbol(name)).then(|| (name.clone(), wide))
    };
    merged.iter().filter_map(wide).collect()
}
