//! The skeletons and forms of access of the CUDA target, and which of them a kernel uses at given sizes.

use super::case::Reduction;
use super::reduction_of;
use crate::analysis::loops::ValueOp;
use crate::graph::Dims;
use crate::schedule::Kernel;
use crate::schedule::cuda::{AccessMode, Known, Residence, Skeleton, Variant, plan};
use crate::target::cuda::Cuda;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Feature {
    Flat,
    Tiled,
    RowsInRegisters,
    RowsInShared,
    RowsStreamed,
    RowsSplit,
    ColumnsInRegisters,
    ColumnsStreamed,
    ColumnsSplit,
    Vectors,
    PeeledVectors,
    Lanes,
    Singles,
    StagedTile,
    StagedWindow,
}

/// All that CUDA can do beside this kind of reduction.
pub(super) fn features(reduction: Reduction) -> Vec<Feature> {
    use Feature::*;
    let mut all = vec![Vectors, PeeledVectors, Lanes, Singles, StagedTile];
    if reduction == Reduction::None {
        all.extend([Flat, Tiled, StagedWindow]);
    } else {
        all.extend([RowsInRegisters, RowsInShared, RowsStreamed, RowsSplit]);
        all.extend([ColumnsInRegisters, ColumnsStreamed, ColumnsSplit]);
    }
    all
}

/// The features of the variants that serve `dims`, from those that have enough work. The runner aligns every tensor.
pub(super) fn reached(kernel: &Kernel, gpu: &Cuda, dims: &Dims) -> Vec<(super::Feature, Reduction)> {
    let schedule = plan(kernel, &Default::default(), gpu, false);
    let size_of = |dim: &str| dims[dim];
    let known = Known::new(&size_of);
    let mut reached = Vec::new();
    for launch in schedule.jobs.iter().flat_map(|job| job.serving(&known)) {
        let known = known.with(&launch.sizes());
        for variant in &launch.variants {
            let Some(skeleton) = skeleton(variant, &known) else { continue };
            let is_chunked = !matches!(skeleton, Feature::RowsInRegisters | Feature::ColumnsInRegisters);
            let reduction = reduction_of(&variant.body.nest, is_chunked);
            let features = forms(variant).into_iter().chain([skeleton]);
            reached.extend(features.map(|feature| (super::Feature::Cuda(feature), reduction)));
        }
    }
    reached
}

/// `None` unless there are several blocks, and a loop along the rows takes several steps.
fn skeleton(variant: &Variant, known: &Known) -> Option<Feature> {
    let blocks = known.value(&variant.grid.blocks);
    let reduce = match &variant.skeleton {
        Skeleton::Map => return (blocks > 1).then_some(Feature::Flat),
        Skeleton::Tile(_) => return (blocks > 1).then_some(Feature::Tiled),
        Skeleton::Reduce(reduce) => reduce,
    };
    let body = &variant.body;
    let parts = known.value(&reduce.parts);
    let step = known.value(&reduce.team) * body.slots * reduce.lanes_along(body);
    let takes_steps = known.value(&body.nest.axes[1].extent) > step * parts;
    if blocks * parts == 1 || reduce.residence != Residence::Registers && !takes_steps {
        return None;
    }
    Some(match (&reduce.residence, reduce.columns) {
        (Residence::Registers, false) => Feature::RowsInRegisters,
        (Residence::Registers, true) => Feature::ColumnsInRegisters,
        (Residence::Shared(_), _) => Feature::RowsInShared,
        (Residence::Streamed, false) if parts > 1 => Feature::RowsSplit,
        (Residence::Streamed, true) if parts > 1 => Feature::ColumnsSplit,
        (Residence::Streamed, false) => Feature::RowsStreamed,
        (Residence::Streamed, true) => Feature::ColumnsStreamed,
    })
}

fn forms(variant: &Variant) -> Vec<Feature> {
    let body = &variant.body;
    let values = body.nest.values.iter().zip(&body.loads);
    let loads = values.filter(|(value, _)| matches!(value.op, ValueOp::Load { .. }));
    let loads = loads.map(|(value, access)| (access, !value.op.operands().is_empty()));
    let stores = body.stores.iter().map(|access| (access, false));
    let feature = |(access, is_gathered): (&crate::schedule::cuda::Access, bool)| match access.form {
        AccessMode::Single | AccessMode::Carried => Feature::Singles,
        AccessMode::Vector(_) if body.ragged => Feature::PeeledVectors,
        AccessMode::Vector(_) => Feature::Vectors,
        AccessMode::Lanes => Feature::Lanes,
        AccessMode::Staged(_) if is_gathered => Feature::StagedWindow,
        AccessMode::Staged(_) => Feature::StagedTile,
    };
    loads.chain(stores).map(feature).collect()
}
