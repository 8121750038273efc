//! The running results of rows that pass through UB in chunks. Each chunk is reduced by itself and then merged in.

use super::builder::PlaneBuilder;
use super::pairs::Pair;
use super::values::{PlaneLowering, PlaneValue};
use super::*;
use crate::analysis::ascend::arithmetic::Arithmetic;
use crate::analysis::loops::{AxisKind, LONGEST_RUN, Reducer, ValueId, ValueOp};

/// The planes of one reduction, each with a cell for every row of the tile.
#[derive(Clone)]
pub(super) struct RunningPlanes {
    result: Reg,
    /// The upper word of a 64-bit result.
    high: Option<Reg>,
    /// For a deviation: the terms so far.
    count: Option<Reg>,
    /// For a float sum over many chunks: what rounding has dropped from `result`.
    lost: Option<Reg>,
    /// For a plain reduction: its value before the current chunk, and over that chunk alone.
    parts: Option<(Operand, Operand)>,
}

impl PlaneLowering<'_> {
    /// Makes the running results, and gives them their starting values.
    pub fn start_rows(&mut self) {
        let nest = &self.subject.nest;
        let shape = self.b.shape_over(!nest.reduced_axes());
        let has_many_chunks = self.may_have_many_chunks();
        for (id, value) in nest.numbered_values() {
            let reducer = match value.op {
                ValueOp::Reduce { reducer, .. } => reducer,
                ValueOp::Scan(op, _) => Reducer::Plain(op),
                _ => continue,
            };
            let mut cell = |role: &str| {
                self.b.label = format!("{}_{role}", value.name.0).into();
                let dtype = if value.dtype.is_float() { DType::F32 } else { DType::I32 };
                self.b.plane(dtype, shape, Packing::Dense, PlaneHome::Running)
            };
            let running = RunningPlanes {
                result: cell("so_far"),
                high: (value.dtype.bytes() == 8).then(|| cell("high")),
                count: matches!(reducer, Reducer::Deviation { .. }).then(|| cell("count")),
                lost: (has_many_chunks && value.is_float_sum()).then(|| cell("lost")),
                parts: None,
            };
            let op = if let Reducer::Plain(op) = reducer { op } else { ReduceOp::Sum };
            self.keep(&running, PlaneValue::literal(op.start(value.dtype)));
            self.updates.extend(running.count.iter().chain(&running.lost).map(|&cell| (cell, 0.0.into())));
            self.running[id] = Some(running);
        }
    }

    /// Only the smallest tile is known here, so this may say yes of a tiling with few.
    fn may_have_many_chunks(&self) -> bool {
        let nest = &self.subject.nest;
        let chunks = |axis: usize| match self.recipe.frame.whole.has(axis) {
            true => Expr::ONE,
            false => self.subject.extent(axis).clone(),
        };
        let chunks = nest.reduced_axes().iter().fold(Expr::ONE, |product, axis| product * chunks(axis));
        !chunks.never_exceeds(&(nest.positions(nest.axes_of_kind(AxisKind::Part)) * LONGEST_RUN))
    }

    fn running(&self, id: ValueId) -> RunningPlanes {
        self.running[id].clone().expect("each reduction of a chunked nest has a running result")
    }

    fn keep(&mut self, running: &RunningPlanes, value: PlaneValue) {
        let word = match value.word() {
            Operand::Literal(truth) if truth.dtype == DType::Bool => (truth.bits as i32).into(),
            Operand::Reg(mask) if mask.dtype == DType::Bool => self.b.select(mask, 1, 0).into(),
            word => word,
        };
        self.updates.push((running.result, word));
        if let (Some(high), PlaneValue::Pair(pair)) = (running.high, value) {
            self.updates.push((high, pair.high));
        }
    }

    fn kept(&mut self, running: &RunningPlanes, dtype: DType) -> PlaneValue {
        match running.high {
            Some(high) => Pair::new(running.result, high).into(),
            None if dtype == DType::Bool => self.b.compare(CompareOp::Eq, running.result, 1).into(),
            None => running.result.into(),
        }
    }

    /// Reduction `id` over the chunks before the current one.
    pub fn result_so_far(&mut self, id: ValueId) -> PlaneValue {
        let running = self.running(id);
        let Some(lost) = running.lost else { return self.kept(&running, self.subject.nest.values[id].dtype) };
        // Once a sum is infinite, what it has lost is NaN.
        let size = self.b.unary(Unary::Abs, lost);
        let is_finite = self.b.compare(CompareOp::Lt, size, f32::INFINITY);
        let whole = self.b.add(running.result, lost);
        self.b.select(is_finite, whole, running.result).into()
    }

    /// Merges one chunk into reduction `id`, and gives the new result.
    pub fn update(&mut self, id: ValueId, reducer: Reducer, term: ValueId) -> PlaneValue {
        let nest = &self.subject.nest;
        let dtype = nest.values[id].dtype;
        let running = self.running(id);
        let term = self.value(term);
        let mut before = self.kept(&running, dtype);
        let mut lost = running.lost;
        let (op, chunk) = match reducer {
            Reducer::Plain(op) => {
                let chunk = self.b.reduce(op, &term, dtype, nest.reduced_axes());
                let parts = Some((self.result_so_far(id).word(), chunk.word()));
                self.running[id] = Some(RunningPlanes { parts, ..running.clone() });
                (op, chunk)
            }
            Reducer::ExpSum { max } => {
                let (max_before, _) = self.parts(max);
                let max = self.value(max).word();
                let is_hollow = self.b.compare(CompareOp::Eq, &max, f32::NEG_INFINITY);
                let shift = self.b.select(is_hollow, 0.0, max);
                let decay = self.b.exp_of_difference(max_before, shift);
                before = self.b.mul(before.word(), decay).into();
                lost = lost.map(|lost| self.b.mul(lost, decay));
                let terms = self.b.exp_of_difference(term.word(), shift);
                (ReduceOp::Sum, self.b.fold(ReduceOp::Sum, terms, nest.reduced_axes()).into())
            }
            Reducer::Place { .. } | Reducer::Ranked { .. } => unreachable!("places and ranks never pass in chunks"),
            Reducer::Deviation { sum } => (ReduceOp::Sum, self.added_deviation(term.word(), sum, &running).into()),
        };
        let after = self.b.combine(op.combiner(dtype), &before, &chunk, dtype);
        self.keep(&running, after.clone());
        if let Some((cell, lost)) = running.lost.zip(lost) {
            let added = self.b.sub(after.word(), before.word());
            let dropped = self.b.sub(chunk.word(), added);
            let lost = self.b.add(lost, dropped);
            self.updates.push((cell, lost.into()));
        }
        after
    }

    fn parts(&self, id: ValueId) -> (Operand, Operand) {
        self.running(id).parts.expect("a running reduction follows the plain one that it leans on")
    }

    /// The update of Chan, Golub and LeVeque: the chunk's own deviation, and its mean's distance from the earlier one.
    fn added_deviation(&mut self, term: Operand, sum: ValueId, running: &RunningPlanes) -> Reg {
        let reduced = self.subject.nest.reduced_axes();
        let count_before = running.count.expect("a deviation keeps its count");
        let (sum_before, sum_chunk) = self.parts(sum);
        let length = reduced.iter().fold(Expr::ONE, |product, axis| product * self.length(axis));
        let b = &mut self.b;
        let count_chunk = b.convert(length, DType::F32);
        let count = b.add(count_before, count_chunk);
        self.updates.push((count_before, count.into()));

        let mean_chunk = b.binary(Binary::Div, sum_chunk, count_chunk);
        let distances = b.sub(term, mean_chunk);
        let squares = b.mul(distances, distances);
        let within = b.fold(ReduceOp::Sum, squares, reduced);

        let divisor = b.binary(Binary::Max, count_before, 1.0);
        let mean_before = b.binary(Binary::Div, sum_before, divisor);
        let distance = b.sub(mean_chunk, mean_before);
        let pairs = b.mul(count_before, count_chunk);
        let weight = b.binary(Binary::Div, pairs, count);
        let weighted = b.mul(distance, weight);
        let between = b.mul(weighted, distance);
        b.add(within, between)
    }
}

impl PlaneBuilder {
    fn exp_of_difference(&mut self, a: Operand, b: Reg) -> Reg {
        let difference = self.sub(a, b);
        self.unary(Unary::Exp, difference)
    }
}
