//! An auto-fusion compiler for Huawei Ascend NPUs.
