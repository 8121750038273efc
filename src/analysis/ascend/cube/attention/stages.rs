//! The nests of the vector cores' boxes. They are cut out of the one loop tree, so they keep whatever it does to the
//! scores, to the weights and to the result.

use super::{AttentionShape, Kept, Scratch};
use crate::analysis::ascend::cube::boxes::{Corner, compared_in_lanes};
use crate::analysis::loops::{
    Attention, Axis, AxisKind, Guard, Label, Nest, NestBuilder, ValueId, ValueOp, WeightingKind,
};
use crate::graph::{BinaryOp, DType, Expr, ReduceOp, UnaryOp};

/// What the device defines for a box, beside its coordinates.
pub(crate) mod symbols {
    /// The number of the box's first row in the scratch tensors that change from step to step, and from tile to tile.
    pub(crate) const STEP_ROW: &str = "step_row";
    pub(crate) const TILE_ROW: &str = "tile_row";
    /// 0 in a tile's first step, and 1 in the others.
    pub(crate) const IS_LATER: &str = "is_later";
    /// In how many parts the keys were shared out.
    pub(crate) const PARTS: &str = "parts_merged";
}

pub(super) struct Stages<'a> {
    pub nest: &'a Nest,
    pub attention: &'a Attention,
    pub shape: &'a AttentionShape,
    pub scratch: &'a Scratch,
}

/// A box's nest under construction.
struct Stage<'a> {
    builder: NestBuilder,
    corner: Corner,
    scratch: &'a Scratch,
    row: Expr,
    column: Expr,
}

impl Stages<'_> {
    /// From a chunk of scores to its weights, and the running maximum and total.
    pub fn softmax(&self, is_the_only_chunk: bool) -> Nest {
        let Attention { scores, logit, max, exp, total, weighting, .. } = self.attention;
        let keys = self.shape.keys.as_const().map_or(self.shape.chunk, |keys| keys.min(self.shape.chunk));
        let mut stage = self.stage(self.attention.keys, Axis { extent: keys.into(), kind: AxisKind::ROW });
        let weights = weighting.last().map_or(*exp, |step| step.value);
        let for_each_key = weighting.iter().filter(|step| step.kind == WeightingKind::ForEachKey);
        let needed =
            self.nest.reached(for_each_key.map(|step| step.value).chain([*logit]), |id| id == *exp || id == scores.sum);

        let score = stage.load(Kept::Scores, symbols::STEP_ROW, 0.into());
        let [old_max, old_total] = [(Kept::Max, f64::NEG_INFINITY), (Kept::Total, 0.0)]
            .map(|(kept, start)| (!is_the_only_chunk).then(|| stage.carried(kept, start)));
        let Stage { builder, corner, .. } = &mut stage;
        let copies = self.nest.copied(builder, &|atom| corner.position(atom), |builder, id, copies| {
            let step = weighting.iter().find(|step| step.value == id);
            match step.map(|step| step.kind) {
                _ if id == scores.sum => Some(score),
                _ if id == *max => {
                    let of_chunk = builder.reduce(ReduceOp::Max, copies[*logit]);
                    Some(old_max.map_or(of_chunk, |old| builder.binary(BinaryOp::Max, old, of_chunk)))
                }
                _ if id == *exp => Some(exp_below(builder, copies[*logit], copies[*max])),
                Some(WeightingKind::Rounding | WeightingKind::ForTheRow) => step.map(|step| copies[step.of]),
                Some(WeightingKind::ForEachKey) => Some(widely(builder, self.nest, id, copies)),
                None if !needed[id] || self.is_only_for_the_row(id) => Some(ValueId::UNUSED),
                None => compared_in_lanes(builder, self.nest, id, corner),
            }
        });

        let builder = &mut stage.builder;
        builder.label = self.nest.values[*total].name.clone();
        let mut sum = builder.reduce(ReduceOp::Sum, copies[*exp]);
        let rounded = builder.cast(copies[weights], self.shape.dtype);
        if let Some((old_max, old_total)) = old_max.zip(old_total) {
            builder.label = Label("decay".into());
            let decay = exp_below(builder, old_max, copies[*max]);
            let kept = builder.binary(BinaryOp::Mul, old_total, decay);
            sum = builder.binary(BinaryOp::Add, kept, sum);
            stage.store(Kept::Decay, symbols::STEP_ROW, decay);
        }
        stage.store(Kept::Weights, symbols::STEP_ROW, rounded);
        stage.store(Kept::Max, symbols::TILE_ROW, copies[*max]);
        stage.store(Kept::Total, symbols::TILE_ROW, sum);
        stage.builder.finish()
    }

    /// Whether the value needs the softmax's maximum, which only the steps of the weighting may do in a chunk.
    fn is_only_for_the_row(&self, id: ValueId) -> bool {
        self.nest.reached([id], |_| false)[self.attention.max]
    }

    pub fn update(&self) -> Nest {
        let mut stage = self.along_the_values();
        let result = stage.load(Kept::Result, symbols::TILE_ROW, 0.into());
        let decay = stage.load(Kept::Decay, symbols::STEP_ROW, 0.into());
        let partial = stage.load(Kept::Partial, symbols::STEP_ROW, 0.into());
        let kept = stage.builder.binary(BinaryOp::Mul, result, decay);
        let updated = stage.builder.binary(BinaryOp::Add, kept, partial);
        stage.store(Kept::Result, symbols::TILE_ROW, updated);
        stage.builder.finish()
    }

    /// From the running result to the nest's stores. With `most_parts`, from the results of all parts.
    pub fn finish(&self, most_parts: Option<i64>) -> Nest {
        let Attention { max, exp, total, weighting, result, .. } = self.attention;
        let mut stage = self.along_the_values();
        let [sum, row_max, row_total] = match most_parts {
            None => [Kept::Result, Kept::Max, Kept::Total].map(|kept| stage.load(kept, symbols::TILE_ROW, 0.into())),
            Some(parts) => stage.merged(parts),
        };
        let has_keys = most_parts.map(|_| stage.is_below(0, symbols::PARTS));
        let Stage { builder, corner, .. } = &mut stage;
        // The graph's own total is NaN where the maximum is infinite.
        let nan_or_zero = builder.binary(BinaryOp::Sub, row_max, row_max);
        let row_total = builder.binary(BinaryOp::Add, row_total, nan_or_zero);

        // A weight of 1 stands for the row's, in conditions that ask whether they are NaN.
        let for_the_row = || weighting.iter().filter(|step| step.kind == WeightingKind::ForTheRow);
        let beside = for_the_row()
            .flat_map(|step| self.nest.values[step.value].op.operands().into_iter().filter(|&id| id != step.of));
        let stored = self.nest.stores.iter().map(|store| store.value);
        let needed = self.nest.reached(beside.chain(stored), |id| id == *exp || self.nest.is_reduction(id));
        let copies = self.nest.copied(builder, &|atom| corner.position(atom), |builder, id, copies| match () {
            () if id == *max => Some(row_max),
            () if id == *total => Some(row_total),
            () if id == *exp => Some(builder.float(1.0)),
            () if id == *result => {
                let weighted = for_the_row().fold(sum, |sum, step| {
                    let mut operands = copies.to_vec();
                    operands[step.of] = sum;
                    widely(builder, self.nest, step.value, &operands)
                });
                let nothing = builder.float(0.0);
                Some(has_keys.map_or(weighted, |has_keys| builder.select(has_keys, weighted, nothing)))
            }
            () if !needed[id] => Some(ValueId::UNUSED),
            () => compared_in_lanes(builder, self.nest, id, corner),
        });
        for store in &self.nest.stores {
            builder.store(
                store.arg,
                store.offset.replace(&|atom| corner.position(atom)).recombined(),
                copies[store.value],
            );
        }
        stage.builder.finish()
    }

    fn along_the_values(&self) -> Stage<'_> {
        self.stage(self.attention.columns, Axis { extent: self.shape.columns.into(), kind: AxisKind::Kept })
    }

    /// A box of one vector core's rows, with `lanes` standing for axis `along` of the whole nest.
    fn stage(&self, along: usize, lanes: Axis) -> Stage<'_> {
        let rows = self.attention.rows.last().map(|&row| (row, self.shape.most_rows / 2));
        let (builder, corner) = Corner::of(self.nest, rows, along, lanes);
        let last = builder.nest.axes.len() - 1;
        let row = if last > 0 { builder.nest.axis_var(0) } else { Expr::ZERO };
        Stage { column: builder.nest.axis_var(last), row, builder, corner, scratch: self.scratch }
    }
}

impl Stage<'_> {
    fn offset(&self, kept: Kept, first_row: &str, rows_on: Expr) -> Expr {
        let row = Expr::symbol(first_row) + rows_on + &self.row;
        match kept {
            Kept::Decay | Kept::Max | Kept::Total => row,
            _ => row * self.scratch.pitch(kept) + &self.column,
        }
    }

    fn load(&mut self, kept: Kept, first_row: &str, rows_on: Expr) -> ValueId {
        self.builder.label = self.scratch.tensors[kept as usize].name.clone();
        self.builder.load(self.scratch.arg(kept), self.offset(kept, first_row, rows_on), DType::F32)
    }

    fn store(&mut self, kept: Kept, first_row: &str, value: ValueId) {
        self.builder.store(self.scratch.arg(kept), self.offset(kept, first_row, 0.into()), value);
    }

    /// What the tile's earlier steps left, or `start` in its first.
    fn carried(&mut self, kept: Kept, start: f64) -> ValueId {
        let left = self.load(kept, symbols::TILE_ROW, 0.into());
        let is_later = self.is_below(0, symbols::IS_LATER);
        let start = self.builder.float(start);
        self.builder.select(is_later, left, start)
    }

    fn is_below(&mut self, number: i64, symbol: &str) -> ValueId {
        self.builder
            .add(ValueOp::Inside(Guard { coordinate: number.into(), extent: Expr::symbol(symbol) }), DType::Bool)
    }

    /// The result, the maximum and the total over the parts, which consecutive cores left in their first slots.
    fn merged(&mut self, most_parts: i64) -> [ValueId; 3] {
        let last = Expr::symbol(symbols::PARTS).at_least(1) - 1;
        // A part that does not exist reads the last again, and counts for nothing.
        let of_part = |part: i64| {
            let rows_on = self.scratch.first_row(&last.at_most(part), &Expr::ZERO);
            [Kept::Result, Kept::Max, Kept::Total].map(|kept| self.load(kept, symbols::TILE_ROW, rows_on.clone()))
        };
        let parts: Vec<[ValueId; 3]> = (0..most_parts).map(of_part).collect();
        let max = parts[1..].iter().fold(parts[0][1], |max, part| self.builder.binary(BinaryOp::Max, max, part[1]));
        let zero = self.builder.float(0.0);
        let mut sums = [zero; 2];
        for (number, [result, own_max, total]) in (0..).zip(parts) {
            let exists = self.is_below(number, symbols::PARTS);
            let share = exp_below(&mut self.builder, own_max, max);
            let share = self.builder.select(exists, share, zero);
            for (sum, term) in sums.iter_mut().zip([result, total]) {
                let term = self.builder.binary(BinaryOp::Mul, term, share);
                *sum = if number == 0 { term } else { self.builder.binary(BinaryOp::Add, *sum, term) };
            }
        }
        [sums[0], max, sums[1]]
    }
}

/// `exp(value - max)`, which is 0 where both are minus infinity: a row's later keys may not be masked.
fn exp_below(builder: &mut NestBuilder, value: ValueId, max: ValueId) -> ValueId {
    let lowest = builder.float(f32::MIN.into());
    let finite = builder.binary(BinaryOp::Max, max, lowest);
    let distance = builder.binary(BinaryOp::Sub, value, finite);
    builder.unary(UnaryOp::Exp, distance)
}

/// A step of the weighting on f32, whatever the graph had rounded it to.
fn widely(builder: &mut NestBuilder, nest: &Nest, step: ValueId, copies: &[ValueId]) -> ValueId {
    let or_zero = |builder: &mut NestBuilder, id: ValueId| match nest.values[id].op {
        ValueOp::Const(_) => builder.float(0.0),
        _ => copies[id],
    };
    match nest.values[step].op {
        ValueOp::Select(condition, a, b) => {
            let [a, b] = [a, b].map(|branch| or_zero(builder, branch));
            builder.select(copies[condition], a, b)
        }
        ValueOp::Binary(op, a, b) => builder.binary(op, copies[a], copies[b]),
        _ => unreachable!("a step that is no cast selects, multiplies or divides"),
    }
}
