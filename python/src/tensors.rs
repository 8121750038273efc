//! Host tensors as they cross to and from Python: a dtype's name, a shape and dense bytes.

use ascfuse::{GraphError, Tensor, Tensors};
use std::collections::BTreeMap;

pub type Packed = (String, Vec<usize>, Vec<u8>);
pub type PackedTensors = BTreeMap<String, Packed>;

pub fn pack(tensor: &Tensor) -> Packed {
    (tensor.dtype().name().to_owned(), tensor.shape().to_vec(), tensor.bytes().to_vec())
}

pub fn unpack((dtype, shape, bytes): Packed) -> Result<Tensor, GraphError> {
    Tensor::new(dtype.parse()?, shape, bytes)
}

pub fn pack_all(tensors: &Tensors) -> PackedTensors {
    tensors.iter().map(|(name, tensor)| (name.clone(), pack(tensor))).collect()
}

pub fn unpack_all(tensors: PackedTensors) -> Result<Tensors, GraphError> {
    tensors.into_iter().map(|(name, packed)| Ok((name, unpack(packed)?))).collect()
}
