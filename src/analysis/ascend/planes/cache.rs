//! Keeps a nest's programs, since the search tries each at many tiles and sizes.

use super::PlaneProgram;
use crate::analysis::ascend::{Frame, Subject, TileRecipe, Transfer};
use std::sync::{Arc, Mutex, PoisonError};

/// All that have been built for one subject.
#[derive(Clone, Debug, Default)]
pub(crate) struct Programs(Arc<Mutex<Vec<Arc<CachedProgram>>>>);

/// The program of a recipe that works on planes. It follows from the rest of the recipe, so all compare equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Planes(Option<Arc<CachedProgram>>);

/// A program, with all that it was built from beside the subject.
#[derive(Debug)]
struct CachedProgram {
    frame: Frame,
    transfers: Vec<Option<Transfer>>,
    shares: Vec<Option<usize>>,
    program: PlaneProgram,
}

impl PartialEq for Planes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Planes {
    /// For a recipe whose transfers are settled.
    pub fn of(subject: &Subject, recipe: &TileRecipe) -> Self {
        let shares: Vec<Option<usize>> = (0..subject.accesses.len()).map(|at| recipe.shared(subject, at)).collect();
        let is_current = |built: &&Arc<CachedProgram>| {
            built.frame.has_the_axes_of(&recipe.frame) && built.transfers == recipe.transfers && built.shares == shares
        };
        let mut known = subject.programs.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(built) = known.iter().rev().find(is_current) {
            return Self(Some(built.clone()));
        }
        let program = PlaneProgram::new(subject, recipe);
        let built = Arc::new(CachedProgram {
            frame: recipe.frame.clone(),
            transfers: recipe.transfers.clone(),
            shares,
            program,
        });
        known.push(built.clone());
        Self(Some(built))
    }

    pub fn program(&self) -> Option<&PlaneProgram> {
        self.0.as_ref().map(|built| &built.program)
    }
}
