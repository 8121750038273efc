//! Where the interpreter keeps the bytes of a result.

use crate::graph::error::{Result, error};
use crate::graph::{DType, Scalar, Tensor};
use bytes::Bytes;
use std::io::{self, BufWriter, Write};

/// Under [`Backing::Files`], a result of up to this size still stays on the heap.
const MOST_HEAP_BYTES: usize = 16 << 20;
const ELEMENTS_PER_PART: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Heap,
    /// Large results go to temporary files, which are mapped. Weights may be larger than the host's memory.
    Files,
}

impl Backing {
    /// The values of a tensor of this type and shape, as its bytes.
    pub fn hold(self, dtype: DType, shape: &[usize], mut values: impl Iterator<Item = Scalar>) -> Result<Bytes> {
        if self == Self::Heap {
            let mut bytes = Tensor::reserve(dtype, shape)?;
            append(&mut bytes, dtype, values);
            return Ok(bytes.into());
        }
        let next_part = || {
            let mut part = Vec::new();
            append(&mut part, dtype, values.by_ref().take(ELEMENTS_PER_PART));
            (!part.is_empty()).then_some(part)
        };
        joined(Tensor::byte_size(dtype, shape)?, std::iter::from_fn(next_part))
    }
}

/// Parts of `size` bytes in all, as [`Backing::Files`] holds them.
pub fn joined(size: usize, parts: impl Iterator<Item = Vec<u8>>) -> Result<Bytes> {
    if size <= MOST_HEAP_BYTES {
        return Ok(parts.collect::<Vec<_>>().concat().into());
    }
    in_a_file(parts).map_err(|cause| {
        let folder = std::env::temp_dir();
        error!("cannot keep its value in `{}`: {cause}; set TMPDIR to a folder with room", folder.display())
    })
}

fn in_a_file(parts: impl Iterator<Item = Vec<u8>>) -> io::Result<Bytes> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    for part in parts {
        file.write_all(&part)?;
    }
    // SAFETY: the file has no name, so nothing else can change it.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file.into_inner()?)? }))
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
