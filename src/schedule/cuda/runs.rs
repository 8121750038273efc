//! Finds the single accesses of a patch that lie side by side, and makes each such run one aligned vector.

use super::{Access, AccessMode, Body, Run};
use crate::analysis::loops::{Arg, ArgId, Guard, ValueOp};
use crate::graph::Expr;
use crate::target::cuda::VECTOR_BYTES;
use std::collections::BTreeMap;

/// Accesses that differ only in the constant terms of their offsets. Each is listed as that term and its own number.
type Families<'a> = BTreeMap<(ArgId, Expr, &'a [Guard]), Vec<(i64, usize)>>;

/// Whether a vector may have lanes that no access asked for.
#[derive(Clone, Copy, PartialEq)]
enum Gaps {
    Allowed,
    Forbidden,
}

/// Sets the forms of the body's accesses. Gives the tensors that must then be aligned.
pub(super) fn form(body: &mut Body, args: &[Arg]) -> Vec<ArgId> {
    let Body { nest, loads, stores, .. } = body;
    let read = nest.values.iter().enumerate().filter_map(|(number, value)| match &value.op {
        ValueOp::Load { arg, offset, guards } => Some((number, *arg, offset, &guards[..])),
        _ => None,
    });
    let written = nest.stores.iter().enumerate().map(|(number, store)| (number, store.arg, &store.offset, &[][..]));
    let mut aligned = join(families(read), loads, args, Gaps::Allowed);
    aligned.extend(join(families(written), stores, args, Gaps::Forbidden));
    aligned.sort_unstable();
    aligned.dedup();
    aligned
}

fn families<'a>(accesses: impl Iterator<Item = (usize, ArgId, &'a Expr, &'a [Guard])>) -> Families<'a> {
    let mut families = Families::new();
    for (number, arg, offset, guards) in accesses {
        let (base, distance) = offset.split_constant();
        families.entry((arg, base, guards)).or_default().push((distance, number));
    }
    families
}

fn join(families: Families, accesses: &mut [Access], args: &[Arg], gaps: Gaps) -> Vec<ArgId> {
    let mut aligned = Vec::new();
    for ((arg, base, _), mut members) in families {
        members.sort_unstable();
        // A vector with one lane inside the tensor must lie wholly inside it.
        let is_aligned = |width: &i64| {
            base.terms().iter().all(|term| term.coefficient % width == 0) && args[arg].elements.modulo(*width).is(0)
        };
        let widest = VECTOR_BYTES / args[arg].dtype.bytes() as i64;
        let width = std::iter::successors(Some(widest), |width| Some(width / 2)).find(is_aligned).unwrap_or(1);
        for (width, members) in vectors(&members, width, gaps) {
            let first = members.iter().map(|&(_, number)| number).min().expect("a vector has members");
            for &(distance, number) in members {
                let lane = distance.rem_euclid(width);
                let start = &base + (distance - lane);
                accesses[number].form = AccessMode::InRun(Run { start, width, lane, first });
            }
            aligned.push(arg);
        }
    }
    aligned
}

/// Cuts sorted members into the narrowest vectors of at most `width` that hold several of them.
fn vectors(members: &[(i64, usize)], width: i64, gaps: Gaps) -> Vec<(i64, &[(i64, usize)])> {
    let mut found = Vec::new();
    if width == 1 {
        return found;
    }
    for vector in members.chunk_by(|a, b| a.0.div_euclid(width) == b.0.div_euclid(width)) {
        let half = |member: &(i64, usize)| member.0.div_euclid(width / 2);
        let spans_both_halves = half(&vector[0]) != half(&vector[vector.len() - 1]);
        if spans_both_halves && (gaps == Gaps::Allowed || vector.len() as i64 == width) {
            found.push((width, vector));
        } else {
            found.extend(vectors(vector, width / 2, gaps));
        }
    }
    found
}
