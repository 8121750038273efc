//! The one pass that consumes unroll hints on Ascend kernels.

use super::ir::{Entry, Loop, Stmt};
use crate::graph::Expr;
use crate::schedule::unroll::{Hints, MOST_COPIES, Unroll};

/// Applies the hints, and returns the names of all loops.
pub(super) fn apply(entries: &mut [Entry], hints: &Hints) -> Result<Vec<String>, String> {
    let mut labels = Vec::new();
    for entry in entries {
        unroll_in(&mut entry.body, hints, &mut labels)?;
        entry.functions.iter_mut().try_for_each(|function| unroll_in(&mut function.body, hints, &mut labels))?;
    }
    Ok(labels)
}

fn unroll_in(stmts: &mut Vec<Stmt>, hints: &Hints, labels: &mut Vec<String>) -> Result<(), String> {
    for mut stmt in std::mem::take(stmts) {
        if let Stmt::Loop(Loop { label, .. }) = &stmt
            && !labels.contains(label)
        {
            labels.push(label.clone());
        }
        stmt.body_mut().map_or(Ok(()), |body| unroll_in(body, hints, labels))?;
        match stmt {
            Stmt::Loop(looped) => stmts.extend(unrolled(looped, hints)?),
            other => stmts.push(other),
        }
    }
    Ok(())
}

fn unrolled(looped: Loop, hints: &Hints) -> Result<Vec<Stmt>, String> {
    let trips = (&looped.to - &looped.from).ceil_div(looped.step);
    let copy = |position: Expr| {
        Stmt::Block(Vec::new(), [vec![Stmt::Let(looped.counter.clone(), position)], looped.body.clone()].concat())
    };
    let at = |round: Expr| &looped.from + round * looped.step;
    Ok(match hints.of(&looped.label) {
        None => vec![Stmt::Loop(looped)],
        Some(Unroll::Enable) => vec![Stmt::Loop(Loop { unroll: Some(Unroll::Enable), ..looped })],
        Some(Unroll::Full) => match trips.as_const() {
            Some(trips) if trips <= MOST_COPIES => (0..trips).map(|round| copy(at(round.into()))).collect(),
            known => {
                let length = known.map_or("a length that is only known at run time".into(), |trips| {
                    format!("{trips} rounds, over the limit of {MOST_COPIES}")
                });
                return Err(format!(
                    "loop `{}` has {length}, so it cannot be unrolled in full; give a factor or `enable`",
                    looped.label
                ));
            }
        },
        Some(Unroll::By(factor)) => {
            // Both loops count from 0 by 1, as a hardware loop must.
            let (group, left) = (format!("{}_group", looped.counter), format!("{}_left", looped.counter));
            let trips = if trips.as_const().is_some() { trips.at_least(0) } else { trips };
            let copies = (0..factor).map(|member| copy(at(Expr::symbol(&group) * factor + member))).collect();
            let (groups, rest) = (trips.floor_div(factor), trips.modulo(factor));
            let remainder = Stmt::counted(
                &looped.label,
                &left,
                rest.clone(),
                vec![copy(at(&groups * factor + Expr::symbol(&left)))],
            );
            [Stmt::counted(&looped.label, &group, groups, copies)]
                .into_iter()
                .chain((!rest.is(0)).then_some(remainder))
                .collect()
        }
    })
}
