//! Gives each position of a nest the work of its neighbours too, so that what they have in common is done once.

use super::build::Copier;
use super::*;

/// Selects that put zeros in place of what lies outside their guards.
pub(crate) struct ZeroPadding {
    pub inside: ValueId,
    /// Each is an `Inside`.
    pub guards: Vec<ValueId>,
    /// The select that is next to `inside`.
    pub innermost: ValueId,
}

impl Nest {
    /// The nest in which each position of a kept axis stands for `count` in a row. The count divides the extent, and the
    /// axis stays even if its extent becomes 1. The copies of each value follow one another.
    pub fn with_neighbours(&self, axis: usize, count: i64) -> Nest {
        self.in_blocks(axis, &Expr::ZERO, self.axes[axis].extent.floor_div(count), count)
    }

    /// The same for a part of the axis: so many `blocks` of `count`, from `start` on.
    pub fn in_blocks(&self, axis: usize, start: &Expr, blocks: Expr, count: i64) -> Nest {
        let mut axes = self.axes.clone();
        axes[axis].extent = blocks;
        let mut builder = NestBuilder::new(axes);
        let first = builder.nest.axis_var(axis) * count + start;
        let moved = |step: i64| {
            let position = &first + step;
            move |atom: &Atom| match atom {
                Atom::Var(Var::Axis(found), _) if *found == axis => Some(position.clone()),
                _ => unchanged(atom),
            }
        };
        let mut neighbours: Vec<_> = (0..count).map(|step| Copier::new(moved(step))).collect();
        for value in &self.values {
            for neighbour in &mut neighbours {
                neighbour.copies.push(neighbour.copy(value, &mut builder));
            }
        }
        for store in &self.stores {
            for neighbour in &neighbours {
                builder.copy_store(store, &neighbour.copies, &neighbour.rewrite);
            }
        }
        builder.finish()
    }

    /// The nest without guards on the loads that stay inside their tensors anyway, as a scale under a padding does.
    pub fn without_needless_guards(&self, args: &[Arg]) -> Nest {
        let mut nest = self.clone();
        for value in &mut nest.values {
            if let ValueOp::Load { arg, offset, guards } = &mut value.op
                && self.strides(offset).irregular.is(0)
                && offset.stays_below(&args[*arg].elements)
            {
                guards.clear();
            }
        }
        nest.pruned()
    }

    /// For a back end whose loads give zero where a guard fails: the nest without the selects that say the same.
    pub fn padded_by_its_loads(&self) -> Nest {
        self.rebuilt(|_, id, copies| Some(copies[self.zero_padded_load(id)?]))
    }

    /// The load, if the value is that where all its guards hold and zero elsewhere.
    fn zero_padded_load(&self, id: ValueId) -> Option<ValueId> {
        let padding = self.zero_padding(id)?;
        let ValueOp::Load { guards, .. } = &self.values[padding.inside].op else { return None };
        let own: Vec<ValueOp> = guards.iter().cloned().map(ValueOp::Inside).collect();
        let tested: Vec<&ValueOp> = padding.guards.iter().map(|&guard| &self.values[guard].op).collect();
        let is_same = tested.iter().all(|it| own.contains(it)) && own.iter().all(|it| tested.contains(&it));
        is_same.then_some(padding.inside)
    }

    /// If the value is one such select, or several around one another.
    pub fn zero_padding(&self, mut id: ValueId) -> Option<ZeroPadding> {
        let mut guards = Vec::new();
        let mut innermost = None;
        while let ValueOp::Select(guard, inside, outside) = self.values[id].op {
            matches!(self.values[guard].op, ValueOp::Inside(_)).then_some(())?;
            matches!(self.values[outside].op, ValueOp::Const(Scalar { bits: 0, .. })).then_some(())?;
            guards.push(guard);
            innermost = Some(id);
            id = inside;
        }
        Some(ZeroPadding { inside: id, guards, innermost: innermost? })
    }
}
