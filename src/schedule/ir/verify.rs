//! Checks what printing relies on, so that a fault in a lowering is reported as ours and not by the device's compiler.
//!
//! - Every name is defined in an enclosing scope or comes from outside, and no scope defines one twice.
//! - Only variables, memories and what pointers point to are assigned. A constant has a value.
//! - A place has no more subscripts than its type allows, and an operator has its number of operands.
//! - Where the dtypes of both sides are known, they agree.
//! - Each flag joins two pipes, has an event that exists, and is waited for as often as it is set.

use super::{Definition, Flag, Formula, Isa, LocalType, Mutability, Operator, Place, Stmt, Storage};
use crate::graph::DType;
use crate::schedule::Failure;
use rustc_hash::FxHashMap;

struct Verifier<'a, T: Isa> {
    is_outside: &'a dyn Fn(&str) -> bool,
    /// Innermost last. Counters, buffers and `Let`s have no definition.
    scopes: Vec<FxHashMap<&'a str, Option<&'a Definition<T>>>>,
    /// How much more often each flag is set than waited for.
    balance: Vec<(&'a Flag<T>, i32)>,
}

/// `is_outside` says which names the statements may read without defining them.
pub(crate) fn verify<T: Isa>(stmts: &[Stmt<T>], is_outside: &dyn Fn(&str) -> bool) -> Result<(), Failure> {
    let mut verifier = Verifier { is_outside, scopes: Vec::new(), balance: Vec::new() };
    verifier.scope(stmts, None).map_err(Failure::Internal)?;
    match verifier.balance.iter().find(|(_, surplus)| *surplus != 0) {
        Some((flag, _)) => Err(Failure::Internal(format!("the flag `{flag}` is not waited for as often as it is set"))),
        None => Ok(()),
    }
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

fn agree(found: Option<DType>, wanted: Option<DType>) -> Result<(), String> {
    match (found, wanted) {
        (Some(found), Some(wanted)) if found != wanted => Err(format!("it has {found} in place of {wanted}")),
        _ => Ok(()),
    }
}

fn dtype_of<T: Isa>(kind: &LocalType<T>) -> Option<DType> {
    if let LocalType::Element(dtype) = kind { Some(*dtype) } else { None }
}

impl<'a, T: Isa> Verifier<'a, T> {
    fn scope(&mut self, stmts: &'a [Stmt<T>], counter: Option<&'a str>) -> Result<(), String> {
        self.scopes.push(counter.map(|counter| (counter, None)).into_iter().collect());
        for stmt in stmts {
            self.stmt(stmt).map_err(|why| format!("in `{stmt}`, {why}"))?;
            stmt.bodies().try_for_each(|body| self.scope(body, stmt.counter()))?;
        }
        self.scopes.pop();
        Ok(())
    }

    fn stmt(&mut self, stmt: &'a Stmt<T>) -> Result<(), String> {
        let mut unknown = None;
        stmt.for_each_use(&mut |name| {
            if !self.scopes.iter().any(|scope| scope.contains_key(name)) && !(self.is_outside)(name) {
                unknown = Some(format!("`{name}` is not defined"));
            }
        });
        unknown.map_or(Ok(()), Err)?;
        match stmt {
            Stmt::Define(Definition { kind, value: Some(value), .. }) => agree(self.formula(value)?, dtype_of(kind))?,
            Stmt::Define(Definition { mutability: Mutability::Constant, .. }) => Err("the constant has no value")?,
            Stmt::Assign(place, value) => {
                require(self.is_writable(place), || format!("`{}` is no variable", place.name()))?;
                agree(self.formula(value)?, self.place(place)?)?;
            }
            Stmt::Do(formula) => drop(self.formula(formula)?),
            Stmt::If { condition, .. } => agree(self.formula(condition)?, Some(DType::Bool))?,
            Stmt::Set(flag) => self.count(flag, 1)?,
            Stmt::Wait(flag) => self.count(flag, -1)?,
            _ => {}
        }
        let Some((name, scope)) = stmt.defined().zip(self.scopes.last_mut()) else { return Ok(()) };
        let definition = if let Stmt::Define(definition) = stmt { Some(definition) } else { None };
        require(scope.insert(name, definition).is_none(), || format!("`{name}` is defined twice"))
    }

    fn count(&mut self, flag: &'a Flag<T>, change: i32) -> Result<(), String> {
        require(flag.from != flag.to, || "a pipe signals itself".to_owned())?;
        require(flag.event.constant_term() < T::EVENTS, || format!("there are only {} events", T::EVENTS))?;
        match self.balance.iter_mut().find(|(known, _)| *known == flag) {
            Some((_, surplus)) => *surplus += change,
            None => self.balance.push((flag, change)),
        }
        Ok(())
    }

    fn definition(&self, name: &str) -> Option<&'a Definition<T>> {
        *self.scopes.iter().rev().find_map(|scope| scope.get(name))?
    }

    fn is_writable(&self, place: &Place<T>) -> bool {
        let Storage::Local(name) = &place.storage else { return true };
        self.definition(name).is_some_and(|definition| {
            let is_pointed_to = matches!(definition.kind, LocalType::Pointer(_)) && !place.subscripts.is_empty();
            definition.mutability == Mutability::Variable || is_pointed_to
        })
    }

    /// Checks the place, and gives its dtype if it has one that is known.
    fn place(&self, place: &Place<T>) -> Result<Option<DType>, String> {
        place.subscripts.iter().try_for_each(|subscript| self.formula(subscript).map(drop))?;
        let misfit = || format!("`{place}` has the wrong number of subscripts");
        let name = match &place.storage {
            Storage::Memory(memory) => {
                return require(place.subscripts.len() == 1, misfit).map(|()| Some(memory.dtype));
            }
            Storage::Local(name) => name,
        };
        let Some(definition) = self.definition(name) else { return Ok(None) };
        let mut kind = &definition.kind;
        for _ in &place.subscripts {
            let (LocalType::Vector(item, _) | LocalType::Array(item, _) | LocalType::Pointer(item)) = kind else {
                return Err(misfit());
            };
            kind = item;
        }
        Ok(dtype_of(kind))
    }

    /// The same for a formula.
    fn formula(&self, formula: &Formula<T>) -> Result<Option<DType>, String> {
        let (operator, operands) = match formula {
            Formula::Const(value) => return Ok(Some(value.dtype)),
            Formula::Index(_) => return Ok(None),
            Formula::Read(place) => return self.place(place),
            Formula::Address(place) => return self.place(place).map(|_| None),
            Formula::Apply(operator, operands) => (operator, operands),
        };
        let found: Vec<Option<DType>> = operands.iter().map(|it| self.formula(it)).collect::<Result<_, _>>()?;
        let truth = Some(DType::Bool);
        let last = found.last().copied().flatten();
        let (wanted, result) = match *operator {
            Operator::Index(_) => (vec![None, None], None),
            Operator::Unary(_, dtype) => (vec![Some(dtype)], Some(dtype)),
            Operator::Binary(_, dtype) => (vec![Some(dtype); 2], Some(dtype)),
            Operator::Compare(_) => (vec![last; 2], truth),
            Operator::Select => (vec![truth, last, last], last),
            Operator::Reinterpret(to) => (vec![None], Some(to)),
            Operator::Cast { from, to } => (vec![Some(from)], Some(to)),
            Operator::Inside => (vec![None, None], truth),
            Operator::All => (vec![truth; found.len()], truth),
            Operator::Own(_) => return Ok(None),
        };
        require(found.len() == wanted.len(), || format!("`{formula}` needs {} operands", wanted.len()))?;
        found.into_iter().zip(wanted).try_for_each(|(found, wanted)| agree(found, wanted))?;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Toy, memory, store};
    use super::*;
    use crate::graph::{Expr, Scalar, UnaryOp};

    fn complaint(stmts: Vec<Stmt<Toy>>) -> String {
        verify(&stmts, &|name| ["y", "n"].contains(&name)).err().map(|failure| failure.to_string()).unwrap_or_default()
    }

    #[test]
    fn each_rule_names_what_breaks_it() {
        let one = |dtype| Formula::Const(Scalar::from_int(dtype, 1));
        let float = |name: &str| Stmt::constant(name, LocalType::Element(DType::F32), one(DType::F32));
        let stored = |value| store(&memory("y"), "n", value);
        let flag = |to, event: i64| Flag { from: 0, to, event: Expr::from(event) };
        let sound = vec![float("a"), stored(Formula::local("a")), Stmt::Set(flag(1, 3)), Stmt::Wait(flag(1, 3))];
        assert_eq!(complaint(sound), "");
        let faults = [
            (vec![Stmt::Block(Vec::new(), vec![float("a")]), stored(Formula::local("a"))], "`a` is not defined"),
            (vec![float("a"), float("a")], "`a` is defined twice"),
            (vec![float("a"), Stmt::Assign(Place::local("a"), one(DType::F32))], "`a` is no variable"),
            (vec![float("a"), stored(Place::local("a").at(0).read())], "`a[0]` has the wrong number of subscripts"),
            (vec![stored(Formula::Apply(Operator::Select, Vec::new()))], "needs 3 operands"),
            (vec![stored(one(DType::I32))], "i32 in place of f32"),
            (vec![stored(Formula::unary(UnaryOp::Exp, DType::F32, one(DType::F16)))], "f16 in place of f32"),
            (vec![Stmt::Set(flag(1, 0))], "not waited for as often as it is set"),
            (vec![Stmt::Set(flag(0, 0))], "signals itself"),
            (vec![Stmt::Set(flag(1, 4))], "only 4 events"),
        ];
        for (stmts, part) in faults {
            let found = complaint(stmts);
            assert!(found.contains(part), "`{found}` lacks `{part}`");
        }
    }
}
