//! `.npz` and `.safetensors` files.

use super::assert_refused;
use ascfuse::{DType, Tensor, Tensors, tensor_file};
use std::path::{Path, PathBuf};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/tensors").join(name)
}

#[test]
fn reads_any_order_byte_order_and_compression() {
    for (name, count) in [("stored.npz", 4), ("compressed.npz", 4), ("bf16.safetensors", 1)] {
        let tensors = tensor_file::read(sample(name)).unwrap();
        assert_eq!(tensors.len(), count);
        for tensor in tensors.values() {
            assert_eq!(*tensor, Tensor::from_i64(tensor.dtype(), vec![2, 3, 4], 0..24).unwrap());
        }
    }
    assert_eq!(tensor_file::read(sample("float64.npz")).unwrap()["x"].dtype(), DType::F64);
}

#[test]
fn every_dtype_and_shape_round_trips() {
    use DType::*;
    let mut tensors = Tensors::new();
    for dtype in [F64, F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool] {
        for shape in [vec![], vec![3], vec![2, 0], vec![1, 2, 2]] {
            let values = (0..shape.iter().product::<usize>() as i64).map(|at| at - 1);
            tensors.insert(format!("/层 {dtype}/{shape:?}"), Tensor::from_i64(dtype, shape, values).unwrap());
        }
    }
    let folder = tempfile::tempdir().unwrap();
    for path in ["a b.npz", "a b.safetensors"].map(|name| folder.path().join(name)) {
        tensor_file::write(&path, &tensors).unwrap();
        assert_eq!(tensor_file::read(&path).unwrap(), tensors);
    }
}

#[test]
fn damaged_and_unsupported_files_are_explained() {
    assert_refused(tensor_file::read(sample("absent.npz")), "absent.npz: cannot read it");
    let folder = tempfile::tempdir().unwrap();
    let whole = std::fs::read(sample("stored.npz")).unwrap();
    let path = folder.path().join("in.npz");
    let mut flipped = whole.clone();
    flipped[200] ^= 1;
    for (bytes, part) in [(&whole[..300], "truncated"), (&flipped, "its data is damaged"), (b"1,2,3", "not a .npz")] {
        std::fs::write(&path, bytes).unwrap();
        assert_refused(tensor_file::read(&path), part);
    }
    assert_refused(tensor_file::write(folder.path().join("out.txt"), &Tensors::new()), "must end in .npz or");
}
