//! The one error type of the public functions.

use crate::graph::GraphError;
use crate::reference::ReferenceError;
use crate::runtime::error::{RunError, Stage};
use crate::runtime::tensor_file::TensorFileError;
use std::path::{Path, PathBuf};

/// Why a model could not be compiled, written or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph or its inputs are invalid or unsupported.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// An option is invalid, or does not suit the graph or the target.
    #[error("{0}")]
    Options(String),
    /// A file of tensors cannot be read or written.
    #[error(transparent)]
    TensorFile(#[from] TensorFileError),
    /// An output folder cannot be read or written.
    #[error("`{}`: {message}", path.display())]
    Folder {
        /// The file or folder at fault.
        path: PathBuf,
        /// The cause and the way out.
        message: String,
    },
    /// Building or running the emitted code failed.
    #[error(transparent)]
    Run(#[from] RunError),
    /// The reference interpreter stopped, as it does at an index out of range.
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    /// A valid graph meets a limit of the target or of ascfuse. The message says which, and the way out.
    #[error("cannot compile: {0}")]
    Unsupported(String),
    /// A fault in ascfuse itself, which no model or option should cause.
    #[error("internal error: {0}\nThis is a fault in ascfuse, not in your model. Please report it, with the model.")]
    Internal(String),
}

impl Error {
    /// Whether the request was at fault, or the machine lacks something, as opposed to a run that failed or a fault
    /// in ascfuse. The command line exits with 2 for the first kind and with 1 for the second.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Run(error) => matches!(error.stage(), Stage::Environment | Stage::Configuration),
            Self::Reference(error) => matches!(error, ReferenceError::Graph(_)),
            Self::Internal(_) => false,
            Self::Graph(_) | Self::Options(_) | Self::TensorFile(_) | Self::Folder { .. } | Self::Unsupported(_) => {
                true
            }
        }
    }

    pub(super) fn folder(path: &Path, message: impl ToString) -> Self {
        Self::Folder { path: path.to_owned(), message: message.to_string() }
    }
}
