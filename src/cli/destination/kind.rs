//! Tells, from its contents, whether ascfuse wrote a file.

use anyhow::Result;
use ascfuse::{Stats, Tensors, Tuning, tensor_file};
use serde_json::Value;
use std::path::Path;

/// Marks tensor files and objects as the command line's own.
pub const MARK: &str = "written by the ascfuse command";
/// Kernels name the simulator's namespace, and programs its library by a full path, which CANN's has not.
const BINARY_MARKS: [&str; 3] = ["ascsim", "/libascendcl.so", MARK];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    /// As ascfuse left it.
    Ascfuse,
    /// It began as ascfuse's, and may hold edits.
    Unsure,
    Other,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Html,
    Dot,
    Stats,
    Trace,
    Tuning,
    /// What `--minimize` writes.
    Case,
    /// With the tensors that it is going to hold, once they are known.
    Tensors(Option<&'a Tensors>),
    /// What `build-sim` writes.
    Binary,
}

impl Kind<'_> {
    /// Completes "which is not ... that ascfuse wrote".
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Html => "a report",
            Self::Dot => "a Graphviz file",
            Self::Stats => "a file of counts",
            Self::Trace => "a trace",
            Self::Tuning => "a tuning file",
            Self::Case => "a minimized case",
            Self::Tensors(_) => "a file of results",
            Self::Binary => "a program",
        }
    }

    /// Adds a last line with the hash of the rest, where the format has comments. An edit then shows.
    pub(super) fn signed(self, mut contents: Vec<u8>) -> Vec<u8> {
        contents.extend(self.signature(&contents).unwrap_or_default().bytes());
        contents
    }

    fn signature(self, contents: &[u8]) -> Option<String> {
        match self {
            Self::Html => Some(format!("\n<!-- ascfuse {} -->\n", blake3::hash(contents))),
            Self::Dot => Some(format!("\n// ascfuse {}\n", blake3::hash(contents))),
            _ => None,
        }
    }

    fn is_signed(self, file: &[u8]) -> bool {
        let length = self.signature(b"").unwrap_or_default().len();
        let (contents, end) = file.split_at(file.len().saturating_sub(length));
        self.signature(contents).is_some_and(|signature| signature.as_bytes() == end)
    }

    pub(super) fn author(self, path: &Path) -> Result<Author> {
        let file = std::fs::read(path)?;
        let holds = |text: &str| file.windows(text.len()).any(|window| window == text.as_bytes());
        let starts = |text: &str| file.starts_with(text.as_bytes());
        Ok(match self {
            Self::Html | Self::Dot if self.is_signed(&file) => Author::Ascfuse,
            Self::Html if starts("<!doctype html>") && holds(" · ascfuse</title>") => Author::Unsure,
            Self::Dot if starts("digraph ascfuse {") => Author::Unsure,
            Self::Stats if is_stats(&file) => Author::Ascfuse,
            Self::Trace if starts(r#"{"displayTimeUnit":"ns""#) && holds(r#""args":{"name":"dav-"#) => Author::Ascfuse,
            // These two are meant to be edited, and JSON has no place for a hash.
            Self::Tuning if Tuning::read(path).is_ok() => Author::Unsure,
            Self::Case if holds("\n  \"test\": {\"kernels\":") && holds("\"runs\":{") => Author::Unsure,
            Self::Tensors(new) => author_of_tensors(path, &file, new),
            Self::Binary if starts("\x7fELF") && BINARY_MARKS.into_iter().any(holds) => Author::Ascfuse,
            _ => Author::Other,
        })
    }
}

/// Counts and nothing besides.
fn is_stats(file: &[u8]) -> bool {
    let Ok(json) = serde_json::from_slice::<Value>(file) else { return false };
    let again = serde_json::from_value::<Stats>(json.clone()).and_then(serde_json::to_value);
    again.is_ok_and(|again| again == json)
}

/// Other writers lay the same tensors out differently, so a file is ours if writing it again gives the same bytes.
fn author_of_tensors(path: &Path, file: &[u8], new: Option<&Tensors>) -> Author {
    let Ok(tensors) = tensor_file::read(path) else { return Author::Other };
    let is_written_with = |mark| tensor_file::encode(path, &tensors, mark).is_ok_and(|bytes| bytes == file);
    if is_written_with(Some(MARK)) {
        return Author::Ascfuse;
    }
    // Without the mark it comes from the library or from an earlier version. Or, as a .safetensors, from any user of
    // that format's own library, and then only its names can speak for it.
    let is_npz = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
    let is_plausible = is_npz || new.is_none_or(|new| new.keys().eq(tensors.keys()));
    if is_plausible && is_written_with(None) { Author::Unsure } else { Author::Other }
}
