//! Drops the definitions that nothing reads, so that a lowering may define whatever its statements might need.

use super::uses::step_back;
use super::{Definition, Isa, Name, Stmt};
use std::collections::BTreeSet;

/// Returns the names that the remaining statements take from outside.
pub(super) fn remove<T: Isa>(stmts: &mut Vec<Stmt<T>>) -> BTreeSet<Name> {
    let mut wanted = BTreeSet::new();
    let mut kept = Vec::with_capacity(stmts.len());
    while let Some(mut stmt) = stmts.pop() {
        let is_unread = stmt.defined().is_some_and(|name| !wanted.contains(name));
        let has_effect = matches!(&stmt, Stmt::Define(Definition { value: Some(value), .. }) if value.has_effect());
        if is_unread && !has_effect {
            continue;
        }
        let inside = stmt.bodies_mut().flat_map(remove).collect();
        step_back(&stmt, inside, &mut wanted);
        kept.push(stmt);
    }
    stmts.extend(kept.into_iter().rev());
    wanted
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Toy, listed, memory, store};
    use super::super::{Formula, LocalType, captures};
    use super::*;
    use crate::graph::Expr;

    #[test]
    fn only_definitions_that_lead_to_an_effect_stay() {
        let define = |name: &str, from: &str| Stmt::<Toy>::Let(name.into(), Expr::symbol(from) + 1);
        let checked = Stmt::constant("checked", LocalType::Index, Formula::own("check", [Formula::local("n")]));
        // The inner `a` hides the outer one, which is then read by nothing.
        let inner = vec![define("a", "i"), define("unread", "b"), store(&memory("y"), "a", Formula::local("c"))];
        let looped = Stmt::counted("rows", "i", Expr::symbol("n"), inner);
        let mut stmts = vec![define("a", "x"), define("b", "a"), define("c", "m"), checked, looped];
        let wanted = remove(&mut stmts);
        let expected = ["let c = m + 1", "const checked: index = check(n)", "for i in 0..n as rows", "  let a = i + 1"];
        assert_eq!(listed(&stmts), [&expected[..], &["  y[a] = c"]].concat());
        assert_eq!(wanted, ["m", "n", "y"].map(Name::from).into());
        assert_eq!(captures(&stmts), wanted);
    }
}
