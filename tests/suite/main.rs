//! The integration tests, as one program: linking is slow.

mod ascend;
mod bundles;
mod cli;
mod constant_work;
mod cuda;
mod cuda_plans;
mod cuda_products;
mod doubles;
mod front_end;
mod fuzz;
mod in_process;
mod layers;
mod library_calls;
mod linking;
mod npu;
mod numerics;
mod onnx_models;
mod onnx_operators;
mod random;
mod release;
mod repeats;
mod report;
mod snapshots;
mod trees;
mod updates;
