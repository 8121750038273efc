//! The launches that repeat an input along an axis of size 1. They come first, and the usual sizes skip them.

use super::plan::planned_steps;
use super::{Backend, BufferId, Failure, FirstSchedule, Fusion, KernelId, Launch, Program, Residence, Step};
use crate::graph::prelude::Prelude;
use crate::graph::repeats::Repeat;
use crate::graph::{Expr, Graph, Node, NodeId, Op, Output};

type Planned<B> = (Program, Vec<FirstSchedule<B>>);

/// Takes the program of a graph whose last inputs are the results of the repeats of `prelude`.
pub(super) fn prepended<B: Backend>(
    (mut program, mut schedules): Planned<B>,
    prelude: Prelude,
    fusion: &Fusion,
    backend: &B,
) -> Result<Planned<B>, Failure> {
    let repeats = &prelude.repeats;
    if !repeats.is_empty() {
        let apart = Fusion { enabled: false, ..fusion.clone() };
        let (copies, own_schedules) = planned_steps(&broadcasts(&program, repeats), &apart, backend)?;
        let launches = launches(&program, &copies, repeats);
        for launch in &launches {
            program.buffers[launch.buffers[1]].place = Residence::Workspace(Expr::ZERO);
        }
        program.steps.splice(0..0, launches.into_iter().map(Step::Launch));
        program.kernels.extend(copies.kernels);
        schedules.extend(own_schedules);
    }
    program.graph.restore_prelude(&prelude);
    program.derived_dims = prelude.derived;
    Ok((program, schedules))
}

/// A graph with an output for each repeat, which it broadcasts from an input of its own.
fn broadcasts(program: &Program, repeats: &[Repeat]) -> Graph {
    let whole = &program.graph;
    let mut graph = Graph { requirements: whole.requirements.clone(), ..Graph::default() };
    // Its kernels must number the dimensions as the others do.
    program.dims.names.iter().for_each(|name| graph.mention(name));
    let results = &whole.inputs[whole.inputs.len() - repeats.len()..];
    for (repeat, &result) in repeats.iter().zip(results) {
        let result = &whole[result];
        let mut source = Node { name: format!("{}.single", result.name).into(), ..result.clone() };
        source.shape[repeat.axis] = Expr::ONE;
        let id = NodeId(graph.nodes.len() as u32);
        graph.nodes.extend([source, Node { op: Op::Broadcast, operands: vec![id], ..result.clone() }]);
        graph.inputs.push(id);
        graph.outputs.push(Output { name: result.name.clone(), node: NodeId(id.0 + 1) });
    }
    graph.ordered()
}

/// The launches of `copies`, on the buffers of `program`, where each input's has that input's position.
fn launches(program: &Program, copies: &Program, repeats: &[Repeat]) -> Vec<Launch> {
    let graph = &program.graph;
    let first_result = graph.inputs.len() - repeats.len();
    let first_number = program.launches().count();
    let launch = |own: &Launch| {
        let Residence::Output(nth) = copies.buffers[own.buffers[1]].place else {
            unreachable!("a copy reads, then writes")
        };
        let repeat = &repeats[nth];
        let ends = [repeat.source, first_result + nth];
        let number = first_number + own.number;
        Launch {
            name: format!("k{number}_repeat"),
            number,
            kernel: KernelId::new(program.kernels.len() + own.kernel.index()),
            buffers: ends.map(BufferId::new).into(),
            nodes: own.nodes.clone(),
            checks: Vec::new(),
            settings: own.settings.clone(),
            repeats: Some(ends.map(|input| graph[graph.inputs[input]].shape[repeat.axis].clone())),
        }
    };
    let mut launches: Vec<Launch> = copies.launches().map(launch).collect();
    // One may repeat the result of another.
    launches.sort_by_key(|launch| launch.buffers[1]);
    launches
}
