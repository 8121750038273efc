//! The running results of rows that pass through UB in chunks. Each chunk is an ordinary sweep that also updates them.

use super::ir::{Entry, Memory, PipeStep};
use super::tile::{Local, Tile};
use crate::analysis::ascend::planes::Task;
use crate::analysis::loops::{Guard, Reducer, ValueId, ValueOp};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, ReduceOp, Scalar, UnaryOp};
use crate::schedule::Failure;

/// The buffers of one reduction, each with a cell for every row of the tile.
#[derive(Clone)]
pub(super) struct Running {
    pub result: Memory,
    /// For a deviation: the terms so far.
    pub count: Option<Memory>,
    /// For a float sum over many chunks: what rounding has dropped from `result`.
    pub lost: Option<Memory>,
}

/// A plain reduction before the current chunk, and over that chunk alone.
#[derive(Clone, Copy)]
pub(super) struct Update {
    before: ValueId,
    chunk: ValueId,
}

impl Tile<'_> {
    /// Gives the running results their starting values.
    pub fn start_rows(&self, entry: &mut Entry) -> Result<Option<PipeStep>, Failure> {
        let purpose = "Starts the running results of a tile's rows.".to_owned();
        if self.has_planes() {
            return Ok(self.on_planes(Task::Start, "Start", purpose, entry));
        }
        let nest = &self.subject.nest;
        let mut local = self.local(!nest.reduced_axes(), false);
        for (value, running) in nest.values.iter().zip(&self.state) {
            let Some(running) = running else { continue };
            local.builder.label = value.name.clone();
            let op = match value.op {
                ValueOp::Reduce { reducer: Reducer::Plain(op), .. } | ValueOp::Scan(op, _) => op,
                _ => ReduceOp::Sum,
            };
            let start = local.builder.constant(op.start(value.dtype));
            self.store_cell(&running.result, start, &mut local);
            for buffer in running.count.iter().chain(&running.lost) {
                let zero = local.builder.constant(Scalar::from_int(buffer.dtype, 0));
                self.store_cell(buffer, zero, &mut local);
            }
        }
        self.run("Start", purpose, local, entry).map(Some)
    }

    /// Reduction `id` over the chunks before the current one.
    pub fn result_so_far(&self, id: ValueId, local: &mut Local) -> Option<ValueId> {
        let running = self.state[id].as_ref()?;
        let result = self.load_cell(&running.result, local);
        let Some(lost) = &running.lost else { return Some(result) };
        let lost = self.load_cell(lost, local);
        let b = &mut local.builder;
        // Once a sum is infinite, what it has lost is NaN.
        let size = b.unary(UnaryOp::Abs, lost);
        let infinity = b.float(f64::INFINITY);
        let is_finite = b.compare(CompareOp::Lt, size, infinity);
        let whole = b.binary(BinaryOp::Add, result, lost);
        Some(b.select(is_finite, whole, result))
    }

    /// Merges one chunk into reduction `id`, and gives the new result.
    pub fn update(
        &self,
        id: ValueId,
        reducer: Reducer,
        term: ValueId,
        copies: &[ValueId],
        updates: &mut [Option<Update>],
        local: &mut Local,
    ) -> Option<ValueId> {
        let running = self.state[id].as_ref()?;
        let mut before = self.load_cell(&running.result, local);
        let mut lost = running.lost.as_ref().map(|buffer| self.load_cell(buffer, local));
        let (op, chunk) = match reducer {
            Reducer::Plain(op) => {
                let chunk = local.builder.reduce(op, term);
                updates[id] = Some(Update { before: self.result_so_far(id, local)?, chunk });
                (op, chunk)
            }
            Reducer::ExpSum { max } => {
                let b = &mut local.builder;
                let shift = b.exp_shift(copies[max]);
                let terms = b.exp_of_difference(term, shift);
                let decay = b.exp_of_difference(updates[max]?.before, shift);
                before = b.binary(BinaryOp::Mul, before, decay);
                lost = lost.map(|lost| b.binary(BinaryOp::Mul, lost, decay));
                (ReduceOp::Sum, b.reduce(ReduceOp::Sum, terms))
            }
            Reducer::Place { .. } | Reducer::Ranked { .. } => unreachable!("places and ranks never pass in chunks"),
            Reducer::Deviation { sum } => {
                (ReduceOp::Sum, self.added_deviation(term, updates[sum]?, running.count.as_ref()?, local))
            }
        };
        Some(self.merge(running, op, Update { before, chunk }, lost, local))
    }

    /// Scan `id` within one chunk, which goes on from the chunks before it.
    pub fn scan_on(&self, id: ValueId, op: ReduceOp, term: ValueId, local: &mut Local) -> Option<ValueId> {
        let running = self.state[id].as_ref()?;
        let earlier = self.result_so_far(id, local)?;
        let before = self.load_cell(&running.result, local);
        let lost = running.lost.as_ref().map(|buffer| self.load_cell(buffer, local));
        let b = &mut local.builder;
        let dtype = b.dtype(term);
        let within = b.add(ValueOp::Scan(op, term), dtype);
        // The chunk's total is its last result. Lanes cannot fold a product, but they can add that one to nothing.
        let row = b.nest.reduced_axes();
        let from_the_end = b.nest.positions(row) - b.nest.flat_position(row) - 1;
        let is_last = b.add(ValueOp::Inside(Guard { coordinate: from_the_end, extent: Expr::ONE }), DType::Bool);
        let nothing = b.constant(ReduceOp::Sum.neutral(dtype));
        let last = b.select(is_last, within, nothing);
        let chunk = b.reduce(ReduceOp::Sum, last);
        let result = b.binary(op.combiner(dtype), earlier, within);
        self.merge(running, op, Update { before, chunk }, lost, local);
        Some(result)
    }

    /// Stores the running result after a chunk, and gives it.
    fn merge(
        &self,
        running: &Running,
        op: ReduceOp,
        update: Update,
        lost: Option<ValueId>,
        local: &mut Local,
    ) -> ValueId {
        let Update { before, chunk } = update;
        let after = local.builder.binary(op.combiner(running.result.dtype), before, chunk);
        self.store_cell(&running.result, after, local);
        if let Some((buffer, lost)) = running.lost.as_ref().zip(lost) {
            let b = &mut local.builder;
            let added = b.binary(BinaryOp::Sub, after, before);
            let dropped = b.binary(BinaryOp::Sub, chunk, added);
            let lost = b.binary(BinaryOp::Add, lost, dropped);
            self.store_cell(buffer, lost, local);
        }
        after
    }

    /// The update of Chan, Golub and LeVeque: the chunk's own deviation, and its mean's distance from the earlier one.
    fn added_deviation(&self, term: ValueId, sum: Update, counts: &Memory, local: &mut Local) -> ValueId {
        let count_before = self.load_cell(counts, local);
        let b = &mut local.builder;
        let length = b.add(ValueOp::Position(b.nest.positions(b.nest.reduced_axes())), DType::I32);
        let count_chunk = b.cast(length, DType::F32);
        let count = b.binary(BinaryOp::Add, count_before, count_chunk);

        let mean_before = b.mean(sum.before, count_before);
        let mean_chunk = b.mean(sum.chunk, count_chunk);
        let terms = b.squared_difference(term, mean_chunk);
        let within = b.reduce(ReduceOp::Sum, terms);

        let distance = b.binary(BinaryOp::Sub, mean_chunk, mean_before);
        let pairs = b.binary(BinaryOp::Mul, count_before, count_chunk);
        let weight = b.mean(pairs, count);
        let weighted = b.binary(BinaryOp::Mul, distance, weight);
        let between = b.binary(BinaryOp::Mul, weighted, distance);
        let added = b.binary(BinaryOp::Add, within, between);
        self.store_cell(counts, count, local);
        added
    }

    fn load_cell(&self, buffer: &Memory, local: &mut Local) -> ValueId {
        let arg = local.arg(buffer);
        let offset = self.cell_offset(local);
        local.builder.load(arg, offset, buffer.dtype)
    }

    fn store_cell(&self, buffer: &Memory, value: ValueId, local: &mut Local) {
        let arg = local.arg(buffer);
        let offset = self.cell_offset(local);
        local.builder.store(arg, offset, value);
    }

    fn cell_offset(&self, local: &Local) -> Expr {
        let (layout, placed) = self.tiling.state.as_ref().expect("a nest with running results has their layout");
        self.offset_in((layout, placed), local, &[])
    }
}
