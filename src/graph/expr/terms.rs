//! The terms of a sum. Formulas share their parts, so walking one in full can take exponentially long; this type
//! answers the commonest questions without a walk.

use super::Term;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Terms {
    pub list: Arc<[Term]>,
    pub has_vars: bool,
}

impl Terms {
    pub fn new(list: impl Into<Arc<[Term]>>) -> Self {
        let list = list.into();
        let has_vars = list.iter().any(|term| term.factors.iter().any(|atom| atom.has_vars()));
        Self { list, has_vars }
    }
}

impl PartialEq for Terms {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) || self.list == other.list
    }
}

impl Eq for Terms {}

impl Ord for Terms {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.list, &other.list) { Ordering::Equal } else { self.list.cmp(&other.list) }
    }
}

impl PartialOrd for Terms {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Terms {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.list.hash(state);
    }
}
