//! The JSON form of a graph. `docs/graph-format.md` describes it.

mod complaint;
mod format;
pub(super) mod formula;
mod operators;
mod read;
mod write;

pub(super) use format::Literal;
pub(super) use read::read;

use super::error::{Result, ensure};
use super::{Graph, LoadOptions};
use std::borrow::Cow;

impl Graph {
    /// Reads the JSON form.
    pub fn from_json(text: &str) -> Result<Graph> {
        read(text, &LoadOptions::default())
    }

    /// The JSON form, with one primitive on each line. Reading it gives this graph again.
    pub fn to_json(&self) -> String {
        write::write(self)
    }

    /// The JSON Schema of graph files.
    pub fn json_schema() -> String {
        format!("{:#}\n", schemars::schema_for!(format::GraphFile).as_value())
    }
}

pub(super) fn looks_like_json(bytes: &[u8]) -> bool {
    let (start, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(4096)]);
    start.trim_start().starts_with('{')
}

/// UTF-8, or UTF-16 with its byte-order mark.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "the file is not {} text; save it as UTF-8", encoding.name());
    Ok(text)
}
