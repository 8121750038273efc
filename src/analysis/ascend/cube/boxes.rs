//! The vector cores' work beside the Cube. A *box* is some rows and columns of one tile, within one run of the nest's
//! innermost row and column axes. All boxes share one small nest of fixed size, whose place is in symbols that the
//! device defines, so the ordinary search plans it, and the plan holds at every size.

use super::Misfit;
use crate::analysis::ascend::kernel::Reach;
use crate::analysis::ascend::search::Search;
use crate::analysis::ascend::{
    Access, Condition, Engine, Frame, LANES, Lets, Method, Recipe, Sizes, Subject, TileRecipe, Tiling, Wishes, frame,
};
use crate::analysis::loops::{Arg, Axis, AxisKind, AxisSet, Nest, NestBuilder, ValueId, ValueOp};
use crate::graph::expr::{Atom, Var};
use crate::graph::{DType, Expr, Scalar};
use crate::target::ascend::Ascend;

/// The scalar unit may fetch this many elements for a box.
const FEW_ELEMENTS: f64 = 4.0;

/// The symbol of the position along an axis of the whole nest at which a box starts.
pub(crate) fn coordinate(axis: usize) -> String {
    format!("at{axis}")
}

#[derive(Clone)]
pub(crate) struct BoxPlan {
    /// Over the rows of one vector core's share of a tile, if there are several, and the columns.
    pub subject: Subject,
    pub recipe: TileRecipe,
    /// Each of its tiles is a box.
    pub tiling: Tiling,
    /// For all the positions of `subject`.
    cycles: f64,
}

/// For each axis of the whole nest, its position in terms of a box.
pub(super) struct Corner(Vec<Expr>);

impl Corner {
    /// An empty nest for a box. `rows` is the axis along its rows and their most, and `lanes` stand for axis `along`.
    pub fn of(nest: &Nest, rows: Option<(usize, i64)>, along: usize, lanes: Axis) -> (NestBuilder, Self) {
        let longest = |(axis, most): (usize, i64)| nest.axes[axis].extent.as_const().map_or(most, |all| all.min(most));
        let row_axis = rows.map(|rows| Axis { extent: longest(rows).into(), kind: AxisKind::Kept });
        let builder = NestBuilder::new(row_axis.into_iter().chain([lanes]).collect());
        let sides: Vec<usize> = rows.map(|(axis, _)| axis).into_iter().chain([along]).collect();
        let position = |axis: usize| {
            let side = sides.iter().position(|&known| known == axis);
            Expr::symbol(&coordinate(axis)) + side.map_or(Expr::ZERO, |side| builder.nest.axis_var(side))
        };
        let positions = (0..nest.axes.len()).map(position).collect();
        (builder, Self(positions))
    }

    /// Adds these axes of `nest` to the box, which walks all of each.
    pub fn with_whole(mut self, nest: &Nest, axes: impl Iterator<Item = usize>, builder: &mut NestBuilder) -> Self {
        for axis in axes {
            builder.nest.axes.push(nest.axes[axis].clone());
            self.0[axis] = builder.nest.axis_var(builder.nest.axes.len() - 1);
        }
        self
    }

    pub fn position(&self, atom: &Atom) -> Option<Expr> {
        if let Atom::Var(Var::Axis(axis), _) = atom { Some(self.0[*axis].clone()) } else { None }
    }
}

/// The box's value for a comparison of positions, in 32-bit lanes. `None` for any other value of `nest`.
pub(super) fn compared_in_lanes(
    builder: &mut NestBuilder,
    nest: &Nest,
    id: ValueId,
    corner: &Corner,
) -> Option<ValueId> {
    let ValueOp::Compare(op, ..) = nest.values[id].op else { return None };
    let excess = nest.compared_positions(id)?.replace(&|atom| corner.position(atom));
    let excess = builder.add(ValueOp::Position(excess), DType::I32);
    let zero = builder.constant(Scalar::from_int(DType::I32, 0));
    Some(builder.compare(op, excess, zero))
}

/// What must hold for a box to compute the positions of `nest` in 32-bit lanes.
pub(super) fn narrow_positions(nest: &Nest) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for (id, value) in nest.numbered_values() {
        let positions = match &value.op {
            ValueOp::Position(position) => vec![position.clone()],
            ValueOp::Inside(guard) => vec![guard.coordinate.clone(), guard.extent.clone()],
            _ => nest.compared_positions(id).into_iter().collect(),
        };
        let sizes = positions.iter().flat_map(|position| [position.highest(), position.lowest().map(|lowest| -lowest)]);
        for size in sizes {
            Condition::at_most(size.unwrap_or(i64::MAX.into()), i64::from(i32::MAX / 2)).add_to(&mut conditions);
        }
    }
    conditions
}

impl BoxPlan {
    /// A box spans all axes of `nest` but the first of several. Its positions must be [narrow](narrow_positions).
    pub(super) fn of(
        nest: Nest,
        tile_elements: Option<i64>,
        args: &[Arg],
        device: &Ascend,
        wishes: &Wishes,
    ) -> Result<Self, Misfit> {
        let subject = Subject { is_a_box: true, narrow_lanes: Vec::new(), ..Subject::new(nest, args, device) };
        let is_checked = subject.nest.values.iter().any(|value| matches!(value.op, ValueOp::Index { .. }));
        if is_checked || subject.accesses.iter().any(|access| !access.map.irregular.is(0) || access.bounds.is_none()) {
            return Err(Misfit::Irregular);
        }
        let wishes =
            &Wishes { strict_rounding: wishes.strict_rounding, cores: Some(1), tile_elements, ..Wishes::default() };
        let sized = &Sizes::default().bound(&subject);
        let search =
            Search { subject: &subject, sized, device, wishes, reach: Reach::TheseSizes, shares_launch: false };
        let choices = frames(&subject, sized, device).into_iter().filter_map(|frame| search.best_under(&frame));
        let choice = choices.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).ok_or(Misfit::NoRoom)?;
        let Recipe::Tiles(recipe) = choice.recipe else { return Err(Misfit::Irregular) };
        let is_large = |access: &Access| subject.count(access.axes) > FEW_ELEMENTS;
        let mut transfers = recipe.transfers.iter().zip(&subject.accesses);
        if transfers.any(|(it, access)| it.as_ref().is_some_and(|it| it.method == Method::Elements) && is_large(access))
        {
            return Err(Misfit::Irregular);
        }
        let tiling = recipe.tiling(&subject, device, &mut Lets::default());
        Ok(Self { subject, recipe, tiling, cycles: choice.cost.core })
    }

    /// What its half of a tile of this size adds to a vector core's time, once the pipes are full.
    pub(super) fn cycles_for(&self, rows: f64, columns: f64, device: &Ascend) -> f64 {
        let busy = (self.cycles - device.costs.load_latency - device.costs.store_latency).max(self.cycles / 4.0);
        busy * (rows / 2.0).max(1.0) * columns / self.subject.count(AxisSet::ALL)
    }
}

/// A box of rows and columns has its lanes along the columns. One with more axes has a choice.
fn frames(subject: &Subject, sized: &Subject, device: &Ascend) -> Vec<Frame> {
    let last = subject.nest.axes.len() - 1;
    if last > 1 {
        let spanned = subject.nest.all_axes() & !AxisSet::only(0);
        let mut spanning: Vec<Frame> = Vec::new();
        for mut frame in frame::frames(subject, sized, Engine::Vector, device) {
            frame.whole = spanned & !AxisSet::only(1);
            spanned.iter().for_each(|axis| frame.seeds[axis] = subject.count(AxisSet::only(axis)) as i64);
            // Axis 1 may be cut short, so it can only be the outermost of the lanes.
            let is_dense = !frame.lanes.contains(&0) && !frame.lanes.iter().rev().skip(1).any(|&axis| axis == 1);
            if is_dense && spanned.is_within(frame.tiled()) && !spanning.iter().any(|it| it.has_the_axes_of(&frame)) {
                spanning.push(frame);
            }
        }
        return spanning;
    }
    let mut seeds = vec![1; last + 1];
    let mut granules = vec![1; last + 1];
    seeds[last] = subject.count(AxisSet::only(last)) as i64;
    granules[last] = LANES;
    let whole = subject.nest.reduced_axes();
    vec![Frame { lanes: vec![last], loops: (0..last).collect(), whole, seeds, granules, chunked: false, strips: None }]
}
