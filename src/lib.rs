//! An auto-fusion compiler for Huawei Ascend NPUs.
#![allow(dead_code)]

mod codegen;
mod graph;
mod runtime;
mod target;
