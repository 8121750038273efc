//! `dav-2201` has no masks: its strips are counted by the scalar unit, and each instruction is told its lanes.

use super::ir::{Formula, Instruction, LocalType, Stmt};
use super::vector::{Home, Register, Span, UNIFORM_LANES};
use crate::graph::Expr;
use crate::schedule::ir::{IndexOp, Place};

pub(super) fn spell_out(stmts: &mut Vec<Stmt>, registers: &[Register]) {
    let left = || Formula::local("left");
    for mut stmt in std::mem::take(stmts) {
        stmt.bodies_mut().for_each(|body| spell_out(body, registers));
        match stmt {
            Stmt::Own(Instruction::Lanes(lanes)) => {
                stmts.push(Stmt::variable("left", LocalType::Index, Some(lanes.into())));
            }
            Stmt::Own(Instruction::NextStrip) => {
                let count = left().index(IndexOp::Min, Formula::local("width"));
                stmts.push(Stmt::constant("count", LocalType::Index, count));
                stmts.push(Stmt::Assign(Place::local("left"), left() - Formula::local("count")));
            }
            Stmt::Own(Instruction::Vector(instr)) => {
                let lanes = match instr.span {
                    Span::First => Expr::ONE,
                    Span::Uniform => UNIFORM_LANES.into(),
                    Span::Widest => Expr::symbol("widest"),
                    Span::Strip => Expr::symbol("count"),
                };
                let home = instr.result.map_or(Home::Undecided, |result| registers[result.id].home.clone());
                stmts.push(Instruction::OnTemporaries { instr, lanes, home }.into());
            }
            other => stmts.push(other),
        }
    }
}
