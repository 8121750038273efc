//! What is drawn: a group for each launch, input and output, and the tensors that pass between them.

use super::layers::Layer;
use crate::api::Compiled;
use crate::codegen::plan::Step;
use crate::graph::Op;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A larger kernel shows this many of its nodes; its panel lists them all.
const SHOWN_NODES: usize = 24;

#[derive(Default, Serialize)]
pub struct Picture {
    pub shapes: Vec<Shape>,
    pub edges: Vec<Edge>,
    /// The runs of shapes that stand for several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// The shapes that they stand for, which are not drawn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folded: Vec<Shape>,
    pub width: f64,
    pub height: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BoxKind {
    Input,
    Output,
    Kernel,
    LibraryCall,
    /// One of the user's nodes, inside a kernel.
    #[default]
    Node,
}

#[derive(Default, Serialize)]
pub struct Shape {
    pub kind: BoxKind,
    pub label: String,
    /// Its position among the plan's kernels or library calls.
    pub index: usize,
    /// Kernels with the same code share this number, and so do calls of one operator on the same shapes.
    pub code: usize,
    /// For a folded shape, the one that is drawn in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<usize>,
    /// A kernel's nodes.
    pub inner: Picture,
    /// Left, top, width and height.
    pub frame: [f64; 4],
}

#[derive(Default, Serialize)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Each tensor that passes here, and why it goes through memory.
    pub tensors: Vec<(String, String)>,
    pub points: Vec<[f64; 2]>,
}

impl Picture {
    /// Shapes come in running order, so edges point forwards.
    pub fn of(compiled: &Compiled) -> Self {
        let plan = compiled.plan();
        let graph = &compiled.graph;
        // A reshape between two nodes is in no kernel's list, so edges pass through it.
        let listed: BTreeSet<&str> = plan.kernels.iter().flat_map(|kernel| &kernel.nodes).map(String::as_str).collect();
        let mut makers = Vec::<&str>::new();
        let mut feeds = FxHashMap::<&str, BTreeSet<&str>>::default();
        for node in &graph.nodes {
            feeds.entry(&node.origin).or_default().extend(node.operands.iter().map(|id| makers[id.index()]));
            let is_passed = node.op == Op::Reshape && !listed.contains(&*node.origin);
            makers.push(if is_passed { makers[node.operands[0].index()] } else { &node.origin });
        }
        let mut codes = FxHashMap::default();
        let mut call_codes = FxHashMap::default();
        let end =
            |kind, name| (Shape { kind, label: String::clone(name), ..Shape::default() }, std::slice::from_ref(name));
        let inputs =
            plan.inputs.iter().map(|name| end(BoxKind::Input, name)).map(|(shape, name)| (shape, &[][..], name));
        let outputs =
            plan.outputs.iter().map(|name| end(BoxKind::Output, name)).map(|(shape, name)| (shape, name, &[][..]));
        let steps = plan.steps.iter().map(|step| match *step {
            Step::Kernel(index) => {
                let kernel = &plan.kernels[index];
                let next = codes.len();
                let code = *codes.entry(&kernel.source).or_insert(next);
                let inner = Self::of_nodes(&kernel.nodes, &feeds);
                let shape =
                    Shape { kind: BoxKind::Kernel, label: kernel.name.clone(), index, code, inner, ..Shape::default() };
                (shape, &kernel.reads[..], &kernel.writes[..])
            }
            Step::LibraryCall(index) => {
                let call = &plan.library_calls[index];
                let label = format!("{}: {}", call.op, call.node);
                let shapes: Vec<_> = call.inputs.iter().flatten().map(|operand| &operand.shape).collect();
                let next = call_codes.len();
                let code = *call_codes.entry(format!("{} {shapes:?}", call.op)).or_insert(next);
                let shape = Shape { kind: BoxKind::LibraryCall, label, index, code, ..Shape::default() };
                (shape, &call.reads[..], &call.writes[..])
            }
        });
        let reasons: FxHashMap<&str, &str> =
            plan.tensors.iter().filter_map(|it| Some((&*it.name, it.not_fused.as_deref()?))).collect();
        let mut shapes = Vec::<Shape>::new();
        let mut writers = FxHashMap::<&str, usize>::default();
        let mut passing: BTreeMap<(usize, usize), Vec<(String, String)>> = BTreeMap::new();
        for (to, (shape, reads, writes)) in inputs.chain(steps).chain(outputs).enumerate() {
            for (name, &from) in reads.iter().filter_map(|name| Some((name, writers.get(&**name)?))) {
                let why = match (shapes[from].kind, shape.kind) {
                    (BoxKind::Input, _) => "it is an input of the graph",
                    (_, BoxKind::Output) => "it is an output of the graph",
                    (BoxKind::Kernel, BoxKind::Kernel) => {
                        reasons.get(&**name).unwrap_or(&"it is stored in any case, as an output of the graph")
                    }
                    _ => "a library call reads and writes global memory",
                };
                passing.entry((from, to)).or_default().push((name.clone(), why.to_owned()));
            }
            writers.extend(writes.iter().map(|name| (&**name, to)));
            shapes.push(shape);
        }
        let edges = passing.into_iter().map(|((from, to), tensors)| Edge { from, to, tensors, points: Vec::new() });
        Self { shapes, edges: edges.collect(), ..Self::default() }
    }

    fn of_nodes(nodes: &[String], feeds: &FxHashMap<&str, BTreeSet<&str>>) -> Self {
        let (shown, hidden) = nodes.split_at(nodes.len().min(SHOWN_NODES));
        let rest = (!hidden.is_empty()).then(|| format!("and {} more", hidden.len()));
        let shapes = shown.iter().cloned().chain(rest).map(|label| Shape { label, ..Shape::default() });
        let pairs = (0..shown.len()).flat_map(|to| (0..shown.len()).map(move |from| (from, to)));
        let linked = pairs
            .filter(|&(from, to)| from != to && feeds.get(&*shown[to]).is_some_and(|it| it.contains(&*shown[from])));
        Self {
            shapes: shapes.collect(),
            edges: linked.map(|(from, to)| Edge { from, to, ..Edge::default() }).collect(),
            ..Self::default()
        }
    }
}
