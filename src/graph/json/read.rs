//! Turns a graph file into builder calls, in dependency order, and locates what is wrong with it.

use super::format::{GraphFile, Input, Literal, Node, Operand, Output, Size, VERSION};
use super::{complaint, formula, operators};
use crate::graph::dim_rules::Bindings;
use crate::graph::error::{Result, ensure, error, suggestion};
use crate::graph::order::dependency_order;
use crate::graph::{Builder, DType, Expr, Graph, GraphError, LoadOptions, Op, Tensor, Value};
use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn read(text: &str, options: &LoadOptions) -> Result<Graph> {
    let text = text.trim_start_matches('\u{feff}');
    let file = parse(text)?;
    let mut sizes = SizeReader::default();
    let mut reader = Reader::default();
    let graph = (|| -> Result<Graph> {
        let mut declared = Builder::new();
        let inputs = file
            .inputs
            .iter()
            .map(|input| add_input(&mut declared, input, &mut sizes).map(|it| declared.node(it).clone()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        sizes.bound = options.bindings_for(&inputs)?;
        options.inform(&mut reader.builder, &inputs, &sizes.bound)?;
        reader.add_all(file, &mut sizes)?;
        options.check_dim_names(&sizes.seen)?;
        // They replace those of the file.
        options.aliases.iter().for_each(|(output, input)| reader.builder.alias(output, input));
        reader.builder.finish()
    })();
    graph.map_err(|error| {
        let line = error.node().and_then(|name| line_of(text, name));
        error.at_line(line)
    })
}

fn parse(text: &str) -> Result<GraphFile> {
    // A later version may have keys that this one lacks, so look at the version first.
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    if let Ok(Versioned { version }) = serde_json::from_str(text) {
        ensure!(
            version == u64::from(VERSION),
            "the file has version {version}, but this ascfuse reads version {VERSION}"
        );
    }
    serde_json::from_str(text).map_err(|cause| {
        let message = if cause.is_eof() {
            format!("the file ends too soon ({cause}); is it truncated?")
        } else if cause.is_syntax() {
            let hint = syntax_hint(text.lines().nth(cause.line().saturating_sub(1)).unwrap_or_default());
            format!("this is not valid JSON: {cause}{hint}")
        } else {
            complaint::about(text).unwrap_or_else(|| cause.to_string())
        };
        GraphError::new(message).at_line(Some(cause.line()))
    })
}

/// For what other tools write, and JSON does not have.
fn syntax_hint(line: &str) -> &'static str {
    let has = |parts: &[&str]| parts.iter().any(|part| line.contains(part));
    match () {
        () if has(&["NaN", "Infinity"]) => "; write \"nan\", \"inf\" or \"-inf\", in quotes",
        () if has(&["```"]) => "; remove the Markdown fence",
        () if has(&["//", "/*", "#"]) => "; JSON has no comments, so put notes under \"doc\"",
        () => "",
    }
}

/// The line on which `"name": name` stands.
fn line_of(text: &str, name: &str) -> Option<usize> {
    let is_definition =
        |at: &usize| text[..*at].trim_end().strip_suffix(':').is_some_and(|key| key.trim_end().ends_with("\"name\""));
    let at = text.match_indices(&Json::from(name).to_string()).map(|(at, _)| at).find(is_definition)?;
    Some(1 + text[..at].matches('\n').count())
}

/// Reads sizes, fixing the bound dimensions and noting every name.
#[derive(Default)]
pub struct SizeReader {
    bound: Bindings,
    seen: BTreeSet<Arc<str>>,
}

impl SizeReader {
    pub fn one(&mut self, size: &Size) -> Result<Expr> {
        let expr = match size {
            Size::Number(number) => return Ok((*number).into()),
            Size::Formula(text) => formula::parse(text)?,
        };
        expr.collect_symbols(&mut self.seen);
        Ok(self.bound.apply(&expr))
    }

    pub fn list(&mut self, sizes: &[Size]) -> Result<Vec<Expr>> {
        sizes.iter().map(|size| self.one(size)).collect()
    }
}

fn add_input(b: &mut Builder, input: &Input, sizes: &mut SizeReader) -> Result<Value> {
    let Input { name, dtype, shape, strides, offset, .. } = input;
    b.within(name.as_str().into(), |b| {
        let shape = sizes.list(shape)?;
        crate::graph::verify::verify_shape(&shape)?;
        let strides = match (strides, offset) {
            (None, None) => return b.input(name, dtype.0, shape),
            (None, Some(_)) => (0..shape.len()).map(|axis| Expr::product(&shape[axis + 1..])).collect(),
            (Some(strides), _) => sizes.list(strides)?,
        };
        b.strided_input(name, dtype.0, shape, strides, sizes.one(offset.as_ref().unwrap_or(&Size::Number(0)))?)
    })
}

fn fix_input(b: &mut Builder, input: Value, elements: &[Literal]) -> Result<()> {
    let node = b.node(input).clone();
    let shape = node.static_shape().filter(|shape| shape.iter().product::<usize>() == elements.len());
    let shape = shape.ok_or_else(|| {
        error!("`fixed` has {} values, but needs one for each element of {:?}", elements.len(), node.shape)
    })?;
    let scalars: Vec<_> = elements.iter().map(|element| element.to_scalar(node.dtype)).collect::<Result<_>>()?;
    b.fix_input(&node.name, Tensor::from_scalars(node.dtype, shape, scalars.into_iter())?);
    Ok(())
}

#[derive(Default)]
struct Reader {
    builder: Builder,
    values: FxHashMap<String, Value>,
}

impl Reader {
    fn add_all(&mut self, mut file: GraphFile, sizes: &mut SizeReader) -> Result<()> {
        for input in &file.inputs {
            let value = add_input(&mut self.builder, input, sizes)?;
            if let Some(elements) = &input.fixed {
                self.builder.within(input.name.as_str().into(), |b| fix_input(b, value, elements))?;
            }
            ensure!(
                self.values.insert(input.name.clone(), value).is_none(),
                "two inputs are named `{}`; rename one",
                input.name
            );
        }
        for it in &file.requirements {
            let low = sizes.one(&it.low)?;
            let high = sizes.one(&it.high)?;
            self.builder.within(it.origin.as_str().into(), |b| b.require(low, high))?;
        }
        let outputs = file.outputs.iter().map(|output| match output {
            Output::Name(name) => (name, name),
            Output::Renamed(output) => (&output.name, &output.value),
        });
        for index in self.order(&file.nodes, outputs.clone().map(|(_, value)| value))? {
            let node = &mut file.nodes[index];
            let name = std::mem::take(&mut node.name);
            let value = self.add_node(&name, node, sizes)?;
            self.values.insert(name, value);
        }
        outputs.for_each(|(name, value)| self.builder.output(name, self.values[value]));
        file.aliases.iter().for_each(|(output, input)| self.builder.alias(output, input));
        for (name, hint) in &file.unroll {
            self.builder.unroll(name, &hint.as_str().map_or_else(|| hint.to_string(), String::from));
        }
        Ok(())
    }

    /// Checks every reference, and orders the nodes as the outputs need them, whatever their order in the file.
    fn order<'a>(&self, nodes: &'a [Node], outputs: impl Iterator<Item = &'a String>) -> Result<Vec<usize>> {
        let mut positions = FxHashMap::default();
        for (position, Node { name, .. }) in nodes.iter().enumerate() {
            let is_new = positions.insert(name, position).is_none() && !self.values.contains_key(name);
            ensure!(is_new, "two values are named `{name}`; rename one");
        }
        let find = |name: &String| {
            let known = || nodes.iter().map(|node| &node.name).chain(self.values.keys()).map(String::as_str);
            ensure!(
                positions.contains_key(name) || self.values.contains_key(name),
                "no input or node is named `{name}`{}",
                suggestion(name, known())
            );
            Ok(positions.get(name).copied())
        };
        let needs = nodes.iter().map(|node| {
            let operands = node
                .inputs
                .iter()
                .filter_map(|operand| if let Operand::Name(name) = operand { Some(name) } else { None });
            let found: Result<Vec<_>> = operands.chain(&node.after).filter_map(|name| find(name).transpose()).collect();
            found.map_err(|error| error.at_node(&node.name))
        });
        let needs = needs.collect::<Result<Vec<_>>>()?;
        let roots: Result<Vec<usize>> = outputs.filter_map(|name| find(name).transpose()).collect();
        let roots = roots.map_err(|error| error.about("among the outputs"))?;
        dependency_order(&needs, roots.into_iter().chain(0..nodes.len()), |index| nodes[index].name.clone())
    }

    fn add_node(&mut self, name: &str, node: &mut Node, sizes: &mut SizeReader) -> Result<Value> {
        let Self { builder, values } = self;
        let origin: Arc<str> = node.origin.as_deref().unwrap_or(name).into();
        builder.within(origin, |b| {
            let first = b.node_count();
            let operands = operands(b, node, values)?;
            let mut value = operators::build(b, node, &operands, sizes)?;
            if let Some(attribute) = node.unused_attribute() {
                return Err(error!("{} does not take `{attribute}`; remove it", node.op.0));
            }
            // The name and the control edges need a node of their own.
            if value.0.index() < first {
                value = b.push(Op::Reshape, &[value], b.dtype(value), b.shape(value))?;
            }
            b.set_name(value, name);
            node.after.iter().try_for_each(|earlier| b.control_edge(values[earlier], value))?;
            Ok(value)
        })
    }
}

fn operands(b: &mut Builder, node: &Node, values: &FxHashMap<String, Value>) -> Result<Vec<Value>> {
    let named = |operand: &Operand| if let Operand::Name(name) = operand { Some(values[name]) } else { None };
    let op = &*node.op.0;
    let shared =
        node.inputs.iter().skip(usize::from(op == "select")).find_map(named).map_or(DType::F32, |value| b.dtype(value));
    let operand = |(position, operand): (usize, &Operand)| match (operand, op, position) {
        (Operand::Name(name), ..) => Ok(values[name]),
        (Operand::Literal(literal), "select", 0) => b.fill(literal.to_scalar(DType::Bool)?, Vec::new()),
        (Operand::Literal(literal), "gather", 1) => b.fill(literal.to_scalar(DType::I64)?, Vec::new()),
        (Operand::Literal(literal), ..) => b.fill(literal.to_scalar(shared)?, Vec::new()),
    };
    node.inputs.iter().enumerate().map(operand).collect()
}
