//! Rows that loops of several lengths walk one after another, as in a softmax and then a slice of it.
//!
//! One team takes a row through all the *legs*, in one launch, and keeps what they pass on in registers. The longest leg
//! sets the team's size. Few long rows, and rows that lie across memory, take a launch for each leg instead.

use super::flatten::{Flat, flatten, listed};
use super::planner::{SkeletonSearch, distinct};
use super::reduce::{self, POSITION};
use super::{AccessMode, Job, Joint, Problem, Sharing, SizeTest, Variant, rows};
use crate::analysis::cost::typical;
use crate::analysis::loops::{ArgId, AxisKind, AxisSet, Nest, Stages, ValueOp};
use crate::graph::Expr;
use std::sync::Arc;

/// From this length on, few rows are better split over blocks.
const LONG_ROW: i64 = 32_768;

/// One leg over the skeleton's axes, as it is and with its reductions online.
struct SiblingLoop<'a> {
    problem: Problem<'a>,
    held: Flat,
    looped: Flat,
}

impl SkeletonSearch<'_> {
    pub(super) fn siblings(&mut self, nest: &Nest) -> Job {
        let first_scratch = self.next_arg();
        let Stages { nests: legs, scratch } = nest.in_sequence(first_scratch);
        self.args.extend(scratch);
        let launches = self.in_turn(&legs, nest.outer_axes(), first_scratch);
        self.with_stages(launches, legs)
    }

    /// The launches in which a team runs every leg.
    fn in_turn(&self, legs: &[Nest], outer: AxisSet, first_scratch: ArgId) -> Vec<Joint> {
        let legs: Option<Vec<SiblingLoop>> =
            legs.iter().map(|leg| SiblingLoop::new(self.problem(leg), outer)).collect();
        let Some(legs) = legs else { return Vec::new() };
        let Some(longest) = (0..legs.len()).rev().max_by_key(|&at| typical(legs[at].length()) as i64) else {
            return Vec::new();
        };
        let leader = &legs[longest];
        let rows = leader.problem.nest.positions(outer);
        let idle_share = Expr::from(2 * self.gpu.multiprocessors).floor_div(rows.at_least(1));
        let needs_no_split = SizeTest::at_most(idle_share.at_most(leader.length().floor_div(LONG_ROW / 2)), 1);
        // Which leg is the longest can depend on the dimensions.
        let suits_the_team = |leg: &SiblingLoop| SizeTest::at_most(leg.length(), leader.length() * 4);

        let mut launches: Vec<Joint> = Vec::new();
        for first in rows::unsplit(leader.problem, &leader.held, &leader.looped) {
            let Some(shape) = first.reduce() else { continue };
            let follow =
                |leg: &SiblingLoop| rows::following(leg.problem, &leg.held, &leg.looped, shape, first.grid.bounds);
            let others = legs.iter().enumerate().filter(|(at, _)| *at != longest);
            let mut variants: Vec<Variant> = others.map(|(_, leg)| follow(leg)).collect();
            variants.insert(longest, first);
            for (variant, leg) in variants.iter_mut().zip(&legs) {
                variant.when.extend([needs_no_split.clone(), suits_the_team(leg)]);
                leg.problem.finish(variant, &leg.problem.narrow_offsets());
                variant.carry(first_scratch);
            }
            launches.push(Joint { variants: variants.into_iter().map(Arc::new).collect(), sharing: Sharing::InTurn });
        }
        distinct(launches)
    }
}

impl<'a> SiblingLoop<'a> {
    /// `None` if more of its traffic is contiguous across the rows than along them.
    fn new(problem: Problem<'a>, outer: AxisSet) -> Option<Self> {
        let bytes = reduce::contiguous_bytes(problem);
        let mut inner = listed(problem.nest.all_axes() & !outer);
        inner.sort_by_key(|&axis| bytes[axis]);
        let along = bytes[*inner.last()?];
        if outer.iter().any(|axis| bytes[axis] > along) {
            return None;
        }
        // Every leg must number the rows alike.
        let groups = [(listed(outer), AxisKind::Kept), (inner, AxisKind::ROW)];
        let looped = flatten(Problem { nest: &reduce::online(problem), ..problem }, &groups);
        Some(Self { problem, held: flatten(problem, &groups), looped })
    }

    fn length(&self) -> &Expr {
        &self.held.nest.axes[POSITION].extent
    }
}

impl Variant {
    /// Keeps in registers what would pass through the tensors from `first_scratch` on.
    fn carry(&mut self, first_scratch: ArgId) {
        let body = &mut self.body;
        for (value, access) in body.nest.values.iter().zip(&mut body.loads) {
            if matches!(value.op, ValueOp::Load { arg, .. } if arg >= first_scratch) {
                access.form = AccessMode::Carried;
            }
        }
        for (store, access) in body.nest.stores.iter().zip(&mut body.stores) {
            if store.arg >= first_scratch {
                access.form = AccessMode::Carried;
            }
        }
    }
}
