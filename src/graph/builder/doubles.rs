//! Float64, which kernels do not have. An f32 node stands in for it, and folding computes that node at full precision.

use super::{Builder, Value};
use crate::graph::dims::binding_advice;
use crate::graph::error::{Result, ensure, error, quoted};
use crate::graph::fold::Element;
use crate::graph::{DType, Expr, NodeId, Op, Scalar, Tensor, limits};
use std::rc::Rc;

impl Builder {
    pub(in crate::graph) fn is_double(&self, value: Value) -> bool {
        self.folder.doubles.contains_key(&value.0)
    }

    pub(in crate::graph) fn double_constant(&mut self, shape: Vec<usize>, values: &[f64]) -> Result<Value> {
        let value = self.constant(&Tensor::from_f64(DType::F32, shape, values.iter().copied())?)?;
        self.mark_double(value.0, Some(values.iter().copied().map(Element::Double).collect()));
        Ok(value)
    }

    /// Makes float64 of each f32 node that `build` adds.
    pub(in crate::graph) fn in_doubles<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.makes_doubles, true);
        let result = build(self);
        self.makes_doubles = outer;
        result
    }

    pub(super) fn mark_double(&mut self, id: NodeId, exact: Option<Rc<[Element]>>) {
        for folder in [&mut self.folder, &mut self.table_folder] {
            folder.doubles.insert(id, exact.clone());
        }
    }

    /// A value in an ordinary dtype that is computed from float64, in a form that kernels can compute.
    pub(in crate::graph) fn without_doubles(&mut self, value: Value) -> Result<Value> {
        const ONLY: &str = "float64 is supported only in constants, but here it";
        let dtype = self.dtype(value);
        let table = self.constant_elements(value);
        let numbers: Option<Vec<Scalar>> = table.and_then(|table| table.iter().map(Element::number).collect());
        if let Some((numbers, shape)) = numbers.zip(self.node(value).static_shape()) {
            return self.constant(&Tensor::from_scalars(dtype, shape, numbers.into_iter())?);
        }
        let sources = self.sources(value);
        ensure!(sources.is_empty(), "{ONLY} is computed from {}; export the model in float32", quoted(&sources));
        let sizes = self.sizes_behind(value);
        ensure!(
            !sizes.is_empty(),
            "{ONLY} needs a library call, or over {} elements; export the model in float32",
            limits::DOUBLE_ELEMENTS
        );
        let refusal = || error!("{ONLY} follows from symbolic sizes; {}", binding_advice(&sizes));
        let is_short = self.node(value).elements().as_const().is_some_and(|count| count <= limits::RANK as i64);
        let wholes: Option<Vec<Expr>> = self.known(value).and_then(|it| it.iter().map(Element::to_whole).collect());
        match wholes {
            Some(wholes) if is_short => self.size_list(&wholes, self.shape(value)).and_then(|it| self.cast(it, dtype)),
            // A few floats such as `1 / sqrt(size)` are as good in f32.
            _ if is_short && dtype.is_float() => Ok(value),
            _ => Err(refusal()),
        }
    }

    /// `x` as `dtype`, in a node of its own even if that changes no dtype.
    pub(in crate::graph) fn cast_anew(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.push(Op::Cast, &[x], dtype, self.shape(x))
    }
}
