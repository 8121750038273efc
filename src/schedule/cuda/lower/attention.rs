//! Lowers attention. The values of a chunk arrive while its scores are made, and the next keys during the rest.

use super::matrix::{below, looped, on_tiles, own_scratch, start_of, unless_merging, unrolled, zeros};
use super::values::Values;
use super::{BLOCK, Context, LANE, OWN_PART, PHASE, SLOT_COUNTER, THREAD, act, index, local};
use crate::analysis::loops::{AxisSet, ValueId, ValueOp, WeightingKind};
use crate::graph::{BinaryOp, CompareOp, DType, Expr, Scalar};
use crate::schedule::cuda::ir::{Formula, LocalType, Loop, MatrixOperation, Online, Operation, Place, Record, Stmt};
use crate::schedule::cuda::matrix::{AttentionTiles, BATCH, COLUMN, LONG_SIDE, ROW, SHORT_SIDE, SUMMED, SharedTile};
use crate::schedule::cuda::{SizeTest, Variant};
use crate::schedule::ir::IndexOp::{Max, Min, Quotient, Remainder};
use crate::schedule::unroll::Unroll;
use crate::target::cuda::WARP;

const AXES: [&str; 5] = ["batch", "row", "column", "key", "depth"];
const FLOAT: LocalType = LocalType::Element(DType::F32);
const STATE: LocalType = LocalType::Own(Record::Online(Online::ExpSum));
/// Under a causal mask this many matrices go together, longest tiles first. Their keys stay in L2.
const MATRICES_IN_GROUP: i64 = 8;
const ELEMENTS_IN_FLIGHT: i64 = 16;

const FIRST_ROW: &str = "first_row";
/// How many of the tile's rows exist.
const TILE_ROWS: &str = "tile_rows";
/// The warp's first row in the tile.
const WARP_ROW: &str = "warp_row";
const FIRST_KEY: &str = "first_key";
const END_KEY: &str = "end_key";
const CHUNK: &str = "chunk";
const SCORES: &str = "scores";
const SUMS: &str = "sums";
const STATES: &str = "states";
/// Where rows of sums wait for the epilogue.
const RESULTS: &str = "results";

struct Lowering<'a> {
    variant: &'a Variant,
    tiles: &'a AttentionTiles,
    context: &'a Context<'a>,
}

pub(super) fn body(variant: &Variant, tiles: &AttentionTiles, context: &Context) -> Vec<Stmt> {
    let lowering = Lowering { variant, tiles, context };
    let mut stmts = lowering.placing();
    stmts.extend(unless_merging(&tiles.split, lowering.summing()));
    stmts.push(lowering.epilogue());
    stmts
}

fn mask(number: usize) -> String {
    format!("mask{number}")
}

fn float(value: f64) -> Formula {
    Formula::Const(Scalar::from_f64(DType::F32, value))
}

impl Lowering<'_> {
    fn softmax(&self) -> Values<'_> {
        let mut values = Values::new(&self.tiles.softmax, self.context, &AXES, AxisSet::only(SUMMED));
        // The graph compares positions in 64 bits, which a mask would do for every score.
        let nest = &self.tiles.softmax.nest;
        for (id, value) in nest.numbered_values() {
            if let (&ValueOp::Compare(op, ..), Some(excess)) = (&value.op, nest.compared_positions(id)) {
                values.known[id] = Some(values.index(&excess).compare(op, 0));
            }
        }
        values
    }

    fn extent(&self, axis: usize) -> &Expr {
        &self.variant.body.nest.axes[axis].extent
    }

    fn size(&self, size: &Expr) -> Formula {
        self.context.sizes.size(size)
    }

    fn threads(&self) -> i64 {
        self.tiles.shape.warps * WARP
    }

    fn is_split(&self) -> bool {
        !self.tiles.split.parts.is(1)
    }

    /// Finds the block's tile.
    fn placing(&self) -> Vec<Stmt> {
        let sizes = &self.context.sizes;
        let rows = self.tiles.shape.rows();
        let tiles = self.extent(ROW).ceil_div(rows);
        let mut stmts = Vec::new();
        let (batch, tile) = if self.tiles.end_of_keys.is_some() && !tiles.is(1) {
            let in_group = &tiles * MATRICES_IN_GROUP;
            stmts.push(index("group", sizes.quotient(local(BLOCK), &in_group) * MATRICES_IN_GROUP));
            stmts.push(index("turn", sizes.remainder(local(BLOCK), &in_group)));
            stmts.push(index(
                "matrices",
                (self.size(self.extent(BATCH)) - local("group")).index(Min, MATRICES_IN_GROUP),
            ));
            let [from_the_end, own] = [Quotient, Remainder].map(|op| local("turn").index(op, local("matrices")));
            (local("group") + own, self.size(&(&tiles - 1)) - from_the_end)
        } else {
            (sizes.quotient(local(BLOCK), &tiles), sizes.remainder(local(BLOCK), &tiles))
        };
        stmts.push(index(AXES[BATCH], batch));
        stmts.push(index(FIRST_ROW, start_of(tile, rows)));
        stmts.push(index(TILE_ROWS, (self.size(self.extent(ROW)) - local(FIRST_ROW)).index(Min, rows)));

        let mut results = Formula::own(Operation::SharedAt(FLOAT), [0.into()]);
        if self.is_split() {
            let in_scratch = own_scratch(&self.tiles.split, FLOAT, self.context);
            results = local(PHASE).compare(CompareOp::Lt, 0).select(results, in_scratch);
        }
        stmts.push(Stmt::constant(RESULTS, LocalType::Pointer(FLOAT.into()), results));
        stmts
    }

    /// Takes the tile through its keys, and leaves its rows of sums.
    fn summing(&self) -> Vec<Stmt> {
        let AttentionTiles { shape, queries, keys, values, split, .. } = self.tiles;
        let element = LocalType::Element(self.tiles.chain.dtype);
        let mut stmts = self.range_of_keys();
        for (name, tile) in [("queries", queries), ("keys", keys), ("values", values)] {
            stmts.push(self.context.shared(name, element.clone(), &tile.shared_byte.into()));
        }
        for (number, (_, tile)) in self.tiles.masks.iter().enumerate() {
            let element = LocalType::Element(self.context.args[tile.arg].dtype);
            stmts.push(self.context.shared(&mask(number), element, &tile.shared_byte.into()));
        }
        stmts.push(index(WARP_ROW, local(THREAD).index(Quotient, WARP) * (shape.height * LONG_SIDE)));
        stmts.push(self.copy("queries", queries, local(FIRST_KEY)));
        stmts.push(self.copy("keys", keys, local(FIRST_KEY)));
        stmts.push(zeros(SUMS, self.sums(shape.columns)));
        let no_keys = Formula::own(Operation::Empty(Online::ExpSum), []);
        let states = Formula::own(Operation::Splat(STATE, 2 * shape.height), [no_keys]);
        stmts.push(Stmt::variable(STATES, STATE.vector(2 * shape.height), Some(states)));
        stmts.push(looped(CHUNK, Expr::symbol(FIRST_KEY), Expr::symbol(END_KEY), shape.chunk.into(), self.chunk()));

        stmts.push(Stmt::Note("The sums take the place of the tiles.".into()));
        stmts.push(act(Operation::AwaitCopies, []));
        let own_part = if self.is_split() { local(OWN_PART) * split.elements } else { 0.into() };
        let first = Place::local(RESULTS).at(own_part + local(WARP_ROW) * shape.result_pitch()).address();
        let rows = local(TILE_ROWS) - local(WARP_ROW);
        stmts.push(on_tiles(MatrixOperation::LeaveRows, [first, local(SUMS), local(STATES), rows]));
        if self.is_split() {
            stmts.push(Stmt::when(local(PHASE).compare(CompareOp::Eq, 0), vec![Stmt::Return]));
        }
        stmts.push(Stmt::Barrier);
        stmts
    }

    fn sums(&self, columns: i64) -> LocalType {
        FLOAT.vector(4).vector(columns / SHORT_SIDE).vector(self.tiles.shape.height)
    }

    /// For the row of this name.
    fn end_of_keys(&self, row: &'static str) -> Option<Formula> {
        let mut values = self.softmax();
        values.axis_names[ROW] = row;
        self.tiles.end_of_keys.as_ref().map(|end| values.index(end))
    }

    fn range_of_keys(&self) -> Vec<Stmt> {
        let mut first = Formula::from(0);
        let mut end = self.size(self.extent(SUMMED));
        if self.is_split() {
            first = local(OWN_PART) * self.size(&self.tiles.share);
            end = end.index(Min, local(FIRST_KEY) + self.size(&self.tiles.share));
        }
        let mut stmts = vec![index(FIRST_KEY, first)];
        if let Some(masked) = self.end_of_keys("last_row") {
            stmts.push(index("last_row", local(FIRST_ROW) + local(TILE_ROWS) - 1));
            end = end.index(Min, masked.index(Max, 0));
        }
        stmts.push(index(END_KEY, end));
        stmts
    }

    /// Starts the copies of a tile, from this key on.
    fn copy(&self, name: &str, tile: &SharedTile, first_key: Formula) -> Stmt {
        let holds = |test: &SizeTest| match test {
            SizeTest::AtMost(low, high) => self.size(low).compare(CompareOp::Le, self.size(high)),
            SizeTest::Multiple(size, of) => self.size(size).index(Remainder, *of).compare(CompareOp::Eq, 0),
        };
        let copies = |width: i64| self.copies(name, tile, width, &first_key);
        match Formula::all(tile.when.iter().map(holds)) {
            condition if condition == Formula::TRUE => copies(tile.width),
            condition => Stmt::If { condition, then: vec![copies(tile.width)], otherwise: vec![copies(1)] },
        }
    }

    fn copies(&self, name: &str, tile: &SharedTile, width: i64, first_key: &Formula) -> Stmt {
        let [lines, length] = tile.spans;
        let side_by_side = (length / width).cast_unsigned().next_power_of_two().cast_signed().min(self.threads());
        let at_once = [self.threads() / side_by_side, side_by_side * width];
        let [down, along] = [Quotient, Remainder].map(|op| local(THREAD).index(op, side_by_side));
        let mut body = vec![
            index("line", down + local(SLOT_COUNTER) * at_once[0]),
            index("at", along * width + local(LANE) * at_once[1]),
        ];

        let mut is_in_tile = Vec::new();
        let mut exists = Vec::new();
        for (side, place) in ["line", "at"].into_iter().enumerate() {
            let axis = tile.axes[side];
            let first = match axis {
                ROW => local(FIRST_ROW),
                SUMMED => first_key.clone(),
                _ => 0.into(),
            };
            body.push(index(AXES[axis], first + local(place)));
            is_in_tile.extend((tile.spans[side] % at_once[side] != 0).then(|| below(local(place), tile.spans[side])));
            // A part may start past the last key.
            let is_whole = self.extent(axis).is(tile.spans[side]) && !(axis == SUMMED && self.is_split());
            exists.extend((!is_whole).then(|| below(local(AXES[axis]), self.size(self.extent(axis)))));
        }
        let to = Place::local(name).at(local("line") * tile.layout.pitch + local("at")).address();
        let from = self.softmax().element(tile.arg, &tile.offset).address();
        let copy = on_tiles(MatrixOperation::StageIf(width), [Formula::all(exists), to, from]);
        body.push(Stmt::only_if(Formula::all(is_in_tile), copy));

        let trips = |span: i64, side: usize| (span + at_once[side] - 1) / at_once[side];
        let line = vec![unrolled(LANE, trips(length, 1), body)];
        // Single elements would be too many copies of the code, but a few must be in flight.
        let unroll = if width > 1 { Unroll::Enable } else { Unroll::By(ELEMENTS_IN_FLIGHT) };
        let lines = Loop::new("lines", SLOT_COUNTER, Expr::ZERO, trips(lines, 0).into(), line);
        Stmt::Loop(Loop { unroll: Some(unroll), ..lines })
    }

    fn chunk(&self) -> Vec<Stmt> {
        let AttentionTiles { shape, queries, keys, values, .. } = self.tiles;
        let query_pitch = queries.layout.pitch;
        let own_queries = Place::local("queries").at(local(WARP_ROW) * query_pitch).address();
        let add_scores = MatrixOperation::AddScores { depth: shape.head, query_pitch, keys: keys.layout };
        let next = local(CHUNK) + shape.chunk;
        let mut stmts = vec![act(Operation::AwaitCopies, []), self.copy("values", values, local(CHUNK))];
        let masks = self.tiles.masks.iter().enumerate();
        stmts.extend(masks.map(|(number, (_, tile))| self.copy(&mask(number), tile, local(CHUNK))));
        stmts.extend([
            zeros(SCORES, self.sums(shape.chunk)),
            on_tiles(add_scores, [local(SCORES), own_queries, local("keys")]),
            act(Operation::AwaitCopies, []),
            Stmt::when(below(next.clone(), local(END_KEY)), vec![self.copy("keys", keys, next.clone())]),
        ]);
        stmts.extend(self.logits());
        if !self.extent(SUMMED).modulo(shape.chunk).is(0) {
            let keys = self.size(self.extent(SUMMED));
            let is_past = local("place").compare(CompareOp::Ge, keys.clone());
            let masking =
                self.each_score(vec![Stmt::only_if(is_past, Stmt::Assign(score(), float(f64::NEG_INFINITY)))]);
            stmts.push(Stmt::when(below(keys, next), vec![masking]));
        }
        stmts.push(on_tiles(MatrixOperation::Weigh, [local(SCORES), local(STATES), local(SUMS)]));
        stmts.extend(self.weights());
        stmts
            .push(on_tiles(MatrixOperation::AddWeighted(values.layout), [local(SUMS), local(SCORES), local("values")]));
        stmts
    }

    /// Does `body` for each of a lane's scores. Past the last query or key, it sees that one again.
    fn each_score(&self, body: Vec<Stmt>) -> Stmt {
        let shape = &self.tiles.shape;
        let group = local(THREAD).index(Remainder, WARP).index(Quotient, 4);
        let in_tile = local(WARP_ROW) + local("m") * LONG_SIDE + local("e").index(Quotient, 2) * SHORT_SIDE + group;
        let in_block = local(THREAD).index(Remainder, 4) * 2 + local("e").index(Remainder, 2);
        let inside = |position: Formula, axis: usize, span: i64| match self.extent(axis).modulo(span).is(0) {
            true => position,
            false => position.index(Min, self.size(&(self.extent(axis) - 1))),
        };
        let placing = [
            index("own_row", in_tile),
            index("own_key", local("n") * SHORT_SIDE + in_block),
            index(AXES[ROW], inside(local(FIRST_ROW) + local("own_row"), ROW, shape.rows())),
            index("place", local(CHUNK) + local("own_key")),
            index(AXES[SUMMED], inside(local("place"), SUMMED, shape.chunk)),
        ];
        let block = unrolled("e", 4, placing.into_iter().chain(body).collect());
        unrolled("m", shape.height, vec![unrolled("n", shape.chunk / SHORT_SIDE, vec![block])])
    }

    fn logits(&self) -> Option<Stmt> {
        let chain = &self.tiles.chain;
        if chain.logit == chain.scores.sum {
            return None;
        }
        let given = |decided: &[(ValueId, bool)]| {
            let mut values = self.softmax();
            values.known[chain.scores.sum] = Some(score().read());
            for (number, (load, tile)) in self.tiles.masks.iter().enumerate() {
                let at = local("own_row") * tile.layout.pitch + local("own_key");
                values.known[*load] = Some(Place::local(mask(number)).at(at).read());
            }
            for &(id, answer) in decided {
                values.known[id] = Some(Formula::Const(Scalar::from_int(DType::Bool, answer.into())));
            }
            let mut body = values.evaluated(&[chain.logit]);
            body.push(Stmt::Assign(score(), values.get(chain.logit)));
            self.each_score(body)
        };
        // Most chunks lie wholly before the edge of a causal mask.
        let decided = self.tiles.decided_before_the_end();
        let Some(end) = self.end_of_keys(FIRST_ROW).filter(|_| !decided.is_empty()) else { return Some(given(&[])) };
        let condition = (local(CHUNK) + self.tiles.shape.chunk).compare(CompareOp::Le, end);
        Some(Stmt::If { condition, then: vec![given(&decided)], otherwise: vec![given(&[])] })
    }

    /// What differs from key to key between the softmax and the second product.
    fn weights(&self) -> Option<Stmt> {
        let mut values = self.softmax();
        let steps = self.steps(WeightingKind::ForEachKey);
        let mut body = values.evaluated(&steps.iter().map(|step| step.other).collect::<Vec<_>>());
        body.extend(steps.iter().map(|step| Stmt::Assign(score(), step.applied(&values, score().read()))));
        (!steps.is_empty()).then(|| self.each_score(body))
    }

    fn steps(&self, kind: WeightingKind) -> Vec<Step> {
        let steps = self.tiles.chain.weighting.iter().filter(|step| step.kind == kind);
        let nest = &self.tiles.softmax.nest;
        steps.map(|step| Step::new(&nest.values[step.value].op, step.of)).collect()
    }

    /// Threads take vectors of the rows of sums in turn. Where there are parts, all their blocks do.
    fn epilogue(&self) -> Stmt {
        let body = &self.variant.body;
        let AttentionTiles { shape, split, chain, .. } = self.tiles;
        let vectors = shape.columns / body.width;
        let place = local("item").index(Quotient, vectors);
        let mut stmts = vec![index("own_row", place), index(AXES[ROW], local(FIRST_ROW) + local("own_row"))];
        stmts.push(index(AXES[COLUMN], local("item").index(Remainder, vectors) * body.width));

        let row = Place::local(RESULTS).at(local("own_row") * shape.result_pitch()).address();
        let operands = [local("whole"), row, local(AXES[COLUMN]), self.size(&split.parts), split.elements.into()];
        let merging = MatrixOperation::MergedRow { lanes: body.width, length: shape.columns };
        let merged = Formula::own(Operation::Matrix(merging), operands);
        let mut inside =
            vec![Stmt::variable("whole", STATE, None), Stmt::variable("own", FLOAT.vector(body.width), Some(merged))];
        inside.push(Stmt::Block(Vec::new(), self.normalising()));
        let mut values = Values::new(body, self.context, &AXES, AxisSet::ALL);
        let lane = if body.width > 1 { local(LANE) } else { 0.into() };
        values.known[chain.result] = Some(Place::local("own").at(lane).read());
        inside.extend(values.stored());
        match self.extent(COLUMN).is(shape.columns) {
            true => stmts.extend(inside),
            false => stmts.push(Stmt::when(below(local(AXES[COLUMN]), self.size(self.extent(COLUMN))), inside)),
        }

        let own_part = if self.is_split() { Expr::symbol(OWN_PART) * self.threads() } else { Expr::ZERO };
        let step = self.context.sizes.bound(&split.parts) * self.threads();
        looped("item", own_part + Expr::symbol(THREAD), Expr::symbol(TILE_ROWS) * vectors, step, stmts)
    }

    /// Does to the sums what the graph does to all the weights of their row.
    fn normalising(&self) -> Vec<Stmt> {
        let chain = &self.tiles.chain;
        let mut values = self.softmax();
        let total = Formula::own(Operation::Result, [local("whole")]);
        values.known[chain.max] = Some(Formula::own(Operation::Implied, [local("whole")]));
        values.known[chain.total] = Some(total.clone());
        // A step may ask whether a weight is NaN, and the total is NaN exactly then.
        values.known[chain.exp] = Some(total);
        let steps = self.steps(WeightingKind::ForTheRow);
        let mut stmts = values.evaluated(&steps.iter().map(|step| step.other).collect::<Vec<_>>());

        let own = Place::local("own").at(local(LANE));
        let mut result = steps.iter().fold(own.read(), |sum, step| step.applied(&values, sum));
        let keys = self.extent(SUMMED);
        if keys.as_const().is_none() {
            result = below(0.into(), self.size(keys)).select(result, float(0.0));
        }
        stmts.push(unrolled(LANE, self.variant.body.width, vec![Stmt::Assign(own, result)]));
        stmts
    }
}

/// The current score of [`Lowering::each_score`].
fn score() -> Place {
    Place::local(SCORES).at(local("m")).at(local("n")).at(local("e"))
}

/// What a [`Weighting`](crate::analysis::loops::Attention::weighting) does, apart from the value that it is done to.
struct Step {
    action: Action,
    other: ValueId,
}

enum Action {
    Arithmetic(BinaryOp),
    KeepIf,
    ZeroIf,
}

impl Step {
    fn new(op: &ValueOp, of: ValueId) -> Self {
        match *op {
            ValueOp::Binary(op, a, b) => Self { action: Action::Arithmetic(op), other: if a == of { b } else { a } },
            ValueOp::Select(other, a, _) => {
                Self { action: if a == of { Action::KeepIf } else { Action::ZeroIf }, other }
            }
            _ => unreachable!("the other steps only round"),
        }
    }

    fn applied(&self, values: &Values, weight: Formula) -> Formula {
        let other = values.get(self.other);
        match self.action {
            Action::Arithmetic(op) => Formula::binary(op, DType::F32, weight, other),
            Action::KeepIf => other.select(weight, float(0.0)),
            Action::ZeroIf => other.select(float(0.0), weight),
        }
    }
}
