//! DMA and NDDMA, through the helpers of `templates/ascend/copies.asc`.

use super::printer::{Printer, stored_type};
use crate::graph::Expr;
use crate::schedule::ascend::ir::{Copy, Memory, Reorder};

impl Printer<'_> {
    /// A tensor or a pointer, `offset` elements on.
    pub fn at(&mut self, memory: &Memory, offset: &Expr, pointer: bool) -> String {
        let name = self.memory(memory);
        match (offset.is(0), pointer) {
            (true, _) => name,
            (false, true) => format!("{name} + {}", self.operand(offset)),
            (false, false) => format!("{name}[{}]", self.expr(offset)),
        }
    }

    pub fn copy(&mut self, copy: &Copy) {
        let (local, global) =
            (self.at(&copy.local.0, &copy.local.1, false), self.at(&copy.global.0, &copy.global.1, true));
        let mut sizes = vec![self.expr(&copy.length)];
        if !copy.rows.is(1) {
            sizes.extend([&copy.rows, &copy.global_pitch, &copy.local_pitch].map(|size| self.expr(size)));
        }
        let (sizes, layout) = (sizes.join(", "), if copy.compact { "kCompact" } else { "kPadded" });
        let text = match copy.inbound {
            true => {
                format!(
                    "{}<{}, {layout}>({local}, {global}, {sizes});",
                    self.function("CopyIn"),
                    caching(copy.bypass_l2)
                )
            }
            false => format!("{}<{layout}>({global}, {local}, {sizes});", self.function("CopyOut")),
        };
        self.line(text);
    }

    pub fn reorder(&mut self, reorder: &Reorder) {
        let (local, global) =
            (self.at(&reorder.local.0, &reorder.local.1, false), self.at(&reorder.global.0, &reorder.global.1, true));
        let mut list = |which: usize, kind: &str| {
            let item = |axis: &[Expr; 3]| match axis[which].as_const() {
                Some(value) => value.to_string(),
                None => format!("static_cast<{kind}>({})", self.expr(&axis[which])),
            };
            format!("{{{}}}", reorder.axes.iter().map(item).collect::<Vec<_>>().join(", "))
        };
        let (from, to, sizes) = (list(1, "uint64_t"), list(2, "uint32_t"), list(0, "uint32_t"));
        let (rank, kind) = (reorder.axes.len(), stored_type(reorder.local.0.dtype));
        let name = self.function("Reorder");
        self.line(format!("{name}<{}, {kind}, {rank}>({local}, {global},", caching(reorder.bypass_l2)));
        self.line(format!(
            "    {{/* source pitches */ {from}, /* UB pitches */ {to}, /* sizes */ {sizes}, {{}}, {{}}}});"
        ));
    }
}

fn caching(bypass_l2: bool) -> &'static str {
    if bypass_l2 { "CacheMode::CACHE_MODE_DISABLE" } else { "CacheMode::CACHE_MODE_NORMAL" }
}
