//! Plans matrix products and attention for the Cube, and the work of the vector cores beside it.

pub(crate) mod attention;
mod boxes;
mod cost;
mod outlet;
mod products;
mod tiles;

use super::{Sizes, Wishes};
use crate::analysis::loops::{Arg, Nest};
use crate::target::ascend::Ascend;
use attention::AttentionPlan;
pub(crate) use boxes::{BoxPlan, coordinate};
use cost::CubeCost;
pub(crate) use outlet::DirectStore;
pub(crate) use products::{Epilogue, ProductPlan, RING_AT, RING_SLOTS, Ring};
pub(crate) use tiles::{BIAS_BYTES, CubeTiling};

/// Why a kernel cannot run on the Cube.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Misfit {
    NoProduct,
    /// The vector cores would have to gather, or to fetch single elements.
    Irregular,
    /// Attention's values are longer than a tile, or of unknown length.
    LongValues,
    NoRoom,
}

#[derive(Clone)]
pub(crate) enum CubePlan {
    /// One for each nest. They share a launch.
    Products(Vec<ProductPlan>),
    /// One for each variant.
    Attention(Vec<AttentionPlan>),
}

impl CubePlan {
    /// Scratch tensors are numbered after `args`.
    pub fn of(nests: &[Nest], args: &[Arg], device: &Ascend, wishes: &Wishes) -> Result<Self, Misfit> {
        if let [nest] = nests
            && nest.inner_loops().len() > 1
        {
            return attention::plan(nest, args, device, wishes).map(Self::Attention);
        }
        let mut args = args.to_vec();
        let plans = nests.iter().map(|nest| ProductPlan::of(nest, &mut args, device, wishes));
        plans.collect::<Result<_, _>>().map(Self::Products)
    }

    /// Of the variant that serves these sizes, if one does.
    pub fn microseconds(&self, sizes: &Sizes, device: &Ascend) -> Option<f64> {
        match self {
            Self::Products(plans) => {
                let costs: Vec<CubeCost> = plans.iter().map(|plan| plan.cost(sizes, device)).collect();
                Some(CubeCost::together(&costs, device) / device.clock_mhz as f64)
            }
            Self::Attention(variants) => {
                let serves = |plan: &&AttentionPlan| plan.conditions.iter().all(|condition| sizes.meet(condition));
                variants.iter().find(serves).map(|plan| plan.microseconds(sizes, device))
            }
        }
    }
}
