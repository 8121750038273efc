//! One tiled nest, as its copies and sweeps see it: where the current tile starts, how long it is, and its buffers.

use super::ir::{Memory, Unit};
use super::running::Running;
use super::tile_loop::Allocation;
use super::totals::Totals;
use crate::analysis::ascend::{
    Coordinate, Layout, Method, Placed, Scope, Subject, TileRecipe, Tiling, Wishes, thread_count,
};
use crate::analysis::loops::{ArgId, Axis, AxisKind, AxisSet, NestBuilder};
use crate::graph::Expr;
use crate::graph::expr::{Atom, Var};
use crate::target::ascend::Ascend;

#[derive(Clone)]
pub(super) struct Tile<'a> {
    pub subject: &'a Subject,
    pub recipe: &'a TileRecipe,
    pub tiling: &'a Tiling,
    pub device: &'a Ascend,
    pub wishes: &'a Wishes,
    pub args: &'a [Memory],
    pub starts: Vec<Expr>,
    pub lengths: Vec<Expr>,
    /// For each access; a store that shares a load's buffer has that one.
    pub buffers: Vec<Option<Memory>>,
    /// For a window that is worked on before the gather, where the results go.
    pub worked: Vec<Option<Memory>>,
    /// By value, for the reductions of a chunked nest.
    pub state: Vec<Option<Running>>,
    /// For each of the subject's stashed values, the buffer of one row.
    pub stash: Vec<Memory>,
    pub totals: Vec<Totals>,
    pub flag: Option<Memory>,
    /// For each pool of a program on planes.
    pub pools: Vec<Allocation>,
}

/// A nest under construction over the current tile, or over some of its axes.
pub(super) struct Local {
    pub builder: NestBuilder,
    /// The position within the tile, for each of the subject's axes.
    pub offsets: Vec<Expr>,
    /// The position along the lanes.
    pub lane: Expr,
    pub memories: Vec<Memory>,
}

impl Local {
    pub fn arg(&mut self, memory: &Memory) -> ArgId {
        let position = self.memories.iter().position(|known| known == memory).unwrap_or_else(|| {
            self.memories.push(memory.clone());
            self.memories.len() - 1
        });
        ArgId::new(position)
    }
}

impl Tile<'_> {
    /// A nest over the tile's `axes`: kept loops, reduced loops, and last the lanes, all as one axis.
    pub fn local(&self, axes: AxisSet, reduces: bool) -> Local {
        let frame = &self.recipe.frame;
        let all = &self.subject.nest.axes;
        let kind = |axis: usize| {
            if reduces && all[axis].kind == AxisKind::ROW { AxisKind::ROW } else { AxisKind::Kept }
        };
        let mut loops: Vec<usize> = frame.loops.iter().rev().copied().filter(|&axis| axes.has(axis)).collect();
        loops.retain(|&axis| !self.lengths[axis].is(1) || kind(axis) == AxisKind::ROW);
        loops.sort_by_key(|&axis| kind(axis) == AxisKind::ROW);
        let lanes: &[usize] = if !axes.meets(frame.lane_set()) { &[] } else { &frame.lanes };
        let mut local_axes: Vec<Axis> =
            loops.iter().map(|&axis| Axis { extent: self.lengths[axis].clone(), kind: kind(axis) }).collect();
        local_axes.push(Axis {
            extent: Expr::product(lanes.iter().map(|&axis| &self.lengths[axis])),
            kind: lanes.first().map_or(AxisKind::Kept, |&axis| kind(axis)),
        });
        let builder = NestBuilder::new(local_axes);
        let mut offsets = vec![Expr::ZERO; all.len()];
        loops.iter().enumerate().for_each(|(at, &axis)| offsets[axis] = builder.nest.axis_var(at));
        let lane = builder.nest.axis_var(loops.len());
        let mut inner = Expr::ONE;
        for (at, &axis) in lanes.iter().enumerate() {
            let steps = lane.floor_div(&inner);
            offsets[axis] = if at + 1 == lanes.len() { steps } else { steps.modulo(&self.lengths[axis]) };
            inner = inner * &self.lengths[axis];
        }
        Local { builder, offsets, lane, memories: Vec::new() }
    }

    /// Rewrites the subject's axes as positions in the whole tensor.
    pub fn positions<'s>(&'s self, offsets: &'s [Expr]) -> impl Fn(&Atom) -> Option<Expr> + 's {
        move |atom| {
            if let Atom::Var(Var::Axis(axis), _) = atom { Some(&self.starts[*axis] + &offsets[*axis]) } else { None }
        }
    }

    pub fn layout(&self, at: usize) -> Option<(Method, &Layout, &Placed)> {
        let (transfer, placed) = self.recipe.transfers[at].as_ref().zip(self.tiling.placed[at].as_ref())?;
        Some((transfer.method, &transfer.layout, placed))
    }

    /// The length of a dimension of access `at` in the current tile.
    pub fn length(&self, at: usize, coordinate: Coordinate) -> Expr {
        match (coordinate, &self.subject.accesses[at].lookups) {
            (Coordinate::Lookup(lookup), Some(lookups)) => lookups[lookup].extent.clone(),
            (Coordinate::Axis(axis) | Coordinate::Lookup(axis), _) => self.lengths[axis].clone(),
        }
    }

    /// Where the element at `local`'s position lies in a buffer. `lookups` are its looked-up coordinates.
    pub fn offset_in(&self, (layout, placed): (&Layout, &Placed), local: &Local, lookups: &[(Expr, Expr)]) -> Expr {
        let lanes = &self.recipe.frame.lanes;
        let walks = |(dim, &axis): (&crate::analysis::ascend::Dim, &usize)| {
            dim.coordinate == Coordinate::Axis(axis) && !dim.padded && !dim.reversed && !dim.has_gaps
        };
        let dense = layout.step == 1 && layout.dims.len() >= lanes.len() && layout.dims.iter().zip(lanes).all(walks);
        let dims = layout.dims.iter().zip(&placed.pitches).skip(if dense { lanes.len() } else { 0 });
        let terms = dims.map(|(dim, pitch)| {
            let (position, length) = match dim.coordinate {
                Coordinate::Axis(axis) => (&local.offsets[axis], &self.lengths[axis]),
                Coordinate::Lookup(lookup) => (&lookups[lookup].0, &lookups[lookup].1),
            };
            pitch * if dim.reversed { length - position - 1 } else { position.clone() }
        });
        Expr::sum(terms).recombined() + if dense { local.lane.clone() } else { Expr::ZERO }
    }

    /// The most elements that a buffer can have.
    pub fn capacity(&self, buffer: &Memory) -> i64 {
        let holds =
            |&at: &usize| [&self.buffers[at], &self.worked[at]].into_iter().flatten().any(|known| known == buffer);
        let placed = (0..self.buffers.len()).find(holds).and_then(|at| self.layout(at)).map(|(.., placed)| placed);
        let slots = if placed.is_some_and(|placed| placed.scope != Scope::Held) { self.recipe.buffering } else { 1 };
        let most = self.device.ub_bytes as i64 / buffer.dtype.bytes() as i64 / slots;
        placed.and_then(|placed| placed.elements.as_const()).unwrap_or(most)
    }

    /// What reads single elements from global memory.
    pub fn element_unit(&self) -> Unit {
        if self.device.has_simt() {
            Unit::Threads { count: thread_count(&self.subject.nest, self.recipe.wide), wide: self.recipe.wide }
        } else {
            Unit::Scalar
        }
    }
}
