//! Works a recipe out into sizes. With every dimension known they are constants; otherwise the same arithmetic leaves
//! expressions, which the host evaluates at launch.

use super::planes::PlaneSizes;
use super::sizer::{Growth, LONGEST_LOOP, Sizer, align};
use super::{Condition, Engine, Halo, LANES, Layout, Method, Role, Subject, TileRecipe};
use crate::analysis::loops::AxisSet;
use crate::graph::Expr;
use crate::target::ascend::Ascend;

/// Gathers and scatters of 8- and 16-bit elements take 16-bit offsets.
pub(crate) const NARROW_OFFSETS: i64 = 1 << 16;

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
        let name = self.unused(name());
        let symbol = Expr::symbol(&name);
        self.0.push((name, value));
        symbol
    }

    /// The first of `name`, `name_2`, `name_3`, ... that is free.
    fn unused(&self, name: String) -> String {
        let is_free = |name: &String| self.0.iter().all(|(known, _)| known != name);
        if is_free(&name) {
            return name;
        }
        (2..).map(|number| format!("{name}_{number}")).find(is_free).unwrap_or_default()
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
    /// The subject's [run](Subject::run_of_a_core). No tile crosses from one into the next.
    pub run: Option<Expr>,
    pub placed: Vec<Option<Placed>>,
    /// The running results of a chunked reduction.
    pub state: Option<(Layout, Placed)>,
    /// The buffer of one row, for each stashed value.
    pub stash: Option<(Layout, Placed)>,
    /// For a recipe that works on planes.
    pub planes: Option<PlaneSizes>,
}

impl TileRecipe {
    pub fn uses_simt(&self, device: &Ascend) -> bool {
        device.has_simt() && self.transfers.iter().flatten().any(|transfer| transfer.method == Method::Elements)
    }

    pub fn scope(&self, subject: &Subject, at: usize) -> Scope {
        let access = &subject.accesses[at];
        let moving = self.fastest.map_or(!self.frame.whole, AxisSet::only);
        match () {
            () if self.frame.chunked
                && access.axes.meets(subject.nest.reduced_axes())
                && !self.is_boxed_over_rows(subject, at) =>
            {
                Scope::Chunk
            }
            // Only the vector pipe touches these terms, so one buffer is enough.
            () if subject.is_combining(at) => Scope::Held,
            () if subject.is_a_box || access.is_store() || self.moving_axes(subject, at).meets(moving) => Scope::Tile,
            () => Scope::Held,
        }
    }

    /// The axes along which the part of the tensor in UB changes. A window covers its lookups whatever the tile.
    pub fn moving_axes(&self, subject: &Subject, at: usize) -> AxisSet {
        let access = &subject.accesses[at];
        match self.transfers[at].as_ref().is_some_and(|transfer| transfer.method.reads_indices()) {
            true => access.axes.iter().filter(|&axis| !access.map.strides[axis].is(0)).collect(),
            false => access.axes,
        }
    }

    fn is_boxed_over_rows(&self, subject: &Subject, at: usize) -> bool {
        !self.moving_axes(subject, at).meets(subject.nest.reduced_axes())
    }

    /// The load whose tile a store can copy out as it is.
    pub fn shared(&self, subject: &Subject, at: usize) -> Option<usize> {
        let Role::Store(store) = subject.accesses[at].role else { return None };
        let source = subject.supplier[subject.nest.stores[store].value].filter(|_| !subject.is_combining(at))?;
        let from = self.transfers[source].as_ref()?;
        let to = self.transfers[at].as_ref()?;
        let direct =
            !from.method.reads_indices() && !to.method.reads_indices() && from.layout.step == 1 && !from.layout.squares;
        (direct && from.layout.dims == to.layout.dims && self.scope(subject, source) == self.scope(subject, at))
            .then_some(source)
    }

    /// Whether a store lies in a window with the other rows of its block.
    pub fn is_in_a_block(&self, subject: &Subject, at: usize) -> bool {
        let is_in_window = self.transfers[at].as_ref().is_some_and(|transfer| transfer.method.reads_indices());
        is_in_window && subject.accesses[at].first_of_block.is_some()
    }

    /// The earlier access whose buffer and copy serve this one too: the first tap of its halo, the first row of its
    /// block, or the first gather from its window.
    pub fn holder(&self, subject: &Subject, at: usize) -> Option<usize> {
        if self.is_in_a_block(subject, at) {
            return subject.accesses[at].first_of_block.filter(|&first| first != at);
        }
        if let Some(first) = subject.accesses[at].same_table_as {
            let own = self.transfers[at].as_ref()?;
            // In chunks, each pass copies only what it reads itself.
            let can_share = matches!(own.method, Method::Window { before: false, .. }) && !self.frame.chunked;
            return (can_share && self.transfers[first].as_ref() == Some(own)).then_some(first);
        }
        let halo = |at: usize| self.halo(subject, at).map(|halo| halo.first);
        let own = halo(at)?;
        (0..at).find(|&earlier| halo(earlier) == Some(own))
    }

    /// The halo in which an access is read.
    pub fn halo<'a>(&self, subject: &'a Subject, at: usize) -> Option<&'a Halo> {
        let is_used = self.transfers[at].as_ref().is_some_and(|transfer| transfer.method == Method::Halo);
        subject.accesses[at].halo.as_ref().filter(|_| is_used)
    }

    /// What must hold of the dimensions for this recipe to be legal.
    pub fn conditions(&self, subject: &Subject, device: &Ascend) -> Vec<Condition> {
        self.seeded(subject, device, &Sizer::new(self, subject, device)).1
    }

    /// The smallest tile, and the conditions under which it works.
    fn seeded(&self, subject: &Subject, device: &Ascend, sizer: &Sizer) -> (Vec<Expr>, Vec<Condition>) {
        let frame = &self.frame;
        let nest = &subject.nest;
        let seed = |axis: usize, extent: Expr| match () {
            () if frame.whole.has(axis) => extent,
            () if frame.tiled().has(axis) => extent.at_most(frame.seeds[axis]).at_least(1),
            () => Expr::ONE,
        };
        let tile: Vec<Expr> = (0..nest.axes.len()).map(|axis| seed(axis, subject.extent(axis).clone())).collect();
        let worst = |(axis, size): (usize, &Expr)| {
            if size.as_const().is_none() && !frame.whole.has(axis) { frame.seeds[axis].into() } else { size.clone() }
        };
        let worst: Vec<Expr> = tile.iter().enumerate().map(worst).collect();
        let fixed = Growth(AxisSet::NONE);
        // Most seeds fit at any size. One that does not may still fit where its axis is short.
        let fits = |used: &dyn Fn(&[Expr]) -> Expr, capacity: i64| {
            let at_worst = Condition::at_most(used(&worst), capacity);
            if worst == tile || at_worst.always() { at_worst } else { Condition::at_most(used(&tile), capacity) }
        };
        let mut conditions = vec![fits(&|tile| sizer.bytes(tile, fixed), sizer.capacity)];
        for axis in frame.whole.iter() {
            conditions.push(Condition::at_most(1, subject.extent(axis)));
            conditions
                .extend(frame.loops.contains(&axis).then(|| Condition::at_most(subject.extent(axis), LONGEST_LOOP)));
        }
        conditions.extend(sizer.narrow_buffers().map(|at| fits(&|tile| sizer.bound(at, tile, fixed), NARROW_OFFSETS)));
        if self.engine == Engine::Vector && sizer.computes_positions() {
            conditions.extend_from_slice(&subject.narrow_lanes);
        }
        if let Some(strips) = frame.strips {
            let row = nest.positions(frame.lane_set());
            conditions.push(Condition::at_most((strips - 1) * LANES + 1, &row));
            conditions.push(Condition::at_most(row, strips * LANES));
        }
        if self.uses_simt(device) && !self.wide {
            conditions.extend_from_slice(&subject.narrow);
        }
        conditions.retain(|condition| !condition.always());
        (tile, conditions)
    }

    pub fn tiling(&self, subject: &Subject, device: &Ascend, lets: &mut Lets) -> Tiling {
        let sizer = Sizer::new(self, subject, device);
        self.grown_from(self.seeded(subject, device, &sizer).0, subject, &sizer, lets)
    }

    /// For a subject whose sizes are all known; `None` if the recipe is not legal there.
    pub(super) fn legal_tiling(&self, sized: &Subject, device: &Ascend) -> Option<Tiling> {
        let sizer = Sizer::new(self, sized, device);
        let (tile, conditions) = self.seeded(sized, device, &sizer);
        conditions.is_empty().then(|| self.grown_from(tile, sized, &sizer, &mut Lets::default()))
    }

    fn grown_from(&self, mut tile: Vec<Expr>, subject: &Subject, sizer: &Sizer, lets: &mut Lets) -> Tiling {
        let frame = &self.frame;
        for &axis in frame.lanes.last().into_iter().chain(&frame.loops).filter(|&&axis| !frame.whole.has(axis)) {
            tile[axis] = sizer.grown(axis, &tile, lets);
        }
        let run = subject.run_of_a_core.clone().map(|run| lets.define(|| "run".into(), run));
        let owners = run.as_ref().map(|run| lets.define(|| "cores".into(), subject.extent(0).ceil_div(run)));
        let count = |axis: usize| {
            let count = match run.as_ref().zip(owners.as_ref()) {
                _ if frame.whole.has(axis) => Expr::ONE,
                Some((run, owners)) if axis == 0 => owners * run.ceil_div(&tile[axis]),
                _ => subject.extent(axis).ceil_div(&tile[axis]),
            };
            lets.define(|| format!("tiles{axis}"), count)
        };
        let counts: Vec<Expr> = (0..tile.len()).map(count).collect();
        let tiles = Expr::product(sizer.kept.iter().map(|axis| &counts[axis]));
        let tiles = lets.define(|| "tiles".into(), tiles);
        // A core without tiles still has to write its totals.
        let cores = if subject.combines() { self.cores.into() } else { tiles.at_most(self.cores) };
        let cores = lets.define(|| "cores".into(), owners.unwrap_or(cores));
        let room = subject.with_halo_rows(&tile);
        let placed: Vec<Option<Placed>> = (0..self.transfers.len()).map(|at| sizer.placed(at, &room, lets)).collect();
        let state = sizer.state.clone().map(|layout| {
            let (pitches, elements) = sizer.pitches(&layout, None, &tile, |size| {
                align(size, sizer.state_alignment(), false, || "state".into(), lets)
            });
            (layout, Placed { scope: Scope::Tile, pitches, elements, plane_rows: Expr::ZERO, shares: None })
        });
        let stash = sizer.stash.clone().map(|layout| {
            let (pitches, elements) =
                sizer.pitches(&layout, None, &tile, |size| align(size, LANES, false, || "stash".into(), lets));
            (layout, Placed { scope: Scope::Held, pitches, elements, plane_rows: Expr::ZERO, shares: None })
        });
        let planes = self.planes.program().map(|program| program.sizes(&room, &placed, lets));
        Tiling { tile, counts, tiles, cores, run, placed, state, stash, planes }
    }
}
