"""What it costs to compute a node again inside the kernel of its consumer."""

import math
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from ..layout import DTYPES
from ..lowering import lowering_of
from ..nodes import example_of, is_item, is_view, producer
from .editor import FOR_LIBRARY

aten = torch.ops.aten
prims = torch.ops.prims

# Roughly the instructions for each element of the result. Any other elementwise operator takes one.
BY_INSTRUCTIONS = {
    0: "arange clone copy empty empty_permuted full full_like lift_fresh_copy repeat scalar_tensor",
    1: "_to_copy flip masked_fill",
    4: """cat constant_pad_nd im2col select_scatter slice_scatter reflection_pad1d reflection_pad2d reflection_pad3d
        replication_pad1d replication_pad2d replication_pad3d""",
    8: "div exp exp2 log log10 log2 reciprocal rsqrt sqrt",
    16: "cosh erf expm1 gelu hypot log1p sigmoid silu sinh tanh",
    32: "acos acosh asin asinh atan atan2 atanh cos erfc erfinv floor_divide fmod pow remainder sin special_erfcx tan",
    128: "digamma lgamma",
}
INSTRUCTIONS: dict[Any, float] = {
    **{getattr(aten, name): count for count, names in BY_INSTRUCTIONS.items() for name in names.split()},
    prims.convert_element_type: 1,
    prims.iota: 0,
}
# The number of a window's axes. Each tap is a load and an addition.
POOLS = {aten.avg_pool2d: 2, aten.avg_pool3d: 3}
# The position of the indices.
GATHERS = {aten.embedding: 1, aten.gather: 2, aten.index: 1, aten._unsafe_index: 1, aten.index_select: 2}
# A read at an index may bring a whole sector of 32 bytes.
INSTRUCTIONS_PER_INDEX = 32 * 11
# These fuse with their producers, but are not worth computing again.
FUSING = """
    _safe_softmax _softmax _unsafe_index_put adaptive_max_pool2d adaptive_max_pool2d_backward all amax amin any argmax
    argmin avg_pool2d_backward avg_pool3d_backward bernoulli bucketize col2im cumsum index_put max
    max_pool2d_with_indices max_pool2d_with_indices_backward mean min native_dropout prod rand_like randn_like
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward
    replication_pad2d_backward replication_pad3d_backward scatter scatter_add searchsorted sum unfold_backward var
    var_mean
"""
OTHERS_THAT_FUSE = {prims.sum, prims.var, *(getattr(aten, name) for name in FUSING.split())}
# For an axis whose size depends on data.
GUESSED_SIZE = 4096


def hint(size: Any) -> int | None:
    """Its value in the call that is being compiled, unless that depends on data."""
    value = size if isinstance(size, int) else size.node.hint
    return value if isinstance(value, int) else None


def is_tensor(node: Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


def tensors_of(node: Node) -> list[torch.Tensor]:
    example = example_of(node)
    return [example] if is_tensor(node) else [it for it in tree_leaves(example) if isinstance(it, torch.Tensor)]


def has_tensors(node: Node) -> bool:
    return bool(tensors_of(node))


def count_of(node: Node) -> int:
    return math.prod(GUESSED_SIZE if size is None else size for size in map(hint, example_of(node).shape))


def bytes_of(node: Node) -> int:
    return count_of(node) * int(example_of(node).element_size())


def is_held(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in DTYPES and None not in map(hint, tensor.shape)


def is_generated(node: Node) -> bool:
    if lowering_of(node.target) is None or node.meta.get(FOR_LIBRARY):
        return False
    return all(is_held(tensor) for it in [node, *node.all_input_nodes] for tensor in tensors_of(it))


def fuses(node: Node) -> bool:
    """Whether its operands and results need not pass through memory."""
    if is_item(node):
        return fuses(node.all_input_nodes[0])
    target: Any = node.target
    return is_generated(node) and target.overloadpacket in OTHERS_THAT_FUSE or instructions(node) is not None


def instructions(node: Node) -> float | None:
    """For the whole result. `None` if the node is not to be computed again."""
    if is_view(producer(node)):
        return 0
    if not is_generated(node) or not is_tensor(node):
        return None
    target: Any = node.target
    arguments: Any = node.args
    operator = target.overloadpacket
    if operator in GATHERS:
        indices = [it for it in tree_leaves(arguments[GATHERS[operator]]) if it is not None]
        return 4 * count_of(node) + INSTRUCTIONS_PER_INDEX * max(map(count_of, indices), default=0)
    if operator in POOLS and all(isinstance(size, int) for size in arguments[1]):
        taps: int = math.prod(arguments[1] * (POOLS[operator] // len(arguments[1])))
        return 2 * taps * count_of(node)
    if is_one_hot(node) or target is aten.pow.Tensor_Scalar and arguments[1] in (1, 2, 3):
        return 2 * count_of(node)
    each = INSTRUCTIONS.get(operator, 1 if torch.Tag.pointwise in target.tags else None)
    return None if each is None or torch.Tag.nondeterministic_seeded in target.tags else each * count_of(node)


def is_one_hot(node: Node) -> bool:
    """A scatter of one element to each row is a comparison."""
    if node.target not in (aten.scatter.value, aten.scatter.src):
        return False
    arguments: Any = node.args
    index = example_of(arguments[2])
    return index.dim() > 0 and hint(index.shape[arguments[1]]) == 1
