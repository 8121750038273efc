//! Turns a short reduction into plain arithmetic, which vectorises along with what surrounds it.

use super::*;

/// The longest loop that is unrolled.
pub(crate) const LONGEST_UNROLLED: i64 = 9;

/// Where a reduction goes on over some axes after others have been written out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grouping {
    /// The terms are combined, and their total is reduced.
    TermsFirst,
    /// Each term is reduced by itself, and the results are combined.
    ReductionsFirst,
}

impl Nest {
    /// Whether this is a further loop that only reduces, and over so few positions that it needs no skeleton.
    pub fn is_short_loop(&self, which: LoopId) -> bool {
        let only_reduces = self.stores.iter().all(|store| self.loop_of_store(store) != Some(which));
        which != LoopId::ROW && which != LoopId::OUTER && self.unrolled_length(which).is_some() && only_reduces
    }

    /// The same nest with every [short loop](Nest::is_short_loop) unrolled.
    pub fn without_short_loops(&self) -> Nest {
        let mut short = self.inner_loops();
        short.retain(|&which| self.is_short_loop(which));
        if short.is_empty() {
            return self.clone();
        }
        // Later loops lie inside earlier ones, and are cheaper to copy once they are arithmetic.
        let unrolled = short.into_iter().rev().fold(self.clone(), |nest, which| nest.unrolled(which));
        unrolled.clone().normalised().unwrap_or(unrolled)
    }

    fn unrolled_length(&self, which: LoopId) -> Option<i64> {
        let length = self.positions(self.axes_of_loop(which)).as_const()?;
        (1..=LONGEST_UNROLLED).contains(&length).then_some(length)
    }

    /// A flat nest without scans, whose rows have a fixed length, with all the work on a row written out.
    pub fn without_rows(&self) -> Nest {
        self.written_out(self.reduced_axes(), Grouping::TermsFirst)
    }

    /// The same for some `axes` of the row. If others remain, nothing may be stored along it.
    pub fn written_out(&self, axes: AxisSet, grouping: Grouping) -> Nest {
        let remaining: Vec<usize> = (self.all_axes() & !axes).iter().collect();
        self.unrolled_along(LoopId::ROW, axes, grouping).over_some(&remaining, |axis| self.axes[axis].kind)
    }

    /// The flat nest whose row is loop `kept`, with the other loops written out. `None` if one of those is longer than
    /// `longest`, or has more than plain reductions.
    pub fn with_only(&self, kept: LoopId, longest: i64) -> Option<Nest> {
        let can_stay = |value: &Value| match value.op {
            ValueOp::Reduce { reducer, over, .. } => over == kept || matches!(reducer, Reducer::Plain(_)),
            _ => true,
        };
        self.values.iter().all(can_stay).then_some(())?;
        let mut nest = self.clone();
        for which in self.inner_loops().into_iter().rev().filter(|&which| which != kept) {
            self.positions(self.axes_of_loop(which)).as_const().filter(|length| (1..=longest).contains(length))?;
            nest = nest.unrolled(which);
        }
        Some(nest.along_one_loop(kept, AxisKind::ROW))
    }

    fn unrolled(&self, which: LoopId) -> Nest {
        self.unrolled_along(which, self.axes_of_loop(which), Grouping::TermsFirst)
    }

    /// The nest with the reductions and stores of a loop written out along some `axes` of fixed length.
    fn unrolled_along(&self, which: LoopId, axes: AxisSet, grouping: Grouping) -> Nest {
        let variation = self.variation();
        let length = self.positions(axes).as_const().expect("only loops of a fixed length are unrolled");
        let remaining = (axes != self.axes_of_loop(which)).then_some(grouping);
        let fixed_at =
            |position: i64| move |atom: &Atom| self.coordinate_at(atom, axes, position).or_else(|| unchanged(atom));
        // `copies`, with what the value needs inside the loop worked out at one position.
        let copies_at = |builder: &mut NestBuilder, value: ValueId, copies: &[ValueId], position: i64| {
            let in_loop = self.reached([value], |other| !variation[other].meets(axes));
            let mut copies = copies.to_vec();
            for other in self.value_ids().filter(|&other| in_loop[other] && variation[other].meets(axes)) {
                copies[other] = builder.copy(&self.values[other], &copies, &fixed_at(position));
            }
            copies
        };
        let mut builder = NestBuilder::new(self.axes.clone());
        let copies = self.copied(&mut builder, &unchanged, |builder, id, copies| {
            let value = &self.values[id];
            let ValueOp::Reduce { reducer: Reducer::Plain(op), term, over } = value.op else { return None };
            if over != which {
                return None;
            }
            let term_at = |builder: &mut NestBuilder, position: i64| {
                let term = copies_at(builder, term, copies, position)[term];
                builder.label = value.name.clone();
                if remaining == Some(Grouping::ReductionsFirst) { builder.reduce_over(over, op, term) } else { term }
            };
            let mut result = term_at(builder, 0);
            for position in 1..length {
                let term = term_at(builder, position);
                result = builder.binary(op.combiner(value.dtype), result, term);
            }
            if remaining == Some(Grouping::TermsFirst) {
                return Some(builder.reduce_over(over, op, result));
            }
            // A sum starts from +0, so it is never -0.
            if remaining.is_none() && value.is_float_sum() {
                let zero = builder.constant(Scalar::from_int(value.dtype, 0));
                result = builder.binary(BinaryOp::Add, result, zero);
            }
            Some(result)
        });
        for store in &self.stores {
            if self.loop_of_store(store) != Some(which) {
                builder.copy_store(store, &copies, &unchanged);
                continue;
            }
            for position in 0..length {
                let copies = copies_at(&mut builder, store.value, &copies, position);
                builder.copy_store(store, &copies, &fixed_at(position));
            }
        }
        builder.finish()
    }

    /// If `atom` is one of `axes`, its value at this row-major position over them.
    fn coordinate_at(&self, atom: &Atom, axes: AxisSet, position: i64) -> Option<Expr> {
        let Atom::Var(Var::Axis(axis), extent) = atom else { return None };
        let inside = self.positions(axes & AxisSet::after(*axis));
        axes.has(*axis).then(|| Expr::from(position).floor_div(inside).modulo(extent))
    }
}
