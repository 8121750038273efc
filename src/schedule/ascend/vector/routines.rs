//! The math routines as functions of their own, on registers or, printed for the scalar unit, on single floats.

use super::emit::Emitter;
use super::*;
use crate::schedule::ascend::ir::Stmt;

/// A routine as a function of its own. Its parameters are the first registers.
pub(crate) struct RoutineBody {
    pub parameters: usize,
    pub registers: Vec<Register>,
    pub body: Vec<Stmt>,
    pub result: Reg,
}

impl Routine {
    pub fn body(self) -> RoutineBody {
        let mut emitter = Emitter::new([].into());
        let names: &[&str] = if self == Self::Pow { &["x", "y"] } else { &["x"] };
        let parameter = |name: &&str| {
            emitter.label = (*name).into();
            emitter.register(DType::F32, true, 0)
        };
        let parameters: Vec<Reg> = names.iter().map(parameter).collect();
        emitter.label = "t".into();
        let result = self.expand(&mut emitter, &parameters);
        RoutineBody { parameters: names.len(), body: emitter.close(), registers: emitter.registers, result }
    }
}
