//! Turns library calls into primitives, just before a graph is partitioned. Until then each is one node with ONNX's
//! meaning, which the reference computes by itself and which the user may leave to a library.

mod counting;
mod groups;
mod packed;
mod scan;
mod scatter;
mod sieve;
mod sort;
mod top_k;
mod windows;

pub(crate) use top_k::SHORT_ROW;

use super::error::Result;
use super::{Builder, DType, Expr, Graph, LibraryCall, Node, NodeId, Op, Ranges, ReduceOp, Value};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// What the user asks of the calls that could be generated.
#[derive(Clone, Copy)]
pub(crate) struct Choices<'a> {
    /// The operators that stay with the library.
    pub library_calls: &'a BTreeSet<String>,
    /// Whether floats are added in a fixed order, whatever that costs.
    pub is_deterministic: bool,
}

/// What a target can do, as far as that decides the form of an expansion.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub scanned_axes: ScannedAxes,
    /// Whether it shares a long scan among its cores by itself.
    pub splits_scans: bool,
    /// Whether it adds an i64 to memory in one step.
    pub adds_i64: bool,
    /// Whether it compares two i64 about as fast as narrower numbers.
    pub compares_i64: bool,
    /// A depthwise filter with more weights than this is a reduction, and is not written out.
    pub most_weights_held: i64,
    /// Whether it takes a large pooling window an axis at a time by itself, if that is one reduction.
    pub separates_windows: bool,
    /// Up to this length, a top-k strikes each pick out of its row.
    pub longest_struck_row: i64,
}

impl Abilities {
    /// Those of any target.
    pub const PLAIN: Self = Self {
        scanned_axes: ScannedAxes::None,
        splits_scans: false,
        adds_i64: false,
        compares_i64: false,
        most_weights_held: i64::MAX,
        separates_windows: false,
        longest_struck_row: SHORT_ROW,
    };
}

/// The axes along which a target runs an [`Op::Scan`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScannedAxes {
    None,
    /// Along any other a core takes many columns at once, so long ones must be many.
    InnermostOrWide,
    Any,
}

/// One call that is being expanded.
struct Site<'a> {
    call: &'a LibraryCall,
    operands: &'a [Value],
    ranges: &'a Ranges,
    likely_ranges: &'a Ranges,
    /// Whether its result is to take the memory of its first operand.
    is_in_place: bool,
    is_deterministic: bool,
    target: Abilities,
}

/// Gives a call's results, or `None` for a form of it that stays with the library.
type Expansion = fn(&mut Builder, &Site) -> Result<Option<Vec<Value>>>;

const EXPANSIONS: &[(&str, Expansion)] = &[
    ("AveragePool", windows::pool),
    ("Conv", windows::convolution),
    ("CumProd", scan::scan),
    ("CumSum", scan::scan),
    ("LpPool", windows::pool),
    ("MaxPool", windows::pool),
    ("Scatter", scatter::elements),
    ("ScatterElements", scatter::elements),
    ("ScatterND", scatter::by_coordinates),
    ("TensorScatter", scatter::into_cache),
    ("TopK", top_k::top_k),
];

fn expansion(call: &LibraryCall) -> Option<Expansion> {
    EXPANSIONS.iter().find(|(op, _)| call.domain.is_empty() && *op == call.op).map(|(_, expansion)| *expansion)
}

impl Choices<'_> {
    /// Whether the node is a call that is generated in all its usual forms.
    pub fn expands(&self, graph: &Graph, node: &Node) -> bool {
        let Op::Library(call) = &node.op else { return false };
        let is_dense = || call.op == "Conv" && !windows::has_few_terms(call, &graph[node.operands[1]].shape);
        expansion(call).is_some() && !self.library_calls.contains(&call.op) && !is_dense()
    }
}

impl Graph {
    /// `None` if there is nothing to expand.
    pub(crate) fn expanded(&self, choices: Choices, target: Abilities) -> Option<Graph> {
        self.nodes.iter().find(|node| choices.expands(self, node))?;
        let ranges = &self.ranges();
        let likely_ranges = &self.likely_ranges();
        let in_place = self.scatters_in_place();
        Some(self.with_calls_replaced(|b, id, call, operands| {
            let Some(expansion) = expansion(call).filter(|_| choices.expands(self, &self[id])) else { return Ok(None) };
            let is_in_place = in_place.contains(&id);
            let is_deterministic = choices.is_deterministic;
            expansion(b, &Site { call, operands, ranges, likely_ranges, is_in_place, is_deterministic, target })
        }))
    }

    /// How the user can have a call generated that expanding has left in the graph, if its sizes are what kept it.
    pub(crate) fn advice_on(&self, node: &Node) -> Option<String> {
        let Op::Library(call) = &node.op else { return None };
        (call.domain.is_empty() && call.op == "TopK").then(|| top_k::advice(self, call, node.operands[0]))?
    }

    /// The scatters through which an input becomes the output that is written into it.
    fn scatters_in_place(&self) -> FxHashSet<NodeId> {
        let passes_on = |id: NodeId| match &self[id].op {
            Op::Library(call) => call.scatters(),
            op => *op == Op::Reshape,
        };
        let mut found = FxHashSet::default();
        for (output, input) in self.aliases.iter().filter_map(|(output, input)| self.alias_ends(output, input).ok()) {
            let earlier = |&id: &NodeId| passes_on(id).then(|| self[id].operands[0]);
            let chain: Vec<NodeId> = std::iter::successors(Some(output), earlier).collect();
            if chain.last() == Some(&input) {
                found.extend(chain);
            }
        }
        found
    }
}

/// The results of a call as primitives, which folding can look into. `None` for a call that has no such form.
pub(super) fn at_once(b: &mut Builder, call: &LibraryCall, operands: &[Value]) -> Result<Option<Vec<Value>>> {
    let Some(expansion) = expansion(call) else { return Ok(None) };
    let ranges = &Ranges::default();
    let likely_ranges = ranges;
    let target = Abilities::PLAIN;
    expansion(b, &Site { call, operands, ranges, likely_ranges, is_in_place: false, is_deterministic: true, target })
}

/// `0..count` in i32, along `axis` of a tensor of rank `rank`.
fn positions(b: &mut Builder, count: &Expr, axis: usize, rank: usize) -> Result<Value> {
    b.require(count.clone(), i64::from(i32::MAX).into())?;
    let mut shape = vec![Expr::ONE; rank];
    shape[axis] = count.clone();
    let wide = b.iota(shape, axis as i64)?;
    b.cast(wide, DType::I32)
}

/// A kernel holds 16-bit floats in f32 until a cast narrows them. Without one, fusion would break ties.
fn rounded(b: &mut Builder, x: Value) -> Result<Value> {
    let wide = b.widen(x)?;
    b.cast(wide, b.dtype(x))
}

/// Reduces `values` over `axes` where `is_counted`.
fn among(b: &mut Builder, op: ReduceOp, is_counted: Value, values: Value, axes: &[usize]) -> Result<Value> {
    let shape = b.common_shape(&[b.shape(is_counted), b.shape(values)])?;
    let none = b.fill(op.neutral(b.dtype(values)), shape)?;
    let terms = b.select(is_counted, values, none)?;
    b.reduce(op, terms, axes)
}

/// The same over one axis, which it drops.
fn masked(b: &mut Builder, op: ReduceOp, is_counted: Value, values: Value, axis: usize) -> Result<Value> {
    let reduced = among(b, op, is_counted, values, &[axis])?;
    b.squeeze(reduced, &[axis as i64])
}

/// The elements of `table` that `index` names along `axis`, once that is stretched to `shape`.
fn gathered(b: &mut Builder, table: Value, index: Value, axis: usize, shape: &[Expr]) -> Result<Value> {
    let index = b.stretch(index, shape)?;
    b.indirect_load(table, index, axis as i64)
}

/// `shape`, with `size` on `axis`.
fn resized(mut shape: Vec<Expr>, axis: usize, size: &Expr) -> Vec<Expr> {
    shape[axis] = size.clone();
    shape
}
