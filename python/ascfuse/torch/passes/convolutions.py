"""Readies dense convolutions for cuDNN.

Each gets channels-last operands, which is how the tensor cores read them, and the compiler keeps that order in between.
A batch norm goes into the weights where that lets cuDNN do the residual and the ReLU too. The copies that this adds are
generated, so most of them fuse away.
"""

import math
import operator
from typing import Any

import torch
from torch.backends import cudnn
from torch.fx import GraphModule, Node

from ..nodes import example_of, position_of
from .editor import FOR_LIBRARY, RESTORES, Editor, is_channels_last
from .epilogues import SCALES, Activation, Affine, only_user

aten = torch.ops.aten

# The tensor cores take channels in runs of this many.
CHANNEL_RUN = 8
# With more results in each channel, a convolution is better left to the library.
MOST_GENERATED_PIXELS = 16


def prepare_convolutions(module: GraphModule, is_training: bool, is_strict: bool) -> None:
    rewriter = Rewriter(module, is_strict)
    may_fold = not is_training and not is_strict
    dense = [node for node in rewriter.find(aten.convolution.default) if is_dense(node, *node.args[1:])]
    chains = {chain.result: chain for chain in map(Affine.after, dense)}
    while chains:
        rewriter.forward(chains.pop(next(iter(chains))), chains, may_fold)
    for node in rewriter.find(aten.convolution_backward.default):
        if is_dense(node.all_input_nodes[0], *node.args[2:10]):
            rewriter.backward(node)
        elif has_slow_weight_gradient(node):
            rewriter.weight_gradient_apart(node)
    rewriter.erase_unused_copies()


def has_cudnn(example: torch.Tensor) -> bool:
    """Whether it can do an activation too. In f32, some of its kernels would turn NaN into zero there."""
    return example.is_cuda and example.dtype != torch.float32 and cudnn.is_available() and bool(cudnn.enabled)


def is_dense(result: Node, weights: Any, _: Any, *settings: Any) -> bool:
    """Whether it is a convolution of images that stays with the library."""
    stride, padding, dilation, transposed, _, groups = settings
    shape = example_of(result).shape
    filters = example_of(weights)
    is_fixed = all(isinstance(it, int) and it > 0 for it in [*filters.shape, *stride, *dilation, groups])
    if len(shape) != 4 or transposed or not is_fixed or not all(isinstance(it, int) for it in padding):
        return False
    pixels = shape[0] * shape[2] * shape[3]
    is_large = not isinstance(pixels, int) or pixels > MOST_GENERATED_PIXELS
    is_depthwise = filters.shape[1] == 1 and groups != 1
    return is_large and not is_depthwise and filters.dtype in (torch.float16, torch.bfloat16, torch.float32)


def has_slow_weight_gradient(node: Node) -> bool:
    """That of a depthwise convolution is a sum over the whole image for each tap, which the library does better."""
    wanted: Any = node.args[10]
    return bool(example_of(node.all_input_nodes[0]).is_cuda and wanted[1])


class Rewriter(Editor):
    def __init__(self, module: GraphModule, is_strict: bool) -> None:
        super().__init__(module)
        self._is_strict = is_strict
        self._channels_last: dict[Node, Node] = {}

    def forward(self, chain: Affine, others: dict[Node, Affine], may_fold: bool) -> None:
        """`others` are the chains still to be rewritten, by their results."""
        convolution = chain.nodes[0]
        example = example_of(convolution)
        is_plain = convolution.args[8] == 1 and example.shape[1] % CHANNEL_RUN == 0
        activation = Activation.after(chain.result) if may_fold and is_plain and has_cudnn(example) else None
        replaced = chain.nodes + activation.nodes if activation else [convolution]
        last = replaced[-1]
        with self.before(last, convolution):
            if activation is None:
                result = self._plain(convolution)
            elif activation.residual in others and only_user(activation.residual):
                other = others.pop(activation.residual)
                result = self._with_convolved_residual(chain, other)
                replaced += other.nodes
            else:
                result = self._activated(convolution, *self._folded(chain), activation.residual)
            last.replace_all_uses_with(result if is_channels_last(last) else self.restored(result, example_of(last)))
        for node in sorted(replaced, reverse=True):
            self.graph.erase_node(node)

    def backward(self, node: Node) -> None:
        node.args = (*(self._in_channels_last(it) for it in node.args[:3]), *node.args[3:])
        node.meta[FOR_LIBRARY] = True
        traced = example_of(node)
        node.meta["val"] = tuple(it if it is None or it.dim() != 4 else self.channels_last_like(it) for it in traced)
        for item in [it for it in node.users if position_of(it) < 2]:
            item.meta["val"] = example_of(node)[position_of(item)]
            self.restore_for_users(item, traced[position_of(item)])

    def weight_gradient_apart(self, node: Node) -> None:
        wanted: Any = node.args[10]
        with self.before(node, node):
            example = (None, example_of(node)[1], None)
            apart = self.add_with(example, node.target, *node.args[:10], [False, True, False])
            gradient = self.add_with(example[1], operator.getitem, apart, 1)
        apart.meta[FOR_LIBRARY] = True
        node.update_arg(10, [wanted[0], False, wanted[2]])
        for item in [it for it in node.users if position_of(it) == 1]:
            item.replace_all_uses_with(gradient)
            self.graph.erase_node(item)

    def _plain(self, convolution: Node) -> Node:
        """PyTorch would add the bias in a kernel of its own, so it is left to the generated ones."""
        _, weights, bias = convolution.args[:3]
        result = self._convolved(convolution, weights)
        return result if bias is None else self.add(aten.add.Tensor, result, self._by_channel(bias))

    def _with_convolved_residual(self, chain: Affine, other: Affine) -> Node:
        """The residual's shift goes into the bias too."""
        weights, shift = self._folded(chain)
        other_weights, other_shift = self._folded(other)
        residual = self._convolved(other.nodes[0], other_weights)
        return self._activated(chain.nodes[0], weights, self.add(aten.add.Tensor, shift, other_shift), residual)

    def _activated(self, convolution: Node, weights: Node, shift: Node, residual: Node | None) -> Node:
        bias = self.cast(self.add(aten.view.default, shift, [-1]), example_of(convolution).dtype)
        x, weights, *window = self._operands(convolution, weights)
        if residual is None:
            return self._library(convolution, aten.cudnn_convolution_relu.default, x, weights, bias, *window, 1)
        operands = (x, weights, self._in_channels_last(residual), 1, bias)
        return self._library(convolution, aten.cudnn_convolution_add_relu.default, *operands, *window, 1)

    def _folded(self, chain: Affine) -> tuple[Node, Node]:
        """The weights times the chain's scale, and its shift in f32."""
        _, weights, bias = chain.nodes[0].args[:3]
        assert isinstance(weights, Node)
        example = example_of(weights)
        where = {"dtype": torch.float32, "device": example.device}
        ones, shift = (self.add(aten.full.default, [1, example.shape[0], 1, 1], it, **where) for it in (1, 0))
        scale = ones
        steps = chain.steps() if bias is None else [(aten.add.Tensor, self._by_channel(bias)), *chain.steps()]
        for step, operand in steps:
            shift = self.add(step, shift, operand)
            scale = self.add(step, scale, operand) if step in SCALES else scale
        if scale is not ones:
            scaled = self.add(aten.mul.Tensor, weights, self.add(aten.view.default, scale, [-1, 1, 1, 1]))
            weights = self.cast(scaled, example.dtype)
        return weights, shift

    def _convolved(self, convolution: Node, weights: Any) -> Node:
        x, weights, *window = self._operands(convolution, weights)
        return self._library(convolution, aten.convolution.default, x, weights, None, *window, *convolution.args[6:])

    def _operands(self, convolution: Node, weights: Node) -> list[Any]:
        """The image, the weights, and the stride, padding and dilation."""
        x = convolution.all_input_nodes[0]
        settings: Any = convolution.args[3:6]
        stride, padding, dilation = window = [list(each) * (2 // len(each)) for each in settings]
        channels, *taps = example_of(weights).shape[1:]
        is_fixed = all(isinstance(size, int) for size in example_of(x).shape[2:])
        has_no_gaps = dilation == [1, 1] and all(step <= count for step, count in zip(stride, taps, strict=True))
        is_thin = channels < CHANNEL_RUN and max(stride) > 1 and convolution.args[8] == 1
        # Cells that the taps do not fill get weights of 0, through which an infinity spreads as NaN.
        if self._is_strict or not (is_fixed and has_no_gaps and is_thin):
            return [self._in_channels_last(x), self._in_channels_last(weights), *window]
        cells = [math.ceil(count / step) for count, step in zip(taps, stride, strict=True)]
        reach = [side + count - 1 for side, count in zip(example_of(convolution).shape[2:], cells, strict=True)]
        x = self._as_cells(x, padding, reach, stride)
        return [x, self._as_cells(weights, [0, 0], cells, stride), [1, 1], [0, 0], [1, 1]]

    def _as_cells(self, image: Node, before: list[int], counts: list[int], cell: list[int]) -> Node:
        """Each cell of one stride becomes one pixel, so that an image of few channels has enough for the tensor cores."""
        channels, height, width = example_of(image).shape[1:]
        filled = next(it for it in range(channels, channels + CHANNEL_RUN) if it * math.prod(cell) % CHANNEL_RUN == 0)
        below = counts[0] * cell[0] - height - before[0]
        right = counts[1] * cell[1] - width - before[1]
        padding = [before[1], right, before[0], below, 0, filled - channels]
        padded = self.contiguous(self.add(aten.constant_pad_nd.default, image, padding))
        split = self.add(aten.view.default, padded, [-1, filled, counts[0], cell[0], counts[1], cell[1]])
        moved = self.contiguous(self.add(aten.permute.default, split, [0, 2, 4, 1, 3, 5]))
        pixels = self.add(aten.view.default, moved, [-1, *counts, filled * math.prod(cell)])
        return self.add(aten.permute.default, pixels, [0, 3, 1, 2])

    def _in_channels_last(self, node: Any) -> Node:
        assert isinstance(node, Node)
        source = node.all_input_nodes[0] if node.meta.get(RESTORES) else node
        if is_channels_last(source):
            return source
        if node not in self._channels_last:
            # Right after the node, it serves every user.
            place = node.next
            while place.op == "placeholder":
                place = place.next
            with self.before(place, place if node.op == "placeholder" else node):
                self._channels_last[node] = self.add(aten.clone.default, node, memory_format=torch.channels_last)
        return self._channels_last[node]

    def _library(self, convolution: Node, target: Any, *arguments: Any) -> Node:
        node = self.add_with(self.channels_last_like(example_of(convolution)), target, *arguments)
        node.meta[FOR_LIBRARY] = True
        return node

    def _by_channel(self, vector: Any) -> Node:
        return self.add(aten.view.default, vector, [-1, 1, 1])
