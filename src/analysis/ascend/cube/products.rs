//! Plans matrix products for the Cube: their tiles, and the way of each result from L0C to memory.
//!
//! A result that needs no more than a bias, a ReLU and a cast leaves the Cube core *directly*. Any other goes through a
//! *ring* of a few tiles in global memory to the core's two vector cores, which work on it in *boxes*.

use super::boxes::{Corner, compared_in_lanes, narrow_positions};
use super::cost::CubeCost;
use super::tiles::{CubeTiling, Shape, TileLimits};
use super::{BoxPlan, DirectStore, Misfit};
use crate::analysis::ascend::{Lets, Sizes, Wishes};
use crate::analysis::cost::Assumed;
use crate::analysis::loops::{Arg, ArgId, Axis, AxisKind, Label, Nest, Products, ValueId};
use crate::graph::{DType, Expr};
use crate::target::ascend::Ascend;

/// The symbol of the offset in the ring at which a box starts.
pub(crate) const RING_AT: &str = "ring_at";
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

impl ProductPlan {
    /// Its ring, if it needs one, is added to `args`.
    pub(super) fn of(nest: &Nest, args: &mut Vec<Arg>, device: &Ascend, wishes: &Wishes) -> Result<Self, Misfit> {
        let products = nest.products().ok_or(Misfit::NoProduct)?;
        let direct = products.each.iter().map(|product| DirectStore::of(nest, &products, product, args, device));
        let direct: Vec<Option<DirectStore>> = direct.collect();
        let shape = Shape::of(nest, &products);
        let candidates = TileLimits::candidates(device, wishes);
        let mut plan = Self { nest: nest.clone(), products, shape, limits: candidates[0], direct, epilogue: None };
        plan.limits = plan.best_limits(&candidates, args, device, wishes);
        if plan.direct.iter().flatten().count() < nest.stores.len() {
            if plan.in_ring().next().is_none()
                || !narrow_positions(nest).iter().all(|it| it.holds_within(&wishes.ranges))
            {
                return Err(Misfit::Irregular);
            }
            let ring = plan.ring(args, device);
            args.push(ring.tensor.clone());
            let boxes = BoxPlan::of(plan.after_the_ring(&ring), args, device, wishes)?;
            plan.epilogue = Some(Epilogue { ring, plan: boxes });
        }
        Ok(plan)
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

    fn best_limits(&mut self, candidates: &[TileLimits], args: &[Arg], device: &Ascend, wishes: &Wishes) -> TileLimits {
        let nests = std::slice::from_ref(&self.nest);
        let at_size = |&size: &i64| Sizes::assumed(nests, args, Assumed { size, ranges: &wishes.ranges });
        let mut trials: Vec<Sizes> = TRIAL_SIZES.iter().map(at_size).collect();
        trials.dedup();
        let mut score = |&limits: &TileLimits| {
            self.limits = limits;
            let cycles = |sizes: &Sizes| CubeCost::together(&[self.cost(sizes, device)], device);
            (trials.iter().map(cycles).product::<f64>(), limits)
        };
        let best = candidates.iter().map(&mut score).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(candidates[0], |(_, limits)| limits)
    }

    fn ring(&self, args: &[Arg], device: &Ascend) -> Ring {
        let tiling = self.tiling(device, &mut Lets::default());
        let row_pitch = tiling.most_columns;
        let tile_pitch = tiling.most_rows * row_pitch;
        let slot_pitch = tile_pitch * self.in_ring().count() as i64;
        let elements = Expr::from(device.cube_cores() as i64 * RING_SLOTS * slot_pitch);
        let tensor = Arg { name: Label("ring".into()), dtype: self.sum_type(), elements, written: false };
        Ring { arg: ArgId::new(args.len()), tensor, row_pitch, tile_pitch, slot_pitch }
    }

    /// The nest of a box: the stores that are not direct, with their sums read from the ring.
    fn after_the_ring(&self, ring: &Ring) -> Nest {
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
                    Some(builder.load(ring.arg, &in_ring + number as i64 * ring.tile_pitch, self.sum_type()))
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
}
