//! The integration tests, as one program: linking is slow.

mod npu;
mod onnx_models;
mod random;
