"""How a tensor lies in memory.

The graph's tensors are dense and row-major. So a channels-last [N, C, H, W] is stored as the [N, H, W, C] that it is in
memory, with a transposition that fuses away.
"""

import math
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from .sizes import Shape, Size, Symbols, evaluate, shape_of, size_of

DTYPES = {
    # Only on CUDA.
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    # A byte holds the bits, which only a cast looks at.
    torch.float8_e4m3fn: "u8",
    torch.float8_e5m2: "u8",
}


@dataclass(frozen=True, eq=False)
class Layout:
    """What PyTorch expects of a tensor, at any sizes."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    order: tuple[int, ...]
    """The axes, from the outermost in memory to the innermost."""

    @staticmethod
    def of(example: Any, symbols: Symbols, device: torch.device) -> "Layout | None":
        """`None` for what our kernels on `device` cannot hold."""
        if not isinstance(example, torch.Tensor) or example.dtype not in DTYPES or example.device != device:
            return None
        if example.layout != torch.strided or example.is_neg():
            return None
        shape = shape_of(example.shape)
        strides = shape_of(example.stride())
        if not all(map(symbols.settle, shape + strides)):
            return None
        # An axis of size 1 may have any stride, so it keeps its place.
        moving = [axis for axis, size in enumerate(shape) if size != 1]
        by_stride = iter(sorted(moving, key=lambda axis: -symbols.example(strides[axis])))
        order = tuple(axis if size == 1 else next(by_stride) for axis, size in enumerate(shape))
        return Layout(example.dtype, shape, strides, order)

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def inverse_order(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]

    def is_dense(self) -> bool:
        """Whether, at any sizes, the elements fill their memory in `order`."""
        expected = dense_strides(self.shape, self.order)
        return all(
            size == 1 or same_stride(stride, dense)
            for size, stride, dense in zip(self.shape, self.strides, expected, strict=True)
        )

    def at(self, values: dict[sympy.Symbol, sympy.Integer]) -> "Placement":
        shape = tuple(evaluate(size, values) for size in self.shape)
        strides = tuple(evaluate(stride, values) for stride in self.strides)
        stored = dense_strides(shape, self.order)
        # Where a stride does not matter, the expected one serves.
        if 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, stored, strict=True)):
            stored = strides
        return Placement(self.dtype, shape, strides, stored)


@dataclass(frozen=True, eq=False)
class Placement:
    """A layout at the sizes of one call."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stored_strides: tuple[int, ...]
    """Those of the dense tensor that kernels write. They differ from `strides` where those leave gaps or overlap."""

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> int:
        """The number of elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    def allocate(self, device: torch.device) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stored_strides, dtype=self.dtype, device=device)

    def has_strides(self, tensor: torch.Tensor, strides: tuple[int, ...]) -> bool:
        """Whether a tensor of this shape has them, wherever they matter."""
        found = tensor.stride()
        return found == strides or all(
            size == 1 or a == b for size, a, b in zip(self.shape, strides, found, strict=True)
        )

    def conform(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` with the expected strides. It is copied only if it has others."""
        if tensor.stride() == self.strides or self.has_strides(tensor, self.strides):
            return tensor
        copy = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=tensor.device)
        # PyTorch refuses to write to an element twice.
        once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in self.strides)
        copy[once].copy_(tensor[once])
        return copy


def dense_strides(shape: Shape, order: tuple[int, ...]) -> Shape:
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


def same_stride(found: Size, dense: Size) -> bool:
    if found == dense:
        return True
    # PyTorch multiplies by `Max(1, size)`, which differs from the size only for an empty tensor.
    difference = sympy.sympify(found - dense).replace(
        lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1,
        lambda part: part.args[1],
    )
    return bool(size_of(difference.expand()) == 0)
