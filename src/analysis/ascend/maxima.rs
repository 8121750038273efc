//! Shortens the maxima of a pooling window that slides.

use crate::analysis::loops::{Nest, NestBuilder, Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, ReduceOp};
use std::collections::BTreeSet;

/// Takes out of a maximum what it would do alike to every tap: a ReLU, and the padding of a whole row.
pub(super) fn with_bare_taps(nest: &Nest) -> Nest {
    let variation = nest.variation();
    nest.rebuilt(|builder, id, copies| {
        let ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max), term, over } = nest.values[id].op else {
            return None;
        };
        let least = ReduceOp::Max.neutral(nest.values[id].dtype);
        let mut guards = Vec::new();
        let mut tap = term;
        while let ValueOp::Select(guard, inside, outside) = nest.values[tap].op
            && nest.values[outside].op == ValueOp::Const(least)
        {
            guards.push(guard);
            tap = inside;
        }
        let (of_taps, of_all): (Vec<_>, Vec<_>) =
            guards.into_iter().partition(|&guard| variation[guard].meets(nest.axes_of_loop(over)));
        let padded = |builder: &mut NestBuilder, value: ValueId, guards: &[ValueId]| {
            let padding = builder.constant(least);
            guards.iter().fold(value, |value, &guard| builder.select(copies[guard], value, padding))
        };
        let greatest = |builder: &mut NestBuilder, value: ValueId| {
            let term = padded(builder, copies[value], &of_taps);
            builder.reduce_over(over, ReduceOp::Max, term)
        };
        let result = match nest.values[tap].op {
            // The floor is padded too, for a window that has no tap inside. All rows share that reduction.
            ValueOp::Binary(BinaryOp::Max, bare, floor) if matches!(nest.values[floor].op, ValueOp::Const(_)) => {
                let floor = if of_taps.is_empty() { copies[floor] } else { greatest(builder, floor) };
                let bare = greatest(builder, bare);
                builder.binary(BinaryOp::Max, bare, floor)
            }
            _ if of_all.is_empty() => return None,
            _ => greatest(builder, tap),
        };
        Some(padded(builder, result, &of_all))
    })
}

/// Neighbouring results combine overlapping runs of their rows' maxima. Cut at one place, each run is a part that ends
/// there and one that starts there, and each such part extends another. That takes three steps for a result, however tall
/// the window is (van Herk, 1992).
pub(super) fn with_shared_runs(nest: &Nest) -> Nest {
    let results = combined_rows(nest);
    let Some((_, first)) = results.first() else { return nest.clone() };
    let is_everywhere = |row: &ValueId| results.iter().all(|(_, rows)| rows.contains(row));
    let common: Vec<ValueId> = first.iter().copied().filter(is_everywhere).collect();
    let others: BTreeSet<ValueId> =
        results.iter().flat_map(|(_, rows)| rows).filter(|row| !common.contains(row)).copied().collect();
    let others: Vec<ValueId> = others.into_iter().collect();

    let mut cut = None;
    let shared = nest.rebuilt(|builder, id, copies| {
        let (_, rows) = results.iter().find(|(result, _)| *result == id)?;
        let run: Vec<usize> = (0..others.len()).filter(|&at| rows.contains(&others[at])).collect();
        let [start, end] = [*run.first()?, run.last()? + 1];
        let at = *cut.insert(cut.filter(|at| (start..=end).contains(at)).unwrap_or(end));
        let (before, after) = run.split_at(run.partition_point(|&row| row < at));
        let mut greatest = |values: Vec<ValueId>| values.into_iter().reduce(|a, b| builder.binary(BinaryOp::Max, a, b));
        let copy = |&at: &usize| copies[others[at]];
        let ending = greatest(common.iter().map(|&row| copies[row]).chain(before.iter().rev().map(copy)).collect());
        let starting = greatest(after.iter().map(copy).collect());
        greatest(ending.into_iter().chain(starting).collect())
    });
    if shared.values.len() < nest.values.len() { shared } else { nest.clone() }
}

/// Each outermost maximum of several values that follow from reductions, with all that it is the maximum of.
fn combined_rows(nest: &Nest) -> Vec<(ValueId, BTreeSet<ValueId>)> {
    let passes = nest.passes_before();
    let mut rows: Vec<BTreeSet<ValueId>> = Vec::with_capacity(nest.values.len());
    let mut other_readers = nest.readers();
    for (id, value) in nest.numbered_values() {
        rows.push(match value.op {
            ValueOp::Binary(BinaryOp::Max, a, b) => {
                other_readers[a] -= 1;
                other_readers[b] -= 1;
                &rows[a] | &rows[b]
            }
            _ => [id].into(),
        });
    }
    let is_result = |(id, rows): &(ValueId, BTreeSet<ValueId>)| {
        other_readers[*id] > 0 && rows.iter().filter(|&&row| passes[row] > 0).count() > 1
    };
    nest.value_ids().zip(rows).filter(is_result).collect()
}
