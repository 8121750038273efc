//! The names that each statement defines and reads. Every pass that follows names goes through here.

use super::{Formula, Isa, Loop, Name, Part, Place, Stmt};
use crate::graph::Expr;
use crate::graph::expr::Atom;
use std::collections::BTreeSet;

impl<T: Isa> Stmt<T> {
    /// The name that the statement adds to the rest of its scope.
    pub(super) fn defined(&self) -> Option<&str> {
        match self {
            Self::Let(name, _) => Some(name),
            Self::Define(definition) => Some(&definition.name),
            Self::Buffer { memory, .. } => Some(&memory.name),
            _ => None,
        }
    }

    /// The name that it adds to the scopes inside it.
    pub(super) fn counter(&self) -> Option<&str> {
        if let Self::Loop(looped) = self { Some(&looped.counter) } else { None }
    }

    /// Visits what the statement itself names, without the scopes inside it.
    pub(super) fn for_each_use(&self, visit: &mut dyn FnMut(&str)) {
        match self {
            Self::Note(_) | Self::Return | Self::Barrier => {}
            Self::Let(_, value) => in_expr(value, visit),
            Self::Define(definition) => definition.value.iter().for_each(|value| in_formula(value, visit)),
            Self::Assign(place, value) => {
                in_place(place, visit);
                in_formula(value, visit);
            }
            Self::Do(formula) | Self::If { condition: formula, .. } => in_formula(formula, visit),
            Self::Buffer { byte_offset, elements, .. } => {
                in_expr(byte_offset, visit);
                in_expr(elements, visit);
            }
            Self::Loop(Loop { from, to, step, .. }) => [from, to, step].into_iter().for_each(|it| in_expr(it, visit)),
            Self::Block(guards, _) => {
                for guard in guards {
                    in_expr(&guard.coordinate, visit);
                    in_expr(&guard.extent, visit);
                }
            }
            Self::Call(call) => call.captures.iter().for_each(|name| visit(name)),
            Self::Set(flag) | Self::Wait(flag) => in_expr(&flag.event, visit),
            Self::Own(instruction) => T::parts(instruction, &mut |part| match part {
                Part::Word(_) => {}
                Part::Index(expr) => in_expr(expr, visit),
                Part::Memory(memory, offset) => {
                    visit(&memory.name);
                    in_expr(offset, visit);
                }
            }),
        }
    }
}

fn in_expr(expr: &Expr, visit: &mut dyn FnMut(&str)) {
    expr.any_atom(&mut |atom| {
        if let Atom::Symbol(name) = atom {
            visit(name);
        }
        false
    });
}

fn in_place<T: Isa>(place: &Place<T>, visit: &mut dyn FnMut(&str)) {
    visit(place.name());
    place.subscripts.iter().for_each(|subscript| in_formula(subscript, visit));
}

pub(super) fn in_formula<T: Isa>(formula: &Formula<T>, visit: &mut dyn FnMut(&str)) {
    match formula {
        Formula::Const(_) => {}
        Formula::Index(expr) => in_expr(expr, visit),
        Formula::Read(place) | Formula::Address(place) => in_place(place, visit),
        Formula::Apply(_, operands) => operands.iter().for_each(|operand| in_formula(operand, visit)),
    }
}

/// Goes one statement backwards. `wanted` holds what the statements after it read, and `inside` what its scopes do.
pub(super) fn step_back<T: Isa>(stmt: &Stmt<T>, mut inside: BTreeSet<Name>, wanted: &mut BTreeSet<Name>) {
    if let Some(counter) = stmt.counter() {
        inside.remove(counter);
    }
    if let Some(name) = stmt.defined() {
        wanted.remove(name);
    }
    wanted.extend(inside);
    stmt.for_each_use(&mut |name| {
        if !wanted.contains(name) {
            wanted.insert(name.into());
        }
    });
}

/// The names that the statements read but do not define: the parameters of a function with this body.
pub(crate) fn captures<T: Isa>(stmts: &[Stmt<T>]) -> BTreeSet<Name> {
    let mut wanted = BTreeSet::new();
    for stmt in stmts.iter().rev() {
        let inside = stmt.bodies().flat_map(|body| captures(body)).collect();
        step_back(stmt, inside, &mut wanted);
    }
    wanted
}
