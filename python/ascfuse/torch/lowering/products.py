"""Matrix products. Those that the compiler does not generate go back to PyTorch."""

from .pointwise import scaled
from .table import Call, aten, lowers
from .terms import Declined, Number, Term


@lowers(aten.mm.default, aten.bmm.default)
def product(call: Call, x: Term, y: Term) -> Term:
    depth = x.shape[-1]
    # The compiler multiplies 16-bit floats as they are, if their casts come last.
    x = x.reshape((*call.shape[:-1], depth)).widened()
    y = y.reshape((*call.shape[:-2], depth, call.shape[-1])).widened()
    if depth == 0:
        raise Declined
    if depth == 1:
        return x * y
    return call.emitter.emit("matmul", [x, y], (x.dtype, call.shape))


@lowers(aten.addmm.default, aten.baddbmm.default)
def add_product(call: Call, addend: Term, x: Term, y: Term, *, beta: Number = 1, alpha: Number = 1) -> Term:
    result = scaled(product(call, x, y), alpha)
    # Without a weight, even an addend of NaN is ignored.
    return result if beta == 0 else result + scaled(addend.widened(), beta)
