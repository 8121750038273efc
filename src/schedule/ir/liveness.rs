//! When each value is alive, for placing values in registers or in memory.

use super::{Isa, Stmt};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The first and the last statement that need a value, counted in the order of [`super::walk`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Life {
    pub first: usize,
    pub last: usize,
}

/// The life of each value that `touched` lists for some statement, as read or written by it.
pub(crate) fn lives<T: Isa, V: Eq + Hash>(
    stmts: &[Stmt<T>],
    touched: &impl Fn(&Stmt<T>) -> Vec<V>,
) -> FxHashMap<V, Life> {
    let mut lives = FxHashMap::default();
    measure(stmts, touched, &mut 0, &mut lives);
    lives
}

fn measure<T: Isa, V: Eq + Hash>(
    stmts: &[Stmt<T>],
    touched: &impl Fn(&Stmt<T>) -> Vec<V>,
    clock: &mut usize,
    lives: &mut FxHashMap<V, Life>,
) {
    for stmt in stmts {
        let now = *clock;
        *clock += 1;
        for value in touched(stmt) {
            lives.entry(value).or_insert(Life { first: now, last: now }).last = now;
        }
        stmt.bodies().for_each(|body| measure(body, touched, clock, lives));
        if matches!(stmt, Stmt::Loop(_)) {
            // What a loop reads from outside, it reads again in its next round.
            for life in lives.values_mut().filter(|life| life.first < now && life.last > now) {
                life.last = *clock - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::Toy;
    use super::*;

    #[test]
    fn a_value_from_outside_a_loop_lives_to_its_end() {
        let touch = |name: &str| Stmt::<Toy>::Note(name.into());
        let body = vec![touch("outer"), touch("inner"), touch("inner"), touch("other")];
        let stmts = [touch("outer"), Stmt::counted("rows", "i", 4.into(), body)];
        let lives = lives(&stmts, &|stmt| if let Stmt::Note(name) = stmt { vec![name.clone()] } else { Vec::new() });
        assert_eq!(lives["outer"], Life { first: 0, last: 5 });
        assert_eq!(lives["inner"], Life { first: 3, last: 4 });
    }
}
