"""Small models that show each form of an operator, for `record_onnxruntime.py`."""

from . import fused, quantized, sampling, sequences, sizes
from .case import Case


def all_cases() -> list[Case]:
    """Every case, in a fixed order."""
    return [case for module in (fused, quantized, sampling, sequences, sizes) for case in module.cases()]
