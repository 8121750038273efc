//! Plans matrix products for the Cube: their tiles, and the way of each result from L0C to memory.
//!
//! A result that needs no more than a bias, a ReLU, a scale and a cast leaves the Cube core *directly*. Any other goes through a
//! *ring* of a few tiles in global memory to the core's two vector cores, which work on it in *boxes*.

use super::boxes::{Corner, compared_in_lanes, narrow_positions};
use super::cost::CubeCost;
use super::prologue::{self, LONGEST_CHUNK_BYTES, Prologue};
use super::tiles::{CubeTiling, FRACTAL, Shape, TileLimits};
use super::{BoxPlan, CubePlan, CubeWork, DirectStore, Misfit, Wanted};
use crate::analysis::ascend::{Condition, Lets, Sizes, Wishes};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::{Arg, ArgId, Axis, AxisKind, Guard, Label, Nest, NestBuilder, Products, ValueId, ValueOp};
use crate::graph::{BinaryOp, DType, Expr, Scalar};
use crate::target::ascend::Ascend;

/// The symbol of the offset in the ring at which a box starts.
pub(crate) const RING_AT: &str = "ring_at";
/// The symbol of the number of parts that a box adds up.
pub(crate) const PARTS: &str = "parts_merged";
/// How many tiles a Cube core may be ahead of its vector cores.
pub(crate) const RING_SLOTS: i64 = 2;
/// The sizes, for every dimension, at which the tiles of a dynamic product are compared.
const TRIAL_SIZES: [i64; 3] = [16, 128, 1024];

/// Every choice for one nest of products.
#[derive(Clone)]
pub(crate) struct ProductPlan {
    pub nest: Nest,
    pub products: Products,
    pub shape: Shape,
    pub limits: TileLimits,
    /// For each product; `None` for one that goes through the ring.
    pub direct: Vec<Option<DirectStore>>,
    pub prologues: Vec<Prologue>,
    /// If the depth is shared out, it adds up the parts in a second launch.
    pub epilogue: Option<Epilogue>,
}

/// The vector cores' part.
#[derive(Clone)]
pub(crate) struct Epilogue {
    pub ring: Ring,
    pub plan: BoxPlan,
}

/// For each Cube core and each of its slots, one tile of each product that is not stored directly.
#[derive(Clone)]
pub(crate) struct Ring {
    pub arg: ArgId,
    pub tensor: Arg,
    /// In elements: of a tile's rows, of the products in a slot, and of the slots.
    pub row_pitch: i64,
    pub tile_pitch: i64,
    pub slot_pitch: i64,
}

/// A nest that has a kernel to itself may have a first variant whose depth is shared out.
pub(super) fn variants(
    nests: &[Nest],
    own_args: &[Arg],
    device: &Ascend,
    wishes: &Wishes,
    wanted: Wanted,
) -> Result<Vec<CubePlan>, Misfit> {
    let mut args = own_args.to_vec();
    let plans = nests.iter().map(|nest| ProductPlan::of(nest, &mut args, device, wishes));
    let plans: Vec<ProductPlan> = plans.collect::<Result<_, _>>()?;
    let variant = |plans: Vec<ProductPlan>, conditions: Vec<Condition>| {
        let mut args = args.clone();
        let plans = plans.into_iter().map(|plan| plan.with_epilogue(&mut args, device, wishes));
        let work = CubeWork::Products(plans.collect::<Result<_, _>>()?);
        Ok(CubePlan { conditions, scratch: args.split_off(own_args.len()), work })
    };

    let split = if let [plan] = &plans[..] { plan.in_parts(&args, device, wishes) } else { None };
    let split = split.filter(|(_, conditions)| wanted.includes(conditions));
    let mut variants = Vec::from_iter(split.and_then(|(plan, conditions)| variant(vec![plan], conditions).ok()));
    if !variants.first().is_some_and(|first| wanted.ends_with(&first.conditions)) {
        variants.push(variant(plans, Vec::new())?);
    }
    Ok(variants)
}

impl ProductPlan {
    /// Without its epilogue. The rings of its prologues are added to `args`.
    fn of(nest: &Nest, args: &mut Vec<Arg>, device: &Ascend, wishes: &Wishes) -> Result<Self, Misfit> {
        let (nest, prologues) = prologue::taken_out(nest, args, device, wishes)?;
        let products = nest.products().ok_or(Misfit::NoProduct)?;
        let direct = products.each.iter().map(|product| DirectStore::of(&nest, &products, product, args, device));
        let direct: Vec<Option<DirectStore>> = direct.collect();
        if direct.iter().all(Option::is_some) && direct.len() < nest.stores.len() {
            return Err(Misfit::Irregular);
        }
        let mut shape = Shape::of(&nest, &products);
        if !prologues.is_empty() {
            shape.longest_chunk_bytes = LONGEST_CHUNK_BYTES;
            shape.products = None;
        }
        let at_size =
            |size| Sizes::assumed(std::slice::from_ref(&nest), args, Assumed { size, ranges: &wishes.ranges });
        let mut trials = TRIAL_SIZES.map(at_size).to_vec();
        trials.dedup();
        let candidates = TileLimits::candidates(device, wishes);
        let mut plan = Self { nest, products, shape, limits: candidates[0], direct, prologues, epilogue: None };
        plan.choose_limits(&candidates, &trials, device);
        Ok(plan)
    }

    /// Its ring, if it needs one, is added to `args`.
    fn with_epilogue(mut self, args: &mut Vec<Arg>, device: &Ascend, wishes: &Wishes) -> Result<Self, Misfit> {
        if self.direct.iter().flatten().count() == self.nest.stores.len() {
            return Ok(self);
        }
        if !narrow_positions(&self.nest).iter().all(|it| it.holds_within(&wishes.ranges)) {
            return Err(Misfit::Irregular);
        }
        let tiling = self.tiling(device, &mut Lets::default());
        let ring = self.ring(&tiling, args, device);
        args.push(ring.tensor.clone());
        let plan = BoxPlan::of(self.after_the_ring(&ring, &tiling.parts), None, args, device, wishes)?;
        self.epilogue = Some(Epilogue { ring, plan });
        Ok(self)
    }

    pub fn is_in_parts(&self) -> bool {
        self.limits.most_parts > 1
    }

    /// The prologue that makes a factor, if it is computed.
    pub fn prologue_of(&self, factor: ArgId) -> Option<&Prologue> {
        self.prologues.iter().find(|prologue| prologue.arg == factor)
    }

    /// Whether unit flags hand the sums to Fixpipe as they are made. It must then take all of a tile in one call.
    pub fn streams_sums(&self, tiling: &CubeTiling) -> bool {
        let has_runs = self.products.rows.len() > 1 || self.products.columns.len() > 1;
        let is_one_call = !has_runs || self.direct.iter().all(Option::is_none);
        is_one_call && self.shape.squares == [FRACTAL; 2] && !tiling.sum_slots.is(2)
    }

    pub fn tiling(&self, device: &Ascend, lets: &mut Lets) -> CubeTiling {
        self.shape.tiling(self.limits, device, lets)
    }

    /// The positions, among its products, of those that go through the ring.
    pub fn in_ring(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.direct.len()).filter(|&at| self.direct[at].is_none())
    }

    /// The type in which the Cube adds up.
    pub fn sum_type(&self) -> DType {
        self.nest.values[self.products.each[0].sum].dtype
    }

    /// Takes the candidate that is fastest over all the `trials`, if there is any.
    pub(super) fn choose_limits(&mut self, candidates: &[TileLimits], trials: &[Sizes], device: &Ascend) -> Option<()> {
        let mut score = |&limits: &TileLimits| {
            self.limits = limits;
            (trials.iter().map(|sizes| self.cycles(sizes, device)).product::<f64>(), limits)
        };
        self.limits = candidates.iter().map(&mut score).min_by(|a, b| a.0.total_cmp(&b.0))?.1;
        Some(())
    }

    /// Of a launch with this nest alone.
    pub(super) fn cycles(&self, sizes: &Sizes, device: &Ascend) -> f64 {
        CubeCost::together(&[self.cost(sizes, device)], device)
    }

    fn ring(&self, tiling: &CubeTiling, args: &[Arg], device: &Ascend) -> Ring {
        let row_pitch = tiling.most_columns;
        let tile_pitch = tiling.most_rows * row_pitch;
        let slot_pitch = tile_pitch * self.in_ring().count() as i64;
        let slots = if self.is_in_parts() { 1 } else { RING_SLOTS };
        let elements = Expr::from(device.cube_cores() as i64 * slots * slot_pitch);
        let tensor = Arg { name: Label("ring".into()), dtype: self.sum_type(), elements, written: false };
        Ring { arg: ArgId::new(args.len()), tensor, row_pitch, tile_pitch, slot_pitch }
    }

    /// The nest of a box: the stores that are not direct, with their sums read from the ring.
    fn after_the_ring(&self, ring: &Ring, parts: &Expr) -> Nest {
        let Self { nest, products, direct, .. } = self;
        let column = products.columns[products.columns.len() - 1];
        let width = nest.axes[column].extent.as_const().map_or(ring.row_pitch, |all| all.min(ring.row_pitch));
        // The two vector cores share a tile's rows.
        let rows = products.rows.last().map(|&row| (row, ring.tile_pitch / ring.row_pitch / 2));
        let (mut builder, corner) = Corner::of(nest, rows, column, Axis { extent: width.into(), kind: AxisKind::Kept });
        let row = rows.map_or(Expr::ZERO, |_| builder.nest.axis_var(0));
        let in_ring = Expr::symbol(RING_AT) + row * ring.row_pitch + builder.nest.axis_var(usize::from(rows.is_some()));

        let is_direct = |store: &usize| direct.iter().flatten().any(|direct| direct.store == *store);
        let stores: Vec<_> =
            (0..nest.stores.len()).filter(|store| !is_direct(store)).map(|at| &nest.stores[at]).collect();
        let needed = nest.reached(stores.iter().map(|store| store.value), |id| nest.is_reduction(id));
        let position = |atom: &_| corner.position(atom);
        let copies = nest.copied(&mut builder, &position, |builder, id, _| {
            match self.in_ring().position(|product| products.each[product].sum == id) {
                Some(number) => {
                    Some(self.sum_of_parts(builder, ring, &in_ring + number as i64 * ring.tile_pitch, parts))
                }
                None if !needed[id] => Some(ValueId::UNUSED),
                None => compared_in_lanes(builder, nest, id, &corner),
            }
        });
        for store in stores {
            builder.store(store.arg, store.offset.replace(&position).recombined(), copies[store.value]);
        }
        builder.finish()
    }

    /// The sum at `first` in the ring, plus those of the further parts, which are in the next slots.
    fn sum_of_parts(&self, builder: &mut NestBuilder, ring: &Ring, first: Expr, parts: &Expr) -> ValueId {
        let dtype = self.sum_type();
        let most = parts.as_const().unwrap_or(self.limits.most_parts);
        let count = if parts.is(most) { parts.clone() } else { Expr::symbol(PARTS) };
        let mut sum = builder.load(ring.arg, first.clone(), dtype);
        for part in 1..most {
            // A part that does not exist reads the last again, and counts for nothing.
            let term = builder.load(ring.arg, &first + (&count - 1).at_most(part) * ring.slot_pitch, dtype);
            let exists =
                builder.add(ValueOp::Inside(Guard { coordinate: part.into(), extent: count.clone() }), DType::Bool);
            let zero = builder.constant(Scalar::from_int(dtype, 0));
            let term = builder.select(exists, term, zero);
            sum = builder.binary(BinaryOp::Add, sum, term);
        }
        sum
    }
}
