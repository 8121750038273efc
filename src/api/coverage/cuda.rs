//! The skeletons and forms of access of the CUDA target, and which of them a kernel uses at given sizes.

use super::case::Reduction;
use super::{Machine, Target, reduction_of, scheduled};
use crate::analysis::loops::{Order, ValueOp};
use crate::api::Options;
use crate::graph::{Dims, Graph};
use crate::schedule::Kernel;
use crate::schedule::cuda::{AccessMode, Known, Residence, Skeleton, Variant, plan};
use crate::target::cuda::Cuda;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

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
    let schedule = plan(kernel, &Default::default(), gpu, false).unwrap();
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
        Skeleton::Piece { .. } | Skeleton::Patch(_) | Skeleton::Attention(_) | Skeleton::Product(_) => return None,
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
        AccessMode::Vector(_) | AccessMode::InRun(_) => Feature::Vectors,
        AccessMode::Lanes => Feature::Lanes,
        AccessMode::Staged(_) if is_gathered => Feature::StagedWindow,
        AccessMode::Staged(_) => Feature::StagedTile,
    };
    loads.chain(stores).map(feature).collect()
}

/// What differs between the launches on tensor cores. Factors count by the bytes of their elements.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum OnTensorCores {
    Attention { is_split: bool },
    TallTiles,
    SkippedKeys,
    MaskInSharedMemory,
    Keys(usize, Order),
    Values(usize, Order),
    CopiesOfElements,
    Product { is_split: bool },
    Columns(usize, Order),
    ManyRows,
    SeveralTeams,
}

fn on_tensor_cores(variant: &Variant, known: &Known) -> Vec<OnTensorCores> {
    use OnTensorCores::*;
    let is_split = variant.split().is_some_and(|split| known.value(&split.parts) > 1);
    let mut all = Vec::new();
    match &variant.skeleton {
        Skeleton::Attention(tiles) => {
            let bytes = tiles.chain.dtype.bytes();
            all.extend([
                Attention { is_split },
                Keys(bytes, tiles.keys.layout.order),
                Values(bytes, tiles.values.layout.order),
            ]);
            all.extend((tiles.shape.height > 1).then_some(TallTiles));
            all.extend(tiles.end_of_keys.is_some().then_some(SkippedKeys));
            all.extend((!tiles.masks.is_empty()).then_some(MaskInSharedMemory));
            all.extend((tiles.keys.width == 1).then_some(CopiesOfElements));
        }
        Skeleton::Product(tiles) => {
            all.push(Product { is_split });
            let columns = tiles.sums.iter().map(|(_, [columns, _])| &tiles.operands[*columns]);
            all.extend(columns.filter(|it| it.body.width > 1).map(|it| Columns(tiles.dtype.bytes(), it.order)));
            all.extend((tiles.shape.lane_rows > 1).then_some(ManyRows));
            all.extend((tiles.shape.teams > 1).then_some(SeveralTeams));
        }
        _ => {}
    }
    all
}

/// `tests/suite/cuda.rs` checks the values of these cases.
#[test]
fn the_listed_schedules_reach_everything_on_tensor_cores() {
    use OnTensorCores::*;
    #[derive(serde::Deserialize)]
    struct Listed {
        function: String,
        dims: Dims,
        cores: Option<u64>,
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/cuda");
    let listed: BTreeMap<String, Vec<Listed>> =
        serde_json::from_slice(&std::fs::read(folder.join("schedules.json")).unwrap()).unwrap();
    let mut required =
        BTreeSet::from([TallTiles, SkippedKeys, MaskInSharedMemory, CopiesOfElements, ManyRows, SeveralTeams]);
    required.extend([false, true].into_iter().flat_map(|is_split| [Attention { is_split }, Product { is_split }]));
    for order in [Order::AlongDepth, Order::AcrossDepth] {
        required.extend([2, 4].into_iter().flat_map(|bytes| [Keys(bytes, order), Values(bytes, order)]));
        required.extend([1, 2, 4].map(|bytes| Columns(bytes, order)));
    }

    let mut reached = BTreeSet::new();
    for (model, case) in listed.iter().flat_map(|(model, cases)| cases.iter().map(move |case| (model, case))) {
        if !case.function.starts_with("attention") && !case.function.starts_with("product") {
            continue;
        }
        let graph = Graph::load(folder.join(model), &Default::default()).unwrap().bind(&case.dims).unwrap();
        let options = Options { cores: case.cores.or(Some(1)), ..Options::new(Target::Cuda) };
        let machine = options.machine().unwrap();
        let Machine::Cuda(gpu) = &machine else { unreachable!("the target is CUDA") };
        let known = Known::new(&|_| unreachable!("every dimension is bound"));
        for kernel in &scheduled(&graph, &options, &machine).unwrap().program.kernels {
            let schedule = plan(kernel, &Default::default(), gpu, false).unwrap();
            let variants = schedule.jobs.iter().flat_map(|job| job.serving(&known)).flat_map(|it| &it.variants);
            reached.extend(variants.flat_map(|variant| on_tensor_cores(variant, &known)));
        }
    }
    assert_eq!(reached, required);
}
