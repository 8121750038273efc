//! ONNX import: a model's interface here, its nodes in [`walk`], and each operator's decomposition in [`operators`].

mod leeway;
mod node;
mod operators;
mod proto;
mod tensors;
mod types;
mod walk;

use super::error::{Result, ensure, error};
use super::{Builder, Dims, Expr, Graph, LoadOptions, Value};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use types::ElementType;
use walk::{Importer, NameScope};

/// The newest version of the standard's operators that the converters were written for.
const NEWEST_OPSET: i64 = 29;

pub(super) fn import(bytes: bytes::Bytes, path: Option<&Path>, options: &LoadOptions) -> Result<Graph> {
    let model = proto::decode(bytes.clone())?;
    let graph =
        model.graph.as_ref().ok_or_else(|| error!("this is not an ONNX model, or it is truncated: it has no graph"))?;
    ensure!(!model.opset_import.is_empty(), "the model names no opset; is the file truncated?");
    let opset = opset_of(&model.opset_import)?.unwrap_or(NEWEST_OPSET);

    // An initializer that is also listed as an input is its default value.
    let initialized: BTreeSet<&str> = graph.initializer.iter().map(|tensor| &*tensor.name).collect();
    let is_given = |name: &str| options.inputs.is_some_and(|inputs| inputs.contains_key(name));
    let inputs: Vec<_> =
        graph.input.iter().filter(|it| !initialized.contains(&*it.name) || is_given(&it.name)).collect();
    let mut names: BTreeSet<Arc<str>> = BTreeSet::new();
    let declarations = graph.input.iter().chain(&graph.output).flat_map(|it| it.dims().unwrap_or_default());
    names.extend(declarations.filter_map(dim_name).map(Arc::from));
    let mut declared = Builder::new();
    let mut nodes = Vec::new();
    for input in &inputs {
        let value = declare(&mut declared, input, &mut names, options)
            .map_err(|it| it.about(format!("input `{}`", input.name)))?;
        nodes.push(declared.node(value).clone());
    }
    options.check_dim_names(&names)?;
    let bindings = options.bindings_for(&nodes)?;

    let walk = |leeway| {
        let files = tensors::Files::new(bytes.clone(), path);
        let mut importer = Importer::new(&model, files, options.inputs, &nodes, &bindings, leeway);
        let mut walk = || {
            options.inform(&mut importer.builder, &nodes, &bindings)?;
            let mut scope = NameScope::root(opset);
            importer.add_initializers(graph, &mut scope)?;
            for (input, node) in inputs.iter().zip(&nodes) {
                let shape = node.shape.iter().map(|dim| bindings.apply(dim)).collect();
                importer.add_input(&input.name, declared_type(input)?, shape, &mut scope)?;
            }
            importer.add_graph(graph, &mut scope)
        };
        let results = walk();
        (importer, results)
    };
    let has_declared_ranks = |b: &Builder, results: &[Value]| {
        let fits = |(output, &value): (&proto::ValueInfo, &Value)| {
            output.dims().is_none_or(|dims| dims.len() == b.rank(value))
        };
        graph.output.iter().zip(results).all(fits)
    };
    let (mut b, results) = leeway::most_general(walk, has_declared_ranks)?;
    let mut seen = BTreeSet::new();
    for (output, value) in graph.output.iter().zip(results).filter(|(output, _)| seen.insert(&output.name)) {
        check_output(&b, output, value, &options.dims)
            .map_err(|error| error.about(format!("output `{}`", output.name)))?;
        b.output(&output.name, value);
    }
    b.finish()
}

fn opset_of(imports: &[proto::Opset]) -> Result<Option<i64>> {
    let version = imports.iter().find(|it| matches!(&*it.domain, "" | "ai.onnx")).map(|it| it.version);
    let is_known = version.is_none_or(|version| (1..=NEWEST_OPSET).contains(&version));
    ensure!(is_known, "opset {} is not supported; export with opset 11 to {NEWEST_OPSET}", version.unwrap_or(0));
    Ok(version)
}

/// Tools write an unknown size in several ways, none of which names a dimension.
fn dim_name(dim: &proto::Dimension) -> Option<&str> {
    Some(&*dim.param).filter(|name| !matches!(*name, "" | "?" | "-1" | "None"))
}

/// Adds a graph input. A size without a name is called after the input and the axis, as in `x_0`.
fn declare(
    b: &mut Builder,
    input: &proto::ValueInfo,
    names: &mut BTreeSet<Arc<str>>,
    options: &LoadOptions,
) -> Result<Value> {
    let dtype = declared_type(input)?.in_interface()?;
    let given_rank = options.inputs.and_then(|inputs| inputs.get(&input.name)).map(|tensor| tensor.shape().len());
    let rank = input.dims().map(<[_]>::len).or(given_rank);
    let rank = rank.ok_or_else(|| error!("the model does not give its rank; declare its shape, or pass --inputs"))?;
    let shape = (0..rank).map(|axis| {
        let dim = input.dims().map(|dims| &dims[axis]);
        match (dim.and_then(|dim| dim.value).filter(|&size| size >= 0), dim.and_then(dim_name)) {
            (Some(size), _) => size.into(),
            (None, Some(name)) => Expr::symbol(name),
            (None, None) => {
                let mut name = format!("{}_{axis}", input.name);
                while !names.insert(name.as_str().into()) {
                    name.push('_');
                }
                Expr::symbol(&name)
            }
        }
    });
    b.input(&input.name, dtype, shape)
}

fn declared_type(info: &proto::ValueInfo) -> Result<ElementType> {
    let tensor = info
        .tensor_type()
        .ok_or_else(|| error!("it is not a tensor; sequences, maps and optionals are not supported"))?;
    ElementType::from_code(tensor.elem_type.into())
}

/// Declared output shapes are often stale, and runtimes ignore them. What the user binds must hold, though.
fn check_output(b: &Builder, output: &proto::ValueInfo, value: Value, bound: &Dims) -> Result<()> {
    let found = ElementType::of(b, value);
    found.in_interface()?;
    if output.tensor_type().is_some_and(|tensor| tensor.elem_type != 0) {
        let declared = declared_type(output)?;
        ensure!(declared == found, "it is declared as {declared}, but its node gives {found}; add a Cast");
    }
    let declared = output.dims().filter(|dims| dims.len() == b.rank(value)).unwrap_or_default();
    for (dim, found) in declared.iter().zip(b.shape(value)) {
        if let Some((&wanted, found)) = bound.get(&dim.param).zip(found.as_const()) {
            ensure!(
                wanted == found,
                "--dim {0}={wanted} contradicts the other sizes, which give {0}={found}",
                dim.param
            );
        }
    }
    Ok(())
}
