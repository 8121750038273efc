//! Printing: kernels, host code and the plan. Every decision has been made by the time a value gets here.

pub(crate) mod ascend;
pub(crate) mod c;
pub(crate) mod cuda;
pub(crate) mod host;
pub(crate) mod library;
pub mod plan;

/// One file of a compiled model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile {
    /// Its name in the output folder.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// What a back end makes of one kernel.
#[derive(Clone, Debug)]
pub(crate) struct KernelSource {
    /// Defines `int PREFIX_NAME(void *stream, const int64_t *dims, void *const *buffers, void *scratch, int32_t *status)`,
    /// which tiles, picks a variant and launches it. `dims` are the program's and `buffers` the kernel's arguments.
    pub file: SourceFile,
    /// The size of `scratch`, over the program's dimensions.
    pub scratch_bytes: crate::graph::Expr,
    pub variants: Vec<crate::schedule::VariantReport>,
}

/// The head of the function that [`KernelSource::file`] defines.
fn launcher_signature(prefix: &str, kernel: &str) -> c::Code {
    let parameters =
        ["void *stream", "const int64_t *dims", "void *const *buffers", "void *scratch", "int32_t *status"];
    c::Code::call(format!("int {prefix}_{kernel}"), parameters)
}

pub(crate) fn render(name: &str, template: &impl askama::Template) -> SourceFile {
    let text = template.render().expect("the templates print only text and numbers");
    SourceFile { name: name.to_owned(), text: format!("{}\n", text.trim_end()) }
}
