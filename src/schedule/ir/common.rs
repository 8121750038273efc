//! Common subexpressions: a formula that a constant in scope holds already is read from there.

use super::uses::in_formula;
use super::{Definition, Formula, Isa, LocalType, Mutability, Name, Operator, Stmt, Storage};
use rustc_hash::FxHashSet;

/// What is known at one point of a function.
struct Available<T: Isa> {
    /// The constants whose formulas would give the same again.
    available: Vec<(Name, Formula<T>)>,
    /// The locals whose contents can change: variables, and pointers.
    changing: Vec<Name>,
    /// Every name that `available` has ever held or read. Most new names hide nothing, and this shows it at once.
    mentioned: FxHashSet<Name>,
}

pub(super) fn reuse<T: Isa>(stmts: &mut [Stmt<T>]) {
    Available { available: Vec::new(), changing: Vec::new(), mentioned: FxHashSet::default() }.rewrite_all(stmts);
}

impl<T: Isa> Available<T> {
    fn rewrite_all(&mut self, stmts: &mut [Stmt<T>]) {
        let outer_changing = self.changing.len();
        let mut own = FxHashSet::default();
        for stmt in stmts {
            self.rewrite_stmt(stmt);
            stmt.counter().into_iter().for_each(|counter| self.hide(counter));
            stmt.bodies_mut().for_each(|body| self.rewrite_all(body));
            stmt.defined().into_iter().for_each(|name| self.hide(name));
            if let Stmt::Define(definition) = stmt {
                self.learn(definition);
                own.insert(definition.name.clone());
            }
        }
        self.available.retain(|(name, _)| !own.contains(name));
        self.changing.truncate(outer_changing);
    }

    fn rewrite_stmt(&self, stmt: &mut Stmt<T>) {
        match stmt {
            Stmt::Define(Definition { value: Some(formula), .. })
            | Stmt::Do(formula)
            | Stmt::If { condition: formula, .. } => self.rewrite(formula),
            Stmt::Assign(place, value) => {
                place.subscripts.iter_mut().for_each(|subscript| self.rewrite(subscript));
                self.rewrite(value);
            }
            _ => {}
        }
    }

    fn rewrite(&self, formula: &mut Formula<T>) {
        formula.operands_mut().iter_mut().for_each(|operand| self.rewrite(operand));
        if !matches!(formula, Formula::Apply(..)) {
            return;
        }
        if let Some((name, _)) = self.available.iter().find(|(_, known)| known == formula) {
            *formula = Formula::local(name);
        }
    }

    /// Forgets all that relies on an earlier meaning of the name.
    fn hide(&mut self, hidden: &str) {
        if !self.mentioned.contains(hidden) {
            return;
        }
        self.available.retain(|(name, formula)| {
            let mut relies = **name == *hidden;
            in_formula(formula, &mut |used| relies |= used == hidden);
            !relies
        });
    }

    fn learn(&mut self, Definition { name, kind, mutability, value }: &Definition<T>) {
        if *mutability == Mutability::Variable || matches!(kind, LocalType::Pointer(_)) {
            return self.changing.push(name.clone());
        }
        let Some(formula @ Formula::Apply(operator, _)) = value else { return };
        // An index is converted as it is put in a local of another type.
        let is_converted = matches!(operator, Operator::Index(_)) && *kind != LocalType::Index;
        if !is_converted && !formula.has_effect() && self.is_steady(formula) {
            self.mentioned.insert(name.clone());
            in_formula(formula, &mut |used| self.mentioned.extend([used.into()]));
            self.available.push((name.clone(), formula.clone()));
        }
    }

    /// Whether nothing that the formula reads can change.
    fn is_steady(&self, formula: &Formula<T>) -> bool {
        let is_steady_here = match formula {
            Formula::Address(_) => false,
            Formula::Read(place) => matches!(&place.storage, Storage::Local(name) if !self.changing.contains(name)),
            Formula::Index(_) => {
                let mut changes = false;
                in_formula(formula, &mut |used| changes |= self.changing.iter().any(|name| **name == *used));
                !changes
            }
            Formula::Const(_) | Formula::Apply(..) => true,
        };
        is_steady_here && formula.operands().iter().all(|operand| self.is_steady(operand))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Place;
    use super::super::testing::{Toy, listed, memory, store};
    use super::*;

    fn index(name: &str, value: Formula<Toy>) -> Stmt<Toy> {
        Stmt::constant(name, LocalType::Index, value)
    }

    fn last_line(mut stmts: Vec<Stmt<Toy>>) -> String {
        reuse(&mut stmts);
        listed(&stmts).pop().unwrap().trim().to_owned()
    }

    #[test]
    fn a_formula_is_reused_only_while_it_means_the_same() {
        let twice = || Formula::local("i") * 2;
        let user = |value: Formula<Toy>| store(&memory("y"), "j", value + 1);
        let inner = |stmts| Stmt::Block(Vec::new(), stmts);
        assert_eq!(last_line(vec![index("a", twice()), inner(vec![user(twice())])]), "y[j] = (a + 1)");

        let afresh = "y[j] = ((i * 2) + 1)";
        assert_eq!(last_line(vec![inner(vec![index("a", twice())]), user(twice())]), afresh);
        let hiding = Stmt::counted("rows", "i", 4.into(), vec![user(twice())]);
        assert_eq!(last_line(vec![index("a", twice()), hiding]), afresh);
        let variable = Stmt::variable("i", LocalType::Index, None);
        assert_eq!(last_line(vec![variable, index("a", twice()), user(twice())]), afresh);

        let loaded = || Place::element(&memory("y"), 0).read() * 2;
        assert_eq!(last_line(vec![index("a", loaded()), user(loaded())]), "y[j] = ((y[0] * 2) + 1)");
    }
}
