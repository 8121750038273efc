"""ATen operators as our primitives: a module for each family, which enters its operators in the table."""

from . import creation, indexing, pointwise, products, reductions, views, windows
from .table import Call, lowering_of
from .terms import Declined, Emitter, Term

__all__ = [
    "Call",
    "Declined",
    "Emitter",
    "Term",
    "creation",
    "indexing",
    "lowering_of",
    "pointwise",
    "products",
    "reductions",
    "views",
    "windows",
]
