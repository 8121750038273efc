//! A vector core's loop over boxes. It is one pipeline for as long as the core runs.

use super::runs::Span;
use crate::analysis::ascend::Lets;
use crate::analysis::ascend::cube::BoxPlan;
use crate::graph::Expr;
use crate::schedule::Failure;
use crate::schedule::ascend::Context;
use crate::schedule::ascend::ir::{BLOCK, Entry, Formula, LocalType, Loop, Stmt, named};
use crate::schedule::ascend::tile_loop::{Allocation, TileLoop};
use crate::schedule::ir::Place;
use crate::schedule::ir::sync::Pipeline;

const SLOT: &str = "slot";
const ROWS: &str = "box_rows";
const COLUMNS: &str = "box_columns";

pub(super) struct Boxes {
    /// What goes before and after all boxes.
    opening: Vec<Stmt>,
    closing: Vec<Stmt>,
    pub allocations: Vec<Allocation>,
    /// One box, once its place and its size are defined.
    body: Vec<Stmt>,
    most_rows: Expr,
}

impl Boxes {
    /// `columns` is the width of every box, if they all have the same.
    pub fn new(context: &Context, plan: &BoxPlan, columns: Option<i64>, entry: &mut Entry) -> Result<Self, Failure> {
        let BoxPlan { subject, recipe, tiling, .. } = plan;
        let has_rows = subject.nest.axes.len() > 1;
        let most_rows = if has_rows { tiling.tile[0].clone() } else { Expr::ONE };
        let rows = has_rows.then(|| if most_rows.is(1) { Expr::ONE } else { Expr::symbol(ROWS) });
        let columns = columns.map_or_else(|| Expr::symbol(COLUMNS), Expr::from);
        let tiles = TileLoop::new(context, subject, recipe, tiling, &mut Lets::default());
        let allocations = tiles.allocations.clone();
        let slot = Expr::symbol(SLOT);
        let whole = subject.nest.axes.iter().skip(2).map(|axis| axis.extent.clone());
        let lengths = rows.into_iter().chain([columns]).chain(whole).collect();
        let Pipeline { mut before, mut body, after } = tiles.one_box(lengths, &slot, entry)?;
        before.insert(0, Stmt::variable(SLOT, LocalType::Index, Some(0.into())));
        body.push(Stmt::Assign(Place::local(SLOT), Formula::Index(Expr::from(recipe.buffering - 1) - slot)));
        Ok(Self { opening: before, closing: after, allocations, body, most_rows })
    }

    /// `work`, as a pipeline of its own.
    pub fn around(&self, work: Vec<Stmt>) -> Vec<Stmt> {
        [self.opening.clone(), work, self.closing.clone()].concat()
    }

    /// The boxes that cover `rows`. `place` defines the symbols of a box that starts so many rows into them.
    pub fn over(&self, rows: &Span, columns: &Expr, place: impl FnOnce(&Expr) -> Vec<Stmt>) -> Stmt {
        let skipped = Expr::symbol("box");
        let mut body = place(&skipped);
        body.push(Stmt::Let(ROWS.into(), self.most_rows.at_most(&rows.length - skipped)));
        body.push(Stmt::Let(COLUMNS.into(), columns.clone()));
        body.extend(self.body.iter().cloned());
        Stmt::Loop(Loop {
            step: self.most_rows.clone(),
            ..Loop::new("boxes", "box", Expr::ZERO, rows.length.clone(), body)
        })
    }
}

/// This vector core's part of a tile's rows, which are cut at half of `most`. The second core may get none.
pub(super) fn own_rows(rows: &Span, most: &Expr, stmts: &mut Vec<Stmt>) -> Span {
    share_of_rows(rows, most, &2.into(), stmts)
}

/// The same, where so many consecutive vector cores share them.
pub(super) fn share_of_rows(rows: &Span, most: &Expr, sharers: &Expr, stmts: &mut Vec<Stmt>) -> Span {
    let share = most.ceil_div(sharers);
    let skipped = named(stmts, "skipped_rows".into(), Expr::symbol(BLOCK).modulo(sharers) * &share);
    let length = share.at_most(&rows.length - &skipped).at_least(0);
    Span { start: &rows.start + skipped, length: named(stmts, "own_rows".into(), length) }
}
