//! Gathers. Each kind becomes one `IndirectLoad` between views, which cost nothing once fused.

use super::{Builder, Value};
use crate::graph::error::{Result, ensure, error};
use crate::graph::{DType, Expr, Op};

impl Builder {
    /// `torch.gather`, or ONNX GatherElements: `index` has the table's rank and gives the result its shape.
    pub fn indirect_load(&mut self, table: Value, index: Value, axis: i64) -> Result<Value> {
        self.operator("indirect_load", |b| {
            let axis = b.axis(table, axis)?;
            let has = b.shape(table);
            let wants = b.shape(index);
            ensure!(has.len() == wants.len(), "the table {has:?} and the index {wants:?} must have one rank");
            for other in (0..has.len()).filter(|&other| other != axis) {
                b.require(wants[other].clone(), has[other].clone()).map_err(|_| {
                    error!(
                        "on axis {other} the index {wants:?} is larger than the table {has:?}; only axis {axis} may be"
                    )
                })?;
            }
            b.push(Op::IndirectLoad { axis }, &[table, index], b.dtype(table), wants)
        })
    }

    /// An embedding lookup, or ONNX Gather: the axes of `indices` take the place of the table's `axis`.
    pub fn gather(&mut self, table: Value, indices: Value, axis: i64) -> Result<Value> {
        self.operator("gather", |b| b.gather_batched(table, indices, b.axis(table, axis)?, 0))
    }

    /// As `gather`, where the first `batch` axes of the table and the indices run together.
    ///
    /// For a table [V, H] and indices [B, S], the load reads a [V, S, H] view through a [B, S, H] view.
    fn gather_batched(&mut self, table: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
        let from = self.shape(table);
        let index_shape = self.shape(indices);
        let outer = &from[..axis];
        let inner = &from[axis + 1..];
        let own = &index_shape[batch..];
        let single = [Expr::ONE];
        let lookups = if own.is_empty() { &single[..] } else { own };
        let ones = |count: usize| vec![Expr::ONE; count];

        let table = self.view_as(table, [&from[..=axis], &ones(lookups.len() - 1), inner].concat())?;
        let table = self.stretch(table, &[&from[..=axis], &lookups[1..], inner].concat())?;
        let spread = [&index_shape[..batch], &ones(axis - batch), lookups, &ones(inner.len())].concat();
        let shape = [outer, lookups, inner].concat();
        let indices = self.view_as(indices, spread)?;
        let indices = self.stretch(indices, &shape)?;
        let loaded = self.push(Op::IndirectLoad { axis }, &[table, indices], self.dtype(table), shape)?;
        self.view_as(loaded, [outer, own, inner].concat())
    }

    /// ONNX GatherND: the last axis of `indices` holds coordinates on the table's axes after the first `batch_dims`.
    pub fn gather_nd(&mut self, table: Value, indices: Value, batch_dims: usize) -> Result<Value> {
        self.operator("gather_nd", |b| {
            let rank = b.rank(table);
            let last = b.axis(indices, -1)?;
            ensure!(batch_dims <= last && batch_dims < rank, "batch_dims {batch_dims} must be below both ranks");
            let depth =
                b.dim(indices, last).as_const().filter(|&depth| depth >= 1 && depth <= (rank - batch_dims) as i64);
            let depth = depth.ok_or_else(|| {
                error!(
                    "the last size of the indices {:?} must be a number from 1 to {}",
                    b.shape(indices),
                    rank - batch_dims
                )
            })? as usize;
            for axis in 0..batch_dims {
                b.agree((table, axis), (indices, axis), "batch axes must agree")?;
            }
            let from = b.shape(table);
            let indexed = &from[batch_dims..batch_dims + depth];
            let linear = if depth == 1 { indices } else { b.linear_index(indices, indexed)? };
            let linear = b.drop_axes(linear, &[last])?;
            let merged = [&from[..batch_dims], &[Expr::product(indexed)], &from[batch_dims + depth..]].concat();
            let table = b.view_as(table, merged)?;
            b.gather_batched(table, linear, batch_dims, batch_dims)
        })
    }

    /// The row-major position in `extents` of the coordinates on the last axis. Each is wrapped and checked alone.
    pub(in crate::graph) fn linear_index(&mut self, coordinates: Value, extents: &[Expr]) -> Result<Value> {
        let last = self.rank(coordinates) - 1;
        let mut linear = None;
        for (position, extent) in extents.iter().enumerate() {
            let coordinate = self.narrow(coordinates, last, (position as i64).into(), Expr::ONE)?;
            let wrap = Op::WrapIndex { extent: extent.clone() };
            let mut sum = self.push(wrap, &[coordinate], DType::I64, self.shape(coordinate))?;
            if let Some(outer) = linear {
                let stride = self.size_value(extent.clone(), DType::I64)?;
                sum = self.mul(outer, stride).and_then(|base| self.add(base, sum))?;
            }
            linear = Some(sum);
        }
        Ok(linear.unwrap_or(coordinates))
    }
}
