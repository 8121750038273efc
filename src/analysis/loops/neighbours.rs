//! Gives each position of a nest the work of its neighbours too, so that what they have in common is done once.

use super::*;

impl Nest {
    /// The nest in which each position of a kept axis stands for `count` in a row. The count divides the extent, and the
    /// axis stays even if its extent becomes 1. The copies of each value follow one another.
    pub fn with_neighbours(&self, axis: usize, count: i64) -> Nest {
        let mut axes = self.axes.clone();
        axes[axis].extent = axes[axis].extent.floor_div(count);
        let mut builder = NestBuilder::new(axes);
        let first = builder.nest.axis_var(axis) * count;
        let moved = |step: i64| {
            let position = &first + step;
            move |atom: &Atom| match atom {
                Atom::Var(Var::Axis(found), _) if *found == axis => Some(position.clone()),
                _ => unchanged(atom),
            }
        };
        let mut neighbours: Vec<_> = (0..count).map(|step| (moved(step), Vec::new())).collect();
        for value in &self.values {
            for (rewrite, copies) in &mut neighbours {
                copies.push(builder.copy(value, copies, rewrite));
            }
        }
        for store in &self.stores {
            for (rewrite, copies) in &neighbours {
                builder.copy_store(store, copies, rewrite);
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
    fn zero_padded_load(&self, mut id: ValueId) -> Option<ValueId> {
        let mut tested = Vec::new();
        while let ValueOp::Select(condition, inside, outside) = self.values[id].op {
            let ValueOp::Inside(guard) = &self.values[condition].op else { return None };
            matches!(self.values[outside].op, ValueOp::Const(Scalar { bits: 0, .. })).then_some(())?;
            tested.push(guard);
            id = inside;
        }
        let ValueOp::Load { guards, .. } = &self.values[id].op else { return None };
        let is_same = tested.iter().all(|it| guards.contains(it)) && guards.iter().all(|it| tested.contains(&it));
        (is_same && !tested.is_empty()).then_some(id)
    }
}
