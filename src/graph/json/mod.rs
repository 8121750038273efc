//! The JSON form of a graph. `docs/graph-format.md` describes it.

mod format;
pub(super) mod formula;
mod operators;
mod read;
mod write;

pub(super) use format::Literal;
pub(super) use read::read;

use super::error::{Result, error};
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
    let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || [0, 0xef, 0xbb, 0xbf, 0xfe, 0xff].contains(byte);
    bytes.iter().take(4096).find(|byte| !is_filler(byte)) == Some(&b'{')
}

/// UTF-8, or UTF-16 of either byte order with or without its mark.
pub(super) fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => {
            return Err(error!("the file is UTF-32 or binary; save it as UTF-8"));
        }
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(Cow::from).map_err(|cause| {
                let line = 1 + bytes[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
                error!("the text is neither UTF-8 nor UTF-16; save it as UTF-8").at_line(Some(line))
            });
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16(&units).map(Cow::from).map_err(|_| error!("the text is not valid UTF-16; save it as UTF-8"))
}
