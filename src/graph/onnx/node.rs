//! One ONNX node as its converter sees it: typed attributes, and operands that must be known at compile time.

use super::proto;
use super::types::ElementType;
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error, quoted};
use crate::graph::fold::Element;
use crate::graph::{Attribute, Builder, DType, Expr, LibraryCall, Scalar, Value};
use std::rc::Rc;
use std::sync::Arc;

/// Attributes by name. Inside a function, a value may come from the caller under another name.
pub type Attributes<'a> = Vec<(&'a str, &'a proto::Attribute)>;

#[derive(Clone)]
pub struct OnnxNode<'a> {
    pub op: &'a str,
    /// Unique in the model.
    pub name: Arc<str>,
    pub opset: i64,
    pub attributes: Attributes<'a>,
    /// `None` where an optional input is left out.
    pub inputs: Vec<Option<Value>>,
    /// The outputs up to the last that has a name.
    pub outputs: usize,
    /// All outputs, named or not.
    pub parts: usize,
    /// The tensor attribute `value`.
    pub value: Option<Value>,
    /// Whether the user gave the graph's input tensors.
    pub has_inputs: bool,
    /// Whether the start of a Slice may stay a run-time value.
    pub may_slide: bool,
    /// The graph input that seeds random numbers at each launch.
    pub launch_seed: Option<Value>,
}

impl OnnxNode<'_> {
    pub fn optional(&self, slot: usize) -> Option<Value> {
        self.inputs.get(slot).copied().flatten()
    }

    pub fn input(&self, slot: usize) -> Result<Value> {
        self.optional(slot).ok_or_else(|| error!("{} needs an input at position {slot}", self.op))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|slot| self.input(slot)).collect()
    }

    fn attribute(&self, name: &str, kind: i32, what: &str) -> Result<Option<&proto::Attribute>> {
        let found = self.attributes.iter().find(|it| it.0 == name).map(|it| it.1);
        ensure!(found.is_none_or(|it| it.kind == kind), "the attribute `{name}` must be {what}");
        Ok(found)
    }

    pub fn maybe_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, proto::Attribute::INT, "an integer")?.map(|it| it.i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn needed_int(&self, name: &str) -> Result<i64> {
        self.maybe_int(name)?.ok_or_else(|| error!("{} needs the attribute `{name}`", self.op))
    }

    /// A count that divides an axis.
    pub fn count(&self, name: &str) -> Result<i64> {
        let count = self.needed_int(name)?;
        ensure!((1..1 << 24).contains(&count), "`{name}` cannot be {count}; use 1 to 2^24");
        Ok(count)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn maybe_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, proto::Attribute::FLOAT, "a float")?.map(|it| it.f.into()))
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.maybe_float(name)?.unwrap_or(default))
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, proto::Attribute::INTS, "a list of integers")?.map(|it| it.ints.clone()))
    }

    pub fn floats(&self, name: &str) -> Result<Option<Vec<f64>>> {
        let found = self.attribute(name, proto::Attribute::FLOATS, "a list of floats")?;
        Ok(found.map(|it| it.floats.iter().map(|&value| value.into()).collect()))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.attribute(name, proto::Attribute::STRING, "a string")?.map(|it| String::from_utf8_lossy(&it.s).into()))
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let found = self.attribute(name, proto::Attribute::STRINGS, "a list of strings")?;
        Ok(found.map(|it| it.strings.iter().map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    /// One of `choices`; the first is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.text(name)? else { return Ok(choices[0]) };
        let found = choices.iter().find(|choice| **choice == text);
        found.copied().ok_or_else(|| error!("`{name}` cannot be `{text}`; use one of {}", quoted(choices)))
    }

    /// The type that an attribute names; 0 stands for none.
    pub fn element_type(&self, name: &str) -> Result<Option<ElementType>> {
        self.maybe_int(name)?.filter(|&code| code != 0).map(ElementType::from_code).transpose()
    }

    /// The same, where it must be one that kernels have.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.element_type(name)?.map(ElementType::plain).transpose()
    }

    /// The elements of an operand that decides a shape.
    pub fn known(&self, b: &mut Builder, slot: usize, what: &str) -> Result<Rc<[Element]>> {
        let value = self.input(slot)?;
        b.known(value).ok_or_else(|| {
            let sources = b.sources(value);
            let sizes = b.sizes_behind(value);
            let remedy = match (&sources[..], self.has_inputs) {
                ([], _) if sizes.is_empty() => "folding cannot compute it, so store it as a constant".to_owned(),
                ([], _) => binding_advice(&sizes),
                (_, false) => format!("give the values of {} with --inputs", quoted(&sources)),
                (_, true) => format!("it is computed from the data in {}, which is not supported", quoted(&sources)),
            };
            error!("the `{what}` of {} must be known when compiling; {remedy}", self.op)
        })
    }

    /// Integers that may be symbolic, from the input at `slot` or, in older opsets, from the attribute `name`.
    pub fn maybe_sizes(&self, b: &mut Builder, slot: usize, name: &str) -> Result<Option<Vec<Expr>>> {
        if self.optional(slot).is_none() {
            return Ok(self.ints(name)?.map(|values| values.into_iter().map(Expr::from).collect()));
        }
        let sizes: Option<Vec<Expr>> = self.known(b, slot, name)?.iter().map(Element::to_expr).collect();
        sizes.map(Some).ok_or_else(|| error!("the `{name}` of {} must be integers", self.op))
    }

    pub fn sizes(&self, b: &mut Builder, slot: usize, name: &str) -> Result<Vec<Expr>> {
        self.maybe_sizes(b, slot, name)?.ok_or_else(|| error!("{} needs its `{name}`", self.op))
    }

    /// As [`OnnxNode::maybe_sizes`], for integers that cannot be symbolic.
    pub fn maybe_fixed(&self, b: &mut Builder, slot: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let Some(sizes) = self.maybe_sizes(b, slot, name)? else { return Ok(None) };
        let fixed = |size: &Expr| {
            size.as_const().ok_or_else(|| error!("`{name}` depends on {size}; {}", binding_advice(&sizes)))
        };
        sizes.iter().map(fixed).collect::<Result<_>>().map(Some)
    }

    /// The node as a library call whose results are still to be filled in, and the operands that are present.
    pub fn as_library_call(&self, domain: &str) -> Option<(LibraryCall, Vec<Value>)> {
        let float = |value: f32| Scalar::from_f64(DType::F32, value.into());
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let attributes = self.attributes.iter().map(|(name, it)| {
            let value = match it.kind {
                // An empty list has no element type in a graph file.
                proto::Attribute::FLOATS | proto::Attribute::STRINGS
                    if it.floats.is_empty() && it.strings.is_empty() =>
                {
                    Attribute::Ints(Vec::new())
                }
                proto::Attribute::FLOAT => Attribute::Float(float(it.f)),
                proto::Attribute::INT => Attribute::Int(it.i),
                proto::Attribute::STRING => Attribute::Text(text(&it.s)),
                proto::Attribute::FLOATS => Attribute::Floats(it.floats.iter().copied().map(float).collect()),
                proto::Attribute::INTS => Attribute::Ints(it.ints.clone()),
                proto::Attribute::STRINGS => Attribute::Texts(it.strings.iter().map(text).collect()),
                _ => return None,
            };
            Some(((*name).to_owned(), value))
        });
        let (slots, operands) =
            self.inputs.iter().enumerate().filter_map(|(slot, value)| Some((slot, (*value)?))).unzip();
        let attributes = attributes.collect::<Option<_>>()?;
        Some((
            LibraryCall { op: self.op.to_owned(), domain: domain.to_owned(), attributes, slots, results: Vec::new() },
            operands,
        ))
    }
}
