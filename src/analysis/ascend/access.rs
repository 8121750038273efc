//! A nest's accesses, taken apart once so that many schedules can be tried on them.

use super::bounds::{LoadBound, Steps, bounds, is_better_bounded};
use super::cost::ValuePrices;
use super::halo::{Halo, OVERLAP, in_blocks_and_rest};
use super::planes::Programs;
use super::reasons::is_short_broadcast;
use super::shifts::Shifts;
use super::{Condition, Pair, Sieve, Tap, support};
use crate::analysis::cost::typical;
use crate::analysis::loops::{Arg, ArgId, AxisSet, Nest, Scatter, Store, Strides, Value, ValueId, ValueOp, axes_in};
use crate::graph::expr::{Atom, Term, Var};
use crate::graph::{DType, Expr};
use crate::target::ascend::Ascend;
use std::borrow::Cow;
use std::sync::Arc;

/// Leaves room for a loop counter to step past the end.
const MOST_NARROW: i64 = (1 << 31) - (1 << 16);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Load(ValueId),
    /// A value that the vector unit cannot compute, so that it has to be handed to it.
    Foreign(ValueId),
    /// A position in the nest's stores.
    Store(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub role: Role,
    pub arg: Option<ArgId>,
    pub dtype: DType,
    pub axes: AxisSet,
    pub map: Strides,
    /// The axes along which the irregular part of the offset varies.
    pub irregular_axes: AxisSet,
    pub indirect: bool,
    pub guarded: bool,
    /// Where its elements exist; `None` if its guards are more than that, so that DMA cannot bring it.
    pub bounds: Option<Vec<LoadBound>>,
    /// The irregular part as further axes, if a box over all of them stays inside the tensor.
    pub lookups: Option<Vec<Lookup>>,
    /// The last value that depends on this load alone and hides it from all others, with the work up to there.
    pub chain: Option<(ValueId, f64)>,
    /// The loads behind one address (or, for a foreign value, behind the value).
    pub address_loads: f64,
    /// Of the whole tensor.
    pub tensor_elements: Expr,
    /// Whether another launch of the same kernel touches the tensor, so that L2 may carry it from one to the next.
    pub was_in_earlier_launch: bool,
    pub is_in_later_launch: bool,
    /// Whether other loads of the nest read the same bytes, as the taps of a window do.
    pub overlaps_others: bool,
    /// Whether the vendor's [rule](is_short_broadcast) gives it to NDDMA.
    pub is_short_broadcast: bool,
    /// What it shares with the other taps of its window, if it is one.
    pub halo: Option<Halo>,
    /// For a gather: the first earlier one that looks into the same part of the same tensor, as a Resize's taps do.
    pub same_table_as: Option<usize>,
    /// Whether an earlier tap of that halo is gathered with the same offsets, from another base.
    pub shares_offsets: bool,
    /// For the upper tap of a [pair](Pair): how far it lies from the lower, whose gather brings it along.
    pub after_its_partner: Option<i64>,
    /// For a store of one row in a block: the store of its first. Its one lookup is then its row, so that a window
    /// holds the whole block, which one copy can take.
    pub first_of_block: Option<usize>,
    /// How many rows past the tile it is copied for, along the axis of the subject's [shifts](Shifts).
    pub overhang: i64,
    /// Whether the tensor is staged in UB, where threads reach it without waiting.
    pub is_on_chip: bool,
}

impl Access {
    fn has_the_table_of(&self, other: &Self) -> bool {
        let Some((own, others)) = self.lookups.as_ref().zip(other.lookups.as_ref()) else { return false };
        let is_alike = |(a, b): (&Lookup, &Lookup)| a.stride == b.stride && a.extent == b.extent;
        let looks_alike = own.len() == others.len() && own.iter().zip(others).all(is_alike);
        let is_plain = |gather: &Self| gather.indirect && !gather.guarded;
        is_plain(self) && is_plain(other) && self.walks_like(other) && self.map.base == other.map.base && looks_alike
    }

    fn walks_like(&self, other: &Self) -> bool {
        let halo = |access: &Self| access.halo.as_ref().map(|halo| halo.first);
        self.arg == other.arg && self.map.strides == other.map.strides && halo(self) == halo(other)
    }
}

/// One irregular term of an offset: `stride * coordinate`, with the coordinate in `0..extent`.
#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub coordinate: Expr,
    pub stride: Expr,
    pub extent: Expr,
}

/// A nest with everything about it that no schedule changes.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub nest: Nest,
    pub accesses: Vec<Access>,
    /// For each access, an earlier one with its tensor, strides and halo. Those need working out only once for each size.
    pub like_earlier: Vec<Option<usize>>,
    pub variation: Vec<AxisSet>,
    pub passes: Vec<usize>,
    pub operands: Vec<Vec<ValueId>>,
    /// For each value, the access that supplies it.
    pub supplier: Vec<Option<usize>>,
    pub vectorises: Vec<bool>,
    /// For each value, in how many passes it is computed.
    pub repeats: Vec<f64>,
    /// For each value, those passes, one bit each; and the same if the stashed values are read back.
    pub in_passes: Vec<u32>,
    pub in_passes_with_stash: Vec<u32>,
    pub prices: Arc<ValuePrices>,
    pub programs: Programs,
    /// The values that later passes need again and that cost more than reading them back.
    pub stashed: Vec<ValueId>,
    /// What must hold for 32-bit addresses.
    pub narrow: Vec<Condition>,
    /// What must hold for positions, guards and indices to be computed in 32-bit lanes.
    pub narrow_lanes: Vec<Condition>,
    /// Whether its tiles are [boxes](super::cube::BoxPlan). Its symbols then change from tile to tile.
    pub is_a_box: bool,
    /// If set, each core owns this many consecutive positions of the first axis, and the last core those that are left.
    pub run_of_a_core: Option<Expr>,
    /// Whether it is a window that [slides](super::sliding). Its [sums](super::Sums) then multiply and add in one step,
    /// and on registers a gather pads its tap with zeros, and shares offsets with others.
    pub is_a_window: bool,
    /// Whether the sums of its rows advance together, since registers cannot hold all the taps of one.
    pub interleaves_sums: bool,
    pub shifts: Option<Arc<Shifts>>,
    /// If set, its rows are ranked group by group.
    pub sieve: Option<Sieve>,
}

impl Subject {
    /// Later passes share the bit of this one.
    pub const LAST_PASS: usize = u32::BITS as usize - 1;

    pub fn pass_bit(pass: usize) -> u32 {
        1 << pass.min(Self::LAST_PASS)
    }

    pub fn new(nest: Nest, args: &[Arg], device: &Ascend) -> Self {
        let halos = |nest: &Nest| match device.has_registers() {
            true => Halo::of_each(nest, args),
            false => vec![None; nest.values.len()],
        };
        let is_tap = std::cell::OnceCell::new();
        let keeps_guards =
            |nest: &Nest, id: ValueId| is_better_bounded(nest, id) || is_tap.get_or_init(|| halos(nest))[id].is_some();
        let nest = nest.clamped(args, keeps_guards);
        let halos = halos(&nest);
        Self::taken_apart(nest, halos, None, args, device)
    }

    /// For a window on registers, each of whose stores is there for so many `rows`.
    pub(super) fn of_blocks_of_rows(nest: Nest, rows: usize, args: &[Arg], device: &Ascend) -> Self {
        let mut subject = Self::new(nest, args, device);
        for (id, pair) in ValueId::number(&Pair::of_each(&subject.nest, device)) {
            let Some((pair, tap)) = pair.zip(Tap::of(&subject.nest, id)) else { continue };
            if let Some(at) = subject.supplier[tap.load].filter(|_| tap.load != pair.lower) {
                subject.accesses[at].after_its_partner = Some(pair.distance);
            }
        }
        let mut offsets = Vec::new();
        for access in &mut subject.accesses {
            let Some(halo) = &access.halo else { continue };
            let (_, rest) = in_blocks_and_rest(&(&access.map.base - &halo.lowest), access.per_block());
            let own = (halo.first, rest);
            access.shares_offsets = access.after_its_partner.is_some() || offsets.contains(&own);
            offsets.extend(access.after_its_partner.is_none().then_some(own));
        }
        let first_store = subject.accesses.len() - subject.nest.stores.len();
        for first in (first_store..subject.accesses.len()).step_by(rows) {
            subject.join_into_block((first..first + rows).collect());
        }
        let prices = Arc::new(ValuePrices::of(&subject.nest, device).in_a_window(&subject.nest));
        Self { prices, is_a_window: true, ..subject }
    }

    /// For a nest whose loops of stores have been written out.
    pub(super) fn with_stores_in_blocks(mut self) -> Self {
        let stores: Vec<usize> = (self.accesses.len() - self.nest.stores.len()..self.accesses.len()).collect();
        let args: Vec<Option<ArgId>> = self.accesses.iter().map(|access| access.arg).collect();
        stores.chunk_by(|&a, &b| args[a] == args[b]).for_each(|block| self.join_into_block(block.to_vec()));
        self
    }

    /// Lets these stores share a window, if they are rows that lie evenly spaced.
    fn join_into_block(&mut self, stores: Vec<usize>) {
        let [first, second, ..] = stores[..] else { return };
        let origin = self.accesses[first].map.clone();
        let stride = &self.accesses[second].map.base - &origin.base;
        let is_in_line = |(row, &at): (i64, &usize)| {
            let map = &self.accesses[at].map;
            map.irregular.is(0) && map.strides == origin.strides && map.base == &origin.base + &stride * row
        };
        if !(0..).zip(&stores).all(is_in_line) {
            return;
        }
        for (row, &at) in (0..).zip(&stores) {
            let lookup =
                Lookup { coordinate: row.into(), stride: stride.clone(), extent: (stores.len() as i64).into() };
            self.accesses[at].lookups = Some(vec![lookup]);
            self.accesses[at].first_of_block = Some(first);
        }
    }

    /// For a window on planes that slides along `axis`. `None` if its rows share nothing.
    pub(super) fn with_shifts(nest: Nest, axis: usize, args: &[Arg], device: &Ascend) -> Option<Self> {
        let nest = nest.clamped(args, |nest, id| bounds(nest, id, Steps::Any).is_some()).pruned();
        let shifts = Shifts::of(&nest, axis)?;
        // Only the weights are picked from one copy.
        let mut halos = Halo::of_each(&nest, args);
        for (halo, axes) in halos.iter_mut().zip(nest.variation()) {
            halo.take_if(|halo| axes.has(axis) || halo.is_guarded || halo.spread.as_const().is_none());
        }
        Some(Self { is_a_window: true, ..Self::taken_apart(nest, halos, Some(shifts), args, device) })
    }

    fn taken_apart(
        mut nest: Nest,
        mut halos: Vec<Option<Halo>>,
        shifts: Option<Shifts>,
        args: &[Arg],
        device: &Ascend,
    ) -> Self {
        // The terms of a combining store fill a tile in UB, as those of a dense tensor would.
        let dense = nest.flat_position(AxisSet::ALL);
        for store in nest.stores.iter_mut().filter(|store| store.combine.is_some()) {
            store.offset = dense.clone();
        }
        let variation = nest.variation();
        let passes = nest.passes_before();
        let read_by = |(id, value): (ValueId, &Value)| match shifts.as_ref().and_then(|shifts| shifts.views[id]) {
            Some((of, _)) => vec![of],
            None => value.op.operands(),
        };
        let operands: Vec<Vec<ValueId>> = nest.numbered_values().map(read_by).collect();
        let steps = if shifts.is_some() { Steps::Any } else { Steps::Single };
        let vectorises: Vec<bool> = nest.value_ids().map(|id| support::vectorises(device.arch, &nest, id)).collect();
        let fits = |bound: Expr| Some(Condition::at_most(bound, MOST_NARROW)).filter(|fits| !fits.always());
        let narrow: Vec<Condition> = nest.index_bounds(args).into_iter().filter_map(fits).collect();
        let in_lanes = |op: &ValueOp| match op {
            ValueOp::Load { offset, .. } => !nest.strides(offset).irregular.is(0),
            op => matches!(op, ValueOp::Position(_) | ValueOp::Inside(_) | ValueOp::Index { .. }),
        };
        let narrow_lanes =
            if nest.values.iter().any(|value| in_lanes(&value.op)) { narrow.clone() } else { Vec::new() };
        let in_passes = passes_needing(&nest, &passes, &[]);
        let mut subject = Self {
            accesses: Vec::new(),
            like_earlier: Vec::new(),
            supplier: vec![None; nest.values.len()],
            repeats: in_passes.iter().map(|passes| f64::from(passes.count_ones())).collect(),
            in_passes,
            in_passes_with_stash: Vec::new(),
            prices: Arc::new(ValuePrices::of(&nest, device)),
            programs: Programs::default(),
            stashed: Vec::new(),
            nest,
            variation,
            passes,
            operands,
            vectorises,
            narrow,
            narrow_lanes,
            is_a_box: false,
            run_of_a_core: None,
            is_a_window: false,
            interleaves_sums: false,
            shifts: shifts.map(Arc::new),
            sieve: None,
        };
        for id in subject.nest.value_ids() {
            let overhang = |shifts: &Arc<Shifts>| shifts.overhangs[id].filter(|_| shifts.views[id].is_none());
            let Some(overhang) = subject.shifts.as_ref().map_or(Some(0), overhang) else { continue };
            let access = match &subject.nest.values[id].op {
                ValueOp::Load { arg, offset, guards } => {
                    let mut access = subject.access(Role::Load(id), *arg, offset, args);
                    access.guarded = !guards.is_empty();
                    access.bounds = bounds(&subject.nest, id, steps);
                    access.overhang = if subject.slides_along(access.axes) { overhang } else { 0 };
                    access.chain = subject.chain(id);
                    access.halo = halos[id].take();
                    access
                }
                _ if !subject.vectorises[id] && subject.passes[id] == 0 => subject.foreign(id),
                _ => continue,
            };
            subject.supplier[id] = Some(subject.accesses.len());
            subject.accesses.push(access);
        }
        for at in 0..subject.accesses.len() {
            subject.accesses[at].overlaps_others = subject.overlaps_others(&subject.accesses[at]);
            let (earlier, own) = (&subject.accesses[..at], &subject.accesses[at]);
            subject.accesses[at].same_table_as = earlier.iter().position(|other| own.has_the_table_of(other));
            subject.accesses[at].is_short_broadcast = is_short_broadcast(&subject, &subject.accesses[at]);
        }
        subject.stashed = subject.worth_stashing();
        subject.in_passes_with_stash = passes_needing(&subject.nest, &subject.passes, &subject.stashed);
        for (at, store) in subject.nest.stores.iter().enumerate() {
            let access = subject.access(Role::Store(at), store.arg, &store.offset, args);
            subject.accesses.push(if store.scatter.is_some() { subject.scattering(access, store) } else { access });
        }
        let accesses = &subject.accesses;
        let like = |at: usize| accesses[..at].iter().position(|earlier| earlier.walks_like(&accesses[at]));
        subject.like_earlier = (0..accesses.len()).map(like).collect();
        subject
    }

    /// Loads that walk a tensor in step must overlap if together they read clearly more than it holds.
    fn overlaps_others(&self, load: &Access) -> bool {
        let is_in_step = |other: &&Access| other.arg == load.arg && other.map.strides == load.map.strides;
        let loads = self.accesses.iter().filter(is_in_step).count() as f64;
        load.overhang > 0
            || loads > 1.0
                && loads * typical(&self.nest.positions(load.axes)) > OVERLAP * typical(&load.tensor_elements)
    }

    fn access(&self, role: Role, arg: ArgId, offset: &Expr, args: &[Arg]) -> Access {
        let map = self.nest.strides(offset);
        let mut indirect = false;
        map.irregular.for_each_var(|var| indirect |= matches!(var, Var::Index(_)));
        // An index may have any value in its range at any position, so a box over indices alone needs no proof.
        let boxed = map.irregular.terms().iter().all(is_scaled_index) || offset.stays_below(&args[arg].elements);
        let (axes, address_loads) = match role {
            Role::Load(id) => (self.variation[id], self.loads_behind(id)),
            _ => (axes_in(offset, &self.variation), 0.0),
        };
        Access {
            role,
            arg: Some(arg),
            dtype: args[arg].dtype,
            axes,
            irregular_axes: axes_in(&map.irregular, &self.variation),
            indirect,
            guarded: false,
            bounds: Some(Vec::new()),
            lookups: boxed.then(|| lookups(&map.irregular)).flatten(),
            map,
            chain: None,
            address_loads,
            tensor_elements: args[arg].elements.clone(),
            was_in_earlier_launch: false,
            is_in_later_launch: false,
            overlaps_others: false,
            is_short_broadcast: false,
            halo: None,
            same_table_as: None,
            shares_offsets: false,
            after_its_partner: None,
            first_of_block: None,
            overhang: 0,
            is_on_chip: false,
        }
    }

    /// A copy of a scatter's ends wherever its index or its condition may change, or it stores to one place again.
    fn scattering(&self, access: Access, store: &Store) -> Access {
        let axes = self.nest.all_axes();
        let addressing = store.addressing();
        let repeated: AxisSet = axes.iter().filter(|&axis| access.map.strides[axis].is(0)).collect();
        let varying = addressing.iter().fold(access.irregular_axes, |varying, &id| varying | self.variation[id]);
        let reached = self.reached(addressing, |_| false);
        let is_load = |id: &ValueId| reached[*id] && matches!(self.nest.values[*id].op, ValueOp::Load { .. });
        let address_loads = self.nest.value_ids().filter(is_load).count() as f64;
        Access { axes, irregular_axes: varying | repeated, indirect: true, address_loads, ..access }
    }

    /// How access `at` scatters, if it does.
    pub fn scatter(&self, at: usize) -> Option<Scatter> {
        if let Role::Store(store) = self.accesses[at].role { self.nest.stores[store].scatter } else { None }
    }

    fn worth_stashing(&self) -> Vec<ValueId> {
        let nest = &self.nest;
        let reduced = self.nest.reduced_axes();
        let worth = |&id: &ValueId| {
            let along_the_row =
                nest.values[id].dtype == DType::F32 && self.variation[id].meets(reduced) && self.repeats[id] > 1.0;
            // It is the last of its chain: some user is computed in fewer passes.
            let last = || {
                id.later(nest.values.len()).any(|user| {
                    self.operands[user].contains(&id) && self.passes[user] > self.passes[id] && !nest.is_reduction(user)
                })
            };
            along_the_row && last() && {
                let behind = self.reached([id], |earlier| !self.variation[earlier].meets(reduced));
                id.earlier()
                    .chain([id])
                    .filter(|&earlier| behind[earlier] && self.variation[earlier].meets(reduced))
                    .map(|earlier| self.weight(earlier))
                    .sum::<f64>()
                    >= 3.0
            }
        };
        nest.value_ids().filter(worth).take(2).collect()
    }

    fn foreign(&self, id: ValueId) -> Access {
        let address_loads = self.loads_behind(id);
        let is_index = matches!(self.nest.values[id].op, ValueOp::Index { .. });
        Access {
            role: Role::Foreign(id),
            arg: None,
            dtype: if is_index { DType::I32 } else { self.nest.values[id].dtype },
            axes: self.variation[id],
            map: self.nest.strides(&Expr::ZERO),
            irregular_axes: self.variation[id],
            indirect: false,
            guarded: true,
            bounds: None,
            lookups: None,
            chain: None,
            address_loads,
            tensor_elements: Expr::ZERO,
            was_in_earlier_launch: false,
            is_in_later_launch: false,
            overlaps_others: false,
            is_short_broadcast: false,
            halo: None,
            same_table_as: None,
            shares_offsets: false,
            after_its_partner: None,
            first_of_block: None,
            overhang: 0,
            is_on_chip: false,
        }
    }

    /// In simple operations.
    pub fn weight(&self, id: ValueId) -> f64 {
        match &self.nest.values[id].op {
            ValueOp::Const(_) | ValueOp::Load { .. } => 0.0,
            ValueOp::Unary(op, _) => op.weight(),
            ValueOp::Binary(op, ..) => op.weight(),
            ValueOp::Index { .. } | ValueOp::Scan(..) => 8.0,
            ValueOp::Position(_) | ValueOp::Inside(_) => 4.0,
            _ => 1.0,
        }
    }

    fn loads_behind(&self, id: ValueId) -> f64 {
        if self.operands[id].is_empty() {
            return 0.0;
        }
        let reached = self.reached([id], |_| false);
        let is_load = |earlier: ValueId| matches!(self.nest.values[earlier].op, ValueOp::Load { .. });
        id.earlier().filter(|&earlier| reached[earlier] && is_load(earlier)).count() as f64
    }

    /// As [`Nest::reached`], without allocating for each value.
    pub fn reached(&self, roots: impl IntoIterator<Item = ValueId>, stop: impl Fn(ValueId) -> bool) -> Vec<bool> {
        let mut reached = vec![false; self.operands.len()];
        roots.into_iter().for_each(|root| reached[root] = true);
        for id in self.nest.value_ids().rev() {
            if reached[id] && !stop(id) {
                self.operands[id].iter().for_each(|&operand| reached[operand] = true);
            }
        }
        reached
    }

    fn chain(&self, load: ValueId) -> Option<(ValueId, f64)> {
        if self.operands[load].is_empty() {
            return None;
        }
        let values = &self.nest.values;
        let mut members = vec![load];
        let mut best = None;
        for id in load.later(values.len()) {
            let own = |operand: &ValueId| members.contains(operand);
            let pure = matches!(
                values[id].op,
                ValueOp::Unary(..)
                    | ValueOp::Binary(..)
                    | ValueOp::Compare(..)
                    | ValueOp::Select(..)
                    | ValueOp::Cast(_)
            );
            let closed = self.operands[id]
                .iter()
                .all(|operand| own(operand) || matches!(values[*operand].op, ValueOp::Const(_)));
            if !(pure && closed && self.vectorises[id] && self.operands[id].iter().any(own)) {
                continue;
            }
            let stored = self.nest.stores.iter().any(|store| own(&store.value));
            let leaks =
                load.later(values.len()).any(|user| user != id && !own(&user) && self.operands[user].iter().any(own));
            members.push(id);
            if !stored && !leaks && (2..=4).contains(&values[id].dtype.bytes()) {
                best = Some((id, members.iter().map(|&member| self.weight(member)).sum()));
            }
        }
        best
    }

    /// The subject with sizes in place of symbols, as far as estimates need them.
    pub fn at(&self, size: &impl Fn(&Expr) -> Expr) -> Self {
        let mut bound = self.clone();
        bound.nest.axes.iter_mut().for_each(|axis| axis.extent = size(&axis.extent).at_least(1));
        bound.run_of_a_core = self.run_of_a_core.as_ref().map(size);
        for (at, like) in self.like_earlier.iter().enumerate() {
            let (earlier, [access, ..]) = bound.accesses.split_at_mut(at) else { break };
            access.map.base = size(&access.map.base);
            if let Some(like) = like.map(|like| &earlier[like]) {
                access.map.strides.clone_from(&like.map.strides);
                access.tensor_elements = like.tensor_elements.clone();
                access.halo.clone_from(&like.halo);
            } else {
                access.map.strides.iter_mut().for_each(|stride| *stride = size(stride));
                access.tensor_elements = size(&access.tensor_elements);
                if let Some(halo) = &mut access.halo {
                    halo.lowest = size(&halo.lowest);
                    halo.spread = size(&halo.spread);
                }
            }
            for bound in access.bounds.iter_mut().flatten() {
                bound.start = size(&bound.start);
                bound.end = size(&bound.end);
            }
            for lookup in access.lookups.iter_mut().flatten() {
                lookup.stride = size(&lookup.stride);
                lookup.extent = size(&lookup.extent);
            }
        }
        for condition in bound.narrow.iter_mut().chain(&mut bound.narrow_lanes) {
            condition.low = size(&condition.low);
        }
        bound
    }

    /// Whether the subject's shifts run along one of `axes`.
    pub fn slides_along(&self, axes: AxisSet) -> bool {
        self.shifts.as_ref().is_some_and(|shifts| axes.has(shifts.axis))
    }

    /// The lengths that UB has room for, with a tile of these.
    pub fn with_halo_rows<'a>(&self, tile: &'a [Expr]) -> Cow<'a, [Expr]> {
        self.shifts.as_ref().map_or(tile.into(), |shifts| shifts.lengthened(tile).into())
    }

    pub fn is_combining(&self, at: usize) -> bool {
        matches!(self.accesses[at].role, Role::Store(store) if self.nest.stores[store].combine.is_some())
    }

    /// The run of each core, if `axis` is dealt out in runs.
    pub fn run_along(&self, axis: usize) -> Option<&Expr> {
        self.run_of_a_core.as_ref().filter(|_| axis == 0)
    }

    pub fn extent(&self, axis: usize) -> &Expr {
        &self.nest.axes[axis].extent
    }

    /// For a subject whose sizes are all known.
    pub fn count(&self, axes: AxisSet) -> f64 {
        axes.iter().filter(|&axis| axis < self.nest.axes.len()).map(|axis| number(self.extent(axis))).product()
    }

    /// For a subject whose sizes are all known: whether 32 bits hold its addresses.
    pub fn is_narrow(&self) -> bool {
        self.narrow.iter().all(Condition::always)
    }

    pub fn symbolic_axes(&self) -> AxisSet {
        (0..self.nest.axes.len()).filter(|&axis| self.extent(axis).as_const().is_none()).collect()
    }
}

/// A size that is known to be a constant.
pub(super) fn number(size: &Expr) -> f64 {
    size.as_const().unwrap_or(i64::MAX) as f64
}

fn is_scaled_index(term: &Term) -> bool {
    let mut varying = term.factors.iter().filter(|atom| atom.has_vars());
    matches!((varying.next(), varying.next()), (Some(Atom::Var(Var::Index(_), _)), None))
}

fn lookups(irregular: &Expr) -> Option<Vec<Lookup>> {
    let mut lookups: Vec<Lookup> = Vec::new();
    for term in irregular.terms() {
        let at = term.factors.iter().position(|atom| atom.has_vars())?;
        let coordinate = Expr::from(term.factors[at].clone());
        let stride = Some(term.without(at)).filter(|stride| !stride.has_vars())?;
        // A stride that is a sum leaves a term for each of its parts.
        if let Some(known) = lookups.iter_mut().find(|known| known.coordinate == coordinate) {
            known.stride = &known.stride + stride;
            continue;
        }
        coordinate.lowest().filter(|lowest| lowest.is(0))?;
        lookups.push(Lookup { extent: coordinate.highest()? + 1, coordinate, stride });
    }
    // So that gathers from one table list theirs alike.
    lookups.sort_by(|a, b| a.stride.cmp(&b.stride));
    Some(lookups)
}

/// For each value, the passes that compute it, one bit each. A pass reads back what an earlier one has `stashed`.
fn passes_needing(nest: &Nest, passes: &[usize], stashed: &[ValueId]) -> Vec<u32> {
    let mut needing = vec![0; nest.values.len()];
    for pass in 0..=passes.iter().copied().max().unwrap_or(0) {
        let summed = nest.value_ids().filter(|&id| nest.is_reduction(id) && passes[id] == pass + 1);
        let stored = nest.stores.iter().filter(|store| passes[store.value] == pass).flat_map(Store::operands);
        let in_stash: Vec<ValueId> = stashed.iter().copied().filter(|&id| needing[id] != 0).collect();
        let is_known = |id: ValueId| nest.is_reduction(id) && passes[id] <= pass || in_stash.contains(&id);
        let reached = nest.reached(summed.chain(stored), is_known);
        for id in nest.value_ids().filter(|id| reached[*id] && !in_stash.contains(id)) {
            needing[id] |= Subject::pass_bit(pass);
        }
    }
    needing
}
