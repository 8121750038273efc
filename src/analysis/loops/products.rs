//! Sees matrix products in a nest: sums over its row of one load times another, and the axes that play each part.

use super::*;

/// A flat nest all of whose reductions are matrix products of one shape.
#[derive(Clone, Debug)]
pub(crate) struct Products {
    /// The axes along which both factors, or neither, move in step. Like the next two, outermost first.
    pub batch: Vec<usize>,
    /// Only the left factors move along these, as along one axis. There may be none.
    pub rows: Vec<usize>,
    /// The same for the right factors. There is at least one.
    pub columns: Vec<usize>,
    /// The axis that is summed over.
    pub depth: usize,
    pub dtype: DType,
    pub each: Vec<Product>,
}

#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub sum: ValueId,
    pub left: Factor,
    pub right: Factor,
}

/// A matrix in memory. Its *lines* are the product's rows for a left factor, and its columns for a right one.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    pub arg: ArgId,
    /// Of its first element, over the batch axes.
    pub base: Expr,
    pub order: Order,
    /// From one contiguous run to the next.
    pub pitch: Expr,
}

/// Which way a factor is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    AlongDepth,
    AcrossDepth,
}

/// A load that is multiplied.
pub(super) struct Multiplied {
    arg: ArgId,
    pub dtype: DType,
    pub offset: Expr,
    pub map: Strides,
}

impl Multiplied {
    /// Whether it moves evenly along the axis.
    pub fn walks(&self, axis: usize) -> bool {
        !self.map.strides[axis].is(0) && !self.map.irregular.uses(Var::Axis(axis))
    }
}

impl Factor {
    /// The offset of the element on line `line`, at `depth`, from the matrix's first.
    pub fn offset(&self, line: &Expr, depth: &Expr) -> Expr {
        match self.order {
            Order::AlongDepth => line * &self.pitch + depth,
            Order::AcrossDepth => depth * &self.pitch + line,
        }
    }
}

impl Nest {
    /// Of the two ways to name the sides, it takes the one in which the first store is contiguous along the columns.
    pub fn products(&self) -> Option<Products> {
        let [depth] = self.reduced_axes().iter().collect::<Vec<_>>()[..] else { return None };
        let sums: Vec<ValueId> = self.value_ids().filter(|&id| self.is_reduction(id)).collect();
        let loads = |side: usize| -> Option<Vec<Multiplied>> {
            sums.iter().map(|&sum| self.multiplied(self.factors_of(sum)?[side], depth)).collect()
        };
        let mut lefts = loads(0)?;
        let mut rights = loads(1)?;
        let dtype = lefts.first()?.dtype;
        let is_uniform = lefts.iter().chain(&rights).all(|load| load.dtype == dtype);
        if !is_uniform || self.outline() != Outline::Flat || !self.stores.iter().all(|store| self.stores_rows(store)) {
            return None;
        }

        let mut rows = self.lines_of(&lefts, &rights, depth);
        let mut columns = self.lines_of(&rights, &lefts, depth);
        let stored = self.strides(&self.stores.first()?.offset).strides;
        if columns.is_empty() || rows.last().is_some_and(|&axis| stored[axis].is(1)) {
            std::mem::swap(&mut rows, &mut columns);
            std::mem::swap(&mut lefts, &mut rights);
        }
        columns.first()?;

        let batch: Vec<usize> =
            self.outer_axes().iter().filter(|axis| !rows.contains(axis) && !columns.contains(axis)).collect();
        let product = |((&sum, left), right): ((&ValueId, &Multiplied), &Multiplied)| Product {
            sum,
            left: self.factor(left, &rows, depth),
            right: self.factor(right, &columns, depth),
        };
        let each = sums.iter().zip(&lefts).zip(&rights).map(product).collect();
        Some(Products { batch, rows, columns, depth, dtype, each })
    }

    /// The term of a plain sum.
    pub(super) fn summed(&self, sum: ValueId) -> Option<ValueId> {
        let ValueOp::Reduce { reducer, term, .. } = self.values[sum].op else { return None };
        (reducer == Reducer::Plain(ReduceOp::Sum)).then_some(term)
    }

    pub fn factors_of(&self, sum: ValueId) -> Option<[ValueId; 2]> {
        let ValueOp::Binary(BinaryOp::Mul, left, right) = self.values[self.summed(sum)?].op else { return None };
        Some([left, right])
    }

    /// The factor as a load that walks `depth` evenly.
    pub(super) fn multiplied(&self, factor: ValueId, depth: usize) -> Option<Multiplied> {
        let (arg, offset) = self.plain_load(factor)?;
        let dtype = self.values[self.unwidened(factor)].dtype;
        let load = Multiplied { arg, dtype, offset: offset.clone(), map: self.strides(offset) };
        load.walks(depth).then_some(load)
    }

    /// The tensor and the offset, if the value is a load that needs no guard and no other value, perhaps widened.
    pub fn plain_load(&self, id: ValueId) -> Option<(ArgId, &Expr)> {
        let op = &self.values[self.unwidened(id)].op;
        let ValueOp::Load { arg, offset, guards } = op else { return None };
        (guards.is_empty() && op.operands().is_empty()).then_some((*arg, offset))
    }

    /// The value from before a cast that a matrix unit does itself.
    pub fn unwidened(&self, id: ValueId) -> ValueId {
        let ValueOp::Cast(source) = self.values[id].op else { return id };
        match (self.values[source].dtype, self.values[id].dtype) {
            (DType::F16 | DType::BF16, DType::F32) | (DType::I8, DType::I32) => source,
            _ => id,
        }
    }

    /// The longest run of axes that `own` loads walk as one, and `others` not at all.
    pub(super) fn lines_of(&self, own: &[Multiplied], others: &[Multiplied], depth: usize) -> Vec<usize> {
        let is_own = |&axis: &usize| {
            own.iter().all(|load| load.walks(axis)) && !others.iter().any(|load| load.offset.uses(Var::Axis(axis)))
        };
        let candidates: Vec<usize> = self.outer_axes().iter().filter(is_own).collect();
        let makes_matrices =
            |&&axis: &&usize| own.iter().all(|load| load.map.strides[depth].is(1) || load.map.strides[axis].is(1));
        let mut lines: Vec<usize> = candidates.iter().rfind(makes_matrices).copied().into_iter().collect();
        while let Some(&inner) = lines.first() {
            let follows = |&&axis: &&usize| {
                let span = |load: &Multiplied| &load.map.strides[inner] * &self.axes[inner].extent;
                !lines.contains(&axis) && own.iter().all(|load| load.map.strides[axis] == span(load))
            };
            let Some(&outer) = candidates.iter().find(follows) else { break };
            lines.insert(0, outer);
        }
        lines
    }

    pub(super) fn factor(&self, load: &Multiplied, lines: &[usize], depth: usize) -> Factor {
        let strides = &load.map.strides;
        let walked = lines.iter().chain([&depth]).map(|&axis| &strides[axis] * self.axis_var(axis));
        let base = &load.offset - Expr::sum(walked);
        let (order, pitch) = match strides[depth].is(1) {
            true => (Order::AlongDepth, lines.last().map_or(Expr::ZERO, |&axis| strides[axis].clone())),
            false => (Order::AcrossDepth, strides[depth].clone()),
        };
        Factor { arg: load.arg, base, order, pitch }
    }
}
