//! Takes apart a nest that sums across its rows as well as along them, as a norm's backward pass does for the gradient
//! of its weights. Partial sums meet in a fixed order, so the result does not depend on timing.

use super::*;

impl Nest {
    /// Two flat nests. The first does all the work on rows, and each of its `workers` leaves a row of partial sums in
    /// scratch through a [combining store](Store::combine). The second adds those up and stores what follows from them.
    pub fn across_rows(&self, workers: &Expr, first_scratch: ArgId) -> Stages {
        let is_across = |id: ValueId| self.loop_of_reduction(id) == Some(LoopId::OUTER);
        let row_axes = self.reduced_axes();
        let row_length = self.positions(row_axes);
        let column = self.flat_position(row_axes);
        let (row_stores, column_stores): (Vec<Store>, Vec<Store>) =
            self.stores.iter().cloned().partition(|store| axes_in(&store.offset, &[]).meets(self.outer_axes()));
        let mut rows = Nest { stores: row_stores, ..self.clone() };

        // The merge keeps the columns, and reduces over the workers.
        let column_axis = |axis: usize| Axis { extent: self.axes[axis].extent.clone(), kind: AxisKind::Kept };
        let mut axes: Vec<Axis> = row_axes.iter().map(column_axis).collect();
        axes.push(Axis { extent: workers.clone(), kind: AxisKind::ROW });
        let mut merge = NestBuilder::new(axes);
        let worker = merge.nest.axis_var(row_axes.len());
        let outer_count = self.outer_axes().len();
        let in_merge = |atom: &Atom| match atom {
            Atom::Var(Var::Axis(axis), extent) => Some(Expr::var(Var::Axis(axis - outer_count), extent)),
            _ => None,
        };

        let mut scratch = Vec::new();
        let needed = self.reached(column_stores.iter().map(|store| store.value), is_across);
        let copies = self.copied(&mut merge, &in_merge, |merge, id, _| {
            let value = &self.values[id];
            if !needed[id] {
                return Some(ValueId::UNUSED);
            }
            let ValueOp::Reduce { reducer: Reducer::Plain(op), term, over: LoopId::OUTER } = value.op else {
                return None;
            };
            let arg = ArgId::new(first_scratch.index() + scratch.len());
            let name = Label(format!("{}_parts", value.name.0).into());
            scratch.push(Arg { name, dtype: value.dtype, elements: workers * &row_length, written: true });
            rows.stores.push(Store { combine: Some(op), ..Store::plain(arg, column.clone(), term) });
            let part = merge.load(arg, &worker * &row_length + column.replace(&in_merge), value.dtype);
            Some(merge.reduce(op, part))
        });
        for store in &column_stores {
            merge.store(store.arg, store.offset.replace(&in_merge), copies[store.value]);
        }

        let mut nests = vec![rows.pruned()];
        nests.extend(merge.finish().normalised());
        Stages { nests, scratch }
    }
}
