//! Walks ONNX nodes in dependency order: inlines functions and decided branches, and hands the rest to converters.

mod branch;
mod declared;
mod stand_ins;

pub use branch::Merging;

use super::leeway::Leeway;
use super::node::{Attributes, OnnxNode};
use super::operators::{self, Handling};
use super::tensors::Files;
use super::types::ElementType;
use super::{opset_of, proto};
use crate::graph::dim_rules::Bindings;
use crate::graph::error::{Result, ensure, error, suggestion};
use crate::graph::order::dependency_order;
use crate::graph::{Builder, Expr, Tensors, Value, limits};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What a name stands for.
#[derive(Clone, Copy)]
enum Slot<'m> {
    Value(Value),
    /// A stored tensor that nothing has used yet.
    Stored(&'m proto::Tensor),
    /// An optional input that a function's caller left out.
    Absent,
}

/// The names visible in a graph or in one call of a function.
pub struct NameScope<'m> {
    slots: FxHashMap<&'m str, Slot<'m>>,
    declared: FxHashMap<&'m str, &'m proto::ValueInfo>,
    /// The attributes that the function was called with.
    arguments: Attributes<'m>,
    /// Goes before the names of a function's nodes.
    prefix: String,
    opset: i64,
    depth: usize,
}

impl<'m> NameScope<'m> {
    pub fn root(opset: i64) -> Self {
        let (slots, declared) = Default::default();
        Self { slots, declared, arguments: Vec::new(), prefix: String::new(), opset, depth: 0 }
    }

    fn define(&mut self, name: &'m str, value: Value) {
        self.slots.insert(name, Slot::Value(value));
    }

    fn attributes(&self, node: &'m proto::Node) -> Attributes<'m> {
        let resolve = |attribute: &'m proto::Attribute| match &*attribute.ref_attr_name {
            "" => Some(attribute),
            outer => self.arguments.iter().find(|it| it.0 == outer).map(|it| it.1),
        };
        node.attribute.iter().filter_map(|attribute| Some((&*attribute.name, resolve(attribute)?))).collect()
    }
}

pub struct Importer<'m> {
    pub builder: Builder,
    leeway: Leeway,
    pub merging: Merging,
    /// Whether some If has followed [`Leeway::squeezes`].
    pub has_guessed: bool,
    launch_seed: Option<Value>,
    model: &'m proto::Model,
    functions: FxHashMap<(&'m str, &'m str, &'m str), &'m proto::Function>,
    files: Files,
    has_inputs: bool,
    /// The inputs' dimensions, each as the size that it has in the graph.
    sizes: FxHashMap<Arc<str>, Expr>,
    origins: FxHashSet<Arc<str>>,
    /// Nodes looked at, counting each time a function is inlined.
    visited: usize,
}

impl<'m> Importer<'m> {
    pub fn new(
        model: &'m proto::Model,
        files: Files,
        given: Option<&Tensors>,
        inputs: &[crate::graph::Node],
        bindings: &Bindings,
        leeway: Leeway,
    ) -> Self {
        let mut builder = Builder::new();
        builder.assume(given.cloned().unwrap_or_default());
        builder.open_signs = leeway.leaves_signs_open.then(Vec::new);
        let mut symbols = BTreeSet::new();
        inputs.iter().flat_map(|input| &input.shape).for_each(|dim| dim.collect_symbols(&mut symbols));
        let mut sizes: FxHashMap<_, _> = symbols.into_iter().map(|name| (name.clone(), Expr::symbol(&name))).collect();
        sizes.extend(bindings.0.iter().map(|(name, size)| (name.as_str().into(), size.clone())));
        let functions = model.functions.iter().map(|it| ((&*it.domain, &*it.name, &*it.overload), it)).collect();
        Self {
            builder,
            leeway,
            merging: Merging::Unused,
            has_guessed: false,
            launch_seed: None,
            model,
            functions,
            files,
            has_inputs: given.is_some(),
            sizes,
            origins: FxHashSet::default(),
            visited: 0,
        }
    }

    pub fn add_initializers(&mut self, graph: &'m proto::Graph, scope: &mut NameScope<'m>) -> Result<()> {
        ensure!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported; store them dense");
        scope.slots.extend(graph.initializer.iter().map(|tensor| (&*tensor.name, Slot::Stored(tensor))));
        Ok(())
    }

    pub fn add_input(
        &mut self,
        name: &'m str,
        declared: ElementType,
        shape: Vec<Expr>,
        scope: &mut NameScope<'m>,
    ) -> Result<()> {
        let value = self.builder.input(name, declared.in_interface()?, shape)?;
        if let ElementType::Narrow(narrow) = declared {
            self.builder.mark_narrow(value, narrow);
        }
        if name == operators::random::SEED_INPUT {
            self.launch_seed = Some(value);
        }
        scope.define(name, value);
        Ok(())
    }

    /// Adds the nodes that the graph's outputs need, and gives those outputs.
    pub fn add_graph(&mut self, graph: &'m proto::Graph, scope: &mut NameScope<'m>) -> Result<Vec<Value>> {
        scope.declared.extend(graph.value_info.iter().chain(&graph.output).map(|info| (&*info.name, info)));
        self.add_nodes(&graph.node, &graph.output.iter().map(|output| &*output.name).collect::<Vec<_>>(), scope)
    }

    fn add_nodes(
        &mut self,
        nodes: &'m [proto::Node],
        wanted: &[&'m str],
        scope: &mut NameScope<'m>,
    ) -> Result<Vec<Value>> {
        ensure!(
            scope.depth <= limits::NESTING,
            "functions and branches nest more than {} deep; does one call itself?",
            limits::NESTING
        );
        self.visited += nodes.len() + 1;
        ensure!(
            self.visited <= limits::NODES,
            "with functions inlined, the model is over the limit of {} nodes",
            limits::NODES
        );
        let mut producers = FxHashMap::default();
        for (index, node) in nodes.iter().enumerate() {
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                let is_new = producers.insert(&**name, index).is_none()
                    && (scope.depth > 0 || !scope.slots.contains_key(&**name));
                ensure!(is_new, "two values are named `{name}`; rename one");
            }
        }
        let needs = nodes.iter().map(|node| {
            let mut needs = Vec::new();
            for_each_use(node, &mut |name| needs.extend(producers.get(name)));
            needs
        });
        let roots = wanted.iter().filter_map(|name| producers.get(name).copied());
        for index in dependency_order(&needs.collect::<Vec<_>>(), roots, |index| label(&nodes[index]).to_owned())? {
            let node = &nodes[index];
            let origin = self.origin(node, scope);
            self.add_node(node, origin.clone(), scope).map_err(|error| error.at_node(&origin))?;
        }
        let result = |name| self.value(name, scope)?.ok_or_else(|| error!("nothing gives the output `{name}`"));
        wanted.iter().copied().map(result).collect()
    }

    /// The node's name, or where that is empty or taken, the name of its result.
    fn origin(&mut self, node: &proto::Node, scope: &NameScope) -> Arc<str> {
        let mut names = [&node.name].into_iter().chain(&node.output).filter(|name| !name.is_empty());
        let fresh = names
            .find_map(|name| Some(Arc::from(scope.prefix.clone() + name)).filter(|name| !self.origins.contains(name)));
        let origin = fresh.unwrap_or_else(|| format!("{}{}.{}", scope.prefix, label(node), self.origins.len()).into());
        self.origins.insert(origin.clone());
        origin
    }

    fn value(&mut self, name: &'m str, scope: &mut NameScope<'m>) -> Result<Option<Value>> {
        match scope.slots.get(name).copied() {
            _ if name.is_empty() => Ok(None),
            Some(Slot::Absent) => Ok(None),
            Some(Slot::Value(value)) => Ok(Some(value)),
            Some(Slot::Stored(stored)) => {
                let constant = |b: &mut Builder| {
                    self.files.constant(b, stored).map_err(|error| error.about(format!("constant `{name}`")))
                };
                let value = self.builder.named(&(scope.prefix.clone() + name), constant)?;
                scope.define(name, value);
                Ok(Some(value))
            }
            None => Err(error!(
                "no input, initializer or node gives `{name}`{}",
                suggestion(name, scope.slots.keys().copied())
            )),
        }
    }

    fn add_node(&mut self, proto: &'m proto::Node, origin: Arc<str>, scope: &mut NameScope<'m>) -> Result<()> {
        let attributes = scope.attributes(proto);
        let stored = attributes.iter().find(|it| it.0 == "value").and_then(|it| it.1.t.as_deref());
        if let ("", "Constant", Some(stored), Some(name)) =
            (proto.domain(), &*proto.op_type, stored, proto.output.first())
        {
            scope.slots.insert(name, Slot::Stored(stored));
            return Ok(());
        }
        let mut node = OnnxNode {
            op: &proto.op_type,
            name: origin.clone(),
            opset: scope.opset,
            inputs: Vec::new(),
            outputs: proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            value: stored.map(|it| self.builder.within(origin.clone(), |b| self.files.constant(b, it))).transpose()?,
            parts: proto.output.len(),
            has_inputs: self.has_inputs,
            may_slide: self.leeway.slides_windows,
            launch_seed: self.launch_seed,
            attributes,
        };
        for name in &proto.input {
            node.inputs.push(self.value(name, scope)?);
        }
        let results = match (self.function(proto), operators::handling(proto.domain(), &proto.op_type)) {
            (Some(function), _) => self.inline(function, &node, &origin, scope)?,
            (None, Some(Handling::Branch)) => self.branch(&node, origin, scope)?,
            (None, Some(Handling::One(convert))) => self.convert(&mut node, |b, n| Ok(vec![convert(b, n)?]))?,
            (None, Some(Handling::Many(convert))) => self.convert(&mut node, convert)?,
            (None, Some(Handling::Mostly(check, convert))) => match check(&self.builder, &node) {
                Ok(()) => self.convert(&mut node, convert)?,
                Err(fault) => self.add_declared_call(proto, &node, scope).map_err(|_| fault)?,
            },
            (None, _) => self.add_declared_call(proto, &node, scope)?,
        };
        ensure!(
            results.len() >= node.outputs,
            "{} gives {} results here, not {}",
            node.op,
            results.len(),
            node.outputs
        );
        for (name, value) in proto.output.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
            self.builder.set_name(value, &(scope.prefix.clone() + name));
            scope.define(name, value);
        }
        Ok(())
    }

    fn convert(
        &mut self,
        node: &mut OnnxNode,
        converter: impl FnOnce(&mut Builder, &OnnxNode) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.builder.within(node.name.clone(), |b| stand_ins::convert(b, node, converter))
    }

    fn function(&self, node: &proto::Node) -> Option<&'m proto::Function> {
        self.functions.get(&(&*node.domain, &*node.op_type, &*node.overload)).copied()
    }

    fn inline(
        &mut self,
        function: &'m proto::Function,
        call: &OnnxNode<'m>,
        origin: &str,
        outer: &NameScope<'m>,
    ) -> Result<Vec<Value>> {
        let slots = function
            .input
            .iter()
            .enumerate()
            .map(|(slot, name)| (&**name, call.optional(slot).map_or(Slot::Absent, Slot::Value)));
        let defaults = function.attribute_proto.iter().map(|attribute| (&*attribute.name, attribute));
        let mut scope = NameScope {
            slots: slots.collect(),
            declared: function.value_info.iter().map(|info| (&*info.name, info)).collect(),
            arguments: call.attributes.iter().copied().chain(defaults).collect(),
            prefix: format!("{origin}/"),
            opset: opset_of(&function.opset_import)?.unwrap_or(outer.opset),
            depth: outer.depth + 1,
        };
        let wanted: Vec<&str> = function.output.iter().take(call.outputs).map(String::as_str).collect();
        self.add_nodes(&function.node, &wanted, &mut scope)
    }
}

fn label(node: &proto::Node) -> &str {
    [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.op_type)
}

/// Visits the names that a node reads, those inside its subgraphs included.
fn for_each_use(node: &proto::Node, visit: &mut dyn FnMut(&str)) {
    node.input.iter().for_each(|name| visit(name));
    for graph in node.subgraphs() {
        let own: FxHashSet<&str> = graph.node.iter().flat_map(|node| &node.output).map(String::as_str).collect();
        let mut outer = |name: &str| {
            if !own.contains(name) {
                visit(name)
            }
        };
        graph.node.iter().for_each(|node| for_each_use(node, &mut outer));
        graph.output.iter().for_each(|output| outer(&output.name));
    }
}
