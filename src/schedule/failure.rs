//! Why a back end could not schedule a kernel.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    /// Cutting the kernel in two may cure this.
    #[error("{what} would not fit in {room}")]
    NoRoom { what: String, room: Room },
    /// The back end cannot run a loop tree of this outline.
    #[error("its loops need {0}")]
    NoSkeleton(&'static str),
    /// The user's unroll hint cannot be followed.
    #[error("{0}")]
    Hint(String),
    /// An output cannot be written into the input that the user names.
    #[error("{0}")]
    Alias(String),
    /// The back end broke a rule of its own.
    #[error("{0}")]
    Internal(String),
}

/// The on-chip storage that a kernel can run out of.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Room {
    #[error("UB")]
    UnifiedBuffer,
    #[error("the vector registers and their stack")]
    Registers,
}
