//! Hardware as data. Knows nothing of graphs.

pub(crate) mod ascend;
