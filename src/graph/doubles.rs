//! What is left of f64 once constants are folded, on a target that cannot compute in it.

use super::dims::binding_advice;
use super::error::{GraphError, Result, error, quoted};
use super::{Constant, DType, Graph, Node, NodeId, Op, Scalar, Tensor, limits};
use std::sync::Arc;

const OTHER_WAYS: &str = "export the model in float32, or use --target cuda";

impl Graph {
    /// Whether the node gives another type from f64.
    pub(super) fn leaves_doubles(&self, node: &Node) -> bool {
        node.dtype != DType::F64 && node.operands.iter().any(|&id| self[id].dtype == DType::F64)
    }

    /// The graph with no f64 but in inputs that nothing reads. A few floats that follow from sizes, such as
    /// `1 / sqrt(N)`, are as good in f32. Anything else is refused.
    pub(crate) fn without_doubles(mut self) -> Result<Graph> {
        if self.nodes.iter().all(|node| node.dtype != DType::F64) {
            return Ok(self);
        }
        self.ensure_only_sizes_need_doubles()?;
        for node in &mut self.nodes {
            if node.dtype == DType::F64 && !matches!(node.op, Op::Input(_)) {
                narrow(node)?;
            }
        }
        Ok(self)
    }

    fn ensure_only_sizes_need_doubles(&self) -> Result<()> {
        let mut is_data: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let is_opaque = match &node.op {
                Op::Input(_) | Op::Library(_) => true,
                Op::Constant(constant) => constant.recipe.is_some(),
                _ => false,
            };
            is_data.push(is_opaque || node.operands.iter().any(|id| is_data[id.index()]));
        }
        let is_a_few_floats = |id: NodeId| {
            let is_short = self[id].elements().as_const().is_some_and(|count| count <= limits::RANK as i64);
            is_short && self[id].dtype.is_float() && !is_data[id.index()]
        };
        let ids = (0..self.nodes.len() as u32).map(NodeId);
        let mut ends = ids.filter(|&id| self.leaves_doubles(&self[id]) && !is_a_few_floats(id));
        let mut outputs = self.outputs.iter().map(|output| output.node);
        match ends.next().or_else(|| outputs.find(|&id| self[id].dtype == DType::F64)) {
            Some(end) => Err(self.refusal(end)),
            None => Ok(()),
        }
    }

    /// Names the first node on the way to `end` that needs f64 at launch.
    fn refusal(&self, end: NodeId) -> GraphError {
        let cone = self.cone(end);
        let is_computed = |node: &&Node| node.dtype == DType::F64 && !node.operands.is_empty();
        let culprit = cone.nodes.iter().find(is_computed).unwrap_or(&self[end]);
        let inputs = cone.nodes.iter().filter(|node| matches!(node.op, Op::Input(_)));
        let inputs: Vec<Arc<str>> = inputs.map(|input| input.name.clone()).collect();
        let mut sizes = Vec::new();
        cone.visit_sizes(&mut |size| sizes.push(size.clone()));
        let reason = if !inputs.is_empty() {
            format!("it is computed from {}; {OTHER_WAYS}", quoted(&inputs))
        } else if sizes.iter().any(|size| size.as_const().is_none()) {
            format!("it follows from symbolic sizes; {}, {OTHER_WAYS}", binding_advice(&sizes))
        } else if self[end].dtype == DType::F64 {
            format!("it is an output; {OTHER_WAYS}")
        } else {
            format!("it needs a library call, or over {} elements; {OTHER_WAYS}", limits::DOUBLE_ELEMENTS)
        };
        error!("this target has f64 only in constants, but here {reason}").at_node(&culprit.origin)
    }
}

/// Makes an f32 node of an f64 one.
fn narrow(node: &mut Node) -> Result<()> {
    node.dtype = DType::F32;
    match &mut node.op {
        Op::Fill(value) => *value = value.cast(DType::F32),
        Op::Constant(constant) => {
            let count = constant.bytes.len() / DType::F64.bytes();
            let values = (0..count).map(|at| Scalar::read(DType::F64, &constant.bytes, at).cast(DType::F32));
            let bytes = Tensor::from_scalars(DType::F32, vec![count], values)?.shared_bytes();
            *constant = Arc::new(Constant { bytes, source: None, recipe: None });
        }
        _ => {}
    }
    Ok(())
}
