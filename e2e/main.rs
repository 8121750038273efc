//! End-to-end cases: each file under `e2e/cases/` is a graph with a `test` section, and each of its runs is one test.
//!
//! `docs/testing.md` describes the section. `scripts/run_e2e.sh` and `cargo test` both start this program.

mod case;

use case::Case;
use libtest_mimic::{Arguments, Trial};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/cases");
    let trials: Vec<Trial> = files(&root).into_iter().flat_map(|path| trials(&root, path)).collect();
    assert!(!trials.is_empty(), "{} holds no case", root.display());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn trials(root: &Path, path: PathBuf) -> Vec<Trial> {
    let name = path.strip_prefix(root).unwrap().with_extension("").display().to_string();
    let case = match Case::read(path) {
        Ok(case) => Arc::new(case),
        Err(failure) => return vec![Trial::test(name, || Err(failure))],
    };
    if case.runs().next().is_none() {
        return vec![Trial::test(name, move || case.check_rejected())];
    }
    let trial = |run: &str| {
        let name = format!("{name}::{run}");
        let run = run.to_owned();
        let case = case.clone();
        let artefacts = Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e").join(name.replace("::", "."));
        Trial::test(name, move || case.check(&run, &artefacts))
    };
    case.runs().map(trial).collect()
}
