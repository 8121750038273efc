//! Everything known about a candidate group of nodes: its loops, its accesses and what they cost.
//!
//! These are pure functions. They never change the graph, so what one consumer learns cannot affect another.

pub(crate) mod ascend;
pub(crate) mod cost;
pub(crate) mod identifier;
pub(crate) mod loops;
pub(crate) mod lower;
