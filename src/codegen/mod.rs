//! Printing: kernels, host code and the plan. Every decision has been made by the time a value gets here.

/// One file of a compiled model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile {
    /// Its name in the output folder.
    pub name: String,
    /// Its contents.
    pub text: String,
}
