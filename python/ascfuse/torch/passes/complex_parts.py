"""Elementwise operators on complex numbers, in terms of their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .editor import Editor

aten = torch.ops.aten


@dataclass(frozen=True)
class Part:
    """A real tensor of the graph. Each operator on it adds a node."""

    editor: Editor
    node: Node

    def op(self, operator: Any, *others: Part | float) -> Part:
        operands = [it.node if isinstance(it, Part) else it for it in others]
        return Part(self.editor, self.editor.add(operator, self.node, *operands))

    def select(self, if_true: Part, if_false: Part) -> Part:
        return self.op(aten.where.self, if_true, if_false)

    def __add__(self, other: Part) -> Part:
        return self.op(aten.add.Tensor, other)

    def __sub__(self, other: Part) -> Part:
        return self.op(aten.sub.Tensor, other)

    def __mul__(self, other: Part | float) -> Part:
        return self.op(aten.mul.Tensor, other)

    def __truediv__(self, other: Part) -> Part:
        return self.op(aten.div.Tensor, other)

    def __neg__(self) -> Part:
        return self.op(aten.neg.default)


@dataclass(frozen=True)
class Parts:
    """Either may need a broadcast to reach the shape of the whole."""

    real: Part
    imaginary: Part
    is_real: bool = False
    """Whether the imaginary part is zero."""

    def conjugated(self) -> Parts:
        return Parts(self.real, -self.imaginary, self.is_real)

    def expanded(self, shape: Any) -> Parts:
        real, imaginary = (it.op(aten.expand.default, shape) for it in (self.real, self.imaginary))
        return Parts(real, imaginary, self.is_real)

    def __add__(self, other: Parts) -> Parts:
        return Parts(self.real + other.real, self.imaginary + other.imaginary)

    def __neg__(self) -> Parts:
        return Parts(-self.real, -self.imaginary)

    def __mul__(self, other: Parts) -> Parts:
        if other.is_real:
            return Parts(self.real * other.real, self.imaginary * other.real)
        if self.is_real:
            return other * self
        real = self.real * other.real - self.imaginary * other.imaginary
        return Parts(real, self.real * other.imaginary + self.imaginary * other.real)

    def __truediv__(self, other: Parts) -> Parts:
        """Both are first divided by the divisor's larger part, so that its square neither overflows nor vanishes."""
        if other.is_real:
            return Parts(self.real / other.real, self.imaginary / other.real)
        larger = other.real.op(aten.abs.default).op(aten.maximum.default, other.imaginary.op(aten.abs.default))
        scale = Parts(larger, larger, is_real=True)
        unit = other / scale
        square = unit.real * unit.real + unit.imaginary * unit.imaginary
        quotient = (self / scale) * unit.conjugated() / Parts(square, square, is_real=True)
        return where(larger.op(aten.eq.Scalar, 0), self / scale, quotient)


def where(condition: Part, if_true: Parts, if_false: Parts) -> Parts:
    return Parts(condition.select(if_true.real, if_false.real), condition.select(if_true.imaginary, if_false.imaginary))


def add(x: Parts, y: Parts, alpha: Parts | None = None) -> Parts:
    return x + (y if alpha is None else y * alpha)


def polar(length: Part, angle: Part) -> Parts:
    return Parts(length * angle.op(aten.cos.default), length * angle.op(aten.sin.default))


def exp(x: Parts) -> Parts:
    """On the real axis, an infinite length must not meet the sine's zero."""
    result = polar(x.real.op(aten.exp.default), x.imaginary)
    return Parts(result.real, x.imaginary.op(aten.eq.Scalar, 0).select(x.imaginary, result.imaginary))


# Each takes the parts of the operands, and gives those of the result, or the result if that is real.
ELEMENTWISE: dict[Any, Callable[..., Parts | Part]] = {
    aten._conj_physical.default: Parts.conjugated,
    aten.abs.default: lambda x: x.real.op(aten.hypot.default, x.imaginary),
    aten.add: add,
    aten.angle.default: lambda x: x.imaginary.op(aten.atan2.default, x.real),
    aten.complex.default: lambda real, imaginary: Parts(real.real, imaginary.real),
    aten.div.Scalar: Parts.__truediv__,
    aten.div.Tensor: Parts.__truediv__,
    aten.exp.default: exp,
    aten.mul: Parts.__mul__,
    aten.neg.default: Parts.__neg__,
    aten.polar.default: lambda length, angle: polar(length.real, angle.real),
    aten.sub: lambda x, y, alpha=None: add(x, -y, alpha),
}
