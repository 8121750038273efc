//! Keeps a recipe's program while the search varies only its sizes.

use super::Program;
use crate::analysis::ascend::{Frame, Subject, TileRecipe, Transfer};
use std::sync::Arc;

/// The program of a recipe that works on planes. It follows from the rest of the recipe, so all compare equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Planes(Option<Arc<Built>>);

/// A program, with all that it was built from beside the subject.
#[derive(Debug)]
struct Built {
    frame: Frame,
    transfers: Vec<Option<Transfer>>,
    shares: Vec<Option<usize>>,
    program: Program,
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
        let is_current = |built: &&Arc<Built>| {
            built.frame == recipe.frame && built.transfers == recipe.transfers && built.shares == shares
        };
        if let Some(built) = recipe.planes.0.as_ref().filter(is_current) {
            return Self(Some(built.clone()));
        }
        let program = Program::new(subject, recipe);
        Self(Some(Arc::new(Built {
            frame: recipe.frame.clone(),
            transfers: recipe.transfers.clone(),
            shares,
            program,
        })))
    }

    pub fn program(&self) -> Option<&Program> {
        self.0.as_ref().map(|built| &built.program)
    }
}
