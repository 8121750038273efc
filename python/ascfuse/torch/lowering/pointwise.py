"""Elementwise operators. As in eager mode, 16-bit floats are computed in f32 and rounded after each operator."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from .table import Call, aten, lowers, prims
from .terms import Declined, Number, Operand, Term, wide


def primitive(op: str) -> Callable[..., Term]:
    return lambda x, *others: x.op(op, *others)


def rounding(op: str) -> Callable[..., Term]:
    return lambda x: x.op(op) if x.dtype.is_floating_point else x


def scaled(x: Term, factor: Operand) -> Term:
    return x if factor == 1 else x * factor


def divide(x: Term, y: Term, rounding_mode: str | None = None) -> Term:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return rounding("trunc")(x / y) if rounding_mode == "trunc" else x / y


def floor_divide(x: Term, y: Term) -> Term:
    rest = x.op("rem", y)
    is_rounded_up = rest.op("ne", 0) & (rest < 0).op("xor", y < 0)
    if not x.dtype.is_floating_point:
        return x / y - is_rounded_up.cast(x.dtype)
    # `floor(x / y)` is wrong where the division rounds up to a whole number, as for 1 // 0.1.
    whole = ((x - rest) / y - is_rounded_up.cast(x.dtype)).op("round")
    return y.op("eq", 0).select(x / y, whole.op("copysign", x / y))


def power(x: Term, y: Term) -> Term:
    if y.number == 0.5:
        return x.op("sqrt")
    return x.op("rsqrt") if y.number == -0.5 else x.op("pow", y)


def clamp(x: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    raised = x if min is None else x.op("max", min)
    return raised if max is None else raised.op("min", max)


def sign(x: Term) -> Term:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def has_sign_bit(x: Term) -> Term:
    return (x.like(1).op("copysign", x) if x.dtype.is_floating_point else x) < 0


def atan2(y: Term, x: Term) -> Term:
    height = y.op("abs")
    width = x.op("abs")
    # The quotient of two zeros or two infinities is NaN, but their angle is defined.
    slope = height.op("eq", width).select((height > 0).cast(y.dtype), height / width)
    angle = slope.op("atan")
    return has_sign_bit(x).select(angle.like(math.pi) - angle, angle).op("copysign", y)


def hypot(x: Term, y: Term) -> Term:
    """Without a square that could overflow or vanish."""
    larger = x.op("abs").op("max", y.op("abs"))
    ratio = x.op("abs").op("min", y.op("abs")) / larger
    length = larger.op("eq", 0).select(larger, larger * (ratio * ratio + 1).op("sqrt"))
    return (x.op("is_inf") | y.op("is_inf")).select(x.like(math.inf), length)


SAME_NAME = "abs neg sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sigmoid erf relu silu copysign"
TRIGONOMETRY = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

# The operands take the dtype of the result.
ARITHMETIC: dict[Any, Callable[..., Term]] = {
    **{getattr(aten, name): primitive(name) for name in f"{SAME_NAME} {TRIGONOMETRY}".split()},
    **{getattr(aten, name): rounding(name) for name in ("floor", "ceil", "trunc")},
    aten.round.default: rounding("round"),
    prims.round: rounding("round"),
    prims.mul: primitive("mul"),
    aten.add: lambda x, y, alpha=1: x + scaled(y, alpha),
    aten.sub: lambda x, y, alpha=1: x - scaled(y, alpha),
    aten.mul: primitive("mul"),
    aten.div: divide,
    aten.true_divide: divide,
    aten.floor_divide: floor_divide,
    aten.fmod: primitive("rem"),
    aten.remainder: primitive("floor_mod"),
    aten.pow: power,
    aten.minimum: primitive("min"),
    aten.maximum: primitive("max"),
    aten.fmin: lambda x, y: (y.op("is_nan") | (x < y)).select(x, y),
    aten.fmax: lambda x, y: (y.op("is_nan") | (x > y)).select(x, y),
    aten.clamp: clamp,
    aten.clamp_min: primitive("max"),
    aten.clamp_max: primitive("min"),
    aten.sign: sign,
    aten.atan2: atan2,
    aten.hypot: hypot,
    aten.log10: lambda x: x.op("log") * (1 / math.log(10)),
    aten.gelu: lambda x, approximate="none": x.op("gelu_tanh" if approximate == "tanh" else "gelu"),
    aten.bitwise_left_shift: primitive("shl"),
    aten.bitwise_right_shift: primitive("shr"),
    aten.__lshift__: primitive("shl"),
    aten.__rshift__: primitive("shr"),
}

# These also take bools as they are.
BITWISE = {getattr(aten, f"{kind}_{op}"): op for kind in ("bitwise", "logical") for op in ("and", "or", "xor", "not")}

# The operands take their common dtype, and the result is a bool.
PREDICATES: dict[Any, Callable[..., Term]] = {
    **{getattr(aten, name): primitive(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    aten.isnan: primitive("is_nan"),
    aten.signbit: has_sign_bit,
}


def countable(dtype: torch.dtype) -> torch.dtype:
    """Arithmetic takes no bools. On 0 and 1 it gives the same, once the result is a bool again."""
    return torch.int32 if dtype == torch.bool else wide(dtype)


def arithmetic(function: Callable[..., Term], call: Call, *operands: Operand | None, **named: Any) -> Term:
    def converted(operand: Operand) -> Term:
        # A number, or a tensor of rank 0, is not rounded to the others' 16 bits.
        if (isinstance(operand, Term) and operand.rank > 0) or call.dtype == torch.bool:
            operand = call.emitter.term(operand, call.dtype)
        return call.emitter.term(operand, countable(call.dtype))

    return function(*(None if operand is None else converted(operand) for operand in operands), **named)


def bitwise(op: str, call: Call, *operands: Operand) -> Term:
    return primitive(op)(*(call.emitter.term(operand, call.dtype) for operand in operands))


def predicate(function: Callable[..., Term], call: Call, *operands: Operand) -> Term:
    _, common = elementwise_dtypes(*call.examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    if not call.emitter.holds(common):
        raise Declined
    return function(*(call.emitter.term(operand, common).cast(countable(common)) for operand in operands))


for operator, function in ARITHMETIC.items():
    lowers(operator)(partial(arithmetic, function))
for operator, op in BITWISE.items():
    lowers(operator)(partial(bitwise, op))
for operator, function in PREDICATES.items():
    lowers(operator)(partial(predicate, function))


@lowers(aten.where.self)
def where(call: Call, condition: Term, if_true: Term, if_false: Term) -> Term:
    return condition.cast(torch.bool).select(if_true.cast(call.dtype), if_false.cast(call.dtype))


@lowers(aten.masked_fill)
def masked_fill(call: Call, x: Term, mask: Term, value: Term | Number) -> Term:
    return mask.cast(torch.bool).select(call.emitter.term(value, x.dtype), x)


@lowers(aten._to_copy, prims.convert_element_type, aten.clone, aten.lift_fresh_copy)
def convert(call: Call, x: Term, *_: Any, **__: Any) -> Term:
    # Our casts saturate. PyTorch reaches a narrow integer through a wider one, and so wraps.
    if x.dtype.is_floating_point and call.dtype in (torch.int8, torch.uint8, torch.int16, torch.uint16):
        return x.cast(torch.int32)
    return x


@lowers(aten.copy.default)
def copy(call: Call, _: Term, source: Term, non_blocking: bool = False) -> Term:
    return convert(call, source).broadcast(call.shape)
