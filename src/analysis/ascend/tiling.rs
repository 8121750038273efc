//! Works a recipe out into sizes. With every dimension known they are constants; otherwise the same arithmetic leaves
//! expressions, which the host evaluates at launch.

use super::{Condition, Coordinate, Engine, LANES, Layout, Method, Role, SQUARE, Subject, TileRecipe, axes_of, has};
use crate::analysis::loops::{AxisKind, AxisSet, Reducer, ValueOp};
use crate::graph::{DType, Expr};
use crate::target::ascend::{Ascend, BLOCK_BYTES};

/// Loop counters in vector functions have 16 bits.
const LONGEST_LOOP: i64 = 1 << 15;
/// Gathers and scatters of 8- and 16-bit elements take 16-bit offsets.
pub(crate) const NARROW_OFFSETS: i64 = 1 << 16;
/// Below this a tile costs as much as one of this size.
const LEAST_POSITIONS: i64 = 512;

/// Named expressions that the host evaluates in order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lets(pub Vec<(String, Expr)>);

impl Lets {
    /// `value`, as a symbol unless it is a constant or a symbol already. It must not be negative.
    pub fn define(&mut self, name: impl FnOnce() -> String, value: Expr) -> Expr {
        if value.as_const().is_some() || matches!(value.as_atom(), Some(crate::graph::expr::Atom::Symbol(_))) {
            return value;
        }
        if let Some((known, _)) = self.0.iter().find(|(_, known)| *known == value) {
            return Expr::symbol(known);
        }
        let mut name = name();
        if self.0.iter().any(|(known, _)| *known == name) {
            name = format!("{name}_{}", self.0.len());
        }
        let symbol = Expr::symbol(&name);
        self.0.push((name, value));
        symbol
    }
}

/// How long a buffer's contents last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Over consecutive tiles, until the part of the tensor that they need changes.
    Held,
    Tile,
    Chunk,
}

/// A layout with its sizes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placed {
    pub scope: Scope,
    /// In elements, for each dimension of the layout.
    pub pitches: Vec<Expr>,
    pub elements: Expr,
    /// For a layout of squares, the padded length of its second dimension.
    pub plane_rows: Expr,
    /// For a store that is copied straight from a loaded tile: that access.
    pub shares: Option<usize>,
}

impl Placed {
    /// For a layout of squares: the same planes, transposed.
    pub fn turned(&self) -> Self {
        let mut turned = self.clone();
        turned.pitches[..2].clone_from_slice(&[self.plane_rows.clone(), Expr::ONE]);
        turned
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub tile: Vec<Expr>,
    /// The number of tiles along each axis.
    pub counts: Vec<Expr>,
    /// The pieces of work that the cores share.
    pub tiles: Expr,
    pub cores: Expr,
    pub placed: Vec<Option<Placed>>,
    /// The running results of a chunked reduction.
    pub state: Option<(Layout, Placed)>,
    /// The buffer of one row, for each stashed value.
    pub stash: Option<(Layout, Placed)>,
    /// UB that is kept for temporaries and the bad-index flags.
    pub reserved_bytes: i64,
    pub conditions: Vec<Condition>,
}

impl TileRecipe {
    pub fn uses_simt(&self, device: &Ascend) -> bool {
        device.has_simt() && self.transfers.iter().flatten().any(|transfer| transfer.method == Method::Elements)
    }

    pub fn scope(&self, subject: &Subject, at: usize) -> Scope {
        let access = &subject.accesses[at];
        let moving = self.fastest.map_or(!self.frame.whole, |axis| 1 << axis);
        match () {
            () if self.frame.chunked
                && access.axes & subject.nest.reduced_axes() != 0
                && !self.is_boxed_over_rows(subject, at) =>
            {
                Scope::Chunk
            }
            () if access.is_store() || self.moving_axes(subject, at) & moving != 0 => Scope::Tile,
            () => Scope::Held,
        }
    }

    /// The axes along which the part of the tensor in UB changes. A window covers its lookups whatever the tile.
    pub fn moving_axes(&self, subject: &Subject, at: usize) -> AxisSet {
        let access = &subject.accesses[at];
        match self.transfers[at].as_ref().is_some_and(|transfer| transfer.method.reads_indices()) {
            true => axes_of(access.axes).filter(|&axis| !access.map.strides[axis].is(0)).map(|axis| 1 << axis).sum(),
            false => access.axes,
        }
    }

    fn is_boxed_over_rows(&self, subject: &Subject, at: usize) -> bool {
        self.moving_axes(subject, at) & subject.nest.reduced_axes() == 0
    }

    /// The load whose tile a store can copy out as it is.
    pub fn shared(&self, subject: &Subject, at: usize) -> Option<usize> {
        let Role::Store(store) = subject.accesses[at].role else { return None };
        let source = subject.supplier[subject.nest.stores[store].value]?;
        let (from, to) = (self.transfers[source].as_ref()?, self.transfers[at].as_ref()?);
        let direct =
            !from.method.reads_indices() && !to.method.reads_indices() && from.layout.step == 1 && !from.layout.squares;
        (direct && from.layout.dims == to.layout.dims && self.scope(subject, source) == self.scope(subject, at))
            .then_some(source)
    }

    /// What must hold of the dimensions for this recipe to be legal.
    pub fn conditions(&self, subject: &Subject, device: &Ascend) -> Vec<Condition> {
        self.seeded(subject, device, &Sizer::new(self, subject, device)).1
    }

    /// The smallest tile, and the conditions under which it works.
    fn seeded(&self, subject: &Subject, device: &Ascend, sizer: &Sizer) -> (Vec<Expr>, Vec<Condition>) {
        let (frame, nest) = (&self.frame, &subject.nest);
        let seed = |axis: usize, extent: Expr| match () {
            () if has(frame.whole, axis) => extent,
            () if has(frame.tiled(), axis) => extent.at_most(frame.seeds[axis]).at_least(1),
            () => Expr::ONE,
        };
        let tile: Vec<Expr> = (0..nest.axes.len()).map(|axis| seed(axis, subject.extent(axis).clone())).collect();
        let worst = |(axis, size): (usize, &Expr)| {
            if size.as_const().is_none() && !has(frame.whole, axis) { frame.seeds[axis].into() } else { size.clone() }
        };
        let worst: Vec<Expr> = tile.iter().enumerate().map(worst).collect();
        let mut conditions = vec![Condition::at_most(sizer.bytes(&worst), sizer.capacity)];
        for axis in axes_of(frame.whole) {
            conditions.push(Condition::at_most(1, subject.extent(axis)));
            conditions
                .extend(frame.loops.contains(&axis).then(|| Condition::at_most(subject.extent(axis), LONGEST_LOOP)));
        }
        conditions.extend(sizer.narrow_buffers().map(|at| Condition::at_most(sizer.bound(at, &worst), NARROW_OFFSETS)));
        if self.engine == Engine::Vector && sizer.computes_positions() {
            conditions.extend_from_slice(&subject.narrow_lanes);
        }
        if self.uses_simt(device) && !self.wide {
            conditions.extend_from_slice(&subject.narrow);
        }
        conditions.retain(|condition| !condition.always());
        (tile, conditions)
    }

    pub fn tiling(&self, subject: &Subject, device: &Ascend, lets: &mut Lets) -> Tiling {
        let (sizer, frame) = (Sizer::new(self, subject, device), &self.frame);
        let (mut tile, conditions) = self.seeded(subject, device, &sizer);

        for &axis in frame.lanes.last().into_iter().chain(&frame.loops).filter(|&&axis| !has(frame.whole, axis)) {
            tile[axis] = sizer.grown(axis, &tile, lets);
        }
        let count = |axis: usize| match has(frame.whole, axis) {
            true => Expr::ONE,
            false => lets.define(|| format!("tiles{axis}"), subject.extent(axis).ceil_div(&tile[axis])),
        };
        let counts: Vec<Expr> = (0..tile.len()).map(count).collect();
        let tiles = Expr::product(axes_of(sizer.kept).map(|axis| &counts[axis]));
        let tiles = lets.define(|| "tiles".into(), tiles);
        let cores = lets.define(|| "cores".into(), tiles.at_most(self.cores));
        let placed = (0..self.transfers.len()).map(|at| sizer.placed(at, &tile, lets)).collect();
        let state = sizer.state.clone().map(|layout| {
            let (pitches, elements) =
                sizer.pitches(&layout, None, &tile, |size| align(size, sizer.state_alignment(), false, lets));
            (layout, Placed { scope: Scope::Tile, pitches, elements, plane_rows: Expr::ZERO, shares: None })
        });
        let stash = sizer.stash.clone().map(|layout| {
            let (pitches, elements) = sizer.pitches(&layout, None, &tile, |size| align(size, LANES, false, lets));
            (layout, Placed { scope: Scope::Held, pitches, elements, plane_rows: Expr::ZERO, shares: None })
        });
        Tiling { tile, counts, tiles, cores, placed, state, stash, reserved_bytes: sizer.reserved, conditions }
    }
}

fn align(size: Expr, multiple: i64, odd: bool, lets: &mut Lets) -> Expr {
    let blocks = size.ceil_div(multiple);
    let blocks = if odd { blocks.floor_div(2) * 2 + 1 } else { blocks };
    lets.define(|| "blocks".into(), blocks) * multiple
}

struct Sizer<'a> {
    recipe: &'a TileRecipe,
    subject: &'a Subject,
    device: &'a Ascend,
    kept: AxisSet,
    capacity: i64,
    reserved: i64,
    /// For each access, the bytes of UB for each element of its layout: 0 if it has no buffer.
    weights: Vec<i64>,
    state: Option<Layout>,
    state_bytes: i64,
    stash: Option<Layout>,
}

impl<'a> Sizer<'a> {
    fn new(recipe: &'a TileRecipe, subject: &'a Subject, device: &'a Ascend) -> Self {
        let nest = &subject.nest;
        let kept = !nest.reduced_axes() & ((1 << nest.axes.len()) - 1);
        let weight = |at: usize| {
            let (access, Some(transfer)) = (&subject.accesses[at], &recipe.transfers[at]) else { return 0 };
            let copies = if recipe.scope(subject, at) == Scope::Held { 1 } else { recipe.buffering };
            let worked = match (transfer.method, access.chain) {
                (Method::Window { before: true, .. }, Some((last, _))) => nest.values[last].dtype.bytes() as i64,
                (Method::Transposed, _) => access.dtype.bytes() as i64,
                _ => 0,
            };
            if recipe.shared(subject, at).is_some() { 0 } else { copies * access.dtype.bytes() as i64 + worked }
        };
        let weights: Vec<i64> = (0..recipe.transfers.len()).map(weight).collect();
        let computes = subject.accesses.iter().zip(&weights).any(|(access, &weight)| access.is_store() && weight > 0);
        let ub = if recipe.shares_launch || recipe.uses_simt(device) {
            device.ub_bytes_beside_simt()
        } else {
            device.ub_bytes
        } as i64;
        let temporaries = !device.has_simt() && computes && recipe.engine == Engine::Vector;
        let reserved = if temporaries { ub / 3 / 256 * 256 } else { 4 * LANES + BLOCK_BYTES as i64 };
        let running = |value: &crate::analysis::loops::Value| match value.op {
            ValueOp::Reduce(Reducer::Deviation { .. }, _) => 2 * DType::F32.bytes() as i64,
            ValueOp::Reduce(..) => value.dtype.bytes() as i64,
            _ => 0,
        };
        let state = recipe.frame.chunked.then(|| Layout::of_lanes(&recipe.frame, kept));
        let state_bytes = nest.values.iter().map(running).sum();
        Self {
            recipe,
            subject,
            device,
            kept,
            capacity: ub - reserved,
            reserved,
            weights,
            state,
            state_bytes,
            stash: recipe.stashes.then(|| Layout::of_lanes(&recipe.frame, nest.reduced_axes())),
        }
    }

    /// A load past the end of one row of the state must not reach the next, which the same loop writes.
    fn state_alignment(&self) -> i64 {
        if self.kept & self.recipe.frame.lane_set() == 0 { BLOCK_BYTES as i64 } else { LANES }
    }

    fn alignment(&self, at: usize) -> i64 {
        let access = &self.subject.accesses[at];
        match self.recipe.transfers[at].as_ref().map(|transfer| transfer.method) {
            Some(Method::Transposed) => SQUARE,
            Some(Method::Window { before: true, .. }) => access.per_block().max(BLOCK_BYTES as i64 / 2),
            _ => access.per_block(),
        }
    }

    fn pitches(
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
        let (mut pitch, mut padded) = (Expr::from(layout.step), false);
        let lookups = at.and_then(|at| self.subject.accesses[at].lookups.as_ref());
        for (order, dim) in layout.dims.iter().enumerate() {
            if dim.padded && !padded {
                (pitch, padded) = (pad(pitch), true);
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

    /// No fewer than the buffer's elements, and linear in each of the tile's sizes.
    fn bound(&self, at: usize, tile: &[Expr]) -> Expr {
        let Some(transfer) = &self.recipe.transfers[at] else { return Expr::ZERO };
        let spare = if transfer.layout.squares {
            self.subject.accesses[at].per_block()
        } else {
            self.alignment(at) * i64::from(transfer.layout.skewed)
        };
        let slack = self.alignment(at) + spare;
        self.elements(&transfer.layout, Some(at), tile, |size| size + (slack - 1), |_| ())
    }

    fn bytes(&self, tile: &[Expr]) -> Expr {
        let state = self
            .state
            .as_ref()
            .map(|layout| self.elements(layout, None, tile, |size| size + (self.state_alignment() - 1), |_| ()));
        let buffers = self.weights.iter().enumerate().map(|(at, &weight)| self.bound(at, tile) * weight);
        let stash = self
            .stash
            .as_ref()
            .map_or(Expr::ZERO, |layout| self.elements(layout, None, tile, |size| size + (LANES - 1), |_| ()));
        buffers.fold(
            state.unwrap_or(Expr::ZERO) * self.state_bytes + stash * (4 * self.subject.stashed.len() as i64),
            |sum, bytes| sum + bytes,
        )
    }

    fn narrow_buffers(&self) -> impl Iterator<Item = usize> {
        (0..self.weights.len()).filter(|&at| {
            let access = &self.subject.accesses[at];
            // Loads beyond that reach are gathered in pieces.
            let narrow = access.dtype.bytes() < 4 && access.is_store();
            narrow
                && self.device.has_simt()
                && self.recipe.transfers[at].as_ref().is_some_and(|way| way.method.reads_indices())
        })
    }

    fn computes_positions(&self) -> bool {
        let indexed = |(access, way): (&super::Access, &Option<super::Transfer>)| {
            !access.map.irregular.is(0) && way.as_ref().is_some_and(|way| way.method.reads_indices())
        };
        let positions =
            |value: &crate::analysis::loops::Value| matches!(value.op, ValueOp::Position(_) | ValueOp::Inside(_));
        self.subject.accesses.iter().zip(&self.recipe.transfers).any(indexed)
            || self.subject.nest.values.iter().any(positions)
    }

    /// The longest that the tile can be along `axis`, shortened so that the tiles along it are about equal.
    fn grown(&self, axis: usize, tile: &[Expr], lets: &mut Lets) -> Expr {
        let (recipe, nest) = (self.recipe, &self.subject.nest);
        let with = |length: i64| {
            let mut tile = tile.to_vec();
            tile[axis] = length.into();
            tile
        };
        let (none, one) = (with(0), with(1));
        let room = |used: &dyn Fn(&[Expr]) -> Expr, capacity: i64| {
            let (fixed, each) = (used(&none), used(&one));
            if fixed == each {
                i64::from(i32::MAX).into()
            } else {
                (Expr::from(capacity) - &fixed).floor_div(each - fixed)
            }
        };
        let mut longest =
            lets.define(|| format!("room{axis}"), room(&|tile| self.bytes(tile), self.capacity).at_least(0));
        for at in self.narrow_buffers() {
            longest = longest.at_most(room(&|tile| self.bound(at, tile), NARROW_OFFSETS));
        }
        // Leave enough tiles for every core, and several for each, so that copies overlap with compute.
        let (peers, parts) =
            (if has(self.kept, axis) { self.kept } else { nest.reduced_axes() }, nest.axes_of_kind(AxisKind::Part));
        let pieces = match (has(self.kept, axis), recipe.frame.chunked) {
            (true, true) => recipe.cores.into(),
            (true, false) => (recipe.cores * recipe.waves).into(),
            (false, _) => nest.positions(parts) * recipe.waves,
        };
        let others =
            |axes: AxisSet| Expr::product(axes_of(axes).filter(|&other| other < tile.len()).map(|other| &one[other]));
        let mut share = nest.positions(peers).ceil_div(pieces).ceil_div(others(peers));
        if !(recipe.frame.chunked && has(self.kept, axis)) {
            share = share.at_least(Expr::from(LEAST_POSITIONS).floor_div(others(AxisSet::MAX)));
        }
        if let Some(elements) = recipe.tile_elements.filter(|_| !(recipe.frame.chunked && has(self.kept, axis))) {
            share = Expr::from(elements).floor_div(others(AxisSet::MAX));
        }
        let granule = recipe.frame.granules[axis];
        let granule = if longest.as_const().is_some_and(|longest| longest < granule) { 1 } else { granule };
        longest = longest.at_most(lets.define(|| format!("share{axis}"), share.round_up(granule)));
        if !recipe.frame.lanes.contains(&axis) {
            longest = longest.at_most(LONGEST_LOOP);
        }
        let longest =
            lets.define(|| format!("longest{axis}"), (longest.floor_div(granule) * granule).at_least(&tile[axis]));
        let extent = self.subject.extent(axis);
        let even = extent.ceil_div(extent.ceil_div(&longest).at_least(1)).round_up(granule);
        lets.define(|| format!("tile{axis}"), even.at_most(longest).at_most(extent).at_least(1))
    }

    fn placed(&self, at: usize, tile: &[Expr], lets: &mut Lets) -> Option<Placed> {
        let layout = &self.recipe.transfers[at].as_ref()?.layout;
        let spare = if layout.squares { self.subject.accesses[at].per_block() } else { 0 };
        let (pitches, elements) =
            self.pitches(layout, Some(at), tile, |size| align(size, self.alignment(at), layout.skewed, lets) + spare);
        let plane_rows = match layout.dims.get(1).map(|dim| dim.coordinate) {
            Some(Coordinate::Axis(axis)) if layout.squares && self.recipe.frame.lanes.len() > 1 => tile[axis].clone(),
            Some(Coordinate::Axis(axis)) if layout.squares => align(tile[axis].clone(), SQUARE, false, lets) + spare,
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
