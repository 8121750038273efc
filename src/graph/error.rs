//! What is wrong with a graph or with the file it came from, and where.

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = GraphError> = std::result::Result<T, E>;

/// A graph, model file or set of inputs that is invalid or unsupported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct GraphError {
    file: Option<PathBuf>,
    line: Option<usize>,
    node: Option<String>,
    message: String,
}

impl GraphError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { file: None, line: None, node: None, message: message.into() }
    }

    /// The user's node at fault, if there is one.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// The line of the graph file that is at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// What is wrong, without the file, the line and the node.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn at_node(mut self, node: &str) -> Self {
        self.node.get_or_insert_with(|| node.to_owned());
        self
    }

    pub(crate) fn at_line(mut self, line: Option<usize>) -> Self {
        self.line = self.line.or(line);
        self
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.file.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Says what the message is about.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }
}

impl fmt::Display for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if let Some(node) = &self.node {
            write!(f, "node `{node}`: ")?;
        }
        f.write_str(&self.message)
    }
}

/// A [`GraphError`] with a formatted message.
macro_rules! error {
    ($($message:tt)*) => { $crate::graph::GraphError::new(format!($($message)*)) };
}

/// Returns a [`GraphError`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::graph::GraphError::new(format!($($message)*)).into()),
        }
    };
}
pub(crate) use {ensure, error};

/// "; did you mean `x`?" for the closest candidate, or nothing if none is close.
pub(crate) fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let allowed = word.len().div_ceil(3).min(3);
    let scored = candidates
        .into_iter()
        .filter(|candidate| word.len() <= 256 && candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    match scored.min() {
        Some((distance, candidate)) if distance <= allowed => format!("; did you mean `{candidate}`?"),
        _ => String::new(),
    }
}

/// Names in backquotes, separated by commas; long lists are cut short.
pub(crate) fn quoted<T: fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 24;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match (shown.is_empty(), names.count()) {
        (true, _) => "none".to_owned(),
        (_, 0) => shown.join(", "),
        (_, more) => format!("{} and {more} more", shown.join(", ")),
    }
}
