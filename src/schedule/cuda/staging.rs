//! Routes accesses through shared memory, so that global memory is reached along each tensor's own contiguous side.

use super::flatten::Flat;
use super::lanes::{self, Packed};
use super::{AccessMode, SizeTest};
use crate::analysis::loops::{ArgId, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{DType, Expr};
use crate::target::cuda::{LINE_BYTES, VECTOR_BYTES, WARP};

/// A two-dimensional piece of a tensor in shared memory, copied along its columns.
pub(crate) struct SharedBox {
    pub moved: Moved,
    pub arg: ArgId,
    pub dtype: DType,
    pub offset: Expr,
    pub rows: Side,
    pub columns: Side,
    /// Elements in one copy.
    pub width: i64,
    pub banking: Banking,
    pub shared_byte: Expr,
}

/// How neighbouring threads, which read one column from rows a slot's lanes apart, come to meet different banks.
#[derive(Clone, Copy)]
pub(crate) enum Banking {
    /// A window is read at random, so nothing would help.
    Plain,
    /// Each group of rows has its columns permuted by a further step. Rows stay on whole lines, which copies prefer.
    Swizzled(i64),
    /// Each group of rows is followed by this many unused elements: for rows shorter than a line.
    Padded(i64),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moved {
    Load(ValueId),
    /// All that a load's index can name.
    Window(ValueId),
    Store(usize),
}

#[derive(Clone)]
pub(crate) struct Side {
    pub var: Var,
    pub span: Expr,
    pub extent: Expr,
}

pub(super) struct Stager<'a> {
    pub flat: &'a Flat,
    /// Whether copies may ask the launch for aligned sizes.
    pub may_assume: bool,
    /// The neighbouring threads that take neighbouring slots.
    pub run: i64,
    pub stages: Vec<SharedBox>,
    /// The first free byte.
    pub end: Expr,
}

impl Flat {
    /// The plain accesses that are contiguous along `across`, and move in larger steps along the lanes' axis.
    pub fn crossing(&self, across: usize, lanes: usize) -> Vec<Moved> {
        let crosses =
            |offset: &Expr| is_unit(offset, across) && offset.uses(Var::Axis(lanes)) && !is_unit(offset, lanes);
        let loads = self.nest.numbered_values().filter_map(|(id, value)| match &value.op {
            ValueOp::Load { offset, guards, .. }
                if guards.is_empty() && value.op.operands().is_empty() && crosses(offset) =>
            {
                Some(Moved::Load(id))
            }
            _ => None,
        });
        let is_staged = |&at: &usize| self.nest.stores[at].scatter.is_none() && crosses(&self.nest.stores[at].offset);
        let stores = (0..self.nest.stores.len()).filter(is_staged);
        loads.chain(stores.map(Moved::Store)).collect()
    }

    fn access(&self, moved: Moved) -> (ArgId, DType, &Expr) {
        match moved {
            Moved::Store(at) => {
                let store = &self.nest.stores[at];
                (store.arg, self.nest.values[store.value].dtype, &store.offset)
            }
            Moved::Load(id) | Moved::Window(id) => match &self.nest.values[id].op {
                ValueOp::Load { arg, offset, .. } => (*arg, self.nest.values[id].dtype, offset),
                _ => unreachable!("only loads and stores are staged"),
            },
        }
    }

    pub fn element_bytes(&self, moved: Moved) -> i64 {
        self.access(moved).1.bytes() as i64
    }
}

/// Whether neighbouring positions along the axis are neighbours in memory, but for the ends of runs.
fn is_unit(offset: &Expr, axis: usize) -> bool {
    let is_axis = |atom: &Atom| matches!(atom, Atom::Var(Var::Axis(found), _) if *found == axis);
    offset.terms().iter().filter(|term| term.coefficient == 1).any(|term| match &term.factors[..] {
        [Atom::Mod(position, _)] => position.as_atom().is_some_and(is_axis),
        [atom] => is_axis(atom),
        _ => false,
    })
}

impl Stager<'_> {
    pub fn add(&mut self, packed: &mut Packed, moved: Moved, rows: Side, columns: Side) {
        let (arg, dtype, offset) = self.flat.access(moved);
        let bytes = dtype.bytes() as i64;
        let widest = VECTOR_BYTES / dtype.bytes() as i64;
        let conditions =
            lanes::makes_vectors(offset, columns.var, &[&columns.extent, &columns.span], widest, self.may_assume);
        let width = if conditions.is_some() { widest } else { 1 };
        packed.aligned.extend((width > 1 && !packed.aligned.contains(&arg)).then_some(arg));
        packed.when.extend(conditions.into_iter().flatten());
        let step = width.max(WARP / self.run.min(WARP)).max(4 / bytes);
        let (banking, padding) = match moved {
            Moved::Window(_) => (Banking::Plain, 0),
            _ if Expr::from(LINE_BYTES / bytes).never_exceeds(&columns.span) => (Banking::Swizzled(step), 0),
            _ => (Banking::Padded(step), step),
        };
        let elements = &rows.span * &columns.span + rows.span.ceil_div(packed.body.width) * padding;
        let shared_byte = self.end.round_up(LINE_BYTES);
        self.end = &shared_byte + elements * bytes;
        match moved {
            Moved::Load(id) | Moved::Window(id) => &mut packed.body.loads[id],
            Moved::Store(at) => &mut packed.body.stores[at],
        }
        .form = AccessMode::Staged(self.stages.len());
        self.stages.push(SharedBox {
            moved,
            arg,
            dtype,
            offset: offset.clone(),
            rows,
            columns,
            width,
            banking,
            shared_byte,
        });
    }

    pub fn fits(&self, shared_bytes: i64) -> SizeTest {
        SizeTest::at_most(&self.end, shared_bytes)
    }
}
