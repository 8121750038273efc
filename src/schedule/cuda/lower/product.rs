//! Lowers products with few rows. A warp issues all the loads of a round before it computes on any.

use super::frame::RowFrame;
use super::matrix::{below, looped, on_tiles, own_scratch, start_of, unless_merging, unrolled, zeros};
use super::segment::Goal;
use super::values::Values;
use super::{BLOCK, Context, LANE, MEMBER, OWN_PART, PHASE, SLOT_COUNTER, THREAD, index, local};
use crate::analysis::loops::{AxisSet, Order, ValueOp};
use crate::graph::expr::Var;
use crate::graph::{CompareOp, Expr, Scalar};
use crate::schedule::cuda::Variant;
use crate::schedule::cuda::flatten::linear_in;
use crate::schedule::cuda::ir::{Formula, LocalType, MatrixOperation, Operation, Place, Stmt};
use crate::schedule::cuda::matrix::{BATCH, COLUMN, Operand, ProductTiles, ROW, SHORT_SIDE, SUMMED};
use crate::schedule::ir::IndexOp::{Min, Quotient, Remainder};
use crate::target::cuda::WARP;

const AXES: [&str; 4] = ["batch", "row", "column", "depth"];

const FIRST_ROW: &str = "first_row";
const FIRST_COLUMN: &str = "first_column";
/// The warp's first column in the tile.
const WARP_COLUMN: &str = "warp_column";
/// The depth at which a round starts.
const ROUND: &str = "round";
const STEP: &str = "step";
/// Where each warp of a team leaves its sums.
const RESULTS: &str = "results";

struct Lowering<'a> {
    variant: &'a Variant,
    tiles: &'a ProductTiles,
    context: &'a Context<'a>,
}

pub(super) fn body(variant: &Variant, tiles: &ProductTiles, context: &Context) -> Vec<Stmt> {
    let lowering = Lowering { variant, tiles, context };
    let mut stmts = lowering.placing();
    stmts.extend(unless_merging(&tiles.split, lowering.summing()));
    stmts.push(lowering.epilogue());
    stmts
}

fn sums(number: usize) -> String {
    format!("sums{number}")
}

fn runs(operand: usize) -> Place {
    Place::local(format!("runs{operand}")).at(local(STEP))
}

impl Lowering<'_> {
    fn extent(&self, axis: usize) -> &Expr {
        &self.variant.body.nest.axes[axis].extent
    }

    fn size(&self, size: &Expr) -> Formula {
        self.context.sizes.size(size)
    }

    fn is_split(&self) -> bool {
        !self.tiles.split.parts.is(1)
    }

    fn sum_type(&self) -> LocalType {
        LocalType::Element(self.variant.body.nest.values[self.tiles.sums[0].0].dtype)
    }

    /// Where a product's tile starts among a warp's results.
    fn first_result(&self, number: usize) -> i64 {
        number as i64 * self.tiles.shape.rows() * self.tiles.shape.columns()
    }

    /// Finds the block's tile.
    fn placing(&self) -> Vec<Stmt> {
        let sizes = &self.context.sizes;
        let shape = &self.tiles.shape;
        let across = self.extent(COLUMN).ceil_div(shape.columns());
        let down = self.extent(ROW).ceil_div(shape.rows());
        vec![
            index("band", sizes.quotient(local(BLOCK), &across)),
            index(AXES[BATCH], sizes.quotient(local("band"), &down)),
            index(FIRST_ROW, start_of(sizes.remainder(local("band"), &down), shape.rows())),
            index(FIRST_COLUMN, start_of(sizes.remainder(local(BLOCK), &across), shape.columns())),
            self.context.shared(RESULTS, self.sum_type(), &Expr::ZERO),
        ]
    }

    fn summing(&self) -> Vec<Stmt> {
        let ProductTiles { shape, split, .. } = self.tiles;
        let warp = local(THREAD).index(Quotient, WARP);
        let mut stmts = vec![
            index(MEMBER, warp.clone().index(Remainder, shape.team)),
            index(WARP_COLUMN, warp.index(Quotient, shape.team) * (SHORT_SIDE * shape.lane_columns)),
            index("group", local(THREAD).index(Remainder, WARP).index(Quotient, 4)),
            index("place", local(THREAD).index(Remainder, 4)),
        ];
        let products = 0..self.tiles.sums.len();
        let kind = self.sum_type().vector(4).vector(shape.lane_rows).vector(shape.lane_columns / 2);
        stmts.extend(products.clone().map(|number| zeros(&sums(number), kind.clone())));

        let own_part = if self.is_split() { Expr::symbol(OWN_PART) * shape.team } else { Expr::ZERO };
        let first = (own_part + Expr::symbol(MEMBER)) * shape.round();
        let [depth, parts] = [self.extent(SUMMED), &split.parts].map(|size| self.context.sizes.bound(size));
        stmts.push(looped(ROUND, first, depth, parts * (shape.team * shape.round()), self.round()));

        for number in products {
            let own = local(MEMBER) * split.elements + local(WARP_COLUMN) + self.first_result(number);
            let leave = MatrixOperation::LeaveRuns { pitch: shape.columns() };
            stmts.push(on_tiles(leave, [Place::local(RESULTS).at(own).address(), local(&sums(number))]));
        }
        stmts.push(Stmt::Barrier);
        stmts
    }

    fn round(&self) -> Vec<Stmt> {
        let ProductTiles { shape, operands, dtype, .. } = self.tiles;
        let mut loading = Vec::new();
        let mut computing = Vec::new();
        for (number, operand) in operands.iter().enumerate() {
            let nest = &operand.body.nest;
            let mut values = Values::new(&operand.body, self.context, &AXES, AxisSet::only(SUMMED));
            let frame = self.slots(operand);
            let loads = nest.value_ids().filter(|&id| matches!(nest.values[id].op, ValueOp::Load { .. }));
            loading.extend(values.segment(&frame, &loads.map(Goal::Keep).collect::<Vec<_>>()));

            let kind = LocalType::Element(*dtype).vector(shape.run).vector(shape.lines(operand.axis));
            computing.push(Stmt::variable(runs(number).name(), kind.array(shape.steps), None));
            let [line, term] = ["line", "term"].map(local);
            let own = match operand.order {
                Order::AlongDepth => runs(number).at(line).at(term + local(LANE)),
                Order::AcrossDepth => runs(number).at(line + local(LANE)).at(term),
            };
            let zero = Formula::Const(Scalar::from_int(*dtype, 0));
            computing.extend(values.over_slots(&frame, &[operand.value], &mut false, |values, work| {
                work.in_lanes.push(Stmt::Assign(own, self.is_a_term().select(values.get(operand.value), zero)));
            }));
        }
        let multiply = |(number, (_, [columns, rows])): (usize, &(_, [usize; 2]))| {
            on_tiles(MatrixOperation::MultiplyRuns, [local(&sums(number)), runs(*columns).read(), runs(*rows).read()])
        };
        computing.push(unrolled(STEP, shape.steps, self.tiles.sums.iter().enumerate().map(multiply).collect()));
        [loading, computing].concat()
    }

    /// Whether the current slot lies before the end of the depth.
    fn is_a_term(&self) -> Formula {
        let depth = self.extent(SUMMED);
        if depth.modulo(self.tiles.shape.round()).is(0) {
            Formula::TRUE
        } else {
            below(local("reach"), self.size(depth))
        }
    }

    /// A slot past the end of an axis repeats the last one, so that its loads need no branch.
    fn slots(&self, operand: &Operand) -> RowFrame {
        let shape = &self.tiles.shape;
        let width = operand.body.width;
        let lines = shape.lines(operand.axis);
        let [line_width, depth_width] = if operand.order == Order::AlongDepth { [1, width] } else { [width, 1] };
        let in_line = shape.run / depth_width;
        let in_step = in_line * lines / line_width;
        let (first_line, span) = match operand.axis {
            ROW => (local(FIRST_ROW), shape.rows()),
            _ => (local(FIRST_COLUMN) + local(WARP_COLUMN), shape.columns()),
        };
        let inside = |position: Formula, axis: usize, span: i64, width: i64| match self.extent(axis) {
            extent if extent.modulo(span).is(0) => position,
            extent => position.index(Min, self.size(&(extent - width))),
        };
        let line = first_line + local("group") * lines + local("line");
        let placing = vec![
            index(STEP, local(SLOT_COUNTER).index(Quotient, in_step)),
            index("line", local(SLOT_COUNTER).index(Remainder, in_step).index(Quotient, in_line) * line_width),
            index("term", start_of(local(SLOT_COUNTER).index(Remainder, in_line), depth_width)),
            index("reach", local(ROUND) + (local(STEP) * 4 + local("place")) * shape.run + local("term")),
            index(AXES[operand.axis], inside(line, operand.axis, span, line_width)),
            index(AXES[SUMMED], inside(local("reach"), SUMMED, shape.round(), depth_width)),
        ];
        RowFrame { slot: Some(placing), ..RowFrame::default() }
    }

    /// Threads take the tile's results in turn, in the order of the first store.
    fn epilogue(&self) -> Stmt {
        let body = &self.variant.body;
        let ProductTiles { shape, split, .. } = self.tiles;
        let rows = self.extent(ROW).as_const().map_or(shape.rows(), |rows| rows.min(shape.rows()));
        let stride = body.nest.stores.first().and_then(|store| linear_in(&store.offset, Var::Axis(ROW)));
        let [row, column] = match stride.is_some_and(|(stride, _)| stride.is(1)) {
            true => [Remainder, Quotient].map(|op| local("item").index(op, rows)),
            false => [Quotient, Remainder].map(|op| local("item").index(op, shape.columns())),
        };
        let mut stmts = vec![
            index("at", row.clone() * shape.columns() + column.clone()),
            index(AXES[ROW], local(FIRST_ROW) + row),
            index(AXES[COLUMN], local(FIRST_COLUMN) + column),
        ];

        let mut inside = Vec::new();
        let mut leaving = Vec::new();
        let mut values = Values::new(body, self.context, &AXES, AxisSet::ALL);
        if self.is_split() {
            let kind = LocalType::Pointer(self.sum_type().into());
            inside.push(Stmt::constant("pieces", kind, own_scratch(split, self.sum_type(), self.context)));
        }
        for (number, &(sum, _)) in self.tiles.sums.iter().enumerate() {
            let name = format!("sum{number}");
            let at = local("at") + self.first_result(number);
            let total = |first: &str, count: Formula| {
                let operands = [Place::local(first).at(at.clone()).address(), count, split.elements.into()];
                Formula::own(Operation::Matrix(MatrixOperation::SumOfParts), operands)
            };
            let mut value = total(RESULTS, shape.team.into());
            if self.is_split() {
                value = below(local(PHASE), 1).select(value, total("pieces", self.size(&split.parts)));
                let own = Place::local("pieces").at(local(OWN_PART) * split.elements + at);
                leaving.push(Stmt::Assign(own, local(&name)));
            }
            inside.push(Stmt::constant(&*name, self.sum_type(), value));
            values.known[sum] = Some(local(&name));
        }
        match self.is_split() {
            true => {
                let condition = local(PHASE).compare(CompareOp::Eq, 0);
                inside.push(Stmt::If { condition, then: leaving, otherwise: values.stored() });
            }
            false => inside.extend(values.stored()),
        }
        let exists = [ROW, COLUMN].map(|axis| below(local(AXES[axis]), self.size(self.extent(axis))));
        stmts.push(Stmt::when(Formula::all(exists), inside));
        let threads = self.variant.grid.threads.clone();
        looped("item", Expr::symbol(THREAD), (rows * shape.columns()).into(), threads, stmts)
    }
}
