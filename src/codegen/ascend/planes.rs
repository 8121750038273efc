//! The vector calls of `dav-2201`: the vendor's own, and the helpers of `templates/ascend/repeats.asc`.

use super::printer::{Printer, stored_type};
use super::registers::{binary_name, mode, reduce_type, round_mode, storage};
use crate::codegen::c::{Code, Dialect, call};
use crate::schedule::ascend::ir::{Argument, Callee, PlaneCall, PlaneView};
use crate::schedule::ascend::vector::Binary;

impl Printer<'_> {
    pub fn on_planes(&mut self, PlaneCall { callee, arguments }: &PlaneCall) -> Code {
        let mut arguments: Vec<Code> = arguments.iter().map(|argument| self.argument(argument)).collect();
        if let Some(mode) = mode_of(*callee) {
            arguments.insert(arguments.len() - 1, mode.into());
        }
        Code::call(self.callee(*callee), arguments)
    }

    fn callee(&mut self, callee: Callee) -> String {
        let operation = |op: Binary| format!("<k{}>", binary_name(op));
        // The helper, those that it uses itself, and its template arguments.
        let (helper, others, choice): (_, &[_], _) = match callee {
            Callee::Fill => return "Duplicate".into(),
            Callee::Unary(op) => return format!("{op:?}"),
            Callee::Binary(op) | Callee::WithScalar(op @ (Binary::Shl | Binary::Shr)) => return binary_name(op).into(),
            Callee::WithScalar(op) => return format!("{}s", binary_name(op)),
            Callee::Compare(_) => return "Compare".into(),
            Callee::CompareWithScalar(_) => return "Compares".into(),
            Callee::Select => return "Select".into(),
            Callee::Convert(_) => return "Cast".into(),
            Callee::CountUp => ("CountUp", &[], String::new()),
            Callee::GatherRow => ("GatherRow", &[], String::new()),
            Callee::GatherRows => ("GatherRows", &["GatherRow"], String::new()),
            Callee::Spread => ("Spread", &["Pieces"], String::new()),
            Callee::Choose => ("Choose", &[], String::new()),
            Callee::CopyRows => ("CopyRows", &[], String::new()),
            Callee::Pick(pattern) => ("Pick", &["Pieces"], format!("<k{pattern:?}>")),
            Callee::OverRows(op) => ("OverRows", &["Operation"], operation(op)),
            Callee::MultiplyAdd => ("MultiplyAdd", &[], String::new()),
            Callee::FoldColumns(op) => ("FoldColumns", &[], format!("<{}>", reduce_type(op))),
            Callee::HalveColumns(op) => {
                ("HalveColumns", &["Operation", "OverRows", "GatherRow", "Combine"], operation(op))
            }
            Callee::HalveRows(op) => ("HalveRows", &["Operation", "Combine"], operation(op)),
            Callee::ScanNear(op) => ("ScanNear", &["Operation", "GatherRow", "Combine"], operation(op)),
            Callee::ScanFar(op) => ("ScanFar", &["Operation", "OverRows", "CopyRows"], operation(op)),
        };
        self.shared.helpers.extend(others);
        self.function(helper) + &choice
    }

    fn argument(&mut self, argument: &Argument) -> Code {
        match argument {
            Argument::Tensor(view) => self.view(view),
            Argument::Rows(view, pitch) | Argument::Blocks(view, pitch) => {
                self.shared.helpers.extend(["Pieces", "Plane"]);
                let maker = if matches!(argument, Argument::Rows(..)) { "Rows" } else { "Blocks" };
                call!(self.function(maker), self.view(view), self.expr(pitch))
            }
            Argument::Literal(value) => self.literal(*value).into(),
            Argument::Word(index) => call!("static_cast<int32_t>", self.expr(index)),
            Argument::Size(size) => self.expr(size),
        }
    }

    fn view(&mut self, PlaneView { memory, dtype, offset }: &PlaneView) -> Code {
        let mut tensor = self.memory(memory);
        if storage(memory.dtype) != storage(*dtype) {
            tensor = tensor.then(format!(".ReinterpretCast<{}>()", stored_type(*dtype)));
        }
        if offset.is(0) { tensor } else { tensor.at(self.expr(offset)) }
    }
}

/// What the vendor's call takes before its count.
fn mode_of(callee: Callee) -> Option<String> {
    match callee {
        Callee::Compare(op) | Callee::CompareWithScalar(op) => Some(mode(op)),
        Callee::Select => Some("SELMODE::VSEL_TENSOR_TENSOR_MODE".into()),
        Callee::Convert(rounding) => Some(rounding.map_or("RoundMode::CAST_NONE", round_mode).into()),
        _ => None,
    }
}
