//! Strided views of shared bytes. A broadcast table is never copied, which a large gather could not afford.

use super::memory::{self, Backing};
use super::transposed;
use crate::graph::error::Result;
use crate::graph::tensor::{Offsets, dense_strides};
use crate::graph::{DType, Scalar, Tensor};
use bytes::Bytes;

#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: isize,
    pub bytes: Bytes,
}

impl From<&Tensor> for Array {
    fn from(tensor: &Tensor) -> Self {
        Self::dense(tensor.dtype(), tensor.shape(), tensor.shared_bytes())
    }
}

impl Array {
    pub fn dense(dtype: DType, shape: &[usize], bytes: Bytes) -> Self {
        Self { dtype, shape: shape.to_vec(), strides: dense_strides(shape), offset: 0, bytes }
    }

    pub fn collect(
        dtype: DType,
        shape: &[usize],
        values: impl Iterator<Item = Scalar>,
        memory: Backing,
    ) -> Result<Self> {
        Ok(Self::from(&Tensor::new(dtype, shape.to_vec(), memory.hold(dtype, shape, values)?)?))
    }

    pub fn offsets(&self) -> Offsets {
        Offsets::new(&self.shape, &self.strides, self.offset)
    }

    pub fn read(&self, offset: usize) -> Scalar {
        Scalar::read(self.dtype, &self.bytes, offset)
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> impl Iterator<Item = Scalar> {
        self.offsets().map(|offset| self.read(offset))
    }

    pub fn to_tensor(&self, dtype: DType, memory: Backing) -> Result<Tensor> {
        let size = Tensor::byte_size(self.dtype, &self.shape)?;
        let is_dense = self.offset == 0 && self.strides == dense_strides(&self.shape) && self.bytes.len() == size;
        // Bools are read through, since a file may hold any byte for true.
        let only_moves = dtype == self.dtype && dtype != DType::Bool;
        let bytes = if only_moves && is_dense {
            self.bytes.clone()
        } else if let Some(bands) = transposed::bands(self).filter(|_| only_moves && memory == Backing::Files) {
            memory::joined(size, bands)?
        } else {
            memory.hold(dtype, &self.shape, self.iter())?
        };
        Tensor::new(dtype, self.shape.clone(), bytes)
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let strides = self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        Self { shape: shape.to_vec(), strides: strides.collect(), ..self.clone() }
    }

    pub fn transpose(&self, perm: &[usize]) -> Self {
        let (shape, strides) = perm.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..self.clone() }
    }

    pub fn slice(&self, starts: &[i64], steps: &[i64], shape: &[usize]) -> Self {
        let mut sliced = Self { shape: shape.to_vec(), ..self.clone() };
        for axis in 0..shape.len() {
            sliced.offset += starts[axis] as isize * self.strides[axis];
            sliced.strides[axis] *= if shape[axis] > 1 { steps[axis] as isize } else { 0 };
        }
        sliced
    }

    pub fn reshape(&self, shape: &[usize], memory: Backing) -> Result<Self> {
        let mut long_axes = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1);
        if long_axes.clone().map(|(size, _)| size).eq(shape.iter().filter(|size| **size != 1)) {
            let strides =
                shape.iter().map(|&size| if size == 1 { 0 } else { long_axes.next().map_or(0, |axis| *axis.1) });
            return Ok(Self { shape: shape.to_vec(), strides: strides.collect(), ..self.clone() });
        }
        Ok(Self::dense(self.dtype, shape, self.to_tensor(self.dtype, memory)?.shared_bytes()))
    }
}
