//! Operators that we do not know: library calls with the results that the model declares, or else advice.

use super::{Importer, NameScope};
use crate::graph::error::{Result, ensure, error, suggestion};
use crate::graph::onnx::node::OnnxNode;
use crate::graph::onnx::operators::{self, Handling};
use crate::graph::onnx::types::ElementType;
use crate::graph::onnx::{declared_type, dim_name, proto};
use crate::graph::{DType, Expr, LibraryCall, Value};
use std::collections::BTreeSet;

impl Importer<'_> {
    pub(super) fn add_declared_call(
        &mut self,
        proto: &proto::Node,
        node: &OnnxNode,
        scope: &NameScope,
    ) -> Result<Vec<Value>> {
        let (call, operands) = self
            .declared_call(proto, node, scope)
            .map_err(|cause| error!("{cause}\n{}", self.unsupported_operators()))?;
        operands.iter().try_for_each(|&operand| ElementType::of(&self.builder, operand).plain().map(drop))?;
        self.builder.within(node.name.clone(), |b| b.library(call, &operands))
    }

    /// The node as a library call, and its operands.
    fn declared_call(
        &self,
        proto: &proto::Node,
        node: &OnnxNode,
        scope: &NameScope,
    ) -> Result<(LibraryCall, Vec<Value>)> {
        let name = full_name(proto);
        let exists = match proto.domain() {
            "" => operators::handling("", node.op).is_some(),
            domain => self.imports(domain),
        };
        ensure!(exists, "unknown operator `{name}`{}", suggestion(node.op, operators::names()));
        ensure!(
            proto.subgraphs().next().is_none(),
            "the control flow of `{name}` is not supported; unroll it when exporting"
        );
        let (mut call, operands) = node.as_library_call(proto.domain()).ok_or_else(|| {
            error!(
                "`{name}` is not generated, and a library call takes only numbers and text as attributes; \
                 pass its tensors as inputs"
            )
        })?;
        for result in &proto.output[..node.outputs] {
            let declared = self
                .declared_type(proto, result, scope)
                .map_err(|cause| error!("`{name}` is not generated, so it must be a library call, but {cause}"))?;
            call.results.push(declared);
        }
        Ok((call, operands))
    }

    fn imports(&self, domain: &str) -> bool {
        let of_functions = self.model.functions.iter().flat_map(|function| &function.opset_import);
        self.model.opset_import.iter().chain(of_functions).any(|import| import.domain == domain)
    }

    /// The dtype and shape of one result. Every size must be a number or one of the inputs' dimensions.
    fn declared_type(&self, node: &proto::Node, result: &str, scope: &NameScope) -> Result<(DType, Vec<Expr>)> {
        let declared = scope.declared.get(result).and_then(|&info| Some((info, info.dims()?)));
        let (info, dims) = declared.ok_or_else(|| {
            error!("the model does not declare the dtype and shape of its result `{result}`; {}", way_to_declare(node))
        })?;
        let dtype = declared_type(info)
            .and_then(ElementType::plain)
            .map_err(|cause| cause.about(format!("its result `{result}` does not suit")))?;
        let mut shape = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            let size = match dim.value {
                Some(size @ 0..) => Some(size.into()),
                _ => dim_name(dim).and_then(|name| self.sizes.get(name).cloned()),
            };
            shape.push(size.ok_or_else(|| {
                error!(
                    "the size of axis {axis} of its result `{result}` is open; declare it in the graph's `value_info` \
                     as a number or as a dimension of an input. A size that depends on the data is not supported"
                )
            })?);
        }
        Ok((dtype, shape))
    }

    /// Lists them all, so that the user need not meet them one by one.
    fn unsupported_operators(&self) -> String {
        let mut pending: Vec<&proto::Node> = self.model.graph.iter().flat_map(|graph| &graph.node).collect();
        pending.extend(self.model.functions.iter().flat_map(|function| &function.node));
        let mut names = BTreeSet::new();
        while let Some(node) = pending.pop() {
            pending.extend(node.subgraphs().flat_map(|graph| &graph.node));
            let handling = operators::handling(node.domain(), &node.op_type);
            if matches!(handling, None | Some(Handling::Declared)) && self.function(node).is_none() {
                names.insert(format!("`{}`", full_name(node)));
            }
        }
        format!("The model's operators that are neither generated nor run: {}", Vec::from_iter(names).join(", "))
    }
}

fn full_name(node: &proto::Node) -> String {
    match node.domain() {
        "" => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}

/// ONNX's own inference knows only ONNX's own operators.
fn way_to_declare(node: &proto::Node) -> &'static str {
    match node.domain() {
        "" | "ai.onnx.ml" => "`onnx.shape_inference` adds them",
        operators::onnxruntime::DOMAIN => {
            "compile the model as it was before onnxruntime optimised it, since ascfuse does its own fusion, or add \
             them with `python -m onnxruntime.tools.symbolic_shape_infer --input MODEL --output NEW`"
        }
        _ => {
            "add them to the graph's `value_info` with `onnx.helper.make_tensor_value_info`, or export the operator \
             as standard operators or as an ONNX function"
        }
    }
}
