//! A CUDA schedule in words, for the plan and for the head of the kernel's file.

use super::sizes::Known;
use super::{Access, AccessMode, Body, Job, Joint, Patch, Residence, Schedule, Sharing, Size, Skeleton, Variant};
use crate::analysis::loops::{ArgId, ValueOp};
use crate::graph::Expr;
use crate::schedule;
use crate::target::cuda::Cuda;

impl Schedule {
    /// The estimate is for the whole kernel, at the `typical` sizes. It stands with the first
    /// variant that then runs.
    pub fn report(&self, gpu: &Cuda, typical: &Known) -> Vec<schedule::VariantReport> {
        let own_args = self.args.len() - self.scratch_starts.len();
        let first_to_run = self.jobs.iter().flat_map(|job| job.serving(typical)).next();
        let mut variants = Vec::new();
        for launches in self.jobs.iter().map(Job::all_launches) {
            for &joint in &launches {
                let runs_first = first_to_run.is_some_and(|first| std::ptr::eq(first, joint));
                let estimated_us = runs_first.then(|| self.estimate(gpu, typical));
                variants.push(schedule::VariantReport { estimated_us, ..joint.report(launches.len() == 1, own_args) });
            }
        }
        variants
    }
}

impl Joint {
    fn report(&self, is_alone: bool, own_args: usize) -> schedule::VariantReport {
        let mut when: Vec<String> = self.when().iter().map(ToString::to_string).collect();
        when.extend((!self.aligned().is_empty()).then(|| "the tensors are aligned to 16 bytes".to_owned()));
        let mut accesses: Vec<schedule::AccessReport> = Vec::new();
        for access in self.variants.iter().flat_map(|variant| variant.accesses()) {
            accesses.extend((access.arg.index() < own_args && !accesses.contains(&access)).then_some(access));
        }
        let mut loops: Vec<String> =
            self.variants.iter().filter_map(|variant| Some(variant.hinted_loop()?.0.to_owned())).collect();
        loops.dedup();
        let otherwise = if is_alone { "always" } else { "no earlier variant applies" };
        schedule::VariantReport {
            when: if when.is_empty() { otherwise.to_owned() } else { when.join(" and ") },
            accesses,
            tiling: self.tiling(),
            cores: self.blocks().as_const().map(|blocks| blocks as u64),
            buffering: self.variants[0].body.slots as u64,
            loops,
            ..schedule::VariantReport::default()
        }
    }

    /// A word for the function's name.
    pub fn title(&self) -> String {
        match (&self.variants[..], self.sharing) {
            ([only], _) => only.title(),
            (_, Sharing::SideBySide) => "side_by_side".to_owned(),
            (_, Sharing::InTurn) => "rows_in_turn".to_owned(),
            (_, Sharing::Assembling) => "rows_from_pieces".to_owned(),
        }
    }

    pub fn tiling(&self) -> Vec<String> {
        let intro = match self.sharing {
            Sharing::SideBySide => None,
            Sharing::InTurn => Some("each team takes its row through these in turn"),
            Sharing::Assembling => Some("each block puts its rows together from these in shared memory"),
        };
        intro.map(str::to_owned).into_iter().chain(self.variants.iter().flat_map(|variant| variant.tiling())).collect()
    }
}

fn text(size: &Expr) -> String {
    Size::shown(size).to_string()
}

impl Patch {
    fn sides(&self, between: &str) -> String {
        self.sides.iter().map(i64::to_string).collect::<Vec<_>>().join(between)
    }
}

impl Variant {
    fn title(&self) -> String {
        let skeleton = match &self.skeleton {
            Skeleton::Map | Skeleton::Piece { .. } => "flat",
            Skeleton::Patch(patch) => return format!("patches_{}", patch.sides("x")),
            Skeleton::Tile(_) => "tiled",
            Skeleton::Attention(tiles) => return format!("attention_{}x{}", tiles.shape.rows(), tiles.shape.chunk),
            Skeleton::Product(tiles) => return format!("product_{}x{}", tiles.shape.rows(), tiles.shape.columns()),
            Skeleton::Reduce(reduce) => match (&reduce.residence, reduce.columns) {
                _ if !reduce.stages.is_empty() => "rows_crossed",
                _ if self.body.combines() => "rows_with_totals",
                (Residence::Registers, false) => "rows_in_registers",
                (Residence::Registers, true) => "columns_in_registers",
                (Residence::Shared(_), _) => "rows_in_shared",
                (Residence::Streamed, false) => "rows",
                (Residence::Streamed, true) => "columns",
            },
        };
        format!("{skeleton}_x{}{}", self.body.width, if self.body.ragged { "_peeled" } else { "" })
    }

    pub fn tiling(&self) -> Vec<String> {
        let body = &self.body;
        let extent = |axis: usize| text(&self.body.nest.axes[axis].extent);
        let threads = text(&self.grid.threads);
        let bits = if self.wide { 64 } else { 32 };
        let in_tiles = |tiles| vec![tiles, format!("threads in a block: {threads}; {bits}-bit offsets")];
        let skeleton = match &self.skeleton {
            Skeleton::Attention(tiles) => return in_tiles(tiles.tiling(&body.nest)),
            Skeleton::Product(tiles) => return in_tiles(tiles.tiling(&body.nest)),
            Skeleton::Patch(patch) => {
                return in_tiles(format!("{} patches of {}, one to each thread", extent(0), patch.sides(" x ")));
            }
            Skeleton::Map => format!("flat loop over {} elements", extent(0)),
            Skeleton::Piece { vectors } => {
                format!("a piece of {} elements, {} to each block", extent(0), vectors * body.width)
            }
            Skeleton::Tile(tile) => format!(
                "tiles of {} x {} over {} x {} x {}",
                tile.spans[0],
                tile.spans[1],
                extent(0),
                extent(1),
                extent(2)
            ),
            Skeleton::Reduce(reduce) => {
                let place = match reduce.residence {
                    Residence::Registers => "held in registers",
                    Residence::Shared(_) => "held in shared memory",
                    Residence::Streamed => "streamed",
                };
                let kind = if reduce.columns { "columns" } else { "rows" };
                let split = if reduce.parts.is(1) {
                    String::new()
                } else {
                    format!(", split over {} blocks", text(&reduce.parts))
                };
                let passes = reduce.passes.len();
                let team = text(&reduce.team);
                format!(
                    "{} {kind} of {}, {place}; passes: {passes}; threads to each: {team}{split}",
                    extent(0),
                    extent(1)
                )
            }
        };
        let edges = if body.ragged { ", with peeled edges" } else { "" };
        let totals = if body.combines() {
            format!("; {} blocks take them in rounds, and each leaves a row of totals", text(&self.grid.blocks))
        } else {
            String::new()
        };
        vec![
            skeleton + &totals,
            format!(
                "threads in a block: {threads}, each with {} x {} elements{edges}; {bits}-bit offsets",
                body.slots, body.width
            ),
        ]
    }

    fn accesses(&self) -> Vec<schedule::AccessReport> {
        let in_tiles = if let Skeleton::Attention(tiles) = &self.skeleton { tiles.accesses() } else { Vec::new() };
        let mut others: Vec<schedule::AccessReport> = self.bodies().into_iter().flat_map(Body::reports).collect();
        others.retain(|other| in_tiles.iter().all(|tile| tile.arg != other.arg));
        [in_tiles, others].concat()
    }
}

impl Body {
    fn reports(&self) -> Vec<schedule::AccessReport> {
        let nest = &self.nest;
        let loads = nest.values.iter().zip(&self.loads).filter_map(|(value, access)| match value.op {
            ValueOp::Load { arg, .. } => Some(self.access(arg, access, !value.op.operands().is_empty())),
            _ => None,
        });
        loads
            .chain(nest.stores.iter().zip(&self.stores).map(|(store, access)| self.access(store.arg, access, false)))
            .collect()
    }

    fn access(&self, arg: ArgId, access: &Access, gathered: bool) -> schedule::AccessReport {
        let (class, method, reason) = match access.form {
            AccessMode::Staged(_) if gathered => {
                ("indirect", "window", "all that the tile's indices can name fits in shared memory")
            }
            AccessMode::Staged(_) => ("transposed", "tile", "it is contiguous along another axis than the threads"),
            AccessMode::Vector(_) if access.hinted => {
                ("contiguous", "vectors", "aligned, with a hint so that the caches keep what is read again")
            }
            AccessMode::Vector(_) | AccessMode::InRun(_) => {
                ("contiguous", "vectors", "a thread's elements are neighbours, and aligned")
            }
            AccessMode::Lanes => ("strided", "elements", "a thread's elements are not one aligned vector"),
            AccessMode::Single if self.width > 1 => {
                ("broadcast", "elements", "a thread's neighbouring elements share it")
            }
            AccessMode::Single | AccessMode::Carried => ("irregular", "elements", "this variant assumes no alignment"),
        };
        let class = if gathered {
            "indirect"
        } else if access.heavy {
            class
        } else {
            "broadcast"
        };
        schedule::AccessReport { arg, class, strategy: "simt", method, reason: reason.to_owned() }
    }
}
