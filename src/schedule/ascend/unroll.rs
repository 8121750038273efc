//! The one pass that consumes unroll hints on Ascend kernels.

use super::ir::{Entry, Loop, Stmt};
use crate::analysis::loops::{Guard, LONGEST_RUN};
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
            // The last run of a long sum is shorter than the others.
            None if trips.never_exceeds(&LONGEST_RUN.into()) => {
                let guarded = |round: i64| {
                    let exists = Guard { coordinate: round.into(), extent: trips.clone() };
                    Stmt::Block(vec![exists], vec![copy(at(round.into()))])
                };
                (0..LONGEST_RUN).map(guarded).collect()
            }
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
            let trips = (&looped.to - &looped.from + (looped.step - 1)).at_least(0).floor_div(looped.step);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::ascend::ir::walk;
    use std::collections::BTreeMap;

    fn hinted(mut stmts: Vec<Stmt>, label: &str, hint: Unroll) -> Result<Vec<Stmt>, String> {
        unroll_in(&mut stmts, &Hints(vec![(label.into(), hint)]), &mut Vec::new()).map(|()| stmts)
    }

    /// A loop that notes each value of its counter.
    fn visiting(from: Expr, to: Expr, step: i64) -> Vec<Stmt> {
        let body = vec![Stmt::Let("visited".into(), Expr::symbol("i"))];
        vec![Stmt::Loop(Loop { label: "inner".into(), counter: "i".into(), from, to, step, unroll: None, body })]
    }

    fn run(stmts: &[Stmt], scope: &mut BTreeMap<String, i64>, visited: &mut Vec<i64>) {
        let eval = |expr: &Expr, scope: &BTreeMap<String, i64>| expr.eval(&|name| scope.get(name).copied()).unwrap();
        for stmt in stmts {
            match stmt {
                Stmt::Let(name, value) if name == "visited" => visited.push(eval(value, scope)),
                Stmt::Let(name, value) => drop(scope.insert(name.clone(), eval(value, scope))),
                Stmt::Loop(Loop { counter, from, to, step, body, .. }) => {
                    for value in (eval(from, scope)..eval(to, scope)).step_by(*step as usize) {
                        scope.insert(counter.clone(), value);
                        run(body, scope, visited);
                    }
                }
                other => run(other.body(), scope, visited),
            }
        }
    }

    fn pragmas(stmts: &[Stmt]) -> Vec<(String, Option<Unroll>)> {
        let mut loops = Vec::new();
        walk(stmts, &mut |stmt| {
            loops.extend(if let Stmt::Loop(it) = stmt { Some((it.label.clone(), it.unroll)) } else { None })
        });
        loops
    }

    #[test]
    fn a_factor_visits_the_same_values_in_order() {
        for (from, step, factor) in [(0, 1, 4), (5, 3, 2), (31, 32, 3)] {
            let stmts =
                hinted(visiting(Expr::symbol("from"), Expr::symbol("to"), step), "inner", Unroll::By(factor)).unwrap();
            for to in 0..200 {
                let mut visited = Vec::new();
                run(&stmts, &mut [("from".into(), from), ("to".into(), to)].into(), &mut visited);
                assert_eq!(visited, (from..to).step_by(step as usize).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn full_leaves_no_loop_and_needs_a_known_length() {
        let (stmts, mut visited) =
            (hinted(visiting(2.into(), 9.into(), 3), "inner", Unroll::Full).unwrap(), Vec::new());
        run(&stmts, &mut BTreeMap::new(), &mut visited);
        assert_eq!((pragmas(&stmts), visited), (vec![], vec![2, 5, 8]));
        let unknown = hinted(visiting(0.into(), Expr::symbol("n"), 1), "inner", Unroll::Full);
        assert!(unknown.unwrap_err().contains("only known at run time"));
    }

    #[test]
    fn enable_survives_on_an_empty_loop_inside_conditions_and_other_loops() {
        let empty = vec![Stmt::counted("inner", "i", Expr::symbol("n"), Vec::new())];
        let guarded = vec![Stmt::Block(vec![Guard { coordinate: Expr::symbol("j"), extent: 2.into() }], empty)];
        let reloading = vec![Stmt::WhenChanged { last: "held".into(), key: Expr::symbol("j"), body: guarded }];
        let mut stmts = vec![Stmt::counted("outer", "j", 2.into(), reloading)];
        let inner = ("inner".to_owned(), Some(Unroll::Enable));
        assert_eq!(
            pragmas(&hinted(stmts.clone(), "inner", Unroll::Enable).unwrap()),
            [("outer".into(), None), inner.clone()]
        );
        let both = Hints(vec![("inner".into(), Unroll::Enable), ("outer".into(), Unroll::Full)]);
        unroll_in(&mut stmts, &both, &mut Vec::new()).unwrap();
        assert_eq!(pragmas(&stmts), [inner.clone(), inner]);
    }
}
