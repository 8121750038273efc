"""Gives large matrix products the shapes at which cuBLAS is fast."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..nodes import example_of, users_beyond_views
from .editor import Editor

aten = torch.ops.aten

# Where a contiguous side is no multiple of this many 16-bit elements, cuBLAS takes several times as long.
RUN = 8
# Padding copies the tensors, which pays if each of their elements takes part in this many multiplications.
LEAST_USES = 64
# With more rows, a batch that shares its second factor is better one product.
MOST_GENERATED_ROWS = 16


def prepare_products(module: GraphModule) -> None:
    editor = Editor(module)
    for node in editor.find(aten.bmm.default):
        fold_batch(editor, node)
    for node in editor.find(aten.mm.default, aten.addmm.default):
        pad_sides(editor, node)


def are_fixed(*examples: torch.Tensor) -> bool:
    return all(isinstance(number, int) for it in examples for number in (*it.shape, *it.stride()))


def fold_batch(editor: Editor, node: Node) -> None:
    """PyTorch makes such a batch of a linear layer whose input is not contiguous."""
    x, weights = node.args
    assert isinstance(x, Node) and isinstance(weights, Node)
    if not are_fixed(example_of(x), example_of(weights)) or example_of(weights).stride(0) != 0:
        return
    batch, rows, depth = example_of(x).shape
    if batch == 1 or batch * rows <= MOST_GENERATED_ROWS:
        return
    with editor.before(node, node):
        lines = editor.add(aten.view.default, editor.contiguous(x), [batch * rows, depth])
        product = editor.add(aten.mm.default, lines, editor.add(aten.select.int, weights, 0, 0))
        node.replace_all_uses_with(editor.add(aten.view.default, product, list(example_of(node).shape)))
    editor.graph.erase_node(node)


def is_transposed(example: torch.Tensor) -> bool:
    return example.stride(0) == 1 and example.stride(1) != 1


def pad_sides(editor: Editor, node: Node) -> None:
    operands: Any = node.args
    *addends, left, right = operands
    a, b, result = map(example_of, (left, right, node))
    if result.dtype not in (torch.float16, torch.bfloat16) or not are_fixed(a, b):
        return
    rows, depth = a.shape
    columns = b.shape[1]
    more_rows = -rows % RUN if is_transposed(a) else 0
    more_depth = -depth % RUN if not is_transposed(a) or is_transposed(b) else 0
    more_columns = -columns % RUN
    pays = rows * depth * columns > LEAST_USES * (a.numel() + b.numel() + result.numel())
    if not pays or not (more_rows or more_depth or more_columns):
        return
    is_returned_as_it_is = all(user.op == "output" for user in users_beyond_views(node))
    if is_returned_as_it_is and is_transposed(b) and not (more_rows or more_depth) and is_by_column(node, columns):
        node.target = product_in_phases
        node.args = (left, right, *addends)
        return
    with editor.before(node, node):
        factors = [padded(editor, left, more_rows, more_depth), padded(editor, right, more_depth, more_columns)]
        addends = [padded_addend(editor, it, more_rows, more_columns) for it in addends]
        product = editor.add(node.target, *addends, *factors, **node.kwargs)
        for axis, count in enumerate((rows, columns)):
            product = editor.add(aten.slice.Tensor, product, axis, 0, count)
        node.replace_all_uses_with(editor.restored(product, result))
    editor.graph.erase_node(node)


def is_by_column(node: Node, columns: int) -> bool:
    """Whether all that it adds to the product is a bias."""
    return not node.kwargs and (len(node.args) == 2 or example_of(node.all_input_nodes[0]).shape == (columns,))


def product_in_phases(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """A product with an odd number of columns, without the copy that would cut a padded one to size.

    Every eighth row of the result starts at the same distance from an aligned address. So those rows are one aligned
    product but for a few columns at either end, and two narrow products give the ends of all rows.
    """
    columns = weights.shape[1]
    result = x.new_empty(len(x), columns)

    def product(rows: slice, part: slice, out: torch.Tensor | None = None) -> torch.Tensor:
        if bias is None:
            return torch.mm(x[rows], weights[:, part], out=out)
        # The copy of the bias is aligned.
        return torch.addmm(bias[part].clone(), x[rows], weights[:, part], out=out)

    for end in (slice(RUN), slice(-RUN, None)):
        result[:, end] = product(slice(None), end)
    for phase in range(RUN):
        first = -phase * columns % RUN
        rows, part = slice(phase, None, RUN), slice(first, columns - (columns - first) % RUN)
        product(rows, part, out=result[rows, part])
    return result


def padded(editor: Editor, matrix: Node, rows: int, columns: int) -> Node:
    """With more rows and columns of zeros, and contiguous along the same axis."""
    if not (rows or columns):
        return matrix
    if not is_transposed(example_of(matrix)):
        return editor.add(aten.constant_pad_nd.default, matrix, [0, columns, 0, rows])
    turned = editor.add(
        aten.constant_pad_nd.default, editor.add(aten.permute.default, matrix, [1, 0]), [0, rows, 0, columns]
    )
    return editor.add(aten.permute.default, turned, [1, 0])


def padded_addend(editor: Editor, addend: Node, rows: int, columns: int) -> Node:
    """An axis along which it is broadcast stays as it is."""
    sizes = reversed(example_of(addend).shape)
    padding = [count for size, more in zip(sizes, (columns, rows), strict=False) for count in (0, more * (size != 1))]
    return editor.add(aten.constant_pad_nd.default, addend, padding) if any(padding) else addend
