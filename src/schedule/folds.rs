//! Finds the kernels around a library call whose work a vendor's library can do within that call: copies that only
//! make an operand dense, and a bias, a residual and a ReLU after it.
//!
//! Those kernels stay in the program, since a user's callback gets dense operands and plain ONNX operators. They are
//! only moved next to their call, so that a launch can take either way.

use super::layout::{dense_strides, view_of};
use super::partition::storage;
use super::{Buffer, BufferId, Call, Fusion, Kernel, Launch, Residence, Step};
use crate::graph::{BinaryOp, DType, Expr, Graph, NodeId, Op, View};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// A call together with the kernels before and after it.
#[derive(Debug, Default)]
pub(crate) struct Fold {
    /// How many steps before the call only copy its operands.
    pub copies: usize,
    /// For the first two operands, where the elements lie before those copies. `None` for one that is not copied.
    pub sources: [Option<Source>; 2],
    /// What the step after the call does.
    pub epilogue: Option<Epilogue>,
}

#[derive(Debug)]
pub(crate) struct Source {
    pub buffer: BufferId,
    pub view: View,
}

/// `relu(call + bias + residual)`, or a part of that.
#[derive(Debug)]
pub(crate) struct Epilogue {
    /// One value for each column of a product, or for each channel of a convolution.
    pub bias: Option<BufferId>,
    /// As large as the result.
    pub residual: Option<BufferId>,
    pub has_relu: bool,
    pub result: BufferId,
}

impl Fold {
    /// All its steps, given the position of the call.
    pub fn steps(&self, call: usize) -> Range<usize> {
        call - self.copies..call + 1 + usize::from(self.epilogue.is_some())
    }
}

/// The steps in their new order, with a fold in each call that has one.
pub(super) fn folded(
    graph: &Graph,
    fusion: &Fusion,
    buffers: &[Buffer],
    kernels: &[Kernel],
    mut steps: Vec<Step>,
) -> Vec<Step> {
    if !fusion.enabled || steps.iter().all(|step| matches!(step, Step::Launch(_))) {
        return steps;
    }
    let finder = Finder::new(graph, fusion, buffers, kernels, &steps);
    let found: Vec<Found> = (0..steps.len()).filter_map(|at| finder.around(at)).collect();
    // By step: the position that it moves to, and its side of the call there.
    let mut places: Vec<(usize, i8)> = (0..steps.len()).map(|at| (at, 0)).collect();
    for Found { call: at, copies, follower, fold } in found {
        copies.iter().for_each(|&copy| places[copy] = (at, -1));
        follower.iter().for_each(|&follower| places[follower] = (at, 1));
        if let Step::Library(call) = &mut steps[at] {
            call.fold = Some(fold);
        }
    }
    let mut placed: Vec<((usize, i8), Step)> = places.into_iter().zip(steps).collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, step)| step).collect()
}

/// A fold, with the positions that its steps have so far.
struct Found {
    call: usize,
    copies: Vec<usize>,
    follower: Option<usize>,
    fold: Fold,
}

/// The steps that touch one piece of memory, in order.
#[derive(Clone, Default)]
struct Uses {
    readers: Vec<usize>,
    writers: Vec<usize>,
}

struct Finder<'a> {
    graph: &'a Graph,
    fusion: &'a Fusion,
    buffers: &'a [Buffer],
    kernels: &'a [Kernel],
    steps: &'a [Step],
    /// By buffer: the one that owns its memory, which for an aliased output is its input.
    owners: Vec<BufferId>,
    /// By owner.
    uses: Vec<Uses>,
    /// The user's nodes at either end of a control edge. Their steps stay where they are.
    ordered: FxHashSet<&'a str>,
}

impl<'a> Finder<'a> {
    fn new(
        graph: &'a Graph,
        fusion: &'a Fusion,
        buffers: &'a [Buffer],
        kernels: &'a [Kernel],
        steps: &'a [Step],
    ) -> Self {
        let owner = |(id, buffer): (BufferId, &Buffer)| match buffer.place {
            Residence::Output(output) => graph.aliased_input(output).map_or(id, BufferId::new),
            _ => id,
        };
        let owners = BufferId::number(buffers).map(owner).collect();
        let waiting = graph.nodes.iter().filter(|node| !node.after.is_empty());
        let ends = waiting.flat_map(|node| node.after.iter().map(|&id| &graph[id]).chain([node]));
        let ordered = ends.map(|node| &*node.origin).collect();
        let uses = vec![Uses::default(); buffers.len()];
        let mut finder = Self { graph, fusion, buffers, kernels, steps, owners, uses, ordered };
        for at in 0..steps.len() {
            for buffer in finder.touched(at, false) {
                finder.uses[finder.owners[buffer]].readers.push(at);
            }
            for buffer in finder.touched(at, true) {
                finder.uses[finder.owners[buffer]].writers.push(at);
            }
        }
        finder
    }

    /// The buffers that a step writes, or those that it reads.
    fn touched(&self, at: usize, written: bool) -> Vec<BufferId> {
        match &self.steps[at] {
            Step::Launch(launch) => {
                let args = launch.buffers.iter().zip(&self.kernels[launch.kernel].args);
                args.filter(|(_, arg)| arg.written == written).map(|(&buffer, _)| buffer).collect()
            }
            Step::Library(call) => {
                let operands = if written { &call.outputs } else { &call.inputs };
                operands.iter().flatten().map(|operand| operand.buffer).collect()
            }
        }
    }

    fn uses(&self, buffer: BufferId) -> &Uses {
        &self.uses[self.owners[buffer]]
    }

    /// The one step that writes an intermediate and the one that reads it, if there are no others.
    fn ends(&self, buffer: BufferId) -> Option<(usize, usize)> {
        let Uses { readers, writers } = self.uses(buffer);
        let (&[writer], &[reader]) = (&writers[..], &readers[..]) else { return None };
        matches!(self.buffers[buffer].place, Residence::Workspace(_)).then_some((writer, reader))
    }

    /// Whether the user has no wish for the node, and no control edge holds it.
    fn is_free(&self, name: &str) -> bool {
        !self.fusion.apart.contains(name) && !self.fusion.singled_out.contains(name) && !self.ordered.contains(name)
    }

    fn movable(&self, at: usize) -> Option<&Launch> {
        let Step::Launch(launch) = &self.steps[at] else { return None };
        (self.is_free(&launch.name) && launch.nodes.iter().all(|node| self.is_free(node))).then_some(launch)
    }

    fn is_written_within(&self, buffer: BufferId, steps: Range<usize>) -> bool {
        self.uses(buffer).writers.iter().any(|writer| steps.contains(writer))
    }

    fn around(&self, at: usize) -> Option<Found> {
        let Step::Library(call) = &self.steps[at] else { return None };
        let node = &self.graph[call.node];
        let Op::Library(library) = &node.op else { return None };
        // cuDNN takes only dense weights.
        let strided_slots = match (&*library.domain, &*library.op) {
            ("", "MatMul" | "Gemm") => 0..2,
            ("", "Conv") => 0..1,
            _ => return None,
        };
        if node.dtype.widened() != DType::F32 || !self.is_free(&node.origin) {
            return None;
        }
        let mut sources: Vec<(usize, usize, Source)> =
            strided_slots.filter_map(|slot| self.source(at, call, slot)).collect();
        // A kernel can be left out only if the call does without all that it writes.
        let copiers: Vec<usize> = sources.iter().map(|(_, copy, _)| *copy).collect();
        let is_spared =
            |copy: usize| self.touched(copy, true).len() == copiers.iter().filter(|&&it| it == copy).count();
        sources.retain(|(_, copy, _)| is_spared(*copy));

        let mut copies = Vec::new();
        let mut fold = Fold::default();
        for (slot, copy, source) in sources {
            copies.push(copy);
            fold.sources[slot] = Some(source);
        }
        copies.dedup();
        fold.copies = copies.len();
        let (follower, epilogue) = self.epilogue(at, call).unzip();
        fold.epilogue = epilogue;
        (fold.copies > 0 || follower.is_some()).then_some(Found { call: at, copies, follower, fold })
    }

    /// The slot again, the step that only copies that operand, and where it copies from.
    fn source(&self, at: usize, call: &Call, slot: usize) -> Option<(usize, usize, Source)> {
        let (copy, _) = self.ends(call.inputs[slot].as_ref()?.buffer)?;
        self.movable(copy)?;
        let operand = self.graph[call.node].operands[slot];
        let viewed =
            |buffer: BufferId| Some(Source { buffer, view: view_of(self.graph, operand, self.buffers[buffer].node)? });
        let source = self.touched(copy, false).into_iter().find_map(viewed)?;
        (!self.is_written_within(source.buffer, copy..at + 1)).then_some((slot, copy, source))
    }

    /// The step that only adds to the call's result and rectifies it, and what it does.
    fn epilogue(&self, at: usize, call: &Call) -> Option<(usize, Epilogue)> {
        let graph = self.graph;
        let sums = call.outputs[0].as_ref().filter(|_| !self.fusion.strict_rounding)?.buffer;
        let (_, follower) = self.ends(sums)?;
        self.movable(follower)?;
        let [result] = self.touched(follower, true)[..] else { return None };
        let mut others = self.touched(follower, false);
        others.retain(|&buffer| buffer != sums);
        let is_ready = others.iter().all(|&buffer| !self.is_written_within(buffer, at..follower + 1));
        if !is_ready || self.owners[result] != result || self.uses(result).writers.len() > 1 {
            return None;
        }

        let mut last = self.buffers[result].node;
        let rectified = self.rectified(last);
        last = rectified.unwrap_or(last);
        let mut epilogue = Epilogue { bias: None, residual: None, has_relu: rectified.is_some(), result };
        let buffer_of = |id: NodeId| {
            let holder = Some(storage(graph, id)).filter(|&holder| !matches!(graph[holder].op, Op::Input(Some(_))))?;
            others.iter().copied().find(|&buffer| self.buffers[buffer].node == holder)
        };
        let takes_bias = call.inputs.len() == 2;
        let mut terms = vec![last];
        let mut has_sums = false;
        while let Some(term) = terms.pop().map(|term| storage(graph, term)) {
            let is_first = match (buffer_of(term), &graph[term].op) {
                _ if term == call.node => !std::mem::replace(&mut has_sums, true),
                (Some(residual), _) => epilogue.residual.replace(residual).is_none(),
                (None, Op::Broadcast) if takes_bias && self.spreads_channels(term, call) => {
                    epilogue.bias.replace(buffer_of(graph[term].operands[0])?).is_none()
                }
                (None, Op::Binary(BinaryOp::Add)) => {
                    terms.extend(&graph[term].operands);
                    true
                }
                _ => false,
            };
            if !is_first {
                return None;
            }
        }
        // A step that does none of this is a copy, which the next call may fold in.
        let changes_sums = epilogue.bias.is_some() || epilogue.residual.is_some() || epilogue.has_relu;
        (has_sums && changes_sums).then_some((follower, epilogue))
    }

    /// The `x` of `max(x, 0)`.
    fn rectified(&self, id: NodeId) -> Option<NodeId> {
        let node = &self.graph[id];
        let is_zero = |side: usize| matches!(self.graph[node.operands[side]].op, Op::Fill(value) if value.bits == 0);
        let zero = (node.op == Op::Binary(BinaryOp::Max)).then(|| (0..2).find(|&side| is_zero(side)))??;
        Some(node.operands[1 - zero])
    }

    /// Whether the broadcast repeats one value for each column or channel, over any reshaping of the call's result.
    fn spreads_channels(&self, broadcast: NodeId, call: &Call) -> bool {
        let node = &self.graph[call.node];
        let channels = match &node.op {
            Op::Library(library) if library.op == "Conv" => 1,
            _ if self.graph[node.operands[1]].shape.len() == 1 => return false,
            _ => node.shape.len() - 1,
        };
        let wanted: (&Expr, &Expr) = (&node.shape[channels], &dense_strides(&node.shape)[channels]);
        let broadcast = &self.graph[broadcast];
        let strides = dense_strides(&broadcast.shape);
        let own = self.graph[broadcast.operands[0]].shape.iter().zip(&strides);
        own.filter(|(size, _)| !size.is(1)).eq([wanted])
    }
}
