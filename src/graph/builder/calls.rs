//! Operators that stay whole until planning, which generates them or leaves them to a library.

use super::{Builder, Value};
use crate::graph::error::{Result, error};
use crate::graph::{Attribute, GraphError, LibraryCall};

/// How a scatter joins an update to the element that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Of several updates of one element, the last counts.
    Replace,
    /// The sum.
    Add,
    /// The product.
    Mul,
    /// The greatest.
    Max,
    /// The least.
    Min,
}

impl Combine {
    const ALL: [Self; 5] = [Self::Replace, Self::Add, Self::Mul, Self::Max, Self::Min];

    /// As ONNX spells it.
    fn name(self) -> &'static str {
        match self {
            Self::Replace => "none",
            Self::Add => "add",
            Self::Mul => "mul",
            Self::Max => "max",
            Self::Min => "min",
        }
    }

    fn attribute(self) -> (&'static str, Attribute) {
        ("reduction", Attribute::Text(self.name().to_owned()))
    }
}

impl std::str::FromStr for Combine {
    type Err = GraphError;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|combine| combine.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| error!("unknown reduction `{text}`; use none, add, mul, max or min"))
    }
}

impl Builder {
    /// `torch.scatter`, or ONNX ScatterElements: `data`, with each update at the position on `axis` that `index` gives.
    pub fn scatter(&mut self, data: Value, index: Value, updates: Value, axis: i64, combine: Combine) -> Result<Value> {
        let attributes = [("axis", Attribute::Int(axis)), combine.attribute()];
        self.operator("scatter", |b| b.call("ScatterElements", attributes, &[data, index, updates]))
    }

    /// ONNX ScatterND: the last axis of `indices` holds coordinates on the first axes of `data`.
    pub fn scatter_nd(&mut self, data: Value, indices: Value, updates: Value, combine: Combine) -> Result<Value> {
        self.operator("scatter_nd", |b| b.call("ScatterND", [combine.attribute()], &[data, indices, updates]))
    }

    /// ONNX TensorScatter: `cache`, with the `tokens` of each row of the batch along axis -2, from that row's start.
    pub(in crate::graph) fn store_tokens(&mut self, cache: Value, tokens: Value, starts: Value) -> Result<Value> {
        self.call("TensorScatter", [], &[cache, tokens, starts])
    }

    /// The one result of a standard operator.
    fn call<'a>(
        &mut self,
        op: &str,
        attributes: impl IntoIterator<Item = (&'a str, Attribute)>,
        operands: &[Value],
    ) -> Result<Value> {
        Ok(self.library(standard(op, attributes, operands.len()), operands)?[0])
    }
}

fn standard<'a>(op: &str, attributes: impl IntoIterator<Item = (&'a str, Attribute)>, operands: usize) -> LibraryCall {
    LibraryCall {
        op: op.to_owned(),
        attributes: attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        slots: (0..operands).collect(),
        ..LibraryCall::default()
    }
}
