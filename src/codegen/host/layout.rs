//! Where the host code puts things: the workspace's regions, and each constant.

use crate::codegen::KernelSource;
use crate::graph::{Constant, Expr, NodeId, Op, Tensor};
use crate::schedule::{BufferId, Program, Residence};
use crate::target::Machine;
use std::sync::Arc;

const REGION_ALIGNMENT: i64 = 512;
/// Suits a DMA block and a CUDA vector alike.
pub(super) const CONSTANT_ALIGNMENT: usize = 32;
/// Two Ascend cores must not write one line of this size.
pub(super) const STATUS_SLOT_BYTES: i64 = 64;

/// On CUDA, the pairs of a stream and a workspace whose reports are kept at one time.
pub(super) const MOST_CUDA_REPORTS: usize = 1024;

/// The workspace holds the launch's report, the inlined constants, the kernels' scratch and the intermediates, in
/// that order. On CUDA the first two are variables of the module instead.
pub(crate) struct TensorTable {
    /// For each launch that checks indices.
    pub status_bytes: i64,
    /// The statuses, and then the copies of the fixed inputs.
    pub report_bytes: i64,
    /// The fixed inputs that are small enough to be copied to the report.
    pub watched: Vec<Watched>,
    pub inlined_offset: i64,
    pub scratch_offset: i64,
    pub workspace_bytes: Expr,
    /// By buffer.
    pub homes: Vec<Home>,
    /// With their offsets among each other.
    pub inlined: Vec<(NodeId, Arc<Constant>, usize)>,
    /// The constants whose pointers follow the inputs.
    pub passed: Vec<(NodeId, Arc<Constant>)>,
}

pub(crate) struct Watched {
    /// In the `inputs` argument.
    pub position: usize,
    /// In the report.
    pub offset: i64,
    pub value: Tensor,
}

pub(crate) enum Home {
    /// A position in the `inputs` argument.
    Input(usize),
    Output(usize),
    Inlined(usize),
    Workspace(Expr),
}

impl TensorTable {
    pub fn new(program: &Program, kernels: &[KernelSource], machine: &Machine) -> Self {
        let mut inlined = Vec::new();
        let mut passed = Vec::new();
        let mut inlined_bytes = 0;
        let mut home = |id: BufferId| {
            let buffer = &program.buffers[id];
            match (&buffer.place, &program.graph[buffer.node].op) {
                (Residence::Constant(_), Op::Constant(constant)) if constant.is_small() => {
                    let offset = inlined_bytes;
                    inlined.push((buffer.node, constant.clone(), offset));
                    inlined_bytes += constant.bytes.len().max(1).next_multiple_of(CONSTANT_ALIGNMENT);
                    Home::Inlined(offset)
                }
                (Residence::Constant(_), Op::Constant(constant)) => {
                    passed.push((buffer.node, constant.clone()));
                    Home::Input(program.graph.inputs.len() + passed.len() - 1)
                }
                (Residence::Input(at) | Residence::Constant(at), _) => Home::Input(*at),
                (Residence::Output(at), _) => Home::Output(*at),
                (Residence::Workspace(offset), _) => Home::Workspace(offset.clone()),
            }
        };
        let mut homes: Vec<Home> = BufferId::all(program.buffers.len()).map(&mut home).collect();

        let region = |bytes: i64| (bytes + REGION_ALIGNMENT - 1) / REGION_ALIGNMENT * REGION_ALIGNMENT;
        let checked = program.launches().filter(|launch| !launch.checks.is_empty()).count() as i64;
        let status_bytes = match machine {
            Machine::Cuda(_) => size_of::<i32>() as i64,
            Machine::Ascend(ascend) => STATUS_SLOT_BYTES * ascend.cores as i64,
        };
        let mut report_bytes = status_bytes * checked;
        let mut watched = Vec::new();
        for (position, &input) in program.graph.inputs.iter().enumerate() {
            let value = program.graph.fixed.get(&*program.graph[input].name);
            if let Some(value) = value.filter(|value| (1..=Constant::SMALL_BYTES).contains(&value.bytes().len())) {
                watched.push(Watched { position, offset: report_bytes, value: value.clone() });
                report_bytes += value.bytes().len().next_multiple_of(STATUS_SLOT_BYTES as usize) as i64;
            }
        }
        let (inlined_offset, scratch_offset) = match machine {
            Machine::Cuda(_) => (0, 0),
            Machine::Ascend(_) => (region(report_bytes), region(report_bytes) + region(inlined_bytes as i64)),
        };
        let mut needs: Vec<&Expr> = kernels.iter().map(|kernel| &kernel.scratch_bytes).collect();
        needs.sort();
        needs.dedup();
        let scratch = needs.into_iter().fold(Expr::ZERO, |most, need| most.at_least(need));
        let start = scratch.round_up(REGION_ALIGNMENT) + scratch_offset;
        for home in &mut homes {
            if let Home::Workspace(offset) = home {
                *offset = &start + &*offset;
            }
        }
        let workspace_bytes = start + &program.workspace_bytes;
        Self {
            status_bytes,
            report_bytes,
            watched,
            inlined_offset,
            scratch_offset,
            workspace_bytes,
            homes,
            inlined,
            passed,
        }
    }
}
