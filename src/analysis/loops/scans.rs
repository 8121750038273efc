//! What a nest with a scan may not do, and how workers share its rows. A scan's results exist only while its row is
//! walked in order, once.

use super::*;

impl Nest {
    pub fn is_scan(&self, id: ValueId) -> bool {
        matches!(self.values[id].op, ValueOp::Scan(..))
    }

    pub fn scans(&self) -> bool {
        self.value_ids().any(|id| self.is_scan(id))
    }

    /// Whether each scan's results are used in the pass that makes them, and none becomes an address.
    pub fn uses_scans_at_once(&self) -> bool {
        let passes = self.passes_before();
        let mut follows_a_scan = vec![false; self.values.len()];
        for (id, value) in self.numbered_values().filter(|&(id, _)| !self.is_reduction(id)) {
            let scanned: Vec<ValueId> = value.op.operands().into_iter().filter(|&it| follows_a_scan[it]).collect();
            let is_address = matches!(value.op, ValueOp::Index { .. });
            if scanned.iter().any(|&operand| is_address || passes[operand] != passes[id]) {
                return false;
            }
            follows_a_scan[id] = self.is_scan(id) || !scanned.is_empty();
        }
        self.stores.iter().all(|store| store.scatter.is_none())
    }

    /// The work in three steps, with each row cut into a short head and so many equal `parts`. The first step finds the
    /// total of each, the second scans the totals, and the third scans all parts side by side. With them comes the
    /// scratch that they pass on. `None` if it also reduces, or scans what follows from a scan.
    pub fn scanned_in_parts(&self, parts: &Expr, first_scratch: ArgId) -> Option<([Vec<Nest>; 3], Vec<Arg>)> {
        let passes = self.passes_before();
        let is_plain = |value: &Value| match value.op {
            ValueOp::Scan(_, term) => passes[term] == 0,
            _ => !matches!(value.op, ValueOp::Reduce { .. }),
        };
        (self.values.iter().all(is_plain) && !self.stores.iter().any(|store| self.stores_rows(store))).then_some(())?;

        // The head is never empty, which decides the guard of an exclusive scan for all the parts.
        let row = self.axes.len() - 1;
        let after_the_first = (&self.axes[row].extent - 1).at_least(0);
        let left_over = after_the_first.modulo(parts);
        let head = self.in_parts(&Expr::ZERO, &Expr::ONE, &(&left_over + 1));
        let tail = self.in_blocks(row, &Expr::ONE, after_the_first.clone(), 1);
        let body = tail.in_parts(&left_over, parts, &after_the_first.floor_div(parts));

        // For each scan, the totals and then their scan. Both hold all rows of the head, and then of each part.
        let rows = self.positions(self.outer_axes());
        let scans = body.each_scan();
        (head.each_scan().len() == scans.len()).then_some(())?;
        let scratch_of = |number: usize| [0, 1].map(|at| ArgId::new(first_scratch.index() + 2 * number + at));
        let mut scratch = Vec::new();
        let axes = [(rows.clone(), AxisKind::Kept), (parts + 1, AxisKind::ROW)];
        let mut carries = NestBuilder::new(axes.map(|(extent, kind)| Axis { extent, kind }).into());
        let place = carries.nest.axis_var(1) * &rows + carries.nest.axis_var(0);
        for (number, &(id, op, _)) in scans.iter().enumerate() {
            let [totals, scanned] = scratch_of(number);
            let Value { name, dtype, .. } = body.values[id].clone();
            carries.label = name.clone();
            let total = carries.load(totals, place.clone(), dtype);
            let carry = carries.add(ValueOp::Scan(op, total), dtype);
            carries.store(scanned, place.clone(), carry);
            scratch.extend(vec![Arg { name, dtype, elements: (parts + 1) * &rows, written: true }; 2]);
        }

        let totals = |nest: &Nest, start: &Expr| nest.with_totals(start, |number| scratch_of(number)[0]);
        let steps = [
            vec![totals(&head, &Expr::ZERO), totals(&body, &rows)],
            vec![carries.finish()],
            vec![head, body.with_carries(|number| scratch_of(number)[1])],
        ];
        Some((steps.map(|step| step.into_iter().filter_map(Nest::normalised).collect()), scratch))
    }

    /// With its operator and its term.
    fn each_scan(&self) -> Vec<(ValueId, ReduceOp, ValueId)> {
        let scan = |(id, value): (ValueId, &Value)| match value.op {
            ValueOp::Scan(op, term) => Some((id, op, term)),
            _ => None,
        };
        self.numbered_values().filter_map(scan).collect()
    }

    /// The nest with a first axis for `count` consecutive parts of its row, from `start` on.
    fn in_parts(&self, start: &Expr, count: &Expr, length: &Expr) -> Nest {
        let row = self.axes.len();
        let mut axes = [&[Axis { extent: count.clone(), kind: AxisKind::Kept }], &self.axes[..]].concat();
        axes[row].extent = length.clone();
        self.over(axes, |new| {
            let along_the_row = start + new.axis_var(0) * length + new.axis_var(row);
            (1..row).map(|axis| new.axis_var(axis)).chain([along_the_row]).collect()
        })
    }

    /// The nest that stores only the total of each scan, for one row after another from `start` on.
    fn with_totals(&self, start: &Expr, scratch: impl Fn(usize) -> ArgId) -> Nest {
        let mut builder = NestBuilder::new(self.axes.clone());
        let copies = self.copied(&mut builder, &unchanged, |_, _, _| None);
        for (number, (id, op, term)) in self.each_scan().into_iter().enumerate() {
            builder.label = self.values[id].name.clone();
            let total = builder.reduce(op, copies[term]);
            builder.store(scratch(number), start + self.flat_position(self.outer_axes()), total);
        }
        builder.finish()
    }

    /// The nest whose scans go on from a value for each row.
    fn with_carries(&self, scratch: impl Fn(usize) -> ArgId) -> Nest {
        let scans = self.each_scan();
        self.rebuilt(|builder, id, copies| {
            let number = scans.iter().position(|&(scan, ..)| scan == id)?;
            let dtype = self.values[id].dtype;
            let within = builder.copy(&self.values[id], copies, &unchanged);
            let before = builder.load(scratch(number), self.flat_position(self.outer_axes()), dtype);
            Some(builder.binary(scans[number].1.combiner(dtype), before, within))
        })
    }
}
