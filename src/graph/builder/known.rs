//! What is known of a value at compile time, and the record of the inputs that this knowledge rests on.

use super::{Builder, Value};
use crate::graph::fold::Element;
use crate::graph::{Dims, Expr, Node, Op, Tensors, dims};
use std::rc::Rc;
use std::sync::Arc;

impl Builder {
    /// Lets [`Builder::known`] take these values for the graph's inputs.
    pub(in crate::graph) fn assume(&mut self, inputs: Tensors) {
        self.folder.inputs = inputs;
    }

    /// The value's elements, if they follow from constants, dimensions and the assumed inputs. The inputs that they
    /// follow from become fixed.
    pub(in crate::graph) fn known(&mut self, value: Value) -> Option<Rc<[Element]>> {
        let elements = self.peek(value)?;
        let mut pending = vec![value.0];
        while let Some(id) = pending.pop() {
            if !self.relied_on.insert(id) {
                continue;
            }
            let node = &self.graph[id];
            pending.extend(&node.operands);
            if matches!(node.op, Op::Input(_)) {
                let name = node.name.to_string();
                let assumed = self.folder.inputs[&name].clone();
                self.graph.fixed.insert(name, assumed);
            }
        }
        Some(elements)
    }

    /// As [`Builder::known`], but fixes nothing. It serves a choice between forms that are right for any input.
    pub(in crate::graph) fn peek(&mut self, value: Value) -> Option<Rc<[Element]>> {
        self.folder.values(&self.graph.nodes, value.0)
    }

    /// The same for the value of a size, at the shapes of the assumed inputs.
    pub(in crate::graph) fn peek_size(&self, size: &Expr) -> Option<i64> {
        let inputs: Vec<&Node> = self.graph.inputs.iter().map(|&id| &self.graph[id]).collect();
        let dims = dims::solve(&inputs, &self.folder.inputs, &Dims::new()).unwrap_or_default();
        size.eval(&|name| dims.get(name).copied())
    }

    /// A short list of integers as formulas that hold for any input. What only a run can tell stands in them as an
    /// unknown, which cancels in a difference such as `(at + 6) - at`.
    pub(in crate::graph) fn formulas(&mut self, value: Value) -> Option<Vec<Expr>> {
        let elements = self.open_folder.values_with_unknowns(&self.graph.nodes, value.0)?;
        elements.iter().map(Element::to_expr).collect()
    }

    /// Makes the input `name` one that may only have this value.
    pub(in crate::graph) fn fix_input(&mut self, name: &str, value: crate::graph::Tensor) {
        self.graph.fixed.insert(name.to_owned(), value);
    }

    /// The graph inputs from which `value` is computed.
    pub(in crate::graph) fn sources(&self, value: Value) -> Vec<Arc<str>> {
        let needed = self.needed_by(&[value]);
        let inputs = self.graph.inputs.iter().filter(|id| needed[id.index()]);
        inputs.map(|&id| self.graph[id].name.clone()).collect()
    }

    /// For each node, whether one of `values` is computed from it.
    pub(in crate::graph) fn needed_by(&self, values: &[Value]) -> Vec<bool> {
        let mut needed = vec![false; self.graph.nodes.len()];
        values.iter().for_each(|value| needed[value.0.index()] = true);
        for index in (0..needed.len()).rev() {
            if needed[index] {
                self.graph.nodes[index].operands.iter().for_each(|id| needed[id.index()] = true);
            }
        }
        needed
    }
}
