//! Remembers what the searches for patches have found.
//!
//! One nest comes up many times: alone, beside each neighbour that it might share a kernel with, and for its schedule.
//! A search follows from its question alone, so one memory serves every graph of the process.

use super::{Found, Problem};
use crate::analysis::loops::{Arg, ArgId, Nest, ValueOp};
use crate::target::cuda::Cuda;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex, PoisonError};

/// A process that compiles model after model would otherwise gather them without end.
const MOST_ANSWERS: usize = 256;

#[derive(PartialEq, Eq, Hash)]
struct Question {
    nest: Nest,
    /// Only those that the nest accesses, since a kernel's other nests have no bearing.
    args: Vec<Arg>,
    gpu: Cuda,
    strict_rounding: bool,
    is_bound_by_memory: bool,
}

static ANSWERS: LazyLock<Mutex<FxHashMap<Question, Option<Found>>>> = LazyLock::new(Mutex::default);

pub(super) fn recalled(
    problem: Problem,
    is_bound_by_memory: bool,
    search: impl FnOnce(Problem, bool) -> Option<Found>,
) -> Option<Found> {
    let answers = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    let question = Question::new(problem, is_bound_by_memory);
    if let Some(known) = answers().get(&question) {
        return known.clone();
    }
    let found = search(Problem { nest: &question.nest, args: &question.args, ..problem }, is_bound_by_memory);
    let mut answers = answers();
    if answers.len() >= MOST_ANSWERS {
        answers.clear();
    }
    answers.insert(question, found.clone());
    found
}

impl Question {
    fn new(problem: Problem, is_bound_by_memory: bool) -> Self {
        let mut nest = problem.nest.clone();
        let loaded = nest.values.iter_mut().filter_map(|value| match &mut value.op {
            ValueOp::Load { arg, .. } => Some(arg),
            _ => None,
        });
        let accessed: Vec<&mut ArgId> = loaded.chain(nest.stores.iter_mut().map(|store| &mut store.arg)).collect();
        let used: BTreeSet<ArgId> = accessed.iter().map(|arg| **arg).collect();
        for arg in accessed {
            *arg = ArgId::new(used.range(..*arg).count());
        }
        let args = used.into_iter().map(|arg| problem.args[arg].clone()).collect();
        Self { nest, args, gpu: problem.gpu.clone(), strict_rounding: problem.strict_rounding, is_bound_by_memory }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::loops::{Label, NestBuilder};
    use crate::graph::{DType, Expr, Ranges};

    #[test]
    fn a_nest_is_searched_again_only_if_what_it_accesses_differs() {
        // Whether a copy between the last two of these tensors needs a search.
        let is_searched = |lengths: &[i64]| {
            let arg = |&length: &i64| Arg {
                name: Label::default(),
                dtype: DType::F32,
                elements: length.into(),
                written: false,
            };
            let args: Vec<Arg> = lengths.iter().map(arg).collect();
            let mut builder = NestBuilder::new(Vec::new());
            let value = builder.load(ArgId::new(args.len() - 2), Expr::ZERO, DType::F32);
            builder.store(ArgId::new(args.len() - 1), Expr::ZERO, value);
            let (nest, gpu, ranges) = (&builder.finish(), &Cuda::h100(), &Ranges::default());
            let mut is_searched = false;
            recalled(Problem { nest, args: &args, gpu, ranges, strict_rounding: false }, false, |_, _| {
                is_searched = true;
                None
            });
            is_searched
        };
        assert!(is_searched(&[3, 5]));
        assert!(!is_searched(&[7, 3, 5]));
        assert!(is_searched(&[7, 4, 5]));
    }
}
