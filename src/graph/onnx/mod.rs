//! ONNX import.

use super::error::{Result, error};
use super::{Graph, LoadOptions};

pub(super) fn import(_: bytes::Bytes, _: Option<&std::path::Path>, _: &LoadOptions) -> Result<Graph> {
    Err(error!("ONNX import is not written yet"))
}
