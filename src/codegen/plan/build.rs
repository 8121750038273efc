//! Fills in the plan from a program and its kernels.

use super::*;
use crate::codegen::host::{Home, Host, TensorTable};
use crate::graph::{self, Attribute, DType, Expr, Op};
use crate::schedule::{self, BufferId, Call, Launch, Program};
use crate::target::Machine;
use serde_json::{Map, Value};

/// Holds the weights that no file of the model holds as they are.
pub(crate) const CONSTANTS_FILE: &str = "constants.bin";

pub(crate) fn build(host: &Host, files: Vec<String>, bundle: Option<Bundle>) -> Plan {
    let program = host.program;
    let graph = &host.program.graph;
    let mut kernels = Vec::new();
    let mut library_calls = Vec::new();
    let steps = program.steps.iter().enumerate().map(|(at, step)| match step {
        schedule::Step::Launch(launch) => {
            kernels.push(kernel(host, launch));
            Step::Kernel(kernels.len() - 1)
        }
        schedule::Step::Library(call) => {
            library_calls.push(library_call(program, at, call));
            Step::LibraryCall(library_calls.len() - 1)
        }
    });
    let steps = steps.collect();
    let (cores, ub_bytes) = match host.machine {
        Machine::Ascend(ascend) => (ascend.cores, Some(ascend.ub_bytes)),
        Machine::Cuda(gpu) => (gpu.multiprocessors as u64, None),
    };
    let mut plan = Plan {
        version: VERSION,
        target: host.machine.name().to_owned(),
        soc: host.machine.ascend().and_then(|ascend| ascend.soc.clone()),
        bisheng_flags: host.machine.ascend().map(|ascend| ascend.bisheng_flags.clone()).unwrap_or_default(),
        hf32: host.machine.ascend().is_some_and(|ascend| ascend.uses_hf32),
        prefix: host.prefix.to_owned(),
        cores,
        ub_bytes,
        dims: program.given_dims().iter().map(ToString::to_string).collect(),
        inputs: graph.inputs.iter().map(|&input| graph[input].name.to_string()).collect(),
        outputs: graph.outputs.iter().map(|output| output.name.to_string()).collect(),
        aliases: graph.aliases.clone(),
        tensors: tensors(host),
        constants: host.constants.to_vec(),
        workspace_bytes: size(&host.layout.workspace_bytes),
        kernels,
        library_calls,
        steps,
        files,
        bundle,
    };
    plan.files.extend(plan.data_file().map(str::to_owned));
    plan
}

fn size(size: &Expr) -> Size {
    size.as_const().map_or_else(|| Size::Formula(size.to_string()), Size::Fixed)
}

fn multiplications((count, dtype): (Expr, DType)) -> Multiplications {
    Multiplications { count: size(&count), dtype: dtype.to_string() }
}

/// An output goes by the name that the user gave it.
fn name(program: &Program, buffer: BufferId) -> String {
    match &program.buffers[buffer] {
        schedule::Buffer { place: schedule::Residence::Output(at), .. } => program.graph.outputs[*at].name.to_string(),
        buffer => program.graph[buffer.node].name.to_string(),
    }
}

fn tensors(Host { program, layout, .. }: &Host) -> Vec<Tensor> {
    let tensor = |(id, (buffer, home)): (BufferId, (&schedule::Buffer, &Home))| {
        let node = &program.graph[buffer.node];
        let (shape, workspace_offset) = match home {
            Home::Input(at) if *at < program.graph.inputs.len() => (node.buffer_shape(), None),
            Home::Output(at) => (program.graph[program.graph.outputs[*at].node].shape.clone(), None),
            Home::Workspace(offset) => (node.shape.clone(), Some(size(offset))),
            Home::Input(_) | Home::Inlined(_) => return None,
        };
        let not_fused = buffer.boundary.as_ref().map(ToString::to_string);
        let shape = shape.iter().map(size).collect();
        let is_input = matches!(home, Home::Input(_));
        let fixed = program.graph.fixed.get(&*node.name).filter(|_| is_input).map(graph::fixed::to_json);
        let dtype = node.dtype.to_string();
        Some(Tensor { name: name(program, id), dtype, shape, workspace_offset, not_fused, fixed })
    };
    BufferId::number(program.buffers.iter().zip(&layout.homes)).filter_map(tensor).collect()
}

/// Where each constant lies for a folder that is no bundle.
pub(crate) fn constants(program: &Program, layout: &TensorTable) -> Vec<Constant> {
    let mut own_bytes = 0;
    let constant = |(node, constant): &(graph::NodeId, std::sync::Arc<graph::Constant>)| {
        let node = &program.graph[*node];
        let elements = node.elements().as_const().expect("a constant has a fixed shape");
        let bytes = elements as u64 * node.dtype.bytes() as u64;
        let in_model = |source: &graph::FileRange| {
            Some((std::path::absolute(&source.path).ok()?.to_str()?.to_owned(), source.offset))
        };
        let (file, offset) = constant.source.as_ref().and_then(in_model).unwrap_or_else(|| {
            own_bytes += bytes;
            (CONSTANTS_FILE.to_owned(), own_bytes - bytes)
        });
        let shape = node.shape.iter().map(size).collect();
        Constant { name: node.name.to_string(), dtype: node.dtype.to_string(), shape, file, offset, bytes }
    };
    layout.passed.iter().map(constant).collect()
}

fn kernel(Host { program, kernels, .. }: &Host, launch: &Launch) -> Kernel {
    let source = &kernels[launch.kernel];
    let args = &program.kernels[launch.kernel].args;
    let named = |written: bool| {
        let buffers = launch.buffers.iter().zip(args).filter(|(_, arg)| arg.written == written);
        buffers.map(|(&buffer, _)| name(program, buffer)).collect()
    };
    let access = |access: &schedule::AccessReport| Access {
        tensor: launch.buffers.get(access.arg.index()).map_or("scratch".to_owned(), |&buffer| name(program, buffer)),
        class: access.class.to_owned(),
        strategy: access.strategy.to_owned(),
        method: access.method.to_owned(),
        reason: access.reason.clone(),
    };
    let alternative = |other: &schedule::Alternative| Alternative {
        name: other.name.clone(),
        estimated_us: other.estimated_us.clone().ok(),
        illegal: other.estimated_us.clone().err(),
    };
    let region =
        |region: &schedule::Region| Region { name: region.name.clone(), offset: region.offset, bytes: region.bytes };
    let variant = |variant: &schedule::VariantReport| Variant {
        when: variant.when.clone(),
        accesses: variant.accesses.iter().map(access).collect(),
        tiling: variant.tiling.clone(),
        cores: variant.cores,
        buffering: variant.buffering,
        estimated_us: variant.estimated_us,
        serves: None,
        at_sizes: variant.at_sizes.with_derived(&program.derived_dims),
        alternatives: variant.alternatives.iter().map(alternative).collect(),
        buffers: variant.buffers.iter().map(region).collect(),
        loops: variant.loops.clone(),
    };
    Kernel {
        name: launch.name.clone(),
        source: source.file.name.clone(),
        nodes: launch.nodes.iter().map(ToString::to_string).collect(),
        reads: named(false),
        writes: named(true),
        least_bytes: size(&(program.kernels[launch.kernel].least_bytes() * launch.runs())),
        multiplications: program.kernels[launch.kernel].multiplications().map(multiplications),
        repeats: launch.repeats.as_ref().map(|sizes| sizes.each_ref().map(size)),
        scratch_bytes: size(&source.scratch_bytes),
        variants: source.variants.iter().map(variant).collect(),
    }
}

fn library_call(program: &Program, at: usize, call: &Call) -> LibraryCall {
    let node = &program.graph[call.node];
    let Op::Library(library) = &node.op else { unreachable!("a call's node is a library operator") };
    let operand = |operand: &schedule::CallOperand| Operand {
        tensor: name(program, operand.buffer),
        dtype: operand.dtype.to_string(),
        shape: operand.shape.iter().map(size).collect(),
    };
    let operands = |list: &[Option<schedule::CallOperand>]| list.iter().map(|it| it.as_ref().map(operand)).collect();
    let around = call.fold.iter().flat_map(|fold| &program.steps[fold.steps(at)]);
    let kernel_name = |step: &schedule::Step| match step {
        schedule::Step::Launch(launch) => Some(launch.name.clone()),
        schedule::Step::Library(_) => None,
    };
    LibraryCall {
        node: node.origin.to_string(),
        op: library.op.clone(),
        domain: library.domain.clone(),
        attributes: attributes(library),
        reads: call.inputs.iter().flatten().map(|operand| name(program, operand.buffer)).collect(),
        writes: call.outputs.iter().flatten().map(|operand| name(program, operand.buffer)).collect(),
        inputs: operands(&call.inputs),
        outputs: operands(&call.outputs),
        least_bytes: Some(size(&call.least_bytes())),
        multiplications: call.multiplications(library).map(multiplications),
        folded: around.filter_map(kernel_name).collect(),
        not_generated: program.graph.advice_on(node),
    }
}

pub(crate) fn attributes(call: &graph::LibraryCall) -> Map<String, Value> {
    let value = |attribute: &Attribute| match attribute {
        Attribute::Int(value) => Value::from(*value),
        Attribute::Float(value) => Value::from(value.to_f64()),
        Attribute::Text(value) => Value::from(value.clone()),
        Attribute::Ints(values) => Value::from(values.clone()),
        Attribute::Floats(values) => values.iter().map(|value| value.to_f64()).collect(),
        Attribute::Texts(values) => Value::from(values.clone()),
    };
    call.attributes.iter().map(|(name, attribute)| (name.clone(), value(attribute))).collect()
}
