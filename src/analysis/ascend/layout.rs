//! The ways to bring one access through UB under a frame, and the layout that each leaves there.

use super::access::number;
use super::planes::Pattern;
use super::{Access, Engine, Frame, Role, Strategy, Subject};
use crate::analysis::loops::{AxisSet, Nest, ValueId};
use crate::graph::Expr;
use crate::target::ascend::{Ascend, BLOCK_BYTES, SECTOR_BYTES};

/// The transpose instruction takes this many rows at a time.
pub(crate) const SQUARE: i64 = 16;
/// The most axes of one NDDMA copy.
pub(crate) const NDDMA_AXES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// DMA, into the order of the lanes.
    Tile,
    /// The same, with a copy for each row, whose address the scalar unit works out.
    Rows,
    /// NDDMA, into the order of the lanes.
    Reorder,
    /// All that the tile can touch, in the tensor's own order; the lanes gather from it, or scatter to it.
    /// With `before`, the work on the loaded value is done on the window, ahead of the gather.
    Window { nddma: bool, before: bool },
    /// One window for all the taps of a [halo](super::Halo), which lies in UB just as it does in the tensor.
    Halo,
    /// DMA in the tensor's own order, then the transpose instruction of `dav-2201`, into the order of the lanes.
    Transposed,
    /// Element by element: by SIMT threads or, without them, by the scalar unit.
    Elements,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coordinate {
    Axis(usize),
    Lookup(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dim {
    pub coordinate: Coordinate,
    /// Whether its pitch in UB is rounded up to whole blocks.
    pub padded: bool,
    /// Whether it is held in UB in the tensor's order although the tile walks it backwards.
    pub reversed: bool,
    /// Whether the gaps between its rows are copied along, so that its pitch in UB is the tensor's stride.
    pub has_gaps: bool,
}

impl Dim {
    fn new(coordinate: Coordinate, padded: bool) -> Self {
        Self { coordinate, padded, reversed: false, has_gaps: false }
    }
}

/// How a window is copied.
#[derive(Clone, Copy, PartialEq)]
enum Copier {
    Dma,
    /// Short rows that lie close together go as one burst, with what lies between them.
    DmaOverGaps,
    Nddma,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    /// Innermost first.
    pub dims: Vec<Dim>,
    /// The pitch of the first dimension, when a short stride is copied along with its gaps.
    pub step: i64,
    /// How many dimensions form one burst.
    pub run: usize,
    /// Whether the dimension after the run follows it without padding, which only `dav-3510` can copy.
    pub compact: bool,
    /// Whether padded pitches are an odd number of blocks, so that a gather down a column meets every bank.
    pub skewed: bool,
    /// Whether the first two dimensions are each padded to whole squares of the transpose instruction, and a block more.
    pub squares: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transfer {
    pub method: Method,
    pub layout: Layout,
}

impl Method {
    pub fn strategy(self, device: &Ascend) -> Strategy {
        match self {
            Self::Reorder | Self::Window { nddma: true, .. } => Strategy::Nddma,
            Self::Elements if device.has_simt() => Strategy::Simt,
            _ => Strategy::Simd,
        }
    }

    /// Whether the vector unit needs the indices of the access.
    pub fn reads_indices(self) -> bool {
        matches!(self, Self::Window { .. } | Self::Halo)
    }
}

impl Access {
    pub fn stride(&self, coordinate: Coordinate) -> &Expr {
        match (coordinate, &self.lookups) {
            (Coordinate::Axis(axis), _) => &self.map.strides[axis],
            (Coordinate::Lookup(at), lookups) => &lookups.as_deref().unwrap_or_default()[at].stride,
        }
    }

    /// What it loads or stores.
    pub fn value(&self, nest: &Nest) -> ValueId {
        match self.role {
            Role::Load(id) | Role::Foreign(id) => id,
            Role::Store(at) => nest.stores[at].value,
        }
    }

    pub fn is_store(&self) -> bool {
        matches!(self.role, Role::Store(_))
    }

    pub fn per_block(&self) -> i64 {
        BLOCK_BYTES as i64 / self.dtype.bytes() as i64
    }
}

impl Layout {
    /// The order of the lanes, for a value that varies along `axes`. One that is the same in all lanes gets a block
    /// for each element, so that it can be read and written at an aligned address.
    pub fn of_lanes(frame: &Frame, axes: AxisSet) -> Self {
        let in_lanes: &[usize] = if !axes.meets(frame.lane_set()) { &[] } else { &frame.lanes };
        let dim = |padded| move |&axis: &usize| Dim::new(Coordinate::Axis(axis), padded);
        let looped = frame.loops.iter().filter(|&&axis| axes.has(axis));
        let dims = in_lanes.iter().map(dim(false)).chain(looped.map(dim(true))).collect();
        Self { dims, step: 1, run: 0, compact: false, skewed: false, squares: false }
    }

    pub fn has_gaps_between_rows(&self) -> bool {
        self.dims.iter().any(|dim| dim.has_gaps)
    }

    /// As [`Self::of_lanes`], but a value that is the same in all lanes is dense too, as a plane of `dav-2201` is.
    fn of_plane(frame: &Frame, axes: AxisSet) -> Self {
        let mut layout = Self::of_lanes(frame, axes);
        layout.dims.iter_mut().take(1).for_each(|dim| dim.padded = false);
        layout
    }
}

/// One access under one frame.
pub(super) struct Ways<'a> {
    pub subject: &'a Subject,
    /// The access at the sizes to plan for, which only settles orders.
    pub sized: &'a Access,
    pub access: &'a Access,
    pub frame: &'a Frame,
    pub engine: Engine,
    /// Plain DMA has no rivals unless one is asked for.
    pub wanted: Option<Strategy>,
    pub device: &'a Ascend,
}

impl Ways<'_> {
    /// The legal transfers, the likeliest first.
    pub fn all(&self) -> Vec<Transfer> {
        let access = self.access;
        if access.is_store() && access.indirect {
            return self.scattering();
        }
        let has_registers = self.device.has_registers();
        let load = !access.is_store();
        let affine = access.map.irregular.is(0);
        let mut ways = Vec::new();
        let mut plain = false;
        let mut add = |method, layout: Option<Layout>| ways.extend(layout.map(|layout| Transfer { method, layout }));
        // The scalar unit would read the elements that a bounded copy leaves undefined.
        if !access.guarded || access.bounds.is_some() && self.engine == Engine::Vector {
            let has_nddma = self.device.has_nddma() && load && !access.guarded;
            let uniform = !access.axes.meets(self.frame.lane_set());
            // Registers can repeat an element from any address, so such a value keeps the tensor's order.
            let packed = (load && affine && uniform && has_registers).then(|| self.window(Copier::Dma)).flatten();
            let direct = packed.or_else(|| self.in_order(self.natural()));
            plain = direct.as_ref().is_some_and(|layout| layout.run == self.frame.lanes.len() || uniform) && affine;
            // A copy can still bring each element of a row value to a block of its own.
            let in_blocks = || self.in_order(Layout::of_lanes(self.frame, access.axes));
            let direct = direct.or_else(|| (uniform && self.has_planes()).then(in_blocks).flatten());
            let direct = direct.or_else(|| (load && self.has_planes()).then(|| self.with_gaps()).flatten());
            let is_looked_up_singly = direct.is_none() && load && !affine && self.has_planes();
            add(if affine { Method::Tile } else { Method::Rows }, direct);
            if has_nddma && affine && (!plain || self.wanted == Some(Strategy::Nddma) || access.is_short_broadcast) {
                add(Method::Reorder, self.reordered());
            }
            if self.has_planes() && load && affine && !plain && (2..=4).contains(&access.dtype.bytes()) {
                add(Method::Transposed, self.transposed());
            }
            for nddma in [false, true].into_iter().filter(|&nddma| !nddma || has_nddma && !affine) {
                let window = (!plain && (load || affine) || access.first_of_block.is_some())
                    .then(|| self.window(if nddma { Copier::Nddma } else { Copier::Dma }))
                    .flatten();
                if access.chain.is_some() && self.engine == Engine::Vector && !self.window_exceeds_its_lookups() {
                    add(Method::Window { nddma, before: true }, window.clone());
                }
                add(Method::Window { nddma, before: false }, window);
            }
            let over_gaps = (load && !plain && !access.guarded).then(|| self.window(Copier::DmaOverGaps)).flatten();
            add(Method::Window { nddma: false, before: false }, over_gaps.filter(Layout::has_gaps_between_rows));
            if is_looked_up_singly {
                add(Method::Rows, self.in_order(self.one_to_a_block()));
            }
        }
        if load && self.subject.passes[self.value()] == 0 && (!plain || self.wanted == Some(Strategy::Simt)) {
            add(Method::Elements, Some(self.natural()));
        }
        // Only plain copies go on past a tile, and the transpose instruction has pitches of its own.
        let goes_on = |method| access.overhang == 0 || method != Method::Elements;
        ways.retain(|way| goes_on(way.method) && (way.method != Method::Transposed || self.subject.shifts.is_none()));
        ways
    }

    /// For a tap.
    pub fn with_its_halo(&self) -> Transfer {
        let strides = &self.sized.map.strides;
        let mut axes: Vec<usize> =
            self.frame.tiled().iter().filter(|&axis| !self.access.map.strides[axis].is(0)).collect();
        axes.sort_by_key(|&axis| strides[axis].as_const());
        let dim = |axis: usize| Dim { has_gaps: true, ..Dim::new(Coordinate::Axis(axis), false) };
        let dims: Vec<Dim> = axes.into_iter().map(dim).collect();
        let layout = Layout { run: dims.len(), dims, step: 1, compact: false, skewed: false, squares: false };
        Transfer { method: Method::Halo, layout }
    }

    /// A scatter takes a copy for each run. Threads store single elements better, where there are any.
    fn scattering(&self) -> Vec<Transfer> {
        let singly = || self.has_planes().then(|| self.in_order(self.one_to_a_block())).flatten();
        let layout = self.in_order(self.natural()).or_else(singly);
        Vec::from_iter(layout.map(|layout| Transfer { method: Method::Rows, layout }))
    }

    fn has_planes(&self) -> bool {
        self.engine == Engine::Vector && !self.device.has_registers()
    }

    /// The layout that the engine reads and writes without gathering.
    fn natural(&self) -> Layout {
        match self.has_planes() {
            true => Layout::of_plane(self.frame, self.access.axes),
            false => Layout::of_lanes(self.frame, self.access.axes),
        }
    }

    /// The natural layout for a load of every second or fourth element, which is copied along with its gaps.
    fn with_gaps(&self) -> Option<Layout> {
        let natural = self.natural();
        let step = self.access.stride(natural.dims.first()?.coordinate).as_const()?;
        Pattern::of_step(step).filter(|_| self.access.dtype.bytes() <= 4)?;
        self.in_order(Layout { step, ..natural }).filter(|layout| layout.run > 0)
    }

    /// A block for each element, so that each can have a copy of its own. Many of those are under way at once, whereas
    /// the scalar unit waits for each element that it reads.
    fn one_to_a_block(&self) -> Layout {
        let mut layout = self.natural();
        layout.dims.iter_mut().for_each(|dim| dim.padded = true);
        layout
    }

    fn value(&self) -> ValueId {
        self.access.value(&self.subject.nest)
    }

    fn extent(&self, coordinate: Coordinate) -> &Expr {
        match coordinate {
            Coordinate::Axis(axis) => self.subject.extent(axis),
            Coordinate::Lookup(at) => &self.access.lookups.as_deref().unwrap_or_default()[at].extent,
        }
    }

    fn is_whole(&self, coordinate: Coordinate) -> bool {
        let Coordinate::Axis(axis) = coordinate else { return true };
        // The room for a halo's rows follows the tensor's own.
        self.frame.whole.has(axis) && !self.subject.slides_along(AxisSet::only(axis))
    }

    /// A burst ends with such a dimension.
    fn is_bounded(&self, coordinate: Coordinate) -> bool {
        self.access.bounds.iter().flatten().any(|bound| coordinate == Coordinate::Axis(bound.axis))
    }

    fn is_irregular(&self, dim: &Dim) -> bool {
        matches!(dim.coordinate, Coordinate::Axis(axis) if self.access.irregular_axes.has(axis))
    }

    /// Whether dimension `at` of a dense group starts on a block in UB.
    fn starts_on_a_block(&self, dims: &[Dim], at: usize) -> bool {
        let pitch = Expr::product(dims[..at].iter().map(|dim| self.extent(dim.coordinate)));
        dims[at].padded || pitch.exact_div(&self.access.per_block().into()).is_some()
    }

    /// The layout with its bursts, if plain DMA can fill it.
    fn in_order(&self, mut layout: Layout) -> Option<Layout> {
        if self.subject.passes[self.value()] > 0 && !self.access.is_store() {
            return None;
        }
        let mut span = Expr::from(layout.step);
        for dim in layout.dims.iter().take_while(|dim| !dim.padded && !self.is_irregular(dim)) {
            if *self.access.stride(dim.coordinate) != span {
                break;
            }
            span = span * self.extent(dim.coordinate);
            layout.run += 1;
            if self.is_bounded(dim.coordinate) {
                break;
            }
        }
        let dims = &layout.dims;
        let run = layout.run;
        if let Some(next) = dims.get(run).filter(|_| !self.starts_on_a_block(dims, run)) {
            let forwards = self.access.stride(next.coordinate).never_negative();
            layout.compact = self.device.copies_compactly()
                && !self.access.guarded
                && forwards
                && !self.is_irregular(next)
                && run > 0;
            layout.compact.then_some(())?;
        }
        (run + 1..dims.len()).all(|at| self.starts_on_a_block(dims, at)).then_some(layout)
    }

    /// The tensor's contiguous axis first, and the lanes' second: each such plane is transposed.
    fn transposed(&self) -> Option<Layout> {
        let lanes = &self.frame.lanes;
        let mut layout = Layout::of_lanes(self.frame, self.access.axes);
        let contiguous = layout.dims.iter().position(|dim| self.access.stride(dim.coordinate).is(1))?;
        // The lanes may run on from one transposed row to the next, if those need no padding.
        let dense = || contiguous == 1 && self.subject.extent(lanes[0]).exact_div(&SQUARE.into()).is_some();
        (self.access.axes.has(*lanes.first()?) && contiguous > 0 && (lanes.len() == 1 || lanes.len() == 2 && dense()))
            .then_some(())?;
        layout.dims[..=contiguous].rotate_right(1);
        layout.dims.iter_mut().enumerate().for_each(|(at, dim)| dim.padded = at > 0);
        Some(Layout { run: 1, squares: true, ..layout })
    }

    fn reordered(&self) -> Option<Layout> {
        let layout = Layout::of_lanes(self.frame, self.access.axes);
        let forwards = layout.dims.iter().all(|dim| self.access.stride(dim.coordinate).never_negative());
        let looped = (NDDMA_AXES..layout.dims.len()).all(|at| self.starts_on_a_block(&layout.dims, at));
        (forwards && looped).then_some(layout)
    }

    fn window_exceeds_its_lookups(&self) -> bool {
        let access = self.access;
        let window: f64 = access.lookups.iter().flatten().map(|lookup| number(&lookup.extent)).product();
        let looking = access.axes.iter().filter(|&axis| access.stride(Coordinate::Axis(axis)).is(0));
        window > looking.map(|axis| self.subject.count(AxisSet::only(axis))).product()
    }

    fn window(&self, copier: Copier) -> Option<Layout> {
        let access = self.access;
        let axes = self.frame.tiled().iter().map(Coordinate::Axis);
        let lookups = (0..access.lookups.as_ref()?.len()).map(Coordinate::Lookup);
        let mut order: Vec<Coordinate> = axes.chain(lookups).filter(|&at| !access.stride(at).is(0)).collect();
        // A symbolic stride that ties with a constant one here is the longer at other sizes.
        order.sort_by_key(|&at| (number(self.sized.stride(at)).abs() as u64, access.stride(at).as_const().is_none()));
        let mut layout = Layout { dims: Vec::new(), step: 1, run: 0, compact: false, skewed: false, squares: false };
        if copier == Copier::Nddma {
            // What the lanes walk goes innermost, so that they gather from neighbouring banks.
            let walked = |at: &Coordinate| match *at {
                Coordinate::Axis(axis) => self.frame.lane_set().has(axis),
                Coordinate::Lookup(_) => access.irregular_axes.meets(self.frame.lane_set()),
            };
            order.sort_by_key(|at| !walked(at));
            let dim = |(at, &coordinate): (usize, &Coordinate)| Dim::new(coordinate, at > 0);
            layout.dims = order.iter().enumerate().map(dim).collect();
            return order.iter().all(|&at| access.stride(at).never_negative()).then_some(layout);
        }
        let mut span = None;
        // From the first element of the dimensions so far to their last.
        let mut reach = Expr::ONE;
        let innermost = self.frame.lanes.first().map(|&axis| Coordinate::Axis(axis));
        // Neighbouring lanes differ in their innermost axis or, if the tensor is not contiguous along it, in a lookup.
        let walked = |at: Coordinate| {
            Some(at) == innermost || matches!(at, Coordinate::Lookup(_)) && order.first().copied() != innermost
        };
        for (at, &coordinate) in order.iter().enumerate() {
            let stride = access.stride(coordinate);
            let reversed = !stride.never_negative();
            let size = if reversed { -stride.clone() } else { stride.clone() };
            size.never_negative().then_some(())?;
            if at == 0 {
                let longest = if access.is_store() { 1 } else { access.per_block() };
                span = size.as_const().filter(|&step| step <= longest).map(Expr::from);
                layout.step = span.as_ref().and_then(Expr::as_const).unwrap_or(1);
            }
            // Lanes that step by an even number of blocks would crowd into a few banks, so such rows are padded.
            let crowds =
                walked(coordinate) && number(self.sized.stride(coordinate)) as i64 % (2 * access.per_block()) == 0;
            let is_dense = span.as_ref() == Some(&size);
            let is_near =
                number(self.sized.stride(coordinate)).abs() * access.dtype.bytes() as f64 <= SECTOR_BYTES as f64;
            let may_span_gaps = copier == Copier::DmaOverGaps && at > 0 && span.is_some() && !is_dense;
            let has_gaps = may_span_gaps && is_near && reach.never_exceeds(&size);
            let joins = is_dense && !crowds || has_gaps;
            if copier == Copier::DmaOverGaps {
                reach = reach + &size * (self.extent(coordinate) - 1);
            }
            span = (joins && self.is_whole(coordinate) && !self.is_bounded(coordinate))
                .then(|| size * self.extent(coordinate));
            layout.run += usize::from(joins);
            layout.dims.push(Dim { coordinate, padded: !joins, reversed, has_gaps });
        }

        layout.skewed = layout.dims.iter().any(|dim| dim.padded && walked(dim.coordinate));
        Some(layout)
    }
}
