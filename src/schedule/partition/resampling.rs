//! Turns a gather into views, where its indices are known, and are few, or go round or advance at an even pace.
//!
//! The index is then a formula of the position. It needs no load and no check, and shows which elements neighbours share.

use super::prepare::push;
use super::rewrite::{rewritten, view};
use crate::graph::{Expr, Graph, Node, NodeId, Op, PadMode, Tables};
use rustc_hash::{FxHashMap, FxHashSet};

/// Up to this many known positions become a slice each.
const MOST_PICKS: usize = 4;

enum Pattern {
    Picks(Vec<i64>),
    Even(Pace),
    /// Round and round the whole axis, from this position on.
    Cyclic(i64),
}

/// Position `i` reads element `(step * i + start) / period` of a stretch of the axis, or the nearest one in it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pace {
    step: i64,
    start: i64,
    period: i64,
    /// The stretch.
    first: i64,
    length: i64,
}

/// `None` if the graph has no such gather.
pub(super) fn as_views(source: &Graph) -> Option<Graph> {
    let mut tables = Tables::of(source);
    let patterns: Vec<Option<Pattern>> =
        source.nodes.iter().map(|node| pattern_of(source, node, &mut tables)).collect();
    let indices = source.nodes.iter().zip(&patterns).filter(|(_, it)| it.is_some()).map(|(node, _)| node.operands[1]);
    let indices: Vec<NodeId> = indices.collect();
    if indices.is_empty() {
        return None;
    }
    // Weights follow from the same roundings, and a kernel's own could differ in a tie.
    let folded = |id: NodeId| Some((id, tables.as_constant(id)?));
    let mut roundings: FxHashMap<NodeId, Op> = roundings(source, indices).into_iter().filter_map(folded).collect();
    let graph = rewritten(source, |graph, id, node| match (&patterns[id.index()], roundings.remove(&id)) {
        (Some(Pattern::Picks(positions)), _) => picked(graph, node, positions),
        (Some(Pattern::Even(pace)), _) => resampled(graph, node, *pace),
        (Some(Pattern::Cyclic(start)), _) => cycled(graph, node, *start),
        (None, Some(op)) => push(graph, Node { op, operands: Vec::new(), ..node }),
        (None, None) => push(graph, node),
    });
    Some(graph.simplified())
}

/// The casts from floats that these integers follow from.
fn roundings(graph: &Graph, mut pending: Vec<NodeId>) -> Vec<NodeId> {
    let mut seen = FxHashSet::default();
    let mut casts = Vec::new();
    while let Some(id) = pending.pop() {
        let node = &graph[id];
        if node.op == Op::Cast && graph[node.operands[0]].dtype.is_float() {
            casts.push(id);
        } else {
            pending.extend(node.operands.iter().filter(|&&operand| seen.insert(operand)));
        }
    }
    casts
}

fn pattern_of(graph: &Graph, node: &Node, tables: &mut Tables) -> Option<Pattern> {
    let Op::IndirectLoad { axis } = node.op else { return None };
    let [table, mut index]: [NodeId; 2] = node.operands[..].try_into().ok()?;
    if graph[index].op == Op::Broadcast {
        index = graph[index].operands[0];
    }
    let is_plain = |other: usize| graph[index].shape[other].is(1) && graph[table].shape[other] == node.shape[other];
    let runs_along_the_axis = graph[index].shape[axis] == node.shape[axis];
    if !runs_along_the_axis || !(0..node.shape.len()).all(|other| other == axis || is_plain(other)) {
        return None;
    }
    let positions = tables.values(index)?.into_iter().map(|value| i32::try_from(value.to_int()).ok().map(i64::from));
    let positions: Vec<i64> = positions.collect::<Option<_>>()?;
    let extent = graph[table].shape[axis].as_const()?;
    if (2..=MOST_PICKS).contains(&positions.len()) && positions.iter().all(|it| (0..extent).contains(it)) {
        return Some(Pattern::Picks(positions));
    }
    let start = *positions.first()?;
    let is_cyclic =
        extent > 0 && (start..).zip(&positions).all(|(count, &position)| position == count.rem_euclid(extent));
    if is_cyclic && !positions.is_sorted() {
        return Some(Pattern::Cyclic(start));
    }
    Pace::of(&positions, extent).map(Pattern::Even)
}

/// The slices at `positions`, one after another.
fn picked(graph: &mut Graph, node: Node, positions: &[i64]) -> NodeId {
    let Op::IndirectLoad { axis } = node.op else { unreachable!("only a gather has a pattern") };
    let mut shape = node.shape.clone();
    shape[axis] = Expr::ONE;
    let slice = |&position: &i64| {
        let starts = (0..shape.len()).map(|other| Expr::from(if other == axis { position } else { 0 })).collect();
        view(graph, &node, Op::Slice { starts, steps: vec![1; shape.len()] }, node.operands[0], shape.clone())
    };
    let operands = positions.iter().map(slice).collect();
    push(graph, Node { op: Op::Concat { axis }, operands, ..node })
}

/// Lays the axis end to end as often as needed, and takes a slice from `start` on.
fn cycled(graph: &mut Graph, node: Node, start: i64) -> NodeId {
    let axis = axis_of(&node);
    let extent = graph[node.operands[0]].shape[axis].clone();
    let rounds = (&node.shape[axis] + start).ceil_div(&extent);
    let repeated = repeated(graph, &node, node.operands[0], [Expr::ONE, extent.clone()], [rounds, extent]);
    sliced(graph, node, repeated, start, 1)
}

/// Views the gather's axis in `source` as two, stretches those, and joins them again.
fn repeated(graph: &mut Graph, gather: &Node, source: NodeId, split: [Expr; 2], stretched: [Expr; 2]) -> NodeId {
    let axis = axis_of(gather);
    let with_axis = |sizes: &[Expr]| [&gather.shape[..axis], sizes, &gather.shape[axis + 1..]].concat();
    let once = view(graph, gather, Op::Reshape, source, with_axis(&split));
    let repeated = view(graph, gather, Op::Broadcast, once, with_axis(&stretched));
    view(graph, gather, Op::Reshape, repeated, with_axis(&[Expr::product(&stretched)]))
}

/// What stands for the gather: every `step` of `source` along its axis, from `start` on.
fn sliced(graph: &mut Graph, gather: Node, source: NodeId, start: i64, step: i64) -> NodeId {
    let axis = axis_of(&gather);
    let axes = 0..gather.shape.len();
    let starts = axes.clone().map(|other| Expr::from(if other == axis { start } else { 0 })).collect();
    let steps = axes.map(|other| if other == axis { step } else { 1 }).collect();
    push(graph, Node { op: Op::Slice { starts, steps }, operands: vec![source], ..gather })
}

fn axis_of(gather: &Node) -> usize {
    let Op::IndirectLoad { axis } = gather.op else { unreachable!("only a gather has a pattern") };
    axis
}

impl Pace {
    /// The one with the shortest period that gives exactly these positions.
    fn of(positions: &[i64], extent: i64) -> Option<Self> {
        let (&lowest, &highest) = positions.first().zip(positions.last())?;
        if lowest < 0 || highest >= extent || !positions.is_sorted() {
            return None;
        }
        // The lowest and the highest may stand for others beyond them.
        let first = positions.partition_point(|&position| position == lowest);
        let last = positions.partition_point(|&position| position < highest).checked_sub(1).filter(|&it| it > first)?;
        let rise = positions[last] - positions[first];
        let run = (last - first) as i64;
        let steps = |period: i64| ((rise - 1) * period / run).max(1)..=(rise + 1) * period / run;
        let pairs = (1..=run + 2).flat_map(|period| steps(period).map(move |step| (step, period)));
        // The flat ends fit almost any pace, so a wrong one fails sooner without them.
        let rising = &positions[first - 1..=last + 1];
        let mut likely = pairs.filter(|&(step, period)| Self::fitted(rising, step, period).is_some());
        likely.find_map(|(step, period)| Self::fitted(positions, step, period))
    }

    fn fitted(positions: &[i64], step: i64, period: i64) -> Option<Self> {
        let first = positions[0];
        let length = positions[positions.len() - 1] - first + 1;
        let mut earliest = i64::MIN;
        let mut latest = i64::MAX;
        for (i, position) in (0..).zip(positions.iter().map(|position| position - first)) {
            let start = position * period - step * i;
            earliest = if position > 0 { earliest.max(start) } else { earliest };
            latest = if position < length - 1 { latest.min(start + period - 1) } else { latest };
            if earliest > latest {
                return None;
            }
        }
        Some(Self { step, start: earliest, period, first, length })
    }
}

/// Pads the stretch with its edges, repeats each element for a period, and takes every step.
fn resampled(graph: &mut Graph, node: Node, pace: Pace) -> NodeId {
    let Pace { step, start, period, .. } = pace;
    let axis = axis_of(&node);
    let fixed = |size: &Expr| size.as_const().expect("a pace is found only at fixed sizes");
    let before = (-start.div_euclid(period)).max(0);
    let reach = (step * (fixed(&node.shape[axis]) - 1) + start).div_euclid(period) + 1;
    let length = before + reach.max(pace.length);
    let rank = node.shape.len();
    let with_axis = |size: i64| [&node.shape[..axis], &[size.into()], &node.shape[axis + 1..]].concat();
    let on_axis = |count: i64| (0..rank).map(|other| Expr::from(if other == axis { count } else { 0 })).collect();

    let cut = Op::Slice { starts: on_axis(pace.first), steps: vec![1; rank] };
    let stretch = view(graph, &node, cut, node.operands[0], with_axis(pace.length));
    let pad = Op::Pad { before: on_axis(before), mode: PadMode::Edge };
    let padded = view(graph, &node, pad, stretch, with_axis(length));
    let fine = repeated(graph, &node, padded, [length, 1].map(Expr::from), [length, period].map(Expr::from));
    sliced(graph, node, fine, start + before * period, step)
}

#[cfg(test)]
mod tests {
    use super::Pace;

    #[test]
    fn the_tables_of_resampling_have_a_pace_that_gives_them_back() {
        for (extent, count) in [(48, 96), (128, 512), (37, 100), (100, 37), (9, 9)] {
            for shift in [0, 1] {
                let centred = |i: i64| ((2 * i + 1) * extent - count).div_euclid(2 * count);
                let positions: Vec<i64> = (0..count).map(|i| (centred(i).max(0) + shift).min(extent - 1)).collect();
                let Pace { step, start, period, first, length } = Pace::of(&positions, extent).unwrap();
                let given = (0..count).map(|i| first + (step * i + start).div_euclid(period).clamp(0, length - 1));
                assert_eq!(given.collect::<Vec<_>>(), positions);
            }
        }
    }

    #[test]
    fn uneven_tables_and_bad_indices_have_none() {
        assert_eq!(Pace::of(&[0, 1, 2, 4, 8, 16], 20), None);
        assert_eq!(Pace::of(&[-1, 0, 1, 2, 3], 9), None);
        assert_eq!(Pace::of(&[1, 2, 3, 4, 5], 5), None);
        assert_eq!(Pace::of(&[], 5), None);
        assert_eq!(Pace::of(&[vec![0; 5000], vec![1, 1, 900], vec![901; 5000]].concat(), 1000), None);
    }
}
