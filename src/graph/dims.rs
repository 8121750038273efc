//! A graph's named dimensions: listing them, binding them, and reading them off input tensors.

use super::error::{GraphError, Result, ensure, error, quoted, suggestion};
use super::expr::Atom;
use super::{Expr, Graph, Node, Op, Requirement, Tensor, Tensors};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

/// Values of named dimensions.
pub type Dims = BTreeMap<String, i64>;

impl Graph {
    /// The dimensions that are still symbolic, sorted by name.
    pub fn dims(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        self.visit_sizes(&mut |size| size.collect_symbols(&mut names));
        names.iter().map(ToString::to_string).collect()
    }

    /// The graph with these dimensions fixed. Names that it does not have are ignored.
    pub fn bind(&self, dims: &Dims) -> Result<Graph> {
        check_values(dims)?;
        if let Some(broken) = self.broken_requirement(dims) {
            return Err(broken.failure(dims, ""));
        }
        let mut graph = self.clone();
        graph.for_each_expr(&mut |expr| *expr = expr.bind(&|name| dims.get(name).map(|&size| size.into())));
        graph.requirements.retain(|it| !it.low.never_exceeds(&it.high));
        graph.verify()?;
        Ok(graph)
    }

    pub(super) fn visit_sizes(&self, visit: &mut impl FnMut(&Expr)) {
        for node in &self.nodes {
            node.shape.iter().for_each(&mut *visit);
            node.op.clone().for_each_expr(&mut |size| visit(size));
        }
        self.requirements.iter().flat_map(|it| [&it.low, &it.high]).for_each(visit);
    }

    pub(super) fn for_each_expr(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        for node in &mut self.nodes {
            node.shape.iter_mut().for_each(&mut *visit);
            node.op.for_each_expr(visit);
        }
        self.requirements.iter_mut().flat_map(|it| [&mut it.low, &mut it.high]).for_each(visit);
    }

    /// Checks `inputs` against the graph and gives the value of each of [`Graph::dims`]. `given` fixes some in advance.
    pub fn infer_dims(&self, inputs: &Tensors, given: &Dims) -> Result<Dims> {
        let nodes: Vec<&Node> = self.inputs.iter().map(|&id| &self[id]).collect();
        let mut dims = solve(&nodes, inputs, given)?;
        let wanted = self.dims();
        // A dimension that had to equal another is left only in requirements. Equations say more than mere bounds.
        let bounds: Vec<_> = self.requirements.iter().map(|it| (&it.low, &it.high)).collect();
        let known: FxHashSet<_> = bounds.iter().collect();
        let equations: Vec<_> = bounds.iter().copied().filter(|&(low, high)| known.contains(&(high, low))).collect();
        solve_all(&equations, &mut dims);
        solve_all(&bounds, &mut dims);
        for name in &wanted {
            ensure!(dims.contains_key(name), "the inputs do not settle the dimension `{name}`; pass --dim {name}=SIZE");
        }
        for node in nodes {
            let tensor = &inputs[&*node.name];
            check_shape(node, tensor, &dims).map_err(|cause| match self.broadcast_advice(node, tensor, &dims) {
                Some(advice) => error!("{cause}; {advice}"),
                None => cause,
            })?;
        }
        self.check_fixed_inputs(inputs)?;
        if let Some(broken) = self.broken_requirement(&dims) {
            return Err(broken.failure(&dims, &broken.way_out()));
        }
        dims.retain(|name, _| wanted.binary_search(name).is_ok());
        Ok(dims)
    }

    /// The way out, if the input does not fit because a node made two sizes one, of which one is now 1.
    fn broadcast_advice(&self, input: &Node, tensor: &Tensor, dims: &Dims) -> Option<String> {
        let clashes = |(size, found): &(&Expr, &usize)| {
            size.eval(&|name| dims.get(name).copied()).is_some_and(|size| (size == 1) != (**found == 1))
        };
        let (kept, &found) = input.shape.iter().zip(tensor.shape()).find(clashes)?;
        let is_replaced = |size: &Expr| {
            matches!(size.as_atom(), Some(Atom::Symbol(_)))
                && !self.inputs.iter().any(|&id| self[id].shape.contains(size))
        };
        let unified =
            self.requirements.iter().find(|it| it.high == *kept && is_replaced(&it.low) && !it.origin.is_empty())?;
        let single = Some(if found == 1 { &unified.low } else { kept }).filter(|size| size.as_const().is_none())?;
        Some(format!(
            "node `{}` takes {} to equal {kept}. For a size of 1 to broadcast there, compile with --dim {single}=1, or \
             with these --inputs and --dynamic",
            unified.origin, unified.low
        ))
    }

    fn broken_requirement(&self, dims: &Dims) -> Option<&Requirement> {
        let value = |expr: &Expr| expr.eval(&|name| dims.get(name).copied());
        self.requirements.iter().find(|it| value(&it.low).zip(value(&it.high)).is_some_and(|(low, high)| low > high))
    }
}

impl Requirement {
    fn failure(&self, dims: &Dims, way_out: &str) -> GraphError {
        let values = describe([&self.low, &self.high], dims);
        match &*self.origin {
            "" => error!("{self}, which fails{values}"),
            origin => error!("it needs {}, which fails{values}{way_out}", self.condition()).at_node(origin),
        }
    }

    /// The end of a launch's complaint. A node's requirement may come from a choice that a build for the very sizes
    /// would make otherwise.
    pub(crate) fn way_out(&self) -> String {
        match &*self.origin {
            "" => String::new(),
            _ => format!(
                "; if the model is valid at these sizes, {} when compiling",
                binding_advice([&self.low, &self.high])
            ),
        }
    }
}

pub(super) fn check_values(dims: &Dims) -> Result<()> {
    for (name, &size) in dims {
        ensure!(
            (0..=super::limits::ELEMENTS).contains(&size),
            "the dimension `{name}` cannot be {size}; use 0 to 2^56"
        );
    }
    Ok(())
}

/// The dimensions that the shapes of `inputs` settle, beside the `given` ones.
pub(super) fn solve(nodes: &[&Node], inputs: &Tensors, given: &Dims) -> Result<Dims> {
    let mut equations = Vec::new();
    for node in nodes {
        let name = &*node.name;
        let tensor = inputs.get(name).ok_or_else(|| {
            let hint = suggestion(name, inputs.keys().map(String::as_str));
            let given = quoted(inputs.keys());
            error!(
                "the input `{name}` ({} {:?}) is missing; the tensors given are {given}{hint}",
                node.dtype, node.shape
            )
        })?;
        let found = tensor.dtype();
        let wanted = node.dtype;
        ensure!(found == wanted, "the input `{name}` is {found}, but the graph takes {wanted}; convert it");
        if node.op == Op::Input(None) {
            let found = tensor.shape();
            let wanted = &node.shape;
            ensure!(
                found.len() == wanted.len(),
                "the input `{name}` has shape {found:?}, but the graph takes {wanted:?}"
            );
            equations.extend(wanted.iter().zip(found));
        }
    }
    let mut dims = given.clone();
    loop {
        let known = dims.len();
        equations.iter().for_each(|&(dim, &size)| solve_one(dim, size as i64, &mut dims));
        if dims.len() == known {
            return Ok(dims);
        }
    }
}

/// Adds the dimensions that follow if the two sizes of each pair are equal.
fn solve_all(pairs: &[(&Expr, &Expr)], dims: &mut Dims) {
    loop {
        let known = dims.len();
        for (a, b) in pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
            if let Some(size) = b.eval(&|name| dims.get(name).copied()) {
                solve_one(a, size, dims);
            }
        }
        if dims.len() == known {
            return;
        }
    }
}

/// Adds to `dims` the one unknown symbol of `dim`, if some value of it gives `size`.
fn solve_one(dim: &Expr, size: i64, dims: &mut Dims) {
    let mut symbols = BTreeSet::new();
    dim.collect_symbols(&mut symbols);
    symbols.retain(|name| !dims.contains_key(&**name));
    let (Some(unknown), 1) = (symbols.first(), symbols.len()) else { return };
    let at = |value: i64| dim.eval(&|name| dims.get(name).copied().or(Some(value))).unwrap_or(i64::MAX);
    // Formulas such as `32 * (C / 32)` stand for the symbol itself; others grow with it, so bisect.
    let (mut low, mut high) = if at(size) == size { (size, size) } else { (0, super::limits::ELEMENTS) };
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if at(middle) < size { (middle + 1, high) } else { (low, middle) };
    }
    // Without an exact solution, the size itself gives the clearest complaint later.
    let value = if at(low) == size { low } else { size };
    dims.insert(unknown.to_string(), value);
}

pub(super) fn check_shape(node: &Node, tensor: &Tensor, dims: &Dims) -> Result<()> {
    let name = &node.name;
    let found = tensor.shape();
    let wanted = node.buffer_shape();
    let sizes = wanted.iter().map(|dim| dim.eval(&|name| dims.get(name).copied()));
    let values = describe(&wanted, dims);
    if node.op == Op::Input(None) {
        let agrees = sizes.eq(found.iter().map(|&size| Some(size as i64)));
        ensure!(agrees, "the input `{name}` has shape {found:?}, but the graph takes {wanted:?}{values}");
    } else {
        let has = tensor.elements();
        let span = &wanted[0];
        let enough = sizes.flatten().any(|span| span <= has as i64);
        ensure!(
            enough,
            "the input `{name}` has {has} elements, but its view spans {span}{values}; pass the whole buffer"
        );
    }
    Ok(())
}

/// " with A=2, B=3", for the symbols in `exprs`.
fn describe<'a>(exprs: impl IntoIterator<Item = &'a Expr>, dims: &Dims) -> String {
    let mut symbols = BTreeSet::new();
    exprs.into_iter().for_each(|expr| expr.collect_symbols(&mut symbols));
    let values: Vec<String> =
        symbols.iter().filter_map(|name| Some(format!("{name}={}", dims.get(&**name)?))).collect();
    if values.is_empty() { String::new() } else { format!(" with {}", values.join(", ")) }
}

/// "bind `H` with --dim H=SIZE", for the symbols in `sizes`.
pub(super) fn binding_advice<'a>(sizes: impl IntoIterator<Item = &'a Expr>) -> String {
    let mut symbols = BTreeSet::new();
    sizes.into_iter().for_each(|size| size.collect_symbols(&mut symbols));
    let flags: Vec<String> = symbols.iter().map(|name| format!("--dim {name}=SIZE")).collect();
    format!("bind {} with {}", quoted(&symbols), flags.join(" "))
}
