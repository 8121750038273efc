//! Imports run one way, as `docs/architecture.md` says.

use std::path::{Path, PathBuf};

/// Each module, and the others that it may name.
const LAYERS: &[(&str, &[&str])] = &[
    ("graph", &[]),
    ("target", &[]),
    ("reference", &["graph"]),
    ("analysis", &["graph", "target"]),
    ("schedule", &["graph", "target", "analysis"]),
    ("codegen", &["graph", "target", "analysis", "schedule"]),
    ("runtime", &["graph", "target", "codegen"]),
    ("api", &["graph", "target", "reference", "analysis", "schedule", "codegen", "runtime"]),
    // The C ABI imports the public API in braces, and passes the types of `model.h` on from the runtime.
    ("ffi", &["", "runtime"]),
    // The command line is a crate of its own, and so sees only the public API.
    ("cli", &[]),
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The first word of each path from the crate's root; empty for `crate::{...}`, which would hide it.
fn roots(code: &str) -> Vec<&str> {
    let lines =
        code.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim_start().starts_with("//"));
    let paths = lines.flat_map(|line| line.split("crate::").skip(1));
    paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or("")).collect()
}

#[test]
fn a_module_imports_only_from_those_below_it() {
    assert_eq!(roots("use crate::graph::Op;\n// crate::cli\nuse crate::{a, b};"), ["graph", ""]);
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for folder in std::fs::read_dir(&src).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let (_, allowed) =
            LAYERS.iter().find(|(layer, _)| *layer == name).unwrap_or_else(|| panic!("`{name}` has no layer"));
        for path in sources(&folder).into_iter().filter(|path| !path.ends_with("tests.rs")) {
            for root in roots(&std::fs::read_to_string(&path).unwrap()) {
                assert!(root == name || allowed.contains(&root), "{} imports `crate::{root}`", path.display());
            }
        }
    }
}

#[test]
fn the_neutral_core_imports_from_no_back_end() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let is_back_end = |path: &Path| path.iter().any(|folder| folder == "ascend" || folder == "cuda");
    for path in ["graph", "analysis", "schedule"].iter().flat_map(|layer| sources(&src.join(layer))) {
        let code = std::fs::read_to_string(&path).unwrap();
        let names_one = code.contains("::ascend::") || code.contains("::cuda::");
        assert!(is_back_end(path.strip_prefix(&src).unwrap()) || !names_one, "{}", path.display());
    }
}

#[test]
fn the_cuda_back_end_uses_nothing_of_the_ascend_one() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in ["schedule", "codegen", "runtime"].iter().flat_map(|layer| sources(&src.join(layer).join("cuda"))) {
        assert!(!std::fs::read_to_string(&path).unwrap().contains("ascend"), "{}", path.display());
    }
}
