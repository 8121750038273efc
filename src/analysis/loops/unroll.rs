//! Turns a short reduction into plain arithmetic, which vectorises along with what surrounds it.

use super::*;

/// The longest loop that is unrolled.
pub(crate) const LONGEST_UNROLLED: i64 = 9;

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

    /// The nest with each reduction over a loop of fixed length written out term by term.
    fn unrolled(&self, which: LoopId) -> Nest {
        let length = self.unrolled_length(which).expect("only loops of a few positions are unrolled");
        let variation = self.variation();
        let axes = self.axes_of_loop(which);
        let mut builder = NestBuilder::new(self.axes.clone());
        let copies = self.copied(&mut builder, &unchanged, |builder, id, copies| {
            let value = &self.values[id];
            let ValueOp::Reduce { reducer: Reducer::Plain(op), term, over } = value.op else { return None };
            if over != which {
                return None;
            }
            let in_loop = self.reached([term], |other| !variation[other].meets(axes));
            let term_at = |builder: &mut NestBuilder, position: i64| {
                let mut copies = copies.to_vec();
                for other in id.earlier().filter(|&other| in_loop[other] && variation[other].meets(axes)) {
                    let fixed = |atom: &Atom| self.coordinate_at(atom, axes, position).or_else(|| unchanged(atom));
                    copies[other] = builder.copy(&self.values[other], &copies, &fixed);
                }
                copies[term]
            };
            let mut result = term_at(builder, 0);
            for position in 1..length {
                let term = term_at(builder, position);
                builder.label = value.name.clone();
                result = builder.binary(op.combiner(value.dtype), result, term);
            }
            // A sum starts from +0, so it is never -0.
            if value.is_float_sum() {
                let zero = builder.constant(Scalar::from_int(value.dtype, 0));
                result = builder.binary(BinaryOp::Add, result, zero);
            }
            Some(result)
        });
        for store in &self.stores {
            builder.copy_store(store, &copies, &unchanged);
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
