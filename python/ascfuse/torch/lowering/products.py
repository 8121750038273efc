"""Matrix products. Those that the compiler does not generate go back to PyTorch."""

import torch

from .pointwise import scaled
from .table import Call, aten, lowers
from .terms import Declined, Number, Term, decline_f64


def matmul(x: Term, y: Term) -> Term:
    """The sums, in f32 or i32, for factors with the same batch axes."""
    # The compiler has no tiled product in f64.
    decline_f64(x.dtype)
    depth = x.shape[-1]
    if depth == 0:
        raise Declined
    y = y.reshape((*x.shape[:-2], depth, y.shape[-1]))
    # The compiler multiplies narrow factors as they are, if their casts come last.
    x, y = (it.cast(torch.int32) if it.dtype == torch.int8 else it.widened() for it in (x, y))
    if depth == 1:
        return x * y
    return x.emitter.emit("matmul", [x, y], (x.dtype, (*x.shape[:-1], y.shape[-1])))


@lowers(aten.mm.default, aten.bmm.default, aten._int_mm.default)
def product(call: Call, x: Term, y: Term) -> Term:
    x = x.reshape((*call.shape[:-1], x.shape[-1]))
    return matmul(x, y.reshape((*y.shape[:-1], call.shape[-1])))


@lowers(aten.addmm.default, aten.baddbmm.default)
def add_product(call: Call, addend: Term, x: Term, y: Term, *, beta: Number = 1, alpha: Number = 1) -> Term:
    result = scaled(product(call, x, y), alpha)
    # Without a weight, even an addend of NaN is ignored.
    return result if beta == 0 else result + scaled(addend.widened(), beta)
