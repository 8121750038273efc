//! Lets a test ask for a kind of recipe, so that what it covers does not move with the cost model.

use super::{Recipe, Subject};
use std::sync::Arc;

type Misses = dyn Fn(&Subject, &Subject, &Recipe) -> usize + Send + Sync;

/// Given a nest as written and at its sizes, counts what a recipe lacks. The search treats those as unwanted accesses.
#[derive(Clone)]
pub(crate) struct Aim(pub Arc<Misses>);

impl PartialEq for Aim {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Aim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Aim")
    }
}
