//! Places intermediates in one workspace, reusing a slot once its tensor has been read for the last time.

use super::{Buffer, BufferId, Call, Launch, Residence, Step};
use crate::analysis::cost::typical;
use crate::graph::{Expr, Graph};
use std::collections::BTreeSet;

const ALIGNMENT: i64 = 512;

/// Gives every workspace buffer its offset, and returns the size.
pub(super) fn assign(graph: &Graph, steps: &[Step], buffers: &mut [Buffer]) -> Expr {
    let touched = touched(steps);
    let mut last_use = vec![0; buffers.len()];
    for (step, touched) in touched.iter().enumerate() {
        touched.iter().for_each(|&buffer| last_use[buffer] = step);
    }
    // What stands for a repeated input is read for as long as that is.
    for step in steps.iter().rev() {
        if let Step::Launch(Launch { repeats: Some(_), buffers, .. }) = step {
            last_use[buffers[0]] = last_use[buffers[0]].max(last_use[buffers[1]]);
        }
    }
    let mut slot_of: Vec<Option<usize>> = vec![None; buffers.len()];
    let mut sizes: Vec<Expr> = Vec::new();
    let mut free: BTreeSet<(u64, usize)> = BTreeSet::new();
    for (step, touched) in touched.iter().enumerate() {
        for &buffer in touched {
            if slot_of[buffer].is_some() || !matches!(buffers[buffer].place, Residence::Workspace(_)) {
                continue;
            }
            let node = &graph[buffers[buffer].node];
            let mut bytes = node.elements() * node.dtype.bytes() as i64;
            if let Step::Launch(launch) = &steps[step] {
                bytes = bytes * launch.runs();
            }
            // The smallest slot that fits, or else the largest, which grows.
            let wanted = (typical(&bytes) as u64, 0);
            let slot = match free.range(wanted..).next().or(free.last()).copied() {
                Some(entry) if free.remove(&entry) => entry.1,
                _ => sizes.len(),
            };
            sizes.resize(sizes.len().max(slot + 1), Expr::ZERO);
            sizes[slot] = larger(&sizes[slot], bytes);
            slot_of[buffer] = Some(slot);
        }
        let ended = touched.iter().filter(|&&buffer| last_use[buffer] == step);
        free.extend(ended.filter_map(|&buffer| slot_of[buffer]).map(|slot| (typical(&sizes[slot]) as u64, slot)));
    }
    let mut end = Expr::ZERO;
    let offsets: Vec<Expr> = sizes
        .iter()
        .map(|size| {
            let next = &end + size.round_up(ALIGNMENT);
            std::mem::replace(&mut end, next)
        })
        .collect();
    for (buffer, slot) in buffers.iter_mut().zip(slot_of) {
        if let Some(slot) = slot {
            buffer.place = Residence::Workspace(offsets[slot].clone());
        }
    }
    end
}

/// By step. A folded call reads and writes at once what any of its steps does.
fn touched(steps: &[Step]) -> Vec<Vec<BufferId>> {
    let mut touched: Vec<Vec<BufferId>> = steps.iter().map(Step::buffers).collect();
    for (at, step) in steps.iter().enumerate() {
        if let Step::Library(Call { fold: Some(fold), .. }) = step {
            touched[at] = touched[fold.steps(at)].concat();
        }
    }
    touched
}

/// A maximum that stays small when the same few sizes come again and again.
fn larger(size: &Expr, bytes: Expr) -> Expr {
    fn covers(size: &Expr, bytes: &Expr) -> bool {
        match size.as_atom() {
            Some(crate::graph::expr::Atom::Max(a, b)) => covers(a, bytes) || covers(b, bytes),
            _ => bytes.never_exceeds(size),
        }
    }
    if covers(size, &bytes) { size.clone() } else { size.at_least(bytes) }
}
