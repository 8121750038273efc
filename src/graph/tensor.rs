//! Concrete tensors: what a run takes and gives, and what a constant holds.

use super::error::{Result, ensure, error};
use super::{DType, Scalar, limits};
use bytes::Bytes;
use std::collections::BTreeMap;

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// A dense, row-major, little-endian array. Cloning shares the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Tensor {
    /// Wraps raw bytes, whose length must match the shape.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        let wanted = Self::byte_size(dtype, &shape)?;
        ensure!(bytes.len() == wanted, "{dtype} {shape:?} takes {wanted} bytes, but {} are given", bytes.len());
        Ok(Self { dtype, shape, bytes })
    }

    /// Converts `values`, in row-major order, to `dtype`.
    pub fn from_f64(dtype: DType, shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> Result<Self> {
        Self::from_scalars(dtype, shape, values.into_iter().map(|value| Scalar::from_f64(dtype, value)))
    }

    /// Converts `values`, in row-major order, to `dtype`.
    pub fn from_i64(dtype: DType, shape: Vec<usize>, values: impl IntoIterator<Item = i64>) -> Result<Self> {
        Self::from_scalars(dtype, shape, values.into_iter().map(|value| Scalar::from_int(dtype, value.into())))
    }

    pub(crate) fn from_scalars(dtype: DType, shape: Vec<usize>, values: impl Iterator<Item = Scalar>) -> Result<Self> {
        let mut bytes = Self::reserve(dtype, &shape)?;
        let width = dtype.bytes();
        for value in values {
            bytes.extend_from_slice(&value.bits.to_le_bytes()[..width]);
        }
        Self::new(dtype, shape, bytes)
    }

    /// An empty buffer with room for such a tensor, or an error where the host has none.
    pub(crate) fn reserve(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
        let size = Self::byte_size(dtype, shape)?;
        let mut bytes = Vec::new();
        ensure!(
            size as u64 <= limits::HOST_TENSOR_BYTES && bytes.try_reserve_exact(size).is_ok(),
            "{dtype} {shape:?} takes {size} bytes, too many to hold in memory; use smaller sizes"
        );
        Ok(bytes)
    }

    pub(crate) fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
        ensure!(shape.len() <= limits::RANK, "rank {} is over the limit of {}", shape.len(), limits::RANK);
        // Empty axes count as 1 here, so that strides cannot overflow either.
        let span = shape.iter().try_fold(dtype.bytes(), |size, &extent| size.checked_mul(extent.max(1)));
        let span = span.filter(|&size| size as u64 <= limits::TENSOR_BYTES).ok_or_else(|| {
            error!("{dtype} {shape:?} is over the limit of {} GiB for one tensor", limits::TENSOR_BYTES >> 30)
        })?;
        Ok(if shape.contains(&0) { 0 } else { span })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as stored.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements in row-major order. Integers beyond 2^53 are rounded.
    pub fn to_f64(&self) -> Vec<f64> {
        self.scalars().map(Scalar::to_f64).collect()
    }

    pub(crate) fn shared_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    pub(crate) fn elements(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub(crate) fn get(&self, position: usize) -> Scalar {
        Scalar::read(self.dtype, &self.bytes, position)
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.elements()).map(|position| self.get(position))
    }

    /// The first elements, for a message.
    pub(crate) fn listing(&self) -> String {
        let head: Vec<String> = self.scalars().take(16).map(|value| value.to_string()).collect();
        let more = if self.elements() > head.len() { ", ..." } else { "" };
        format!("[{}{more}]", head.join(", "))
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} {}", self.dtype, self.shape, self.listing())
    }
}

/// The strides, in elements, of a dense row-major array.
pub(crate) fn dense_strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
    }
    strides
}

/// The coordinates of the element at a row-major position.
pub(crate) fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for (coordinate, &extent) in at.iter_mut().zip(shape).rev() {
        *coordinate = position % extent;
        position /= extent;
    }
    at
}

/// Where each element of a strided array lies, in row-major order.
pub(crate) struct Offsets {
    /// Per axis, innermost first: position, extent and stride.
    axes: Vec<(usize, usize, isize)>,
    offset: isize,
    left: usize,
}

impl Offsets {
    pub fn new(shape: &[usize], strides: &[isize], offset: isize) -> Self {
        let axes = shape.iter().zip(strides).rev().filter(|(extent, _)| **extent > 1);
        Self {
            axes: axes.map(|(&extent, &stride)| (0, extent, stride)).collect(),
            offset,
            left: shape.iter().product(),
        }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.offset as usize;
        for (position, extent, stride) in &mut self.axes {
            *position += 1;
            if position < extent {
                self.offset += *stride;
                break;
            }
            *position = 0;
            self.offset -= *stride * (*extent as isize - 1);
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}
