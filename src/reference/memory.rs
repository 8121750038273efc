//! Where the interpreter keeps the bytes of a result.

use crate::graph::error::{Result, error};
use crate::graph::{DType, Scalar, Tensor};
use bytes::Bytes;
use std::io::{self, Write};

/// Under [`Memory::Files`], a result of up to this size still stays on the heap.
const MOST_HEAP_BYTES: usize = 16 << 20;
const ELEMENTS_PER_WRITE: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Heap,
    /// Large results go to temporary files, which are mapped. Weights may be larger than the host's memory.
    Files,
}

impl Memory {
    /// The values of a tensor of this type and shape, as its bytes.
    pub fn hold(self, dtype: DType, shape: &[usize], values: impl Iterator<Item = Scalar>) -> Result<Bytes> {
        if self == Self::Files && Tensor::byte_size(dtype, shape)? > MOST_HEAP_BYTES {
            return in_a_file(dtype, values).map_err(|cause| {
                let folder = std::env::temp_dir();
                error!("cannot keep its value in `{}`: {cause}; set TMPDIR to a folder with room", folder.display())
            });
        }
        let mut bytes = Tensor::reserve(dtype, shape)?;
        append(&mut bytes, dtype, values);
        Ok(bytes.into())
    }
}

fn in_a_file(dtype: DType, mut values: impl Iterator<Item = Scalar>) -> io::Result<Bytes> {
    let mut file = tempfile::tempfile()?;
    let mut part = Vec::new();
    loop {
        part.clear();
        append(&mut part, dtype, values.by_ref().take(ELEMENTS_PER_WRITE));
        if part.is_empty() {
            // SAFETY: the file has no name, so nothing else can change it.
            return Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file)? }));
        }
        file.write_all(&part)?;
    }
}

fn append(bytes: &mut Vec<u8>, dtype: DType, values: impl Iterator<Item = Scalar>) {
    for value in values {
        let bits = if value.dtype == dtype { value.bits } else { value.cast(dtype).bits };
        // Copies of a fixed width are single stores, and this loop is much of the reference's time.
        match dtype.bytes() {
            1 => bytes.push(bits as u8),
            2 => bytes.extend_from_slice(&(bits as u16).to_le_bytes()),
            4 => bytes.extend_from_slice(&(bits as u32).to_le_bytes()),
            _ => bytes.extend_from_slice(&bits.to_le_bytes()),
        }
    }
}
