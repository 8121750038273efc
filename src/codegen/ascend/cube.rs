//! The Cube's instructions, through the helpers of `templates/ascend/cube.asc`.

use super::printer::Printer;
use crate::analysis::loops::Order;
use crate::codegen::c::{Code, Dialect, call};
use crate::graph::Expr;
use crate::schedule::ascend::ir::{CubeInstruction, CubeMode, Space};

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
            CubeInstruction::Multiply { sums, factors: [left, right], bias, sides, done, to_come } => {
                let name = format!("{}<{}, {}>", self.cube_function("Multiply"), spelt(left.1), spelt(right.1));
                let tensors = [sums, &left.0, &right.0].map(|memory| self.memory(memory));
                let mut arguments: Vec<Code> = tensors.into();
                arguments.extend(sides.iter().map(|side| self.expr(side)));
                arguments.push(self.expr(done).infix("==", 0));
                arguments.push(match to_come {
                    Some(terms) => call!(self.cube_function("UnitFlag"), self.expr(terms)),
                    None => "0".into(),
                });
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
                outlet,
                is_streamed,
            } => {
                let finish = if outlet.has_relu { "kRelu" } else { "kPlain" };
                let pace = if *is_streamed { "kStreamed" } else { "kWhole" };
                let name = format!("{}<{finish}, {pace}>", self.cube_function("Drain"));
                let mut arguments = vec![self.at(&to.0, &to.1, true), self.memory(from)];
                arguments.extend([row, column, rows, columns, height, pitch].map(|size| self.expr(size)));
                if let Some(scale) = outlet.scale {
                    self.helper("scaled_drain");
                    arguments.push(format!("{:#010x}", scale.to_bits()).into());
                }
                Code::call(name, arguments)
            }
            CubeInstruction::Switch { mode: CubeMode::Hf32, is_on } => {
                call!(self.cube_function("UseHf32"), is_on.to_string())
            }
            CubeInstruction::Switch { mode: CubeMode::RowByRow, is_on } => {
                Code::call(if *is_on { "SetMMRowMajor" } else { "SetMMColumnMajor" }, Vec::<Code>::new())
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
