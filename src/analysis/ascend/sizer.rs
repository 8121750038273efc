//! How much UB a recipe takes at a given tile, and so how far the tile can grow along each axis.

use super::planes::{Pattern, PlaneProgram, REPEAT};
use super::{
    Coordinate, Dim, LANES, Layout, Lets, Method, NARROW_OFFSETS, Placed, SQUARE, Scope, Subject, TileRecipe, Transfer,
};
use crate::analysis::identifier::stem;
use crate::analysis::loops::{AxisKind, AxisSet, Reducer, Value, ValueOp};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// Loop counters in vector functions have 16 bits.
pub(super) const LONGEST_LOOP: i64 = 1 << 15;
/// Below this a tile costs as much as one of this size.
const LEAST_POSITIONS: i64 = 512;
/// A copy of its own makes a position so much dearer that tiles may be this many times smaller.
const SINGLY_COPIED: i64 = 16;

/// Rounds `size` up to a whole, or else an odd, number of blocks of `multiple`. The host names that after `what`.
pub(super) fn align(size: Expr, multiple: i64, odd: bool, what: impl Fn() -> String, lets: &mut Lets) -> Expr {
    lets.define(|| format!("{}_blocks", what()), blocks(size, multiple, odd)) * multiple
}

fn blocks(size: Expr, multiple: i64, odd: bool) -> Expr {
    if let Some(size) = size.as_const().and_then(|size| u64::try_from(size).ok()) {
        let blocks = size.div_ceil(multiple as u64) as i64 | i64::from(odd);
        return blocks.min(i64::MAX / multiple).into();
    }
    let blocks = size.ceil_div(multiple);
    if odd { blocks.floor_div(2) * 2 + 1 } else { blocks }
}

/// The axes in whose lengths a bound on some size must be linear, so that it can be solved for them.
#[derive(Clone, Copy)]
pub(crate) struct Growth(pub AxisSet);

impl Growth {
    /// No less than `size`, which depends on `axes`, rounded up as [`align`] does.
    pub fn padded(self, size: Expr, axes: AxisSet, multiple: i64, odd: bool) -> Expr {
        match size.as_const() {
            Some(_) if !axes.meets(self.0) => blocks(size, multiple, odd) * multiple,
            _ => size + (multiple * (1 + i64::from(odd)) - 1),
        }
    }

    /// The same for a row. Its padding counts many times over, so that is worth a longer formula.
    pub fn padded_row(self, size: Expr, axes: AxisSet, multiple: i64, odd: bool) -> Expr {
        match axes.meets(self.0) {
            true => self.padded(size, axes, multiple, odd),
            false => blocks(size, multiple, odd) * multiple,
        }
    }
}

pub(super) struct Sizer<'a> {
    recipe: &'a TileRecipe,
    subject: &'a Subject,
    device: &'a Ascend,
    pub kept: AxisSet,
    pub capacity: i64,
    program: Option<&'a PlaneProgram>,
    /// For each access, the bytes of UB for each element of its layout: 0 if it has no buffer.
    weights: Vec<i64>,
    pub state: Option<Layout>,
    state_bytes: i64,
    pub stash: Option<Layout>,
}

impl<'a> Sizer<'a> {
    pub fn new(recipe: &'a TileRecipe, subject: &'a Subject, device: &'a Ascend) -> Self {
        let nest = &subject.nest;
        let kept = nest.outer_axes();
        let weight = |at: usize| {
            let (access, Some(transfer)) = (&subject.accesses[at], &recipe.transfers[at]) else { return 0 };
            let copies = if recipe.scope(subject, at) == Scope::Held { 1 } else { recipe.buffering };
            let worked = match (transfer.method, access.chain) {
                (Method::Window { before: true, .. }, Some((last, _))) => nest.values[last].dtype.bytes() as i64,
                (Method::Transposed, _) => access.dtype.bytes() as i64,
                _ => 0,
            };
            let is_shared = recipe.shared(subject, at).is_some() || recipe.holder(subject, at).is_some();
            if is_shared { 0 } else { copies * access.dtype.bytes() as i64 + worked }
        };
        let weights: Vec<i64> = (0..recipe.transfers.len()).map(weight).collect();
        let ub = if recipe.shares_launch || recipe.uses_simt(device) {
            device.ub_bytes_beside_simt()
        } else {
            device.ub_bytes_for_buffers()
        } as i64;
        let program = recipe.planes.program();
        // A block for the code of a failed check, and what a register load may read past the last buffer.
        let reserved = BLOCK_BYTES as i64 + if program.is_some() { 0 } else { 4 * LANES };
        // A sum may also keep what rounding has lost, and a deviation keeps its count.
        let running = |value: &Value| match value.op {
            ValueOp::Reduce { reducer: Reducer::Deviation { .. }, .. } => 3 * DType::F32.bytes() as i64,
            _ if value.is_float_sum() => 2 * DType::F32.bytes() as i64,
            ValueOp::Reduce { .. } | ValueOp::Scan(..) => value.dtype.bytes() as i64,
            _ => 0,
        };
        // A program keeps its running results among its planes.
        let state = (recipe.frame.chunked && program.is_none()).then(|| Layout::of_lanes(&recipe.frame, kept));
        let state_bytes = nest.values.iter().map(running).sum();
        Self {
            recipe,
            subject,
            device,
            kept,
            capacity: ub - reserved,
            program,
            weights,
            state,
            state_bytes,
            stash: recipe.stashes.then(|| Layout::of_lanes(&recipe.frame, nest.reduced_axes())),
        }
    }

    /// A load past the end of one row of the state must not reach the next, which the same loop writes.
    pub fn state_alignment(&self) -> i64 {
        if !self.kept.meets(self.recipe.frame.lane_set()) { BLOCK_BYTES as i64 } else { LANES }
    }

    fn alignment(&self, at: usize) -> i64 {
        let access = &self.subject.accesses[at];
        let follows_planes = self.recipe.lies_like_a_plane(at) || self.recipe.thinning(at).is_some();
        if let Some(program) = self.program.filter(|_| follows_planes) {
            return program.alignment * self.period(at);
        }
        match self.recipe.transfers[at].as_ref().map(|transfer| transfer.method) {
            Some(Method::Transposed) => SQUARE,
            Some(Method::Window { before: true, .. }) => access.per_block().max(BLOCK_BYTES as i64 / 2),
            _ => access.per_block(),
        }
    }

    pub fn pitches(
        &self,
        layout: &Layout,
        at: Option<usize>,
        tile: &[Expr],
        pad: impl FnMut(Expr) -> Expr,
    ) -> (Vec<Expr>, Expr) {
        let mut pitches = Vec::with_capacity(layout.dims.len());
        let elements = self.elements(layout, at, tile, pad, |pitch| pitches.push(pitch.clone()));
        (pitches, elements)
    }

    /// The size of a buffer for access `at`; `note` is told each dimension's pitch.
    fn elements(
        &self,
        layout: &Layout,
        at: Option<usize>,
        tile: &[Expr],
        mut pad: impl FnMut(Expr) -> Expr,
        mut note: impl FnMut(&Expr),
    ) -> Expr {
        if let Some((at, halo)) = at.and_then(|at| Some((at, self.recipe.halo(self.subject, at)?))) {
            let access = &self.subject.accesses[at];
            layout.dims.iter().for_each(|dim| note(access.stride(dim.coordinate)));
            return pad(halo.length(access.map.strides.iter().zip(tile)));
        }
        let mut pitch = Expr::from(layout.step);
        let mut padded = false;
        let lookups = at.and_then(|at| self.subject.accesses[at].lookups.as_ref());
        for (order, dim) in layout.dims.iter().enumerate() {
            if dim.padded && !padded {
                pitch = pad(pitch);
                padded = true;
            }
            if let Some(at) = at.filter(|_| dim.has_gaps) {
                let stride = self.subject.accesses[at].stride(dim.coordinate).clone();
                pitch = if dim.reversed { -stride } else { stride };
            }
            note(&pitch);
            let length = match (dim.coordinate, lookups) {
                (Coordinate::Lookup(lookup), Some(lookups)) => &lookups[lookup].extent,
                (Coordinate::Axis(axis) | Coordinate::Lookup(axis), _) => &tile[axis],
            };
            pitch = if layout.squares && order == 1 { pitch * pad(length.clone()) } else { pitch * length };
        }
        if padded { pitch } else { pad(pitch) }
    }

    /// No fewer than the buffer's elements.
    pub fn bound(&self, at: usize, tile: &[Expr], growth: Growth) -> Expr {
        let Some(Transfer { layout, .. }) = &self.recipe.transfers[at] else { return Expr::ZERO };
        let access = &self.subject.accesses[at];
        let axis = |dim: &Dim| if let Coordinate::Axis(axis) = dim.coordinate { Some(axis) } else { None };
        let (growth, row_axes) = match self.program {
            Some(_) if !layout.squares => {
                (growth, layout.dims.iter().take_while(|dim| !dim.padded).filter_map(axis).collect())
            }
            _ => (Growth(AxisSet::ALL), AxisSet::ALL),
        };
        let spare = if layout.squares { access.per_block() } else { 0 };
        let pad = |size| growth.padded_row(size, row_axes, self.alignment(at), layout.skewed) + spare;
        let elements = self.elements(layout, Some(at), tile, pad, |_| ());
        growth.padded(elements, layout.dims.iter().filter_map(axis).collect(), self.buffer_granule(at), false)
    }

    /// A comparison or a selection of planes covers whole repeats, which are longest in 16-bit elements.
    fn buffer_granule(&self, at: usize) -> i64 {
        if self.program.is_some() { 2 * REPEAT * self.period(at) } else { 1 }
    }

    /// How many elements of a buffer stand for one of a plane.
    fn period(&self, at: usize) -> i64 {
        self.recipe.thinning(at).map_or(1, Pattern::period)
    }

    /// No fewer than the bytes that a tile takes.
    pub fn bytes(&self, tile: &[Expr], growth: Growth) -> Expr {
        let tile = &self.subject.with_halo_rows(tile);
        let window = |at: usize| self.bound(at, tile, growth);
        let temporaries = self.program.map_or(Expr::ZERO, |program| program.bound(tile, growth, window));
        let state = self
            .state
            .as_ref()
            .map(|layout| self.elements(layout, None, tile, |size| size + (self.state_alignment() - 1), |_| ()));
        let buffers = self.weights.iter().enumerate().filter(|(_, weight)| **weight > 0);
        let buffers = buffers.map(|(at, &weight)| window(at) * weight);
        let stash = self
            .stash
            .as_ref()
            .map_or(Expr::ZERO, |layout| self.elements(layout, None, tile, |size| size + (LANES - 1), |_| ()));
        buffers.fold(
            temporaries
                + self.subject.totals_bytes(self.recipe.cores)
                + state.unwrap_or(Expr::ZERO) * self.state_bytes
                + stash * (4 * self.subject.stashed.len() as i64),
            |sum, bytes| sum + bytes,
        )
    }

    pub fn narrow_buffers(&self) -> impl Iterator<Item = usize> {
        (0..self.weights.len()).filter(|&at| {
            let access = &self.subject.accesses[at];
            // Loads beyond that reach are gathered in pieces.
            let narrow = access.dtype.bytes() < 4 && access.is_store();
            narrow
                && self.device.has_registers()
                && self.recipe.transfers[at].as_ref().is_some_and(|way| way.method.reads_indices())
        })
    }

    /// Whether some access takes a copy for each position of the tile.
    fn copies_singly(&self) -> bool {
        let is_single = |(access, way): (&super::Access, &Option<Transfer>)| {
            let is_everywhere = access.axes & self.subject.nest.all_axes() == self.subject.nest.all_axes();
            is_everywhere && way.as_ref().is_some_and(|way| way.method == Method::Rows && way.layout.run == 0)
        };
        self.subject.accesses.iter().zip(&self.recipe.transfers).any(is_single)
    }

    pub fn computes_positions(&self) -> bool {
        let indexed = |(access, way): (&super::Access, &Option<super::Transfer>)| {
            !access.map.irregular.is(0) && way.as_ref().is_some_and(|way| way.method.reads_indices())
        };
        let positions = |value: &Value| matches!(value.op, ValueOp::Position(_) | ValueOp::Inside(_));
        self.subject.accesses.iter().zip(&self.recipe.transfers).any(indexed)
            || self.subject.nest.values.iter().any(positions)
    }

    /// The longest that the tile can be along `axis`, shortened so that the tiles along it are about equal.
    pub fn grown(&self, axis: usize, tile: &[Expr], lets: &mut Lets) -> Expr {
        if tile[axis].as_const().is_some() && tile[axis] == *self.subject.extent(axis) {
            return tile[axis].clone();
        }
        let recipe = self.recipe;
        let nest = &self.subject.nest;
        let with = |length: i64| {
            let mut tile = tile.to_vec();
            tile[axis] = length.into();
            tile
        };
        let none = with(0);
        let one = with(1);
        let growth = Growth(AxisSet::only(axis));
        let room = |used: &dyn Fn(&[Expr]) -> Expr, capacity: i64| {
            let fixed = used(&none);
            let each = used(&one);
            if fixed == each {
                i64::from(i32::MAX).into()
            } else {
                (Expr::from(capacity) - &fixed).floor_div(each - fixed)
            }
        };
        let mut longest =
            lets.define(|| format!("room{axis}"), room(&|tile| self.bytes(tile, growth), self.capacity).at_least(0));
        for at in self.narrow_buffers() {
            longest = longest.at_most(room(&|tile| self.bound(at, tile, growth), NARROW_OFFSETS));
        }
        // Leave enough tiles for every core, and several for each, so that copies overlap with compute.
        let peers = if self.kept.has(axis) { self.kept } else { nest.reduced_axes() };
        let parts = nest.axes_of_kind(AxisKind::Part);
        let sharers = if self.kept.has(axis) { recipe.cores.into() } else { nest.positions(parts) };
        let pieces = &sharers * if self.kept.has(axis) && recipe.frame.chunked { 1 } else { recipe.waves };
        let others =
            |axes: AxisSet| Expr::product(axes.iter().filter(|&other| other < tile.len()).map(|other| &one[other]));
        let mut share = nest.positions(peers).ceil_div(pieces).ceil_div(others(peers));
        if !(recipe.frame.chunked && self.kept.has(axis)) {
            let smaller = if self.copies_singly() { SINGLY_COPIED } else { 1 };
            let mut least = Expr::from(LEAST_POSITIONS / smaller).floor_div(others(AxisSet::ALL));
            if let Some(usual) = recipe.usual_tile {
                let usual = Expr::from(usual / smaller).floor_div(others(AxisSet::ALL));
                let usual = lets.define(|| format!("usual{axis}"), usual);
                let in_two_waves = nest.positions(peers).ceil_div(&sharers * 2).ceil_div(others(peers));
                least = in_two_waves.at_least(usual.floor_div(4)).at_most(usual);
                least = lets.define(|| format!("least{axis}"), least);
            }
            share = share.at_least(least);
        }
        if let Some(elements) = recipe.tile_elements.filter(|_| !(recipe.frame.chunked && self.kept.has(axis))) {
            share = Expr::from(elements).floor_div(others(AxisSet::ALL));
        }
        let granule = recipe.frame.granules[axis];
        let granule = if longest.as_const().is_some_and(|longest| longest < granule) { 1 } else { granule };
        // What a known room decides here, an unknown one has to decide at launch.
        let may_lack_room_for_a_granule = longest.as_const().is_none() && recipe.frame.seeds[axis] < granule;
        longest = longest.at_most(lets.define(|| format!("share{axis}"), share.round_up(granule)));
        if !recipe.frame.lanes.contains(&axis) {
            longest = longest.at_most(LONGEST_LOOP);
        }
        let mut rounded = longest.floor_div(granule) * granule;
        if may_lack_room_for_a_granule {
            rounded = rounded.at_least(longest.at_most(granule));
        }
        let longest = lets.define(|| format!("longest{axis}"), rounded.at_least(&tile[axis]));
        let extent = self.subject.run_along(axis).unwrap_or(self.subject.extent(axis));
        let even = extent.ceil_div(extent.ceil_div(&longest).at_least(1)).round_up(granule);
        lets.define(|| format!("tile{axis}"), even.at_most(longest).at_most(extent).at_least(1))
    }

    pub fn placed(&self, at: usize, tile: &[Expr], lets: &mut Lets) -> Option<Placed> {
        let layout = &self.recipe.transfers[at].as_ref()?.layout;
        let spare = if layout.squares { self.subject.accesses[at].per_block() } else { 0 };
        let name = || stem(&self.subject.nest.values[self.subject.accesses[at].value(&self.subject.nest)].name.0);
        let row_name = || format!("{}_row", name());
        let pad = |size| align(size, self.alignment(at), layout.skewed, row_name, lets) + spare;
        let (pitches, elements) = self.pitches(layout, Some(at), tile, pad);
        let elements = match self.buffer_granule(at) {
            1 => elements,
            granule => align(elements, granule, false, name, lets),
        };
        let plane_rows = match layout.dims.get(1).map(|dim| dim.coordinate) {
            Some(Coordinate::Axis(axis)) if layout.squares && self.recipe.frame.lanes.len() > 1 => tile[axis].clone(),
            Some(Coordinate::Axis(axis)) if layout.squares => {
                align(tile[axis].clone(), SQUARE, false, || format!("tile{axis}"), lets) + spare
            }
            _ => Expr::ZERO,
        };
        Some(Placed {
            scope: self.recipe.scope(self.subject, at),
            pitches,
            elements,
            plane_rows,
            shares: self.recipe.shared(self.subject, at),
        })
    }
}
