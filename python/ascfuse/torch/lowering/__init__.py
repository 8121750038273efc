"""ATen operators as our primitives: a module for each family, which enters its operators in the table."""

from . import (
    attention,
    convolutions,
    creation,
    indexing,
    order,
    overlaps,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    scatters,
    search,
    special,
    views,
)
from .table import Call, lowering_of
from .terms import SEED, Declined, Emitter, Term

__all__ = [
    "SEED",
    "Call",
    "Declined",
    "Emitter",
    "Term",
    "attention",
    "convolutions",
    "creation",
    "indexing",
    "lowering_of",
    "order",
    "overlaps",
    "pointwise",
    "pooling",
    "products",
    "random",
    "reductions",
    "scatters",
    "search",
    "special",
    "views",
]
