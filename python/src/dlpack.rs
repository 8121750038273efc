//! Reads a DLPack capsule. NumPy can too, but not for bf16 or for a device's memory.

use crate::error::InputError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Header {
    data: *const u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements; null for a dense, row-major tensor.
    strides: *const i64,
    byte_offset: u64,
}

/// Another library's tensor. The capsule is left unconsumed, so the memory lives exactly as long as this does.
#[pyclass(frozen, get_all, module = "ascfuse._native")]
pub struct Borrowed {
    capsule: Py<PyCapsule>,
    address: usize,
    device_type: i32,
    dtype: String,
    shape: Vec<i64>,
    strides: Option<Vec<i64>>,
}

#[pymethods]
impl Borrowed {
    #[new]
    fn new(capsule: Bound<PyCapsule>) -> PyResult<Self> {
        // SAFETY: by the protocol, a capsule of this name holds a `DLManagedTensor`.
        let header = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Header>().as_ref() };
        // SAFETY: the shape, and the strides if there are any, have one entry for each axis.
        let per_axis = |list: *const i64| (0..header.rank as usize).map(|axis| unsafe { *list.add(axis) }).collect();
        Ok(Self {
            address: header.data as usize + header.byte_offset as usize,
            device_type: header.device_type,
            dtype: dtype_name(header)?,
            shape: per_axis(header.shape),
            strides: (!header.strides.is_null()).then(|| per_axis(header.strides)),
            capsule: capsule.unbind(),
        })
    }
}

fn dtype_name(header: &Header) -> PyResult<String> {
    let Header { type_code, bits, lanes, .. } = *header;
    Ok(match (type_code, bits, lanes) {
        (0, 8 | 16 | 32 | 64, 1) => format!("i{bits}"),
        (1, 8 | 16 | 32 | 64, 1) => format!("u{bits}"),
        (2, 16 | 32 | 64, 1) => format!("f{bits}"),
        (4, 16, 1) => "bf16".to_owned(),
        (6, 8, 1) => "bool".to_owned(),
        _ => {
            let found = format!("its elements have DLPack's type code {type_code} and {bits} bits");
            return Err(InputError::new_err(format!(
                "{found}; convert it to a float of 16 to 64 bits, an integer type or bool"
            )));
        }
    })
}
