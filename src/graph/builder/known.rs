//! What is known of a value at compile time, and the record of the inputs that this knowledge rests on.

use super::{Builder, Value};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, error};
use crate::graph::fold::{Element, has_unknowns, whole};
use crate::graph::verify::verify_formula;
use crate::graph::{DType, Expr, Op, Requirement, Tensors, limits};
use std::rc::Rc;
use std::sync::Arc;

impl Builder {
    /// Lets [`Builder::known`] take these values for the graph's inputs.
    pub(in crate::graph) fn assume(&mut self, inputs: Tensors) {
        self.folder.inputs = inputs;
    }

    /// The value's elements, if they follow from constants, dimensions and the assumed inputs. The inputs that they
    /// follow from become fixed, and the conditions on which they rest become requirements.
    pub(in crate::graph) fn known(&mut self, value: Value) -> Option<Rc<[Element]>> {
        let elements = self.peek(value)?;
        let mut pending = vec![value.0];
        while let Some(id) = pending.pop() {
            if !self.relied_on.insert(id) {
                continue;
            }
            for (low, high) in self.folder.conditions(id) {
                self.require(low, high).ok()?;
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

    /// The same for one whole number, which must be known.
    pub(in crate::graph) fn known_size(&mut self, value: Value) -> Result<Expr> {
        let size = self.known(value).and_then(|elements| elements.first()?.to_whole());
        size.ok_or_else(|| error!("no formula gives it at every size; {}", binding_advice(&self.sizes_behind(value))))
    }

    /// As [`Builder::known`], but fixes nothing. It serves a choice between forms that are right for any input.
    pub(in crate::graph) fn peek(&mut self, value: Value) -> Option<Rc<[Element]>> {
        self.folder.values(&self.graph.nodes, value.0)
    }

    /// The value's elements, if they follow from constants and dimensions alone.
    pub(in crate::graph) fn constant_elements(&mut self, value: Value) -> Option<Rc<[Element]>> {
        self.table_folder.folds_tables = true;
        self.table_folder.values(&self.graph.nodes, value.0)
    }

    /// A short list of integers as formulas that hold for any input. What only a run can tell stands in them as an
    /// unknown, which cancels in a difference such as `(at + 6) - at`.
    pub(in crate::graph) fn formulas(&mut self, value: Value) -> Option<Vec<Expr>> {
        let elements = self.open_folder.values_with_unknowns(&self.graph.nodes, value.0)?;
        elements.iter().map(Element::to_expr).collect()
    }

    /// The element at `position` of a vector that is a Range of symbolic length, or simple arithmetic on one. It looks
    /// through `depth` nodes at most.
    pub(in crate::graph) fn formula_at(&mut self, vector: Value, position: &Expr, depth: usize) -> Option<Expr> {
        let node = self.node(vector).clone();
        if node.elements().is(1) {
            return self.formulas(vector)?.pop().filter(|formula| !has_unknowns(formula));
        }
        let depth = depth.checked_sub(1).filter(|_| node.dtype == DType::I64 && node.shape.len() == 1)?;
        let mut operand = |nth: usize| self.formula_at(Value(node.operands[nth]), position, depth);
        let formula = match &node.op {
            Op::Iota { start, steps } => start + &steps[0] * position,
            Op::Fill(value) => Element::Number(*value).to_expr()?,
            Op::Broadcast => operand(0)?,
            Op::Binary(op) => whole::binary(*op, &operand(0)?, &operand(1)?)?,
            _ => return None,
        };
        verify_formula(&formula).is_ok().then_some(formula)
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

    /// The sizes from which `value` is computed, its own shape among them.
    pub(in crate::graph) fn sizes_behind(&self, value: Value) -> Vec<Expr> {
        let needed = self.needed_by(&[value]);
        let mut sizes = Vec::new();
        for (node, _) in self.graph.nodes.iter().zip(needed).filter(|(_, is_needed)| *is_needed) {
            sizes.extend(node.shape.iter().cloned());
            node.op.clone().for_each_expr(&mut |size| sizes.push(size.clone()));
        }
        sizes.retain(|size| size.as_const().is_none());
        sizes
    }

    /// A short list of whole numbers that follows from sizes, as its formulas. Any other value stays as it is.
    pub(in crate::graph) fn as_formulas(&mut self, value: Value) -> Result<Value> {
        let is_short = self.node(value).elements().as_const().is_some_and(|count| count <= limits::RANK as i64);
        let Some(elements) = is_short.then(|| self.peek(value)).flatten() else { return Ok(value) };
        let wholes: Option<Vec<Expr>> = elements.iter().map(Element::to_whole).collect();
        let Some(wholes) = wholes.filter(|wholes| wholes.iter().any(|whole| whole.as_const().is_none())) else {
            return Ok(value);
        };
        if !self.sources(value).is_empty() || self.known(value).is_none() {
            return Ok(value);
        }
        let list = self.size_list(&wholes, self.shape(value))?;
        self.cast(list, self.dtype(value))
    }

    /// Sizes as an i64 tensor of `shape`.
    pub(in crate::graph) fn size_list(&mut self, sizes: &[Expr], shape: Vec<Expr>) -> Result<Value> {
        let piece = |size: &Expr| {
            self.push(Op::Iota { start: size.clone(), steps: vec![Expr::ZERO] }, &[], DType::I64, vec![Expr::ONE])
        };
        let pieces = sizes.iter().map(piece).collect::<Result<Vec<_>>>()?;
        let list = self.concat(&pieces, 0)?;
        self.view_as(list, shape)
    }

    /// The requirements so far.
    pub(in crate::graph) fn requirements(&self) -> &[Requirement] {
        &self.graph.requirements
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
