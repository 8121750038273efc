//! Shrinks a graph that a device gets wrong to a small case for `e2e/`.

use super::{Compiled, Divergence, Error, Options, RunOptions, compile};
use crate::graph::{Dims, Graph, NodeId, Op, Tensors};
use crate::reference;
use serde_json::json;

/// Each attempt builds and runs a model, so their number is bounded.
const ATTEMPTS: usize = 150;
/// The seed of the end-to-end harness's random inputs.
const HARNESS_SEED: u64 = 1;

/// The result of [`Compiled::minimize`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Minimized {
    /// A graph file with a `test` section.
    pub json: String,
    /// Inputs on which it fails.
    pub inputs: Tensors,
    /// Its primitives, inputs apart.
    pub nodes: usize,
    /// False if freshly generated kernels get it right: the fault then lies in edited sources.
    pub fails_afresh: bool,
}

#[derive(Clone)]
struct Candidate {
    graph: Graph,
    dims: Dims,
    inputs: Tensors,
}

impl Compiled {
    /// Shrinks `graph`, which this was compiled from with `options` and which fails on `inputs`. It starts from the
    /// kernel of the `first` wrong tensor, if that is known.
    pub fn minimize(
        &self,
        graph: &Graph,
        (inputs, dims): (&Tensors, &Dims),
        (options, run): (&Options, &RunOptions),
        first: Option<&Divergence>,
    ) -> Result<Minimized, Error> {
        let mut attempts = 0;
        let mut fails = |case: &Candidate| {
            attempts += 1;
            attempts <= ATTEMPTS && case.fails(options, run)
        };
        let whole = Candidate { graph: graph.clone(), dims: dims.clone(), inputs: inputs.clone() };
        let kernel = first.and_then(|first| self.isolate(first, &whole));
        let failing = kernel.iter().chain([&whole]).find(|case| fails(case)).cloned();
        let fails_afresh = failing.is_some();
        let case = failing.map_or(kernel.unwrap_or(whole), |case| case.shrunk(&mut fails));
        let nodes = case.graph.nodes.len() - case.graph.inputs.len();
        Ok(Minimized { json: case.to_json(options)?, nodes, fails_afresh, inputs: case.inputs })
    }

    /// The part of the graph between what one kernel reads and the tensor that it got wrong.
    fn isolate(&self, first: &Divergence, whole: &Candidate) -> Option<Candidate> {
        let graph = &self.graph;
        let node = |name: &String| {
            let output = graph.outputs.iter().find(|output| *output.name == **name).map(|output| output.node);
            output.or_else(|| graph.nodes.iter().position(|node| *node.name == **name).map(|at| NodeId(at as u32)))
        };
        let kernel = self.plan.kernels.iter().find(|it| it.name == first.step && it.writes.contains(&first.tensor))?;
        let reads: Vec<NodeId> =
            kernel.reads.iter().filter_map(node).filter(|&id| !matches!(graph[id].op, Op::Input(_))).collect();
        let mut narrowed = Graph::clone(graph);
        narrowed.outputs =
            vec![crate::graph::Output { name: first.tensor.as_str().into(), node: node(&first.tensor)? }];
        Candidate { graph: narrowed, ..whole.clone() }.cut_at(&reads)
    }
}

impl Candidate {
    fn fails(&self, options: &Options, run: &RunOptions) -> bool {
        let Ok(graph) = self.graph.bind(&self.dims) else { return false };
        if reference::run(&graph, &self.inputs).is_err() {
            return false;
        }
        match compile(&self.graph, options).and_then(|it| it.load(run)?.run_with(&self.inputs, &self.dims)) {
            Ok(outputs) => {
                reference::compare_with(&graph, &self.inputs, &outputs, options.hf32).is_ok_and(|it| !it.passed())
            }
            Err(error) => !error.is_bad_input(),
        }
    }

    /// Takes any smaller case that still fails, until none does.
    fn shrunk(mut self, fails: &mut dyn FnMut(&Candidate) -> bool) -> Candidate {
        loop {
            let Some(smaller) = self.smaller().take(ATTEMPTS).find(|case| fails(case)) else { break };
            self = smaller;
        }
        // The harness's own inputs need not be written out.
        self.with_random_inputs(self.graph.clone(), self.dims.clone()).filter(|case| fails(case)).unwrap_or(self)
    }

    /// Candidates, the boldest first: one output, an earlier result, fewer nodes, smaller sizes.
    fn smaller(&self) -> impl Iterator<Item = Candidate> {
        let graph = &self.graph;
        let with = |graph: Graph| Candidate { graph, ..self.clone() }.cut_at(&[]);
        let is_operator = |id: &NodeId| !matches!(graph[*id].op, Op::Input(_) | Op::Fill(_));
        let results = graph.outputs.iter().map(|output| output.node);
        let inner: Vec<NodeId> = (0..graph.nodes.len() as u32)
            .map(NodeId)
            .filter(is_operator)
            .filter(|id| results.clone().all(|it| it != *id))
            .collect();
        let middle_first =
            inner.get(inner.len() / 2).into_iter().chain(inner.iter().rev()).copied().collect::<Vec<_>>();
        let ends = results.filter(|_| graph.outputs.len() > 1).chain(middle_first.clone());
        let fewer_nodes = (ends.filter_map(move |id| with(graph.with_outputs(&[id]))))
            .chain(middle_first.into_iter().filter_map(|id| self.cut_at(&[id])))
            .chain(inner.into_iter().filter_map(move |id| with(graph.bypassing(id)?)));
        let lesser = |size: i64| [2, size / 2].into_iter().filter(move |&less| 0 < less && less < size);
        let fixed = graph
            .input_sizes()
            .into_iter()
            .rev()
            .flat_map(move |size| lesser(size).filter_map(move |less| graph.resized(size, less)));
        let symbolic = self.dims.iter().flat_map(move |(name, &size)| {
            lesser(size).map(|less| self.dims.clone().into_iter().chain([(name.clone(), less)]).collect())
        });
        let resized = fixed.map(|graph| (graph, self.dims.clone())).chain(symbolic.map(|dims| (graph.clone(), dims)));
        fewer_nodes.chain(resized.filter_map(|(graph, dims)| self.with_random_inputs(graph, dims)))
    }

    fn with_random_inputs(&self, graph: Graph, dims: Dims) -> Option<Candidate> {
        let inputs = reference::random_inputs(&graph.bind(&dims).ok()?, HARNESS_SEED).ok()?;
        Some(Candidate { graph, dims, inputs })
    }

    /// Turns these nodes into inputs that hold the reference's values.
    fn cut_at(&self, nodes: &[NodeId]) -> Option<Candidate> {
        let graph = self.graph.cut_at(nodes);
        let mut inputs = self.inputs.clone();
        let mut dims = self.dims.clone();
        if !nodes.is_empty() {
            inputs.extend(reference::run(&self.graph.with_outputs(nodes).bind(&dims).ok()?, &self.inputs).ok()?);
        }
        inputs.retain(|name, _| graph.inputs.iter().any(|&id| *graph[id].name == **name));
        let names = graph.dims();
        dims.retain(|name, _| names.contains(name));
        graph.verify().is_ok().then_some(Candidate { graph, dims, inputs })
    }

    fn to_json(&self, options: &Options) -> Result<String, Error> {
        let strategy = options.strategy.map(|strategy| format!("-{strategy:?}").to_lowercase()).unwrap_or_default();
        let kernels = compile(&self.graph, options)?.plan.kernels.len();
        let mut test = json!({"kernels": kernels, "runs": {format!("{}{strategy}", options.target.name()): {}}});
        if !self.dims.is_empty() {
            test["sizes"] = json!([self.dims]);
        }
        if options.allow_global_scratch {
            test["allow_global_scratch"] = json!(true);
        }
        if self
            .with_random_inputs(self.graph.clone(), self.dims.clone())
            .is_none_or(|random| random.inputs != self.inputs)
        {
            let number = |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string()) };
            let values =
                self.inputs.iter().map(|(name, it)| (name.clone(), it.to_f64().into_iter().map(number).collect()));
            test["given"] = serde_json::Value::Object(values.collect());
        }
        Ok(format!("{},\n  \"test\": {test}\n}}\n", self.graph.to_json().trim_end().trim_end_matches('}').trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::UnaryOp;

    /// Stands in for a back end whose `erf` is wrong on rows of 20 or more.
    #[test]
    fn shrinks_to_the_faulty_operator_and_small_sizes() {
        let graph = Graph::from_json(
            r#"{"version": 1,
                "inputs": [{"name": "x", "dtype": "f32", "shape": ["N", 90]}, {"name": "i", "dtype": "i32", "shape": [33]}],
                "nodes": [{"name": "rows", "op": "gather", "inputs": ["x", "i"]},
                          {"name": "act", "op": "gelu", "inputs": ["rows"]},
                          {"name": "y", "op": "softmax", "inputs": ["act"]},
                          {"name": "z", "op": "neg", "inputs": ["x"]}],
                "outputs": ["z", "y"]}"#,
        );
        let empty = Candidate { graph: Graph::default(), dims: Dims::new(), inputs: Tensors::new() };
        let case = empty.with_random_inputs(graph.unwrap(), [("N".to_owned(), 50)].into()).unwrap();
        let is_faulty =
            |node: &crate::graph::Node| node.op == Op::Unary(UnaryOp::Erf) && node.shape[1].as_const() >= Some(20);
        let small = case.shrunk(&mut |case| case.graph.nodes.iter().any(is_faulty));

        assert_eq!(small.graph.nodes.len(), 2, "one input and the erf");
        assert_eq!(small.inputs.values().map(|tensor| tensor.shape()).collect::<Vec<_>>(), [[1, 22]]);
        let json = small.to_json(&Options::new(crate::Target::Cuda)).unwrap();
        assert!(json.contains(r#""test": {"kernels":1,"runs":{"cuda":{}}}"#), "{json}");
        assert_eq!(Graph::from_json(&json).unwrap(), small.graph);
    }
}
