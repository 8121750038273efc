//! The one pass that consumes unroll hints.

use super::{Isa, Loop, Stmt};
use crate::analysis::loops::Guard;
use crate::graph::Expr;
use crate::schedule::unroll::{Hints, MOST_COPIES, Unroll};

/// Applies the hints, and adds the labels of all loops to `labels`.
pub(crate) fn unroll<T: Isa>(stmts: &mut Vec<Stmt<T>>, hints: &Hints, labels: &mut Vec<String>) -> Result<(), String> {
    for mut stmt in std::mem::take(stmts) {
        if let Stmt::Loop(Loop { label, .. }) = &stmt
            && !labels.contains(label)
        {
            labels.push(label.clone());
        }
        stmt.bodies_mut().try_for_each(|body| unroll(body, hints, labels))?;
        let Stmt::Loop(looped) = stmt else {
            stmts.push(stmt);
            continue;
        };
        match hints.of(&looped.label) {
            None => stmts.push(Stmt::Loop(looped)),
            Some(Unroll::Enable) => stmts.push(Stmt::Loop(Loop { unroll: Some(Unroll::Enable), ..looped })),
            Some(Unroll::Full) => stmts.extend(looped.in_full()?),
            Some(Unroll::By(factor)) => stmts.extend(looped.in_groups(factor)),
        }
    }
    Ok(())
}

impl<T: Isa> Loop<T> {
    /// A copy of the body, for the round of this number.
    fn round(&self, number: Expr) -> Stmt<T> {
        let mut body = vec![Stmt::Let(self.counter.clone(), &self.from + number * &self.step)];
        body.extend_from_slice(&self.body);
        Stmt::Block(Vec::new(), body)
    }

    fn in_full(&self) -> Result<Vec<Stmt<T>>, String> {
        let length = &self.to - &self.from;
        let trips = length.ceil_div(&self.step);
        let refusal = |length: String| {
            format!("loop `{}` has {length}, so it cannot be unrolled in full; give a factor or `enable`", self.label)
        };
        match trips.as_const() {
            Some(trips @ ..=MOST_COPIES) => return Ok((0..trips).map(|at| self.round(at.into())).collect()),
            Some(trips) => return Err(refusal(format!("{trips} rounds, over the limit of {MOST_COPIES}"))),
            None => {}
        }
        // The last share of some work may be shorter than the others.
        let suffices = |&most: &i64| length.never_exceeds(&(&self.step * most)) || trips.never_exceeds(&most.into());
        let most = Some(MOST_COPIES).filter(suffices).and_then(|limit| (1..=limit).find(suffices));
        let most = most.ok_or_else(|| refusal("a length that is only known at run time".to_owned()))?;
        let guarded = |number: i64| {
            let exists = Guard { coordinate: &self.step * number, extent: length.clone() };
            Stmt::Block(vec![exists], vec![self.round(number.into())])
        };
        Ok((0..most).map(guarded).collect())
    }

    /// A loop over whole groups of rounds, and one over those that are left. Both count from 0 by 1.
    fn in_groups(&self, factor: i64) -> Vec<Stmt<T>> {
        let trips = (&self.to - &self.from + &self.step - 1).at_least(0).floor_div(&self.step);
        let groups = trips.floor_div(factor);
        let group = format!("{}_group", self.counter);
        let members = (0..factor).map(|member| self.round(Expr::symbol(&group) * factor + member)).collect();
        let mut loops = vec![Stmt::counted(&self.label, &group, groups.clone(), members)];

        let rest = trips.modulo(factor);
        if !rest.is(0) {
            let left = format!("{}_left", self.counter);
            let round = self.round(groups * factor + Expr::symbol(&left));
            loops.push(Stmt::counted(&self.label, &left, rest, vec![round]));
        }
        loops
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::ir::testing::Toy;
    use crate::schedule::ir::{Formula, walk};
    use std::collections::BTreeMap;

    fn hinted(mut stmts: Vec<Stmt<Toy>>, label: &str, hint: Unroll) -> Result<Vec<Stmt<Toy>>, String> {
        unroll(&mut stmts, &Hints(vec![(label.into(), hint)]), &mut Vec::new()).map(|()| stmts)
    }

    /// A loop that notes each value of its counter.
    fn visiting(from: Expr, to: Expr, step: i64) -> Vec<Stmt<Toy>> {
        let body = vec![Stmt::Let("visited".into(), Expr::symbol("i"))];
        vec![Stmt::Loop(Loop { step: step.into(), ..Loop::new("inner", "i", from, to, body) })]
    }

    fn run(stmts: &[Stmt<Toy>], scope: &mut BTreeMap<String, i64>, visited: &mut Vec<i64>) {
        let eval = |expr: &Expr, scope: &BTreeMap<String, i64>| expr.eval(&|name| scope.get(name).copied()).unwrap();
        for stmt in stmts {
            match stmt {
                Stmt::Let(name, value) if &**name == "visited" => visited.push(eval(value, scope)),
                Stmt::Let(name, value) => drop(scope.insert(name.to_string(), eval(value, scope))),
                Stmt::Loop(Loop { counter, from, to, step, body, .. }) => {
                    for value in (eval(from, scope)..eval(to, scope)).step_by(eval(step, scope) as usize) {
                        scope.insert(counter.to_string(), value);
                        run(body, scope, visited);
                    }
                }
                other => other.bodies().for_each(|body| run(body, scope, visited)),
            }
        }
    }

    fn pragmas(stmts: &[Stmt<Toy>]) -> Vec<(String, Option<Unroll>)> {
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
        let stmts = hinted(visiting(2.into(), 9.into(), 3), "inner", Unroll::Full).unwrap();
        let mut visited = Vec::new();
        run(&stmts, &mut BTreeMap::new(), &mut visited);
        assert_eq!((pragmas(&stmts), visited), (vec![], vec![2, 5, 8]));
        let unknown = hinted(visiting(0.into(), Expr::symbol("n"), 1), "inner", Unroll::Full);
        assert!(unknown.unwrap_err().contains("only known at run time"));
    }

    #[test]
    fn enable_survives_on_an_empty_loop_inside_conditions_and_other_loops() {
        let empty = vec![Stmt::counted("inner", "i", Expr::symbol("n"), Vec::new())];
        let guarded = vec![Stmt::Block(vec![Guard { coordinate: Expr::symbol("j"), extent: 2.into() }], empty)];
        let reloading = vec![Stmt::when(Formula::local("changed"), guarded)];
        let mut stmts = vec![Stmt::counted("outer", "j", 2.into(), reloading)];
        let inner = ("inner".to_owned(), Some(Unroll::Enable));
        assert_eq!(
            pragmas(&hinted(stmts.clone(), "inner", Unroll::Enable).unwrap()),
            [("outer".into(), None), inner.clone()]
        );
        let both = Hints(vec![("inner".into(), Unroll::Enable), ("outer".into(), Unroll::Full)]);
        unroll(&mut stmts, &both, &mut Vec::new()).unwrap();
        assert_eq!(pragmas(&stmts), [inner.clone(), inner]);
    }
}
