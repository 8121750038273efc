//! `If`. The branch that the condition takes is inlined; where only a launch can tell, both are, and a select picks.

use super::{Importer, NameScope};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error};
use crate::graph::fold::Element;
use crate::graph::onnx::node::OnnxNode;
use crate::graph::onnx::proto;
use crate::graph::onnx::types::ElementType;
use crate::graph::{Builder, DType, NodeId, Op, Value};
use std::sync::Arc;

/// How far the import has relied on computing both branches of an `If`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merging {
    Unused,
    Done,
    /// An error now says only that the branches cannot be merged.
    UnderWay,
}

impl<'m> Importer<'m> {
    pub(super) fn branch(
        &mut self,
        node: &OnnxNode<'m>,
        origin: Arc<str>,
        scope: &mut NameScope<'m>,
    ) -> Result<Vec<Value>> {
        let squeezing = squeezing_branch(node);
        let may_merge = self.leeway.merges_branches && squeezing.is_none();
        let guess = || {
            self.has_guessed |= squeezing.is_some();
            squeezing.map(|branch| branch == self.leeway.squeezes)
        };
        match self.builder.within(origin.clone(), |b| decision(b, node, may_merge, guess))? {
            Some(holds) => self.inline_branch(node, holds, scope),
            None => {
                let outer = std::mem::replace(&mut self.merging, Merging::UnderWay);
                let results = self.merged_branches(node, origin, scope)?;
                self.merging = if outer == Merging::UnderWay { outer } else { Merging::Done };
                Ok(results)
            }
        }
    }

    /// A branch sees the names around it.
    fn inline_branch(&mut self, node: &OnnxNode<'m>, holds: bool, scope: &mut NameScope<'m>) -> Result<Vec<Value>> {
        let graph = branch_graph(node, holds)?;
        let own =
            graph.node.iter().flat_map(|node| &node.output).chain(graph.initializer.iter().map(|tensor| &tensor.name));
        let hidden: Vec<_> = own.filter_map(|name| Some((&**name, *scope.slots.get(&**name)?))).collect();
        scope.depth += 1;
        let results = self.add_initializers(graph, scope).and_then(|()| self.add_graph(graph, scope));
        scope.depth -= 1;
        scope.slots.extend(hidden);
        results
    }

    /// Both branches run, so neither may ask anything of the sizes or the data.
    fn merged_branches(
        &mut self,
        node: &OnnxNode<'m>,
        origin: Arc<str>,
        scope: &mut NameScope<'m>,
    ) -> Result<Vec<Value>> {
        let first = self.builder.node_count();
        let requirements = self.builder.requirements().len();
        let if_true = self.inline_branch(node, true, scope)?;
        let if_false = self.inline_branch(node, false, scope)?;
        self.builder.within(origin, |b| {
            let may_fail = (first..b.node_count()).any(|index| may_fail(b, Value(NodeId(index as u32))));
            ensure!(!may_fail && b.requirements().len() == requirements, "a branch may fail where it is not taken");
            let condition = b.view_as(node.input(0)?, Vec::new())?;
            let pick = |(if_true, if_false): (Value, Value)| {
                ensure!(b.shape(if_true) == b.shape(if_false), "the branches give different shapes");
                ElementType::of(b, if_true).plain()?;
                b.select(condition, if_true, if_false)
            };
            if_true.into_iter().zip(if_false).map(pick).collect()
        })
    }
}

fn branch_graph<'m>(node: &OnnxNode<'m>, holds: bool) -> Result<&'m proto::Graph> {
    let name = if holds { "then_branch" } else { "else_branch" };
    let graph = node.attributes.iter().find(|it| it.0 == name).and_then(|it| it.1.g.as_deref());
    graph.ok_or_else(|| error!("If needs the attribute `{name}`"))
}

/// Exporters write `squeeze(axis)` as an If with a Squeeze in one branch, and nothing in the other. This gives the first.
fn squeezing_branch(node: &OnnxNode) -> Option<bool> {
    let work = |holds: bool| {
        let ops = branch_graph(node, holds).ok()?.node.iter().map(|node| &*node.op_type);
        Some(ops.filter(|op| !matches!(*op, "Constant" | "Identity")).collect::<Vec<_>>())
    };
    match (&work(true)?[..], &work(false)?[..]) {
        (["Squeeze"], []) => Some(true),
        ([], ["Squeeze"]) => Some(false),
        _ => None,
    }
}

/// The branch to take, or `None` for both. `guess` may pick one where nothing else does.
fn decision(
    b: &mut Builder,
    node: &OnnxNode,
    may_merge: bool,
    guess: impl FnOnce() -> Option<bool>,
) -> Result<Option<bool>> {
    let condition = node.input(0)?;
    ensure!(b.dtype(condition) == DType::Bool, "the condition is {}; cast it to bool", b.dtype(condition));
    if may_merge && b.peek(condition).is_none() {
        return Ok(None);
    }
    let condition = node.known(b, 0, "condition")?.first().and_then(Element::to_expr);
    let condition = condition.ok_or_else(|| error!("the `condition` is empty"))?;
    let proven = condition.as_const().map(|value| value != 0).or_else(|| b.proven(&condition));
    if proven.is_some() || may_merge {
        return Ok(proven);
    }
    let holds = b.peek_size(&condition).map(|value| value != 0).or_else(guess).ok_or_else(|| {
        error!(
            "the branches of If cannot both be computed, so a build serves only one of them; {}, give a range that \
             decides it (--dim NAME=LOW..HIGH), or pass --inputs with --dynamic",
            binding_advice([&condition])
        )
    })?;
    b.require_outcome(&condition, holds)?;
    Ok(Some(holds))
}

/// Whether the node reports an index that it finds out of range, or is a call that might.
fn may_fail(b: &mut Builder, value: Value) -> bool {
    match &b.node(value).op {
        Op::Library(call) => !["Conv", "Gemm", "MatMul"].contains(&&*call.op),
        Op::IndirectLoad { .. } | Op::WrapIndex { .. } | Op::Scatter { .. } => b.peek(value).is_none(),
        _ => false,
    }
}
