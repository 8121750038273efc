//! The integration tests, as one program: linking is slow.

mod onnx_models;
mod random;
