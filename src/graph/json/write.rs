//! Writes a graph's primitives as a graph file.

use super::format::{
    self, Call, CallResult, Literal, Operand, OperatorName, Output, RenamedOutput, Size, TypeName, VERSION,
};
use super::formula;
use crate::graph::{Attribute, Expr, Graph, LibraryCall, Node, NodeId, Op, Scalar};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

pub fn write(graph: &Graph) -> String {
    let inputs = graph.inputs.iter().map(|&id| {
        let node = &graph[id];
        let view = if let Op::Input(view) = &node.op { view.as_ref() } else { None };
        format::Input {
            name: node.name.to_string(),
            dtype: TypeName(node.dtype),
            shape: sizes(&node.shape),
            strides: view.map(|view| sizes(&view.strides)),
            offset: view.map(|view| size(&view.offset)),
            fixed: graph.fixed.get(&*node.name).map(|value| value.scalars().map(Literal::from).collect()),
        }
    });
    let nodes = graph.nodes.iter().filter(|node| !matches!(node.op, Op::Input(_))).map(|it| node(graph, it));
    let outputs =
        graph.outputs.iter().map(|output| match (output.name.to_string(), graph[output.node].name.to_string()) {
            (name, value) if name == value => Output::Name(name),
            (name, value) => Output::Renamed(RenamedOutput { name, value }),
        });
    let mut parts =
        vec![format!("\"version\": {VERSION}"), list("inputs", inputs), list("nodes", nodes), list("outputs", outputs)];
    if !graph.aliases.is_empty() {
        parts.push(format!("\"aliases\": {}", json!(graph.aliases)));
    }
    if !graph.requirements.is_empty() {
        let requirements = graph.requirements.iter();
        let requirements = requirements.map(|it| format::Requirement {
            low: size(&it.low),
            high: size(&it.high),
            origin: it.origin.to_string(),
        });
        parts.push(list("requirements", requirements));
    }
    if !graph.unroll.is_empty() {
        let hints: Map<_, _> = graph.unroll.iter().map(|(name, hint)| (name.clone(), json!(hint))).collect();
        parts.push(format!("\"unroll\": {}", Json::Object(hints)));
    }
    format!("{{\n  {}\n}}\n", parts.join(",\n  "))
}

fn list(key: &str, items: impl Iterator<Item: Serialize>) -> String {
    let lines: Vec<String> = items.map(|item| format!("\n    {}", json!(item))).collect();
    format!("\"{key}\": [{}\n  ]", lines.join(","))
}

fn size(expr: &Expr) -> Size {
    expr.as_const().map_or_else(|| Size::Formula(formula::print(expr)), Size::Number)
}

fn sizes(exprs: &[Expr]) -> Vec<Size> {
    exprs.iter().map(size).collect()
}

fn node(graph: &Graph, node: &Node) -> format::Node {
    let name = |id: &NodeId| graph[*id].name.to_string();
    let signed = |axes: &[usize]| Some(axes.iter().map(|&axis| axis as i64).collect());
    let dtype = Some(TypeName(node.dtype));
    let shape = Some(sizes(&node.shape));
    let plain = format::Node {
        name: node.name.to_string(),
        op: OperatorName(node.op.keyword().into()),
        inputs: node.operands.iter().map(name).map(Operand::Name).collect(),
        after: node.after.iter().map(name).collect(),
        origin: (node.origin != node.name).then(|| node.origin.to_string()),
        ..Default::default()
    };
    match &node.op {
        Op::Input(_) | Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Dot => plain,
        Op::Constant(constant) => {
            let count = constant.bytes.len() / node.dtype.bytes();
            let values = (0..count).map(|position| Scalar::read(node.dtype, &constant.bytes, position).into());
            format::Node { dtype, shape, values: Some(values.collect()), ..plain }
        }
        Op::Fill(value) => format::Node { dtype, shape, value: Some((*value).into()), ..plain },
        Op::Iota { start, steps } => {
            format::Node { shape, start: Some(size(start)), steps: Some(sizes(steps)), ..plain }
        }
        Op::Cast | Op::Reinterpret => format::Node { dtype, ..plain },
        Op::WrapIndex { extent } => format::Node { extent: Some(size(extent)), ..plain },
        Op::Broadcast | Op::Reshape => format::Node { shape, ..plain },
        Op::Transpose { perm } => format::Node { perm: signed(perm), ..plain },
        Op::Slice { starts, steps } => {
            let steps = Some(steps.iter().copied().map(Size::Number).collect());
            format::Node { shape, starts: Some(sizes(starts)), steps, ..plain }
        }
        Op::Pad { before, mode } => {
            let from = &graph[node.operands[0]].shape;
            let high = (0..from.len()).map(|axis| size(&(&node.shape[axis] - &from[axis] - &before[axis]))).collect();
            format::Node {
                low: Some(sizes(before)),
                high: Some(high),
                mode: Some(format!("{mode:?}").to_lowercase()),
                ..plain
            }
        }
        Op::Concat { axis } | Op::IndirectLoad { axis } | Op::Scatter { axis, .. } | Op::Scan { axis, .. } => {
            format::Node { axis: Some(*axis as i64), ..plain }
        }
        Op::Reduce { axes, .. } => format::Node { axes: signed(axes), keep_dims: Some(true), ..plain },
        Op::Library(library) => format::Node { call: Some(Box::new(call(library))), ..plain },
        Op::LibraryResult { index } => format::Node { index: Some(*index), ..plain },
    }
}

fn call(call: &LibraryCall) -> Call {
    let attribute = |attribute: &Attribute| match attribute {
        Attribute::Int(value) => json!(value),
        Attribute::Float(value) => json!(Literal::from(*value)),
        Attribute::Text(text) => json!(text),
        Attribute::Ints(values) => json!(values),
        Attribute::Floats(values) => values.iter().map(|&value| json!(Literal::from(value))).collect(),
        Attribute::Texts(texts) => json!(texts),
    };
    Call {
        op: call.op.clone(),
        domain: call.domain.clone(),
        attributes: call.attributes.iter().map(|(name, value)| (name.clone(), attribute(value))).collect(),
        slots: (!call.slots.iter().copied().eq(0..call.slots.len())).then(|| call.slots.clone()),
        results: call
            .results
            .iter()
            .map(|(dtype, shape)| CallResult { dtype: TypeName(*dtype), shape: sizes(shape) })
            .collect(),
    }
}
