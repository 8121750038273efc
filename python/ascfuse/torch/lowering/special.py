"""Special functions, to the accuracy of f32. The polynomials interpolate at Chebyshev points, and start at the top."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from .pointwise import arithmetic
from .table import Call, aten, lowers
from .terms import Term, decline_f64


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


# `erfcx(x) / t` in `t - 1/2`, where `t = 2 / (2 + x)`, for x from 0 on.
SCALED_ERFC = numbers("""
    0.0453513365 -0.0188233532 -0.078008086 0.0551731228 0.0981662108 -0.103799458 -0.172052974 0.145773993 0.558943783
    0.687160625 0.510791353
""")
# `erfinv(x) / x`, where `w = -log(1 - x^2)`: in `w - 2.5` for w up to 5, and beyond that in `sqrt(w) - 3`.
MIDDLE_OF_ERFINV = numbers("""
    -8.93192595e-09 2.33359673e-08 4.68131348e-07 -3.46398527e-06 -4.97241969e-06 0.000218349386 -0.00125272639
    -0.00417739288 0.246640279 1.50140936
""")
TAILS_OF_ERFINV = numbers("""
    -0.000151769111 6.35345769e-05 0.00128844753 -0.00363421013 0.00576470616 -0.00763400376 0.0094353156 1.00167492
    2.832977
""")
# `lgamma(x) / ((x - 1) (x - 2))` in `x - 2`, for x from 1 to 3.
LOW_LGAMMA = numbers("""
    -3.63155218e-05 7.78713187e-05 -5.90323999e-05 0.000131388345 -0.000419005835 0.000943640607 -0.00210490778
    0.00499179268 -0.012384473 0.0329655972 -0.100317298 0.422784327
""")
# The asymptotic series of lgamma and of digamma, in `1 / x^2`.
STIRLING = [-1 / 1680, 1 / 1260, -1 / 360, 1 / 12]
HIGH_DIGAMMA = [-1 / 240, 1 / 252, -1 / 120, 1 / 12]


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients[1:], x.like(coefficients[0]))


def scaled_erfc_of_size(x: Term) -> Term:
    t = x.like(2) / (x.op("abs") + 2)
    return t * polynomial(t - 0.5, SCALED_ERFC)


def exp_of_square(x: Term, sign: int) -> Term:
    """The square of the high part is exact. Rounding that of `x` would cost up to 100 units in the last place."""
    size = x.op("abs").op("min", 16)
    high = (size * 256).op("round") / 256
    return (high * high * sign).op("exp") * ((size - high) * (size + high) * sign).op("exp")


def erfc(x: Term) -> Term:
    tail = scaled_erfc_of_size(x) * exp_of_square(x, -1)
    return (x < 0).select(x.like(2) - tail, tail)


def erfcx(x: Term) -> Term:
    scaled = scaled_erfc_of_size(x)
    return (x < 0).select(exp_of_square(x, 1) * 2 - scaled, scaled)


def erfinv(x: Term) -> Term:
    w = ((x.like(1) - x) * (x + 1)).op("log").op("neg")
    factor = (w < 5).select(polynomial(w - 2.5, MIDDLE_OF_ERFINV), polynomial(w.op("sqrt") - 3, TAILS_OF_ERFINV))
    return x * w.op("eq", math.inf).select(w, factor)


def reduced_angle(x: Term) -> Term:
    """`pi x`, less a whole number of half turns."""
    return (x - x.op("round")) * math.pi


def lgamma(x: Term) -> Term:
    size = x.op("abs")
    logarithm = size.op("log")
    is_tiny = size < 1
    # Below 1 it is `lgamma(x + 1) - log(x)`.
    from_one = is_tiny.select(size, size - 1)
    from_two = is_tiny.select(size - 1, size - 2)
    low = from_one * from_two * polynomial(from_two, LOW_LGAMMA) - is_tiny.select(logarithm, 0)
    inverse = size.op("reciprocal")
    high = (
        (size - 0.5) * (logarithm - 1)
        + inverse * polynomial(inverse * inverse, STIRLING)
        + math.log(math.tau / math.e) / 2
    )
    positive = (size < 3).select(low, high)
    reflected = x.like(math.log(math.pi)) - reduced_angle(x).op("sin").op("abs").op("log") - logarithm - positive
    return x.op("is_inf").select(size, (x < 0).select(reflected, positive))


def digamma(x: Term) -> Term:
    """Four steps of the recurrence lead to where the series holds. Each fraction is two of them."""
    y = (x < 0).select(x.like(1) - x, x)
    small = y.op("min", 1 << 30)
    steps = (small * 2 + 1) / (small * (small + 1)) + (small * 2 + 5) / ((small + 2) * (small + 3))
    inverse = (y + 4).op("reciprocal")
    square = inverse * inverse
    positive = (y + 4).op("log") - inverse / 2 - square * polynomial(square, HIGH_DIGAMMA) - steps
    angle = reduced_angle(x)
    reflected = angle.op("eq", 0).select(x.like(math.nan), positive - x.like(math.pi) / angle.op("tan"))
    return (x < 0).select(reflected, positive)


def special(function: Callable[[Term], Term], call: Call, x: Term) -> Term:
    decline_f64(call.dtype)
    return arithmetic(function, call, x)


lowers(aten.erfc)(partial(special, erfc))
lowers(aten.special_erfcx)(partial(special, erfcx))
lowers(aten.erfinv)(partial(special, erfinv))
lowers(aten.lgamma)(partial(special, lgamma))
lowers(aten.digamma)(partial(special, digamma))
