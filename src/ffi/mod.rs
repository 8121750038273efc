//! The C ABI: a serialized graph in, the plan and the sources out. `include/ascfuse.h` is generated from this folder.

mod loaded;

use crate::{Compiled, Dims, Error, Graph, GraphError, LoadOptions, Options, Tuning, compile};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

/// The call succeeded.
pub const ASCFUSE_RESULT_OK: c_int = 0;
/// A fault in ascfuse itself.
pub const ASCFUSE_RESULT_INTERNAL: c_int = 1;
/// The model, the options or a path is invalid or unsupported.
pub const ASCFUSE_RESULT_BAD_INPUT: c_int = 2;

/// A compiled model, or the reason why there is none. The text and bytes that it lends live as long as it does.
#[derive(Default)]
pub struct Outcome {
    status: c_int,
    message: CString,
    compiled: Option<Compiled>,
    files: Vec<(CString, CString)>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    target: Option<String>,
    dims: Dims,
    dim_rules: BTreeMap<String, String>,
    strategy: Option<String>,
    node_strategies: BTreeMap<String, String>,
    fuse: Option<bool>,
    apart: BTreeSet<String>,
    allow_global_scratch: bool,
    strict_rounding: bool,
    hf32: bool,
    bundle: bool,
    prefix: Option<String>,
    cores: Option<u64>,
    ub_bytes: Option<u64>,
    staging_bytes: Option<u64>,
    fused_dots: BTreeSet<String>,
    library_calls: BTreeSet<String>,
    aliases: BTreeMap<String, String>,
    deterministic: bool,
    unroll: BTreeMap<String, String>,
    tuning: Option<Tuning>,
    bisheng_flags: Vec<String>,
}

fn compile_as_asked(
    read: impl FnOnce(&LoadOptions) -> Result<Graph, GraphError>,
    options: &[u8],
) -> Result<Compiled, Error> {
    let request: Request =
        serde_json::from_slice(options).map_err(|error| Error::Options(format!("the options: {error}")))?;
    let strategies = request.node_strategies.into_iter().map(|(node, strategy)| Ok((node, strategy.parse()?)));
    let usual = request.target.map_or(Ok(Options::default()), |name| Options::for_target(&name))?;
    let options = Options {
        bundle: request.bundle,
        target: usual.target,
        soc: usual.soc,
        strategy: request.strategy.map(|name| name.parse()).transpose()?,
        node_strategies: strategies.collect::<Result<_, Error>>()?,
        fuse: request.fuse.unwrap_or(usual.fuse),
        apart: request.apart,
        allow_global_scratch: request.allow_global_scratch,
        strict_rounding: request.strict_rounding,
        hf32: request.hf32,
        prefix: request.prefix.unwrap_or(usual.prefix),
        cores: request.cores,
        ub_bytes: request.ub_bytes,
        unroll: request.unroll.into_iter().collect(),
        tuning: request.tuning,
        staging_bytes: request.staging_bytes,
        fused_dots: request.fused_dots,
        library_calls: request.library_calls,
        aliases: request.aliases,
        deterministic: request.deterministic,
        bisheng_flags: request.bisheng_flags,
        #[cfg(test)]
        aim: None,
        #[cfg(test)]
        scalar_unit_only: false,
    };
    let rules = request.dim_rules.into_iter().map(|(name, rule)| rule.parse().map(|rule| (name, rule)));
    let dim_rules = rules.collect::<Result<_, _>>()?;
    let aliases = options.aliases.clone();
    let graph = read(&LoadOptions { dims: request.dims, dim_rules, aliases, ..LoadOptions::default() })?;
    compile(&graph, &options)
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

impl Outcome {
    fn of(make: impl FnOnce() -> Result<Compiled, Error>) -> Box<Self> {
        let mut outcome = Self::default();
        outcome.compiled = outcome.record(|_| make());
        let files = outcome.compiled.iter().flat_map(Compiled::files);
        outcome.files = files.map(|file| (c_text(&file.name), c_text(&file.text))).collect();
        Box::new(outcome)
    }

    /// Does `work`, and turns an error or a panic into the status and the message.
    fn record<T>(&mut self, work: impl FnOnce(&Self) -> Result<T, Error>) -> Option<T> {
        let (value, status, message) = match catch_unwind(AssertUnwindSafe(|| work(self))) {
            Ok(Ok(value)) => (Some(value), ASCFUSE_RESULT_OK, String::new()),
            Ok(Err(error)) if error.is_bad_input() => (None, ASCFUSE_RESULT_BAD_INPUT, error.to_string()),
            Ok(Err(error)) => (None, ASCFUSE_RESULT_INTERNAL, error.to_string()),
            Err(panic) => {
                let cause =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                (None, ASCFUSE_RESULT_INTERNAL, format!("internal error: {}", cause.unwrap_or("unknown")))
            }
        };
        self.status = status;
        self.message = c_text(&message);
        value
    }
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Compiles an ONNX or JSON model. `options` is a JSON object (see docs/library.md), or null for the defaults.
/// The result is never null; release it with `ascfuse_result_free`.
///
/// # Safety
/// `model` must hold `model_bytes` bytes, and `options` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ascfuse_compile(model: *const u8, model_bytes: usize, options: *const c_char) -> Box<Outcome> {
    // SAFETY: the caller vouches for both pointers unless they are null.
    let model = if model.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(model, model_bytes) } };
    unsafe { compiled(|load| Graph::from_bytes(model.to_vec(), load), options) }
}

/// The same for a model's file, which may have external data. Weights are mapped rather than read, so the files must
/// not change while the result lives.
///
/// # Safety
/// `path` and `options` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ascfuse_compile_file(path: *const c_char, options: *const c_char) -> Box<Outcome> {
    // SAFETY: the caller vouches for both pointers unless they are null.
    let path = OsStr::from_bytes(unsafe { text_or_empty(path) }.to_bytes());
    unsafe { compiled(|load| Graph::load(path, load), options) }
}

/// Reads the folder of a bundle, for `ascfuse_result_load`. Its weights are mapped, as above.
///
/// # Safety
/// `folder` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ascfuse_read_bundle(folder: *const c_char) -> Box<Outcome> {
    // SAFETY: the caller vouches for the pointer unless it is null.
    let folder = OsStr::from_bytes(unsafe { text_or_empty(folder) }.to_bytes());
    Outcome::of(|| Compiled::read_bundle(folder))
}

unsafe fn compiled(
    read: impl FnOnce(&LoadOptions) -> Result<Graph, GraphError>,
    options: *const c_char,
) -> Box<Outcome> {
    // SAFETY: the caller vouches for the pointer unless it is null.
    let options = if options.is_null() { c"{}" } else { unsafe { CStr::from_ptr(options) } };
    Outcome::of(|| compile_as_asked(read, options.to_bytes()))
}

unsafe fn text_or_empty<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: the caller vouches for the pointer unless it is null.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

/// One of the `ASCFUSE_RESULT_` codes.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_status(result: Option<&Outcome>) -> c_int {
    result.map_or(ASCFUSE_RESULT_BAD_INPUT, |result| result.status)
}

/// What went wrong; empty after a success. `ascfuse_result_write` and `ascfuse_result_load` replace it.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_message(result: Option<&Outcome>) -> *const c_char {
    result.map_or(c"the result is null", |result| &result.message).as_ptr()
}

/// The text of plan.json, or null after a failure.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_plan(result: Option<&Outcome>) -> *const c_char {
    let plan = result.and_then(|result| result.files.iter().find(|(name, _)| name.as_c_str() == c"plan.json"));
    plan.map_or(null(), |(_, text)| text.as_ptr())
}

/// The number of files: kernels, host code, model.h, CMakeLists.txt and plan.json.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_file_count(result: Option<&Outcome>) -> usize {
    result.map_or(0, |result| result.files.len())
}

/// A file's name, or null past the last file.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_file_name(result: Option<&Outcome>, file: usize) -> *const c_char {
    result.and_then(|result| result.files.get(file)).map_or(null(), |(name, _)| name.as_ptr())
}

/// A file's text, or null past the last file.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_file_text(result: Option<&Outcome>, file: usize) -> *const c_char {
    result.and_then(|result| result.files.get(file)).map_or(null(), |(_, text)| text.as_ptr())
}

/// The bytes of an entry in the plan's `constants`, which gives their number; null past the last entry.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_constant(result: Option<&Outcome>, constant: usize) -> *const u8 {
    result.and_then(|result| result.compiled.as_ref()?.constant(constant)).map_or(null(), <[u8]>::as_ptr)
}

/// Writes the files to a folder, as `ascfuse compile` does. Returns the new status.
///
/// # Safety
/// `folder` must end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ascfuse_result_write(result: Option<&mut Outcome>, folder: *const c_char) -> c_int {
    let Some(result) = result else { return ASCFUSE_RESULT_BAD_INPUT };
    // SAFETY: the caller vouches for the pointer unless it is null.
    let folder = unsafe { text_or_empty(folder) };
    if result.compiled.is_some() {
        result
            .record(|result| result.compiled.iter().try_for_each(|it| it.write(OsStr::from_bytes(folder.to_bytes()))));
    }
    result.status
}

/// Releases a result. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn ascfuse_result_free(result: Option<Box<Outcome>>) {
    drop(result);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        let mut outcome = Outcome::default();
        assert_eq!(outcome.record::<()>(|_| panic!("planted")), None);
        assert_eq!((outcome.status, &*outcome.message), (ASCFUSE_RESULT_INTERNAL, c"internal error: planted"));
    }

    #[test]
    fn an_internal_error_is_not_bad_input() {
        let mut outcome = Outcome::default();
        outcome.record::<()>(|_| Err(Error::Internal("planted".to_owned())));
        assert_eq!(outcome.status, ASCFUSE_RESULT_INTERNAL);
    }

    #[test]
    fn null_pointers_are_bad_input() {
        // SAFETY: null is allowed for both.
        let mut outcome = unsafe { ascfuse_compile(null(), 9, null()) };
        assert_eq!(unsafe { ascfuse_result_write(Some(&mut outcome), null()) }, ASCFUSE_RESULT_BAD_INPUT);
        assert!(ascfuse_result_plan(Some(&outcome)).is_null() && ascfuse_result_file_name(None, 0).is_null());
    }
}
