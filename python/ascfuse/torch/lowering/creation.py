"""Operators that make a tensor from numbers."""

from typing import Any

from .table import Call, aten, lowers, prims
from .terms import Number, Operand, Term, wide


def filled(call: Call, value: Operand) -> Term:
    return call.emitter.term(value, call.dtype).broadcast(call.shape)


@lowers(aten.full, aten.full_like, aten.fill)
def full(call: Call, _: Any, value: Operand, **__: Any) -> Term:
    return filled(call, value)


@lowers(aten.scalar_tensor)
def scalar_tensor(call: Call, value: Number, **_: Any) -> Term:
    return filled(call, value)


@lowers(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty_strided)
def empty(call: Call, *_: Any, **__: Any) -> Term:
    return filled(call, 0)


@lowers(prims.iota)
def iota(call: Call, _: Any, *, start: Number, step: Number, **__: Any) -> Term:
    return call.emitter.iota(call.shape, [step], start)


@lowers(aten.arange.start_step)
def arange(call: Call, start: Number, _: Number, step: Number = 1, **__: Any) -> Term:
    positions = call.emitter.positions(call.shape, 0)
    if call.dtype.is_floating_point:
        positions = positions.cast(wide(call.dtype))
    return positions * step + start


@lowers(aten.arange.default)
def arange_from_zero(call: Call, _: Number, **__: Any) -> Term:
    return call.emitter.positions(call.shape, 0)


@lowers(aten.arange.start)
def arange_by_one(call: Call, start: Number, end: Number, **_: Any) -> Term:
    return arange(call, start, end)
