//! DMA and NDDMA, through the helpers of `templates/ascend/copies.asc`.

use super::printer::{Printer, stored_type};
use crate::codegen::c::{Code, Dialect, call};
use crate::graph::Expr;
use crate::schedule::ascend::ir::{Copy, Memory, Reorder};

impl Printer<'_> {
    /// A tensor or a pointer, `offset` elements on.
    pub fn at(&mut self, memory: &Memory, offset: &Expr, pointer: bool) -> Code {
        let name = self.memory(memory);
        match (offset.is(0), pointer) {
            (true, _) => name,
            (false, true) => name.infix("+", self.expr(offset)),
            (false, false) => name.at(self.expr(offset)),
        }
    }

    pub fn copy(&mut self, copy: &Copy) -> Code {
        let local = self.at(&copy.local.0, &copy.local.1, false);
        let global = self.at(&copy.global.0, &copy.global.1, true);
        let layout = if copy.compact { "kCompact" } else { "kPadded" };
        let (name, mut arguments) = match copy.inbound {
            true => {
                (format!("{}<{}, {layout}>", self.function("CopyIn"), caching(copy.bypass_l2)), vec![local, global])
            }
            false => (format!("{}<{layout}>", self.function("CopyOut")), vec![global, local]),
        };
        arguments.push(self.expr(&copy.length));
        if !copy.rows.is(1) || !copy.indent.is(0) {
            arguments.extend([&copy.rows, &copy.global_pitch, &copy.local_pitch].map(|size| self.expr(size)));
        }
        if !copy.indent.is(0) {
            arguments.push(self.expr(&copy.indent));
        }
        Code::call(name, arguments)
    }

    pub fn reorder(&mut self, reorder: &Reorder) -> Code {
        let local = self.at(&reorder.local.0, &reorder.local.1, false);
        let global = self.at(&reorder.global.0, &reorder.global.1, true);
        let mut field = |title: &str, which: usize, kind: &str| {
            let item = |axis: &[Expr; 3]| match axis[which].as_const() {
                Some(value) => value.into(),
                None => call!(format!("static_cast<{kind}>"), self.expr(&axis[which])),
            };
            Code::list(&format!("/* {title} */ {{"), reorder.axes.iter().map(item), "}")
        };
        let fields = [
            field("source pitches", 1, "uint64_t"),
            field("UB pitches", 2, "uint32_t"),
            field("sizes", 0, "uint32_t"),
            "{}".into(),
            "{}".into(),
        ];
        let kind = stored_type(reorder.local.0.dtype);
        let rank = reorder.axes.len();
        let name = format!("{}<{}, {kind}, {rank}>", self.function("Reorder"), caching(reorder.bypass_l2));
        call!(name, local, global, Code::list("{", fields, "}"))
    }
}

fn caching(bypass_l2: bool) -> &'static str {
    if bypass_l2 { "CacheMode::CACHE_MODE_DISABLE" } else { "CacheMode::CACHE_MODE_NORMAL" }
}
