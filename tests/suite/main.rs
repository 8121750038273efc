//! The integration tests, as one program: linking is slow.

mod front_end;
mod fuzz;
mod npu;
mod onnx_models;
mod random;
mod report;
