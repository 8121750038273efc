"""What a device needs for one run of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .frame import Frame
from .translate import ForeignCall, Stored


@dataclass(frozen=True)
class Launch:
    dims: dict[str, int]
    inputs: dict[str, torch.Tensor]
    """Each lies in memory as the graph declares."""
    outputs: dict[str, torch.Tensor]
    """Dense, and yet to be written."""
    declared: dict[str, Stored]
    calls: Sequence[ForeignCall]
    """By position in the plan."""
    frame: Frame
