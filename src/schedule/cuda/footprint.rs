//! What one warp's access to one slot touches in memory. Where its form does not say, the first warp's offsets do.

use super::sizes::Known;
use super::{AccessMode, Run, Skeleton, Variant};
use crate::analysis::loops::{ValueId, ValueOp};
use crate::graph::expr::Var;
use crate::graph::{DType, Expr};
use crate::target::cuda::{LINE_BYTES, SECTOR_BYTES, WARP};

pub(super) struct Footprint<'a> {
    variant: &'a Variant,
    known: &'a Known<'a>,
    /// For each thread of the first warp, its first slot's position along each of the skeleton's axes.
    threads: Vec<[i64; 3]>,
}

pub(super) struct WarpAccess {
    /// Of whole sectors.
    pub bytes: f64,
    /// The cache lines that its instructions ask for, each counted every time.
    pub lines: f64,
    pub instructions: f64,
}

impl<'a> Footprint<'a> {
    pub fn new(variant: &'a Variant, known: &'a Known<'a>) -> Self {
        let width = variant.body.width;
        let size = |size: &Expr| known.value(size).max(1);
        let position = |thread: i64| match &variant.skeleton {
            Skeleton::Attention(_) | Skeleton::Product(_) => unreachable!("they have an estimate of their own"),
            Skeleton::Map | Skeleton::Piece { .. } | Skeleton::Patch(_) => [thread * width, 0, 0],
            Skeleton::Tile(tile) => [0, thread / tile.run, thread % tile.run * width],
            Skeleton::Reduce(it) if it.columns => [thread % size(&it.teams) * width, thread / size(&it.teams), 0],
            Skeleton::Reduce(it) => [thread / size(&it.team), thread % size(&it.team) * width, 0],
        };
        Self { variant, known, threads: (0..WARP).map(position).collect() }
    }

    /// `None` for an access that never reaches memory.
    pub fn of(&self, form: &AccessMode, offset: &Expr, dtype: DType) -> Option<WarpAccess> {
        let width = self.variant.body.width as f64;
        let element_bytes = dtype.bytes() as i64;
        let dense_bytes = (WARP * element_bytes) as f64 * width;
        let dense_lines = (dense_bytes / LINE_BYTES as f64).ceil();
        let start = match form {
            AccessMode::Carried => return None,
            // Whole lines go to shared memory, from where each lane is read on its own.
            AccessMode::Staged(_) => {
                return Some(WarpAccess { bytes: dense_bytes, lines: dense_lines + width, instructions: width });
            }
            AccessMode::Vector(start) | AccessMode::InRun(Run { start, .. }) => start,
            AccessMode::Single | AccessMode::Lanes => offset,
        };
        let byte_at = |thread: &[i64; 3], lane| self.value(start, thread, lane).saturating_mul(element_bytes);
        let mut bytes: Vec<i64> = self.threads.iter().map(|thread| byte_at(thread, 0)).collect();
        bytes.sort_unstable();
        let units = |size: i64| bytes.chunk_by(|a, b| a.div_euclid(size) == b.div_euclid(size)).count() as f64;
        let sector_bytes = units(SECTOR_BYTES) * SECTOR_BYTES as f64;
        let lines = units(LINE_BYTES);
        Some(match form {
            AccessMode::Lanes => {
                // Lanes that lie close to each other share their sectors.
                let lane_step = byte_at(&self.threads[0], 1).abs_diff(byte_at(&self.threads[0], 0));
                let spread = (lane_step as f64 * width / SECTOR_BYTES as f64).clamp(1.0, width);
                WarpAccess { bytes: sector_bytes * spread, lines: lines * width, instructions: width }
            }
            AccessMode::Vector(_) => {
                // A vector of 64-bit elements can be longer than a sector.
                let vector_bytes = units(1) * width * element_bytes as f64;
                WarpAccess { bytes: sector_bytes.max(vector_bytes), lines, instructions: 1.0 }
            }
            _ => WarpAccess { bytes: sector_bytes, lines, instructions: 1.0 },
        })
    }

    fn value(&self, expr: &Expr, thread: &[i64; 3], lane: i64) -> i64 {
        let body = &self.variant.body;
        let lane_axis = body.nest.axes.len() - 1;
        let var = |var| match var {
            Var::Axis(axis) if axis < lane_axis => Some(thread[axis]),
            Var::Axis(_) if body.ragged => Some(thread[lane_axis - 1] + lane),
            Var::Axis(_) => Some(lane),
            Var::Index(id) => Some(self.index(id, thread, lane)),
        };
        expr.eval_with(&|symbol| Some(self.known.symbol(symbol)), &var).unwrap_or(0)
    }

    /// Indices are taken as random: equal where they come from the same place, and otherwise far apart.
    fn index(&self, id: ValueId, thread: &[i64; 3], lane: i64) -> i64 {
        let nest = &self.variant.body.nest;
        let ValueOp::Index { extent, .. } = &nest.values[id].op else { return 0 };
        // Only the nearest source counts, and without its own indices, so that a chain of gathers stays cheap.
        let sources = nest.reached([id], |other| matches!(nest.values[other].op, ValueOp::Load { .. }));
        let place = |other: ValueId| match &nest.values[other].op {
            ValueOp::Load { offset: expr, .. } | ValueOp::Position(expr) if sources[other] => Some(expr),
            _ => None,
        };
        let seed = match nest.value_ids().rev().find_map(place) {
            Some(expr) if is_direct(expr) => self.value(expr, thread, lane),
            _ => thread.iter().sum::<i64>() * WARP + lane,
        };
        fastrand::Rng::with_seed(seed as u64).i64(0..self.known.value(extent).max(1))
    }
}

fn is_direct(expr: &Expr) -> bool {
    let mut has_index = false;
    expr.for_each_var(|var| has_index |= matches!(var, Var::Index(_)));
    !has_index
}
