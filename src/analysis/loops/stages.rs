//! Splits few long rows into parts that run side by side. Partial results meet in a fixed order, so the result does not
//! depend on timing.

use super::build::Copier;
use super::*;

/// Nests that run one after another, passing partial results through scratch tensors.
pub(crate) struct Stages {
    pub nests: Vec<Nest>,
    /// Numbered after the kernel's own arguments. One nest writes each, and a later one reads it.
    pub scratch: Vec<Arg>,
}

impl Nest {
    /// The nest as one that reduces `parts` shares of each row, one that merges them and, if elements are stored from
    /// the results, a third without reductions. `None` unless all reductions run in one pass (see [`Nest::online`]), but
    /// for those that only find where the extreme of that pass lies.
    pub fn staged(&self, parts: &Expr, first_scratch: ArgId) -> Option<Stages> {
        self.staged_in(parts, None, first_scratch)
    }

    /// The same with a share for each position along one reduced axis, which the first nest then keeps.
    pub fn staged_along(&self, axis: usize, first_scratch: ArgId) -> Option<Stages> {
        self.staged_in(&self.axes[axis].extent, Some(axis), first_scratch)
    }

    fn staged_in(&self, parts: &Expr, along: Option<usize>, first_scratch: ArgId) -> Option<Stages> {
        let passes = self.passes_before();
        let reductions: Vec<ValueId> = self.value_ids().filter(|&id| self.is_reduction(id)).collect();
        let can_merge = |&id: &ValueId| passes[id] == 1 || passes[id] == 2 && self.located_extreme(id).is_some();
        if reductions.is_empty() || !reductions.iter().all(can_merge) {
            return None;
        }
        let kept = !self.reduced_axes();
        let rows = self.positions(kept);
        let (early, late): (Vec<&Store>, Vec<&Store>) = self.stores.iter().partition(|store| passes[store.value] == 0);
        let (row_stores, element_stores): (Vec<&Store>, Vec<&Store>) =
            late.iter().partition(|store| self.stores_rows(store));
        let (early_rows, early): (Vec<&Store>, Vec<&Store>) = early.iter().partition(|store| self.stores_rows(store));
        let mut scratch = Vec::new();
        let mut allocate = |name: &Label, dtype, elements: Expr| {
            scratch.push(Arg { name: Label(format!("{}_parts", name.0).into()), dtype, elements, written: true });
            ArgId::new(first_scratch.index() + scratch.len() - 1)
        };

        // The part axis is last among the kept ones in the first stage, and the reduced one in the second.
        let part = self.axes.iter().filter(|axis| axis.kind == AxisKind::Kept).count();
        let own_part = Expr::var(Var::Axis(part), parts);
        let mut axes = self.axes.clone();
        let (slot, kind) = match along {
            Some(axis) => {
                axes[axis].extent = Expr::ONE;
                (self.flat_position(kept) * parts + own_part.clone(), AxisKind::Kept)
            }
            None => (&own_part * &rows + self.flat_position(kept), AxisKind::Part),
        };
        axes.insert(part, Axis { extent: parts.clone(), kind });
        let mut partial = NestBuilder::new(axes);
        let shifted = |atom: &Atom| match atom {
            Atom::Var(Var::Axis(axis), _) if along == Some(*axis) => Some(own_part.clone()),
            Atom::Var(Var::Axis(axis), extent) => Some(Expr::var(Var::Axis(axis + usize::from(*axis >= part)), extent)),
            _ => None,
        };
        let copies = self.copied(&mut partial, &shifted, |_, _, _| None);
        early.iter().for_each(|store| partial.store(store.arg, store.offset.replace(&shifted), copies[store.value]));
        let mut partials = vec![ArgId::UNUSED; self.values.len()];
        for &id in &reductions {
            partials[id] = allocate(&self.values[id].name, self.values[id].dtype, parts * &rows);
            partial.store(partials[id], slot.clone(), copies[id]);
        }
        let deviates = self
            .values
            .iter()
            .any(|value| matches!(value.op, ValueOp::Reduce { reducer: Reducer::Deviation { .. }, .. }));
        let counts = deviates.then(|| {
            let arg = allocate(&Label("count".into()), DType::F32, parts * &rows);
            let count = if along.is_some() {
                let length = partial.nest.positions(partial.nest.reduced_axes());
                let length = partial.add(ValueOp::Position(length), DType::I64);
                partial.cast(length, DType::F32)
            } else {
                let one = partial.float(1.0);
                partial.reduce(ReduceOp::Sum, one)
            };
            partial.store(arg, slot.clone(), count);
            arg
        });

        let mut axes = self.axes[..part].to_vec();
        axes.push(Axis { extent: parts.clone(), kind: AxisKind::ROW });
        let mut merge = NestBuilder::new(axes);
        let copies = self.copied(&mut merge, &unchanged, |merge, id, copies| {
            let ValueOp::Reduce { reducer, .. } = self.values[id].op else { return None };
            let mut share = |arg| merge.load(arg, slot.clone(), self.values[id].dtype);
            let own = share(partials[id]);
            Some(match reducer {
                Reducer::Plain(op) if passes[id] == 1 => merge.reduce(op, own),
                Reducer::Plain(op) => {
                    // Only a part that has the extreme of the whole row has found it.
                    let (extreme, nowhere) = self.located_extreme(id)?;
                    let part_extreme = merge.load(partials[extreme], slot.clone(), self.values[extreme].dtype);
                    let has_it = merge.equal_or_nan(part_extreme, copies[extreme]);
                    let found = merge.select(has_it, own, copies[nowhere]);
                    merge.reduce(op, found)
                }
                Reducer::Place { .. } | Reducer::Ranked { .. } => unreachable!("places and ranks are never staged"),
                Reducer::ExpSum { max } => {
                    let part_max = share(partials[max]);
                    let shift = merge.exp_shift(copies[max]);
                    let scale = merge.exp_of_difference(part_max, shift);
                    let scaled = merge.binary(BinaryOp::Mul, own, scale);
                    merge.reduce(ReduceOp::Sum, scaled)
                }
                Reducer::Deviation { sum } => {
                    let part_sum = share(partials[sum]);
                    let part_count = share(counts?);
                    let count = merge.reduce(ReduceOp::Sum, part_count);
                    let part_mean = merge.mean(part_sum, part_count);
                    let mean = merge.mean(copies[sum], count);
                    // The count goes in first, so that an empty part gives 0 even where the square would overflow.
                    let distance = merge.binary(BinaryOp::Sub, part_mean, mean);
                    let weighted = merge.binary(BinaryOp::Mul, distance, part_count);
                    let spread = merge.binary(BinaryOp::Mul, weighted, distance);
                    let total = merge.binary(BinaryOp::Add, own, spread);
                    merge.reduce(ReduceOp::Sum, total)
                }
            })
        });
        for store in row_stores.iter().chain(&early_rows) {
            merge.store(store.arg, store.offset.clone(), copies[store.value]);
        }

        let mut last =
            NestBuilder::new(self.axes.iter().map(|axis| Axis { kind: AxisKind::Kept, ..axis.clone() }).collect());
        let needed = self.reached(element_stores.iter().map(|store| store.value), |id| self.is_reduction(id));
        let finals = self.copied(&mut last, &unchanged, |last, id, _| {
            let value = &self.values[id];
            (self.is_reduction(id) && needed[id]).then(|| {
                let arg = allocate(&value.name, value.dtype, rows.clone());
                merge.store(arg, self.flat_position(kept), copies[id]);
                last.load(arg, self.flat_position(kept), value.dtype)
            })
        });
        element_stores.iter().for_each(|store| last.store(store.arg, store.offset.clone(), finals[store.value]));

        let mut nests = vec![partial.finish()];
        nests.extend(merge.finish().normalised());
        nests.extend(Some(last.finish()).filter(|nest| !nest.stores.is_empty()).and_then(Nest::normalised));
        Some(Stages { nests, scratch })
    }

    /// If reduction `id` gives the first or last position at which some terms have their maximum or minimum: that
    /// extreme, and the constant that stands for all other positions.
    pub(super) fn located_extreme(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        let op = |id: ValueId| &self.values[id].op;
        let extreme_of = |id: ValueId| match *op(id) {
            ValueOp::Reduce { reducer: Reducer::Plain(ReduceOp::Max | ReduceOp::Min), term, .. } => Some(term),
            _ => None,
        };
        let ValueOp::Reduce { reducer: Reducer::Plain(pick), .. } = *op(id) else { return None };
        let ValueOp::Select(is_it, position, nowhere) = *op(extreme_of(id)?) else { return None };
        let (equal, is_nan) = match *op(is_it) {
            ValueOp::Binary(BinaryOp::Or, equal, is_nan) => (equal, Some(op(is_nan))),
            _ => (is_it, None),
        };
        let ValueOp::Compare(CompareOp::Eq, x, extreme) = *op(equal) else { return None };
        let nan_test = ValueOp::Compare(CompareOp::Ne, x, x);
        let finds_nan = is_nan == self.values[x].dtype.is_float().then_some(&nan_test);
        let is_neutral = *op(nowhere) == ValueOp::Const(pick.start(self.values[id].dtype));
        let picks_position = is_neutral && matches!(op(position), ValueOp::Position(_));
        (finds_nan && picks_position && extreme_of(extreme) == Some(x)).then_some((extreme, nowhere))
    }

    /// The nest over the same axes, in which `special` builds something else for some values.
    pub fn rebuilt(&self, special: impl FnMut(&mut NestBuilder, ValueId, &[ValueId]) -> Option<ValueId>) -> Nest {
        let mut builder = NestBuilder::new(self.axes.clone());
        let copies = self.copied(&mut builder, &unchanged, special);
        self.stores.iter().for_each(|store| builder.copy_store(store, &copies, &unchanged));
        builder.finish()
    }

    /// Copies every value into `builder`, except those for which `special` builds something else.
    pub fn copied(
        &self,
        builder: &mut NestBuilder,
        rewrite: &impl Fn(&Atom) -> Option<Expr>,
        mut special: impl FnMut(&mut NestBuilder, ValueId, &[ValueId]) -> Option<ValueId>,
    ) -> Vec<ValueId> {
        let mut copier = Copier::new(rewrite);
        for (id, value) in self.numbered_values() {
            builder.label = value.name.clone();
            let copy = special(builder, id, &copier.copies).unwrap_or_else(|| copier.copy(value, builder));
            copier.copies.push(copy);
        }
        copier.copies
    }
}

impl NestBuilder {
    fn equal_or_nan(&mut self, value: ValueId, other: ValueId) -> ValueId {
        let equal = self.compare(CompareOp::Eq, value, other);
        if !self.dtype(value).is_float() {
            return equal;
        }
        let is_nan = self.compare(CompareOp::Ne, value, value);
        self.binary(BinaryOp::Or, equal, is_nan)
    }
}
