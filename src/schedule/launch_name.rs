//! Names a launch after its most telling operators.

use super::partition::Unit;
use crate::analysis::lower::Form;
use crate::graph::{Graph, NodeId, Op};
use rustc_hash::FxHashSet;

/// The part of the name after the launch's number, such as `gather_exp`.
pub(super) fn summary(graph: &Graph, unit: &Unit) -> String {
    if unit.form == Form::Chain {
        return "attention".to_owned();
    }
    let word = |(at, &id): (usize, &NodeId)| {
        let (rank, word) = match &graph[id].op {
            Op::IndirectLoad { .. } => (0, "gather".to_owned()),
            Op::Scatter { .. } => (0, "scatter".to_owned()),
            Op::Dot => (0, "matmul".to_owned()),
            Op::Reduce { op, .. } => (0, format!("{op:?}")),
            Op::Transpose { .. } => (1, "transpose".to_owned()),
            Op::Concat { .. } => (1, "concat".to_owned()),
            Op::Pad { .. } => (1, "pad".to_owned()),
            Op::Unary(op) => (2, format!("{op:?}")),
            Op::Binary(op) => (3, format!("{op:?}")),
            Op::Compare(_) => (3, "compare".to_owned()),
            Op::Select => (3, "select".to_owned()),
            Op::Cast => (4, "cast".to_owned()),
            _ => return None,
        };
        Some((rank, at, word.to_lowercase()))
    };
    let mut words: Vec<_> = unit.members.iter().enumerate().filter_map(word).collect();
    words.sort();
    let mut seen = FxHashSet::default();
    words.retain(|(_, _, word)| seen.len() < 3 && seen.insert(word.clone()));
    words.sort_by_key(|(_, at, _)| *at);
    let words: Vec<String> = words.into_iter().map(|(_, _, word)| word).collect();
    if words.is_empty() { "copy".to_owned() } else { words.join("_") }
}
