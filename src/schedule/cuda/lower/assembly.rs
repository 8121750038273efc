//! Lowers rows that are assembled in shared memory: each piece of them, and the copy of the whole to its tensor.

use super::values::Values;
use super::{BLOCK, Context, SLOT_COUNTER, THREAD, act, index, local};
use crate::analysis::loops::{ArgId, AxisSet};
use crate::graph::{CompareOp, Expr};
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, Operation, Place, Stmt};
use crate::schedule::cuda::{Joint, Variant};
use crate::schedule::ir::IndexOp;
use crate::target::cuda::VECTOR_BYTES;

/// The block's rows in shared memory.
const ROWS: &str = "rows";
/// Their offset in the tensor.
const FIRST: &str = "first";

/// Where the element at this offset of the tensor is assembled.
pub(super) fn place_of(offset: Formula) -> Place {
    Place::local(ROWS).at(offset - local(FIRST))
}

/// A block has so many `vectors` of the piece.
pub(super) fn piece(variant: &Variant, vectors: i64, context: &Context) -> Vec<Stmt> {
    let body = &variant.body;
    let mut values = Values::new(body, context, &["i"], AxisSet::ALL);
    values.is_assembling = true;
    let in_block = local(SLOT_COUNTER) * values.size(&variant.grid.threads) + local(THREAD);
    let has_spare_slots = !Expr::from(vectors).modulo(&variant.grid.threads).is(0);
    let own = if has_spare_slots { in_block.clone().index(IndexOp::Min, vectors - 1) } else { in_block.clone() };
    let mut frame = values.along(0, local(BLOCK) * vectors + own, body.width, &(vectors * body.width).into());
    frame.stores_if.extend(has_spare_slots.then(|| in_block.compare(CompareOp::Lt, vectors)));
    let mut stmts = values.shared_values(|_| true);
    stmts.extend(values.segment(&frame, &values.every_store()));
    stmts
}

impl Context<'_> {
    /// The pieces' statements, and then those that write the rows.
    pub fn assembled(&self, joint: &Joint, pieces: Vec<Vec<Stmt>>) -> Vec<Stmt> {
        let arg = joint.variants[0].body.nest.stores[0].arg;
        let dtype = self.args[arg].dtype;
        let in_block = joint.shared_bytes().floor_div(dtype.bytes() as i64);
        let all = Expr::sum(joint.variants.iter().map(|piece| {
            let nest = &piece.body.nest;
            &nest.axes[0].extent * nest.stores.len() as i64
        }));
        let left = self.sizes.size(&all) - local(FIRST);
        let mut stmts = vec![
            self.shared(ROWS, LocalType::Element(dtype), &Expr::ZERO),
            index(FIRST, local(BLOCK) * self.sizes.size(&in_block)),
            index("count", left.index(IndexOp::Min, self.sizes.size(&in_block))),
        ];
        stmts.extend(pieces.into_iter().map(|piece| Stmt::Block(Vec::new(), piece)));
        stmts.push(Stmt::Barrier);

        let threads = &joint.variants[0].grid.threads;
        let width = VECTOR_BYTES / dtype.bytes() as i64;
        let count = Expr::symbol("count");
        let in_vectors = if all.modulo(width).is(0) { count.clone() } else { count.floor_div(width) * width };
        stmts.push(self.written(arg, &Expr::ZERO, &in_vectors, width, threads));
        stmts.extend((in_vectors != count).then(|| self.written(arg, &in_vectors, &count, 1, threads)));
        stmts
    }

    /// Copies a range of the rows' elements to the tensor.
    fn written(&self, arg: ArgId, start: &Expr, end: &Expr, width: i64, threads: &Expr) -> Stmt {
        let vector = Formula::own(Operation::Load(width), [Place::local(ROWS).at(local("at")).address()]);
        let target = Place::element(self.memory(arg), local(FIRST) + local("at")).address();
        let write = act(Operation::Store { is_streamed: false }, [target, vector]);
        let own_start = start + Expr::symbol(THREAD) * width;
        Stmt::Loop(Loop { step: threads * width, ..Loop::new("writes", "at", own_start, end.clone(), vec![write]) })
    }
}
