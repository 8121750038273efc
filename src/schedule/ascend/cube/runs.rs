//! A side of a product may be several axes of its nest, which only the factors walk as one. Whatever else a tile
//! touches is reached run by run of the innermost of them.

use crate::analysis::loops::Nest;
use crate::graph::Expr;
use crate::graph::expr::{Atom, Var};
use crate::schedule::ascend::ir::{Loop, Stmt, named};

/// The symbol of a Cube core's number, which its vector cores share.
pub(super) const GROUP: &str = "group";

/// Consecutive positions along one side.
#[derive(Clone)]
pub(super) struct Span {
    pub start: Expr,
    pub length: Expr,
}

/// A span within one run of the innermost axis.
pub(super) struct Run {
    pub span: Span,
    /// Where it starts along each of the side's axes.
    pub coordinates: Vec<(usize, Expr)>,
}

impl Run {
    /// The coordinates of the position so many `steps` into it.
    pub fn after(&self, steps: &Expr) -> Vec<(usize, Expr)> {
        let mut coordinates = self.coordinates.clone();
        if let Some((_, innermost)) = coordinates.last_mut() {
            *innermost = &*innermost + steps;
        }
        coordinates
    }
}

/// The coordinates of position `flat` along `axes`, which are listed outermost first.
pub(super) fn coordinates(nest: &Nest, axes: &[usize], flat: &Expr) -> Vec<(usize, Expr)> {
    let coordinate = |(order, &axis): (usize, &usize)| {
        let steps = flat.floor_div(nest.positions(axes[order + 1..].iter().copied().collect()));
        (axis, if order == 0 { steps } else { steps.modulo(&nest.axes[axis].extent) })
    };
    axes.iter().enumerate().map(coordinate).collect()
}

/// `body` for each run that `span` meets. `noun` names the side's locals.
pub(super) fn for_each_run(
    nest: &Nest,
    axes: &[usize],
    noun: &str,
    span: &Span,
    body: impl FnOnce(Run) -> Vec<Stmt>,
) -> Vec<Stmt> {
    let Some((&inner, outer)) = axes.split_last().filter(|_| axes.len() > 1) else {
        return body(Run { span: span.clone(), coordinates: coordinates(nest, axes, &span.start) });
    };
    let extent = &nest.axes[inner].extent;
    let counter = format!("{noun}_run");
    let run_start = Expr::symbol(&counter) * extent;
    let end = &span.start + &span.length;
    let mut stmts = Vec::new();
    let start = named(&mut stmts, format!("run_{noun}"), span.start.at_least(&run_start));
    let length = named(&mut stmts, format!("run_{noun}s"), end.at_most(&run_start + extent) - &start);
    let within = named(&mut stmts, format!("{noun}_in_run"), &start - run_start);
    let mut at = coordinates(nest, outer, &Expr::symbol(&counter));
    at.push((inner, within));
    stmts.extend(body(Run { span: Span { start, length }, coordinates: at }));
    vec![Stmt::Loop(Loop::new("runs", &counter, span.start.floor_div(extent), end.ceil_div(extent), stmts))]
}

/// `offset` at these coordinates.
pub(super) fn placed(offset: &Expr, coordinates: &[(usize, Expr)]) -> Expr {
    offset.replace(&|atom| match atom {
        Atom::Var(Var::Axis(axis), _) => coordinates.iter().find(|(known, _)| known == axis).map(|(_, at)| at.clone()),
        _ => None,
    })
}
