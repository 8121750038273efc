//! The Cube's instructions, through the helpers of `templates/ascend/cube.asc`.

use super::printer::Printer;
use crate::analysis::loops::Order;
use crate::codegen::c::{Code, Dialect, call};
use crate::graph::Expr;
use crate::schedule::ascend::ir::{CubeInstruction, Space};

impl Printer<'_> {
    pub fn on_the_cube(&mut self, instruction: &CubeInstruction) -> Code {
        match instruction {
            CubeInstruction::Stage { to, from, order, lines, depth, pitch } => {
                let side = if to.space == Space::LeftL1 { "kLeft" } else { "kRight" };
                let name = format!("{}<{side}, {}>", self.cube_function("Stage"), spelt(*order));
                let tensors = vec![self.memory(to), self.at(&from.0, &from.1, true)];
                self.call_with_sizes(name, tensors, [lines, depth, pitch])
            }
            CubeInstruction::Clear { to, elements } => {
                call!(self.cube_function("ClearFactor"), self.memory(to), self.expr(elements))
            }
            CubeInstruction::Feed { to, from, order, lines, staged, start, depth } => {
                let side = if to.space == Space::LeftL0 { "kLeft" } else { "kRight" };
                let name = format!("{}<{side}, {}>", self.cube_function("Feed"), spelt(*order));
                let tensors = vec![self.memory(to), self.memory(from)];
                self.call_with_sizes(name, tensors, [lines, staged, start, depth])
            }
            CubeInstruction::StageBias { to, from, columns } => {
                call!(
                    self.cube_function("StageBias"),
                    self.memory(to),
                    self.at(&from.0, &from.1, true),
                    self.expr(columns)
                )
            }
            CubeInstruction::FeedBias { to, from, columns } => {
                call!(self.cube_function("FeedBias"), self.memory(to), self.memory(from), self.expr(columns))
            }
            CubeInstruction::Multiply { sums, factors: [left, right], bias, sides, done } => {
                let name = format!("{}<{}, {}>", self.cube_function("Multiply"), spelt(left.1), spelt(right.1));
                let tensors = [sums, &left.0, &right.0].map(|memory| self.memory(memory));
                let mut arguments: Vec<Code> = tensors.into();
                arguments.extend(sides.iter().map(|side| self.expr(side)));
                arguments.push(self.expr(done).infix("==", 0));
                arguments.extend(bias.iter().map(|bias| self.memory(bias)));
                Code::call(name, arguments)
            }
            CubeInstruction::Drain {
                to,
                from,
                corner: [row, column],
                sides: [rows, columns],
                height,
                pitch,
                has_relu,
            } => {
                let name = format!("{}<{}>", self.cube_function("Drain"), if *has_relu { "kRelu" } else { "kPlain" });
                let tensors = vec![self.at(&to.0, &to.1, true), self.memory(from)];
                self.call_with_sizes(name, tensors, [row, column, rows, columns, height, pitch])
            }
            CubeInstruction::Signal { pipe, flag } => {
                call!(format!("CrossCoreSetFlag<2, PIPE_{pipe}>"), self.expr(flag))
            }
            CubeInstruction::Await { pipe, flag } => {
                call!(format!("CrossCoreWaitFlag<2, PIPE_{pipe}>"), self.expr(flag))
            }
        }
    }

    fn cube_function(&mut self, name: &'static str) -> String {
        self.helper("cube");
        self.function(name)
    }

    fn call_with_sizes<'e>(
        &mut self,
        name: String,
        tensors: Vec<Code>,
        sizes: impl IntoIterator<Item = &'e Expr>,
    ) -> Code {
        Code::call(name, tensors.into_iter().chain(sizes.into_iter().map(|size| self.expr(size))))
    }
}

fn spelt(order: Order) -> &'static str {
    match order {
        Order::AlongDepth => "kAlongDepth",
        Order::AcrossDepth => "kAcrossDepth",
    }
}
