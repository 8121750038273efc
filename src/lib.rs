//! An auto-fusion compiler for Huawei Ascend NPUs.
#![allow(dead_code)]

mod graph;
