//! Identifiers for users' tensors. Each ends in a suffix of its kind, so none can be a keyword or one of our own names.

use rustc_hash::FxHashSet;

#[derive(Default)]
pub(super) struct Names(FxHashSet<String>);

impl Names {
    pub fn fresh(&mut self, name: &str, suffix: &str) -> String {
        let stem = crate::schedule::stem(name);
        let numbered = (2..).map(|number| format!("{stem}{number}_{suffix}"));
        let mut candidates = [format!("{stem}_{suffix}")].into_iter().chain(numbered);
        candidates.find(|candidate| self.0.insert(candidate.clone())).unwrap_or_default()
    }
}
