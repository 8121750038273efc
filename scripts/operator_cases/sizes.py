"""Symbolic sizes: arithmetic on them, sizes of 1, bounds of either sign, branches, and float64."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from .case import Case

LENGTHS = [{"N": size} for size in (1, 4, 10, 16, 21)]


def arithmetic() -> Case:
    """Each formula is the length of a Range."""
    c = Case("size_arithmetic", LENGTHS)
    x = c.floats(2, "N")
    size = c.op("Squeeze", c.size(x, 1))
    real, double = c.op("Cast", size, to=TensorProto.FLOAT), c.op("Cast", size, to=TensorProto.DOUBLE)

    def by(op: str, value: str, number: float) -> str:
        return c.op(op, value, c.constant(number))

    def show(length: str) -> None:
        whole = by("Add", c.op("Cast", length, to=TensorProto.INT64), 8)
        c.show("Range", c.constant(0), whole, c.constant(1))

    for rounding in ("Floor", "Ceil", "Round", "Identity"):
        show(c.op(rounding, by("Div", by("Sub", real, 7.0), 2.0)))
        show(c.op(rounding, by("Mul", real, 0.7)))
    show(c.op("Div", by("Mul", real, 3.0), by("Add", real, 1.0)))
    show(c.op("Clip", by("Mul", real, 1.5), c.constant(2.5), c.constant(20.0)))
    show(c.op("Ceil", c.op("Mul", double, c.constant(0.1, np.float64))))
    show(c.op("Floor", by("Pow", real, 2.0)))
    show(by("Mod", c.op("Neg", size), 8))
    show(by("Mod", size, -3))
    show(c.op("Mod", by("Sub", size, 7), c.constant(3), fmod=1))
    show(by("Div", by("Sub", size, 7), -2))
    show(by("BitwiseAnd", by("Add", size, 7), -8))
    show(c.op("Where", c.op("Xor", by("Greater", size, 5), by("Equal", size, 16)), size, c.constant(3)))
    show(by("Less", by("Div", real, 4.0), 2.5))
    show(by("Gather", by("Add", c.op("Range", c.constant(0), size, c.constant(2)), 3), -1))
    c.show("Range", c.constant(0.0), by("Div", real, 4.0), c.constant(0.5))
    c.show("Range", size, c.constant(9), by("Sub", c.op("Mul", by("Mod", size, 2), c.constant(4)), 2))
    # Padding to a multiple of 8, by integers and by floats.
    ceiling = c.op("Cast", by("Mul", c.op("Ceil", by("Div", real, 8.0)), 8.0), to=TensorProto.INT64)
    for extra in (by("Mod", c.op("Sub", c.constant(8), by("Mod", size, 8)), 8), c.op("Sub", ceiling, size)):
        pads = c.op("Concat", c.constant([0, 0, 0]), c.op("Unsqueeze", extra, c.constant([0])), axis=0)
        groups = c.op("Reshape", c.op("Pad", x, pads, mode="edge"), c.constant([2, -1, 8]))
        c.show("ReduceMax", groups, c.constant([2]))
    return c


def functions() -> Case:
    """Roots, logarithms and powers of a size. The tokens are a square and one more, as a vision transformer's are."""
    c = Case(
        "size_functions", [{"N": size, "T": side * side + 1} for size, side in ((1, 1), (8, 4), (27, 3), (100, 9))]
    )
    x, tokens = c.floats("N"), c.floats("T", 2)
    real = c.op("Cast", c.size(x, 0), to=TensorProto.FLOAT)

    def by(op: str, value: str, number: float) -> str:
        return c.op(op, value, c.constant(number))

    def whole(length: str) -> str:
        return c.op("Cast", length, to=TensorProto.INT64)

    root, bits = c.op("Sqrt", real), c.op("Div", c.op("Log", real), c.op("Log", c.constant(2.0)))
    lengths = [c.op(rounding, by("Mul", root, 1.5)) for rounding in ("Floor", "Ceil")]
    lengths += [c.op("Round", root), by("Add", by("Pow", real, 0.5), 0.5), by("Max", by("Pow", real, 1.5), 3.0)]
    lengths.append(
        by("Add", c.op("Floor", c.op("Div", c.op("Log", by("Div", real, 16.0)), c.constant(np.log(2), "f4"))), 5.0)
    )
    lengths.append(c.op("Ceil", by("Div", c.op("Log", real), 0.693147)))
    c.show("ConstantOfShape", c.op("Concat", *map(whole, lengths[:3]), axis=0))
    for length in lengths[3:]:
        c.show("ConstantOfShape", whole(length))
    padded = whole(c.op("Pow", c.constant(2.0), c.op("Ceil", bits)))
    c.show("Pad", x, c.op("Concat", c.constant([0]), c.op("Sub", padded, c.size(x, 0)), axis=0))
    patches = c.op("Slice", tokens, c.constant([1]), c.constant([2**62]))
    side = whole(c.op("Sqrt", c.op("Cast", c.size(patches, 0), to=TensorProto.FLOAT)))
    grid = c.op("Reshape", patches, c.op("Concat", side, side, c.constant([-1]), axis=0))
    c.show("Softmax", c.op("Transpose", grid, perm=[2, 1, 0]))
    return c


def slices() -> Case:
    """A slice that is one row, and bounds that change their signs."""
    c = Case("slices", LENGTHS)
    x, table = c.floats("N", 3), c.floats(12, 2)
    c.show("Sub", x, c.op("Slice", x, c.constant([0]), c.constant([1])))
    c.show("Mul", c.op("Slice", x, c.constant([-1]), c.constant([2**62])), x)
    bound = c.op("Sub", c.size(x, 0), c.constant([7]))
    c.show("Slice", x, bound, c.constant([2**62]))
    c.show("Slice", table, c.constant([1]), c.op("Neg", bound))
    c.show("Slice", table, bound, c.constant([-(2**62)]), c.constant([0]), c.constant([-2]))
    return c


def ones() -> Case:
    """Sizes that are 1 in the first run, and as wide as what they meet in later ones."""
    runs = [(1, 1, 3), (4, 3, 3), (1, 2, 2), (4, 1, 1)]
    c = Case("sizes_of_one", [dict(zip("HMN", sizes, strict=True)) for sizes in runs], "first")
    wide, rows, single = c.floats("N", 5), c.floats(2, 4, 3), c.floats("M", 5)
    c.show("Add", rows, c.floats(2, "H", 3))
    c.show("Where", c.integers(0, 2, 5, "M", dtype=np.bool_), c.op("Transpose", wide), c.constant(0.5))
    c.show("Expand", single, c.op("Shape", wide))
    c.show("Expand", wide, c.op("Shape", single))
    c.show("MatMul", c.floats("M", 2, 3), c.floats("N", 3, 2))
    return c


def branch(op: str, *inputs: str) -> onnx.GraphProto:
    """A graph of one node."""
    return helper.make_graph([helper.make_node(op, inputs, [f"by{op}"])], op, [], [onnx.ValueInfoProto(name=f"by{op}")])


def branches() -> list[Case]:
    """Branches of one shape, which one build serves, and PyTorch's `squeeze`, whose rank depends on a size."""
    c = Case("merged_branches", LENGTHS)
    x = c.floats(2, "N")
    is_long = c.op("Greater", c.size(x, 1), c.constant([5]))
    is_positive = c.op("Greater", c.op("ReduceSum", x, keepdims=0), c.constant(0.0))
    for condition in (is_long, is_positive):
        c.show("If", condition, then_branch=branch("Exp", x), else_branch=branch("Neg", x))
    d = Case("squeeze_if_one", LENGTHS[:2], "each")
    x, one = d.floats(2, "N", 3), d.constant([1])
    is_one = d.op("Equal", d.size(x, 1), one)
    d.show("Relu", d.op("If", is_one, then_branch=branch("Squeeze", x, one), else_branch=branch("Identity", x)))
    d.show("Squeeze", x)
    return [c, d]


def doubles() -> Case:
    """Angles so large that f32 would miss their sines."""
    c = Case("float64", LENGTHS[:2])

    def double(values: float | list[float]) -> str:
        return c.constant(values, np.float64)

    x = c.floats(4, "N", 3)
    steps = c.op("Unsqueeze", c.op("Range", double(1e7), double(1e7 + 1), double(0.3)), c.constant([1, 2]))
    rates = c.op("Pow", double(10.1), c.op("Cast", c.constant([0, -1, -2]), to=TensorProto.DOUBLE))
    c.show("Add", x, c.op("CastLike", c.op("Sin", c.op("Mul", steps, rates)), x))
    c.show("Greater", c.op("Add", double([1e-12, 0.0]), double(1.0)), double(1.0))
    root = c.op("Sqrt", c.op("Cast", c.size(x, 1), to=TensorProto.DOUBLE))
    c.show("Div", x, c.op("Cast", root, to=TensorProto.FLOAT))
    c.show("Pow", c.op("Abs", x), double(1.5))
    return c


def double_data() -> Case:
    """Inputs of float64, through the operators that have forms of their own."""
    c = Case("float64_data", LENGTHS[1:3])

    def doubles_of(*shape: int | str) -> str:
        return c.given(shape, lambda sizes, _: c.random.normal(0, 1, sizes), np.float64)

    x, weights, image = doubles_of("N", 40), doubles_of(40, 9), doubles_of(1, 2, 5, 5)
    c.show("Softmax", c.op("Gemm", x, weights, doubles_of(9), alpha=0.3))
    c.show("CumSum", x, c.constant(1))
    c.show("TopK", x, c.constant([3]), results=2)
    c.show("ReduceLogSumExp", x, c.constant([0]))
    c.show("Pow", c.op("Abs", x), c.constant(1.5))
    c.show("ScatterND", weights, c.integers(0, 3, "N", 1, dtype=np.int64), c.op("MatMul", x, weights), reduction="add")
    c.show("MaxPool", image, kernel_shape=[2, 2])
    return c


def cases() -> list[Case]:
    """This module's cases."""
    return [arithmetic(), functions(), slices(), ones(), *branches(), doubles(), double_data()]
