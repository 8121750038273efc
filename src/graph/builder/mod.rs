//! Builds graphs: infers shapes and dtypes, broadcasts as NumPy does, and decomposes operators into primitives.

mod calls;
mod decide;
mod elementwise;
mod gather;
mod known;
mod layout;
mod narrow;
mod random;
mod reduce;
mod repeat;
mod replace;
mod unify;

pub use calls::Combine;
pub(super) use elementwise::{BINARY, UNARY};
pub(super) use layout::Range;
pub(super) use narrow::{Minifloat, Narrow, Specials};
pub(super) use random::Seed;

use super::error::{Result, ensure, error};
use super::fold::Folder;
use super::verify::verify_node;
use super::{Constant, DType, Expr, FileRange, Graph, LibraryCall, Node, NodeId, Op, Output, Scalar, Tensor, View};
use super::{Requirement, library, limits};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A tensor in a graph under construction. It is valid only with the [`Builder`] that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(super) NodeId);

/// Makes a [`Graph`], one operator at a time. Axes may be negative, and then count from the end.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    /// The user's operator that is being decomposed.
    origin: Option<Arc<str>>,
    operators: usize,
    /// Folds with the values that are assumed for the inputs.
    folder: Folder,
    /// Folds without them.
    open_folder: Folder,
    /// Folds without inputs or unknowns, and also whole tables.
    table_folder: Folder,
    narrow_types: FxHashMap<Value, Narrow>,
    /// What the user says of the dimensions.
    rules: Vec<Requirement>,
    /// The nodes whose values at compile time have shaped the graph.
    relied_on: FxHashSet<NodeId>,
    /// The slices that check their own length when they run.
    pub(super) windows: Vec<Value>,
    /// If set, a slice's bound may have either sign, and this collects the conditions that it is negative.
    pub(super) open_signs: Option<Vec<Expr>>,
    /// Whether dimensions that meet are broadcast, and not made equal. Such a graph is only analysed.
    pub(super) keeps_sizes_apart: bool,
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// A dense input. Sizes are numbers, or expressions such as [`Expr::symbol`].
    pub fn input(&mut self, name: &str, dtype: DType, shape: impl IntoIterator<Item: Into<Expr>>) -> Result<Value> {
        self.add_input(name, dtype, exprs(shape), None)
    }

    /// An input that lies in a flat buffer, at `offset` and with `strides`, both in elements.
    pub fn strided_input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item: Into<Expr>>,
        strides: impl IntoIterator<Item: Into<Expr>>,
        offset: impl Into<Expr>,
    ) -> Result<Value> {
        self.add_input(name, dtype, exprs(shape), Some(View { offset: offset.into(), strides: exprs(strides) }))
    }

    fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<Expr>, view: Option<View>) -> Result<Value> {
        ensure!(!name.is_empty(), "an input needs a name");
        let value = self.named(name, |b| b.push(Op::Input(view), &[], dtype, shape))?;
        self.graph.inputs.push(value.0);
        Ok(value)
    }

    /// Fixed data.
    pub fn constant(&mut self, tensor: &Tensor) -> Result<Value> {
        self.stored_constant(tensor, None)
    }

    pub(super) fn stored_constant(&mut self, tensor: &Tensor, source: Option<FileRange>) -> Result<Value> {
        let shape = exprs(tensor.shape().iter().map(|&size| size as i64));
        let op = match tensor.elements() {
            1 => Op::Fill(tensor.get(0)),
            _ => Op::Constant(Arc::new(Constant { bytes: tensor.shared_bytes(), source, recipe: None })),
        };
        self.push(op, &[], tensor.dtype(), shape)
    }

    /// A constant of rank 0, which broadcasts to any shape.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        self.fill(Scalar::from_f64(dtype, value), Vec::new())
    }

    pub(super) fn fill(&mut self, value: Scalar, shape: Vec<Expr>) -> Result<Value> {
        self.push(Op::Fill(value), &[], value.dtype, shape)
    }

    /// `value` in the dtype and shape of `like`.
    pub(super) fn splat(&mut self, like: Value, value: f64) -> Result<Value> {
        self.fill(Scalar::from_f64(self.dtype(like), value), self.shape(like))
    }

    /// Each element's i64 position along `axis`.
    pub fn iota(&mut self, shape: impl IntoIterator<Item: Into<Expr>>, axis: i64) -> Result<Value> {
        let shape = exprs(shape);
        let axis = resolve_axis(axis, shape.len())?;
        let steps = (0..shape.len()).map(|other| Expr::from(i64::from(other == axis))).collect();
        self.push(Op::Iota { start: Expr::ZERO, steps }, &[], DType::I64, shape)
    }

    /// A size as a value of rank 0.
    pub(super) fn size_value(&mut self, size: Expr, dtype: DType) -> Result<Value> {
        match size.as_const() {
            Some(size) => self.fill(Scalar::from_int(dtype, size.into()), Vec::new()),
            None => {
                let value = self.push(Op::Iota { start: size, steps: Vec::new() }, &[], DType::I64, Vec::new())?;
                self.cast(value, dtype)
            }
        }
    }

    /// The matrix product, with NumPy's rules for batches and vectors. Large ones stay library calls.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let call = LibraryCall { op: "MatMul".to_owned(), slots: vec![0, 1], ..LibraryCall::default() };
        self.operator("matmul", |this| Ok(this.library(call, &[a, b])?[0]))
    }

    /// Calls out to a library. Results are inferred where the operator is known, and must be in `call` otherwise.
    pub(super) fn library(&mut self, mut call: LibraryCall, operands: &[Value]) -> Result<Vec<Value>> {
        let mut operands = operands.to_vec();
        if call.domain.is_empty() && call.op == "MatMul" {
            self.repeat_ones(&mut operands, 2)?;
        }
        let operands = &operands[..];
        if let Some(results) = library::infer(self, &call, operands)? {
            call.results = results;
        }
        let results = call.results.clone();
        let (dtype, shape) = results.first().cloned().ok_or_else(|| {
            error!("the dtypes and shapes that {} gives cannot be inferred; list them under `results`", call.op)
        })?;
        let mut values = vec![self.push(Op::Library(Arc::new(call)), operands, dtype, shape)?];
        for (index, (dtype, shape)) in results.into_iter().enumerate().skip(1) {
            values.push(self.push(Op::LibraryResult { index }, &values[..1], dtype, shape)?);
        }
        Ok(values)
    }

    /// Makes what `build` adds one operator called `name`: plans and errors then speak of it by that name.
    pub fn named(&mut self, name: &str, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let first = self.graph.nodes.len();
        let value = self.within(name.into(), build)?;
        if value.0.index() >= first {
            self.set_name(value, name);
        }
        Ok(value)
    }

    /// Runs `build` as the user's node `origin`.
    pub(super) fn within<T>(&mut self, origin: Arc<str>, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.origin.replace(origin.clone());
        let result = build(self).map_err(|error| error.at_node(&origin));
        self.origin = outer;
        result
    }

    /// Runs `build` as one operator, under a made-up name unless it is a part of another.
    fn operator(&mut self, kind: &str, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if self.origin.is_some() {
            return build(self);
        }
        self.operators += 1;
        self.named(&format!("{kind}{}", self.operators), build)
    }

    /// Names a value that has no name yet.
    pub(super) fn set_name(&mut self, value: Value, name: &str) {
        let node = &mut self.graph.nodes[value.0.index()];
        if node.name.is_empty() {
            node.name = name.into();
        }
    }

    /// A control edge: the operator that made `later` starts only when `earlier`, made before it, is complete.
    pub fn control_edge(&mut self, earlier: Value, later: Value) -> Result<()> {
        let origin = self.node(later).origin.clone();
        let nodes = &mut self.graph.nodes[..=later.0.index()];
        let first = nodes.iter().rposition(|node| !Arc::ptr_eq(&node.origin, &origin)).map_or(0, |other| other + 1);
        let is_input = matches!(nodes[later.0.index()].op, Op::Input(_));
        ensure!(!is_input, "the input `{origin}` cannot wait for anything; put the control edge on its consumer");
        ensure!(earlier.0.index() < first, "`{origin}` can only wait for a value that was made before it");
        for (index, node) in nodes.iter_mut().enumerate().skip(first) {
            let is_entry = index == later.0.index() || node.operands.iter().any(|id| id.index() < first);
            if is_entry && !node.after.contains(&earlier.0) {
                node.after.push(earlier.0);
            }
        }
        Ok(())
    }

    /// Asks for a loop, named as `explain` shows it, to be unrolled: `enable`, `full` or a factor.
    pub fn unroll(&mut self, loop_name: &str, hint: &str) {
        self.graph.unroll.push((loop_name.to_owned(), hint.to_owned()));
    }

    /// Makes `value` a result of the graph.
    pub fn output(&mut self, name: &str, value: Value) {
        self.graph.outputs.push(Output { name: name.into(), node: value.0 });
    }

    /// Has the output of this name written into the memory of that input.
    pub fn alias(&mut self, output: &str, input: &str) {
        self.graph.aliases.insert(output.to_owned(), input.to_owned());
    }

    /// Whether the value is an input into which some output is written.
    pub(super) fn is_overwritten(&self, value: Value) -> bool {
        let node = self.node(value);
        matches!(node.op, Op::Input(_)) && self.graph.aliases.values().any(|input| **input == *node.name)
    }

    /// Verifies the graph, and drops what no output needs.
    pub fn finish(self) -> Result<Graph> {
        let mut names = FxHashSet::default();
        for name in self.graph.inputs.iter().map(|&id| &self.graph[id].name) {
            ensure!(names.insert(name), "two inputs are named `{name}`; rename one");
        }
        let mut graph = self.graph.ordered();
        graph.name_nodes();
        graph.require_first(self.rules);
        graph.verify()?;
        graph.requirements.retain(|it| !it.low.never_exceeds(&it.high));
        Ok(graph)
    }

    /// The type of the value's elements.
    pub fn dtype(&self, value: Value) -> DType {
        self.node(value).dtype
    }

    /// The value's shape. Where a later operator needs two symbols to be equal, one of them replaces the other.
    pub fn shape(&self, value: Value) -> Vec<Expr> {
        self.node(value).shape.clone()
    }

    pub(super) fn dim(&self, value: Value, axis: usize) -> Expr {
        self.node(value).shape[axis].clone()
    }

    pub(super) fn rank(&self, value: Value) -> usize {
        self.node(value).shape.len()
    }

    pub(super) fn axis(&self, value: Value, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank(value))
    }

    pub(super) fn node_count(&self) -> usize {
        self.graph.nodes.len()
    }

    pub(super) fn node(&self, value: Value) -> &Node {
        &self.graph[value.0]
    }

    /// Adds one primitive, and verifies it.
    pub(super) fn push(&mut self, op: Op, operands: &[Value], dtype: DType, shape: Vec<Expr>) -> Result<Value> {
        let Some(origin) = self.origin.clone() else {
            return self.operator(&op.keyword(), |b| b.push(op, operands, dtype, shape));
        };
        ensure!(self.graph.nodes.len() < limits::NODES, "the graph is over the limit of {} primitives", limits::NODES);
        let operands = operands.iter().map(|value| value.0).collect();
        let node = Node { name: Arc::default(), origin, op, operands, after: Vec::new(), dtype, shape };
        verify_node(&self.graph.nodes, &node)?;
        self.graph.nodes.push(node);
        Ok(Value(NodeId(self.graph.nodes.len() as u32 - 1)))
    }
}

fn exprs(sizes: impl IntoIterator<Item: Into<Expr>>) -> Vec<Expr> {
    sizes.into_iter().map(Into::into).collect()
}

pub(super) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    let resolved = usize::try_from(from_start).ok().filter(|&axis| axis < rank);
    resolved.ok_or_else(|| match rank {
        0 => error!("axis {axis} does not exist: a tensor of rank 0 has no axes"),
        _ => error!("axis {axis} is outside -{rank} to {}, the axes of a tensor of rank {rank}", rank - 1),
    })
}

/// Resolves a set of axes, keeping their order.
pub(super) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&axis), "the axes {axes:?} name axis {axis} twice; list each once");
        resolved.push(axis);
    }
    Ok(resolved)
}
