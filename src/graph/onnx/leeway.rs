//! Forms that serve more launches, but that not every model can take. The import tries them, and else starts again.

use super::walk::{Importer, Merging};
use crate::graph::error::Result;
use crate::graph::expr::Atom;
use crate::graph::{Builder, Expr, Value};
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Leeway {
    /// The start of a Slice may stay a run-time value.
    pub slides_windows: bool,
    /// An If may compute both of its branches.
    pub merges_branches: bool,
    /// A symbolic bound of a Slice may have either sign.
    pub leaves_signs_open: bool,
    /// Whether an If that squeezes an axis only if its size is 1 does so, where nothing else tells.
    pub squeezes: bool,
}

/// Runs `walk` with the most leeway under which it works. Axes that may be squeezed stay, unless only squeezing them
/// works, or gives outputs for which `is_as_declared` holds.
pub fn most_general<'m>(
    walk: impl Fn(Leeway) -> (Importer<'m>, Result<Vec<Value>>),
    is_as_declared: impl Fn(&Builder, &[Value]) -> bool,
) -> Result<(Builder, Vec<Value>)> {
    let has_guessed = Cell::new(false);
    let watched = |leeway| {
        let (importer, results) = walk(leeway);
        has_guessed.set(importer.has_guessed);
        (importer, results)
    };
    let merit =
        |outcome: &Result<(Builder, Vec<Value>)>| outcome.as_ref().ok().map(|(b, results)| is_as_declared(b, results));
    let keeping = with_most_leeway(&watched, false);
    if !has_guessed.get() || merit(&keeping) == Some(true) {
        return keeping;
    }
    let squeezing = with_most_leeway(&watched, true);
    if merit(&squeezing) > merit(&keeping) { squeezing } else { keeping }
}

fn with_most_leeway<'m>(
    walk: &impl Fn(Leeway) -> (Importer<'m>, Result<Vec<Value>>),
    squeezes: bool,
) -> Result<(Builder, Vec<Value>)> {
    let mut leeway = Leeway { slides_windows: true, merges_branches: true, leaves_signs_open: true, squeezes };
    let mut first_error = None;
    loop {
        let (importer, results) = walk(leeway);
        let b = importer.builder;
        let signs = b.open_signs.as_deref().unwrap_or_default();
        let tried = leeway;
        match results {
            Ok(results) => {
                // A slice of which only the shape is used never runs, so it could not report being cut short.
                let is_needed = b.needed_by(&results);
                leeway.slides_windows &= b.windows.iter().all(|window| is_needed[window.0.index()]);
                // Where the model needs a certain length of the slice, only one sign was meant.
                leeway.leaves_signs_open &= !signs.iter().any(|sign| is_constrained(&b, sign));
                if leeway == tried {
                    return Ok((b, results));
                }
            }
            Err(_) if importer.merging == Merging::UnderWay => leeway.merges_branches = false,
            Err(_) if !signs.is_empty() => leeway.leaves_signs_open = false,
            Err(error) => {
                // Without merging, an If may be refused before the walk reaches the real fault.
                let error = first_error.take().unwrap_or(error);
                if importer.merging == Merging::Unused {
                    return Err(error);
                }
                first_error = Some(error);
                leeway.merges_branches = false;
            }
        }
    }
}

fn is_constrained(b: &Builder, sign: &Expr) -> bool {
    let mentions = |side: &Expr| side.any_atom(&mut |atom: &Atom| sign.as_atom() == Some(atom));
    b.requirements().iter().any(|it| mentions(&it.low) || mentions(&it.high))
}
