//! Chooses small sizes at which a graph can run.
//!
//! A model relates its sizes in two ways: by requirements, and by looking up positions that it computes from sizes,
//! as an attention mask of length `T` is read at `0..past + new`. The search starts from small odd sizes and mends one
//! broken relation at a time, trying the fewest changes first.

use super::interpret::interpret_some;
use super::rounding::Rounding;
use crate::graph::error::{Result, error};
use crate::graph::{Dims, Expr, Graph, Node, NodeId, Op, Output, Requirement, Scalar, Tensors};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// Odd and different sizes find the most faults.
const FIRST_SIZES: [i64; 4] = [5, 13, 3, 7];
const MOST_TRIES: usize = 400;
/// Up to this far from a size every value is tried, since a relation such as divisibility is not monotonic.
const SCANNED: i64 = 2048;
const LARGEST: i64 = 1 << 31;
/// Larger tensors of positions are left for the run to check.
const MOST_POSITIONS: i64 = 1 << 22;

/// Small sizes for the unbound dimensions of `graph`, at which its requirements hold and the positions that it
/// computes from sizes lie inside their tables. Where it can, it leaves no tensor empty.
pub fn sample_sizes(graph: &Graph) -> Result<Dims> {
    let mut search = SizeSearch { graph, requirements: graph.requirements.clone(), lookups: lookups(graph) };
    search.requirements.extend(nothing_empty(graph));
    search.run().or_else(|_| {
        search.requirements.truncate(graph.requirements.len());
        search.run()
    })
}

fn nothing_empty(graph: &Graph) -> Vec<Requirement> {
    let mut seen = BTreeSet::new();
    let mut requirements = Vec::new();
    for node in &graph.nodes {
        for size in node.shape.iter().filter(|size| size.as_const().is_none() && seen.insert(*size)) {
            requirements.push(Requirement { low: Expr::ONE, high: size.clone(), origin: node.origin.clone() });
        }
    }
    requirements
}

/// Indices that depend on no input, and the sizes that they must lie within.
struct TableLookup {
    origin: Arc<str>,
    indices: NodeId,
    /// The indices take these in turn. There are several only for coordinates.
    extents: Vec<Expr>,
}

fn lookups(graph: &Graph) -> Vec<TableLookup> {
    let mut reads_input: Vec<bool> = Vec::with_capacity(graph.nodes.len());
    let mut found = Vec::new();
    for node in &graph.nodes {
        let is_opaque = matches!(node.op, Op::Input(_) | Op::Library(_));
        reads_input.push(is_opaque || node.operands.iter().any(|id| reads_input[id.index()]));
        let Some((mut indices, extents)) = indexed(graph, node) else { continue };
        // These views keep the set of values, and may be far larger.
        while extents.len() == 1 && matches!(graph[indices].op, Op::Broadcast | Op::Reshape | Op::Transpose { .. }) {
            indices = graph[indices].operands[0];
        }
        let is_empty = node.shape.iter().any(|size| size.is(0));
        if !reads_input[indices.index()] && !is_empty {
            found.push(TableLookup { origin: node.origin.clone(), indices, extents });
        }
    }
    found
}

/// The operand of `node` that holds indices, and the sizes of the axes that they select from.
fn indexed(graph: &Graph, node: &Node) -> Option<(NodeId, Vec<Expr>)> {
    let table = &graph[*node.operands.first()?].shape;
    match &node.op {
        Op::IndirectLoad { axis } => Some((node.operands[1], vec![table[*axis].clone()])),
        Op::WrapIndex { extent } => Some((node.operands[0], vec![extent.clone()])),
        Op::Library(call) if call.op == "ScatterND" => {
            let indices = *node.operands.get(1)?;
            let coordinates = graph[indices].shape.last()?.as_const()?;
            Some((indices, table.get(..coordinates as usize)?.to_vec()))
        }
        Op::Library(call) if call.op.starts_with("Scatter") => {
            let axis = call.int("axis", 0).checked_rem_euclid(table.len() as i64)?;
            Some((*node.operands.get(1)?, vec![table[axis as usize].clone()]))
        }
        _ => None,
    }
}

/// Why some sizes do not do, and other sizes that might.
struct Misfit {
    why: String,
    remedies: Vec<Dims>,
}

struct SizeSearch<'a> {
    graph: &'a Graph,
    requirements: Vec<Requirement>,
    lookups: Vec<TableLookup>,
}

impl SizeSearch<'_> {
    fn run(&self) -> Result<Dims> {
        let names = self.graph.dims();
        let first: Dims = names.iter().cloned().zip(FIRST_SIZES.into_iter().cycle()).collect();
        let Err(misfit) = self.try_sizes(&first) else { return Ok(first) };
        // Shrinking often mends a relation sooner, but a size of 1 tests little.
        let only_grows = |dims: &Dims| dims.iter().all(|(name, size)| *size >= first[name]);
        let mended =
            self.mend(&misfit, only_grows, MOST_TRIES / 4).or_else(|| self.mend(&misfit, |_| true, MOST_TRIES));
        if let Some(dims) = mended {
            return Ok(dims);
        }
        if names.is_empty() {
            return Err(error!("the sizes do not suit the model: {}; give others with --dim", misfit.why));
        }
        let flags: Vec<String> = names.iter().map(|name| format!("--dim {name}=SIZE")).collect();
        Err(error!("no small sizes suit the model: {}; pass {}, or --inputs", misfit.why, flags.join(" ")))
    }

    /// Follows remedies breadth first, among the sizes that are `wanted`.
    fn mend(&self, misfit: &Misfit, wanted: impl Fn(&Dims) -> bool, tries: usize) -> Option<Dims> {
        let mut seen = BTreeSet::new();
        let mut waiting = VecDeque::from(misfit.remedies.clone());
        while seen.len() < tries {
            let dims = waiting.pop_front()?;
            if wanted(&dims) && seen.insert(dims.clone()) {
                match self.try_sizes(&dims) {
                    Ok(()) => return Some(dims),
                    Err(next) => waiting.extend(next.remedies),
                }
            }
        }
        None
    }

    fn try_sizes(&self, dims: &Dims) -> Result<(), Misfit> {
        for requirement @ Requirement { low, high, .. } in &self.requirements {
            if !holds(low, high, dims) {
                return Err(Misfit { why: requirement.to_string(), remedies: remedies(low, high, dims) });
            }
        }
        let bound = self.graph.bind(dims).map_err(|error| Misfit {
            why: error.to_string(),
            remedies: each_changed(dims, |size| (2 * size).min(LARGEST)).collect(),
        })?;
        let is_cheap = cheap_nodes(&bound);
        for lookup in self.lookups.iter().filter(|lookup| is_cheap[lookup.indices.index()]) {
            let Some((position, extent)) = furthest_outside(&bound, lookup, dims) else { continue };
            let needed = Expr::from(size_needed(position));
            let mut remedies = remedies(&needed, extent, dims);
            // Which sizes the positions grow with is not known.
            remedies.extend(each_changed(dims, |size| (size + 1) / 2));
            let why = format!("node `{}` looks up position {position} on an axis of size {extent}", lookup.origin);
            return Err(Misfit { why, remedies });
        }
        Ok(())
    }
}

/// By node: whether it, and all that it is computed from, is small enough to evaluate for every try.
fn cheap_nodes(bound: &Graph) -> Vec<bool> {
    let mut is_cheap: Vec<bool> = Vec::with_capacity(bound.nodes.len());
    for node in &bound.nodes {
        let is_small = node.elements().as_const().is_some_and(|count| (0..=MOST_POSITIONS).contains(&count));
        is_cheap.push(is_small && node.operands.iter().all(|id| is_cheap[id.index()]));
    }
    is_cheap
}

/// The index that is furthest outside its axis, with the size of that axis.
fn furthest_outside<'a>(bound: &Graph, lookup: &'a TableLookup, dims: &Dims) -> Option<(i64, &'a Expr)> {
    let output = [Output { name: "indices".into(), node: lookup.indices }];
    let indices = interpret_some(bound, &output, &Tensors::new(), Rounding::EachOperator).ok()?.remove("indices")?;
    let sizes: Vec<i64> = lookup.extents.iter().map(|extent| value(extent, dims)).collect::<Option<_>>()?;
    let positions = indices.scalars().map(|index| Scalar::to_int(index) as i64);
    let excess = |&(position, axis): &(i64, usize)| size_needed(position) - sizes[axis];
    let (position, axis) = positions.zip((0..sizes.len()).cycle()).max_by_key(excess).filter(|it| excess(it) > 0)?;
    Some((position, &lookup.extents[axis]))
}

/// Negative positions count from the end.
fn size_needed(position: i64) -> i64 {
    if position < 0 { position.saturating_neg() } else { position.saturating_add(1) }
}

fn value(expr: &Expr, dims: &Dims) -> Option<i64> {
    expr.eval(&|name| dims.get(name).copied())
}

fn holds(low: &Expr, high: &Expr, dims: &Dims) -> bool {
    value(low, dims).zip(value(high, dims)).is_some_and(|(low, high)| low <= high)
}

fn with(dims: &Dims, name: &str, size: i64) -> Dims {
    let mut changed = dims.clone();
    changed.insert(name.to_owned(), size);
    changed
}

fn each_changed(dims: &Dims, change: fn(i64) -> i64) -> impl Iterator<Item = Dims> {
    dims.iter().map(move |(name, &size)| with(dims, name, change(size)))
}

/// The nearest sizes, one dimension away, at which `low <= high`. Larger ones come first, since they test more.
fn remedies(low: &Expr, high: &Expr, dims: &Dims) -> Vec<Dims> {
    let mut names = BTreeSet::new();
    low.collect_symbols(&mut names);
    high.collect_symbols(&mut names);
    let mut larger = Vec::new();
    let mut smaller = Vec::new();
    for name in &names {
        let size = dims[&**name];
        let suits = |size: i64| {
            let lookup = |other: &str| if *other == **name { Some(size) } else { dims.get(other).copied() };
            low.eval(&lookup).zip(high.eval(&lookup)).is_some_and(|(low, high)| low <= high)
        };
        larger.extend(nearest(size, LARGEST, suits).map(|size| with(dims, name, size)));
        // If no one size is enough, it may take several that are as small as can be. Zero tests least of all.
        smaller.push(with(dims, name, nearest(size, 1, suits).unwrap_or(if suits(0) { 0 } else { 1 })));
    }
    [larger, smaller].concat()
}

/// The first size that suits on the way from `start`, which does not, to `end`.
fn nearest(start: i64, end: i64, suits: impl Fn(i64) -> bool) -> Option<i64> {
    let direction = (end - start).signum();
    let mut scanned = (1..=SCANNED.min((end - start).abs())).map(|distance| start + direction * distance);
    if let Some(size) = scanned.find(|&size| suits(size)) {
        return Some(size);
    }
    let mut bad = start;
    let mut good = Some(end).filter(|&end| suits(end))?;
    while (good - bad).abs() > 1 {
        let middle = (good + bad) / 2;
        if suits(middle) {
            good = middle;
        } else {
            bad = middle;
        }
    }
    Some(good)
}
