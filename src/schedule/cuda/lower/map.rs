//! Lowers the flat skeleton.

use super::values::Values;
use super::{BLOCK, Context, SLOT_COUNTER, THREAD, local};
use crate::analysis::loops::AxisSet;
use crate::schedule::cuda::Variant;
use crate::schedule::cuda::ir::Stmt;

pub(super) fn body(variant: &Variant, context: &Context) -> Vec<Stmt> {
    let body = &variant.body;
    let threads = &variant.grid.threads;
    let mut values = Values::new(body, context, &["i"], AxisSet::ALL);
    let slot = (local(BLOCK) * body.slots + local(SLOT_COUNTER)) * values.size(threads) + local(THREAD);
    let frame = values.along(0, slot, body.width, &(threads * (body.slots * body.width)));
    let mut stmts = vec![values.define_shift()];
    stmts.extend(values.shared_values(|_| true));
    stmts.extend(values.segment(&frame, &values.every_store()));
    stmts
}
