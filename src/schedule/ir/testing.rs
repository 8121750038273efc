//! A made-up target for the tests of the passes.

use super::{Formula, Isa, Listing, Memory, Names, Part, Place, Stmt};
use crate::graph::DType;
use std::convert::Infallible;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Toy;

impl Isa for Toy {
    type Space = &'static str;
    type Pipe = u8;
    type Record = Infallible;
    type Operation = &'static str;
    type Instruction = Infallible;

    const EVENTS: i64 = 4;

    fn has_effect(operation: &&'static str) -> bool {
        *operation == "check"
    }

    fn parts(instruction: &Infallible, _: &mut dyn FnMut(Part<'_, Self>)) {
        match *instruction {}
    }
}

pub(super) fn memory(name: &str) -> Memory<Toy> {
    Names::default().memory_called(name.into(), DType::F32, "global")
}

pub(super) fn store(memory: &Memory<Toy>, offset: &str, value: Formula<Toy>) -> Stmt<Toy> {
    Stmt::Assign(Place::element(memory, Formula::local(offset)), value)
}

pub(super) fn listed(stmts: &[Stmt<Toy>]) -> Vec<String> {
    Listing { stmts, depth: 0 }.to_string().lines().map(str::to_owned).collect()
}
