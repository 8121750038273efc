//! An auto-fusion compiler for Huawei Ascend NPUs.
#![allow(dead_code)]

mod analysis;
mod codegen;
mod graph;
pub mod reference;
mod runtime;
mod schedule;
mod target;
